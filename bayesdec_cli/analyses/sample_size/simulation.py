"""Preposterior analysis by simulation with regression, where no grid will do.

Draw the unknowns theta, and for each draw an outcome x of the samples. Regressing each action's
loss L(a, theta) on x estimates its posterior mean, and the rule d(x) takes the least. Then

    EVSI = min over a of E L(a, theta) - E L(d(x), theta)

(Strong, Oakley, Brennan and Breeze, 2015). For an estimate, the actions are candidates about the
regression of the estimand on x. The rule is judged on draws that it was not fitted to, so the
figure is the worth of a real rule, and a misfit lowers it only to second order. Draws are added
until the error is `ACCURACY` of the EVSI or of an estimate's loss, or the largest lattice is used.

The draws are by randomised quasi-Monte Carlo: independent shifts of one rank-1 lattice rule
(Cranley and Patterson, 1976). Each shift is a replicate, and their scatter gives a standard error.
A point becomes a draw by inversion where quantiles are quick, and otherwise by importance sampling.
Where no proposal is efficient, the posterior's own draws are used.

Two shared methods do not serve here. `numerics.halton` leaves errors up to several times as large.
The regression in `analyses.information` is for many inputs and equally likely draws: it adds up
splines of one input each. On these draws it lost up to 16% of the EVSI; and even when weighted, 55%
where the choice turns on a band in two outcomes. `numerics.splines` fits a whole surface instead.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.analyses.sample_size.experiment import SamplingProblem, weights_under_test
from bayesdec_cli.analyses.sample_size.grid import (
    WeightedStates,
    normal_cdf,
    outcome_of,
    possible_states,
)
from bayesdec_cli.analyses.sample_size.preposterior import (
    BayesRisk,
    DecisionRegions,
    FixedPlan,
    OneSample,
    risk_when_known,
)
from bayesdec_cli.analyses.sample_size.terminal_loss import LOSS_NOISE, vertex
from bayesdec_cli.analyses.samples import Averager
from bayesdec_cli.core.arrays import Array, Values, distinct, softmax
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Gamma
from bayesdec_cli.inference.parametric.density import JointDensity
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE
from bayesdec_cli.inference.parametric.posterior import ParametricPosterior
from bayesdec_cli.inference.posterior import resampled
from bayesdec_cli.inference.problem import ESTIMATE, NEXT
from bayesdec_cli.numerics.roots import find_peak
from bayesdec_cli.numerics.splines import best_fit, cross_fitted
from bayesdec_cli.numerics.transforms import Unconstrain
from bayesdec_cli.policy.choice import pick

REPLICATES = 8
# Points in a replicate: primes, for the lattice, each about four times the one before.
POINTS = (2_039, 8_191, 32_749, 131_071)

# Scores are logistic with this scale and weighted to be normal. The heavier tails reach rare
# events, and the weights vanish at the faces of the unit cube, as a lattice rule needs.
_SCALE = 0.7
# Points keep this far from the faces, so that their scores are finite.
_INSIDE = 1e-15
# Candidates for a lattice tie by symmetry, if their errors agree to this share of the range.
_TIED = 1e-9
# Quantile functions are slow, so they are interpolated between these scores, to about 1e-5.
_TABULATED = np.linspace(-7.0, 7.0, 2_001)
# Importance sampling gives way to plain draws where its effective share of the points is less.
_LEAST_EFFICIENCY = 0.1
_PILOT_DRAWS = 4_000
# Counts whose quantiles are slow, and whose tails are no heavier than a logistic's.
_COUNTS = ("binomial", "poisson", "negative_binomial")
# Densities whose quantiles are slow. Their logs or logits have tails that a logistic covers, with
# weights of finite variance, while their spread is at most this.
_SLOW, _WIDEST = ("beta", "gamma"), 1.2

# From logistic scores [unknown, point] to the unknowns and their log importance weights.
_Proposal: TypeAlias = Callable[[Array], tuple[dict[str, Array], Array]]

# Simulation aims at an error of this share of the EVSI, or of an estimate's loss.
ACCURACY = 0.005
# An EVSI below this share of the EVPI is found no more closely than one of that size.
_SLIGHT = 0.02
# A stated error is this many standard errors, which eight replicates exceed once in fifty times.
_COVERAGE = 3.0
# Candidate estimates, in mean absolute residuals from the regression: about two sd either way.
_STEPS = np.linspace(-2.4, 2.4, 13)
# The fitted residual is held above this share of its mean, since a spline may pass through 0.
_LEAST_SPREAD = 0.02
# The bias that a loss favours is found from so many draws; the candidates make up the rest.
_SHIFT_DRAWS = 2_000
# Other draws may agree by luck. Twice the largest change in three covers an error 19 times in 20.
_REDRAWS, _MARGIN = 3, 2.0
_UNSEEN = {SIZE: 0.0, OUTCOME: 0.0}

# From ever finer splines: each draw's choice, and the expected loss that was fitted for it.
_Rules: TypeAlias = Iterator[tuple[Array, Array]]


@cache
def _generator(points: int, dimensions: int) -> Array:
    """A rank-1 lattice rule, built component by component (Nuyens and Cools, 2006).

    Over the powers of a primitive root, the worst-case errors of all candidates are a convolution.
    """
    for root in range(2, points):
        powers = np.ones(1, dtype=np.int64)
        while len(powers) < points - 1:
            powers = np.append(powers, powers * pow(root, len(powers), points) % points)
        powers = powers[: points - 1]
        if (powers == 1).sum() == 1:
            break
    u = powers / points
    kernel = 2 * np.pi**2 * (u * u - u + 1 / 6)
    spectrum, weights, chosen = np.fft.rfft(kernel), np.ones(points - 1), []
    for _ in range(dimensions):
        errors = np.fft.irfft(spectrum * np.fft.rfft(weights).conj(), points - 1)
        at = int(np.argmax(errors <= errors.min() + _TIED * np.ptp(errors)))
        chosen.append(powers[at])
        weights *= 1 + np.roll(kernel, -at) / max(dimensions, 4)
    return np.array(chosen)


def _scores(points: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Logistic scores as [dimension, point], one replicate after another."""
    lattice = _generator(points, dimensions)[:, None, None] * np.arange(points) % points / points
    u = (lattice + rng.random((dimensions, REPLICATES, 1))) % 1
    u = np.clip(u, _INSIDE, 1 - _INSIDE).reshape(dimensions, -1)
    return np.asarray(_SCALE * np.log(u / (1 - u)))


