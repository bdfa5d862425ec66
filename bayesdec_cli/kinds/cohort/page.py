"""The page of a tree's Markov cohorts: their method, their traces, and their states."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import attrgetter

import numpy as np

from bayesdec_cli.core.errors import listing
from bayesdec_cli.kinds.cohort.model import Cohort
from bayesdec_cli.kinds.cohort.result import Cohorts, Trace
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.chart import BLUE, GREY, INK, Chart, Plot, label
from bayesdec_cli.show.document import (
    Block,
    Column,
    Heading,
    Page,
    Paragraph,
    Sheet,
    Table,
    paragraph,
    sheet_of,
)
from bayesdec_cli.show.words import counted, number

_COUNTED = {
    "half": "with a half-cycle correction (count: half)",
    "start": "at the start of each cycle (count: start)",
    "end": "at the end of each cycle (count: end)",
}
_STATE_COLUMNS = 6
_DRAWN_COHORTS = 6
_DRAWN_STATES = 14
_DRAWN_LINES = 10
# An endless trace is drawn until it is within this share of the cohort of where it ends.
_VISIBLE = 1e-3
# States lie on an ellipse of these radii, and each is so wide and high, all in inches.
_RADII, _WIDTH, _HEIGHT = (2.55, 1.35), 1.3, 0.52
# How far an arrow bends, as a share of its length, where another comes back beside it.
_BEND = 0.13
# Half the way between the two feet of a loop.
_LOOP = np.array([0.17, 0.0])


class CohortsPage(Page[Cohorts, Result]):
    shows = Cohorts

    def blocks(self) -> Iterator[Block]:
        alike: dict[tuple[str, str, tuple[str, ...]], list[Trace]] = {}
        # Endless cohorts settle after different numbers of cycles, and the most stands for all.
        longest = max(trace.cycles * trace.endless for trace in self.part.cohorts)
        for trace in self.part.cohorts:
            method = _method(replace(trace, cycles=longest) if trace.endless else trace)
            alike.setdefault((trace.node, method, tuple(trace.time_in)), []).append(trace)
        for (node, method, states), traces in alike.items():
            unit = "years" if traces[0].cycle_length else "cycles"
            measure = f"mean {unit}" if traces[0].size == 1 else f"total {unit}"
            yield Heading(f"Cohort {node}: {measure} in each state")
            times = [[*(trace.years_in or trace.time_in).values()] for trace in traces]
            names = [trace.name for trace in traces]
            if len(states) > max(len(traces), _STATE_COLUMNS):
                yield Table(["state", *names], [*zip(states, *times, strict=True)])
            else:
                rows = [[name, *row] for name, row in zip(names, times, strict=True)]
                yield Table(["cohort", *states], rows)
            unending = any(None in row for row in times)
            yield from paragraph([method, "A dash marks a state that never empties." * unending])
        more = "" if self.part.cohorts_complete else " and --rows shows more cohorts"
        risk = ", so there is no risk profile" * self.part.hides_profile
        yield Paragraph(
            f"A cohort gives its mean, without the spread between its members{risk}; "
            f"--table trace gives each cycle{more}."
        )

    def sheets(self) -> dict[str, Sheet]:
        cohorts = self.part.cohorts
        states = list(dict.fromkeys(state for trace in cohorts for state in trace.time_in))
        columns = {state: at for at, state in enumerate(states)}
        used = {key for trace in cohorts for key in trace.earned}
        kinds = [
            *([key for key in ("payoff", "loss", "cost") if key in used] or ["cost"]),
            "effect",
        ]

        def chunk(trace: Trace) -> list[Column]:
            count = len(trace.shares)
            shares = np.full((count, len(states)), np.nan)
            shares[:, [columns[state] for state in trace.time_in]] = trace.shares
            earned = np.column_stack([trace.earned.get(key, np.zeros(count)) for key in kinds])
            return [[trace.name] * count, np.arange(count), shares, earned]

        keys = ["cycles", "endless", "cycle_length", "count", "weight", "size", "still_alive"]
        rows = (
            [
                one.name,
                *attrgetter(*keys)(one),
                *map(one.discount.get, kinds),
                *map(one.time_in.get, states),
            ]
            for one in cohorts
        )
        more = [*[f"discount.{key}" for key in kinds], *[f"time_in.{state}" for state in states]]
        return {
            "trace": Sheet(["cohort", "cycle", *states, *kinds], map(chunk, cohorts)),
            "cohorts": sheet_of(["cohort", *keys, *more], rows),
        }

    def charts(self) -> Iterator[Chart]:
        for at, trace in enumerate(self.part.cohorts[:_DRAWN_COHORTS], 1):
            name = "trace" if at == 1 else f"trace-{at}"
            yield Chart(name, f"Cohort trace: {trace.name}", partial(_draw_trace, trace), 3.2)

        cohorts = {trace.cohort: trace.node for trace in self.part.cohorts}
        for at, (cohort, node) in enumerate(islice(cohorts.items(), _DRAWN_COHORTS), 1):
            title = f"The states of {node}"
            if cohort.shares:
                title += ", whose shares follow curves and not moves"
            if len(cohort.states) > _DRAWN_STATES:
                title += f" (the first {_DRAWN_STATES} of {len(cohort.states):,})"
            name = "states" if at == 1 else f"states-{at}"
            yield Chart(name, title, partial(_draw_states, cohort), 4.8)


def _method(trace: Trace) -> str:
    """The horizon, the count and the discount."""
    years, cycles = trace.cycle_length, counted(trace.cycles, "cycle")
    horizon = f"for {cycles}"
    if years:
        each = f"1/{1 / years:.6g} of a year" if years < 1 else _years(years)
        cycles += f" of {each}"
        horizon = f"for {_years(trace.cycles * years)}, in {cycles},"
    if trace.endless:
        horizon = f"until its totals had settled, after {cycles},"
    count = _COUNTED.get(trace.count, f"after k cycles with the weight {trace.weight}")
    rates = {
        key: "a rate that varies"
        if rate is None
        else f"{number(100 * rate)}% a {'year' if years else 'cycle'}"
        for key, rate in sorted(trace.discount.items())
    }
    if all(rate == 0 for rate in trace.discount.values()):
        discounted = "Amounts are not discounted"
    elif len({*rates.values()}) == 1:
        discounted = f"Amounts are discounted at {min(rates.values())}"
    else:
        discounted = "The discount is " + listing(f"{rate} for {k}" for k, rate in rates.items())
    heads = (
        "" if trace.size == 1 else f" Totals are for all {number(trace.size)} who start or join."
    )
    return f"Followed {horizon} and counted {count}. {discounted}.{heads}"


def _years(years: float) -> str:
    return f"{number(years, 4)} year{'s' * (number(years, 4) != '1')}"


def _draw_trace(trace: Trace, plot: Plot) -> None:
    states, shares = list(trace.time_in), trace.shares
    if trace.endless:
        moving = np.abs(shares - shares[-1]).max(axis=1) > _VISIBLE * shares[-1].sum()
        shares = shares[: max(np.flatnonzero(moving).max(initial=0), 9) + 2]
    fullest = np.argsort(-shares.max(axis=0), kind="stable")
    lines = {states[at]: shares[:, at] for at in sorted(fullest[:_DRAWN_LINES])}
    if len(others := fullest[_DRAWN_LINES:]):
        lines[f"{len(others):,} more together"] = shares[:, others].sum(axis=1)
    times = np.arange(len(shares)) * (trace.cycle_length or 1)
    plot.curves(times, lines)
    plot.axes.set(xlim=(0, times[-1]), ylim=(0, 1.02 if trace.size == 1 else None))
    plot.axes.locator_params("x", integer=not trace.cycle_length)
    counted = "share of the cohort" if trace.size == 1 else "head count"
    plot.name_axes("years" if trace.cycle_length else "cycle", counted)


def _draw_states(cohort: Cohort, plot: Plot) -> None:
    """Clockwise from the left. An arrow is labelled with the events on its way."""
    from matplotlib.colors import to_rgba
    from matplotlib.patches import Ellipse, FancyArrowPatch

    names = cohort.state_names.all[:_DRAWN_STATES]
    angles = np.pi * (1 - 2 * (np.arange(len(names)) + 0.5 * (len(names) > 2)) / len(names))
    outwards = np.column_stack([np.cos(angles), np.sin(angles)])
    centres, scale = outwards * _RADII, min(1.0, (8 / len(names)) ** 0.6)
    plot.axes.set(xlim=(-3.7, 3.7), ylim=(-2.25, 2.25), aspect="equal")
    plot.axes.set_axis_off()
    left, ovals = {source for source, _ in cohort.arrows}, []
    for at, (name, centre) in enumerate(zip(names, centres.tolist(), strict=True)):
        colour = BLUE if at in left or cohort.shares else GREY
        oval = Ellipse(centre, scale * _WIDTH, scale * _HEIGHT, fc=to_rgba(colour, 0.14), ec=colour)
        ovals.append(plot.axes.add_patch(oval))
        x, y = centre
        plot.axes.text(x, y, label(name, 16, 2), ha="center", va="center", size=8.5 * scale**0.7)
    for (source, target), events in (ways := _ways(cohort, len(names))).items():
        start, end = centres[source], centres[target]
        bend = -_BEND * ((target, source) in ways)
        if source == target:
            side = 1 if outwards[source, 1] > -0.01 else -1
            rim = start + np.array([0, side * scale * _HEIGHT * 0.44])
            start, end, bend = rim - _LOOP, rim + _LOOP, -1.7 * side
        arrow = FancyArrowPatch(
            tuple(start),
            tuple(end),
            connectionstyle=f"arc3,rad={bend}",
            arrowstyle="-|>",
            mutation_scale=11,
            color=INK,
            lw=0.9,
            patchA=ovals[source],
            patchB=ovals[target],
        )
        plot.axes.add_patch(arrow)
        if named := [event for event in events if event]:
            across, up = end - start
            x, y = (
                start
                + 0.5 * (end - start)
                + bend * np.array([up, -across]) * (0.5 + (source == target) / 3)
            )
            box = {"fc": "white", "ec": "none", "pad": 1}
            text = label("also " * ("" in events) + "by " + ", ".join(named), 24, 2)
            plot.axes.text(x, y, text, ha="center", va="center", size=7.5, style="italic", bbox=box)


def _ways(cohort: Cohort, drawn: int) -> dict[tuple[int, int], dict[str, None]]:
    """The first event of each possible move between two states, or "" where it has none."""
    found: dict[tuple[int, int], dict[str, None]] = defaultdict(dict)
    for move in cohort.moves:
        rows = cohort.states[move.source].rows
        possible = all(rows[row].cells[at] != 0.0 for row, at in move.cells)
        if possible and max(move.source, move.target) < drawn:
            found[move.source, move.target] |= dict.fromkeys(move.events[:1] or [""])
    return dict(found)
