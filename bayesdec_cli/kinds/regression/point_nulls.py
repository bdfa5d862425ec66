"""Bayes factors for a point null about a regression's coefficients.

A null that is linear in the coefficients leaves a smaller linear model. Under the prior 1/sigma the
two are compared by the arithmetic intrinsic factor (see `intrinsic`); under selection, by the odds
of the subsets that lack the predictor; and under a ridge prior by their exact marginal likelihoods.
"""

from collections.abc import Mapping

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, logsumexp
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, degree
from bayesdec_cli.kinds.regression.intrinsic import (
    IntrinsicFactors,
    Selection,
    intrinsic_factors,
    standard_error,
)
from bayesdec_cli.kinds.regression.least_squares import QRFit, centre, columns_of, least_squares
from bayesdec_cli.kinds.regression.model import INTERCEPT, Regression, Ridge
from bayesdec_cli.kinds.regression.ridge import RidgeModel
from bayesdec_cli.kinds.regression.selection import in_order
from bayesdec_cli.kinds.regression.student_mixture import StudentMixture


def null_factor(
    problem: Regression, point: Mapping[str, Expression], values: Values, seed: int
) -> IntrinsicFactors:
    """Subset 0 is the null, and subset 1 the whole model."""
    table, strata = in_order(problem, values)
    fit, table = restricted(problem, table, point, values)
    return intrinsic_factors(fit, table, strata, [len(point)], seed, problem.block)


def selection_factor(
    problem: Regression, found: Selection, point: Mapping[str, Expression], values: Values
) -> float:
    """The log Bayes factor of the subsets that lack the named predictors, over the others."""
    tested, null = _lacking(problem, found, point)
    whole = sum(len(problem.predictors[at].columns) for at in tested) == len(point)
    zero = all(value.names <= values.keys() and not value(values) for value in point.values())
    if not (whole and zero and null.any()):
        hint = "under 'select', test a predictor that may be left out against 0"
        raise _no_factor(next(iter(point.values())), hint)
    return float(_log_odds(found.factors.logs.arithmetic, null))


def selection_error(
    problem: Regression, found: Selection, point: Mapping[str, Expression]
) -> float:
    """The standard error of that log factor, where the training samples were drawn."""
    _, null = _lacking(problem, found, point)
    if null.all() or not null.any():
        return 0.0
    return float(standard_error(_log_odds(found.factors.logs.jackknife, null)))


def _lacking(
    problem: Regression, found: Selection, point: Mapping[str, Expression]
) -> tuple[list[int], Array]:
    """The predictors that the null names, and the subsets that hold none of them."""
    tested = [at for at, p in enumerate(problem.predictors) if p.columns.keys() <= point.keys()]
    return tested, np.logical_not(found.holds[:, tested].any(axis=1))


def _log_odds(log_factors: Array, null: Array) -> Array:
    """Of the `null` subsets over the others, from the full model's factors over each."""
    inside, outside = (logsumexp(-log_factors[side]) - np.log(side.sum()) for side in (null, ~null))
    return np.asarray(inside - outside)


def ridge_factor(
    problem: Regression,
    ridge: Ridge,
    fits: StudentMixture,
    point: Mapping[str, Expression],
    values: Values,
) -> float:
    """The exact log Bayes factor: only what both sides share has an improper prior."""
    names = list(problem.terms)
    for name, value in point.items():
        shrunk = name in names and name != INTERCEPT and not ridge.toward_mean
        if not (shrunk and value.names <= values.keys()):
            hint = "test a coefficient that is shrunk toward zero against a number, or a region"
            raise _no_factor(value, hint)
    null = {names.index(name): float(value(values)) for name, value in point.items()}
    smaller = RidgeModel(problem, ridge, values, null).fit()
    return smaller.log_marginal - fits.log_marginal


def restricted(
    problem: Regression, table: Array, point: Mapping[str, Expression], values: Values
) -> tuple[QRFit, Array]:
    """The same model, written so that the null makes its last coefficients 0."""
    names = list(problem.terms)
    free = [name for name in names if name not in point]
    for name, value in point.items():
        _check(problem, name, value, free)
        tested = table[:, names.index(name)]
        zero = {**values, **dict.fromkeys(free, 0.0)}
        table[:, -1] -= value(zero) * tested
        for other in value.names.intersection(free):
            table[:, names.index(other)] += (value(zero | {other: 1.0}) - value(zero)) * tested
    order = [*map(names.index, (*free, *point)), -1]
    table = np.ascontiguousarray(table[:, order])
    plain = all(INTERCEPT not in (name, *value.names) for name, value in point.items())
    shift, columns = centre(table, problem.intercept and plain), columns_of(problem)
    return least_squares(table, shift, len(table), [columns[at] for at in order]), table


def _check(problem: Regression, name: str, value: Expression, free: list[str]) -> None:
    if problem.box_cox:
        hint = "test lambda, or a region; or write the transform out, as in response: log(y)"
        raise _no_factor(value, hint)
    if (
        name not in problem.terms
        or not value.names.intersection(problem.unknowns) <= set(free)
        or degree(value.term, free) > 1
    ):
        hint = "a point null sets coefficients to numbers or to sums of others; or test a region"
        raise _no_factor(value, hint)


def _no_factor(value: Expression, hint: str) -> ProblemError:
    return ProblemError(f"'{value.text}' has no Bayes factor in this model", value.place, hint)
