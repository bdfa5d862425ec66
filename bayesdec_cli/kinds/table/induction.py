"""Bayes sequential sampling for a table, by backward induction over the lattice of evidence.

Stage t holds each set of results that t more experiments can give. With the posterior p there and
the costs c spent so far, one may act, or run an experiment e and see its outcome x:

    V(node) = min( min over a of  c + sum_s p(s) L(a, s),
                   min over e of  sum_x P(x | node, e) V(node + x) )

This is the Bayes sequential procedure of DeGroot (1970, chapter 12), and is exact. Under a utility
the sums are expected utilities. Values are of whole paths, since a node fixes what was spent.

Under a discount factor d, what was spent depends on the order of the results. Each amount is then
put on its own branch, V(node + x) becoming d^t c(e, x) + V(node + x), and the final loss counts d^t
times. That holds only where past amounts cannot change a choice; otherwise each order of results
is given its own node.

`TableGraph` builds the stages for `rollback`, and `TablePolicy` reads them for `describe`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size, distinct
from bayesdec_cli.kinds.table.evidence_lattice import (
    LatticeLevel,
    LatticeMove,
    cell_logs,
    lattice,
    position,
    spending,
)
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.policy.attitude import Attitude, attitude_of
from bayesdec_cli.policy.choice import Chooser, Decision
from bayesdec_cli.policy.describe import END, PATHS_AT_ONCE, OutlineNode, Paths, merged, walk
from bayesdec_cli.policy.model import Evaluation, Given
from bayesdec_cli.policy.profile import Budget
from bayesdec_cli.policy.solution import Branch, Step
from bayesdec_cli.policy.staged import (
    SCORE,
    BranchSet,
    Channels,
    Link,
    Rollback,
    Stage,
    StartNode,
    rollback,
)

# This many nodes are decided at once: enough for numpy, and few enough for the cache.
_SLAB = 2**14
# The last level costs little more in smaller slabs, which keep a long batch in the cache too.
_LAST_SLAB = 2**7
# Every option's score is kept for the outline only in so many levels, of at most so many scores.
_DRAWN_LEVELS, _DRAWN_SCORES = 9, 100_000
# The outline shows this many outcomes of an experiment.
_DRAWN_OUTCOMES = 12
# Where totals must be binned to fit, each node keeps at least so many.
_FEWEST_TOTALS = 50
# The logarithm of a chance that a float still holds with room to spare.
_LEAST_LOG = -600
# Stands for the logarithm of 0, since -inf less -inf is not a number.
_IMPOSSIBLE = -1e300


class TableGraph:
    """The options at a node are the actions, which so win ties, and then the level's moves.

    `log_joint(t)` is [state, node, case], and `spent(t)` is [state or 1, node, case]. Where amounts
    are `on_branches`, that is only what was spent before the start.
    """

    def __init__(self, table: DecisionTable, fixed: Values, given: Given) -> None:
        self.table, self.given = table, given
        self.arrays = arrays = table.bind(fixed)
        self.cases = batch_size(arrays.values)
        self.attitude = attitude_of(table, arrays.values)
        self.position = here = position(table, arrays, given)
        self.by_state = any(amounts.shape[1] > 1 for amounts in arrays.amounts)
        # A utility's choices turn on the past, or on what its amounts tell of states or cases.
        unknown = self.by_state or table.pooled
        forgets = table.utility is None or (self.attitude.additive and not unknown)
        # So do those under a bound on the chance of a total.
        forgets &= not (table.constraints and (table.utility or table.constraints.need_sums))
        self.on_branches = table.discount is not None and forgets
        self.ordered = table.discount is not None and not forgets
        self.levels = lattice(table, here.allowed, ordered=self.ordered)
        self.order = range(len(self.levels.sizes))[::-1]
        self.log_joint = self.levels.sums(cell_logs(arrays), here.log_joint)
        self._spent = None
        if not self.on_branches:
            self._spent = spending(self.levels, arrays, here.spent, self.scale(0))
        self.posterior, self.log_evidence = posterior_and_evidence(here.log_joint)
        # No policy's mean absolute loss exceeds its own loss by more than twice that of the best.
        self._tie_scale = 2 * np.abs(arrays.loss.min(axis=0))[None]
        for at, experiment in enumerate(table.experiments):
            if experiment.payment:
                paid = np.abs(arrays.amounts[at]) * arrays.likelihoods[at]
                self._tie_scale = self._tie_scale + paid.sum(axis=0)
        options = {name: at for at, name in enumerate(self.option_names(self.levels[0]))}
        size = self._size(self.posterior[:, None], here.spent[:, None])
        self.start = StartNode(0, 0, options, {}, None if size is None else size[0])

    def scale(self, t: int) -> Array:
        """What a unit counts for after t more uses, [case]."""
        return self.arrays.factor ** (len(self.position.seen) + t)

    def loss(self, t: int) -> Array:
        """That of acting after t more uses, [action, state, case]."""
        return self.arrays.loss if self.table.discount is None else self.scale(t) * self.arrays.loss

    def spent(self, t: int) -> Array:
        if self._spent:
            return self._spent(t)
        before = self.position.spent
        return np.broadcast_to(
            before[:, None], (len(before), self.levels.sizes[t], before.shape[1])
        )

    def evaluate(self, chooser: Chooser) -> Evaluation:
        sizes = self.levels.sizes
        # The largest level's posteriors and scores, every node's choice, and the losses.
        cells = max(sizes) * (len(self.table.states) + len(self.start.options)) + sum(sizes) // 4
        cells += self.arrays.loss[..., 0].size
        evidence = self.log_evidence if self.given else None
        return rollback(self, self.attitude, chooser).evaluation(self.cases, evidence, cells)

    def option_names(self, level: LatticeLevel) -> list[str]:
        moves = [self.table.experiments[move.experiment].name for move in level.moves]
        return [*self.table.actions, *moves] if level.may_act else moves

    def successors(self, t: int) -> range:
        return range(t + 1, min(t + 2, len(self.order)))

    def stage(self, t: int, attitude: Attitude, chooser: Chooser) -> Iterator[Stage]:
        level, log_joint, spent = self.levels[t], self.log_joint(t), self.spent(t)
        loss = self.loss(t)
        scores = level.size * (len(self.table.actions) + len(level.moves)) * self.cases
        brief = t > 0 and (t >= _DRAWN_LEVELS or scores > _DRAWN_SCORES)

        def slab(nodes: slice) -> Stage:
            posterior, log_marginal = posterior_and_evidence(log_joint[:, nodes])
            count = posterior.shape[1]
            branches = []
            if level.may_act:
                acts = acting(attitude, posterior, loss, spent[:, nodes])
                if acts.shape[-1] < self.cases:
                    acts = np.broadcast_to(acts, (len(acts), count, self.cases))
                branches.append(BranchSet({SCORE: acts}))
            for move in level.moves:
                experiment, runs, children = move if count == level.size else move.within(nodes)
                some = None if len(runs) == count else runs
                beliefs = posterior if some is None else posterior.take(some, axis=1)
                p = posterior_means(self.arrays.likelihoods[experiment], beliefs)
                own = {SCORE: self._own(t, experiment, beliefs)} if self.on_branches else {}
                branches.append(BranchSet(own, [Link(t + 1, children)], p, some))

            def pose(options: Channels) -> Decision:
                size = self._size(posterior, spent[:, nodes])
                reach = self._reach(log_marginal) if chooser.pooled else None
                return Decision((t, nodes.start), options[SCORE], size, reach, attitude)

            return Stage(count, branches, pose, brief)

        step = _SLAB if level.moves else min(_SLAB, max(_LAST_SLAB, level.size // 100))
        return (slab(slice(first, first + step)) for first in range(0, level.size, step))

    def _own(self, t: int, experiment: int, posterior: Array) -> Array:
        """What a use loses, [outcome or 1, node or 1, case]; its mean, if that is by state."""
        amounts = self.arrays.amounts[experiment]
        if amounts.shape[1] > 1:
            amounts = posterior_means(self.arrays.mean_amount(experiment)[None], posterior)
        return self.scale(t) * amounts

    def _size(self, posterior: Array, spent: Array) -> Array | None:
        """The amounts against which ties are judged, [node, case]."""
        if not self.attitude.additive:
            return None
        return posterior_means(self._tie_scale, posterior)[0] + np.abs(spent).max(axis=0)

    def _reach(self, log_marginal: Array) -> Array:
        """Each case's chance of each node, given what was seen; rescaled only against underflow."""
        logs = log_marginal - self.log_evidence
        return np.exp(logs - np.minimum(logs.max(axis=-1, keepdims=True) - _LEAST_LOG, 0))


