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
from bayesdec_cli.show.pages.regression import forecast
from bayesdec_cli.show.pages.remarks import cut, factor, training
from bayesdec_cli.show.words import probability

LEADS = True


def title(subset: Subset) -> str:
    return ", ".join(subset.predictors) or "(none)"


def verdict(part: Subsets, result: Inference) -> str | None:
    problem = result.problem
    assert isinstance(problem, Regression)
    if problem.decides or not part.models:
        return None
    best = part.models[0]
    return (
        f"The most probable of {part.model_count:,} models of {problem.response.text} uses "
        f"{listing(best.predictors) or 'no predictor'}: probability "
        f"{probability(best.probability)}. {forecast(problem, result)}"
    ).strip()


def blocks(part: Subsets, result: Inference) -> Iterator[Block]:
    yield Heading("Models")
    rows: list[list[Cell]] = [
        [title(m), probability(m.probability), *(factor(m.log_bayes_factor[a]) for a in AVERAGES)]
        for m in part.models
    ]
    yield Table(["predictors", "probability", *AVERAGES], rows, [0])
    if not part.models_complete:
        yield Paragraph(cut("most probable", len(rows), part.model_count, "models"))
    errors = [model.probability_error or 0.0 for model in part.models]
    error = max([*errors, *part.inclusion_error.values()]) if part.inclusion_error else None
    yield Paragraph(
        "The last three columns are intrinsic Bayes factors of the full model over the row's, so "
        f"small ones favour the row. {training(part.training_samples, part.training_size, error)} "
        "The posterior is the average over all models."
    )
    if part.inclusion:
        header = ["predictor", "probability that it belongs"]
        yield Table(header, [[name, probability(p)] for name, p in part.inclusion.items()])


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
