"""The Markov cohort model: shares of a population that move between states, cycle by cycle.

With m the shares, P the transitions and d the discount factor after t cycles, m[t] = m[t-1] P[t],
and cycle t earns

    (w d[t-1] m[t-1] + (1 - w) d[t] m[t]) . amounts[t],

where w = 1/2 is the half-cycle correction (Sonnenberg and Beck, 1993). Probabilities act on the
cohort at the start of a cycle; those whom they leave in place then move by the rates, in continuous
time. Numbers are evaluated for a block of cycles at once, and need a value only in the cycles in
which someone is in their state.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise, starmap
from math import ceil, prod
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, stack
from bayesdec_cli.core.errors import CELLS, Limit, Place, ProblemError, Upgrade
from bayesdec_cli.core.expression import (
    Call,
    Expression,
    Number,
    Term,
    evaluate,
    failing_case,
    first_where,
    names_of,
)
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import NOISE, ROUNDED, ProbabilityRow
from bayesdec_cli.kinds.cohort.transitions import INSTANT, Moves, RateMoves
from bayesdec_cli.model.problem import OUTLAY, Amounts

CYCLES = Limit("cycles of a cohort", 100_000)
STEPS = Limit("cycles times transitions of a cohort", 30_000_000)

# The weight of the cohort as it stands at the start of a cycle; the rest goes to its end.
COUNTS = {"half": 0.5, "start": 1.0, "end": 0.0}

# Cycles are evaluated together while their transitions hold about this many numbers.
_BLOCK = 250_000
# Smaller shares are dropped: they would end as subnormal floats, on which arithmetic is slow.
_DWINDLED = 1e-200
# A state with no more than this share of the cohort is empty, but for rounding.
_EMPTY = 1e-13

# Every name's value in some cycles, and whether one that is not finite is to be an error.
ValuesIn: TypeAlias = Callable[[Array, bool], Values]


class Transition(NamedTuple):
    """`amounts` are paid by those who make it."""

    target: int
    amounts: Amounts


class State(NamedTuple):
    """`row` gives the chance of each of `moves`, and `rates` the rate of each of `rate_moves`."""

    place: Place
    amounts: Amounts
    on_entry: Amounts
    moves: Sequence[Transition]
    row: ProbabilityRow
    rate_moves: Sequence[Transition]
    rates: Sequence[Expression]


@dataclass(frozen=True, eq=False)
class Cohort:
    """`start` has a cell for each state, and `discount` a rate a cycle for each kind of amount.

    Where a sweep makes `cycles` a fraction, the last one counts in part. Where the file leaves
    `count` unsaid, `stating_count` would say it.
    """

    place: Place
    state_names: Names
    states: Sequence[State]
    start: ProbabilityRow
    cycles: Number
    count: str
    discount: Mapping[str, Number]
    stating_count: Upgrade | None = None

    @cached_property
    def amounts(self) -> list[Amounts]:
        moves = [move for state in self.states for move in (*state.moves, *state.rate_moves)]
        in_states = [one for state in self.states for one in (state.amounts, state.on_entry)]
        return [*in_states, *[move.amounts for move in moves]]

    @cached_property
    def transitions(self) -> list[Number | None]:
        """The numbers that say where the cohort is."""
        cells = [cell for state in self.states for cell in (*state.row.cells, *state.rates)]
        return [*self.start.cells, *cells]

    @cached_property
    def numbers(self) -> list[Number | None]:
        amounts = [number for one in self.amounts for number in one.values()]
        return [self.cycles, *self.discount.values(), *self.transitions, *amounts]

    @cached_property
    def names(self) -> frozenset[str]:
        return names_of(*self.numbers)


class CycleBlock(NamedTuple):
    """Some consecutive cycles of a cohort.

    Attributes
    ----------
    shares
        [cycle + 1, state, ...]: before each cycle and after the last. The next block overwrites it.
    earned, discount
        The discounted amount and the discount rate, [cycle, ...], for each kind of amount.
    part
        The share of each cycle that counts, [cycle, ...].
    """

    shares: Array
    earned: Mapping[str, Array]
    discount: Mapping[str, Array]
    part: Array

    @property
    def outlay(self) -> Array:
        paid = [OUTLAY[key] * amount for key, amount in self.earned.items() if key in OUTLAY]
        return sum(paid, 0 * self.part)

    @property
    def effect(self) -> Array:
        return self.earned.get("effect", 0 * self.part)


class _AmountTable(NamedTuple):
    """One kind of amount: its `numbers`, the state of each, those `timed`, and a block's values."""

    numbers: list[Number]
    states: Sequence[int]
    timed: list[int]
    values: Array


