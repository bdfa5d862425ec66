"""Chance nodes with a distribution, in trees and diagrams: how many points, and how they are seen."""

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

    Fewer than `least_cells` are so cheap that they are spent on sharper thresholds.
    """

    tolerance: float
    least_cells: int
    most_cells: int
    most_points: int


_FINE = _Effort(1e-7, 2**14, 2**21, 2**16)
_ROUGH = _Effort(1e-5, 0, 2**16, 2**10)
# With fewer points than this, agreement may mean only that all of them missed a rare event.
_CONVINCING = 64
# An error above this share of the amounts is said not to have settled.
_UNSETTLED = 1e-3


class Trial(NamedTuple):
    """What one count of points gave: `answers`, the mean absolute amount, and the work done."""

    answers: Array
    scale: float
    cells: int


class Discretisation(TypedDict):
    points: int | None
    error: float | None
    settled: bool


@dataclass
class Accuracy(Part):
    """`points` and `error` are None where no node was left to refine."""

    view = "accuracy"

    discretisation: Discretisation

    @property
    def count(self) -> int:
        return self.discretisation["points"] or 2


def refine(trial: Callable[[int], Trial], place: Place, rough: bool = False) -> Accuracy:
    """Raise the count of points until the answers settle. The last trial is at that count.

    The error is the last change, or the one before scaled by the step, if that is larger: at a
    kink or a jump two counts may agree by luck. A `rough` count serves whole batches.
    """
    effort = _ROUGH if rough else _FINE
    counts, trials = [2], [trial(2)]
    count, error = 4 if trials[0].cells < 2**8 else 3, 0.0
    while count > counts[-1]:
        counts.append(count)
        trials.append(last := trial(count))
        changes = [
            np.abs(trials[at].answers - trials[at - 1].answers).max()
            for at in (-1, 1 - min(len(trials), 3))
        ]
        if last.cells == trials[-2].cells and not changes[0]:
            exact = len(trials) > 2
            return Accuracy(
                {
                    "points": count if exact else None,
                    "error": 0.0 if exact else None,
                    "settled": True,
                }
            )
        error = float(max(changes[0], changes[1] * counts[-2] / count))
        steady = abs(last.scale - trials[-2].scale) <= _UNSETTLED * last.scale
        enough = count >= _CONVINCING and last.cells >= effort.least_cells
        if enough and steady and error <= effort.tolerance * last.scale:
            break
        count = _next_count(counts, trials, effort)
    if counts[-1] >= _CONVINCING and _diverges(counts, trials):
        raise ProblemError(
            "the value does not exist: it keeps growing as more of a distribution's tail is counted",
            place,
            "cap the amount with min() or max(), or choose a distribution with lighter tails",
        )
    settled = bool(error <= _UNSETTLED * trials[-1].scale)
    return Accuracy({"points": counts[-1], "error": error, "settled": settled})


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
        moved.append(Grid(reaching, p, grid.discrete))
    return moved
