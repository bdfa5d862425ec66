"""Distributions on a half line."""

import math
from typing import Any, ClassVar

import numpy as np

from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.distributions.base import POSITIVE, REAL, Distribution, Size, special, xlogy
from bayesdec_cli.model.distributions.real import Cauchy, Normal

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


class Positive(Distribution):
    @property
    def support(self) -> tuple[Value, Value]:
        return 0.0, np.inf


class Lognormal(Positive):
    name = "lognormal"
    domains: ClassVar = {"mu": REAL, "sigma": POSITIVE}
    mu: Array
    sigma: Array

    def _logpdf(self, x: Array) -> Any:
        return np.where(x > 0, Normal(*self.arguments).logpdf(np.log(x)) - np.log(x), -np.inf)

    def _tail(self, x: Array, upper: bool) -> Any:
        return Normal(*self.arguments).tail(np.log(x), upper)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return np.exp(Normal(*self.arguments).quantile(p, upper))

    def _moments(self) -> tuple[Any, Any]:
        mean = np.exp(self.mu + self.sigma**2 / 2)
        return mean, mean * np.sqrt(np.expm1(self.sigma**2))

    def _mode(self) -> Any:
        return np.exp(self.mu - self.sigma**2)

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        return np.exp(Normal(*self.arguments).draw(rng, size))


class Gamma(Positive):
    name = "gamma"
    domains: ClassVar = {"shape": POSITIVE, "rate": POSITIVE}
    shape: Array
    rate: Array

    def _logpdf(self, x: Array) -> Any:
        z = self.rate * x
        return xlogy(self.shape - 1, z) - z + np.log(self.rate) - special().gammaln(self.shape)

    def _tail(self, x: Array, upper: bool) -> Any:
        return (special().gammaincc if upper else special().gammainc)(self.shape, self.rate * x)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return (special().gammainccinv if upper else special().gammaincinv)(
            self.shape, p
        ) / self.rate

    def _moments(self) -> tuple[Any, Any]:
        return self.shape / self.rate, np.sqrt(self.shape) / self.rate

    def _mode(self) -> Any:
        return np.maximum(self.shape - 1, 0) / self.rate

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        return rng.standard_gamma(self.shape, size) / self.rate


class InverseGamma(Positive):
    name = "inv_gamma"
    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    shape: Array
    scale: Array

    def _logpdf(self, x: Array) -> Any:
        return np.where(x > 0, Gamma(*self.arguments).logpdf(1 / x) - 2 * np.log(x), -np.inf)

    def _tail(self, x: Array, upper: bool) -> Any:
        return Gamma(*self.arguments).tail(1 / x, not upper)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return 1 / Gamma(*self.arguments).quantile(p, not upper)

    def _moments(self) -> tuple[Any, Any]:
        mean = self.scale / np.maximum(self.shape - 1, 0)
        return mean, mean / np.sqrt(np.maximum(self.shape - 2, 0))

    def _mode(self) -> Any:
        return self.scale / (self.shape + 1)

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        return 1 / Gamma(*self.arguments).draw(rng, size)


class Lifetime(Positive):
    """Known by its cumulative hazard, -log P(X > x)."""

    def _tail(self, x: Array, upper: bool) -> Any:
        return np.exp(-self._hazard(x)) if upper else -np.expm1(-self._hazard(x))

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self._time_to(-(np.log(p) if upper else np.log1p(-p)))

    def _mode(self) -> Any:
        return self.support[0]

    def _hazard(self, x: Array) -> Any:
        raise NotImplementedError

    def _time_to(self, hazard: Array) -> Any:
        raise NotImplementedError


class Exponential(Lifetime):
    name = "exponential"
    domains: ClassVar = {"rate": POSITIVE}
    rate: Array

    def _logpdf(self, x: Array) -> Any:
        return np.log(self.rate) - self.rate * x

    def _hazard(self, x: Array) -> Any:
        return self.rate * x

    def _time_to(self, hazard: Array) -> Any:
        return hazard / self.rate

    def _moments(self) -> tuple[Any, Any]:
        return 1 / self.rate, 1 / self.rate


class Weibull(Lifetime):
    name = "weibull"
    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    shape: Array
    scale: Array

    def _logpdf(self, x: Array) -> Any:
        # No log is taken for each pair of an observation and an argument.
        log_z = np.log(x) - np.log(self.scale)
        rise = np.where(self.shape == 1, 0, (self.shape - 1) * log_z)
        return np.log(self.shape / self.scale) + rise - np.exp(self.shape * log_z)

    def _hazard(self, x: Array) -> Any:
        return (x / self.scale) ** self.shape

    def _time_to(self, hazard: Array) -> Any:
        return self.scale * hazard ** (1 / self.shape)

    def _moments(self) -> tuple[Any, Any]:
        first, second = _log_gamma(1 + 1 / self.shape), _log_gamma(1 + 2 / self.shape)
        mean = self.scale * np.exp(first)
        return mean, mean * np.sqrt(np.expm1(second - 2 * first))

    def _mode(self) -> Any:
        return self._time_to(np.maximum(1 - 1 / self.shape, 0))


class Pareto(Lifetime):
    name = "pareto"
    domains: ClassVar = {"minimum": POSITIVE, "shape": POSITIVE}
    minimum: Array
    shape: Array

    @property
    def support(self) -> tuple[Value, Value]:
        return self.minimum, np.inf

    def _logpdf(self, x: Array) -> Any:
        return np.log(self.shape / x) - self._hazard(x)

    def _hazard(self, x: Array) -> Any:
        return self.shape * np.log(x / self.minimum)

    def _time_to(self, hazard: Array) -> Any:
        return self.minimum * np.exp(hazard / self.shape)

    def _moments(self) -> tuple[Any, Any]:
        mean = self.shape * self.minimum / np.maximum(self.shape - 1, 0)
        return mean, mean / np.sqrt(self.shape * np.maximum(self.shape - 2, 0))


class HalfNormal(Positive):
    name = "half_normal"
    domains: ClassVar = {"scale": POSITIVE}
    scale: Array

    def _logpdf(self, x: Array) -> Any:
        return Normal(0, self.scale).logpdf(x) + math.log(2)

    def _tail(self, x: Array, upper: bool) -> Any:
        return (special().erfc if upper else special().erf)(x / self.scale / math.sqrt(2))

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self.scale * math.sqrt(2) * (special().erfcinv if upper else special().erfinv)(p)

    def _moments(self) -> tuple[Any, Any]:
        return self.scale * math.sqrt(2 / math.pi), self.scale * math.sqrt(1 - 2 / math.pi)

    def _mode(self) -> Any:
        return 0.0

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        return np.abs(Normal(0, self.scale).draw(rng, size))


class HalfCauchy(Positive):
    name = "half_cauchy"
    domains: ClassVar = {"scale": POSITIVE}
    scale: Array

    def _logpdf(self, x: Array) -> Any:
        return Cauchy(0, self.scale).logpdf(x) + math.log(2)

    def _tail(self, x: Array, upper: bool) -> Any:
        return (np.arctan2(self.scale, x) if upper else np.arctan2(x, self.scale)) * 2 / math.pi

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self.scale * np.tan(p * math.pi / 2) ** (-1 if upper else 1)

    def _moments(self) -> tuple[Any, Any]:
        return self.scale * np.inf, np.inf

    def _mode(self) -> Any:
        return 0.0
