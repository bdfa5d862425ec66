"""The expected value of perfect information about each event of a tree (Howard, 1966).

    EVPI = min over policies of E[loss]  -  E over x of [ min over policies of E[loss | x] ]

Each outcome x is one case of a batch, so one more fold-back gives all the inner minima. Under a
utility the figure is the buying price. Nodes of one name are one event only if no path meets two of
them and all have the same outcomes and probabilities; otherwise the name has no price.

Several events are foreseen together by making their joint outcomes the cases. They are taken in
turn, each once its distribution is the same wherever it can be met in a case, given the outcomes
that the case has so far. So one event's probabilities may depend on another's outcome. A continuous
event multiplies the cases by the points of a grid; three or more share the points of a lattice.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import CELLS, Place, Source, listing
from bayesdec_cli.core.names import Names, folded
from bayesdec_cli.kinds.tree.induction import TreeGraph
from bayesdec_cli.kinds.tree.policy import TreePolicy
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import (
    MOST_UNASKED,
    Chooser,
    Decision,
    buying_price,
    own_points,
    unasked,
)
from bayesdec_cli.policy.staged import SCORE, SIZE, Channels, Rollback, Stage, rollback

# Foreseeing one continuous node among others takes coarser points, to stay within these cells.
_CELLS_FOR_ONE = 2_000_000
# Probabilities that agree to this many digits are the same, but for rounding.
_DIGITS = 9

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh

# Probabilities or points that agree to this share are the same, but for rounding.
SAME = 1e-9
# The cases, times the points of the continuous nodes that stay unknown, keep within these cells.
_CELLS = 2**22
# The most points of the continuous events together, and of one alone.
_MOST_POINTS, _MOST_ALONE = 2**16, 2**9
# The points that are kept for no unknown continuous node on a path, for one, and for more.
_KEPT = (1, 2**6, 2**9)
# The error is judged by how far the price moves on this many times fewer cells.
_FEWER = 4


def evpi_of(policy: TreePolicy, asked: Sequence[str]) -> tuple[dict[str, float | None], list[str]]:
    """The value of each event that is `asked` for, by default of all, and remarks on them."""
    position = policy.graph.position
    ahead = policy.graph.unfolded.below(position.start)
    known = {*position.known, *map(folded, position.pinned)}
    events: dict[str, list[int]] = defaultdict(list)
    spelt: dict[str, str] = {}
    for at in ahead:
        node = policy.vertices[at].node
        if node.kind in ("chance", "continuous") and (name := folded(node.name)) not in known:
            events[spelt.setdefault(name, node.name)].append(at)
    names = Names("chance node", sorted(events, key=lambda name: _line(policy, events[name])))
    groups = [names.several(text, Place(Source("--evpi"))) for text in asked]
    if not asked and len(names) > MOST_UNASKED:
        return {}, [unasked(len(names))]
    wanted = {",".join(group): group for group in groups or [[name] for name in names]}
    if not policy.vertices[policy.graph.top].decides:
        return dict.fromkeys(wanted, 0.0), []
    repeated = _repeated(policy, ahead, {n: events[n] for group in wanted.values() for n in group})
    found: dict[str, float | None] = dict.fromkeys(wanted)
    remarks = []
    for label, group in wanted.items():
        if not repeated.isdisjoint(group):
            continue
        price, error = _price(policy, ahead, [events[name] for name in group])
        others = group if price is not None and len(events) > len(group) else ()
        told = (
            other for name in others for other in _informed_elsewhere(policy, ahead, events, name)
        )
        if informed := [other for other in dict.fromkeys(told) if other not in group]:
            remarks.append(
                f"Knowing {listing(group)} is not priced: it may tell about {listing(informed)} on "
                "paths that do not pass through it, and a tree does not say how. A diagram can."
            )
            continue
        found[label] = price
        if error and len(group) > 1:
            remarks.append(own_points(group, error))
    return found, remarks


def _informed_elsewhere(
    policy: TreePolicy, ahead: list[int], events: dict[str, list[int]], name: str
) -> list[str]:
    """The events on paths without `name` that it may bear on. They have the name or the outcomes of
    an event on its own paths whose probabilities are not the same everywhere.
    """
    own, vertices = set(events[name]), policy.vertices
    # `ahead` has each vertex after its children.
    above, below, beside = set[int](), set[int](), {ahead[-1]}
    for at in ahead:
        if any(child in own or child in above for child in vertices[at].children):
            above.add(at)
    for at in reversed(ahead):
        if at in own or at in below:
            below.update(vertices[at].children)
        if at in beside and at not in own:
            beside.update(vertices[at].children)
    beside -= above | own

    def outcomes(at: int) -> frozenset[str]:
        node = vertices[at].node
        return frozenset([node.name] if node.distribution else [b.label for b in node.branches])

    def varies(event: list[int]) -> bool:
        if any(vertices[at].node.distribution for at in event):
            return len({d.text for at in event if (d := vertices[at].node.distribution)}) > 1
        rows = [
            {b.label: p.mean().round(_DIGITS) for b, p in zip(node.branches, chances, strict=False)}
            for node, chances in ((vertices[at].node, policy.numbers(at).p) for at in event)
        ]
        return any(row != rows[0] for row in rows)

    others = {other: event for other, event in events.items() if other != name}
    apart = {other: found for other, event in others.items() if (found := beside & {*event})}
    near = above | below
    linked = {
        other for other, event in others.items() if apart and near & {*event} and varies(event)
    }
    kinds = {outcomes(at) for other in linked for at in others[other]}
    return [other for other, at in apart.items() if other in linked or kinds & {*map(outcomes, at)}]


def _line(policy: TreePolicy, event: list[int]) -> tuple[int, int]:
    place = policy.vertices[event[0]].node.place
    return place.line, place.column


def _repeated(policy: TreePolicy, ahead: list[int], events: dict[str, list[int]]) -> set[str]:
    """The names that come up twice on some path, and so are not one event."""
    bits = {at: 1 << bit for bit, event in enumerate(events.values()) for at in event}
    below, twice = {-1: 0}, 0
    for at in ahead:
        found = 0
        for child in policy.vertices[at].children:
            found |= below[child]
        own = bits.get(at, 0)
        twice |= found & own
        below[at] = found | own
    return {name for bit, name in enumerate(events) if twice >> bit & 1}


def _price(
    policy: TreePolicy, ahead: list[int], events: list[list[int]]
) -> tuple[float | None, float]:
    """With its error, where it has points of its own."""
    kinds = {policy.vertices[at].node.kind for event in events for at in event}
    if len(events) == 1 and kinds == {"chance"}:
        return _listed(policy, events[0]), 0.0
    mesh = policy.bound.mesh
    if len(events) == 1 and kinds == {"continuous"} and not (mesh and mesh.coarse):
        return _continuous(policy, events[0]), 0.0
    return price_together(policy, ahead, events) or (None, 0.0)


def _listed(policy: TreePolicy, event: list[int]) -> float | None:
    """Each outcome is one case of a batch, in which the event's nodes take that branch."""
    layers, bound = policy.graph.layers, policy.bound
    groups: dict[tuple[int, tuple[str, ...]], list[int]] = defaultdict(list)
    for at in event:
        index, row = policy.positions[at]
        groups[index, tuple([one.label for one in policy.vertices[at].node.branches])].append(row)
    p, outcomes = None, None
    foreseen: dict[Hashable, Array] = {}
    for (index, labels), members in groups.items():
        rows = np.array(members)
        reach = policy.graph.possible[index].reach[rows]
        rows = rows[reach.reshape(len(rows), -1).any(axis=1)]
        if not len(rows):
            continue
        branches = np.array(sorted(range(len(labels)), key=lambda at: folded(labels[at])))
        here = bound.numbers(layers[index]).p[branches][:, rows].reshape(len(labels), -1)
        if p is None:
            p, outcomes = here[:, :1], sorted(map(folded, labels))
        if outcomes != sorted(map(folded, labels)) or (np.abs(here - p) > SAME * p).any():
            return None
        if index not in foreseen:
            shape = (*layers[index].p.shape[1:-1], len(labels))
            foreseen[index] = np.full(shape, len(labels))
        foreseen[index][rows] = branches
    if p is None:
        return 0.0
    graph = Foreseen(policy.graph, foreseen)
    changed = set(foreseen)
    for t in graph.order:
        if not policy.attitude.additive or changed.intersection(graph.successors(t)):
            changed.add(t)
    known = {t: one.value for t, one in policy.rollback.stages.items() if t not in changed}
    return bought(policy, p, lambda attitude: rollback(graph, attitude, Chooser(foreseen), known))


