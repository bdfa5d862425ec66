"""Cost and effect: the frontier of strategies, and increments against the comparator.

The pages of sweeps and draws show their increments in the same words.
"""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, fields

import numpy as np

from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result, json_items
from bayesdec_cli.policy.frontier import Frontier, Strategy
from bayesdec_cli.policy.increments import Increment
from bayesdec_cli.show.chart import BLUE, GREEN, GREY, ORANGE, Chart, Plot, label
from bayesdec_cli.show.document import (
    Block,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    paragraph,
    sheet_of,
)
from bayesdec_cli.show.words import Cell, Digits, amount, cut_short, number, rounded, with_unit

# More options than this are left to the CSV table.
MOST_SHOWN = 30
# An ICER keeps two digits, however uncertain the ratio of some other pair of options is.
_MOST_DOUBT = 0.05

_STATUS_MARKS = {"frontier": ("o", BLUE), "extended": ("^", ORANGE), "dominated": ("X", GREY)}
_NAMED_STRATEGIES = 10

_MEANINGS = {
    "dominant": "Dominant: the option gives as much or more than {0}, for no more.",
    "dominated": "Dominated: {0} gives as much or more, for no more.",
    "less effective": (
        "An ICER marked 'saved' is of a cheaper and less effective option: it is what is saved "
        "for each {1} lost, so higher is better."
    ),
}


def effect_unit(problem: Problem) -> str:
    return problem.effect_unit or "unit of effect"


def effect_axis(text: str, problem: Problem) -> str:
    return f"{text} ({problem.effect_unit})" if problem.effect_unit else text


def price(worth: float, problem: Problem) -> str:
    """`20,000 GBP per QALY`."""
    return f"{amount(worth, problem)} per {effect_unit(problem)}"


def icer_cell(one: Increment) -> Cell:
    """The ratio to the digits that its error supports, or the reason that there is none."""
    if one.icer is None:
        return one.status
    icer = rounded(one.icer, one.icer_error)
    return Digits(f"{number(icer)} saved") if one.status == "less effective" else icer


def figure_names(problem: Problem) -> list[str]:
    return [with_unit("cost", problem), effect_axis("effect", problem), "ICER", "net benefit"]


def strategy_cells(one: Strategy, frontier: Frontier | None) -> list[Cell]:
    """Its figures, to the digits that the frontier's errors support."""
    errors = (frontier and frontier.frontier_error) or {}
    increments = ((frontier and frontier.increments) or {}).values()
    # No ratio on the frontier is taken to be better known than the worst against the comparator.
    doubt = max(((i.icer_error or 0.0) / i.icer for i in increments if i.icer), default=0.0)
    return [
        rounded(one.cost, errors.get("cost")),
        rounded(one.effect, errors.get("effect")),
        one.icer and rounded(one.icer, min(doubt, _MOST_DOUBT) * one.icer),
        rounded(one.net_benefit, errors.get("net_benefit")),
    ]


def best_increment(increments: Mapping[str, Increment]) -> str:
    """The option that does best against the comparator."""
    return max(increments, key=lambda name: increments[name].net_benefit)


def standing(name: str, one: Increment, problem: Problem) -> str:
    """`the ICER is 20,000 GBP per QALY`, or why there is none."""
    if one.icer is None:
        return f"{name} is {one.status}"
    ratio = price(rounded(one.icer, one.icer_error), problem)
    if one.status == "less effective":
        return f"{name} saves {ratio} lost"
    return f"the ICER is {ratio}"


def headline(frontier: Frontier, problem: Problem) -> Iterator[Block]:
    """What a reviewer looks for first."""
    if frontier.increments:
        one = frontier.increments[name := best_increment(frontier.increments)]
        cost = amount(abs(one.cost), problem, one.cost_error)
        effect = number(rounded(abs(one.effect), one.effect_error))
        yield Paragraph(
            f"Against {frontier.comparator}, {name} costs {cost} "
            f"{'less' if one.cost < 0 else 'more'} and {'loses' if one.effect < 0 else 'gains'} "
            f"{effect} {problem.effect_unit or 'in effect'}, so {standing(name, one, problem)}. "
            f"The willingness to pay is {price(frontier.willingness_to_pay, problem)}."
        )


def meanings(increments: list[Increment], comparator: str, problem: Problem) -> list[str]:
    """What the words in a column of ICERs mean."""
    used = {one.status for one in increments}
    texts = (text for status, text in _MEANINGS.items() if status in used)
    return [text.format(comparator, effect_unit(problem)) for text in texts]


