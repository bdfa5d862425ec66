"""A regression's fit, the rows that it left out, and its predictions.

A regression's fit with its bands, and its observations against their fitted values.

Which predictors belong in a regression.

The probabilities of a regression's subsets, and of its predictors.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.inference.result import Inference
from bayesdec_cli.inference.training import AVERAGES
from bayesdec_cli.kinds.regression.model import LAMBDA, Regression
from bayesdec_cli.kinds.regression.posterior import RegressionPosterior
from bayesdec_cli.kinds.regression.result import Prediction, RegressionSummary, Subset, Subsets
from bayesdec_cli.show.chart import BLUE, GREY, INK, ORANGE, Chart, label, legend, probability_bars
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    sheet_of,
)
from bayesdec_cli.show.pages import inference
from bayesdec_cli.show.pages.inference import cut, factor, supported_factor, training
from bayesdec_cli.show.words import counted, interval, number, percent, probability, rounded

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def forecast(problem: Regression, result: Inference) -> str:
    """A sentence on the new case; empty without one."""
    if result.predictive is None:
        return ""
    return (
        f"Expect {problem.response.text} of about {number(result.predictive.median)} in the "
        f"{'first ' * (len(problem.points) > 1)}new case: with probability "
        f"{percent(result.level)}, {interval(*result.predictive.equal_tail)}."
    )


def regression_verdict(part: RegressionSummary, result: Inference) -> str | None:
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


def regression_blocks(part: RegressionSummary, result: Inference) -> Iterator[Block]:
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
    yield f"The fit of {problem.response.text} uses {counted(problem.rows, 'row')}."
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


def regression_sheets(part: RegressionSummary, result: Inference) -> dict[str, Sheet]:
    problem = part.linear.problem

    def fitted() -> Iterator[Sequence[Column]]:
        observed, fit = part.linear.fitted()
        yield [problem.source_of(problem.response).rows + 1, observed, fit, observed - fit]

    # The coefficients, or the options, stay the default table.
    found = inference.inference_sheets(result, result)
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


_MOST_COLUMNS = 4
_MOST_DOTS = 2_000
_MOST_LEVELS = 24


def regression_charts(part: RegressionSummary, result: Inference) -> list[Chart]:
    linear = part.linear
    problem = linear.problem
    names = [n for n in problem.explaining if len(problem.columns[n].levels or ()) <= _MOST_LEVELS]
    inclusion = next((p.inclusion for p in result.parts if isinstance(p, Subsets)), {})
    names.sort(key=lambda name: -inclusion.get(name, 0))
    others = ", other things equal" if len(problem.explaining) > 1 else ""
    found = [
        Chart(
            f"fit.{name}" if at else "fit",
            f"How {problem.response.text} depends on {name}{others}",
            partial(_against, linear, name),
            3.4,
        )
        for at, name in enumerate(names[:_MOST_COLUMNS])
    ]
    if problem.predictors:
        found.append(Chart("residuals", "What the fit leaves", partial(_residuals, linear), 3.0))
    return found


def _some(count: int) -> slice:
    return slice(None, None, count // _MOST_DOTS + 1)


def _dots(axes: "Axes", x: Array, y: Array) -> object:
    few = len(x) <= 200
    style = {"markersize": 4 if few else 2, "alpha": 1 if few else 0.4}
    return axes.plot(x, y, "o", color=INK, markeredgewidth=0, **style)[0]  # type: ignore[arg-type]


def _against(linear: RegressionPosterior, name: str, axes: "Axes") -> None:
    """The other columns are held at the new case, or else at a typical row's values."""
    problem, values = linear.problem, linear.values
    cells = problem.cells(values)
    held: dict[str, Value] = {}
    for other in problem.explaining:
        if problem.points:
            held[other] = float(problem.point_cells(values)[other][0])
        elif problem.columns[other].levels:
            held[other] = float(np.bincount(cells[other].astype(int)).argmax())
        else:
            held[other] = float(np.quantile(cells[other], 0.5, method="lower"))
    levels, seen = problem.columns[name].levels, cells[name][_some(len(cells[name]))]
    x = np.linspace(min(cells[name].min(), held[name]), max(cells[name].max(), held[name]), 81)
    x = np.arange(len(levels), dtype=float) if levels else x
    try:
        mean, new = linear.bands(problem.design(held | {name: x}, values))
    except ProblemError:
        # A predictor such as 1 / x need not be defined between the values seen.
        x = np.unique(seen)[:: len(seen) // 100 + 1]
        mean, new = linear.bands(problem.design(held | {name: x}, values))

    level = percent(problem.level)
    outer, inner = {"color": BLUE, "alpha": 0.15, "lw": 0}, {"color": BLUE, "alpha": 0.35, "lw": 0}
    entries: list[tuple[object, str]] = []
    for (low, _, high), style, what in ((new, outer, "new case"), (mean, inner, "mean response")):
        band = (
            axes.bar(x, high - low, 0.6, bottom=low, **style)  # type: ignore[arg-type]
            if levels
            else axes.fill_between(x, low, high, **style)  # type: ignore[arg-type]
        )
        entries.append((band, f"{what}, {level}"))
    if levels:
        entries.append((axes.hlines(mean[1], x - 0.3, x + 0.3, color=BLUE), "fit"))
        axes.set_xticks(x, [label(text, 14, 2) for text in levels], rotation=90 * (len(x) > 6))
        axes.use_sticky_edges = False
    else:
        entries.append((axes.plot(x, mean[1], color=BLUE)[0], "fit"))
    observed, fitted = (column[_some(len(column))] for column in linear.fitted())
    if len(problem.explaining) > 1:
        observed = observed - fitted + np.interp(seen, x, mean[1])
    what = "data, adjusted for the others" if len(problem.explaining) > 1 else "data"
    entries.append((_dots(axes, seen, observed), what))
    if problem.points:
        at = np.interp(held[name], x, new[1])
        entries.append((axes.plot(held[name], at, "D", color=ORANGE)[0], "prediction"))
    axes.set_xlabel(label(name, 60, 2))
    axes.set_ylabel(label(problem.response.text))
    legend(axes, entries[::-1])


def _residuals(linear: RegressionPosterior, axes: "Axes") -> None:
    observed, fitted = (column[_some(len(column))] for column in linear.fitted())
    axes.axhline(0, color=GREY, lw=1)
    _dots(axes, fitted, observed - fitted)
    axes.set_xlabel(label(f"fitted {linear.problem.response.text}", 60, 2))
    axes.set_ylabel("observed less fitted")


REGRESSION_PAGE = Page(
    RegressionSummary,
    blocks=regression_blocks,
    sheets=regression_sheets,
    verdict=regression_verdict,
    charts=regression_charts,
    leads=True,
)


def title(subset: Subset) -> str:
    return ", ".join(subset.predictors) or "(none)"


def _chance(p: float, error: float | None) -> str:
    """To the digits that its error supports, and never rounded to nothing."""
    return probability(rounded(p, error) or float(f"{p:.1g}"))


def subsets_verdict(part: Subsets, result: Inference) -> str | None:
    problem = result.problem
    assert isinstance(problem, Regression)
    if problem.decides or not part.models:
        return None
    best = part.models[0]
    return (
        f"The most probable of {part.model_count:,} models of {problem.response.text} uses "
        f"{listing(best.predictors) or 'no predictor'}: probability "
        f"{_chance(best.probability, best.probability_error)}. {forecast(problem, result)}"
    ).strip()


def subsets_blocks(part: Subsets, result: Inference) -> Iterator[Block]:
    yield Heading("Models")
    rows: list[list[Cell]] = []
    for model, error in zip(part.models, part.factor_errors, strict=True):
        logs = (model.log_bayes_factor[average] for average in AVERAGES)
        factors = (supported_factor(log, error) if error else factor(log) for log in logs)
        rows.append([title(model), _chance(model.probability, model.probability_error), *factors])
    yield Table(["predictors", "probability", *AVERAGES], rows, [0])
    if not part.models_complete:
        yield Paragraph(cut("most probable", len(rows), part.model_count, "models"))
    errors = [model.probability_error or 0.0 for model in part.models]
    largest = max([*errors, *part.inclusion_error.values()]) if part.inclusion_error else None
    samples = training(part.training_samples, part.training_size, largest)
    yield Paragraph(
        "The last three columns are intrinsic Bayes factors of the full model over the row's, so "
        f"small ones favour the row. {samples} The posterior is the average over all models."
    )
    if part.inclusion:
        header = ["predictor", "probability that it belongs"]
        own = part.inclusion_error or {}
        yield Table(
            header, [[name, _chance(p, own.get(name))] for name, p in part.inclusion.items()]
        )


def subsets_sheets(part: Subsets, result: Inference) -> dict[str, Sheet]:
    def models() -> Iterator[Sequence[Column]]:
        found, order = part.selection, part.ranking
        names = np.array(list(part.inclusion), dtype=object)
        with np.errstate(over="ignore"):
            factors = np.exp(found.factors.logs[: len(AVERAGES)]).T[order]
        titles = [" + ".join(names[held]) for held in found.holds[order]]
        yield [titles, found.probabilities[order], factors, part.p_values[order]]

    return {
        "models": Sheet(["predictors", "probability", *AVERAGES, "p_value"], models()),
        "inclusion": sheet_of(["predictor", "probability"], part.inclusion.items()),
    }


def subsets_charts(part: Subsets, result: Inference) -> list[Chart]:
    models = [(title(model), model.probability) for model in part.models]
    inclusion = sorted(part.inclusion.items(), key=lambda pair: -pair[1])
    return [
        probability_bars(name, heading, bars)
        for name, heading, bars in (
            ("models", "The most probable models", models),
            ("inclusion", "Which predictors belong", inclusion),
        )
        if bars
    ]


SUBSETS_PAGE = Page(
    Subsets,
    blocks=subsets_blocks,
    sheets=subsets_sheets,
    verdict=subsets_verdict,
    charts=subsets_charts,
    leads=True,
)
