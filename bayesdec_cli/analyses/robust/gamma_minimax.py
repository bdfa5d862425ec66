"""The Γ-minimax policy, by branch and bound with constraint generation.

For a set Γ of parameter values x, and the expected loss L(d, x) of a pure policy d, it solves

    min over d of  max over x in Γ of  L(d, x)

(Berger, 1985, section 4.7). The solution need not be optimal at any one x. But for a set D of
policies, min over D of L(d, x) at any x is a lower bound, and backward induction with some options
excluded gives it. The maximum is taken over a finite list of points, to which the best policy's
worst point in Γ is added until it is no worse than those listed (Blankenship and Falk, 1976).
If the search stops early, the result's lower `bound` shows how much might still be gained.

A pure policy is an integer problem. The best mixture is a linear one, which `cutting_plane` solves.
"""

from collections.abc import Iterator
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.analyses.batches import CACHED, Evaluator
from bayesdec_cli.analyses.robust.bounds import Bounds
from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.numerics.roots import find_root
from bayesdec_cli.policy.choice import Chooser, Decision, first_best
from bayesdec_cli.policy.model import cases

# The relative gap between a bound and a loss that is put down to rounding.
_CLOSE = 1e-10
# The most choices tried for a branching, and the most points tried for policies.
_MOST_FLIPS = 256
# The most worst points that join the list. After them, `bound` says what may be left to gain.
_MOST_ADDED = 20
# The same for an estimate, and the relative gap that a search's precision leaves it.
_ESTIMATE_ROUNDS, _ESTIMATE_GAP = 8, 1e-8
# The most cases that branch and bound may solve.
_MOST_CASES = 2**21
# How many points of each sort start the list, and the shares of the way in from the worst point.
_FIRST_POINTS, _NEAR = 32, (0.02, 0.4)
# All policies are enumerated if there are at most 2 to this power.
_MOST_BITS = 16

# A set of policies: at each entry, the option is barred, or with True all but it are.
_Bars: TypeAlias = tuple[tuple[int, int, bool], ...]


class MinimaxPolicy(NamedTuple):
    """A policy, its worst `loss`, the `point` of that, and a lower `bound` for all policies."""

    policy: Array
    loss: float
    point: Array
    bound: float


class _Barred(Chooser):
    """Chooses among the options that `bars` [option, entry, case] does not exclude."""

    def __init__(self, evaluator: Evaluator, bars: Array) -> None:
        super().__init__()
        self._entries = evaluator.entries
        self._bars = bars

    def decide(self, decision: Decision) -> Array:
        scores = decision.scores
        rows, shape = self._entries[decision.key]
        barred = self._bars[: len(scores), rows].reshape(len(scores), *shape, -1)
        return super().decide(decision._replace(scores=np.where(barred, np.inf, scores)))


def minimax_policy(bounds: Bounds) -> MinimaxPolicy:
    """The pure policy whose greatest loss over Γ is least, with a bound on any other's."""
    evaluator = bounds.evaluator
    if not evaluator.sequential:
        # Each option is then a whole policy, and its worst case is known.
        worst = [bounds.of(1 + option)[1] for option in range(bounds.options)]
        option = int(first_best(np.array(worst)[:, None])[0])
        point = bounds.search.where[bounds.answers + 1 + option]
        return MinimaxPolicy(np.array([option]), worst[option], point, worst[option])
    if evaluator.limited_recall or evaluator.model.finds_thresholds:
        return _by_enumeration(bounds)
    return _by_branch_and_bound(bounds)


def _worst_case(bounds: Bounds, policy: Array) -> tuple[float, Array]:
    """A policy's greatest loss over Γ, and where."""

    def loss(values: Values) -> Array:
        return bounds.evaluator.follow(values, policy[:, None]).loss[None]

    [most], [point] = bounds.greatest(loss, bounds.corners_suffice)
    return float(most), point


def _first_points(bounds: Bounds) -> Array:
    """[coordinate, point]: at and near the worst point, each option's worst, and some corners."""
    worst, inside = bounds.worst[:, None], bounds.points[:, -_FIRST_POINTS:]
    near = worst + (inside - worst) * np.geomspace(*_NEAR, inside.shape[1])
    tops = bounds.search.where[bounds.answers : 2 * bounds.answers][:_FIRST_POINTS].T
    corners = bounds.points[:, : min(bounds.region.corner_count, _FIRST_POINTS)]
    return np.unique(np.column_stack([worst, near, tops, corners]), axis=1)


