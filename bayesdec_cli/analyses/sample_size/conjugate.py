"""Conjugate preposterior analysis: the Bayes risk of every size at once, in closed form.

In a conjugate pair the posterior mean is a line in the outcome x (Diaconis and Ylvisaker, 1979).
So an action whose loss is affine in the unknown has an expected loss a + b x, and the Bayes risk

    E min over actions of (a + b x)

is a sum, over the corners c of that lower envelope, of linear loss integrals E max(c - x, 0) under
the predictive distribution (Raiffa and Schlaifer, 1961, chapter 5). Each of those has a formula,
so the result is exact up to rounding.

The updates, predictives and integrals are those of `inference.parametric.pairs`. Two more cases
arise only in planning: a sample from a finite lot, and a normal mean whose sd is integrated out.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bayesdec_cli.analyses.sample_size.experiment import STUDENT, SamplingProblem
from bayesdec_cli.analyses.sample_size.grid import (
    CALL_WORK,
    OUTCOME_WORK,
    TINY,
    Posteriors,
    Updater,
    WeightedStates,
    sample_columns,
)
from bayesdec_cli.analyses.sample_size.preposterior import (
    OneSample,
    risk_when_known,
)
from bayesdec_cli.analyses.sample_size.terminal_loss import SAMPLE_NAMES
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, degree
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import StudentT
from bayesdec_cli.distributions.discrete import BetaBinomial
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE
from bayesdec_cli.inference.parametric.observations import Observations
from bayesdec_cli.inference.parametric.pairs import (
    conjugate_pair,
    partial_expectation,
)
from bayesdec_cli.inference.problem import ESTIMATE, NEXT
from bayesdec_cli.policy.choice import pick

T = TypeVar("T")

# The path through Pólya's urn takes a step for each trial, so it serves up to so many.
_MOST_TRIALS = 2_000_000
# Sizes that are evaluated at once.
_AT_ONCE = 200_000
# A cut is kept within this, so that its square does not overflow.
_FARTHEST = 1e100


class Preposterior(NamedTuple):
    """Of some sizes: the `predictive` distribution of x, and the posterior mean and sd after x."""

    predictive: Distribution
    moments: Callable[[Value], tuple[Value, Value]]


class ConjugateBeliefs:
    """The unknown `name` is `shift` plus `prior`; `statistic` is of a sample of any sizes `n`."""

    def __init__(
        self, name: str, prior: Distribution, statistic: Formula, values: Values, shift: float = 0.0
    ) -> None:
        self.name, self.prior, self.shift = name, prior, shift
        self.mean, self.sd = float(prior.mean) + shift, float(prior.sd)
        self._statistic, self._values = statistic, values

    def likelihood(self, n: Value) -> Distribution:
        """In a typical state. Sizes at which it makes no sense are refused."""
        typical = round(self.mean) if self.prior.discrete else self.mean
        return self._statistic.bind({**self._values, self.name: float(typical), SIZE: n})

    def sampled(self, n: Value) -> Preposterior:
        pair = self._required(conjugate_pair(self.name, self._statistic, {**self._values, SIZE: n}))

        def moments(x: Value) -> tuple[Value, Value]:
            after = self._required(pair.posterior(self.prior, Observations(1.0, x)))
            return after.mean, after.sd

        return Preposterior(self._required(pair.predictive(self.prior)), moments)

    def _required(self, found: T | None) -> T:
        if found is None:
            message = f"at some sizes, a sample from this says nothing of {self.name}"
            raise ProblemError(message, self._statistic.place, "lower 'max'")
        return found


class _LotBeliefs(ConjugateBeliefs):
    """The unknown counts successes in a lot, as a beta-binomial does."""

    def sampled(self, n: Value) -> Preposterior:
        drawn, (size, a, b) = self.likelihood(n).arguments[2], self.prior.arguments

        def moments(x: Value) -> tuple[Value, Value]:
            left = BetaBinomial(size - drawn, a + x, b + drawn - x)
            return self.shift + x + left.mean, left.sd

        return Preposterior(BetaBinomial(drawn, a, b), moments)


class _StudentBeliefs(ConjugateBeliefs):
    """The unknown is a normal mean whose sd has been integrated out, so it is Student's t."""

    def sampled(self, n: Value) -> Preposterior:
        df, _, scale, sd = (self._values[name] for name in STUDENT)
        noise = sd**2 / n
        total = scale**2 + noise

        def moments(x: Value) -> tuple[Value, Value]:
            weight, surprise = scale**2 / total, (x - self.mean) ** 2 / total
            variance = weight * noise * (df + surprise) / (df - 1)
            return self.mean + weight * (x - self.mean), np.sqrt(variance)

        return Preposterior(StudentT(df, self.mean, np.sqrt(total)), moments)


