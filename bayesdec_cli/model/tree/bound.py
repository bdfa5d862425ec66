"""A tree's numbers at given parameter values, evaluated a layer at a time."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.model.amounts import OUTLAY
from bayesdec_cli.model.arrays import Array, Value, Values, batch_size
from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.model.expression import Expression, evaluate, names_of
from bayesdec_cli.model.problem import expressions_in
from bayesdec_cli.model.room import LARGEST
from bayesdec_cli.model.tree import Tree
from bayesdec_cli.model.tree.frames import Frames, SeenGrid, shapes_of
from bayesdec_cli.model.tree.graph import Context, Graph
from bayesdec_cli.model.tree.layers import Layer, check_cells, common_shape

if TYPE_CHECKING:
    from bayesdec_cli.model.discretise import Mesh


class Numbers(NamedTuple):
    """On a layer's branches. At a decision, `p` is 1 for each option that is open."""

    p: Array
    outlay: Array
    effect: Array


class Bound(Frames):
    """`weights` replaces the probabilities of some layers, once there is evidence."""

    def __init__(
        self,
        tree: Tree,
        graph: Graph,
        fixed: Values,
        mesh: "Mesh | None" = None,
        pinned: Values | None = None,
        seen_grid: SeenGrid | None = None,
    ) -> None:
        super().__init__(tree, fixed, mesh, pinned or {}, seen_grid)
        self.graph = graph
        self.weights: dict[int, Array] = {}
        self.varied = seen_grid is not None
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

    def uses(self) -> Iterator[tuple[Expression, Values]]:
        """Each formula below a continuous node, with the values that it is evaluated at."""
        for vertex in self.graph.vertices:
            node, here = vertex.node, vertex.context
            found: list[tuple[object, Context]] = [([node.p, node.distribution], here)]
            for branch, inner in zip(node.branches, vertex.inner, strict=True):
                found += [(branch.amounts, inner), (branch.settings, inner.parent or here)]
            for numbers, context in found:
                for formula in expressions_in(numbers) if context.depth else ():
                    yield formula, self.values_in(context)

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
                for block in self.cycle_blocks(vertex):
                    paid, gained = paid + block.outlay.sum(0), gained + block.effect.sum(0)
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
            # Paths that set other names share the very arrays that a row names.
            values = self.values_in(context)
            key = (*cells.cells, *[id(values.get(name)) for name in sorted(names_of(*cells.cells))])
            if key not in alike:
                with faults:
                    alike[key] = cells.bind(values)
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
        shapes = [shapes_of(self.values_in(context), names) for context, names in uses]
        check_cells(chain(*shapes), layer.vertices[0].node.place)

    def _value(self, expression: Expression, context: Context) -> Value:
        value = self._evaluated.get((expression, context))
        if value is None:
            value = expression(self.values_in(context))
            if self._keep:
                self._evaluated[expression, context] = value
        return value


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
