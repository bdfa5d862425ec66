"""Nodes whose states the file does not list: `0..capacity`, and `is: EXPRESSION`.

The first has the whole numbers between its ends, and the second the values that its expression
can reach. Both may follow the parameters, so `relisted` finds them again at other values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, distinct
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.core.names import Names
from bayesdec_cli.kinds.diagram.model import (
    STATES,
    Diagram,
    DiagramNode,
    check_cells,
    merged,
    whole_ends,
)
from bayesdec_cli.model.parameters import Parameters

Nodes = Mapping[int, DiagramNode] | Sequence[DiagramNode]


def with_numbers(node: DiagramNode, numbers: Array) -> DiagramNode:
    """The node with these values as its states."""
    STATES.check(len(numbers), node.place)
    what = "option" if node.kind == "decision" else "outcome"
    listed = numbers.tolist()
    return replace(node, states=Names(what, [f"{x:.12g}" for x in listed]), numbers=listed)


def whole_numbers(node: DiagramNode, values: Values) -> Array:
    """Those between the node's ends, in any case of the batch."""
    lows, highs = whole_ends(node, values)
    low, high = lows.min(), highs.max()
    STATES.check(high - low + 1, node.place)
    return np.arange(low, high + 1) + 0.0


def reachable(node: DiagramNode, nodes: Nodes, parameters: Parameters, values: Values) -> Array:
    """The values of an `is` node in rising order, over all states of its parents and all cases."""
    found = []
    for entry in node.entries["is"]:
        fixed = dict(zip(node.parents, entry.at, strict=False))
        named = {}
        for axis, parent in enumerate(entry.needs):
            own = np.array(nodes[parent].numbers)[fixed.get(parent, slice(None))]
            named[nodes[parent].name] = np.reshape(own, (-1, *[1] * (axis + 1)))
        check_cells(int(np.prod([len(own) for own in named.values()], dtype=float)), node)
        found.append(np.ravel(evaluate(entry.cell, parameters.resolve({**values, **named}))))
    return distinct(merged(np.concatenate(found)[:, None]))


def relisted(problem: Diagram, cases: Values) -> Diagram:
    """With the states of the base case, and the whole numbers that any of `cases` adds to them.

    A node keeps its states where a table has a cell for each.
    """
    nodes, parameters = list(problem.nodes), problem.parameters
    batches = [parameters.resolve(fixed) for fixed in ([{}, cases] if cases else [{}])]
    for at in problem.order:
        node = nodes[at]
        if at in problem.pinned or "p" in node.entries:
            continue
        if node.ends:
            found = np.concatenate([whole_numbers(node, values) for values in batches])
            nodes[at] = with_numbers(node, np.arange(found.min(), found.max() + 1))
        elif "is" in node.entries:
            base, *others = [reachable(node, nodes, parameters, values) for values in batches]
            whole = [other for other in others if not (other % 1).any()]
            nodes[at] = with_numbers(node, distinct(np.concatenate([base, *whole])))
    same = all(new.numbers == old.numbers for new, old in zip(nodes, problem.nodes, strict=True))
    return problem if same else replace(problem, nodes=nodes)
