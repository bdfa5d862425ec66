"""States of its own for each outcome, where a sample is too sharp for one mesh over the prior."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.sampling.states import States, signal_of
from bayesdec_cli.infer.marginals.base import Marginal
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.numerics import find_root

# Their tails are light, so that a window is only a few standard errors wide.
FAMILIES = ("normal", "gamma", "binomial", "poisson", "negative_binomial")
_BEYOND = np.log(1e-11)
_AT_ONCE = 100


class Windows(NamedTuple):
    """Each has `cells` points. A mesh will do while its own are `gap` standard errors apart."""

    marginal: Marginal
    gap: float
    cells: int

    def needed(self, states: States, outcome: Distribution) -> bool:
        """`outcome` is in each of the mesh's `states`."""
        [points], weights = states.values.values(), states.weights
        centre, spread = signal_of(outcome, len(points))
        steps = np.diff(centre)
        # One window cannot hold two peaks of the likelihood.
        monotone = (steps >= 0).all() or (steps <= 0).all()
        return bool(monotone and weights[1:] @ (np.abs(steps) > self.gap * spread[1:]) > 1e-6)

    def about(
        self, x: Array, states: States, outcome: Callable[[Array], Distribution]
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Some of `x` at a time, the points they could have come from, and their log weights."""
        [points] = states.values.values()

        def excess(at: Array) -> Array:
            below, above = outcome(at[0]), outcome(at[1])
            with np.errstate(divide="ignore"):
                return np.asarray(np.log([below.cdf(x), above.sf(x - above.discrete)]) - _BEYOND)

        # A tail that never gets so small leaves its end of the window at the first bracket.
        bounds = points[[0, -1]]
        starts = bounds[np.argsort(-outcome(bounds).mean), None] + np.zeros(len(x))
        ends = np.sort(find_root(excess, starts, starts[::-1], 1e-10), axis=0)[..., None]
        u = np.linspace(0, 1, self.cells + 1)
        for first in range(0, len(x), _AT_ONCE):
            low, high = ends[:, (rows := slice(first, first + _AT_ONCE))]
            # At a bound, the cells narrow towards what may be a pole of the prior.
            bottom, top = low == points[0], high == points[-1]
            edges = low + (high - low) * np.where(bottom, u**4, np.where(top, 1 - (1 - u) ** 4, u))
            at = (edges[:, 1:] + edges[:, :-1]) / 2
            p = np.diff(edges) * np.exp(self.marginal.log_density(at))
            p[:, :1] = np.where(bottom, self.marginal.cdf(edges[:, 1:2]), p[:, :1])
            p[:, -1:] = np.where(top, self.marginal.sf(edges[:, -2:-1]), p[:, -1:])
            yield rows, at, np.log(p + 1e-300)
