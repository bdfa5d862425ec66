"""What a regression adds to its posterior: the fit, the subsets and further predictions."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, softmax
from bayesdec_cli.core.errors import listing
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import Distribution, special
from bayesdec_cli.inference.actions import expected_losses
from bayesdec_cli.inference.assumptions import Assumption, Assumptions, figure, value_words
from bayesdec_cli.inference.estimates import best_under_utility
from bayesdec_cli.inference.hypotheses import half_space
from bayesdec_cli.inference.result import Inference
from bayesdec_cli.inference.solve import acting_now
from bayesdec_cli.kinds.regression.intrinsic import standard_error
from bayesdec_cli.kinds.regression.model import LAMBDA, SIGMA, Regression
from bayesdec_cli.kinds.regression.posterior import RegressionPosterior
from bayesdec_cli.kinds.regression.reference_prior import AveragedPosterior, FullModelPosterior
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.policy.model import Request


@dataclass
class LeastSquares:
    """The classical figures. (beta - b)' X'X (beta - b) <= `joint_bound` holds the level."""

    df: int
    residual_sum_of_squares: float
    residual_sd: float
    r_squared: float
    joint_bound: float
    standard_errors: dict[str, float]
    p_values: dict[str, float]


@dataclass
class ResponseSummary:
    mean: float
    sd: float
    median: float
    equal_tail: list[float]


@dataclass
class PredictedCase:
    at: dict[str, float]
    categories: dict[str, str]
    mean_response: ResponseSummary
    next: ResponseSummary | None


@dataclass(kw_only=True, eq=False)
class RegressionSummary(Part):
    """`linear` is the posterior, from which the pages draw the fit."""

    least_squares: LeastSquares | None = field(metadata=OPTIONAL)
    predictions: list[PredictedCase] | None = field(metadata=OPTIONAL)
    linear: RegressionPosterior = field(metadata=HIDDEN, repr=False)


@dataclass
class Subset:
    """`bayes_factor` is the full model's over this one; `p_value` is that of their F test."""

    predictors: list[str]
    probability: float
    probability_error: float | None = field(metadata=OPTIONAL)
    bayes_factor: dict[str, float]
    log_bayes_factor: dict[str, float]
    p_value: float


@dataclass(kw_only=True, eq=False)
class Subsets(Part):
    """`models` are the most probable ones; `ranking` and the arrays beside it hold them all."""

    model_count: int
    training_samples: int
    training_size: int
    training_drawn: bool
    inclusion: dict[str, float]
    inclusion_error: dict[str, float] | None = field(metadata=OPTIONAL)
    models: list[Subset]
    models_complete: bool
    averaged: AveragedPosterior = field(metadata=HIDDEN, repr=False)
    factor_errors: list[float] = field(metadata=HIDDEN, repr=False)
    ranking: Array = field(metadata=HIDDEN, repr=False)
    p_values: Array = field(metadata=HIDDEN, repr=False)


def parts(problem: Regression, posterior: RegressionPosterior, request: Request) -> Iterator[Part]:
    if isinstance(posterior, AveragedPosterior):
        yield _subsets(posterior, request.rows)
    yield RegressionSummary(
        least_squares=_least_squares(posterior)
        if isinstance(posterior, FullModelPosterior)
        else None,
        predictions=list(_predictions(problem, posterior)) if problem.points else None,
        linear=posterior,
    )
    yield Assumptions(list(_assumptions(problem, posterior.values)))


def _least_squares(posterior: FullModelPosterior) -> LeastSquares:
    problem, fit, count = posterior.problem, posterior.fit, len(posterior.problem.terms)
    df, residual = fit.df, float(fit.triangle[-1, -1] ** 2)
    each = posterior.coefficients.sums(np.eye(count))
    errors = each.scales[0]
    p_values = 2 * special().stdtr(df, -np.abs(each.centre[0] / errors))
    return LeastSquares(
        df,
        residual,
        (residual / df) ** 0.5,
        1 - residual / float(np.square(fit.triangle[:, -1]).sum()),
        count * residual / df * float(special().fdtri(count, df, problem.level)),
        dict(zip(problem.terms, errors.tolist(), strict=True)),
        dict(zip(problem.terms, p_values.tolist(), strict=True)),
    )


def _predictions(problem: Regression, posterior: RegressionPosterior) -> Iterator[PredictedCase]:
    tail = (1 - problem.level) / 2

    def spread(marginal: Distribution) -> ResponseSummary:
        low, median, high = marginal.quantile(np.array([tail, 0.5, 1 - tail])).tolist()
        return ResponseSummary(float(marginal.mean), float(marginal.sd), median, [low, high])

    cells = problem.point_cells(posterior.values)
    for at in track(range(len(problem.points)), "Predicting"):
        numbers, names = {}, {}
        for name, column in cells.items():
            if levels := problem.columns[name].levels:
                names[name] = levels[int(column[at])]
            else:
                numbers[name] = float(column[at])
        new = spread(posterior.response(at, True)) if posterior.predicts else None
        yield PredictedCase(numbers, names, spread(posterior.response(at, False)), new)


