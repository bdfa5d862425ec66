"""Markov cohorts: how they were counted, and where they spend their time."""

from collections.abc import Iterator

import numpy as np

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.tree.cohorts import Cohorts, Trace
from bayesdec_cli.model.errors import listing
from bayesdec_cli.show.document import Block, Column, Heading, Paragraph, Sheet, Table
from bayesdec_cli.show.words import counted, number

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
