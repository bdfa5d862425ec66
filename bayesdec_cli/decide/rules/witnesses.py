"""Regions of priors by their planes and one prior inside, for many states.

It serves as `Corners` does, where those would be too many, at the cost of a small linear program
for each candidate. Each is scaled by the prior that was last inside, so that the tails of a
likelihood, which only extreme priors heed, are reached step by step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.linear import Program
from bayesdec_cli.decide.rules.corners import Overflow, plane
from bayesdec_cli.model.arrays import Array

# The most by which one program may multiply a probability.
_REACH = 1e8
_MET = 1e-9
_ROWS_AT_ONCE = 24


class _Region(NamedTuple):
    """Each of `bounds` is a risk, its rivals, and their weight."""

    prior: Array
    bounds: tuple[tuple[Array, Array, Array], ...] = ()


class Witnesses:
    """`most` is the greatest number of candidates to try at once."""

    def __init__(self, regions: Sequence[_Region], most: int) -> None:
        self._regions, self._most = regions, most

    @classmethod
    def whole(cls, states: int, most: int) -> "Witnesses":
        return cls([_Region(np.full(states, 1 / states))], most)

    def joined(self, others: Sequence["Witnesses"]) -> "Witnesses":
        return Witnesses([r for part in (self, *others) for r in part._regions], self._most)

    def take(self, which: Array) -> "Witnesses":
        return Witnesses([self._regions[at] for at in which.tolist()], self._most)

    def centres(self) -> Array:
        return np.array([region.prior for region in self._regions])

    def split(self, risks: Array, weight: Array) -> tuple["Witnesses", Array, Array]:
        if (count := len(self._regions) * len(risks)) > self._most:
            raise Overflow(count)
        region, option = np.divmod(np.arange(count), len(risks))
        pieces, kept = self.take(region).narrow(risks[option], risks, weight)
        return pieces, region[kept], option[kept]

    def narrow(self, own: Array, rivals: Array, weight: Array) -> tuple["Witnesses", Array]:
        left = {}
        for at, (region, risk) in enumerate(zip(self._regions, own, strict=True)):
            bounds = (*region.bounds, (risk, rivals, weight))
            if (prior := _inside(region.prior, bounds)) is not None:
                left[at] = _Region(prior, bounds)
        return Witnesses([*left.values()], self._most), np.array([*left], dtype=int)


def _inside(prior: Array, bounds: Sequence[tuple[Array, Array, Array]]) -> Array | None:
    """A positive prior within all the bounds; `prior` is within all but the last."""
    latest = np.subtract(*plane(*bounds[-1]))
    if (latest @ prior <= 0).all():
        return prior
    if ((latest >= 0).all(axis=1) & latest.any(axis=1)).any():
        return None
    rows = np.vstack([latest, *[np.subtract(*plane(*bound)) for bound in bounds[:-1]]])
    found = _scaled(rows, prior)
    sizes = np.abs(latest).max(axis=0)
    if found is None and np.ptp(np.log10((sizes * prior + 1e-300)[sizes > 0])) > 4:
        # Out of reach from the last prior, perhaps: start where this outcome is informative.
        start = prior * (sizes * prior).max()
        found = _scaled(rows, np.where(sizes > 0, start / (sizes * prior + 1e-300), prior))
    return found


def _scaled(rows: Array, prior: Array) -> Array | None:
    """Multiply the parts of `prior` until it meets every row, adding only those it fails."""
    rows = rows * (prior / prior.max())
    sizes = np.abs(rows).max(axis=1)
    rows = rows[sizes > 0] / sizes[sizes > 0, None]
    program = Program(np.ones(len(prior)), 1.0, _REACH)
    factors, waiting = np.ones(len(prior)), np.ones(len(rows), dtype=bool)
    while True:
        failure = np.where(waiting, rows @ factors / (np.abs(rows) @ factors), -np.inf)
        if failure.max(initial=0) <= _MET:
            return prior * factors / (prior @ factors)
        worst = np.argsort(-failure)[: min(_ROWS_AT_ONCE, waiting.sum())]
        waiting[worst] = False
        program.add_rows(rows[worst], high=0.0)
        if (found := program.solve()) is None:
            return None
        factors = found.x
