"""The operating characteristic and the risk function: what a plan does at a given theta.

    P(a | theta) = P(d(x) = a | theta),        R(theta, d) = E[L(d(x), theta) + cost | theta]

(Wald, 1950). For actions these come from the outcome's cdf at the ends of the decision regions,
and are exact. An estimate's risk is summed over the counts, or integrated over normal scores. A
sequential plan's is a sum over the places where it stops.

`add_characteristics` gives both functions for the best plan and for the user's own rules.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.analyses.sample_size.grid import (
    TINY,
    WeightedStates,
    centre_and_spread,
    equally_likely,
)
from bayesdec_cli.analyses.sample_size.optimal_size import Planner
from bayesdec_cli.analyses.sample_size.preposterior import (
    DecisionRegions,
    FixedPlan,
    OneSample,
    stated_plan,
)
from bayesdec_cli.analyses.sample_size.result import Operating, PricedRule, SamplingPlan
from bayesdec_cli.analyses.sample_size.sequential import SequentialPlan, StoppingPoints
from bayesdec_cli.analyses.sample_size.terminal_loss import LOSS_NOISE, SAMPLE_NAMES
from bayesdec_cli.core.arrays import Array, Value, between, distinct
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import evaluate, names_of
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE, StatedRule
from bayesdec_cli.numerics.quadrature import integrate

# A sum over more counts than this goes in strides, as its terms are then smooth.
_MOST_COUNTS = 2_000
# A costly estimate is found at this many outcomes at most.
_MOST_ESTIMATES = 4_000
# The first edges of an integral over a measurement, as normal scores.
_SCORES = np.array([-10.0, -6, -3, 0, 3, 6, 10])
# That integral's tolerance, and a looser one where the estimates are interpolated.
_RTOL, _INTERPOLATED_RTOL = 1e-8, 1e-5
# A risk is infinite if the outermost scores still hold this share of it, and a Bayes risk if it
# moves by that share with the reach of the grid.
_IN_TAILS, _UNSETTLED = 1e-3, 0.01
# A sequential plan is judged in a state where it has planned for this much of the probability.
_PLANNED = 0.999
# Its places to stop, by states, that are worked on at once.
_CELLS = 2**20
# A number of steps within this of a whole number is taken for it.
_ROUNDING = 1e-9
# About so many states are shown by default, which leave out this probability at each end.
_SHOWN_STATES, _SHOWN_TAIL = 50, 0.002


class Performance(NamedTuple):
    """By state: the risk, cost included, each action's chance [action, state], the mean size."""

    risk: Array
    chances: Array | None
    sizes: Array


def round_steps(low: float, high: float, count: int, integer: bool) -> Array:
    """At most about `count` round numbers from `low` to `high`."""
    if high <= low:
        return np.array([low])
    rough = (high - low) / count
    power = 10.0 ** np.floor(np.log10(rough))
    step = max(
        next(k * power for k in (1, 2, 5, 10) if k * power >= rough * (1 - _ROUNDING)), integer
    )
    steps = np.arange(np.ceil(low / step - _ROUNDING), np.floor(high / step + _ROUNDING) + 1) * step
    return np.array([float(f"{value:.13g}") + 0.0 for value in steps])


def round_values(marginal: Distribution, count: int, tail: float) -> Array:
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


