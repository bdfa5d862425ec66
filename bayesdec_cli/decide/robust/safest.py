"""The pure policy whose worst case is best, by branch and bound.

It need not be best at any one point, so solving at points cannot find it. But no policy in a set
has a worst case below the set's best loss at any point, and a fold-back with some choices barred
gives that. Worst cases are taken over a list of points, to which the winner's true worst is added
until it holds (Blankenship and Falk, 1976).
"""

from collections.abc import Callable, Hashable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.attitude import NEUTRAL, Attitude
from bayesdec_cli.decide.batches import Evaluator, cases
from bayesdec_cli.decide.choice import Chooser
from bayesdec_cli.decide.robust.region import Region
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.numerics import find_root

_CLOSE = 1e-10
_MOST_FLIPS = 256
_MOST_ADDED = 20


class Safest(NamedTuple):
    """No policy's worst case is below `bound`."""

    policy: Array
    loss: float
    point: Array
    bound: float


class _Bar(NamedTuple):
    """At one entry of the policy, `option` is barred, or with `others` all but it are."""

    entry: int
    option: int
    others: bool


class _Barred(Chooser):
    def __init__(self, evaluator: Evaluator, bars: Sequence[_Bar]) -> None:
        super().__init__()
        self._entries = evaluator.entries
        self._bars = bars

    def choose(
        self,
        key: Hashable,
        scores: Array,
        sizes: Array | None = None,
        reach: Array | None = None,
        attitude: Attitude = NEUTRAL,
    ) -> Array:
        rows = self._entries[key][0]
        if here := [bar for bar in self._bars if rows.start <= bar.entry < rows.stop]:
            scores = scores.copy()
            flat = scores.reshape(len(scores), -1, scores.shape[-1])
            for entry, option, others in here:
                flat[(np.arange(len(flat)) == option) != others, entry - rows.start] = np.inf
        return super().choose(key, scores, sizes)


def safest(
    evaluator: Evaluator,
    region: Region,
    points: Array,
    worst_of: Callable[[Array], tuple[float, Array]],
    budget: int,
) -> Safest:
    """`worst_of(policy)` gives its worst loss and the point. `budget` counts sets of policies."""
    best: Safest | None = None
    for _ in range(_MOST_ADDED):
        policy, seeming, bound, budget = _over_points(evaluator, region.values(points), budget)
        loss, point = worst_of(policy)
        if best is None or loss < best.loss:
            best = Safest(policy, loss, point, bound)
        best = best._replace(bound=max(best.bound, bound))
        if _reaches(seeming, best.loss):
            break
        points = np.column_stack([points, point])
    assert best is not None
    return best._replace(bound=best.loss) if _reaches(best.bound, best.loss) else best


def safest_estimate(means: Array, variances: Array) -> tuple[float, float]:
    """The estimate whose greatest squared loss over some posteriors is least, and that loss."""

    def risks(estimate: Array) -> Array:
        return variances + (means - estimate) ** 2

    best = find_root(lambda at: at - means[risks(at).argmax()], means.min(), means.max())
    return float(best), float(risks(best).max())


def _reaches(bound: float, loss: float) -> bool:
    return bound >= loss - _CLOSE * abs(loss)


def _over_points(
    evaluator: Evaluator, values: Values, budget: int
) -> tuple[Array, float, float, int]:
    """The policy, its worst loss at `values`, the bound on any other's, and the budget left."""
    best, least = np.zeros(0), np.inf
    order = count()
    sets: list[tuple[float, int, tuple[_Bar, ...]]] = [(-np.inf, 0, ())]
    unsplit = np.inf
    while sets and (np.isinf(least) or (budget > 0 and not _reaches(sets[0][0], least))):
        budget -= 1
        bars = heappop(sets)[2]
        folded, policies = evaluator.optimise(values, lambda: _Barred(evaluator, bars))  # noqa: B023
        bound, policy = float(folded.loss.max()), policies[:, [folded.loss.argmax()]]
        if np.isfinite(least) and _reaches(bound, least):
            continue
        losses = evaluator.follow(values, policy).loss
        worst = int(losses.argmax())
        if losses[worst] < least:
            best, least = policy[:, 0], float(losses[worst])
        if _reaches(bound, losses[worst]):
            continue
        entry = _weightiest(evaluator, values, worst, policy, policies[:, worst])
        if entry is None:
            unsplit = min(unsplit, bound)
            continue
        for others in (False, True):
            bar = _Bar(entry, int(policy[entry, 0]), others)
            heappush(sets, (bound, -next(order), (*bars, bar)))
    return best, least, min(least, unsplit, sets[0][0] if sets else np.inf), budget


def _weightiest(
    evaluator: Evaluator, values: Values, case: int, policy: Array, other: Array
) -> int | None:
    """Of the choices in which two policies differ, the one that matters most in `case`."""
    entries = np.flatnonzero((policy[:, 0] != other)[: evaluator.decisions])[-_MOST_FLIPS:]
    if len(entries) < 2:
        return int(entries[0]) if len(entries) else None
    flipped = np.repeat(policy, len(entries) + 1, axis=1)
    flipped[entries, np.arange(len(entries))] = other[entries]
    losses = evaluator.follow(cases(values, np.full(len(entries) + 1, case)), flipped).loss
    return int(entries[np.abs(losses[:-1] - losses[-1]).argmax()])
