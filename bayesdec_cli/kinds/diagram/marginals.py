"""The marginal distribution of each chance node that no decision affects.

Only a node's ancestors bear on it, so the rest of the diagram is left out. A continuous node with
parents has a mixture of its conditional distributions, weighted by its parents' joint probability.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.diagram.elimination import query
from bayesdec_cli.kinds.diagram.evaluation import situation_of
from bayesdec_cli.kinds.diagram.model import Diagram
from bayesdec_cli.numerics.roots import find_root
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.continuous.discretise import Mesh
from bayesdec_cli.policy.model import AFFECTED, ChanceNode

# The points of each continuous ancestor, within a table of so many cells.
_POINTS, _CELLS = 200, 1_000_000
# A percentile that rests on those points is given to this many digits.
_DIGITS = 4
# A mixture's quantile is found to this share of its size, a little above rounding.
_ROOT_TOLERANCE = 1e-12


def chance_nodes(problem: Diagram) -> Iterator[ChanceNode]:
    ancestors: dict[int, set[int]] = {}
    for at in problem.order:
        node = problem.nodes[at]
        ancestors[at] = {at}.union(*(ancestors[parent] for parent in node.parents))
        if node.kind != "chance" or node.determined:
            continue
        if not ancestors[at].isdisjoint(problem.decisions):
            yield ChanceNode(node.name, reason=AFFECTED)
            continue
        part = replace(problem, order=[v for v in problem.order if v in ancestors[at]])
        if node.states is None:
            whole = all(cell.discrete for cell in node.cells)
            yield ChanceNode(node.name, quantile=partial(_quantile, part, at), whole=whole)
        else:
            network = situation_of(part, {}, (), Chooser(), _mesh(part)).network
            yield ChanceNode(node.name, node.states.all, query(network, [at])[0].ravel())


def _mesh(part: Diagram) -> Mesh | None:
    count = sum(part.nodes[at].distributed for at in part.order)
    return Mesh(max(min(_POINTS, int(_CELLS ** (1 / count))), 2)) if count else None


def _quantile(part: Diagram, at: int, p: Array) -> Array:
    node = part.nodes[at]
    if not node.parents:
        return np.asarray(node.cells[0].bind(part.parameters.resolve()).quantile(p))
    above = replace(part, order=part.order[:-1])
    situation = situation_of(above, {}, (), Chooser(), mesh := _mesh(above))
    network = situation.network
    scope = network.scope(node.parents)
    joint = query(network, scope)[0].transpose(*map(scope.index, node.parents), -1)
    parts = [
        (joint[entry.at], entry.cell.bind(known))
        for entry, known in situation.arrays.cells_of(node, "chance")
    ]

    def quantile(share: float) -> float:
        def excess(x: Array) -> float:
            return sum(float((weights * one.cdf(x)).sum()) for weights, one in parts) - share

        ends = np.concatenate([np.ravel(one.quantile(share)) for _, one in parts])
        found = float(find_root(excess, ends.min(), ends.max(), rtol=_ROOT_TOLERANCE))
        return float(f"{found:.{_DIGITS}g}") if mesh else found

    return np.array([*map(quantile, p.tolist())])
