"""Markov cohorts: how they were counted, and where they spend their time.

The cohort trace.
"""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.tree.solve import Cohorts, Trace
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import Chart, legend, line_style
from bayesdec_cli.show.document import Block, Column, Heading, Page, Paragraph, Sheet, Table
from bayesdec_cli.show.words import counted, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_COUNTED = {
    "half": "with a half-cycle correction (count: half)",
    "start": "at the start of each cycle (count: start)",
    "end": "at the end of each cycle (count: end)",
}


def blocks(part: Cohorts, result: Result) -> Iterator[Block]:
    alike: dict[tuple[str, str, tuple[str, ...]], list[Trace]] = {}
    for trace in part.cohorts:
        key = (trace.node, _method(trace), tuple(trace.time_in))
        alike.setdefault(key, []).append(trace)
    for (node, method, states), traces in alike.items():
        yield Heading(f"Cohort {node}: mean cycles in each state")
        if len(states) > max(len(traces), 6):
            rows = [*zip(states, *[trace.time_in.values() for trace in traces], strict=True)]
            yield Table(["state", *[trace.name for trace in traces]], rows)
        else:
            yield Table(["cohort", *states], [[t.name, *t.time_in.values()] for t in traces])
        yield Paragraph(method)
    cut = [] if part.cohorts_complete else ["--rows shows more cohorts"]
    yield Paragraph(
        "Totals are a cohort's mean, without the spread between its members; "
        f"{listing(['--table trace gives each cycle', *cut])}."
    )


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
        discounted = (
            f"The discount is {listing(f'{rate} for {key}' for key, rate in rates.items())}"
        )
    followed = f"Followed for {counted(trace.cycles, 'cycle')} and counted {_COUNTED[trace.count]}"
    return f"{followed}. {discounted}."


def sheets(part: Cohorts, result: Result) -> dict[str, Sheet]:
    states = list(dict.fromkeys(state for trace in part.cohorts for state in trace.time_in))
    columns = {state: at for at, state in enumerate(states)}
    used = {key for trace in part.cohorts for key in trace.earned}
    kinds = [*([key for key in ("payoff", "loss", "cost") if key in used] or ["cost"]), "effect"]

    def chunks() -> Iterator[list[Column]]:
        for trace in part.cohorts:
            count = len(trace.shares)
            shares = np.full((count, len(states)), np.nan)
            shares[:, [columns[state] for state in trace.time_in]] = trace.shares
            earned = np.column_stack([trace.earned.get(key, np.zeros(count)) for key in kinds])
            yield [[trace.name] * count, np.arange(count), shares, earned]

    return {"trace": Sheet(["cohort", "cycle", *states, *kinds], chunks())}


_MOST_COHORTS = 6
_MOST_STATES = 10


def charts(part: Cohorts, result: Result) -> list[Chart]:
    return [
        Chart(
            "trace" if at == 1 else f"trace-{at}",
            f"Cohort trace: {trace.name}",
            partial(_draw, trace),
            3.2,
        )
        for at, trace in enumerate(part.cohorts[:_MOST_COHORTS], 1)
    ]


def _draw(trace: Trace, axes: "Axes") -> None:
    states = list(trace.time_in)
    fullest = np.argsort(-trace.shares.max(axis=0), kind="stable")
    lines = [(states[at], trace.shares[:, at]) for at in sorted(fullest[:_MOST_STATES])]
    if len(others := fullest[_MOST_STATES:]):
        lines.append((f"{len(others):,} more together", trace.shares[:, others].sum(axis=1)))
    entries: list[tuple[object, str]] = []
    for at, (name, shares) in enumerate(lines):
        entries.append((axes.plot(shares, **line_style(at))[0], name))  # type: ignore[arg-type]
    legend(axes, entries)
    axes.set(xlabel="cycle", ylabel="share of the cohort", xlim=(0, trace.cycles), ylim=(0, 1.02))
    axes.locator_params("x", integer=True)


COHORTS_PAGE = Page(Cohorts, blocks=blocks, sheets=sheets, charts=charts)
