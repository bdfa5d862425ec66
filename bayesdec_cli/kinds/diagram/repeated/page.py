"""The pages of a diagram that repeats: what is proven, and a policy graph in words."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import cast

from bayesdec_cli.kinds.diagram.repeated.model import PREVIOUS
from bayesdec_cli.kinds.diagram.repeated.sections import (
    AdmissiblePolicies,
    GraphRule,
    Horizon,
    MinimaxPolicies,
    PolicyRisk,
    Response,
    Responses,
)
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.show.document import Block, Heading, Page, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.words import Cell, amount, counted, evidence, measure, number, percent, span

# A belief is shown by its likeliest states. The digest stops at so many rows.
_LIKELIEST, _RESPONSES = 2, 30
# A choice with less than this share is said to be rare.
_RARE = 0.005


class HorizonPage(Page[Horizon, Result]):
    shows = Horizon

    def blocks(self) -> Iterator[Block]:
        part, tolerance = self.part, self.part.tolerance
        if part.bound is not None and part.gap is None:
            best = amount(part.bound, self.problem)
            yield Paragraph(f"A policy made for these values alone would reach {best} at best.")
            return
        if part.state == "seen":
            method = "policy iteration" if part.periods == "endless" else "backward induction"
            yield Paragraph(f"Each decision sees its state, so {method} gives the best policy.")
            return
        text = "The state is hidden, so the policy rests on beliefs about it. "
        if part.bound is None or part.gap is None:
            yield Paragraph(text + "No other policy is better.")
            return
        bound = amount(part.bound, self.problem)
        text += f"The value is that of the policy given, and no policy can do better than {bound}."
        each = ", after every first option," if part.option_bounds else ""
        text += f" The gap{each} is {number(100 * part.gap, 2)}%."
        if part.gap > tolerance:
            text += f" The search stopped at its limit of work, short of {percent(tolerance)}."
        yield Paragraph(text)


class GraphPage(Page[Responses, Result]):
    shows = Responses
    leads = True

    @property
    def _rules(self) -> list[GraphRule]:
        return [
            row for row in cast(Solution, self.result).policy or () if isinstance(row, GraphRule)
        ]

    def blocks(self) -> Iterator[Block]:
        if rows := list(_digest(self.part.responses)):
            yield Heading("Policy in brief")
            yield Table(["after", "on seeing", "choose"], rows[:_RESPONSES]).without_empty()
            if any(len(one["shares"]) > 1 for one in self.part.responses):
                yield Paragraph("Where a row has several choices, what came before settles which.")
            if len(rows) > _RESPONSES:
                yield Paragraph(f"--table responses gives all {len(self.part.responses):,} rows.")
        rules, solution = self._rules, cast(Solution, self.result)
        if not rules:
            return
        several = len({row.node for row in rules}) > 1
        yield Heading("Policy in full: take a rule's choice, then go to the rule for what is seen")
        header = ["rule", "period", "when", "belief", "choose", "then"]
        yield Table(header, [_cells(row, several) for row in rules]).without_empty()
        if not solution.policy_complete:
            yield Paragraph(
                f"The policy is cut at {len(rules):,} rules. --given answers for any history, "
                "--rows shows more, and --format csv gives all."
            )

    def sheets(self) -> dict[str, Sheet]:
        rules = self._rules
        states = list(dict.fromkeys(state for row in rules for state in row.belief))
        header = ["rule", "node", "given", "choose", "next", "probability", "value"]
        rows: Iterator[list[Cell]] = (
            [
                row.rule,
                row.node,
                evidence(row.given, row.ranges),
                row.choose,
                "; ".join(
                    f"{evidence(one['seen'])}: {one['rule']}".lstrip(": ") for one in row.next
                ),
                row.probability,
                row.value,
                *(row.belief.get(state) for state in states),
            ]
            for row in rules
        )
        responses: Iterator[list[Cell]] = (
            [one["node"], evidence(one["after"]), evidence(one["seen"]), action, share]
            for one in self.part.responses
            for action, share in one["shares"].items()
        )
        return {
            "rules": sheet_of([*header, *(f"belief.{state}" for state in states)], rows),
            "responses": sheet_of(["node", "after", "seen", "choose", "share"], responses),
        }


def _digest(responses: Sequence[Response]) -> Iterator[list[Cell]]:
    """Neighbouring things seen that get the same choice share a row."""
    several = len({one["node"] for one in responses}) > 1

    def choice(one: Response) -> str:
        shares = one["shares"]
        text = ", ".join(_share(name, x) for name, x in shares.items())
        return f"{one['node']} = " * several + (text if len(shares) > 1 else next(iter(shares)))

    for (after, text), group in groupby(responses, lambda one: (one["after"], choice(one))):
        seen = [one["seen"] for one in group]
        alone = sum(one["after"] == after for one in responses) == len(seen)
        yield [evidence(after), "anything" if alone else _either(seen, named=True), text]


def _share(action: str, share: float) -> str:
    if _RARE <= share <= 1 - _RARE:
        return f"{action} {number(100 * share, 2)}%"
    return f"rarely {action}" if share < _RARE else action


def _either(seen: Sequence[Mapping[str, str]], named: bool) -> str:
    if len(seen[0]) != 1:
        return " or ".join(evidence(one, separator=" and ") for one in seen)
    (name,), outcomes = seen[0], [x for one in seen for x in one.values()]
    # It was seen since the decision before, so its period goes without saying.
    name = name.removeprefix(PREVIOUS)
    numbers = [int(x) for x in outcomes if x.isdecimal() and x.isascii()]
    run = len(numbers) == len(outcomes) > 2 and numbers == [*range(numbers[0], numbers[-1] + 1)]
    return f"{name} = " * named + (span(numbers[0], numbers[-1]) if run else " or ".join(outcomes))


def _cells(row: GraphRule, several: bool) -> list[Cell]:
    ways: dict[int, list[Mapping[str, str]]] = {}
    for one in row.next:
        ways.setdefault(one["rule"], []).append(one["seen"])
    then = "; ".join(
        f"{_either(seen, False)}: {rule}" if len(ways) > 1 else f"{rule}"
        for rule, seen in ways.items()
    )
    periods = ""
    for first, last in (row.ranges or {}).values():
        periods = span(first, last) if last else f"{number(first)} on"
    # A history is read more easily without the names, which only repeat.
    history = row.spelt_out and len(row.given) > 1
    when = ", ".join(map(str, row.given.values())) if history else evidence(row.given)
    return [
        row.rule,
        periods,
        when,
        _belief(row.belief),
        f"{row.node} = " * several + row.choose,
        then,
    ]


def _belief(belief: Mapping[str, float]) -> str:
    if len(belief) > _LIKELIEST and all(
        state.lstrip("-").replace(".", "", 1).isdecimal() for state in belief
    ):
        return f"mean {number(sum(float(state) * p for state, p in belief.items()), 3)}"
    likeliest = sorted(belief, key=belief.__getitem__, reverse=True)[:_LIKELIEST]
    shown = (
        [*belief][:1] if len(belief) == 2 else [s for s in belief if s in likeliest and belief[s]]
    )
    return ", ".join(f"{state} {number(belief[state], 3)}" for state in shown)


def _how_often(one: PolicyRisk) -> str:
    """The share of each action, under the policy's own prior."""
    shares = (
        _share(a, x.share) for actions in one.frequencies.values() for a, x in actions.items()
    )
    return ", ".join(shares)


