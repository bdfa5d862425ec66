"""The terminal loss L(a, theta): that of the action or estimate chosen once sampling has ended.

A sample has thousands of possible posteriors, and each needs its Bayes action, the a with the least
E[L(a, theta) | x] (Raiffa and Schlaifer, 1961, chapter 4). So the loss is split into a few
*features* g_k(theta), in which it is affine. A posterior then matters only through their means, and
one product of matrices gives those for every outcome.

For actions, and for a quadratic loss, the split is exact. Under any other loss the features are the
losses of candidate estimates, and the least is interpolated between them. For the one posterior in
hand, `inference.estimates` is the more exact.

A *choice* is the index of an action, or an estimate.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from copy import copy
from itertools import combinations, pairwise

import numpy as np

from bayesdec_cli.analyses.sample_size.grid import (
    LANDMARK_SCORES,
    TINY,
    StateEvaluator,
    WeightedStates,
    kinks,
    normal_cdf,
    project_kinks,
)
from bayesdec_cli.core.algebra import call, switches, unkinked
from bayesdec_cli.core.arrays import Array, Value, Values, between, distinct
from bayesdec_cli.core.expression import Call, Expression, Term, degree, names_in, names_of
from bayesdec_cli.distributions.base import SCORES, Distribution
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE
from bayesdec_cli.inference.problem import ESTIMATE, NEXT
from bayesdec_cli.numerics.nested_quadrature import Joint, expectation
from bayesdec_cli.numerics.roots import find_peak
from bayesdec_cli.policy.choice import first_best, pick

SAMPLE_NAMES = frozenset((SIZE, OUTCOME))
# Long sums leave this share of noise in a loss, which must not break a tie.
LOSS_NOISE = 4e-12
# Slopes are measured over a step this long, so that the intercept causes no rounding in them.
_FAR = 2.0**200
# The expected loss is interpolated through this many candidates about the best.
_NEIGHBOURS = 7
MOST_CANDIDATES = 1_000

# The loss of a candidate in a state where it has none: finite, so that a weight of 0 cancels it.
UNDEFINED_LOSS = 1e250
# Points for a mean over `next`, where that is a count.
_COUNTS = 200
# A penalty on distance from the middle, so small that it only parts estimates that lose nothing.
_TIE_BREAK = 1e-200


def bayes_action(losses: Array) -> Array:
    """The first of the least of `losses` [option, ...], up to rounding."""
    return first_best(losses, np.abs(losses.min(axis=0)))


class TerminalLoss(ABC):
    """`terms` are the expressions behind the features."""

    terms: Sequence[Expression]

    def __init__(self, evaluate: StateEvaluator) -> None:
        self.evaluate = evaluate

    def __len__(self) -> int:
        """The number of features."""
        return max(len(self.terms), 1)

    @property
    def names_sample(self) -> bool:
        """Whether the features themselves depend on the sample."""
        return any(term.names & SAMPLE_NAMES for term in self.terms)

    @abstractmethod
    def features(self, values: Values) -> Array:
        """As [feature, ...]."""

    def table(self, states: WeightedStates) -> Array:
        """The features as [feature, state], for weighing by any likelihood."""
        return self.features(states.values)

    @abstractmethod
    def decide(self, means: Array, values: Values) -> tuple[Array, Array]:
        """The best choice and its expected loss, given the features' `means` [feature, ...]."""

    def least(self, means: Array, values: Values) -> Array:
        """The expected loss of the best choice."""
        return self.decide(means, values)[1]

    def linearised(self, values: Values) -> "TerminalLoss":
        """The same for these parameter `values` only, and quicker to ask again and again."""
        return self

    @abstractmethod
    def expected(self, choice: Array, means: Array, values: Values) -> Array:
        """The expected loss of another choice."""

    @abstractmethod
    def loss(self, choice: Array, values: Values) -> Array:
        """The loss in known states."""


