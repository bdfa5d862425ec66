"""A minimax rule's risk function, and the prior that nature would choose."""

from functools import partial
from typing import TYPE_CHECKING

from bayesdec_cli.decide.frequentist.minimax import MinimaxRule
from bayesdec_cli.show.chart import BLUE, GREY, Chart, label
from bayesdec_cli.show.words import measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def charts(part: MinimaxRule, result: MinimaxRule) -> list[Chart]:
    return [
        Chart("risk", "The risk of the minimax rule, and its worst", partial(_risk, part), 3.0),
        Chart("prior", "The least favourable prior", partial(_prior, part), 3.0),
    ]


def _risk(part: MinimaxRule, axes: "Axes") -> None:
    risks = list(part.risk.values())
    axes.axhline(part.value, color=GREY, linestyle="--")
    axes.plot([*map(float, part.risk)], risks, color=BLUE, marker="o" if len(risks) < 12 else "")
    # A risk that is level must look so, and not show its rounding.
    if max(risks) - min(risks) < 1e-3 * abs(part.value):
        axes.set_ylim(sorted([0.0, 1.2 * part.value]))  # type: ignore[arg-type]
    axes.set_xlabel(label(part.unknown, 60))
    axes.set_ylabel("expected regret" if part.regret else measure(part.problem))


def _prior(part: MinimaxRule, axes: "Axes") -> None:
    prior = part.least_favorable_prior
    axes.vlines([*map(float, prior)], 0, list(prior.values()), color=BLUE, linewidth=2.5)
    axes.update_datalim([(float(at), 0) for at in part.risk])
    axes.autoscale_view()
    axes.set_ylim(bottom=0)
    axes.set_xlabel(label(part.unknown, 60))
    axes.set_ylabel("probability")
