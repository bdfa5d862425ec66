"""The page of groups: each on its own, and pooled with the others."""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.groups.result import GroupsSummary, PooledGroup
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import BLUE, GREY, ORANGE, Chart, Plot, label
from bayesdec_cli.show.document import (
    Block,
    Heading,
    Page,
    Sheet,
    Table,
    paragraph,
    positions,
    sheet_of,
)
from bayesdec_cli.show.pages import inference
from bayesdec_cli.show.words import Cell, cut_short, number, percent, rounded

_DRAWN_GROUPS = 40
# The chance of being the best is rounded as if it had at least this standard error.
_FINEST_CHANCE = 0.001


class GroupsPage(Page[GroupsSummary, Result]):
    shows = GroupsSummary
    leads = True

    @property
    def _best(self) -> str:
        return "lowest" if self.part.problem.lowest_is_best else "highest"

    def verdict(self) -> str | None:
        problem, best = self.part.problem, self.part.best
        if problem.decides:
            return None
        own = (
            "" if math.isnan(best.observed) else f", against {number(best.observed, 4)} on its own"
        )
        supported = rounded(best.probability_best, self.part.probability_best_error)
        chance = number(supported, 2) if supported < 0.995 else "above 0.99"
        return (
            f"Group {best.name} is the most likely to be the {self._best}, with probability "
            f"{chance}. Pooled with the others, its "
            f"{'rate' if problem.counts else 'mean'} is {number(best.mean, 4)}{own}."
        )

    def blocks(self) -> Iterator[Block]:
        part = self.part
        header = ["group", "observed", "mean", "sd", f"{percent(part.problem.level)} from", "to"]
        header += [f"P({self._best})", "James-Stein"]
        marked = positions((group.name for group in part.groups), part.best.name)
        table = Table(header, [self._row(group) for group in part.groups], marked)
        yield Heading("Groups")
        yield table.without("James-Stein") if part.best.james_stein is None else table
        yield from paragraph(self._remarks())

    @cached_property
    def _places(self) -> int:
        """Digits far below the groups' own uncertainty would only widen the table."""
        least = min(group.sd for group in self.part.groups)
        return 2 - math.floor(math.log10(least)) if least > 0 else 6

    def _row(self, group: PooledGroup) -> list[Cell]:
        places = self._places
        figures = [group.observed, group.mean, group.sd, *group.equal_tail, group.james_stein]
        *shown, stein = (None if x is None or math.isnan(x) else round(x, places) for x in figures)
        chance = rounded(
            group.probability_best, max(self.part.probability_best_error, _FINEST_CHANCE)
        )
        return [group.name, *shown, chance, stein]

    def _remarks(self) -> Iterator[str]:
        part = self.part
        if part.problem.counts:
            yield "mu is the mean of the groups' rates, and w is larger the more they vary."
        else:
            within = ", and sigma the sd within a group" if part.best.n is not None else ""
            if slopes := listing(part.problem.predictors):
                yield (
                    f"The groups' true values scatter about a line in {slopes}: mu is its "
                    f"intercept, tau is their sd about it{within}."
                )
            else:
                yield f"mu is the mean of the groups' true values, tau is their sd{within}."
        if equal := part.all_equal:
            same = "one rate" if part.problem.counts else "one value"
            same = "no scatter about the line" if part.problem.predictors else same
            grade, side, *_ = (equal.evidence or "poor for").split()
            yield (
                f"The Bayes factor for {same} in all the groups is "
                f"{number(equal.bayes_factor, 4)}: {grade} evidence {side} it."
            )
        if part.probability_best_error:
            error = number(part.probability_best_error, 1)
            yield f"P({self._best}) comes from draws, with a standard error of at most {error}."
        yield cut_short("first", len(part.groups), part.group_count, "groups", "groups")

    def sheets(self) -> dict[str, Sheet]:
        header = ["name", "n", "observed", "se", "mean", "sd", "lower", "upper"]
        header += ["shrinkage", "probability_best", "james_stein"]
        rows = (
            [g.name, g.n, g.observed, g.se, g.mean, g.sd, *g.equal_tail,
             g.shrinkage, g.probability_best, g.james_stein]
            for g in self.part.groups
        )  # fmt: skip
        return {"groups": sheet_of(header, rows)}

    def charts(self) -> Iterator[Chart]:
        part = self.part
        groups = sorted(part.groups or [part.best], key=lambda group: group.mean)
        title = "Each group moves towards the others, the more so the less it knows"
        if part.group_count > (count := min(len(groups), _DRAWN_GROUPS)):
            groups = [groups[round(at)] for at in np.linspace(0, len(groups) - 1, count)]
            title = f"Shrinkage in {count} of the {part.group_count:,} groups"
        draw = partial(self._shrinkage, groups[::-1])
        yield Chart("shrinkage", title, draw, max(2.6, 1.2 + 0.26 * count))

    def _shrinkage(self, groups: list[PooledGroup], plot: Plot) -> None:
        problem, rows = self.part.problem, np.arange(len(groups))
        observed, means, low, high = np.array(
            [[g.observed, g.mean, *g.equal_tail] for g in groups]
        ).T
        bars = plot.axes.hlines(rows, low, high, color=BLUE, alpha=0.3, linewidth=6)
        plot.axes.hlines(rows, observed, means, color=GREY, linewidth=1)
        plot.dots(observed, rows, "on its own", color=ORANGE, markerfacecolor="white")
        plot.dots(means, rows, "pooled", color=BLUE)
        plot.key(bars, f"{percent(problem.level)} interval")
        plot.name_rows([label(group.name, 28, 1) for group in groups])
        name = next(iter(problem.columns.values())).name
        plot.name_axes(f"rate of {name}" if problem.counts else name)


PAGES = (*inference.PAGES, GroupsPage)
