"""The pages that `solve` adds for a table: information, when to stop, and the working."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import cast

import numpy as np

from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.solve import TALLIES, Information, Stopping, Working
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
from bayesdec_cli.show.words import Cell, amount, cut_short, loss_or_payoff, measure, number, span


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
        yield Heading("What information is worth, against acting now")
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


class StoppingPage(Page[Stopping, Solution]):
    """The stopping boundary of one repeated test."""

    shows = Stopping

    @property
    def _tally(self) -> str:
        (first, second), tally = self.part.boundary.outcomes, self.part.boundary.tally
        if tally == "lead":
            return f"results of {first} minus results of {second}"
        return f"results of {first if tally == 'first' else second}"

    def blocks(self) -> Iterator[Block]:
        boundary = self.part.boundary
        choices = list(dict.fromkeys([boundary.experiment, *(b.choose for b in boundary.bands)]))
        rows = []
        for uses, group in groupby(boundary.bands, key=lambda band: band.uses):
            bands = list(group)
            spans = [", ".join(span(*b.tally) for b in bands if b.choose == c) for c in choices]
            rows.append([span(*uses), *spans])
        shown = rows[: self.result.request.rows]
        yield Heading("Policy: when to stop")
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


class WorkingPage(Page[Working, Solution]):
    """The arithmetic of `solve --explain`, as a textbook sets it out."""

    shows = Working

    def blocks(self) -> Iterator[Block]:
        working, worth = self.part.working, measure(self.problem)
        best = min if self.problem.sign > 0 else max
        yield Heading("Working: acting now")
        yield _grid("", {"P(state)": working.prior})
        table = _grid("action", working.amounts, (worth, working.actions))
        values = list(working.actions.values())
        yield table._replace(marked=[values.index(best(values))])
        for name, update in working.experiments.items():
            yield Heading(f"Working: {name}. Likelihood, P(result | state)")
            yield _grid("result", update.likelihood)
            yield Heading("Joint, P(state) × P(result | state); each row adds up to the marginal")
            yield _grid("result", update.joint, ("marginal", update.marginal))
            yield Heading("Posterior, P(state | result) = joint / marginal")
            yield _grid("result", update.posterior)
            yield Heading(f"Posterior {worth} of each action, costs included")
            chosen = {seen: best(row, key=row.__getitem__) for seen, row in update.actions.items()}
            yield _grid("result", update.actions, ("best", chosen))
            if self.problem.utility is None:
                terms = [(update.marginal[x], update.actions[x][a]) for x, a in chosen.items()]
                written = " + ".join(
                    f"{number(p, 4)} × {number(v) if v >= 0 else f'({number(v)})'}"
                    for p, v in terms
                )
                total = number(sum(p * value for p, value in terms))
                yield Paragraph(f"Running {name} once, then acting: {written} = {total}.")


def _grid(
    corner: str, rows: Mapping[str, Mapping[str, float]], *extra: tuple[str, Mapping[str, Cell]]
) -> Table:
    """A matrix by its names, with `extra` columns after it."""
    return Table(
        [corner, *next(iter(rows.values())), *[name for name, _ in extra]],
        [[name, *row.values(), *[cells[name] for _, cells in extra]] for name, row in rows.items()],
    )


PAGES = (*solution.PAGES, StoppingPage, InformationPage, WorkingPage)
