"""The rows of a policy whose state is seen: rules by state and period."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.diagram.repeated.induction import Folded, visits
from bayesdec_cli.kinds.diagram.repeated.model import PERIOD, RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess, Epoch
from bayesdec_cli.kinds.diagram.repeated.schedule import START, WAIT
from bayesdec_cli.kinds.diagram.repeated.states import StateSet, joined
from bayesdec_cli.policy.rules import Actions, Frequency, Rule, RuleSet, StatePolicy

# A share in the long run that is less than this is what the first periods left.
TRANSIENT = 1e-7


def labels_of(problem: RepeatedDiagram, name: str) -> Sequence[str] | None:
    """The outcomes of a variable that holds their indices. It may be one of an earlier period."""
    node = problem.by_name.get(name) or problem.by_name[name.rpartition(" (")[0]]
    return None if node.numbers or node.states is None else node.states.all


def outcomes_of(problem: RepeatedDiagram, states: StateSet, at: int) -> dict[str, str]:
    """One state, in the file's words."""
    found = {}
    for name, column in states.columns.items():
        labels = labels_of(problem, name)
        found[name] = labels[int(column[at])] if labels else f"{column[at]:.12g}"
    return found


def clock_of(problem: RepeatedDiagram) -> str:
    """The name of the period in rows, where no node has it."""
    return f"{PERIOD} number" if PERIOD in problem.by_name else PERIOD


class _RuleGroup(NamedTuple):
    """The epochs of one decision that have the same variables; `periods` is their range."""

    rules: RuleSet
    periods: tuple[int, int]
    occasions: float


class SeenPolicy:
    def __init__(self, problem: RepeatedDiagram, folded: Folded) -> None:
        self._problem, self._folded, self._clock = problem, folded, clock_of(problem)
        process = folded.process
        self._visits, self._arising = visits(folded, discounted=False), _arising(folded)
        members: dict[tuple[str, tuple[str, ...]], list[int]] = {}
        for at, epoch in enumerate(process.epochs):
            if epoch.name != WAIT:
                members.setdefault((epoch.name, tuple(epoch.states.columns)), []).append(at)
        self._groups: dict[str, list[_RuleGroup]] = {}
        for (name, _), own in members.items():
            self._groups.setdefault(name, []).append(self._group(own))

    def _group(self, members: Sequence[int]) -> _RuleGroup:
        problem, folded, process = self._problem, self._folded, self._folded.process
        first, periods = process.epochs[members[0]], [process.periods[at] for at in members]
        rows = [self._arising[at] for at in members]
        states = joined(
            [process.epochs[at].states.take(r) for at, r in zip(members, rows, strict=True)]
        )
        # What the decision is given is the plainest way to tell its state, where that is enough.
        plain = all(
            _tells(process.epochs[at]) for at in {process.epochs[i]: i for i in members}.values()
        )
        columns = states.only(first.sees).columns if plain else states.columns
        if periods[0] != START:
            columns = {self._clock: np.repeat(periods, [*map(len, rows)]) + 0.0, **columns}

        def gathered(tables: Sequence[Array]) -> Array:
            return np.concatenate([tables[at][r, 0] for at, r in zip(members, rows, strict=True)])

        endless = process.loop is not None and periods[0] != START
        counts = gathered(self._visits)
        if endless:
            looped = np.repeat([at >= (process.loop or 0) for at in members], [*map(len, rows)])
            counts = np.where(looped & (counts > TRANSIENT * counts.sum(where=looped)), counts, 0.0)
        policy = StatePolicy(
            first.name,
            problem.by_name[first.name].states.all,  # type: ignore[union-attr]
            columns,
            gathered(folded.choices),
            counts,
            problem.sign * gathered(folded.values),
            {n: own for n in columns if n != self._clock and (own := labels_of(problem, n))},
            self._clock if periods[0] != START else None,
            endless,
        )
        return _RuleGroup(RuleSet(policy), (periods[0], periods[-1]), float(counts.sum()))

    def rules(self) -> Iterator[Rule]:
        process = self._folded.process
        last = None if process.loop is None else process.periods[-1]
        for groups in self._groups.values():
            total = sum(group.occasions for group in groups)
            for group in groups:
                for rule in group.rules.rules():
                    ranges = dict(rule.ranges or {})
                    low, high = ranges.pop(self._clock, [None, None])
                    if len(groups) > 1 or low is not None:
                        high = high or float(group.periods[1])
                        own = [low or float(group.periods[0]), None if high == last else high]
                        ranges = {self._clock: own, **ranges}
                    share = rule.probability * group.occasions / (total or 1.0)
                    yield replace(rule, ranges=ranges or None, probability=share)

    def actions(self) -> Actions:
        frequencies = {}
        for name, groups in self._groups.items():
            times: dict[str, float] = {}
            for group in groups:
                for action, often in group.rules.frequencies().items():
                    times[action] = times.get(action, 0.0) + often.share * group.occasions
            frequencies[name] = frequencies_of(times, groups[0].rules.policy.endless)
        return Actions(frequencies, [groups[-1].rules for groups in self._groups.values()])


def frequencies_of(times: dict[str, float], endless: bool) -> dict[str, Frequency]:
    total = sum(times.values())
    return {name: Frequency(x / total, None if endless else x) for name, x in times.items() if x}


def _tells(epoch: Epoch) -> bool:
    return len(epoch.states.only(epoch.sees).kinds()[0]) == epoch.states.size


def _arising(folded: Folded) -> list[Array]:
    """The states of each epoch that get a row.

    A period's last decision may have taken any option, so that the policy also says what to do
    after a slip. Other decisions keep to the policy.
    """
    process: DiagramProcess = folded.process
    found = [np.zeros(epoch.states.size, dtype=bool) for epoch in process.epochs]
    at: int | None = 0 if found else None
    if found:
        found[0][process.opening.moves.targets] = True
    known: dict[tuple[Epoch, bytes], Array] = {}
    while at is not None and (following := process.following(at)) is not None:
        epoch, states = process.epochs[at], np.flatnonzero(found[at])
        last = following <= at or process.periods[following] > process.periods[at] > START
        if not last or (key := (epoch, found[at].tobytes())) not in known:
            options = np.isfinite(epoch.decision.loss[:, states, 0])
            if not last:
                options = np.arange(len(options))[:, None] == folded.choices[at][states, 0]
            middle = np.zeros(epoch.chance.size, dtype=bool)
            middle[epoch.decision.targets[:, states][options]] = True
            moves, key = epoch.chance.moves, (epoch, found[at].tobytes() * last)
            known[key] = moves.targets[middle[moves.sources]]
        if following <= at and (found[following][known[key]].all()):
            break
        found[following][known[key]] = True
        at = following
    return [
        np.flatnonzero(own & np.isfinite(v[:, 0]))
        for own, v in zip(found, folded.values, strict=True)
    ]
