"""Ridge regression as a hierarchical model (Lindley and Smith, 1972).

The coefficients are N(mu, sigma^2 / lambda), where mu is 0 or has a flat prior; the intercept is
never shrunk. With f such free directions, and the singular values d of the others once those are
projected out,

    p(y | lambda) ∝ prod sqrt(lambda / (d^2 + lambda)) S(lambda)^(-(n - f) / 2)

where S is the penalised sum of squares. An unknown tau / sigma = lambda^(-1/2) has a half-Cauchy
prior, whose scale is one over the columns' typical sd.
"""

import math
from collections.abc import Mapping

import numpy as np

from bayesdec_cli.infer.marginals.density import Density
from bayesdec_cli.infer.regression.least_squares import (
    columns_of,
    condensed,
    least_squares,
    redundant,
    triangle_of,
)
from bayesdec_cli.infer.regression.student_mixture import StudentMixture, rule_for
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import evaluate
from bayesdec_cli.model.regression import LAMBDA, SIGMA, Regression, Ridge


def ridge_fit(
    problem: Regression, ridge: Ridge, values: Values, null: Mapping[int, float] = {}
) -> StudentMixture:
    """`null` fixes the coefficients of some columns; the others keep their prior."""
    given = {key: float(evaluate(number, values)) for key, number in ridge.numbers.items()}
    sigma, rows, first = given.get(SIGMA), problem.rows, int(problem.intercept)
    free, width = first + ridge.toward_mean, len(problem.terms)
    if width <= free:
        raise ProblemError("there are too few coefficients to shrink", ridge.place)
    table, shift = condensed(problem, values)
    columns = columns_of(problem)
    sds = np.linalg.norm(table[:, first:-1], axis=0) / math.sqrt(max(rows - first, 1))
    if (level := sds <= 1e-13 * np.abs(shift[first:-1])).any():
        raise redundant(*columns[first + int(level.argmax())], [], response=False)
    for column, value in null.items():
        table[:, -1] -= value * table[:, column]
        table[:, column] = 0
    basis = _basis(sds if ridge.standardize else np.ones_like(sds), first, ridge.toward_mean)
    turned = np.column_stack([table[:, :-1] @ basis, table[:, -1]])
    # What is not shrunk must be determined by the data alone.
    at = [*range(free), -1]
    names = [*columns[:first], *[("the sum of the predictors", ridge.place)] * ridge.toward_mean]
    least_squares(turned[:, at], np.append(np.zeros(free), shift[-1]), rows, [*names, columns[-1]])
    triangle = triangle_of(turned)
    left, d, right = np.linalg.svd(triangle[free:-1, free:-1])
    d = np.where(d > 1e-14 * d.max(), d, 0)
    u, residual = left.T @ triangle[free:-1, -1], triangle[-1, -1] ** 2

    def squares(penalty: Array) -> Array:
        return residual + (u**2 / (1 + d**2 / penalty[:, None])).sum(axis=1)

    typical = 1.0 if ridge.standardize else float(np.mean(sds**2))

    def log_density(log_penalty: Array) -> Array:
        penalty, half = np.exp(log_penalty), (log_penalty - math.log(typical)) / 2
        logs = -np.log1p(d**2 / penalty[:, None]).sum(axis=1) / 2 - np.logaddexp(half, -half)
        if sigma is not None:
            return logs - squares(penalty) / (2 * sigma**2)
        return logs - (rows - free) / 2 * np.log(squares(penalty))

    marginal = None
    if ridge.estimated:
        # With as many directions as rows any response is fitted, and sigma shrinks with lambda.
        saturated = np.count_nonzero(d) >= rows - free
        left_over = residual + np.square(u[d == 0]).sum()
        if sigma is None and not saturated and left_over < 1e-24 * (u @ u):
            message = "the predictors fit the response exactly, so no shrinkage can be estimated"
            raise ProblemError(message, ridge.place, "give 'lambda' under 'shrink'")
        marginal = Density(lambda x: log_density(np.log(x)) - np.log(x), 0, hints=[typical])
        ends = np.log(marginal.quantile(np.array([1e-13, 1 - 1e-13])))
        widest = 8 / math.sqrt(rows) if saturated else math.inf
        logs, weights = rule_for(Density(log_density, *ends), widest)
        penalties, log_marginal = np.exp(logs), marginal.log_total
    else:
        penalty = given[LAMBDA] if LAMBDA in given else (given[SIGMA] / given["tau"]) ** 2
        penalties, weights = np.array([penalty]), np.ones(1)
        log_marginal = float(log_density(np.log(penalties))[0])

    inverse = np.linalg.inv(triangle[:free, :free])
    root = np.block(
        [
            [inverse, -inverse @ triangle[:free, free:-1] @ right.T],
            [np.zeros((width - free, free)), right.T],
        ]
    )
    root = basis @ root
    precisions, ones = d**2 + penalties[:, None], np.ones((len(penalties), free))
    df = np.full(len(penalties), rows - free if sigma is None else np.inf, dtype=float)
    return StudentMixture(
        weights,
        df,
        np.sqrt(squares(penalties) / df) if sigma is None else np.full(len(df), sigma),
        np.hstack([ones * triangle[:free, -1], d * u / precisions]) @ root.T,
        root[None],
        np.hstack([ones, precisions**-0.5]),
        shift,
        lambdas=penalties,
        lambda_marginal=marginal,
        log_marginal=log_marginal,
    )


def _basis(sds: Array, first: int, toward_mean: bool) -> Array:
    """Coefficients from coordinates in which the prior is spherical, the free ones first."""
    turn = np.linalg.qr(np.ones((len(sds), 1)), "complete")[0] if toward_mean else np.eye(len(sds))
    basis = np.eye(first + len(sds))
    basis[first:, first:] = turn / sds[:, None]
    return basis
