"""Distributions given as a list of values: those of a discrete quantity, or draws."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, distinct
from bayesdec_cli.distributions.base import PROBABILITY, SUM_ROUNDING, Distribution
from bayesdec_cli.distributions.parts import part_relations
from bayesdec_cli.numerics.nested_quadrature import Joint, finite_joint

# Equally likely bins, from whose widths the density of draws is estimated.
_BINS = 400
# The sd of the smoothing kernel, in bins. A mode needs more smoothing than a picture.
_DENSITY_WIDTH, _MODE_WIDTH = 16, 40
# Equal draws make a bin of no width. It is given this share of its value, plus the second.
_NARROWEST_BIN, _TINY = 1e-15, 1e-300


class Atoms(Distribution):
    """`values` in any order, each with its weight; equal ones are merged.

    They need not be whole numbers. Once made, `values` rise, and `weights` [value] add up to one.
    """

    closed_form = False
    discrete = True

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        self.count = len(values)
        weights = np.ones(len(values)) if weights is None else weights
        values, weights = values[weights > 0], weights[weights > 0]
        order = np.argsort(values)
        starts = np.flatnonzero(np.append(True, np.diff(values[order]) > 0))
        self._hold(values[order][starts].astype(float), np.add.reduceat(weights[order], starts))

    def _hold(self, values: Array, weights: Array) -> None:
        self.values, self.weights = values, weights / weights.sum(axis=0)
        self.low, self.high = float(values[0]), float(values[-1])

    @cached_property
    def _cumulative(self) -> Array:
        """[value + 1, ...]: the probability below each value, and then 1."""
        return np.concatenate([0 * self.weights[:1], np.cumsum(self.weights, axis=0)])

    def logpdf(self, x: Value) -> Array:
        at = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        with np.errstate(divide="ignore"):
            return np.where(self.values[at] == x, np.log(self.entries(self.weights, at)), -np.inf)

    def tail(self, x: Value, upper: bool) -> Array:
        at = np.searchsorted(self.values, np.asarray(x), side="right")
        below = np.minimum(self.entries(self._cumulative, at), 1)
        return np.asarray(1 - below if upper else below)

    def _quantile(self, p: Array, upper: bool) -> Any:
        due, steps = (1 - p if upper else p) * (1 - SUM_ROUNDING), self._cumulative[1:-1]
        if self.batch_shape:
            return self.values[sum(below < due for below in steps)]
        return self.values[np.searchsorted(steps, due)]

    def _moments(self) -> tuple[Any, Any]:
        weights = np.moveaxis(self.weights, 0, -1)
        mean = weights @ self.values
        return mean, np.sqrt((weights * (self.values - mean[..., None]) ** 2).sum(axis=-1))

    def spikes(self) -> dict[float, float]:
        return dict(zip(self.values.tolist(), self.weights.tolist(), strict=True))

    def grid(self) -> Array:
        return self.values

    def pieces(self, name: str) -> Sequence[Joint]:
        return [finite_joint({name: self.values}, self.weights)]


class Point(Atoms):
    """A value that is known."""

    def __init__(self, value: float) -> None:
        super().__init__(np.array([value]))


class Finite(Atoms):
    """Atoms as a file states them: rising `values`, whose probabilities may be a batch, or 0."""

    name = "finite"

    def __init__(self, values: Array, probabilities: Sequence[Value]) -> None:
        Distribution.__init__(self, *probabilities)
        self._stated = np.stack(np.broadcast_arrays(*self.arguments))
        with np.errstate(invalid="ignore"):
            self._hold(values, self._stated)

    def relations(self) -> Iterator[tuple[Array, str]]:
        return part_relations(self._stated, PROBABILITY)


class Empirical(Atoms):
    """Draws of a continuous quantity.

    The density is estimated from the spacings of their quantiles (Parzen, 1979), smoothed by a
    normal kernel in rank. So it adapts to the scale of each region, and respects a bound.
    """

    discrete = False

    def logpdf(self, x: Value) -> Array:
        return np.where((x >= self.low) & (x <= self.high), np.interp(x, *self._curve), -np.inf)

    def _mode(self) -> Any:
        x, logs = self._smoothed(_MODE_WIDTH)
        return x[logs.argmax()]

    def spikes(self) -> dict[float, float]:
        return {}

    def grid(self) -> Array:
        return distinct(self._curve[0])

    @cached_property
    def _curve(self) -> tuple[Array, Array]:
        return self._smoothed(_DENSITY_WIDTH)

    def _edges(self, p: Array) -> Array:
        return self.quantile(p)

    def _smoothed(self, width: int) -> tuple[Array, Array]:
        """Points, and the log density there over about `width` equally likely bins."""
        edges = self._edges(np.linspace(0.1, _BINS - 0.1, _BINS + 1) / _BINS)
        least = _NARROWEST_BIN * np.abs(edges[1:]) + _TINY
        logs = -np.log(np.maximum(np.diff(edges), least) * _BINS)
        # A bin that spans the gap between two peaks is not averaged with either.
        gaps = np.pad(logs[1:-1] < np.minimum(logs[:-2], logs[2:]) - 1, 1)
        stretch, at = np.cumsum(gaps), np.arange(_BINS)
        together = (stretch == stretch[:, None]) & ~gaps
        # Narrower towards the ends of a stretch, where the density changes fastest.
        inwards = np.abs(at - np.append([0, _BINS - 1], at[gaps])[:, None]).min(axis=0)
        widths = np.minimum(inwards / 3 + 0.5, width)
        kernel = together * np.exp(-0.5 * ((at - at[:, None]) / widths[:, None]) ** 2)
        smooth = kernel[~gaps] @ logs / kernel[~gaps].sum(axis=1)
        middles = (edges[1:] + edges[:-1])[~gaps] / 2
        x = np.concatenate([middles, edges[:-1][gaps], edges[1:][gaps]])
        order = np.argsort(x)
        return x[order], np.concatenate([smooth, logs[gaps], logs[gaps]])[order]


class EmpiricalCounts(Empirical):
    """Draws of a count, spread too thinly to show each value's probability."""

    def _edges(self, p: Array) -> Array:
        # Each count is spread over its unit, or bins would be alternately too wide and too narrow.
        return np.interp(p, self._cumulative, np.append(self.values - 0.5, self.high + 0.5))

    def _mode(self) -> Any:
        return np.clip(np.round(super()._mode()), self.low, self.high)