def _log_logistic(z: Array) -> Array:
    """The log density of the scores, up to a constant."""
    t = np.abs(z) / _SCALE
    return np.asarray(-t - 2 * np.log1p(np.exp(-t)))


def _to_normal(z: Array) -> Array:
    """The log weights that make logistic scores normal, up to a constant."""
    return np.asarray(-z * z / 2 - _log_logistic(z))


def draw_from(law: Distribution, z: Array) -> tuple[Array, Array]:
    """A value of `law` in each state, from its logistic score `z`, and its log importance weight.

    It is the quantile at that score where quantiles are quick, and otherwise a proposal.
    """
    if law.name in _COUNTS:
        # A rounded logistic. The quarter gives a rare count its share of the points.
        spread = np.sqrt(law.sd**2 + 1 / 4)
        x = np.round(law.mean + spread * z)
        near, far = ((np.abs(x - law.mean) + side) / (_SCALE * spread) for side in (-0.5, 0.5))
        proposed = 1 / (1 + np.exp(near)) - 1 / (1 + np.exp(far))
        return np.clip(x, *law.support), law.logpdf(x) - np.log(proposed)
    if law.name in _SLOW and law.batch_shape:
        # A logistic in the log or the logit, unless the law's tails there are heavier.
        line = Unconstrain(*map(float, law.support))
        spread = law.sd / np.exp(line.log_jacobian(law.mean))
        if np.nanmax(spread) <= _WIDEST:
            x = line.value(line.position(law.mean) + spread * z)
            return x, law.logpdf(x) + line.log_jacobian(x) + np.log(spread) - _log_logistic(z)
    if law.name in _SLOW and not law.batch_shape:
        return np.interp(z, _TABULATED, law.at_score(_TABULATED)[0]), _to_normal(z)
    return law.at_score(np.clip(z, _TABULATED[0], _TABULATED[-1]))[0], _to_normal(z)


