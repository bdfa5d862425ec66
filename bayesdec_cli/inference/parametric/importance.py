"""The posterior by importance sampling: draws from a proposal q, with weights p / q.

The mean of the weights estimates the evidence without bias. In `importance`, q is a mixture of
Student distributions, one at each mode, refitted to its own draws (Cappé and others, 2008).

`importance_by_polynomial` is for very many rows, where each value of p is costly. With n rows,
log p differs from a quadratic by terms of order n^-1/2, and from a cubic by terms of order 1 / n
(Johnson, 1970). So a polynomial is fitted to exact values about the mode by least squares, and
gives the weights of normal draws in place of log p. If its residuals at further exact values have
the sd r, no posterior mean is moved by more than about r posterior sds (by the Cauchy-Schwarz
inequality), and that is part of every stated error. The polynomial is not used where r leaves
too few effective draws.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, effective_size, logsumexp, softmax
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.empirical import Empirical
from bayesdec_cli.inference.parametric.density import BayesUpdate, JointDensity
from bayesdec_cli.inference.parametric.propriety import (
    MarginalTails,
    marker_quantiles,
)
from bayesdec_cli.inference.parametric.space import Modes, Space, moved_peak
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.numerics.newton import Peak, lower_root

# Fewer effective draws than this are no answer (Vehtari and others, 2021).
LEAST_EFFECTIVE = 400

# The proposal's degrees of freedom: its tails must be heavier than the posterior's.
_DF = 4.0
# The share of the proposal that is spread evenly over its parts, at first and after each refit,
# so that a mode whose mass was misjudged is still met.
_EVEN, _EVEN_REFITTED = 0.2, 0.1
_REFITS = 3
# The terms of the density that a method may evaluate, and the bounds on an importance sample.
WORK, _DRAWS = 1e8, (10_000, 200_000)

_FITTED_DRAWS, _CHECKS = 60_000, 100
# Exact values for each coefficient of the polynomial, and the most coefficients.
_POINTS_EACH, _MOST_COEFFICIENTS = 2, 2000
# A residual this small is lost in the error of the draws, so no higher degree is tried.
_NEGLIGIBLE = _FITTED_DRAWS**-0.5
# The asinh transform compresses the tails, which would bend a quadratic, so its scale is widened.
_STRAIGHTER = 1e3


class StudentProposal(NamedTuple):
    """A proposal for positions [unknown, draw]. `roots` are lower triangular roots of its
    scales."""

    weights: Array
    centres: Sequence[Array]
    roots: Sequence[Array]

    @classmethod
    def around(cls, peaks: Sequence[Peak]) -> "StudentProposal":
        logs = np.array([peak.log_mass for peak in peaks])
        shares = (1 - _EVEN) * softmax(logs) + _EVEN / len(peaks)
        return cls(shares, [peak.centre for peak in peaks], [peak.root for peak in peaks])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((len(self.centres[0]), count))
        z /= np.sqrt(rng.chisquare(_DF, count) / _DF)
        chosen = rng.choice(len(self.weights), count, p=self.weights / self.weights.sum())
        for at, (centre, root) in enumerate(zip(self.centres, self.roots, strict=True)):
            z[:, chosen == at] = centre[:, None] + root @ z[:, chosen == at]
        return z

    def _each(self, t: Array) -> Array:
        size = len(t)
        constant = math.lgamma((_DF + size) / 2) - math.lgamma(_DF / 2)
        constant -= size * math.log(_DF * math.pi) / 2
        found = []
        for weight, centre, root in zip(*self, strict=True):
            squares = np.square(np.linalg.inv(root) @ (t - centre[:, None])).sum(axis=0)
            height = math.log(weight) + constant - np.log(np.diag(root)).sum()
            found.append(height - (_DF + size) / 2 * np.log1p(squares / _DF))
        return np.array(found)

    def log_density(self, t: Array) -> Array:
        return logsumexp(self._each(t))

    def refitted(self, t: Array, weights: Array) -> "StudentProposal":
        """Each component moved to the weighted points that are its own, if they are enough."""
        owner = self._each(t).argmax(axis=0)
        shares, centres, roots = [], list(self.centres), list(self.roots)
        for at in range(len(centres)):
            own = np.where(owner == at, weights, 0)
            shares.append(own.sum() + _EVEN_REFITTED / len(centres))
            if own.sum() ** 2 > 3 * len(t) * (own @ own):
                centres[at] = t @ own / own.sum()
                gaps = (t - centres[at][:, None]) * np.sqrt(own / own.sum())
                if (np.diag(lower := lower_root(gaps)) > 0).all():
                    roots[at] = lower
        return StudentProposal(np.array(shares) / sum(shares), centres, roots)


class ImportanceSample(NamedTuple):
    """Positions [unknown, draw] and their `values`, with `weights` that add up to one.

    `log_total` estimates the log evidence.
    """

    points: Array
    values: Mapping[str, Array]
    weights: Array
    effective: float
    log_total: float

    @property
    def draws(self) -> WeightedDraws:
        return WeightedDraws(self.values, self.weights, self.effective)


def importance_sample(
    space: Space, proposal: StudentProposal, count: int, rng: np.random.Generator
) -> ImportanceSample:
    points = proposal.draw(count, rng)
    values, logs = space.at(points)
    logs = logs - proposal.log_density(points)
    if (total := float(logsumexp(logs)) - math.log(count)) == -np.inf:
        return ImportanceSample(points, values, np.full(count, 1 / count), 0.0, total)
    return ImportanceSample(points, values, softmax(logs), effective_size(softmax(logs)), total)


def adapted_proposal(
    space: Space, peaks: Sequence[Peak], count: int, rng: np.random.Generator
) -> StudentProposal:
    """A part at each of the `peaks`, refitted to samples of `count` draws."""
    proposal = StudentProposal.around(peaks)
    for _ in range(_REFITS):
        sample = importance_sample(space, proposal, count, rng)
        proposal = proposal.refitted(sample.points, sample.weights)
    return proposal


class SampledPosterior(Posterior):
    """Known only by its draws. The `error` of a mean that does not exist is left out."""

    def __init__(
        self, density: JointDensity, draws: WeightedDraws, method: str, error: Mapping[str, Any]
    ) -> None:
        self.names, self.method, self._error = list(density.priors), method, error
        self._density, self._draws = density, draws
        self._marginals: dict[str, Distribution] = {}

    @property
    def error(self) -> Mapping[str, object]:  # type: ignore[override]
        means = self._error["mean"].items()
        known = {name: size for name, size in means if np.isfinite(self.mean(name))}
        return {**self._error, "mean": known}

    @cached_property
    def _middle(self) -> dict[str, float]:
        """Some typical values: a fiftieth of the draws is enough for that."""
        return {name: float(np.median(x[::50])) for name, x in self._draws.values.items()}

    def marginal(self, name: str) -> Distribution:
        if name not in self._marginals:
            found = Empirical(self._draws.values[name], self._draws.weights)
            tails = MarginalTails(self._density, name, marker_quantiles(found), self._middle)
            self._marginals[name] = found.known(tails=tails)
        return self._marginals[name]

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        return self._draws


def importance(modes: Modes, seed: int) -> BayesUpdate:
    """Self-normalised importance sampling, with errors by the delta method (Geweke, 1989)."""
    space, peaks, density = modes.space, modes.peaks, modes.space.density
    rng = np.random.default_rng(seed)
    count = int(np.clip(WORK // density.cost, *_DRAWS))
    sample = importance_sample(space, adapted_proposal(space, peaks, count // 10, rng), count, rng)
    _, values, weights, effective, log_total = sample
    if effective < LEAST_EFFECTIVE:
        raise ConvergenceError(
            f"importance sampling failed: {count:,} draws are worth only {effective:,.0f}",
            density.place,
            "try --method mcmc, and check that the posterior is proper",
        )
    errors = {
        name: float(np.linalg.norm(weights * (x - weights @ x))) for name, x in values.items()
    }
    return BayesUpdate.of(_weighted(density, sample.draws, errors, seed), log_total)


def _weighted(
    density: JointDensity, draws: WeightedDraws, errors: Mapping[str, float], seed: int
) -> SampledPosterior:
    """With the `errors` of its means, and that of its evidence by the spread of the weights."""
    count, effective = len(next(iter(draws.values.values()))), draws.effective or 1.0
    error = {
        "seed": seed,
        "draws": count,
        "effective_sample_size": effective,
        "mean": errors,
        "log_evidence": math.sqrt(max(1 / effective - 1 / count, 0)),
    }
    return SampledPosterior(density, draws, "importance", error)


def importance_by_polynomial(modes: Modes, seed: int) -> BayesUpdate | None:
    """None unless there is one smooth mode, about which a polynomial fits."""
    if len(modes.peaks) > 1 or not modes.peaks[0].smooth:
        return None
    lines = [line._replace(scale=_STRAIGHTER * line.scale) for line in modes.space.lines]
    space = Space(modes.space.density, lines)
    peak = moved_peak(modes.peaks[0], modes.space, space)
    rng, size = np.random.default_rng(seed), len(space.names)

    def excess(z: Array) -> Array:
        """Of the log density over its quadratic, at standard positions [unknown, point]."""
        logs = space.log_density(peak.centre[:, None] + peak.root @ z)
        return np.asarray(logs - peak.height + np.square(z).sum(axis=0) / 2)

    checks, z = rng.standard_normal((size, _CHECKS)), rng.standard_normal((size, _FITTED_DRAWS))
    exact, logs, residual = excess(checks), np.zeros(_FITTED_DRAWS), np.inf
    for degree in (2, 3):
        count = math.comb(size + degree, degree)
        if residual < _NEGLIGIBLE or count > _MOST_COEFFICIENTS:
            break
        points = rng.standard_normal((size, _POINTS_EACH * count + _CHECKS))
        if not np.isfinite(exact).all() or not np.isfinite(heights := excess(points)).all():
            return None
        design = np.vstack([*_monomials(points, degree)])
        fitted = np.linalg.solve(design @ design.T, design @ heights)
        residual = math.sqrt(np.square(exact - _polynomial(fitted, checks, degree)).mean())
        logs = _polynomial(fitted, z, degree)
    of_draws = effective_size(softmax(logs))
    effective = 1 / (1 / of_draws + residual**2)
    if effective < max(LEAST_EFFECTIVE, min(WORK / space.density.cost, _FITTED_DRAWS / 4)):
        return None
    values, weights = space.values(peak.centre[:, None] + peak.root @ z), softmax(logs)
    errors = {
        name: math.sqrt(weights @ np.square(x - weights @ x) / effective)
        for name, x in values.items()
    }
    draws = WeightedDraws(values, weights, effective)
    total = peak.log_mass + float(logsumexp(logs)) - math.log(_FITTED_DRAWS)
    return BayesUpdate.of(_weighted(space.density, draws, errors, seed), total)


def _monomials(z: Array, degree: int) -> Iterator[Array]:
    """Every product of at most `degree` (2 or 3) coordinates, in blocks of [product, point]."""
    first, second = np.triu_indices(len(z))
    pairs = z[first] * z[second]
    yield from (np.ones((1, z.shape[1])), z, pairs)
    for at in range(len(z) if degree > 2 else 0):
        yield z[at] * pairs[np.searchsorted(first, at) :]


def _polynomial(coefficients: Array, z: Array, degree: int) -> Array:
    total, start = np.zeros(z.shape[1]), 0
    for block in _monomials(z, degree):
        total += coefficients[start : start + len(block)] @ block
        start += len(block)
    return total
