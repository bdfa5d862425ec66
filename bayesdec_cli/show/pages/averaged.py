"""The answer on average over the parameters, beside that of the base case."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, cast

from bayesdec_cli.analyses.averaged.result import Averaged
from bayesdec_cli.core.errors import listing
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.frontier import Frontier
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Heading,
    Page,
    Pages,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.pages import solution as finite
from bayesdec_cli.show.pages.solution import advice, recommendation
from bayesdec_cli.show.words import capital, measure, number, percent, rounded, with_error

if TYPE_CHECKING:
    from bayesdec_cli.inference.result import Inference

# A share of impossible values below this changes no digit that is shown.
_NEGLIGIBLE = 1e-7
_NAMED = 5


def blocks(pages: Pages, part: Averaged, result: Result) -> Iterator[Block]:
    how, described = part.averaging, part.described
    if how.method == "base-case":
        first, *rest = pages.blocks(described)
        assert isinstance(first, Verdict)
        yield Verdict(f"Base case only, with each parameter at its value. {first.text}")
        yield Paragraph(f"The distributions could not be averaged over: {how.reason}.")
        yield from rest
    elif how.method == "means" and part.answer == part.base_case:
        page = list(pages.blocks(described))
        opening = len(list(takewhile(lambda block: isinstance(block, Verdict | Paragraph), page)))
        page.insert(opening, Paragraph(_method(part) + " They are the base case."))
        yield from page
    else:
        yield Verdict(_verdict(part))
        yield from _side_by_side(part)
        yield Paragraph(" ".join([_method(part), *how.remarks]))
        yield from (
            _finite(pages, part, described)
            if isinstance(described, Solution)
            else _other(pages, part)
        )


def _with_answer(part: Averaged, described: Solution) -> Solution:
    answer = part.answer
    assert answer.value is not None
    return replace(
        described,
        value=answer.value,
        decision=answer.decision,
        ties=answer.ties,
        options=answer.options,
        policy=answer.policy or [],
        policy_complete=bool(answer.policy_complete),
    )


def _verdict(part: Averaged) -> str:
    answer, base, problem = part.answer, part.base_case, part.problem
    unit = f" {problem.unit}" if problem.unit else ""
    sentences = []
    if isinstance(part.described, Solution):
        solution = _with_answer(part, part.described)
        if part.averaging.method == "means":
            return recommendation(solution) + _base_differs(part)
        sentences.append(advice(solution))
    elif answer.decision == "sample" and answer.sample_size:
        sentences.append(f"Take a sample of {answer.sample_size:,}.")
    elif answer.decision is not None:
        sentences.append(f"Choose {answer.decision}.")
    elif answer.estimate is not None:
        sentences.append(f"Estimate {with_error(answer.estimate, part.estimate_error)}.")
    if answer.value is not None:
        worth = with_error(answer.value, part.value_error)
        sentences.append(f"{capital(measure(problem))} {worth}{unit}{_margin(part)}.")
    elif quantities := part.averaging.quantities:
        from bayesdec_cli.show.pages.sensitivity import quantity

        path, first = next(iter(quantities.items()))
        sentences.append(
            f"The {quantity(path, problem)} is {with_error(first.value, first.error)}."
        )
    else:
        sentences.append("The parameters' distributions do not move the posterior means.")
    return " ".join(sentences) + (_base_differs(part) if base.decision else "")


def _margin(part: Averaged) -> str:
    if part.too_close:
        return f"; it is too close to call against {listing(part.too_close)}"
    if ties := part.answer.ties:
        return f"; {listing(ties)} {'is' if len(ties) == 1 else 'are'} as good"
    if not part.leads:
        return ""
    rival, lead = min(part.leads.items(), key=lambda item: item[1].value)
    return f", {with_error(*lead)} better than {rival}"


def _base_differs(part: Averaged) -> str:
    base = part.base_case
    if part.answer.decision in (base.decision, *base.ties):
        return ""
    return f" The base case alone would favour {base.decision}."


def _side_by_side(part: Averaged) -> Iterator[Block]:
    answer, base, sign = part.answer, part.base_case, part.problem.sign
    ranked = sorted(answer.options, key=lambda n: (n != answer.decision, sign * answer.options[n]))
    limit = part.described.request.rows if isinstance(part.described, Solution) else None
    shown = ranked[: max(limit or len(ranked), 10)]
    figures = [
        (name, answer.options[name], part.options_error[name], base.options.get(name))
        for name in shown
    ]
    if not figures and answer.value is not None:
        figures.append((measure(part.problem), answer.value, part.value_error or 0.0, base.value))
    if figures:
        yield Heading(f"{capital(measure(part.problem))}, averaged and at the base case")
        header = ["option" if shown else "", "averaged", "error", "base case"]
        yield Table(header, [_row(*one) for one in figures], [0] * bool(shown))
    if len(shown) < len(ranked):
        yield Paragraph(f"The best {len(shown):,} of {len(ranked):,} options; --rows shows more.")
    if quantities := part.averaging.quantities:
        from bayesdec_cli.show.pages.sensitivity import quantity

        rows = [
            _row(quantity(path, part.problem), one.value, one.error, one.base_case)
            for path, one in quantities.items()
        ]
        yield Heading("Beliefs, averaged and at the base case")
        yield Table(["", "averaged", "error", "base case"], rows)


def _row(name: str, value: float, error: float, base: float | None) -> list[Cell]:
    return [name, rounded(value, error), rounded(error, error), base]


def _method(part: Averaged) -> str:
    how = part.averaging
    over = listing(how.parameters, most=_NAMED)
    if how.method == "means":
        each = "each of " * (len(how.parameters) > 1)
        return f"The value is linear in {each}{over}, so the means give the exact average."
    text = (
        f"Averaged over {over} at {how.points:,} quasi-random points, with one policy for all; "
        "errors are standard errors."
    )
    if how.left_out > _NEGLIGIBLE:
        share = percent(float(number(how.left_out, 2)))
        text += f" Impossible values, with a probability of {share}, are left out."
    return text


def _finite(pages: Pages, part: Averaged, described: Solution) -> Iterator[Block]:
    solution, error = _with_answer(part, described), part.value_error
    if part.averaging.policy_averaged:
        yield from finite.beliefs_now(solution)
    yield from map(Paragraph, described.remarks)
    if part.averaging.policy_averaged:
        rows = [replace(step, value=rounded(step.value, error)) for step in solution.policy]
        yield from finite.policy(replace(solution, policy=rows))
    else:
        yield from finite.policy(solution, "Policy, with its chances and values at the base case")
    if strategies := part.answer.strategies:
        yield from pages.section_blocks(strategies, part)
    rest = [*finite.outline(described), *finite.risk_and_information(described)]
    for section in described.parts:
        if not isinstance(section, Frontier):
            rest += pages.section_blocks(section, described)
    if rest:
        yield Heading("At the base case")
        yield Paragraph(
            "What follows is for the recommended policy, with each parameter at its value. "
            "'sensitivity --draws' prices learning the parameters."
        )
        yield from rest


def _other(pages: Pages, part: Averaged) -> Iterator[Block]:
    yield Heading("At the base case")
    yield Paragraph("What follows has each parameter at its value, as if that were certain.")
    for block in pages.blocks(part.described):
        yield Paragraph(block.text) if isinstance(block, Verdict) else block


def sheets(part: Averaged, result: Result) -> dict[str, Sheet]:
    """These replace those of the base case."""
    answer, base, described = part.answer, part.base_case, part.described
    if part.averaging.method == "base-case" or answer == base:
        return {}
    found = {}
    if isinstance(described, Solution):
        found["policy"] = finite.solution_sheets(_with_answer(part, described), result)["policy"]
    best = [answer.decision, *answer.ties]
    header = ["option", "value", "best", "error", "base_case"]
    rows: list[list[Cell]] = [
        [name, value, name in best, part.options_error[name], base.options.get(name)]
        for name, value in answer.options.items()
    ]
    if not isinstance(described, Solution):
        chances = cast("Inference", described).probability_best or {}
        header[2:3] = ["probability_best", "chosen"]
        for row, name in zip(rows, answer.options, strict=True):
            row.insert(2, chances.get(name))
    if rows:
        found["options"] = sheet_of(header, rows)
    if answer.estimate is not None:
        found["estimate"] = sheet_of(["estimate", "value"], [[answer.estimate, answer.value]])
    return found


def averaged_page(pages: Pages) -> Page[Averaged, Result]:
    """`pages` show the base case, which follows the average."""
    return Page(Averaged, blocks=partial(blocks, pages), sheets=sheets)
