"""Each option's bounds."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.robust.result import Robust
from bayesdec_cli.show.chart import BLUE, GREY, INK, Chart, label, legend
from bayesdec_cli.show.pages.sensitivity import quantity
from bayesdec_cli.show.plots.sensitivity import MOST_BARS, axis_label, name_rows
from bayesdec_cli.show.words import capital

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
