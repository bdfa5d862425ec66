"""The pages of a regression: its fit and predictions, and which predictors belong in it."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.inference.result import Inference
from bayesdec_cli.inference.training import AVERAGES
from bayesdec_cli.kinds.regression.boxcox import BoxCoxPosterior
from bayesdec_cli.kinds.regression.model import LAMBDA, Regression
from bayesdec_cli.kinds.regression.result import (
    PredictedCase,
    RegressionSummary,
    ResponseSummary,
    Subset,
    Subsets,
)
from bayesdec_cli.show.chart import BLUE, INK, ORANGE, Chart, Plot, label, probability_bars
from bayesdec_cli.show.document import (
    Block,
    Column,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    page_of,
    paragraph,
    sheet_of,
)
from bayesdec_cli.show.pages import inference
from bayesdec_cli.show.words import bayes_factor, cut_short, interval, number, percent, probability

# The most that the charts show.
_DRAWN_COLUMNS, _DRAWN_ROWS, _DRAWN_LEVELS = 4, 2_000, 24


class RegressionPage(Page[RegressionSummary, Inference]):
    shows = RegressionSummary
    leads = True
    problem: Regression

    def verdict(self) -> str | None:
        problem = self.problem
        if problem.decides:
            return None
        forecast = _forecast(problem, self.result)
        if not problem.box_cox:
            return forecast or self._effects()
        power = self.result.posterior[LAMBDA]
        low, high = power.equal_tail
        found = f"{number(power.mode, 3)} ({interval(low, high, 3)})"
        return f"The likeliest power of {problem.response.text} is {found}. {forecast}".strip()

    def _effects(self) -> str:
        posterior, response = self.result.posterior, self.problem.response.text
        names = [name for predictor in self.problem.predictors for name in predictor.columns]
        rising = [name for name in names if posterior[name].equal_tail[0] > 0]
        falling = [name for name in names if posterior[name].equal_tail[1] < 0]
        moves = [
            f"{verb} with {listing(found, most=6)}"
            for verb, found in (("rises", rising), ("falls", falling))
            if found
        ]
        held = f"{percent(self.result.level)} interval"
        if not moves:
            return f"No predictor clearly moves {response}: each {held} holds 0."
        others = len(names) - len(rising) - len(falling)
        rest = f" For the other{'s' * (others > 1)}, the {held} holds 0." if others else ""
        return f"{response} {', and '.join(moves)}.{rest}"

    def blocks(self) -> Iterator[Block]:
        if notes := list(self._notes()):
            yield Heading("Fit")
            yield from paragraph(notes)
        if len(predictions := self.part.predictions or ()) > 1:
            level = percent(self.result.level)
            rows = [
                (
                    ", ".join(f"{name} = {_text(cell)}" for name, cell in _case(one).items()),
                    (one.next or one.mean_response).median,
                    _equal_tails(one.mean_response.equal_tail),
                    _equal_tails(one.next.equal_tail) if one.next else None,
                )
                for one in predictions
            ]
            yield Heading("Predictions")
            header = ["case", "median", f"mean response, {level}", f"new case, {level}"]
            yield Table(header, rows).without_empty()

    def _notes(self) -> Iterator[str]:
        part, problem = self.part, self.problem
        if (squares := part.least_squares) and problem.predictors:
            share = percent(squares.r_squared)
            yield f"The fit explains {share} of the variation in {problem.response.text} (R²)."
        for predictor in problem.predictors:
            if predictor.base is not None:
                yield f"Each level of {predictor.name} is compared with '{predictor.base}'."
        if isinstance(part.linear, BoxCoxPosterior):
            yield (
                "lambda is the power: 1 leaves the response as it is, and 0 takes its log. "
                "Coefficients are averaged over it, and are slopes in the response's own unit "
                f"near its geometric mean, {number(part.linear.geometric_mean)}."
            )
        if ridge := problem.ridge:
            target = "their common mean" if ridge.toward_mean else "0"
            per = ", per sd of each predictor" if ridge.standardize else ""
            how = "averaged over the penalty, lambda" if ridge.estimated else "by the given amount"
            yield f"The coefficients are shrunk toward {target}{per}, {how}."

    def sheets(self) -> dict[str, Sheet]:
        def fitted() -> Iterator[Sequence[Column]]:
            observed, fit = self.part.linear.fitted()
            rows = self.problem.source_of(self.problem.response).rows
            yield [rows + 1, observed, fit, observed - fit]

        # The coefficients, or the options, stay the default table.
        found = dict(page_of(self.result, self.result, self.pages).sheets())
        found["fitted"] = Sheet(["row", "observed", "fitted", "residual"], fitted())
        if predictions := self.part.predictions:
            figures = ["mean", "sd", "median", "lower", "upper", "mean_lower", "mean_upper"]
            rows = (
                [*_case(one).values(), *_figures(one.next), *one.mean_response.equal_tail]
                for one in predictions
            )
            found["predictions"] = sheet_of([*_case(predictions[0]), *figures], rows)
        return found

    def charts(self) -> Iterator[Chart]:
        problem, columns = self.problem, self.problem.columns
        names = [
            n for n in problem.predictor_columns if len(columns[n].levels or ()) <= _DRAWN_LEVELS
        ]
        inclusion = next((p.inclusion for p in self.result.parts if isinstance(p, Subsets)), {})
        names.sort(key=lambda name: -inclusion.get(name, 0))
        others = ", other things equal" if len(problem.predictor_columns) > 1 else ""
        for at, name in enumerate(names[:_DRAWN_COLUMNS]):
            title = f"How {problem.response.text} depends on {name}{others}"
            yield Chart(f"fit.{name}" if at else "fit", title, partial(self._against, name), 3.4)
        if problem.predictors:
            yield Chart("residuals", "What the fit leaves", self._residuals, 3.0)

    def _against(self, name: str, plot: Plot) -> None:
        """The other columns are held at the new case, or else at a typical row's values."""
        problem, linear, axes = self.problem, self.part.linear, plot.axes
        cells, seed = problem.cells(linear.values), self.result.request.seed
        held: dict[str, Value] = {}
        for other in problem.predictor_columns:
            if problem.points:
                held[other] = float(problem.point_cells(linear.values)[other][0])
            elif problem.columns[other].levels:
                held[other] = float(np.bincount(cells[other].astype(int)).argmax())
            else:
                held[other] = float(np.quantile(cells[other], 0.5, method="lower"))
        levels, seen = problem.columns[name].levels, _thinned(cells[name])
        x = np.linspace(min(cells[name].min(), held[name]), max(cells[name].max(), held[name]), 81)
        x = np.arange(len(levels), dtype=float) if levels else x
        try:
            mean, new = linear.bands(problem.design(held | {name: x}, linear.values), seed)
        except ProblemError:
            # A predictor such as 1 / x need not be defined between the values seen.
            x = np.unique(seen)[:: len(seen) // 100 + 1]
            mean, new = linear.bands(problem.design(held | {name: x}, linear.values), seed)

        bands = [(new, 0.15, "new case"), (mean, 0.35, "mean response")]
        for (low, _, high), alpha, what in bands[bool(problem.covariance) :]:
            text = f"{what}, {percent(problem.level)}"
            if levels:
                plot.key(axes.bar(x, high - low, 0.6, low, color=BLUE, alpha=alpha, lw=0), text)
            else:
                plot.band(x, low, high, text, color=BLUE, alpha=alpha)
        if levels:
            plot.key(axes.hlines(mean[1], x - 0.3, x + 0.3, color=BLUE), "fit")
            axes.set_xticks(x, [label(text, 14, 2) for text in levels], rotation=90 * (len(x) > 6))
            axes.use_sticky_edges = False
        else:
            plot.line(x, mean[1], "fit", color=BLUE)
        observed, fitted = map(_thinned, linear.fitted())
        if len(problem.predictor_columns) > 1:
            adjusted = observed - fitted + np.interp(seen, x, mean[1])
            _scatter(plot, seen, adjusted, "data, adjusted for the others")
        else:
            _scatter(plot, seen, observed, "data")
        if problem.points:
            at = np.interp(held[name], x, new[1])
            plot.dots(held[name], at, "prediction", marker="D", color=ORANGE)
        plot.legend.reverse()
        plot.name_axes(name, problem.response.text)

    def _residuals(self, plot: Plot) -> None:
        observed, fitted = map(_thinned, self.part.linear.fitted())
        plot.horizontal(0, linewidth=1)
        _scatter(plot, fitted, observed - fitted)
        plot.name_axes(f"fitted {self.problem.response.text}", "observed less fitted")


class SubsetsPage(Page[Subsets, Inference]):
    """The probabilities of the subsets of the predictors, and of each predictor."""

    shows = Subsets
    leads = True
    problem: Regression

    def verdict(self) -> str | None:
        part, problem = self.part, self.problem
        if problem.decides or not part.models:
            return None
        best = part.models[0]
        chance = probability(best.probability, best.probability_error)
        return (
            f"The most probable of {part.model_count:,} models of {problem.response.text} uses "
            f"{listing(best.predictors) or 'no predictor'}: probability {chance}. "
            f"{_forecast(problem, self.result)}"
        ).strip()

    def blocks(self) -> Iterator[Block]:
        part, rows = self.part, []
        for model, error in zip(part.models, part.factor_errors, strict=True):
            factors = (bayes_factor(model.log_bayes_factor[average], error) for average in AVERAGES)
            chance = probability(model.probability, model.probability_error)
            rows.append([_title(model), chance, *factors])
        yield Heading("Models")
        yield Table(["predictors", "probability", *AVERAGES], rows, [0])
        cut = cut_short("most probable", len(rows), part.model_count, "models", "models")
        yield from paragraph([cut])
        errors = part.inclusion_error or {}
        each = [model.probability_error or 0.0 for model in part.models]
        largest = max([*each, *errors.values()]) if errors else None
        samples = inference.training(part.training_samples, part.training_size, largest)
        yield Paragraph(
            "The last three columns are intrinsic Bayes factors of the full model over the row's, "
            f"so small ones favour the row. {samples} The posterior is the average over all models."
        )
        if rows := [[name, probability(p, errors.get(name))] for name, p in part.inclusion.items()]:
            yield Table(["predictor", "probability that it belongs"], rows)

    def sheets(self) -> dict[str, Sheet]:
        part = self.part

        def models() -> Iterator[Sequence[Column]]:
            found, order = part.averaged, part.ranking
            names = np.array(list(part.inclusion), dtype=object)
            with np.errstate(over="ignore"):
                factors = np.exp(found.factors.logs[: len(AVERAGES)]).T[order]
            titles = [" + ".join(names[held]) for held in found.holds[order]]
            yield [titles, found.probabilities[order], factors, part.p_values[order]]

        return {
            "models": Sheet(["predictors", "probability", *AVERAGES, "p_value"], models()),
            "inclusion": sheet_of(["predictor", "probability"], part.inclusion.items()),
        }

    def charts(self) -> Iterator[Chart]:
        if models := [(_title(model), model.probability) for model in self.part.models]:
            yield probability_bars("models", "The most probable models", models)
        if inclusion := sorted(self.part.inclusion.items(), key=lambda pair: -pair[1]):
            yield probability_bars("inclusion", "Which predictors belong", inclusion)


def _forecast(problem: Regression, result: Inference) -> str:
    """A sentence on the new case; empty without one."""
    if result.predictive is None:
        return ""
    return (
        f"Expect {problem.response.text} of about {number(result.predictive.median)} in the "
        f"{'first ' * (len(problem.points) > 1)}new case: with probability "
        f"{percent(result.level)}, {_equal_tails(result.predictive.equal_tail)}."
    )


def _figures(new: ResponseSummary | None) -> list[float | None]:
    return [new.mean, new.sd, new.median, *new.equal_tail] if new else [None] * 5


def _equal_tails(ends: Sequence[float]) -> str:
    return interval(ends[0], ends[1])


def _text(cell: str | float) -> str:
    return cell if isinstance(cell, str) else number(cell)


def _case(prediction: PredictedCase) -> dict[str, str | float]:
    return {**prediction.at, **prediction.categories}


def _title(subset: Subset) -> str:
    return ", ".join(subset.predictors) or "(none)"


def _thinned(column: Array) -> Array:
    return column[:: len(column) // _DRAWN_ROWS + 1]


def _scatter(plot: Plot, x: Array, y: Array, name: str = "") -> None:
    size, alpha = (4, 1.0) if len(x) <= 200 else (2, 0.4)
    plot.dots(x, y, name, color=INK, markeredgewidth=0, markersize=size, alpha=alpha)


PAGES = (*inference.PAGES, RegressionPage, SubsetsPage)
