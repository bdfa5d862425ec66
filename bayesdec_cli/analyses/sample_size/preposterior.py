"""Preposterior analysis: the Bayes risk of deciding after a sample of a given size.

    r(n) = E over x of  min over a of  E[L(a, theta) | x],        EVSI(n) = r(0) - r(n)

(Raiffa and Schlaifer, 1961, chapter 4; Berger, 1985, section 7.2). A `BayesRisk` gives r(n) and its
numerical error, by one of three routes:

- a closed form, exact, for a conjugate pair under an affine or a quadratic loss;
- a grid, for one unknown or for independent arms, whose error is the change under a second grid;
- simulation with regression, for tied unknowns, to `ACCURACY` and with its standard error.

`OneSample` also gives the Bayes rule itself, and prices any other. `ImproperPrior` is for an
estimate whose loss is the same whatever x is, so that x needs no distribution.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.sample_size.conjugate import mean_of_least
from bayesdec_cli.analyses.sample_size.experiment import (
    Experiment,
    posterior_after,
    simulate,
    stand_in,
)
from bayesdec_cli.analyses.sample_size.grid import (
    Outcomes,
    centre_and_spread,
    project,
    ranked,
    shares,
)
from bayesdec_cli.analyses.sample_size.simulation import (
    COVERAGE,
    POINTS,
    cross_fitted,
    draw_from,
    mean_and_error,
    reweighted,
)
from bayesdec_cli.analyses.sample_size.terminal_loss import (
    SEEN,
    EstimationLoss,
    TerminalLoss,
    best_of,
)
from bayesdec_cli.core.arrays import Array, Value, Values, between, distinct
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.expression import degree, first_where
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import QUARTILES, Distribution
from bayesdec_cli.inference.estimates import best_estimate
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE, Parametric, Rule
from bayesdec_cli.inference.parametric.posterior import infer
from bayesdec_cli.inference.problem import ESTIMATE, NEXT
from bayesdec_cli.inference.solve import acting_now

# Each round of the search for a change of action cuts its bracket into this many parts.
_SECTIONS = 12
# A user's rule is tried at so many counts, or so many values of a measurement.
_SCANNED_COUNTS, _SCANNED_VALUES = 100_000, 2_000

# Cells of outcomes by states: for one of many sizes, and for the size that is reported.
_ROUGH, _FINE = 200_000, 4_000_000
# The path through Pólya's urn takes a step for each trial.
CLOSED_SIZES = 2_000_000
_AT_ONCE = 200_000
# Up to this many outcomes, a sum over them is quicker than finding the decision regions.
_FEW_OUTCOMES = 150
# A prior is heavy-tailed if its grid is this many times as wide as its quartiles.
_HEAVY = 1e3
# A posterior is unresolved if one state has more weight than this: for its variance, or otherwise.
_LUMP_FOR_MEANS, _LUMP = 0.4, 0.1
# Bins serve while this share of the draws, some thousands, is within a standard error of another.
_LEAST_ALIKE = 0.03
# Other draws may agree by luck. Twice the largest change in three covers an error 19 times in 20.
_REDRAWS, _MARGIN = 3, 2.0

JOINT = Limit("joint outcomes of several samples, times options", 60_000_000)
TIED = Limit("samples that share unknowns, or whose amounts do not add up", 5)
# Simulation aims at an error of this share of the EVSI.
ACCURACY = 0.005
# An EVSI below this share of the EVPI is found no more closely than one of that size.
_SLIGHT = 0.02
_UNSEEN = {SIZE: 0.0, OUTCOME: 0.0}

# Outcomes of an arm that are less likely than this are left out.
_NEGLIGIBLE = 1e-18
# Without a prior, the losses after these outcomes must agree to the quadrature's error.
_SAME_LOSS = 1e-5
EXAMPLE_OUTCOMES = (1.0, 2.0, 10.0)


@dataclass(frozen=True, eq=False)
class DecisionRegions:
    """Region `k` takes `actions[k]` for outcomes above `cuts[k - 1]`, up to `cuts[k]`."""

    cuts: Array
    actions: Array

    @classmethod
    def of(cls, cuts: Array, actions: Array) -> "DecisionRegions":
        """From an action for each outcome, and the `cuts` between neighbours."""
        at = np.flatnonzero(actions[1:] != actions[:-1])
        return cls(cuts[at], actions[np.append(at, -1)])

    def spans(self, support: tuple[Value, Value], discrete: bool) -> list[list[float | None]]:
        """Each region's ends; `support` holds the least and the greatest outcomes by state."""
        lows = [np.min(support[0]), *(self.cuts + discrete)]
        highs = [*self.cuts, np.max(support[1])]
        kind = int if discrete else float
        return [
            [kind(end) if np.isfinite(end) else None for end in pair]
            for pair in zip(lows, highs, strict=True)
        ]

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.actions[np.searchsorted(self.cuts, x)])

    def chances(self, outcome: Distribution, states: int) -> Array:
        """The probability of each region, as [region, state]."""
        below = outcome.cdf(self.cuts[:, None]) + np.zeros(states)
        # The last region is taken from its own tail, which keeps the digits of a small chance.
        last = outcome.sf(np.append(-np.inf, self.cuts)[-1]) + np.zeros(states)
        return np.maximum(np.vstack([np.diff(below, axis=0, prepend=0), last]), 0)


