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
from typing import TypeAlias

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
    RateMatrix,
    RateMatrixByStay,
    TransitionMatrix,
)
from bayesdec_cli.kinds.cohort.model import CYCLE, State
from bayesdec_cli.kinds.cohort.schedule import InvalidNumbers, Schedule

# Smaller shares are dropped: they would end as subnormal floats, on which arithmetic is slow.
_DWINDLED = 1e-200
# A state with no more than this share of the cohort is empty, but for rounding.
_EMPTY = 1e-13

# The members of each clocked state, [stay, ...].
_ByStay: TypeAlias = dict[int, Array]

_ONE = np.ones(1)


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


class MarkovChain(Occupancy):
    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        cohort, self.clocks = self.cohort, schedule.clocks
        self.chances = TransitionProbabilities(schedule)
        plain = [cohort.moves[at] for at in self.chances.rows]
        self._sources = np.array([move.source for move in plain], dtype=int)
        self._targets = np.array([move.target for move in plain], dtype=int)
        self._split = split = sum(move.rate is None for move in plain)
        self._clocked = {
            at: move for at, move in enumerate(cohort.moves) if move.source in self.clocks
        }
        self._clocked_rates = [at for at, move in self._clocked.items() if move.rate is not None]
        self._rates = self._rate_moves() if any(state.rates for state in cohort.states) else None
        # Rates act on those whom the probabilities leave in place.
        same = self._sources[:split] == self._targets[:split]
        self._stay, self._leave = np.flatnonzero(same), np.flatnonzero(~same)
        self._staying, self._leaving = self._among(self._stay), self._among(self._leave)
        self._every = self._among(slice(split))
        self._buffer = np.empty((schedule.block + 1, len(cohort.states), *schedule.moving))
        self._start()

    def _among(self, rows: Array | slice) -> TransitionMatrix:
        states = len(self.cohort.states)
        return TransitionMatrix(states, self._sources[rows].tolist(), self._targets[rows].tolist())

    def _start(self) -> None:
        assert self.cohort.start is not None
        self.members = self._buffer[:1]
        for state, heads in enumerate(_heads(self.cohort.start, self.schedule)):
            self.members[0, state] = heads
        self.size = self.members[0].sum(axis=0)
        self._ages = [
            {at: np.stack([0 * self.members[0, at], self.members[0, at]]) for at in self.clocks}
        ]

    def advance(self) -> None:
        schedule, last = self.schedule, self.members[-1]
        self.chances.update()
        self._join()
        self.members = members = self._buffer[: schedule.count + 1]
        np.multiply(last, last > _DWINDLED, out=members[0])
        self._ages = [{at: _padded(x, schedule.places) for at, x in self._ages[-1].items()}]
        self._stacked: _ByStay = {}
        self._time = np.empty(members[1:].shape) if self._rates else members[1:]
        self._time_by_stay: list[_ByStay] = []
        if self._rates or self.clocks or self.joining:
            for cycle in range(schedule.count):
                self._step(cycle)
        else:
            flat = members.reshape(*members.shape[:2], -1)
            p = self.chances.p.reshape(*self.chances.p.shape[:2], -1).swapaxes(0, 1)
            self._every.propagate(flat, p)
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

    def _step(self, cycle: int) -> None:
        """One cycle. `kept` gathers those whose stay runs on, and `after` all the others."""
        now, p, ages = self.members[cycle], self.chances.p[:, cycle], self._ages[-1]
        if self._rates:
            after = self._staying.carry(now, p[self._stay])
            kept = self._by_chance(cycle, ages, after, leaving=False)
            after, kept = self._by_rates(cycle, after, kept)
            after += self._leaving.carry(now, p[self._leave])
            _add(kept, self._by_chance(cycle, ages, after, leaving=True))
        else:
            after = self._every.carry(now, p)
            kept = self._by_chance(cycle, ages, after)
        for state, heads in self.joining.items():
            after[state] += heads[cycle]
        older = {}
        for state in self.clocks:
            older[state] = _aged(kept[state]) if state in kept else np.zeros(ages[state].shape)
            older[state][1] += after[state]
            after[state] = older[state].sum(axis=0)
        self._ages.append(older)
        self.members[cycle + 1] = after

    def _chance(self, move: int, cycle: int) -> Array:
        p = self.chances.clocked[move]
        return p[: self.schedule.places, cycle if p.shape[1] > 1 else 0]

    def _keeps_clock(self, source: int, target: int) -> bool:
        return source in self.clocks and self.clocks[source] == self.clocks.get(target)

    def _by_chance(
        self, cycle: int, ages: _ByStay, after: Array, leaving: bool | None = None
    ) -> _ByStay:
        """Moves out of clocked states: all, or those that are `leaving` or not.

        Gives those whose stay runs on, and adds the others to `after`.
        """
        kept: _ByStay = {}
        for at, (source, target, _, _, rate, _) in self._clocked.items():
            if rate is None and leaving in (None, source != target):
                p = self._chance(at, cycle)
                if self._keeps_clock(source, target):
                    _add(kept, {target: ages[source] * p})
                elif len(p) > 1:
                    after[target] += np.einsum("s...,s...->...", ages[source], p)
                else:
                    after[target] += self.members[cycle, source] * p[0]
        return kept

    def _rate_moves(self) -> RateMatrix | RateMatrixByStay:
        schedule, states = self.schedule, self.cohort.states
        cases = prod(schedule.moving) * (schedule.depth + 1 if self.clocks else 1)
        CELLS.check(
            (len(states) + len(self.clocks)) ** 2 * cases, schedule.place, "use fewer states"
        )
        if not self.clocks:
            timed = schedule.timed(*[n for one in states if one.rates for n in one.chances])
            return RateMatrix(self._among(slice(self._split, None)), constant=not timed)
        own = [self._clocked[at] for at in self._clocked_rates]
        sources = [*self._sources[self._split :], *[move.source for move in own]]
        targets = [*self._targets[self._split :], *[move.target for move in own]]
        runs_on = [self._keeps_clock(move.source, move.target) for move in own]
        return RateMatrixByStay(
            TransitionMatrix(len(states), sources, targets), list(self.clocks), runs_on
        )

    def _by_rates(self, cycle: int, standing: Array, kept: _ByStay) -> tuple[Array, _ByStay]:
        """Move those whom the probabilities left in place, and note the time in each state."""
        shape, cases = standing.shape, standing[0].size
        shares = standing.reshape(-1, cases)
        rates = self.chances.p[self._split :, cycle].reshape(-1, cases)
        if isinstance(self._rates, RateMatrix):
            after, self._time[cycle] = (
                x.reshape(shape) for x in self._rates.advance(shares, rates)
            )
            return after, {}
        assert self._rates is not None
        old = np.zeros((len(self.clocks), self.schedule.places, *shape[1:]))
        for row, state in enumerate(self.clocks):
            old[row] = kept.get(state, 0.0)
        own = [self._chance(at, cycle) for at in self._clocked_rates]
        own = [np.broadcast_to(x, (len(x), *shape[1:])).reshape(-1, cases) for x in own]
        rates = np.vstack([rates, *[x[:1] for x in own]])
        found = self._rates.advance(shares, old.reshape(len(old), -1, cases), rates, own)
        (after, kept), (time, by_stay) = (
            (plain.reshape(shape), dict(zip(self.clocks, clocked.reshape(old.shape), strict=True)))
            for plain, clocked in found
        )
        for state, spent in by_stay.items():
            spent[0] = time[state]
            time[state] = spent.sum(axis=0)
        self._time[cycle] = time
        self._time_by_stay.append(by_stay)
        return after, kept

    def _failures(self) -> Iterator[InvalidNumbers]:
        schedule = self.schedule
        for state, found in self.chances.invalid.items():
            for by_rate, failures in enumerate(found):
                for one in failures:
                    there = self._exposed(state, bool(by_rate), len(one.where) > 1) > self.empty
                    where = one.where[: schedule.places, : schedule.count]
                    yield one._replace(where=where & there & (schedule.part > 0))

    def by_stay(self, state: int) -> Array:
        """A clocked state's members, [stay, cycle + 1, ...]."""
        if state not in self._stacked:
            self._stacked[state] = np.stack([ages[state] for ages in self._ages], axis=1)
        return self._stacked[state]

    def _exposed(self, state: int, by_rate: bool, by_stay: bool) -> Array:
        """Those on whom a state's probabilities act, or the time for which its rates do."""
        if not by_stay:
            return (self._time if by_rate else self.members[:-1])[None, :, state]
        if by_rate:
            return np.stack([spent[state] for spent in self._time_by_stay], axis=1)
        return self.by_stay(state)[:, :-1]

    def moving_by_stay(self, move: int, by_stay: bool = True) -> Array:
        """Those who make a move out of a clocked state; unless `by_stay`, perhaps in one row."""
        schedule, (source, _, _, _, rate, _) = self.schedule, self.cohort.moves[move]
        p = self.chances.clocked[move][: schedule.places, : schedule.count]
        return self._exposed(source, rate is not None, by_stay or len(p) > 1) * p

    def moving(self, moves: Sequence[int]) -> Array:
        """How often each of `moves` is made in each cycle."""
        flows = np.empty((len(moves), *self.members[1:, 0].shape))
        for flow, at in zip(flows, moves, strict=True):
            if at in self._clocked:
                flow[...] = self.moving_by_stay(at, by_stay=False).sum(axis=0)
            else:
                move = self.cohort.moves[at]
                exposed = self._exposed(move.source, move.rate is not None, by_stay=False)
                np.multiply(exposed[0], self.chances.p[self.chances.rows[at]], out=flow)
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
            if self._keeps_clock(self.cohort.moves[at].source, state):
                found += _aged(self.moving_by_stay(at))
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


