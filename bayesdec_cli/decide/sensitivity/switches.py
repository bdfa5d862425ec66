"""Where the best policy changes as one parameter moves.

Between two values whose best policies differ, the difference of those policies' losses has a
root. Either both are still best there, and that is a switch, or a third is better and the two
halves are searched in turn (Eisner and Severance, 1976). Where losses are affine in the
parameter, this finds every switch from the two ends alone. Elsewhere the brackets come from
a grid, from where the formulas bend, and from a closer look wherever another option comes near.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.batches import Evaluator, joined
from bayesdec_cli.decide.engine import Folded
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.numerics import find_root
from bayesdec_cli.model.ranges import Span

# A parameter's changes of later choices beyond this many are not followed up.
MOST_SWITCHES = 300

_NOISE = 8 * np.finfo(float).eps
_SAME = 1e-12
_ROUNDS = 64
_DIP_ROUNDS = 6
_TOUCH = 1e-7


class Lines:
    """Parameters that move one at a time, in one batch: a case is a `line` and a value on it.

    With several, each must have a base value that depends on no other.
    """

    def __init__(self, evaluator: Evaluator, spans: Sequence[Span]) -> None:
        self.evaluator = evaluator
        self.spans = spans
        self.low, self.high = np.array([(span.low, span.high) for span in spans]).T
        self.whole = np.array([span.whole for span in spans])

    def values(self, line: Array, x: Array) -> Values:
        x = np.where(self.whole[line], np.floor(x), x)
        if len(self.spans) == 1:
            return {self.spans[0].name: x}
        base = self.evaluator.base_values
        return {s.name: np.where(line == at, x, base[s.name]) for at, s in enumerate(self.spans)}

    def grid(self, line: int, count: int) -> Array:
        x = tidy(np.linspace(self.low[line], self.high[line], count), self.width(line))
        x[[0, -1]] = self.low[line], self.high[line]
        return self._distinct(line, x)

    def trials(self, line: int, count: int) -> Array:
        """The grid, and the values between its points that are likeliest to differ."""
        span = self.spans[line]
        marks = self.evaluator.bends.landmarks(span.name, span.low, span.high, count)
        return self._distinct(line, self.grid(line, count), marks, span.ladder(count // 20))

    def _distinct(self, line: int, *values: Array) -> Array:
        x = np.concatenate(values)
        return np.unique(np.round(x) if self.whole[line] else x)

    def width(self, line: Array | int) -> Array:
        return self.high[line] - self.low[line]


class Marks(NamedTuple):
    """Points on lines, each with its best first `choice` and whole policy [entry, point]."""

    line: Array
    x: Array
    choice: Array
    loss: Array
    policies: Array

    def at(self, which: Array) -> "Marks":
        return Marks(*(field[..., which] for field in self))

    def plus(self, *others: "Marks") -> "Marks":
        return Marks(*(np.concatenate(f, axis=-1) for f in zip(self, *others, strict=True)))


class Crossings(NamedTuple):
    """At `x`, the policy of `left` gives way to that of `right`. `cut` marks lines with more."""

    x: Array
    loss: Array
    left: Marks
    right: Marks
    cut: Array


def scan(lines: Lines, count: int) -> tuple[Marks, Folded]:
    """Solve at `count` values on each line, and wherever another option comes close to the best.

    The marks are in no order, and the fold-back's cases are theirs.
    """
    every = np.arange(len(lines.spans))
    # A range that leaves the problem's domain is best reported at its end.
    lines.evaluator.fold(lines.values(np.tile(every, 2), np.concatenate([lines.low, lines.high])))
    trials = [lines.trials(line, count) for line in every.tolist()]
    marks, folded = _solved(lines, np.repeat(every, [*map(len, trials)]), np.concatenate(trials))
    for _ in range(_DIP_ROUNDS):
        line, x = _dips(lines, marks, folded)
        if not len(x):
            break
        more, also = _solved(lines, line, x)
        marks, folded = marks.plus(more), joined([folded, also])
    return marks, folded


def _solved(lines: Lines, line: Array, x: Array) -> tuple[Marks, Folded]:
    folded, policies = lines.evaluator.optimise(lines.values(line, x))
    return Marks(line, x, folded.choice, folded.loss, policies), folded


def _dips(lines: Lines, marks: Marks, folded: Folded) -> tuple[Array, Array]:
    """More points around each mark where an option lags least, and by less than it has gained."""
    order = np.lexsort((marks.x, marks.line))
    line, x = marks.line[order], marks.x[order]
    with np.errstate(all="ignore"):
        gaps = (folded.losses - folded.loss)[:, order]
        steps = np.diff(x)
        slopes = np.diff(gaps) / steps
        # No convex lag falls further than this between the mark and its neighbours.
        fall = np.maximum(-slopes[:, :-1] * steps[1:], slopes[:, 1:] * steps[:-1])
    dipping = (slopes[:, :-1] < 0) & (slopes[:, 1:] >= 0) & (gaps[:, 1:-1] < fall)
    dipping &= (gaps > _SAME * np.abs(folded.losses[:, order]))[:, 1:-1]
    at = 1 + np.flatnonzero(dipping.any(axis=0) & (line[:-2] == line[2:]) & ~lines.whole[line[2:]])
    shares = np.array([[0.1], [0.3], [0.6]])
    closer = np.concatenate([x[at] - shares * steps[at - 1], x[at] + shares * steps[at]])
    return np.tile(line[at], len(closer)), closer.ravel()


def crossings(lines: Lines, marks: Marks) -> Crossings:
    """Every change of the reachable policy between neighbouring `marks`, in order."""
    marks = marks.at(np.lexsort((marks.x, marks.line)))
    neighbours = np.flatnonzero(marks.line[:-1] == marks.line[1:])
    left, right = marks.at(neighbours), marks.at(neighbours + 1)
    nothing = marks.at(neighbours[:0])
    found = [(nothing.x, nothing.loss, nothing, nothing)]
    counts = np.zeros(len(lines.spans), dtype=int)
    # A threshold on a continuous outcome moves gradually; its steps would be those of our grid.
    cut = np.full(len(counts), bool(lines.evaluator.grids))
    for remaining in reversed(range(_ROUNDS)):
        differ = (left.policies != right.policies)[: lines.evaluator.decisions].any(axis=0)
        cut |= counts + np.bincount(left.line[differ], minlength=len(cut)) > MOST_SWITCHES
        differ &= ~cut[left.line] | (left.choice != right.choice)
        if not differ.any():
            break
        left, right, x, met = _meetings(lines, left.at(differ), right.at(differ))
        if not len(x):
            break
        middle = _solved(lines, left.line, x)[0]
        scale = np.maximum(np.abs(left.loss), np.abs(right.loss))
        between = (middle.loss < met - 10 * _SAME * scale) & (left.x < x) & (x < right.x)
        between &= remaining > 0
        found.append((x[~between], middle.loss[~between], left.at(~between), right.at(~between)))
        counts += np.bincount(left.line[~between], minlength=len(counts))
        middle = middle.at(between)
        left, right = left.at(between).plus(middle), middle.plus(right.at(between))
    xs, losses, lefts, rights = zip(*found, strict=True)
    left, right = Marks.plus(*lefts), Marks.plus(*rights)
    order = np.lexsort((left.x, left.line))
    x, loss = np.concatenate(xs), np.concatenate(losses)
    order = order[~_touching(x[order], left.at(order), right.at(order))]
    return Crossings(x[order], loss[order], left.at(order), right.at(order), cut)


def _touching(x: Array, left: Marks, right: Marks) -> Array:
    """The switches that are undone on the spot: a policy that ties at one value is no change."""
    undone = (left.line[:-1] == left.line[1:]) & (np.diff(x) == 0)
    undone &= (left.policies[:, :-1] == right.policies[:, 1:]).all(axis=0)
    touching = np.zeros(len(x), dtype=bool)
    touching[:-1] |= undone
    touching[1:] |= undone
    return touching


def _meetings(lines: Lines, left: Marks, right: Marks) -> tuple[Marks, Marks, Array, Array]:
    """The pairs whose policies differ where it matters, where they meet, and the loss there."""

    def both(x: Array) -> Array:
        values = lines.values(np.tile(left.line, 2), np.tile(x, 2))
        policies = np.concatenate([left.policies, right.policies], axis=1)
        return lines.evaluator.follow(values, policies).loss.reshape(2, -1)

    start, end = both(left.x), both(right.x)
    scale = np.maximum(np.abs(start).max(axis=0), np.abs(end).max(axis=0))
    ahead, behind = start[1] - start[0] > _SAME * scale, end[0] - end[1] > _SAME * scale
    # Choices that cannot be reached leave the loss as it is.
    real = ahead | behind
    left, right, scale = left.at(real), right.at(real), scale[real]
    if not real.any():
        return left, right, left.x, left.loss
    # Where the two tie at one end they may tie for a stretch; the switch is where that stops.
    side = (behind.astype(int) - ahead)[real]

    def lead(x: Array) -> Array:
        gap = np.subtract(*both(x)) - side * _SAME * scale
        return np.where(np.abs(gap) > _NOISE * scale, gap, 0.0)

    x = find_root(lead, left.x, right.x, rtol=1e-14)
    width = lines.width(left.line)
    tied = np.where(side > 0, left.x, right.x)
    x = np.where((side != 0) & (np.abs(x - tied) < _TOUCH * width), tied, tidy(x, width))
    x = np.where(lines.whole[left.line], np.maximum(np.round(x), left.x + 1), x)
    return left, right, x, both(x).min(axis=0)


def tidy(x: Array, width: Array) -> Array:
    """A short decimal in place of each number that only rounding parts from one."""
    short = np.array([float(f"{value:.10g}") for value in x.tolist()])
    x = np.where(np.abs(short - x) <= 1e-13 * np.abs(x), short, x)
    return np.where(np.abs(x) < 1e-16 * width, 0.0, x)
