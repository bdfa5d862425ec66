"""Exact value iteration for a POMDP with a finite horizon, while that is small.

Where few beliefs can be reached at all, a backup at each of them is enough. Otherwise the alpha
vectors may be few (Smallwood and Sondik, 1973). They are then found by linear support (Cheng,
1988): a set of them is complete if no backup improves on it at any vertex of the regions in which
each is best. `analyses.admissibility.polyhedra` finds those vertices.

Neither method covers the other: a short horizon has few beliefs however many states there are, and
a long one with few states may have few vectors and countless beliefs.
"""

from collections.abc import Callable
from math import comb

import numpy as np

from bayesdec_cli.core.arrays import Array, equal_rows
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.repeated.hidden.controller import (
    FiniteStateController,
    Plans,
    backup,
    first_beliefs,
    with_start,
    zero_plans,
)
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import EpochMatrices, Pomdp

# The most alpha vectors in a block, and the most vertices, as estimated by a binomial coefficient.
_FEW_VECTORS, _FEW_VERTICES = 200, 20_000
# Linear support gives up after cutting regions about so often, and so often more for each epoch.
_MOST_CUTS, _CUTS_PER_EPOCH = 15_000, 10
# A gain of this share of the amounts is rounding.
ROUNDING = 1e-11
# Beliefs, and the vertices of regions, are merged if they agree to so many decimal places.
_BELIEF_PLACES, _VERTEX_PLACES = 14, 12


class IntractableError(Exception):
    """The beliefs or the alpha vectors are too many for an exact method."""


def by_reachable_beliefs(pomdp: Pomdp, most: int) -> FiniteStateController:
    """By listing every belief that can arise, if they hold no more than `most` numbers."""
    _, block, beliefs = first_beliefs(pomdp)
    points = []
    for epoch in pomdp.epochs[1:-1]:
        most -= len(block) * epoch.p[0, :, :, 0].size
        if most < 0:
            raise IntractableError
        _, block, beliefs = epoch.updated(block, beliefs)
        # A block that cannot be reached in this case needs a plan all the same.
        spare = zero_plans(epoch.after)
        block, beliefs = np.append(block, spare.block), np.vstack([beliefs, spare.belief])
        firsts = equal_rows(np.column_stack([block, beliefs.round(_BELIEF_PLACES)]))[0]
        block, beliefs = block[firsts], beliefs[firsts]
        points.append((block, beliefs))
    plans = [zero_plans(pomdp.epochs[-1].after)]
    for epoch, (block, beliefs) in zip(pomdp.epochs[:1:-1], points[::-1], strict=True):
        plans.append(backup(epoch, block, beliefs, plans[-1]).distinct())
    return FiniteStateController(with_start(pomdp, plans[:0:-1]))


def by_linear_support(pomdp: Pomdp) -> FiniteStateController:
    """By finding every alpha vector that is best at some belief."""
    plans, cuts = [zero_plans(pomdp.epochs[-1].after)], 0
    for epoch in track(pomdp.epochs[:1:-1], "Finding the alpha vectors"):
        sizes = (epoch.before.members >= 0).sum(axis=1)
        block, state = np.nonzero(epoch.before.members >= 0)
        beliefs = np.eye(sizes.max())[state]
        # Where periods are alike, the beliefs that served the next one are a good start.
        if epoch.before is epoch.after:
            block, beliefs = (
                np.append(block, plans[-1].block),
                np.vstack([beliefs, plans[-1].belief]),
            )

        def best(block: Array, beliefs: Array, epoch: EpochMatrices = epoch) -> Plans:
            return backup(epoch, block, beliefs, plans[-1])

        found, work = linear_support(best, best(block, beliefs), sizes)
        plans.append(found)
        if (cuts := cuts + work) > _MOST_CUTS + _CUTS_PER_EPOCH * len(plans):
            raise IntractableError
    return FiniteStateController(with_start(pomdp, plans[:0:-1]))


def linear_support(
    best: Callable[[Array, Array], Plans], plans: Plans, sizes: Array, same: float = ROUNDING
) -> tuple[Plans, int]:
    """Add to `plans` the `best` for some beliefs, until none gains over the share 4 * `same`.

    Each that is kept has a `belief` at which it is best. The count of cuts comes with them.
    """
    cuts = 0
    while True:
        scale = np.abs(plans.alpha).max() or 1.0
        alike = np.column_stack([plans.block, np.rint(plans.alpha / (ROUNDING * scale)) + 0.0])
        plans = plans.take(np.sort(equal_rows(alike)[0]))
        kept, centres, vertices, owners = [], [], [], []
        for own, size in enumerate(sizes.tolist()):
            rows = np.flatnonzero(plans.block == own)
            regions = _regions(plans.alpha[rows, :size])
            cuts += len(rows) if size > 2 else 1
            kept.append(rows[regions[0]])
            centres.append(_widened(regions[1], sizes.max()))
            vertices.append(_widened(regions[2], sizes.max()))
            owners.append(np.full(len(regions[2]), own))
        plans = plans.take(np.concatenate(kept))._replace(belief=np.concatenate(centres))
        block, corners = np.concatenate(owners), np.concatenate(vertices)
        found = best(block, corners)
        gains = plans.least(block, corners) - (found.alpha * corners).sum(axis=1)
        if not (better := gains > 4 * same * scale).any():
            return plans, cuts
        plans = plans.plus(found.take(better))


def _widened(beliefs: Array, size: int) -> Array:
    found = np.zeros((len(beliefs), size))
    found[:, : beliefs.shape[1]] = beliefs
    return found


def _regions(alphas: Array) -> tuple[Array, Array, Array]:
    """Which of `alphas` are best somewhere, a belief inside each one's region, and all vertices."""
    count, size = alphas.shape
    if count > _FEW_VECTORS or comb(count + size // 2, size // 2) > _FEW_VERTICES:
        raise IntractableError
    if count == 1 or size == 1:
        return (
            alphas[:, 0].argmin(axis=0, keepdims=True),
            np.full((1, size), 1 / size),
            np.eye(size),
        )
    if size == 2:
        return _intervals(alphas)
    from bayesdec_cli.analyses.admissibility.polyhedra import VertexRegions

    regions, _, kept = VertexRegions.simplex(size).split(alphas - alphas.min(axis=0), np.ones(size))
    firsts = equal_rows(regions.vertices.round(_VERTEX_PLACES))[0]
    return kept, regions.centres(), regions.vertices[firsts]


def _intervals(alphas: Array) -> tuple[Array, Array, Array]:
    """The same for two states, where regions are intervals of the second one's probability.

    It is about twice as fast as the general polyhedra.
    """
    levels, slopes = alphas[:, 0], alphas[:, 1] - alphas[:, 0]
    above, steeper = levels[:, None] - levels, slopes[:, None] - slopes
    with np.errstate(all="ignore"):
        meet = -above / steeper
    low = np.where(steeper < 0, meet, 0.0).max(axis=1)
    high = np.where(steeper > 0, meet, 1.0).min(axis=1)
    kept = np.flatnonzero((low < high) & ~((steeper == 0) & (above > 0)).any(axis=1))
    centres, ends = (low + high)[kept] / 2, np.append(low[kept], 1.0)
    return kept, np.column_stack([1 - centres, centres]), np.column_stack([1 - ends, ends])
