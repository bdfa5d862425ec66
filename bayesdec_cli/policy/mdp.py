"""Markov decision processes: backward induction, policy iteration, and a policy's averages.

The least loss v from each state solves Bellman's equation

    v(s) = min over options, or M over outcomes, of  loss + factor * v(successor)

where the factor is the discount, and M is the expectation or a certain equivalent. States come in
layers. Layers that lead only onwards are solved by backward induction (Puterman, 1994, section
4.5). Those on cycles are solved together by policy iteration (Howard, 1960; Puterman, section 6.4):
evaluate a policy, take in each state the best option against those values, and repeat until nothing
changes. Both are exact, if every policy is sure to end or to meet a discount. Where M is not
linear, a policy is evaluated by Newton's method.

A policy makes the process a Markov reward process, with discounted transition probabilities W. Its
expected totals solve v = r + W v, and its expected visits to the states solve n = start + W' n.

The last axis of every array runs over the cases of a batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple, Self

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError, Place
from bayesdec_cli.core.progress import track, watcher
from bayesdec_cli.numerics.grouping import flat_cells, summed_by
from bayesdec_cli.numerics.markov_chains import Transitions, WeightedBranches
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude, ExponentialUtility, Extreme
from bayesdec_cli.policy.choice import first_best, pick

# An option must be better by this share of the values to replace another, or rounding could cycle.
_GAIN = 1e-13
# Policy iteration seldom takes more than a dozen rounds, and fails after so many.
_MOST_ROUNDS = 10_000
# Newton's method has settled when its step is this share of the values, and fails after so many.
_SETTLED, _MOST_STEPS = 1e-12, 100
# A value this small beside the greatest is what rounding left of zero.
_CANCELLED = 1e-14
# A risk tolerance is divided by no smaller discount than this, so that it stays finite.
_LEAST_FACTOR = 1e-100

NO_LOSS, _SURE = np.zeros((1, 1, 1)), np.ones((1, 1, 1))


@dataclass(frozen=True, eq=False)
class Branches:
    """The options or the outcomes of one step, in each of some states.

    Attributes
    ----------
    targets : [branch, state]
        The state that each leads to, among the `size` that come next.
    p : [branch, state or 1, case or 1]
        None at a decision.
    loss : [branch, state, case], any of them of length one
        Infinite for an option that is not open, or an outcome that breaks a constraint.
    factor
        The discount of all that follows, which broadcasts like `loss`; None for 1.
    """

    targets: Array
    size: int
    p: Array | None
    loss: Array
    factor: Array | None


class StateLayer(NamedTuple):
    """Some `states` that are solved as one array.

    Their `steps` lead to the states `successors`, and only the first may be a decision. The states
    between two steps are not kept, which spares the room of the post-decision states. A path ends
    in any state that is not `live` [state, case].
    """

    states: slice | Array
    steps: Sequence[Branches]
    successors: slice = slice(None)
    attitude: Attitude = NEUTRAL
    live: Array | None = None

    @property
    def decides(self) -> bool:
        return self.steps[0].p is None


@dataclass(frozen=True, eq=False)
class Mdp:
    """`size` states, of which the first is the start. One more, the last, ends every path.

    Each of the `layers` comes before those that it leads to, except that those in `cycle` may lead
    to each other. `place` is blamed if a policy has no value.
    """

    size: int
    cases: int
    layers: Sequence[StateLayer]
    cycle: range
    place: Place | None = None

    @classmethod
    def of_epochs(cls, epochs: Sequence[Sequence[Branches]], loop: int | None) -> "Mdp":
        """Of one case. Each epoch leads to the next, and the last to that at `loop`, or the end."""
        sizes, count = [steps[0].targets.shape[1] for steps in epochs], len(epochs)
        spans = [*starmap(slice, pairwise(accumulate([*sizes, 1], initial=0)))]
        cycle = range(count if loop is None else loop, count)
        layers = [*map(StateLayer, spans, epochs, [*spans[1:-1], spans[cycle.start]])]
        return cls(sum(sizes), 1, layers, cycle)

    @cached_property
    def cyclic(self) -> Array:
        """The states of the layers in the `cycle`."""
        states = np.arange(self.size if self.cycle else 0)
        return np.concatenate([states[:0], *(states[self.layers[t].states] for t in self.cycle)])


def branch_values(steps: Sequence[Branches], later: Array, attitude: Attitude = NEUTRAL) -> Array:
    """The loss [branch, state, case] down each branch of the first of some successive `steps`.

    `later` [state, case] has the values after the last, for every case.
    """
    attitudes = [attitude] * len(steps)
    if not attitude.linear:
        attitudes = [
            *accumulate((step.factor for step in steps), discounted_attitude, initial=attitude)
        ]
    for at in reversed(range(len(steps))):
        step = steps[at]
        found = later.take(step.targets, axis=0)
        if step.factor is not None:
            found *= step.factor
        if step.loss is not NO_LOSS:
            found += step.loss
        if at:
            later = _mean(step, found, attitudes[at])
    return found


def discounted_attitude(attitude: Attitude, factor: Array | None) -> Attitude:
    """The attitude to amounts that are discounted by `factor`: a risk tolerance grows with it."""
    if factor is None or not isinstance(attitude, ExponentialUtility):
        return attitude
    return ExponentialUtility(attitude.tolerance / np.maximum(factor, _LEAST_FACTOR))


def _mean(step: Branches, scores: Array, attitude: Attitude) -> Array:
    """Over the outcomes. It is infinite where one that can happen is."""
    assert step.p is not None
    if len(scores) == 1:
        return np.asarray(scores[0])
    if not np.isinf(scores.max()):
        return attitude.mean(step.p, scores)
    broken = np.isinf(scores)
    mean = attitude.mean(step.p, np.where(broken, 0.0, scores))
    return np.where((broken & (step.p > 0)).any(axis=0), np.inf, mean)


def _slopes(p: Array, scores: Array, mean: Array, attitude: Attitude) -> Array:
    """The derivatives of a certain equivalent by the `scores` of its outcomes."""
    if isinstance(attitude, Extreme):
        return one_hot(((scores == mean) & (p > 0)).argmax(axis=0), len(scores)) * 1.0
    if isinstance(attitude, ExponentialUtility):
        return np.asarray(p * np.exp(np.where(p > 0, (scores - mean) / attitude.tolerance, 0)))
    return p


def one_hot(choice: Array, options: int) -> Array:
    """Whether each option is the `choice` [state, case], as [option, state, case]."""
    return np.asarray(np.arange(options)[:, None, None] == choice)


class MdpSolver:
    """Finds the `values` and the `choices` of a process, each as [state, case].

    A layer must take the options [state, case or 1] that are `held` for it, wherever they are open.
    A state whose option is -1 is free.
    """

    def __init__(self, process: Mdp, held: Mapping[int, Array] = {}) -> None:
        self.process, self.held = process, held
        # The linear systems that have been solved, and the last of them.
        self.evaluations = 0
        self.chain: Transitions | None = None
        self.values = np.zeros((process.size + 1, process.cases))
        most = max(len(layer.steps[0].targets) for layer in process.layers)
        self.choices = np.zeros(self.values.shape, dtype=np.min_scalar_type(-most - 1))

    def solve(self) -> Self:
        cycle, count = self.process.cycle, len(self.process.layers)
        self.backward_induction(range(cycle.stop if cycle else 0, count))
        if cycle:
            self.solve_cycle()
            self.backward_induction(range(cycle.start))
        return self

    def scores(self, t: int) -> Array:
        """The loss [branch, state, case] down each branch of a layer, at the present values."""
        layer = self.process.layers[t]
        return branch_values(layer.steps, self.values[layer.successors], layer.attitude)

    def _open_scores(self, t: int) -> Array:
        scores = self.scores(t)
        if t not in self.held:
            return scores
        taken = one_hot(self.held[t], len(scores))
        return np.where((taken & np.isfinite(scores)).any(axis=0) & ~taken, np.inf, scores)

    def choose(self, t: int, scores: Array) -> Array:
        """What a subclass changes to choose in another way."""
        return first_best(scores)

    def backward_induction(self, layers: range) -> None:
        for t in track(layers[::-1], "Folding back"):
            layer, scores = self.process.layers[t], self._open_scores(t)
            if layer.decides:
                self.choices[layer.states] = self.choose(t, scores)
            self.values[layer.states] = self._value(layer, scores)

    def _value(self, layer: StateLayer, scores: Array) -> Array:
        if layer.decides:
            return pick(self.choices[layer.states], scores)
        return _mean(layer.steps[0], scores, layer.attitude)

    def solve_cycle(self) -> None:
        """What a subclass changes to find another policy than the best."""
        self.policy_iteration()

    def policy_iteration(self) -> dict[int, Array]:
        """From the policy that is best against the present values. Gives the cycle's scores."""
        process, watch, most_changes = self.process, watcher.get(), 0
        deciding = {t: process.layers[t] for t in process.cycle if process.layers[t].decides}
        scores = self._without_infeasible()
        for t, layer in deciding.items():
            self.choices[layer.states] = first_best(scores[t])
        for _ in range(_MOST_ROUNDS):
            scores, changes, greatest = self.evaluate_policy(scores), 0, 0.0
            least_gain = _GAIN * self._magnitude()
            for t, layer in deciding.items():
                gains = _difference(self._value(layer, scores[t]), scores[t].min(axis=0))
                if (better := gains > least_gain).any():
                    changes, greatest = changes + better.sum(), max(greatest, gains.max())
                    best = scores[t].argmin(axis=0)
                    self.choices[layer.states] = np.where(better, best, self.choices[layer.states])
            if not changes:
                break
            if watch:
                most_changes = max(most_changes, changes)
                text = f"Improving the policy, by up to {greatest:.3g} a step"
                watch(text, 1 - changes / most_changes)
        else:
            raise ConvergenceError(f"policy iteration has not settled in {_MOST_ROUNDS:,} rounds")
        for t, layer in deciding.items():
            self.choices[layer.states] = first_best(scores[t])
        values = self.values[process.cyclic]
        values[np.abs(values) < _CANCELLED * self._magnitude()] = 0.0
        self.values[process.cyclic] = values
        return scores

    def _cycle_scores(self) -> dict[int, Array]:
        return {t: self._open_scores(t) for t in self.process.cycle}

    def _magnitude(self) -> Array:
        """The greatest size [case] of a finite value on the cycle."""
        values = np.abs(self.values[self.process.cyclic])
        return np.asarray(values.max(axis=0, where=values < np.inf, initial=0.0))

    def _without_infeasible(self) -> dict[int, Array]:
        """The scores, once each state from which every policy meets an infinite loss has one."""
        while True:
            scores, found = self._cycle_scores(), False
            for t, own in scores.items():
                layer = self.process.layers[t]
                least = own.min(axis=0) if layer.decides else self._value(layer, own)
                if (
                    new := np.isinf(least) & np.isfinite(values := self.values[layer.states])
                ).any():
                    self.values[layer.states], found = np.where(new, np.inf, values), True
            if not found:
                return scores

    def evaluate_policy(self, scores: dict[int, Array] | None = None) -> dict[int, Array]:
        """Give the cycle the values of the present choices, and find its scores at those values.

        This is Newton's method, whose first step is exact where the attitude is linear. With any
        other, each layer must be a single step. `scores` are those at the present values, if known.
        """
        process, scores = self.process, scores or self._cycle_scores()
        linear = all(process.layers[t].attitude.linear for t in process.cycle)
        for _ in range(_MOST_STEPS):
            layers, means = list(process.layers), []
            for t, own in scores.items():
                means.append(self._value(layer := layers[t], own))
                if not (linear or (p := layer.steps[0].p) is None):
                    slopes = _slopes(p, own, means[-1], layer.attitude)
                    layers[t] = layer._replace(steps=[replace(layer.steps[0], p=slopes)])
            self.chain = MarkovRewardProcess(replace(process, layers=layers), self.choices).chain()
            residual = _difference(np.concatenate(means), self.values[process.cyclic])
            try:
                step = self.chain.values(residual)
            except (np.linalg.LinAlgError, RuntimeError):
                break
            self.values[process.cyclic] += step
            self.evaluations += 1
            scores = self._cycle_scores()
            if linear or (np.abs(step) <= _SETTLED * np.abs(self.values).max(axis=0)).all():
                return scores
        message = "a policy that may go on and on has no finite value"
        message += "" if linear else " under this utility"
        raise ConvergenceError(message, process.place, "give it a last step")

    def under_policy(self, killing_rate: float | None = None) -> "MarkovRewardProcess":
        return MarkovRewardProcess(self.process, self.choices, killing_rate)


