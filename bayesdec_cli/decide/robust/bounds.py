"""Bounds on the value and on each option, and the options that are best somewhere."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.robust.planes import OWN, Climber, Exact, Goal, NotLinear, Peak
from bayesdec_cli.decide.robust.region import ROOM, Region
from bayesdec_cli.decide.robust.search import Search
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.progress import track

_MOST_CORNERS = 4096
_SCATTERED = 512
_FEWEST = 8
# However dear the cases, the planes of this many policies are worth an exact answer.
_POLICIES = 100
_MOST_CREASES = 200
_NEAR = 32
_MOST_CLIMBED = 50
_TIED = 1e-10
# The work allowed to each stage: so many of the largest batches that fit in memory, or of cases.
_BATCHES, _LEAST_WORK = 8, 1500
# Walkers that leap, and a factor of work: a formula that breaks across inputs makes many hollows.
_USUAL, _RUGGED = (2, 1), (12, 4)


class Bounds:
    """Searches a region for the extremes of the answers: the loss, each option's, then the rest.

    The functions searched are the answers, their negatives, and each option's lag behind the
    best other. `peak` is set where a linear program found the worst loss.
    """

    def __init__(self, evaluator: Evaluator, region: Region, seed: int) -> None:
        self.evaluator, self.region, self._seed = evaluator, region, seed
        self.options = len(evaluator.base.options)
        self.answers = 1 + self.options + len(evaluator.base.quantities or ())
        rng = np.random.default_rng(seed)
        self.capacity = capacity = evaluator.capacity(region.values(region.corners(2, rng)))
        creases = evaluator.bends.creases(region.names)[:_MOST_CREASES]
        self._leapers, effort = _RUGGED if creases else _USUAL
        self.budget = max(min(_BATCHES * capacity * effort, 2 * ROOM // region.size), _LEAST_WORK)
        listed = region.corner_count <= np.clip(capacity, 2 * _FEWEST, _MOST_CORNERS)
        inside = int(np.clip(capacity // 8, _NEAR, _SCATTERED))
        corners = region.corners(_MOST_CORNERS if listed else 2 * inside, rng)
        self.every_corner = corners.shape[1] == region.corner_count
        creased = [
            region.beside(*crease, region.scatter(effort * inside // len(creases) + 2, rng))
            for crease in creases
        ]
        self.points = np.column_stack([corners, *creased, region.scatter(inside, rng)])
        self._size: float | None = None
        self.search = search = Search(region, self._measure, self.points, seed, self._leapers)
        self.peak: Peak | None = None

        lows = np.arange(self.answers)
        lags = 2 * self.answers + np.arange(self.options if self.options > 1 else 0)
        search.enough[lags] = _TIED
        # A program that rounding defeats leaves the search.
        with suppress(NotLinear, ProblemError):
            self.peak = self._programmed(lags)
        rest = np.concatenate([lows, self.answers + lows, lags])
        # Under limited recall, a policy's planes do not give the other options their own sequels.
        if self.peak is not None and not evaluator.forgetful:
            others = lows[1 + self.options :]
            rest = np.concatenate([others if self.every_corner else lows, self.answers + others])
        search.descend(rest, self.budget)
        for answer, path in enumerate(evaluator.base.quantities or (), 1 + self.options):
            if path.endswith("sample_size"):
                search.hop(self.answers + answer, self.budget)
        if self.peak is None and evaluator.decisions:
            with suppress(ProblemError):
                climber = Climber(evaluator, region, self.budget // 2)
                self._climb(climber, self._tops(False) | self._leads(lags))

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
        corners = self.points[:, : min(self.region.corner_count, _NEAR)]
        return np.unique(np.column_stack([worst, near, tops, corners]), axis=1)

    def worst_of(self, policy: Array) -> tuple[float, Array]:
        """A fixed policy's greatest loss, and where."""

        def loss(values: Values) -> Array:
            return self.evaluator.follow(values, policy[:, None]).loss[None]

        [most], [point] = self.greatest(loss, self.peak is not None and self.every_corner)
        return float(most), point

    def greatest(self, of: Callable[[Values], Array], cornered: bool) -> tuple[Array, Array]:
        """The greatest of each function [function, case], and where: at a corner if `cornered`."""
        region = self.region
        starts = self.points[:, : region.corner_count if cornered else None]
        starts = np.column_stack([self.worst, starts])
        search = Search(
            region, lambda at: -of(region.values(at)), starts, self._seed, self._leapers
        )
        if not cornered:
            search.descend(np.arange(len(search.least)), self.budget // 4)
        return -search.least, search.where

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

    def _tops(self, each_option: bool) -> dict[int, Goal]:
        """The greatest losses, by their functions in the search."""
        ridged = self.evaluator.decisions > 1 or self.evaluator.grids
        options = range(self.options if each_option or ridged else 0)
        tops = {self.answers + 1 + option: Goal(option) for option in options}
        return {self.answers: Goal(OWN)} | tops

    def _leads(self, lags: Array, most: int | None = _MOST_CLIMBED) -> dict[int, Goal]:
        """The leads of the options that have been best nowhere, the nearest first."""
        least = self.search.least[lags]
        behind = [option for option in np.argsort(least).tolist() if least[option] > _TIED]
        return {lags[o]: Goal(OWN, o) for o in behind[:most]}

    def _climb(
        self, climber: Climber, goals: dict[int, Goal], at: Array | None = None
    ) -> list[Peak]:
        """Finish the searches whose ends may lie where policies meet, or start from others."""
        if not goals:
            return []
        points = (self.search.where if at is None else at)[[*goals]]
        aims, starts = [*goals.values()], climber.footings(points.T)
        rising = track(climber.rising(aims, starts), "Climbing ridges")
        if peaks := [climber.climb(aims[at], starts[at]) for at in rising]:
            self.search.visit(np.transpose([peak.point for peak in peaks]))
        return peaks

    def _programmed(self, lags: Array) -> Peak:
        search, decisions = self.search, self.evaluator.decisions
        # A bump that the search has found must not be lost on the check that all is affine.
        extremes = np.unique(search.where[: 2 * self.answers][:_MOST_CLIMBED].T, axis=1)
        few = min(2 * _FEWEST, self.capacity // _FEWEST + 1)
        probes = np.column_stack([self.points[:, :few], self.points[:, -3 * few :: 3], extremes])
        budget = _BATCHES * self.capacity + _POLICIES * (self.region.size + probes.shape[1])
        climber = Exact(self.evaluator, self.region, budget, probes)
        climber.footings(search.where[:1].T)
        climber.footings(search.where[: 2 * self.answers : max(1, self.answers // 8)].T)
        worst = self._climb(climber, self._tops(not self.every_corner))[0]
        if decisions > 1:
            search.descend(lags, self.budget)
        # With its later choices held, an option's lead is a program; each step renews them.
        self._climb(climber, self._leads(lags, None))
        # Each sequel has a top of its own, so an option that is still behind gets more starts.
        with suppress(NotLinear):
            for walker in range(search.walkers if decisions > 1 else 0):
                self._climb(climber, self._leads(lags, _FEWEST), search.starts(walker))
        return worst