class FixedPlan(NamedTuple):
    """A sample of `n`, after which `choose` gives an estimate, or is the `DecisionRegions`.

    A `costly` estimate takes a quadrature, so it is found at some outcomes and interpolated.
    """

    n: int
    choose: Callable[[Array], Array]
    costly: bool = False


def regions_of(
    choose: Callable[[Array], Array], x: Array, discrete: bool, rounds: int
) -> DecisionRegions:
    """Scan the rising `x`, then narrow down each change of action."""
    chosen = choose(x)
    shares = np.arange(1, _SECTIONS) / _SECTIONS
    for _ in range(40 if discrete else rounds):
        at = np.flatnonzero((chosen[1:] != chosen[:-1]) & (np.diff(x) > discrete))
        if not len(at):
            break
        inner = (x[at, None] + np.diff(x)[at, None] * shares).ravel()
        inner = distinct(np.floor(inner)) if discrete else inner
        x, chosen = np.append(x, inner), np.append(chosen, choose(inner))
        order = np.argsort(x, kind="stable")
        x, chosen = x[order], chosen[order]
    return DecisionRegions.of(x if discrete else (x[:-1] + x[1:]) / 2, chosen)


def plan_of(
    rule: Rule, n: int, actions: Sequence[str], values: Values, marks: Array, discrete: bool
) -> FixedPlan:
    """A rule of the user's own, whose outcomes lie about `marks`."""

    def known(x: Array) -> Values:
        return {**values, SIZE: float(n), OUTCOME: x}

    if (estimate := rule.estimate) is not None:
        return FixedPlan(n, lambda x: estimate(known(x)) + np.zeros(np.shape(x)))

    def choose(x: Array) -> Array:
        chosen = np.full(len(x), -1)
        for action, condition in reversed(list(rule.choose.items())):
            holds = True if condition is None else condition(known(x)) != 0
            chosen = np.where(holds, actions.index(action), chosen)
        if (chosen < 0).any():
            message = f"rule '{rule.name}' has no action when x = {first_where(chosen < 0, x):.7g}"
            raise ProblemError(message, rule.place, "write 'rest' for one of its actions")
        return chosen

    count = int(min(_SCANNED_COUNTS, np.ptp(marks) + 1)) if discrete else _SCANNED_VALUES
    x = np.append(np.linspace(marks[0], marks[-1], count), marks)
    return FixedPlan(n, regions_of(choose, distinct(np.round(x) if discrete else x), discrete, 14))


class BayesRisk(ABC):
    """The Bayes risk of each size, without its cost.

    `work` counts the numbers that were evaluated. The search for the best size budgets by it, and
    not by the clock, so that its answer is the same on every machine.
    """

    # Whether the risks are simulated, so that sizes close together cannot be told apart.
    noisy = False
    # Whether the curve of risks has teeth, as where an action turns on a count.
    jagged = False

    def __init__(self) -> None:
        self.work = 0
        self._known = cache(self._risk)

    def risk(self, n: int, fine: bool = False) -> float:
        """A rough figure serves to compare sizes; a `fine` one is for the size that is reported."""
        return self._known(n, fine)

    def spend(self, cells: int) -> None:
        self.work += cells

    @abstractmethod
    def _risk(self, n: int, fine: bool) -> float: ...

    def error(self, n: int) -> float:
        """The numerical error in what a sample of `n` saves, or in the loss of its estimate."""
        return 0.0

    def change_to(self, other: "BayesRisk", n: int, estimating: bool) -> float:
        """How far that figure moves under an `other` approximation."""
        now = 0.0 if estimating else other.risk(0) - self.risk(0)
        return abs(other.risk(n, fine=True) - self.risk(n, fine=True) - now)

    def closed(self, largest: float) -> bool:
        """Whether `risks` is a formula for the sizes up to `largest`."""
        return False

    def risks(self, sizes: Array) -> Array:
        return np.array([self.risk(n) for n in track(sizes.tolist(), "Trying sizes")])

    def informed_risk(self) -> float:
        """At most the risk with perfect information, which is neared as 1 / sqrt(n) or faster."""
        return 2 * self.risk(4 * 10**6) - self.risk(10**6)


