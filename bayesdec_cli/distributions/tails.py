"""Whether an expectation exists: the tail index of a distribution against the growth of a function.

A density that falls as x^-(a + 1) has the tail index a, and E[f(X)] exists only if f grows as a
power below a (Resnick, 2007, Heavy-Tail Phenomena, chapter 2). Draws and quadrature cannot tell:
they give a finite number either way. So both powers are measured, as slopes on a log-log scale,
e^14 to e^25 times further out than the bulk. At a bound, x stands for one over the gap to it.

This is a test and not a proof. It can miss a divergence that sets in still further out, or one
that is only logarithmic.
"""

from collections.abc import Callable, Mapping
from itertools import islice, product
from typing import TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.numerics.transforms import Unconstrain

OfUnknowns: TypeAlias = Callable[[Values], Value]

# Distances from the median, as logs of a factor in the value: those between which a density's
# fall is measured, and those at which a function is tried until it overflows.
FAR_DISTANCES = np.array([14.0, 18.0])
_DISTANCES = np.arange(0, 26, 0.5)
# Two powers that are this close cannot be told apart.
_POWER_TOLERANCE = 0.02
# Steps in the log of an integrand that differ by less than this count as equal.
_ROUNDING = 1e-3
# So far out, a log passes for a power below this.
LOGARITHMIC_GROWTH = 0.2
# So far out, a tail that is exponential or lighter passes for a power above this.
_LIGHT_TAIL = 1e5
# A function that overflows after rising faster than this power grows exponentially.
_EXPONENTIAL_GROWTH = 100
# Rays number five to the power of the unknowns, so only this many go out together.
_MOST_TOGETHER = 4


class Tails:
    """The two tails of a density, on the `side` -1 and on the side 1.

    `log_density` may lack a constant. A subclass may know better how it falls, and give `_index`.
    """

    def __init__(
        self, low: float, high: float, quartiles: Array, log_density: Callable[[Array], Array]
    ) -> None:
        first, self.median, last = quartiles.tolist()
        self.line = Unconstrain(low, high, self.median, last - first)
        self.log_density = log_density
        self._indices: dict[int, float] = {}

    def index(self, side: int) -> float:
        """The power from which moments cease to exist on that side."""
        if side not in self._indices:
            self._indices[side] = self._index(side)
        return self._indices[side]

    def values_at(self, side: int, distances: Array) -> Array:
        """The values at those `distances` from the median, as far as floats can hold them."""
        t = self.line.position(self.median) + side * distances
        return self.line.value(t[t == np.clip(t, *self.line.limits())])

    def unbounded(self, side: int) -> bool:
        """Whether the values have no bound on that side."""
        return bool(np.isinf(self.line.high if side > 0 else self.line.low))

    def outgrown(self, side: int, growth: float) -> bool:
        """Whether a function that grows as this power has no mean."""
        return lacks_mean(self.index(side), growth)

    def outgrown_on_ridge(self, f: OfUnknowns, most: float) -> bool:
        """For tails that know where the other unknowns lie when this one is far out."""
        return False

    def has_moment(self, power: int) -> bool:
        return not any(self.unbounded(side) and self.outgrown(side, power) for side in (-1, 1))

    def _index(self, side: int) -> float:
        return self.measured_index(side, self.log_density)

    def measured_index(self, side: int, log_density: Callable[[Array], Array]) -> float:
        """The tail index that `log_density` shows on that side."""
        with np.errstate(all="ignore"):
            if len(x := self.values_at(side, FAR_DISTANCES)) < 2:
                return np.inf
            near, far = log_density(x) + self.line.log_jacobian(x)
            return (
                float((near - far) / np.ptp(FAR_DISTANCES)) if np.isfinite(near - far) else np.inf
            )


def lacks_mean(index: float, growth: float) -> bool:
    """Whether a function with that power of `growth` lacks a mean under that tail index."""
    return index < min(growth + _POWER_TOLERANCE, _LIGHT_TAIL)