def _risk_table(policies: Sequence[PolicyRisk], weighted: bool) -> Table:
    states = list(policies[0].risk) if policies else []
    header = ["weight"] * weighted + [*states, *(f"P({state})" for state in states), "takes"]
    rows: list[list[Cell]] = [
        [*[one.weight] * weighted, *one.risk.values(), *one.prior.values(), _how_often(one)]
        for one in policies
    ]
    return Table(header, rows)


_IN_FULL = (
    "Each row has a policy's {} from each first state, and a prior for which it is the best. "
    "'solve' with that prior as the 'start' gives the policy in full, and so does --format json."
)


class AdmissiblePoliciesPage(Page[AdmissiblePolicies, Result]):
    shows = AdmissiblePolicies

    def verdict(self) -> str:
        found = counted(self.part.count, "policy", "policies")
        if self.part.tolerance is None:
            return f"Judged by the first state, the best for any prior is among {found}."
        near = percent(self.part.tolerance)
        return f"Judged by the first state, {found} come within {near} of the best for any prior."

    def blocks(self) -> Iterator[Block]:
        yield _risk_table(self.part.rules, False)
        yield Paragraph(_IN_FULL.format(measure(self.problem)))
        if not self.part.complete:
            yield Paragraph(f"The first {len(self.part.rules):,} are shown; --limit shows more.")

    def sheets(self) -> dict[str, Sheet]:
        return {"rules": _risk_table(self.part.rules, False).as_sheet()}


class MinimaxPoliciesPage(Page[MinimaxPolicies, Result]):
    shows = MinimaxPolicies

    def verdict(self) -> str:
        part = self.part
        what = "regret" if part.criterion == "regret" else measure(self.problem)
        lots = (
            f"Draw lots among {len(part.mixture)} policies"
            if part.mixture[1:]
            else "Follow one policy"
        )
        worst = amount(part.value, self.problem)
        text = f"{lots}. The worst {what}, over the first states, is {worst}."
        if part.bound is None:
            return text
        return f"{text} No mixture can do better than {amount(part.bound, self.problem)}."

    def _states(self) -> Table:
        part = self.part
        prior = part.least_favorable_prior
        rows: list[list[Cell]] = [[s, p, part.risk[s], part.regret[s]] for s, p in prior.items()]
        return Table(
            ["first state", "least favourable prior", measure(self.problem), "regret"], rows
        )

    def blocks(self) -> Iterator[Block]:
        yield _risk_table(self.part.mixture, True)
        yield Paragraph(_IN_FULL.format(measure(self.problem)))
        yield self._states()

    def sheets(self) -> dict[str, Sheet]:
        return {
            "mixture": _risk_table(self.part.mixture, True).as_sheet(),
            "states": self._states().as_sheet("state", "prior", "risk", "regret"),
        }


PAGES = (HorizonPage, GraphPage)
RULE_PAGES = (AdmissiblePoliciesPage, MinimaxPoliciesPage)
