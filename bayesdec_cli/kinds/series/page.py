"""A series in words and tables: its forecast, then its latest steps.

A series with its forecast as a fan, and the past of each component.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.series.model import LEVEL, Series
from bayesdec_cli.kinds.series.result import SeriesSummary, Steps
from bayesdec_cli.kinds.series.variance import Students
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import BLUE, GREY, INK, ORANGE, RED, Chart, label, legend
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    sheet_of,
)
from bayesdec_cli.show.pages.inference import cut
from bayesdec_cli.show.words import counted, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_CHUNK = 10_000


def verdict(part: SeriesSummary, result: Result) -> str | None:
    problem = part.steps.problem
    if problem.decides:
        return None
    if not part.forecasts:
        level = part.steps.past.states.centre[-1, 0]
        return f"The level of {subject(problem)} is now {number(level)}."
    low, high = part.forecasts[0].equal_tail
    return (
        f"The next value of {subject(problem)} is forecast at {number(part.coming.centre[0])}, and "
        f"lies between {number(low)} and {number(high)} with probability {percent(problem.level)}."
    )


def subject(problem: Series) -> str:
    name = problem.observed.name
    return "the series" if name in ("data", "1") else name


def blocks(part: SeriesSummary, result: Result) -> Iterator[Block]:
    problem = part.steps.problem
    if len(part.forecasts) > 1:
        yield Heading("Forecast")
        shown = part.forecasts[: part.rows]
        rows: list[list[Cell]] = [
            [str(one.t or "total"), _cell(one.mean), _cell(one.variance**0.5), *one.equal_tail]
            for one in [*shown, *filter(None, [part.forecast_total])]
        ]
        yield Table(["step", "mean", "sd", f"{percent(problem.level)} from", "to"], rows)
        if len(shown) < len(part.forecasts):
            yield Paragraph(f"The first {len(shown):,} of {len(part.forecasts):,} steps are shown.")
    yield Heading("Steps")
    yield _steps(part.steps)
    yield Paragraph(" ".join(_remarks(part, problem)))


def _cell(value: float) -> float | None:
    return None if math.isnan(value) else value


def _steps(steps: Steps) -> Table:
    header = ["step", "observed", "forecast", "error", "level", "sd", "smoothed"]
    figures = [
        steps.observed,
        steps.past.forecasts.centre,
        steps.observed - steps.past.forecasts.centre,
    ]
    figures += [steps.past.states.centre[:, 0], np.sqrt(steps.past.states.variance[:, 0])]
    figures += [steps.smoothed.centre[:, 0]]
    times = range(steps.first + 1, steps.count + 1)
    labels: Sequence[Cell] = steps.times or times
    rows = [
        [label, *map(_cell, row)]
        for label, row in zip(labels, np.column_stack(figures).tolist(), strict=True)
    ]
    marked = {one.t - times[0] for one in steps.problem.interventions}
    return Table(header, rows, marked)


def _remarks(part: SeriesSummary, problem: Series) -> Iterator[str]:
    yield "Each level uses the data up to its step, and the smoothed level uses them all."
    if times := sorted({one.t for one in problem.interventions}):
        where = "step" if len(times) == 1 else "steps"
        yield f"You intervened (*) at {where} {listing(map(str, times))}."
    if part.gap_count:
        yield f"The series has {counted(part.gap_count, 'gap')}."
    if part.steady and part.steady.gain:
        yield f"Once settled, the level moves by {percent(part.steady.gain)} of each error."
    if not part.steps_complete:
        yield cut("last", len(part.steps), part.step_count, "steps")


def sheets(part: SeriesSummary, result: Result) -> dict[str, Sheet]:
    steps = part.steps
    problem = steps.problem
    names = ["forecast", *problem.components, *(f"smoothed_{name}" for name in problem.components)]
    header = ["t", *(["time"] if problem.times else []), "observed"]
    header += [column for name in names for column in (name, f"{name}_variance")]
    coming = ([one.t, one.mean, one.variance, *one.equal_tail] for one in part.forecasts)
    return {
        "steps": Sheet(header, _chunks(steps)),
        "forecasts": sheet_of(["t", "mean", "variance", "lower", "upper"], coming),
    }


def _chunks(steps: Steps) -> Iterator[Sequence[Column]]:
    for start in range(0, len(steps), _CHUNK):
        at = slice(start, start + _CHUNK)
        pairs = [
            _paired(beliefs, at)
            for beliefs in (steps.past.forecasts, steps.past.states, steps.smoothed)
        ]
        figures = np.column_stack([steps.observed[at], *pairs])
        t = np.arange(len(figures)) + steps.first + start + 1
        yield [t, steps.times[at], figures] if steps.times else [t, figures]


def _paired(beliefs: Students, at: slice) -> Array:
    part = Students(*(array[at] for array in np.broadcast_arrays(*beliefs)))
    return np.stack([part.centre, part.variance], axis=-1).reshape(len(part.centre), -1)


# The fan shows this many of the latest steps, and a component about this many of them all.
_FAN_STEPS, _POINTS = 300, 2_000
_MOST_COMPONENTS = 6


def charts(part: SeriesSummary, result: Result) -> list[Chart]:
    series, problem = part.steps.series, part.steps.problem
    found = [Chart("forecast", f"Forecast of {subject(problem)}", partial(_fan, part))]
    whole = Steps(series, 0)
    for at, name in enumerate(list(problem.components)[:_MOST_COMPONENTS]):
        what = f"The {name}" if problem.components[name].column is None else f"The effect of {name}"
        draw = partial(_component, whole, at)
        found.append(Chart(f"smoothed-{name}", f"{what}, in the light of all the data", draw, 2.8))
    return found


def _fan(part: SeriesSummary, axes: "Axes") -> None:
    series, problem = part.steps.series, part.steps.problem
    steps = Steps(series, max(part.steps.count - max(_FAN_STEPS, 3 * problem.horizon), 0))
    t = np.arange(steps.first, part.steps.count) + 1
    (dots,) = axes.plot(t, steps.observed, "o", color=INK, markersize=3.5 if len(t) < 80 else 2)
    (line,) = axes.plot(t, steps.past.forecasts.centre, color=BLUE, linewidth=1.2)
    entries: list[tuple[object, str]] = [(dots, "observed"), (line, "forecast a step before")]
    if problem.horizon:
        # A lone step is drawn as a short bar.
        at = np.arange(problem.horizon) if problem.horizon > 1 else np.zeros(2, int)
        ahead = part.steps.count + 1 + (at if problem.horizon > 1 else np.array([-0.3, 0.3]))
        (line,) = axes.plot(ahead, part.coming.centre[at], color=ORANGE)
        entries.append((line, "forecast from now"))
        inner = 0.5 if problem.level > 0.5 else problem.level / 2
        for level, shade in ((inner, 0.4), (problem.level, 0.18)):
            low, high = part.coming.interval(level)
            band = axes.fill_between(ahead, low[at], high[at], color=ORANGE, alpha=shade, lw=0)
            entries.append((band, f"{percent(level)} interval"))
    # Early forecasts from a vague start can lie far off.
    shown = np.concatenate(
        [steps.observed, *(end[:-1] for end in part.coming.interval(problem.level))]
    )
    if np.isfinite(shown).any() and (span := np.nanmax(shown) - np.nanmin(shown)):
        axes.set_ylim(np.nanmin(shown) - span / 12, np.nanmax(shown) + span / 12)
    _finish(axes, steps, entries, subject(problem))


def _component(steps: Steps, at: int, axes: "Axes") -> None:
    problem = steps.problem
    name = list(problem.components)[at]
    rows = np.arange(len(steps) - 1, -1, -(len(steps) // _POINTS + 1))[::-1]
    whole = steps.smoothed
    beliefs = Students(whole.centre[rows, at], whole.square[rows, at], whole.df[0])
    band = axes.fill_between(
        rows + 1, *beliefs.interval(problem.level), color=BLUE, alpha=0.2, lw=0
    )
    (line,) = axes.plot(rows + 1, beliefs.centre, color=BLUE)
    entries: list[tuple[object, str]] = [(line, name), (band, f"{percent(problem.level)} interval")]
    if name == LEVEL and all(part.column is None for part in problem.components.values()):
        (dots,) = axes.plot(rows + 1, steps.observed[rows], ".", color=GREY, markersize=3, zorder=0)
        entries.append((dots, "observed"))
    _finish(axes, steps, entries, name)


def _finish(axes: "Axes", steps: Steps, entries: list[tuple[object, str]], name: str) -> None:
    from matplotlib.ticker import MaxNLocator

    problem = steps.problem
    last = axes.get_xlim()[1]
    times = sorted({one.t for one in problem.interventions if steps.first < one.t <= last})
    lines = [axes.axvline(t, color=RED, linestyle="--", linewidth=1) for t in times]
    legend(axes, entries + [(line, "intervention") for line in lines[:1]])
    axes.xaxis.set_major_locator(MaxNLocator(6 if steps.times else 8, integer=True))
    if labels := steps.times:

        def tick(t: float, _: float) -> str:
            at = round(t) - 1 - steps.first
            ahead = f"+{at - len(labels) + 1}"
            return "" if at < 0 else label(labels[at], 11, 2) if at < len(labels) else ahead

        axes.xaxis.set_major_formatter(tick)
    axes.set_xlabel(label(problem.times.name, 60, 1) if problem.times else "step")
    axes.set_ylabel(label(name, 30, 2))


SERIES_PAGE = Page(
    SeriesSummary, blocks=blocks, sheets=sheets, verdict=verdict, charts=charts, leads=True
)
