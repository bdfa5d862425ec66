"""A decision tree coalesced into an acyclic graph of states, in layers for backward induction.

A subtree may be used on many paths. It gets one vertex for each state in which it is reached: the
`with` values that it uses and, where they matter, the total or the history so far (`Sharing`). So
a recombining lattice of n steps has of the order of n^2 vertices, and not 2^n. States are compared
by the fingerprints of their formulas (see `fingerprint`).

Vertices of one kind, none of which is below another, make a `Layer`. That is a stage of
`policy.staged`, whose arrays are [branch, row, *axes, case] on the branches and [row, *axes, case]
at the vertices. An axis runs over the points of one continuous chance node, or "draw", on the path
so far. A graph is built once for each `Sharing`; a `varied` one holds at all parameter values.
"""

from collections import defaultdict
from collections.abc import Generator, Hashable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import chain
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import AXES, Limit
from bayesdec_cli.core.expression import Expression, Number, names_of
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.tree.fingerprint import (
    Fingerprint,
    fingerprint_of,
    plus,
    times,
    unknown,
    without_rounding_noise,
)
from bayesdec_cli.kinds.tree.model import Conditions, Edge, Node, NodeKind, Tree
from bayesdec_cli.model.parts import is_part
from bayesdec_cli.model.problem import OUTLAY
from bayesdec_cli.policy.staged import Link, widened

REPEATS = Limit("extra nodes from subtrees that are reached in different states", 100_000)

# Telling histories apart is given up beyond this many extra nodes.
_MOST_HISTORIES = 10_000
# Level by level, a whole tree would be in memory at once for every draw; node by node, a large
# one would be slow. So it is cut, depth first, into this many blocks, each taken level by level.
_BLOCKS = 64
_SMALLEST_BLOCK = 128

# Loading, solving and each analysis share a tree's graphs, for as long as the tree lives.
_GRAPHS: "WeakKeyDictionary[Tree, dict[Sharing, Graph]]" = WeakKeyDictionary()

# Some entries along an axis. A run of them is a slice, since that needs no copy.
Index: TypeAlias = Array | slice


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


