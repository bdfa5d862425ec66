"""The optimal bounded sequential plan, by backward induction over the size n and the outcome x.

    V(n, x) = min( cost(n) + min over a of E[L(a, theta) | n, x],   E[V(n + 1, x') | n, x] )

where x' is the outcome after one more observation, and at the horizon the plan must stop (DeGroot,
1970, chapter 12; Berger, 1985, section 7.4). `OptimalStopping` is that recursion. The outcome is
sufficient, so x given x' has a distribution that is free of the unknown. So under any prior,

    p(x' | x)  is in proportion to  m(x') p(x | x'),

where m is the distribution of x' before any sample. The same kernel carries forward the share of
the paths to each outcome that have not stopped (Armitage, McPherson and Rowe, 1969), which gives
the plan's behaviour in any state. There are two kinds of outcome:

- A total of counts, where p(x | x') is hypergeometric or binomial thinning. Every earlier posterior
  is a mixture of those at the horizon. The plan is exact for the beliefs that it is given, except
  that it drops states less likely than `NEGLIGIBLE`.
- A normal mean, where x is normal about x' with the variance tau^2 = sd^2 / (n (n + 1)). At each
  size, log m and the losses of stopping and of going on are smooth in x, and are held as piecewise
  polynomials. The least of them has a kink where the choice changes, so each integral over x' is
  split there. The work for a size grows neither with the size nor with the width of the prior. The
  error is estimated by a second induction of lower order. The polynomials span all but about 1e-9
  of each tail of the prior. Beyond them, the choice of an action is taken to know the state.

Cases that differ only in their costs and amounts are planned together, in one pass.

`policy.staged.rollback` has no continuous states. On counts it gives the same values, but takes 1.7
times as long for a batch, since it gathers the successors that are shifted slices here.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import groupby, pairwise, zip_longest
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bayesdec_cli.analyses.sample_size.experiment import WINDOW_POINTS
from bayesdec_cli.analyses.sample_size.grid import (
    EMPTY,
    TINY,
    Updater,
    Windows,
    equally_likely,
    normal_cdf,
    quantile_indices,
)
from bayesdec_cli.analyses.sample_size.preposterior import OneSample, changes
from bayesdec_cli.analyses.sample_size.terminal_loss import LOSS_NOISE, SAMPLE_NAMES, bayes_action
from bayesdec_cli.core.arrays import Array, Values, between, distinct
from bayesdec_cli.core.errors import ConvergenceError, Limit, Place, ProblemError
from bayesdec_cli.core.expression import evaluate, names_of
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions import discrete as counts
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE
from bayesdec_cli.numerics.piecewise import (
    CaseIndex,
    CasePanels,
    Piecewise,
    distinct_pairs,
    interpolate,
)
from bayesdec_cli.numerics.quadrature import gauss
from bayesdec_cli.policy.choice import pick

HORIZON = Limit("observations in a sequential plan", 20_000)
MEASUREMENTS = Limit("measurements in a sequential plan", 2_000)
STEPS = Limit("steps of a sequential plan (sizes by totals by outcomes by terms)", 2_500_000_000)
# A state that is less likely than this is not reported, nor planned for.
NEGLIGIBLE = 1e-13
# A probability is raised to this before it divides, so that an impossible total has means of 0.
_LEAST_CHANCE = 1e-290
# Going on is weighed in states this likely, so that the rarest that are reported are right.
_PLANNED = NEGLIGIBLE / 1_000
# A chance of thinning counts as so many steps, unless each observation is one trial.
_THINNING_STEPS = 30
_TOTALS = ("binomial", "beta_binomial", "hypergeometric", "poisson", "negative_binomial")

# The label of going on, beside the indices of the actions.
_GO_ON = -1
# An integral over a normal kernel reaches so many sd, beyond which lies 1e-13 of it. Its panels are
# a third as wide, and lie on a lattice, so that integrals about near means share their points.
_REACH = 7.5
_WINDOW = np.arange(-3.0, 5)[:, None]
# A size's first panels end at these normal scores of the prior, and these standard errors beyond.
_SCORES, _MARGINS = np.linspace(-6, 6, 7), np.array([-7.0, -3.5, 3.5, 7.0])
# About a kink they end at these multiples of tau, over which one observation smooths it; rounded to
# steps of so many tau, so that near kinks and near cases share them.
_ABOUT_KINK, _STEP = np.array([-16.0, -8, -5, -2.5, 0, 2.5, 5, 8, 16])[:, None], 2.5
# Panels so many standard errors wide resolve the density of the mean in a known state.
_RESOLVING = 3.0
# Across a panel of the unknown's grid that is wider than so many, m ripples from state to state.
_RIPPLING = 4.0
# Up to so many values of a discrete unknown get panels of their own.
_MOST_PEAKS = 200
# A plan is refused if m integrates to a total that is this far from one.
_LOST_MASS = 0.05
# A mean whose density is below this share of the greatest has no panel halved for its sake.
_UNLIKELY = 1e-12
# Beyond this share of it, the ends of the table may sway the choice.
_TRUSTED = 1e-8
# A boundary is stated to this share of the standard error.
_STATED = 1e-3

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

    def means_in(self, other: OneSample, n: Array, x: Array) -> tuple[Array, Array]:
        """`OneSample.means` of the `other` case at those ends, whose sizes `n` rise."""
        return other.means(n, x)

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


class CountStage(NamedTuple):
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

    def cropped(self, low: int, high: int) -> "CountStage":
        kept = slice(max(low - self.first, 0), max(high + 1 - self.first, 0))
        return CountStage(
            self.n, max(low, self.first), *[column[kept].copy() for column in self[2:]]
        )


class CountIncrements:
    """How the total grows with one more observation: by 0 to `widest`, and to `top` at most."""

    def __init__(self, updater: Updater, most: int, place: Place) -> None:
        statistic = updater.statistic
        self.family = statistic.family.name
        growing = {"poisson": "rate", "negative_binomial": "r"}.get(self.family, "n")
        states = updater.states(1)
        some = {
            name: column[[len(column) // 3, len(column) // 2], None]
            for name, column in states.values.items()
        }
        known = {**updater.values, **some, SIZE: np.arange(1.0, most + 1)}
        statistic.bind(known)
        exposure = np.broadcast_to(
            evaluate(statistic.arguments.get(growing, 0.0), known), (2, most)
        )
        steady = SIZE not in names_of(*(v for k, v in statistic.arguments.items() if k != growing))
        if self.family == "poisson":
            exposure = exposure / np.maximum(exposure[:, -1:], TINY)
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

    stages: list[CountStage]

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


def _totals(stage: CountStage, run: slice) -> tuple[int, int]:
    return stage.first + run.start, stage.first + run.stop - 1


class CountInduction(OptimalStopping[CountStage]):
    """Each step thins the probabilities, the features' means and the values of the size above."""

    def __init__(
        self, preposterior: OneSample, values: Values, costs: Array, start: tuple[int, float]
    ) -> None:
        super().__init__(preposterior, values, costs, start)
        most, place = self.most, preposterior.experiment.sampling.place
        self._steps = steps = CountIncrements(preposterior.updater, most, place)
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
        possible = np.maximum(p, _LEAST_CHANCE)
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
        goes_on = (onward[0] < value - LOSS_NOISE * np.abs(stop)) & (p > _PLANNED)
        self._value = np.where(goes_on, onward, value)
        goes_on = x == self.start[1] if n == self.start[0] else goes_on
        if self.stages:
            # A long plan has too many totals to keep those that it cannot reach.
            goes = np.flatnonzero(goes_on)
            low, high = (goes[0], goes[-1] + steps.widest) if len(goes) else (0, -1)
            self.stages[-1] = self.stages[-1].cropped(int(low), int(high))
        self.stages.append(CountStage(n, 0, p, goes_on, choice, self._value[0], p[:0]))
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


