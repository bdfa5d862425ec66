"""Saying what changes at each switch."""

from collections.abc import Hashable

import numpy as np

from bayesdec_cli.decide.sensitivity.result import Change, Switch
from bayesdec_cli.decide.sensitivity.switches import Crossings, Lines
from bayesdec_cli.decide.solution import Step
from bayesdec_cli.model.arrays import Array

# The rows of one policy that are compared, and of all together.
_STEPS_COMPARED, _ALL_STEPS = 2000, 12_000
_MOST_CHANGES = 10


def switches_of(
    lines: Lines, found: Crossings, rows: int | None, most_named: int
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
    return [
        Change(node=old.node, given=old.given, ranges=old.ranges, from_=old.choose, to=new.choose)
        for situation, old in before.items()
        if (new := after.get(situation)) and new.choose != old.choose
    ][:_MOST_CHANGES]
