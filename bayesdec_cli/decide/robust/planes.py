"""The top of the least of many policies' losses, by linear programs.

It often lies on a ridge where policies meet, on which trial steps seldom land. So each policy met
stands as a plane, and a program takes the step. Where losses are affine that is exact (Kelley,
1960), and the program's dual is the mixture of policies whose worst case is best. Elsewhere the
planes are tangents, trusted within a radius that shrinks whenever they mislead (Madsen, 1975).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.robust.region import Region
from bayesdec_cli.model.arrays import Array, Value

_FLAT = 1e-10
_NUDGE = 1e-7
_RECENT = 8
# After the first options, the planes of a policy have a row for its own choice among them.
OWN = -1


class NotLinear(Exception):
    """A policy's loss is not affine, or the planes are too many to follow up."""


class Footing(NamedTuple):
    """A `point`, the best `policy` there, and its `losses` in the order of its planes."""

    point: Array
    losses: Array
    policy: Array


class Goal(NamedTuple):
    """The least loss among `rows`, `less` that of another row if there is one."""

    rows: Sequence[int]
    less: int | None = None

    def height(self, footing: Footing) -> float:
        return float(self.cuts(footing.losses[None]).min())

    def cuts(self, planes: Array) -> Array:
        """From `planes` [policy, row, ...], the first of which is the policy in hand."""
        least = np.concatenate(planes[:, self.rows])
        return least if self.less is None else least - planes[0, self.less]


class Peak(NamedTuple):
    """`weights` mix the planes of `policies` into one that is nowhere above `value`."""

    point: Array
    value: float
    policies: list[Array]
    weights: Array


