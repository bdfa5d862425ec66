"""Marginals given as a list of values: those of a discrete unknown, or draws."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesdec_cli.infer.joint import Axis, Joint
from bayesdec_cli.infer.marginals.base import Marginal
from bayesdec_cli.model.arrays import Array, Value, Values

_BINS = 1024


def listed(values: Values, weights: Array) -> Joint:
    """The distribution that gives each row of `values` its weight."""
    columns = {name: np.broadcast_to(column, weights.shape) for name, column in values.items()}
    with np.errstate(divide="ignore"):
        logs = np.log(weights)

    def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        rows = coordinates[0]
        return {name: column[rows] for name, column in columns.items()}, logs[rows]

    return Joint([Axis(np.arange(len(weights)), discrete=True)], at)


class Atoms(Marginal):
    """`values` in any order, each with its weight; equal ones are merged."""

    discrete = True

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        weights = np.ones(len(values)) if weights is None else weights
        values, weights = values[weights > 0], weights[weights > 0]
        order = np.argsort(values)
        starts = np.flatnonzero(np.append(True, np.diff(values[order]) > 0))
        self.values = values[order][starts].astype(float)
        self.weights = np.add.reduceat(weights[order], starts) / weights.sum()
        self.low, self.high = float(self.values[0]), float(self.values[-1])
        self._below = np.append(0, np.cumsum(self.weights))

    @cached_property
    def mean(self) -> float:
        return float(self.values @ self.weights)

    @cached_property
    def sd(self) -> float:
        return float(np.sqrt((self.values - self.mean) ** 2 @ self.weights))

    def log_density(self, x: Array) -> Array:
        at = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        return np.where(self.values[at] == x, np.log(self.weights[at]), -np.inf)

    def cdf(self, x: Value) -> Array:
        return np.minimum(self._below[np.searchsorted(self.values, x, side="right")], 1)

    def quantile(self, p: Value) -> Array:
        at = np.searchsorted(self._below[1:], np.multiply(p, 1 - 1e-13))
        return self.values[np.minimum(at, len(self.values) - 1)]

    def pieces(self, name: str) -> Sequence[Joint]:
        return [listed({name: self.values}, self.weights)]

    def grid(self) -> Array:
        return self.values

    def spikes(self) -> dict[float, float]:
        return dict(zip(self.values.tolist(), self.weights.tolist(), strict=True))


class Sample(Atoms):
    """Draws of a continuous unknown. Its density is a smoothed histogram of them."""

    discrete = False

    @cached_property
    def _smoothed(self) -> tuple[Array, Array]:
        first, last = self.quantile(np.array([0.001, 0.999]))
        margin = (last - first) / 4
        first, last = max(first - margin, self.low), min(last + margin, self.high)
        counts, edges = np.histogram(self.values, _BINS, (first, last), weights=self.weights)
        step = edges[1] - edges[0]
        # The narrowest tenth gives the width of a peak, where the sd would span two of them.
        tenths = np.diff(self.quantile(np.linspace(0.001, 0.999, 11)))
        width = 1.2 * tenths.min() / 0.25 * float(self.weights @ self.weights) ** 0.2 / step
        width = float(np.clip(width, 1, _BINS / 8))
        reach = int(4 * width)
        kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
        heights = np.convolve(np.pad(counts, reach, "symmetric"), kernel / kernel.sum(), "valid")
        return (edges[1:] + edges[:-1]) / 2, heights / step

    def log_density(self, x: Array) -> Array:
        with np.errstate(divide="ignore"):
            inside = (x >= self.low) & (x <= self.high)
            return np.log(np.interp(x, *self._smoothed) * inside)

    def grid(self) -> Array:
        return self._smoothed[0]

    def spikes(self) -> dict[float, float]:
        return {}
