"""Linear passes over a graph of states: mean totals backwards, and mean visits forwards.

Both take `weights` on the branches, such as a policy's probabilities times the discount factors.
Layers are passed one by one. The vertices of the core are one Markov chain, solved as a system.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.tree.recurring.state_graph import Layer, StateGraph, layers_of
from bayesdec_cli.numerics.markov_chains import Chain

# By node, an array [branch, vertex, case or 1].
OnBranches: TypeAlias = Mapping[int, Array]


class Flows:
    """Arrays at the vertices are [vertex, case], with one more row for the end of all paths."""

    def __init__(self, graph: StateGraph) -> None:
        self.graph, self.layers = graph, layers_of(graph)
        self.core = np.concatenate([np.zeros(0, int), *[one.vertices for one in self.layers.core]])

    def children(self, layer: Layer) -> Array:
        return self.graph.vertices[layer.node].children[:, layer.rows]

    @cached_property
    def _moves_in_core(self) -> tuple[list[Array], Array, Array]:
        """Which branches of each layer of the core stay in it, and their two ends there."""
        local = np.full(self.graph.size + 1, -1)
        local[self.core] = np.arange(len(self.core))
        inside, sources, targets = [], [], []
        for layer in self.layers.core:
            ends = local[self.children(layer)]
            inside.append(ends >= 0)
            sources.append(np.broadcast_to(local[layer.vertices], ends.shape)[ends >= 0])
            targets.append(ends[ends >= 0])
        return inside, np.concatenate(sources), np.concatenate(targets)

    def chain(self, weights: Sequence[Array]) -> Chain:
        """The core, from the weights on the branches of each of its layers."""
        inside, sources, targets = self._moves_in_core
        cases = max(one.shape[-1] for one in weights)
        parts = [
            np.broadcast_to(one, (*stays.shape, cases))[stays]
            for one, stays in zip(weights, inside, strict=True)
        ]
        return Chain(len(self.core), sources, targets, np.concatenate(parts))

    def _core_chain(self, weights: OnBranches) -> Chain:
        return self.chain([weights[at][:, rows] for at, rows, _ in self.layers.core])

    def totals(self, p: OnBranches, weights: OnBranches, amounts: OnBranches, cases: int) -> Array:
        """From each vertex on: its `amounts` averaged by `p`, and its successors' by `weights`."""
        found = np.zeros((self.graph.size + 1, cases))
        for at, own in self.graph.vertices.items():
            found[own.span] = np.einsum("i...,i...->...", p[at], amounts[at])

        def later(layer: Layer) -> Array:
            ahead = found.take(self.children(layer), axis=0)
            return (weights[layer.node][:, layer.rows] * ahead).sum(axis=0)

        for layer in self.layers.after:
            found[layer.vertices] += later(layer)
        if len(self.core):
            rewards, found[self.core] = found[self.core], 0.0
            rewards += np.concatenate([later(layer) for layer in self.layers.core])
            found[self.core] = self._core_chain(weights).values(rewards)
        for layer in self.layers.before:
            found[layer.vertices] += later(layer)
        return found

    def visits(self, weights: OnBranches, start: Array) -> Array:
        """The sum over all paths to each vertex of their weights, times `start` [case]."""
        cases = max(len(start), *[one.shape[-1] for one in weights.values()])
        found = np.zeros((self.graph.size + 1, cases))
        found[0], flat, columns = start, found.ravel(), np.arange(cases)

        def pass_on(layer: Layer) -> None:
            flow = weights[layer.node][:, layer.rows] * found[layer.vertices]
            cells = self.children(layer)
            if cases > 1:
                cells = cells[..., None].astype(np.intp) * cases + columns
            np.add.at(flat, cells.ravel(), flow.ravel())

        for layer in reversed(self.layers.before):
            pass_on(layer)
        if len(self.core):
            solved = np.maximum(self._core_chain(weights).visits(found[self.core]), 0.0)
            for layer in self.layers.core:
                found[self.core] = solved
                pass_on(layer)
            found[self.core] = solved
        for layer in reversed(self.layers.after):
            pass_on(layer)
        return found
