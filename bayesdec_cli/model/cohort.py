"""A Markov cohort: shares of a population that move between states, cycle by cycle."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from bayesdec_cli.model.amounts import OUTLAY, Amounts
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.errors import Limit, Place, ProblemError
from bayesdec_cli.model.expression import Expression, Number, evaluate, failing_case, names_of
from bayesdec_cli.model.names import Names
from bayesdec_cli.model.probabilities import Row

CYCLES = Limit("cycles of a cohort", 100_000)
STATES = Limit("states of a cohort", 1_000)
CELLS = Limit("transitions of a cohort, times its draws and continuous points", 30_000_000)

# The weight of the cohort as it stands at the start of a cycle; the rest goes to its end.
COUNTS = {"half": 0.5, "start": 1.0, "end": 0.0}

# Cycles are evaluated together while their transitions hold about this many numbers.
_BLOCK = 250_000
# With more numbers than this for a state, copying its share for each move costs more than a loop.
_WIDE = 1_000


class State(NamedTuple):
    """`row` gives the chance of each of `targets`, and `on_moves` what each move costs."""

    amounts: Amounts
    targets: Sequence[int]
    row: Row
    on_moves: Sequence[Amounts]


class Cycle(NamedTuple):
    """`shares` [state, ...] at its end, its discounted amounts, and the part of it that counts."""

    shares: Array
    outlay: Value
    effect: Value
    part: Value = 0.0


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

    def follow(self, values_in: Callable[[Array], Values], ndim: int) -> Iterator[Cycle]:
        """Cycle 0, which earns nothing, and then each of the others.

        `values_in(cycles)` gives every name's value. Those have `ndim` axes at most, and one more
        in front where they depend on the cycle.
        """
        return _Course(self, values_in, ndim).cycles()


class _Table(NamedTuple):
    """One kind of amount: its `numbers`, which of them are `timed`, and a block's `values`."""

    numbers: list[Number]
    timed: list[int]
    values: Array

    def at(self, cycle: int) -> Array:
        return self.values[:, cycle if self.timed else 0]


