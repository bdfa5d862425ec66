"""A dynamic linear model: a level, and perhaps a trend, a season and regressors, that drift.

`Series` is the problem as stated, and `StateSpace` its matrices at given values of the parameters.
By superposition, each component adds a block to the state, to G and to W (West and Harrison, 1989,
chapters 6 to 9). A season is either effects that add up to 0, or Fourier harmonics. A discount d
stands for W = (1 - d) / d times its block of G C G'.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Place, ProblemError, listing
from bayesdec_cli.core.expression import Number, evaluate, names_of
from bayesdec_cli.distributions.base import NOT_NEGATIVE, POSITIVE, POSITIVE_PROBABILITY, REAL
from bayesdec_cli.distributions.formula import Formula, Stated
from bayesdec_cli.inference.problem import NEXT, Statistical
from bayesdec_cli.kinds.series.kalman import (
    Filtered,
    IllConditionedStartError,
    InitialState,
    System,
    run_filter,
)
from bayesdec_cli.model.data import DataColumn

LEVEL, TREND, SEASON = "level", "trend", "season"
VARIANCE, EVOLUTION, TOTAL = "observation_variance", "evolution_variance", "next_total"
# A start this many times wider than the data stands in for a flat one.
_WIDE = 1e3
# Covariances held at once, in numbers, where the filter runs for many values of V.
_HELD = 12_000_000
# A component with no more than this share in the flat directions is determined.
_DETERMINED = 1e-9


class PlacedNumber(NamedTuple):
    number: Number
    place: Place


class Component(NamedTuple):
    """A part of the state, `size` numbers long. Without a `start`, its prior is flat.

    It drifts by `variance`, by a variance that is learned from a `prior`, or by `discount`; with
    none of them, it stays as it is.
    A regressor has its `column`, and its values in the steps to be forecast.
    """

    name: str
    place: Place
    size: int = 1
    start: Formula | None = None
    variance: PlacedNumber | None = None
    discount: PlacedNumber | None = None
    column: DataColumn | None = None
    future: tuple[PlacedNumber, ...] = ()
    prior: Formula | None = None

    @property
    def evolution(self) -> str:
        """The name of its evolution variance, where that is learned."""
        return EVOLUTION if self.name == LEVEL else f"{self.name}_{EVOLUTION}"


class Intervention(NamedTuple):
    """At step `t`, counted from 1, a normal `change` stands in for a component's usual drift.

    A plain number is added to the usual drift instead. With no change, the observation is ignored.
    """

    t: int
    component: str
    change: Formula | PlacedNumber | None


class LearnedVariance(NamedTuple):
    """An unknown observation variance, first put at `estimate` with the weight of `df` values."""

    estimate: PlacedNumber | None = None
    df: PlacedNumber | None = None

    def at(self, values: Values) -> tuple[float, float]:
        """The estimate and its degrees of freedom, which are both 0 without a guess."""
        if self.estimate is None:
            return 0.0, 0.0
        return number_or_default(self.estimate, values), number_or_default(self.df, values, 1.0)


class Times(NamedTuple):
    """The name of the column that labels the steps, and its texts."""

    name: str
    labels: Array


def ahead(step: int) -> str:
    """The name of the observation that many steps after the last."""
    return NEXT if step == 1 else f"{NEXT}_{step}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Series(Statistical):
    """`one_discount` is true where a single factor discounts the whole state, covariances too.

    A season of `period` steps is made of that many effects, or else of `harmonics` waves.
    """

    kind = "series"

    observed: DataColumn
    times: Times | None
    components: Mapping[str, Component]
    observation_variance: PlacedNumber | LearnedVariance
    one_discount: bool
    period: float | None
    harmonics: int | None
    interventions: tuple[Intervention, ...]
    horizon: int

    def _numbers(self) -> Iterator[tuple[Stated, Place]]:
        noise = self.observation_variance
        if isinstance(noise, LearnedVariance):
            rules = [("the estimate", noise.estimate, POSITIVE), ("df", noise.df, NOT_NEGATIVE)]
        else:
            rules = [(VARIANCE, noise, POSITIVE)]
        for part in self.components.values():
            rules += [("evolution_variance", part.variance, NOT_NEGATIVE)]
            rules += [("discount", part.discount, POSITIVE_PROBABILITY)]
            rules += [(part.name, value, REAL) for value in part.future]
        rules += [
            ("a change", i.change, REAL)
            for i in self.interventions
            if type(i.change) is PlacedNumber
        ]
        for what, given, domain in rules:
            if given is not None:
                yield Stated(what, given.number, domain), given.place

    def _sources(self) -> list[Formula | DataColumn]:
        found: list[object] = [self.observed, *(one.change for one in self.interventions)]
        for part in self.components.values():
            found += [part.start, part.prior, part.column]
        return [item for item in found if isinstance(item, Formula | DataColumn)]

    @property
    def inputs(self) -> frozenset[str]:
        names = names_of(*(stated.number for stated, _ in self._numbers()))
        return self.parameters.closure(names.union(*(item.names for item in self._sources())))

    def bind(self, fixed: Values) -> dict[str, Value]:
        values = super().bind(fixed)
        for stated, place in self._numbers():
            stated.check(values, place)
        for item in self._sources():
            item.bind(values)
        return values


class StateSpace:
    """A series at given values of the parameters, ready to be filtered for any V.

    `system` includes the forecast, `rows` take the state to each component, and `usual_w` is
    the diagonal of W where nothing intervenes. Each learned evolution variance adds its multiple of
    one of the `units` to that. `stand_in_sd` is that of a wide normal start, where one has had to
    replace a flat one. Where the data are not `seen`, the filter follows the prior of the
    components that have a proper one.
    """

    def __init__(self, problem: Series, values: Values, seen: bool = True) -> None:
        self.problem, self.values = problem, values
        self.count = len(problem.observed)
        self.system, self.start, self.rows, self.usual_w, self.units = _build(problem, values)
        self.observed = problem.observed.bind(values)[:, 0]
        self.y = self.system.y[: self.count]
        if np.isnan(self.y).all():
            raise ProblemError("every observation is ignored", problem.place)
        if not seen:
            self.y[:], self.start = np.nan, self.start._replace(flat=self.start.flat[:, :0])
        self.flat_size = self.start.flat.shape[1]
        self.stand_in_sd: float | None = None

    def past(self, variances: Array, first: int = 0, drift: Array | None = None) -> System:
        system, past = self.system, slice(first, self.count)
        return system._replace(
            y=self.y[past],
            variance=variances,
            design=system.design[past],
            shift=system.shift[past],
            known_w=system.known_w[past],
            discounted=system.discounted[past],
            learned_w=drift,
        )

    def batches(self, nodes: int) -> Iterator[slice]:
        """Parts of so many values of V, each few enough to be filtered at once."""
        size = max(_HELD // (self.count * len(self.usual_w) ** 2), 1)
        return (slice(first, first + size) for first in range(0, nodes, size))

    def filter(self, variances: Array, drift: Array | None = None) -> Filtered:
        system = self.past(variances, 0, drift)
        with np.errstate(all="ignore"):
            try:
                found = run_filter(system, self.start)
            except IllConditionedStartError:
                self._widen()
                found = run_filter(system, self.start)
        if len(found.flat) == self.count:
            unknown = self.undetermined(found.flat[-1])
            names = [name for name, u in zip(self.problem.components, unknown, strict=True) if u]
            raise ProblemError(
                f"the data cannot determine {listing(names) or 'the state'} from a flat start",
                self.problem.place,
                "give each a start such as normal(0, 10), add observations, or drop a component",
            )
        return found

    def _widen(self) -> None:
        mean, covariance, flat = self.start
        self.stand_in_sd = sd = _WIDE * (float(np.nanstd(self.y)) or 1.0)
        mean = mean + flat @ flat[0] * np.nanmean(self.y)
        self.start = InitialState(mean, covariance + sd**2 * flat @ flat.T, flat[:, :0])

    @property
    def rough_variance(self) -> float:
        """What V would be if nothing drifted; 0 where the series never changes."""
        changes = np.diff(self.y[~np.isnan(self.y)])
        return float(np.mean(changes**2) / 2) if changes.any() else 0.0

    def undetermined(self, flat: Array) -> Array:
        """The components that have a share in the `flat` directions."""
        return np.abs(self.rows @ flat).max(axis=1) > _DETERMINED * self.rows.max(axis=1)

    def counted(self, found: Filtered) -> Array:
        """[time + 1]: the observations so far, less those that a flat start has used up."""
        forecast = ~np.isnan(self.y + found.variance[:, 0])
        used = self.flat_size if self.stand_in_sd else 0
        return np.maximum(np.cumsum(np.append(0, forecast)) - used, 0)


def number_or_default(given: PlacedNumber | None, values: Values, default: float = 0.0) -> float:
    return default if given is None else float(evaluate(given.number, values))


def _build(
    problem: Series, values: Values
) -> tuple[System, InitialState, Array, Array, dict[str, Array]]:
    """The system, on through the forecast; its start; rows that take the state to each component;
    the diagonal of W where nothing intervenes; and that for a unit of each learned variance."""
    parts = problem.components
    ends = np.cumsum([part.size for part in parts.values()]).tolist()
    spans = {
        name: slice(end - parts[name].size, end) for name, end in zip(parts, ends, strict=True)
    }
    size, count = ends[-1], len(problem.observed) + problem.horizon
    evolution, rows = np.eye(size), np.zeros((len(parts), size))
    mean, covariance, flat = np.zeros(size), np.zeros((size, size)), np.zeros(size, bool)
    noise, rates = np.zeros(size), np.zeros(size)
    design, units = np.zeros((count, size)), {}
    for row, part, at in zip(rows, parts.values(), spans.values(), strict=True):
        shape: Value = 1.0
        drifting: Value = 1.0
        row[at] = design[:, at] = 1
        if part.name == TREND:
            evolution[0, at], design[:, at] = 1, 0
        elif part.name == SEASON:
            evolution[at, at], row[at], shape, drifting = _season(problem, part.size)
            design[:, at] = row[at]
        elif part.column is not None:
            design[:, at.start], row[at] = _regressor(part, values)
            shape = drifting = row[at] ** -2.0
        if part.start is None:
            flat[at] = True
        else:
            prior = part.start.bind(values)
            mean[at], covariance[at, at] = prior.mean / row[at.start], prior.sd**2 * shape
        noise[at] = number_or_default(part.variance, values) * drifting
        if part.prior:
            units[part.evolution] = np.zeros(size)
            units[part.evolution][at] = drifting
        rates[at] = 1 / number_or_default(part.discount, values, 1.0) - 1
    y = np.append(problem.observed.bind(values), np.full(problem.horizon, np.nan))
    changes = np.zeros((count, size)), np.tile(noise, (count, 1))
    inflation = _inflation(problem, rates, spans)
    system = System(
        y, design, evolution, np.ones(1), *changes, inflation, np.ones((count, size), bool)
    )
    _intervene(problem, values, system, rows)
    return system, InitialState(mean, covariance, np.eye(size)[:, flat]), rows, noise, units


def _season(problem: Series, size: int) -> tuple[Array, Array, Array, Array]:
    """G, F, the start's covariance for effects of variance 1, and which states drift."""
    assert problem.period is not None
    if problem.harmonics is None:
        evolution, first = np.eye(size, k=-1), np.eye(size)[0]
        evolution[0] = -1
        return evolution, first, (np.eye(size) * problem.period - 1) / size, first
    evolution = np.zeros((size + 1, size + 1))
    for wave in range(problem.harmonics):
        angle = 2 * np.pi * (wave + 1) / problem.period
        pair = slice(2 * wave, 2 * wave + 2)
        evolution[pair, pair] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    cosines = 1.0 - np.arange(size) % 2
    return evolution[:size, :size], cosines, np.eye(size) / problem.harmonics, np.ones(size)


