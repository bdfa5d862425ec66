"""The Rauch-Tung-Striebel (1965) smoother: each past state, given the whole series and V.

Given the next state, θ_t = G⁻¹(θ_(t+1) - w), where w is normal with mean h + W R⁻¹ (θ_(t+1) - a)
and variance W - W R⁻¹ W. This is exact, and in this form a vague or flat start costs no digits.
Each step back is an affine map, so neighbouring steps are merged in pairs, and n of them take
about 2 log n array operations. Arrays are laid out as in `kalman`.
"""

import numpy as np

from bayesdec_cli.infer.series.kalman import Filtered, System, complement, evolve, sandwich
from bayesdec_cli.model.arrays import Array

# Numbers in one array of a stretch, which then stays in the processor's cache.
_STRETCH = 100_000
# Added to the diagonal of a correlation matrix, this lets a singular one be solved.
_JITTER = 1e-15


def smooth(system: System, found: Filtered, first: int, rows: Array) -> tuple[Array, Array]:
    """Means and variances [time, node, row] of `rows` times the state, from time `first` on."""
    count, size = system.design.shape
    nodes = len(system.variance)
    means, variances = np.empty((2, count - first, nodes, len(rows)))
    mean, covariance = found.mean[-1:], found.covariance[-1:]
    end = count - 1
    while True:
        at = slice(end - first, end - first + len(mean))
        means[at], variances[at] = means_along(rows, mean), variances_along(rows, covariance)
        if end == first:
            return means, variances
        begin = max(first, end - max(_STRETCH // (nodes * size**2), 64))
        steps = _steps_back(system, found, begin, end)
        mean, covariance = _unroll(*steps, mean[0], covariance[0])
        end = begin


def means_along(rows: Array, mean: Array) -> Array:
    """`rows` times each of a stack of means, as one large product."""
    return np.asarray(mean.reshape(-1, rows.shape[1]).dot(rows.T).reshape(*mean.shape[:-1], -1))


def variances_along(rows: Array, covariance: Array) -> Array:
    squares = (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
    return np.maximum(means_along(squares, covariance.reshape(*covariance.shape[:-2], -1)), 0)


def _steps_back(
    system: System, found: Filtered, begin: int, end: int
) -> tuple[Array, Array, Array]:
    """B, d and D, where θ_t given θ_(t+1) is N(B θ_(t+1) + d, D)."""
    after = slice(begin + 1, end + 1)
    spread, noise = evolve(system, after, found.covariance[begin:end])
    flats = found.flat[begin:end]
    share = np.empty_like(spread)
    share[len(flats) :] = _solve(spread[len(flats) :], noise[len(flats) :])
    for t, flat in enumerate(flats):
        known = complement(system.evolution @ flat)
        share[t] = known @ _solve(known.T @ spread[t] @ known, known.T @ noise[t])
    share = share.mT
    inverse = np.linalg.inv(system.evolution)
    slope = _times(inverse, np.eye(len(inverse)) - share)
    prior = means_along(system.evolution, found.mean[begin:end]) + system.shift[after, None]
    offset = found.mean[begin:end] - np.einsum("knij,knj->kni", slope, prior)
    return slope, offset, sandwich(inverse, noise - _times(share, noise))


def _solve(spread: Array, noise: Array) -> Array:
    """R⁻¹ W. Where a state is known exactly, R is singular and W is 0 along it."""
    sd = np.sqrt(np.einsum("...ii->...i", spread).clip(0))[..., None]
    sd[sd == 0] = 1
    if spread.shape[-1] <= 1:
        return noise / sd**2
    scaled = spread / sd / sd.mT + _JITTER * np.eye(spread.shape[-1])
    return np.linalg.solve(scaled, noise / sd) / sd


def _times(left: Array, right: Array) -> Array:
    return left * right if left.shape[-1] == 1 else left @ right


def _back(
    slope: Array, offset: Array, spread: Array, mean: Array, covariance: Array
) -> tuple[Array, Array]:
    carried = _times(_times(slope, covariance), slope.mT)
    return offset + np.einsum("knij,knj->kni", slope, mean), spread + carried


def _unroll(
    slope: Array, offset: Array, spread: Array, mean: Array, covariance: Array
) -> tuple[Array, Array]:
    """Every state of a stretch from the one after it, by merging neighbouring steps in pairs."""
    count = len(slope)
    means, covariances = (np.empty((count + 1, *last.shape)) for last in (mean, covariance))
    means[-1], covariances[-1] = mean, covariance
    if count > 1:
        early, late = slice(count % 2, count, 2), slice(count % 2 + 1, count, 2)
        merged = _back(slope[early], offset[early], spread[early], offset[late], spread[late])
        both = _times(slope[early], slope[late])
        means[early], covariances[early] = _unroll(both, *merged, mean, covariance)
    rest, known = slice(1 - count % 2, count, 2), slice(2 - count % 2, None, 2)
    steps = slope[rest], offset[rest], spread[rest]
    means[rest], covariances[rest] = _back(*steps, means[known], covariances[known])
    return means[:-1], covariances[:-1]
