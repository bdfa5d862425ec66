"""Layered drawing of a graph without cycles (Sugiyama, Tagawa and Toda, 1981).

Nodes are put in rows below their parents, and an arc that skips rows gets a place of its own in
each, so that it passes through no node. Sweeps down and up then move each item towards the mean
of its neighbours (the barycentre heuristic), and the sweep with the fewest crossings is kept.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

# A node, or where the arcs from a parent pass through a row: (parent, row).
Item: TypeAlias = int | tuple[int, int]

_MOST_ABREAST = 5
# The room that a passing arc takes, where a node takes 1.
_PASSING = 0.16
_SWEEPS = 8


class GraphLayout(NamedTuple):
    """Places are (x, row), with x from 0 to `width`. Each arc lists the items along it."""

    places: dict[Item, tuple[float, int]]
    arcs: list[list[Item]]
    width: float
    rows: int


def layered(parents: Mapping[int, Sequence[int]]) -> GraphLayout:
    """`parents` must list each node after its own."""
    level = _levels(parents)
    rows: list[list[Item]] = [[] for _ in range(max(level.values()) + 1)]
    arcs: list[list[Item]] = [
        [parent, *[(parent, row) for row in range(level[parent] + 1, level[node])], node]
        for node, above in parents.items()
        for parent in above
    ]
    for item in dict.fromkeys([*parents, *[item for arc in arcs for item in arc]]):
        rows[level[item] if isinstance(item, int) else item[1]].append(item)
    links = list(dict.fromkeys(link for arc in arcs for link in pairwise(arc)))
    up, down = defaultdict(list), defaultdict(list)
    for upper, lower in links:
        up[lower].append(upper)
        down[upper].append(lower)
    width = max(3.0, *[sum(map(_room, row)) for row in rows])
    x: dict[Item, float] = {}
    for row in rows:
        x |= _packed(dict.fromkeys(row, width / 2), width)
    tried = []
    for sweep in range(_SWEEPS):
        neighbours = down if sweep % 2 else up
        for row in rows[:: -1 if sweep % 2 else 1]:
            near = {item: neighbours[item] or [item] for item in sorted(row, key=x.__getitem__)}
            x |= _packed({i: sum(x[n] for n in ns) / len(ns) for i, ns in near.items()}, width)
        tried.append(dict(x))
    row_of = {item: at for at, row in enumerate(rows) for item in row}
    x = min(reversed(tried), key=lambda x: _crossings(links, row_of, x))
    return GraphLayout(
        {item: (x[item], row) for item, row in row_of.items()}, arcs, width, len(rows)
    )


def _levels(parents: Mapping[int, Sequence[int]]) -> dict[int, int]:
    """Each node just below its parents; one that has none, just above its first child."""
    level: dict[int, int] = {}
    crowd: Counter[int] = Counter()

    def place(node: int, row: int) -> None:
        while crowd[row] >= _MOST_ABREAST:
            row += 1
        level[node] = row
        crowd[row] += 1

    for node, above in parents.items():
        if above:
            row = max(level.get(parent, 0) for parent in above) + 1
            for parent in [parent for parent in above if parent not in level]:
                place(parent, row - 1)
            place(node, max(level[parent] for parent in above) + 1)
    for node in [node for node in parents if node not in level]:
        place(node, 0)
    return level


def _room(item: Item) -> float:
    return 1.0 if isinstance(item, int) else _PASSING


def _packed(wishes: Mapping[Item, float], width: float) -> dict[Item, float]:
    """Each item as near to its wish as the others allow, by pooling those that collide."""
    starts: dict[Item, float] = {}
    blocks: list[list[float]] = []
    used = 0.0
    for item in sorted(wishes, key=wishes.__getitem__):
        starts[item] = used + _room(item) / 2
        used += _room(item)
        block = [wishes[item] - starts[item]]
        while blocks and sum(blocks[-1]) / len(blocks[-1]) > sum(block) / len(block):
            block += blocks.pop()
        blocks.append(block)
    shifts = [min(max(sum(b) / len(b), 0), width - used) for b in blocks for _ in b]
    return {item: starts[item] + shift for item, shift in zip(starts, shifts, strict=True)}


def _crossings(
    links: Sequence[tuple[Item, Item]], row_of: Mapping[Item, int], x: Mapping[Item, float]
) -> int:
    bands = defaultdict(list)
    for upper, lower in links:
        bands[row_of[upper]].append((x[upper], x[lower]))
    return sum(a < c and b > d for band in bands.values() for a, b in band for c, d in band)
