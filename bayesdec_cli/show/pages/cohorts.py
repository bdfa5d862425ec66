"""Markov cohorts: how they were counted, and where they spend their time."""

from collections.abc import Iterator

import numpy as np

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.tree.cohorts import Cohorts, Trace
from bayesdec_cli.model.errors import listing
from bayesdec_cli.show.document import Block, Column, Heading, Paragraph, Sheet, Table
from bayesdec_cli.show.words import counted

_COUNTED = {
    "half": "with a half-cycle correction (count: half)",
    "start": "at the start of each cycle (count: start)",
    "end": "at the end of each cycle (count: end)",
}


def blocks(part: Cohorts, result: Result) -> Iterator[Block]:
    alike: dict[tuple[str, int, str, tuple[str, ...]], list[Trace]] = {}
    for trace in part.cohorts:
        key = (trace.node, trace.cycles, trace.count, tuple(trace.time_in))
        alike.setdefault(key, []).append(trace)
    for (node, cycles, count, states), traces in alike.items():
        yield Heading(f"Cohort {node}: mean cycles in each state")
        if len(states) > max(len(traces), 6):
            rows = [*zip(states, *[trace.time_in.values() for trace in traces], strict=True)]
            yield Table(["state", *[trace.name for trace in traces]], rows)
        else:
            yield Table(["cohort", *states], [[t.name, *t.time_in.values()] for t in traces])
        yield Paragraph(f"Followed for {counted(cycles, 'cycle')} and counted {_COUNTED[count]}.")
    cut = [] if part.cohorts_complete else ["--rows shows more cohorts"]
    yield Paragraph(
        "Totals are a cohort's mean, without the spread between its members; "
        f"{listing(['--table trace gives each cycle', *cut])}."
    )


def sheets(part: Cohorts, result: Result) -> dict[str, Sheet]:
    states = list(dict.fromkeys(state for trace in part.cohorts for state in trace.time_in))
    columns = {state: at for at, state in enumerate(states)}

    def chunks() -> Iterator[list[Column]]:
        for trace in part.cohorts:
            count = len(trace.shares)
            shares = np.full((count, len(states)), np.nan)
            shares[:, [columns[state] for state in trace.time_in]] = trace.shares
            yield [[trace.name] * count, np.arange(count), shares, trace.earned]

    return {"trace": Sheet(["cohort", "cycle", *states, "cost", "effect"], chunks())}
