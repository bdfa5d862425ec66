"""Losses, split so that a posterior matters only through the means of a few `features`.

A choice is the index of an action, or an estimate.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import combinations
from typing import TypeAlias

import numpy as np

from bayesdec_cli.decide.choice import first_best, pick
from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.model.algebra import call, switches
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.expression import Call, Expression, Term, degree, names_in
from bayesdec_cli.model.numerics import find_peak
from bayesdec_cli.model.sampling import OUTCOME, SIZE
from bayesdec_cli.model.statistical import ESTIMATE

# An expression's value in each state, as the array that `values` broadcast to.
Evaluator: TypeAlias = Callable[[Expression, Values], Array]

SEEN = frozenset((SIZE, OUTCOME))
# Quadrature leaves this share of noise in a loss, which must not break a tie.
NOISE = 1e-9
_NEIGHBOURS = 7


def best_of(losses: Array) -> Array:
    least = losses.min(axis=0)
    return first_best(np.where(losses <= least + NOISE * np.abs(least), least, losses))


class Stakes(ABC):
    """`terms` are the expressions behind the features."""

    terms: Sequence[Expression]

    def __init__(self, evaluate: Evaluator) -> None:
        self.evaluate = evaluate

    @property
    def entangled(self) -> bool:
        """Whether the features themselves depend on the sample."""
        return any(term.names & SEEN for term in self.terms)

    @abstractmethod
    def features(self, values: Values) -> Array:
        """As [feature, ...]."""

    @abstractmethod
    def decide(self, means: Array, values: Values) -> tuple[Array, Array]:
        """The best choice and its expected loss, given the features' `means` [feature, ...]."""

    @abstractmethod
    def expected(self, choice: Array, means: Array, values: Values) -> Array:
        """The expected loss of another choice."""

    @abstractmethod
    def loss(self, choice: Array, values: Values) -> Array:
        """The loss in known states."""


class Actions(Stakes):
    """Each feature stays within one of the `groups` of unknowns, where the amount allows it."""

    def __init__(
        self,
        losses: Mapping[str, Expression],
        groups: Sequence[Collection[str]],
        evaluate: Evaluator,
    ) -> None:
        super().__init__(evaluate)
        self.names = tuple(losses)
        self.amounts = list(losses.values())
        self._groups = groups
        self._unknowns = frozenset().union(*groups)
        self._found: dict[Term, Expression] = {}
        self._outer = [self._separated(amount) for amount in self.amounts]
        self.terms = list(self._found.values())

    def _separated(self, amount: Expression) -> Expression:
        found = dict(self._found)

        def feature(term: Term) -> str:
            found.setdefault(term, Expression(term, amount.text, amount.place))
            return f" {list(found).index(term)}"

        def outer(term: Term) -> Term:
            named = names_in(term) & (self._unknowns | SEEN)
            if named <= SEEN:
                return term
            if not isinstance(term, Call) or any(named <= set(group) for group in self._groups):
                return feature(term)
            return term._replace(arguments=tuple(map(outer, term.arguments)))

        term = outer(amount.term)
        if degree(term, {f" {at}" for at in range(len(found))}) > 1:
            found = dict(self._found)
            term = feature(amount.term)
        self._found = found
        return Expression(term, amount.text, amount.place)

    def turns(self, name: str) -> list[Term]:
        """Terms that change sign at a kink in `name`, or where two actions are as good."""
        terms = [amount.term for amount in self.amounts]
        kinks = [kink for term in terms for kink in switches(term, [name])]
        pairs = combinations(terms, 2) if len(terms) <= 6 else zip(terms, terms[1:], strict=False)
        return list(dict.fromkeys([*kinks, *(call("-", *pair) for pair in pairs)]))

    def features(self, values: Values) -> Array:
        found = [self.evaluate(term, values) for term in self.terms]
        return np.stack(found) if found else self.evaluate(Expression(0.0, ""), values)[None]

    def losses(self, means: Array, values: Values) -> Array:
        """Each action's expected loss, as [action, ...]."""
        known = {**values, **{f" {at}": mean for at, mean in enumerate(means)}}
        losses = np.empty((len(self._outer), *means.shape[1:]))
        for at, outer in enumerate(self._outer):
            losses[at] = outer(known)
        return losses

    def decide(self, means: Array, values: Values) -> tuple[Array, Array]:
        losses = self.losses(means, values)
        return best_of(losses), losses.min(axis=0)

    def expected(self, choice: Array, means: Array, values: Values) -> Array:
        return pick(choice, self.losses(means, values))

    def loss(self, choice: Array, values: Values) -> Array:
        return pick(choice, np.stack([self.evaluate(amount, values) for amount in self.amounts]))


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

    def features(self, values: Values) -> Array:
        found = np.stack([self.loss(candidate, values) for candidate in self.candidates])
        # A candidate that is absurd in some states must still get a weight of zero there.
        return np.asarray(np.nan_to_num(found, nan=1e250, posinf=1e250))

    def loss(self, choice: Array, values: Values) -> Array:
        return self.evaluate(self.terms[0], {**values, ESTIMATE: choice})

    def decide(self, means: Array, values: Values) -> tuple[Array, Array]:
        candidates = self.candidates
        if self.quadratic:
            below, middle, above = means
            slope, bend = (above - below) / 2, above + below - 2 * middle
            step = np.divide(-slope, bend, out=np.zeros(np.shape(bend)), where=bend > 0)
            return candidates[1] + step * (candidates[2] - candidates[1]), middle + slope * step / 2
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


def is_quadratic(loss: Expression) -> bool:
    return degree(loss.term, [ESTIMATE]) == 2


def spaced(points: Array, most: int) -> Array:
    """At most about `most` of `points`, with none so near another as to upset interpolation."""
    points = distinct(points[np.isfinite(points)])
    points = points[:: -(-len(points) // most)]
    gaps = np.diff(points)
    if len(gaps) < 3:
        return points
    beside = np.minimum(np.append(gaps[1:], np.inf), np.append(np.inf, gaps[:-1]))
    return np.asarray(points[np.append(True, gaps > 0.02 * beside)])
