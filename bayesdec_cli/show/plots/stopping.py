"""The stopping boundary of one repeated test."""

from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.table.boundary import TALLIES, Stopping
from bayesdec_cli.show.chart import COLOURS, FAINT, Chart, label, legend
from bayesdec_cli.show.pages.stopping import tally_name
from bayesdec_cli.show.words import capital

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def charts(stopping: Stopping, result: Result) -> list[Chart]:
    boundary = stopping.boundary

    def draw(axes: "Axes") -> None:
        uses, firsts, choices = map(np.array, zip(*stopping.points, strict=True))
        tally = np.array([firsts, uses - firsts]).T @ TALLIES[boundary.tally]
        entries: list[tuple[object, str]] = []
        for at, choice in enumerate(dict.fromkeys([boundary.experiment, *choices.tolist()])):
            here = choices == choice
            colour = COLOURS[(at - 1) % len(COLOURS)] if at else FAINT
            (marks,) = axes.plot(uses[here], tally[here], "o^vsD"[at % 5], color=colour, ms=5)
            entries.append((marks, choice if at else f"run {choice}"))
        axes.set(xlabel="Runs so far", ylabel=label(capital(tally_name(boundary)), 40))
        axes.locator_params(integer=True)
        legend(axes, entries)

    return [Chart("boundary", "When to stop", draw, 3.6)]
