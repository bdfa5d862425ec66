"""Many small packing linear programs that share their columns, by the revised simplex method.

    maximise x . gains   subject to   x @ points <= target,   x >= 0,   where points >= 0.

All the programs pivot together. Each is scaled so that its target is all ones and the greatest
entry of each column is one, which keeps the digits of a target with entries of 1e-30. The answer is
shrunk until it fits, so it is feasible whatever rounding or an early stop has done.
"""

from contextlib import suppress

import numpy as np

from bayesdec_cli.core.arrays import Array

# In scaled terms: the least pivot, and how far a basis may be from feasible and still be a start.
_PIVOT, _INFEASIBLE = 1e-6, 1e-5
# A pivot must promise this share of the greatest gain.
_WORTHWHILE = 1e-7
# Stands for 0 in a target, to divide by.
_TINY = 1e-150
# What the calls of numpy in one pivot cost, in numbers handled.
_OVERHEAD = 60_000


def pack(targets: Array, points: Array, gains: Array, basis: Array) -> tuple[Array, Array, float]:
    """From each target's `basis` [target, row] to a better one, with its x and the work done.

    The first points must be the rows of the identity, with no gain: they are the slack variables.
    """
    count, size = targets.shape
    rows, own = 1 / np.maximum(targets, _TINY), np.arange(count)[:, None]
    # The most of each point that fits alone.
    fits = np.full((count, len(points)), _TINY)
    for row, entries in zip(rows.T, points.T, strict=True):
        np.maximum(fits, row[:, None] * entries, out=fits)
    fits = 1 / fits
    inverse: Array = np.tile(np.eye(size), (count, 1, 1))
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(points[basis] * rows[:, None] * fits[own, basis][..., None])
    x = inverse.sum(axis=1)
    cold = ~(x.min(axis=1) > -_INFEASIBLE) | (inverse == np.eye(size)).all(axis=(1, 2))
    basis = np.where(cold[:, None], np.arange(size), basis)
    inverse[cold], x = np.eye(size), np.where(cold[:, None], 1.0, np.maximum(x, 0))
    active, offered, least = own[:, 0], fits, _WORTHWHILE * gains.max()
    work = float(count * size * (len(points) + size**2 / 4))
    for _ in range(2 * size):
        worths = gains[basis[active]] * fits[active[:, None], basis[active]]
        prices = (inverse @ worths[..., None])[..., 0] * rows[active]
        promised = (gains - prices @ points.T) * offered
        entering = promised.argmax(axis=1)
        work += 2 * (promised.size + inverse.size) + _OVERHEAD
        column = points[entering] * rows[active] * fits[active, entering][:, None]
        direction = (column[:, None] @ inverse)[:, 0]
        going = (promised.max(axis=1) > least) & (direction.max(axis=1) > _PIVOT)
        if not going.all():
            active, inverse, offered, entering, direction = (
                one[going] for one in (active, inverse, offered, entering, direction)
            )
        if not len(active):
            break
        each, now = np.arange(len(active)), x[active]
        ratios = np.where(direction > _PIVOT, (now + _PIVOT**2) / direction.clip(_PIVOT), np.inf)
        leaving = ratios.argmin(axis=1)
        pivot = direction[each, leaving]
        share = now[each, leaving] / pivot
        now = np.maximum(now - share[:, None] * direction, 0)
        now[each, leaving], basis[active, leaving] = share, entering
        x[active] = now
        direction[each, leaving] -= 1
        inverse -= (inverse[each, :, leaving] / pivot[:, None])[:, :, None] * direction[:, None]
    x = np.where((basis < size) | (fits[own, basis] < 1e3 * _TINY**0.5), 0.0, x * fits[own, basis])
    used = (x[:, None] @ points[basis])[:, 0] * rows
    return basis, x / np.maximum(used.max(axis=1, keepdims=True), 1.0), work
