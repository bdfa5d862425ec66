"""The page that compares rules by their risk functions.

Each rule's risk against the true value.

The page of a minimax rule for a parametric problem.

A minimax rule's risk function, and the prior that nature would choose.
"""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.analyses.frequentist.minimax import MinimaxRule
from bayesdec_cli.analyses.frequentist.risk_functions import RiskFunction, RiskFunctions
from bayesdec_cli.core.errors import listing
from bayesdec_cli.show.chart import BLUE, GREY, Chart, label
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.pages.sample_size import (
    curves,
    filled_table,
    policy_sheet,
    policy_table,
    round_rows,
)
from bayesdec_cli.show.words import amount, counted, interval, measure, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_COLUMNS = 5


def risk_functions_blocks(part: RiskFunctions, result: RiskFunctions) -> Iterator[Block]:
    problem, rules = part.problem, part.rules
    text = f"{counted(part.count, 'rule')} that no other here dominates."
    if part.analysis == "risk-set":
        dominated = [rule.name for rule in rules if not rule.admissible]
        found = (
            f"{listing(dominated)} {'is' if len(dominated) == 1 else 'are'} dominated"
            if dominated
            else "none dominates another"
        )
        text = (
            f"{counted(part.count, 'rule')}: {found}." if part.count > 1 else "There is one rule."
        )
    bounded = [rule for rule in rules if rule.max_risk is not None]
    if len(bounded) > 1 and problem.kind != "groups":
        safest = min(bounded, key=lambda rule: problem.sign * (rule.max_risk or 0))
        worst = amount(safest.max_risk or 0, problem)
        text += f" The safest is {safest.name}: {measure(problem)} {worst} at worst."
    yield Verdict(text)
    header = ["rule", "n", "Bayes risk", "worst risk", f"at {part.unknown}", "dominated by"]
    rows: list[list[Cell]] = [
        [r.name, r.sample_size, r.bayes_risk, r.max_risk, r.worst_at, _mixture(r) or None]
        for r in rules
    ]
    yield filled_table(header, rows, always="worst risk")
    notes = [*part.remarks, *_comparisons(part)]
    if any(rule.max_risk is None for rule in rules):
        notes.append("A dash for the worst risk means that it keeps rising.")
    if not part.complete:
        notes.append(f"The first {len(rules):,} of {part.count:,}.")
    if notes:
        yield Paragraph(" ".join(notes))
    columns = [list(rule.risk.values()) for rule in rules[:_MOST_COLUMNS]]
    yield Heading(f"The {what_is_risked(part)} for each true value")
    yield Table(
        [part.unknown, *(rule.name for rule in rules[:_MOST_COLUMNS])],
        [[float(part.at[j]), *(column[j] for column in columns)] for j in round_rows(part.at)],
    )


def what_is_risked(part: RiskFunctions) -> str:
    return "risk" if part.problem.kind == "groups" else measure(part.problem)


def _mixture(rule: RiskFunction) -> str:
    parts = rule.dominated_by or []
    return " + ".join(p.name if len(parts) == 1 else f"{percent(p.weight)} {p.name}" for p in parts)


def _comparisons(part: RiskFunctions) -> Iterator[str]:
    for one, other in combinations([rule for rule in part.rules if rule.admissible][:4], 2):
        if len(other.beats.get(one.name, ())) in range(1, len(one.beats.get(other.name, ())) + 1):
            one, other = other, one
        if ranges := one.beats.get(other.name):
            where = listing((number(a) if a == b else interval(a, b) for a, b in ranges), most=4)
            yield f"Where {part.unknown} is {where}, {one.name} beats {other.name}."


def risk_functions_sheets(part: RiskFunctions, result: RiskFunctions) -> dict[str, Sheet]:
    keys = ["name", "sample_size", "bayes_risk", "max_risk", "worst_at", "admissible"]
    rules = ([*(getattr(rule, key) for key in keys), _mixture(rule)] for rule in part.rules)
    columns: list[Column] = [part.at, *(list(rule.risk.values()) for rule in part.rules)]
    return {
        "rules": sheet_of([*keys, "dominated_by"], rules),
        "risk": Sheet([part.unknown, *(rule.name for rule in part.rules)], [columns]),
    }


def risk_functions_charts(part: RiskFunctions, result: RiskFunctions) -> list[Chart]:
    lines = {
        rule.name + " (dominated)" * (not rule.admissible): list(rule.risk.values())
        for rule in part.rules
    }
    draw = partial(curves, part.at, lines, part.unknown, what_is_risked(part))
    return [Chart("risk", "The risk of each rule", draw)]


