"""The observation variance V of a dynamic linear model: known, conjugate, or integrated out.

Where every other variance is a multiple of V, as under discounts, an inverse gamma prior is
conjugate (West and Harrison, 1989, section 4.5). One run of the filter then gives, exactly,

    n_t = n_(t-1) + 1,      n_t S_t = n_(t-1) S_(t-1) + S_(t-1) e_t² / Q_t

for forecast errors e_t, and every state is Student t on n_t degrees of freedom. A known V is the
limit of an infinite n_t.

A start, a drift or an intervention whose variance is stated in the data's units is no multiple of
V. Then the prediction error decomposition (Harvey, 1989, section 3.4) gives

    p(V | y_1 .. y_t)  ∝  p(V)  product over s <= t of N(y_s; f_s(V), Q_s(V))

with one run of the filter for each V. This is integrated by `sinh_trapezoid`, and every state is
a mixture of normals over its nodes. A "rule" below is such a quadrature rule, and a "node" one of
its values of V. Where evolution variances are learned too, see `evolution`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bayesdec_cli.core.arrays import Array, Value, logsumexp
from bayesdec_cli.core.errors import ConvergenceError, ProblemError
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import Distribution, special
from bayesdec_cli.distributions.continuous import InverseGamma, Normal, StudentT
from bayesdec_cli.inference.sinh_quadrature import interpolated_density
from bayesdec_cli.kinds.series.kalman import (
    Filtered,
    InitialState,
    System,
    means_along,
    run_filter,
    smooth,
    variances_along,
)
from bayesdec_cli.kinds.series.model import VARIANCE, Learned, StateSpace, number
from bayesdec_cli.numerics.sinh_trapezoid import Bulk, multiples, trapezoid_rule
from bayesdec_cli.numerics.transforms import Unconstrain

_POSITIVE = Unconstrain(0, np.inf)
# The first rule has a node at each factor of e in V near its rough value.
_FIRST_WIDTH, _FIRST_STEP = 2.0, 0.5
# This many nodes lie about half an sd apart, so that a mixture over them is smooth.
_FEWEST_NODES = 28
# Where two rules agree to this, the finer errs by about its square. Asking for more would
# chase the filter's own rounding, where the components are hard to tell apart.
_AGREEMENT = 3e-4
# Nodes span a posterior if the outermost hold less than this.
_SPANNED = 1e-10
# Below this share of its rough value V is lost in the filter's rounding, and is held there.
LEAST = 1e-13
# A posterior whose outermost nodes hold more than this does not fall off, and is improper.
IMPROPER = 1e-4
# The rule for the past steps is halved at most this often, which leaves its nodes 1% apart.
_HALVINGS = 7
# The filter is saved this many steps from the end, which is more than a page shows by default.
_LATEST = 256
_CHECKPOINT, _LAST = 0, 1
# Over this range of log V, this many Chebyshev points give the filter to about 12 digits.
_NARROW, _POINTS = 2.5, 18
# They are used if they give the log likelihood to this.
_CONVERGED = 1e-6
# A variance above this share of the largest node, some e^30 times the bulk, grows with V.
_GROWS = 1e-6
# A mean that varies over the nodes by less than this share of itself does not depend on V.
_CONSTANT = 1e-9


class Students(NamedTuple):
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


class Past(NamedTuple):
    """For each step: its forecast, and after it the components [time, component], S_t and n_t."""

    forecasts: Students
    states: Students
    estimates: Array
    df: Array


class FilteredSeries(ABC):
    """A series after its last step, as a mixture over nodes with these `weights`.

    At each node V is `variances`, and the state is Student t on `node_df` degrees of freedom about
    `mean` [node, state] with the scale matrix `covariance`. `df` is n_t at the last step, which
    sets how heavy the tails are. `log_marginal` is the log of the marginal likelihood; unless the
    priors are `proper`, it lacks a constant.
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
    # Where evolution variances are learned: their part of W [node, state], and the rule's error.
    drift: Array | None = None
    error: float | None = None

    @property
    def learned(self) -> dict[str, Array]:
        """Each variance that is learned, at the nodes."""
        return {VARIANCE: self.variances} if self.df < math.inf else {}

    @abstractmethod
    def variance_marginal(self, name: str) -> Distribution:
        """Of one that is `learned`."""

    @abstractmethod
    def past(self, first: int) -> Past:
        """From the step `first`, counted from 0."""

    @abstractmethod
    def smoothed(self, first: int) -> Students:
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


