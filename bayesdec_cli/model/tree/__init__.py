"""A decision tree, as its file gives it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from bayesdec_cli.model.amounts import Amounts
from bayesdec_cli.model.arrays import Values
from bayesdec_cli.model.errors import Place
from bayesdec_cli.model.expression import Number
from bayesdec_cli.model.probabilities import Row
from bayesdec_cli.model.problem import Problem

if TYPE_CHECKING:
    from bayesdec_cli.model.cohort import Cohort
    from bayesdec_cli.model.discretise import Mesh
    from bayesdec_cli.model.distributions.formula import Formula
    from bayesdec_cli.model.jumps import Jumps
    from bayesdec_cli.model.tree.bound import Bound
    from bayesdec_cli.model.tree.graph import Graph
    from bayesdec_cli.model.tree.marks import Sharing

# The last three have one branch. A link only carries amounts or `with` at the top of a subtree.
Kind: TypeAlias = Literal["decision", "chance", "continuous", "markov", "link"]


class Branch(NamedTuple):
    """`settings` are its `with`, which its own amounts see too. `to` is None at a leaf."""

    label: str
    amounts: Amounts
    settings: Mapping[str, Number] | None = None
    to: int | None = None


class Node(NamedTuple):
    """`p` is a chance node's probabilities: checked already, unless they name parameters."""

    kind: Kind
    name: str
    branches: Sequence[Branch]
    place: Place
    p: Row | Sequence[float] | None = None
    distribution: "Formula | None" = None
    points: int | None = None
    cohort: "Cohort | None" = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tree(Problem):
    """The root is the first of `nodes`, and `subtrees` gives the index of each one's own root.

    `order` lists every node after those below it.
    """

    kind = "tree"
    engine = "tree"

    nodes: Sequence[Node]
    order: Sequence[int]
    subtrees: Mapping[str, int] = field(default_factory=dict)
    # The points of the latest batch, by what was given. Copies at other values share these, as a
    # policy that is described there must keep the points that it was made for.
    meshes: "dict[Hashable, Mesh]" = field(default_factory=dict)
    _graphs: "dict[Sharing, Graph]" = field(default_factory=dict, init=False)

    @cached_property
    def draws(self) -> list[int]:
        """The continuous nodes."""
        return [at for at, node in enumerate(self.nodes) if node.distribution]

    @cached_property
    def jumps(self) -> "Jumps":
        from bayesdec_cli.model.jumps import Jumps

        numbers: list[object] = []
        for node in self.nodes:
            numbers += node.p.cells if isinstance(node.p, Row) else ()
            for branch in node.branches:
                numbers += [*branch.amounts.values(), *(branch.settings or {}).values()]
        return Jumps(numbers, self.parameters)

    def graph(self, sharing: "Sharing") -> "Graph":
        from bayesdec_cli.model.tree.graph import unfold

        if sharing not in self._graphs:
            self._graphs[sharing] = unfold(self, sharing)
        return self._graphs[sharing]

    def bind(self, fixed: Values) -> "Bound":
        from bayesdec_cli.model.tree.bound import Bound
        from bayesdec_cli.model.tree.marks import Sharing

        bound = Bound(self, self.graph(Sharing(varied=bool(fixed))), fixed)
        bound.check()
        return bound
