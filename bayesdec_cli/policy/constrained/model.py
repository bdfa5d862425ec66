"""A problem with `subject_to`, as a `Model` that stands in for its kind's own.

The method is in `search`, `sequence_form` and `optimum`. This module adapts it to the analyses, for
which a policy is the first choice and the index of a plan for each first option.

A bound on an expectation couples the choices on different branches, so Bellman's principle fails:
the rest of the best policy need not be best from a later history. After a history that the best
policy reaches, `--given` therefore goes on with that policy. After any other, the bounds are
applied afresh to what is known then.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size, distinct
from bayesdec_cli.core.errors import LimitError, ProblemError, note
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.model.measures import EFFECT, TOTAL
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Part, Result
from bayesdec_cli.policy.choice import (
    MOST_UNASKED,
    TIE,
    Chooser,
    Policy,
    first_best,
    pick,
    tied_best,
)
from bayesdec_cli.policy.constrained import report
from bayesdec_cli.policy.constrained.beam import WIDTH
from bayesdec_cli.policy.constrained.forward_pass import SCORE, UnfoldedProblem
from bayesdec_cli.policy.constrained.plans import HistoryPlan
from bayesdec_cli.policy.constrained.report import OptionPlans
from bayesdec_cli.policy.constrained.rule_table import RuleTable
from bayesdec_cli.policy.constrained.search import BestPolicies, PolicySearch
from bayesdec_cli.policy.model import Evaluation, FiniteStates, Given, Model, Request, cases, joined
from bayesdec_cli.policy.sections import Feasibility
from bayesdec_cli.policy.solution import Solution

FIRST, PLANS = "first choice", "plans"
# A row takes about as much memory as so many cells of a fold-back, and a sequence as one.
_CELLS_A_ROW = 6
# So many draws show whether the parameters bear on the constraints.
_TRIED = 64

_KEPT_TO = (
    "The bounds hold for the whole policy from its start, so this goes on with the best such "
    "policy, and no other option is open. The figures on the constraints are from the start."
)
_AFRESH = (
    "What is given is not a history that leads the best policy to a decision, so the bounds are "
    "applied afresh, to the probabilities as they are now."
)


class ConstrainedAnswer(NamedTuple):
    """The `answer` here, and the `optimum` of the `search` that it comes from."""

    answer: OptionPlans
    optimum: BestPolicies
    search: PolicySearch


class Constrained(Model[Problem]):
    def __init__(self, problem: Problem, given: Given = ()) -> None:
        super().__init__(problem, given)
        assert problem.constraints is not None
        self.free: Model[Problem] = problem.constraints.model(problem, given)
        self.search = PolicySearch(problem.constraints.process(self.free.problem, given))
        self._plans: list[HistoryPlan] = []
        self._numbers: dict[bytes, int] = {}

    def of(self, problem: Problem, given: Given | None = None) -> Self:
        other = super().of(problem, given)
        other._plans, other._numbers = self._plans, self._numbers
        return other

    @cached_property
    def _from_start(self) -> PolicySearch | None:
        """That of the whole problem, where what is given may lie on its best policy."""
        return self.of(self.problem, ()).search if self.given and self.search.bounds else None

    def found(self, fixed: Values, weights: Array | None = None) -> ConstrainedAnswer:
        """The best plans for one case, or on average over several."""
        if (from_start := self._from_start) and (
            optimum := from_start.optimum(fixed, weights)
        ).best:
            plan, options = OptionPlans.of(optimum).plan, self.search.base.options
            walk = from_start.following(plan, {}, reporting=True)
            if self.search.base.form.opening and (point := RuleTable(walk).find(self.given)):
                opening, after = walk.decided[point]
                plan, name = plan._replace(opening=opening, after=after), options[opening]
                unfolded = self.search.following(plan, fixed).finish()
                score = _means(unfolded)[SCORE] @ (np.ones(1) if weights is None else weights)
                losses = {name: unfolded.scoring.pooled(float(score))}
                return ConstrainedAnswer(
                    OptionPlans(options, {name: plan}, losses, [name]), optimum, from_start
                )
        optimum = self.search.optimum(fixed, weights)
        if not optimum.best:
            raise report.infeasible(self.search, optimum, fixed)
        return ConstrainedAnswer(OptionPlans.of(optimum), optimum, self.search)

    def solve(self, request: Request) -> Result:
        if request.explain:
            note("--explain shows backward induction, which does not hold under 'subject_to'")
            request = request._replace(explain=False)
        if request.follow is not None:
            return self._following(request)
        if self.given and len(self.search.base.form.same) == 1 and self.search.bounds:
            # Nothing is left to decide.
            return self._with_measures(cast(Solution, self.free.solve(request)))
        found = self.found({})
        solution = report.described(self.search, request, found.answer)
        parts = [self.feasibility(found, request, {}, None), *solution.parts]
        solution = replace(
            solution, parts=tuple(parts), remarks=solution.remarks + self.remarks(found)
        )
        if found.search is self.search:
            loss = self.problem.sign * solution.value
            solution = replace(solution, evpi_of=evpi_of(self.search, request.evpi, loss))
        elif request.evpi:
            raise ProblemError(
                "--evpi does not apply partway through a policy that keeps to bounds"
            )
        return self._with_measures(solution, found.answer.plan)

    def _with_measures(self, solution: Solution, plan: HistoryPlan | None = None) -> Solution:
        if not self.problem.measures:
            return solution
        if plan is None:
            optimum = self.search.optimum({})
            plan = optimum.plan(optimum.unfolded.form.first[:-1])
        parts: list[Part] = [*solution.parts]
        parts.insert(1, report.plan_measures(self.search, plan))
        return replace(solution, parts=tuple(parts))

    def remarks(self, found: ConstrainedAnswer) -> list[str]:
        caveats = (one.caveat for one in self.search.statistics.values())
        remarks = [*filter(None, dict.fromkeys(caveats))]
        if self._from_start:
            remarks.append(_AFRESH if found.search is self.search else _KEPT_TO)
        if found.optimum.unfolded.least_dropped < np.inf:
            remarks.append(
                f"Only the {WIDTH:,} policies that are best without the bounds were tried. A "
                "mixture with others may do better, and an option without a value may have one."
            )
        if not found.optimum.unfolded.exact:
            remarks.append("Totals were too many to keep apart, so the bounds are met only nearly.")
        return remarks

    def feasibility(
        self, found: ConstrainedAnswer, request: Request, fixed: Values, weights: Array | None
    ) -> Feasibility:
        """With the error that points leave, from the change on coarser ones."""
        part, search = report.feasibility(found.search, found.optimum, request), found.search
        if coarser := search.meshes[1:3]:
            optima = [found.optimum, *(search.optimum(fixed, weights, mesh) for mesh in coarser)]
            if len({one.unfolded.peak for one in optima}) == 1:
                # Discrete distributions have the same values on any mesh.
                return part
            losses = np.array([_pure_and_mixed(one) for one in optima if one.best])
            changes = np.abs(np.diff(losses, axis=0)) / 2 ** np.arange(len(losses) - 1)[:, None]
            part.error, part.mixed_value_error = (2 * changes.max(axis=0, initial=0)).tolist()
        return part

    def _following(self, request: Request) -> Solution:
        assert request.follow is not None
        evaluated = self.evaluate({}, Chooser(request.follow)) if not request.brief else None
        numbers, first = request.follow[PLANS][:, 0].tolist(), request.follow[FIRST].item()
        names = self.search.base.options
        plans = {name: self._plans[at] for name, at in zip(names, numbers, strict=True) if at >= 0}
        losses = dict(zip(names, evaluated.losses[:, 0].tolist(), strict=True)) if evaluated else {}
        answer = OptionPlans(names, plans, losses, [names[first]])
        return report.described(self.search, request._replace(follow=None), answer, request.brief)

    def policy_of(self, answer: OptionPlans) -> Policy:
        numbers = [
            self._number(answer.plans[n]) if n in answer.plans else -1 for n in answer.options
        ]
        first = np.array([answer.options.index(answer.best[0])])
        return Policy({FIRST: first, PLANS: np.array(numbers)[:, None]})

    def _number(self, plan: HistoryPlan) -> int:
        number = self._numbers.setdefault(plan.identity, len(self._plans))
        if number == len(self._plans):
            self._plans.append(plan)
        return number

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        count = batch_size(fixed)
        if chooser.pooled and PLANS not in chooser.follows:
            chooser.follows = self.policy_of(self.found(fixed, np.full(count, 1 / count)).answer)
        if PLANS in chooser.follows:
            chooser.made.update(chooser.follows)
            return self._followed(fixed, chooser.follows)
        if count > 1 and self.one_by_one(fixed):
            choosers = [Chooser() for _ in range(count)]
            parts = [
                self.evaluate(cases(fixed, slice(c, c + 1)), one) for c, one in enumerate(choosers)
            ]
            for key in (FIRST, PLANS):
                chooser.made[key] = np.concatenate([one.made[key] for one in choosers], axis=-1)
            return joined(parts)
        if self._from_start:
            chooser.follows = self.policy_of(self.found(fixed).answer)
            return self.evaluate(fixed, chooser)
        batch = self.search.each(fixed)
        if (failed := (batch.numbers < 0).all(axis=0)).any():
            one = cases(fixed, slice(at := int(failed.argmax()), at + 1))
            error = report.infeasible(self.search, self.search.optimum(one), one)
            error.cases.append(np.asarray(failed))
            raise error
        numbers = np.array([*map(self._number, batch.plans), -1])[batch.numbers]
        losses = batch.unfolded.scoring.certain(batch.means[SCORE])
        chooser.made.update({FIRST: first_best(losses), PLANS: numbers})
        return self._evaluation(
            fixed, losses, batch.means, chooser.made[FIRST], batch.unfolded.log_evidence
        )

    def _followed(self, fixed: Values, policy: Policy) -> Evaluation:
        """Whether or not the plans meet the constraints at these values."""
        count = batch_size(fixed)
        numbers = np.broadcast_to(policy[PLANS], (len(policy[PLANS]), count))
        losses, evidence = np.full(numbers.shape, np.inf), np.zeros(count)
        means = {name: np.full(numbers.shape, np.inf) for name in (TOTAL, EFFECT)}
        for option, row in enumerate(numbers):
            for number in distinct(row[row >= 0]).tolist():
                which = np.flatnonzero(row == number)
                values = fixed if len(which) == count else cases(fixed, which)
                unfolded = self.search.following(self._plans[number], values).finish()
                own = _means(unfolded)
                losses[option, which] = unfolded.scoring.certain(own[SCORE])
                evidence[which] = 0.0 if unfolded.log_evidence is None else unfolded.log_evidence
                for name, mean in means.items():
                    mean[option, which] = own.get(name, 0.0)
        choice = np.broadcast_to(policy[FIRST], count)
        return self._evaluation(fixed, losses, means, choice, evidence if self.given else None)

    def _evaluation(
        self,
        fixed: Values,
        losses: Array,
        means: Mapping[str, Array],
        choice: Array,
        evidence: Array | None,
    ) -> Evaluation:
        problem, base, outcomes = self.problem, self.search.base, {}
        if problem.willingness_to_pay is not None:
            worth = evaluate(problem.willingness_to_pay, problem.parameters.resolve(fixed))
            # An option that is not open is without end the dearest and the least effective.
            effect = np.where(losses < np.inf, means[EFFECT], 0.0)
            cost = np.where(losses < np.inf, problem.sign * means[TOTAL] + worth * effect, np.inf)
            outcomes = {"cost": cost, "effect": np.where(losses < np.inf, effect, -np.inf)}
        listed = len(base.form.listed[0]) * (1 + len(self.search.bounds)) if base.form.listed else 0
        return Evaluation(
            base.options,
            losses,
            choice,
            pick(choice, losses),
            outcomes,
            log_evidence=None if evidence is None else np.broadcast_to(evidence, len(choice)),
            cells=_CELLS_A_ROW * base.peak + len(base.form.owner) + listed,
        )

    @property
    def gradual(self) -> bool:
        """Whether plans have thresholds, which move by degrees."""
        return self.search.base.ranged

    def chosen(self, policy: Policy) -> Array:
        """For each case, a number that changes where the policy does, thresholds aside."""
        return policy[FIRST] if self.gradual else pick(policy[FIRST], policy[PLANS])

    def binds_differently(self, values: Values) -> bool:
        """Whether some of the first cases of `values` differ in which policies are feasible."""
        some = cases(values, slice(_TRIED))
        try:
            unfolded = self.search.unfold(some, self.search.meshes[0])
        except LimitError:
            return True
        sides = self.search.sides(unfolded, some)
        same = np.allclose(sides, sides[..., :1], rtol=TIE, atol=0)
        return not same or bool((unfolded.barred != unfolded.barred[:, :1]).any())

    def one_by_one(self, values: Values) -> bool:
        return bool(self._from_start) or not self.search.by_batches

    def validate(self) -> None:
        self.free.validate()

    def check(self) -> None:
        self.free.check()

    @property
    def states(self) -> FiniteStates | None:
        return self.free.states

    @property
    def outcome_inputs(self) -> frozenset[str]:
        return self.free.outcome_inputs

    def covering(self, values: Values) -> Self:
        return self.of(self.free.covering(values).problem)

    def risk_set(self, *arguments: Any) -> Result:
        return self.free.risk_set(*arguments)

    def admissible(self, *arguments: Any) -> Result:
        return self.free.admissible(*arguments)

    def minimax(self, *arguments: Any, **options: Any) -> Result:
        return self.free.minimax(*arguments, **options)

    def minimax_explained(self, result: Result) -> Result:
        return self.free.minimax_explained(result)


def _pure_and_mixed(found: BestPolicies) -> list[float]:
    pure, mixture = float(found.costs.min()), found.program.mixture
    scores = pure, pure if mixture is None else mixture.totals[0]
    return [*map(found.unfolded.scoring.pooled, scores)]


def _means(unfolded: UnfoldedProblem) -> dict[str, Array]:
    """Under the plan that was followed, [case]."""
    flow = unfolded.form.reach(np.add)[unfolded.form.owner]
    return {name: flow @ gains for name, gains in unfolded.gains.items()}


# Each node costs another search, so beyond so many sequences only those asked for are priced.
_MOST_SEQUENCES = 1000


def evpi_of(
    search: PolicySearch, asked: tuple[str, ...], loss: float
) -> dict[str, float | None] | None:
    """By name, or by names with commas between. The best policy without them has this `loss`."""
    unfolded, process = search.base, search.process
    if not unfolded.scoring.attitude.additive:
        if asked:
            raise ProblemError("under 'subject_to', --evpi needs no utility, or a 'risk_tolerance'")
        return None
    groups = list(asked or process.knowable())
    if not asked and (len(groups) > MOST_UNASKED or len(unfolded.form.owner) > _MOST_SEQUENCES):
        return None
    prices: dict[str, float | None] = {}
    for text in groups:
        name, informed = process.knowing(text)
        with suppress(*[LimitError] * (not asked)):
            found = PolicySearch(informed).optimum({})
            # A search that stops short may find less than the policy that ignores the news.
            least = min(loss, *OptionPlans.of(found).losses.values(), np.inf)
            prices[name] = 0.0 if tied_best(np.array([[loss], [least]]))[0, 0] else loss - least
    return prices or None
