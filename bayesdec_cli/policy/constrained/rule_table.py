"""A history-dependent pure policy, reported as a table of decision rules.

The input is a forward pass (`ForwardPass`) that followed the policy at one set of parameter values.
Each history that reaches a decision gives a row: what was observed, the option chosen, the
probability of the history, and the value given it. The table is then shortened by dropping the
conditions that do not affect the choice, and by joining adjacent intervals with the same choice.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import floor, log10
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.names import caseless
from bayesdec_cli.core.numbers import parse_number
from bayesdec_cli.policy.constrained.forward_pass import SCORE, ForwardPass, Seen
from bayesdec_cli.policy.model import Given
from bayesdec_cli.policy.solution import Step, numbered

# The most rows to join, or to nest as a rule, since either needs them all in memory.
_MOST_JOINED = 20_000
# A nested rule is built and written by recursion, so its depth must stay within Python's.
_MOST_NESTED = 100

Ends: TypeAlias = list[float | None]


class ReachedPoint(NamedTuple):
    """A history that reaches a `point`: what was seen and `chosen`, its chance, and its total."""

    point: int
    history: tuple[Seen, ...]
    chosen: frozenset[int]
    probability: float
    paid: float


class RuleTable:
    """The decision rules of the policy that `walk` followed.

    A pure policy has one sequence at each point, so the two have the same index.
    """

    def __init__(self, walk: ForwardPass) -> None:
        self._walk, self.unfolded = walk, walk.finish()
        self._form = form = self.unfolded.form
        self._ahead = form.fold(self.unfolded.gains[SCORE][:, 0])[0]
        self._paid = np.concatenate([np.zeros(0), *walk.paid]).tolist()
        self._trails = np.concatenate([np.zeros(0, dtype=int), *walk.trails]).tolist()
        self._edges: dict[int, list[int]] = defaultdict(list)
        for edge, source in enumerate(form.source.tolist()):
            self._edges[source].append(edge)

    @property
    def loss(self) -> float:
        return self.unfolded.scoring.pooled(float(self._ahead[0]))

    @property
    def choices(self) -> dict[int, int]:
        """Each option, by what the kind knows its point by."""
        return dict(zip(self._form.same[1:].tolist(), self._form.option[1:].tolist(), strict=True))

    def _choice(self, point: int) -> tuple[str | None, str]:
        name, options = self._walk.names[point]
        return name, options[self._form.option[point]]

    def _next(self, visit: ReachedPoint) -> Iterator[ReachedPoint]:
        form, (name, option), history, chosen = self._form, (None, ""), visit.history, visit.chosen
        if visit.point:
            name, option = self._choice(visit.point)
        if name is not None:
            history, chosen = (*history, (name, option)), chosen | {len(history)}
        for edge in self._edges[visit.point]:
            longer = (*history, *self._walk.seen(self._trails[edge]))
            chance, paid = (
                visit.probability * float(form.scale[edge]),
                visit.paid + self._paid[edge],
            )
            yield ReachedPoint(int(form.target[edge]), longer, chosen, chance, paid)

    def visits(self) -> Iterator[ReachedPoint]:
        """The earlier decisions first."""
        queue = deque([self._next(ReachedPoint(0, (), frozenset(), 1.0, 0.0))])
        while queue:
            for visit in queue.popleft():
                yield visit
                queue.append(self._next(visit))

    def steps(self, given: Given, briefly: bool, exact: bool = False) -> Iterator[Step]:
        """If `briefly`, a row names only as much as its choice turns on.

        Unless `exact`, a threshold has no digit finer than the ranges beside it.
        """
        rows = (self._step(visit, given) for visit in self.visits())
        first = list(islice(rows, _MOST_JOINED + 1))
        if len(first) <= _MOST_JOINED:
            opening = first[0].node if first and self._form.opening else None
            first = (
                _shortened(first, {opening, *dict(given)}, not self._form.forgets)
                if briefly
                else first
            )
            if self.unfolded.ranged:
                cells, first = first, _joined_ranges(first)
                first = first if exact else _rounded(first, cells)
        sign, scoring = self._walk.problem.sign, self.unfolded.scoring
        while first:
            losses = scoring.certain(np.array([[step.value] for step in first]))[:, 0].tolist()
            yield from (
                replace(s, value=sign * x + 0.0) for s, x in zip(first, losses, strict=True)
            )
            first = list(islice(rows, _MOST_JOINED))

    def _step(self, visit: ReachedPoint, given: Given) -> Step:
        """The row of one history. Its value is an expected score, which `steps` converts."""
        problem, history = self._walk.problem, (*given, *visit.history)
        seen: dict[str, str | dict[str, int]] = {}
        ranges: dict[str, Ends] = {}
        names = [name for name, _ in history]
        # Only in a tree is a name that recurs another event.
        keys = numbered(names) if problem.kind == "tree" else names
        for key, (_, outcome) in zip(keys, history, strict=True):
            if isinstance(outcome, str):
                seen[key] = outcome
            else:
                ranges[key] = outcome
        node, option = self._choice(visit.point)
        before = problem.sign * visit.paid if problem.utility is None else 0.0
        return Step(
            node=node,
            given=seen,
            ranges=ranges or None,
            choose=option,
            probability=min(visit.probability, 1.0),
            value=before + float(self._ahead[visit.point]),
        )

    def rule(self) -> dict[str, Any] | None:
        """A table's plan as a nested rule; None where that is too large."""
        if (
            next(islice(self.visits(), _MOST_JOINED, None), None)
            or len(self._form.levels) > _MOST_NESTED
        ):
            return None

        def nested(point: int) -> Any:
            actions: list[tuple[Any, Any]] = []
            for edge in self._edges[point]:
                ((_, outcome),) = self._walk.seen(self._trails[edge])
                actions.append((outcome, nested(int(self._form.target[edge]))))
            if not actions:
                return self._choice(point)[1]
            return {"experiment": self._choice(point)[1], "actions": _named(actions)}

        return {"action": top} if isinstance(top := nested(1), str) else top

    def find(self, given: Given) -> int | None:
        """The point whose history is what is `given`. The plan's own choices may be left out."""
        waiting = [
            (ReachedPoint(0, (), frozenset(), 1.0, 0.0), [(caseless(n), o) for n, o in given])
        ]
        while waiting:
            visit, before = waiting.pop()
            for later in self._next(visit):
                left: list[tuple[str, str]] | None = before
                for at in range(len(visit.history), len(later.history)):
                    if left is not None:
                        left = _without(left, later.history[at], at in later.chosen)
                if left == []:
                    return later.point
                if left:
                    waiting.append((later, left))
        return None


