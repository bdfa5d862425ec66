"""A partially observable Markov decision process, as matrices that act on beliefs (Astrom, 1965).

After the option a and the observation o, Bayes' rule turns the belief b into

    b'(s') proportional to the sum over s of b(s) p(o, s' | s, a).

Part of the state is often seen, and then a belief is only about the rest (mixed observability: Ong,
Png, Hsu and Lee, 2010). So each decision's states are split into blocks. Two states share a block
if, from one block and after one option, they can both arise with the same observation. A decision
always knows its block, and a belief is a distribution over that block's states.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit
from bayesdec_cli.kinds.diagram.repeated.branching import PhaseBranches
from bayesdec_cli.kinds.diagram.repeated.model import NeedsHistoriesError
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess, Epoch
from bayesdec_cli.kinds.diagram.repeated.schedule import START
from bayesdec_cli.numerics.grouping import group_rows, ranks_within, runs

TRANSITIONS = Limit("numbers in the transitions between a hidden state's beliefs", 20_000_000)

# Each plan gets a copy of its matrix while the copies hold so few numbers. That spares a loop.
_FEW_COPIED = 20_000


class Blocks(NamedTuple):
    """The `block` of each of a decision's states, its `position` there, and its `observation`.

    States that differ only in what has just been seen have one position. `members`
    [block, position] has a state for each, or -1 beyond the size of a block.
    """

    block: Array
    position: Array
    observation: Array
    members: Array


_ONE = np.zeros(1, dtype=np.intp)
_END = Blocks(_ONE, _ONE, _ONE, _ONE[None])


@dataclass(frozen=True, eq=False)
class EpochMatrices:
    """One case's way from a decision to the next. States are numbered within their blocks.

    Attributes
    ----------
    p : [block, option, observation, state, next state]
        Only the observations that can follow a block and an option have a slot there.
    loss : [block, option, state]
    barred : [block, option]
    into, observations : [block, option, observation]
        The next block, and the number of the observation there, or -1 for an empty slot.
    factor
        The discount of what follows.
    """

    before: Blocks
    after: Blocks
    p: Array
    loss: Array
    barred: Array
    into: Array
    observations: Array
    factor: float

    @cached_property
    def _backwards(self) -> Array:
        return self.p.transpose(0, 1, 2, 4, 3).reshape(*self.barred.shape, -1, self.p.shape[3])

    def backwards(self, block: Array, option: Array) -> Callable[[Array], Array]:
        """From some plans' values [plan, column, observation, next state] to those a step back."""
        times = _multiplier(self._backwards, block, option)
        return lambda values: times(values.reshape(*values.shape[:2], -1))

    def forwards(self, block: Array, option: Array) -> Callable[[Array], Array]:
        """From their probabilities [plan, state] to [plan, observation, next state]."""
        times = _multiplier(self._backwards.swapaxes(2, 3), block, option)
        return lambda mass: times(mass[:, None]).reshape(len(mass), self.p.shape[2], -1)

    def updated(self, block: Array, beliefs: Array) -> tuple[Array, Array, Array]:
        """Bayes' rule: the probabilities [belief, option, observation], which are 0 where barred.

        With them come the next block and belief for each that is not 0.
        """
        joint = np.empty((len(block), *self.p.shape[1:3], self.p.shape[4]))
        for own in set(block.tolist()):
            joint[block == own] = (beliefs[block == own] @ self.p[own]).transpose(2, 0, 1, 3)
        mass = joint.sum(axis=-1) * ~self.barred[block][..., None]
        possible = mass > 0
        return mass, self.into[block][possible], joint[possible] / mass[possible][:, None]


