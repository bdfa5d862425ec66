"""A distribution known only by its log density, up to a constant: a posterior of one unknown.

The range is mapped to the whole line (`transforms`), on which the log of a power tail is linear:

1. `find_peaks` scans the line, on a grid that is halved wherever the density turns too often for
   it, and narrows down each local maximum, however thin.
2. Panels that double in width away from each peak are integrated by adaptive `quadrature`, to a
   relative error of `rtol`. Their Legendre series give the distribution function and its inverse.
3. The slope of each tail is measured far out. It tells whether the density has a finite integral
   and which moments exist, and extrapolates the tail where the function cannot be evaluated.

No scan is a proof: a peak can be missed if it is narrower than the grid and leaves no trace on it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, between, distinct
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.distributions.base import Distribution, Generator, Size
from bayesdec_cli.numerics.nested_quadrature import At, Axis, Joint, expectation
from bayesdec_cli.numerics.quadrature import NODES, lobatto, subdivide
from bayesdec_cli.numerics.roots import find_peak, find_root
from bayesdec_cli.numerics.transforms import FARTHEST, Unconstrain

# A density this far below its peak, in logs, holds nothing.
_DROP = 50.0
# Beyond e^30 times the bulk, differences of log-gamma functions lose every digit.
_REACH = 30.0
# So many peaks are returned, out of so many local maxima that are narrowed down.
_MOST_PEAKS, _MOST_MAXIMA = 40, 200
# A peak or a stretch this far below the top, in logs, may be left out of a crowd of them.
_SLIGHT = 25.0
# Turns that are fewer points apart than the first show a grid too coarse, for the second around.
_CROWDED, _AROUND = 4, 8
# Turns smaller than the first are rounding. Others may hide a peak higher by the second times them.
_ROUNDING, _HIDDEN = 0.01, 30
# A tail whose index is below the first is level. A costly function is known less finely out there.
_LEVEL, _COSTLY_LEVEL = 1e-5, 1e-2
# Further below its peak than this, in logs, a costly function is not known at all.
_COSTLY_DEPTH = 140.0
# A panel's log density is one polynomial if its last Legendre coefficients are below this.
_SMOOTH = 1e-3
# Panels resolve a reweighted density if it errs by less than this many times the tolerance.
_REWEIGHTED_SLACK = 200
# Panels with less probability than this are left out of the grid.
_UNSEEN = 1e-11
# The scan's grid is no finer than this, below which the turns are those of floats.
_FINEST_STEP = 1e-10
# The default relative error of the integral, and that of a quantile's place within its panel.
_RTOL, _QUANTILE_RTOL = 1e-10, 1e-13
# Interpolation keeps this far from a node, so that a log density of -inf is never times 0.
_OFF_NODE = 1e-9


class Impossible(ProblemError):
    """The density is 0 everywhere."""

    def __init__(
        self,
        message: str = "no value that the prior allows could have produced the data",
        place: Place | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message, place, hint)


class Improper(ProblemError):
    """The density has no finite integral: it does not fall off towards `end`."""

    def __init__(self, end: float) -> None:
        self.end = f"{end:g}".replace("inf", "infinity")
        super().__init__(f"the posterior is improper: it does not fall off towards {self.end}")


class Scan(NamedTuple):
    """The place and the width of each of the `peaks` that matter, the highest first.

    It is `complete` if the grid resolved the density and no peak that matters was left out, and
    `single` if there is no other local maximum, however low.
    """

    peaks: list[tuple[float, float]]
    complete: bool
    single: bool


def find_peaks(
    log_density: Callable[[Array], Array],
    line: Unconstrain,
    hints: Iterable[float] = (),
    points: int = 601,
    most: int = 0,
) -> Scan:
    """The first grid has so many `points` besides the `hints`, and is refined up to the `most`."""
    f = partial(line.log_density, log_density)
    first, last = line.limits()
    marks = between(line.position(np.fromiter(hints, float)), 4)
    for reach in (_REACH, FARTHEST):
        t = distinct(np.clip(np.append(np.linspace(-reach, reach, points), marks), first, last))
        logs = f(t)
        if logs.max() > max(logs[0], logs[-1]) + 1:
            break
    if logs.max() == -np.inf:
        raise Impossible
    t, logs, resolved = _refined(f, t, logs, most)
    padded = np.pad(logs, 1, constant_values=-np.inf)
    at = np.flatnonzero((logs > padded[:-2]) & (logs >= padded[2:]))
    single = len(at) == 1
    # A thin peak may look low on the grid, but then it is steep.
    ceilings = 3 * logs[at] - 2 * np.minimum(padded[at], padded[at + 2])
    at = at[distinct(np.argsort([-logs[at], -ceilings])[:, : _MOST_MAXIMA // 2])]
    found = find_peak(f, t[np.maximum(at - 1, 0)], t[np.minimum(at + 1, len(t) - 1)], 16, 0.1)
    tops = f(found)
    # A support narrower than the search's steps may be lost again.
    found, tops = np.where(tops >= logs[at], found, t[at]), np.maximum(tops, logs[at])
    order = np.argsort(-tops)[: np.count_nonzero(tops >= tops.max() - _DROP)]
    complete = resolved and np.count_nonzero(tops > tops.max() - _SLIGHT) <= _MOST_PEAKS
    found, tops = found[order[:_MOST_PEAKS]], tops[order[:_MOST_PEAKS]]
    steps = 2.0 ** np.arange(-60, 3)[:, None]
    sides = f(np.clip([found - steps, found + steps], first, last))
    within = np.logical_and.accumulate(sides > tops - 1, axis=1).sum(axis=1).max(axis=0)
    places = line.value(found)
    widths = steps[np.maximum(within - 1, 0), 0] * np.exp(line.log_jacobian(places))
    return Scan(list(zip(places.tolist(), widths.tolist(), strict=True)), bool(complete), single)


def _refined(
    f: Callable[[Array], Array], t: Array, logs: Array, most: int
) -> tuple[Array, Array, bool]:
    """A finer grid with the log density on it, and whether that shows every turn that matters."""
    while True:
        rises = np.diff(logs)
        sizes = np.minimum(np.abs(rises[1:]), np.abs(rises[:-1]))
        turns = np.flatnonzero(
            (rises[1:] * rises[:-1] < 0) & (sizes > _ROUNDING) & (sizes < np.inf)
        )
        turns = turns[1:][np.diff(turns) < _CROWDED]
        turns = turns[logs[turns + 1] + _HIDDEN * sizes[turns] > logs.max() - _SLIGHT]
        coarse = np.zeros(len(rises), dtype=bool)
        coarse[np.clip(turns[:, None] + np.arange(-_AROUND, _AROUND), 0, len(rises) - 1)] = True
        at = np.flatnonzero(coarse & (np.diff(t) > _FINEST_STEP))
        if not len(at) or len(t) + len(at) > most:
            return t, logs, not len(at)
        middles = (t[at] + t[at + 1]) / 2
        t, logs = np.insert(t, at + 1, middles), np.insert(logs, at + 1, f(middles))


class Tabulated(Distribution):
    """The distribution whose density is in proportion to exp(`log_density`).

    Parameters
    ----------
    hints
        Values that the scan for peaks should look at.
    peaks
        The place and width of each, which spare a costly function the scan. Such a function is
        interpolated once it has been integrated.
    most_scan_points
        The points to which the scan's grid may be refined.

    Attributes
    ----------
    log_total
        The log of the function's integral.
    moments
        How many of the first two exist.
    """

    closed_form = False

    def __init__(
        self,
        log_density: Callable[[Array], Array],
        low: float = -np.inf,
        high: float = np.inf,
        hints: Iterable[float] = (),
        peaks: Sequence[tuple[float, float]] = (),
        rtol: float = _RTOL,
        most_scan_points: int = 0,
    ) -> None:
        self._function: Callable[[Array], Array] | None = log_density
        self.low, self.high, self._rtol = low, high, rtol
        with np.errstate(all="ignore"):
            self.scan = (
                Scan([*peaks], complete=True, single=len(peaks) == 1)
                if peaks
                else find_peaks(log_density, Unconstrain(low, high), hints, most=most_scan_points)
            )
            places, widths = np.array(self.scan.peaks).T
            self.line = line = Unconstrain(low, high, places[0], widths[0])
            places, widths = line.position(places), widths / np.exp(line.log_jacobian(places))
            self._measure_tails(log_density, places, widths[0], costly=bool(peaks))
            edges = self._first_edges(places, widths)[:, None]
            panels = subdivide(lambda t, _: (self._log(t), np.ones((1, 1, 1))), edges, rtol)
        top, scale = panels.scales(1)
        masses = panels.sums[0] * scale
        if not masses.sum() > 0:
            raise Impossible
        order = np.argsort(panels.low)
        self.log_total = float(top[0] + np.log(masses.sum()))
        self.edges = np.append(panels.low[order], panels.high.max())
        self._table = _LegendrePanels(self.edges, panels.logs[order] - self.log_total)
        if peaks:
            self._function = None

    def __getstate__(self) -> dict[str, Any]:
        # The function may be a closure, which cannot be pickled; the table stands in for it.
        return {**vars(self), "_function": None}

    def __copy__(self) -> Self:
        found = object.__new__(type(self))
        vars(found).update(vars(self))
        return found

    def _measure_tails(
        self, function: Callable[[Array], Array], peaks: Array, width: float, costly: bool
    ) -> None:
        """Find the positions `_ends` up to which the function is used, and the tail indices."""
        line, bounds, outwards = self.line, np.array(self.support), np.array([-1, 1])
        outermost = np.array([peaks.min(), peaks.max()])
        ends = np.clip(outermost + outwards * (_REACH + 12 * width + 2 * width**2), *line.limits())
        # A function may round to nothing far out, after its tail has long been straight.
        nearer = outermost + outwards * [[18], [20], [22]]
        logs = line.log_density(function, np.vstack([nearer, ends]))
        straight = np.abs(logs[0] - 2 * logs[1] + logs[2]) < 0.02
        self._ends = np.where(straight & np.isinf(bounds) & np.isinf(logs[3]), nearer[2], ends)
        t = np.array([self._ends, self._ends - 2 * outwards])
        logs, t = line.log_density(function, t), line.rounded(t)
        level, depth = (_COSTLY_LEVEL, _COSTLY_DEPTH) if costly else (_LEVEL, np.inf)
        floor = line.log_density(function, peaks[:1]) - depth
        self._indices = np.where(logs[0] > floor, (logs[1] - logs[0]) / np.abs(t[1] - t[0]), np.inf)
        if (self._indices < level).any():
            raise Improper(bounds[np.argmax(self._indices < level)])
        self.moments = int(
            np.clip(self._indices[np.isinf(bounds)] - 3 * level, 0, 2).min(initial=2)
        )

    def _first_edges(self, peaks: Array, widths: Array) -> Array:
        """Steps that double away from each peak, as far as a second moment has any weight."""
        unbounded = np.isinf(np.array(self.support))
        rates = self._indices - self.moments * unbounded
        first, last = self._ends + np.array([-1, 1]) * _DROP / rates
        steps = 2.0 ** np.arange(1, 64)[:, None] * widths
        edges = np.concatenate([peaks - steps, [peaks], peaks + steps], axis=None)
        edges = distinct(np.clip(edges, first, last))
        logs = self._log(edges)
        away = (unbounded[:, None] * [peaks.min() - edges, edges - peaks.max()]).max(axis=0)
        kept = np.flatnonzero(logs + 2 * np.clip(away, 0, FARTHEST) >= logs.max() - _DROP)
        return edges[max(kept[0] - 1, 0) : kept[-1] + 2]

    def _log(self, t: Array) -> Array:
        """The log density of the position, not normalised."""
        if self._function is None:
            return self._table.log_density(t) + self.log_total
        within = np.clip(t, *self._ends)
        rises = np.where(t < self._ends.mean(), self._indices[0], -self._indices[1])
        # Near a bound this also mends the rounding of the value.
        beyond = rises * (t - self.line.rounded(within))
        carried = np.where((t != within) | (np.abs(rises) < _DROP), beyond, 0)
        return self.line.log_density(self._function, within) + carried

    def logpdf(self, x: Value) -> Array:
        with np.errstate(all="ignore"):
            if self._function is None:
                t = np.clip(self.line.position(x), *self._ends)
                logs = self._table.log_density(t) - self.line.log_jacobian(self.line.value(t))
            else:
                logs = self._function(np.ravel(x)).reshape(np.shape(x)) - self.log_total
        return np.where((x < self.low) | (x > self.high), -np.inf, logs)

    def tail(self, x: Value, upper: bool) -> Array:
        return self._table.tail(self.line.position(x), upper)

    def _quantile(self, p: Array, upper: bool) -> Any:
        return self.line.value(self._table.quantile(1 - p if upper else p))

    def _moments(self) -> tuple[Any, Any]:
        if not self.moments:
            return np.nan, np.nan
        centre, powers = self.line.centre, range(1, self.moments + 1)
        found = expectation(self.pieces("x"), lambda v, _: [(v["x"] - centre) ** k for k in powers])
        first, second = np.append(found, np.nan)[:2]
        return centre + first, np.sqrt(second - first**2)

    def _draw(self, rng: Generator, size: Size) -> Any:
        # Inverting a fine table is many times quicker than a search for each draw.
        t = between(self.edges, 256)
        below = np.maximum.accumulate(self.cdf(self.line.value(t)))
        return self.line.value(np.interp(rng.random(size), below, t))

    def grid(self) -> Array:
        likely = np.flatnonzero(self._table.masses > _UNSEEN)
        t = between(self.edges[likely[0] : likely[-1] + 2], NODES)
        return distinct(self.line.value(np.clip(t, *self._ends)))

    def pieces(self, name: str) -> Sequence[Joint]:
        return [Joint([Axis(self.edges)], partial(self._at_coordinates, name))]

    def _at_coordinates(self, name: str, coordinates: Sequence[Array], case: Array) -> At:
        [t] = coordinates
        x = self.line.value(np.clip(t, *self.line.limits()))
        return {name: x}, self._log(t) - self.log_total

    @cached_property
    def _points(self) -> Array:
        t = self.edges[:-1, None] + np.diff(self.edges)[:, None] * (lobatto()[0] + 1) / 2
        return self.line.value(np.clip(t, *self.line.limits())).ravel()

    @property
    def nodes(self) -> tuple[Array, Array]:
        """The values at which it was integrated, in rising order, and the probability of each."""
        return self._points, self._table.weights.ravel()

    @property
    def far(self) -> Array:
        """[end, 2]: the values, inner first, between which the fall of each tail was measured."""
        return self.line.value(self._ends[:, None] + np.array([[2, 0], [-2, 0]]))

    def reweighted(self, rows: Array, logs: Array) -> "Tabulated | None":
        """Times a function whose `logs` are known at those `rows` of the nodes that matter.

        None if the same panels do not resolve the product.
        """
        x, weights = self.nodes
        logs = np.interp(np.arange(len(x)), rows, logs)
        rise = float(np.log(weights @ np.exp(logs)))
        table = _LegendrePanels(self.edges, self._table.logs + logs.reshape(-1, NODES) - rise)
        if not table.error < _REWEIGHTED_SLACK * self._rtol:
            return None
        weights = table.weights.ravel()
        mean = weights @ x if self.moments else np.nan
        sd = np.sqrt(weights @ (x - mean) ** 2) if self.moments > 1 else np.nan
        found = self.known(moments=(mean, sd))
        found._table, found._function, found._tails = table, None, None
        found.log_total += rise
        return found


class _LegendrePanels:
    """A density on panels between `edges`, by its `logs` [panel, node] at Lobatto's nodes."""

    def __init__(self, edges: Array, logs: Array) -> None:
        self.edges, self.logs = edges, logs
        self._widths = np.diff(edges)
        weights = np.exp(logs) * self._widths[:, None] * lobatto()[1][:, 0]
        self.weights = weights / weights.sum()
        self.masses = self.weights.sum(axis=1)

    @property
    def error(self) -> float:
        return float(np.abs(np.exp(self.logs) @ lobatto()[1][:, -2:]).sum(axis=1) @ self._widths)

    @cached_property
    def _integrals(self) -> Array:
        """Each panel's series for the probability from its start."""
        coefficients = np.exp(self.logs) @ lobatto()[1] * (self._widths[:, None] / 2)
        return np.polynomial.legendre.legint(coefficients, lbnd=-1, axis=1)

    @cached_property
    def _before(self) -> Array:
        return np.append(0, np.cumsum(self.masses))

    def _locate(self, t: Array) -> tuple[Array, Array]:
        """The panel of each position, and where in it that lies, from -1 to 1."""
        at = np.clip(np.searchsorted(self.edges, t) - 1, 0, len(self.edges) - 2)
        return at, np.clip(2 * (t - self.edges[at]) / self._widths[at] - 1, -1, 1)

    def log_density(self, t: Array) -> Array:
        at, u = self._locate(t)
        nodes, to_coefficients = lobatto()
        with np.errstate(invalid="ignore"):
            coefficients = self.logs @ to_coefficients
            smooth = np.abs(coefficients[:, -2:]).sum(axis=1) < _SMOOTH
            fitted = _series(np.where(smooth[:, None], coefficients, 0), at, u)
            if not smooth[at].all():
                fitted = np.where(smooth[at], fitted, _piecewise_quadratic(nodes, self.logs, at, u))
        return np.where((t >= self.edges[0]) & (t <= self.edges[-1]), fitted, -np.inf)

    def tail(self, t: Array, upper: bool) -> Array:
        at, u = self._locate(t)
        part = np.clip(_series(self._integrals, at, u), 0, self.masses[at])
        p = np.cumsum(self.masses[::-1])[::-1][at] - part if upper else self._before[at] + part
        return np.clip(p, 0, 1)

    def quantile(self, p: Array) -> Array:
        at = np.clip(np.searchsorted(self._before, p) - 1, 0, len(self.masses) - 1)
        due = p - self._before[at]
        share = find_root(
            lambda s: _series(self._integrals, at, 2 * s - 1) - due, 0, 1, _QUANTILE_RTOL
        )
        return self.edges[at] + share * self._widths[at]


def _series(coefficients: Array, at: Array, u: Array) -> Array:
    """The Legendre series in rows `at` of `coefficients`, at `u`."""
    return np.polynomial.legendre.legval(u, coefficients.T[:, at], tensor=False)


def _piecewise_quadratic(nodes: Array, values: Array, at: Array, u: Array) -> Array:
    """With the lesser curvature of the two nodes (minmod): one polynomial oscillates at a jump."""
    slopes = np.diff(values) / np.diff(nodes)
    bends = np.pad(np.diff(slopes) / (nodes[2:] - nodes[:-2]), ((0, 0), (1, 1)), "edge")
    right = np.clip(np.searchsorted(nodes, u), 1, len(nodes) - 1)
    before, after = u - nodes[right - 1], nodes[right] - u
    share = np.clip(before / (before + after), _OFF_NODE, 1 - _OFF_NODE)
    first, second = bends[at, right - 1], bends[at, right]
    bend = np.where(np.abs(first) < np.abs(second), first, second)
    bend = np.where(np.isfinite(bend) & (first * second > 0), bend, 0)
    return values[at, right - 1] * (1 - share) + values[at, right] * share - bend * before * after