class _Course:
    """With m the shares, P the transitions and d the discount factor after t cycles,

    m[t] = m[t-1] P[t], and cycle t earns (w d[t-1] m[t-1] + (1 - w) d[t] m[t]) . amounts[t].
    """

    def __init__(self, cohort: Cohort, values_in: Callable[[Array], Values], ndim: int) -> None:
        self.cohort = cohort
        self.ndim = ndim
        self.values_in = values_in
        self.first = first = values_in(np.ones((1,) * (ndim + 1)))
        used = {name: np.shape(first.get(name, 0.0)) for name in cohort.names}
        self.timed = {name for name, shape in used.items() if len(shape) > ndim}
        self.shapes = {name: shape[-ndim:] for name, shape in used.items()}
        # Where only amounts vary, one cohort serves every case.
        cells = [cell for state in cohort.states for cell in state.row.cells]
        self.moving = self.shape_of([*cohort.start.cells, *cells])
        whole = np.broadcast_shapes((1,) * ndim, *self.shapes.values())
        self.length = evaluate(cohort.cycles, first)
        if names_of(cohort.cycles) & self.timed or np.min(self.length) <= 0:
            raise ProblemError("cycles must be above 0, and cannot name 'cycle'", cohort.place)
        self.longest = ceil(np.max(self.length))
        CYCLES.check(self.longest, cohort.place)
        counts = [len(state.targets) for state in cohort.states]
        self.sources = np.repeat(range(len(counts)), counts)
        self.moves = [*starmap(slice, pairwise(accumulate(counts, initial=0)))]
        CELLS.check(len(self.sources) * prod(whole), cohort.place)
        self.timed_cells = [self.timed_among(state.row.cells) for state in cohort.states]
        timed = [number for number in cohort.amounts if names_of(number) & self.timed]
        width = len(self.sources) * prod(self.shape_of([*cells, *timed]))
        self.block = min(self.longest, 1 + _BLOCK // width)
        self.p = np.empty((len(self.sources), self.block, *self.moving))
        self.in_states = self.tables([state.amounts for state in cohort.states])
        self.on_moves = self.tables([move for state in cohort.states for move in state.on_moves])
        self.rates: dict[str, Array] = {}

    def shape_of(self, numbers: Sequence[Number | None]) -> tuple[int, ...]:
        shapes = [self.shapes[name] for name in names_of(self.cohort.cycles, *numbers)]
        return np.broadcast_shapes((1,) * self.ndim, *shapes)

    def timed_among(self, numbers: Sequence[Number | None]) -> list[int]:
        return [at for at, number in enumerate(numbers) if names_of(number) & self.timed]

    def tables(self, amounts: Sequence[Amounts]) -> dict[str, _Table]:
        found = {}
        for key in dict.fromkeys(key for one in amounts for key in one):
            numbers = [one.get(key, 0.0) for one in amounts]
            timed = self.timed_among(numbers)
            values = np.zeros((len(amounts), self.block if timed else 1, *self.shape_of(numbers)))
            found[key] = _Table(numbers, timed, values)
        return found

    def cycles(self) -> Iterator[Cycle]:
        cohort = self.cohort
        targets = [target for state in cohort.states for target in state.targets]
        arrivals = np.equal.outer(range(len(cohort.states)), targets).astype(float)
        start = cohort.start.bind(self.first)
        shares = np.stack([np.broadcast_to(share, (1, *self.moving))[0] for share in start])
        yield Cycle(shares, 0.0, 0.0)
        early = COUNTS[cohort.count]
        factors: dict[str, Value] = dict.fromkeys([*self.in_states, *self.on_moves], 1.0)
        flows = np.empty((len(targets), *self.moving))
        # Amounts that never change are summed once for the end of a cycle and the next one's start.
        standing: dict[str, Array] = {}
        shortest = np.min(self.length)
        for done in range(self.longest):
            part = 1.0 if done + 1 <= shortest else np.clip(self.length - done, 0, 1)
            at = done % self.block
            if not at and (self.timed or not done):
                self.load(done)
            if flows.size < _WIDE * len(shares):
                np.multiply(shares[self.sources], self.p[:, at], out=flows)
            else:
                for share, moves in zip(shares, self.moves, strict=True):
                    np.multiply(share, self.p[moves, at], out=flows[moves])
            after = (arrivals @ flows.reshape(len(flows), -1)).reshape(shares.shape)
            earned: dict[str, Value] = {}
            for key, factor in factors.items():
                if key in self.rates:
                    factors[key] = factor / (1 + self.rates[key][at])
                opening, closing = early * factor, (1 - early) * factors[key]
                earned[key] = 0.0
                if key in self.in_states:
                    table = self.in_states[key]
                    fresh = table.timed or not done
                    first = _dot(shares, table.at(at)) if fresh else standing[key]
                    standing[key] = _dot(after, table.at(at))
                    earned[key] = opening * first + closing * standing[key]
                if key in self.on_moves:
                    paid = _dot(flows, self.on_moves[key].at(at))
                    earned[key] = earned[key] + (opening + closing) * paid
            shares = after
            outlay = sum(sign * earned[key] for key, sign in OUTLAY.items() if key in earned)
            yield Cycle(shares, part * outlay, part * earned.get("effect", 0.0), part)

    def load(self, done: int) -> None:
        """Evaluate the next block of cycles; after the first, only what depends on the cycle."""
        cycles = np.arange(done, done + self.block) + 1.0
        try:
            self.fill(cycles, everything=not done)
        except ProblemError:
            if not self.timed:
                raise
            for cycle in cycles:
                self.blame(cycle)
            raise

    def blame(self, cycle: float) -> None:
        try:
            self.fill(np.array([cycle]), everything=True)
        except ProblemError as error:
            message, place, hint = error.faults[0]
            raise ProblemError(f"in cycle {cycle:.0f}, {message}", place, hint) from None

    def fill(self, cycles: Array, everything: bool) -> None:
        # A case that has ended stays at its last cycle, as its numbers may fail beyond it.
        cycles = np.minimum(cycles.reshape(-1, *[1] * self.ndim), np.ceil(self.length))
        values = self.values_in(cycles)
        rows = zip(self.cohort.states, self.moves, self.timed_cells, strict=True)
        for state, moves, timed in rows:
            if everything or (timed and not _updated(self.p[moves], state.row, timed, values)):
                for move, p in enumerate(state.row.bind(values), moves.start):
                    self.p[move] = p
        for numbers, timed, table in (*self.in_states.values(), *self.on_moves.values()):
            for at in range(len(numbers)) if everything else timed:
                table[at] = evaluate(numbers[at], values)
        for key, number in self.cohort.discount.items():
            if everything or names_of(number) & self.timed:
                rate = np.asarray(evaluate(number, values))
                if (failed := rate <= -1).any():
                    message = "a discount rate must exceed -100%"
                    case = failing_case(failed, names_of(number), values)
                    raise ProblemError(message + case, self.cohort.place)
                shape = rate.shape[1:] if names_of(number) & self.timed else rate.shape
                self.rates[key] = np.broadcast_to(rate, (self.block, *shape))


def _updated(p: Array, row: Row, timed: list[int], values: Values) -> bool:
    """Renew the `timed` cells of a row with a `rest`, in place; false where that is in doubt."""
    if None not in row.cells:
        return False
    for at in timed:
        cell = row.cells[at]
        assert isinstance(cell, Expression)
        p[at] = cell.unchecked(values)
    rest = row.cells.index(None)
    p[rest] = 1.0
    for at in range(len(p)):
        if at != rest:
            p[rest] -= p[at]
    return bool(p.min() >= 0)


def _dot(shares: Array, amounts: Array) -> Array:
    return np.einsum("i...,i...->...", shares, amounts)
