"""Keelin's (2016) metalog: a quantile function that is linear in its coefficients.

With c = p - 1/2 and L = log(p / (1 - p)), the terms in his order are

    M(p) = a1 + a2 L + a3 c L + a4 c + a5 c^2 + a6 c^2 L + a7 c^3 + a8 c^3 L + ...

So k percentiles fix k terms by one linear solve. With a bound, M gives log(x - low),
-log(high - x) or their sum. Coefficients are feasible, and make a distribution, only if M rises
everywhere. That is checked on a fine grid of p.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import Limit
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import moments_by_quantiles
from bayesdec_cli.distributions.derived import EXTENDED_REAL
from bayesdec_cli.numerics.roots import find_root

# Keelin's own tables stop here. More terms than this leave the solve few digits.
PERCENTILES = Limit("percentiles of a metalog", 16)

# No probability that a float can hold has a larger logit.
_LARGEST_LOGIT = 750.0
# M must rise at these logits. They are 0.013 apart in the middle, and end where c is 1/2.
_CHECKED_LOGITS = 2 * np.sinh(np.linspace(-3.7, 3.7, 1201))
# A slope this far below 0, as a share of the greatest, is rounding.
_FLAT = 1e-10
# Cases whose slopes are held at once.
_CASES = 1_000


def _term(at: int) -> tuple[int, bool]:
    """The power of c in the term at this index, and whether L multiplies it."""
    return at // 2, at % 2 != (at in (2, 3))


def _terms(logit: Array, count: int) -> list[Array]:
    c = np.tanh(logit / 2) / 2
    return [c**power * (logit if logged else 1) for power, logged in map(_term, range(count))]


def _slopes(logit: Array, count: int) -> list[Array]:
    """Of each term, against L."""
    c, rise = np.tanh(logit / 2) / 2, 1 / (2 + 2 * np.cosh(logit.clip(-700, 700)))
    found = []
    for power, logged in map(_term, range(count)):
        own = power * c ** max(power - 1, 0) * rise
        found.append(own * logit + c**power if logged else own)
    return found


def to_unbounded(x: Value, low: Value, high: Value) -> Array:
    """The value of M at which the metalog is `x`."""
    above = np.where(np.isfinite(low), np.log(np.subtract(x, low)), 0.0)
    below = np.where(np.isfinite(high), np.log(np.subtract(high, x)), 0.0)
    return np.where(np.isfinite(low) | np.isfinite(high), above - below, x)


def to_bounded(m: Array, low: Value, high: Value) -> Array:
    """The inverse of `to_unbounded`."""
    both = low + np.subtract(high, low) * np.exp(-np.logaddexp(0, -m))
    from_low = np.where(np.isfinite(high), both, low + np.exp(m))
    return np.where(np.isfinite(low), from_low, np.where(np.isfinite(high), high - np.exp(-m), m))


@lru_cache
def interpolation_matrix(levels: tuple[float, ...]) -> Array:
    """The coefficients from M at these probabilities, as a matrix [term, level].

    At symmetric levels the seventh term, for one, is a sum of earlier ones. Such a term is left at
    0, and the next takes its place.
    """
    p = np.array(levels)
    terms = np.transpose(_terms(np.log(p) - np.log1p(-p), 2 * len(p)))
    terms /= (sizes := np.linalg.norm(terms, axis=0))
    kept: list[int] = []
    for at in range(terms.shape[1]):
        if len(kept) < len(p) and np.linalg.matrix_rank(terms[:, [*kept, at]]) > len(kept):
            kept.append(at)
    found = np.zeros((kept[-1] + 1, len(p)))
    found[kept] = np.linalg.pinv(terms[:, kept], 0) / sizes[kept, None]
    return found


@lru_cache
def _checked_slopes(count: int) -> Array:
    return np.transpose(_slopes(_CHECKED_LOGITS, count))


def is_feasible(coefficients: Array) -> Array:
    """Whether M rises, for `coefficients` [term, ...]."""
    cases, found = coefficients.reshape(len(coefficients), -1), []
    for start in range(0, cases.shape[1], _CASES):
        slopes = _checked_slopes(len(cases)) @ cases[:, start : start + _CASES]
        found.append(slopes.min(axis=0) > -_FLAT * slopes.max(axis=0))
    return np.concatenate(found).reshape(coefficients.shape[1:])


def nearest_feasible(levels: tuple[float, ...], m: Array) -> Array:
    """The projection of `m` on the cone of feasible values, by non-negative least squares."""
    from scipy.optimize import nnls

    cone = _checked_slopes(len(interpolation_matrix(levels))) @ interpolation_matrix(levels)
    cone /= np.linalg.norm(cone, axis=1, keepdims=True)
    return np.asarray(m + cone.T @ nnls(cone.T, m.mean() - m)[0])


class Metalog(Distribution):
    """Its arguments are the two bounds, which may be infinite, and then the coefficients."""

    name = "metalog"
    domains: ClassVar = {"low": EXTENDED_REAL, "high": EXTENDED_REAL}

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield self._feasible, "a quantile function that rises"

    @cached_property
    def _feasible(self) -> Array:
        return is_feasible(np.array(np.broadcast_arrays(*self.arguments[2:])))

    def _sum(self, terms: list[Array]) -> Any:
        return sum(a * term for a, term in zip(self.arguments[2:], terms, strict=True))

    def _m(self, logit: Array) -> Any:
        return self._sum(_terms(logit, len(self.arguments) - 2))

    def _slope(self, logit: Array) -> Any:
        return self._sum(_slopes(logit, len(self.arguments) - 2))

    def _logit(self, x: Array) -> Array:
        m = to_unbounded(x, self.low, self.high)
        # Moved away from 0, where a relative tolerance would ask for digits that M does not have.
        shift = _LARGEST_LOGIT + 1
        return find_root(lambda t: self._m(t - shift) - m, 1, shift + _LARGEST_LOGIT) - shift

    def _logpdf(self, x: Array) -> Any:
        logit, low, high = self._logit(x), self.low, self.high
        stretch = np.where(np.isfinite(low) | np.isfinite(high), 1 / (x - low) + 1 / (high - x), 1)
        logs = (
            np.log(stretch / self._slope(logit)) - np.logaddexp(0, logit) - np.logaddexp(0, -logit)
        )
        return np.where((x > low) & (x < high) & (np.abs(logit) < _LARGEST_LOGIT), logs, -np.inf)

    def _tail(self, x: Array, upper: bool) -> Any:
        return np.exp(-np.logaddexp(0, self._logit(x) * (1 if upper else -1)))

    def _quantile(self, p: Array, upper: bool) -> Any:
        logit = (np.log(p) - np.log1p(-p)) * (-1 if upper else 1)
        m = np.where(np.isinf(logit), logit, self._m(logit))
        return to_bounded(m, self.low, self.high)

    def _moments(self) -> tuple[Any, Any]:
        mean, sd = moments_by_quantiles(self)
        # With one bound, the other tail is a power: moment k exists while k times this is under 1.
        only_low, only_high = (
            np.isfinite(a) & np.isinf(b) for a, b in ((self.low, self.high), (self.high, self.low))
        )
        side = np.where(only_low, 1.0, -1.0)
        power = np.where(only_low | only_high, self._slope(side * _LARGEST_LOGIT), 0)
        return np.where(power < 1, mean, side * np.inf), np.where(power < 0.5, sd, np.inf)
