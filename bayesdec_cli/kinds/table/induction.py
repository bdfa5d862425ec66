"""A table as a staged graph: sequential sampling over the lattice of evidence.

Stage t holds each set of results that t more experiments can give. With the posterior p there and
the costs c spent so far, one may act, or run an experiment e and see its outcome x:

    V(node) = min( min over a of  c + sum_s p(s) L(a, s),
                   min over e of  sum_x P(x | node, e) V(node + x) )

This is the Bayes sequential procedure of DeGroot (1970, chapter 12), and is exact. Under a utility
the sums are the attitude's means. Scores are of whole paths, since a node fixes what was spent.
`TableGraph` builds the stages for `rollback`, and `TablePolicy` reads them for `describe`.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.kinds.table.evidence_lattice import Level, Move, cell_terms, lattice, position
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.policy.attitude import Attitude, attitude_of
from bayesdec_cli.policy.choice import Chooser, Decision
from bayesdec_cli.policy.describe import END, OutlineNode, Paths, walk
from bayesdec_cli.policy.model import Evaluation, Given
from bayesdec_cli.policy.solution import Branch, Step
from bayesdec_cli.policy.staged import SCORE, BranchSet, Channels, Link, Stage, StartNode, rollback

# This many nodes are decided at once: enough for numpy, and few enough for the cache.
_SLAB = 2**14
# The last level costs little more in smaller slabs, which keep a long batch in the cache too.
_LAST_SLAB = 2**7
# Every option's score is kept for the outline only in so many levels, of at most so many scores.
_DRAWN_LEVELS, _DRAWN_SCORES = 9, 100_000
# The outline shows this many outcomes of an experiment.
_DRAWN_OUTCOMES = 12
# The logarithm of a chance that a float still holds with room to spare.
_LEAST_LOG = -600

# Each experiment's outcome, or the counts of its outcomes if it can be repeated.
_Results: TypeAlias = dict[str, str | dict[str, int]]


class TableGraph:
    """The options at a node are the actions, which so win ties, and then the level's moves.

    `log_joint(t)` is [state, node, case], and `spent(t)` is [node, case].
    """

    def __init__(self, table: DecisionTable, fixed: Values, given: Given) -> None:
        self.table, self.given = table, given
        self.bound = bound = table.bind(fixed)
        self.cases = batch_size(bound.values)
        self.attitude = attitude_of(table, bound.values)
        self.position = here = position(table, bound, given)
        self.levels = lattice(table, here.allowed)
        self.order = range(len(self.levels.sizes))[::-1]
        logs, costs = cell_terms(bound)
        self.log_joint = self.levels.sums(logs, here.log_joint)
        self.spent = self.levels.sums(costs, here.spent)
        self.posterior, self.log_evidence = normalised(here.log_joint)
        # No policy's mean absolute loss exceeds its own loss by more than twice that of the best.
        self._least = 2 * np.abs(bound.loss.min(axis=0))[None]
        options = {name: at for at, name in enumerate(self.option_names(self.levels[0]))}
        size = self._size(self.posterior[:, None], here.spent[None])
        self.start = StartNode(0, 0, options, {}, None if size is None else size[0])

    def evaluate(self, chooser: Chooser) -> Evaluation:
        sizes = self.levels.sizes
        # The largest level's posteriors and scores, every node's choice, and the losses.
        cells = max(sizes) * (len(self.table.states) + len(self.start.options)) + sum(sizes) // 4
        cells += self.bound.loss[..., 0].size
        evidence = self.log_evidence if self.given else None
        return rollback(self, self.attitude, chooser).evaluation(self.cases, evidence, cells)

    def option_names(self, level: Level) -> list[str]:
        moves = [self.table.experiments[move.experiment].name for move in level.moves]
        return [*self.table.actions, *moves] if level.may_act else moves

    def successors(self, t: int) -> range:
        return range(t + 1, min(t + 2, len(self.order)))

    def stage(self, t: int, attitude: Attitude, chooser: Chooser) -> Iterator[Stage]:
        level, log_joint, spent = self.levels[t], self.log_joint(t), self.spent(t)
        scores = level.size * (len(self.table.actions) + len(level.moves)) * self.cases
        brief = t > 0 and (t >= _DRAWN_LEVELS or scores > _DRAWN_SCORES)

        def slab(nodes: slice) -> Stage:
            posterior, log_marginal = normalised(log_joint[:, nodes])
            count = posterior.shape[1]
            branches = []
            if level.may_act:
                acts = acting(attitude, posterior, self.bound.loss, spent[nodes])
                if acts.shape[-1] < self.cases:
                    acts = np.broadcast_to(acts, (len(acts), count, self.cases))
                branches.append(BranchSet({SCORE: acts}))
            for move in level.moves:
                experiment, runs, children = move if count == level.size else move.within(nodes)
                some = None if len(runs) == count else runs
                beliefs = posterior if some is None else posterior.take(some, axis=1)
                p = expectation(self.bound.likelihoods[experiment], beliefs)
                branches.append(BranchSet({}, [Link(t + 1, children)], p, some))

            def pose(options: Channels) -> Decision:
                size = self._size(posterior, spent[nodes])
                reach = self._reach(log_marginal) if chooser.pooled else None
                return Decision((t, nodes.start), options[SCORE], size, reach, attitude)

            return Stage(count, branches, pose, brief)

        step = _SLAB if level.moves else min(_SLAB, max(_LAST_SLAB, level.size // 100))
        return (slab(slice(first, first + step)) for first in range(0, level.size, step))

    def _size(self, posterior: Array, spent: Array) -> Array | None:
        """The amounts against which ties are judged, [node, case]."""
        if not self.attitude.additive:
            return None
        return expectation(self._least, posterior)[0] + np.abs(spent)

    def _reach(self, log_marginal: Array) -> Array:
        """Each case's chance of each node, given what was seen; rescaled only against underflow."""
        logs = log_marginal - self.log_evidence
        return np.exp(logs - np.minimum(logs.max(axis=-1, keepdims=True) - _LEAST_LOG, 0))


