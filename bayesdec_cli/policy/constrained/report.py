"""What `solve` says under constraints: the plan, the mixture beside it, or why there is none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import call
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import LimitError, ProblemError, listing
from bayesdec_cli.core.expression import Call, Expression, evaluate
from bayesdec_cli.model.measures import EFFECT, TOTAL, Constraints, PathCondition, Variables
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy import frontier
from bayesdec_cli.policy.attitude import attitude_of
from bayesdec_cli.policy.breakdown import breakdown_of
from bayesdec_cli.policy.constrained.beam import WIDTH
from bayesdec_cli.policy.constrained.forward_pass import SCORE
from bayesdec_cli.policy.constrained.plans import HistoryPlan, PlanWalk
from bayesdec_cli.policy.constrained.rule_table import RuleTable
from bayesdec_cli.policy.constrained.search import BestPolicies, PolicySearch
from bayesdec_cli.policy.measures import WeightedCases, measures_of
from bayesdec_cli.policy.model import Request
from bayesdec_cli.policy.paths import ROOM, Walk
from bayesdec_cli.policy.profile import Profile, profile_of
from bayesdec_cli.policy.sections import BoundMet, Feasibility, Measures
from bayesdec_cli.policy.solution import Solution, assemble, rows_wanted

# A pure policy within this share of the mixture's terms is as good as it; less so at a threshold.
_AS_GOOD, _AS_GOOD_AT_CUTS = 1e-8, 1e-6
# Each option's parts cost a walk, so only so many options are broken down.
_MOST_ITEMISED = 50
# The least loosening of a constraint on paths is found to 2 to the minus this.
_HALVINGS = 30


class OptionPlans(NamedTuple):
    """The `plans` and sure `losses` of the feasible first options, by name, and the `best` ones."""

    options: Sequence[str]
    plans: dict[str, HistoryPlan]
    losses: dict[str, float]
    best: list[str]

    @classmethod
    def of(cls, found: BestPolicies) -> "OptionPlans":
        form, names = found.unfolded.form, found.unfolded.options
        firsts = [names[option] for option in form.option[form.openings]]
        pures = {name: pure for name, pure in zip(firsts, found.pures, strict=True) if pure}
        plans = {name: found.plan(pure.choice) for name, pure in pures.items()}
        losses = {name: found.unfolded.scoring.pooled(pure.cost) for name, pure in pures.items()}
        return cls(names, plans, losses, [firsts[at] for at in found.best])

    @property
    def plan(self) -> HistoryPlan:
        return self.plans[self.best[0]]

    @property
    def all_losses(self) -> dict[str, float]:
        return {name: self.losses.get(name, np.inf) for name in self.options if name}


def followed(
    search: PolicySearch,
    plan: HistoryPlan,
    variables: Variables,
    summed: frozenset[str] = frozenset(),
    room: int = ROOM,
    fixed: Values | None = None,
) -> Walk:
    walk = PlanWalk(search.problem, variables, summed, plan.setting, plan, room)
    search.process.run(walk, fixed or {}, plan.setting.mesh, None)
    return walk


def described(
    search: PolicySearch, request: Request, answer: OptionPlans, brief: bool = False
) -> Solution:
    """The base case under the best of `answer`. If `brief`, only its rows are wanted."""
    problem, process, plan = search.problem, search.process, answer.plan
    rules = RuleTable(search.following(plan, {}, reporting=True))
    best = [name for name in answer.best if name]
    if own := process.described(request._replace(brief=brief), rules.choices, plan.setting.mesh):
        options = {name: problem.sign * x + 0.0 for name, x in answer.all_losses.items()}
        remark = "The value of information, and any rules of your own, ignore the constraints."
        return replace(
            own, options=options, ties=best[1:], outline=None, remarks=[*own.remarks, remark]
        )
    parts: list[Part] = [] if brief else [*_itemised(search, request, answer), *process.parts()]
    remarks = []
    if plan.setting.merges and problem.kind == "tree":
        remarks.append("A row stands for all the paths since the last decision that end like it.")
    return assemble(
        problem,
        request,
        attitude_of(problem, problem.parameters.resolve()),
        loss=rules.loss,
        options=answer.all_losses,
        best=best,
        steps=rules.steps(process.given, briefly=problem.kind == "diagram"),
        profile=None if brief else _profile(search, plan),
        outline=None,
        remarks=remarks,
        parts=parts,
    )


def _profile(search: PolicySearch, plan: HistoryPlan) -> Profile:
    walk = followed(search, plan, Variables(frozenset([TOTAL])))
    totals = np.concatenate([rows.state[TOTAL] for rows in walk.ends])
    p = np.concatenate([walk.mass(rows) for rows in walk.ends])
    return profile_of(search.problem.sign * totals, p, walk.exact and plan.setting.mesh is None)


def _itemised(search: PolicySearch, request: Request, answer: OptionPlans) -> Iterator[Part]:
    """The frontier and the breakdown of the feasible first options, each with its own plan."""
    problem, channels, names = search.problem, search.process.channels, list(answer.plans)
    priced = problem.willingness_to_pay is not None
    if not (channels or priced) or max(len(names), len(channels) / 2) > _MOST_ITEMISED:
        return
    summed = frozenset([*channels, TOTAL, EFFECT if priced else TOTAL])
    walks = [followed(search, plan, Variables(), summed) for plan in answer.plans.values()]
    means = {
        name: np.array([[sum(r.p @ r.sums[name] for r in walk.ends)] for walk in walks])
        for name in (*channels, *summed - {*channels})
    }
    total, effect = means.pop(TOTAL), means.pop(EFFECT, np.zeros(1))
    if priced:
        worth = float(evaluate(problem.willingness_to_pay or 0.0, problem.parameters.resolve()))
        cost = problem.sign * total + worth * effect
        plans = [
            frontier.Plan(paid.item(), gained.item()).making([((), name)] if name else [])
            for name, paid, gained in zip(names, cost, effect, strict=True)
        ]
        found = frontier.frontier_of(plans, worth, request.rows)
        yield found.with_increments(problem, names, {"cost": cost, "effect": effect}, True)
    if channels:
        yield breakdown_of(names, means)


def plan_measures(
    search: PolicySearch,
    plan: HistoryPlan,
    points: WeightedCases = WeightedCases(),  # noqa: B008
) -> Measures:
    """A plan that sees points fits only their mesh, so on a coarser one the search is repeated."""
    meshes = [plan.setting.mesh, *search.meshes[1:]]
    plans = {id(meshes[0]): plan, id(None): plan}

    def walker(
        variables: Variables, summed: frozenset[str], room: int, fixed: Values | None, mesh: Any
    ) -> Walk:
        if id(mesh) not in plans:
            plans[id(mesh)] = plan._replace(setting=plan.setting._replace(mesh=mesh))
            if search.base.ranged:
                other = search.optimum(points.inputs or {}, points.weights, mesh)
                plans[id(mesh)] = OptionPlans.of(other).plan if other.best else plans[id(mesh)]
        return followed(search, plans[id(mesh)], variables, summed, room, fixed)

    # A table's cuts are no approximation: its policy is exact for the ranges between them.
    return measures_of(
        search.problem, walker, [None] if search.process.refines else meshes, {}, points
    )


def feasibility(search: PolicySearch, found: BestPolicies, request: Request) -> Feasibility:
    """The bounds' values and shadow prices, the best mixture, and the pure policy's gap."""
    form, scoring, sign = found.unfolded.form, found.unfolded.scoring, search.problem.sign
    pure, mixture = found.pures[found.best[0]], found.program.mixture
    assert pure is not None
    weights, choices, cost = np.ones(1), [pure.choice], pure.cost
    multipliers = np.zeros(len(search.bounds))
    share = _AS_GOOD_AT_CUTS if search.process.refines else _AS_GOOD
    close = share * float(form.flow(pure.choice) @ np.abs(found.program.rows[:, 0]))
    if mixture is not None:
        multipliers = mixture.multipliers * scoring.slope(mixture.totals[0])
        if mixture.totals[0] < pure.cost - close:
            order = np.argsort(-mixture.weights.round(12), kind="stable")
            weights, choices = mixture.weights[order], [mixture.choices[at] for at in order]
            cost = float(mixture.totals[0])
    least = min(found.unfolded.least_dropped, *(one.least for one in found.pures if one))
    if search.bounds and (not form.complete or found.unfolded.ranged):
        least = cost
    gap = 0.0 if pure.cost - least <= close else scoring.pooled(pure.cost) - scoring.pooled(least)
    own, *others = (np.tensordot(form.flow(one), found.sides, 1) for one in (pure.choice, *choices))
    mixed = np.tensordot(weights, others, 1)
    return Feasibility(
        proven=not gap and found.unfolded.exact,
        gap=gap,
        mixture_proven=found.unfolded.exact and found.unfolded.least_dropped == np.inf,
        mixed_value=sign * scoring.pooled(cost) + 0.0,
        mixture=[
            {
                "weight": weight,
                **_written(search, found.plan(choice), request),
                "value": sign * scoring.pooled(found.program.totals(choice)[0]) + 0.0,
            }
            for weight, choice in zip(weights.tolist(), choices, strict=True)
        ],
        multipliers=(multipliers + 0.0).tolist(),
        bounds=[
            BoundMet(constraint=bound.text, value=left + 0.0, mixed_value=lots + 0.0, limit=right)
            for bound, (left, right), (lots, _) in zip(
                search.bounds, own.tolist(), mixed.tolist(), strict=True
            )
        ],
    )


def _written(search: PolicySearch, plan: HistoryPlan, request: Request) -> dict[str, Any]:
    """A table's plan as a rule, as `minimax` writes one; any other by its rows."""
    rules = RuleTable(search.following(plan, {}, reporting=True))
    if search.problem.kind == "table":
        if rule := rules.rule():
            return rule
        own = search.process.described(request, rules.choices, plan.setting.mesh)
        assert own is not None
        return {"policy": own.policy, "policy_complete": own.policy_complete}
    steps = rules.steps(search.process.given, briefly=search.problem.kind == "diagram")
    rows = list(islice(steps, rows_wanted(request) + 1))
    return {"policy": rows[: request.rows], "policy_complete": len(rows) <= rows_wanted(request)}


