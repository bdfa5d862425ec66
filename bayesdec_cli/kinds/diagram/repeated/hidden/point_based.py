"""Point-based value iteration for a POMDP, with a proven gap to the least loss.

Each round solves the lower bound of `grid_bound`, and backs up alpha vectors at the beliefs that
its policy visits most (Pineau, Gordon and Thrun, 2003). The plans make a finite-state controller,
whose exact loss is the upper bound. The grid then grows, until the bounds are within the tolerance
or a fixed amount of work is done.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.progress import watcher
from bayesdec_cli.kinds.diagram.repeated.hidden.controller import (
    FiniteStateController,
    Plans,
    alpha_vectors,
    backup,
    with_start,
    zero_plans,
)
from bayesdec_cli.kinds.diagram.repeated.hidden.exact import ROUNDING
from bayesdec_cli.kinds.diagram.repeated.hidden.grid_bound import CALL_WORK, GridBound
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Pomdp

# Work is counted in numbers that are handled. All of it takes about half a minute. Within the
# small amount, the bounds are narrowed even beyond the tolerance, since they may meet.
MOST_WORK, SMALL_WORK = 1e10, 1e7
# The most numbers in the beliefs that are held.
_MOST_HELD = 30_000_000
# A round has so many backups of a loop, and values it within this share of the tolerance.
_BACKUPS, _VALUED = 5, 0.05
# A value that is near zero is measured against this share of the values at the corners.
_LEAST_SCALE = 1e-3


def point_based(pomdp: Pomdp, tolerance: float, spare: float = SMALL_WORK) -> FiniteStateController:
    """A policy whose loss, after each first option, is within the `tolerance` if work allows."""
    grid, backups, best = GridBound(pomdp), _Backups(pomdp, tolerance), None
    wanted, first_gap, watch = np.ones(1, dtype=bool), 0.0, watcher.get()
    while True:
        grid.solve(wanted)
        found, scale = backups.controller(grid), _scale(pomdp, grid, tolerance)
        if best is None or ((found.losses - best.losses) / scale).sum() < 0:
            best = found
        gaps, work = (best.losses - grid.lower) / scale, grid.work + backups.work
        wanted = gaps > (tolerance if work > spare else ROUNDING)
        if watch and gaps.max() > tolerance:
            first_gap = max(first_gap, distance := np.log(gaps.max() / tolerance))
            done = max(1 - distance / first_gap, min(work / MOST_WORK, 1))
            watch(f"Narrowing the gap, now {gaps.max():.2%}", done)
        if not wanted.any() or work > MOST_WORK or grid.held > _MOST_HELD:
            break
        if not grid.grow(backups.plans) and gaps.max() <= tolerance:
            break
    plans = best.plans
    if pomdp.loop is not None:
        alphas = alpha_vectors(pomdp, plans)
        plans = [one._replace(alpha=x[:, 0]) for one, x in zip(plans, alphas, strict=True)]
    lower = np.minimum(grid.lower, losses := plans[0].alpha[:, 0])
    return FiniteStateController(plans, lower, float(((losses - lower) / scale).max()))


def _scale(pomdp: Pomdp, grid: GridBound, tolerance: float) -> Array:
    """What a gap is a share of: the whole loss or the part that is to come, if that is less."""
    start = pomdp.epochs[0]
    least = _LEAST_SCALE * start.factor * np.abs(grid.values[1]).max()
    own = np.minimum(np.abs(grid.lower), np.abs(grid.lower - start.loss[0, 0]))
    # The share must hold of the policy's loss too, which may be the nearer to zero.
    return np.asarray(np.maximum(own / (1 + tolerance), least or 1.0))


class _Backups:
    """Keeps the best `plans` so far at each epoch, and counts its `work`."""

    def __init__(self, pomdp: Pomdp, tolerance: float) -> None:
        self._pomdp, self._tolerance, self._begun = pomdp, tolerance, False
        self.plans, self.work = [zero_plans(epoch.before) for epoch in pomdp.epochs], 0.0

    def controller(self, grid: GridBound) -> FiniteStateController:
        pomdp, plans, count = self._pomdp, [*self.plans], len(self.plans)
        points = {t: grid.visited(t) for t in range(2, count)}
        if pomdp.loop is not None:
            plans[pomdp.loop :] = self._loop_plans(points, pomdp.loop)
        for t in reversed(range(2, pomdp.loop or count)):
            later = plans[t + 1] if t + 1 < count else zero_plans(pomdp.epochs[t].after)
            self.plans[t] = plans[t] = self._backup(t, points[t], later)
        return FiniteStateController(with_start(pomdp, plans[2:]))

    def _backup(self, t: int, points: tuple[Array, Array], later: Plans) -> Plans:
        epoch = self._pomdp.epochs[t]
        observations = np.count_nonzero(epoch.observations >= 0) / len(epoch.observations)
        cells = len(points[0]) * observations * len(later.block) / len(epoch.after.members)
        self.work += cells * (1 + epoch.p.shape[3] / 10) + 40 * CALL_WORK * len(epoch.observations)
        return backup(epoch, *points, later).distinct()

    def _loop_plans(self, points: dict[int, tuple[Array, Array]], loop: int) -> list[Plans]:
        """Plans for the loop that lead only to each other, with their true alpha vectors.

        Linking the plans into a loop may lose what the backups had gained. So the next backups
        start from the better of both at each of the `points`.
        """
        pomdp, pool, plans = self._pomdp, self.plans, [*self.plans]
        for _ in range(_BACKUPS if self._begun else 1):
            later = pool[loop]
            for t in reversed(range(loop, len(plans))):
                later = plans[t] = self._backup(t, points[t], later)
            if self._begun:
                pool[loop] = plans[loop].plus(pool[loop]).best_at(*points[loop])
        pool[loop + 1 :], last = plans[loop + 1 :], plans[-1]
        plans[-1] = backup(pomdp.epochs[-1], last.block, last.belief, plans[loop], last.option)
        alphas = alpha_vectors(pomdp, plans, first=loop, tolerance=_VALUED * self._tolerance)
        self.work += 100 * sum(x.size * pomdp.epochs[-1].p.shape[2] + 5 * CALL_WORK for x in alphas)
        closed = [one._replace(alpha=x[:, 0]) for one, x in zip(plans[loop:], alphas, strict=True)]
        pool[loop] = closed[0].plus(pool[loop]).best_at(*points[loop]) if self._begun else closed[0]
        self._begun = True
        return closed