class Context:
    """The variables that a path has set so far, as an environment that extends its `parent`.

    It makes one change: the `settings` of a `with`, a continuous node that is `drawn`, or
    forgetting every variable but those `kept`.

    Attributes
    ----------
    fingerprints, axes : by variable
        What identifies its value, and how many continuous axes that value may span.
    draws
        The contexts that made those axes.
    seen, height, next
        Of a draw: whether a decision follows it, the most draws below it on any path, and the draw
        that follows it at once.
    peers, rank
        The contexts that make the same change, which are evaluated as one array, and its own
        place among them.
    """

    def __init__(self, parent: "Context | None" = None) -> None:
        self.parent = parent
        self.settings: Mapping[str, Number] = {}
        self.drawn: Node | None = None
        self.seen = False
        self.height = 0
        self.next: Context | None = None
        self.kept: frozenset[str] | None = None
        self.fingerprints: dict[str, Fingerprint] = dict(parent.fingerprints) if parent else {}
        self.axes: dict[str, int] = dict(parent.axes) if parent else {}
        self.draws: tuple[Context, ...] = parent.draws if parent else ()
        self.peers, self.rank = [self], 0

    @property
    def depth(self) -> int:
        return len(self.draws)

    @cached_property
    def sources(self) -> list[tuple["Context", Index, Index]]:
        """The first of each group of its peers' parents, with the peers' and the parents' ranks."""
        ranks: dict[Context, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for peer in self.peers:
            if peer.parent:
                own, parents = ranks[peer.parent.peers[0]]
                own.append(peer.rank)
                parents.append(peer.parent.rank)
        return [(first, _index(own), _index(parents)) for first, (own, parents) in ranks.items()]


class Vertex(NamedTuple):
    """`inner` is the context on each branch, and `children` its vertex, or -1 at a leaf.

    `decides` tells whether a decision lies here or below.
    """

    node: Node
    context: Context
    inner: Sequence[Context]
    children: Sequence[int]
    decides: bool


class BranchNumbers(NamedTuple):
    """On a layer's branches. At a decision, `p` is 1 for each option that is open.

    Following a cohort held `cells` numbers at once for each case, and took so many `steps`.
    """

    p: Array
    outlay: Array
    effect: Array
    cells: int = 0
    steps: int = 0


class Graph:
    """`vertices` come after their children, so the root is the last.

    `blurred` is true where `Sharing.histories` was asked for, but they were too many to tell apart.
    `base` caches each layer's numbers in the base case.
    """

    def __init__(self, vertices: list[Vertex], blurred: bool = False) -> None:
        self.vertices = vertices
        self.root = len(vertices) - 1
        self.blurred = blurred
        self.base: dict[int, BranchNumbers] = {}
        self.layers, self.positions = layers_of(vertices)

    def below(self, start: int) -> list[int]:
        """`start` and all that it leads to, children first."""
        found = {start}
        for at in range(start, -1, -1):
            if at in found:
                found.update(self.vertices[at].children)
        return sorted(found - {-1})


class _SoFar(NamedTuple):
    """Fingerprints of a path's total and, up to a constant, of its probability."""

    total: Fingerprint = 0.0
    depth: int = 0
    chance: Fingerprint = 1


class _TooManyHistories(Exception):
    pass


_Visit: TypeAlias = Generator[tuple[int, Context, _SoFar], int, int]


def graph_of(tree: Tree, sharing: Sharing) -> Graph:
    graphs = _GRAPHS.setdefault(tree, {})
    if sharing not in graphs:
        graphs[sharing] = _unfold(tree, sharing)
    return graphs[sharing]


def share_graphs(tree: Tree, other: Tree) -> None:
    """Give `other`, the same tree with other base values, the graphs that hold at any values."""
    for sharing, graph in _GRAPHS.get(tree, {}).items():
        if sharing.varied:
            shared = _GRAPHS.setdefault(other, {})[sharing] = copy(graph)
            shared.base = {}


def _unfold(tree: Tree, sharing: Sharing) -> Graph:
    simpler = sharing._replace(histories=False) if sharing.histories else Sharing()
    plain = sharing != simpler and not tree.subtrees and len(tree.draws) < 2
    if plain and not any(type(node.p) is Conditions for node in tree.nodes):
        return graph_of(tree, Sharing())
    try:
        # A number that is not finite is reported when the tree is evaluated.
        with np.errstate(all="ignore"):
            return Graph(_Coalescing(tree, sharing).run())
    except _TooManyHistories:
        return Graph(graph_of(tree, simpler).vertices, blurred=True)


class _Coalescing:
    """Builds the vertices. `built` has the one for each state of a subtree that has been met."""

    def __init__(self, tree: Tree, sharing: Sharing) -> None:
        self.tree = tree
        self.sharing = sharing
        self.shared = set(tree.subtrees.values())
        self.vertices: list[Vertex] = []
        self.built: dict[Hashable, int] = {}
        self.top = Context()
        # Those made by a `with` or by forgetting, each after its parent.
        self.contexts: list[Context] = []
        self.resolved: dict[Context, dict[str, Fingerprint]] = {}
        self.draws = 0
        self.decides = {at: count > 0 for at, count in self.most_on_a_path("decision").items()}
        self.heights = self.most_on_a_path("continuous") if tree.draws else {}

    def run(self) -> list[Vertex]:
        """Depth first, on a stack of generators, as a chain may be deeper than Python's own."""
        stack = [self.visit(0, self.top, _SoFar())]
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
        # Continuous nodes and cycles give values axes of their own, which peers would not share.
        if self.contexts and not any(node.distribution or node.cohort for node in self.tree.nodes):
            self.gather_peers()
        return self.vertices

    def gather_peers(self) -> None:
        """Group the contexts in which some formula is evaluated, and those that they come from."""
        used: set[Context | None] = set()
        for node, context, inner, *_ in self.vertices:
            if isinstance(node.p, ProbabilityRow):
                used.add(context)
            for branch, inside in zip(node.branches, inner, strict=True):
                if Expression in map(type, branch.amounts.values()):
                    used.add(inside)
        for context in reversed(self.contexts):
            if context in used:
                used.add(context.parent)
        levels = {self.top: 0}
        groups: dict[Hashable, list[Context]] = defaultdict(list)
        for context in self.contexts:
            if context in used and (parent := context.parent):
                levels[context] = levels[parent] + 1
                change = context.kept, *context.settings.items()
                context.peers = groups[levels[context], change, frozenset(parent.fingerprints)]
                context.rank = len(context.peers)
                context.peers.append(context)

    def visit(self, index: int, context: Context, past: _SoFar) -> _Visit:
        node = self.tree.nodes[index]
        key = None
        # A draw leaves behind the axes of earlier ones that nothing below it uses.
        if index in self.shared or (node.distribution and context.depth):
            key, context = self.state(index, context, past)
            if key in self.built:
                return self.built[key]
        if type(node.p) is Conditions:
            node = node._replace(branches=[self.if_open(one, context) for one in node.branches])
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
            self.built[key] = len(self.vertices) - 1
            self.check_size(node)
        return len(self.vertices) - 1

    def if_open(self, branch: Edge, context: Context) -> Edge:
        """An option that is sure to be closed is left bare, since its numbers need not exist."""
        closed = branch.when is not None and self.identify(branch.when, context) == 0.0
        return Edge(branch.label, {}, when=branch.when) if closed else branch

    def check_size(self, node: Node) -> None:
        extra = len(self.vertices) - len(self.tree.nodes)
        if self.sharing.histories and extra > _MOST_HISTORIES:
            raise _TooManyHistories
        hint = "paths share a subtree only where the 'with' values that it uses are equal"
        if self.sharing.totals:
            hint = "under this utility each total so far is a state; 'risk_tolerance' needs none"
        REPEATS.check(extra, node.place, hint)

    def state(self, index: int, context: Context, past: _SoFar) -> tuple[Hashable, Context]:
        """What the subtree at `index` depends on, and a context with nothing else in it."""
        named = context.fingerprints
        kept = sorted(named.keys() & self.tree.needs[index]) if named else []
        key: list[Hashable] = [
            index,
            *[(name, without_rounding_noise(named[name])) for name in kept],
        ]
        depth = max([context.axes[name] for name in kept], default=0)
        history = self.sharing.histories and self.decides[index]
        if self.sharing.totals or (history and self.tree.utility):
            key.append(without_rounding_noise(past.total))
            depth = max(depth, past.depth)
        if history:
            key.append(past.chance)
        if not kept and not depth:
            return tuple(key), self.top
        if len(kept) < len(named) or depth < context.depth:
            self.contexts.append(context := Context(context))
            context.kept, context.draws = frozenset(kept), context.draws[:depth]
            context.fingerprints = {name: named[name] for name in kept}
            context.axes = {name: context.axes[name] for name in kept}
        return (*key, depth), context

    def apply(self, settings: Mapping[str, Number], outer: Context) -> Context:
        self.contexts.append(context := Context(outer))
        context.settings = settings
        for name, number in settings.items():
            context.fingerprints[name] = self.identify(number, outer)
            context.axes[name] = self.axes_of(number, outer)
        return context

    def draw(self, node: Node, outer: Context) -> Context:
        context = Context(outer)
        context.drawn = node
        context.draws += (context,)
        AXES.check(context.depth, node.place, "put each amount right after the nodes that it names")
        self.draws += 1
        context.fingerprints[node.name] = unknown(node.name, self.draws)
        context.axes[node.name] = context.depth
        return context

    def extend(self, past: _SoFar, node: Node, at: int, outer: Context, inner: Context) -> _SoFar:
        total, depth, chance = past
        for key, number in node.branches[at].amounts.items():
            if is_part(key):
                continue
            weight = OUTLAY.get(key) or times(-1.0, self.worth)
            total = plus(total, times(weight, self.identify(number, inner)))
            depth = max(depth, self.axes_of(number, inner))
        if self.sharing.histories and type(node.p) is ProbabilityRow:
            cells = [0.0 if cell is None else self.identify(cell, outer) for cell in node.p.cells]
            p = cells[at]
            if node.p.cells[at] is None:
                p = 1.0
                for cell in cells:
                    p = plus(p, times(-1.0, cell))
            chance = times(chance, p) if isinstance(p, int) else chance
        return _SoFar(total, depth, chance)

    def identify(self, number: Number, context: Context) -> Fingerprint:
        if isinstance(number, float):
            return number
        if context not in self.resolved:
            fingerprints = self.resolved[context] = dict(context.fingerprints)
            parameters = self.tree.parameters
            for name in parameters.order:
                if name not in fingerprints:
                    fingerprints[name] = self.identify_parameter(name, fingerprints)
        return fingerprint_of(number, self.resolved[context])

    def identify_parameter(self, name: str, named: Mapping[str, Fingerprint]) -> Fingerprint:
        parameter = self.tree.parameters.declared[name]
        if self.sharing.varied or parameter.value is None:
            return unknown(
                name, *[without_rounding_noise(named.get(n, 0)) for n in sorted(parameter.needs)]
            )
        return fingerprint_of(parameter.value, named)

    def axes_of(self, number: Number, context: Context) -> int:
        if not context.depth:
            return 0
        names = self.tree.parameters.closure(names_of(number))
        return max([context.axes.get(name, 0) for name in names], default=0)

    @cached_property
    def worth(self) -> Fingerprint:
        return self.identify(self.tree.willingness_to_pay or 0.0, self.top)

    def most_on_a_path(self, kind: NodeKind) -> dict[int | None, int]:
        """For each node, counting itself."""
        found: dict[int | None, int] = {None: 0}
        for index in self.tree.order:
            node = self.tree.nodes[index]
            found[index] = (node.kind == kind) + max([found[b.to] for b in node.branches])
        return found


class LayerAmount(NamedTuple):
    """A formula for the amount `key` on one `branch` of some `rows`.

    It is evaluated in the peers of `context` that have these `ranks`.
    """

    key: str
    expression: Expression
    context: Context
    branch: int
    rows: Index
    ranks: Index


class LayerChances(NamedTuple):
    """Probabilities with formulas, at some `rows`; `context` and `ranks` are as for an amount."""

    cells: ProbabilityRow
    context: Context
    rows: Index
    ranks: Index


class Layer:
    """`size` vertices of one kind with equally many branches, none of them below another.

    `p`, `outlay` and `effect` hold the constants; `chances` and `amounts` are the other numbers.
    `depth` counts the axes at its vertices, and `inner` those on its branches. `children` is
    [branch, row], and `targets` has their layers (-1 at a leaf) and then their rows.
    """

    def __init__(
        self, index: int, members: list[int], vertices: Sequence[Vertex], positions: Array
    ) -> None:
        self.index, self.members, self.size = index, members, len(members)
        self.vertices = [vertices[at] for at in members]
        first = self.vertices[0]
        self.kind, self.place, self.cohort = first.node.kind, first.node.place, first.node.cohort
        self.depth = first.context.depth
        self.inner = self.depth + (self.kind == "continuous")
        self.shape = len(first.children), self.size
        self.decides = any(vertex.decides for vertex in self.vertices)
        self._read_numbers()
        self.children = np.array([vertex.children for vertex in self.vertices]).T
        self.targets = positions[:, self.children]
        self.links = []
        for layer in set(self.targets[0].ravel().tolist()) - {-1}:
            branches, rows = np.nonzero(self.targets[0] == layer)
            self.links.append(Link(layer, self.targets[1, branches, rows], (branches, rows)))

    def _read_numbers(self) -> None:
        arity = self.shape[0]
        p: list[Sequence[float]] = []
        outlay, effect = [], []
        chances: dict[Hashable, tuple[ProbabilityRow, Context, list[tuple[int, int]]]] = {}
        amounts: dict[tuple[str, Expression, Context, int], list[tuple[int, int]]]
        amounts = defaultdict(list)
        for row, (node, context, inner, _, _) in enumerate(self.vertices):
            if isinstance(node.p, ProbabilityRow):
                p.append([1.0] * arity)
                first = context.peers[0]
                alike = chances.setdefault((first, *node.p.cells), (node.p, first, []))
                alike[2].append((row, context.rank))
            else:
                p.append(node.p or [1.0] * arity)
            for at, branch in enumerate(node.branches):
                paid = gained = 0.0
                for key, number in branch.amounts.items():
                    if not isinstance(number, float):
                        amounts[key, number, inner[at].peers[0], at].append((row, inner[at].rank))
                    elif key == "effect":
                        gained = number
                    else:
                        paid += OUTLAY[key] * number
                outlay.append(paid)
                effect.append(gained)
        self.chances = [
            LayerChances(cells, first, *map(_index, zip(*some, strict=True)))
            for cells, first, some in chances.values()
        ]
        self.amounts = [
            LayerAmount(*key, *map(_index, zip(*some, strict=True)))
            for key, some in amounts.items()
        ]
        table = np.array([[*chain.from_iterable(p)], outlay, effect]).reshape(3, -1, arity)
        table = table.swapaxes(1, 2).copy().reshape(3, *self.shape, *[1] * (self.inner + 1))
        self.p, self.outlay, self.effect = table

    def spread(self, at_vertices: Array) -> Array:
        """Shaped to broadcast against arrays on the branches."""
        return widened(at_vertices, self.inner)[None]


def _index(entries: Sequence[int]) -> Index:
    first, count = entries[0], len(entries)
    if list(entries) == list(range(first, first + count)):
        return slice(first, first + count)
    return np.array(entries)


def _levels(vertices: Sequence[Vertex], span: int) -> list[int]:
    """How far each vertex is above the bottom of its block of `span`."""
    levels: list[int] = []
    for at, vertex in enumerate(vertices):
        block = at - at % span
        levels.append(max([levels[c] + 1 for c in vertex.children if c >= block], default=0))
    return levels


def layers_of(vertices: Sequence[Vertex]) -> tuple[list[Layer], list[list[int]]]:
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
        same_draws = firsts.setdefault(context.draws, at)
        alone = node.distribution or node.cohort
        key = (at // span, levels[at], len(children), node.kind, at if alone else same_draws)
        groups.setdefault(key, []).append(at)
    ordered = [groups[key] for key in sorted(groups)]
    # The extra one is that of a leaf, whose index is -1.
    positions = np.full((len(vertices) + 1, 2), -1)
    positions[[*chain.from_iterable(ordered)]] = [
        (index, row) for index, members in enumerate(ordered) for row in range(len(members))
    ]
    layers = [Layer(at, members, vertices, positions.T) for at, members in enumerate(ordered)]
    return layers, positions.tolist()
