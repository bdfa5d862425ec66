"""From a problem's constraints to the best plan for each first option, in one case or in many.

`PolicySearch` unfolds the problem into its sequence form (`forward_pass`), writes each bound as a
row that is linear in the flow, and solves that program (`optimum`) once for each first option.
A table's continuous observation is then cut finer around the thresholds found, and solved again.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size, equal_rows
from bayesdec_cli.core.errors import LimitError
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.model.measures import EFFECT, TOTAL, Bound, Variables
from bayesdec_cli.policy.choice import tied_best
from bayesdec_cli.policy.constrained.beam import WIDTH, Beam
from bayesdec_cli.policy.constrained.forward_pass import (
    MOST_APART,
    SCORE,
    ForwardPass,
    UnfoldedProblem,
    variables_of,
)
from bayesdec_cli.policy.constrained.optimum import ConstrainedProgram, PurePolicy, best_listed
from bayesdec_cli.policy.constrained.plans import HistoryPlan, WalkSetting, plan_of
from bayesdec_cli.policy.constrained.rule_table import thresholds_of
from bayesdec_cli.policy.paths import Process

# A slope taken over so wide a step keeps its digits beside a large constant.
_WIDE_STEP = 2.0**60
# How often the ranges of a table's continuous observation are split around its thresholds. The
# chances of narrower ones would be mostly rounding.
_REFINEMENTS = 5
# Beyond so many combinations of decisions that see nothing, only the best of them are tried.
_MOST_COMBINATIONS = 30_000


class BestPolicies(NamedTuple):
    """Of one case, or of the mean over several.

    `sides` [sequence, bound, 2] has the left and the right side of each bound. `pures` has the best
    policy for each of the form's `openings`, or None.
    """

    unfolded: UnfoldedProblem
    program: ConstrainedProgram
    sides: Array
    pures: list[PurePolicy | None]
    live: Array

    @property
    def costs(self) -> Array:
        return np.array([np.inf if one is None else one.cost for one in self.pures])

    @property
    def best(self) -> list[int]:
        """The best of the openings, and then those that tie; none if nothing is feasible."""
        tied = tied_best(self.costs[:, None])[:, 0] & (self.costs < np.inf)
        return np.flatnonzero(tied).tolist()

    def plan(self, choice: Array) -> HistoryPlan:
        return plan_of(self.unfolded.form, choice, self.live, self.unfolded.setting)


def sequence_coefficients(
    formula: Expression, gains: Mapping[str, Array], values: Values, like: Array
) -> Array:
    """What each sequence adds to a `formula` that is affine in some of `gains`, as in `like`."""
    zeros = dict.fromkeys(formula.names & gains.keys(), 0.0)
    found, constant = np.zeros(like.shape), formula({**values, **zeros})
    for name in zeros:
        slope = (formula({**values, **zeros, name: _WIDE_STEP}) - constant) / _WIDE_STEP
        found += slope * gains[name]
    found[0] += constant
    return found


class PolicySearch:
    """Unfolds the paths of a `process`, and solves them under its problem's constraints."""

    def __init__(self, process: Process[Any]) -> None:
        self.process, self.problem = process, process.problem
        self.bounds: list[Bound] = list(self.problem.constraints.bounds)
        self.statistics = {k: one for bound in self.bounds for k, one in bound.statistics.items()}
        self._strict = np.array([bound.strict for bound in self.bounds], dtype=bool)
        additive = (one.variables.sums for one in self.statistics.values() if one.additive)
        priced = [EFFECT] * (self.problem.willingness_to_pay is not None)
        self._summed = frozenset(priced).union(*additive)

    def _walked(
        self,
        fixed: Values,
        setting: WalkSetting,
        plan: HistoryPlan | None,
        reporting: bool = False,
        beam: Beam | None = None,
    ) -> ForwardPass:
        values = self.problem.parameters.resolve(fixed)
        walk = ForwardPass(
            self.problem, values, self.statistics, self._summed, setting, plan, reporting
        )
        walk.beam = beam
        if plan is None and self.process.may_merge and not setting.merges:
            walk.limit = walk.limit._replace(most=MOST_APART)
        walk.log_evidence = self.process.run(walk, fixed, setting.mesh, None)
        return walk

    def following(self, plan: HistoryPlan, fixed: Values, reporting: bool = False) -> ForwardPass:
        return self._walked(fixed, plan.setting, plan, reporting)

    def unfold(self, fixed: Values, mesh: Any) -> UnfoldedProblem:
        """Without bounds, histories with equal prospects lose nothing by being taken together."""
        setting = WalkSetting(mesh, False, variables_of(self.problem))
        if not self.process.may_merge:
            return self._walked(fixed, setting, None).finish()
        beam = self._beam(fixed, mesh) if setting.variables.sums else None
        for merges in (False, True) if self.bounds and not beam else (True,):
            try:
                if beam is None or beam.count <= _MOST_COMBINATIONS:
                    return self._walked(fixed, setting._replace(merges=merges), None).finish()
            except LimitError:
                if merges and not beam:
                    raise
        return self._walked(fixed, setting._replace(merges=True), None, beam=beam).finish()

    def _beam(self, fixed: Values, mesh: Any) -> Beam | None:
        """Where it applies: to one case of a diagram that has no utility, and sees nothing."""
        problem, plain = self.problem, WalkSetting(mesh, True, Variables())
        if batch_size(fixed) > 1 or problem.utility or not self.process.sees_nothing:
            return None
        if any(one.variables.sums for one in problem.constraints.on_paths):
            return None
        free = ForwardPass(problem, problem.parameters.resolve(fixed), {}, frozenset(), plain)
        self.process.run(free, fixed, mesh, None)
        found = free.finish()
        beam = Beam(found.form, np.where(found.barred, np.inf, found.gains[SCORE])[:, 0])
        return beam if found.form.unbranched and beam.count > WIDTH else None

    @property
    def base(self) -> UnfoldedProblem:
        """The base case, on the finest mesh that fits."""
        return self._fitting[0]

    @property
    def meshes(self) -> list[Any]:
        """That mesh, and the coarser ones."""
        return self._fitting[1]

    @cached_property
    def _fitting(self) -> tuple[UnfoldedProblem, list[Any]]:
        meshes = list(self.process.plan_meshes())
        while True:
            try:
                return self.unfold({}, meshes[0]), meshes
            except LimitError:
                if len(meshes := meshes[1:]) < 2:
                    raise

    def sides(self, unfolded: UnfoldedProblem, fixed: Values) -> Array:
        """[sequence, bound, 2, case]."""
        values, like = self.problem.parameters.resolve(fixed), unfolded.gains[SCORE]
        gains = dict(unfolded.gains)
        for key, one in self.statistics.items():
            if one.additive and one.state is None:
                gains[key] = sequence_coefficients(one.argument, unfolded.gains, values, like)
        found = [
            sequence_coefficients(x, gains, values, like)
            for b in self.bounds
            for x in (b.left, b.right)
        ]
        return np.reshape(found, (len(self.bounds), 2, *like.shape)).transpose(2, 0, 1, 3)

    def _rows(self, scores: Array, sides: Array) -> Array:
        """The cost and each excess, [sequence, 1 + bound, case]."""
        signs = np.array([bound.side for bound in self.bounds]).reshape(-1, 1)
        return np.concatenate([scores[:, None], signs * (sides[:, :, 0] - sides[:, :, 1])], axis=1)

    def _solved(
        self, unfolded: UnfoldedProblem, sides: Array, weights: Array, of: slice
    ) -> BestPolicies:
        """For the mean of some cases, by their `weights`."""
        sides, counted = sides[..., of] @ weights[:, None], weights > 0
        rows = self._rows(unfolded.gains[SCORE][:, of] @ weights[:, None], sides)[..., 0]
        barred, live = (x[:, of][:, counted].max(axis=1) for x in (unfolded.barred, unfolded.live))
        program = ConstrainedProgram(unfolded.form, rows, barred, self._strict, unfolded.ranged)
        pures = [program.starting(sequence).pure for sequence in unfolded.form.openings]
        return BestPolicies(unfolded, program, sides[..., 0], pures, live)

    def optimum(
        self, fixed: Values, weights: Array | None = None, mesh: Any = None
    ) -> BestPolicies:
        """One policy for the cases of `fixed`, which meets the bounds on average."""
        weights = np.ones(1) if weights is None else weights
        unfolded = self.unfold(fixed, mesh or self.meshes[0]) if fixed or mesh else self.base
        for remaining in reversed(range(1 + _REFINEMENTS * self.process.refines)):
            found = self._solved(unfolded, self.sides(unfolded, fixed), weights, slice(None))
            if remaining and (cuts := self._thresholds(found)):
                unfolded = self.unfold(fixed, self.process.finer(unfolded.setting.mesh, cuts))
            else:
                break
        return found

    def _thresholds(self, found: BestPolicies) -> dict[str, set[float]]:
        choices = [pure.choice for pure in found.pures if pure]
        if mixture := found.program.mixture:
            choices += mixture.choices
        elif found.program.unconstrained is not None:
            choices += found.program.nearest(exactly=True).rules
        cuts: dict[str, set[float]] = {}
        for choice in choices:
            walk = self.following(found.plan(choice), {}, reporting=True)
            for name, value in thresholds_of(walk):
                cuts.setdefault(name, set()).add(value)
        return cuts

    @cached_property
    def by_batches(self) -> bool:
        """Whether many cases are solved at once, and not each by a search of its own."""
        form = self.base.form
        few = form.listed is not None and not self.base.setting.merges
        return not self.process.refines and (few or not (self.bounds or form.forgets))

    def each(self, fixed: Values) -> "BatchPlans":
        """Each case's own best plans."""
        if batch_size(fixed) == 1 and not self.by_batches:
            return _batch([self.optimum(fixed)])
        unfolded = self.unfold(fixed, self.meshes[0]) if fixed else self.base
        form, sides, count = unfolded.form, self.sides(unfolded, fixed), batch_size(fixed)
        if not (self.bounds or form.forgets):
            ahead, choice = form.fold(np.where(unfolded.barred, np.inf, unfolded.gains[SCORE]))
            options = np.repeat(choice.T[None], len(form.openings), axis=0)
            if form.opening:
                options[..., 1] = np.array(form.openings)[:, None]
            return BatchPlans.of(
                unfolded, options, (ahead[form.openings] < np.inf) & (ahead[0] < np.inf)
            )
        if form.listed is not None:
            rows = self._rows(unfolded.gains[SCORE], sides)
            best = best_listed(form, rows, unfolded.barred, self._strict)
            return BatchPlans.of(unfolded, form.listed[0][best], best >= 0)
        each = (slice(case, case + 1) for case in range(count))
        return _batch(self._solved(unfolded, sides, np.ones(1), case) for case in each)


