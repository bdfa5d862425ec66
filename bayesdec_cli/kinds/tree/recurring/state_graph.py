"""The state graph of a recurring tree, by breadth-first search and topological sorting.

A vertex is a node of the tree in one state. Each node is evaluated for all its new states as one
array. Their successors are sorted, those that agree to 12 digits are merged, and those that were
met before are looked up. The look-up is skipped where a clock, such as a count of the steps, has
one value for the whole block and never had it before. So a lattice of n steps takes n sorts.

The states may be found for several cases of the parameters together. Two paths then share a vertex
only if they agree in each case, and a branch is followed if any case can take it.

A vertex can be solved once all its successors are. Topological sorting (Kahn, 1962), first from the
leaves and then from the start, leaves the vertices on cycles and between them, which are solved
together.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, distinct, to_digits
from bayesdec_cli.core.errors import CELLS, Limit, LimitError, Place, ProblemError, listing
from bayesdec_cli.core.progress import watcher
from bayesdec_cli.kinds.tree.model import DISCOUNT_SO_FAR
from bayesdec_cli.kinds.tree.recurring.dynamics import (
    EVERYWHERE,
    TOTAL_SO_FAR,
    Dynamics,
    as_branches,
)
from bayesdec_cli.kinds.tree.recurring.given import Start
from bayesdec_cli.numerics.grouping import row_keys, runs

VERTICES = Limit("states, over all the nodes of a tree that recurs", 10_000_000)
UNCLOCKED = Limit("states of a tree that recurs, where no name counts the steps", 1_000_000)
STEPS = Limit("steps that a tree that recurs takes to reach all its states", 20_000)

# Values are one state if they differ by less than this share.
_SAME = 1e-12
# After so many steps, a name that still grows and that nothing limits is taken never to stop.
_GROWTH_CHECKED_FROM = 1024
# A name is said to grow if its range has widened by this share.
_WIDER = 0.1
# The column of a state that tells in which cases it can be reached.
_ALIVE = "alive in this case"

Columns: TypeAlias = dict[str, Array]


class Block(NamedTuple):
    """Vertices of one `node` that were found together. They are its `rows`."""

    node: int
    rows: slice


class NodeRows(NamedTuple):
    """Some `rows` of one `node`, which are these `vertices` of the graph."""

    node: int
    rows: Array | slice
    vertices: Array | slice


class Vertices(NamedTuple):
    """All the states of one node, which are the vertices from `first` on.

    `state` has each name's values [vertex] in the first case that can reach them. `children`
    [branch, vertex] are vertices, or -1 where a path ends or cannot go. A node with a discrete
    distribution has the value of its first branch in `lowest` [vertex].
    """

    first: int
    state: Columns
    children: Array
    lowest: Array | None

    @property
    def size(self) -> int:
        return int(self.children.shape[1])

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.size)


class StateGraph(NamedTuple):
    """The `vertices` of each node that is reached; vertex 0 is the start.

    It was found at these `values`, for one case or for several, with so many `points` at continuous
    nodes. If it is `layered`, every branch leads to a later one of the `blocks`. If `cut_short`,
    some paths end where their discount so far is negligible. `layers` and `cycle` are as in an
    `Mdp`.
    """

    vertices: dict[int, Vertices]
    size: int
    blocks: list[Block]
    layered: bool
    values: Values
    cases: int
    points: int
    cut_short: bool
    layers: Sequence[NodeRows] = ()
    cycle: range = range(0)

    def block_starts(self, at: int) -> list[int]:
        """The first row of each block of a node."""
        return [rows.start for node, rows in self.blocks if node == at]


class _Incoming(NamedTuple):
    """`size` states, whose vertices go into `slot` [branch, vertex] where it is `reached`."""

    columns: Columns
    size: int
    slot: Array
    reached: Array | None = None


class _NodeStates:
    """The states of one node so far, block by block. A column of length one holds for its block."""

    def __init__(self) -> None:
        self.size = 0
        self.columns: list[Columns] = []
        self.children: list[Array] = []
        self.lowest: list[float] = []
        self._clocks: dict[str, tuple[float, float]] | None = None
        self._known: dict[bytes, int] = {}
        self._indexed = 0

    def is_new_by_clock(self, columns: Columns) -> bool:
        """Whether a clock shows that all these states are new."""
        now = {name: float(x[0, 0]) for name, x in columns.items() if len(x) == 1}
        if self._clocks is None:
            self._clocks = {name: (x, x) for name, x in now.items() if name != _ALIVE}
            return True
        ranges = {name: ends for name, ends in self._clocks.items() if name in now}
        self._clocks = {n: (min(a, now[n]), max(b, now[n])) for n, (a, b) in ranges.items()}
        return any(
            max(a - now[n], now[n] - b) > _SAME * abs(now[n]) for n, (a, b) in ranges.items()
        )

    def look_up(self, columns: Columns, count: int) -> Array:
        """The row of each state. New ones are numbered in their order."""
        known = self._known
        for block in range(self._indexed, len(self.columns)):
            keys = _keys(self.columns[block], self.children[block].shape[1])
            known.update(zip(keys, range(len(known), len(known) + len(keys)), strict=True))
        rows = np.array([known.setdefault(key, len(known)) for key in _keys(columns, count)])
        self._indexed = len(self.columns) + (len(known) > self.size)
        return rows

    def column(self, name: str, blocks: slice = slice(None)) -> Array:
        found = np.empty(sum(children.shape[1] for children in self.children[blocks]))
        end = 0
        for columns, children in zip(self.columns[blocks], self.children[blocks], strict=True):
            found[end : (end := end + children.shape[1])] = columns[name][:, 0]
        return found


def _keys(columns: Columns, count: int) -> list[bytes]:
    table = np.zeros((count, 1 + sum(x.shape[1] for x in columns.values())))
    end = 1
    for x in columns.values():
        table[:, end : (end := end + x.shape[1])] = x
    return row_keys(to_digits(table))


def unfold(dynamics: Dynamics, start: Start, room: Limit = VERTICES) -> StateGraph:
    with np.errstate(all="ignore"):
        return _ordered(_StateSearch(dynamics, start, room).run())


class _StateSearch:
    def __init__(self, dynamics: Dynamics, start: Start, room: Limit) -> None:
        self.dynamics, self.cases, self.room = dynamics, dynamics.cases, room
        self.order = _depth_first(dynamics, start.node)
        self.found = {at: _NodeStates() for at in self.order}
        self.blocks: list[Block] = []
        self.size = self.unclocked = 0
        self.layered = True
        first = self._arrival(start.state, start.alive[None], np.zeros((1, 1), dtype=np.int32))
        assert first is not None
        self.waiting = {start.node: [first]}
        edges = [(at, edge) for at in self.order for edge in dynamics.nodes[at].branches]
        entries = np.bincount([start.node, *[e.to for _, e in edges if e.to is not None]])
        # A node with one way in, which changes nothing, has a state for each of its parent's. So
        # its states need no sorting, and do not count again where there is no clock.
        self.copies = {
            edge.to
            for at, edge in edges
            if edge.to is not None and entries[edge.to] == 1
            if not (edge.settings or dynamics.tracked or dynamics.nodes[at].distribution)
            if dynamics.uses[edge.to] == dynamics.uses[at]
        }

    def run(self) -> StateGraph:
        watch, steps = watcher.get(), 0
        while self.waiting:
            for at in self.order:
                if at in self.waiting:
                    self._admit(at, self.waiting.pop(at))
            steps += 1
            self._check(STEPS, steps)
            if steps >= _GROWTH_CHECKED_FROM and steps.bit_count() == 1:
                self._check_growth(steps)
            if watch:
                watch("Finding the states", max(steps / STEPS.most, self.size / VERTICES.most))
        return self._graph()

    def _admit(self, at: int, arrivals: list[_Incoming]) -> None:
        """Give the arriving states their rows, and go on from those that are new."""
        found, (columns, count) = self.found[at], _together(arrivals)
        if at in self.copies:
            rows = np.arange(found.size, found.size + count)
        else:
            columns, count, groups = _distinct(columns, count)
            rows = groups + found.size
            if not found.is_new_by_clock(columns):
                own = found.look_up(columns, count)
                numbers, new = np.unique(own, return_index=True)
                new, rows = new[numbers >= found.size], own[groups]
                self.layered &= bool(numbers[0] >= found.size)
                columns, count = _rows_of(columns, new), len(new)
                self.unclocked += count
                self._check(UNCLOCKED, self.unclocked)
        end = 0
        for _, arriving, slot, reached in arrivals:
            own = rows[end : (end := end + arriving)]
            if reached is None:
                slot[...] = own.reshape(slot.shape)
            else:
                slot[reached] = own
        if count:
            self._expand(at, columns, count)

    def _expand(self, at: int, columns: Columns, count: int) -> None:
        dynamics, found = self.dynamics, self.found[at]
        node, state, alive = dynamics.nodes[at], columns, EVERYWHERE
        if self.cases > 1:
            state = {name: x for name, x in columns.items() if name != _ALIVE}
            alive = columns[_ALIVE] > 0
        self._check(self.room, self.size + count)
        try:
            moves = dynamics.moves(at, state, alive)
        except ProblemError as error:
            if "too large" in error.faults[0].message and len(found.columns) > 1:
                error.faults[0] = error.faults[0]._replace(hint=self._growth())
            raise
        width = len(moves[0].p) if node.distribution else 1
        self._check(CELLS, width * len(moves) * (found.size + count))
        children = np.full((width * len(moves), count), -1, dtype=np.int32)
        self.blocks.append(Block(at, slice(found.size, found.size + count)))
        found.columns.append(columns)
        found.children.append(children)
        found.size += count
        self.size += count
        if node.distribution and node.distribution.discrete:
            found.lowest.append(float(moves[0].drawn.min()))
        for branch, move in enumerate(moves):
            if move.edge.to is not None:
                slot = children[branch * width : (branch + 1) * width]
                if arrival := self._arrival(*dynamics.onward(move), slot):
                    self.waiting.setdefault(move.edge.to, []).append(arrival)

    def _arrival(self, state: Values, reached: Array, slot: Array) -> _Incoming | None:
        """From arrays on some branches. A case that cannot get there takes another's values."""
        shape, some = (*slot.shape, self.cases), reached
        if self.cases > 1:
            reached = np.broadcast_to(reached, shape)
            some, first = np.asarray(reached.any(-1, keepdims=True)), reached.argmax(-1)[..., None]
            state = {
                name: np.where(reached, x, np.take_along_axis(np.broadcast_to(x, shape), first, -1))
                for name, x in state.items()
            } | {_ALIVE: reached * 1.0}
        mask = None
        if not (some.item() if some.size == 1 else some.all()):
            if not some.any():
                return None
            mask = np.broadcast_to(some[..., 0], slot.shape)
        columns = {}
        for name, value in state.items():
            x = as_branches(value)
            if x.size > 1:
                x = x if x.shape == shape else np.broadcast_to(x, shape)
                x = x if mask is None else x[mask]
            columns[name] = x.reshape(-1, self.cases)
        return _Incoming(columns, slot.size if mask is None else int(mask.sum()), slot, mask)

    def _graph(self) -> StateGraph:
        found = {at: one for at, one in self.found.items() if one.size}
        sizes = [one.size for one in found.values()]
        firsts = dict(zip(found, np.cumsum([0, *sizes]).tolist(), strict=False))
        vertices = {}
        for at, one in found.items():
            edges, counts = self.dynamics.nodes[at].branches, [x.shape[1] for x in one.children]
            state = {name: one.column(name) for name in self.dynamics.uses[at]}
            children = _side_by_side(one.children)
            one.columns, one.children = [], []
            for edge, rows in zip(edges, np.split(children, len(edges)), strict=True):
                if first := firsts.get(-1 if edge.to is None else edge.to):
                    np.add(rows, first, out=rows, where=rows >= 0)
            lowest = np.repeat(one.lowest, counts) if one.lowest else None
            vertices[at] = Vertices(firsts[at], state, children, lowest)
        dynamics = self.dynamics
        where = dynamics.values, dynamics.cases, dynamics.points
        return StateGraph(
            vertices, self.size, self.blocks, self.layered, *where, dynamics.cut_short
        )

    def _check(self, limit: Limit, size: int) -> None:
        if size > limit.most:
            limit.check(size, self._busiest()[1], self._growth())

    def _check_growth(self, steps: int) -> None:
        """A recursion can stop or repeat only through the names that decide, or that are capped."""
        growing = self._growing()
        if (
            growing
            and self.dynamics.limiting_names.isdisjoint(growing)
            and not self.dynamics.tracked
        ):
            message = f"the recursion neither ends nor comes back to a state in {steps:,} steps"
            raise LimitError(message, self._busiest()[1], self._growth())

    def _busiest(self) -> tuple[_NodeStates, Place]:
        at = max(self.found, key=lambda at: (len(self.found[at].columns), self.found[at].size))
        return self.found[at], self.dynamics.nodes[at].place

    def _growing(self) -> dict[str, float]:
        """The names that the last third of the steps has given new values, and the farthest."""
        found, growing = self._busiest()[0], {}
        third = len(found.columns) * 2 // 3
        for name in found.columns[0].keys() - {_ALIVE} if third else ():
            early, late = found.column(name, slice(third)), found.column(name, slice(third, None))
            above, below = late.max() - early.max(), early.min() - late.min()
            if max(above, below) > _WIDER * np.ptp(early):
                growing[name] = float(late.max() if above >= below else late.min())
            elif not np.isin(to_digits(late[-_GROWTH_CHECKED_FROM:]), to_digits(early)).all():
                growing[name] = np.nan
        return dict(sorted(growing.items()))

    def _growth(self) -> str:
        growing = self._growing()
        if TOTAL_SO_FAR in growing:
            return "under this utility each total so far is a state; 'risk_tolerance' needs none"
        if growing.keys() == {DISCOUNT_SO_FAR}:
            return "under a utility each discount so far is a state; give the tree a last step"
        phrases = [
            f"'{name}' keeps taking new values"
            if np.isnan(x)
            else f"'{name}' keeps growing (to {x:.4g})"
            for name, x in growing.items()
            if name != DISCOUNT_SO_FAR
        ]
        advice = "end the recursion with 'when', or cap or round the state, as in min(age + 1, 50)"
        return "; ".join(filter(None, [listing(phrases), advice]))


