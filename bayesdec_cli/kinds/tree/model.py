"""A decision tree, as its file gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, stack
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.core.expression import Expression, Number, Term, evaluate, failing_case, names_of
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.model.problem import Amounts, DecisionNode, Problem

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula
    from bayesdec_cli.kinds.cohort.model import Cohort
    from bayesdec_cli.policy.continuous.breakpoints import Breakpoints

# The name of a value that no file can spell: the product of the discount factors on a path.
DISCOUNT_SO_FAR = "discount so far"
LOW_RATE = "a 'discount' must be above -1"

# The last three have one branch. A link only carries amounts or `with` at the top of a subtree.
NodeKind: TypeAlias = Literal["decision", "chance", "continuous", "markov", "link"]


class Edge(NamedTuple):
    """A branch. `settings` are its `with`, which its amounts see too. `to` is None at a leaf.

    An option is open only `when` that holds. `discount` is a rate for all that follows the amounts.
    """

    label: str
    amounts: Amounts
    settings: Mapping[str, Number] | None = None
    to: int | None = None
    when: Expression | None = None
    discount: Expression | None = None


class Conditions(ProbabilityRow):
    """In place of probabilities, at a decision with a `when`: 1 for each option that is open."""

    def bind(self, values: Values) -> Array:
        return (stack([evaluate(cell or 0.0, values) for cell in self.cells]) != 0) * 1.0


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

    @property
    def conditions(self) -> Sequence[Number | None]:
        return self.p.cells if isinstance(self.p, Conditions) else ()


def no_option_error(node: Node, stuck: Array, values: Values) -> ProblemError:
    case = failing_case(stuck, names_of(*node.conditions), values)
    hint = "leave one option without a 'when'; an option with nothing after it ends the path"
    message = f"no option of '{node.name}' is open{case}"
    return ProblemError(message, node.place, hint, cases=np.asarray(stuck))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tree(Problem):
    """The root is the first of `nodes`, and `subtrees` gives the index of each one's own root.

    `order` lists every node after those below it. `cycle_names` are the names that cohorts set.
    `channels` name the parts of its amounts, which a fold-back carries if it is `itemised`.
    If subtrees lead to each other in a circle, the tree `recurs`, and `order` cannot be kept.
    If not, discounts are written into the amounts, and `written` has the nodes of the file.
    """

    kind = "tree"

    nodes: Sequence[Node]
    order: Sequence[int]
    subtrees: Mapping[str, int] = field(default_factory=dict)
    cycle_names: frozenset[str] = frozenset()
    channels: Sequence[str] = ()
    itemised: bool = False
    recurs: bool = False
    written: Sequence[Node] = ()
    # The parameters that an analysis moves, of those that may open or close an option.
    moving: frozenset[str] = frozenset()
    # If it recurs: the cases of the parameters for all of which its states are found together.
    covers: Values = field(default_factory=dict)

    def decision_nodes(self) -> dict[str, DecisionNode]:
        options: dict[str, dict[str, None]] = {}
        for node in self.nodes:
            if node.kind == "decision":
                options.setdefault(node.name, {}).update({e.label: None for e in node.branches})
        return {name: DecisionNode([*labels]) for name, labels in options.items()}

    @cached_property
    def local_names(self) -> list[str]:
        """Those that a `with` or a continuous node sets."""
        found = [
            name for node in self.nodes for edge in node.branches for name in edge.settings or ()
        ]
        return [*dict.fromkeys([*found, *(self.nodes[at].name for at in self.draws)])]

    @cached_property
    def needs(self) -> dict[int | None, frozenset[str]]:
        """For each node, the names whose values from above it uses."""
        closure = self.parameters.closure
        found: dict[int | None, frozenset[str]] = dict.fromkeys([None, *self.order], frozenset())

        def on(branch: Edge) -> frozenset[str]:
            names = closure(names_of(*branch.amounts.values(), branch.discount)) | found[branch.to]
            if branch.settings:
                return names.difference(branch.settings) | names_of(*branch.settings.values())
            return names

        while True:
            count = sum(map(len, found.values()))
            for index in self.order:
                node = self.nodes[index]
                names = frozenset[str]().union(*map(on, node.branches))
                if isinstance(node.p, ProbabilityRow):
                    names |= names_of(*node.p.cells)
                elif node.cohort:
                    names |= node.cohort.names
                elif node.distribution:
                    names = names - {node.name} | node.distribution.names
                found[index] = closure(names)
            if not self.recurs or count == sum(map(len, found.values())):
                return found

    def inputs_of(self, *conditions: Number | None) -> frozenset[str]:
        """The parameters on which conditions may depend, directly or through any `with`."""
        names = self.parameters.closure(names_of(*conditions))
        if not names.isdisjoint(self.local_names):
            settings = (edge.settings or {} for node in self.nodes for edge in node.branches)
            names |= self.parameters.closure(names_of(*[x for s in settings for x in s.values()]))
        return names.intersection(self.parameters.declared)

    def may_open(self, edge: Edge, fixed: Values) -> bool:
        """Whether some case of an analysis may open an option that the present ones close."""
        return not self.inputs_of(edge.when).isdisjoint([*self.moving, *fixed])

    @property
    def continuous(self) -> bool:
        """Whether some distribution must be divided into as many points as the answer needs."""
        drawn = map(self.nodes.__getitem__, self.draws)
        return any(
            one.distribution and not (one.distribution.discrete or one.points) for one in drawn
        )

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
