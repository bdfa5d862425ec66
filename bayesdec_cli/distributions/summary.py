"""A distribution in a few figures: moments, median, mode, and two kinds of credible set.

The highest posterior density (HPD) set at level L is {x : p(x) >= h}, for the height h at which it
holds L. It is the smallest set that does (Box and Tiao, 1973, section 2.8; Hyndman, 1996).

- For counts, values are taken in falling order of probability.
- About one smooth peak, Newton's method solves p(a) = p(b) and F(b) - F(a) = L, some ten times
  quicker than the general search.
- Otherwise the density is cut into stretches on which it only rises or falls, and h is found by
  root finding. The set may then have several pieces, and a value that has a probability of its own
  is a piece by itself.
"""

from dataclasses import dataclass

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.empirical import Empirical, EmpiricalCounts
from bayesdec_cli.numerics.roots import find_peak, find_root

# Log densities that differ by less than the first are level, and by less than the second, equal.
_LEVEL, _EQUAL = 1e-9, 1e-12
# Probabilities reach the level if their sum is within this share of it.
_SUM_RTOL = 1e-12
# Rounding blurs the top of a smooth peak over about this share of its width.
_PEAK_BLUR = 1e-7
# A set may miss its level by this much, and a piece that holds less is left out.
_SLIGHT = 1e-6
# Newton's method takes slopes over the first share of the room about an end, and stops at steps
# below the second, or gives up.
_SLOPE_STEP, _SETTLED, _MOST_STEPS = 1e-4, 1e-8, 25
# An end is moved to a bound if they are within this share of the piece, with the second between.
_BESIDE_BOUND, _NOTHING_BETWEEN = 1e-5, 1e-7
# So is the mode then, if less than this probability lies between.
_MODE_AT_BOUND = 1e-4
# The height of the cut, in logs, is found to the first; a level stretch lies within the second.
_HEIGHT_RTOL, _STRETCH = 1e-12, 1e-7
# The ends of a set at that height are found to this.
_END_RTOL = 1e-14
# Near the ends of a set, the log density of n draws strays by up to this over the root of n.
_NOISE = 40.0


@dataclass
class Summary:
    """`hpd` is the smallest set that holds the level. A density that is level has no `mode`."""

    mean: float | None
    sd: float | None
    median: float
    mode: float | None
    equal_tail: list[float]
    hpd: list[list[float]]


def summarise(marginal: Distribution, level: float) -> Summary:
    tail = (1 - level) / 2
    low, median, high = marginal.quantile(np.array([tail, 0.5, 1 - tail])).tolist()
    with np.errstate(all="ignore"):
        mode, hpd = _mode_and_set(marginal, level, median, [low, high])
    if isinstance(marginal, EmpiricalCounts):
        hpd = np.clip(np.round(hpd), marginal.low, marginal.high).tolist()
    mean, sd = (float(m) if np.isfinite(m) else None for m in (marginal.mean, marginal.sd))
    return Summary(mean, sd, median, mode, [low, high], hpd or [[low, high]])


def _mode_and_set(
    marginal: Distribution, level: float, median: float, equal_tail: list[float]
) -> tuple[float | None, list[list[float]]]:
    """The HPD set is empty where the equal tails will do."""
    if marginal.discrete:
        return _most_probable(marginal, level)
    if marginal.symmetric:
        return median, []
    known = None if np.isnan(peak := marginal.mode) else float(peak)
    if (
        marginal.closed_form
        and known
        and (ends := _unimodal_interval(marginal, known, level, equal_tail))
    ):
        return known, [ends]
    mode, hpd = _PiecewiseMonotoneDensity(marginal).mode_and_set(level, median, equal_tail)
    if mode and marginal.low < 0 < marginal.high and abs(mode) < _PEAK_BLUR * np.ptp(equal_tail):
        mode = 0.0
    return mode if known is None else known, hpd


def mode_of(marginal: Distribution) -> float | None:
    return summarise(marginal, 0.5).mode


