"""The answer on average over the parameters, beside that of the base case."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, cast

from bayesdec_cli.analyses.averaged.result import AVERAGED, Averaged
from bayesdec_cli.core.errors import listing
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.show.chart import Chart
from bayesdec_cli.show.document import (
    Block,
    Document,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    page_of,
    paragraph,
    sheet_of,
)
from bayesdec_cli.show.pages.solution import FEWEST_OPTIONS, SolutionPage, if_feasible
from bayesdec_cli.show.words import (
    Cell,
    Digits,
    are,
    capital,
    cut_short,
    error_size,
    measure,
    number,
    percent,
    quantity,
    rounded,
    with_error,
)

if TYPE_CHECKING:
    from bayesdec_cli.inference.result import Inference

# A share of impossible values below this changes no digit that is shown.
_NEGLIGIBLE = 1e-7
_NAMED_PARAMETERS = 5


class AveragedPage(Page[Averaged, Averaged]):
    """The average comes first, and the pages of the base case follow it."""

    shows = Averaged

    @cached_property
    def _base(self) -> Document:
        """The recommended policy at the base case, but with the averaged frontier and breakdown."""
        described = self.part.described
        if isinstance(described, Solution):
            others = [part for part in described.parts if not isinstance(part, AVERAGED)]
            described = replace(described, parts=(*self.part.answer.parts, *others))
        return Document(described, self.pages)

    @property
    def _is_base_case(self) -> bool:
        part, method = self.part, self.part.averaging.method
        return method == "base-case" or (method == "means" and part.answer == part.base_case)

    def _averaged(self, described: Solution) -> SolutionPage:
        """The page of the base case, with the averaged answer in its place."""
        answer = self.part.answer
        assert answer.value is not None
        solution = replace(
            described,
            value=answer.value,
            decision=answer.decision,
            ties=answer.ties,
            options=answer.options,
            policy=answer.policy or [],
            policy_complete=bool(answer.policy_complete),
        )
        return SolutionPage(solution, solution, self.pages)

    def verdict(self) -> str:
        part, base = self.part, self.part.base_case
        if part.averaging.method == "base-case":
            return f"Base case only, with each parameter at its value. {self._base.verdict()}"
        if self._is_base_case:
            return self._base.verdict()
        if isinstance(part.described, Solution) and part.averaging.method == "means":
            sentences = [self._averaged(part.described).verdict()]
        else:
            sentences = [self._advice(), self._worth()]
        if base.decision and part.answer.decision not in (base.decision, *base.ties):
            sentences.append(f"The base case alone would favour {base.decision}.")
        return " ".join(filter(None, sentences))

    def _advice(self) -> str:
        part, answer = self.part, self.part.answer
        if isinstance(part.described, Solution):
            return self._averaged(part.described).advice()
        if answer.decision == "sample" and answer.sample_size:
            return f"Take a sample of {answer.sample_size:,}."
        if answer.decision is not None:
            return f"Choose {answer.decision}."
        if answer.estimate is not None:
            return f"Estimate {with_error(answer.estimate, part.estimate_error)}."
        return ""

    def _worth(self) -> str:
        part, problem = self.part, self.problem
        if (value := part.answer.value) is not None:
            unit = f" {problem.unit}" if problem.unit else ""
            worth = with_error(value, part.value_error)
            return f"{capital(measure(problem))} {worth}{unit}{self._margin()}."
        for path, first in (part.averaging.quantities or {}).items():
            return f"The {quantity(path, problem)} is {with_error(first.value, first.error)}."
        return "The parameters' distributions do not move the posterior means."

    def _margin(self) -> str:
        part = self.part
        if part.too_close:
            return f"; it is too close to call against {listing(part.too_close)}"
        if part.answer.ties:
            return f"; {are(part.answer.ties)} as good"
        if not part.leads:
            return ""
        rival, lead = min(part.leads.items(), key=lambda item: item[1].value)
        return f", {with_error(lead.value, lead.error)} better than {rival}"

    def blocks(self) -> Iterator[Block]:
        how, described = self.part.averaging, self.part.described
        if how.method == "base-case":
            yield Paragraph(f"The distributions could not be averaged over: {how.reason}.")
            yield from self._base.blocks()
        elif self._is_base_case:
            blocks = list(self._base.blocks())
            opening = len(list(takewhile(lambda block: isinstance(block, Paragraph), blocks)))
            blocks.insert(opening, Paragraph(self._method()))
            yield from blocks
        else:
            yield from self._side_by_side()
            yield from paragraph([self._method(), *how.remarks])
            yield from self._policy(described) if isinstance(described, Solution) else self._rest()

    def _side_by_side(self) -> Iterator[Block]:
        part, answer, base = self.part, self.part.answer, self.part.base_case
        what, sign, options = measure(self.problem), self.problem.sign, answer.options
        ranked = sorted(options, key=lambda name: (name != answer.decision, sign * options[name]))
        limit = part.described.request.rows if isinstance(part.described, Solution) else None
        shown = ranked[: max(limit or len(ranked), FEWEST_OPTIONS)]
        header = ["averaged", "error", "base case"]
        rows = [_row(n, options[n], part.options_error[n], base.options.get(n)) for n in shown]
        if not rows and answer.value is not None:
            rows = [_row(what, answer.value, part.value_error or 0.0, base.value)]
        if rows:
            yield Heading(f"{capital(what)}, averaged and at the base case")
            table = Table(["option" if shown else "", *header], rows, [0] if shown else [])
            exact = part.averaging.method == "rows" and not part.value_error
            yield table.without("error") if exact else table
            yield from paragraph([cut_short("best", len(shown), len(ranked), "options", "options")])
        if quantities := part.averaging.quantities:
            rows = [
                _row(quantity(path, self.problem), one.value, one.error, one.base_case)
                for path, one in quantities.items()
            ]
            yield Heading("Beliefs, averaged and at the base case")
            yield Table(["", *header], rows)

    def _method(self) -> str:
        how = self.part.averaging
        many = len(how.parameters) > _NAMED_PARAMETERS
        over = (
            f"the {len(how.parameters):,} uncertain parameters" if many else listing(how.parameters)
        )
        if how.method == "means":
            each = "each of " * (len(how.parameters) > 1)
            means = "the base case gives" if self._is_base_case else "the means give"
            return f"The value is linear in {each}{over}, so {means} the exact average."
        text = (
            f"Averaged over {over} at {how.points:,} quasi-random points, with one policy for all; "
            "errors are standard errors."
        )
        if how.method == "rows":
            text = f"Averaged over the {how.points:,} rows of the ready sample, with one policy."
        if how.left_out > _NEGLIGIBLE:
            share = percent(float(number(how.left_out, 2)))
            text += f" Impossible values, with a probability of {share}, are left out."
        return text

    def _policy(self, described: Solution) -> Iterator[Block]:
        """The averaged policy of a finite problem, and then its risk at the base case."""
        part, page = self.part, self._averaged(described)
        if part.averaging.policy_averaged:
            yield from page.beliefs_now()
        yield from map(Paragraph, described.remarks)
        if part.averaging.policy_averaged:
            steps = [replace(s, value=rounded(s.value, part.value_error)) for s in page.part.policy]
            yield from SolutionPage(replace(page.part, policy=steps), part, self.pages).policy()
        else:
            yield from page.policy("Policy, with its chances and values at the base case")
        for section in part.answer.parts:
            yield from page_of(section, part, self.pages).blocks()
        page = SolutionPage(described, described, self.pages)
        rest = [*page.outline(), *page.risk(), *page.information()]
        for section in described.parts:
            if not isinstance(section, AVERAGED):
                rest += page_of(section, described, self.pages).blocks()
        if rest:
            yield Heading("At the base case")
            yield Paragraph(
                "What follows is for the recommended policy, with each parameter at its value. "
                "'sensitivity --draws' prices learning the parameters."
            )
            yield from rest

    def _rest(self) -> Iterator[Block]:
        yield Heading("At the base case")
        yield Paragraph("What follows has each parameter at its value, as if that were certain.")
        yield Paragraph(self._base.verdict())
        yield from self._base.blocks()

    def sheets(self) -> dict[str, Sheet]:
        """Those of the base case, with the averaged ones in their places."""
        part, answer, described = self.part, self.part.answer, self.part.described
        found = self._base.sheets()
        if part.averaging.method == "base-case" or answer == part.base_case:
            return found
        header = ["option", "value", "best", "error", "base_case"]
        best, errors, base = [answer.decision, *answer.ties], part.options_error, part.base_case
        rows: list[list[Cell]] = [
            [
                name,
                if_feasible(value),
                name in best,
                errors[name],
                if_feasible(base.options.get(name)),
            ]
            for name, value in answer.options.items()
        ]
        if isinstance(described, Solution):
            found["policy"] = self._averaged(described).sheets()["policy"]
        else:
            chances = cast("Inference", described).probability_best or {}
            header[2:3] = ["probability_best", "chosen"]
            for row, name in zip(rows, answer.options, strict=True):
                row.insert(2, chances.get(name))
        if rows:
            found["options"] = sheet_of(header, rows)
        if answer.estimate is not None:
            found["estimate"] = sheet_of(["estimate", "value"], [[answer.estimate, answer.value]])
        return found

    def charts(self) -> list[Chart]:
        return self._base.charts()


def _row(name: str, value: float, error: float, base: float | None) -> list[Cell]:
    if if_feasible(value) is None:
        return [name, None, None, if_feasible(base)]
    # Written out, since padding it to the decimals of its column would claim more digits.
    shown = Digits(number(rounded(value, error))) if error else value
    return [name, shown, error_size(error), if_feasible(base)]
