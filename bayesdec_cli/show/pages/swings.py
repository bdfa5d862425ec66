"""The tornado of the chance nodes, each from its P10 to its P90."""

from collections.abc import Iterator

from bayesdec_cli.analyses.sensitivity.swings import Swing, Swings
from bayesdec_cli.core.errors import listing
from bayesdec_cli.show.chart import BLUE, MOST_BARS, ORANGE, Chart, Plot, label
from bayesdec_cli.show.document import Block, Heading, Page, Sheet, Table, paragraph, sheet_of
from bayesdec_cli.show.plan import first_option
from bayesdec_cli.show.words import Cell, interval, measure, number, rounded, with_unit


class SwingsPage(Page[Swings, Swings]):
    shows = Swings

    def _supported(self, value: float) -> float:
        return rounded(value, self.part.error)

    def _switch(self, swing: Swing, at: float) -> str:
        """Its error is that of the values, over about the slope of the value."""
        width, error = float(swing.high.at) - float(swing.low.at), self.part.error or 0.0
        return number(rounded(at, error * width / swing.swing if swing.swing else None))

    def verdict(self) -> str:
        part, swings = self.part, self.part.parameters
        name, widest = next(iter(swings.items()))
        ends = interval(self._supported(widest.extremes[0]), self._supported(widest.extremes[1]))
        moves = f"The {measure(self.problem)} moves {'most ' * (len(swings) > 1)}with {name}"
        moves += f", from {ends}."
        if part.decision is None:
            return moves
        changing = [name for name, one in swings.items() if one.decisions != [part.decision]]
        best = first_option(part, part.decision)
        if not changing:
            return f"Best choice: {best}, from the P10 to the P90 of each node. {moves}"
        changes = f"It would change with {listing(changing, 'or')}."
        return f"Best choice: {best}. {changes} {moves}"

    def blocks(self) -> Iterator[Block]:
        part = self.part
        rows: list[list[Cell]] = [
            [
                name,
                _outcome(one.low.at),
                _outcome(one.high.at),
                *map(self._supported, (one.low.value, one.high.value, one.swing)),
                ", then ".join(one.decisions),
            ]
            for name, one in part.parameters.items()
        ]
        yield Heading(f"Tornado: {measure(self.problem)}, one chance node at a time")
        header = ["node", "P10", "P90", "at P10", "at P90", "swing", "best choice"]
        yield Table(header, rows).without_empty()
        named = any(isinstance(one.base, str) for one in part.parameters.values())
        yield from paragraph(
            [
                "Each node is known to be at its 10th or its 90th percentile, and the others stay "
                "uncertain.",
                f"Outcomes with names are ranked by their {measure(self.problem)}." * named,
                f"Values may be off by up to about {number(part.error, 2)}." * bool(part.error),
                *part.remarks,
            ]
        )
        switches: list[list[Cell]] = [
            [name, self._switch(one, s.at), self._supported(s.value), f"from {s.from_} to {s.to}"]
            for name, one in part.parameters.items()
            for s in one.switches
        ]
        if switches:
            yield Heading("Threshold analysis: the switch points")
            yield Table(["node", "at", measure(self.problem), "as it rises"], switches)

    def sheets(self) -> dict[str, Sheet]:
        swings = self.part.parameters.items()
        tornado = sheet_of(
            ["parameter", "base", "low", "high", "value at low", "value at high", "swing",
             "decision at low", "decision at high", "switches"],
            (
                [name, s.base, s.low.at, s.high.at, s.low.value, s.high.value, s.swing,
                 s.low.decision, s.high.decision, len(s.switches)]
                for name, s in swings
            ),
        )  # fmt: skip
        switches = sheet_of(
            ["parameter", "at", "value", "from", "to"],
            ([name, s.at, s.value, s.from_, s.to] for name, one in swings for s in one.switches),
        )
        return {"tornado": tornado, "switches": switches}

    def charts(self) -> Iterator[Chart]:
        height = 1.3 + 0.5 * max(min(len(self.part.parameters), MOST_BARS), 2)
        title = f"Tornado: {measure(self.problem)}, one chance node at a time"
        yield Chart("tornado", title, self._tornado, height)

    def _tornado(self, plot: Plot) -> None:
        base, shown = self.part.value, list(self.part.parameters.items())[:MOST_BARS]
        for row, (_, one) in enumerate(shown):
            # Half a bar each, since both ends may move the value the same way.
            for point, lift, colour, text in (
                (one.low, -0.16, BLUE, "at its P10"),
                (one.high, 0.16, ORANGE, "at its P90"),
            ):
                bar = plot.axes.barh(row + lift, point.value - base, 0.32, base, color=colour)
                plot.key(bar, text, once=True)
        plot.vertical(base, "with none known")
        plot.name_rows([f"{label(name, 26, 1)}\n{label(_ends(one), 26, 1)}" for name, one in shown])
        plot.axes.use_sticky_edges = False
        plot.name_axes(with_unit(measure(self.problem), self.problem))


def _outcome(at: float | str) -> str:
    return at if isinstance(at, str) else number(at, 4)


def _ends(swing: Swing) -> str:
    return f"{_outcome(swing.low.at)} to {_outcome(swing.high.at)}"
