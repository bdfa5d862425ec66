"""The rows of a policy whose state is hidden: its policy graph, as numbered rules.

A rule takes an option, and names the rule to use next for each thing that may be seen. So it can
be followed with no arithmetic. The first periods are spelt out, with one rule for each history.
Later, rules that are the same in neighbouring periods make one row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.diagram.repeated.branching import PhaseBranches
from bayesdec_cli.kinds.diagram.repeated.hidden.controller import Plans, reduced, values, visits
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Blocks, Pomdp
from bayesdec_cli.kinds.diagram.repeated.model import PREVIOUS, RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess, Epoch
from bayesdec_cli.kinds.diagram.repeated.rules import (
    TRANSIENT,
    clock_of,
    frequencies_of,
    labels_of,
    outcomes_of,
)
from bayesdec_cli.kinds.diagram.repeated.schedule import START, WAIT, recalled_name
from bayesdec_cli.kinds.diagram.repeated.sections import GraphRule, Response, Responses, Sequel
from bayesdec_cli.policy.rules import Actions, RuleSet, StatePolicy

# Histories are spelt out for so many decisions, while they are no more than so many in all.
_SPELT_DECISIONS, _SPELT_ROWS = 3, 16


class _EpochPlans(NamedTuple):
    """One epoch's plans, with their `mass` [plan, place], and the beliefs and values there."""

    epoch: Epoch
    period: int
    blocks: Blocks
    plans: Plans
    mass: Array
    beliefs: Array
    values: Array
    signs: Array
    flows: Array