def _reached(steps: CountIncrements, stages: list[CountStage]) -> Iterator[CountStage]:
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


class InductionAccuracy(NamedTuple):
    """Quadrature points in a panel, error relative to the losses, and rounds of bracketing."""

    order: int
    tolerance: float
    rounds: int


FINE, ROUGH = InductionAccuracy(8, 1e-6, 5), InductionAccuracy(6, 1e-4, 3)


class MeanStage(NamedTuple):
    """After `n` observations: the rows of `MeanInduction` as a `table`, smooth in the mean.

    Each of the `regions` has a label: the action that the plan takes there, or `_GO_ON`.
    """

    n: int
    table: Piecewise
    regions: CasePanels
    labels: Array

    def label(self, case: CaseIndex, x: Array) -> Array:
        return np.asarray(self.labels[self.regions.locate(case, x)])


def _kernel_mean(
    f: Callable[[CasePanels, Array], tuple[Array, Array]],
    stage: MeanStage,
    tau: float,
    order: int,
    case: Array,
    x: Array,
    centres: Array,
    which: Array | int = 0,
) -> Array:
    """For each x, the mean of a function of x' under weights w(x') exp(-(x' - x)^2 / 2 tau^2).

    `f` gives log w [point, panel], and functions [function, point, panel] that are smooth within
    the `stage`'s regions. Each x takes the one that `which` says, integrated about its centre.
    """
    width = tau * _REACH / 3
    cells = np.floor(centres / width)
    owners, used = distinct_pairs(case, cells)
    panels = CasePanels.between((owners, (used + _WINDOW) * width), stage.regions.joins)
    points, weights = panels.gauss(order)
    logs, values = f(panels, points)
    # A window of fewer panels than the others is filled up with one that weighs nothing.
    logs = np.hstack([logs + np.log(weights), np.full((order, 1), -np.inf)])
    first = panels.locate(case, (cells + _WINDOW[0]) * width)
    first += panels.high[first] <= (cells + _WINDOW[0]) * width
    last = panels.locate(case, (cells + _WINDOW[-1]) * width)
    spanned = first + np.arange((last - first).max() + 1)[:, None]
    own = np.minimum(spanned, last)
    distances = (points.take(own, axis=1) - x) * (0.5**0.5 / tau)
    terms = logs.take(np.where(spanned > last, -1, own), axis=1) - distances * distances
    terms = np.exp(terms - terms.max(axis=(0, 1)))
    values = np.hstack([*values]).take(own + which * len(panels.case), axis=1)
    return np.asarray(np.einsum("jpx,jpx->x", values, terms) / terms.sum(axis=(0, 1)))