def _from_marginal(posterior: ParametricPosterior, name: str) -> _Proposal:
    """By inversion, for an unknown that depends on no other."""
    marginal = posterior.marginal(name)
    table = None if marginal.discrete else marginal.quantile(normal_cdf(_TABULATED))

    def propose(z: Array) -> tuple[dict[str, Array], Array]:
        inside = np.clip(z[0], _TABULATED[0], _TABULATED[-1])
        x = (
            marginal.quantile(normal_cdf(inside))
            if table is None
            else np.interp(inside, _TABULATED, table)
        )
        return {name: x}, _to_normal(z[0])

    return propose


def _from_prior(part: JointDensity) -> _Proposal:
    """Each unknown from its prior, given those before it, weighted by the data in hand."""

    def propose(z: Array) -> tuple[dict[str, Array], Array]:
        values: dict[str, Array] = {}
        logs, stated = np.zeros((2, z.shape[1]))
        for (name, prior), scores in zip(part.priors.items(), z, strict=True):
            assert prior.formula is not None
            law = prior.formula.unchecked({**part.values, **values})
            x, weights = draw_from(law, scores)
            values[name] = x
            logs += np.where((x >= prior.low) & (x <= prior.high) & law.valid, weights, -np.inf)
            stated += law.logpdf(x)
        # At a pole of a prior both densities are infinite, and only the data weigh.
        ratio = part.log_density(values) - stated
        return values, logs + np.where(np.isfinite(stated), ratio, part.log_likelihood(values))

    return propose


def _from_normal(part: JointDensity, pilot: Values) -> _Proposal:
    """A normal with the moments of `pilot` draws, in coordinates that have no bounds."""
    # Within three standard deviations an unbounded coordinate stays nearly straight.
    lines = {
        name: Unconstrain(
            prior.low, prior.high, np.median(pilot[name]), 3 * float(np.std(pilot[name]))
        )
        for name, prior in part.priors.items()
    }
    positions = np.array([np.clip(lines[n].position(pilot[n]), *lines[n].limits()) for n in lines])
    variances, axes = np.linalg.eigh(np.cov(positions))
    root = axes * np.sqrt(np.maximum(variances, 0))

    def propose(z: Array) -> tuple[dict[str, Array], Array]:
        t = positions.mean(axis=1, keepdims=True) + root @ z
        values = {name: line.value(own) for (name, line), own in zip(lines.items(), t, strict=True)}
        jacobian = sum(line.log_jacobian(values[name]) for name, line in lines.items())
        return values, part.log_density(values) + jacobian - _log_logistic(z).sum(axis=0)

    return propose


def _weights_from_logs(logs: Array) -> Array:
    """Weights that add up to one. A point whose log weight is not a number is impossible."""
    return softmax(np.where(logs < np.inf, logs, -np.inf))