def posterior_and_evidence(logs: Array) -> tuple[Array, Array]:
    """exp(logs), scaled to add up to one over the first axis (or all zero), and its log sum."""
    top = np.maximum(logs.max(axis=0), _IMPOSSIBLE)
    weights = np.exp(logs - top)
    total = np.maximum(weights.sum(axis=0), 1)
    weights /= total
    return weights, top + np.log(total)


def posterior_means(rows: Array, posterior: Array) -> Array:
    """Each of `rows` [row, state, case] averaged over `posterior` [state, node, case]."""
    if rows.shape[-1] > 1 and posterior.shape[-1] == 1:
        return posterior[..., 0].T @ rows
    if rows.shape[-1] > 1:
        return np.einsum("os...,sn...->on...", rows, posterior)
    states, nodes, cases = posterior.shape
    return (rows[..., 0] @ posterior.reshape(states, -1)).reshape(len(rows), nodes, cases)


def acting(attitude: Attitude, posterior: Array, loss: Array, spent: Array) -> Array:
    """Each action's score [action, node, case].

    `loss` is [action, state, case], and `spent` [state or 1, node, case].
    """
    if attitude.additive and attitude.linear:
        paid = spent[0] if len(spent) == 1 else attitude.mean(posterior, spent)
        return posterior_means(loss, posterior) + paid
    if attitude.additive and len(spent) == 1:
        return np.stack([attitude.mean(posterior, row) + spent[0] for row in loss[:, :, None]])
    totals = (attitude.score(row + spent, posterior > 0) for row in loss[:, :, None])
    return np.stack([attitude.mean(posterior, scores) for scores in totals])


