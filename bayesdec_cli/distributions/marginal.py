"""What every marginal distribution answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.discrete import NARROWER, VALUES
from bayesdec_cli.distributions.tails import Tails
from bayesdec_cli.numerics.nested_quadrature import Joint

QUARTILES = np.array([0.25, 0.5, 0.75])
_TAIL = np.array([1e-9, 1e-6, 1e-4, 0.003, 0.03, 0.15])
LANDMARKS = np.concatenate([_TAIL, [0.35, 0.5, 0.65], 1 - _TAIL[::-1]])


class Marginal(ABC):
    """The distribution of one number, between `low` and `high`.

    `mean` and `sd` are NaN or infinite where they do not exist. Where it is `discrete`, the
    density is a probability.
    """

    discrete = False
    # Where it is discrete: whether its list of values leaves off a tail that falls as a power.
    cut = False
    # About one peak, so that its equal tails are also its densest set.
    symmetric = False
    # The distribution that it is, where it has a formula.
    exact: Distribution | None = None
    low: Value = -np.inf
    high: Value = np.inf

    @property
    @abstractmethod
    def mean(self) -> Value: ...

    @property
    @abstractmethod
    def sd(self) -> Value: ...

    @abstractmethod
    def log_density(self, x: Array) -> Array: ...

    @abstractmethod
    def cdf(self, x: Value) -> Array:
        """P(X <= x)."""

    @abstractmethod
    def quantile(self, p: Value) -> Array:
        """The least x with P(X <= x) >= p."""

    @abstractmethod
    def pieces(self, name: str) -> Sequence[Joint]:
        """The distribution for quadrature, with its value called `name`."""

    def sf(self, x: Value) -> Array:
        """P(X > x)."""
        return 1 - self.cdf(x)

    @cached_property
    def tails(self) -> Tails:
        return Tails(float(self.low), float(self.high), self.quantile(QUARTILES), self.log_density)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.quantile(rng.random(count))

    def grid(self) -> Array:
        """Rising points that show every turn of the density; if discrete, every likely value."""
        if self.discrete:
            first, last = self.quantile(np.array([1e-14, 1 - 1e-14]))
            VALUES.check(last - first, hint=NARROWER)
            return np.arange(first, last + 1)
        return between(self.quantile(LANDMARKS), 12)

    def closed_mode(self) -> float | None:
        """The mode, where there is a better way to it than a search of the density."""
        return None

    def spikes(self) -> dict[float, float]:
        """The values that have a probability of their own, where the rest is continuous."""
        return {}


def between(marks: Array, steps: int) -> Array:
    """The finite `marks` in order, with each gap cut into equal `steps`."""
    marks = distinct(marks[np.isfinite(marks)])
    inner = marks[:-1, None] + np.diff(marks)[:, None] * (np.arange(steps) / steps)
    return distinct(np.append(inner, marks[-1:]))


def distinct(x: Array) -> Array:
    """As np.unique, whose first use imports more than a small problem takes to solve."""
    x = np.sort(x, axis=None)
    return x[np.append(True, x[1:] > x[:-1])[: len(x)]]