def _depth_first(dynamics: Dynamics, root: int) -> list[int]:
    """The nodes below `root`, each before those that it leads to, but for the ways back."""
    seen, done = {root}, []
    stack = [(root, iter(dynamics.nodes[root].branches))]
    while stack:
        if (edge := next(stack[-1][1], None)) is None:
            done.append(stack.pop()[0])
        elif edge.to is not None and edge.to not in seen:
            seen.add(edge.to)
            stack.append((edge.to, iter(dynamics.nodes[edge.to].branches)))
    return done[::-1]


def _together(arrivals: Sequence[_Incoming]) -> tuple[Columns, int]:
    """Their columns as one, which are taken from them to spare the room."""
    first, count = arrivals[0].columns, sum(one.size for one in arrivals)
    if len(arrivals) == 1:
        return first, count
    columns = {}
    for name, x in list(first.items()):
        parts = [one.columns.pop(name) for one in arrivals]
        if all(len(part) == 1 and part.tobytes() == x.tobytes() for part in parts):
            columns[name] = x
            continue
        columns[name], end = np.empty((count, x.shape[1])), 0
        for part, one in zip(parts, arrivals, strict=True):
            columns[name][end : (end := end + one.size)] = part
    return columns, count


def _distinct(columns: Columns, count: int) -> tuple[Columns, int, Array]:
    """The distinct states in rising order, their count, and which of them each row is."""
    groups, size, found = None, 1, dict[str, list[Array]]()
    for name, x in columns.items():
        for values in x.T if len(x) > 1 else ():
            levels, ranks = _levels(values)
            if groups is None or size == 1:
                groups, size = ranks, len(levels)
            elif len(levels) > 1:
                pairs, groups = np.unique(
                    groups * np.intp(len(levels)) + ranks, return_inverse=True
                )
                earlier, own = np.divmod(pairs, len(levels))
                found = {
                    n: [y if len(y) == 1 else y[earlier] for y in ys] for n, ys in found.items()
                }
                levels, size = levels[own], len(pairs)
            found.setdefault(name, []).append(levels)
    merged = {
        name: np.column_stack(np.broadcast_arrays(*each)) if each[1:] else each[0][:, None]
        for name, each in found.items()
    }
    return columns | merged, size, np.zeros(count, dtype=np.int32) if groups is None else groups


