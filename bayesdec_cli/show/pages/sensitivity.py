"""The page of a sweep: switch points, and the tornado or a table along one or two parameters."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from string import ascii_letters

import numpy as np

from bayesdec_cli.analyses.sensitivity.result import (
    Change,
    OneWay,
    Sensitivity,
    Swept,
    Switch,
    TwoWay,
    answer,
    extremes,
    lead,
)
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.policy.model import Evaluation
from bayesdec_cli.show.chart import (
    BLUE,
    COLOURS,
    FAINT,
    GREY,
    MOST_LINES,
    Chart,
    Plot,
    label,
    line_style,
    plain_ticks,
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
    row_chunks,
    sheet_of,
)
from bayesdec_cli.show.pages.tornados import (
    SWITCH_MARK,
    IncrementSweepsPage,
    base_and_range,
    draw_tornado,
    tornado_chart,
)
from bayesdec_cli.show.plan import first_option
from bayesdec_cli.show.words import (
    Cell,
    capital,
    cut_short,
    evidence,
    interval,
    measure,
    number,
    quantity,
    quantity_axis,
    rounded,
)

_SWITCHES_IN_VERDICT, _LATER_SWITCHES = 4, 12
_MAP_SIDE, _MAP_COLUMNS = 21, 6  # of a map in letters, and of one in numbers
_SLOPE_SPAN = 0.02  # a slope is taken over this share of the range, on either side
_ABOVE_ZERO = 1e-300  # added to a margin, so that a tie still has a sign
_HATCHES = ("", "//", "..", "xx")


class SensitivityPage(Page[Sensitivity, Sensitivity]):
    shows = Sensitivity

    @property
    def _what(self) -> str:
        return quantity(self.part.watched, self.problem)

    @property
    def _deciding(self) -> bool:
        return len(self.part.base.options) > 1

    @cached_property
    def _by_weight(self) -> Mapping[str, Swept]:
        """The parameters, those that matter most to the choice first."""
        return {name: self.part.parameters[name] for name in self.part.leads() or self._curves}

    @property
    def _several(self) -> bool:
        """Between only two options, the lead is the incremental net benefit."""
        return len(self.part.base.options) > 2

    @cached_property
    def _increments(self) -> IncrementSweepsPage | None:
        part = self.part
        return IncrementSweepsPage(part, part, self.pages) if part.increments else None

    def _watched(self, evaluation: Evaluation) -> Array:
        return answer(evaluation, self.part.watched, self.problem.sign)

    @cached_property
    def _curves(self) -> dict[str, Array]:
        """What is watched, along each parameter."""
        return {name: self._watched(one.curve.folded) for name, one in self.part.parameters.items()}

    def _supported(self, cells: Iterable[Cell]) -> list[Cell]:
        """Amounts without the digits that the points for continuous nodes leave in doubt."""
        return [rounded(c, self.part.error) if isinstance(c, float) else c for c in cells]

    def _at(self, name: str, switch: Switch) -> str:
        """Where a switch is. Its error is that of the values, over the slope at which they part."""
        x, folded, _ = self.part.parameters[name].curve
        if not self.part.error or switch.later or len(x) < 2:
            return number(switch.at)
        before, after = (folded.losses[folded.options.index(o)] for o in (switch.from_, switch.to))
        ends = switch.at + np.array([-1, 1]) * _SLOPE_SPAN * np.ptp(x)
        rise = np.ptp(np.interp(ends, x, before - after))
        return number(rounded(switch.at, self.part.error * np.ptp(ends) / rise if rise else None))

    def _with_error(self, sheet: Sheet) -> Sheet:
        """With the stated error of the values, if there is one, as a last column."""
        if not (error := self.part.error):
            return sheet
        chunks = ([*chunk, [error] * len(chunk[0])] for chunk in sheet.chunks if chunk)
        return Sheet([*sheet.header, "error"], chunks)

    def verdict(self) -> str:
        swept, decision = self._by_weight, self.part.decision
        name, widest = next(iter(swept.items()))
        if not self._deciding:
            most = "most " if len(swept) > 1 else ""
            low, high = (rounded(end, self.part.error) for end in widest.extremes)
            return f"The {self._what} moves {most}with {name}, from {interval(low, high)}."
        conditions = [found for item in swept.items() for found in self._nearest(*item)]
        best = first_option(self.part, decision)
        if not conditions:
            where = f"the range of {name}" if len(swept) == 1 else "each range, taken one at a time"
            if widest.low.decision != decision:
                return f"Best in the base case: {best}. Over {where}: {widest.low.decision}."
            later = " Only later choices change." * any(own.switches for own in swept.values())
            return f"Best choice: {best}, over the whole of {where}.{later}"
        by_change: dict[str, list[str]] = {}
        for change, condition in conditions[:_SWITCHES_IN_VERDICT]:
            by_change.setdefault(change, []).append(condition)
        text = "; ".join(f"{change} when {' or '.join(when)}" for change, when in by_change.items())
        more = " More switch points follow." * (len(conditions) > _SWITCHES_IN_VERDICT)
        return f"Best choice: {best}. It changes {text}.{more}"

    def _nearest(self, name: str, swept: Swept) -> list[tuple[str, str]]:
        """The changes of the first choice nearest the base value on either side, and when."""
        first = [switch for switch in swept.switches if not switch.later]
        base = swept.low.at if swept.base is None else swept.base
        below = [s for s in first if s.at <= base and s.from_ != self.part.decision][-1:]
        above = [s for s in first if s.at >= base and s.to != self.part.decision][:1]
        found = [(f"to {s.from_}", f"{name} is below {self._at(name, s)}") for s in below]
        found += [(f"to {s.to}", f"{name} is above {self._at(name, s)}") for s in above]
        return found or [
            (_switch_text(s), f"{name} is above {self._at(name, s)}") for s in first[:1]
        ]

    def blocks(self) -> Iterator[Block]:
        part = self.part
        yield from self._switches()
        if part.one_way:
            yield from self._one_way(part.one_way)
            if self._increments:
                yield from self._increments.along(part.one_way)
        elif part.two_way:
            yield from self._two_way(part.two_way)
        else:
            if self._increments:
                yield from self._increments.tornados()
            if self._several and (leads := part.leads()):
                yield Heading(f"Lead of {part.decision} over the best other choice")
                yield self._tornado(leads)
            yield Heading(f"Tornado: {self._what}, one parameter at a time")
            yield self._tornado(self._curves)
        if part.error:
            yield Paragraph(
                "Each case is solved on a grid of its own, "
                f"which leaves an error of up to about {number(part.error, 2)} in a value."
            )
        yield from map(Paragraph, part.remarks)

    def _switches(self) -> Iterator[Block]:
        swept = self._by_weight
        found = [(name, switch) for name, own in swept.items() for switch in own.switches]
        later = sum(switch.later for _, switch in found)
        crowded = later > _LATER_SWITCHES and len(swept) > 1
        rows: list[list[Cell]] = [
            [name, self._at(name, switch), *self._supported([switch.value]), _switch_text(switch)]
            for name, switch in found
            if not (crowded and switch.later)
        ]
        if found:
            yield Heading("Threshold analysis: the switch points")
        if rows:
            yield Table(["parameter", "at", measure(self.problem), "as it rises"], rows)
        if crowded:
            yield Paragraph(
                f"A later choice changes at {later:,} points; --vary NAME shows one parameter's."
            )
        if self.part.gradual:
            what = "The sampling plan" if self.problem.kind == "parametric" else "A threshold"
            yield Paragraph(f"{what} may also move, gradually, which is not listed.")
        elif cut := [name for name, own in swept.items() if not own.switches_complete]:
            yield Paragraph(f"Not every change of a later choice is listed for {listing(cut)}.")

    def _tornado(self, curves: dict[str, Array]) -> Table:
        rows: list[list[Cell]] = []
        for name, seen in curves.items():
            swept = self.part.parameters[name]
            rows.append([name, *base_and_range(swept), *self._supported(_swing(seen))])
        return Table(["parameter", "base", "range", "at low", "at high", "swing"], rows)

    def _answers(self, folded: Evaluation, cases: slice) -> list[tuple[str, Column]]:
        """The decision, the value, each option's value and other quantities, if there are any."""
        sign = self.problem.sign
        named: list[tuple[str, Column]] = []
        if self._deciding:
            named.append(("decision", Labels(folded.choice[cases], folded.options)))
        if not np.isnan(folded.loss[0]):
            named.append(("value", sign * folded.loss[cases] + 0.0))
        if self._deciding:
            # An option that is closed, or that cannot meet the constraints, has no value.
            values = np.where(np.isinf(losses := folded.losses[:, cases]), np.nan, sign * losses)
            named += zip(folded.options, values + 0.0, strict=True)
        return named + [(path, found[cases]) for path, found in (folded.quantities or {}).items()]

    def _one_way(self, table: OneWay) -> Iterator[Block]:
        (x, folded, _), shown = table.curve, slice(len(table.rows))
        named = self._answers(folded, shown)
        if self._deciding:
            named[:2] = [("best", named[0][1])]
        elif self.part.watched == "value":
            named[0] = measure(self.problem), named[0][1]
        paths = folded.quantities or ()
        header = [quantity(name, self.problem) if name in paths else name for name, _ in named]
        cells = [
            [c.names[code] for code in c.codes] if isinstance(c, Labels) else np.asarray(c).tolist()
            for _, c in named
        ]
        yield Heading(f"One-way sensitivity analysis: {self._what} along {table.parameter}")
        yield Table(
            [table.parameter, *header],
            list(zip(x[shown].tolist(), *map(self._supported, cells), strict=True)),
        )
        yield from paragraph([cut_short("first", len(table.rows), len(x), "rows", "one-way")])

    def _two_way(self, table: TwoWay) -> Iterator[Block]:
        (first, second), (x, y, folded) = table.parameters, table.grid
        across = _spaced(len(x), _MAP_SIDE if self._deciding else _MAP_COLUMNS)
        down = _spaced(len(y), _MAP_SIDE)[::-1]
        if not self._deciding:
            seen = self._watched(folded).reshape(len(x), len(y))
            yield Heading(f"Two-way sensitivity analysis: {self._what} by {first} (across)")
            rows = [[float(y[j]), *self._supported(seen[across, j].tolist())] for j in down]
            yield Table([second, *map(number, x[across].tolist())], rows)
            return
        choice = folded.choice.reshape(len(x), len(y))
        best = np.unique(choice).tolist()
        letters = dict(zip(best, ascii_letters + "?" * len(best), strict=False))
        yield Heading("Two-way sensitivity analysis: the best choice")
        yield Table(
            [second, f"{first} from {interval(x[0], x[-1])}, left to right"],
            [[float(y[j]), " ".join(letters[c] for c in choice[across, j].tolist())] for j in down],
        )
        yield Table(
            ["", "choice", "share of the map"],
            [[letters[c], folded.options[c], float(np.mean(choice == c))] for c in best],
        )

    def sheets(self) -> dict[str, Sheet]:
        part, what, found = self.part, self.part.watched, {}
        if part.one_way:
            x, folded, along = part.one_way.curve
            figures = along.figures().items() if along else ()
            increments = {
                option: {key: x[folded.options.index(option)] for key, x in figures}
                for option in part.increments or ()
            }
            found["one-way"] = self._cases({part.one_way.parameter: x}, folded, increments)
        if part.two_way:
            (first, second), (x, y, folded) = part.two_way.parameters, part.two_way.grid
            inputs = {first: np.repeat(x, len(y)), second: np.tile(y, len(x))}
            found["two-way"] = self._cases(inputs, folded, part.two_way.increments or {})
        found["tornado"] = sheet_of(
            ["parameter", "base", "low", "high", f"{what} at low", f"{what} at high", "swing",
             "decision at low", "decision at high", "switches"],
            (
                [name, s.base, s.low.at, s.high.at, *_swing(self._curves[name]),
                 s.low.decision, s.high.decision, len(s.switches)]
                for name, s in part.parameters.items()
            ),
        )  # fmt: skip
        found["switches"] = sheet_of(
            ["parameter", "at", "value", "from", "to", "change"],
            (
                [name, switch.at, switch.value, switch.from_, switch.to, _switch_text(switch)]
                for name, swept in part.parameters.items()
                for switch in swept.switches
            ),
        )
        if self._increments:
            found |= self._increments.sheets()
        return {name: self._with_error(sheet) for name, sheet in found.items()}

    def _cases(
        self, inputs: dict[str, Array], folded: Evaluation, increments: dict[str, dict[str, Array]]
    ) -> Sheet:
        more = {
            f"increments.{option}.{key}": x.ravel()
            for option, figures in increments.items()
            for key, x in figures.items()
        }

        def chunk(cases: slice) -> list[Column]:
            answers = [column for _, column in self._answers(folded, cases)]
            return [
                *(x[cases] for x in inputs.values()),
                *answers,
                *(x[cases] for x in more.values()),
            ]

        header = [*inputs, *(name for name, _ in self._answers(folded, slice(0))), *more]
        return Sheet(header, map(chunk, row_chunks(len(folded.loss))))

    def charts(self) -> Iterator[Chart]:
        part, swept, what = self.part, self._by_weight, capital(self._what)
        if part.two_way:
            what = "Best choice" if self._deciding else what
            title = f"{what} by {' and '.join(part.two_way.parameters)}"
            yield Chart("two-way", title, partial(self._draw_two_way, part.two_way), 4.8)
            return
        if not part.one_way:
            if self._increments:
                yield from self._increments.charts()
            if leads := part.leads():
                title = f"Lead of {part.decision} over the best other choice"
                base = lead(part.base, part.base.choice.item())
                yield self._tornado_chart("lead", title, leads, base)._replace(
                    in_report=self._several
                )
            title = f"Tornado: {self._what}, one parameter at a time"
            chart = self._tornado_chart("tornado", title, self._curves, self._watched(part.base))
            yield chart._replace(in_report=not leads)
        name = next((name for name in swept if swept[name].switches), next(iter(swept)))
        yield Chart("one-way", f"{what} along {name}", partial(self._draw_one_way, name))

    def _tornado_chart(self, name: str, title: str, curves: dict[str, Array], base: Array) -> Chart:
        axis = quantity_axis(self.part.watched, self.problem)
        draw = partial(draw_tornado, self.part.parameters, curves, base.item(), axis)
        return tornado_chart(name, title, len(curves), draw)

    def _draw_one_way(self, name: str, plot: Plot) -> None:
        part, swept = self.part, self.part.parameters[name]
        x, folded, _ = swept.curve
        what = quantity_axis(part.watched, self.problem)
        if part.leads():
            common = folded.losses[part.base.choice.item()]
            folded = folded._replace(loss=folded.loss - common, losses=folded.losses - common)
            what = f"net benefit less that of {part.decision}"
        seen = self._watched(folded)
        if self._deciding:
            plot.line(x, seen, "best", color=FAINT, linewidth=8)
            nearest = np.argsort((folded.losses - folded.loss).min(axis=1), kind="stable")
            for index, option in enumerate(sorted(nearest[:MOST_LINES])):
                values = self.problem.sign * folded.losses[option]
                plot.line(x, values, folded.options[option], **line_style(index))
        else:
            plot.line(x, seen, color=BLUE)
        for later, which, marker, size in [(False, "first", "D", 5.5), (True, "later", "o", 4)]:
            if at := [switch.at for switch in swept.switches if switch.later == later]:
                text = f"{which} choice changes"
                plot.dots(at, np.interp(at, x, seen), text, marker=marker, ms=size, **SWITCH_MARK)
        if _in_range(swept.base, x):
            plot.vertical(swept.base or 0.0, "base case", color=GREY, linestyle=":")
        plot.name_axes(name, what)

    def _draw_two_way(self, table: TwoWay, plot: Plot) -> None:
        from matplotlib.patches import Patch

        axes, (x, y, folded) = plot.axes, table.finer()
        # A range of no width is drawn as a band.
        across, up = (np.array([v[0] - 0.5, v[0] + 0.5]) if len(v) == 1 else v for v in (x, y))

        def surface(values: Array) -> Array:
            return np.broadcast_to(values.reshape(len(x), len(y)), (len(across), len(up))).T

        if self._deciding:
            for index, option in enumerate(np.unique(folded.choice).tolist()):
                # The margin's zero lies between grid points, which keeps the borders smooth.
                margin = np.nan_to_num(np.abs(lead(folded, option)), posinf=1.0) + _ABOVE_ZERO
                margin *= np.where(folded.choice == option, 1, -1)
                colour, hatch = COLOURS[index % 7], _HATCHES[index // 7 % len(_HATCHES)]
                levels = [0, 2 * margin.max()]
                axes.contourf(across, up, surface(margin), levels, colors=[colour], hatches=[hatch])
                if index < 2 * MOST_LINES:
                    plot.key(Patch(facecolor=colour, hatch=hatch), folded.options[option])
        else:
            filled = axes.contourf(across, up, surface(self._watched(folded)), 10, cmap="cividis")
            what = label(quantity_axis(self.part.watched, self.problem), 48, 2)
            plain_ticks(axes.figure.colorbar(filled, ax=axes, label=what).ax.yaxis)
        first, second = (self.part.parameters[name].base for name in table.parameters)
        if _in_range(first, x) and _in_range(second, y):
            text = "base case" * self._deciding
            plot.dots(first or 0.0, second or 0.0, text, ms=7, clip_on=False, **SWITCH_MARK)
        axes.grid(False)
        plot.name_axes(*table.parameters)


def _swing(seen: Array) -> list[float]:
    """The answer at each end of a curve, and how far it moves along it."""
    return [*seen[[0, -1]].tolist(), float(np.ptp(extremes(seen)))]


def _switch_text(switch: Switch) -> str:
    if not switch.later:
        return f"from {switch.from_} to {switch.to}"
    return "; ".join(map(_change_text, switch.changes)) or "a later choice changes"


def _change_text(change: Change) -> str:
    known = evidence(change.given, change.ranges)
    where = " ".join(filter(None, [change.node, known and f"after {known}"]))
    return f"{where or 'later'}: from {change.from_} to {change.to}"


def _spaced(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _in_range(base: float | None, x: Array) -> bool:
    return base is not None and x[0] <= base <= x[-1]