def _difference(x: Array, y: Array) -> Array:
    """x - y, or 0 where y is infinite."""
    return np.asarray(np.subtract(x, y, out=np.zeros(x.shape), where=~np.isinf(y)))


class MarkovRewardProcess(NamedTuple):
    """A `process` whose decisions take some `choices` [state, case].

    With a `killing_rate`, nothing is discounted, but a path ends with that probability at each
    layer of the cycle. As the rate tends to 0, sums tend to the undiscounted ones. Those that grow
    without end come to be in proportion to the averages in the long run (the Abel limit).
    """

    process: Mdp
    choices: Array
    killing_rate: float | None = None

    def _steps(self, t: int) -> list[WeightedBranches]:
        layer, found = self.process.layers[t], list[WeightedBranches]()
        for step in layer.steps:
            targets, weights = step.targets, step.p
            factor = step.factor if self.killing_rate is None else None
            if weights is None and (choice := self.choices[layer.states]).shape[1] == 1:
                # One case takes one branch, however many options there are.
                targets = pick(choice[:, 0], targets)[None]
                weights = _SURE if factor is None else pick(choice, factor)[None]
            else:
                weights = one_hot(choice, len(targets)) if weights is None else weights
                weights = weights if factor is None else weights * factor
            if not found and layer.live is not None:
                weights = weights * layer.live
            if not found and self.killing_rate and t in self.process.cycle:
                weights = weights * (1 - self.killing_rate)
            found.append(WeightedBranches(targets, step.size, weights))
        return found

    def chain(self) -> Transitions:
        """The moves among the states of the cycle, which are numbered as in `Mdp.cyclic`."""
        process, parts = self.process, []
        numbers = np.full(process.size + 1, -1)
        numbers[process.cyclic] = np.arange(len(process.cyclic))
        for t in process.cycle:
            layer = process.layers[t]
            own = numbers[layer.states]
            sources, targets, weights = Transitions.through(self._steps(t), len(own))
            targets = numbers[layer.successors][targets]
            inside = slice(None) if targets.min(initial=0) >= 0 else targets >= 0
            parts.append((own[sources[inside]], targets[inside], weights[inside]))
        if len(parts) == 1:
            return Transitions(*parts[0])
        cases = max(weights.shape[1] for *_, weights in parts)
        parts = [(x, y, np.broadcast_to(weights, (len(x), cases))) for x, y, weights in parts]
        return Transitions(*map(np.concatenate, zip(*parts, strict=True)))

    def totals(self, rewards: Array) -> Array:
        """The expected sum from each state on, in place of its `rewards` [state, channel, case]."""
        process, cycle = self.process, self.process.cycle

        def later(t: int) -> Array:
            found = rewards[process.layers[t].successors]
            for targets, _, weights in reversed(self._steps(t)):
                found = NEUTRAL.mean(weights[:, :, None], found.take(targets, axis=0))
            return found

        for t in reversed(range(len(process.layers))):
            if t not in cycle:
                rewards[process.layers[t].states] += later(t)
            elif t == cycle.start:
                own, rewards[process.cyclic] = rewards[process.cyclic], 0.0
                own += np.concatenate([*map(later, cycle)])
                rewards[process.cyclic] = self.chain().values(own)
        return rewards

    def visits(self, start: Array | None = None) -> Array:
        """The expected visits [state, case], from a weight [case] at the start, or else 1."""
        process, cycle = self.process, self.process.cycle
        found = np.zeros((process.size + 1, process.cases if start is None else len(start)))
        found[0], cases = 1.0 if start is None else start, found.shape[1]

        def pass_on(t: int, mass: Array) -> None:
            *steps, last = self._steps(t)
            for targets, size, weights in steps:
                mass = summed_by(targets.ravel(), (weights * mass).reshape(-1, cases), size)
            into = found[process.layers[t].successors].ravel()
            np.add.at(into, flat_cells(last.targets, cases), (last.weights * mass).ravel())

        for t, layer in enumerate(process.layers):
            if t not in cycle:
                pass_on(t, found[layer.states])
            elif t == cycle.start:
                solved = np.zeros(found.shape)
                solved[process.cyclic] = self.chain().visits(found[process.cyclic]).clip(min=0)
                for own in cycle:
                    pass_on(own, solved[process.layers[own].states])
                found[process.cyclic] = solved[process.cyclic]
        return found
