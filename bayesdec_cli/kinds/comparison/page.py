"""Which of several models the data favour.

The models' probabilities, and how each of them fits the data.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.inference.result import Inference
from bayesdec_cli.kinds.comparison.posterior import ComparisonPosterior
from bayesdec_cli.kinds.comparison.result import ComparisonSummary
from bayesdec_cli.model.data import Column
from bayesdec_cli.show.chart import COLOURS, INK, Chart, label, legend, probability_bars
from bayesdec_cli.show.document import Block, Cell, Heading, Page, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.pages.inference import credible_set, factor, training
from bayesdec_cli.show.words import number, percent, probability

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_KINDS = {
    "arithmetic": "arithmetic",
    "geometric": "geometric",
    "median": "median",
    "expected_arithmetic": "expected",
}


def verdict(part: ComparisonSummary, result: Inference) -> str | None:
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


def blocks(part: ComparisonSummary, result: Inference) -> Iterator[Block]:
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


def _factors(part: ComparisonSummary) -> Iterator[Block]:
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


def sheets(part: ComparisonSummary, result: Inference) -> dict[str, Sheet]:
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


_MOST_MODELS = 6
_MOST_STEPS = 500


def charts(part: ComparisonSummary, result: Inference) -> list[Chart]:
    bars = [(model.name, model.probability) for model in part.models]
    found = [probability_bars("models", "How probable each model is", bars)]
    compared = result.beliefs
    assert isinstance(compared, ComparisonPosterior)
    data, whole = compared.problem.data, compared.problem.models[part.reference].samples[0].whole
    if isinstance(data, Column) and not whole:
        names = [name for name, _ in bars if name in compared.fitted][:_MOST_MODELS]
        draw = partial(_fit, compared, names, data)
        found.append(Chart("fit", "What each model predicts, beside the data", draw, 3.4))
    return found


def _fit(compared: ComparisonPosterior, names: list[str], data: Column, axes: "Axes") -> None:
    seen = np.sort(data.bind(compared.problem.bind({}))[:, 0])
    at = np.linspace(0, len(seen) - 1, min(len(seen), _MOST_STEPS)).round().astype(int)
    steps = np.append(seen[0], seen[at]), np.append(0, (at + 1) / len(seen))
    entries: list[tuple[object, str]] = [(axes.step(*steps, INK, where="post", lw=1)[0], "data")]
    x = np.linspace(seen[0], seen[-1], 301)
    for index, name in enumerate(names):
        below = compared.fitted[name].marginal(NEXT).cdf(x)
        entries.append((axes.plot(x, below, color=COLOURS[index])[0], name))
    axes.set_ylim(0, 1.02)
    axes.set_xlabel(label(data.name, 60, 2))
    axes.set_ylabel("share at or below")
    legend(axes, entries)


COMPARISON_PAGE = Page(
    ComparisonSummary, blocks=blocks, sheets=sheets, verdict=verdict, charts=charts, leads=True
)
