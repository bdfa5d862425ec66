"""Preposterior analysis by simulation with regression, where no grid will do.

Draw the unknowns theta, and for each draw an outcome x of the samples. Regressing each action's
loss L(a, theta) on x estimates its posterior mean, and the rule d(x) takes the least. Then

    EVSI = min over a of E L(a, theta) - E L(d(x), theta)

(Strong, Oakley, Brennan and Breeze, 2015). For an estimate, the actions are candidates about the
regression of the estimand on x. The rule is judged on draws that it was not fitted to, so the
figure is the worth of a real rule, and a misfit lowers it only to second order. Draws are added
until the error is `ACCURACY` of what is at stake.
"""

import math
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.analyses.sample_size.draws import (
    POINTS,
    REPLICATES,
    draw_from,
    reweighted,
    simulator_of,
)
from bayesdec_cli.analyses.sample_size.experiment import SamplingProblem
from bayesdec_cli.analyses.sample_size.grid import normalised, outcome_of
from bayesdec_cli.analyses.sample_size.preposterior import (
    BayesRisk,
    DecisionRegions,
    FixedPlan,
    OneSample,
    risk_when_known,
)
from bayesdec_cli.analyses.sample_size.terminal_loss import NOISE, vertex
from bayesdec_cli.analyses.samples import Averager
from bayesdec_cli.core.arrays import Array, Values, distinct
from bayesdec_cli.distributions.continuous import Gamma
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE
from bayesdec_cli.inference.problem import ESTIMATE
from bayesdec_cli.numerics.roots import find_peak
from bayesdec_cli.numerics.splines import best_fit, cross_fitted
from bayesdec_cli.policy.choice import pick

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
        """If `fine`, draws are added until the error is a small share of what is at stake."""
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
            return np.asarray(-losses @ draws.weights[some] * (1 + NOISE * np.abs(shifts) / reach))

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
        states = normalised(self.simulation.simulate(POINTS[0]).states)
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
