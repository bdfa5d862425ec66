"""What each study is worth, by its size."""

from collections.abc import Iterator
from dataclasses import astuple, fields
from functools import partial

import numpy as np

from bayesdec_cli.analyses.averaged.integration import CLEAR_LEAD
from bayesdec_cli.analyses.sensitivity.probabilistic import Probabilistic
from bayesdec_cli.analyses.sensitivity.studies import StudySize, StudyValue
from bayesdec_cli.core.errors import listing
from bayesdec_cli.show.chart import BLUE, GREEN, GREY, INK, ORANGE, Chart, Plot, plain_ticks
from bayesdec_cli.show.document import (
    Block,
    Heading,
    Page,
    Sheet,
    Table,
    paragraph,
    positions,
    sheet_of,
)
from bayesdec_cli.show.words import Cell, amount, error_size, number, rounded, with_unit

# The verdict speaks of so many studies, and so many have a chart.
_IN_VERDICT, _MOST_DRAWN = 3, 8
# Sizes that span this factor are drawn on a log scale.
_WIDE = 100


def _heading(name: str) -> str:
    return f"Expected value of sample information (EVSI): what '{name}' is worth"


class StudiesPage(Page[Probabilistic, Probabilistic]):
    """A section of the page of draws."""

    @property
    def _studies(self) -> dict[str, StudyValue]:
        return self.part.studies or {}

    def verdict(self) -> str:
        ranked = sorted(self._studies.items(), key=lambda item: -item[1].best.net)
        return " ".join(self._advice(*item) for item in ranked[:_IN_VERDICT])

    def _advice(self, name: str, study: StudyValue) -> str:
        best = study.best
        doubt = " (too close to call)" * (abs(best.net) < CLEAR_LEAD * best.net_error)
        if not study.best_n:
            return f"The study '{name}' does not pay at any size tried{doubt}."
        net = amount(best.net, self.problem, best.net_error)
        return f"The study '{name}' pays best at n = {best.n:,}, netting {net}{doubt}."

    def blocks(self) -> Iterator[Block]:
        for name, study in self._studies.items():
            yield Heading(_heading(name))
            yield from paragraph([self.problem.studies[name].description or ""])
            rows: list[list[Cell]] = [
                [
                    row.n,
                    rounded(row.evsi, row.error),
                    error_size(row.error),
                    row.cost,
                    rounded(row.net, row.net_error),
                ]
                for row in study.curve
            ]
            marked = positions((row.n for row in study.curve), study.best_n)
            yield Table(["n", "EVSI", "error", "cost", "net benefit"], rows, marked)
            yield from paragraph(self._notes(study))

    def _notes(self, study: StudyValue) -> Iterator[str]:
        if self.problem.population is None:
            yield "The net benefit is the EVSI less the cost, since no 'population' is given."
        else:
            population = number(self.part.population, 3)
            yield f"The net benefit is the EVSI for each of {population}, less the cost."
        if not study.observes:
            yield "Nothing that the study observes is uncertain."
            return
        most = amount(study.evppi, self.problem, study.evppi_error)
        yield f"No EVSI can exceed the EVPPI of {listing(study.observes)}, {most}."
        best = study.best
        if study.best_n == study.curve[-1].n and self.part.population * study.evppi > best.cost:
            yield "The best size is the largest tried, so a larger one may pay more."

    def sheets(self) -> dict[str, Sheet]:
        rows = (
            [name, *astuple(row), row.n == study.best_n]
            for name, study in self._studies.items()
            for row in study.curve
        )
        header = ["study", *(field.name for field in fields(StudySize)), "best"]
        return {"studies": sheet_of(header, rows)} if self._studies else {}

    def charts(self) -> Iterator[Chart]:
        curves = [item for item in self._studies.items() if len(item[1].curve) > 1]
        for at, (name, study) in enumerate(curves[:_MOST_DRAWN], 1):
            title = f"EVSI and expected net benefit of sampling: {name}"
            draw = partial(self._draw, study)
            yield Chart("study" + f"-{at}" * (at > 1), title, draw, 3.6, under=_heading(name))

    def _draw(self, study: StudyValue, plot: Plot) -> None:
        n, evsi, _, cost, net, error = np.array([*map(astuple, study.curve)], dtype=float).T
        population, dots = self.part.population, {"marker": "o", "markersize": 3.5}
        plot.horizontal(population * study.evppi, "EVPPI, the ceiling", linestyle="--", lw=1)
        plot.line(n, population * evsi, "EVSI, for all", color=BLUE, **dots)
        plot.line(n, cost, "cost", color=ORANGE, **dots)
        plot.line(n, net, "net benefit", color=GREEN, **dots)
        plot.band(
            n, net - 2 * error, net + 2 * error, "two standard errors", color=GREEN, alpha=0.2
        )
        if study.best_n:
            plot.vertical(study.best_n, f"best size, {study.best_n:,}", color=INK, linestyle=":")
        plot.horizontal(0, color=GREY, linewidth=0.8)
        # The cost of a study far too large would flatten all the rest.
        if 0 < (most := population * study.evppi) < cost.max() / 2 and cost.min() < most:
            plot.axes.set_ylim(-most / 2, 1.2 * most)
        if n[-1] >= _WIDE * n[0]:
            plot.axes.set_xscale("log")
            plain_ticks(plot.axes.xaxis)
        plot.name_axes("size of the study, n", with_unit("worth", self.problem))
