"""The pages that `solve` adds for a table: what information is worth, and when to stop."""

from collections.abc import Iterator
from itertools import groupby
from typing import cast

import numpy as np

from bayesdec_cli.kinds.table.criteria_page import CriteriaPage, UndecidedPage
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.solve import Information
from bayesdec_cli.kinds.table.stopping import TALLIES, Stopping
from bayesdec_cli.kinds.table.working_page import WorkingPage
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.continuous.accuracy import Quantised
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.show.chart import COLOURS, FAINT, Chart, Plot
from bayesdec_cli.show.document import (
    Block,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    paragraph,
    sheet_of,
)
from bayesdec_cli.show.pages import solution
from bayesdec_cli.show.words import amount, cut_short, loss_or_payoff, measure, number, span


class InformationPage(Page[Information, Solution]):
    """What the experiments are worth, and how the user's own rules fare."""

    shows = Information

    def _experiments(self, every: bool) -> Table:
        own = f"its own {loss_or_payoff(self.problem)}"
        header = [
            "experiment",
            "one use (EVSI)",
            "cost",
            own,
            "delay",
            "net",
            "mean uses in the policy",
        ]
        worths = [(name, w) for name, w in self.part.experiments.items() if every or w.available]
        rows = [(name, w.evsi, w.cost, w.amount, w.delay, w.net, w.mean_uses) for name, w in worths]
        return Table(header, rows)

    def _rules(self) -> Table:
        rows = [(rule.name, rule.value, rule.shortfall) for rule in self.part.rules or ()]
        return Table(["rule", measure(self.problem), "worse than the best by"], rows)

    def blocks(self) -> Iterator[Block]:
        yield Heading("Value of information (EVSI, EVPI): what it is worth, against acting now")
        if (table := self._experiments(every=False).without_empty()).rows:
            yield table if self.part.adaptive else table.without(table.header[-1])
        if self.part.evpi is None:
            yield Paragraph("No EVPI is given where experiments pay or discount under a utility.")
        else:
            against = ", over the best policy" * cast(DecisionTable, self.problem).pays
            evpi = amount(self.part.evpi, self.problem)
            yield Paragraph(f"Knowing the state for certain (EVPI) is worth {evpi}{against}.")
        if self.part.rules:
            yield Heading("Your rules")
            yield self._rules()

    def sheets(self) -> dict[str, Sheet]:
        keys = ["experiment", "evsi", "cost", "amount", "delay", "net", "mean_uses"]
        table = self._experiments(every=True)._replace(header=keys)
        pays = cast(DecisionTable, self.problem).pays
        found = {"information": (table if pays else table.without("amount", "delay")).as_sheet()}
        if self.part.rules:
            found["rules"] = self._rules().as_sheet("rule", "value", "shortfall")
        return found


class StoppingPage(Page[Stopping, Result]):
    """The stopping boundary of one repeated test."""

    shows = Stopping

    @property
    def _tally(self) -> str:
        (first, second), tally = self.part.boundary.outcomes, self.part.boundary.tally
        if tally == "lead":
            return f"results of {first} minus results of {second}"
        return f"results of {first if tally == 'first' else second}"

    def blocks(self) -> Iterator[Block]:
        yield Heading("Policy: when to stop")
        yield from self.table(cast(Solution, self.result).request.rows)

    def table(self, most: int | None) -> Iterator[Block]:
        boundary = self.part.boundary
        choices = list(dict.fromkeys([boundary.experiment, *(b.choose for b in boundary.bands)]))
        rows = []
        for uses, group in groupby(boundary.bands, key=lambda band: band.uses):
            bands = list(group)
            spans = [", ".join(span(*b.tally) for b in bands if b.choose == c) for c in choices]
            rows.append([span(*uses), *spans])
        shown = rows[:most]
        yield Paragraph(f"Count {self._tally}, and find the count in its row.")
        yield Table(["runs so far", f"run {choices[0]}", *choices[1:]], shown)
        yield from paragraph([cut_short("first", len(shown), len(rows), "rows", "boundary")])

    def sheets(self) -> dict[str, Sheet]:
        header = ["uses", self.part.boundary.outcomes[0], "choose"]
        return {"boundary": sheet_of(header, self.part.points)}

    def charts(self) -> Iterator[Chart]:
        yield Chart("boundary", "When to stop", self._draw, 3.6)

    def _draw(self, plot: Plot) -> None:
        boundary = self.part.boundary
        uses, firsts, choices = map(np.array, zip(*self.part.points, strict=True))
        tally = np.array([firsts, uses - firsts]).T @ TALLIES[boundary.tally]
        for at, choice in enumerate(dict.fromkeys([boundary.experiment, *choices.tolist()])):
            here, name = choices == choice, choice if at else f"run {choice}"
            colour = COLOURS[(at - 1) % len(COLOURS)] if at else FAINT
            plot.dots(uses[here], tally[here], name, marker="o^vsD"[at % 5], color=colour, ms=5)
        plot.axes.locator_params(integer=True)
        plot.name_axes("runs so far", self._tally)


class QuantisedPage(Page[Quantised, Solution]):
    """How closely ranges stood for several continuous readings."""

    shows = Quantised
    leads = True

    def error(self) -> float | None:
        return self.part.discretisation["error"]

    def blocks(self) -> Iterator[Block]:
        found = self.part.discretisation
        rough = " That is over 0.2% of it, so it has not settled." * (not found["settled"])
        yield Paragraph(
            f"Each reading is told only by its range among {found['points']:,}, which leaves an "
            f"error of up to about {number(found['error'], 2)} in the value.{rough} Later choices "
            "turn on the readings together; --given answers for any values of them."
        )


PAGES = (
    *solution.PAGES,
    StoppingPage,
    QuantisedPage,
    InformationPage,
    UndecidedPage,
    CriteriaPage,
    WorkingPage,
)
