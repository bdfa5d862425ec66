"""Bounds over Γ on the value and on each option, the options that can be best, and what is proven.

Four methods are tried in turn, each on what the earlier ones leave open.

1. Corners. Where each policy's loss is multilinear (`policy.multilinear`), they give every least
   loss, and the greatest loss of a fixed policy.
2. Kelley's cutting planes (`cutting_plane`). The greatest loss of the best policy may lie inside Γ,
   and where losses are affine, linear programs give it.
3. Branch and bound on parts of Γ (`rule_out`; Horst and Tuy, "Global Optimization", chapter IV),
   which proves that an option is best nowhere.
4. Direct search (`search`), and sequential linear programming. What they find is attained, but is
   not marked as proven.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.batches import FEW, Evaluator
from bayesdec_cli.analyses.robust.cutting_plane import (
    OWN,
    Goal,
    Kelley,
    Maximum,
    NotAffine,
    SequentialLP,
)
from bayesdec_cli.analyses.robust.region import MOST_COORDINATES, Region
from bayesdec_cli.analyses.robust.search import DirectSearch
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ConvergenceError

# Each level of halving costs three fold-backs, however few its cells.
_MOST_LEVELS = 16
# More corners are listed where they alone can give a proof.
_MOST_CORNERS, _MOST_PROVING = 2**12, 2**16
# The fewest and the most random starting points inside the region.
_SCATTERED = 32, 512
# The fewest points, or options, that any step takes on.
_FEWEST = 8
# However costly the cases, the planes of this many policies are worth an exact answer.
_POLICIES = 100
# The jumps and kinks across ranges that get starting points of their own.
_MOST_JOINT_BREAKPOINTS = 200
# The goals that each get linear programs, and the starts for an option that is behind.
_MOST_PROGRAMS, _RESTARTS = 50, 20
# The cases that branch and bound may spend before an option is left to the search.
_MOST_HALVED = 2**13
# Losses are equal within this share of the largest best loss.
_TIED = 1e-10
# The work allowed to each stage: so many of the largest batches that fit in memory, or of cases.
_BATCHES, _LEAST_WORK = 8, 1500
# For evolution where each case needs a sampling plan of its own.
_POPULATION, _GENERATIONS = 24, 16
# Halvings of the way to where an answer ceases to exist, and the growth in its slope over them
# that marks a pole: that of 1 / x would be about a thousand.
_HALVINGS, _STEEPER = 6, 8


class LossShape(NamedTuple):
    """Each policy's loss is `monotone` in each input alone, or even `affine` in all at once."""

    monotone: bool = False
    affine: bool = False


