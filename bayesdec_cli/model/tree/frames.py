"""The value of each name along a tree's paths: parameters, `with`, draws and the cycle."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.expression import evaluate, names_of
from bayesdec_cli.model.tree import Tree
from bayesdec_cli.model.tree.graph import Context, Vertex
from bayesdec_cli.model.tree.layers import Layer, check_cells, widened

if TYPE_CHECKING:
    from bayesdec_cli.model.discretise import Grid, Mesh
    from bayesdec_cli.model.distributions.base import Distribution
    from bayesdec_cli.model.evidence import Reading
    from bayesdec_cli.model.markov import CycleBlock

# Moves the grid of a continuous node that a decision sees, which has the given key.
SeenGrid: TypeAlias = Callable[[Hashable, "Distribution", "Grid"], "Grid"]

_FEW_VALUES = 100


class _Frame(NamedTuple):
    """A context's `values`, which follow from `fixed`. The `timed` names await a cycle."""

    fixed: Values
    values: Values
    timed: frozenset[str] = frozenset()


class Frames:
    """Continuous nodes get the points of `mesh`, or their median, unless `pinned` to a value."""

    def __init__(
        self,
        tree: Tree,
        fixed: Values,
        mesh: "Mesh | None",
        pinned: Values,
        seen_grid: SeenGrid | None,
    ) -> None:
        self.tree = tree
        self.fixed = fixed
        self.mesh = mesh
        self.pinned = pinned
        self.values = tree.parameters.resolve(fixed)
        self.grids: dict[Context, Grid] = {}
        self._seen_grid = seen_grid
        self._alike: dict[Hashable, Grid] = {}
        self._frames: dict[Context, _Frame] = {}

    def grid(self, vertex: Vertex) -> "Grid":
        """The points of a continuous node, along the first of the axes on its branch."""
        context = vertex.inner[0].draws[-1]
        self.values_in(context)
        return self.grids[context]

    def points_above(self, layer: Layer) -> int:
        """The joint points of the continuous nodes on a layer's branches, used there or not."""
        context = layer.vertices[0].inner[0]
        if context.draws:
            self.values_in(context)
        return prod([len(self.grids[draw].points) for draw in context.draws])

    def cycle_blocks(self, vertex: Vertex) -> "Iterator[CycleBlock]":
        """A Markov node's cohort, a block of cycles at a time."""
        from bayesdec_cli.model.markov import CohortTrace

        assert vertex.node.cohort is not None
        self.values_in(vertex.context)
        context, replayed = vertex.context, []
        while context.parent and self._frames[context].timed:
            replayed.append(context)
            context = context.parent
        outer = self._frames[context]

        def values_in(cycles: Array, checked: bool) -> Values:
            now = {"cycle": cycles}
            values = self.tree.parameters.resolve({**outer.values, **now}, checked)
            frame = _Frame({**outer.fixed, **now}, values)
            for inner in reversed(replayed):
                frame = self._enter(inner, frame, checked)
            return frame.values

        ndim = vertex.context.depth + 1
        return CohortTrace(vertex.node.cohort, values_in, ndim, base_case=not self.fixed).blocks()

    def values_in(self, context: Context) -> Values:
        due = []
        at: Context | None = context
        while at is not None and at not in self._frames:
            due.append(at)
            at = at.parent
        for inner in reversed(due):
            if inner.parent is None:
                self._frames[inner] = _Frame(self.fixed, self.values)
            else:
                self._frames[inner] = self._enter(inner, self._frames[inner.parent])
        return self._frames[context].values

    def _enter(self, context: Context, outer: _Frame, checked: bool = True) -> _Frame:
        fixed, timed = dict(outer.fixed), set(outer.timed)
        if context.kept is not None:
            kept = context.kept | {"cycle"}
            fixed = {**self.fixed, **{name: fixed[name] for name in fixed.keys() & kept}}
            timed &= kept
        elif context.drawn:
            if context not in self.grids:
                self.grids[context] = self._draw(context, outer.values)
            fixed[context.drawn.name] = self.grids[context].points
        for name, number in context.settings.items():
            missing = names_of(number) - outer.values.keys()
            if missing and self.tree.parameters.closure(missing) & {"cycle", *outer.timed}:
                timed.add(name)
            else:
                timed.discard(name)
                fixed[name] = evaluate(number, outer.values, checked)
        parameters = self.tree.parameters
        for name, parameter in parameters.declared.items() if context.depth > 1 else ():
            if name not in fixed:
                check_cells(shapes_of(fixed, parameters.closure(parameter.needs)), parameter.place)
        values = parameters.resolve(fixed, checked)
        if timed:
            settled = fixed.keys() - timed
            values = {
                name: value
                for name, value in values.items()
                if name in settled or timed.isdisjoint(parameters.closure(frozenset([name])))
            }
        return _Frame(fixed, values, frozenset(timed))

    def _draw(self, context: Context, values: Values) -> "Grid":
        from bayesdec_cli.model.discretise import Grid, Mesh

        node = context.drawn
        assert node is not None
        assert node.distribution is not None
        mesh = (self.mesh or Mesh()).of(node.name, node.points, context.seen)
        shape = check_cells([(1,), *shapes_of(values, node.distribution.names)], node.place)
        distribution = node.distribution.bind(values)
        # A discrete family takes only as many points as it has likely values.
        count = min(mesh.count, _FEW_VALUES) if distribution.discrete else mesh.count
        if self.mesh and (grid := self._on_lattice(context, distribution, self.mesh)):
            return grid
        if node.name not in self.pinned:
            check_cells([(count, *[1] * context.depth), shape], node.place)
        if node.name in self.pinned:
            seen = np.reshape(self.pinned[node.name], (1, -1))
            grid = Grid(seen, np.ones((1, 1)), node.distribution.discrete)
        elif context.seen and self._seen_grid:
            grid = self._discretised(context, distribution, mesh, values)
        else:
            # One event is often written out under each of many options.
            key = node.name, node.distribution.text, mesh, context.parent
            if key not in self._alike:
                self._alike[key] = self._discretised(context, distribution, mesh, values)
            grid = self._alike[key]
        points, p = (widened(array, context.depth - 1) for array in grid[:2])
        return grid._replace(points=points, p=p)

    def _discretised(
        self, context: Context, distribution: "Distribution", mesh: "Mesh", values: Values
    ) -> "Grid":
        from bayesdec_cli.model.discretise import discretise, trimmed
        from bayesdec_cli.model.evidence import around_evidence

        tree, node = self.tree, context.drawn
        assert node is not None
        grid = discretise(distribution, mesh)
        if not node.points:
            (grid,) = around_evidence(
                node.name, [grid], [distribution], self._readings, tree.parameters, values
            )
        if context.seen and self._seen_grid:
            grid = self._seen_grid(context.marks[node.name], distribution, grid)
        if not node.points:
            (grid,) = tree.breakpoints.cut(node.name, [grid], [distribution], values)
        return trimmed(grid, mesh)

    @cached_property
    def _readings(self) -> "list[Reading]":
        """Those that are given; a batch of pinned values is foreseen, and is no evidence."""
        found = {
            (node.name, node.distribution.text): (node.distribution, float(self.pinned[node.name]))
            for node in map(self.tree.nodes.__getitem__, self.tree.draws)
            if node.distribution and node.name in self.pinned
            if not np.ndim(self.pinned[node.name])
        }
        return list(found.values())

    def _on_lattice(
        self, context: Context, distribution: "Distribution", mesh: "Mesh"
    ) -> "Grid | None":
        """The first of some draws with no decision between them carries a lattice on its axis.

        The others then have one point each, whose value varies along that axis.
        """

        def sampled(draw: Context) -> bool:
            node = draw.drawn
            return bool(node and not node.points and node.name not in {*mesh.apart, *self.pinned})

        if not (mesh.joint and context.drawn and sampled(context)):
            return None
        from bayesdec_cli.model.qmc import index_grid, on_lattice

        first = context
        for later, draw in pairwise(reversed(context.draws)):
            if draw.seen and draw.next is not later:
                break
            if self.grids[draw].grain:
                first = draw
        if first is context and not (context.next if context.seen else context.height):
            return None
        chain = [first]
        while chain[-1].next:
            chain.append(chain[-1].next)
        branching = range(0 if chain[-1].seen else chain[-1].height)
        joint = index_grid(mesh, (*[draw.height for draw in chain if sampled(draw)], *branching))
        index, p = (widened(array, first.depth - 1) for array in joint[:2])
        check_cells([index.shape, distribution.batch_shape], context.drawn.place)
        grid = on_lattice(distribution, index, mesh, context.height)
        if first is context:
            return grid._replace(p=p, grain=joint.grain)
        points = widened(grid.points[None], context.depth - 1)
        return grid._replace(points=points, p=np.ones((1,) * points.ndim))


def shapes_of(values: Values, names: Iterable[str]) -> list[tuple[int, ...]]:
    return [np.shape(values[name]) for name in names if name in values]
