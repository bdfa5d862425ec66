"""The mean and the sd of a continuous distribution that has no formula for them.

E g(X) is the integral of g(Q(p)) over p from 0 to 1, where Q is the quantile function. The
tanh-sinh rule (Takahasi and Mori, 1974) crowds its points at both ends, where Q may be infinite,
and converges geometrically for any Q that is smooth between them. It serves a whole batch at once.
"""

import math

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.distributions.base import Distribution

# The points reach probabilities of 1e-260. With this step, the families' means have 10 digits.
_STEP, _REACH = 1 / 10, 6.0
_T = np.arange(_STEP / 2 - _REACH, 3.2, _STEP)
_SHARES = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
_WEIGHTS = _STEP * np.pi * np.cosh(_T) / (2 + 2 * np.cosh(np.pi * np.sinh(_T)))
# Points times cases that are held at once.
_CELLS = 200_000


def moments_by_quantiles(distribution: Distribution, corner: Value = 0.5) -> tuple[Array, Array]:
    """Whether they exist is for the caller to know. Q need not be smooth at p = `corner`."""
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
