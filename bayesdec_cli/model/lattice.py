"""Joint points for many continuous nodes, where a grid of all their combinations has no room.

Point i of a lattice of n = 2^m gives the node of dimension j its quantile of rank (i a^j + s_j)
mod n (Korobov, 1959; Sloan and Joe, 1994). So each node takes every rank once, and the error falls
almost as 1 / n however many nodes there are. Where the value lies in a tail, the ranks lean
towards it, and the points are weighted back (importance sampling).
"""

from functools import lru_cache

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.discretise import Grid, Mesh, at_scores, discretise, tails
from bayesdec_cli.model.distributions.base import Distribution, special

# The best of a search by the weighted P2 criterion, for n from 2^10 to 2^20 and up to 40 nodes.
_MULTIPLIER = 199_853
# Quantiles are dear, so a distribution that is the same at every point is read off this many.
_KNOTS = 2**13
# Scores that lean also spread, by this share of the lean, which keeps the weights bounded.
_SPREAD = 0.4


@lru_cache(maxsize=2)
def carrier(mesh: Mesh, dimensions: tuple[int, ...]) -> Grid:
    """The numbers of the points, and their probabilities when nodes take these `dimensions`."""
    index = np.arange(mesh.count)[:, None]
    logs = np.zeros(index.shape)
    for dimension in dimensions if mesh.leans and not mesh.probe else ():
        ratios = _upright(mesh.count) ** 2 - _scores(mesh, dimension) ** 2
        logs += ratios[_ranks(index, mesh.count, dimension)]
    p = np.exp(logs / 2)
    return Grid(index, p / p.sum(), grain=p.max() / p.sum())


def on_lattice(distribution: Distribution, index: Array, mesh: Mesh, dimension: int) -> Grid:
    """A node's value at each point `index`, which broadcasts against its arguments."""
    ranks, z = _ranks(index, mesh.count, dimension), _scores(mesh, dimension).clip(-8, 8)
    if np.prod(distribution.batch_shape) > 1:
        points = distribution.quantile(special().ndtr(z)[ranks])
    elif distribution.discrete:
        grid = discretise(distribution, Mesh(_KNOTS))
        points = grid.points.ravel()[grid.p.cumsum()[:-1].searchsorted(special().ndtr(z))][ranks]
    else:
        knots = z if mesh.count <= _KNOTS else np.linspace(z[0], z[-1], _KNOTS)
        points = np.interp(z, knots, at_scores(distribution, knots).ravel())[ranks]
    return Grid(points, np.ones(1), False, *tails([distribution]), 1 / mesh.count)


def _ranks(index: Array, count: int, dimension: int) -> Array:
    shift = np.random.default_rng([count, dimension]).integers(count)
    ranks = (index * pow(_MULTIPLIER, dimension, count) + shift) & (count - 1)
    # Folding the ranks at the middle makes amounts periodic in them, which suits a lattice.
    return np.minimum(2 * ranks, 2 * (count - ranks) - 1)


def _scores(mesh: Mesh, dimension: int) -> Array:
    """The normal score of each rank."""
    lean = mesh.leans[dimension] if mesh.leans else 0.0
    return lean + _upright(mesh.count) * (1 if mesh.probe else 1 + _SPREAD * abs(lean))


@lru_cache(maxsize=1)
def _upright(count: int) -> Array:
    return np.asarray(special().ndtri((np.arange(count) + 0.5) / count))
