"""Whether an endless tree has a value: every policy must be sure to end, or to meet a discount.

A policy fails if it can stay for ever in some set of states with no discount. The largest such set
is found by striking out, until none is left to strike, each decision with no option into the set
and each chance node with an outcome out of it (Bertsekas and Tsitsiklis, 1991).
"""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import failing_case
from bayesdec_cli.kinds.tree.recurring.binding import BoundStates
from bayesdec_cli.kinds.tree.recurring.flows import Flows
from bayesdec_cli.kinds.tree.recurring.layers import Layer
from bayesdec_cli.policy.attitude import Extreme


class _Ways(NamedTuple):
    """The branches of a `layer` of the core that are `possible`, and those `free` of a discount."""

    layer: Layer
    children: Array
    possible: Array
    free: Array


def check_ending(bound: BoundStates, flows: Flows) -> None:
    nodes = bound.dynamics.nodes
    layers = sorted(flows.layers.core, key=lambda layer: nodes[layer.node].kind != "decision")
    ways = [_ways(bound, flows, layer) for layer in layers]
    stays = np.zeros((bound.graph.size + 1, max(way.free.shape[-1] for way in ways)), dtype=bool)
    stays[flows.core], count = True, -1
    # The worst case and the best choose an outcome, as a decision does an option.
    chance_chooses = isinstance(bound.attitude, Extreme)
    while count != (count := int(np.count_nonzero(stays))):
        for (at, _, vertices), children, possible, free in ways:
            onward = free & stays[children]
            stays[vertices] &= onward.any(axis=0)
            if nodes[at].kind != "decision" and not chance_chooses:
                stays[vertices] &= (onward == possible).all(axis=0)
    for way in ways:
        if stays[way.layer.vertices].any():
            raise _endless_error(bound, way, stays)


def _ways(bound: BoundStates, flows: Flows, layer: Layer) -> _Ways:
    at, rows, _ = layer
    p, _, factor, _ = bound.branches[at]
    children, possible = flows.children(layer), (p[:, rows] > 0) & bound.counts(at)[rows]
    if factor is None:
        return _Ways(layer, children, possible, possible)
    growing = possible & (factor[:, rows] > 1) & np.isin(children, flows.core)[..., None]
    if growing.any():
        message = "a 'discount' is negative where a state recurs, so the total may have no limit"
        raise ProblemError(message, bound.dynamics.nodes[at].place, cases=growing)
    return _Ways(layer, children, possible, possible & (factor[:, rows] >= 1))


def _endless_error(bound: BoundStates, way: _Ways, stays: Array) -> ProblemError:
    at, rows, vertices = way.layer
    node, state, failed = bound.dynamics.nodes[at], bound.states[at], stays[vertices]
    message = "the tree can go on for ever with no discount"
    if node.kind == "decision":
        row, case = np.argwhere(failed)[0]
        option = int((way.free & stays[way.children])[:, row, case].argmax())
        message += f", as by choosing '{node.branches[option].label}'"
    message += failing_case(failed, state, {name: x[rows] for name, x in state.items()})
    hint = "put a 'discount' on the way back, or make an ending sure under every policy"
    return ProblemError(message, node.place, hint, cases=failed)
