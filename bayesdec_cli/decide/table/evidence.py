"""The lattice of evidence: what may have been seen after each number of experiments.

Results are independent given the state, so only their counts matter, not their order. A *cell* is
one outcome of one experiment, numbered through the experiments in declared order, and a *node* is
a multiset of cells.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Limit
from bayesdec_cli.model.table import BoundTable, Rule, Table

DEPTH = Limit("experiments in a row in a table", 20_000)
NODES = Limit("sets of results that a table's experiments can give", 20_000_000)
CELLS = Limit("sets of results times states, or times actions, in a table", 100_000_000)


class Move(NamedTuple):
    """The `nodes` that may run `experiment`, and their `children` [outcome, node] one level on."""

    experiment: int
    nodes: Array
    children: Array


class Level(NamedTuple):
    """The nodes after as many experiments as levels precede it.

    Each node is some `parent` of the level before plus a `cell`. Moves are in declared order.
    Nobody `may_act` until the required experiments have been run, in declared order.
    """

    parent: Array
    cell: Array
    moves: Sequence[Move]
    may_act: bool = True

    @property
    def size(self) -> int:
        return len(self.parent)


class Allowance(NamedTuple):
    """What may still be run: each experiment's `repeats`, `total` in all, the `required` first."""

    repeats: tuple[int, ...]
    total: int
    required: tuple[int, ...] = ()


def allowance(table: Table, used: Sequence[int] | None = None) -> Allowance:
    pairs = list(zip(table.experiments, used or [0] * len(table.experiments), strict=True))
    return Allowance(
        tuple(experiment.max_repeats - uses for experiment, uses in pairs),
        table.max_experiments - sum(used or ()),
        tuple(
            at for at, (experiment, uses) in enumerate(pairs) if experiment.required and not uses
        ),
    )


def lattice(
    table: Table, allowed: Allowance | None = None, limit: Limit = NODES
) -> Sequence[Level]:
    """The levels, from the one node of no further evidence on. Do not change them."""
    repeats, total, required = allowed or allowance(table)
    optional = total - len(required)
    repeats = tuple(min(most, optional + (at in required)) for at, most in enumerate(repeats))
    total = min(total, sum(repeats))
    outcomes = tuple(len(experiment.outcomes) for experiment in table.experiments)
    if total:
        place, hint = table.experiments[0].place, "lower max_experiments or max_repeats"
        DEPTH.check(total, place, hint)
        count = _node_count(outcomes, repeats, total)
        limit.check(count, place, hint)
        CELLS.check(count * max(len(table.states), len(table.actions)), place, hint)
    return _build(outcomes, repeats, total, required)


def _node_count(outcomes: Sequence[int], repeats: Sequence[int], total: int) -> float:
    by_depth = np.ones(1)
    for kinds, most in zip(outcomes, repeats, strict=True):
        uses = np.arange(1, most + 1)
        with np.errstate(over="ignore", invalid="ignore"):
            # The multisets of each size.
            ways = np.cumprod(np.concatenate([[1], (uses + kinds - 1) / uses]))
            by_depth = np.convolve(by_depth, ways)[: total + 1]
    return float(np.nan_to_num(by_depth, nan=1e300).clip(max=1e300).sum().round())


@lru_cache(maxsize=2)
def _build(
    outcomes: tuple[int, ...], repeats: tuple[int, ...], total: int, required: tuple[int, ...]
) -> Sequence[Level]:
    levels = list(_all_levels(outcomes, repeats, total))
    return list(_required_first(levels, outcomes, required)) if required else levels