def _continuous(policy: TreePolicy, event: list[int]) -> float | None:
    """Each point is one case of a batch, in which the node is held at that point."""
    tree, given = policy.graph.tree, policy.graph.given
    name = policy.vertices[event[0]].node.name
    mesh = policy.bound.mesh
    if mesh and mesh.joint:
        mesh = mesh.focused(name)
    elif mesh and any(tree.nodes[at].name != name for at in tree.draws):
        drawn = (vertex.inner[0].draws for vertex in policy.vertices if vertex.node.distribution)
        axes = 1 + max(sum(d.drawn.name != name for d in draws if d.drawn) for draws in drawn)
        mesh = replace(mesh, count=min(mesh.count, int(_CELLS_FOR_ONE ** (1 / axes))))
    if mesh != policy.bound.mesh:
        policy = TreePolicy(TreeGraph(tree, given, Chooser(), mesh=mesh))
    grids = [policy.bound.grid(policy.vertices[at]) for at in event if policy.possible(at)]
    if not grids:
        return 0.0
    points, p = (array.reshape(len(array), -1)[:, :1] for array in grids[0][:2])
    for grid in grids:
        for own, first in ((grid.points, points), (grid.p, p)):
            if len(own) != len(first) or not np.allclose(own.reshape(len(own), -1), first, SAME, 0):
                return None
    if any(policy.positions[at][0] in policy.bound.conditioned for at in event):
        return None
    graph = TreeGraph(tree, given, Chooser(), None, mesh, {name: points.ravel()})
    return bought(policy, p, lambda attitude: rollback(graph, copy(attitude), Chooser()))


