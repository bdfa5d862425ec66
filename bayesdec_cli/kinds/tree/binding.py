"""A tree's formulas, evaluated to arrays at a batch of parameter values, a layer at a time.

`PathValues` gives the value of every name on a path: parameters, `with`, the points of continuous
nodes and a cohort's cycle. `TreeArrays` evaluates each layer's probabilities and amounts with them.

Paths that set names in the same way, as all those of one step of a recombining lattice do, are
"peers" (see `graph.Context`). They are evaluated together, as an array [peer, case]. Taken one by
one, a lattice of 40 steps is 1.6 times as slow.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, pairwise
from math import prod
from operator import is_
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, batch_size
from bayesdec_cli.core.errors import LARGEST, Faults, ProblemError
from bayesdec_cli.core.expression import Expression, evaluate, names_of
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.tree.graph import BranchNumbers, Context, Graph, Index, Layer, Vertex
from bayesdec_cli.kinds.tree.model import DISCOUNT_SO_FAR, Tree
from bayesdec_cli.model.parts import UNDISCOUNTED, is_discounted, is_part
from bayesdec_cli.model.problem import OUTLAY, expressions_in
from bayesdec_cli.policy.choice import Chooser, Numbers
from bayesdec_cli.policy.staged import checked_shape, common_shape, widened

if TYPE_CHECKING:
    from bayesdec_cli.distributions.base import Distribution
    from bayesdec_cli.distributions.formula import Formula
    from bayesdec_cli.kinds.cohort.markov import CohortTotals
    from bayesdec_cli.kinds.cohort.schedule import ValuesIn
    from bayesdec_cli.policy.continuous.discretise import Grid, Mesh, Reading


# A discrete family takes only as many points as it has likely values, which are seldom more.
_FEW_VALUES = 100

# The grids of distributions that name nothing. A batch is folded on several meshes
# for its error, and so is the next batch, so finding quantiles anew would take a third of the time.
KnownGrids: TypeAlias = dict[tuple["Formula", "Mesh"], "Grid"]
# Some branches of some rows of a layer, and their values.
_Cells: TypeAlias = tuple[int | slice, Index, Value]


class _PathFrame(NamedTuple):
    """A context's `values`, which follow from `fixed`. The `timed` names await a cycle."""

    fixed: Values
    values: Values
    timed: frozenset[str] = frozenset()


