"""The best size of a fixed sample."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from bayesdec_cli.decide.sampling.stakes import NOISE
from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.progress import track

# Every size is tried where that takes a formula and no more than these.
_ALL_SIZES = 1_000_000
_AT_ONCE = 8


class Risks(Protocol):
    @property
    def work(self) -> int: ...

    def risk(self, n: int, fine: bool = False) -> float: ...

    def closed(self, largest: float) -> bool: ...

    def risks(self, sizes: Array) -> Array: ...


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
        gain = min(abs(self.risks[0] - least), abs(least))
        return 1 + int(np.argmax(totals <= least + NOISE * gain + 1e-14 * abs(least)))


def search(
    study: Risks, cost: Callable[[Array], Array], most: int, falling: bool, budget: float
) -> Curve:
    """Narrow down the best size, then spend the `budget` of work on the sizes in between.

    Where the risk is `falling` in n and the cost rising, most gaps cannot hold a better size.
    """
    closed = study.closed(most)
    sizes, risks = np.zeros(1, dtype=int), np.array([study.risk(0)])
    if closed and most <= _ALL_SIZES and (budget or most <= 5_000):
        fresh = np.arange(1, most + 1)
    else:
        fresh = distinct(np.round(np.geomspace(1, most, 400 if closed else 16))).astype(int)
    while True:
        if closed:
            found = study.risks(fresh)
        else:
            found = np.array([study.risk(n) for n in track(fresh.tolist(), "Trying sizes")])
        order = np.argsort(np.append(sizes, fresh))
        sizes, risks = np.append(sizes, fresh)[order], np.append(risks, found)[order]
        curve = Curve(sizes, risks, cost(sizes), False)
        totals, best = curve.totals, curve.best
        gaps = np.flatnonzero(np.diff(sizes) > 1)
        doubtful = np.ones(len(gaps), dtype=bool)
        if falling and (np.diff(curve.costs) >= 0).all():
            doubtful = risks[gaps + 1] + cost(sizes[gaps] + 1) < totals[best]
        chosen = gaps[doubtful & ((gaps == best) | (gaps == best - 1))]
        if study.work < budget and (doubtful.any() or most <= 1_000):
            pool = gaps[doubtful] if doubtful.any() else gaps
            # Next to a low total first; of the gaps that are only for show, the widest.
            rank = (
                np.minimum(totals[pool], totals[pool + 1])
                if doubtful.any()
                else -np.diff(sizes)[pool]
            )
            chosen = np.append(chosen, pool[np.argsort(rank)[: 400 if closed else _AT_ONCE]])
        if not len(chosen):
            return curve._replace(proven=not doubtful.any())
        steps = np.linspace(0, 1, 18 if closed else 3)[1:-1]
        inner = sizes[chosen, None] + 1 + (np.diff(sizes)[chosen, None] - 1) * steps
        fresh = distinct(inner.astype(int))
