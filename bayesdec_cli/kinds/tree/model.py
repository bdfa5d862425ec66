"""A decision tree, as its file gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from bayesdec_cli.core.errors import Place
from bayesdec_cli.core.expression import Number, Term
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.model.problem import Amounts, Problem

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula
    from bayesdec_cli.kinds.cohort.model import Cohort
    from bayesdec_cli.policy.continuous.breakpoints import Breakpoints

# The last three have one branch. A link only carries amounts or `with` at the top of a subtree.
NodeKind: TypeAlias = Literal["decision", "chance", "continuous", "markov", "link"]


class Edge(NamedTuple):
    """A branch. `settings` are its `with`, which its amounts see too. `to` is None at a leaf."""

    label: str
    amounts: Amounts
    settings: Mapping[str, Number] | None = None
    to: int | None = None


class Node(NamedTuple):
    """`p` is a chance node's probabilities: checked already, unless they name parameters."""

    kind: NodeKind
    name: str
    branches: Sequence[Edge]
    place: Place
    p: ProbabilityRow | Sequence[float] | None = None
    distribution: "Formula | None" = None
    points: int | None = None
    cohort: "Cohort | None" = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tree(Problem):
    """The root is the first of `nodes`, and `subtrees` gives the index of each one's own root.

    `order` lists every node after those below it. `cycle_names` are the names that cohorts set.
    `channels` name the parts of its amounts, which a fold-back carries if it is `itemised`.
    """

    kind = "tree"

    nodes: Sequence[Node]
    order: Sequence[int]
    subtrees: Mapping[str, int] = field(default_factory=dict)
    cycle_names: frozenset[str] = frozenset()
    channels: Sequence[str] = ()
    itemised: bool = False

    @cached_property
    def draws(self) -> list[int]:
        """The continuous nodes."""
        return [at for at, node in enumerate(self.nodes) if node.distribution]

    @cached_property
    def breakpoints(self) -> "Breakpoints":
        from bayesdec_cli.core.algebra import term_of
        from bayesdec_cli.policy.continuous.breakpoints import Breakpoints

        settings: dict[str, dict[Term, None]] = {}
        for node in self.nodes:
            for branch in node.branches:
                for name, number in (branch.settings or {}).items():
                    settings.setdefault(name, {})[term_of(number)] = None
        continuous = frozenset(self.nodes[at].name for at in self.draws)
        meanings = {name: list(terms) for name, terms in settings.items()}
        return Breakpoints(self.expressions(), self.parameters, continuous, meanings)
