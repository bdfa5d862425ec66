"""The page of a sampling plan: how much to observe, what to do then, and how the plan behaves."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby, islice

import numpy as np

from bayesdec_cli.analyses.sample_size.operating_characteristic import round_steps
from bayesdec_cli.analyses.sample_size.result import Operating, PlanRow, SamplingPlan, Sizes
from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.inference.parametric.model import OUTCOME, SAMPLE, SCATTER, SIZE, Parametric
from bayesdec_cli.inference.result import Inference
from bayesdec_cli.show.chart import (
    BLUE,
    FAINT,
    INK,
    ORANGE,
    Chart,
    Plot,
    curves_chart,
    finite,
    line_style,
)
from bayesdec_cli.show.document import (
    Block,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    paragraph,
    positions,
    sheet_of,
)
from bayesdec_cli.show.words import (
    Cell,
    amount,
    capital,
    measure,
    measured,
    number,
    probability,
    rounded,
    span,
    with_error,
)

MOST_COLUMNS = 5  # rules or actions side by side in a table

_BEST = "best plan"
_ROUND_ROWS = 14
# The other sizes that are listed, as multiples of the best.
_OTHER_SIZES = np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 4])
# A relative error below this shows in none of the digits.
_VISIBLE = 1e-7
# An estimate below this share of the largest is 0 but for rounding.
_ROUNDING = 1e-12
_DRAWN_SIZES, _DRAWN_ROWS = 2_000, 50_000


class SamplingPage(Page[SamplingPlan, Inference]):
    shows = SamplingPlan
    leads = True

    @property
    def _samples(self) -> bool:
        return self.result.decision == SAMPLE

    @property
    def _error(self) -> float | None:
        """The numerical error of sampling's value, where it reaches the digits that are shown."""
        error = self.part.sampling.error
        return error if error > _VISIBLE * abs(self.result.options.get(SAMPLE, 0)) else None

    @property
    def _one_arm(self) -> bool:
        return isinstance(self.problem, Parametric) and len(self.problem.model.samples) == 1

    @property
    def _measured(self) -> bool:
        """Whether a sequential plan's x is a measurement, whose ranges are not of whole numbers."""
        return not isinstance((next(iter(self.part.full_policy)).ranges or {})[OUTCOME][0], int)

    @cached_property
    def _plans(self) -> dict[str, Sequence[Operating]]:
        """The operating characteristic of the best plan, and of each of the user's rules."""
        own = {rule.name: rule.operating_characteristic for rule in self.part.rules or ()}
        return {_BEST + "*" * (_BEST in own): self.part.operating_characteristic, **own}

    def _risks(self) -> dict[str, list[float]]:
        return {name: [point.risk for point in points] for name, points in self._plans.items()}

    def _chances(self) -> tuple[str, dict[str, list[float]]]:
        """Whose probability the curves give, and the curves; none where the plan estimates."""
        best = self.part.operating_characteristic
        actions = list(best[0].probability or ())

        def curve(points: Sequence[Operating], action: str) -> list[float]:
            return [(point.probability or {})[action] for point in points]

        if self.part.rules and actions:
            return actions[0], {name: curve(p, actions[0]) for name, p in self._plans.items()}
        return "each action", {action: curve(best, action) for action in actions}

    def verdict(self) -> str:
        part, result, estimate = self.part, self.result, self.result.problem.estimate
        worth = measured(result.value or 0.0, self.problem, self._error if self._samples else None)
        also = f" and s = {number(part.scatter)}" if part.scatter else ""
        seen = part.seen and (
            f"With x = {number(part.seen[1])}{also} in a sample of {part.seen[0]:,}, "
        )
        if not self._samples:
            act = f"choose {result.decision}"
            if estimate:
                act = f"estimate {estimate.of.text} as {number(result.estimate)}"
            return (
                f"{seen}{act}: {worth}." if seen else f"{capital(act)} without sampling: {worth}."
            )
        if part.sample_size is None:
            mean = number(part.mean_sample_size, 4)
            if seen:
                return f"{seen}sample again: {worth}, with {mean} observations in all on average."
            return f"Sample one at a time, {mean} on average: {worth}."
        each = "" if self._one_arm else " for each arm"
        rows = list(islice(part.policy, 1, 5))
        then = "estimate" if estimate else "choose"
        if len(rows) == 2 and rows[0].ranges and rows[0].choose:
            then = (
                f"choose {rows[0].choose} if x is {_span(rows[0], OUTCOME)}, else {rows[1].choose}"
            )
        return f"Take a sample of {part.sample_size:,}{each}, then {then}: {worth}."

    def blocks(self) -> Iterator[Block]:
        part = self.part
        if part.seen and not self._samples:
            return
        yield Heading("Sampling")
        yield from paragraph(self._summary())
        if part.sample_size is None:
            yield from self._stages()
        elif rows := list(part.policy)[1:]:
            yield policy_table(rows, measure(self.problem))
            if not part.policy_complete:
                yield Paragraph(f"That is only {len(rows):,} of the rows; --rows shows more.")
        if part.sizes is not None and part.sampling.plan == "fixed":
            yield Heading("Other sizes")
            yield self._other_sizes(part.sizes)
        if part.rules:
            header = ["rule", "n", measure(self.problem), "worse than the best by", "alpha", "beta"]
            table = Table(header, self._rules())
            yield Heading("Your rules")
            yield table if self.result.test else table.without("alpha", "beta")
        acts = self._samples and not self.result.problem.estimate
        if part.operating_characteristic and (part.rules or acts):
            yield from self._operating()

    def _summary(self) -> Iterator[str]:
        part, problem, method, error = (
            self.part,
            self.result.problem,
            self.part.sampling,
            self._error,
        )
        if self._samples:
            if part.evsi is not None and part.net is not None:
                net = amount(abs(part.net), problem, error)
                gain = "so acting now would be better by" if part.net < 0 else "a net gain of"
                costs = f" and costs {number(part.sampling_cost)}, {gain} {net}"
                worth = f"The sample is worth {with_error(part.evsi, error)} (EVSI)"
                yield f"{worth}{costs if part.sampling_cost else ''}."
            if fixed := part.best_fixed:
                worth = measured(fixed.value, problem)
                yield f"The best fixed size is {fixed.sample_size:,}, with {worth}."
        elif method.max:
            yield f"No sample of up to {method.max:,} is worth its cost."
        elif problem.sampling:
            yield "No sample is taken."
        else:
            yield "Without a sampling block, each of your rules is set against"
            yield "the best of its size."
        if part.sample_size and part.sample_size == method.max:
            yield "That is the largest size allowed; a larger one may be better."
        if part.alpha is not None and part.beta is not None:
            yield f"It rejects a true h0 with probability {probability(part.alpha)} (alpha),"
            yield f"and accepts a false one with {probability(part.beta)} (beta)."
        if (self._one_arm and self._samples) or part.seen:
            yield f"Here x is {method.statistic}."
        if any(SCATTER in (row.ranges or ()) for row in islice(part.policy, 2)):
            yield "Their standard deviation is s. The table is an approximation, and"
            yield "--given x=... --given s=... gives the best choice."
        if not method.proven and part.sizes is not None:
            tried = len(part.sizes.n)
            yield f"{tried:,} sizes were tried; one between them may be slightly better."
        if error and (not self._samples or part.evsi is None):
            yield f"The numerical error of sampling's value is about {number(error, 1)}."

    def _stages(self) -> Iterator[Block]:
        """A sequential plan, with a row for each run of stages that are alike."""
        part = self.part
        stages = [(n, list(rows)) for n, rows in groupby(part.policy, lambda row: _span(row, SIZE))]
        stages = stages if part.policy_complete else stages[:-1]
        names = [*dict.fromkeys(row.choose or "stop" for _, rows in stages for row in rows)]
        names.sort(key=lambda name: name != SAMPLE)

        def totals(rows: list[PlanRow], name: str) -> str:
            return ", ".join(_span(row, OUTCOME) for row in rows if (row.choose or "stop") == name)

        lines = []
        for cells, alike in groupby(stages, lambda stage: [totals(stage[1], n) for n in names]):
            first, *later = (n for n, _ in alike)
            lines.append([" to ".join([first, *later[-1:]]), *cells])
        yield Paragraph("What to do after n observations, for each x that the plan can reach:")
        yield Table(["n", *names], lines)
        if self._measured and self.result.problem.estimate:
            yield Paragraph("--given n=... --given x=... gives the estimate.")
        if not part.policy_complete:
            yield Paragraph("The plan goes on; --rows shows more.")

    def _other_sizes(self, sizes: Sizes) -> Table:
        n, best, error = sizes.n, self.part.sample_size or 0, self._error
        near = [*(best or n[-1] / 10) * _OTHER_SIZES, n[-1]]
        at = distinct(np.minimum(np.searchsorted(n, near), len(n) - 1))

        def worth(value: float) -> float | None:
            return rounded(value, error) if np.isfinite(value) else None

        header = ["n", measure(self.problem), "EVSI", "cost", "net gain"]
        rows = [
            [s.n, rounded(s.value, error), worth(s.evsi), s.cost, worth(s.net)]
            for s in sizes.rows(at)
        ]
        return Table(header, rows, positions(at, np.searchsorted(n, best))).without_empty()

    def _rules(self) -> list[list[Cell]]:
        rules = self.part.rules or ()
        return [[r.name, r.sample_size, r.value, r.shortfall, r.alpha, r.beta] for r in rules]

    def _operating(self) -> Iterator[Block]:
        part, best, sampling = (
            self.part,
            self.part.operating_characteristic,
            self.result.problem.sampling,
        )
        whose, chances = self._chances()
        curves = {name: [round(p, 3) for p in curve] for name, curve in chances.items()}
        columns = dict(islice((curves or self._risks()).items(), MOST_COLUMNS))
        if part.sample_size is None:
            columns["mean n"] = [point.mean_sample_size for point in best]
        stated = sampling and sampling.at
        shown = range(len(best)) if stated else round_rows(np.array([point.at for point in best]))
        what = f"probability of {whose}" if chances else measure(self.problem)
        yield Heading("Operating characteristic" if chances else "Risk")
        yield Paragraph(f"The {what}, for each true value of {part.unknown}:")
        rows = [[best[j].at, *(column[j] for column in columns.values())] for j in shown]
        yield Table([part.unknown, *columns], rows)

    def sheets(self) -> dict[str, Sheet]:
        part = self.part
        found = {"policy": policy_sheet(part.full_policy)}
        if part.sizes is not None:
            curve = {"curve": Sheet(part.sizes._fields, [part.sizes])}
            found = curve | found if part.sampling.plan == "fixed" else found | curve
        if part.boundary is not None:
            rows = ([b.n, *ends] for b in part.boundary for ends in b.continue_)
            found["boundary"] = sheet_of(["n", "continue_low", "continue_high"], rows)
        if part.rules:
            keys = ["name", "sample_size", "value", "shortfall", "alpha", "beta"]
            found["rules"] = sheet_of(keys, self._rules())
        if part.operating_characteristic:
            actions = part.operating_characteristic[0].probability or {}
            found["operating"] = sheet_of(
                ["plan", "at", "risk", "mean_sample_size", *(f"p.{name}" for name in actions)],
                (
                    [name, p.at, p.risk, p.mean_sample_size, *(p.probability or {}).values()]
                    for name, points in self._plans.items()
                    for p in points
                ),
            )
        return found

    def charts(self) -> Iterator[Chart]:
        part, what = self.part, measure(self.problem)
        if part.sample_size is None:
            yield Chart("boundary", "When to stop", self._boundary)
        if (sizes := part.sizes) is not None:
            best = (part.best_fixed or part).sample_size or 0
            # Up to several times the best, beyond which the cost is all there is to see.
            at = np.flatnonzero(sizes.n <= max(6 * best or sizes.n[-1], min(sizes.n[-1], 20)))
            at = np.append(at[: -1 : max(len(at) // _DRAWN_SIZES, 1)], at[-1])
            title = f"{capital(what)} against the size of a fixed sample"
            yield Chart("sizes", title, partial(self._sizes, sizes, at, best), 3.2)
            if np.isfinite(sizes.evsi).all():
                lines = {"worth (EVSI)": sizes.evsi[at], "cost": sizes.cost[at]}
                lines["net gain"] = sizes.net[at]
                title = "What a sample is worth and costs"
                yield curves_chart("evsi", title, sizes.n[at], lines, ("sample size", "amount"))
        if part.operating_characteristic and (part.rules or self._samples):
            x = np.array([point.at for point in part.operating_characteristic])
            whose, chances = self._chances()
            if chances:
                axes = part.unknown, f"probability of {whose}"
                yield curves_chart("operating", "Operating characteristic", x, chances, axes)
            title = "Risk for each true value"
            yield curves_chart("risk", title, x, self._risks(), (part.unknown, what))

    def _sizes(self, sizes: Sizes, at: Array, best: int, plot: Plot) -> None:
        value = finite(sizes.value)
        plot.line(sizes.n[at], value[at], "sample, then act", color=BLUE)
        plot.dots(best, value[np.searchsorted(sizes.n, best)], f"best: n = {best:,}", color=INK)
        if np.isfinite(value[0]):
            plot.horizontal(value[0], "act now", linestyle="--")
        if self.part.best_fixed:
            plot.horizontal(self.result.options[SAMPLE], "sequential plan", color=ORANGE)
        plot.axes.locator_params("x", integer=True)
        plot.name_axes("sample size", measure(self.problem))

    def _boundary(self, plot: Plot) -> None:
        from matplotlib.collections import PolyCollection

        boxes: dict[str, list[list[tuple[float, float]]]] = {SAMPLE: []}
        drawn = islice(self.part.full_policy, _DRAWN_ROWS)
        rows = [(row.choose or "stop", row.ranges or {}) for row in drawn]
        if self._measured:
            self._ranges(plot, rows)
            return
        tallest = max(ranges[OUTCOME][1] or 0 for _, ranges in rows)
        # In a long plan, a stop of one count would be too thin to see.
        margins = max(0.5, (rows[-1][1][SIZE][0] or 0) / 150), max(0.5, tallest / 150)
        for name, ranges in rows:
            n, (low, high) = ranges[SIZE][0] or 0, (end or 0 for end in ranges[OUTCOME])
            wide, tall = (0.5, 0.5) if name == SAMPLE else margins
            left, right, low, high = n - wide, n + wide, low - tall, high + tall
            box = [(left, low), (right, low), (right, high), (left, high)]
            boxes.setdefault(name, []).append(box)
        for index, (name, corners) in enumerate(boxes.items()):
            colour = line_style(index - 1)["color"] if index else FAINT
            edge, width = ("white", 0.8) if len(rows) < 150 else (colour, 0.4)
            patch = PolyCollection(corners, facecolors=colour, edgecolors=edge, linewidths=width)
            patch.set_zorder(2 if index else 3)
            plot.key(plot.axes.add_collection(patch), name if index else "sample again")
        plot.axes.autoscale_view()
        plot.axes.locator_params(integer=True)
        plot.name_axes("observations so far", f"x, {self.part.sampling.statistic}")

    def _ranges(self, plot: Plot, rows: list[tuple[str, dict[str, list[float | None]]]]) -> None:
        """A bar for each range of the mean, where one without an end runs off the chart."""
        ends = [end for _, ranges in rows for end in ranges[OUTCOME] if end is not None] or [0.0]
        margin = np.ptp(ends) / 4 or 1.0
        bottom, top = min(ends) - margin, max(ends) + margin
        names = dict.fromkeys([SAMPLE, *(name for name, _ in rows)])
        for index, name in enumerate(names):
            own = [(r[SIZE][0], *r[OUTCOME]) for other, r in rows[1:] if other == name]
            n, low, high = np.array(own, dtype=float).reshape(-1, 3).T
            low, high = np.nan_to_num(low, nan=bottom), np.nan_to_num(high, nan=top)
            colour = line_style(index - 1)["color"] if index else FAINT
            if len(n):
                bars = plot.axes.bar(n, high - low, 1.0, low, color=colour, linewidth=0)
                plot.key(bars[0], name if index else "sample again")
        plot.axes.set_ylim(bottom, top)
        plot.axes.locator_params("x", integer=True)
        plot.name_axes("observations so far", f"x, {self.part.sampling.statistic}")


def policy_table(rows: Sequence[PlanRow], what: str) -> Table:
    """What to do for each x; `what` names the values."""
    noise = _ROUNDING * max(abs(row.estimate or 0) for row in rows)
    cells: list[list[Cell]] = []
    for row in rows:
        x = _span(row, OUTCOME) if row.ranges else None
        estimate = 0.0 if row.estimate and abs(row.estimate) < noise else row.estimate
        s = _span(row, SCATTER) if SCATTER in (row.ranges or ()) else None
        cells.append([s, x, row.choose, estimate, row.weight, row.probability, row.value])
    header = ["s", "x", "choose", "estimate", "with chance", "probability", what]
    return Table(header, cells).without_empty()


def policy_sheet(rows: Iterable[PlanRow]) -> Sheet:
    scattered = any(SCATTER in (row.ranges or ()) for row in islice(rows, 2))

    def cells(row: PlanRow) -> list[Cell]:
        ranges = row.ranges or {}
        s = ranges.get(SCATTER, [None, None]) * scattered
        n, x = ranges.get(SIZE, [None])[0], ranges.get(OUTCOME, [None, None])
        return [n, *x, row.choose, row.estimate, row.weight, row.probability, row.value, *s]

    header = ["n", "x_low", "x_high", "choose", "estimate", "weight", "probability", "value"]
    return sheet_of(header + ["s_low", "s_high"] * scattered, map(cells, rows))


def round_rows(at: Array) -> list[int]:
    """The indices of about a dozen of the roundest among rising values."""
    if len(at) <= _ROUND_ROWS + 4:
        return list(range(len(at)))
    found = np.flatnonzero(np.isin(at, round_steps(at[0], at[-1], _ROUND_ROWS, False)))
    return found.tolist() if len(found) > 3 else list(range(0, len(at), len(at) // _ROUND_ROWS))


def _span(row: PlanRow, name: str) -> str:
    low, high = (row.ranges or {})[name]
    return span(low, high)
