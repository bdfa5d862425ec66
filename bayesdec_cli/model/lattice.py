"""Joint points for many continuous nodes, where a grid of all their combinations has no room.

Point i of a lattice of n = 2^m gives the node of dimension j its quantile of rank (i a^j + s_j)
mod n (Korobov, 1959; Sloan and Joe, 1994). So each node takes every rank once, all points are
equally likely, and the error falls almost as 1 / n however many nodes there are.
"""

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.discretise import Grid, Mesh, at_scores, discretise, tails
from bayesdec_cli.model.distributions.base import Distribution, special

# The best of a search by the weighted P2 criterion, for n from 2^10 to 2^20 and up to 40 nodes.
_MULTIPLIER = 199_853
# Quantiles are dear, so a distribution that is the same at every point is read off this many.
_KNOTS = 2**13


def carrier(count: int) -> Grid:
    """The numbers of the points."""
    index = np.arange(count)[:, None]
    return Grid(index, np.full(index.shape, 1 / count), grain=1 / count)


def on_lattice(distribution: Distribution, index: Array, count: int, dimension: int) -> Grid:
    """A node's value at each point `index` of `count`, which broadcasts against its arguments."""
    shift = np.random.default_rng([count, dimension]).integers(count)
    ranks = (index * pow(_MULTIPLIER, dimension, count) + shift) % count
    # Folding the ranks at the middle makes amounts periodic in them, which suits a lattice.
    ranks = np.minimum(2 * ranks, 2 * (count - ranks) - 1)
    levels = (np.arange(count) + 0.5) / count
    if count <= _KNOTS or np.prod(distribution.batch_shape) > 1:
        points = distribution.quantile(levels[ranks])
    elif distribution.discrete:
        grid = discretise(distribution, Mesh(_KNOTS))
        points = grid.points.ravel()[grid.p.cumsum()[:-1].searchsorted(levels)][ranks]
    else:
        z = special().ndtri(levels)
        knots = np.linspace(z[0], z[-1], _KNOTS)
        points = np.interp(z, knots, at_scores(distribution, knots).ravel())[ranks]
    return Grid(points, np.ones(1), False, *tails([distribution]), 1 / count)
