"""A folded-back tree as a picture, with squares for decisions and circles for chance."""

from functools import partial

from bayesdec_cli.policy.solution import Branch
from bayesdec_cli.show.chart import BLUE, GREEN, GREY, INK, ORANGE, WIDTH, Plot, label
from bayesdec_cli.show.document import follows
from bayesdec_cli.show.words import number, probability

_FONT, _LETTERS_AN_INCH, _LINE_INCHES = 8, 13, 0.135
_NODE_MARKS = {"decision": ("s", BLUE), "chance": ("o", ORANGE), "end": ("<", GREY)}


class TreePicture:
    """Each level has a column and each leaf a row, and text is wrapped to stay in its cell."""

    def __init__(self, root: Branch) -> None:
        self.root = root
        # An end with branches stands for none: they are drawn as separate rows.
        self.tops = root.children if root.kind == "end" and root.children else [root]
        self.columns = max(map(_depth, self.tops))
        self.letters = int((WIDTH / self.columns - 0.25) * _LETTERS_AN_INCH)
        self.above, self.below = self._lines(root)
        self.height = _rows(root) * ((self.above + self.below) * _LINE_INCHES + 0.14) + 0.7

    def _texts(self, branch: Branch) -> tuple[str, str]:
        """What stands above a branch's line, and below it."""
        chance = "" if branch.probability is None else f"p {probability(branch.probability)}  "
        figures = chance + number(branch.value)
        below = [figures] if len(figures) <= self.letters else [chance, number(branch.value)]
        if branch.name:
            below.append(label(f"→ {branch.name}", self.letters, 2))
        return label(branch.label, self.letters, 3), "\n".join(below)

    def _lines(self, branch: Branch) -> tuple[int, int]:
        """The most lines of text above any branch, and below any."""
        above, below = (text.count("\n") + 1 for text in self._texts(branch))
        for inner in map(self._lines, branch.children):
            above, below = max(above, inner[0]), max(below, inner[1])
        return above, below

    def draw(self, plot: Plot) -> None:
        plot.axes.set_axis_off()
        plot.axes.set(xlim=(0, self.columns + 0.15), ylim=(_rows(self.root), 0))
        start = 0
        for top in self.tops:
            self._branch(plot, top, 0, start, True)
            start += _rows(top)
        if self.root.kind == "end" and self.root.more:
            plot.axes.text(0, start + 0.5, "and more", style="italic")

    def _branch(self, plot: Plot, branch: Branch, column: int, top: int, taken: bool) -> float:
        """Draws a branch in the rows from `top` on, and gives the height of its line."""
        heights, start = [], top
        for child in branch.children:
            goes_on = taken and follows(branch, child)
            heights.append((self._branch(plot, child, column + 1, start, goes_on), goes_on))
            start += _rows(child)
        level = top + self.above / (self.above + self.below)
        y = (heights[0][0] + heights[-1][0]) / 2 if heights else level
        strokes = [([column + 1] * 2, [y, height], on) for height, on in heights]
        strokes.append(([column, column + 1], [y, y], taken))
        for across, up, on in sorted(strokes, key=lambda stroke: stroke[2]):
            plot.line(across, up, color=GREEN if on else GREY, linewidth=2.2 if on else 0.8)
        marker, colour = _NODE_MARKS[branch.kind]
        face = "white" if branch.kind != "end" and not branch.children else colour
        plot.dots(column + 1, y, marker=marker, color=colour, mfc=face, ms=7, zorder=3)
        above, below = self._texts(branch)
        write = partial(plot.axes.annotate, textcoords="offset points", size=_FONT)
        write(above, (column, y), (7, 2), va="bottom", weight="bold" if branch.chosen else "normal")
        write(below, (column, y), (7, -3), va="top", color=INK if taken else "#666666")
        if branch.more and branch.children:
            write(f"and {branch.more:,} more", (column + 1, start + 0.5), (7, 0), style="italic")
        return y


def _depth(branch: Branch) -> int:
    return 1 + max(map(_depth, branch.children), default=0)


def _rows(branch: Branch) -> int:
    return sum(map(_rows, branch.children)) + bool(branch.more) if branch.children else 1
