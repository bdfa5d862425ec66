"""The families of distributions on whole numbers, with Stan's names and order of arguments.

Tails are incomplete beta or gamma functions where they can be, and quantiles are found by
bisection. The formulae are in Johnson, Kemp and Kotz, Univariate Discrete Distributions.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import LARGEST
from bayesdec_cli.distributions.base import (
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_PROBABILITY,
    PROBABILITY,
    SUM_ROUNDING,
    WHOLE,
    Distribution,
    Generator,
    Size,
    special,
    xlog1m,
    xlogy,
)
from bayesdec_cli.distributions.continuous import Beta, Gamma

# Up to so many small factorials are quicker to find one by one than scipy is to import.
_FEW = 500
# The longest table of log factorials.
_MOST_TABLED = 1e7
# numpy draws from populations below the first, and at rates up to about the second. There a
# Poisson's sd is a billionth of its mean.
_NUMPY_POPULATION, _NUMPY_RATE = 1e9, 1e18


def _log_factorial(x: Value) -> Array:
    if np.size(x) > _FEW:
        return np.asarray(special().gammaln(x + 1))
    found = [
        math.lgamma(one + 1) if -1 < one < LARGEST else math.inf for one in np.ravel(x).tolist()
    ]
    return np.reshape(found, np.shape(x))


def log_choose(n: Value, k: Value) -> Array:
    if np.size(n) == 1 and np.size(k) <= _FEW and np.all((n <= _FEW) & (np.floor(n) == n)):
        return np.asarray(_log_factorial(n) - _log_factorial(k) - _log_factorial(n - k))
    return np.asarray(-np.log1p(n) - special().betaln(k + 1, n - k + 1))


@lru_cache(maxsize=1)
def _log_factorials(top: int) -> Array:
    return np.asarray(special().gammaln(np.arange(top + 1) + 1))


def _tabled_choose(log_factorials: Array, n: Value, k: Value) -> Array:
    n, k = np.asarray(n).astype(np.intp), np.asarray(k).astype(np.intp)
    every, part, rest = (log_factorials.take(at, mode="clip") for at in (n, k, n - k))
    return np.asarray(every - part - rest)


def discrete_quantile(of: Distribution, p: Array, upper: bool, low: Value, high: Value) -> Array:
    """The quantile of a discrete distribution, known to lie from `low` to `high`, by bisection."""
    low, high, p = np.broadcast_arrays(low, high, p)
    while True:
        middle = np.floor((low + high) / 2)
        # Beyond 2^53 neighbours are more than 1 apart.
        active = (middle < high) & (middle + 1 > low)
        if not active.any():
            return np.asarray(high)
        tail = of.tail(middle, upper)
        enough = tail <= p * (1 + SUM_ROUNDING) if upper else tail >= p * (1 - SUM_ROUNDING)
        low, high = np.where(active & ~enough, middle + 1, low), np.where(enough, middle, high)


class Counts(Distribution):
    """Tails are sums of the probabilities, unless a family has a closed form."""

    discrete = True
    low: Value = 0.0

    @cached_property
    def _table(self) -> Array:
        """The probabilities, with a first axis that starts at the least value."""
        p = self.pdf(self.counts_between(self.low, self.high))
        return np.asarray(p / p.sum(axis=0))

    @cached_property
    def _tail_sums(self) -> tuple[Array, Array]:
        above = np.cumsum(self._table[:0:-1], axis=0)[::-1]
        return np.cumsum(self._table, axis=0), np.concatenate([above, 0 * self._table[:1]])

    def _tail(self, x: Array, upper: bool) -> Any:
        return self.entries(self._tail_sums[upper], np.nan_to_num(x - self.low).astype(int))

    def _quantile(self, p: Array, upper: bool) -> Any:
        # Cantelli's inequality bounds the quantile.
        beyond = p if upper else 1 - p
        bound = np.ceil(self.mean + np.nan_to_num(self.sd / np.sqrt(beyond), posinf=np.inf))
        return discrete_quantile(self, p, upper, self.low, np.minimum(self.high, bound))


class Binomial(Counts):
    name = "binomial"
    n: Annotated[Array, COUNT]
    p: Annotated[Array, PROBABILITY]

    def __init__(self, *arguments: Value) -> None:
        super().__init__(*arguments)
        self.high = self.n

    def _logpdf(self, x: Array) -> Any:
        return log_choose(self.n, x) + xlogy(x, self.p) + xlog1m(self.n - x, self.p)

    def _tail(self, x: Array, upper: bool) -> Any:
        return Beta(x + 1, self.n - x).tail(self.p, not upper)

    def _moments(self) -> tuple[Any, Any]:
        return self.n * self.p, np.sqrt(self.n * self.p * (1 - self.p))

    def _draw(self, rng: Generator, size: Size) -> Any:
        return rng.binomial(self.n.astype(np.int64), self.p, size)


class Bernoulli(Binomial):
    name = "bernoulli"
    p: Annotated[Array, PROBABILITY]
    n = np.ones(())

    def _logpdf(self, x: Array) -> Any:
        return np.where(x == 1, np.log(self.p), np.log1p(-self.p))

    def _tail(self, x: Array, upper: bool) -> Any:
        return self.p if upper else 1 - self.p


class BetaBinomial(Counts):
    name = "beta_binomial"
    n: Annotated[Array, COUNT]
    a: Annotated[Array, POSITIVE]
    b: Annotated[Array, POSITIVE]

    def __init__(self, *arguments: Value) -> None:
        super().__init__(*arguments)
        self.high = self.n

    def _logpdf(self, x: Array) -> Any:
        betaln = special().betaln
        after = betaln(x + self.a, self.n - x + self.b)
        return log_choose(self.n, x) + after - betaln(self.a, self.b)

    def _moments(self) -> tuple[Any, Any]:
        rate = Beta(self.a, self.b)
        return self.n * rate.mean, rate.sd * np.sqrt(self.n * (self.a + self.b + self.n))

    def _draw(self, rng: Generator, size: Size) -> Any:
        return Binomial(self.n, rng.beta(self.a, self.b, size)).draw(rng, size)


class Hypergeometric(Counts):
    name = "hypergeometric"
    population: Annotated[Array, COUNT]
    successes: Annotated[Array, COUNT]
    n: Annotated[Array, COUNT]

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield self.successes <= self.population, "no more successes than its population"
        yield self.n <= self.population, "a sample no larger than its population"

    def __init__(self, *arguments: Value) -> None:
        super().__init__(*arguments)
        self.low = np.maximum(self.n + self.successes - self.population, 0)
        self.high = np.minimum(self.n, self.successes)

    def _logpdf(self, x: Array) -> Any:
        choose: Callable[[Value, Value], Array] = log_choose
        top = np.max(self.population)
        # In a table of outcomes by states, the same few factorials come up again and again, and
        # looking them up is seven times quicker.
        if (
            0 < top < min(100 * np.broadcast(x, *self.arguments).size, _MOST_TABLED)
            and self.valid.all()
        ):
            choose = partial(_tabled_choose, _log_factorials(int(top)))
        others = choose(self.population - self.successes, self.n - x)
        return choose(self.successes, x) + others - log_choose(self.population, self.n)

    def _moments(self) -> tuple[Any, Any]:
        p = self.successes / np.maximum(self.population, 1)
        finite = (self.population - self.n) / np.maximum(self.population - 1, 1)
        return self.n * p, np.sqrt(self.n * p * (1 - p) * finite)

    def _draw(self, rng: Generator, size: Size) -> Any:
        if np.max(self.population) >= _NUMPY_POPULATION:
            return super()._draw(rng, size)
        population, successes, n = (a.astype(np.int64) for a in self.arguments)
        return rng.hypergeometric(successes, population - successes, n, size)


class Poisson(Counts):
    name = "poisson"
    rate: Annotated[Array, NOT_NEGATIVE]

    def _logpdf(self, x: Array) -> Any:
        return xlogy(x, self.rate) - self.rate - _log_factorial(x)

    def _tail(self, x: Array, upper: bool) -> Any:
        return Gamma(x + 1, 1).tail(self.rate, not upper)

    def _moments(self) -> tuple[Any, Any]:
        return self.rate, np.sqrt(self.rate)

    def _draw(self, rng: Generator, size: Size) -> Any:
        huge = self.rate > _NUMPY_RATE
        return np.where(huge, self.rate, rng.poisson(np.where(huge, 0, self.rate), size))


class NegativeBinomial(Counts):
    """The failures before success number `r`."""

    name = "negative_binomial"
    r: Annotated[Array, POSITIVE]
    p: Annotated[Array, POSITIVE_PROBABILITY]

    def _logpdf(self, x: Array) -> Any:
        return log_choose(x + self.r - 1, x) + self.r * np.log(self.p) + xlog1m(x, self.p)

    def _tail(self, x: Array, upper: bool) -> Any:
        return Beta(self.r, x + 1).tail(self.p, upper)

    def _moments(self) -> tuple[Any, Any]:
        return self.r * (1 - self.p) / self.p, np.sqrt(self.r * (1 - self.p)) / self.p

    def _draw(self, rng: Generator, size: Size) -> Any:
        return Poisson(rng.standard_gamma(self.r, size) * (1 - self.p) / self.p).draw(rng, size)


class Geometric(NegativeBinomial):
    name = "geometric"
    p: Annotated[Array, POSITIVE_PROBABILITY]
    r = np.ones(())


class DiscreteUniform(Counts):
    name = "discrete_uniform"
    low: Annotated[Array, WHOLE]
    high: Annotated[Array, WHOLE]

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield self.low <= self.high, "low no greater than high"

    def _logpdf(self, x: Array) -> Any:
        return -np.log1p(self.high - self.low)

    def _tail(self, x: Array, upper: bool) -> Any:
        return (self.high - x if upper else x - self.low + 1) / (self.high - self.low + 1)

    def _moments(self) -> tuple[Any, Any]:
        return (self.low + self.high) / 2, np.sqrt(((self.high - self.low + 1) ** 2 - 1) / 12)

    def _draw(self, rng: Generator, size: Size) -> Any:
        return self.low + np.floor(rng.random(size) * (self.high - self.low + 1))
