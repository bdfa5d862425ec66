"""Points for a continuous node where evidence on it is sharp, or lies far in its tail.

As in adaptive quadrature (Naylor and Smith, 1982), points are centred on each mode of the posterior
and scaled by its width, for each case of a batch. Half of the prior's points stay, and each point
keeps the prior probability of its own cell, so a mode that is misplaced costs only accuracy.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.discretise import REACHES, Grid, at_scores, evenly_ranked, lined_up, masses
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.parameters import Parameters

# The distribution of a node that is given, and its value.
Reading: TypeAlias = tuple[Formula, float]
LogDensity: TypeAlias = Callable[[Array], Array]

_FEWEST_POINTS = 16
_SCAN, _MOST_MODES = 65, 4
# Each round keeps an eighth of a bracket, so these place a mode to about 1e-11 of it.
_ZOOM, _ROUNDS = 17, 12
# Falls in log density: at one standard deviation of a normal, and where nothing more counts.
_ONE_SD, _NEGLIGIBLE = 0.5, 40.0
# Evidence is sharp if under this share of the prior's points lie within an sd of the mode.
_SHARP = 0.04
# Distances at which a mode's width is measured, as multiples of its first bracket.
_OFFSETS = 2.0 ** np.arange(-44, 12)
# Below any log density, yet far enough from overflow to be multiplied by a distance.
_IMPOSSIBLE = -1e100


def around_evidence(
    name: str,
    grids: Sequence[Grid],
    distributions: Sequence[Distribution],
    readings: Sequence[Reading],
    parameters: Parameters,
    values: Values,
) -> Sequence[Grid]:
    """The grids of the node `name`, with as many points, given the `readings` of other nodes.

    A reading counts if its distribution names this node, and only parameters besides.
    """
    points = grids[0].points
    if not readings or grids[0].discrete or len(points) < _FEWEST_POINTS:
        return grids
    known = {
        key: value
        for key, value in values.items()
        if np.ndim(value) < 2 and name not in parameters.closure(frozenset([key]))
    }
    telling = [
        (formula, seen)
        for formula, seen in readings
        if parameters.closure(formula.names) - known.keys() - parameters.declared.keys() == {name}
    ]
    if not telling:
        return grids

    def log_posterior(evidence: Sequence[Reading], x: Array) -> Array:
        there = parameters.resolve({**known, name: x})
        total = sum(_log_likelihood(formula.unchecked(there), seen) for formula, seen in evidence)
        if len(distributions) == 1 and len(distributions[0].batch_shape) < 2:
            total = total + distributions[0].logpdf(x)
        return np.nan_to_num(total + 0 * x, nan=-np.inf)

    z = np.linspace(-REACHES[-1], REACHES[-1], _SCAN)
    outlines = [at_scores(distribution, z) for distribution in distributions]
    alike = np.broadcast_arrays(*(evenly_ranked(_by_case(x), _SCAN) for x in outlines))
    scan = evenly_ranked(np.concatenate(alike), _SCAN)
    # Readings may be alternatives, on different branches, as well as hold together.
    sets = [telling, *([one] for one in telling if 1 < len(telling) <= _MOST_MODES)]
    with np.errstate(all="ignore"):
        found = [_modes(partial(log_posterior, evidence), scan) for evidence in sets]
    cases = max(part.shape[-1] for part in found)
    mode, sd, extent = np.concatenate([p + np.zeros(cases) for p in found], axis=1)
    near = (np.abs(_by_case(points) - mode[:, None]) <= sd[:, None]).mean(axis=1)
    sharp = (near < _SHARP).any(axis=0)
    each = len(points) // 2 // len(mode)
    if not sharp.any() or each < 2:
        return grids
    # Even steps near a mode, and growing ones beyond, suit a likelihood with heavy tails too.
    steps = np.linspace(-1, 1, each)[:, None, None] * np.arcsinh(extent / (2 * sd))
    local = _by_case(np.clip(mode + 2 * sd * np.sinh(steps), scan[0], scan[-1]))
    local = local.reshape(len(local), *[1] * (points.ndim - 2), cases)
    kept = points[np.linspace(0, len(points) - 1, len(points) - len(local)).round().astype(int)]
    shape = np.broadcast_shapes(kept.shape[1:], local.shape[1:])
    both = [np.broadcast_to(part, (len(part), *shape)) for part in (kept, local)]
    moved = np.where(sharp, np.sort(np.concatenate(both), axis=0), points)
    return [
        grid._replace(points=moved, p=np.where(sharp, masses(d, moved, True), lined_up(grid.p, d)))
        for grid, d in zip(grids, distributions, strict=True)
    ]


def _by_case(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _log_likelihood(distribution: Distribution, seen: float) -> Array:
    """Where the reading is impossible, the nearer miss is the higher, to lead the search."""
    logs = distribution.logpdf(seen)
    low, high = distribution.support
    miss = np.maximum(np.subtract(low, seen), np.subtract(seen, high))
    return np.where(miss > 0, _IMPOSSIBLE * miss, logs)


def _modes(log_density: LogDensity, scan: Array) -> Array:
    """The place, the sd and the extent of the highest modes, as [3, mode, case]."""
    heights = log_density(scan)
    scan = np.broadcast_to(scan, heights.shape)
    padded = np.pad(heights, [(1, 1), (0, 0)], constant_values=-np.inf)
    peaks = (heights > padded[:-2]) & (heights >= padded[2:])
    count = np.clip(peaks.sum(axis=0).max(), 1, _MOST_MODES)
    at = np.argsort(np.where(peaks, -heights, np.inf), axis=0, kind="stable")[:count]
    low, high = (np.take_along_axis(scan, (at + way).clip(0, _SCAN - 1), 0) for way in (-1, 1))
    offsets = _OFFSETS[:, None, None] * np.maximum(high - low, 1e-200)
    for _ in range(_ROUNDS):
        step = (high - low) / (_ZOOM - 1)
        mode = low + step * log_density(low + step * np.arange(_ZOOM)[:, None, None]).argmax(axis=0)
        low, high = np.maximum(mode - step, low), np.minimum(mode + step, high)
    falls = log_density(mode) - np.maximum(log_density(mode - offsets), log_density(mode + offsets))
    sd, extent = (
        np.where(falls > fall, offsets, offsets[-1]).min(axis=0) for fall in (_ONE_SD, _NEGLIGIBLE)
    )
    return np.stack([mode, sd / 2, extent])
