"""Expectations over a few unknowns by iterated (nested) one-dimensional quadrature.

    E[f] = integral over x1 of ( integral over x2 of ( ... f(x) p(x) ... ) )

Each continuous axis is integrated by the adaptive rule of `quadrature`, with all the outer points
as one batch, and each discrete axis is a sum. The caller's `switches` change sign where f has a
kink or a jump, and panels are split there. The work grows about 150-fold with each axis, which
limits it to three.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp
from bayesdec_cli.numerics.quadrature import (
    NEGLIGIBLE_LOG,
    Integrand,
    integrate,
    lobatto,
    subdivide,
)
from bayesdec_cli.numerics.roots import find_root

# The unknowns' values at some coordinates, and the log density there.
At: TypeAlias = tuple[Values, Value]
# Given the unknowns' values and the case of the batch that each belongs to.
Function: TypeAlias = Callable[[Values, Array], Value]
Functions: TypeAlias = Callable[[Values, Array], Sequence[Value]]

# By the number of continuous axes. Integrals of smooth functions are far better than this.
TOLERANCES = (1e-9, 1e-9, 1e-6, 1e-4)
# Points that are evaluated at once, and about how many one continuous axis takes.
_BLOCK, _AXIS_POINTS = 200_000, 150.0
# An integrand that is the first times its mean at an outermost point, and still has the second
# share of that mean there, has not died away. The third is the floor for a mean of 0.
_HUGE, _TAIL_SHARE, _NOTHING = 1e9, 1e-4, 1e-20
# A kink is sought from this share of a panel inside its edges, and found to the second tolerance.
_INSET, _KINK_TOLERANCE = 1e-9, 1e-14


class Axis(NamedTuple):
    """A coordinate: the edges of its first panels, or every value of a `discrete` one.

    The values of one that is `endless` go on beyond the last, but are very unlikely there.
    """

    points: Array
    discrete: bool = False
    endless: bool = False


class Joint(NamedTuple):
    """A distribution, or a piece of one, in whatever coordinates make it smooth.

    `at(coordinates, case)` gives the unknowns' values and the log density in those coordinates.
    `peak` is a typical log density of the bulk, where work on the far tails should be spared.
    """

    axes: Sequence[Axis]
    at: Callable[[Sequence[Array], Array], At]
    peak: float = -np.inf

    def weighted(self, log_weight: float) -> "Joint":
        return Joint(self.axes, partial(self._weighted_at, log_weight), self.peak + log_weight)

    def _weighted_at(self, log_weight: float, coordinates: Sequence[Array], case: Array) -> At:
        values, logs = self.at(coordinates, case)
        return values, logs + log_weight

    def times(self, other: "Joint") -> "Joint":
        """The joint distribution of two that are independent."""
        return Joint([*self.axes, *other.axes], partial(self._product_at, other))

    def _product_at(self, other: "Joint", coordinates: Sequence[Array], case: Array) -> At:
        first, logs = self.at(coordinates[: len(self.axes)], case)
        second, more = other.at(coordinates[len(self.axes) :], case)
        return {**first, **second}, logs + more

    @property
    def tolerance(self) -> float:
        return TOLERANCES[min(3, sum(not axis.discrete for axis in self.axes))]

    @property
    def cost(self) -> float:
        """About how many points an integral takes."""
        return float(np.prod([len(a.points) if a.discrete else _AXIS_POINTS for a in self.axes]))


def finite_joint(values: Values, weights: Array, endless: bool = False) -> Joint:
    """The distribution that gives each row of `values` its weight."""
    columns = {name: np.broadcast_to(column, weights.shape) for name, column in values.items()}
    with np.errstate(divide="ignore"):
        logs = np.log(weights)
    return Joint([Axis(np.arange(len(weights)), True, endless)], partial(_rows, columns, logs))


def _rows(columns: dict[str, Array], logs: Array, coordinates: Sequence[Array], case: Array) -> At:
    [rows] = coordinates
    return {name: column[rows] for name, column in columns.items()}, logs[rows]


def expectation(
    pieces: Sequence[Joint], f: Functions, switches: Sequence[Function] = (), cases: int = 1
) -> Array:
    """E[f] as [component, case]; NaN where it does not exist.

    `switches` change sign where `f` has a kink or a jump, and are searched for those places.
    """
    total: Value = 0.0
    for piece in pieces:
        top, sums = inner_integrals(piece, f, switches, [], np.arange(cases))
        with np.errstate(all="ignore"):
            sums = np.where(top > -np.inf, np.exp(top) * sums, 0)
            total = total + np.where(_diverges(piece, f, sums), np.nan, sums)
    return np.asarray(total)


def log_expectation(pieces: Sequence[Joint], log_f: Function, cases: int) -> Array:
    """log E[exp(`log_f`)] as [case], where that is too small or too peaked for `expectation`."""

    def tilted(piece: Joint, coordinates: Sequence[Array], case: Array) -> At:
        values, logs = piece.at(coordinates, case)
        return values, logs + log_f(values, case)

    found = []
    for piece in pieces:
        top, sums = inner_integrals(
            Joint(piece.axes, partial(tilted, piece)), unit_function, (), [], np.arange(cases)
        )
        with np.errstate(divide="ignore"):
            found.append(top + np.log(sums[0]))
    return logsumexp(np.array(found))


def inner_integrals(
    piece: Joint, f: Functions, switches: Sequence[Function], outer: list[Array], case: Array
) -> tuple[Array, Array]:
    """Integrate out the axes after those at `outer` [point]: log scale, and [component, point]."""
    axis = piece.axes[len(outer)]
    most = max(1, _BLOCK // (len(axis.points) if axis.discrete else 100))
    if len(case) > most:
        blocks = [slice(start, start + most) for start in range(0, len(case), most)]
        found = [
            inner_integrals(piece, f, switches, [c[b] for c in outer], case[b]) for b in blocks
        ]
        return np.hstack([top for top, _ in found]), np.hstack([sums for _, sums in found])

    integrand = _integrand(piece, f, switches, outer, case)
    with np.errstate(all="ignore"):
        if axis.discrete:
            logs, values = integrand(axis.points[None], np.arange(len(case))[:, None])
            logs = np.broadcast_to(logs, values.shape[1:])
            top = logs.max(axis=1)
            weights = np.exp(logs - top[:, None])
            return top, np.where(weights > 0, weights * values, 0).sum(axis=-1)
        edges = _edges(piece, switches, outer, case)
    return integrate(integrand, edges, piece.tolerance, piece.peak)


def _integrand(
    piece: Joint, f: Functions, switches: Sequence[Function], outer: list[Array], case: Array
) -> Integrand:
    def integrand(x: Array, point: Array) -> tuple[Value, Array]:
        coordinates = [*(coordinate[point] for coordinate in outer), x]
        shape = np.broadcast_shapes(x.shape, point.shape)
        if len(coordinates) == len(piece.axes):
            values, logs = piece.at(coordinates, case[point])
            return logs, np.array([np.broadcast_to(v, shape) for v in f(values, case[point])])
        *flat, cases = (np.broadcast_to(c, shape).ravel() for c in [*coordinates, case[point]])
        top, sums = inner_integrals(piece, f, switches, flat, cases)
        return top.reshape(shape), sums.reshape(-1, *shape)

    return integrand


def unit_function(values: Values, case: Array) -> list[Value]:
    return [1.0]


def nodes_of(piece: Joint, outer: Sequence[Array] = ()) -> tuple[list[Array], Array, Array]:
    """The coordinates at which the continuous axes after those at `outer` [row] are integrated.

    With each point come its probability given its row, and that row.
    """
    nodes, to_coefficients = lobatto()
    outer, rows = list(outer), np.arange(len(outer[0]) if outer else 1)
    weights = np.ones(len(rows))
    for axis in piece.axes[len(outer) :]:
        case = np.zeros(len(weights), dtype=int)
        edges = np.repeat(axis.points[:, None], len(case), axis=1)
        f = _integrand(piece, unit_function, (), outer, case)
        panels = subdivide(f, edges, piece.tolerance, piece.peak)
        widths = (panels.high - panels.low)[:, None]
        x = panels.low[:, None] + widths * (nodes + 1) / 2
        logs = panels.logs - panels.top.max()
        kept = logs > -NEGLIGIBLE_LOG
        earlier = np.repeat(panels.case, kept.sum(axis=1))
        weights = weights[earlier] * (widths * to_coefficients[:, 0])[kept]
        rows, outer = rows[earlier], [*(c[earlier] for c in outer), x[kept]]
    weights = weights * np.exp(logs[kept])
    return outer, weights / np.bincount(rows, weights)[rows], rows


def _middle(axis: Axis) -> Array:
    return axis.points[len(axis.points) // 2, None, None]


def _edges(piece: Joint, switches: Sequence[Function], outer: list[Array], case: Array) -> Array:
    """The next axis's edges [edge, point], with those where a switch changes sign."""
    points = piece.axes[len(outer)].points
    edges = np.repeat(points[:, None], len(case), axis=1)
    inner = [_middle(axis)[0] for axis in piece.axes[len(outer) + 1 :]]
    for switch in switches:

        def level(x: Array, point: Array, switch: Function = switch) -> Array:
            values, _ = piece.at([*(c[point] for c in outer), x, *inner], case[point])
            return np.broadcast_to(switch(values, case[point]), x.shape)

        # A switch may turn twice within a panel, or have a pole at its edge.
        shares = np.linspace(_INSET, 1 - _INSET, 9 if len(piece.axes) == 1 else 2)[:, None]
        grid = edges[:-1, None] + np.diff(edges, axis=0)[:, None] * shares
        grid = grid.reshape(-1, len(case))
        signs = np.sign(level(grid, np.arange(len(case))))
        at, point = np.nonzero((np.diff(signs, axis=0) != 0) & ~np.isnan(signs[1:] + signs[:-1]))
        if len(at):
            roots = np.full(grid.shape, points[-1])
            ends = grid[at, point], grid[at + 1, point]
            roots[at, point] = find_root(partial(level, point=point), *ends, rtol=_KINK_TOLERANCE)
            roots = np.sort(roots, axis=0)[: np.bincount(point).max()]
            edges = np.sort(np.vstack([edges, roots]), axis=0)
    return edges


def _diverges(piece: Joint, f: Functions, totals: Array) -> Array:
    """Whether `f` grows as fast as the density falls, at the far end of one axis or of several."""
    if all(axis.discrete and not axis.endless for axis in piece.axes):
        return np.zeros(totals.shape, dtype=bool)
    # Beside the middle, where a product with a centred unknown is not 0, nor its log infinite.
    marks = [
        x[[at, -1][: 1 + endless]] if discrete else [x[0], 0.3 * x[at - 1] + 0.7 * x[at], x[-1]]
        for x, discrete, endless in piece.axes
        for at in [len(x) // 2]
    ]
    coordinates = [np.array(column)[:, None] for column in zip(*product(*marks), strict=True)]
    case = np.arange(totals.shape[1])[None]
    values, logs = piece.at(coordinates, case)
    far = np.abs([np.broadcast_to(v, (len(coordinates[0]), case.size)) for v in f(values, case)])
    sizes = np.abs(totals[:, None])
    heavy = far * np.exp(logs) > _TAIL_SHARE * sizes + _NOTHING
    return np.any(heavy & (far > _HUGE * np.maximum(sizes, 1)), axis=1)