def _without(left: list[tuple[str, str]], seen: Seen, chosen: bool) -> list[tuple[str, str]] | None:
    """What is still to be matched after one more step; None if that is not what was given."""
    name, outcome = seen
    at = next((at for at, pair in enumerate(left) if pair[0] == caseless(name)), None)
    if at is None:
        return left if chosen else None
    if isinstance(outcome, str):
        fits = caseless(outcome) == caseless(left[at][1])
    else:
        (low, high), x = outcome, parse_number(left[at][1])
        fits = x is not None and (low is None or low < x or low == high == x)
        fits = fits and (high is None or x <= high) and outcome != [None, None]  # type: ignore[operator]
    return left[:at] + left[at + 1 :] if fits else None


def _named(actions: list[tuple[Any, Any]]) -> dict[str, Any]:
    """By outcome. Neighbouring ranges with one consequence become one."""
    if isinstance(actions[0][0], str):
        return dict(actions)
    runs: list[tuple[Ends, Any]] = []
    for ends, then in sorted(actions, key=lambda action: _start(action[0])):
        if runs and runs[-1][1] == then:
            runs[-1][0][1] = ends[1]
        else:
            runs.append(([runs[-1][0][1] if runs else None, ends[1]], then))
    runs[-1][0][1] = None

    def name(low: float | None, high: float | None) -> str:
        if low is None:
            return "any value" if high is None else f"up to {high:.12g}"
        return f"above {low:.12g}" if high is None else f"{low:.12g} to {high:.12g}"

    return {name(*ends): then for ends, then in runs}


def _start(ends: Ends) -> float:
    return -np.inf if ends[0] is None else ends[0]


def _one(steps: Sequence[Step], **changes: Any) -> Step:
    """Several rows merged, with their total probability and their weighted mean value."""
    chances = np.array([step.probability for step in steps])
    value = np.average([step.value for step in steps], weights=chances if chances.any() else None)
    return replace(
        steps[0], probability=min(float(chances.sum()), 1.0), value=float(value), **changes
    )


