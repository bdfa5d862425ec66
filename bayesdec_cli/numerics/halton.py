"""Randomised quasi-Monte Carlo points: Halton's sequence with its digits permuted at random.

Coordinate j of point i is the radical inverse of i in the jth prime, with each digit's place put
through a random permutation (Owen, 2017, "A randomized Halton algorithm in R"). Every point is
then uniform on the cube, so a mean is unbiased, and independent copies give its standard error.
Unlike a lattice, it needs no generator fitted to the count of points or of dimensions.
"""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from bayesdec_cli.core.arrays import Array

# Keeps every point inside the open interval, where quantiles are finite.
_EDGE = 2.0**-53


def primes() -> Iterator[int]:
    return (n for n in count(2) if all(n % k for k in range(2, math.isqrt(n) + 1)))


def coordinate(base: int, size: int, copies: int, rng: np.random.Generator) -> Array:
    """One coordinate of `copies` independent sets of `size` points, one set after another."""
    points, width = np.zeros((copies, 1)), 1.0
    while (held := points.shape[1]) < size:
        width /= base
        digits = rng.random((copies, base)).argsort(axis=1)[:, : -(-size // held)]
        points = (width * digits[:, :, None] + points[:, None, :]).reshape(copies, -1)
    # The digits that all these points share are as good as a uniform place in each cell.
    placed = points[:, :size] + width * rng.random((copies, size))
    return np.asarray(placed.ravel().clip(_EDGE, 1 - _EDGE))
