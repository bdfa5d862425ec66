"""Factors, also called potentials: the tables that variable elimination multiplies and adds.

A `Network` is a diagram's tables as factors. Its joint probability is the product of its `chances`,
and its loss the sum of its `losses` (Jensen and Nielsen, 2007, chapter 10). Evidence, a policy or
a change in what decisions see each give another network, and leave the first as it was.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.diagram.model import Diagram, DiagramArrays

# Variables are indices of nodes. In a scope, later ones come first: a small table about the
# present then broadcasts over whole blocks of a large one about the past.
Scope: TypeAlias = tuple[int, ...]

# The channel of absolute amounts, which tell a true difference in score from rounding.
SIZE = "size"
# The channel in which a choice keeps its options' scores, [option, *scope, batch].
OPTIONS = "options"


class Factor:
    """`array` is [*scope, batch]; an elimination fills it in only when it runs.

    Probabilities are of `heads`, given the rest of the scope. Scores have named `channels`,
    which are averaged plainly beside them: SIZE, and outcomes such as cost and effect.
    """

    __slots__ = ("array", "channels", "heads", "scope")

    array: Array

    def __init__(
        self,
        scope: Scope,
        array: Array | None = None,
        channels: Mapping[str, Array] | None = None,
        heads: frozenset[int] = frozenset(),
    ) -> None:
        self.scope, self.channels, self.heads = scope, channels or {}, heads
        if array is not None:
            self.array = array

    @property
    def batch(self) -> int:
        return self.array.shape[-1]

    @property
    def outcomes(self) -> dict[str, Array]:
        return {name: array for name, array in self.channels.items() if name != SIZE}

    def fill(self, source: "Factor", change: Callable[[Array], Array]) -> "Factor":
        """Itself, once given the array and the channels of `source`, each after a `change`."""
        self.array = change(source.array)
        self.channels = {name: change(array) for name, array in source.channels.items()}
        return self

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
        return Factor(scope, heads=self.heads).fill(self, lambda array: array[index])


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


def summed(factors: Sequence[Factor], scope: Scope) -> Factor:
    """The sum of the scores, and of each channel. An axis has length one if no factor has it."""
    if not factors:
        return Factor(scope, np.zeros((1,) * (len(scope) + 1)))
    first, *others = sorted(factors, key=lambda factor: factor.array.size)
    scores = first.over(scope)
    channels = {name: first.over(scope, array) for name, array in first.channels.items()}
    for factor in others:
        scores = scores + factor.over(scope)
        for name, array in factor.channels.items():
            part = factor.over(scope, array)
            channels[name] = channels[name] + part if name in channels else part
    return Factor(scope, scores, channels)


@dataclass(frozen=True)
class Binning:
    """Running totals are rounded to so many `points`, which leaves this `error` in a value."""

    points: int
    error: float


@dataclass(frozen=True)
class Network:
    """`chances` holds each chance variable's table, and `decisions` those still to be taken.

    `known` are the variables fixed so far, which no factor has any longer. `stages` is as in the
    diagram, and `ranks` gives each variable's place in time. Under a utility, `totals` has the
    values [value, batch] of each running total, and `binning` says if they are rounded.
    """

    problem: Diagram
    sizes: Mapping[int, int]
    ranks: Mapping[int, int]
    stages: Mapping[int, int]
    decisions: Sequence[int]
    chances: Mapping[int, Factor] = field(default_factory=dict)
    losses: Sequence[Factor] = ()
    known: Mapping[int, int] = field(default_factory=dict)
    totals: Mapping[int, Array] = field(default_factory=dict)
    binning: Binning | None = None

    def scope(self, variables: Iterable[int]) -> Scope:
        return tuple(sorted(variables, key=self.ranks.__getitem__, reverse=True))

    def shape(self, scope: Iterable[int]) -> tuple[int, ...]:
        return tuple([self.sizes[v] for v in scope])

    def cells(self, scope: Iterable[int]) -> int:
        return prod(map(self.sizes.__getitem__, scope))

    @property
    def batch(self) -> int:
        return max((f.batch for f in (*self.chances.values(), *self.losses)), default=1)

    def has_points(self, scope: Iterable[int]) -> bool:
        return any(self.problem.nodes[variable].distributed for variable in scope)

    def sees(self, decision: int) -> list[int]:
        """What is known at a decision, apart from what is known already."""
        if self.problem.limited:
            return [v for v in self.problem.nodes[decision].parents if v not in self.known]
        stage = self.stages[decision]
        return [v for v, at in self.stages.items() if at < stage and v not in self.known]

    @property
    def opening(self) -> int | None:
        """The next decision, if nothing is to be seen before it."""
        return self.decisions[0] if self.decisions and not self.sees(self.decisions[0]) else None

    @property
    def opening_scope(self) -> Scope:
        return () if self.opening is None else (self.opening,)

    @property
    def first_options(self) -> Sequence[str]:
        """Those of the `opening` decision, if there is one."""
        states = None if self.opening is None else self.problem.nodes[self.opening].states
        return states.all if states else ()

    def given(self, states: Mapping[int, int]) -> "Network":
        """With outcomes seen and decisions taken."""
        return replace(
            self,
            decisions=[decision for decision in self.decisions if decision not in states],
            chances={head: factor.at(states) for head, factor in self.chances.items()},
            losses=[factor.at(states) for factor in self.losses],
            known={**self.known, **states},
        )

    def following(self, policy: Mapping[int, Factor]) -> "Network":
        """With the decisions in `policy` as chance variables, each sure of its choice."""
        chances = dict(self.chances)
        for decision, choice in policy.items():
            scope = self.scope([decision, *choice.scope])
            options = Factor((decision,), np.arange(self.sizes[decision])[:, None])
            taken = (options.over(scope) == choice.over(scope)).astype(float)
            chances[decision] = Factor(scope, taken, heads=frozenset([decision]))
        decisions = [decision for decision in self.decisions if decision not in policy]
        return replace(self, chances=chances, decisions=decisions)

    def with_variable(self, size: int) -> "Network":
        """With one more variable, which is numbered after the nodes and earlier than all."""
        new = len(self.problem.nodes)
        return replace(self, sizes={**self.sizes, new: size}, ranks={**self.ranks, new: -1})

    def at_random(self) -> "Network":
        """With every option equally likely, so that all that can happen does."""
        even = {
            d: Factor((d,), np.full((self.sizes[d], 1), 1 / self.sizes[d]), heads=frozenset([d]))
            for d in self.decisions
        }
        return replace(self, chances={**self.chances, **even}, decisions=())

    def ancestry(self) -> dict[int, int]:
        """For each chance variable, itself and all that it depends on, as bits."""
        above: dict[int, int] = {}
        for head in sorted(self.chances, key=self.ranks.__getitem__):
            bits = 1 << head
            for parent in self.chances[head].scope:
                bits |= above.get(parent) or 1 << parent
            above[head] = bits
        return above


def network_of(arrays: DiagramArrays, itemised: bool = False) -> Network:
    """If it or the diagram is `itemised`, each amount has a channel of its own."""
    problem = arrays.problem
    ranks = {node: rank for rank, node in enumerate(problem.order)}
    empty = Network(problem, arrays.sizes, ranks, problem.stages, problem.decisions)
    chances, losses = {}, []
    for at, table in arrays.tables.items():
        node = problem.nodes[at]
        written = Factor((at, *node.parents) if node.kind == "chance" else node.parents)
        scope = empty.scope(written.scope)
        if node.kind == "chance":
            chances[at] = Factor(scope, written.over(scope, table), heads=frozenset([at]))
            continue
        channels = {SIZE: np.abs(table)}
        if problem.willingness_to_pay is not None:
            effect = arrays.effects.get(at, np.zeros_like(table))
            channels |= {"cost": arrays.outlays[at], "effect": effect}
        if itemised or problem.itemised:
            channels |= arrays.parts(at)
        amounts = Factor(node.parents, table, channels)
        losses.append(Factor(scope).fill(amounts, partial(written.over, scope)))
    return replace(empty, chances=chances, losses=losses)
