"""The lattice of evidence: what may have been seen after each number of experiments.

Results are independent given the state, so only their counts matter, not their order. A *cell* is
one outcome of one experiment, numbered through the experiments in declared order, and a *node* is
a multiset of cells. The lattice of several experiments is the product of those of two halves of
them, which are far smaller, so a large level is made when it is needed and never kept.

With k outcomes, t uses of one experiment make C(t + k - 1, t) nodes, where a tree has k^t. The
counts are a sufficient statistic, so nothing is lost (Berger, 1985, section 7.4). The lattice
starts from the `position` after the results that `--given` reports.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit, Place, ProblemError, Source, listing
from bayesdec_cli.core.names import Names
from bayesdec_cli.kinds.table.model import DecisionTable, TableArrays
from bayesdec_cli.kinds.table.probabilities import Ranges, Readings
from bayesdec_cli.policy.model import CannotHappen, Given, reading

NODES = Limit("sets of results in a table", 20_000_000)
# Beyond this depth one two-way test is too much, and counting the nodes would itself be slow.
_DEEPEST = 10_000
# A count of nodes stops here, short of overflow.
_MOST_COUNTED = 1e300
# A level of up to this many nodes is kept once it is made.
_KEPT = 2**16
# The limits on nodes suppose this many numbers at each.
_USUAL_WIDTH = 5
# Histories are all kept at once, so each takes the room of so many sets of results.
_ORDER_COSTS = 2
_ORDER_MATTERS = (
    "with both a discount and a utility, each order of results counts; drop one of them"
)

# For a depth, each node's sum of some terms, as [..., node, batch].
Sums: TypeAlias = Callable[[int], Array]


class LatticeMove(NamedTuple):
    """The `nodes` that may run `experiment`, and their `children` [outcome, node] one level on."""

    experiment: int
    nodes: Array
    children: Array

    def of(self, nodes: Array) -> "LatticeMove":
        """For only some of its nodes."""
        return LatticeMove(self.experiment, nodes, self.children[:, self.nodes.searchsorted(nodes)])

    def within(self, slab: slice) -> "LatticeMove":
        """For its nodes in a slab, which are numbered from the slab's start."""
        low, high = self.nodes.searchsorted(np.array([slab.start, slab.stop], self.nodes.dtype))
        nodes = self.nodes[low:high] - np.intp(slab.start)
        return LatticeMove(self.experiment, nodes, self.children[:, low:high])


class LatticeLevel(NamedTuple):
    """Moves are in declared order. Nobody `may_act` before the required experiments are run."""

    size: int
    moves: Sequence[LatticeMove]
    may_act: bool


class Allowance(NamedTuple):
    """What may still be run: each experiment's `repeats`, `total` in all, the `required` first."""

    repeats: tuple[int, ...]
    total: int
    required: tuple[int, ...] = ()

    def within_reach(self) -> "Allowance":
        """Without the repeats that the total rules out, or a total that they cannot make up."""
        optional = self.total - len(self.required)
        repeats = tuple(
            min(n, optional + (at in self.required)) for at, n in enumerate(self.repeats)
        )
        return Allowance(repeats, min(self.total, sum(repeats)), self.required)


def allowance(table: DecisionTable, used: Sequence[int] | None = None) -> Allowance:
    pairs = list(zip(table.experiments, used or [0] * len(table.experiments), strict=True))
    return Allowance(
        tuple(experiment.max_repeats - uses for experiment, uses in pairs),
        table.max_experiments - sum(used or ()),
        tuple(
            at for at, (experiment, uses) in enumerate(pairs) if experiment.required and not uses
        ),
    )


