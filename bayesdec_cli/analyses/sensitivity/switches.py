"""Switch points: where the best policy changes as one parameter moves.

Between two values whose best policies differ, the difference of those policies' losses has a
root. Either both are still best there, and that is a switch, or a third is better and the two
halves are searched in turn (Eisner and Severance, 1976). Where losses are affine in the
parameter, this finds every switch from the two ends alone. Elsewhere the brackets come from
a grid, from where the formulas bend, and from a closer look wherever another option comes near.

`scan` makes the brackets, `locate_switches` finds the roots, and `switches_of` says what changes at
each. Many parameters' lines go through these together, in one batch.
"""

from collections.abc import Hashable, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.sensitivity.result import Change, Switch
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.model.ranges import Span, narrowed
from bayesdec_cli.numerics.roots import find_root
from bayesdec_cli.policy.model import Evaluation, joined, taken
from bayesdec_cli.policy.rules import Rule
from bayesdec_cli.policy.solution import Step

if TYPE_CHECKING:
    from bayesdec_cli.policy.constrained.model import Constrained

# A parameter's changes of later choices beyond this many are not followed up.
MOST_SWITCHES = 300
# Each takes about ten fold-backs, so large problems stop sooner: at this many cells, one for each.
_MOST_CELLS = 8_000_000

# Two losses are equal, for a root, within the first share; for a choice, within the second.
_NOISE, _SAME = 8 * np.finfo(float).eps, 1e-12
# A switch point is found to this share of its value, which is near the rounding of a float.
_ROOT_TOLERANCE = 1e-14
# A value below this share of its range is 0, but for rounding.
_ZERO = 1e-16
# How often a bracket may be split; and how often an option that nearly wins is looked into.
_ROUNDS, _NEAR_MISS_ROUNDS = 64, 6
# Under constraints: how often a bracket is halved, the share of the range that it ends within, and
# the most changes of later choices that are followed up where each case needs a search.
_HALVINGS, _BRACKET_WIDTH, _MOST_SEARCHED = 40, 2e-9, 8
# A root within this share of the range from where two policies tie is that place.
_NEAR_TIE = 1e-7
# The rows of one policy that are compared, those of all together, and the changes that are listed.
_STEPS_COMPARED, _ALL_STEPS, _MOST_CHANGES = 2000, 12_000, 10
# Of the rules by state that only one of two policies has, so many are compared.
_RULES_COMPARED = 100


