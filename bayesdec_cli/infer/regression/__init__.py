"""The normal linear model with prior 1/sigma: plain, over subsets, shrunk, or transformed."""

from functools import lru_cache

import numpy as np

from bayesdec_cli.infer.posterior import check_method
from bayesdec_cli.infer.regression.fits import Fits, subset_fits
from bayesdec_cli.infer.regression.posterior import Linear
from bayesdec_cli.infer.regression.squares import squares_of
from bayesdec_cli.model.arrays import Values
from bayesdec_cli.model.regression import Regression


def infer(problem: Regression, values: Values, method: str | None, seed: int) -> Linear:
    found = "quadrature" if problem.finds_lambda else "exact"
    check_method(method, [found], "this regression", problem.block)
    inputs = tuple((name, float(values[name])) for name in sorted(problem.fit_inputs))
    return Linear(problem, values, _fits(problem, inputs, seed), found, seed)


# A sweep of the point of prediction would otherwise fit the same data again for each case.
@lru_cache(maxsize=1)
def _fits(problem: Regression, inputs: tuple[tuple[str, float], ...], seed: int) -> Fits:
    values = dict(inputs)
    if problem.ridge:
        from bayesdec_cli.infer.regression.ridge import ridge_fit

        return ridge_fit(problem, problem.ridge, values)
    if problem.box_cox:
        from bayesdec_cli.infer.regression.boxcox import box_cox_fit

        return box_cox_fit(problem, problem.box_cox, values)
    if problem.optional is not None:
        from bayesdec_cli.infer.regression.selection import averaged_fit

        return averaged_fit(problem, problem.optional, values, seed)
    return subset_fits(
        squares_of(problem, values), np.ones(1), np.ones((1, len(problem.terms)), bool)
    )
