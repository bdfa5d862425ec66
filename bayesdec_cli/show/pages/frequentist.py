"""The pages that judge rules by their risk functions: a list of rules, and the minimax rule."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from bayesdec_cli.analyses.frequentist.minimax import MinimaxRule
from bayesdec_cli.analyses.frequentist.risk_functions import RiskFunction, RiskFunctions
from bayesdec_cli.core.errors import listing
from bayesdec_cli.show.chart import BLUE, Chart, Plot, curves_chart
from bayesdec_cli.show.document import (
    Block,
    Column,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    paragraph,
    sheet_of,
)
from bayesdec_cli.show.pages.sample_size import MOST_COLUMNS, policy_sheet, policy_table, round_rows
from bayesdec_cli.show.words import (
    Cell,
    amount,
    are,
    counted,
    measure,
    measured,
    number,
    percent,
    span,
)

_COMPARED_RULES = 4
_POLICY_ROWS, _PRIOR_ROWS = 100, 12
# Values of the unknown this close, relatively, stand on the two sides of one boundary.
_SAME_BOUNDARY = 1e-7
# A risk that varies by less than this share is drawn as level, without its rounding.
_LEVEL = 1e-3


class RiskFunctionsPage(Page[RiskFunctions, RiskFunctions]):
    shows = RiskFunctions

    @property
    def _what(self) -> str:
        return "risk" if self.problem.kind == "groups" else measure(self.problem)

    def verdict(self) -> str:
        part, problem = self.part, self.problem
        dominated = [rule.name for rule in part.rules if not rule.admissible]
        if part.analysis == "admissible":
            text = f"{counted(part.count, 'rule')} that no other here dominates."
        elif part.count > 1:
            found = f"{are(dominated)} dominated" if dominated else "none dominates another"
            text = f"{counted(part.count, 'rule')}: {found}."
        else:
            text = "There is one rule."
        worst = {rule.name: rule.max_risk for rule in part.rules if rule.max_risk is not None}
        if len(worst) > 1 and problem.kind != "groups":
            safest = min(worst, key=lambda name: problem.sign * worst[name])
            text += f" The safest is {safest}: {measured(worst[safest], problem)} at worst."
        return text

    def _table(self) -> Table:
        header = ["rule", "n", "Bayes risk", "worst risk", f"at {self.part.unknown}"]
        rows = [
            [r.name, r.sample_size, r.bayes_risk, r.max_risk, r.worst_at, r.admissible, _mixture(r)]
            for r in self.part.rules
        ]
        return Table([*header, "admissible", "dominated by"], rows)

    def blocks(self) -> Iterator[Block]:
        part, shown = self.part, self.part.rules[:MOST_COLUMNS]
        yield self._table().without("admissible").without_empty(always="worst risk")
        yield from paragraph(self._notes())
        columns = [list(rule.risk.values()) for rule in shown]
        yield Heading(f"The {self._what} for each true value")
        yield Table(
            [part.unknown, *(rule.name for rule in shown)],
            [[float(part.at[j]), *(column[j] for column in columns)] for j in round_rows(part.at)],
        )

    def _notes(self) -> Iterator[str]:
        part = self.part
        yield from part.remarks
        admissible = [rule for rule in part.rules if rule.admissible]
        for one, other in combinations(admissible[:_COMPARED_RULES], 2):
            # Of the two ways to say it, that with fewer ranges.
            if 0 < len(other.beats.get(one.name, ())) <= len(one.beats.get(other.name, ())):
                one, other = other, one
            if ranges := one.beats.get(other.name):
                where = listing((span(low, high) for low, high in ranges), most=4)
                yield f"Where {part.unknown} is {where}, {one.name} beats {other.name}."
        if any(rule.max_risk is None for rule in part.rules):
            yield "A dash for the worst risk means that it keeps rising."
        if not part.complete:
            yield f"The first {len(part.rules):,} of {part.count:,}."

    def sheets(self) -> dict[str, Sheet]:
        part = self.part
        keys = "name", "sample_size", "bayes_risk", "max_risk", "worst_at", "admissible"
        columns: list[Column] = [part.at, *(list(rule.risk.values()) for rule in part.rules)]
        return {
            "rules": self._table().as_sheet(*keys, "dominated_by"),
            "risk": Sheet([part.unknown, *(rule.name for rule in part.rules)], [columns]),
        }

    def charts(self) -> Iterator[Chart]:
        lines = {
            rule.name + " (dominated)" * (not rule.admissible): list(rule.risk.values())
            for rule in self.part.rules
        }
        axes = self.part.unknown, self._what
        yield curves_chart("risk", "The risk of each rule", self.part.at, lines, axes, 4.0)


def _mixture(rule: RiskFunction) -> str | None:
    """What dominates the rule."""
    parts = rule.dominated_by or []
    names = (p.name if len(parts) == 1 else f"{percent(p.weight)} {p.name}" for p in parts)
    return " + ".join(names) or None


class MinimaxRulePage(Page[MinimaxRule, MinimaxRule]):
    shows = MinimaxRule

    @property
    def _what(self) -> str:
        return "expected regret" if self.part.regret else measure(self.problem)

    def verdict(self) -> str:
        part = self.part
        side = "most" if part.objective == "minimize" else "least"
        sample = f"for a sample of {part.sample_size:,}" if part.sample_size else "without a sample"
        return (
            f"Whatever {part.unknown} is, this rule {sample} has "
            f"{self._what} {amount(part.value, self.problem)} at {side}."
        )

    def blocks(self) -> Iterator[Block]:
        part = self.part
        step = -(-len(part.policy) // _POLICY_ROWS)
        yield policy_table(part.policy[::step], self._what)
        notes = [f"Here x is {part.statistic if part.sample_size else 0}.", *part.remarks]
        if step > 1:
            notes.append(f"One row in {step:,} is shown; JSON and CSV have all.")
        if (bound := number(part.bound)) != number(part.value):
            notes.append(f"No rule of this size, mixed or pure, can guarantee better than {bound}.")
        yield from paragraph(notes)
        yield Heading("Least favourable prior")
        if not part.least_favorable_prior:
            yield Paragraph("There is none, but ever wider priors come as close as you like.")
            return
        at, p = np.transpose(_points(part.least_favorable_prior))
        if len(at) <= _PRIOR_ROWS:
            rows: list[list[Cell]] = np.column_stack([at, p]).tolist()
            # Nature sits on both sides of a test's boundary, which rounding would hide.
            for low in np.flatnonzero(np.isclose(at[:-1], at[1:], rtol=_SAME_BOUNDARY, atol=0)):
                boundary = number(at[low])
                rows[low][0], rows[low + 1][0] = f"just below {boundary}", f"just above {boundary}"
            yield Table([part.unknown, "probability"], rows)
        else:
            mean, sd = number(at @ p, 4), number(np.sqrt((at - at @ p) ** 2 @ p), 4)
            yield Paragraph(
                f"It spreads over {len(at):,} values of {part.unknown}, with mean {mean} "
                f"and sd {sd}. --table prior lists them."
            )

    def sheets(self) -> dict[str, Sheet]:
        part = self.part
        return {
            "policy": policy_sheet(part.policy),
            "risk": sheet_of([part.unknown, "risk"], _points(part.risk)),
            "prior": sheet_of([part.unknown, "probability"], _points(part.least_favorable_prior)),
        }

    def charts(self) -> Iterator[Chart]:
        yield Chart("risk", "The risk of the minimax rule, and its worst", self._risk, 3.0)
        if self.part.least_favorable_prior:
            yield Chart("prior", "The least favourable prior", self._prior, 3.0)

    def _risk(self, plot: Plot) -> None:
        worst = self.part.value
        at, risks = np.transpose(_points(self.part.risk))
        plot.horizontal(worst, linestyle="--")
        plot.curves(at, {"": risks})
        if np.ptp(risks) < _LEVEL * abs(worst):
            plot.axes.set_ylim(min(0.0, 1.2 * worst), max(0.0, 1.2 * worst))
        plot.name_axes(self.part.unknown, self._what)

    def _prior(self, plot: Plot) -> None:
        at, p = np.transpose(_points(self.part.least_favorable_prior))
        plot.axes.vlines(at, 0, p, color=BLUE, linewidth=2.5)
        plot.axes.update_datalim([(float(at), 0) for at in self.part.risk])
        plot.axes.autoscale_view()
        plot.axes.set_ylim(bottom=0)
        plot.name_axes(self.part.unknown, "probability")


def _points(by_value: dict[str, float]) -> list[tuple[float, float]]:
    """A mapping whose keys spell values of the unknown, as pairs of numbers."""
    return [(float(at), height) for at, height in by_value.items()]


PAGES = (RiskFunctionsPage, MinimaxRulePage)
