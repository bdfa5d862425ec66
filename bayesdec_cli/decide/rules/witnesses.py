"""Regions of priors by their planes and one prior inside, for many states.

It serves as `Corners` does, where those would be too many, at the cost of a small linear program
for each candidate.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.rules.cones import Normals, above, search
from bayesdec_cli.decide.rules.corners import FEW_RIVALS, plane
from bayesdec_cli.model.arrays import Array

_BLOCK = 2**18


class _Contest(NamedTuple):
    """Each region's row `which` of `own` (or none, for -1) is no worse than any of `rivals`."""

    own: Array
    rivals: Array
    weight: Array
    which: Array


class Witnesses(NamedTuple):
    """A region is below its `sides` [region, side] among `planes`, and wins its `contests`.

    The first plane bounds nothing. A contest has too many planes to hold them.
    """

    priors: Array
    planes: Array
    sides: Array
    contests: Sequence[_Contest] = ()

    @classmethod
    def whole(cls, states: int) -> "Witnesses":
        sides = np.zeros((1, 1), dtype=np.int32)
        return cls(np.full((1, states), 1 / states), np.zeros((1, states)), sides)

    def joined(self, others: Sequence["Witnesses"]) -> "Witnesses":
        priors = np.concatenate([part.priors for part in (self, *others)])
        width = max(part.sides.shape[1] for part in (self, *others))
        planes, sides = self.planes[:0], np.zeros((len(priors), width), dtype=np.int32)
        contests, first = [], 0
        for part in (self, *others):
            rows = slice(first, first := first + len(part.priors))
            sides[rows, : part.sides.shape[1]] = part.sides + len(planes)
            planes = np.concatenate([planes, part.planes])
            for contest in part.contests:
                contests.append(contest._replace(which=np.full(len(priors), -1)))
                contests[-1].which[rows] = contest.which
        return Witnesses(priors, planes, sides, contests)

    def take(self, which: Array) -> "Witnesses":
        contests = [contest._replace(which=contest.which[which]) for contest in self.contests]
        return Witnesses(self.priors[which], self.planes, self.sides[which], contests)

    def scaled(self, factors: Array) -> "Witnesses":
        priors = self.priors * factors
        priors /= priors.sum(axis=1, keepdims=True)
        contests = [contest._replace(weight=contest.weight / factors) for contest in self.contests]
        return Witnesses(priors, self.planes / factors, self.sides, contests)

    def centres(self) -> Array:
        return self.priors

    def effort(self, options: float) -> float:
        states = self.priors.shape[1]
        return 2 * options * states * (options + 10 * min(states, 30))

    def split(self, risks: Array, weight: Array) -> tuple["Witnesses", Array, Array]:
        count = len(risks)
        region, option = np.divmod(np.arange(len(self.priors) * count), count)
        pieces = self.take(region)
        if count <= FEW_RIVALS:
            own, rival = np.nonzero(~np.eye(count, dtype=bool))
            planes = np.concatenate([self.planes, plane(risks[own], risks[rival], weight)[0]])
            added = np.arange(len(self.planes), len(planes), dtype=np.int32)
            sides = np.hstack([pieces.sides, added.reshape(count, count - 1)[option]])
            pieces, kept = pieces._replace(planes=planes, sides=sides)._inhabited()
        else:
            pieces, kept = pieces._winning(_Contest(risks, risks, weight, option))
        return pieces, region[kept], option[kept]

    def narrow(self, own: Array, rivals: Array, weight: Array) -> tuple["Witnesses", Array]:
        return self._winning(_Contest(own, rivals, weight, np.arange(len(own))))

    def _winning(self, contest: _Contest) -> tuple["Witnesses", Array]:
        return self._replace(contests=[*self.contests, contest])._inhabited()

    def _inhabited(self) -> tuple["Witnesses", Array]:
        """The regions that hold a positive prior, each with one, and their indices."""
        priors, (count, states) = self.priors.copy(), self.priors.shape
        widths = [
            states * min(states, 8),
            len(self.planes),
            *[len(c.rivals) for c in self.contests],
        ]
        step = max(64, _BLOCK // max(widths))
        for first in range(0, count, step):
            which = np.arange(first, min(first + step, count))
            priors[which] = search(priors[which], self.take(which)._highest).priors
        kept = np.flatnonzero(priors[:, 0] > 0)
        return self._replace(priors=priors).take(kept), kept

    def _highest(self, regions: Array, at: Array) -> Normals:
        """The plane that each of the priors `at` is furthest above."""
        rows, sides = np.arange(len(at)), self.sides[regions]
        heights, sizes = at @ self.planes.T, at @ np.abs(self.planes).T
        shares = np.take_along_axis(heights / np.maximum(sizes, 1e-320), sides, axis=1)
        side = shares.argmax(axis=1)
        normal, worst = self.planes[sides[rows, side]], shares[rows, side]
        for own, rivals, weight, which in self.contests:
            if len(mine := np.flatnonzero(which[regions] >= 0)):
                strongest = rivals[((at[mine] * weight) @ rivals.T).argmin(axis=1)]
                other = plane(own[which[regions[mine]]], strongest, weight)[0]
                share = above(other, at[mine])
                worse = share > worst[mine]
                normal[mine[worse]], worst[mine[worse]] = other[worse], share[worse]
        return normal, side
