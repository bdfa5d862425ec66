"""Backward induction over a table's lattice of evidence."""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.attitude import Attitude, attitude_of
from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.engine import Folded, Given
from bayesdec_cli.decide.table.evidence import Level, accumulate, cell_terms, lattice
from bayesdec_cli.decide.table.position import Position, position
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.progress import track
from bayesdec_cli.model.table import BoundTable, Table

# Every option's score is kept only where it is small enough to be shown.
_KEPT = 100_000


class Stage(NamedTuple):
    """One level, folded back. Arrays end in [node, batch]; scores are of whole paths.

    The options are the actions (where one may act), then the level's moves.
    """

    level: Level
    posterior: Array
    spent: Array
    choice: Array
    score: Array
    size: Array | None
    scores: Array | None


def option_names(table: Table, level: Level) -> list[str]:
    moves = [table.experiments[move.experiment].name for move in level.moves]
    return [*table.actions, *moves] if level.may_act else moves


def induct(
    table: Table, bound: BoundTable, start: Position, attitude: Attitude, chooser: Chooser
) -> list[Stage]:
    """The stages, first to last. Actions come first among the options, so they win ties."""
    levels = lattice(table, start.allowed)
    logs, costs = cell_terms(bound)
    joints, spents = (
        accumulate(levels, logs, start.log_joint),
        accumulate(levels, costs, start.spent),
    )
    batch = batch_size(bound.values)
    # No policy's mean absolute loss exceeds its own loss by more than twice that of the best.
    floor = 2 * np.abs(bound.loss.min(axis=0))[None]
    stages: list[Stage] = []
    for depth in track(range(len(levels))[::-1], "Folding back"):
        level, spent = levels[depth], spents.pop()
        posterior, log_marginal = normalised(joints.pop())
        actions = len(table.actions) * level.may_act
        scores = np.full((actions + len(level.moves), level.size, batch), np.inf)
        size = expectation(floor, posterior)[0] + np.abs(spent) if attitude.additive else None
        if level.may_act:
            scores[:actions] = acting(attitude, posterior, bound.loss, spent)
        for row, (experiment, nodes, children) in enumerate(level.moves, actions):
            everywhere = len(nodes) == level.size
            beliefs = posterior if everywhere else posterior.take(nodes, axis=1)
            chances = expectation(bound.likelihoods[experiment], beliefs)
            ahead = attitude.mean(chances, stages[-1].score.take(children, axis=0))
            scores[row][slice(None) if everywhere else nodes] = ahead
        reach = normalised(log_marginal.T)[0].T if chooser.pooled else None
        choice = chooser.choose(depth, scores, size, reach, attitude)
        kept = scores if depth == 0 or (depth < 9 and scores.size <= _KEPT) else None
        stages.append(Stage(level, posterior, spent, choice, pick(choice, scores), size, kept))
    return stages[::-1]


def normalised(logs: Array) -> tuple[Array, Array]:
    """exp(logs), scaled to add up to one over the first axis (or all zero), and its log sum."""
    top = np.maximum(logs.max(axis=0), -1e300)
    weights = np.exp(logs - top)
    total = np.maximum(weights.sum(axis=0), 1)
    weights /= total
    return weights, top + np.log(total)


def expectation(rows: Array, posterior: Array) -> Array:
    """Each of `rows` [row, state, batch] averaged over `posterior` [state, node, batch]."""
    if rows.shape[-1] > 1:
        return np.einsum("os...,sn...->on...", rows, posterior)
    states, nodes, batch = posterior.shape
    return (rows[..., 0] @ posterior.reshape(states, -1)).reshape(-1, nodes, batch)


def acting(attitude: Attitude, posterior: Array, loss: Array, spent: Array) -> Array:
    """Each action's score [action, node, batch], from `loss` [action, state, batch]."""
    if attitude.additive and attitude.linear:
        return expectation(loss, posterior) + spent
    if attitude.additive:
        return np.stack([attitude.mean(posterior, row) + spent for row in loss[:, :, None]])
    totals = (attitude.score(row + spent, posterior > 0) for row in loss[:, :, None])
    return np.stack([attitude.mean(posterior, scores) for scores in totals])


def fold(table: Table, fixed: Values, given: Given, chooser: Chooser) -> Folded:
    bound = table.bind(fixed)
    attitude = attitude_of(table, bound.values)
    start = position(table, bound, given)
    root = induct(table, bound, start, attitude, chooser)[0]
    assert root.scores is not None
    losses = attitude.certain(root.scores[:, 0])
    choice = np.broadcast_to(root.choice[0], losses.shape[1:])
    evidence = np.broadcast_to(normalised(start.log_joint)[1], choice.shape) if given else None
    names = tuple(option_names(table, root.level))
    return Folded(names, losses, choice, pick(choice, losses), log_evidence=evidence)
