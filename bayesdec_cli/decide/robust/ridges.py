"""Climbing the least of several policies' losses where they are not affine.

Its top often lies on a ridge where policies meet, along which trial steps seldom land. So each
policy met is replaced by its tangent plane, and a linear program takes the step, within a region
that shrinks whenever the planes mislead (Madsen, 1975).
"""

from collections.abc import Sequence

import numpy as np

from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.robust.planes import heights, summit
from bayesdec_cli.decide.robust.region import Region
from bayesdec_cli.model.arrays import Array

_NUDGE = 1e-7
_SLIGHT = 1e-12
_MOST_STEPS = 40


def climb(
    evaluator: Evaluator,
    region: Region,
    start: Array,
    rows: Sequence[int],
    less: int | None,
    budget: int,
) -> tuple[Array, int]:
    """A nearby top, and what is left of the `budget` of cases.

    What is climbed is the least loss of the options in `rows`, less that of another if given.
    """

    def solved(point: Array) -> tuple[float, Array]:
        folded, policy = evaluator.optimise(region.values(point[:, None]))
        losses = folded.losses[:, 0]
        return losses[list(rows)].min() - (0 if less is None else losses[less]), policy[:, 0]

    point, radius = start, 0.1
    # A fold-back has a cost of its own, however few cases it holds.
    overhead = min(evaluator.capacity(region.values(start[:, None])) // 30, 500)
    height, policy = solved(point)
    met = {policy.tobytes(): policy}
    for _ in range(_MOST_STEPS):
        policies = [policy, *list(met.values())[-region.size - 2 :]]
        budget -= len(policies) * (region.size + 1) + overhead
        if budget < 0:
            break
        planes = _tangents(evaluator, region, point, np.transpose(policies))
        cuts = np.concatenate(planes[:, rows]) - (0 if less is None else planes[0, less])
        cuts[:, 0] -= height
        scale = np.abs(cuts[heights(cuts, point).argmin(), 1:]).max()
        if not np.isfinite(cuts).all() or region.highest(cuts).min() <= _NUDGE * scale:
            break
        trial = summit(region, cuts / scale, point - radius, point + radius)[0]
        promised = heights(cuts, trial).min()
        if promised <= _SLIGHT * scale:
            break
        reached, other = solved(trial)
        if other.tobytes() in met or reached > height:
            radius *= 2 if reached - height > promised / 2 else 1 / 3
        met[other.tobytes()] = other
        if reached > height:
            point, height, policy = trial, reached, other
    return point, budget


def _tangents(evaluator: Evaluator, region: Region, point: Array, policies: Array) -> Array:
    """The plane [policy, option, term] that touches each option's loss at `point`."""
    steps = np.diag(np.where(point > 0.5, -_NUDGE, _NUDGE))
    sizes = steps.diagonal().copy()
    # A prior is nudged towards each state, which keeps its total.
    prior = slice(region.sides, None)
    steps[prior, prior] = _NUDGE * (np.eye(region.vertices) - point[prior, None])
    sizes[prior] = _NUDGE
    points = np.tile(np.column_stack([point, point[:, None] + steps]), policies.shape[1])
    folded = evaluator.follow(region.values(points), np.repeat(policies, region.size + 1, axis=1))
    planes = folded.losses.reshape(-1, policies.shape[1], region.size + 1).swapaxes(0, 1).copy()
    with np.errstate(invalid="ignore"):
        planes[..., 1:] = (planes[..., 1:] - planes[..., :1]) / sizes
        planes[..., 0] -= planes[..., 1:] @ point
    return planes
