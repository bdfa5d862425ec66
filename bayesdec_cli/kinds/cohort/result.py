"""What `solve` says of each cohort: how it was counted, its trace, and who is left at its end."""

from dataclasses import dataclass, field

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.cohort.markov import CohortTotals
from bayesdec_cli.kinds.cohort.model import Cohort
from bayesdec_cli.model.parts import is_part
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part

# A horizon that ends with this share of the cohort alive leaves enough out to be remarked on.
_MANY_ALIVE = 0.05
# A state of an endless cohort that keeps more than this share has no total time in it.
_EMPTIED = 1e-9


@dataclass(eq=False, kw_only=True)
class Trace:
    """One cohort, to which `given` is the first path that leads.

    Attributes
    ----------
    cycles
        Those that were followed; if `endless`, until the totals had settled.
    count, weight
        `half`, `start`, `end`, or `weight` with its formula.
    discount
        By kind of amount: a year's rate with a `cycle_length`, else a cycle's; None if it varies.
    size
        All who start or join; 1 for a cohort of shares.
    time_in, years_in
        In each state, counted as `count` says and not discounted. None where that has no end.
    still_alive
        The share that is, at the end, in states that go on and have no `at_end`.
    shares, earned
        The cohort [cycle, state], and each kind of discounted amount; both start at cycle 0.
    """

    node: str
    given: dict[str, str]
    cycles: int
    endless: bool
    cycle_length: float | None = field(metadata=OPTIONAL)
    count: str
    weight: str | None = field(metadata=OPTIONAL)
    discount: dict[str, float | None]
    size: float
    cost: float = 0.0
    effect: float = 0.0
    payoff: float | None = field(default=None, metadata=OPTIONAL)
    loss: float | None = field(default=None, metadata=OPTIONAL)
    time_in: dict[str, float | None]
    years_in: dict[str, float | None] | None = field(metadata=OPTIONAL)
    still_alive: float | None
    shares: Array = field(metadata=HIDDEN, repr=False)
    earned: dict[str, Array] = field(metadata=HIDDEN, repr=False)
    cohort: Cohort = field(metadata=HIDDEN, repr=False)

    @property
    def name(self) -> str:
        return ", ".join(self.given.values()) or self.node


@dataclass
class Cohorts(Part):
    """`taken` says whether the policy leads to any of them."""

    cohorts: list[Trace]
    cohorts_complete: bool
    taken: bool = field(default=True, metadata=HIDDEN)

    @property
    def hides_profile(self) -> bool:
        return self.taken

    def horizon_remarks(self) -> list[str]:
        """A sentence for each Markov node whose horizon ends with many still alive."""
        alive: dict[tuple[str, int], list[float]] = {}
        for trace in self.cohorts:
            if trace.still_alive is not None:
                alive.setdefault((trace.node, trace.cycles), []).append(trace.still_alive)
        found = []
        for (node, cycles), shares in alive.items():
            if max(shares) >= _MANY_ALIVE:
                ends = listing(dict.fromkeys(f"{x:.0%}" for x in (min(shares), max(shares))), "to")
                found.append(
                    f"The horizon ends with {ends} of cohort '{node}' still alive, after cycle "
                    f"{cycles:,}; what happens to them later is not counted."
                )
        return found


def trace_of(node: str, given: dict[str, str], cohort: Cohort, totals: CohortTotals) -> Trace:
    history = totals.history
    assert history is not None
    last, endless = history.cycles, cohort.cycles is None
    shares = np.concatenate(history.members)[: last + 1]
    earned = {}
    for kind, pieces in history.earned.items():
        # What falls on the cohort as it stands at the end goes with the last cycle.
        earned[kind] = np.add.reduceat(np.concatenate(pieces), np.arange(last + 1))
    left = shares[-1] / (history.size or 1.0)
    time_in = {
        name: None if endless and share > _EMPTIED else float(time)
        for name, time, share in zip(
            cohort.state_names, np.ravel(history.time_in), left, strict=True
        )
    }
    years = None if cohort.cycle_length is None else history.years
    return Trace(
        node=node,
        given=given,
        cycles=last,
        endless=endless,
        cycle_length=years,
        count=cohort.count if isinstance(cohort.count, str) else "weight",
        weight=cohort.weight.text if cohort.weight else None,
        discount={key: min(x) if len(x) == 1 else None for key, x in history.rates.items()},
        size=round(history.size, 9),
        **{kind: float(amount.sum()) for kind, amount in earned.items()},
        time_in=time_in,
        years_in={name: time and time * years for name, time in time_in.items()} if years else None,
        still_alive=None if endless else float(left[_going_on(cohort)].sum()),
        shares=shares,
        earned=earned,
        cohort=cohort,
    )


def _going_on(cohort: Cohort) -> list[int]:
    """The states that are left or that earn, and whose future no `at_end` stands for."""
    left = {source for source, _ in cohort.arrows}
    return [
        at
        for at, state in enumerate(cohort.states)
        if not state.at_end
        and (at in left or any(number for key, number in state.amounts.items() if not is_part(key)))
    ]
