"""Bounds on the value and on each option, and the options that are best somewhere."""

from contextlib import suppress
from functools import partial

import numpy as np

from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.robust.planes import NotLinear, Peak, Planes
from bayesdec_cli.decide.robust.region import Region
from bayesdec_cli.decide.robust.ridges import climb, footings
from bayesdec_cli.decide.robust.search import Search
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.progress import track

_MOST_CORNERS = 4096
_MOST_SCATTERED = 2048
_PROBES = 16
_NEAR = 32
_MOST_CLIMBED = 50
_TIED = 1e-10
# The work allowed to each stage, in the largest batches that fit in memory.
_BATCHES = 8


class Bounds:
    """Searches a region for the extremes of the answers: the loss, each option's, then the rest.

    The functions searched are the answers, their negatives, and each option's lag behind the
    best other. `peak` is set where a linear program found the worst loss, among `planes`.
    """

    def __init__(self, evaluator: Evaluator, region: Region, seed: int) -> None:
        self.evaluator, self.region, self.seed = evaluator, region, seed
        self.options = len(evaluator.base.options)
        self.answers = 1 + self.options + len(evaluator.base.quantities or ())
        rng = np.random.default_rng(seed)
        self.capacity = evaluator.capacity(region.values(region.corners(2, rng)))
        self.budget = _BATCHES * max(self.capacity, _PROBES)
        corners = region.corners(min(_MOST_CORNERS, self.budget // 8), rng)
        self.every_corner = corners.shape[1] == region.corner_count
        scattered = region.scatter(min(_MOST_SCATTERED, max(self.budget // 64, _PROBES)), rng)
        self.points = np.concatenate([corners, scattered], axis=1)
        self._size: float | None = None
        self.search = search = Search(region, self._measure, self.points, seed)
        # A bump that the search has found must not be lost on the check that all is affine.
        extremes = search.where[: 2 * self.answers][:_MOST_CLIMBED].T
        probes = np.column_stack(
            [region.corners(_PROBES, rng)[:, :_PROBES], scattered[:, :_PROBES]]
        )
        probes = np.column_stack([probes, np.unique(extremes, axis=1)])
        self.planes = Planes(evaluator, region, probes, self.budget)
        self.peak: Peak | None = None

        lows = np.arange(self.answers)
        lags = 2 * self.answers + np.arange(self.options if self.options > 1 else 0)
        # A program that rounding defeats leaves the search.
        with suppress(NotLinear, ProblemError):
            self.peak = self._programmed(lags)
        rest = np.concatenate([lows, self.answers + lows])
        # Under limited recall, a policy's planes do not give the other options their own sequels.
        if self.peak is not None and not evaluator.forgetful:
            others = lows[1 + self.options :]
            rest = np.concatenate([others if self.every_corner else lows, self.answers + others])
        search.descend(rest, self.budget)
        if self.peak is None:
            search.descend(lags, self.budget, enough=_TIED)
            with suppress(ProblemError):
                self._climb(lags)

    def of(self, answer: int) -> tuple[float, float]:
        return float(self.search.least[answer]), -float(self.search.least[self.answers + answer])

    @property
    def worst(self) -> Array:
        return self.peak.point if self.peak else self.search.where[self.answers]

    def best_at(self) -> dict[int, Array]:
        """For each option that is best somewhere, such a point."""
        lags = slice(2 * self.answers, None)
        found = zip(self.search.least[lags], self.search.where[lags], strict=True)
        return {option: point for option, (lag, point) in enumerate(found) if lag <= _TIED}

    def telling(self) -> Array:
        """Points that tell safe policies from others: near the worst, and where each option is."""
        worst = self.worst[:, None]
        inside = self.points[:, -_NEAR:]
        near = worst + (inside - worst) * np.geomspace(0.02, 0.4, inside.shape[1])
        tops = self.search.where[self.answers : 2 * self.answers][:_NEAR].T
        return np.unique(
            np.column_stack(
                [worst, near, tops, self.points[:, : min(self.region.corner_count, _NEAR)]]
            ),
            axis=1,
        )

    def worst_of(self, policy: Array) -> tuple[float, Array]:
        """A fixed policy's greatest loss, and where."""

        def gain(points: Array) -> Array:
            return -self.evaluator.follow(self.region.values(points), policy[:, None]).loss[None]

        search = Search(self.region, gain, self.points, self.seed)
        if self.peak is None or not self.every_corner:
            search.descend(np.zeros(1, dtype=int), self.budget // 4)
        return -float(search.least[0]), search.where[0]

    def _measure(self, points: Array) -> Array:
        folded = self.evaluator.fold(self.region.values(points))
        losses = folded.losses
        answers = np.vstack([folded.loss, losses, *(folded.quantities or {}).values()])
        lags = np.zeros_like(losses)
        if len(losses) > 1:
            first, second = np.partition(losses, 1, axis=0)[:2]
            if self._size is None:
                self._size = float(np.abs(first).max()) or 1.0
            lags = (losses - np.where(losses == first, second, first)) / self._size
        return np.vstack([answers, -answers, lags])

    def _climb(self, lags: Array) -> None:
        """Finish the searches whose ends may lie where policies meet."""
        search, options = self.search, list(range(self.options))
        tops: list[tuple[int, list[int], int | None]] = []
        if self.evaluator.decisions:
            tops.append((self.answers, options, None))
        if self.evaluator.decisions > 1:
            tops += [(self.answers + 1 + option, [option], None) for option in options]
        for option in np.argsort(search.least[lags])[:_MOST_CLIMBED].tolist():
            if search.least[lags[option]] > _TIED:
                tops.append((lags[option], options[:option] + options[option + 1 :], option))
        budget, reached = self.budget // 2, [search.where[0]]
        starts = footings(self.evaluator, self.region, search.where[[top[0] for top in tops]].T)
        for _, rows, less in track(tops, "Climbing ridges"):
            if budget > 0:
                top, budget = climb(self.evaluator, self.region, next(starts), rows, less, budget)
                reached.append(top)
        search.visit(np.transpose(reached))

    def _programmed(self, lags: Array) -> Peak:
        planes, search = self.planes, self.search
        for point in search.where[: 2 * self.answers : max(1, self.answers // 8)]:
            planes.at(point)
        for option in track(range(self.options), "Bounding each option"):
            start = search.where[self.answers + 1 + option]
            search.visit(planes.peak(partial(_rows, [option]), start).point[:, None])
        worst = planes.peak(partial(_rows, [-1]), search.where[self.answers])
        search.visit(worst.point[:, None])
        if self.evaluator.decisions > 1:
            search.descend(lags, self.budget, enough=_TIED)
        for option, lag in enumerate(lags):
            # With its later choices held, an option's lead is a program; they are then renewed.
            others = np.delete(np.arange(self.options), option)
            before = np.inf
            while _TIED < search.least[lag] < before - _TIED:
                before, start = search.least[lag], search.where[lag]
                lead = partial(_rows, others, less=planes.at(start)[option])
                search.visit(planes.peak(lead, start).point[:, None])
        return worst


def _rows(which: list[int] | Array, planes: Array, less: Array | float = 0.0) -> Array:
    return planes[which] - less
