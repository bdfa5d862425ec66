"""Looking for the least values of several functions of the inputs at once.

A walker serves one function and keeps its best few points. It moves each input alone, to its ends
and marks and by a shrinking step, and then all that helped together: that settles what is monotone
or a sum. Where cases are cheap it also moves along differences between its points (Storn and
Price, 1997), which follows the ridges where formulas or policies meet.
"""

from collections.abc import Callable

import numpy as np

from bayesdec_cli.decide.robust.region import ROOM, Region
from bayesdec_cli.model.arrays import Array, equal_rows
from bayesdec_cli.model.progress import track

_ROUNDS = 100
# Rounds without gain: for those who leap, and for those who can only close in on a top.
_PATIENCE, _SHRINKS = 5, 8
_HOPS = 48
_MOST_OWED = 2**17
# Gains below this share of a function's size are none; the second is for those who do not leap.
_SLIGHT, _ROUGH = 1e-11, 1e-7
_STEP, _CATCHING_UP = 0.2, 0.003
_WALKERS, _SHARE = 24, 24


class Search:
    """`measure(points)` gives [function, point]. Every point tried counts for every function.

    `least` [function] and `where` [function, coordinate] are the best found so far. A function
    may have many hollows, so many walkers start, each from its own share of the `points`. As many
    as `leapers` go on to leap.
    """

    def __init__(
        self,
        region: Region,
        measure: Callable[[Array], Array],
        points: Array,
        seed: int,
        leapers: int,
    ) -> None:
        self.walkers = walkers = int(np.clip(points.shape[1] // _SHARE, 1, _WALKERS))
        self._leapers = min(walkers, leapers)
        self._region, self._measure = region, measure
        self._cost = region.size + len(region.marks)
        self._rng = np.random.default_rng(seed)
        self._kept = min(4 + 2 * region.size, 24, points.shape[1] // walkers)
        found = self._measured(points)
        self.least, self.where = found.min(axis=1), points.T[found.argmin(axis=1)]
        self.enough = np.full(len(found), -np.inf)
        self._scale = np.median(np.where(np.isfinite(found), np.abs(found), 0)[:, -64:], axis=1)
        shares = [np.argsort(found[:, at::walkers])[:, : self._kept] for at in range(walkers)]
        self._starts = np.arange(walkers)[:, None, None] + walkers * np.stack(shares)
        self._points, self._values = points.T, np.take_along_axis(found[None], self._starts, axis=2)

    def starts(self, walker: int) -> Array:
        """For each function, the best of a walker's share of the first points."""
        return self._points[self._starts[walker, :, 0]]

    def visit(self, points: Array) -> Array:
        found = self._measured(points)
        least, at = found.min(axis=1), found.argmin(axis=1)
        better = least < self.least
        self.least[better], self.where[better] = least[better], points.T[at[better]]
        return found

    def descend(self, functions: Array, budget: int) -> None:
        """Improve `functions` until each stalls or is low `enough`, in about `budget` cases."""
        functions = functions[np.isfinite(self.least[functions])]
        share, leaps = budget // (16 * len(functions) + 1), 3 * self._kept
        if (walkers := min(share // self._cost, self.walkers)) > 1:
            self._walk(functions, walkers, 0, 1, budget)
        # Whatever it costs, each function gets a few rounds.
        budget = max(budget, min(8 * self._cost * len(functions), _MOST_OWED))
        leapers = min(share // (2 * self._cost + leaps), self._leapers)
        patience = max(_PATIENCE, leapers // 2) if leapers else _SHRINKS
        self._walk(functions, leapers or 1, leaps if leapers else 0, patience, budget)

    def hop(self, function: int, budget: int) -> None:
        """Improve a function like a saw, whose slopes lead only to the nearest tooth."""
        self._walk(np.array([function]), 1, _HOPS, _SHRINKS, budget)

    def _walk(self, functions: Array, walkers: int, leaps: int, patience: int, budget: int) -> None:
        serves, firsts = np.tile(functions, walkers), np.arange(len(functions))
        values = self._values[:walkers, functions].reshape(-1, self._kept)
        pools = self._points[self._starts[:walkers, functions].reshape(-1, self._kept)]
        stalls = np.zeros(len(serves), dtype=int)
        slights = (_SLIGHT if leaps else _ROUGH) * self._scale[serves]
        room = ROOM // max(self._region.size, len(self.least) // 4)
        for _ in track(range(_ROUNDS), "Searching the ranges"):
            going = np.flatnonzero((stalls < patience) & (self.least > self.enough)[serves])
            going = going[: max(1, min(budget // 2, room) // (2 * self._cost + leaps))]
            if not len(going) or budget <= 0:
                return
            # The first walker of each function goes on from the best that anyone has found.
            _keep(values, pools, firsts, firsts, self.least[functions], self.where[functions])
            before = values[going, 0]
            owner, found, points, curved = self._round(
                serves[going], before, pools[going], stalls[going], leaps
            )
            _keep(values, pools, going, going[owner], found, points)
            budget -= len(found)
            # A walker that is far behind the best must gain in proportion.
            behind = _CATCHING_UP * (values[going, 0] - self.least[serves[going]])
            failed = before - values[going, 0] <= np.fmax(slights[going], behind)
            if leaps:
                stalls[going] = failed * (stalls[going] + 2 - curved)
            else:
                stalls[going] += failed * np.where(curved | (stalls[going] == 0), 1, patience)

    def _round(
        self, serves: Array, before: Array, pools: Array, stalls: Array, leaps: int
    ) -> tuple[Array, Array, Array, Array]:
        """The walker, value and place of each new point; and who is not just at a corner."""
        region, best = self._region, pools[:, 0].copy()
        far = (stalls == 0) | (leaps > 0)
        mover, side, to = region.moves(best, far, _STEP**stalls * (stalls > 0))
        owner = np.append(mover, np.repeat(np.arange(len(pools)), leaps))
        points = np.column_stack([region.moved(best[mover].T, side, to), self._leaps(pools, leaps)])
        found = self._tried(points, serves[owner])
        gains = before[mover] - found[: len(mover)]
        felt = (best[mover, side] % 1 != 0) & (np.abs(gains) > _SLIGHT * self._scale[serves[mover]])
        # Of several moves of one input, the best is made last.
        helped = np.argsort(gains)
        helped = helped[(gains[helped] > 0) & (side[helped] < region.sides)]
        best[mover[helped], side[helped]] = to[helped]
        several = np.flatnonzero((best != pools[:, 0]).sum(axis=1) > 1)
        return (
            np.append(owner, several),
            np.append(found, self._tried(best[several].T, serves[several])),
            np.concatenate([points.T, best[several]]),
            np.bincount(mover[felt], minlength=len(pools)) > 0,
        )

    def _tried(self, points: Array, functions: Array) -> Array:
        """Each point's value of its own function. Walkers that stand together share their moves."""
        if not len(functions):
            return np.zeros(0)
        distinct, which = equal_rows(points.T)
        return self.visit(points[:, distinct])[functions, which]

    def _leaps(self, pools: Array, count: int) -> Array:
        rng, (walkers, kept, size) = self._rng, pools.shape
        best, shape = pools[:, :1], (walkers, count, 1)
        a, b, c = pools[np.arange(walkers)[:, None], rng.integers(kept, size=(3, walkers, count))]
        leaps = a - b + (best - c) * rng.random(shape)
        leaps *= rng.uniform(-1, 1, shape) * 2.0 ** rng.integers(-3, 2, shape)
        # Half of them move a few inputs at random, by any order of size.
        wild = leaps[:, ::2]
        wild[:] = rng.normal(size=wild.shape) * (rng.random(wild.shape) < 2 / (size + 0.5))
        wild *= 10 ** (0.3 - 5 * rng.random((*wild.shape[:2], 1)) ** 2)
        return self._region.inside((best + leaps).reshape(-1, size).T)

    def _measured(self, points: Array) -> Array:
        found = self._measure(points)
        return np.where(np.isnan(found), np.inf, found)


def _keep(
    values: Array, pools: Array, walkers: Array, owner: Array, found: Array, points: Array
) -> None:
    """Leave the rising `walkers` their best points, old or new, least first."""
    kept = values.shape[1]
    owner, found = np.append(owner, np.repeat(walkers, kept)), np.append(found, values[walkers])
    points = np.concatenate([points, *pools[walkers]])
    order = np.lexsort((found, owner))
    # Equals would leave no differences worth moving along.
    fresh = (found[order[1:]] != found[order[:-1]]) | (owner[order[1:]] != owner[order[:-1]])
    order = order[np.append(True, fresh)]
    first, end = (np.searchsorted(owner[order], walkers, side) for side in ("left", "right"))
    best = order[np.minimum(first[:, None] + np.arange(kept), end[:, None] - 1)]
    values[walkers], pools[walkers] = found[best], points[best]
