"""The least values of several functions of the inputs, by direct search.

Coordinate search scans each input over its whole range with the others held, narrows every local
minimum of each scan, and moves to the best. That finds the minimum of a sum of terms in one input
each, however they jump. Where formulas are curved it starts from several points, and differential
evolution (Storn and Price, 1997) then looks for better ones that only a joint move reaches. Every
value found is attained; none is proven to be least.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.robust.region import MOST_COORDINATES, Region
from bayesdec_cli.core.arrays import Array, equal_rows
from bayesdec_cli.core.progress import track


class Effort(NamedTuple):
    """How finely a coordinate search looks.

    A scan has up to `steps` even steps. Each narrowing tries `trials` points on either side of a
    minimum: more mean fewer fold-backs, but more cases. Gains below the `slight` share of a
    function's size are none.
    """

    steps: int
    trials: int
    slight: float
    sweeps: int


# For cases that are cheap; for those that each need a posterior or a plan; for choosing a start.
_FINE, _SPARING, _COARSE = Effort(256, 4, 1e-11, 20), Effort(2, 1, 1e-6, 8), Effort(16, 2, 1e-3, 4)
# The most points from which one function is searched.
_MOST_STARTS = 12
# Enough steps along an input in which no formula is curved.
_SMOOTH_STEPS = 4
# A bracket is finished at this share of its range.
_NARROWEST = 1e-10
# A step from the end of a range only asks which way the slope goes.
_INWARDS = 1e-4
# However costly the cases, each function may have this many sweeps.
_FEWEST_SWEEPS = 4
# The points of one generation.
_POPULATION = 48
# The range of a generation's differential weight, and the probability of crossover.
_DIFFERENTIAL_WEIGHTS, _CROSSOVER = (0.5, 1.0), 0.9
# Evolution may step this far outside, and is put back: extremes often lie on a face.
_OVERHANG = 0.25
# Evolution is not started with fewer generations than it needs to get anywhere.
_FEWEST_GENERATIONS, _MOST_GENERATIONS = 15, 100


class DirectSearch:
    """`measure(points)` gives [function, point]. Every point tried counts for every function.

    `least` [function] and `where` [function, coordinate] are the best found so far. A function
    is left alone once it is low `enough`. `undefined` has a point where it had no value.
    """

    def __init__(self, region: Region, measure: Callable[[Array], Array], points: Array) -> None:
        self._region, self._measure, self._starts = region, measure, points
        self.undefined: dict[int, Array] = {}
        self._at_starts = found = self._measured(points)
        self.least, self.where = found.min(axis=1), points.T[found.argmin(axis=1)]
        self.enough = np.full(len(found), -np.inf)
        self._size = np.abs(np.where(np.isfinite(found), found, 0)).mean(axis=1)

    def visit(self, points: Array) -> Array:
        found = self._measured(points)
        at = found.argmin(axis=1)
        least = found[np.arange(len(at)), at]
        better = least < self.least
        self.least[better], self.where[better] = least[better], points.T[at[better]]
        return found

    def best_starts(self, function: int, count: int) -> Array:
        """Those of the first points [coordinate, point] where a function is least."""
        return self._starts[:, np.argsort(self._at_starts[function], kind="stable")[:count]]

    def minimise(self, functions: Array, budget: int, seed: int, costly: bool) -> None:
        """Improve `functions`, in about `budget` cases a stage, or as few as may be if `costly`."""
        if not len(functions := self._open(functions)):
            return
        region = self._region
        # So many cases can go to one scan.
        affordable = budget // (_FEWEST_SWEEPS * len(functions) * region.size)
        effort = _SPARING if costly or affordable < _COARSE.steps else _FINE
        effort = effort._replace(steps=max(min(effort.steps, affordable), _SPARING.steps))
        starts = min(affordable // (2 * _COARSE.steps), _MOST_STARTS)
        multimodal = region.curved.any() or region.corner_count > self._starts.shape[1]
        if starts > 1 and region.size > 1 and multimodal and not costly:
            # Each start is the best of its own share of the first points, so they lie apart.
            shares = [self._at_starts[functions, at::starts].argmin(axis=1) for at in range(starts)]
            points = self._starts.T[np.hstack([at + starts * s for at, s in enumerate(shares)])]
            self._coordinate_search(np.tile(functions, starts), points, _COARSE, budget)
        self._coordinate_search(functions, self.where[functions], effort, budget)
        rugged = [f for f in self._open(functions) if self._multimodal(f)]
        generations = min(budget // (_POPULATION * len(rugged) + 1), _MOST_GENERATIONS)
        if rugged and not costly and generations >= _FEWEST_GENERATIONS:
            before = self.least[functions]
            self.evolve(np.array(rugged), _POPULATION, generations, seed)
            moved = functions[self.least[functions] < before]
            self._coordinate_search(moved, self.where[moved], effort, budget)

    def _multimodal(self, function: int) -> bool:
        """Whether moves of one input at a time may well have stopped short."""
        region = self._region
        corners = self._at_starts[function, ~(self._starts % 1).any(axis=0)].min(initial=np.inf)
        inside = corners - self.least[function] > _SPARING.slight * self._size[function]
        curved = (region.curved & (self.where[function] % 1 != 0)).any()
        return region.size > 1 and bool(region.joint_breakpoints or (inside and curved))

    def _open(self, functions: Array) -> Array:
        least = self.least[functions]
        return functions[np.isfinite(least) & (least > self.enough[functions])]

    def _coordinate_search(
        self, functions: Array, points: Array, effort: Effort, budget: int
    ) -> None:
        """Run a search for each of `functions` from its row of `points`, all in step."""
        grids = [
            np.append(np.linspace(0, 1, 1 + steps), breakpoints)
            for breakpoints, curved in zip(
                self._region.breakpoints, self._region.curved, strict=True
            )
            for steps in [effort.steps if curved else min(effort.steps, _SMOOTH_STEPS)]
        ]
        slight, values = effort.slight * self._size, self._tried(functions, points.T)
        for sweep in track(range(effort.sweeps), "Searching the ranges"):
            if not len(functions) or (budget <= 0 and sweep >= _FEWEST_SWEEPS):
                return
            points, lower, used = self._sweep(functions, points, values, grids, effort)
            going = (values - lower > slight[functions]) & (self.least > self.enough)[functions]
            functions, points, values = functions[going], points[going], lower[going]
            budget -= used

    def _tried(self, functions: Array, points: Array) -> Array:
        """Each point's value of its own function. Equal points are measured once."""
        found = np.empty(len(functions))
        step = max(1, MOST_COORDINATES // max(self._region.size, len(self.least)))
        for part in (slice(first, first + step) for first in range(0, len(found), step)):
            distinct, which = equal_rows(points[:, part].T)
            found[part] = self.visit(points[:, part][:, distinct])[functions[part], which]
        return found

    def _sweep(
        self, functions: Array, origins: Array, values: Array, grids: list[Array], effort: Effort
    ) -> tuple[Array, Array, int]:
        """Search each line through each of the `origins`. Gives new ones, values and cases used."""
        region, trials, slight = self._region, effort.trials, effort.slight * self._size
        # A line belongs to one function and runs along one coordinate.
        owner, side = np.divmod(np.arange(len(functions) * region.size), region.size)

        def along(line: Array, x: Array) -> Array:
            found = np.empty(len(x))
            step = max(1, MOST_COORDINATES // region.size)
            for part in (slice(first, first + step) for first in range(0, len(x), step)):
                rows = owner[line[part]]
                points = region.moved(origins[rows].T, side[line[part]], x[part])
                found[part] = self._tried(functions[rows], points)
            return found

        here = origins.ravel()
        inwards = np.clip(here, _INWARDS, 1 - _INWARDS)
        scans = [np.union1d(grids[s], own) for s, *own in zip(side, here, inwards, strict=True)]
        line, x = np.repeat(np.arange(len(scans)), [*map(len, scans)]), np.concatenate(scans)
        best_y, best_x = values[owner], origins[owner, side]
        y, used, most = along(line, x), len(x), len(x)
        # Each run of equal `group` is a rising row of points on one line.
        group, inside = line, np.linspace(0, 1, trials + 2)[1:-1]
        while len(x):
            lowest = np.lexsort((-y, line))
            lowest = lowest[y[lowest] < best_y[line[lowest]]]
            best_y[line[lowest]], best_x[line[lowest]] = y[lowest], x[lowest]
            trio = _brackets(group, x, y, best_y[line], slight[functions[owner[line]]])
            if not len(trio):
                break
            # Rounding can split every bracket into several, so only the lowest so many go on.
            trio = trio[np.argsort(y[trio[:, 1]] - best_y[line[trio[:, 1]]], kind="stable")[:most]]
            # Trial points go between a bracket's centre and each of its ends.
            new_x = x[trio[:, :2], None] + np.diff(x[trio])[..., None] * inside
            new_y = along(line[trio[:, 1]].repeat(2 * trials), new_x.ravel()).reshape(new_x.shape)
            x, y, used = _merged(x[trio], new_x), _merged(y[trio], new_y), used + new_x.size
            group = np.arange(len(trio)).repeat(2 * trials + 3)
            line = line[trio[:, 1]][group]
        best_x, best_y = best_x.reshape(origins.shape), best_y.reshape(origins.shape)
        sides, values = best_y.argmin(axis=1), best_y.min(axis=1)
        points = region.moved(origins.T.copy(), sides, best_x[np.arange(len(sides)), sides]).T
        # The best moves of all ranges, made together, settle a sum at once.
        joint = np.column_stack([best_x[:, : region.sides], points[:, region.sides :]])
        several = np.flatnonzero((joint != points).any(axis=1))
        found = self._tried(functions[several], joint[several].T)
        better = found < values[several]
        points[several[better]], values[several[better]] = joint[several[better]], found[better]
        return points, values, used

    def evolve(self, functions: Array, size: int, generations: int, seed: int) -> None:
        """Differential evolution (DE/best/1/bin), with a population of `size` for each function.

        All are in one batch. Each starts from its best point so far and its best first points.
        """
        if not len(functions := self._open(functions)):
            return
        rng, region = np.random.default_rng(seed), self._region
        best = np.argsort(self._at_starts[functions], axis=1, kind="stable")[:, : size - 1]
        points = np.concatenate([self.where[functions, None], self._starts.T[best]], axis=1)
        values = np.column_stack([self.least[functions], self._at_starts[functions[:, None], best]])
        for _ in track(range(generations), "Searching the ranges"):
            trials = _offspring(points, values, rng)
            inside = region.inside(np.concatenate(trials).T)
            found = self._tried(functions.repeat(values.shape[1]), inside).reshape(values.shape)
            better = found <= values
            points[better], values[better] = trials[better], found[better]
            with np.errstate(invalid="ignore"):
                converged = values.std(axis=1) <= _SPARING.slight * self._size[functions]
            going = ~converged & (self.least > self.enough)[functions]
            if not going.any():
                return
            functions, points, values = functions[going], points[going], values[going]

    def _measured(self, points: Array) -> Array:
        found = self._measure(points)
        missing = np.isnan(found)
        for function in np.flatnonzero(missing.any(axis=1)).tolist():
            self.undefined.setdefault(function, points[:, missing[function].argmax()])
        found[missing] = np.inf
        return found


def _offspring(points: Array, values: Array, rng: np.random.Generator) -> Array:
    """A trial for each of `points` [population, member, coordinate].

    It is the population's best point plus a share of the difference of two others. Each coordinate
    is taken from that by chance, and one for sure; the rest are the member's own.
    """
    count, size, coordinates = points.shape
    rows, first = np.arange(count)[:, None], rng.integers(size, size=(count, size))
    second = (first + rng.integers(1, size, size=(count, size))) % size
    difference = rng.uniform(*_DIFFERENTIAL_WEIGHTS, (count, 1, 1)) * (
        points[rows, first] - points[rows, second]
    )
    mutants = points[rows, values.argmin(axis=1)[:, None]] + difference
    crossed = rng.random(points.shape) < _CROSSOVER
    crossed |= np.arange(coordinates) == rng.integers(coordinates, size=(count, size, 1))
    trials = np.where(crossed, mutants, points)
    strayed = (trials < -_OVERHANG) | (trials > 1 + _OVERHANG)
    return np.where(strayed, rng.uniform(-_OVERHANG, 1 + _OVERHANG, points.shape), trials)


def _brackets(group: Array, x: Array, y: Array, best: Array, slight: Array) -> Array:
    """The indices [bracket, 3] of each local minimum worth narrowing, between its neighbours.

    It is worth it while it would beat its line's `best` by falling as far again as it has. Two
    equal points may have a minimum between them; three are taken for a plateau.
    """
    at = np.flatnonzero(group[:-2] == group[2:]) + 1
    with np.errstate(invalid="ignore"):
        left, right = y[at - 1] - y[at], y[at + 1] - y[at]
        hopeful = y[at] - np.maximum(left, right) < best[at] - slight[at]
    wide = x[at + 1] - x[at - 1] > _NARROWEST
    rises = (right > 0) | ((right == 0) & (y.take(at + 2, mode="clip") > y[at]))
    return at[(left > 0) & rises & hopeful & wide, None] + np.arange(-1, 2)


def _merged(trios: Array, between: Array) -> Array:
    """Each bracket's three points, with those `between` [bracket, side, trial], in one row."""
    parts = [trios[:, 0], between[:, 0], trios[:, 1], between[:, 1], trios[:, 2]]
    return np.column_stack(parts).ravel()
