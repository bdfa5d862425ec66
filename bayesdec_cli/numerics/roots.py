"""Roots and maxima of functions of one variable, for a whole batch of brackets at once.

`find_root` is Chandrupatla's (1997) method: inverse quadratic interpolation where the last three
points allow it, and bisection otherwise. The root stays bracketed, so it always converges.
`find_peak` is a grid search that zooms in on its best point, which finds the maximum of any
function with one peak. scipy.optimize has batched forms of both, but takes 0.3 s to import.
"""

from collections.abc import Callable

import numpy as np

from bayesdec_cli.core.arrays import Array, Value

# A few units in a float's last place: the default tolerance, and the least share of a step.
ROUNDING = 1e-15
# Keeps the tolerance above 0 for a root at 0.
_TINY = 1e-300
# A bracket grows by the first factor in each round, until it is as wide as the second.
_GROWTH, _WIDEST = 8.0, 1e250


def find_root(
    f: Callable[[Array], Value],
    low: Value,
    high: Value,
    rtol: float = ROUNDING,
    ends: tuple[Value, Value] | None = None,
) -> Array:
    """Where `f` changes sign between `low` and `high`, for each element (Chandrupatla, 1997).

    `f` may be infinite or jump. Without a change of sign, the end where it is nearer 0 is given.
    `ends` are its values at `low` and `high`, if they are known.
    """
    a, b = np.asarray(low, dtype=float), np.asarray(high, dtype=float)
    a, b, fa, fb = np.broadcast_arrays(a, b, *(ends or (f(a), f(b))))
    floor = ROUNDING * rtol * np.abs(b - a) + _TINY
    active = np.sign(fa) * np.sign(fb) < 0
    t: Value = 0.5
    while active.any():
        x = np.where(active, a + t * (b - a), a)
        fx = np.where(active, f(x), fa)
        crossed = active & (np.sign(fx) != np.sign(fa))
        c, fc = np.where(crossed, b, a), np.where(crossed, fb, fa)
        b, fb = np.where(crossed, a, b), np.where(crossed, fa, fb)
        a, fa = x, fx
        with np.errstate(all="ignore"):
            least = (rtol * np.minimum(np.abs(a), np.abs(b)) + floor) / np.abs(b - a)
            active = active & (least < 0.5) & (np.abs(fa) > 0)
            xi, phi = (a - b) / (c - b), (fa - fb) / (fc - fb)
            smooth = (phi**2 < xi) & ((1 - phi) ** 2 < 1 - xi)
            inverse_quadratic = fa / (fb - fa) * fc / (fb - fc) + (
                (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
            )
            least = np.maximum(least, ROUNDING)
            t = np.where(active & smooth, np.clip(inverse_quadratic, least, 1 - least), 0.5)
    return np.where(np.abs(fa) <= np.abs(fb), a, b)


def rising_root(
    f: Callable[[Array], Array], low: Array, high: Array, rtol: float = ROUNDING
) -> Array:
    """The root of a rising function, from a first bracket that is widened until it holds one."""
    step, ends = high - low, (f(low), f(high))
    while ((early := ends[0] > 0) | (late := ends[1] < 0)).any() and np.max(step) < _WIDEST:
        low, high, step = low - early * step, high + late * step, _GROWTH * step
        ends = f(low), f(high)
    return find_root(f, low, high, rtol, ends)


def crossings(f: Callable[[Array], Value], grid: Array) -> Array:
    """Where `f` is zero, as far as its signs on `grid` show."""
    signs = np.sign(f(grid) + np.zeros(len(grid)))
    at = np.flatnonzero((signs[:-1] != signs[1:]) & ~np.isnan(signs[:-1] + signs[1:]))
    return find_root(f, grid[at], grid[at + 1]) if len(at) else grid[:0]


def find_peak(
    f: Callable[[Array], Array], low: Value, high: Value, rounds: int = 13, level: float = 0
) -> Array:
    """Where `f`, given [point, ...], is greatest between `low` and `high`, for each element.

    Each round looks at 17 points and keeps an eighth of the range, so kinks and jumps do no harm.
    It stops early once those points differ in height by less than `level`.
    """
    low, high = np.broadcast_arrays(np.asarray(low, dtype=float), high)
    shares = np.linspace(0, 1, 17).reshape(-1, *[1] * low.ndim)
    for _ in range(rounds):
        x = low * (1 - shares) + high * shares
        heights = f(x)
        best = np.where(np.isnan(heights), -np.inf, heights).argmax(axis=0)
        low, peak, high = np.take_along_axis(x, np.clip([best - 1, best, best + 1], 0, 16), axis=0)
        if level and (heights.min(axis=0) > heights.max(axis=0) - level).all():
            break
    return peak
