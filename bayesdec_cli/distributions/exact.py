"""Marginals in closed form."""

import math
from collections.abc import Sequence

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Normal, Symmetric
from bayesdec_cli.distributions.empirical import Atoms, listed
from bayesdec_cli.distributions.marginal import Marginal
from bayesdec_cli.numerics.nested_quadrature import Axis, Joint

# Integrals run over the normal score of a value, in which no density has a pole or a long tail.
SCORES = Axis(np.array([-12, -7.5, -4.5, -2.2, 0, 2.2, 4.5, 7.5, 12]))
_STANDARD = Normal(0, 1)
_MANY = 500
_FEW_COUNTS = 1_000


def at_score(distribution: Distribution, z: Array) -> tuple[Array, Array]:
    """The value that is as far out as the normal score `z`, and the log density of that score."""
    logs = -0.5 * (z * z + math.log(2 * math.pi))
    if type(distribution) is Normal:
        return distribution.location + distribution.scale * z, logs
    if z.size > _MANY and not distribution.batch_shape:
        # Nested integrals ask for the same scores again and again, and quantiles are slow.
        scores, at = np.unique(z, return_inverse=True)
        x = _inverted(distribution, scores)[at].reshape(z.shape)
    else:
        x = _inverted(distribution, z)
    return x, np.where(np.isfinite(x), logs, -np.inf)


def _inverted(distribution: Distribution, z: Array) -> Array:
    # Each tail is inverted from its own side, so that it keeps its digits.
    p = _STANDARD.cdf(-np.abs(z))
    return np.where(
        z < 0,
        distribution.quantile(np.where(z < 0, p, 0.0)),
        distribution.quantile(np.where(z < 0, 0.0, p), upper=True),
    )


class Exact(Marginal):
    """For a sweep, the arguments of a continuous `distribution` may be arrays along the batch."""

    def __init__(self, distribution: Distribution) -> None:
        self.distribution = self.exact = distribution
        self.discrete = distribution.discrete
        self.symmetric = isinstance(distribution, Symmetric)
        self.low, self.high = distribution.support

    @property
    def mean(self) -> Value:
        return self.distribution.mean[()]

    @property
    def sd(self) -> Value:
        return self.distribution.sd[()]

    def log_density(self, x: Array) -> Array:
        return self.distribution.logpdf(x)

    def cdf(self, x: Value) -> Array:
        return self.distribution.cdf(x)

    def sf(self, x: Value) -> Array:
        return self.distribution.sf(x)

    def quantile(self, p: Value) -> Array:
        return self.distribution.quantile(p)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.distribution.draw(rng, count)

    def closed_mode(self) -> float | None:
        mode = float(self.distribution.mode)
        return None if math.isnan(mode) else mode

    def pieces(self, name: str) -> Sequence[Joint]:
        whole = self.distribution
        if self.discrete:
            values = self.grid()
            if endless := bool(self.high == np.inf and len(values) < _FEW_COUNTS):
                # A loss that grows exponentially has its weight far out in the tail.
                values = np.arange(values[0], float(whole.quantile(1e-100, upper=True)) + 1)
            p = whole.pdf(values)
            return [listed({name: values}, p / p.sum(), endless)]

        def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            own = whole
            if whole.batch_shape:
                own = type(whole)(*(a.ravel()[case % a.size] for a in whole.arguments))
            x, logs = at_score(own, coordinates[0])
            return {name: x}, logs

        return [Joint([SCORES], at)]


class Point(Atoms):
    """A value that is known."""

    def __init__(self, value: float) -> None:
        super().__init__(np.array([value]))
