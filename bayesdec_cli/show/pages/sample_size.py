"""The page of a sampling plan: how much to observe, and what to do then.

Loss against sample size, the stopping boundary, and the operating characteristic.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesdec_cli.analyses.sample_size.operating_characteristic import round_steps
from bayesdec_cli.analyses.sample_size.result import Operating, PlanRow, SamplingPlan
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.distributions.marginal import distinct
from bayesdec_cli.inference.parametric.model import OUTCOME, SAMPLE, SIZE, Parametric
from bayesdec_cli.inference.result import Inference
from bayesdec_cli.show.chart import BLUE, FAINT, GREY, INK, ORANGE, Chart, label, legend, line_style
from bayesdec_cli.show.document import Block, Cell, Heading, Page, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.words import (
    amount,
    capital,
    measure,
    number,
    probability,
    rounded,
    with_error,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


BEST = "best plan"
_SHOWN = 14
_MOST_COLUMNS = 5


def verdict(part: SamplingPlan, result: Inference) -> str:
    problem = result.problem
    error = _error(part, result) if result.decision == SAMPLE else None
    worth = f"{measure(problem)} {amount(rounded(result.value or 0.0, error), problem)}"
    act = f"choose {result.decision}"
    if problem.estimate:
        act = f"estimate {problem.estimate.of.text} as {number(result.estimate)}"
    seen = part.seen and f"With x = {number(part.seen[1])} in a sample of {part.seen[0]:,}, "
    if result.decision != SAMPLE:
        return f"{seen}{act}: {worth}." if seen else f"{capital(act)} without sampling: {worth}."
    if part.sample_size is None:
        mean = number(part.mean_sample_size, 4)
        if seen:
            return f"{seen}sample again: {worth}, with {mean} observations in all on average."
        return f"Sample one at a time, {mean} on average: {worth}."
    each = "" if _one_sample(result) else " for each arm"
    rows = list(islice(part.policy, 1, 5))
    then = "estimate" if problem.estimate else "choose"
    if len(rows) == 2 and rows[0].ranges and rows[0].choose:
        then = f"choose {rows[0].choose} if x is {span(rows[0], OUTCOME)}, else {rows[1].choose}"
    return f"Take a sample of {part.sample_size:,}{each}, then {then}: {worth}."


def _error(part: SamplingPlan, result: Inference) -> float | None:
    """The numerical error of sampling's value, where it reaches the digits that are shown."""
    error = part.sampling.error
    return error if error > 1e-7 * abs(result.options.get(SAMPLE, 0)) else None


def _one_sample(result: Inference) -> bool:
    return isinstance(result.problem, Parametric) and len(result.problem.model.samples) == 1


def span(row: PlanRow, name: str) -> str:
    low, high = (row.ranges or {})[name]
    if low is None or high is None:
        if low == high:
            return "any"
        return f"up to {number(high)}" if low is None else f"{number(low)} or more"
    return number(low) if low == high else f"{number(low)} to {number(high)}"


def blocks(part: SamplingPlan, result: Inference) -> Iterator[Block]:
    if part.seen and result.decision != SAMPLE:
        return
    yield Heading("Sampling")
    if summary := " ".join(_summary(part, result)):
        yield Paragraph(summary)
    if part.sample_size is None:
        yield from _stepwise(part)
    elif rows := list(part.policy)[1:]:
        yield policy_table(rows, measure(result.problem))
        if not part.policy_complete:
            yield Paragraph(f"That is only {len(rows):,} of the rows; --rows shows more.")
    if (sizes := part.sizes) is not None and part.sampling.plan == "fixed":
        best = int(np.searchsorted(sizes.n, part.sample_size or 0))
        near = (part.sample_size or sizes.n[-1] / 10) * np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 4])
        at = distinct(np.minimum(np.searchsorted(sizes.n, [*near, sizes.n[-1]]), len(sizes.n) - 1))
        error = _error(part, result)
        cells: list[list[Cell]] = [
            [s.n, rounded(s.value, error), _finite(s.evsi, error), s.cost, _finite(s.net, error)]
            for s in sizes.rows(at)
        ]
        header = ["n", measure(result.problem), "EVSI", "cost", "net gain"]
        yield Heading("Other sizes")
        yield filled_table(header, cells, marked=np.flatnonzero(at == best).tolist())
    if part.rules:
        yield Heading("Your rules")
        errors = ["alpha", "beta"] if result.test else []
        yield Table(
            ["rule", "n", measure(result.problem), "worse than the best by", *errors],
            [
                [r.name, r.sample_size, r.value, r.shortfall, *(getattr(r, e) for e in errors)]
                for r in part.rules
            ],
        )
    if part.operating_characteristic and (
        part.rules or (result.decision == SAMPLE and not result.problem.estimate)
    ):
        yield from _operating(part, result)


