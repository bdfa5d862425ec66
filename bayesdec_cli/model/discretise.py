"""A few points with probabilities, which stand for a distribution.

Points are even steps of a normal score z, stretched in the tails, put through the quantile
function. That is the trapezoid rule, whose error falls faster than any power for a smooth amount,
as 1 / count^2 at a kink and as 1 / count at a jump.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import isqrt
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.distributions.base import REAL, Distribution, Domain, special

# A discrete distribution keeps every value when it has no more than these.
_WHOLE_SUPPORT = 1_000
# Up to this many points, Gauss and Hermite's rule is the better one.
_GAUSS = 16
_REACHES = np.array([7.0, 8.0, 10.0, 14.0, 20.0])
# Near where a tail's probability is too small for a float.
_FAR = 30.0
_STRETCH = 4.0
# Several distributions are outlined by this many points each, to find where a common grid goes.
_SKETCH = 48


@dataclass(frozen=True)
class Mesh:
    """`count` points for each distribution, which go `far` where the amounts outgrow its tails.

    With none, the median stands for each, which is enough to check a file.
    When `joint`, nodes that can share a lattice of `count` points do, but for those `apart`.
    Its `leans` move each dimension's normal scores; only a `probe` does not weigh them back.
    `lengths` fix the number of whole values of discrete nodes, which would otherwise move with
    the parameters.
    """

    count: int = 0
    far: bool = False
    joint: bool = False
    apart: frozenset[str] = frozenset()
    leans: tuple[float, ...] = ()
    probe: bool = False
    lengths: tuple[tuple[str, int], ...] = ()

    def of(self, name: str, points: int | None) -> "Mesh":
        """For one node with points of its own, whose `points` come first."""
        count = max(isqrt(self.count), 2 * _GAUSS) if self.joint else self.count
        own = Mesh(points) if points else Mesh(count, self.far)
        return replace(own, lengths=tuple(pair for pair in self.lengths if pair[0] == name))

    def holding(self, grids: Iterable[tuple[str, "Grid"]]) -> "Mesh":
        """With room for the discrete `grids`, by name, to spread in a policy of one shape."""
        sizes = sorted((name, len(grid.points)) for name, grid in grids if grid.discrete)
        lengths = {name: size + min(2 * size + 16, 256) for name, size in sizes}
        return replace(self, lengths=tuple(lengths.items()))

    def focused(self, name: str) -> "Mesh":
        """With one node off the lattice, as pricing the knowledge of it needs."""
        count = min(max(self.count // 16, 2**8), 2**13)
        return replace(self, count=count, apart=self.apart | {name})


class Grid(NamedTuple):
    """Rising `points` and their probabilities `p`, as [point, ..., batch].

    The outer points of an `endless` family stand for all beyond them; a `heavy` one has no sd.
    On a lattice, points are in no order, and `grain` is the probability of one.
    """

    points: Array
    p: Array
    discrete: bool = False
    endless: bool = False
    heavy: bool = False
    grain: float = 0.0


class Sure(Distribution):
    """One value, as for the reading of a test that is not made."""

    name = "sure"
    domains: ClassVar[dict[str, Domain]] = {"value": REAL}

    @property
    def support(self) -> tuple[Value, Value]:
        return self.arguments[0], self.arguments[0]

    def _logpdf(self, x: Array) -> Any:
        return 0.0

    def _tail(self, x: Array, upper: bool) -> Any:
        return float(upper)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return p + self.arguments[0]


def discretise(distribution: Distribution, mesh: Mesh) -> Grid:
    """Points for each setting of the arguments; a discrete family keeps its own values."""
    if distribution.discrete:
        return _counting([distribution], mesh)[0]
    z, p = _scores(mesh, distribution)
    points = at_scores(distribution, z)
    return Grid(points, p.reshape(-1, *[1] * (points.ndim - 1)), False, *tails([distribution]))


def common_grids(distributions: Sequence[Distribution], mesh: Mesh) -> list[Grid]:
    """A grid for each, with points [point, batch] that are the same whatever their parents do."""
    if all(d.discrete or isinstance(d, Sure) for d in distributions) and any(
        d.discrete for d in distributions
    ):
        return _counting(distributions, mesh)
    if len(distributions) == 1 and len(distributions[0].batch_shape) <= 1:
        return [discretise(distributions[0], mesh)]
    sketches = []
    for distribution in distributions:
        z = _scores(mesh, distribution)[0]
        z = _stretched(_SKETCH, z[-1])[0] if mesh.count > _SKETCH else z
        sketch = at_scores(distribution, z)
        sketches.append(sketch.reshape(-1, sketch.shape[-1]))
    batch = max(sketch.shape[-1] for sketch in sketches)
    pooled = np.concatenate([np.broadcast_to(s, (len(s), batch)) for s in sketches])
    points, flags = evenly_ranked(pooled, mesh.count), tails(distributions)
    return [Grid(points, masses(d, points), False, *flags) for d in distributions]


def split_at(grid: Grid, distribution: Distribution, cuts: Sequence[float]) -> Grid:
    """With the exact probability on either side of each cut, which lies between two points."""
    points, p = grid.points.ravel(), grid.p.copy()
    for cut in cuts:
        above = int(points.searchsorted(cut).clip(1, len(points) - 1))
        below = distribution.cdf(cut)
        # The smaller side is the one that has kept its digits.
        owed = np.where(
            below < 0.5, below - p[:above].sum(axis=0), p[above:].sum(axis=0) - distribution.sf(cut)
        )
        owed = np.clip(owed, -p[above - 1], p[above])
        p[above - 1] += owed
        p[above] -= owed
    return grid._replace(p=p)


def evenly_ranked(values: Array, count: int) -> Array:
    """`count` points along the first axis, as dense as `values` are, from end to end."""
    ranked = np.sort(values, axis=0)
    last = len(ranked) - 1
    ranks = np.linspace(0, last, count) if count > 1 else np.array([last / 2])
    below = ranks.astype(int)
    share = (ranks - below).reshape(-1, *[1] * (ranked.ndim - 1))
    return ranked[below] + share * (ranked[np.minimum(below + 1, last)] - ranked[below])


def masses(distribution: Distribution, points: Array) -> Array:
    """The probability that each of `points` is the nearest."""
    points = _lined_up(points, distribution)
    edges = (points[:-1] + points[1:]) / 2
    below = distribution.cdf(edges)
    p = np.diff(below, axis=0, prepend=0, append=1)
    if p.shape[-1] == 1:
        # The upper tail loses its digits beyond 1e-16, which only a whole batch can put up with.
        above = -np.diff(distribution.sf(edges), axis=0, append=0)
        np.copyto(p[1:], above, where=below > 0.5)
    return np.maximum(p, 0, out=p)


def capped(grid: Grid, distributions: Sequence[Distribution]) -> Grid:
    """With counts that cannot occur at the highest that can, where amounts are sure to exist."""
    if not grid.discrete:
        return grid
    most = _outermost(np.maximum, [d.support[1] for d in distributions])
    return grid._replace(points=np.minimum(grid.points, most))


def observed(distribution: Distribution, value: float) -> Grid:
    """The one point that was seen, weighted by its likelihood."""
    point = np.full((1, 1), value)
    likelihood = np.minimum(distribution.pdf(_lined_up(point, distribution)), 1e150)
    return Grid(point, likelihood, distribution.discrete)


def spans(grid: Grid, first: int, last: int) -> list[float | None]:
    """The values that the points `first` to `last` of one case stand for; None is infinite."""
    points, discrete = grid.points.ravel(), grid.discrete
    if discrete and np.diff(points).max(initial=0) <= 1:
        open_below = grid.endless and not first and points[0] > 0
        open_above = grid.endless and last + 1 == len(points)
        ends = (open_below, points[first]), (open_above, points[last])
        return [None if is_open else float(end) for is_open, end in ends]
    low = float(points[first - 1] + points[first]) / 2 if first else None
    high = float(points[last] + points[last + 1]) / 2 if last + 1 < len(points) else None
    if discrete:
        return [None if low is None else low // 1 + 1, None if high is None else high // 1]
    return [low, high]


def _lined_up(points: Array, distribution: Distribution) -> Array:
    missing = len(distribution.batch_shape) + 1 - points.ndim
    return points.reshape(len(points), *[1] * missing, *points.shape[1:])


def tails(distributions: Sequence[Distribution]) -> tuple[bool, bool]:
    """Whether they are endless, and whether heavy."""
    endless = [d for d in distributions if any(np.isinf(end).any() for end in d.support)]
    return bool(endless), not all(np.isfinite(d.sd).all() for d in endless)


def _counting(distributions: Sequence[Distribution], mesh: Mesh) -> list[Grid]:
    """On whole numbers: all that are likely, or an even choice of them where they are many."""
    if mesh.lengths:
        return _counting_out(distributions, mesh.lengths[0][1])
    count = mesh.count
    low = min(np.min(d.support[0]) for d in distributions)
    high = max(np.max(d.support[1]) for d in distributions)
    if endless := bool(high - low >= _WHOLE_SUPPORT):
        tail = special().ndtr(-_grown(_FAR, count)) if mesh.far else 1e-16
        low = min(d.quantile(tail).min() for d in distributions)
        high = max(d.quantile(tail, upper=True).max() for d in distributions)
    if count and high - low < max(count, _WHOLE_SUPPORT):
        points = np.arange(low, high + 1, dtype=float)
    else:
        z = _stretched(_SKETCH, _REACHES[0])[0] if count > _GAUSS else _gauss(count)[0]
        pooled = np.concatenate([at_scores(d, z).ravel() for d in distributions])
        points = np.unique(np.round(evenly_ranked(pooled, count)))
    return [Grid(points[:, None], masses(d, points[:, None]), True, endless) for d in distributions]


def _counting_out(distributions: Sequence[Distribution], length: int) -> list[Grid]:
    """Just `length` whole numbers around each case's likely ones; some may be impossible."""
    least = _outermost(np.minimum, [d.support[0] for d in distributions])
    low = _outermost(np.minimum, [d.quantile(1e-12) for d in distributions])
    high = _outermost(np.maximum, [d.quantile(1e-12, upper=True) for d in distributions])
    # With an odd step each value has one nearest point, so the mean is kept.
    step = np.ceil((high - low + 1) / length) // 2 * 2 + 1
    start = np.maximum((low + high - step * (length - 1)) // 2, least)
    points = start + step * np.arange(length)[:, None]
    return [Grid(points, masses(d, points), True, *tails(distributions)) for d in distributions]


def _outermost(pick: np.ufunc, ends: Iterable[Value]) -> Array:
    """In each case of the batch, over all states of the parents."""
    by_case = [np.reshape(end, (-1, np.shape(end)[-1] if np.ndim(end) else 1)) for end in ends]
    return reduce(pick, map(pick.reduce, by_case))


def _scores(mesh: Mesh, distribution: Distribution) -> tuple[Array, Array]:
    if mesh.count <= _GAUSS:
        return _gauss(mesh.count)
    return _stretched(mesh.count, _grown(_FAR if mesh.far else _reach(distribution), mesh.count))


def _grown(reach: float, count: int) -> float:
    """More points also go farther out, so that a mean which does not exist never settles."""
    return reach * (0.8 + float(np.log2(count)) / 40)


def _gauss(count: int) -> tuple[Array, Array]:
    """A count of 0 asks only for the median."""
    z, weights = np.polynomial.hermite_e.hermegauss(max(count, 1))
    return z, weights / weights.sum()


def _stretched(count: int, reach: float) -> tuple[Array, Array]:
    steps = np.linspace(-1, 1, count) * np.arcsinh(reach / _STRETCH)
    z = _STRETCH * np.sinh(steps)
    weights = np.exp(-(z**2) / 2) * np.cosh(steps)
    return z, weights / weights.sum()


def _reach(distribution: Distribution) -> float:
    """The score beyond which the tails add nothing to the mean."""
    z = np.concatenate([-_REACHES, [-1, 1], _REACHES])
    x = at_scores(distribution, z).reshape(len(z), -1)
    left, (low, high), right = np.split(x, [len(_REACHES), len(_REACHES) + 2])
    beyond = special().ndtr(-_REACHES)[:, None] * np.maximum(low - left, right - high)
    heavy = (beyond > 1e-10 * (high - low)).any(axis=1)
    return float(_REACHES[min(heavy.sum(), len(_REACHES) - 1)])


def at_scores(distribution: Distribution, z: Array) -> Array:
    """The quantiles at normal scores `z`, of which the negative come first."""
    tail = special().ndtr(-np.abs(z)).reshape(-1, *[1] * max(len(distribution.batch_shape), 1))
    lower = int((z < 0).sum())
    halves = distribution.quantile(tail[:lower]), distribution.quantile(tail[lower:], upper=True)
    # The cap recedes too, or a mean that does not exist would settle at it.
    cap = 10 ** (75 + 2 * np.abs(z).max())
    points = np.clip(np.concatenate(halves), -cap, cap)
    if distribution.discrete or isinstance(distribution, Sure):
        return points
    # An end of the support has no probability, and may have no logarithm.
    low, high = distribution.support
    return np.clip(
        points, np.maximum(np.nextafter(low, high), np.add(low, 1e-150)), np.nextafter(high, low)
    )
