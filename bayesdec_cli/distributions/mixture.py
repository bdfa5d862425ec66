"""Weighted averages of marginals.

A distribution whose arguments are themselves uncertain.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, between, distinct, logsumexp
from bayesdec_cli.distributions.base import LANDMARKS, Distribution, Numerical
from bayesdec_cli.distributions.empirical import Atoms
from bayesdec_cli.distributions.parts import Parted
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.numerics.nested_quadrature import Joint, expectation, listed, log_expectation
from bayesdec_cli.numerics.roots import find_root

# Components lighter than this change no figure that is shown.
NEGLIGIBLE = 1e-15
# Up to this many components are each looked at and integrated on their own.
_FEW = 12
_BLOCK = 1_000_000


class Average(Numerical):
    """What follows from the components' weights, moments and tails."""

    weights: Array

    @abstractmethod
    def _moments(self) -> tuple[Array, Array]:
        """Each component's mean and sd."""

    @abstractmethod
    def _bracket(self, p: Array) -> tuple[Array, Array]:
        """The least and the greatest of the components' quantiles."""

    @cached_property
    def mean(self) -> float:
        with np.errstate(invalid="ignore"):
            return float(self.weights @ self._moments()[0])

    @cached_property
    def sd(self) -> float:
        means, sds = self._moments()
        with np.errstate(all="ignore"):
            return float(np.sqrt(self.weights @ (sds**2 + (means - self.mean) ** 2)))

    @cached_property
    def _listed(self) -> Atoms:
        return Atoms(values := self.grid(), np.exp(self.logpdf(values)))

    def quantile(self, p: Value) -> Array:
        p = np.asarray(p, dtype=float)
        low, high = self._bracket(p)
        x = find_root(lambda x: self.cdf(x) - p, low, high, 1e-14)
        for at, mass in self.spikes().items():
            below = self.cdf(at)
            x = np.where((below - mass < p) & (p <= below), at, x)
        return x


