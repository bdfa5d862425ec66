"""The one style of every picture, and the helpers that charts share.

Probabilities as bars, one for each model or predictor.
"""

from collections.abc import Callable, Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

from bayesdec_cli.show.words import number, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis


# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442")
BLUE, ORANGE, GREEN, RED = COLOURS[:4]
INK, GREY, FAINT = "#222222", "#8A8A8A", "#DDDDDD"
DASHES = ("-", "--", "-.", ":")

WIDTH = 7.5


class Chart(NamedTuple):
    """One picture, WIDTH by `height` inches. `name` is what `--chart` takes."""

    name: str
    title: str
    draw: Callable[["Axes"], None]
    height: float = 4.0
    in_report: bool = True


def line_style(index: int) -> dict[str, str]:
    """The colour and dashes of a series; yellow is too pale for a line."""
    return {"color": COLOURS[index % 6], "linestyle": DASHES[index // 6 % len(DASHES)]}


def label(text: str, width: int = 28, lines: int = 3) -> str:
    """A user's text, wrapped so that it cannot run into its neighbours."""
    return fill(printable(text), width, max_lines=lines, placeholder="…")


def legend(axes: "Axes", entries: Sequence[tuple[Any, str]]) -> None:
    """Beside the axes, where it covers nothing. Given outright, a name may start with `_`."""
    handles, names = [handle for handle, _ in entries], [label(n, 22) for _, n in entries]
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1.01, 1))


def plain_ticks(axis: "Axis") -> None:
    """Tick labels as the text output writes numbers. Every linear axis starts with these."""
    axis.set_major_formatter(lambda value, _: number(float(f"{value:.12g}"), 9))


_MOST = 16


def probability_bars(name: str, title: str, bars: Sequence[tuple[str, float]]) -> Chart:
    names = [label(text, 36, 2) for text, _ in bars[:_MOST]]
    chances = [chance for _, chance in bars[:_MOST]]

    def draw(axes: "Axes") -> None:
        drawn = axes.barh(range(len(names)), chances, 0.65, color=BLUE)
        axes.bar_label(drawn, [number(chance, 3) for chance in chances], padding=3)
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_xlim(0, 1.12 * max(chances))
        axes.grid(False, axis="y")
        axes.set_xlabel("posterior probability")

    step = 0.36 if any("\n" in text for text in names) else 0.26
    return Chart(name, title, draw, 1.1 + step * len(names))