class Evidence(NamedTuple):
    """`given` has each experiment's outcome, or its counts of outcomes if it can be repeated."""

    given: dict[str, str | dict[str, int]]
    ranges: dict[str, list[float | None]] | None = None

    def plus(self, table: DecisionTable, index: int, result: str, ordered: bool) -> "Evidence":
        """With one more result. Where their order matters, results are listed and not counted."""
        experiment = table.experiments[index]
        before = self.given.get(experiment.name)
        after: str | dict[str, int]
        if ordered or experiment.ranges or min(experiment.max_repeats, table.max_experiments) == 1:
            after = f"{before}, then {result}" if before else result
        else:
            counts = before if isinstance(before, dict) else dict.fromkeys(experiment.outcomes, 0)
            after = counts | {result: counts[result] + 1}
        return self._replace(given=self.given | {experiment.name: after})


def _adjacent(
    rows: Sequence[tuple[int, Evidence]], choices: Array
) -> Iterator[tuple[list[int], Evidence]]:
    """Each run of `rows` whose ranges touch and whose choice is one, with its whole range."""
    runs: list[tuple[list[int], list[float | None]]] = []
    for at, known in rows:
        ((name, (low, high)),) = (known.ranges or {}).items()
        if runs and choices[runs[-1][0][0]] == choices[at] and runs[-1][1][1] == low:
            runs[-1][0].append(at)
            runs[-1][1][1] = high
        else:
            runs.append(([at], [low, high]))
    return ((places, known._replace(ranges={name: ends})) for places, ends in runs)


