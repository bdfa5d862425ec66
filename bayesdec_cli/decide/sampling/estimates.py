"""Choosing an estimate, for many posteriors at once."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.choice import pick
from bayesdec_cli.decide.sampling.stakes import Stakes
from bayesdec_cli.decide.sampling.states import (
    SCORES,
    Evaluator,
    States,
    levels,
    project,
    signal_of,
)
from bayesdec_cli.infer.marginals.base import between, distinct
from bayesdec_cli.model.algebra import switches
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.errors import Limit
from bayesdec_cli.model.expression import Expression, Term, degree
from bayesdec_cli.model.numerics import find_peak, find_root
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
        self.quadratic = is_quadratic(loss)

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
            return _vertex(candidates, means)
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
            return _vertex(some, -gain(some))
        best = find_peak(gain, low, high, rounds=4)
        if ((best == low) | (best == high)).any():
            far = find_peak(gain, self.candidates[0] + 0 * low, self.candidates[-1], rounds=9)
            best = np.where(gain(far) > gain(best), far, best)
        return best, -gain(best)

    def expected(self, choice: Array, means: Array, values: Values) -> Array:
        at = np.minimum(np.searchsorted(self.candidates, choice), len(self.candidates) - 1)
        return (
            self._through(at, means)(choice) if self.smooth or self.quadratic else pick(at, means)
        )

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
        self._formula, self._values = setting.future, setting.values

    def _future(self, states: Values) -> Distribution:
        return self._formula.bind({**self._values, **states})

    def table(self, states: States) -> Array:
        future = self._future(states.values)
        step = max(len(states.weights) // 40, 1)
        some = self._future({name: np.sort(at)[::step] for name, at in states.values.items()})
        marks = np.sort(some.quantile(levels(SCORES)[:, None]), axis=None)
        marks = distinct(np.concatenate([self.candidates, marks[::8], marks[-1:]]))
        edges = between(np.concatenate([marks, *self._kinks(marks)]), 4)
        if future.discrete:
            few = np.ptp(edges) < 4 * _CANDIDATES
            whole = np.arange(np.floor(edges[0]), edges[-1] + 1) if few else np.floor(edges)
            edges = distinct(np.append(whole[0] - 1, whole)) + 0.5
            return self._by_cells(edges, future.cdf(edges[1:-1, None]))
        # The error goes as the square of the cells' width, so two widths cancel it (Richardson).
        below = future.cdf(edges[1:-1, None])
        return (4 * self._by_cells(edges, below) - self._by_cells(edges[::2], below[1::2])) / 3

    def _kinks(self, grid: Array) -> Iterator[Array]:
        """The values of `next`, between those of `grid`, where a candidate's loss turns."""
        for term in switches(self.terms[0].term, [NEXT]):

            def switch(estimate: Array, x: Array, term: Term = term) -> Array:
                return self.evaluate(Expression(term, ""), {ESTIMATE: estimate, NEXT: x})

            signs = np.sign(switch(self.candidates[:, None], grid))
            row, at = np.nonzero(signs[:, :-1] * signs[:, 1:] < 0)
            yield find_root(partial(switch, self.candidates[row]), grid[at], grid[at + 1])

    def _by_cells(self, edges: Array, below: Array) -> Array:
        """Each cell counts as its middle; `below` is the cdf at the inner edges."""
        p = np.diff(below, axis=0, prepend=0, append=1)
        losses = self.loss(self.candidates[:, None], {NEXT: (edges[1:] + edges[:-1]) / 2})
        return np.asarray(np.nan_to_num(losses, nan=1e250, posinf=1e250) @ p)


def _vertex(estimates: Array, losses: Array) -> tuple[Array, Array]:
    """Of the parabola through the `losses` of three evenly spaced `estimates`."""
    below, middle, above = losses
    slope, bend = (above - below) / 2, above + below - 2 * middle
    step = np.divide(-slope, bend, out=np.zeros(np.shape(bend)), where=bend > 0)
    return estimates[1] + step * (estimates[2] - estimates[1]), middle + slope * step / 2


def is_quadratic(loss: Expression) -> bool:
    return degree(loss.term, [ESTIMATE]) == 2


def _spaced(points: Array, most: int) -> Array:
    """At most about `most` of `points`, with none so near another as to upset interpolation."""
    points = distinct(points[np.isfinite(points)])
    points = points[:: -(-len(points) // most)]
    gaps = np.diff(points)
    if len(gaps) < 3:
        return points
    beside = np.minimum(np.append(gaps[1:], np.inf), np.append(np.inf, gaps[:-1]))
    return np.asarray(points[np.append(True, gaps > 0.02 * beside)])


def _needed(setting: "Setting", targets: Array) -> float:
    """How many candidates span the draws of a target, closer together than `next` strays."""
    if setting.drawn or NEXT not in setting.named:
        return 200
    states = setting.states(0, 1)
    future = setting.future.bind({**setting.values, **states.values})
    noise = signal_of(future, len(states.weights))[1] @ states.weights
    return float(np.clip(8 * np.ptp(np.quantile(targets, [0.16, 0.84])) / noise, 200, _CANDIDATES))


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
        count = _needed(setting, found) * (0.6 if setting.check else 1)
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