def _finite(value: float, error: float | None) -> float | None:
    return rounded(value, error) if np.isfinite(value) else None


def _summary(part: SamplingPlan, result: Inference) -> Iterator[str]:
    problem, method = result.problem, part.sampling
    if result.decision != SAMPLE:
        yield (
            f"No sample of up to {method.max:,} is worth its cost."
            if method.max
            else "No sample is taken."
            if problem.sampling
            else "Without a sampling block, each of your rules is set against the best of its size."
        )
    elif part.evsi is not None and part.net is not None:
        error = _error(part, result)
        gain = f"a net gain of {amount(rounded(part.net, error), problem)}"
        if part.net < 0:
            gain = f"so acting now would be better by {amount(rounded(-part.net, error), problem)}"
        costs = f"costs {number(part.sampling_cost)}, {gain}"
        yield f"The sample is worth {with_error(part.evsi, error)} (EVSI)" + (
            f" and {costs}." if part.sampling_cost else "."
        )
    if part.best_fixed and result.decision == SAMPLE:
        worth = f"{measure(problem)} {amount(part.best_fixed.value, problem)}"
        yield f"The best fixed size is {part.best_fixed.sample_size:,}, with {worth}."
    if part.sample_size and part.sample_size == method.max:
        yield "That is the largest size allowed; a larger one may be better."
    if part.alpha is not None and part.beta is not None:
        yield f"It rejects a true h0 with probability {probability(part.alpha)} (alpha),"
        yield f"and accepts a false one with {probability(part.beta)} (beta)."
    if (_one_sample(result) and result.decision == SAMPLE) or part.seen:
        yield f"Here x is {method.statistic}."
    if not method.proven and part.sizes is not None:
        yield f"{len(part.sizes.n):,} sizes were tried; one between them may be slightly better."
    if _error(part, result) and (result.decision != SAMPLE or part.evsi is None):
        yield f"The numerical error of sampling's value is about {number(method.error, 1)}."


def _cells(row: PlanRow) -> list[Cell]:
    return [row.choose, row.estimate, row.weight, row.probability, row.value]


def policy_table(rows: Sequence[PlanRow], what: str) -> Table:
    header = ["x", "choose", "estimate", "with chance", "probability", what]
    # What rounding leaves of an estimate of 0 is not shown.
    noise = 1e-12 * max(abs(row.estimate or 0) for row in rows)
    rows = [replace(r, estimate=0.0) if r.estimate and abs(r.estimate) < noise else r for r in rows]
    cells: list[list[Cell]] = [[span(r, OUTCOME) if r.ranges else None, *_cells(r)] for r in rows]
    return filled_table(header, cells)


def filled_table(
    header: Sequence[str], rows: list[list[Cell]], always: str = "", marked: Sequence[int] = ()
) -> Table:
    """Without the columns that are empty, but for the one that is `always` shown."""
    kept = [
        at
        for at, name in enumerate(header)
        if name == always or any(row[at] is not None for row in rows)
    ]
    return Table([header[at] for at in kept], [[row[at] for at in kept] for row in rows], marked)


