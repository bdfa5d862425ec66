"""A diagram whose state is fully observed, solved as a Markov decision process.

`policy.mdp` finds the best policy, by backward induction or policy iteration. It has an option for
each of the base case's states and periods, and `policy.rules` merges those into decision rules.
One policy for many values of the parameters is found by a local search, which may miss the best.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.kinds.diagram.repeated.branching import StateSet
from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.paths import FollowedPolicy
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess, Epoch
from bayesdec_cli.kinds.diagram.repeated.schedule import START, WAIT
from bayesdec_cli.kinds.diagram.repeated.solver import Description, RepeatedSolver
from bayesdec_cli.model.parts import UNDISCOUNTED
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude, attitude_of
from bayesdec_cli.policy.choice import Chooser, Decision, Policy, first_best, pick, tied_best
from bayesdec_cli.policy.mdp import MdpSolver, branch_values
from bayesdec_cli.policy.model import Evaluation
from bayesdec_cli.policy.rules import (
    TRANSIENT,
    Actions,
    Rule,
    RuleSet,
    StatePolicy,
    frequencies_of,
)
from bayesdec_cli.policy.solution import Step

# Visits at so small a discount rate are nearly in proportion to the shares in the long run.
_KILLING_RATE = 1e-10
# One policy for many cases is improved at most so often.
_MOST_POOLINGS = 20


class SeenSolver(RepeatedSolver):
    def evaluate_alike(
        self, values: Values, count: int, chooser: Chooser, is_base: bool
    ) -> Evaluation:
        process = self.base if is_base else self.process(values)
        if not process.seen:
            hint = "give it a base value at which the state is hidden too"
            raise ProblemError("the state is seen in the base case, but not here", None, hint)
        solved = self._solved(process, values, chooser)
        reach = solved.under_policy().visits() if chooser.pooled else None
        chances = (step.p for epoch, _ in process.pairs[1:] for step in epoch.steps)
        chooser.forgot |= chooser.pooled and any(p is not None and p.shape[2] > 1 for p in chances)
        base = self.origin.base
        for key, at_base, t, rows in _matched(base, process):
            if t is None or rows.min() < 0:
                # A state that these cases lack keeps the choice that it has in the base case.
                usual = chooser.follows.get(key, self.origin._base_choices[base.spans[at_base]])
                chooser.made[key] = usual
            if t is None:
                continue
            absent, span = (rows < 0)[:, None], process.spans[t]
            made = solved.choices[span][rows].astype(np.intp)
            made = np.where(absent, usual, made) if absent.any() else made
            chooser.made[key] = made[:, :1] if chooser.pooled else made
            if type(chooser) is not Chooser:
                weights = None if reach is None else np.where(absent, 0.0, reach[span][rows])
                chooser.choose(key, solved.scores(t)[:, rows], None, weights)
        return self._evaluated(process, solved, count)

    @cached_property
    def _base_choices(self) -> Array:
        values = self.problem.parameters.resolve()
        return self._solved(self.base, values, Chooser()).choices.astype(np.intp)

    def _solved(self, process: DiagramProcess, values: Values, chooser: Chooser) -> MdpSolver:
        attitude, follows = attitude_of(self.problem, values), chooser.follows
        if not follows:
            return (
                _one_for_all_cases(process, attitude)
                if chooser.pooled
                else _best(process, attitude, {})
            )
        held = {
            t: np.where((rows < 0)[:, None], -1, follows[key][rows])
            for key, t, at_base, rows in _matched(process, self.origin.base)
            if at_base is not None and key in follows
        }
        return _best(process, attitude, held)

    def _evaluated(self, process: DiagramProcess, solved: MdpSolver, count: int) -> Evaluation:
        totals = _totals(process, solved, self.problem.channels)
        if not process.decides:
            outcomes = {name: x[:1] for name, x in totals.items()}
            return self.evaluation(process, count, solved.values[:1], np.zeros(1, int), outcomes)
        # All that the first decision sees is given, so the start leads to one state.
        start, first = process.epochs[:2]
        state = start.moves.targets[start.moves.weights.max(axis=1).argmax()]
        nothing = np.zeros((first.states.size, solved.process.cases))
        paid = branch_values(start.steps, nothing, solved.process.layers[0].attitude)[0]
        losses, outcomes = paid + start.factor * solved.scores(1)[:, state], {}
        for name, total in totals.items():
            rest = first.expected(name, total[solved.process.layers[1].successors])[:, state]
            factor = 1.0 if name.startswith(UNDISCOUNTED) else start.factor
            outcomes[name] = start.expected(name)[0] + factor * rest
        choice = solved.choices[process.spans[1]][state].astype(np.intp)
        return self.evaluation(process, count, losses, choice, outcomes)

    def describe(self, chooser: Chooser, brief: bool) -> Description:
        problem, process, horizon = self.problem, self.base, self.horizon("seen")
        solved = self._solved(process, problem.parameters.resolve(), chooser)
        evaluation = self._evaluated(process, solved, 1)
        rules, first = _StateRules(problem, process, solved), []
        mean = loss = evaluation.loss.item()
        if problem.utility:
            held = {t: solved.choices[span] for t, span in enumerate(process.spans)}
            mean = _best(process, NEUTRAL, held).values[0].item()
        if process.decides:
            name, choose = process.epochs[1].name, evaluation.options[evaluation.choice.item()]
            value = problem.sign * loss + 0.0
            first.append(Step(node=name, given={}, choose=choose, probability=1.0, value=value))
        if chooser.follows and not brief:
            best = self.evaluate({}, Chooser()).loss.item()
            if not tied_best(np.array([[loss], [best]]))[0, 0]:
                horizon.optimum, horizon.bound = "bounded", problem.sign * best + 0.0
        rows, follower = chain(first, rules.rules()), _follower(process, solved)
        return Description(evaluation, rows, [horizon, rules.actions()], follower, mean)

    def follower(self, values: Values, count: int, policy: Policy) -> FollowedPolicy:
        process = self.process(values)
        return _follower(process, self._solved(process, values, Chooser(policy)))


def _follower(process: DiagramProcess, solved: MdpSolver) -> FollowedPolicy:
    def choose(before: int, t: int, states: Array, memory: Array) -> tuple[Array, Array]:
        return solved.choices[process.spans[t], 0][states], memory

    return FollowedPolicy(process, choose)


def _best(process: DiagramProcess, attitude: Attitude, held: Mapping[int, Array]) -> MdpSolver:
    """The best policy of each case, among those that keep to what is `held`."""
    cases = max((options.shape[1] for options in held.values()), default=1)
    return MdpSolver(process.mdp(attitude, cases), held).solve()


def _one_for_all_cases(process: DiagramProcess, attitude: Attitude) -> MdpSolver:
    """One policy for all the cases, which are equally likely.

    Each state takes the option that is best over the cases, weighted by their discounted visits to
    it, until nothing changes. The best of the policies on that way is kept.
    """
    solved, best, least = _best(process, attitude, {}), None, np.inf
    for _ in range(_MOST_POOLINGS):
        reach, spans = solved.under_policy().visits(), process.spans[:-1]
        held = {
            t: first_best(Decision(t, solved.scores(t), None, reach[span], NEUTRAL).pooled()[1])
            for t, span in enumerate(spans)
        }
        if best and (np.concatenate([*held.values()]) == solved.choices[:-1]).all():
            break
        solved = _best(process, attitude, held)
        losses = solved.values[0]
        loss = attitude.pool(np.full(len(losses), 1 / len(losses)), losses).item()
        if best is None or loss < least:
            best, least = solved, loss
    assert best is not None
    return best


def _totals(process: DiagramProcess, solved: MdpSolver, names: Sequence[str]) -> dict[str, Array]:
    """The mean of each outcome channel [state, case] from each state on, where it is finite."""
    plain = [name for name in names if name.startswith(UNDISCOUNTED)]
    discounted, found = [name for name in names if name not in plain], dict[str, Array]()
    for killing_rate, own in [(None, discounted), (0.0, plain if process.loop is None else [])]:
        if not own:
            continue
        rewards, expected = np.zeros((len(solved.values), len(own), solved.process.cases)), {}
        for epoch, span in zip(process.epochs, process.spans, strict=False):
            if epoch not in expected:
                expected[epoch] = np.stack([epoch.expected(name) for name in own], axis=2)
            rewards[span] = pick(solved.choices[span][:, None], expected[epoch])
        totals = solved.under_policy(killing_rate).totals(rewards)
        found |= zip(own, totals.swapaxes(0, 1), strict=True)
    return found


def _matched(
    process: DiagramProcess, other: DiagramProcess
) -> Iterator[tuple[Hashable, int, int | None, Array]]:
    """Each decision's key in a policy, and its epochs in two processes, if the `other` has it.

    With them comes the row of each of its states in that other epoch, or -1.
    """

    def keys(one: DiagramProcess) -> dict[Hashable, int]:
        return {
            (epoch.name, "later" if one.in_loop(t) else period): t
            for t, (epoch, period) in enumerate(zip(one.epochs, one.periods, strict=True))
            if epoch.name != WAIT
        }

    @cache
    def rows(epoch: Epoch, among: Epoch) -> Array:
        return among.states.find(epoch.states)

    others = keys(other)
    for key, t in keys(process).items():
        at = others.get(key)
        yield key, t, at, np.empty(0) if at is None else rows(process.epochs[t], other.epochs[at])


class _RuleGroup(NamedTuple):
    """The epochs of one decision that have the same variables; `periods` is their range."""

    rules: RuleSet
    periods: tuple[int, int]
    occasions: float


class _StateRules:
    def __init__(
        self, problem: RepeatedDiagram, process: DiagramProcess, solved: MdpSolver
    ) -> None:
        self._problem, self._process, self._solved = problem, process, solved
        self._visits = solved.under_policy(_KILLING_RATE).visits()[:, 0]
        for t in solved.process.cycle:
            self._visits[process.spans[t]] /= self._visits[process.spans[t]].sum()
        self._listed_states = _listed_states(process, solved)
        members: dict[tuple[str, tuple[str, ...]], list[int]] = {}
        for t, epoch in enumerate(process.epochs):
            if epoch.name != WAIT:
                members.setdefault((epoch.name, tuple(epoch.states.columns)), []).append(t)
        self._groups: dict[str, list[_RuleGroup]] = {}
        for (name, _), own in members.items():
            self._groups.setdefault(name, []).append(self._group(own))

    def _group(self, members: Sequence[int]) -> _RuleGroup:
        problem, process, clock = self._problem, self._process, self._problem.clock
        first, periods = process.epochs[members[0]], [process.periods[t] for t in members]
        states = StateSet.joined(
            [process.epochs[t].states.take(self._listed_states[t]) for t in members]
        )
        rows = np.concatenate([process.spans[t].start + self._listed_states[t] for t in members])
        # What the decision is given is the plainest way to tell its state, where that is enough.
        epochs = {process.epochs[t] for t in members}
        if all(one.states.only(one.sees).distinct().size == one.states.size for one in epochs):
            states = states.only(first.sees)
        labels = {name: own for name in states.columns if (own := problem.labels(name))}
        columns, visits = states.columns, self._visits[rows]
        if repeats := periods[0] != START:
            sizes = [len(self._listed_states[t]) for t in members]
            columns = {clock: np.repeat(periods, sizes) + 0.0, **columns}
        if endless := repeats and process.loop is not None:
            looped = rows >= process.spans[process.loop or 0].start
            visits = np.where(looped & (visits > TRANSIENT * visits.sum(where=looped)), visits, 0.0)
        policy = StatePolicy(
            first.name,
            problem.options(first.name),
            columns,
            self._solved.choices[rows, 0],
            visits,
            problem.sign * self._solved.values[rows, 0],
            labels,
            clock if repeats else None,
            endless,
        )
        return _RuleGroup(RuleSet(policy), (periods[0], periods[-1]), float(visits.sum()))

    def rules(self) -> Iterator[Rule]:
        process, clock = self._process, self._problem.clock
        last = None if process.loop is None else process.periods[-1]
        for groups in self._groups.values():
            total = sum(group.occasions for group in groups)
            for group in groups:
                for rule in group.rules.rules():
                    ranges = dict(rule.ranges or {})
                    low, high = ranges.pop(clock, [None, None])
                    if len(groups) > 1 or low is not None:
                        high = high or float(group.periods[1])
                        own = [low or float(group.periods[0]), None if high == last else high]
                        ranges = {clock: own, **ranges}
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


def _listed_states(process: DiagramProcess, solved: MdpSolver) -> list[Array]:
    """The states of each epoch that get a row.

    A period's last decision may have taken any option, so that the policy also says what to do
    after a departure from it. Other decisions keep to the policy.
    """
    found, t, new = np.zeros(len(solved.values), dtype=bool), 0, np.zeros(1, dtype=np.intp)
    while len(new) and (following := process.following(t)) is not None:
        epoch, later = process.epochs[t], found[process.spans[following]]
        targets, taken = epoch.decision.targets, np.zeros(epoch.decision.size, dtype=bool)
        if following <= t or process.periods[following] > process.periods[t] > START:
            taken[targets[:, new][np.isfinite(epoch.decision.loss[:, new, 0])]] = True
        else:
            taken[targets[solved.choices[process.spans[t]][new, 0], new]] = True
        reached = np.zeros(len(later), dtype=bool)
        reached[epoch.moves.targets[taken[epoch.moves.sources]]] = True
        new = np.flatnonzero(reached > later)
        later[new], t = True, following
    found &= np.isfinite(solved.values[:, 0])
    return [np.flatnonzero(found[span]) for span in process.spans]
