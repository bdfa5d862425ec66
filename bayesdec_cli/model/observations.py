"""A sample's data as numbers, reduced where possible, and their likelihood."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.distributions.base import Distribution, special, xlog1m, xlogy
from bayesdec_cli.model.distributions.counts import log_choose
from bayesdec_cli.model.distributions.real import Symmetric

BY_PARTS = ("categorical", "multinomial")
# For each family whose total says all that a sample does, the one argument that it speaks of.
SUFFICIENT_FOR = {
    "bernoulli": "p",
    "binomial": "p",
    "geometric": "p",
    "negative_binomial": "p",
    "poisson": "rate",
    "exponential": "rate",
    "gamma": "rate",
    "normal": "mean",
}
_SMOOTH = ("weibull", "student_t", "cauchy", "logistic", "gumbel", "inv_gamma")
_MOST_DISTINCT = 300
BLOCK = 60_000


class Observations:
    """`n` observations with their `total`, and the `squares` about their mean where known.

    `cells` are the observations themselves, or None for a summary. `size` is the n of a
    likelihood that describes the whole sample, whose one outcome is then the only cell. For a
    likelihood with parts, `total` holds the count of each.
    """

    def __init__(
        self,
        n: Value,
        total: Value,
        squares: Value | None = None,
        cells: Array | None = None,
        size: Value | None = None,
    ) -> None:
        self.n, self.total, self.cells, self.size = n, total, cells, size
        self._squares = squares

    @classmethod
    def of(cls, cells: Array, size: Value | None = None) -> "Observations":
        """From [row], or from [row, batch]."""
        return cls(float(len(cells)), cells.sum(axis=0), None, cells, size)

    @property
    def mean(self) -> Value:
        return self.total / np.where(self.n, self.n, 1)

    @cached_property
    def squares(self) -> Value | None:
        if self.cells is None:
            return self._squares
        return np.square(self.cells - self.mean).sum(axis=0)

    @cached_property
    def logs(self) -> "Observations":
        assert self.cells is not None
        return Observations.of(np.log(self.cells))

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """The different observations, and how often each was seen."""
        assert self.cells is not None
        ordered = np.sort(self.cells)
        starts = np.flatnonzero(np.append(True, ordered[1:] > ordered[:-1]))
        return ordered[starts], np.diff(starts, append=len(ordered)).astype(float)

    @cached_property
    def _condensed(self) -> tuple[Array, Array]:
        from bayesdec_cli.model.condense import condense

        return condense(*self.distinct)

    def terms(self, family: str) -> tuple[Array, Array] | None:
        """The points and weights over which a log density is summed, unless totals suffice."""
        if self.cells is None or family in ("normal", "lognormal", "exponential", "gamma"):
            return None
        points, counts = self.distinct
        if family in ("uniform", "discrete_uniform"):
            return points[[0, -1]], np.full(2, counts.sum() / 2)
        many = len(points) > _MOST_DISTINCT and family in _SMOOTH
        return self._condensed if many else (points, counts)

    def log_likelihood(self, distribution: Distribution) -> Array:
        """For each element of the arguments; -inf where they are not allowed.

        For a summary it is the log probability, or density, of that summary.
        """
        with np.errstate(all="ignore"):
            terms = self.terms(distribution.name)
            if terms and self._too_sharp(distribution):
                terms = self.distinct
            found = self._reduced(distribution) if terms is None else _summed(distribution, *terms)
            valid = distribution.valid & ~np.isnan(found)
            if distribution.name == "negative_binomial":
                # So near its Poisson limit, 1 - p is mostly rounding.
                valid = valid & (distribution.arguments[0] < 1e11)
            return np.where(valid, found, -np.inf)

    def _too_sharp(self, distribution: Distribution) -> bool:
        """Whether one known scale is narrower than the bins in which the data are condensed."""
        if not isinstance(distribution, Symmetric) or distribution.scale.ndim:
            return False
        points = self.distinct[0]
        return bool(
            4 * distribution.scale < points[3 * len(points) // 4] - points[len(points) // 4]
        )

    def _reduced(self, d: Any) -> Value:
        n, total = self.n, self.total
        if d.name == "normal":
            return self._normal(d.location, d.scale)
        if d.name == "lognormal":
            return self.logs._normal(d.mu, d.sigma) - self.logs.total
        log_gamma = special().gammaln
        if d.name in BY_PARTS:
            counts = np.asarray(total)
            ways = log_gamma(n + 1) - log_gamma(counts + 1).sum(axis=0)
            return ways + sum(map(xlogy, counts, d.shares))
        if d.name in ("bernoulli", "binomial"):
            trials = n * d.n
            return log_choose(trials, total) + xlogy(total, d.p) + xlog1m(trials - total, d.p)
        if d.name in ("geometric", "negative_binomial"):
            successes = n * d.r
            ways = log_choose(total + successes - 1, total)
            return ways + xlogy(successes, d.p) + xlog1m(total, d.p)
        if d.name == "poisson":
            return xlogy(total, n * d.rate) - n * d.rate - log_gamma(total + 1)
        shape = d.shape if d.name == "gamma" else 1.0
        kernel = n * shape * np.log(d.rate) - d.rate * total
        if self.cells is None:
            return kernel + xlogy(n * shape - 1, total) - log_gamma(n * shape)
        if d.name == "exponential":
            return kernel
        return kernel + (shape - 1) * self.logs.total - n * log_gamma(shape)

    def _normal(self, mean: Value, sd: Value) -> Value:
        away = self.n * np.square((self.mean - mean) / sd)
        spread = np.log(sd) + math.log(2 * math.pi) / 2
        if self.squares is None:
            return -away / 2 - spread + np.log(self.n) / 2
        return -(away + self.squares / sd / sd) / 2 - self.n * spread


def _summed(distribution: Distribution, points: Array, weights: Array) -> Value:
    shape = distribution.batch_shape
    step = max(BLOCK // max(math.prod(shape), 1), 1)
    total: Value = 0.0
    for start in range(0, len(points), step):
        logs = distribution.logpdf(points[start : start + step].reshape(-1, *[1] * len(shape)))
        total = total + np.einsum("i,i...->...", weights[start : start + step], logs)
    return total