def increment_blocks(
    increments: Mapping[str, Increment], comparator: str, problem: Problem
) -> Iterator[Block]:
    shown = dict(list(increments.items())[:MOST_SHOWN])
    rows: list[list[Cell]] = [
        [
            name,
            rounded(one.cost, one.cost_error),
            rounded(one.effect, one.effect_error),
            icer_cell(one),
            rounded(one.net_benefit, one.net_benefit_error),
        ]
        for name, one in shown.items()
    ]
    yield Heading(f"Increments: each option less {comparator}")
    yield Table(["option", *figure_names(problem)], rows)
    cut = cut_short("first", len(shown), len(increments), "options", "increments", rows=False)
    yield from paragraph([*meanings([*shown.values()], comparator, problem), cut])


def increment_sheet(increments: Mapping[str, Increment], comparator: str) -> Sheet:
    """The keys of the JSON, with each interval in two columns."""
    records = [dict(_flat(json_items(one))) for one in increments.values()]
    fullest = max(records, key=len)
    keys = list(fullest)
    rows = (
        [name, comparator, *map(r.get, keys)] for name, r in zip(increments, records, strict=True)
    )
    return sheet_of(["option", "comparator", *keys], rows)


def _flat(items: Mapping[str, Cell | list[float]]) -> Iterator[tuple[str, Cell]]:
    for key, item in items.items():
        if isinstance(item, list):
            name = key.removesuffix("_interval")
            yield from zip([f"{name}_low", f"{name}_high"], item, strict=True)
        else:
            yield key, item


class FrontierPage(Page[Frontier, Result]):
    """Strategies by cost and effect."""

    shows = Frontier

    def blocks(self) -> Iterator[Block]:
        strategies = self.part.frontier
        best = max(strategies, key=lambda one: one.net_benefit, default=None)
        yield Heading("Cost-effectiveness")
        yield Table(
            ["strategy", *figure_names(self.problem), "status"],
            [[one.strategy, *strategy_cells(one, self.part), one.status] for one in strategies],
            [at for at, one in enumerate(strategies) if one is best],
        )
        if len(self.part.frontier) != 1 or not self.part.frontier_complete:
            yield from paragraph(self._terms())
        if self.part.increments and self.part.comparator:
            yield from increment_blocks(self.part.increments, self.part.comparator, self.problem)

    def _terms(self) -> Iterator[str]:
        statuses = {one.status for one in self.part.frontier}
        yield (
            "The incremental cost-effectiveness ratio (ICER) is the cost of each "
            f"{effect_unit(self.problem)} gained over the next cheaper strategy on the frontier. "
            f"The willingness to pay is {price(self.part.willingness_to_pay, self.problem)}."
        )
        if "dominated" in statuses:
            yield "Dominated: another strategy gives as much or more, for no more."
        if "extended" in statuses:
            yield "Extended: a mix of two others gives as much, for less."
        if not self.part.frontier_complete:
            yield "Not every strategy is listed; those on the frontier are kept first."

    def sheets(self) -> dict[str, Sheet]:
        rows = ([*astuple(one)[:-1], " and ".join(one.dominated_by)] for one in self.part.frontier)
        found = {"frontier": sheet_of([field.name for field in fields(Strategy)], rows)}
        if self.part.increments and self.part.comparator:
            found["increments"] = increment_sheet(self.part.increments, self.part.comparator)
        return found

    def charts(self) -> Iterator[Chart]:
        if self.part.frontier:
            title = "Cost and effect of each strategy"
            yield Chart("frontier", title, self._plane, 4.8, under="Cost-effectiveness")

    def _plane(self, plot: Plot) -> None:
        """Strategies are named in the legend, where long names cannot run into each other."""
        axes, strategies, worth = plot.axes, self.part.frontier, self.part.willingness_to_pay
        for status, (marker, colour) in _STATUS_MARKS.items():
            if points := [(one.effect, one.cost) for one in strategies if one.status == status]:
                effect, cost = np.transpose(points)
                joined = "-" if status == "frontier" else ""
                plot.line(effect, cost, status, marker=marker, color=colour, linestyle=joined)
        axes.margins(0.1)
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
        best = max(strategies, key=lambda one: one.net_benefit)
        line = axes.axline((best.effect, best.cost), slope=worth, color=GREEN, ls="--", lw=1)
        plot.key(line, f"willingness to pay, {number(worth)}")
        ranked = sorted(strategies, key=lambda one: (one.status != "frontier", -one.net_benefit))
        for at, one in enumerate(sorted(ranked[:_NAMED_STRATEGIES], key=lambda one: one.cost), 1):
            offset = (4, -11) if one.status == "frontier" else (-9, 5)
            axes.annotate(str(at), (one.effect, one.cost), offset, textcoords="offset points")
            plot.line([], [], label(f"{at}: {one.strategy}", 22, 2), linestyle="")
        plot.name_axes(effect_axis("effect", self.problem), with_unit("cost", self.problem))
