"""What a series adds to its posterior: each step of its past, and its forecast."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.inference.assumptions import (
    Assumption,
    Assumptions,
    distribution_words,
    figure,
    value_words,
)
from bayesdec_cli.kinds.series.conjugate import (
    ConjugateSeries,
    FilteredSeries,
    PastSteps,
    StudentArray,
)
from bayesdec_cli.kinds.series.model import (
    LEVEL,
    SEASON,
    TREND,
    VARIANCE,
    Component,
    LearnedVariance,
    PlacedNumber,
    Series,
    number_or_default,
)
from bayesdec_cli.kinds.series.posterior import DLMPosterior, Forecasts
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.policy.model import Request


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

    def __init__(self, series: FilteredSeries, first: int) -> None:
        self.series, self.first = series, first
        self.problem, self.count = series.model.problem, series.model.count

    def __len__(self) -> int:
        return self.count - self.first

    @cached_property
    def past(self) -> PastSteps:
        return self.series.past(self.first)

    @cached_property
    def smoothed(self) -> StudentArray:
        return self.series.smoothed(self.first)

    @property
    def observed(self) -> Array:
        return self.series.model.observed[self.first :]

    @cached_property
    def times(self) -> list[str] | None:
        times = self.problem.times
        return times.labels[self.first : self.count].tolist() if times else None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        forecasts, states, estimates, df = self.past
        columns: dict[str, Sequence[object]] = {"t": range(self.first + 1, self.count + 1)}
        if self.times:
            columns["time"] = self.times
        columns["observed"] = self.observed.tolist()
        columns["forecast"] = _moments(forecasts.centre, forecasts.variance)
        columns |= self._components(states)
        columns["smoothed"] = _by_row(self._components(self.smoothed))
        if estimates is not None and df is not None:
            columns |= {VARIANCE: estimates.tolist(), "df": df.tolist()}
        return iter(_by_row(columns))

    def _components(self, beliefs: StudentArray) -> dict[str, Sequence[object]]:
        found: dict[str, Sequence[object]] = {}
        regressors: dict[str, Sequence[object]] = {}
        parts = self.problem.components.values()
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

    step_count: int
    gap_count: int
    log_predictive: float
    steady: Steady | None = field(metadata=OPTIONAL)
    forecasts: list[Forecast]
    forecast_total: Forecast | None = field(metadata=OPTIONAL)
    steps: Steps
    steps_complete: bool
    coming: Forecasts = field(metadata=HIDDEN)
    rows: int | None = field(metadata=HIDDEN)


def parts(problem: Series, posterior: DLMPosterior, request: Request) -> Sequence[Part]:
    series, coming = posterior.series, posterior.coming()
    count = series.model.count
    first = 0 if request.rows is None else max(count - max(request.rows, 1), 0)
    times = [*range(count + 1, count + problem.horizon + 1), None]
    figures = (
        a.tolist() for a in (coming.centre, coming.variance, *coming.interval(problem.level))
    )
    *forecasts, total = [
        Forecast(t, mean if series.df > 1 else math.nan, variance, [low, high])
        for t, mean, variance, low, high in zip(times, *figures, strict=True)
    ]
    summary = SeriesSummary(
        step_count=count,
        gap_count=int(problem.observed.missing.sum()),
        log_predictive=series.log_predictive(),
        steady=_steady(series),
        forecasts=forecasts,
        forecast_total=total if len(forecasts) > 1 else None,
        steps=Steps(series, first),
        steps_complete=first == 0,
        coming=coming,
        rows=request.rows,
    )
    return [summary, Assumptions(list(_assumptions(series)))]


def _steady(series: FilteredSeries) -> Steady | None:
    if list(series.model.problem.components) != [LEVEL] or series.learned:
        return None
    variance = float(series.variances[0])
    if rate := float(series.model.system.inflation[0, 0]):
        gain = rate / (1 + rate)
        return Steady(gain, gain * variance, variance * (1 + rate))
    drift = float(series.model.usual_w[0])
    # R solves R = R V / (R + V) + W.
    spread = (drift + math.sqrt(drift) * math.sqrt(drift + 4 * variance)) / 2
    gain = spread / (spread + variance)
    return Steady(gain, gain * variance, spread + variance)


def _assumptions(series: FilteredSeries) -> Iterator[Assumption]:
    problem, values = series.model.problem, series.model.values
    seen = [name for name, part in problem.components.items() if name != TREND and not part.column]
    effects = [f"the effect of {name}" for name, p in problem.components.items() if p.column]
    total = " plus ".join([*(f"the {name}" for name in seen), *effects])
    yield Assumption(problem.observed.name, f"Each observation is {total}, plus normal noise.")
    yield _noise(series)
    for part in problem.components.values():
        yield from _component(part, problem, values)
    for t, name, change in problem.interventions:
        if change is None:
            yield Assumption(name, f"The observation at step {t} is ignored.")
        elif isinstance(change, PlacedNumber):
            by = value_words(change.number, values)
            yield Assumption(name, f"At step {t}, {name} also moves by {by}.")
        else:
            by = distribution_words(change, values)
            yield Assumption(name, f"At step {t}, the change in {name} is instead {by}.")


def _noise(series: FilteredSeries) -> Assumption:
    model = series.model
    noise, values = model.problem.observation_variance, model.values
    if not isinstance(noise, LearnedVariance):
        return Assumption(VARIANCE, f"The noise has {_variance_words(noise, values)}.")
    conjugate = isinstance(series, ConjugateSeries)
    guess, df = noise.at(values)
    if guess and df:
        prior = (
            f"inverse gamma with shape {figure(df / 2)} and scale {figure(df * guess / 2)}, "
            f"a guess of {figure(guess)} that is worth {figure(df)} observation{'s' * (df != 1)}"
        )
    elif model.units:
        prior = "1 / sqrt(V (V + W)), where W is the sum of the evolution variances"
    elif drift := float(model.usual_w.sum()):
        prior = (
            f"1 / sqrt(V (V + {figure(drift)})), which is 1/V where the noise outweighs the drift"
        )
    else:
        prior = "1/V"
    text = f"The noise's variance V is learned, and its prior is {prior}."
    if conjugate and any(part.start for part in model.problem.components.values()):
        text += f" A start's sd is that at V = {figure(guess)}, and scales with sqrt(V)."
    return Assumption(VARIANCE, text, default=not (guess and df))


def _variance_words(given: PlacedNumber, values: Values) -> str:
    sd = figure(number_or_default(given, values) ** 0.5, 4)
    return f"variance {value_words(given.number, values)} (sd {sd})"


def _component(part: Component, problem: Series, values: Values) -> Iterator[Assumption]:
    subject = f"The effect of {part.name}" if part.column else f"The {part.name}"
    start = distribution_words(part.start, values) if part.start else "flat"
    if part.variance:
        drift = f"drifts with {_variance_words(part.variance, values)} a step"
    elif part.prior:
        drift = (
            f"drifts with a variance that is learned, {part.evolution}, "
            f"whose prior is {distribution_words(part.prior, values)}"
        )
    elif part.discount:
        drift = f"is discounted by {value_words(part.discount.number, values)} a step"
    else:
        drift = "has no drift of its own"
    if part.name == SEASON:
        waves = f" in {problem.harmonics} harmonics" if problem.harmonics else ""
        drift = f"has {figure(problem.period or 0)} steps{waves}, and {drift}"
    yield Assumption(part.name, f"{subject} {drift}.")
    yield Assumption(part.name, f"Its start is {start}.", default=not part.start)
