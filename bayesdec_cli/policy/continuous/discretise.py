"""Discretisation: a quadrature rule, as points with probabilities, for a continuous chance node.

The points are the quantiles x = F^-1(Phi(z)) at normal scores z. Up to 16 points, the scores and
their weights are those of Gauss-Hermite quadrature. More take the trapezoid rule at even steps of
t, where z = 4 sinh(t). Within the scores' reach, its error falls faster than any power of the count
for an analytic amount (Trefethen and Weideman, 2014), as 1 / count^2 at a kink and as 1 / count at
a jump. Where several distributions must share their points, each point takes the probability of its
cell: the values to which it is the nearest. A count keeps its own values, unless they are too many.

`adapted` then moves the points, and keeps their count:

1. Sharp evidence moves half of them to the modes of the posterior, as in adaptive quadrature
   (Naylor and Smith, 1982). Cells keep their prior probability, so the rule converges even if a
   mode is misplaced.
2. A node that a decision sees takes the points of the policy that is being followed.
3. The grid is cut where a formula jumps, which restores the error of 1 / count^2.

`threshold` and `spans` turn a choice at each point back into ranges of values.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from math import isqrt
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.distributions.base import REAL, Distribution, Domain, special
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.numerics.roots import find_peak
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.continuous.breakpoints import Breakpoints, by_case, stacked
from bayesdec_cli.policy.staged import widened

# The normal scores at which a grid may end. Beyond the last, a tail is too small for a float.
REACHES = (7.0, 12.0, 20.0, 30.0, 36.0)
# With fewer points a node than this, agreement may mean only that all of them missed something.
FEWEST_TO_SETTLE = 64
# Up to this many points, Gauss and Hermite's rule is the better one.
_MOST_GAUSS = 16
# Steps of the score widen beyond about this many standard deviations.
_STRETCH = 4.0
# A common grid is placed by pooling this many quantiles of each distribution.
_PILOT_POINTS = 48
# A discrete distribution keeps every value when it has no more than these.
_FULL_SUPPORT = 1_000
# A discrete family's values go on until a tail has at most this probability.
_DISCRETE_TAIL = 1e-16

# A point lies at least this far above a lower end or a cut, and a density is at most that.
_TINY, _HUGE = 1e-150, 1e150

# A grid needs this many points to give some to each piece between cuts.
_FEWEST_TO_CUT = 8
# The roots of a jump that is not affine are bracketed among this many points.
_CUT_SCAN = 129
# Cuts closer than this share of their size are one.
_SAME_CUT = 1e-11
# No threshold is stated more closely than this share of the gap between two points.
_FINEST_THRESHOLD = 1e-8

# A grid needs this many points to spare half of them for the evidence.
_FEWEST_TO_MOVE = 16
# Modes of a posterior are bracketed among the first many points, and the highest few are kept.
_SCAN, _MOST_MODES = 65, 4
# Each round keeps an eighth of a bracket, so these place a mode to about 1e-11 of it.
_ROUNDS = 12
# Falls in log density: at one standard deviation of a normal, and where nothing more counts.
_ONE_SD, _NEGLIGIBLE = 0.5, 40.0
# Evidence is sharp if under this share of the prior's points lie within an sd of the mode.
_SHARP = 0.04
# A mode's width is measured at these multiples of its first bracket, which is at least so wide.
_OFFSETS, _NARROWEST = 2.0 ** np.arange(-44, 12), 1e-200
# Below any log density, yet far enough from overflow to be multiplied by a distance.
_IMPOSSIBLE = -1e100

# The distribution of a node that is given, and its value.
Reading: TypeAlias = tuple[Formula, float]
LogDensity: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True)
class Mesh:
    """How finely all the continuous nodes of a problem are divided.

    Attributes
    ----------
    count
        The points of each node, or of the lattice. With 0 the median stands for each distribution,
        which is enough to check a file.
    reach, trim
        The normal score of the outermost points, and one beyond which points have no probability.
    seen, lengths
        The count for nodes that a decision sees, and the number of whole values of each discrete
        one. They are fixed so that a policy has one shape in all the cases of a batch.
    conditional
        Whether a node is also cut at jumps that involve earlier nodes, at each of their points.
    joint, apart
        Whether nodes share a lattice where they can, and the names of those that must not.
    mean_shift, design_points, weighted
        Where importance sampling moves the lattice, in normal scores, and whether its points are
        weighted back (see `qmc`).
    probes
        Single points in place of the lattice, by their scores, one for each case of a batch.
    """

    count: int = 0
    reach: float = REACHES[0]
    trim: float = 0.0
    seen: int = 0
    lengths: tuple[tuple[str, int], ...] = ()
    conditional: bool = False
    joint: bool = False
    apart: frozenset[str] = frozenset()
    mean_shift: tuple[float, ...] = ()
    design_points: tuple[tuple[float, ...], ...] = ()
    weighted: bool = True
    probes: tuple[tuple[float, ...], ...] = ()

    @property
    def grid_count(self) -> int:
        """The points of a node that is not on the lattice."""
        return (
            max(isqrt(self.count), 2 * _MOST_GAUSS)
            if self.joint and not self.probes
            else self.count
        )

    @property
    def coarse(self) -> bool:
        """A few points may give a smooth value exactly, but not the kink that information adds."""
        return not self.joint and self.count < FEWEST_TO_SETTLE

    def of(self, name: str, points: int | None, seen: bool) -> "Mesh":
        """The mesh of one node that is not on the lattice; its own `points` override the count."""
        count = self.seen if seen and self.seen else self.grid_count
        lengths = tuple(pair for pair in self.lengths if pair[0] == name)
        if points:
            return Mesh(points, lengths=lengths)
        return Mesh(count, self.reach, self.trim, lengths=lengths, conditional=self.conditional)

    def halved(self) -> "Mesh":
        """With half the points. Seen counts are odd, as all even ones agree near the median."""
        seen = self.seen // 2 | 1 if self.seen else 0
        return replace(self, count=max(self.count // 2, 1), seen=seen)

    def tail_test(self, reach: float) -> tuple["Mesh", "Mesh"]:
        """Two coarse grids with the same points, which differ in the tails out to `reach`."""
        count = isqrt(self.count * (self.seen or self.count))
        coarse = max(count // 4, _MOST_GAUSS + 2) if count >= 2 * _MOST_GAUSS else count
        wide = replace(self, count=coarse, seen=0).widened(reach)
        return replace(wide, trim=self.reach), wide

    def widened(self, reach: float) -> "Mesh":
        """With the same points, and more beyond them."""
        if self.count <= _MOST_GAUSS:
            return replace(self, reach=reach)
        end, wider = np.arcsinh(np.array([self.reach, reach]) / _STRETCH)
        step = 2 * end / (self.count - 1)
        more = int((wider - end) / step)
        reach = _STRETCH * float(np.sinh(end + more * step))
        return replace(self, count=self.count + 2 * more, reach=reach)

    def holding(self, grids: Iterable[tuple[str, "Grid"]]) -> "Mesh":
        """With the counts of the seen `grids` fixed, and room for the discrete ones to spread."""
        sizes = sorted((name, len(grid.points)) for name, grid in grids if grid.discrete)
        lengths = {name: size + min(2 * size + 16, 256) for name, size in sizes}
        return replace(self, seen=self.grid_count, lengths=tuple(lengths.items()))

    def probing(self, z: Array) -> "Mesh":
        """With the single points `z` [case, dimension] in place of the lattice."""
        return replace(self, count=1, probes=tuple(map(tuple, z.tolist())))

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

    def span(self, point: int) -> list[float | None]:
        """The values that one point stands for; any, if the points are not in one order."""
        ordered = not self.grain and self.points.size == len(self.points)
        return spans(self, point, point) if ordered else [None, None]


class Sure(Distribution):
    """One value, as for the reading of a test that is not made."""

    name = "sure"
    domains: ClassVar[dict[str, Domain]] = {"value": REAL}

    def __init__(self, value: Value) -> None:
        super().__init__(value)
        self.low = self.high = self.arguments[0]

    def _logpdf(self, x: Array) -> Any:
        return 0.0

    def _tail(self, x: Array, upper: bool) -> Any:
        return float(upper)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return p + self.arguments[0]


class Determined(Sure):
    """A function of other nodes. While its values are whole, it keeps them, as a count does."""

    def __init__(self, value: Value) -> None:
        super().__init__(value)
        self.discrete = not np.any(np.mod(value, 1))


def adapted(
    name: str,
    grids: Sequence[Grid],
    distributions: Sequence[Distribution],
    mesh: Mesh,
    values: Values,
    breakpoints: Breakpoints | None,
    readings: Sequence[Reading],
    seen: tuple[Chooser, Hashable] | None,
) -> Sequence[Grid]:
    """The `grids` of the `distributions` of the node `name`, moved to where they are needed.

    Parameters
    ----------
    mesh
        The node's own, from `Mesh.of`.
    values
        The parameters, and earlier nodes along their own axes.
    breakpoints
        None if the file sets the node's `points`, which are then neither moved to modes nor cut.
    readings
        The continuous nodes that are given.
    seen
        If a decision sees the node: the chooser, and the key of the points in its policy.
    """
    if breakpoints:
        parameters = breakpoints.parameters
        grids = _around_evidence(name, grids, distributions, readings, parameters, values)
    if seen:
        grids = _on_policy_points(seen[1], distributions, grids, seen[0])
    if breakpoints:
        known = values if mesh.conditional and not seen else _of_batch(values)
        grids = _cut_at_jumps(name, grids, distributions, breakpoints, known)
    return [_trimmed(grid, mesh) for grid in grids]


def _of_batch(values: Values) -> Values:
    """The values that vary with the case alone, and not with any node."""
    return {name: value for name, value in values.items() if np.ndim(value) < 2}


def discretise(distribution: Distribution, mesh: Mesh) -> Grid:
    """Points for each setting of the arguments; a discrete family keeps its own values."""
    if distribution.discrete:
        return _integer_grids([distribution], mesh)[0]
    z, p = _scores(mesh)
    points = at_scores(distribution, z)
    return Grid(points, p.reshape(-1, *[1] * (points.ndim - 1)), False, *tails([distribution]))


def common_grids(
    distributions: Sequence[Distribution], mesh: Mesh, weighed: bool = True
) -> list[Grid]:
    """A grid for each, with points [point, batch] that are the same whatever their parents do.

    Unless they must be `weighed`, their probabilities may be left empty.
    """
    if all(d.discrete or isinstance(d, Sure) for d in distributions) and any(
        d.discrete for d in distributions
    ):
        return _integer_grids(distributions, mesh)
    if len(distributions) == 1 and len(distributions[0].batch_shape) <= 1:
        return [discretise(distributions[0], mesh)]
    z = _scores(Mesh(_PILOT_POINTS).widened(mesh.reach) if mesh.count > _PILOT_POINTS else mesh)[0]
    pooled = stacked([by_case(at_scores(distribution, z)) for distribution in distributions])
    points, flags = evenly_ranked(pooled, mesh.count), tails(distributions)
    if not weighed:
        return [Grid(points, np.empty(0), False, *flags) for _ in distributions]
    far = mesh.reach > REACHES[0]
    return [Grid(points, _cell_probabilities(d, points, far), False, *flags) for d in distributions]


def _cut_at_jumps(
    name: str,
    grids: Sequence[Grid],
    distributions: Sequence[Distribution],
    breakpoints: Breakpoints,
    known: Values,
) -> Sequence[Grid]:
    """The grids of the node `name`, cut at each jump that needs only what is `known` besides."""
    points = grids[0].points
    if grids[0].discrete or len(points) < _FEWEST_TO_CUT or not breakpoints.jumps_with(name):
        return grids
    scan = evenly_ranked(by_case(points), _CUT_SCAN)
    cuts = breakpoints.cuts(name, known, scan, len(points) // 2)
    if cuts is None:
        return grids
    return [_cut_at(grid, d, cuts) for grid, d in zip(grids, distributions, strict=True)]


def _cut_at(grid: Grid, distribution: Distribution, cuts: Array) -> Grid:
    """With the exact probability, and at least one point, between any `cuts` [cut, ..., batch].

    The count and the order of the points are kept. Cuts beyond the outer points are ignored.
    """
    axes, count = max(grid.points.ndim, cuts.ndim) - 2, len(grid.points)
    points, cuts = widened(grid.points, axes), widened(cuts, axes)
    cuts = np.sort(np.where((points[0] < cuts) & (cuts < points[-1]), cuts, np.inf), axis=0)
    with np.errstate(invalid="ignore"):
        cuts[1:][np.diff(cuts, axis=0) <= _SAME_CUT * np.abs(cuts[:-1])] = np.inf
    used = np.isfinite(cuts).sum(axis=0)
    if not 0 < used.max() <= count // 2:
        return grid
    cuts = np.sort(cuts, axis=0)[: used.max()]
    # The first point above each cut; a crowd of cuts takes points from its neighbours.
    rank = np.arange(len(cuts)).reshape(-1, *[1] * (points.ndim - 1))
    first = np.stack([(points < cut).sum(axis=0) for cut in cuts])
    first = np.minimum(np.maximum.accumulate(first - rank), count - used) + rank
    starts = np.zeros((count + 1, *cuts.shape[1:]), dtype=np.intp)
    np.put_along_axis(starts, np.where(rank < used, first, count), 1, axis=0)
    piece = starts[:-1].cumsum(axis=0)
    ends = np.concatenate([np.full_like(cuts[:1], -np.inf), cuts, np.full_like(cuts[:1], np.inf)])
    low, high = (np.take_along_axis(ends, piece + side, axis=0) for side in (0, 1))
    last = np.diff(piece, axis=0, append=len(ends)) > 0
    with np.errstate(invalid="ignore"):
        alone = last & (starts[:-1] > 0) & (high < np.inf)
        inside = np.where(points > low, points, low + _SAME_CUT * np.abs(low) + _TINY)
        points = np.where(alone, (low + high) / 2, inside)

    axes = max(axes, len(distribution.batch_shape) - 1)
    ends, piece, last, p = (widened(x, axes) for x in (ends, piece, last, grid.p))

    def held(total: Array, exact: Array) -> Array:
        """A rising `total` at the top of each point's cell, held to the `exact` one at cuts."""
        least, most = (np.take_along_axis(exact, piece + side, axis=0) for side in (0, 1))
        return np.where(last, most, np.clip(total, least, most))

    # Each tail is summed from its own end, to keep its digits.
    below = held(p.cumsum(axis=0), distribution.cdf(ends))
    beyond = np.concatenate([p[:0:-1].cumsum(axis=0)[::-1], np.zeros_like(p[:1])])
    above = held(-beyond, -distribution.sf(ends))
    lower, upper = np.diff(below, axis=0, prepend=0), np.diff(above, axis=0, prepend=-1)
    return grid._replace(points=points, p=np.maximum(np.where(below < 0.5, lower, upper), 0))


