"""Folding a tree back for a batch of parameter values."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.engine import Folded, Given
from bayesdec_cli.decide.tree.folded import Folding, accuracy_of
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.tree import Tree

if TYPE_CHECKING:
    from bayesdec_cli.model.discretise import Mesh


def fold(problem: Tree, fixed: Values, given: Given, chooser: Chooser) -> Folded:
    if problem.draws:
        problem.meshes[given] = _batch_mesh(problem, given)
    folding = Folding(problem, given, chooser, fixed, problem.meshes.get(given))
    valued = folding.roll(folding.attitude)[folding.index]

    def full(array: Array) -> Array:
        return np.broadcast_to(array, (*array.shape[:-1], batch_size(fixed)))

    choice = np.zeros(1, dtype=int)
    if folding.chooses and valued.choice is not None:
        choice = np.searchsorted(folding.open[:-1], valued.choice[folding.row].ravel())
    losses = full(folding.losses(folding.on_options(valued.scores, valued.score)))
    amounts = map(folding.on_options, valued.amounts, valued.means)
    cost, effect = [*map(full, map(np.add, amounts, folding.paid))] or (None, None)
    logs, choice = full(folding.log_evidence) if given else None, full(choice)
    loss = pick(choice, losses)
    return Folded(folding.options, losses, choice, loss, cost, effect, log_evidence=logs)


@lru_cache(maxsize=8)
def _batch_mesh(tree: Tree, given: Given) -> "Mesh":
    """The points of a continuous node, settled once so that every fold has the same."""
    mesh = accuracy_of(tree, given, rough=True).mesh
    folding = Folding(tree, given, Chooser(), mesh=mesh)
    folding.roll(folding.attitude, whole=True)
    seen = [(draw.drawn, grid) for draw, grid in folding.bound.grids.items() if draw.seen]
    return mesh.holding(
        (node.name, grid)
        for node, grid in seen
        if node and node.distribution and node.distribution.names
    )
