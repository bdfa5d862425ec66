"""A tree with its subtrees unfolded: one vertex for each state in which a node can be reached.

Vertices gathered into layers, each of which is folded back as one array.

A layer's arrays are [branch, row, *axes, batch] on its branches and [row, *axes, batch] at its
vertices. There is an axis for each continuous node above, the latest first. Any but the first
two may have length one.

Telling when two paths reach a subtree in the same state, so that it is solved once.

A number that no parameter moves is its own mark. Any other is marked by its value in a prime
field, with each parameter at a pseudo-random point and each function but + - * / a hash. Equal
marks then mean equal formulas, whatever the order of their terms (Schwartz, 1980).
"""

import math
from collections.abc import Generator, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import AXES, CELLS, Limit, Place
from bayesdec_cli.core.expression import Call, Expression, Number, Term, names_of
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.tree.model import Branch, Kind, Node, Tree
from bayesdec_cli.model.problem import OUTLAY

Mark: TypeAlias = float | int

_PRIME = 2**127 - 1


class Sharing(NamedTuple):
    """What two paths must have in common, beside the `with` values that the subtree uses.

    `varied`: those values agree for all values of the parameters, not only in the base case.
    `totals`: so do the amounts so far, as most utility functions need.
    `histories`: where a decision follows, the paths say the same about the parameters, as the
    best policy for all draws at once needs.
    """

    varied: bool = False
    totals: bool = False
    histories: bool = False


def unknown(*identity: object) -> int:
    """The mark of a quantity about which only `identity` is known."""
    from hashlib import blake2b

    return int.from_bytes(blake2b(repr(identity).encode(), digest_size=16).digest()) % _PRIME


def settled(mark: Mark) -> str | int:
    """Without the last digits, in which sums taken in different orders differ."""
    return f"{mark + 0.0:.13e}" if isinstance(mark, float) else mark


def _residue(mark: Mark) -> int:
    if isinstance(mark, int):
        return mark
    if not math.isfinite(mark):
        return unknown(mark)
    digits, exponent = f"{mark:.14e}".split("e")
    return int(digits.replace(".", "")) * pow(10, int(exponent) - 14, _PRIME) % _PRIME


def plus(a: Mark, b: Mark) -> Mark:
    if isinstance(a, float) and isinstance(b, float):
        return a + b
    return (_residue(a) + _residue(b)) % _PRIME


def times(a: Mark, b: Mark) -> Mark:
    if isinstance(a, float) and isinstance(b, float):
        return a * b
    return _residue(a) * _residue(b) % _PRIME


def mark_of(number: Number, marks: Mapping[str, Mark]) -> Mark:
    return _mark(number.term, marks) if isinstance(number, Expression) else number


def _mark(term: Term, marks: Mapping[str, Mark]) -> Mark:
    if isinstance(term, str):
        return marks[term] if term in marks else unknown(term)
    if not isinstance(term, Call):
        return float(term)
    parts = [_mark(argument, marks) for argument in term.arguments]
    if int not in map(type, parts):
        assert term.function is not None
        return float(term.function.apply(*parts))
    match term.name, parts:
        case "+", [a, b]:
            return plus(a, b)
        case "-", [a, b]:
            return plus(a, times(-1.0, b))
        case "negate", [a]:
            return times(-1.0, a)
        case "*", [a, b]:
            return times(a, b)
        case "/", [a, b] if _residue(b):
            return times(a, pow(_residue(b), -1, _PRIME))
    return unknown(term.name, *map(settled, parts))


REPEATS = Limit("extra nodes from subtrees that are reached in different states", 100_000)

# Telling histories apart is given up beyond this many extra nodes.
_MOST_HISTORIES = 10_000


class Context:
    """The names that the path so far has set: those of `parent`, after one change.

    The change is a `with`, the draw of a continuous node, or forgetting all but `kept`. `marks`
    and `axes` hold, for each name set, its mark and how many continuous axes its value may span.
    `draws` are the contexts that made its axes. A draw is `seen` when a decision follows it.
    Its `height` is the most draws below it on a path, and `next` the one that follows at once.
    """

    def __init__(self, parent: "Context | None" = None) -> None:
        self.parent = parent
        self.settings: Mapping[str, Number] = {}
        self.drawn: Node | None = None
        self.seen = False
        self.height = 0
        self.next: Context | None = None
        self.kept: frozenset[str] | None = None
        self.marks: dict[str, Mark] = dict(parent.marks) if parent else {}
        self.axes: dict[str, int] = dict(parent.axes) if parent else {}
        self.draws: tuple[Context, ...] = parent.draws if parent else ()

    @property
    def depth(self) -> int:
        return len(self.draws)


