"""Loss against sample size, the stopping boundary, and the operating characteristic."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesdec_cli.decide.sampling.result import Sampled
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.sampling import OUTCOME, SAMPLE, SIZE
from bayesdec_cli.show.chart import BLUE, FAINT, GREY, INK, ORANGE, Chart, label, legend, line_style
from bayesdec_cli.show.pages.sampling import plans
from bayesdec_cli.show.words import capital, measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 12
_MOST_ROWS = 50_000


def charts(part: Sampled, result: Inference) -> list[Chart]:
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


def _shown(part: Sampled) -> Array:
    """Sizes up to several times the best, beyond which the cost is all there is to see."""
    assert part.sizes is not None
    n = part.sizes.n
    best = (part.best_fixed or part).sample_size or n[-1] / 6
    at = np.flatnonzero(n <= max(6 * best, min(n[-1], 20)))
    return np.append(at[: -1 : max(len(at) // 2_000, 1)], at[-1])


def _sizes(part: Sampled, result: Inference, axes: "Axes") -> None:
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


def _worth(part: Sampled, axes: "Axes") -> None:
    assert part.sizes is not None
    sizes, at = part.sizes, _shown(part)
    lines = {"worth (EVSI)": sizes.evsi, "cost": sizes.cost, "net gain": sizes.net}
    shown = {name: line[at].tolist() for name, line in lines.items()}
    curves(sizes.n[at], shown, "sample size", "amount", axes)


def _boundary(part: Sampled, axes: "Axes") -> None:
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