RISK_FUNCTIONS_PAGE = Page(
    RiskFunctions,
    blocks=risk_functions_blocks,
    sheets=risk_functions_sheets,
    charts=risk_functions_charts,
)


_MOST_ROWS = 100
_MOST_STATES = 12


def minimax_rule_blocks(part: MinimaxRule, result: MinimaxRule) -> Iterator[Block]:
    problem = part.problem
    what = "expected regret" if part.regret else measure(problem)
    side = "most" if part.objective == "minimize" else "least"
    sample = f"for a sample of {part.sample_size:,}" if part.sample_size else "without a sample"
    yield Verdict(
        f"Whatever {part.unknown} is, this rule {sample} has "
        f"{what} {amount(part.value, problem)} at {side}."
    )
    step = -(-len(part.policy) // _MOST_ROWS)
    yield policy_table(part.policy[::step], what)
    notes = [f"Here x is {part.statistic if part.sample_size else 0}.", *part.remarks]
    if step > 1:
        notes.append(f"One row in {step:,} is shown; JSON and CSV have all.")
    if number(part.bound) != number(part.value):
        notes.append(
            f"No rule of this size, mixed or pure, can guarantee better than {number(part.bound)}."
        )
    yield Paragraph(" ".join(notes))
    yield Heading("Least favourable prior")
    prior = part.least_favorable_prior
    at, p = np.array([*map(float, prior)]), np.array([*prior.values()])
    if len(at) <= _MOST_STATES:
        rows: list[list[Cell]] = np.column_stack([at, p]).tolist()
        # Nature sits on both sides of a test's boundary, which rounding would hide.
        for low in np.flatnonzero(np.isclose(at[:-1], at[1:], rtol=1e-7, atol=0)):
            boundary = number(at[low])
            rows[low][0], rows[low + 1][0] = f"just below {boundary}", f"just above {boundary}"
        yield Table([part.unknown, "probability"], rows)
    else:
        sd = float(np.sqrt((at - at @ p) ** 2 @ p))
        yield Paragraph(
            f"It spreads over {len(at):,} values of {part.unknown}, with mean {number(at @ p, 4)} "
            f"and sd {number(sd, 4)}. --table prior lists them."
        )


def minimax_rule_sheets(part: MinimaxRule, result: MinimaxRule) -> dict[str, Sheet]:
    return {
        "policy": policy_sheet(part.policy),
        "risk": sheet_of([part.unknown, "risk"], ((float(k), v) for k, v in part.risk.items())),
        "prior": sheet_of(
            [part.unknown, "probability"],
            ((float(k), v) for k, v in part.least_favorable_prior.items()),
        ),
    }


def minimax_rule_charts(part: MinimaxRule, result: MinimaxRule) -> list[Chart]:
    return [
        Chart("risk", "The risk of the minimax rule, and its worst", partial(_risk, part), 3.0),
        Chart("prior", "The least favourable prior", partial(_prior, part), 3.0),
    ]


def _risk(part: MinimaxRule, axes: "Axes") -> None:
    risks = list(part.risk.values())
    axes.axhline(part.value, color=GREY, linestyle="--")
    axes.plot([*map(float, part.risk)], risks, color=BLUE, marker="o" if len(risks) < 12 else "")
    # A risk that is level must look so, and not show its rounding.
    if max(risks) - min(risks) < 1e-3 * abs(part.value):
        axes.set_ylim(sorted([0.0, 1.2 * part.value]))  # type: ignore[arg-type]
    axes.set_xlabel(label(part.unknown, 60))
    axes.set_ylabel("expected regret" if part.regret else measure(part.problem))


def _prior(part: MinimaxRule, axes: "Axes") -> None:
    prior = part.least_favorable_prior
    axes.vlines([*map(float, prior)], 0, list(prior.values()), color=BLUE, linewidth=2.5)
    axes.update_datalim([(float(at), 0) for at in part.risk])
    axes.autoscale_view()
    axes.set_ylim(bottom=0)
    axes.set_xlabel(label(part.unknown, 60))
    axes.set_ylabel("probability")


MINIMAX_RULE_PAGE = Page(
    MinimaxRule, blocks=minimax_rule_blocks, sheets=minimax_rule_sheets, charts=minimax_rule_charts
)
