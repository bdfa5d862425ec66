"""A series with its forecast as a fan, and the past of each component."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.statistical.series import SeriesSummary, Steps
from bayesdec_cli.infer.series.variance import Students
from bayesdec_cli.model.series import LEVEL
from bayesdec_cli.show.chart import BLUE, GREY, INK, ORANGE, RED, Chart, label, legend
from bayesdec_cli.show.pages.series import subject
from bayesdec_cli.show.words import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
