"""The normal hierarchical model (Lindley and Smith, 1972; Rubin, 1981).

    y_j ~ N(θ_j, v_j),        θ_j ~ N(mu, tau²)

v_j is a squared standard error, or sigma² / n_j. Given the shared unknowns, with the shrinkage
B_j = v_j / (v_j + tau²), θ_j is exactly N((1 - B_j) y_j + B_j mu, B_j tau²), and y_j is
N(mu, v_j + tau²). A flat or normal mu is integrated out exactly too.
"""

from collections.abc import Mapping

import numpy as np

from bayesdec_cli.infer.groups.conditional import At, Conditional
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.real import Normal
from bayesdec_cli.model.expression import evaluate
from bayesdec_cli.model.groups import MU, NEW, SIGMA, TAU, Groups
from bayesdec_cli.model.statistical import NEXT

_LOG_2PI = float(np.log(2 * np.pi))
_CENTRE, _DOUBT = "mean of mu", "variance of mu"
# Nodes times distinct precisions that are held at once.
_CELLS = 200_000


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

    def _variances(self, at: At, units: Array) -> Array:
        return at[SIGMA][:, None] ** 2 * units if SIGMA in at else units[None]

    def _precisions(self, at: At) -> Array:
        """[node, level]: of an observed mean about mu."""
        return self._seen / (self._variances(at, self._levels) + at[TAU][:, None] ** 2)

    def _centre(self, at: At, precisions: Array) -> tuple[Array, Array]:
        """The mean and the variance of mu."""
        if MU in at:
            return at[MU], np.zeros(len(at[MU]))
        mean, precision = self._mu
        total = precisions @ self._counts + precision
        return (precisions @ (self._counts * self._means) + precision * mean) / total, 1 / total

    def prepared(self, at: At) -> At:
        parts = np.array_split(np.arange(len(at[TAU])), len(at[TAU]) * self.cost // _CELLS + 1)
        pieces = [{name: x[part] for name, x in at.items()} for part in parts]
        found = np.concatenate([self._centre(one, self._precisions(one)) for one in pieces], axis=1)
        return {**at, _CENTRE: found[0], _DOUBT: found[1]}

    def log_likelihood(self, at: At) -> Array:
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

    def shrinkage(self, at: At, index: Array) -> Array:
        return 1 / (
            1 + self._seen * at[TAU][:, None] ** 2 / self._variances(at, self._units[index])
        )

    def _given_mu(self, at: At, index: Array) -> tuple[Array, Array, Array]:
        """a, b and c, where θ is N(a + b mu, c)."""
        share = self.shrinkage(at, index)
        return (1 - share) * self.observed[index], share, share * at[TAU][:, None] ** 2

    def groups(self, at: At, index: Array) -> Normal:
        own, share, variance = self._given_mu(at, index)
        centre, doubt = at[_CENTRE], at[_DOUBT]
        return Normal(own + share * centre[:, None], np.sqrt(variance + share**2 * doubt[:, None]))

    def matching(self, mean: Array, sd: Array) -> Normal:
        return Normal(mean, sd)

    def _error(self, at: At) -> Value:
        """The variance of next about its group's value."""
        return self._noise * at.get(SIGMA, 1.0) ** 2

    def combination(self, at: At, own: Mapping[int, float], other: Mapping[str, float]) -> Normal:
        own, new, ahead = dict(own), other.get(NEW, 0.0), other.get(NEXT, 0.0)
        if self._group is None:
            new += ahead
        else:
            own[self._group] = own.get(self._group, 0.0) + ahead
        weights = np.array(list(own.values()))
        fixed, share, variance = self._given_mu(at, np.array(list(own), dtype=int))
        centre, doubt = at[_CENTRE], at[_DOUBT]
        slope = share @ weights + new + other.get(MU, 0.0)
        rest = variance @ weights**2 + (new * at[TAU]) ** 2 + ahead**2 * self._error(at)
        return Normal(fixed @ weights + slope * centre, np.sqrt(rest + slope**2 * doubt))

    def draw(
        self, at: At, index: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        centre, doubt = at[_CENTRE], at[_DOUBT]
        mu = rng.normal(centre, np.sqrt(doubt))
        own, share, variance = self._given_mu(at, index)
        groups = own + share * mu[:, None] + np.sqrt(variance) * rng.standard_normal(share.shape)
        new = rng.normal(mu, at[TAU])
        source = new if self._group is None else groups[:, np.searchsorted(index, self._group)]
        return groups, {MU: mu, NEW: new, NEXT: rng.normal(source, np.sqrt(self._error(at)))}
