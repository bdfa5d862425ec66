"""The hierarchical linear model (Lindley and Smith, 1972): normal priors on the coefficients.

The coefficients are B φ. The first f of the coordinates φ are flat, and the others are independent
and N(0, sigma² / lambda). With the singular values d of their columns once the flat ones are
projected out, and the response u along those directions (Demmler and Reinsch, 1975),

    S(lambda) = residual + sum u² / (1 + d² / lambda)
    p(y | lambda, sigma) ∝ prod (1 + d² / lambda)^(-1/2) sigma^-(n - f) exp(-S(lambda) / 2 sigma²)

So one factorisation gives the exact posterior for every lambda and sigma, and whichever of them is
not conjugate is integrated by `sinh_quadrature`. Two priors take this form.

Stated priors: each unknown θ_j is N(a_j + sum of b_jk θ_k, s_j²), or flat, at any number of levels.
Writing it as its prior mean plus s_j φ_j makes the φ standard normal, so lambda is sigma². The rows
have been whitened, so weighted and correlated errors take this form too.

A ridge: the slopes are N(mu, sigma² / lambda), where mu is 0 or flat, and the intercept is flat. An
unknown 1 / sqrt(lambda) has a half-Cauchy prior, whose scale is one over the columns' typical sd.

A point null has an exact Bayes factor, provided that only what both sides share has a flat prior.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bayesdec_cli.core.algebra import affine, term_of
from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp
from bayesdec_cli.core.errors import ConvergenceError, ProblemError, listing
from bayesdec_cli.core.expression import Expression, Number, evaluate
from bayesdec_cli.distributions.base import QUARTILES, Distribution, special
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.posterior import Posterior, arbitrary_factor
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.inference.sinh_quadrature import SinhQuadrature, Unknown, nodes_for
from bayesdec_cli.inference.student import StudentPosterior
from bayesdec_cli.kinds.regression.least_squares import (
    centred_r_factor,
    collinearity_error,
    columns_of,
    least_squares,
    square_r_factor,
)
from bayesdec_cli.kinds.regression.model import (
    INTERCEPT,
    LAMBDA,
    SIGMA,
    NormalPrior,
    Regression,
    Ridge,
)
from bayesdec_cli.kinds.regression.posterior import (
    Coefficients,
    Hyperparameter,
    RegressionPosterior,
    no_bayes_factor,
)

# A singular value below this share of the largest is rounding.
_ROUNDING = 1e-14
# A residual sum of squares below this share of the fitted one is an exact fit.
_EXACT_FIT = 1e-24
# With its columns scaled to length 1, a design with a smaller singular value lacks full rank; and
# an unknown with a smaller share in that direction is no part of it.
_SINGULAR, _INVOLVED = 1e-12, 1e-6
# A column whose sd is below this share of its mean is constant but for rounding.
_CONSTANT = 1e-13
# At least this many values of sigma, or of the penalty, so that a mixture over them is smooth.
_SIGMAS, _PENALTIES = 60, 80
# Where sigma follows lambda, the nodes resolve it out to these quantiles of lambda.
_RESOLVED = np.array([1e-4, 1 - 1e-4])
# A one-sided Bayes factor is refused if its quadrature could be wrong by this share.
_SIDE_ERROR = 1e-2
# These give the residuals without shrinkage and with all of it, between which sigma is sought.
_EXTREME_PENALTIES = np.array([1e-300, 1e300])
# A trapezoid rule in log lambda that integrates over its prior to about 1e-8.
_PRIOR_NODES = np.arange(-50, 50.1, 0.5)


class PenalisedFit:
    """`table` is [X B, y] or its R, for `rows` rows; the data must determine the `free` columns.

    `root` turns the diagonal coordinates into coefficients.
    """

    def __init__(self, table: Array, basis: Array, free: int, rows: int) -> None:
        triangle = square_r_factor(table)
        left, d, right = np.linalg.svd(triangle[free:-1, free:-1])
        self._d = np.where(d > _ROUNDING * d.max(initial=0), d, 0)
        # The response along each singular direction, along the free ones, and what is left.
        self._u, self._unshrunk = left.T @ triangle[free:-1, -1], triangle[:free, -1]
        self._residual = triangle[-1, -1] ** 2
        inverse = np.linalg.inv(triangle[:free, :free])
        self.root = basis @ np.block(
            [
                [inverse, -inverse @ triangle[:free, free:-1] @ right.T],
                [np.zeros((len(d), free)), right.T],
            ]
        )
        self.df = rows - free
        self.log_free_volume = float(np.log(np.abs(inverse.diagonal())).sum())

    @property
    def saturated(self) -> bool:
        """Whether there are as many directions as rows, so that any response is fitted."""
        return bool(np.count_nonzero(self._d) >= self.df)

    @property
    def fits_exactly(self) -> bool:
        left_over = self._residual + np.square(self._u[self._d == 0]).sum()
        return bool(left_over < _EXACT_FIT * (self._u @ self._u + self._unshrunk @ self._unshrunk))

    def squares(self, penalty: Array) -> Array:
        """S(lambda)."""
        return self._residual + (self._u**2 / (1 + self._d**2 / penalty[:, None])).sum(axis=1)

    def log_likelihood(self, penalty: Array, sigma: Value | None) -> Array:
        """log p(y | lambda, sigma), or with an unknown sigma integrated out; less a constant."""
        logs = -np.log1p(self._d**2 / penalty[:, None]).sum(axis=1) / 2
        if sigma is None:
            return logs - self.df / 2 * np.log(self.squares(penalty))
        return logs - self.df * np.log(sigma) - self.squares(penalty) / (2 * sigma**2)

    def coordinates(self, penalties: Array) -> tuple[Array, Array]:
        """Their posterior means, and their sds over sigma: [penalty, direction]."""
        precisions = self._d**2 + penalties[:, None]
        ones = np.ones((len(penalties), len(self._unshrunk)))
        means = np.hstack([ones * self._unshrunk, self._d * self._u / precisions])
        return means, np.hstack([ones, precisions**-0.5])

    def coefficients(
        self, weights: Array, penalties: Array, sigma: Value | None, shift: Array
    ) -> Coefficients:
        """A part for each penalty. Where `sigma` is None, it is integrated out."""
        means, sds = self.coordinates(penalties)
        df = np.full(len(penalties), self.df if sigma is None else np.inf, dtype=float)
        scale = np.sqrt(self.squares(penalties) / df) if sigma is None else np.full(len(df), sigma)
        return Coefficients(weights, df, scale, means @ self.root.T, self.root[None], sds, shift)


class StatedPrior:
    """θ = `origin` + `basis` φ, where the first `free` of the φ are flat.

    A `null` sets some unknowns to numbers or to sums of others, which keep their priors.
    """

    def __init__(
        self, problem: Regression, values: Values, null: Mapping[str, Expression] = {}
    ) -> None:
        self.names = names = problem.linear_unknowns
        priors = {**problem.priors, **{name: NormalPrior(x, 0.0) for name, x in null.items()}}
        links, means, sds = np.eye(len(names)), np.zeros(len(names)), np.ones(len(names))
        for at, name in enumerate(names):
            if name in priors:
                means[at], slopes = _affine(priors[name].mean, names, values)
                links[at] -= slopes
                sds[at] = evaluate(priors[name].sd, values)
        if np.linalg.matrix_rank(links) < len(names):
            claim = next(iter(null.values()))
            hint = "turn the equation round, so that the lower level is set to the higher"
            raise ProblemError(f"'{claim.text}' makes a prior rest on itself", claim.place, hint)
        order = np.argsort([name in priors for name in names], kind="stable")
        inverse = np.linalg.inv(links)
        self.origin, self.basis = inverse @ means, (inverse * sds)[:, order]
        self.free = len(names) - len(priors)
        self.flat = [names[at] for at in order[: self.free]]

    def reaches_flat(self, rows: Array) -> bool:
        """Whether any of the sums `rows` @ θ has an improper prior."""
        return bool((rows @ self.basis[:, : self.free]).any())


def _affine(mean: Number, names: tuple[str, ...], values: Values) -> tuple[float, Array]:
    form = affine(term_of(mean), names, values)
    if form is None:
        assert isinstance(mean, Expression)
        raise ProblemError(f"'{mean.text}' is not linear in the unknowns", mean.place)
    return float(form.constant), np.array([form.slopes.get(name, 0.0) for name in names])


class StatedPriorPosterior(RegressionPosterior):
    """Its `log_marginal` is the log density of the response, with flat priors at height 1."""

    def __init__(
        self, problem: Regression, values: Values, null: Mapping[str, Expression] = {}
    ) -> None:
        self._prior = prior = StatedPrior(problem, values, null)
        triangle, shift = centred_r_factor(problem, values)
        triangle += np.outer(triangle[:, 0], shift)
        width = len(problem.terms)
        design = triangle[:, :-1] @ prior.basis[:width]
        _require_determined(problem, design[:, : prior.free], prior.flat)
        response = triangle[:, -1] - triangle[:, :-1] @ prior.origin[:width]
        fit = PenalisedFit(
            np.column_stack([design, response]), prior.basis, prior.free, problem.rows
        )
        sigma = None
        if (known := problem.known_sigma) is None:
            marginal = _sigma_marginal(problem, fit)
            (sigmas, weights), total = nodes_for(marginal, _SIGMAS), marginal.log_total
            sigma = Hyperparameter(SIGMA, sigmas, marginal)
        else:
            sigmas, weights = np.array([evaluate(known, values)]), np.ones(1)
            total = fit.log_likelihood(sigmas**2, sigmas).item()
        total += fit.log_free_volume + problem.log_whitening(values)
        total -= fit.df * math.log(2 * math.pi) / 2
        found = fit.coefficients(weights, sigmas**2, sigmas, np.zeros(len(prior.names) + 1))
        found = replace(found, centre=prior.origin + found.centre)
        super().__init__(problem, values, found, total, sigma)
        if not (sigma or prior.free):
            self.log_evidence = self.relative_log_evidence

    def _sum(self, row: Array, noise: float = 0.0) -> Distribution:
        """A sum whose spread grows with sigma has only the moments that sigma has."""
        found, sigma = super()._sum(row, noise), self.hyperparameter
        grows = sigma and sigma.marginal.moments < 2 and (noise or self._prior.reaches_flat(row))
        return found.with_moments(sigma.marginal.moments) if sigma and grows else found

    def mean(self, name: str) -> Value:
        return self.marginal(name).mean if self.hyperparameter else super().mean(name)

    def _sigma_to_power(self, power: int) -> Distribution:
        sigma = self._marginals[SIGMA]
        hints = sigma.quantile(QUARTILES) ** 2
        return Tabulated(partial(_log_density_of_square, sigma), 0, hints=hints)

    def prior(self, names: Sequence[str]) -> Posterior | None:
        if NEXT in names or not self._linear(names):
            return None
        rows = self._rows(names)
        if self._prior.reaches_flat(rows):
            return None
        loads = rows @ self._prior.basis
        return StudentPosterior(names, rows @ self._prior.origin, loads @ loads.T)

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        problem = self.problem
        for name, value in point.items():
            if not {name, *value.names.intersection(problem.unknowns)} <= self._index.keys():
                raise no_bayes_factor(
                    value, "a point null sets coefficients to numbers or to sums of others"
                )
        if flat := [name for name in point if name not in problem.priors]:
            raise arbitrary_factor(flat, next(iter(point.values())).place)
        return StatedPriorPosterior(problem, values, point).log_marginal - self.log_marginal


def _require_determined(problem: Regression, design: Array, names: list[str]) -> None:
    """The data alone must tell the unknowns with flat priors apart."""
    if not names:
        return
    sizes = np.linalg.norm(design, axis=0)
    scaled = np.vstack([design / np.where(sizes > 0, sizes, 1), np.zeros((len(names),) * 2)])
    _, singular, right = np.linalg.svd(scaled, full_matrices=False)
    if singular[-1] < _SINGULAR:
        loose = [
            name for name, share in zip(names, right[-1], strict=True) if abs(share) > _INVOLVED
        ]
        message = f"the posterior is improper: the data do not determine {listing(loose)}"
        hint = "state a normal prior under 'prior', or leave a predictor out"
        raise ProblemError(message, problem.block, hint)


def _sigma_marginal(problem: Regression, fit: PenalisedFit) -> Tabulated:
    """Its posterior, under the prior 1 / sigma."""
    if fit.saturated or fit.fits_exactly:
        message = "the posterior of sigma is improper: the predictors can fit the response exactly"
        raise ProblemError(message, problem.block, "give 'sigma', or more rows")
    ends = np.sqrt(fit.squares(_EXTREME_PENALTIES) / fit.df)
    return Tabulated(lambda s: fit.log_likelihood(s**2, s) - np.log(s), 0, hints=ends)


def _log_density_of_square(root: Distribution, x: Array) -> Array:
    return root.logpdf(np.sqrt(x)) - np.log(4 * x) / 2


class RidgePosterior(RegressionPosterior):
    """`null` fixes the coefficients of some columns; the others keep their prior."""

    def __init__(
        self, problem: Regression, ridge: Ridge, values: Values, null: Mapping[int, float] = {}
    ) -> None:
        given = {key: float(evaluate(number, values)) for key, number in ridge.numbers.items()}
        self._ridge, self._sigma, self._penalty = ridge, given.get(SIGMA), given.get(LAMBDA)
        if "tau" in given:
            self._penalty = (given[SIGMA] / given["tau"]) ** 2
        rows, first = problem.rows, int(problem.intercept)
        free, width = first + ridge.toward_mean, len(problem.terms)
        if width <= free:
            raise ProblemError("there are too few coefficients to shrink", ridge.place)
        table, shift = centred_r_factor(problem, values)
        columns = columns_of(problem)
        sds = np.linalg.norm(table[:, first:-1], axis=0) / math.sqrt(max(rows - first, 1))
        if (level := sds <= _CONSTANT * np.abs(shift[first:-1])).any():
            raise collinearity_error(*columns[first + int(level.argmax())], [], response=False)
        for column, value in null.items():
            table[:, -1] -= value * table[:, column]
            table[:, column] = 0
        basis = _ridge_basis(
            sds if ridge.standardize else np.ones_like(sds), first, ridge.toward_mean
        )
        rotated = np.column_stack([table[:, :-1] @ basis, table[:, -1]])
        # What is not shrunk must be determined by the data alone.
        at = [*range(free), -1]
        names = [
            *columns[:first],
            *[("the sum of the predictors", ridge.place)] * ridge.toward_mean,
        ]
        least_squares(
            rotated[:, at], np.append(np.zeros(free), shift[-1]), rows, [*names, columns[-1]]
        )
        self._fit = PenalisedFit(rotated, basis, free, rows)
        self._typical = 1.0 if ridge.standardize else float(np.mean(sds**2))
        penalty = None
        if self._penalty is None:
            marginal, penalties, weights = self._penalties()
            penalty, total = Hyperparameter(LAMBDA, penalties, marginal), marginal.log_total
        else:
            penalties, weights = np.array([self._penalty]), np.ones(1)
            total = self._fit.log_likelihood(penalties, self._sigma).item()
        found = self._fit.coefficients(weights, penalties, self._sigma, shift)
        super().__init__(problem, values, found, total, penalty)

    def _log_prior(self, penalty: Array) -> Array:
        half = np.log(penalty / self._typical) / 2
        return np.asarray(-np.logaddexp(half, -half) - np.log(penalty))

    def _log_posterior(self, penalty: Array) -> Array:
        return self._fit.log_likelihood(penalty, self._sigma) + self._log_prior(penalty)

    def _penalties(self) -> tuple[Tabulated, Array, Array]:
        """The posterior of an unknown lambda, with nodes and weights that stand for it."""
        # Where any response is fitted, sigma shrinks with lambda.
        saturated = self._fit.saturated
        if self._sigma is None and not saturated and self._fit.fits_exactly:
            message = "the predictors fit the response exactly, so no shrinkage can be estimated"
            raise ProblemError(message, self._ridge.place, "give 'lambda' under 'shrink'")
        marginal = Tabulated(self._log_posterior, 0, hints=[self._typical])
        fewest = _PENALTIES
        if saturated:
            # Given lambda, log sigma² has the sd sqrt(2 / df), and nodes must be about that close.
            reach = np.ptp(np.log(marginal.quantile(_RESOLVED)))
            fewest = max(fewest, int(2 * reach * math.sqrt(self._fit.df / 2)))
        return marginal, *nodes_for(marginal, fewest)

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        for name, value in point.items():
            shrunk = name in self._index and name != INTERCEPT and not self._ridge.toward_mean
            if not (shrunk and value.names <= values.keys()):
                hint = "test a coefficient that is shrunk toward zero against a number, or a region"
                raise no_bayes_factor(value, hint)
        null = {self._index[name]: float(value(values)) for name, value in point.items()}
        smaller = RidgePosterior(self.problem, self._ridge, values, null)
        return smaller.log_marginal - self.log_marginal

    def _log_prior_probability(self, margins: Array) -> Array:
        """log P(z / sqrt(lambda) + margin > 0) under the prior, for a standard normal z."""
        if self._penalty is not None:
            return special().log_ndtr(margins * math.sqrt(self._penalty))
        penalties = self._typical * np.exp(_PRIOR_NODES)
        logs = self._log_prior(penalties) + np.log(penalties)
        return logsumexp(
            special().log_ndtr(margins[:, None] * np.sqrt(penalties)) + logs, 1
        ) - logsumexp(logs)

    def log_one_sided_factor(
        self, point: Mapping[str, Expression], slopes: Mapping[str, float], constant: float
    ) -> float | None:
        """Given sigma, it is the posterior probability of that side over the prior one.

        The average has nodes of its own: where the data are against the side, nearly all of it
        comes from penalties that the unrestricted posterior has ruled out.
        """
        if self._ridge.toward_mean or not self._index.keys() >= slopes.keys():
            return None
        row = self._row(slopes)
        if self.problem.intercept and row[0]:
            return None
        loads = row @ self._fit.root

        def either_side(at: Mapping[str, Array]) -> Array:
            return self._fit.log_likelihood(at[LAMBDA], at[SIGMA])

        def one_side(at: Mapping[str, Array]) -> Array:
            means, sds = self._fit.coordinates(at[LAMBDA])
            after = (means @ loads + constant) / np.linalg.norm(sds * loads, axis=1)
            scales, at_scale = np.unique(at[SIGMA], return_inverse=True)
            before = self._log_prior_probability(constant / scales / np.linalg.norm(loads))[
                at_scale
            ]
            return either_side(at) + special().log_ndtr(after / at[SIGMA]) - before

        known = {LAMBDA: self._penalty, SIGMA: self._sigma}
        priors = {LAMBDA: self._log_prior, SIGMA: lambda sigma: -np.log(sigma)}
        fixed = {name: value for name, value in known.items() if value is not None}
        free = {
            name: Unknown(0, np.inf, log_prior, name == LAMBDA, self._ridge.place)
            for name, log_prior in priors.items()
            if name not in fixed
        }
        sigma = math.sqrt(self._fit.squares(np.array([self._typical])).item() / self._fit.df)
        guesses = {LAMBDA: self._typical, SIGMA: sigma}
        held, both = (
            SinhQuadrature(free, fixed, f, len(loads), guesses).rule
            for f in (one_side, either_side)
        )
        if not held.error + both.error < _SIDE_ERROR:
            message = "the integral for the one-sided Bayes factor did not converge"
            raise ConvergenceError(message, self._ridge.place, "give 'lambda' under 'shrink'")
        return held.log_total - both.log_total


def _ridge_basis(sds: Array, first: int, toward_mean: bool) -> Array:
    """Coefficients from coordinates in which the prior is spherical, the free ones first."""
    rotation = (
        np.linalg.qr(np.ones((len(sds), 1)), "complete")[0] if toward_mean else np.eye(len(sds))
    )
    basis = np.eye(first + len(sds))
    basis[first:, first:] = rotation / sds[:, None]
    return basis
