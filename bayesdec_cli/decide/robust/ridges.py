"""Climbing the least of several policies' losses where they are not affine.

Its top often lies on a ridge where policies meet, along which trial steps seldom land. So each
policy met is replaced by its tangent plane, and a linear program takes the step, within a region
that shrinks whenever the planes mislead (Madsen, 1975).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.robust.planes import heights, summit
from bayesdec_cli.decide.robust.region import Region
from bayesdec_cli.model.arrays import Array

_NUDGE = 1e-7
_SLIGHT = 1e-12
_MOST_STEPS = 40


class Footing(NamedTuple):
    """A `point`, each option's loss there, and the best policy, with its tangent `planes`."""

    point: Array
    losses: Array
    policy: Array
    planes: Array


def footings(evaluator: Evaluator, region: Region, starts: Array) -> Iterator[Footing]:
    """At `starts` [coordinate, start]. Most climbs end where they start, so these go in batches."""
    step = max(1, evaluator.capacity(region.values(starts)) // (4 * (region.size + 1)))
    for first in range(0, starts.shape[1], step):
        points = starts[:, first : first + step]
        folded, policies = evaluator.optimise(region.values(points))
        planes = _tangents(evaluator, region, points.T, policies)
        yield from map(Footing, points.T, folded.losses.T, policies.T, planes)


def climb(
    evaluator: Evaluator,
    region: Region,
    start: Footing,
    rows: Sequence[int],
    less: int | None,
    budget: int,
) -> tuple[Array, int]:
    """A nearby top, and what is left of the `budget` of cases.

    What is climbed is the least loss of the options in `rows`, less that of another if given.
    """

    def height_of(losses: Array) -> float:
        return losses[list(rows)].min() - (0 if less is None else losses[less])

    point, height, policy, radius = start.point, height_of(start.losses), start.policy, 0.1
    # A fold-back has a cost of its own, however few cases it holds.
    overhead = min(evaluator.capacity(region.values(point[:, None])) // 30, 500)
    met, planes = {policy.tobytes(): policy}, np.stack([start.planes] * 2)
    for step in range(_MOST_STEPS):
        policies = [policy, *list(met.values())[-region.size - 2 :]]
        budget -= len(policies) * (region.size + 1) + overhead
        if budget < 0:
            break
        if step:
            points = np.tile(point, (len(policies), 1))
            planes = _tangents(evaluator, region, points, np.transpose(policies))
        cuts = np.concatenate(planes[:, rows]) - (0 if less is None else planes[0, less])
        cuts[:, 0] -= height
        scale = np.abs(cuts[heights(cuts, point).argmin(), 1:]).max()
        if not np.isfinite(cuts).all() or region.highest(cuts).min() <= _NUDGE * scale:
            break
        trial = summit(region, cuts / scale, point - radius, point + radius)[0]
        promised = heights(cuts, trial).min()
        if promised <= _SLIGHT * scale:
            break
        folded, best = evaluator.optimise(region.values(trial[:, None]))
        reached, other = height_of(folded.losses[:, 0]), best[:, 0]
        if other.tobytes() in met or reached > height:
            radius *= 2 if reached - height > promised / 2 else 1 / 3
        met[other.tobytes()] = other
        if reached > height:
            point, height, policy = trial, reached, other
    return point, budget


def _tangents(evaluator: Evaluator, region: Region, points: Array, policies: Array) -> Array:
    """The plane [policy, option, term] that touches each option's loss at the policy's point."""
    sizes = np.where(points > 0.5, -_NUDGE, _NUDGE)
    steps = sizes[:, None] * np.eye(region.size, region.size + 1, 1).T
    # A prior is nudged towards each state, which keeps its total.
    prior = slice(region.sides, None)
    steps[:, 1 + region.sides :, prior] = _NUDGE * (
        np.eye(region.vertices) - points[:, None, prior]
    )
    sizes[:, prior] = _NUDGE
    nudged = np.concatenate(points[:, None] + steps).T
    folded = evaluator.follow(region.values(nudged), np.repeat(policies, region.size + 1, axis=1))
    planes = folded.losses.reshape(-1, len(points), region.size + 1).swapaxes(0, 1).copy()
    with np.errstate(invalid="ignore"):
        planes[..., 1:] = (planes[..., 1:] - planes[..., :1]) / sizes[:, None]
        planes[..., :1] -= planes[..., 1:] @ points[..., None]
    return planes
