"""The order of a diagram's nodes."""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush


class CycleError(Exception):
    """Each of `nodes` is a parent of the next, and the last of the first."""

    def __init__(self, nodes: list[int]) -> None:
        self.nodes = nodes


def arrange(parents: Sequence[Sequence[int]], decides: Sequence[bool]) -> tuple[list[int], bool]:
    """The nodes, each after its parents, and whether the order of decisions was left open.

    A decision is placed only when no other node can be, and then the first declared.
    """
    children: list[list[int]] = [[] for _ in parents]
    for node, above in enumerate(parents):
        for parent in above:
            children[parent].append(node)
    waiting = [len(above) for above in parents]
    ready = [(decides[node], node) for node, count in enumerate(waiting) if not count]
    heapify(ready)
    order, left_open = [], False
    while ready:
        decision, node = heappop(ready)
        left_open |= decision and bool(ready)
        order.append(node)
        for child in children[node]:
            waiting[child] -= 1
            if not waiting[child]:
                heappush(ready, (decides[child], child))
    if len(order) < len(parents):
        raise CycleError(_cycle(parents, waiting))
    return order, left_open


def _cycle(parents: Sequence[Sequence[int]], waiting: Sequence[int]) -> list[int]:
    """Every node that still waits has a parent that does, so climbing must come round."""
    node = next(node for node, count in enumerate(waiting) if count)
    climbed: dict[int, int] = {}
    while node not in climbed:
        climbed[node] = len(climbed)
        node = next(parent for parent in parents[node] if waiting[parent])
    cycle = list(climbed)[climbed[node] :][::-1]
    first = cycle.index(min(cycle))
    return cycle[first:] + cycle[:first]