class Bounds:
    """The extremes over a region of the answers: the loss, each option's, then the rest.

    The functions minimised are the answers, their negatives, and each option's lag: its loss less
    that of the best other option, so that it is best where that is 0 or less. A function
    is `settled` once its least is proven; for a lag, once its sign is.

    `maximum` is set where Kelley's method found the worst loss. `error` is the largest error of
    integration in any case, where chance nodes are continuous.
    """

    def __init__(self, evaluator: Evaluator, region: Region, shape: LossShape, seed: int) -> None:
        self.evaluator, self.region, self.shape, self._seed = evaluator, region, shape, seed
        self.options = len(evaluator.base.options)
        self.answers = 1 + self.options + len(evaluator.base.quantities or ())
        self.lags = 2 * self.answers + np.arange(self.options if self.options > 1 else 0)
        rng = np.random.default_rng(seed)
        self.capacity = capacity = evaluator.capacity(region.values(region.corners(2, rng)))
        self.budget = max(
            min(_BATCHES * capacity, 2 * MOST_COORDINATES // region.size), _LEAST_WORK
        )
        self._costly = capacity <= FEW
        most = min(capacity, _MOST_CORNERS)
        if shape.monotone and not shape.affine:
            most = min(_BATCHES // 2 * capacity, _MOST_PROVING)
        self.every_corner = region.corner_count <= max(most, 2 * _FEWEST)
        self.points = self._starting_points(rng)
        self._size: float | None = None
        self.error: float | None = None
        self.search = search = DirectSearch(region, self._measure, self.points)
        search.enough[self.lags] = _TIED
        self.settled = np.zeros(len(search.least), dtype=bool)
        self.maximum: Maximum | None = None

        self._mark_unbounded()
        self._by_linear_programs()
        self._by_search()
        self._mark_unbounded()
        self.settled[self.lags] |= search.least[self.lags] <= _TIED

    def _by_linear_programs(self) -> None:
        """Kelley's method, and the proofs. A program that rounding defeats leaves the search."""
        with suppress(NotAffine, ConvergenceError):
            kelley = self._kelley()
            self.maximum = self._by_cutting_planes(kelley)
        self._prove()
        if self.maximum is not None and self.evaluator.later:
            with suppress(NotAffine, ConvergenceError):
                self._restart_leads(kelley)

    def _by_search(self) -> None:
        """For what is not settled: direct search, then tangents along the ridges."""
        evaluator, search = self.evaluator, self.search
        functions = np.concatenate([np.arange(2 * self.answers), self.lags])
        search.minimise(functions[~self.settled[functions]], self.budget, self._seed, self._costly)
        for answer, path in enumerate(evaluator.base.quantities or (), 1 + self.options):
            # A best sample size is a whole number, with plateaus and no slope to follow.
            if path.endswith("sample_size"):
                search.evolve(
                    np.array([self.answers + answer]), _POPULATION, _GENERATIONS, self._seed
                )
        if self.maximum is None and evaluator.decisions:
            with suppress(ConvergenceError):
                method = SequentialLP(evaluator, self.region, self.budget // 2)
                self._maximise(method, self._maxima_sought(False) | self._leads(_MOST_PROGRAMS))

    def of(self, answer: int) -> tuple[float, float]:
        """An answer's least and greatest values."""
        return float(self.search.least[answer]), -float(self.search.least[self.answers + answer])

    def proven(self, answer: int) -> bool:
        return bool(self.settled[answer] and self.settled[self.answers + answer])

    @property
    def corners_suffice(self) -> bool:
        """Whether the corners that are listed bound any one policy."""
        return bool(self.shape.monotone and self.every_corner)

    @property
    def worst(self) -> Array:
        """The point [coordinate] where the best policy does worst."""
        exact = self.maximum is not None and self.shape.affine
        return self.maximum.point if self.maximum and exact else self.search.where[self.answers]

    def best_at(self) -> dict[int, Array]:
        """For each option that is best somewhere, such a point."""
        lags = slice(2 * self.answers, None)
        found = zip(self.search.least[lags], self.search.where[lags], strict=True)
        return {option: point for option, (lag, point) in enumerate(found) if lag <= _TIED}

    def greatest(self, of: Callable[[Values], Array], corners_suffice: bool) -> tuple[Array, Array]:
        """The greatest of each function [function, case] over the region, and where."""
        region = self.region
        starts = self.points[:, : region.corner_count if corners_suffice else None]
        starts = np.column_stack([self.worst, starts])
        search = DirectSearch(region, lambda at: -of(region.values(at)), starts)
        if not corners_suffice:
            search.minimise(
                np.arange(len(search.least)), self.budget // 4, self._seed, self._costly
            )
        return -search.least, search.where

    def _starting_points(self, rng: np.random.Generator) -> Array:
        """Corners first; then points beside each jump or kink across ranges, and others inside."""
        region = self.region
        inside = int(np.clip(self.capacity // 8, *_SCATTERED))
        corners = region.corners(region.corner_count if self.every_corner else 2 * inside, rng)
        joint_breakpoints = region.joint_breakpoints[:_MOST_JOINT_BREAKPOINTS]
        beside = [
            region.beside(*joint, region.scatter(4 * inside // len(joint_breakpoints) + 2, rng))
            for joint in joint_breakpoints
        ]
        return np.column_stack([corners, *beside, region.scatter(inside, rng)])

    def _measure(self, points: Array) -> Array:
        """Every function to be minimised, as [function, point]."""
        folded = self.evaluator.fold(self.region.values(points))
        if folded.error is not None:
            self.error = max(self.error or 0.0, float(folded.error.max()))
        losses = folded.losses
        if self._size is None:
            self._size = float(np.abs(np.nan_to_num(folded.loss)).max()) or 1.0
        found = np.zeros((2 * self.answers + self.options, points.shape[1]))
        answers, negatives, lags = np.split(found, [self.answers, 2 * self.answers])
        np.stack([folded.loss, *losses, *(folded.quantities or {}).values()], out=answers)
        np.negative(answers, out=negatives)
        if len(losses) > 1:
            first, second = np.partition(losses, 1, axis=0)[:2]
            np.divide(losses - np.where(losses == first, second, first), self._size, out=lags)
        return found

    def _mark_unbounded(self) -> None:
        """An answer that does not exist somewhere has no bound on the side to which it runs off.

        If it runs off to neither, as the mean of a symmetric density, it has no bound at all.
        """
        search = self.search
        for answer, outside in list(search.undefined.items()):
            if answer >= self.answers or not np.isfinite(self.of(answer)).all():
                continue
            ends = [answer, self.answers + answer]
            if answer <= self.options:
                # Only an estimate's risk can be missing, and it is never below zero.
                ends = ends[1:]
            elif rise := self._pole(answer, outside):
                ends = [ends[rise > 0]]
            search.least[ends], search.where[ends] = -np.inf, outside

    def _pole(self, answer: int, outside: Array) -> float:
        """The way that an answer runs off as it nears where it ceases to exist; or 0."""
        ends = self.search.where[[answer, self.answers + answer]]
        inside = ends[np.abs(ends - outside).sum(axis=1).argmax()]
        shares, values, beyond = [0.0], [self._measure(inside[:, None])[answer, 0]], 1.0
        while len(shares) <= _HALVINGS and beyond - shares[-1] > 4.0**-_HALVINGS:
            share = (shares[-1] + beyond) / 2
            value = self._measure((inside + share * (outside - inside))[:, None])[answer, 0]
            if np.isfinite(value):
                shares, values = [*shares, share], [*values, value]
            else:
                beyond = share
        slopes = np.diff(values) / np.diff(shares)
        steep = len(slopes) > 1 and abs(slopes[-1]) > _STEEPER * abs(slopes[0]) > 0
        return float(slopes[-1]) if steep and abs(values[-1]) > abs(values[0]) else 0.0

    def _prove(self) -> None:
        """Mark as `settled` what the shape of the loss proves."""
        search, evaluator, settled = self.search, self.evaluator, self.settled
        losses = np.arange(1 + self.options)
        if self.shape.monotone:
            # The posterior, from which the other answers come, does not depend on the inputs.
            others = np.arange(1 + self.options, self.answers)
            settled[others] = settled[self.answers + others] = True
        if self.shape.affine and self.maximum is not None:
            settled[self.answers + losses] = True
            # An option that is a whole policy has one plane, and its lead is one program.
            settled[self.lags] = not evaluator.later
            if not evaluator.later and not self.every_corner:
                search.minimise(losses[1:], self.budget, self._seed, self._costly)
                settled[losses] = True
        if not self.corners_suffice:
            return
        assert self._size is not None
        margin = _TIED * self._size
        settled[losses] = True
        settled[self.answers + losses[1:]] |= not evaluator.later
        corners = self.region.values(self.points[:, : self.region.corner_count])
        for row in losses[~settled[self.answers + losses]][:_MOST_PROGRAMS]:
            top = search.where[self.answers + row, :, None]
            followed = evaluator.follow(corners, evaluator.optimise(self.region.values(top))[1])
            most = (followed.losses[row - 1] if row else followed.loss).max()
            settled[self.answers + row] = most <= self.of(row)[1] + margin
        behind = np.flatnonzero(~settled[self.lags] & (search.least[self.lags] > _TIED))
        if len(behind):
            budget = max(min(self.budget // 4, _MOST_HALVED), 2 * self.region.corner_count)
            beaten = rule_out(evaluator, self.region, behind, margin, budget, search.visit)
            settled[self.lags[[*beaten]]] = True

    def _maxima_sought(self, each_option: bool) -> dict[int, Goal]:
        """The greatest losses that are still open, by their functions in the search."""
        options = range(self.options if each_option or self.evaluator.sequential else 0)
        tops = {self.answers + 1 + option: Goal(option) for option in options}
        return {f: goal for f, goal in ({self.answers: Goal(OWN)} | tops).items() if self._open(f)}

    def _leads(self, most: int | None) -> dict[int, Goal]:
        """The leads of the options that have been best nowhere, the nearest first."""
        order = np.argsort(self.search.least[self.lags]).tolist()
        behind = [option for option in order if self._open(self.lags[option])]
        return {self.lags[option]: Goal(OWN, option) for option in behind[:most]}

    def _open(self, function: int) -> bool:
        search = self.search
        return not self.settled[function] and search.least[function] > search.enough[function]

    def _maximise(
        self, method: SequentialLP, goals: dict[int, Goal], points: Array | None = None
    ) -> list[Maximum]:
        """Solve for maxima that may lie where policies meet: from `points`, or the best so far."""
        if not goals:
            return []
        starts = self.search.where[[*goals]].T if points is None else points
        found = method.maximise([*goals.values()], starts)
        tops = np.transpose([maximum.point for maximum in found])
        if (moved := (tops != starts).any(axis=0)).any():
            self.search.visit(tops[:, moved])
        return found

    def _kelley(self) -> Kelley:
        search = self.search
        if not np.isfinite(self.of(0)).all():
            raise NotAffine
        # A bump among the starting points must not be lost on the check that all is affine.
        extremes = np.unique(search.where[: 2 * self.answers][:_MOST_PROGRAMS].T, axis=1)
        few = min(2 * _FEWEST, self.capacity // _FEWEST + 1)
        probes = np.column_stack([self.points[:, :few], self.points[:, -3 * few :: 3], extremes])
        budget = _BATCHES * self.capacity + _POLICIES * (self.region.size + probes.shape[1])
        return Kelley(self.evaluator, self.region, budget, probes)

    def _by_cutting_planes(self, kelley: Kelley) -> Maximum:
        """The worst loss, where each policy's loss is affine at the points that are tried."""
        search = self.search
        kelley.iterates(search.where[:1].T)
        kelley.iterates(search.where[: 2 * self.answers : max(1, self.answers // 8)].T)
        worst = self._maximise(kelley, self._maxima_sought(not self.every_corner))[0]
        # With its later choices held, an option's lead is a program; each step renews them.
        self._maximise(kelley, self._leads(None))
        return worst

    def _restart_leads(self, kelley: Kelley) -> None:
        """Each set of later choices has a top of its own, so an option behind gets more starts."""
        for rank in range(_RESTARTS):
            if leads := self._leads(_FEWEST):
                starts = [self.search.best_starts(lag, _RESTARTS)[:, rank] for lag in leads]
                self._maximise(kelley, leads, np.transpose(starts))


def rule_out(
    evaluator: Evaluator,
    region: Region,
    options: Array,
    margin: float,
    budget: int,
    visit: Callable[[Array], object],
) -> set[int]:
    """Those of `options` that are beaten everywhere by more than `margin`.

    If one policy beats an option, with its best later choices, at every corner of a cell, it does
    so throughout the cell. So try the policy that is best at the cell's centre, and halve each cell
    that it does not settle. A cell is a box of ranges times a simplex of priors.

    A point that shows another to be best is passed to `visit`. `budget` counts cases.
    """
    unit = region.corners(region.corner_count, np.random.default_rng(0))
    # Each cell's corners, as [cell, coordinate, corner], and the options not yet beaten in it.
    cells, unbeaten = unit[None], np.ones((1, len(options)), dtype=bool)
    refuted = np.zeros(len(options), dtype=bool)
    for level in range(_MOST_LEVELS):
        if not len(cells) or (budget := budget - 2 * len(cells) * unit.shape[1]) < 0:
            break
        points = np.concatenate([*cells, cells.mean(axis=2).T], axis=1)
        count = points.shape[1] - len(cells)
        best, policies = evaluator.optimise(region.values(points))
        rivals = policies[:, count:].repeat(unit.shape[1], axis=1)
        followed = evaluator.follow(region.values(points[:, :count]), rivals)
        beaten = best.losses[options, :count] - followed.loss > margin
        unbeaten &= ~beaten.reshape(len(options), len(cells), -1).all(axis=2).T
        lags = best.losses[options] - best.loss
        if (tied := (lags.min(axis=1) <= margin) & ~refuted).any():
            visit(points[:, lags[tied].argmin(axis=1)])
            refuted |= tied
        unbeaten &= ~refuted
        live = unbeaten.any(axis=1)
        cells, unbeaten = _halved(region, unit, cells[live], level), np.tile(unbeaten[live], (2, 1))
    return set(options[~refuted & ~unbeaten.any(axis=0)].tolist())


def _halved(region: Region, unit: Array, cells: Array, level: int) -> Array:
    """Every cell's first half, then its second: across each range in turn, then the simplex."""
    turns = region.sides + max(region.vertices - 1, 0)
    if (side := level % max(turns, 1)) < region.sides:
        middle = cells[:, side].mean(axis=1, keepdims=True)
        first, second = cells.copy(), cells.copy()
        first[:, side], second[:, side] = (f(cells[:, side], middle) for f in (np.fmin, np.fmax))
        return np.concatenate([first, second])
    # The simplex is cut at the middle of its longest edge.
    vertex = unit[region.sides :].argmax(axis=0)
    priors = cells[:, region.sides :, unit[region.sides :].argmax(axis=1)]
    products = priors.swapaxes(1, 2) @ priors
    squares = np.einsum("cvv->cv", products)
    lengths = squares[:, :, None] + squares[:, None] - 2 * products
    ends = np.divmod(
        lengths.reshape(len(cells), region.vertices**2).argmax(axis=1), region.vertices
    )
    middle = np.mean([priors[np.arange(len(cells)), :, end] for end in ends], axis=0)
    halves = [cells.copy(), cells.copy()]
    for half, end in zip(halves, ends, strict=True):
        moved = (vertex == end[:, None])[:, None]
        half[:, region.sides :] = np.where(moved, middle[..., None], half[:, region.sides :])
    return np.concatenate(halves)
