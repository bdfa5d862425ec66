"""The best size of a fixed sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.sampling.stakes import NOISE
from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.progress import track

# Every size is tried where that takes a formula and no more than these.
_ALL_SIZES = 1_000_000
QUICK_SIZES = 3_000
# Without a formula, a curve this short is still filled in while work remains.
_SHOWN_SIZES = 1_000
_AT_ONCE = 8
# The total is flat at its least, so a simulation cannot tell sizes within this share of the best.
_NEAR = 0.03
# Cells to spend on sizes once the best is bracketed, and how many times that on a jagged curve.
_BUDGET, _JAGGED = 25_000_000, 10


class Risks(ABC):
    """The risk of each size, without its cost. `work` counts the cells that were evaluated."""

    # Whether the risks are simulated, so that sizes close together cannot be told apart.
    noisy = False

    def __init__(self) -> None:
        self.work = 0
        self._known = cache(self._risk)

    def risk(self, n: int, fine: bool = False) -> float:
        return self._known(n, fine)

    def spend(self, cells: int) -> None:
        self.work += cells

    @abstractmethod
    def _risk(self, n: int, fine: bool) -> float: ...

    def error(self, n: int) -> float:
        """The numerical error in what a sample of `n` saves, or in the loss of its estimate."""
        return 0.0

    def change_to(self, other: "Risks", n: int, estimating: bool) -> float:
        """How far that figure moves under an `other` approximation."""
        now = 0.0 if estimating else other.risk(0) - self.risk(0)
        return abs(other.risk(n, fine=True) - self.risk(n, fine=True) - now)

    def closed(self, largest: float) -> bool:
        """Whether `risks` is a formula for the sizes up to `largest`."""
        return False

    def risks(self, sizes: Array) -> Array:
        return np.array([self.risk(n) for n in track(sizes.tolist(), "Trying sizes")])

    def floor(self) -> float:
        """At most the risk with perfect information, which is neared as 1 / sqrt(n) or faster."""
        return 2 * self.risk(4 * 10**6) - self.risk(10**6)


class Curve(NamedTuple):
    """Rising `sizes` from 0. `proven` where each size left out is known to be no better."""

    sizes: Array
    risks: Array
    costs: Array
    proven: bool

    @property
    def totals(self) -> Array:
        return np.asarray(self.risks + self.costs)

    @property
    def best(self) -> int:
        """The index of the best size above 0."""
        totals = self.totals[1:]
        # Ties are judged by the gain from sampling, which an offset in every loss does not move.
        least = totals.min()
        if least == np.inf:
            return len(totals)
        gain = min(abs(self.risks[0] - least), abs(least))
        return 1 + int(np.argmax(totals <= least + NOISE * gain + 1e-14 * abs(least)))


def search(
    study: Risks, cost: Callable[[Array], Array], most: int, falling: bool, thorough: bool
) -> Curve:
    """Narrow down the best size; if `thorough`, go on to the sizes in between.

    Where the risk is `falling` in n and the cost rising, most gaps cannot hold a better size.
    """
    closed, begun = study.closed(most), study.work
    sizes, risks = np.zeros(1, dtype=int), np.array([study.risk(0)])
    if closed and most <= (_ALL_SIZES if thorough else QUICK_SIZES):
        fresh = np.arange(1, most + 1)
    else:
        fresh = distinct(np.round(np.geomspace(1, most, 400 if closed else 16))).astype(int)
    while True:
        found = study.risks(fresh)
        order = np.argsort(np.append(sizes, fresh))
        sizes, risks = np.append(sizes, fresh)[order], np.append(risks, found)[order]
        curve = Curve(sizes, risks, cost(sizes), False)
        totals, best = curve.totals, curve.best
        gaps = open_gaps = np.flatnonzero(np.diff(sizes) > 1)
        if falling and (np.diff(curve.costs) >= 0).all():
            open_gaps = gaps[risks[gaps + 1] + cost(sizes[gaps] + 1) < totals[best]]
        lows = np.minimum(totals[open_gaps], totals[open_gaps + 1])
        pool, spent = open_gaps[np.argsort(lows)], study.work - begun
        if not thorough or spent > _BUDGET:
            proof = spent * (1 + _to_prove(curve, open_gaps, lows) / len(sizes))
            spare = (
                spent < _JAGGED * _BUDGET
                if thorough
                else len(sizes) < (QUICK_SIZES if closed else 48)
            )
            if not (thorough and falling and proof < _JAGGED * _BUDGET):
                pool = pool[np.sort(lows) < totals[best] + 2 * _teeth(curve)] if spare else pool[:0]
        elif not len(pool) and most <= _SHOWN_SIZES:
            pool = gaps[np.argsort(-np.diff(sizes)[gaps])]
        beside = open_gaps[(open_gaps == best) | (open_gaps == best - 1)]
        chosen = np.append(beside, pool[: 400 if closed else _AT_ONCE])
        if study.noisy:
            chosen = beside[np.diff(sizes)[beside] > _NEAR * sizes[best]]
        if not len(chosen):
            return curve._replace(proven=not len(open_gaps))
        steps = np.linspace(0, 1, 18 if closed else 3)[1:-1]
        inner = sizes[chosen, None] + 1 + (np.diff(sizes)[chosen, None] - 1) * steps
        fresh = distinct(inner.astype(int))


def _to_prove(curve: Curve, gaps: Array, lows: Array) -> float:
    """About how many more sizes close the `gaps`: each rules out those that save too little."""
    with np.errstate(all="ignore"):
        needed = np.diff(curve.costs)[gaps] / (lows - curve.totals[curve.best])
    return float(np.fmin(np.abs(needed), np.diff(curve.sizes)[gaps] - 1).sum())


def _teeth(curve: Curve) -> float:
    """How far the curve is from convex about its best size: counts make it jagged."""
    finite = np.isfinite(curve.totals)
    n, totals, best = curve.sizes[finite], curve.totals[finite], curve.sizes[curve.best]
    share = (n[1:-1] - n[:-2]) / (n[2:] - n[:-2])
    above = totals[1:-1] - totals[:-2] - share * (totals[2:] - totals[:-2])
    return float(above[(n[:-2] >= best / 2) & (n[2:] <= 2 * best)].max(initial=0))
