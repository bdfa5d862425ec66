"""The families of continuous distributions, with Stan's names and order of arguments.

In turn: those on the whole line, on a half line and on an interval; those that no file states but
conjugate inference arrives at; and the improper priors. The formulae are in Johnson, Kotz and
Balakrishnan, Continuous Univariate Distributions. Each tail is computed from its own side, so that
a tiny probability keeps its digits.

The Gompertz, the log-logistic and Prentice's (1974) generalised gamma have the arguments that R's
flexsurv gives them (Jackson, 2016), so that a fitted model can be copied as it is printed.
"""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.distributions.base import (
    NOT_NEGATIVE,
    POSITIVE,
    REAL,
    Distribution,
    Generator,
    Size,
    special,
    xlog1m,
    xlogy,
)

# The tanh-sinh rule reaches probabilities of 1e-260. With this step, means have 10 digits.
_STEP, _REACH = 1 / 10, 6.0
_T = np.arange(_STEP / 2 - _REACH, 3.2, _STEP)
_SHARES = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
_WEIGHTS = _STEP * np.pi * np.cosh(_T) / (2 + 2 * np.cosh(np.pi * np.sinh(_T)))
# Points times cases that are held at once.
_CELLS = 200_000

# Means must not wait for scipy.
_log_gamma = np.vectorize(math.lgamma, otypes=[float])
_erfc = np.frompyfunc(math.erfc, 1, 1)
# Nor need a normal's tails, up to this many: they take a tenth of a millisecond without it.
_MOST_WITHOUT_SCIPY = 2048

# Nearer 0 than this, q makes a gamma of so large a shape that its tails lose digits. The first
# term of the expansion about the lognormal then errs by about q^2.
_NEARLY_LOGNORMAL = 1e-5
# Stirling's series for log gamma, to three terms, is exact to rounding beyond this shape.
_STIRLING_SHAPE = 100.0
# Beyond this shape a difference of moments loses its digits, and the delta method gives the sd.
_DELTA_METHOD_SHAPE = 1e7
# Below this, 1 - x has lost more than four digits of x.
_NEAR_ZERO = 1e-4


