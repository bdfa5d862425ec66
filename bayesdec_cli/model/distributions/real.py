"""Distributions on the whole line, each with a location and a scale."""

import math
from typing import Any, ClassVar

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.distributions.base import POSITIVE, REAL, Distribution, Size, special


class Symmetric(Distribution):
    """location + scale z, where z is symmetric about 0 and has the standard deviation `_spread`."""

    domains: ClassVar = {"location": REAL, "scale": POSITIVE}

    @property
    def location(self) -> Array:
        return self.arguments[-2]

    @property
    def scale(self) -> Array:
        return self.arguments[-1]

    def _logpdf(self, x: Array) -> Any:
        return self._standard_logpdf((x - self.location) / self.scale) - np.log(self.scale)

    def _tail(self, x: Array, upper: bool) -> Any:
        z = (x - self.location) / self.scale
        return self._standard_cdf(-z if upper else z)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self.location + (-1 if upper else 1) * self.scale * self._standard_quantile(p)

    def _moments(self) -> tuple[Any, Any]:
        return self.location, self.scale * self._spread()

    def _mode(self) -> Any:
        return self.location

    def _standard_logpdf(self, z: Array) -> Any:
        raise NotImplementedError

    def _standard_cdf(self, z: Array) -> Any:
        raise NotImplementedError

    def _standard_quantile(self, p: Array) -> Any:
        raise NotImplementedError

    def _spread(self) -> Any:
        return 1.0


class Normal(Symmetric):
    name = "normal"
    domains: ClassVar = {"mean": REAL, "sd": POSITIVE}

    def _standard_logpdf(self, z: Array) -> Any:
        return -0.5 * (z * z + math.log(2 * math.pi))

    def _standard_cdf(self, z: Array) -> Any:
        return special().ndtr(z)

    def _standard_quantile(self, p: Array) -> Any:
        return special().ndtri(p)

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        return self.location + self.scale * rng.standard_normal(size)


class StudentT(Symmetric):
    name = "student_t"
    domains: ClassVar = {"df": POSITIVE, "location": REAL, "scale": POSITIVE}
    df: Array

    def _standard_logpdf(self, z: Array) -> Any:
        constant = special().betaln(0.5, self.df / 2) + np.log(self.df) / 2
        return -(self.df + 1) / 2 * np.log1p(z * z / self.df) - constant

    def _standard_cdf(self, z: Array) -> Any:
        return special().stdtr(self.df, z)

    def _standard_quantile(self, p: Array) -> Any:
        least = np.minimum(p, 1 - p)
        size = np.where(least > 0, np.abs(special().stdtrit(self.df, least)), np.inf)
        return np.sign(p - 0.5) * size

    def _moments(self) -> tuple[Any, Any]:
        sd = np.where(self.df > 2, self.scale * np.sqrt(self.df / (self.df - 2)), np.inf)
        return np.where(self.df > 1, self.location, np.nan), sd

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        return self.location + self.scale * rng.standard_t(self.df, size)


class Cauchy(Symmetric):
    name = "cauchy"

    def _standard_logpdf(self, z: Array) -> Any:
        return -2 * np.log(np.hypot(1, z)) - math.log(math.pi)

    def _standard_cdf(self, z: Array) -> Any:
        return np.arctan2(1, -z) / math.pi

    def _standard_quantile(self, p: Array) -> Any:
        return np.sign(p - 0.5) / np.tan(math.pi * np.minimum(p, 1 - p))

    def _moments(self) -> tuple[Any, Any]:
        return np.full(self.batch_shape, np.nan), np.inf


class Laplace(Symmetric):
    name = "laplace"

    def _standard_logpdf(self, z: Array) -> Any:
        return -np.abs(z) - math.log(2)

    def _standard_cdf(self, z: Array) -> Any:
        beyond = np.exp(-np.abs(z)) / 2
        return np.where(z < 0, beyond, 1 - beyond)

    def _standard_quantile(self, p: Array) -> Any:
        return np.sign(0.5 - p) * np.log(2 * np.minimum(p, 1 - p))

    def _spread(self) -> Any:
        return math.sqrt(2)


class Logistic(Symmetric):
    name = "logistic"

    def _standard_logpdf(self, z: Array) -> Any:
        return -np.abs(z) - 2 * np.log1p(np.exp(-np.abs(z)))

    def _standard_cdf(self, z: Array) -> Any:
        return np.exp(-np.logaddexp(0, -z))

    def _standard_quantile(self, p: Array) -> Any:
        return np.log(p) - np.log1p(-p)

    def _spread(self) -> Any:
        return math.pi / math.sqrt(3)


class Gumbel(Distribution):
    name = "gumbel"
    domains: ClassVar = {"location": REAL, "scale": POSITIVE}
    location: Array
    scale: Array

    def _logpdf(self, x: Array) -> Any:
        z = (x - self.location) / self.scale
        return -z - np.exp(-z) - np.log(self.scale)

    def _tail(self, x: Array, upper: bool) -> Any:
        log_cdf = -np.exp((self.location - x) / self.scale)
        return -np.expm1(log_cdf) if upper else np.exp(log_cdf)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self.location - self.scale * np.log(-(np.log1p(-p) if upper else np.log(p)))

    def _moments(self) -> tuple[Any, Any]:
        return self.location + np.euler_gamma * self.scale, self.scale * math.pi / math.sqrt(6)

    def _mode(self) -> Any:
        return self.location