def _all_levels(outcomes: Sequence[int], repeats: Sequence[int], total: int) -> Iterator[Level]:
    """Each multiset is made once, by adding its highest cell last, so nothing is searched for.

    Adding a lower cell c to (parent + cell) gives (parent + c) + cell, a node already made.
    """
    first = np.cumsum([0, *outcomes]).tolist()
    owner = np.repeat(np.arange(len(outcomes)), outcomes)
    parent = cell = np.zeros(1, dtype=np.intp)
    left = np.array(repeats, dtype=np.min_scalar_type(max(repeats, default=0)))[:, None]
    before = np.zeros((first[-1], 1), dtype=np.int32)
    for _ in range(total):
        size = len(parent)
        child = np.empty((first[-1], size), dtype=np.int32)
        runs = [(at, (left[at] > 0).nonzero()[0]) for at in range(len(outcomes))]
        runs = [(at, nodes) for at, nodes in runs if len(nodes)]
        parents, cells, later = [], [], []
        made = 0
        for at, nodes in runs:
            # Nodes are sorted by their highest cell, so those that a cell extends come first.
            added = range(first[at], first[at + 1])
            for c, cut in zip(
                added, cell[nodes].searchsorted(added, "right").tolist(), strict=True
            ):
                child[c][nodes[:cut]] = np.arange(made, made + cut)
                made += cut
                parents.append(nodes[:cut])
                cells.append(c)
                later.append(nodes[cut:])
        row = cell * size
        for c, nodes in zip(cells, later, strict=True):
            if len(nodes):
                beside = before[c].take(parent.take(nodes))
                child[c][nodes] = child.take(row.take(nodes) + beside)
        moves = [
            Move(at, n.astype(np.int32), child[first[at] : first[at + 1]].take(n, axis=1))
            for at, n in runs
        ]
        yield Level(parent, cell, moves)
        parent, cell = np.concatenate(parents), np.repeat(cells, [len(p) for p in parents])
        left = left.take(parent, axis=1)
        left[owner[cell], np.arange(made)] -= 1
        before = child
    yield Level(parent, cell, ())


def _required_first(
    levels: Sequence[Level], outcomes: Sequence[int], required: Sequence[int]
) -> Iterator[Level]:
    """Only the nodes on paths that start with the required experiments, numbered anew."""
    first = np.cumsum([0, *outcomes])
    number = parent = cell = np.zeros(1, dtype=np.intp)
    for depth, level in enumerate(levels):
        moves = [
            Move(at, number[nodes][kept], children[:, kept])
            for at, nodes, children in level.moves
            if at in required[depth : depth + 1] or depth >= len(required)
            if (kept := number[nodes] >= 0).any()
        ]
        if not moves:
            yield Level(parent, cell, ())
            return
        reached = np.zeros(levels[depth + 1].size, dtype=bool)
        for move in moves:
            reached[move.children] = True
        number = np.where(reached, reached.cumsum() - 1, -1)
        moves = [move._replace(children=number[move.children]) for move in moves]
        yield Level(parent, cell, moves, depth >= len(required))
        parent, cell = np.empty((2, reached.sum()), dtype=np.intp)
        for at, nodes, children in moves:
            parent[children] = nodes
            cell[children] = first[at] + np.arange(len(children))[:, None]


def cell_terms(bound: BoundTable) -> tuple[Array, Array]:
    """Each cell's log likelihood [state, cell, batch] and cost [cell, batch]."""
    states = bound.loss.shape[1]
    batch = max((table.shape[-1] for table in bound.likelihoods), default=1)
    tables = [np.broadcast_to(t, (len(t), states, batch)) for t in bound.likelihoods]
    with np.errstate(divide="ignore"):
        logs = np.log(np.concatenate([np.empty((0, states, batch)), *tables]))
    return logs.transpose(1, 0, 2), bound.costs.repeat([len(t) for t in tables], axis=0)


def accumulate(levels: Sequence[Level], terms: Array, start: Array) -> list[Array]:
    """For each level, `start` [..., batch] plus each node's sum of `terms` [..., cell, batch].

    With `cell_terms`, these are the nodes' log likelihoods (of one order of their results), and
    what has been spent on them; each is [..., node, batch].
    """
    sums = [start[..., None, :]]
    for level in levels[1:]:
        sums.append(sums[-1].take(level.parent, axis=-2) + terms.take(level.cell, axis=-2))
    return sums


def rule_risk(table: Table, bound: BoundTable, rule: Rule) -> Array:
    """The rule's expected loss in each state, costs included, as [state, batch]."""
    return sum(
        (
            end.likelihood * (bound.loss[end.action] + end.spent)
            for end in table.endings(rule, bound)
        ),
        start=np.zeros(1),
    )
