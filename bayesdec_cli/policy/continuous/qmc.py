"""Quasi-Monte Carlo with importance sampling, for more continuous nodes than a grid has room for.

Point i of a shifted rank-1 lattice of n = 2^m gives node j its quantile of rank (i a^j + s_j) mod n
(Korobov, 1959; Sloan and Joe, 1994), with the ranks in the order of the tent transform. So each
node takes every rank once. The error falls almost as 1 / n for a smooth amount in which few nodes
interact, and more slowly otherwise; `integration` estimates it.

The points' normal scores z come from a mixture q of normal components. Their weights are
phi(z) / q(z), scaled to add up to one, so the rule converges even if a component is badly placed
(defensive mixtures: Hesterberg, 1995). `importance_mesh` places the components:

- At least half of the points lie around a mean shift, towards the tail of a skewed amount.
- A rare event has a design point, the likeliest z on its boundary g(z) = 0, as in first-order
  reliability analysis (Hasofer and Lind, 1974; Rackwitz and Fiessler, 1978).
- An exponential utility with risk tolerance r has most of its integral where
  loss(z) / r - |z|^2 / 2 is greatest (Glasserman, Heidelberger and Shahabuddin, 1999).
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import isqrt, prod
from typing import TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.distributions.base import Distribution, special
from bayesdec_cli.policy.continuous.discretise import (
    REACHES,
    Grid,
    Mesh,
    at_scores,
    discretise,
    tails,
)

# The best of a search by the weighted P2 criterion, for n from 2^10 to 2^20 and up to 40 nodes.
_MULTIPLIER = 199_853
# Quantiles are dear, so they are interpolated among this many times sqrt(n) of them. That errs as
# 1 / n, like the lattice itself, and so shows in the same estimate of the error. Four PERT nodes
# take over ten times as long without it.
_KNOTS = 8
# A discrete family's quantiles are looked up among at most this many of its values.
_COUNTS = 2**13
# Shifted scores also spread, by this share of the shift, which keeps the weights bounded.
_SPREAD = 0.4
# Beyond this score, a probability below it rounds to one.
_UPPER_TAIL = 8.0

# Finding a mean shift takes two lattices of the first size for each node, up to the second many.
_PILOT, _MOST_SHIFTED = 2048, 30
# Other options need the middle, so a mean shift stops at this score.
_LARGEST_SHIFT = 1.8
# Slopes are taken over this distance either way, which is wide enough for a count to move.
_DIFFERENCE = 0.5
# A search moves at most the first distance a step, and has arrived when it moves under the second.
_LONGEST_STEP, _ARRIVED, _MOST_STEPS = 2.0, 0.1, 24
# A design point is kept only if it is this far from the origin, and that far from a likelier one.
_LEAST_DISTANCE, _LEAST_APART = 2.0, 0.7
# So many searches are made at most, and so many of their answers kept.
_MOST_SOUGHT, _MOST_DESIGN_POINTS = 32, 16
# A slope below this share of the amounts is rounding.
_FLAT = 1e-9
# In finding where limit states meet, singular values below this share of the largest are dropped.
_PARALLEL = 1e-2

# The options' losses [option, case] on a mesh, and each formula's limit states [function, case].
LossesOn: TypeAlias = Callable[[Mesh], Array]
LimitStatesOn: TypeAlias = Callable[[Mesh], list[Array]]


@lru_cache(maxsize=2)
def index_grid(mesh: Mesh, dimensions: tuple[int, ...]) -> Grid:
    """The numbers of the points, and their probabilities when nodes take these `dimensions`."""
    index = np.arange(mesh.count)
    p = np.ones(mesh.count)
    if mesh.weighted and (any(mesh.mean_shift) or mesh.design_points):
        # The log of each component's density, over the standard normal's.
        logs = np.zeros((1 + len(mesh.design_points), mesh.count))
        for dimension in dimensions:
            z, (centres, spreads) = _scores(mesh, dimension), _components(mesh, dimension)
            for k in np.flatnonzero(centres):
                standard = (z - centres[k]) / spreads[k]
                logs[k] += (z**2 - standard**2) / 2 - np.log(spreads[k])
        top = logs.max(axis=0)
        p = np.exp(-top) / (np.bincount(_cycle(mesh)) @ np.exp(logs - top))
    p /= p.sum()
    return Grid(index[:, None], p[:, None], grain=p.max())


def on_lattice(distribution: Distribution, index: Array, mesh: Mesh, dimension: int) -> Grid:
    """A node's value at every point; their `index` broadcasts against its arguments."""
    if mesh.probes:
        z = np.array([probe[dimension] for probe in mesh.probes]) + 0 * index
        z = z.clip(-REACHES[-1], REACHES[-1])
    else:
        z = _scores(mesh, dimension).reshape(index.shape)
    shape = np.broadcast_shapes(z.shape, distribution.batch_shape)
    settings, knots = prod(distribution.batch_shape), _KNOTS * isqrt(mesh.count)
    if distribution.discrete and settings == 1:
        grid = discretise(distribution, Mesh(_COUNTS))
        points = grid.points.ravel()[grid.p.cumsum()[:-1].searchsorted(special().ndtr(z))]
    elif distribution.discrete or mesh.probes or knots * settings >= prod(shape):
        points = _quantiles(distribution, z)
    else:
        points = _interpolated(distribution, z, knots)
    return Grid(points, np.ones(1), False, *tails([distribution]), 1 / mesh.count)


