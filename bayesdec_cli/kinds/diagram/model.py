"""An influence diagram (Howard and Matheson, 1984): chance, decision and value nodes with parents.

`Diagram` is the file as it was read, with formulas in its tables. `DiagramArrays` evaluates them at
a batch of parameter values, with a grid of points for each continuous node. A mesh may first change
the diagram's shape: `on_mesh` puts nodes on a shared lattice, or lets their points follow others'.

The file does not list the states of a node written `0..capacity` or `is: EXPRESSION`. The first has
the whole numbers between its ends, and the second the values that its expression can reach. Both
may follow the parameters, so `relisted` finds them again at other values.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import chain, count
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, distinct, to_digits
from bayesdec_cli.core.errors import (
    AXES,
    CELLS,
    LARGEST,
    Faults,
    Limit,
    Place,
    ProblemError,
    listing,
)
from bayesdec_cli.core.expression import Number, evaluate, failing_case, first_where, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import ROUNDED, ProbabilityRow
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.model.correlation import Pair
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.parts import is_part
from bayesdec_cli.model.problem import OUTLAY, DecisionNode, Problem, expressions_in
from bayesdec_cli.policy.continuous.breakpoints import Breakpoints, Use
from bayesdec_cli.policy.continuous.discretise import Grid, Mesh, common_grids
from bayesdec_cli.policy.continuous.qmc import index_grid, on_lattice

STATES = Limit("values of one node, from '0..N' or 'is'", 100_000)
# A value this small beside a node's largest is what rounding left of zero.
_CANCELLED = 1e-12

# A state of each of the first parents; one that has a distribution is never split.
Index: TypeAlias = tuple[int | slice, ...]


class Entry(NamedTuple):
    """A number, a row or a distribution's formula, which holds for all later parents' states.

    `needs` are the nodes whose values it names, itself or through parameters.
    """

    at: Index
    cell: Any
    needs: tuple[int, ...] = ()

    @property
    def blank(self) -> bool:
        return all(cell == 0.0 for cell in self.cell.cells)


@dataclass(frozen=True, eq=False)
class DiagramNode:
    """`parents` are indices of nodes, and `entries` the tables by their keys in the file.

    A value node has no `states`, nor has a chance node with a distribution, which `points` may
    tell how finely to divide. `numbers` are the states' values, where each is a number.
    A node on a lattice has `on_lattice`: its index node, which has no entries, and its dimension.
    The points of a `conditional` node vary with its parents.

    A node written `low..high` has those `ends`; as a chance node it has rows under `p`, or one
    formula for all its outcomes under `each`. A `determined` node was written with `is`. It is a
    chance node with one sure outcome, given under `is`, or under `chance` if a parent has a
    distribution.
    """

    name: str
    kind: Literal["chance", "decision", "value"]
    place: Place
    states: Names | None = None
    numbers: Sequence[float] | None = None
    parents: tuple[int, ...] = ()
    entries: Mapping[str, Sequence[Entry]] = field(default_factory=dict)
    points: int | None = None
    on_lattice: tuple[int, int] | None = None
    conditional: bool = False
    description: str = ""
    ends: tuple[Number, Number] | None = None
    determined: bool = False
    # The amount of which it is one period's share, where periods are written out.
    part: str | None = None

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
        if "chance" in self.entries:
            return frozenset().union(*[formula.names for formula in self.cells])
        return names_of(*self.cells, *self.ends or ())

    def channel(self, key: str) -> str:
        """The outcome channel of one of a value node's tables. The node is a part of the whole."""
        return key if is_part(key) else f"{key}.{self.part or self.name}"

    def without(
        self,
        gone: Container[int],
        instead: Iterable[int],
        needs: Callable[[Sequence[int]], Iterable[int]],
    ) -> "DiagramNode":
        """With other parents `instead` of those that are `gone`, and its entries' `needs`."""

        def rewired(entry: Entry) -> Entry:
            at = tuple(s for s, v in zip(entry.at, self.parents, strict=False) if v not in gone)
            return Entry(at, entry.cell, tuple(dict.fromkeys(needs(entry.needs))))

        entries = {key: [*map(rewired, table)] for key, table in self.entries.items()}
        parents = dict.fromkeys([*(v for v in self.parents if v not in gone), *instead])
        return replace(self, parents=tuple(parents), entries=entries)

    @cached_property
    def blank_rows(self) -> list[Entry]:
        """The rows of zeros, which stand for parents' states that cannot occur."""
        return [entry for entry in self.entries.get("p", ()) if entry.blank]


