"""Which predictors belong in a regression."""

from collections.abc import Iterator, Sequence

import numpy as np

from bayesdec_cli.decide.statistical.regression import Subset, Subsets
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.infer.training import AVERAGES
from bayesdec_cli.model.errors import listing
from bayesdec_cli.model.regression import Regression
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
from bayesdec_cli.show.pages.inference import supported_factor
from bayesdec_cli.show.pages.regression import forecast
from bayesdec_cli.show.pages.remarks import cut, factor, training
from bayesdec_cli.show.words import probability, rounded

LEADS = True


def title(subset: Subset) -> str:
    return ", ".join(subset.predictors) or "(none)"


def _chance(p: float, error: float | None) -> str:
    """To the digits that its error supports, and never rounded to nothing."""
    return probability(rounded(p, error) or float(f"{p:.1g}"))


def verdict(part: Subsets, result: Inference) -> str | None:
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


def blocks(part: Subsets, result: Inference) -> Iterator[Block]:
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


def sheets(part: Subsets, result: Inference) -> dict[str, Sheet]:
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
