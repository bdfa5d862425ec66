"""What a plan does when the unknown has a given value: its risk and operating characteristic."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.sampling.planning import Planner
from bayesdec_cli.decide.sampling.plans import Plan, Runs, plan_of
from bayesdec_cli.decide.sampling.sequential import Sequential
from bayesdec_cli.decide.sampling.stakes import SEEN
from bayesdec_cli.decide.sampling.states import States, evenly, signal_of
from bayesdec_cli.decide.sampling.study import Study
from bayesdec_cli.infer.marginals.base import Marginal, between, distinct
from bayesdec_cli.infer.marginals.exact import at_score
from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import names_of
from bayesdec_cli.model.numerics import integrate
from bayesdec_cli.model.sampling import OUTCOME, SIZE, Rule

_MOST_COUNTS = 2_000
_SCORES = np.array([-10.0, -6, -3, 0, 3, 6, 10])


class Behaviour(NamedTuple):
    """By state: the risk, cost included, each action's chance [action, state], the mean size."""

    risk: Array
    chances: Array | None
    sizes: Array


def round_steps(low: float, high: float, count: int, whole: bool) -> Array:
    """At most about `count` round numbers from `low` to `high`."""
    if high <= low:
        return np.array([low])
    rough = (high - low) / count
    power = 10.0 ** np.floor(np.log10(rough))
    step = max(next(k * power for k in (1, 2, 5, 10) if k * power >= rough * (1 - 1e-9)), whole)
    steps = np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1) * step
    return np.array([float(f"{value:.13g}") + 0.0 for value in steps])


