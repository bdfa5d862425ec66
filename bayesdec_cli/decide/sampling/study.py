"""The Bayes rule and the Bayes risk for one sample of a given size."""

from functools import cache, cached_property

import numpy as np

from bayesdec_cli.decide.sampling.candidates import Estimates
from bayesdec_cli.decide.sampling.closed import mean_of_least
from bayesdec_cli.decide.sampling.learner import Outcomes, shares
from bayesdec_cli.decide.sampling.plans import Plan, Runs, runs_of
from bayesdec_cli.decide.sampling.samples import Simulation
from bayesdec_cli.decide.sampling.search import Risks
from bayesdec_cli.decide.sampling.setting import Setting
from bayesdec_cli.decide.sampling.stakes import SEEN, Stakes
from bayesdec_cli.decide.sampling.states import ranked, signal_of
from bayesdec_cli.infer.marginals.base import QUARTILES, between, distinct
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.expression import degree
from bayesdec_cli.model.sampling import OUTCOME, SIZE
from bayesdec_cli.model.statistical import ESTIMATE, NEXT

# Cells of outcomes by states: for one of many sizes, and for the size that is reported.
_ROUGH, _FINE = 200_000, 4_000_000
# The path through Pólya's urn takes a step for each trial.
CLOSED_SIZES = 2_000_000
_AT_ONCE = 200_000
# Bins serve while this share of the draws, some thousands, is within a standard error of another.
_LEAST_ALIKE = 0.03
# Other draws may agree by luck. Twice the largest change in three covers an error 19 times in 20.
_REDRAWS, _MARGIN = 3, 2.0


