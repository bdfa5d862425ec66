"""A decision process whose state is hidden, as matrices that act on beliefs (Astrom, 1965).

Part of the state is often seen, and then a belief is only about the rest (mixed observability: Ong,
Png, Hsu and Lee, 2010). So each decision's states are split into blocks. Two states share a block
if, from one block and after one option, they can both arise with the same things seen. A decision
always knows its block, and a belief is a distribution over that block's states.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit
from bayesdec_cli.kinds.diagram.repeated.branching import PhaseBranches
from bayesdec_cli.kinds.diagram.repeated.model import NeedsHistoriesError
from bayesdec_cli.kinds.diagram.repeated.process import Chance, DiagramProcess, Epoch
from bayesdec_cli.kinds.diagram.repeated.states import kinds_of, runs, summed_by

TRANSITIONS = Limit("numbers in the transitions between a hidden state's beliefs", 20_000_000)

# With more pairs of a block and an option than this, one large product beats a loop over them.
_FEW_GROUPS, _GATHERED = 8, 2_000_000


class Blocks(NamedTuple):
    """Where each of a decision's states lies: its `block`, and its `place` there.

    States that differ only in what has just been seen have one place. `members` [block, place] has
    a state for each, or -1 beyond the size of a block, and `signs` numbers what is seen in each.
    """

    block: Array
    place: Array
    members: Array
    signs: Array

    @classmethod
    def single(cls, states: int = 1) -> "Blocks":
        zeros = np.zeros(states, dtype=np.intp)
        return cls(zeros, zeros, np.zeros((1, 1), dtype=np.intp), zeros)


@dataclass(frozen=True, eq=False)
class EpochMatrices:
    """One case's way from a decision to the next, for each block, option and sign that is seen.

    Attributes
    ----------
    p : [block, option, sign, place, next place]
    loss : [block, option, place]
    barred : [block, option]
    into, signs : [block, option, sign]
        The next block, and the number of what is seen there, or -1 if nothing can be.
    factor
        The discount of what follows.
    """

    before: Blocks
    after: Blocks
    p: Array
    loss: Array
    barred: Array
    into: Array
    signs: Array
    factor: float

    @cached_property
    def _backwards(self) -> Array:
        return self.p.transpose(0, 1, 2, 4, 3).reshape(*self.barred.shape, -1, self.p.shape[3])

    def backwards(self, block: Array, option: Array) -> Callable[[Array], Array]:
        """For some plans: from values [plan, column, sign, next place] to [plan, column, place]."""
        times = _multiplier(self._backwards, block, option)
        return lambda values: times(values.reshape(*values.shape[:2], -1))

    def forwards(self, block: Array, option: Array) -> Callable[[Array], Array]:
        """From their probabilities [plan, place] to [plan, sign, next place]."""
        times = _multiplier(self._backwards.swapaxes(2, 3), block, option)
        return lambda mass: times(mass[:, None]).reshape(len(mass), self.p.shape[2], -1)


def _multiplier(matrices: Array, block: Array, option: Array) -> Callable[[Array], Array]:
    """Multiplies each plan's rows [plan, row, x] by the matrix [x, y] of its block and option."""
    cells = len(block) * matrices[0, 0].size
    if cells > _GATHERED // 100:
        firsts, kinds = kinds_of([block, option], len(block))
        if len(firsts) <= _FEW_GROUPS or cells > _GATHERED:
            groups = np.split(np.argsort(kinds, kind="stable"), np.bincount(kinds).cumsum()[:-1])
            own = [matrices[block[at], option[at]] for at in firsts]

            def times(rows: Array) -> Array:
                found = np.empty((*rows.shape[:2], matrices.shape[-1]))
                for group, matrix in zip(groups, own, strict=True):
                    product = rows[group].reshape(-1, len(matrix)) @ matrix
                    found[group] = product.reshape(len(group), rows.shape[1], -1)
                return found

            return times
    gathered = matrices[block, option]
    return lambda rows: np.asarray(rows @ gathered)


