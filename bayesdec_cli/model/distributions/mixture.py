"""A weighted mixture of distributions, all discrete or all continuous."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.distributions.base import Distribution, Size
from bayesdec_cli.model.distributions.counts import least_whole
from bayesdec_cli.model.distributions.parts import Parted
from bayesdec_cli.model.numerics import find_root


class Mixture(Parted):
    name = "mixture"

    def __init__(self, weights: Sequence[Value], components: Sequence[Distribution]) -> None:
        super().__init__(*weights)
        self.components = tuple(components)
        self.discrete = components[0].discrete

    def __repr__(self) -> str:
        return " + ".join(f"{np.mean(w):.7g} * {part!r}" for w, part in self._pairs())

    def _pairs(self) -> list[tuple[Array, Distribution]]:
        return list(zip(self.shares, self.components, strict=True))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(super().batch_shape, *(c.batch_shape for c in self.components))

    @property
    def valid(self) -> Array:
        return reduce(np.logical_and, (part.valid for part in self.components), super().valid)

    @property
    def support(self) -> tuple[Value, Value]:
        lows, highs = zip(*(part.support for part in self.components), strict=True)
        return reduce(np.minimum, lows), reduce(np.maximum, highs)

    def _logpdf(self, x: Array) -> Any:
        logs = (np.where(w > 0, np.log(w) + c.logpdf(x), -np.inf) for w, c in self._pairs())
        return reduce(np.logaddexp, logs)

    def _tail(self, x: Array, upper: bool) -> Any:
        return sum(w * part.tail(x, upper) for w, part in self._pairs())

    def _quantile(self, p: Array, upper: bool) -> Any:
        ends = [part.quantile(p, upper) + np.zeros(self.batch_shape) for part in self.components]
        low, high = np.min(ends, axis=0), np.max(ends, axis=0)
        if self.discrete:
            return least_whole(self, p, upper, low, high)
        return find_root(lambda x: self.tail(x, upper) - p, low, high)

    def _moments(self) -> tuple[Any, Any]:
        mean = sum(np.where(w > 0, w * part.mean, 0) for w, part in self._pairs())
        spreads = (
            np.where(w > 0, w * (c.sd**2 + (c.mean - mean) ** 2), 0) for w, c in self._pairs()
        )
        return mean, np.sqrt(sum(spreads))

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        draws = [part.draw(rng, size) for part in self.components]
        chance, found = rng.random(size), draws[0]
        for passed, later in zip(np.cumsum(self.shares, axis=0), draws[1:], strict=False):
            found = np.where(chance >= passed, later, found)
        return found