class ReachedNodes(NamedTuple):
    """The `nodes` of a level that the policy reaches, each with its probability and its choice.

    `choice` indexes `TablePolicy.names`, and is the key in `moves` of an experiment that is run.
    `posterior` is [state, node, 1]. `paths` lead to the nodes, and are sorted by them.
    """

    nodes: Array
    reach: Array
    choice: Array
    posterior: Array
    moves: dict[int, LatticeMove]
    paths: Paths


class OutlinePlace(NamedTuple):
    """A node of the outline: a decision, or the chance node of one of its moves.

    `paid` [state or 1] is what the branches above it have lost.
    """

    depth: int
    node: int
    move: LatticeMove | None = None
    opened: bool = True
    paid: Array = np.zeros(1)


class TablePolicy:
    """The base case folded back, with the `visits` of its policy to each level."""

    root = OutlinePlace(0, 0)

    def __init__(self, graph: TableGraph, chooser: Chooser) -> None:
        self.graph, self.table = graph, graph.table
        self.rollback = rollback(graph, graph.attitude, chooser, keep_all=True)
        self.names = [*self.table.actions, *(one.name for one in self.table.experiments)]
        self.visits: list[ReachedNodes] = []
        self._log_joint = lru_cache(maxsize=2)(graph.log_joint)
        self._budget = Budget(unlimited=True)
        self._ends = list(self._walk())

    def _walk(self) -> Iterator[Paths]:
        graph, first = self.graph, None
        if graph.on_branches and graph.by_state:
            (states,) = (prior := graph.posterior[:, 0]).nonzero()
            first = Paths(np.array([0 * states, states]), np.zeros(len(states)), prior[states])
        return walk(graph.order[::-1], self._advance, first)

    def ends(self) -> list[Paths]:
        return self._ends

    def ends_under(self, other: Rollback, budget: Budget) -> Iterator[Paths]:
        rival = copy(self)
        rival.rollback, rival.visits, rival._budget = other, [], budget
        return rival._walk()

    def _advance(self, t: int, paths: Paths) -> Iterator[tuple[int, Paths]]:
        """Totals hold only the amounts on branches. Where those are by state, so are the paths."""
        graph, actions = self.graph, len(self.table.actions)
        # Posteriors are found for a whole level, however few of its nodes are reached.
        self._budget.spend(max(len(paths.p), graph.levels.sizes[t]) * len(self.table.states))
        level, loss = graph.levels[t], graph.loss(t)[..., 0]
        if graph.on_branches:
            room = PATHS_AT_ONCE // (
                len(self.table.states) * np.count_nonzero(np.bincount(paths.places[0]))
            )
            paths = merged(paths.take(paths.p > 0), max(_FEWEST_TOTALS, int(room)))
            paths = paths.take(paths.places[0].argsort(kind="stable"))
        owner = np.diff(paths.places[0], prepend=paths.places[0, 0]).astype(bool).cumsum()
        nodes, reach = distinct(paths.places[0]), np.bincount(owner, paths.p)
        options = [*range(actions * level.may_act), *(actions + m.experiment for m in level.moves)]
        made = self.rollback.stages[t].choice
        assert made is not None
        choice = np.array(options)[made[nodes, 0]]
        posterior = self.posterior(t, nodes)
        self.visits.append(visit := ReachedNodes(nodes, reach, choice, posterior, {}, paths))
        taken = choice[owner]
        if (acts := taken < actions).any():
            ending = paths.take(acts)
            totals = loss[taken[acts]] + graph.spent(t)[:, ending.places[0], 0].T
            if len(ending.places) > 1:
                totals, p = totals[np.arange(len(totals)), ending.places[1]][:, None], np.ones(1)
            else:
                p = posterior[:, owner[acts], 0].T
            totals, p = (totals + ending.totals[:, None]).ravel(), (p * ending.p[:, None]).ravel()
            yield END, Paths(np.zeros((0, p.size), dtype=int), totals, p, paths.exact)
        for move in level.moves:
            if (runs := taken == (option := actions + move.experiment)).any():
                visit.moves[option] = move.of(nodes[choice == option])
                yield t + 1, self._longer(t, move, paths.take(runs), posterior[:, owner[runs]])

    def _longer(self, t: int, move: LatticeMove, paths: Paths, posterior: Array) -> Paths:
        """`paths` after each outcome of a move."""
        graph, children = self.graph, move.of(paths.places[0]).children
        amounts = graph.on_branches * graph.scale(t) * graph.arrays.amounts[move.experiment][..., 0]
        if len(paths.places) > 1:
            p = graph.arrays.likelihoods[move.experiment][:, paths.places[1], 0]
            amounts = amounts[:, paths.places[1] % amounts.shape[1]]
        else:
            p, amounts = self._chances(move, posterior), amounts[:, :1]
        places = np.vstack([children.ravel(), np.tile(paths.places[1:], len(children))])
        totals = np.broadcast_to(paths.totals + amounts, p.shape)
        return Paths(places, totals.ravel(), (p * paths.p).ravel(), paths.exact)

    def posterior(self, t: int, nodes: Array) -> Array:
        """[state, node, 1]."""
        return posterior_and_evidence(self._log_joint(t)[:, nodes])[0]

    def _chances(self, move: LatticeMove, posterior: Array) -> Array:
        return posterior_means(self.graph.arrays.likelihoods[move.experiment], posterior)[..., 0]

    def shares(self) -> Array:
        """The probability of each action, then the mean number of uses of each experiment."""
        choices = np.concatenate([visit.choice for visit in self.visits])
        reach = np.concatenate([visit.reach for visit in self.visits])
        return np.bincount(choices, reach, len(self.names))

    def rows(self, every: bool) -> Iterator[Step]:
        """A row for each node that is reached, named by the first order of results to get there.

        Neighbouring ranges of an observation share a row if they have one choice, all else equal.
        """
        results = {0: self.seen}
        for t, visit in enumerate(self.visits):
            scores = self.scores(t)
            values = self.graph.attitude.amounts(scores, self.table.sign)
            where = {node: at for at, node in enumerate(visit.nodes.tolist())}
            current, results = results, {}
            ranged: dict[str, list[tuple[int, Evidence]]] = defaultdict(list)
            for node, known in current.items():
                if (at := where.get(node)) is None:
                    continue
                move = visit.moves.get(visit.choice[at])
                if move and self.listed_after(known, move.experiment):
                    children = move.children[:, move.nodes.searchsorted(node)].tolist()
                    for outcome, child in enumerate(children):
                        if child not in results:
                            results[child] = self.after(known, move.experiment, outcome)
                if known.ranges:
                    ranged[repr((known.given, [*known.ranges]))].append((at, known))
                else:
                    own = visit.reach[at], values[at], visit.posterior[:, at, 0]
                    yield self._step(known, visit.choice[at], *own)
            for alike in ranged.values():
                for places, known in _adjacent(alike, visit.choice):
                    yield self.shared_row(known, visit, scores, np.array(places))

    def shared_row(self, known: Evidence, visit: ReachedNodes, scores: Array, which: Array) -> Step:
        """One row for some of the nodes of a `visit`, which have one choice."""
        attitude, reach = self.graph.attitude, visit.reach[which].sum()
        weights = visit.reach[which] / reach
        mean = attitude.mean(weights[:, None], scores[which, None])
        (value,), posterior = attitude.amounts(mean, self.table.sign), visit.posterior[:, which, 0]
        return self._step(known, visit.choice[which[0]], reach, value, posterior @ weights)

    def _step(self, known: Evidence, choice: int, reach: float, value: float, p: Array) -> Step:
        return Step(
            given=known.given,
            ranges=known.ranges,
            choose=self.names[choice],
            probability=float(reach),
            value=value,
            posterior=dict(zip(self.table.states, p.tolist(), strict=True)),
        )

    def scores(self, t: int) -> Array:
        """Of whole paths, at the nodes of a level that are reached."""
        visit = self.visits[t]
        return self.rollback.stages[t].value[SCORE][visit.nodes, 0] + self._paid(visit)

    def _paid(self, visit: ReachedNodes) -> Array:
        """What the branches to each node have lost, on average over the orders of its results."""
        if not self.graph.on_branches:
            return np.zeros(len(visit.nodes))
        places, totals, p, _ = visit.paths
        starts, attitude = places[0].searchsorted(visit.nodes), self.graph.attitude
        if attitude.linear:
            return np.add.reduceat(p * totals, starts) / visit.reach
        parts = zip(np.split(p, starts[1:]), np.split(totals, starts[1:]), strict=True)
        return np.array([attitude.mean(w[:, None] / w.sum(), x[:, None]).item() for w, x in parts])

    def listed_after(self, known: Evidence, experiment: int) -> bool:
        """Whether what follows this use has rows of its own."""
        return True

    @property
    def seen(self) -> Evidence:
        """What is given."""
        known = Evidence({})
        for experiment, result in self.graph.position.seen:
            known = known.plus(self.table, experiment, result, self.graph.ordered)
        return known

    def after(self, known: Evidence, experiment: int, outcome: int) -> Evidence:
        one = self.table.experiments[experiment]
        if one.ranges:
            return known._replace(ranges={one.name: one.ranges.ends_of(outcome)})
        return known.plus(self.table, experiment, one.outcomes[outcome], self.graph.ordered)

    def expand(self, node: OutlinePlace) -> OutlineNode[OutlinePlace]:
        """Below the first decision, only the experiments that are chosen are opened."""
        t, at, move, opened, paid = node
        if move:
            return self._outcomes(node, move) if opened else OutlineNode("chance", None)
        _, options, choice = self.rollback.stages[t]
        if not options or choice is None:
            return OutlineNode("decision", None)
        level, scores = self.graph.levels[t], options[SCORE][:, at, 0] + self.mean_at(t, at, paid)
        names = self.graph.option_names(level)
        moves = dict(enumerate(level.moves, len(names) - len(level.moves)))
        branches = []
        for option in np.flatnonzero(np.isfinite(scores)).tolist():
            chosen = bool(option == choice[at, 0])
            after = (
                OutlinePlace(t, at, moves[option], chosen or not t, paid)
                if option in moves
                else None
            )
            branch = Branch(names[option], "end", None, scores[option], chosen=chosen)
            branches.append((branch, after))
        return OutlineNode("decision", None, branches)

    def mean_at(self, t: int, node: int, paid: Array) -> float:
        """Of amounts [state or 1], under a node's posterior."""
        return float(
            paid[0] if len(paid) == 1 else self.posterior(t, np.array([node]))[:, 0, 0] @ paid
        )

    def paying(self, t: int, experiment: int, outcome: int) -> Array:
        """What the branch of an outcome loses, [state or 1]."""
        if not self.graph.on_branches:
            return np.zeros(1)
        return self.graph.scale(t) * self.graph.arrays.amount(experiment, outcome)[:, 0]

    def _outcomes(self, node: OutlinePlace, move: LatticeMove) -> OutlineNode[OutlinePlace]:
        t, nodes = node.depth, np.array([node.node])
        children = move.of(nodes).children[:, 0].tolist()
        p = self._chances(move, self.posterior(t, nodes))[:, 0]
        scores = self.rollback.stages[t + 1].value[SCORE][:, 0]
        names = self.table.experiments[move.experiment].outcomes
        possible, branches = p.nonzero()[0].tolist(), []
        for x in possible[:_DRAWN_OUTCOMES]:
            child, paid = children[x], node.paid + self.paying(t, move.experiment, x)
            score = scores[child] + self.mean_at(t + 1, child, paid)
            branch = Branch(names[x], "end", None, score, float(p[x]))
            branches.append((branch, OutlinePlace(t + 1, child, paid=paid)))
        return OutlineNode("chance", None, branches, len(possible) - len(branches))