def _trimmed(grid: Grid, mesh: Mesh) -> Grid:
    """Without the probability of the tails beyond the mesh's `trim`."""
    if not mesh.trim:
        return grid
    least = min(special().ndtr(-mesh.trim), _DISCRETE_TAIL if grid.discrete else 1)
    beyond = np.minimum(grid.p.cumsum(axis=0), grid.p[::-1].cumsum(axis=0)[::-1])
    points = _within_floats(grid.points, mesh.trim)
    return grid._replace(points=points, p=np.where(beyond < least, 0.0, grid.p))


def evenly_ranked(values: Array, count: int) -> Array:
    """`count` points along the first axis, as dense as `values` are, from end to end."""
    ranked = np.sort(values, axis=0)
    last = len(ranked) - 1
    ranks = np.linspace(0, last, count) if count > 1 else np.array([last / 2])
    below = ranks.astype(int)
    share = (ranks - below).reshape(-1, *[1] * (ranked.ndim - 1))
    return ranked[below] + share * (ranked[np.minimum(below + 1, last)] - ranked[below])


def _cell_probabilities(distribution: Distribution, points: Array, far: bool = False) -> Array:
    """The probability that each of `points` is the nearest; `far` if the far tails matter."""
    points = _lined_up(points, distribution)
    edges = (points[:-1] + points[1:]) / 2
    below = distribution.cdf(edges)
    p = np.diff(below, axis=0, prepend=0, append=1)
    if far or p.shape[-1] == 1:
        # The upper tail loses its digits beyond 1e-16, which only a whole batch can put up with.
        above = -np.diff(distribution.sf(edges), axis=0, append=0)
        np.copyto(p[1:], above, where=below > 0.5)
    return np.maximum(p, 0, out=p)


