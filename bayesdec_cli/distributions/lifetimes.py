"""Further families on the positive numbers: those of survival analysis, and Fisher's F.

The Gompertz, the log-logistic and Prentice's (1974) generalised gamma have the arguments that R's
flexsurv gives them (Jackson, 2016), so that a fitted model can be copied as it is printed.
"""

from typing import Any, ClassVar

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.distributions.base import POSITIVE, REAL, Generator, Size, special, xlogy
from bayesdec_cli.distributions.continuous import (
    BetaPrime,
    Gamma,
    Lifetime,
    Logistic,
    Normal,
    Positive,
)
from bayesdec_cli.distributions.moments import moments_by_quantiles

# Nearer 0 than this, q makes a gamma of so large a shape that its tails lose digits. The first
# term of the expansion about the lognormal then errs by about q^2.
_NEARLY_LOGNORMAL = 1e-5
# Stirling's series for log gamma, to three terms, is exact to rounding beyond this shape.
_STIRLING_SHAPE = 100.0


class Gompertz(Lifetime):
    """Its hazard is rate exp(shape x). Under a negative shape, a share never fails."""

    name = "gompertz"
    domains: ClassVar = {"shape": REAL, "rate": POSITIVE}
    shape: Array
    rate: Array

    def _logpdf(self, x: Array) -> Any:
        return np.log(self.rate) + self.shape * x - self._cumulative_hazard(x)

    def _cumulative_hazard(self, x: Array) -> Any:
        return self.rate * np.where(self.shape == 0, x, np.expm1(self.shape * x) / self.shape)

    def hazard(self, x: Any) -> Array:
        return np.where(x < 0, 0.0, self.rate * np.exp(self.shape * x))

    def _time_to(self, hazard: Array) -> Any:
        grown = np.log1p(np.maximum(self.shape * hazard / self.rate, -1)) / self.shape
        return np.where(self.shape == 0, hazard / self.rate, grown)

    def _moments(self) -> tuple[Any, Any]:
        mean, sd = moments_by_quantiles(self)
        return np.where(self.shape < 0, np.inf, mean), np.where(self.shape < 0, np.inf, sd)

    def _mode(self) -> Any:
        return np.where(self.shape > self.rate, np.log(self.shape / self.rate) / self.shape, 0.0)


class LogLogistic(Lifetime):
    """Its survival is 1 / (1 + (x / scale)^shape)."""

    name = "log_logistic"
    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    shape: Array
    scale: Array

    def _logpdf(self, x: Array) -> Any:
        rise = np.log(self.shape / self.scale) + xlogy(self.shape - 1, x / self.scale)
        return rise - 2 * self._cumulative_hazard(x)

    def _cumulative_hazard(self, x: Array) -> Any:
        return np.logaddexp(0, self.shape * np.log(x / self.scale))

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self.scale * np.exp(Logistic(0, 1 / self.shape).quantile(p, upper))

    def _moments(self) -> tuple[Any, Any]:
        first, second = (
            np.where(self.shape > k, 1 / np.sinc(k / self.shape), np.inf) for k in (1, 2)
        )
        spread = np.where(self.shape > 2, np.sqrt(second - first**2), np.inf)
        return self.scale * first, self.scale * spread

    def _mode(self) -> Any:
        return self.scale * (np.maximum(self.shape - 1, 0) / (self.shape + 1)) ** (1 / self.shape)


