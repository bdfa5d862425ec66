"""Factors: tables over a few variables each."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from bayesdec_cli.model.arrays import Array

# Variables are indices of nodes. In a scope, later ones come first: a small table about the
# present then broadcasts over whole blocks of a large one about the past.
Scope: TypeAlias = tuple[int, ...]


class Factor:
    """`array` is [*scope, batch]; an elimination fills it in only when it runs.

    Probabilities are of `heads`, given the rest of the scope. Scores have `extras`, which are
    averaged plainly beside them: the absolute amounts, and then maybe cost and effect.
    """

    __slots__ = ("array", "extras", "heads", "scope")

    array: Array

    def __init__(
        self,
        scope: Scope,
        array: Array | None = None,
        extras: Sequence[Array] = (),
        heads: frozenset[int] = frozenset(),
    ) -> None:
        self.scope, self.extras, self.heads = scope, extras, heads
        if array is not None:
            self.array = array

    @property
    def batch(self) -> int:
        return self.array.shape[-1]

    def over(self, scope: Scope, array: Array | None = None) -> Array:
        """Its array, or one like it, with an axis for each variable of the wider `scope`."""
        array = self.array if array is None else array
        if scope == self.scope:
            return array
        axes = {variable: axis for axis, variable in enumerate(self.scope)}
        moved = array.transpose(*[axes[v] for v in scope if v in axes], -1)
        return moved[tuple([slice(None) if v in axes else None for v in scope])]

    def at(self, states: Mapping[int, int]) -> "Factor":
        """With some variables fixed."""
        if states.keys().isdisjoint(self.scope):
            return self
        index = tuple(states.get(v, slice(None)) for v in self.scope)
        scope = tuple(v for v in self.scope if v not in states)
        return Factor(scope, self.array[index], [e[index] for e in self.extras], self.heads)


class Rounding(Factor):
    """The probabilities of a running total, the first of the scope, which has `size` values.

    Given the rest, it takes the value numbered `lower`, or with probability `share` the next.
    Both are [*rest, batch]. The full table is nearly all zeros, and is made only on demand.
    """

    __slots__ = ("lower", "share", "size")

    def __init__(self, scope: Scope, size: int, lower: Array, share: Array) -> None:
        super().__init__(scope, heads=frozenset(scope[:1]))
        self.size, self.lower, self.share = size, lower, share

    @property
    def batch(self) -> int:
        return self.share.shape[-1]

    @property
    def array(self) -> Array:  # type: ignore[override]
        steps = np.arange(self.size).reshape(-1, *[1] * self.lower.ndim) - self.lower
        return (steps == 0) * (1 - self.share) + (steps == 1) * self.share

    def mean(self, scores: Array, scope: Scope) -> Array:
        """The mean over the total of `scores` [total, *scope, batch]. An infinite one may occur."""
        given = Factor(self.scope[1:])
        lower, share = given.over(scope, self.lower), given.over(scope, self.share)
        scores = np.ascontiguousarray(stretched(scores, (self.size, *scores.shape[1:-1])))
        stride = scores[0].size
        at = lower * stride + np.arange(stride).reshape(scores.shape[1:])
        below, above = scores.take(at), scores.take(at + stride, mode="clip")
        if np.isfinite(scores).all():
            return below + share * (above - below)
        return (1 - share) * np.where(share < 1, below, 0) + share * np.where(share > 0, above, 0)


def normalised(weights: Array) -> Array:
    total = weights.sum(axis=tuple(range(weights.ndim - 1)))
    return weights / np.where(total > 0, total, 1)


def union(factors: Iterable[Factor]) -> set[int]:
    return set().union(*[factor.scope for factor in factors])


def split(factors: Collection[Factor]) -> tuple[list[Factor], list[Factor]]:
    """Probabilities, and scores."""
    return [f for f in factors if f.heads], [f for f in factors if not f.heads]


def stretched(array: Array, shape: tuple[int, ...]) -> Array:
    return array if array.shape[:-1] == shape else np.broadcast_to(array, (*shape, array.shape[-1]))


def sums(factors: Sequence[Factor], scope: Scope) -> list[Array]:
    """The sum of the scores, and then of each extra."""
    if not factors:
        return [np.zeros((1,) * (len(scope) + 1))]
    layers = [
        [factor.over(scope, array) for array in (factor.array, *factor.extras)]
        for factor in sorted(factors, key=lambda factor: factor.array.size)
    ]
    return [reduce(np.add, layer) for layer in zip(*layers, strict=True)]
