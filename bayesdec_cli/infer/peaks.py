"""Finding the peaks of a density of one unknown, wherever they are and however narrow."""

from collections.abc import Callable, Iterable
from functools import partial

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
_MOST_PEAKS = 40


class Impossible(ProblemError):
    def __init__(
        self,
        message: str = "no value that the prior allows could have produced the data",
        place: Place | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message, place, hint)


def find_peaks(
    log_density: Callable[[Array], Array], line: Line, hints: Iterable[float] = (), looks: int = 601
) -> list[tuple[float, float]]:
    """The place and the width of each peak that matters on the `line`, the highest first."""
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
    padded = np.pad(logs, 1, constant_values=-np.inf)
    at = np.flatnonzero((logs > padded[:-2]) & (logs >= padded[2:]))
    at = at[np.argsort(-logs[at])[:_MOST_PEAKS]]
    found = find_peak(f, t[np.maximum(at - 1, 0)], t[np.minimum(at + 1, len(t) - 1)], 16, 0.1)
    tops = f(found)
    # A support narrower than the search's steps may be lost again.
    found, tops = np.where(tops >= logs[at], found, t[at]), np.maximum(tops, logs[at])
    order = np.argsort(-tops)[: np.count_nonzero(tops >= tops.max() - DROP)]
    found, tops = found[order], tops[order]
    steps = 2.0 ** np.arange(-60, 3)[:, None]
    sides = f(np.clip([found - steps, found + steps], first, last))
    within = np.logical_and.accumulate(sides > tops - 1, axis=1).sum(axis=1).max(axis=0)
    places = line.value(found)
    widths = steps[np.maximum(within - 1, 0), 0] * np.exp(line.log_stretch(places))
    return list(zip(places.tolist(), widths.tolist(), strict=True))
