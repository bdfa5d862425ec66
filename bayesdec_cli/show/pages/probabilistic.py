"""The page of a probabilistic sensitivity analysis: the decision over draws of its parameters."""

import math
from collections.abc import Iterator
from dataclasses import astuple
from functools import cached_property

import numpy as np

from bayesdec_cli.analyses.batches import apart
from bayesdec_cli.analyses.sensitivity.probabilistic import Figures, Probabilistic
from bayesdec_cli.analyses.sensitivity.result import answer
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.show.chart import (
    BLUE,
    MOST_BARS,
    MOST_LINES,
    Chart,
    Plot,
    label,
    line_style,
)
from bayesdec_cli.show.document import (
    Block,
    Column,
    Heading,
    Labels,
    Page,
    Paragraph,
    Sheet,
    Table,
    paragraph,
    positions,
    row_chunks,
    sheet_of,
)
from bayesdec_cli.show.pages.cost_effectiveness import (
    CostEffectivenessPage,
    with_interval,
    worth_cells,
)
from bayesdec_cli.show.pages.solution import later_choices
from bayesdec_cli.show.pages.studies import StudiesPage
from bayesdec_cli.show.plan import first_option
from bayesdec_cli.show.words import (
    END_ERROR,
    Cell,
    Digits,
    amount,
    capital,
    cut_short,
    error_size,
    interval,
    measure,
    measured,
    number,
    percent,
    quantity,
    quantity_axis,
    rounded,
    rounded_share,
    with_unit,
)

_LATER_ROWS, _INPUT_ROWS = 12, 50
_QUANTILES = np.linspace(0.005, 0.995, 199)


