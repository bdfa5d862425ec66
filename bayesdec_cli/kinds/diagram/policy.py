"""What happens under a policy: where it goes, with what probability, and to what total.

An elimination leaves each variable's probabilities given those that outlasted it. These form a
tree, walked here with only the states that the policy can reach. So the walk is never wider than
the elimination was, and far narrower where decisions are many.

Sums and mixtures of the totals in many rows, none of which is skipped.

A policy as rows: one for each state of what a decision depends on, that it can reach.

The start of a diagram as a tree, in the order in which things become known.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.elimination import Removal
from bayesdec_cli.kinds.diagram.evaluation import Situation
from bayesdec_cli.kinds.diagram.factors import Factor, Network
from bayesdec_cli.kinds.diagram.model import check_cells
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import first_best, pick
from bayesdec_cli.policy.profile import MOST_VALUES, Profile, Totals, compact, profile_of
from bayesdec_cli.policy.solution import OUTLINE_BRANCHES, Branch, Step

# Distributions are binned rather than have a sum of two of them list more pairs than this.
_MOST_PAIRS = 2_000_000
# Once some exactness is lost, each row keeps about this many values, or fewer where rows are many.
_BINS, _ALL_BINS, _FEWEST_BINS = 2_000, 30_000, 32
_ROW_PAIRS = 250_000
_FEW = 8


def sure(losses: Array) -> Totals:
    return Totals(np.arange(len(losses)), losses, np.ones(len(losses)))


def added(totals: Totals, other: Totals, link: Array) -> Totals:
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
    sources = link[totals.rows]
    repeats = lengths[sources]
    if both_vary and lengths.max() <= _FEW:
        # Whole shifted copies stay sorted, so that sorting them only merges a few runs.
        right, left = np.nonzero(np.arange(lengths.max())[:, None] < repeats)
        right += (np.cumsum(lengths) - lengths)[sources[left]]
    else:
        left = np.repeat(np.arange(len(sources)), repeats)
        right = np.arange(len(left)) + (np.cumsum(lengths)[sources] - np.cumsum(repeats))[left]
    pairs = Totals(
        totals.rows[left],
        totals.losses[left] + other.losses[right],
        totals.p[left] * other.p[right],
        totals.exact and other.exact,
    )
    return _compact(pairs) if both_vary else pairs


def merged(totals: Totals, into: Array, weights: Array) -> Totals:
    """The mixtures in which each row goes `into` another, with its weight."""
    weighed = totals._replace(rows=into[totals.rows], p=totals.p * weights[totals.rows])
    return weighed if (into == np.arange(len(into))).all() else _compact(weighed)


def _compact(totals: Totals) -> Totals:
    room = max(_ALL_BINS // (int(totals.rows.max()) + 1), _FEWEST_BINS)
    return compact(totals, MOST_VALUES if totals.exact else min(_BINS, room))


class Marginal(NamedTuple):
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


class Reached:
    """`network` has the scores of `losses`, as `attitude` sees them, in one case."""

    def __init__(
        self,
        network: Network,
        losses: Sequence[Factor],
        attitude: Attitude,
        removals: Sequence[Removal],
        policy: Mapping[int, Factor],
    ) -> None:
        self.network, self._attitude = network, attitude
        self._turn = {removal.variable: at for at, removal in enumerate(removals)}
        # The last clique is the root, which has no variable.
        self._all = [_Clique() for _ in range(len(removals) + 1)]
        for factor in network.losses:
            self._home(factor.scope).scores.append(factor)
        for factor in losses:
            self._home(factor.scope).losses.append(factor)
        for decision, choice in policy.items():
            self._home((decision, *choice.scope))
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

    def marginal(self, variables: Sequence[int]) -> Marginal:
        """Of a decision and what it depends on, sorted by `variables` in their order."""
        clique = self._all[min(self._turn[v] for v in variables)]
        groups, columns = self._grouped(clique, variables)
        return Marginal(columns, *self.within(groups, *self._rows(clique)))

    def profile(self) -> Profile:
        below: dict[_Clique, Totals] = {}
        for clique in track(self._downward[::-1], "Adding up the risk profile"):
            totals = sure(clique.values(clique.losses))._replace(exact=not self.network.binning)
            for child in clique.children:
                totals = added(totals, below.pop(child), child.link)
            weights = clique.p[clique.state, clique.context]
            below[clique] = merged(totals, clique.context, weights)
        whole = below[self._all[-1]]
        return profile_of(whole.losses, whole.p, whole.exact)

    def _home(self, variables: Collection[int]) -> _Clique:
        """The clique of the first of them to go, widened to hold them all."""
        clique = self._all[min((self._turn[v] for v in variables), default=-1)]
        clique.separator.update(variables)
        clique.needed = True
        return clique

    def _expand(self, clique: _Clique, removal: Removal) -> None:
        variable, factor, chosen = removal
        assert clique.parent is not None
        clique.link, columns = self._grouped(clique.parent, sorted(clique.separator))
        contexts, size = int(clique.link.max()) + 1, self.network.sizes[variable]
        check_cells(size * contexts, self.network.problem.nodes[variable])
        states = np.arange(size)[:, None]
        found = factor.array[(*[columns.get(v, states) for v in factor.scope], 0)]
        clique.p = np.broadcast_to(states == found if chosen else found, (size, contexts)) + 0.0
        state, clique.context = np.nonzero(clique.p)
        clique.columns = {v: column[clique.context] for v, column in columns.items()}
        clique.columns[variable] = clique.state = state.astype(np.min_scalar_type(size))

    def _grouped(self, clique: _Clique, variables: Sequence[int]) -> tuple[Array, dict[int, Array]]:
        """A number for each row's joint state of `variables`, and those states."""
        codes, span = np.zeros(len(clique.state), dtype=np.int64), 1
        for variable in variables:
            codes = codes * self.network.sizes[variable] + clique.columns[variable]
            span *= self.network.sizes[variable]
            if span > 2**36:
                codes, span = _renumbered(codes, span)
        codes, span = _renumbered(codes, span)
        member = np.empty(span, dtype=int)
        member[codes] = np.arange(len(codes))
        return codes, {v: clique.columns[v][member] for v in variables}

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
        order = np.argsort(groups, kind="stable")
        place = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        p, spread = np.zeros((2, counts.max(), len(counts)))
        p[place, groups[order]], spread[place, groups[order]] = share[order], score[order]
        return total, self._attitude.mean(p, spread)


