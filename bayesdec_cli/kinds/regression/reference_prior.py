"""Regression under the reference prior 1/sigma, with all the predictors or with every subset.

With least-squares coefficients b and residual variance s² on n - k degrees of freedom, sigma² is
(n - k) s² / chi-square and, given it, the coefficients are N(b, sigma² (X'X)⁻¹) (Box and Tiao,
1973, chapter 2). So any weighted sum of them is exactly Student t.

The prior is improper, so models are compared by arithmetic intrinsic Bayes factors (Berger and
Pericchi, 1996; see `intrinsic`). A point null that is linear in the coefficients is such a smaller
model. Under selection, every subset S is equally likely beforehand, P(S | y) is in proportion to
one over the full model's factor against S, and the posterior is the mixture of the subsets' own
(Hoeting and others, 1999). Its weights are exact where the training samples are listed, and carry
jackknife errors where they are drawn.

A one-sided alternative is the full model restricted to one side. Its Bayes factor over that model
is the posterior probability of that side over its prior probability (Klugkist and Hoijtink, 2007).
The default prior of the alternative is taken as symmetric about the null, so the latter is 1/2.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, logsumexp, softmax
from bayesdec_cli.core.expression import Call, Expression, degree
from bayesdec_cli.distributions.continuous import StudentT
from bayesdec_cli.distributions.empirical import Atoms
from bayesdec_cli.inference.hypotheses import half_space, on_boundary
from bayesdec_cli.inference.posterior import Posterior, UnivariatePosterior
from bayesdec_cli.inference.problem import NEXT, Test
from bayesdec_cli.kinds.regression.intrinsic import (
    intrinsic_factors,
    standard_error,
)
from bayesdec_cli.kinds.regression.least_squares import (
    QRFit,
    centre,
    columns_of,
    least_squares,
    qr_fit,
    r_factors,
    subtract_means,
)
from bayesdec_cli.kinds.regression.model import (
    INTERCEPT,
    MEAN_RESPONSE,
    Regression,
)
from bayesdec_cli.kinds.regression.posterior import (
    Coefficients,
    RegressionPosterior,
    no_bayes_factor,
)

# Subsets that hold no more than this together are left out of the average; where the
# probabilities come from draws, their own error dwarfs the second.
_NEGLIGIBLE, _NEGLIGIBLE_IF_DRAWN = 1e-12, 1e-6


class ReferencePosterior(RegressionPosterior):
    """A part for each subset of the columns, which `holds` [part, column] marks."""

    def __init__(
        self,
        problem: Regression,
        values: Values,
        seed: int,
        fit: QRFit,
        weights: Array,
        holds: Array,
    ) -> None:
        self.fit, self.seed = fit, seed
        # That of the full model, under a prior that does not depend on the predictors' units.
        log_marginal = -fit.df * math.log(abs(fit.triangle[-1, -1]))
        super().__init__(problem, values, _subset_coefficients(fit, weights, holds), log_marginal)

    @property
    def relative_log_evidence(self) -> float | None:
        found, weights = super().relative_log_evidence, self.problem.weights
        if found is None or weights is None or weights.names.isdisjoint(self.values):
            return found
        # The weights move the volume of the coefficients, which is otherwise a constant.
        volume = np.log(np.abs(self.fit.triangle.diagonal()[:-1])).sum()
        return found + self.problem.log_whitening(self.values) - float(volume)

    def _log_positive(self, row: Array, constant: float) -> float:
        """log P(`row` @ coefficients + `constant` > 0), among the parts in which that can vary."""
        sums = self.coefficients.sums(row[None])
        free = (scale := sums.scales[:, 0]) > 0
        logs = _log_student_tail(sums.df[free], -(sums.centre[free, 0] + constant) / scale[free])
        return float(logsumexp(logs + np.log(sums.weights[free] / sums.weights[free].sum())))

    def log_one_sided_factor(
        self, point: Mapping[str, Expression], slopes: Mapping[str, float], constant: float
    ) -> float | None:
        of_coefficients = self._index.keys() >= slopes.keys()
        if not (of_coefficients and on_boundary(point, slopes, constant, self.values)):
            return None
        return self._log_positive(self._row(slopes), constant) + math.log(2)


def _subset_coefficients(fit: QRFit, weights: Array, holds: Array) -> Coefficients:
    count, width = holds.shape
    sizes = holds.sum(axis=1)
    scale, centre, root = np.empty(count), np.zeros((count, width)), np.zeros((count, width, width))
    for size in set(sizes.tolist()):
        parts = np.flatnonzero(sizes == size)[:, None]
        held = np.nonzero(holds[parts[:, 0]])[1].reshape(len(parts), size)
        columns = np.column_stack([held, np.full(len(parts), width)])
        triangles = r_factors(fit.triangle.T[columns].transpose(0, 2, 1))
        inverse = np.linalg.inv(triangles[:, :size, :size])
        root[parts, held, :size] = inverse
        centre[parts, held] = (inverse @ triangles[:, :size, size:])[..., 0]
        scale[parts[:, 0]] = np.abs(triangles[:, size, size]) / np.sqrt(fit.rows - size)
    df = (fit.rows - sizes).astype(float)
    return Coefficients(weights, df, scale, centre, root, np.ones((count, 1)), fit.shift)


def _log_student_tail(df: Array, t: Array) -> Array:
    """log P(T > t) for Student's T, also where that is too small for a float.

    There t is above 37, and the first two terms of the tail's expansion are good to 1e-5.
    """
    with np.errstate(all="ignore"):
        logs = np.log(StudentT(df, 0, 1).sf(t))
        ratio = (df + t * t) / (df * t) * (1 - df / ((df + 2) * t * t))
        remote = StudentT(df, 0, 1).logpdf(t) + np.log(ratio)
    return np.where(logs > math.log(np.finfo(float).tiny), logs, remote)


class FullModelPosterior(ReferencePosterior):
    """With every predictor: the posterior whose intervals are those of least squares."""

    def __init__(self, problem: Regression, values: Values, seed: int) -> None:
        every = np.ones((1, len(problem.terms)), bool)
        super().__init__(problem, values, seed, qr_fit(problem, values), np.ones(1), every)

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        table, strata = _sorted_rows(self.problem, values)
        fit, table = _restricted(self.problem, table, point, values)
        # Subset 0 is the null, and subset 1 the full model.
        factors = intrinsic_factors(fit, table, strata, [len(point)], self.seed, self.problem.block)
        remark = (
            "As the priors are improper, the Bayes factor is the arithmetic intrinsic one, over "
            f"{factors.training_samples:,} training samples"
        )
        if factors.drawn:
            error = float(standard_error(factors.logs.jackknife[0]))
            self.error = {"seed": self.seed, "log_bayes_factor": error}
            remark += " drawn at random"
        self.remarks = [*self.remarks, f"{remark}."]
        return -float(factors.logs.arithmetic[0])

    def p_value(self, test: Test, values: Values, p_h0: float) -> float | None:
        """That of the F test of a point null, or of the t test of a one-sided one."""
        problem = self.problem
        if test.point and test.h1 is None:
            fit, _ = _restricted(problem, problem.table(values), test.point, values)
            residual = np.square(fit.triangle[-1 - len(test.point) :, -1]).sum()
            return float(fit.f_test(residual, len(test.point)))
        if len(test.point) == 1 and (side := half_space(test, problem.unknowns, values)):
            slopes, constant = side
            row = -np.array([slopes.get(name, 0.0) for name in problem.terms])
            return math.exp(self._log_positive(row, -constant))
        linear, claim = [*problem.terms, MEAN_RESPONSE], test.h0.term
        one_sided = (
            isinstance(claim, Call)
            and claim.name in ("<", "<=", ">", ">=")
            and test.h0.names.intersection(problem.unknowns) <= set(linear)
            and all(degree(side, linear) <= 1 for side in claim.arguments)
        )
        # Under this prior the two are the same number.
        return p_h0 if one_sided and not test.h1 else None


def _restricted(
    problem: Regression, table: Array, point: Mapping[str, Expression], values: Values
) -> tuple[QRFit, Array]:
    """The same model, written so that the null makes its last coefficients 0."""
    names = list(problem.terms)
    free = [name for name in names if name not in point]
    for name, value in point.items():
        others = value.names.intersection(problem.unknowns)
        if name not in names or not others <= set(free) or degree(value.term, free) > 1:
            hint = (
                "a point null sets coefficients to numbers or to sums of others; or test a region"
            )
            raise no_bayes_factor(value, hint)
        tested = table[:, names.index(name)]
        zero = {**values, **dict.fromkeys(free, 0.0)}
        table[:, -1] -= value(zero) * tested
        for other in others:
            table[:, names.index(other)] += (value(zero | {other: 1.0}) - value(zero)) * tested
    order = [*map(names.index, (*free, *point)), -1]
    table = np.ascontiguousarray(table[:, order])
    plain = all(INTERCEPT not in (name, *value.names) for name, value in point.items())
    shift, columns = centre(table, problem.intercept and plain), columns_of(problem)
    return least_squares(table, shift, len(table), [columns[at] for at in order]), table


def _sorted_rows(problem: Regression, values: Values) -> tuple[Array, Array]:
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


class AveragedPosterior(ReferencePosterior):
    """Over every subset of the last `optional` predictors.

    `holds` is [subset, predictor], and `sizes` counts each subset's coefficients. `jackknife`
    [part, block] has the parts' weights without each block of training samples, if those are drawn.
    """

    def __init__(self, problem: Regression, optional: int, values: Values, seed: int) -> None:
        fit, (table, strata) = qr_fit(problem, values), _sorted_rows(problem, values)
        subtract_means(table, fit.shift)
        widths = [len(predictor.columns) for predictor in problem.predictors]
        kept = len(widths) - optional
        factors = intrinsic_factors(fit, table, strata, widths[kept:], seed, problem.block)
        self.factors, self.probabilities = factors, softmax(-factors.logs.arithmetic)
        self.holds = np.ones((1 << optional, len(widths)), dtype=bool)
        self.holds[:, kept:] = np.arange(1 << optional)[:, None] >> np.arange(optional) & 1
        columns = np.repeat(self.holds, widths, axis=1)
        columns = np.pad(columns, ((0, 0), (int(problem.intercept), 0)), constant_values=True)
        self.sizes = columns.sum(axis=1)
        order = np.argsort(self.probabilities, kind="stable")
        slight = _NEGLIGIBLE_IF_DRAWN if factors.drawn else _NEGLIGIBLE
        order = order[np.cumsum(self.probabilities[order]) > slight][::-1]
        self.jackknife = softmax(-factors.logs.jackknife[order]) if factors.drawn else None
        weights = self.probabilities[order] / self.probabilities[order].sum()
        super().__init__(problem, values, seed, fit, weights, columns[order])
        self.log_marginal += float(logsumexp(-factors.logs.arithmetic))

    def _predict_at(self, values: Values) -> None:
        """With the standard errors that drawn training samples leave in the means and in a test."""
        super()._predict_at(values)
        if self.jackknife is None:
            return
        names = [*self._index, *([MEAN_RESPONSE, NEXT] if self.predicts else [])]
        means = self.coefficients.centres(self._rows(names)).T @ self.jackknife
        errors = dict(zip(names, standard_error(means).tolist(), strict=True))
        found: dict[str, object] = {"seed": self.seed, "mean": errors}
        if (test := self.problem.test) and test.point:
            _, null = self._null_subsets(test.point)
            both_sides = null.any() and not null.all()
            error = (
                standard_error(_log_odds(self.factors.logs.jackknife, null)) if both_sides else 0
            )
            found["log_bayes_factor"] = float(error)
        self.method, self.error = "averaged", found

    def replicates(self) -> Iterator[Self]:
        """The posterior without each block of drawn training samples, for a jackknife."""
        for weights in () if self.jackknife is None else self.jackknife.T:
            found = copy(self)
            found.coefficients = replace(self.coefficients, weights=weights)
            found.jackknife, found._marginals, found._responses = None, {}, {}
            yield found

    def _null_subsets(self, point: Mapping[str, Expression]) -> tuple[int, Array]:
        """The columns of the predictors that the null names, and the subsets with none of them."""
        predictors = self.problem.predictors
        tested = [at for at, p in enumerate(predictors) if p.columns.keys() <= point.keys()]
        width = sum(len(predictors[at].columns) for at in tested)
        return width, np.logical_not(self.holds[:, tested].any(axis=1))

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        """Of the subsets that lack the named predictors, over the others."""
        width, null = self._null_subsets(point)
        if not (
            width == len(point) and all(_is_zero(x, values) for x in point.values()) and null.any()
        ):
            hint = "under 'select', test a predictor that may be left out against 0"
            raise no_bayes_factor(next(iter(point.values())), hint)
        return float(_log_odds(self.factors.logs.arithmetic, null))

    def log_one_sided_factor(
        self, point: Mapping[str, Expression], slopes: Mapping[str, float], constant: float
    ) -> float | None:
        # A side of several coefficients has no even chance: some of them may be 0.
        several = len({*point, *slopes}) > 1
        return None if several else super().log_one_sided_factor(point, slopes, constant)

    def prior(self, names: Sequence[str]) -> Posterior | None:
        """For a test against 0, the even chance that a predictor is left out."""
        test = self.problem.test
        if not self.problem.optional or test is None or test.h1 or len(names) != 1:
            return None
        value = test.point.get(names[0])
        if value is None or not (_is_zero(value, self.values) and self.marginal(names[0]).spikes()):
            return None
        return UnivariatePosterior(names[0], Atoms(np.array([0.0, 1.0])))


def _is_zero(value: Expression, values: Values) -> bool:
    return value.names <= values.keys() and not value(values)


def _log_odds(log_factors: Array, null: Array) -> Array:
    """Of the `null` subsets over the others, from the full model's factors over each."""
    inside, outside = (logsumexp(-log_factors[side]) - np.log(side.sum()) for side in (null, ~null))
    return np.asarray(inside - outside)
