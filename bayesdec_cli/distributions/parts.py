"""Families with an argument for each of any number of parts: categorical, Dirichlet, multinomial.

Values of the last two, their moments and their draws have the parts along a first axis.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, softmax
from bayesdec_cli.core.probabilities import ROUNDED
from bayesdec_cli.distributions.base import (
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Distribution,
    Domain,
    Generator,
    Size,
    special,
    xlogy,
)
from bayesdec_cli.distributions.continuous import Beta
from bayesdec_cli.distributions.discrete import Binomial, Counts

# Shares that add up to within this of 1 lie on the simplex.
_OFF_SIMPLEX = 1e-9


class Parted(Distribution):
    """The arguments of `domains` come first, and then one in the domain `each` for each part."""

    each = PROBABILITY

    @property
    def weights(self) -> Array:
        """The parts' arguments, along a first axis."""
        return np.stack(np.broadcast_arrays(*self.arguments)[len(self.domains) :])

    @cached_property
    def shares(self) -> Array:
        return np.asarray(self.weights / self.weights.sum(axis=0))

    def relations(self) -> Iterator[tuple[Array, str]]:
        return part_relations(self.weights, self.each)


def part_relations(weights: Array, each: Domain) -> Iterator[tuple[Array, str]]:
    """What `weights` [part, ...] must satisfy, as `Distribution.relations` has it."""
    yield each.holds(weights).all(axis=0), f"each part to be {each.words}"
    if each == PROBABILITY:
        yield np.abs(weights.sum(axis=0) - 1) <= ROUNDED, "probabilities that add up to 1"


class Categorical(Parted, Counts):
    """The number of the part that occurs, counted from 1."""

    name = "categorical"
    low: Value = 1.0

    def __init__(self, *arguments: Value) -> None:
        super().__init__(*arguments)
        self.high = float(len(self.arguments))

    def _logpdf(self, x: Array) -> Any:
        at = np.clip(np.nan_to_num(x), *self.support).astype(int) - 1
        return np.log(self.entries(self.shares, at))

    def _moments(self) -> tuple[Any, Any]:
        mean = sum(k * p for k, p in enumerate(self.shares, 1))
        return mean, np.sqrt(sum((k - mean) ** 2 * p for k, p in enumerate(self.shares, 1)))


class Vector(Parted):
    """A distribution of several numbers, one for each part."""

    def marginal(self, part: int) -> Distribution:
        raise NotImplementedError

    def _moments(self) -> tuple[Any, Any]:
        parts = [self.marginal(part) for part in range(len(self.weights))]
        return np.stack([part.mean for part in parts]), np.stack([part.sd for part in parts])


class Dirichlet(Vector):
    name = "dirichlet"
    each = POSITIVE
    low: Value = 0.0
    high: Value = 1.0

    def marginal(self, part: int) -> Distribution:
        return Beta(self.weights[part], np.delete(self.weights, part, axis=0).sum(axis=0))

    def logpdf(self, x: Value) -> Array:
        x, gammaln = np.asarray(x), special().gammaln
        with np.errstate(all="ignore"):
            parts = sum(xlogy(a - 1, p) - gammaln(a) for a, p in zip(self.weights, x, strict=True))
        inside = (x >= 0).all(axis=0) & (np.abs(x.sum(axis=0) - 1) < _OFF_SIMPLEX)
        return np.where(inside, parts + gammaln(self.weights.sum(axis=0)), -np.inf)

    def _draw(self, rng: Generator, size: Size) -> Any:
        # In logs, since a gamma draw of a small shape underflows.
        logs = np.stack(
            [
                np.log(rng.standard_gamma(a + 1, size)) - rng.standard_exponential(size) / a
                for a in self.weights
            ]
        )
        return softmax(logs)


class DirichletOfCounts(Dirichlet):
    """For parameters, which need no density: a part with a count of 0 is always 0."""

    each = NOT_NEGATIVE

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield from super().relations()
        yield self.weights.sum(axis=0) > 0, "a part above 0"


class Multinomial(Vector):
    name = "multinomial"
    n: Annotated[Array, COUNT]
    discrete = True
    low: Value = 0.0

    def __init__(self, *arguments: Value) -> None:
        super().__init__(*arguments)
        self.high = self.n

    def marginal(self, part: int) -> Distribution:
        return Binomial(self.n, self.shares[part])

    def logpdf(self, x: Value) -> Array:
        x, gammaln = np.asarray(x), special().gammaln
        with np.errstate(all="ignore"):
            parts = sum(xlogy(k, p) - gammaln(k + 1) for p, k in zip(self.shares, x, strict=True))
        inside = COUNT.holds(x).all(axis=0) & (x.sum(axis=0) == self.n)
        return np.where(inside, parts + gammaln(self.n + 1), -np.inf)

    def _draw(self, rng: Generator, size: Size) -> Any:
        shares = np.moveaxis(self.shares, 0, -1)
        return np.moveaxis(rng.multinomial(self.n.astype(np.int64), shares, size), -1, 0)
