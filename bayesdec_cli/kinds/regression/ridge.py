"""Ridge regression as a hierarchical model (Lindley and Smith, 1972).

The coefficients are N(mu, sigma^2 / lambda), where mu is 0 or has a flat prior; the intercept is
never shrunk. Given lambda the posterior is exact (see `penalised`). An unknown
tau / sigma = lambda^(-1/2) has a half-Cauchy prior, whose scale is one over the columns' typical
sd, and is integrated by `sinh_quadrature`.
"""

import math
from collections.abc import Mapping

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, logsumexp
from bayesdec_cli.core.errors import ConvergenceError, ProblemError
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.distributions.base import special
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.sinh_quadrature import SinhQuadrature, Unknown, nodes_for
from bayesdec_cli.kinds.regression.least_squares import (
    columns_of,
    condensed,
    least_squares,
    redundant,
)
from bayesdec_cli.kinds.regression.model import LAMBDA, SIGMA, Regression, Ridge
from bayesdec_cli.kinds.regression.penalised import PenalisedFit
from bayesdec_cli.kinds.regression.student_mixture import StudentMixture

# A column's sd below this share of its scale is rounding.
_ROUNDING = 1e-13
# At least this many penalties, so that a mixture over them is smooth.
_PENALTIES = 80
# Where sigma follows lambda, the nodes resolve it out to these quantiles of lambda.
_RESOLVED = np.array([1e-4, 1 - 1e-4])
# A one-sided Bayes factor is refused if its quadrature could be wrong by this share.
_SIDE_ERROR = 1e-2
# A trapezoid rule in log lambda that integrates over its prior to about 1e-8.
_PRIOR_NODES = np.arange(-50, 50.1, 0.5)