def decision_nodes(nodes: Iterable[DiagramNode]) -> dict[str, DecisionNode]:
    decisions = (node for node in nodes if node.kind == "decision")
    return {n.name: DecisionNode(n.states.all, n.description) for n in decisions if n.states}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Diagram(Problem):
    """`nodes` are in declared order. `order` puts each after its parents and earlier decisions.

    `open_order` says that only the declared order settles which decision comes first.
    The nodes that `correlation` joins were written with the distributions `marginals`.
    """

    kind = "diagram"

    nodes: Sequence[DiagramNode]
    order: Sequence[int]
    open_order: bool = False
    limited: bool = False
    lattice: Mesh | None = None
    correlation: Sequence[Pair] = ()
    marginals: Mapping[str, Formula] = field(default_factory=dict)
    # Whether an elimination carries its `channels`.
    itemised: bool = False

    @cached_property
    def channels(self) -> list[str]:
        """The parts of its amounts, and its tallies."""
        amounts = (node for node in self.nodes if node.kind == "value")
        return list(dict.fromkeys(node.channel(key) for node in amounts for key in node.entries))

    @cached_property
    def names(self) -> Names:
        return Names("node", [node.name for node in self.nodes])

    @cached_property
    def decisions(self) -> tuple[int, ...]:
        return tuple(at for at in self.order if self.nodes[at].kind == "decision")

    def decision_nodes(self) -> dict[str, DecisionNode]:
        return decision_nodes(self.nodes[at] for at in self.decisions)

    @cached_property
    def stages(self) -> dict[int, int]:
        """For each node that ever is known, the number of decisions taken before it is."""
        stages: dict[int, int] = {}
        for stage, decision in enumerate(self.decisions):
            for parent in self.nodes[decision].parents:
                stages.setdefault(parent, stage)
            stages[decision] = stage + 1
        return stages

    def affected(self, known: Collection[int] = ()) -> set[int]:
        """The decisions that are not `known`, and the unknown nodes that they bear on."""
        found = {at for at in self.decisions if at not in known}
        for at in self.order:
            if at not in known and not found.isdisjoint(self.nodes[at].parents):
                found.add(at)
        return found

    @cached_property
    def breakpoints(self) -> Breakpoints:
        continuous = frozenset(node.name for node in self.nodes if node.distributed)
        numbers = {node.name: node.numbers for node in self.nodes if node.numbers}
        return Breakpoints(self.expressions(), self.parameters, continuous, numbers)

    @cached_property
    def tabulated(self) -> frozenset[int]:
        """The nodes whose states are fixed, because some table has a cell for each."""
        return frozenset(
            parent
            for node in self.nodes
            for table in node.entries.values()
            for entry in table
            for parent, state in zip(node.parents, entry.at, strict=False)
            if isinstance(state, int)
        )

    @cached_property
    def shaped_by(self) -> frozenset[str]:
        """The parameters on which the states of some node depend."""
        found = [node.names for node in self.nodes if "is" in node.entries]
        found += [names_of(*node.ends) for node in self.nodes if node.ends]
        named = self.parameters.closure(frozenset().union(*found))
        return named.intersection(self.parameters.declared)

    @cached_property
    def continuous(self) -> bool:
        return any(node.distributed for node in self.nodes)

    @cached_property
    def most_together(self) -> int:
        """The most parents with a distribution that one node has."""
        return max(sum(self.nodes[v].distributed for v in node.parents) for node in self.nodes)

    @cached_property
    def for_checking(self) -> "Diagram":
        """The diagram that is checked: where too many nodes meet, they share one point."""
        if self.most_together <= AXES.most // 2:
            return self
        return _on_lattice(self, Mesh(1))

    def bind(self, fixed: Values, discretiser: "Discretiser | None" = None) -> "DiagramArrays":
        """Without a `discretiser`, the median stands for each distribution."""
        return DiagramArrays(self if discretiser else self.for_checking, fixed, discretiser)


