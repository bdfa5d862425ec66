"""Quasi-Monte Carlo: joint points for many continuous nodes, where a grid has no room.

Point i of a rank-1 lattice of n = 2^m gives the node of dimension j its quantile of rank
(i a^j + s_j) mod n (Korobov, 1959; Sloan and Joe, 1994). So each node takes every rank once, and
the error falls almost as 1 / n however many nodes there are.

For importance sampling, the normal scores of the points come from a mixture q: one part at the
mesh's mean shift, with at least half of the points, and one at each design point. A point z then
weighs phi(z) / q(z), so no part can do much harm (defensive mixtures: Hesterberg, 1995).
"""

from functools import lru_cache
from math import isqrt, prod

import numpy as np

from bayesdec_cli.core.arrays import Array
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
# 1 / n, like the lattice itself, and so shows in the same estimate of the error.
_KNOTS = 8
_COUNTS = 2**13
# Shifted scores also spread, by this share of the shift, which keeps the weights bounded.
_SPREAD = 0.4
# Beyond this score, a probability below it rounds to one.
_LAST_DIGIT = 8.0


@lru_cache(maxsize=2)
def index_grid(mesh: Mesh, dimensions: tuple[int, ...]) -> Grid:
    """The numbers of the points, and their probabilities when nodes take these `dimensions`."""
    index = np.arange(mesh.count)
    p = np.ones(mesh.count)
    if mesh.weighted and (any(mesh.mean_shift) or mesh.design_points):
        # The log of each part's density, over the standard normal's.
        logs = np.zeros((1 + len(mesh.design_points), mesh.count))
        for dimension in dimensions:
            z, (centres, spreads) = _scores(mesh, dimension), _parts(mesh, dimension)
            for part in np.flatnonzero(centres):
                standard = (z - centres[part]) / spreads[part]
                logs[part] += (z**2 - standard**2) / 2 - np.log(spreads[part])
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
    points = distribution.quantile(special().ndtr(np.minimum(z, _LAST_DIGIT)))
    if z.max() > _LAST_DIGIT:
        upper = distribution.quantile(special().ndtr(-np.maximum(z, 0)), upper=True)
        points = np.where(z > _LAST_DIGIT, upper, points)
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
    centres, spreads = _parts(mesh, dimension)
    z = _standard_scores(count).take(ranks).reshape(-1, len(cycle))
    return np.asarray(centres[cycle] + spreads[cycle] * z).ravel().clip(-REACHES[-1], REACHES[-1])


def _parts(mesh: Mesh, dimension: int) -> tuple[Array, Array]:
    """The mean and the sd of each part of the mixture along one dimension."""
    shift = mesh.mean_shift[dimension] if mesh.mean_shift else 0.0
    centres = np.array([shift, *(point[dimension] for point in mesh.design_points)])
    spreads = np.ones(len(centres))
    spreads[0] += _SPREAD * abs(shift) * mesh.weighted
    return centres, spreads


def _cycle(mesh: Mesh) -> Array:
    """The parts that points take in turn. The points of each turn are themselves a lattice."""
    count = len(mesh.design_points)
    cycle = np.zeros(2 << (count - 1).bit_length() if count else 1, dtype=np.intp)
    cycle[1::2] = 1 + np.arange(len(cycle) // 2) % max(count, 1)
    return cycle


@lru_cache(maxsize=4)
def _standard_scores(count: int) -> Array:
    """By rank. They rise and fall again (the tent transform), which makes amounts periodic."""
    rising = special().ndtri((np.arange(count) + 0.5) / count)
    return np.concatenate([rising[::2], rising[1::2][::-1]])
