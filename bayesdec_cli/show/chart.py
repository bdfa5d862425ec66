"""Charts: the one style of every picture, what pages draw with, and the SVG, PNG or PDF.

matplotlib takes longer to import than most problems take to solve, so only drawing imports it.
"""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.show.words import number, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.text import Text
    from numpy.typing import ArrayLike

FORMATS = ("svg", "png", "pdf")
WIDTH = 7.5  # inches
MOST_LINES, MOST_BARS = 12, 20

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442")
BLUE, ORANGE, GREEN, RED = COLOURS[:4]
INK, GREY, FAINT = "#222222", "#8A8A8A", "#DDDDDD"
DASHES = ("-", "--", "-.", ":")

_MARGIN = 0.1  # inches around a chart
_LEAST_SHARE = 0.2  # of a figure's width and height, which its axes keep
_FEW_POINTS = 12  # a curve of fewer points shows each
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}
# Without dates, the same problem gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": {"CreationDate": None},
    "png": {},
}


class Chart(NamedTuple):
    """One picture, WIDTH by `height` inches. `name` is what `--chart` takes.

    In the report it follows the tables of the heading that holds `under`, or else them all.
    """

    name: str
    title: str
    draw: Callable[["Plot"], None]
    height: float = 4.0
    in_report: bool = True
    under: str | None = None


class Plot:
    """Axes to draw a chart on. What is drawn with a `name` enters the legend, in that order.

    `style` is whatever matplotlib takes for that artist.
    """

    def __init__(self, axes: "Axes") -> None:
        self.axes = axes
        self.legend: list[tuple[Any, str]] = []

    def key(self, artist: object, name: str, once: bool = False) -> None:
        """Enter an artist in the legend; with `once`, unless that name is already there."""
        if name and not (once and any(name == entered for _, entered in self.legend)):
            self.legend.append((artist, name))

    def line(self, x: "ArrayLike", y: "ArrayLike", name: str = "", **style: Any) -> None:
        self.key(self.axes.plot(x, y, **style)[0], name)

    def dots(self, x: "ArrayLike", y: "ArrayLike", name: str = "", **style: Any) -> None:
        self.line(x, y, name, **{"marker": "o", "linestyle": ""} | style)

    def band(self, x: Array, low: Any, high: Any, name: str, **style: Any) -> None:
        self.key(self.axes.fill_between(x, low, high, linewidth=0, **style), name)

    def vertical(self, x: float, name: str, **style: Any) -> None:
        style = {"color": INK, "linewidth": 1, **style}
        self.key(self.axes.axvline(x, **style), name, once=True)

    def horizontal(self, y: float, name: str = "", **style: Any) -> None:
        style = {"color": GREY, **style}
        self.key(self.axes.axhline(y, **style), name)

    def curves(self, x: Array, lines: Mapping[str, "ArrayLike"]) -> None:
        """The first lines, each in a style of its own, with gaps where they are not finite."""
        order = np.argsort(x)
        marker = "o" if len(x) < _FEW_POINTS else ""
        for index, (name, heights) in enumerate(islice(lines.items(), MOST_LINES)):
            self.line(x[order], finite(heights)[order], name, marker=marker, **line_style(index))

    def name_axes(self, across: str, up: str = "") -> None:
        self.axes.set(xlabel=label(across, 60, 2), ylabel=label(up, 36, 2))

    def name_rows(self, names: Sequence[str]) -> None:
        """Label a chart of horizontal bars, from the top down."""
        self.axes.set_yticks(range(len(names)), names)
        self.axes.set_ylim(len(names) - 0.5, -0.5)
        self.axes.locator_params(axis="x", nbins=4)
        self.axes.grid(False, axis="y")


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of a series; yellow is too pale for a line."""
    return {"color": COLOURS[index % 6], "linestyle": DASHES[index // 6 % len(DASHES)]}


def finite(heights: "ArrayLike") -> Array:
    """With NaN, which is not drawn, in place of infinity."""
    return np.where(np.isfinite(heights), heights, np.nan)


def label(text: str, width: int = 28, lines: int = 3) -> str:
    """A user's text, wrapped so that it cannot run into its neighbours."""
    return fill(printable(text), width, max_lines=lines, placeholder="…")


def plain_ticks(axis: "Axis") -> None:
    """Tick labels as the text output writes numbers. Every linear axis starts with these."""
    axis.set_major_formatter(lambda value, _: number(float(f"{value:.12g}"), 9))


def curves_chart(
    name: str,
    title: str,
    x: Array,
    lines: Mapping[str, "ArrayLike"],
    axes: tuple[str, str],
    height: float = 3.2,
) -> Chart:
    """A chart of nothing but curves; `axes` are the names across and up."""

    def draw(plot: Plot) -> None:
        plot.curves(x, lines)
        plot.name_axes(*axes)

    return Chart(name, title, draw, height)