def infeasible(search: PolicySearch, found: BestPolicies, fixed: Values) -> ProblemError:
    """Why no pure policy meets the constraints, and how near one can come."""
    program, form, sign = found.program, found.unfolded.form, search.problem.sign
    if program.unconstrained is None:
        return _no_path(search, fixed, found.unfolded.setting.mesh)

    if found.unfolded.least_dropped < np.inf:
        message = (
            f"none of the {WIDTH:,} policies that are best without the bounds meets them, "
            "and the others are too many to try"
        )
        return LimitError(message, search.bounds[0].left.place, "loosen a bound, or decide less")

    def reached(weights: Array, choices: Sequence[Array]) -> Array:
        return np.asarray(np.tensordot(weights @ [*map(form.flow, choices)], found.sides, 1))

    for at, bound in enumerate(search.bounds):
        alone = replace(program, rows=program.rows[:, [at + 1] * 2], strict=program.strict[[at]])
        assert alone.unconstrained is not None
        if not alone.allows(alone.unconstrained):
            left, right = reached(np.ones(1), [alone.unconstrained])[at]
            message = (
                f"no policy meets '{bound.text}': at the nearest, {bound.subject} is {left:.7g} "
                f"against a limit of {right:.7g}"
            )
            return ProblemError(message, bound.left.place)

    def figures(weights: Array, choices: Sequence[Array]) -> str:
        pairs = zip(search.bounds, reached(weights, choices)[:, 0], strict=True)
        return listing((f"{bound.subject} = {x:.7g}" for bound, x in pairs), most=9)

    closest = figures(np.ones(1), [program.nearest_pure()])
    message = f"meets all the constraints together: the nearest found has {closest}"
    if program.mixture is not None:
        value = sign * found.unfolded.scoring.pooled(program.mixture.totals[0]) + 0.0
        hint = f"drawing lots among policies would meet them, with a value of {value:.7g}"
        return ProblemError(f"no pure policy {message}", search.bounds[0].left.place, hint)
    nearest = program.nearest(exactly=True)
    hint = (
        f"nor would drawing lots, which comes as near as {figures(nearest.weights, nearest.rules)}"
    )
    return ProblemError(f"no policy {message}", search.bounds[0].left.place, hint)


