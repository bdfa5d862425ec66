"""The Kalman filter and smoother of a dynamic linear model, in West and Harrison's (1989) notation.

    y_t = F_t' θ_t + N(0, V)        θ_t = G θ_(t-1) + N(h_t, W_t)

    a = G m + h,   R = G C G' + W,   f = F'a,   Q = F'R F + V,   A = R F / Q
    m = a + A (y - f),   C = R - A A' Q

Given V, the state after step t is exactly N(m, C), and the forecast of y_t is N(f, Q). A flat start
is the exact diffuse limit (Koopman, 1997).

`smooth` gives each past state given the whole series (Rauch, Tung and Striebel, 1965). Given the
next state, θ_t = G⁻¹(θ_(t+1) - w), where w is normal with mean h + W R⁻¹ (θ_(t+1) - a) and variance
W - W R⁻¹ W. In this form a vague or flat start costs no digits.

A step in Python costs far more than its arithmetic. So both run for several values of V at once,
the nodes of a quadrature. The filter cuts a long series into segments, called lanes, and advances
them side by side. A parallel prefix scan gives the state at the start of each (Särkkä and
García-Fernández, 2021); under a discount, the lanes are instead run again until their starts
settle. The smoother merges neighbouring steps in pairs, so that n of them take about 2 log n array
operations. Arrays have the lane or the time first, then the node, then the state.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.progress import track

# Up to here, steps are taken one by one: a vague start has worn off by the time lanes begin.
_HEAD = 32
# The share of F that lies in the flat directions counts as 0 below the first, and is too small to
# divide by below the second.
_NO_SHARE, _SMALL_SHARE = 1e-11, 1e-5
# Under a discount, a lane's start has settled once it moves by less than this many sds.
_SETTLED = 1e-13
# A step on this many numbers outweighs Python's own cost, so lanes would only double the work.
_MOST_FOR_LANES = 2_000
# Numbers in one array of a stretch, which then stays in the processor's cache.
_STRETCH = 100_000
# Added to the diagonal of a correlation matrix, this lets a singular one be solved.
_JITTER = 1e-15


class System(NamedTuple):
    """`y` is NaN in a gap. W_t is the diagonal `known_w`, plus `inflation` times G C G'.

    `design`, `shift`, `known_w` and `discounted` are [time, state]; the last is false where an
    intervention stands in for the discount. `variance` [node] is V, and `learned_w` [node, state]
    is the part of W's diagonal that is learned, for which an intervention stands in too.
    """

    y: Array
    design: Array
    evolution: Array
    variance: Array
    shift: Array
    known_w: Array
    inflation: Array
    discounted: Array
    learned_w: Array | None = None


class InitialState(NamedTuple):
    """The state before the first step, for all nodes or for each.

    Its variance is infinite along the columns of `flat`.
    """

    mean: Array
    covariance: Array
    flat: Array


class Filtered(NamedTuple):
    """The state after each step, and each step's forecast, which is NaN where it is flat.

    `flat` holds the directions that are still unknown after each of the first steps.
    """

    mean: Array
    covariance: Array
    forecast: Array
    variance: Array
    flat: list[Array]


class IllConditionedStartError(ArithmeticError):
    """The first observations determine a flat start too weakly for floating point."""


def run_filter(system: System, start: InitialState) -> Filtered:
    count, size = system.design.shape
    shape = count, len(system.variance)
    states = np.empty((*shape, size)), np.empty((*shape, size, size))
    found = Filtered(*states, np.empty(shape), np.empty(shape), [])
    head = _run_head(system, start, found)
    if head < count:
        _run_lanes(system, head, found)
    return found


def sandwich(matrix: Array, covariance: Array) -> Array:
    """G C G' for one G and many symmetric C, as two large products."""
    size = len(matrix)
    half = covariance.reshape(-1, size).dot(matrix.T).reshape(covariance.shape)
    return half.mT.reshape(-1, size).dot(matrix.T).reshape(covariance.shape)


def evolve(system: System, at: slice, covariance: Array) -> tuple[Array, Array]:
    """R and W at the times `at`, from C just before each."""
    size = len(system.evolution)
    carried = sandwich(system.evolution, covariance)
    noise = system.known_w[at, None]
    if system.learned_w is not None:
        noise = noise + system.learned_w * system.discounted[at, None]
    noise = noise[..., None] * np.eye(size)
    if system.inflation.any():
        free = system.discounted[at, None]
        noise = noise + carried * system.inflation * (free[..., None] & free[..., None, :])
    return carried + noise, noise