def _capped(grid: Grid, distributions: Sequence[Distribution]) -> Grid:
    """With points above a count's support moved to its top, where amounts are sure to exist."""
    if not grid.discrete:
        return grid
    most = _outermost(np.maximum, [d.support[1] for d in distributions])
    return grid._replace(points=np.minimum(grid.points, most))


def observed(distribution: Distribution, value: float) -> Grid:
    """The one point that was seen, weighted by its likelihood."""
    point = np.full((1, 1), value)
    likelihood = np.minimum(distribution.pdf(_lined_up(point, distribution)), _HUGE)
    return Grid(point, likelihood, distribution.discrete)


def _lined_up(points: Array, distribution: Distribution) -> Array:
    """`points` [point, ..., batch], with an axis for each of the distribution's own."""
    return widened(points, len(distribution.batch_shape) - 1)


def tails(distributions: Sequence[Distribution]) -> tuple[bool, bool]:
    """Whether the distribution's tails are unbounded, and whether they are heavy."""
    endless = [d for d in distributions if any(np.isinf(end).any() for end in d.support)]
    return bool(endless), not all(np.isfinite(d.sd).all() for d in endless)


def _integer_grids(distributions: Sequence[Distribution], mesh: Mesh) -> list[Grid]:
    """On whole numbers: all that are likely, or an even choice of them where they are many."""
    if mesh.lengths:
        return _integer_grids_of_length(distributions, mesh.lengths[0][1], mesh.reach)
    count = mesh.count
    low = min(np.min(d.support[0]) for d in distributions)
    high = max(np.max(d.support[1]) for d in distributions)
    if endless := bool(high - low >= _FULL_SUPPORT):
        tail = min(special().ndtr(-mesh.reach), _DISCRETE_TAIL)
        low = min(d.quantile(tail).min() for d in distributions)
        high = max(d.quantile(tail, upper=True).max() for d in distributions)
    if count and high - low < max(count, _FULL_SUPPORT):
        points = np.arange(low, high + 1, dtype=float)
    else:
        z = (
            _sinh_trapezoid(_PILOT_POINTS, mesh.reach)[0]
            if count > _MOST_GAUSS
            else _gauss_hermite(count)[0]
        )
        pooled = np.concatenate([at_scores(d, z).ravel() for d in distributions])
        points = np.unique(np.round(evenly_ranked(pooled, count)))
    points, far = points[:, None], mesh.reach > REACHES[0]
    return [Grid(points, _cell_probabilities(d, points, far), True, endless) for d in distributions]


