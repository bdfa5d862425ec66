"""Bounds over all ranges at once, and the Γ-minimax rule.

Each option's bounds.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.analyses.robust.result import GammaMinimax, Robust, moves
from bayesdec_cli.core.errors import listing
from bayesdec_cli.policy.solution import Step
from bayesdec_cli.show.chart import BLUE, GREY, INK, Chart, label, legend
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.pages.sensitivity import MOST_BARS, axis_label, name_rows, quantity
from bayesdec_cli.show.pages.solution import later_choices
from bayesdec_cli.show.words import amount, capital, interval, measure, number, percent, rounded

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_TRIED = "in every case tried"
_MOST_ROWS = 100
_STEPS_IN_WORDS = 8
# A value within this share of a round number was sought out for lying beside it.
_BESIDE = 1e-8


def blocks(part: Robust, result: Robust) -> Iterator[Block]:
    part = _to_its_error(part)
    held = listing(part.at_base_case, most=4)
    yield Verdict(_verdict(part) + (f" This holds {held} at the base case." if held else ""))
    yield Paragraph(f"In doubt: {_doubts(part)}.")
    if len(part.options) > 1:
        yield Heading(f"{capital(measure(part.problem))} of each option")
        names = sorted(part.options, key=lambda name: name not in part.best_at)[:_MOST_ROWS]
        rows: list[list[Cell]] = [
            [
                name,
                *part.options[name],
                _point(part, part.best_at[name]) if name in part.best_at else "-",
            ]
            for name in names
        ]
        yield Table(
            ["option", "from", "to", "best, for example, at"], rows, range(len(part.best_at))
        )
        if len(names) < len(part.options):
            yield Paragraph(f"{len(names):,} of {len(part.options):,} options; CSV has them all.")
    moving = [(path, ends) for path, ends in _others(part) if moves(*ends)]
    if rows := [[quantity(path, part.problem), *map(number, ends)] for path, ends in moving]:
        yield Table(["", "from", "to"], rows)
    if part.value and part.worst_at:
        yield Paragraph(
            f"Knowing the inputs, the {measure(part.problem)} would be from "
            f"{interval(*part.value)}{_unless(part.proven.value)}; "
            f"it is worst at {_point(part, part.worst_at)}."
        )
    if part.gamma_minimax:
        yield from _gamma_minimax(part, part.gamma_minimax)
    if part.value_error:
        yield Paragraph(f"These amounts may be off by about {number(part.value_error, 1)}.")
    yield from map(Paragraph, part.remarks)


def _to_its_error(part: Robust) -> Robust:
    """The result without the digits that integration does not support."""
    if not (error := part.value_error):
        return part

    def short(ends: Sequence[float]) -> list[float]:
        return [rounded(end, error) for end in ends]

    if safest := part.gamma_minimax:
        value, bound = short([safest.value, safest.bound])
        safest = replace(safest, value=value, bound=bound)
    options = {name: short(ends) for name, ends in part.options.items()}
    return replace(part, value=short(part.value or ()), options=options, gamma_minimax=safest)


def _others(part: Robust) -> Iterator[tuple[str, list[float]]]:
    yield from part.quantities.items()
    if part.problem.kind == "table":
        for state, ends in part.nested_quantities.get("posterior", {}).items():
            yield f"P({state})", ends


def _verdict(part: Robust) -> str:
    safest = part.gamma_minimax
    if part.undecided and safest:
        return (
            f"Undecided: {listing(part.possible)} are each best somewhere. The safest is "
            f"{safest.decision}, with {measure(part.problem)} no worse than "
            f"{amount(safest.value, part.problem)}{_unless(part.proven.gamma_minimax)}."
        )
    ends = part.quantities.get(part.watched) or part.value or [math.nan] * 2
    bounds = f"{quantity(part.watched, part.problem)} is from {interval(*ends)}"
    bounded = part.proven.value if part.watched == "value" else part.proven.quantities
    if part.decision:
        chosen = part.proven.possible
        caveat = _unless(bounded or not chosen)
        return f"Best choice: {part.decision}, {_scope(chosen, part)}. The {bounds}{caveat}."
    return f"{capital(_scope(bounded, part))}, the {bounds}."


def _scope(proven: bool, part: Robust) -> str:
    if not proven:
        return _TRIED
    return "throughout the ranges" if part.at_base_case else "whatever the inputs"


def _unless(proven: bool) -> str:
    return "" if proven else f" {_TRIED}"


def _doubts(part: Robust) -> str:
    ranges = {name: interval(*ends) for name, ends in part.ranges.items()}
    ranges |= {name: " to ".join(ends) for name, ends in part.dependent.items()}
    doubts = [f"{name} from {ends}" for name, ends in ranges.items()]
    if part.contamination == 1:
        doubts.append("the prior, which may be any")
    elif part.contamination is not None:
        doubts.append(f"{percent(part.contamination)} of the prior, which may be any other")
    return listing(doubts)


def _point(part: Robust, at: Mapping[str, float]) -> str:
    shown = {n: x for n, x in at.items() if x or not n.startswith("prior.")}
    return listing([_setting(name, x, name in part.bent) for name, x in shown.items()], most=10)


def _setting(name: str, x: float, may_jump: bool) -> str:
    """An extreme beside a jump is not met at the round number where the jump is."""
    gap = x - float(f"{x:.6g}")
    beside = may_jump and 0 < abs(gap) <= _BESIDE * abs(x)
    sign = f"just {'above' if gap > 0 else 'below'}" if beside else "="
    return f"{name} {sign} {number(x, 6 if beside else 4)}"


def _policy(decision: str | None, steps: Sequence[Step]) -> str:
    texts = [decision] if decision else []
    texts += [f"{act} if {seen}" if seen else act for act, seen in later_choices(decision, steps)]
    return "; ".join(texts[:_STEPS_IN_WORDS]) + ("; ..." if texts[_STEPS_IN_WORDS:] else "")


def _gamma_minimax(part: Robust, safest: GammaMinimax) -> Iterator[Block]:
    problem = part.problem
    rule = _policy(safest.decision, safest.policy) or f"estimate {number(safest.estimate)}"
    yield Heading("The safest rule (Γ-minimax)")
    yield Paragraph(
        f"Choose: {rule}. Its {measure(problem)} is {amount(safest.value, problem)} at worst"
        f"{_unless(part.proven.gamma_minimax)}, where {_point(part, safest.worst_at)}."
    )
    if number(safest.bound, 4) != number(safest.value, 4):
        yield Paragraph(
            "The search was cut short, so a safer rule may exist; none guarantees better "
            f"than {amount(safest.bound, problem)}."
        )
    mixed = safest.mixed_value
    if safest.mixture and mixed is not None and number(mixed) != number(safest.value):
        sure = part.proven.value
        gives = "guarantees" if sure else "does no worse than"
        yield Paragraph(
            f"Drawing lots among rules {gives} {amount(mixed, problem)}{_unless(sure)}:"
        )
        rows: list[list[Cell]] = [[m.weight, _policy(m.decision, m.policy)] for m in safest.mixture]
        yield Table(["weight", "rule"], rows)


def sheets(part: Robust, result: Robust) -> dict[str, Sheet]:
    rows: list[list[Cell]] = [
        ["option", name, *ends, name in part.best_at] for name, ends in part.options.items()
    ]
    others = [("value", part.value)] if part.value else []
    rows += [["answer", path, *ends, None] for path, ends in [*others, *_others(part)]]
    return {"bounds": sheet_of(["kind", "name", "low", "high", "possible"], rows)}


def charts(part: Robust, result: Robust) -> list[Chart]:
    what = quantity(part.watched, part.problem)
    bars = part.options or {what: part.quantities.get(part.watched) or part.value or []}
    names = sorted(bars, key=lambda name: name not in part.best_at)[:MOST_BARS]
    draw = partial(_bounds, part, {name: bars[name] for name in names})
    return [
        Chart("bounds", f"{capital(what)} over all that is in doubt", draw, 1.4 + 0.4 * len(names))
    ]


def _bounds(part: Robust, bars: dict[str, list[float]], axes: "Axes") -> None:
    entries: dict[str, object] = {}
    never = "never best" if part.proven.possible else "not best in any case tried"
    finite = np.array([end for ends in bars.values() for end in ends if np.isfinite(end)] or [0.0])
    margin = max(np.ptp(finite), np.abs(finite).max()) or 1.0
    for row, (name, ends) in enumerate(bars.items()):
        possible = name in part.best_at or not part.options
        # An end without a bound runs off the chart.
        ends = np.clip(ends, finite.min() - margin, finite.max() + margin).tolist()
        entries["best somewhere" if possible else never] = axes.plot(
            ends, [row, row], color=BLUE if possible else GREY, lw=6, marker="|", ms=14, mew=2,
            solid_capstyle="butt",
        )[0]  # fmt: skip
    if (open_ends := np.isinf([*bars.values()]).any(axis=0)).any():
        low, high = np.where(open_ends, 0.9, 0.1) * margin
        axes.set_xlim(finite.min() - low, finite.max() + high)
    name_rows(axes, [label(name, 26, 2) for name in bars])
    axes.set_xlabel(axis_label(part.watched, part.problem))
    if part.options:
        if safest := part.gamma_minimax:
            line = axes.axvline(safest.value, color=INK, linewidth=1, linestyle="--")
            found = "guaranteed by" if part.proven.gamma_minimax else "worst case tried of"
            entries[f"{found} the safest rule"] = line
        legend(axes, [(handle, text) for text, handle in entries.items()])


ROBUST_PAGE = Page(Robust, blocks=blocks, sheets=sheets, charts=charts)
