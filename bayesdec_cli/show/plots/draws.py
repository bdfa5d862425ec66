"""Each strategy over the draws, the worth of each parameter, and cost against effect."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.sensitivity.probabilistic import Acceptability, Probabilistic
from bayesdec_cli.decide.sensitivity.result import answer
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.show.chart import BLUE, FAINT, GREY, INK, Chart, label, legend, line_style
from bayesdec_cli.show.pages.sensitivity import quantity
from bayesdec_cli.show.plots.sensitivity import MOST_BARS, MOST_LINES, axis_label, name_rows
from bayesdec_cli.show.words import capital, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DOTS = 1500
_QUANTILES = np.linspace(0.005, 0.995, 199)


def charts(part: Probabilistic, result: Probabilistic) -> list[Chart]:
    what = capital(quantity(part.watched, part.problem))
    found = [Chart("draws", f"{what} over {part.draws:,} draws", partial(_spread, part), 3.6)]
    if len(part.evppi) > 1:
        height = 1.4 + 0.3 * min(len(part.evppi), MOST_BARS)
        title = "What learning a parameter first is worth"
        found.append(Chart("evppi", title, partial(_worth, part), height))
    if part.fixed.cost is not None and part.fixed.effect is not None and part.acceptability:
        plane = partial(_plane, part, part.fixed.cost, part.fixed.effect)
        curve = partial(_acceptability, part, part.acceptability)
        found += [
            Chart("plane", "Cost-effectiveness plane", plane, 4.4),
            Chart("acceptability", "Acceptability curve", curve),
        ]
    return found


def _shown(part: Probabilistic) -> list[int]:
    """The strategies that are most often best, in the file's order."""
    shares = np.array([*part.probability_best.values()])
    return sorted(np.argsort(-shares, kind="stable")[:MOST_LINES].tolist())


def _spread(part: Probabilistic, axes: "Axes") -> None:
    fixed, sign = part.fixed, part.problem.sign

    def cumulative(x: Array, index: int) -> object:
        at = np.sort(x)[(_QUANTILES * len(x)).astype(int)]
        return axes.plot(at, _QUANTILES, **line_style(index))[0]  # type: ignore[arg-type]

    if len(fixed.options) > 1:
        entries = [
            (cumulative(sign * fixed.losses[option], index), fixed.options[option])
            for index, option in enumerate(_shown(part))
        ]
        shares = part.probability_best
        legend(axes, [(line, f"{n} (best in {percent(shares[n])})") for line, n in entries])
    else:
        cumulative(answer(fixed, part.watched, sign), 0)
    axes.locator_params(axis="x", nbins=5)
    axes.set(
        xlabel=axis_label(part.watched, part.problem), ylabel="share of draws below", ylim=(0, 1)
    )


def _worth(part: Probabilistic, axes: "Axes") -> None:
    names = list(part.evppi)[:MOST_BARS]
    errors = [2 * part.evppi_error[name] for name in names]
    bars = axes.barh(
        range(len(names)), [part.evppi[n] for n in names], 0.6, xerr=errors, color=BLUE
    )
    whole = axes.axvline(part.evpi or 0.0, color=INK, linewidth=1, linestyle="--")
    name_rows(axes, [label(name, 30, 1) for name in names])
    unit = f" ({part.problem.unit})" if part.problem.unit else ""
    axes.set_xlabel(label(f"worth{unit}, with two standard errors", 60, 2))
    axes.set_xlim(left=0)
    legend(axes, [(bars, "this alone"), (whole, "everything")])


def _plane(part: Probabilistic, cost: Array, effect: Array, axes: "Axes") -> None:
    shown, options = _shown(part), part.fixed.options
    cheapest = min(shown, key=lambda option: cost[option].mean())
    dots = slice(2 * _DOTS // max(len(shown), 2))
    entries: list[tuple[object, str]] = []
    for index, option in enumerate(shown):
        gain, extra = effect[option] - effect[cheapest], cost[option] - cost[cheapest]
        colour, marker = line_style(index)["color"], "os"[index // 6]
        if option != cheapest:
            axes.plot(gain[dots], extra[dots], marker, ms=2.5, mew=0, alpha=0.35, color=colour)
        mean = axes.plot(gain.mean(), extra.mean(), marker, ms=8, mec=INK, color=colour, zorder=3)
        entries.append((mean[0], options[option]))
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    x, price = np.array(axes.get_xlim()), part.willingness_to_pay or 0.0
    line = axes.plot(x, price * x, color=GREY, linewidth=1, linestyle="--")[0]
    axes.set_xlabel(label(f"effect gained over {options[cheapest]}", 60, 2))
    axes.set_ylabel(label(f"extra cost over {options[cheapest]}", 44, 2))
    axes.locator_params(axis="x", nbins=6)
    legend(axes, [*entries, (line, f"willingness to pay, {number(price)}")])


def _acceptability(part: Probabilistic, curve: Acceptability, axes: "Axes") -> None:
    prices = curve.willingness_to_pay
    chosen = [curve.probability[name][at] for at, name in enumerate(curve.decision)]
    entries: list[tuple[object, str]] = []
    for index, option in enumerate(_shown(part)):
        name = part.fixed.options[option]
        entries.append((axes.plot(prices, curve.probability[name], **line_style(index))[0], name))  # type: ignore[arg-type]
    best = axes.plot(prices, chosen, "o", color=FAINT, markersize=8, zorder=1.8)[0]
    own = axes.axvline(part.willingness_to_pay or 0.0, color=GREY, linewidth=1, linestyle=":")
    axes.locator_params(axis="x", nbins=5)
    axes.set(xlabel="willingness to pay", ylabel="probability of being best", ylim=(-0.03, 1.03))
    legend(axes, [*entries, (best, "best on average"), (own, "the file's price")])