class _Repeats:
    """One experiment, whose outcomes are `cells`, after `least` uses and up to `most`.

    Each multiset is made once, from a parent by adding its highest cell, so they are sorted by
    that. Adding a lower cell c to (parent + cell) gives (parent + c) + cell.
    """

    def __init__(self, experiment: int, cells: range, least: int, most: int) -> None:
        self._first, self._least = cells.start, least
        self._made: list[tuple[Array, Array]] = []
        self._moves: list[list[LatticeMove]] = []
        added = np.arange(len(cells), dtype=np.int32)
        parent = cell = np.zeros(1, dtype=np.int32)
        children = np.zeros((len(cells), 1), dtype=np.int32)
        for _ in range(most):
            nodes, counts = np.arange(len(cell), dtype=np.int32), cell.searchsorted(added, "right")
            starts = (counts.cumsum() - counts).astype(np.int32)
            children = children.take(parent, axis=1) + starts.take(cell)
            np.copyto(children, starts[:, None] + nodes, where=cell <= added[:, None])
            cell = added.repeat(counts)
            parent = np.arange(len(cell), dtype=np.int32) - starts.repeat(counts)
            self._moves.append([LatticeMove(experiment, nodes, children)])
            self._made.append((parent, cell))
        self.sizes = [1, *[len(cell) for _, cell in self._made]][least:]
        self._moves.append([])

    def moves(self, depth: int) -> list[LatticeMove]:
        return self._moves[self._least + depth]

    def sums(self, terms: Array) -> Sums:
        sums = [np.zeros((*terms.shape[:-2], 1, terms.shape[-1]))]
        for parent, cell in self._made:
            sums.append(sums[-1].take(parent, axis=-2) + terms.take(self._first + cell, axis=-2))
        return sums[self._least :].__getitem__


class _Pairing:
    """A level has a block [left node, right node] for each way to share its uses between them."""

    def __init__(self, left: "_Repeats | _Pairing", right: "_Repeats | _Pairing", most: int):
        self._left, self._right = left, right
        self._moves: dict[int, list[LatticeMove]] = {}
        self.sizes: list[int] = np.convolve(left.sizes, right.sizes)[: most + 1].tolist()

    def _starts(self, depth: int) -> dict[int, int]:
        """Each block's first node, by its depth on the left."""
        left, right, starts, start = self._left.sizes, self._right.sizes, {}, 0
        for share in range(max(0, depth + 1 - len(right)), min(depth + 1, len(left))):
            starts[share], start = start, start + left[share] * right[depth - share]
        return starts

    def moves(self, depth: int) -> list[LatticeMove]:
        if depth in self._moves:
            return self._moves[depth]
        if depth + 1 == len(self.sizes):
            return []
        pieces, after = defaultdict(list), self._starts(depth + 1)
        for share, start in self._starts(depth).items():
            rows = np.arange(self._left.sizes[share], dtype=np.int32)[:, None]
            columns = np.arange(width := self._right.sizes[depth - share], dtype=np.int32)
            for experiment, nodes, children in self._left.moves(share):
                below = after[share + 1] + children[..., None] * width + columns
                pieces[experiment].append((start + nodes[:, None] * width + columns, below))
            for experiment, nodes, children in self._right.moves(depth - share):
                wider = self._right.sizes[depth - share + 1]
                below = after[share] + rows * wider + children[:, None]
                pieces[experiment].append((start + rows * width + nodes, below))
        moves = []
        for experiment in sorted(pieces):
            blocks = pieces.pop(experiment)
            nodes = np.concatenate([nodes.ravel() for nodes, _ in blocks])
            children = np.hstack([below.reshape(len(below), -1) for _, below in blocks])
            moves.append(LatticeMove(experiment, nodes, children))
        if self.sizes[depth] <= _KEPT:
            self._moves[depth] = moves
        return moves

    def sums(self, terms: Array) -> Sums:
        left, right = cache(self._left.sums(terms)), cache(self._right.sums(terms))
        return lambda depth: np.concatenate(
            [_pairs(left(share), right(depth - share)) for share in self._starts(depth)], axis=-2
        )


def _pairs(left: Array, right: Array) -> Array:
    sums = left[..., :, None, :] + right[..., None, :, :]
    return sums.reshape(*sums.shape[:-3], -1, sums.shape[-1])


def _product(parts: Sequence[_Repeats], most: int) -> _Repeats | _Pairing:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return _Pairing(_product(parts[:half], most), _product(parts[half:], most), most)


