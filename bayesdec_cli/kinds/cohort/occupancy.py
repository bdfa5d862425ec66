"""Where a cohort is, cycle by cycle: moved by its transitions, or placed by survival curves.

With m the cohort, P its probabilities and Q its rates, a cycle moves those whom P takes elsewhere,
moves the rest by exp(Q) (see `matrices`), and adds the inflow. A state that is *clocked* keeps
its members apart by their stay, as tunnel states would (Sonnenberg and Beck, 1993), which makes the
model semi-Markov. Under `share` it is a partitioned survival model (Woods and others, 2017).

What is given to the amounts is [row, cycle, ...], where a row is a state, a move or a stay.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from math import prod
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, stack
from bayesdec_cli.core.errors import CELLS, ProblemError
from bayesdec_cli.core.expression import (
    Expression,
    Number,
    evaluate,
    failing_case,
    first_where,
    names_of,
)
from bayesdec_cli.core.probabilities import NOISE, ROUNDED, ProbabilityRow
from bayesdec_cli.kinds.cohort.matrices import (
    INSTANT,
    Arc,
    Entries,
    RateMatrix,
    TransitionMatrix,
)
from bayesdec_cli.kinds.cohort.model import CYCLE, State, Transition
from bayesdec_cli.kinds.cohort.schedule import InvalidNumbers, Schedule

# Smaller shares are dropped: they would end as subnormal floats, on which arithmetic is slow.
_UNDERFLOW = 1e-200
# A state with no more than this share of the cohort is empty, but for rounding.
_EMPTY = 1e-13

# The sorts of move: by a probability within a state or out of it, and by a rate.
_STAYING, _LEAVING, _BY_RATE = range(3)


def _sort_of(move: Transition) -> int:
    return _BY_RATE if move.rate is not None else (_STAYING, _LEAVING)[move.source != move.target]


class Occupancy(ABC):
    """Call `advance` after each advance of the schedule.

    Attributes
    ----------
    members : [cycle + 1, state, ...]
        Before each cycle of the block, and after its last.
    size : [...]
        All who have started or joined so far; 1 for a cohort of shares.
    joining : [cycle, ...], by state
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.cohort = schedule, schedule.cohort
        self.size: Value = 1.0
        self.joining: dict[int, Array] = {}
        self.members = np.empty(0)

    @property
    def empty(self) -> Value:
        """So few members are none, but for rounding."""
        return _EMPTY * self.size

    @abstractmethod
    def advance(self) -> None: ...

    @abstractmethod
    def entering(self, states: Sequence[int]) -> Array:
        """Those who enter each of `states` in each cycle."""


class PartitionedSurvival(Occupancy):
    def advance(self) -> None:
        schedule, row = self.schedule, self.cohort.shares
        assert row is not None
        shares = stack([schedule.at_points(cell) for cell in row.cells])
        if None in row.cells:
            shares[row.cells.index(None)] = 1 - shares.sum(axis=0)
        if shares.min() < -NOISE:
            raise self._crossing(row, shares < -NOISE, shares)
        if None not in row.cells:
            # This refuses shares that do not add up, and notes any that were rounded.
            row.bind(schedule.points)
            shares /= shares.sum(axis=0)
        self.members = np.maximum(shares, 0).swapaxes(0, 1)

    def _crossing(self, row: ProbabilityRow, failed: Array, shares: Array) -> ProblemError:
        schedule = self.schedule
        point, state = np.argwhere(failed.swapaxes(0, 1))[0, :2].tolist()
        here, cycles = failed[state, point], schedule.done + point
        share, years = (first_where(here, x) for x in (shares[state, point], schedule.years))
        names = names_of(*row.cells)
        drawn = {name: x for name, x in schedule.first.items() if name in names and np.size(x) > 1}
        where = f"at time {cycles * years:.6g}, after cycle {cycles}" if cycles else "at the start"
        cross = f": the curves cross after time {(cycles - 1) * years:.6g}" if cycles else ""
        return ProblemError(
            f"the share of '{row.outcomes[state]}' is {share:.4g} "
            f"{where}{failing_case(here, drawn, drawn)}{cross}",
            row.cell_places[state],
            "keep one curve below the other, as in min(pfs(time), os(time))",
            cases=failed,
        )

    def entering(self, states: Sequence[int]) -> Array:
        """Shares tell this only of a state that none enter, and of a last one that none leave."""
        growth = np.diff(self.members[:, states], axis=0).swapaxes(0, 1)
        for state, change in zip(states, growth, strict=True):
            last = state == len(self.cohort.states) - 1
            if (failed := (-change if last else change) > NOISE).any():
                raise ProblemError(
                    f"the shares do not tell how many enter '{self.cohort.state_names[state]}', "
                    "so it cannot have 'on_entry'",
                    self.cohort.states[state].place,
                    "that needs a state whose share never rises, or a last state whose share "
                    "never falls, such as death; or give the states a 'to'",
                    cases=failed.any(axis=0),
                )
        return np.maximum(growth, 0)


