"""The page of a probabilistic sensitivity analysis: the decision over draws of its parameters."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesdec_cli.analyses.batches import apart
from bayesdec_cli.analyses.sensitivity.acceptability import Acceptability
from bayesdec_cli.analyses.sensitivity.probabilistic import Figures, Probabilistic
from bayesdec_cli.analyses.sensitivity.result import answer
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.show.chart import (
    BLUE,
    FAINT,
    GREY,
    INK,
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
    positions,
    row_chunks,
    sheet_of,
)
from bayesdec_cli.show.pages.solution import later_choices
from bayesdec_cli.show.words import (
    END_ERROR,
    Cell,
    amount,
    capital,
    error_size,
    interval,
    measure,
    measured,
    number,
    percent,
    quantity,
    quantity_axis,
    rounded,
    with_unit,
)

_LATER_ROWS = 12
_PRICE_STEP = 10  # the table has every tenth willingness to pay
_DOTS = 3_000  # in the cost-effectiveness plane, in all
_QUANTILES = np.linspace(0.005, 0.995, 199)


class ProbabilisticPage(Page[Probabilistic, Probabilistic]):
    shows = Probabilistic

    def _chance(self, strategy: str) -> float:
        """That of being best, to the digits that the draws support."""
        return self._share(self.part.probability_best[strategy])

    def _share(self, share: float) -> float:
        return rounded(share, math.sqrt(max(share * (1 - share), 0) / self.part.draws))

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
            text = f"Best on average: {part.decision}, with {worth}."
            if part.too_close:
                text += f" It is too close to call against {listing(part.too_close)}."
            if part.ties:
                text += (
                    f" It ties with {listing(part.ties)} in every draw, and they share the chance."
                )
            text += f" It is best in {percent(self._chance(part.decision))} of draws."
        if part.evpi:
            evpi = amount(part.evpi, problem, part.evpi_error)
            text += f" Knowing every parameter would be worth {evpi}."
        return text

    def blocks(self) -> Iterator[Block]:
        part = self.part
        figures = ["mean", "error", f"{percent(part.level)} from", "to"]
        if len(part.strategies) > 1:
            yield Heading(f"{capital(measure(self.problem))} over {part.draws:,} draws")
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
        if part.acceptability:
            yield Heading("Cost, effect, and the probability of being best by willingness to pay")
            yield self._effects(part.acceptability)
        if part.evpi is not None:
            yield Heading("What learning a parameter first is worth")
            rows = [
                [name, worth and rounded(worth, error), error_size(error)]
                for name, worth, error in self._information()
            ]
            yield Table(["learn", "worth", "error"], rows)
        yield Paragraph(f"Errors are Monte Carlo standard errors; the seed is {part.seed}.")
        yield from map(Paragraph, part.remarks)

    def _effects(self, curve: Acceptability) -> Table:
        prices = map(number, curve.willingness_to_pay[::_PRICE_STEP].tolist())
        cost, effect = self.part.fixed.cost, self.part.fixed.effect
        rows: list[list[Cell]] = []
        for at, (name, one) in enumerate(self.part.strategies.items()):
            means = [
                rounded(mean or 0.0, draws[at].std() / math.sqrt(self.part.draws))
                for mean, draws in ((one.cost, cost), (one.effect, effect))
                if draws is not None
            ]
            shares = curve.probability[name][::_PRICE_STEP].round(3).tolist()
            rows.append([name, *means, *map(self._share, shares)])
        return Table(["strategy", "cost", "effect", *prices], rows)

    def _information(self) -> Iterator[tuple[str, float | None, float | None]]:
        yield "everything (EVPI)", self.part.evpi, self.part.evpi_error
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
            "evppi": sheet_of(["learn", "worth", "error"], self._information()),
        }
        if curve := part.acceptability:
            found["acceptability"] = Sheet(
                ["willingness_to_pay", *curve.probability, "decision"],
                [[curve.willingness_to_pay, *curve.probability.values(), curve.decision]],
            )
        return found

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
        part, cost, effect = self.part, self.part.fixed.cost, self.part.fixed.effect
        what = capital(quantity(part.watched, self.problem))
        yield Chart("draws", f"{what} over {part.draws:,} draws", self._spread, 3.6)
        if len(part.evppi) > 1:
            height = 1.4 + 0.3 * min(len(part.evppi), MOST_BARS)
            yield Chart("evppi", "What learning a parameter first is worth", self._worth, height)
        if cost is not None and effect is not None and part.acceptability:
            yield Chart(
                "plane", "Cost-effectiveness plane", partial(self._plane, cost, effect), 4.4
            )
            draw = partial(self._acceptability, part.acceptability)
            yield Chart("acceptability", "Acceptability curve", draw)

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

    def _plane(self, cost: Array, effect: Array, plot: Plot) -> None:
        axes, shown = plot.axes, self._drawn_options()
        cheapest = min(shown, key=lambda at: cost[at].mean())
        dots = slice(_DOTS // max(len(shown), 2))
        for index, (at, name) in enumerate(shown.items()):
            gain, extra = effect[at] - effect[cheapest], cost[at] - cost[cheapest]
            style = {"color": line_style(index)["color"], "marker": "os"[index // 6]}
            if at != cheapest:
                plot.dots(gain[dots], extra[dots], ms=2.5, mew=0, alpha=0.35, **style)
            plot.dots(gain.mean(), extra.mean(), name, ms=8, mec=INK, zorder=3, **style)
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
        x, price = np.array(axes.get_xlim()), self.part.willingness_to_pay or 0.0
        plot.line(x, price * x, f"willingness to pay, {number(price)}", color=GREY, lw=1, ls="--")
        plot.name_axes(
            f"effect gained over {shown[cheapest]}", f"extra cost over {shown[cheapest]}"
        )

    def _acceptability(self, curve: Acceptability, plot: Plot) -> None:
        prices, own = curve.willingness_to_pay, self.part.willingness_to_pay or 0.0
        chosen = [curve.probability[name][at] for at, name in enumerate(curve.decision)]
        plot.curves(prices, {n: curve.probability[n] for n in self._drawn_options().values()})
        plot.dots(prices, chosen, "best on average", color=FAINT, markersize=8, zorder=1.8)
        plot.vertical(own, "the file's price", color=GREY, linestyle=":")
        plot.axes.locator_params(axis="x", nbins=5)
        plot.axes.set_ylim(-0.03, 1.03)
        plot.name_axes("willingness to pay", "probability of being best")


def _supported(one: Figures) -> list[float | None]:
    """The mean, its error and the interval, to the digits that the draws support."""
    ends = [rounded(end, END_ERROR * one.error) for end in one.interval]
    return [rounded(one.mean, one.error), error_size(one.error), *ends]