def moments_by_quantiles(distribution: Distribution, corner: Value = 0.5) -> tuple[Array, Array]:
    """The mean and the sd where no formula gives them; whether they exist is the caller's to know.

    E g(X) is the integral of g(Q(p)) over p from 0 to 1, where Q is the quantile function. The
    tanh-sinh rule (Takahasi and Mori, 1974) crowds its points at both ends, where Q may be
    infinite, and converges geometrically. Q need not be smooth at p = `corner`.
    """
    shape = distribution.batch_shape
    median = distribution.quantile(0.5)
    first = second = np.zeros(shape)
    step = max(_CELLS // math.prod(shape), 1)
    for upper, width in ((False, corner), (True, 1 - corner)):
        for start in range(0, len(_T), step):
            p = width * _SHARES[start : start + step].reshape(-1, *[1] * len(shape))
            weights = width * _WEIGHTS[start : start + step].reshape(-1, *[1] * len(shape))
            x = distribution.quantile(p, upper) - median
            # A point so far out that its quantile is lost has no weight to speak of.
            x = np.where(np.isfinite(x), x, 0)
            first, second = (
                first + (weights * x).sum(axis=0),
                second + (weights * x * x).sum(axis=0),
            )
    return median + first, np.sqrt(second - first**2)


def _normal_cdf(z: Array) -> Array:
    return np.asarray(_erfc(-z / math.sqrt(2)), dtype=float) / 2


def _normal_quantile(p: Array) -> Array:
    from statistics import NormalDist

    inside = (p > 0) & (p < 1)
    found = np.frompyfunc(NormalDist().inv_cdf, 1, 1)(np.where(inside, p, 0.5))
    ends = np.where(p == 0, -np.inf, np.where(p == 1, np.inf, np.nan))
    return np.where(inside, np.asarray(found, dtype=float), ends)


class Symmetric(Distribution):
    """location + scale z, where z is symmetric about 0 and has the sd `standard_sd`."""

    domains: ClassVar = {"location": REAL, "scale": POSITIVE}
    symmetric = True
    standard_sd: ClassVar[float] = 1.0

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
        return self.location, self.scale * self.standard_sd

    def _mode(self) -> Any:
        return self.location

    def _standard_logpdf(self, z: Array) -> Any:
        raise NotImplementedError

    def _standard_cdf(self, z: Array) -> Any:
        raise NotImplementedError

    def _standard_quantile(self, p: Array) -> Any:
        raise NotImplementedError


class Normal(Symmetric):
    name = "normal"
    domains: ClassVar = {"mean": REAL, "sd": POSITIVE}

    def _standard_logpdf(self, z: Array) -> Any:
        return -0.5 * (z * z + math.log(2 * math.pi))

    def _standard_cdf(self, z: Array) -> Any:
        return _normal_cdf(z) if np.size(z) <= _MOST_WITHOUT_SCIPY else special().ndtr(z)

    def _standard_quantile(self, p: Array) -> Any:
        return _normal_quantile(p) if np.size(p) <= _MOST_WITHOUT_SCIPY // 8 else special().ndtri(p)

    def at_score(self, z: Array) -> tuple[Array, Array]:
        return self.location + self.scale * z, self._standard_logpdf(z)

    def _draw(self, rng: Generator, size: Size) -> Any:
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

    def _draw(self, rng: Generator, size: Size) -> Any:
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
    standard_sd = math.sqrt(2)

    def _standard_logpdf(self, z: Array) -> Any:
        return -np.abs(z) - math.log(2)

    def _standard_cdf(self, z: Array) -> Any:
        beyond = np.exp(-np.abs(z)) / 2
        return np.where(z < 0, beyond, 1 - beyond)

    def _standard_quantile(self, p: Array) -> Any:
        return np.sign(0.5 - p) * np.log(2 * np.minimum(p, 1 - p))


class Logistic(Symmetric):
    name = "logistic"
    standard_sd = math.pi / math.sqrt(3)

    def _standard_logpdf(self, z: Array) -> Any:
        return -np.abs(z) - 2 * np.log1p(np.exp(-np.abs(z)))

    def _standard_cdf(self, z: Array) -> Any:
        return np.exp(-np.logaddexp(0, -z))

    def _standard_quantile(self, p: Array) -> Any:
        return np.log(p) - np.log1p(-p)


class Gumbel(Distribution):
    name = "gumbel"
    location: Annotated[Array, REAL]
    scale: Annotated[Array, POSITIVE]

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


class Positive(Distribution):
    """On the numbers above 0."""

    low: Value = 0.0


class Lognormal(Positive):
    name = "lognormal"
    mu: Annotated[Array, REAL]
    sigma: Annotated[Array, POSITIVE]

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

    def _draw(self, rng: Generator, size: Size) -> Any:
        return np.exp(Normal(*self.arguments).draw(rng, size))


class Gamma(Positive):
    name = "gamma"
    shape: Annotated[Array, POSITIVE]
    rate: Annotated[Array, POSITIVE]

    def _logpdf(self, x: Array) -> Any:
        z = self.rate * x
        return xlogy(self.shape - 1, z) - z + np.log(self.rate) - special().gammaln(self.shape)

    def _tail(self, x: Array, upper: bool) -> Any:
        return (special().gammaincc if upper else special().gammainc)(self.shape, self.rate * x)

    def _quantile(self, p: Array, upper: bool) -> Any:
        inverse = special().gammainccinv if upper else special().gammaincinv
        return inverse(self.shape, p) / self.rate

    def _moments(self) -> tuple[Any, Any]:
        return self.shape / self.rate, np.sqrt(self.shape) / self.rate

    def _mode(self) -> Any:
        return np.maximum(self.shape - 1, 0) / self.rate

    def _draw(self, rng: Generator, size: Size) -> Any:
        return rng.standard_gamma(self.shape, size) / self.rate


class InverseGamma(Positive):
    name = "inv_gamma"
    shape: Annotated[Array, POSITIVE]
    scale: Annotated[Array, POSITIVE]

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

    def _draw(self, rng: Generator, size: Size) -> Any:
        return 1 / Gamma(*self.arguments).draw(rng, size)


class Lifetime(Positive):
    """Known by its cumulative hazard, -log P(X > x)."""

    def _tail(self, x: Array, upper: bool) -> Any:
        hazard = self._cumulative_hazard(x)
        return np.exp(-hazard) if upper else -np.expm1(-hazard)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self._time_to(-(np.log(p) if upper else np.log1p(-p)))

    def _log_sf(self, x: Array) -> Any:
        return -self._cumulative_hazard(np.maximum(x, self.low))

    def _mode(self) -> Any:
        return self.low

    def _cumulative_hazard(self, x: Array) -> Any:
        raise NotImplementedError

    def _time_to(self, hazard: Array) -> Any:
        raise NotImplementedError


class Exponential(Lifetime):
    name = "exponential"
    rate: Annotated[Array, POSITIVE]

    def _logpdf(self, x: Array) -> Any:
        return np.log(self.rate) - self.rate * x

    def _cumulative_hazard(self, x: Array) -> Any:
        return self.rate * x

    def _time_to(self, hazard: Array) -> Any:
        return hazard / self.rate

    def _moments(self) -> tuple[Any, Any]:
        return 1 / self.rate, 1 / self.rate


class Weibull(Lifetime):
    name = "weibull"
    shape: Annotated[Array, POSITIVE]
    scale: Annotated[Array, POSITIVE]

    def _logpdf(self, x: Array) -> Any:
        # No log is taken for each pair of an observation and an argument.
        log_z = np.log(x) - np.log(self.scale)
        rise = np.where(self.shape == 1, 0, (self.shape - 1) * log_z)
        return np.log(self.shape / self.scale) + rise - np.exp(self.shape * log_z)

    def _cumulative_hazard(self, x: Array) -> Any:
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
    minimum: Annotated[Array, POSITIVE]
    shape: Annotated[Array, POSITIVE]

    def __init__(self, *arguments: Value) -> None:
        super().__init__(*arguments)
        self.low = self.minimum

    def _logpdf(self, x: Array) -> Any:
        return np.log(self.shape / x) - self._cumulative_hazard(x)

    def _cumulative_hazard(self, x: Array) -> Any:
        return self.shape * np.log(x / self.minimum)

    def _time_to(self, hazard: Array) -> Any:
        return self.minimum * np.exp(hazard / self.shape)

    def _moments(self) -> tuple[Any, Any]:
        mean = self.shape * self.minimum / np.maximum(self.shape - 1, 0)
        return mean, mean / np.sqrt(self.shape * np.maximum(self.shape - 2, 0))


class Gompertz(Lifetime):
    """Its hazard is rate exp(shape x). Under a negative shape, a share never fails."""

    name = "gompertz"
    shape: Annotated[Array, REAL]
    rate: Annotated[Array, POSITIVE]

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
    shape: Annotated[Array, POSITIVE]
    scale: Annotated[Array, POSITIVE]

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
    mu: Annotated[Array, REAL]
    sigma: Annotated[Array, POSITIVE]
    q: Annotated[Array, REAL]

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


class HalfNormal(Positive):
    name = "half_normal"
    scale: Annotated[Array, POSITIVE]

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

    def _draw(self, rng: Generator, size: Size) -> Any:
        return np.abs(Normal(0, self.scale).draw(rng, size))


class HalfCauchy(Positive):
    name = "half_cauchy"
    scale: Annotated[Array, POSITIVE]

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


class Beta(Distribution):
    name = "beta"
    a: Annotated[Array, POSITIVE]
    b: Annotated[Array, POSITIVE]
    low: Value = 0.0
    high: Value = 1.0

    def _logpdf(self, x: Array) -> Any:
        return xlogy(self.a - 1, x) + xlog1m(self.b - 1, x) - special().betaln(self.a, self.b)

    def _tail(self, x: Array, upper: bool) -> Any:
        # betaincc is many times slower, and gains nothing while 1 - x keeps its digits.
        if upper and np.all((x > _NEAR_ZERO) | (x == 0)):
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

    def _draw(self, rng: Generator, size: Size) -> Any:
        return rng.beta(self.a, self.b, size)


class Interval(Distribution):
    low: Array
    high: Array

    @property
    def width(self) -> Array:
        return self.high - self.low

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield self.low < self.high, "low below high"


class Uniform(Interval):
    name = "uniform"
    low: Annotated[Array, REAL]
    high: Annotated[Array, REAL]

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

    def _draw(self, rng: Generator, size: Size) -> Any:
        return self.low + self.width * self._unit.draw(rng, size)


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
        spread = np.where(
            shape > _DELTA_METHOD_SHAPE, 1 / (power**2 * shape), second / first**2 - 1
        )
        mean = first * rate ** (-1 / power)
        return mean, mean * np.sqrt(spread)

    def _mode(self) -> Any:
        shape, rate, power = self.arguments
        return (np.maximum(shape - 1 / power, 0) / rate) ** (1 / power)

    def _draw(self, rng: Generator, size: Any) -> Any:
        gamma, power = self._parts
        return gamma.draw(rng, size) ** (1 / power)


def gamma_root(shape: Value, rate: Value, power: float) -> Distribution:
    if abs(power) == 1:
        return (Gamma if power == 1 else InverseGamma)(shape, rate)
    return GammaRoot(shape, rate, power)


class Lomax(Lifetime):
    """An exponential lifetime whose rate is gamma(shape, scale)."""

    name = "lomax"
    shape: Annotated[Array, POSITIVE]
    scale: Annotated[Array, POSITIVE]

    def _logpdf(self, x: Array) -> Any:
        return np.log(self.shape / (self.scale + x)) - self._cumulative_hazard(x)

    def _cumulative_hazard(self, x: Array) -> Any:
        return self.shape * np.log1p(x / self.scale)

    def _time_to(self, hazard: Array) -> Any:
        return self.scale * np.expm1(hazard / self.shape)

    def _moments(self) -> tuple[Any, Any]:
        mean = self.scale / np.maximum(self.shape - 1, 0)
        return mean, mean * np.sqrt(self.shape / np.maximum(self.shape - 2, 0))


class BetaPrime(Positive):
    """`scale` times the odds of a beta(a, b): a gamma whose own scale is inverse gamma."""

    name = "beta_prime"
    a: Annotated[Array, POSITIVE]
    b: Annotated[Array, POSITIVE]
    scale: Annotated[Array, POSITIVE]

    def _logpdf(self, x: Array) -> Any:
        logs = xlogy(self.a - 1, x / self.scale) - (self.a + self.b) * np.log1p(x / self.scale)
        return logs - special().betaln(self.a, self.b) - np.log(self.scale)

    def _tail(self, x: Array, upper: bool) -> Any:
        if upper:
            return Beta(self.b, self.a).cdf(self.scale / (x + self.scale))
        return Beta(self.a, self.b).cdf(x / (x + self.scale))

    def _quantile(self, p: Array, upper: bool) -> Any:
        share, rest = Beta(self.a, self.b), Beta(self.b, self.a)
        return self.scale * share.quantile(p, upper) / rest.quantile(p, not upper)

    def _moments(self) -> tuple[Any, Any]:
        a, b = self.a, self.b
        mean = self.scale * a / np.maximum(b - 1, 0)
        return mean, mean * np.sqrt((a + b - 1) / a / np.maximum(b - 2, 0))


class F(Positive):
    """The ratio of two independent chi-squares, each divided by its degrees of freedom."""

    name = "f"
    df1: Annotated[Array, POSITIVE]
    df2: Annotated[Array, POSITIVE]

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


class ImproperPrior(Distribution):
    """A density without a finite total. It has neither moments nor draws."""

    proper = False


class Flat(ImproperPrior):
    """Without an argument, its height is arbitrary."""

    name = "flat"
    domains: ClassVar = {"height": POSITIVE}
    height = np.ones(())

    def _logpdf(self, x: Array) -> Any:
        return np.log(self.height)


class Reciprocal(ImproperPrior):
    name = "reciprocal"
    low: Value = 0.0

    def _logpdf(self, x: Array) -> Any:
        return -np.log(x)


class Jeffreys(ImproperPrior):
    """A placeholder: inference derives the density from the likelihood."""

    name = "jeffreys"


class Haldane(ImproperPrior):
    """A placeholder for a beta with an argument of 0; inference gives its density."""

    name = "haldane"
    a: Annotated[Array, NOT_NEGATIVE]
    b: Annotated[Array, NOT_NEGATIVE]


class ByFormula(ImproperPrior):
    """A placeholder for a density that is written out; inference finds whether it is proper."""

    name = "density"
    domains: ClassVar = dict.fromkeys(["formula", "from", "to"], REAL)


class Unstated(ImproperPrior):
    """A placeholder for an unknown without a prior, in a file that only compares rules."""

    name = "unstated"
