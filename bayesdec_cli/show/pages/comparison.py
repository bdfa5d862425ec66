"""Which of several models the data favour."""

import math
from collections.abc import Iterator

from bayesdec_cli.decide.statistical.comparison import Rivals
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Heading,
    Paragraph,
    Sheet,
    Table,
    sheet_of,
)
from bayesdec_cli.show.pages.inference import credible_set
from bayesdec_cli.show.pages.remarks import factor, training
from bayesdec_cli.show.words import number, percent, probability

LEADS = True

_KINDS = {
    "arithmetic": "arithmetic",
    "geometric": "geometric",
    "median": "median",
    "expected_arithmetic": "expected",
}


def verdict(part: Rivals, result: Inference) -> str | None:
    if result.problem.decides:
        return None
    best, second, *_ = part.models
    if math.isclose(best.probability, second.probability):
        each = probability(best.probability)
        return f"{best.name} and {second.name} tie, with probability {each} each."
    return (
        f"The most probable model is {best.name}: probability {probability(best.probability)}, "
        f"against {probability(second.probability)} for {second.name}."
    )


def blocks(part: Rivals, result: Inference) -> Iterator[Block]:
    yield Heading("Models")
    rows: list[list[Cell]] = [
        [model.name, probability(model.prior_probability), probability(model.probability)]
        for model in part.models
    ]
    yield Table(["model", "probability before the data", "after"], rows, [0])
    if result.posterior or result.predictive:
        yield Paragraph("The posterior is their average.")
    yield from _factors(part)
    rows = [
        [model.name, name, number(s.median, 4), credible_set(s, [s.equal_tail])]
        for model in part.models
        for name, s in model.posterior.items()
    ]
    if rows:
        yield Heading("Within each model")
        yield Table(["model", "unknown", "median", f"{percent(result.level)} equal tails"], rows)


def _factors(part: Rivals) -> Iterator[Block]:
    if not part.bayes_factors:
        return
    top = part.reference if part.intrinsic else part.bayes_factors[0].of
    shown = [one for one in part.bayes_factors if one.of == top]
    kinds = _KINDS if part.intrinsic else {"arithmetic": "Bayes factor"}
    kinds = {k: v for k, v in kinds.items() if any(not math.isnan(f.logs[k]) for f in shown)}
    yield Heading(f"Bayes factors of {top}")
    rows: list[list[Cell]] = [[f.against, *(factor(f.logs[k]) for k in kinds)] for f in shown]
    yield Table(["against", *kinds.values()], rows)
    text = f"A factor above 1 favours {top}."
    if part.intrinsic:
        errors = [model.probability_error or 0.0 for model in part.models]
        error = max(errors) if part.training_drawn else None
        text += " As priors are improper, these are intrinsic factors. "
        text += training(part.training_samples, part.training_size, error)
    yield Paragraph(text)


def sheets(part: Rivals, result: Inference) -> dict[str, Sheet]:
    keys = ["name", "probability", "prior_probability", "log_evidence"]
    keys += ["probability_error"] * part.training_drawn
    columns = ["of", "against", "bayes_factor", "log_bayes_factor"]
    columns += [*_KINDS, "expected_geometric"] * part.intrinsic
    return {
        "models": sheet_of(keys, ([getattr(model, k) for k in keys] for model in part.models)),
        "bayes_factors": sheet_of(
            columns, ([getattr(one, key) for key in columns] for one in part.bayes_factors)
        ),
    }
