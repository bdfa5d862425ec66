"""The folded-back tree and the risk profile."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.solution import Branch, Solution
from bayesdec_cli.show.chart import BLUE, GREEN, GREY, INK, ORANGE, RED, WIDTH, Chart, label, legend
from bayesdec_cli.show.outline import pruned
from bayesdec_cli.show.words import capital, measure, number, percent, probability

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BRANCHES, _DEPTH = 40, 4
_FONT = 8
_LETTERS_AN_INCH = 13
_LINE = 0.135
_MARKERS = {"decision": ("s", BLUE), "chance": ("o", ORANGE), "end": ("<", GREY)}
_MOST_BARS = 40


def charts(solution: Solution, result: Result) -> list[Chart]:
    found = []
    if solution.outline is not None and solution.outline.children:
        tree = _Tree(pruned(solution.outline, _BRANCHES, _DEPTH))
        title = f"Folded-back tree: {measure(solution.problem)} of the whole path"
        # The report has a tree that folds, so it needs no picture of one.
        found.append(Chart("tree", title, tree.draw, tree.rows * tree.row + 0.7, in_report=False))
    title = "Risk profile of the best policy"
    risky = len(solution.profile) > 1
    return [*found, Chart("profile", title, partial(_profile, solution), 3.2, in_report=risky)]


def _depth(branch: Branch) -> int:
    return 1 + max(map(_depth, branch.children), default=0)


def _rows(branch: Branch) -> int:
    return sum(map(_rows, branch.children)) + bool(branch.more) if branch.children else 1


class _Tree:
    """Each level has a column and each leaf a row, and text is wrapped to stay in its cell."""

    def __init__(self, root: Branch) -> None:
        self.root = root
        self.columns = _depth(root)
        self.letters = int((WIDTH / self.columns - 0.25) * _LETTERS_AN_INCH)
        self.rows = _rows(root)
        self.above, self.below = self._lines(root)
        self.row = (self.above + self.below) * _LINE + 0.14

    def _texts(self, branch: Branch) -> tuple[str, str]:
        """What stands above a branch's line, and below it."""
        above = label(branch.label, self.letters, 3)
        chance = "" if branch.probability is None else f"p {probability(branch.probability)}  "
        figures = chance + number(branch.value)
        below = [figures] if len(figures) <= self.letters else [chance, number(branch.value)]
        if branch.name:
            below.append(label(f"→ {branch.name}", self.letters, 2))
        return above, "\n".join(below)

    def _lines(self, branch: Branch) -> tuple[int, int]:
        above, below = (text.count("\n") + 1 for text in self._texts(branch))
        for inner in map(self._lines, branch.children):
            above, below = max(above, inner[0]), max(below, inner[1])
        return above, below

    def draw(self, axes: "Axes") -> None:
        axes.set_axis_off()
        axes.set(xlim=(0, self.columns + 0.15), ylim=(self.rows, 0))
        self._branch(axes, self.root, 0, 0, True)

    def _branch(self, axes: "Axes", branch: Branch, column: int, top: int, taken: bool) -> float:
        """Draws a branch in the rows from `top` on, and gives the height of its line."""
        heights = []
        start = top
        for child in branch.children:
            follows = taken and (child.chosen or branch.kind != "decision")
            heights.append((self._branch(axes, child, column + 1, start, follows), follows))
            start += _rows(child)
        level = top + self.above / (self.above + self.below)
        y = (heights[0][0] + heights[-1][0]) / 2 if heights else level
        for height, follows in sorted(heights, key=lambda pair: pair[1]):
            _stroke(axes, [column + 1, column + 1], [y, height], follows)
        _stroke(axes, [column, column + 1], [y, y], taken)
        marker, colour = _MARKERS[branch.kind]
        closed = branch.kind != "end" and not branch.children
        face = "white" if closed else colour
        axes.plot(column + 1, y, marker, color=colour, mfc=face, ms=7, zorder=3)
        above, below = self._texts(branch)
        weight = "bold" if branch.chosen else "normal"
        _write(axes, above, column, y, 2, va="bottom", weight=weight)
        _write(axes, below, column, y, -3, va="top", color=INK if taken else "#666666")
        if branch.more and branch.children:
            _write(axes, f"and {branch.more:,} more", column + 1, start + 0.5, 0, style="italic")
        return y


def _stroke(axes: "Axes", x: list[float], y: list[float], taken: bool) -> None:
    axes.plot(x, y, color=GREEN if taken else GREY, linewidth=2.2 if taken else 0.8)


def _write(axes: "Axes", text: str, x: float, y: float, lift: int, **style: object) -> None:
    axes.annotate(text, (x, y), (7, lift), textcoords="offset points", size=_FONT, **style)  # type: ignore[arg-type]


def _profile(solution: Solution, axes: "Axes") -> None:
    values = np.array([mass["value"] for mass in solution.profile])
    chances = np.array([mass["probability"] for mass in solution.profile])
    if len(values) <= _MOST_BARS:
        axes.vlines(values, 0, chances, color=BLUE, linewidth=6 if len(values) < 10 else 2)
        axes.set_ylabel("Probability")
    else:
        below = np.cumsum(chances)
        axes.step(values, below, where="post", color=BLUE)
        axes.set_ylabel("Probability of this or less")
        # A long thin tail would squeeze the bulk against one edge.
        low, high = values[np.searchsorted(below, [0.001, 0.999]).clip(max=len(values) - 1)]
        low, high = min(low, solution.spread.mean), max(high, solution.spread.mean)
        if low < high:
            axes.set_xlim(low - 0.03 * (high - low), high + 0.03 * (high - low))
    axes.set_ylim(bottom=0)
    axes.locator_params("x", nbins=6)
    problem, spread = solution.problem, solution.spread
    total = "total loss" if problem.sign > 0 else "total payoff"
    axes.set_xlabel(label(capital(total) + (f", {problem.unit}" if problem.unit else ""), 70, 1))
    marks = [
        (axes.axvline(spread.mean, color=INK, ls="--", lw=1), f"mean {number(spread.mean)}"),
        (
            axes.axvline(spread.cvar, color=RED, ls=":", lw=1.5),
            f"mean of the worst {percent(spread.tail)}: {number(spread.cvar)}",
        ),
    ]
    legend(axes, marks)
