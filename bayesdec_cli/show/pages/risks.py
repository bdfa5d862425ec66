"""What may happen under a solution: the risk of each first option, and each node's chances."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from bayesdec_cli.core.errors import listing
from bayesdec_cli.policy.profile import Risk
from bayesdec_cli.policy.solution import NodeChances, Solution
from bayesdec_cli.show.chart import GREY, MOST_LINES, Chart, Plot, line_style
from bayesdec_cli.show.document import Block, Heading, Sheet, Table, paragraph, sheet_of
from bayesdec_cli.show.words import (
    Cell,
    Digits,
    cut_short,
    loss_or_payoff,
    percent,
    probability,
    rounded,
    with_unit,
)

_LISTED, _BRANCHES = 12, 6
# Points or bins may leave a percentile off by this share of the span from P10 to P90.
_ROUGH = 0.025
# A long thin tail would squeeze the bulk against one edge, so this much of each is not drawn.
_UNDRAWN = 0.005
_LEVELS = (0.1, 0.5, 0.9)
_COLUMNS = ("P10", "P50", "P90", "chance of a loss")
_HEADING = "Risk of each option: percentiles of its total, and its chance of a loss"


def _figures(risk: Risk) -> list[Cell]:
    error, chance = _ROUGH * (risk.p90 - risk.p10) * (not risk.exact), risk.chance_of_loss
    if not risk.exact:
        chance = float(f"{chance:.{2 if chance >= 0.1 else 1}g}")
    return [*(rounded(x, error) for x in (risk.p10, risk.p50, risk.p90)), Digits(percent(chance))]


def is_risky(solution: Solution) -> bool:
    return any(len(risk.profile.losses) > 1 for risk in solution.risks.values())


def with_risks(options: Table, solution: Solution) -> Table:
    """A table of options with their risks beside them, if all are known."""
    risks = [solution.risks.get(str(row[0])) for row in options.rows]
    if not (all(risks) and is_risky(solution)):
        return options
    pairs = zip(options.rows, filter(None, risks), strict=True)
    rows = [[*row, *_figures(risk)] for row, risk in pairs]
    return Table([*options.header, *_COLUMNS], rows, options.marked)


def risk_blocks(solution: Solution) -> Iterator[Block]:
    risks = dict(islice(solution.risks.items(), _LISTED))
    rows = [[name, *_figures(risk)] for name, risk in risks.items()]
    if not solution.compares_risks:
        rows[0][0] = "the best policy"
    yield Heading(_HEADING)
    yield Table(["option", *_COLUMNS], rows, [0])
    notes = [cut_short("best", len(rows), len(solution.risks), "options", "risks", rows=False)]
    if not all(risk.exact for risk in risks.values()):
        notes.append("Figures that rest on points or bins are approximate.")
    if len(solution.risks) < np.isfinite([*solution.options.values()]).sum():
        slow = solution.compares_risks and not solution.request.profiles
        notes.append(
            "'solve --profiles' adds the other options, which take longer."
            if slow
            else "The other options' are not found for a problem of this kind."
        )
    yield from paragraph(notes)


def risk_sheet(solution: Solution) -> Sheet:
    keys = ["mean", "p10", "p50", "p90", "chance_of_loss", "exact"]
    rows = ([name, *(getattr(risk, key) for key in keys)] for name, risk in solution.risks.items())
    return sheet_of(["option", *keys], rows)


def risk_chart(solution: Solution, in_report: bool) -> Chart:
    drawn, options = min(len(solution.risks), MOST_LINES), len(solution.options)
    which = "each option" if drawn == options else f"{drawn} of {options:,} options"
    title = f"Cumulative risk profiles of {which}"
    return Chart("profiles", title, partial(_overlay, solution), 3.6, in_report, _HEADING)


def _overlay(solution: Solution, plot: Plot) -> None:
    problem, curves = solution.problem, []
    for name, risk in islice(solution.risks.items(), MOST_LINES):
        losses, p, _ = risk.profile
        totals, below = (problem.sign * losses)[:: problem.sign], p[:: problem.sign].cumsum()
        cut = 0.0 if risk.exact else _UNDRAWN
        ends = totals[below.searchsorted([cut, 1 - cut]).clip(max=len(totals) - 1)]
        curves.append((name, risk, totals, below, ends))
    low, high = min(ends[0] for *_, ends in curves), max(ends[1] for *_, ends in curves)
    margin = 0.04 * (high - low) or 1.0
    low, high = low - margin, high + margin
    for at, (name, risk, totals, below, _) in enumerate(curves):
        style = line_style(at) | {"zorder": 3 - at / MOST_LINES}
        across, up = [min(low, totals[0]), *totals, max(high, totals[-1])], [0, *below, 1]
        name = name if at else f"{name} (best)"
        plot.line(across, up, name, drawstyle="steps-post", linewidth=1.6 if at else 2.6, **style)
        plot.dots([risk.p10, risk.p50, risk.p90], _LEVELS, color=style["color"], ms=5, zorder=4)
    plot.dots([], [], "P10, P50 and P90", color=GREY, ms=5)
    if low < 0 < high:
        plot.vertical(0, "break-even", color=GREY, linestyle=":")
    plot.axes.set(xlim=(low, high), ylim=(-0.02, 1.02), yticks=[0, *_LEVELS, 1])
    total = with_unit(f"total {loss_or_payoff(problem)}", problem)
    plot.name_axes(total, "probability of this or less")


def node_blocks(nodes: dict[str, NodeChances], tree: bool) -> Iterator[Block]:
    shown = dict(islice(nodes.items(), _LISTED))
    rows: list[list[Cell]] = [
        [name, node.reached if tree else None, _likeliest(node)] for name, node in shown.items()
    ]
    yield Heading("Marginal probabilities: how each node turns out under this policy")
    yield Table(["node", "reached", "chance of each branch"], rows).without_empty()
    notes = [cut_short("first", len(shown), len(nodes), "nodes", "nodes", rows=False)]
    if repeated := [name for name, node in shown.items() if node.repeats]:
        notes.append(f"A path may repeat {listing(repeated)}: those are mean numbers of times.")
    yield from paragraph(notes)


def _likeliest(node: NodeChances) -> str:
    taken = {name: p for name, p in node.branches.items() if p}
    kept = sorted(taken, key=lambda name: -taken[name])[:_BRANCHES]
    texts = [f"{name}: {probability(p)}" for name, p in taken.items() if name in kept]
    more = len(taken) - len(kept)
    return "; ".join(texts + [f"and {more:,} more"] * bool(more))


def node_sheet(nodes: dict[str, NodeChances]) -> Sheet:
    """A node without branches, such as a continuous one, has one row."""
    rows: Iterator[list[Cell]] = (
        [name, node.reached, *branch]
        for name, node in nodes.items()
        for branch in node.branches.items() or [(None, None)]
    )
    return sheet_of(["node", "reached", "branch", "probability"], rows)