def _by_branch_and_bound(bounds: Bounds) -> MinimaxPolicy:
    """Once the budget of cases is used, `bound` may stay below `loss`."""
    evaluator, region, points = bounds.evaluator, bounds.region, _first_points(bounds)
    budget = min(4 * bounds.budget, _MOST_CASES)
    best: MinimaxPolicy | None = None
    widest = int(evaluator.option_counts(region.values(points[:, :1])).max())
    for _ in range(_MOST_ADDED):
        search = _BranchAndBound(evaluator, region.values(points), widest)
        if best is not None:
            search.policy, search.least = best.policy, best.loss
        bound, budget = search.run(budget)
        loss, point = _worst_case(bounds, search.policy)
        if best is None or loss < best.loss:
            best = MinimaxPolicy(search.policy, loss, point, bound)
        best = best._replace(bound=max(best.bound, bound))
        if _reaches(search.least, best.loss):
            break
        points = np.column_stack([points, point])
    assert best is not None
    return best._replace(bound=best.loss) if _reaches(best.bound, best.loss) else best


def _by_enumeration(bounds: Bounds) -> MinimaxPolicy:
    """From a list of whole policies, where barring choices gives no bound.

    That is so under limited recall, and where a policy has thresholds of its own. If policies are
    too many, the list has those that are best somewhere, and the bound is the worst best loss.
    """
    evaluator, region, point = bounds.evaluator, bounds.region, bounds.worst
    start = region.values(point[:, None])
    counts, bound = evaluator.option_counts(start), evaluator.fold(start)
    complete = not evaluator.grids and np.log2(counts).sum() <= _MOST_BITS
    if complete:
        policies = np.indices(counts.tolist(), dtype=np.int16).reshape(len(counts), -1)
    else:
        points = np.column_stack([point, region.scatter(_MOST_FLIPS, np.random.default_rng(0))])
        policies = np.unique(evaluator.optimise(region.values(points))[1], axis=1)
    if evaluator.model.finds_thresholds:
        # Only the first choice is apart from the thresholds. It may be safest, yet best nowhere.
        for first in np.flatnonzero(evaluator.discrete)[-1:]:
            policies = policies.repeat(counts[first], axis=1)
            policies[first] = np.arange(policies.shape[1]) % counts[first]
    worst, tried = np.full(policies.shape[1], -np.inf), dict[int, MinimaxPolicy]()
    while True:
        there = region.values(np.repeat(point[:, None], len(worst), axis=1))
        worst = np.maximum(worst, evaluator.follow(there, policies).loss)
        if (at := int(worst.argmin())) in tried:
            return tried[at]
        loss, point = _worst_case(bounds, policies[:, at])
        tried[at] = MinimaxPolicy(
            policies[:, at], loss, point, loss if complete else bound.loss.item()
        )


def estimate_over(bounds: Bounds) -> tuple[float, float, Array, float]:
    """The Γ-minimax estimate under squared loss, its worst risk, where, and a bound on any other's.

    An estimate's risk at a point follows from the Bayes estimate and the variance there.
    """

    def moments(values: Values) -> tuple[Array, Array]:
        folded = bounds.evaluator.fold(values)
        return (folded.quantities or {})["estimate"], folded.loss

    def risks(estimate: float, values: Values) -> Array:
        means, variances = moments(values)
        return (variances + (means - estimate) ** 2)[None]

    points = bounds.search.where
    for _ in range(_ESTIMATE_ROUNDS):
        estimate, bound = minimax_estimate(*moments(bounds.region.values(points.T)))
        [risk], [point] = bounds.greatest(partial(risks, estimate), corners_suffice=False)
        if risk <= bound * (1 + _ESTIMATE_GAP):
            return estimate, float(risk), point, float(risk)
        points = np.vstack([points, point])
    return estimate, float(risk), point, bound


