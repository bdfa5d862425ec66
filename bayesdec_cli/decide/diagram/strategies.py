"""The cost and the effect of a diagram's whole policies."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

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
    plan_name,
    trace_frontier,
)
from bayesdec_cli.decide.solution import Step
from bayesdec_cli.model.expression import evaluate

_MOST_HISTORIES = 2**14
# A long policy is named by its first choices.
_MOST_NAMED = 12


class _Sequel(NamedTuple):
    """A way to go on from some history: its choices, each after the outcomes seen."""

    choices: tuple[tuple[tuple[str, ...], str], ...]
    cost: float
    effect: float


def frontier(situation: Situation, rows: int | None) -> Frontier:
    network = situation.network
    assert network.problem.willingness_to_pay is not None
    worth = float(evaluate(network.problem.willingness_to_pay, situation.bound.values))
    if plans := _all_plans(network):
        return frontier_of(plans, worth, rows)
    return frontier_of(
        trace_frontier(lambda w: _best_plan(situation, w), worth), worth, rows, False
    )


def _all_plans(network: Network) -> list[Plan] | None:
    """Every policy, where they are few enough to list."""
    variables = timeline(network)
    nodes = [network.problem.nodes[variable] for variable in variables]
    forgets = network.problem.limited and len(network.decisions) > 1
    if forgets or network.cells(variables) > _MOST_HISTORIES or network.has_points(variables):
        return None
    weights, scores = query(network, variables)
    chances = conditionals(variables, weights[..., 0])
    cost, effect = (extra[..., 0] for extra in scores.extras[1:])

    def sequels(path: tuple[int, ...], seen: tuple[str, ...]) -> list[_Sequel] | None:
        if len(path) == len(nodes):
            return [_Sequel((), float(cost[path]), float(effect[path]))]
        node, p = nodes[len(path)], chances[len(path)][path]
        states = {at: state for at, state in enumerate(node.states or ()) if p[at] > 0}
        forks = node.kind == "chance" and len(states) > 1
        branches = []
        for at, state in states.items():
            if not (branch := sequels((*path, at), (*seen, state) if forks else seen)):
                return None
            branches.append(branch)
        if node.kind == "decision":
            found = [
                sequel._replace(choices=((seen, state), *sequel.choices))
                for state, branch in zip(states.values(), branches, strict=True)
                for sequel in branch
            ]
        else:
            ways = islice(product(*branches), MOST_LISTED + 1)
            found = [_mixed(p[p > 0].tolist(), way) for way in ways]
        return found if len(found) <= MOST_LISTED else None

    return [Plan(plan_name(choices), *amounts) for choices, *amounts in sequels((), ()) or ()]


def _mixed(p: Sequence[float], sequels: Sequence[_Sequel]) -> _Sequel:
    choices, costs, effects = zip(*sequels, strict=True)
    return _Sequel(sum(choices, ()), float(np.dot(p, costs)), float(np.dot(p, effects)))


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
    steps = list(islice(steps_of(plain, reached, solved.policy), _MOST_NAMED + 1))
    name = plan_name((_seen(network, step), step.choose) for step in steps[:_MOST_NAMED])
    cost, effect = (pick(solved.choice, extra).item() for extra in solved.options.extras[1:])
    return Plan(name + ("; ..." if len(steps) > _MOST_NAMED else ""), cost, effect)


def _seen(network: Network, step: Step) -> list[str]:
    nodes, names = network.problem.nodes, network.problem.names
    seen = [str(s) for name, s in step.given.items() if nodes[names.index(name)].kind == "chance"]
    for name, (low, high) in (step.ranges or {}).items():
        seen += [
            f"{name} {sign} {end:.4g}"
            for sign, end in ((">=", low), ("<=", high))
            if end is not None
        ]
    return seen
