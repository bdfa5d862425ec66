"""Bayesian model averaging over the subsets of a regression's predictors.

With every subset S equally likely beforehand, P(S | y) is in proportion to 1 / B_S, the arithmetic
intrinsic Bayes factor of the full model over S (Berger and Pericchi, 1996). The posterior is the
mixture of the subsets' own, which are exact (Hoeting and others, 1999). Its weights are exact too
where the training samples are listed, and carry jackknife errors where they are drawn.
"""

from dataclasses import replace

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, logsumexp, softmax
from bayesdec_cli.kinds.regression.intrinsic import Selection, intrinsic_factors
from bayesdec_cli.kinds.regression.least_squares import lessen, squares_of
from bayesdec_cli.kinds.regression.model import Regression
from bayesdec_cli.kinds.regression.student_mixture import StudentMixture, subset_fits

# Subsets that hold no more than this together are left out of the average; where the
# probabilities come from draws, their own error dwarfs the second.
_NEGLIGIBLE, _UNSEEN = 1e-12, 1e-6


def in_order(problem: Regression, values: Values) -> tuple[Array, Array]:
    """[X y], and each row's level of the category that has the most.

    Rows are sorted by the response, then by columns by name: no order in the file matters.
    """
    table, names = problem.table(values), list(problem.terms)
    order = np.argsort(table[:, -1])
    if (np.diff(table[order, -1]) == 0).any():
        by_name = sorted(range(len(names)), key=names.__getitem__, reverse=True)
        order = np.lexsort([table[:, at] for at in (*by_name, -1)])
    table = table[order]
    categories = [p for p in problem.predictors if p.base is not None or len(p.columns) > 1]
    widest = max(categories, key=lambda p: (len(p.columns), p.name), default=None)
    columns = [at for at, name in enumerate(names) if widest and name in widest.columns]
    return table, ((table[:, columns] != 0) @ np.arange(1, len(columns) + 1)).astype(int)


def averaged_fit(problem: Regression, optional: int, values: Values, seed: int) -> StudentMixture:
    """Every subset is as likely as any other before the data."""
    fit, (table, strata) = squares_of(problem, values), in_order(problem, values)
    lessen(table, fit.shift)
    widths = [len(predictor.columns) for predictor in problem.predictors]
    kept = len(widths) - optional
    factors = intrinsic_factors(fit, table, strata, widths[kept:], seed, problem.block)
    probabilities = softmax(-factors.logs.arithmetic)
    holds = np.ones((1 << optional, len(widths)), dtype=bool)
    holds[:, kept:] = np.arange(1 << optional)[:, None] >> np.arange(optional) & 1
    columns = np.repeat(holds, widths, axis=1)
    columns = np.pad(columns, ((0, 0), (int(problem.intercept), 0)), constant_values=True)
    order = np.argsort(probabilities, kind="stable")
    slight = _UNSEEN if factors.drawn else _NEGLIGIBLE
    order = order[np.cumsum(probabilities[order]) > slight][::-1]
    fits = subset_fits(fit, probabilities[order] / probabilities[order].sum(), columns[order])
    return replace(
        fits,
        selection=Selection(holds, columns.sum(axis=1), probabilities, factors),
        log_marginal=fits.log_marginal + float(logsumexp(-factors.logs.arithmetic)),
        jackknife=softmax(-factors.logs.jackknife[order]) if factors.drawn else None,
    )
