"""Conditional plans, their alpha vectors, and finite-state controllers.

A plan takes one option, and goes on with a plan of the next decision for each observation o. Its
loss from each hidden state is its alpha vector,

    alpha(s) = loss(s, a) + factor * sum over o, s' of p(o, s' | s, a) alpha_o(s'),

so the least loss is a concave, piecewise linear function of the belief. A point-based `backup`
finds the best plan at some beliefs, given the plans of the next decision. The plans of all the
decisions are the nodes of a controller, or policy graph, whose loss is known exactly however they
were chosen (Kaelbling, Littman and Cassandra, 1998).
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct, equal_rows
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Blocks, EpochMatrices, Pomdp
from bayesdec_cli.numerics.grouping import summed_by
from bayesdec_cli.numerics.markov_chains import fixed_point
from bayesdec_cli.policy.choice import first_best

# This is added to every state's belief, so that a plan also suits observations of probability 0.
_PERTURBATION = 1e-14
# The most numbers that a backup holds at once.
_CELLS = 2**20
# A probability below this is what rounding left of none.
_UNREACHED = 1e-300
# Shares in the long run have settled when a period changes them by less than this.
_SETTLED = 1e-10
# The values of an endless controller are found to this share, unless less is asked.
_EXACT = 1e-13
# Bounds that differ by this share have met, but for rounding.
_NO_GAP = 1e-9


class Plans(NamedTuple):
    """Each has its `block`, `option` and `next` [plan, observation], and was made for `belief`."""

    block: Array
    option: Array
    next: Array
    alpha: Array
    belief: Array

    def take(self, which: Array) -> "Plans":
        return Plans(*(field[which] for field in self))

    def plus(self, other: "Plans") -> "Plans":
        return Plans(*map(np.concatenate, zip(self, other, strict=True)))

    def distinct(self) -> "Plans":
        rows = np.column_stack([self.block, self.option, self.next])
        return self.take(np.sort(equal_rows(rows)[0]))

    def by_block(self, count: int) -> Array:
        """The plans of each of so many blocks, as [block, plan], where short rows repeat one."""
        sizes = np.bincount(self.block, minlength=count)
        places = (sizes.cumsum() - sizes)[:, None] + np.arange(sizes.max()).clip(
            max=sizes[:, None] - 1
        )
        return np.asarray(np.argsort(self.block, kind="stable")[places.clip(min=0)])

    def best(self, block: Array, beliefs: Array) -> Array:
        """Which of them is the best at each of some beliefs."""
        found = np.zeros(len(block), dtype=np.intp)
        for own in set(block.tolist()):
            rows, plans = block == own, np.flatnonzero(self.block == own)
            found[rows] = plans[(beliefs[rows] @ self.alpha[plans].T).argmin(axis=1)]
        return found

    def least(self, block: Array, beliefs: Array) -> Array:
        """The loss of the best plan at each of some beliefs."""
        return np.asarray((self.alpha[self.best(block, beliefs)] * beliefs).sum(axis=1))

    def best_at(self, block: Array, beliefs: Array) -> "Plans":
        """Those that are the best at any of the beliefs."""
        return self.take(distinct(self.best(block, beliefs)))


def zero_plans(blocks: Blocks) -> Plans:
    """One plan for each block, which loses nothing and whose belief is uniform."""
    real = blocks.members >= 0
    zeros = np.zeros(len(real), dtype=np.intp)
    even = real / real.sum(axis=1, keepdims=True)
    return Plans(np.arange(len(real)), zeros, zeros[:, None], 0 * even, even)


def backup(
    epoch: EpochMatrices, block: Array, beliefs: Array, later: Plans, option: Array | None = None
) -> Plans:
    """The best plan for each belief, among those that go on with one of `later`.

    With `option`, each must begin with its own.
    """
    table = later.by_block(len(epoch.after.members))
    alphas = later.alpha[table].swapaxes(1, 2)
    taken = np.zeros(len(block), dtype=np.intp) if option is None else option
    successors = np.zeros((len(block), epoch.p.shape[2]), dtype=np.intp)
    for own in set(block.tolist()):
        options, observations = np.nonzero(epoch.observations[own] >= 0)
        into = epoch.into[own, options, observations]
        projected = epoch.p[own, options, observations] @ alphas[into]
        same = epoch.factor * (np.arange(epoch.p.shape[1])[:, None] == options)
        rows, step = np.flatnonzero(block == own), max(_CELLS // projected[:, 0].size, 1)
        for part in (rows[at : at + step] for at in range(0, len(rows), step)):
            scores = (beliefs[part] + _PERTURBATION) @ projected
            best = scores.argmin(axis=2)
            if option is None:
                least = np.take_along_axis(scores, best[..., None], axis=2)[..., 0]
                total = epoch.loss[own] @ (beliefs[part] + _PERTURBATION).T + same @ least
                total[epoch.barred[own]] = np.inf
                taken[part] = first_best(total)
            slot, row = np.nonzero(options[:, None] == taken[part])
            successors[part[row], observations[slot]] = table[into[slot], best[slot, row]]
    ahead = epoch.backwards(block, taken)(later.alpha[successors][:, None])[:, 0]
    return Plans(block, taken, successors, epoch.loss[block, taken] + epoch.factor * ahead, beliefs)


def first_beliefs(pomdp: Pomdp) -> tuple[Array, Array, Array]:
    """For each thing that the first decision may see: its probability, block and belief."""
    start = pomdp.epochs[0]
    joint = start.p[0, 0, :, 0]
    mass = joint.sum(axis=1)
    even = zero_plans(start.after).belief[start.into[0, 0]]
    beliefs = np.divide(joint, mass[:, None], out=even, where=mass[:, None] > 0)
    return mass, start.into[0, 0], beliefs


class FiniteStateController(NamedTuple):
    """The `plans` at each epoch of a POMDP.

    Those of the start are one for each option that the first decision has, if it `decides` at once,
    and else just one. `lower` bounds the loss of any policy that begins as each does, and `gap` is
    the widest of the differences, as a share.
    """

    plans: Sequence[Plans]
    lower: Array | None = None
    gap: float = 0.0

    @property
    def losses(self) -> Array:
        return self.plans[0].alpha[:, 0]

    @property
    def bounds(self) -> Array:
        return self.losses if self.lower is None else self.lower

    @property
    def exact(self) -> bool:
        return self.gap <= _NO_GAP

    @property
    def options(self) -> Array:
        """The first option of each plan of the start."""
        return np.asarray(self.plans[1].option[self.plans[0].next[:, 0]])


def with_start(pomdp: Pomdp, later: Sequence[Plans]) -> list[Plans]:
    """All the plans, from those of the second decision on."""
    start, epoch = pomdp.epochs[:2]
    _, block, beliefs = first_beliefs(pomdp)
    after = later[0] if later else zero_plans(epoch.after)
    if pomdp.decides:
        options = np.flatnonzero(~epoch.barred[block[0]])
        first = backup(epoch, block[0 * options], beliefs[0 * options], after, options)
        successors = np.arange(len(options))[:, None]
    else:
        first, successors = backup(epoch, block, beliefs, after), np.arange(len(block))[None]
    zeros = np.zeros(len(successors), dtype=np.intp)
    ahead = start.backwards(zeros, zeros)(first.alpha[successors][:, None])[:, 0]
    alpha = start.loss[0, 0] + start.factor * ahead
    return [Plans(zeros, zeros, successors, alpha, 1 + 0 * alpha), first, *later]


def alpha_vectors(
    pomdp: Pomdp,
    plans: Sequence[Plans],
    amounts: Sequence[Array] | None = None,
    discounted: Array | bool = True,
    first: int = 0,
    tolerance: float = _EXACT,
) -> list[Array]:
    """The mean totals [plan, channel, state] of each epoch's plans, from the epoch `first` on.

    They are of the loss, or of `amounts` [block, option, state, channel], of which only those
    that are `discounted` may go on without end.
    """
    epochs, loop = pomdp.epochs, pomdp.loop

    def step(at: int) -> Callable[[Array], Array]:
        epoch, (block, option, successors, *_) = epochs[at], plans[at]
        own = epoch.loss[..., None] if amounts is None else amounts[at]
        paid, times = own[block, option].swapaxes(1, 2), epoch.backwards(block, option)
        factor = np.where(np.reshape(discounted, (-1, 1)), epoch.factor, 1.0)
        return lambda after: np.asarray(paid + factor * times(after[successors].swapaxes(1, 2)))

    steps = {at: step(at) for at in range(first, len(epochs))}
    channels = 1 if amounts is None else amounts[0].shape[-1]
    after = np.zeros((1, channels, 1))
    if loop is not None:
        around = partial(_through, [steps[at] for at in reversed(range(loop, len(epochs)))])
        guess = plans[loop].alpha[:, None].repeat(channels, axis=1) * (amounts is None)
        after = fixed_point(around, guess, prod(one.factor for one in epochs[loop:]), tolerance)
    found = []
    for at in reversed(steps):
        found.append(after := steps[at](after))
    return found[::-1]


def _through(steps: Sequence[Callable[[Array], Array]], x: Array) -> Array:
    for step in steps:
        x = step(x)
    return x


def visits(pomdp: Pomdp, plans: Sequence[Plans]) -> list[Array]:
    """The probability [plan, state] of each plan and state; in the loop, that of the long run."""
    epochs, loop = pomdp.epochs, pomdp.loop

    def step(at: int) -> Callable[[Array], Array]:
        times, successors = epochs[at].forwards(*plans[at][:2]), plans[at].next.ravel().clip(min=0)
        following = pomdp.following(at)
        size = 1 if following is None else len(plans[following].block)
        return lambda mass: summed_by(successors, times(mass).reshape(len(successors), -1), size)

    steps, found = [*map(step, range(len(epochs)))], [np.ones((1, 1))]
    for at in range(1, len(epochs)):
        found.append(steps[at - 1](found[-1]))
        if at == loop:
            # The lazy chain has the same long-run shares, and is aperiodic.
            around = partial(_through, steps[loop:])
            found[-1] = fixed_point(lambda x: (x + around(x)) / 2, found[-1], 0.0, _SETTLED)  # noqa: B023
    return [np.maximum(mass, 0) for mass in found]


def minimised(pomdp: Pomdp, plans: Sequence[Plans], start: int) -> list[Plans]:
    """The plans that `start` can lead to, with equivalent ones merged.

    That is Moore's minimisation of an automaton. An impossible observation leads to -1.
    """
    epochs, loop, count = pomdp.epochs, pomdp.loop, len(pomdp.epochs)
    reached = [np.zeros(one.alpha.shape, dtype=bool) for one in plans]
    reached[0][start] = True
    possible: list[Array] = [np.empty(0)] * count
    at: int | None = 0
    while at is not None:
        own, following = plans[at], pomdp.following(at)
        ahead = epochs[at].forwards(own.block, own.option)(reached[at] * 1.0) > _UNREACHED
        possible[at] = np.any(ahead, axis=2) & (following is not None)
        if following is not None:
            successors, size = own.next.ravel().clip(min=0), len(reached[following])
            now = reached[following] | (
                summed_by(successors, ahead.reshape(len(successors), -1), size) > 0
            )
            if following <= at and (now == reached[following]).all():
                break
            reached[following] = now
        at = following
    kept = [np.flatnonzero(one.any(axis=1)) for one in reached]
    kinds = [np.zeros(len(one.block), dtype=np.intp) for one in plans]
    found = list(plans)

    def split(at: int) -> bool:
        own, following, before = plans[at].take(kept[at]), pomdp.following(at), kinds[at].max()
        successors = np.where(possible[at][kept[at]], kinds[following or 0][own.next], -1)
        firsts, kinds[at][kept[at]] = equal_rows(
            np.column_stack([kinds[at][kept[at]], own.option, own.block, successors])
        )
        found[at] = own._replace(next=successors).take(firsts)
        return bool(kinds[at].max() > before)

    while loop is not None and sum(map(split, reversed(range(loop, count)))):
        pass
    for at in reversed(range(count if loop is None else loop)):
        split(at)
    return found
