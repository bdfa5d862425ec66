"""Groups in words and a table.

Each group on its own and pooled with the others.
"""

import math
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.kinds.groups.result import Group, GroupsSummary
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import BLUE, GREY, ORANGE, Chart, label, legend
from bayesdec_cli.show.document import Block, Cell, Heading, Page, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.pages.inference import cut
from bayesdec_cli.show.words import number, percent, probability, rounded

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def verdict(part: GroupsSummary, result: Result) -> str | None:
    problem, best = part.problem, part.best
    if problem.decides:
        return None
    own = "" if math.isnan(best.observed) else f", against {number(best.observed, 4)} on its own"
    supported = rounded(best.probability_best, part.probability_best_error)
    chance = number(supported, 2) if supported < 0.995 else "above 0.99"
    return (
        f"Group {best.name} is the most likely to be the {_best(part)}, with probability "
        f"{chance}. Pooled with the others, its "
        f"{'rate' if problem.counts else 'mean'} is {number(best.mean, 4)}{own}."
    )


def _best(part: GroupsSummary) -> str:
    return "lowest" if part.problem.lowest_is_best else "highest"


def blocks(part: GroupsSummary, result: Result) -> Iterator[Block]:
    stein = part.best.james_stein is not None
    header = ["group", "observed", "mean", "sd", f"{percent(part.problem.level)} from", "to"]
    header += [f"P({_best(part)})", *(["James-Stein"] if stein else [])]
    rows = [_row(group, part.probability_best_error)[: len(header)] for group in part.groups]
    yield Heading("Groups")
    yield Table(header, rows, [at for at, g in enumerate(part.groups) if g.name == part.best.name])
    yield Paragraph(" ".join(_remarks(part)))


def _row(group: Group, error: float) -> list[Cell]:
    # Digits far below a group's own uncertainty would only widen the table.
    places = 2 - math.floor(math.log10(group.sd)) if group.sd > 0 else 6
    figures = [group.observed, group.mean, group.sd, *group.equal_tail, group.james_stein]
    *shown, stein = (None if x is None or math.isnan(x) else round(x, places) for x in figures)
    return [group.name, *shown, rounded(group.probability_best, max(error, 0.001)), stein]


def _remarks(part: GroupsSummary) -> Iterator[str]:
    if part.problem.counts:
        yield "mu is the mean of the groups' rates, and w is larger the more they vary."
    else:
        within = ", and sigma the sd within a group" if part.best.n is not None else ""
        yield f"mu is the mean of the groups' true values, tau is their sd{within}."
    if equal := part.all_equal:
        same = "one rate" if part.problem.counts else "one value"
        grade, side, *_ = (equal.evidence or "poor for").split()
        yield (
            f"The Bayes factor for {same} in all the groups is {number(equal.bayes_factor, 4)}: "
            f"{grade} evidence {side} it."
        )
    if part.probability_best_error:
        error = probability(float(f"{part.probability_best_error:.1g}"))
        yield f"P({_best(part)}) comes from draws, with a standard error of at most {error}."
    if not part.groups_complete:
        yield cut("first", len(part.groups), part.group_count, "groups")


def sheets(part: GroupsSummary, result: Result) -> dict[str, Sheet]:
    keys = ["name", "n", "observed", "se", "mean", "sd"]
    more = ["shrinkage", "probability_best", "james_stein"]
    first, last = attrgetter(*keys), attrgetter(*more)
    rows = ([*first(group), *group.equal_tail, *last(group)] for group in part.groups)
    return {"groups": sheet_of([*keys, "lower", "upper", *more], rows)}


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


GROUPS_PAGE = Page(
    GroupsSummary, blocks=blocks, sheets=sheets, verdict=verdict, charts=charts, leads=True
)
