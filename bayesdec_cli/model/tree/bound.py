"""A tree's numbers at given parameter values, evaluated a layer at a time."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import chain, pairwise
from math import prod
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.model.amounts import OUTLAY
from bayesdec_cli.model.arrays import Array, Value, Values, batch_size
from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.model.expression import Expression, evaluate, names_of
from bayesdec_cli.model.room import LARGEST
from bayesdec_cli.model.tree import Tree
from bayesdec_cli.model.tree.graph import Context, Graph, Vertex
from bayesdec_cli.model.tree.layers import Layer, check_cells, common_shape, widened

if TYPE_CHECKING:
    from bayesdec_cli.model.course import Stretch
    from bayesdec_cli.model.discretise import Grid, Mesh
    from bayesdec_cli.model.distributions.base import Distribution

# Moves the grid of a continuous node that a decision sees, which has the given key.
SeenGrid: TypeAlias = Callable[[Hashable, "Distribution", "Grid"], "Grid"]

_FEW_VALUES = 100


class Numbers(NamedTuple):
    """On a layer's branches. At a decision, `p` is 1 for each option that is open."""

    p: Array
    outlay: Array
    effect: Array


class _Frame(NamedTuple):
    """A context's `values`, which follow from `fixed`. The `timed` names await a cycle."""

    fixed: Values
    values: Values
    timed: frozenset[str] = frozenset()