def filtered(model: StateSpace) -> FilteredSeries:
    """By the conjugate form where that is the model, and otherwise by quadrature."""
    problem, values = model.problem, model.values
    noise = problem.observation_variance
    if not isinstance(noise, Learned):
        return ConjugateSeries(model, number(noise, values), math.inf)
    guessed = noise.estimate is not None
    df = number(noise.df, values, 1.0) if guessed else 0.0
    estimate = number(noise.estimate, values) if guessed else rough_variance(model)
    if not estimate:
        hint = "give observation_variance, or {estimate: ..., df: 1} to learn it from a guess"
        message = "the series never changes, so its variance cannot be learned"
        raise ProblemError(message, problem.place, hint)
    # West and Harrison's discount model states its start at the first estimate of V.
    discounted = guessed and any(part.discount for part in problem.components.values())
    if not model.system.noise.any() and (discounted or not model.start.covariance.any()):
        return ConjugateSeries(model, estimate, df)
    return IntegratedSeries(model, estimate, df)


def rough_variance(model: StateSpace) -> float:
    """What V would be if nothing drifted; 0 where the series never changes."""
    changes = np.diff(model.y[~np.isnan(model.y)])
    return float(np.mean(changes**2) / 2) if changes.any() else 0.0


def _too_few(model: StateSpace) -> ProblemError:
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
            raise _too_few(model)
        self.weights, self.variances = np.ones(1), self._estimates[-1:]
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

    def _forecasts(self, first: int) -> Students:
        df, scale = self._dfs[first:-1], self._estimates[first:-1] / self._first
        square = np.where(df > 0, self._found.variance[first:, 0] * scale, np.nan)
        return Students(self._found.forecast[first:, 0], square, df)

    def past(self, first: int) -> Past:
        centre, square = self._components(self._found, first)
        estimates, df = self._estimates[first + 1 :], self._dfs[first + 1 :]
        scale = estimates[:, None] / self._first
        states = Students(centre[:, 0], square[:, 0] * scale, df[:, None])
        return Past(self._forecasts(first), states, estimates, df)

    def smoothed(self, first: int) -> Students:
        system = self.model.past(np.array([self._first]))
        centre, square = smooth(system, self._found, first, self.model.rows)
        scale = self._estimates[-1] / self._first
        return Students(centre[:, 0], square[:, 0] * scale, self._dfs[-1:, None])

    def log_predictive(self) -> float:
        forecasts = self._forecasts(0)
        sd = np.sqrt(forecasts.square)
        z = (self.model.y - forecasts.centre) / sd
        return float((forecasts.standard().logpdf(z) - np.log(sd))[~np.isnan(z)].sum())


class Pooled(NamedTuple):
    """A mixture over some nodes, for each time: the log of their total weight [time], and the mean
    [time, column] with the variance `within` the nodes and that `between` their means."""

    log_total: Array
    mean: Array
    within: Array
    between: Array


def pool(logs: Array, means: Array, within: Array, between: Array | float = 0.0) -> Pooled:
    """From log weights [time, node] and moments [time, node, column]."""
    total = logsumexp(logs, 1)
    shares = np.exp(logs - np.where(total > -np.inf, total, 0)[:, None])[..., None]

    def average(terms: Array) -> Array:
        return np.where(shares > 0, shares * terms, 0).sum(axis=1)

    mean = average(means)
    return Pooled(total, mean, average(within), average(between + (means - mean[:, None]) ** 2))