def round_rows(at: Array) -> list[int]:
    """The indices of about a dozen of the roundest among rising values."""
    if len(at) <= _SHOWN + 4:
        return list(range(len(at)))
    found = np.flatnonzero(np.isin(at, round_steps(at[0], at[-1], _SHOWN, False)))
    return found.tolist() if len(found) > 3 else list(range(0, len(at), len(at) // _SHOWN))


def _stepwise(part: SamplingPlan) -> Iterator[Block]:
    stages = [(n, list(rows)) for n, rows in groupby(part.policy, lambda row: span(row, SIZE))]
    stages = stages if part.policy_complete else stages[:-1]
    names = [*dict.fromkeys(row.choose or "stop" for _, rows in stages for row in rows)]
    names.sort(key=lambda name: name != SAMPLE)

    def totals(rows: list[PlanRow], name: str) -> str:
        return ", ".join(span(row, OUTCOME) for row in rows if (row.choose or "stop") == name)

    yield Paragraph("What to do after n observations, for each x that the plan can reach:")
    lines = []
    for cells, alike in groupby(stages, lambda stage: [totals(stage[1], name) for name in names]):
        first, *later = (n for n, _ in alike)
        lines.append([" to ".join([first, *later[-1:]]), *cells])
    yield Table(["n", *names], lines)
    if not part.policy_complete:
        yield Paragraph("The plan goes on; --rows shows more.")


def plans(part: SamplingPlan) -> dict[str, Sequence[Operating]]:
    own = {rule.name: rule.operating_characteristic for rule in part.rules or ()}
    return {BEST + "*" * (BEST in own): part.operating_characteristic, **own}


def _operating(part: SamplingPlan, result: Inference) -> Iterator[Block]:
    best = part.operating_characteristic
    compared = dict(islice(plans(part).items(), _MOST_COLUMNS))
    actions = list(best[0].probability or ())
    columns: dict[str, list[float]]
    if not actions:
        what = f"The {measure(result.problem)}"
        columns = {name: [p.risk for p in points] for name, points in compared.items()}
    elif part.rules:
        what = f"The probability of {actions[0]}"
        columns = {
            name: [round((p.probability or {})[actions[0]], 3) for p in points]
            for name, points in compared.items()
        }
    else:
        what = "The probability of each action"
        columns = {
            name: [round((p.probability or {})[name], 3) for p in best]
            for name in actions[:_MOST_COLUMNS]
        }
    if part.sample_size is None:
        columns["mean n"] = [p.mean_sample_size for p in best]
    stated = result.problem.sampling and result.problem.sampling.at
    shown = range(len(best)) if stated else round_rows(np.array([p.at for p in best]))
    yield Heading("Operating characteristic" if actions else "Risk")
    yield Paragraph(f"{what}, for each true value of {part.unknown}:")
    rows = [[best[j].at, *(column[j] for column in columns.values())] for j in shown]
    yield Table([part.unknown, *columns], rows)


def policy_sheet(rows: Iterable[PlanRow]) -> Sheet:
    def cells(row: PlanRow) -> list[Cell]:
        ranges = row.ranges or {}
        n, x = ranges.get(SIZE, [None])[0], ranges.get(OUTCOME, [None, None])
        return [n, *x, *_cells(row)]

    header = ["n", "x_low", "x_high", "choose", "estimate", "weight", "probability", "value"]
    return sheet_of(header, map(cells, rows))


def sheets(part: SamplingPlan, result: Inference) -> dict[str, Sheet]:
    found = {"policy": policy_sheet(part.whole_policy)}
    if part.sizes is not None:
        curve = {"curve": Sheet(part.sizes._fields, [part.sizes])}
        found = curve | found if part.sampling.plan == "fixed" else found | curve
    if part.boundary is not None:
        rows = ([b.n, *ends] for b in part.boundary for ends in b.continue_)
        found["boundary"] = sheet_of(["n", "continue_low", "continue_high"], rows)
    if part.rules:
        keys = ["name", "sample_size", "value", "shortfall", "alpha", "beta"]
        found["rules"] = sheet_of(keys, ([getattr(r, key) for key in keys] for r in part.rules))
    if part.operating_characteristic:
        actions = part.operating_characteristic[0].probability or {}
        found["operating"] = sheet_of(
            ["plan", "at", "risk", "mean_sample_size", *(f"p.{name}" for name in actions)],
            (
                [name, p.at, p.risk, p.mean_sample_size, *(p.probability or {}).values()]
                for name, points in plans(part).items()
                for p in points
            ),
        )
    return found


_MOST_LINES = 12
_MOST_ROWS = 50_000


def charts(part: SamplingPlan, result: Inference) -> list[Chart]:
    found, what = [], measure(result.problem)
    if part.sample_size is None:
        found.append(Chart("boundary", "When to stop", partial(_boundary, part)))
    if part.sizes is not None:
        title = f"{capital(what)} against the size of a fixed sample"
        found.append(Chart("sizes", title, partial(_sizes, part, result), 3.2))
        if np.isfinite(part.sizes.evsi).all():
            found.append(
                Chart("evsi", "What a sample is worth and costs", partial(_worth, part), 3.2)
            )
    if (best := part.operating_characteristic) and (part.rules or result.decision == SAMPLE):
        at = np.array([point.at for point in best])
        risks = {name: [point.risk for point in points] for name, points in plans(part).items()}
        if actions := list(best[0].probability or ()):
            chances = {
                name if part.rules else action: [(p.probability or {})[action] for p in points]
                for name, points in plans(part).items()
                for action in (actions[:1] if part.rules else actions)
            }
            axis = f"probability of {actions[0]}" if part.rules else "probability"
            draw = partial(curves, at, chances, part.unknown, axis)
            found.append(Chart("operating", "Operating characteristic", draw, 3.2))
        draw = partial(curves, at, risks, part.unknown, what)
        found.append(Chart("risk", "Risk for each true value", draw, 3.2))
    return found


def curves(
    at: Array, lines: Mapping[str, Sequence[float]], across: str, up: str, axes: "Axes"
) -> None:
    entries: list[tuple[object, str]] = []
    order = np.argsort(at)
    for index, (name, heights) in enumerate(islice(lines.items(), _MOST_LINES)):
        finite = np.where(np.isfinite(heights), heights, np.nan)[order]
        style: dict[str, Any] = {"marker": "o" if len(at) < 12 else "", **line_style(index)}
        (line,) = axes.plot(at[order], finite, **style)
        entries.append((line, name))
    axes.set_xlabel(label(across, 60))
    axes.set_ylabel(label(up, 36))
    legend(axes, entries)


def _shown(part: SamplingPlan) -> Array:
    """Sizes up to several times the best, beyond which the cost is all there is to see."""
    assert part.sizes is not None
    n = part.sizes.n
    best = (part.best_fixed or part).sample_size or n[-1] / 6
    at = np.flatnonzero(n <= max(6 * best, min(n[-1], 20)))
    return np.append(at[: -1 : max(len(at) // 2_000, 1)], at[-1])


def _sizes(part: SamplingPlan, result: Inference, axes: "Axes") -> None:
    assert part.sizes is not None
    n, value = part.sizes.n, np.where(np.isfinite(part.sizes.value), part.sizes.value, np.nan)
    at, best = _shown(part), (part.best_fixed or part).sample_size or 0
    (line,) = axes.plot(n[at], value[at], color=BLUE)
    (dot,) = axes.plot(best, value[np.searchsorted(n, best)], "o", color=INK)
    entries: list[tuple[object, str]] = [(line, "sample, then act"), (dot, f"best: n = {best:,}")]
    if np.isfinite(value[0]):
        entries.append((axes.axhline(value[0], color=GREY, linestyle="--"), "act now"))
    if part.best_fixed:
        entries.append((axes.axhline(result.options[SAMPLE], color=ORANGE), "sequential plan"))
    axes.locator_params("x", integer=True)
    axes.set_xlabel("sample size")
    axes.set_ylabel(measure(result.problem))
    legend(axes, entries)


def _worth(part: SamplingPlan, axes: "Axes") -> None:
    assert part.sizes is not None
    sizes, at = part.sizes, _shown(part)
    lines = {"worth (EVSI)": sizes.evsi, "cost": sizes.cost, "net gain": sizes.net}
    shown = {name: line[at].tolist() for name, line in lines.items()}
    curves(sizes.n[at], shown, "sample size", "amount", axes)


def _boundary(part: SamplingPlan, axes: "Axes") -> None:
    from matplotlib.collections import PolyCollection

    boxes: dict[str, list[list[tuple[float, float]]]] = {SAMPLE: []}
    rows = [
        (row.choose or "stop", row.ranges or {}) for row in islice(part.whole_policy, _MOST_ROWS)
    ]
    tallest = max(ranges[OUTCOME][1] or 0 for _, ranges in rows)
    # In a long plan, a stop of one count would be too thin to see.
    margins = max(0.5, (rows[-1][1][SIZE][0] or 0) / 150), max(0.5, tallest / 150)
    for name, ranges in rows:
        n, (low, high) = ranges[SIZE][0] or 0, (end or 0 for end in ranges[OUTCOME])
        wide, tall = (0.5, 0.5) if name == SAMPLE else margins
        left, right, low, high = n - wide, n + wide, low - tall, high + tall
        boxes.setdefault(name, []).append([(left, low), (right, low), (right, high), (left, high)])
    entries: list[tuple[object, str]] = []
    for index, (name, corners) in enumerate(boxes.items()):
        colour = line_style(index - 1)["color"] if index else FAINT
        edge, width = ("white", 0.8) if len(rows) < 150 else (colour, 0.4)
        patch = PolyCollection(
            corners, facecolors=colour, edgecolors=edge, linewidths=width, zorder=2 if index else 3
        )
        entries.append((axes.add_collection(patch), name if index else "sample again"))
    axes.autoscale_view()
    axes.locator_params(integer=True)
    axes.set_xlabel("observations so far")
    axes.set_ylabel(label(f"x, {part.sampling.statistic}", 40))
    legend(axes, entries)


SAMPLE_SIZE_PAGE = Page(
    SamplingPlan, blocks=blocks, sheets=sheets, verdict=verdict, charts=charts, leads=True
)
