"""The page that compares rules by their risk functions."""

from collections.abc import Iterator
from itertools import combinations

from bayesdec_cli.decide.frequentist.risk_set import RiskFunction, RiskFunctions
from bayesdec_cli.model.errors import listing
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.pages.sampling import filled_table, round_rows
from bayesdec_cli.show.words import amount, counted, interval, measure, number, percent

_MOST_COLUMNS = 5


def blocks(part: RiskFunctions, result: RiskFunctions) -> Iterator[Block]:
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


def sheets(part: RiskFunctions, result: RiskFunctions) -> dict[str, Sheet]:
    keys = ["name", "sample_size", "bayes_risk", "max_risk", "worst_at", "admissible"]
    rules = ([*(getattr(rule, key) for key in keys), _mixture(rule)] for rule in part.rules)
    columns: list[Column] = [part.at, *(list(rule.risk.values()) for rule in part.rules)]
    return {
        "rules": sheet_of([*keys, "dominated_by"], rules),
        "risk": Sheet([part.unknown, *(rule.name for rule in part.rules)], [columns]),
    }