def check_node_cells(cells: int, node: DiagramNode, hint: str | None = None) -> None:
    split = "; a sum can be split among several nodes" if node.kind == "value" else ""
    CELLS.check(cells, node.place, hint or f"give '{node.name}' fewer parents or states{split}")


def whole_ends(node: DiagramNode, values: Values) -> tuple[Array, Array]:
    """The first and the last whole number of a node written `low..high`, as [batch]."""
    assert node.ends is not None
    low, high = (np.atleast_1d(to_digits(evaluate(end, values))) for end in node.ends)
    low, high = np.broadcast_arrays(np.ceil(low), np.floor(high))
    if (empty := low > high).any():
        case = failing_case(empty, names_of(*node.ends), values)
        message = f"no whole number lies between the ends of '{node.name}'{case}"
        raise ProblemError(message, node.place, "write the lower end first", cases=empty)
    return low, high


def _equalised(values: Array) -> Array:
    """`values` [value, batch], with those that differ only by rounding made equal."""
    sizes = np.abs(values)
    return to_digits(np.where(sizes < _CANCELLED * sizes.max(axis=0), 0.0, values))


def blank_row_error(row: ProbabilityRow) -> ProblemError:
    hint = "a row of zeros is allowed only for states of the parents that cannot occur"
    return ProblemError(f"{row.what} adds up to 0, not 1", row.place, hint)


# Gives each of a node's distributions a grid, all on the same points, at some values of names.
Discretiser: TypeAlias = Callable[[DiagramNode, Sequence[Distribution], Values], Sequence[Grid]]