def _unimodal_interval(
    marginal: Distribution, mode: float, level: float, start: list[float]
) -> list[float] | None:
    """An interval about the `mode` that holds the level and is equally dense at its ends.

    By Newton's method from `start`; None where that does not settle.
    """
    outer, ends = np.array([marginal.low, marginal.high]), np.array(start)
    if not outer[0] < mode < outer[1] or mode > ends[1]:
        return None
    ends[0] = ends[0] if ends[0] < mode else (outer[0] + mode) / 2
    for _ in range(_MOST_STEPS):
        room = np.minimum(np.abs(ends - outer), np.abs(ends - mode))
        before, logs, after = _logs(marginal, ends + _SLOPE_STEP * room * [[-1], [0], [1]])
        slopes, heights = (after - before) / (2 * _SLOPE_STEP * room), np.exp(logs)
        uneven, lacking = logs[0] - logs[1], level - np.diff(marginal.cdf(ends)).item()
        step = (lacking * slopes[::-1] - uneven * heights[::-1]) / np.diff(-slopes * heights[::-1])
        if not np.isfinite(step).all():
            return None
        if (np.abs(step) < _SETTLED * room).all():
            return (ends + step).tolist()
        # No end may pass the mode or a bound.
        ends = np.clip(ends + step, *np.sort([0.1 * ends + 0.9 * outer, (ends + mode) / 2], axis=0))
    return None


def _most_probable(marginal: Distribution, level: float) -> tuple[float, list[list[float]]]:
    """The mode and the HPD set of a discrete distribution, as runs of neighbouring values."""
    values = marginal.grid()
    logs = marginal.logpdf(values)
    order = np.argsort(-np.round(logs, 11), kind="stable")
    needed = np.searchsorted(np.cumsum(np.exp(logs[order])), level * (1 - _SUM_RTOL)) + 1
    chosen = np.sort(order[:needed])
    counts = bool((values == np.round(values)).all())
    apart = np.diff(values[chosen]) > 1 if counts else np.ones(len(chosen) - 1, dtype=bool)
    starts, ends = chosen[np.append(True, apart)], chosen[np.append(apart, True)]
    return float(values[order[0]]), np.column_stack([values[starts], values[ends]]).tolist()


def _logs(marginal: Distribution, x: Array) -> Array:
    return np.nan_to_num(marginal.logpdf(x), nan=-np.inf, posinf=np.inf, neginf=-np.inf)


def _turning_points(marginal: Distribution) -> tuple[Array, Array]:
    """Points between which the density only rises or falls, and its logs there."""
    x = marginal.grid()
    rises = np.diff(_logs(marginal, x))
    moving = np.flatnonzero(np.abs(rises) > _LEVEL)
    turning = np.flatnonzero(np.diff(np.sign(rises[moving])))
    if len(turning) and not isinstance(marginal, Empirical):
        before, after = moving[turning], moving[turning + 1] + 1
        side = np.sign(rises[before])
        x = np.append(x, find_peak(lambda t: side * _logs(marginal, t), x[before], x[after]))
    bounds = np.array([marginal.low, marginal.high])
    x = distinct(np.append(x, bounds[np.isfinite(bounds)]))
    logs = _logs(marginal, x)
    # At a bound a formula may give 0 × infinity; the density there is its limit from inside.
    for end, inner, further in ((0, 1, 2), (-1, -2, -3)):
        if len(x) > 2 and logs[end] < logs[inner] >= logs[further] - _LEVEL:
            near = np.linspace(x[end], x[inner], 1001)[1:2]
            logs[end] = logs[inner] if _logs(marginal, near) >= logs[inner] - _LEVEL else logs[end]
    return x, logs


