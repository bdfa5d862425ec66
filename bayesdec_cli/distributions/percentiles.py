"""The member of a family of two arguments that has two given percentiles.

A family of location and scale, in x or in log x, has a formula. Where one argument is a shape, the
other follows from the lower percentile, and the shape is the bracketed root at which the upper one
is met too. Only Fisher's F, whose percentiles are not monotone in its arguments, needs a search.
A count's percentile may fall anywhere within its own probability; the middle is tried first.

Every function takes batches. Where no member fits, it gives the nearest; see `has_percentiles`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.distributions import continuous, discrete
from bayesdec_cli.distributions.base import Distribution, special
from bayesdec_cli.numerics.roots import find_root

# The two probabilities, rising, and the values at them.
Levels: TypeAlias = tuple[float, float]
Fit: TypeAlias = Callable[[Levels, Array, Array], tuple[Any, Any]]

# A shape is sought between these, to this share of itself.
_LEAST_SHAPE, _MOST_SHAPE, _RTOL = 1e-4, 1e14, 1e-13
# A fit meets a percentile if it is within this share of the distance between the two.
_MET = 1e-6
# F is sought from these log degrees of freedom, in so many steps, with finite differences.
_LOG_DEGREES, _STEPS, _DIFFERENCE_STEP = np.linspace(-3, 16, 58), 300, 1e-6
_FIRST_DAMPING = 1e-6
# A binomial's n or a negative binomial's r beyond this many times the upper count is as a Poisson.
_MOST_PER_COUNT = 1e6
# Stands in for 0 in (1 - exp(-x)) / x.
_TINY = 1e-300
# Where within the probability of each count the two percentiles are put, from its middle.
_OFFSETS = np.reshape(np.meshgrid(*[[0, -0.2, 0.2, -0.4, 0.4, -0.49, 0.49]] * 2), (2, -1))


def _fit_line(z: Array, low: Array, high: Array) -> tuple[Any, Any]:
    """The location and the scale that take the two standard values `z` to `low` and `high`."""
    scale = (high - low) / (z[1] - z[0])
    return low - scale * z[0], scale


def _location_scale(family: type[Distribution], p: Levels, low: Array, high: Array) -> Any:
    return _fit_line(family(0, 1).quantile(np.array(p)), low, high)


def _uniform(p: Levels, low: Array, high: Array) -> tuple[Any, Any]:
    start, width = _fit_line(np.array(p), low, high)
    return start, start + width


def _lognormal(p: Levels, low: Array, high: Array) -> Any:
    return _location_scale(continuous.Normal, p, np.log(low), np.log(high))


def _log_location_scale(
    family: type[Distribution], p: Levels, low: Array, high: Array
) -> tuple[Any, Any]:
    """The shape and the scale, where (x / scale)^shape has the family's member (1, 1)."""
    location, spread = _fit_line(
        np.log(family(1, 1).quantile(np.array(p))), np.log(low), np.log(high)
    )
    return 1 / spread, np.exp(location)


def _shape(excess: Callable[[Array], Any], like: Array, most: Value = _MOST_SHAPE) -> Array:
    """The shape at which `excess` is 0. It is above 0 for small shapes, or undefined there."""

    def at(log_shape: Array) -> Array:
        return np.nan_to_num(excess(np.exp(log_shape)), nan=np.inf, posinf=np.inf)

    # Moved away from 0, so that the tolerance is one on the shape.
    first, last = (np.log(end) + 50 + 0 * like for end in (_LEAST_SHAPE, most))
    return np.asarray(np.exp(find_root(lambda t: at(t - 50), first, last, _RTOL / 50) - 50))


def _gamma(p: Levels, low: Array, high: Array) -> tuple[Any, Any]:
    def excess(shape: Array) -> Any:
        first, last = (continuous.Gamma(shape, 1).quantile(level) for level in p)
        return np.log(last / first) - np.log(high / low)

    shape = _shape(excess, low)
    return shape, continuous.Gamma(shape, 1).quantile(p[1]) / high


def _inverse_gamma(p: Levels, low: Array, high: Array) -> tuple[Any, Any]:
    return _gamma((1 - p[1], 1 - p[0]), 1 / high, 1 / low)


def _gompertz(p: Levels, low: Array, high: Array) -> tuple[Any, Any]:
    hazards = -np.log1p(-np.array(p))

    def log_growth(shape: Array, x: Array) -> Any:
        """Of the cumulative hazard at a rate of 1."""
        size = np.maximum(np.abs(shape * x), _TINY)
        return np.log(x * -np.expm1(-size) / size) + np.maximum(shape * x, 0)

    def excess(shape: Array) -> Any:
        return log_growth(shape, high) - log_growth(shape, low) - np.log(hazards[1] / hazards[0])

    shape = find_root(excess, -50 / low, 50 / (high - low), _RTOL)
    return shape, hazards[0] * np.exp(-log_growth(shape, low))


def _beta(p: Levels, low: Array, high: Array) -> tuple[Any, Any]:
    def b(a: Array) -> Any:
        return special().btdtrib(a, p[0], low)

    # Vast shapes are slow, and a beta is then so nearly normal that this bounds them.
    most = 100 * (1 + (high / _location_scale(continuous.Normal, p, low, high)[1]) ** 2)
    a = _shape(lambda a: p[1] - continuous.Beta(a, b(a)).cdf(high), low, most)
    return a, b(a)