def minimax_estimate(means: Array, variances: Array) -> tuple[float, float]:
    """The conditional Γ-minimax estimate under squared error, and its worst expected loss.

    It is the a that minimises the maximum over posteriors i of variance_i + (mean_i - a)^2.
    """

    def risks(estimate: Array) -> Array:
        return variances + (means - estimate) ** 2

    best = find_root(lambda at: at - means[risks(at).argmax()], means.min(), means.max())
    return float(best), float(risks(best).max())


def _reaches(bound: Any, loss: Any) -> Any:
    return bound >= loss - _CLOSE * np.abs(loss)


class _BranchAndBound:
    """The `policy` whose worst loss at `values` is `least`. Many sets are bounded at a time."""

    def __init__(self, evaluator: Evaluator, values: Values, widest: int) -> None:
        self._evaluator, self._values, self._points = evaluator, values, batch_size(values)
        self._shape = widest, evaluator.decisions
        self.policy, self.least = np.zeros(0), np.inf

    def run(self, budget: int) -> tuple[float, int]:
        """A bound on the worst loss of any policy, and the budget that is left."""
        most = max(1, min(self._evaluator.capacity(self._values), CACHED) // self._points)
        order, unsplit, taken = count(), np.inf, 1
        sets: list[tuple[float, int, _Bars]] = [(-np.inf, 0, ())]
        while sets and (taken == 1 or (budget > 0 and not _reaches(sets[0][0], self.least))):
            batch = [heappop(sets)[2] for _ in range(min(len(sets), taken, most))]
            budget, taken = budget - len(batch) * self._points, taken + 4
            for bars, bound, entry, option in self._splits(batch):
                if entry < 0:
                    unsplit = min(unsplit, bound)
                for others in (False, True) if entry >= 0 else ():
                    heappush(sets, (bound, -next(order), (*bars, (entry, option, others))))
        return min(self.least, unsplit, sets[0][0] if sets else np.inf), budget

    def _splits(self, sets: list[_Bars]) -> Iterator[tuple[_Bars, float, int, int]]:
        """The sets that may hold a better policy, each with its bound and a choice to split on."""
        evaluator, points, every = self._evaluator, self._points, np.arange(len(sets))
        bars = np.zeros((*self._shape, len(sets)), dtype=bool)
        for at, own in enumerate(sets):
            for entry, option, others in own:
                bars[:, entry, at] |= (np.arange(len(bars)) == option) != others
        values = cases(self._values, np.tile(np.arange(points), len(sets)))
        owner = every.repeat(points)
        folded, policies = evaluator.optimise(
            values, lambda part: _Barred(evaluator, bars[..., owner[part]])
        )
        best = np.nan_to_num(folded.loss, nan=np.inf, posinf=np.inf).reshape(-1, points)
        bounds, tried = best.max(axis=1), policies[:, every * points + best.argmax(axis=1)]
        losses = evaluator.follow(values, tried.repeat(points, axis=1)).loss.reshape(-1, points)
        tops, worst = losses.max(axis=1), losses.argmax(axis=1)
        if tops.min() < self.least:
            self.policy, self.least = tried[:, tops.argmin()], float(tops.min())
        live = np.flatnonzero(~_reaches(bounds, self.least))
        rivals = policies[:, live * points + worst[live]]
        entries = self._branching_choice(tried[:, live], rivals, worst[live], tops[live])
        for at, entry in zip(live.tolist(), entries.tolist(), strict=True):
            yield sets[at], float(bounds[at]), entry, int(tried[entry, at])

    def _branching_choice(self, policies: Array, rivals: Array, at: Array, losses: Array) -> Array:
        """Each policy's choice, unlike its rival's, that matters most `at` its point; or -1."""
        unlike = (policies != rivals)[: self._shape[1]]
        unlike &= np.cumsum(unlike[::-1], axis=0)[::-1] <= _MOST_FLIPS
        entries, which = unlike.nonzero()
        effects = np.full(unlike.shape, -1.0)
        if len(which):
            flipped = policies[:, which]
            flipped[entries, np.arange(len(which))] = rivals[entries, which]
            found = self._evaluator.follow(cases(self._values, at[which]), flipped).loss
            effects[entries, which] = np.abs(found - losses[which])
        return np.where(unlike.any(axis=0), effects.argmax(axis=0), -1)