class PathValues:
    """Continuous nodes get the points of `mesh`, or their median, unless `pinned` to a value.

    A `chooser` keeps the points that decisions see, since its policy speaks of them.
    """

    def __init__(
        self,
        tree: Tree,
        fixed: Values,
        mesh: "Mesh | None",
        pinned: Values,
        chooser: Chooser | None,
        known_grids: KnownGrids,
    ) -> None:
        self.tree = tree
        self.fixed = fixed
        self.mesh = mesh
        self.pinned = pinned
        self.values = tree.parameters.resolve(fixed)
        self.grids: dict[Context, Grid] = {}
        self.chooser = chooser
        self._known_grids = known_grids
        self._alike: dict[Hashable, Grid] = {}
        self._frames: dict[Context, _PathFrame] = {}

    def grid(self, vertex: Vertex) -> "Grid":
        """The points of a continuous node, along the first of the axes on its branch."""
        context = vertex.inner[0].draws[-1]
        self.values_in(context)
        return self.grids[context]

    def distribution(self, vertex: Vertex) -> "Distribution":
        """Of a continuous node, given the values on its path."""
        assert vertex.node.distribution is not None
        return vertex.node.distribution.bind(self.values_in(vertex.context))

    def points_above(self, layer: Layer) -> int:
        """The joint points of the continuous nodes on a layer's branches, used there or not."""
        context = layer.vertices[0].inner[0]
        if context.draws:
            self.values_in(context)
        return prod([len(self.grids[draw].points) for draw in context.draws])

    def in_cycles(self, vertex: Vertex) -> "ValuesIn":
        """The values at a Markov node, given those of the names that a cohort sets."""
        self.values_in(vertex.context)
        context, replayed = vertex.context, []
        while context.parent and self._frames[context].timed:
            replayed.append(context)
            context = context.parent
        outer = self._frames[context]

        def values_in(now: Values, checked: bool) -> Values:
            values = self.tree.parameters.resolve({**outer.values, **now}, checked)
            frame = _PathFrame({**outer.fixed, **now}, values)
            for inner in reversed(replayed):
                frame = self._enter(inner, frame, checked)
            return frame.values

        return values_in

    def values_in(self, context: Context) -> Values:
        """For it and all its peers. Those that it comes from are evaluated first, if need be."""
        due = [context.peers[0]]
        while due:
            if due[-1] in self._frames:
                due.pop()
            elif earlier := [at for at, _, _ in due[-1].sources if at not in self._frames]:
                due += earlier
            else:
                first = due.pop()
                self._frames[first] = self._enter(first, self._outer(first))
        return self._frames[context.peers[0]].values

    def values_among(self, context: Context, ranks: Index, names: Iterable[str]) -> Values:
        """At least those of `names`, for some of the peers of `context`."""
        values = self.values_in(context)
        if len(context.peers) == 1:
            return values
        return {name: _of_peers(values[name], ranks) for name in names if name in values}

    def _outer(self, first: Context) -> _PathFrame:
        """The frame of the parents of a context's peers, in the peers' order."""
        if (parent := first.parent) is None:
            return _PathFrame(self.fixed, self.values)
        if len(first.peers) == len(parent.peers) == 1:
            return self._frames[parent]
        fixed = dict(self.fixed)
        for name in parent.fingerprints.keys() - self._frames[parent.peers[0]].timed:
            parts = [self._frames[source].fixed[name] for source, _, _ in first.sources]
            if np.ndim(parts[0]) < 2 and all(part is parts[0] for part in parts):
                fixed[name] = parts[0]
                continue
            column = np.empty((len(first.peers), max(np.atleast_1d(x).shape[-1] for x in parts)))
            for part, (_, ranks, parents) in zip(parts, first.sources, strict=True):
                column[ranks] = _of_peers(part, parents)
            fixed[name] = column if len(column) > 1 else column[0]
        return _PathFrame(fixed, self.tree.parameters.resolve(fixed))

    def _enter(self, context: Context, outer: _PathFrame, checked: bool = True) -> _PathFrame:
        fixed, timed = dict(outer.fixed), set(outer.timed)
        if context.kept is not None:
            kept = context.kept | self.tree.cycle_names
            fixed = {**self.fixed, **{name: fixed[name] for name in fixed.keys() & kept}}
            timed &= kept
        elif context.drawn:
            if context not in self.grids:
                self.grids[context] = self._draw(context, outer.values)
            fixed[context.drawn.name] = self.grids[context].points
        for name, number in context.settings.items():
            missing = names_of(number) - outer.values.keys()
            if missing and self.tree.parameters.closure(missing) & (
                self.tree.cycle_names | outer.timed
            ):
                timed.add(name)
            else:
                timed.discard(name)
                fixed[name] = evaluate(number, outer.values, checked)
        parameters = self.tree.parameters
        for name, parameter in parameters.declared.items() if context.depth > 1 else ():
            if name not in fixed:
                checked_shape(
                    shapes_of(fixed, parameters.closure(parameter.needs)), parameter.place
                )
        values = parameters.resolve(fixed, checked)
        if timed:
            settled = fixed.keys() - timed
            values = {
                name: value
                for name, value in values.items()
                if name in settled or timed.isdisjoint(parameters.closure(frozenset([name])))
            }
        return _PathFrame(fixed, values, frozenset(timed))

    def _draw(self, context: Context, values: Values) -> "Grid":
        from bayesdec_cli.policy.continuous.discretise import Grid, Mesh

        node = context.drawn
        assert node is not None
        assert node.distribution is not None
        mesh = (self.mesh or Mesh()).of(node.name, node.points, context.seen)
        shape = checked_shape([(1,), *shapes_of(values, node.distribution.names)], node.place)
        distribution = node.distribution.bind(values)
        count = min(mesh.count, _FEW_VALUES) if distribution.discrete else mesh.count
        if self.mesh and (grid := self._on_lattice(context, distribution, self.mesh)):
            return grid
        if node.name not in self.pinned:
            checked_shape([(count, *[1] * context.depth), shape], node.place)
        if node.name in self.pinned:
            seen = np.reshape(self.pinned[node.name], (1, -1))
            grid = Grid(seen, np.ones((1, 1)), node.distribution.discrete)
        elif context.seen and self.chooser:
            grid = self._discretised(context, distribution, mesh, values)
        else:
            # One event is often written out under each of many options; this halves the time.
            key = node.name, node.distribution.text, mesh, context.parent
            if key not in self._alike:
                self._alike[key] = self._discretised(context, distribution, mesh, values)
            grid = self._alike[key]
        points, p = (widened(array, context.depth - 1) for array in grid[:2])
        return grid._replace(points=points, p=p)

    def _discretised(
        self, context: Context, distribution: "Distribution", mesh: "Mesh", values: Values
    ) -> "Grid":
        from bayesdec_cli.policy.continuous.discretise import adapted, discretise

        node = context.drawn
        assert node is not None
        assert node.distribution is not None
        if (grid := self._known_grids.get((node.distribution, mesh))) is None:
            grid = discretise(distribution, mesh)
            if not node.distribution.names:
                self._known_grids[node.distribution, mesh] = grid
        seen = None
        if context.seen and self.chooser:
            seen = self.chooser, Numbers(context.fingerprints[node.name])
        (grid,) = adapted(
            node.name,
            [grid],
            [distribution],
            mesh,
            values,
            None if node.points else self.tree.breakpoints,
            self._readings,
            seen,
        )
        return grid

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
        from bayesdec_cli.policy.continuous.qmc import index_grid, on_lattice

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
        checked_shape([index.shape, distribution.batch_shape], context.drawn.place)
        grid = on_lattice(distribution, index, mesh, context.height)
        if first is context:
            return grid._replace(p=p, grain=joint.grain)
        points = widened(grid.points[None], context.depth - 1)
        return grid._replace(points=points, p=np.ones((1,) * points.ndim))