def reweighted(weights: Array, logs: Array) -> Array:
    """`weights` times exp(`logs`), adding up to one."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return _weights_from_logs(np.log(weights) + logs)


class SimulatedStates(NamedTuple):
    """Draws of the unknowns as `states`, one replicate after another, and `spare` scores for more.

    `effective` counts the independent draws behind them, where a Markov chain gave only so many.
    """

    states: WeightedStates
    spare: Array
    effective: float


class Simulator:
    """Draws from the `posterior` of `names`, with `spare` dimensions left over for outcomes."""

    def __init__(
        self, posterior: ParametricPosterior, names: Sequence[str], spare: int, seed: int
    ) -> None:
        self._posterior, self._spare, self._seed = posterior, spare, seed
        parts = [part for part in posterior.density.parts() if part.owners().keys() & set(names)]
        with np.errstate(all="ignore"):
            self._parts = [([*part.owners()], self._proposal(part)) for part in parts]

    def _proposal(self, part: JointDensity) -> _Proposal | None:
        """The most efficient for one independent part of the model, or None if none will do."""
        names, priors = [*part.owners()], part.priors.values()
        if len(names) == 1:
            return _from_marginal(self._posterior, names[0])
        if names != [*part.priors]:
            return None
        rng = np.random.default_rng(self._seed)
        proposals = [_from_prior(part)] if all(p.formula and p.proper for p in priors) else []
        if (part.samples or not proposals) and not any(prior.discrete for prior in priors):
            pilot = resampled(self._posterior.draws(names, _PILOT_DRAWS, rng), _PILOT_DRAWS, rng)
            proposals.append(_from_normal(part, pilot))
        z = _scores(POINTS[0], len(names), rng)
        best, most = None, _LEAST_EFFICIENCY
        for proposal in proposals:
            weights = _weights_from_logs(proposal(z)[1])
            if (efficiency := 1 / (weights @ weights) / len(weights)) > most:
                best, most = proposal, efficiency
        return best

    def draw(self, points: int) -> SimulatedStates:
        """`points` in each replicate."""
        rng, count = np.random.default_rng([self._seed, points]), REPLICATES * points
        z = _scores(points, sum(len(names) for names, _ in self._parts) + self._spare, rng)
        values: dict[str, Array] = {}
        logs, effective = np.zeros(count), np.inf
        for names, proposal in self._parts:
            own, z = z[: len(names)], z[len(names) :]
            if proposal is None:
                draws = self._posterior.draws(names, count, rng)
                values |= resampled(draws, count, rng)
                effective = min(effective, draws.effective or np.inf)
                continue
            with np.errstate(all="ignore"):
                found, weights = proposal(own)
            values |= found
            logs += weights
        weights = _weights_from_logs(logs)
        # An impossible draw keeps its place in the lattice, with values that are safe to evaluate.
        rows = np.where(weights > 0, np.arange(count), weights.argmax())
        return SimulatedStates(
            WeightedStates({n: x[rows] for n, x in values.items()}, weights), z, effective
        )


def simulator_of(experiment: SamplingProblem) -> Callable[[int], SimulatedStates]:
    """Draws of the unknowns, and of `next` if it is named, with a spare score for each outcome."""
    predicts, seed = NEXT in experiment.named, experiment.seed + experiment.check
    outcomes = sum(1 + bool(statistic.scatter) for statistic in experiment.statistics)
    simulator = Simulator(experiment.posterior, experiment.names, outcomes + predicts, seed)

    @cache
    def simulate(points: int) -> SimulatedStates:
        states, spare, effective = simulator.draw(points)
        if predicts:
            law = experiment.future.bind({**experiment.values, **states.values})
            future, logs = draw_from(law, spare[-1])
            states = WeightedStates(
                states.values | {NEXT: future}, reweighted(states.weights, logs)
            )
        weights = weights_under_test(experiment, states)
        return SimulatedStates(states._replace(weights=weights), spare, effective)

    return simulate


class _Draws(NamedTuple):
    """`outcomes` [sample, draw], the `weights` [draw], and all that is `known` in each draw.

    After the samples' outcomes comes log s^2, for each whose sd is unknown.
    """

    outcomes: Array
    weights: Array
    known: Values
    effective: float


class _Fitted(NamedTuple):
    """A fitted rule's risk and its error, and each action's probability and part of the risk.

    `rule` is one replicate's rising outcomes of the first sample, its choices and their losses.
    """

    risk: float
    error: float
    chances: Array
    parts: Array
    rule: tuple[Array, ...]


class SimulatedRisk(BayesRisk):
    """The Bayes risk of any samples. Every size uses the same draws, so the curve is smooth."""

    noisy = True

    def __init__(self, experiment: SamplingProblem) -> None:
        super().__init__()
        self.experiment, self.estimating = experiment, experiment.estimating
        self.simulate = simulator_of(experiment)
        # A curve in one outcome takes fewer draws than a surface in several.
        self._points = POINTS[len(experiment.samples) > 1 or experiment.scattered :]
        self._fit, self.fitted = cache(self._fit_with), cache(self._fit_accurately)

    def _risk(self, n: int, fine: bool) -> float:
        return self.fitted(n, fine).risk if n or self.estimating else self._now[1]

    def error(self, n: int) -> float:
        return self.fitted(n, True).error if n else 0.0

    def price(self, n: int) -> tuple[Array, Array]:
        """The probability that each action is taken in the end, and its part of the risk."""
        risk, _, chances, parts, _ = self.fitted(n, True)
        return chances, parts + chances * (risk - parts.sum())

    def informed_risk(self) -> float:
        return risk_when_known(self.experiment, self.simulate(POINTS[1]).states)

    @cached_property
    def _now(self) -> tuple[Array, float]:
        """The best action without a sample, and its expected loss."""
        actions, states = self.experiment.actions, self.simulate(POINTS[1]).states
        means = actions.features({**states.values, **_UNSEEN}) @ states.weights[:, None]
        choice, loss = actions.decide(means, {**self.experiment.values, **_UNSEEN})
        return choice, loss.item()

    def draws(self, n: int, points: int) -> _Draws:
        """With the outcomes of samples of `n`, and `points` in each replicate."""
        experiment = self.experiment
        (values, weights, *_), scores, effective = self.simulate(points)
        outcomes, logs = np.zeros((2, len(experiment.samples), len(weights)))
        for arm in range(len(outcomes) if n else 0):
            outcomes[arm], logs[arm] = draw_from(experiment.outcome(arm, values, n), scores[arm])
        for statistic in experiment.statistics if n > 1 else ():
            if statistic.scatter:
                # A variance is its mean times a gamma variable that is the same in every state.
                variance = outcome_of(statistic.scatter, {**experiment.values, **values}, n)
                ratio, more = draw_from(Gamma((n - 1) / 2, (n - 1) / 2), scores[len(outcomes)])
                outcomes = np.vstack([outcomes, np.log(variance.mean * ratio)])
                logs = np.vstack([logs, more])
        self.spend(100 * outcomes.size)
        known = {**values, SIZE: float(n), OUTCOME: outcomes[0]}
        return _Draws(outcomes, reweighted(weights, logs.sum(axis=0)), known, effective)

    def _fit_accurately(self, n: int, fine: bool) -> _Fitted:
        """If `fine`, draws are added until the error is a small share of the EVSI or the loss."""
        if not (fine and n):
            return self._fit(n, self._points[0])
        now = 0.0 if self.estimating else self._now[1]
        least = 0.0 if self.estimating else _SLIGHT * (now - self.informed_risk())
        for points in POINTS[1:]:
            found = self._fit(n, points)
            if found.error <= ACCURACY * max(abs(now - found.risk), least):
                break
        return found

    def _fit_with(self, n: int, points: int) -> _Fitted:
        draws = self.draws(n, points)
        if (estimate := self.experiment.problem.estimate) is None:
            return self._best_rule(self._action_rules(draws), draws)
        targets = self.experiment.evaluate(estimate.of, draws.known)
        # Where the estimand has few values, the best estimate may be one of them, or lie between.
        values = distinct(targets)
        discrete = len(values) < len(targets) // REPLICATES**2 and not self.experiment.quadratic
        families = [self._estimators(draws, targets, own) for own in [None] + [values] * discrete]
        return min((self._best_rule(rules, draws) for rules in families), key=lambda fit: fit.risk)

    def loss(self, choice: Array, known: Values) -> Array:
        """Of each draw's `choice`."""
        if self.estimating:
            return self.experiment.evaluate(self.experiment.losses[""], {**known, ESTIMATE: choice})
        return self.experiment.actions.loss(choice, known)

    def _action_rules(self, draws: _Draws) -> _Rules:
        actions, known = self.experiment.actions, {**self.experiment.values, **draws.known}
        features = actions.features(draws.known)
        centre = features @ draws.weights[:, None]
        for means in cross_fitted(draws.outcomes, features - centre, draws.weights, REPLICATES):
            yield actions.decide(means + centre, known)

    def _estimators(self, draws: _Draws, targets: Array, values: Array | None) -> _Rules:
        """The best of some candidates for each draw; with `values`, only those may be estimates.

        The candidates follow the posterior's centre and spread, so they resolve it however sharp
        the sample is. A parabola through the best three gives the estimate.
        """
        outcomes, weights, known, _ = draws
        quadratic = self.experiment.quadratic
        centre = best_fit(outcomes, targets, weights, REPLICATES)
        residuals = np.abs(targets - centre)
        spread = best_fit(outcomes, residuals, weights, REPLICATES)
        spread = np.maximum(spread, _LEAST_SPREAD * residuals @ weights)
        shift = (
            0.0
            if quadratic or values is not None
            else self._shift(draws, centre, 8 * np.ptp(targets))
        )

        def estimate_at(steps: Array) -> Array:
            if quadratic:
                return np.asarray(centre + spread * steps)
            # A loss need not be defined beyond the estimand's own range.
            inside = np.clip(centre + spread * steps, targets.min(), targets.max())
            if values is None:
                return np.asarray(inside + shift)
            return np.asarray(values[np.searchsorted((values[1:] + values[:-1]) / 2, inside)])

        steps = _STEPS[:: len(_STEPS) // 2] if quadratic else _STEPS
        tried = estimate_at(steps[:, None])
        losses = self.loss(tried, known)
        losses = np.where(np.isfinite(losses), losses, np.nanmax(losses[losses < np.inf]))
        for means in cross_fitted(outcomes, losses, weights, REPLICATES):
            best = means.argmin(axis=0)
            around = np.clip(best, 1, len(steps) - 2) + np.array([[-1], [0], [1]])
            step, least = vertex(steps[around], np.take_along_axis(means, around, axis=0))
            apart = np.diff(np.take_along_axis(tried, around, axis=0), axis=0).all(axis=0)
            sound = quadratic | (apart & (best == around[1]))
            yield (
                estimate_at(np.where(sound, step, steps[best])),
                np.where(sound, least, pick(best, means)),
            )

    def _shift(self, draws: _Draws, centre: Array, reach: float) -> float:
        """The constant that is best added to every estimate, as a loss may favour a biased one."""
        some = slice(_SHIFT_DRAWS)
        known = {name: np.ravel(x)[some] for name, x in draws.known.items()}

        def gain(shifts: Array) -> Array:
            losses = self.loss(centre[some] + shifts[:, None], known)
            # Of shifts that do equally well, the least is taken.
            return np.asarray(
                -losses @ draws.weights[some] * (1 + LOSS_NOISE * np.abs(shifts) / reach)
            )

        return float(find_peak(gain, -reach, reach, rounds=8))

    def _best_rule(self, rules: _Rules, draws: _Draws) -> _Fitted:
        """The rule that loses least on the draws that it was not fitted to."""
        outcomes, weights, known, effective = draws
        # What an action saves is far less noisy than what it loses; an estimate's loss is small.
        baseline, level = np.zeros(1), 0.0
        if not self.estimating:
            baseline, level = self.loss(self._now[0], {**known, **_UNSEEN}), self._now[1]
        judged = [(self.loss(choice, known), choice, fitted) for choice, fitted in rules]
        risks = np.nan_to_num(
            [losses @ weights for losses, *_ in judged], nan=np.inf, posinf=np.inf
        )
        losses, choice, fitted = judged[best := int(risks.argmin())]
        # Halving the intervals changes what bias or noise costs a rule at least fourfold, so a
        # third of the change to a neighbouring spline is about what the best one still loses.
        misfit = (risks[max(best - 1, 0) : best + 2].max() - risks[best]) / 3
        points = len(weights) // REPLICATES
        rising = np.argsort(outcomes[0, :points])[:: -(-points // POINTS[1])]
        rule = outcomes[0, rising], choice[rising], fitted[rising]
        taken = np.zeros(len(weights), dtype=int) if self.estimating else choice
        count = len(self.experiment.losses)
        chances, parts = (np.bincount(taken, w, count) for w in (weights, weights * losses))
        if self.experiment.by_tails and len(outcomes) == 1:
            # The rule's loss in a state is known exactly, which takes out the outcomes' noise.
            regions, weights = DecisionRegions.of(*rule[:2]), self.simulate(points).states.weights
            p = regions.chances(self.experiment.outcome(0, known, known[SIZE]), len(weights))
            losses = (p * self.loss(regions.actions[:, None], known)).sum(axis=0)
        excess = losses - baseline
        risk, error = Averager(weights=weights, batches=REPLICATES).estimate(excess)
        # Draws from a Markov chain repeat themselves across the replicates, which hides this part.
        error = math.sqrt(error**2 + (excess - risk) ** 2 @ weights / effective)
        return _Fitted(level + risk, _COVERAGE * error + float(misfit), chances, parts, rule)


class SampleOnDraws(OneSample):
    """One sample, with draws of the unknowns as its states, as a sequential plan needs."""

    def __init__(self, experiment: SamplingProblem) -> None:
        self.simulation = SimulatedRisk(experiment)
        states = possible_states(self.simulation.simulate(POINTS[0]).states)
        super().__init__(experiment, lambda _: states)

    def error(self, n: int) -> float:
        others = (SampleOnDraws(self.experiment.rechecked(turn)) for turn in range(_REDRAWS))
        return _MARGIN * max(self.change_to(other, n) for other in others)


class SimulatedSample(SampleOnDraws):
    """One sample of a fixed size, whose Bayes rule and risk come from the regression.

    A large sample would single out one of the states, and so seem to reveal every unknown. They
    serve only to price a rule that is given.
    """

    noisy = True

    def _risk(self, n: int, fine: bool) -> float:
        if self.estimating:
            return self.simulation.risk(n, fine)
        if not n:
            return super()._risk(0, fine)
        return self.risk(0) + self.simulation.risk(n, fine) - self.simulation.risk(0)

    def error(self, n: int) -> float:
        return self.simulation.error(n)

    def bayes(self, n: int, fine: bool = True, marks: Array | None = None) -> FixedPlan:
        if not (n or self.estimating):
            return super().bayes(n, fine, marks)
        x, choices, _ = self.simulation.fitted(n, fine).rule
        if self.estimating:
            return FixedPlan.through(n, x, choices, costly=True)
        return FixedPlan(n, DecisionRegions.of(x, choices))

    def decide(self, n: int, x: Array) -> tuple[Array, Array, Array]:
        if not self.estimating:
            return super().decide(n, x)
        at, choices, losses = self.simulation.fitted(n, True).rule
        return self.updater.logs(n, x), np.interp(x, at, choices), np.interp(x, at, losses)

    def price(
        self, plan: FixedPlan, fine: bool = True, values: Values | None = None
    ) -> tuple[Array, Array]:
        if not self.estimating:
            return super().price(plan, fine, values)
        outcomes, weights, known, _ = self.simulation.draws(plan.n, POINTS[1])
        return np.ones(1), self.simulation.loss(plan.choose(outcomes[0]), known)[None] @ weights