def _quantiles(distribution: Distribution, z: Array) -> Array:
    points = distribution.quantile(special().ndtr(np.minimum(z, _UPPER_TAIL)))
    if z.max() > _UPPER_TAIL:
        upper = distribution.quantile(special().ndtr(-np.maximum(z, 0)), upper=True)
        points = np.where(z > _UPPER_TAIL, upper, points)
    return points


def _interpolated(distribution: Distribution, z: Array, knots: int) -> Array:
    low, high = z.min(), z.max()
    table = at_scores(distribution, np.linspace(low, high, knots)).reshape(knots, -1)
    place = (z - low) * ((knots - 1) / (high - low))
    below = np.minimum(place.astype(np.intp), knots - 2)
    settings = table.shape[1]
    at = below * settings + np.arange(settings).reshape(distribution.batch_shape)
    return np.asarray(table.take(at) + (place - below) * np.diff(table, axis=0).take(at))


@lru_cache(maxsize=8)
def _scores(mesh: Mesh, dimension: int) -> Array:
    """The normal score of each point."""
    count, cycle = mesh.count, _cycle(mesh)
    shift = np.random.default_rng([count, dimension]).integers(count)
    ranks = (np.arange(count) * pow(_MULTIPLIER, dimension, count) + shift) & (count - 1)
    centres, spreads = _components(mesh, dimension)
    z = _standard_scores(count).take(ranks).reshape(-1, len(cycle))
    return np.asarray(centres[cycle] + spreads[cycle] * z).ravel().clip(-REACHES[-1], REACHES[-1])


def _components(mesh: Mesh, dimension: int) -> tuple[Array, Array]:
    """The mean and the sd of each component of the mixture along one dimension."""
    shift = mesh.mean_shift[dimension] if mesh.mean_shift else 0.0
    centres = np.array([shift, *(point[dimension] for point in mesh.design_points)])
    spreads = np.ones(len(centres))
    spreads[0] += _SPREAD * abs(shift) * mesh.weighted
    return centres, spreads