class Foreseen:
    """A tree in which some chance nodes take a known branch in each case.

    Their layers become decisions whose `choices` [row, *axes, case] are imposed. The options are
    the branches, and then the gamble itself, for the layer's other rows.
    """

    def __init__(self, graph: TreeGraph, choices: Mapping[Hashable, Array]) -> None:
        self.graph, self.choices = graph, choices
        self.start, self.order = graph.start, graph.order

    def successors(self, t: int) -> list[int]:
        return self.graph.successors(t)

    def stage(self, t: int, attitude: Attitude, chooser: Chooser) -> list[Stage]:
        (stage,) = self.graph.stage(t, attitude, chooser)
        (full,) = stage.branches
        branches = full._replace(own={SCORE: full.own[SCORE]})
        if t not in self.choices:
            return [stage._replace(branches=[branches])]

        def pose(options: Channels) -> Decision:
            return Decision(t, options[SCORE], None, None, attitude)

        return [Stage(stage.size, [branches._replace(p=None), branches], pose)]


def bought(policy: TreePolicy, p: Array, fold: Callable[[Attitude], Rollback]) -> float:
    """The price of learning which case holds, where the cases have probabilities `p` [case, 1]."""

    def informed(attitude: Attitude) -> Array:
        return attitude.mean(p, np.broadcast_to(fold(attitude).value()[:, None], p.shape))

    now = policy.rollback
    return buying_price(policy.attitude, now.value(), informed, now.value(SIZE))


class _JointOutcomes(NamedTuple):
    """Each case's probability, the values of its continuous events, and its point of the lattice.

    `branches` has for each vertex of a listed event the branch that it takes in each case; one past
    the last where the case cannot come to it.
    """

    p: Array
    pinned: dict[str, Array]
    branches: dict[int, Array]
    point: Array | None = None

    def split(self, p: Array) -> tuple["_JointOutcomes", Array, Array]:
        """Into those that `p` [outcome, case] makes possible; with the outcome and case of each."""
        outcome, case = np.nonzero(p)
        pinned = {name: x[case] for name, x in self.pinned.items()}
        branches = {at: taken[case] for at, taken in self.branches.items()}
        point = None if self.point is None else self.point[case]
        return (
            _JointOutcomes(self.p[case] * p[outcome, case], pinned, branches, point),
            outcome,
            case,
        )