class OperatingCharacteristic:
    """Judges plans in given states of a problem with one sample."""

    def __init__(self, planner: Planner) -> None:
        assert isinstance(planner.preposterior, OneSample)
        self.planner = planner
        self.preposterior = planner.preposterior
        self.experiment = planner.experiment
        self.name = self.experiment.names[0]

    def allowed(self, at: Array) -> Array:
        """Those of `at` where the likelihood is defined."""
        values = {**self.experiment.values, self.name: at, SIZE: 1.0}
        return at[
            np.broadcast_to(self.preposterior.updater.statistic.unchecked(values).valid, len(at))
        ]

    def landmarks(self, n: int, at: Array | None) -> Array:
        """Outcomes that span those that are likely now, and those of the states `at`."""
        marks = self.preposterior.updater.landmarks(n)
        if at is None:
            return marks
        return distinct(
            np.append(marks, self.preposterior.updater.landmarks(n, equally_likely(self.name, at)))
        )

    def own(self, rule: StatedRule, size: int | None, at: Array | None) -> FixedPlan:
        """A rule of the user's, with a sample of `size` unless it has its own."""
        if rule.size is not None:
            size = self.planner.size(rule.size, rule.place)
        elif size is None and not names_of(rule.estimate, *rule.choose.values()) & SAMPLE_NAMES:
            size = 0
        elif size is None:
            hint = "give it 'n', or fix one size for all rules with sampling: {n: 20}"
            raise ProblemError(f"rule '{rule.name}' has no sample size", rule.place, hint)
        actions, discrete = list(self.experiment.losses), self.preposterior.discrete or not size
        return stated_plan(
            rule, size, actions, self.experiment.values, self.landmarks(size, at), discrete
        )

    def bayes(self, n: int, at: Array | None) -> FixedPlan:
        return self.preposterior.bayes(n, marks=self.landmarks(n, at))

    def bayes_risk(self, plan: FixedPlan) -> float:
        """NaN where it is infinite, which shows in its changing with the reach of the states."""
        cost = float(self.planner.cost(plan.n))
        if (
            not self.preposterior.estimating
            or self.preposterior.updater.conjugate
            or self.experiment.dependent
        ):
            return float(self.preposterior.price(plan)[1].sum()) + cost + self.planner.offset
        if plan.costly:
            return self.preposterior.risk(plan.n, fine=True) + cost
        both = (
            experiment.states(0, 1) for experiment in (self.experiment, self.experiment.rechecked())
        )
        risk, other = (s.weights @ self.performance(plan, s.values[self.name]).risk for s in both)
        return float(risk) if np.isclose(risk, other, rtol=_UNSETTLED, atol=0) else np.nan

    def chances(self, plan: FixedPlan, states: WeightedStates) -> Array:
        """Each action's probability, as [action, state]."""
        regions = plan.choose
        assert isinstance(regions, DecisionRegions)
        p = regions.chances(
            self.preposterior.updater.outcome(states.values, plan.n), len(states.weights)
        )
        return np.asarray((np.arange(len(self.experiment.losses))[:, None] == regions.actions) @ p)

    def performance(self, plan: FixedPlan | SequentialPlan, at: Array) -> Performance:
        if isinstance(plan, SequentialPlan):
            return self._sequential(plan, at)
        chances = None
        if isinstance(plan.choose, DecisionRegions):
            chances = self.chances(plan, equally_likely(self.name, at))
        if chances is not None and OUTCOME not in self.experiment.named:
            losses = self._loss(np.arange(len(chances))[:, None], at, plan.n, np.zeros(1))
            risk = (chances * losses).sum(axis=0)
        else:
            mean = self._summed if self.preposterior.discrete or not plan.n else self._integrated
            risk = mean(plan, at)
        return Performance(
            risk + self.planner.cost(plan.n), chances, np.full(len(at), float(plan.n))
        )

    def least(self, at: Array, n: int, x: Value) -> Array:
        """The loss of the best choice in each known state."""
        terminal, known = (
            self.preposterior.terminal(1),
            self.preposterior.known(n, x, {self.name: at}),
        )
        return terminal.least(terminal.features(known), known)

    def _loss(self, choice: Array, at: Array, n: float | Array, x: Array) -> Array:
        return self.preposterior.terminal(1).loss(
            choice, {self.name: at, SIZE: n + 0.0, OUTCOME: x}
        )

    def _summed(self, plan: FixedPlan, at: Array) -> Array:
        """Over each state's likely counts, or an even choice of them."""
        outcome = self.preposterior.updater.outcome({self.name: at}, plan.n)
        centre, spread = centre_and_spread(outcome, len(at))
        low, high = outcome.support
        reach = 9 * spread + 30 * np.maximum(spread**2 / np.maximum(centre, TINY), 1)
        low, high = np.maximum(np.floor(centre - reach), low), np.minimum(centre + reach, high)
        stride = np.ceil((high - low + 1) / _MOST_COUNTS)
        x = low + stride * np.arange(int(((high - low) / stride).max()) + 1)[:, None]
        p, x = outcome.pdf(x), np.minimum(x, np.floor(high))
        losses = self._loss(self._quick(plan, distinct(x))(x), at, plan.n, x)
        return np.asarray((p * np.where(p > 0, losses, 0)).sum(axis=0) / p.sum(axis=0))

    def _quick(self, plan: FixedPlan, x: Array) -> Callable[[Array], Array]:
        """A Bayes estimate that takes a quadrature is found at `x`, and interpolated."""
        if not plan.costly:
            return plan.choose
        x = distinct(np.append(x[:: -(-len(x) // _MOST_ESTIMATES)], x[-1]))
        estimates = plan.choose(x)
        return lambda seen: np.interp(seen, x, estimates)

    def _integrated(self, plan: FixedPlan, at: Array) -> Array:
        choose = self._quick(plan, between(self.landmarks(plan.n, at), 24))

        def terms(z: Array, case: Array) -> tuple[Array, Array]:
            x, logs = self.preposterior.updater.outcome({self.name: at[case]}, plan.n).at_score(z)
            return logs, self._loss(choose(x), at[case], plan.n, x)[None]

        edges = np.repeat(_SCORES[:, None], len(at), axis=1)
        scale, (risk,) = integrate(terms, edges, _INTERPOLATED_RTOL if plan.costly else _RTOL)
        # A risk that still rests on the remotest outcomes does not exist.
        with np.errstate(all="ignore"):
            logs, (ends,) = terms(_SCORES[None, [0, -1]], np.arange(len(at))[:, None])
            risk = risk * np.exp(scale)
            infinite = np.abs(ends * np.exp(logs)).max(axis=1) > _IN_TAILS * np.abs(risk)
        return np.where(infinite & (risk != 0), np.inf, risk)

    def _sequential(self, plan: SequentialPlan, at: Array) -> Performance:
        risks, chances, sizes = self._at_ends(plan.ends(self._one_observation(at)[0]), at)
        return Performance(risks, None if self.preposterior.estimating else chances, sizes)

    def _one_observation(self, at: Array) -> tuple[Array, Array]:
        """Its mean and sd in each state."""
        values = {**self.experiment.values, self.name: at, SIZE: 1.0}
        outcome = self.preposterior.updater.statistic.unchecked(values)
        return outcome.mean + 0 * at, outcome.sd

    def _at_ends(self, ends: StoppingPoints, at: Array) -> tuple[Array, Array, Array]:
        if not self.preposterior.discrete:
            # Under a long-tailed prior, most ends lie far from any one state.
            mean, sd = self._one_observation(at)
            reach = _SCORES[-1] * np.max(sd) / np.sqrt(ends.n)
            far = (ends.x < mean.min() - reach) | (ends.x > mean.max() + reach)
            ends = ends if far.all() else StoppingPoints(*(column[~far] for column in ends))
        if len(at) > 1 and len(at) * len(ends.x) > _CELLS:
            halves = (self._at_ends(ends, half) for half in np.array_split(at, 2))
            risks, chances, sizes = map(np.hstack, zip(*halves, strict=True))
            return risks, chances, sizes
        n, x, _, share, choice = (column[:, None] for column in ends)
        outcome = self.preposterior.updater.statistic.unchecked(
            {**self.experiment.values, self.name: at, SIZE: n}
        )
        p = share * outcome.pdf(x)
        with np.errstate(invalid="ignore"):
            # In a state that leads beyond the totals that were planned for, nothing can be said.
            p = p / np.where(p.sum(axis=0) > _PLANNED, p.sum(axis=0), np.nan)
            risk = (p * (self._loss(choice, at, n, x) + self.planner.cost(n))).sum(axis=0)
        chances = (np.arange(len(self.experiment.losses))[:, None] == choice.T) @ p
        return risk, chances, n[:, 0] @ p


def add_characteristics(
    part: SamplingPlan,
    operating: OperatingCharacteristic,
    plan: FixedPlan | SequentialPlan,
    size: int,
    at: Array | None,
    loss: float,
) -> None:
    """Add to `part` the behaviour of the best `plan`, whose expected loss is `loss`, and the rules.

    `size` is that of the best fixed sample, which an estimator uses unless it has its own.
    """
    planner, problem = operating.planner, operating.experiment.problem
    part.unknown = operating.name
    part.operating_characteristic = _operating(operating, plan, at)
    part.alpha, part.beta = _errors(operating, plan)
    common = size if planner.sampling.size is not None else None
    if problem.estimate:
        common = size or 1
    priced = []
    for rule in problem.rules.values():
        if problem.sampling:
            priced.append(_priced(operating, rule.name, operating.own(rule, common, at), at, loss))
        elif rule.size is not None:
            # There is no best size then, only a best use of the rule's own sample.
            own = operating.own(rule, None, at)
            least = operating.preposterior.risk(own.n, fine=True) + planner.offset
            priced.append(_priced(operating, rule.name, own, at, least))
    part.rules = priced or None


def _priced(
    operating: OperatingCharacteristic, name: str, plan: FixedPlan, at: Array | None, least: float
) -> PricedRule:
    points = _operating(operating, plan, at)
    infinite = bool(points) and all(math.isinf(point.risk) for point in points)
    loss = math.inf if infinite else operating.bayes_risk(plan)
    alpha, beta = _errors(operating, plan)
    return PricedRule(
        name=name,
        sample_size=plan.n,
        value=operating.experiment.problem.sign * loss,
        shortfall=0.0 if abs(loss - least) <= LOSS_NOISE * abs(least) else loss - least,
        alpha=alpha,
        beta=beta,
        operating_characteristic=points,
    )


def shown_states(operating: OperatingCharacteristic) -> Array:
    """The values of the unknown at which plans are shown: the user's, or round ones."""
    experiment = operating.experiment
    if stated := operating.planner.sampling.at:
        at = np.array([evaluate(number, experiment.values) for number in stated])
        operating.preposterior.updater.outcome({operating.name: at}, 1)
        return at
    if len(experiment.point_masses) == 2:
        return np.array(experiment.point_masses)
    found = round_values(experiment.posterior.marginal(operating.name), _SHOWN_STATES, _SHOWN_TAIL)
    return operating.allowed(distinct(np.append(found, experiment.point_masses)))


def _operating(
    operating: OperatingCharacteristic, plan: FixedPlan | SequentialPlan, at: Array | None
) -> list[Operating]:
    if at is None:
        return []
    risk, chances, sizes = operating.performance(plan, at)
    names, sign = list(operating.experiment.losses), operating.experiment.problem.sign
    p = (
        [None] * len(at)
        if chances is None
        else [dict(zip(names, row, strict=True)) for row in chances.T.tolist()]
    )
    rows = zip(at.tolist(), p, (sign * risk + 0.0).tolist(), sizes.tolist(), strict=True)
    return [Operating(*row) for row in rows]


def _errors(
    operating: OperatingCharacteristic, plan: FixedPlan | SequentialPlan
) -> tuple[float | None, float | None]:
    """A test's chances of each wrong decision, averaged over the hypothesis that is true."""
    experiment = operating.experiment
    if not experiment.problem.test or (experiment.dependent and isinstance(plan, SequentialPlan)):
        return None, None
    n = plan.n if isinstance(plan, FixedPlan) else operating.planner.most
    states = operating.preposterior.updater.states(n)
    chances: Any = (
        operating.chances(plan, states)
        if isinstance(plan, FixedPlan)
        else operating.performance(plan, states.values[operating.name]).chances
    )
    chances = np.nan_to_num(chances)
    null, other = (
        experiment.evaluate(h, states.values) * states.weights for h in experiment.hypotheses
    )
    with np.errstate(invalid="ignore"):
        return float(chances[1] @ null / null.sum()), float(chances[0] @ other / other.sum())