class DiagramArrays:
    """A diagram's numbers by node; each batch axis has length one where nothing varies.

    `tables` holds P [state, *parents, batch] for a chance node, and the loss [*parents, batch]
    for a value node: its `outlays`, less its `effects` at the willingness to pay. `sizes` counts
    states, and `grids` has the points that stand for each distribution. `numbers` [state, batch]
    are the values of the nodes whose states follow the parameters.
    """

    def __init__(self, problem: Diagram, fixed: Values, discretiser: Discretiser | None) -> None:
        self.problem = problem
        self.values = problem.parameters.resolve(fixed)
        self.tables: dict[int, Array] = {}
        self.outlays: dict[int, Array] = {}
        self.effects: dict[int, Array] = {}
        self.sizes: dict[int, int] = {}
        self.grids: dict[int, Grid] = {}
        self.numbers: dict[int, Array] = {}
        faults = Faults()
        for at in problem.order:
            node = problem.nodes[at]
            if node.states is not None:
                self.sizes[at] = len(node.states)
            if node.ends:
                self._hold_to_ends(at, node)
            if node.on_lattice:
                self._sample(at, node, *node.on_lattice)
            elif node.kind != "decision" and all(parent in self.sizes for parent in node.parents):
                with faults:
                    if node.kind == "value":
                        self._add_up(at, node)
                    elif node.distributed:
                        self._divide(at, node, discretiser or _medians)
                    elif node.determined:
                        self._determine(at, node)
                    elif "each" in node.entries:
                        self.tables[at] = self._by_formula(node)
                    else:
                        self.tables[at] = self._rows(node)
        faults.check()

    def uses(self) -> Iterator[Use]:
        """Each formula that names a node, with the values that it is evaluated at."""
        for node in self.problem.nodes:
            for key in node.entries:
                for entry, known in self.cells_of(node, key):
                    if entry.needs:
                        yield from ((formula, known) for formula in expressions_in(entry.cell))

    def _hold_to_ends(self, at: int, node: DiagramNode) -> None:
        """A batch lists the numbers of all its cases. Beyond its own ends, a case repeats those."""
        low, high = whole_ends(node, self.values)
        listed = np.array(node.numbers)[:, None]
        failed = (low < listed[0]) | (high > listed[-1])
        if "p" in node.entries:
            failed = (low != listed[0]) | (high != listed[-1])
        if failed.any():
            raise self._unlisted(node, failed, f"end at {first_where(failed, high):g}")
        self.numbers[at] = listed.clip(low, high)

    def _unlisted(self, node: DiagramNode, failed: Array, change: str) -> ProblemError:
        case = failing_case(failed, self.problem.shaped_by, self.values)
        hint = "its values are fixed where a table has a cell for each; write a formula there"
        return ProblemError(f"'{node.name}' cannot {change}{case}", node.place, hint, cases=failed)

    def _by_formula(self, node: DiagramNode) -> Array:
        """The probabilities of `low..high`, from a formula that may name the outcome."""
        low, high = whole_ends(node, self.values)
        shape, rows = (len(node.numbers or ()), *self._shape(node)), []
        for entry, known in self.cells_of(node, "each"):
            axes = len(node.parents) - sum(type(state) is int for state in entry.at) + 1
            outcome = np.reshape(np.array(node.numbers), (-1, *[1] * axes))
            held = outcome.clip(low, high)
            there = self.problem.parameters.resolve({**known, node.name: held})
            each = 1 / (high - low + 1) if entry.cell is None else evaluate(entry.cell, there)
            p = np.where(outcome == held, each, 0.0)
            total = p.sum(axis=0)
            if (failed := (np.abs(total - 1) > ROUNDED) | (p < 0).any(axis=0)).any():
                fault = f"adds up to {first_where(failed, total):.7g}, not 1"
                case = failing_case(failed, names_of(entry.cell) - {node.name}, known)
                message = f"p of '{node.name}' {'is negative' if p.min() < 0 else fault}{case}"
                raise ProblemError(message, node.place, cases=failed)
            rows.append(_row(p / total, entry, node))
        return _filled(node, shape, rows)

    def _determine(self, at: int, node: DiagramNode) -> None:
        """A table of zeros and ones. A case with values that are not listed goes by their ranks."""
        table = self._amounts(node, "is")
        values = _equalised(table.reshape(-1, table.shape[-1]))
        listed = np.array(node.numbers or [0.0])
        states = listed.searchsorted(values).clip(max=len(listed) - 1)
        self.numbers[at] = listed[:, None]
        if (moved := (listed[states] != values).any(axis=0)).any():
            order = values.argsort(axis=0)
            rising = np.take_along_axis(values, order, axis=0)
            ranks = (np.diff(rising, axis=0, prepend=rising[:1]) > 0).cumsum(axis=0)
            if at in self.problem.tabulated:
                raise self._unlisted(node, moved, "take other values")
            if at in self.problem.stages and (more := ranks[-1] >= len(listed)).any():
                case = failing_case(more, self.problem.shaped_by, self.values)
                message = f"'{node.name}' has more values{case} than in the base case"
                hint = "a policy cannot turn on it; let the decision see what it is made from"
                raise ProblemError(message, node.place, hint, cases=more)
            self.sizes[at] = max(len(listed), int(ranks.max()) + 1)
            ranked, numbers = np.empty_like(states), np.tile(rising[-1], (self.sizes[at], 1))
            np.put_along_axis(ranked, order, ranks, axis=0)
            np.put_along_axis(numbers, ranks, rising, axis=0)
            states = np.where(moved, ranked, states)
            self.numbers[at] = np.where(moved, numbers, np.resize(listed, len(numbers))[:, None])
        check_node_cells(self.sizes[at] * states.size, node)
        own = np.arange(self.sizes[at]).reshape(-1, *[1] * table.ndim)
        self.tables[at] = (own == states.reshape(table.shape)).astype(float)

    def parts(self, at: int) -> dict[str, Array]:
        """A value node's tables, by their outcome channels."""
        node = self.problem.nodes[at]
        return {node.channel(key): self._amounts(node, key) for key in node.entries}

    def _add_up(self, at: int, node: DiagramNode) -> None:
        tables = {key: self._amounts(node, key) for key in node.entries}
        outlays = [sign * tables[key] for key, sign in OUTLAY.items() if key in tables]
        outlay = reduce(np.add, outlays) if outlays else np.zeros_like(next(iter(tables.values())))
        self.tables[at] = self.outlays[at] = outlay
        if "effect" in tables:
            worth = evaluate(self.problem.willingness_to_pay or 0.0, self.values)
            self.tables[at], self.effects[at] = outlay - worth * tables["effect"], tables["effect"]

    def _amounts(self, node: DiagramNode, key: str) -> Array:
        shape = self._shape(node)
        cells = [
            (entry.at, evaluate(entry.cell, known)) for entry, known in self.cells_of(node, key)
        ]
        table = _filled(node, shape, cells)
        if max(table.max(), -table.min()) > LARGEST:
            raise ProblemError(f"{key} of '{node.name}' is too large to add up", node.place)
        return table

    def _rows(self, node: DiagramNode) -> Array:
        count = len(node.states or ())
        shape = (count, *self._shape(node))
        faults = Faults()
        rows = []
        for entry, known in self.cells_of(node, "p"):
            with faults:
                # Any row will do where the parents' states cannot occur.
                p = np.eye(1, count)[0] if entry.blank else entry.cell.bind(known)
                rows.append(_row(p, entry, node))
        faults.check()
        return _filled(node, shape, rows)

    def _divide(self, at: int, node: DiagramNode, discretiser: Discretiser) -> None:
        shape = self._shape(node)
        if node.entries:
            cells = list(self.cells_of(node, "chance"))
            distributions = [entry.cell.bind(known) for entry, known in cells]
            grids = discretiser(
                node, distributions, cells[0][1] if node.conditional else self.values
            )
            rows = [_row(grid.p, cell[0], node) for cell, grid in zip(cells, grids, strict=True)]
            self.grids[at] = grids[0]
            if node.conditional:
                points = [_row(grids[0].points, cells[0][0], node)]
                spread = _filled(node, (len(grids[0].p), *shape), points)
                self.grids[at] = grids[0]._replace(points=spread)
            self.tables[at] = _filled(node, (len(grids[0].p), *shape), rows)
        else:
            places = [other.on_lattice for other in self.problem.nodes if other.on_lattice]
            self.grids[at] = index_grid(
                self.problem.lattice, tuple(j for on, j in places if on == at)
            )
            self.tables[at] = self.grids[at].p
        self.sizes[at] = len(self.tables[at])

    def _sample(self, at: int, node: DiagramNode, index_node: int, dimension: int) -> None:
        shape, mesh, grids = self._shape(node), self.problem.lattice, []
        assert mesh is not None
        for entry, known in self.cells_of(node, "chance"):
            index = np.asarray(known[self.problem.nodes[index_node].name])
            grids.append((entry.at, on_lattice(entry.cell.bind(known), index, mesh, dimension)))
        points = _filled(node, shape, [(where, grid.points) for where, grid in grids])
        wildest = max((grid for _, grid in grids), key=lambda grid: (grid.heavy, grid.endless))
        self.grids[at] = wildest._replace(points=points)

    def _shape(self, node: DiagramNode) -> tuple[int, ...]:
        shape = tuple(self.sizes[parent] for parent in node.parents)
        check_node_cells(prod(shape), node)
        AXES.check(len(shape), node.place, f"give '{node.name}' fewer parents")
        return shape

    def cells_of(self, node: DiagramNode, key: str) -> Iterator[tuple[Entry, Values]]:
        """Each entry, with the values of the nodes that it names along their own axes."""
        resolve = self.problem.parameters.resolve
        for entry in node.entries[key]:
            named = {self.problem.nodes[v].name: self._value(v, node, entry) for v in entry.needs}
            yield entry, resolve({**self.values, **named}) if named else self.values

    def values_of(self, at: int) -> tuple[tuple[int, ...], Array]:
        """The nodes on which a numeric node's value depends, and that value [*nodes, batch]."""
        node = self.problem.nodes[at]
        axes = node.parents if node.on_lattice else (at, *node.parents * node.conditional)
        table = self.grids[at].points if node.distributed else self.numbers.get(at)
        return axes, np.array(node.numbers)[:, None] if table is None else table

    def _value(self, at: int, child: DiagramNode, entry: Entry) -> Array:
        """The values of the node `at`, along the axes that its `child`'s `entry` leaves open."""
        axes, table = self.values_of(at)
        table = table.transpose(*[axes.index(v) for v in child.parents if v in axes], -1)
        shape = [self.sizes[v] if v in axes else 1 for v in child.parents]
        index = [
            state if v in axes or isinstance(state, slice) else 0
            for v, state in zip(child.parents, entry.at, strict=False)
        ]
        return table.reshape(*shape, -1)[tuple(index)]


