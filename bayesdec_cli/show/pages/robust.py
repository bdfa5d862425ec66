"""The page of a robust analysis: bounds over all ranges at once, and the Γ-minimax rule."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bayesdec_cli.analyses.robust.result import GammaMinimax, Robust, moves
from bayesdec_cli.core.errors import listing
from bayesdec_cli.policy.solution import Step
from bayesdec_cli.show.chart import BLUE, GREY, MOST_BARS, Chart, Plot, label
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
from bayesdec_cli.show.plan import first_option
from bayesdec_cli.show.words import (
    Cell,
    amount,
    capital,
    cut_short,
    interval,
    measure,
    number,
    percent,
    quantity,
    quantity_axis,
    rounded,
)

# What stands in place of a claim that a search found, and no proof confirmed.
_TRIED = "in every case tried"
_ADAPTS = "Here an option's later choices suit the inputs, which the safest rule cannot know."
_MOST_OPTIONS, _STEPS_IN_WORDS = 100, 8
# A value within this share of a round number was sought out for lying beside it.
_BESIDE = 1e-8


class RobustPage(Page[Robust, Robust]):
    shows = Robust

    def _amount(self, value: float) -> str:
        return amount(value, self.problem, self.part.value_error)

    def _supported(self, ends: Sequence[float]) -> list[float]:
        """Amounts without the digits that integration does not support."""
        return [rounded(end, self.part.value_error) for end in ends]

    def _ranked(self) -> list[str]:
        """The options, those that are best somewhere first."""
        return sorted(self.part.options, key=lambda name: name not in self.part.best_at)

    def _quantities(self) -> Iterator[tuple[str, list[float]]]:
        yield from self.part.quantities.items()
        if self.problem.kind == "table":
            for state, ends in self.part.nested_quantities.get("posterior", {}).items():
                yield f"P({state})", ends

    def verdict(self) -> str:
        held = listing(self.part.at_base_case, most=4)
        return self._finding() + (f" This holds {held} at the base case." if held else "")

    def _finding(self) -> str:
        part, proven = self.part, self.part.proven
        if part.undecided and (safest := part.gamma_minimax):
            possible = listing(first_option(part, option) for option in part.possible)
            return (
                f"Undecided: {possible} are each best somewhere. The safest is "
                f"{first_option(part, safest.decision)}, with {measure(self.problem)} no worse "
                f"than {self._amount(safest.value)}{_unless(proven.gamma_minimax)}."
            )
        ends = part.quantities.get(part.watched) or self._supported(part.value or [math.nan] * 2)
        bounds = f"{quantity(part.watched, self.problem)} is from {interval(ends[0], ends[1])}"
        bounded = proven.value if part.watched == "value" else proven.quantities
        if part.decision:
            scope, caveat = self._scope(proven.possible), _unless(bounded or not proven.possible)
            best = first_option(part, part.decision)
            return f"Best choice: {best}, {scope}. The {bounds}{caveat}."
        return f"{capital(self._scope(bounded))}, the {bounds}."

    def _scope(self, proven: bool) -> str:
        if not proven:
            return _TRIED
        return "throughout the ranges" if self.part.at_base_case else "whatever the inputs"

    def blocks(self) -> Iterator[Block]:
        part = self.part
        yield Paragraph(f"In doubt: {listing(self._doubts())}.")
        for copula in self.problem.parameters.copulas:
            if len(ranged := [name for name in copula.names if name in part.ranges]) > 1:
                yield Paragraph(
                    f"The bounds cover every mix of {listing(ranged, most=6)} within their "
                    "ranges, however unlikely their correlation makes it."
                )
        if len(part.options) > 1:
            yield from self._options()
        moving = [(path, ends) for path, ends in self._quantities() if moves(*ends)]
        if rows := [[quantity(path, self.problem), *map(number, ends)] for path, ends in moving]:
            yield Table(["", "from", "to"], rows)
        if part.value and part.worst_at:
            low, high = self._supported(part.value)
            yield Paragraph(
                f"Knowing the inputs, the {measure(self.problem)} would be from "
                f"{interval(low, high)}{_unless(part.proven.value)}; "
                f"it is worst at {self._point(part.worst_at)}."
            )
        if part.gamma_minimax:
            yield from self._gamma_minimax(part.gamma_minimax)
        if part.value_error:
            yield Paragraph(f"These amounts may be off by about {number(part.value_error, 1)}.")
        yield from map(Paragraph, part.remarks)

    def _doubts(self) -> list[str]:
        part = self.part
        ranges = {name: interval(low, high) for name, (low, high) in part.ranges.items()}
        ranges |= {name: " to ".join(ends) for name, ends in part.dependent.items()}
        doubts = [f"{name} from {ends}" for name, ends in ranges.items()]
        if part.contamination == 1:
            doubts.append("the prior, which may be any")
        elif part.contamination is not None:
            doubts.append(f"{percent(part.contamination)} of the prior, which may be any other")
        return doubts

    def _options(self) -> Iterator[Block]:
        options, best_at = self.part.options, self.part.best_at
        rows: list[list[Cell]] = [
            [
                name,
                *self._supported(options[name]),
                self._point(best_at[name]) if name in best_at else "-",
            ]
            for name in self._ranked()[:_MOST_OPTIONS]
        ]
        yield Heading(f"{capital(measure(self.problem))} of each option")
        yield Table(["option", "from", "to", "best, for example, at"], rows, range(len(best_at)))
        cut = cut_short("first", len(rows), len(options), "options", "bounds", rows=False)
        sign, safest = self.problem.sign, self.part.gamma_minimax
        least = min(max(sign * end for end in ends) for ends in options.values())
        seems_safer = safest and least < sign * safest.value and moves(least, sign * safest.value)
        yield from paragraph([cut, _ADAPTS if seems_safer else ""])

    def _point(self, at: Mapping[str, float]) -> str:
        shown = {name: x for name, x in at.items() if x or not name.startswith("prior.")}
        return listing([_setting(n, x, n in self.part.curved) for n, x in shown.items()], most=10)

    def _gamma_minimax(self, safest: GammaMinimax) -> Iterator[Block]:
        proven = self.part.proven
        value, bound = self._supported([safest.value, safest.bound])
        rule = self._policy(safest.decision, safest.policy) or f"estimate {number(safest.estimate)}"
        yield Heading("The safest rule (Γ-minimax)")
        yield Paragraph(
            f"Choose: {rule}. Its {measure(self.problem)} is {self._amount(value)} at worst"
            f"{_unless(proven.gamma_minimax)}, where {self._point(safest.worst_at)}."
        )
        if number(bound, 4) != number(value, 4):
            yield Paragraph(
                "The search was cut short, so a safer rule may exist; none guarantees better "
                f"than {self._amount(bound)}."
            )
        mixed = safest.mixed_value
        if safest.mixture and mixed is not None and self._amount(mixed) != self._amount(value):
            gives = "guarantees" if proven.value else "does no worse than"
            worst = self._amount(mixed) + _unless(proven.value)
            yield Paragraph(f"Drawing lots among rules {gives} {worst}:")
            rows = [(one.weight, self._policy(one.decision, one.policy)) for one in safest.mixture]
            yield Table(["weight", "rule"], rows)

    def _policy(self, decision: str | None, steps: Sequence[Step]) -> str:
        texts = [first_option(self.part, decision)] if decision else []
        if any(step.leads_on for step in steps):
            return ", then ".join([*texts, "the numbered rules that --format json gives"])
        later = later_choices(decision, steps)
        texts += [f"{act} if {seen}" if seen else act for act, seen in later]
        return "; ".join(texts[:_STEPS_IN_WORDS]) + ("; ..." if texts[_STEPS_IN_WORDS:] else "")

    def sheets(self) -> dict[str, Sheet]:
        part = self.part
        rows: list[list[Cell]] = [
            ["option", name, *ends, name in part.best_at] for name, ends in part.options.items()
        ]
        value = [("value", part.value)] if part.value else []
        rows += [["answer", path, *ends, None] for path, ends in [*value, *self._quantities()]]
        return {"bounds": sheet_of(["kind", "name", "low", "high", "possible"], rows)}

    def charts(self) -> Iterator[Chart]:
        part, what = self.part, quantity(self.part.watched, self.problem)
        bars = {name: part.options[name] for name in self._ranked()[:MOST_BARS]}
        bars = bars or {what: part.quantities.get(part.watched) or part.value or []}
        title = f"{capital(what)} over all that is in doubt"
        yield Chart("bounds", title, partial(self._bounds, bars), 1.4 + 0.4 * len(bars))

    def _bounds(self, bars: dict[str, list[float]], plot: Plot) -> None:
        part = self.part
        never = "never best" if part.proven.possible else "not best in any case tried"
        ends = np.array(
            [end for both in bars.values() for end in both if np.isfinite(end)] or [0.0]
        )
        margin = max(np.ptp(ends), np.abs(ends).max()) or 1.0
        for row, (name, both) in enumerate(bars.items()):
            possible = name in part.best_at or not part.options
            # An end without a bound runs off the chart.
            x = np.clip(both, ends.min() - margin, ends.max() + margin)
            colour = BLUE if possible else GREY
            (bar,) = plot.axes.plot(x, [row, row], "|-", c=colour, lw=6, ms=14, mew=2)
            bar.set_solid_capstyle("butt")
            if part.options:
                plot.key(bar, "best somewhere" if possible else never, once=True)
        if (open_ends := np.isinf([*bars.values()]).any(axis=0)).any():
            low, high = np.where(open_ends, 0.9, 0.1) * margin
            plot.axes.set_xlim(ends.min() - low, ends.max() + high)
        if part.options and (safest := part.gamma_minimax):
            found = "guaranteed by" if part.proven.gamma_minimax else "worst case tried of"
            plot.vertical(safest.value, f"{found} the safest rule", linestyle="--")
        plot.name_rows([label(name, 26, 2) for name in bars])
        plot.name_axes(quantity_axis(part.watched, self.problem))


def _unless(proven: bool) -> str:
    return "" if proven else f" {_TRIED}"


def _setting(name: str, x: float, may_jump: bool) -> str:
    """An extreme beside a jump is not met at the round number where the jump is."""
    gap = x - float(f"{x:.6g}")
    beside = may_jump and 0 < abs(gap) <= _BESIDE * abs(x)
    sign = f"just {'above' if gap > 0 else 'below'}" if beside else "="
    return f"{name} {sign} {number(x, 6 if beside else 4)}"