def _closing_in(case: CaseIndex, kinks: Array, tau: float, span: Array) -> tuple[CaseIndex, Array]:
    """Edges that close in on the `kinks`, within the `span`."""
    near = np.round((kinks / tau + _ABOUT_KINK) / _STEP) * (_STEP * tau)
    return case, np.minimum(np.maximum(near, span[0]), span[-1])


class _SmoothPosteriors:
    """Those after each mean. Far from the breakpoints, the states of a vague or long-tailed prior's
    grid lie many standard errors apart, so a mean that falls among them gets a window of its own.
    """

    def __init__(self, sample: OneSample) -> None:
        self._sample, self._name = sample, sample.experiment.names[0]
        self._marginal = sample.experiment.posterior.marginal(self._name)
        self._layout = cache(self._lay_out)

    def means(self, n: int, x: Array, se: float) -> tuple[Array, Array]:
        """As `OneSample.means`."""
        sample, updater = self._sample, self._sample.updater
        plain = not n or updater.conjugate or self._marginal.discrete or updater.windows_for(n)
        if plain or updater.states(n).edges is None:
            return sample.means(n, x)
        windowed, centres, scales = self._layout(sample.experiment.size_class(n))
        panel = centres[1:-1].searchsorted(x)
        far = (np.diff(centres)[panel] > _RIPPLING * se) & (scales[panel] > 0)
        if not (far.any() and windowed.updater.windows_for(n)):
            return sample.means(n, x)
        logs, means = np.empty(len(x)), np.empty((len(sample.terminal(n)), len(x)))
        for source, own in ((windowed, far), (sample, ~far)):
            if own.any():
                logs[own], means[:, own] = source.means(n, x[own])
        logs[far] += np.log(scales[panel[far]])
        return logs, means

    def _lay_out(self, n: int) -> tuple[OneSample, Array, Array]:
        """The sample with windows; the rising means at the grid's edges; and for each panel, the
        factor by which a test has scaled its probability, or 0 if it has next to none.
        """
        name, marginal, updater = self._name, self._marginal, self._sample.updater
        values, weights, edges, _ = updater.states(n)
        assert edges is not None
        windowed = OneSample(self._sample.experiment, lambda _: equally_likely(name, edges))
        windowed.updater.windows = Windows(marginal, 0.0, WINDOW_POINTS[0])
        x, widths = gauss(edges, FINE.order)
        prior = (widths * marginal.pdf(x)).reshape(-1, FINE.order).sum(axis=1)
        weighed = np.bincount(edges[1:-1].searchsorted(values[name]), weights, len(prior))
        scales = np.divide(weighed, prior, out=np.zeros(len(prior)), where=prior > EMPTY)
        centres = updater.outcome({name: edges}, 1).mean + 0 * edges
        rising = slice(None, None, 1 if centres[0] < centres[-1] else -1)
        return windowed, centres[rising], scales[rising]