def _medians(node: DiagramNode, distributions: Sequence[Distribution], _: Values) -> list[Grid]:
    return common_grids(distributions, Mesh())


def _row(p: Array, entry: Entry, node: DiagramNode) -> tuple[Index, Array]:
    """Where `p` [state, ...] goes, and it with an axis for each parent that `entry` leaves open."""
    axes = len(node.parents) - sum(type(state) is int for state in entry.at) + 1
    return (slice(None), *entry.at), p.reshape(len(p), *[1] * (axes + 1 - p.ndim), *p.shape[1:])


def _filled(node: DiagramNode, shape: tuple[int, ...], cells: Sequence[tuple[Index, Any]]) -> Array:
    batch = max([c.shape[-1] for _, c in cells if type(c) is np.ndarray and c.ndim], default=1)
    check_node_cells(prod(shape) * batch, node)
    table = np.empty((*shape, batch))
    for at, cell in cells:
        table[at] = cell
    return table


def on_mesh(problem: Diagram, mesh: Mesh | None) -> Diagram:
    """The diagram in the shape that `mesh` needs. Its nodes keep their indices."""
    if mesh and mesh.joint:
        return _on_lattice(problem, mesh)
    return _with_conditional_points(problem) if mesh and mesh.conditional else problem


def _with_conditional_points(problem: Diagram) -> Diagram:
    """The last node of each jump in several gets the others for parents, to be cut given them.

    Its value then follows from its own point and its parents', so its children need those too.
    A node that a decision sees must keep one set of points.
    """
    nodes, ranks = list(problem.nodes), {at: rank for rank, at in enumerate(problem.order)}
    cut_by: dict[int, list[int]] = defaultdict(list)
    for names in problem.breakpoints.shared_jumps:
        *others, last = sorted(map(problem.names.index, names), key=ranks.__getitem__)
        if last not in problem.stages and len(nodes[last].entries["chance"]) == 1:
            cut_by[last] += others
    for at in problem.order:
        node, more = nodes[at], cut_by.get(at, [])
        if more:
            (entry,) = node.entries["chance"]
            entries = {"chance": [entry._replace(needs=(*entry.needs, *more))]}
            node = replace(node, entries=entries, conditional=True)
        own = [*node.parents, *more]
        behind = [v for parent in own if parent in cut_by for v in nodes[parent].parents]
        nodes[at] = replace(node, parents=tuple(dict.fromkeys([*own, *behind])))
    return replace(problem, nodes=nodes)