def _fisher(p: Levels, low: Array, high: Array) -> tuple[Any, Any]:
    """Least squares in the logs, by Levenberg and Marquardt's steps from the best of a grid."""
    target = np.log([low, high]).reshape(2, -1).T

    def logs(at: Array) -> Array:
        family = continuous.F(*np.exp(at.T[..., None]))
        return np.nan_to_num(np.log(family.quantile(np.array(p))), posinf=1e3, neginf=-1e3)

    grid = np.stack(np.meshgrid(_LOG_DEGREES, _LOG_DEGREES), axis=-1).reshape(-1, 2)
    known = logs(grid)
    at = grid[[np.square(known - one).sum(axis=1).argmin() for one in target]]
    miss, damping = logs(at) - target, np.full((len(at), 1, 1), _FIRST_DAMPING)
    for _ in range(_STEPS):
        slopes = (
            np.stack([logs(at + way) - target - miss for way in _DIFFERENCE_STEP * np.eye(2)], 1)
            / _DIFFERENCE_STEP
        )
        normal = slopes @ slopes.swapaxes(1, 2) + damping * np.eye(2)
        step = (np.linalg.pinv(normal) @ slopes @ miss[..., None])[..., 0]
        tried = (at - step).clip(_LOG_DEGREES[0], _LOG_DEGREES[-1])
        then = logs(tried) - target
        better = np.square(then).sum(axis=1, keepdims=True) < np.square(miss).sum(1, keepdims=True)
        at, miss = np.where(better, tried, at), np.where(better, then, miss)
        damping = damping * np.where(better[..., None], 0.1, 10)
        if ((np.abs(miss).max(axis=1) < _RTOL) | (damping.ravel() > 1 / _RTOL)).all():
            break
    return np.exp(at[:, 0]).reshape(low.shape), np.exp(at[:, 1]).reshape(low.shape)


def _negative_binomial(p: Levels, low: Array, high: Array) -> tuple[Any, Any]:
    def chance(r: Array, level: float, x: Array) -> Array:
        return continuous.Beta(r, x + 0.5).quantile(level)

    def excess(r: Array) -> Any:
        return np.log(chance(r, p[1], high) / chance(r, p[0], low)) * (1 + r)

    # Beyond these, its chance would round to 0, or to 1 as it becomes a Poisson.
    ends = 0.01, _MOST_PER_COUNT * high
    r = _shape(lambda r: excess(r.clip(*ends)), low).clip(*ends)
    return r, np.sqrt(chance(r, p[0], low) * chance(r, p[1], high))


def _binomial(p: Levels, low: Array, high: Array) -> tuple[Any, Any]:
    def chances(n: Array) -> list[Array]:
        pairs = zip(p, (low, high), strict=True)
        return [continuous.Beta(x + 0.5, n - x + 0.5).quantile(q, upper=True) for q, x in pairs]

    def excess(more: Array) -> Any:
        first, last = chances(high + np.minimum(more, _MOST_PER_COUNT * high))
        return np.log(last / first)

    n = np.round(high + np.minimum(_shape(excess, low), _MOST_PER_COUNT * high))
    return n, np.mean(chances(n), axis=0)


def _discrete_uniform(p: Levels, low: Array, high: Array) -> tuple[Any, Any]:
    first, last = _uniform(p, low, high)
    return np.round(first + 0.5), np.round(last - 0.5)


def _pareto(p: Levels, low: Array, high: Array) -> tuple[Any, Any]:
    return _log_location_scale(continuous.Pareto, p, low, high)[::-1]


_LOCATION_SCALE_FAMILIES = (
    *(continuous.Normal, continuous.Cauchy, continuous.Laplace),
    *(continuous.Logistic, continuous.Gumbel),
)
FITS: dict[type[Distribution], Fit] = {
    **{family: partial(_location_scale, family) for family in _LOCATION_SCALE_FAMILIES},
    **{
        family: partial(_log_location_scale, family)
        for family in (continuous.Weibull, continuous.LogLogistic)
    },
    continuous.Uniform: _uniform,
    continuous.Lognormal: _lognormal,
    continuous.Pareto: _pareto,
    continuous.Gamma: _gamma,
    continuous.InverseGamma: _inverse_gamma,
    continuous.Beta: _beta,
    continuous.Gompertz: _gompertz,
    continuous.F: _fisher,
    discrete.NegativeBinomial: _negative_binomial,
    discrete.Binomial: _binomial,
    discrete.DiscreteUniform: _discrete_uniform,
}


def nearest_member(family: type[Distribution], p: Levels, low: Value, high: Value) -> Distribution:
    """For `low` below `high`, both within what the family can reach."""
    low, high = np.broadcast_arrays(np.asarray(low, dtype=float), high)
    with np.errstate(all="ignore"):
        if not family.discrete:
            return family(*FITS[family](p, low, high))
        below, above = _OFFSETS.reshape(2, -1, *[1] * low.ndim)
        tried = family(*FITS[family](p, low + below, high + above))
        first = has_percentiles(tried, p, low, high).argmax(axis=0)[None]
        return family(*(np.take_along_axis(a, first, axis=0)[0] for a in tried.arguments))


def has_percentiles(member: Distribution, p: Levels, low: Value, high: Value) -> Array:
    """Whether its percentiles are those that were asked for."""
    valid = member.valid
    safe = type(member)(*(np.where(valid, argument, 1.0) for argument in member.arguments))
    misses = np.abs(safe.quantile(p[0]) - low) + np.abs(safe.quantile(p[1]) - high)
    rounding = 4 * np.spacing(np.abs(low) + np.abs(high))
    return np.asarray(valid & (misses <= _MET * np.subtract(high, low) + rounding))