def _steep_means(sample: OneSample, ends: Array, se: float) -> Array:
    """Those about which m or a posterior mean may turn within a few standard errors.

    Under a vague prior, halving panels would not find them. `ends` are those of the likely means,
    and `se` is the least standard error.
    """
    experiment, updater = sample.experiment, sample.updater
    name, states = experiment.names[0], updater.states(1)

    def means(at: Array) -> Array:
        return np.asarray(updater.outcome({name: at}, 1).mean) if len(at) else at

    listed = states.edges is None or experiment.posterior.marginal(name).discrete
    if listed and len(states.weights) <= _MOST_PEAKS:
        # Values that lie apart each make a peak, and the posterior turns halfway between them.
        peaks = distinct(means(states.values[name]))
        if np.diff(peaks).max(initial=0) > se:
            return between(peaks, 2)
    if updater.conjugate or states.edges is None:
        return means(np.array(experiment.point_masses))
    turns = np.array(experiment.point_masses)
    if not experiment.estimating:
        turns = np.append(turns, experiment.breakpoints(states.edges, 1, lambda _: 0.0))
    return np.append(ends, means(turns))


def _spanning_means(sample: OneSample, centres: Array, sd: float) -> Array:
    """The means at the prior's `_SCORES`, among the `centres` of the grid's states.

    Where the states of a tail lie far apart, the outermost mean moves out to an edge of the grid.
    The states beyond it are then a quadrature rule for the rest of that tail.
    """
    states = sample.updater.states(1)
    marks = centres[quantile_indices(centres, states.weights, normal_cdf(_SCORES))]
    if states.order and states.edges is not None and not sample.estimating:
        at = {sample.experiment.names[0]: states.edges}
        edges = np.sort(sample.updater.outcome(at, 1).mean + 0 * states.edges)
        ends, panel = marks[[0, -1]], edges[1:-1].searchsorted(marks[[0, -1]])
        outer = edges[panel + np.arange(2)]
        marks[[0, -1]] = np.where(np.abs(outer - ends) > _MARGINS[-1] * sd, outer, ends)
    return np.asarray(marks)


