"""Marginals given as a list of values: those of a discrete unknown, or draws."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, distinct
from bayesdec_cli.distributions.base import Distribution, Numerical
from bayesdec_cli.distributions.parts import Parted
from bayesdec_cli.numerics.nested_quadrature import Joint, listed

_BINS = 400


class Atoms(Numerical):
    """`values` in any order, each with its weight; equal ones are merged."""

    discrete = True

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        self.count = len(values)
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

    def logpdf(self, x: Array) -> Array:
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


class Empirical(Atoms):
    """Draws of a continuous unknown. Its density comes from the gaps between their quantiles."""

    discrete = False

    def _edges(self, p: Array) -> Array:
        return self.quantile(p)

    def _smoothed(self, width: int) -> tuple[Array, Array]:
        """Points, and the log density there over about `width` equally likely bins."""
        edges = self._edges(np.linspace(0.1, _BINS - 0.1, _BINS + 1) / _BINS)
        least = 1e-15 * np.abs(edges[1:]) + 1e-300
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

    @cached_property
    def _curve(self) -> tuple[Array, Array]:
        return self._smoothed(_BINS // 25)

    def logpdf(self, x: Array) -> Array:
        return np.where((x >= self.low) & (x <= self.high), np.interp(x, *self._curve), -np.inf)

    def grid(self) -> Array:
        return distinct(self._curve[0])

    def closed_mode(self) -> float:
        x, logs = self._smoothed(_BINS // 10)
        return float(x[logs.argmax()])

    def spikes(self) -> dict[float, float]:
        return {}


class EmpiricalCounts(Empirical):
    """Draws of a count, spread too thinly to show each value's probability."""

    def _edges(self, p: Array) -> Array:
        # Each count is spread over its unit, or bins would be alternately too wide and too narrow.
        return np.interp(p, self._below, np.append(self.values - 0.5, self.high + 0.5))

    def closed_mode(self) -> float:
        return float(np.clip(np.round(super().closed_mode()), self.low, self.high))


class Point(Atoms):
    """A value that is known."""

    def __init__(self, value: float) -> None:
        super().__init__(np.array([value]))


class Finite(Parted):
    """The arguments are the probabilities of `values`, which rise; `finite_on` makes the family."""

    name = "finite"
    discrete = True
    values: Array

    @property
    def support(self) -> tuple[Value, Value]:
        return self.values[0], self.values[-1]

    def _sum(self, terms: Any) -> Any:
        return sum(p * terms(value) for p, value in zip(self.shares, self.values, strict=True))

    def logpdf(self, x: Value) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self._sum(lambda value: x == value))

    def tail(self, x: Value, upper: bool) -> Array:
        return np.asarray(self._sum(lambda value: (value > x) == upper))

    def _quantile(self, p: Array, upper: bool) -> Any:
        due = (1 - p if upper else p) * (1 - 1e-13)
        return self.values[sum(below < due for below in np.cumsum(self.shares, axis=0)[:-1])]

    def _moments(self) -> tuple[Any, Any]:
        mean = self._sum(lambda value: value)
        return mean, np.sqrt(self._sum(lambda value: (value - mean) ** 2))


def finite_on(values: Array) -> type[Distribution]:
    return type("Finite", (Finite,), {"values": values})


# old names
Sample, Counts = Empirical, EmpiricalCounts
