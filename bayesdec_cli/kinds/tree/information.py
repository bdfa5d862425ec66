"""The expected value of perfect information about the events of a tree (Howard, 1966).

    EVPI = min over policies of E[loss]  -  E over x of [ min over policies of E[loss | x] ]

Each outcome x is one case of a batch, so one more fold-back gives all the inner minima. Under a
utility the figure is the buying price. Nodes of one name are one event only if no path meets two of
them and all have the same outcomes and probabilities; otherwise the name has no price.

Several events are foreseen together by making their joint outcomes the cases. They are taken in
turn, each once its distribution is the same wherever it can be met in a case, given the outcomes
that the case has so far. So one event's probabilities may depend on another's outcome.

Where there are continuous nodes, one event is priced on the same points as the value, so that most
of their errors cancel. Several need points of their own: each continuous event multiplies the cases
by the points of a grid, and three or more share a lattice.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, zero_padded
from bayesdec_cli.core.errors import CELLS, Place, Source, listing
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.kinds.tree.induction import TreeGraph
from bayesdec_cli.kinds.tree.policy import TreePolicy
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import (
    MOST_UNASKED,
    Chooser,
    Decision,
    buying_price,
    own_points_remark,
    unasked,
)
from bayesdec_cli.policy.staged import SCORE, SIZE, Channels, Stage, rollback

if TYPE_CHECKING:
    from bayesdec_cli.distributions.base import Distribution
    from bayesdec_cli.policy.continuous.discretise import Mesh

# Probabilities or points that agree to this many digits are the same, but for rounding.
_DIGITS = 9
# Foreseeing one continuous node among others takes coarser points, to stay within these cells.
_CELLS_FOR_ONE = 2_000_000
# On points of their own, the cases times the points of the unknown nodes keep within these cells.
_CELLS = 2**22
# The most points of the continuous events together, and of one alone.
_MOST_POINTS, _MOST_ALONE = 2**16, 2**9
# Cells set aside in each case where a path has no unknown continuous node, one, or more.
_POINTS_FOR_UNKNOWN = (1, 2**6, 2**9)
# The error is judged by how far the price moves on this many times fewer cells.
_FEWER = 4


def evpi_of(policy: TreePolicy, asked: Sequence[str]) -> tuple[dict[str, float | None], list[str]]:
    """The value of each event that is `asked` for, by default of all, and remarks on them."""
    position = policy.graph.position
    ahead = policy.graph.unfolded.below(position.start)
    known = {*position.known, *map(caseless, position.pinned)}
    events: dict[str, list[int]] = defaultdict(list)
    spelt: dict[str, str] = {}
    for at in ahead:
        node = policy.vertices[at].node
        if node.kind in ("chance", "continuous") and (name := caseless(node.name)) not in known:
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
            remarks.append(own_points_remark(group, error))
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
    """The price of knowing all the `events`, each a list of vertices, and its error if it has one.

    None if one of them depends on a choice, or on an event that stays unknown.
    """
    mesh, first = policy.arrays.mesh, policy.vertices[events[0][0]].node
    if len(events) == 1 and not (first.distribution and mesh and mesh.coarse):
        solved = _on_mesh_for(policy, first.name) if first.distribution else policy
        return _Clairvoyance(solved, ahead, events, None).price(), 0.0
    price = _Clairvoyance(policy, ahead, events, _CELLS).price()
    if price is None or mesh is None:
        return price, 0.0
    rougher = _Clairvoyance(policy, ahead, events, _CELLS // _FEWER).price()
    return price, 0.0 if rougher is None else abs(price - rougher)


def _on_mesh_for(policy: TreePolicy, name: str) -> TreePolicy:
    """The policy on a mesh with room for each one of the continuous node `name` to be a case."""
    tree, mesh = policy.graph.tree, policy.arrays.mesh
    assert mesh is not None
    if mesh.joint:
        mesh = mesh.focused(name)
    elif any(tree.nodes[at].name != name for at in tree.draws):
        most = int(_CELLS_FOR_ONE ** (1 / (1 + _unknown_axes(policy, [name]))))
        mesh = replace(mesh, count=min(mesh.count, most))
    if mesh == policy.arrays.mesh:
        return policy
    return TreePolicy(TreeGraph(tree, policy.graph.given, Chooser(), mesh=mesh))


def _unknown_axes(policy: TreePolicy, known: Sequence[str]) -> int:
    """The most continuous nodes that matter at once on a path, apart from those `known`."""
    paths = (vertex.inner[0].draws for vertex in policy.vertices if vertex.node.distribution)
    return max(
        (sum(d.drawn.name not in known for d in path if d.drawn) for path in paths), default=0
    )


class _InformedTree:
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


class _JointOutcomes(NamedTuple):
    """The cases of a batch, one for each joint outcome of the events that are foreseen so far.

    Attributes
    ----------
    p : [case]
        Their probabilities.
    pinned : [case], by name
        The values of the continuous events.
    branches : [row, case], by layer
        The branch that each node of a listed event takes; one past the last at any other node.
    point : [case]
        The point of the lattice, if continuous events share one.
    """

    p: Array
    pinned: dict[str, Array]
    branches: dict[int, Array]
    point: Array | None = None

    def split(self, p: Array) -> tuple["_JointOutcomes", Array, Array]:
        """Into those that `p` [outcome, case] makes possible; with the outcome and case of each."""
        p = p * np.ones(len(self.p))
        outcome, case = p.nonzero()
        pinned = {name: x[case] for name, x in self.pinned.items()}
        branches = {t: taken[:, case] for t, taken in self.branches.items()}
        point = None if self.point is None else self.point[case]
        joint = self.p[case] * p[outcome, case]
        return _JointOutcomes(joint, pinned, branches, point), outcome, case


class _Clairvoyance:
    """Prices `events` on the points of `policy`, or on points of its own within so many `cells`."""

    def __init__(
        self, policy: TreePolicy, ahead: list[int], events: list[list[int]], cells: int | None
    ) -> None:
        self._policy, self._ahead, self._cells = policy, ahead, cells
        possible = policy.graph.reachable
        self._events = [own for event in events if (own := [at for at in event if possible[at]])]
        nodes = [policy.vertices[event[0]].node for event in self._events]
        self._continuous = [node.name for node in nodes if node.distribution]
        self._axes = _unknown_axes(policy, self._continuous)

    @property
    def _points(self) -> int:
        """Of all the continuous events together: a power of two, as a lattice needs."""
        assert self._cells is not None
        most = _MOST_ALONE if len(self._continuous) == 1 else _MOST_POINTS
        return min(
            most * self._cells // _CELLS, self._cells // _POINTS_FOR_UNKNOWN[min(self._axes, 2)]
        )

    def price(self) -> float | None:
        cases, due = _JointOutcomes(np.ones(1), {}, {}), list(self._events)
        while due:
            graph, reach = self._graph(cases), self._reach(cases)
            for event in due:
                if known := self._knowing(event, cases, graph, reach):
                    break
            else:
                return None
            cases = known
            due.remove(event)
            if self._cells:
                CELLS.check(len(cases.p) * len(self._ahead), graph.tree.place)
        return self._buying_price(cases)

    def _buying_price(self, cases: _JointOutcomes) -> float:
        graph, now, p = self._graph(cases), self._policy.rollback, cases.p[:, None]
        choices: dict[Hashable, Array] = {
            t: taken.reshape(*graph.layers[t].p.shape[1:-1], -1)
            for t, taken in cases.branches.items()
        }
        # What comes after all the events keeps its value, unless a price changes its scores.
        known: dict[int, Channels] = {}
        for t in graph.order if graph is self._policy.graph and graph.attitude.additive else ():
            if t not in choices and all(later in known for later in graph.successors(t)):
                known[t] = now.stages[t].value
        known.pop(graph.start.stage, None)

        def informed(attitude: Attitude) -> Array:
            found = rollback(_InformedTree(graph, choices), copy(attitude), Chooser(choices), known)
            return attitude.mean(p, found.value()[:, None] + np.zeros(p.shape))

        return buying_price(self._policy.attitude, now.value(), informed, now.value(SIZE))

    def _graph(self, cases: _JointOutcomes) -> TreeGraph:
        graph, mesh = self._policy.graph, self._mesh(cases)
        if mesh == graph.arrays.mesh and not cases.pinned:
            return graph
        return TreeGraph(graph.tree, graph.given, Chooser(), None, mesh, cases.pinned)

    def _mesh(self, cases: _JointOutcomes) -> "Mesh | None":
        """For the continuous nodes that stay unknown, beside so many cases."""
        if (mesh := self._policy.arrays.mesh) is None or not self._cells:
            return mesh
        if not self._axes:
            return replace(mesh, count=2, joint=False)
        room = max(self._cells // max(len(cases.p), self._points if self._continuous else 1), 2)
        most = 2 ** (room.bit_length() - 1) if mesh.joint else int(room ** (1 / self._axes))
        return replace(mesh, count=max(min(mesh.count, most), 64 if mesh.joint else 2))

    def _reach(self, cases: _JointOutcomes) -> dict[int, Array]:
        """For each vertex, the cases that can come to it; empty while all of them can."""
        if not cases.branches:
            return {}
        reach = {self._ahead[-1]: np.ones(len(cases.p), dtype=bool)}
        for at in reversed(self._ahead):
            (t, row), children = self._policy.positions[at], self._policy.vertices[at].children
            taken = cases.branches[t][row] if t in cases.branches else len(children)
            for branch, child in enumerate(children):
                comes = reach[at] & ((taken == branch) | (taken == len(children)))
                reach[child] = reach[child] | comes if child in reach else comes
        return reach

    def _knowing(
        self, event: list[int], cases: _JointOutcomes, graph: TreeGraph, reach: Mapping[int, Array]
    ) -> _JointOutcomes | None:
        """`cases`, split by the outcomes of `event`; None if it has no one distribution in each."""
        # Nodes of one layer with the same outcomes are taken as one array.
        alike: dict[tuple[int, tuple[str, ...]], list[int]] = defaultdict(list)
        for at in event:
            labels = tuple([one.label for one in self._policy.vertices[at].node.branches])
            alike[self._policy.positions[at][0], labels].append(at)
        comes = [np.array([reach[at] for at in own]) for own in alike.values() if reach]
        kinds = {graph.layers[t].kind for t, _ in alike}
        if kinds == {"chance"}:
            return self._choosing(alike, cases, graph, comes)
        if kinds == {"continuous"} and not any(t in graph.arrays.conditioned for t, _ in alike):
            return self._pinning(event, cases, graph, comes)
        return None

    def _choosing(
        self,
        alike: Mapping[tuple[int, tuple[str, ...]], list[int]],
        cases: _JointOutcomes,
        graph: TreeGraph,
        comes: list[Array],
    ) -> _JointOutcomes | None:
        """For a listed event. Among several, its nodes may leave out impossible outcomes."""
        names = sorted({caseless(label) for _, labels in alike for label in labels})
        if not self._cells and any(len(labels) < len(names) for _, labels in alike):
            return None
        numbers, tables, ways = {name: at for at, name in enumerate(names)}, [], []
        for (t, labels), members in alike.items():
            rows = [self._policy.positions[at][1] for at in members]
            way = np.full(len(names), len(labels))
            way[[numbers[caseless(label)] for label in labels]] = range(len(labels))
            p = graph.arrays.numbers(graph.layers[t]).p[:, rows]
            tables.append(zero_padded(p, len(labels) + 1)[way])
            ways.append((graph.layers[t], rows, way))
        if (agreed := _common_numbers(tables, comes)) is None:
            return None
        known, outcome, _ = cases.split(agreed)
        for layer, rows, way in ways:
            if layer.index not in known.branches:
                known.branches[layer.index] = np.full((layer.size, len(outcome)), layer.shape[0])
            known.branches[layer.index][rows] = way[outcome]
        return known

    def _pinning(
        self, event: list[int], cases: _JointOutcomes, graph: TreeGraph, comes: list[Array]
    ) -> _JointOutcomes | None:
        """For a continuous event, which is held at one of its points in each case."""
        vertices = [self._policy.vertices[at] for at in event]
        if not self._cells:
            grids = [graph.arrays.grid(vertex)[:2] for vertex in vertices]
        else:
            distributions = [graph.arrays.distribution(vertex) for vertex in vertices]
            # An axis beside that of the cases belongs to a continuous node that stays unknown.
            if any(max(one.batch_shape[:-1], default=1) > 1 for one in distributions):
                return None
            grids = [self._own_grid(one, cases) for one in distributions]
        longest = max(len(points) for points, _ in grids)
        points, p = (
            _common_numbers([zero_padded(x, longest)[:, None] for x in part], comes)
            for part in zip(*grids, strict=True)
        )
        if points is None or p is None:
            return None
        known, outcome, case = cases.split(p)
        pinned = known.pinned | {vertices[0].node.name: points[outcome, case % points.shape[1]]}
        return known._replace(pinned=pinned, point=outcome if cases.point is None else known.point)

    def _own_grid(self, distribution: "Distribution", cases: _JointOutcomes) -> tuple[Array, Array]:
        """Points and their probabilities, as [point, ..., case]."""
        from bayesdec_cli.distributions.continuous import Normal
        from bayesdec_cli.policy.continuous.discretise import Mesh, discretise
        from bayesdec_cli.policy.continuous.qmc import on_lattice

        count, events = self._points, len(self._continuous)
        if events < 3:
            return discretise(distribution, Mesh(int(count ** (1 / events))))[:2]
        z = on_lattice(Normal(0, 1), np.arange(count), Mesh(count), len(cases.pinned)).points
        z = z[:, None] if cases.point is None else z[cases.point][None]
        z = z.reshape(len(z), *[1] * len(distribution.batch_shape), -1)
        return distribution.at_score(z)[0], np.full((len(z), 1), 1 / len(z))


def _common_numbers(tables: Sequence[Array], comes: Sequence[Array]) -> Array | None:
    """[outcome, case], if the nodes that a case can come to all have the same numbers.

    Each table is [outcome, node, ..., case], and `comes` [node, case] goes with it, unless every
    case comes to every node. A case that comes to none takes the first.
    """
    flat = [table.reshape(*table.shape[:2], -1, table.shape[-1]) for table in tables]
    found = flat[0][:, 0, 0]
    for table, there in zip(flat, comes, strict=False):
        first = np.take_along_axis(table[:, :, 0], there.argmax(axis=0)[None, None], axis=1)
        found = np.where(there.any(axis=0), first[:, 0], found)
    same = found[:, None, None]
    for at, table in enumerate(flat):
        differs = np.abs(table - same) > 10.0**-_DIGITS * np.abs(same)
        if (differs & comes[at][:, None] if comes else differs).any():
            return None
    return found
