"""Questions that one elimination answers, and the scores that it starts from."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bayesdec_cli.decide.attitude import NEUTRAL, Attitude
from bayesdec_cli.decide.diagram.elimination import Elimination
from bayesdec_cli.decide.diagram.factors import Factor, normalised, sums, union
from bayesdec_cli.decide.diagram.network import Network
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.diagram import check_cells


def query(
    network: Network, keep: Iterable[int], attitude: Attitude = NEUTRAL
) -> tuple[Array, Factor]:
    """The probabilities and scores of `keep`, which has every decision that is left."""
    elimination = Elimination(network, attitude)
    weights, scores = elimination.table(keep)
    elimination.run()
    return normalised(weights.array), scores


def possible(network: Network, variables: Iterable[int]) -> Array:
    """Which states of `variables` can occur under some decisions, as [*variables, batch]."""
    return query(replace(network, losses=()).at_random(), variables)[0] > 0


def scored(network: Network, attitude: Attitude) -> Network:
    """With scores for losses. A utility that is not additive needs one table of the total."""
    if attitude.additive:
        return network
    scope = network.scope(union(network.losses))
    hint = (
        f"this utility needs one table over all {len(scope)} nodes that amounts depend on; "
        "a 'risk_tolerance' does not"
    )
    last = [node for node in network.problem.nodes if node.kind == "value"][-1]
    check_cells(network.cells(scope) * network.batch, last, hint)
    total, _, *extras = sums(network.losses, scope)
    scores = attitude.score(total, possible(network, scope))
    sizes = np.where(np.isfinite(scores), np.abs(scores), 0)
    return replace(network, losses=[Factor(scope, scores, [sizes, *extras])])
