"""Adaptive Gauss-Lobatto quadrature of one variable, for a whole batch of integrals at once.

On each panel the integrand is interpolated at 16 Lobatto nodes by a Legendre series. Its last two
coefficients estimate the error, and a panel is halved until that is within the tolerance (compare
Gander and Gautschi, 2000, and Gonnet, 2012), or until its case has 1,000 panels, which is not
reported. Weights are kept as logs, so a likelihood cannot underflow. scipy.integrate takes one case
at a time, and does not return its panels.

This rule finds kinks, jumps and narrow peaks, and its panels give a distribution function, so
marginals and expected losses use it. `sinh_trapezoid` can do none of that, but takes far fewer
points for an analytic density. `gauss` is the fixed rule, for panels that the caller has chosen.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value

NODES = 16
# The default relative error of each panel's polynomial.
_TOLERANCE = 1e-8
# A panel is halved at most this often, which is beyond a float's digits.
_DEEPEST = 60
# A case with this many panels has noise in its integrand, which halving would only chase.
_MOST_PANELS = 1_000
# A panel whose log weight cannot come within this of the peak is not worth halving.
NEGLIGIBLE_LOG = 150.0
# A case with exp(-d) of the peak's weight may err by exp(this * d) times the tolerance. Below one,
# its error still counts for less in the total than the peak's does.
_RELAXATION = 0.4
# But no case errs by more than the greater of this, and this multiple of the tolerance.
_ROUGHEST, _ROUGHEST_MULTIPLE = 1e-2, 2000
# The relative rounding error of a log weight, and the narrowest panel beside its distance from 0.
_ROUNDING, _NARROWEST = 1e-15, 1e-14
# The end nodes lie this far inside [-1, 1].
_INSET = 1e-9

# Given x [panel, node] and each panel's case [panel, 1], the log of a weight [panel, node] and
# the values [component, panel, node] that it multiplies. Both may broadcast to those shapes.
Integrand: TypeAlias = Callable[[Array, Array], tuple[Value, Array]]


class Nodes(NamedTuple):
    """A distribution as weighted points: `values` [node] by name, with `weights` that add up to 1.

    The nodes that `coarse` indexes are a cheaper rule on their own, whose results show the error.
    """

    values: Mapping[str, Array]
    weights: Array
    coarse: Array | None = None

    def expect(self, terms: Array) -> Array:
        """The mean of `terms` [..., node]."""
        return terms @ self.weights

    def take(self, at: Array) -> dict[str, Array]:
        return {name: values[at] for name, values in self.values.items()}

    def coarser(self) -> "Nodes":
        if self.coarse is None:
            return self
        weights = self.weights[self.coarse]
        return Nodes(self.take(self.coarse), weights / weights.sum())


@cache
def lobatto() -> tuple[Array, Array]:
    """Lobatto's nodes in [-1, 1], and the matrix from values there to Legendre coefficients.

    A rule with both ends cannot overlook a jump near one. They are moved a hair inwards, so that
    a jump exactly at an end belongs to neither panel.
    """
    from numpy.polynomial import legendre

    inner = legendre.legroots(legendre.legder(np.eye(NODES)[-1])).real
    nodes = np.concatenate([[-1 + _INSET], inner, [1 - _INSET]])
    return nodes, np.linalg.inv(legendre.legvander(nodes, NODES - 1)).T


class Panels(NamedTuple):
    """Intervals on each of which an integrand is close to a polynomial, in no order.

    `sums` [component, panel] are their integrals over exp(`top`) [panel], and `logs`
    [panel, node] the log weights at their nodes. `sizes` and `errors` are scaled as `sums` are.
    """

    low: Array
    high: Array
    case: Array
    top: Array
    sums: Array
    sizes: Array
    errors: Array
    logs: Array

    def scales(self, cases: int) -> tuple[Array, Array]:
        """Each case's greatest log weight, and each panel's factor beside it."""
        top = np.full(cases, -np.inf)
        np.maximum.at(top, self.case, self.top)
        return top, np.exp(self.top - np.where(top > -np.inf, top, 0)[self.case])

    def take(self, chosen: Array) -> "Panels":
        at = np.flatnonzero(chosen)
        return Panels._make([*(own.take(at, -1) for own in self[:-1]), self.logs.take(at, 0)])

    def by_case(self, terms: Array, cases: int) -> Array:
        return np.array([np.bincount(self.case, row, cases) for row in terms])


def subdivide(
    f: Integrand, edges: Array, rtol: float = _TOLERANCE, peak: float = -np.inf
) -> Panels:
    """Halve the panels between `edges` [edge, case] until each component of `f` is resolved.

    `rtol` bounds the error of the interpolating polynomials; where `f` is smooth, that of the
    integral is far less. As weights are logs, a single peak is found however narrow it is.
    Cases that lie far below the log weight `peak` are resolved only roughly.
    """
    cases, roughest = edges.shape[1], max(_ROUGHEST, _ROUGHEST_MULTIPLE * rtol)
    low, high = edges[:-1].ravel(), edges[1:].ravel()
    wide = high > low
    panels = _panels(f, low[wide], high[wide], np.tile(np.arange(cases), len(edges) - 1)[wide])
    finished = []
    for _ in range(_DEEPEST):
        top, scale = panels.scales(cases)
        # Rounding in a large log is noise that no halving removes.
        slack = rtol + _ROUNDING * np.abs(np.where(top > -np.inf, top, 0))
        with np.errstate(invalid="ignore", over="ignore"):
            slack = np.minimum(np.fmax(slack, rtol * np.exp(_RELAXATION * (peak - top))), roughest)
            allowed = slack * panels.by_case(panels.sizes * scale, cases)
            rough = np.asarray((panels.errors * scale > allowed[:, panels.case]).any(axis=0))
            if peak > -np.inf:
                rough[rough] = _ceilings(panels.logs[rough]) > peak - NEGLIGIBLE_LOG
        rough &= panels.high - panels.low > _NARROWEST * np.abs(panels.high)
        rough &= (np.bincount(panels.case, minlength=cases) < _MOST_PANELS)[panels.case]
        if not rough.any():
            break
        # A case without a rough panel is set aside, so that later rounds need not carry it.
        going = np.bincount(panels.case[rough], minlength=cases)[panels.case] > 0
        if not going.all():
            finished.append(panels.take(~going))
        low, high, case = panels.low[rough], panels.high[rough], panels.case[rough]
        middle = (low + high) / 2
        halves = _panels(f, np.append(low, middle), np.append(middle, high), np.append(case, case))
        panels = _joined([panels.take(going & ~rough), halves])
    return _joined([*finished, panels]) if finished else panels


def _joined(parts: list[Panels]) -> Panels:
    *figures, logs = zip(*parts, strict=True)
    return Panels._make([*(np.concatenate(own, axis=-1) for own in figures), np.concatenate(logs)])


def _ceilings(logs: Array) -> Array:
    """The most that a concave function could reach in each panel, given its `logs` at the nodes.

    Its top is in a gap beside the highest node, and there it lies below the chords of the gaps on
    each side, extended. A gap is at most about twice as wide as the next.
    """
    padded = np.full((len(logs), NODES + 4), -np.inf)
    padded[:, 2:-2] = logs
    around = np.take_along_axis(padded, logs.argmax(axis=1)[:, None] + np.arange(5), axis=1)
    rises = np.abs(np.diff(around, axis=1))
    return np.asarray(around[:, 2] + 2 * np.fmin(rises[:, :2], rises[:, 2:]).max(axis=1))


def _panels(f: Integrand, low: Array, high: Array, case: Array) -> Panels:
    nodes, to_coefficients = lobatto()
    width = high - low
    x = low[:, None] + width[:, None] * ((nodes + 1) / 2)
    with np.errstate(all="ignore"):
        logs, values = f(x, case[:, None])
        logs = np.broadcast_to(np.where(np.less(logs, np.inf), logs, -np.inf), x.shape)
        top = logs.max(axis=1)
        weights = np.exp(logs - np.where(top > -np.inf, top, 0)[:, None])
        terms = np.where(weights > 0, weights * values, 0)
        sums, sizes = terms @ to_coefficients[:, 0], np.abs(terms) @ to_coefficients[:, 0]
        errors = np.abs(terms @ to_coefficients[:, -2:]).sum(axis=-1) / 4
        return Panels(low, high, case, top, sums * width, sizes * width, errors * width, logs)


def integrate(
    f: Integrand, edges: Array, rtol: float = _TOLERANCE, peak: float = -np.inf
) -> tuple[Array, Array]:
    """The integrals of `f` as exp(log scale [case]) times [component, case]; see `subdivide`."""
    panels = subdivide(f, edges, rtol, peak)
    top, scale = panels.scales(edges.shape[1])
    with np.errstate(invalid="ignore"):
        return top, panels.by_case(np.where(scale > 0, panels.sums * scale, 0), edges.shape[1])


@cache
def _legendre(order: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def gauss(edges: Array, order: int) -> tuple[Array, Array]:
    """The Gauss-Legendre points and weights on the panels between `edges`."""
    nodes, weights = _legendre(order)
    widths = np.diff(edges)[:, None]
    return (edges[:-1, None] + widths * nodes).ravel(), (widths * weights).ravel()


def condense(points: Array, counts: Array) -> tuple[Array, Array]:
    """Places and weights that stand for rising `points`, each seen `counts` times.

    The points are cut into bins that widen away from their median. Each bin gets the interpolatory
    rule for its own points, which sums every polynomial of degree 15 exactly. So a smooth log
    likelihood takes a few hundred terms, however many observations there are.
    """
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
