"""Chance nodes with a distribution: how many points they get, and how a decision sees them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import log
from typing import NamedTuple, TypedDict

import numpy as np

from bayesdec_cli.decide.choice import Chooser
from bayesdec_cli.decide.result import Part
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.discretise import Grid, discretise, evenly_ranked, masses
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.errors import Place, ProblemError


class _Effort(NamedTuple):
    """Refining stops within `tolerance` of the amounts, or at `most_cells` or `most_points`.

    It goes on to `least_points` while that takes under `cheap_cells`: thresholds and the value of
    information need more points than a smooth value does.
    """

    tolerance: float
    least_points: int
    most_points: int
    cheap_cells: int
    most_cells: int


_FINE = _Effort(1e-7, 2**13, 2**16, 2**19, 2**22)
_ROUGH = _Effort(1e-4, 2**7, 2**10, 2**12, 2**17)
# With fewer points than this, agreement may mean only that all of them missed a rare event.
_CONVINCING = 64
# An error above this share of the amounts is said not to have settled.
_UNSETTLED = 2e-3


class Trial(NamedTuple):
    """What one count of points gave: `answers`, the mean absolute amount, and the work done."""

    answers: Array
    scale: float
    cells: int


class Discretisation(TypedDict):
    points: int
    error: float | None
    settled: bool


@dataclass
class Accuracy(Part):
    """`error` is None where more points change nothing: each node is discrete or sets its own."""

    view = "accuracy"

    discretisation: Discretisation

    @property
    def count(self) -> int:
        return self.discretisation["points"]


def refine(trial: Callable[[int], Trial], place: Place, rough: bool = False) -> Accuracy:
    """Raise the count of points until the answers settle. The last trial is at that count.

    A `rough` count serves whole batches.
    """
    effort = _ROUGH if rough else _FINE
    counts, trials = [2], [trial(2)]
    count = 4 if trials[0].cells < 2**8 else 3
    while count > counts[-1]:
        before, last = trials[-1], trial(count)
        if last.cells == before.cells and np.array_equal(last.answers, before.answers):
            return Accuracy({"points": count, "error": None, "settled": True})
        counts.append(count)
        trials.append(last)
        steady = abs(last.scale - before.scale) <= _UNSETTLED * last.scale
        enough = count >= (effort.least_points if last.cells < effort.cheap_cells else _CONVINCING)
        if enough and steady and _error(counts, trials) <= effort.tolerance * last.scale:
            break
        count = _next_count(counts, trials, effort)
    if counts[-1] >= _CONVINCING and _diverges(counts, trials):
        raise ProblemError(
            "the value does not exist: it grows without end as more of a tail is counted",
            place,
            "cap the amount with min() or max(), or choose a distribution with lighter tails",
        )
    error = _error(counts, trials)
    # One change alone may be small by luck.
    bar = _UNSETTLED if len(counts) > 2 else effort.tolerance
    return Accuracy(
        {"points": counts[-1], "error": error, "settled": error <= bar * trials[-1].scale}
    )


def _error(counts: Sequence[int], trials: Sequence[Trial]) -> float:
    """What the last changes would leave, if errors fell only as 1 / count, as they do at a jump.

    The largest is taken, because two counts may agree by luck.
    """
    steps = np.array(counts[-4:], dtype=float)
    changes = np.abs(np.diff([trial.answers for trial in trials[-4:]], axis=0)).max(axis=1)
    errors = changes / -np.diff(1 / steps) / steps[-1]
    # For a smooth amount errors fall so fast that the earlier changes say nothing.
    smooth = len(errors) > 1 and errors[-1] < 1e-4 * errors[-2] and changes[-1] > 0
    return float(errors[-1] if smooth else errors.max())


def _next_count(counts: Sequence[int], trials: Sequence[Trial], effort: _Effort) -> int:
    """Twice the last, or as many as the work allows; the last itself if that is hardly more."""
    count, cells = counts[-1], trials[-1].cells
    power = max(log(cells / trials[-2].cells) / log(count / counts[-2]), 0.1)
    affordable = count * min(effort.most_cells / cells, 1e9) ** (1 / power)
    following = int(min(2 * count, affordable, effort.most_points))
    following -= following % 2 if following > 8 else 0
    return following if following >= 1.2 * count else count


def _diverges(counts: Sequence[int], trials: Sequence[Trial]) -> bool:
    """Whether the amounts, or some answer, have moved one way without slowing, step after step."""
    sizes = np.abs([[*trial.answers, trial.scale] for trial in trials[-5:]])
    gains = np.diff(sizes, axis=0) / np.diff(np.log2(counts[-5:]))[:, None]
    steady = (gains[1:] > 0.8 * gains[:-1]).all(axis=0)
    return bool((steady & (gains > 0.01 * sizes[1:]).all(axis=0)).any())


def seen_grid(key: Hashable, distribution: Distribution, count: int, chooser: Chooser) -> Grid:
    """The grid of a node that a later decision sees."""
    return kept_grids(key, [distribution], [discretise(distribution, count)], chooser)[0]


def kept_grids(
    key: Hashable, distributions: Sequence[Distribution], grids: Sequence[Grid], chooser: Chooser
) -> Sequence[Grid]:
    """`grids`, moved onto the points that the chooser's policy speaks of.

    A policy is a choice for each point, so the points are a part of it, kept under `key`. One that
    is followed, or that serves a whole batch, then has the same thresholds in every case.
    """
    own = grids[0].points
    points = chooser.follows.get(key, own)
    if chooser.pooled and points is own and own.shape[-1] > 1:
        some = own[..., :: 1 + own.shape[-1] // 256]
        ends = [own.min(axis=(0, -1))[None], own.max(axis=(0, -1))[None]]
        pooled = np.concatenate([*np.moveaxis(some, -1, 0), *ends])
        points = evenly_ranked(pooled, len(own))[..., None]
    chooser.made[key] = points
    if points is own:
        return grids
    # A case may lie far beyond the policy's points; the outer ones then go out to meet it.
    middle = (own[len(own) // 2] + own[(len(own) - 1) // 2]) / 2
    reaching = points + np.zeros_like(middle)
    reaching[0], reaching[-1] = np.minimum(points[0], middle), np.maximum(points[-1], middle)
    moved = []
    for distribution, grid in zip(distributions, grids, strict=True):
        p = masses(distribution, points)
        if len(points) == len(own):
            p = np.where((points == own).all(axis=0), grid.p, p)
        moved.append(grid._replace(points=reaching, p=p))
    return moved
