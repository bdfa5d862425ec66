"""What a file asks about a policy (`measures`), and what it demands of one (`subject_to`).

Both are expressions in statistics of the policy's paths, such as `probability(total < 0)`. The
argument of a statistic names *path variables*: totals that add up along a path, the values of
numeric nodes, and events such as `fails == yes`, which are 1 where they happen and otherwise 0.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from bayesdec_cli.core.expression import Expression, Number, degree

# Path variables have a mark that no name in a file can have.
MARK = "@"
TOTAL, COST, EFFECT = "@total", "@cost", "@effect"

Form: TypeAlias = Literal["mean", "sd", "probability", "quantile", "cvar", "risk"]
# The statistics that are linear in a mixture of policies, and so can be constrained.
LINEAR = ("mean", "probability", "risk")


class Vocabulary(NamedTuple):
    """What a problem's statistics may name, each as the file spells it.

    Attributes
    ----------
    sums
        What adds up along a path, beside the total: cost, effect, tallies and amount nodes.
    numeric
        The nodes that have a number for their value.
    outcomes
        Each node's outcomes or options.
    states
        Those of a table, which `risk` takes.
    paths
        Whether a constraint may hold on every path.
    caveat
        What the reader of a statistic must know, if that needs the distribution of a sum.
    """

    sums: Sequence[str] = ()
    numeric: Sequence[str] = ()
    outcomes: Mapping[str, Sequence[str]] = {}
    states: Sequence[str] = ()
    paths: bool = False
    caveat: str | None = None


class Variables(NamedTuple):
    """Path variables by their marked names. Each of `events` has its node and its outcome."""

    sums: frozenset[str] = frozenset()
    nodes: frozenset[str] = frozenset()
    events: frozenset[tuple[str, str]] = frozenset()

    def __or__(self, other: "Variables") -> "Variables":
        return Variables(
            self.sums | other.sums, self.nodes | other.nodes, self.events | other.events
        )

    @property
    def names(self) -> frozenset[str]:
        return self.sums | self.nodes | {event_name(*event) for event in self.events}


def event_name(node: str, outcome: str) -> str:
    return f"{MARK}{node} == {outcome}"


class Statistic(NamedTuple):
    """`form(argument)`; `level` is the share of a quantile or a CVaR, and `state` a risk's."""

    form: Form
    argument: Expression
    variables: Variables
    level: Number | None = None
    state: int | None = None
    caveat: str | None = None

    @property
    def additive(self) -> bool:
        """Whether it follows from the means of sums, and so needs no distribution."""
        sums, nodes, events = self.variables
        affine = not (nodes or events) and degree(self.argument.term, sums) <= 1
        return affine and self.form in ("mean", "risk")


class Measure(NamedTuple):
    """`formula` names parameters, and `statistics` by their keys."""

    formula: Expression
    statistics: Mapping[str, Statistic]


class Bound(NamedTuple):
    """`left` is at most `right` if `side` is 1, and at least if -1. Both are affine in statistics.

    `text` is the whole constraint, and `subject` its left side, as they are shown.
    """

    left: Expression
    right: Expression
    side: int
    strict: bool
    statistics: Mapping[str, Statistic]
    text: str
    subject: str


class PathCondition(NamedTuple):
    """A `condition` on `variables`, which is to hold on every path that can happen.

    One that compares two sums of nodes has the `terms` of its left side less its right.
    """

    condition: Expression
    variables: Variables
    terms: Sequence[Expression] = ()


class Constraints(NamedTuple):
    """`model` and `process` make the kind's own `Model`, which ignores them, and its `Process`."""

    bounds: Sequence[Bound]
    on_paths: Sequence[PathCondition]
    model: Any = None
    process: Any = None

    @property
    def need_sums(self) -> bool:
        """Whether a bound needs the distribution of a sum, and not only its mean."""
        statistics = (one for bound in self.bounds for one in bound.statistics.values())
        return any(one.variables.sums and not one.additive for one in statistics)
