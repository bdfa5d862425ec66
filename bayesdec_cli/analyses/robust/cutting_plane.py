"""Kelley's cutting-plane method, for the greatest value of the least of many policies' losses.

max over x of min over policies of L(policy, x) often lies on a ridge where policies meet. Each
policy met stands as a plane (a cut), a master linear program finds the top of the cuts so far, and
the best policy there gives the next. Where losses are affine that ends at the exact maximum
(Kelley, 1960), and the program's dual is the mixture of policies whose worst case is best.
Elsewhere the cuts are tangents within a trust region, which is sequential linear programming
(Madsen, 1975), and the maximum is a local one.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.robust.region import MOST_COORDINATES, Region
from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.progress import track
from bayesdec_cli.policy.model import even_parts

# The linear program's tolerance: a smaller share of the losses is no rise, and no misfit.
_FLAT = 1e-10
# The step of a finite difference, near the square root of the rounding of a float.
_DIFFERENCE = 1e-7
# Sequential linear programming has arrived, or is creeping, after so many steps.
_MOST_STEPS = 40
# An option that is behind is given up once a step promises less than this share of its lag.
_WORTHWHILE = 0.02
# A new policy is tried against the planes of so many of the latest, before its own are found.
_RECENT = 8
# However few cases a fold-back holds, it is charged as 1 / _OVERHEAD of a full one, up to so many.
_OVERHEAD, _MOST_OVERHEAD = 30, 500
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


class _Ascent:
    """The way to one goal's maximum: the best iterate `here`, and the policies `met` so far.

    The last master program had a cut for each of `policies`, and `promised` a rise at `trial`.
    """

    def __init__(self, goal: Goal, here: Iterate, radius: float) -> None:
        self.goal, self.here, self.radius, self.steps = goal, here, radius, 0
        self.met = {here.policy.tobytes(): here.policy}
        self.policies, self.weights = [here.policy], np.ones(1)
        self.trial, self.promised = here.point, 0.0

    @property
    def height(self) -> float:
        return float(self.goal.of(self.here.losses[None]).item())


class SequentialLP:
    """Maximises by tangents within a trust region, until `budget` cases are used."""

    radius, slight, most_steps = 0.1, _DIFFERENCE, _MOST_STEPS

    def __init__(self, evaluator: Evaluator, region: Region, budget: int) -> None:
        self._evaluator, self._region, self._budget = evaluator, region, budget

    def iterates(self, points: Array) -> list[Iterate]:
        folded, policies = self._evaluator.optimise(self._region.values(points))
        losses = np.vstack([folded.losses, folded.loss])
        return [*map(Iterate, points.T, policies.T, folded.choice.tolist(), losses.T)]

    def maximise(self, goals: Sequence[Goal], points: Array) -> list[Maximum]:
        """Each goal from its column of `points`. The first has first call on the budget."""
        runs = [
            _Ascent(*pair, self.radius) for pair in zip(goals, self.iterates(points), strict=True)
        ]
        waiting = runs
        for _ in track(range(self.most_steps * len(runs)), "Solving linear programs"):
            # The runs that the budget could see to their end take each step in one batch.
            together = max(1, self._budget // (_MOST_STEPS * (self._region.size + 1)))
            batch, waiting = waiting[:together], waiting[together:]
            pairs = zip(batch, self._cuts(batch), strict=True)
            if batch := [run for run, cuts in pairs if self._proposes(run, cuts)]:
                trials = self.iterates(np.transpose([run.trial for run in batch]))
                batch = [*compress(batch, map(self._goes_on, batch, trials))]
            if not (waiting := batch + waiting) or self._budget < 0:
                break
        return [Maximum(run.here.point, run.height, run.policies, run.weights) for run in runs]

    def _proposes(self, run: _Ascent, cuts: Array) -> bool:
        """Whether the top of the cuts is worth a trial."""
        point = run.here.point
        cuts, scale = _scaled(cuts, point)
        rises = self._region.highest(cuts)
        run.weights = 1.0 * (np.arange(len(rises)) == rises.argmin())
        if not (rises.min() > self.slight and np.isfinite(cuts).all()):
            return False
        run.trial, run.weights = solve_master(
            self._region, cuts, point - run.radius, point + run.radius
        )
        run.promised = scale * heights(cuts, run.trial).min()
        hopeless = run.goal.less is not None and self._hopeless(-run.height, run.promised)
        return not hopeless and run.promised > scale * _FLAT / 100

    def _goes_on(self, run: _Ascent, trial: Iterate) -> bool:
        """Move to the `trial` if it is higher. An option's lead need only reach 0."""
        gain = run.goal.of(trial.losses[None]).item() - run.height
        if gain > 0 or trial.policy.tobytes() in run.met:
            run.radius = self._next_radius(run.radius, gain / run.promised)
        run.met[trial.policy.tobytes()] = trial.policy
        run.here, run.steps = trial if gain > 0 else run.here, run.steps + 1
        behind = run.goal.less is None or run.height < 0
        return behind and run.radius > 0 and run.steps < self.most_steps

    def _next_radius(self, radius: float, gain_ratio: float) -> float:
        return radius * (2 if gain_ratio > 1 / 2 else 1 / 3)

    def _hopeless(self, lag: float, promised: float) -> bool:
        """Whether to give up on an option that is behind."""
        return promised < _WORTHWHILE * lag

    def _cuts(self, runs: list[_Ascent]) -> list[Array]:
        """Set each run's `policies`, the one in hand first, and give its goal's plane for each."""
        for run in runs:
            recent = [*run.met.values()][-self._region.size - 2 :]
            run.policies = [run.here.policy, *(p for p in recent if (p != run.here.policy).any())]
        capacity = self._evaluator.capacity(self._region.values(runs[0].here.point[:, None]))
        self._budget -= min(capacity // _OVERHEAD, _MOST_OVERHEAD)
        at = [run.here.point for run in runs for _ in run.policies]
        planes = iter(self._tangents(at, [policy for run in runs for policy in run.policies]))
        return [run.goal.of(np.array([next(planes) for _ in run.policies])) for run in runs]

    def _tangents(self, at: list[Array], policies: list[Array]) -> Array:
        """The planes [policy, row, term] that touch the losses of each policy `at` its point."""
        region, terms = self._region, self._region.size + 1
        if len(at) > 1 and len(at) * terms**2 > MOST_COORDINATES:
            halves = even_parts(len(at), len(at) // 2)
            return np.concatenate([self._tangents(at[half], policies[half]) for half in halves])
        self._budget -= len(at) * terms
        points = np.array(at)
        sizes = np.where(points > 0.5, -_DIFFERENCE, _DIFFERENCE)
        steps = sizes[:, None] * np.eye(region.size, terms, 1).T
        # A prior is nudged towards each state, which keeps its total.
        prior = slice(region.sides, None)
        towards = np.eye(region.vertices) - points[:, None, prior]
        steps[:, 1 + region.sides :, prior], sizes[:, prior] = (
            _DIFFERENCE * towards,
            _DIFFERENCE,
        )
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
        self._known: dict[bytes, tuple[Iterate, Array]] = {}

    def iterates(self, points: Array) -> list[Iterate]:
        found = super().iterates(points)
        for iterate in found:
            if (key := iterate.policy.tobytes()) not in self._known:
                self._known[key] = iterate, self._planes(iterate)
        return found

    def _next_radius(self, radius: float, gain_ratio: float) -> float:
        """Only rounding makes a known plane mislead."""
        return radius if gain_ratio > 0 else 0.0

    def _hopeless(self, lag: float, promised: float) -> bool:
        """One that cannot catch up may yet have better later choices at its top."""
        return not self._evaluator.sequential and promised < lag * (1 - _DIFFERENCE)

    def _cuts(self, runs: list[_Ascent]) -> list[Array]:
        found = []
        for run in runs:
            known = [self._known[run.here.policy.tobytes()], *self._known.values()]
            run.policies, (row, less) = [one.policy for one, _ in known], run.goal
            cuts = np.array([planes[one.choice if row == OWN else row] for one, planes in known])
            found.append(cuts if less is None else cuts - known[0][1][less])
        return found

    def _planes(self, iterate: Iterate) -> Array:
        """[option, term]. Policies that differ only in their first choice share them."""
        probes, losses = iterate.point[:, None], iterate.losses[:OWN, None]
        if self._evaluator.sequential or not self._known:
            probes = np.column_stack([self._probes, iterate.point])
            losses = self._affordable(probes, iterate.policy)
        for _, planes in [*self._known.values()][-_RECENT:]:
            if _fits(planes, probes, losses):
                return planes
        if self._evaluator.sequential or not self._known:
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

    `games.Game` can solve this from nature's side, with each range as a block of two columns. A
    range is here a variable with bounds, which needs no row: the shared game takes 2.6 times as
    long with 40 ranges, and 17 times with 1,000.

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
