"""The base case folded back with every layer kept, to be read vertex by vertex."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesdec_cli.decide.tree.folded import Folding
from bayesdec_cli.decide.tree.passes import Arrival, arrivals
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.tree.bound import Numbers


class Solved:
    """Its arrays are [*axes, 1] at a vertex, and [branch, *axes, 1] on its branches.

    `score` and `size` are those of the answer.
    """

    def __init__(self, folding: Folding) -> None:
        self.folding = folding
        self.tree = folding.tree
        self.bound = folding.bound
        self.graph = folding.graph
        self.vertices = folding.graph.vertices
        self.attitude = folding.attitude
        self.layers = folding.roll(self.attitude, whole=True)
        top = self.layers[folding.index]
        self.score, self.size = top.score[folding.row].ravel(), top.size[folding.row].ravel()

    @cached_property
    def arrivals(self) -> dict[int, Arrival]:
        return arrivals(self.bound, weighed=False, totals=not self.attitude.additive)

    def possible(self, at: int) -> bool:
        index, row = self.graph.positions[at]
        return bool(self.arrivals[index].reach[row].any())

    def numbers(self, at: int) -> tuple[Array, Array]:
        """The probability and the loss on each branch."""
        index, row = self.graph.positions[at]
        numbers = self.bound.numbers(self.graph.layers[index])
        numbers = Numbers._make(array[:, row] for array in numbers)
        return numbers.p, self.bound.loss(numbers)

    def scores(self, at: int) -> Array:
        index, row = self.graph.positions[at]
        return self.layers[index].scores[:, row]

    def choice(self, at: int) -> Array:
        index, row = self.graph.positions[at]
        choice = self.layers[index].choice
        assert choice is not None
        return choice[row]

    def whole(self, before: Array, score: Array) -> Array:
        """The score of the whole path, from the loss so far and a score further on."""
        return before + score if self.attitude.additive else score

    def values(self, scores: Sequence[float]) -> list[float]:
        """Scores of whole paths as certain equivalents, in the file's sign."""
        losses = self.attitude.certain(np.array(scores, dtype=float)[:, None])
        return (self.tree.sign * losses + 0.0).ravel().tolist()

    def average(self, weights: Array, scores: Array, axes: int) -> Array:
        """The mean score over the first `axes` of `weights`, which need not add up to one."""
        weights, scores = np.broadcast_arrays(weights, scores)
        shape = (-1, *weights.shape[axes:])
        weights, scores = weights.reshape(shape), scores.reshape(shape)
        total = weights.sum(axis=0)
        return self.attitude.mean(weights / np.where(total > 0, total, 1.0), scores)
