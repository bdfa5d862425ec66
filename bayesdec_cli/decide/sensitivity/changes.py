"""Saying what changes at each switch."""

from collections.abc import Hashable

import numpy as np

from bayesdec_cli.decide.sensitivity.result import Change, Switch
from bayesdec_cli.decide.sensitivity.switches import Crossings, Lines
from bayesdec_cli.decide.solution import Step
from bayesdec_cli.model.arrays import Array

_STEPS_COMPARED = 2000
_MOST_CHANGES = 10


def switches_of(
    lines: Lines, found: Crossings, rows: int | None, most_named: int
) -> list[tuple[list[Switch], bool]]:
    """Each line's switches, and whether they are all. A cut spares changes of the first choice.

    Naming a later choice takes a `solve` for each side, so only the nearest are named.
    """
    evaluator = lines.evaluator
    options, left, right = evaluator.base.options, found.left, found.right
    later = left.choice == right.choice
    # At the very end of a range, a probability of 0 leaves later choices open, not different.
    listed = ~later | ((lines.low[left.line] < found.x) & (found.x < lines.high[left.line]))
    base = np.array([evaluator.base_values.get(span.name, span.low) for span in lines.spans])
    distance = np.abs(found.x - base[left.line]) / lines.width(left.line)
    nearest = np.lexsort((distance, later))
    nearest = nearest[listed[nearest]]
    named = set(nearest[later[nearest]][:most_named].tolist())
    reached: dict[bytes, dict[Hashable, Step]] = {}

    def steps(at: int, policies: Array) -> dict[Hashable, Step]:
        key = policies[:, at].tobytes()
        if key not in reached:
            values = {lines.spans[left.line[at]].name: float(found.x[at])}
            policy = evaluator.steps(policies[:, at], values, _STEPS_COMPARED)[0]
            reached[key] = {_situation(step): step for step in policy}
        return reached[key]

    def switch(at: int) -> Switch:
        sides = (left.policies, right.policies)
        return Switch(
            at=float(found.x[at]),
            value=evaluator.problem.sign * float(found.loss[at]) + 0.0,
            from_=options[left.choice[at]] or None,
            to=options[right.choice[at]] or None,
            later=bool(later[at]),
            changes=_changes(*(steps(at, side) for side in sides)) if at in named else [],
        )

    answers = []
    for line in range(len(lines.spans)):
        own = nearest[left.line[nearest] == line].tolist()
        kept = sorted(own[:rows])
        answers.append(([*map(switch, kept)], len(kept) == len(own) and not found.cut[line]))
    return answers


def _situation(step: Step) -> Hashable:
    return step.node, repr(step.given), repr(step.ranges)


def _changes(before: dict[Hashable, Step], after: dict[Hashable, Step]) -> list[Change]:
    changes = [
        Change(node=old.node, given=old.given, ranges=old.ranges, from_=old.choose, to=new.choose)
        for situation, old in before.items()
        if (new := after.get(situation)) and new.choose != old.choose
    ]
    # Rows for runs of numeric outcomes do not pair off when the cut between them moves.
    for old in (before[gone] for gone in before if gone not in after and not changes):
        for new in after.values():
            alike = (new.node, new.given) == (old.node, old.given) and new.choose != old.choose
            if alike and (shared := _overlap(old, new)):
                changes.append(
                    Change(
                        node=old.node,
                        given=old.given,
                        ranges=shared,
                        from_=old.choose,
                        to=new.choose,
                    )
                )
    return changes[:_MOST_CHANGES]


def _overlap(old: Step, new: Step) -> dict[str, list[float | None]] | None:
    shared: dict[str, list[float | None]] = {}
    for name in {**(old.ranges or {}), **(new.ranges or {})}:
        runs = [(step.ranges or {}).get(name, [None, None]) for step in (old, new)]
        low = max((run[0] for run in runs if run[0] is not None), default=None)
        high = min((run[1] for run in runs if run[1] is not None), default=None)
        if low is not None and high is not None and low > high:
            return None
        shared[name] = [low, high]
    return shared
