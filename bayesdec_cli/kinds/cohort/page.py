"""The page of a tree's Markov cohorts: how they were counted, and where they spend their time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import attrgetter

import numpy as np

from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.cohort.charts import DRAWN_STATES, draw_states, draw_trace
from bayesdec_cli.kinds.cohort.result import Cohorts, Trace
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import Chart
from bayesdec_cli.show.document import (
    Block,
    Column,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    paragraph,
    sheet_of,
)
from bayesdec_cli.show.words import counted, number

_COUNTED = {
    "half": "with a half-cycle correction (count: half)",
    "start": "at the start of each cycle (count: start)",
    "end": "at the end of each cycle (count: end)",
}
_STATE_COLUMNS = 6
_DRAWN_COHORTS = 6


class CohortsPage(Page[Cohorts, Result]):
    shows = Cohorts

    def blocks(self) -> Iterator[Block]:
        alike: dict[tuple[str, str, tuple[str, ...]], list[Trace]] = {}
        # Endless cohorts settle after different numbers of cycles, and the most stands for all.
        longest = max(trace.cycles * trace.endless for trace in self.part.cohorts)
        for trace in self.part.cohorts:
            method = _method(replace(trace, cycles=longest) if trace.endless else trace)
            alike.setdefault((trace.node, method, tuple(trace.time_in)), []).append(trace)
        for (node, method, states), traces in alike.items():
            unit = "years" if traces[0].cycle_length else "cycles"
            measure = f"mean {unit}" if traces[0].size == 1 else f"total {unit}"
            yield Heading(f"Cohort {node}: {measure} in each state")
            times = [[*(trace.years_in or trace.time_in).values()] for trace in traces]
            names = [trace.name for trace in traces]
            if len(states) > max(len(traces), _STATE_COLUMNS):
                yield Table(["state", *names], [*zip(states, *times, strict=True)])
            else:
                rows = [[name, *row] for name, row in zip(names, times, strict=True)]
                yield Table(["cohort", *states], rows)
            unending = any(None in row for row in times)
            yield from paragraph([method, "A dash marks a state that never empties." * unending])
        more = "" if self.part.cohorts_complete else " and --rows shows more cohorts"
        risk = ", so there is no risk profile" * self.part.hides_profile
        yield Paragraph(
            f"A cohort gives its mean, without the spread between its members{risk}; "
            f"--table trace gives each cycle{more}."
        )

    def sheets(self) -> dict[str, Sheet]:
        cohorts = self.part.cohorts
        states = list(dict.fromkeys(state for trace in cohorts for state in trace.time_in))
        columns = {state: at for at, state in enumerate(states)}
        used = {key for trace in cohorts for key in trace.earned}
        kinds = [
            *([key for key in ("payoff", "loss", "cost") if key in used] or ["cost"]),
            "effect",
        ]

        def chunk(trace: Trace) -> list[Column]:
            count = len(trace.shares)
            shares = np.full((count, len(states)), np.nan)
            shares[:, [columns[state] for state in trace.time_in]] = trace.shares
            earned = np.column_stack([trace.earned.get(key, np.zeros(count)) for key in kinds])
            return [[trace.name] * count, np.arange(count), shares, earned]

        keys = ["cycles", "endless", "cycle_length", "count", "weight", "size", "still_alive"]
        rows = (
            [
                one.name,
                *attrgetter(*keys)(one),
                *map(one.discount.get, kinds),
                *map(one.time_in.get, states),
            ]
            for one in cohorts
        )
        more = [*[f"discount.{key}" for key in kinds], *[f"time_in.{state}" for state in states]]
        return {
            "trace": Sheet(["cohort", "cycle", *states, *kinds], map(chunk, cohorts)),
            "cohorts": sheet_of(["cohort", *keys, *more], rows),
        }

    def charts(self) -> Iterator[Chart]:
        for at, trace in enumerate(self.part.cohorts[:_DRAWN_COHORTS], 1):
            name = "trace" if at == 1 else f"trace-{at}"
            yield Chart(name, f"Cohort trace: {trace.name}", partial(draw_trace, trace), 3.2)

        cohorts = {trace.cohort: trace.node for trace in self.part.cohorts}
        for at, (cohort, node) in enumerate(islice(cohorts.items(), _DRAWN_COHORTS), 1):
            title = f"The states of {node}"
            if cohort.shares:
                title += ", whose shares follow curves and not moves"
            if len(cohort.states) > DRAWN_STATES:
                title += f" (the first {DRAWN_STATES} of {len(cohort.states):,})"
            name = "states" if at == 1 else f"states-{at}"
            yield Chart(name, title, partial(draw_states, cohort), 4.8)


def _method(trace: Trace) -> str:
    """The horizon, the count and the discount."""
    years, cycles = trace.cycle_length, counted(trace.cycles, "cycle")
    horizon = f"for {cycles}"
    if years:
        each = f"1/{1 / years:.6g} of a year" if years < 1 else _years(years)
        cycles += f" of {each}"
        horizon = f"for {_years(trace.cycles * years)}, in {cycles},"
    if trace.endless:
        horizon = f"until its totals had settled, after {cycles},"
    count = _COUNTED.get(trace.count, f"after k cycles with the weight {trace.weight}")
    rates = {
        key: "a rate that varies"
        if rate is None
        else f"{number(100 * rate)}% a {'year' if years else 'cycle'}"
        for key, rate in sorted(trace.discount.items())
    }
    if all(rate == 0 for rate in trace.discount.values()):
        discounted = "Amounts are not discounted"
    elif len({*rates.values()}) == 1:
        discounted = f"Amounts are discounted at {min(rates.values())}"
    else:
        discounted = "The discount is " + listing(f"{rate} for {k}" for k, rate in rates.items())
    heads = (
        "" if trace.size == 1 else f" Totals are for all {number(trace.size)} who start or join."
    )
    return f"Followed {horizon} and counted {count}. {discounted}.{heads}"


def _years(years: float) -> str:
    return f"{number(years, 4)} year{'s' * (number(years, 4) != '1')}"
