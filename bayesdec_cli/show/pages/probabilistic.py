"""The decision over draws of its parameters.

Each strategy over the draws, the worth of each parameter, and cost against effect.
"""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.analyses.sensitivity.probabilistic import Acceptability, Probabilistic
from bayesdec_cli.analyses.sensitivity.result import answer, apart
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.policy.model import even_parts
from bayesdec_cli.show.chart import BLUE, FAINT, GREY, INK, Chart, label, legend, line_style
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Column,
    Heading,
    Labels,
    Page,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.pages.sensitivity import (
    CHUNK,
    MOST_BARS,
    MOST_LINES,
    axis_label,
    name_rows,
    quantity,
)
from bayesdec_cli.show.pages.solution import later_choices
from bayesdec_cli.show.words import amount, capital, interval, measure, number, percent, rounded

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_LATER_ROWS = 12


def blocks(part: Probabilistic, result: Probabilistic) -> Iterator[Block]:
    yield Verdict(_verdict(part))
    spread = [f"{percent(part.level)} from", "to"]
    if len(part.strategies) > 1:
        yield Heading(f"{capital(measure(part.problem))} over {part.draws:,} draws")
        rows: list[list[Cell]] = [
            [name, one.mean, _error(one.error), *one.interval, part.probability_best[name]]
            for name, one in part.strategies.items()
        ]
        marked = [at for at, name in enumerate(part.strategies) if name == part.decision]
        yield Table(["strategy", "mean", "error", *spread, "P(best)"], rows, marked)
        leader = min(part.options, key=lambda name: part.problem.sign * part.options[name])
        if leader not in (part.decision, *part.ties, *part.too_close):
            yield Paragraph(
                f"These draws put {leader} ahead by chance; the choice is that of 'solve', "
                "whose average is more accurate."
            )
    if later := later_choices(part.decision, part.policy):
        yield Heading("Later choices, the same in every draw")
        yield Table(["choose", "when"], later[:_LATER_ROWS])
        if len(later) > _LATER_ROWS:
            yield Paragraph("More are in the JSON.")
    if rows := [
        [quantity(path, part.problem), one.mean, _error(one.error), *one.interval]
        for path, one in part.quantities.items()
        if apart(*one.interval)
    ]:
        yield Heading(f"Answers that vary over {part.draws:,} draws")
        yield Table(["", "mean", "error", *spread], rows)
    if part.acceptability:
        yield from _effects(part, part.acceptability)
    if part.evpi is not None:
        yield Heading("What learning a parameter first is worth")
        rows = [[name, value, _error(error)] for name, value, error in _information(part)]
        yield Table(["learn", "worth", "error"], rows)
    yield Paragraph(f"Errors are Monte Carlo standard errors; the seed is {part.seed}.")
    yield from map(Paragraph, part.remarks)


def _error(error: float | None) -> float | None:
    return None if error is None else float(f"{error:.2g}")


def _verdict(part: Probabilistic) -> str:
    problem = part.problem
    if (path := part.watched) != "value":
        found = part.quantities[path]
        return (
            f"The {quantity(path, problem)} averages {number(found.mean)}; "
            f"{percent(part.level)} of draws put it from {interval(*found.interval)}."
        )
    text = f"{measure(problem)} {amount(rounded(part.value, part.value_error), problem)}."
    if part.decision is None:
        text = capital(text)
    else:
        share = percent(part.probability_best[part.decision])
        text = f"Best on average: {part.decision}, with {text}"
        if part.too_close:
            text += f" It is too close to call against {listing(part.too_close)}."
        if part.ties:
            text += f" It ties with {listing(part.ties)} in every draw, and they share the chance."
        text += f" It is best in {share} of draws."
    if part.evpi:
        worth = amount(rounded(part.evpi, part.evpi_error), problem)
        text += f" Knowing every parameter would be worth {worth}."
    return text


def _effects(part: Probabilistic, curve: Acceptability) -> Iterator[Block]:
    shown = slice(None, None, 10)
    yield Heading("Cost, effect, and the probability of being best by willingness to pay")
    yield Table(
        ["strategy", "cost", "effect", *map(number, curve.willingness_to_pay[shown].tolist())],
        [
            [name, one.cost, one.effect, *curve.probability[name][shown].round(3).tolist()]
            for name, one in part.strategies.items()
        ],
    )


def _information(part: Probabilistic) -> Iterator[tuple[str, float | None, float | None]]:
    yield "everything (EVPI)", part.evpi, part.evpi_error
    for name, value in part.evppi.items():
        yield name, value, part.evppi_error[name]


def _draws(part: Probabilistic) -> Sheet:
    free, fixed, sign = part.free, part.fixed, part.problem.sign
    names = fixed.options if len(fixed.options) > 1 else ["fixed policy"] * bool(part.policy)
    amounts: list[tuple[str, Array]] = [*zip(names, fixed.losses, strict=False)]
    amounts += [("value", free.loss)]
    others = list((free.quantities or {}).items())
    for word, table in (("cost", fixed.cost), ("effect", fixed.effect)):
        if table is not None:
            others += zip([f"{n} {word}".strip() for n in fixed.options], table, strict=True)

    def chunks() -> Iterator[list[Column]]:
        for rows in even_parts(part.draws, CHUNK):
            numbers = [x[rows] for x in part.drawn.values()]
            numbers += [sign * losses[rows] + 0.0 for _, losses in amounts]
            numbers += [x[rows] for _, x in others]
            best = [Labels(free.choice[rows], free.options)] * (len(free.options) > 1)
            yield [np.arange(rows.start, rows.stop) + 1, np.column_stack(numbers), *best]

    header = ["draw", *part.drawn, *(name for name, _ in amounts + others)]
    return Sheet(header + ["decision"] * (len(free.options) > 1), chunks())


def sheets(part: Probabilistic, result: Probabilistic) -> dict[str, Sheet]:
    found = {
        "draws": _draws(part),
        "strategies": sheet_of(
            ["strategy", "mean", "error", "sd", "low", "high", "probability_best"],
            (
                [name, one.mean, one.error, one.sd, *one.interval, part.probability_best[name]]
                for name, one in part.strategies.items()
            ),
        ),
        "evppi": sheet_of(["learn", "worth", "error"], _information(part)),
    }
    if curve := part.acceptability:
        found["acceptability"] = Sheet(
            ["willingness_to_pay", *curve.probability, "decision"],
            [[curve.willingness_to_pay, *curve.probability.values(), curve.decision]],
        )
    return found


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


PROBABILISTIC_PAGE = Page(Probabilistic, blocks=blocks, sheets=sheets, charts=charts)
