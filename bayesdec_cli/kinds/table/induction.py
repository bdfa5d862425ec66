"""Backward induction over a table's lattice of evidence.

Following a table's best policy forwards: its rows, its risk profile and its tree.
"""

from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.table.evidence_lattice import Level, Move, cell_terms, lattice, position
from bayesdec_cli.kinds.table.model import Table
from bayesdec_cli.policy.attitude import Attitude, attitude_of
from bayesdec_cli.policy.choice import Chooser, pick
from bayesdec_cli.policy.model import Evaluation, Given
from bayesdec_cli.policy.profile import Profile, profile_of
from bayesdec_cli.policy.solution import OUTLINE_BRANCHES, Branch, Step

# Every option's score is kept only where it is small enough to be shown.
_KEPT = 100_000
# This many nodes are decided at once: enough for numpy, and few enough for the cache.
_SLAB = 2**14
# The last level costs little more in smaller slabs, which keep a long batch in the cache too.
_LAST_SLAB = 2**7
# The logarithm of a chance that a float still holds with room to spare.
_LEAST_LOG = -600


class Stage(NamedTuple):
    """One level, folded back. Arrays end in [node, batch]; scores are of whole paths.

    The options are the actions (where one may act), then the level's moves.
    """

    choice: Array
    score: Array
    scores: Array | None = None
    size: Array | None = None


def option_names(table: Table, level: Level) -> list[str]:
    moves = [table.experiments[move.experiment].name for move in level.moves]
    return [*table.actions, *moves] if level.may_act else moves


