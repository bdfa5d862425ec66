"""The two passes over a tree's layers: forward for what a path brings, back for its value."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.attitude import NEUTRAL, Attitude
from bayesdec_cli.decide.choice import Chooser, first_best, pick
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.tree.bound import Bound
from bayesdec_cli.model.tree.layers import Layer, Link, common_shape


class Arrival(NamedTuple):
    """At a layer's vertices: the chance of getting there if one tries, and the loss so far.

    The loss is that of any one path, so it means something only where paths agree on it. A layer is
    `blurred` once paths that tell different things about the cases have been taken together.
    """

    reach: Array
    before: Array
    blurred: bool = False


class Valued(NamedTuple):
    """A layer folded back: `scores` of its branches, and the `score` and `choice` of its rows.

    `size` and `sizes` are the mean absolute amounts behind them. Scores leave out the path so far
    under an additive attitude, and include it otherwise. With a willingness to pay, the outlay and
    the effect are kept too: `amounts` on the branches, and `means` at the rows.
    """

    scores: Array
    score: Array
    choice: Array | None
    size: Array
    sizes: Array
    amounts: list[Array]
    means: list[Array]


def arrivals(
    bound: Bound, *, weighed: bool, totals: bool, to_decisions: bool = False
) -> dict[int, Arrival]:
    """Unless `weighed`, `reach` only tells what is possible, and so cannot underflow."""
    layers = bound.graph.layers
    found = {}
    blurred = set()
    inbox: dict[int, list[tuple[Link, Array, Array]]] = defaultdict(list)
    for layer in reversed(layers):
        if to_decisions and not layer.decides:
            continue
        shape = (layer.shape[1], *[1] * (layer.depth + 1))
        if parts := inbox.pop(layer.index, None):
            reach = np.zeros((shape[0], *common_shape(part[1].shape[1:] for part in parts)))
            before = np.zeros((shape[0], *common_shape(part[2].shape[1:] for part in parts)))
            for link, chance, loss in parts:
                _add_rows(reach, link.targets, chance)
                before[link.targets] = loss
        else:
            reach, before = np.ones(shape), np.zeros(shape)
        found[layer.index] = Arrival(
            reach if weighed else np.sign(reach), before, layer.index in blurred
        )
        links = [link for link in layer.links if layers[link.layer].decides or not to_decisions]
        if not links:
            continue
        numbers = bound.numbers(layer)
        chances = numbers.p * layer.spread(found[layer.index].reach)
        losses = layer.spread(before) + (bound.loss(numbers) if totals else layer.outlay)
        for link in links:
            dropped = tuple(range(1, 1 + layer.inner - layers[link.layer].depth))
            chance, loss = chances[link.branches, link.rows], losses[link.branches, link.rows]
            if layer.index in blurred or (weighed and _tells(chance, dropped)):
                blurred.add(link.layer)
            if dropped:
                chance, loss = chance.sum(dropped), loss.mean(dropped)
            inbox[link.layer].append((link, chance, loss))
    return found


def _tells(values: Array, axes: tuple[int, ...]) -> bool:
    """Whether the cases of the batch are weighed differently at different points along `axes`."""
    if not axes or values.shape[-1] == 1:
        return False
    total = values.sum(axes, keepdims=True)
    shares = values / np.where(total > 0, total, 1.0)
    return bool(((shares.max(axis=-1, keepdims=True) - shares) * total > 1e-12).any())


def _add_rows(total: Array, rows: Array, addends: Array) -> None:
    if len(set(rows.tolist())) == len(rows):
        total[rows] += addends
    else:
        np.add.at(total, rows, addends)


class Rollback:
    """Folds back, letting go of each layer once those above it are done, unless it is `kept`."""

    def __init__(self, bound: Bound, attitude: Attitude, chooser: Chooser) -> None:
        self.bound = bound
        self.attitude = attitude
        self.chooser = chooser
        self.effects = bound.tree.willingness_to_pay is not None
        self.arrivals: dict[int, Arrival] = {}
        self.curved = bound.tree.utility is not None
        if not attitude.additive:
            self.arrivals = arrivals(bound, weighed=False, totals=True)
        self.weights: dict[int, Arrival] = {}
        if chooser.pooled:
            self.weights = arrivals(bound, weighed=True, totals=self.curved, to_decisions=True)

    def run(self, kept: int | None = None) -> dict[int, Valued]:
        """Every layer, or only the one `kept` and none above it."""
        layers = self.bound.graph.layers[: None if kept is None else kept + 1]
        last_use = {link.layer: layer.index for layer in layers for link in layer.links}
        found = {}
        # Score, size and, if wanted, outlay and effect, at the vertices of each layer.
        below: list[dict[int, Array]] = [{} for _ in range(4 if self.effects else 2)]
        for layer in layers:
            valued = self.settle(layer, below)
            if kept is None or layer.index == kept:
                found[layer.index] = valued
            for channel, result in zip(
                below, (valued.score, valued.size, *valued.means), strict=True
            ):
                channel[layer.index] = result
                for link in layer.links:
                    if last_use[link.layer] == layer.index:
                        del channel[link.layer]
        return found

    def own(self, layer: Layer, loss: Array, p: Array, attitude: Attitude) -> Array:
        """What each branch adds to its child's score: its loss, or at a leaf its path's score."""
        if attitude.additive:
            return loss
        ends = (layer.children < 0).reshape(layer.outlay.shape)
        if not ends.any():
            return np.zeros(ends.shape)
        reach, before = map(layer.spread, self.arrivals[layer.index][:2])
        return attitude.score(before + loss, ends & (reach > 0) & (p > 0))

    def settle(self, layer: Layer, below: list[dict[int, Array]]) -> Valued:
        numbers = self.bound.numbers(layer)
        own = self.own(layer, self.bound.loss(numbers), numbers.p, self.attitude)
        size = np.abs(own)
        if self.effects and self.attitude.additive:
            size = size + np.abs(numbers.outlay)
        owns = (own, size, numbers.outlay, numbers.effect)
        channels = [layer.gather(*pair) for pair in zip(owns, below, strict=False)]
        choice = None
        if layer.kind == "decision":
            choice = self.choose(layer, channels[0], channels[1])
            results = [pick(choice, channel) for channel in channels]
        else:
            attitudes = (self.attitude, NEUTRAL, NEUTRAL, NEUTRAL)
            pairs = zip(attitudes, channels, strict=False)
            results = [mean(layer, numbers.p, channel, attitude) for attitude, channel in pairs]
        (scores, sizes, *amounts), (score, size, *means) = channels, results
        return Valued(scores, score, choice, size, sizes, amounts, means)

    def open_scores(self, layer: Layer, scores: Array) -> Array:
        """An option that the evidence rules out is the worst of all."""
        p = self.bound.weights.get(layer.index)
        return scores if p is None else np.where((p > 0) | ~p.any(axis=0), scores, np.inf)

    def choose(self, layer: Layer, scores: Array, sizes: Array) -> Array:
        scores, reach = self.open_scores(layer, scores), None
        if self.bound.varied and layer.depth == 1:
            # A value that no amount names may still tell about the parameters.
            points = self.bound.points_above(layer)
            scores = np.broadcast_to(scores, (*layer.shape, points, scores.shape[-1]))
        if self.chooser.pooled:
            scores, reach = self.pooled(layer, scores)
        choice = self.chooser.choose(layer.index, scores, sizes, reach, self.attitude)
        return choice.astype(np.intp, copy=False)

    def pooled(self, layer: Layer, scores: Array) -> tuple[Array, Array]:
        """The scores and each case's weight, for one choice that serves all cases."""
        reach, before, blurred = self.weights.pop(layer.index)
        unseen = tuple(at for at in range(1, layer.depth + 1) if scores.shape[at + 1] == 1)
        varies = reach.shape[-1] > 1 or (self.curved and before.shape[-1] > 1)
        blurred = blurred or _tells(reach, unseen) or (self.bound.graph.blurred and varies)
        if blurred and np.ptp(first_best(scores), axis=-1).any():
            self.chooser.forgot = True
        if self.attitude.additive and self.curved:
            scores = scores + before
        return scores, reach.sum(unseen, keepdims=True)


def mean(layer: Layer, p: Array, scores: Array, attitude: Attitude) -> Array:
    """From the branches of any node but a decision, to its vertices."""
    if layer.kind in ("link", "markov"):
        return scores[0]
    p, scores = layer.outcomes(p), layer.outcomes(scores)
    return attitude.mean(p, scores) if len(scores) > 1 else scores[0]
