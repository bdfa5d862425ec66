"""The cost-effectiveness plane, with its frontier."""

from functools import partial
from typing import TYPE_CHECKING

from bayesdec_cli.decide.frontier import Frontier
from bayesdec_cli.decide.result import Result
from bayesdec_cli.show.chart import BLUE, GREEN, GREY, ORANGE, Chart, label, legend
from bayesdec_cli.show.words import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKS = {"frontier": ("o", BLUE), "extended": ("^", ORANGE), "dominated": ("X", GREY)}
_MOST_NAMED = 10


def charts(part: Frontier, result: Result) -> list[Chart]:
    draw = partial(_draw, part, result.problem.unit)
    return [Chart("frontier", "Cost and effect of each strategy", draw, 4.8)] * bool(part.frontier)


def _draw(part: Frontier, unit: str | None, axes: "Axes") -> None:
    """Strategies are named in the legend, where long names cannot run into each other."""
    strategies = part.frontier
    entries: list[tuple[object, str]] = []
    for status, (marker, colour) in _MARKS.items():
        if points := [(one.effect, one.cost) for one in strategies if one.status == status]:
            joined = "-" if status == "frontier" else "none"
            x, y = zip(*points, strict=True)
            entries.append((axes.plot(x, y, marker=marker, color=colour, ls=joined)[0], status))
    axes.margins(0.1)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    best = max(strategies, key=lambda one: one.net_benefit)
    worth = part.willingness_to_pay
    line = axes.axline((best.effect, best.cost), slope=worth, color=GREEN, ls="--", lw=1)
    entries.append((line, f"willingness to pay, {number(worth)}"))
    ranked = sorted(strategies, key=lambda one: (one.status != "frontier", -one.net_benefit))
    for at, one in enumerate(sorted(ranked[:_MOST_NAMED], key=lambda one: one.cost), 1):
        offset = (4, -11) if one.status == "frontier" else (-9, 5)
        axes.annotate(str(at), (one.effect, one.cost), offset, textcoords="offset points")
        key = axes.plot([], [], ls="none")[0]
        entries.append((key, label(f"{at}: {one.strategy}", 22, 2)))
    legend(axes, entries)
    axes.set_xlabel("effect")
    axes.set_ylabel(label(f"cost ({unit})" if unit else "cost", 50))
