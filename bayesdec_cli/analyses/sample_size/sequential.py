"""The optimal bounded sequential plan, by backward induction over the size n and the outcome x.

    V(n, x) = min( cost(n) + min over a of E[L(a, theta) | n, x],   E[V(n + 1, x') | n, x] )

where x' is the outcome after one more observation, and at the horizon the plan must stop (DeGroot,
1970, chapter 12; Berger, 1985, section 7.4). `OptimalStopping` is that recursion. Its step is a sum
where x is a total of counts, here; and an integral where x is a mean, in `sequential_mean`.

The total is sufficient, so given it, the earlier totals have a distribution that is free of the
unknown (hypergeometric or binomial thinning). Every earlier posterior is therefore a mixture of
those at the horizon. The plan is exact for the beliefs that it is given, except that it drops
states less likely than `NEGLIGIBLE`.

`policy.staged.rollback` has no continuous states. On counts it gives the same values, but takes 1.7
times as long for a batch, since it gathers the successors that are shifted slices here.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise, zip_longest
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bayesdec_cli.analyses.sample_size.grid import Updater
from bayesdec_cli.analyses.sample_size.preposterior import OneSample
from bayesdec_cli.analyses.sample_size.terminal_loss import NOISE
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import Limit, Place, ProblemError
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions import discrete as counts
from bayesdec_cli.inference.parametric.model import SIZE

HORIZON = Limit("observations in a sequential plan", 20_000)
STEPS = Limit("steps of a sequential plan (sizes by totals by outcomes by terms)", 2_500_000_000)
# A state that is less likely than this is not reported, nor planned for.
NEGLIGIBLE = 1e-13
# A probability is raised to this before it divides, so that an impossible total has means of 0.
_TINY = 1e-290
# Going on is weighed in states this likely, so that the rarest that are reported are right.
_PLANNED = NEGLIGIBLE / 1_000
# A chance of thinning counts as so many steps, unless each observation is one trial.
_THINNING_STEPS = 30
_TOTALS = ("binomial", "beta_binomial", "hypergeometric", "poisson", "negative_binomial")

S = TypeVar("S")


class StoppingPoints(NamedTuple):
    """Wherever a plan stops: the size, the outcome, and the choice.

    `p` is the outcome's probability or density in a sample of that size. `share` is that of the
    paths to it along which the plan has not stopped, times the width that it stands for.
    """

    n: Array
    x: Array
    p: Array
    share: Array
    choice: Array


class OutcomeRange(NamedTuple):
    """The outcomes from `low` to `high` after `n` observations, at which a plan does one thing.

    An end of None is infinite. `choice` is None where the plan `goes_on`, or the estimate varies.
    """

    n: int
    low: float | None
    high: float | None
    goes_on: bool
    choice: float | None
    probability: float
    loss: float


@dataclass(frozen=True, eq=False)
class SequentialPlan(ABC):
    """At its start, sampling loses `go_on` [case]. `fixed` [case, size] is that of each size.

    A batch of several cases has only these figures.
    """

    fixed: Array
    go_on: Array

    @abstractmethod
    def ends(self, about: Array | None = None) -> StoppingPoints:
        """Measurements lie close enough together for states whose outcomes centre `about` these."""

    def followed_in(self, other: OneSample) -> StoppingPoints:
        """Its ends, where the observations and the beliefs are those of an `other` case."""
        return self.ends()

    @abstractmethod
    def outcome_ranges(self) -> Iterator[OutcomeRange]:
        """Those that the plan is at all likely to reach, by size and outcome."""

    def continuation(self) -> Iterator[tuple[int, list[list[float | None]]]]:
        """Each size, with the ranges of outcomes at which the plan goes on."""
        for n, runs in groupby(self.outcome_ranges(), lambda run: run.n):
            yield n, [[run.low, run.high] for run in runs if run.goes_on]


class OptimalStopping(ABC, Generic[S]):
    """The backward pass, for a plan that takes one more observation at `start`, a size and an x.

    `costs` are [case, size]. `values` are the parameters, which may differ by case outside the
    features, as [case, 1]. The `stages` run from the horizon back; a batch keeps only the latest.
    """

    def __init__(
        self, preposterior: OneSample, values: Values, costs: Array, start: tuple[int, float]
    ) -> None:
        self.preposterior, self.values, self.costs, self.start = preposterior, values, costs, start
        self.most, self.batch = costs.shape[1] - 1, len(costs) > 1
        self.stages: list[S] = []

    def plan(self) -> SequentialPlan:
        fixed = self.costs.copy()
        for n in track(range(self.most, self.start[0], -1), "Planning"):
            fixed[:, n] += self._step(n)
            if self.batch:
                del self.stages[:-1]
        return self._from_start(fixed)

    @abstractmethod
    def _step(self, n: int) -> Array:
        """Add the stage of the size `n`. Gives the Bayes risk of stopping there whatever x is."""

    @abstractmethod
    def _from_start(self, fixed: Array) -> SequentialPlan:
        """The plan, once the stages after the start and their `fixed` losses are known."""


class PlanStage(NamedTuple):
    """The totals from `first` on, after `n` observations.

    `p` is the chance of each total in a sample of that size, `goes_on` where the plan samples
    again, `choice` the best of stopping, and `value` the expected loss, cost included. `share` is
    that of the paths to each total along which the plan has not stopped.
    """

    n: int
    first: int
    p: Array
    goes_on: Array
    choice: Array
    value: Array
    share: Array

    @property
    def x(self) -> Array:
        return np.arange(self.first, self.first + len(self.p), dtype=float)

    def cropped(self, low: int, high: int) -> "PlanStage":
        kept = slice(max(low - self.first, 0), max(high + 1 - self.first, 0))
        return PlanStage(
            self.n, max(low, self.first), *[column[kept].copy() for column in self[2:]]
        )


class Increments:
    """How the total grows with one more observation: by 0 to `widest`, and to `tops[n]`."""

    def __init__(self, updater: Updater, most: int, place: Place) -> None:
        statistic = updater.statistic
        self.family = statistic.family.name
        growing = {"poisson": "rate", "negative_binomial": "r"}.get(self.family, "n")
        states = updater.states(1)
        some = {
            name: column[[len(column) // 3, len(column) // 2], None]
            for name, column in states.values.items()
        }
        outcome = statistic.bind({**updater.values, **some, SIZE: np.arange(1.0, most + 1)})
        exposure = np.broadcast_to(vars(outcome).get(growing, 0.0), (2, most))
        steady = SIZE not in names_of(*(v for k, v in statistic.arguments.items() if k != growing))
        if self.family == "poisson":
            exposure = exposure / np.maximum(exposure[:, -1:], 1e-300)
        self.exposure = np.append(0.0, exposure[1])
        gains = np.diff(self.exposure)
        if not (self.family in _TOTALS and steady and (gains > 0).all() and np.allclose(*exposure)):
            message = f"the outcome of '{statistic.text}' is not a running total of observations"
            raise ProblemError(message, place, "use plan: fixed")
        self.bounded = growing == "n"
        self.top, self.widest = int(updater.landmarks(most)[-1]), int(gains.max())
        if not self.bounded:
            self.top = updater.upper_quantile(most, NEGLIGIBLE)
            self.widest = min(
                int(updater.upper_quantile(1, NEGLIGIBLE) * gains.max() / gains[0]), self.top
            )

    def count(self, n: int) -> int:
        """How many totals there are after `n` observations."""
        return 1 + min(int(self.exposure[n]) if self.bounded else n * self.widest, self.top)

    def behind(self, n: int, first: int, count: int) -> Array:
        """P(total was x after `n` | it is x + y after one more), as [y, x] from x = `first`."""
        before, after = self.exposure[n], self.exposure[n + 1]
        x = np.arange(first, first + count, dtype=float)
        if self.bounded and self.widest == 1:
            return np.array([(after - x) / after, (x + 1) / after])
        y = np.arange(self.widest + 1.0)[:, None]
        if not n:
            return np.ones((len(y), count))
        if self.bounded:
            chances = counts.Hypergeometric(after, np.minimum(x + y, after), after - before).pdf(y)
            return np.asarray(chances * (x + y <= after))
        if self.family == "poisson":
            return counts.Binomial(x + y, 1 - before / after).pdf(y)
        return counts.BetaBinomial(x + y, after - before, before).pdf(y)


@dataclass(frozen=True, eq=False)
class CountPlan(SequentialPlan):
    """`stages` are those that may be reached from the start."""

    stages: list[PlanStage]

    @cached_property
    def _ends(self) -> StoppingPoints:
        rows = [(np.full(len(s.p), s.n + 0.0), s.x, s.p, s.share, s.choice) for s in self.stages]
        stops = np.concatenate([(s.share > 0) & ~s.goes_on for s in self.stages])
        return StoppingPoints(
            *(np.concatenate(column)[stops] for column in zip(*rows, strict=True))
        )

    def ends(self, about: Array | None = None) -> StoppingPoints:
        return self._ends

    def outcome_ranges(self) -> Iterator[OutcomeRange]:
        for stage in self.stages:
            p = stage.share * stage.p / self.stages[0].p[0]
            labels = np.where(p > NEGLIGIBLE, np.where(stage.goes_on, np.inf, stage.choice), np.nan)
            for run in _stretches(labels):
                label, chance = float(labels[run.start]), float(p[run].sum())
                loss, goes_on = float(stage.value[run] @ p[run]) / chance, label == np.inf
                low, high = _totals(stage, run)
                yield OutcomeRange(
                    stage.n, low, high, goes_on, None if goes_on else label, chance, loss
                )

    def continuation(self) -> Iterator[tuple[int, list[list[float | None]]]]:
        for stage in self.stages:
            going = np.where(stage.goes_on & (stage.share > 0), 1.0, np.nan)
            yield stage.n, [[*_totals(stage, run)] for run in _stretches(going)]


def _stretches(labels: Array) -> Iterator[slice]:
    """Those of equal `labels`, but for any that are NaN."""
    starts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
    for first, last in pairwise(starts):
        if last > first and not np.isnan(labels[first]):
            yield slice(first, last)


def _totals(stage: PlanStage, run: slice) -> tuple[int, int]:
    return stage.first + run.start, stage.first + run.stop - 1


class CountInduction(OptimalStopping[PlanStage]):
    """Each step thins the probabilities, the features' means and the values of the size above."""

    def __init__(
        self, preposterior: OneSample, values: Values, costs: Array, start: tuple[int, float]
    ) -> None:
        super().__init__(preposterior, values, costs, start)
        most, place = self.most, preposterior.experiment.sampling.place
        self._steps = steps = Increments(preposterior.updater, most, place)
        self._terminal = terminal = preposterior.terminal(most).linearised(values)
        thinning = 1 if steps.bounded and steps.widest == 1 else _THINNING_STEPS
        updating = 5 * preposterior.updater.breadth(most) if terminal.names_sample else 0
        each = (steps.widest + 1) * (len(terminal) + 2 + thinning) + updating
        STEPS.check(most * steps.count(most) / 2 * each, place, "lower 'max'")
        if start[1] >= steps.count(start[0]):
            message = f"x = {int(start[1]):,} is too unlikely to have been planned for"
            raise ProblemError(message, hint="put what has been seen under 'data'")
        self._totals = np.arange(steps.count(most), dtype=float)
        logs, means = preposterior.means(most, self._totals)
        # By total at the latest size: the probability, then that times each feature's mean.
        self._table = np.exp(logs) * np.vstack([np.ones(len(logs)), means])
        # By case and total at the latest size: the plan's loss.
        self._value = np.empty(0)

    def _step(self, n: int) -> Array:
        preposterior, terminal, steps = self.preposterior, self._terminal, self._steps
        x, onward = self._totals[: steps.count(n)], np.full((1, 1), np.inf)
        if n < self.most:
            behind = steps.behind(n, 0, len(x))
            onward = _thinned(self._value * self._table[0], behind)
            self._table = _thinned(self._table, behind)
        p = self._table[0]
        possible = np.maximum(p, _TINY)
        onward = onward / possible
        means = preposterior.means(n, x)[1] if terminal.names_sample else self._table[1:] / possible
        known = preposterior.known(n, x, self.values)
        if n == self.start[0]:
            # The first observation is taken, so that the plan is one for sampling.
            self._go_on = onward[:, int(self.start[1])]
        if self.batch:
            stop = terminal.least(means, known)
            self._value = np.minimum(stop + self.costs[:, n, None], onward)
            return np.asarray(stop @ p)
        choice, stop = terminal.decide(means, known)
        value = stop + self.costs[0, n]
        goes_on = (onward[0] < value - NOISE * np.abs(stop)) & (p > _PLANNED)
        self._value = np.where(goes_on, onward, value)
        goes_on = x == self.start[1] if n == self.start[0] else goes_on
        if self.stages:
            # A long plan has too many totals to keep those that it cannot reach.
            goes = np.flatnonzero(goes_on)
            low, high = (goes[0], goes[-1] + steps.widest) if len(goes) else (0, -1)
            self.stages[-1] = self.stages[-1].cropped(int(low), int(high))
        self.stages.append(PlanStage(n, 0, p, goes_on, choice, self._value[0], p[:0]))
        return np.asarray(stop @ p)

    def _from_start(self, fixed: Array) -> SequentialPlan:
        n, x = self.start
        fixed[:, n] += self._step(n)
        stages = [stage.cropped(int(x), int(x)) for stage in self.stages[-1:]] + self.stages[-2::-1]
        return CountPlan(fixed, self._go_on, list(_reached(self._steps, stages)))


def _thinned(table: Array, behind: Array) -> Array:
    """A `table` [..., total] of probabilities times means, one observation earlier."""
    count = behind.shape[1]
    earlier = table[..., :count] * behind[0]
    for y in range(1, len(behind)):
        later = table[..., y : y + count]
        earlier[..., : later.shape[-1]] += later * behind[y, : later.shape[-1]]
    return np.asarray(earlier)


def _reached(steps: Increments, stages: list[PlanStage]) -> Iterator[PlanStage]:
    """Those that the plan may get to, each with its `share`."""
    share: Array = np.ones(1)
    for stage, later in zip_longest(stages, stages[1:]):
        yield stage._replace(share=share)
        going = share * stage.goes_on
        if later is None or going @ stage.p < NEGLIGIBLE * stages[0].p[0]:
            return
        behind = steps.behind(stage.n, stage.first, len(going)) * going
        grown = np.arange(len(behind))[:, None] + np.arange(len(going)) + stage.first - later.first
        inside = (grown >= 0) & (grown < len(later.p))
        share = np.bincount(grown[inside], behind[inside], len(later.p))
