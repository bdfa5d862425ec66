"""The variances of a dynamic linear model that have no conjugate prior, integrated by quadrature.

Given the observation variance V and the evolution variances W, the Kalman filter is exact, and the
prediction error decomposition (Harvey, 1989, section 3.4) gives

    p(V, W | y_1 .. y_t)  ∝  p(V, W)  product over s <= t of N(y_s; f_s(V, W), Q_s(V, W)).

This is integrated over the variances that are learned by the trapezoid rule of `sinh_trapezoid`,
with one run of the filter for each of its nodes. Every state is then a mixture of normals.

V has an inverse gamma prior, or by default p(V) = 1 / sqrt(V (V + W)), with W the sum of the
evolution variances. That is the usual 1/V where the noise outweighs the drift, and flat in the sd
below it. Under 1/V itself the posterior would be improper: a drift alone can explain any data.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bayesdec_cli.core.arrays import Array, logsumexp, softmax
from bayesdec_cli.core.errors import ConvergenceError, ProblemError, listing
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import Distribution, special
from bayesdec_cli.distributions.continuous import InverseGamma
from bayesdec_cli.inference.sinh_quadrature import interpolated_density
from bayesdec_cli.kinds.series.conjugate import (
    FilteredSeries,
    PastSteps,
    StudentArray,
    too_few_observations,
)
from bayesdec_cli.kinds.series.kalman import Filtered, InitialState, System, run_filter, smooth
from bayesdec_cli.kinds.series.model import VARIANCE, LearnedVariance, StateSpace, number_or_default
from bayesdec_cli.numerics.sinh_trapezoid import (
    Bulk,
    TrapezoidRule,
    log_terms,
    multiples,
    trapezoid_rule,
)
from bayesdec_cli.numerics.transforms import Unconstrain

_POSITIVE = Unconstrain(0, np.inf)
_NORMAL = np.full((1, 1), np.inf)
# The first rule has a node at each factor of e in a variance near its rough value.
_FIRST_WIDTH, _FIRST_STEP = 2.0, 0.5
# Below this share of its rough value V is lost in the filter's rounding, and is held there.
_LEAST = 1e-13
# A posterior whose outermost nodes hold more than this does not fall off, and is improper.
_IMPROPER = 1e-4
# The filter is saved this many steps from the end, which is more than a page shows by default.
_LATEST = 256
_CHECKPOINT, _LAST = 0, -1
# A variance above this share of the largest node, some e^30 times the bulk, grows with V.
_GROWS = 1e-6

# For V alone: this many nodes lie about half an sd apart, so that a mixture over them is smooth.
_FEWEST_NODES = 28
# Where two rules agree to this, the finer errs by about its square. Asking for more would
# chase the filter's own rounding, where the components are hard to tell apart.
_AGREEMENT = 3e-4
# Nodes span a posterior if the outermost hold less than this.
_SPANNED = 1e-10
# The rule for the past steps is halved at most this often, which leaves its nodes 1% apart.
_HALVINGS = 7
# Over this range of log V, this many Chebyshev points give the filter to about 12 digits.
_NARROW, _POINTS = 2.5, 18
# They are used if they give the log likelihood to this.
_CONVERGED = 1e-6
# A mean that varies over the nodes by less than this share of itself does not depend on V.
_CONSTANT = 1e-9

# With evolution variances: the bulks are sought in so many rounds, by rules that agree to this.
_ROUNDS, _ROUGH_AGREEMENT = 3, 0.2
# Halving takes four times the nodes for two variances and eight for three, so less is asked.
_AGREEMENT_OF_TWO, _AGREEMENT_OF_THREE = 3e-3, 0.02
# Where the nodes run out first, rules that differ by this are refused.
_UNSETTLED = 0.05
# The nodes that are left out of the mixtures hold this share of the variances' means.
_LEFT_OUT = 1e-7


class _MixtureMoments(NamedTuple):
    """A mixture over some nodes, for each time: the log of their total weight [time], and the mean
    [time, column] with the variance `within` the nodes and that `between` their means."""

    log_total: Array
    mean: Array
    within: Array
    between: Array


def _mix(logs: Array, means: Array, within: Array, between: Array | float = 0.0) -> _MixtureMoments:
    """From log weights [time, node] and moments [time, node, column]."""
    total = logsumexp(logs, 1)
    shares = np.exp(logs - np.where(total > -np.inf, total, 0)[:, None])[..., None]

    def average(terms: Array) -> Array:
        return np.where(shares > 0, shares * terms, 0).sum(axis=1)

    mean = average(means)
    return _MixtureMoments(
        total, mean, average(within), average(between + (means - mean[:, None]) ** 2)
    )


def _merge(parts: Iterable[_MixtureMoments]) -> _MixtureMoments:
    """One at a time, so that a long series never holds every node's figures at once."""

    def pair(first: _MixtureMoments, second: _MixtureMoments) -> _MixtureMoments:
        return _mix(*(np.stack(both, axis=1) for both in zip(first, second, strict=True)))

    return reduce(pair, parts)