def _regressor(part: Component, values: Values) -> tuple[Array, float]:
    """Its values scaled to at most 1, whatever their unit, and the factor that did so."""
    assert part.column is not None
    past = np.nan_to_num(part.column.bind(values)[:, 0])
    if part.start is None and not past.any():
        hint = "drop it, or give it a start such as normal(0, 10)"
        raise ProblemError(f"{part.name} is always 0, so its effect is unknown", part.place, hint)
    factor = 1 / (np.abs(past).max() or 1.0)
    return np.append(
        past, [number_or_default(value, values) for value in part.future]
    ) * factor, factor


def _inflation(problem: Series, rates: Array, spans: dict[str, slice]) -> Array:
    """(1 - d) / d, in a block for each component; a level and its trend make one block."""
    block = np.zeros(len(rates))
    if not problem.one_discount:
        for name, at in spans.items():
            block[at] = 0 if name == TREND and rates[at] == rates[spans[LEVEL]] else at.start
    return (block[:, None] == block) * rates


def _intervene(problem: Series, values: Values, system: System, rows: Array) -> None:
    names = list(problem.components)
    for t, name, change in problem.interventions:
        row = rows[names.index(name)]
        at = t - 1, int(np.argmax(row != 0))
        if change is None:
            system.y[t - 1] = np.nan
        elif isinstance(change, PlacedNumber):
            system.shift[at] = number_or_default(change, values) / row[at[1]]
        else:
            normal = change.bind(values)
            system.shift[at] = normal.mean / row[at[1]]
            system.known_w[at] = (normal.sd / row[at[1]]) ** 2
            system.discounted[at] = False
