"""What a hierarchical model gives in closed form, conditional on the unknowns that groups share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.distributions.base import Distribution

# The shared unknowns, each as [node].
At: TypeAlias = Mapping[str, Array]


class Conditional(ABC):
    """`observed`, `se` and `sizes` are each group's own figures.

    `cost` is the work of the likelihood at one node, and `guesses` are rough values of the
    shared unknowns. Groups with equal `kinds` have the same data.
    """

    observed: Array
    se: Array
    sizes: Array | None
    kinds: Array
    cost: int
    guesses: dict[str, float]

    @abstractmethod
    def log_likelihood(self, at: At) -> Array:
        """[node], with the groups' own values integrated out."""

    def prepared(self, at: At) -> At:
        """The nodes, with whatever the methods below would each work out from all the data."""
        return at

    @abstractmethod
    def groups(self, at: At, index: Array) -> Distribution:
        """[node, group]: the posterior of each of those groups."""

    @abstractmethod
    def matching(self, mean: Array, sd: Array) -> Distribution:
        """The member of those posteriors' family that has these moments."""

    @abstractmethod
    def shrinkage(self, at: At, index: Array) -> Array:
        """[node, group]: the share of each posterior mean that comes from the common mean."""

    @abstractmethod
    def combination(
        self, at: At, own: Mapping[int, float], other: Mapping[str, float]
    ) -> Distribution | None:
        """[node]: a weighted sum of groups and of mu, new and next, where it has a closed form."""

    @abstractmethod
    def draw(
        self, at: At, index: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        """One joint draw at each node: those groups [node, group], and mu, new and next."""