class ConjugateUpdater(Updater):
    """A posterior is two points with its mean and variance, which serves any quadratic."""

    conjugate = True

    def __init__(
        self,
        experiment: SamplingProblem,
        arm: int,
        beliefs: ConjugateBeliefs,
        spend: Callable[[int], None],
    ) -> None:
        # The states only show which outcomes are likely, so one coarse grid serves every size.
        statistic = experiment.statistics[arm].formula
        super().__init__(statistic, experiment.values, lambda _: experiment.grid(arm, 1), spend)
        self.beliefs = beliefs

    def breadth(self, n: int) -> int:
        return 2

    def update(self, n: Value, x: Array) -> Iterator[Posteriors]:
        beliefs, rows = self.beliefs, slice(None)
        self.spend((2 + OUTCOME_WORK) * len(x) + CALL_WORK)
        if np.any(n):
            predictive, moments = beliefs.sampled(n)
            (mean, sd), logs = moments(x), predictive.logpdf(x)
        else:
            mean, sd, logs = beliefs.mean + 0 * x, beliefs.sd, 0 * x
        points, weights = self.two_points(mean, sd)
        yield Posteriors(rows, logs, {beliefs.name: points, **sample_columns(n, x, rows)}, weights)

    def two_points(self, mean: Value, sd: Value) -> tuple[Array, Array]:
        """Two values with this mean and sd, and their weights, each as [..., 2]."""
        # `next` has a distribution only where a scale is positive.
        down = np.minimum(sd, mean / 2) if self.beliefs.prior.name == "inv_gamma" else sd
        up = sd**2 / np.maximum(down, TINY)
        share = np.where(down < up, up / np.maximum(up + down, TINY), 0.5) + 0 * mean
        return np.stack([mean - down, mean + up], -1), np.stack([share, 1 - share], -1)


