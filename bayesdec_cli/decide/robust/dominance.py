"""Proving that an option is best nowhere, by branch and bound on parts of the region.

Let every policy's loss be multilinear (see `multilinear`). If one policy beats an option, with its
best later choices, at every corner of a cell, it does so throughout the cell. So try the policy
that is best at the cell's centre, and halve each cell that it does not settle (Horst and Tuy,
Global Optimization, chapter IV). A cell is a box of ranges times a simplex of priors.
"""

from collections.abc import Callable

import numpy as np

from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.robust.region import Region
from bayesdec_cli.model.arrays import Array

# Each level of halving costs three fold-backs, however few its cells.
_MOST_LEVELS = 16


def rule_out(
    evaluator: Evaluator,
    region: Region,
    options: Array,
    margin: float,
    budget: int,
    visit: Callable[[Array], object],
) -> set[int]:
    """Those of `options` that are beaten everywhere by more than `margin`.

    A point that shows another to be best is passed to `visit`. `budget` counts cases.
    """
    unit = region.corners(region.corner_count, np.random.default_rng(0))
    # Each cell's corners, as [cell, coordinate, corner], and the options not yet beaten in it.
    cells, unbeaten = unit[None], np.ones((1, len(options)), dtype=bool)
    refuted = np.zeros(len(options), dtype=bool)
    for level in range(_MOST_LEVELS):
        if not len(cells) or (budget := budget - 2 * len(cells) * unit.shape[1]) < 0:
            break
        points = np.concatenate([*cells, cells.mean(axis=2).T], axis=1)
        count = points.shape[1] - len(cells)
        best, policies = evaluator.optimise(region.values(points))
        rivals = policies[:, count:].repeat(unit.shape[1], axis=1)
        followed = evaluator.follow(region.values(points[:, :count]), rivals)
        beaten = best.losses[options, :count] - followed.loss > margin
        unbeaten &= ~beaten.reshape(len(options), len(cells), -1).all(axis=2).T
        lags = best.losses[options] - best.loss
        if (tied := (lags.min(axis=1) <= margin) & ~refuted).any():
            visit(points[:, lags[tied].argmin(axis=1)])
            refuted |= tied
        unbeaten &= ~refuted
        live = unbeaten.any(axis=1)
        cells, unbeaten = _halved(region, unit, cells[live], level), np.tile(unbeaten[live], (2, 1))
    return set(options[~refuted & ~unbeaten.any(axis=0)].tolist())


def _halved(region: Region, unit: Array, cells: Array, level: int) -> Array:
    """Every cell's first half, then its second: across each range in turn, then the simplex."""
    turns = region.sides + max(region.vertices - 1, 0)
    if (side := level % max(turns, 1)) < region.sides:
        middle = cells[:, side].mean(axis=1, keepdims=True)
        first, second = cells.copy(), cells.copy()
        first[:, side], second[:, side] = (f(cells[:, side], middle) for f in (np.fmin, np.fmax))
        return np.concatenate([first, second])
    # The simplex is cut at the middle of its longest edge.
    vertex = unit[region.sides :].argmax(axis=0)
    priors = cells[:, region.sides :, unit[region.sides :].argmax(axis=1)]
    products = priors.swapaxes(1, 2) @ priors
    squares = np.einsum("cvv->cv", products)
    lengths = squares[:, :, None] + squares[:, None] - 2 * products
    ends = np.divmod(
        lengths.reshape(len(cells), region.vertices**2).argmax(axis=1), region.vertices
    )
    middle = np.mean([priors[np.arange(len(cells)), :, end] for end in ends], axis=0)
    halves = [cells.copy(), cells.copy()]
    for half, end in zip(halves, ends, strict=True):
        moved = (vertex == end[:, None])[:, None]
        half[:, region.sides :] = np.where(moved, middle[..., None], half[:, region.sides :])
    return np.concatenate(halves)