class MeanInduction(OptimalStopping[MeanStage]):
    """Each step interpolates the losses of stopping and of going on, and finds where they cross.

    A stage's rows are log m; then each action's expected loss, or an estimate's loss and the
    estimate; and last the loss of going on. None of them includes the cost so far.
    """

    def __init__(
        self,
        preposterior: OneSample,
        values: Values,
        costs: Array,
        start: tuple[int, float],
        accuracy: InductionAccuracy,
    ) -> None:
        super().__init__(preposterior, values, costs, start)
        self.accuracy, self._cases = accuracy, np.arange(len(costs))
        experiment, updater = preposterior.experiment, preposterior.updater
        place, states = experiment.sampling.place, updater.states(1)
        sizes = np.array([[1.0], [2.0], [self.most]])
        outcome = updater.statistic.bind({**updater.values, **states.values, SIZE: sizes})
        centres, sds = np.broadcast_arrays(outcome.mean, outcome.sd * np.sqrt(sizes))
        self.sd = float(sds[0, 0])
        if not (np.allclose(sds, self.sd, LOSS_NOISE, 0) and (centres == centres[0]).all()):
            message = f"the outcome of '{updater.statistic.text}' is not a running mean of known sd"
            raise ProblemError(message, place, "use plan: fixed")
        self._marks = _spanning_means(preposterior, centres[0], self.sd)
        self._steep = _steep_means(
            preposterior, self._marks[[0, -1]], self.standard_error(self.most)
        )
        self.estimating, self._posteriors = experiment.estimating, _SmoothPosteriors(preposterior)
        # Each action's expected loss is a martingale, unless it names n or x.
        self._martingale = not (self.estimating or experiment.named & SAMPLE_NAMES)
        self._at_start = np.full((1, len(costs)), float(start[1]))
        # The losses of stopping at the start, [action, case].
        self._now = self._losses(self._rows(start[0], None, self._cases, self._at_start))[:, 0]
        low, high = self._edges(1)[[0, -1]]
        far = ((centres[0] < low) | (centres[0] > high)) & (not self.estimating)
        # The states beyond the table, and the least loss [case, state] in each at any size so far.
        self._far = {OUTCOME: centres[0, far], **{k: x[far] for k, x in states.values.items()}}
        self._far_weights, self._far_least = states.weights[far], np.full((1, 1), np.inf)

    def standard_error(self, n: int) -> float:
        return math.sqrt(1 / n) * self.sd

    def tau(self, n: int) -> float:
        """The sd of the mean of `n` about that of one more."""
        return self.standard_error(n * (n + 1))

    def _losses(self, rows: Array) -> Array:
        """Those of the `rows` that are the losses of stopping."""
        return rows[1:2] if self.estimating else rows[1:-1]

    def value(self, labels: Array, rows: Array) -> Array:
        """The plan's expected loss, where it does as the `labels` say."""
        return np.where(labels == _GO_ON, rows[-1], self._losses(rows).min(axis=0))

    def _rows(self, n: int, later: MeanStage | None, case: Array, x: Array) -> Array:
        """As [row, point, panel]. The cases share their beliefs, and so each mean's posterior."""
        preposterior, (seen, at) = self.preposterior, np.unique(x, return_inverse=True)
        at = at.reshape(x.shape)
        if self.estimating:
            logs, estimates, losses = preposterior.decide(n, seen)
            stopping = np.array([losses[at], estimates[at]])
        else:
            logs, means = self._posteriors.means(n, seen, self.standard_error(max(n, 1)))
            own = {name: np.ravel(v)[case] if np.ndim(v) else v for name, v in self.values.items()}
            known = preposterior.known(n, x, own)
            stopping = preposterior.experiment.actions.losses(means.take(at, axis=1), known)
        rows = np.concatenate([logs[at][None], stopping, np.zeros((1, *x.shape))])
        if later:
            # The next mean is drawn towards the likelier ones (Tweedie's formula).
            tau = self.tau(n)
            below, above = later.table(0, seen + np.array([[-tau], [tau]]))[0]
            centres = seen + tau * np.clip((above - below) / 2, -_REACH / 2, _REACH / 2)
            rows[-1] = self._onward(later, case + 0 * at, x, centres[at], self._losses(rows))
            rows[-1] += self.costs[case, n + 1] - self.costs[case, n]
        return rows

    def _onward(
        self, later: MeanStage, case: Array, x: Array, centres: Array, losses: Array
    ) -> Array:
        """E[V(n + 1, x') | x], where stopping now has these `losses`.

        Where those are martingales, only what the plan gains over the best of them is integrated.
        That is 0 far from any kink, so no integral is needed there.
        """

        def integrand(panels: CasePanels, at: Array) -> tuple[Array, Array]:
            rows = later.table(panels.case, at)
            value = self.value(later.label(panels.case, at[0]), rows)
            return rows[0], value - self._losses(rows) if self._martingale else value[None]

        tau, due = self.tau(later.n - 1), np.ones(x.shape, dtype=bool)
        found, best = np.zeros(x.shape), np.zeros(x.shape, dtype=int)
        if self._martingale:
            found, best = losses.min(axis=0), losses.argmin(axis=0)
            first, last = (later.regions.locate(case, centres + tau * z) for z in (-_REACH, _REACH))
            due = (first != last) | (later.labels[first] != best)
        if due.any():
            columns = (column[due] for column in (case, x, centres, best))
            found[due] += _kernel_mean(integrand, later, tau, self.accuracy.order, *columns)
        return found

    def _allowed(self, case: Array, rows: Array) -> Array:
        """The error that will do in each row and panel: log m's is absolute."""
        losses, tolerance = self._losses(rows), self.accuracy.tolerance
        density = np.exp(rows[0] - rows[0].max())
        level = _by_case(case, density, losses.mean(axis=0))[case]
        spread = _by_case(case, density, np.abs(losses - level).sum(axis=0))[case]
        scale = np.abs(level) if self.estimating else spread
        scales = np.tile(
            tolerance * scale + LOSS_NOISE * np.abs(losses).max(axis=(0, 1)), (len(rows), 1)
        )
        scales[0] = 10 * tolerance
        if self.estimating:
            scales[2] = np.inf
        return np.where(density.max(axis=0) > _UNLIKELY, scales, np.inf)

    def _choices(self, n: int, case: Array, rows: Array) -> Array:
        """The index of the best action; or, where the plan goes on, -1 less that index.

        To go on, the gain must exceed the interpolation error, less the next observation's cost.
        """
        losses = self._losses(rows)
        best, least = bayes_action(losses), losses.min(axis=0)
        if n == self.most:
            return best
        scale = np.abs(least) if self.estimating else losses.max(axis=0) - least
        step = self.costs[case, n + 1] - self.costs[case, n]
        margin = np.maximum(self.accuracy.tolerance * scale - step, LOSS_NOISE * np.abs(least))
        return np.where(rows[-1] < least - margin, _GO_ON - best, best)

    def _edges(self, n: int) -> Array:
        se = self.standard_error(n)
        marks = np.concatenate([self._marks, self._steep, [self.start[1]] * bool(self.start[0])])
        # Where the prior is narrow, a mean may stray farther from the start than from the prior.
        ends = np.array([marks.min(), marks.min(), marks.max(), marks.max()]) + se * _MARGINS
        spikes = self._steep[:, None] + se * _MARGINS
        return distinct(np.round(np.concatenate([marks, ends, spikes.ravel()]) / se / 2) * 2 * se)

    def _step(self, n: int) -> Array:
        later, edges = self.stages[-1] if self.stages else None, self._edges(n)
        near = [_closing_in(*later.regions.joins, self.tau(n), edges)] if later else []
        panels = CasePanels.between((self._cases[:, None], edges), *near)
        rows = partial(self._rows, n, later)
        table = interpolate(rows, panels, self.accuracy.order, self._allowed)
        case, low, choices = self._runs_of_choices(n, table)
        # A change of the best action where the plan goes on is no kink of the plan's loss.
        labels = np.maximum(choices, _GO_ON)
        new = np.append(True, (labels[1:] != labels[:-1]) | (case[1:] != case[:-1]))
        regions = CasePanels.from_lows(case[new], low[new], edges[-1])
        self.stages.append(MeanStage(n, table, regions, labels[new]))
        if self.start[0]:
            # Fixed sizes are compared only before any observation.
            return np.asarray(np.nan)
        risk = self._average(table.panels.split((case, low)), stopping=True)
        if not len(self._far_weights):
            return risk
        far = self._far_losses(n).min(axis=0)
        self._far_least = np.minimum(self._far_least, far + self.costs[:, n, None])
        return risk + self._from_tails(far, risk)

    def _far_losses(self, n: int) -> Array:
        """In the states beyond the table, as [action, case, state]."""
        actions, known = self.preposterior.experiment.actions, {**self._far, SIZE: float(n)}
        means = actions.features(known)[:, None] + np.zeros((len(self._cases), 1))
        return actions.losses(means, {**self.values, **known})

    def _from_tails(self, losses: Array, average: Array) -> Array:
        """What `losses` [case, state] beyond the table add to an `average` over it.

        Those states are rare, but under a prior with barely a mean their losses are huge.
        """
        counted = average[:, None]
        if self._martingale:
            counted = pick(self._now.argmin(axis=0)[:, None], self._far_losses(1))
        return np.asarray((losses - counted) @ self._far_weights)

    def _runs_of_choices(self, n: int, table: Piecewise) -> tuple[Array, Array, Array]:
        """In order: the case of each run, the mean at which it begins, and its `_choices`."""
        panels, (order, _, rounds) = table.panels, self.accuracy
        x = panels.gauss(order)[0]
        rows, trusted = table.within(panels, x), np.ones(x.shape, dtype=bool)
        if not self._martingale:
            # The next mean may lie beyond the table, so the outermost choices are not trusted.
            likely = x[rows[0] > rows[0].max() + np.log(_TRUSTED)]
            trusted = (x >= likely.min()) & (x <= likely.max())
        columns = np.tile(panels.case, (order, 1)), x, self._choices(n, panels.case, rows)
        case, x, chosen = (column.T[trusted.T] for column in columns)

        def choose(at: Array, inner: Array) -> Array:
            return self._choices(n, case[at], table(case[at], inner))

        at, cuts, above = changes(choose, x, chosen, case[1:] == case[:-1], False, rounds)
        firsts = case.searchsorted(self._cases)
        rising = np.argsort(at := np.append(firsts, at), kind="stable")
        low = np.append(np.full(len(firsts), panels.low[0]), cuts)
        return case[at[rising]], low[rising], np.append(chosen[firsts], above)[rising]

    def _average(self, panels: CasePanels, stopping: bool) -> Array:
        """By case, over all means of the latest stage: the loss of `stopping`, or the plan's.

        That loss must be smooth on the `panels`.
        """
        stage, (x, weights) = self.stages[-1], panels.gauss(2 * self.accuracy.order)
        rows = stage.table.within(panels, x)
        with np.errstate(over="ignore"):
            p, losses = weights * np.exp(rows[0]), self._losses(rows)
        if not abs(p.sum() / len(self._cases) - 1) < _LOST_MASS:
            message = f"the distribution of the mean of a sample of {stage.n:,} does not settle"
            place = self.preposterior.experiment.sampling.place
            raise ConvergenceError(message, place, "try a narrower prior, or use plan: fixed")
        loss = losses.min(axis=0) if stopping else self.value(stage.label(panels.case, x[0]), rows)
        if not self._martingale:
            return _by_case(panels.case, p, loss)
        # What a sample saves is better resolved than the losses, whose tails may be long.
        unchanged = pick(self._now.argmin(axis=0)[panels.case], losses)
        return np.asarray(self._now.min(axis=0) + _by_case(panels.case, p, loss - unchanged))

    def _from_start(self, fixed: Array) -> SequentialPlan:
        n, first = self.start[0], self.stages[-1]
        fixed[:, n] += self._now.min(axis=0)
        if n:
            go_on = self._rows(n, first, self._cases, self._at_start)[-1, 0] + self.costs[:, n]
        else:
            panels = first.table.panels.split(first.regions.joins)
            go_on = self._average(panels, stopping=False) + self.costs[:, 1]
            if len(self._far_weights):
                go_on += self._from_tails(self._far_least, go_on)
        return MeanPlan(fixed, go_on, self, self.stages[::-1])