def _renumbered(codes: Array, span: int) -> tuple[Array, int]:
    """`codes`, each below `span`, as ranks without gaps, and how many there are."""
    if span > 8 * len(codes):
        distinct, ranks = np.unique(codes, return_inverse=True)
        return ranks, len(distinct)
    ranks = np.cumsum(np.bincount(codes) > 0)
    return ranks[codes] - 1, int(ranks[-1])


# A choice that turns on two continuous values has a threshold for each point of the first.
_BANDS = 10


def steps_of(
    situation: Situation, reached: Reached, policy: Mapping[int, Factor]
) -> Iterator[Step]:
    network = situation.network
    problem, opening = network.problem, network.opening
    so_far = dict(situation.said)
    for decision in network.decisions:
        node = problem.nodes[decision]
        assert node.states is not None
        for step in _rows(situation, reached, decision, policy[decision]):
            step.given = {**so_far, **step.given}
            yield step
        if decision == opening and not problem.limited:
            so_far[node.name] = node.states[policy[decision].array.item()]


def least_rows(reached: Reached, policy: Mapping[int, Factor]) -> int:
    """Counted without making them, for the decisions that see no points."""
    network = reached.network
    binned = network.totals.keys() if network.binning else set()
    listed = [
        ({*c.scope, d} - binned) for d, c in policy.items() if not network.has_points(c.scope)
    ]
    return sum(len(reached.marginal([*variables]).score) for variables in listed)


