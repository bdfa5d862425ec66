"""Losses, split so that a posterior matters only through the means of a few `features`.

A choice is the index of an action, or an estimate.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations, pairwise

import numpy as np

from bayesdec_cli.decide.choice import first_best, pick
from bayesdec_cli.decide.sampling.states import Evaluator, States
from bayesdec_cli.model.algebra import call, switches
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.expression import Call, Expression, Term, degree, names_in
from bayesdec_cli.model.sampling import OUTCOME, SIZE

SEEN = frozenset((SIZE, OUTCOME))
# Long sums leave this share of noise in a loss, which must not break a tie.
NOISE = 4e-12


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

    def table(self, states: States) -> Array:
        """The features as [feature, state], for weighing by any likelihood."""
        return self.features(states.values)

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
        pairs = combinations(terms, 2) if len(terms) <= 6 else pairwise(terms)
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
