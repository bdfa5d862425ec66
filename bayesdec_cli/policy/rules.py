"""A policy over states as a few decision rules: thresholds, ranges of periods, order-up-to levels.

A decision that repeats has a choice for each state and period, which may be millions. They are
merged without loss, so that exactly one rule holds in each state that can be reached:

1. A variable is left out if the choice follows from the others.
2. Along the numeric variable with the most values, neighbours with one choice make a run. Its
   outer ends are open, which gives a threshold (Puterman, 1994, section 4.7).
3. Where choice + state is constant along a run, the rule is "up to" that level, as in Scarf's
   (s, S) policy.
4. Runs that are alike in neighbouring values of each other variable are merged, the period last.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct, to_digits
from bayesdec_cli.core.numbers import PLAIN
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.policy.solution import Step

# Variables are first tested on so many states, which usually spares a long sort.
_SAMPLE = 8192
# A state whose share in the long run is less than this is taken to be transient.
TRANSIENT = 1e-7
# States with fewer visits than this cannot be weighted by them, and count alike.
_UNVISITED = 1e-300


class StatePolicy(NamedTuple):
    """What one decision does in each of the states in which it can come up. Arrays are [state].

    Attributes
    ----------
    state
        The value of each variable. One that has `labels` is given as indices into those.
    choice
        Indices into `options`.
    visits
        How often the policy comes to each state on average. If `endless`, it does so without end,
        and these are in proportion to the shares in the long run.
    value
        What the rest is worth from each state on, in the file's sign.
    clock
        The variable that counts the periods, if there is one.
    """

    node: str
    options: Sequence[str]
    state: Mapping[str, Array]
    choice: Array
    visits: Array
    value: Array
    labels: Mapping[str, Sequence[str]] = {}
    clock: str | None = None
    endless: bool = False

    def take(self, which: Array) -> "StatePolicy":
        return self._replace(
            state={name: column[which] for name, column in self.state.items()},
            choice=self.choice[which],
            visits=self.visits[which],
            value=self.value[which],
        )


@dataclass(kw_only=True)
class Rule(Step):
    """A row that holds for a set of states, whatever the path to them.

    `probability` is the share of its decision's occasions on which it applies, and `times` their
    mean number, if that is finite. `value` is the mean worth of the rest, from those states on.
    With `up_to`, the choice is that level less the variable whose range comes last.
    """

    times: float | None = field(default=None, metadata=OPTIONAL)
    up_to: float | None = field(default=None, metadata=OPTIONAL)


@dataclass
class Frequency:
    """Of an action: its `share` of the occasions, and its mean number of `times`, if finite."""

    share: float
    times: float | None


def frequencies_of(times: Mapping[str, float], endless: bool) -> dict[str, Frequency]:
    """Of each action that is taken at all, from its mean number of `times`."""
    total = sum(times.values())
    return {name: Frequency(x / total, None if endless else x) for name, x in times.items() if x}


class RuleSet:
    """The rules of one decision.

    `policy` is the one given, with only the variables that matter and sorted by them. Its options
    are the actions: those of the file, and then one for each of the `levels` to order up to.
    `named` variables have labels; `along` is the one with thresholds, and `across` are the other
    numeric ones, the clock first.
    """

    def __init__(self, policy: StatePolicy) -> None:
        counts = {name: len(distinct(x[-_SAMPLE:])) for name, x in policy.state.items()}
        names = _relevant(policy, sorted(counts, key=lambda n: (n != policy.clock, counts[n])))
        self.named = [name for name in policy.state if name in names and name in policy.labels]
        self.across = [name for name in names if name not in policy.labels]
        self.along = None
        if self.across and self.across[-1] != policy.clock:
            self.along = self.across.pop()
        keys = [*self.named, *self.across, *filter(None, [self.along])]
        self._variables = list(policy.state)
        self.policy = policy._replace(state={name: policy.state[name] for name in keys})
        if (order := _order([*self.policy.state.values()])) is not None:
            self.policy = self.policy.take(order)
        lines = [self.policy.state[name] for name in (*self.named, *self.across)]
        self._starts_line = _changes(lines, len(policy.choice))
        self.levels: dict[int, float] = {}
        if self.along and all(map(PLAIN.fullmatch, policy.options)):
            self._find_levels(self.policy.state[self.along])

    def _find_levels(self, x: Array) -> None:
        """Where two neighbouring states order different amounts that reach one level."""
        options, choice = self.policy.options, self.policy.choice
        amounts = np.array(options, dtype=float)[choice]
        level = to_digits(x + amounts)
        # A state may be there many times, once a variable such as the period is left out.
        new = self._starts_line | _changes([x], len(x))
        own, moved = level[new], amounts[new] != 0
        pair = (own[1:] == own[:-1]) & ~self._starts_line[new][1:] & moved[1:] & moved[:-1]
        fills = (np.append(pair, False) | np.append(False, pair))[new.cumsum() - 1]
        levels = distinct(level[fills])
        self.levels = dict(enumerate(levels.tolist(), len(options)))
        self.policy = self.policy._replace(
            options=[*options, *(f"up to {one:.12g}" for one in self.levels.values())],
            choice=np.where(fills, len(options) + levels.searchsorted(level), choice),
        )

    def frequencies(self) -> dict[str, Frequency]:
        policy = self.policy
        times = np.bincount(policy.choice, policy.visits, len(policy.options)).tolist()
        return frequencies_of(dict(zip(policy.options, times, strict=True)), policy.endless)

    def rules(self) -> Iterator[Rule]:
        """By the labelled variables, then by period, then along the thresholds."""
        policy, boxes = self.policy, self._runs()
        for at in reversed(range(len(self.across))):
            boxes = _merged(boxes, len(self.named) + at)
        order = np.lexsort(boxes.low[::-1]) if len(boxes.low) else np.zeros(1, dtype=int)
        total = float(policy.visits.sum()) or 1.0
        for at in order.tolist():
            ends = {
                name: [None if np.isinf(end) else float(end) for end in pair]
                for name, *pair in zip(
                    policy.state, boxes.low[:, at], boxes.high[:, at], strict=True
                )
            }
            given = {n: policy.labels[n][int(boxes.low[i, at])] for i, n in enumerate(self.named)}
            ranges = {
                n: pair for n, pair in ends.items() if n not in given and pair != [None, None]
            }
            if not ranges and not given:
                # It holds in every state, which a row with no condition at all would not say.
                ranges = {n: [None, None] for n in self._variables if n not in policy.labels}
            visits, worth, count, plain = boxes.sums[:, at].tolist()
            choice = int(boxes.choice[at])
            yield Rule(
                node=policy.node,
                given={**given},
                ranges=ranges or None,
                choose=policy.options[choice],
                probability=min(visits / total, 1.0),
                value=(worth / visits if visits > _UNVISITED else plain / count) + 0.0,
                times=None if policy.endless else visits,
                up_to=self.levels.get(choice),
            )

    def _runs(self) -> "_Boxes":
        policy, starts_line = self.policy, self._starts_line
        firsts = np.flatnonzero(starts_line | _changes([policy.choice], len(starts_line)))
        lasts = np.append(firsts[1:], len(starts_line)) - 1
        low, high = (
            np.array([x[at] for x in policy.state.values()], dtype=float).reshape(-1, len(at))
            for at in (firsts, lasts)
        )
        if self.along:
            low[-1, starts_line[firsts]] = -np.inf
            high[-1, np.append(starts_line[firsts[1:]], True)] = np.inf
        parts = policy.visits, policy.visits * policy.value, policy.value
        visits, worth, plain = (np.add.reduceat(part, firsts) for part in parts)
        sums = np.array([visits, worth, lasts - firsts + 1, plain])
        return _Boxes(low, high, policy.choice[firsts], sums)


class _Boxes(NamedTuple):
    """Sets of states from `low` to `high` [variable, box], each with one `choice`.

    `sums` [4, box] adds up the visits, visits times value, the states and their values.
    """

    low: Array
    high: Array
    choice: Array
    sums: Array


def _merged(boxes: _Boxes, axis: int) -> _Boxes:
    """Boxes as one where they differ only in neighbouring values of the variable `axis`.

    Neighbours have no state between them that agrees in the earlier variables.
    """
    low, high, choice, sums = boxes
    order = np.lexsort(low[axis::-1])
    rank = np.empty(len(choice), dtype=int)
    rank[order] = _changes([*low[: axis + 1, order]], len(choice)).cumsum()
    alike = np.array([*low[:axis], *low[axis + 1 :], *high[axis + 1 :], choice])
    order = np.lexsort([rank, *alike])
    apart = _changes([*alike[:, order], rank[order] - np.arange(len(order))], len(order))
    firsts = np.flatnonzero(apart)
    lasts = np.append(firsts[1:], len(order)) - 1
    added = np.add.reduceat(sums[:, order], firsts, axis=1)
    return _Boxes(low[:, order[firsts]], high[:, order[lasts]], choice[order[firsts]], added)


def _changes(columns: Sequence[Array], count: int) -> Array:
    """Whether each row differs from the one before it, as the first does."""
    found = np.zeros(count, dtype=bool)
    found[0] = True
    for column in columns:
        found[1:] |= column[1:] != column[:-1]
    return found


def _order(columns: Sequence[Array]) -> Array | None:
    """What sorts the rows by the columns in turn; None if they are sorted already."""
    settled: Array | bool = False
    for column in columns:
        if ((column[1:] < column[:-1]) > settled).any():
            return np.lexsort(columns[::-1])
        settled = settled | (column[1:] > column[:-1])
    return None


def _relevant(policy: StatePolicy, names: list[str]) -> list[str]:
    """`names`, less each in turn without which the choice still follows from the rest."""

    def suffice(kept: list[str], rows: slice) -> bool:
        columns, choice = [policy.state[name][rows] for name in kept], policy.choice[rows]
        order = np.lexsort(columns[::-1]) if columns else np.arange(len(choice))
        differs = _changes([column[order] for column in columns], len(choice))
        switches = _changes([choice[order]], len(choice))
        if (switches > differs).any():
            return False
        # Values that never recur settle the choice too, but only as a long list of them would.
        order = np.lexsort([policy.state[name][rows] for name in names][::-1])
        return bool(switches.sum() <= _changes([choice[order]], len(choice)).sum())

    parts = [slice(-_SAMPLE, None)] + [slice(None)] * (len(policy.choice) > _SAMPLE)
    for name in list(names):
        others = [other for other in names if other != name]
        if all(suffice(others, rows) for rows in parts):
            names = others
    return names


@dataclass
class Actions(Part):
    """`frequencies` tells how often each decision takes each action."""

    frequencies: dict[str, dict[str, Frequency]]
    rule_sets: Sequence[RuleSet] = field(metadata=HIDDEN, repr=False)
