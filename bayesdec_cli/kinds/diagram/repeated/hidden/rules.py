"""A finite-state controller, or policy graph, as numbered rules for a person to follow.

A rule takes an option, and names the rule to use next for each observation, so it needs no
arithmetic. The first few decisions are spelt out, with one rule for each history. Later, rules that
are the same in neighbouring periods make one row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.diagram.repeated.branching import PhaseBranches, StateSet
from bayesdec_cli.kinds.diagram.repeated.hidden.controller import (
    Plans,
    alpha_vectors,
    minimised,
    visits,
)
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Blocks, Pomdp
from bayesdec_cli.kinds.diagram.repeated.model import PREVIOUS, RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess, Epoch
from bayesdec_cli.kinds.diagram.repeated.schedule import START, WAIT, recalled_name
from bayesdec_cli.kinds.diagram.repeated.sections import GraphRule, NextRule, Response, Responses
from bayesdec_cli.policy.rules import TRANSIENT, Actions, RuleSet, StatePolicy, frequencies_of

# Histories are spelt out for so many decisions, while they are no more than so many in all.
_SPELT_DECISIONS, _SPELT_ROWS = 3, 16


class _EpochPlans(NamedTuple):
    """One epoch's plans, with their `mass` [plan, state], and the beliefs and values there.

    `observations` and their probabilities, `flows`, are [plan, slot].
    """

    epoch: Epoch
    period: int
    blocks: Blocks
    plans: Plans
    mass: Array
    beliefs: Array
    values: Array
    observations: Array
    flows: Array


class ControllerRules:
    """Of the policy that begins with the plan `start`. The epochs up to `_spelt` are spelt out."""

    def __init__(
        self,
        problem: RepeatedDiagram,
        process: DiagramProcess,
        pomdp: Pomdp,
        plans: Sequence[Plans],
        start: int,
    ) -> None:
        plans = minimised(pomdp, plans, start)
        histories: Array = np.ones(1)
        self._problem, self._spelt, rows = problem, 0, 0.0
        while self._spelt < _SPELT_DECISIONS and pomdp.following(self._spelt):
            successors = plans[self._spelt].next
            each, size = histories.repeat(successors.shape[1]), len(plans[self._spelt + 1].block)
            histories = np.bincount(successors.ravel() + 1, each, size + 1)[1:]
            if (rows := rows + histories.sum()) > _SPELT_ROWS and self._spelt:
                break
            self._spelt += 1
            if (t := self._spelt) == pomdp.loop:
                # A decision that is spelt out leaves the loop, which gains a copy at its end.
                pomdp = pomdp._replace(epochs=[*pomdp.epochs, pomdp.epochs[t]], loop=t + 1)
                epochs, periods, plans = process.epochs, process.periods, [*plans, plans[t]]
                epochs, periods = [*epochs, epochs[t]], [*periods, periods[t] + 1]
                process = replace(process, epochs=epochs, periods=periods, loop=t + 1)
        plans, self._process = _unfolded(minimised(pomdp, plans, 0), self._spelt), process
        alphas, masses = alpha_vectors(pomdp, plans), visits(pomdp, plans)
        self._epochs = []
        for t, (matrices, own, mass) in enumerate(zip(pomdp.epochs, plans, masses, strict=True)):
            if process.in_loop(t):
                mass = mass * (mass.sum(axis=1, keepdims=True) > TRANSIENT)
            total = mass.sum(axis=1, keepdims=True)
            beliefs = np.divide(mass, total, out=own.belief.copy(), where=total > 0)
            values = problem.sign * (beliefs * alphas[t][:, 0]).sum(axis=1) + 0.0
            flows = matrices.forwards(own.block, own.option)(mass).sum(axis=2)
            seen = matrices.observations[own.block, own.option]
            where = process.epochs[t], process.periods[t], matrices.before
            self._epochs.append(_EpochPlans(*where, own, mass, beliefs, values, seen, flows))
        self._observations: dict[tuple[PhaseBranches, int], dict[str, str]] = {}
        self._blocks: dict[tuple[PhaseBranches, int], tuple[dict[str, str], list[str]]] = {}

    def _next_decision(self, t: int) -> int | None:
        following = self._process.following(t)
        return following if following and self._process.epochs[following].name != WAIT else None

    def _option(self, here: _EpochPlans, plan: int) -> str:
        return self._problem.options(here.epoch.name)[here.plans.option[plan]]

    def _words(self, states: StateSet, at: int) -> dict[str, str]:
        """One state, in the file's words."""
        return {
            name: labels[int(x[at])] if (labels := self._problem.labels(name)) else f"{x[at]:.12g}"
            for name, x in states.columns.items()
        }

    def _seen(self, here: _EpochPlans, observation: int) -> dict[str, str]:
        if (key := (here.epoch.decision, observation)) not in self._observations:
            state = int(np.argmax(here.blocks.observation == observation))
            self._observations[key] = self._words(here.epoch.states.only(here.epoch.sees), state)
        return dict(self._observations[key])

    def _hidden(self, here: _EpochPlans) -> list[str]:
        """The variables that differ within some block."""
        members, columns = here.blocks.members, here.epoch.states.columns
        filled = np.where(members < 0, members[:, :1], members)
        return [name for name in here.epoch.relevant if np.ptp(columns[name][filled], axis=1).any()]

    def _states(self, here: _EpochPlans, block: int) -> tuple[dict[str, str], list[str]]:
        """What is known in a block, and the names of its states."""
        if (key := (here.epoch.decision, block)) not in self._blocks:
            states, hidden = here.epoch.states, self._hidden(here)
            members = [at for at in here.blocks.members[block].tolist() if at >= 0]
            known = states.only(name for name in here.epoch.relevant if name not in hidden)
            each = [self._words(states.only(hidden), at) for at in members]
            names = [
                ", ".join(f"{n} = {x}" if len(one) > 1 else x for n, x in one.items())
                for one in each
            ]
            self._blocks[key] = self._words(known, members[0]), names * bool(hidden)
        return self._blocks[key]

    def _numbers(self) -> list[Array]:
        """Each plan's number. After the first periods, they are given anew in each, by belief."""
        found, counted = [np.zeros(1, dtype=int)], 0
        for t, here in enumerate(self._epochs[1:], 1):
            if t <= self._spelt + 1 or self._process.in_loop(t):
                first = counted + 1
            elif here.period != self._epochs[t - 1].period:
                first = int(found[self._spelt + 1].min())
            else:
                first = int(found[-1].max()) + 1
            order = np.arange(len(here.plans.block))
            if t > self._spelt:
                middle = here.beliefs @ np.arange(here.beliefs.shape[1])
                order = np.lexsort([middle, here.plans.block])
            found.append(first + np.argsort(order))
            counted = max(counted, first + len(order) - 1)
        return found

    def rules(self) -> Iterator[GraphRule]:
        numbers, rows = self._numbers(), list[tuple[GraphRule, int]]()
        latest: dict[tuple[str, int], int] = {}
        for t, name in enumerate(epoch.name for epoch in self._process.epochs):
            for plan in np.argsort(numbers[t]).tolist() if name != WAIT else ():
                row = self._rule(t, plan, numbers)
                at = latest.get((name, row.rule))
                if at is not None and (merged := _merged(*rows[at], row, self._problem.clock)):
                    rows[at] = merged, rows[at][1] + 1
                else:
                    latest[name, row.rule] = len(rows)
                    rows.append((row, 1))
        histories = self._histories(numbers)
        for row, _ in rows:
            yield replace(row, given={**histories[row.rule]}) if row.spelt_out else row

    def _rule(self, t: int, plan: int, numbers: Sequence[Array]) -> GraphRule:
        here, next_rules = self._epochs[t], list[NextRule]()
        known, names = self._states(here, int(here.plans.block[plan]))
        if following := self._next_decision(t):
            slots = zip(
                here.observations[plan].tolist(), here.plans.next[plan].tolist(), strict=True
            )
            later, rules = self._epochs[following], numbers[following]
            next_rules = [
                {"seen": self._seen(later, x), "rule": int(rules[at])} for x, at in slots if at >= 0
            ]
        periods = [float(here.period), None if self._process.in_loop(t) else float(here.period)]
        return GraphRule(
            node=here.epoch.name,
            given={**known},
            ranges={self._problem.clock: periods} if here.period else None,
            choose=self._option(here, plan),
            probability=min(float(here.mass[plan].sum()), 1.0),
            value=float(here.values[plan]),
            rule=int(numbers[t][plan]),
            belief=dict(zip(names, here.beliefs[plan].tolist(), strict=False)),
            next=next_rules,
            spelt_out=t <= self._spelt,
        )

    def _histories(self, numbers: Sequence[Array]) -> dict[int, dict[str, str]]:
        """All that has been seen and done at each rule that is spelt out."""
        found, pasts = {}, [dict[str, str]()]
        for t in range(1, self._spelt + 1):
            before, here, now = self._epochs[t - 1], self._epochs[t], []
            for plan, (origin, slot) in enumerate(np.argwhere(before.plans.next >= 0).tolist()):
                seen = self._seen(here, before.observations[origin, slot])
                known = pasts[origin] | {self._timed(n, here.period): x for n, x in seen.items()}
                found[int(numbers[t][plan])] = known
                if (name := here.epoch.name) != WAIT:
                    now.append(known | {self._timed(name, here.period): self._option(here, plan)})
            pasts = now or [{}] * len(here.plans.block)
        return found

    def _timed(self, name: str, period: int) -> str:
        own, problem = name.removeprefix(PREVIOUS), self._problem
        if own not in problem.by_name or problem.names.index(own) in problem.once:
            return name
        return recalled_name(own, period - (own != name))

    def _counted(self) -> Iterator[tuple[int, _EpochPlans]]:
        """The epochs that frequencies count: of a decision without end, only those of the loop."""
        for t, here in enumerate(self._epochs):
            finite = self._process.loop is None or here.period == START
            if here.epoch.name != WAIT and (finite or self._process.in_loop(t)):
                yield t, here

    def responses(self) -> Responses:
        times: dict[tuple[str, str, int, tuple[tuple[str, str], ...]], dict[str, float]] = {}
        for t, here in self._counted():
            if (following := self._next_decision(t)) is None:
                continue
            later = self._epochs[following]
            for plan, slot in np.argwhere((here.plans.next >= 0) & (here.flows > 0)).tolist():
                seen = tuple(self._seen(later, here.observations[plan, slot]).items())
                key = later.epoch.name, here.epoch.name, int(here.plans.option[plan]), seen
                own = times.setdefault(key, {})
                action = self._option(later, here.plans.next[plan, slot])
                own[action] = own.get(action, 0.0) + float(here.flows[plan, slot])
        found: list[Response] = []
        for key in sorted(times, key=lambda key: key[:3]):
            (node, before, option, seen), own = key, times[key]
            likeliest = sorted(own, key=own.__getitem__, reverse=True)
            shares = {action: own[action] / sum(own.values()) for action in likeliest}
            after = {before: self._problem.options(before)[option]}
            found.append({"node": node, "after": after, "seen": dict(seen), "shares": shares})
        return Responses(found)

    def actions(self) -> Actions:
        """The map of a decision has its rules by period, and by one figure of their beliefs."""
        by_name: dict[str, list[_EpochPlans]] = {}
        for _, here in self._counted():
            by_name.setdefault(here.epoch.name, []).append(here)
        frequencies, maps, clock = {}, [], self._problem.clock
        for name, epochs in by_name.items():
            options = self._problem.options(name)
            choice = np.concatenate([here.plans.option for here in epochs])
            mass = np.concatenate([here.mass.sum(axis=1) for here in epochs])
            endless = self._process.loop is not None and epochs[0].period != START
            times = np.bincount(choice, mass, len(options)).tolist()
            frequencies[name] = frequencies_of(dict(zip(options, times, strict=True)), endless)
            hidden = self._hidden(epochs[-1])[:1]
            if hidden and all(hidden[0] in here.epoch.states.columns for here in epochs):
                figure, heights = self._figure(hidden[0], epochs)
                periods = np.concatenate([np.full(len(x.values), x.period + 0.0) for x in epochs])
                state = {clock: periods, figure: heights}
                policy = StatePolicy(
                    name, options, state, choice, mass, 0 * mass, {}, clock, endless
                )
                maps.append(RuleSet(policy))
        return Actions(frequencies, maps)

    def _figure(self, name: str, epochs: Sequence[_EpochPlans]) -> tuple[str, Array]:
        """The mean of a hidden number, or the probability of a hidden node's first outcome."""
        labels, heights = self._problem.labels(name), []
        for here in epochs:
            x = here.epoch.states.columns[name][here.blocks.members[here.plans.block]]
            heights.append((here.beliefs * (x == 0 if labels else x)).sum(axis=1))
        title = f"probability that {name} = {labels[0]}" if labels else f"mean of {name}"
        return title, np.concatenate(heights)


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
    before, now = ((one.given, one.choose, one.next, [*one.belief]) for one in (old, new))
    if before != now:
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
