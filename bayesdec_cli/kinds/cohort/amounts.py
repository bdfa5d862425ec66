"""State and transition rewards of a Markov cohort, with half-cycle correction and discounting.

With m the cohort and d the discount factor after t cycles, the states' amounts in cycle t are

    (w d[t-1] m[t-1] + (1 - w) d[t] m[t]) . amounts[t] * cycle length,

where w = 1/2 is the half-cycle correction (Sonnenberg and Beck, 1993). Amounts on moves and on
entry take the same two weights together. With weights w[k] of the file's own, m[k] earns the
amounts of cycle k + 1 at w[k] d[k], and so does the move that led to it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, Number, failing_case, names_of
from bayesdec_cli.kinds.cohort.model import COUNTS, Payers
from bayesdec_cli.kinds.cohort.occupancy import MarkovChain, Occupancy
from bayesdec_cli.kinds.cohort.schedule import InvalidNumbers, Schedule
from bayesdec_cli.model.parts import TALLY, is_part, kind_of

_BEFORE, _AFTER = slice(None, -1), slice(1, None)

# Who pays [row, cycle, ...], and at what weights [cycle, ...], discounted and not.
_Payment: TypeAlias = tuple[Array, Array, Array]


class CycleWeights(NamedTuple):
    """Each [cycle, ...], or None for 0: of the cohort before a cycle and after it, and of moves."""

    before: Array | None
    after: Array | None
    moves: Array

    @property
    def points(self) -> Array:
        """[cycle + 1, ...]: of the cohort between cycles, for the one before and the one after."""
        found = np.zeros((len(self.moves) + 1, *self.moves.shape[1:]))
        for end, weight in (_BEFORE, self.before), (_AFTER, self.after):
            found[end] += 0.0 if weight is None else weight
        return found


class Weighting:
    """The weights of a block's cycles, as they are (`plain`) and discounted for a kind of amount.

    Call `advance` after each advance of the schedule.
    """

    def __init__(self, schedule: Schedule, kinds: Sequence[str]) -> None:
        self._schedule = schedule
        # Tallies are discounted as effects are.
        given = schedule.cohort.discount
        self.numbers = {kind: given.get("effect" if kind == TALLY else kind, 0.0) for kind in kinds}
        self.rates: dict[Number, Array] = {}
        # The factors before and after each cycle, for each rate.
        self.factors = dict.fromkeys(self.numbers.values(), (np.ones(1), np.ones(1)))

    def advance(self) -> None:
        schedule, count = self._schedule, self._schedule.cohort.count
        if isinstance(count, str):
            self._before, self._after = (
                weight * schedule.part if weight else None
                for weight in (COUNTS[count], 1 - COUNTS[count])
            )
            self._moves = self._before, self._after
        else:
            weights = schedule.at_points(count)
            self._before = weights[:-1] * np.clip(schedule.length + 2 - schedule.cycles, 0, 1)
            self._after, self._moves = None, (None, weights[1:] * schedule.part)
        # Where the last cycle counts in part, the end lies between two points.
        self.ending = np.clip(1 - np.abs(schedule.cycles - 1 - schedule.length), 0, 1)
        self.plain = self._weighed(1.0, 1.0)
        self._discounted = {}
        for number, (_, so_far) in self.factors.items():
            growth = np.ones(schedule.cycles.shape) * (1 + self._rate(number)) ** schedule.years
            after = so_far[-1] * (1 / growth).cumprod(axis=0)
            self.factors[number] = after * growth, after
            self._discounted[number] = self._weighed(*self.factors[number])

    def _rate(self, number: Number) -> Array:
        schedule = self._schedule
        rate = schedule.full(schedule.value(number))[0]
        if (failed := ~(np.isfinite(rate) & (rate > -1))).any():
            values = schedule.in_cycles(schedule.cycles.ravel().tolist())
            if isinstance(number, Expression):
                number(values)
            case = failing_case(failed, names_of(number), values)
            message = f"a discount rate must exceed -100%{case}"
            raise ProblemError(message, schedule.place, cases=failed.any(axis=0))
        self.rates[number] = rate
        return rate

    def _weighed(self, early: Value, late: Value) -> CycleWeights:
        pairs = zip((self._before, self._after, *self._moves), (early, late) * 2, strict=True)
        before, after, *moves = (None if w is None else w * factor for w, factor in pairs)
        return CycleWeights(before, after, np.asarray(sum(w for w in moves if w is not None)))

    def discounted(self, kind: str) -> CycleWeights:
        return self._discounted[self.numbers[kind]]

    def factor(self, kind: str) -> tuple[Array, Array]:
        return self.factors[self.numbers[kind]]


class AmountTable:
    """One `key` of the amounts, for one sort of `payers`.

    It has a row for each of the states or moves in `items`. An amount that depends on the stay has
    a table to itself, with a row for each stay.
    """

    def __init__(
        self, schedule: Schedule, key: str, payers: Payers, numbers: dict[int, Number]
    ) -> None:
        self._schedule, self.key, self.kind, self.payers = schedule, key, kind_of(key), payers
        self.by_stay = schedule.by_stay(*numbers.values())
        # A run of states needs no copy of the cohort.
        run = payers in ("in", "ending")
        self.items = list(range(min(numbers), max(numbers) + 1) if run else numbers)
        self.numbers = [numbers.get(item, 0.0) for item in self.items]
        moves = schedule.cohort.moves
        self.owners = [moves[at].source for at in self.items] if payers == "moving" else self.items
        self.timed = [row for row, number in enumerate(self.numbers) if schedule.timed(number)]
        rows = schedule.depth + 1 if self.by_stay else len(self.items)
        cycles = schedule.block if self.timed else 1
        self.values = np.zeros((rows, cycles, *schedule.shape_of(self.numbers)))
        self._invalid: dict[int, Array] = {}

    def _update(self) -> Array:
        """The amounts of this block. An invalid one is replaced by 0, and noted."""
        schedule = self._schedule
        for row in self.timed if schedule.done else range(len(self.numbers)):
            value = schedule.value(self.numbers[row], lasting=True)
            self._invalid.pop(row, None)
            if type(self.numbers[row]) is not float and not (valid := np.isfinite(value)).all():
                self._invalid[row] = schedule.full(~valid) > 0
                value = np.where(valid, value, 0.0)
            rows = slice(np.shape(value)[0]) if self.by_stay else row
            self.values[rows, : schedule.count] = value
        return self.values[: schedule.places if self.by_stay else None, : schedule.count]

    def _members(self, occupancy: Occupancy) -> Array:
        """Those in its states, [row, cycle + 1, ...]."""
        if self.by_stay:
            assert isinstance(occupancy, MarkovChain)
            return occupancy.by_stay(self.items[0])
        if self.payers == "entering":
            return occupancy.members[:, self.items].swapaxes(0, 1)
        return occupancy.members[:, self.items[0] : self.items[-1] + 1].swapaxes(0, 1)

    def _payments(
        self, occupancy: Occupancy, weighting: Weighting, lumped: bool
    ) -> Iterator[_Payment]:
        """If `lumped`, it does not matter in which of two cycles the point between them counts."""
        schedule, plain, discounted = (
            self._schedule,
            weighting.plain,
            weighting.discounted(self.kind),
        )
        if self.payers == "in":
            members, years = self._members(occupancy), schedule.years
            if lumped:
                yield members, discounted.points * years, plain.points * years
                return
            for end, present, weight in zip((_BEFORE, _AFTER), discounted, plain, strict=False):
                if weight is not None and present is not None:
                    yield members[:, end], present * years, weight * years
        elif self.payers == "ending":
            if weighting.ending.any():
                present = weighting.ending * weighting.factor(self.kind)[0]
                yield self._members(occupancy)[:, _BEFORE], present, weighting.ending
        else:
            yield self._flows(occupancy), discounted.moves, plain.moves
            if self.payers == "entering" and not schedule.done:
                first = (schedule.cycles == 1) * 1.0
                yield self._members(occupancy)[:, _BEFORE], first, first

    def _flows(self, occupancy: Occupancy) -> Array:
        if self.payers == "entering" and not self.by_stay:
            return occupancy.entering(self.items)
        assert isinstance(occupancy, MarkovChain)
        if self.payers == "entering":
            return occupancy.entering_by_stay(self.items[0])
        if self.by_stay:
            return occupancy.moving_by_stay(self.items[0])
        return occupancy.moving(self.items)

    def earned(
        self, occupancy: Occupancy, weighting: Weighting, itemised: bool, by_cycle: bool
    ) -> list[Array]:
        """In this block, as [row, cycle, ...]: discounted, and then if `itemised`, undiscounted.

        Rows are added up unless `itemised`, and cycles unless `by_cycle`.
        """
        schedule, values = self._schedule, self._update()
        lumped = not (self.timed or by_cycle or self._invalid)
        sum_rows = "it...,it...->it..." if itemised and not self.by_stay else "it...,it...->t..."
        totals = [schedule.full(0 * schedule.part if by_cycle else 0.0)] * (1 + itemised)
        failures: list[InvalidNumbers] = []
        for payers, *weights in self._payments(occupancy, weighting, lumped):
            # Adding the cycles first is cheaper, unless weights vary over more cases than amounts.
            if lumped and weights[0][0].size <= values[0].size:
                times = (np.einsum("t...,it...->i...", w, payers) for w in weights[: len(totals)])
                found = [np.einsum(sum_rows, time[:, None], values) for time in times]
            else:
                paid = schedule.full(np.einsum(sum_rows, payers, values))
                found = [weight * paid for weight in weights[: len(totals)]]
                found = found if by_cycle else [x.sum(axis=1, keepdims=True) for x in found]
            totals = [*map(np.add, totals, found)]
            if self._invalid:
                failures += self._failures((payers > occupancy.empty) & (weights[1] != 0))
        schedule.raise_first(failures)
        return totals

    def _failures(self, paying: Array) -> Iterator[InvalidNumbers]:
        for row, invalid in self._invalid.items():
            number, there = self.numbers[row], paying if self.by_stay else paying[row : row + 1]
            assert isinstance(number, Expression)
            yield InvalidNumbers(invalid[: len(there), : there.shape[1]] & there, [number], number)


def tables_of(schedule: Schedule, itemised: bool) -> list[AmountTable]:
    """Of each named part if `itemised`, and otherwise of each whole amount."""
    groups: dict[tuple[str, Payers, int | None], dict[int, Number]] = defaultdict(dict)
    for payers, item, amounts in schedule.cohort.payments():
        for key, number in amounts.items():
            if is_part(key) == itemised:
                groups[key, payers, item if schedule.by_stay(number) else None][item] = number
    return [AmountTable(schedule, key, payers, one) for (key, payers, _), one in groups.items()]