class Pomdp(NamedTuple):
    """The first of the `links` leads from the start, and each other from an epoch of a diagram.

    The last leads to the one at `loop`, or to the end, which has one state and no loss.
    """

    links: Sequence[EpochMatrices]
    loop: int | None
    decides: bool

    def following(self, at: int) -> int | None:
        return at + 1 if at + 1 < len(self.links) else self.loop


class _Arcs(NamedTuple):
    """From the state `source` by an `option` to the state `target`, along `row` of the moves."""

    source: Array
    option: Array
    row: Array
    target: Array


class PomdpBuilder:
    """The blocks of a process, and its links for any case of its batch."""

    def __init__(self, process: DiagramProcess) -> None:
        self.process = process
        self._links = list(process.links())
        self._epochs = {epoch.decision: epoch for epoch in process.epochs}
        self._kinds = {
            step: epoch.states.only(epoch.relevant).kinds() for step, epoch in self._epochs.items()
        }
        self._signs = {
            step: epoch.states.only(epoch.sees).kinds()[1] for step, epoch in self._epochs.items()
        }
        self._edges = {before: self._edges_of(before, chance) for before, chance, _ in self._links}
        self.blocks = self._blocks()
        self._cells = {before: self._placed(before, after) for before, _, after in self._links}
        self.cells = sum(int(np.prod(shape)) for shape, *_ in self._cells.values())
        TRANSITIONS.check(self.cells, process.place, "let the hidden nodes take fewer values")
        self._losses = {
            before: (before.scores if before else chance.scores)(np.zeros((1, 1)))
            for before, chance, _ in self._links
        }

    @cached_property
    def signature(self) -> int:
        """Alike for layouts on which the same policy graphs can be followed."""
        return hash(tuple((shape, cells.tobytes()) for shape, cells, *_ in self._cells.values()))

    def _edges_of(self, epoch: Epoch | None, chance: Chance) -> _Arcs:
        option, source, middle = np.zeros((3, 1), dtype=np.intp)
        if epoch:
            firsts = self._kinds[epoch.decision][0]
            option, kind = np.nonzero(np.isfinite(epoch.decision.loss[:, firsts, 0]))
            source = firsts[kind]
            middle = epoch.decision.targets[option, source]
        starts = chance.moves.starts(chance.size)
        TRANSITIONS.check(
            np.diff(starts)[middle].sum(), self.process.place, "let the states take fewer values"
        )
        rows, owners = runs(starts, middle)
        return _Arcs(source[owners], option[owners], rows, chance.moves.targets[rows])

    def _blocks(self) -> dict[PhaseBranches, Blocks]:
        """A kind of state takes the least label of those it can be taken for, until none moves."""
        labels = {step: np.arange(len(firsts)) for step, (firsts, _) in self._kinds.items()}
        moved = True
        while moved:
            moved = False
            for before, _, after in self._links:
                if after:
                    groups = self._groups(before, after, labels)
                    kinds = self._kinds[after.decision][1][self._edges[before].target]
                    moved |= _join(labels[after.decision], kinds, groups)
        found = {}
        for step, (firsts, kinds) in self._kinds.items():
            block = kinds_of([labels[step]], len(firsts))[1]
            place = _ranks_within(block)
            members = np.full((block.max() + 1, place.max() + 1), -1)
            members[block, place] = firsts
            found[step] = Blocks(block[kinds], place[kinds], members, self._signs[step])
        return found

    def _groups(
        self, before: Epoch | None, after: Epoch, labels: dict[PhaseBranches, Array]
    ) -> Array:
        source, option, _, target = self._edges[before]
        known = (
            labels[before.decision][self._kinds[before.decision][1][source]] if before else source
        )
        return kinds_of([known, option, self._signs[after.decision][target]], len(source))[1]

    def _blocks_at(self, epoch: Epoch | None, states: int = 1) -> Blocks:
        return self.blocks[epoch.decision] if epoch else Blocks.single(states)

    def _placed(
        self, before: Epoch | None, after: Epoch | None
    ) -> tuple[tuple[int, ...], Array, Array, Array, Blocks]:
        """The shape of a link's `p`, each edge's place in it, and the link's `into` and `signs`."""
        source, option, _, target = self._edges[before]
        here, there = self._blocks_at(before), self._blocks_at(after, target.max(initial=0) + 1)
        block, sign = here.block[source], there.signs[target]
        firsts, kinds = kinds_of([block, option, sign], len(source))
        slot = _ranks_within(kinds_of([block[firsts], option[firsts]], len(firsts))[1])[kinds]
        options = len(before.decision.targets) if before else 1
        shape = (len(here.members), options, int(slot.max(initial=0)) + 1)
        into, signs = np.zeros(shape, dtype=np.intp), np.full(shape, -1)
        into[block, option, slot], signs[block, option, slot] = there.block[target], sign
        whole = (*shape, here.members.shape[1], there.members.shape[1])
        TRANSITIONS.check(
            np.prod(whole, dtype=float),
            self.process.place,
            "let the hidden nodes take fewer values",
        )
        places = (block, option, slot, here.place[source], there.place[target])
        return whole, np.ravel_multi_index(places, whole), into, signs, there

    def case(self, case: int) -> Pomdp:
        process = self.process
        links = {before: self._link(before, chance, case) for before, chance, _ in self._links}
        loop = None if process.loop is None else process.loop + 1
        return Pomdp([links[one] for one in (None, *process.epochs)], loop, process.decides)

    def _link(self, epoch: Epoch | None, chance: Chance, case: int) -> EpochMatrices:
        shape, cells, into, signs, after = self._cells[epoch]
        p = of_case(chance.moves.p, case)[self._edges[epoch].row]
        p = summed_by(cells, p[:, None], int(np.prod(shape))).reshape(shape)
        before = self._blocks_at(epoch)
        loss = self._by_place(epoch, of_case(self._losses[epoch], case))
        broken = np.isinf(loss)
        barred: Array = np.any(broken, axis=2)
        real = (before.members >= 0)[:, None]
        if (barred[..., None] & real & ~broken).any() or barred.all(axis=1).any():
            raise NeedsHistoriesError("whether an option breaks 'subject_to' is hidden")
        factor = float(of_case(chance.factor, case))
        return EpochMatrices(
            before, after, p, np.where(broken, 0.0, loss), barred, into, signs, factor
        )

    def _by_place(self, epoch: Epoch | None, table: Array) -> Array:
        """A table [option, state, ...] as [block, option, place, ...]; the start has no option."""
        members = self._blocks_at(epoch).members
        found = np.moveaxis((table if epoch else table[None])[:, members], 1, 0)
        found[np.broadcast_to((members < 0)[:, None], found.shape[:3])] = 0.0
        return found

    def amounts(self, case: int, discounted: Array) -> list[Array]:
        """Each link's outcome channels, as [block, option, place, channel]."""
        nothing, found = np.zeros((1, len(discounted), 1)), {}
        for epoch, chance, _ in self._links:
            means = (epoch.means if epoch else chance.means)(nothing, discounted)
            found[epoch] = self._by_place(epoch, of_case(means, case))
        return [found[one] for one in (None, *self.process.epochs)]


def of_case(table: Array, case: int) -> Array:
    return table[..., case if table.shape[-1] > 1 else 0]


def _join(labels: Array, items: Array, groups: Array) -> bool:
    """Give the `items` of each group one label, with all that shared theirs. Has any changed?"""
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


def _ranks_within(groups: Array) -> Array:
    """How many earlier items share each one's group."""
    order, counts = np.argsort(groups, kind="stable"), np.bincount(groups)
    ranks = np.empty(len(groups), dtype=np.intp)
    ranks[order] = np.arange(len(groups)) - (counts.cumsum() - counts)[groups[order]]
    return ranks
