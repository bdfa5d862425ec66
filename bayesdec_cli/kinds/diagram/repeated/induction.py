"""A decision process whose state is seen: backward induction and policy iteration.

    v(s) = min over a of { loss(s, a) + mean over chance of [ loss + factor * v(s') ] }

A finite horizon is folded back an epoch at a time, and an endless one is solved by policy iteration
(Puterman, 1994, chapters 4 and 6). Both are exact. Under an exponential utility the mean is a
certain equivalent, at a risk tolerance that grows as amounts are discounted. So an endless policy
tends to the risk-neutral one (Jaquette, 1976), and is that from the period after which the
difference is below rounding.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess, Epoch
from bayesdec_cli.kinds.diagram.repeated.states import summed_by
from bayesdec_cli.numerics.markov_chains import Chain, policy_iteration
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude, ExponentialUtility
from bayesdec_cli.policy.choice import Decision, first_best, pick

# The share of the amounts by which a risk-neutral tail may be off.
_TAIL_ERROR = 1e-11
# Visits at a discount so near to none are in proportion to the shares in the long run.
_NEARLY_ONE = 1 - 1e-10
# A value this small beside the greatest is what rounding left of zero.
_CANCELLED = 1e-14
# One policy for many cases is improved at most so often.
_MOST_POOLINGS = 20

# The option [state, batch or 1] that each epoch must take; -1 or None where it is free.
Held: TypeAlias = Sequence[Array | None]


class Folded(NamedTuple):
    """Each epoch's `choices`, and its `values` from there on at that time, as [state, batch]."""

    process: DiagramProcess
    attitude: Attitude
    choices: Sequence[Array]
    values: Sequence[Array]

    def scores(self, at: int) -> Array:
        """Of each option of an epoch, as [option, state, batch]."""
        process, following = self.process, self.process.following(at)
        after = np.zeros((1, 1)) if following is None else self.values[following]
        if self.attitude.linear or (process.loop is not None and at >= process.loop):
            return process.epochs[at].scores(after)
        return process.epochs[at].scores(after, self.attitude, process.scales[at])

    def total(self, first: Array) -> Array:
        """The loss [batch] of the whole path, where the first epoch's is `first` [state, batch]."""
        return np.asarray(self.process.opening.scores(first, self.attitude)[0])


def with_neutral_tail(process: DiagramProcess, attitude: Attitude) -> DiagramProcess:
    """With as many periods before its loop as the attitude matters in.

    A total that spans w has a certain equivalent within w^2 / 8R of its mean (Hoeffding's lemma).
    """
    if process.loop is None or not isinstance(attitude, ExponentialUtility):
        return process
    own = process.epochs[process.loop :]
    steps = [step for epoch in own for step in (epoch.decision, *epoch.chance.steps)]
    factor = max(float(epoch.chance.factor.max()) for epoch in own[-1:])
    width = sum(np.ptp(step.loss[np.isfinite(step.loss)]) for step in steps) / (1 - factor)
    ratio = 8 * _TAIL_ERROR * np.abs(attitude.tolerance).min() / (width or 1.0)
    return process.unwound(max(int(np.ceil(np.log(ratio) / (2 * np.log(factor)))), 0))


def fold(process: DiagramProcess, attitude: Attitude, held: Held | None = None) -> Folded:
    """The best policy of each case, among those that keep to what is `held`."""
    count, nothing = len(process.epochs), np.zeros((1, 1))
    held = held or [None] * count
    choices, values = [nothing] * count, [nothing] * count
    folded, loop = Folded(process, attitude, choices, values), process.loop
    if loop is not None:
        choices[loop:], values[loop:] = _Loop(process.epochs[loop:]).optimum(held[loop:])
    for at in track(range(count if loop is None else loop)[::-1], "Folding back the periods"):
        scores = _restricted(folded.scores(at), held[at])
        choices[at] = first_best(scores)
        values[at] = pick(choices[at], scores)
    return folded


def _restricted(scores: Array, held: Array | None) -> Array:
    """Without the other options, where the one that is `held` is open."""
    if held is None:
        return scores
    taken = np.arange(len(scores))[:, None, None] == held
    is_open = (taken & np.isfinite(scores)).any(axis=0)
    return np.where(is_open & ~taken, np.inf, scores)