def merge(parts: Iterable[Pooled]) -> Pooled:
    """One at a time, so that a long series never holds every node's figures at once."""

    def pair(first: Pooled, second: Pooled) -> Pooled:
        return pool(*(np.stack(both, axis=1) for both in zip(first, second, strict=True)))

    return reduce(pair, parts)


class _Runs:
    """The filter at each V so far asked for, kept at the last step and at a checkpoint before it.

    On a long series the posterior of V is narrow, while the log likelihood and the state remain
    smooth over factors of e. So once a rule's nodes lie close enough, runs at a few Chebyshev
    points in log V serve them all, provided that the last coefficients show the series converged.
    """

    def __init__(self, model: StateSpace, least: float) -> None:
        self._model, self._least = model, least
        self._checkpoint = max(model.count - _LATEST, 0)
        # [checkpoint or last, figure]: the log likelihood so far, then m, and then C flattened.
        self._known: dict[float, Array] = {}
        self._interpolant: tuple[Array, Array] | None = None
        self._tried = False

    def states(self, variances: Array, when: int) -> tuple[Array, Array, Array]:
        """The log likelihood [node], m [node, state] and C [node, state, state]."""
        if new := [v for v in variances.tolist() if v not in self._known]:
            self._known.update(
                zip(new, self._found_at(np.log(variances), np.array(new)), strict=True)
            )
        flat, size = np.array([self._known[v][when] for v in variances]), len(self._model.drift)
        return flat[:, 0], flat[:, 1 : size + 1], flat[:, size + 1 :].reshape(-1, size, size)

    def _found_at(self, logs: Array, new: Array) -> Array:
        """The runs at `new` nodes of a rule, all of whose nodes have these `logs`."""
        if not self._tried and np.ptp(logs) <= _NARROW:
            self._tried, ends, points = True, logs[[0, -1]], chebyshev.chebpts2(_POINTS)
            runs = self._run(np.exp(np.interp(points, [-1, 1], ends)))
            series = np.tensordot(np.linalg.inv(chebyshev.chebvander(points, _POINTS - 1)), runs, 1)
            if np.abs(series[-2:, _LAST, 0]).sum() < _CONVERGED:
                self._interpolant = ends, series
        if self._interpolant:
            (low, high), series = self._interpolant
            if (np.abs(at := (2 * np.log(new) - low - high) / (high - low)) <= 1).all():
                return np.tensordot(chebyshev.chebvander(at, _POINTS - 1), series, 1)
        return self._run(new)

    def _run(self, variances: Array) -> Array:
        runs = []
        for batch in track(list(self._model.batches(len(variances))), "Learning the variance"):
            _, found, logs = self.filter(variances[batch])
            if len(found.flat) >= self._checkpoint:
                self._checkpoint = 0
            steps = np.array([self._checkpoint, len(logs)])
            totals = np.array([logs[:count].sum(axis=0) for count in steps])[..., None]
            covariances = found.covariance[steps - 1].reshape(2, logs.shape[1], -1)
            runs.append(np.dstack([totals, found.mean[steps - 1], covariances]).swapaxes(0, 1))
        return np.concatenate(runs)

    def filter(self, variances: Array, first: int = 0) -> tuple[System, Filtered, Array]:
        """The filter from the step `first` or before, and each step's log density [time, node].

        It resumes at the checkpoint where it can, and its first log density then includes all the
        earlier ones. That of a step without a forecast is 0.
        """
        model, held = self._model, np.maximum(variances, self._least)
        if first > self._checkpoint > 0 and self._known.keys() >= set(variances.tolist()):
            earlier, mean, covariance = self.states(variances, _CHECKPOINT)
            system = model.past(held, self._checkpoint)
            found = run_filter(system, InitialState(mean, covariance, model.start.flat[:, :0]))
        else:
            earlier, system, found = np.zeros(1), model.past(held), model.filter(held)
        logs = log_densities(system.y, found)
        logs[0] += earlier
        return system, found, logs


