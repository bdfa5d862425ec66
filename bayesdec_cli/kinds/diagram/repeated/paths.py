"""The distribution of a policy's total, by a forward pass over its paths or by Monte Carlo.

A path's state is that of the process, with what the policy remembers: nothing if the state is
seen, and otherwise the node of its controller. The forward pass is exact unless it bins totals.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.repeated.branching import PhaseBranches
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess
from bayesdec_cli.numerics.markov_chains import OutcomeSampler
from bayesdec_cli.policy.profile import Profile, Totals, compact, profile_of

SIMULATED = Limit("steps of a simulated path, for 'measures' with 'periods'", 200_000)

# The risk profile is left out beyond so many branches of paths in all, or so many steps.
_MOST_BRANCHES, _MOST_STEPS = 400_000, 600
# The totals in one state are binned to fit that room, but never to fewer bins than this.
_FEWEST_BINS = 48
# Paths are drawn for about so many steps in all, but within these numbers of them.
_DRAWS, _PATHS = 20_000_000, (1_000, 100_000)
# An endless path stops when amounts are discounted to this share.
_NEGLIGIBLE_DISCOUNT = 1e-6


class FollowedPolicy(NamedTuple):
    """One policy, for all the cases of a `process`, which begins with some `memory`.

    `choose(before, t, states, memory)` gives the options at the epoch `t`, which follows the one
    `before`, and what is then remembered.
    """

    process: DiagramProcess
    choose: Callable[[int, int, Array, Array], tuple[Array, Array]]
    memory: int = 0

    def steps(self) -> Iterator[tuple[PhaseBranches, int, int]]:
        """Each step in time, perhaps without end, after the epoch before and with its own."""
        yield from ((step, 0, 0) for step in self.process.epochs[0].steps[1:])
        before = 0
        while (t := self.process.following(before)) is not None:
            yield from ((step, before, t) for step in self.process.epochs[t].steps)
            before = t

    def length(self) -> int:
        """The number of steps, until the end or until all that is left is negligible."""
        epochs, loop = self.process.epochs, self.process.loop
        length = sum(len(epoch.steps) for epoch in epochs) - 1
        if loop is None:
            return length
        rounds = np.ceil(np.log(_NEGLIGIBLE_DISCOUNT) / np.log(epochs[-1].factor.max()))
        return length + int(rounds) * sum(len(epoch.steps) for epoch in epochs[loop:])


def _at_branches(table: Array, branches: Array, states: Array, case: Array | int = 0) -> Array:
    """From a step's table, which may have one row, column or case for all."""
    rows, columns = branches * (len(table) > 1), states * (table.shape[1] > 1)
    return np.asarray(table[rows, columns, case * (table.shape[2] > 1)])


def risk_profile(follower: FollowedPolicy) -> Profile | None:
    """The distribution of the total, unless it takes too much room or has no end.

    Paths that meet in a state with one total are added together.
    """
    if follower.process.loop is not None or (length := follower.length()) > _MOST_STEPS:
        return None
    states, memory = np.zeros(1, dtype=np.intp), np.full(1, follower.memory)
    losses, p, exact, scale, room = np.zeros(1), np.ones(1), True, 1.0, _MOST_BRANCHES
    for step, before, t in follower.steps():
        if step.p is None:
            branches, memory = follower.choose(before, t, states, memory)
        else:
            if (room := room - len(step.p) * len(p)) < 0:
                return None
            each = _at_branches(step.p, np.arange(len(step.p))[:, None], states) * p
            branches, rows = np.nonzero(each)
            states, memory, losses = states[rows], memory[rows], losses[rows]
            p = each[branches, rows]
        losses = losses + scale * _at_branches(step.loss, branches, states)
        scale *= 1.0 if step.factor is None else float(step.factor[0])
        states = step.targets[branches, states]
        if len(step.targets) > 1 and step.p is not None:
            rows = memory * step.size + states
            held = int(np.count_nonzero(np.bincount(rows)))
            most = max(_MOST_BRANCHES // length // (len(step.targets) * held), _FEWEST_BINS)
            rows, losses, p, exact = compact(Totals(rows, losses, p, exact), most)
            memory, states = np.divmod(rows, step.size)
    return profile_of(losses, p, exact)


def simulated(
    follower: FollowedPolicy, channels: Sequence[str], seed: int, cases: int
) -> tuple[Array, dict[str, Array]]:
    """The discounted loss and outcome `channels`, each [path], of paths drawn at random.

    Each of the first `cases` of the process has an equal run of them.
    """
    length, random = follower.length(), np.random.default_rng(seed)
    SIMULATED.check(length, follower.process.place, "ask for means only, or take a higher discount")
    count = int(np.clip(_DRAWS // length, *_PATHS))
    states, memory = np.zeros(count, dtype=np.intp), np.full(count, follower.memory)
    losses, totals, scale = np.zeros(count), {x: np.zeros(count) for x in channels}, np.ones(count)
    case, samplers = np.arange(count) * cases // count, dict[PhaseBranches, OutcomeSampler]()
    for step, before, t in track([*islice(follower.steps(), length)], "Simulating"):
        if step.p is None:
            branches, memory = follower.choose(before, t, states, memory)
        elif len(step.targets) == 1:
            branches = np.zeros(count, dtype=np.intp)
        else:
            samplers[step] = samplers.get(step) or OutcomeSampler(step.p)
            branches = samplers[step].draw(states, case, random)
        losses += scale * _at_branches(step.loss, branches, states, case)
        if step.factor is not None:
            scale *= step.factor[case * (len(step.factor) > 1)]
        for channel, amount in step.amounts.items():
            totals[channel] += scale * _at_branches(amount, branches, states, case)
        states = step.targets[branches, states].astype(np.intp)
    return losses, totals
