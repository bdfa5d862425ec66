"""The tails of an unknown that is known by draws or a table, from the joint density."""

import numpy as np

from bayesdec_cli.infer.marginals.base import QUARTILES, Marginal
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.parametric.space import explore
from bayesdec_cli.infer.tails import Tails, lacks
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.errors import ProblemError

_OUTER = np.array([0.01, 0.007, 0.005, 0.003, 0.002, 0.001])
# A tail that seems this light in the bulk has a variance, unless it hides a heavier one.
_SAFE = 4.5


class Traced(Tails):
    """A tail is as heavy as it is with the other unknowns at their `middle`, or heavier."""

    def __init__(self, setup: Setup, name: str, marginal: Marginal, middle: Values) -> None:
        prior = setup.priors[name]
        quartiles = marginal.quantile(QUARTILES)
        super().__init__(
            prior.low, prior.high, quartiles, lambda x: setup.log_density({**middle, name: x})
        )
        self._setup, self._name, self._marginal = setup, name, marginal

    def outgrown(self, side: int, growth: float) -> bool:
        if lacks(self.fall(side, self.log_density), growth):
            return True
        harmless = len(self._setup.priors) == 1 or self._seeming(side) > _SAFE * growth / 2
        return not harmless and super().outgrown(side, growth)

    def _seeming(self, side: int) -> float:
        """The power that the outer quantiles suggest."""
        t = self.line.position(self._marginal.quantile(0.5 + side * (0.5 - _OUTER)))
        with np.errstate(all="ignore"):
            return float(np.log(_OUTER[0] / _OUTER).sum() / np.abs(t - t[0]).sum())

    def _order(self, side: int) -> float:
        return self.fall(side, lambda far: np.array([*map(self._log_marginal, far.tolist())]))

    def _log_marginal(self, x: float) -> Array | float:
        """By Laplace's approximation, whose error is the same all along a power tail."""
        try:
            return explore(self._setup.given(self._name, x))[1][0].log_mass
        except ProblemError:
            return -np.inf
