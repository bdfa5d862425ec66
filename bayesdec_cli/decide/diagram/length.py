"""A lower bound on the rows of a policy, so that one too long to list is refused unsolved."""

from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from bayesdec_cli.decide.diagram.factors import Scope
from bayesdec_cli.decide.diagram.network import Network
from bayesdec_cli.decide.solution import POLICY_ROWS, check_rows

# Each try passes over every table.
_CAUSES_TRIED, _STATES_TRIED = 5, 10


def check_length(network: Network, seen: Sequence[Scope]) -> None:
    plain = [scope for scope in seen if not network.has_points(scope)]
    if sum(map(network.cells, plain)) <= POLICY_ROWS.most:
        return
    # The rows that follow one state of a hidden cause are among all the rows.
    hidden = sorted(network.chances.keys() - set().union(*plain), key=network.ranks.__getitem__)
    for head in hidden[:_CAUSES_TRIED]:
        if (own := network.chances[head]).scope == (head,):
            states = np.flatnonzero(own.array[:, 0])[:_STATES_TRIED].tolist()
            cases = [network, *(network.given({head: state}) for state in states)]
            network = max(cases[::-1], key=lambda case: _least_rows(case, plain))
    check_rows(_least_rows(network, plain), network.problem)


def _least_rows(network: Network, seen: Collection[Scope]) -> int:
    """Each node that a decision turns on multiplies its rows by the fewest outcomes it may have."""
    fewest = {
        head: int(np.count_nonzero(f.array, f.scope.index(head) if head in f.scope else ()).min())
        for head, f in network.chances.items()
    }
    # Evidence that rules some states out leaves the count to those that are reached.
    if not all(fewest.values()):
        return 0
    return sum(prod(fewest.get(v, 1) for v in scope) for scope in seen)
