"""Tornado diagrams: of any answer, and of an option's ICER and incremental net benefit."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import numpy as np

from bayesdec_cli.analyses.sensitivity.result import OneWay, Sensitivity, SweepPoint, Swept
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.policy.increments import Increment
from bayesdec_cli.show.chart import BLUE, GREY, INK, MOST_BARS, ORANGE, Chart, Plot, label
from bayesdec_cli.show.document import Block, Heading, Page, Sheet, Table, paragraph, sheet_of
from bayesdec_cli.show.pages.increments import (
    best_increment,
    effect_unit,
    figure_names,
    icer_cell,
    meanings,
    price,
    standing,
)
from bayesdec_cli.show.words import Cell, interval, number, rounded, with_unit

SWITCH_MARK = {"color": "white", "markeredgecolor": INK, "zorder": 3}
# Along one parameter, so many options have a table of increments each.
_MOST_TABLES = 3
# An ICER grows without bound as the gain in effect nears 0. Its axis ends at so many times the
# willingness to pay, or the base case's ICER.
_FARTHEST = 3
# Each side of the base value has half a bar, since both may move the answer the same way.
_LIFT = 0.16


def tornado_chart(name: str, title: str, count: int, draw: "partial[None]") -> Chart:
    """It goes with the table of the same `title`."""
    cut = f" (the widest {MOST_BARS} of {count:,})" * (count > MOST_BARS)
    return Chart(name, title + cut, draw, 1.3 + 0.5 * max(min(count, MOST_BARS), 2), under=title)


def draw_tornado(
    parameters: Mapping[str, Swept], curves: Mapping[str, Array], base: float, axis: str, plot: Plot
) -> None:
    """`curves` have the answer along each parameter, widest first. Only numbers are drawn."""
    shown = [(name, parameters[name]) for name in curves][:MOST_BARS]
    marks = []
    for row, (name, swept) in enumerate(shown):
        x, seen = swept.curve.x, np.where(np.isinf(curves[name]), np.nan, curves[name])
        middle = x[0] if swept.base is None else swept.base
        for side, lift, colour, text in (
            (x <= middle, -_LIFT, BLUE, "below its base"),
            (x >= middle, _LIFT, ORANGE, "above its base"),
        ):
            reached = np.append(seen[side], base) if x[0] <= middle <= x[-1] else seen[side]
            if side.any() and len(reached := reached[~np.isnan(reached)]):
                bar = plot.axes.barh(
                    row + lift, np.ptp(reached), 2 * _LIFT, reached.min(), color=colour
                )
                plot.key(bar, text, once=True)
        for at in [switch.at for switch in swept.switches if not switch.later]:
            marks.append((np.interp(at, x, seen), row + (_LIFT if at > middle else -_LIFT)))
    if marks:
        across, up = np.transpose(marks)
        plot.dots(across, up, "first choice changes", marker="D", ms=5.5, **SWITCH_MARK)
    plot.vertical(base, "base case")
    plot.name_rows([f"{label(n, 26, 1)}\n{base_and_range(s)[1]}" for n, s in shown])
    plot.axes.use_sticky_edges = False
    plot.name_axes(axis)


class IncrementSweepsPage(Page[Sensitivity, Sensitivity]):
    """A section of the page of a sweep, where there is a comparator.

    The tornados are of the option with the most net benefit beside it; CSV has every option's.
    """

    @cached_property
    def _base(self) -> dict[str, Increment]:
        return self.part.increments or {}

    @cached_property
    def _option(self) -> str:
        return best_increment(self._base)

    @property
    def _pair(self) -> str:
        return f"{self._option} against {self.part.comparator}"

    def _own(self, point: SweepPoint, option: str | None = None) -> Increment:
        return (point.increments or {})[option or self._option]

    def _widest(self, by_icer: bool) -> dict[str, Swept]:
        def swings(item: tuple[str, Swept]) -> tuple[float, float]:
            icer, benefit = item[1].icer_swing or {}, item[1].net_benefit_swing or {}
            return icer[self._option] if by_icer else 0.0, benefit[self._option]

        return dict(sorted(self.part.parameters.items(), key=swings, reverse=True))

    def tornados(self) -> Iterator[Block]:
        part, base = self.part, self._base[self._option]
        header, swept = ["parameter", "base", "range", "at low", "at high"], self._widest(True)
        rows: list[list[Cell]] = [
            [
                name,
                *base_and_range(one),
                icer_cell(self._own(one.low)),
                icer_cell(self._own(one.high)),
            ]
            for name, one in swept.items()
        ]
        yield Heading(f"Tornado of the ICER: {self._pair}, one parameter at a time")
        yield Table(header, rows)
        ends = [self._own(end) for one in swept.values() for end in (one.low, one.high)]
        yield from paragraph(
            [
                f"In the base case {standing(self._option, base, self.problem)}.",
                *meanings([base, *ends], part.comparator or "", self.problem),
            ]
        )
        rows = []
        for name, one in self._widest(False).items():
            benefits = [self._own(one.low).net_benefit, self._own(one.high).net_benefit]
            benefits.append((one.net_benefit_swing or {})[self._option])
            rows.append([name, *base_and_range(one), *(rounded(x, part.error) for x in benefits)])
        yield Heading(f"Tornado of incremental net benefit: {self._pair}")
        yield Table([*header, "swing"], rows)
        yield from paragraph(
            [
                f"In the base case it is {number(rounded(base.net_benefit, part.error))}, at "
                f"{price(part.willingness_to_pay or 0.0, self.problem)}.",
                "--table increments gives the other options too." * (len(self._base) > 1),
            ]
        )

    def along(self, table: OneWay) -> Iterator[Block]:
        for option in self._base if len(self._base) <= _MOST_TABLES else [self._option]:
            found = [self._own(point, option) for point in table.rows]
            rows: list[list[Cell]] = [
                [point.at, one.cost, one.effect, icer_cell(one), one.net_benefit]
                for point, one in zip(table.rows, found, strict=True)
            ]
            yield Heading(
                f"Increments along {table.parameter}: {option} less {self.part.comparator}"
            )
            yield Table([table.parameter, *figure_names(self.problem)], rows)
            yield from paragraph(meanings(found, self.part.comparator or "", self.problem))

    def sheets(self) -> dict[str, Sheet]:
        keys = ("cost", "effect", "icer", "net_benefit", "status")
        header = ["option", "comparator", "parameter", "base", "low", "high"]
        header += [f"{key} at {end}" for key in keys for end in ("low", "high")]

        def rows() -> Iterator[list[Cell]]:
            for option in self._base:
                for name, one in self._widest(False).items():
                    ends = [vars(self._own(end, option)) for end in (one.low, one.high)]
                    icer = (one.icer_swing or {})[option]
                    yield [
                        *(option, self.part.comparator, name, one.base, one.low.at, one.high.at),
                        *(end[key] for key in keys for end in ends),
                        *(icer, (one.net_benefit_swing or {})[option]),
                    ]

        return {"increments": sheet_of([*header, "icer_swing", "net_benefit_swing"], rows())}

    def charts(self) -> Iterator[Chart]:
        count = len(self.part.parameters)
        if any((one.icer_swing or {})[self._option] for one in self.part.parameters.values()):
            title = f"Tornado of the ICER: {self._pair}"
            yield tornado_chart("icer", title, count, partial(self._draw_icer))
        title = f"Tornado of incremental net benefit: {self._pair}"
        yield tornado_chart("net-benefit", title, count, partial(self._draw_net_benefit))

    def _draw_net_benefit(self, plot: Plot) -> None:
        at, swept = self.part.base.options.index(self._option), self._widest(False)
        curves = {n: c.net_benefit[at] for n, one in swept.items() if (c := one.curve.differences)}
        axis = with_unit("incremental net benefit", self.problem)
        draw_tornado(swept, curves, self._base[self._option].net_benefit, axis, plot)
        plot.vertical(0, "break-even", color=GREY, linestyle="--")

    def _draw_icer(self, plot: Plot) -> None:
        """A bar runs to 0, or to the edge, where the ratio ends, and says there what follows."""
        part, base = self.part, self._base[self._option]
        at, swept = part.base.options.index(self._option), self._widest(True)
        worth, saves = part.willingness_to_pay or 0.0, base.status == "less effective"
        curves = {
            n: c.ordered_icer(np.array(saves))[at]
            for n, one in swept.items()
            if (c := one.curve.differences)
        }
        ratios = np.concatenate([*curves.values()][:MOST_BARS])
        usual = max(worth, base.icer or 0.0) or 1.0
        edge = min(np.nanmax(ratios, initial=usual), _FARTHEST * usual)
        centre = base.icer if base.icer is not None else edge * (base.status == "dominated")
        unit = " ".join(filter(None, [self.problem.unit, "saved" * saves, "per"]))
        axis = f"ICER ({unit} {effect_unit(self.problem)}{' lost' * saves})"
        draw_tornado(swept, {n: x.clip(max=edge) for n, x in curves.items()}, centre, axis, plot)
        plot.vertical(worth, "willingness to pay", color=GREY, linestyle="--")
        for row, (name, one) in enumerate([*swept.items()][:MOST_BARS]):
            for end, point, lift in ((0, one.low, -_LIFT), (-1, one.high, _LIFT)):
                own, ratio = self._own(point), curves[name][end]
                if own.status != base.status or ratio > edge:
                    text = number(own.icer, 3) if ratio > edge and own.icer else own.status
                    place = centre if np.isnan(ratio) else min(ratio, edge)
                    side = "left" if place < edge / 2 else "right"
                    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.6, "alpha": 0.85}
                    plot.axes.text(place, row + lift, text, ha=side, va="center", size=7, bbox=box)


def base_and_range(swept: Swept) -> tuple[str, str]:
    """To a thousandth of the range, as its ends are often quantiles with endless digits."""
    low, high = swept.low.at, swept.high.at

    def short(x: float) -> float:
        return rounded(x, min(high - low, abs(x)) / 1000)

    return number(swept.base and short(swept.base)), interval(short(low), short(high))
