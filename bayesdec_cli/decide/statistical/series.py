"""What a series adds to its posterior: each step of its past, and its forecast."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bayesdec_cli.decide.engine import Request
from bayesdec_cli.decide.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.infer.series.history import FilteredSeries, Students
from bayesdec_cli.infer.series.posterior import DLMPosterior
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.series import LEVEL, Series


@dataclass
class Forecast:
    """Of step `t`, or of the total of all the steps ahead."""

    t: int | None = field(metadata=OPTIONAL)
    mean: float
    variance: float
    equal_tail: list[float]


@dataclass
class Steady:
    """Where a level's filter settles: its gain, its variance, and that of each forecast."""

    gain: float
    variance: float
    forecast_variance: float


class Steps:
    """The steps from `first` (counted from 0) to the last, worked out when they are asked for."""

    def __init__(self, history: FilteredSeries, first: int) -> None:
        self.history, self.first = history, first

    def __len__(self) -> int:
        return self.history.count - self.first

    @cached_property
    def forecasts(self) -> Students:
        return self.history.forecasts(self.first)

    @cached_property
    def states(self) -> Students:
        return self.history.states(self.first)

    @cached_property
    def smoothed(self) -> Students:
        return self.history.smoothed(self.first)

    @property
    def observed(self) -> Array:
        return self.history.observed[self.first :]

    @cached_property
    def times(self) -> list[str] | None:
        times = self.history.problem.times
        return times.labels[self.first : self.history.count].tolist() if times else None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        history = self.history
        columns: dict[str, Sequence[object]] = {"t": range(self.first + 1, history.count + 1)}
        if self.times:
            columns["time"] = self.times
        columns["observed"] = self.observed.tolist()
        columns["forecast"] = _moments(self.forecasts.centre, self.forecasts.variance)
        columns |= self._components(self.states)
        columns["smoothed"] = _by_row(self._components(self.smoothed))
        if history.df[-1] < math.inf:
            columns["observation_variance"] = history.estimates[self.first + 1 :].tolist()
            columns["df"] = history.df[self.first + 1 :].tolist()
        return iter(_by_row(columns))

    def _components(self, beliefs: Students) -> dict[str, Sequence[object]]:
        found: dict[str, Sequence[object]] = {}
        regressors: dict[str, Sequence[object]] = {}
        parts = self.history.problem.components.values()
        for part, mean, variance in zip(parts, beliefs.centre.T, beliefs.variance.T, strict=True):
            (found if part.column is None else regressors)[part.name] = _moments(mean, variance)
        return found | ({"regressors": _by_row(regressors)} if regressors else {})


def _moments(means: Array, variances: Array) -> list[dict[str, float]]:
    pairs = zip(means.tolist(), variances.tolist(), strict=True)
    return [{"mean": mean, "variance": variance} for mean, variance in pairs]


def _by_row(columns: dict[str, Sequence[object]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@dataclass(kw_only=True, eq=False)
class SeriesSummary(Part):
    """`steps` are the latest ones, where there are more than were asked for."""

    view = "series"

    step_count: int
    gap_count: int
    log_predictive: float
    steady: Steady | None = field(metadata=OPTIONAL)
    forecasts: list[Forecast]
    forecast_total: Forecast | None = field(metadata=OPTIONAL)
    steps: Steps
    steps_complete: bool
    coming: Students = field(metadata=HIDDEN)
    rows: int | None = field(metadata=HIDDEN)


def parts(problem: Series, posterior: DLMPosterior, request: Request) -> Sequence[Part]:
    history, coming = posterior.history, posterior.coming()
    count = history.count
    first = 0 if request.rows is None else max(count - max(request.rows, 1), 0)
    times = [*range(count + 1, count + problem.horizon + 1), None]
    figures = (
        a.tolist() for a in (coming.centre, coming.variance, *coming.interval(problem.level))
    )
    *forecasts, total = [
        Forecast(t, mean if posterior.df > 1 else math.nan, variance, [low, high])
        for t, mean, variance, low, high in zip(times, *figures, strict=True)
    ]
    course = SeriesSummary(
        step_count=count,
        gap_count=int(problem.observed.missing.sum()),
        log_predictive=posterior.log_predictive,
        steady=_steady(history),
        forecasts=forecasts,
        forecast_total=total if len(forecasts) > 1 else None,
        steps=Steps(history, first),
        steps_complete=first == 0,
        coming=coming,
        rows=request.rows,
    )
    return [course]


def _steady(history: FilteredSeries) -> Steady | None:
    if list(history.problem.components) != [LEVEL] or history.df[-1] < math.inf:
        return None
    variance = float(history.estimates[-1])
    if rate := float(history.system.inflation[0, 0]):
        gain = rate / (1 + rate)
        return Steady(gain, gain * variance, variance * (1 + rate))
    drift = float(history.drift[0])
    # R solves R = R V / (R + V) + W.
    spread = (drift + math.sqrt(drift) * math.sqrt(drift + 4 * variance)) / 2
    gain = spread / (spread + variance)
    return Steady(gain, gain * variance, spread + variance)
