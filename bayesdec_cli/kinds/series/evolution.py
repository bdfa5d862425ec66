"""A dynamic linear model whose evolution variances are learned, and perhaps V with them.

Given all the variances, the Kalman filter is exact, and the prediction error decomposition (Harvey,
1989, section 3.4) gives

    p(V, W | y)  ∝  p(V, W)  product over t of N(y_t; f_t(V, W), Q_t(V, W)).

This is integrated by `sinh_trapezoid` over the variances that are learned, with one run of the
filter for each node. Every state is then a mixture of normals. Each past step is mixed by this last
posterior too, since those of the earlier steps would each need a rule of their own.
"""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from bayesdec_cli.core.arrays import Array, softmax
from bayesdec_cli.core.errors import ConvergenceError, ProblemError, listing
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.inference.sinh_quadrature import interpolated_density
from bayesdec_cli.kinds.series.kalman import Filtered, System, smooth
from bayesdec_cli.kinds.series.model import VARIANCE, Learned, StateSpace, number
from bayesdec_cli.kinds.series.variance import (
    IMPROPER,
    LEAST,
    FilteredSeries,
    Past,
    Pooled,
    Students,
    log_densities,
    log_prior_of_noise,
    merge,
    pool,
    rough_variance,
)
from bayesdec_cli.numerics.sinh_trapezoid import Bulk, log_terms, trapezoid_rule
from bayesdec_cli.numerics.transforms import Unconstrain

# The bulks are sought in so many rounds, by rules that agree to this, from this width.
_ROUNDS, _ROUGH, _FIRST_WIDTH = 3, 0.2, 2.0
# The rule is halved until two agree to this, when the finer errs by about its square. Halving takes
# eight times the nodes for three variances, so less is asked of those.
_AGREEMENT, _AGREEMENT_OF_THREE = 3e-3, 0.02
# Where the nodes run out first, rules that differ by this are refused.
_UNSETTLED = 0.05
# The nodes that are left out of the mixtures hold this share of the variances' means.
_LEFT_OUT = 1e-7


