"""Folding a tree back for a batch of parameter values."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.engine import Folded, Given
from bayesdec_cli.decide.tree.folded import Folding, integrand_of, trial_of
from bayesdec_cli.decide.tree.passes import Valued
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.tree import Tree

if TYPE_CHECKING:
    from bayesdec_cli.decide.adaptive import AdaptiveFold
    from bayesdec_cli.decide.integrand import Trial
    from bayesdec_cli.model.discretise import Mesh


def fold(problem: Tree, fixed: Values, given: Given, chooser: Chooser) -> Folded:
    if problem.draws:
        return _adaptive(problem, given).fold(fixed, chooser)
    folding = Folding(problem, given, chooser, fixed)
    return _folded(folding, folding.roll(folding.attitude)[folding.index])


def policy_mesh(tree: Tree, given: Given) -> "Mesh | None":
    """The points that a policy from `fold` speaks of."""
    return _adaptive(tree.original or tree, given).mesh if tree.draws else None


def _folded(folding: Folding, valued: Valued) -> Folded:
    def full(array: Array) -> Array:
        return np.broadcast_to(array, (*array.shape[:-1], batch_size(folding.bound.fixed)))

    choice = np.zeros(1, dtype=int)
    if folding.chooses and valued.choice is not None:
        choice = np.searchsorted(folding.open[:-1], valued.choice[folding.row].ravel())
    losses = full(folding.losses(folding.on_options(valued.scores, valued.score)))
    amounts = map(folding.on_options, valued.amounts, valued.means)
    cost, effect = [*map(full, map(np.add, amounts, folding.paid))] or (None, None)
    logs, choice = full(folding.log_evidence) if folding.given else None, full(choice)
    loss, cells = pick(choice, losses), folding.cells_held
    return Folded(folding.options, losses, choice, loss, cost, effect, None, logs, cells=cells)


@lru_cache(maxsize=8)
def _adaptive(tree: Tree, given: Given) -> "AdaptiveFold":
    from bayesdec_cli.decide.adaptive import AdaptiveFold, Seen

    def fold_on(fixed: Values, chooser: Chooser, mesh: "Mesh") -> tuple[Folded, "Trial"]:
        folding = Folding(tree, given, chooser, fixed, mesh)
        valued = folding.roll(folding.attitude)[folding.index]
        return _folded(folding, valued), trial_of(folding, valued)

    def seen_on(mesh: "Mesh") -> Seen:
        folding = Folding(tree, given, Chooser(), mesh=mesh)
        folding.roll(folding.attitude, whole=True)
        seen = [(draw.drawn, grid) for draw, grid in folding.bound.grids.items() if draw.seen]
        grids = [(node.name, grid) for node, grid in seen if node and not grid.grain]
        return Seen(grids, len(grids) < len(seen))

    return AdaptiveFold(integrand_of(tree, given, batches=True), fold_on, seen_on)