class Vertex(NamedTuple):
    """`inner` is the context on each branch, and `children` its vertex, or -1 at a leaf.

    `decides` tells whether a decision lies here or below.
    """

    node: Node
    context: Context
    inner: Sequence[Context]
    children: Sequence[int]
    decides: bool


class Graph:
    """`vertices` come after their children, so the root is the last.

    `blurred`: histories were too many to tell apart, as was asked. `base` keeps each layer's
    numbers in the base case, for all who fold it.
    """

    def __init__(self, vertices: list[Vertex], blurred: bool = False) -> None:
        self.vertices = vertices
        self.root = len(vertices) - 1
        self.blurred = blurred
        self.base: dict[int, Any] = {}
        self.layers, self.positions = stratify(vertices)

    def below(self, start: int) -> list[int]:
        """`start` and all that it leads to, children first."""
        found = {start}
        for at in range(start, -1, -1):
            if at in found:
                found.update(self.vertices[at].children)
        return sorted(found - {-1})


class _Past(NamedTuple):
    """Marks of a path's total and, up to a constant, of its probability."""

    total: Mark = 0.0
    depth: int = 0
    chance: Mark = 1


class _TooManyHistories(Exception):
    pass


_Visit: TypeAlias = Generator[tuple[int, Context, _Past], int, int]


def unfold(tree: Tree, sharing: Sharing) -> Graph:
    simpler = sharing._replace(histories=False) if sharing.histories else Sharing()
    if sharing != simpler and not tree.subtrees and len(tree.draws) < 2:
        return tree.graph(Sharing())
    try:
        # A number that is not finite is reported when the tree is bound.
        with np.errstate(all="ignore"):
            return Graph(_Unfolding(tree, sharing).run())
    except _TooManyHistories:
        return Graph(tree.graph(simpler).vertices, blurred=True)