def normalised(logs: Array) -> tuple[Array, Array]:
    """exp(logs), scaled to add up to one over the first axis (or all zero), and its log sum."""
    top = np.maximum(logs.max(axis=0), -1e300)
    weights = np.exp(logs - top)
    total = np.maximum(weights.sum(axis=0), 1)
    weights /= total
    return weights, top + np.log(total)


def expectation(rows: Array, posterior: Array) -> Array:
    """Each of `rows` [row, state, case] averaged over `posterior` [state, node, case]."""
    if rows.shape[-1] > 1 and posterior.shape[-1] == 1:
        return posterior[..., 0].T @ rows
    if rows.shape[-1] > 1:
        return np.einsum("os...,sn...->on...", rows, posterior)
    states, nodes, cases = posterior.shape
    return (rows[..., 0] @ posterior.reshape(states, -1)).reshape(len(rows), nodes, cases)


def acting(attitude: Attitude, posterior: Array, loss: Array, spent: Array) -> Array:
    """Each action's score [action, node, case], from `loss` [action, state, case]."""
    if attitude.additive and attitude.linear:
        return expectation(loss, posterior) + spent
    if attitude.additive:
        return np.stack([attitude.mean(posterior, row) + spent for row in loss[:, :, None]])
    totals = (attitude.score(row + spent, posterior > 0) for row in loss[:, :, None])
    return np.stack([attitude.mean(posterior, scores) for scores in totals])


class Visit(NamedTuple):
    """The `nodes` of a level that the policy reaches, each with its probability and its choice.

    `choice` indexes `TablePolicy.names`, and is the key in `moves` of an experiment that is run.
    `posterior` is [state, node, 1].
    """

    nodes: Array
    reach: Array
    choice: Array
    posterior: Array
    moves: dict[int, Move]


class _Drawn(NamedTuple):
    """A node of the outline: a decision, or the chance node of one of its moves."""

    depth: int
    node: int
    move: Move | None = None
    opened: bool = True


