"""The cost and the effect of a diagram's whole policies."""

from dataclasses import replace

import numpy as np

from bayesdec_cli.decide.attitude import NEUTRAL
from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.diagram.factors import Factor
from bayesdec_cli.decide.diagram.fold import optimise
from bayesdec_cli.decide.diagram.network import Network
from bayesdec_cli.decide.diagram.queries import query
from bayesdec_cli.decide.diagram.reached import Reached
from bayesdec_cli.decide.diagram.situation import Situation
from bayesdec_cli.decide.diagram.steps import steps_of
from bayesdec_cli.decide.diagram.unrolled import conditionals, timeline
from bayesdec_cli.decide.frontier import (
    MOST_LISTED,
    Frontier,
    Plan,
    frontier_of,
    plans_at_chance,
    plans_at_decision,
    range_names,
    trace_frontier,
)
from bayesdec_cli.decide.solution import Step
from bayesdec_cli.model.expression import evaluate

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