class Study(Risks):
    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.setting = setting
        self.learner = setting.learner(self.spend)
        self.estimating = setting.problem.estimate is not None
        self.discrete = self.learner.statistic.discrete
        self._features = cache(lambda n: self.stakes(n).table(self.learner.states(n)))

    def stakes(self, n: int) -> Stakes:
        return self.setting.stakes_for(1 if self.learner.pair else self.setting.bracket(n))

    def known(self, n: Value, x: Value, values: Values | None = None) -> Values:
        """`values` replace parameters that no feature names, and may be a batch, [case, 1]."""
        return {**self.setting.values, **(values or {}), SIZE: n + 0.0, OUTCOME: x}

    def means(self, n: Value, x: Array) -> tuple[Array, Array]:
        """Each outcome's log probability, and the features' posterior means [feature, outcome]."""
        stakes = self.stakes(largest := int(np.max(n)))
        logs, means = [], []
        for part in self.learner.update(n, x):
            logs.append(part.logs)
            if self.learner.pair or stakes.entangled or self.learner.sharp(largest):
                means.append((stakes.features(part.values) * part.weights).sum(axis=-1))
            else:
                features = self._features(self.setting.bracket(largest))
                self.spend(part.weights.size * len(features) // 200)
                means.append(features @ part.weights.T)
        return np.concatenate(logs), np.concatenate(means, axis=1)

    def decide(self, n: int, x: Array) -> tuple[Array, Array, Array]:
        """Each outcome's log probability, best choice and expected loss."""
        stakes, estimate = self.stakes(n), self.setting.problem.estimate
        if estimate and isinstance(stakes, Estimates) and self.learner.sharp(n):
            self.spend((300 if stakes.quadratic else 3_000) * len(x))
            parts = self.learner.update(n, x)
            found = [(p.logs, *stakes.searched(estimate.of, p.values, p.weights)) for p in parts]
            logs, choices, losses = np.concatenate(found, axis=1)
            return logs, choices, losses
        logs, means = self.means(n, x)
        return logs, *stakes.decide(means, self.known(n, x))

    def most(self, n: int, fine: bool) -> int:
        cells = (_FINE if fine else _ROUGH) // (self.learner.breadth(n) + 20)
        # Where each outcome takes a search of its own, the fewest must do.
        cells *= not (self.estimating and not self.setting.quadratic and self.learner.sharp(n))
        return max(cells, 400) * (2 if self.setting.check else 1)

    def bayes(self, n: int, fine: bool = True, marks: Array | None = None) -> Plan:
        """The Bayes rule, for the likely outcomes or for those that `marks` span."""

        def choose(x: Array) -> Array:
            return self.decide(n, np.ravel(x))[1].reshape(np.shape(x))

        if self.estimating:
            return Plan(n, choose, costly=self.learner.pair is None)
        scan = between(self.learner.marks(n) if marks is None else marks, 8 if fine else 1)
        if spikes := self.setting.spikes:
            at = {self.setting.names[0]: np.array(spikes)}
            scan = np.append(scan, self.learner.outcome(at, n).quantile(0.5))
        scan = distinct(np.round(scan) if self.discrete else scan)
        return Plan(n, runs_of(choose, scan, self.discrete, 12 if fine else 4))

    def by_tails(self, n: int) -> bool:
        """Whether runs are better weighed by the outcome's cdf in each state than by a sum."""
        summed = self.learner.statistic.family.name in ("hypergeometric", "beta_binomial")
        named = OUTCOME in self.setting.named
        return not (self.learner.pair or self.estimating or summed or named) and n > 0

    def price(
        self, plan: Plan, fine: bool = True, values: Values | None = None
    ) -> tuple[Array, Array]:
        """The probability of each run, and its part of the risk; an estimator is one run."""
        n, choose, _ = plan
        stakes = self.stakes(n)
        runs = choose if isinstance(choose, Runs) else None
        if runs and self.by_tails(n):
            states = self.learner.states(n)
            p = runs.chances(self.learner.outcome(states.values, n), len(states.weights))
            features = (
                stakes.features({**states.values, SIZE: float(n)})
                if stakes.entangled
                else self._features(self.setting.bracket(n))
            )
            self.spend(30 * p.size)
            chances = p @ states.weights
            means = (features * states.weights) @ p.T / np.maximum(chances, 1e-300)
            losses = stakes.expected(runs.actions, means, self.known(n, 0.0, values))
            return chances, chances * losses
        outcomes = self.learner.outcomes(n, self.most(n, fine), runs.cuts if runs else None)
        x = outcomes.x
        if runs:
            logs, means = self.means(n, x)
            within = np.searchsorted(runs.cuts, x) == np.arange(len(runs.actions))[:, None]
            p = within * shares(logs, outcomes)
            return p.sum(axis=1), stakes.expected(runs(x), means, self.known(n, x, values)) @ p.T
        estimates, logs, losses = choose(x), np.empty(len(x)), np.empty(len(x))
        for part in self.learner.update(n, x):
            found = stakes.loss(estimates[part.rows, None], part.values)
            logs[part.rows] = part.logs
            losses[part.rows] = (np.where(part.weights > 0, found, 0) * part.weights).sum(axis=1)
        p = shares(logs, outcomes)
        return np.ones(1), np.array([p[p > 0] @ losses[p > 0]])

    def simulation(self, n: int) -> Simulation | None:
        """The regression, for a sample so sharp that it would learn the noise in the bins."""
        if not (n and self.setting.drawn) or (self.estimating and not self.setting.quadratic):
            return None
        states = self.learner.states(n)
        centre, spread = signal_of(self.learner.outcome(states.values, n), len(states.weights))
        [middle] = ranked(centre, states.weights, np.array([0.5]))
        alike = states.weights @ (np.abs(centre - centre[middle]) <= spread[middle])
        return self._simulation if alike < _LEAST_ALIKE else None

    @cached_property
    def _simulation(self) -> Simulation:
        return Simulation(self.setting)

    def _risk(self, n: int, fine: bool) -> float:
        if n and self.closed(n):
            return float(self.risks(np.array([n]))[0])
        if simulation := self.simulation(n):
            now = 0.0 if self.estimating else self.risk(0) - simulation.risk(0)
            return simulation.risk(n, fine) + now
        most = self.most(n, fine)
        listed = not n or (
            self.discrete
            and np.ptp(self.learner.marks(n)) < (most if not self.by_tails(n) else 150)
        )
        if not (listed or self.estimating):
            return float(self.price(self.bayes(n, fine), fine)[1].sum())
        outcomes = self.learner.outcomes(n, most)
        logs, _, losses = self.decide(n, outcomes.x)
        if n and self.estimating and self._heavy_tailed and not self.learner.sharp(n):
            return self._within_reach(n, outcomes, logs, losses)
        return float(shares(logs, outcomes) @ losses)

    def error(self, n: int) -> float:
        if self.closed(n):
            return 0.0
        if simulation := self.simulation(n):
            return simulation.error(n)
        turns, margin = (_REDRAWS, _MARGIN) if self.setting.drawn else (1, 1.0)
        others = (Study(self.setting.rechecked(turn)) for turn in range(turns))
        return margin * max(self.change_to(other, n, self.estimating) for other in others)

    @cached_property
    def _heavy_tailed(self) -> bool:
        states = self.learner.states(1)
        if self.learner.pair or self.discrete or states.edges is None or not states.order:
            return False
        quartiles = self.setting.posterior.marginal(self.setting.names[0]).quantile(QUARTILES)
        return bool(np.ptp(states.edges) > 1e3 * np.ptp(quartiles))

    def _within_reach(self, n: int, outcomes: Outcomes, logs: Array, losses: Array) -> float:
        """Far out, states lie too thinly to hold a posterior; the farthest that do stand in."""
        peaks = np.concatenate([u.weights.max(axis=1) for u in self.learner.update(n, outcomes.x)])
        middle = int(np.argmax(logs))
        thin = np.flatnonzero(peaks > (0.4 if self.setting.quadratic else 0.1))
        held = slice(
            thin[thin <= middle].max(initial=-1) + 1, thin[thin >= middle].min(initial=len(logs))
        )
        p = np.exp(logs[held]) * outcomes.widths[held]
        if abs(1 - p.sum()) > 0.5:
            return float(shares(logs, outcomes) @ losses)
        ends = np.searchsorted(np.cumsum(p) / p.sum(), [1e-3, 1 - 1e-3])
        return float(p @ losses[held] + (1 - p.sum()) * losses[held][ends].mean())

    def floor(self) -> float:
        pair, values, stakes = self.learner.pair, self.setting.values, self.setting.stakes_for(1)
        if not (pair and self._formula):
            at, weights, *_ = self.learner.states(1)
        elif self.estimating:
            points, weights = pair.points(pair.mean, pair.sd)
            at = {pair.name: points}
        else:
            shift, name, lines = pair.shift, pair.name, self.setting.actions.amounts
            return mean_of_least(lines, lambda x: {**values, name: shift + x}, pair.prior, 1).item()
        found = float(stakes.loss(stakes.decide(stakes.features(at), values)[0], at) @ weights)
        # A known state would be estimated more closely than by the nearest candidate.
        return min(found, 0.0) if self.estimating and not self.setting.quadratic else found

    @cached_property
    def _formula(self) -> bool:
        """Whether the losses are simple enough for a closed form."""
        name, losses = self.setting.names[0], self.setting.losses
        if self.estimating:
            loss = losses[""]
            return not loss.names & SEEN and degree(loss.term, [name, NEXT, ESTIMATE]) == 2
        return all(degree(loss.term, [name, OUTCOME]) <= 1 for loss in losses.values())

    def closed(self, largest: float) -> bool:
        if (pair := self.learner.pair) is None or not self._formula:
            return False
        if self.estimating or pair.prior.name not in ("beta", "beta_binomial"):
            return True
        first, last = pair.predictive(np.array([1.0, max(largest, 1)])).arguments[0] + np.zeros(2)
        return bool(first <= last <= CLOSED_SIZES)

    def risks(self, sizes: Array) -> Array:
        if not ((pair := self.learner.pair) and self.closed(sizes[-1])):
            return super().risks(sizes)
        if len(sizes) > _AT_ONCE:
            return np.concatenate([self.risks(half) for half in np.array_split(sizes, 2)])
        pair.bound(n := sizes.astype(float))
        self.spend(20_000 + 30 * len(n))
        x = pair.predictive(n)
        if self.estimating:
            # Beyond the loss that knowing the unknown leaves, the rest goes as its variance.
            explained = (pair.posterior(n, x.mean + x.sd)[0] - pair.mean) / pair.sd
            floor = self.floor()
            return np.asarray(floor + (self.risk(0) - floor) * np.maximum(1 - explained**2, 0))

        def known(seen: Array) -> Values:
            return self.known(n, seen, {pair.name: pair.posterior(n, seen)[0]})

        return mean_of_least(self.setting.actions.amounts, known, x, len(n))
