"""The order in which a graph of states is folded back.

A vertex can be folded once all its successors are. Taking such vertices away layer by layer (Kahn,
1962), first from the leaves and then from the start, leaves the `core`: the vertices on cycles, and
between them. There the horizon is endless, and the values are solved for together.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.kinds.tree.recurring.unfolding import StateGraph


class Layer(NamedTuple):
    """Some `rows` of one `node`, which are these `vertices` of the graph."""

    node: int
    rows: Array | slice
    vertices: Array | slice


class Layers(NamedTuple):
    """Those `after` the core and `before` it, each following all that it leads to."""

    after: Sequence[Layer]
    core: Sequence[Layer] = ()
    before: Sequence[Layer] = ()


def layers_of(graph: StateGraph) -> Layers:
    if graph.layered:
        firsts = {at: own.first for at, own in graph.vertices.items()}
        return Layers(
            [
                Layer(at, rows, slice(firsts[at] + rows.start, firsts[at] + rows.stop))
                for at, rows in reversed(graph.blocks)
            ]
        )
    moves = [
        (own.first + np.nonzero(own.children >= 0)[1], own.children[own.children >= 0])
        for own in graph.vertices.values()
    ]
    sources, targets = map(np.concatenate, zip(*moves, strict=True))
    left = np.ones(graph.size, dtype=bool)
    after = _peeled(sources, targets, left)
    kept = left[sources] & left[targets]
    before = _peeled(targets[kept], sources[kept], left)[::-1]
    parts = after, [np.flatnonzero(left)], before
    return Layers(
        *([one for level in levels for one in _by_node(graph, level)] for levels in parts)
    )


def _peeled(sources: Array, targets: Array, left: Array) -> list[Array]:
    """Level by level, take from those `left` the vertices with no move to any that is left."""
    waiting = np.bincount(sources, minlength=len(left))
    order = targets.argsort(kind="stable")
    starts = targets[order].searchsorted(np.arange(len(left) + 1))
    parents, levels = sources[order], []
    level = np.flatnonzero(left & (waiting == 0))
    while len(level):
        levels.append(level)
        left[level] = False
        counts = starts[level + 1] - starts[level]
        ends = counts.cumsum()
        above = parents[np.arange(ends[-1]) + (starts[level] - ends + counts).repeat(counts)]
        np.subtract.at(waiting, above, 1)
        level = distinct(above[waiting[above] == 0])
    return levels


def _by_node(graph: StateGraph, vertices: Array) -> Iterator[Layer]:
    for at, own in graph.vertices.items():
        low, high = vertices.searchsorted([own.first, own.first + own.size])
        if high > low:
            yield Layer(at, vertices[low:high] - own.first, vertices[low:high])