class SweepLines:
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

    def trials(self, line: int, count: int) -> Array:
        """Even values, and those between them that are likeliest to differ."""
        span = self.spans[line]
        breakpoints = self.evaluator.nonlinear.breakpoints(span.name, span.low, span.high, count)
        x = np.concatenate(
            [even_values(span, count), breakpoints, span.geometric_values(count // 20)]
        )
        return np.unique(np.round(x) if span.whole else x)

    def width(self, line: Array | int) -> Array:
        return self.high[line] - self.low[line]


class LinePoints(NamedTuple):
    """Points on lines, each with its fold-back and its best policy [entry, point]."""

    line: Array
    x: Array
    policies: Array
    folded: Evaluation

    def at(self, which: Array) -> "LinePoints":
        return LinePoints(
            self.line[which], self.x[which], self.policies[:, which], taken(self.folded, which)
        )

    def plus(self, *others: "LinePoints") -> "LinePoints":
        *arrays, folds = zip(self, *others, strict=True)
        line, x, policies = (np.concatenate(parts, axis=-1) for parts in arrays)
        return LinePoints(line, x, policies, joined(folds))

    def ordered(self) -> "LinePoints":
        return self.at(np.lexsort((self.x, self.line)))


class SwitchPoints(NamedTuple):
    """At `middle`, the policy of `left` gives way to that of `right`. `cut` lines have more."""

    left: LinePoints
    middle: LinePoints
    right: LinePoints
    cut: Array


def even_values(span: Span, count: int) -> Array:
    """So many from end to end; fewer if they must be whole."""
    x = tidy(np.linspace(span.low, span.high, count), span.high - span.low)
    x[[0, -1]] = span.low, span.high
    return np.unique(np.round(x) if span.whole else x)


def scan(lines: SweepLines, count: int) -> LinePoints:
    """Solve at `count` values on each line, and wherever another option comes close to the best."""
    trials = [lines.trials(line, count) for line in range(len(lines.spans))]
    line, x = np.repeat(range(len(trials)), [*map(len, trials)]), np.concatenate(trials)
    # A range that leaves the problem's domain is best reported at its end, so the ends go first.
    order = np.argsort((lines.low[line] < x) & (x < lines.high[line]), kind="stable")
    points = _solved(lines, line[order], x[order]).ordered()
    for _ in range(_NEAR_MISS_ROUNDS):
        line, x = _near_misses(lines, points)
        if not len(x):
            break
        points = points.plus(_solved(lines, line, x)).ordered()
    return points


def _solved(lines: SweepLines, line: Array, x: Array) -> LinePoints:
    folded, policies = lines.evaluator.optimise(lines.values(line, x))
    return LinePoints(line, x, policies, folded)


def _near_misses(lines: SweepLines, points: LinePoints) -> tuple[Array, Array]:
    """More points around each at which an option comes nearest to being best, and may be so."""
    line, x, _, folded = points
    with np.errstate(all="ignore"):
        gaps = folded.losses - folded.loss
        steps = np.diff(x)
        slopes = np.diff(gaps) / steps
        # No convex lag falls further than this between the point and its neighbours.
        fall = np.maximum(-slopes[:, :-1] * steps[1:], slopes[:, 1:] * steps[:-1])
    dipping = (slopes[:, :-1] < 0) & (slopes[:, 1:] >= 0) & (gaps[:, 1:-1] < fall)
    dipping &= (gaps > _SAME * np.abs(folded.losses))[:, 1:-1]
    at = 1 + np.flatnonzero(dipping.any(axis=0) & (line[:-2] == line[2:]) & ~lines.whole[line[2:]])
    shares = np.array([[0.1], [0.3], [0.6]])
    closer = np.concatenate([x[at] - shares * steps[at - 1], x[at] + shares * steps[at]])
    return np.tile(line[at], len(closer)), closer.ravel()


def locate_switches(lines: SweepLines, points: LinePoints) -> SwitchPoints:
    """Every change of the reachable policy between neighbouring `points`, in order."""
    neighbours = np.flatnonzero(points.line[:-1] == points.line[1:])
    left, right = points.at(neighbours), points.at(neighbours + 1)
    if lines.evaluator.problem.constraints:
        return _by_bisection(lines, left, right)
    found = [(points.at(neighbours[:0]),) * 3]
    counts = np.zeros(len(lines.spans), dtype=int)
    cut = counts > 0
    most = min(MOST_SWITCHES, _MOST_CELLS // (lines.evaluator.base.cells or 1))
    for remaining in reversed(range(_ROUNDS)):
        # A threshold on a continuous outcome moves gradually; its steps would be those of our grid.
        changed = (left.policies != right.policies)[lines.evaluator.discrete].sum(axis=0)
        differ = changed > 0
        # Once a pair has proved to hold several switches, each changed choice may be another.
        due = changed if len(found) > 1 else differ
        cut |= counts + np.bincount(left.line, due, minlength=len(cut)) > most
        differ = (differ & ~cut[left.line]) | (left.folded.choice != right.folded.choice)
        if differ.any() and lines.evaluator.grids:
            differ[differ] = _reached(lines, left.at(differ), right.at(differ))
        if not differ.any():
            break
        real, x, met = _indifference_points(lines, left.at(differ), right.at(differ))
        if not len(x):
            break
        left, right = (side.at(np.flatnonzero(differ)[real]) for side in (left, right))
        middle = _solved(lines, left.line, x)
        scale = np.maximum(np.abs(left.folded.loss), np.abs(right.folded.loss))
        between = (middle.folded.loss < met - 10 * _SAME * scale) & (left.x < x) & (x < right.x)
        between &= remaining > 0
        found.append((left.at(~between), middle.at(~between), right.at(~between)))
        counts += np.bincount(left.line[~between], minlength=len(counts))
        middle = middle.at(between)
        left, right = left.at(between).plus(middle), middle.plus(right.at(between))
    left, middle, right = (LinePoints.plus(*parts) for parts in zip(*found, strict=True))
    order = np.lexsort((left.x, left.line))
    order = order[~_undone(middle.x[order], left.at(order), right.at(order))]
    return SwitchPoints(left.at(order), middle.at(order), right.at(order), cut)


def _by_bisection(lines: SweepLines, left: LinePoints, right: LinePoints) -> SwitchPoints:
    """Under constraints the value jumps where a policy ceases to meet them, so two policies' losses
    need not cross. Brackets are then bisected, and each half whose ends differ is kept.
    """
    model, cut = cast("Constrained", lines.evaluator.model), np.zeros(len(lines.spans), dtype=bool)
    most = MOST_SWITCHES if model.search.by_batches else _MOST_SEARCHED

    def made(points: LinePoints) -> Array:
        return model.chosen(lines.evaluator.policy(points.policies))

    for _ in range(_HALVINGS):
        differ = made(left) != made(right)
        cut |= np.bincount(left.line, differ, len(cut)) > most
        differ = (differ & ~cut[left.line]) | (left.folded.choice != right.folded.choice)
        left, right = left.at(differ), right.at(differ)
        x = (left.x + right.x) / 2
        x = np.where(lines.whole[left.line], np.floor(x), x)
        wide = (x > left.x) & (right.x - left.x > _BRACKET_WIDTH * lines.width(left.line))
        if not wide.any():
            break
        middle = _solved(lines, left.line[wide], x[wide])
        left, right = left.plus(middle), right.at(~wide).plus(middle, right.at(wide))
        left = left.at(np.argsort(np.append(wide * 1, np.full(wide.sum(), 2)), kind="stable"))
    order = np.lexsort((left.x, left.line))
    left, right = left.at(order), right.at(order)
    # The digits that the bracket leaves open go, and the value is the better of the two sides.
    digit = 10 ** np.ceil(np.log10(4 * _BRACKET_WIDTH * lines.width(left.line)))
    x = tidy(np.round(right.x / digit) * digit, lines.width(left.line))
    better = np.arange(len(x)) + len(x) * (right.folded.loss <= left.folded.loss)
    middle = left.plus(right).at(better)._replace(x=x) if len(x) else left
    return SwitchPoints(left, middle, right, cut | model.gradual)


def _reached(lines: SweepLines, left: LinePoints, right: LinePoints) -> Array:
    """The pairs whose choices differ where it matters, even if their thresholds were the same."""
    swapped = np.where(lines.evaluator.discrete[:, None], right.policies, left.policies)
    own, other = _followed(lines, left.line, np.stack([left.x, right.x]), left.policies, swapped)
    apart = (np.abs(own - other) > _SAME * np.abs(own)).any(axis=0)
    return apart | (left.folded.choice != right.folded.choice)


def _followed(lines: SweepLines, line: Array, x: Array, *policies: Array) -> Array:
    """The loss [policy, ..., pair] of each of `policies` [entry, pair] at `x` [..., pair]."""
    copies, each = len(policies), x.size // len(line)
    values = lines.values(np.tile(line, copies * each), np.tile(x.ravel(), copies))
    followed = np.hstack([np.tile(policy, each) for policy in policies])
    return lines.evaluator.follow(values, followed).loss.reshape(copies, *x.shape)


def _undone(x: Array, left: LinePoints, right: LinePoints) -> Array:
    """The switches that are undone on the spot: a policy that ties at one value is no change."""
    undone = (left.line[:-1] == left.line[1:]) & (np.diff(x) == 0)
    undone &= (left.policies[:, :-1] == right.policies[:, 1:]).all(axis=0)
    touching = np.zeros(len(x), dtype=bool)
    touching[:-1] |= undone
    touching[1:] |= undone
    return touching


def _indifference_points(
    lines: SweepLines, left: LinePoints, right: LinePoints
) -> tuple[Array, Array, Array]:
    """The pairs whose policies differ where it matters, where they meet, and the loss there."""

    def both(x: Array, pairs: Array) -> Array:
        return _followed(
            lines, left.line[pairs], x, left.policies[:, pairs], right.policies[:, pairs]
        )

    def lead(losses: Array, pairs: Array) -> Array:
        gap = losses[0] - losses[1] - (side * _SAME * scale)[pairs]
        return np.where(np.abs(gap) > _NOISE * scale[pairs], gap, 0.0)

    ends = both(np.stack([left.x, right.x]), np.arange(len(left.x)))
    scale = np.abs(ends).max(axis=(0, 1))
    start, end = ends[0] - ends[1]
    ahead, behind = -start > _SAME * scale, end > _SAME * scale
    # Choices that cannot be reached leave the loss as it is.
    real = np.flatnonzero(ahead | behind)
    if not len(real):
        return real, left.x[real], scale[real]
    # Where the two tie at one end they may tie for a stretch; the switch is where that stops.
    side = behind.astype(int) - ahead
    low, high, width = left.x[real], right.x[real], lines.width(left.line[real])

    def settled(x: Array) -> Array:
        tied = np.where(side[real] > 0, low, high)
        x = np.where(
            (side[real] != 0) & (np.abs(x - tied) < _NEAR_TIE * width), tied, tidy(x, width)
        )
        return np.where(lines.whole[left.line[real]], np.maximum(np.round(x), low + 1), x)

    # Affine losses meet where their chords do, which saves the search for a root.
    with np.errstate(invalid="ignore"):
        x = settled(
            low + (high - low) * np.nan_to_num(start[real] / (start - end)[real]).clip(0, 1)
        )
        losses = both(x, real)
        bent = (lead(losses, real) != 0) | (side[real] != 0)
    if bent.any():
        pairs = real[bent]
        leads = lead(ends[:, 0, pairs], pairs), lead(ends[:, 1, pairs], pairs)
        x[bent] = find_root(
            lambda x: lead(both(x, pairs), pairs), low[bent], high[bent], _ROOT_TOLERANCE, leads
        )
        x = settled(x)
        losses[:, bent] = both(x[bent], pairs)
    return real, x, losses.min(axis=0)


def tidy(x: Array, width: Value) -> Array:
    """A short decimal in place of each number that only rounding parts from one."""
    with np.errstate(all="ignore"):
        places = 9 - np.floor(np.log10(np.abs(x)))
        up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
        short = np.round(x * up / down) * down / up
        x = np.where(np.abs(short - x) <= 10 * _ROOT_TOLERANCE * np.abs(x), short, x)
    return np.where(np.abs(x) < _ZERO * width, 0.0, x)


def switches_of(
    lines: SweepLines, found: SwitchPoints, rows: int | None, most_named: int
) -> list[tuple[list[Switch], bool]]:
    """Each line's switches, and whether they are all. A cut spares changes of the first choice.

    Naming a later choice takes a `solve` for each side, so only the nearest are named.
    """
    evaluator = lines.evaluator
    options, (left, middle, right, cut) = evaluator.base.options, found
    later = left.folded.choice == right.folded.choice
    # At the very end of a range, a probability of 0 leaves later choices open, not different.
    listed = ~later | ((lines.low[left.line] < middle.x) & (middle.x < lines.high[left.line]))
    base = np.array([evaluator.base_values.get(span.name, span.low) for span in lines.spans])
    distance = np.abs(middle.x - base[left.line]) / lines.width(left.line)
    nearest = np.lexsort((distance, later))
    nearest = nearest[listed[nearest]]
    reached: dict[tuple[bytes, bool], dict[Hashable, Step]] = {}

    def steps(policy: Array, at: int, moved: bool) -> dict[Hashable, Step]:
        if (key := (policy.tobytes(), moved)) not in reached:
            values = {lines.spans[left.line[at]].name: float(middle.x[at])} if moved else {}
            listed = evaluator.steps(policy, values, _STEPS_COMPARED)[0]
            reached[key] = {_situation(step): step for step in listed}
        return reached[key]

    def changes(at: int, moved: bool) -> list[Change]:
        """The base case is ready to solve, but may not reach the choice that changes."""
        # Both sides get the same thresholds, so that only the choices differ.
        before = left.policies[:, at]
        after = np.where(evaluator.discrete, right.policies[:, at], before)
        differences = _changes(steps(before, at, moved), steps(after, at, moved))
        return differences or ([] if moved else changes(at, True))

    named: dict[int, list[Change]] = {}
    for at in nearest[later[nearest]][:most_named].tolist():
        if sum(map(len, reached.values())) < _ALL_STEPS:
            named[at] = changes(at, bool(evaluator.grids))

    def switch(at: int) -> Switch:
        return Switch(
            at=float(middle.x[at]),
            value=evaluator.problem.sign * float(middle.folded.loss[at]) + 0.0,
            from_=options[left.folded.choice[at]] or None,
            to=options[right.folded.choice[at]] or None,
            later=bool(later[at]),
            changes=named.get(at, []),
        )

    answers = []
    for line in range(len(lines.spans)):
        own = nearest[left.line[nearest] == line].tolist()
        kept = sorted(own[:rows])
        complete = len(kept) == len(own) and not cut[line] and not evaluator.grids
        answers.append(([*map(switch, kept)], complete))
    return answers


def _situation(step: Step) -> Hashable:
    return step.node, repr(step.given), repr(step.ranges)


def _changes(before: dict[Hashable, Step], after: dict[Hashable, Step]) -> list[Change]:
    changes = [
        Change(node=old.node, given=old.given, ranges=old.ranges, from_=old.choose, to=new.choose)
        for situation, old in before.items()
        if (new := after.get(situation)) and new.choose != old.choose
    ]
    # Rules by state differ in their thresholds, and the change is where two of them overlap.
    olds, news = (
        [one[at] for at in one if at not in other and isinstance(one[at], Rule)][:_RULES_COMPARED]
        for one, other in ((before, after), (after, before))
    )
    for old, new in product(olds, news):
        if (old.node, old.given) == (new.node, new.given) and old.choose != new.choose:
            both = narrowed(old.ranges or {}, new.ranges or {})
            if all(low is None or high is None or low <= high for low, high in both.values()):
                changes.append(
                    Change(
                        node=old.node, given=old.given, ranges=both, from_=old.choose, to=new.choose
                    )
                )
    return changes[:_MOST_CHANGES]
