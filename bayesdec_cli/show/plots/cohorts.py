"""The cohort trace."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.tree.cohorts import Cohorts, Trace
from bayesdec_cli.show.chart import Chart, legend, line_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
