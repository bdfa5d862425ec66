"""Each past state in the light of the whole series (Rauch, Tung and Striebel, 1965).

Given the next state, θ_t = G⁻¹(θ_(t+1) - w), where w is normal with mean h + W R⁻¹ (θ_(t+1) - a)
and variance W - W R⁻¹ W. Written so, a vague or flat start costs no digits.
"""

import numpy as np

from bayesdec_cli.infer.series.kalman import Filtered, System, complement, evolve, sandwich
from bayesdec_cli.model.arrays import Array

# Numbers in one array of a stretch, which then stays in the processor's cache.
_STRETCH = 100_000


def smooth(system: System, found: Filtered, first: int, rows: Array) -> tuple[Array, Array]:
    """Means and variances [time, row] of `rows` times the state, from time `first` on."""
    count, size = system.design.shape
    means, variances = np.empty((2, count - first, len(rows)))
    mean, covariance = found.mean[-1:], found.covariance[-1:]
    end = count - 1
    while True:
        at = slice(end - first, end - first + len(mean))
        means[at], variances[at] = mean @ rows.T, variances_along(rows, covariance)
        if end == first:
            return means, variances
        begin = max(first, end - max(_STRETCH // size**2, 64))
        steps = _steps_back(system, found, begin, end)
        mean, covariance = _unroll(*steps, mean[0], covariance[0])
        end = begin


def variances_along(rows: Array, covariance: Array) -> Array:
    squares = (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
    return np.maximum(covariance.reshape(len(covariance), -1).dot(squares.T), 0)


def _steps_back(
    system: System, found: Filtered, begin: int, end: int
) -> tuple[Array, Array, Array]:
    """B, d and D, where θ_t given θ_(t+1) is N(B θ_(t+1) + d, D)."""
    after = slice(begin + 1, end + 1)
    spread, noise = evolve(system, after, found.covariance[begin:end])
    flats = found.flat[begin:end]
    share = np.empty_like(noise)
    share[len(flats) :] = _solve(spread[len(flats) :], noise[len(flats) :])
    for t, flat in enumerate(flats):
        known = complement(system.evolution @ flat)
        share[t] = (
            known @ _solve((known.T @ spread[t] @ known)[None], (known.T @ noise[t])[None])[0]
        )
    share = share.swapaxes(1, 2)
    inverse = np.linalg.inv(system.evolution)
    slope = _times(inverse, np.eye(len(inverse)) - share)
    prior = found.mean[begin:end].dot(system.evolution.T) + system.shift[after]
    offset = found.mean[begin:end] - np.einsum("kij,kj->ki", slope, prior)
    return slope, offset, sandwich(inverse, noise - _times(share, noise))


def _solve(spread: Array, noise: Array) -> Array:
    """R⁻¹ W. Where a state is known exactly, R is singular and W is 0 along it."""
    sd = np.sqrt(np.einsum("kii->ki", spread).clip(0))[:, :, None]
    sd[sd == 0] = 1
    if spread.shape[1] <= 1:
        return noise / sd**2
    scaled = spread / sd / sd.swapaxes(1, 2) + 1e-15 * np.eye(spread.shape[1])
    return np.linalg.solve(scaled, noise / sd) / sd


def _times(left: Array, right: Array) -> Array:
    return left * right if left.shape[-1] == 1 else left @ right


def _back(
    slope: Array, offset: Array, spread: Array, mean: Array, covariance: Array
) -> tuple[Array, Array]:
    carried = _times(_times(slope, covariance), slope.swapaxes(1, 2))
    return offset + np.einsum("kij,kj->ki", slope, mean), spread + carried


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
