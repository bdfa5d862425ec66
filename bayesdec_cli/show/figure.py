"""Charts to SVG, PNG or PDF."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from bayesdec_cli.show.chart import COLOURS, FAINT, GREY, INK, WIDTH, Chart, label, plain_ticks

FORMATS = ("svg", "png", "pdf")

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


def draw(charts: Sequence[Chart], form: str) -> bytes:
    """The charts, one above the other, as the content of a file."""
    _import_matplotlib()
    from matplotlib import rc_context, rcParams, rcParamsDefault
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    # From the library's defaults, so that no matplotlibrc changes a chart.
    changed = {
        key: default
        for key, default in dict.items(rcParamsDefault)
        if key != "backend" and rcParams[key] != default
    }
    style: dict[Any, Any] = changed | _STYLE | {"svg.hashsalt": charts[0].name}
    with rc_context(style), warnings.catch_warnings():
        if form == "svg":
            # The viewer's fonts draw an SVG's text, so ours need not have every glyph.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        heights = [chart.height for chart in charts]
        layout = ConstrainedLayoutEngine()
        figure = Figure(figsize=(WIDTH, sum(heights)), layout=layout)
        panels = figure.subfigures(len(charts), squeeze=False, height_ratios=heights)
        for chart, panel in zip(charts, panels.flat, strict=True):
            axes = panel.add_subplot()
            plain_ticks(axes.xaxis)
            plain_ticks(axes.yaxis)
            chart.draw(axes)
            panel.suptitle(label(chart.title, 72, 2), x=0.01, ha="left", size=11, weight="bold")
        # Left to savefig, the layout costs a whole drawing that is thrown away.
        layout.execute(figure)
        figure.set_layout_engine(None)
        content = io.BytesIO()
        figure.savefig(content, format=form, metadata=_METADATA[form])
    return content.getvalue()
