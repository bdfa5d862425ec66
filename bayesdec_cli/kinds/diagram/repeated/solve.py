"""`solve` for a diagram that repeats: the best policy of the base case, and what is said of it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import ProblemError, listing, note
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.kinds.diagram.repeated import induction
from bayesdec_cli.kinds.diagram.repeated.given import history_of, ungiven
from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.paths import (
    ControllerFollower,
    Follower,
    SeenFollower,
    profile_of_policy,
)
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess
from bayesdec_cli.kinds.diagram.repeated.rules import SeenPolicy
from bayesdec_cli.kinds.diagram.repeated.schedule import START
from bayesdec_cli.kinds.diagram.repeated.sections import Horizon
from bayesdec_cli.kinds.diagram.repeated.solver import FIRST, Solver
from bayesdec_cli.model.parts import TALLY, kind_of
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.attitude import NEUTRAL, attitude_of
from bayesdec_cli.policy.breakdown import breakdown_of
from bayesdec_cli.policy.choice import MADE_FOR, Chooser, pick, tied_best
from bayesdec_cli.policy.continuous.accuracy import Accuracy
from bayesdec_cli.policy.frontier import Frontier, Plan, frontier_of, trace_frontier
from bayesdec_cli.policy.model import Evaluation, Given, Request
from bayesdec_cli.policy.solution import Solution, Step, assemble

# Continuous nodes have settled where their error is within this share of the value.
_SETTLED = 2e-3
# For the search of a frontier, one solution costs as much as so many cells of a plain diagram.
_FRONTIER_CELLS = 10**9


class _Described(NamedTuple):
    folded: Evaluation
    steps: Iterable[Step]
    parts: list[Part]
    follower: Follower
    mean: float


def solve(solver: Solver, request: Request) -> Solution:
    problem, values = solver.problem, solver.problem.parameters.resolve()
    if request.evpi:
        hint = "to price seeing a node, add it to a decision's 'given', and compare the values"
        raise ProblemError("--evpi does not apply to a diagram that repeats", problem.place, hint)
    if request.explain:
        note("--explain has no working to show for a diagram that repeats", problem.place)
    brief = request.follow is not None and request.brief
    if not brief and (_has_parts(problem) or problem.measures):
        solver = Solver(replace(problem, itemised=True), solver.given, solver.origin)
    describe = _seen if solver.origin.base.seen else _hidden
    folded, steps, parts, follower, mean = describe(solver, Chooser(request.follow), brief)
    losses, choice = folded.losses[:, 0], int(folded.choice.item())
    names = folded.options if follower.process.decides else ()
    offered = np.flatnonzero(np.isfinite(losses)).tolist() if names else []
    tied = np.flatnonzero(tied_best(losses[:, None])).tolist()
    means = {name: x[offered or [0]] for name, x in folded.outcomes.items()}
    if not brief and _has_parts(problem):
        parts.append(breakdown_of([names[at] for at in offered], means))
    if problem.willingness_to_pay is not None and request.follow is None:
        frontier = _frontier(solver, folded, request.rows)
        parts.append(
            frontier.with_increments(
                problem, [names[at] for at in offered] or [""], means, bool(request.given)
            )
        )
    if (points := solver.origin.points).error is not None:
        parts.append(_accuracy(points.size, points.error, losses[choice]))
    profile = None if brief else profile_of_policy(follower)
    if profile and points.error is not None:
        profile = profile._replace(exact=False)
    if problem.measures and not brief:
        from bayesdec_cli.kinds.diagram.repeated.measures import measures_of

        own = {name: x[choice].item() for name, x in folded.outcomes.items()}
        parts.append(measures_of(solver.problem, follower, (mean, own), profile, request.seed))
    solution = assemble(
        problem,
        request,
        attitude_of(problem, values),
        loss=float(losses[choice]),
        options={names[at]: float(losses[at]) for at in offered},
        best=[names[at] for at in dict.fromkeys([choice, *tied])] if names else [],
        steps=steps,
        profile=profile,
        outline=None,
        remarks=[*_remarks(problem, request.given)],
        parts=parts,
    )
    if profile:
        return solution
    premium = None if problem.utility is None else float(losses[choice]) - mean
    return replace(solution, profile=[], spread=None, risk_premium=premium)


def _remarks(problem: RepeatedDiagram, given: Given) -> Iterator[str]:
    history = history_of(problem, given, problem.horizon(problem.parameters.resolve()))
    if given and (wanted := ungiven(problem, history)):
        names = (problem.nodes[at].name + f" in period {t}" * (t != START) for t, at in wanted)
        yield f"For the next choice alone, also give {listing(names)}."
    if problem.open_order:
        nodes = (problem.nodes[at] for at in problem.order)
        order = listing((node.name for node in nodes if node.kind == "decision"), "then")
        yield f"The arrows leave the order of decisions open, so it is as declared: {order}."


def _has_parts(problem: RepeatedDiagram) -> bool:
    channels = {
        node.channel(key) for node in problem.tabled if node.kind == "value" for key in node.entries
    }
    return len(channels) > 1 or TALLY in map(kind_of, channels)


def _horizon(solver: Solver, state: Literal["seen", "hidden"]) -> Horizon:
    problem = solver.problem
    count = problem.horizon(problem.parameters.resolve())
    horizon = Horizon(periods=count or "endless", state=state, tolerance=problem.tolerance)
    return horizon if "periods" in problem.places else replace(horizon, periods=None)


def _opening(solver: Solver, process: DiagramProcess, folded: Evaluation) -> list[Step]:
    """The row of a first decision that can be taken at once."""
    if not process.decides:
        return []
    value = solver.problem.sign * folded.loss.item() + 0.0
    choose = folded.options[folded.choice.item()]
    return [
        Step(node=process.epochs[0].name, given={}, choose=choose, probability=1.0, value=value)
    ]


def _seen(solver: Solver, chooser: Chooser, brief: bool) -> _Described:
    problem, process = solver.problem, solver.base
    folded = solver.folded(process, problem.parameters.resolve(), chooser)
    evaluation = solver.evaluation(folded, 1)
    policy, mean = SeenPolicy(problem, folded), evaluation.loss.item()
    if not folded.attitude.linear:
        neutral = induction.fold(process, NEUTRAL, folded.choices)
        mean = neutral.total(neutral.values[0] if process.epochs else np.zeros((1, 1))).item()
    steps = chain(_opening(solver, process, evaluation), policy.rules())
    horizon = _horizon(solver, "seen")
    if chooser.follows and not brief:
        best = solver.evaluate({}, Chooser()).loss.item()
        if not tied_best(np.array([[evaluation.loss.item()], [best]]))[0, 0]:
            horizon.optimum, horizon.bound = "bounded", problem.sign * best + 0.0
    parts: list[Part] = [horizon, policy.actions()]
    return _Described(evaluation, steps, parts, SeenFollower(process, folded.choices), mean)


def _hidden(solver: Solver, chooser: Chooser, brief: bool) -> _Described:
    from bayesdec_cli.kinds.diagram.repeated.hidden.exact import SAME
    from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import PomdpBuilder
    from bayesdec_cli.kinds.diagram.repeated.hidden.rules import HiddenPolicy

    problem, values = solver.problem, solver.problem.parameters.resolve()
    evaluation, made_for = solver.evaluate({}, chooser), chooser.made[MADE_FOR][:, 0]
    wider = solver.beside(values, 1, made_for) if chooser.follows else None
    layout = PomdpBuilder(solver.process(wider) if wider else solver.base)
    name = made_for if wider else solver.made_for(values, 1)[:, 0]
    graph, process = solver.origin.planner.graph(layout, -1, name.tobytes()), layout.process
    rows = graph.options if process.decides else np.zeros(1, dtype=np.intp)
    start = int(np.argmax(rows == evaluation.choice))
    policy = HiddenPolicy(problem, process, layout.case(0), graph.plans, start)
    horizon, own = _horizon(solver, "hidden"), solver.made_for(values, 1)[:, 0]
    follower = ControllerFollower(process, layout.case(0), graph.plans, start)
    if (name != own).any() and not brief:
        graph = solver.origin.planner.graph(PomdpBuilder(solver.base), 0, own.tobytes())
    if graph.gap > 100 * SAME or (name != own).any():
        lower = graph.losses if graph.lower is None else graph.lower
        bounds = {
            evaluation.options[at]: problem.sign * x + 0.0
            for at, x in zip(rows, lower.tolist(), strict=True)
        }
        horizon.optimum, horizon.bound = "bounded", problem.sign * float(lower.min()) + 0.0
        horizon.option_bounds = bounds if process.decides else None
        horizon.gap = graph.gap if (name == own).all() else None
    parts: list[Part] = [horizon, policy.responses(), policy.actions()]
    return _Described(evaluation, policy.rules(), parts, follower, evaluation.loss.item())


def follower_of(solver: Solver, fixed: Values, policy: Mapping[Hashable, Array]) -> Follower:
    """A `policy` on the process of a batch, whose cases agree on all that shapes the states."""
    values, chooser = solver.problem.parameters.resolve(fixed), Chooser(policy)
    values |= {n: float(np.ravel(values[n])[0]) for n in solver.problem.shaped_by & values.keys()}
    if solver.base.seen:
        process = solver.process(values)
        return SeenFollower(process, solver.folded(process, values, chooser).choices)
    from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import PomdpBuilder

    made_for = policy[MADE_FOR][:, 0]
    layout = PomdpBuilder(
        solver.process(solver.beside(values, batch_size(fixed), made_for) or values)
    )
    graph = solver.planner.graph(layout, -1, made_for.tobytes())
    start = np.argmax(graph.options == policy[FIRST]) if layout.process.decides else 0
    return ControllerFollower(layout.process, layout.case(0), graph.plans, int(start))


def _accuracy(count: int, error: float, loss: float) -> Accuracy:
    from bayesdec_cli.policy.continuous.discretise import Mesh

    settled = bool(error <= _SETTLED * abs(loss))
    return Accuracy({"points": count, "error": error, "settled": settled}, Mesh(count), [])


def _frontier(solver: Solver, folded: Evaluation, rows: int | None) -> Frontier:
    """Policies are too many to list, so each corner is named by a price at which it is best."""
    problem = solver.problem
    assert problem.willingness_to_pay is not None
    worth = float(evaluate(problem.willingness_to_pay, problem.parameters.resolve()))
    found: dict[tuple[float, float], Plan] = {}

    def best(price: float) -> Plan:
        priced = replace(problem, willingness_to_pay=price, utility=None, itemised=False)
        own = folded if price == worth else Solver(priced, solver.given).evaluate({}, Chooser())
        cost, effect = (pick(own.choice, own.outcomes[key]).item() for key in ("cost", "effect"))
        first = own.options[own.choice.item()]
        name = (
            "the policy given" if price == worth else f"the best policy at a price of {price:.4g}"
        )
        plan = Plan(cost, effect).making([((), first)] * bool(first) + [((), name)])
        return found.setdefault((float(f"{cost:.10g}"), float(f"{effect:.10g}")), plan)

    cells = solver.base.cells * 100 if solver.base.seen else _FRONTIER_CELLS
    return frontier_of(trace_frontier(best, worth, cells), worth, rows, complete=False)
