"""The beta-binomial hierarchical model, as Kass and Raftery (1995) write it.

    y_j ~ binomial(n_j, θ_j),        θ_j ~ beta(a, b),  a = mu / w,  b = (1 - mu) / w

Given mu and w, θ_j is exactly beta(a + y_j, b + n_j - y_j), and y_j is beta-binomial. Its
likelihood is written in rising factorials that tend to the binomial's as w falls to 0, so it keeps
its digits where the groups are nearly equal.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from bayesdec_cli.infer.groups.conditional import At, Conditional
from bayesdec_cli.infer.joint import Joint
from bayesdec_cli.infer.marginals.base import LANDMARKS, between
from bayesdec_cli.infer.marginals.mixture import Mixture
from bayesdec_cli.infer.sinh_quadrature import NodeMixture
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.distributions.base import Distribution, special, xlog1m, xlogy
from bayesdec_cli.model.distributions.bounded import Beta
from bayesdec_cli.model.distributions.counts import BetaBinomial, log_choose
from bayesdec_cli.model.expression import evaluate
from bayesdec_cli.model.groups import MU, NEW, Groups, W
from bayesdec_cli.model.statistical import NEXT

# A beta narrower than this has lost its density to rounding, and is as good as a point.
_NARROWEST = 1e-10
# From here on, two terms of Stirling's series are exact to rounding.
_STIRLING = 1e3
# Draws that place the points at which a mixture's density is looked at.
_GRID_DRAWS = 20_000


def _log_rising(a: Array, count: Array) -> Array:
    """log of a (a + 1) ... (a + count - 1) / a^count, which falls to 0 as a grows."""
    found = np.empty((len(a), len(count)))
    small = a < _STIRLING
    near, far = a[small, None], np.minimum(a[~small, None], 1e300)
    gamma = special().gammaln
    found[small] = gamma(near + count) - gamma(near) - count * np.log(near)
    # Stirling's series, where the difference of two log-gammas would lose its digits.
    found[~small] = (far + count - 0.5) * np.log1p(count / far) - count * (
        1 + 1 / (12 * far) / (far + count)
    )
    return found


class BinomialBeta(Conditional):
    """Where the data are not `seen`, the conditional gives the prior."""

    def __init__(self, problem: Groups, values: Values, seen: bool) -> None:
        cells = {key: column.bind(values)[:, 0] for key, column in problem.columns.items()}
        self._hits = np.bincount(problem.members, cells["successes"]) * seen
        self.sizes = self._trials = (
            np.bincount(problem.members, cells.get("trials")).astype(int) * seen
        )
        self._misses = self._trials - self._hits
        self._group = problem.prediction.group
        trials = problem.prediction.size.get("trials")
        self._ahead = None if trials is None else float(evaluate(trials, values))
        rate = float((self._hits.sum() + 1) / (self._trials.sum() + 2))
        with np.errstate(all="ignore"):
            self.observed = self._hits / self._trials
            self.se = np.sqrt(self.observed * (1 - self.observed) / self._trials)
        self.kinds = np.unique(self._hits + 1j * self._misses, return_inverse=True)[1]
        self.guesses = {MU: rate, W: 0.1}
        self._tallies = [
            np.unique(x, return_counts=True) for x in (self._hits, self._misses, self._trials)
        ]
        self._constant = float(log_choose(self._trials, self._hits).sum())
        self.cost = sum(len(counts) for _, counts in self._tallies)

    def log_likelihood(self, at: At) -> Array:
        mu, w = at[MU], at[W]
        hits, misses, trials = (
            _log_rising(share / w, values) @ counts
            for share, (values, counts) in zip((mu, 1 - mu, 1), self._tallies, strict=True)
        )
        pooled = xlogy(self._hits.sum(), mu) + xlog1m(self._misses.sum(), mu)
        return self._constant + pooled + hits + misses - trials

    def _new(self, at: At) -> tuple[Array, Array]:
        w = np.maximum(at[W], _NARROWEST)
        return at[MU] / w, (1 - at[MU]) / w

    def groups(self, at: At, index: Array) -> Beta:
        a, b = self._new(at)
        return Beta(a[:, None] + self._hits[index], b[:, None] + self._misses[index])

    def matching(self, mean: Array, sd: Array) -> Beta:
        size = mean * (1 - mean) / sd**2 - 1
        return Beta(mean * size, (1 - mean) * size)

    def shrinkage(self, at: At, index: Array) -> Array:
        return 1 / (1 + at[W][:, None] * self._trials[index])

    def combination(
        self, at: At, own: Mapping[int, float], other: Mapping[str, float]
    ) -> Distribution | None:
        if [*own.values(), *other.values()] != [1] or MU in other:
            return None
        a, b = self._new(at)
        if (group := next(iter(own), self._group if NEXT in other else None)) is not None:
            a, b = a + self._hits[group], b + self._misses[group]
        return BetaBinomial(self._ahead, a, b) if NEXT in other and self._ahead else Beta(a, b)

    def draw(
        self, at: At, index: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        groups, new = self.groups(at, index).draw(rng), rng.beta(*self._new(at))
        source = new if self._group is None else groups[:, np.searchsorted(index, self._group)]
        ahead = rng.binomial(int(self._ahead), source).astype(float) if self._ahead else source
        return groups, {MU: at[MU], NEW: new, NEXT: ahead}


class BetaMixture(NodeMixture):
    """A mixture of betas, a few of which have poles at 0 and 1 that hold next to nothing.

    Those would be the mode, and slivers of every HPD set. So in tails far thinner than `level`
    leaves, the density that is shown may not rise again. Integrals use the true one.
    """

    def __init__(self, weights: Array, betas: Beta, mean: float, sd: float, level: float) -> None:
        super().__init__(weights, betas, mean, sd)
        self._true = Mixture(weights, betas)
        self._sliver = (1 - level) / 100

    def _bracket(self, p: Array) -> tuple[Array, Array]:
        # Cantelli's inequality is far cheaper than a quantile of each beta.
        mean, sd = self._true.mean, self._true.sd
        with np.errstate(divide="ignore"):
            reach = np.sqrt(np.divide(p, 1 - p))
            return np.maximum(mean - sd / reach, 0), np.minimum(mean + sd * reach, 1)

    def grid(self) -> Array:
        draws = self.draw(_GRID_DRAWS, np.random.default_rng(0))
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
