"""The tornado, each option's value along a parameter, and the map of best choices."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.sensitivity.result import Sensitivity, TwoWay, answer, lead
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.chart import (
    BLUE,
    COLOURS,
    FAINT,
    GREY,
    INK,
    ORANGE,
    Chart,
    label,
    legend,
    line_style,
    plain_ticks,
)
from bayesdec_cli.show.pages.sensitivity import along, quantity
from bayesdec_cli.show.words import capital, interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 20
MOST_LINES = 12
_HATCHES = ("", "//", "..", "xx")


def charts(part: Sensitivity, result: Sensitivity) -> list[Chart]:
    what = capital(quantity(part.watched, part.problem))
    if part.two_way:
        what = "Best choice" if len(part.base.options) > 1 else what
        title = f"{what} by {' and '.join(part.two_way.parameters)}"
        return [Chart("two-way", title, partial(_two_way, part, part.two_way), 4.8)]
    swept = part.parameters
    name = next((name for name in swept if swept[name].switches), next(iter(swept)))
    one_way = Chart("one-way", f"{what} along {name}", partial(_one_way, part, name))
    if part.one_way:
        return [one_way]
    cut = f" (the widest {MOST_BARS} of {len(swept):,})" * (len(swept) > MOST_BARS)
    height = 1.3 + 0.5 * max(min(len(swept), MOST_BARS), 2)
    centre = answer(part.base, part.watched, part.problem.sign)
    tornado = partial(_tornado, part, along(part), centre)
    found = [Chart("tornado", f"{what}, one parameter at a time{cut}", tornado, height), one_way]
    if leads := part.leads():
        tornado = partial(_tornado, part, leads, lead(part.base, part.base.choice.item()))
        title = f"Lead of {part.decision} over the best other choice{cut}"
        found.insert(0, Chart("lead", title, tornado, height))
    return found


def axis_label(path: str, problem: Problem) -> str:
    unit = problem.unit if path == "value" else None
    return label(quantity(path, problem) + (f" ({unit})" if unit else ""), 48, 2)


def name_rows(axes: "Axes", names: list[str]) -> None:
    """Label a chart of horizontal bars, from the top down."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(False, axis="y")


def _tornado(part: Sensitivity, curves: dict[str, Array], centre: Array, axes: "Axes") -> None:
    base = centre.item()
    shown = [(name, part.parameters[name]) for name in curves][:MOST_BARS]
    entries: dict[str, object] = {}
    for row, (name, swept) in enumerate(shown):
        x, seen = swept.curve.x, curves[name]
        middle = x[0] if swept.base is None else swept.base
        sides = [(x <= middle, BLUE, "below its base"), (x >= middle, ORANGE, "above its base")]
        for index, (side, colour, text) in enumerate(sides):
            if side.any():
                reached = [*seen[side], base] if x[0] <= middle <= x[-1] else seen[side]
                least, most = np.min(reached), np.max(reached)
                # Half a bar each, since both sides may move the answer the same way.
                top = row - 0.16 + 0.32 * index
                entries[text] = axes.barh(top, most - least, 0.32, least, color=colour)
        first = [switch for switch in swept.switches if not switch.later]
        if first:
            entries["first choice changes"] = axes.scatter(
                np.interp([switch.at for switch in first], x, seen),
                [row + (0.16 if switch.at > middle else -0.16) for switch in first],
                s=28, marker="D", facecolor="white", edgecolor=INK, zorder=3,
            )  # fmt: skip
    entries["base case"] = axes.axvline(base, color=INK, linewidth=1)
    names = [f"{label(name, 26, 1)}\n{interval(s.low.at, s.high.at)}" for name, s in shown]
    name_rows(axes, names)
    axes.use_sticky_edges = False
    axes.set_xlabel(axis_label(part.watched, part.problem))
    legend(axes, [(handle, text) for text, handle in entries.items()])