def lattice_groups(problem: Diagram) -> list[list[int]]:
    """Nodes that may share a lattice: those never seen, or those all seen at one time."""
    stages = problem.stages
    found: dict[int | None, list[int]] = defaultdict(list)
    for at in problem.order:
        node, stage = problem.nodes[at], stages.get(at)
        # To see the index node must tell no more than to see its nodes.
        plain = stage is None or (
            not problem.limited and all(stages.get(p, stage + 1) <= stage for p in node.parents)
        )
        if node.distributed and not node.points and plain:
            found[stage].append(at)
    return [members for members in found.values() if len(members) > 2]


def _on_lattice(problem: Diagram, mesh: Mesh) -> Diagram:
    """Each of the `lattice_groups` gets one new chance node, its index node, which picks the point.

    A member is then no variable, but a number that follows from the index and its own parents, and
    those take its place among the parents of any other node.
    """
    nodes = list(problem.nodes)
    placed: dict[int, tuple[int, int]] = {}
    dimensions = count()
    for members in lattice_groups(problem):
        own = {at: (len(nodes), next(dimensions)) for at in members}
        own = {at: place for at, place in own.items() if nodes[at].name not in mesh.apart}
        if own:
            name = f"the values of {listing(nodes[at].name for at in own)}"
            nodes.append(DiagramNode(name, "chance", nodes[members[0]].place))
            placed |= own
    for at in problem.order:
        node = nodes[at]
        index_node = placed[at][:1] if at in placed else ()
        behind = [v for parent in node.parents if parent in placed for v in nodes[parent].parents]
        node = node.without(placed, [*behind, *index_node], partial(chain, index_node))
        nodes[at] = replace(node, on_lattice=placed.get(at))
    order = [*range(len(problem.nodes), len(nodes)), *problem.order]
    return replace(problem, nodes=nodes, order=order, lattice=mesh)


