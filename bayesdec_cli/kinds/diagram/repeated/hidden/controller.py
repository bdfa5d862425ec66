"""Conditional plans, their alpha vectors, and policy graphs (Kaelbling, Littman, Cassandra, 1998).

A plan takes one option, and goes on with a plan of the next decision for each thing that it may
see. Its loss from each hidden state is its alpha vector,

    alpha(s) = loss(s, a) + factor * sum over o, s' of p(o, s' | s, a) alpha_o(s'),

so the least loss is a concave, piecewise linear function of the belief. A `backup` finds the best
plan at some beliefs, given the plans of the next decision. The plans of all the decisions make a
policy graph, whose loss is known exactly however they were chosen.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct, equal_rows
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Blocks, EpochMatrices, Pomdp
from bayesdec_cli.kinds.diagram.repeated.states import summed_by
from bayesdec_cli.numerics.markov_chains import fixed_point
from bayesdec_cli.policy.choice import first_best

# With so much of every state in a belief, a plan has a good sequel even for what cannot be seen.
_TRACE = 1e-14
# The most numbers that a backup holds at once.
_CELLS = 2**20
# A probability below this is what rounding left of none.
_UNREACHED = 1e-300
# Shares in the long run have settled when a period changes them by less than this.
_SETTLED = 1e-10


class Plans(NamedTuple):
    """Each has its `block`, `option` and `next` [plan, sign], and was made for a `belief`."""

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
        """The loss of that one."""
        return np.asarray((self.alpha[self.best(block, beliefs)] * beliefs).sum(axis=1))

    def best_at(self, block: Array, beliefs: Array) -> "Plans":
        """Those that are the best at any of the beliefs."""
        return self.take(distinct(self.best(block, beliefs)))


def idle(blocks: Blocks) -> Plans:
    """One plan for each block, which loses nothing and whose belief is even."""
    real = blocks.members >= 0
    zeros = np.zeros(len(real), dtype=np.intp)
    even = real / real.sum(axis=1, keepdims=True)
    return Plans(np.arange(len(real)), zeros, zeros[:, None], 0 * even, even)


def backup(
    link: EpochMatrices, block: Array, beliefs: Array, later: Plans, option: Array | None = None
) -> Plans:
    """The best plan for each belief, among those that go on with one of `later`.

    With `option`, each must begin with its own.
    """
    table = later.by_block(len(link.after.members))
    alphas = later.alpha[table].swapaxes(1, 2)
    taken = np.zeros(len(block), dtype=np.intp) if option is None else option
    sequels = np.zeros((len(block), link.p.shape[2]), dtype=np.intp)
    for own in set(block.tolist()):
        options, signs = np.nonzero(link.signs[own] >= 0)
        into = link.into[own, options, signs]
        projected = link.p[own, options, signs] @ alphas[into]
        same = link.factor * (np.arange(link.p.shape[1])[:, None] == options)
        rows, step = np.flatnonzero(block == own), max(_CELLS // projected[:, 0].size, 1)
        for part in (rows[at : at + step] for at in range(0, len(rows), step)):
            scores = (beliefs[part] + _TRACE) @ projected
            best = scores.argmin(axis=2)
            if option is None:
                least = np.take_along_axis(scores, best[..., None], axis=2)[..., 0]
                total = link.loss[own] @ (beliefs[part] + _TRACE).T + same @ least
                total[link.barred[own]] = np.inf
                taken[part] = first_best(total)
            slot, row = np.nonzero(options[:, None] == taken[part])
            sequels[part[row], signs[slot]] = table[into[slot], best[slot, row]]
    ahead = link.backwards(block, taken)(later.alpha[sequels][:, None])[:, 0]
    return Plans(block, taken, sequels, link.loss[block, taken] + link.factor * ahead, beliefs)


def first_beliefs(process: Pomdp) -> tuple[Array, Array, Array]:
    """For each thing that the first decision may see: its probability, block and belief."""
    start = process.links[0]
    joint = start.p[0, 0, :, 0]
    mass = joint.sum(axis=1)
    even = idle(start.after).belief[start.into[0, 0]]
    beliefs = np.divide(joint, mass[:, None], out=even, where=mass[:, None] > 0)
    return mass, start.into[0, 0], beliefs


class Controller(NamedTuple):
    """The `plans` at each link of a process.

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
    def options(self) -> Array:
        """The first option of each plan of the start."""
        return np.asarray(self.plans[1].option[self.plans[0].next[:, 0]])


def opened(process: Pomdp, later: Sequence[Plans]) -> list[Plans]:
    """All the plans, from those of the second decision on."""
    start, link = process.links[:2]
    _, block, beliefs = first_beliefs(process)
    after = later[0] if later else idle(link.after)
    if process.decides:
        options = np.flatnonzero(~link.barred[block[0]])
        first = backup(link, block[0 * options], beliefs[0 * options], after, options)
        sequels = np.arange(len(options))[:, None]
    else:
        first, sequels = backup(link, block, beliefs, after), np.arange(len(block))[None]
    zeros = np.zeros(len(sequels), dtype=np.intp)
    ahead = start.backwards(zeros, zeros)(first.alpha[sequels][:, None])[:, 0]
    alpha = start.loss[0, 0] + start.factor * ahead
    return [Plans(zeros, zeros, sequels, alpha, 1 + 0 * alpha), first, *later]