class LearnedEvolution(FilteredSeries):
    """`error` is the change in `log_marginal` since the rule of twice the step."""

    node_df = math.inf

    def __init__(self, model: StateSpace) -> None:
        self.model, problem = model, model.problem
        self._priors = dict(_priors(model))
        self._rough = rough_variance(model) or 1.0
        self._logs: dict[tuple[float, ...], float] = {}
        self._mixtures: dict[int, Students] = {}
        noise = problem.observation_variance
        self.df, self.proper = math.inf, not model.flat_size
        if isinstance(noise, Learned):
            df = number(noise.df, model.values, 1.0) if noise.estimate else 0.0
            self._guess = number(noise.estimate, model.values), df
            self.df = df + max(int((~np.isnan(model.y)).sum()) - model.flat_size, 0)
            self.proper &= df > 0
        with np.errstate(all="ignore"):
            self._bulks = self._locate()
            agreement = _AGREEMENT if len(self._bulks) < 3 else _AGREEMENT_OF_THREE
            rule = trapezoid_rule(self._log_density, self._bulks, agreement=agreement)
            self._grid = log_terms(self._log_density, rule.axes)
        names = listing(self._bulks)
        if not rule.outer < IMPROPER:
            hint = "give narrower priors, or more observations"
            raise ProblemError(f"the data leave {names} without bounds", problem.place, hint)
        if not rule.error < _UNSETTLED:
            hint = "give narrower and smooth priors, or a number for one of them"
            raise ConvergenceError(
                f"the integral over {names} did not converge", problem.place, hint
            )
        self.log_marginal, self.error = rule.log_total, rule.error
        values, weights, _ = rule.nodes
        shares = weights * (1 + sum(x / (weights @ x) for x in values.values()))
        rising = np.argsort(shares)
        kept = np.sort(rising[np.cumsum(shares[rising]) > _LEFT_OUT])
        self._learned = {name: x[kept] for name, x in values.items()}
        self.weights = weights[kept] / weights[kept].sum()
        self.variances, self.drift = self._system(self._learned)
        lasts = [
            (f.mean[-1].copy(), f.covariance[-1].copy()) for *_, f in self._runs(self._learned)
        ]
        self.mean, self.covariance = map(np.concatenate, zip(*lasts, strict=True))
        self._refuse_overflow()

    @property
    def learned(self) -> dict[str, Array]:
        return self._learned

    def _system(self, at: Mapping[str, Array]) -> tuple[Array, Array]:
        """V [node], and the learned part of W [node, state]."""
        model, noise = self.model, self.model.problem.observation_variance
        drift = np.sum([at[name][:, None] * unit for name, unit in model.units.items()], axis=0)
        if isinstance(noise, Learned):
            return np.maximum(at[VARIANCE], LEAST * self._rough), drift
        return np.full(len(drift), number(noise, model.values)), drift

    def _runs(self, at: Mapping[str, Array]) -> Iterator[tuple[slice, System, Filtered]]:
        model, (variances, drift) = self.model, self._system(at)
        for batch in track(list(model.batches(len(drift))), "Learning the variances"):
            system = model.past(variances[batch], 0, drift[batch])
            yield batch, system, model.filter(variances[batch], drift[batch])

    def _log_density(self, at: Mapping[str, Array]) -> Array:
        """Prior times likelihood. Half the values on an axis were those of the rule before."""
        nodes = list(zip(*(x.tolist() for x in at.values()), strict=True))
        if new := [node for node in nodes if node not in self._logs]:
            own = dict(zip(at, np.transpose(new), strict=True))
            logs = np.sum([prior.logpdf(own[name]) for name, prior in self._priors.items()], axis=0)
            if VARIANCE in own:
                drift = self.model.drift.sum() + self._system(own)[1].sum(axis=1)
                logs += log_prior_of_noise(own[VARIANCE], *self._guess, drift)
            for batch, system, found in self._runs(own):
                logs[batch] += log_densities(system.y, found).sum(axis=0)
            self._logs.update(
                zip(new, np.where(logs < np.inf, logs, -np.inf).tolist(), strict=True)
            )
        return np.array([self._logs[node] for node in nodes])

    def _locate(self) -> dict[str, Bulk]:
        """From each variance's density given the others, in turn."""
        guesses = {VARIANCE: (0.0, math.inf, self._rough)} if self.df < math.inf else {}
        for name, prior in self._priors.items():
            low, high = map(float, prior.support)
            guesses[name] = low, high, self._rough / float(self.model.units[name].max())
        bulks = {}
        for name, (low, high, guess) in guesses.items():
            line = Unconstrain(low, high)
            centre = float(line.position(guess)) if low < guess < high else 0.0
            bulks[name] = Bulk(line, centre, _FIRST_WIDTH, 1)

        def given_others(name: str, at: Mapping[str, Array]) -> Array:
            held = {n: np.full(len(at[name]), b.line.value(b.centre)) for n, b in bulks.items()}
            return self._log_density(held | {name: at[name]})

        for name in [*bulks] * (_ROUNDS if len(bulks) > 1 else 1):
            own = {name: bulks[name]._replace(moments=0)}
            nodes = trapezoid_rule(partial(given_others, name), own, agreement=_ROUGH).nodes
            t = bulks[name].line.position(nodes.values[name])
            centre = float(nodes.weights @ t)
            width = min(2 * math.sqrt(nodes.weights @ (t - centre) ** 2), _FIRST_WIDTH)
            bulks[name] = bulks[name]._replace(centre=centre, width=width)
        return bulks

    def variance_marginal(self, name: str) -> Distribution:
        values, logs = self._grid
        axis, which = np.unique(values[name], return_inverse=True)
        weights = np.bincount(which, softmax(logs))
        return interpolated_density(self._bulks[name], axis[weights > 0], weights[weights > 0])

    def log_predictive(self) -> float:
        return self.log_marginal

    def _mixed(self, first: int) -> Students:
        # A result holds this object, and a cached method could not be pickled with it.
        if first not in self._mixtures:
            self._mixtures[first] = self._mix(first)
        return self._mixtures[first]

    def _mix(self, first: int) -> Students:
        """[time, column]: each step's forecast, then its components, then those smoothed."""

        def part(batch: slice, system: System, found: Filtered) -> Pooled:
            forecasts = found.forecast[first:], found.variance[first:]
            smoothed = smooth(system, found, first, self.model.rows)
            figures = zip(forecasts, self._components(found, first), smoothed, strict=True)
            logs = np.log(self.weights[None, batch]).repeat(self.model.count - first, 0)
            return pool(logs, *map(np.dstack, figures))

        whole = merge(part(*run) for run in self._runs(self._learned))
        return Students(whole.mean, whole.within + whole.between, np.full((1, 1), np.inf))

    def past(self, first: int) -> Past:
        (centre, square, df), own = self._mixed(first), slice(1, 1 + len(self.model.rows))
        forecasts = Students(centre[:, 0], square[:, 0], df[0])
        return Past(forecasts, Students(centre[:, own], square[:, own], df), df[:0], df[:0])

    def smoothed(self, first: int) -> Students:
        (centre, square, df), own = self._mixed(first), slice(1 + len(self.model.rows), None)
        return Students(centre[:, own], square[:, own], df)


def _priors(model: StateSpace) -> Iterator[tuple[str, Distribution]]:
    for part in model.problem.components.values():
        if part.prior:
            prior = part.prior.bind(model.values)
            if prior.discrete or prior.support[0] < 0:
                message = f"'{part.prior.text}' is not a continuous prior on values above 0"
                hint = "write one such as exponential(mean=5) or inv_gamma(2, 5)"
                raise ProblemError(message, part.prior.place, hint)
            yield part.evolution, prior