def _rows(situation: Situation, reached: Reached, decision: int, choice: Factor) -> Iterator[Step]:
    network, nodes = reached.network, reached.network.problem.nodes
    seen = sorted(choice.scope, key=lambda v: (network.stages[v], nodes[v].kind != "decision", v))
    binned = [v for v in seen if v in network.totals and network.binning]
    listed = [v for v in seen if not nodes[v].distributed and v not in binned]
    numeric = [v for v in seen if nodes[v].distributed]
    if binned and not numeric:
        yield from _rows_by_total(situation, reached, decision, listed, *binned)
        return
    columns, probability, score = reached.marginal([*listed, *numeric, decision])
    firsts = lasts = columns
    cuts: dict[int, float] = {}
    vague = False
    if numeric:
        grids = situation.bound.grids
        # The points of a lattice are in no order, so they make no ranges.
        lumped = [v for v in numeric if grids[v].grain] or numeric[-1:]
        banded = [v for v in numeric if v not in lumped and not grids[v].discrete]
        if vague := bool(banded or grids[lumped[0]].grain):
            # Bands of two values or more would make hundreds of rows.
            lumped += banded if len(banded) > 1 else []
            numeric = [v for v in numeric if not grids[v].grain]
            keys = [
                _bands(c, probability) if v in banded else c
                for v, c in columns.items()
                if v not in lumped
            ]
            codes = np.ravel_multi_index(keys, [int(key.max()) + 1 for key in keys])
            groups = np.unique(codes, return_inverse=True)[1]
        else:
            groups = _runs(columns, numeric[-1])
            if len(numeric) == 1 and not grids[numeric[0]].discrete:
                cuts, probability = _thresholds(situation, decision, choice, columns, probability)
        probability, score = reached.within(groups, probability, score)
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(len(score)))
        edges = [*starts.tolist(), len(groups)]
        firsts = {v: np.minimum.reduceat(column[order], starts) for v, column in columns.items()}
        lasts = {v: np.maximum.reduceat(column[order], starts) for v, column in columns.items()}
    values = network.problem.sign * situation.attitude.certain(score[:, None])[:, 0] + 0.0
    states = {v: names for v in (*listed, decision) if (names := nodes[v].states)}
    for row, value in enumerate(values.tolist()):
        first = {v: int(column[row]) for v, column in firsts.items()}
        ranges = {nodes[v].name: _range(situation, v, first[v], lasts[v][row]) for v in numeric}
        if cuts:
            (ends,) = ranges.values()
            ends[:] = cuts.get(edges[row], ends[0]), cuts.get(edges[row + 1], ends[1])
        yield Step(
            node=nodes[decision].name,
            given={nodes[v].name: states[v][first[v]] for v in listed},
            ranges=ranges or None,
            choose=states[decision][first[decision]],
            probability=min(float(probability[row]), 1.0),
            value=value,
            vague=vague or bool(binned),
        )


def _rows_by_total(
    situation: Situation, reached: Reached, decision: int, listed: list[int], total: int
) -> Iterator[Step]:
    """A row for each range of a binned total with one choice; none is named if it is the only."""
    network, problem = reached.network, reached.network.problem
    columns, probability, score = reached.marginal([*listed, total, decision])
    moved = np.zeros(len(score) - 1, dtype=bool)
    for variable in listed:
        moved |= columns[variable][1:] != columns[variable][:-1]
    breaks = moved | (columns[decision][1:] != columns[decision][:-1])
    probability, score = reached.within(np.cumsum([0, *breaks]), probability, score)
    values = problem.sign * situation.attitude.certain(score[:, None])[:, 0] + 0.0
    totals = problem.sign * network.totals[total][columns[total], 0] + 0.0
    between = ((totals[1:] + totals[:-1]) / 2).tolist()
    cuts = [None, *[None if moved[at] else between[at] for at in np.flatnonzero(breaks)], None]
    states = {v: names for v in (*listed, decision) if (names := problem.nodes[v].states)}
    for row, first in enumerate(np.flatnonzero([True, *breaks]).tolist()):
        ends = cuts[row : row + 2][:: problem.sign]
        yield Step(
            node=problem.nodes[decision].name,
            given={problem.nodes[v].name: states[v][columns[v][first]] for v in listed},
            ranges=None if ends == [None, None] else {problem.nodes[total].name: ends},
            choose=states[decision][columns[decision][first]],
            probability=min(float(probability[row]), 1.0),
            value=float(values[row]),
        )


def _runs(columns: Mapping[int, Array], along: int) -> Array:
    """A number for each run of neighbouring points in which nothing else changes."""
    breaks = np.diff(np.unique(columns[along], return_inverse=True)[1]) != 1
    for other in columns.keys() - {along}:
        breaks |= columns[other][1:] != columns[other][:-1]
    return np.concatenate([[0], np.cumsum(breaks)])


def _bands(column: Array, probability: Array) -> Array:
    """Which of a few equally likely bands each point lies in."""
    mass = np.bincount(column, probability)
    return np.minimum((np.cumsum(mass) - mass / 2) * _BANDS, _BANDS - 1).astype(int)[column]


def _range(situation: Situation, variable: int, first: int, last: int) -> list[float | None]:
    from bayesdec_cli.policy.continuous.discretise import spans

    return spans(situation.bound.grids[variable], first, last)


