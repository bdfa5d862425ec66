"""Unknowns that are tied together, as draws gathered into cells that a sample cannot tell apart.

A draw that stood alone would be singled out by a large sample, which would then seem to reveal
every unknown. A cell's losses are the means over its members, so only its likelihood is learnt.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.sampling.states import BLOCK, States
from bayesdec_cli.model.arrays import Array, Values

DRAWS = 200_000
CELL = " cell"


class Cells(NamedTuple):
    """`members` and their `shares` are [member, cell]; a state is a typical member, and `CELL`."""

    states: States
    members: dict[str, Array]
    shares: Array

    def mean(self, f: Callable[[Values], Array], values: Values) -> Array:
        """Of `f` over the members, in each state of `values`."""
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        rest = {name: value for name, value in values.items() if name != CELL}
        at = np.reshape(values[CELL], (1,) * (len(shape) - 1) + (-1,))
        step, total = max(BLOCK // int(np.prod(shape)), 1), np.zeros(shape)
        for first in range(0, len(self.shares), step):
            some = slice(first, first + step)
            members = {name: column[some][:, at] for name, column in self.members.items()}
            total += (f(rest | members) * self.shares[some][:, at]).sum(axis=0)
        return total


def gather(draws: States, keys: Sequence[tuple[Array, int]]) -> Cells:
    """Cells with equal numbers of `draws`, cut by each key [draw] in turn into so many parts."""
    count = len(draws.weights)
    shrink = min(count / np.prod([parts for _, parts in keys]), 1) ** (1 / len(keys))
    sides = [max(int(parts * shrink), 1) for _, parts in keys]
    at = np.arange(count - count % np.prod(sides))[None]
    for (key, _), side in zip(keys, sides, strict=True):
        at = np.take_along_axis(at, np.argsort(key[at]), 1).reshape(len(at) * side, -1)
    at = at.T
    members, weights = {n: column[at] for n, column in draws.values.items()}, draws.weights[at]
    off = sum((key[at] - key[at].mean(0)) ** 2 / (key[at].var(0) + 1e-300) for key, _ in keys)
    index = np.arange(at.shape[1])
    typical = {name: column[np.argmin(off, 0), index] for name, column in members.items()}
    total = weights.sum(axis=0)
    return Cells(States(typical | {CELL: index}, total / total.sum()), members, weights / total)