def log_densities(y: Array, found: Filtered) -> Array:
    """Of each observation under its forecast, [time, node]; 0 where either is missing."""
    errors = y[:, None] - found.forecast
    logs = -(np.log(2 * np.pi * found.variance) + errors**2 / found.variance) / 2
    logs[np.isnan(logs)] = -np.inf
    logs[np.isnan(y)] = 0
    head = slice(len(found.flat) + 1)
    logs[head][np.isnan(found.variance[head]).all(axis=1)] = 0
    return np.asarray(logs)


def log_prior_of_noise(variances: Array, estimate: float, df: float, drift: Value) -> Array:
    """That of V, as `IntegratedSeries` states it; `drift` is the sum of the evolution variances."""
    if half := df / 2:
        return InverseGamma(half, half * estimate).logpdf(variances)
    return np.asarray(-(np.log(variances) + np.log(variances + drift)) / 2)


class IntegratedSeries(FilteredSeries):
    """V has the inverse gamma prior of `estimate` on `df` degrees of freedom.

    Where `df` is 0, p(V) is 1 / sqrt(V (V + W)), with W the sum of the evolution variances. That
    is the usual 1/V where the noise outweighs the drift, and flat in the sd below it. Under 1/V
    itself the posterior would be improper, since a drift alone can explain any data.
    """

    node_df = math.inf

    def __init__(self, model: StateSpace, estimate: float, df: float) -> None:
        self.model, self._estimate, self._first_df = model, estimate, df
        rough = rough_variance(model) or estimate
        self._runs = _Runs(model, LEAST * min(rough, estimate))
        self._dfs = df + np.maximum(
            np.cumsum(np.append(0, ~np.isnan(model.y))) - model.flat_size, 0
        )
        self.df = float(self._dfs[-1])
        # The posterior's tail is V^(-df / 2 - 1).
        moments = int(np.clip(math.ceil(self.df / 2) - 1, 0, 2))
        self._bulk = Bulk(_POSITIVE, math.log(rough), _FIRST_WIDTH, moments)
        with np.errstate(all="ignore"):
            self._rule = rule = trapezoid_rule(
                lambda at: self._log_density(at["V"]),
                {"V": self._bulk},
                step=_FIRST_STEP,
                fewest=_FEWEST_NODES,
                agreement=_AGREEMENT,
            )
        self.weights, self.variances = rule.nodes.weights, rule.nodes.values["V"]
        _, self.mean, self.covariance = self._runs.states(self.variances, _LAST)
        self._refuse_overflow()
        if self.weights[-1] > IMPROPER:
            raise _too_few(model)
        if self.weights[0] > IMPROPER:
            hint = "give observation_variance, or a guess such as {estimate: 100, df: 1}"
            message = "the model fits the series exactly, so its variance cannot be learned"
            raise ProblemError(message, model.problem.place, hint)
        if not rule.error < _AGREEMENT:
            message = "the integral over the observation variance did not converge"
            raise ConvergenceError(message, model.problem.place, "give observation_variance")
        self.proper = df > 0 and not model.flat_size
        self.log_marginal = rule.log_total

    def _log_prior(self, variances: Array) -> Array:
        return log_prior_of_noise(variances, self._estimate, self._first_df, self.model.drift.sum())

    def _log_density(self, variances: Array) -> Array:
        return self._log_prior(variances) + self._runs.states(variances, _LAST)[0]

    def variance_marginal(self, name: str) -> Distribution:
        return self._marginal

    @cached_property
    def _marginal(self) -> Distribution:
        return interpolated_density(self._bulk, self.variances, self.weights)

    def log_predictive(self) -> float:
        return self.log_marginal

    def smoothed(self, first: int) -> Students:
        shown = self.model.count - first

        def part(batch: slice) -> Pooled:
            with np.errstate(all="ignore"):
                system, found, _ = self._runs.filter(self.variances[batch], first)
            moments = smooth(system, found, len(system.y) - shown, self.model.rows)
            return pool(np.log(self.weights[None, batch]).repeat(shown, 0), *moments)

        whole = merge(map(part, track(list(self.model.batches(len(self.weights))), "Smoothing")))
        variance = whole.within + whole.between
        if self.df <= 2:
            variance[grows_with(part(slice(-1, None)).within, self.variances[-1])] = np.nan
        return Students(whole.mean, variance, np.full((1, 1), np.inf))

    def past(self, first: int) -> Past:
        with np.errstate(all="ignore"):
            whole, improper, growing = self._prefixes(first)
            dfs = self._dfs[first:]
            infinite = improper[:, None] | (growing & (dfs <= 2)[:, None])
            variance = np.where(infinite, np.nan, whole.within + whole.between)
            constant = whole.between <= (_CONSTANT * whole.mean) ** 2
            mean = np.where(improper[:, None] & ~constant, np.nan, whole.mean)
            # S_t is that of the inverse gamma on n_t degrees of freedom with this mean of log V.
            estimates = np.exp(mean[:, -1] + special().digamma(dfs / 2) - np.log(dfs / 2))
        normal = np.array(np.inf)
        forecasts = Students(mean[:-1, -2], variance[:-1, -2], normal)
        states = Students(mean[1:, :-2], variance[1:, :-2], normal)
        return Past(forecasts, states, estimates[1:], dfs[1:])

    def _prefixes(self, first: int) -> tuple[Pooled, Array, Array]:
        """The mixtures given the first t observations, for each t from `first` on; which of them
        are improper; and which of their variances grow with V.

        Earlier posteriors of V are wider than the last and may lie elsewhere. So they have a rule
        of their own, whose step is halved until it resolves every one of them.
        """
        logs = np.log(self.variances)
        centre = float(self.weights @ logs)
        wide = Bulk(_POSITIVE, centre, 2 * math.sqrt(self.weights @ (logs - centre) ** 2), 0)
        # The last steps alone are often spanned by the last posterior's own nodes.
        own = [(self._bulk, self._rule.spans["V"], 2 * self._rule.step)]
        for bulk, span, first_step in [
            *own * (2 * first > self.model.count),
            (wide, wide.span(), _FIRST_STEP),
        ]:
            z = multiples(step := first_step, span)
            whole = self._pooled(bulk, z, first)
            lowest, highest = self._pooled(bulk, z[:1], first), self._pooled(bulk, z[-1:], first)
            outer = np.exp(np.logaddexp(lowest.log_total, highest.log_total) - whole.log_total)
            if outer.max() < _SPANNED:
                break
        improper = outer > IMPROPER
        for _ in range(_HALVINGS):
            # The midpoints are a rule of the same step, so they should find the same totals.
            between = self._pooled(bulk, np.arange(z[0] + step / 2, z[-1], step), first)
            error = np.abs(between.log_total - whole.log_total) - outer
            whole, step = merge([whole, between]), step / 2
            if not (error[~improper] > _AGREEMENT).any():
                break
        return whole, improper, grows_with(highest.within, bulk.axis(z[-1], 1.0)[0])

    def _pooled(self, bulk: Bulk, z: Array, first: int) -> Pooled:
        """Over the nodes `z`. Its columns are the components, the next forecast, and log V."""
        variances, log_weights = bulk.axis(z, 1.0)
        log_weights = log_weights + self._log_prior(variances)

        def part(batch: slice) -> Pooled:
            _, found, logs = self._runs.filter(variances[batch], first)
            at = first - (self.model.count - len(logs))
            logs = np.cumsum(np.vstack([log_weights[batch], logs]), axis=0)[at:]
            means, squares = np.zeros((2, *logs.shape, len(self.model.rows) + 2))
            means[1:, :, :-2], squares[1:, :, :-2] = self._components(found, at)
            means[:-1, :, -2], squares[:-1, :, -2] = found.forecast[at:], found.variance[at:]
            means[..., -1] = np.log(variances[batch])
            return pool(logs, means, squares)

        return merge(map(part, track(list(self.model.batches(len(z))), "Following each step")))


def grows_with(variance: Array, largest: Array) -> Array:
    """Whether a `variance`, found at the `largest` node of a heavy-tailed V, grows with V."""
    return np.asarray(variance > _GROWS * largest)