def values(
    process: Pomdp,
    plans: Sequence[Plans],
    amounts: Sequence[Array] | None = None,
    discounted: Array | bool = True,
    first: int = 0,
    tolerance: float = 1e-13,
) -> list[Array]:
    """The mean totals [plan, channel, place] of each link's plans, from the link `first` on.

    They are of the loss, or of `amounts` [block, option, place, channel].
    """
    links, loop = process.links, process.loop

    def step(at: int) -> Callable[[Array], Array]:
        link, (block, option, sequels, *_) = links[at], plans[at]
        own = link.loss[..., None] if amounts is None else amounts[at]
        paid, times = own[block, option].swapaxes(1, 2), link.backwards(block, option)
        # Without an end, an undiscounted total is left for the caller to strike out.
        factor = np.where(np.reshape(discounted | (loop is not None), (-1, 1)), link.factor, 1.0)
        return lambda after: np.asarray(paid + factor * times(after[sequels].swapaxes(1, 2)))

    steps = {at: step(at) for at in range(first, len(links))}
    channels = 1 if amounts is None else amounts[0].shape[-1]
    after = np.zeros((1, channels, 1))
    if loop is not None:
        around = partial(_through, [steps[at] for at in reversed(range(loop, len(links)))])
        guess = plans[loop].alpha[:, None].repeat(channels, axis=1) * (amounts is None)
        after = fixed_point(around, guess, _loop_factor(process), tolerance)
    found = []
    for at in reversed(steps):
        found.append(after := steps[at](after))
    return found[::-1]


def _through(steps: Sequence[Callable[[Array], Array]], x: Array) -> Array:
    for step in steps:
        x = step(x)
    return x


def _loop_factor(process: Pomdp) -> float:
    return float(np.prod([link.factor for link in process.links[process.loop :]]))


def visits(process: Pomdp, plans: Sequence[Plans]) -> list[Array]:
    """The probability [plan, place] of each plan and state; in the loop, that of the long run."""
    links, loop = process.links, process.loop

    def step(at: int) -> Callable[[Array], Array]:
        times, sequels = links[at].forwards(*plans[at][:2]), plans[at].next.ravel().clip(min=0)
        following = process.following(at)
        size = 1 if following is None else len(plans[following].block)
        return lambda mass: summed_by(sequels, times(mass).reshape(len(sequels), -1), size)

    steps, found = [*map(step, range(len(links)))], [np.ones((1, 1))]
    for at in range(1, len(links)):
        found.append(steps[at - 1](found[-1]))
        if at == loop:
            # A chain that may stay where it is has the same shares, and cannot be periodic.
            around = partial(_through, steps[loop:])
            found[-1] = fixed_point(lambda x: (x + around(x)) / 2, found[-1], 0.0, _SETTLED)  # noqa: B023
    return [np.maximum(mass, 0) for mass in found]


def reduced(process: Pomdp, plans: Sequence[Plans], start: int) -> list[Plans]:
    """Only what the plan `start` can lead to, with plans that behave alike as one.

    That is Moore's minimisation of an automaton. What cannot be seen in a plan has the sequel -1.
    """
    links, loop, count = process.links, process.loop, len(process.links)
    reached = [np.zeros(one.alpha.shape, dtype=bool) for one in plans]
    reached[0][start] = True
    possible: list[Array] = [np.empty(0)] * count
    at: int | None = 0
    while at is not None:
        own, following = plans[at], process.following(at)
        ahead = links[at].forwards(own.block, own.option)(reached[at] * 1.0) > _UNREACHED
        possible[at] = np.any(ahead, axis=2) & (following is not None)
        if following is not None:
            sequels, size = own.next.ravel().clip(min=0), len(reached[following])
            now = reached[following] | (
                summed_by(sequels, ahead.reshape(len(sequels), -1), size) > 0
            )
            if following <= at and (now == reached[following]).all():
                break
            reached[following] = now
        at = following
    kept = [np.flatnonzero(one.any(axis=1)) for one in reached]
    kinds = [np.zeros(len(one.block), dtype=np.intp) for one in plans]
    found = list(plans)

    def split(at: int) -> bool:
        own, following, before = plans[at].take(kept[at]), process.following(at), kinds[at].max()
        sequels = np.where(possible[at][kept[at]], kinds[following or 0][own.next], -1)
        firsts, kinds[at][kept[at]] = equal_rows(
            np.column_stack([kinds[at][kept[at]], own.option, own.block, sequels])
        )
        found[at] = own._replace(next=sequels).take(firsts)
        return bool(kinds[at].max() > before)

    while loop is not None and sum(map(split, reversed(range(loop, count)))):
        pass
    for at in reversed(range(count if loop is None else loop)):
        split(at)
    return found