def _levels(values: Array) -> tuple[Array, Array]:
    """The values that differ by more than rounding, rising, and the rank of each among them."""
    # The successors down each branch are in order already, so a stable sort only merges them.
    order = values.argsort(kind="stable").astype(np.int32)
    rising, new = values[order], np.ones(len(values), dtype=bool)
    gaps = rising[1:] - rising[:-1]
    gaps /= rising[1:]
    np.greater(np.abs(gaps, out=gaps), _SAME, out=new[1:])
    del gaps
    ranks = np.empty(len(values), dtype=np.int32)
    ranks[order] = new.cumsum(dtype=np.int32) - 1
    return rising[new], ranks


def _rows_of(columns: Columns, rows: Array) -> Columns:
    return {name: x if len(x) == 1 else x[rows] for name, x in columns.items()}


def _side_by_side(blocks: Sequence[Array]) -> Array:
    """Blocks with fewer branches than others lead nowhere down the rest."""
    most = max(map(len, blocks))
    padded = [
        x if len(x) == most else np.pad(x, [(0, most - len(x)), (0, 0)], constant_values=-1)
        for x in blocks
    ]
    return np.concatenate(padded, axis=1)


def _ordered(graph: StateGraph) -> StateGraph:
    """With its `layers` and `cycle`."""
    if graph.layered:
        firsts = {at: own.first for at, own in graph.vertices.items()}
        layers = [
            NodeRows(at, rows, slice(firsts[at] + rows.start, firsts[at] + rows.stop))
            for at, rows in graph.blocks
        ]
        return graph._replace(layers=layers)
    moves = [
        (own.first + np.nonzero(own.children >= 0)[1], own.children[own.children >= 0])
        for own in graph.vertices.values()
    ]
    sources, targets = map(np.concatenate, zip(*moves, strict=True))
    left = np.ones(graph.size, dtype=bool)
    after = [
        one
        for level in _topological_levels(sources, targets, left)
        for one in _by_node(graph, level)
    ]
    kept = left[sources] & left[targets]
    levels = _topological_levels(targets[kept], sources[kept], left)
    before = [one for level in levels for one in _by_node(graph, level)[::-1]]
    cyclic = _by_node(graph, np.flatnonzero(left))
    cycle = range(len(before), len(before) + len(cyclic))
    return graph._replace(layers=[*before, *cyclic, *after[::-1]], cycle=cycle)


def _topological_levels(sources: Array, targets: Array, left: Array) -> list[Array]:
    """Level by level, take from those `left` the vertices with no move to any that is left."""
    waiting = np.bincount(sources, minlength=len(left))
    order = targets.argsort(kind="stable")
    starts = targets[order].searchsorted(np.arange(len(left) + 1))
    parents, levels = sources[order], []
    level = np.flatnonzero(left & (waiting == 0))
    while len(level):
        levels.append(level)
        left[level] = False
        above = parents[runs(starts, level)[0]]
        np.subtract.at(waiting, above, 1)
        level = distinct(above[waiting[above] == 0])
    return levels


def _by_node(graph: StateGraph, vertices: Array) -> list[NodeRows]:
    found = []
    for at, own in graph.vertices.items():
        low, high = vertices.searchsorted([own.first, own.first + own.size])
        if high > low:
            found.append(NodeRows(at, vertices[low:high] - own.first, vertices[low:high]))
    return found
