"""The two conjugate hierarchical models of groups, given the hyperparameters that they share.

Normal (Lindley and Smith, 1972; Rubin, 1981):

    y_j ~ N(θ_j, v_j),        θ_j ~ N(mu, tau²)

v_j is a squared standard error, or sigma² / n_j. With the shrinkage B_j = v_j / (v_j + tau²), θ_j
is exactly N((1 - B_j) y_j + B_j mu, B_j tau²), and y_j is N(mu, v_j + tau²). A flat or normal mu is
integrated out exactly too.

Beta-binomial, as Kass and Raftery (1995) write it:

    y_j ~ binomial(n_j, θ_j),        θ_j ~ beta(a, b),  a = mu / w,  b = (1 - mu) / w

θ_j is exactly beta(a + y_j, b + n_j - y_j), and y_j is beta-binomial. Its likelihood is written in
rising factorials that tend to the binomial's as w falls to 0, so it keeps its digits where the
groups are nearly equal.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, between
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.distributions.base import LANDMARKS, Distribution, special, xlog1m, xlogy
from bayesdec_cli.distributions.continuous import Beta, Normal
from bayesdec_cli.distributions.discrete import BetaBinomial, log_choose
from bayesdec_cli.distributions.mixture import FamilyMixture
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.kinds.groups.model import MU, NEW, SIGMA, TAU, Groups, W
from bayesdec_cli.numerics.nested_quadrature import Joint

# The shared unknowns, each as [node].
Hyperparameters: TypeAlias = Mapping[str, Array]
_LOG_2PI = float(np.log(2 * np.pi))
# The keys under which `prepared` adds the posterior of mu at each node.
_MU_MEAN, _MU_VARIANCE = "mean of mu", "variance of mu"
# Nodes times distinct precisions that are held at once.
_CELLS = 200_000
# A beta narrower than this has lost its density to rounding, and is as good as a point.
_NARROWEST = 1e-10
# From here on, two terms of Stirling's series are exact to rounding.
_STIRLING = 1e3
# Draws that place the points at which a mixture's density is looked at.
_GRID_DRAWS = 20_000


class Conditional(ABC):
    """`observed`, `se` and `sizes` are each group's own figures.

    `cost` is the work of the likelihood at one node, and `guesses` are rough values of the
    shared unknowns. Groups with equal `kinds` have the same data.
    """

    observed: Array
    se: Array
    sizes: Array | None
    kinds: Array
    cost: int
    guesses: dict[str, float]

    @abstractmethod
    def log_likelihood(self, at: Hyperparameters) -> Array:
        """[node], with the groups' own values integrated out."""

    def prepared(self, at: Hyperparameters) -> Hyperparameters:
        """The nodes, with whatever the methods below would each work out from all the data."""
        return at

    @abstractmethod
    def groups(self, at: Hyperparameters, index: Array) -> Distribution:
        """[node, group]: the posterior of each of those groups."""

    @abstractmethod
    def matching(self, mean: Array, sd: Array) -> Distribution:
        """The member of those posteriors' family that has these moments."""

    @abstractmethod
    def shrinkage(self, at: Hyperparameters, index: Array) -> Array:
        """[node, group]: the share of each posterior mean that comes from the common mean."""

    @abstractmethod
    def combination(
        self, at: Hyperparameters, own: Mapping[int, float], other: Mapping[str, float]
    ) -> Distribution | None:
        """[node]: a weighted sum of groups and of mu, new and next, where it has a closed form."""

    @abstractmethod
    def draw(
        self, at: Hyperparameters, index: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        """One joint draw at each node: those groups [node, group], and mu, new and next."""


class NormalNormal(Conditional):
    """`mu` is its prior's mean and precision, unless it is among the shared unknowns.

    Where the data are not `seen`, the conditional gives the prior.
    """

    def __init__(
        self, problem: Groups, values: Values, mu: tuple[float, float], seen: bool
    ) -> None:
        cells = {key: column.bind(values)[:, 0] for key, column in problem.columns.items()}
        self._mu, self._seen, self._group = mu, seen, problem.prediction.group
        self.sizes, self.within = None, 0.0
        if "value" in cells:
            self.sizes = np.bincount(problem.members)
            self.observed = np.bincount(problem.members, cells["value"]) / self.sizes
            self.within = float(np.square(cells["value"] - self.observed[problem.members]).sum())
        elif "mean" in cells:
            self.sizes, self.observed = cells["n"].astype(int), cells["mean"]
            self.within = float((self.sizes - 1) @ cells["sd"] ** 2)
        else:
            self.observed = cells["estimate"]
        size = {key: float(evaluate(n, values)) for key, n in problem.prediction.size.items()}
        spread = float(self.observed.std()) or 1.0
        if self.sizes is None:
            self._units, self._noise, sigma = cells["se"] ** 2, size.get("se", 0.0) ** 2, 1.0
        else:
            self._units, self._noise = 1 / self.sizes, 1 / size.get("n", 1.0)
            self._df = int(self.sizes.sum()) - len(self.sizes)
            sigma = (self.within / self._df) ** 0.5 if self._df else np.nan
        self.se = sigma * np.sqrt(self._units)
        self.kinds = np.arange(len(self.observed))
        self.guesses = {
            MU: float(self.observed.mean()),
            TAU: spread,
            SIGMA: sigma if sigma > 0 else spread,
        }
        # Groups that are equally precise enter the likelihood only by their mean and scatter.
        self._levels, level, self._counts = np.unique(
            self._units, return_inverse=True, return_counts=True
        )
        self._means = np.bincount(level, self.observed) / self._counts
        self._scatter = np.bincount(level, np.square(self.observed - self._means[level]))
        self.cost = len(self._levels)

    def _variances(self, at: Hyperparameters, units: Array) -> Array:
        return at[SIGMA][:, None] ** 2 * units if SIGMA in at else units[None]

    def _precisions(self, at: Hyperparameters) -> Array:
        """[node, level]: of an observed mean about mu."""
        return self._seen / (self._variances(at, self._levels) + at[TAU][:, None] ** 2)

    def _centre(self, at: Hyperparameters, precisions: Array) -> tuple[Array, Array]:
        """The mean and the variance of mu."""
        if MU in at:
            return at[MU], np.zeros(len(at[MU]))
        mean, precision = self._mu
        total = precisions @ self._counts + precision
        return (precisions @ (self._counts * self._means) + precision * mean) / total, 1 / total

    def prepared(self, at: Hyperparameters) -> Hyperparameters:
        parts = np.array_split(np.arange(len(at[TAU])), len(at[TAU]) * self.cost // _CELLS + 1)
        pieces = [{name: x[part] for name, x in at.items()} for part in parts]
        found = np.concatenate([self._centre(one, self._precisions(one)) for one in pieces], axis=1)
        return {**at, _MU_MEAN: found[0], _MU_VARIANCE: found[1]}

    def log_likelihood(self, at: Hyperparameters) -> Array:
        if not self._seen:
            return np.zeros(len(at[TAU]))
        precisions = self._precisions(at)
        centre, variance = self._centre(at, precisions)
        squares = self._scatter + self._counts * np.square(self._means - centre[:, None])
        twice = np.log(precisions) @ self._counts - np.einsum("nl,nl->n", precisions, squares)
        twice -= len(self.observed) * _LOG_2PI
        if MU not in at:
            mean, precision = self._mu
            twice += np.log(variance * (precision or 2 * np.pi)) - precision * (centre - mean) ** 2
        if self.sizes is not None:
            twice -= self._df * (_LOG_2PI + 2 * np.log(at[SIGMA])) + self.within / at[SIGMA] ** 2
            twice -= self._counts @ -np.log(self._levels)
        return twice / 2

    def shrinkage(self, at: Hyperparameters, index: Array) -> Array:
        return 1 / (
            1 + self._seen * at[TAU][:, None] ** 2 / self._variances(at, self._units[index])
        )

    def _given_mu(self, at: Hyperparameters, index: Array) -> tuple[Array, Array, Array]:
        """a, b and c, where θ is N(a + b mu, c)."""
        share = self.shrinkage(at, index)
        return (1 - share) * self.observed[index], share, share * at[TAU][:, None] ** 2

    def groups(self, at: Hyperparameters, index: Array) -> Normal:
        own, share, variance = self._given_mu(at, index)
        centre, of_mu = at[_MU_MEAN], at[_MU_VARIANCE]
        return Normal(own + share * centre[:, None], np.sqrt(variance + share**2 * of_mu[:, None]))

    def matching(self, mean: Array, sd: Array) -> Normal:
        return Normal(mean, sd)

    def _error(self, at: Hyperparameters) -> Value:
        """The variance of next about its group's value."""
        return self._noise * at.get(SIGMA, 1.0) ** 2

    def combination(
        self, at: Hyperparameters, own: Mapping[int, float], other: Mapping[str, float]
    ) -> Normal:
        own, new, ahead = dict(own), other.get(NEW, 0.0), other.get(NEXT, 0.0)
        if self._group is None:
            new += ahead
        else:
            own[self._group] = own.get(self._group, 0.0) + ahead
        weights = np.array(list(own.values()))
        fixed, share, variance = self._given_mu(at, np.array(list(own), dtype=int))
        centre, of_mu = at[_MU_MEAN], at[_MU_VARIANCE]
        slope = share @ weights + new + other.get(MU, 0.0)
        rest = variance @ weights**2 + (new * at[TAU]) ** 2 + ahead**2 * self._error(at)
        return Normal(fixed @ weights + slope * centre, np.sqrt(rest + slope**2 * of_mu))

    def draw(
        self, at: Hyperparameters, index: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        centre, of_mu = at[_MU_MEAN], at[_MU_VARIANCE]
        mu = rng.normal(centre, np.sqrt(of_mu))
        own, share, variance = self._given_mu(at, index)
        groups = own + share * mu[:, None] + np.sqrt(variance) * rng.standard_normal(share.shape)
        new = rng.normal(mu, at[TAU])
        source = new if self._group is None else groups[:, np.searchsorted(index, self._group)]
        return groups, {MU: mu, NEW: new, NEXT: rng.normal(source, np.sqrt(self._error(at)))}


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

    def log_likelihood(self, at: Hyperparameters) -> Array:
        mu, w = at[MU], at[W]
        hits, misses, trials = (
            _log_rising(share / w, values) @ counts
            for share, (values, counts) in zip((mu, 1 - mu, 1), self._tallies, strict=True)
        )
        pooled = xlogy(self._hits.sum(), mu) + xlog1m(self._misses.sum(), mu)
        return self._constant + pooled + hits + misses - trials

    def _new(self, at: Hyperparameters) -> tuple[Array, Array]:
        w = np.maximum(at[W], _NARROWEST)
        return at[MU] / w, (1 - at[MU]) / w

    def groups(self, at: Hyperparameters, index: Array) -> Beta:
        a, b = self._new(at)
        return Beta(a[:, None] + self._hits[index], b[:, None] + self._misses[index])

    def matching(self, mean: Array, sd: Array) -> Beta:
        size = mean * (1 - mean) / sd**2 - 1
        return Beta(mean * size, (1 - mean) * size)

    def shrinkage(self, at: Hyperparameters, index: Array) -> Array:
        return 1 / (1 + at[W][:, None] * self._trials[index])

    def combination(
        self, at: Hyperparameters, own: Mapping[int, float], other: Mapping[str, float]
    ) -> Distribution | None:
        if [*own.values(), *other.values()] != [1] or MU in other:
            return None
        a, b = self._new(at)
        if (group := next(iter(own), self._group if NEXT in other else None)) is not None:
            a, b = a + self._hits[group], b + self._misses[group]
        return BetaBinomial(self._ahead, a, b) if NEXT in other and self._ahead else Beta(a, b)

    def draw(
        self, at: Hyperparameters, index: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        groups, new = self.groups(at, index).draw(rng), rng.beta(*self._new(at))
        source = new if self._group is None else groups[:, np.searchsorted(index, self._group)]
        ahead = rng.binomial(int(self._ahead), source).astype(float) if self._ahead else source
        return groups, {MU: at[MU], NEW: new, NEXT: ahead}


class BetaMixture(FamilyMixture):
    """A mixture of betas, of which a few with tiny weights have infinite densities at 0 and 1.

    Those would be the mode, and slivers of every HPD set. So in tails far thinner than `level`
    leaves, the density that is shown may not rise again. Integrals use the true one.
    """

    def __init__(self, weights: Array, betas: Beta, level: float) -> None:
        super().__init__(weights, betas)
        self._true = FamilyMixture(weights, betas)
        self._sliver = (1 - level) / 100

    def _bracket(self, p: Array, upper: bool) -> tuple[Array, Array]:
        # Cantelli's inequality is far cheaper than a quantile of each beta.
        mean, sd = self._true.mean, self._true.sd
        with np.errstate(divide="ignore"):
            reach = np.sqrt(np.divide(p, 1 - p) ** (-1 if upper else 1))
            return np.maximum(mean - sd / reach, 0), np.minimum(mean + sd * reach, 1)

    def grid(self) -> Array:
        draws = self.draw(np.random.default_rng(0), _GRID_DRAWS)
        return between(np.append(np.quantile(draws, LANDMARKS), [0, 1]), 10)

    @cached_property
    def _edges(self) -> tuple[Array, Array]:
        edges = self.quantile(np.array([self._sliver, 1 - self._sliver])).clip(1e-12, 1 - 1e-12)
        return edges, self._true.logpdf(edges)

    def logpdf(self, x: Value) -> Array:
        (low, high), (left, right) = self._edges
        ceiling = np.where(x < low, left, np.where(x > high, right, np.inf))
        return np.minimum(self._true.logpdf(x), ceiling)

    def pieces(self, name: str) -> Sequence[Joint]:
        return self._true.pieces(name)