class Lattice:
    """Its levels, from the one node of no further evidence on, have these `sizes`."""

    def __init__(self, outcomes: tuple[int, ...], allowed: Allowance) -> None:
        repeats, total, self._required = allowed
        ends = np.cumsum(outcomes).tolist()
        self._cells = [range(end - count, end) for end, count in zip(ends, outcomes, strict=True)]
        parts = [
            _Repeats(at, self._cells[at], int(at in self._required), most)
            for at, most in enumerate(repeats)
        ]
        self._free = _product(parts or [_Repeats(0, range(0), 0, 0)], total - len(self._required))
        owed = np.cumprod([1, *[outcomes[at] for at in self._required]])[:-1]
        self.sizes: list[int] = [*owed.tolist(), *self._free.sizes]

    def __iter__(self) -> Iterator[LatticeLevel]:
        return map(self.__getitem__, range(len(self.sizes)))

    def __getitem__(self, depth: int) -> LatticeLevel:
        size = self.sizes[depth]
        if depth >= len(self._required):
            return LatticeLevel(size, self._free.moves(depth - len(self._required)), True)
        children = np.arange(self.sizes[depth + 1]).reshape(size, -1).T
        return LatticeLevel(
            size, [LatticeMove(self._required[depth], np.arange(size), children)], False
        )

    def sums(self, terms: Array, start: Array) -> Sums:
        """`start` [..., batch] plus each node's sum of `terms` [..., cell, batch].

        With `cell_logs`, these are the nodes' log likelihoods, of one order of their results.
        """
        free, owed = self._free.sums(terms), [start[..., None, :]]
        for at in self._required[:-1]:
            owed.append(_pairs(owed[-1], terms.take(self._cells[at], axis=-2)))
        count = len(self._required)
        return lambda depth: owed[depth] if depth < count else owed[0] + free(depth - count)


class Histories:
    """The tree of results in their order, with the interface of a `Lattice`.

    Under a discount, what has been spent depends on that order, and a utility needs to know it.
    """

    def __init__(self, table: DecisionTable, allowed: Allowance, limit: Limit) -> None:
        outcomes = [len(experiment.outcomes) for experiment in table.experiments]
        firsts, repeats = np.cumsum([0, *outcomes]), np.array(allowed.repeats, dtype=int)
        used = np.zeros((1, len(outcomes)), dtype=np.min_scalar_type(allowed.total))
        self.sizes = [1]
        self._levels: list[LatticeLevel] = []
        # For each later level, every node's parent and last cell.
        self._made: list[tuple[Array, Array]] = []
        for depth in range(allowed.total):
            owed = allowed.required[depth : depth + 1]
            runs = {
                at: np.flatnonzero(used[:, at] < repeats[at]) for at in owed or range(len(repeats))
            }
            size = sum(outcomes[at] * len(nodes) for at, nodes in runs.items())
            limit.check(sum(self.sizes) + size, table.experiments[0].place, _ORDER_MATTERS)
            moves, parents, cells, first = [], [], [], 0
            for at, nodes in runs.items():
                if count := outcomes[at] * len(nodes):
                    children = np.arange(first, first := first + count).reshape(outcomes[at], -1)
                    moves.append(LatticeMove(at, nodes, children))
                    parents.append(np.tile(nodes, outcomes[at]))
                    cells.append(np.arange(firsts[at], firsts[at + 1]).repeat(len(nodes)))
            self._levels.append(LatticeLevel(self.sizes[-1], moves, not owed))
            self.sizes.append(size)
            self._made.append((parent := np.concatenate(parents), cell := np.concatenate(cells)))
            used = used[parent]
            used[np.arange(size), firsts.searchsorted(cell, "right") - 1] += 1
        self._levels.append(LatticeLevel(self.sizes[-1], [], True))

    def __iter__(self) -> Iterator[LatticeLevel]:
        return iter(self._levels)

    def __getitem__(self, depth: int) -> LatticeLevel:
        return self._levels[depth]

    def sums(self, terms: Array, start: Array, factor: Array | float = 1.0) -> Sums:
        """As those of a `Lattice`, with each term discounted by `factor` for each before it."""
        sums = [start[..., None, :]]
        for depth, (parent, cell) in enumerate(self._made):
            sums.append(sums[-1].take(parent, axis=-2) + factor**depth * terms.take(cell, axis=-2))
        return sums.__getitem__


def spending(
    levels: Lattice | Histories, arrays: TableArrays, start: Array, scale: Array | float = 1.0
) -> Sums:
    """What has been spent at each node, [state or 1, node, batch], with each use times `scale`.

    Only `Histories` can discount.
    """
    terms = scale * _by_cell(arrays, arrays.amounts)
    if isinstance(levels, Histories):
        return levels.sums(terms, start, arrays.factor)
    return levels.sums(terms, start)