def grows_with(variance: Array, largest: Array) -> Array:
    """Whether a `variance`, found at the `largest` node of a heavy-tailed V, grows with V."""
    return np.asarray(variance > _GROWS * largest)


class IntegratedSeries(FilteredSeries):
    """A mixture over nodes [node, variance], whose columns are the learned variances, V first.

    The filter's state at each node is kept, at the last step and at a checkpoint before it, so
    that the latest steps can be shown without filtering the whole series again.
    """

    node_df = math.inf
    # The values and the weights from which each variance's marginal is interpolated.
    _grid: tuple[Mapping[str, Array], Array]

    def __init__(self, model: StateSpace) -> None:
        self.model, noise = model, model.problem.observation_variance
        self._priors = dict(_evolution_priors(model))
        self._names = [*[VARIANCE] * isinstance(noise, LearnedVariance), *self._priors]
        self._guess, self._prior_df = (
            noise.at(model.values) if isinstance(noise, LearnedVariance) else (0.0, math.inf)
        )
        self._rough = model.rough_variance or self._guess or 1.0
        seen = np.cumsum(np.append(0, ~np.isnan(model.y)))
        self._dfs = self._prior_df + np.maximum(seen - model.flat_size, 0)
        self.df, self.proper = float(self._dfs[-1]), self._prior_df > 0 and not model.flat_size
        self._checkpoint = max(model.count - _LATEST, 0)
        # [checkpoint or last, figure]: the log likelihood so far, then m, and then C flattened.
        self._saved: dict[tuple[float, ...], Array] = {}

    def _set_nodes(
        self, bulks: Mapping[str, Bulk], rule: TrapezoidRule, kept: Array | slice
    ) -> None:
        """Become the mixture over those of the rule's nodes that are `kept`."""
        values, weights, _ = rule.nodes
        self._bulks, self._rule, self.log_marginal = bulks, rule, rule.log_total
        self.learned = {name: x[kept] for name, x in values.items()}
        self.weights = weights[kept] / weights[kept].sum()
        self._nodes, self._grid = self._as_nodes(self.learned), (self.learned, self.weights)
        self.variances, self.learned_w = self._variances(self._nodes)
        _, self.mean, self.covariance = self._states(self._nodes, _LAST)
        self._refuse_overflow()

    def _as_nodes(self, at: Mapping[str, Array]) -> Array:
        return np.column_stack([at[name] for name in self._names])

    def _variances(self, nodes: Array) -> tuple[Array, Array | None]:
        """V [node], and the learned part of W [node, state]."""
        model, noise = self.model, self.model.problem.observation_variance
        units = [*model.units.values()]
        drift = nodes[:, -len(units) :] @ units if units else None
        if not isinstance(noise, LearnedVariance):
            return np.full(len(nodes), number_or_default(noise, model.values)), drift
        return np.maximum(nodes[:, 0], _LEAST * min(self._rough, self._guess or math.inf)), drift

    def _log_prior(self, at: Mapping[str, Array]) -> Array:
        logs = [prior.logpdf(at[name]) for name, prior in self._priors.items()]
        if VARIANCE in at and (half := self._prior_df / 2):
            logs.append(InverseGamma(half, half * self._guess).logpdf(at[VARIANCE]))
        elif VARIANCE in at:
            learned = sum(at[name] * unit.sum() for name, unit in self.model.units.items())
            drift = self.model.usual_w.sum() + learned
            logs.append(-(np.log(at[VARIANCE]) + np.log(at[VARIANCE] + drift)) / 2)
        return np.asarray(np.sum(logs, axis=0))

    def _log_density(self, at: Mapping[str, Array]) -> Array:
        """Prior times likelihood."""
        saved = self._saved_runs(self._as_nodes(at))
        logs = self._log_prior(at) + [run[_LAST, 0] for run in saved]
        return np.where(logs < np.inf, logs, -np.inf)

    def _saved_runs(self, nodes: Array) -> list[Array]:
        """Half the values on each axis of a rule were those of the rule before, and are saved."""
        keys = [*map(tuple, nodes.tolist())]
        if new := [key for key in keys if key not in self._saved]:
            self._saved.update(zip(new, self._runs(np.array(new), nodes), strict=True))
        return [self._saved[key] for key in keys]

    def _states(self, nodes: Array, when: int) -> tuple[Array, Array, Array]:
        """The log likelihood [node], m [node, state] and C [node, state, state]."""
        flat, size = (
            np.array([run[when] for run in self._saved_runs(nodes)]),
            len(self.model.usual_w),
        )
        return flat[:, 0], flat[:, 1 : size + 1], flat[:, size + 1 :].reshape(-1, size, size)

    def _runs(self, new: Array, rule: Array) -> Array:
        """What is saved of the filter at the `new` ones among the nodes of a `rule`."""
        batches = track(list(self.model.batches(len(new))), "Learning the variances")
        return np.concatenate([self._run(new[batch]) for batch in batches])

    def _run(self, nodes: Array) -> Array:
        _, found, logs = self._filter(nodes)
        if len(found.flat) >= self._checkpoint:
            self._checkpoint = 0
        steps = np.array([self._checkpoint, len(logs)] if self._checkpoint else [len(logs)])
        totals = np.array([logs[:count].sum(axis=0) for count in steps])[..., None]
        covariances = found.covariance[steps - 1].reshape(len(steps), len(nodes), -1)
        return np.dstack([totals, found.mean[steps - 1], covariances]).swapaxes(0, 1)

    def _filter(self, nodes: Array, first: int = 0) -> tuple[System, Filtered, Array]:
        """The filter from the step `first` or before, and each step's log density [time, node].

        It resumes at the checkpoint where it can, and its first log density then includes all the
        earlier ones. That of a step without a forecast is 0.
        """
        model, (variances, drift) = self.model, self._variances(nodes)
        if first > self._checkpoint > 0 and self._saved.keys() >= {*map(tuple, nodes.tolist())}:
            earlier, mean, covariance = self._states(nodes, _CHECKPOINT)
            system = model.past(variances, self._checkpoint, drift)
            found = run_filter(system, InitialState(mean, covariance, model.start.flat[:, :0]))
        else:
            earlier, system = np.zeros(1), model.past(variances, 0, drift)
            found = model.filter(variances, drift)
        logs = _log_densities(system.y, found)
        logs[0] += earlier
        return system, found, logs

    def _averaged(
        self, figures: Callable[[System, Filtered, int], Iterable[Array]], first: int, nodes: slice
    ) -> _MixtureMoments:
        """Of the means and variances [time, node, column] that `figures` gives from a step on."""
        shown, at = self.model.count - first, np.arange(len(self.weights))[nodes]

        def part(batch: slice) -> _MixtureMoments:
            with np.errstate(all="ignore"):
                system, found, _ = self._filter(self._nodes[at[batch]], first)
            logs = np.log(self.weights[None, at[batch]]).repeat(shown, 0)
            return _mix(logs, *figures(system, found, len(system.y) - shown))

        return _merge(map(part, track(list(self.model.batches(len(at))), "Following each step")))

    def smoothed(self, first: int) -> StudentArray:
        figures = partial(smooth, rows=self.model.rows)
        mixed = self._averaged(figures, first, slice(None))
        variance = mixed.within + mixed.between
        if self.df <= 2:
            largest = self._averaged(figures, first, slice(-1, None))
            variance[grows_with(largest.within, self.variances[-1])] = np.nan
        return StudentArray(mixed.mean, variance, _NORMAL)

    def variance_marginal(self, name: str) -> Distribution:
        values, weights = self._grid
        axis, which = np.unique(values[name], return_inverse=True)
        weights = np.bincount(which, weights)
        return interpolated_density(self._bulks[name], axis[weights > 0], weights[weights > 0])

    def log_predictive(self) -> float:
        return self.log_marginal


