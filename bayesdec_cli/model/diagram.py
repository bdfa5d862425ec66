"""An influence diagram: chance, decision and value nodes, each with its parents."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.errors import Place, ProblemError
from bayesdec_cli.model.expression import Expression, names_of
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.probabilities import Row
from bayesdec_cli.model.problem import Problem, expressions_in
from bayesdec_cli.model.room import AXES, CELLS

if TYPE_CHECKING:
    from bayesdec_cli.model.binding import BoundDiagram, Discretiser
    from bayesdec_cli.model.breakpoints import Breakpoints
    from bayesdec_cli.model.discretise import Mesh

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
class Node:
    """`parents` are indices of nodes, and `entries` the tables by their keys in the file.

    A value node has no `states`, nor has a chance node with a distribution, which `points` may
    tell how finely to divide. `numbers` are the states' values, where each is a number.
    A node on a lattice has `on_lattice`: its index node, which has no entries, and its dimension.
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
    description: str = ""
    # Its tables, once bound, if they can never change.
    constants: dict[str, Array] = field(default_factory=dict, init=False)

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
        return [entry for entry in self.entries.get("p", ()) if entry.blank]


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
    lattice: "Mesh | None" = None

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

    def own_expressions(self) -> Iterator[Expression]:
        return expressions_in([node.cells for node in self.nodes])

    @cached_property
    def breakpoints(self) -> "Breakpoints":
        from bayesdec_cli.model.breakpoints import Breakpoints

        continuous = frozenset(node.name for node in self.nodes if node.distributed)
        numbers = {node.name: node.numbers for node in self.nodes if node.numbers}
        return Breakpoints(self.expressions(), self.parameters, continuous, numbers)

    @cached_property
    def crowd(self) -> int:
        """The most parents with a distribution that one node has."""
        return max(sum(self.nodes[v].distributed for v in node.parents) for node in self.nodes)

    @cached_property
    def sketch(self) -> "Diagram":
        """The diagram that is checked: where too many nodes meet, they share one point."""
        if self.crowd <= AXES.most // 2:
            return self
        from bayesdec_cli.model.discretise import Mesh
        from bayesdec_cli.model.joint import joined

        return joined(self, Mesh(1))

    def bind(self, fixed: Values, discretiser: "Discretiser | None" = None) -> "BoundDiagram":
        """Without a `discretiser`, the median stands for each distribution of the `sketch`."""
        from bayesdec_cli.model.binding import BoundDiagram

        return BoundDiagram(self if discretiser else self.sketch, fixed, discretiser)


def check_cells(cells: int, node: Node, hint: str | None = None) -> None:
    split = "; a sum can be split among several nodes" if node.kind == "value" else ""
    CELLS.check(cells, node.place, hint or f"give '{node.name}' fewer parents or states{split}")


def blank_row_error(row: Row) -> ProblemError:
    hint = "a row of zeros is allowed only for states of the parents that cannot occur"
    return ProblemError(f"{row.what} adds up to 0, not 1", row.place, hint)