class _Unfolding:
    def __init__(self, tree: Tree, sharing: Sharing) -> None:
        self.tree = tree
        self.sharing = sharing
        self.shared = set(tree.subtrees.values())
        self.vertices: list[Vertex] = []
        self.solved: dict[Hashable, int] = {}
        self.top = Context()
        self.resolved: dict[Context, dict[str, Mark]] = {}
        self.draws = 0
        self.decides = {at: count > 0 for at, count in self.most_on_a_path("decision").items()}
        self.heights = self.most_on_a_path("continuous") if tree.draws else {}

    def run(self) -> list[Vertex]:
        """Depth first, on a stack of generators, as a chain may be deeper than Python's own."""
        stack = [self.visit(0, self.top, _Past())]
        found = None
        while stack:
            try:
                below = stack[-1].send(found)  # type: ignore[arg-type]
            except StopIteration as done:
                stack.pop()
                found = done.value
            else:
                stack.append(self.visit(*below))
                found = None
        return self.vertices

    def visit(self, index: int, context: Context, past: _Past) -> _Visit:
        node = self.tree.nodes[index]
        key = None
        # A draw leaves behind the axes of earlier ones that nothing below it uses.
        if index in self.shared or (node.distribution and context.depth):
            key, context = self.state(index, context, past)
            if key in self.solved:
                return self.solved[key]
        here = context if node.distribution is None else self.draw(node, context)
        tracked = self.sharing.totals or self.sharing.histories
        inner, children = [], []
        for at, branch in enumerate(node.branches):
            inside = self.apply(branch.settings, here) if branch.settings else here
            child = -1
            if branch.to is not None:
                after = self.extend(past, node, at, context, inside) if tracked else past
                child = yield branch.to, inside, after
            inner.append(inside)
            children.append(child)
        if node.distribution:
            here.seen, here.height = self.decides[index], self.heights[index] - 1
            child = children[0]
            while child >= 0 and self.vertices[child].node.kind == "link":
                child = self.vertices[child].children[0]
            if child >= 0 and self.vertices[child].node.distribution:
                here.next = self.vertices[child].inner[0].draws[-1]
        self.vertices.append(Vertex(node, context, inner, children, self.decides[index]))
        if key is not None:
            self.solved[key] = len(self.vertices) - 1
            self.check_size(node)
        return len(self.vertices) - 1

    def check_size(self, node: Node) -> None:
        extra = len(self.vertices) - len(self.tree.nodes)
        if self.sharing.histories and extra > _MOST_HISTORIES:
            raise _TooManyHistories
        hint = "paths share a subtree only where the 'with' values that it uses are equal"
        if self.sharing.totals:
            hint = "under this utility each total so far is a state; 'risk_tolerance' needs none"
        REPEATS.check(extra, node.place, hint)

    def state(self, index: int, context: Context, past: _Past) -> tuple[Hashable, Context]:
        """What the subtree at `index` depends on, and a context with nothing else in it."""
        kept = sorted(context.marks.keys() & self.needs[index]) if context.marks else []
        key: list[Hashable] = [index, *[(name, settled(context.marks[name])) for name in kept]]
        depth = max([context.axes[name] for name in kept], default=0)
        history = self.sharing.histories and self.decides[index]
        if self.sharing.totals or (history and self.tree.utility):
            key.append(settled(past.total))
            depth = max(depth, past.depth)
        if history:
            key.append(past.chance)
        if not kept and not depth:
            return tuple(key), self.top
        if len(kept) < len(context.marks) or depth < context.depth:
            context = Context(context)
            context.kept, context.draws = frozenset(kept), context.draws[:depth]
            context.marks = {name: context.marks[name] for name in kept}
            context.axes = {name: context.axes[name] for name in kept}
        return (*key, depth), context

    def apply(self, settings: Mapping[str, Number], outer: Context) -> Context:
        context = Context(outer)
        context.settings = settings
        for name, number in settings.items():
            context.marks[name] = self.mark(number, outer)
            context.axes[name] = self.span(number, outer)
        return context

    def draw(self, node: Node, outer: Context) -> Context:
        context = Context(outer)
        context.drawn = node
        context.draws += (context,)
        AXES.check(context.depth, node.place, "put each amount right after the nodes that it names")
        self.draws += 1
        context.marks[node.name] = unknown(node.name, self.draws)
        context.axes[node.name] = context.depth
        return context

    def extend(self, past: _Past, node: Node, at: int, outer: Context, inner: Context) -> _Past:
        total, depth, chance = past
        for key, number in node.branches[at].amounts.items():
            weight = OUTLAY.get(key) or times(-1.0, self.worth)
            total = plus(total, times(weight, self.mark(number, inner)))
            depth = max(depth, self.span(number, inner))
        if self.sharing.histories and isinstance(node.p, ProbabilityRow):
            cells = [0.0 if cell is None else self.mark(cell, outer) for cell in node.p.cells]
            p = cells[at]
            if node.p.cells[at] is None:
                p = 1.0
                for cell in cells:
                    p = plus(p, times(-1.0, cell))
            chance = times(chance, p) if isinstance(p, int) else chance
        return _Past(total, depth, chance)

    def mark(self, number: Number, context: Context) -> Mark:
        if isinstance(number, float):
            return number
        if context not in self.resolved:
            marks = self.resolved[context] = dict(context.marks)
            parameters = self.tree.parameters
            for name in parameters.order:
                if name not in marks:
                    marks[name] = self.parameter_mark(name, marks)
        return mark_of(number, self.resolved[context])

    def parameter_mark(self, name: str, marks: Mapping[str, Mark]) -> Mark:
        parameter = self.tree.parameters.declared[name]
        if self.sharing.varied or parameter.value is None:
            return unknown(name, *[settled(marks.get(n, 0)) for n in sorted(parameter.needs)])
        return mark_of(parameter.value, marks)

    def span(self, number: Number, context: Context) -> int:
        if not context.depth:
            return 0
        names = self.tree.parameters.closure(names_of(number))
        return max([context.axes.get(name, 0) for name in names], default=0)

    @cached_property
    def worth(self) -> Mark:
        return self.mark(self.tree.willingness_to_pay or 0.0, self.top)

    def most_on_a_path(self, kind: Kind) -> dict[int | None, int]:
        """For each node, counting itself."""
        found: dict[int | None, int] = {None: 0}
        for index in self.tree.order:
            node = self.tree.nodes[index]
            found[index] = (node.kind == kind) + max([found[b.to] for b in node.branches])
        return found

    @cached_property
    def needs(self) -> dict[int | None, frozenset[str]]:
        """For each node, the names whose values from above it uses."""
        closure = self.tree.parameters.closure
        found: dict[int | None, frozenset[str]] = {None: frozenset()}

        def on(branch: Branch) -> frozenset[str]:
            names = closure(names_of(*branch.amounts.values())) | found[branch.to]
            if branch.settings:
                return names.difference(branch.settings) | names_of(*branch.settings.values())
            return names

        for index in self.tree.order:
            node = self.tree.nodes[index]
            names = frozenset[str]().union(*map(on, node.branches))
            if isinstance(node.p, ProbabilityRow):
                names |= names_of(*node.p.cells)
            elif node.cohort:
                names |= node.cohort.names
            elif node.distribution:
                names = names - {node.name} | node.distribution.names
            found[index] = closure(names)
        return found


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
        self.rows: list[tuple[int, ProbabilityRow, Context]] = []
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
            if isinstance(given, ProbabilityRow):
                self.rows.append((row, given, vertex.context))
            p.append([1.0] * arity if given is None or isinstance(given, ProbabilityRow) else given)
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
