"""A tree's risk profile, by carrying the policy's totals from the root to the leaves."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.profile import MOST_VALUES, Profile, Totals, compact, profile_of
from bayesdec_cli.decide.tree.solved import Solved
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.tree.layers import Layer

# The paths held at one time, and those carried through all layers once totals are binned anyway.
_HELD = 1_000_000
_CARRIED = 5_000_000


class _Paths(NamedTuple):
    """`places` is [1 + axis, path]: each path's row in a layer, and its point on each axis."""

    places: Array
    totals: Array
    masses: Array

    def take(self, which: Array) -> "_Paths":
        return _Paths(self.places[:, which], self.totals[which], self.masses[which])

    def look_up(self, array: Array) -> Array:
        """[branch, path], from an array on a layer's branches."""
        at = [place * (size > 1) for place, size in zip(self.places, array.shape[1:], strict=False)]
        return array[..., 0][:, *at]


def _joined(parts: Iterable[_Paths]) -> _Paths:
    return _Paths(*(np.concatenate(column, axis=-1) for column in zip(*parts, strict=True)))


def risk_profile(solved: Solved) -> Profile:
    carrier = _Carrier(solved)
    start = _Paths(np.zeros((1, 1), int), np.zeros(1), np.ones(1))
    carrier.carry(len(solved.graph.layers) - 1, start)
    return carrier.gathered()


class _Carrier:
    def __init__(self, solved: Solved) -> None:
        self.solved = solved
        self.positions = np.array([*solved.graph.positions, (-1, 0)])
        self.ended: list[tuple[Array, Array]] = []
        self.held = 0
        self.exact = True

    def carry(self, top: int, first: _Paths) -> None:
        """From the layer `top` to the leaves."""
        layers = self.solved.graph.layers
        inbox = defaultdict(list, {top: [first]})
        coarse = min(MOST_VALUES, max(500, _CARRIED // len(layers)))
        for layer in layers[top::-1]:
            if parts := inbox.pop(layer.index, None):
                paths = parts[0] if len(parts) == 1 else _joined(parts)
                paths = self.merged(paths, MOST_VALUES if self.exact else coarse)
                if drawn := self.drawn(layer, paths) if layer.inner > layer.depth else paths:
                    self.advance(layer, drawn, inbox)

    def gathered(self, most: int | None = None) -> Profile:
        totals, masses = map(np.concatenate, zip(*self.ended, strict=True))
        return profile_of(totals, masses, self.exact, most)

    def drawn(self, layer: Layer, paths: _Paths) -> _Paths | None:
        """Each path once for each point of a continuous node; None if they went on in parts."""
        vertex = layer.vertices[0]
        grid = self.solved.bound.grid(vertex)
        count = len(grid.points)
        self.exact &= grid.discrete or vertex.node.name in self.solved.bound.pinned
        groups = int(np.prod(paths.places.max(axis=1) + 1))
        paths = self.merged(paths, max(2, _HELD // (count * groups)))
        known = len(paths.totals)
        # Parts never meet again, so they would multiply at any later draw.
        if known > 1 and known * count > 2 * _HELD and not vertex.inner[0].draws[-1].height:
            for part in np.array_split(np.arange(known), min(known, known * count // _HELD)):
                self.carry(layer.index, paths.take(part))
            return None
        paths = paths.take(np.repeat(np.arange(known), count))
        places = np.insert(paths.places, 1, np.tile(np.arange(count), known), axis=0)
        return paths._replace(places=places)

    def advance(self, layer: Layer, paths: _Paths, inbox: dict[int, list[_Paths]]) -> None:
        bound, graph = self.solved.bound, self.solved.graph
        numbers = bound.numbers(layer)
        choice = self.solved.layers[layer.index].choice
        if choice is None:
            masses = paths.look_up(numbers.p) * paths.masses
            branches, which = np.nonzero(masses)
            masses = masses[branches, which]
        else:
            branches, masses = paths.look_up(choice[None])[0], paths.masses
            which = np.arange(len(masses))
        places = paths.places[:, which]
        totals = paths.totals[which] + paths.look_up(bound.loss(numbers))[branches, which]
        targets, places[0] = self.positions[layer.children[branches, places[0]]].T
        for link in layer.links:
            if (there := targets == link.layer).any():
                axes = [0, *range(1 + layer.inner - graph.layers[link.layer].depth, len(places))]
                inbox[link.layer].append(_Paths(places[axes], totals, masses).take(there))
        if (there := targets < 0).any():
            self.ended.append((totals[there], masses[there]))
            self.held += int(there.sum())
        if self.held > 2 * _HELD:
            losses, masses, self.exact = self.gathered(_HELD // 4)
            self.ended, self.held = [(losses, masses)], len(losses)

    def merged(self, paths: _Paths, most: int) -> _Paths:
        """Paths with the same place and total as one, and at most `most` totals at a place."""
        if len(paths.totals) <= min(most, 32):
            return paths
        sizes = paths.places.max(axis=1) + 1
        if len(paths.totals) <= np.prod(sizes):
            return paths
        groups = np.ravel_multi_index(tuple(paths.places), sizes)
        found = compact(Totals(groups, paths.totals, paths.masses, self.exact), most)
        self.exact = found.exact
        return _Paths(np.array(np.unravel_index(found.rows, sizes)), found.losses, found.p)
