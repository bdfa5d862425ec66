"""A regression's fit, the rows that it left out, and its predictions."""

from collections.abc import Iterator, Sequence

from bayesdec_cli.decide.statistical.regression import Prediction, RegressionSummary
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.model.errors import listing
from bayesdec_cli.model.regression import LAMBDA, Regression
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Paragraph,
    Sheet,
    Table,
    sheet_of,
)
from bayesdec_cli.show.pages import inference
from bayesdec_cli.show.words import counted, interval, number, percent

LEADS = True


def forecast(problem: Regression, result: Inference) -> str:
    """A sentence on the new case; empty without one."""
    if result.predictive is None:
        return ""
    return (
        f"Expect {problem.response.text} of about {number(result.predictive.median)} in the "
        f"{'first ' * (len(problem.points) > 1)}new case: with probability "
        f"{percent(result.level)}, {interval(*result.predictive.equal_tail)}."
    )


def verdict(part: RegressionSummary, result: Inference) -> str | None:
    problem = part.linear.problem
    if problem.decides:
        return None
    if problem.box_cox:
        power = result.posterior[LAMBDA]
        ends = " to ".join(number(end, 3) for end in power.equal_tail)
        text = (
            f"The likeliest power of {problem.response.text} is {number(power.mode, 3)} ({ends})."
        )
        return f"{text} {forecast(problem, result)}".strip()
    return forecast(problem, result) or _effects(problem, result)


def _effects(problem: Regression, result: Inference) -> str:
    names = [name for predictor in problem.predictors for name in predictor.columns]
    rising = [name for name in names if result.posterior[name].equal_tail[0] > 0]
    falling = [name for name in names if result.posterior[name].equal_tail[1] < 0]
    moves = [
        f"{verb} with {listing(found, most=6)}"
        for verb, found in (("rises", rising), ("falls", falling))
        if found
    ]
    held = f"{percent(result.level)} interval"
    if not moves:
        return f"No predictor clearly moves {problem.response.text}: each {held} holds 0."
    others = len(names) - len(rising) - len(falling)
    rest = f" For the other{'s' * (others > 1)}, the {held} holds 0." if others else ""
    return f"{problem.response.text} {', and '.join(moves)}.{rest}"


def blocks(part: RegressionSummary, result: Inference) -> Iterator[Block]:
    problem = part.linear.problem
    yield Heading("Fit")
    yield Paragraph(" ".join(_notes(part, problem)))
    if part.predictions and len(part.predictions) > 1:
        level = percent(result.level)
        yield Heading("Predictions")
        rows: list[list[Cell]] = [
            [
                ", ".join(f"{name} = {_text(cell)}" for name, cell in _case(one).items()),
                one.next.median,
                interval(*one.mean_response.equal_tail),
                interval(*one.next.equal_tail),
            ]
            for one in part.predictions
        ]
        yield Table(["case", "median", f"mean response, {level}", f"new case, {level}"], rows)


def _text(cell: str | float) -> str:
    return cell if isinstance(cell, str) else number(cell)


def _case(prediction: Prediction) -> dict[str, str | float]:
    return {**prediction.at, **prediction.categories}


def _notes(part: RegressionSummary, problem: Regression) -> Iterator[str]:
    yield f"The fit of {problem.response.text} uses {counted(part.rows_used, 'row')}."
    if (squares := part.least_squares) and problem.predictors:
        yield f"It explains {percent(squares.r_squared)} of the variation (R²)."
    for predictor in problem.predictors:
        if predictor.base is not None:
            yield f"Each level of {predictor.name} is compared with '{predictor.base}'."
    if problem.box_cox:
        yield (
            "lambda is the power: 1 leaves the response as it is, and 0 takes its log. "
            "Coefficients are averaged over it, and are slopes in the response's own unit "
            f"near its geometric mean, {number(part.linear.fits.middle)}."
        )
    if ridge := problem.ridge:
        target = "their common mean" if ridge.toward_mean else "0"
        per = ", per sd of each predictor" if ridge.standardize else ""
        how = "averaged over the penalty, lambda" if ridge.estimated else "by the given amount"
        yield f"The coefficients are shrunk toward {target}{per}, {how}."


def sheets(part: RegressionSummary, result: Inference) -> dict[str, Sheet]:
    problem = part.linear.problem

    def fitted() -> Iterator[Sequence[Column]]:
        observed, fit = part.linear.fitted()
        yield [problem.source_of(problem.response).rows + 1, observed, fit, observed - fit]

    # The coefficients, or the options, stay the default table.
    found = inference.sheets(result, result)
    found["fitted"] = Sheet(["row", "observed", "fitted", "residual"], fitted())
    if part.predictions:
        figures = ["mean", "sd", "median", "lower", "upper", "mean_lower", "mean_upper"]
        found["predictions"] = sheet_of(
            [*_case(part.predictions[0]), *figures],
            (
                [
                    *_case(one).values(),
                    *(one.next.mean, one.next.sd, one.next.median, *one.next.equal_tail),
                    *one.mean_response.equal_tail,
                ]
                for one in part.predictions
            ),
        )
    return found