def _by_case(case: Array, weights: Array, terms: Array) -> Array:
    """Each case's weighted mean of `terms` [point, panel]."""
    sums = np.einsum("jp,jp->p", weights, terms)
    return np.asarray(np.bincount(case, sums) / np.bincount(case, weights.sum(axis=0)))


@dataclass(frozen=True, eq=False)
class MeanPlan(SequentialPlan):
    """`stages` are those after the `induction`'s start, where the plan takes one more."""

    induction: MeanInduction
    stages: list[MeanStage]

    @cached_property
    def _reached(self) -> list[tuple[MeanStage, Piecewise]]:
        """The stages that the plan may reach, each with P(not yet stopped | mean)."""
        induction, first = self.induction, self.stages[0]
        n, x = induction.start
        start = np.array([x] * bool(n))

        def from_start(_: Array, at: Array) -> Array:
            if not n:
                return np.ones((1, *at.shape))
            # As a density in the earlier mean, scaled to a height of about one.
            return np.asarray(np.exp(-(((at[None] - x) / induction.tau(n)) ** 2) / 2))

        found = [(first, self._share(from_start, first, start[:0], start, max(n, 1)))]
        total = self._points(*found[0])[1].sum()
        for later in self.stages[1:]:
            stage, share = found[-1]
            at, p, _ = self._points(stage, share)
            if p[stage.label(0, at) == _GO_ON].sum() < NEGLIGIBLE * total:
                break
            carried = partial(self._carried, stage, share)
            kinks = np.append(stage.regions.joins[1], start)
            found.append(
                (later, self._share(carried, later, share.panels.low[1::4], kinks, stage.n))
            )
        return found

    def _share(
        self,
        f: Callable[[Array, Array], Array],
        stage: MeanStage,
        edges: Array,
        kinks: Array,
        n: int,
    ) -> Piecewise:
        """`f` over the means of a `stage`. It is steep about the `kinks` of the size `n` before."""
        order, tolerance, _ = self.induction.accuracy
        edges = distinct(np.append(edges, [stage.regions.low[0], stage.regions.high[-1]]))
        panels = CasePanels.between((0, edges), _closing_in(0, kinks, self.induction.tau(n), edges))
        return interpolate(f, panels, order, lambda *_: np.asarray(tolerance))

    def _carried(self, stage: MeanStage, share: Piecewise, case: Array, x: Array) -> Array:
        """The share at the next size, from that of the paths which go on at this one."""

        def going(_: CasePanels, at: Array) -> tuple[Array, Array]:
            return 0 * at, share(0, at) * (stage.label(0, at[0]) == _GO_ON)

        tau, order, at = self.induction.tau(stage.n), self.induction.accuracy.order, x.ravel()
        found = _kernel_mean(going, stage, tau, order, np.zeros(len(at), dtype=int), at, at)
        return found.reshape(1, *x.shape)

    def _points(
        self, stage: MeanStage, share: Piecewise, about: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Means, the probability that each stands for, and its width times the share of paths."""
        table, (order, tolerance, _) = stage.table.panels, self.induction.accuracy
        ends = table.high[-1], share.panels.high[-1]
        edges = np.concatenate([table.low, stage.regions.low, share.panels.low, ends])
        if about is not None:
            step = _RESOLVING * self.induction.standard_error(stage.n)
            near = (distinct(np.round(about / step))[:, None] + np.arange(-3, 4)) * step
            # An estimate is known only within the table.
            inside = (near > edges.min()) & (near < edges.max())
            edges = np.append(edges, near[inside] if self.induction.estimating else near)
        x, weights = gauss(distinct(edges), order)
        shares = share(0, x)[0]
        # Outside the paths, the polynomials are 0 but for their error.
        shares = weights * shares * (shares > tolerance**2)
        return x, shares * np.exp(stage.table(0, x)[0]), shares

    def ends(self, about: Array | None = None) -> StoppingPoints:
        parts = []
        for stage, share in self._reached:
            x, _, shares = self._points(stage, share, about)
            stops = (stage.label(0, x) != _GO_ON) & (shares > 0)
            x, rows = x[stops], stage.table(0, x[stops])
            choice = rows[2] if self.induction.estimating else stage.label(0, x)
            parts.append(
                (np.full(len(x), stage.n + 0.0), x, np.exp(rows[0]), shares[stops], choice)
            )
        return StoppingPoints(*map(np.concatenate, zip(*parts, strict=True)))

    def followed_in(self, other: OneSample) -> StoppingPoints:
        """Under another sd, other shares of the paths to a mean have stopped on the way."""
        plan, updater = self, other.updater
        sd = float(np.max(updater.outcome(updater.states(1).values, 1).sd))
        if sd != self.induction.sd:
            plan = replace(self, induction=copy(self.induction))
            plan.induction.sd = sd
        return plan.ends(updater.landmarks(1))

    def means_in(self, other: OneSample, n: Array, x: Array) -> tuple[Array, Array]:
        if other.updater.conjugate or other.estimating or other.experiment.pooled:
            return other.means(n, x)
        posteriors, error = _SmoothPosteriors(other), self.induction.standard_error
        found = [posteriors.means(k, x[n == k], error(k)) for k in map(int, distinct(n))]
        logs, means = map(np.hstack, zip(*found, strict=True))
        return logs, means

    def outcome_ranges(self) -> Iterator[OutcomeRange]:
        induction, (n, seen) = self.induction, self.induction.start
        yield OutcomeRange(
            n, seen if n else None, seen if n else None, True, None, 1.0, self.go_on.item()
        )
        total = self._points(*self._reached[0])[1].sum()
        for stage, share in self._reached:
            x, p, _ = self._points(stage, share)
            at, count = stage.regions.locate(0, x), len(stage.labels)
            value = induction.value(stage.labels[at], stage.table(0, x))
            chances, values = (np.bincount(at, w, count) for w in (p, p * value))
            digits = -int(np.floor(np.log10(_STATED * induction.standard_error(stage.n))))
            ends = [None, *(stage.regions.joins[1].round(digits) + 0.0).tolist(), None]
            for k, label in enumerate(stage.labels.tolist()):
                if chances[k] > NEGLIGIBLE * total:
                    choice = None if label == _GO_ON or induction.estimating else label
                    loss = float(values[k] / chances[k] + induction.costs[0, stage.n])
                    chance = min(float(chances[k] / total), 1.0)
                    yield OutcomeRange(
                        stage.n, ends[k], ends[k + 1], label == _GO_ON, choice, chance, loss
                    )
