"""Foreseeing several events of a tree together, to price perfect information about them all.

Their joint outcomes are the cases of one batch. The events are taken in turn, each once its
distribution is the same wherever it can be met in a case, given the outcomes that the case has so
far. So one event's probabilities may depend on another's outcome. A continuous event multiplies the
cases by the points of a grid; three or more such events share the points of a lattice.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import CELLS
from bayesdec_cli.core.names import folded
from bayesdec_cli.kinds.tree.induction import TreeGraph
from bayesdec_cli.kinds.tree.policy import TreePolicy
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import Chooser, Decision, buying_price
from bayesdec_cli.policy.staged import SCORE, SIZE, Channels, Rollback, Stage, rollback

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


class _Cases(NamedTuple):
    """Each case's probability, the values of its continuous events, and its point of the lattice.

    `branches` has for each vertex of a listed event the branch that it takes in each case; one past
    the last where the case cannot come to it.
    """

    p: Array
    pinned: dict[str, Array]
    branches: dict[int, Array]
    point: Array | None = None

    def split(self, p: Array) -> tuple["_Cases", Array, Array]:
        """Into those that `p` [outcome, case] makes possible; with the outcome and case of each."""
        outcome, case = np.nonzero(p)
        pinned = {name: x[case] for name, x in self.pinned.items()}
        branches = {at: taken[case] for at, taken in self.branches.items()}
        point = None if self.point is None else self.point[case]
        return _Cases(self.p[case] * p[outcome, case], pinned, branches, point), outcome, case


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
        cases, due = _Cases(np.ones(1), {}, {}), list(self._events)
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

    def _graph(self, cases: _Cases) -> TreeGraph:
        graph = self._policy.graph
        return TreeGraph(graph.tree, graph.given, Chooser(), None, self._mesh(cases), cases.pinned)

    def _mesh(self, cases: _Cases) -> "Mesh | None":
        """For the continuous nodes that stay unknown, beside so many cases."""
        if (mesh := self._policy.bound.mesh) is None:
            return None
        room = max(self._cells // max(len(cases.p), self._points if self._continuous else 1), 2)
        most = 2 ** (room.bit_length() - 1) if mesh.joint else int(room ** (1 / max(self._axes, 1)))
        if not self._axes:
            return replace(mesh, count=2, joint=False)
        return replace(mesh, count=max(min(mesh.count, most), 64 if mesh.joint else 2))

    def _reach(self, cases: _Cases) -> dict[int, Array]:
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
        self, event: Sequence[int], cases: _Cases, graph: TreeGraph, reach: Mapping[int, Array]
    ) -> _Cases | None:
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
        self, event: Sequence[int], cases: _Cases, graph: TreeGraph, reach: Mapping[int, Array]
    ) -> _Cases | None:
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
