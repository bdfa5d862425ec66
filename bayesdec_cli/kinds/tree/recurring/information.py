"""The value of perfect information about an event that comes once, before a tree recurs.

Each outcome is foreseen in turn, by a fold-back in which it is sure (Howard, 1966).
"""

from collections import Counter
from copy import copy

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.names import folded
from bayesdec_cli.kinds.tree.recurring.induction import Induction
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import MOST_UNASKED, Chooser, buying_price


def single_events(best: Induction) -> dict[str, list[int]]:
    """By folded name, the nodes of each event that lies outside all subtrees, once on a path.

    They must have the same outcomes and probabilities, and no other event may lie beside them,
    since a tree does not say what one would tell about the other.
    """
    nodes, tops = best.nodes, set(best.bound.dynamics.tree.subtrees.values())
    start, firsts = best.bound.start.node, []
    waiting = [] if start in tops else [start]
    while waiting:
        if nodes[at := waiting.pop()].kind in ("chance", "continuous"):
            firsts.append(at)
        else:
            onward = (edge.to for edge in nodes[at].branches)
            waiting += [to for to in onward if to in best.branches and to not in tops]
    uses = Counter(folded(nodes[at].name) for at in best.branches)
    kinds = {
        (
            folded(nodes[at].name),
            *zip([edge.label for edge in nodes[at].branches], p.flat, strict=False),
        )
        for at in firsts
        for p in [best.branches[at].p]
    }
    if (
        len(kinds) != 1
        or nodes[firsts[0]].distribution
        or len(nodes[firsts[0]].branches) > MOST_UNASKED
    ):
        return {}
    name = folded(nodes[firsts[0]].name)
    ids = [best.graph.vertices[at].first for at in firsts]
    once = uses[name] == len(firsts) and all(best.graph.vertices[at].size == 1 for at in firsts)
    return {name: firsts} if once and not np.isin(ids, best.flows.core).any() else {}


def price_of(best: Induction, event: list[int]) -> float | None:
    """None under a utility that is not exponential."""
    if not best.attitude.additive:
        return None
    p = best.branches[event[0]].p[:, 0]

    def foreseen(outcome: int) -> Array:
        bound, sure = copy(best.bound), np.eye(len(p))[outcome][:, None, None]
        bound.branches = best.branches | {at: best.branches[at]._replace(p=sure) for at in event}
        return Induction(bound, best.flows, Chooser()).values[0]

    def informed(attitude: Attitude) -> Array:
        possible = np.flatnonzero(p)
        return attitude.mean(
            p[possible], np.array([foreseen(outcome) for outcome in possible.tolist()])
        )

    return buying_price(best.attitude, best.values[0], informed) * best.bound.scale.item()
