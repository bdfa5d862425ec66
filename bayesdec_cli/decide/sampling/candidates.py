"""Choosing an estimate from candidates, for the thousands of posteriors that a sample may lead to.

Those are only weighted points. For the one posterior in hand, `statistical.estimates` is exact.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.choice import pick
from bayesdec_cli.decide.sampling.layout import vagueness
from bayesdec_cli.decide.sampling.stakes import Stakes
from bayesdec_cli.decide.sampling.states import (
    SCORES,
    Evaluator,
    States,
    kinks,
    levels,
    project,
)
from bayesdec_cli.infer.marginals.base import between, distinct
from bayesdec_cli.model.algebra import switches, unkinked
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.errors import Limit
from bayesdec_cli.model.expression import Expression, degree
from bayesdec_cli.model.numerics import find_peak
from bayesdec_cli.model.statistical import ESTIMATE, NEXT

if TYPE_CHECKING:
    from bayesdec_cli.decide.sampling.setting import Setting

VALUES = Limit("values to choose from in planning a sample under zero-one loss", 2_001)
_NEIGHBOURS = 7
_CANDIDATES = 1_000


class Estimates(Stakes):
    """The features are the losses of some `candidates`, and the rest is interpolated.

    Three are exact for a quadratic loss. Unless the expected loss is `smooth`, one of the
    candidates is taken as it is.
    """

    def __init__(self, loss: Expression, candidates: Array, smooth: bool, evaluate: Evaluator):
        super().__init__(evaluate)
        self.terms = [loss]
        self.candidates = candidates
        self.smooth = smooth and len(candidates) >= _NEIGHBOURS
        self.quadratic = degree(loss.term, [ESTIMATE]) == 2
        # A mean over a jump takes more points than one over a kink.
        jumps = any(switches(loss.term, [ESTIMATE])) and degree(unkinked(loss.term), [ESTIMATE]) > 2
        self._parts = 32 if jumps else 4

    def __len__(self) -> int:
        return len(self.candidates)

    def features(self, values: Values) -> Array:
        found = np.stack([self.loss(candidate, values) for candidate in self.candidates])
        # A candidate that is absurd in some states must still get a weight of zero there.
        return np.asarray(np.nan_to_num(found, nan=1e250, posinf=1e250))

    def table(self, states: States) -> Array:
        table, loss = self.features(states.values), self.terms[0]
        if NEXT not in loss.names:
            project(table, loss, {ESTIMATE: self.candidates[:, None]}, states, self.evaluate)
        return table

    def loss(self, choice: Array, values: Values) -> Array:
        return self.evaluate(self.terms[0], {**values, ESTIMATE: choice})

    def decide(self, means: Array, values: Values) -> tuple[Array, Array]:
        candidates = self.candidates
        if self.quadratic:
            return vertex(candidates, means)
        at = means.argmin(axis=0)
        best, least = candidates[at], means.min(axis=0)
        if not self.smooth:
            return best, least
        curve = self._through(at, means)
        low, high = candidates[np.clip([at - 1, at + 1], 0, len(candidates) - 1)]
        refined = find_peak(lambda estimate: -curve(estimate), low, high, rounds=7)
        lower = curve(refined)
        # Between candidates the loss dips by less than it rises to the next; else the fit is wild.
        sound = (lower <= least) & (least - lower <= np.minimum(curve(low), curve(high)) - lower)
        sound &= (lower >= 0) | (least < 0)
        return np.where(sound, refined, best), np.where(sound, lower, least)

    def searched(self, of: Expression, values: Values, weights: Array) -> tuple[Array, Array]:
        """As `decide`, without candidates, for posteriors that are points [posterior, point]."""
        targets = self.evaluate(of, values)
        low, high = targets.min(axis=1), targets.max(axis=1)

        def gain(estimate: Array) -> Array:
            losses = np.where(weights > 0, self.loss(estimate[..., None], values), 0)
            # Of estimates that lose nothing, the middle one is taken.
            return np.asarray(
                -(losses * weights).sum(-1) - 1e-200 * np.abs(2 * estimate - low - high)
            )

        if self.quadratic:
            some = np.linspace(low, high, 3)
            return vertex(some, -gain(some))
        best = find_peak(gain, low, high, rounds=3)
        if ((best == low) | (best == high)).any():
            far = find_peak(gain, self.candidates[0] + 0 * low, self.candidates[-1], rounds=8)
            best = np.where(gain(far) > gain(best), far, best)
        best = best if self.smooth else np.round(best)
        # A kink makes the sum over points ripple; means over the gap between them are smooth.
        median = (np.cumsum(weights, axis=1) < 0.5).sum(axis=1)
        gap = pick(median, np.abs(np.gradient(targets, axis=1)).T) + 1e-300
        parts = self._parts
        gains = gain(best + gap * ((np.arange(3 * parts)[:, None] + 0.5) / parts - 1.5))
        with np.errstate(all="ignore"):
            means = -gains.reshape(3, parts, -1).mean(axis=1)
            step, least = vertex(gap * np.arange(-1, 2)[:, None], means, not self.smooth)
            # Such a mean lies above the curve at its middle, and an integral above a sum of counts.
            excess = (1 - parts**-2) / 24 + (not self.smooth) / gap / gap / 12
            least -= excess * np.diff(means, 2, axis=0)[0]
        sound = (np.abs(step) <= gap) & np.isfinite(least) & (self.smooth | (gap > 1))
        return best + np.where(sound, step, 0), np.where(sound, least, -gain(best))

    def expected(self, choice: Array, means: Array, values: Values) -> Array:
        at = np.minimum(np.searchsorted(self.candidates, choice), len(self.candidates) - 1)
        curved = self.smooth or self.quadratic
        return self._through(at, means)(choice) if curved else pick(at, means)

    def _through(self, at: Array, means: Array) -> Callable[[Array], Array]:
        """Newton's polynomial through the candidates about index `at`."""
        count = min(_NEIGHBOURS, len(self.candidates))
        first = np.clip(at - count // 2, 0, len(self.candidates) - count)
        rows = first + np.arange(count).reshape(-1, *[1] * first.ndim)
        knots, terms = self.candidates[rows], np.take_along_axis(means, rows, axis=0)
        with np.errstate(all="ignore"):
            for k in range(1, count):
                terms[k:] = (terms[k:] - terms[k - 1 : -1]) / (knots[k:] - knots[:-k])

        def curve(estimate: Array) -> Array:
            total = terms[-1]
            with np.errstate(all="ignore"):
                for knot, term in zip(knots[-2::-1], terms[-2::-1], strict=True):
                    total = term + (estimate - knot) * total
            return np.asarray(total)

        return curve


class Forecasts(Estimates):
    """Of a loss whose only unknown is `next`: one table of it serves every state."""

    def __init__(self, setting: "Setting", candidates: Array, smooth: bool) -> None:
        super().__init__(setting.losses[""], candidates, smooth, setting.evaluate)
        self._setting = setting

    def _future(self, states: Values) -> Distribution:
        return self._setting.future.bind({**self._setting.values, **states})

    def table(self, states: States) -> Array:
        future = self._future(states.values)
        step = max(len(states.weights) // 40, 1)
        some = self._future({name: np.sort(at)[::step] for name, at in states.values.items()})
        marks = np.sort(some.quantile(levels(SCORES)[:, None]), axis=None)
        marks = distinct(np.concatenate([self.candidates, marks[::8], marks[-1:]]))
        turns = kinks(
            self.terms[0], NEXT, {ESTIMATE: self.candidates[:, None]}, marks, self.evaluate
        )
        edges = between(np.concatenate([marks, *(at for *_, at in turns)]), 4)
        if future.discrete:
            few = np.ptp(edges) < 4 * _CANDIDATES
            whole = np.arange(np.floor(edges[0]), edges[-1] + 1) if few else np.floor(edges)
            edges = distinct(np.append(whole[0] - 1, whole)) + 0.5
            return self._by_cells(edges, future.cdf(edges[1:-1, None]))
        # The error goes as the square of the cells' width, so two widths cancel it (Richardson).
        below = future.cdf(edges[1:-1, None])
        return (4 * self._by_cells(edges, below) - self._by_cells(edges[::2], below[1::2])) / 3

    def searched(self, of: Expression, values: Values, weights: Array) -> tuple[Array, Array]:
        """Each posterior gets an even grid of `next` of its own."""
        future = self._future({name: np.asarray(at)[..., None] for name, at in values.items()})
        reach, points = 6 * future.sd + 10 * future.discrete, 200 if self._setting.check else 150
        low = np.maximum(future.mean - reach, future.support[0]).min(axis=(1, 2))
        step = ((future.mean + reach).max(axis=(1, 2)) - low) / points
        low, step = (np.floor(low), np.ceil(step)) if future.discrete else (low, step)
        grid = low[:, None] + step[:, None] * np.arange(points + 1)
        p = (weights[:, None] @ future.pdf(grid[:, None]))[:, 0]
        return super().searched(of, {NEXT: grid}, p / p.sum(axis=1, keepdims=True))

    def _by_cells(self, edges: Array, below: Array) -> Array:
        """Each cell counts as its middle; `below` is the cdf at the inner edges."""
        p = np.diff(below, axis=0, prepend=0, append=1)
        losses = self.loss(self.candidates[:, None], {NEXT: (edges[1:] + edges[:-1]) / 2})
        return np.asarray(np.nan_to_num(losses, nan=1e250, posinf=1e250) @ p)


def vertex(estimates: Array, losses: Array, whole: bool = False) -> tuple[Array, Array]:
    """Of the parabola through the `losses` of three evenly spaced `estimates`."""
    below, middle, above = losses
    slope, bend = (above - below) / 2, above + below - 2 * middle
    step = np.divide(-slope, bend, out=np.zeros(np.shape(bend)), where=bend > 0)
    gap = estimates[2] - estimates[1]
    step = np.round(step * gap) / gap if whole else step
    return estimates[1] + step * gap, middle + (slope + bend * step / 2) * step


def _spaced(points: Array, most: int) -> Array:
    """At most about `most` of `points`, with none so near another as to upset interpolation."""
    points = distinct(points[np.isfinite(points)])
    points = points[:: -(-len(points) // most)]
    gaps = np.diff(points)
    if len(gaps) < 3:
        return points
    beside = np.minimum(np.append(gaps[1:], np.inf), np.append(np.inf, gaps[:-1]))
    return np.asarray(points[np.append(True, gaps > 0.02 * beside)])


def estimates_for(setting: "Setting", of: Expression, bracket: int) -> Estimates:
    """With candidates at the edges of the states' panels, so that no panel holds a kink."""
    loss, posterior, evaluate = setting.losses[""], setting.posterior, setting.evaluate
    if setting.quadratic:
        shares = np.array([0.16, 0.5, 0.84])
        low, middle, high = evaluate(
            of, {n: posterior.marginal(n).quantile(shares) for n in setting.names}
        )
        step = max(abs(low - middle), abs(high - middle)) or abs(middle) or 1.0
        return Estimates(loss, middle + step * np.array([-1, 0, 1]), True, evaluate)
    edges = setting.states(0, bracket).edges
    if edges is None or NEXT in of.names:
        named = [name for name in setting.problem.unknowns if name in of.names]
        draws = posterior.draws(named, 50 * _CANDIDATES, np.random.default_rng(setting.seed))
        found = evaluate(of, draws.values)
        whole = bool((found == np.round(found)).all())
        # Candidates lie closer together than `next` strays.
        count = 200 if setting.windows else np.clip(8 * vagueness(setting), 200, _CANDIDATES)
        count *= 0.6 if setting.check else 1
        tried = found if whole else np.quantile(found, levels(np.linspace(-4, 4, int(count))))
    else:
        whole = posterior.marginal(setting.names[0]).discrete
        tried = evaluate(of, {setting.names[0]: edges})
    if setting.problem.estimate and setting.problem.estimate.loss is None:
        VALUES.check(len(tried := distinct(tried)), of.place, "use absolute loss")
        return Estimates(loss, tried, False, evaluate)
    kinked = any(switches(loss.term, setting.problem.unknowns))
    if whole and len(tried := distinct(tried)) < _CANDIDATES // 2:
        # The best estimate may lie between the values that the unknown can take.
        tried = between(tried, _CANDIDATES // len(tried))
    candidates, smooth = _spaced(tried, _CANDIDATES // (1 + setting.check)), not (whole and kinked)
    if loss.names & {*setting.problem.unknowns} == {NEXT} and not setting.drawn:
        return Forecasts(setting, candidates, smooth)
    return Estimates(loss, candidates, smooth, evaluate)
