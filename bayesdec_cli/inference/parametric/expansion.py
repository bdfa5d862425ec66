"""The posterior of very many rows, by importance sampling from a polynomial fitted to its log.

With n rows the log posterior differs from a quadratic by terms of order n^-1/2, and from a cubic by
terms of order 1 / n (Johnson, 1970). So a polynomial is fitted, by least squares, to some hundreds
of exact values about the mode, and it then weighs any number of normal draws for almost nothing.

The fit is measured on further exact values. If its residuals have the sd r, no posterior mean is
moved by more than about r posterior sds (by the Cauchy-Schwarz inequality), and that is part of
every stated error. Where r is more than exact draws could reach, the polynomial is not used.
"""

import math
from collections.abc import Iterator

import numpy as np

from bayesdec_cli.core.arrays import Array, logsumexp, softmax
from bayesdec_cli.inference.parametric.density import BayesUpdate
from bayesdec_cli.inference.parametric.modes import Modes, moved_peak
from bayesdec_cli.inference.parametric.monte_carlo import LEAST_EFFECTIVE, SampledPosterior
from bayesdec_cli.inference.parametric.space import Space
from bayesdec_cli.inference.parametric.tempering import effective_size
from bayesdec_cli.inference.posterior import WeightedDraws

_DRAWS, _CHECKS = 60_000, 100
# Exact values for each coefficient of the polynomial, and the most coefficients.
_POINTS_EACH, _MOST_COEFFICIENTS = 2, 2000
# A residual this small is lost in the error of the draws, so no higher degree is tried.
_NEGLIGIBLE = _DRAWS**-0.5
# The terms of the density that sampling from the exact one would be allowed.
_EXACT_WORK = 1e8
_STRAIGHTER = 1e3


def by_expansion(modes: Modes, seed: int) -> BayesUpdate | None:
    """None unless there is one smooth mode, about which a polynomial fits."""
    if len(modes.peaks) > 1 or not modes.peaks[0].sharp:
        return None
    # The search's lines draw in the tails, which would bend a quadratic.
    lines = [line._replace(scale=_STRAIGHTER * line.scale) for line in modes.space.lines]
    space = Space(modes.space.density, lines)
    peak = moved_peak(modes.peaks[0], modes.space, space)
    rng, size = np.random.default_rng(seed), len(space.names)

    def excess(z: Array) -> Array:
        """Of the log density over its quadratic, at standard positions [unknown, point]."""
        logs = space.log_density(peak.centre[:, None] + peak.root @ z)
        return np.asarray(logs - peak.height + np.square(z).sum(axis=0) / 2)

    checks, z = rng.standard_normal((size, _CHECKS)), rng.standard_normal((size, _DRAWS))
    exact, logs, residual = excess(checks), np.zeros(_DRAWS), np.inf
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
    of_draws = effective_size(logs)
    effective = 1 / (1 / of_draws + residual**2)
    if effective < max(LEAST_EFFECTIVE, min(_EXACT_WORK / space.density.cost, _DRAWS / 4)):
        return None
    values, weights = space.values(peak.centre[:, None] + peak.root @ z), softmax(logs)
    spreads = {name: weights @ np.square(x - weights @ x) for name, x in values.items()}
    error = {
        "seed": seed,
        "draws": _DRAWS,
        "effective_sample_size": effective,
        "mean": {name: math.sqrt(spread / effective) for name, spread in spreads.items()},
        "log_evidence": math.sqrt(1 / effective - 1 / _DRAWS),
    }
    draws = WeightedDraws(values, weights, effective)
    total = peak.log_mass + float(logsumexp(logs)) - math.log(_DRAWS)
    return BayesUpdate.of(SampledPosterior(space.density, draws, "importance", error), total)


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
