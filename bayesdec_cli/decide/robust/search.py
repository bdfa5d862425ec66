"""Looking for the least values of several functions of the inputs at once.

Each function keeps its best few points. New ones are tried at the ends and marks of each range,
which settles what is monotone or a sum, and along differences between the best (Storn and Price,
1997), which follows the ridges where two policies meet.
"""

from collections.abc import Callable

import numpy as np

from bayesdec_cli.decide.robust.region import Region
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.progress import track

_ROUNDS = 80
_PATIENCE = 5
_SLIGHT = 1e-11


class Search:
    """`measure(points)` gives [function, point]. Every point tried counts for every function.

    `least` [function] and `where` [function, coordinate] are the best found so far.
    """

    def __init__(
        self, region: Region, measure: Callable[[Array], Array], points: Array, seed: int
    ) -> None:
        self._region = region
        self._measure = measure
        self._rng = np.random.default_rng(seed)
        self._kept = min(4 + 2 * region.size, 24)
        found = self._measured(points)
        finite = np.where(np.isfinite(found), np.abs(found), 0)
        self._scale = np.sort(finite, axis=1)[:, points.shape[1] // 2]
        self._constant = (found == found[:, :1]).all(axis=1)
        order = np.argsort(found, axis=1, kind="stable")[:, : self._kept]
        self._values, self._points = np.take_along_axis(found, order, axis=1), points.T[order]

    @property
    def least(self) -> Array:
        return self._values[:, 0]

    @property
    def where(self) -> Array:
        return self._points[:, 0]

    def visit(self, points: Array) -> Array:
        found = self._measured(points)
        for function in np.flatnonzero(found.min(axis=1) < self._values[:, -1]):
            values = np.concatenate([self._values[function], found[function]])
            pool = np.concatenate([self._points[function], points.T])
            # Copies of the best would leave no differences to move along.
            order = np.argsort(values, kind="stable")
            repeated = np.append(False, (pool[order[1:]] == pool[order[:-1]]).all(axis=1))
            order = order[np.argsort(repeated, kind="stable")[: self._values.shape[1]]]
            order = order[np.argsort(values[order], kind="stable")]
            self._values[function], self._points[function] = values[order], pool[order]
        return found

    def descend(self, functions: Array, budget: int, enough: Array | float = -np.inf) -> None:
        """Improve `functions` until each stalls or is down to `enough`, in about `budget` cases."""
        region = self._region
        tries = 3 * self._kept
        cost = tries + region.stop_count + 1
        patience = int(np.clip(budget // (8 * cost * max(len(functions), 1)), 2, _PATIENCE))
        stalls = np.where(np.isfinite(self.least[functions]), 0, patience)
        if budget < 8 * cost * len(functions):
            # Where cases are dear, what is least at a corner gets one try, and a constant none.
            stalls = np.maximum(stalls, (self.where[functions] % 1 == 0).all(axis=1))
            stalls[self._constant[functions]] = patience
        for _ in track(range(_ROUNDS), "Searching the ranges"):
            going = np.flatnonzero((stalls < patience) & (self.least[functions] > enough))
            going = going[: max(1, budget // (4 * cost))]
            if not len(going) or budget <= 0:
                return
            budget -= cost * len(going)
            active = functions[going]
            before = self.least[active].copy()
            trials = [self._trials(f, tries, s) for f, s in zip(active, stalls[going], strict=True)]
            starts = self.where[active].copy()
            found = self.visit(np.concatenate(trials, axis=1))
            if region.sides > 1:
                own = found.reshape(len(found), len(active), -1)[active, np.arange(len(active))]
                self.visit(self._all_stops(starts, before, own))
            gained = before - self.least[active] > _SLIGHT * self._scale[active]
            stalls[going] = np.where(gained, 0, stalls[going] + 1)

    def _trials(self, function: int, count: int, stalls: int) -> Array:
        rng, best = self._rng, self._points[function]
        a, b, c = rng.integers(len(best), size=(3, count))
        steps = best[a] - best[b] + (best[0] - best[c]) * rng.random((count, 1))
        steps *= rng.uniform(-1, 1, (count, 1)) * 2.0 ** rng.integers(-3, 2, (count, 1))
        # A third of the steps move one coordinate, by any order of size.
        lone = np.arange(count // 3)
        sizes = rng.normal(size=len(lone)) * 10 ** rng.uniform(-2 - stalls, -0.3, len(lone))
        steps[lone] = 0
        steps[lone, rng.integers(best.shape[1], size=len(lone))] = sizes
        moved = self._region.inside((best[0] + steps).T)
        return np.concatenate([self._region.axes(best[0]), moved], axis=1)

    def _all_stops(self, starts: Array, before: Array, found: Array) -> Array:
        """Each start with every range at the stop that helped it most when moved alone."""
        for side, stops in enumerate(self._region.stops):
            own, found = found[:, : len(stops)], found[:, len(stops) :]
            helped = own.min(axis=1) < before
            starts[helped, side] = stops[own.argmin(axis=1)[helped]]
        return starts.T

    def _measured(self, points: Array) -> Array:
        found = self._measure(points)
        return np.where(np.isnan(found), np.inf, found)