class ActionLoss(TerminalLoss):
    """Each feature is as small a part of an amount as leaves that affine in the features.

    So parameters mostly stay outside them, and `values` may hold a batch of those, as [case, 1].
    A feature stays within one of the `groups` of unknowns, where the amount allows it.
    """

    def __init__(
        self, amounts: list[Expression], groups: Sequence[Collection[str]], evaluate: StateEvaluator
    ) -> None:
        super().__init__(evaluate)
        self.amounts = amounts
        self._groups = groups
        self._lines: tuple[Array, Array] | None = None
        self._unknowns = frozenset().union(*groups)
        self._named: dict[Term, str] = {}
        self._outer = [Expression(self._split(a.term), a.text, a.place) for a in self.amounts]
        self._features = {
            name: Expression(term, outer.text, outer.place)
            for outer in self._outer
            for term, name in self._named.items()
            if name in outer.names
        }
        self.terms = list(self._features.values())

    def _split(self, term: Term) -> Term:
        """With a name of its own in place of each feature."""
        named = names_in(term)
        if named.isdisjoint(self._unknowns):
            return term
        if isinstance(term, Call) and not any(named <= set(group) for group in self._groups):
            split = term._replace(arguments=tuple(map(self._split, term.arguments)))
            if degree(split, set(self._named.values())) <= 1:
                return split
        return self._named.setdefault(term, f" {len(self._named)}")

    def breakpoints(self, name: str) -> list[Term]:
        """Terms that change sign at a kink in `name`, or where two actions are as good."""
        terms = [amount.term for amount in self.amounts]
        kinks = [kink for term in terms for kink in switches(term, [name])]
        pairs = combinations(terms, 2) if len(terms) <= 6 else pairwise(terms)
        return list(dict.fromkeys([*kinks, *(call("-", *pair) for pair in pairs)]))

    def features(self, values: Values) -> Array:
        found = [self.evaluate(term, values) for term in self.terms]
        return np.stack(found) if found else self.evaluate(Expression(0.0, ""), values)[None]

    def linearised(self, values: Values) -> "ActionLoss":
        if names_of(*self._outer) & SAMPLE_NAMES:
            return self
        other, probes = copy(self), _FAR * np.eye(len(self), len(self) + 1, 1)
        found = self.losses(probes, values)
        other._lines = found[..., :1], (found[..., 1:] - found[..., :1]) / _FAR
        return other

    def losses(self, means: Array, values: Values) -> Array:
        """Each action's expected loss, as [action, ...]."""
        if self._lines:
            return np.asarray(self._lines[0] + np.einsum("...f,fx->...x", self._lines[1], means))
        known = {**values, **dict(zip(self._features, means, strict=False))}
        each = [outer(known) for outer in self._outer]
        losses = np.empty((len(each), *np.broadcast_shapes(means.shape[1:], *map(np.shape, each))))
        for at, loss in enumerate(each):
            losses[at] = loss
        return losses

    def decide(self, means: Array, values: Values) -> tuple[Array, Array]:
        losses = self.losses(means, values)
        least = losses.min(axis=0)
        return first_best(losses, np.abs(least)), least

    def least(self, means: Array, values: Values) -> Array:
        return np.asarray(self.losses(means, values).min(axis=0))

    def expected(self, choice: Array, means: Array, values: Values) -> Array:
        return pick(choice, self.losses(means, values))

    def loss(self, choice: Array, values: Values) -> Array:
        return pick(choice, np.stack([self.evaluate(amount, values) for amount in self.amounts]))