def with_numbers(node: DiagramNode, numbers: Array) -> DiagramNode:
    """The node with these values as its states."""
    STATES.check(len(numbers), node.place)
    what = "option" if node.kind == "decision" else "outcome"
    listed = numbers.tolist()
    return replace(node, states=Names(what, [f"{x:.12g}" for x in listed]), numbers=listed)


def whole_numbers(node: DiagramNode, values: Values) -> Array:
    """Those between the node's ends, in any case of the batch."""
    lows, highs = whole_ends(node, values)
    low, high = lows.min(), highs.max()
    STATES.check(high - low + 1, node.place)
    return np.arange(low, high + 1) + 0.0


def reachable_values(
    node: DiagramNode,
    nodes: Mapping[int, DiagramNode] | Sequence[DiagramNode],
    parameters: Parameters,
    values: Values,
) -> Array:
    """The values of an `is` node in rising order, over all states of its parents and all cases."""
    found = []
    for entry in node.entries["is"]:
        fixed = dict(zip(node.parents, entry.at, strict=False))
        named = {}
        for axis, parent in enumerate(entry.needs):
            own = np.array(nodes[parent].numbers)[fixed.get(parent, slice(None))]
            named[nodes[parent].name] = np.reshape(own, (-1, *[1] * (axis + 1)))
        check_node_cells(int(np.prod([len(own) for own in named.values()], dtype=float)), node)
        found.append(np.ravel(evaluate(entry.cell, parameters.resolve({**values, **named}))))
    return distinct(_equalised(np.concatenate(found)[:, None]))


def relisted(problem: Diagram, cases: Values) -> Diagram:
    """With the states of the base case, and the whole numbers that any of `cases` adds to them.

    A node keeps its states where a table has a cell for each.
    """
    nodes, parameters = list(problem.nodes), problem.parameters
    batches = [parameters.resolve(fixed) for fixed in ([{}, cases] if cases else [{}])]
    for at in problem.order:
        node = nodes[at]
        if at in problem.tabulated or "p" in node.entries:
            continue
        if node.ends:
            found = np.concatenate([whole_numbers(node, values) for values in batches])
            nodes[at] = with_numbers(node, np.arange(found.min(), found.max() + 1))
        elif "is" in node.entries:
            base, *others = [
                reachable_values(node, nodes, parameters, values) for values in batches
            ]
            whole = [other for other in others if not (other % 1).any()]
            nodes[at] = with_numbers(node, distinct(np.concatenate([base, *whole])))
    same = all(new.numbers == old.numbers for new, old in zip(nodes, problem.nodes, strict=True))
    return problem if same else replace(problem, nodes=nodes)