def shapes_of(values: Values, names: Iterable[str]) -> list[tuple[int, ...]]:
    return [np.shape(values[name]) for name in names if name in values]


def _of_peers(value: Value, ranks: Index) -> Value:
    return value[ranks] if isinstance(value, np.ndarray) and value.ndim == 2 else value


class TreeArrays(PathValues):
    """`conditioned` replaces the probabilities of some layers, once there is evidence."""

    def __init__(
        self,
        tree: Tree,
        graph: Graph,
        fixed: Values,
        mesh: "Mesh | None" = None,
        pinned: Values | None = None,
        chooser: Chooser | None = None,
        known_grids: KnownGrids | None = None,
    ) -> None:
        known_grids = {} if known_grids is None else known_grids
        super().__init__(tree, fixed, mesh, pinned or {}, chooser, known_grids)
        self.graph = graph
        self.conditioned: dict[int, Array] = {}
        # A large batch would not fit in memory twice over; a cohort is slow to follow again.
        self._keep = batch_size(fixed) == 1
        self._numbers: dict[int, BranchNumbers] = {} if fixed or tree.draws else graph.base
        self._last_row: tuple[Sequence[object], Array] = (), np.ones(0)
        self._cohort_parts: dict[int, Mapping[str, Array]] = {}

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
                    if self.tree.channels and not layer.cohort:
                        self.parts(layer)
        faults.check()

    def numbers(self, layer: Layer) -> BranchNumbers:
        found = self._numbers.get(layer.index)
        if found is None:
            found = self._evaluate(layer)
            if self._keep or layer.kind == "markov":
                self._numbers[layer.index] = found
        p = self.conditioned.get(layer.index)
        return found if p is None else found._replace(p=p)

    def cohorts(self, layers: Iterable[Layer]) -> dict[int, BranchNumbers]:
        """The numbers of those layers that follow a cohort, which are always kept."""
        return {layer.index: self.numbers(layer) for layer in layers if layer.cohort}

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

    def loss(self, numbers: BranchNumbers) -> Array:
        if self.tree.willingness_to_pay is None:
            return numbers.outlay
        return numbers.outlay - self.worth * numbers.effect

    def probabilities(self, layer: Layer) -> Array:
        """`numbers(layer).p`, without evaluating the amounts of a batch."""
        if self._keep or layer.index in self.conditioned:
            return self.numbers(layer).p
        return self._probabilities(layer)

    def offered(self, layer: Layer) -> Array:
        """1 for each option that is open, whatever is given."""
        known = self._numbers.get(layer.index)
        return self._probabilities(layer) if known is None else known.p

    def _evaluate(self, layer: Layer) -> BranchNumbers:
        if layer.cohort:
            return self._cohort(layer)
        faults, p = Faults(), layer.p
        with faults:
            p = self._probabilities(layer)
        if layer.inner and layer.amounts:
            self._check_room(layer, [(one.context, one.expression.names) for one in layer.amounts])
        outlays: list[_Cells] = []
        effects: list[_Cells] = []
        for key, expression, context, branch, rows, ranks in layer.amounts:
            if is_part(key):
                continue
            with faults:
                value = self._value(expression, context, ranks)
                if key == "effect":
                    effects.append((branch, rows, value))
                else:
                    outlays.append((branch, rows, value if OUTLAY[key] > 0 else -value))
        faults.check()
        return BranchNumbers(p, _added(layer.outlay, outlays), _added(layer.effect, effects))

    def _probabilities(self, layer: Layer) -> Array:
        if layer.kind == "continuous":
            return layer.p * self.grid(layer.vertices[0]).p
        if not layer.chances:
            return layer.p
        uses = [(one.context, names_of(*one.cells.cells)) for one in layer.chances]
        if layer.inner:
            self._check_room(layer, uses)
        faults = Faults()
        found: list[_Cells] = []
        for (cells, context, rows, ranks), (_, names) in zip(layer.chances, uses, strict=True):
            with faults:
                p = self._evaluated_row(cells, self.values_among(context, ranks, names))
                found.append((slice(None), rows, widened(p, layer.inner + 1)))
        faults.check()
        p = _with_room(layer.p, found)
        for branches, rows, value in found:
            p[branches, rows] = value
        return p

    def _evaluated_row(self, row: ProbabilityRow, values: Values) -> Array:
        """Layer after layer often has the same probabilities, so the last are remembered."""
        inputs = [*row.cells, *map(values.get, sorted(names_of(*row.cells)))]
        last, p = self._last_row
        if len(last) != len(inputs) or not all(map(is_, last, inputs)):
            self._last_row = inputs, (p := row.bind(values))
        return p

    def followed(
        self, vertex: Vertex, itemised: bool, weights: Array | None = None
    ) -> "CohortTotals":
        """A Markov node's cohort. With `weights` for the points above it, its trace is kept."""
        from bayesdec_cli.kinds.cohort.markov import simulate_cohort

        assert vertex.node.cohort is not None
        values_in, ndim = self.in_cycles(vertex), vertex.context.depth + 1
        found = simulate_cohort(
            vertex.node.cohort, values_in, ndim, not self.fixed, itemised, weights
        )
        if (scale := self.values_in(vertex.context).get(DISCOUNT_SO_FAR)) is None:
            return found
        parts = {key: x * scale if is_discounted(key) else x for key, x in found.parts.items()}
        return found._replace(outlay=found.outlay * scale, effect=found.effect * scale, parts=parts)

    def _cohort(self, layer: Layer) -> BranchNumbers:
        found = self.followed(layer.vertices[0], self.tree.itemised)
        if self.tree.itemised:
            self._cohort_parts[layer.index] = found.parts
        outlay, effect = layer.outlay + found.outlay, layer.effect + found.effect
        return BranchNumbers(layer.p, outlay, effect, found.cells, found.steps)

    def parts(self, layer: Layer) -> dict[str, Array]:
        """Each of the tree's `channels` on a layer's branches."""
        nothing = np.zeros(layer.outlay.shape)
        found = dict.fromkeys(self.tree.channels, nothing)
        if layer.cohort:
            parts = self._cohort_parts.pop(layer.index, None)
            parts = parts or self.followed(layer.vertices[0], itemised=True).parts
            return found | {name: nothing + x for name, x in parts.items() if name in found}
        cells: dict[str, list[_Cells]] = defaultdict(list)
        for key, expression, context, branch, rows, ranks in layer.amounts:
            if is_part(key):
                cells[key].append((branch, rows, self._value(expression, context, ranks)))
        for key, some in cells.items():
            found[key] = _added(nothing, some)
            if UNDISCOUNTED + key in found.keys() - cells.keys():
                found[UNDISCOUNTED + key] = found[key]
        return found

    def _check_room(self, layer: Layer, uses: Iterable[tuple[Context, Iterable[str]]]) -> None:
        shapes = [shapes_of(self.values_in(context), names) for context, names in uses]
        checked_shape(chain(*shapes), layer.place)

    def _value(self, expression: Expression, context: Context, ranks: Index) -> Value:
        return expression(self.values_among(context, ranks, expression.names))


def _with_room(constants: Array, cells: Sequence[_Cells]) -> Array:
    """A copy of `constants` with the axes and the cases that `cells` need, if there are any."""
    if not cells:
        return constants
    shapes = [np.shape(value)[2 - constants.ndim :] for _, _, value in cells]
    wider = np.empty(constants.shape[:2] + common_shape([constants.shape[2:], *shapes]))
    wider[...] = constants
    return wider


def _added(constants: Array, cells: Sequence[_Cells]) -> Array:
    total = _with_room(constants, cells)
    for branches, rows, value in cells:
        total[branches, rows] += value
    return total
