"""The page of a series: its forecast, its latest steps, and the past of each component."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.series.conjugate import StudentArray
from bayesdec_cli.kinds.series.model import LEVEL, Series
from bayesdec_cli.kinds.series.result import SeriesSummary, Steps
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import BLUE, GREY, INK, ORANGE, RED, Chart, Plot, label
from bayesdec_cli.show.document import (
    Block,
    Column,
    Heading,
    Page,
    Sheet,
    Table,
    paragraph,
    row_chunks,
    sheet_of,
)
from bayesdec_cli.show.pages import inference
from bayesdec_cli.show.words import Cell, counted, cut_short, number, percent

# The fan shows this many of the latest steps, and a component about this many of them all.
_FAN_STEPS, _DRAWN_STEPS = 300, 2_000
_DRAWN_COMPONENTS = 6


class SeriesPage(Page[SeriesSummary, Result]):
    shows = SeriesSummary
    leads = True
    problem: Series

    @property
    def _subject(self) -> str:
        name = self.problem.observed.name
        return "the series" if name in ("data", "1") else name

    def verdict(self) -> str | None:
        part = self.part
        if self.problem.decides:
            return None
        if not part.forecasts:
            level = part.steps.past.states.centre[-1, 0]
            return f"The level of {self._subject} is now {number(level)}."
        low, high = map(number, part.forecasts[0].equal_tail)
        return (
            f"The next value of {self._subject} is forecast at {number(part.coming.centre[0])}, "
            f"and lies between {low} and {high} with probability {percent(self.problem.level)}."
        )

    def blocks(self) -> Iterator[Block]:
        part = self.part
        if (count := len(part.forecasts)) > 1:
            shown = part.forecasts[: part.rows]
            rows: list[list[Cell]] = [
                [str(one.t or "total"), _cell(one.mean), _cell(one.variance**0.5), *one.equal_tail]
                for one in [*shown, *filter(None, [part.forecast_total])]
            ]
            yield Heading("Forecast")
            yield Table(["step", "mean", "sd", f"{percent(self.problem.level)} from", "to"], rows)
            yield from paragraph([cut_short("first", len(shown), count, "steps", "forecasts")])
        yield Heading("Steps")
        yield self._steps()
        yield from paragraph(self._remarks())

    def _steps(self) -> Table:
        steps = self.part.steps
        forecast, states = steps.past.forecasts.centre, steps.past.states
        figures = [steps.observed, forecast, steps.observed - forecast, states.centre[:, 0]]
        figures += [np.sqrt(states.variance[:, 0]), steps.smoothed.centre[:, 0]]
        times = range(steps.first + 1, steps.count + 1)
        labels: Sequence[Cell] = steps.times or times
        rows = [
            [label, *map(_cell, row)]
            for label, row in zip(labels, np.column_stack(figures).tolist(), strict=True)
        ]
        header = ["step", "observed", "forecast", "error", "level", "sd", "smoothed"]
        return Table(header, rows, {one.t - times[0] for one in self.problem.interventions})

    def _remarks(self) -> Iterator[str]:
        part = self.part
        yield "Each level uses the data up to its step, and the smoothed level uses them all."
        if part.steps.series.learned_w is not None:
            yield "At every step, the variances are those learned from all the data."
        if times := sorted({one.t for one in self.problem.interventions}):
            yield f"You intervened (*) at step{'s' * (len(times) > 1)} {listing(map(str, times))}."
        if part.gap_count:
            yield f"The series has {counted(part.gap_count, 'gap')}."
        if part.steady and part.steady.gain:
            yield f"Once settled, the level moves by {percent(part.steady.gain)} of each error."
        yield cut_short("last", len(part.steps), part.step_count, "steps", "steps")

    def sheets(self) -> dict[str, Sheet]:
        steps, components = self.part.steps, self.problem.components
        names = ["forecast", *components, *(f"smoothed_{name}" for name in components)]
        header = ["t", *(["time"] if self.problem.times else []), "observed"]
        header += [column for name in names for column in (name, f"{name}_variance")]

        def chunk(at: slice) -> list[Column]:
            beliefs = steps.past.forecasts, steps.past.states, steps.smoothed
            figures = np.column_stack([steps.observed[at], *(_paired(one, at) for one in beliefs)])
            t = np.arange(at.start, at.stop) + steps.first + 1
            return [t, steps.times[at], figures] if steps.times else [t, figures]

        coming = ([one.t, one.mean, one.variance, *one.equal_tail] for one in self.part.forecasts)
        return {
            "steps": Sheet(header, map(chunk, row_chunks(len(steps)))),
            "forecasts": sheet_of(["t", "mean", "variance", "lower", "upper"], coming),
        }

    def charts(self) -> Iterator[Chart]:
        yield Chart("forecast", f"Forecast of {self._subject}", self._fan)
        every_step, components = Steps(self.part.steps.series, 0), self.problem.components
        for at, name in enumerate(list(components)[:_DRAWN_COMPONENTS]):
            what = f"The {name}" if components[name].column is None else f"The effect of {name}"
            draw = partial(self._component, every_step, at, name)
            yield Chart(f"smoothed-{name}", f"{what}, in the light of all the data", draw, 2.8)

    def _fan(self, plot: Plot) -> None:
        coming, count = self.part.coming, self.part.steps.count
        horizon, level = self.problem.horizon, self.problem.level
        steps = Steps(self.part.steps.series, max(count - max(_FAN_STEPS, 3 * horizon), 0))
        t = np.arange(steps.first, count) + 1
        plot.dots(t, steps.observed, "observed", color=INK, markersize=3.5 if len(t) < 80 else 2)
        plot.line(t, steps.past.forecasts.centre, "forecast a step before", color=BLUE, lw=1.2)
        if horizon:
            # A lone step is drawn as a short bar.
            at = np.arange(horizon) if horizon > 1 else np.zeros(2, int)
            ahead = count + 1 + (at if horizon > 1 else np.array([-0.3, 0.3]))
            plot.line(ahead, coming.centre[at], "forecast from now", color=ORANGE)
            for share, shade in ((0.5 if level > 0.5 else level / 2, 0.4), (level, 0.18)):
                (low, high), name = coming.interval(share), f"{percent(share)} interval"
                plot.band(ahead, low[at], high[at], name, color=ORANGE, alpha=shade)
        # Early forecasts from a vague start can lie far off.
        shown = np.concatenate([steps.observed, *(end[:-1] for end in coming.interval(level))])
        if np.isfinite(shown).any() and (span := np.nanmax(shown) - np.nanmin(shown)):
            plot.axes.set_ylim(np.nanmin(shown) - span / 12, np.nanmax(shown) + span / 12)
        self._time_axis(plot, steps, self._subject)

    def _component(self, steps: Steps, at: int, name: str, plot: Plot) -> None:
        problem, smoothed = self.problem, steps.smoothed
        rows = np.arange(len(steps) - 1, -1, -(len(steps) // _DRAWN_STEPS + 1))[::-1]
        beliefs = StudentArray(smoothed.centre[rows, at], smoothed.square[rows, at], smoothed.df[0])
        low, high = beliefs.interval(problem.level)
        plot.line(rows + 1, beliefs.centre, name, color=BLUE)
        plot.band(rows + 1, low, high, f"{percent(problem.level)} interval", color=BLUE, alpha=0.2)
        if name == LEVEL and all(part.column is None for part in problem.components.values()):
            plot.dots(rows + 1, steps.observed[rows], "observed", color=GREY, ms=1.5, zorder=0)
        self._time_axis(plot, steps, name)

    def _time_axis(self, plot: Plot, steps: Steps, name: str) -> None:
        """Marks the interventions, and names the steps by their times where they have any."""
        problem, axes, labels = self.problem, plot.axes, steps.times
        last = axes.get_xlim()[1]
        for t in sorted({one.t for one in problem.interventions if steps.first < one.t <= last}):
            plot.vertical(t, "intervention", color=RED, linestyle="--")
        axes.locator_params("x", integer=True)
        if labels:

            def tick(t: float, _: float) -> str:
                at = round(t) - 1 - steps.first
                ahead = f"+{at - len(labels) + 1}"
                return "" if at < 0 else label(labels[at], 11, 2) if at < len(labels) else ahead

            axes.xaxis.set_major_formatter(tick)
        plot.name_axes(problem.times.name if problem.times else "step", name)


def _cell(value: float) -> float | None:
    return None if math.isnan(value) else value


def _paired(beliefs: StudentArray, at: slice) -> Array:
    """Each component's centre and variance, side by side, as [step, column]."""
    part = StudentArray(*(array[at] for array in np.broadcast_arrays(*beliefs)))
    return np.stack([part.centre, part.variance], axis=-1).reshape(len(part.centre), -1)


PAGES = (*inference.PAGES, SeriesPage)