def _integer_grids_of_length(
    distributions: Sequence[Distribution], length: int, reach: float
) -> list[Grid]:
    """Just `length` whole numbers around each case's likely ones; some may be impossible."""
    least = _outermost(np.minimum, [d.support[0] for d in distributions])
    tail, far = special().ndtr(-reach), reach > REACHES[0]
    low = _outermost(np.minimum, [d.quantile(tail) for d in distributions])
    high = _outermost(np.maximum, [d.quantile(tail, upper=True) for d in distributions])
    # With an odd step each value has one nearest point, so the mean is kept.
    step = np.ceil((high - low + 1) / length) // 2 * 2 + 1
    start = np.maximum((low + high - step * (length - 1)) // 2, least)
    points = start + step * np.arange(length)[:, None]
    return [
        Grid(points, _cell_probabilities(d, points, far), True, *tails(distributions))
        for d in distributions
    ]


def _outermost(pick: np.ufunc, ends: Iterable[Value]) -> Array:
    """The least or the greatest of `ends` in each case, over all states of the parents."""
    return reduce(pick, (pick.reduce(by_case(end)) for end in ends))


def _scores(mesh: Mesh) -> tuple[Array, Array]:
    return (
        _gauss_hermite(mesh.count)
        if mesh.count <= _MOST_GAUSS
        else _sinh_trapezoid(mesh.count, mesh.reach)
    )


@lru_cache
def _gauss_hermite(count: int) -> tuple[Array, Array]:
    """A count of 0 asks only for the median."""
    z, weights = np.polynomial.hermite_e.hermegauss(max(count, 1))
    return z, weights / weights.sum()


def _sinh_trapezoid(count: int, reach: float) -> tuple[Array, Array]:
    steps = np.linspace(-1, 1, count) * np.arcsinh(reach / _STRETCH)
    z = _STRETCH * np.sinh(steps)
    weights = np.exp(-(z**2) / 2) * np.cosh(steps)
    weights[[0, -1]] /= 2
    return z, weights / weights.sum()


def _within_floats(points: Array, reach: float) -> Array:
    """Clipped against overflow. The cap grows with the reach, or an infinite mean would settle."""
    cap = 10 ** (75 + 2 * reach)
    return np.clip(points, -cap, cap)


def at_scores(distribution: Distribution, z: Array) -> Array:
    """The quantiles at normal scores `z`, of which the negative come first."""
    tail = special().ndtr(-np.abs(z)).reshape(-1, *[1] * max(len(distribution.batch_shape), 1))
    lower = int((z < 0).sum())
    halves = distribution.quantile(tail[:lower]), distribution.quantile(tail[lower:], upper=True)
    points = _within_floats(np.concatenate(halves), np.abs(z).max())
    if distribution.discrete or isinstance(distribution, Sure):
        return points
    # An end of the support has no probability, and may have no logarithm.
    low, high = distribution.support
    return np.clip(
        points, np.maximum(np.nextafter(low, high), np.add(low, _TINY)), np.nextafter(high, low)
    )


def _around_evidence(
    name: str,
    grids: Sequence[Grid],
    distributions: Sequence[Distribution],
    readings: Sequence[Reading],
    parameters: Parameters,
    values: Values,
) -> Sequence[Grid]:
    """The grids of the node `name`, with as many points, given the `readings` of other nodes.

    A reading counts if its distribution names this node, and only parameters besides.
    """
    points = grids[0].points
    if not readings or grids[0].discrete or len(points) < _FEWEST_TO_MOVE:
        return grids
    known = {
        key: value
        for key, value in _of_batch(values).items()
        if name not in parameters.closure(frozenset([key]))
    }
    telling = [
        (formula, seen)
        for formula, seen in readings
        if parameters.closure(formula.names) - known.keys() - parameters.declared.keys() == {name}
    ]
    if not telling:
        return grids

    def log_posterior(evidence: Sequence[Reading], x: Array) -> Array:
        there = parameters.resolve({**known, name: x})
        total = sum(_log_likelihood(formula.unchecked(there), seen) for formula, seen in evidence)
        if len(distributions) == 1 and len(distributions[0].batch_shape) < 2:
            total = total + distributions[0].logpdf(x)
        return np.nan_to_num(total + 0 * x, nan=-np.inf)

    z = np.linspace(-REACHES[-1], REACHES[-1], _SCAN)
    outlines = [at_scores(distribution, z) for distribution in distributions]
    scan = evenly_ranked(stacked([evenly_ranked(by_case(x), _SCAN) for x in outlines]), _SCAN)
    # Readings may be alternatives, on different branches, as well as hold together.
    sets = [telling, *([one] for one in telling if 1 < len(telling) <= _MOST_MODES)]
    with np.errstate(all="ignore"):
        found = [_modes(partial(log_posterior, evidence), scan) for evidence in sets]
    cases = max(part.shape[-1] for part in found)
    mode, sd, extent = np.concatenate([p + np.zeros(cases) for p in found], axis=1)
    near = (np.abs(by_case(points) - mode[:, None]) <= sd[:, None]).mean(axis=1)
    sharp = (near < _SHARP).any(axis=0)
    each = len(points) // 2 // len(mode)
    if not sharp.any() or each < 2:
        return grids
    # Even steps near a mode, and growing ones beyond, suit a likelihood with heavy tails too.
    steps = np.linspace(-1, 1, each)[:, None, None] * np.arcsinh(extent / (2 * sd))
    local = by_case(np.clip(mode + 2 * sd * np.sinh(steps), scan[0], scan[-1]))
    local = local.reshape(len(local), *[1] * (points.ndim - 2), cases)
    kept = points[np.linspace(0, len(points) - 1, len(points) - len(local)).round().astype(int)]
    shape = np.broadcast_shapes(kept.shape[1:], local.shape[1:])
    both = [np.broadcast_to(part, (len(part), *shape)) for part in (kept, local)]
    moved = np.where(sharp, np.sort(np.concatenate(both), axis=0), points)
    return [
        grid._replace(
            points=moved,
            p=np.where(sharp, _cell_probabilities(d, moved, True), _lined_up(grid.p, d)),
        )
        for grid, d in zip(grids, distributions, strict=True)
    ]


def _log_likelihood(distribution: Distribution, seen: float) -> Array:
    """Where the reading is impossible, the nearer miss is the higher, to lead the search."""
    logs = distribution.logpdf(seen)
    low, high = distribution.support
    miss = np.maximum(np.subtract(low, seen), np.subtract(seen, high))
    return np.where(miss > 0, _IMPOSSIBLE * miss, logs)


def _modes(log_density: LogDensity, scan: Array) -> Array:
    """The place, the sd and the extent of the highest modes, as [3, mode, case]."""
    heights = log_density(scan)
    scan = np.broadcast_to(scan, heights.shape)
    padded = np.pad(heights, [(1, 1), (0, 0)], constant_values=-np.inf)
    peaks = (heights > padded[:-2]) & (heights >= padded[2:])
    count = np.clip(peaks.sum(axis=0).max(), 1, _MOST_MODES)
    at = np.argsort(np.where(peaks, -heights, np.inf), axis=0, kind="stable")[:count]
    low, high = (np.take_along_axis(scan, (at + way).clip(0, _SCAN - 1), 0) for way in (-1, 1))
    offsets = _OFFSETS[:, None, None] * np.maximum(high - low, _NARROWEST)
    mode = find_peak(log_density, low, high, _ROUNDS)
    falls = log_density(mode) - np.maximum(log_density(mode - offsets), log_density(mode + offsets))
    sd, extent = (
        np.where(falls > fall, offsets, offsets[-1]).min(axis=0) for fall in (_ONE_SD, _NEGLIGIBLE)
    )
    return np.stack([mode, sd / 2, extent])


def _on_policy_points(
    key: Hashable, distributions: Sequence[Distribution], grids: Sequence[Grid], chooser: Chooser
) -> Sequence[Grid]:
    """`grids`, moved onto the points that the chooser's policy speaks of.

    A policy is a choice for each point, so the points are a part of it, kept under `key`. One that
    is followed, or that serves a whole batch, then has the same thresholds in every case.
    """
    own = grids[0].points
    points = chooser.follows.get(key, own)
    if chooser.pooled and points is own and own.shape[-1] > 1:
        some = own[..., :: 1 + own.shape[-1] // 256]
        ends = [own.min(axis=(0, -1))[None], own.max(axis=(0, -1))[None]]
        pooled = np.concatenate([*np.moveaxis(some, -1, 0), *ends])
        points = evenly_ranked(pooled, len(own))[..., None]
        points = np.round(points) if grids[0].discrete else points
    chooser.made[key] = points
    if points is own:
        return [_capped(grid, distributions) for grid in grids]
    # A case may lie far beyond the policy's points; the outer ones then go out to meet it.
    middle = (own[len(own) // 2] + own[(len(own) - 1) // 2]) / 2
    reaching = points + np.zeros_like(middle)
    reaching[0], reaching[-1] = np.minimum(points[0], middle), np.maximum(points[-1], middle)
    moved = []
    for distribution, grid in zip(distributions, grids, strict=True):
        p = _cell_probabilities(distribution, points)
        if len(points) == len(grid.p):
            p = np.where((points == own).all(axis=0), grid.p, p)
        moved.append(_capped(grid._replace(points=reaching, p=p), distributions))
    return moved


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


class Threshold(NamedTuple):
    """The best `estimate`, and that as it is `stated`: with no digit finer than its error."""

    estimate: float
    stated: float


def threshold(points: Array, gaps: Array, below: int, doubt: float = 0.0) -> Threshold:
    """Where a choice changes between `points[below]` and the next.

    `gaps` [point] are the scores of the lower option less those of the upper, and NaN where they
    are unknown. The root of their chord is corrected by the parabola through the next point on
    either side. The error is the larger correction, or twice their difference, which at a jump is
    half the gap between the points. The caller adds its own `doubt` to it.
    """
    pair = slice(below, below + 2)
    (low, high), (left, right) = points[pair].tolist(), gaps[pair].tolist()
    width = high - low
    root, error = low + width / 2, width / 2
    if width > 0 and left <= 0 <= right and 0 < right - left < math.inf:
        slope = (right - left) / width
        root = low - left / slope
        outer = [at for at in (below - 1, below + 2) if 0 <= at < len(points)]
        x = points[outer]
        with np.errstate(all="ignore"):
            curvatures = ((gaps[outer] - left) / (x - low) - slope) / (x - high)
            corrections = curvatures * (root - low) * (high - root) / slope
        corrections = corrections[np.isfinite(corrections)]
        if len(corrections):
            root = min(max(root + float(corrections.mean()), low), high)
            error = min(float(max(np.abs(corrections).max(), 2 * np.ptp(corrections))), error)
    error = max(error + doubt, _FINEST_THRESHOLD * (width or 1.0))
    return Threshold(root, round(root, -math.ceil(math.log10(2 * error))) + 0.0)