class RidgeModel:
    """The regression in the singular directions of its shrunk columns, where it is diagonal.

    `null` fixes the coefficients of some columns; the others keep their prior.
    """

    def __init__(
        self, problem: Regression, ridge: Ridge, values: Values, null: Mapping[int, float] = {}
    ) -> None:
        given = {key: float(evaluate(number, values)) for key, number in ridge.numbers.items()}
        self._place, self._sigma, self._penalty = ridge.place, given.get(SIGMA), given.get(LAMBDA)
        if "tau" in given:
            self._penalty = (given[SIGMA] / given["tau"]) ** 2
        rows, first = problem.rows, int(problem.intercept)
        free, width = first + ridge.toward_mean, len(problem.terms)
        if width <= free:
            raise ProblemError("there are too few coefficients to shrink", ridge.place)
        table, shift = condensed(problem, values)
        columns = columns_of(problem)
        sds = np.linalg.norm(table[:, first:-1], axis=0) / math.sqrt(max(rows - first, 1))
        if (level := sds <= _ROUNDING * np.abs(shift[first:-1])).any():
            raise redundant(*columns[first + int(level.argmax())], [], response=False)
        for column, value in null.items():
            table[:, -1] -= value * table[:, column]
            table[:, column] = 0
        basis = _basis(sds if ridge.standardize else np.ones_like(sds), first, ridge.toward_mean)
        turned = np.column_stack([table[:, :-1] @ basis, table[:, -1]])
        # What is not shrunk must be determined by the data alone.
        at = [*range(free), -1]
        names = [
            *columns[:first],
            *[("the sum of the predictors", ridge.place)] * ridge.toward_mean,
        ]
        least_squares(
            turned[:, at], np.append(np.zeros(free), shift[-1]), rows, [*names, columns[-1]]
        )
        self._fit, self._shift = PenalisedFit(turned, basis, free, rows), shift
        self._typical = 1.0 if ridge.standardize else float(np.mean(sds**2))

    def _log_prior(self, penalty: Array) -> Array:
        half = np.log(penalty / self._typical) / 2
        return np.asarray(-np.logaddexp(half, -half) - np.log(penalty))

    def _penalties(self) -> tuple[Tabulated, Array, Array]:
        """The posterior of an unknown lambda, with nodes and weights that stand for it."""
        # Where any response is fitted, sigma shrinks with lambda.
        saturated = self._fit.saturated
        if self._sigma is None and not saturated and self._fit.fits_exactly:
            message = "the predictors fit the response exactly, so no shrinkage can be estimated"
            raise ProblemError(message, self._place, "give 'lambda' under 'shrink'")
        marginal = Tabulated(
            lambda x: self._fit.log_likelihood(x, self._sigma) + self._log_prior(x),
            0,
            hints=[self._typical],
        )
        fewest = _PENALTIES
        if saturated:
            # Given lambda, log sigma² has the sd sqrt(2 / df), and nodes must be about that close.
            reach = np.ptp(np.log(marginal.quantile(_RESOLVED)))
            fewest = max(fewest, int(2 * reach * math.sqrt(self._fit.df / 2)))
        return marginal, *nodes_for(marginal, fewest)

    def fit(self) -> StudentMixture:
        sigma, marginal = self._sigma, None
        if self._penalty is None:
            marginal, penalties, weights = self._penalties()
            log_marginal = marginal.log_total
        else:
            penalties, weights = np.array([self._penalty]), np.ones(1)
            log_marginal = self._fit.log_likelihood(penalties, sigma).item()
        means, stretch = self._fit.coordinates(penalties)
        df = np.full(len(penalties), self._fit.df if sigma is None else np.inf, dtype=float)
        return StudentMixture(
            weights,
            df,
            np.sqrt(self._fit.squares(penalties) / df)
            if sigma is None
            else np.full(len(df), sigma),
            means @ self._fit.root.T,
            self._fit.root[None],
            stretch,
            self._shift,
            lambdas=penalties,
            lambda_marginal=marginal,
            log_marginal=log_marginal,
        )

    def _log_prior_chance(self, margins: Array) -> Array:
        """log P(z / sqrt(lambda) + margin > 0) under the prior, for a standard normal z."""
        if self._penalty is not None:
            return special().log_ndtr(margins * math.sqrt(self._penalty))
        penalties = self._typical * np.exp(_PRIOR_NODES)
        logs = self._log_prior(penalties) + np.log(penalties)
        return logsumexp(
            special().log_ndtr(margins[:, None] * np.sqrt(penalties)) + logs, 1
        ) - logsumexp(logs)

    def log_side(self, row: Array, constant: float) -> float:
        """The log Bayes factor for `row` @ coefficients + `constant` > 0 over the whole model.

        Given sigma, it is the posterior probability of that side over the prior one. The average
        has nodes of its own: where the data are against the side, nearly all of it comes from
        penalties that the whole model's posterior has ruled out.
        """
        loads = row @ self._fit.root

        def whole(at: Mapping[str, Array]) -> Array:
            return self._fit.log_likelihood(at[LAMBDA], at[SIGMA])

        def side(at: Mapping[str, Array]) -> Array:
            means, stretch = self._fit.coordinates(at[LAMBDA])
            after = (means @ loads + constant) / np.linalg.norm(stretch * loads, axis=1)
            scales, at_scale = np.unique(at[SIGMA], return_inverse=True)
            before = self._log_prior_chance(constant / scales / np.linalg.norm(loads))[at_scale]
            return whole(at) + special().log_ndtr(after / at[SIGMA]) - before

        known = {LAMBDA: self._penalty, SIGMA: self._sigma}
        priors = {LAMBDA: self._log_prior, SIGMA: lambda sigma: -np.log(sigma)}
        fixed = {name: value for name, value in known.items() if value is not None}
        free = {
            name: Unknown(0, np.inf, log_prior, name == LAMBDA, self._place)
            for name, log_prior in priors.items()
            if name not in fixed
        }
        sigma = math.sqrt(self._fit.squares(np.array([self._typical])).item() / self._fit.df)
        guesses = {LAMBDA: self._typical, SIGMA: sigma}
        held, both = (
            SinhQuadrature(free, fixed, f, len(loads), guesses).rule for f in (side, whole)
        )
        if not held.error + both.error < _SIDE_ERROR:
            message = "the integral for the one-sided Bayes factor did not converge"
            raise ConvergenceError(message, self._place, "give 'lambda' under 'shrink'")
        return held.log_total - both.log_total


def _basis(sds: Array, first: int, toward_mean: bool) -> Array:
    """Coefficients from coordinates in which the prior is spherical, the free ones first."""
    turn = np.linalg.qr(np.ones((len(sds), 1)), "complete")[0] if toward_mean else np.eye(len(sds))
    basis = np.eye(first + len(sds))
    basis[first:, first:] = turn / sds[:, None]
    return basis