def values_of(marginal: Marginal, count: int, tail: float) -> Array:
    """Round values of an unknown, which leave out about `tail` at each end."""
    first, low, high, last = marginal.quantile(np.array([tail, 0.05, 0.95, 1 - tail]))
    first, last = max(first, low - 2 * (high - low)), min(last, high + 2 * (high - low))
    if marginal.discrete:
        grid = marginal.grid()
        if len(grid) <= count or (grid != np.round(grid)).any():
            return grid[:: -(-len(grid) // count)]
    # A bound that is near is shown.
    first = marginal.low if first - marginal.low < (last - first) / 5 else first
    last = marginal.high if marginal.high - last < (last - first) / 5 else last
    return round_steps(float(first), float(last), count, marginal.discrete)


class Bench:
    """Judges plans in given states of a problem with one sample."""

    def __init__(self, planner: Planner) -> None:
        assert isinstance(planner.engine, Study)
        self.planner = planner
        self.study = planner.engine
        self.setting = planner.setting
        self.name = self.setting.names[0]

    def allowed(self, at: Array) -> Array:
        """Those of `at` where the likelihood is defined."""
        values = {**self.setting.values, self.name: at, SIZE: 1.0}
        return at[np.broadcast_to(self.study.learner.statistic.unchecked(values).valid, len(at))]

    def marks(self, n: int, at: Array | None) -> Array:
        """Outcomes that span those that are likely now, and those of the states `at`."""
        marks = self.study.learner.marks(n)
        if at is None:
            return marks
        return distinct(np.append(marks, self.study.learner.marks(n, evenly(self.name, at))))

    def own(self, rule: Rule, size: int | None, at: Array | None) -> Plan:
        """A rule of the user's, with a sample of `size` unless it has its own."""
        if rule.size is not None:
            size = self.planner.size(rule.size, rule.place)
        elif size is None and not names_of(rule.estimate, *rule.choose.values()) & SEEN:
            size = 0
        elif size is None:
            hint = "give it 'n', or fix one size for all rules with sampling: {n: 20}"
            raise ProblemError(f"rule '{rule.name}' has no sample size", rule.place, hint)
        actions, discrete = list(self.setting.losses), self.study.discrete or not size
        return plan_of(rule, size, actions, self.setting.values, self.marks(size, at), discrete)

    def bayes(self, n: int, at: Array | None) -> Plan:
        return self.study.bayes(n, marks=self.marks(n, at))

    def bayes_risk(self, plan: Plan) -> float:
        """NaN where it is infinite, which shows in its changing with the reach of the states."""
        cost = float(self.planner.cost(plan.n))
        if not self.study.estimating or self.study.learner.pair or self.setting.drawn:
            return float(self.study.price(plan)[1].sum()) + cost + self.planner.offset
        if plan.costly:
            return self.study.risk(plan.n, fine=True) + cost
        both = (setting.states(0, 1) for setting in (self.setting, self.setting.rechecked()))
        risk, other = (s.weights @ self.behaviour(plan, s.values[self.name]).risk for s in both)
        return float(risk) if np.isclose(risk, other, rtol=0.01, atol=0) else np.nan

    def chances(self, plan: Plan, states: States) -> Array:
        """Each action's probability, as [action, state]."""
        runs = plan.choose
        assert isinstance(runs, Runs)
        p = runs.chances(self.study.learner.outcome(states.values, plan.n), len(states.weights))
        return np.asarray((np.arange(len(self.setting.losses))[:, None] == runs.actions) @ p)

    def behaviour(self, plan: Plan | Sequential, at: Array) -> Behaviour:
        if isinstance(plan, Sequential):
            return self._stepwise(plan, at)
        chances = None
        if isinstance(plan.choose, Runs):
            chances = self.chances(plan, evenly(self.name, at))
        if chances is not None and OUTCOME not in self.setting.named:
            losses = self._loss(np.arange(len(chances))[:, None], at, plan.n, np.zeros(1))
            risk = (chances * losses).sum(axis=0)
        else:
            mean = self._summed if self.study.discrete or not plan.n else self._integrated
            risk = mean(plan, at)
        return Behaviour(risk + self.planner.cost(plan.n), chances, np.full(len(at), float(plan.n)))

    def least(self, at: Array, n: int, x: Value) -> Array:
        """The loss of the best choice in each known state."""
        stakes, known = self.study.stakes(1), self.study.known(n, x, {self.name: at})
        return stakes.least(stakes.features(known), known)

    def _loss(self, choice: Array, at: Array, n: float | Array, x: Array) -> Array:
        return self.study.stakes(1).loss(choice, {self.name: at, SIZE: n + 0.0, OUTCOME: x})

    def _summed(self, plan: Plan, at: Array) -> Array:
        """Over each state's likely counts, or an even choice of them."""
        outcome = self.study.learner.outcome({self.name: at}, plan.n)
        centre, spread = signal_of(outcome, len(at))
        low, high = outcome.support
        reach = 9 * spread + 30 * np.maximum(spread**2 / np.maximum(centre, 1e-300), 1)
        low, high = np.maximum(np.floor(centre - reach), low), np.minimum(centre + reach, high)
        stride = np.ceil((high - low + 1) / _MOST_COUNTS)
        x = low + stride * np.arange(int(((high - low) / stride).max()) + 1)[:, None]
        p, x = outcome.pdf(x), np.minimum(x, np.floor(high))
        losses = self._loss(self._quick(plan, distinct(x))(x), at, plan.n, x)
        return np.asarray((p * np.where(p > 0, losses, 0)).sum(axis=0) / p.sum(axis=0))

    def _quick(self, plan: Plan, x: Array) -> Callable[[Array], Array]:
        """A Bayes estimate that takes a quadrature is found at `x`, and interpolated."""
        if not plan.costly:
            return plan.choose
        x = distinct(np.append(x[:: -(-len(x) // 4_000)], x[-1]))
        estimates = plan.choose(x)
        return lambda seen: np.interp(seen, x, estimates)

    def _integrated(self, plan: Plan, at: Array) -> Array:
        choose = self._quick(plan, between(self.marks(plan.n, at), 24))

        def terms(z: Array, case: Array) -> tuple[Array, Array]:
            x, logs = at_score(self.study.learner.outcome({self.name: at[case]}, plan.n), z)
            return logs, self._loss(choose(x), at[case], plan.n, x)[None]

        edges = np.repeat(_SCORES[:, None], len(at), axis=1)
        scale, (risk,) = integrate(terms, edges, 1e-5 if plan.costly else 1e-8)
        # A risk that still rests on the remotest outcomes does not exist.
        with np.errstate(all="ignore"):
            logs, (ends,) = terms(_SCORES[None, [0, -1]], np.arange(len(at))[:, None])
            risk = risk * np.exp(scale)
            endless = np.abs(ends * np.exp(logs)).max(axis=1) > 1e-3 * np.abs(risk)
        return np.where(endless & (risk != 0), np.inf, risk)

    def _stepwise(self, plan: Sequential, at: Array) -> Behaviour:
        n, x, _, share, choice = (column[:, None] for column in plan.ends)
        outcome = self.study.learner.statistic.unchecked(
            {**self.setting.values, self.name: at, SIZE: n}
        )
        p = share * outcome.pdf(x)
        with np.errstate(invalid="ignore"):
            # In a state that leads beyond the totals that were planned for, nothing can be said.
            p = p / np.where(p.sum(axis=0) > 0.999, p.sum(axis=0), np.nan)
            risk = (p * (self._loss(choice, at, n, x) + self.planner.cost(n))).sum(axis=0)
        chances = (np.arange(len(self.setting.losses))[:, None] == choice.T) @ p
        return Behaviour(risk, None if self.study.estimating else chances, n[:, 0] @ p)
