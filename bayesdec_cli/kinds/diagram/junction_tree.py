"""Junction tree propagation under a policy: the states reached, their chances and their totals.

An elimination leaves each variable's probabilities, or its choice, given the variables that were
eliminated later. These cliques form a junction tree, and by the chain rule their product is the
joint distribution (Jensen and Nielsen, 2007, chapter 4). A clique holds only its states of positive
probability, which are few where decisions are many. But it must also hold the scope of each amount
that is assigned to it, so it may have more variables than any table of the elimination had.

A pass down the tree gives the rows of each clique with their probabilities. A pass up gives their
scores, or the distribution of the total, by convolution within a row and mixture across rows. That
is exact unless a total has too many values; it is then binned, and marked as inexact.

`paths` also walks a diagram forwards, but holds all the variables that are still needed in one row.
Here independent branches stay apart until their totals are added, so this answers diagrams whose
rows would pass that walk's limit, and it alone gives the score of each row.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.elimination import Removal
from bayesdec_cli.kinds.diagram.factors import Factor, Network
from bayesdec_cli.kinds.diagram.model import check_node_cells
from bayesdec_cli.numerics.grouping import group_rows, ranks_within, runs
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.profile import MOST_VALUES, Budget, Profile, Totals, compact, profile_of

# Distributions are binned rather than have a sum of two of them list more pairs than this.
_MOST_PAIRS = 2_000_000
# Once some exactness is lost, each row keeps about this many values, or fewer where rows are many.
_BINS, _ALL_BINS, _FEWEST_BINS = 2_000, 30_000, 32
# A sum that is already binned lists no more pairs than this for each row.
_ROW_PAIRS = 250_000
# Joint states are renumbered before their codes pass this, so that they fit in 64 bits.
_WIDEST_CODE = 2**36


class ReachedStates(NamedTuple):
    """Each joint state that is reached, as `columns`, with the score of the whole path."""

    columns: dict[int, Array]
    probability: Array
    score: Array


@dataclass(eq=False)
class _Clique:
    """The reached states of one variable and its `separator`, a row for each.

    `p` is [state, separator's state]; a row is at `state` and `context` in it. `link` gives the
    context that each row of the parent leads to.
    """

    separator: set[int] = field(default_factory=set)
    children: list["_Clique"] = field(default_factory=list)
    scores: list[Factor] = field(default_factory=list)
    losses: list[Factor] = field(default_factory=list)
    needed: bool = False
    parent: "_Clique | None" = None
    columns: dict[int, Array] = field(default_factory=dict)
    p: Array = field(default_factory=lambda: np.ones((1, 1)))
    state: Array = field(default_factory=lambda: np.zeros(1, dtype=int))
    context: Array = field(default_factory=lambda: np.zeros(1, dtype=int))
    link: Array = field(default_factory=lambda: np.zeros(1, dtype=int))

    def values(self, factors: Sequence[Factor]) -> Array:
        total = np.zeros(len(self.state))
        for factor in factors:
            total += factor.array[(*[self.columns[v] for v in factor.scope], 0)]
        return total


class JunctionTree:
    """`network` has the scores of `losses`, as `attitude` sees them, in one case.

    Only the variables that bear on the amounts are walked, and any others that are `wanted`.
    """

    def __init__(
        self,
        network: Network,
        losses: Sequence[Factor],
        attitude: Attitude,
        removals: Sequence[Removal],
        policy: Mapping[int, Factor],
        wanted: Collection[int] = (),
        budget: Budget | None = None,
    ) -> None:
        self.network, self._attitude = network, attitude
        self._budget = budget or Budget(unlimited=True)
        self._turn = {removal.variable: at for at, removal in enumerate(removals)}
        # The last clique is the root, which has no variable.
        self._all = [_Clique() for _ in range(len(removals) + 1)]
        for factor in network.losses:
            self._home(factor.scope).scores.append(factor)
        for factor in losses:
            self._home(factor.scope).losses.append(factor)
        for decision, choice in policy.items():
            self._home((decision, *choice.scope))
        for variable in wanted:
            self._home((variable,))
        for (variable, factor, _), clique in zip(removals, self._all, strict=False):
            if clique.needed:
                clique.separator = {*clique.separator, *factor.scope} - {variable}
                clique.parent = self._home(clique.separator)
                clique.parent.children.append(clique)
        self._downward = [self._all[-1]]
        for removal, clique in zip(removals[::-1], self._all[-2::-1], strict=True):
            if clique.needed:
                self._expand(clique, removal)
                self._downward.append(clique)
        self._gains = self._gather()
        self._known = {self._all[-1]: (np.ones(1), self._gains[self._all[-1]])}

    def marginal(self, variables: Sequence[int]) -> ReachedStates:
        """The marginal of a decision and what it depends on, sorted by `variables` in turn."""
        clique = self._all[min(self._turn[v] for v in variables)]
        groups, columns = self._grouped(clique, variables)
        return ReachedStates(columns, *self.within(groups, *self._rows(clique)))

    def distributions(self) -> dict[int, Array]:
        """The probability of each state, for each variable that is walked."""
        rows: dict[_Clique, Array] = {self._all[-1]: np.ones(1)}
        for clique in self._downward[1:]:
            assert clique.parent is not None
            contexts = np.bincount(clique.link, rows[clique.parent])
            rows[clique] = contexts[clique.context] * clique.p[clique.state, clique.context]
        return {
            variable: np.bincount(clique.state, rows[clique], len(clique.p))
            for variable, at in self._turn.items()
            if (clique := self._all[at]) in rows
        }

    def profile(self) -> Profile:
        below: dict[_Clique, Totals] = {}
        for clique in track(self._downward[::-1], "Adding up the risk profile"):
            totals = _sure(clique.values(clique.losses))._replace(exact=not self.network.binning)
            for child in clique.children:
                other = below.pop(child)
                self._budget.spend(len(totals.p) * len(other.p) // child.p.shape[1])
                totals = _added(totals, other, child.link)
            weights = clique.p[clique.state, clique.context]
            below[clique] = _merged(totals, clique.context, weights)
        at_root = below[self._all[-1]]
        return profile_of(at_root.losses, at_root.p, at_root.exact)

    def _home(self, variables: Collection[int]) -> _Clique:
        """The clique of the first of them to be eliminated, widened to hold them all."""
        clique = self._all[min((self._turn[v] for v in variables), default=-1)]
        clique.separator.update(variables)
        clique.needed = True
        return clique

    def _expand(self, clique: _Clique, removal: Removal) -> None:
        variable, factor, chosen = removal
        assert clique.parent is not None
        clique.link, columns = self._grouped(clique.parent, sorted(clique.separator))
        contexts, size = int(clique.link.max()) + 1, self.network.sizes[variable]
        self._budget.spend(size * contexts)
        check_node_cells(size * contexts, self.network.problem.nodes[variable])
        states = np.arange(size)[:, None]
        found = factor.array[(*[columns.get(v, states) for v in factor.scope], 0)]
        clique.p = np.broadcast_to(states == found if chosen else found, (size, contexts)) + 0.0
        state, clique.context = np.nonzero(clique.p)
        clique.columns = {v: column[clique.context] for v, column in columns.items()}
        clique.columns[variable] = clique.state = state.astype(np.min_scalar_type(size))

    def _grouped(self, clique: _Clique, variables: Sequence[int]) -> tuple[Array, dict[int, Array]]:
        """A number for each row's joint state of `variables`, and those states."""
        # The sizes are known, so one number for each row saves ranking each column.
        codes, span = np.zeros(count := len(clique.state), dtype=np.int64), 1
        for variable in variables:
            codes = codes * self.network.sizes[variable] + clique.columns[variable]
            span *= self.network.sizes[variable]
            if span > _WIDEST_CODE:
                codes, span = group_rows([codes], count)[1], count
        members, groups = group_rows([codes], count)
        return groups, {v: clique.columns[v][members] for v in variables}

    def _gather(self) -> dict[_Clique, Array]:
        """What knowing each row adds to the score, over knowing only its context."""
        means: dict[_Clique, Array] = {}
        gains = {}
        for clique in self._downward[::-1]:
            inside = clique.values(clique.scores)
            for child in clique.children:
                inside += means.pop(child)[child.link]
            spread = np.zeros(clique.p.shape)
            spread[clique.state, clique.context] = inside
            means[clique] = self._attitude.mean(clique.p, spread)
            gains[clique] = inside - means[clique][clique.context] if clique.parent else inside
        return gains

    def _rows(self, clique: _Clique) -> tuple[Array, Array]:
        """The probability of each row, and the score of the whole path given it."""
        path, top = [], clique
        while top not in self._known:
            path.append(top)
            assert top.parent is not None
            top = top.parent
        for child in reversed(path):
            probability, score = self.within(child.link, *self._known[top])
            weights = child.p[child.state, child.context]
            self._known[child] = (
                probability[child.context] * weights,
                score[child.context] + self._gains[child],
            )
            top = child
        return self._known[clique]

    def within(self, groups: Array, probability: Array, score: Array) -> tuple[Array, Array]:
        """Each group's probability and mean score."""
        total = np.bincount(groups, probability)
        counts = np.bincount(groups)
        # Rows too unlikely for a float count alike.
        share = np.where(total > 0, 0, 1 / counts)[groups]
        share += probability / np.where(total > 0, total, 1)[groups]
        if self._attitude.linear:
            return total, np.bincount(groups, share * score)
        place = ranks_within(groups)
        p, spread = np.zeros((2, counts.max(), len(counts)))
        p[place, groups], spread[place, groups] = share, score
        return total, self._attitude.mean(p, spread)


def _sure(losses: Array) -> Totals:
    return Totals(np.arange(len(losses)), losses, np.ones(len(losses)))


def _added(totals: Totals, other: Totals, link: Array) -> Totals:
    """Each row's total plus, independently, that of row `link[row]` of `other`."""
    lengths = np.bincount(other.rows)
    if len(lengths) == len(other.rows):
        losses = totals.losses + other.losses[link[totals.rows]]
        return totals._replace(losses=losses, exact=totals.exact and other.exact)
    both_vary = len(totals.rows) > len(link)
    most = _MOST_PAIRS if totals.exact and other.exact else min(_MOST_PAIRS, _ROW_PAIRS * len(link))
    if lengths[link[totals.rows]].sum() > max(most, 4 * len(totals.rows)):
        room = max(most / len(link), 4)
        totals = compact(totals, int(room**0.5) + 1)
        other = compact(other, int(room * len(link) / len(totals.rows)) + 1)
        lengths = np.bincount(other.rows)
    right, left = runs(np.append(0, lengths.cumsum()), link[totals.rows])
    pairs = Totals(
        totals.rows[left],
        totals.losses[left] + other.losses[right],
        totals.p[left] * other.p[right],
        totals.exact and other.exact,
    )
    return _compact(pairs) if both_vary else pairs


def _merged(totals: Totals, into: Array, weights: Array) -> Totals:
    """The mixtures in which each row goes `into` another, with its weight."""
    weighed = totals._replace(rows=into[totals.rows], p=totals.p * weights[totals.rows])
    return weighed if (into == np.arange(len(into))).all() else _compact(weighed)


def _compact(totals: Totals) -> Totals:
    room = max(_ALL_BINS // (int(totals.rows.max()) + 1), _FEWEST_BINS)
    return compact(totals, MOST_VALUES if totals.exact else min(_BINS, room))
