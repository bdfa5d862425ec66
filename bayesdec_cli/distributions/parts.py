"""Distributions with an argument for each of any number of parts.

Values of a Dirichlet or a multinomial, their moments and their draws have the parts along a
first axis.

A weighted mixture of distributions, all discrete or all continuous.

A distribution on a few listed values, which need not be whole numbers.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.probabilities import ROUNDED
from bayesdec_cli.distributions.base import (
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Distribution,
    Size,
    special,
    xlogy,
)
from bayesdec_cli.distributions.continuous import Beta
from bayesdec_cli.distributions.discrete import Binomial, Counts, least_whole
from bayesdec_cli.numerics.roots import find_root


class Parted(Distribution):
    """The arguments of `domains` come first, and then one in the domain `each` for each part."""

    each = PROBABILITY

    @property
    def weights(self) -> Array:
        """The parts' arguments, along a first axis."""
        return np.stack(np.broadcast_arrays(*self.arguments)[len(self.domains) :])

    @property
    def shares(self) -> Array:
        return np.asarray(self.weights / self.weights.sum(axis=0))

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield self.each.holds(self.weights).all(axis=0), f"each part to be {self.each.words}"
        if self.each is PROBABILITY:
            total = self.weights.sum(axis=0)
            yield np.abs(total - 1) <= ROUNDED, "probabilities that add up to 1"


class Categorical(Parted, Counts):
    """The number of the part that occurs, counted from 1."""

    name = "categorical"

    @property
    def support(self) -> tuple[Value, Value]:
        return 1.0, float(len(self.arguments))

    def _logpdf(self, x: Array) -> Any:
        at = np.clip(np.nan_to_num(x), *self.support).astype(int) - 1
        return np.log(self.shares[(at, *np.indices(self.batch_shape, sparse=True))])

    def _moments(self) -> tuple[Any, Any]:
        mean = sum(k * p for k, p in enumerate(self.shares, 1))
        return mean, np.sqrt(sum((k - mean) ** 2 * p for k, p in enumerate(self.shares, 1)))


class Vector(Parted):
    def marginal(self, part: int) -> Distribution:
        raise NotImplementedError

    def _moments(self) -> tuple[Any, Any]:
        parts = [self.marginal(part) for part in range(len(self.weights))]
        return np.stack([part.mean for part in parts]), np.stack([part.sd for part in parts])


class Dirichlet(Vector):
    name = "dirichlet"
    each = POSITIVE

    def marginal(self, part: int) -> Distribution:
        return Beta(self.weights[part], np.delete(self.weights, part, axis=0).sum(axis=0))

    @property
    def support(self) -> tuple[Value, Value]:
        return 0.0, 1.0

    def logpdf(self, x: Value) -> Array:
        x, gammaln = np.asarray(x), special().gammaln
        with np.errstate(all="ignore"):
            parts = sum(xlogy(a - 1, p) - gammaln(a) for a, p in zip(self.weights, x, strict=True))
        inside = (x >= 0).all(axis=0) & (np.abs(x.sum(axis=0) - 1) < 1e-9)
        return np.where(inside, parts + gammaln(self.weights.sum(axis=0)), -np.inf)

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        # In logs, since a gamma draw of a small shape underflows.
        logs = np.stack(
            [
                np.log(rng.standard_gamma(a + 1, size)) - rng.standard_exponential(size) / a
                for a in self.weights
            ]
        )
        parts = np.exp(logs - logs.max(axis=0))
        return parts / parts.sum(axis=0)


class DirichletOfCounts(Dirichlet):
    """For parameters, which need no density: a part with a count of 0 is always 0."""

    each = NOT_NEGATIVE

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield from super().relations()
        yield self.weights.sum(axis=0) > 0, "a part above 0"

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        with np.errstate(divide="ignore"):
            return super()._draw(rng, size)


class Multinomial(Vector):
    name = "multinomial"
    domains: ClassVar = {"n": COUNT}
    discrete = True
    n: Array

    def marginal(self, part: int) -> Distribution:
        return Binomial(self.n, self.shares[part])

    @property
    def support(self) -> tuple[Value, Value]:
        return 0.0, self.n

    def logpdf(self, x: Value) -> Array:
        x, gammaln = np.asarray(x), special().gammaln
        with np.errstate(all="ignore"):
            parts = sum(xlogy(k, p) - gammaln(k + 1) for p, k in zip(self.shares, x, strict=True))
        inside = COUNT.holds(x).all(axis=0) & (x.sum(axis=0) == self.n)
        return np.where(inside, parts + gammaln(self.n + 1), -np.inf)

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        shares = np.moveaxis(self.shares, 0, -1)
        return np.moveaxis(rng.multinomial(self.n.astype(np.int64), shares, size), -1, 0)


class Mixture(Parted):
    name = "mixture"

    def __init__(self, weights: Sequence[Value], components: Sequence[Distribution]) -> None:
        super().__init__(*weights)
        self.components = tuple(components)
        self.discrete = components[0].discrete

    def __repr__(self) -> str:
        return " + ".join(f"{np.mean(w):.7g} * {part!r}" for w, part in self._pairs())

    def _pairs(self) -> list[tuple[Array, Distribution]]:
        return list(zip(self.shares, self.components, strict=True))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(super().batch_shape, *(c.batch_shape for c in self.components))

    @property
    def valid(self) -> Array:
        return reduce(np.logical_and, (part.valid for part in self.components), super().valid)

    @property
    def support(self) -> tuple[Value, Value]:
        lows, highs = zip(*(part.support for part in self.components), strict=True)
        return reduce(np.minimum, lows), reduce(np.maximum, highs)

    def _logpdf(self, x: Array) -> Any:
        logs = (np.where(w > 0, np.log(w) + c.logpdf(x), -np.inf) for w, c in self._pairs())
        return reduce(np.logaddexp, logs)

    def _tail(self, x: Array, upper: bool) -> Any:
        return sum(w * part.tail(x, upper) for w, part in self._pairs())

    def _quantile(self, p: Array, upper: bool) -> Any:
        ends = [part.quantile(p, upper) + np.zeros(self.batch_shape) for part in self.components]
        low, high = np.min(ends, axis=0), np.max(ends, axis=0)
        if self.discrete:
            return least_whole(self, p, upper, low, high)
        return find_root(lambda x: self.tail(x, upper) - p, low, high)

    def _moments(self) -> tuple[Any, Any]:
        mean = sum(np.where(w > 0, w * part.mean, 0) for w, part in self._pairs())
        spreads = (
            np.where(w > 0, w * (c.sd**2 + (c.mean - mean) ** 2), 0) for w, c in self._pairs()
        )
        return mean, np.sqrt(sum(spreads))

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        draws = [part.draw(rng, size) for part in self.components]
        chance, found = rng.random(size), draws[0]
        for passed, later in zip(np.cumsum(self.shares, axis=0), draws[1:], strict=False):
            found = np.where(chance >= passed, later, found)
        return found


# old names
def __getattr__(name):
    from bayesdec_cli.distributions import empirical

    if name in ("Finite", "finite_on"):
        return getattr(empirical, name)
    raise AttributeError(name)