def diverges(tails: Mapping[str, Tails], middle: Values, f: OfUnknowns, dependent: bool) -> bool:
    """Whether `f` outgrows the tail of some unknown, with the others at their `middle`.

    Where they are `dependent`, one may go far out only with a scale, as in mean / sd.
    """
    with np.errstate(all="ignore"):
        scales = {
            n: t.values_at(1, _DISTANCES)
            for n, t in tails.items()
            if t.unbounded(1) and not t.unbounded(-1)
        }
        for name, own in tails.items():
            for side in (-1, 1):
                x = own.values_at(side, _DISTANCES)
                growth = growth_rate(f({**middle, name: x}) + 0 * x)
                if dependent and own.line.unbounded:
                    growth = min(growth, growth_rate(f({**middle, **scales, name: x}) + 0 * x))
                if growth > LOGARITHMIC_GROWTH and own.outgrown(side, growth):
                    return True
    return False


def diverges_on_ridge(tails: Mapping[str, Tails], middle: Values, f: OfUnknowns) -> bool:
    """As `diverges`, with the others where they lie given that this one is far out (the ridge)."""
    if not tails:
        return False
    with np.errstate(all="ignore"):
        far = {n: t.values_at(1, _DISTANCES) for n, t in tails.items() if t.unbounded(1)}
        far = {name: x for name, x in far.items() if len(x) == len(_DISTANCES)}
        most = max(growth_rate(f({**middle, **far}) + 0 * _DISTANCES), 2)
        return any(
            own.outgrown_on_ridge(lambda x: f({**middle, **x}), most) for own in tails.values()
        )


def diverges_together(
    tails: Mapping[str, Tails], middle: Values, f: OfUnknowns, log_density: OfUnknowns
) -> bool:
    """Whether `f` outgrows the joint density, along a ray on which several unknowns go far out.

    Slopes of a half let a mean go out with the root of a variance.
    """
    if len(tails := dict(islice(tails.items(), _MOST_TOGETHER))) < 2:
        return False
    slopes = np.array([*product([-1, -0.5, 0, 0.5, 1], repeat=len(tails))])
    slopes = slopes[(np.count_nonzero(slopes, axis=1) > 1) & (np.abs(slopes).max(axis=1) == 1)]
    distances = _DISTANCES[FAR_DISTANCES[-1] >= _DISTANCES, None]
    with np.errstate(all="ignore"):
        rays = {
            name: own.line.value(own.line.position(own.median) + distances * slope)
            for (name, own), slope in zip(tails.items(), slopes.T, strict=True)
        }
        logs = np.log(np.abs(np.broadcast_to(f({**middle, **rays}), (len(distances), len(slopes)))))
        # The last three distances before `f` overflows.
        last = np.logical_and.accumulate(logs < np.inf).sum(axis=0) - 1
        at = np.maximum(last - [[2], [1], [0]], 0), np.arange(len(slopes))
        grows = (last > 4) & (np.diff(logs[at], axis=0)[-1] > LOGARITHMIC_GROWTH * _DISTANCES[1])
        far = {name: x[at][:, grows] for name, x in rays.items()}
        if not grows.any():
            return False
        log_jacobian = sum(tails[name].line.log_jacobian(x) for name, x in far.items())
        before, after = np.diff(
            logs[at][:, grows] + log_density({**middle, **far}) + log_jacobian, axis=0
        )
        not_falling = after > np.maximum(-_POWER_TOLERANCE, before) - _ROUNDING
        return bool((np.isfinite(before) & not_falling).any())


def growth_rate(heights: Array) -> float:
    """The power at which `heights` grow over `_DISTANCES`; infinite if they are exponential."""
    logs = np.log(np.abs(heights))
    known = logs[np.logical_and.accumulate(logs < np.inf)]
    if len(known) < 2:
        return 0.0
    power = float(np.nan_to_num((known[-1] - known[-2]) / _DISTANCES[1], posinf=0))
    return np.inf if len(known) < len(logs) and power > _EXPONENTIAL_GROWTH else power