def price_together(
    policy: TreePolicy, ahead: Sequence[int], events: Sequence[Sequence[int]]
) -> tuple[float, float] | None:
    """The price of knowing all these `events`, each a list of vertices, and its error.

    None if one of them depends on a choice, or on an event that stays unknown.
    """
    events = [found for event in events if (found := [*filter(policy.possible, event)])]
    if (price := _Foresight(policy, ahead, events, _CELLS).price()) is None:
        return None
    if policy.bound.mesh is None:
        return price, 0.0
    rougher = _Foresight(policy, ahead, events, _CELLS // _FEWER).price()
    return price, abs(price - (price if rougher is None else rougher))


class _Foresight:
    def __init__(
        self, policy: TreePolicy, ahead: Sequence[int], events: Sequence[Sequence[int]], cells: int
    ) -> None:
        self._policy, self._ahead, self._events, self._cells = policy, ahead, events, cells
        nodes = [policy.vertices[event[0]].node for event in events]
        self._continuous = [node.name for node in nodes if node.distribution]
        paths = (v.inner[0].draws for v in policy.vertices if v.node.distribution)
        unknown = (
            [d for d in path if d.drawn and d.drawn.name not in self._continuous] for path in paths
        )
        self._axes = max(map(len, unknown), default=0)
        # Powers of two, as a lattice needs.
        most = _MOST_ALONE if len(self._continuous) == 1 else _MOST_POINTS
        self._points = min(most * cells // _CELLS, cells // _KEPT[min(self._axes, 2)])

    def price(self) -> float | None:
        cases, due = _JointOutcomes(np.ones(1), {}, {}), list(self._events)
        while due:
            graph, reach = self._graph(cases), self._reach(cases)
            tried = ((event, self._knowing(event, cases, graph, reach)) for event in due)
            event, known = next((pair for pair in tried if pair[1]), (due[0], None))
            if known is None:
                return None
            cases = known
            due.remove(event)
            CELLS.check(len(cases.p) * len(self._ahead), self._policy.graph.tree.place)
        graph, choices = self._graph(cases), dict[Hashable, Array]()
        for at, taken in cases.branches.items():
            index, row = self._policy.positions[at]
            count, *shape, _ = graph.layers[index].p.shape
            choices.setdefault(index, np.full((*shape, len(taken)), count))[row] = taken
        foreseen = Foreseen(graph, choices)
        return bought(
            self._policy,
            cases.p[:, None],
            lambda attitude: rollback(foreseen, copy(attitude), Chooser(choices)),
        )

    def _graph(self, cases: _JointOutcomes) -> TreeGraph:
        graph = self._policy.graph
        return TreeGraph(graph.tree, graph.given, Chooser(), None, self._mesh(cases), cases.pinned)

    def _mesh(self, cases: _JointOutcomes) -> "Mesh | None":
        """For the continuous nodes that stay unknown, beside so many cases."""
        if (mesh := self._policy.bound.mesh) is None:
            return None
        room = max(self._cells // max(len(cases.p), self._points if self._continuous else 1), 2)
        most = 2 ** (room.bit_length() - 1) if mesh.joint else int(room ** (1 / max(self._axes, 1)))
        if not self._axes:
            return replace(mesh, count=2, joint=False)
        return replace(mesh, count=max(min(mesh.count, most), 64 if mesh.joint else 2))

    def _reach(self, cases: _JointOutcomes) -> dict[int, Array]:
        """For each vertex, the cases that can come to it."""
        reach = {self._ahead[-1]: np.ones(len(cases.p), dtype=bool)}
        for at in reversed(self._ahead):
            for branch, child in enumerate(self._policy.vertices[at].children):
                comes = (
                    reach[at] & (cases.branches[at] == branch)
                    if at in cases.branches
                    else reach[at]
                )
                reach[child] = reach[child] | comes if child in reach else comes
        return reach

    def _knowing(
        self,
        event: Sequence[int],
        cases: _JointOutcomes,
        graph: TreeGraph,
        reach: Mapping[int, Array],
    ) -> _JointOutcomes | None:
        """`cases`, split by the outcomes of `event`; None if it has no one distribution in each."""
        nodes = [self._policy.vertices[at].node for at in event]
        if len({node.kind for node in nodes}) > 1:
            return None
        if nodes[0].distribution:
            return self._pinning(event, cases, graph, reach)
        labels = sorted({folded(branch.label) for node in nodes for branch in node.branches})
        rows, ways = [], {}
        for at, node in zip(event, nodes, strict=True):
            index, row = self._policy.positions[at]
            p = graph.bound.numbers(graph.layers[index]).p[:, row]
            own = [labels.index(folded(branch.label)) for branch in node.branches]
            rows.append(np.zeros((len(labels), *p.shape[1:])))
            rows[-1][own] = p
            ways[at] = np.full(len(labels), len(own))
            ways[at][own] = range(len(own))
        if (agreed := _agreed(rows, [reach[at] for at in event])) is None:
            return None
        known, outcome, _ = cases.split(agreed)
        return known._replace(branches=known.branches | {at: w[outcome] for at, w in ways.items()})

    def _pinning(
        self,
        event: Sequence[int],
        cases: _JointOutcomes,
        graph: TreeGraph,
        reach: Mapping[int, Array],
    ) -> _JointOutcomes | None:
        from bayesdec_cli.distributions.continuous import Normal
        from bayesdec_cli.policy.continuous.discretise import Mesh, discretise
        from bayesdec_cli.policy.continuous.qmc import on_lattice

        vertices = [self._policy.vertices[at] for at in event]
        if any(self._policy.positions[at][0] in graph.bound.conditioned for at in event):
            return None
        found = [
            vertex.node.distribution.bind(graph.bound.values_in(vertex.context))
            for vertex in vertices
            if vertex.node.distribution
        ]
        # An axis beside that of the cases belongs to a continuous node that stays unknown.
        if any(max(one.batch_shape[:-1], default=1) > 1 for one in found):
            return None
        count, comes = self._points, [reach[at] for at in event]
        if len(self._continuous) < 3:
            grids = [
                discretise(one, Mesh(int(count ** (1 / len(self._continuous))))) for one in found
            ]
            longest = max(len(grid.points) for grid in grids)
            points = _agreed([_padded(grid.points, longest) for grid in grids], comes)
            p = _agreed([_padded(grid.p, longest) for grid in grids], comes)
        else:
            z = on_lattice(Normal(0, 1), np.arange(count), Mesh(count), len(cases.pinned)).points
            z = z[:, None] if cases.point is None else z[cases.point][None]
            z = z.reshape(len(z), *[1] * max(len(one.batch_shape) for one in found), -1)
            points = _agreed([one.at_score(z)[0] for one in found], comes)
            p = np.full((len(z), len(cases.p)), 1 / len(z))
        if points is None or p is None:
            return None
        known, outcome, case = cases.split(p)
        pinned = known.pinned | {vertices[0].node.name: points[outcome, case]}
        return known._replace(pinned=pinned, point=outcome if cases.point is None else known.point)


def _padded(rows: Array, count: int) -> Array:
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]))])


def _agreed(tables: Sequence[Array], comes: Sequence[Array]) -> Array | None:
    """[outcome, case], from the tables [outcome, ..., case] of the vertices that each case can come
    to; None if they differ. A case that comes to none takes the first."""
    cases = len(comes[0])
    flat = [table.reshape(len(table), -1, table.shape[-1]) for table in tables]
    found = np.broadcast_to(flat[0][:, 0], (len(flat[0]), cases))
    for table, there in zip(flat, comes, strict=True):
        found = np.where(there, table[:, 0], found)
    for table, there in zip(flat, comes, strict=True):
        if (there & ~np.isclose(table, found[:, None], SAME, 0)).any():
            return None
    return found
