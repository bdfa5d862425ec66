"""Cohort simulation: following a Markov cohort through its cycles, and adding up its amounts.

`Schedule` evaluates the numbers for a block of cycles, an `Occupancy` says where the cohort is in
them, and each `AmountTable` what that earns. All work on batches of cases. The totals are the
exact means of the individuals' totals, for the cycles and the count that the file states.

An endless cohort is followed until its totals have settled. That is when two things are below
1e-12: the discounted share of the cohort that can still come to pay a total, and the share of that
total which the latest cycles added. The first bounds what is left of any amount that does not
grow, and the second guards against one that does.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ConvergenceError, ProblemError
from bayesdec_cli.core.expression import Call, Expression, Term
from bayesdec_cli.kinds.cohort.amounts import AmountTable, Weighting, tables_of
from bayesdec_cli.kinds.cohort.model import Cohort
from bayesdec_cli.kinds.cohort.occupancy import MarkovChain, Occupancy, PartitionedSurvival
from bayesdec_cli.kinds.cohort.schedule import CYCLES, Schedule, ValuesIn
from bayesdec_cli.model.parts import BY_STATE, TALLY, UNDISCOUNTED, is_part
from bayesdec_cli.model.problem import OUTLAY

# The stays of an endless cohort are made ready for so many cycles, and then for so many times more.
_FIRST_HORIZON, _LONGER = 400, 4

# A share of a total that cannot change any digit that is shown or compared.
_NEGLIGIBLE = 1e-12
# An amount that still adds to its total when so few are left to pay it outgrows their decline.
_OUTGROWN = 1e-100
# The young die slowly, so the pace of decline is judged only after so many cycles and years.
_WARM_UP_CYCLES, _WARM_UP_YEARS = 2_000, 200


class TraceRecorder:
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

    def note(self, occupancy: Occupancy, weighting: Weighting, earned: Mapping[str, Array]) -> None:
        members, (before, after, _) = occupancy.members, weighting.plain
        self.members.append(self.mean(members)[bool(self.members) :])
        for weight, there in (before, members[:-1]), (after, members[1:]):
            if weight is not None:
                self.time_in = self.time_in + self.mean(weight[:, None] * there).sum(axis=0)
        for kind, amounts in earned.items():
            self.earned.setdefault(kind, [np.zeros(1)]).append(self.mean(amounts))
            rate = weighting.rates[weighting.numbers[kind]]
            self.rates.setdefault(kind, set()).update([float(rate.min()), float(rate.max())])
        self.size = float(self.mean(occupancy.size))
        self.years = float(self.mean(occupancy.schedule.years))
        self.cycles = min(sum(map(len, self.members)) - 1, occupancy.schedule.last)


class CohortTotals(NamedTuple):
    """A cohort's totals, [*axes, case].

    For each case, `cells` are the numbers held at once, and `steps` the shares that were found.
    """

    outlay: Value
    effect: Value
    parts: Mapping[str, Array]
    cells: int
    steps: int
    history: TraceRecorder | None


def simulate_cohort(
    cohort: Cohort,
    values_in: ValuesIn,
    ndim: int,
    base_case: bool,
    itemised: bool = False,
    weights: Array | None = None,
) -> CohortTotals:
    """The cohort's totals; if `itemised`, by part and by state; with `weights`, its history too.

    Names have values with up to `ndim` axes, for the continuous nodes above it and for the batch.
    They are the file's own in the `base_case`, and not a sweep's or a draw's.
    """
    horizon = _FIRST_HORIZON
    with np.errstate(all="ignore"):
        while True:
            schedule = Schedule(cohort, values_in, ndim, horizon)
            history = None if weights is None else TraceRecorder(weights)
            run = _Simulation(schedule, itemised, history)
            if run.to_the_end(guarded=base_case and cohort.stating_count is not None):
                return run.totals()
            horizon = min(horizon * _LONGER, schedule.most, CYCLES.most)


class _Simulation:
    def __init__(self, schedule: Schedule, itemised: bool, history: TraceRecorder | None) -> None:
        self.schedule, self.itemised, self.history = schedule, itemised, history
        cohort = self.cohort = schedule.cohort
        self.occupancy = PartitionedSurvival(schedule) if cohort.shares else MarkovChain(schedule)
        tables = tables_of(schedule, itemised)
        self.weighting = Weighting(schedule, [table.kind for table in tables])
        self.discounted = [_Total(table, self.occupancy) for table in tables]
        self.undiscounted = [_Total(table, self.occupancy) for table in tables if itemised]

    def to_the_end(self, guarded: bool) -> bool:
        """False where an endless cohort outlasts the stays that are ready."""
        schedule = self.schedule
        while schedule.done + schedule.count < schedule.longest:
            schedule.advance()
            self.occupancy.advance()
            self.weighting.advance()
            if guarded and not schedule.done:
                _check_one_off(self.occupancy)
            self._earn()
            if self.cohort.cycles is None and self._settled():
                return True
        return self.cohort.cycles is not None

    def _earn(self) -> None:
        by_kind: dict[str, Array] = {}
        for at, total in enumerate(self.discounted):
            kind = total.table.kind
            found = total.table.earned(
                self.occupancy, self.weighting, self.itemised, by_cycle=bool(self.history)
            )
            total.add(found[0], self.weighting.factor(kind)[1][-1])
            if self.itemised:
                self.undiscounted[at].add(found[1], 1.0)
            if self.history:
                by_kind[kind] = by_kind.get(kind, 0.0) + found[0].sum(axis=0)
        if self.history:
            self.history.note(self.occupancy, self.weighting, by_kind)

    def _settled(self) -> bool:
        """A total that the decision needs must settle. Any other is left undefined if it cannot."""
        schedule, totals = self.schedule, self.discounted + self.undiscounted
        spent = schedule.done + schedule.count >= schedule.most
        needed = [total for total in self.discounted if total.table.kind != TALLY]
        for total in needed:
            if total.outgrown.any() or (spent and not total.settled.all()):
                raise total.unsettled()
        if not all(total.settled.all() for total in needed):
            return False
        if not (spent or all((total.settled | total.hopeless).all() for total in totals)):
            return False
        for total in totals:
            total.rows = np.where(total.adding, np.nan, total.rows)
        return True

    def totals(self) -> CohortTotals:
        outlay: Value = 0.0
        effect: Value = 0.0
        for total in self.discounted:
            if (kind := total.table.kind) in OUTLAY:
                outlay = outlay + OUTLAY[kind] * total.rows.sum(axis=0)
            elif kind == "effect":
                effect = effect + total.rows.sum(axis=0)
        if not (np.isfinite(outlay) & np.isfinite(effect)).all():
            raise ProblemError("the cohort's total is too large a number", self.cohort.place)
        parts = self._parts() if self.itemised else {}
        schedule = self.schedule
        steps = (schedule.done + schedule.count) * schedule.steps
        return CohortTotals(outlay, effect, parts, schedule.cells, steps, self.history)

    def _parts(self) -> dict[str, Array]:
        found: dict[str, Array] = {}
        for prefix, totals in ("", self.discounted), (UNDISCOUNTED, self.undiscounted):
            for table, rows in ((total.table, total.rows) for total in totals):
                for owner, row in zip(table.owners, rows, strict=True):
                    state = f"{BY_STATE}{table.kind}.{self.cohort.state_names[owner]}"
                    for channel in [table.key] if table.kind == TALLY else [table.key, state]:
                        found[prefix + channel] = found.get(prefix + channel, 0.0) + row
        return found


class _Total:
    """What one table has earned so far, as `rows` [row, ...].

    For each case of an endless cohort, it says whether the total is still `adding`, has `settled`,
    has `outgrown` those who pay it, or is `hopeless` of settling within the limits.
    """

    def __init__(self, table: AmountTable, occupancy: Occupancy) -> None:
        self.table, self._occupancy = table, occupancy
        self.rows: Array = np.zeros(1)
        self._size: Value = 0.0
        self._left = np.full(1, np.inf)
        self.adding = self.settled = self.outgrown = self.hopeless = np.zeros(1, dtype=bool)

    def add(self, earned: Array, factor: Value) -> None:
        """`earned` [row, cycle, ...] is the latest block, and `factor` the discount at its end."""
        self.rows = self.rows + earned.sum(axis=1)
        if self._occupancy.cohort.cycles is None:
            self._judge(np.abs(earned).sum(axis=(0, 1)), factor)

    def _judge(self, latest: Array, factor: Value) -> None:
        occupancy, schedule = self._occupancy, self._occupancy.schedule
        self._size = self._size + latest
        heads = occupancy.members[-1, self._able_to_pay].sum(axis=0)
        heads = heads + sum(joining.sum(axis=0) for joining in occupancy.joining.values())
        left = factor * np.where(occupancy.size > 0, heads / occupancy.size, 1.0)
        self.adding = latest > _NEGLIGIBLE * self._size
        self.settled = (left <= _NEGLIGIBLE) & ~self.adding
        # Blocks that are allowed yet, and those that the present pace of decline would need.
        done = schedule.done + schedule.count
        allowed = (schedule.most - done) / schedule.count
        slow = log(_NEGLIGIBLE) - np.log(left) < allowed * np.log(left / self._left)
        slow = slow & (done >= np.maximum(_WARM_UP_CYCLES, _WARM_UP_YEARS / schedule.years))
        self.outgrown = self.adding & (left > 0) & (left < _OUTGROWN)
        self.hopeless = ~self.settled & (slow | self.outgrown)
        self._left = left

    def unsettled(self) -> ConvergenceError:
        schedule, name = self._occupancy.schedule, self.table.key.replace(".", " of ", 1)
        return ConvergenceError(
            f"the {name.removesuffix(' of other')} of this endless cohort has not settled after "
            f"{schedule.done + schedule.count:,} cycles",
            schedule.place,
            "it needs a 'discount' above any growth, or an end that all reach, in a state without "
            "amounts; or give 'cycles' a number",
            cases=~self.settled,
        )

    @cached_property
    def _able_to_pay(self) -> list[int]:
        """The states from which someone can come to pay an amount that is not 0."""
        table, cohort = self.table, self._occupancy.cohort
        paying: Sequence[int] = table.owners
        if not table.by_stay:
            rows = enumerate(zip(table.owners, table.values, strict=True))
            paying = [state for row, (state, values) in rows if row in table.timed or values.any()]
        before = defaultdict(list)
        for source, target in cohort.arrows:
            before[target].append(source)
        due = [
            s
            for state in paying
            for s in (before[state] if table.payers == "entering" else [state])
        ]
        found = set()
        while due:
            if (state := due.pop()) not in found:
                found.add(state)
                due += before[state]
        return sorted(found)


def _check_one_off(occupancy: Occupancy) -> None:
    """Refuse a lump sum in a state, which the default half count would shrink.

    That is an amount that only cycle 1 can earn. `occupancy` is at its first block.
    """
    cohort, schedule = occupancy.cohort, occupancy.schedule
    probes = None
    for at, state in enumerate(cohort.states):
        name, there = cohort.state_names[at], occupancy.members[:2, at]
        for key, number in state.amounts.items() if there.any() else ():
            if is_part(key) or schedule.by_stay(number):
                continue
            if isinstance(number, Expression) and schedule.timed(number) and schedule.last > 1:
                probes = probes or schedule.in_cycles([1, 2, 3, max(schedule.last, 3)])
                if _only_at_first(number, probes, schedule.last, schedule.ndim):
                    raise _one_off(cohort, f"state '{name}' has a {key} for cycle 1 alone", key, at)
            if there[0].any() and isinstance(occupancy, MarkovChain):
                stays = [i for i, move in enumerate(cohort.moves) if move[:2] == (at, at)]
                paid = schedule.full(schedule.value(number))[0, 0]
                if paid.any() and not occupancy.moving(stays)[:, 0].any():
                    cause = f"all who start in state '{name}' leave it at once, and it has a {key}"
                    raise _one_off(cohort, cause, key, at)


def _one_off(cohort: Cohort, cause: str, key: str, state: int) -> ProblemError:
    return ProblemError(
        f"{cause}, which the half-cycle count would shrink",
        cohort.states[state].place,
        f"for a one-off amount, write 'on_entry: {{{key}: ...}}' in the state, or put it on "
        "the branch above; to have it counted by halves, write 'count: half' beside "
        "'markov', as 'bayesdec convert' does",
        cohort.stating_count,
    )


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