def _one_way(part: Sensitivity, name: str, axes: "Axes") -> None:
    swept, sign = part.parameters[name], part.problem.sign
    x, folded = swept.curve
    what = axis_label(part.watched, part.problem)
    if part.leads():
        common = folded.losses[part.base.choice.item()]
        folded = folded._replace(loss=folded.loss - common, losses=folded.losses - common)
        what = label(f"net benefit less that of {part.decision}", 36, 2)
    seen = answer(folded, part.watched, sign)
    entries: list[tuple[object, str]] = []
    if len(folded.options) > 1:
        entries.append((axes.plot(x, seen, color=FAINT, linewidth=8)[0], "best"))
        nearest = np.argsort((folded.losses - folded.loss).min(axis=1), kind="stable")
        for index, option in enumerate(sorted(nearest[:MOST_LINES])):
            line = axes.plot(x, sign * folded.losses[option], **line_style(index))[0]  # type: ignore[arg-type]
            entries.append((line, folded.options[option]))
    else:
        axes.plot(x, seen, color=BLUE)
    for later, text in [(False, "first choice changes"), (True, "later choice changes")]:
        if at := [switch.at for switch in swept.switches if switch.later == later]:
            marker, size = ("o", 16) if later else ("D", 32)
            points = axes.scatter(
                at,
                np.interp(at, x, seen),
                s=size,
                marker=marker,
                c="white",
                edgecolor=INK,
                zorder=3,
            )
            entries.append((points, text))
    if swept.base is not None and x[0] <= swept.base <= x[-1]:
        entries.append((axes.axvline(swept.base, color=GREY, linewidth=1, ls=":"), "base case"))
    axes.locator_params(axis="x", nbins=6)
    axes.set(xlabel=label(name, 60, 2), ylabel=what)
    if entries:
        legend(axes, entries)


def _two_way(part: Sensitivity, table: TwoWay, axes: "Axes") -> None:
    from matplotlib.patches import Patch

    x, y, folded = table.finer()
    shape = len(x), len(y)
    # A range of no width is drawn as a band.
    across, up = (np.array([v[0] - 0.5, v[0] + 0.5]) if len(v) == 1 else v for v in (x, y))

    def surface(values: Array) -> Array:
        return np.broadcast_to(values.reshape(shape), (len(across), len(up))).T

    entries: list[tuple[object, str]] = []
    if len(folded.options) > 1:
        for index, option in enumerate(np.unique(folded.choice).tolist()):
            # The margin's zero lies between grid points, which keeps the borders smooth.
            margin = np.nan_to_num(np.abs(lead(folded, option)), posinf=1.0) + 1e-300
            margin *= np.where(folded.choice == option, 1, -1)
            colour, hatch = COLOURS[index % 7], _HATCHES[index // 7 % len(_HATCHES)]
            levels = [0, 2 * margin.max()]
            axes.contourf(across, up, surface(margin), levels, colors=[colour], hatches=[hatch])
            entries.append((Patch(facecolor=colour, hatch=hatch), folded.options[option]))
    else:
        seen = surface(answer(folded, part.watched, part.problem.sign))
        filled = axes.contourf(across, up, seen, 10, cmap="cividis")
        bar = axes.figure.colorbar(filled, ax=axes, label=axis_label(part.watched, part.problem))
        plain_ticks(bar.ax.yaxis)
    first, second = (part.parameters[name].base for name in table.parameters)
    if (
        first is not None
        and second is not None
        and x[0] <= first <= x[-1]
        and y[0] <= second <= y[-1]
    ):
        base = axes.scatter(first, second, s=45, c="white", edgecolor=INK, zorder=3, clip_on=False)
        entries.append((base, "base case"))
    axes.grid(False)
    axes.locator_params(axis="x", nbins=6)
    axes.set(xlabel=label(table.parameters[0], 60, 2), ylabel=label(table.parameters[1], 44, 2))
    if len(folded.options) > 1:
        legend(axes, entries[-2 * MOST_LINES :])
