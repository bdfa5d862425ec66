"""The best policy of an influence diagram, and all that is said about it.

The value of perfect information on each chance node that no decision affects.

The cost and the effect of a diagram's whole policies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.elimination import query
from bayesdec_cli.kinds.diagram.evaluation import (
    Situation,
    Solved,
    accuracy_of,
    batch_situation,
    optimise,
    situation_of,
    trial_of,
)
from bayesdec_cli.kinds.diagram.factors import Binning, Factor, Network
from bayesdec_cli.kinds.diagram.model import Diagram
from bayesdec_cli.kinds.diagram.policy import (
    Reached,
    conditionals,
    least_rows,
    outline_of,
    outlined,
    steps_of,
    timeline,
)
from bayesdec_cli.kinds.diagram.totals import scored
from bayesdec_cli.model.result import HIDDEN, Part
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude
from bayesdec_cli.policy.choice import MOST_UNASKED, Chooser, buying_price, pick, tied_best, unasked
from bayesdec_cli.policy.frontier import (
    MOST_LISTED,
    Frontier,
    Plan,
    frontier_of,
    plans_at_chance,
    plans_at_decision,
    range_names,
    trace_frontier,
)
from bayesdec_cli.policy.model import Request
from bayesdec_cli.policy.solution import Solution, Step, assemble, check_rows

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh


# Under limited recall each outcome costs a solution of its own.
_MOST_OUTCOMES = 64


def evpi_of(
    situation: Situation, solved: Solved, asked: Sequence[str], say: Callable[[str], None]
) -> dict[str, float | None]:
    """By name; `say` is told why any is missing."""
    network, problem = situation.network, situation.network.problem
    chosen = [problem.names.index(name) for name in asked]
    for node in map(problem.nodes.__getitem__, chosen):
        if node.kind != "chance":
            raise ProblemError(f"--evpi needs a chance node, which '{node.name}' is not")
    affected = set(network.decisions)
    for at in problem.order:
        if at not in network.known and not affected.isdisjoint(problem.nodes[at].parents):
            affected.add(at)
    chances = {at for at, n in enumerate(problem.nodes) if n.kind == "chance" and n.entries}
    free = sorted(chances - affected - network.known.keys())
    if not chosen and len(free) > MOST_UNASKED:
        say(unasked(len(free)))
        return {}
    prices: dict[str, float | None] = {}
    too_hard = []
    for variable in track(chosen or free, "Pricing information"):
        name = problem.nodes[variable].name
        prices[name] = 0.0 if variable in network.known else None
        if variable in free:
            try:
                prices[name] = _price(situation, solved, variable)
            except ProblemError:
                too_hard.append(name)
                del prices[name]
        elif variable not in network.known:
            say(f"A decision affects {name}, so it cannot be known beforehand.")
    if too_hard:
        say(
            f"Information on {listing(too_hard)} is not priced: that is too large to solve exactly."
        )
    return prices


def _price(situation: Situation, solved: Solved, variable: int) -> float:
    network = situation.network
    deciding = network.decisions if network.problem.limited else network.decisions[:1]
    if all(variable in network.sees(decision) for decision in deciding):
        return 0.0
    if not solved.exact:
        raise ProblemError("the best policy is not known")
    node = network.problem.nodes[variable]
    if situation.mesh and node.on_lattice:
        situation = situation.remeshed(situation.mesh.focused(node.name))
        network = situation.network
        solved = optimise(network, situation.attitude, Chooser())

    def informed(attitude: Attitude) -> Array:
        if network.problem.limited:
            return _told_to_all(network, attitude, variable)
        knowing = replace(network, stages={**network.stages, variable: 0})
        return optimise(knowing, attitude, Chooser()).score

    size = solved.options.extras[0].max()
    return buying_price(situation.attitude, solved.score, informed, size)


def _told_to_all(network: Network, attitude: Attitude, variable: int) -> Array:
    from bayesdec_cli.kinds.diagram.limited_memory import least_score

    p = query(replace(network, losses=()).at_random(), [variable])[0]
    outcomes = np.flatnonzero(p).tolist()
    if len(outcomes) > _MOST_OUTCOMES:
        raise ProblemError("too many outcomes to solve for each")
    each = (scored(network.given({variable: at}), attitude, False) for at in outcomes)
    return attitude.mean(p[outcomes], np.stack([least_score(told, attitude) for told in each]))


@dataclass
class Structure(Part):
    """The diagram itself, to be drawn."""

    diagram: Diagram = field(metadata=HIDDEN)


@dataclass
class BinnedTotal(Part):
    binning: Binning


def solve(problem: Diagram, request: Request) -> Solution:
    following, chooser = request.follow is not None, Chooser(request.follow)

    def solved_in(situation: Situation) -> tuple[Situation, Solved]:
        network, attitude = situation.network, situation.attitude
        top = [] if following else outlined(network)
        solved = optimise(
            network,
            attitude,
            chooser,
            record=True,
            top=top,
            learning=following,
            listed=request.rows is None,
        )
        return situation, solved

    if following or not any(node.distributed for node in problem.nodes):
        found = solved_in(batch_situation(problem, {}, request.given, chooser))
        return _described(problem, *found, request, [Structure(problem)])

    # The trial that is kept is usually the last but for a test of the tails.
    @lru_cache(maxsize=3)
    def attempt(mesh: "Mesh") -> tuple[Situation, Solved]:
        return solved_in(situation_of(problem, {}, request.given, chooser, mesh))

    accuracy = accuracy_of(problem, request.given, lambda mesh: trial_of(problem, *attempt(mesh)))
    return _described(problem, *attempt(accuracy.mesh), request, [accuracy, Structure(problem)])


def _described(
    problem: Diagram, situation: Situation, solved: Solved, request: Request, parts: list[Part]
) -> Solution:
    network, attitude = situation.network, situation.attitude
    remarks = _remarks(situation, solved)
    reached = Reached(solved.network, network.losses, attitude, solved.removals, solved.policy)
    # These are the largest tables, and pricing information needs the room.
    solved.removals.clear()
    if request.rows is None:
        check_rows(least_rows(reached, solved.policy), problem)
    profile = reached.profile() if request.follow is None or not request.brief else None
    grids = situation.bound.grids.values()
    if profile and any(len(grid.p) > 1 and not grid.discrete for grid in grids):
        profile = profile._replace(exact=False)
    losses = attitude.certain(solved.options.array)[:, 0].tolist()
    choice = int(solved.choice.item())
    options = () if network.opening is None else problem.nodes[network.opening].states or ()
    tied = np.flatnonzero(tied_best(solved.options.array, solved.options.extras[0]))
    names = list(options)
    prices = None
    if binning := solved.network.binning:
        parts.insert(0, BinnedTotal(binning))
        # Information is priced on the same bins, so that their error cancels.
        situation = situation._replace(network=replace(network, binning=binning))
    if request.follow is None:
        if binning and not request.evpi:
            prices = {}
            remarks.append("--evpi NAME prices knowing a chance node.")
        else:
            prices = evpi_of(situation, solved, request.evpi, remarks.append)
        if problem.limited:
            from bayesdec_cli.kinds.diagram.limited_memory import recall_of

            parts.insert(0, recall_of(situation, solved))
        if problem.willingness_to_pay is not None:
            parts.insert(0, frontier(situation, solved.cells, request.rows))
    return assemble(
        problem,
        request,
        attitude,
        loss=losses[choice],
        options=dict(zip(names, losses, strict=False)),
        best=[names[at] for at in (choice, *tied[tied != choice])] if names else [],
        steps=steps_of(situation, reached, solved.policy),
        profile=profile,
        outline=outline_of(network, attitude, *solved.top) if solved.top else None,
        evpi_of=prices,
        remarks=remarks,
        parts=parts,
        grids=grids,
    )


def _remarks(situation: Situation, solved: Solved) -> list[str]:
    problem, remarks = situation.network.problem, []
    if problem.open_order and not problem.limited:
        order = listing((problem.nodes[at].name for at in problem.decisions), "then")
        remarks.append(
            f"The arrows leave the order of decisions open, so it is as declared: {order}."
        )
    grids = situation.bound.grids
    for decision, choice in solved.policy.items():
        seen = [at for at in choice.scope[::-1] if at in grids]
        names = listing(problem.nodes[at].name for at in seen)
        if any(grids[at].grain for at in seen):
            so = "it has no ranges; --given answers for any values"
        elif len(seen) > 1 and not all(grids[at].discrete for at in seen):
            so = "its ranges may overlap; --given all but one of them for a sharp threshold"
        else:
            continue
        remarks.append(f"{problem.nodes[decision].name} turns on {names} together, so {so}.")
    return remarks


_MOST_HISTORIES = 2**14


def frontier(situation: Situation, cells: int, rows: int | None) -> Frontier:
    network = situation.network
    assert network.problem.willingness_to_pay is not None
    worth = float(evaluate(network.problem.willingness_to_pay, situation.bound.values))
    if plans := _all_plans(network):
        return frontier_of(plans, worth, rows)
    plans = trace_frontier(lambda at: _best_plan(situation, at), worth, cells)
    return frontier_of(plans, worth, rows, complete=False)


def _all_plans(network: Network) -> list[Plan] | None:
    """Every policy, where they are few enough to list."""
    variables = timeline(network)
    nodes = [network.problem.nodes[variable] for variable in variables]
    forgets = network.problem.limited and len(network.decisions) > 1
    if forgets or network.cells(variables) > _MOST_HISTORIES or network.has_points(variables):
        return None
    weights, scores = query(network, variables)
    chances = conditionals(weights[..., 0])
    cost, effect = (extra[..., 0] for extra in scores.extras[1:])

    def plans(path: tuple[int, ...]) -> list[Plan] | None:
        if len(path) == len(nodes):
            return [Plan(float(cost[path]), float(effect[path]))]
        node, p = nodes[len(path)], chances[len(path)][path]
        ways = {}
        for at, state in enumerate(node.states or ()):
            if p[at] > 0:
                if not (below := plans((*path, at))):
                    return None
                ways[state] = below
        decides = node.kind == "decision"
        found = plans_at_decision(ways) if decides else plans_at_chance(ways, p[p > 0].tolist())
        return found if len(found) <= MOST_LISTED else None

    return plans(())


def _best_plan(situation: Situation, worth: float) -> Plan:
    losses = []
    for factor in situation.network.losses:
        _, cost, effect = factor.extras
        loss = cost - worth * effect
        losses.append(Factor(factor.scope, loss, [np.abs(loss), cost, effect]))
    network = replace(situation.network, losses=losses)
    solved = optimise(network, NEUTRAL, Chooser(), record=True)
    reached = Reached(network, losses, NEUTRAL, solved.removals, solved.policy)
    plain = situation._replace(network=network, attitude=NEUTRAL, said={})
    steps = steps_of(plain, reached, solved.policy)
    cost, effect = (pick(solved.choice, extra).item() for extra in solved.options.extras[1:])
    return Plan(cost, effect).making((_seen(network, step), step.choose) for step in steps)


def _seen(network: Network, step: Step) -> tuple[str, ...]:
    nodes, names = network.problem.nodes, network.problem.names
    seen = [str(s) for name, s in step.given.items() if nodes[names.index(name)].kind == "chance"]
    return *seen, *range_names(step.ranges)
