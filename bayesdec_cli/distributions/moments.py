"""The mean and the sd of a continuous distribution that has no formula for them.

E g(X) is the integral of g(Q(p)) over p from 0 to 1, where Q is the quantile function. The
tanh-sinh rule (Takahasi and Mori, 1974) crowds its points at both ends, where Q may be infinite,
and converges geometrically for any Q that is smooth between them. It serves a whole batch at once.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.distributions.base import Distribution

# The points reach probabilities of 1e-101. With this step, the families' means have 10 digits.
_STEP, _REACH = 1 / 12, 5.0
_T = np.arange(_STEP / 2, _REACH, _STEP)
_TAILS = 1 / (1 + np.exp(np.pi * np.sinh(_T)))
_WEIGHTS = np.tile(_STEP * np.pi * np.cosh(_T) * _TAILS * (1 - _TAILS), 2)


def moments_by_quantiles(distribution: Distribution) -> tuple[Array, Array]:
    """They are finite whether or not they exist, which is for the caller to know."""
    tails = _TAILS.reshape(-1, *[1] * len(distribution.batch_shape))
    x = np.concatenate([distribution.quantile(tails, upper) for upper in (False, True)])
    mean = np.tensordot(_WEIGHTS, x, 1)
    return mean, np.sqrt(np.tensordot(_WEIGHTS, (x - mean) ** 2, 1))
