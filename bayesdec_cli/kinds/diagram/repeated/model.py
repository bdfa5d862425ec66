"""A dynamic influence diagram (Tatman and Shachter, 1990): one period's nodes, which repeat."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import Limit, Place, ProblemError
from bayesdec_cli.core.expression import (
    Expression,
    Number,
    Term,
    evaluate,
    failing_case,
    first_where,
    names_of,
)
from bayesdec_cli.core.names import Names
from bayesdec_cli.kinds.diagram.model import (
    DiagramNode,
    decision_nodes,
    whole_numbers,
    with_numbers,
)
from bayesdec_cli.model.parts import TALLY, UNDISCOUNTED, is_part, kind_of
from bayesdec_cli.model.problem import DecisionNode, Problem

PERIODS = Limit("periods of a diagram", 100_000)

PREVIOUS, PERIOD = "previous.", "period"
# By default, a policy for a hidden state is sought until it is within this share of the best.
TOLERANCE = 1e-3
# A number of periods this near to a whole one differs from it only by rounding.
_WHOLE = 1e-9


class NeedsHistoriesError(ProblemError):
    """Beliefs are not enough to solve the problem, though its periods written out may be."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RepeatedDiagram(Problem):
    """`nodes` are those of the file, and then a twin `previous.NAME` of each, without tables.

    Attributes
    ----------
    order
        The file's nodes, each after its parents and after earlier decisions.
    starts
        What stands for a node in period 1, where that differs.
    once
        The nodes that do not repeat, and when they occur.
    periods
        None if they are endless.
    conditions
        The constraints that hold in every period.
    spell
        Gives the text of a term.
    """

    kind = "diagram"
    reads_measures = True

    nodes: Sequence[DiagramNode]
    order: Sequence[int]
    spell: Callable[[Term], str]
    starts: Mapping[int, DiagramNode] = field(default_factory=dict)
    once: Mapping[int, Literal["start", "end"]] = field(default_factory=dict)
    periods: Number | None = 1.0
    discount: Number = 0.0
    places: Mapping[str, Place] = field(default_factory=dict)
    tolerance: float = TOLERANCE
    conditions: Sequence[Expression] = ()
    open_order: bool = False
    limited: bool = False
    # Whether outcomes have a channel for each amount.
    itemised: bool = False

    @cached_property
    def written(self) -> Sequence[DiagramNode]:
        return self.nodes[: len(self.order)]

    def decision_nodes(self) -> dict[str, DecisionNode]:
        return decision_nodes(self.nodes[at] for at in self.order)

    @cached_property
    def names(self) -> Names:
        return Names("node", [node.name for node in self.written])

    @cached_property
    def by_name(self) -> dict[str, DiagramNode]:
        return {node.name: node for node in self.nodes}

    def labels(self, name: str) -> Sequence[str] | None:
        """The outcomes of a variable that holds their indices. It may be of an earlier period."""
        node = self.by_name.get(name) or self.by_name[name.rpartition(" (")[0]]
        return None if node.numbers or node.states is None else node.states.all

    def options(self, decision: str) -> tuple[str, ...]:
        return tuple(self.by_name[decision].states or ())

    @property
    def clock(self) -> str:
        """The name of the period in a policy's rows, where no node has it."""
        return f"{PERIOD} number" if PERIOD in self.by_name else PERIOD

    @cached_property
    def tabled(self) -> list[DiagramNode]:
        """Every node that has tables of its own."""
        return [*self.written, *self.starts.values()]

    @cached_property
    def names_period(self) -> bool:
        """Whether a formula differs from period to period."""
        later = [node.names for at, node in enumerate(self.written) if at not in self.once]
        named = self.parameters.closure(names_of(*self.conditions).union(*later))
        return PERIOD in named and PERIOD not in {*self.parameters.declared, *self.by_name}

    @cached_property
    def approximated(self) -> list[DiagramNode]:
        """The nodes with a continuous distribution, for which points must stand."""
        return [node for node in self.tabled if is_continuous(node)]

    @cached_property
    def shaped_by(self) -> frozenset[str]:
        """The parameters that bear on which states and options there are."""
        found = [node.names for node in self.tabled if node.determined or is_continuous(node)]
        found += [names_of(*node.ends) for node in self.written if node.ends]
        named = names_of(self.periods, *self.conditions).union(*found)
        return self.parameters.closure(named).intersection(self.parameters.declared)

    @cached_property
    def channels(self) -> list[str]:
        """The outcomes that are carried beside the loss."""
        found = ["cost", "effect"] * (self.willingness_to_pay is not None)
        for node in self.tabled if self.itemised else ():
            found += [node.channel(key) for key in node.entries if node.kind == "value"]
        twins = [UNDISCOUNTED + name for name in found if is_part(name) and self.discount]
        return list(dict.fromkeys([*found, *twins]))

    @cached_property
    def has_parts(self) -> bool:
        """Whether its total has a breakdown."""
        values = [node for node in self.tabled if node.kind == "value"]
        channels = {node.channel(key) for node in values for key in node.entries}
        return len(channels) > 1 or TALLY in map(kind_of, channels)

    @cached_property
    def in_full(self) -> "RepeatedDiagram":
        """With all the channels that its solution shows."""
        return replace(self, itemised=True) if self.has_parts or self.measures else self

    def horizon(self, values: Values) -> int | None:
        """The number of periods of one case."""
        if self.periods is None:
            return None
        count = float(np.max(evaluate(self.periods, values)))
        if abs(count - round(count)) > _WHOLE or round(count) < 1:
            message = f"periods must be a whole number, 1 or more, not {count:g}"
            raise ProblemError(message, self.places.get("periods"))
        PERIODS.check(
            count, self.places.get("periods"), "write 'periods: endless', with a discount"
        )
        return round(count)

    def factor(self, values: Values) -> Array:
        """What an amount is multiplied by for each period that it waits, as [batch]."""
        rate = np.atleast_1d(evaluate(self.discount, values))
        endless = self.periods is None
        if (failed := rate <= (0 if endless else -1)).any():
            found = f"{first_where(failed, rate):g}"
            found += failing_case(failed, names_of(self.discount), values)
            least = "0 where periods are endless" if endless else "-100%"
            hint = "it is a rate: a factor of 0.95 is 1 / 0.95 - 1"
            message = f"the discount must be above {least}, not {found}"
            raise ProblemError(message, self.places.get("discount"), hint, cases=failed)
        return 1 / (1 + rate)

    def relisted(self, cases: Values) -> "RepeatedDiagram":
        """With each `low..high` listing the whole numbers of the base case and of all `cases`."""
        nodes, count = list(self.nodes), len(self.written)
        batches = [self.parameters.resolve(fixed) for fixed in ({}, cases)]
        tables = [(n.parents, e.at) for n in self.tabled for t in n.entries.values() for e in t]
        pinned = {
            parent % count
            for parents, at in tables
            for parent, state in zip(parents, at, strict=False)
            if isinstance(state, int)
        }
        for at, node in enumerate(self.written):
            if node.ends and "p" not in node.entries and at not in pinned:
                found = np.concatenate([whole_numbers(node, values) for values in batches])
                numbers = np.arange(found.min(), found.max() + 1)
                for twin in range(at, len(nodes), count):
                    nodes[twin] = with_numbers(nodes[twin], numbers)
        same = all(new.numbers == old.numbers for new, old in zip(nodes, self.nodes, strict=True))
        return self if same else replace(self, nodes=nodes)

    def bind(self, fixed: Values) -> Values:
        """The tables are checked as their states are reached, by the model."""
        values = self.parameters.resolve(fixed)
        self.horizon(values)
        self.factor(values)
        return values


def is_continuous(node: DiagramNode) -> bool:
    """Whether it has a distribution that is neither discrete nor one plain number."""
    cells = [entry.cell for entry in node.entries.get("chance", ())]
    return any(not cell.discrete and (cell.family.name != "sure") for cell in cells)
