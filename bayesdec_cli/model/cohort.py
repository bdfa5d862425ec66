"""A Markov cohort: shares of a population that move between states, cycle by cycle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from bayesdec_cli.model.amounts import Amounts
from bayesdec_cli.model.errors import Place
from bayesdec_cli.model.expression import Number, names_of
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.probabilities import Row

# The weight of the cohort as it stands at the start of a cycle; the rest goes to its end.
COUNTS = {"half": 0.5, "start": 1.0, "end": 0.0}


class State(NamedTuple):
    """`row` gives the chance of each of `targets`, and `on_moves` what each move costs."""

    amounts: Amounts
    targets: Sequence[int]
    row: Row
    on_moves: Sequence[Amounts]


@dataclass(frozen=True, eq=False)
class Cohort:
    """`start` has a cell for each state, and `discount` a rate a cycle for each kind of amount.

    Where a sweep makes `cycles` a fraction, the last one counts in part.
    """

    place: Place
    state_names: Names
    states: Sequence[State]
    start: Row
    cycles: Number
    count: str
    discount: Mapping[str, Number]

    @cached_property
    def amounts(self) -> list[Number]:
        tables = [table for state in self.states for table in (state.amounts, *state.on_moves)]
        return [number for table in tables for number in table.values()]

    @cached_property
    def names(self) -> frozenset[str]:
        cells = [cell for state in self.states for cell in state.row.cells]
        return names_of(
            self.cycles, *self.start.cells, *self.discount.values(), *cells, *self.amounts
        )
