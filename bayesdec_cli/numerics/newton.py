"""Newton's method for the local maxima of a smooth function, from many starts at once.

The step is H⁻¹ g, with the gradient g and the curvature H by central differences. H's eigenvalues
are taken by their size, so the step leads uphill at a saddle too, and a line search picks its
length (Nocedal and Wright, Numerical Optimization, chapter 3). The coordinates are whitened by H
after each step, so one difference step suits unknowns of any scale.

H at the maximum gives Laplace's approximation to the integral of exp(f) (Tierney and Kadane, 1986).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array

# The shares of Newton's step that are tried; the full step is number `_FULL`.
_LENGTHS, _FULL = 2.0 ** np.arange(-12, 9), 12
_MOST_STEPS = 60
# A second difference is best near the fourth root of the noise; its step stays within these.
_STEPS = 2e-3, 0.3
# One step may rescale the coordinates only within these curvatures, since H may be singular.
_CURVATURES = 1e-2, 1e4
# In whitened coordinates, a slope below the first is near the top, and below the second, at it.
_NEAR, _LEVEL = 1e-2, 1e-6
# The coordinates count as whitened once every curvature is within this of 1.
_WHITE = 0.3


class Peak(NamedTuple):
    """A maximum, with a lower triangular root of the inverse curvature there.

    It is `smooth` if the search ended on level ground that curves down on every side.
    """

    centre: Array
    root: Array
    height: float
    smooth: bool

    @property
    def log_mass(self) -> float:
        """Laplace's approximation."""
        return self.height + float(np.log(np.sqrt(2 * np.pi) * np.diag(self.root)).sum())


def lower_root(root: Array) -> Array:
    """The lower triangular L, with a positive diagonal, for which L L' = root root'."""
    lower = np.asarray(np.linalg.qr(root.T, mode="r")).T
    return lower * np.sign(np.diag(lower))


def climb(f: Callable[[Array], Array], start: Array, root: Array, noise: float) -> Peak:
    return climbs(f, start[None], root[None], noise)[0]


def climbs(f: Callable[[Array], Array], starts: Array, roots: Array, noise: float) -> list[Peak]:
    """The peak that is reached from each start.

    `f` takes [unknown, point], and has rounding errors of about `noise`. `starts` are
    [start, unknown], each with a first guess among the `roots`.
    """
    x, roots, size = starts.astype(float), roots.astype(float), starts.shape[1]
    step = float(np.clip(4 * noise**0.25, *_STEPS))
    eye, (first, second) = np.eye(size), np.triu_indices(size, 1)
    moves = np.hstack([eye, eye[:, first] + eye[:, second]]) * step
    moves = np.hstack([np.zeros((size, 1)), moves, -moves])
    smooth, going = np.zeros(len(x), dtype=bool), np.arange(len(x))

    def heights_at(points: Array) -> Array:
        return f(np.hstack(list(points))).reshape(len(points), -1)

    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            heights = heights_at(x[going, :, None] + roots[going] @ moves)
            finite = np.isfinite(heights).all(axis=1)
            going, height = going[finite], heights[finite, :1]
            if not len(going):
                break
            ahead, behind = np.split(heights[finite, 1:], 2, axis=1)
            bends = (2 * height - ahead - behind) / step**2
            curvature = bends[:, :size, None] * eye
            across = (bends[:, size:] - bends[:, first] - bends[:, second]) / 2
            curvature[:, first, second] = curvature[:, second, first] = across
            scales, axes = np.linalg.eigh(np.nan_to_num(curvature))
            turn = axes / np.sqrt(np.clip(np.abs(scales), *_CURVATURES))[:, None]
            slope = turn.swapaxes(1, 2) @ (ahead - behind)[:, :size, None] / (2 * step)
            roots[going] = roots[going] @ turn
            steep = np.abs(slope).max(axis=(1, 2))
            done = (steep < max(_LEVEL, 100 * noise / step)) & (
                np.abs(scales - 1).max(axis=1) < _WHITE
            )
            tried = x[going, :, None] + roots[going] @ slope * _LENGTHS
            gains = np.nan_to_num(heights_at(tried) - height, nan=-np.inf)
            # So near the top, rounding may hide the gain of a step that is right.
            full = (steep < _NEAR) & (gains[:, _FULL] > -100 * noise)
            moved = ~done & (full | (gains.max(axis=1) > 0))
            x[going[moved]] = tried[moved, :, np.where(full, _FULL, gains.argmax(axis=1))[moved]]
            smooth[going] = done
            going = going[moved | (~done & (steep < _NEAR))]
            if not len(going):
                break
        return list(map(Peak, x, map(lower_root, roots), f(x.T).tolist(), smooth.tolist()))
