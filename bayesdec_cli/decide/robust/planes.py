"""Exact worst cases where each policy's loss is affine in the inputs.

The best loss is then the least of many planes, and its greatest value is a linear program. Planes
are generated as needed, by solving the problem at the last solution (Kelley, 1960). The program's
dual is the mixture of policies whose worst case is best.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.engine import Folded
from bayesdec_cli.decide.robust.region import Region
from bayesdec_cli.model.arrays import Array, Value

_FLAT = 1e-10
_RECENT = 8


class NotLinear(Exception):
    """A policy's loss is not affine, or the planes are too many to follow up."""


class Peak(NamedTuple):
    """`weights` mix the planes of each policy met so far into one that is nowhere higher."""

    point: Array
    value: float
    weights: Array


class Planes:
    """The policies met so far, and for each a plane [each first option and then its own, term].

    Every plane is checked at the points of `probes`, and where its policy was found.
    """

    def __init__(self, evaluator: Evaluator, region: Region, probes: Array, budget: int) -> None:
        self.policies: list[Array] = []
        self._planes: list[Array] = []
        self._known: dict[bytes, int] = {}
        self._evaluator = evaluator
        self._region = region
        self._probes = probes
        self._budget = budget

    def at(self, point: Array) -> Array:
        """The planes of the policy that is best at `point`."""
        region, evaluator = self._region, self._evaluator
        policy = evaluator.optimise(region.values(point[:, None]))[1]
        if (key := policy.tobytes()) not in self._known:
            probes = np.column_stack([self._probes, point])
            folded = self._follow(probes, policy)
            # A policy that differs from an earlier one only in its first choice has its planes.
            earlier = (planes[:-1] for planes in self._planes[-_RECENT:])
            planes = next((p for p in earlier if _fits(p, probes, folded.losses)), None)
            if planes is None:
                planes = self._follow(region.frame(), policy).losses.copy()
                planes[:, 1:] -= planes[:, :1]
                if not _fits(planes, probes, folded.losses):
                    raise NotLinear
            self._known[key] = len(self.policies)
            self.policies.append(policy[:, 0])
            self._planes.append(np.vstack([planes, planes[folded.choice[0]]]))
        return self._planes[self._known[key]]

    def _follow(self, points: Array, policy: Array) -> Folded:
        self._budget -= points.shape[1]
        if self._budget < 0:
            raise NotLinear
        folded = self._evaluator.follow(self._region.values(points), policy)
        if not np.isfinite(folded.losses).all():
            raise NotLinear
        return folded

    def peak(self, rows: Callable[[Array], Array], start: Array) -> Peak:
        """The greatest value, over the region, of the least of `rows(planes)` over all policies."""
        point = start
        while True:
            own = rows(self.at(point))
            value = float(heights(own, point).min())
            known = len(self._planes)
            cuts = np.concatenate([rows(planes) for planes in self._planes])
            tops = self._region.highest(cuts)
            scale = float(np.abs(own[heights(own, point).argmin()]).max()) or 1.0
            if tops.min() <= value + _FLAT * scale:
                return Peak(point, value, 1.0 * (np.arange(len(cuts)) == tops.argmin()))
            point, weights = summit(self._region, cuts / scale)
            value = float(heights(rows(self.at(point)), point).min())
            bound = float(heights(cuts, point).min())
            if len(self._planes) == known or bound <= value + _FLAT * scale:
                return Peak(point, value, weights)


def _fits(planes: Array, points: Array, losses: Array) -> bool:
    size = np.abs(losses).max(axis=1, keepdims=True) + np.abs(planes[:, :1])
    return bool((np.abs(heights(planes, points) - losses) <= _FLAT * size).all())


def summit(region: Region, cuts: Array, low: Value = 0.0, high: Value = 1.0) -> tuple[Array, Array]:
    """Where, from `low` to `high`, the least of the planes `cuts` is highest; and their weights.

    The planes should be scaled to about one.
    """
    from bayesdec_cli.decide.linear import Program

    height = np.arange(region.size + 1) == 0
    lower, upper = (np.clip(np.broadcast_to(end, region.size), 0, 1) for end in (low, high))
    program = Program(-1.0 * height, np.append(-np.inf, lower), np.append(np.inf, upper))
    # A ruinous policy's row is shrunk, or it would swamp the others.
    sizes = np.maximum(np.abs(cuts).max(axis=1), 1)
    matrix = np.where(height, 1.0, -cuts) / sizes[:, None]
    program.add_rows(matrix, high=cuts[:, 0] / sizes)
    if region.vertices:
        program.add_rows(1.0 * (np.arange(region.size + 1) > region.sides), 1.0, 1.0)
    found = program.optimum()
    weights = np.abs(found.duals[: len(cuts)]) / sizes
    weights *= weights > _FLAT * weights.sum()
    return region.inside(found.x[1:, None])[:, 0], weights / weights.sum()


def heights(planes: Array, points: Array) -> Array:
    slopes = planes[:, 1:] @ points
    return (slopes.T + planes[:, 0]).T
