"""Folding a tree back for a batch of parameter values."""

from weakref import WeakKeyDictionary

import numpy as np

from bayesdec_cli.decide.attitude import NEUTRAL
from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.engine import Folded, Given
from bayesdec_cli.decide.tree.folded import Folding, accuracy_of, is_continuous
from bayesdec_cli.decide.tree.passes import mean
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.tree import Tree

_COUNTS: WeakKeyDictionary[Tree, dict[Given, int]] = WeakKeyDictionary()


def fold(problem: Tree, fixed: Values, given: Given, chooser: Chooser) -> Folded:
    folding = Folding(problem, given, chooser, fixed, _count(problem, given))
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


def _count(tree: Tree, given: Given) -> int:
    """The points of a continuous node, settled once so that every fold has the same."""
    counts = _COUNTS.setdefault(tree, {})
    if given not in counts:
        counts[given] = accuracy_of(tree, given, rough=True).count if is_continuous(tree) else 1
    return counts[given]
