"""The probabilities, losses and discounts on a state graph, at a batch of parameter values.

A vertex is a node of the tree in one state, and a case is one set of parameter values. Sensitivity
analyses keep one graph, so that a policy means the same in all their cases. Where the parameters
move the states, as a volatility moves a lattice's prices, each vertex gets its values anew by
following the branches from the start. A case `fits` if every branch that it can take is in the
graph, and leads to the state that it should.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import LARGEST, ProblemError
from bayesdec_cli.kinds.tree.model import DISCOUNT_SO_FAR
from bayesdec_cli.kinds.tree.recurring.dynamics import (
    EVERYWHERE,
    TOTAL_SO_FAR,
    Dynamics,
    State,
    Traversal,
    as_branches,
)
from bayesdec_cli.kinds.tree.recurring.given import Start
from bayesdec_cli.kinds.tree.recurring.state_graph import StateGraph
from bayesdec_cli.model.parts import UNDISCOUNTED, kind_of
from bayesdec_cli.policy.staged import SCORE

# Two paths bring a case to one state if they agree to this share: rounding grows along a path.
_AGREE = 1e-9
# A case fits although the values of a discrete family that the graph lacks have this probability.
_LEFT_OUT = 1e-10
# Two channels that no file names: a branch's total loss, and its costs apart from any payoffs.
LOSS, COSTS = "total loss", "costs alone"


class NodeBranches(NamedTuple):
    """A node's numbers, each [branch, vertex, case or 1]. `p` is 1 for an option that is open.

    `score` is what each branch adds to its successor's, after that is multiplied by `factor`;
    it is infinite for an option that is not open. `factor` is None where it would be 1.
    """

    p: Array
    score: Array
    factor: Array | None
    children: Array


class GraphNumbers:
    """`states` has each node's values [vertex, case or 1], and `alive` which cases can be there."""

    def __init__(self, dynamics: Dynamics, graph: StateGraph, start: Start) -> None:
        self.dynamics, self.graph, self.start = dynamics, graph, start
        self.cases, self.attitude = dynamics.cases, dynamics.attitude
        self.states: dict[int, State] = {
            at: {name: x[:, None] for name, x in own.state.items()}
            for at, own in graph.vertices.items()
        }
        self.alive = dict.fromkeys(graph.vertices, EVERYWHERE)
        self.fits = np.ones(self.cases, dtype=bool)
        self._same = graph.cases == 1 and not self._changed(graph.values.keys())
        self.moved = graph.cases > 1 or self._changed(dynamics.shaping)
        if self.moved:
            with np.errstate(all="ignore"):
                self._follow_branches()
        # Evaluating the branches also settles which cases fit.
        self.branches = {at: self._evaluated(at) for at in graph.vertices}

    @property
    def scale(self) -> Array:
        """The discount so far at the start, [case or 1], unless the amounts hold it already."""
        return np.ravel(1.0 if self.dynamics.tracked else self.start.factor)

    def counts(self, at: int) -> Array:
        """Whether each vertex of a node matters in each case: it is alive, and the case fits."""
        counts = self.alive[at] if self.fits.all() else self.alive[at] & self.fits
        return np.broadcast_to(counts, (self.graph.vertices[at].size, counts.shape[-1]))

    def _changed(self, names: Collection[str]) -> bool:
        now, then = self.dynamics.values, self.graph.values
        return any(np.any(now[name] != then[name]) for name in names if name in then)

    def _moves(self, at: int, rows: slice = slice(None), onward: bool = True) -> list[Traversal]:
        own, alive, points = self.graph.vertices[at], self.alive[at], None
        if own.lowest is not None:
            points = own.lowest[rows, None] + np.arange(len(own.children))[:, None, None]
        state = {name: x[rows] for name, x in self.states[at].items()}
        return self.dynamics.moves(
            at, state, alive if alive is EVERYWHERE else alive[rows], points, onward
        )

    def _onward(self, at: int, moves: Sequence[Traversal], rows: slice) -> Iterator["_Onward"]:
        children = self.graph.vertices[at].children[:, rows]
        for move, own in zip(
            moves, children.reshape(len(moves), -1, children.shape[1]), strict=True
        ):
            if (to := move.edge.to) is not None:
                state, reached = self.dynamics.onward(move)
                first = self.graph.vertices[to].first if to in self.graph.vertices else 0
                yield _Onward(to, own - first, own >= 0, state, reached, move.p)

    def _follow_branches(self) -> None:
        """Each pair of vertex and case takes its state from the first branch that reaches it."""
        graph, start, cases = self.graph, self.start, self.cases
        for at, own in graph.vertices.items():
            self.alive[at] = np.zeros((own.size, cases), dtype=bool)
            self.states[at] = {n: x.repeat(cases, axis=1) for n, x in self.states[at].items()}
        self.alive[start.node][0] = start.alive[0]
        for name, x in start.state.items():
            self.states[start.node][name][0] = x[0]
        followed = [0] * len(graph.blocks)
        while True:
            before = sum(followed)
            for index, (at, rows) in enumerate(graph.blocks):
                if (count := np.count_nonzero(self.alive[at][rows])) > followed[index]:
                    followed[index] = int(count)
                    for onward in self._onward(at, self._moves(at, rows), rows):
                        self._enter(onward)
            if graph.layered or sum(followed) == before:
                break
        self.alive = {at: EVERYWHERE if x.all() else x for at, x in self.alive.items()}

    def _enter(self, onward: "_Onward") -> None:
        to, rows, listed, state, reached, _ = onward
        if to not in self.alive:
            return
        alive, rows = self.alive[to], np.where(listed, rows, 0)
        new = reached & listed[..., None] & ~alive[rows]
        if not (everywhere := new.all()):
            places = np.nonzero(new)
            where: Array | tuple[Array, Array] = rows[places[:2]], places[2]
        else:
            where = rows
        alive[where] = True
        for name, x in state.items():
            self.states[to][name][where] = x if everywhere else np.broadcast_to(x, new.shape)[new]

    def _check_fit(self, at: int, moves: Sequence[Traversal]) -> None:
        slack = 0.0 if self.graph.vertices[at].lowest is None else _LEFT_OUT
        if slack:
            lacking = (1 - moves[0].p.sum(axis=0) > slack) & self.alive[at]
            self.fits &= ~lacking.any(axis=0)
        for to, rows, listed, state, reached, p in self._onward(at, moves, slice(None)):
            if not listed.all():
                self.fits &= ~(reached & (p > slack) & ~listed[..., None]).any(axis=(0, 1))
            for name, x in state.items() if self.moved and to in self.states else ():
                there = self.states[to][name][np.where(listed, rows, 0)]
                differs = np.abs(there - x) > _AGREE * np.abs(there)
                self.fits &= ~(differs & reached & listed[..., None]).any(axis=(0, 1))

    def _evaluated(self, at: int) -> NodeBranches:
        with np.errstate(all="ignore"):
            moves = self._moves(at, onward=not self._same)
            if not self._same:
                self._check_fit(at, moves)
            return self._branches(at, moves, self.graph.vertices[at].children)

    @property
    def misfits(self) -> Array:
        """The cases that do not fit."""
        return ~self.fits

    def _branches(self, at: int, moves: Sequence[Traversal], children: Array) -> NodeBranches:
        dynamics, node = self.dynamics, self.dynamics.nodes[at]
        p = self._stacked(at, [move.p for move in moves])
        scores = []
        for move, ends in zip(moves, np.split(children, len(moves)), strict=True):
            score = self._amount(at, move, LOSS)
            if max(np.max(score), -np.min(score)) > LARGEST:
                raise ProblemError("an amount here is too large a number", node.place)
            if not self.attitude.additive:
                total = dynamics.tree.sign * move.values[TOTAL_SO_FAR] + score
                score = self.attitude.score(np.asarray(total), (ends < 0)[..., None] & move.taken)
            if move.edge.when:
                # Where a case cannot be, any option will do.
                score = np.where((move.p > 0) | ~self.alive[at], score, np.inf)
            scores.append(score)
        factor = None
        if not dynamics.tracked and any(move.edge.discount for move in moves):
            factor = self._stacked(at, [dynamics.factor(move) for move in moves])
        return NodeBranches(p, self._stacked(at, scores), factor, children)

    def _stacked(self, at: int, parts: Sequence[Value]) -> Array:
        """One array on all of a node's branches. What is the same at each vertex is not copied."""
        count, size = self.graph.vertices[at].children.shape
        arrays = np.broadcast_arrays(*map(as_branches, parts))
        table = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
        return np.broadcast_to(table, (count, size, table.shape[-1]))

    def _amount(self, at: int | None, move: Traversal, channel: str) -> Value:
        """One `channel` of a branch: LOSS, `cost`, `effect` or a part, or an undiscounted part."""
        dynamics, key = self.dynamics, channel.removeprefix(UNDISCOUNTED)
        cohort = None if at is None else dynamics.nodes[at].cohort
        if cohort and at is not None:
            found = self._cohorts[at].get(channel, 0.0)
        elif channel in (LOSS, "cost"):
            found = dynamics.outlay(move)
            if channel == LOSS and "effect" in move.edge.amounts:
                found = found - dynamics.worth * dynamics.amount(move, "effect")
        else:
            found = dynamics.amount(move, "cost" if key == COSTS else key)
        if key == channel and DISCOUNT_SO_FAR in dynamics.tracked:
            return found * move.values[DISCOUNT_SO_FAR]
        return found

    @cached_property
    def _cohorts(self) -> dict[int, dict[str, Value]]:
        """The totals of each Markov node, by channel."""
        from bayesdec_cli.kinds.cohort.markov import simulate_cohort

        found: dict[int, dict[str, Value]] = {}
        dynamics = self.dynamics
        for at, state in self.states.items():
            if cohort := dynamics.nodes[at].cohort:

                def values_in(now: Values, checked: bool, state: State = state) -> Values:
                    return dynamics.values_at({**state, **now})

                cost, effect, parts, *_ = simulate_cohort(
                    cohort, values_in, 2, not dynamics.fixed, True
                )
                costs = [x for key, x in parts.items() if kind_of(key) == "cost"]
                found[at] = {**parts, "cost": cost, "effect": effect}
                found[at] |= {LOSS: cost - dynamics.worth * effect, COSTS: sum(costs)}
        return found

    def amounts(self, channel: str) -> dict[int, Array]:
        """By node, a channel on the branches."""
        with np.errstate(all="ignore"):
            return {
                at: self._stacked(
                    at, [self._amount(at, move, channel) for move in self._moves(at, onward=False)]
                )
                for at in self.graph.vertices
            }

    def drawn(self, at: int) -> Array:
        """The points of a node with a distribution, on its branches."""
        return self._stacked(at, [self._moves(at, onward=False)[0].drawn])

    def from_root(self, channel: str, rest: Array) -> Array:
        """A channel's total from the root: what is paid before the start, and then `rest`."""
        if channel == SCORE and not self.attitude.additive:
            return self.attitude.certain(rest)
        scaled = not (self.dynamics.tracked or channel.startswith(UNDISCOUNTED))
        paid: Value = 0.0
        for move, factor in self.start.path:
            amount = np.ravel(self._amount(None, move, LOSS if channel == SCORE else channel))
            paid = paid + (factor * amount if scaled else amount)
        return paid + (self.scale * rest if scaled else rest)


class _Onward(NamedTuple):
    """Branches to the node `to`, whose `rows` they lead to where they are `listed` in the graph."""

    to: int
    rows: Array
    listed: Array
    state: Values
    reached: Array
    p: Array