def _log_densities(y: Array, found: Filtered) -> Array:
    """Of each observation under its forecast, [time, node]; 0 where either is missing."""
    errors = y[:, None] - found.forecast
    logs = -(np.log(2 * np.pi * found.variance) + errors**2 / found.variance) / 2
    logs[np.isnan(logs)] = -np.inf
    logs[np.isnan(y)] = 0
    head = slice(len(found.flat) + 1)
    logs[head][np.isnan(found.variance[head]).all(axis=1)] = 0
    return np.asarray(logs)


def _evolution_priors(model: StateSpace) -> Iterator[tuple[str, Distribution]]:
    for part in model.problem.components.values():
        if part.prior:
            prior = part.prior.bind(model.values)
            if prior.discrete or prior.support[0] < 0:
                message = f"'{part.prior.text}' is not a continuous prior on values above 0"
                hint = "write one such as exponential(mean=5) or inv_gamma(2, 5)"
                raise ProblemError(message, part.prior.place, hint)
            yield part.evolution, prior


class LearnedObservationVariance(IntegratedSeries):
    """Only V is learned, beside a start, a drift or an intervention that is no multiple of it.

    Each past step is mixed by the posterior of V at that step.
    """

    def __init__(self, model: StateSpace) -> None:
        super().__init__(model)
        self._interpolant: tuple[Array, Array] | None = None
        self._tried = False
        # The posterior's tail is V^(-df / 2 - 1).
        moments = int(np.clip(math.ceil(self.df / 2) - 1, 0, 2))
        bulks = {VARIANCE: Bulk(_POSITIVE, math.log(self._rough), _FIRST_WIDTH, moments)}
        with np.errstate(all="ignore"):
            rule = trapezoid_rule(
                self._log_density,
                bulks,
                step=_FIRST_STEP,
                fewest=_FEWEST_NODES,
                agreement=_AGREEMENT,
            )
        self._set_nodes(bulks, rule, slice(None))
        if self.weights[-1] > _IMPROPER:
            raise too_few_observations(model)
        if self.weights[0] > _IMPROPER:
            hint = "give observation_variance, or a guess such as {estimate: 100, df: 1}"
            message = "the model fits the series exactly, so its variance cannot be learned"
            raise ProblemError(message, model.problem.place, hint)
        if not rule.error < _AGREEMENT:
            message = "the integral over the observation variance did not converge"
            raise ConvergenceError(message, model.problem.place, "give observation_variance")

    def _runs(self, new: Array, rule: Array) -> Array:
        """On a long series the posterior of V is narrow, while the filter stays smooth in log V.

        So once a rule's nodes lie close enough, runs at a few Chebyshev points serve them all,
        provided that the last coefficients show the series converged. On 100,000 steps that is
        three times quicker.
        """
        if not self._tried and np.ptp(ends := np.log(rule[[0, -1], 0])) <= _NARROW:
            self._tried, points = True, chebyshev.chebpts2(_POINTS)
            runs = super()._runs(np.exp(np.interp(points, [-1, 1], ends))[:, None], rule)
            series = np.tensordot(np.linalg.inv(chebyshev.chebvander(points, _POINTS - 1)), runs, 1)
            if np.abs(series[-2:, _LAST, 0]).sum() < _CONVERGED:
                self._interpolant = ends, series
        if self._interpolant:
            (low, high), series = self._interpolant
            if (np.abs(at := (2 * np.log(new[:, 0]) - low - high) / (high - low)) <= 1).all():
                return np.tensordot(chebyshev.chebvander(at, _POINTS - 1), series, 1)
        return super()._runs(new, rule)

    def past(self, first: int) -> PastSteps:
        with np.errstate(all="ignore"):
            mixed, improper, growing = self._prefixes(first)
            dfs = self._dfs[first:]
            infinite = improper[:, None] | (growing & (dfs <= 2)[:, None])
            variance = np.where(infinite, np.nan, mixed.within + mixed.between)
            constant = mixed.between <= (_CONSTANT * mixed.mean) ** 2
            mean = np.where(improper[:, None] & ~constant, np.nan, mixed.mean)
            # S_t is that of the inverse gamma on n_t degrees of freedom with this mean of log V.
            estimates = np.exp(mean[:, -1] + special().digamma(dfs / 2) - np.log(dfs / 2))
        normal = np.array(np.inf)
        forecasts = StudentArray(mean[:-1, -2], variance[:-1, -2], normal)
        states = StudentArray(mean[1:, :-2], variance[1:, :-2], normal)
        return PastSteps(forecasts, states, estimates[1:], dfs[1:])

    def _prefixes(self, first: int) -> tuple[_MixtureMoments, Array, Array]:
        """The mixtures given the first t observations, for each t from `first` on; which of them
        are improper; and which of their variances grow with V.

        Earlier posteriors of V are wider than the last and may lie elsewhere. So they have a rule
        of their own, whose step is halved until it resolves every one of them.
        """
        logs = np.log(self.learned[VARIANCE])
        centre = float(self.weights @ logs)
        wide = Bulk(_POSITIVE, centre, 2 * math.sqrt(self.weights @ (logs - centre) ** 2), 0)
        # The last steps alone are often spanned by the last posterior's own nodes.
        own = [(self._bulks[VARIANCE], self._rule.spans[VARIANCE], 2 * self._rule.step)]
        for bulk, span, first_step in [
            *own * (2 * first > self.model.count),
            (wide, wide.span(), _FIRST_STEP),
        ]:
            z = multiples(step := first_step, span)
            mixed = self._by_step(bulk, z, first)
            lowest, highest = self._by_step(bulk, z[:1], first), self._by_step(bulk, z[-1:], first)
            outer = np.exp(np.logaddexp(lowest.log_total, highest.log_total) - mixed.log_total)
            if outer.max() < _SPANNED:
                break
        improper = outer > _IMPROPER
        for _ in range(_HALVINGS):
            # The midpoints are a rule of the same step, so they should find the same totals.
            between = self._by_step(bulk, np.arange(z[0] + step / 2, z[-1], step), first)
            error = np.abs(between.log_total - mixed.log_total) - outer
            mixed, step = _merge([mixed, between]), step / 2
            if not (error[~improper] > _AGREEMENT).any():
                break
        return mixed, improper, grows_with(highest.within, bulk.axis(z[-1], 1.0)[0])

    def _by_step(self, bulk: Bulk, z: Array, first: int) -> _MixtureMoments:
        """Over the nodes `z`. Its columns are the components, the next forecast, and log V."""
        variances, log_weights = bulk.axis(z, 1.0)
        log_weights = log_weights + self._log_prior({VARIANCE: variances})

        def part(batch: slice) -> _MixtureMoments:
            _, found, logs = self._filter(variances[batch, None], first)
            at = first - (self.model.count - len(logs))
            logs = np.cumsum(np.vstack([log_weights[batch], logs]), axis=0)[at:]
            means, squares = np.zeros((2, *logs.shape, len(self.model.rows) + 2))
            means[1:, :, :-2], squares[1:, :, :-2] = self._components(found, at)
            means[:-1, :, -2], squares[:-1, :, -2] = found.forecast[at:], found.variance[at:]
            means[..., -1] = np.log(variances[batch])
            return _mix(logs, means, squares)

        return _merge(map(part, track(list(self.model.batches(len(z))), "Following each step")))