def _subsets(found: AveragedPosterior, rows: int | None) -> Subsets:
    names = [predictor.name for predictor in found.problem.predictors]
    fit, factors, holds = found.fit, found.factors, found.holds
    ranking = np.argsort(factors.logs.arithmetic, kind="stable")
    p_values = fit.f_test(factors.residuals, found.sizes[-1] - found.sizes)
    p_values[-1] = np.nan
    errors = inclusion_error = None
    factor_errors = np.zeros(len(ranking))
    if factors.drawn:
        again = softmax(-factors.logs.jackknife)
        errors, factor_errors = standard_error(again), standard_error(factors.logs.jackknife)
        inclusion_error = dict(zip(names, standard_error(holds.T @ again).tolist(), strict=True))
    models = [
        Subset(
            [name for name, held in zip(names, holds[at], strict=True) if held],
            float(found.probabilities[at]),
            None if errors is None else float(errors[at]),
            *factors.logs.named(at),
            float(p_values[at]),
        )
        for at in ranking[:rows]
    ]
    inclusion = np.minimum(found.probabilities @ holds, 1)
    return Subsets(
        model_count=len(ranking),
        training_samples=factors.training_samples,
        training_size=len(fit.triangle),
        training_drawn=factors.drawn,
        inclusion=dict(zip(names, inclusion.tolist(), strict=True)),
        inclusion_error=inclusion_error,
        models=models,
        models_complete=len(models) == len(ranking),
        averaged=found,
        factor_errors=factor_errors[ranking[:rows]].tolist(),
        ranking=ranking,
        p_values=p_values,
    )


def with_weighting_errors(result: Inference) -> Inference:
    """With the errors that drawn training samples leave in the expected losses or the estimate."""
    problem, posterior = result.problem, result.beliefs
    drawn = isinstance(posterior, AveragedPosterior) and posterior.factors.drawn
    if not (drawn and (problem.actions or problem.estimate)):
        return result
    assert isinstance(posterior, AveragedPosterior)
    again = [acting_now(problem, one, one.values, one.seed) for one in posterior.replicates()]
    if problem.estimate:
        paths = ["estimate", "value"]
        figures = np.hstack([best_under_utility(problem, beliefs) for beliefs in again])
    else:
        paths = [f"options.{name}" for name in result.options]
        figures = np.hstack([expected_losses(problem, beliefs) for beliefs in again])
    error: dict[str, Any] = {**(result.error or {})}
    known = error["standard_error"] = {**error.get("standard_error", {})}
    # Replicates that come from draws each have that noise too, so it is not added again.
    for path, row in zip(paths, figures, strict=True):
        if np.isfinite(row).all() and np.ptp(row):
            known[path] = max(float(standard_error(row)), known.get(path, 0.0))
    return replace(result, error=error)


def _assumptions(problem: Regression, values: Values) -> Iterator[Assumption]:
    response, ridge = problem.response.text, problem.ridge
    terms = listing([*["an intercept"] * problem.intercept, *(p.name for p in problem.predictors)])
    subject = f"A power of {response}" if problem.box_cox else f"Each {response}"
    spread = f"sd sigma / sqrt({problem.weights.text})" if problem.weights else "sd sigma"
    spread = "the stated covariance" if problem.covariance else spread
    yield Assumption(response, f"{subject} is normal with {spread}, about a linear fit on {terms}.")
    if problem.box_cox:
        low, high = map(figure, problem.box_cox)
        yield Assumption(LAMBDA, f"The prior of the power lambda is uniform from {low} to {high}.")
    if problem.optional is not None:
        kept = [p.name for p in problem.predictors[: len(problem.predictors) - problem.optional]]
        which = f"that holds {listing(kept)}" if kept else "of the predictors"
        yield Assumption("models", f"Each subset {which} is equally likely beforehand.", True)
    if problem.priors:
        yield from _stated_priors(problem, values)
    elif ridge is None:
        yield Assumption("coefficients", "The prior of the coefficients is flat.", default=True)
    else:
        about = "about their own mean, whose prior is flat," if ridge.toward_mean else "about 0"
        per = " per sd of their predictor" if ridge.standardize else ""
        sd = "sigma / sqrt(lambda)" if ridge.tau is None else value_words(ridge.tau, values)
        flat = " The intercept's is flat." if problem.intercept else ""
        yield Assumption(
            "coefficients", f"The slopes' prior is normal {about} with sd {sd}{per}.{flat}"
        )
        if ridge.penalty is not None:
            yield Assumption(LAMBDA, f"The penalty lambda is {value_words(ridge.penalty, values)}.")
        elif ridge.estimated:
            scale = "1" if ridge.standardize else "1 over the predictors' typical sd"
            text = f"The prior of 1 / sqrt(lambda) is half-Cauchy with scale {scale}."
            yield Assumption(LAMBDA, text, default=True)
    if (sigma := ridge.sigma if ridge else problem.sigma) is not None:
        yield Assumption(SIGMA, f"It is known that the sd sigma is {value_words(sigma, values)}.")
    elif not problem.covariance:
        power = f"^{len(problem.terms) + 1}" if problem.box_cox else ""
        yield Assumption(SIGMA, f"The prior of the sd sigma is 1 / sigma{power}.", default=True)
    if (
        problem.test
        and not (ridge or problem.box_cox or problem.hierarchical)
        and half_space(problem.test, problem.unknowns, values)
    ):
        text = "The prior under h1 is one half of a prior that is symmetric about h0."
        yield Assumption("h1", text, default=True)


def _stated_priors(problem: Regression, values: Values) -> Iterator[Assumption]:
    for name, prior in problem.priors.items():
        mean, sd = (value_words(number, values) for number in prior)
        known = f"It is known that {name} is {mean}."
        normal = f"The prior of {name} is normal with mean {mean} and sd {sd}."
        yield Assumption(name, known if prior.sd == 0 else normal)
    if flat := [name for name in problem.linear_unknowns if name not in problem.priors]:
        yield Assumption("coefficients", f"The prior of {listing(flat)} is flat.", default=True)