class _Invalid(NamedTuple):
    """`where` [cycle, ...] some `numbers` of a state are invalid, and have been replaced by 0.

    That is an error, which `check` words, if someone is there at the start of such a cycle, or,
    unless it is `only_at_start`, at its end.
    """

    state: int
    where: Array
    numbers: Sequence[Number | None]
    check: Callable[[Values], object]
    only_at_start: bool = False


class CohortTrace:
    """Follows a cohort through its cycles, which `blocks` gives some at a time.

    Parameters
    ----------
    values_in
        Gives the value of every name in some cycles. Each has `ndim` axes at most (continuous
        nodes above the cohort, and the batch), and one more in front if it depends on the cycle.
    base_case
        Whether those values are the file's own, and not a sweep's or a draw's.

    Attributes
    ----------
    p
        Each move's probability or rate in the present block, [move, cycle, ...].
    sources, targets
        The states that each move leaves and enters, [move].
    """

    def __init__(self, cohort: Cohort, values_in: ValuesIn, ndim: int, base_case: bool) -> None:
        self.cohort, self.values_in, self.ndim, self.base_case = cohort, values_in, ndim, base_case
        self.first = first = values_in(np.ones((1,) * (ndim + 1)), False)
        used = {name: np.shape(first.get(name, 0.0)) for name in cohort.names}
        self.timed = {name for name, shape in used.items() if len(shape) > ndim}
        self.shapes = {name: shape[-ndim:] for name, shape in used.items()}
        # Where only amounts vary, one cohort serves every case.
        self.moving = self._shape_of(cohort.transitions)
        whole = np.broadcast_shapes((1,) * ndim, *self.shapes.values())
        self.length = evaluate(cohort.cycles, first)
        if names_of(cohort.cycles) & self.timed or np.min(self.length) <= 0:
            raise ProblemError("cycles must be above 0, and cannot name 'cycle'", cohort.place)
        self.longest = ceil(np.max(self.length))
        CYCLES.check(self.longest, cohort.place, "take longer cycles")
        states = cohort.states
        # Moves by probabilities come first, state by state, and then those by rates.
        groups = [*[state.moves for state in states], *[state.rate_moves for state in states]]
        moves = [move for group in groups for move in group]
        spans = [*starmap(slice, pairwise(accumulate(map(len, groups), initial=0)))]
        self.rows, self.rate_rows = spans[: len(states)], spans[len(states) :]
        self.by_chance = self.rows[-1].stop
        self.sources = np.repeat([*range(len(states))] * 2, [*map(len, groups)])
        self.targets = np.array([move.target for move in moves])
        STEPS.check(len(moves) * self.longest, cohort.place, "take longer cycles")
        hint = "give the continuous nodes above it fewer 'points'"
        CELLS.check(len(moves) * prod(whole), cohort.place, hint)
        self.timed_cells = [self._timed_among(state.row.cells) for state in states]
        self.timed_rates = [self._timed_among(state.rates) for state in states]
        timed = [number for number in cohort.numbers if names_of(number) & self.timed]
        width = len(moves) * prod(self._shape_of([*cohort.transitions, *timed]))
        self.block = min(self.longest, 1 + _BLOCK // (width + prod(whole)))
        # Each move's probability or rate.
        self.p = np.empty((len(moves), self.block, *self.moving))
        self.in_states = self._tables([state.amounts for state in states], range(len(states)))
        self.on_entry = self._tables([state.on_entry for state in states], range(len(states)))
        self.on_moves = self._tables([move.amounts for move in moves], self.sources.tolist())
        self.discount: dict[str, Array] = {}
        self.invalid: list[_Invalid] = []

    def _shape_of(self, numbers: Sequence[Number | None]) -> tuple[int, ...]:
        shapes = [self.shapes[name] for name in names_of(self.cohort.cycles, *numbers)]
        return np.broadcast_shapes((1,) * self.ndim, *shapes)

    def _timed_among(self, numbers: Sequence[Number | None]) -> list[int]:
        return [at for at, number in enumerate(numbers) if names_of(number) & self.timed]

    def _tables(self, amounts: Sequence[Amounts], states: Sequence[int]) -> dict[str, _AmountTable]:
        found = {}
        for key in dict.fromkeys(key for one in amounts for key in one):
            numbers = [one.get(key, 0.0) for one in amounts]
            timed = self._timed_among(numbers)
            values = np.zeros((len(amounts), self.block if timed else 1, *self._shape_of(numbers)))
            found[key] = _AmountTable(numbers, states, timed, values)
        return found

    def blocks(self) -> Iterator[CycleBlock]:
        """The cycles in order. Each kind of amount has its own discount factor."""
        cohort, early = self.cohort, COUNTS[self.cohort.count]
        shares = np.empty((self.block + 1, len(cohort.states), *self.moving))
        for state, share in enumerate(cohort.start.bind(self.first)):
            shares[-1:, state] = share
        move = self._mover()
        column = (-1, *[1] * self.ndim)
        nothing = np.zeros(1).reshape(column)
        factors = dict.fromkeys([*self.in_states, *self.on_moves, *self.on_entry], nothing + 1)
        for done in range(0, self.longest, self.block):
            count = min(self.block, self.longest - done)
            if self.timed or not done:
                self._evaluate(done)
            np.multiply(shares[-1], shares[-1] > _DWINDLED, out=shares[0])
            now = shares[: count + 1]
            time = move(now)
            part = np.clip(self.length - np.arange(done, done + count).reshape(column), 0, 1)
            self._check_invalid(now, part, done)
            if cohort.stating_count and not done:
                self._check_one_off(now)
            flows = self._flows(now, time) if self.on_moves or self.on_entry else nothing
            earned, rates = {}, {key: self.discount.get(key, nothing)[:count] for key in factors}
            for key, before in factors.items():
                growth = np.ones(count).reshape(column) + rates[key]
                factors[key] = factor = before[-1] * (1 / growth).cumprod(axis=0)
                opening, closing = early * part * factor * growth, (1 - early) * part * factor
                earned[key] = self._earnings(key, now, flows, opening, closing)
                if key in self.on_entry and not done:
                    at_start = _dot(now[:1], self.on_entry[key].values[:, :1])
                    earned[key] = earned[key] + at_start * (np.arange(count) == 0).reshape(column)
            yield CycleBlock(now, earned, rates, part)

    def _mover(self) -> Callable[[Array], Array | None]:
        """A function that fills in each cycle's shares from those before.

        With rates, it returns the time [cycle, state, ...] for which they act on each state.
        """
        states, split = len(self.cohort.states), self.by_chance

        def among(moves: Array | slice) -> Moves:
            return Moves(states, self.sources[moves].tolist(), self.targets[moves].tolist())

        def by_chance(shares: Array) -> None:
            for now, after, p in self._cycles_of(shares):
                after[...] = every.carry(now, p)

        def also_by_rates(shares: Array) -> Array:
            time = np.empty(shares[1:].shape)
            for cycle, (now, after, p) in enumerate(self._cycles_of(shares)):
                after[...], spent = rates.advance(staying.carry(now, p[stays]), p[split:])
                after += leaving.carry(now, p[leaves])
                time[cycle] = spent.reshape(shares.shape[1:])
            return time

        if split == len(self.sources):
            every = among(slice(split))
            return by_chance
        same = self.sources[:split] == self.targets[:split]
        stays, leaves = np.flatnonzero(same), np.flatnonzero(~same)
        staying, leaving = among(stays), among(leaves)
        CELLS.check(states**2 * prod(self.moving), self.cohort.place, "use fewer states")
        rates = RateMoves(among(slice(split, None)), constant=not any(self.timed_rates))
        return also_by_rates

    def _cycles_of(self, shares: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Each cycle's shares before and after it [state, case], and its moves [move, case]."""
        shares = shares.reshape(*shares.shape[:2], -1)
        transitions = self.p.reshape(*self.p.shape[:2], -1).swapaxes(0, 1)
        return zip(shares, shares[1:], transitions, strict=False)

    def _flows(self, shares: Array, time: Array | None) -> Array:
        """The share of the cohort that makes each move, [cycle, move, ...]."""
        exposed = shares[:-1, self.sources]
        if time is not None:
            exposed[:, self.by_chance :] = time[:, self.sources[self.by_chance :]]
        return exposed * self.p[:, : len(exposed)].swapaxes(0, 1)

    def _earnings(
        self, key: str, shares: Array, flows: Array, opening: Array, closing: Array
    ) -> Array:
        """One kind of amount in each cycle, given the weights of its start and its end."""
        count, earned = len(shares) - 1, 0 * opening
        if table := self.in_states.get(key):
            amounts = table.values[:, :count]
            if table.timed:
                first, last = _dot(shares[:-1], amounts), _dot(shares[1:], amounts)
            else:
                standing = _dot(shares, amounts)
                first, last = standing[:-1], standing[1:]
            earned = opening * first + closing * last
        if table := self.on_moves.get(key):
            earned = earned + (opening + closing) * _dot(flows, table.values[:, :count])
        if table := self.on_entry.get(key):
            enter = self.sources != self.targets
            amounts = table.values[self.targets[enter], :count]
            earned = earned + (opening + closing) * _dot(flows[:, enter], amounts)
        return earned

    def _values(self, cycles: Array, checked: bool = False) -> Values:
        # A case that has ended stays at its last cycle, as its numbers may fail beyond it.
        cycles = np.minimum(cycles.reshape(-1, *[1] * self.ndim), np.ceil(self.length))
        return self.values_in(cycles, checked)

    def _evaluate(self, done: int) -> None:
        """The next block of cycles; after the first, only what depends on the cycle."""
        values, everything = self._values(np.arange(done, done + self.block) + 1.0), not done
        replaced = {one.state for one in self.invalid}
        self.invalid = [one for one in self.invalid if not self._timed_among(one.numbers)]
        for at, state in enumerate(self.cohort.states):
            p, timed = self.p[self.rows[at]], self.timed_cells[at]
            if everything or (
                timed and (at in replaced or not _updated(p, state.row, timed, values))
            ):
                for move, chance in enumerate(self._probabilities(at, values)):
                    p[move] = chance
            if state.rates and (everything or self.timed_rates[at]):
                for move, rate in enumerate(self._rates(at, values), self.rate_rows[at].start):
                    self.p[move] = rate
        for table in (*self.in_states.values(), *self.on_moves.values(), *self.on_entry.values()):
            for at in range(len(table.numbers)) if everything else table.timed:
                table.values[at] = self._amount(table.states[at], table.numbers[at], values)
        for key, number in self.cohort.discount.items():
            if everything or names_of(number) & self.timed:
                rate = np.asarray(evaluate(number, values))
                if (failed := rate <= -1).any():
                    message = "a discount rate must exceed -100%"
                    case = failing_case(failed, names_of(number), values)
                    raise ProblemError(message + case, self.cohort.place)
                self.discount[key] = np.array(rate, ndmin=self.ndim + 1)

    def _probabilities(self, state: int, values: Values) -> Array:
        """A state's row, [move, ...], with zeros where it is invalid, which is noted for later."""
        row = self.cohort.states[state].row
        try:
            return row.bind(values)
        except ProblemError:
            p = stack([_unchecked(cell, values) for cell in row.cells])
            # A row that is wrong in every cycle is a slip, whether or not anyone gets there.
            if not self.timed_cells[state] and np.isfinite(p).all():
                raise
        with np.errstate(all="ignore"):
            if None in row.cells:
                p[row.cells.index(None)] = np.maximum(1 - p.sum(axis=0), 0)
            total = p.sum(axis=0)
            valid = ((p >= -NOISE) & (p <= 1 + NOISE)).all(axis=0) & (np.abs(total - 1) <= ROUNDED)
            self.invalid.append(_Invalid(state, ~valid, row.cells, row.bind, only_at_start=True))
            return np.where(valid, np.maximum(p, 0) / total, 0.0)

    def _rates(self, state: int, values: Values) -> Array:
        """An infinite rate moves everyone at once."""
        numbers = self.cohort.states[state].rates
        rates = stack([number.unchecked(values) for number in numbers])
        if rates.min() >= 0 and rates.max() < INSTANT:
            return rates
        valid = (rates >= 0).all(axis=0) & (np.isinf(rates).sum(axis=0) < 2)
        self.invalid.append(_Invalid(state, ~valid, numbers, partial(_check_rates, numbers)))
        rates = np.where(valid, rates, 0.0)
        # Rates that are merely huge keep their proportions.
        endless = np.isinf(rates)
        finite = np.where(endless, 0.0, rates)
        return np.where(endless, INSTANT, finite / np.maximum(finite.max(axis=0) / INSTANT, 1))

    def _amount(self, state: int, number: Number, values: Values) -> Value:
        amount = _unchecked(number, values)
        if isinstance(number, Expression) and not (valid := np.isfinite(amount)).all():
            self.invalid.append(_Invalid(state, ~valid, [number], number))
            return np.where(valid, amount, 0.0)
        return amount

    def _check_invalid(self, shares: Array, part: Array, done: int) -> None:
        """Raise the error of the first cycle in which an invalid number bears on someone."""
        failures = []
        for one in self.invalid:
            before, after = shares[:-1, one.state], shares[1:, one.state]
            there = (before if one.only_at_start else np.maximum(before, after)) > _EMPTY
            failed = np.array(one.where, ndmin=self.ndim + 1)[: len(part)] & there & (part > 0)
            if failed.any():
                failures.append((int(np.argwhere(failed)[0, 0]), failed, one))
        if not failures:
            return
        at, failed, one = min(failures, key=lambda failure: failure[0])
        cycle = np.array([done + at + 1.0])
        try:
            values = self._values(cycle)
            case = {name: first_where(failed[at], values[name]) for name in names_of(*one.numbers)}
            if np.isnan([*case.values()]).any():
                self._values(cycle, checked=True)
            one.check(case)
        except ProblemError as error:
            fault = error.faults[0]
            when = f"in cycle {cycle[0]:.0f}, " if self._timed_among(one.numbers) else ""
            error.faults = [fault._replace(message=when + fault.message)]
            error.cases = [failed.any(axis=0)]
            raise

    def _check_one_off(self, shares: Array) -> None:
        """An amount that only cycle 1 can earn is likely a lump sum, which a half count shrinks."""
        cohort = self.cohort
        timed = any(table.timed for table in self.in_states.values())
        probes = self._values(np.array([1.0, 2.0, 3.0, max(self.longest, 3)])) if timed else {}
        for key, table in self.in_states.items():
            for at in table.timed if self.longest > 1 else ():
                number = table.numbers[at]
                assert isinstance(number, Expression)
                if shares[:2, at].any() and _only_at_first(number, probes, self.longest, self.ndim):
                    name = cohort.state_names[at]
                    raise self._one_off(f"state '{name}' has a {key} for cycle 1 alone", key, at)
            starts = (shares[0] > 0).reshape(len(cohort.states), -1).any(axis=1)
            for at in np.flatnonzero(starts).tolist() if self.base_case else ():
                stays = self.p[self.rows[at], 0][self.targets[self.rows[at]] == at]
                if table.values[at, 0].any() and not stays.any():
                    name = cohort.state_names[at]
                    cause = f"all who start in state '{name}' leave it at once, and it has a {key}"
                    raise self._one_off(cause, key, at)

    def _one_off(self, cause: str, key: str, state: int) -> ProblemError:
        return ProblemError(
            f"{cause}, which the half-cycle count would shrink",
            self.cohort.states[state].place,
            f"for a one-off amount, write 'on_entry: {{{key}: ...}}' in the state, or put it on "
            "the branch above; to have it counted by halves, write 'count: half' beside "
            "'markov', as 'bayesdec convert' does",
            self.cohort.stating_count,
        )


def _unchecked(number: Number | None, values: Values) -> Value:
    return 0.0 if number is None else evaluate(number, values, checked=False)


def _check_rates(rates: Sequence[Expression], case: Values) -> None:
    for rate in rates:
        if not (value := rate.unchecked(case)) >= 0:
            state = "is not defined" if np.isnan(value) else "is a negative rate"
            when = failing_case(np.array(True), rate.names, case)
            raise ProblemError(f"'{rate.text}' {state}{when}", rate.place)
    hint = "which of them takes everyone? Give that move a probability of 1"
    raise ProblemError("two rates out of one state are infinite", rates[0].place, hint)


def _only_at_first(amount: Expression, probes: Values, cycles: int, ndim: int) -> bool:
    """Whether an amount, or a term of its sum, is larger in cycle 1 and level from then on."""
    for term in _terms(amount.term):
        values = np.abs(Expression(term, amount.text).unchecked(probes))
        if values.ndim > ndim:
            level = (values[1:] == values[1]).all(axis=0) & ((values[1] == 0) | (cycles > 2))
            if (level & (values[0] > values[1])).any():
                return True
    return False


def _terms(term: Term) -> Iterator[Term]:
    yield term
    if isinstance(term, Call) and term.name in ("+", "-"):
        for argument in term.arguments:
            yield from _terms(argument)


def _updated(p: Array, row: ProbabilityRow, timed: list[int], values: Values) -> bool:
    """Renew the `timed` cells of a row with a `rest`, in place; false where that is in doubt."""
    if None not in row.cells:
        return False
    for at in timed:
        p[at] = _unchecked(row.cells[at], values)
    rest = row.cells.index(None)
    p[rest] = 1.0
    for at in range(len(p)):
        if at != rest:
            p[rest] -= p[at]
    return bool(p.min() >= 0)


def _dot(shares: Array, amounts: Array) -> Array:
    return np.einsum("ti...,it...->t...", shares, amounts)
