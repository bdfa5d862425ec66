"""A Markov cohort (state-transition) model: states, transitions, amounts and discounting.

The terms are those of Sonnenberg and Beck (1993). `markov` solves it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from bayesdec_cli.core.errors import Place, Upgrade
from bayesdec_cli.core.expression import Expression, Number, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.model.parts import BY_STATE, is_part
from bayesdec_cli.model.problem import Amounts

# The names that a cohort sets, and the one that a weight of its count may use.
CYCLE, TIME, STAY, POINT = "cycle", "time", "stay", "k"

# The weight of the cohort as it stands at the start of a cycle; the rest goes to its end.
COUNTS = {"half": 0.5, "start": 1.0, "end": 0.0}

# Who pays an amount: those in a state, those who enter it, those there at the end, or who move.
Payers: TypeAlias = Literal["in", "entering", "ending", "moving"]


class Transition(NamedTuple):
    """One way through a cycle from `source` to `target`, with the `amounts` of all its `events`.

    Its probability is the product of its `cells`, each a row of its source and a place in that.
    If it has a `rate`, which is one of its source's, that product is its share of the rate.
    """

    source: int
    target: int
    amounts: Amounts
    cells: tuple[tuple[int, int], ...]
    rate: int | None = None
    events: tuple[str, ...] = ()


class State(NamedTuple):
    """The first of `rows` is that of its `to`, and the others are those of its events.

    States with the same `clock` share their `stay`.
    """

    place: Place
    amounts: Amounts
    on_entry: Amounts
    at_end: Amounts
    moves: Sequence[Transition] = ()
    rows: Sequence[ProbabilityRow] = ()
    rates: Sequence[Expression] = ()
    clock: str | None = None

    @property
    def chances(self) -> list[Number | None]:
        """The numbers that say where its members go."""
        return [*[cell for row in self.rows for cell in row.cells], *self.rates]

    @property
    def payments(self) -> list[Amounts]:
        return [self.amounts, self.on_entry, self.at_end, *[move.amounts for move in self.moves]]

    @property
    def numbers(self) -> list[Number | None]:
        return [*self.chances, *[number for one in self.payments for number in one.values()]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Cohort:
    """A cohort moves from its `start`; in a partitioned survival model, `shares` place it instead.

    Attributes
    ----------
    cycles
        None for an endless horizon. Where a sweep makes it a fraction, the last counts in part.
    count
        One of `COUNTS`, or the weight of the cohort after `k` cycles.
    discount
        A rate for each kind of amount: for a year if there is a `cycle_length`, else for a cycle.
    own_names
        Those of `cycle`, `time` and `stay` that it sets. The file's own names hide the rest.
    stating_count
        Where the file leaves `count` unsaid, what would say it.
    """

    place: Place
    state_names: Names
    states: Sequence[State]
    start: ProbabilityRow | None
    shares: ProbabilityRow | None
    cycles: Number | None
    cycle_length: Number | None
    count: str | Expression
    discount: Mapping[str, Number]
    inflow: Mapping[int, Number] = field(default_factory=dict)
    own_names: frozenset[str] = frozenset([CYCLE])
    stating_count: Upgrade | None = None

    @property
    def weight(self) -> Expression | None:
        return self.count if isinstance(self.count, Expression) else None

    @cached_property
    def moves(self) -> list[Transition]:
        return [move for state in self.states for move in state.moves]

    @cached_property
    def moves_into(self) -> list[list[int]]:
        """For each state, the indices of the moves by which it is entered."""
        found: list[list[int]] = [[] for _ in self.states]
        for at, move in enumerate(self.moves):
            if move.source != move.target:
                found[move.target].append(at)
        return found

    @cached_property
    def placing(self) -> list[Number | None]:
        """The numbers that say where the cohort is."""
        rows = [cell for row in (self.start, self.shares) if row for cell in row.cells]
        chances = [number for state in self.states for number in state.chances]
        by_rates = any(state.rates for state in self.states)
        return [*rows, *chances, *self.inflow.values(), *[self.cycle_length] * by_rates]

    @cached_property
    def numbers(self) -> list[Number | None]:
        amounts = [number for _, _, one in self.payments() for number in one.values()]
        own = [self.cycles, self.cycle_length, self.weight, *self.discount.values()]
        return [*own, *self.placing, *amounts]

    @cached_property
    def names(self) -> frozenset[str]:
        return names_of(*self.numbers)

    def payments(self) -> Iterator[tuple[Payers, int, Amounts]]:
        """Each set of amounts, with who pays it, and the index of their state or their move."""
        for at, state in enumerate(self.states):
            yield "in", at, state.amounts
            yield "entering", at, state.on_entry
            yield "ending", at, state.at_end
        for at, move in enumerate(self.moves):
            yield "moving", at, move.amounts

    @cached_property
    def channels(self) -> list[str]:
        """Its named parts, and each kind of amount in each state that has it."""
        found = [
            key if is_part(key) else f"{BY_STATE}{key}.{name}"
            for name, state in zip(self.state_names, self.states, strict=True)
            for amounts in state.payments
            for key in amounts
        ]
        return list(dict.fromkeys(found))

    @cached_property
    def arrows(self) -> list[tuple[int, int]]:
        """The pairs of states with a move between them. Shares are taken to pass down the list."""
        if self.shares:
            return [(at - 1, at) for at in range(1, len(self.states))]
        pairs = [(move.source, move.target) for move in self.moves if move.source != move.target]
        return list(dict.fromkeys(pairs))