class GeneralisedGamma(Positive):
    """exp(mu + sigma w), where exp(q w) is gamma with mean 1 and shape 1 / q^2.

    It is lognormal where q is 0, Weibull where q is 1, and gamma where q is sigma.
    """

    name = "gen_gamma"
    domains: ClassVar = {"mu": REAL, "sigma": POSITIVE, "q": REAL}
    mu: Array
    sigma: Array
    q: Array

    @property
    def _near(self) -> Any:
        return np.abs(self.q) < _NEARLY_LOGNORMAL

    @property
    def _shape(self) -> Array:
        return np.where(self._near, 1.0, self.q) ** -2.0

    def _logpdf(self, x: Array) -> Any:
        w, q, shape = (np.log(x) - self.mu) / self.sigma, self.q, self._shape
        fall = np.where(self._near, w * w / 2 + q * w**3 / 6, shape * (np.expm1(q * w) - q * w))
        constant = np.log(2 * np.pi) / 2 + np.where(self._near, 0, _stirling_error(shape))
        # At 0 the density goes as x^(1 / (sigma q) - 1) where q is positive.
        at_zero = np.log(shape) * shape - special().gammaln(shape) + np.log(q / self.sigma)
        at_zero = at_zero - self.mu + xlogy(1 / (self.sigma * q) - 1, 0.0)
        at_zero = np.where((q > 0) & ~self._near, at_zero, -np.inf)
        return np.where(x > 0, -fall - constant - np.log(self.sigma * x), at_zero)

    def _tail(self, x: Array, upper: bool) -> Any:
        w, shape = (np.log(x) - self.mu) / self.sigma, self._shape
        gamma, grown = Gamma(shape, shape), np.exp(self.q * w)
        found = _by_sign(self.q, lambda rising: gamma.tail(grown, upper == rising))
        if not self._near.any():
            return found
        score = np.where(np.isfinite(w), w + self.q * (w * w + 2) / 6, w)
        return np.where(self._near, Normal(0, 1).tail(score, upper), found)

    def _quantile(self, p: Array, upper: bool) -> Any:
        gamma, z = Gamma(self._shape, self._shape), Normal(0, 1).quantile(p, upper)
        w = np.log(_by_sign(self.q, lambda rising: gamma.quantile(p, upper == rising))) / self.q
        near = np.where(np.isfinite(z), z - self.q * (z * z + 2) / 6, z)
        return np.exp(self.mu + self.sigma * np.where(self._near, near, w))

    def _log_moment(self, power: int) -> Any:
        """log E exp(power sigma w), from Stirling's form of the gamma function."""
        s, shape = power * self.sigma, self._shape
        step = s * self.q
        main = (shape * (1 + step) - 0.5) * np.log1p(step) - shape * step
        exact = main + _stirling_error(shape * (1 + step)) - _stirling_error(shape)
        near = s * s / 2 - self.q * (s / 2 + s**3 / 6)
        return np.where(self._near, near, np.where(step > -1, exact, np.inf))

    def _moments(self) -> tuple[Any, Any]:
        first, second = self._log_moment(1), self._log_moment(2)
        mean = np.exp(self.mu + first)
        return mean, np.where(second < np.inf, mean * np.sqrt(np.expm1(second - 2 * first)), np.inf)

    def _mode(self) -> Any:
        w = np.log1p(np.maximum(-self.sigma * self.q, -1)) / self.q
        return np.exp(self.mu + self.sigma * np.where(self.q == 0, -self.sigma, w))


def _by_sign(q: Array, of: Any) -> Any:
    """`of(True)` where q is positive and `of(False)` elsewhere, each found only if it is needed."""
    rising = q > 0
    if rising.all() or not rising.any():
        return of(bool(rising.all()))
    return np.where(rising, of(True), of(False))


def _stirling_error(a: Array) -> Any:
    """log gamma(a), less Stirling's (a - 1/2) log a - a + log(2 pi) / 2."""
    series = (1 / 12 - (1 / 360 - 1 / (1260 * a * a)) / (a * a)) / a
    exact = special().gammaln(a) - (a - 0.5) * np.log(a) + a - np.log(2 * np.pi) / 2
    return np.where(a > _STIRLING_SHAPE, series, exact)


class F(Positive):
    """The ratio of two independent chi-squares, each divided by its degrees of freedom."""

    name = "f"
    domains: ClassVar = {"df1": POSITIVE, "df2": POSITIVE}
    df1: Array
    df2: Array

    @property
    def _odds(self) -> BetaPrime:
        return BetaPrime(self.df1 / 2, self.df2 / 2, self.df2 / self.df1)

    def _logpdf(self, x: Array) -> Any:
        return self._odds.logpdf(x)

    def _tail(self, x: Array, upper: bool) -> Any:
        return (special().fdtrc if upper else special().fdtr)(self.df1, self.df2, x)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self._odds.quantile(p, upper)

    def _moments(self) -> tuple[Any, Any]:
        return self._odds.mean, self._odds.sd

    def _mode(self) -> Any:
        return np.maximum(self.df1 - 2, 0) / self.df1 * self.df2 / (self.df2 + 2)

    def _draw(self, rng: Generator, size: Size) -> Any:
        return rng.f(self.df1, self.df2, size)
