"""The posterior of a dynamic linear model: its components now, and the observations to come.

Given the observation variance V, the last state N(m, C) is carried forward by

    a(k) = G a(k-1) + h,    R(k) = G R(k-1) G' + W,    y(k) ~ N(F'a(k), F'R(k) F + V)

(West and Harrison, 1989, section 4.4), so that components and forecasts are jointly normal. A
discount fixes W at the first step of the forecast, since nothing more is learned after it. Over V,
any weighted sum of them is exactly normal or Student t, or else a mixture of normals over the nodes
of a quadrature; see `variance`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Normal
from bayesdec_cli.distributions.empirical import Point
from bayesdec_cli.distributions.mixture import FamilyMixture, mixture_moments
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws, check_method
from bayesdec_cli.inference.sinh_quadrature import between_nodes
from bayesdec_cli.inference.student import StudentPosterior, student
from bayesdec_cli.kinds.series.evolution import LearnedEvolution
from bayesdec_cli.kinds.series.kalman import evolve, sandwich, variances_along
from bayesdec_cli.kinds.series.model import LEVEL, TOTAL, TREND, VARIANCE, Series, StateSpace, ahead
from bayesdec_cli.kinds.series.variance import (
    ConjugateSeries,
    FilteredSeries,
    Students,
    filtered,
    grows_with,
)
from bayesdec_cli.numerics.nested_quadrature import Joint
from bayesdec_cli.numerics.roots import find_root

# A node lighter than this is not worth a nested quadrature, whose own error is larger.
_LIGHT = 1e-9


def infer(problem: Series, values: Values, method: str | None, seed: int) -> "DLMPosterior":
    model = StateSpace(problem, values)
    posterior = DLMPosterior(LearnedEvolution(model) if model.units else filtered(model))
    offered = "exact" if len(posterior.series.weights) == 1 else "quadrature"
    check_method(method, [offered], "this series", problem.place)
    return posterior


class Forecasts(NamedTuple):
    """Each step ahead and then their total, as a mixture of `parts` [step, node]."""

    weights: Array
    parts: Students
    centre: Array
    variance: Array

    def interval(self, level: float) -> tuple[Array, Array]:
        ends = np.array(self.parts.interval(level))
        if len(self.weights) == 1:
            return ends[0, :, 0], ends[1, :, 0]
        parts, p = Normal(self.parts.centre, np.sqrt(self.parts.square)), (1 - level) / 2
        due = np.array([[p], [1 - p]])
        low, high = find_root(
            lambda x: parts.cdf(x[..., None]) @ self.weights - due, ends.min(-1), ends.max(-1)
        )
        return low, high


class DLMPosterior(Posterior):
    def __init__(self, series: FilteredSeries) -> None:
        self.series, model = series, series.model
        problem = model.problem
        self.names = [*problem.components, *series.learned]
        self.predicts = problem.horizon > 0
        self.log_evidence = series.log_marginal if series.proper else None
        self.method = "exact" if len(series.weights) == 1 else "quadrature"
        if series.error is not None:
            self.error = {"log_evidence": series.error}
        if model.stand_in_sd:
            self.method = "approximate"
            self.remarks = [
                "The first steps hardly tell the components apart, so a normal start with an sd "
                f"of {model.stand_in_sd:.4g} stands in for the flat one."
            ]
        order = [*problem.components, *map(ahead, range(1, problem.horizon + 1))]
        self._index = {name: at for at, name in enumerate(order)}
        self._centres, self._squares = self._forward()
        self._marginals: dict[str, Distribution] = {}

    @property
    def relative_log_evidence(self) -> float:
        return self.series.log_marginal

    def _noise(self, t: int) -> Array:
        """W [node, state, state] at the future step `t`."""
        system = self.series.model.system._replace(drift=self.series.drift)
        return evolve(system, slice(t, t + 1), self.series.covariance[None])[1][0]

    def _forward(self) -> tuple[Array, Array]:
        """The centres and squared scales [name, node] of each component and each step ahead."""
        series, model = self.series, self.series.model
        system, mean, spread = model.system, series.mean, series.covariance
        centres, squares = [*model.rows @ mean.T], [*variances_along(model.rows, spread).T]
        for t in range(model.count, len(system.y)):
            mean = mean @ system.evolution.T + system.shift[t]
            spread = sandwich(system.evolution, spread) + self._noise(t)
            centres.append(mean @ system.design[t])
            squares.append(spread @ system.design[t] @ system.design[t] + series.variances)
        return np.array(centres), np.array(squares)

    def _row(self, name: str) -> Array:
        """The weights that make `name` from the components and the steps ahead."""
        places = np.arange(len(self._index))
        chosen = (
            places >= len(self.series.model.rows) if name == TOTAL else places == self._index[name]
        )
        return chosen.astype(float)

    def _sums(self, rows: Array) -> tuple[Array, Array]:
        """The centres [node, row] and scale matrices [node, row, row] of weighted sums.

        Going back from the last step that they name, `loads` holds their slopes in the state.
        """
        series, model = self.series, self.series.model
        now, later = np.split(rows, [len(model.rows)], axis=1)
        scale = series.variances[:, None, None] * (later @ later.T)
        loads = np.zeros((len(rows), len(model.drift)))
        for step in reversed(range(np.flatnonzero(later.any(axis=0)).max(initial=-1) + 1)):
            loads += later[:, step, None] * model.system.design[model.count + step]
            scale += loads @ self._noise(model.count + step) @ loads.T
            loads = loads @ model.system.evolution
        loads += now @ model.rows
        return (rows @ self._centres).T, scale + loads @ series.covariance @ loads.T

    def _moments(self, centres: Array, squares: Array) -> tuple[Array, Array, Array]:
        """The centre and the variance over the nodes, and whether that centre is a mean."""
        series = self.series
        parts = Students(centres, squares, np.array(series.node_df))
        centre, variance = mixture_moments(series.weights, centres, parts.variance)
        heavy = grows_with(squares[..., -1], series.variances[-1]) | (len(series.weights) == 1)
        variance = np.where(heavy & (series.df <= 2), np.nan, variance)
        return centre, variance, ~heavy | (series.df > 1)

    def coming(self) -> Forecasts:
        total, scale = self._sums(self._row(TOTAL)[None])
        steps = slice(len(self.series.model.rows), None)
        centres = np.vstack([self._centres[steps], total.T])
        squares = np.vstack([self._squares[steps], scale[:, 0].T])
        parts = Students(centres, squares, np.array(self.series.node_df))
        return Forecasts(self.series.weights, parts, *self._moments(centres, squares)[:2])

    def _mixed(self, centres: Array, squares: Array) -> Distribution:
        if not (squares > 0).any():
            return Point(float(centres[0]))
        scales = np.sqrt(np.maximum(squares, np.finfo(float).tiny))
        if len(centres) == 1:
            return student(self.series.node_df, centres[0], scales[0])
        centre, variance, has_mean = self._moments(centres, squares)
        mean, sd = float(centre) if has_mean else math.nan, float(np.sqrt(variance))
        return FamilyMixture(self.series.weights, Normal(centres, scales)).known((mean, sd))

    def marginal(self, name: str) -> Distribution:
        if name not in self._marginals:
            if name in self.series.learned:
                found = self.series.variance_marginal(name)
            elif (at := self._index.get(name)) is not None:
                found = self._mixed(self._centres[at], self._squares[at])
            else:
                found = self._sum({name: 1.0})
            self._marginals[name] = found
        return self._marginals[name]

    def mean(self, name: str) -> Value:
        series = self.series
        if name in series.learned and len(series.weights) > 1:
            return float(series.weights @ series.learned[name]) if series.df > 2 else math.nan
        return super().mean(name)

    def _sum(self, weights: Mapping[str, float]) -> Distribution:
        row = np.array(list(weights.values())) @ [self._row(name) for name in weights]
        centres, scale = self._sums(row[None])
        return self._mixed(centres[:, 0], scale[:, 0, 0])

    def combination(self, weights: Mapping[str, float]) -> Distribution | None:
        return None if self.series.learned.keys() & weights else self._sum(weights)

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        # A rule over several variances has too many nodes for a nested quadrature at each.
        if self.series.learned.keys() & names or len(self.series.learned) > 1:
            return None
        series, pieces = self.series, list[Joint]()
        centres, scales = self._sums(np.array([self._row(name) for name in names]))
        for node in np.flatnonzero(series.weights > _LIGHT):
            if (
                own := StudentPosterior(names, centres[node], scales[node], series.node_df).joint(
                    names
                )
            ) is None:
                return None
            pieces += [piece.weighted(np.log(series.weights[node])) for piece in own]
        return pieces

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        series = self.series
        states = [name for name in names if name not in series.learned] or [LEVEL]
        centres, scales = self._sums(np.array([self._row(name) for name in states]))
        counts = rng.multinomial(count, series.weights)
        nodes, drawn = np.repeat(np.arange(len(counts)), counts), np.flatnonzero(counts)
        normals = (StudentPosterior(states, np.zeros(len(states)), own) for own in scales[drawn])
        pairs = zip(normals, counts[drawn], strict=True)
        parts = [one.draws(states, n, rng).values for one, n in pairs]
        found, stretch = {}, np.ones(1)
        for name, values in series.learned.items():
            found[name] = between_nodes(values[nodes], self.marginal(name), rng)
        if series.node_df < np.inf:
            stretch = np.sqrt(found[VARIANCE] / series.variances)
        for name, centre in zip(states, centres.T, strict=True):
            found[name] = centre[nodes] + np.concatenate([part[name] for part in parts]) * stretch
        order = rng.permutation(count)
        return WeightedDraws({name: column[order] for name, column in found.items()})

    def prior(self, names: Sequence[str]) -> Posterior | None:
        """None also where it depends on a learned variance, or by a discount on the data."""
        series, problem = self.series, self.series.model.problem
        needed = {*names, *([TREND] if LEVEL in names else [])}
        forecast = not problem.components.keys() >= set(names)
        parts = [part for name, part in problem.components.items() if forecast or name in needed]
        scaled = (series.df if forecast else series.node_df) < np.inf
        if scaled or any(part.start is None or part.discount or part.prior for part in parts):
            return None
        unseen = StateSpace(problem, series.model.values, seen=False)
        return DLMPosterior(ConjugateSeries(unseen, float(series.variances[0]), math.inf))

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        if self.prior(list(point)) is None:
            raise ProblemError(
                "a point null needs a normal start and no discount, and is about the components "
                "whose drift is known",
                next(iter(point.values())).place,
                "or test a region, such as trend <= 0",
            )
        return super().log_bayes_factor(point, values)