def _aged(by_stay: Array) -> Array:
    """A cycle later. The last place holds all the longer stays too."""
    older = np.empty(by_stay.shape)
    older[0], older[1:] = 0.0, by_stay[:-1]
    older[-1] += by_stay[-1]
    return older


def _padded(by_stay: Array, places: int) -> Array:
    if len(by_stay) == places:
        return by_stay
    return np.concatenate([by_stay, np.zeros((places - len(by_stay), *by_stay.shape[1:]))])


def _add(total: _ByStay, more: _ByStay) -> None:
    for state, by_stay in more.items():
        total[state] = total[state] + by_stay if state in total else by_stay


class TransitionProbabilities:
    """The probability or the rate of each move in a block of cycles, which `update` renews.

    A number needs a value only where someone is in its state. So an invalid one is replaced by 0
    and noted, and becomes an error once the cohort is known to have been there.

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
        self.invalid: dict[int, tuple[list[InvalidNumbers], list[InvalidNumbers]]] = {}
        self._firsts = np.cumsum([0, *[len(state.moves) for state in cohort.states]]).tolist()
        self._timed = [schedule.timed(*state.chances) for state in cohort.states]
        self._renewed = np.flatnonzero(self._timed).tolist()

    def update(self) -> None:
        schedule = self._schedule
        self.p = self._p[:, : schedule.count]
        for at in self._renewed if schedule.done else range(len(schedule.cohort.states)):
            state = schedule.cohort.states[at]
            for move, chance in enumerate(self._of_state(at, state), self._firsts[at]):
                if move not in self.rows:
                    self.clocked[move] = schedule.full(chance)
                elif chance is not self._written.get(move):
                    self.p[self.rows[move]] = self._written[move] = chance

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
