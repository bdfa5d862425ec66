"""`solve` for a diagram that repeats: the best policy of the base case, and what is said of it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesdec_cli.core.errors import LimitError, ProblemError, listing, note
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.kinds.diagram.repeated.given import history_of, ungiven
from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.paths import risk_profile
from bayesdec_cli.kinds.diagram.repeated.schedule import START
from bayesdec_cli.kinds.diagram.repeated.solver import RepeatedSolver, markov_process
from bayesdec_cli.policy.attitude import attitude_of
from bayesdec_cli.policy.breakdown import breakdown_of
from bayesdec_cli.policy.choice import Chooser, pick, tied_best
from bayesdec_cli.policy.continuous.accuracy import Accuracy
from bayesdec_cli.policy.continuous.discretise import Mesh
from bayesdec_cli.policy.frontier import Frontier, Plan, frontier_of, trace_frontier
from bayesdec_cli.policy.model import Evaluation, Given, Request
from bayesdec_cli.policy.solution import Solution, assemble, first_choice

# Points for continuous nodes double beyond the first count, and to the second at most.
_POINTS_SEEN, _POINTS_HIDDEN = (32, 2048), (8, 32)
# They stop where the value changes by less than this share, or a case takes so many numbers.
_PRECISE, _MOST_CELLS = 1e-4, 3_000_000
# The value is said to have settled where its error is within this share.
_SETTLED = 2e-3
# The search of a frontier counts its work in the cells of a plain diagram: so many for each cell
# where the state is seen, and so many for a solution where it is hidden.
_SEEN_CELL_WORK, _HIDDEN_WORK = 100, 10**9


def solver_for(problem: RepeatedDiagram, given: Given) -> RepeatedSolver:
    """The solver for the base case. Continuous nodes' points are doubled until its value settles.

    A discontinuity makes convergence uneven, so the error is estimated by the larger of the last
    change and a quarter of the one before.
    """
    if all(node.points for node in problem.approximated):
        return _solver_at(problem, given, 1)
    points, losses = _POINTS_HIDDEN[0], list[float]()
    while True:
        try:
            finer = _solver_at(problem, given, points)
            losses.append(finer.evaluate({}, Chooser()).loss.item())
        except LimitError:
            if len(losses) < 2:
                raise
            break
        solver, changes = finer, np.abs(np.diff(losses[-3:]))
        solver.error = float(max(changes[-1], changes[0] / 4)) if len(changes) else np.inf
        least, most = _POINTS_SEEN if solver.base.seen else _POINTS_HIDDEN
        precise = points > least and solver.error <= _PRECISE * abs(losses[-1])
        if precise or points >= most or (solver.base.cells > _MOST_CELLS and len(changes)):
            break
        points *= 2
    return solver


def _solver_at(problem: RepeatedDiagram, given: Given, points: int) -> RepeatedSolver:
    base = markov_process(problem.in_full, problem.parameters.resolve(), given, points)
    if base.seen:
        from bayesdec_cli.kinds.diagram.repeated.seen import SeenSolver

        return SeenSolver(problem, given, points, base)
    from bayesdec_cli.kinds.diagram.repeated.hidden.solver import HiddenSolver

    return HiddenSolver(problem, given, points, base)


def solve(solver: RepeatedSolver, request: Request) -> Solution:
    problem, values = solver.problem, solver.problem.parameters.resolve()
    if request.evpi:
        hint = "to price seeing a node, add it to a decision's 'given', and compare the values"
        raise ProblemError("--evpi does not apply to a diagram that repeats", problem.place, hint)
    if request.explain:
        note("--explain has no working to show for a diagram that repeats", problem.place)
    brief = not request.describes
    solver = solver if brief else solver.of(problem.in_full, solver.base)
    evaluation, steps, parts, follower, mean = solver.describe(Chooser(request.follow), brief)
    losses, choice = evaluation.losses[:, 0], int(evaluation.choice.item())
    names = evaluation.options if follower.process.decides else ()
    offered = np.flatnonzero(np.isfinite(losses)).tolist() if names else []
    loss, options, best = first_choice(names, losses.tolist(), choice, tied_best(losses))
    means = {name: x[offered or [0]] for name, x in evaluation.outcomes.items()}
    if not brief and problem.has_parts:
        parts.append(breakdown_of([names[at] for at in offered], means))
    if problem.willingness_to_pay is not None and request.follow is None:
        frontier = _frontier(solver, evaluation, request.rows)
        parts.append(
            frontier.with_increments(
                problem, [names[at] for at in offered] or [""], means, bool(request.given)
            )
        )
    if (error := solver.error) is not None:
        points, settled = solver.points, bool(error <= _SETTLED * abs(loss))
        parts.append(
            Accuracy({"points": points, "error": error, "settled": settled}, Mesh(points), [])
        )
    profile = None if brief else risk_profile(follower)
    if profile and solver.error is not None:
        profile = profile._replace(exact=False)
    if problem.measures and not brief:
        from bayesdec_cli.kinds.diagram.repeated.measures import measures_of

        own = {name: x[choice].item() for name, x in evaluation.outcomes.items()}
        parts.append(measures_of(solver.problem, follower, (mean, own), profile, request.seed))
    solution = assemble(
        problem,
        request,
        attitude_of(problem, values),
        loss=loss,
        options={name: x for name, x in options.items() if x < np.inf},
        best=best,
        steps=steps,
        profile=profile,
        outline=None,
        remarks=[*_remarks(problem, request.given)],
        parts=parts,
    )
    if profile:
        return solution
    premium = None if problem.utility is None else loss - mean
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


def _frontier(solver: RepeatedSolver, evaluation: Evaluation, rows: int | None) -> Frontier:
    """Policies are too many to list, so each corner is named by a price at which it is best."""
    problem = solver.problem
    assert problem.willingness_to_pay is not None
    worth = float(evaluate(problem.willingness_to_pay, problem.parameters.resolve()))
    found: dict[tuple[float, float], Plan] = {}

    def best(price: float) -> Plan:
        priced = replace(problem, willingness_to_pay=price, utility=None, itemised=False)
        own = (
            evaluation
            if price == worth
            else solver_for(priced, solver.given).evaluate({}, Chooser())
        )
        cost, effect = (pick(own.choice, own.outcomes[key]).item() for key in ("cost", "effect"))
        first = own.options[own.choice.item()]
        name = (
            "the policy given" if price == worth else f"the best policy at a price of {price:.4g}"
        )
        plan = Plan(cost, effect).making([((), first)] * bool(first) + [((), name)])
        return found.setdefault((float(f"{cost:.10g}"), float(f"{effect:.10g}")), plan)

    cells = solver.base.cells * _SEEN_CELL_WORK if solver.base.seen else _HIDDEN_WORK
    return frontier_of(trace_frontier(best, worth, cells), worth, rows, complete=False)
