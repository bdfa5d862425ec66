"""Scenarios side by side, and one choice for them all."""

from collections.abc import Iterator
from functools import cached_property
from typing import TypeGuard

import numpy as np

from bayesdec_cli.analyses.scenarios import ScenarioAnswer, Scenarios
from bayesdec_cli.core.errors import listing
from bayesdec_cli.core.expression import Expression, Number
from bayesdec_cli.show.chart import MOST_BARS, MOST_LINES, Chart, Plot, label, line_style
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
from bayesdec_cli.show.pages.increments import strategy_cells
from bayesdec_cli.show.words import (
    Cell,
    amount,
    capital,
    counted,
    error_size,
    measure,
    measured,
    number,
    percent,
    quantity,
    rounded,
    with_unit,
)

# More options than this do not fit side by side.
_MOST_OPTIONS = 4
_NAMED = 4
_MARKERS = "osD^vP"


class ScenariosPage(Page[Scenarios, Scenarios]):
    shows = Scenarios

    @cached_property
    def _all(self) -> list[ScenarioAnswer]:
        return [*self.part.scenarios, *filter(None, [self.part.pooled])]

    @cached_property
    def _options(self) -> list[str]:
        return list(dict.fromkeys(name for one in self._all for name in one.options))

    def verdict(self) -> str:
        return " ".join(filter(None, [self._choices(), self._pooling()]))

    def _choices(self) -> str:
        scenarios, where = self.part.scenarios, dict[str | None, list[str]]()
        for one in scenarios:
            where.setdefault(one.decision, []).append(one.name)
        if None in where:
            return f"The answer in {counted(len(scenarios), 'scenario')}."
        if len(where) == 1 and len(scenarios) > 1:
            return f"Choose {scenarios[0].decision} in every scenario."
        *rare, (usual, names) = sorted(where.items(), key=lambda item: len(item[1]))
        parts = [f"{choice} for {listing(own, most=_NAMED + 2)}" for choice, own in rare]
        last = listing(names) if len(names) <= _NAMED else f"the other {len(names):,} scenarios"
        return f"Choose {'; '.join([*parts, f'{usual} for {last}'])}."

    def _pooling(self) -> str:
        pooled, gain, problem = self.part.pooled, self.part.value_of_tailoring, self.problem
        if pooled is None or pooled.value is None:
            return ""
        worth = measured(pooled.value, problem, pooled.value_error)
        if pooled.decision is None or not gain:
            return f"Pooled: {worth}."
        # Errors that the options share cancel in the gain, but its last digits are still unsure.
        gained = amount(float(f"{gain:.2g}") if pooled.value_error else gain, problem)
        return (
            f"With one choice for everyone, choose {pooled.decision}: {worth}. "
            f"Tailoring the choice to each scenario gains {gained}."
        )

    def blocks(self) -> Iterator[Block]:
        part = self.part
        if any(one.value is not None for one in self._all):
            yield Heading(f"{capital(measure(self.problem))} by scenario")
            yield self._side_by_side()
        if keys := list(self._others(part.scenarios[0])):
            criteria = part.scenarios[0].criteria
            yield Heading("Choice by each criterion" if criteria else "Beliefs by scenario")
            header = keys if criteria else [quantity(key, self.problem) for key in keys]
            others = [[one.name, *map(self._others(one).get, keys)] for one in part.scenarios]
            yield Table(["scenario", *header], others)
        yield from paragraph([*self._explanation(), *part.remarks])
        if any(one.frontier for one in self._all):
            yield Heading("Cost-effectiveness by scenario")
            yield self._cost_effectiveness()
            yield Paragraph(
                "Each ICER is against the next cheaper strategy on its scenario's frontier."
            )
        yield Heading("What each scenario sets")
        rows: list[list[Cell]] = [
            [name, _settings(dict(one.settings)), one.description or ""]
            for name, one in self.problem.scenarios.items()
        ]
        yield Table(["scenario", "settings", "description"], rows).without_empty()

    def _others(self, one: ScenarioAnswer) -> dict[str, Cell]:
        """What stands in for a choice: that of each criterion, or the posterior's figures."""
        choices = {name: own.decision for name, own in (one.criteria or {}).items()}
        return {**choices, **(one.quantities or {})}

    def _side_by_side(self) -> Table:
        shown = self._options if len(self._options) <= _MOST_OPTIONS else []
        rows: list[list[Cell]] = []
        for one in self._all:
            values = [one.options.get(name) for name in shown] or [one.value]
            choice = " or ".join(filter(None, [one.decision, *one.ties, *one.too_close]))
            rows.append(
                [
                    one.name,
                    None if one.weight is None else percent(one.weight),
                    choice,
                    one.estimate,
                    *(rounded(x, _shown_error(one)) if _is_finite(x) else None for x in values),
                    error_size(one.value_error) or None,
                ]
            )
        header = ["scenario", "weight", "choose", "estimate", *(shown or ["value"]), "error"]
        return Table(header, rows).without_empty()

    def _explanation(self) -> Iterator[str]:
        if self.part.averaged:
            yield "Each scenario is averaged over the parameters' distributions."
        elif self.problem.parameters.uncertain:
            yield "Each parameter is at its base value."
        if any(one.too_close for one in self._all):
            yield "Where two choices are named, they are as good, or too close to call."
        if self.part.pooled and self.part.pooled.decision:
            yield "Pooled is one first choice for everyone; any later choices suit the scenario."
        if len(self._options) > _MOST_OPTIONS:
            yield "--table options gives the value of every option."

    def _cost_effectiveness(self) -> Table:
        rows: list[list[Cell]] = []
        marked = []
        for one in self._all:
            strategies = one.frontier or []
            best = max(strategies, key=lambda strategy: strategy.net_benefit, default=None)
            for at, s in enumerate(strategies):
                marked += [len(rows)] if s is best else []
                status = "" if s.status == "frontier" else s.status
                figures = strategy_cells(s, one.strategies)[:3]
                if one is self.part.pooled and one.value_error:
                    # It has no errors of its own, and is no surer than the scenarios.
                    figures = [x and float(f"{x:.4g}") for x in (s.cost, s.effect, s.icer)]
                rows.append(["" if at else one.name, s.strategy, *figures, status])
        header = ["scenario", "strategy", "cost", "effect", "ICER", "status"]
        return Table(header, rows, marked).without_empty()

    def sheets(self) -> dict[str, Sheet]:
        header = ["scenario", "weight", "decision", "value", "error", "estimate"]
        rows: list[list[Cell]] = [
            [one.name, one.weight, one.decision, one.value, one.value_error, one.estimate]
            for one in self._all
        ]
        kept = len(header) - all(one.estimate is None for one in self._all)
        keys = list(self._others(self._all[0]))
        others = (map(self._others(one).get, keys) for one in self._all)
        rows = [[*row[:kept], *more] for row, more in zip(rows, others, strict=True)]
        found = {"scenarios": sheet_of([*header[:kept], *keys], rows)}
        if self._options:
            found["options"] = sheet_of(
                ["scenario", "option", "value", "best"],
                (
                    [one.name, name, value, name in (one.decision, *one.ties)]
                    for one in self._all
                    for name, value in one.options.items()
                ),
            )
        if any(one.frontier for one in self._all):
            found["frontier"] = sheet_of(
                ["scenario", "strategy", "cost", "effect", "net_benefit", "status", "icer"],
                (
                    [one.name, s.strategy, s.cost, s.effect, s.net_benefit, s.status, s.icer]
                    for one in self._all
                    for s in one.frontier or ()
                ),
            )
        if any(one.increments for one in self._all):
            found["increments"] = sheet_of(
                ["scenario", "option", "comparator", "cost", "effect", "icer", "net_benefit"],
                (
                    [one.name, name, one.comparator, x.cost, x.effect, x.icer, x.net_benefit]
                    for one in self._all
                    for name, x in (one.increments or {}).items()
                ),
            )
        if (pooled := self.part.pooled) is not None:
            found["tailoring"] = sheet_of(
                ["pooled_decision", "pooled_value", "value_of_tailoring"],
                [[pooled.decision, pooled.value, self.part.value_of_tailoring]],
            )
        return found

    def charts(self) -> Iterator[Chart]:
        if len(self._options) > 1:
            height = 1.4 + 0.3 * min(len(self._all), MOST_BARS)
            title = "How far each option falls short of the best"
            yield Chart("scenarios", title, self._shortfalls, height)

    def _shortfalls(self, plot: Plot) -> None:
        """Scenarios may differ far more than options do, so each is measured from its own best."""
        shown, sign = self._all[-MOST_BARS:], self.problem.sign
        losses = sign * np.array(
            [[one.options.get(n) for one in shown] for n in self._options], float
        )
        shortfalls = losses - np.fmin.reduce(losses, axis=0)
        nearest = sorted(np.argsort(np.fmin.reduce(shortfalls, axis=1))[:MOST_LINES].tolist())
        for style, at in enumerate(nearest):
            marker, colour = _MARKERS[style % len(_MARKERS)], line_style(style)["color"]
            name = label(self._options[at], 22, 2)
            plot.dots(shortfalls[at], range(len(shown)), name, marker=marker, color=colour)
        plot.name_rows([label(one.name, 28, 1) for one in shown])
        plot.name_axes(with_unit(f"shortfall in {measure(self.problem)}", self.problem))


def _is_finite(value: float | None) -> TypeGuard[float]:
    """An option that is not open, or that breaks a constraint, has no value to show."""
    return value is not None and bool(np.isfinite(value))


def _shown_error(answer: ScenarioAnswer) -> float | None:
    """Options share most of their error, so enough digits are kept to show which one leads."""
    values = sorted(x for x in answer.options.values() if _is_finite(x))
    gaps = [gap for gap in np.diff(values).tolist() if gap]
    return answer.value_error and min([answer.value_error, *gaps])


def _settings(settings: dict[str, Number]) -> str:
    texts = (
        f"{name} = {x.text if isinstance(x, Expression) else number(x)}"
        for name, x in settings.items()
    )
    return ", ".join(texts) or "as in the file"
