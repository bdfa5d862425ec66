"""The page of a comparison: which of several models the data favour, and how each fits them."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.inference.result import Inference
from bayesdec_cli.kinds.comparison.posterior import ComparisonPosterior
from bayesdec_cli.kinds.comparison.result import ComparisonSummary
from bayesdec_cli.model.data import DataColumn
from bayesdec_cli.show.chart import INK, Chart, Plot, probability_bars
from bayesdec_cli.show.document import (
    Block,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    sheet_of_fields,
)
from bayesdec_cli.show.pages import inference
from bayesdec_cli.show.pages.inference import credible_set, training
from bayesdec_cli.show.words import bayes_factor, number, percent, probability

# The intrinsic Bayes factors, by their keys, as the table heads them.
_AVERAGES = {
    "arithmetic": "arithmetic",
    "geometric": "geometric",
    "median": "median",
    "expected_arithmetic": "expected",
}
_DRAWN_MODELS, _DRAWN_STEPS = 6, 500


class ComparisonPage(Page[ComparisonSummary, Inference]):
    shows = ComparisonSummary
    leads = True

    def verdict(self) -> str | None:
        if self.result.problem.decides:
            return None
        best, second, *_ = self.part.models
        chance = probability(best.probability)
        if math.isclose(best.probability, second.probability):
            return f"{best.name} and {second.name} tie, with probability {chance} each."
        return (
            f"The most probable model is {best.name}: probability {chance}, "
            f"against {probability(second.probability)} for {second.name}."
        )

    def blocks(self) -> Iterator[Block]:
        models, result = self.part.models, self.result
        rows = [
            [m.name, probability(m.prior_probability), probability(m.probability)] for m in models
        ]
        yield Heading("Models")
        yield Table(["model", "probability before the data", "after"], rows, [0])
        if result.posterior or result.predictive:
            yield Paragraph("The posterior is their average.")
        if self.part.bayes_factors:
            yield from self._factors()
        rows = [
            [model.name, name, number(s.median, 4), credible_set(s, [s.equal_tail])]
            for model in models
            for name, s in model.posterior.items()
        ]
        if rows:
            yield Heading("Within each model")
            yield Table(
                ["model", "unknown", "median", f"{percent(result.level)} equal tails"], rows
            )

    def _factors(self) -> Iterator[Block]:
        part = self.part
        top = part.reference if part.intrinsic else part.bayes_factors[0].of
        shown = [one for one in part.bayes_factors if one.of == top]
        kinds = _AVERAGES if part.intrinsic else {"arithmetic": "Bayes factor"}
        kinds = {k: v for k, v in kinds.items() if any(not math.isnan(f.logs[k]) for f in shown)}
        rows = [[one.against, *(bayes_factor(one.logs[kind]) for kind in kinds)] for one in shown]
        yield Heading(f"Bayes factors of {top}")
        yield Table(["against", *kinds.values()], rows)
        text = f"A factor above 1 favours {top}."
        if part.intrinsic:
            errors = [model.probability_error or 0.0 for model in part.models]
            error = max(errors) if part.training_drawn else None
            text += " As priors are improper, these are intrinsic factors. "
            text += training(part.training_samples, part.training_size, error)
        yield Paragraph(text)

    def sheets(self) -> dict[str, Sheet]:
        part = self.part
        models = ["name", "probability", "prior_probability", "log_evidence"]
        models += ["probability_error"] * part.training_drawn
        factors = ["of", "against", "bayes_factor", "log_bayes_factor"]
        factors += [*_AVERAGES, "expected_geometric"] * part.intrinsic
        return {
            "models": sheet_of_fields(part.models, *models),
            "bayes_factors": sheet_of_fields(part.bayes_factors, *factors),
        }

    def charts(self) -> Iterator[Chart]:
        bars = [(model.name, model.probability) for model in self.part.models]
        yield probability_bars("models", "How probable each model is", bars)
        compared = self.result.beliefs
        assert isinstance(compared, ComparisonPosterior)
        data, reference = compared.problem.data, compared.problem.models[self.part.reference]
        if isinstance(data, DataColumn) and not reference.samples[0].aggregate:
            draw = partial(self._fit, compared, data)
            yield Chart("fit", "What each model predicts, beside the data", draw, 3.4)

    def _fit(self, compared: ComparisonPosterior, data: DataColumn, plot: Plot) -> None:
        """Each model's predictive distribution function, beside the empirical one."""
        seen = np.sort(data.bind(compared.problem.bind({}))[:, 0])
        at = np.linspace(0, len(seen) - 1, min(len(seen), _DRAWN_STEPS)).round().astype(int)
        steps = np.append(seen[0], seen[at]), np.append(0, (at + 1) / len(seen))
        plot.line(*steps, "data", color=INK, drawstyle="steps-post", linewidth=1)
        x = np.linspace(seen[0], seen[-1], 301)
        names = [m.name for m in self.part.models if m.name in compared.fitted][:_DRAWN_MODELS]
        plot.curves(x, {name: compared.fitted[name].marginal(NEXT).cdf(x) for name in names})
        plot.axes.set_ylim(0, 1.02)
        plot.name_axes(data.name, "share at or below")


PAGES = (*inference.PAGES, ComparisonPage)
