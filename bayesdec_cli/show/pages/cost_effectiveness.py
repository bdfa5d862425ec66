"""Cost and effect over draws: increments, the plane, acceptability curves and the EVPI."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesdec_cli.analyses.sensitivity.acceptability import Acceptability
from bayesdec_cli.analyses.sensitivity.probabilistic import Probabilistic
from bayesdec_cli.policy.increments import Increment
from bayesdec_cli.show.chart import (
    BLUE,
    GREY,
    INK,
    MOST_LINES,
    Chart,
    Plot,
    line_style,
)
from bayesdec_cli.show.document import (
    Block,
    Heading,
    Page,
    Sheet,
    Table,
    paragraph,
    positions,
)
from bayesdec_cli.show.pages.increments import (
    MOST_SHOWN,
    effect_axis,
    effect_unit,
    icer_cell,
    increment_sheet,
    meanings,
    price,
)
from bayesdec_cli.show.words import (
    END_ERROR,
    Cell,
    Digits,
    cut_short,
    error_size,
    interval,
    number,
    percent,
    rounded,
    rounded_share,
    with_unit,
)

# A table has up to so many values of the willingness to pay, and so many strategies' curves.
_PRICE_ROWS, _CURVE_COLUMNS = 12, 5
_DOTS = 3_000  # in the cost-effectiveness plane, in all


class CostEffectivenessPage(Page[Probabilistic, Probabilistic]):
    """A section of the page of draws, for a problem with effects."""

    def blocks(self) -> Iterator[Block]:
        yield from self._totals()
        if self.part.increments and self.part.comparator:
            yield from self._increments(self.part.increments, self.part.comparator)
        if curve := self.part.acceptability:
            yield from self._acceptability(curve)

    def _figures(self) -> list[str]:
        ends = f"{percent(self.part.level)} interval"
        return [with_unit("cost", self.problem), ends, effect_axis("effect", self.problem), ends]

    def _totals(self) -> Iterator[Block]:
        shown = dict(list(self.part.totals.items())[:MOST_SHOWN])
        rows: list[list[Cell]] = [
            [name, *(cell for x in both for cell in with_interval(x.mean, x.error, x.interval))]
            for name, both in shown.items()
        ]
        yield Heading("Mean cost and effect")
        marked = positions(shown, self.part.decision)
        yield Table(["strategy", *self._figures()], rows, marked).without_empty()

    def _increments(self, increments: dict[str, Increment], comparator: str) -> Iterator[Block]:
        part, shown = self.part, dict(list(increments.items())[:MOST_SHOWN])
        yield Heading(f"Increments: each option less {comparator}")
        rows: list[list[Cell]] = [
            [
                name,
                *with_interval(one.cost, one.cost_error, one.cost_interval),
                *with_interval(one.effect, one.effect_error, one.effect_interval),
            ]
            for name, one in shown.items()
        ]
        yield Table(["option", *self._figures()], rows)
        yield Heading(f"Probabilistic ICER and incremental net benefit, against {comparator}")
        rows = [
            [
                name,
                icer_cell(one),
                error_size(one.icer_error),
                *with_interval(one.net_benefit, one.net_benefit_error, one.net_benefit_interval),
                rounded_share(one.probability_cost_effective or 0.0, part.draws),
            ]
            for name, one in shown.items()
        ]
        header = ["option", "ICER", "error", "net benefit", self._figures()[1], "P(better)"]
        yield Table(header, rows).without_empty()
        yield from paragraph(
            [
                "The incremental cost-effectiveness ratio (ICER) is the mean extra cost over the "
                "mean extra effect. Net benefit is at "
                f"{price(part.willingness_to_pay or 0.0, self.problem)}, and P(better) is the "
                "share of draws in which it is above 0.",
                "These leave out the utility, by which the choice is made."
                * (self.problem.utility is not None),
                *meanings([*shown.values()], comparator, self.problem),
                cut_short("first", len(shown), len(increments), "options", "increments", False),
            ]
        )

    def _acceptability(self, curve: Acceptability) -> Iterator[Block]:
        part, prices = self.part, curve.willingness_to_pay.tolist()
        # The error of a share is greatest at a half.
        shown, error = _spaced(len(prices)), 0.5 / part.draws**0.5
        if names := self._likeliest(_CURVE_COLUMNS):
            rows: list[list[Cell]] = [
                [
                    prices[at],
                    *(rounded(float(curve.probability[name][at]), error) for name in names),
                    curve.decision[at],
                ]
                for at in shown
            ]
            yield Heading("Acceptability curves: how often each is best, by willingness to pay")
            yield Table([f"per {effect_unit(self.problem)}", *names, "best on average"], rows)
            count = len(curve.probability)
            yield from paragraph(
                [
                    "The acceptability frontier is the curve of whichever is best on average.",
                    cut_short("likeliest", len(names), count, "options", "acceptability", False),
                ]
            )
        yield Heading("EVPI by willingness to pay: what knowing every parameter is worth")
        header = [f"per {effect_unit(self.problem)}", "EVPI", "error", "for the population"]
        rows = [
            [prices[at], *worth_cells(curve.evpi[at], curve.evpi_error[at], part)] for at in shown
        ]
        yield Table(header, rows).without_empty()

    def _likeliest(self, most: int) -> list[str]:
        """The strategies that are best most often at some price, in the file's order."""
        curves = self.part.acceptability.probability if self.part.acceptability else {}
        kept = sorted(curves, key=lambda name: -curves[name].max())[:most]
        return [name for name in curves if name in kept]

    @cached_property
    def _styles(self) -> dict[str, dict[str, Any]]:
        """A strategy has one colour in every chart."""
        return {name: line_style(at) for at, name in enumerate(self._likeliest(MOST_LINES))}

    def sheets(self) -> dict[str, Sheet]:
        part, found = self.part, {}
        if part.increments and part.comparator:
            found["increments"] = increment_sheet(part.increments, part.comparator)
        if curve := part.acceptability:
            prices = curve.willingness_to_pay
            found["acceptability"] = Sheet(
                ["willingness_to_pay", *curve.probability, "decision", "frontier"],
                [[prices, *curve.probability.values(), curve.decision, curve.frontier]],
            )
            found["evpi"] = Sheet(
                ["willingness_to_pay", "evpi", "error", "population_evpi"],
                [[prices, curve.evpi, curve.evpi_error, curve.population_evpi]],
            )
        return found

    def charts(self) -> Iterator[Chart]:
        if comparator := self.part.comparator:
            title = f"Cost-effectiveness plane: the draws, against {comparator}"
            yield Chart(
                "plane", title, partial(self._draw_plane, comparator), 4.4, under="Increments"
            )
        if curve := self.part.acceptability:
            if curve.probability:
                title = "Cost-effectiveness acceptability curves, with their frontier"
                yield Chart(
                    "acceptability", title, partial(self._draw_curves, curve), under="Acceptability"
                )
            title = "Expected value of perfect information (EVPI), by willingness to pay"
            yield Chart("evpi", title, partial(self._draw_evpi, curve), 3.4, under="EVPI by")

    def _draw_plane(self, comparator: str, plot: Plot) -> None:
        axes, fixed = plot.axes, self.part.fixed
        cost, effect = (fixed.outcomes[key] for key in ("cost", "effect"))
        origin = fixed.options.index(comparator)
        # In even steps, since the rows of a ready sample may be in some order.
        dots = slice(None, None, -(-self.part.draws * max(len(self._styles), 2) // _DOTS))
        for index, (name, own) in enumerate(self._styles.items()):
            at = fixed.options.index(name)
            gain, extra = effect[at] - effect[origin], cost[at] - cost[origin]
            style = {"color": own["color"], "marker": "os"[index // 6]}
            if at != origin:
                plot.dots(gain[dots], extra[dots], ms=2.5, mew=0, alpha=0.35, **style)
            text = name if at == origin else f"{name} (mean)"
            plot.dots(gain.mean(), extra.mean(), text, ms=8, mec=INK, zorder=3, **style)
        plot.horizontal(0, linewidth=0.8)
        plot.vertical(0, "", color=GREY, linewidth=0.8)
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
        x, worth = np.array(axes.get_xlim()), self.part.willingness_to_pay or 0.0
        plot.line(x, worth * x, price(worth, self.problem), color=INK, lw=1, ls="--")
        plot.name_axes(
            effect_axis("incremental effect", self.problem),
            with_unit("incremental cost", self.problem),
        )

    def _draw_curves(self, curve: Acceptability, plot: Plot) -> None:
        prices = curve.willingness_to_pay
        plot.curves(prices, {name: curve.probability[name] for name in self._styles})
        ring: dict[str, Any] = {"mfc": "none", "mec": INK, "mew": 0.8, "markersize": 7}
        plot.dots(prices, curve.frontier, "frontier: best on average", **ring)
        plot.axes.set_ylim(-0.03, 1.03)
        self._price_axis(curve, plot, "probability of being best")

    def _draw_evpi(self, curve: Acceptability, plot: Plot) -> None:
        order = np.argsort(curve.willingness_to_pay)
        x, evpi, error = (
            a[order] for a in (curve.willingness_to_pay, curve.evpi, curve.evpi_error)
        )
        scale, what = self.part.population, "EVPI"
        if self.problem.population is not None:
            what = f"EVPI for all {number(scale, 3)}"
        plot.curves(x, {"EVPI": scale * evpi})
        low, high = scale * (evpi - 2 * error), scale * (evpi + 2 * error)
        plot.band(x, low, high, "two standard errors", color=BLUE, alpha=0.2)
        plot.axes.set_ylim(bottom=0)
        self._price_axis(curve, plot, with_unit(what, self.problem))

    def _price_axis(self, curve: Acceptability, plot: Plot, up: str) -> None:
        prices, own = curve.willingness_to_pay, self.part.willingness_to_pay or 0.0
        if prices.min() <= own <= prices.max():
            plot.vertical(own, price(own, self.problem), color=GREY, linestyle=":")
        plot.axes.locator_params(axis="x", nbins=5)
        unit = " ".join(filter(None, [self.problem.unit, "per", effect_unit(self.problem)]))
        plot.name_axes(f"willingness to pay ({unit})", up)


def worth_cells(worth: float, error: float, part: Probabilistic) -> list[Cell]:
    """A value of information, its error, and its total where the file has a population."""
    worth, error = float(worth), float(error)
    total = rounded(part.population * worth, part.population * error)
    stated = part.problem.population is not None
    figures = (Digits(number(x)) for x in (rounded(worth, error), error_size(error)))
    return [*figures, Digits(number(total)) if stated else None]


def with_interval(mean: float, error: float | None, ends: list[float] | None) -> tuple[float, str]:
    """To the digits that the draws support."""
    low, high = (rounded(end, END_ERROR * (error or 0.0)) for end in ends or (mean, mean))
    return rounded(mean, error), interval(low, high)


def _spaced(count: int) -> range:
    """The most rows that fit, in even steps, from the first to the last if any step does that."""
    least = -(-(count - 1) // (_PRICE_ROWS - 1)) or 1
    step = next((step for step in range(least, 2 * least) if not (count - 1) % step), least)
    return range(0, count, step)