def _multiplier(matrices: Array, block: Array, option: Array) -> Callable[[Array], Array]:
    """Multiplies each plan's rows [plan, row, x] by the matrix [x, y] of its block and option."""
    if len(block) * matrices[0, 0].size <= _FEW_COPIED:
        copies = matrices[block, option]
        return lambda rows: np.asarray(rows @ copies)
    firsts, labels = group_rows([block, option], len(block))
    groups = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])

    def times(rows: Array) -> Array:
        found = np.empty((*rows.shape[:2], matrices.shape[-1]))
        for group, first in zip(groups, firsts, strict=True):
            product = rows[group].reshape(-1, rows.shape[2]) @ matrices[block[first], option[first]]
            found[group] = product.reshape(len(group), rows.shape[1], -1)
        return found

    return times


class Pomdp(NamedTuple):
    """The `epochs` of a `DiagramProcess`, which span so many `periods`, in one case.

    The last leads to the one at `loop`, or to the end, which has one state and no loss.
    """

    epochs: Sequence[EpochMatrices]
    loop: int | None
    decides: bool
    periods: int

    def following(self, t: int) -> int | None:
        return t + 1 if t + 1 < len(self.epochs) else self.loop


class _Arcs(NamedTuple):
    """From the state `source` by an `option` to the state `target`, along `row` of the moves."""

    source: Array
    option: Array
    row: Array
    target: Array


class _Pattern(NamedTuple):
    """What an epoch's matrices have in every case: the `shape` of `p`, and each arc's cell."""

    shape: tuple[int, ...]
    cells: Array
    into: Array
    observations: Array
    after: Blocks


