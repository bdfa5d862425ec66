"""The models' probabilities, and how each of them fits the data."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.statistical.comparison import Rivals
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.infer.comparison import Compared
from bayesdec_cli.model.data import Column
from bayesdec_cli.model.statistical import NEXT
from bayesdec_cli.show.chart import COLOURS, INK, Chart, label, legend
from bayesdec_cli.show.plots.bars import probability_bars

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MODELS = 6
_MOST_STEPS = 500


def charts(part: Rivals, result: Inference) -> list[Chart]:
    bars = [(model.name, model.probability) for model in part.models]
    found = [probability_bars("models", "How probable each model is", bars)]
    compared = result.beliefs
    assert isinstance(compared, Compared)
    data, whole = compared.problem.data, compared.problem.models[part.reference].samples[0].whole
    if isinstance(data, Column) and not whole:
        names = [name for name, _ in bars if name in compared.fitted][:_MOST_MODELS]
        draw = partial(_fit, compared, names, data)
        found.append(Chart("fit", "What each model predicts, beside the data", draw, 3.4))
    return found


def _fit(compared: Compared, names: list[str], data: Column, axes: "Axes") -> None:
    seen = np.sort(data.bind(compared.problem.bind({}))[:, 0])
    at = np.linspace(0, len(seen) - 1, min(len(seen), _MOST_STEPS)).round().astype(int)
    steps = np.append(seen[0], seen[at]), np.append(0, (at + 1) / len(seen))
    entries: list[tuple[object, str]] = [(axes.step(*steps, INK, where="post", lw=1)[0], "data")]
    x = np.linspace(seen[0], seen[-1], 301)
    for index, name in enumerate(names):
        below = compared.fitted[name].marginal(NEXT).cdf(x)
        entries.append((axes.plot(x, below, color=COLOURS[index])[0], name))
    axes.set_ylim(0, 1.02)
    axes.set_xlabel(label(data.name, 60, 2))
    axes.set_ylabel("share at or below")
    legend(axes, entries)
