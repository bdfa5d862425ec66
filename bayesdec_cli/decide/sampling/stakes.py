"""Losses, split so that a posterior matters only through the means of a few `features`.

A choice is the index of an action, or an estimate.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from copy import copy
from itertools import combinations, pairwise

import numpy as np

from bayesdec_cli.decide.choice import first_best, pick
from bayesdec_cli.decide.sampling.states import Evaluator, States
from bayesdec_cli.model.algebra import call, switches
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.expression import Call, Expression, Term, degree, names_in, names_of
from bayesdec_cli.model.sampling import OUTCOME, SIZE

SEEN = frozenset((SIZE, OUTCOME))
# Long sums leave this share of noise in a loss, which must not break a tie.
NOISE = 4e-12
# So far out, a constant takes no digits from a slope.
_FAR = 2.0**200


def best_of(losses: Array) -> Array:
    return first_best(losses, np.abs(losses.min(axis=0)))


class Stakes(ABC):
    """`terms` are the expressions behind the features."""

    terms: Sequence[Expression]

    def __init__(self, evaluate: Evaluator) -> None:
        self.evaluate = evaluate

    def __len__(self) -> int:
        """The number of features."""
        return max(len(self.terms), 1)

    @property
    def entangled(self) -> bool:
        """Whether the features themselves depend on the sample."""
        return any(term.names & SEEN for term in self.terms)

    @abstractmethod
    def features(self, values: Values) -> Array:
        """As [feature, ...]."""

    def table(self, states: States) -> Array:
        """The features as [feature, state], for weighing by any likelihood."""
        return self.features(states.values)

    @abstractmethod
    def decide(self, means: Array, values: Values) -> tuple[Array, Array]:
        """The best choice and its expected loss, given the features' `means` [feature, ...]."""

    def least(self, means: Array, values: Values) -> Array:
        return self.decide(means, values)[1]

    def settled(self, values: Values) -> "Stakes":
        """The same for these parameter `values` only, and quicker to ask again and again."""
        return self

    @abstractmethod
    def expected(self, choice: Array, means: Array, values: Values) -> Array:
        """The expected loss of another choice."""

    @abstractmethod
    def loss(self, choice: Array, values: Values) -> Array:
        """The loss in known states."""


class Actions(Stakes):
    """Each feature is as small a part of an amount as leaves that affine in the features.

    So parameters mostly stay outside them, and `values` may hold a batch of those, as [case, 1].
    A feature stays within one of the `groups` of unknowns, where the amount allows it.
    """

    def __init__(
        self, amounts: list[Expression], groups: Sequence[Collection[str]], evaluate: Evaluator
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

    def turns(self, name: str) -> list[Term]:
        """Terms that change sign at a kink in `name`, or where two actions are as good."""
        terms = [amount.term for amount in self.amounts]
        kinks = [kink for term in terms for kink in switches(term, [name])]
        pairs = combinations(terms, 2) if len(terms) <= 6 else pairwise(terms)
        return list(dict.fromkeys([*kinks, *(call("-", *pair) for pair in pairs)]))

    def features(self, values: Values) -> Array:
        found = [self.evaluate(term, values) for term in self.terms]
        return np.stack(found) if found else self.evaluate(Expression(0.0, ""), values)[None]

    def settled(self, values: Values) -> Stakes:
        if names_of(*self._outer) & SEEN:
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