def _no_path(search: PolicySearch, fixed: Values, mesh: Any) -> ProblemError:
    """Blames the first constraint on paths that cannot be added to those before it."""
    problem = search.problem
    conditions: Sequence[PathCondition] = problem.constraints.on_paths
    if not conditions:
        return ProblemError("no policy is open at all the values of the parameters", problem.place)

    def kept(some: Sequence[PathCondition]) -> bool:
        narrower = replace(problem, constraints=Constraints([], some), utility=None)
        unfolded = PolicySearch(type(search.process)(narrower, search.process.given)).unfold(
            fixed, mesh
        )
        barred = np.where(unfolded.barred.any(axis=1), np.inf, 0 * unfolded.gains[SCORE][:, 0])
        return bool(unfolded.form.fold(barred)[0][0] < np.inf)

    at = next((n for n in range(len(conditions)) if not kept(conditions[: n + 1])), None)
    blamed = conditions[-1 if at is None else at]
    message = f"no policy keeps '{blamed.condition.text}' on every path"
    message += ", beside the constraints before it" * (at != 0)
    message += " after what is given" * bool(search.process.given)
    compared = blamed.condition.term
    if at is None or not isinstance(compared, Call) or compared.name[0] not in "<>":
        return ProblemError(message, blamed.condition.place)

    def loosened(by: float) -> bool:
        shift, (left, right) = by if compared.name[0] == ">" else -by, compared.arguments
        term = compared._replace(arguments=(call("+", left, shift), right))
        terms = [*blamed.terms, Expression(shift, "")] if blamed.terms else []
        looser = PathCondition(Expression(term, blamed.condition.text), blamed.variables, terms)
        return kept([*conditions[:at], looser])

    try:
        high = next(by for by in 16.0 ** np.arange(-4, 16) if loosened(by))
        low = high / 16
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (low, middle) if loosened(middle) else (middle, high)
        message += f": the nearest misses it by {high:.6g}"
    except (LimitError, StopIteration):
        pass
    return ProblemError(message, blamed.condition.place)
