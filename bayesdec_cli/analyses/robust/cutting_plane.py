"""Kelley's cutting-plane method, for the greatest value of the least of many policies' losses.

max over x of min over policies of L(policy, x) often lies on a ridge where policies meet. Each
policy met stands as a plane (a cut), a master linear program finds the top of the cuts so far, and
the best policy there gives the next. Where losses are affine that ends at the exact maximum
(Kelley, 1960), and the program's dual is the mixture of policies whose worst case is best.
Elsewhere the cuts are tangents within a trust region, which is sequential linear programming
(Madsen, 1975), and the maximum is a local one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.robust.region import ROOM, Region
from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.policy.model import even_parts

# The linear program's tolerance: a smaller share of the losses is no rise, and no misfit.
_FLAT = 1e-10
# The step of a finite difference, near the square root of the rounding of a float.
_NUDGE = 1e-7
# A new policy is tried against the planes of so many of the latest, before its own are found.
_RECENT = 8
# After one for each first option, the losses of a policy have a row for its own choice.
OWN = -1


class NotAffine(Exception):
    """A policy's loss is not affine, or the planes are too many to follow up."""


class Iterate(NamedTuple):
    """A `point`, the best `policy` there, its first `choice`, and its `losses`."""

    point: Array
    policy: Array
    choice: int
    losses: Array


class Goal(NamedTuple):
    """The least loss of any policy in a `row`, `less` that of the policy in hand in another."""

    row: int
    less: int | None = None

    def of(self, losses: Array) -> Array:
        """From `losses` [policy, row, ...], the first of which is in hand."""
        return losses[:, self.row] - (0 if self.less is None else losses[0, self.less])


class Maximum(NamedTuple):
    """`weights` mix the planes of `policies` into one that is nowhere above `value`."""

    point: Array
    value: float
    policies: list[Array]
    weights: Array