class Mixture(Average):
    """Components of any sort, with weights in proportion. Discrete ones become its spikes."""

    def __init__(
        self, weights: Sequence[float] | Array, components: Sequence[Distribution]
    ) -> None:
        shares = np.asarray(weights, dtype=float) / np.sum(weights)
        self.components = [c for c, w in zip(components, shares, strict=True) if w > NEGLIGIBLE]
        self.weights = shares[shares > NEGLIGIBLE]
        self.discrete = all(c.discrete for c in self.components)
        self.low = min(float(c.low) for c in self.components)
        self.high = max(float(c.high) for c in self.components)
        self._pairs = list(zip(self.weights.tolist(), self.components, strict=True))
        # Many parts of one family are evaluated as one.
        self._terms = self._pairs
        laws = [c for c in self.components if c.closed_form and not isinstance(c, Parted)]
        if len(laws) == len(self.components) > _FEW and len({*map(type, laws)}) == 1:
            stacked = type(laws[0])(*np.transpose([law.arguments for law in laws]))
            self._terms = [(1.0, FamilyMixture(self.weights, stacked))]

    def _moments(self) -> tuple[Array, Array]:
        means, sds = np.array([(c.mean, c.sd) for c in self.components]).T
        return means, sds

    def _bracket(self, p: Array) -> tuple[Array, Array]:
        quantiles = np.array([c.quantile(p) for _, c in self._terms])
        return quantiles.min(axis=0), quantiles.max(axis=0)

    def quantile(self, p: Value) -> Array:
        return self._listed.quantile(p) if self.discrete else super().quantile(p)

    def logpdf(self, x: Array) -> Array:
        logs = [np.log(w) + c.logpdf(x) for w, c in self._terms if c.discrete == self.discrete]
        return logsumexp(np.array(logs))

    def cdf(self, x: Value) -> Array:
        return np.asarray(sum(w * c.cdf(x) for w, c in self._terms))

    def sf(self, x: Value) -> Array:
        return np.asarray(sum(w * c.sf(x) for w, c in self._terms))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        counts = rng.multinomial(count, self.weights / self.weights.sum())
        found = [c.draw(rng, int(n)) for n, c in zip(counts, self.components, strict=True) if n]
        return rng.permutation(np.concatenate(found))

    def pieces(self, name: str) -> Sequence[Joint]:
        return [piece.weighted(np.log(w)) for w, c in self._pairs for piece in c.pieces(name)]

    def grid(self) -> Array:
        grids = [c.grid() for c in self.components if c.discrete == self.discrete]
        points = distinct(np.concatenate(grids))
        return points if self.discrete or len(grids) <= _FEW else points[:: len(grids) // 4]

    def spikes(self) -> dict[float, float]:
        found: dict[float, float] = {}
        for weight, component in self._pairs:
            own = component.spikes()
            if component.discrete and not own:
                values = component.grid()
                own = dict(zip(values.tolist(), np.exp(component.logpdf(values)), strict=True))
            for at, mass in own.items():
                found[at] = found.get(at, 0.0) + weight * mass
        return found


class FamilyMixture(Average):
    """Any number of components of one family, whose arguments are arrays along them."""

    def __init__(self, weights: Array, distribution: Distribution) -> None:
        shares = np.asarray(weights, dtype=float) / np.sum(weights)
        kept = shares > NEGLIGIBLE
        self.weights = shares[kept]
        arguments = (np.broadcast_to(a, kept.shape)[kept] for a in distribution.arguments)
        self.distribution = type(distribution)(*arguments)
        self.discrete = distribution.discrete
        low, high = self.distribution.support
        self.low, self.high = float(np.min(low)), float(np.max(high))

    def _moments(self) -> tuple[Array, Array]:
        return self.distribution.mean, self.distribution.sd

    def _bracket(self, p: Array) -> tuple[Array, Array]:
        quantiles = self.distribution.quantile(p[..., None])
        return quantiles.min(axis=-1), quantiles.max(axis=-1)

    def _blocks(self, x: Value) -> list[Array]:
        """The points as columns, few enough at a time to stand beside every component."""
        return np.array_split(np.reshape(x, (-1, 1)), np.size(x) * len(self.weights) // _BLOCK + 1)

    def logpdf(self, x: Array) -> Array:
        logs = np.log(self.weights)
        found = [logsumexp(self.distribution.logpdf(part) + logs, 1) for part in self._blocks(x)]
        return np.concatenate(found).reshape(np.shape(x))

    def _tail(self, x: Value, upper: bool) -> Array:
        found = [self.distribution.tail(part, upper) @ self.weights for part in self._blocks(x)]
        return np.concatenate(found).reshape(np.shape(x))

    def cdf(self, x: Value) -> Array:
        return self._tail(x, False)

    def sf(self, x: Value) -> Array:
        return self._tail(x, True)

    def quantile(self, p: Value) -> Array:
        if not self.discrete:
            return super().quantile(p)
        low, high = self._bracket(np.asarray(p))
        due = np.multiply(p, 1 - 1e-13)
        jump = find_root(lambda x: np.where(self.cdf(x) >= due, 1.0, -1.0), low - 1, high, 1e-12)
        return np.round(jump)

    def _chosen(self, at: Array | int) -> Distribution:
        return type(self.distribution)(*(a[at] for a in self.distribution.arguments))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self._chosen(rng.choice(len(self.weights), count, p=self.weights)).draw(rng, count)

    def grid(self) -> Array:
        if self.discrete:
            return super().grid()
        own = self._chosen(np.argsort(-self.weights)[:_FEW]).quantile(LANDMARKS[:, None])
        return distinct(np.append(between(self.quantile(LANDMARKS), 10), own))

    @cached_property
    def _whole(self) -> Distribution:
        if self.discrete:
            return self._listed
        if len(self.weights) <= _FEW:
            return Mixture(self.weights, [self._chosen(at) for at in range(len(self.weights))])
        first, middle, last = self.quantile(np.array([0.25, 0.5, 0.75]))
        return Tabulated(self.logpdf, float(self.low), float(self.high),
                       peaks=[(middle, last - first)])  # fmt: skip

    def pieces(self, name: str) -> Sequence[Joint]:
        return self._whole.pieces(name)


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


class Compound(Numerical):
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

    def continuous(self, middle: float, width: float) -> Distribution:
        low, high = float(self.low), float(self.high)
        middle = float(np.clip(middle, np.nextafter(low, high) + 1e-300, np.nextafter(high, low)))
        width = min(width or 1.0, 4 * (middle - low), 4 * (high - middle))
        # Fixed nodes leave ripples, which are not worth resolving.
        rtol = 1e-7 if _is_list(self._pieces) else 1e-8
        return Tabulated(self.logpdf, low, high, peaks=[(middle, width)], rtol=rtol)

    def logpdf(self, x: Array) -> Array:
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
            p = np.exp(self.logpdf(x))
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


# old names
Blend = Mixture