class EstimationLoss(TerminalLoss):
    """The features are the losses of some `candidates`, and the rest is interpolated.

    Three are exact for a quadratic loss. Unless the expected loss is `smooth`, one of the
    candidates is taken as it is.
    """

    def __init__(self, loss: Expression, candidates: Array, smooth: bool, evaluate: StateEvaluator):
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
        return np.asarray(np.nan_to_num(found, nan=UNDEFINED_LOSS, posinf=UNDEFINED_LOSS))

    def table(self, states: WeightedStates) -> Array:
        table, loss = self.features(states.values), self.terms[0]
        if NEXT not in loss.names:
            project_kinks(table, loss, {ESTIMATE: self.candidates[:, None]}, states, self.evaluate)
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
            return np.asarray(
                -(losses * weights).sum(-1) - _TIE_BREAK * np.abs(2 * estimate - low - high)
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
        gap = pick(median, np.abs(np.gradient(targets, axis=1)).T) + TINY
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


class PredictionLoss(EstimationLoss):
    """Of a loss whose only unknown is `next`: one table of it serves every state."""

    def __init__(
        self, loss: EstimationLoss, future: Callable[[Values], Distribution], check: bool
    ) -> None:
        super().__init__(loss.terms[0], loss.candidates, loss.smooth, loss.evaluate)
        self._future, self._check = future, check

    def table(self, states: WeightedStates) -> Array:
        """A sum over cells of `next`, whose edges include every kink of the loss."""
        future = self._future(states.values)
        step = max(len(states.weights) // 40, 1)
        some = self._future({name: np.sort(at)[::step] for name, at in states.values.items()})
        marks = np.sort(some.quantile(normal_cdf(LANDMARK_SCORES)[:, None]), axis=None)
        marks = distinct(np.concatenate([self.candidates, marks[::8], marks[-1:]]))
        turns = kinks(
            self.terms[0], NEXT, {ESTIMATE: self.candidates[:, None]}, marks, self.evaluate
        )
        edges = between(np.concatenate([marks, *(at for *_, at in turns)]), 4)
        if future.discrete:
            few = np.ptp(edges) < 4 * MOST_CANDIDATES
            integer = np.arange(np.floor(edges[0]), edges[-1] + 1) if few else np.floor(edges)
            edges = distinct(np.append(integer[0] - 1, integer)) + 0.5
            return self._by_cells(edges, future.cdf(edges[1:-1, None]))
        # The error goes as the square of the cells' width, so two widths cancel it (Richardson).
        below = future.cdf(edges[1:-1, None])
        return (4 * self._by_cells(edges, below) - self._by_cells(edges[::2], below[1::2])) / 3

    def searched(self, of: Expression, values: Values, weights: Array) -> tuple[Array, Array]:
        """Each posterior gets an even grid of `next` of its own."""
        future = self._future({name: np.asarray(at)[..., None] for name, at in values.items()})
        reach, points = 6 * future.sd + 10 * future.discrete, 200 if self._check else 150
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
        return np.asarray(np.nan_to_num(losses, nan=UNDEFINED_LOSS, posinf=UNDEFINED_LOSS) @ p)


def vertex(estimates: Array, losses: Array, integer: bool = False) -> tuple[Array, Array]:
    """Of the parabola through the `losses` of three evenly spaced `estimates`."""
    below, middle, above = losses
    slope, bend = (above - below) / 2, above + below - 2 * middle
    step = np.divide(-slope, bend, out=np.zeros(np.shape(bend)), where=bend > 0)
    gap = estimates[2] - estimates[1]
    step = np.round(step * gap) / gap if integer else step
    return estimates[1] + step * gap, middle + (slope + bend * step / 2) * step


def mean_over_next(
    amount: Expression,
    value: Callable[[Values], Value],
    law: Formula,
    known: Values,
    check: bool,
) -> Value:
    """The mean of an `amount` over `next`, whose distribution is `law`, in each `known` state.

    `value` evaluates the amount. Two points are exact for a quadratic; anything else is summed, or
    integrated with its kinks found.
    """
    one = law.bind(known)
    if degree(amount.term, [NEXT]) <= 2:
        low, high = (value({**known, NEXT: one.mean + side * one.sd}) for side in (-1, 1))
        return (low + high) / 2
    if one.discrete:
        from bayesdec_cli.policy.continuous.discretise import Mesh, discretise

        grid = discretise(one, Mesh(_COUNTS + 31 * check))
        return sum(p * value({**known, NEXT: x}) for x, p in zip(grid.points, grid.p, strict=True))
    names = (amount.names | law.names) - {NEXT}
    shape = np.broadcast_shapes(*(np.shape(known[name]) for name in names))
    columns = {name: np.broadcast_to(known[name], shape).ravel() for name in names}

    def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        own = {name: column[case] for name, column in columns.items()}
        x, logs = law.unchecked(own).at_score(coordinates[0])
        return own | {NEXT: x}, logs

    turns = (Expression(term, "") for term in switches(amount.term, [NEXT]))
    kinks = [lambda values, _, turn=turn: turn.unchecked(values) for turn in turns]
    cases = int(np.prod(shape))
    return expectation([Joint([SCORES], at)], lambda v, _: [value(v)], kinks, cases).reshape(shape)
