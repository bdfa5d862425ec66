"""A regression's fit with its bands, and its observations against their fitted values."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.statistical.regression import RegressionSummary, Subsets
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.infer.regression.posterior import RegressionPosterior
from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.show.chart import BLUE, GREY, INK, ORANGE, Chart, label, legend
from bayesdec_cli.show.words import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COLUMNS = 4
_MOST_DOTS = 2_000
_MOST_LEVELS = 24


def charts(part: RegressionSummary, result: Inference) -> list[Chart]:
    linear = part.linear
    problem = linear.problem
    names = [n for n in problem.explaining if len(problem.columns[n].levels or ()) <= _MOST_LEVELS]
    inclusion = next((p.inclusion for p in result.parts if isinstance(p, Subsets)), {})
    names.sort(key=lambda name: -inclusion.get(name, 0))
    others = ", other things equal" if len(problem.explaining) > 1 else ""
    found = [
        Chart(
            f"fit.{name}" if at else "fit",
            f"How {problem.response.text} depends on {name}{others}",
            partial(_against, linear, name),
            3.4,
        )
        for at, name in enumerate(names[:_MOST_COLUMNS])
    ]
    if problem.predictors:
        found.append(Chart("residuals", "What the fit leaves", partial(_residuals, linear), 3.0))
    return found


def _some(count: int) -> slice:
    return slice(None, None, count // _MOST_DOTS + 1)


def _dots(axes: "Axes", x: Array, y: Array) -> object:
    few = len(x) <= 200
    style = {"markersize": 4 if few else 2, "alpha": 1 if few else 0.4}
    return axes.plot(x, y, "o", color=INK, markeredgewidth=0, **style)[0]  # type: ignore[arg-type]


def _against(linear: RegressionPosterior, name: str, axes: "Axes") -> None:
    """The other columns are held at the new case, or else at a typical row's values."""
    problem, values = linear.problem, linear.values
    cells = problem.cells(values)
    held: dict[str, Value] = {}
    for other in problem.explaining:
        if problem.points:
            held[other] = float(problem.point_cells(values)[other][0])
        elif problem.columns[other].levels:
            held[other] = float(np.bincount(cells[other].astype(int)).argmax())
        else:
            held[other] = float(np.quantile(cells[other], 0.5, method="lower"))
    levels, seen = problem.columns[name].levels, cells[name][_some(len(cells[name]))]
    x = np.linspace(min(cells[name].min(), held[name]), max(cells[name].max(), held[name]), 81)
    x = np.arange(len(levels), dtype=float) if levels else x
    try:
        mean, new = linear.bands(problem.design(held | {name: x}, values))
    except ProblemError:
        # A predictor such as 1 / x need not be defined between the values seen.
        x = np.unique(seen)[:: len(seen) // 100 + 1]
        mean, new = linear.bands(problem.design(held | {name: x}, values))

    level = percent(problem.level)
    outer, inner = {"color": BLUE, "alpha": 0.15, "lw": 0}, {"color": BLUE, "alpha": 0.35, "lw": 0}
    entries: list[tuple[object, str]] = []
    for (low, _, high), style, what in ((new, outer, "new case"), (mean, inner, "mean response")):
        band = (
            axes.bar(x, high - low, 0.6, bottom=low, **style)  # type: ignore[arg-type]
            if levels
            else axes.fill_between(x, low, high, **style)  # type: ignore[arg-type]
        )
        entries.append((band, f"{what}, {level}"))
    if levels:
        entries.append((axes.hlines(mean[1], x - 0.3, x + 0.3, color=BLUE), "fit"))
        axes.set_xticks(x, [label(text, 14, 2) for text in levels], rotation=90 * (len(x) > 6))
        axes.use_sticky_edges = False
    else:
        entries.append((axes.plot(x, mean[1], color=BLUE)[0], "fit"))
    observed, fitted = (column[_some(len(column))] for column in linear.fitted())
    if len(problem.explaining) > 1:
        observed = observed - fitted + np.interp(seen, x, mean[1])
    what = "data, adjusted for the others" if len(problem.explaining) > 1 else "data"
    entries.append((_dots(axes, seen, observed), what))
    if problem.points:
        at = np.interp(held[name], x, new[1])
        entries.append((axes.plot(held[name], at, "D", color=ORANGE)[0], "prediction"))
    axes.set_xlabel(label(name, 60, 2))
    axes.set_ylabel(label(problem.response.text))
    legend(axes, entries[::-1])


def _residuals(linear: RegressionPosterior, axes: "Axes") -> None:
    observed, fitted = (column[_some(len(column))] for column in linear.fitted())
    axes.axhline(0, color=GREY, lw=1)
    _dots(axes, fitted, observed - fitted)
    axes.set_xlabel(label(f"fitted {linear.problem.response.text}", 60, 2))
    axes.set_ylabel("observed less fitted")