def _groups(steps: Iterable[Step], keys: Iterable[Hashable]) -> list[list[Step]]:
    found: dict[Hashable, list[Step]] = defaultdict(list)
    for step, key in zip(steps, keys, strict=True):
        found[key].append(step)
    return list(found.values())


def _shortened(steps: Sequence[Step], kept: set[str | None], recalls: bool) -> list[Step]:
    """Each decision's rows without what it need not know, the oldest going first.

    For one who `recalls` all, earlier choices follow from the outcomes, and so go before those.
    """
    found, choices = [], {step.node for step in steps if recalls}
    for own in _groups(steps, (step.node for step in steps)):
        names = sorted((n for n in own[0].given if n not in kept), key=lambda n: n not in choices)
        # What is the same in every row can go all at once.
        same = {n for n in names if all(step.given.get(n) == own[0].given[n] for step in own)}
        own = [replace(s, given={k: x for k, x in s.given.items() if k not in same}) for s in own]
        for name in (name for name in names if name not in same):
            rest = [{k: x for k, x in step.given.items() if k != name} for step in own]
            groups = _groups(own, (repr((one, s.ranges)) for one, s in zip(rest, own, strict=True)))
            if all(len({step.choose for step in group}) == 1 for group in groups):
                without = [{k: x for k, x in g[0].given.items() if k != name} for g in groups]
                own = [_one(g, given=one) for g, one in zip(groups, without, strict=True)]
        found += own
    return found


def _joined_ranges(steps: Sequence[Step]) -> list[Step]:
    """One row for each run of neighbouring ranges of a node that have the same choice."""
    for name in reversed(dict.fromkeys(name for step in steps for name in step.ranges or ())):
        others = ({k: x for k, x in (step.ranges or {}).items() if k != name} for step in steps)
        keys = (repr((s.node, s.given, own)) for s, own in zip(steps, others, strict=True))
        steps = [row for group in _groups(steps, keys) for row in _runs(group, name)]
    return [
        replace(s, ranges={k: x for k, x in (s.ranges or {}).items() if x != [None, None]} or None)
        for s in steps
    ]


def _rounded(steps: list[Step], cells: Sequence[Step]) -> list[Step]:
    """Round each threshold to the precision of the grid cell that ends at it."""
    stated: dict[tuple[str, float | None], float] = {}
    for name, (low, high) in (pair for cell in cells for pair in (cell.ranges or {}).items()):
        if low is not None and high is not None and high > low and not high.is_integer():
            stated[name, high] = round(high, -floor(log10(high - low))) + 0.0

    def ends(ranges: dict[str, Ends]) -> dict[str, Ends]:
        return {name: [stated.get((name, x), x) for x in own] for name, own in ranges.items()}

    return [replace(step, ranges=step.ranges and ends(step.ranges)) for step in steps]


def _runs(group: list[Step], name: str) -> Iterator[Step]:
    ends = [(step.ranges or {}).get(name) for step in group]
    if None in ends or all(one == [None, None] for one in ends):
        # The points of a lattice are in no order, so they make no ranges.
        alike = _groups(group, (step.choose for step in group))
        yield from (_one(own, vague=own[0].vague or len(alike) > 1) for own in alike)
        return
    runs: list[list[tuple[Ends, Step]]] = []
    for own, step in sorted(zip(ends, group, strict=True), key=lambda pair: _start(pair[0] or [])):
        assert own is not None
        last = runs[-1][-1] if runs else None
        touches = last and last[0][1] is not None and _start(own) - last[0][1] in (0, 1)
        if last and touches and last[1].choose == step.choose:
            runs[-1].append((own, step))
        else:
            runs.append([(own, step)])
    for run in runs:
        ranges = {**(run[0][1].ranges or {}), name: [run[0][0][0], run[-1][0][1]]}
        yield _one([step for _, step in run], ranges=ranges)


def thresholds_of(walk: ForwardPass) -> Iterator[tuple[str, float]]:
    """The values of a table's readings at which a followed plan changes a choice."""
    for step in RuleTable(walk).steps((), briefly=False, exact=True):
        for name, ends in (step.ranges or {}).items():
            yield from ((name, end) for end in ends if end is not None)
