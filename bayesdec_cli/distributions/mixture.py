"""Mixtures: finite ones, p(x) = sum of w_k p_k(x), and compounds, in which the sum is an integral.

Densities and tails are the weighted sums of the components'. The variance is the mean of theirs
plus that of their means, and a quantile is found by root finding between the least and the greatest
of theirs.

`Mixture` takes components of any sort, one at a time. `FamilyMixture` takes members of one family,
and evaluates them as one array: with 200 components that is 18 times quicker.

A `Compound` has uncertain arguments, as a predictive distribution does: p(x) is the integral of
p(x | theta) p(theta), by `nested_quadrature`, or a sum where theta comes as fixed nodes.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, between, distinct, logsumexp
from bayesdec_cli.distributions.base import (
    ABOVE_ZERO,
    BELOW_ONE,
    LANDMARKS,
    QUARTILES,
    Distribution,
    Generator,
    Size,
)
from bayesdec_cli.distributions.discrete import Counts, discrete_quantile
from bayesdec_cli.distributions.empirical import Atoms
from bayesdec_cli.distributions.parts import Parted
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.numerics.nested_quadrature import (
    Joint,
    expectation,
    finite_joint,
    log_expectation,
)
from bayesdec_cli.numerics.quadrature import Nodes
from bayesdec_cli.numerics.roots import find_root

# Components of a posterior that are lighter than this change no figure that is shown.
NEGLIGIBLE = 1e-15
# Up to this many components are each looked at and integrated on their own.
_FEW = 12
# Points times components that are held at once.
_CELLS = 1_000_000
# A sum of tails has a few units of rounding, so a quantile is not sought more finely.
_QUANTILE_RTOL = 1e-14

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
# The peak of such a table lies at least this far above the lower bound.
_TINY = 1e-300


def mixture_moments(weights: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """The mean and the variance of a mixture, whose components lie along the last axis."""
    mean = means @ weights
    return mean, (variances + (means - mean[..., None]) ** 2) @ weights


class Mixture(Parted):
    """Discrete components beside continuous ones are its `spikes`.

    The `weights` of a posterior are in proportion, and negligible components are dropped. Those
    that a file has `stated` are all kept, since data may favour any of them, and may be a batch.
    """

    name = "mixture"
    closed_form = False

    def __init__(
        self,
        weights: Sequence[Value] | Array,
        components: Sequence[Distribution],
        stated: bool = False,
    ) -> None:
        if not stated:
            shares = np.array(weights) / np.array(weights).sum()
            kept = np.flatnonzero(shares > NEGLIGIBLE)
            weights, components = shares[kept], [components[at] for at in kept.tolist()]
        super().__init__(*weights)
        self.components = tuple(components)
        self.discrete = all(c.discrete for c in components)
        self.low = reduce(np.minimum, (c.low for c in components))
        self.high = reduce(np.maximum, (c.high for c in components))
        self._pairs = self._terms = list(zip(self.shares, components, strict=True))
        family, *others = {type(c) for c in components}
        alike = not others and family.closed_form and not issubclass(family, Parted)
        if alike and len(components) > _FEW and not stated:
            stacked = family(*np.transpose([c.arguments for c in components]))
            self._terms = [(1.0, FamilyMixture(self.shares, stacked))]

    def __repr__(self) -> str:
        return " + ".join(f"{np.mean(w):.7g} * {c!r}" for w, c in self._pairs)

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.shares.shape[1:], *(c.batch_shape for c in self.components))

    @property
    def valid(self) -> Array:
        return reduce(np.logical_and, (c.valid for c in self.components), super().valid)

    def logpdf(self, x: Value) -> Array:
        terms = [(w, c) for w, c in self._terms if c.discrete == self.discrete]
        with np.errstate(all="ignore"):
            logs = (np.where(w > 0, np.log(w) + c.logpdf(x), -np.inf) for w, c in terms)
            return np.asarray(reduce(np.logaddexp, logs))

    def tail(self, x: Value, upper: bool) -> Array:
        return np.asarray(np.minimum(sum(w * c.tail(x, upper) for w, c in self._terms), 1))

    def _quantile(self, p: Array, upper: bool) -> Any:
        if self.discrete and not all(isinstance(c, Counts) for c in self.components):
            return self._atoms.quantile(p, upper)
        ends = [c.quantile(p, upper) + np.zeros(self.batch_shape) for _, c in self._terms]
        return _invert(self, p, upper, np.min(ends, axis=0), np.max(ends, axis=0))

    @cached_property
    def _atoms(self) -> Atoms:
        return _as_atoms(self)

    def _moments(self) -> tuple[Any, Any]:
        mean = sum(np.where(w > 0, w * c.mean, 0) for w, c in self._terms)
        spreads = (np.where(w > 0, w * (c.sd**2 + (c.mean - mean) ** 2), 0) for w, c in self._terms)
        return mean, np.sqrt(sum(spreads))

    def _draw(self, rng: Generator, size: Size) -> Any:
        draws = [c.draw(rng, size) for _, c in self._terms]
        chance, found = rng.random(size), draws[0]
        for passed, later in zip(np.cumsum(self.shares, axis=0), draws[1:], strict=False):
            found = np.where(chance >= passed, later, found)
        return found

    def spikes(self) -> dict[float, float]:
        found: dict[float, float] = {}
        for weight, component in self._terms:
            own = component.spikes()
            if component.discrete and not own:
                own = _as_atoms(component).spikes()
            for at, mass in own.items():
                found[at] = found.get(at, 0.0) + float(weight) * mass
        return found

    def grid(self) -> Array:
        grids = [c.grid() for c in self.components if c.discrete == self.discrete]
        points = distinct(np.concatenate(grids))
        return points if self.discrete or len(grids) <= _FEW else points[:: len(grids) // 4]

    def pieces(self, name: str) -> Sequence[Joint]:
        return [part.weighted(np.log(w)) for w, c in self._pairs if w for part in c.pieces(name)]


class FamilyMixture(Distribution):
    """`components` is one family, whose arguments have the `weights` along their last axis.

    Any axes before that make a batch of mixtures, which has moments, tails and quantiles.
    """

    closed_form = False

    def __init__(self, weights: Array, components: Distribution) -> None:
        shares = np.asarray(weights, dtype=float) / np.sum(weights)
        kept = np.flatnonzero(shares > NEGLIGIBLE)
        self.weights, self.components = shares[kept], _components_at(components, kept)
        # A negligible component may be so wide that it counts in a moment.
        self._with_negligible = shares, components
        self.batch_shape = self.components.batch_shape[:-1]
        self.discrete = components.discrete
        self.low = float(np.min(self.components.low))
        self.high = float(np.max(self.components.high))

    def _in_chunks(self, f: Callable[[Array], Array], x: Value) -> Array:
        """`f` of the points as a column, few enough at a time to stand beside every component."""
        if self.batch_shape:
            return f(np.asarray(x)[..., None])
        parts = np.array_split(np.reshape(x, (-1, 1)), np.size(x) * len(self.weights) // _CELLS + 1)
        return np.concatenate([*map(f, parts)]).reshape(np.shape(x))

    def logpdf(self, x: Value) -> Array:
        logs = np.log(self.weights)
        return self._in_chunks(lambda x: logsumexp(self.components.logpdf(x) + logs, -1), x)

    def tail(self, x: Value, upper: bool) -> Array:
        return self._in_chunks(lambda x: self.components.tail(x, upper) @ self.weights, x)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return _invert(self, p, upper, *self._bracket(p, upper))

    def _bracket(self, p: Array, upper: bool) -> tuple[Array, Array]:
        quantiles = self.components.quantile(p[..., None], upper)
        return quantiles.min(axis=-1), quantiles.max(axis=-1)

    def _moments(self) -> tuple[Any, Any]:
        shares, every = self._with_negligible
        held = _components_at(every, shares > 0)
        mean, variance = mixture_moments(shares[shares > 0], held.mean, held.sd**2)
        return mean, np.sqrt(variance)

    def _draw(self, rng: Generator, size: Size) -> Any:
        chosen = rng.choice(len(self.weights), size, p=self.weights)
        return self.components.member(chosen).draw(rng, size)

    def grid(self) -> Array:
        if self.discrete:
            return super().grid()
        heaviest = self.components.member(np.argsort(-self.weights)[:_FEW])
        own = heaviest.quantile(LANDMARKS[:, None])
        return distinct(np.append(between(self.quantile(LANDMARKS), 10), own))

    def pieces(self, name: str) -> Sequence[Joint]:
        return self._integrable.pieces(name)

    @cached_property
    def _integrable(self) -> Distribution:
        """The same distribution, in a form that takes few integrals."""
        if self.discrete:
            return _as_atoms(self)
        if (count := len(self.weights)) <= _FEW:
            return Mixture(self.weights, [self.components.member(at) for at in range(count)])
        first, middle, last = self.quantile(QUARTILES)
        peaks = [(middle, last - first)]
        return Tabulated(self.logpdf, float(self.low), float(self.high), peaks=peaks)


def _as_atoms(discrete: Distribution) -> Atoms:
    return Atoms(values := discrete.grid(), discrete.pdf(values))


def _components_at(family: Distribution, at: Array | int) -> Distribution:
    return type(family)(*(a[..., at] for a in np.broadcast_arrays(*family.arguments)))


def mixture_of(weights: Array, components: Distribution) -> Distribution:
    """Their `FamilyMixture`; or the only component, whose closed form is then not lost."""
    return FamilyMixture(weights, components) if len(weights) > 1 else _components_at(components, 0)


def _invert(mixture: Distribution, p: Array, upper: bool, low: Array, high: Array) -> Array:
    """A quantile that lies from `low` to `high`."""
    if mixture.discrete:
        return discrete_quantile(mixture, p, upper, low, high)
    # In log odds a tail is nearly straight, so interpolation finds the root in fewer steps.
    odds = _log_odds(p)
    x = find_root(lambda x: _log_odds(mixture.tail(x, upper)) - odds, low, high, _QUANTILE_RTOL)
    due = 1 - p if upper else p
    for at, mass in mixture.spikes().items():
        below = mixture.cdf(at)
        x = np.where((below - mass < due) & (due <= below), at, x)
    return x


def _log_odds(p: Array) -> Array:
    p = np.clip(p, ABOVE_ZERO, BELOW_ONE)
    return np.asarray(np.log(p / (1 - p)))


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
    """Fewer nodes, by systematic resampling of those with small weights."""
    weights, least = nodes.weights, _SLIGHT
    while np.minimum(weights / least, 1).sum() > _MOST_NODES:
        least *= 1.5
    slight = weights < least
    steps = np.diff(np.round(np.cumsum(weights * slight) / least), prepend=0)
    weights = np.where(slight, steps * least, weights)
    return finite_joint(nodes.take(weights > 0), weights[weights > 0])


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
        middle = float(np.clip(middle, np.nextafter(low, high) + _TINY, np.nextafter(high, low)))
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
        return [finite_joint({name: x}, p / p.sum())]
