"""A positive prior below each of some planes through the origin, or the proof that there is none.

The dual simplex method steps through thousands of these small programs at once. Every test is
relative to the terms of its own sum, so priors of any ratio are within reach.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.rules.corners import ON
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError

_STEPS_A_STATE = 500

# Planes, as their normals [plane, state] and their numbers.
Normals = tuple[Array, Array]
Highest = Callable[[Array, Array], Normals]


class Found(NamedTuple):
    """Each is [cone, state]. Where `priors` is zero, the `planes` with these `weights` add up to
    one that every positive prior is above (Farkas's lemma)."""

    priors: Array
    planes: Array
    weights: Array


class _Edges(NamedTuple):
    """Each cone's edges, one for each state, at first along that state alone.

    A step mixes one more state into them, and most searches end long before all are mixed. So
    `mixed` [cone, k, edge] has their parts in k `states`, and `alone` [cone, edge] the other parts.
    """

    alone: Array
    states: Array
    mixed: Array

    def rates(self, normals: Array) -> Array:
        """How fast each edge rises above its cone's plane; zero where that is only rounding."""
        own, few = self.alone * normals, np.take_along_axis(normals, self.states, axis=1)
        rates = own + np.einsum("cke,ck->ce", self.mixed, few)
        sizes = np.abs(own) + np.einsum("cke,ck->ce", np.abs(self.mixed), np.abs(few))
        return rates * (np.abs(rates) > ON * sizes)

    def turned(self, followed: Array, shares: Array) -> tuple["_Edges", Array]:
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
        mixed *= np.abs(mixed) > ON * np.abs(change)
        return _Edges(alone, states, mixed), edge


def search(starts: Array, highest: Highest) -> Found:
    """Add as little as possible to each of the priors `starts`, to bring it into its cone.

    `highest(cones, priors)` gives a plane that each prior is above, if there is any.
    The search stands at a corner of the `planes` met so far, from which edges lead away, and
    follows the cheapest one that reaches the new plane.
    """
    with suppress(FloatingPointError), np.errstate(over="raise"):
        if found := _search(starts, highest):
            return found
    hint = "the losses or the likelihoods may span too many powers of ten"
    raise ProblemError("rounding hides which rules are admissible", hint=hint)


def _search(starts: Array, highest: Highest) -> Found | None:
    count, states = starts.shape
    found = Found(np.zeros(starts.shape), np.zeros(starts.shape, int), np.zeros(starts.shape))
    busy, at = np.arange(count), starts
    edges = _Edges(starts, np.zeros((count, 0), dtype=int), np.zeros((count, 0, states)))
    # How fast each edge leaves its plane; the bounds on single states are no part of a proof.
    planes, slopes = found.planes.copy(), np.full(starts.shape, np.inf)
    # Unequal costs leave no ties for the method to cycle among.
    costs = np.tile(1 + np.sqrt(np.arange(states) / 997), (count, 1))
    for _ in range(_STEPS_A_STATE * states):
        normal, number = highest(busy, np.maximum(at, starts[busy] / 2))
        height = np.einsum("cs,cs->c", normal, at) * (above(normal, at) > ON)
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
        edges = _Edges(*(values[going] for values in edges))
        busy, at, costs, rates, height, planes, slopes, number, low = (
            values[going]
            for values in (busy, at, costs, rates, height, planes, slopes, number, low)
        )
        with np.errstate(over="ignore"):
            prices = (costs / np.where(rates < 0, -rates, 1)).clip(max=1e308)
        prices[rates >= 0] = np.inf
        best = np.arange(len(busy)), prices.argmin(axis=1)
        shares = rates / rates[best][:, None]
        planes[best], slopes[best], shares[best] = number, np.where(low, np.inf, -rates[best]), 0
        edges, edge = edges.turned(best[1], shares)
        at = at - edge * (height / rates[best])[:, None]
        costs = np.maximum(costs - shares * costs[best][:, None], 0)
    return None


def above(normals: Array, priors: Array) -> Array:
    """How far each prior is above its plane, from -1 to 1."""
    terms = normals * priors
    return np.asarray(terms.sum(axis=1) / np.maximum(np.abs(terms).sum(axis=1), 1e-320))