class Induction:
    """The `stages`, first to last. Actions come first among the options, so they win ties."""

    def __init__(self, table: Table, fixed: Values, given: Given, chooser: Chooser) -> None:
        self.table, self._chooser = table, chooser
        self.bound = bound = table.bind(fixed)
        self.attitude = attitude_of(table, bound.values)
        self.start = start = position(table, bound, given)
        self.levels = levels = lattice(table, start.allowed)
        logs, costs = cell_terms(bound)
        self.log_joint = levels.sums(logs, start.log_joint)
        self.spent = levels.sums(costs, start.spent)
        # No policy's mean absolute loss exceeds its own loss by more than twice that of the best.
        self._floor = 2 * np.abs(bound.loss.min(axis=0))[None]
        self.stages: list[Stage] = []
        for depth in track(range(len(levels.sizes))[::-1], "Folding back"):
            self.stages.insert(0, self._stage(depth))

    def _stage(self, depth: int) -> Stage:
        level, log_joint, spent = self.levels[depth], self.log_joint(depth), self.spent(depth)
        step = _SLAB if level.moves else min(_SLAB, max(_LAST_SLAB, level.size // 100))
        slabs = [
            self._decide(depth, level, slab, log_joint[:, slab], spent[slab])
            for slab in (slice(first, first + step) for first in range(0, level.size, step))
        ]
        if len(slabs) == 1:
            return slabs[0]
        kept = [parts for parts in zip(*slabs, strict=True) if parts[0] is not None]
        return Stage(*[np.concatenate(parts, axis=-2) for parts in kept])

    def _decide(
        self, depth: int, level: Level, slab: slice, log_joint: Array, spent: Array
    ) -> Stage:
        bound, attitude, batch = self.bound, self.attitude, batch_size(self.bound.values)
        posterior, log_marginal = normalised(log_joint)
        actions = len(self.table.actions) * level.may_act
        shape = actions + len(level.moves), len(spent), batch
        size = expectation(self._floor, posterior)[0] + np.abs(spent) if attitude.additive else None
        if not level.moves:
            scores = np.broadcast_to(acting(attitude, posterior, bound.loss, spent), shape)
        else:
            scores = np.full(shape, np.inf)
            if level.may_act:
                scores[:actions] = acting(attitude, posterior, bound.loss, spent)
        for row, (experiment, nodes, children) in enumerate(level.moves, actions):
            if level.size > _SLAB:
                low, high = nodes.searchsorted(np.array([slab.start, slab.stop], nodes.dtype))
                nodes, children = nodes[low:high] - np.intp(slab.start), children[:, low:high]
            everywhere = len(nodes) == len(spent)
            beliefs = posterior if everywhere else posterior.take(nodes, axis=1)
            chances = expectation(bound.likelihoods[experiment], beliefs)
            ahead = attitude.mean(chances, self.stages[0].score.take(children, axis=0))
            scores[row][slice(None) if everywhere else nodes] = ahead
        reach = self._reach(log_marginal) if self._chooser.pooled else None
        choice = self._chooser.choose((depth, slab.start), scores, size, reach, attitude)
        shown = depth == 0 or (depth < 9 and level.size * len(scores) * batch <= _KEPT)
        # Many choices are kept, so they are kept small.
        small = choice.astype(np.min_scalar_type(-len(scores)))
        return Stage(small, pick(choice, scores), *((scores, size) if shown else ()))

    def _reach(self, log_marginal: Array) -> Array:
        """Each case's chance of each node, given what was seen; rescaled only against underflow."""
        logs = log_marginal - normalised(self.start.log_joint)[1]
        return np.exp(logs - np.minimum(logs.max(axis=-1, keepdims=True) - _LEAST_LOG, 0))


def normalised(logs: Array) -> tuple[Array, Array]:
    """exp(logs), scaled to add up to one over the first axis (or all zero), and its log sum."""
    top = np.maximum(logs.max(axis=0), -1e300)
    weights = np.exp(logs - top)
    total = np.maximum(weights.sum(axis=0), 1)
    weights /= total
    return weights, top + np.log(total)


def expectation(rows: Array, posterior: Array) -> Array:
    """Each of `rows` [row, state, batch] averaged over `posterior` [state, node, batch]."""
    if rows.shape[-1] > 1 and posterior.shape[-1] == 1:
        return posterior[..., 0].T @ rows
    if rows.shape[-1] > 1:
        return np.einsum("os...,sn...->on...", rows, posterior)
    states, nodes, batch = posterior.shape
    return (rows[..., 0] @ posterior.reshape(states, -1)).reshape(len(rows), nodes, batch)


def acting(attitude: Attitude, posterior: Array, loss: Array, spent: Array) -> Array:
    """Each action's score [action, node, batch], from `loss` [action, state, batch]."""
    if attitude.additive and attitude.linear:
        return expectation(loss, posterior) + spent
    if attitude.additive:
        return np.stack([attitude.mean(posterior, row) + spent for row in loss[:, :, None]])
    totals = (attitude.score(row + spent, posterior > 0) for row in loss[:, :, None])
    return np.stack([attitude.mean(posterior, scores) for scores in totals])


def fold(table: Table, fixed: Values, given: Given, chooser: Chooser) -> Evaluation:
    done = Induction(table, fixed, given, chooser)
    root, start = done.stages[0], done.start
    assert root.scores is not None
    losses = done.attitude.certain(root.scores[:, 0])
    choice = np.broadcast_to(root.choice[0].astype(np.intp), losses.shape[1:])
    evidence = np.broadcast_to(normalised(start.log_joint)[1], choice.shape) if given else None
    names = tuple(option_names(table, done.levels[0]))
    sizes = done.levels.sizes
    # The largest level's posteriors and scores, every node's choice in a byte or two, the losses.
    cells = max(sizes) * (len(table.states) + len(names)) + sum(sizes) // 4
    cells += done.bound.loss[..., 0].size
    return Evaluation(
        names, losses, choice, pick(choice, losses), log_evidence=evidence, cells=cells
    )


_WIDEST_FAN = 12

_Given: TypeAlias = dict[str, str | dict[str, int]]


class Visit(NamedTuple):
    """The `nodes` of a level that the policy reaches, each with its probability and its choice.

    `choice` is an action, or the number of actions plus an experiment, whose move is in `moves`.
    `posterior` is [state, node, 1], and `spent` [node, 1].
    """

    nodes: Array
    reach: Array
    choice: Array
    posterior: Array
    spent: Array
    moves: dict[int, Move]


class Course(Induction):
    """The fold-back of the base case, and what its policy reaches."""

    def __init__(self, table: Table, given: Given, chooser: Chooser) -> None:
        super().__init__(table, {}, given, chooser)
        self.names = [*table.actions, *(experiment.name for experiment in table.experiments)]
        self.visits = list(self._visits())

    def _visits(self) -> Iterator[Visit]:
        nodes: Array = np.zeros(1, dtype=int)
        reach: Array = np.ones(1)
        actions = len(self.table.actions)
        for depth, (level, stage) in enumerate(zip(self.levels, self.stages, strict=True)):
            options = [*range(actions * level.may_act)]
            options += [actions + move.experiment for move in level.moves]
            choice = np.array(options)[stage.choice[nodes, 0]]
            posterior = normalised(self.log_joint(depth)[:, nodes])[0]
            moves, flows = {}, []
            for move in level.moves:
                if (runs := choice == actions + move.experiment).any():
                    moves[actions + move.experiment] = move.of(nodes[runs])
                    flows.append((self._chances(move, posterior[:, runs]) * reach[runs]).ravel())
            yield Visit(nodes, reach, choice, posterior, self.spent(depth)[nodes], moves)
            if not moves:
                return
            children = np.concatenate([move.children.ravel() for move in moves.values()])
            arriving = np.bincount(children, np.concatenate(flows))
            nodes = arriving.nonzero()[0]
            reach = arriving[nodes]

    def _chances(self, move: Move, posterior: Array) -> Array:
        return expectation(self.bound.likelihoods[move.experiment], posterior)[..., 0]

    def _shown(self, scores: Array) -> list[float]:
        return (self.table.sign * self.attitude.certain(scores)[..., 0] + 0.0).tolist()

    def shares(self) -> Array:
        """The probability of each action, then the mean number of uses of each experiment."""
        choices = np.concatenate([visit.choice for visit in self.visits])
        reach = np.concatenate([visit.reach for visit in self.visits])
        return np.bincount(choices, reach, len(self.names))

    def profile(self) -> Profile:
        losses, chances = [], []
        for _, reach, choice, posterior, spent, _ in self.visits:
            acts = choice < len(self.table.actions)
            losses.append(self.bound.loss[choice[acts], :, 0] + spent[acts])
            chances.append((posterior[:, acts, 0] * reach[acts]).T)
        return profile_of(np.concatenate(losses).ravel(), np.concatenate(chances).ravel())

    def steps(self) -> Iterator[Step]:
        """A row for each reachable decision, the earlier first."""
        table = self.table
        known: dict[int, _Given] = {0: {}}
        for experiment, outcome in self.start.seen:
            known[0] = self._told(known[0], experiment, outcome)
        for stage, visit in zip(self.stages, self.visits, strict=False):
            nodes, reach, choice, posterior, _, moves = visit
            values = self._shown(stage.score[nodes])
            where = {node: at for at, node in enumerate(nodes.tolist())}
            current, known = known, {}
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
                        if child not in known:
                            known[child] = self._told(given, move.experiment, outcome)

    def _told(self, given: _Given, index: int, outcome: int) -> _Given:
        experiment = self.table.experiments[index]
        result = experiment.outcomes[outcome]
        if min(experiment.max_repeats, self.table.max_experiments) == 1:
            return given | {experiment.name: result}
        counts = given.get(experiment.name) or dict.fromkeys(experiment.outcomes, 0)
        assert isinstance(counts, dict)
        return given | {experiment.name: counts | {result: counts[result] + 1}}

    def outline(self) -> Branch:
        """Breadth first. Below the first decision, only chosen experiments are opened."""
        root = Branch("", "decision", None, self._shown(self.stages[0].score)[0], children=[])
        waiting = deque([(root, 0, 0)])
        count = 0
        while waiting and count < OUTLINE_BRANCHES:
            branch, depth, node = waiting.popleft()
            stage, options = self.stages[depth], branch.children
            assert isinstance(options, list)
            if stage.scores is None:
                break
            level = self.levels[depth]
            names = option_names(self.table, level)
            moves = dict(enumerate(level.moves, len(names) - len(level.moves)))
            open_ = np.isfinite(stage.scores[:, node, 0]).nonzero()[0]
            values = self._shown(stage.scores[open_, node])
            for option, value in zip(open_.tolist(), values, strict=True):
                chosen = option == stage.choice[node, 0]
                move, name = moves.get(option), names[option]
                results: list[Branch] = []
                more = 0
                if move and (chosen or depth == 0):
                    found, more = self._outcomes(depth, move, node)
                    results = [result for result, _ in found]
                    waiting += [(result, depth + 1, child) for result, child in found]
                kind: Literal["chance", "end"] = "chance" if move else "end"
                options.append(Branch(name, kind, None, value, None, bool(chosen), results, more))
                count += 1 + len(results)
        return root

    def _outcomes(self, depth: int, move: Move, node: int) -> tuple[list[tuple[Branch, int]], int]:
        """The first possible outcomes, each with its node, and how many more there are."""
        children = move.of(np.array([node])).children[:, 0]
        chances = self._chances(move, normalised(self.log_joint(depth)[:, [node]])[0])[:, 0]
        shown, others = np.split(chances.nonzero()[0], [_WIDEST_FAN])
        values = self._shown(self.stages[depth + 1].score[children[shown]])
        names = self.table.experiments[move.experiment].outcomes
        return [
            (
                Branch(names[at], "decision", None, value, float(chances[at]), False, []),
                children[at],
            )
            for at, value in zip(shown.tolist(), values, strict=True)
        ], len(others)
