"""Following a Markov cohort through its cycles, and adding up its amounts.

`Schedule` evaluates the numbers for a block of cycles, a `Movement` says where the cohort is in
them, and each `AmountTable` what that earns. All work on whole batches of cases. The totals are the
exact means of the individuals' totals, for the cycles and the count that the file states.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.kinds.cohort.earnings import AmountTable, Counting, tables_of
from bayesdec_cli.kinds.cohort.endless import Remainder
from bayesdec_cli.kinds.cohort.model import Cohort
from bayesdec_cli.kinds.cohort.movement import MarkovChain, Movement, PartitionedSurvival
from bayesdec_cli.kinds.cohort.one_off import check_one_off
from bayesdec_cli.kinds.cohort.schedule import CYCLES, Schedule, ValuesIn
from bayesdec_cli.model.parts import BY_STATE, TALLY, UNDISCOUNTED
from bayesdec_cli.model.problem import OUTLAY

# The stays of an endless cohort are made ready for so many cycles, and then for so many times more.
_FIRST_HORIZON, _LONGER = 400, 4


class History:
    """A cohort's course, averaged with `weights` over the points of the continuous nodes above it.

    Attributes
    ----------
    members, earned
        Pieces of the cohort [cycle, state] and of each kind of discounted amount, from cycle 0.
    time_in
        The cycles in each state, counted as its amounts are.
    rates
        The least and the greatest discount rate of each block, by kind of amount.
    """

    def __init__(self, weights: Array) -> None:
        self._weights = weights
        self.members: list[Array] = []
        self.earned: dict[str, list[Array]] = {}
        self.time_in: Value = 0.0
        self.rates: dict[str, set[float]] = {}

    def mean(self, values: Value) -> Array:
        return np.asarray((self._weights * values).sum(tuple(range(-self._weights.ndim, 0))))

    def note(self, movement: Movement, counting: Counting, earned: Mapping[str, Array]) -> None:
        members, (before, after, _) = movement.members, counting.plain
        self.members.append(self.mean(members)[bool(self.members) :])
        for weight, there in (before, members[:-1]), (after, members[1:]):
            if weight is not None:
                self.time_in = self.time_in + self.mean(weight[:, None] * there).sum(axis=0)
        for kind, amounts in earned.items():
            self.earned.setdefault(kind, [np.zeros(1)]).append(self.mean(amounts))
            rate = counting.rates[counting.numbers[kind]]
            self.rates.setdefault(kind, set()).update([float(rate.min()), float(rate.max())])
        self.size = float(self.mean(movement.size))
        self.years = float(self.mean(movement.schedule.years))
        self.cycles = min(sum(map(len, self.members)) - 1, movement.schedule.last)


class Followed(NamedTuple):
    """A cohort's totals, [*axes, case].

    For each case, `cells` are the numbers held at once, and `steps` the shares that were found.
    """

    outlay: Value
    effect: Value
    parts: Mapping[str, Array]
    cells: int
    steps: int
    history: History | None


def follow(
    cohort: Cohort,
    values_in: ValuesIn,
    ndim: int,
    base_case: bool,
    itemised: bool = False,
    weights: Array | None = None,
) -> Followed:
    """The cohort's totals; if `itemised`, by part and by state; with `weights`, its history too.

    Names have values with up to `ndim` axes, for the continuous nodes above it and for the batch.
    They are the file's own in the `base_case`, and not a sweep's or a draw's.
    """
    horizon = _FIRST_HORIZON
    with np.errstate(all="ignore"):
        while True:
            schedule = Schedule(cohort, values_in, ndim, horizon)
            history = None if weights is None else History(weights)
            run = _Run(schedule, itemised, history)
            if run.to_the_end(guarded=base_case and cohort.stating_count is not None):
                return run.totals()
            horizon = min(horizon * _LONGER, schedule.most, CYCLES.most)


class _Run:
    def __init__(self, schedule: Schedule, itemised: bool, history: History | None) -> None:
        self.schedule, self.itemised, self.history = schedule, itemised, history
        cohort = self.cohort = schedule.cohort
        self.movement = PartitionedSurvival(schedule) if cohort.shares else MarkovChain(schedule)
        self.tables = tables_of(schedule, itemised)
        self.counting = Counting(schedule, [table.kind for table in self.tables])
        # Of each table, discounted and not, [row, ...].
        self.present: dict[AmountTable, Value] = dict.fromkeys(self.tables, 0.0)
        self.plain = dict(self.present)
        watched = self.tables if cohort.cycles is None else []
        self.left = {table: Remainder(table, self.movement) for table in watched}
        self.left_plain = {table: Remainder(table, self.movement) for table in watched if itemised}

    def to_the_end(self, guarded: bool) -> bool:
        """False where an endless cohort outlasts the stays that are ready."""
        schedule = self.schedule
        while schedule.done + schedule.count < schedule.longest:
            schedule.advance()
            self.movement.advance()
            self.counting.advance()
            if guarded and not schedule.done:
                check_one_off(self.movement)
            self._earn()
            if self.cohort.cycles is None and self._settled():
                return True
        return self.cohort.cycles is not None

    def _earn(self) -> None:
        by_kind: dict[str, Array] = {}
        for table in self.tables:
            found = table.earned(self.movement, self.counting, self.itemised, bool(self.history))
            present, plain = found[0], found[-1]
            self.present[table] = self.present[table] + present.sum(axis=1)
            if self.itemised:
                self.plain[table] = self.plain[table] + plain.sum(axis=1)
            if self.history:
                by_kind[table.kind] = by_kind.get(table.kind, 0.0) + present.sum(axis=0)
            if table in self.left:
                self.left[table].note(present, self.counting.factor(table.kind)[1][-1])
            if table in self.left_plain:
                self.left_plain[table].note(plain, 1.0)
        if self.history:
            self.history.note(self.movement, self.counting, by_kind)

    def _settled(self) -> bool:
        """A total that the decision needs must settle. Any other is left undefined if it cannot."""
        schedule = self.schedule
        spent = schedule.done + schedule.count >= schedule.most
        needed = [left for table, left in self.left.items() if table.kind != TALLY]
        for left in needed:
            if left.outgrown.any() or (spent and not left.settled.all()):
                raise left.unsettled()
        if not all(left.settled.all() for left in needed):
            return False
        others = [(self.present, self.left), (self.plain, self.left_plain)]
        waiting = (~(left.settled | left.hopeless) for _, all_ in others for left in all_.values())
        if not spent and any(map(np.any, waiting)):
            return False
        for totals, watched in others:
            for table, left in watched.items():
                totals[table] = np.where(left.adding, np.nan, totals[table])
        return True

    def totals(self) -> Followed:
        outlay: Value = 0.0
        effect: Value = 0.0
        for table, rows in self.present.items():
            if table.kind in OUTLAY:
                outlay = outlay + OUTLAY[table.kind] * np.sum(rows, axis=0)
            elif table.kind == "effect":
                effect = effect + np.sum(rows, axis=0)
        if not (np.isfinite(outlay) & np.isfinite(effect)).all():
            raise ProblemError("the cohort's total is too large a number", self.cohort.place)
        parts = self._parts() if self.itemised else {}
        schedule = self.schedule
        steps = (schedule.done + schedule.count) * schedule.steps
        return Followed(outlay, effect, parts, schedule.cells, steps, self.history)

    def _parts(self) -> dict[str, Array]:
        found: dict[str, Array] = {}
        for prefix, totals in ("", self.present), (UNDISCOUNTED, self.plain):
            for table, rows in totals.items():
                for owner, total in zip(table.owners, np.asarray(rows), strict=True):
                    state = f"{BY_STATE}{table.kind}.{self.cohort.state_names[owner]}"
                    for channel in [table.key] if table.kind == TALLY else [table.key, state]:
                        found[prefix + channel] = found.get(prefix + channel, 0.0) + total
        return found
