"""Scores for a utility that is not additive, and so needs the total of a whole path.

Where amounts depend on few nodes, one table holds the total. Otherwise the total so far becomes a
variable after each amount, which stays small while many paths share their totals.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.diagram.factors import Factor, sums, union
from bayesdec_cli.decide.diagram.network import Network
from bayesdec_cli.decide.diagram.queries import possible
from bayesdec_cli.model.diagram import Node, check_cells
from bayesdec_cli.model.expression import names_of
from bayesdec_cli.model.names import Names

_ONE_TABLE = 2**20
_HINT = "this utility needs the total of each path, which a 'risk_tolerance' does not"


def scored(network: Network, attitude: Attitude, varying: bool = False) -> Network:
    """With scores for losses. Running totals cannot serve where their values are `varying`."""
    if attitude.additive:
        return network
    amounts = [node for node in network.problem.nodes if node.kind == "value"]
    named = names_of(network.problem.willingness_to_pay) or any(node.names for node in amounts)
    varying = varying and bool(named)
    # Cost and effect are still plain sums.
    beside = [
        Factor(f.scope, np.zeros_like(f.array), [np.zeros_like(f.array), *f.extras[1:]])
        for f in network.losses
        if len(f.extras) > 1
    ]
    losses = network.losses
    many = network.cells(union(losses)) > _ONE_TABLE
    if many and not varying and not network.has_points(union(losses)):
        network, losses = _with_running_totals(network, amounts[-1])
    scope = network.scope(union(losses))
    check_cells(network.cells(scope) * network.batch, amounts[-1], _HINT)
    total = sums([Factor(factor.scope, factor.array) for factor in losses], scope)[0]
    scores = attitude.score(total, possible(network, scope))
    sizes = np.where(np.isfinite(scores), np.abs(scores), 0)
    nothing = [np.zeros_like(scores) for _ in network.losses[0].extras[1:]]
    return replace(network, losses=[Factor(scope, scores, [sizes, *nothing]), *beside])


def _with_running_totals(network: Network, blamed: Node) -> tuple[Network, Sequence[Factor]]:
    """The wider network, and the two factors whose sum is then the total."""
    problem = network.problem
    nodes, sizes = list(problem.nodes), dict(network.sizes)
    ranks, stages = dict(network.ranks), dict(network.stages)
    wider = replace(network, sizes=sizes, ranks=ranks, stages=stages)

    def when_known(factor: Factor) -> tuple[float, int]:
        stage = max((stages.get(v, inf) for v in factor.scope), default=inf)
        return stage, max(map(ranks.__getitem__, factor.scope), default=len(ranks))

    *earlier, last = sorted(network.losses, key=when_known)
    so_far, moves, cells = Factor((), np.zeros(1)), {}, 0
    for factor in earlier:
        scope = wider.scope({*so_far.scope, *factor.scope})
        check_cells(cells + wider.cells(scope), blamed, _HINT)
        totals = so_far.over(scope) + factor.over(scope)
        step = TIE * np.abs(totals).max() or 1.0
        _, first, state = np.unique(np.round(totals / step), True, True)
        values = totals.ravel()[first]
        cells += len(values) * totals.size
        check_cells(cells, blamed, _HINT)
        variable = len(nodes)
        labels = Names("total", [f"{problem.sign * value + 0.0:.12g}" for value in values])
        nodes.append(Node("total so far", "chance", blamed.place, labels))
        sizes[variable], ranks[variable] = len(values), variable
        # A total is known once all that it is made of is.
        if scope and all(v in stages for v in scope):
            stages[variable] = max(stages[v] for v in scope)
        moves[variable] = Factor(scope, state.reshape(totals.shape))
        so_far = Factor((variable,), values[:, None])
    return replace(wider.following(moves), problem=replace(problem, nodes=nodes)), [so_far, last]
