"""`solve` for a diagram: the best policy of the base case (`evaluation`), and the other results.

Those are its rows and risk profile (`junction_tree`), the value of perfect information
(`information`), the amounts by part, and the cost-effectiveness frontier (`policy.frontier`).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import numpy as np

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import LimitError, listing
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.kinds.diagram.elimination import OptimalPolicy, Removal, query
from bayesdec_cli.kinds.diagram.evaluation import (
    BatchSolver,
    DiagramIntegrand,
    Situation,
    optimise,
    situation_of,
)
from bayesdec_cli.kinds.diagram.factors import SIZE, Binning, Factor, Network, network_of
from bayesdec_cli.kinds.diagram.information import evpi_of
from bayesdec_cli.kinds.diagram.junction_tree import JunctionTree
from bayesdec_cli.kinds.diagram.limited_memory import recall_of
from bayesdec_cli.kinds.diagram.model import Diagram
from bayesdec_cli.kinds.diagram.policy import least_rows, outline_of, outlined, steps_of, timeline
from bayesdec_cli.model.parts import TALLY, kind_of
from bayesdec_cli.model.result import HIDDEN, Part
from bayesdec_cli.policy.attitude import NEUTRAL
from bayesdec_cli.policy.breakdown import Breakdown, breakdown_of
from bayesdec_cli.policy.choice import Chooser, pick, tied_best
from bayesdec_cli.policy.continuous import integration
from bayesdec_cli.policy.continuous.accuracy import Accuracy
from bayesdec_cli.policy.continuous.discretise import Mesh
from bayesdec_cli.policy.continuous.integration import MeshResult
from bayesdec_cli.policy.frontier import (
    MOST_LISTED,
    Frontier,
    Plan,
    frontier_of,
    plans_at_chance,
    plans_at_decision,
    range_conditions,
    trace_frontier,
)
from bayesdec_cli.policy.model import Request
from bayesdec_cli.policy.profile import Budget, OverBudget, Profile, rival_profiles
from bayesdec_cli.policy.solution import (
    NodeChances,
    Solution,
    Step,
    assemble,
    check_rows,
    first_choice,
)

# Every policy is listed for the frontier only where histories are no more than this.
_MOST_HISTORIES = 2**14
# Each part costs nearly an elimination: so many are given, within so many cells in all.
_MOST_PARTS, _MOST_ITEMISED = 100, 20_000_000


@dataclass
class Structure(Part):
    """The diagram itself, to be drawn."""

    diagram: Diagram = field(metadata=HIDDEN)


@dataclass
class BinnedTotal(Part):
    binning: Binning


def solve(problem: Diagram, request: Request, batches: BatchSolver) -> Solution:
    """A policy that is followed was made by `batches`, and is indexed by their points and bins."""
    following, chooser = request.follow is not None, Chooser(request.follow)

    # The mesh that is kept is usually the last but for a test of the tails.
    @lru_cache(maxsize=3)
    def solved_on(mesh: Mesh | None) -> tuple[Situation, OptimalPolicy]:
        situation = situation_of(problem, {}, request.given, chooser, mesh)
        optimum = optimise(
            situation.network,
            situation.attitude,
            chooser,
            batch_bins=batches.bins if following else None,
            record=True,
            top=[] if following else outlined(situation.network),
            listed=request.rows is None,
        )
        return situation, optimum

    if following or not problem.continuous:
        return _described(problem, request, *solved_on(batches.mesh))

    class Recording(DiagramIntegrand):
        """Any mesh that could be the last is solved with all that describing it needs."""

        def solve(self, values: Values, mesh: Mesh) -> MeshResult:
            candidate = mesh.weighted and not (mesh.probes or mesh.trim)
            return self.result_of(*solved_on(mesh)) if candidate else super().solve(values, mesh)

    accuracy = integration.refine(Recording(problem, request.given), integration.ONE_CASE, {})
    return _described(problem, request, *solved_on(accuracy.mesh), accuracy)


def _described(
    problem: Diagram,
    request: Request,
    situation: Situation,
    optimum: OptimalPolicy,
    accuracy: Accuracy | None = None,
) -> Solution:
    network, attitude = situation.network, situation.attitude
    remarks = _remarks(situation, optimum)
    tree = JunctionTree(optimum.network, network.losses, attitude, optimum.removals, optimum.policy)
    if request.rows is None:
        check_rows(least_rows(tree, optimum.policy), problem)
    scores = optimum.options
    first = first_choice(
        network.first_options,
        attitude.certain(scores.array)[:, 0].tolist(),
        int(optimum.choice.item()),
        tied_best(scores.array, scores.channels[SIZE])[:, 0],
    )
    rivals, nodes = {}, None
    if request.describes:
        nodes = _node_chances(situation, optimum, tree, request.profiles, remarks.append)
        rival = partial(_rival_profile, situation, optimum, request)
        rivals = rival_profiles(first.options, first.best[:1], rival, request.profiles)
    # These are the largest tables, and pricing information needs the room.
    optimum.removals.clear()
    profile = _profile(situation, tree) if request.describes else None
    parts: list[Part | None] = [accuracy, Structure(problem)]
    if binning := optimum.network.binning:
        parts.insert(0, BinnedTotal(binning))
        # Information is priced on the same bins, so that their error cancels.
        situation = situation._replace(network=replace(network, binning=binning))
    prices = None
    if request.follow is None:
        prices = evpi_of(problem, situation, optimum, request, remarks.append)
        breakdown = _breakdown(situation, optimum.cells, remarks.append)
        recall = recall_of(situation.network, attitude, optimum) if problem.limited else None
        parts = [_frontier(situation, optimum, request), recall, breakdown, *parts]
        if request.explain:
            from bayesdec_cli.kinds.diagram.working import working

            parts.append(working(optimum, attitude, request.rows))
    error = accuracy.discretisation["error"] if accuracy else None
    return assemble(
        problem,
        request,
        attitude,
        **first._asdict(),
        steps=steps_of(situation, tree, optimum.policy, error or 0.0),
        profile=profile,
        outline=outline_of(network, attitude, optimum.levels) if optimum.levels else None,
        rivals=rivals,
        nodes=nodes,
        evpi_of=prices,
        remarks=remarks,
        parts=[part for part in parts if part],
        grids=situation.arrays.grids.values(),
    )


def _profile(situation: Situation, tree: JunctionTree) -> Profile:
    profile, grids = tree.profile(), situation.arrays.grids.values()
    on_points = any(len(grid.p) > 1 and not grid.discrete for grid in grids)
    return profile._replace(exact=profile.exact and not on_points)


def _rival_profile(
    situation: Situation, optimum: OptimalPolicy, request: Request, name: str, budget: Budget
) -> Profile:
    """The elimination holds the best policy after every first option, unless recall is limited."""
    network, attitude = situation.network, situation.attitude
    opening, option = network.decisions[0], network.first_options.index(name)
    if network.problem.limited:
        # Each option needs a search of its own, whose length cannot be told beforehand.
        if request.follow is not None or (len(network.decisions) > 1 and not request.profiles):
            raise OverBudget
        budget.spend(optimum.cells)
        network = network.given({opening: option})
        optimum = optimise(network, attitude, Chooser(), record=True)
        removals = optimum.removals
    else:
        taken = Removal(opening, Factor((), np.array([option])), True)
        removals = [taken if one.variable == opening else one for one in optimum.removals]
    budget.spend(len(removals))
    losses = [_simplest(factor.at({opening: option})) for factor in network.losses]
    bare = replace(optimum.network, losses=())
    return _profile(situation, JunctionTree(bare, losses, NEUTRAL, removals, {}, (), budget))


def _simplest(loss: Factor) -> Factor:
    """An amount that is sure, as under "sell", needs no walk over what it might have turned on."""
    first = loss.array.flat[0]
    return Factor((), np.array([first])) if (loss.array == first).all() else loss


def _node_chances(
    situation: Situation,
    optimum: OptimalPolicy,
    tree: JunctionTree,
    every: bool,
    say: Callable[[str], None],
) -> dict[str, NodeChances]:
    """Of the nodes with states. Those that bear on no amount need a wider walk."""
    network, nodes = situation.network, situation.network.problem.nodes
    listed = {
        at: states
        for at in network.problem.order
        if nodes[at].kind != "value" and (states := nodes[at].states)
    }
    found = tree.distributions()
    found |= {at: np.arange(network.sizes[at]) == state for at, state in network.known.items()}
    if rest := listed.keys() - found.keys():
        bare = replace(optimum.network, losses=())
        try:
            wider = JunctionTree(bare, (), NEUTRAL, optimum.removals, {}, rest, Budget(every))
            found |= wider.distributions()
        except (OverBudget, LimitError):
            hint = "they are too many" if every else "'solve --profiles' adds them"
            say(f"Nodes that bear on no amount are given no probabilities; {hint}.")
    return {
        nodes[at].name: NodeChances(1.0, dict(zip(states, (found[at] + 0.0).tolist(), strict=True)))
        for at, states in listed.items()
        if at in found
    }


def _breakdown(situation: Situation, cells: int, say: Callable[[str], None]) -> Breakdown | None:
    """By one more elimination, where there are several parts. A tally always gets it."""
    network, channels = situation.network, situation.arrays.problem.channels
    if TALLY not in map(kind_of, channels):
        if len(channels) < 2:
            return None
        if len(channels) > _MOST_PARTS or len(channels) * cells > _MOST_ITEMISED:
            say("The diagram is too large to break its amounts down by node.")
            return None
    itemised = network_of(situation.arrays, itemised=True).given(network.known)
    found = optimise(replace(network, losses=itemised.losses), situation.attitude, Chooser())
    return breakdown_of(network.first_options, found.options.outcomes)


def _remarks(situation: Situation, optimum: OptimalPolicy) -> list[str]:
    problem, remarks = situation.network.problem, []
    if problem.open_order and not problem.limited:
        order = listing((problem.nodes[at].name for at in problem.decisions), "then")
        remarks.append(
            f"The arrows leave the order of decisions open, so it is as declared: {order}."
        )
    grids = situation.arrays.grids
    for decision, choice in optimum.policy.items():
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


def _frontier(situation: Situation, optimum: OptimalPolicy, request: Request) -> Frontier | None:
    network, problem = situation.network, situation.network.problem
    if problem.willingness_to_pay is None:
        return None
    worth = float(evaluate(problem.willingness_to_pay, situation.arrays.values))
    listed = _all_plans(network)
    plans = listed or trace_frontier(partial(_best_plan, situation), worth, optimum.cells)
    frontier = frontier_of(plans, worth, request.rows, complete=bool(listed))
    outcomes, given = optimum.options.outcomes, bool(request.given)
    return frontier.with_increments(problem, network.first_options, outcomes, given)


def _all_plans(network: Network) -> list[Plan] | None:
    """Every policy, where they are few enough to list."""
    variables = timeline(network)
    nodes = [network.problem.nodes[variable] for variable in variables]
    forgets = network.problem.limited and len(network.decisions) > 1
    if forgets or network.cells(variables) > _MOST_HISTORIES or network.has_points(variables):
        return None
    weights, scores = query(network, variables)
    cost, effect = scores.channels["cost"][..., 0], scores.channels["effect"][..., 0]

    def plans(path: tuple[int, ...]) -> list[Plan] | None:
        if len(path) == len(nodes):
            return [Plan(float(cost[path]), float(effect[path]))]
        node, mass = nodes[len(path)], weights[path].reshape(len(weights[path]), -1).sum(axis=1)
        p = mass / mass.sum()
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
    """The policy with the most net benefit where a unit of effect is `worth` so much."""
    losses = []
    for factor in situation.network.losses:
        loss = factor.channels["cost"] - worth * factor.channels["effect"]
        losses.append(Factor(factor.scope, loss, {**factor.channels, SIZE: np.abs(loss)}))
    network = replace(situation.network, losses=losses)
    optimum = optimise(network, NEUTRAL, Chooser(), record=True)
    tree = JunctionTree(network, losses, NEUTRAL, optimum.removals, optimum.policy)
    plain = situation._replace(network=network, attitude=NEUTRAL, said={})
    steps = steps_of(plain, tree, optimum.policy)
    means = {name: pick(optimum.choice, x).item() for name, x in optimum.options.outcomes.items()}
    plan = Plan(means["cost"], means["effect"])
    return plan.making((_seen(network, step), step.choose) for step in steps)


def _seen(network: Network, step: Step) -> tuple[str, ...]:
    nodes, names = network.problem.nodes, network.problem.names
    seen = [str(s) for name, s in step.given.items() if nodes[names.index(name)].kind == "chance"]
    return *seen, *range_conditions(step.ranges)
