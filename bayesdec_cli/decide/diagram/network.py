"""A diagram's numbers as factors, with what is known and what is left to decide."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from bayesdec_cli.decide.diagram.factors import Factor, Scope
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.binding import BoundDiagram
from bayesdec_cli.model.diagram import Diagram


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

    def widened(self, size: int) -> "Network":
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


def network_of(bound: BoundDiagram) -> Network:
    problem = bound.problem
    ranks = {node: rank for rank, node in enumerate(problem.order)}
    empty = Network(problem, bound.sizes, ranks, problem.stages, problem.decisions)
    chances, losses = {}, []
    for at, table in bound.tables.items():
        node = problem.nodes[at]
        written = Factor((at, *node.parents) if node.kind == "chance" else node.parents)
        scope = empty.scope(written.scope)
        if node.kind == "chance":
            chances[at] = Factor(scope, written.over(scope, table), heads=frozenset([at]))
            continue
        extras = [np.abs(table)]
        if problem.willingness_to_pay is not None:
            extras += [bound.outlays[at], bound.effects.get(at, np.zeros_like(table))]
        extras = [written.over(scope, extra) for extra in extras]
        losses.append(Factor(scope, written.over(scope, table), extras))
    return replace(empty, chances=chances, losses=losses)