class PomdpBuilder:
    """Finds the blocks of a process, and gives its matrices in any case of its batch."""

    def __init__(self, process: DiagramProcess) -> None:
        self.process, epochs = process, [epoch for epoch, _ in process.pairs]
        # By decision, the groups of states that have the same future, and that look the same.
        self._alike = {one.decision: one.states.only(one.relevant).groups() for one in epochs}
        self._seen = {one.decision: one.states.only(one.sees).groups()[1] for one in epochs}
        self._arcs = {epoch: self._arcs_of(epoch) for epoch in epochs}
        self._blocks = self._found_blocks()
        self._patterns = {epoch: self._pattern(epoch, after) for epoch, after in process.pairs}
        self._check_room(sum(prod(one.shape) for one in self._patterns.values()))
        self._expected: dict[tuple[Epoch, str | None], Array] = {}

    def _check_room(self, cells: int) -> None:
        TRANSITIONS.check(cells, self.process.place, "let the hidden nodes take fewer values")

    @cached_property
    def signature(self) -> int:
        """Alike for processes on which the same controllers can be followed."""
        return hash(tuple((one.shape, one.cells.tobytes()) for one in self._patterns.values()))

    def _arcs_of(self, epoch: Epoch) -> _Arcs:
        decision, firsts = epoch.decision, self._alike[epoch.decision][0]
        option, group = np.nonzero(np.isfinite(decision.loss[:, firsts, 0]))
        decided = decision.targets[option, firsts[group]]
        starts = epoch.moves.sources.searchsorted(np.arange(decision.size + 1))
        count = np.diff(starts)[decided].sum()
        TRANSITIONS.check(count, self.process.place, "let the states take fewer values")
        rows, owners = runs(starts, decided)
        return _Arcs(firsts[group][owners], option[owners], rows, epoch.moves.targets[rows])

    def _found_blocks(self) -> dict[PhaseBranches, Blocks]:
        """Each state takes the least label of those it can be mistaken for, until none changes."""
        labels = {step: np.arange(len(firsts)) for step, (firsts, _) in self._alike.items()}
        pairs = [(before, after.decision) for before, after in self.process.pairs if after]
        changed = True
        while changed:
            changed = False
            for before, after in pairs:
                source, option, _, target = self._arcs[before]
                known = labels[before.decision][self._alike[before.decision][1][source]]
                groups = group_rows([known, option, self._seen[after][target]], len(source))[1]
                changed |= _join(labels[after], self._alike[after][1][target], groups)
        found = {}
        for step, (firsts, groups) in self._alike.items():
            block = group_rows([labels[step]], len(firsts))[1]
            position = ranks_within(block)
            members = np.full((block.max() + 1, position.max() + 1), -1)
            members[block, position] = firsts
            found[step] = Blocks(block[groups], position[groups], self._seen[step], members)
        return found

    def _pattern(self, before: Epoch, after: Epoch | None) -> _Pattern:
        source, option, _, target = self._arcs[before]
        here, there = self._blocks[before.decision], self._blocks[after.decision] if after else _END
        block, seen = here.block[source], there.observation[target]
        firsts, groups = group_rows([block, option, seen], len(source))
        slot = ranks_within(group_rows([block[firsts], option[firsts]], len(firsts))[1])[groups]
        slots = (len(here.members), len(before.decision.targets), int(slot.max(initial=0)) + 1)
        into, observations = np.zeros(slots, dtype=np.intp), np.full(slots, -1)
        into[block, option, slot], observations[block, option, slot] = there.block[target], seen
        shape = (*slots, here.members.shape[1], there.members.shape[1])
        self._check_room(prod(shape))
        cells = (block, option, slot, here.position[source], there.position[target])
        return _Pattern(shape, np.ravel_multi_index(cells, shape), into, observations, there)

    def case(self, case: int) -> Pomdp:
        process = self.process
        matrices = {epoch: self._matrices(epoch, case) for epoch in self._patterns}
        epochs, periods = [*map(matrices.__getitem__, process.epochs)], {*process.periods} - {START}
        return Pomdp(epochs, process.loop, process.decides, len(periods))

    def _matrices(self, epoch: Epoch, case: int) -> EpochMatrices:
        shape, cells, into, observations, after = self._patterns[epoch]
        p = _of_case(epoch.moves.weights, case)[self._arcs[epoch].row]
        p = np.bincount(cells, p, prod(shape)).reshape(shape)
        before, loss = self._blocks[epoch.decision], self._by_block(epoch, None, case)
        broken = np.isinf(loss)
        barred: Array = np.any(broken, axis=2)
        real = (before.members >= 0)[:, None]
        if (barred[..., None] & real & ~broken).any() or barred.all(axis=1).any():
            raise NeedsHistoriesError("whether an option breaks 'subject_to' is hidden")
        loss, factor = np.where(broken, 0.0, loss), float(_of_case(epoch.factor, case))
        return EpochMatrices(before, after, p, loss, barred, into, observations, factor)

    def _by_block(self, epoch: Epoch, channel: str | None, case: int) -> Array:
        """The mean of an outcome channel, or else of the loss, as [block, option, state]."""
        if (key := (epoch, channel)) not in self._expected:
            self._expected[key] = epoch.expected(channel)
        members = self._blocks[epoch.decision].members
        found = _of_case(self._expected[key], case)[:, members].swapaxes(0, 1)
        return np.where((members < 0)[:, None], 0.0, found)

    def amounts(self, case: int, channels: Sequence[str]) -> list[Array]:
        """Each epoch's outcome channels, as [block, option, state, channel]."""
        found = {
            epoch: np.stack([self._by_block(epoch, name, case) for name in channels], axis=-1)
            for epoch in self._patterns
        }
        return [found[epoch] for epoch in self.process.epochs]


def _of_case(table: Array, case: int) -> Array:
    return table[..., case if table.shape[-1] > 1 else 0]


def _join(labels: Array, items: Array, groups: Array) -> bool:
    """Union-find: the `items` of a group get one label, with all that shared theirs.

    True if any has changed.
    """
    changed = False
    while True:
        least = np.full(groups.max(initial=0) + 1, len(labels))
        np.minimum.at(least, groups, labels[items])
        if (least[groups] == labels[items]).all():
            return changed
        changed = True
        np.minimum.at(labels, labels[items], least[groups])
        while (labels[labels] != labels).any():
            labels[:] = labels[labels]