class HiddenPolicy:
    """The policy that begins with the plan `start`."""

    def __init__(
        self,
        problem: RepeatedDiagram,
        process: DiagramProcess,
        beliefs: Pomdp,
        plans: Sequence[Plans],
        start: int,
    ) -> None:
        self._problem, self._clock = problem, clock_of(problem)
        links, loop = list(beliefs.links), beliefs.loop
        epochs, periods = list(process.epochs), list(process.periods)
        plans = reduced(beliefs, plans, start)
        counts: Array = np.ones(1)
        self._spelt, rows = 0, 0.0
        while self._spelt < min(_SPELT_DECISIONS, len(links) - 1 if loop is None else np.inf):
            sequels = plans[self._spelt].next
            counts = np.bincount(sequels.ravel() + 1, counts.repeat(sequels.shape[1]))[1:]
            if (rows := rows + counts.sum()) > _SPELT_ROWS and self._spelt:
                break
            self._spelt += 1
            counts = np.append(counts, np.zeros(len(plans[self._spelt].block) - len(counts)))
            if self._spelt == loop:
                # A decision that is spelt out leaves the loop, which gains a copy at its end.
                links, plans, loop = [*links, links[loop]], [*plans, plans[loop]], loop + 1
                epochs, periods = [*epochs, epochs[loop - 2]], [*periods, periods[loop - 2] + 1]
        self.process = Pomdp(links, loop, beliefs.decides)
        self.plans = _unfolded(reduced(self.process, plans, 0), self._spelt)
        alphas, masses = values(self.process, self.plans), visits(self.process, self.plans)
        self._levels = []
        for at, (epoch, period) in enumerate(zip(epochs, periods, strict=True), 1):
            link, own, mass = links[at], self.plans[at], masses[at]
            if loop is not None and at >= loop:
                mass = mass * (mass.sum(axis=1, keepdims=True) > TRANSIENT)
            total = mass.sum(axis=1, keepdims=True)
            belief = np.divide(mass, total, out=own.belief.copy(), where=total > 0)
            worth = problem.sign * (belief * alphas[at][:, 0]).sum(axis=1) + 0.0
            flows = link.forwards(own.block, own.option)(mass).sum(axis=2)
            signs = link.signs[own.block, own.option]
            self._levels.append(
                _EpochPlans(epoch, period, link.before, own, mass, belief, worth, signs, flows)
            )
        self._signs: dict[tuple[PhaseBranches, int], dict[str, str]] = {}
        self._blocks: dict[tuple[PhaseBranches, int], tuple[dict[str, str], list[str]]] = {}

    def _following(self, at: int) -> int | None:
        following = self.process.following(at + 1)
        return None if following is None else following - 1

    def _looped(self, at: int) -> bool:
        return self.process.loop is not None and at + 1 >= self.process.loop

    def _option(self, level: _EpochPlans, plan: int) -> str:
        return (self._problem.by_name[level.epoch.name].states or ())[level.plans.option[plan]]

    def _seen(self, level: _EpochPlans, sign: int) -> dict[str, str]:
        if (key := (level.epoch.decision, sign)) not in self._signs:
            state = int(np.argmax(level.blocks.signs == sign))
            self._signs[key] = outcomes_of(
                self._problem, level.epoch.states.only(level.epoch.sees), state
            )
        return dict(self._signs[key])

    def _hidden(self, level: _EpochPlans) -> list[str]:
        """The variables that differ within some block."""
        members, columns = level.blocks.members, level.epoch.states.columns
        filled = np.where(members < 0, members[:, :1], members)
        return [
            name for name in level.epoch.relevant if np.ptp(columns[name][filled], axis=1).any()
        ]

    def _states(self, level: _EpochPlans, block: int) -> tuple[dict[str, str], list[str]]:
        """What is known in a block, and the names of its states."""
        if (key := (level.epoch.decision, block)) not in self._blocks:
            states, hidden = level.epoch.states, self._hidden(level)
            members = [at for at in level.blocks.members[block].tolist() if at >= 0]
            known = states.only(name for name in level.epoch.relevant if name not in hidden)
            each = [outcomes_of(self._problem, states.only(hidden), at) for at in members]
            names = [
                ", ".join(f"{n} = {x}" if len(one) > 1 else x for n, x in one.items())
                for one in each
            ]
            self._blocks[key] = outcomes_of(self._problem, known, members[0]), names * bool(hidden)
        return self._blocks[key]

    def _numbers(self) -> list[Array]:
        """Each plan's number. After the first periods, they are given anew in each, by belief."""
        found: list[Array] = []
        first, counted = 1, 0
        for at, level in enumerate(self._levels):
            count = len(level.plans.block)
            if at <= self._spelt or self._looped(at):
                first = counted + 1
            elif level.period != self._levels[at - 1].period:
                first = int(found[self._spelt].min())
            else:
                first = int(found[-1].max()) + 1
            order = np.arange(count)
            if at >= self._spelt:
                middle = level.beliefs @ np.arange(level.beliefs.shape[1])
                order = np.lexsort([middle, level.plans.block])
            found.append(first + np.argsort(order))
            counted = max(counted, first + count - 1)
        return found

    def rules(self) -> Iterator[GraphRule]:
        numbers, rows = self._numbers(), list[tuple[GraphRule, int]]()
        latest: dict[tuple[str, int], int] = {}
        for at, level in enumerate(self._levels):
            for plan in np.argsort(numbers[at]).tolist() if level.epoch.name != WAIT else ():
                row = self._rule(at, plan, numbers)
                before = latest.get((level.epoch.name, row.rule))
                if before is not None and (merged := _merged(*rows[before], row, self._clock)):
                    rows[before] = merged, rows[before][1] + 1
                else:
                    latest[level.epoch.name, row.rule] = len(rows)
                    rows.append((row, 1))
        histories = self._histories(numbers)
        for row, _ in rows:
            yield replace(row, given={**histories[row.rule]}) if row.spelt_out else row

    def _rule(self, at: int, plan: int, numbers: Sequence[Array]) -> GraphRule:
        level, following = self._levels[at], self._following(at)
        known, names = self._states(level, int(level.plans.block[plan]))
        sequels: list[Sequel] = []
        if following is not None and self._levels[following].epoch.name != WAIT:
            for sign, sequel in zip(
                level.signs[plan].tolist(), level.plans.next[plan].tolist(), strict=True
            ):
                if sequel >= 0:
                    seen = self._seen(self._levels[following], sign)
                    sequels.append({"seen": seen, "rule": int(numbers[following][sequel])})
        period = float(level.period)
        return GraphRule(
            node=level.epoch.name,
            given={**known},
            ranges={self._clock: [period, None if self._looped(at) else period]}
            if period
            else None,
            choose=self._option(level, plan),
            probability=min(float(level.mass[plan].sum()), 1.0),
            value=float(level.values[plan]),
            rule=int(numbers[at][plan]),
            belief=dict(zip(names, level.beliefs[plan].tolist(), strict=False)),
            next=sequels,
            spelt_out=at < self._spelt,
        )

    def _histories(self, numbers: Sequence[Array]) -> dict[int, dict[str, str]]:
        """All that has been seen and done at each rule that is spelt out."""
        found, pasts = {}, [dict[str, str]()]
        for at, level in enumerate(self._levels[: self._spelt]):
            before = self.plans[at]
            signs = self.process.links[at].signs[before.block, before.option]
            now = []
            for plan, (origin, slot) in enumerate(np.argwhere(before.next >= 0).tolist()):
                seen = self._seen(level, signs[origin, slot])
                known = pasts[origin] | {self._timed(n, level.period): x for n, x in seen.items()}
                found[int(numbers[at][plan])] = known
                if level.epoch.name != WAIT:
                    now.append(
                        known
                        | {self._timed(level.epoch.name, level.period): self._option(level, plan)}
                    )
            pasts = now or [{}] * len(level.plans.block)
        return found

    def _timed(self, name: str, period: int) -> str:
        own, problem = name.removeprefix(PREVIOUS), self._problem
        if own not in problem.by_name or problem.names.index(own) in problem.once:
            return name
        return recalled_name(own, period - (own != name))

    def _counted(self) -> Iterator[tuple[int, _EpochPlans]]:
        """The levels that frequencies count: of a decision without end, only those of the loop."""
        for at, level in enumerate(self._levels):
            finite = self.process.loop is None or level.period == START
            if level.epoch.name != WAIT and (finite or self._looped(at)):
                yield at, level

    def responses(self) -> Responses:
        times: dict[tuple[str, str, int, tuple[tuple[str, str], ...]], dict[str, float]] = {}
        for at, level in self._counted():
            if (following := self._following(at)) is None:
                continue
            later = self._levels[following]
            for plan, slot in (
                np.argwhere((level.plans.next >= 0) & (level.flows > 0)).tolist()
                if later.epoch.name != WAIT
                else ()
            ):
                seen = tuple(self._seen(later, level.signs[plan, slot]).items())
                key = later.epoch.name, level.epoch.name, int(level.plans.option[plan]), seen
                own, action = (
                    times.setdefault(key, {}),
                    self._option(later, level.plans.next[plan, slot]),
                )
                own[action] = own.get(action, 0.0) + float(level.flows[plan, slot])
        found: list[Response] = []
        for (node, before, option, seen), own in sorted(
            times.items(), key=lambda item: item[0][:3]
        ):
            shares = {
                a: x / sum(own.values()) for a, x in sorted(own.items(), key=lambda item: -item[1])
            }
            after = {before: (self._problem.by_name[before].states or ())[option]}
            found.append({"node": node, "after": after, "seen": dict(seen), "shares": shares})
        return Responses(found)

    def actions(self) -> Actions:
        """The map of a decision has its rules by period, and by one figure of their beliefs."""
        by_name: dict[str, list[_EpochPlans]] = {}
        for _, level in self._counted():
            by_name.setdefault(level.epoch.name, []).append(level)
        frequencies, maps = {}, []
        for name, levels in by_name.items():
            options = list(self._problem.by_name[name].states or ())
            choice = np.concatenate([level.plans.option for level in levels])
            mass = np.concatenate([level.mass.sum(axis=1) for level in levels])
            endless = self.process.loop is not None and levels[0].period != START
            times = np.bincount(choice, mass, len(options)).tolist()
            frequencies[name] = frequencies_of(dict(zip(options, times, strict=True)), endless)
            hidden = self._hidden(levels[-1])[:1]
            if hidden and all(hidden[0] in level.epoch.states.columns for level in levels):
                figure, heights = self._figure(hidden[0], levels)
                periods = np.concatenate([np.full(len(x.values), x.period + 0.0) for x in levels])
                state = {self._clock: periods, figure: heights}
                maps.append(
                    RuleSet(
                        StatePolicy(
                            name, options, state, choice, mass, 0 * mass, {}, self._clock, endless
                        )
                    )
                )
        return Actions(frequencies, maps)

    def _figure(self, name: str, levels: Sequence[_EpochPlans]) -> tuple[str, Array]:
        """The mean of a hidden number, or the probability of a hidden node's first outcome."""
        labels, heights = labels_of(self._problem, name), []
        for level in levels:
            x = level.epoch.states.columns[name][level.blocks.members[level.plans.block]]
            heights.append((level.beliefs * (x == 0 if labels else x)).sum(axis=1))
        return (
            f"probability that {name} = {labels[0]}" if labels else f"mean of {name}",
            np.concatenate(heights),
        )


def _unfolded(plans: list[Plans], depth: int) -> list[Plans]:
    """With a plan of its own for each history, at the first `depth` decisions."""
    for at in range(depth):
        used = plans[at].next >= 0
        plans[at + 1] = plans[at + 1].take(plans[at].next[used])
        plans[at] = plans[at]._replace(
            next=np.where(used, used.cumsum().reshape(used.shape) - 1, -1)
        )
    return plans


def _merged(old: GraphRule, periods: int, new: GraphRule, clock: str) -> GraphRule | None:
    """The row for one more period, if the rule is the same there."""
    if not (old.ranges and new.ranges) or (old.ranges[clock][1] or 0) + 1 != new.ranges[clock][0]:
        return None
    if (old.given, old.choose, old.next, [*old.belief]) != (
        new.given,
        new.choose,
        new.next,
        [*new.belief],
    ):
        return None
    total = old.probability * periods + new.probability
    share = new.probability / total if total else 1 / (periods + 1)
    return replace(
        old,
        ranges={clock: [old.ranges[clock][0], new.ranges[clock][1]]},
        probability=total / (periods + 1),
        value=old.value + share * (new.value - old.value),
        belief={name: p + share * (new.belief[name] - p) for name, p in old.belief.items()},
    )
