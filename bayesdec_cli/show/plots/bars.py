"""Probabilities as bars, one for each model or predictor."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bayesdec_cli.show.chart import BLUE, Chart, label
from bayesdec_cli.show.words import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