class ProbabilisticPage(Page[Probabilistic, Probabilistic]):
    shows = Probabilistic

    def _chance(self, strategy: str) -> float:
        """That of being best, to the digits that the draws support."""
        return rounded_share(self.part.probability_best[strategy], self.part.draws)

    @cached_property
    def _effects(self) -> Page[Probabilistic, Probabilistic]:
        """Empty without effects."""
        page = Page if self.part.fixed.effect is None else CostEffectivenessPage
        return page(self.part, self.part, self.pages)

    @cached_property
    def _studies(self) -> StudiesPage:
        return StudiesPage(self.part, self.part, self.pages)

    def verdict(self) -> str:
        part, problem = self.part, self.problem
        if (path := part.watched) != "value":
            mean, _, low, high = _supported(part.quantities[path])
            return (
                f"The {quantity(path, problem)} averages {number(mean)}; "
                f"{percent(part.level)} of draws put it from {interval(low, high)}."
            )
        worth = measured(part.value, problem, part.value_error)
        if part.decision is None:
            text = f"{capital(worth)}."
        else:
            text = f"Best on average: {first_option(part, part.decision)}, with {worth}."
            if part.too_close:
                text += f" It is too close to call against {listing(part.too_close)}."
            if part.ties:
                text += (
                    f" It ties with {listing(part.ties)} in every draw, and they share the chance."
                )
            text += f" It is best in {percent(self._chance(part.decision))} of draws."
        if part.evpi:
            evpi = amount(part.evpi, problem, part.evpi_error)
            text += f" Knowing every parameter would be worth {evpi}"
            if problem.population is not None:
                total = amount(part.population_evpi or 0.0, problem, part.population_evpi_error)
                text += f" each, or {total} for all {number(part.population, 3)}"
            text += "."
        return f"{text} {self._studies.verdict()}".strip()

    def blocks(self) -> Iterator[Block]:
        part = self.part
        figures = ["mean", "error", f"{percent(part.level)} from", "to"]
        if len(part.strategies) > 1:
            what = f"{measure(self.problem)} over {part.draws:,} draws"
            yield Heading(f"Probabilistic sensitivity analysis: {what}")
            rows: list[list[Cell]] = [
                [name, *_supported(one), self._chance(name)]
                for name, one in part.strategies.items()
            ]
            marked = positions(part.strategies, part.decision)
            yield Table(["strategy", *figures, "P(best)"], rows, marked)
            leader = min(part.options, key=lambda name: self.problem.sign * part.options[name])
            if leader not in (part.decision, *part.ties, *part.too_close):
                yield Paragraph(
                    f"These draws put {leader} ahead by chance; the choice is that of 'solve', "
                    "whose average is more accurate."
                )
        if later := later_choices(part.decision, part.policy):
            yield Heading("Later choices, the same in every draw")
            yield Table(["choose", "when"], later[:_LATER_ROWS])
            if len(later) > _LATER_ROWS:
                yield Paragraph("More are in the JSON.")
        if rows := [
            [quantity(path, self.problem), *_supported(one)]
            for path, one in part.quantities.items()
            if apart(*one.interval)
        ]:
            yield Heading(f"Answers that vary over {part.draws:,} draws")
            yield Table(["", *figures], rows)
        yield from self._effects.blocks()
        if part.evpi is not None:
            yield Heading(
                "Value of perfect information (EVPI, EVPPI): what learning first is worth"
            )
            rows = [[name, *worth_cells(x, error, part)] for name, x, error in self._information()]
            yield Table(["learn", "worth", "error", "for the population"], rows).without_empty()
        yield from self._studies.blocks()
        yield from self._inputs()
        yield Paragraph(f"Errors are Monte Carlo standard errors; the seed is {part.seed}.")
        yield from map(Paragraph, part.remarks)

    def _inputs(self) -> Iterator[Block]:
        drawn = [(name, one) for name, one in self.part.inputs.items() if one.interval]
        rows: list[list[Cell]] = []
        for name, one in drawn[:_INPUT_ROWS]:
            error = (one.sd or 0.0) / math.sqrt(self.part.draws)
            mean, ends = with_interval(one.mean or 0.0, error, one.interval)
            rows.append([name, one.distribution, Digits(number(mean)), ends])
        yield Heading("Inputs: the distributions, and their draws")
        yield Table(
            ["parameter", "distribution", "mean", f"{percent(self.part.level)} interval"], rows
        )
        yield from paragraph([cut_short("first", len(rows), len(drawn), "inputs", "inputs", False)])

    def _information(self) -> Iterator[tuple[str, float, float]]:
        if self.part.evpi is not None:
            yield "everything (EVPI)", self.part.evpi, self.part.evpi_error or 0.0
        for name, value in self.part.evppi.items():
            yield name, value, self.part.evppi_error[name]

    def sheets(self) -> dict[str, Sheet]:
        part = self.part
        found = {
            "draws": self._draws(),
            "strategies": sheet_of(
                ["strategy", "mean", "error", "sd", "low", "high", "probability_best"],
                (
                    [name, one.mean, one.error, one.sd, *one.interval, part.probability_best[name]]
                    for name, one in part.strategies.items()
                ),
            ),
            "evppi": sheet_of(
                ["learn", "worth", "error", "population_worth"],
                ([*row, part.population * row[1]] for row in self._information()),
            ),
            "inputs": sheet_of(
                ["parameter", "base", "distribution", "formula", "description", "mean", "sd",
                 "low", "high"],
                (
                    [name, *astuple(one)[:-1], *(one.interval or (None, None))]
                    for name, one in part.inputs.items()
                ),
            ),
        }  # fmt: skip
        return {**found, **self._effects.sheets(), **self._studies.sheets()}

    def _draws(self) -> Sheet:
        part, free, fixed = self.part, self.part.free, self.part.fixed
        deciding = len(free.options) > 1
        names = fixed.options if deciding else ["fixed policy"] * bool(part.policy)
        losses: list[tuple[str, Array]] = [*zip(names, fixed.losses, strict=False)]
        losses.append(("value", free.loss))
        others = list((free.quantities or {}).items())
        for word, table in (("cost", fixed.cost), ("effect", fixed.effect)):
            if table is not None:
                others += zip([f"{n} {word}".strip() for n in fixed.options], table, strict=True)

        def chunk(rows: slice) -> list[Column]:
            numbers = [x[rows] for x in part.drawn.values()]
            numbers += [self.problem.sign * x[rows] + 0.0 for _, x in losses]
            numbers += [x[rows] for _, x in others]
            best = [Labels(free.choice[rows], free.options)] * deciding
            return [np.arange(rows.start, rows.stop) + 1, np.column_stack(numbers), *best]

        header = ["draw", *part.drawn, *(name for name, _ in losses + others)]
        return Sheet(header + ["decision"] * deciding, map(chunk, row_chunks(part.draws)))

    def charts(self) -> Iterator[Chart]:
        part, what = self.part, capital(quantity(self.part.watched, self.problem))
        # With effects, most of the spread is common to all options; the plane shows the rest.
        plain = part.comparator is None
        title = f"{what} over {part.draws:,} draws"
        yield Chart("draws", title, self._spread, 3.6, plain, under="Probabilistic sensitivity")
        yield from self._effects.charts()
        if len(part.evppi) > 1:
            height = 1.4 + 0.3 * min(len(part.evppi), MOST_BARS)
            yield Chart(
                "evppi",
                "EVPPI: what learning a parameter first is worth",
                self._worth,
                height,
                under="Value of perfect",
            )
        yield from self._studies.charts()

    def _drawn_options(self) -> dict[int, str]:
        """The strategies that are most often best, by their places in the file's order."""
        shares = np.array([*self.part.probability_best.values()])
        places = sorted(np.argsort(-shares, kind="stable")[:MOST_LINES].tolist())
        return {at: self.part.fixed.options[at] for at in places}

    def _spread(self, plot: Plot) -> None:
        part, fixed, sign = self.part, self.part.fixed, self.problem.sign
        samples = {"": answer(fixed, part.watched, sign)}
        if len(fixed.options) > 1:
            samples = {
                f"{name} (best in {percent(self._chance(name))})": sign * fixed.losses[at]
                for at, name in self._drawn_options().items()
            }
        for index, (name, x) in enumerate(samples.items()):
            quantiles = np.sort(x)[(_QUANTILES * len(x)).astype(int)]
            plot.line(quantiles, _QUANTILES, name, **line_style(index))
        plot.axes.locator_params(axis="x", nbins=5)
        plot.axes.set_ylim(0, 1)
        plot.name_axes(quantity_axis(part.watched, self.problem), "share of draws below")

    def _worth(self, plot: Plot) -> None:
        part = self.part
        names = list(part.evppi)[:MOST_BARS]
        worths, errors = [part.evppi[n] for n in names], [2 * part.evppi_error[n] for n in names]
        bars = plot.axes.barh(range(len(names)), worths, 0.6, xerr=errors, color=BLUE)
        plot.key(bars, "this alone")
        plot.vertical(part.evpi or 0.0, "everything", linestyle="--")
        plot.axes.set_xlim(left=0)
        plot.name_rows([label(name, 30, 1) for name in names])
        plot.name_axes(f"{with_unit('worth', self.problem)}, with two standard errors")


def _supported(one: Figures) -> list[float | None]:
    """The mean, its error and the interval, to the digits that the draws support."""
    ends = [rounded(end, END_ERROR * one.error) for end in one.interval]
    return [rounded(one.mean, one.error), error_size(one.error), *ends]
