"""The page of a tree's Markov cohorts: how they were counted, and where they spend their time."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.cohort.result import Cohorts, Trace
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import Chart, Plot
from bayesdec_cli.show.document import Block, Column, Heading, Page, Paragraph, Sheet, Table
from bayesdec_cli.show.words import counted, number

_COUNTED = {
    "half": "with a half-cycle correction (count: half)",
    "start": "at the start of each cycle (count: start)",
    "end": "at the end of each cycle (count: end)",
}
_STATE_COLUMNS = 6
_DRAWN_COHORTS, _DRAWN_STATES = 6, 10


class CohortsPage(Page[Cohorts, Result]):
    shows = Cohorts

    def blocks(self) -> Iterator[Block]:
        alike: dict[tuple[str, str, tuple[str, ...]], list[Trace]] = {}
        for trace in self.part.cohorts:
            alike.setdefault((trace.node, _method(trace), tuple(trace.time_in)), []).append(trace)
        for (node, method, states), traces in alike.items():
            yield Heading(f"Cohort {node}: mean cycles in each state")
            if len(states) > max(len(traces), _STATE_COLUMNS):
                rows = [*zip(states, *[trace.time_in.values() for trace in traces], strict=True)]
                yield Table(["state", *[trace.name for trace in traces]], rows)
            else:
                yield Table(["cohort", *states], [[t.name, *t.time_in.values()] for t in traces])
            yield Paragraph(method)
        more = "" if self.part.cohorts_complete else " and --rows shows more cohorts"
        yield Paragraph(
            "Totals are a cohort's mean, without the spread between its members; "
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

        return {"trace": Sheet(["cohort", "cycle", *states, *kinds], map(chunk, cohorts))}

    def charts(self) -> Iterator[Chart]:
        for at, trace in enumerate(self.part.cohorts[:_DRAWN_COHORTS], 1):
            name = "trace" if at == 1 else f"trace-{at}"
            yield Chart(name, f"Cohort trace: {trace.name}", partial(_draw, trace), 3.2)


def _method(trace: Trace) -> str:
    rates = {
        key: "a rate that varies" if rate is None else f"{number(100 * rate)}% a cycle"
        for key, rate in trace.discount.items()
    }
    if all(rate == 0 for rate in trace.discount.values()):
        discounted = "Amounts are not discounted"
    elif len({*rates.values()}) == 1:
        discounted = f"Amounts are discounted at {min(rates.values())}"
    else:
        discounted = "The discount is " + listing(f"{rate} for {k}" for k, rate in rates.items())
    followed = f"Followed for {counted(trace.cycles, 'cycle')} and counted {_COUNTED[trace.count]}"
    return f"{followed}. {discounted}."


def _draw(trace: Trace, plot: Plot) -> None:
    states = list(trace.time_in)
    fullest = np.argsort(-trace.shares.max(axis=0), kind="stable")
    lines = {states[at]: trace.shares[:, at] for at in sorted(fullest[:_DRAWN_STATES])}
    if len(others := fullest[_DRAWN_STATES:]):
        lines[f"{len(others):,} more together"] = trace.shares[:, others].sum(axis=1)
    plot.curves(np.arange(len(trace.shares)), lines)
    plot.axes.set(xlim=(0, trace.cycles), ylim=(0, 1.02))
    plot.axes.locator_params("x", integer=True)
    plot.name_axes("cycle", "share of the cohort")
