"""An influence diagram: chance, decision and value nodes, each with its parents."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.model.amounts import OUTLAY
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.errors import Faults, Limit, Place, ProblemError
from bayesdec_cli.model.expression import Number, evaluate, names_of
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.probabilities import Row
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.room import CELLS, LARGEST

if TYPE_CHECKING:
    from bayesdec_cli.model.discretise import Grid
    from bayesdec_cli.model.distributions.base import Distribution
    from bayesdec_cli.model.jumps import Jumps

# numpy has room for 64 axes.
AXES = Limit("nodes in one table of a diagram", 60)

# A state of each of the first parents; one that has a distribution is never split.
Index: TypeAlias = tuple[int | slice, ...]

# Gives each of a node's distributions a grid, all on the same points.
Discretiser: TypeAlias = Callable[["Node", Sequence["Distribution"]], Sequence["Grid"]]


class Entry(NamedTuple):
    """A number, a row or a distribution's formula, which holds for all later parents' states.

    `needs` are the nodes whose values it names, itself or through parameters.
    """

    at: Index
    cell: Any
    needs: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Node:
    """`parents` are indices of nodes, and `entries` the tables by their keys in the file.

    A value node has no `states`, nor has a chance node with a distribution, which `points` may
    tell how finely to divide. `numbers` are the states' values, where each is a number.
    A node on a lattice has a `seat`: its carrier, which has no entries, and its dimension.
    """

    name: str
    kind: Literal["chance", "decision", "value"]
    place: Place
    states: Names | None = None
    numbers: Sequence[float] | None = None
    parents: tuple[int, ...] = ()
    entries: Mapping[str, Sequence[Entry]] = field(default_factory=dict)
    points: int | None = None
    seat: tuple[int, int] | None = None

    @property
    def distributed(self) -> bool:
        return self.kind == "chance" and self.states is None

    @cached_property
    def cells(self) -> list[Any]:
        """Every number or distribution's formula in its tables."""
        found = [entry.cell for table in self.entries.values() for entry in table]
        return [cell for row in found for cell in row.cells] if "p" in self.entries else found

    @cached_property
    def names(self) -> frozenset[str]:
        """The parameters and nodes that its tables name."""
        if self.distributed:
            return frozenset().union(*[formula.names for formula in self.cells])
        return names_of(*self.cells)

    @cached_property
    def blank_rows(self) -> list[Entry]:
        """The rows of zeros, which stand for parents' states that cannot occur."""
        return [entry for entry in self.entries.get("p", ()) if _is_blank(entry.cell)]


