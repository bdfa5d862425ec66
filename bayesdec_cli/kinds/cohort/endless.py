"""When to stop following a cohort whose `cycles` are endless.

A total has settled when two things are lost in its rounding: those who can still come to pay it,
as a discounted share of the cohort, and all that the latest cycles added to it. The first bounds
what is left of any amount that does not grow, and the second guards against one that does.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import log

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.kinds.cohort.earnings import AmountTable
from bayesdec_cli.kinds.cohort.model import Cohort
from bayesdec_cli.kinds.cohort.movement import Movement

# A share of a total that cannot change any digit that is shown or compared.
NEGLIGIBLE = 1e-12
# An amount that still adds to its total when so few are left to pay it outgrows their decline.
_OUTGROWN = 1e-100
# The young die slowly, so the pace of decline is judged only after so many cycles and years.
_PATIENT_CYCLES, _PATIENT_YEARS = 2_000, 200


class Remainder:
    """Watches what is left of one table's total, discounted or not.

    For each case, it says whether the total is still `adding`, has `settled`, has `outgrown` those
    who pay it, or is `hopeless` of settling within the limits.
    """

    def __init__(self, table: AmountTable, movement: Movement) -> None:
        self._table, self._movement = table, movement
        self._states: list[int] | None = None
        self._size: Value = 0.0
        self._left = np.full(1, np.inf)
        self.adding = self.settled = self.outgrown = self.hopeless = np.zeros(1, dtype=bool)

    def note(self, earned: Array, factor: Value) -> None:
        """`earned` [row, cycle, ...] is the latest block, and `factor` the discount at its end."""
        movement, schedule = self._movement, self._movement.schedule
        if self._states is None:
            self._states = _able_to_pay(self._table, movement.cohort)
        latest = np.abs(earned).sum(axis=(0, 1))
        self._size = self._size + latest
        heads = movement.members[-1, self._states].sum(axis=0)
        heads = heads + sum(joining.sum(axis=0) for joining in movement.joining.values())
        left = factor * np.where(movement.size > 0, heads / movement.size, 1.0)
        self.adding = latest > NEGLIGIBLE * self._size
        self.settled = (left <= NEGLIGIBLE) & ~self.adding
        # Blocks that are allowed yet, and those that the present pace of decline would need.
        done = schedule.done + schedule.count
        allowed = (schedule.most - done) / schedule.count
        slow = log(NEGLIGIBLE) - np.log(left) < allowed * np.log(left / self._left)
        slow = slow & (done >= np.maximum(_PATIENT_CYCLES, _PATIENT_YEARS / schedule.years))
        self.outgrown = self.adding & (left > 0) & (left < _OUTGROWN)
        self.hopeless = ~self.settled & (slow | self.outgrown)
        self._left = left

    def unsettled(self) -> ConvergenceError:
        schedule, name = self._movement.schedule, self._table.key.replace(".", " of ", 1)
        return ConvergenceError(
            f"the {name.removesuffix(' of other')} of this endless cohort has not settled after "
            f"{schedule.done + schedule.count:,} cycles",
            schedule.place,
            "it needs a 'discount' above any growth, or an end that all reach, in a state without "
            "amounts; or give 'cycles' a number",
            cases=~self.settled,
        )


def _able_to_pay(table: AmountTable, cohort: Cohort) -> list[int]:
    """The states from which someone can come to pay an amount of `table` that is not 0."""
    paying: Sequence[int] = table.owners
    if not table.by_stay:
        rows = enumerate(zip(table.owners, table.values, strict=True))
        paying = [state for row, (state, values) in rows if row in table.timed or values.any()]
    before = defaultdict(list)
    for source, target in cohort.arrows:
        before[target].append(source)
    due = [
        s for state in paying for s in (before[state] if table.payers == "entering" else [state])
    ]
    found = set()
    while due:
        if (state := due.pop()) not in found:
            found.add(state)
            due += before[state]
    return sorted(found)
