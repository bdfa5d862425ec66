"""Piecewise polynomial interpolation of smooth functions of one variable, on adaptive panels.

Each panel holds the polynomial through its Gauss-Legendre points. The last Legendre coefficient
estimates its error, which falls geometrically with the order where the function is analytic
(Trefethen, 2013, chapter 8). Panels are halved until that is small.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.numerics.quadrature import gauss

# Noise cannot be resolved, so halving ends after so many rounds, or at so many panels.
_ROUNDS, _MOST_PANELS = 8, 120


@cache
def _transforms(order: int) -> tuple[Array, Array, Array]:
    """The points in (0, 1); from values there to powers, and to the last Legendre coefficient."""
    nodes = gauss(np.array([0.0, 1.0]), order)[0]
    legendre = np.linalg.inv(np.polynomial.legendre.legvander(2 * nodes - 1, order - 1))
    return nodes, np.linalg.inv(np.vander(2 * nodes - 1)), legendre[-1]


class Piecewise(NamedTuple):
    """Several functions on the panels between `edges`, and constant beyond them.

    `powers` are the coefficients [power, function, panel], the highest first.
    """

    edges: Array
    powers: Array

    @classmethod
    def through(cls, edges: Array, values: Array) -> "Piecewise":
        """From `values` [function, point] at the points of `gauss(edges, order)`."""
        values = values.reshape(len(values), len(edges) - 1, -1)
        return cls(edges, np.einsum("kj,fpj->kfp", _transforms(values.shape[-1])[1], values))

    def __call__(self, x: Array, which: Array | None = None) -> Array:
        """Every function, as [function, ...]; or at each `x` the one that `which` says."""
        edges = self.edges
        x = np.minimum(np.maximum(x, edges[0]), edges[-1])
        at = np.searchsorted(edges[1:-1], x)
        t = (x - edges[at]) * (2 / np.diff(edges))[at] - 1
        table = self.powers
        if which is not None:
            table, at = table.reshape(len(table), -1), at + which * (len(edges) - 1)
        total = table[0].take(at, axis=-1)
        for coefficients in table[1:]:
            total *= t
            total += coefficients.take(at, axis=-1)
        return np.asarray(total)


def interpolate(
    f: Callable[[Array], Array], edges: Array, order: int, allowed: Callable[[Array], Array]
) -> Piecewise:
    """`f` gives [function, point]. `allowed` gives the error that will do, [function, panel], from
    the values [function, panel, point].
    """
    nodes, _, last = _transforms(order)

    def values_on(low: Array, high: Array) -> Array:
        points = low[:, None] + (high - low)[:, None] * nodes
        return f(points.ravel()).reshape(-1, len(low), order)

    low, high = edges[:-1], edges[1:]
    values = values_on(low, high)
    for _ in range(_ROUNDS):
        rough = (np.abs(values @ last) > allowed(values)).any(axis=0)
        if not 0 < rough.sum() <= _MOST_PANELS - len(low):
            break
        middle = (low[rough] + high[rough]) / 2
        halves = np.append(low[rough], middle), np.append(middle, high[rough])
        values = np.concatenate([values[:, ~rough], values_on(*halves)], axis=1)
        low, high = np.append(low[~rough], halves[0]), np.append(high[~rough], halves[1])
    rising = np.argsort(low)
    return Piecewise.through(np.append(low[rising], edges[-1]), values[:, rising])