class _PiecewiseMonotoneDensity:
    """A density that only rises or falls between the points `x`, where it has these `logs`.

    A set is an array of intervals [interval, 2].
    """

    def __init__(self, marginal: Distribution) -> None:
        self.marginal, self.spikes = marginal, marginal.spikes()
        self.x, self.logs = _turning_points(marginal)

    def mode_and_set(
        self, level: float, median: float, equal_tail: list[float]
    ) -> tuple[float | None, list[list[float]]]:
        marginal, x, logs, spikes = self.marginal, self.x, self.logs, self.spikes
        mode = self._peak(median)
        smooth = not spikes and not isinstance(marginal, Empirical)
        if smooth and (ends := _unimodal_interval(marginal, mode, level, equal_tail)):
            inside = (x > ends[0]) & (x < ends[1])
            if (inside == (logs > _logs(marginal, np.array(ends[:1])))).all():
                return mode, [ends]
        likeliest = sorted(spikes, key=spikes.__getitem__, reverse=True)
        held = np.cumsum([0, *map(spikes.__getitem__, likeliest)])
        # A slight spike would mislead as the mode, or as a piece of the set.
        spike = likeliest[0] if held[-1] >= 0.5 else None
        shown = [at for at in likeliest if spikes[at] >= (1 - level) / 10]
        if held[-1] >= level:
            chosen = sorted(likeliest[: np.searchsorted(held, level)])
            return mode if spike is None else spike, [[at, at] for at in chosen]
        finite = logs[np.isfinite(logs)]
        if not len(finite) or np.ptp(finite) < _LEVEL:
            return spike, []
        found = self._densest(level + (held[-1] - held[len(shown)]))
        # A pole that holds next to nothing is neither a piece of the set nor the mode.
        if len(found) > 1 and (slight := np.diff(marginal.cdf(found))[:, 0] < _SLIGHT).any():
            found = found[~slight]
            kept = ((x >= found[:, :1]) & (x <= found[:, 1:])).any(axis=0)
            mode = float(x[np.where(kept, logs, -np.inf).argmax()])
        mode = mode if spike is None else spike
        if len(found) and not shown:
            mode = self._extend_to_bounds(found, mode)
        alone = [[at, at] for at in shown if not ((found[:, 0] <= at) & (at <= found[:, 1])).any()]
        two_poles = not spikes and logs[1] < logs[0] == logs[-1] > logs[-2]
        return None if two_poles else mode, sorted(found.tolist() + alone)

    def _peak(self, median: float) -> float:
        """The highest point; an end, where that is as high as any."""
        x, logs = self.x, self.logs
        # Rounding blurs the top of a smooth peak; a symmetric one is exactly at the median.
        if _logs(self.marginal, np.array([median])) >= logs.max() - _EQUAL / 10:
            return median
        top = logs >= logs.max() - _EQUAL
        return float(x[0] if top[0] else x[-1] if top[-1] else x[logs.argmax()])

    def _above(self, height: float) -> Array:
        """The set on which the log density is at least `height`."""
        x, inside = self.x, self.logs >= height
        at = np.flatnonzero(inside[1:] != inside[:-1])
        cuts = find_root(lambda t: _logs(self.marginal, t) - height, x[at], x[at + 1], _END_RTOL)
        return np.concatenate([x[:1][inside[:1]], cuts, x[-1:][inside[-1:]]]).reshape(-1, 2)

    def _mass(self, intervals: Array) -> float:
        """The probability of the intervals and of every spike."""
        low = self.marginal.low
        below = np.where(intervals <= low, 0, self.marginal.cdf(intervals))
        for at, mass in self.spikes.items():
            below = below - mass * ((intervals >= at) & (intervals > low))
        return float(np.diff(below).sum()) + sum(self.spikes.values())

    def _densest(self, level: float) -> Array:
        """The set above the height at which, with the spikes, it holds the level."""
        finite = self.logs[np.isfinite(self.logs)]
        # Whatever is less dense than this holds too little to be left out.
        lowest = max(finite.min() - _SLIGHT, np.log((1 - level) / 4 / np.ptp(self.x)))

        def excess(height: Array) -> float:
            return self._mass(self._above(float(height))) - level

        height = float(find_root(excess, lowest, finite.max() + _SLIGHT, _HEIGHT_RTOL))
        found = self._above(height)
        if isinstance(self.marginal, Empirical):
            return self._joined(found, height - _NOISE / np.sqrt(self.marginal.count))
        return self._trimmed(height, level) if abs(self._mass(found) - level) > _SLIGHT else found

    def _joined(self, pieces: Array, floor: float) -> Array:
        """The pieces, joined wherever the log density between two stays above `floor`."""
        if len(pieces) < 2:
            return pieces
        x, gaps = self.x, zip(pieces[:-1, 1], pieces[1:, 0], strict=True)
        apart = [self.logs[(x > a) & (x < b)].min(initial=np.inf) < floor for a, b in gaps]
        return np.column_stack([pieces[[True, *apart], 0], pieces[[*apart, True], 1]])

    def _trimmed(self, height: float, level: float) -> Array:
        """Where the cut falls on a level stretch, as much of that stretch as the level needs."""
        outer, higher = self._above(height - _STRETCH), self._above(height + _STRETCH)
        inner = np.repeat(outer.mean(axis=1, keepdims=True), 2, axis=1)
        for row, (low, high) in zip(inner, outer, strict=True):
            if len(within := higher[(higher >= low) & (higher <= high)]):
                row[:] = within.min(), within.max()
        share = find_root(lambda s: self._mass(inner + s * (outer - inner)) - level, 0, 1)
        return inner + share * (outer - inner)

    def _extend_to_bounds(self, found: Array, mode: float) -> float:
        """In place, where only rounding parts the set from a bound; gives the mode likewise."""
        marginal = self.marginal
        for end, bound, tail in ((0, marginal.low, marginal.cdf), (-1, marginal.high, marginal.sf)):
            near = abs(found[end, end] - bound) < _BESIDE_BOUND * np.ptp(found[end])
            if near and tail(found[end, end]) < _NOTHING_BETWEEN:
                found[end, end] = bound
                mode = float(bound) if tail(mode) < _MODE_AT_BOUND else mode
        return mode
