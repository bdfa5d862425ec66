"""Vertices gathered into layers, each of which is folded back as one array.

A layer's arrays are [branch, row, *axes, batch] on its branches and [row, *axes, batch] at its
vertices. There is an axis for each continuous node above, the latest first. Any but the first
two may have length one.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.model.amounts import OUTLAY
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Place
from bayesdec_cli.model.expression import Expression
from bayesdec_cli.model.probabilities import Row
from bayesdec_cli.model.room import CELLS

if TYPE_CHECKING:
    from bayesdec_cli.model.tree.graph import Context, Vertex

# Level by level, a whole tree would be in memory at once for every draw; node by node, a large
# one would be slow. So it is cut, depth first, into this many blocks, each taken level by level.
_BLOCKS = 64
_SMALLEST_BLOCK = 128
# With more numbers than this at a vertex, gathering copies of them costs more than a loop.
_WIDE = 1_000


class Link(NamedTuple):
    """The `branches` of `rows` that lead to `targets`, which are rows of an earlier `layer`."""

    layer: int
    branches: Array
    rows: Array
    targets: Array


class Formula(NamedTuple):
    """An amount that is not a constant."""

    branch: int
    row: int
    key: str
    expression: Expression
    context: "Context"


class Layer:
    """Vertices of one kind with equally many branches, none of them below another.

    `p`, `outlay` and `effect` hold the constants; `rows` and `formulas` are the other numbers.
    `depth` counts the axes at its vertices, and `inner` those on its branches.
    """

    def __init__(
        self, index: int, members: list[int], vertices: Sequence["Vertex"], positions: Array
    ) -> None:
        self.index = index
        self.members = members
        self.vertices = [vertices[at] for at in members]
        first = self.vertices[0]
        self.kind = first.node.kind
        self.depth = first.context.depth
        self.inner = self.depth + (self.kind == "continuous")
        self.shape = len(first.children), len(members)
        self.decides = any(vertex.decides for vertex in self.vertices)
        self.rows: list[tuple[int, Row, Context]] = []
        self.formulas: list[Formula] = []
        self._read_numbers()
        self.children = np.array([vertex.children for vertex in self.vertices]).T
        self.links = self._link(positions)

    def _read_numbers(self) -> None:
        arity = self.shape[0]
        p: list[Sequence[float]] = []
        outlay, effect = [], []
        for row, vertex in enumerate(self.vertices):
            given = vertex.node.p
            if isinstance(given, Row):
                self.rows.append((row, given, vertex.context))
            p.append([1.0] * arity if given is None or isinstance(given, Row) else given)
            for at, branch in enumerate(vertex.node.branches):
                paid = gained = 0.0
                for key, number in branch.amounts.items():
                    if isinstance(number, Expression):
                        self.formulas.append(Formula(at, row, key, number, vertex.inner[at]))
                    elif key == "effect":
                        gained = number
                    else:
                        paid += OUTLAY[key] * number
                outlay.append(paid)
                effect.append(gained)
        table = np.array([[*chain.from_iterable(p)], outlay, effect]).reshape(3, -1, arity)
        table = table.swapaxes(1, 2).copy().reshape(3, *self.shape, *[1] * (self.inner + 1))
        self.p, self.outlay, self.effect = table

    def _link(self, positions: Array) -> list[Link]:
        branches, rows = np.nonzero(self.children >= 0)
        layers, targets = positions[self.children[branches, rows]].T
        links = []
        for layer in set(layers.tolist()):
            there = layers == layer
            links.append(Link(layer, branches[there], rows[there], targets[there]))
        return links

    def outcomes(self, on_branches: Array) -> Array:
        """With what chance picks along the first axis: the points of a continuous node."""
        return on_branches[0].swapaxes(0, 1) if self.kind == "continuous" else on_branches

    def spread(self, at_vertices: Array) -> Array:
        """Shaped to broadcast against arrays on the branches."""
        return widened(at_vertices, self.inner)[None]

    def gather(self, own: Array, below: Mapping[int, Array]) -> Array:
        """`own`, plus on each branch the value of its child, from the layers `below`."""
        if not self.links:
            return own
        parts = [widened(below[link.layer], self.inner) for link in self.links]
        shape = common_shape([own.shape[2:], *[part.shape[1:] for part in parts]])
        if self.inner:
            check_cells([shape], self.vertices[0].node.place)
        total = np.empty(self.shape + shape)
        total[...] = own
        for (_, *ends), part in zip(self.links, parts, strict=True):
            for branch, row, target in zip(*ends, strict=True) if prod(shape) > _WIDE else [ends]:
                total[branch, row] += part[target]
        return total


def widened(at_vertices: Array, depth: int) -> Array:
    """[row, *axes, batch] with `depth` axes, the new ones of length one."""
    rows, *rest = at_vertices.shape
    return at_vertices.reshape(rows, *[1] * (depth + 1 - len(rest)), *rest)


def common_shape(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    distinct = set(shapes)
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


def check_cells(shapes: Iterable[tuple[int, ...]], place: Place | None) -> tuple[int, ...]:
    """The shape that `shapes` broadcast to, if there is room for it."""
    shape = common_shape(shapes)
    CELLS.check(prod(shape), place, "give the continuous nodes above it fewer 'points'")
    return shape


def _levels(vertices: Sequence["Vertex"], span: int) -> list[int]:
    """How far each vertex is above the bottom of its block of `span`."""
    levels: list[int] = []
    for at, vertex in enumerate(vertices):
        block = at - at % span
        levels.append(max([levels[c] + 1 for c in vertex.children if c >= block], default=0))
    return levels


def stratify(vertices: Sequence["Vertex"]) -> tuple[list[Layer], list[list[int]]]:
    """The layers, each after those below it, and the layer and row of each vertex."""
    span, block = len(vertices), max(len(vertices) // _BLOCKS, _SMALLEST_BLOCK)
    levels = _levels(vertices, span)
    # No cut is needed where each level is narrow, as in a lattice.
    if np.bincount(levels).max() > block:
        span, levels = block, _levels(vertices, block)
    groups: dict[tuple[int, int, int, str, int], list[int]] = {}
    firsts: dict[tuple[Context, ...], int] = {}
    for at, (node, context, _, children, _) in enumerate(vertices):
        # Only vertices under the same draws are sure to have axes of the same lengths.
        company = firsts.setdefault(context.draws, at)
        alone = node.distribution or node.cohort
        key = (at // span, levels[at], len(children), node.kind, at if alone else company)
        groups.setdefault(key, []).append(at)
    ordered = [groups[key] for key in sorted(groups)]
    positions = np.empty((len(vertices), 2), dtype=int)
    positions[[*chain.from_iterable(ordered)]] = [
        (index, row) for index, members in enumerate(ordered) for row in range(len(members))
    ]
    layers = [Layer(index, members, vertices, positions) for index, members in enumerate(ordered)]
    return layers, positions.tolist()