def _step(
    system: System, at: slice, mean: Array, covariance: Array, gain: Array | None = None
) -> tuple[Array, Array, Array, Array]:
    """m, C, f and Q at the times `at`.

    `mean` is [lane, node, term, state]: its first term is the mean, and any others are the mean's
    slopes in an unknown start.
    """
    y, design = system.y[at, None], system.design[at]
    seen = ~np.isnan(y)
    prior = mean.reshape(-1, design.shape[1]).dot(system.evolution.T).reshape(mean.shape)
    prior[:, :, 0] += system.shift[at, None]
    spread = evolve(system, at, covariance)[0]
    shared = np.einsum("knij,kj->kni", spread, design)
    variance = np.einsum("kni,ki->kn", shared, design) + system.variance
    forecast = np.einsum("knci,ki->knc", prior, design)
    if gain is None:
        gain = shared * (seen / variance)[..., None]
    error = -forecast
    error[..., 0] += np.where(seen, y, 0)
    prior += error[..., None] * gain[:, :, None]
    # Joseph's form holds for any gain, and keeps its digits when R dwarfs V.
    spread -= gain[..., None] * shared[:, :, None]
    rest = np.einsum("knij,kj->kni", spread, design) - system.variance[:, None] * gain
    spread -= rest[..., None] * gain[:, :, None]
    return prior, (spread + spread.mT) / 2, forecast, variance


def _run_head(system: System, start: InitialState, found: Filtered) -> int:
    """One step at a time, in the exact limit of a flat start (Koopman, 1997)."""
    nodes, flat = len(system.variance), start.flat
    mean = start.mean[..., None, :] + np.zeros((1, nodes, 1, 1))
    covariance = start.covariance + np.zeros((1, nodes, 1, 1))
    for t, design in enumerate(system.design):
        if t >= len(found.flat) + _HEAD + len(design):
            return t
        gain, flat_share = None, 0.0
        if flat.size:
            flat = np.linalg.qr(system.evolution @ flat)[0]
            view = design @ flat
            flat_share = float(np.linalg.norm(view) / np.linalg.norm(design))
            if flat_share > _NO_SHARE and not np.isnan(system.y[t]):
                if flat_share < _SMALL_SHARE:
                    raise IllConditionedStartError
                gain = (flat @ view / (view @ view))[None, None]
                flat = flat @ complement(view[:, None])
        mean, covariance, forecast, variance = _step(
            system, slice(t, t + 1), mean, covariance, gain
        )
        found.mean[t], found.covariance[t] = mean[0, :, 0], covariance[0]
        found.forecast[t] = np.nan if flat_share > _NO_SHARE else forecast[0, :, 0]
        found.variance[t] = np.nan if flat_share > _NO_SHARE else variance[0]
        if flat.size:
            found.flat.append(flat)
    return len(system.y)


def complement(basis: Array) -> Array:
    """Orthonormal columns that span all that those of `basis` do not."""
    return np.linalg.qr(basis, mode="complete")[0][:, basis.shape[1] :]