class BoundDiagram(NamedTuple):
    """A diagram's numbers by node; each batch axis has length one where nothing varies.

    `tables` holds P [state, *parents, batch] for a chance node, and the loss [*parents, batch]
    for a value node: its `outlays`, less its `effects` at the willingness to pay. `sizes` counts
    states, and `grids` has the points that stand for each distribution.
    """

    tables: dict[int, Array]
    outlays: dict[int, Array]
    effects: dict[int, Array]
    sizes: dict[int, int]
    grids: dict[int, "Grid"]
    values: Values


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Diagram(Problem):
    """`nodes` are in declared order. `order` puts each after its parents and earlier decisions.

    `open_order` says that only the declared order settles which decision comes first.
    """

    kind = "diagram"
    engine = "diagram"

    nodes: Sequence[Node]
    order: Sequence[int]
    open_order: bool = False
    limited: bool = False
    willingness_to_pay: Number | None = None

    @cached_property
    def names(self) -> Names:
        return Names("node", [node.name for node in self.nodes])

    @cached_property
    def decisions(self) -> tuple[int, ...]:
        return tuple(at for at in self.order if self.nodes[at].kind == "decision")

    @cached_property
    def stages(self) -> dict[int, int]:
        """For each node that ever is known, the number of decisions taken before it is."""
        stages: dict[int, int] = {}
        for stage, decision in enumerate(self.decisions):
            for parent in self.nodes[decision].parents:
                stages.setdefault(parent, stage)
            stages[decision] = stage + 1
        return stages

    @cached_property
    def jumps(self) -> "Jumps":
        from bayesdec_cli.model.jumps import Jumps

        return Jumps([cell for node in self.nodes for cell in node.cells], self.parameters)

    def bind(self, fixed: Values, discretiser: Discretiser | None = None) -> BoundDiagram:
        """Without a `discretiser`, the median stands for each distribution."""
        bound = BoundDiagram({}, {}, {}, {}, {}, self.parameters.resolve(fixed))
        faults = Faults()
        for at in self.order:
            node = self.nodes[at]
            if node.states is not None:
                bound.sizes[at] = len(node.states)
            if node.seat:
                self._bind_rider(at, node.seat, bound)
            elif node.kind != "decision" and all(parent in bound.sizes for parent in node.parents):
                with faults:
                    if node.kind == "value":
                        self._bind_amounts(at, bound)
                    elif node.distributed:
                        self._bind_distribution(at, bound, discretiser or _medians)
                    else:
                        self._bind_rows(at, bound)
        faults.check()
        return bound

    def _bind_amounts(self, at: int, bound: BoundDiagram) -> None:
        node = self.nodes[at]
        shape = self._shape(node, bound)
        outlay = np.zeros((*shape, 1))
        for key in node.entries:
            cells = [(e.at, evaluate(e.cell, known)) for e, known in self._cells(node, key, bound)]
            table = _filled(node, shape, cells)
            if max(table.max(), -table.min()) > LARGEST:
                raise ProblemError(f"{key} of '{node.name}' is too large to add up", node.place)
            if key == "effect":
                bound.effects[at] = table
            else:
                outlay = outlay + OUTLAY[key] * table
        bound.tables[at] = bound.outlays[at] = outlay
        if at in bound.effects and self.willingness_to_pay is not None:
            worth = evaluate(self.willingness_to_pay, bound.values)
            bound.tables[at] = outlay - worth * bound.effects[at]

    def _bind_rows(self, at: int, bound: BoundDiagram) -> None:
        node = self.nodes[at]
        shape = (bound.sizes[at], *self._shape(node, bound))
        faults = Faults()
        rows = []
        for entry, known in self._cells(node, "p", bound):
            with faults:
                # Any row will do where the parents' states cannot occur.
                p = np.eye(1, shape[0])[0] if _is_blank(entry.cell) else entry.cell.bind(known)
                rows.append(((slice(None), *entry.at), _spread(p, entry, node)))
        faults.check()
        bound.tables[at] = _filled(node, shape, rows)

    def _bind_distribution(self, at: int, bound: BoundDiagram, discretiser: Discretiser) -> None:
        node = self.nodes[at]
        shape = self._shape(node, bound)
        cells = list(self._cells(node, "chance", bound)) if node.entries else []
        grids = discretiser(node, [entry.cell.bind(known) for entry, known in cells])
        rows = [
            ((slice(None), *entry.at), _spread(grid.p, entry, node))
            for (entry, _), grid in zip(cells, grids, strict=False)
        ]
        bound.tables[at] = _filled(node, (len(grids[0].p), *shape), rows) if rows else grids[0].p
        bound.grids[at], bound.sizes[at] = grids[0], len(grids[0].p)

    def _bind_rider(self, at: int, seat: tuple[int, int], bound: BoundDiagram) -> None:
        from bayesdec_cli.model.lattice import on_lattice

        node, name, count = self.nodes[at], self.nodes[seat[0]].name, bound.sizes[seat[0]]
        shape = self._shape(node, bound)
        grids = [
            (entry.at, on_lattice(entry.cell.bind(known), np.asarray(known[name]), count, seat[1]))
            for entry, known in self._cells(node, "chance", bound)
        ]
        points = _filled(node, shape, [(index, grid.points) for index, grid in grids])
        wildest = max((grid for _, grid in grids), key=lambda grid: (grid.heavy, grid.endless))
        bound.grids[at] = wildest._replace(points=points)

    def _shape(self, node: Node, bound: BoundDiagram) -> tuple[int, ...]:
        shape = tuple(bound.sizes[parent] for parent in node.parents)
        check_cells(prod(shape), node)
        AXES.check(len(shape) + 1, node.place)
        return shape

    def _cells(self, node: Node, key: str, bound: BoundDiagram) -> Iterator[tuple[Entry, Values]]:
        """Each entry, with the values of the nodes that it names along their own axes."""
        for entry in node.entries[key]:
            named = {}
            for parent in entry.needs:
                other = self.nodes[parent]
                axes = other.parents if other.seat else (parent,)
                numbers = bound.grids[parent].points if other.distributed else other.numbers
                order = [axes.index(v) for v in node.parents if v in axes]
                shape = [bound.sizes[v] if v in axes else 1 for v in node.parents]
                index = [
                    state if v in axes or isinstance(state, slice) else 0
                    for v, state in zip(node.parents, entry.at, strict=False)
                ]
                table = np.transpose(numbers, [*order, -1]) if other.seat else np.asarray(numbers)
                named[other.name] = table.reshape(*shape, -1)[tuple(index)]
            known = self.parameters.resolve({**bound.values, **named}) if named else bound.values
            yield entry, known


def check_cells(cells: int, node: Node, hint: str | None = None) -> None:
    split = "; a sum can be split among several nodes" if node.kind == "value" else ""
    CELLS.check(cells, node.place, hint or f"give '{node.name}' fewer parents or states{split}")


def blank_row_error(row: Row) -> ProblemError:
    hint = "a row of zeros is allowed only for states of the parents that cannot occur"
    return ProblemError(f"{row.what} adds up to 0, not 1", row.place, hint)


def _is_blank(row: Row) -> bool:
    return all(cell == 0.0 for cell in row.cells)


def _medians(node: Node, distributions: Sequence["Distribution"]) -> Sequence["Grid"]:
    from bayesdec_cli.model.discretise import Mesh, common_grids

    return common_grids(distributions, Mesh())


def _spread(p: Array, entry: Entry, node: Node) -> Array:
    """`p` [state, ...] with an axis for each parent that `entry` leaves open, and the batch."""
    axes = len(node.parents) - sum(type(state) is int for state in entry.at) + 1
    return p.reshape(len(p), *[1] * (axes + 1 - p.ndim), *p.shape[1:])


def _filled(node: Node, shape: tuple[int, ...], cells: Sequence[tuple[Index, Any]]) -> Array:
    batch = max([c.shape[-1] for _, c in cells if type(c) is np.ndarray and c.ndim], default=1)
    check_cells(prod(shape) * batch, node)
    table = np.empty((*shape, batch))
    for at, cell in cells:
        table[at] = cell
    return table
