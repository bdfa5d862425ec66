"""The paths of a tree, layer by layer from its root (see `policy.paths`).

A row is a vertex of a layer, at one point of each continuous node that still matters there.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import LimitError
from bayesdec_cli.core.numbers import plain_numbers
from bayesdec_cli.kinds.tree.graph import Layer
from bayesdec_cli.kinds.tree.induction import TreeGraph
from bayesdec_cli.kinds.tree.model import Node, Tree
from bayesdec_cli.model.measures import COST, EFFECT, MARK, TOTAL, Vocabulary, event_name
from bayesdec_cli.model.parts import TALLY, kind_of
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.paths import (
    CASE,
    Process,
    Question,
    Rows,
    Walk,
    at_rows,
    hashed,
    together,
)
from bayesdec_cli.policy.staged import rollback, widened

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh
    from bayesdec_cli.policy.continuous.integration import Integrand

_ROW, _AXIS = "row", "axis"
_COHORT_MEANS = (
    "A cohort counts with its mean, so spreads and chances leave out how its members differ."
)


class TreePaths(Process[Tree]):
    may_merge = True

    def vocabulary(self) -> Vocabulary:
        tree = self.problem
        outcomes: dict[str, dict[str, None]] = defaultdict(dict)
        for node in tree.nodes:
            if node.kind in ("decision", "chance"):
                outcomes[node.name] |= dict.fromkeys(branch.label for branch in node.branches)
        numeric = [tree.nodes[at].name for at in tree.draws]
        numeric += [name for name, labels in outcomes.items() if plain_numbers([*labels])]
        sums: list[str] = [kind for kind in ("cost", "effect") if kind in _kinds(tree)]
        sums += [name.partition(".")[2] for name in tree.channels if kind_of(name) == TALLY]
        labelled = {name: [*labels] for name, labels in outcomes.items()}
        caveat = _COHORT_MEANS if any(node.cohort for node in tree.nodes) else None
        return Vocabulary(sums, numeric, labelled, caveat=caveat)

    @property
    def channels(self) -> Sequence[str]:
        return self.problem.channels

    def integrand(self, batches: bool) -> "Integrand | None":
        if not self.problem.draws:
            return None
        from bayesdec_cli.kinds.tree.integrand import TreeIntegrand

        return TreeIntegrand(self.problem, self.given, batches)

    def run(
        self, walk: Walk, fixed: Values | None, mesh: "Mesh | None", chooser: Chooser | None
    ) -> Array | None:
        graph = TreeGraph(self.problem, self.given, chooser or Chooser(), fixed, mesh)
        stages = chooser and rollback(graph, graph.attitude, chooser, keep_all=True).stages
        cases, moving = batch_size(fixed or {}), _TreeWalk(graph, walk)
        if walk.merges and cases > 1:
            raise LimitError("the tree has too many histories to learn about its parameters")
        rows = walk.start(cases)
        rows.state[_ROW] = np.zeros(cases, dtype=int)
        positions = graph.unfolded.positions
        taken = {positions[at][0]: branch for at, branch in graph.position.path}
        waiting = defaultdict(list, {positions[graph.unfolded.root][0]: [rows]})
        for layer in reversed(graph.layers):
            if not (parts := waiting.pop(layer.index, None)):
                continue
            rows = together(parts).merged()
            if layer.kind != "decision":
                rows, branch = moving.by_chance(layer, rows, layer.index not in taken)
            elif layer.index in taken:
                branch = np.full(rows.size, taken[layer.index])
            elif stages and (made := stages[layer.index].choice) is not None:
                branch = at_rows(made, *_places(rows, layer.depth)) + 0 * rows.state[_ROW]
            else:
                rows, branch = walk.decide(rows, moving.question(layer, rows))
            for stage, longer in moving.along(layer, rows, branch):
                waiting[stage].append(longer)
        return graph.log_evidence if self.given else None


def _kinds(tree: Tree) -> set[str]:
    """The kinds of amount that it has."""
    keys = (key for node in tree.nodes for branch in node.branches for key in branch.amounts)
    return set(map(kind_of, [*keys, *tree.channels]))


def _places(rows: Rows, axes: int) -> list[Array]:
    points = [rows.state[_AXIS, axis] for axis in reversed(range(axes))]
    return [rows.state[_ROW], *points, rows.state[CASE]]


class _TreeWalk:
    def __init__(self, graph: TreeGraph, walk: Walk) -> None:
        self._graph, self._arrays, self._tree, self._walk = graph, graph.arrays, graph.tree, walk
        self._only_costs = _kinds(graph.tree).isdisjoint(["payoff", "loss"])

    def by_chance(self, layer: Layer, rows: Rows, news: bool) -> tuple[Rows, Array]:
        """After each outcome, with its branch. It is no `news` where it was given."""
        walk, p = self._walk, self._arrays.numbers(layer).p
        continuous = layer.kind == "continuous"
        p = p[0].swapaxes(0, 1) if continuous else p
        rows = walk.make_room(rows, len(p))
        rows, outcome = rows.branch(at_rows(p, *_places(rows, layer.depth)))
        if continuous:
            rows.state[_AXIS, layer.depth] = outcome
        if layer.decides and news and layer.kind in ("chance", "continuous"):
            index = rows.state[_ROW] * len(p) + outcome
            walk.observe(rows, partial(self._label, layer, len(p)), index, apart=not walk.merges)
        return rows, outcome * (not continuous)

    def _label(self, layer: Layer, count: int, index: int) -> tuple[str, str | list[float | None]]:
        row, outcome = divmod(index, count)
        vertex = layer.vertices[row]
        if layer.kind == "chance":
            return vertex.node.name, vertex.node.branches[outcome].label
        # A node that is given has one point, which stands for no range.
        if count <= 1:
            return vertex.node.name, [None, None]
        return vertex.node.name, self._arrays.grid(vertex).span(outcome)

    def question(self, layer: Layer, rows: Rows) -> Question:
        graph, at = self._graph, rows.state[_ROW]

        def names(row: int) -> tuple[str, list[str]]:
            node = layer.vertices[at[row]].node
            return node.name, [branch.label for branch in node.branches]

        offered = at_rows(self._arrays.numbers(layer).p, *_places(rows, layer.depth)) > 0
        opening = bool(graph.start.options) and layer.index == graph.start.stage
        same = None
        if self._walk.merges:
            known = (rows.state[key] for key in sorted(self._walk.remembered))
            same = hashed([at * 0 + layer.index, *_places(rows, layer.depth), *known], rows.size)
        return Question(names, offered, opening, same)

    def along(self, layer: Layer, rows: Rows, branch: Array) -> Iterator[tuple[int, Rows]]:
        """The rows at the ends of their branches, by layer. Those at a leaf end."""
        walk, places = self._walk, [branch, *_places(rows, layer.inner)]
        for name, amounts in self._amounts(layer):
            rows.add(name, at_rows(amounts, *places))
        self._note(layer, rows, places)
        stages, rows.state[_ROW] = layer.targets[:, branch, rows.state[_ROW]]
        for stage in [*self._graph.successors(layer.index), -1]:
            if (there := stages == stage).any():
                longer = rows._replace(state=dict(rows.state)) if there.all() else rows.take(there)
                for axis in range(0 if stage < 0 else self._graph.layers[stage].depth, layer.inner):
                    del longer.state[_AXIS, axis]
                if stage < 0:
                    walk.end(longer)
                else:
                    yield stage, longer

    def _amounts(self, layer: Layer) -> Iterator[tuple[str, Array]]:
        """What each sum that is wanted gains on the branches."""
        walk, arrays, tree = self._walk, self._arrays, self._tree
        numbers = arrays.numbers(layer)
        yield TOTAL, tree.sign * arrays.loss(numbers)
        yield EFFECT, numbers.effect
        if self._only_costs:
            yield COST, numbers.outlay
        elif walk.wants(COST):
            yield COST, self._costs(layer)
        wanted = {name: _sum_of(name) for name in tree.channels}
        if any(walk.wants(name) or walk.wants(wanted[name]) for name in wanted):
            for name, amounts in arrays.parts(layer).items():
                yield name, amounts
                if kind_of(name) == TALLY:
                    yield wanted[name], amounts

    def _costs(self, layer: Layer) -> Array:
        """Apart from the payoffs and losses that an outlay also holds."""
        total = np.zeros(layer.outlay.shape)
        if self._tree.channels:
            parts = self._arrays.parts(layer)
            return sum((x for name, x in parts.items() if kind_of(name) == "cost"), total)
        for row, vertex in enumerate(layer.vertices):
            for at, edge in enumerate(vertex.node.branches):
                if isinstance(cost := edge.amounts.get("cost"), float):
                    total[at, row] = cost
        for key, expression, context, branch, rows, ranks in layer.amounts:
            if key == "cost":
                value = expression(self._arrays.values_among(context, ranks, expression.names))
                total = total + np.zeros(np.shape(value)[2 - total.ndim :])
                total[branch, rows] += value
        return total

    def _note(self, layer: Layer, rows: Rows, places: list[Array]) -> None:
        """An event counts if it ever happens, and a node that recurs has its latest value."""
        variables = self._walk.variables
        nodes: list[Node] = [v.node for v in layer.vertices] if variables.names else []
        for name, outcome in variables.events:
            hit = [[n.name == name and b.label == outcome for b in n.branches] for n in nodes]
            key = event_name(name, outcome)
            rows.state[key] = np.maximum(rows.state[key], np.array(hit)[places[1], places[0]])
        for key in variables.nodes & {MARK + node.name for node in nodes}:
            if layer.kind == "continuous":
                points = widened(self._arrays.grid(layer.vertices[0]).points, layer.depth)
                found = at_rows(points, *places[2:])
            else:
                absent = [np.nan] * layer.shape[0]
                labels = ([b.label for b in n.branches] * (MARK + n.name == key) for n in nodes)
                values = [(one and plain_numbers(one)) or absent for one in labels]
                found = np.array(values)[places[1], places[0]]
            rows.state[key] = np.where(np.isnan(found), rows.state[key], found)


def _sum_of(channel: str) -> str:
    """The path variable of a tally's channel."""
    return MARK + channel.removeprefix(f"{TALLY}.")
