"""The paths of a policy, followed forwards: all of them while they are few, or a sample.

A path's state is that of the process, with what the policy remembers: nothing if the state is
seen, and otherwise its place in the policy graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.repeated.branching import PhaseBranches
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess
from bayesdec_cli.policy.profile import Profile, Totals, compact, profile_of

if TYPE_CHECKING:
    from bayesdec_cli.kinds.diagram.repeated.hidden.controller import Plans
    from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Pomdp

# The risk profile is left out beyond so many branches of paths in all, or so many steps.
_MOST_BRANCHES, _MOST_STEPS = 400_000, 600
# Totals are binned beyond so many for one state, which is never fewer than the second number.
_FEWEST_BINS = 48

SIMULATED = Limit("steps of a simulated path, for 'measures' with 'periods'", 200_000)
# Paths are drawn for about so many steps in all, but within these numbers of them.
_DRAWS, _PATHS = 20_000_000, (1_000, 100_000)
# An endless path stops when amounts are discounted to this share.
_FORGOTTEN = 1e-6


class Follower(ABC):
    """One policy, for all the cases of a process."""

    def __init__(self, process: DiagramProcess) -> None:
        self.process = process

    @abstractmethod
    def choose(
        self, at: int, before: int | None, states: Array, memory: Array
    ) -> tuple[Array, Array]:
        """The options at the epoch `at`, which follows that `before`, and what is remembered."""

    def steps(self) -> Iterator[tuple[PhaseBranches, int | None, int | None]]:
        """Each step in time, perhaps without end; for a decision, its epoch and the one before."""
        yield from ((step, None, None) for step in self.process.opening.steps)
        before, at = None, 0 if self.process.epochs else None
        while at is not None:
            epoch = self.process.epochs[at]
            yield epoch.decision, at, before
            yield from ((step, None, None) for step in epoch.chance.steps)
            before, at = at, self.process.following(at)


class SeenFollower(Follower):
    def __init__(self, process: DiagramProcess, choices: Sequence[Array]) -> None:
        super().__init__(process)
        self._choices = choices

    def choose(
        self, at: int, before: int | None, states: Array, memory: Array
    ) -> tuple[Array, Array]:
        return self._choices[at][states, 0], memory


class ControllerFollower(Follower):
    def __init__(
        self, process: DiagramProcess, beliefs: "Pomdp", plans: Sequence["Plans"], start: int
    ) -> None:
        super().__init__(process)
        self._links, self._plans, self._start = beliefs.links, plans, start

    def choose(
        self, at: int, before: int | None, states: Array, memory: Array
    ) -> tuple[Array, Array]:
        last = 0 if before is None else before + 1
        link, plans = self._links[last], self._plans[last]
        memory = memory + self._start * (before is None)
        offered = link.signs[plans.block[memory], plans.option[memory]]
        slots = (offered == link.after.signs[states][:, None]).argmax(axis=1)
        memory = plans.next[memory, slots]
        return self._plans[at + 1].option[memory], memory


def at_branches(table: Array, branches: Array, states: Array, case: Array | int = 0) -> Array:
    """From a step's table, which may have one row, column or case for all."""
    rows, columns = branches * (len(table) > 1), states * (table.shape[1] > 1)
    return np.asarray(table[rows, columns, ..., case * (table.shape[-1] > 1)])


def profile_of_policy(follower: Follower, room: int = _MOST_BRANCHES) -> Profile | None:
    """The distribution of the total, unless it takes more than `room` or has no end."""
    process = follower.process
    count = len(process.opening.steps) + sum(1 + len(one.chance.steps) for one in process.epochs)
    if process.loop is not None or count * _MOST_BRANCHES > _MOST_STEPS * room:
        return None
    states, memory = np.zeros((2, 1), dtype=np.intp)
    losses, p, exact, scale, share = np.zeros(1), np.ones(1), True, 1.0, room // count
    for step, at, before in follower.steps():
        if at is not None:
            branches, memory = follower.choose(at, before, states, memory)
        else:
            assert step.p is not None
            if (room := room - len(step.p) * len(p)) < 0:
                return None
            each = at_branches(step.p, np.arange(len(step.p))[:, None], states) * p
            branches, rows = np.nonzero(each)
            states, memory, losses, p = (
                states[rows],
                memory[rows],
                losses[rows],
                each[branches, rows],
            )
        scale *= 1.0 if step.factor is None else float(step.factor[0])
        losses = losses + scale * at_branches(step.loss, branches, states)
        states = step.targets[branches, states]
        if len(step.targets) > 1 and at is None:
            rows = memory * step.size + states
            held = int(np.count_nonzero(np.bincount(rows)))
            most = max(share // (len(step.targets) * held), _FEWEST_BINS)
            rows, losses, p, exact = compact(Totals(rows, losses, p, exact), most)
            memory, states = np.divmod(rows, step.size)
    return profile_of(losses, p, exact)


def simulated(follower: Follower, channels: int, seed: int, cases: int) -> tuple[Array, Array]:
    """The discounted loss [path] and outcomes [path, channel] of paths drawn at random.

    Each of the first `cases` of the process has an equal run of them.
    """
    process, random = follower.process, np.random.default_rng(seed)
    length = len(process.opening.steps) + sum(1 + len(e.chance.steps) for e in process.epochs)
    if process.loop is not None:
        loop = process.epochs[process.loop :]
        rounds = np.log(_FORGOTTEN) / np.log(loop[-1].chance.factor.max())
        length += int(np.ceil(rounds)) * sum(1 + len(one.chance.steps) for one in loop)
    SIMULATED.check(length, process.place, "ask for means only, or take a higher discount")
    count = int(np.clip(_DRAWS // length, *_PATHS))
    states, memory = np.zeros((2, count), dtype=np.intp)
    losses, totals, scale = np.zeros(count), np.zeros((count, channels)), np.ones(count)
    case = np.arange(count) * cases // count
    ladders: dict[PhaseBranches, Array] = {}
    for _, (step, at, before) in zip(
        track(range(length), "Simulating"), follower.steps(), strict=False
    ):
        if at is not None:
            branches, memory = follower.choose(at, before, states, memory)
        elif len(step.targets) == 1:
            branches = 0 * states
        else:
            assert step.p is not None
            if step not in ladders:
                # Each state's running probabilities, above those of the states before it.
                running = step.p.reshape(len(step.p), -1).cumsum(axis=0).T
                ends = np.maximum(running[:, -1:], 1e-300)
                ladders[step] = (running / ends + np.arange(len(running))[:, None]).ravel()
            _, columns, batch = step.p.shape
            own = states * (columns > 1) * batch + case * (batch > 1)
            rungs = ladders[step].searchsorted(own + random.random(count), "right")
            branches = np.minimum(rungs - own * len(step.p), len(step.p) - 1)
        if step.factor is not None:
            scale *= step.factor[case * (len(step.factor) > 1)]
        losses += scale * at_branches(step.loss, branches, states, case)
        if step.amounts is not None:
            totals += scale[:, None] * at_branches(step.amounts, branches, states, case)
        states = step.targets[branches, states]
    return losses, totals
