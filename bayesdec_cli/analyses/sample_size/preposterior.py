"""Preposterior analysis: the Bayes risk of deciding after a sample of a given size.

    r(n) = E over x of  min over a of  E[L(a, theta) | x],        EVSI(n) = r(0) - r(n)

(Raiffa and Schlaifer, 1961, chapter 4; Berger, 1985, section 7.2). A `BayesRisk` gives r(n) and its
numerical error, by one of three routes:

- a closed form, exact, for a conjugate pair under an affine or a quadratic loss (`conjugate`);
- a grid, for one unknown (`OneSample`, here) or for independent `arms`, whose error is the change
  under a second grid;
- `simulation` with regression, for dependent unknowns, which aims at an error of 0.5% of the EVSI.

`optimal_size.bayes_risk_of` chooses among them. `OneSample` also gives the Bayes rule itself, and
prices any other.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.sample_size.experiment import SamplingProblem
from bayesdec_cli.analyses.sample_size.grid import OUTCOME_WORK, TINY, StatesBySize, WeightedStates
from bayesdec_cli.analyses.sample_size.result import Ranges
from bayesdec_cli.analyses.sample_size.terminal_loss import EstimationLoss, TerminalLoss
from bayesdec_cli.core.arrays import Array, Value, Values, between, distinct
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import first_where
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE, StatedRule

# Each round of the search for a change of action cuts its bracket at these shares. A bracket of
# counts closes within so many rounds, unless floats cannot tell its counts apart.
_SECTIONS, _COUNT_ROUNDS = np.linspace(0, 1, 13)[:, None], 40
# A user's rule is tried at so many counts, or so many values of a measurement.
_SCANNED_COUNTS, _SCANNED_VALUES = 100_000, 2_000

# Cells of outcomes by states: for one of many sizes, and for the size that is reported.
_ROUGH, _FINE = 200_000, 4_000_000
# However many states there are, a sum may have so many outcomes.
_FEWEST_OUTCOMES = 400
# Up to this many outcomes, a sum over them is quicker than finding the decision regions.
_FEW_OUTCOMES = 150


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

    def ranges(self, support: tuple[Value, Value], discrete: bool) -> list[Ranges]:
        """Each region, as a row of a policy states it."""
        return [{OUTCOME: span} for span in self.spans(support, discrete)]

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

    @classmethod
    def through(cls, n: int, x: Array, estimates: Array, costly: bool) -> "FixedPlan":
        """The estimator that is interpolated between `estimates` at the rising outcomes `x`."""
        return cls(n, lambda seen: np.asarray(np.interp(seen, x, estimates)), costly)


def changes(
    choose: Callable[[Array, Array], Array],
    x: Array,
    chosen: Array,
    joined: Array | bool,
    discrete: bool,
    rounds: int,
) -> tuple[Array, Array, Array]:
    """Where the choice changes along a scan, by cutting each bracket into sections.

    Parameters
    ----------
    choose
        The choices at points [section, bracket], given the index in `x` before each bracket.
    x, chosen
        A scan, and the choices at it. Only neighbours that are `joined` make a bracket.

    Returns
    -------
    For each change, in order: the index in `x` before it, the cut, and the choice above the cut.
    """
    origin = np.flatnonzero((chosen[1:] != chosen[:-1]) & joined)
    low, high, below, above = x[origin], x[origin + 1], chosen[origin], chosen[origin + 1]
    for _ in range(_COUNT_ROUNDS if discrete else rounds):
        if not (high - low > discrete).any():
            break
        x = low + (high - low) * _SECTIONS
        x = np.floor(x) if discrete else x
        chosen = np.concatenate([below[None], choose(origin, x[1:-1]), above[None]])
        at, step = np.nonzero((chosen[1:] != chosen[:-1]).T)
        origin, low, high = origin[at], x[step, at], x[step + 1, at]
        below, above = chosen[step, at], chosen[step + 1, at]
    return origin, low if discrete else (low + high) / 2, above


def decision_regions(
    choose: Callable[[Array], Array], x: Array, discrete: bool, rounds: int
) -> DecisionRegions:
    """Scan the rising `x`, then narrow down each change of action."""

    def once_each(_: Array, at: Array) -> Array:
        points = distinct(at)
        return np.asarray(choose(points)[points.searchsorted(at)])

    chosen = choose(x)
    _, cuts, above = changes(once_each, x, chosen, True, discrete, rounds)
    return DecisionRegions(cuts, np.append(chosen[0], above))


def stated_plan(
    rule: StatedRule, n: int, actions: Sequence[str], values: Values, marks: Array, discrete: bool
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
    return FixedPlan(
        n, decision_regions(choose, distinct(np.round(x) if discrete else x), discrete, 14)
    )


class BayesRisk(ABC):
    """The Bayes risk of each size, without its cost.

    `work` counts the numbers that were evaluated. The search for the best size budgets by it, and
    not by the clock, so that its answer is the same on every machine.
    """

    # Whether the risks are simulated, so that sizes close together cannot be told apart.
    noisy = False
    # Whether the curve of risks has many local minima, as where an action turns on a count.
    jagged = False
    # Whether the terminal choice is an estimate, and not an action.
    estimating = False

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

    def change_to(self, other: "BayesRisk", n: int) -> float:
        """How far that figure moves under an `other` approximation."""
        now = 0.0 if self.estimating else other.risk(0) - self.risk(0)
        return abs(other.risk(n, fine=True) - self.risk(n, fine=True) - now)

    def has_closed_form(self, largest: float) -> bool:
        """Whether `risks` is a formula for the sizes up to `largest`."""
        return False

    def risks(self, sizes: Array) -> Array:
        return np.array([self.risk(n) for n in track(sizes.tolist(), "Trying sizes")])

    def informed_risk(self) -> float:
        """At most the risk with perfect information, which is neared as 1 / sqrt(n) or faster."""
        return 2 * self.risk(4 * 10**6) - self.risk(10**6)


class OneSample(BayesRisk):
    """A sum over the outcomes of one sample, each with its posterior from the `updater`.

    The beliefs are the grid of the one unknown, unless other `states` are given.
    """

    def __init__(self, experiment: SamplingProblem, states: StatesBySize | None = None) -> None:
        super().__init__()
        self.experiment = experiment
        self.updater = experiment.updater(self.spend, states=states)
        self.estimating = experiment.estimating
        self.discrete = self.updater.statistic.discrete
        self.jagged = self.discrete and not self.estimating
        self._features = cache(lambda n: self.terminal(n).table(self.updater.states(n)))

    def terminal(self, n: int) -> TerminalLoss:
        return self.experiment.terminal_loss(
            1 if self.updater.conjugate else self.experiment.size_class(n)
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
            if self.updater.conjugate or terminal.names_sample or self.updater.windows_for(largest):
                means.append((terminal.features(part.values) * part.weights).sum(axis=-1))
            else:
                features = self._features(self.experiment.size_class(largest))
                self.spend(part.weights.size * len(features) // 200)
                means.append(features @ part.weights.T)
        return np.concatenate(logs), np.concatenate(means, axis=1)

    def decide(self, n: int, x: Array) -> tuple[Array, Array, Array]:
        """Each outcome's log probability, best choice and expected loss."""
        terminal, estimate = self.terminal(n), self.experiment.problem.estimate
        if estimate and isinstance(terminal, EstimationLoss) and self.updater.windows_for(n):
            self.spend((300 if terminal.quadratic else 3_000) * len(x))
            parts = self.updater.update(n, x)
            found = [(p.logs, *terminal.searched(estimate.of, p.values, p.weights)) for p in parts]
            logs, choices, losses = np.concatenate(found, axis=1)
            return logs, choices, losses
        logs, means = self.means(n, x)
        return logs, *terminal.decide(means, self.known(n, x))

    def outcome_count(self, n: int, fine: bool) -> int:
        """How many outcomes to sum over."""
        cells = (_FINE if fine else _ROUGH) // (self.updater.breadth(n) + OUTCOME_WORK)
        if not self.experiment.by_means and self.updater.windows_for(n):
            # Each outcome takes a search of its own, so the fewest must do.
            cells = 0
        return max(cells, _FEWEST_OUTCOMES) * (2 if self.experiment.check else 1)

    def bayes(self, n: int, fine: bool = True, marks: Array | None = None) -> FixedPlan:
        """The Bayes rule, for the likely outcomes or for those that `marks` span."""

        def choose(x: Array) -> Array:
            return self.decide(n, np.ravel(x))[1].reshape(np.shape(x))

        if self.estimating:
            return FixedPlan(n, choose, costly=not self.updater.conjugate)
        scan = between(self.updater.landmarks(n) if marks is None else marks, 8 if fine else 1)
        if masses := self.experiment.point_masses:
            at = {self.experiment.names[0]: np.array(masses)}
            scan = np.append(scan, self.updater.outcome(at, n).quantile(0.5))
        scan = distinct(np.round(scan) if self.discrete else scan)
        return FixedPlan(n, decision_regions(choose, scan, self.discrete, 12 if fine else 4))

    def by_tails(self, n: int) -> bool:
        """Whether regions are better weighed by the outcome's cdf in each state than by a sum."""
        return self.experiment.by_tails and not self.updater.conjugate and n > 0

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
            means = (features * states.weights) @ p.T / np.maximum(chances, TINY)
            losses = terminal.expected(regions.actions, means, self.known(n, 0.0, values))
            return chances, chances * losses
        outcomes = self.updater.outcomes(
            n, self.outcome_count(n, fine), regions.cuts if regions else None
        )
        x = outcomes.x
        if regions:
            logs, means = self.means(n, x)
            within = np.searchsorted(regions.cuts, x) == np.arange(len(regions.actions))[:, None]
            p = within * outcomes.probabilities(logs)
            losses = terminal.expected(regions(x), means, self.known(n, x, values))
            return p.sum(axis=1), losses @ p.T
        estimates, logs, losses = choose(x), np.empty(len(x)), np.empty(len(x))
        for part in self.updater.update(n, x):
            found = terminal.loss(estimates[part.rows, None], part.values)
            logs[part.rows] = part.logs
            losses[part.rows] = (np.where(part.weights > 0, found, 0) * part.weights).sum(axis=1)
        p = outcomes.probabilities(logs)
        return np.ones(1), np.array([p[p > 0] @ losses[p > 0]])

    def _risk(self, n: int, fine: bool) -> float:
        most = self.outcome_count(n, fine)
        few = _FEW_OUTCOMES if self.by_tails(n) else most
        listed = not n or (self.discrete and np.ptp(self.updater.landmarks(n)) < few)
        if not (listed or self.estimating):
            return float(self.price(self.bayes(n, fine), fine)[1].sum())
        outcomes = self.updater.outcomes(n, most)
        logs, _, losses = self.decide(n, outcomes.x)
        return float(outcomes.probabilities(logs) @ losses)

    def error(self, n: int) -> float:
        return self.change_to(OneSample(self.experiment.rechecked()), n)

    def informed_risk(self) -> float:
        return risk_when_known(self.experiment, self.updater.states(1))


def risk_when_known(experiment: SamplingProblem, states: WeightedStates) -> float:
    """At most the expected loss of one who knows which of the `states` holds."""
    terminal = experiment.terminal_loss(1)
    known: Values = {**states.values, SIZE: 0.0, OUTCOME: 0.0}
    choice, _ = terminal.decide(terminal.features(known), {**experiment.values, **known})
    found = float(terminal.loss(choice, known) @ states.weights)
    # A known state would be estimated more closely than by the nearest candidate.
    return found if experiment.by_means else min(found, 0.0)
