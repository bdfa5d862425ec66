"""Names for the arrays that pass between layers.

The batch axis is always last, so a plain number broadcasts against any batch.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Value: TypeAlias = float | Array
Values: TypeAlias = Mapping[str, Value]


def batch_size(values: Values) -> int:
    """How many cases `values` holds: 1 when each is a plain number."""
    return max((np.size(value) for value in values.values()), default=1)


def stack(cells: "list[Value]") -> Array:
    """Numbers and arrays along a new first axis, broadcast together; at least [cell, batch]."""
    if all(type(cell) is float for cell in cells):
        return np.array(cells, dtype=float)[:, None]
    return np.stack(np.broadcast_arrays(*map(np.atleast_1d, cells)), dtype=float)


def equal_rows(table: Array) -> tuple[Array, Array]:
    """The first row of each kind, and each row's kind. As bytes, rows sort far faster."""
    rows = np.ascontiguousarray(table)
    keys = rows.view(f"V{rows[0].nbytes}")[:, 0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
