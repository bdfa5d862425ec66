"""Folding a tree back for a batch of parameter values."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.attitude import NEUTRAL
from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.engine import Folded, Given
from bayesdec_cli.decide.tree.folded import Folding, accuracy_of
from bayesdec_cli.decide.tree.passes import mean
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.tree import Tree

if TYPE_CHECKING:
    from bayesdec_cli.model.discretise import Mesh


def fold(problem: Tree, fixed: Values, given: Given, chooser: Chooser) -> Folded:
    folding = Folding(
        problem, given, chooser, fixed, batch_mesh(problem, given) if problem.draws else None
    )
    layer, row = folding.graph.layers[folding.index], folding.row
    valued = folding.roll(folding.attitude)[layer.index]
    batch = batch_size(fixed)

    def by_option(on_branches: Array) -> Array:
        if folding.chooses:
            return folding.on_options(on_branches)
        if valued.choice is not None:
            return pick(valued.choice, on_branches)[row].reshape(1, -1)
        return mean(layer, folding.bound.numbers(layer).p, on_branches, NEUTRAL)[row].reshape(1, -1)

    def full(array: Array) -> Array:
        return np.broadcast_to(array, (*array.shape[:-1], batch))

    options: tuple[str, ...] = ("",)
    scores, choice = valued.score[row].reshape(1, -1), np.zeros(1, dtype=int)
    if folding.chooses:
        assert valued.choice is not None
        options = tuple([layer.vertices[row].node.branches[at].label for at in folding.open])
        scores = folding.on_options(valued.scores)
        choice = np.searchsorted(folding.open[:-1], valued.choice[row].ravel())
    losses, choice = full(folding.losses(scores)), full(choice)
    folded = Folded(options, losses, choice, pick(choice, losses))
    if given:
        folded = folded._replace(log_evidence=full(folding.log_evidence))
    if valued.outlays is None or valued.effects is None:
        return folded
    outlay, effect = folding.paid
    return folded._replace(
        cost=full(by_option(valued.outlays) + outlay),
        effect=full(by_option(valued.effects) + effect),
    )


@lru_cache(maxsize=8)
def batch_mesh(tree: Tree, given: Given) -> "Mesh":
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
