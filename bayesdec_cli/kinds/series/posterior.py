"""The posterior of a dynamic linear model: its components now, and the observations to come.

Given the observation variance V, the last state N(m, C) is carried forward by

    a(k) = G a(k-1) + h,    R(k) = G R(k-1) G' + W,    y(k) ~ N(F'a(k), F'R(k) F + V)

(West and Harrison, 1989, section 4.4), so that components and forecasts are jointly normal. A
discount fixes W at the first step of the forecast, since nothing more is learned after it. Over V,
any weighted sum of them is exactly normal or Student t, or else a mixture of normals over the nodes
of a quadrature; see `conjugate` and `integrated`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.mixture import mixture_of
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.inference.sinh_quadrature import between_nodes
from bayesdec_cli.inference.student import student
from bayesdec_cli.inference.student_mixture import StudentMixture, student_marginal
from bayesdec_cli.kinds.series.conjugate import (
    ConjugateSeries,
    FilteredSeries,
)
from bayesdec_cli.kinds.series.integrated import (
    LearnedEvolutionVariances,
    LearnedObservationVariance,
    grows_with,
)
from bayesdec_cli.kinds.series.kalman import evolve, sandwich, variances_along
from bayesdec_cli.kinds.series.model import (
    LEVEL,
    TOTAL,
    TREND,
    LearnedVariance,
    StateSpace,
    ahead,
    number_or_default,
)
from bayesdec_cli.numerics.nested_quadrature import Joint


def filtered(model: StateSpace) -> FilteredSeries:
    """By the conjugate form where that is the model, and otherwise by quadrature."""
    problem, noise = model.problem, model.problem.observation_variance
    if model.units:
        return LearnedEvolutionVariances(model)
    if not isinstance(noise, LearnedVariance):
        return ConjugateSeries(model, number_or_default(noise, model.values), math.inf)
    guess, df = noise.at(model.values)
    if not (estimate := guess or model.rough_variance):
        hint = "give observation_variance, or {estimate: ..., df: 1} to learn it from a guess"
        message = "the series never changes, so its variance cannot be learned"
        raise ProblemError(message, problem.place, hint)
    # West and Harrison's discount model states its start at the first estimate of V.
    discounted = guess and any(part.discount for part in problem.components.values())
    if not model.system.known_w.any() and (discounted or not model.start.covariance.any()):
        return ConjugateSeries(model, estimate, df)
    return LearnedObservationVariance(model)


class Forecasts(NamedTuple):
    """Each step ahead and then their total, as a batch of `marginals`."""

    marginals: Distribution
    centre: Array
    variance: Array

    def interval(self, level: float) -> tuple[Array, Array]:
        low, high = self.marginals.quantile(np.array([[1 - level], [1 + level]]) / 2)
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
        self._df = np.full(len(series.weights), series.node_df)
        self._marginals: dict[str, Distribution] = {}

    @property
    def relative_log_evidence(self) -> float:
        return self.series.log_marginal

    def _evolution_variance(self, t: int) -> Array:
        """W [node, state, state] at the future step `t`."""
        system = self.series.model.system._replace(learned_w=self.series.learned_w)
        return evolve(system, slice(t, t + 1), self.series.covariance[None])[1][0]

    def _forward(self) -> tuple[Array, Array]:
        """The centres and squared scales [name, node] of each component and each step ahead."""
        series, model = self.series, self.series.model
        system, mean, spread = model.system, series.mean, series.covariance
        centres, squares = [*model.rows @ mean.T], [*variances_along(model.rows, spread).T]
        for t in range(model.count, len(system.y)):
            mean = mean @ system.evolution.T + system.shift[t]
            spread = sandwich(system.evolution, spread) + self._evolution_variance(t)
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

    def _sums(self, rows: Array) -> StudentMixture:
        """Of weighted sums of the components and the steps ahead.

        Going back from the last step that they name, `loads` holds their slopes in the state.
        """
        series, model = self.series, self.series.model
        now, later = np.split(rows, [len(model.rows)], axis=1)
        scale = series.variances[:, None, None] * (later @ later.T)
        loads = np.zeros((len(rows), len(model.usual_w)))
        for step in reversed(range(np.flatnonzero(later.any(axis=0)).max(initial=-1) + 1)):
            loads += later[:, step, None] * model.system.design[model.count + step]
            scale += loads @ self._evolution_variance(model.count + step) @ loads.T
            loads = loads @ model.system.evolution
        loads += now @ model.rows
        scale += loads @ series.covariance @ loads.T
        return StudentMixture.of_scales(series.weights, self._df, (rows @ self._centres).T, scale)

    def coming(self) -> Forecasts:
        series, total = self.series, self._sums(self._row(TOTAL)[None])
        centres = np.vstack([self._centres[len(series.model.rows) :], total.centre.T])
        scales = np.vstack([np.sqrt(self._squares[len(series.model.rows) :]), total.scales.T])
        marginals = mixture_of(series.weights, student(series.node_df, centres, scales))
        # Every forecast includes V, and has no variance where V has no mean.
        variance = np.where(series.df > 2, marginals.sd**2, np.nan)
        return Forecasts(marginals, centres @ series.weights, variance)

    def _mixed(self, centres: Array, scales: Array) -> Distribution:
        """A sum whose spread grows with V has only the moments that the root of V has."""
        series = self.series
        found = student_marginal(series.weights, self._df, centres, scales)
        if (
            len(centres) > 1
            and series.df <= 2
            and grows_with(scales[-1] ** 2, series.variances[-1])
        ):
            return found.with_moments(int(series.df > 1))
        return found

    def marginal(self, name: str) -> Distribution:
        if name not in self._marginals:
            if name in self.series.learned:
                found = self.series.variance_marginal(name)
            elif (at := self._index.get(name)) is not None:
                found = self._mixed(self._centres[at], np.sqrt(self._squares[at]))
            else:
                found = self._sum({name: 1.0})
            self._marginals[name] = found
        return self._marginals[name]

    def _sum(self, weights: Mapping[str, float]) -> Distribution:
        sums = self._sums(np.array([[*weights.values()]]) @ [*map(self._row, weights)])
        return self._mixed(sums.centre[:, 0], sums.scales[:, 0])

    def mean(self, name: str) -> Value:
        series = self.series
        if name in series.learned and len(series.weights) > 1:
            return float(series.weights @ series.learned[name]) if series.df > 2 else math.nan
        return super().mean(name)

    def combination(self, weights: Mapping[str, float]) -> Distribution | None:
        return None if self.series.learned.keys() & weights else self._sum(weights)

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        # A rule over several variances has too many nodes for a nested quadrature at each.
        if self.series.learned.keys() & names or len(self.series.learned) > 1:
            return None
        return self._sums(np.array([*map(self._row, names)])).pieces(names)

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        learned = self.series.learned
        states = [name for name in names if name not in learned] or [LEVEL]
        node, stretch, drawn = self._sums(np.array([*map(self._row, states)])).draw(count, rng)
        found = dict(zip(states, drawn, strict=True))
        for name in filter(learned.__contains__, names):
            found[name] = learned[name][node] * stretch**2
            if len(self.series.weights) > 1:
                found[name] = between_nodes(found[name], self.marginal(name), rng)
        return WeightedDraws(found)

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
