"""The probabilities of a regression's subsets, and of its predictors."""

from bayesdec_cli.decide.statistical.regression import Subsets
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.show.chart import Chart
from bayesdec_cli.show.pages.subsets import title
from bayesdec_cli.show.plots.bars import probability_bars


def charts(part: Subsets, result: Inference) -> list[Chart]:
    models = [(title(model), model.probability) for model in part.models]
    inclusion = sorted(part.inclusion.items(), key=lambda pair: -pair[1])
    return [
        probability_bars(name, heading, bars)
        for name, heading, bars in (
            ("models", "The most probable models", models),
            ("inclusion", "Which predictors belong", inclusion),
        )
        if bars
    ]
