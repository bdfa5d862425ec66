"""Convex regions of priors, by their corners, many at a time.

Cutting is the double description method. A corner on a cutting plane counts as inside, as if each
plane lay a little further out than all before it. So a region that is flat survives, and yet each
corner is on exactly states - 1 planes, and two corners share an edge when they differ in one.

Every test is relative, so that neither units nor likelihoods of 1e-100 disturb it.
"""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple, Self

import numpy as np

from bayesdec_cli.model.arrays import Array

# Risks closer than EQUAL are equal; a corner is on a plane within ON of the terms' sizes.
EQUAL = 1e-12
ON = 1e-10
_ROUNDING = 1e-14
# Beyond this margin, comparing two Bayes risks needs no care.
_CLEAR = 1e-8
FEW_RIVALS = 16
_BLOCK = 2**20

# Planes are named at random, so that the sum of their names names an edge.
_name = Random(0).getrandbits
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Corners(NamedTuple):
    """`corners` [corner, state] and their `planes` [corner, state - 1], region after region."""

    corners: Array
    planes: Array
    sizes: Array

    @classmethod
    def whole(cls, states: int) -> Self:
        """One region with every prior."""
        sides = np.array([_name(64) for _ in range(states)], dtype=np.uint64)
        planes = np.tile(sides, (states, 1))[~np.eye(states, dtype=bool)]
        return cls(np.eye(states), planes.reshape(states, -1), np.array([states]))

    def joined(self, others: Sequence["Corners"]) -> "Corners":
        return Corners(*map(np.concatenate, zip(self, *others, strict=True)))

    @property
    def starts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    def take(self, which: Array) -> "Corners":
        sizes = self.sizes[which]
        rows = np.repeat(self.starts[which] - (np.cumsum(sizes) - sizes), sizes)
        rows += np.arange(len(rows))
        return Corners(self.corners.take(rows, 0), self.planes.take(rows, 0), sizes)

    def scaled(self, factors: Array) -> "Corners":
        corners = self.corners * factors
        return self._replace(corners=corners / corners.sum(axis=1, keepdims=True))

    def centres(self) -> Array:
        return np.add.reduceat(self.corners, self.starts) / self.sizes[:, None]

    def extents(self) -> Array:
        """The least and the greatest probabilities, as [region, state, 2]."""
        bounds = [end.reduceat(self.corners, self.starts) for end in (np.minimum, np.maximum)]
        return np.stack(bounds, axis=-1)

    def effort(self, options: float) -> float:
        return options * self.corners.shape[1] ** 2

    def split(self, risks: Array, weight: Array) -> tuple["Corners", Array, Array]:
        region, option = self._candidates(risks * weight)
        alone = np.bincount(region)[region] == 1
        whole, shared = np.flatnonzero(alone), np.flatnonzero(~alone)
        pieces, kept = self.take(region[shared]).narrow(risks[option[shared]], risks, weight)
        order = np.concatenate([whole, shared[kept]])
        return self.take(region[whole]).joined([pieces]), region[order], option[order]

    def narrow(self, own: Array, rivals: Array, weight: Array) -> tuple["Corners", Array]:
        left, index = self, np.arange(len(own))
        if len(rivals) <= FEW_RIVALS:
            for rival in rivals:
                left, kept, _ = left._cut(own[index], rival, weight)
                index = index[kept]
            return left, index
        settled, indices = [], []
        while len(index):
            strongest = left._strongest(own[index], rivals, weight)
            left, kept, changed = left._cut(own[index], rivals[strongest], weight)
            done, busy = np.flatnonzero(~changed), np.flatnonzero(changed)
            settled.append(left.take(done))
            indices.append(index[kept[done]])
            left, index = left.take(busy), index[kept[busy]]
        return left.joined(settled), np.concatenate([index, *indices])

    def _candidates(self, risks: Array) -> tuple[Array, Array]:
        """Pairs of a region and an option, less those where another is clearly better all over."""
        starts, centres = self.starts, self.centres()
        margin = _CLEAR * np.abs(risks)
        step = max(1, _BLOCK * len(starts) // (len(risks) * len(self.corners)))
        found = []
        for first in range(0, len(starts), step):
            sizes, offsets = self.sizes[first : first + step], starts[first : first + step]
            corners = self.corners[offsets[0] : offsets[-1] + sizes[-1]]
            best = (centres[first : first + step] @ risks.T).argmin(axis=1)
            bar = _dot(corners, np.repeat((risks + margin)[best], sizes, axis=0))
            close = (risks - margin) @ corners.T <= bar
            option, region = np.nonzero(np.logical_or.reduceat(close, offsets - offsets[0], 1))
            found.append((first + region, option))
        region, option = map(np.concatenate, zip(*found, strict=True))
        return region, option

    def _strongest(self, own: Array, rivals: Array, weight: Array) -> Array:
        """For each region, the rival that beats it by most at some corner."""
        step, weighted = max(1, _BLOCK // len(rivals)), (rivals * weight).T
        blocks = range(0, len(self.corners), step)
        best = np.concatenate(
            [(self.corners[at : at + step] @ weighted).argmin(1) for at in blocks]
        )
        normal, slack = plane(np.repeat(own, self.sizes, axis=0), rivals[best], weight)
        lead = _dot(self.corners, normal - slack)
        return best[np.lexsort((-lead, self._owners()))[self.starts]]

    def _owners(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def _cut(self, own: Array, rival: Array, weight: Array) -> tuple["Corners", Array, Array]:
        """The regions left by one rival each, their indices, and whether each has changed."""
        count, owner = len(own), self._owners()
        normal, slack = plane(own, rival, weight)
        height, margin = _dot(self.corners, normal[owner]), _dot(self.corners, slack[owner])
        outside = height > margin
        changed = np.bincount(owner[outside], minlength=count) > 0
        if not changed.any():
            return self, np.arange(count), changed
        inner, side, outer = self._crossings(owner, changed[owner] & ~outside, outside)
        depth = np.where(height[inner] < -margin[inner], -height[inner], 0.0)
        rise = height[outer]
        fresh = (rise / (rise + depth))[:, None] * self.corners[inner]
        fresh += (depth / (rise + depth))[:, None] * self.corners[outer]
        planes = self.planes[inner]
        planes[np.arange(len(inner)), side] = _name(64)
        owner = np.concatenate([owner[~outside], owner[inner]])
        order = np.argsort(owner, kind="stable")
        sizes = np.bincount(owner, minlength=count)
        kept = np.flatnonzero(sizes)
        left = Corners(
            np.concatenate([self.corners[~outside], fresh]).take(order, 0),
            np.concatenate([self.planes[~outside], planes]).take(order, 0),
            sizes[kept],
        )
        positive = np.flatnonzero((left.centres() > 0).all(axis=1))
        return left.take(positive), kept[positive], changed[kept[positive]]

    def _crossings(self, owner: Array, inside: Array, outside: Array) -> tuple[Array, Array, Array]:
        """The edges that a cut crosses: the inner end, the plane it leaves, and the outer end."""

        def edges(corners: Array) -> Array:
            planes = self.planes[corners]
            whole = planes.sum(axis=1) + owner[corners].astype(np.uint64) * _ODD
            return (whole[:, None] - planes).ravel()

        inner, outer = np.flatnonzero(inside), np.flatnonzero(outside)
        sides = max(1, self.planes.shape[1])
        names = np.concatenate([edges(inner), edges(outer)])
        order = np.argsort(names)
        pairs = np.flatnonzero(np.diff(names[order]) == 0)
        first, second = np.sort([order[pairs], order[pairs + 1]], axis=0)
        inner_edges = len(inner) * sides
        crossing = np.flatnonzero((first < inner_edges) & (second >= inner_edges))
        # In the order of the corners, the result does not depend on the planes' names.
        crossing = crossing[np.argsort(first[crossing])]
        first, second = first[crossing], second[crossing] - inner_edges
        return inner[first // sides], first % sides, outer[second // sides]


def plane(own: Array, rival: Array, weight: Array) -> tuple[Array, Array]:
    """The normal of the plane where two risks tie, and the doubt in each of its terms."""
    gap, size = own - rival, np.abs(own) + np.abs(rival)
    weight = weight * (np.abs(gap) > EQUAL * size)
    return gap * weight, (ON * np.abs(gap) + _ROUNDING * size) * weight


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->i", left, right)
