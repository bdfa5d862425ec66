"""Polyhedra of priors: the regions in which each of many rules is Bayes.

A rule with risks r is no worse than a rival with risks q for the priors p with p . (r - q) <= 0.
So the priors for which it is Bayes form a polyhedron, and it is admissible just when that holds
a prior that is positive in every state. Thousands are cut at once, in one of two forms.

`VertexRegions` holds their vertices, and cuts them by the double description method (Motzkin,
Raiffa, Thompson and Thrall, 1953). A vertex on a cutting plane counts as inside, as if each plane
lay a little further out than all before it. So a region that is flat survives, and yet each vertex
is on exactly states - 1 planes, and two vertices share an edge when they differ in one.

`HalfspaceRegions` holds their planes and one prior inside, for states so many that the vertices
would be too many. `positive_priors` finds that prior by the dual simplex method (Lemke, 1954), or
proves by Farkas's lemma that there is none. It steps through all its small programs together,
where HiGHS would take them one at a time. It would serve for few states too, but there it takes
from 2 to 40 times as long as the vertices do.

Every test is relative to the terms of its own sum, so that neither units nor likelihoods of 1e-100
disturb it, and priors of any ratio are within reach.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple, Protocol, Self

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError


class Regions(Protocol):
    """Convex sets of priors. Risks are [rule, state], and `weight` is the likelihood so far."""

    def joined(self, others: Sequence[Self]) -> Self: ...

    def take(self, which: Array) -> Self: ...

    def scaled(self, factors: Array) -> Self:
        """With each state's probability multiplied by its factor."""

    def centres(self) -> Array:
        """A positive prior in each."""

    def effort(self, options: float) -> float:
        """About how many comparisons it takes to split one region among so many options."""

    def split(self, risks: Array, weight: Array) -> tuple[Self, Array, Array]:
        """The pieces in which each of `risks` is Bayes, with the region and the risk of each."""

    def narrow(self, own: Array, rivals: Array, weight: Array) -> tuple[Self, Array]:
        """What is left where no rival beats a region's `own` risk, and those regions' indices."""


# Risks that differ by a smaller share are equal: a sum over thousands of outcomes rounds so much.
EQUAL_RISKS = 1e-12
# A prior is on a plane within this share of the terms' sizes, since each cut rounds it again.
ON_PLANE = 1e-10
# The share of two risks that their difference may owe to rounding.
_ROUNDING = 1e-14
# Beyond this margin, comparing two Bayes risks needs no care.
_CLEAR = 1e-8
# So many rivals each get a plane. Among more, only those that prove strongest do; with many
# states that is up to four times as slow where they are few.
_FEW_RIVALS = 16
# The most numbers in one step's arrays, which so stay in the cache.
_VERTEX_CELLS = 2**20

# Each plane has a random 64-bit id, so that the sum of the ids of an edge's planes hashes it.
_random_id = Random(0).getrandbits
# A multiplier that hashes the region's index, so that edges of different regions do not match.
_ODD = np.uint64(0x9E3779B97F4A7C15)


