"""The probability or the rate of each of a cohort's transitions, in a block of cycles.

A number needs a value only where someone is in its state. So an invalid one is replaced by 0 and
noted, and becomes an error once the cohort is known to have been there.
"""

from collections.abc import Sequence
from functools import partial, reduce
from operator import attrgetter

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, stack
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, failing_case
from bayesdec_cli.core.probabilities import NOISE, ROUNDED, ProbabilityRow
from bayesdec_cli.kinds.cohort.model import State
from bayesdec_cli.kinds.cohort.schedule import Failure, Schedule
from bayesdec_cli.kinds.cohort.transitions import INSTANT

_ONE = np.ones(1)


class Chances:
    """Call `update` after each advance of the schedule.

    Attributes
    ----------
    rows
        Where `p` has each move that is not out of a clocked state. Those by probability are first.
    p : [row, cycle, ...]
    clocked : [stay, cycle, ...], by the index of each other move
    invalid
        By state, its invalid probabilities and its invalid rates.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, cohort = schedule, schedule.cohort
        plain = [at for at, move in enumerate(cohort.moves) if move.source not in schedule.clocks]
        plain.sort(key=lambda at: cohort.moves[at].rate is not None)
        self.rows = {at: row for row, at in enumerate(plain)}
        self._p = np.empty((len(plain), schedule.block, *schedule.moving))
        # A number that does not change with the cycle is the same object in each block.
        self._written: dict[int, Value] = {}
        self.clocked: dict[int, Array] = {}
        self.invalid: dict[int, tuple[list[Failure], list[Failure]]] = {}
        self._firsts = np.cumsum([0, *[len(state.moves) for state in cohort.states]]).tolist()
        self._timed = [at for at, one in enumerate(cohort.states) if schedule.timed(*one.chances)]

    def update(self) -> None:
        schedule = self._schedule
        self.p = self._p[:, : schedule.count]
        for at in self._timed if schedule.done else range(len(schedule.cohort.states)):
            state = schedule.cohort.states[at]
            for move, chance in enumerate(self._of_state(at, state), self._firsts[at]):
                if move not in self.rows:
                    self.clocked[move] = schedule.full(chance)
                elif chance is not self._written.get(move):
                    self.p[self.rows[move]] = self._written[move] = chance

    def _of_state(self, at: int, state: State) -> list[Value]:
        rows = [self._row(row) for row in state.rows]
        rates, bad_rates = self._rates(state.rates) if state.rates else ([], None)
        found, failures = [], {}
        for move in state.moves:
            factors = [] if move.rate is None else [rates[move.rate]]
            for row, cell in move.cells:
                p, failure = rows[row]
                if failure and row not in failures:
                    # What follows an event matters only where the event can happen.
                    possible = reduce(np.multiply, factors, np.ones(1)) > 0
                    failures[row] = failure._replace(where=failure.where & possible)
                factors.append(p[cell])
            found.append(reduce(np.multiply, factors))
        self.invalid.pop(at, None)
        if failures or bad_rates:
            self.invalid[at] = [*failures.values()], [bad_rates] if bad_rates else []
        return found

    def _row(self, row: ProbabilityRow) -> tuple[Sequence[Value], Failure | None]:
        if (plain := row.plain()) is not None:
            return plain, None
        schedule = self._schedule
        cells = [schedule.value(cell) for cell in row.cells]
        if None in row.cells:
            # The usual case needs no copy of the cells. The smallest arrays are taken off first.
            given = sorted(map(np.asarray, cells), key=attrgetter("size"))
            rest = reduce(np.subtract, given, _ONE)
            if all(x.min() >= 0 for x in [*given, rest]):
                cells[row.cells.index(None)] = rest
                return cells, None
        p = stack(cells)
        # A row that is wrong in every cycle is a slip, whether or not anyone gets there.
        level = not (schedule.timed(*row.cells) or schedule.by_stay(*row.cells))
        if level and np.isfinite(p).all():
            return list(row.bind(schedule.first)), None
        if None in row.cells:
            p[row.cells.index(None)] = np.maximum(1 - p.sum(axis=0), 0)
        total = p.sum(axis=0)
        valid = ((p >= -NOISE) & (p <= 1 + NOISE)).all(axis=0) & (np.abs(total - 1) <= ROUNDED)
        if not valid.all():
            failure = Failure(schedule.full(~valid) > 0, row.cells, row.bind)
            return list(np.where(valid, np.maximum(p, 0) / total, 0.0)), failure
        if (np.abs(total - 1) > NOISE).any():
            # This tells the user, if the row was rounded by its author.
            row.bind(schedule.in_cycles([schedule.done + 1]))
        return list(np.maximum(p, 0) / total), None

    def _rates(self, numbers: Sequence[Expression]) -> tuple[Sequence[Value], Failure | None]:
        """For a cycle. An infinite rate moves everyone at once."""
        schedule = self._schedule
        rates = stack([schedule.value(number) * schedule.years for number in numbers])
        if rates.min() >= 0 and rates.max() < INSTANT:
            return list(rates), None
        valid = (rates >= 0).all(axis=0) & (np.isinf(rates).sum(axis=0) < 2)
        failure = Failure(schedule.full(~valid) > 0, numbers, partial(_check_rates, numbers))
        rates = np.where(valid, rates, 0.0)
        # Rates that are merely huge keep their proportions.
        endless = np.isinf(rates)
        finite = np.where(endless, 0.0, rates)
        capped = np.where(endless, INSTANT, finite / np.maximum(finite.max(axis=0) / INSTANT, 1))
        return list(capped), failure


def _check_rates(rates: Sequence[Expression], case: Values) -> None:
    for rate in rates:
        if not (value := rate.unchecked(case)) >= 0:
            state = "is not defined" if np.isnan(value) else "is a negative rate"
            when = failing_case(np.array(True), rate.names, case)
            raise ProblemError(f"'{rate.text}' {state}{when}", rate.place)
    hint = "which of them takes everyone? Give that move a probability of 1"
    raise ProblemError("two rates out of one state are infinite", rates[0].place, hint)
