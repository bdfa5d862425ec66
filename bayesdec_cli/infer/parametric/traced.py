"""The tails of an unknown that is known by draws or a table, from the joint density."""

from functools import cache

import numpy as np

from bayesdec_cli.infer.marginals.base import QUARTILES, Marginal
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.parametric.space import locate
from bayesdec_cli.infer.peaks import Impossible
from bayesdec_cli.infer.tails import FAR, SLOW, OfUnknowns, Tails, lacks
from bayesdec_cli.model.arrays import Values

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
        self._ridge, self._seeming = cache(self._conditional), cache(self._apparent_order)

    def outgrown(self, side: int, growth: float) -> bool:
        if lacks(self.fall(side, self.log_density), growth):
            return True
        harmless = len(self._setup.priors) == 1 or self._seeming(side) > _SAFE * growth / 2
        return not harmless and super().outgrown(side, growth)

    def _apparent_order(self, side: int) -> float:
        """The power that the outer quantiles suggest."""
        t = self.line.position(self._marginal.quantile(0.5 + side * (0.5 - _OUTER)))
        with np.errstate(all="ignore"):
            return float(np.log(_OUTER[0] / _OUTER).sum() / np.abs(t - t[0]).sum())

    def outgrown_on_ridge(self, f: OfUnknowns, most: float) -> bool:
        """Whether `f`, which grows at `most` as that power, has no mean because the other unknowns
        go far out with this one: as a * b has none where b stays near a, which has no variance."""
        for side in (-1, 1):
            if not self.open(side) or self._seeming(side) > _SAFE * most / 2:
                continue
            ridge = [self._ridge(x) for x in self.out(side, FAR).tolist()]
            if len(ridge) == 2 and all(values for _, values in ridge):
                near, far = (np.log(np.mean(np.abs(f(values)))) for _, values in ridge)
                growth = float(far - near) / np.ptp(FAR)
                if growth > SLOW and lacks(self.order(side), growth):
                    return True
        return False

    def _order(self, side: int) -> float:
        return self.fall(side, lambda far: np.array([self._ridge(x)[0] for x in far.tolist()]))

    def _conditional(self, x: float) -> tuple[float, Values]:
        """The log marginal density at `x`, and some typical values of all the unknowns there.

        By Laplace's approximation, whose error is the same all along a power tail.
        """
        try:
            space, peak = locate(self._setup.given(self._name, x))
        except Impossible:
            return -np.inf, {}
        around = peak.centre[:, None] + np.hstack([peak.root, -peak.root])
        return peak.log_mass, {**space.values(around), self._name: x}