def _thresholds(
    situation: Situation, decision: int, choice: Factor, columns: Mapping[int, Array], p: Array
) -> tuple[dict[int, float], Array]:
    """The threshold below each row at which the choice changes, and `p` split at those."""
    from bayesdec_cli.policy.continuous.discretise import crossing

    (along,) = columns.keys() & situation.bound.grids.keys()
    points, chosen = situation.bound.grids[along].points[:, 0], columns[decision]
    changes = (chosen[1:] != chosen[:-1]) & (np.diff(columns[along].astype(int)) == 1)
    for other in columns.keys() - {along, decision}:
        changes &= columns[other][1:] == columns[other][:-1]
    cuts, p = {}, p.copy()
    for row in np.flatnonzero(changes).tolist():
        pair = [row, row + 1]
        scores = np.moveaxis(choice.extras[0], 0, -1)[
            (*[columns[v][pair] for v in choice.scope], 0)
        ].T
        ends = points[columns[along][pair]]
        cuts[row + 1] = crossing(ends, scores[chosen[row]] - scores[chosen[row + 1]])
        # The point whose cell holds the threshold gives up the part beyond it.
        shift = (cuts[row + 1] - ends.mean()) / (np.ptp(ends) or 1.0)
        p[pair] += shift * p[row + (shift > 0)] * np.array([1, -1])
    return cuts, p


def timeline(network: Network) -> list[int]:
    """Each decision after what it sees, up to the last."""
    nodes, stages = network.problem.nodes, network.stages
    return sorted(
        (v for v in stages if v not in network.known),
        key=lambda v: (stages[v], nodes[v].kind != "decision", network.ranks[v]),
    )


def _whole_timeline(network: Network) -> list[int]:
    """And then the chance nodes that amounts depend on but no one sees, if all fit."""
    unseen = {v for factor in network.losses for v in factor.scope} - network.stages.keys()
    listed = [v for v in unseen if not network.problem.nodes[v].distributed]
    whole = [*timeline(network), *sorted(listed, key=network.ranks.__getitem__)]
    return whole if network.cells(whole) <= OUTLINE_BRANCHES else timeline(network)


def outlined(network: Network) -> list[int]:
    """As many of the first variables as an outline has room for."""
    found: list[int] = []
    for variable in () if network.problem.limited else _whole_timeline(network):
        crowded = network.cells([*found, variable]) > OUTLINE_BRANCHES or len(found) > 16
        if crowded or network.problem.nodes[variable].distributed:
            break
        found.append(variable)
    return found


def conditionals(weights: Array) -> list[Array]:
    """For each variable in turn, its probabilities given those before; a decision's are even."""
    found = []
    while weights.ndim:
        total = weights.sum(axis=-1, keepdims=True)
        found.append(weights / np.where(total > 0, total, 1))
        weights = total[..., 0]
    return found[::-1]


def outline_of(network: Network, attitude: Attitude, weights: Factor, scores: Factor) -> Branch:
    """The tree over the scope of the two tables, folded back."""
    variables, nodes = scores.scope, network.problem.nodes
    chances = conditionals(weights.array[..., 0])
    levels, sizes, choices = [scores.array], scores.extras[0], {}
    for depth, variable in reversed(list(enumerate(variables))):
        below, sizes = np.moveaxis(levels[0], depth, 0), np.moveaxis(sizes, depth, 0)
        if nodes[variable].kind == "decision":
            choices[depth] = choice = first_best(below, sizes)
            score, sizes = pick(choice, below), pick(choice, sizes)
        else:
            p = np.moveaxis(chances[depth], depth, 0)[..., None]
            score, sizes = attitude.mean(p, below), (p * sizes).sum(axis=0)
        levels.insert(0, score)
    values = [network.problem.sign * attitude.certain(level)[..., 0] + 0.0 for level in levels]
    order = _whole_timeline(network)

    def branch(path: tuple[int, ...], label: str, p: float | None, chosen: bool) -> Branch:
        depth, value = len(path), float(values[len(path)][path])
        if depth == len(order):
            return Branch(label, "end", None, value, p, chosen)
        node = nodes[order[depth]]
        decides = node.kind == "decision"
        here = Branch(label, "decision" if decides else "chance", node.name, value, p, chosen)
        if depth == len(variables):
            return here._replace(more=network.sizes[order[depth]])
        children = [
            branch((*path, at), state, None, at == choices[depth][path].item())
            if decides
            else branch((*path, at), state, float(chances[depth][path][at]), False)
            for at, state in enumerate(node.states or ())
            if chances[depth][path][at] > 0
        ]
        # A chance node that is sure, or that changes nothing at the end, is no fork.
        idle = all(
            child.kind == "end" and np.isclose(child.value, value, 1e-12, 0) for child in children
        )
        if not decides and (len(children) == 1 or idle):
            return children[0]._replace(label=label, probability=p, chosen=chosen)
        return here._replace(children=children)

    return branch((), "", None, False)