class ConjugateSample(OneSample):
    """The Bayes risk by its formula, or else by a sum over outcomes with exact posteriors."""

    updater: ConjugateUpdater

    def __init__(self, experiment: SamplingProblem, beliefs: ConjugateBeliefs) -> None:
        super().__init__(experiment)
        self.updater = ConjugateUpdater(experiment, 0, beliefs, self.spend)
        self._beliefs = beliefs
        name, losses = beliefs.name, experiment.losses
        if self.estimating:
            quadratic = degree(losses[""].term, [name, NEXT, ESTIMATE]) == 2
            self._has_formula = quadratic and not experiment.named & SAMPLE_NAMES
        else:
            self._has_formula = all(degree(x.term, [name, OUTCOME]) <= 1 for x in losses.values())

    def has_closed_form(self, largest: float) -> bool:
        through_urn = self._beliefs.prior.name in ("beta", "beta_binomial") and not self.estimating
        if not (self._has_formula and through_urn):
            return self._has_formula
        ends = self._beliefs.sampled(np.array([1.0, max(largest, 1)])).predictive
        first, last = ends.arguments[0] + np.zeros(2)
        return bool(first <= last <= _MOST_TRIALS)

    def _risk(self, n: int, fine: bool) -> float:
        closed = n and self.has_closed_form(n)
        return float(self.risks(np.array([n]))[0]) if closed else super()._risk(n, fine)

    def risks(self, sizes: Array) -> Array:
        if not self.has_closed_form(sizes[-1]):
            return super().risks(sizes)
        if len(sizes) > _AT_ONCE:
            return np.concatenate([self.risks(half) for half in np.array_split(sizes, 2)])
        beliefs, n = self._beliefs, sizes.astype(float)
        beliefs.likelihood(n)
        self.spend(CALL_WORK + 30 * len(n))
        x, moments = beliefs.sampled(n)
        if self.estimating:
            # Beyond the loss that knowing the unknown leaves, the rest goes as its variance.
            explained = (moments(x.mean + x.sd)[0] - beliefs.mean) / beliefs.sd
            floor = self.informed_risk()
            return np.asarray(floor + (self.risk(0) - floor) * np.maximum(1 - explained**2, 0))

        def known(seen: Array) -> Values:
            return self.known(n, seen, {beliefs.name: moments(seen)[0]})

        return mean_of_least(self.experiment.actions.amounts, known, x, len(n))

    def informed_risk(self) -> float:
        beliefs, experiment = self._beliefs, self.experiment
        if not self._has_formula:
            return super().informed_risk()
        if self.estimating:
            points, weights = self.updater.two_points(beliefs.mean, beliefs.sd)
            return risk_when_known(experiment, WeightedStates({beliefs.name: points}, weights))

        def known(state: Array) -> Values:
            return {**experiment.values, beliefs.name: beliefs.shift + state}

        return mean_of_least(experiment.actions.amounts, known, beliefs.prior, 1).item()

    def error(self, n: int) -> float:
        if self.has_closed_form(n):
            return 0.0
        return self.change_to(ConjugateSample(self.experiment.rechecked(), self._beliefs), n)


def conjugate_beliefs(experiment: SamplingProblem, arm: int) -> ConjugateBeliefs | None:
    """Those of a sample's unknown, if the losses need only its mean and variance."""
    problem, values, name = experiment.problem, experiment.values, experiment.groups[arm][0]
    curved = any(degree(loss.term, [name, NEXT]) > 2 for loss in experiment.losses.values())
    if curved or problem.test or not experiment.by_means:
        return None
    belief, statistic = experiment.posterior.marginal(name), experiment.statistics[arm].formula
    if experiment.student:
        return _StudentBeliefs(name, belief, statistic, values) if np.isfinite(belief.sd) else None
    # Quadrature falls short in this one's tail; these families keep a quadratic one in it.
    if NEXT in experiment.named and not (
        experiment.estimating
        and belief.name == "inv_gamma"
        and experiment.future.family.name in ("exponential", "gamma", "normal")
    ):
        return None
    if statistic.family.name != "hypergeometric":
        return _paired(name, belief, statistic, values) if belief.closed_form else None
    if not ((stated := problem.model.prior.get(name)) and stated.names <= values.keys()):
        return None
    taken = experiment.taken(experiment.samples[arm])
    return _lot(name, stated.bind(values), taken, statistic, values)


def _paired(
    name: str, belief: Distribution, statistic: Formula, values: Values
) -> ConjugateBeliefs | None:
    """Where `belief` is conjugate to the `statistic`, and both have a finite variance."""
    pair = conjugate_pair(name, statistic, {**values, SIZE: 1.0})
    prior = pair.conjugate_form(belief) if pair else None
    outcome = pair.predictive(prior) if pair and prior else None
    if prior and outcome and outcome.name != "lomax" and np.isfinite(prior.sd):
        return ConjugateBeliefs(name, prior, statistic, values)
    return None


