"""The marginal of a group's rate."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesdec_cli.infer.joint import Joint
from bayesdec_cli.infer.marginals.base import LANDMARKS, between
from bayesdec_cli.infer.marginals.mixture import Mixture
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.distributions.bounded import Beta


class Rates(Mixture):
    """A mixture of betas, a few of which have poles at 0 and 1 that hold next to nothing.

    Those would be the mode, and slivers of every HPD set. So in tails far thinner than `level`
    leaves, the density that is shown may not rise again. Integrals use the true one.
    """

    def __init__(self, weights: Array, betas: Beta, level: float) -> None:
        super().__init__(weights, betas)
        self._true = Mixture(weights, betas)
        self._sliver = (1 - level) / 100

    def _bracket(self, p: Array) -> tuple[Array, Array]:
        # Cantelli's inequality is far cheaper than a quantile of each beta.
        mean, sd = self._true.mean, self._true.sd
        with np.errstate(divide="ignore"):
            reach = np.sqrt(np.divide(p, 1 - p))
            return np.maximum(mean - sd / reach, 0), np.minimum(mean + sd * reach, 1)

    def grid(self) -> Array:
        draws = self.draw(20_000, np.random.default_rng(0))
        return between(np.append(np.quantile(draws, LANDMARKS), [0, 1]), 10)

    @cached_property
    def _edges(self) -> tuple[Array, Array]:
        edges = self.quantile(np.array([self._sliver, 1 - self._sliver])).clip(1e-12, 1 - 1e-12)
        return edges, self._true.log_density(edges)

    def log_density(self, x: Array) -> Array:
        (low, high), (left, right) = self._edges
        ceiling = np.where(x < low, left, np.where(x > high, right, np.inf))
        return np.minimum(self._true.log_density(x), ceiling)

    def pieces(self, name: str) -> Sequence[Joint]:
        return self._true.pieces(name)