class _Loop:
    """Epochs that follow each other for ever. Their states are numbered one epoch after another."""

    def __init__(self, epochs: Sequence[Epoch]) -> None:
        self._epochs = epochs
        self._starts = np.cumsum([0, *(epoch.states.size for epoch in epochs)])

    def _split(self, whole: Array) -> list[Array]:
        return np.split(whole, self._starts[1:-1])

    def _each(self, values: Array) -> Iterator[Array]:
        parts = self._split(values)
        return map(Epoch.scores, self._epochs, [*parts[1:], parts[0]])

    def _joined(self, scores: Sequence[Array]) -> Array:
        if len(scores) == 1:
            return scores[0]
        batch = max(own.shape[-1] for own in scores)
        whole = np.full((max(map(len, scores)), self._starts[-1], batch), np.inf)
        for own, start in zip(scores, self._starts, strict=False):
            whole[: len(own), start : start + own.shape[1]] = own
        return whole

    def optimum(self, held: Held) -> tuple[list[Array], list[Array]]:
        # First the states from which every policy breaks a constraint, sooner or later.
        dead, before = np.zeros((self._starts[-1], 1)), None
        while before is None or (dead != before).any():
            immediate, before = self._joined([*self._each(dead)]), dead
            dead = np.where(np.isinf(immediate).all(axis=0).any(axis=-1), np.inf, 0.0)[:, None]
        stuck = np.isinf(dead)

        def open_among(values: Array) -> Array:
            scores = self._joined([*map(_restricted, self._each(values + dead), held)])
            return np.where(stuck, 0.0, scores) if stuck.any() else scores

        def scores_under(choice: Array) -> Array:
            rewards = np.where(stuck, 0.0, pick(choice, immediate))
            return open_among(self.chain(self._split(choice), ~stuck[:, 0]).values(rewards))

        scores = policy_iteration(first_best(open_among(0 * before.clip(max=0))), scores_under)[1]
        choice = first_best(scores)
        values = pick(choice, scores)
        values[np.abs(values) < _CANCELLED * np.abs(values).max(axis=0)] = 0.0
        return self._split(choice), self._split(values + dead)

    def chain(self, choices: Sequence[Array], alive: Array, factor: float | None = None) -> Chain:
        """A policy's moves from the states that are `alive`, at any other discount `factor`."""
        sources, targets, weights = [], [], []
        ends = [*self._starts[1:-1], 0]
        for epoch, choice, start, end in zip(
            self._epochs, choices, self._starts, ends, strict=False
        ):
            taken = np.zeros((len(epoch.decision.targets), len(choice)), dtype=bool)
            taken[choice, np.arange(len(choice))[:, None]] = True
            options, states = np.nonzero(taken & alive[start : start + len(choice)])
            rows, owners = epoch.moves_under(options, states)
            weight = epoch.chance.moves.p[rows] * (factor or epoch.chance.factor)
            if choice.shape[1] > 1:
                weight = weight * (choice[states] == options[:, None])[owners]
            sources.append(start + states[owners])
            targets.append(end + epoch.chance.moves.targets[rows])
            weights.append(weight)
        batch = max(weight.shape[1] for weight in weights)
        weights = [np.broadcast_to(weight, (len(weight), batch)) for weight in weights]
        return Chain(self._starts[-1], *map(np.concatenate, (sources, targets, weights)))

    def solved(
        self, folded: Folded, known: Array, way: str, factor: float | None = None
    ) -> list[Array]:
        """The `values` of rewards, or the `visits` from a start, under the policy."""
        own = slice(folded.process.loop, None)
        alive = np.concatenate([np.isfinite(values).all(axis=1) for values in folded.values[own]])
        chain = self.chain(folded.choices[own], alive, factor)
        return self._split(chain.values(known) if way == "values" else chain.visits(known))


def visits(folded: Folded, discounted: bool) -> list[Array]:
    """The probability [state, batch] of each epoch's states under the policy.

    In the loop it is the discounted number of visits, or else their share in the long run.
    """
    process, found = folded.process, []
    mass = process.opening.pushed(np.ones((1, 1)))
    for epoch, choice in zip(process.epochs[: process.loop], folded.choices, strict=False):
        found.append(mass)
        mass, choice = np.broadcast_arrays(mass, choice)
        after = np.take_along_axis(epoch.decision.targets.T, choice, axis=1)
        cells = (after * mass.shape[1] + np.arange(mass.shape[1])).ravel()
        size = epoch.chance.size
        mass = epoch.chance.pushed(
            summed_by(cells, mass.reshape(-1, 1), size * mass.shape[1]).reshape(size, -1)
        )
    if process.loop is None:
        return found
    own = process.epochs[process.loop :]
    start = np.zeros((sum(epoch.states.size for epoch in own), mass.shape[1]))
    start[: len(mass)] = mass
    counts = _Loop(own).solved(folded, start, "visits", None if discounted else _NEARLY_ONE)
    counts = [np.maximum(count, 0) for count in counts]
    return [*found, *(counts if discounted else [count / count.sum(axis=0) for count in counts])]


def outcomes(folded: Folded, discounted: Array) -> Array:
    """The first epoch's mean of each channel, as [option, state, channel, batch].

    An undiscounted total without an end is NaN.
    """
    process, nothing = folded.process, np.zeros((1, len(discounted), 1))

    def chosen(at: int, after: Array) -> Array:
        return pick(folded.choices[at][:, None], process.epochs[at].means(after, discounted))

    after, count = nothing, len(process.epochs)
    if (loop := process.loop) is not None:
        rewards = [chosen(at, nothing) for at in range(loop, count)]
        batch = max(reward.shape[-1] for reward in rewards)
        whole = np.concatenate([np.broadcast_to(x, (*x.shape[:2], batch)) for x in rewards])
        after = _Loop(process.epochs[loop:]).solved(folded, whole, "values")[0]
        after = np.where(discounted[:, None], after, np.nan)
    for at in range(1, count if loop is None else loop)[::-1]:
        after = chosen(at, after)
    return process.epochs[0].means(after, discounted)


def pooled(process: DiagramProcess, attitude: Attitude, held: Held) -> Folded:
    """One policy for all the cases, which are equally likely.

    Each state takes the option that is best over the cases, weighted by how often they come to it,
    until nothing changes. The best of the policies on that way is kept.
    """
    folded, best, least = fold(process, attitude, held), None, np.inf
    for _ in range(_MOST_POOLINGS):
        choices = []
        for at, reach in enumerate(visits(folded, discounted=True)):
            decision = Decision(at, _restricted(folded.scores(at), held[at]), None, reach, NEUTRAL)
            choices.append(first_best(decision.pooled()[1]))
        if best and all(map(np.array_equal, choices, folded.choices)):
            break
        folded = fold(process, attitude, choices)
        total = folded.total(folded.values[0])
        loss = attitude.pool(np.full(len(total), 1 / len(total)), total).item()
        if best is None or loss < least:
            best, least = folded, loss
    assert best is not None
    return best