def _lot(
    name: str, prior: Any, taken: tuple[float, float], statistic: Formula, values: Values
) -> ConjugateBeliefs | None:
    """`prior` is from before an earlier sample, of which `taken` is the size and the outcome."""
    if prior.name == "discrete_uniform" and prior.low == 0:
        prior = BetaBinomial(prior.high, 1, 1)
    if not isinstance(prior, BetaBinomial):
        return None
    drawn, found = taken
    left = BetaBinomial(prior.n - drawn, prior.a + found, prior.b + drawn - found)
    # Two sizes tell arguments that are the same at every size.
    at = {**values, SIZE: np.array([[1.0], [7.0]]), name: found + np.arange(3.0)}
    population, successes, _ = statistic.unchecked(at).arguments
    fits = np.all(population == left.n) and np.all(successes == np.arange(3))
    return _LotBeliefs(name, left, statistic, values, found) if fits else None


def mean_of_least(
    losses: Sequence[Expression], known: Callable[[Array], Values], x: Distribution, count: int
) -> Array:
    """The mean of the least of `losses`, which are lines in x once `known(x)` is put in.

    It is the least at the mean of x, less what each corner of the lower envelope gains.
    `x` is a batch of `count` distributions.
    """
    # The lines are measured in standard deviations of x from its mean.
    unit = np.where(x.sd > 0, x.sd, 1.0)
    ends = x.mean + np.array([[0.0], [1.0]]) * unit + np.zeros(count)
    values = known(ends)
    lines = np.array([np.broadcast_to(loss(values), ends.shape) for loss in losses])
    levels, slopes = lines[:, 0], lines[:, 1] - lines[:, 0]
    risks, slope = levels.min(axis=0), slopes.max(axis=0)
    level = np.where(slopes == slope, levels, np.inf).min(axis=0)
    for _ in losses[1:]:
        with np.errstate(all="ignore"):
            meets = np.where(slopes < slope, (levels - level) / (slope - slopes), np.inf)
        corner, following = meets.min(axis=0), meets.argmin(axis=0)
        if not (turns := np.isfinite(corner)).any():
            break
        corner, bend = np.where(turns, corner, 0), turns * (slope - pick(following, slopes))
        chance, short = _below(x, ends[0] + corner * unit)
        risks = risks - bend * (corner * (chance - (corner > 0)) + short / unit)
        level = np.where(turns, pick(following, levels), level)
        slope = np.where(turns, pick(following, slopes), slope)
    return np.asarray(risks)


def _below(x: Distribution, cut: Array) -> tuple[Array, Array]:
    """P(x <= cut), and the mean of (E[x] - x) times that event."""
    cut = np.clip(np.floor(cut) if x.discrete else cut, -_FARTHEST, _FARTHEST)
    chance = _through_urn(x, cut) if isinstance(x, BetaBinomial) else x.cdf(cut)
    return chance, partial_expectation(x, cut)


def _through_urn(x: BetaBinomial, cut: Array) -> Array:
    """The cdf for rising numbers of trials, along one path through Pólya's urn."""
    a, b, count = x.a, x.b, len(cut)
    trials = x.n + np.zeros(count)
    cut = np.clip(cut, -1, trials)
    before = np.append(-1, cut[:-1])

    def mass(size: Value, at: Value) -> Array:
        return BetaBinomial(size, a, b).pdf(at)

    # One more trial carries some probability over the cut.
    passed = np.arange(trials[0], trials[-1])
    at = np.repeat(np.arange(count), np.diff(trials, prepend=trials[0]).astype(int))
    carried = mass(passed, before[at]) * (a + before[at]) / (a + b + passed)
    change = -np.bincount(at, carried, count).astype(float)
    # Then the cut moves.
    steps = np.abs(cut - before).astype(int)
    at = np.repeat(np.arange(count), steps)
    over = np.minimum(cut, before)[at] + 1 + np.arange(len(at)) - (np.cumsum(steps) - steps)[at]
    change += np.sign(cut - before) * np.bincount(at, mass(trials[at], over), count)
    return np.where(cut < 0, 0.0, np.where(cut < trials, np.cumsum(change), 1.0))
