"""The change of variable that maps a range of values to the whole line.

It is the logit between two bounds and the log beyond one, as in Stan's reference manual. Without a
bound it is asinh((x - centre) / scale), which is linear near the centre and a log far from it. So
in every case a tail that falls as a power of x is a straight line in the log density of t.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value

# Nearer to a bound than this share of it, floats are too sparse to show a density's shape.
_NEAREST = 2.0**-44
# Beyond this position, the square of a value would overflow.
FARTHEST = 300.0


class Unconstrain(NamedTuple):
    """Between a `value` x, from `low` to `high`, and its `position` t on the whole line."""

    low: float
    high: float
    centre: float = 0.0
    scale: float = 1.0

    @property
    def unbounded(self) -> bool:
        return self.low == -np.inf and self.high == np.inf

    def value(self, t: Value) -> Array:
        low, high = self.low, self.high
        # The exponential overflows a float a little above 709.
        t = np.clip(t, -700, 700)
        if self.unbounded:
            return self.centre + self.scale * np.sinh(t)
        if high == np.inf:
            return low + np.exp(t)
        if low == -np.inf:
            return high - np.exp(-t)
        gap = (high - low) / (1 + np.exp(np.abs(t)))
        return np.where(t < 0, low + gap, high - gap)

    def position(self, x: Value) -> Array:
        if self.unbounded:
            return np.arcsinh((x - self.centre) / self.scale)
        above, below = self._log_gaps(x)
        return np.asarray(above - below)

    def rounded(self, t: Array) -> Array:
        """The positions nearest to `t` whose values a float can hold."""
        return self.position(self.value(t))

    def log_jacobian(self, x: Value) -> Array:
        """log dx/dt."""
        if self.unbounded:
            # The log of a hypotenuse, which np.hypot takes five times as long to give.
            gap = np.abs(x - self.centre) + self.scale
            share = self.scale / gap
            return np.log(gap) + np.log1p(2 * share * (share - 1)) / 2
        above, below = self._log_gaps(x)
        span = self.high - self.low
        return np.asarray(above + below - (np.log(span) if span < np.inf else 0.0))

    def log_density(self, of_value: Callable[[Array], Array], t: Array) -> Array:
        """That of the position, from that of the value; -inf where it is not defined."""
        x = self.value(t)
        logs = of_value(x.ravel()).reshape(x.shape) + self.log_jacobian(x)
        return np.where(logs < np.inf, logs, -np.inf)

    def _log_gaps(self, x: Value) -> tuple[Value, Value]:
        x = np.clip(x, self.low, self.high)
        with np.errstate(divide="ignore"):
            above = np.log(x - self.low) if self.low > -np.inf else 0.0
            return above, np.log(self.high - x) if self.high < np.inf else 0.0

    def limits(self) -> tuple[float, float]:
        """The positions between which values can be told from the bounds."""
        first, last = -FARTHEST, FARTHEST
        if self.low not in (0, -np.inf):
            first = float(self.position(self.low + abs(self.low) * _NEAREST))
        if self.high not in (0, np.inf):
            last = float(self.position(self.high - abs(self.high) * _NEAREST))
        return first, last
