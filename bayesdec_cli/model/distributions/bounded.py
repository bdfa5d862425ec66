"""Continuous distributions on an interval."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.distributions.base import (
    POSITIVE,
    REAL,
    Distribution,
    Size,
    special,
    xlog1m,
    xlogy,
)


class Beta(Distribution):
    name = "beta"
    domains: ClassVar = {"a": POSITIVE, "b": POSITIVE}
    a: Array
    b: Array

    @property
    def support(self) -> tuple[Value, Value]:
        return 0.0, 1.0

    def _logpdf(self, x: Array) -> Any:
        return xlogy(self.a - 1, x) + xlog1m(self.b - 1, x) - special().betaln(self.a, self.b)

    def _tail(self, x: Array, upper: bool) -> Any:
        # betaincc is many times slower, and gains nothing while 1 - x keeps its digits.
        if upper and np.all((x > 1e-4) | (x == 0)):
            return special().betainc(self.b, self.a, 1 - x)
        return (special().betaincc if upper else special().betainc)(self.a, self.b, x)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return (special().betainccinv if upper else special().betaincinv)(self.a, self.b, p)

    def _moments(self) -> tuple[Any, Any]:
        total = self.a + self.b
        return self.a / total, np.sqrt(self.a * self.b / (total + 1)) / total

    def _mode(self) -> Any:
        a, b = self.a, self.b
        at_end = np.where((a == b) | (np.maximum(a, b) < 1), np.nan, a > b)
        return np.where(np.minimum(a, b) > 1, (a - 1) / (a + b - 2), at_end)

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        return rng.beta(self.a, self.b, size)


class Interval(Distribution):
    low: Array
    high: Array

    @property
    def support(self) -> tuple[Value, Value]:
        return self.low, self.high

    @property
    def width(self) -> Array:
        return self.high - self.low

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield self.low < self.high, "low below high"


class Uniform(Interval):
    name = "uniform"
    domains: ClassVar = {"low": REAL, "high": REAL}

    def _logpdf(self, x: Array) -> Any:
        return -np.log(self.width)

    def _tail(self, x: Array, upper: bool) -> Any:
        return (self.high - x if upper else x - self.low) / self.width

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self.high - p * self.width if upper else self.low + p * self.width

    def _moments(self) -> tuple[Any, Any]:
        return (self.low + self.high) / 2, self.width / np.sqrt(12)


class ThreePoint(Interval):
    """Stated as experts give it: the least, the most likely and the greatest value."""

    domains: ClassVar = {"low": REAL, "mode": REAL, "high": REAL}

    @property
    def peak(self) -> Array:
        """The mode, as a share of the way from low to high."""
        return (self._mode() - self.low) / self.width

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield from super().relations()
        yield (self.low <= self._mode()) & (self._mode() <= self.high), "its mode from low to high"

    def _mode(self) -> Array:
        return self.arguments[1]


class Triangular(ThreePoint):
    name = "triangular"

    def _logpdf(self, x: Array) -> Any:
        z = (x - self.low) / self.width
        return np.log(2 / self.width * np.fmin(z / self.peak, (1 - z) / (1 - self.peak)))

    def _tail(self, x: Array, upper: bool) -> Any:
        z = (self.high - x if upper else x - self.low) / self.width
        peak = 1 - self.peak if upper else self.peak
        return np.where(z < peak, z * z / peak, 1 - np.nan_to_num((1 - z) ** 2 / (1 - peak)))

    def _quantile(self, p: Array, upper: bool) -> Any:
        peak = 1 - self.peak if upper else self.peak
        z = np.where(p < peak, np.sqrt(p * peak), 1 - np.sqrt((1 - p) * (1 - peak)))
        return Uniform(self.low, self.high).quantile(z, upper)

    def _moments(self) -> tuple[Any, Any]:
        sd = self.width * np.sqrt((1 - self.peak + self.peak**2) / 18)
        return (self.low + self._mode() + self.high) / 3, sd


class Pert(ThreePoint):
    """The beta distribution on the interval whose mean is (low + 4 mode + high) / 6."""

    name = "pert"

    @property
    def _unit(self) -> Beta:
        return Beta(1 + 4 * self.peak, 5 - 4 * self.peak)

    def _logpdf(self, x: Array) -> Any:
        return self._unit.logpdf((x - self.low) / self.width) - np.log(self.width)

    def _tail(self, x: Array, upper: bool) -> Any:
        return self._unit.tail((x - self.low) / self.width, upper)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self.low + self.width * self._unit.quantile(p, upper)

    def _moments(self) -> tuple[Any, Any]:
        return (self.low + 4 * self._mode() + self.high) / 6, self.width * self._unit.sd

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        return self.low + self.width * self._unit.draw(rng, size)
