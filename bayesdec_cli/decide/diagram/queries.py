"""Questions that one elimination answers."""

from collections.abc import Iterable
from dataclasses import replace

from bayesdec_cli.decide.attitude import NEUTRAL, Attitude
from bayesdec_cli.decide.diagram.elimination import Elimination
from bayesdec_cli.decide.diagram.factors import Factor, normalised
from bayesdec_cli.decide.diagram.network import Network
from bayesdec_cli.model.arrays import Array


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
