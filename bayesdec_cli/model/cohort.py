"""A Markov cohort: shares of a population that move between states, cycle by cycle."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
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

# The weight of the cohort as it stands at the start of a cycle; the rest goes to its end.
COUNTS = {"half": 0.5, "start": 1.0, "end": 0.0}

# Cycles are evaluated together while their transitions hold about this many numbers.
_BLOCK = 250_000


class State(NamedTuple):
    """`row` gives the chance of each of `targets`, and `on_moves` what each move costs."""

    amounts: Amounts
    targets: Sequence[int]
    row: Row
    on_moves: Sequence[Amounts]


class Cycle(NamedTuple):
    """`shares` [state, ...] at its end, and its discounted amounts."""

    shares: Array
    outlay: Value
    effect: Value


@dataclass(frozen=True, eq=False)
class Cohort:
    """`start` has a cell for each state, and `discount` a rate a cycle for each kind of amount."""

    place: Place
    state_names: Names
    states: Sequence[State]
    start: Row
    cycles: int
    count: str
    discount: Mapping[str, Number]

    @cached_property
    def names(self) -> frozenset[str]:
        numbers = [*self.start.cells, *self.discount.values()]
        for state in self.states:
            numbers += state.row.cells
            numbers += [n for amounts in (state.amounts, *state.on_moves) for n in amounts.values()]
        return names_of(*numbers)

    def follow(self, values_in: Callable[[Array], Values], ndim: int) -> Iterator[Cycle]:
        """Cycle 0, which earns nothing, and then each of the others.

        `values_in(cycles)` gives every name's value. Those have `ndim` axes at most, and one more
        in front where they depend on the cycle.
        """
        return _Course(self, values_in, ndim).cycles()


class _Course:
    """With m the shares, P the transitions and d the discount factor after t cycles,

    m[t] = m[t-1] P[t], and cycle t earns (w d[t-1] m[t-1] + (1 - w) d[t] m[t]) . amounts[t].
    """

    def __init__(self, cohort: Cohort, values_in: Callable[[Array], Values], ndim: int) -> None:
        self.cohort = cohort
        self.values_in = lambda cycles: values_in(cycles.reshape(-1, *[1] * ndim))
        self.first = first = self.values_in(np.ones(1))
        used = {name: np.shape(first.get(name, 0.0)) for name in cohort.names}
        self.timed = {name for name, shape in used.items() if len(shape) > ndim}
        self.shape = np.broadcast_shapes((1,) * ndim, *[shape[-ndim:] for shape in used.values()])
        self.sources = np.repeat(range(len(cohort.states)), [len(s.targets) for s in cohort.states])
        self.block = min(cohort.cycles, 1 + _BLOCK // (len(self.sources) * np.prod(self.shape)))
        self.p = np.empty((len(self.sources), self.block, *self.shape))
        self.in_states = self.tables([state.amounts for state in cohort.states])
        self.on_moves = self.tables([move for state in cohort.states for move in state.on_moves])
        self.rates = {key: np.zeros((self.block, *self.shape)) for key in cohort.discount}

    def tables(self, amounts: Sequence[Amounts]) -> dict[str, tuple[list[Number], Array]]:
        """For each kind of amount in use, its numbers and room for their values."""
        keys = dict.fromkeys(key for one in amounts for key in one)
        shape = (len(amounts), self.block, *self.shape)
        return {key: ([one.get(key, 0.0) for one in amounts], np.zeros(shape)) for key in keys}

    def cycles(self) -> Iterator[Cycle]:
        cohort = self.cohort
        targets = [target for state in cohort.states for target in state.targets]
        arrivals = np.equal.outer(range(len(cohort.states)), targets).astype(float)
        start = cohort.start.bind(self.first)
        shares = np.stack([np.broadcast_to(share, (1, *self.shape))[0] for share in start])
        yield Cycle(shares, 0.0, 0.0)
        early = COUNTS[cohort.count]
        factors: dict[str, Value] = dict.fromkeys([*self.in_states, *self.on_moves], 1.0)
        for done in range(cohort.cycles):
            at = done % self.block
            if not at and (self.timed or not done):
                self.load(done)
            flows = shares[self.sources]
            flows *= self.p[:, at]
            after = (arrivals @ flows.reshape(len(flows), -1)).reshape(shares.shape)
            earned: dict[str, Value] = {}
            for key, factor in factors.items():
                if key in self.rates:
                    factors[key] = factor / (1 + self.rates[key][at])
                opening, closing = early * factor, (1 - early) * factors[key]
                earned[key] = 0.0
                if key in self.in_states:
                    amounts = self.in_states[key][1][:, at]
                    earned[key] = opening * _dot(shares, amounts) + closing * _dot(after, amounts)
                if key in self.on_moves:
                    earned[key] += (opening + closing) * _dot(flows, self.on_moves[key][1][:, at])
            shares = after
            outlay = sum(sign * earned[key] for key, sign in OUTLAY.items() if key in earned)
            yield Cycle(shares, outlay, earned.get("effect", 0.0))

    def load(self, done: int) -> None:
        """Evaluate the next block of cycles; after the first, only what depends on the cycle."""
        cycles = np.minimum(np.arange(done, done + self.block) + 1.0, self.cohort.cycles)
        try:
            self.fill(self.values_in(cycles), everything=not done)
        except ProblemError:
            if not self.timed:
                raise
            for cycle in cycles:
                self.blame(cycle)
            raise

    def blame(self, cycle: float) -> None:
        try:
            self.fill(self.values_in(np.array([cycle])), everything=True)
        except ProblemError as error:
            message, place, hint = error.faults[0]
            raise ProblemError(f"in cycle {cycle:.0f}, {message}", place, hint) from None

    def fill(self, values: Values, everything: bool) -> None:
        end = 0
        for state, timed in zip(self.cohort.states, self.timed_rows, strict=True):
            end += len(state.targets)
            if everything or timed:
                for move, p in enumerate(state.row.bind(values), end - len(state.targets)):
                    self.p[move] = p
        for numbers, table in (*self.in_states.values(), *self.on_moves.values()):
            for at, number in enumerate(numbers):
                if everything or (isinstance(number, Expression) and number.names & self.timed):
                    table[at] = evaluate(number, values)
        for key, number in self.cohort.discount.items():
            self.rates[key][:] = rate = evaluate(number, values)
            if (failed := np.less_equal(rate, -1)).any():
                case = failing_case(failed, names_of(number), values)
                raise ProblemError(f"a discount rate must exceed -100%{case}", self.cohort.place)

    @cached_property
    def timed_rows(self) -> list[bool]:
        return [bool(names_of(*state.row.cells) & self.timed) for state in self.cohort.states]


def _dot(shares: Array, amounts: Array) -> Array:
    return np.einsum("i...,i...->...", shares, amounts)