class TablePolicy:
    """The base case folded back, with the `visits` of its policy to each level."""

    root = _Drawn(0, 0)

    def __init__(self, graph: TableGraph, chooser: Chooser) -> None:
        self.graph, self.table = graph, graph.table
        self.rollback = rollback(graph, graph.attitude, chooser, whole=True)
        self.names = [*self.table.actions, *(one.name for one in self.table.experiments)]
        self.visits: list[Visit] = []
        self._ends = list(walk(graph.order[::-1], self._advance))

    def ends(self) -> list[Paths]:
        return self._ends

    def _advance(self, t: int, paths: Paths) -> Iterator[tuple[int, Paths]]:
        """Totals stay at 0 until the end, so there is one path to each node."""
        graph, actions = self.graph, len(self.table.actions)
        level, nodes, reach = graph.levels[t], paths.places[0], paths.p
        options = [*range(actions * level.may_act), *(actions + m.experiment for m in level.moves)]
        made = self.rollback.stages[t].choice
        assert made is not None
        choice = np.array(options)[made[nodes, 0]]
        posterior = self._posterior(t, nodes)
        self.visits.append(visit := Visit(nodes, reach, choice, posterior, {}))
        if (acts := choice < actions).any():
            totals = graph.bound.loss[choice[acts], :, 0] + graph.spent(t)[nodes[acts]]
            p = (posterior[:, acts, 0] * reach[acts]).T
            yield END, Paths(np.zeros((0, p.size), dtype=int), totals.ravel(), p.ravel())
        for move in level.moves:
            if (runs := choice == actions + move.experiment).any():
                taken = visit.moves[actions + move.experiment] = move.of(nodes[runs])
                p = (self._chances(move, posterior[:, runs]) * reach[runs]).ravel()
                yield t + 1, Paths(taken.children.reshape(1, -1), np.zeros(len(p)), p)

    def _posterior(self, t: int, nodes: Array) -> Array:
        return normalised(self.graph.log_joint(t)[:, nodes])[0]

    def _chances(self, move: Move, posterior: Array) -> Array:
        return expectation(self.graph.bound.likelihoods[move.experiment], posterior)[..., 0]

    def shares(self) -> Array:
        """The probability of each action, then the mean number of uses of each experiment."""
        choices = np.concatenate([visit.choice for visit in self.visits])
        reach = np.concatenate([visit.reach for visit in self.visits])
        return np.bincount(choices, reach, len(self.names))

    def rows(self, whole: bool) -> Iterator[Step]:
        """A row for each node that is reached, named by the first order of results to get there."""
        table = self.table
        results: dict[int, _Results] = {0: {}}
        for experiment, outcome in self.graph.position.seen:
            results[0] = self._after(results[0], experiment, outcome)
        for t, (nodes, reach, choice, posterior, moves) in enumerate(self.visits):
            scores = self.rollback.stages[t].value[SCORE][nodes, 0]
            values = self.graph.attitude.amounts(scores, table.sign)
            where = {node: at for at, node in enumerate(nodes.tolist())}
            current, results = results, {}
            for node, given in current.items():
                if (at := where.get(node)) is None:
                    continue
                yield Step(
                    given=given,
                    choose=self.names[choice[at]],
                    probability=float(reach[at]),
                    value=values[at],
                    posterior=dict(zip(table.states, posterior[:, at, 0].tolist(), strict=True)),
                )
                if move := moves.get(choice[at]):
                    children = move.children[:, move.nodes.searchsorted(node)].tolist()
                    for outcome, child in enumerate(children):
                        if child not in results:
                            results[child] = self._after(given, move.experiment, outcome)

    def _after(self, given: _Results, index: int, outcome: int) -> _Results:
        experiment = self.table.experiments[index]
        result = experiment.outcomes[outcome]
        if min(experiment.max_repeats, self.table.max_experiments) == 1:
            return given | {experiment.name: result}
        counts = given.get(experiment.name) or dict.fromkeys(experiment.outcomes, 0)
        assert isinstance(counts, dict)
        return given | {experiment.name: counts | {result: counts[result] + 1}}

    def expand(self, node: _Drawn) -> OutlineNode[_Drawn]:
        """Below the first decision, only the experiments that are chosen are opened."""
        t, at, move, opened = node
        if move:
            return self._outcomes(t, at, move) if opened else OutlineNode("chance", None)
        _, options, choice = self.rollback.stages[t]
        if not options or choice is None:
            return OutlineNode("decision", None)
        level, scores = self.graph.levels[t], options[SCORE][:, at, 0]
        names = self.graph.option_names(level)
        moves = dict(enumerate(level.moves, len(names) - len(level.moves)))
        branches = []
        for option in np.flatnonzero(np.isfinite(scores)).tolist():
            chosen = bool(option == choice[at, 0])
            after = _Drawn(t, at, moves[option], chosen or not t) if option in moves else None
            branch = Branch(names[option], "end", None, scores[option], chosen=chosen)
            branches.append((branch, after))
        return OutlineNode("decision", None, branches)

    def _outcomes(self, t: int, at: int, move: Move) -> OutlineNode[_Drawn]:
        nodes = np.array([at])
        children = move.of(nodes).children[:, 0].tolist()
        p = self._chances(move, self._posterior(t, nodes))[:, 0]
        scores = self.rollback.stages[t + 1].value[SCORE][:, 0]
        names = self.table.experiments[move.experiment].outcomes
        possible = p.nonzero()[0].tolist()
        branches = [
            (Branch(names[x], "end", None, scores[child], float(p[x])), _Drawn(t + 1, child))
            for x in possible[:_DRAWN_OUTCOMES]
            for child in [children[x]]
        ]
        return OutlineNode("chance", None, branches, len(possible) - len(branches))
