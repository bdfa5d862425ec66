"""How a decision sees a continuous chance node: at which points, and with what thresholds."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.continuous.discretise import Grid, capped, evenly_ranked, masses


def crossing(points: Array, gaps: Array) -> float:
    """Where the choice changes between two `points`: where the lines of the options' scores cross.

    `gaps` are the score of the option below, less that of the option above, at each point.
    """
    (low, high), (left, right) = points.tolist(), gaps.tolist()
    share = left / (left - right) if left <= 0 <= right and 0 < right - left < math.inf else 0.5
    return round(low + share * (high - low), 8 - math.floor(math.log10(high - low or 1.0))) + 0.0


def kept_grids(
    key: Hashable, distributions: Sequence[Distribution], grids: Sequence[Grid], chooser: Chooser
) -> Sequence[Grid]:
    """`grids`, moved onto the points that the chooser's policy speaks of.

    A policy is a choice for each point, so the points are a part of it, kept under `key`. One that
    is followed, or that serves a whole batch, then has the same thresholds in every case.
    """
    own = grids[0].points
    points = chooser.follows.get(key, own)
    if chooser.pooled and points is own and own.shape[-1] > 1:
        some = own[..., :: 1 + own.shape[-1] // 256]
        ends = [own.min(axis=(0, -1))[None], own.max(axis=(0, -1))[None]]
        pooled = np.concatenate([*np.moveaxis(some, -1, 0), *ends])
        points = evenly_ranked(pooled, len(own))[..., None]
        points = np.round(points) if grids[0].discrete else points
    chooser.made[key] = points
    if points is own:
        return [capped(grid, distributions) for grid in grids]
    # A case may lie far beyond the policy's points; the outer ones then go out to meet it.
    middle = (own[len(own) // 2] + own[(len(own) - 1) // 2]) / 2
    reaching = points + np.zeros_like(middle)
    reaching[0], reaching[-1] = np.minimum(points[0], middle), np.maximum(points[-1], middle)
    moved = []
    for distribution, grid in zip(distributions, grids, strict=True):
        p = masses(distribution, points)
        if len(points) == len(own):
            p = np.where((points == own).all(axis=0), grid.p, p)
        moved.append(capped(grid._replace(points=reaching, p=p), distributions))
    return moved