class _Run(NamedTuple):
    """What one set of draws gives: the risk, its error, and each action's probability and part.

    `rule` is one replicate's rising outcomes of the first sample, and its choices at them.
    """

    risk: float
    error: float
    chances: Array
    parts: Array
    rule: tuple[Array, Array]


class SimulatedSamples(BayesRisk):
    """Regression on simulated outcomes. Every size uses the same draws, so the curve is smooth."""

    noisy = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self.experiment, self._terminal = experiment, experiment.terminal_loss(1)
        self._draws = cache(partial(simulate, experiment))
        self._run, self._settled = cache(self._simulate), cache(self._refine)
        states = self._draws(POINTS[1]).states
        known = {**experiment.values, **_UNSEEN}
        features = self._terminal.features({**states.values, **_UNSEEN})
        self._informed = float(self._terminal.least(features, known) @ states.weights)
        choice, loss = self._terminal.decide(features @ states.weights[:, None], known)
        self._choice_now, self._now = choice, loss.item()

    def _risk(self, n: int, fine: bool) -> float:
        return (self._settled(n) if fine else self._run(n, POINTS[1])).risk if n else self._now

    def price(self, n: int) -> tuple[Array, Array]:
        """The probability that each action is taken in the end, and its part of the risk."""
        risk, _, chances, parts, _ = self._settled(n)
        return chances, parts + chances * (risk - parts.sum())

    def rule(self, n: int) -> Callable[[Array], Array]:
        """The choice that was fitted for each outcome, where there is one sample."""
        x, choices = self._settled(n).rule
        if self.experiment.estimating:
            return lambda seen: np.asarray(np.interp(seen, x, choices))
        return DecisionRegions.of(x[:-1], choices)

    def informed_risk(self) -> float:
        return self._informed

    def error(self, n: int) -> float:
        return self._settled(n).error if n else 0.0

    def _refine(self, n: int) -> _Run:
        """More draws are taken until the error is a small enough share of what is at stake."""
        for points in POINTS[1:]:
            run = self._run(n, points)
            evsi = max(self._now - run.risk, _SLIGHT * (self._now - self._informed))
            stake = run.risk if self.experiment.estimating else evsi
            if run.error <= ACCURACY * abs(stake):
                break
        return run

    def _simulate(self, n: int, points: int) -> _Run:
        experiment, terminal = self.experiment, self._terminal
        (values, weights, *_), scores, effective = self._draws(points)
        arms = range(len(experiment.samples))
        drawn = [draw_from(experiment.outcome(arm, values, n), scores[arm]) for arm in arms]
        weights = reweighted(weights, np.sum([logs for _, logs in drawn], axis=0))
        self.spend(30 * len(weights) * len(drawn))
        outcomes = np.array([x for x, _ in drawn])
        seen = {SIZE: float(n), OUTCOME: outcomes[0]}
        features = terminal.features(known := {**values, **seen})
        # What a choice saves is far less noisy than what it loses; an estimate's loss is small.
        baseline, level = np.zeros(1), 0.0
        if not experiment.estimating:
            baseline, level = terminal.loss(self._choice_now, {**values, **_UNSEEN}), self._now
        centre = features @ weights[:, None]
        rules = []
        for means in cross_fitted(outcomes, features - centre, weights):
            choice = terminal.decide(means + centre, {**experiment.values, **seen})[0]
            losses = terminal.loss(choice, known)
            rules.append((*mean_and_error(losses - baseline, weights, effective), choice, losses))
        risks = np.array([risk for risk, *_ in rules])
        best = int(risks.argmin())
        risk, error, choice, losses = rules[best]
        # Halving the intervals changes what bias or noise costs a rule at least fourfold, so a
        # third of the change to a neighbouring spline is about what the best one still loses.
        misfit = (risks[max(best - 1, 0) : best + 2].max() - risk) / 3
        taken = np.zeros(len(weights), dtype=int) if experiment.estimating else choice
        chances, parts = (
            np.bincount(taken, w, len(experiment.losses)) for w in (weights, weights * losses)
        )
        rising = np.argsort(outcomes[0, :points])[:: -(-points // POINTS[1])]
        rule = outcomes[0, rising], choice[rising]
        return _Run(level + risk, COVERAGE * error + float(misfit), chances, parts, rule)


class OneSample(BayesRisk):
    """A sum over the outcomes of one sample, or the closed form where there is one."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self.experiment = experiment
        self.updater = experiment.updater(self.spend)
        self.estimating = experiment.estimating
        self.discrete = self.updater.statistic.discrete
        self.jagged = self.discrete and not self.estimating
        self._features = cache(lambda n: self.terminal(n).table(self.updater.states(n)))

    def terminal(self, n: int) -> TerminalLoss:
        return self.experiment.terminal_loss(
            1 if self.updater.pair else self.experiment.size_class(n)
        )

    def known(self, n: Value, x: Value, values: Values | None = None) -> Values:
        """`values` replace parameters that no feature names, and may be a batch, [case, 1]."""
        return {**self.experiment.values, **(values or {}), SIZE: n + 0.0, OUTCOME: x}

    def means(self, n: Value, x: Array) -> tuple[Array, Array]:
        """Each outcome's log probability, and the features' posterior means [feature, outcome]."""
        terminal = self.terminal(largest := int(np.max(n)))
        logs, means = [], []
        for part in self.updater.update(n, x):
            logs.append(part.logs)
            if self.updater.pair or terminal.names_sample or self.updater.sharp(largest):
                means.append((terminal.features(part.values) * part.weights).sum(axis=-1))
            else:
                features = self._features(self.experiment.size_class(largest))
                self.spend(part.weights.size * len(features) // 200)
                means.append(features @ part.weights.T)
        return np.concatenate(logs), np.concatenate(means, axis=1)

    def decide(self, n: int, x: Array) -> tuple[Array, Array, Array]:
        """Each outcome's log probability, best choice and expected loss."""
        terminal, estimate = self.terminal(n), self.experiment.problem.estimate
        if estimate and isinstance(terminal, EstimationLoss) and self.updater.sharp(n):
            self.spend((300 if terminal.quadratic else 3_000) * len(x))
            parts = self.updater.update(n, x)
            found = [(p.logs, *terminal.searched(estimate.of, p.values, p.weights)) for p in parts]
            logs, choices, losses = np.concatenate(found, axis=1)
            return logs, choices, losses
        logs, means = self.means(n, x)
        return logs, *terminal.decide(means, self.known(n, x))

    def most(self, n: int, fine: bool) -> int:
        """How many outcomes to sum over."""
        cells = (_FINE if fine else _ROUGH) // (self.updater.breadth(n) + 20)
        # Where each outcome takes a search of its own, the fewest must do.
        cells *= not (not self.experiment.by_means and self.updater.sharp(n))
        return max(cells, 400) * (2 if self.experiment.check else 1)

    def bayes(self, n: int, fine: bool = True, marks: Array | None = None) -> FixedPlan:
        """The Bayes rule, for the likely outcomes or for those that `marks` span."""

        def choose(x: Array) -> Array:
            return self.decide(n, np.ravel(x))[1].reshape(np.shape(x))

        if fine and (simulation := self.simulation(n)):
            return FixedPlan(n, simulation.rule(n), costly=self.estimating)
        if self.estimating:
            return FixedPlan(n, choose, costly=self.updater.pair is None)
        scan = between(self.updater.landmarks(n) if marks is None else marks, 8 if fine else 1)
        if masses := self.experiment.point_masses:
            at = {self.experiment.names[0]: np.array(masses)}
            scan = np.append(scan, self.updater.outcome(at, n).quantile(0.5))
        scan = distinct(np.round(scan) if self.discrete else scan)
        return FixedPlan(n, regions_of(choose, scan, self.discrete, 12 if fine else 4))

    def by_tails(self, n: int) -> bool:
        """Whether regions are better weighed by the outcome's cdf in each state than by a sum."""
        summed = self.updater.statistic.family.name in ("hypergeometric", "beta_binomial")
        named = OUTCOME in self.experiment.named
        return not (self.updater.pair or self.estimating or summed or named) and n > 0

    def price(
        self, plan: FixedPlan, fine: bool = True, values: Values | None = None
    ) -> tuple[Array, Array]:
        """The probability of each region, and its part of the risk; an estimator is one region."""
        n, choose, _ = plan
        terminal = self.terminal(n)
        regions = choose if isinstance(choose, DecisionRegions) else None
        if regions and self.by_tails(n):
            states = self.updater.states(n)
            p = regions.chances(self.updater.outcome(states.values, n), len(states.weights))
            features = (
                terminal.features({**states.values, SIZE: float(n)})
                if terminal.names_sample
                else self._features(self.experiment.size_class(n))
            )
            self.spend(30 * p.size)
            chances = p @ states.weights
            means = (features * states.weights) @ p.T / np.maximum(chances, 1e-300)
            losses = terminal.expected(regions.actions, means, self.known(n, 0.0, values))
            return chances, chances * losses
        outcomes = self.updater.outcomes(n, self.most(n, fine), regions.cuts if regions else None)
        x = outcomes.x
        if regions:
            logs, means = self.means(n, x)
            within = np.searchsorted(regions.cuts, x) == np.arange(len(regions.actions))[:, None]
            p = within * shares(logs, outcomes)
            return p.sum(axis=1), terminal.expected(
                regions(x), means, self.known(n, x, values)
            ) @ p.T
        estimates, logs, losses = choose(x), np.empty(len(x)), np.empty(len(x))
        for part in self.updater.update(n, x):
            found = terminal.loss(estimates[part.rows, None], part.values)
            logs[part.rows] = part.logs
            losses[part.rows] = (np.where(part.weights > 0, found, 0) * part.weights).sum(axis=1)
        p = shares(logs, outcomes)
        return np.ones(1), np.array([p[p > 0] @ losses[p > 0]])

    def simulation(self, n: int) -> SimulatedSamples | None:
        """The regression, for a sample so sharp that it would learn the noise in the bins."""
        if not (n and self.experiment.tied) or not self.experiment.by_means:
            return None
        states = self.updater.states(n)
        centre, spread = centre_and_spread(
            self.updater.outcome(states.values, n), len(states.weights)
        )
        [middle] = ranked(centre, states.weights, np.array([0.5]))
        alike = states.weights @ (np.abs(centre - centre[middle]) <= spread[middle])
        return self._simulation if alike < _LEAST_ALIKE else None

    @cached_property
    def _simulation(self) -> SimulatedSamples:
        return SimulatedSamples(self.experiment)

    def _risk(self, n: int, fine: bool) -> float:
        if n and self.closed(n):
            return float(self.risks(np.array([n]))[0])
        if simulation := self.simulation(n):
            now = 0.0 if self.estimating else self.risk(0) - simulation.risk(0)
            return simulation.risk(n, fine) + now
        most = self.most(n, fine)
        listed = not n or (
            self.discrete
            and np.ptp(self.updater.landmarks(n))
            < (most if not self.by_tails(n) else _FEW_OUTCOMES)
        )
        if not (listed or self.estimating):
            return float(self.price(self.bayes(n, fine), fine)[1].sum())
        outcomes = self.updater.outcomes(n, most)
        logs, _, losses = self.decide(n, outcomes.x)
        if n and self.estimating and self._heavy_tailed and not self.updater.sharp(n):
            return self._with_tails_extrapolated(n, outcomes, logs, losses)
        return float(shares(logs, outcomes) @ losses)

    def error(self, n: int) -> float:
        if self.closed(n):
            return 0.0
        if simulation := self.simulation(n):
            return simulation.error(n)
        turns, margin = (_REDRAWS, _MARGIN) if self.experiment.tied else (1, 1.0)
        others = (OneSample(self.experiment.rechecked(turn)) for turn in range(turns))
        return margin * max(self.change_to(other, n, self.estimating) for other in others)

    @cached_property
    def _heavy_tailed(self) -> bool:
        states = self.updater.states(1)
        if self.updater.pair or self.discrete or states.edges is None or not states.order:
            return False
        quartiles = self.experiment.posterior.marginal(self.experiment.names[0]).quantile(QUARTILES)
        return bool(np.ptp(states.edges) > _HEAVY * np.ptp(quartiles))

    def _with_tails_extrapolated(
        self, n: int, outcomes: Outcomes, logs: Array, losses: Array
    ) -> float:
        """Far out, states lie too thinly to hold a posterior; the farthest that do stand in."""
        peaks = np.concatenate([u.weights.max(axis=1) for u in self.updater.update(n, outcomes.x)])
        middle = int(np.argmax(logs))
        thin = np.flatnonzero(peaks > (_LUMP_FOR_MEANS if self.experiment.quadratic else _LUMP))
        held = slice(
            thin[thin <= middle].max(initial=-1) + 1, thin[thin >= middle].min(initial=len(logs))
        )
        p = np.exp(logs[held]) * outcomes.widths[held]
        if abs(1 - p.sum()) > 0.5:
            return float(shares(logs, outcomes) @ losses)
        ends = np.searchsorted(np.cumsum(p) / p.sum(), [1e-3, 1 - 1e-3])
        return float(p @ losses[held] + (1 - p.sum()) * losses[held][ends].mean())

    def informed_risk(self) -> float:
        pair, values = self.updater.pair, self.experiment.values
        terminal = self.experiment.terminal_loss(1)
        if not (pair and self._formula):
            at, weights, *_ = self.updater.states(1)
        elif self.estimating:
            points, weights = pair.points(pair.mean, pair.sd)
            at = {pair.name: points}
        else:
            shift, name, lines = pair.shift, pair.name, self.experiment.actions.amounts
            return mean_of_least(lines, lambda x: {**values, name: shift + x}, pair.prior, 1).item()
        found = float(
            terminal.loss(terminal.decide(terminal.features(at), values)[0], at) @ weights
        )
        # A known state would be estimated more closely than by the nearest candidate.
        return min(found, 0.0) if not self.experiment.by_means else found

    @cached_property
    def _formula(self) -> bool:
        """Whether the losses are simple enough for a closed form."""
        name, losses = self.experiment.names[0], self.experiment.losses
        if self.estimating:
            loss = losses[""]
            return not loss.names & SEEN and degree(loss.term, [name, NEXT, ESTIMATE]) == 2
        return all(degree(loss.term, [name, OUTCOME]) <= 1 for loss in losses.values())

    def closed(self, largest: float) -> bool:
        if (pair := self.updater.pair) is None or not self._formula:
            return False
        if self.estimating or pair.prior.name not in ("beta", "beta_binomial"):
            return True
        first, last = pair.predictive(np.array([1.0, max(largest, 1)])).arguments[0] + np.zeros(2)
        return bool(first <= last <= CLOSED_SIZES)

    def risks(self, sizes: Array) -> Array:
        if not ((pair := self.updater.pair) and self.closed(sizes[-1])):
            return super().risks(sizes)
        if len(sizes) > _AT_ONCE:
            return np.concatenate([self.risks(half) for half in np.array_split(sizes, 2)])
        pair.bound(n := sizes.astype(float))
        self.spend(20_000 + 30 * len(n))
        x = pair.predictive(n)
        if self.estimating:
            # Beyond the loss that knowing the unknown leaves, the rest goes as its variance.
            explained = (pair.posterior(n, x.mean + x.sd)[0] - pair.mean) / pair.sd
            floor = self.informed_risk()
            return np.asarray(floor + (self.risk(0) - floor) * np.maximum(1 - explained**2, 0))

        def known(seen: Array) -> Values:
            return self.known(n, seen, {pair.name: pair.posterior(n, seen)[0]})

        return mean_of_least(self.experiment.actions.amounts, known, x, len(n))


def _additive(experiment: Experiment) -> bool:
    """Whether each amount is a sum of terms in one independent arm each."""
    terms = experiment.terminal_loss(1).terms
    alone = all(len(t.names & set(experiment.names)) == 1 and SIZE not in t.names for t in terms)
    return alone and experiment.independent and not experiment.estimating


class SummedSamples(BayesRisk):
    """A sum over the joint outcomes of several samples of one size, as in an A/B test.

    Where the amounts add up over independent arms, each arm is updated alone; and where each action
    then turns on one arm, the least of them needs only the arms' own cdfs. Two samples may also
    have any other amounts, or share one unknown.
    """

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self.experiment = experiment
        self._place = experiment.problem.sampling.place if experiment.problem.sampling else None
        self._additive = _additive(experiment)
        arms = range(len(experiment.samples))
        self.updaters = [experiment.updater(self.spend, arm, self._additive) for arm in arms]
        self.jagged = (
            any(own.statistic.discrete for own in self.updaters) and not experiment.estimating
        )
        self._joint_features = cache(self._features)

    def _risk(self, n: int, fine: bool) -> float:
        return float(self.price(n, fine)[1].sum())

    def error(self, n: int) -> float:
        return self.change_to(
            SummedSamples(self.experiment.rechecked()), n, self.experiment.estimating
        )

    def price(self, n: int, fine: bool = True) -> tuple[Array, Array]:
        """The probability that each action is taken in the end, and its part of the risk."""
        if not self._additive:
            return self._jointly(n)
        base, changes, chances = self._changes(n, 20_000 if fine else 4_000)
        common, own = zip(*map(_common_and_own, changes), strict=True)
        moved = np.array([change.any(axis=1) for change in own])
        if (moved.sum(axis=0) <= 1).all():
            return _least_of_independent(base, list(zip(moved, own, common, chances, strict=True)))
        base, changes, chances = self._changes(n, 1_200 if fine else 400)
        JOINT.check(
            len(base) * np.prod([float(len(p)) for p in chances]),
            self._place,
            "write each action's amount in one sample's unknown",
        )
        losses, p = base, np.ones(())
        for change, chance in zip(changes, chances, strict=True):
            losses = losses[..., None] + change.reshape(len(base), *[1] * p.ndim, -1)
            p = p[..., None] * chance
        return self._totals(best_of(losses), losses.min(axis=0), p)

    def _totals(self, choice: Array, losses: Array, p: Array) -> tuple[Array, Array]:
        self.spend(3 * p.size)
        count, at = len(self.experiment.losses), choice.ravel()
        return np.bincount(at, p.ravel(), count), np.bincount(at, (p * losses).ravel(), count)

    def _changes(self, n: int, most: int) -> tuple[Array, list[Array], list[Array]]:
        """The expected losses now; and by arm, what its outcomes add, and their probabilities."""
        experiment, actions = self.experiment, self.experiment.actions
        now = np.zeros((len(actions), 1))
        found = []
        for name, updater in zip(experiment.names, self.updaters, strict=True):
            outcomes = updater.outcomes(
                n, (most if updater.pair else most // 8) * (2 + experiment.check) // 2
            )
            own = [at for at, term in enumerate(actions.terms) if name in term.names]
            means, logs = np.empty((len(own), len(outcomes.x))), np.empty(len(outcomes.x))
            for part in updater.update(n, outcomes.x):
                logs[part.rows] = part.logs
                for row, at in enumerate(own):
                    values = experiment.evaluate(actions.terms[at], part.values)
                    means[row, part.rows] = (values * part.weights).sum(axis=1)
            p = shares(logs, outcomes)
            now[own, 0] = means @ p
            found.append((own, means[:, p > _NEGLIGIBLE], p[p > _NEGLIGIBLE]))
        known = {**experiment.values, SIZE: float(n)}
        base = actions.losses(now, known)
        changes = []
        for own, means, p in found:
            after = np.repeat(now, len(p), axis=1)
            after[own] = means
            changes.append(actions.losses(after, known) - base)
        return base[:, 0], changes, [p for *_, p in found]

    def _features(self, size_class: int, n: int) -> Array:
        """On the product of two arms' grids, as [feature, state, state]."""
        first, second = (updater.states(size_class) for updater in self.updaters)
        terminal = self.experiment.terminal_loss(1)
        JOINT.check(3 * len(first.weights) * len(second.weights), self._place, "lower 'max'")
        rows = {name: at[:, None] for name, at in first.values.items()}
        rows[SIZE] = np.full((len(first.weights), 1), float(n))
        features = terminal.features({**rows, **second.values})
        if not self.experiment.estimating:
            for table, term in zip(features, terminal.terms, strict=False):
                project(table, term, rows, second, self.experiment.evaluate)
        return features

    def _jointly(self, n: int) -> tuple[Array, Array]:
        """As `price`, over every pair of outcomes of two samples."""
        terminal = self.experiment.terminal_loss(1)
        weights, chances = [], []
        for updater in self.updaters:
            outcomes = updater.outcomes(n, 400)
            parts = list(updater.update(n, outcomes.x))
            weights.append(np.concatenate([part.weights for part in parts]))
            chances.append(shares(np.concatenate([part.logs for part in parts]), outcomes))
        if self.experiment.independent:
            features = self._joint_features(
                self.experiment.size_class(n), n if terminal.names_sample else 0
            )
            self.spend(features.size * len(chances[0]) // 100)
            means, p = weights[0] @ features @ weights[1].T, np.outer(*chances)
        else:
            means, p = self._shared_unknown(
                n, *(w * p[:, None] for w, p in zip(weights, chances, strict=True))
            )
        choice, losses = terminal.decide(means, {**self.experiment.values, SIZE: float(n)})
        choice = np.zeros(losses.shape, dtype=int) if self.experiment.estimating else choice
        return self._totals(choice, losses, p)

    def _shared_unknown(self, n: int, first: Array, second: Array) -> tuple[Array, Array]:
        """The features' means and the probability of each pair of outcomes, in shared states.

        `first` and `second` are each sample's joint probabilities, [outcome, state].
        """
        states = self.experiment.states(0, n)
        features = self.experiment.terminal_loss(1).features({**states.values, SIZE: float(n)})
        # Products of tiny numbers are slow, and add nothing.
        first, second = (part * (part > 1e-100) for part in (first / states.weights, second))
        p = first @ second.T
        self.spend(p.size * features.size // 50)
        sums = np.array([(first * feature) @ second.T for feature in features])
        return sums / np.maximum(p, 1e-300), p / p.sum()


def _common_and_own(change: Array) -> tuple[Array, Array]:
    """What an arm adds to most actions alike, which sways no choice; and what it adds beyond."""
    ends = change[:, [0, len(change[0]) // 3, -1]]
    alike = (np.abs(ends[:, None] - ends) <= 1e-9 * np.abs(ends).max()).all(axis=-1)
    most = np.argmax(2 * alike.sum(axis=1) + ~change.any(axis=1))
    return change[most], (change - change[most]) * ~alike[most, :, None]


def _least_of_independent(base: Array, arms: list[tuple[Array, ...]]) -> tuple[Array, Array]:
    """Each arm offers its own best action, and wins where every other arm's is worse.

    An arm is the actions that it moves, by how much, what it adds to all, and the probabilities.
    """
    unmoved = ~np.any([moved for moved, *_ in arms], axis=0)
    offers = []
    none: tuple[Array, ...] = unmoved, np.zeros((len(base), 1)), np.zeros(1), np.ones(1)
    for moved, change, common, p in [none, *arms]:
        if moved.any():
            losses = base[moved, None] + change[moved]
            order = np.argsort(losses.min(axis=0))
            actions = np.flatnonzero(moved)[losses.argmin(axis=0)]
            masses = np.array([p, p * common])[:, order]
            above = np.cumsum(np.hstack([masses, [[0], [0]]])[:, ::-1], axis=1)[:, ::-1]
            offers.append((losses.min(axis=0)[order], actions[order], masses, above))
    taken, risks = np.zeros(len(base)), np.zeros(len(base))
    for at, (losses, actions, (p, added), _) in enumerate(offers):
        for other, (rival, _, _, above) in enumerate(offers):
            if other != at:
                worse, more = above[
                    :, np.searchsorted(rival, losses, "right" if other < at else "left")
                ]
                p, added = p * worse, added * worse + p * more
        taken += np.bincount(actions, p, len(base))
        risks += np.bincount(actions, p * losses + added, len(base))
    return taken, risks


def several_samples(experiment: Experiment) -> SummedSamples | SimulatedSamples:
    """Sums over the outcomes where those are few enough, and otherwise simulation."""
    place = experiment.problem.sampling.place if experiment.problem.sampling else None
    for name in experiment.named & {OUTCOME, NEXT}:
        raise ProblemError(f"with several samples, no amount can name {name}", place)
    if not experiment.tied and (len(experiment.samples) == 2 or _additive(experiment)):
        return SummedSamples(experiment)
    hint = "give each an independent unknown, and make each amount a sum of terms in one"
    TIED.check(len(experiment.samples), place, hint)
    return SimulatedSamples(experiment)


class ImproperPrior(BayesRisk):
    """An estimate's risk under an improper prior, which gives the outcome no distribution.

    None is needed where the posterior loss is the same after every outcome, as for a location under
    a flat prior or a scale under a reciprocal one. `experiment` is that of its `stand_in`.
    """

    def __init__(self, problem: Parametric, values: Values, seed: int) -> None:
        super().__init__()
        other, _ = stand_in(problem, values)
        self.problem = problem
        self.experiment = Experiment(other, values, infer(other, values, None, seed), None, seed)
        self.decide = cache(self._decide)
        if self.experiment.statistics[0].formula.discrete:
            raise self._unplanned()

    def _unplanned(self) -> ProblemError:
        [(name, prior)] = self.problem.model.prior.items()
        message = f"the prior of {name} is improper, so what a sample will show has no distribution"
        hint = "use a proper prior, or give data"
        return ProblemError(f"{message}, and the loss depends on it", prior.place, hint)

    def _decide(self, n: int, x: float) -> tuple[float, float]:
        """The estimate and its expected loss, which too small a sample leaves infinite."""
        assert self.problem.estimate is not None
        experiment = self.experiment
        self.work += 300_000
        try:
            posterior = posterior_after(self.problem, experiment, n, x)
            known = {**experiment.values, SIZE: float(n), OUTCOME: x}
            beliefs = acting_now(self.problem, posterior, known, experiment.seed)
            estimate, loss = best_estimate(self.problem.estimate, beliefs)
        except ProblemError:
            return math.nan, math.inf
        return estimate.item(), loss.item()

    def _risk(self, n: int, fine: bool) -> float:
        if not n:
            return math.inf
        loss, *others = (
            self.decide(n, x)[1] for x in EXAMPLE_OUTCOMES[: len(EXAMPLE_OUTCOMES) if fine else 1]
        )
        if not np.allclose(others, loss, rtol=_SAME_LOSS, atol=0):
            raise self._unplanned()
        return loss
