"""Distributions that no file states, but that conjugate inference arrives at."""

from typing import Any, ClassVar

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.distributions.base import POSITIVE, Distribution, special, xlogy
from bayesdec_cli.distributions.continuous import Beta, Gamma, InverseGamma, Lifetime, Positive


class GammaRoot(Positive):
    """X, where X^power is gamma(shape, rate): a standard deviation, for one."""

    name = "gamma_root"

    @property
    def _parts(self) -> tuple[Gamma, Any]:
        return Gamma(*self.arguments[:2]), self.arguments[2]

    def _logpdf(self, x: Any) -> Any:
        (shape, rate, power), log_x = self.arguments, np.log(x)
        constant = np.log(np.abs(power)) + shape * np.log(rate) - special().gammaln(shape)
        return np.where(x > 0, constant + (power * shape - 1) * log_x - rate * x**power, -np.inf)

    def _tail(self, x: Any, upper: bool) -> Any:
        gamma, power = self._parts
        return gamma.tail(x**power, upper == bool(power.flat[0] > 0))

    def _quantile(self, p: Any, upper: bool) -> Any:
        gamma, power = self._parts
        return gamma.quantile(p, upper == bool(power.flat[0] > 0)) ** (1 / power)

    def _moments(self) -> tuple[Any, Any]:
        shape, rate, power = self.arguments
        first, second = (
            np.where(shape + k / power > 0, special().poch(shape, k / power), np.inf)
            for k in (1, 2)
        )
        # Beside a large shape the difference of the moments loses its digits.
        spread = np.where(shape > 1e7, 1 / (power**2 * shape), second / first**2 - 1)
        mean = first * rate ** (-1 / power)
        return mean, mean * np.sqrt(spread)

    def _mode(self) -> Any:
        shape, rate, power = self.arguments
        return (np.maximum(shape - 1 / power, 0) / rate) ** (1 / power)

    def _draw(self, rng: np.random.Generator, size: Any) -> Any:
        gamma, power = self._parts
        return gamma.draw(rng, size) ** (1 / power)


def gamma_root(shape: Value, rate: Value, power: float) -> Distribution:
    if abs(power) == 1:
        return (Gamma if power == 1 else InverseGamma)(shape, rate)
    return GammaRoot(shape, rate, power)


class Lomax(Lifetime):
    """An exponential lifetime whose rate is gamma(shape, scale)."""

    name = "lomax"
    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    shape: Array
    scale: Array

    def _logpdf(self, x: Array) -> Any:
        return np.log(self.shape / (self.scale + x)) - self._hazard(x)

    def _hazard(self, x: Array) -> Any:
        return self.shape * np.log1p(x / self.scale)

    def _time_to(self, hazard: Array) -> Any:
        return self.scale * np.expm1(hazard / self.shape)

    def _moments(self) -> tuple[Any, Any]:
        mean = self.scale / np.maximum(self.shape - 1, 0)
        return mean, mean * np.sqrt(self.shape / np.maximum(self.shape - 2, 0))


class BetaPrime(Positive):
    """`scale` times the odds of a beta(a, b): a gamma whose own scale is inverse gamma."""

    name = "beta_prime"
    domains: ClassVar = {"a": POSITIVE, "b": POSITIVE, "scale": POSITIVE}
    a: Array
    b: Array
    scale: Array

    def _logpdf(self, x: Array) -> Any:
        logs = xlogy(self.a - 1, x / self.scale) - (self.a + self.b) * np.log1p(x / self.scale)
        return logs - special().betaln(self.a, self.b) - np.log(self.scale)

    def _tail(self, x: Array, upper: bool) -> Any:
        return Beta(self.a, self.b).tail(x / (x + self.scale), upper)

    def _quantile(self, p: Array, upper: bool) -> Any:
        share, rest = Beta(self.a, self.b), Beta(self.b, self.a)
        return self.scale * share.quantile(p, upper) / rest.quantile(p, not upper)

    def _moments(self) -> tuple[Any, Any]:
        a, b = self.a, self.b
        mean = self.scale * a / np.maximum(b - 1, 0)
        return mean, mean * np.sqrt((a + b - 1) / a / np.maximum(b - 2, 0))
