"""The pages of a diagram that repeats: what is proven, and a policy graph in words."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import cast

from bayesdec_cli.kinds.diagram.repeated.sections import GraphRule, Horizon, Response, Responses
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.show.document import Block, Heading, Page, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.words import Cell, amount, evidence, number, percent, span

# A belief is shown by its likeliest states. The digest and the later rules stop at so many rows.
_LIKELIEST, _RESPONSES, _LATER_RULES = 2, 30, 30


class HorizonPage(Page[Horizon, Result]):
    shows = Horizon

    def blocks(self) -> Iterator[Block]:
        part, tolerance = self.part, self.part.tolerance
        if part.state == "seen":
            method = "policy iteration" if part.periods == "endless" else "backward induction"
            yield Paragraph(f"Each decision sees its state, so {method} gives the best policy.")
            return
        text = "The state is hidden, so the policy rests on beliefs about it. "
        if part.bound is None:
            yield Paragraph(text + "No other policy is better.")
            return
        bound = amount(part.bound, self.problem)
        text += f"The value is that of the policy given, and no policy can do better than {bound}."
        if part.gap is not None:
            each = ", after every first option," if part.option_bounds else ""
            text += f" The gap{each} is within {number(100 * part.gap * 1.05, 2)}%."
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
            if any("%" in str(row[2]) for row in rows):
                yield Paragraph(
                    "Where shares are given, the choice also turns on what came before."
                )
            if len(rows) > _RESPONSES:
                yield Paragraph(f"--table responses gives all {len(self.part.responses):,} rows.")
        rules, solution = self._rules, cast(Solution, self.result)
        first, later = ([row for row in rules if row.spelt_out == own] for own in (True, False))
        asked = getattr(solution, "request", None) and solution.request.rows != 100
        shown = [*first, *(later if asked else later[:_LATER_RULES])]
        if not shown:
            return
        several = len({row.node for row in rules}) > 1
        yield Heading("Policy in full: take a rule's choice, then go to the rule for what is seen")
        header = ["rule", "period", "when", "belief", "choose", "then"]
        yield Table(header, [_cells(row, several) for row in shown]).without_empty()
        if len(shown) < len(rules) or not solution.policy_complete:
            yield Paragraph(
                f"The policy is cut at {len(shown):,} rules. --given answers for any history, "
                "--rows shows more, and --format csv gives all."
            )

    def sheets(self) -> dict[str, Sheet]:
        rules = self._rules
        states = list(dict.fromkeys(state for row in rules for state in row.belief))
        header = ["rule", "node", "given", "choose", "next", "probability", "value"]
        rows = (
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
        responses = (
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
        text = ", ".join(f"{name} {number(100 * x, 2)}%" for name, x in shares.items())
        return f"{one['node']} = " * several + (text if len(shares) > 1 else next(iter(shares)))

    for (after, text), group in groupby(responses, lambda one: (one["after"], choice(one))):
        seen = [one["seen"] for one in group]
        alone = sum(one["after"] == after for one in responses) == len(seen)
        yield [evidence(after), "anything" if alone else _either(seen, named=True), text]


def _either(seen: Sequence[Mapping[str, str]], named: bool) -> str:
    if len(seen[0]) != 1:
        return " or ".join(evidence(one, separator=" and ") for one in seen)
    (name,), outcomes = seen[0], [x for one in seen for x in one.values()]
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
    ends = next(iter((row.ranges or {}).values()), None)
    periods = "" if ends is None else span(*ends) if ends[1] else f"{number(ends[0])} on"
    when = evidence(row.given)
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


PAGES = (HorizonPage, GraphPage)
