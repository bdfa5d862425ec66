"""A tree with its subtrees unfolded: one vertex for each state in which a node can be reached."""

from collections.abc import Generator, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.model.amounts import OUTLAY
from bayesdec_cli.model.errors import Limit
from bayesdec_cli.model.expression import Number, names_of
from bayesdec_cli.model.probabilities import Row
from bayesdec_cli.model.room import AXES
from bayesdec_cli.model.tree import Branch, Kind, Node, Tree
from bayesdec_cli.model.tree.marks import Mark, Sharing, mark_of, plus, settled, times, unknown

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
        from bayesdec_cli.model.tree.layers import stratify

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
        if self.sharing.histories and isinstance(node.p, Row):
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
            if isinstance(node.p, Row):
                names |= names_of(*node.p.cells)
            elif node.cohort:
                names |= node.cohort.names
            elif node.distribution:
                names = names - {node.name} | node.distribution.names
            found[index] = closure(names)
        return found
