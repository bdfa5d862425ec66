"""Time-dependent inputs of a Markov cohort: its formulas, by cycle and by time in state (`stay`).

They are evaluated for a block of cycles at a time. A value is [stay, cycle, *axes, case], with
length one wherever it does not vary. The `axes` are those of the continuous nodes above the cohort.
Along the stays, place 0 is for those who arrived within the cycle, and place s for a stay of s.

The parts of a formula that do not depend on the cycle are evaluated once. Where those show that
nothing changes beyond some stay, longer stays are lumped with it, which is exact.
"""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, isqrt, prod
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.algebra import value_of
from bayesdec_cli.core.arrays import Array, Value, Values, to_digits
from bayesdec_cli.core.errors import CELLS, Limit, ProblemError
from bayesdec_cli.core.expression import (
    Call,
    Expression,
    Number,
    Term,
    evaluate,
    failing_case,
    first_where,
    names_in,
    names_of,
)
from bayesdec_cli.kinds.cohort.model import CYCLE, STAY, TIME, Cohort

CYCLES = Limit("cycles of a cohort", 100_000)
STEPS = Limit("cycles times transitions of a cohort", 30_000_000)
STAYS = Limit("cycles times lengths of stay times moves of a cohort", 500_000_000)

# Cycles are evaluated together while their transitions hold about this many numbers: fewer would
# repeat the fixed cost of each formula, and more would leave the processor's cache.
_BLOCK = 2**19
# An endless cohort is tested for having settled after at most so many cycles.
_ENDLESS_BLOCK = 50
# The arrays as long as the stays that are in hand at once, with an eye to the processor's cache.
_ARRAYS_BY_STAY = 16
# About how many terms the matrix exponential of a cycle's rates takes.
_TERMS = 10

# Every name's value, given those that the cohort sets, and whether one that is not finite is to
# be an error.
ValuesIn: TypeAlias = Callable[[Values, bool], Values]


class InvalidNumbers(NamedTuple):
    """`where` [stay, cycle, ...] some `numbers` are invalid for someone. `check` says why."""

    where: Array
    numbers: Sequence[Number | None]
    check: Callable[[Values], object]


