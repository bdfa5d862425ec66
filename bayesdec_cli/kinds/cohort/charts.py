"""The charts of a cohort: its trace, and the diagram of its states."""

from collections import defaultdict

import numpy as np

from bayesdec_cli.kinds.cohort.model import Cohort
from bayesdec_cli.kinds.cohort.result import Trace
from bayesdec_cli.show.chart import BLUE, GREY, INK, Plot, label

DRAWN_STATES = 14
_DRAWN_LINES = 10
# An endless trace is drawn until it is within this share of the cohort of where it ends.
_VISIBLE = 1e-3
# States lie on an ellipse of these radii, and each is so wide and high, all in inches.
_RADII, _WIDTH, _HEIGHT = (2.55, 1.35), 1.3, 0.52
# How far an arrow bends, as a share of its length, where another comes back beside it.
_BEND = 0.13
# Half the way between the two feet of a loop.
_LOOP = np.array([0.17, 0.0])


def draw_trace(trace: Trace, plot: Plot) -> None:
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


def draw_states(cohort: Cohort, plot: Plot) -> None:
    """Clockwise from the left. An arrow is labelled with the events on its way."""
    from matplotlib.colors import to_rgba
    from matplotlib.patches import Ellipse, FancyArrowPatch

    names = cohort.state_names.all[:DRAWN_STATES]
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
        plot.axes.text(*centre, label(name, 16, 2), ha="center", va="center", size=8.5 * scale**0.7)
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
