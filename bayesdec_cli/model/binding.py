"""A diagram's tables at given parameter values."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from bayesdec_cli.model.amounts import OUTLAY
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.diagram import Diagram, Entry, Index, Node, check_cells
from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.model.expression import Expression, evaluate
from bayesdec_cli.model.problem import expressions_in
from bayesdec_cli.model.room import AXES, LARGEST

if TYPE_CHECKING:
    from bayesdec_cli.model.discretise import Grid
    from bayesdec_cli.model.distributions.base import Distribution

# Gives each of a node's distributions a grid, all on the same points.
Discretiser: TypeAlias = Callable[[Node, Sequence["Distribution"]], Sequence["Grid"]]


class BoundDiagram:
    """A diagram's numbers by node; each batch axis has length one where nothing varies.

    `tables` holds P [state, *parents, batch] for a chance node, and the loss [*parents, batch]
    for a value node: its `outlays`, less its `effects` at the willingness to pay. `sizes` counts
    states, and `grids` has the points that stand for each distribution.
    """

    def __init__(self, problem: Diagram, fixed: Values, discretiser: Discretiser | None) -> None:
        self.problem = problem
        self.values = problem.parameters.resolve(fixed)
        self.tables: dict[int, Array] = {}
        self.outlays: dict[int, Array] = {}
        self.effects: dict[int, Array] = {}
        self.sizes: dict[int, int] = {}
        self.grids: dict[int, Grid] = {}
        faults = Faults()
        for at in problem.order:
            node = problem.nodes[at]
            if node.states is not None:
                self.sizes[at] = len(node.states)
            if node.on_lattice:
                self._sample(at, node, *node.on_lattice)
            elif node.kind != "decision" and all(parent in self.sizes for parent in node.parents):
                with faults:
                    if node.kind == "value":
                        self._add_up(at, node)
                    elif node.distributed:
                        self._divide(at, node, discretiser or _medians)
                    else:
                        self.tables[at] = self._table(node, "p")
        faults.check()

    def uses(self) -> Iterator[tuple[Expression, Values]]:
        """Each formula that names a node, with the values that it is evaluated at."""
        for node in self.problem.nodes:
            for key in node.entries:
                for entry, known in self._cells(node, key):
                    if entry.needs:
                        yield from ((formula, known) for formula in expressions_in(entry.cell))

    def _add_up(self, at: int, node: Node) -> None:
        tables = {key: self._table(node, key) for key in node.entries}
        outlays = [sign * tables[key] for key, sign in OUTLAY.items() if key in tables]
        outlay = reduce(np.add, outlays) if outlays else np.zeros_like(tables["effect"])
        self.tables[at] = self.outlays[at] = outlay
        if "effect" in tables:
            worth = evaluate(self.problem.willingness_to_pay or 0.0, self.values)
            self.tables[at], self.effects[at] = outlay - worth * tables["effect"], tables["effect"]

    def _table(self, node: Node, key: str) -> Array:
        if key in node.constants:
            return node.constants[key]
        table = self._rows(node) if key == "p" else self._amounts(node, key)
        if not node.names and all(self.problem.nodes[parent].states for parent in node.parents):
            node.constants[key] = table
        return table

    def _amounts(self, node: Node, key: str) -> Array:
        shape = self._shape(node)
        cells = [(entry.at, evaluate(entry.cell, known)) for entry, known in self._cells(node, key)]
        table = _filled(node, shape, cells)
        if max(table.max(), -table.min()) > LARGEST:
            raise ProblemError(f"{key} of '{node.name}' is too large to add up", node.place)
        return table

    def _rows(self, node: Node) -> Array:
        count = len(node.states or ())
        shape = (count, *self._shape(node))
        faults = Faults()
        rows = []
        for entry, known in self._cells(node, "p"):
            with faults:
                # Any row will do where the parents' states cannot occur.
                p = np.eye(1, count)[0] if entry.blank else entry.cell.bind(known)
                rows.append(_row(p, entry, node))
        faults.check()
        return _filled(node, shape, rows)

    def _divide(self, at: int, node: Node, discretiser: Discretiser) -> None:
        from bayesdec_cli.model.qmc import index_grid

        shape = self._shape(node)
        if node.entries:
            cells = list(self._cells(node, "chance"))
            grids = discretiser(node, [entry.cell.bind(known) for entry, known in cells])
            rows = [_row(grid.p, cell[0], node) for cell, grid in zip(cells, grids, strict=True)]
            self.grids[at] = grids[0]
            self.tables[at] = _filled(node, (len(grids[0].p), *shape), rows)
        else:
            places = [other.on_lattice for other in self.problem.nodes if other.on_lattice]
            self.grids[at] = index_grid(
                self.problem.lattice, tuple(j for on, j in places if on == at)
            )
            self.tables[at] = self.grids[at].p
        self.sizes[at] = len(self.tables[at])

    def _sample(self, at: int, node: Node, index_node: int, dimension: int) -> None:
        from bayesdec_cli.model.qmc import on_lattice

        shape, mesh, grids = self._shape(node), self.problem.lattice, []
        assert mesh is not None
        for entry, known in self._cells(node, "chance"):
            index = np.asarray(known[self.problem.nodes[index_node].name])
            grids.append((entry.at, on_lattice(entry.cell.bind(known), index, mesh, dimension)))
        points = _filled(node, shape, [(where, grid.points) for where, grid in grids])
        wildest = max((grid for _, grid in grids), key=lambda grid: (grid.heavy, grid.endless))
        self.grids[at] = wildest._replace(points=points)

    def _shape(self, node: Node) -> tuple[int, ...]:
        shape = tuple(self.sizes[parent] for parent in node.parents)
        check_cells(prod(shape), node)
        AXES.check(len(shape), node.place, f"give '{node.name}' fewer parents")
        return shape

    def _cells(self, node: Node, key: str) -> Iterator[tuple[Entry, Values]]:
        """Each entry, with the values of the nodes that it names along their own axes."""
        resolve = self.problem.parameters.resolve
        for entry in node.entries[key]:
            named = {self.problem.nodes[v].name: self._value(v, node, entry) for v in entry.needs}
            yield entry, resolve({**self.values, **named}) if named else self.values

    def _value(self, at: int, child: Node, entry: Entry) -> Array:
        node = self.problem.nodes[at]
        axes = node.parents if node.on_lattice else (at,)
        table = self.grids[at].points if node.distributed else np.array(node.numbers)[:, None]
        table = table.transpose(*[axes.index(v) for v in child.parents if v in axes], -1)
        shape = [self.sizes[v] if v in axes else 1 for v in child.parents]
        index = [
            state if v in axes or isinstance(state, slice) else 0
            for v, state in zip(child.parents, entry.at, strict=False)
        ]
        return table.reshape(*shape, -1)[tuple(index)]


def _medians(node: Node, distributions: Sequence["Distribution"]) -> Sequence["Grid"]:
    from bayesdec_cli.model.discretise import Mesh, common_grids

    return common_grids(distributions, Mesh())


def _row(p: Array, entry: Entry, node: Node) -> tuple[Index, Array]:
    """Where `p` [state, ...] goes, and it with an axis for each parent that `entry` leaves open."""
    axes = len(node.parents) - sum(type(state) is int for state in entry.at) + 1
    return (slice(None), *entry.at), p.reshape(len(p), *[1] * (axes + 1 - p.ndim), *p.shape[1:])


def _filled(node: Node, shape: tuple[int, ...], cells: Sequence[tuple[Index, Any]]) -> Array:
    batch = max([c.shape[-1] for _, c in cells if type(c) is np.ndarray and c.ndim], default=1)
    check_cells(prod(shape) * batch, node)
    table = np.empty((*shape, batch))
    for at, cell in cells:
        table[at] = cell
    return table
