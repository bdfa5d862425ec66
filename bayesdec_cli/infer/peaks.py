"""The peaks of a density of one unknown, by a scan of its whole range.

The grid is halved wherever the density turns too often for it, so that every basin is seen. Each
local maximum is then narrowed down, however thin its peak.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.infer.line import FARTHEST, Line
from bayesdec_cli.infer.marginals.base import between, distinct
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Place, ProblemError
from bayesdec_cli.model.numerics import find_peak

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
    line: Line,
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
    widths = steps[np.maximum(within - 1, 0), 0] * np.exp(line.log_stretch(places))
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
