"""The pages of `solve` without a prior: the classical criteria, and the table of regrets."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.table.criteria import Criteria, Undecided
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import Chart, curves_chart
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
from bayesdec_cli.show.words import Cell, capital, cut_short, loss_or_payoff, number, probability

# With more states than this, a table by state is left to CSV.
_STATE_COLUMNS = 30


class UndecidedPage(Page[Undecided, Result]):
    shows = Undecided


class CriteriaPage(Page[Criteria, Result]):
    shows = Criteria

    @property
    def _table(self) -> DecisionTable:
        return cast(DecisionTable, self.problem)

    @property
    def _names(self) -> dict[str, str]:
        """As textbooks call them, for losses or for payoffs."""
        cautious, bold = ("minimax", "minimin") if self.problem.sign > 0 else ("maximin", "maximax")
        names = [cautious, bold, "Laplace", "Hurwicz", "minimax regret"]
        return dict(zip(self.part.criteria, names, strict=True))

    def verdict(self) -> str | None:
        if self._table.prior is not None:
            return None
        backers: dict[str, list[str]] = {}
        for key, one in self.part.criteria.items():
            chosen = listing([one.decision, *one.ties], "or", 4)
            backers.setdefault(chosen, []).append(self._names[key])
        if len(backers) == 1:
            return f"There is no prior, but all five criteria choose {next(iter(backers))}."
        choices = "; ".join(f"{chosen} by {listing(names)}" for chosen, names in backers.items())
        return f"There is no prior, and the criteria differ: {choices}."

    def blocks(self) -> Iterator[Block]:
        part, table, names = self.part, self._table, self._names
        meanings = [
            "worst case",
            "best case",
            "mean of the states",
            f"{probability(part.optimism)} × best + {probability(1 - part.optimism)} × worst",
            "greatest regret",
        ]
        yield Heading("Criteria that need no prior")
        rows = [
            (names[key], meaning, listing([one.decision, *one.ties], "or", 4), one.value)
            for (key, one), meaning in zip(part.criteria.items(), meanings, strict=True)
        ]
        yield Table(["criterion", "judges by", "choose", "value"], rows)
        if table.utility is not None:
            yield Paragraph("The values of Laplace and Hurwicz are certain equivalents.")
        if part.request.explain:
            yield Heading(f"{capital(loss_or_payoff(table))} in each state")
            yield from self._by_state(part.amounts, "amounts")
        yield Heading("Each action by each criterion")
        yield from self._cut(self._scores()._replace(header=["action", *names.values()]), "scores")
        yield Heading("Regret: how much worse than the best action in that state")
        yield from self._by_state(part.regrets, "regret")
        yield Heading("Hurwicz's choice, by the weight of the best case ('optimism')")
        stretches = [(one.decision, one.from_, one.to) for one in part.by_optimism]
        yield Table(["choose", "from", "to"], stretches)
        if table.prior is None:
            more = ", and uses the experiments, which these criteria leave out" * bool(
                table.experiments
            )
            scored = " 'risk-set' scores your rules." * bool(table.rules)
            yield Paragraph(
                f"Add a 'prior' for one answer. 'minimax' also draws lots{more}.{scored}"
            )

    def _scores(self) -> Table:
        found = self.part.criteria
        rows: list[list[Cell]] = [
            [a, *(one.options[a] for one in found.values())] for a in self._table.actions
        ]
        return Table(["action", *found], rows)

    def _matrix(self, cells: Array) -> Iterator[list[Cell]]:
        return (
            [action, *row.tolist()] for action, row in zip(self._table.actions, cells, strict=True)
        )

    def _by_state(self, cells: Array, sheet: str) -> Iterator[Block]:
        if len(self._table.states) > _STATE_COLUMNS:
            yield Paragraph(f"With {number(len(self._table.states))} states, see --table {sheet}.")
        else:
            yield from self._cut(
                Table(["action", *self._table.states], [*self._matrix(cells)]), sheet
            )

    def _cut(self, table: Table, sheet: str) -> Iterator[Block]:
        shown = table.rows[: self.part.request.rows]
        yield table._replace(rows=shown)
        yield from paragraph([cut_short("first", len(shown), len(table.rows), "actions", sheet)])

    def sheets(self) -> dict[str, Sheet]:
        part, header = self.part, ["action", *self._table.states]
        rows = (
            (key, c.decision, " and ".join(c.ties), c.value) for key, c in part.criteria.items()
        )
        return {
            "criteria": sheet_of(["criterion", "decision", "ties", "value"], rows),
            "scores": self._scores().as_sheet(),
            "amounts": sheet_of(header, self._matrix(part.amounts)),
            "regret": sheet_of(header, self._matrix(part.regrets)),
        }

    def charts(self) -> Iterator[Chart]:
        if self.problem.utility is None:
            worst, best = (self.part.criteria[key].options for key in ("minimax", "minimin"))
            actions = dict.fromkeys([*(one.decision for one in self.part.by_optimism), *worst])
            lines = {action: [worst[action], best[action]] for action in actions}
            axes = "optimism, the weight of the best case", loss_or_payoff(self.problem)
            yield curves_chart("hurwicz", "Hurwicz's criterion", np.array([0.0, 1.0]), lines, axes)