def limit_for_width(limit: Limit, usual: int, width: int) -> Limit:
    """A limit on things of up to `usual` numbers each allows fewer that are wider."""
    return limit._replace(most=limit.most * usual // max(usual, width))


_shared = lru_cache(maxsize=2)(Lattice)


def lattice(
    table: DecisionTable,
    allowed: Allowance,
    limit: Limit = NODES,
    width: int = 0,
    ordered: bool = False,
) -> Lattice | Histories:
    """Each node is to hold `width` numbers; by default, one for each state or each action."""
    if table.continuous:
        message = "this analysis needs experiments whose outcomes can be listed"
        raise ProblemError(message, table.place, "list ranges of the observation as outcomes")
    allowed = allowed.within_reach()
    outcomes = tuple(len(experiment.outcomes) for experiment in table.experiments)
    if allowed.total:
        limit = limit_for_width(
            limit, _USUAL_WIDTH, width or max(len(table.states), len(table.actions))
        )
        hint = "lower max_experiments or max_repeats"
        limit.check(node_count(outcomes, allowed), table.experiments[0].place, hint)
    if ordered:
        return Histories(table, allowed, limit._replace(most=limit.most // _ORDER_COSTS))
    return _shared(outcomes, allowed)


def node_count(outcomes: Sequence[int], allowed: Allowance) -> int:
    """The size of the lattice; beyond `_DEEPEST` uses, that of one test with two outcomes."""
    repeats, total, required = allowed
    if total > _DEEPEST:
        return (total + 1) * (total + 2) // 2
    by_depth = np.ones(1)
    for at, (kinds, most) in enumerate(zip(outcomes, repeats, strict=True)):
        uses = np.arange(1, most + 1)
        with np.errstate(over="ignore"):
            # The multisets of each size.
            ways = np.cumprod(np.append(1, (uses + kinds - 1) / uses))[int(at in required) :]
            by_depth = np.convolve(by_depth, ways)[: total + 1 - len(required)].clip(
                max=_MOST_COUNTED
            )
    return round(by_depth.sum())


def cell_logs(arrays: TableArrays) -> Array:
    """Each cell's log likelihood, [state, cell, batch]."""
    return _by_cell(arrays, arrays.logs)


def _by_cell(arrays: TableArrays, tables: Sequence[Array]) -> Array:
    """Each experiment's [outcome or 1, state or 1, batch], joined as [state or 1, cell, batch]."""
    shape = np.broadcast_shapes((1, 1), *[table.shape[1:] for table in tables])
    full = [np.broadcast_to(t, (len(p), *shape)) for t, p in zip(tables, arrays.logs, strict=True)]
    return np.ascontiguousarray(np.concatenate([np.empty((0, *shape)), *full]).transpose(1, 0, 2))


class Position(NamedTuple):
    """`seen` has each experiment with its outcome's name, or its continuous reading.

    `log_joint` is [state, batch], and `spent` [state or 1, batch].
    """

    seen: list[tuple[int, str]]
    log_joint: Array
    spent: Array
    allowed: Allowance


def position(table: DecisionTable, arrays: TableArrays, given: Given) -> Position:
    if arrays.prior is None:
        hint = "add 'prior'; 'minimax', 'admissible' and the criteria of 'solve' need none"
        raise ProblemError("the table has no prior", table.place, hint)
    experiments = Names("experiment", [experiment.name for experiment in table.experiments])
    seen: list[tuple[int, str]] = []
    used = [0] * len(experiments)
    with np.errstate(divide="ignore"):
        log_joint, spent = np.log(arrays.prior), np.zeros((1, 1))
    for name, result in given:
        place = Place(Source(f"--given {name}={result}"))
        at = experiments.index(name, place)
        experiment = table.experiments[at]
        if isinstance(observed := experiment.likelihood, Ranges | Readings):
            x = Readings(observed.formula, np.full((1, 1), reading(name, result)))
            outcome, logs = 0, x.bind(table.in_states(arrays.values)).logs[0]
        else:
            outcome = experiment.outcomes.index(result, place)
            result, logs = experiment.outcomes[outcome], arrays.logs[at][outcome]
        used[at] += 1
        left = allowance(table, used)
        if left.repeats[at] < 0:
            message = f"this cannot happen: max_repeats of '{name}' is {experiment.max_repeats}"
            raise ProblemError(message, place)
        if left.total < len(left.required):
            message = f"this cannot happen: max_experiments is {table.max_experiments}"
            if owed := listing(f"'{experiments[other]}'" for other in left.required):
                message += f", and {owed} must be run"
            raise ProblemError(message, place)
        log_joint = log_joint + logs
        if (never := np.isneginf(log_joint).all(axis=0)).any():
            after = " after the results before it" if seen else ""
            raise CannotHappen(
                f"this cannot happen: its probability{after} is 0", place, cases=never
            )
        spent = spent + arrays.factor ** len(seen) * arrays.amount(at, outcome)
        seen.append((at, result))
    return Position(seen, log_joint, spent, allowance(table, used))
