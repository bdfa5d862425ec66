"""A dynamic linear model: a level, and perhaps a trend, a season and regressors, that drift."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.data import Column
from bayesdec_cli.model.distributions.base import CHANCE, NOT_NEGATIVE, POSITIVE, REAL
from bayesdec_cli.model.distributions.formula import Formula, Stated
from bayesdec_cli.model.errors import Place
from bayesdec_cli.model.expression import Number, names_of
from bayesdec_cli.model.statistical import NEXT, Statistical

LEVEL, TREND, SEASON = "level", "trend", "season"
VARIANCE, TOTAL = "observation_variance", "next_total"


class Given(NamedTuple):
    number: Number
    place: Place


class Component(NamedTuple):
    """A part of the state, `size` numbers long. Without a `start`, its prior is flat.

    It drifts by `variance` or by `discount`; with neither, it stays as it is.
    A regressor has its `column`, and its values in the steps to be forecast.
    """

    name: str
    place: Place
    size: int = 1
    start: Formula | None = None
    variance: Given | None = None
    discount: Given | None = None
    column: Column | None = None
    future: tuple[Given, ...] = ()


class Intervention(NamedTuple):
    """At step `t`, counted from 1, a normal `change` stands in for a component's usual drift.

    A plain number is added to the usual drift instead. With no change, the observation is ignored.
    """

    t: int
    component: str
    change: Formula | Given | None


class Learned(NamedTuple):
    """An unknown observation variance, first put at `estimate` with the weight of `df` values."""

    estimate: Given | None = None
    df: Given | None = None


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

    observed: Column
    times: Times | None
    components: Mapping[str, Component]
    observation_variance: Given | Learned
    one_discount: bool
    period: float | None
    harmonics: int | None
    interventions: tuple[Intervention, ...]
    horizon: int

    def _numbers(self) -> Iterator[tuple[Stated, Place]]:
        noise = self.observation_variance
        if isinstance(noise, Learned):
            rules = [("the estimate", noise.estimate, POSITIVE), ("df", noise.df, NOT_NEGATIVE)]
        else:
            rules = [(VARIANCE, noise, POSITIVE)]
        for part in self.components.values():
            rules += [("evolution_variance", part.variance, NOT_NEGATIVE)]
            rules += [("discount", part.discount, CHANCE)]
            rules += [(part.name, value, REAL) for value in part.future]
        rules += [
            ("a change", i.change, REAL) for i in self.interventions if type(i.change) is Given
        ]
        for what, given, domain in rules:
            if given is not None:
                yield Stated(what, given.number, domain), given.place

    def _sources(self) -> list[Formula | Column]:
        found: list[object] = [self.observed, *(one.change for one in self.interventions)]
        found += [item for part in self.components.values() for item in (part.start, part.column)]
        return [item for item in found if isinstance(item, Formula | Column)]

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
