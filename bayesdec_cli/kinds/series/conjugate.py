"""The dynamic linear model whose observation variance V is known or has a conjugate prior.

Where every other variance is a multiple of V, as under discounts, an inverse gamma prior is
conjugate (West and Harrison, 1989, section 4.5). One run of the filter then gives, exactly,

    n_t = n_(t-1) + 1,      n_t S_t = n_(t-1) S_(t-1) + S_(t-1) e_t² / Q_t

for forecast errors e_t, and every state is Student t on n_t degrees of freedom. A known V is the
limit of an infinite n_t. For any other unknown variance, see `integrated`. `FilteredSeries` is the
interface of both.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import InverseGamma, Normal, StudentT
from bayesdec_cli.kinds.series.kalman import (
    Filtered,
    means_along,
    smooth,
    variances_along,
)
from bayesdec_cli.kinds.series.model import VARIANCE, StateSpace


class StudentArray(NamedTuple):
    """Student t distributions, normal where `df` is infinite; `square` is the squared scale."""

    centre: Array
    square: Array
    df: Array

    @property
    def variance(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.df > 2, self.square / (1 - 2 / self.df), np.nan)

    def standard(self) -> Normal | StudentT:
        return Normal(0, 1) if np.isinf(self.df).all() else StudentT(self.df, 0, 1)

    def interval(self, level: float) -> tuple[Array, Array]:
        reach = self.standard().quantile((1 + level) / 2) * np.sqrt(self.square)
        return self.centre - reach, self.centre + reach


class PastSteps(NamedTuple):
    """For each step: its forecast, and after it the components [time, component].

    Where V alone is learned, `estimates` and `df` are S_t and n_t.
    """

    forecasts: StudentArray
    states: StudentArray
    estimates: Array | None = None
    df: Array | None = None


class FilteredSeries(ABC):
    """A series after its last step, as a mixture over nodes with these `weights`.

    At each node V is `variances`, and the state is Student t on `node_df` degrees of freedom about
    `mean` [node, state] with the scale matrix `covariance`. `df` is n_t at the last step, which
    sets how heavy the tails are. `log_marginal` is the log of the marginal likelihood; unless the
    priors are `proper`, it lacks a constant. `learned` holds each such variance at the nodes.
    """

    model: StateSpace
    weights: Array
    variances: Array
    mean: Array
    covariance: Array
    node_df: float
    df: float
    proper: bool
    log_marginal: float
    learned: dict[str, Array]
    # Where evolution variances are learned: their part of W [node, state], and the rule's error.
    learned_w: Array | None = None
    error: float | None = None

    @abstractmethod
    def variance_marginal(self, name: str) -> Distribution:
        """Of one that is `learned`."""

    @abstractmethod
    def past(self, first: int) -> PastSteps:
        """From the step `first`, counted from 0."""

    @abstractmethod
    def smoothed(self, first: int) -> StudentArray:
        """Of each component [time, component], from all the data."""

    @abstractmethod
    def log_predictive(self) -> float:
        """The sum of the log densities that the forecasts gave to what then came."""

    def _components(self, found: Filtered, first: int) -> tuple[Array, Array]:
        """Filtered means and variances [time, node, component]; NaN where they are still flat."""
        rows = self.model.rows
        centre = means_along(rows, found.mean[first:])
        square = variances_along(rows, found.covariance[first:])
        for t, flat in enumerate(found.flat[first:]):
            unknown = self.model.undetermined(flat)
            centre[t, :, unknown] = square[t, :, unknown] = np.nan
        return centre, square

    def _refuse_overflow(self) -> None:
        if not np.isfinite([self.mean.sum(), self.covariance.sum(), self.variances.sum()]).all():
            hint = "use a discount nearer 1, or smaller units"
            message = "the variances grow beyond what a number can hold"
            raise ProblemError(message, self.model.problem.place, hint)


def too_few_observations(model: StateSpace) -> ProblemError:
    hint = "give observation_variance, a guess such as {estimate: 100, df: 1}, or more observations"
    return ProblemError("too few observations to learn their variance", model.problem.place, hint)


class ConjugateSeries(FilteredSeries):
    """V has the prior `estimate` S_0 on `df` degrees of freedom, infinitely many if it is known.

    The filter runs at V = S_0, and its variances are then scaled by S_t / S_0.
    """

    def __init__(self, model: StateSpace, estimate: float, df: float) -> None:
        self.model, self._first = model, estimate
        self._found = found = model.filter(np.array([estimate]))
        self._dfs = df + model.counted(found)
        self._estimates = np.full(model.count + 1, estimate)
        if df < math.inf:
            with np.errstate(all="ignore"):
                squares = (model.y - found.forecast[:, 0]) ** 2 / found.variance[:, 0]
                sums = np.nancumsum(np.append(df, squares))
                self._estimates *= np.where(sums * self._dfs > 0, sums / self._dfs, 1)
        self.df = self.node_df = float(self._dfs[-1])
        if not self.df:
            raise too_few_observations(model)
        self.weights, self.variances = np.ones(1), self._estimates[-1:]
        self.learned = {VARIANCE: self.variances} if df < math.inf else {}
        self.mean = found.mean[-1]
        self.covariance = found.covariance[-1] * (self._estimates[-1] / estimate)
        self._refuse_overflow()
        self.proper = df > 0 and not model.flat_size
        self.log_marginal = self.log_predictive() if df else self._log_marginal_by_reference()

    def _log_marginal_by_reference(self) -> float:
        """Under the prior 1/V, where the first forecast has no density of its own."""
        ratios = self._found.variance[~np.isnan(self.model.y), 0] / self._first
        half, squares = self.df / 2, self.df * float(self._estimates[-1])
        log_scales = float(np.nansum(np.log(ratios))) / 2
        return math.lgamma(half) - half * math.log(math.pi * squares) - log_scales

    def variance_marginal(self, name: str) -> Distribution:
        return InverseGamma(self.df / 2, self.df * self._estimates[-1] / 2)

    def _forecasts(self, first: int) -> StudentArray:
        df, scale = self._dfs[first:-1], self._estimates[first:-1] / self._first
        square = np.where(df > 0, self._found.variance[first:, 0] * scale, np.nan)
        return StudentArray(self._found.forecast[first:, 0], square, df)

    def past(self, first: int) -> PastSteps:
        centre, square = self._components(self._found, first)
        estimates, df = self._estimates[first + 1 :], self._dfs[first + 1 :]
        scale = estimates[:, None] / self._first
        states = StudentArray(centre[:, 0], square[:, 0] * scale, df[:, None])
        return PastSteps(self._forecasts(first), states, *([estimates, df] if self.learned else []))

    def smoothed(self, first: int) -> StudentArray:
        system = self.model.past(np.array([self._first]))
        centre, square = smooth(system, self._found, first, self.model.rows)
        scale = self._estimates[-1] / self._first
        return StudentArray(centre[:, 0], square[:, 0] * scale, self._dfs[-1:, None])

    def log_predictive(self) -> float:
        forecasts = self._forecasts(0)
        sd = np.sqrt(forecasts.square)
        z = (self.model.y - forecasts.centre) / sd
        return float((forecasts.standard().logpdf(z) - np.log(sd))[~np.isnan(z)].sum())