def _cycle(mesh: Mesh) -> Array:
    """The components that points take in turn. The points of each turn are themselves a lattice."""
    count = len(mesh.design_points)
    cycle = np.zeros(2 << (count - 1).bit_length() if count else 1, dtype=np.intp)
    cycle[1::2] = 1 + np.arange(len(cycle) // 2) % max(count, 1)
    return cycle


@lru_cache(maxsize=4)
def _standard_scores(count: int) -> Array:
    """By rank. They rise and fall again (the tent transform), which makes amounts periodic."""
    rising = special().ndtri((np.arange(count) + 0.5) / count)
    return np.concatenate([rising[::2], rising[1::2][::-1]])


def importance_mesh(
    lattice: Mesh,
    losses_on: LossesOn,
    limit_states_on: LimitStatesOn,
    risk_tolerance: Value | None,
) -> Mesh:
    """The plain `lattice`, with the mean shift and the design points of one case.

    The searches go to places at which a formula may have no value. That fault in the input ends a
    search, and is raised only if the lattice itself meets it.
    """
    found = design_points(lambda z: limit_states_on(lattice.probing(z)), len(lattice.mean_shift))
    if risk_tolerance is not None:
        found = [*_utility_peaks(lattice, losses_on, risk_tolerance), *found]
    return replace(
        lattice,
        mean_shift=tuple(_mean_shift(lattice, losses_on).tolist()),
        design_points=tuple(tuple(point.tolist()) for point in _far_apart(found)),
    )


def _mean_shift(lattice: Mesh, losses_on: LossesOn) -> Array:
    """Half the shift of exponential tilting, for the option that the nodes move most.

    Along its steepest direction a product of lognormals grows as exp(s t), so its mean comes mostly
    from around t = s. For a sum s is near 0.
    """

    def moved(scores: Array) -> Array:
        shift = tuple(scores.tolist())
        mesh = replace(lattice, count=_PILOT, mean_shift=shift, weighted=False)
        return losses_on(mesh)[:, 0]

    origin = np.array(lattice.mean_shift)
    if len(origin) <= _MOST_SHIFTED:
        with suppress(ProblemError), np.errstate(all="ignore"):
            middle = moved(origin)
            slopes = np.array([moved(step) - moved(-step) for step in np.eye(len(origin))])
            lengths = np.linalg.norm(slopes, axis=0)
            if lengths.max() > _FLAT * np.abs(middle).max():
                option = lengths.argmax()
                way = slopes[:, option] / lengths[option]
                ahead, behind = (moved(way) - middle)[option], (middle - moved(-way))[option]
                if ahead and ahead * behind >= 0:
                    growth = np.log(abs(ahead / behind))
                    return np.asarray(way * np.clip(growth / 2, -_LARGEST_SHIFT, _LARGEST_SHIFT))
    return origin


def design_points(by_formula: Callable[[Array], list[Array]], dimensions: int) -> list[Array]:
    """The design point of each rare limit state, and where all those of one formula meet.

    For scores [point, dimension], `by_formula` gives each formula's limit states [function, point].
    """

    def nearest_root(z: Array, height: Array, slope: Array) -> Array:
        return np.asarray(slope * (((slope * z).sum(1) - height) / (slope**2).sum(1))[:, None])

    # Off the origin, where a * b or a^2 has no slope; from both sides, as those have two answers.
    start = np.random.default_rng(0).uniform(0.1, 0.3, dimensions)
    try:
        groups = by_formula(start[None])
    except ProblemError:
        return []
    formulas = np.repeat(range(len(groups)), [*map(len, groups)]).astype(int)
    if not len(formulas):
        return []
    rows = np.unique(np.linspace(0, len(formulas) - 1, _MOST_SOUGHT).round().astype(int))
    starts = np.repeat([start, -start], len(rows), axis=0)
    z = _iterate(lambda z: np.concatenate(by_formula(z)), np.tile(rows, 2), starts, nearest_root)
    found = list(z)
    for formula in np.unique(formulas[rows]):
        own = z[: len(rows)][formulas[rows] == formula]
        own = own[np.isfinite(own).all(axis=1)]
        if len(own) > 1:
            found.append(np.linalg.lstsq(own, (own**2).sum(axis=1), rcond=_PARALLEL)[0])
    return _far_apart([point for point in found if _norm(point) < REACHES[1]])


def _far_apart(found: list[Array]) -> list[Array]:
    """The points that neither plain points nor a likelier one of them would cover."""
    kept: list[Array] = []
    for point in sorted(found, key=_norm):
        if _norm(point) > _LEAST_DISTANCE and all(
            _norm(point - other) > _LEAST_APART for other in kept
        ):
            kept.append(point)
    return kept[:_MOST_DESIGN_POINTS]


def _utility_peaks(lattice: Mesh, losses_on: LossesOn, risk_tolerance: Value) -> list[Array]:
    """For each option, the root of z = gradient of loss(z) / r."""
    origin = np.array([lattice.mean_shift])
    options = np.arange(min(len(losses_on(lattice.probing(origin))), _MOST_SOUGHT))
    z = _iterate(
        lambda z: losses_on(lattice.probing(z)) / risk_tolerance,
        options,
        origin.repeat(len(options), axis=0),
        lambda z, _, slope: slope,
    )
    return [point for point in z if _norm(point) < REACHES[-1]]


def _iterate(
    functions: Callable[[Array], Array],
    rows: Array,
    z: Array,
    target: Callable[[Array, Array, Array], Array],
) -> Array:
    """Move each of `z` [search, dimension] to its `target`, from its own function and gradient.

    `functions` gives [function, point], and search i follows function `rows[i]`. One that finds no
    slope ends as NaN.
    """
    searches, dimensions = z.shape
    axes = _DIFFERENCE * np.eye(dimensions)
    stencil = np.vstack([np.zeros(dimensions), axes, -axes])
    lost, last = np.zeros(searches, dtype=bool), np.zeros_like(z)
    longest = np.full((searches, 1), _LONGEST_STEP)
    with suppress(ProblemError), np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            points = (z[:, None] + stencil).reshape(-1, dimensions)
            found = functions(points) + np.zeros(len(points))
            heights = found.reshape(len(found), searches, -1)[rows, np.arange(searches)]
            ahead, behind = np.split(heights[:, 1:], 2, axis=1)
            step = target(z, heights[:, 0], (ahead - behind) / (2 * _DIFFERENCE)) - z
            lost |= ~np.isfinite(step).all(axis=1)
            step[lost] = 0
            # A search that turns back has overshot, as at a kink.
            longest[(step * last).sum(axis=1) < 0] /= 2
            last = step * np.minimum(1, longest / np.linalg.norm(step, axis=1, keepdims=True))
            z = z + last
            if np.linalg.norm(last, axis=1).max() < _ARRIVED:
                break
    return np.where(lost[:, None], np.nan, z)


def _norm(z: Array) -> float:
    return float(np.linalg.norm(z))
