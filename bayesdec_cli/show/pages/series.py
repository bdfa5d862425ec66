"""A series in words and tables: its forecast, then its latest steps."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.statistical.series import SeriesSummary, Steps
from bayesdec_cli.infer.series.variance import Students
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import listing
from bayesdec_cli.model.series import Series
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Paragraph,
    Sheet,
    Table,
    sheet_of,
)
from bayesdec_cli.show.pages.remarks import cut
from bayesdec_cli.show.words import counted, number, percent

LEADS = True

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