class VertexRegions(NamedTuple):
    """`vertices` [vertex, state] and their `planes` [vertex, state - 1], region after region."""

    vertices: Array
    planes: Array
    sizes: Array

    @classmethod
    def simplex(cls, states: int) -> Self:
        """One region with every prior."""
        sides = np.array([_random_id(64) for _ in range(states)], dtype=np.uint64)
        planes = np.tile(sides, (states, 1))[~np.eye(states, dtype=bool)]
        return cls(np.eye(states), planes.reshape(states, -1), np.array([states]))

    def joined(self, others: Sequence["VertexRegions"]) -> "VertexRegions":
        return VertexRegions(*map(np.concatenate, zip(self, *others, strict=True)))

    @property
    def starts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    def take(self, which: Array) -> "VertexRegions":
        sizes = self.sizes[which]
        rows = np.repeat(self.starts[which] - (np.cumsum(sizes) - sizes), sizes)
        rows += np.arange(len(rows))
        return VertexRegions(self.vertices.take(rows, 0), self.planes.take(rows, 0), sizes)

    def scaled(self, factors: Array) -> "VertexRegions":
        vertices = self.vertices * factors
        return self._replace(vertices=vertices / vertices.sum(axis=1, keepdims=True))

    def centres(self) -> Array:
        return np.add.reduceat(self.vertices, self.starts) / self.sizes[:, None]

    def extents(self) -> Array:
        """The least and the greatest probabilities, as [region, state, 2]."""
        bounds = [end.reduceat(self.vertices, self.starts) for end in (np.minimum, np.maximum)]
        return np.stack(bounds, axis=-1)

    def effort(self, options: float) -> float:
        return options * self.vertices.shape[1] ** 2

    def split(self, risks: Array, weight: Array) -> tuple["VertexRegions", Array, Array]:
        region, option = self._candidates(risks * weight)
        alone = np.bincount(region)[region] == 1
        single, shared = np.flatnonzero(alone), np.flatnonzero(~alone)
        pieces, kept = self.take(region[shared]).narrow(risks[option[shared]], risks, weight)
        order = np.concatenate([single, shared[kept]])
        return self.take(region[single]).joined([pieces]), region[order], option[order]

    def narrow(self, own: Array, rivals: Array, weight: Array) -> tuple["VertexRegions", Array]:
        left, index = self, np.arange(len(own))
        if len(rivals) <= _FEW_RIVALS:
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
        step = max(1, _VERTEX_CELLS * len(starts) // (len(risks) * len(self.vertices)))
        found = []
        for first in range(0, len(starts), step):
            sizes, offsets = self.sizes[first : first + step], starts[first : first + step]
            vertices = self.vertices[offsets[0] : offsets[-1] + sizes[-1]]
            best = (centres[first : first + step] @ risks.T).argmin(axis=1)
            bar = _dot(vertices, np.repeat((risks + margin)[best], sizes, axis=0))
            close = (risks - margin) @ vertices.T <= bar
            option, region = np.nonzero(np.logical_or.reduceat(close, offsets - offsets[0], 1))
            found.append((first + region, option))
        region, option = map(np.concatenate, zip(*found, strict=True))
        return region, option

    def _strongest(self, own: Array, rivals: Array, weight: Array) -> Array:
        """For each region, the rival that beats it by most at some vertex."""
        step, weighted = max(1, _VERTEX_CELLS // len(rivals)), (rivals * weight).T
        blocks = range(0, len(self.vertices), step)
        best = np.concatenate(
            [(self.vertices[at : at + step] @ weighted).argmin(1) for at in blocks]
        )
        normal, slack = indifference_plane(np.repeat(own, self.sizes, axis=0), rivals[best], weight)
        lead = _dot(self.vertices, normal - slack)
        return best[np.lexsort((-lead, self._owners()))[self.starts]]

    def _owners(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def _cut(self, own: Array, rival: Array, weight: Array) -> tuple["VertexRegions", Array, Array]:
        """The regions left by one rival each, their indices, and whether each has changed."""
        count, owner = len(own), self._owners()
        normal, slack = indifference_plane(own, rival, weight)
        height, margin = _dot(self.vertices, normal[owner]), _dot(self.vertices, slack[owner])
        outside = height > margin
        changed = np.bincount(owner[outside], minlength=count) > 0
        if not changed.any():
            return self, np.arange(count), changed
        inner, side, outer = self._crossings(owner, changed[owner] & ~outside, outside)
        depth = np.where(height[inner] < -margin[inner], -height[inner], 0.0)
        rise = height[outer]
        fresh = (rise / (rise + depth))[:, None] * self.vertices[inner]
        fresh += (depth / (rise + depth))[:, None] * self.vertices[outer]
        planes = self.planes[inner]
        planes[np.arange(len(inner)), side] = _random_id(64)
        owner = np.concatenate([owner[~outside], owner[inner]])
        order = np.argsort(owner, kind="stable")
        sizes = np.bincount(owner, minlength=count)
        kept = np.flatnonzero(sizes)
        left = VertexRegions(
            np.concatenate([self.vertices[~outside], fresh]).take(order, 0),
            np.concatenate([self.planes[~outside], planes]).take(order, 0),
            sizes[kept],
        )
        positive = np.flatnonzero((left.centres() > 0).all(axis=1))
        return left.take(positive), kept[positive], changed[kept[positive]]

    def _crossings(self, owner: Array, inside: Array, outside: Array) -> tuple[Array, Array, Array]:
        """The edges that a cut crosses: the inner end, the plane it leaves, and the outer end."""

        def edges(vertices: Array) -> Array:
            planes = self.planes[vertices]
            corner = planes.sum(axis=1) + owner[vertices].astype(np.uint64) * _ODD
            return (corner[:, None] - planes).ravel()

        inner, outer = np.flatnonzero(inside), np.flatnonzero(outside)
        sides = max(1, self.planes.shape[1])
        ids = np.concatenate([edges(inner), edges(outer)])
        order = np.argsort(ids)
        pairs = np.flatnonzero(np.diff(ids[order]) == 0)
        first, second = np.sort([order[pairs], order[pairs + 1]], axis=0)
        inner_edges = len(inner) * sides
        crossing = np.flatnonzero((first < inner_edges) & (second >= inner_edges))
        # In the order of the vertices, the result does not depend on the planes' ids.
        crossing = crossing[np.argsort(first[crossing])]
        first, second = first[crossing], second[crossing] - inner_edges
        return inner[first // sides], first % sides, outer[second // sides]


def indifference_plane(own: Array, rival: Array, weight: Array) -> tuple[Array, Array]:
    """The plane of the priors for which two rules tie.

    Parameters
    ----------
    own, rival : [pair, state]
        Their risks.
    weight : [state]
        The likelihood of the evidence so far.

    Returns
    -------
    normal : [pair, state]
        Priors below the plane favour `own`.
    slack : [pair, state]
        What rounding may have added to each term.
    """
    gap, size = own - rival, np.abs(own) + np.abs(rival)
    weight = weight * (np.abs(gap) > EQUAL_RISKS * size)
    return gap * weight, (ON_PLANE * np.abs(gap) + _ROUNDING * size) * weight


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->i", left, right)


# Far more pivots than any program needs, unless rounding makes it cycle.
_STEPS_A_STATE = 500
# A ratio that overflows must stay below the infinity that marks an edge as unusable.
_DEAREST = 1e308

# Planes, as their normals [plane, state] and their numbers.
Normals = tuple[Array, Array]
Separator = Callable[[Array, Array], Normals]


class FarkasCertificate(NamedTuple):
    """Each is [cone, state]. Where `priors` is zero, the `planes` with these `weights` add up to
    one that every positive prior is above (Farkas's lemma)."""

    priors: Array
    planes: Array
    weights: Array


class _ConeEdges(NamedTuple):
    """Each cone's edges, one for each state, at first along that state alone.

    A step mixes one more state into them, and most searches end long before all are mixed. So
    `mixed` [cone, k, edge] has their parts in k `states`, and `alone` [cone, edge] the other parts.
    With 101 states, full matrices take seven times as long.
    """

    alone: Array
    states: Array
    mixed: Array

    def rates(self, normals: Array) -> Array:
        """How fast each edge rises above its cone's plane; zero where that is only rounding."""
        own, few = self.alone * normals, np.take_along_axis(normals, self.states, axis=1)
        rates = own + np.einsum("cke,ck->ce", self.mixed, few)
        sizes = np.abs(own) + np.einsum("cke,ck->ce", np.abs(self.mixed), np.abs(few))
        return rates * (np.abs(rates) > ON_PLANE * sizes)

    def turned(self, followed: Array, shares: Array) -> tuple["_ConeEdges", Array]:
        """Each edge less its share of the one `followed`, and that one as [cone, state]."""
        (alone, states, mixed), cones = self, np.arange(len(followed))
        if states.shape[1] < alone.shape[1]:
            state = np.where(alone[cones, followed] > 0, followed, alone.argmax(axis=1))
            states = np.column_stack([states, state])
            mixed = np.concatenate([mixed, np.zeros(alone.shape)[:, None]], axis=1)
            mixed[cones, -1, state], alone[cones, state] = alone[cones, state], 0
        parts, edge = mixed[cones, :, followed], np.zeros(alone.shape)
        np.put_along_axis(edge, states, parts, axis=1)
        change = parts[..., None] * shares[:, None]
        mixed -= change
        mixed *= np.abs(mixed) > ON_PLANE * np.abs(change)
        return _ConeEdges(alone, states, mixed), edge


def positive_priors(starts: Array, highest: Separator) -> FarkasCertificate:
    """Add as little as possible to each of the priors `starts`, to bring it into its cone.

    A cone is the priors below some planes through the origin, which need never be listed.
    Each pivot of the dual simplex method starts at a vertex of the planes met so far, and follows
    the cheapest edge that reaches the most violated plane.

    Parameters
    ----------
    starts : [cone, state]
        Positive priors.
    highest
        For some cones' indices and a prior for each, the plane that it is furthest above.
    """
    with suppress(FloatingPointError), np.errstate(over="raise"):
        if found := _dual_simplex(starts, highest):
            return found
    hint = "the losses or the likelihoods may span too many powers of ten"
    raise ConvergenceError("rounding hides which rules are admissible", hint=hint)


def _dual_simplex(starts: Array, highest: Separator) -> FarkasCertificate | None:
    """Solve all the programs of `positive_priors` together; None if the pivots run out."""
    count, states = starts.shape
    found = FarkasCertificate(
        np.zeros(starts.shape), np.zeros(starts.shape, int), np.zeros(starts.shape)
    )
    busy, at = np.arange(count), starts
    edges = _ConeEdges(starts, np.zeros((count, 0), dtype=int), np.zeros((count, 0, states)))
    # How fast each edge leaves its plane; the bounds on single states are no part of a proof.
    planes, slopes = found.planes.copy(), np.full(starts.shape, np.inf)
    # Unequal costs leave no ties for the method to cycle among.
    costs = np.tile(1 + np.sqrt(np.arange(states) / 997), (count, 1))
    for _ in range(_STEPS_A_STATE * states):
        normal, number = highest(busy, np.maximum(at, starts[busy] / 2))
        height = np.einsum("cs,cs->c", normal, at) * (_violation(normal, at) > ON_PLANE)
        # No probability may fall far below where it started.
        state = (at / starts[busy]).argmin(axis=1)
        now, least = at[np.arange(len(at)), state], starts[busy, state]
        low = now < least / 2
        normal[low], height[low] = -np.eye(states)[state[low]], (least - now)[low]
        rates = edges.rates(normal)
        inside, going = height <= 0, (height > 0) & (rates < 0).any(axis=1)
        found.priors[busy[inside]] = at[inside] / at[inside].sum(axis=1, keepdims=True)
        if len(empty := np.flatnonzero(~inside & ~going)):
            # At least one edge leaves a bound, whose place the last plane can take.
            weights, spare = rates[empty] / slopes[empty], slopes[empty].argmax(axis=1)
            weights[np.arange(len(empty)), spare] += ~low[empty]
            planes[empty, spare] = np.where(low[empty], planes[empty, spare], number[empty])
            found.planes[busy[empty]], found.weights[busy[empty]] = planes[empty], weights
        if not going.any():
            return found
        edges = _ConeEdges(*(values[going] for values in edges))
        busy, at, costs, rates, height, planes, slopes, number, low = (
            values[going]
            for values in (busy, at, costs, rates, height, planes, slopes, number, low)
        )
        with np.errstate(over="ignore"):
            prices = (costs / np.where(rates < 0, -rates, 1)).clip(max=_DEAREST)
        prices[rates >= 0] = np.inf
        best = np.arange(len(busy)), prices.argmin(axis=1)
        shares = rates / rates[best][:, None]
        planes[best], slopes[best], shares[best] = number, np.where(low, np.inf, -rates[best]), 0
        edges, edge = edges.turned(best[1], shares)
        at = at - edge * (height / rates[best])[:, None]
        costs = np.maximum(costs - shares * costs[best][:, None], 0)
    return None


def _violation(normals: Array, priors: Array) -> Array:
    """How far each prior is above its plane, from -1 to 1."""
    terms = normals * priors
    return np.asarray(
        terms.sum(axis=1)
        / np.maximum(np.abs(terms).sum(axis=1), np.finfo(float).smallest_subnormal)
    )


# The most numbers in the arrays of one batch of programs.
_PROGRAM_CELLS = 2**18


class _BayesAmong(NamedTuple):
    """Each region's row `which` of `own` (or none, for -1) is no worse than any of `rivals`."""

    own: Array
    rivals: Array
    weight: Array
    which: Array


class HalfspaceRegions(NamedTuple):
    """A region is below its `sides` [region, side] among `planes`, and Bayes in its `comparisons`.

    The first plane bounds nothing. A comparison has too many planes to hold them.
    """

    priors: Array
    planes: Array
    sides: Array
    comparisons: Sequence[_BayesAmong] = ()

    @classmethod
    def simplex(cls, states: int) -> "HalfspaceRegions":
        sides = np.zeros((1, 1), dtype=np.int32)
        return cls(np.full((1, states), 1 / states), np.zeros((1, states)), sides)

    def joined(self, others: Sequence["HalfspaceRegions"]) -> "HalfspaceRegions":
        priors = np.concatenate([part.priors for part in (self, *others)])
        width = max(part.sides.shape[1] for part in (self, *others))
        planes, sides = self.planes[:0], np.zeros((len(priors), width), dtype=np.int32)
        comparisons, first = [], 0
        for part in (self, *others):
            rows = slice(first, first := first + len(part.priors))
            sides[rows, : part.sides.shape[1]] = part.sides + len(planes)
            planes = np.concatenate([planes, part.planes])
            for comparison in part.comparisons:
                comparisons.append(comparison._replace(which=np.full(len(priors), -1)))
                comparisons[-1].which[rows] = comparison.which
        return HalfspaceRegions(priors, planes, sides, comparisons)

    def take(self, which: Array) -> "HalfspaceRegions":
        comparisons = [
            comparison._replace(which=comparison.which[which]) for comparison in self.comparisons
        ]
        return HalfspaceRegions(self.priors[which], self.planes, self.sides[which], comparisons)

    def scaled(self, factors: Array) -> "HalfspaceRegions":
        priors = self.priors * factors
        priors /= priors.sum(axis=1, keepdims=True)
        comparisons = [
            comparison._replace(weight=comparison.weight / factors)
            for comparison in self.comparisons
        ]
        return HalfspaceRegions(priors, self.planes / factors, self.sides, comparisons)

    def centres(self) -> Array:
        return self.priors

    def effort(self, options: float) -> float:
        states = self.priors.shape[1]
        return 2 * options * states * (options + 10 * min(states, 30))

    def split(self, risks: Array, weight: Array) -> tuple["HalfspaceRegions", Array, Array]:
        count = len(risks)
        region, option = np.divmod(np.arange(len(self.priors) * count), count)
        pieces = self.take(region)
        if count <= _FEW_RIVALS:
            own, rival = np.nonzero(~np.eye(count, dtype=bool))
            planes = np.concatenate(
                [self.planes, indifference_plane(risks[own], risks[rival], weight)[0]]
            )
            added = np.arange(len(self.planes), len(planes), dtype=np.int32)
            sides = np.hstack([pieces.sides, added.reshape(count, count - 1)[option]])
            pieces, kept = pieces._replace(planes=planes, sides=sides)._nonempty()
        else:
            pieces, kept = pieces._bayes_among(_BayesAmong(risks, risks, weight, option))
        return pieces, region[kept], option[kept]

    def narrow(self, own: Array, rivals: Array, weight: Array) -> tuple["HalfspaceRegions", Array]:
        return self._bayes_among(_BayesAmong(own, rivals, weight, np.arange(len(own))))

    def _bayes_among(self, comparison: _BayesAmong) -> tuple["HalfspaceRegions", Array]:
        return self._replace(comparisons=[*self.comparisons, comparison])._nonempty()

    def _nonempty(self) -> tuple["HalfspaceRegions", Array]:
        """The regions that hold a positive prior, each with one, and their indices."""
        priors, (count, states) = self.priors.copy(), self.priors.shape
        widths = [
            states * min(states, 8),
            len(self.planes),
            *[len(c.rivals) for c in self.comparisons],
        ]
        step = max(64, _PROGRAM_CELLS // max(widths))
        for first in range(0, count, step):
            which = np.arange(first, min(first + step, count))
            priors[which] = positive_priors(priors[which], self.take(which)._highest).priors
        kept = np.flatnonzero(priors[:, 0] > 0)
        return self._replace(priors=priors).take(kept), kept

    def _highest(self, regions: Array, at: Array) -> Normals:
        """The plane that each of the priors `at` is furthest above."""
        rows, sides = np.arange(len(at)), self.sides[regions]
        heights, sizes = at @ self.planes.T, at @ np.abs(self.planes).T
        shares = np.take_along_axis(
            heights / np.maximum(sizes, np.finfo(float).smallest_subnormal), sides, axis=1
        )
        side = shares.argmax(axis=1)
        normal, worst = self.planes[sides[rows, side]], shares[rows, side]
        for own, rivals, weight, which in self.comparisons:
            if len(mine := np.flatnonzero(which[regions] >= 0)):
                strongest = rivals[((at[mine] * weight) @ rivals.T).argmin(axis=1)]
                other = indifference_plane(own[which[regions[mine]]], strongest, weight)[0]
                share = _violation(other, at[mine])
                worse = share > worst[mine]
                normal[mine[worse]], worst[mine[worse]] = other[worse], share[worse]
        return normal, side