class LearnedEvolutionVariances(IntegratedSeries):
    """Evolution variances are learned, and perhaps V with them.

    Each past step is mixed by the last posterior, since those of the earlier steps would each need
    a rule of their own. `error` is the change in `log_marginal` since the rule of twice the step.
    """

    def __init__(self, model: StateSpace) -> None:
        super().__init__(model)
        with np.errstate(all="ignore"):
            bulks = self._find_bulks()
            agreement = _AGREEMENT_OF_TWO if len(bulks) < 3 else _AGREEMENT_OF_THREE
            rule = trapezoid_rule(self._log_density, bulks, agreement=agreement)
            grid, logs = log_terms(self._log_density, rule.axes)
        names, place = listing(bulks), model.problem.place
        if not rule.outer < _IMPROPER:
            hint = "give narrower priors, or more observations"
            raise ProblemError(f"the data leave {names} without bounds", place, hint)
        if not rule.error < _UNSETTLED:
            hint = "give narrower and smooth priors, or a number for one of them"
            raise ConvergenceError(f"the integral over {names} did not converge", place, hint)
        self.error, (values, weights, _) = rule.error, rule.nodes
        shares = weights * (1 + sum(x / (weights @ x) for x in values.values()))
        rising = np.argsort(shares)
        self._set_nodes(bulks, rule, np.sort(rising[np.cumsum(shares[rising]) > _LEFT_OUT]))
        # Far out in one variance, the nodes that were left out hold much of its marginal density.
        self._grid = grid, softmax(logs)

    def _find_bulks(self) -> dict[str, Bulk]:
        """From each variance's density given the others, in turn.

        `SinhQuadrature` scans each such density at hundreds of points, and a run of the filter is
        too dear for that.
        """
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
            nodes = trapezoid_rule(
                partial(given_others, name), own, agreement=_ROUGH_AGREEMENT
            ).nodes
            t = bulks[name].line.position(nodes.values[name])
            centre = float(nodes.weights @ t)
            width = min(2 * math.sqrt(nodes.weights @ (t - centre) ** 2), _FIRST_WIDTH)
            bulks[name] = bulks[name]._replace(centre=centre, width=width)
        return bulks

    def past(self, first: int) -> PastSteps:
        def figures(_: System, found: Filtered, at: int) -> Iterable[Array]:
            forecasts = found.forecast[at:], found.variance[at:]
            return map(np.dstack, zip(forecasts, self._components(found, at), strict=True))

        _, mean, within, between = self._averaged(figures, first, slice(None))
        variance = within + between
        forecasts = StudentArray(mean[:, 0], variance[:, 0], _NORMAL[0])
        return PastSteps(forecasts, StudentArray(mean[:, 1:], variance[:, 1:], _NORMAL))
