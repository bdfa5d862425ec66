"""The optimal bounded sequential plan for a normal mean, by backward induction with quadrature.

The state is the size n and the mean so far, x, and the recursion is that of `sequential` (DeGroot,
1970, chapter 12; Berger, 1985, section 7.4). The mean is sufficient, so whatever the unknown is, x
is normal about the next mean x' with the variance tau^2 = sd^2 / (n (n + 1)). So under any prior,

    p(x' | x)  is in proportion to  m(x') exp(-(x - x')^2 / 2 tau^2),

where m is the density of x' before any sample. At each size, log m and the losses of stopping and
of going on are smooth in x, and are held as piecewise polynomials. The least of them has a kink
where the choice changes, so each integral over x' is split there. The work for a size does not
grow with the size, nor with the width of the prior.

The same kernel carries forward the share of the paths to each mean that have not stopped (Armitage,
McPherson and Rowe, 1969), which gives the plan's behaviour in any state.

A panel is one interval of a piecewise polynomial or of a composite Gauss rule. The error is
estimated by comparison with a second induction of lower order.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.sample_size.grid import levels, ranked
from bayesdec_cli.analyses.sample_size.preposterior import DecisionRegions, OneSample, regions_of
from bayesdec_cli.analyses.sample_size.sequential import NEGLIGIBLE, Ends, Run, SequentialPlan
from bayesdec_cli.analyses.sample_size.terminal_loss import NOISE, SEEN, best_of
from bayesdec_cli.core.arrays import Array, Values, distinct
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.continuous import Normal
from bayesdec_cli.inference.parametric.model import SIZE
from bayesdec_cli.numerics.piecewise import Piecewise, interpolate
from bayesdec_cli.numerics.quadrature import gauss
from bayesdec_cli.policy.model import cases

MEASUREMENTS = Limit("measurements in a sequential plan", 2_000)

# The label of going on, beside the indices of the actions.
_GO_ON = -1
# The panels of an integral over a normal kernel, in its sd. Beyond them lies 1e-13 of it.
_WINDOW = np.linspace(-7.5, 7.5, 5)
# A size's first panels end at these normal scores of the prior, and these standard errors beyond.
_SCORES, _MARGINS = np.linspace(-6, 6, 7), np.array([-7.0, -3.5, 3.5, 7.0])
# About a kink they end at these multiples of tau, over which one observation smooths it.
_ABOUT_KINK = np.array([-16.0, -8, -5, -2.5, 0, 2.5, 5, 8, 16])
# Panels so many standard errors wide resolve the density of the mean in a known state.
_RESOLVING = 3.0
# A mean whose density is below this share of the greatest has no panel halved for its sake.
_UNLIKELY = 1e-12
# A boundary is stated to this share of the standard error.
_STATED = 1e-3


class Accuracy(NamedTuple):
    """Quadrature points in a panel, error relative to the losses, and rounds of bracketing."""

    order: int
    tolerance: float
    rounds: int


FINE, ROUGH = Accuracy(8, 1e-6, 5), Accuracy(6, 1e-4, 3)


class MeanStage(NamedTuple):
    """After `n` observations: the action, and the rows of `BackwardPass`, smooth in the mean.

    `kinks` end the `regions`. The plan's `value` includes the cost, and has them among its edges.
    """

    n: int
    regions: DecisionRegions
    table: Piecewise
    value: Piecewise

    @property
    def kinks(self) -> Array:
        return self.regions.cuts

    def log_density(self, x: Array) -> Array:
        return self.table(x, np.zeros(1, dtype=int))


def _window(centres: Array, tau: float, kinks: Array, order: int) -> tuple[Array, Array]:
    """Points and weights [centre, point] for integrals about `centres`, split at the `kinks`."""
    edges = centres[:, None] + tau * _WINDOW
    inside = np.minimum(np.maximum(kinks, edges[:, :1]), edges[:, -1:])
    edges = np.sort(np.hstack([edges, inside]), axis=1)[..., None]
    nodes, weights = gauss(np.array([0.0, 1.0]), order)
    widths = np.diff(edges, axis=1)
    shape = len(centres), (edges.shape[1] - 1) * order
    return (edges[:, :-1] + widths * nodes).reshape(shape), (widths * weights).reshape(shape)


def _about(edges: Array, kinks: Array, tau: float) -> Array:
    """With edges that close in on the `kinks`, on a lattice so that near kinks share them."""
    step = 2.5 * tau
    near = np.round((kinks[:, None] + tau * _ABOUT_KINK) / step) * step
    return distinct(np.append(edges, near[(near > edges[0]) & (near < edges[-1])]))


class BackwardPass:
    """The backward pass, for one case: `costs` are by size, and `values` are the parameters."""

    def __init__(
        self, preposterior: OneSample, values: Values, costs: Array, accuracy: Accuracy
    ) -> None:
        self.preposterior, self.values, self.costs = preposterior, values, costs
        self.accuracy, self.most = accuracy, len(costs) - 1
        experiment, updater = preposterior.experiment, preposterior.updater
        place, states = experiment.sampling.place, updater.states(1)
        sizes = np.array([[1.0], [2.0], [self.most]])
        outcome = updater.statistic.bind({**updater.values, **states.values, SIZE: sizes})
        centres, sds = np.broadcast_arrays(outcome.mean, outcome.sd * np.sqrt(sizes))
        self.sd = float(sds[0, 0])
        if not (np.allclose(sds, self.sd, NOISE, 0) and (centres == centres[0]).all()):
            message = f"the outcome of '{updater.statistic.text}' is not a running mean of known sd"
            raise ProblemError(message, place, "use plan: fixed")
        self.marks = centres[0, ranked(centres[0], states.weights, levels(_SCORES))]
        if masses := experiment.point_masses:
            at = {experiment.names[0]: np.array(masses)}
            self.marks = np.append(self.marks, updater.outcome(at, 1).mean)
        self.actions = None if experiment.estimating else experiment.actions.settled(values)
        # Whether each action's expected loss is a martingale, as it is unless it names n or x.
        self.steady = not (experiment.estimating or experiment.named & SEEN)

    def error_of_mean(self, n: int) -> float:
        return float(self.sd / np.sqrt(n))

    def tau(self, n: int) -> float:
        """The sd of the mean of `n` about that of one more."""
        return float(self.sd / np.sqrt(n * (n + 1)))

    def _stopping(self, n: int, x: Array) -> Array:
        """Rows: log m; then each action's expected loss, or an estimate's and the estimate."""
        preposterior = self.preposterior
        if self.actions is None:
            logs, estimates, losses = preposterior.decide(n, x)
            return np.array([logs, losses, estimates])
        logs, means = preposterior.means(n, x)
        return np.vstack([logs, self.actions.losses(means, preposterior.known(n, x, self.values))])

    def losses(self, rows: Array) -> Array:
        """Those of `_rows` that are the losses of stopping, without the cost."""
        return rows[1:2] if self.actions is None else rows[1:-1]

    def _rows(self, n: int, later: MeanStage | None, x: Array) -> Array:
        """Those of `_stopping`, and last the loss of going on, less the cost so far."""
        rows = np.vstack([self._stopping(n, x), np.zeros(len(x))])
        if later:
            rows[-1] = self.onward(later, x, self.losses(rows)) - self.costs[n]
        return rows

    def onward(self, later: MeanStage, x: Array, losses: Array) -> Array:
        """E[V(n + 1, x') | x], where stopping now has these `losses` [action, x].

        Where those are martingales, only what the plan gains over the best of them is integrated.
        That is 0 far from any kink, so no integral is needed there.
        """
        tau, kinks = self.tau(later.n - 1), later.kinks
        # The kernel is drawn towards the likelier means (Tweedie's formula).
        below, above = later.log_density(x + np.array([[-tau], [tau]]))
        centres = x + tau * np.clip((above - below) / 2, _WINDOW[1], _WINDOW[-2])
        found, which = np.full(len(x), self.costs[later.n]), np.zeros(len(x), dtype=int)
        due = np.ones(len(x), dtype=bool)
        if self.steady:
            best = losses.argmin(axis=0)
            first, last = np.searchsorted(kinks, centres + tau * _WINDOW[[0, -1], None])
            due = (first != last) | (later.regions.actions[first] != best)
            found, which = found + losses.min(axis=0), best + 1
        points, weights = _window(centres[due], tau, kinks, self.accuracy.order)
        logs = later.log_density(points) - ((points - x[due, None]) / tau) ** 2 / 2
        weights = weights * np.exp(logs - logs.max(axis=1, keepdims=True))
        found[due] += (later.value(points, which[due, None]) * weights).sum(1) / weights.sum(1)
        return found

    def _allowed(self, values: Array) -> Array:
        """The error that will do in each row and panel: log m's is absolute."""
        logs, losses, tolerance = values[0], self.losses(values), self.accuracy.tolerance
        density = np.exp(logs - logs.max())
        level = (losses * density).sum() / density.sum() / len(losses)
        spread = (np.abs(losses - level) * density).sum() / density.sum()
        stakes = abs(level) if self.actions is None else spread
        scales = np.full(len(values), tolerance * stakes + NOISE * np.abs(losses).max())
        scales[0] = 10 * tolerance
        if self.actions is None:
            scales[2] = np.inf
        return np.where(density.max(axis=1) > _UNLIKELY, scales[:, None], np.inf)

    def _labels(self, rows: Array, n: int) -> Array:
        """The best action at each mean, or `_GO_ON`.

        To continue, the gain must exceed the interpolation error, less the next observation's cost.
        """
        losses = self.losses(rows)
        least = losses.min(axis=0)
        if n == self.most:
            return best_of(losses)
        stakes = np.abs(least) if self.actions is None else np.ptp(losses, axis=0)
        step = self.costs[n + 1] - self.costs[n]
        margin = np.maximum(self.accuracy.tolerance * stakes - step, NOISE * np.abs(least))
        return np.where(rows[-1] < least - margin, _GO_ON, best_of(losses))

    def _edges(self, n: int, start: tuple[int, float]) -> Array:
        se = self.error_of_mean(n)
        marks = np.append(self.marks, [start[1]] * bool(start[0]))
        # Where the prior is narrow, a mean may stray farther from the start than from the prior.
        ends = np.array([marks.min(), marks.min(), marks.max(), marks.max()]) + se * _MARGINS
        spikes = self.marks[len(_SCORES) :, None] + se * _MARGINS
        return distinct(np.round(np.concatenate([marks, ends, spikes.ravel()]) / se / 2) * 2 * se)

    def stage(self, n: int, later: MeanStage | None, start: tuple[int, float]) -> MeanStage:
        order, _, rounds = self.accuracy
        edges = self._edges(n, start)
        if later:
            edges = _about(edges, later.kinks, self.tau(n))
        table = interpolate(partial(self._rows, n, later), edges, order, self._allowed)
        x = gauss(table.edges, order)[0]
        if not self.steady:
            # The next mean may lie beyond the table, so the outermost choices are not trusted.
            logs = table(x)[0]
            likely = np.flatnonzero(logs > logs.max() + np.log(_UNLIKELY) * 2 / 3)
            x = x[likely[0] : likely[-1] + 1]
        regions = regions_of(lambda at: self._labels(table(at), n), x, False, rounds)
        edges = distinct(np.append(table.edges, regions.cuts))
        rows = table(x := gauss(edges, order)[0])
        losses = self.losses(rows)
        value = np.where(regions(x) == _GO_ON, rows[-1], losses.min(axis=0))
        # After the value come its differences from each action's loss, for `onward`.
        values = np.vstack([value, value - losses]) if self.steady else value[None]
        return MeanStage(n, regions, table, Piecewise.through(edges, values))

    def averages(self, stage: MeanStage) -> tuple[float, float]:
        """Over all means: the loss of stopping at this size, and the plan's, without the cost."""
        edges = stage.value.edges
        if self.actions is not None and _GO_ON in stage.regions.actions:
            # The best action turns where the plan goes on, which is no kink of the plan's.
            x = gauss(edges, self.accuracy.order)[0]
            turns = regions_of(lambda at: best_of(stage.table(at)[1:-1]), x, False, 2).cuts
            edges = distinct(np.append(edges, turns))
        x, weights = gauss(edges, 2 * self.accuracy.order)
        rows = stage.table(x)
        p = weights * np.exp(rows[0] - rows[0].max())
        losses, value = self.losses(rows), stage.value(x)[0]
        base, level = 0.0, 0.0
        if self.steady:
            # What a sample saves is better resolved than the losses, whose tails may be long.
            base, level = losses[self._now.argmin()], self._now.min()
        stop, plan = (level + (each - base) @ p / p.sum() for each in (losses.min(axis=0), value))
        return float(stop), float(plan)

    @cached_property
    def _now(self) -> Array:
        """The losses of stopping before any observation."""
        return self.losses(np.append(self._stopping(0, np.zeros(1)), 0.0))

    def plan(self, start: tuple[int, float] = (0, 0.0)) -> "MeanPlan":
        stages: list[MeanStage] = []
        for n in track(range(self.most, start[0], -1), "Planning"):
            stages.append(self.stage(n, stages[-1] if stages else None, start))
        stages.reverse()
        if start[0]:
            x = np.array([start[1]])
            go_on = self._rows(start[0], stages[0], x)[-1, 0] + self.costs[start[0]]
            return MeanPlan(np.empty(0), np.asarray(go_on), self, stages, start)
        stop, value = np.transpose([self.averages(stage) for stage in stages])
        fixed = np.append(self._now.min(), stop) + self.costs
        return MeanPlan(fixed, np.asarray(value[0] + self.costs[1]), self, stages, start)


@dataclass(frozen=True, eq=False)
class MeanPlan(SequentialPlan):
    """`stages` are those after the `start`, a size and a mean, where the plan takes one more."""

    induction: BackwardPass
    stages: list[MeanStage]
    start: tuple[int, float]

    @cached_property
    def _reached(self) -> list[tuple[MeanStage, Piecewise]]:
        """The stages that the plan may reach, each with P(not yet stopped | mean)."""
        induction, (n, x), first = self.induction, self.start, self.stages[0]
        if n:
            edges = _about(first.value.edges[[0, -1]], np.array([x]), induction.tau(n))
            # As a density in the earlier mean, scaled to a height of about one.
            share = self._shares(
                lambda at: np.exp(-(((at - x) / induction.tau(n)) ** 2) / 2), edges
            )
        else:
            share = Piecewise(first.value.edges[[0, -1]], np.ones((1, 1, 1)))
        found = [(first, share)]
        whole = self._points(first, share)[1].sum()
        for later in self.stages[1:]:
            stage, share = found[-1]
            at, p, _ = self._points(stage, share)
            if p[stage.regions(at) == _GO_ON].sum() < NEGLIGIBLE * whole:
                break
            tau = induction.tau(stage.n)
            marks = np.append(stage.kinks, [x] * bool(n))
            edges = np.append(later.value.edges[[0, -1]], share.edges[1:-1:4])
            edges = _about(distinct(edges), marks, tau)
            found.append((later, self._shares(partial(self._carried, stage, share), edges)))
        return found

    def _shares(self, f: Callable[[Array], Array], edges: Array) -> Piecewise:
        order, tolerance, _ = self.induction.accuracy
        return interpolate(f, edges, order, lambda _: np.asarray(tolerance))

    def _carried(self, stage: MeanStage, share: Piecewise, x: Array) -> Array:
        """The share at the next size, from that of the paths which go on at this one."""
        tau = self.induction.tau(stage.n)
        points, weights = _window(x, tau, stage.kinks, self.induction.accuracy.order)
        weights = weights * Normal(x[:, None], tau).pdf(points)
        going = share(points)[0] * (stage.regions(points) == _GO_ON)
        return np.asarray((weights * going).sum(axis=1) / weights.sum(axis=1))

    def _points(
        self, stage: MeanStage, share: Piecewise, about: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Means, the probability that each stands for, and its width times the share of paths."""
        edges = np.append(stage.value.edges, share.edges)
        if about is not None:
            step = _RESOLVING * self.induction.error_of_mean(stage.n)
            near = (distinct(np.round(about / step))[:, None] + np.arange(-3, 4)) * step
            # An estimate is known only within the table.
            inside = (near > edges.min()) & (near < edges.max())
            edges = np.append(edges, near[inside] if self.induction.actions is None else near)
        x, weights = gauss(distinct(edges), self.induction.accuracy.order)
        shares = share(x)[0]
        # Outside the paths, the polynomials are 0 but for their error.
        shares = weights * shares * (shares > self.induction.accuracy.tolerance**2)
        return x, shares * np.exp(stage.log_density(x)), shares

    def ends(self, about: Array | None = None) -> Ends:
        parts = []
        for stage, share in self._reached:
            x, _, shares = self._points(stage, share, about)
            stops = (stage.regions(x) != _GO_ON) & (shares > 0)
            x, rows = x[stops], stage.table(x[stops])
            choice = rows[2] if self.induction.actions is None else stage.regions(x)
            parts.append(
                (np.full(len(x), stage.n + 0.0), x, np.exp(rows[0]), shares[stops], choice)
            )
        return Ends(*map(np.concatenate, zip(*parts, strict=True)))

    def followed_in(self, other: OneSample) -> Ends:
        """Under another sd, other shares of the paths to a mean have stopped on the way."""
        plan, updater = self, other.updater
        sd = float(np.max(updater.outcome(updater.states(1).values, 1).sd))
        if sd != self.induction.sd:
            plan = replace(self, induction=copy(self.induction))
            plan.induction.sd = sd
        return plan.ends(updater.landmarks(1))

    def runs(self) -> Iterator[Run]:
        induction, (n, seen) = self.induction, self.start
        yield Run(n, seen if n else None, seen if n else None, True, None, 1.0, float(self.go_on))
        whole = self._points(*self._reached[0])[1].sum()
        for stage, share in self._reached:
            x, p, _ = self._points(stage, share)
            at, count = np.searchsorted(stage.kinks, x), len(stage.regions.actions)
            chances, values = (np.bincount(at, w, count) for w in (p, p * stage.value(x)[0]))
            digits = -int(np.floor(np.log10(_STATED * induction.error_of_mean(stage.n))))
            ends = [None, *(stage.kinks.round(digits) + 0.0).tolist(), None]
            for k, label in enumerate(stage.regions.actions.tolist()):
                if chances[k] > NEGLIGIBLE * whole:
                    choice = None if label == _GO_ON or induction.actions is None else label
                    value = float(values[k] / chances[k] + induction.costs[stage.n])
                    chance = min(float(chances[k] / whole), 1.0)
                    yield Run(stage.n, ends[k], ends[k + 1], label == _GO_ON, choice, chance, value)


def plan_for_mean(
    preposterior: OneSample,
    values: Values,
    costs: Array,
    start: tuple[int, float],
    accuracy: Accuracy,
) -> MeanPlan:
    """The best plan from `start`. For `costs` [case, size], it has the figures of every case."""
    if costs.ndim == 1:
        return BackwardPass(preposterior, values, costs, accuracy).plan(start)
    figures = []
    for at, own in enumerate(track(costs, "Planning samples")):
        plan = BackwardPass(preposterior, cases(values, at), own, accuracy).plan(start)
        figures.append((plan.fixed, plan.go_on))
    fixed, go_on = map(np.array, zip(*figures, strict=True))
    return MeanPlan(fixed, go_on, plan.induction, [], start)