class SequentialLP:
    """Maximises by tangents within a trust region, until `budget` cases are used."""

    radius, slight, most_steps = 0.1, _NUDGE, 40

    def __init__(self, evaluator: Evaluator, region: Region, budget: int) -> None:
        self._evaluator, self._region, self._budget = evaluator, region, budget

    def iterates(self, points: Array) -> list[Iterate]:
        folded, policies = self._evaluator.optimise(self._region.values(points))
        losses = np.vstack([folded.losses, folded.loss])
        return [*map(Iterate, points.T, policies.T, folded.choice.tolist(), losses.T)]

    def improvable(self, goals: Sequence[Goal], starts: Sequence[Iterate]) -> list[int]:
        """Most runs would end where they start, and one batch of tangents shows which do not."""
        starts = starts[: max(1, self._budget // (self._region.size + 1))]
        planes = self._tangents([s.point for s in starts], [s.policy for s in starts])
        return [
            at
            for at, (goal, start, own) in enumerate(zip(goals, starts, planes, strict=False))
            if self._region.highest(_scaled(goal.of(own[None]), start.point)[0]) > self.slight
        ]

    def maximise(self, goal: Goal, here: Iterate) -> Maximum:
        met, radius = {here.policy.tobytes(): here.policy}, self.radius
        height = goal.of(here.losses[None]).item()
        for _ in range(self.most_steps):
            policies, cuts = self._cuts(goal, here, [*met.values()])
            cuts, scale = _scaled(cuts, here.point)
            rises = self._region.highest(cuts)
            weights = 1.0 * (np.arange(len(rises)) == rises.argmin())
            if not (rises.min() > self.slight and np.isfinite(cuts).all() and self._budget >= 0):
                break
            trial, weights = solve_master(
                self._region, cuts, here.point - radius, here.point + radius
            )
            promised = scale * heights(cuts, trial).min()
            hopeless = goal.less is not None and self._hopeless(-height, promised)
            if hopeless or promised <= scale * _FLAT / 100:
                break
            [there] = self.iterates(trial[:, None])
            gain = goal.of(there.losses[None]).item() - height
            if gain > 0 or there.policy.tobytes() in met:
                radius = self._trusted(radius, gain / promised)
            met[there.policy.tobytes()] = there.policy
            here, height = (there, height + gain) if gain > 0 else (here, height)
            if not radius or (goal.less is not None and not height < 0):
                break
        return Maximum(here.point, goal.of(here.losses[None]).item(), policies, weights)

    def _trusted(self, radius: float, kept_promise: float) -> float:
        return radius * (2 if kept_promise > 1 / 2 else 1 / 3)

    def _hopeless(self, lag: float, promised: float) -> bool:
        """Whether to give up on an option that is behind."""
        return promised < lag / 50

    def _cuts(self, goal: Goal, here: Iterate, met: list[Array]) -> tuple[list[Array], Array]:
        """Policies, the one in hand first, and the goal's plane for each."""
        policies = [here.policy, *met[-self._region.size - 2 :]]
        # A fold-back has a cost of its own, however few cases it holds.
        capacity = self._evaluator.capacity(self._region.values(here.point[:, None]))
        self._budget -= min(capacity // 30, 500)
        return policies, goal.of(self._tangents([here.point] * len(policies), policies))

    def _tangents(self, at: list[Array], policies: list[Array]) -> Array:
        """The planes [policy, row, term] that touch the losses of each policy `at` its point."""
        region, terms = self._region, self._region.size + 1
        if len(at) > 1 and len(at) * terms**2 > ROOM:
            halves = even_parts(len(at), len(at) // 2)
            return np.concatenate([self._tangents(at[half], policies[half]) for half in halves])
        self._budget -= len(at) * terms
        points = np.array(at)
        sizes = np.where(points > 0.5, -_NUDGE, _NUDGE)
        steps = sizes[:, None] * np.eye(region.size, terms, 1).T
        # A prior is nudged towards each state, which keeps its total.
        prior = slice(region.sides, None)
        towards = np.eye(region.vertices) - points[:, None, prior]
        steps[:, 1 + region.sides :, prior], sizes[:, prior] = _NUDGE * towards, _NUDGE
        nudged = np.concatenate(points[:, None] + steps).T
        losses = self._losses(nudged, np.repeat(policies, terms, axis=0))
        planes = losses.reshape(-1, len(points), terms).swapaxes(0, 1).copy()
        with np.errstate(invalid="ignore"):
            planes[..., 1:] = (planes[..., 1:] - planes[..., :1]) / sizes[:, None]
            planes[..., :1] -= planes[..., 1:] @ points[..., None]
        return np.where(np.isfinite(planes), planes, np.nan)

    def _losses(self, points: Array, policies: Array) -> Array:
        folded = self._evaluator.follow(self._region.values(points), policies.T)
        return np.vstack([folded.losses, folded.loss])


class Kelley(SequentialLP):
    """Maximises by the true planes of all policies met so far, or raises `NotAffine`.

    Each is checked at the `probes`, and where its policy was found.
    """

    radius, slight, most_steps = 1.0, _FLAT, 10**6

    def __init__(self, evaluator: Evaluator, region: Region, budget: int, probes: Array) -> None:
        super().__init__(evaluator, region, budget)
        self._probes = probes
        self._sequels = evaluator.later or bool(evaluator.grids)
        self._known: dict[bytes, tuple[Iterate, Array]] = {}

    def iterates(self, points: Array) -> list[Iterate]:
        found = super().iterates(points)
        for iterate in found:
            if (key := iterate.policy.tobytes()) not in self._known:
                self._known[key] = iterate, self._planes(iterate)
        return found

    def improvable(self, goals: Sequence[Goal], starts: Sequence[Iterate]) -> list[int]:
        return [*range(len(goals))]

    def _trusted(self, radius: float, kept_promise: float) -> float:
        """Only rounding makes a known plane mislead."""
        return radius if kept_promise > 0 else 0.0

    def _hopeless(self, lag: float, promised: float) -> bool:
        """One that cannot catch up may yet have a better sequel at its top."""
        return not self._sequels and promised < lag * (1 - _NUDGE)

    def _cuts(self, goal: Goal, here: Iterate, met: list[Array]) -> tuple[list[Array], Array]:
        known = [self._known[here.policy.tobytes()], *self._known.values()]
        cuts = [planes[one.choice if goal.row == OWN else goal.row] for one, planes in known]
        less = 0 if goal.less is None else known[0][1][goal.less]
        return [one.policy for one, _ in known], np.array(cuts) - less

    def _planes(self, iterate: Iterate) -> Array:
        """[option, term]. Policies that differ only in their first choice share them."""
        probes, losses = iterate.point[:, None], iterate.losses[:OWN, None]
        if self._sequels or not self._known:
            probes = np.column_stack([self._probes, iterate.point])
            losses = self._affordable(probes, iterate.policy)
        for _, planes in [*self._known.values()][-_RECENT:]:
            if _fits(planes, probes, losses):
                return planes
        if self._sequels or not self._known:
            planes = self._affordable(self._region.frame(), iterate.policy)
            planes[:, 1:] -= planes[:, :1]
            if _fits(planes, probes, losses):
                return planes
        raise NotAffine

    def _affordable(self, points: Array, policy: Array) -> Array:
        self._budget -= points.shape[1]
        if self._budget < 0 or not np.isfinite(losses := self._losses(points, policy[None])).all():
            raise NotAffine
        return losses[:OWN]


def _scaled(cuts: Array, point: Array) -> tuple[Array, float]:
    """The planes from their least height at `point`, in units of about one; and that unit."""
    there = heights(cuts, point)
    sizes = np.abs(cuts[there.argmin()])
    scale = max(sizes[1:].max(), sizes[0] / 1000) or 1.0
    return np.column_stack([cuts[:, 0] - there.min(), cuts[:, 1:]]) / scale, scale


def _fits(planes: Array, points: Array, losses: Array) -> bool:
    size = np.abs(losses).max(axis=1, keepdims=True) + np.abs(planes[:, :1])
    return bool((np.abs(heights(planes, points) - losses) <= _FLAT * size).all())


def solve_master(
    region: Region, cuts: Array, low: Value = 0.0, high: Value = 1.0
) -> tuple[Array, Array]:
    """Where, from `low` to `high`, the least of the planes `cuts` is highest; and their weights.

    This is the program of `games.Game` from nature's side, with a row for each cut and not for each
    coordinate. It is a kernel of its own because cuts are few and coordinates may be thousands:
    with 2 cuts and 2,283 states, the shared program takes 18 times as long.

    Parameters
    ----------
    cuts : [cut, 1 + coordinate]
        Each plane's constant and slopes, scaled to about one.

    Returns
    -------
    point : [coordinate]
    weights : [cut]
    """
    from bayesdec_cli.numerics.linear_programs import Program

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
