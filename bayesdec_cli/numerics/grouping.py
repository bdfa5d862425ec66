"""Grouping the rows of a table that is held as one array for each column."""

from collections.abc import Sequence

import numpy as np

from bayesdec_cli.core.arrays import Array

# Whole numbers are ranked by counting, not by sorting, while their range is within so many times
# their number, or is short anyway.
_DENSE, _SHORT = 8, 1000


def group_rows(columns: Sequence[Array], count: int) -> tuple[Array, Array]:
    """One row from each group of equal rows, in rising order, and the group of each row."""
    groups, size = np.zeros(count, dtype=np.intp), min(count, 1)
    for at, column in enumerate(columns):
        ranks, own = _ranks(column)
        groups, size = _ranks(groups * np.intp(own) + ranks) if at else (ranks, own)
    firsts = np.empty(size, dtype=np.intp)
    groups = groups.astype(np.intp, copy=False)
    firsts[groups] = np.arange(count)
    return firsts, groups


def row_keys(table: Array) -> list[bytes]:
    """The bytes of each row of a contiguous table, as keys for a set or a dict."""
    return list(table.view(f"V{table.shape[1] * table.itemsize}").ravel().tolist())


def _ranks(x: Array) -> tuple[Array, int]:
    """The rank of each value among the distinct ones, and their number. NaN is a value too."""
    if not len(x):
        return np.zeros(0, dtype=np.intp), 0
    low, high = x.min(), x.max()
    if np.isfinite(high) and np.isfinite(low) and high - low < _DENSE * len(x) + _SHORT:
        offsets = (x - low).astype(np.intp)
        if x.dtype != float or (offsets + low == x).all():
            present = np.zeros(int(high - low) + 1, dtype=bool)
            present[offsets] = True
            running = present.cumsum(dtype=np.int32)
            return running[offsets] - 1, int(running[-1])
    order = np.argsort(x)
    rising = x[order]
    running = np.append(0, (rising[1:] != rising[:-1]) & (rising[:-1] == rising[:-1])).cumsum()
    ranks = np.empty(len(x), dtype=np.intp)
    ranks[order] = running
    return ranks, int(running[-1]) + 1


def ranks_within(groups: Array) -> Array:
    """How many earlier rows share each row's group."""
    order, counts = np.argsort(groups, kind="stable"), np.bincount(groups)
    ranks = np.empty(len(groups), dtype=np.intp)
    ranks[order] = np.arange(len(groups)) - (counts.cumsum() - counts)[groups[order]]
    return ranks


def summed_by(groups: Array, values: Array, size: int) -> Array:
    """The sum of the rows of `values` [row, column] in each group, as [size, column]."""
    width = values.shape[-1]
    return np.bincount(flat_cells(groups, width), values.ravel(), size * width).reshape(size, width)


def flat_cells(rows: Array, width: int) -> Array:
    """The places of some `rows` of a table that is `width` wide, once it is flattened."""
    if width > 1:
        rows = rows[..., None].astype(np.intp) * width + np.arange(width)
    return rows.ravel()


def runs(starts: Array, groups: Array) -> tuple[Array, Array]:
    """The rows of some `groups` of a sorted table, whose runs begin at `starts`.

    With them comes each row's place in `groups`.
    """
    counts = starts[groups + 1] - starts[groups]
    owners = np.repeat(np.arange(len(groups)), counts)
    return np.arange(len(owners)) + (starts[groups] - (counts.cumsum() - counts))[owners], owners
