"""Backward induction over a table's lattice of evidence."""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.attitude import Attitude, attitude_of
from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.engine import Folded, Given
from bayesdec_cli.decide.table.lattice import Level, cell_terms, lattice
from bayesdec_cli.decide.table.position import position
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.progress import track
from bayesdec_cli.model.table import Table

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


def fold(table: Table, fixed: Values, given: Given, chooser: Chooser) -> Folded:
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
    return Folded(names, losses, choice, pick(choice, losses), log_evidence=evidence, cells=cells)