def probability_bars(name: str, title: str, bars: Sequence[tuple[str, float]]) -> Chart:
    """Posterior probabilities, one for each model or predictor."""
    names = [label(text, 36, 2) for text, _ in bars[:MOST_BARS]]
    chances = [chance for _, chance in bars[:MOST_BARS]]

    def draw(plot: Plot) -> None:
        drawn = plot.axes.barh(range(len(names)), chances, 0.65, color=BLUE)
        plot.axes.bar_label(drawn, [number(chance, 3) for chance in chances], padding=3)
        plot.axes.set_xlim(0, 1.12 * max(chances))
        plot.name_rows(names)
        plot.name_axes("posterior probability")

    step = 0.36 if any("\n" in text for text in names) else 0.26
    return Chart(name, title, draw, 1.1 + step * len(names))


def to_picture(charts: Sequence[Chart], form: str) -> bytes:
    """The charts, one above the other, as the content of a file in one of the FORMATS."""
    with _styled(charts[0].name, form):
        return _saved(_figure(charts), form)


def to_figure(charts: Sequence[Chart]) -> "Figure":
    """The same as a figure, which a notebook displays whether or not pyplot is in use."""
    with _styled(charts[0].name, "png"):
        figure = _figure(charts)
    vars(figure)["_repr_png_"] = partial(_saved, figure, "png")
    return figure


def _saved(figure: "Figure", form: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=form, metadata=_METADATA[form])
    return content.getvalue()


@contextmanager
def _styled(salt: str, form: str) -> Iterator[None]:
    _import_matplotlib()
    from matplotlib import rc_context, rcParams, rcParamsDefault

    # From the library's defaults, so that no matplotlibrc changes a chart.
    changed = {
        key: default
        for key, default in dict.items(rcParamsDefault)
        if key != "backend" and rcParams[key] != default
    }
    style: dict[Any, Any] = changed | _STYLE | {"svg.hashsalt": salt}
    with rc_context(style), warnings.catch_warnings():
        if form == "svg":
            # The viewer's fonts draw an SVG's text, so ours need not have every glyph.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _figure(charts: Sequence[Chart]) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    heights = [chart.height for chart in charts]
    layout = ConstrainedLayoutEngine()
    figure = Figure(figsize=(WIDTH, sum(heights)), layout=layout)
    panels = figure.subfigures(len(charts), squeeze=False, height_ratios=heights)
    for chart, panel in zip(charts, panels.flat, strict=True):
        _draw(chart, panel.add_subplot())
        text = label(chart.title, 72, 2)
        title = panel.suptitle(text, x=0.01, ha="left", size=11, weight="bold")
    # Left to savefig, the layout costs a whole drawing that is thrown away.
    if len(figure.axes) == 1:
        _fit(figure, title)
    else:
        layout.execute(figure)
    figure.set_layout_engine(None)
    return figure


def _draw(chart: Chart, axes: "Axes") -> None:
    plain_ticks(axes.xaxis)
    plain_ticks(axes.yaxis)
    axes.locator_params(axis="x", nbins=6)
    plot = Plot(axes)
    chart.draw(plot)
    if plot.legend:
        # Beside the axes, where it covers nothing. Given outright, a name may start with `_`.
        artists, names = zip(*plot.legend, strict=True)
        wrapped = [label(name, 22) for name in names]
        axes.legend(artists, wrapped, loc="upper left", bbox_to_anchor=(1.01, 1))


def _fit(figure: "Figure", title: "Text") -> None:
    """Give a lone chart the room that its labels leave.

    This measures them once, and the constrained layout twice, which is a fifth of a report's time.
    """
    (axes,) = figure.axes
    inner, outer = axes.bbox, axes.get_tightbbox(for_layout_only=True) or axes.bbox
    pad = _MARGIN * figure.dpi
    left, bottom = inner.x0 - outer.x0 + pad, inner.y0 - outer.y0 + pad
    right = figure.bbox.x1 - (outer.x1 - inner.x1) - pad
    top = title.get_window_extent().y0 - (outer.y1 - inner.y1) - pad
    width, height = figure.bbox.size
    box = left / width, bottom / height, (right - left) / width, (top - bottom) / height
    # A legend that is taller than the figure would leave no room.
    if min(box[2:]) > _LEAST_SHARE:
        axes.set_position(box)


def _import_matplotlib() -> None:
    """Import it whatever MPLBACKEND says: Jupyter names a backend that may not be installed."""
    if "matplotlib" in sys.modules:
        return
    backend = os.environ.pop("MPLBACKEND", None)
    try:
        import matplotlib
    finally:
        if backend is not None:
            os.environ["MPLBACKEND"] = backend
    if backend:
        # We draw without a backend, but the program that called us may want its own.
        with suppress(ValueError):
            matplotlib.rcParams["backend"] = backend
