"""The pages of a file's `measures` and of its constraints."""

from collections.abc import Iterator, Mapping
from typing import Any

from bayesdec_cli.core.errors import listing
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.sections import Feasibility, Measures
from bayesdec_cli.policy.solution import Step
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
from bayesdec_cli.show.pages.solution import later_choices
from bayesdec_cli.show.words import amount, measure, measured, number, percent, rounded, with_error

# What a reader can take in of one policy of a mixture.
_LONGEST = 300


class MeasuresPage(Page[Measures, Result]):
    shows = Measures

    def blocks(self) -> Iterator[Block]:
        errors, written = self.part.measures_error or {}, self.problem.measures
        rows = [
            [
                name,
                "none" if value is None else with_error(value, errors.get(name)),
                " ".join(written[name].formula.text.split()),
            ]
            for name, value in self.part.measures.items()
        ]
        yield Heading("Measures of this policy")
        yield Table(["measure", "value", "definition"], rows)
        yield from paragraph([self.part.measures_remark or ""])

    def sheets(self) -> dict[str, Sheet]:
        errors = self.part.measures_error or {}
        rows = [(name, x, errors.get(name, 0.0)) for name, x in self.part.measures.items()]
        return {"measures": sheet_of(["measure", "value", "error"], rows)}


class FeasibilityPage(Page[Feasibility, Result]):
    shows = Feasibility

    def error(self) -> float | None:
        return self.part.error

    def blocks(self) -> Iterator[Block]:
        part, constraints = self.part, self.problem.constraints
        assert constraints is not None
        lots, digits = len(part.mixture) > 1, 6 if part.error is None else 3
        yield Heading("Constraints")
        if part.bounds:
            header = ["constraint", "this policy", "with lots", "limit", "gain per unit looser"]
            rows = [
                [one.constraint, *(number(x, digits) for x in figures)]
                for one, worth in zip(part.bounds, part.multipliers, strict=True)
                for figures in [(one.value, one.mixed_value, one.limit, worth)]
            ]
            yield Table(header, rows).without(*["with lots"] * (not lots))
        if texts := [f"'{one.condition.text}'" for one in constraints.on_paths]:
            yield Paragraph(f"On every path, the policy keeps {listing(texts)}.")
        yield from paragraph(self._standing())
        if lots:
            yield Table(
                ["chance", measure(self.problem), "policy"],
                [
                    [percent(x["weight"]), rounded(x["value"], part.error), _in_words(x)]
                    for x in part.mixture
                ],
            )

    def _standing(self) -> Iterator[str]:
        part, problem = self.part, self.problem
        if part.error is not None:
            error = number(part.error, 2)
            yield f"Points stand for distributions, which leaves an error of about {error}."
            yield "A bound that is only just met, or only just missed, is in doubt."
        elif part.proven:
            yield "No pure policy that meets the constraints is better."
        if part.gap:
            gap = amount(float(f"{part.gap:.3g}"), problem)
            yield f"This is not proven the best pure policy, but none is better by over {gap}."
        if len(part.mixture) > 1:
            worth = measured(part.mixed_value, problem, part.mixed_value_error)
            yield f"Drawing lots among these policies meets the bounds on average, with {worth}:"
        elif part.bounds and part.mixture_proven:
            yield "Drawing lots would gain nothing."

    def sheets(self) -> dict[str, Sheet]:
        part = self.part
        bounds = [
            [one.constraint, one.value, one.mixed_value, one.limit, worth]
            for one, worth in zip(part.bounds, part.multipliers, strict=True)
        ]
        mixture = [[one["weight"], one["value"], _in_words(one, None)] for one in part.mixture]
        header = ["constraint", "value", "mixed_value", "limit", "multiplier"]
        return {
            "constraints": sheet_of(header, bounds),
            "mixture": sheet_of(["weight", "value", "policy"], mixture),
        }


def _in_words(item: Mapping[str, Any], longest: int | None = _LONGEST) -> str:
    if "policy" in item:
        steps: list[Step] = item["policy"]
        choices = later_choices(None, steps)
        parts = [f"{choice} if {seen}" if seen else choice for choice, seen in choices]
        text = "; ".join(parts + ["…"] * (not item["policy_complete"]))
    else:
        text = item.get("action") or _rule_in_words(item)
    return text if longest is None or len(text) <= longest else text[:longest] + " …"


def _rule_in_words(rule: Mapping[str, Any]) -> str:
    cases: dict[str, list[str]] = {}
    for outcome, then in rule["actions"].items():
        words = then if isinstance(then, str) else f"({_rule_in_words(then)})"
        cases.setdefault(words, []).append(outcome)
    parts = (f"{then} if {listing(own, 'or', len(own))}" for then, own in cases.items())
    return f"{rule['experiment']}: {'; '.join(parts)}"


PAGES = (MeasuresPage, FeasibilityPage)
