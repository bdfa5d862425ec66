"""Sets of states, held as one column of numbers for each variable."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array

# Whole numbers are ranked by counting, not by sorting, while their range is within so many times
# their number.
_DENSE = 8


class StateSet(NamedTuple):
    """A variable with named outcomes has their indices, and any other its value."""

    size: int
    columns: dict[str, Array]

    def take(self, which: Array) -> "StateSet":
        size = int(np.count_nonzero(which)) if which.dtype == bool else len(which)
        return StateSet(size, {name: column[which] for name, column in self.columns.items()})

    def only(self, names: Iterable[str]) -> "StateSet":
        return StateSet(self.size, {name: self.columns[name] for name in names})

    def kinds(self) -> tuple[Array, Array]:
        """One of each kind of state, in rising order, and the kind of each."""
        return kinds_of(list(self.columns.values()), self.size)

    def keys(self) -> list[bytes]:
        if not self.columns:
            return [b""] * self.size
        rows = np.column_stack([self.columns[name] + 0.0 for name in sorted(self.columns)])
        return list(rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist())

    def find(self, others: "StateSet") -> Array:
        """Where each of `others` is among these, or -1."""
        if others.columns.keys() != self.columns.keys():
            return np.full(others.size, -1)
        firsts, kinds = joined([self, others]).kinds()
        places = np.full(len(firsts), -1)
        places[kinds[: self.size]] = np.arange(self.size)
        return np.asarray(places[kinds[self.size :]])


def joined(sets: Sequence[StateSet]) -> StateSet:
    columns = {n: np.concatenate([one.columns[n] for one in sets]) for n in sets[0].columns}
    return StateSet(sum(one.size for one in sets), columns)


def kinds_of(columns: Sequence[Array], count: int) -> tuple[Array, Array]:
    """One row of each kind, in rising order, and each row's kind."""
    kinds, size = np.zeros(count, dtype=np.intp), min(count, 1)
    for at, column in enumerate(columns):
        ranks, own = _ranks(column)
        kinds, size = _ranks(kinds * own + ranks) if at else (ranks, own)
    firsts = np.empty(size, dtype=np.intp)
    firsts[kinds] = np.arange(count)
    return firsts, kinds


def _ranks(x: Array) -> tuple[Array, int]:
    """The rank of each value among the distinct ones, and their number. NaN is a value too."""
    if not len(x):
        return np.zeros(0, dtype=np.intp), 0
    low, high = x.min(), x.max()
    if np.isfinite(high) and np.isfinite(low) and high - low < _DENSE * len(x) + 1000:
        offsets = (x - low).astype(np.intp)
        if x.dtype != float or (offsets + low == x).all():
            present = np.zeros(int(high - low) + 1, dtype=np.intp)
            present[offsets] = 1
            running = present.cumsum()
            return running[offsets] - 1, int(running[-1])
    order = np.argsort(x)
    rising = x[order]
    running = np.append(0, (rising[1:] != rising[:-1]) & (rising[:-1] == rising[:-1])).cumsum()
    ranks = np.empty(len(x), dtype=np.intp)
    ranks[order] = running
    return ranks, int(running[-1]) + 1


def summed_by(index: Array, values: Array, size: int) -> Array:
    """The sum of the rows of `values` [row, batch] that have each index, as [size, batch]."""
    batch = values.shape[-1]
    cells = index if batch == 1 else (index[:, None] * batch + np.arange(batch)).ravel()
    return np.bincount(cells, values.ravel(), size * batch).reshape(size, batch)


def runs(starts: Array, groups: Array) -> tuple[Array, Array]:
    """For each of `groups` in turn, the rows from its start to the next; and whose they are."""
    counts = starts[groups + 1] - starts[groups]
    owners = np.repeat(np.arange(len(groups)), counts)
    return np.arange(len(owners)) + (starts[groups] - (counts.cumsum() - counts))[owners], owners
