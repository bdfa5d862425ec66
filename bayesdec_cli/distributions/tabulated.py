"""A marginal known by its log density, up to a constant.

The peaks of a density of one unknown, by a scan of its whole range.

The grid is halved wherever the density turns too often for it, so that every basin is seen. Each
local maximum is then narrowed down, however thin its peak.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, between, distinct
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.distributions.base import Numerical
from bayesdec_cli.numerics.nested_quadrature import Axis, Joint, expectation
from bayesdec_cli.numerics.quadrature import lobatto, subdivide
from bayesdec_cli.numerics.roots import find_peak, find_root
from bayesdec_cli.numerics.transforms import FARTHEST, Unconstrain

# A density this far below its peak, in logs, holds nothing.
DROP = 50.0
# Beyond e^30 times the bulk, differences of log-gamma functions lose every digit.
REACH = 30.0
# So many peaks are returned, out of so many local maxima that are narrowed down.
_MOST_PEAKS, _MOST_MAXIMA = 40, 200
# A peak or a stretch this far below the top, in logs, may be left out of a crowd of them.
_SLIGHT = 25.0
# Turns that are fewer points apart than the first show a grid too coarse, for the second around.
_CROWDED, _AROUND = 4, 8
# Turns smaller than the first are rounding. Others may hide a peak higher by the second times them.
_ROUNDING, _HIDDEN = 0.01, 30


class Impossible(ProblemError):
    def __init__(
        self,
        message: str = "no value that the prior allows could have produced the data",
        place: Place | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message, place, hint)


class Scan(NamedTuple):
    """The place and the width of each of the `peaks` that matter, the highest first.

    It is `complete` if the grid resolved the density and no weighty peak had to be left out, and
    `single` if there is no other local maximum, however low.
    """

    peaks: list[tuple[float, float]]
    complete: bool
    single: bool


def find_peaks(
    log_density: Callable[[Array], Array],
    line: Unconstrain,
    hints: Iterable[float] = (),
    looks: int = 601,
    most: int = 0,
) -> Scan:
    """The first grid has `looks` points besides the `hints`, and is refined up to the `most`."""
    f = partial(line.log_density, log_density)
    first, last = line.limits()
    marks = between(line.position(np.fromiter(hints, float)), 4)
    for reach in (REACH, FARTHEST):
        t = distinct(np.clip(np.append(np.linspace(-reach, reach, looks), marks), first, last))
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
    order = np.argsort(-tops)[: np.count_nonzero(tops >= tops.max() - DROP)]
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
        # Narrower than this, the turns are those of floats.
        at = np.flatnonzero(coarse & (np.diff(t) > 1e-10))
        if not len(at) or len(t) + len(at) > most:
            return t, logs, not len(at)
        middles = (t[at] + t[at + 1]) / 2
        t, logs = np.insert(t, at + 1, middles), np.insert(logs, at + 1, f(middles))


# A tail that falls more slowly than this, in logs for each unit of position, is level.
# A costly function is known less finely out there.
_LEVEL = 1e-5
# Further below its peak than this, a costly function is not known at all.
_DEPTH = 140.0


class Improper(ProblemError):
    """The density has no finite integral: it does not fall off towards `end`."""

    def __init__(self, end: float) -> None:
        self.end = f"{end:g}".replace("inf", "infinity")
        super().__init__(f"the posterior is improper: it does not fall off towards {self.end}")


class Tabulated(Numerical):
    """`log_total` is the log of the function's integral.

    The whole range is scanned for peaks, at the `hints` too, and at up to `most_looks` points where
    it turns often. A costly function comes with its `peaks`, as (place, width), and is interpolated
    once it has been integrated. Far out, where floats or the function give way, each tail goes on
    as a power of x.
    """

    def __init__(
        self,
        log_density: Callable[[Array], Array],
        low: float = -np.inf,
        high: float = np.inf,
        hints: Iterable[float] = (),
        peaks: Sequence[tuple[float, float]] = (),
        rtol: float = 1e-10,
        most_looks: int = 0,
    ) -> None:
        self._function, self._rtol = log_density, rtol
        self.low, self.high = low, high
        self.line = Unconstrain(low, high)
        self._interpolated = False
        self._level, self._depth = (1000 * _LEVEL, _DEPTH) if peaks else (_LEVEL, np.inf)
        with np.errstate(all="ignore"):
            self.scan = (
                Scan([*peaks], complete=True, single=len(peaks) == 1)
                if peaks
                else find_peaks(log_density, self.line, hints, most=most_looks)
            )
            places, widths = np.array(self.scan.peaks).T
            self.line = Unconstrain(low, high, places[0], widths[0])
            edges = self._first_edges(places, widths)
            panels = subdivide(
                lambda t, _: (self._log(t), np.ones((1, 1, 1))), edges[:, None], rtol
            )
        top, scale = panels.scales(1)
        masses = panels.sums[0] * scale
        if not masses.sum() > 0:
            raise Impossible
        order = np.argsort(panels.low)
        self.log_total = float(top[0] + np.log(masses.sum()))
        self.edges = np.append(panels.low[order], panels.high.max())
        self._logs = panels.logs[order] - self.log_total
        self._masses = masses[order] / masses.sum()
        self._interpolated = bool(peaks)

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        """The values at which it was integrated, in rising order, and the probability of each."""
        nodes, to_coefficients = lobatto()
        widths = np.diff(self.edges)[:, None]
        t = np.clip(self.edges[:-1, None] + widths * (nodes + 1) / 2, *self.line.limits())
        weights = np.exp(self._logs) * widths * to_coefficients[:, 0]
        return self.line.value(t).ravel(), weights.ravel()

    @property
    def far(self) -> Array:
        """[end, 2]: the values, inner first, between which the fall of each tail was measured."""
        return self.line.value(self._ends[:, None] + np.array([[2, 0], [-2, 0]]))

    def tilted(self, rows: Array, logs: Array) -> "Tabulated | None":
        """Times a function whose `logs` are known at those `rows` of the nodes that matter.

        None if the same panels do not resolve the product.
        """
        x, weights = self.nodes
        logs = np.interp(np.arange(len(x)), rows, logs).reshape(self._logs.shape)
        weights = weights.reshape(logs.shape) * np.exp(logs)
        total = weights.sum()
        found = copy(self)
        for cached in ("_integrals", "_before", "tails"):
            vars(found).pop(cached, None)
        found._logs, found._masses = self._logs + logs - np.log(total), weights.sum(axis=1) / total
        found.log_total, found._interpolated = self.log_total + float(np.log(total)), True
        found.nodes = x, (weights := weights.ravel() / total)
        found.mean = float(weights @ x) if self.moments else np.nan
        found.sd = float(np.sqrt(weights @ (x - found.mean) ** 2)) if self.moments > 1 else np.nan
        rough = np.abs(np.exp(found._logs) @ lobatto()[1][:, -2:]).sum(axis=1) @ np.diff(self.edges)
        return found if rough < 200 * self._rtol else None

    def _direct(self, t: Array) -> tuple[Array, Array]:
        """The log density of the position nearest to `t` that a float can hold, and that."""
        return self.line.log_density(self._function, t), self.line.position(self.line.value(t))

    def _first_edges(self, places: Array, widths: Array) -> Array:
        """Steps that double away from each peak, as far as a second moment has any weight."""
        peaks = self.line.position(places)
        widths = widths / np.exp(self.line.log_jacobian(places))
        reach = REACH + 12 * widths[0] + 2 * widths[0] ** 2
        self._ends = np.clip([peaks.min() - reach, peaks.max() + reach], *self.line.limits())
        bounds = np.array([self.low, self.high])
        # A function may round to nothing far out, after its tail has long been straight.
        nearer = np.array([peaks.min(), peaks.max()]) + np.array([[-1, 1]]) * [[18], [20], [22]]
        logs = self._direct(np.vstack([nearer, self._ends]))[0]
        straight = np.abs(logs[0] - 2 * logs[1] + logs[2]) < 0.02
        self._ends = np.where(
            straight & np.isinf(bounds) & np.isinf(logs[3]), nearer[2], self._ends
        )
        logs, t = self._direct(np.array([self._ends, self._ends + np.array([2, -2])]))
        floor = self._direct(peaks[:1])[0] - self._depth
        self._falls = np.where(logs[0] > floor, (logs[1] - logs[0]) / np.abs(t[1] - t[0]), np.inf)
        if (self._falls < self._level).any():
            raise Improper(bounds[np.argmax(self._falls < self._level)])
        self.moments = int(
            np.clip(self._falls[np.isinf(bounds)] - 3 * self._level, 0, 2).min(initial=2)
        )
        rates = self._falls - np.where(np.isinf(bounds), self.moments, 0)
        first, last = self._ends + np.array([-1, 1]) * DROP / rates
        steps = 2.0 ** np.arange(1, 64)[:, None] * widths
        edges = np.concatenate([peaks - steps, [peaks], peaks + steps], axis=None)
        edges = distinct(np.clip(edges, first, last))
        logs = self._log(edges)
        away = np.maximum(
            np.isinf(self.low) * (peaks.min() - edges), np.isinf(self.high) * (edges - peaks.max())
        )
        kept = np.flatnonzero(logs + 2 * np.clip(away, 0, FARTHEST) >= logs.max() - DROP)
        return edges[max(kept[0] - 1, 0) : kept[-1] + 2]

    def _log(self, t: Array) -> Array:
        """The log density of the position, not normalised."""
        if self._interpolated:
            return self._interpolate(t) + self.log_total
        logs, held = self._direct(np.clip(t, *self._ends))
        rises = np.where(t < self._ends.mean(), self._falls[0], -self._falls[1])
        outside = (t < self._ends[0]) | (t > self._ends[1])
        # Near a bound this also mends the rounding of the value.
        return logs + np.where(outside | (np.abs(rises) < DROP), rises * (t - held), 0)

    def _locate(self, t: Array) -> tuple[Array, Array]:
        """The panel of each position, and where in it that lies, from -1 to 1."""
        at = np.clip(np.searchsorted(self.edges, t) - 1, 0, len(self.edges) - 2)
        low, high = self.edges[at], self.edges[at + 1]
        return at, np.clip(2 * (t - low) / (high - low) - 1, -1, 1)

    def _interpolate(self, t: Array) -> Array:
        at, u = self._locate(t)
        nodes, to_coefficients = lobatto()
        with np.errstate(invalid="ignore"):
            coefficients = self._logs @ to_coefficients
            smooth = np.abs(coefficients[:, -2:]).sum(axis=1) < 1e-3
            fitted = _series(np.where(smooth[:, None], coefficients, 0), at, u)
            if not smooth[at].all():
                fitted = np.where(smooth[at], fitted, _locally(nodes, self._logs, at, u))
        return np.where((t >= self.edges[0]) & (t <= self.edges[-1]), fitted, -np.inf)

    def logpdf(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            if self._interpolated:
                t = np.clip(self.line.position(x), *self._ends)
                logs = self._interpolate(t) - self.line.log_jacobian(self.line.value(t))
            else:
                logs = self._function(np.ravel(x)).reshape(np.shape(x)) - self.log_total
        return np.where((x < self.low) | (x > self.high), -np.inf, logs)

    @cached_property
    def _integrals(self) -> Array:
        """Each panel's series for the probability from its start."""
        coefficients = np.exp(self._logs) @ lobatto()[1] * (np.diff(self.edges)[:, None] / 2)
        return np.polynomial.legendre.legint(coefficients, lbnd=-1, axis=1)

    @cached_property
    def _before(self) -> Array:
        return np.append(0, np.cumsum(self._masses))

    def _split(self, x: Value) -> tuple[Array, Array]:
        at, u = self._locate(self.line.position(x))
        return at, np.clip(_series(self._integrals, at, u), 0, self._masses[at])

    def cdf(self, x: Value) -> Array:
        at, part = self._split(x)
        return np.minimum(self._before[at] + part, 1)

    def sf(self, x: Value) -> Array:
        at, part = self._split(x)
        return np.clip(np.cumsum(self._masses[::-1])[::-1][at] - part, 0, 1)

    def quantile(self, p: Value) -> Array:
        at = np.clip(np.searchsorted(self._before, p) - 1, 0, len(self._masses) - 1)
        due = p - self._before[at]
        share = find_root(lambda s: _series(self._integrals, at, 2 * s - 1) - due, 0, 1, 1e-13)
        return self.line.value(self.edges[at] + share * np.diff(self.edges)[at])

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        # Inverting a fine table is many times quicker than a search for each draw.
        t = between(self.edges, 256)
        below = np.maximum.accumulate(self.cdf(self.line.value(t)))
        return self.line.value(np.interp(rng.random(count), below, t))

    def pieces(self, name: str) -> Sequence[Joint]:
        def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            t = coordinates[0]
            x = self.line.value(np.clip(t, *self.line.limits()))
            return {name: x}, self._log(t) - self.log_total

        return [Joint([Axis(self.edges)], at)]

    def grid(self) -> Array:
        likely = np.flatnonzero(self._masses > 1e-11)
        t = between(self.edges[likely[0] : likely[-1] + 2], 16)
        return distinct(self.line.value(np.clip(t, *self._ends)))

    def _moment(self, about: float, power: int) -> float:
        if self.moments < power:
            return np.nan
        return expectation(self.pieces("x"), lambda v, _: [(v["x"] - about) ** power]).item()

    @cached_property
    def mean(self) -> float:
        return self.line.centre + self._moment(self.line.centre, 1)

    @cached_property
    def sd(self) -> float:
        return float(np.sqrt(self._moment(self.mean, 2)))


def _series(coefficients: Array, at: Array, u: Array) -> Array:
    """The Legendre series in rows `at` of `coefficients`, at `u`."""
    return np.polynomial.legendre.legval(u, coefficients.T[:, at], tensor=False)


def _locally(nodes: Array, values: Array, at: Array, u: Array) -> Array:
    """Between two nodes, with the gentler of their bends: one polynomial would swing at a jump."""
    slopes = np.diff(values) / np.diff(nodes)
    bends = np.pad(np.diff(slopes) / (nodes[2:] - nodes[:-2]), ((0, 0), (1, 1)), "edge")
    right = np.clip(np.searchsorted(nodes, u), 1, len(nodes) - 1)
    before, after = u - nodes[right - 1], nodes[right] - u
    share = np.clip(before / (before + after), 1e-9, 1 - 1e-9)
    first, second = bends[at, right - 1], bends[at, right]
    bend = np.where(np.abs(first) < np.abs(second), first, second)
    bend = np.where(np.isfinite(bend) & (first * second > 0), bend, 0)
    return values[at, right - 1] * (1 - share) + values[at, right] * share - bend * before * after


# old names
Density = Tabulated
