"""What a table's experiments are worth, and how the user's own rules fare.

The stopping boundary of one repeated test.

The stopping boundary of one repeated test.

`solve --explain` for a table.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.kinds.table.solve import TALLIES, Boundary, Information, Stopping, Working
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.show.chart import COLOURS, FAINT, Chart, label, legend
from bayesdec_cli.show.document import Block, Cell, Heading, Page, Paragraph, Sheet, Table, sheet_of
from bayesdec_cli.show.words import amount, capital, measure, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def information_blocks(information: Information, result: Result) -> Iterator[Block]:
    yield Heading("What information is worth, against acting now")
    experiments = {n: worth for n, worth in information.experiments.items() if worth.available}
    adaptive = information.adaptive
    if experiments:
        header = ["experiment", "one use (EVSI)", "cost", "net", "mean uses in the policy"]
        rows = [(name, w.evsi, w.cost, w.net, w.mean_uses) for name, w in experiments.items()]
        yield Table(header, rows) if adaptive else Table(header[:-1], [row[:-1] for row in rows])
    yield Paragraph(
        f"Knowing the state for certain (EVPI) is worth {amount(information.evpi, result.problem)}."
    )
    if information.rules:
        yield Heading("Your rules")
        yield Table(
            ["rule", measure(result.problem), "worse than the best by"],
            [(rule.name, rule.value, rule.shortfall) for rule in information.rules],
        )


def information_sheets(information: Information, result: Result) -> dict[str, Sheet]:
    rows = [
        (name, w.evsi, w.cost, w.net, w.mean_uses) for name, w in information.experiments.items()
    ]
    found = {"information": sheet_of(["experiment", "evsi", "cost", "net", "mean_uses"], rows)}
    if information.rules:
        scores = [(rule.name, rule.value, rule.shortfall) for rule in information.rules]
        found["rules"] = sheet_of(["rule", "value", "shortfall"], scores)
    return found


def tally_name(boundary: Boundary) -> str:
    first, second = boundary.outcomes
    if boundary.tally == "lead":
        return f"results of {first} minus results of {second}"
    return f"results of {first if boundary.tally == 'first' else second}"


def _span(ends: tuple[int, int]) -> str:
    return f"{ends[0]:,}" if ends[0] == ends[1] else f"{ends[0]:,} to {ends[1]:,}"


def stopping_blocks(stopping: Stopping, solution: Solution) -> Iterator[Block]:
    boundary = stopping.boundary
    choices = list(dict.fromkeys([boundary.experiment, *(band.choose for band in boundary.bands)]))
    rows = []
    for uses, group in groupby(boundary.bands, key=lambda band: band.uses):
        bands = list(group)
        spans = [", ".join(_span(b.tally) for b in bands if b.choose == c) for c in choices]
        rows.append([_span(uses), *spans])
    shown = rows[: solution.request.rows]
    yield Heading("Policy: when to stop")
    yield Paragraph(f"Count {tally_name(boundary)}, and find the count in its row.")
    yield Table(["runs so far", f"run {choices[0]}", *choices[1:]], shown)
    if len(shown) < len(rows):
        yield Paragraph(f"Cut at {len(shown):,} of {len(rows):,} rows; --table boundary gives all.")


def stopping_sheets(stopping: Stopping, solution: Solution) -> dict[str, Sheet]:
    first = stopping.boundary.outcomes[0]
    return {"boundary": sheet_of(["uses", first, "choose"], stopping.points)}


def stopping_charts(stopping: Stopping, result: Result) -> list[Chart]:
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


STOPPING_PAGE = Page(
    Stopping, blocks=stopping_blocks, sheets=stopping_sheets, charts=stopping_charts
)


def _grid(
    corner: str, rows: Mapping[str, Mapping[str, float]], *extra: tuple[str, Mapping[str, Cell]]
) -> Table:
    columns = list(next(iter(rows.values())))
    return Table(
        [corner, *columns, *[name for name, _ in extra]],
        [[name, *row.values(), *[cells[name] for _, cells in extra]] for name, row in rows.items()],
    )


def working_blocks(part: Working, result: Result) -> Iterator[Block]:
    working, problem = part.working, result.problem
    worth = measure(problem)
    best = min if problem.sign > 0 else max
    yield Heading("Working: acting now")
    yield _grid("", {"P(state)": working.prior})
    table = _grid("action", working.amounts, (worth, working.actions))
    values = list(working.actions.values())
    yield table._replace(marked=[values.index(best(values))])
    for name, update in working.experiments.items():
        yield Heading(f"Working: {name}. Likelihood, P(result | state)")
        yield _grid("result", update.likelihood)
        yield Heading("Joint, P(state) × P(result | state); each row adds up to the marginal")
        yield _grid("result", update.joint, ("marginal", update.marginal))
        yield Heading("Posterior, P(state | result) = joint / marginal")
        yield _grid("result", update.posterior)
        yield Heading(f"Posterior {worth} of each action, costs included")
        chosen = {seen: best(row, key=row.__getitem__) for seen, row in update.actions.items()}
        yield _grid("result", update.actions, ("best", chosen))
        if problem.utility is None:
            terms = [(update.marginal[seen], update.actions[seen][a]) for seen, a in chosen.items()]
            written = " + ".join(
                f"{number(p, 4)} × {number(v) if v >= 0 else f'({number(v)})'}" for p, v in terms
            )
            total = number(sum(p * value for p, value in terms))
            yield Paragraph(f"Running {name} once, then acting: {written} = {total}.")


INFORMATION_PAGE = Page(Information, blocks=information_blocks, sheets=information_sheets)


WORKING_PAGE = Page(Working, blocks=working_blocks)
