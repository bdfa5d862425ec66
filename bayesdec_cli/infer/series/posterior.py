"""The posterior of a series: its components now, and the observations to come."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesdec_cli.infer.joint import Joint
from bayesdec_cli.infer.marginals.base import Marginal
from bayesdec_cli.infer.marginals.exact import Exact
from bayesdec_cli.infer.posterior import Draws, Posterior, check_method
from bayesdec_cli.infer.series.history import FilteredSeries, Students
from bayesdec_cli.infer.series.kalman import evolve
from bayesdec_cli.infer.student import Student
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.distributions.positive import InverseGamma
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import Expression
from bayesdec_cli.model.series import LEVEL, TOTAL, TREND, VARIANCE, Series, ahead


def infer(problem: Series, values: Values, method: str | None, seed: int) -> "DLMPosterior":
    check_method(method, ["exact"], "a series", problem.place)
    return DLMPosterior(FilteredSeries(problem, values))


class DLMPosterior(Posterior):
    """All but the observation variance are jointly Student t, or normal where it is known."""

    def __init__(self, history: FilteredSeries) -> None:
        problem = history.problem
        self.history = history
        self.df, self.estimate = float(history.df[-1]), float(history.estimates[-1])
        self.names = [*problem.components, *([VARIANCE] if self.df < np.inf else [])]
        self.predicts = problem.horizon > 0
        self.remarks = history.remarks
        self.log_predictive = history.log_predictive()
        self.log_evidence = self.log_predictive if history.proper else None
        self._order = [*problem.components, *map(ahead, range(1, problem.horizon + 1)), TOTAL]
        self._centre, scale = _joint(history)
        self._scale = scale * self.estimate
        self._student = Student(self._order, self._centre, self._scale, self.df)

    def coming(self) -> Students:
        """Each step of the forecast, and then their total."""
        at = slice(len(self.history.rows), None)
        return Students(self._centre[at], self._scale.diagonal()[at], np.array([self.df]))

    def _variance(self) -> InverseGamma:
        return InverseGamma(self.df / 2, self.df * self.estimate / 2)

    def marginal(self, name: str) -> Marginal:
        return Exact(self._variance()) if name == VARIANCE else self._student.marginal(name)

    def combination(self, weights: Mapping[str, float]) -> Marginal | None:
        return None if VARIANCE in weights else self._student.combination(weights)

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        return None if VARIANCE in names else self._student.joint(names)

    def prior(self, names: Sequence[str]) -> Posterior | None:
        """A discount or a learned variance makes the drift depend on the data."""
        problem = self.history.problem
        needed = {*names, *([TREND] if LEVEL in names else [])}
        forecast = not problem.components.keys() >= set(names)
        parts = [part for name, part in problem.components.items() if forecast or name in needed]
        if self.df < np.inf or any(part.start is None or part.discount for part in parts):
            return None
        return DLMPosterior(FilteredSeries(problem, self.history.values, seen=False))

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        if self.prior(list(point)) is None:
            raise ProblemError(
                "a point null needs a normal start, a known observation variance, and no discount",
                next(iter(point.values())).place,
                "or test a region, such as trend <= 0",
            )
        return super().log_bayes_factor(point, values)

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> Draws:
        if VARIANCE not in names:
            return self._student.draws(names, count, rng)
        variance = self._variance().draw(rng, count)
        others = [name for name in names if name != VARIANCE] or self._order[:1]
        about_zero = Student(self._order, 0 * self._centre, self._scale)
        errors = about_zero.draws(others, count, rng).values
        stretch = np.sqrt(variance / self.estimate)
        found = {n: self._centre[self._order.index(n)] + errors[n] * stretch for n in others}
        return Draws(found | {VARIANCE: variance})


def _joint(history: FilteredSeries) -> tuple[Array, Array]:
    """The centre, and the scale matrix over S, of the components, the forecasts and their total.

    A discount fixes W at the first step of the forecast, since nothing more is learned after it.
    """
    rows, horizon = history.rows, history.problem.horizon
    system = history.system._replace(noise=history.system.noise / history.estimates[-1])
    mean, spread = history.filtered.mean[-1], history.filtered.covariance[-1]
    last, known, size = spread[None], len(rows), len(rows) + horizon + 1
    centre, scale, shared = np.zeros(size), np.zeros((size, size)), np.zeros((len(mean), size))
    centre[:known], shared[:, :known] = rows @ mean, spread @ rows.T
    scale[:known, :known] = rows @ spread @ rows.T
    for at, t in enumerate(range(history.count, history.count + horizon), known):
        evolution, design = system.evolution, system.design[t]
        mean = evolution @ mean + system.shift[t]
        spread = evolution @ spread @ evolution.T + evolve(system, slice(t, t + 1), last)[1][0]
        shared = evolution @ shared
        shared[:, at] = spread @ design
        centre[at] = design @ mean
        scale[at] = scale[:, at] = design @ shared
        scale[at, at] += system.variance
    centre[-1] = centre[known:-1].sum()
    scale[-1] = scale[:, -1] = scale[known:-1].sum(axis=0)
    scale[-1, -1] = scale[known:-1, -1].sum()
    return centre, scale