class TransitionProbabilities:
    """The probability or the rate of each move in a block of cycles, which `update` renews.

    A number needs a value only where someone is in its state. So an invalid one is replaced by 0
    and noted, and becomes an error once the cohort is known to have been there.

    Attributes
    ----------
    rows
        Where `plain` has each move that is not out of a clocked state, in the order of their sorts.
    plain : [row, cycle, ...]
    invalid
        By state, its invalid probabilities and its invalid rates.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, cohort = schedule, schedule.cohort
        plain = [at for at, move in enumerate(cohort.moves) if move.source not in schedule.clocks]
        plain.sort(key=lambda at: _sort_of(cohort.moves[at]))
        self.rows = {at: row for row, at in enumerate(plain)}
        self._buffer = np.empty((len(plain), schedule.block, *schedule.moving))
        # A number that does not change with the cycle is the same object in each block.
        self._written: dict[int, Value] = {}
        self._clocked: dict[int, Array] = {}
        self.invalid: dict[int, tuple[list[InvalidNumbers], list[InvalidNumbers]]] = {}
        self._firsts = np.cumsum([0, *[len(state.moves) for state in cohort.states]]).tolist()
        self._timed = [schedule.timed(*state.chances) for state in cohort.states]
        self._renewed = np.flatnonzero(self._timed).tolist()

    def update(self) -> None:
        schedule = self._schedule
        self.plain = self._buffer[:, : schedule.count]
        for at in self._renewed if schedule.done else range(len(schedule.cohort.states)):
            state = schedule.cohort.states[at]
            for move, chance in enumerate(self._of_state(at, state), self._firsts[at]):
                if move not in self.rows:
                    self._clocked[move] = schedule.full(chance)
                elif chance is not self._written.get(move):
                    self.plain[self.rows[move]] = self._written[move] = chance

    def of(self, move: int) -> Array:
        """[stay or 1, cycle or 1, ...]."""
        if move in self.rows:
            return self.plain[None, self.rows[move]]
        return self._clocked[move][: self._schedule.places, : self._schedule.count]

    def _of_state(self, at: int, state: State) -> list[Value]:
        lasting = not self._timed[at]
        rows = [self._row(row, lasting) for row in state.rows]
        rates, bad_rates = self._rates(state.rates, lasting) if state.rates else ([], None)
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

    def _row(
        self, row: ProbabilityRow, lasting: bool
    ) -> tuple[Sequence[Value], InvalidNumbers | None]:
        if (plain := row.plain()) is not None:
            return plain, None
        schedule = self._schedule
        cells = [schedule.value(cell, lasting) for cell in row.cells]
        if None in row.cells:
            # The usual case needs no copy of the cells. The smallest arrays are taken off first.
            given = sorted(map(np.asarray, cells), key=attrgetter("size"))
            rest = reduce(np.subtract, given, np.ones(1))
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
            failure = InvalidNumbers(schedule.full(~valid) > 0, row.cells, row.bind)
            return list(np.where(valid, np.maximum(p, 0) / total, 0.0)), failure
        if (np.abs(total - 1) > NOISE).any():
            # This tells the user, if the row was rounded by its author.
            row.bind(schedule.in_cycles([schedule.done + 1]))
        return list(np.maximum(p, 0) / total), None

    def _rates(
        self, numbers: Sequence[Expression], lasting: bool
    ) -> tuple[Sequence[Value], InvalidNumbers | None]:
        """For a cycle. An infinite rate moves everyone at once."""
        schedule = self._schedule
        rates = stack([schedule.value(number, lasting) * schedule.years for number in numbers])
        if rates.min() >= 0 and rates.max() < INSTANT:
            return list(rates), None
        valid = (rates >= 0).all(axis=0) & (np.isinf(rates).sum(axis=0) < 2)
        failure = InvalidNumbers(schedule.full(~valid) > 0, numbers, partial(_check_rates, numbers))
        rates = np.where(valid, rates, 0.0)
        # Rates that are merely huge keep their proportions.
        infinite = np.isinf(rates)
        finite = np.where(infinite, 0.0, rates)
        capped = np.where(infinite, INSTANT, finite / np.maximum(finite.max(axis=0) / INSTANT, 1))
        return list(capped), failure


def _check_rates(rates: Sequence[Expression], case: Values) -> None:
    for rate in rates:
        if not (value := rate.unchecked(case)) >= 0:
            state = "is not defined" if np.isnan(value) else "is a negative rate"
            when = failing_case(np.array(True), rate.names, case)
            raise ProblemError(f"'{rate.text}' {state}{when}", rate.place)
    hint = "which of them takes everyone? Give that move a probability of 1"
    raise ProblemError("two rates out of one state are infinite", rates[0].place, hint)


class _MoveSet(NamedTuple):
    """Some moves as a `matrix`, whose entries are plain `rows` and those of `clocked` moves."""

    matrix: TransitionMatrix
    rows: slice
    clocked: list[int]


class MarkovChain(Occupancy):
    """Its `_trace` [cycle + 1, row, ...] has the rows that `matrices` describes."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        cohort, self._clocks = self.cohort, schedule.clocks
        self._p = TransitionProbabilities(schedule)
        self._order = sorted(range(len(cohort.states)), key=self._clocks.__contains__)
        self._row_of = {state: row for row, state in enumerate(self._order)}
        self._unclocked = len(cohort.states) - len(self._clocks)
        self._by_chance = self._among(_STAYING, _LEAVING)
        self._rates = None
        if any(state.rates for state in cohort.states):
            self._staying, self._leaving, self._by_rate = map(
                self._among, (_STAYING, _LEAVING, _BY_RATE)
            )
            self._rates = self._rate_matrix()
        rows = len(cohort.states) + len(self._clocks) * schedule.depth
        self._buffer = np.zeros((schedule.block + 1, rows, *schedule.moving))
        self._start()

    def _among(self, *sorts: int) -> _MoveSet:
        moves, rows, row_of = self.cohort.moves, self._p.rows, self._row_of
        plain = [at for at in rows if _sort_of(moves[at]) in sorts]
        clocked = [at for at, m in enumerate(moves) if at not in rows and _sort_of(m) in sorts]
        arcs = [
            Arc(row_of[move.source], row_of[move.target], self._runs_on(move))
            for move in (moves[at] for at in (*plain, *clocked))
        ]
        first = rows[plain[0]] if plain else 0
        matrix = TransitionMatrix(len(row_of), len(self._clocks), arcs)
        return _MoveSet(matrix, slice(first, first + len(plain)), clocked)

    def _runs_on(self, move: Transition) -> bool:
        clocks = self._clocks
        return move.source in clocks and clocks[move.source] == clocks.get(move.target)

    def _rate_matrix(self) -> RateMatrix:
        schedule, states = self.schedule, self.cohort.states
        cases = prod(schedule.moving) * (schedule.depth + 1 if self._clocks else 1)
        cells = (len(states) + len(self._clocks)) ** 2 * cases
        CELLS.check(cells, schedule.place, "use fewer states")
        timed = schedule.timed(*[n for one in states if one.rates for n in one.chances])
        return RateMatrix(self._by_rate.matrix, constant=not (timed or self._clocks))

    def _start(self) -> None:
        assert self.cohort.start is not None
        self.members = np.empty((1, len(self._order), *self.schedule.moving))
        for state, heads in enumerate(_heads(self.cohort.start, self.schedule)):
            self.members[0, state] = heads
        self.size = self.members[0].sum(axis=0)
        self._trace = self._buffer[:1, : len(self._order) + len(self._clocks)]
        self._trace[0, : len(self._order)] = self.members[0, self._order]
        self._age(self._trace[0].copy(), self._trace[0])

    def advance(self) -> None:
        schedule, last = self.schedule, self._trace[-1]
        self._p.update()
        self._join()
        rows = self._unclocked + len(self._clocks) * schedule.places
        self._trace = trace = self._buffer[: schedule.count + 1, :rows]
        np.multiply(last, last > _UNDERFLOW, out=trace[0, : len(last)])
        self._time = np.empty(trace[1:].shape) if self._rates else trace[1:]
        if self._rates or self._clocks or self.joining:
            for cycle in range(schedule.count):
                self._step(cycle)
        else:
            p = self._p.plain.reshape(*self._p.plain.shape[:2], -1).swapaxes(0, 1)
            self._by_chance.matrix.propagate(trace.reshape(*trace.shape[:2], -1), p)
        if self._clocks:
            later = [self._stays(trace[1:], state).sum(axis=0) for state in sorted(self._order)]
            self.members = np.concatenate([self.members[-1:], np.stack(later, axis=1)])
        else:
            self.members = trace
        schedule.raise_first(self._failures())

    def _join(self) -> None:
        schedule, failures = self.schedule, []
        for state, number in self.cohort.inflow.items():
            heads = schedule.full(schedule.value(number))
            valid = np.isfinite(heads) & (heads >= 0)
            failed = ~valid & (schedule.part > 0)
            failures.append(InvalidNumbers(failed, [number], _inflow_check(number, schedule)))
            self.joining[state] = np.where(valid & (schedule.part > 0), heads, 0.0)[0]
            self.size = self.size + self.joining[state].sum(axis=0)
        schedule.raise_first(failures)

    def _entries(self, moves: _MoveSet, cycle: int) -> Entries:
        by_stay = [p[:, min(cycle, p.shape[1] - 1)] for p in map(self._p.of, moves.clocked)]
        return Entries(self._p.plain[moves.rows, cycle], by_stay)

    def _carried(self, moves: _MoveSet, cycle: int) -> Array:
        return moves.matrix.carry(self._trace[cycle], self._entries(moves, cycle))

    def _step(self, cycle: int) -> None:
        if self._rates:
            # Rates act on those whom the probabilities leave in place.
            staying, rates = (
                self._carried(self._staying, cycle),
                self._entries(self._by_rate, cycle),
            )
            after, self._time[cycle] = self._rates.advance(staying, rates)
            after += self._carried(self._leaving, cycle)
        else:
            after = self._carried(self._by_chance, cycle)
        for state, heads in self.joining.items():
            after[self._row_of[state]] += heads[cycle]
        self._age(after, self._trace[cycle + 1])

    def _age(self, shares: Array, older: Array) -> None:
        """Write `shares` [row, ...] into `older`, with every stay a cycle longer."""
        older[: self._unclocked] = shares[: self._unclocked]
        if self._clocks:
            shape = (-1, len(self._clocks), *shares.shape[1:])
            _aged(*(rows[self._unclocked :].reshape(shape) for rows in (shares, older)))

    def _failures(self) -> Iterator[InvalidNumbers]:
        schedule = self.schedule
        for state, found in self._p.invalid.items():
            for by_rate, failures in enumerate(found):
                for one in failures:
                    there = self._exposed(state, bool(by_rate), len(one.where) > 1) > self.empty
                    where = one.where[: schedule.places, : schedule.count]
                    yield one._replace(where=where & there & (schedule.part > 0))

    def _stays(self, trace: Array, state: int) -> Array:
        """A state's rows of `trace` [cycle, row, ...], as [stay or 1, cycle, ...]."""
        row = self._row_of[state]
        rows = slice(row, None, len(self._clocks)) if state in self._clocks else slice(row, row + 1)
        return trace[:, rows].swapaxes(0, 1)

    def by_stay(self, state: int) -> Array:
        """A clocked state's members, [stay, cycle + 1, ...]."""
        return self._stays(self._trace, state)

    def _exposed(self, state: int, by_rate: bool, by_stay: bool) -> Array:
        """Those on whom a state's probabilities act, or the time for which its rates do."""
        if not (by_rate or by_stay):
            return self.members[None, :-1, state]
        found = self._stays(self._time if by_rate else self._trace[:-1], state)
        return found if by_stay or len(found) == 1 else found.sum(axis=0, keepdims=True)

    def moving_by_stay(self, at: int) -> Array:
        """Those who make a move out of a clocked state."""
        move = self.cohort.moves[at]
        return self._exposed(move.source, move.rate is not None, by_stay=True) * self._p.of(at)

    def moving(self, moves: Sequence[int]) -> Array:
        """How often each of `moves` is made in each cycle."""
        flows = np.empty((len(moves), *self.members[1:, 0].shape))
        for flow, at in zip(flows, moves, strict=True):
            move, p = self.cohort.moves[at], self._p.of(at)
            exposed = self._exposed(move.source, move.rate is not None, by_stay=len(p) > 1)
            np.einsum("s...,s...->...", exposed, p, out=flow)
        return flows

    def entering(self, states: Sequence[int]) -> Array:
        into = self.cohort.moves_into
        found = np.stack([self.moving(into[state]).sum(axis=0) for state in states])
        for row, state in zip(found, states, strict=True):
            row += self.joining.get(state, 0.0)
        return found

    def entering_by_stay(self, state: int) -> Array:
        """By the stay with which they arrive, which runs on from a state with the same clock."""
        found = np.zeros((self.schedule.places, *self.members[1:, 0].shape))
        found[1] += self.joining.get(state, 0.0)
        for at in self.cohort.moves_into[state]:
            if self._runs_on(self.cohort.moves[at]):
                found += _aged(self.moving_by_stay(at), np.empty(found.shape))
            else:
                found[1] += self.moving([at])[0]
        return found