def _batch(cases: Iterable[BestPolicies]) -> "BatchPlans":
    """Of cases that were searched one by one, in one form."""
    choices, feasible = [], []
    for found in cases:
        any_choice = found.unfolded.form.first[:-1]
        choices.append([pure.choice if pure else any_choice for pure in found.pures])
        feasible.append(found.costs < np.inf)
    return BatchPlans.of(found.unfolded, np.array(choices).swapaxes(0, 1), np.transpose(feasible))


class BatchPlans(NamedTuple):
    """Each first option's `plans` in each case, by their `numbers` [option, case], or -1.

    `means` [option, case] are the score and the sums; where an option is infeasible, infinite.
    """

    unfolded: UnfoldedProblem
    plans: list[HistoryPlan]
    numbers: Array
    means: dict[str, Array]

    @classmethod
    def of(cls, unfolded: UnfoldedProblem, choices: Array, feasible: Array) -> "BatchPlans":
        """From `choices` [opening, case, point], and whether each is `feasible`."""
        form, plans = unfolded.form, list[HistoryPlan]()
        numbers = np.full((len(unfolded.options), feasible.shape[1]), -1)
        means = {
            k: np.full(numbers.shape, np.inf) for k in {SCORE, TOTAL, EFFECT} & {*unfolded.gains}
        }
        for option, own, allowed in zip(form.option[form.openings], choices, feasible, strict=True):
            if not len(cases := np.flatnonzero(allowed)):
                continue
            firsts, kinds = equal_rows(np.hstack([own[cases], unfolded.live.T[cases]]))
            for kind, case in enumerate(cases[firsts].tolist()):
                alike, flow = cases[kinds == kind], form.flow(own[case])
                numbers[option, alike] = len(plans)
                plans.append(plan_of(form, own[case], unfolded.live[:, case], unfolded.setting))
                for name, mean in means.items():
                    mean[option, alike] = flow @ unfolded.gains[name][:, alike]
        return cls(unfolded, plans, numbers, means)