class Bound:
    """Continuous nodes get the points of `mesh`, or their median, unless `pinned` to a value.

    `weights` replaces the probabilities of some layers, once there is evidence.
    """

    def __init__(
        self,
        tree: Tree,
        graph: Graph,
        fixed: Values,
        mesh: "Mesh | None" = None,
        pinned: Values | None = None,
        seen_grid: SeenGrid | None = None,
    ) -> None:
        self.tree = tree
        self.graph = graph
        self.fixed = fixed
        self.mesh = mesh
        self.pinned = pinned or {}
        self.values = tree.parameters.resolve(fixed)
        self.weights: dict[int, Array] = {}
        self.grids: dict[Context, Grid] = {}
        self.varied = seen_grid is not None
        self._seen_grid = seen_grid
        self._alike: dict[Hashable, Grid] = {}
        self._frames: dict[Context, _Frame] = {}
        # A large batch would not fit in memory twice over; a cohort is slow to follow again.
        self._keep = batch_size(fixed) == 1
        self._numbers: dict[int, Numbers] = {} if fixed or tree.draws else graph.base
        self._evaluated: dict[tuple[Expression, Context], Value] = {}

    @cached_property
    def worth(self) -> Value:
        return evaluate(self.tree.willingness_to_pay or 0.0, self.values)

    def check(self) -> None:
        faults = Faults()
        with faults:
            if np.min(self.worth) < 0:
                raise ProblemError("'willingness_to_pay' is negative", self.tree.place)
        with np.errstate(all="ignore"):
            for layer in self.graph.layers:
                with faults:
                    fits = np.abs(self.loss(self.numbers(layer))) < LARGEST
                    if not fits.all():
                        node = layer.vertices[np.argwhere(~fits)[0, 1]].node
                        raise ProblemError("an amount here is too large a number", node.place)
        faults.check()

    def numbers(self, layer: Layer) -> Numbers:
        found = self._numbers.get(layer.index)
        if found is None:
            found = self._evaluate(layer)
            if self._keep or layer.kind == "markov":
                self._numbers[layer.index] = found
        return found._replace(p=self.weights[layer.index]) if layer.index in self.weights else found

    def loss(self, numbers: Numbers) -> Array:
        if self.tree.willingness_to_pay is None:
            return numbers.outlay
        return numbers.outlay - self.worth * numbers.effect

    def _evaluate(self, layer: Layer) -> Numbers:
        p, outlay, effect = layer.p, layer.outlay, layer.effect
        vertex = layer.vertices[0]
        if layer.kind == "markov":
            paid: Value = 0.0
            gained: Value = 0.0
            with np.errstate(all="ignore"):
                for stretch in self.course(vertex):
                    paid, gained = paid + stretch.outlay.sum(0), gained + stretch.effect.sum(0)
            if not (np.isfinite(paid) & np.isfinite(gained)).all():
                raise ProblemError("the cohort's total is too large a number", vertex.node.place)
            return Numbers(p, outlay + paid, effect + gained)
        if layer.kind == "continuous":
            p = p * self.grid(vertex).p
        if layer.inner:
            self._check_room(layer)
        faults = Faults()
        rows = []
        alike: dict[Hashable, Array] = {}
        for row, cells, context in layer.rows:
            key = (*cells.cells, context)
            if key not in alike:
                with faults:
                    alike[key] = cells.bind(self.values_in(context))
            if key in alike:
                rows.append((row, alike[key]))
        outlays, effects = [], []
        for branch, row, amount, expression, context in layer.formulas:
            with faults:
                value = self._value(expression, context)
                if amount == "effect":
                    effects.append((branch, row, value))
                else:
                    outlays.append((branch, row, value if OUTLAY[amount] > 0 else -value))
        faults.check()
        if rows:
            p = np.broadcast_to(p, layer.shape + _shape(p, [one[0] for _, one in rows])).copy()
            for row, one in rows:
                p[:, row] = one.reshape(len(one), *[1] * (p.ndim - one.ndim - 1), *one.shape[1:])
        return Numbers(p, _added(outlay, outlays), _added(effect, effects))

    def _check_room(self, layer: Layer) -> None:
        uses = [(one.context, one.expression.names) for one in layer.formulas]
        uses += [(context, names_of(*row.cells)) for _, row, context in layer.rows]
        shapes = [_shapes(self.values_in(context), names) for context, names in uses]
        check_cells(chain(*shapes), layer.vertices[0].node.place)

    def _value(self, expression: Expression, context: Context) -> Value:
        value = self._evaluated.get((expression, context))
        if value is None:
            value = expression(self.values_in(context))
            if self._keep:
                self._evaluated[expression, context] = value
        return value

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

    def course(self, vertex: Vertex) -> "Iterator[Stretch]":
        """A Markov node's cohort, a stretch of cycles at a time."""
        from bayesdec_cli.model.course import Course

        assert vertex.node.cohort is not None
        self.values_in(vertex.context)
        context, replayed = vertex.context, []
        while context.parent and self._frames[context].timed:
            replayed.append(context)
            context = context.parent
        outer = self._frames[context]

        def values_in(cycles: Array) -> Values:
            now = {"cycle": cycles}
            frame = _Frame(
                {**outer.fixed, **now}, self.tree.parameters.resolve({**outer.values, **now})
            )
            for inner in reversed(replayed):
                frame = self._enter(inner, frame)
            return frame.values

        return Course(vertex.node.cohort, values_in, vertex.context.depth + 1).stretches()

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

    def _enter(self, context: Context, outer: _Frame) -> _Frame:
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
                fixed[name] = evaluate(number, outer.values)
        parameters = self.tree.parameters
        for name, parameter in parameters.declared.items() if context.depth > 1 else ():
            if name not in fixed:
                check_cells(_shapes(fixed, parameters.closure(parameter.needs)), parameter.place)
        values = parameters.resolve(fixed)
        if timed:
            settled = fixed.keys() - timed
            values = {
                name: value
                for name, value in values.items()
                if name in settled or timed.isdisjoint(parameters.closure(frozenset([name])))
            }
        return _Frame(fixed, values, frozenset(timed))

    def _draw(self, context: Context, values: Values) -> "Grid":
        from bayesdec_cli.model.discretise import Grid, Mesh, discretise

        node = context.drawn
        assert node is not None
        assert node.distribution is not None
        mesh = (self.mesh or Mesh()).of(node.name, node.points)
        shape = check_cells([(1,), *_shapes(values, node.distribution.names)], node.place)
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
            own = discretise(distribution, mesh)
            grid = self._seen_grid(context.marks[node.name], distribution, own)
        else:
            # One event is often written out under each of many options.
            key = node.name, node.distribution.text, mesh, context.parent
            if key not in self._alike:
                grid = discretise(distribution, mesh)
                if not node.points:
                    grid = self.tree.jumps.met(node.name, grid, distribution, values)
                self._alike[key] = grid
            grid = self._alike[key]
        points, p = (widened(array, context.depth - 1) for array in grid[:2])
        return grid._replace(points=points, p=p)

    def _on_lattice(
        self, context: Context, distribution: "Distribution", mesh: "Mesh"
    ) -> "Grid | None":
        """The first of some draws with no decision between them carries a lattice on its axis.

        The others then have one point each, whose value varies along that axis.
        """
        node = context.drawn
        assert node is not None
        if not mesh.joint or node.points or node.name in {*mesh.apart, *self.pinned}:
            return None
        from bayesdec_cli.model.lattice import on_lattice

        carrier = context
        for later, draw in pairwise(reversed(context.draws)):
            if draw.seen and draw.next is not later:
                break
            if self.grids[draw].grain:
                carrier = draw
        if carrier is context and not (context.next if context.seen else context.height):
            return None
        index = np.arange(mesh.count).reshape(-1, *[1] * carrier.depth)
        check_cells([index.shape, distribution.batch_shape], node.place)
        grid = on_lattice(distribution, index, mesh.count, context.height)
        if carrier is context:
            return grid._replace(p=np.full(index.shape, grid.grain))
        points = widened(grid.points[None], context.depth - 1)
        return grid._replace(points=points, p=np.ones((1,) * points.ndim))


def _shapes(values: Values, names: Iterable[str]) -> list[tuple[int, ...]]:
    return [np.shape(values[name]) for name in names if name in values]


def _shape(constants: Array, values: list[Value]) -> tuple[int, ...]:
    return common_shape([constants.shape[2:], *map(np.shape, values)])


def _added(constants: Array, cells: list[tuple[int, int, Value]]) -> Array:
    if not cells:
        return constants
    total = np.empty(constants.shape[:2] + _shape(constants, [value for _, _, value in cells]))
    total[...] = constants
    for branch, row, value in cells:
        total[branch, row] += value
    return total