class Climber:
    """Climbs by tangents, until `budget` cases are used."""

    radius, slight, most_steps = 0.1, _NUDGE, 40

    def __init__(self, evaluator: Evaluator, region: Region, budget: int) -> None:
        self._evaluator, self._region, self._budget = evaluator, region, budget

    def footings(self, points: Array) -> list[Footing]:
        folded, policies = self._evaluator.optimise(self._region.values(points))
        losses = np.vstack([folded.losses, folded.loss])
        return [*map(Footing, points.T, losses.T, policies.T)]

    def rising(self, goals: Sequence[Goal], starts: Sequence[Footing]) -> list[int]:
        """Most climbs would end where they start, and one batch of tangents shows which do not."""
        starts = starts[: max(1, self._budget // (self._region.size + 1))]
        points, _, policies = map(np.array, zip(*starts, strict=True))
        planes = self._tangents(points, policies)
        return [
            at
            for at, start in enumerate(starts)
            if self._rises(goals[at], start, planes[at : at + 1]).min() > self.slight
        ]

    def climb(self, goal: Goal, here: Footing) -> Peak:
        met, radius = {here.policy.tobytes(): here.policy}, self.radius
        for _ in range(self.most_steps):
            policies, planes = self._planes(here, [*met.values()])
            rises, height = self._rises(goal, here, planes), goal.height(here)
            weights = 1.0 * (np.arange(len(rises)) == rises.argmin())
            if rises.min() <= self.slight or self._budget < 0:
                break
            cuts, scale = self._cuts(goal, here, planes)
            trial, weights = summit(self._region, cuts, here.point - radius, here.point + radius)
            if (promised := heights(cuts, trial).min()) <= _FLAT / 100:
                break
            [there] = self.footings(trial[:, None])
            gain, known = (goal.height(there) - height) / scale, there.policy.tobytes() in met
            if known or gain > 0:
                radius = self._trusted(radius, gain / promised)
            if not radius:
                break
            met[there.policy.tobytes()] = there.policy
            here = there if gain > 0 else here
        return Peak(here.point, goal.height(here), policies, weights)

    def _trusted(self, radius: float, kept_promise: float) -> float:
        return radius * (2 if kept_promise > 1 / 2 else 1 / 3)

    def _cuts(self, goal: Goal, here: Footing, planes: Array) -> tuple[Array, float]:
        """The planes of the goal, from its present height and in units of about one; that unit."""
        cuts = goal.cuts(planes)
        sizes = np.abs(cuts[heights(cuts, here.point).argmin()])
        scale = max(sizes[1:].max(), sizes[0] / 1000) or 1.0
        cuts[:, 0] -= goal.height(here)
        return cuts / scale, scale

    def _rises(self, goal: Goal, here: Footing, planes: Array) -> Array:
        """How far each plane would let the goal rise, anywhere."""
        if not np.isfinite(planes).all():
            return np.zeros(1)
        return self._region.highest(self._cuts(goal, here, planes)[0])

    def _planes(self, here: Footing, met: list[Array]) -> tuple[list[Array], Array]:
        """Policies, the one in hand first, and their planes [policy, row, term]."""
        policies = [here.policy, *met[-self._region.size - 2 :]]
        points = np.tile(here.point, (len(policies), 1))
        # A fold-back has a cost of its own, however few cases it holds.
        self._budget -= min(self._evaluator.capacity(self._region.values(points.T)) // 30, 500)
        return policies, self._tangents(points, np.array(policies))

    def _tangents(self, points: Array, policies: Array) -> Array:
        """The planes that touch the losses of each of `policies` at its point."""
        region, terms = self._region, self._region.size + 1
        self._budget -= len(points) * terms
        sizes = np.where(points > 0.5, -_NUDGE, _NUDGE)
        steps = sizes[:, None] * np.eye(region.size, terms, 1).T
        # A prior is nudged towards each state, which keeps its total.
        prior = slice(region.sides, None)
        towards = np.eye(region.vertices) - points[:, None, prior]
        steps[:, 1 + region.sides :, prior], sizes[:, prior] = _NUDGE * towards, _NUDGE
        losses = self._losses(np.concatenate(points[:, None] + steps).T, policies.repeat(terms, 0))
        planes = losses.reshape(-1, len(points), terms).swapaxes(0, 1).copy()
        with np.errstate(invalid="ignore"):
            planes[..., 1:] = (planes[..., 1:] - planes[..., :1]) / sizes[:, None]
            planes[..., :1] -= planes[..., 1:] @ points[..., None]
        return planes

    def _losses(self, points: Array, policies: Array) -> Array:
        folded = self._evaluator.follow(self._region.values(points), policies.T)
        return np.vstack([folded.losses, folded.loss])


class Exact(Climber):
    """Climbs by the true planes of all policies met so far, or raises `NotLinear`.

    Each is checked at the `probes`, and where its policy was found.
    """

    radius, slight, most_steps = 1.0, _FLAT, 10**6

    def __init__(self, evaluator: Evaluator, region: Region, budget: int, probes: Array) -> None:
        super().__init__(evaluator, region, budget)
        self._probes = probes
        self._known: dict[bytes, tuple[Array, Array]] = {}

    def footings(self, points: Array) -> list[Footing]:
        found = super().footings(points)
        for point, _, policy in found:
            if policy.tobytes() not in self._known:
                self._known[policy.tobytes()] = policy, self._checked(policy, point)
        if self._budget < 0:
            raise NotLinear
        return found

    def rising(self, goals: Sequence[Goal], starts: Sequence[Footing]) -> list[int]:
        return [*range(len(goals))]

    def _trusted(self, radius: float, kept_promise: float) -> float:
        """Only rounding makes a known plane mislead."""
        return radius if kept_promise > 0 else 0.0

    def _planes(self, here: Footing, met: list[Array]) -> tuple[list[Array], Array]:
        own = self._known[here.policy.tobytes()]
        policies, planes = zip(own, *self._known.values(), strict=True)
        return [*policies], np.array(planes)

    def _checked(self, policy: Array, point: Array) -> Array:
        probes = np.column_stack([self._probes, point])
        self._budget -= probes.shape[1]
        losses = self._losses(probes, policy[None])
        if self._budget < 0 or not np.isfinite(losses).all():
            raise NotLinear
        # A policy that differs from an earlier one only in its first choice has its planes.
        own = (losses[:OWN] == losses[OWN]).all(axis=1).argmax()
        for _, planes in [*self._known.values()][-_RECENT:]:
            if _fits(planes := np.vstack([planes[:OWN], planes[own]]), probes, losses):
                return planes
        self._budget -= self._region.size + 1
        planes = self._losses(self._region.frame(), policy[None])
        with np.errstate(invalid="ignore"):
            planes[:, 1:] -= planes[:, :1]
            if not _fits(planes, probes, losses):
                raise NotLinear
        return planes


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
