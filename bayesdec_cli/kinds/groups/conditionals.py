"""The two conjugate hierarchical models of groups, given the hyperparameters that they share.

Normal (Lindley and Smith, 1972; Rubin, 1981):

    y_j ~ N(θ_j, v_j),        θ_j ~ N(mu, tau²)

With predictors x_j, mu + slopes'x_j takes the place of mu (Berkey and others, 1995).
v_j is a squared standard error, or sigma² / n_j. With the shrinkage B_j = v_j / (v_j + tau²), θ_j
is exactly N((1 - B_j) y_j + B_j mu, B_j tau²), and y_j is N(mu, v_j + tau²). A flat or normal mu is
integrated out exactly too, as are the slopes, which are flat. This is the hierarchical linear model
with a diagonal design, so its work grows as the number of groups. The regression's dense
factorisation grows as their cube, and for 2,000 groups alone takes 20 times as long as all of this.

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
from bayesdec_cli.core.errors import LARGEST, ProblemError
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
# The keys under which `prepared` adds the normal posterior of mu and the slopes at each node: its
# mean [node, coefficient], and a root of its covariance [node, coefficient, z].
_CENTRE, _ROOT = "centre of the coefficients", "root of the coefficients"
# Nodes times distinct precisions that are held at once.
_CELLS = 200_000
# With a smaller w, a beta has lost its density to rounding, and is as good as a point.
_LEAST_W = 1e-10
# From here on, two terms of Stirling's series are exact to rounding.
_STIRLING = 1e3
# A mixture of betas is not evaluated nearer than this to 0 or 1, where it may have a pole.
_OFF_POLE = 1e-12
# Draws that place the points at which a mixture's density is looked at.
_GRID_DRAWS = 20_000


class ConjugateModel(ABC):
    """The groups given the hyperparameters, at each node of a quadrature or draw of a chain.

    `observed`, `se` and `sizes` are each group's own figures. `cost` is the work of the likelihood
    at one node, and `guesses` are rough values of the hyperparameters. Groups with equal
    `data_codes` have the same data.
    """

    observed: Array
    se: Array
    sizes: Array | None
    data_codes: Array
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
    def moment_matched(self, mean: Array, sd: Array) -> Distribution:
        """The member of those posteriors' family that has these moments."""

    def mixture(self, weights: Array, members: Distribution) -> FamilyMixture:
        """Of `members` of that family, which have the nodes along their last axis."""
        return FamilyMixture(weights, members)

    @abstractmethod
    def shrinkage(self, at: Hyperparameters, index: Array) -> Array:
        """[node, group]: the share of each posterior mean that comes from the common mean."""

    @abstractmethod
    def combination(
        self, at: Hyperparameters, own: Mapping[int, float], other: Mapping[str, float]
    ) -> Distribution | None:
        """[node]: a weighted sum of groups, mu, slopes, new and next, if it has a closed form."""

    @abstractmethod
    def draw(
        self, at: Hyperparameters, index: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        """One joint draw at each node: those groups [node, group], and mu, new and next."""


class NormalNormal(ConjugateModel):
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
            self._unit_variances, self._noise, sigma = (
                cells["se"] ** 2,
                size.get("se", 0.0) ** 2,
                1.0,
            )
        else:
            self._unit_variances, self._noise = 1 / self.sizes, 1 / size.get("n", 1.0)
            self._df = int(self.sizes.sum()) - len(self.sizes)
            sigma = (self.within / self._df) ** 0.5 if self._df else np.nan
        self.se = sigma * np.sqrt(self._unit_variances)
        self.data_codes = np.arange(len(self.observed))
        self.guesses = {
            MU: float(self.observed.mean()),
            TAU: spread,
            SIGMA: sigma if sigma > 0 else spread,
        }
        self._slopes, self._design = [*problem.predictors], problem.design(values)
        new = [evaluate(number, values) for number in problem.prediction.predictors.values()]
        self._new = np.array([1.0, *new]) if new else self._design.mean(axis=0)
        # Groups that are equally precise, and have the same predictors, enter the likelihood only
        # by their mean and scatter.
        alike = (
            np.column_stack([self._unit_variances, self._design])
            if self._slopes
            else self._unit_variances
        )
        _, first, level, self._counts = np.unique(
            alike, return_index=True, return_inverse=True, return_counts=True, axis=0
        )
        self._distinct_variances, self._rows, level = (
            self._unit_variances[first],
            self._design[first],
            level.ravel(),
        )
        self._means = np.bincount(level, self.observed) / self._counts
        self._scatter = np.bincount(level, np.square(self.observed - self._means[level]))
        self.cost = len(self._distinct_variances) * self._rows.shape[1]
        _require_determined(problem, self._rows)

    def _variances(self, at: Hyperparameters, units: Array) -> Array:
        return at[SIGMA][:, None] ** 2 * units if SIGMA in at else units[None]

    def _precisions(self, at: Hyperparameters) -> Array:
        """[node, level]: of an observed mean about its prior mean."""
        return self._seen / (self._variances(at, self._distinct_variances) + at[TAU][:, None] ** 2)

    def _coefficients(self, at: Hyperparameters, precisions: Array) -> tuple[Array, Array, Array]:
        """Their mean, a root of their covariance, and its log determinant, by least squares.

        It is done for orthonormal columns, so that a predictor such as a year costs no digits.
        """
        known, (mean, precision) = int(MU in at), self._mu
        centre = np.zeros((len(precisions), self._rows.shape[1]))
        centre[:, 0] = at[MU] if known else mean
        if not (rows := self._rows[:, known:]).size:
            return centre, np.zeros((*centre.shape, 0)), np.zeros(len(centre))
        turn = np.linalg.inv(np.linalg.qr(rows, mode="r"))
        columns, weights = rows @ turn, precisions * self._counts
        # Before the data only mu is asked about, and any proper prior will do for the slopes.
        priors = np.array([precision, *[float(not self._seen)] * len(self._slopes)])[known:]
        products = (columns[:, :, None] * columns[:, None]).reshape(len(columns), -1)
        gram = (weights @ products).reshape(-1, *turn.shape) + turn.T * priors @ turn
        scores = (weights * (self._means - centre[:, :1])) @ columns
        inverse = _inverse_root(gram)
        root = turn @ inverse
        centre[:, known:] += np.einsum("nij,nkj,nk->ni", root, inverse, scores)
        volume = np.log(np.abs(turn.diagonal() * inverse.diagonal(axis1=1, axis2=2))).sum(axis=1)
        return centre, np.pad(root, ((0, 0), (known, 0), (0, 0))), 2 * volume

    def prepared(self, at: Hyperparameters) -> Hyperparameters:
        parts = np.array_split(np.arange(len(at[TAU])), len(at[TAU]) * self.cost // _CELLS + 1)
        pieces = [{name: x[part] for name, x in at.items()} for part in parts]
        centres, roots, _ = zip(
            *(self._coefficients(one, self._precisions(one)) for one in pieces), strict=True
        )
        return {**at, _CENTRE: np.concatenate(centres), _ROOT: np.concatenate(roots)}

    def log_likelihood(self, at: Hyperparameters) -> Array:
        if not self._seen:
            return np.zeros(len(at[TAU]))
        precisions = self._precisions(at)
        centre, root, volume = self._coefficients(at, precisions)
        squares = self._scatter + self._counts * np.square(self._means - centre @ self._rows.T)
        twice = np.log(precisions) @ self._counts - np.einsum("nl,nl->n", precisions, squares)
        twice += volume - (len(self.observed) - root.shape[2]) * _LOG_2PI
        mean, precision = self._mu
        if MU not in at and precision:
            twice += np.log(precision) - _LOG_2PI - precision * (centre[:, 0] - mean) ** 2
        if self.sizes is not None:
            twice -= self._df * (_LOG_2PI + 2 * np.log(at[SIGMA])) + self.within / at[SIGMA] ** 2
            twice -= self._counts @ -np.log(self._distinct_variances)
        return twice / 2

    def shrinkage(self, at: Hyperparameters, index: Array) -> Array:
        return 1 / (
            1
            + self._seen * at[TAU][:, None] ** 2 / self._variances(at, self._unit_variances[index])
        )

    def _given_prior_mean(self, at: Hyperparameters, index: Array) -> tuple[Array, Array, Array]:
        """a, b and c, where θ is N(a + b m, c) given its prior mean m."""
        share = self.shrinkage(at, index)
        return (1 - share) * self.observed[index], share, share * at[TAU][:, None] ** 2

    def groups(self, at: Hyperparameters, index: Array) -> Normal:
        own, share, variance = self._given_prior_mean(at, index)
        rows = self._design[index if self._slopes else [0]]
        of_mean = np.square(rows @ at[_ROOT]).sum(axis=2)
        return Normal(own + share * (at[_CENTRE] @ rows.T), np.sqrt(variance + share**2 * of_mean))

    def moment_matched(self, mean: Array, sd: Array) -> Normal:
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
        fixed, share, variance = self._given_prior_mean(at, index := np.array(list(own), dtype=int))
        direct = np.array([other.get(name, 0.0) for name in (MU, *self._slopes)])
        loads = (share * weights) @ self._design[index] + new * self._new + direct
        shared = np.square(np.einsum("ni,nij->nj", loads, at[_ROOT])).sum(axis=1)
        rest = variance @ weights**2 + (new * at[TAU]) ** 2 + ahead**2 * self._error(at)
        return Normal(fixed @ weights + (loads * at[_CENTRE]).sum(axis=1), np.sqrt(rest + shared))

    def draw(
        self, at: Hyperparameters, index: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        z = rng.standard_normal(at[_ROOT].shape[::2])
        drawn = at[_CENTRE] + np.einsum("nij,nj->ni", at[_ROOT], z)
        means = drawn @ self._design[index].T if self._slopes else drawn
        own, share, variance = self._given_prior_mean(at, index)
        groups = own + share * means + np.sqrt(variance) * rng.standard_normal(share.shape)
        new = rng.normal(drawn @ self._new, at[TAU])
        source = new if self._group is None else groups[:, np.searchsorted(index, self._group)]
        found = dict(zip((MU, *self._slopes), drawn.T, strict=True))
        return groups, found | {NEW: new, NEXT: rng.normal(source, np.sqrt(self._error(at)))}


def _inverse_root(gram: Array) -> Array:
    """The upper triangular U [node, i, j] for which U U' is the inverse of `gram`.

    Written out, since numpy's Cholesky refuses a whole stack for one node that has overflowed.
    """
    size, left = gram.shape[1], gram.copy()
    inverse = np.broadcast_to(np.eye(size), gram.shape).copy()
    for at in range(size):
        ratios = left[:, at, at + 1 :] / left[:, at, at, None]
        inverse[:, :, at + 1 :] -= inverse[:, :, at, None] * ratios[:, None]
        left[:, :, at + 1 :] -= left[:, :, at, None] * ratios[:, None]
        inverse[:, :, at] /= np.sqrt(left[:, at, at, None])
    return inverse


def _require_determined(problem: Groups, rows: Array) -> None:
    """Each flat slope needs a predictor that does not follow from those before it."""
    sizes = np.linalg.norm(rows, axis=0)
    for count, (name, column) in enumerate(problem.predictors.items(), 2):
        if not sizes[count - 1] or np.linalg.matrix_rank(rows[:, :count] / sizes[:count]) < count:
            cause = (
                "is the same in all groups" if count == 2 else "follows from the other predictors"
            )
            raise ProblemError(f"the predictor '{name}' {cause}", column.place(0), "leave it out")


def _log_rising(a: Array, count: Array) -> Array:
    """log of a (a + 1) ... (a + count - 1) / a^count, which falls to 0 as a grows."""
    found = np.empty((len(a), len(count)))
    small = a < _STIRLING
    near, far = a[small, None], np.minimum(a[~small, None], LARGEST)
    gamma = special().gammaln
    found[small] = gamma(near + count) - gamma(near) - count * np.log(near)
    # Stirling's series, where the difference of two log-gammas would lose its digits.
    found[~small] = (far + count - 0.5) * np.log1p(count / far) - count * (
        1 + 1 / (12 * far) / (far + count)
    )
    return found


class BinomialBeta(ConjugateModel):
    """Where the data are not `seen`, the conditional gives the prior."""

    def __init__(self, problem: Groups, values: Values, seen: bool) -> None:
        cells = {key: column.bind(values)[:, 0] for key, column in problem.columns.items()}
        self._successes = np.bincount(problem.members, cells["successes"]) * seen
        self.sizes = self._trials = (
            np.bincount(problem.members, cells.get("trials")).astype(int) * seen
        )
        self._failures = self._trials - self._successes
        self._group, self._level = problem.prediction.group, problem.level
        trials = problem.prediction.size.get("trials")
        self._next_trials = None if trials is None else float(evaluate(trials, values))
        rate = float((self._successes.sum() + 1) / (self._trials.sum() + 2))
        with np.errstate(all="ignore"):
            self.observed = self._successes / self._trials
            self.se = np.sqrt(self.observed * (1 - self.observed) / self._trials)
        self.data_codes = np.unique(self._successes + 1j * self._failures, return_inverse=True)[1]
        self.guesses = {MU: rate, W: 0.1}
        self._tallies = [
            np.unique(x, return_counts=True)
            for x in (self._successes, self._failures, self._trials)
        ]
        self._constant = float(log_choose(self._trials, self._successes).sum())
        self.cost = sum(len(counts) for _, counts in self._tallies)

    def log_likelihood(self, at: Hyperparameters) -> Array:
        mu, w = at[MU], at[W]
        successes, failures, trials = (
            _log_rising(share / w, values) @ counts
            for share, (values, counts) in zip((mu, 1 - mu, 1), self._tallies, strict=True)
        )
        pooled = xlogy(self._successes.sum(), mu) + xlog1m(self._failures.sum(), mu)
        return self._constant + pooled + successes + failures - trials

    def _new(self, at: Hyperparameters) -> tuple[Array, Array]:
        w = np.maximum(at[W], _LEAST_W)
        return at[MU] / w, (1 - at[MU]) / w

    def groups(self, at: Hyperparameters, index: Array) -> Beta:
        a, b = self._new(at)
        return Beta(a[:, None] + self._successes[index], b[:, None] + self._failures[index])

    def moment_matched(self, mean: Array, sd: Array) -> Beta:
        size = mean * (1 - mean) / sd**2 - 1
        return Beta(mean * size, (1 - mean) * size)

    def mixture(self, weights: Array, members: Distribution) -> FamilyMixture:
        if isinstance(members, Beta):
            return BetaMixture(weights, members, self._level)
        return super().mixture(weights, members)

    def shrinkage(self, at: Hyperparameters, index: Array) -> Array:
        return 1 / (1 + at[W][:, None] * self._trials[index])

    def combination(
        self, at: Hyperparameters, own: Mapping[int, float], other: Mapping[str, float]
    ) -> Distribution | None:
        if [*own.values(), *other.values()] != [1] or MU in other:
            return None
        a, b = self._new(at)
        if (group := next(iter(own), self._group if NEXT in other else None)) is not None:
            a, b = a + self._successes[group], b + self._failures[group]
        return (
            BetaBinomial(self._next_trials, a, b)
            if NEXT in other and self._next_trials
            else Beta(a, b)
        )

    def draw(
        self, at: Hyperparameters, index: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        groups, new = self.groups(at, index).draw(rng), rng.beta(*self._new(at))
        source = new if self._group is None else groups[:, np.searchsorted(index, self._group)]
        ahead = (
            rng.binomial(int(self._next_trials), source).astype(float)
            if self._next_trials
            else source
        )
        return groups, {MU: at[MU], NEW: new, NEXT: ahead}


class BetaMixture(FamilyMixture):
    """A mixture of betas, of which a few with tiny weights have infinite densities at 0 and 1.

    Those poles would be the mode, and pieces of every HPD set. So in the outer hundredth of what
    `level` leaves out, the density is capped at its value there. Integrals use the true one.
    """

    def __init__(self, weights: Array, betas: Beta, level: float) -> None:
        super().__init__(weights, betas)
        self._true = FamilyMixture(weights, betas)
        self._thin_tail = (1 - level) / 100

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
        edges = self.quantile(np.array([self._thin_tail, 1 - self._thin_tail])).clip(
            _OFF_POLE, 1 - _OFF_POLE
        )
        return edges, self._true.logpdf(edges)

    def logpdf(self, x: Value) -> Array:
        (low, high), (left, right) = self._edges
        ceiling = np.where(x < low, left, np.where(x > high, right, np.inf))
        return np.minimum(self._true.logpdf(x), ceiling)

    def pieces(self, name: str) -> Sequence[Joint]:
        return self._true.pieces(name)
