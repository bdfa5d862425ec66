"""Root finding and quadrature on whole batches; scipy's take one case and are slow to import."""

from collections.abc import Callable

import numpy as np

from bayesdec_cli.model.arrays import Array, Value


def find_root(f: Callable[[Array], Value], low: Value, high: Value, rtol: float = 1e-15) -> Array:
    """Where `f` changes sign between `low` and `high`, for each element (Chandrupatla, 1997).

    `f` may be infinite or jump. Without a change of sign, the end where it is nearer 0 is given.
    """
    a, b = np.asarray(low, dtype=float), np.asarray(high, dtype=float)
    a, b, fa, fb = np.broadcast_arrays(a, b, f(a), f(b))
    floor = 1e-15 * rtol * np.abs(b - a) + 1e-300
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
            least = np.maximum(least, 1e-15)
            t = np.where(active & smooth, np.clip(inverse_quadratic, least, 1 - least), 0.5)
    return np.where(np.abs(fa) <= np.abs(fb), a, b)