def _run_lanes(system: System, head: int, found: Filtered) -> None:
    rest = len(system.y) - head
    nodes, size = found.mean.shape[1:]
    busy = nodes > 1 and nodes * size**2 > _MOST_FOR_LANES
    length = rest if busy else max(math.isqrt(rest * nodes * size) // 10, 4)
    rates = system.inflation.diagonal()
    if rates.any():
        # A discount forgets a wrong start within a lane this long; a state without one may not.
        length = max(length, int(15 / rates.min())) if rates.all() else rest
    length = min(length, rest)
    firsts = np.arange(head, len(system.y), length)
    mean = np.repeat(found.mean[None, head - 1], len(firsts), axis=0)
    covariance = np.repeat(found.covariance[None, head - 1], len(firsts), axis=0)
    if not rates.any():
        _scan_lane_starts(system, head, length, mean, covariance)
        _advance_lanes(system, head, length, mean, covariance, found)
        return
    # Each sweep starts a lane where the one before it ended, which makes one more lane exact.
    while len(firsts):
        _advance_lanes(system, firsts[0], length, mean, covariance, found)
        firsts, tried, tried_covariance = firsts[1:], mean[1:], covariance[1:]
        mean, covariance = found.mean[firsts - 1], found.covariance[firsts - 1]
        sd = np.sqrt(np.einsum("knii->kni", covariance))
        moved = (np.abs(mean - tried) > _SETTLED * (sd + np.abs(mean))).any(axis=(1, 2))
        change = np.abs(covariance - tried_covariance)
        moved |= (change > 100 * _SETTLED * sd[..., None] * sd[:, :, None]).any(axis=(1, 2, 3))
        settled = int(moved.argmax()) if moved.any() else len(firsts)
        firsts, mean, covariance = firsts[settled:], mean[settled:], covariance[settled:]


def _advance_lanes(
    system: System, first: int, length: int, mean: Array, covariance: Array, found: Filtered
) -> None:
    mean = mean[:, :, None]
    for t in track(range(first, min(first + length, len(system.y))), "filtering"):
        at = slice(t, None, length)
        lanes = len(system.y[at])
        mean, covariance, forecast, variance = _step(system, at, mean[:lanes], covariance[:lanes])
        found.mean[at], found.covariance[at] = mean[:, :, 0], covariance
        found.forecast[at], found.variance[at] = forecast[..., 0], variance


def _scan_lane_starts(
    system: System, head: int, length: int, means: Array, covariances: Array
) -> None:
    """Fill in the exact state before each lane but the first.

    Each lane is run as if its start were known, keeping the slopes in that start (de Jong, 1991).
    That gives its end as a function of its start, and what its data say about the start.
    """
    lanes, nodes, size = means[1:].shape
    if not lanes:
        return
    # Measured from the head's own end, the terms stay small where the level is large.
    origin = means[0].copy()
    ends = np.empty((lanes, nodes, size + 1, size))
    ends[:, :, 0], ends[:, :, 1:] = origin, np.eye(size)
    spread, evidence = np.zeros((lanes, nodes, size, size)), np.zeros_like(ends)
    for t in track(range(head, head + length), "filtering"):
        at = slice(t, t + lanes * length, length)
        ends, spread, forecast, variance = _step(system, at, ends, spread)
        forecast[..., 0] = system.y[at, None] - forecast[..., 0]
        forecast[np.isnan(system.y[at])] = 0
        evidence += forecast[..., None] * (forecast[..., 1:] / variance[..., None])[:, :, None]
    moved, score = (ends[:, :, 0] - origin)[..., None], evidence[:, :, 0, :, None]
    each = ScanElements(ends[:, :, 1:].mT, moved, spread, score, evidence[:, :, 1:])
    reached = associative_scan(each, covariances[0])
    means[1:], covariances[1:] = origin + reached.mean[..., 0], reached.covariance


class ScanElements(NamedTuple):
    """Stretches of the series. From a start x, each ends at N(mean + slopes x, covariance).

    Its data have the log likelihood score' x - x' information x / 2.
    Axes: stretch, node, row, column.
    """

    slopes: Array
    mean: Array
    covariance: Array
    score: Array
    information: Array

    def at(self, which: slice) -> "ScanElements":
        return ScanElements(*[part[which] for part in self])


def associative_scan(elements: ScanElements, covariance: Array) -> ScanElements:
    """The state after each stretch, given all data so far and a start of N(0, covariance)."""
    joined = ScanElements(*[np.concatenate([np.zeros_like(part[:1]), part]) for part in elements])
    joined.covariance[0] = covariance
    _accumulate(joined)
    return joined.at(slice(1, None))


def _accumulate(elements: ScanElements) -> None:
    """In place, each becomes the join of all up to it."""
    if (count := len(elements.mean)) > 1:
        odd = elements.at(slice(1, None, 2))
        _prepend(elements.at(slice(0, count - 1, 2)), odd)
        _accumulate(odd)
        _prepend(elements.at(slice(1, count - 1, 2)), elements.at(slice(2, None, 2)))


def _prepend(first: ScanElements, then: ScanElements) -> None:
    size = first.mean.shape[-2]
    surprise = then.score - then.information @ first.mean
    known = np.concatenate([first.slopes, first.covariance], axis=-1)
    solved = np.linalg.solve(np.eye(size) + first.covariance @ then.information, known)
    slopes, covariance = solved[..., :size], solved[..., size:]
    back = slopes.mT
    joined = ScanElements(
        then.slopes @ slopes,
        then.mean + then.slopes @ (first.mean + covariance @ surprise),
        then.covariance + then.slopes @ covariance @ then.slopes.mT,
        first.score + back @ surprise,
        first.information + back @ then.information @ first.slopes,
    )
    for part, value in zip(then, joined, strict=True):
        part[:] = value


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
        mean, covariance = _smooth_by_pairs(*steps, mean[0], covariance[0])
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


def _smooth_by_pairs(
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
        means[early], covariances[early] = _smooth_by_pairs(both, *merged, mean, covariance)
    rest, known = slice(1 - count % 2, count, 2), slice(2 - count % 2, None, 2)
    steps = slope[rest], offset[rest], spread[rest]
    means[rest], covariances[rest] = _back(*steps, means[known], covariances[known])
    return means[:-1], covariances[:-1]
