"""The types of the arrays that pass between layers, and a few operations on them.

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


def zero_padded(rows: Array, count: int) -> Array:
    """With rows of zeros added, up to `count` along the first axis."""
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]))])


def equal_rows(table: Array) -> tuple[Array, Array]:
    """The index and the inverse of np.unique over rows. As bytes, rows sort far faster."""
    rows = np.ascontiguousarray(table)
    keys = rows.view(f"V{rows[0].nbytes}")[:, 0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def logsumexp(logs: Array, axis: int = 0) -> Array:
    """log(sum(exp(logs))), without overflow."""
    top = logs.max(axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


def softmax(logs: Array, axis: int = 0) -> Array:
    """exp(logs), scaled to add up to one along `axis`; NaN where all of them are -inf."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(logs - logs.max(axis=axis, keepdims=True))
    weights /= weights.sum(axis=axis, keepdims=True)
    return np.asarray(weights)


def effective_size(weights: Array) -> float:
    """Kish's (1965) effective sample size, of weights that add up to one or are all zero."""
    return float(1 / (weights @ weights)) if weights.any() else 0.0


def between(marks: Array, steps: int) -> Array:
    """The finite `marks` in order, with each gap cut into equal `steps`."""
    marks = distinct(marks[np.isfinite(marks)])
    inner = marks[:-1, None] + np.diff(marks)[:, None] * (np.arange(steps) / steps)
    return distinct(np.append(inner, marks[-1:]))


def distinct(x: Array) -> Array:
    """As np.unique, whose first use imports more than a small problem takes to solve."""
    x = np.sort(x, axis=None)
    return x[np.append(True, x[1:] > x[:-1])[: len(x)]]


def to_digits(x: Value, digits: int = 12) -> Array:
    """Rounded to significant digits, so that values which differ only by rounding become equal."""
    with np.errstate(all="ignore"):
        places = np.clip(digits - 1 - np.floor(np.log10(np.abs(x))), -290, 290)
        # Only whole powers of ten are exact, so a large number is divided by one.
        up, down = 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)
        return np.asarray(np.round(x * up / down) * down / up + 0.0)
