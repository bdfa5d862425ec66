"""A distribution whose arguments are themselves uncertain."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from bayesdec_cli.infer.joint import Joint, expectation, log_expectation
from bayesdec_cli.infer.marginals.base import Marginal
from bayesdec_cli.infer.marginals.density import Density
from bayesdec_cli.infer.marginals.sample import listed
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.base import Distribution

MOST_COUNTS = 20_000
_MOST_TERMS = 1e7
_MOST_NODES = 60_000


def _is_list(pieces: Sequence[Joint]) -> bool:
    return [[axis.discrete for axis in piece.axes] for piece in pieces] == [[True]]


def average(pieces: Sequence[Joint], f: Callable[[Values], Value]) -> float:
    """E[f]. Fixed nodes cannot go on into a tail: a mean that rests on the remotest is NaN."""
    if not _is_list(pieces):
        return expectation(pieces, lambda values, _: [f(values)]).item()
    [piece] = pieces
    values, logs = piece.at([piece.axes[0].points], np.zeros(1, dtype=int))
    with np.errstate(all="ignore"):
        terms = np.where(logs > -np.inf, f(values) * np.exp(logs), 0)
        remote = np.sum(np.abs(terms), where=logs < -35)
        return float(terms.sum()) if remote <= 1e-3 * np.abs(terms).sum() else np.nan


class Compound(Marginal):
    """Counts whose probabilities are each an integral over the posterior.

    For measurements, `continuous` tabulates the density instead. `given` is the distribution
    at values of the unknowns `names`, and `pilot` some draws in rising order.
    """

    discrete = True
    # Whoever makes one puts these in.
    mean = sd = np.nan

    def __init__(
        self,
        given: Callable[[Values], Distribution],
        names: Sequence[str],
        pieces: Sequence[Joint],
        pilot: Array,
    ) -> None:
        self._given, self._pieces, self._pilot = given, pieces, pilot
        unknown = given(dict.fromkeys(names, np.nan))
        low, high = unknown.support
        least = 0.0 if unknown.name in ("hypergeometric", "pareto") else -np.inf
        self.low, self.high = float(np.fmax(low, least)), float(np.fmin(high, np.inf))

    def continuous(self, middle: float, width: float) -> Marginal:
        low, high = float(self.low), float(self.high)
        middle = float(np.clip(middle, np.nextafter(low, high) + 1e-300, np.nextafter(high, low)))
        width = min(width or 1.0, 4 * (middle - low), 4 * (high - middle))
        # Fixed nodes leave ripples, which are not worth resolving.
        rtol = 1e-7 if _is_list(self._pieces) else 1e-8
        return Density(self.log_density, low, high, peaks=[(middle, width)], rtol=rtol)

    def log_density(self, x: Array) -> Array:
        def at(values: Values, case: Array) -> Value:
            given = self._given(values)
            return np.where(given.valid, given.logpdf(np.ravel(x)[case]), -np.inf)

        return log_expectation(self._light, at, np.size(x)).reshape(np.shape(x))

    @cached_property
    def _light(self) -> Sequence[Joint]:
        """The pieces with fewer fixed nodes: in each run of slight ones, one stands for all."""
        if not _is_list(self._pieces):
            return self._pieces
        [piece] = self._pieces
        values, logs = piece.at([piece.axes[0].points], np.zeros(1, dtype=int))
        weights, least = np.exp(logs), 1e-12
        while np.minimum(weights / least, 1).sum() > _MOST_NODES:
            least *= 1.5
        slight = weights < least
        steps = np.diff(np.round(np.cumsum(weights * slight) / least), prepend=0)
        weights = np.where(slight, steps * least, weights)
        kept = weights > 0
        columns = {name: np.broadcast_to(x, kept.shape)[kept] for name, x in values.items()}
        return [listed(columns, weights[kept])]

    def cdf(self, x: Value) -> Array:
        points = np.ravel(x)

        def below(values: Values, case: Array) -> list[Value]:
            return [self._given(values).cdf(points[case])]

        return expectation(self._light, below, (), len(points))[0].reshape(np.shape(x))

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """The counts as far as they matter, or can be afforded, and their probabilities."""
        first, last = self._pilot[[len(self._pilot) // 100, -len(self._pilot) // 100]]
        margin, cost = last - first + 2, sum(piece.cost for piece in self._light)
        while True:
            x = np.arange(
                np.maximum(first - margin, self.low), np.minimum(last + margin, self.high) + 1
            )
            p = np.exp(self.log_density(x))
            ends = p[0] * (x[0] > self.low) + p[-1] * (x[-1] < self.high)
            if ends < 1e-14 or len(x) > MOST_COUNTS / 2 or len(x) * cost > _MOST_TERMS:
                return x, p
            margin *= 4

    def quantile(self, p: Value) -> Array:
        x, mass = self._table
        before = self.cdf(x[0] - 1) if x[0] > self.low else 0.0
        at = np.searchsorted(before + np.cumsum(mass), np.multiply(p, 1 - 1e-12))
        return x[np.minimum(at, len(x) - 1)]

    def grid(self) -> Array:
        return self._table[0]

    def pieces(self, name: str) -> Sequence[Joint]:
        x, p = self._table
        return [listed({name: x}, p / p.sum())]
