"""Following a Markov cohort through its cycles, a block of them at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import accumulate, pairwise, starmap
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.model.amounts import OUTLAY, Amounts
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.cohort import COUNTS, Cohort
from bayesdec_cli.model.errors import Limit, ProblemError
from bayesdec_cli.model.expression import Expression, Number, evaluate, failing_case, names_of
from bayesdec_cli.model.probabilities import Row
from bayesdec_cli.model.room import CELLS

CYCLES = Limit("cycles of a cohort", 100_000)
STEPS = Limit("cycles times transitions of a cohort", 30_000_000)

# Cycles are evaluated together while their transitions hold about this many numbers.
_BLOCK = 250_000
# With more cases than this, a loop over the moves costs less than copies of the shares for them.
_WIDE = 1_000
# With more states than this, a sparse matrix is worth its import.
_SPARSE = 100


class Stretch(NamedTuple):
    """Some cycles' discounted amounts, and the `part` of each that counts, as [cycle, ...].

    `shares` [cycle, state, ...] has one more: before each, and after the last. It is written over
    by the next stretch.
    """

    shares: Array
    outlay: Array
    effect: Array
    part: Array


class _Table(NamedTuple):
    """One kind of amount: its `numbers`, which of them are `timed`, and a block's `values`."""

    numbers: list[Number]
    timed: list[int]
    values: Array


class Course:
    """With m the shares, P the transitions and d the discount factor after t cycles,

    m[t] = m[t-1] P[t], and cycle t earns (w d[t-1] m[t-1] + (1 - w) d[t] m[t]) . amounts[t].

    `values_in(cycles)` gives every name's value. Those have `ndim` axes at most, and one more in
    front where they depend on the cycle.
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
        CYCLES.check(self.longest, cohort.place, "take longer cycles")
        counts = [len(state.targets) for state in cohort.states]
        self.sources = np.repeat(range(len(counts)), counts)
        self.targets = [target for state in cohort.states for target in state.targets]
        self.moves = [*starmap(slice, pairwise(accumulate(counts, initial=0)))]
        STEPS.check(len(self.sources) * self.longest, cohort.place, "take longer cycles")
        hint = "give the continuous nodes above it fewer 'points'"
        CELLS.check(len(self.sources) * prod(whole), cohort.place, hint)
        self.timed_cells = [self.timed_among(state.row.cells) for state in cohort.states]
        timed = [number for number in cohort.amounts if names_of(number) & self.timed]
        width = len(self.sources) * prod(self.shape_of([*cohort.start.cells, *cells, *timed]))
        self.block = min(self.longest, 1 + _BLOCK // (width + prod(whole)))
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

    def stretches(self) -> Iterator[Stretch]:
        cohort, early = self.cohort, COUNTS[self.cohort.count]
        shares = np.empty((self.block + 1, len(cohort.states), *self.moving))
        for state, share in enumerate(cohort.start.bind(self.first)):
            shares[-1:, state] = share
        arrivals = _arrivals(len(cohort.states), self.targets)
        column = (-1, *[1] * self.ndim)
        nothing = np.zeros(1).reshape(column)
        factors = dict.fromkeys([*self.in_states, *self.on_moves], nothing + 1)
        for done in range(0, self.longest, self.block):
            count = min(self.block, self.longest - done)
            if self.timed or not done:
                self.load(done)
            # A share that dwindles would end as a subnormal float, on which arithmetic is slow.
            np.multiply(shares[-1], shares[-1] > 1e-200, out=shares[0])
            self.move(shares[: count + 1], arrivals)
            part = np.clip(self.length - np.arange(done, done + count).reshape(column), 0, 1)
            earned = dict.fromkeys(["effect", *OUTLAY], nothing)
            for key, before in factors.items():
                growth = np.ones(count).reshape(column) + self.rates.get(key, nothing)[:count]
                factors[key] = factor = before[-1] * (1 / growth).cumprod(axis=0)
                opening, closing = early * part * factor * growth, (1 - early) * part * factor
                earned[key] = self.earnings(key, shares[: count + 1], opening, closing)
            outlay = reduce(np.add, [sign * earned[key] for key, sign in OUTLAY.items()])
            yield Stretch(shares[: count + 1], outlay, earned["effect"], part)

    def move(self, shares: Array, arrivals: Any) -> None:
        """Fill in each cycle's shares from those before."""
        shares = shares.reshape(*shares.shape[:2], -1)
        transitions = self.p.reshape(*self.p.shape[:2], -1).swapaxes(0, 1)
        for now, after, p in zip(shares, shares[1:], transitions, strict=False):
            if now.shape[1] > _WIDE:
                after[...] = 0.0
                for source, target, chance in zip(self.sources, self.targets, p, strict=True):
                    after[target] += now[source] * chance
            else:
                after[...] = arrivals @ (now.take(self.sources, 0) * p)

    def earnings(self, key: str, shares: Array, opening: Array, closing: Array) -> Array:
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
            flows = shares[:-1, self.sources] * self.p[:, :count].swapaxes(0, 1)
            earned = earned + (opening + closing) * _dot(flows, table.values[:, :count])
        return earned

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
            fault = error.faults[0]
            error.faults = [fault._replace(message=f"in cycle {cycle:.0f}, {fault.message}")]
            raise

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
                self.rates[key] = np.array(rate, ndmin=self.ndim + 1)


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


def _arrivals(states: int, targets: list[int]) -> Any:
    """The matrix [state, move] that adds up the moves into each state."""
    if states <= _SPARSE:
        return np.equal.outer(range(states), targets).astype(float)
    from scipy.sparse import csr_array

    moves = np.arange(len(targets))
    return csr_array((np.ones(len(moves)), (targets, moves)), (states, len(moves)))


def _dot(shares: Array, amounts: Array) -> Array:
    return np.einsum("ti...,it...->t...", shares, amounts)