def _heads(start: ProbabilityRow, schedule: Schedule) -> Array:
    """Those who start in each state: shares, or head counts where any is above 1."""
    values = schedule.first
    if None in start.cells or start.plain():
        return start.bind(values)
    heads = stack([evaluate(cell or 0.0, values) for cell in start.cells])
    # A cohort that others join may start with no one.
    counted = (heads > 1 + NOISE).any(axis=0) | (bool(schedule.cohort.inflow) & ~heads.any(axis=0))
    if not counted.any():
        return start.bind(values)
    if (failed := heads < 0).any():
        case = failing_case(np.asarray(failed.any(axis=0)), names_of(*start.cells), values)
        raise ProblemError(f"'start' has a negative head count{case}", start.place, cases=failed)
    return heads


def _inflow_check(number: Number, schedule: Schedule) -> Callable[[Values], None]:
    def check(case: Values) -> None:
        evaluate(number, case)
        place = number.place if isinstance(number, Expression) else schedule.place
        when = failing_case(np.array(True), names_of(number) - {CYCLE}, case)
        raise ProblemError(f"'inflow' is negative{when}", place)

    return check


def _aged(by_stay: Array, older: Array) -> Array:
    """A cycle later, written into `older`. The last place holds all the longer stays too."""
    older[0], older[1:] = 0.0, by_stay[:-1]
    older[-1] += by_stay[-1]
    return older
