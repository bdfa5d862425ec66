"""Compound distributions, whose arguments are themselves uncertain: a predictive distribution.

    p(x) = integral of p(x | theta) p(theta) d theta

Each probability is an integral by `nested_quadrature`, or a sum where theta comes as fixed nodes.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.numerics.nested_quadrature import Joint, expectation, listed, log_expectation
from bayesdec_cli.numerics.quadrature import Nodes

# The table of counts stops growing at half of the first, or at so many terms in its integrals.
MOST_COUNTS, _MOST_TERMS = 20_000, 1e7
# It is complete once its two ends have less probability than this.
_UNLIKELY = 1e-14
# Fixed nodes are thinned to this many, and those lighter than the second always are.
_MOST_NODES, _SLIGHT = 60_000, 1e-12
# A mean does not exist if nodes lighter than the first give more than the second share of it.
_REMOTE, _REMOTE_SHARE = np.exp(-35), 1e-3
# The error of a table of the density. Fixed nodes leave ripples, which are not worth resolving.
_RTOL, _RTOL_OVER_NODES = 1e-8, 1e-7


def _fixed_nodes(pieces: Sequence[Joint]) -> Nodes | None:
    """What the pieces are, if they are one list of values."""
    if [[axis.discrete for axis in piece.axes] for piece in pieces] != [[True]]:
        return None
    values, logs = pieces[0].at([pieces[0].axes[0].points], np.zeros(1, dtype=int))
    return Nodes({n: np.broadcast_to(x, np.shape(logs)) for n, x in values.items()}, np.exp(logs))


def average(pieces: Sequence[Joint], f: Callable[[Values], Value]) -> float:
    """E[f]. Fixed nodes cannot go on into a tail: a mean that rests on the remotest is NaN."""
    if (nodes := _fixed_nodes(pieces)) is None:
        return expectation(pieces, lambda values, _: [f(values)]).item()
    with np.errstate(all="ignore"):
        terms = np.where(nodes.weights > 0, f(nodes.values) * nodes.weights, 0)
        remote = np.sum(np.abs(terms), where=nodes.weights < _REMOTE)
        return float(terms.sum()) if remote <= _REMOTE_SHARE * np.abs(terms).sum() else np.nan


def _thinned(nodes: Nodes) -> Joint:
    """Fewer nodes, by systematic resampling of the slight ones."""
    weights, least = nodes.weights, _SLIGHT
    while np.minimum(weights / least, 1).sum() > _MOST_NODES:
        least *= 1.5
    slight = weights < least
    steps = np.diff(np.round(np.cumsum(weights * slight) / least), prepend=0)
    weights = np.where(slight, steps * least, weights)
    return listed(nodes.take(weights > 0), weights[weights > 0])


class Compound(Distribution):
    """`given` is the distribution at values of the unknowns `names`, which follow `pieces`.

    `pilot` holds some draws in rising order. Counts are listed; for measurements, `continuous`
    tabulates the density. The moments are for the maker to give, by `known`.
    """

    closed_form = False

    def __init__(
        self,
        given: Callable[[Values], Distribution],
        names: Sequence[str],
        pieces: Sequence[Joint],
        pilot: Array,
    ) -> None:
        nodes = _fixed_nodes(pieces)
        self._given, self._pilot = given, pilot
        self._pieces = pieces if nodes is None else [_thinned(nodes)]
        self._rtol = _RTOL if nodes is None else _RTOL_OVER_NODES
        # A bound that depends on the unknowns comes out as NaN.
        unknown = given(dict.fromkeys(names, np.nan))
        least = 0.0 if unknown.name in ("hypergeometric", "pareto") else -np.inf
        self.low = float(np.fmax(unknown.low, least))
        self.high = float(np.fmin(unknown.high, np.inf))
        self.discrete = unknown.discrete

    def continuous(self, middle: float, width: float) -> Distribution:
        low, high = float(self.low), float(self.high)
        middle = float(np.clip(middle, np.nextafter(low, high) + 1e-300, np.nextafter(high, low)))
        width = min(width or 1.0, 4 * (middle - low), 4 * (high - middle))
        return Tabulated(self.logpdf, low, high, peaks=[(middle, width)], rtol=self._rtol)

    def logpdf(self, x: Value) -> Array:
        def at(values: Values, case: Array) -> Value:
            given = self._given(values)
            return np.where(given.valid, given.logpdf(np.ravel(x)[case]), -np.inf)

        return log_expectation(self._pieces, at, np.size(x)).reshape(np.shape(x))

    def tail(self, x: Value, upper: bool) -> Array:
        def at(values: Values, case: Array) -> list[Value]:
            return [self._given(values).tail(np.ravel(x)[case], upper)]

        return expectation(self._pieces, at, (), np.size(x))[0].reshape(np.shape(x))

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """The counts as far as they matter, or can be afforded, and their probabilities."""
        first, last = self._pilot[[len(self._pilot) // 100, -len(self._pilot) // 100]]
        margin, cost = last - first + 2, sum(piece.cost for piece in self._pieces)
        while True:
            x = np.arange(np.fmax(first - margin, self.low), np.fmin(last + margin, self.high) + 1)
            p = self.pdf(x)
            ends = p[0] * (x[0] > self.low) + p[-1] * (x[-1] < self.high)
            if ends < _UNLIKELY or len(x) > MOST_COUNTS / 2 or len(x) * cost > _MOST_TERMS:
                return x, p
            margin *= 4

    def _quantile(self, p: Array, upper: bool) -> Any:
        x, mass = self._table
        before = self.cdf(x[0] - 1) if x[0] > self.low else 0.0
        due = (1 - p if upper else p) * (1 - 100 * _UNLIKELY)
        return x[np.searchsorted(before + np.cumsum(mass[:-1]), due)]

    def grid(self) -> Array:
        return self._table[0]

    def pieces(self, name: str) -> Sequence[Joint]:
        x, p = self._table
        return [listed({name: x}, p / p.sum())]
