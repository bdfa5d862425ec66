"""Many observations as a few hundred weighted points, with the same sums of smooth functions.

The observations are cut into bins that widen away from their median. Within a bin they are
replaced by an interpolatory quadrature rule for their own empirical measure, which sums every
polynomial of degree 15 exactly. A log likelihood then costs the same however many there are.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.numerics.quadrature import NODES, lobatto


def condense(points: Array, counts: Array) -> tuple[Array, Array]:
    """Places and weights that stand for rising `points`, each seen `counts` times."""
    first, middle, last = points[len(points) * np.arange(1, 4) // 4]
    cuts = middle + (last - first) * np.sinh(np.arange(-40, 40.1, 0.5))
    if points[0] > 0:
        # Towards 0, a log density may change on every scale.
        cuts = np.append(cuts, middle * 2.0 ** np.arange(-200, 0))
    starts = np.unique(np.searchsorted(points, cuts))
    nodes, to_coefficients = lobatto()
    found = []
    for x, seen in zip(np.split(points, starts), np.split(counts, starts), strict=True):
        if len(x) > NODES:
            centre, half = (x[-1] + x[0]) / 2, (x[-1] - x[0]) / 2
            moments = seen @ np.polynomial.legendre.legvander((x - centre) / half, NODES - 1)
            x, seen = centre + half * nodes, to_coefficients @ moments
        found.append((x, seen))
    places, weights = map(np.concatenate, zip(*found, strict=True))
    return places, weights
