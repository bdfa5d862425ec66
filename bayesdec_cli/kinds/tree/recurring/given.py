"""`--given` in a recurring tree: the path from the root, and the state in which it ends."""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.names import caseless
from bayesdec_cli.kinds.tree.given import (
    ASKED,
    DENSEST,
    checked,
    implied_remark,
    impossible,
    labels_of,
)
from bayesdec_cli.kinds.tree.model import Node
from bayesdec_cli.kinds.tree.recurring.dynamics import EVERYWHERE, Dynamics, State, Traversal
from bayesdec_cli.policy.model import Given, reading


class Start(NamedTuple):
    """The `node` and `state` whose value is the answer, in the cases that are `alive` there.

    `path` has each move on the way, with the discount factor of its amounts; `factor` is that of
    all that follows. `said` is the path in words.
    """

    node: int
    state: State
    alive: Array
    path: list[tuple[Traversal, Value]]
    factor: Value
    log_evidence: Array
    said: list[tuple[str, str]]
    remarks: list[str]


def start_of(dynamics: Dynamics, given: Given) -> Start:
    """Walk from the root for as long as there is one way, or `given` tells which."""
    checked(dynamics.tree, given)
    nodes, pending = dynamics.nodes, list(given)
    at, state, alive = 0, dynamics.first_state, EVERYWHERE
    factor: Value = 1.0
    logs, path, said, remarks = np.zeros(1), [], [], []
    unasked: set[int] = set()
    # A circle of links, as in an annuity, has one way for ever.
    while at < len(nodes) - 1 and at not in unasked:
        node, points, label = nodes[at], None, ""
        told = next((pair for pair in pending if caseless(pair[0]) == caseless(node.name)), None)
        implied = _implied(nodes, node, pending[0][0]) if pending else None
        if (
            told
            and implied is not None
            and caseless(told[1]) != caseless(node.branches[implied].label)
        ):
            # That choice is a later one, since the event that is given first needs another.
            told = None
        unasked.add(at)
        if node.kind == "link":
            branch: int | None = 0
        elif told and node.kind != "markov":
            pending.remove(told)
            unasked.clear()
            if node.distribution:
                branch, points, label = 0, np.full((1, 1, 1), reading(*told)), told[1]
            else:
                branch = labels_of(node).index(told[1], ASKED)
        elif (branch := implied) is not None:
            remarks.append(implied_remark(node, branch))
        if branch is None:
            break
        move = _along(dynamics, at, state, alive, branch, points)
        if node.kind != "link":
            said.append((node.name, label or move.edge.label))
            if not move.taken.any():
                raise impossible(node, branch, said[-1][1])
        alive = EVERYWHERE if move.taken.all() else move.taken[0]
        with np.errstate(divide="ignore"):
            logs = logs + np.log(move.p.ravel())
        path.append((move, factor))
        factor = factor * np.ravel(dynamics.factor(move))
        at = len(nodes) - 1 if move.edge.to is None else move.edge.to
        onward = dynamics.onward(move._replace(edge=move.edge._replace(to=at)))[0]
        state = {name: np.reshape(x, (1, -1)) for name, x in onward.items()}
    if pending:
        name = pending[0][0]
        if at == len(nodes) - 1:
            raise ProblemError(f"'{name}' does not come up after the rest that is given", ASKED)
        hint = "where subtrees recur, give each choice and outcome on the way from the root"
        raise ProblemError(
            f"'{nodes[at].name}' comes before '{name}', and is not given", ASKED, hint
        )
    return Start(at, state, alive, path, factor, logs, said, list(dict.fromkeys(remarks)))


def _along(
    dynamics: Dynamics, at: int, state: State, alive: Array, branch: int, value: Array | None
) -> Traversal:
    """At a node with a distribution, the move to the `value` that is given, with its density."""
    node = dynamics.nodes[at]
    if value is None or node.distribution is None:
        return dynamics.moves(at, state, alive)[branch]
    density = node.distribution.bind(dynamics.values_at(state)).pdf(value)
    p = np.minimum(density, DENSEST)
    return dynamics.move(node.branches[0], p, {**state, node.name: value}, alive)


def _implied(nodes: list[Node], node: Node, event: str) -> int | None:
    """The one option that leads straight to the chance node `event`."""

    def leads(at: int | None) -> bool:
        for _ in nodes:
            if at is None or nodes[at].kind != "link":
                break
            at = nodes[at].branches[0].to
        return (
            at is not None
            and nodes[at].kind != "decision"
            and caseless(nodes[at].name) == caseless(event)
        )

    ways = [way for way, edge in enumerate(node.branches) if leads(edge.to)]
    return ways[0] if node.kind == "decision" and len(ways) == 1 else None
