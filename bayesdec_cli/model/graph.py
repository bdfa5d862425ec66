"""The order of a diagram's nodes."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from heapq import heappop, heappush


def arrange(parents: Sequence[Sequence[int]], decides: Sequence[bool]) -> tuple[list[int], bool]:
    """The nodes, each after its parents, and whether the order of decisions was left open.

    A decision is placed only when no other node can be, and then the first declared.
    """
    sorter = TopologicalSorter(dict(enumerate(parents)))
    sorter.prepare()
    ready: list[tuple[bool, int]] = []
    order, left_open = [], False
    while sorter.is_active():
        for node in sorter.get_ready():
            heappush(ready, (decides[node], node))
        decision, node = heappop(ready)
        left_open |= decision and bool(ready)
        order.append(node)
        sorter.done(node)
    return order, left_open
