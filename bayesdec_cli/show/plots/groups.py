"""Each group on its own and pooled with the others."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.statistical.groups import Group, GroupsSummary
from bayesdec_cli.show.chart import BLUE, GREY, ORANGE, Chart, label, legend
from bayesdec_cli.show.words import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SHOWN = 40


def charts(part: GroupsSummary, result: Result) -> list[Chart]:
    groups = sorted(part.groups or [part.best], key=lambda group: group.mean)
    title = "Each group moves towards the others, the more so the less it knows"
    if part.group_count > min(len(groups), _MOST_SHOWN):
        spread = np.linspace(0, len(groups) - 1, min(len(groups), _MOST_SHOWN))
        groups = [groups[round(at)] for at in spread]
        title = f"Shrinkage in {len(groups)} of the {part.group_count:,} groups"
    draw = partial(_shrinkage, part, groups)
    return [Chart("shrinkage", title, draw, max(2.6, 1.2 + 0.26 * len(groups)))]


def _shrinkage(part: GroupsSummary, groups: list[Group], axes: "Axes") -> None:
    rows = np.arange(len(groups))
    observed, means, low, high = np.array([[g.observed, g.mean, *g.equal_tail] for g in groups]).T
    bars = axes.hlines(rows, low, high, color=BLUE, alpha=0.3, linewidth=6)
    axes.hlines(rows, observed, means, color=GREY, linewidth=1)
    (own,) = axes.plot(observed, rows, "o", color=ORANGE, markerfacecolor="white")
    (pooled,) = axes.plot(means, rows, "o", color=BLUE)
    axes.set_yticks(rows, [label(group.name, 28, 1) for group in groups])
    axes.set_ylim(-0.7, len(groups) - 0.3)
    axes.grid(visible=False, axis="y")
    name = next(iter(part.problem.columns.values())).name
    axes.set_xlabel(label(f"rate of {name}" if part.problem.counts else name, 60, 1))
    interval = f"{percent(part.problem.level)} interval"
    legend(axes, [(own, "on its own"), (pooled, "pooled"), (bars, interval)])