class Schedule:
    """A cohort's numbers, at the block of cycles that `advance` last moved to.

    Parameters
    ----------
    ndim
        The axes of a name's value that follow the stay and the cycle.
    horizon
        The cycles for which an endless cohort's stays are made ready.

    Attributes
    ----------
    length, years
        The number of cycles, infinite if endless, and the length of one.
    longest
        The cycles to follow, in the longest case. Amounts that fall on the cohort as it stands
        after the last are found in one more cycle, in which no one moves.
    clocks
        For each state whose members are told apart by their stay, the clock that it shares.
    depth
        The longest stay that is told apart.
    most
        The most cycles that the limits allow.
    cells, steps
        For one case: the numbers held at once, and the shares that one cycle finds.
    """

    def __init__(self, cohort: Cohort, values_in: ValuesIn, ndim: int, horizon: int) -> None:
        self.cohort, self.ndim, self._values_in = cohort, ndim, values_in
        self.place = cohort.place
        self.years: Value = 1.0
        self.first = self._at(1.0, 1.0)
        self._read_shapes()
        self._read_length(horizon)
        self.clocks = self._clocks()
        self._fixed: dict[str, Value] = {}
        self._residues: dict[Expression, Expression] = {}
        self._hoist_all()
        self.depth = self._depth()
        self._size()
        self.done = self.count = 0
        self._now: Values = {}
        self._points: Values | None = None

    def _at(self, cycle: Value, stay: Value, checked: bool = False) -> Values:
        own = {CYCLE: cycle, TIME: (cycle - 1) * self.years, STAY: stay}
        return self._values_in({name: own[name] for name in self.cohort.own_names}, checked)

    def _along(self, values: Iterable[float], axis: int) -> Array:
        return np.array(values, dtype=float).reshape(-1, *[1] * (self.ndim + 1 - axis))

    def _read_shapes(self) -> None:
        """Which names vary with the cycle and with the stay, as their shapes on a probe show."""
        cohort = self.cohort
        if cohort.cycle_length is not None:
            self.years = evaluate(cohort.cycle_length, self.first)
        probe = self._at(self._along([1, 1], 1), self._along([1, 1], 0))
        shapes = {name: self.full(probe.get(name, 0.0)).shape for name in cohort.names}
        self._by_stay = {name for name, shape in shapes.items() if shape[0] > 1}
        self._timed = {name for name, shape in shapes.items() if shape[1] > 1}
        self._shapes = {name: shape[2:] for name, shape in shapes.items()}

    def _read_length(self, horizon: int) -> None:
        cohort = self.cohort
        self.length: Value = np.inf
        if cohort.cycles is not None:
            # Otherwise 3 / 0.1 would begin a 31st cycle.
            self.length = to_digits(evaluate(cohort.cycles, self.first))
        for key, number, value in [
            ("cycles", cohort.cycles, self.length),
            ("cycle_length", cohort.cycle_length, self.years),
        ]:
            failed = np.asarray(value <= 0)
            if self.timed(number) or self.by_stay(number):
                raise ProblemError(f"{key} cannot change with the cycle", cohort.place)
            if failed.any():
                case = failing_case(failed, names_of(number), self.first)
                raise ProblemError(f"{key} must be above 0{case}", cohort.place, cases=failed)
        self.last = horizon if cohort.cycles is None else ceil(np.max(self.length))
        CYCLES.check(self.last, cohort.place, "take longer cycles")
        self._extra = bool(cohort.weight or any(state.at_end for state in cohort.states))
        self.longest = self.last + self._extra

    def _clocks(self) -> dict[int, object]:
        cohort = self.cohort
        if not self._by_stay:
            return {}
        placed = [cell for row in (cohort.start, cohort.shares) if row for cell in row.cells]
        others = [cohort.weight, *cohort.discount.values(), *cohort.inflow.values(), *placed]
        for number in cohort.numbers if cohort.shares else others:
            if isinstance(number, Expression) and self.by_stay(number):
                hint = "shares do not tell who has moved; give the states a 'to' instead"
                raise ProblemError(
                    f"'{number.text}' cannot depend on 'stay'",
                    number.place,
                    hint if cohort.shares else "only the numbers of a state can",
                )
        clocks = {at: state.clock or at for at, state in enumerate(cohort.states)}
        used = {clocks[at] for at, one in enumerate(cohort.states) if self.by_stay(*one.numbers)}
        return {at: clock for at, clock in clocks.items() if clock in used}

    def _hoist_all(self) -> None:
        """Evaluate the `_fixed` parts of every formula, which leaves its residue in the cycle."""
        self._stays = self._along([1, *range(1, self.last + 2 if self.clocks else 1)], 0)
        if self.clocks:
            CELLS.check(len(self._stays) * prod(self.shape_of(self.cohort.numbers)), self.place)
        values = self._at(1.0, self._stays) if self.clocks else self.first
        known: dict[Term, str] = {}

        def hoisted(term: Term) -> Term:
            if isinstance(term, float):
                return term
            if self._timed.isdisjoint(names_in(term)):
                if term not in known:
                    known[term] = f"#{len(known)}"
                    self._fixed[known[term]] = value_of(term, values)
                return known[term]
            if isinstance(term, Call):
                return term._replace(arguments=tuple(map(hoisted, term.arguments)))
            return term

        for number in self.cohort.numbers:
            if isinstance(number, Expression) and number not in self._residues:
                if not number.names <= values.keys():
                    number(values)
                self._residues[number] = Expression(hoisted(number.term), number.text, number.place)

    def _depth(self) -> int:
        if self._by_stay & self._timed:
            return self.last + 1
        depth = 1
        for x in self._fixed.values():
            if isinstance(x, np.ndarray) and x.ndim == self.ndim + 2:
                same = (x[1:] == x[:-1]) | (np.isnan(x[1:]) & np.isnan(x[:-1]))
                changes = np.flatnonzero(~same.reshape(len(same), -1).all(axis=1))
                depth = max(depth, int(changes.max(initial=0)) + 1)
        return depth

    def _size(self) -> None:
        """Refuse what is too large, and choose the cycles of a block."""
        cohort = self.cohort
        moves = len(cohort.moves) or len(cohort.states)
        clocked = sum(move.source in self.clocks for move in cohort.moves)
        self.most = min(CYCLES.most, STEPS.most // moves)
        if self.depth > self.last and clocked:
            self.most = min(self.most, isqrt(STAYS.most // clocked) - 1)
        if cohort.cycles is None and not self.clocks:
            self.last = self.longest = self.most
        elif cohort.cycles is not None:
            STEPS.check(moves * self.last, self.place, "take longer cycles")
            hint = "take longer cycles, or let the numbers level off, as in min(stay, 60)"
            STAYS.check(clocked * self.last * self.depth, self.place, hint)
        cases = prod(self.shape_of(cohort.numbers))
        CELLS.check(moves * cases, self.place, "give the continuous nodes above it fewer 'points'")
        # Where only amounts vary, one cohort serves every case.
        self.moving = self.shape_of(cohort.placing)
        varying = self.shape_of([*cohort.placing, *filter(self.timed, cohort.numbers)])
        width = (moves + len(self.clocks) * self.depth) * prod(varying)
        self.block = min(self.longest, 1 + _BLOCK // (width + cases))
        if cohort.cycles is None:
            self.block = min(self.block, _ENDLESS_BLOCK)
        by_stay = max(_ARRAYS_BY_STAY * self.depth, self.last) * bool(self.clocks)
        by_rates = any(state.rates for state in cohort.states)
        if by_rates:
            rows = len(cohort.states) + len(self.clocks)
            stays = self.depth + 1 if self.clocks else 1
            self.cells, self.steps = by_stay + rows**2 * stays, _TERMS * rows * stays
        else:
            self.cells = by_stay + max(moves, len(cohort.states))
            self.steps = len(cohort.states) + len(self.clocks) * self.depth

    def timed(self, *numbers: Number | None) -> bool:
        return not self._timed.isdisjoint(names_of(*numbers))

    def by_stay(self, *numbers: Number | None) -> bool:
        return not self._by_stay.isdisjoint(names_of(*numbers))

    def shape_of(self, numbers: Iterable[Number | None]) -> tuple[int, ...]:
        """The axes and cases along which they vary."""
        shapes = {self._shapes[name] for name in names_of(self.cohort.cycles, *numbers)}
        return np.broadcast_shapes((1,) * self.ndim, *shapes)

    def full(self, value: Value) -> Array:
        """With every axis."""
        value = np.asarray(value, dtype=float)
        return value.reshape((1,) * (self.ndim + 2 - value.ndim) + value.shape)

    def advance(self) -> None:
        """To the next block: `count` cycles after the `done` ones, with `places` for stays."""
        self.done += self.count
        self.count = min(self.block, self.longest - self.done)
        self.places = min(self.depth, self.done + self.count + 1) + 1
        self.cycles = self._along(range(self.done + 1, self.done + self.count + 1), 1)
        self.part = np.clip(self.length + 1 - self.cycles, 0, 1)
        self._points = None
        # A case that has ended stays at its last cycle, as its numbers may fail beyond it.
        cycles = np.minimum(self.cycles, np.ceil(self.length) + self._extra)
        stays = self._stays[: self.places] if self._by_stay & self._timed else 1.0
        self._now = {**self._at(cycles, stays), **self._fixed} if self._timed else self._fixed
        if self.clocks:
            self._now = {
                **self._now,
                **{k: self._cut(x, self.places) for k, x in self._fixed.items()},
            }

    def value(self, number: Number | None, lasting: bool = False) -> Value:
        """In the present block; it need not be finite.

        One that is not timed holds in all blocks, and if `lasting` has the stays of them all.
        """
        if not isinstance(number, Expression):
            return number or 0.0
        residue = self._residues[number]
        if isinstance(residue.term, str) and residue.term in self._fixed:
            return self._cut(self._fixed[residue.term], self.depth + 1 if lasting else self.places)
        return residue.unchecked(self._now)

    def _cut(self, value: Value, places: int) -> Value:
        by_stay = isinstance(value, np.ndarray) and value.ndim == self.ndim + 2
        return np.asarray(value)[:places] if by_stay else value

    @property
    def points(self) -> Values:
        """The names' values for the cohort as it stands before each cycle, and after the last."""
        if self._points is None:
            cycles = self._along(range(self.done + 1, self.done + self.count + 2), 1)
            self._points = self._at(np.minimum(cycles, np.ceil(self.length) + 1), 1.0)
        return self._points

    def at_points(self, number: Number | None) -> Array:
        """[point, ...], as for `points`. One that is not finite is an error."""
        if isinstance(number, Expression):
            value = self._residues[number].unchecked({**self.points, **self._fixed})
            if not np.isfinite(value).all():
                number(self.points)
        else:
            value = number or 0.0
        found = self.full(value)[0]
        return np.broadcast_to(found, (self.count + 1, *found.shape[1:]))

    def raise_first(self, failures: Iterable[InvalidNumbers]) -> None:
        """Raise the error of the first cycle in which an invalid number bears on someone."""
        found = [
            (int(np.argwhere(one.where.any(axis=0))[0, 0]), one)
            for one in failures
            if one.where.any()
        ]
        if not found:
            return
        at, (where, numbers, check) = min(found, key=lambda failure: failure[0])
        cycle, failed = self.done + at + 1.0, where[:, at]
        place = int(np.argwhere(failed)[0, 0])
        try:
            values = self._at(cycle, max(place, 1.0))
            case = {name: first_where(failed[place], values[name]) for name in names_of(*numbers)}
            if np.isnan([*case.values()]).any():
                self._at(cycle, max(place, 1.0), checked=True)
            check(case)
        except ProblemError as error:
            fault = error.faults[0]
            when = f"in cycle {cycle:.0f}, " * self.timed(*numbers)
            if self.by_stay(*numbers) and STAY not in names_of(*numbers):
                when += f"at a stay of {max(place, 1)}, "
            error.faults = [fault._replace(message=when + fault.message)]
            error.cases = [where]
            raise

    def in_cycles(self, cycles: Sequence[float]) -> Values:
        """The names' values in any cycles, as [cycle, ...]."""
        return self._at(self._along(cycles, 1), 1.0)
