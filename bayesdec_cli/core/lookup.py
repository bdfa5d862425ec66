"""Lookup tables of one key or several, by steps or by multilinear interpolation.

A key of text is given by the number of its level, and must be met exactly. Each combination of
levels has its own grid of the other keys, so men and women may have different bands of age.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import listing
from bayesdec_cli.core.expression import first_where, undefined_causes

# A key counts as reached by a sum, such as 0.1 + 0.7, that falls this share short of it.
_ROUNDING = 1e-12


class LookupGrid(NamedTuple):
    """`rows` has an axis for each of the rising `keys`, and holds the table's row at each."""

    keys: tuple[Array, ...]
    rows: Array


class LookupTable(NamedTuple):
    """A function of its keys, and then of the values of the rows in `variable`.

    Attributes
    ----------
    keys : their names, which are empty where the table gives none.
    levels : the names of the levels of each key of text, by its position among the keys.
    grids : by the numbers of those levels.
    values : [row].
    variable : the rows whose cells name parameters.
    """

    name: str
    keys: tuple[str, ...]
    levels: Mapping[int, Sequence[str]]
    grids: Mapping[tuple[int, ...], LookupGrid]
    values: Array
    variable: tuple[int, ...] = ()
    linear: bool = False

    def first_keys(self) -> Array:
        """The values of the first key at which the table jumps or bends."""
        if 0 in self.levels:
            return np.arange(len(self.levels[0]), dtype=float)
        return np.unique(np.concatenate([grid.keys[0] for grid in self.grids.values()]))

    def look_up(self, *arguments: Value) -> Value:
        """NaN where the table has no value."""
        keys, cells = arguments[: len(self.keys)], arguments[len(self.keys) :]
        numbers = [key for at, key in enumerate(keys) if at not in self.levels]
        found: Value = np.nan
        if not self.levels:
            found = self._on_grid(self.grids[()], numbers, cells)
        else:
            asked = (np.unique(keys[at]).tolist() for at in self.levels)
            found = np.full(np.broadcast(*keys).shape, np.nan)
            for codes in filter(self.grids.__contains__, product(*asked)):
                here: Array = np.ones((), bool)
                for at, code in zip(self.levels, codes, strict=True):
                    here = here & (keys[at] == code)
                found = np.where(here, self._on_grid(self.grids[codes], numbers, cells), found)
        if (causes := undefined_causes.get()) is not None and np.isnan(found).any():
            causes += self._causes([first_where(np.isnan(found), key) for key in keys])
        return found

    def _on_grid(self, grid: LookupGrid, keys: list[Value], cells: Sequence[Value]) -> Value:
        axes = zip(grid.keys, keys, strict=True)
        corners = product(*(_neighbours(*axis) if self.linear else _step(*axis) for axis in axes))
        total: Value = 0.0
        for corner in corners:
            rows = grid.rows[tuple(at for at, _ in corner)]
            value = self.values[rows]
            for row, cell in zip(self.variable, cells, strict=True):
                value = np.where(rows == row, cell, value)
            for _, weight in corner:
                value = value * weight
            total = total + value
        return total

    def _causes(self, keys: list[float]) -> list[str]:
        """Why there is no value at these keys."""
        for at, levels in self.levels.items():
            if keys[at] not in range(len(levels)):
                known = listing((f"{code} for {level}" for code, level in enumerate(levels)), "or")
                return [f"{self.name} takes as its {self.keys[at]} {known}, not {keys[at]:g}"]
        codes = tuple(int(keys[at]) for at in self.levels)
        if codes not in self.grids:
            names = (levels[code] for levels, code in zip(self.levels.values(), codes, strict=True))
            return [f"{self.name} has no row for {listing(names)}"]
        numeric = [at for at in range(len(keys)) if at not in self.levels]
        return [
            f"{self.name} has no value at {f'{self.keys[at]} {keys[at]:.7g}'.strip()}, "
            f"below its first key, {rising[0]:.7g}"
            for at, rising in zip(numeric, self.grids[codes].keys, strict=True)
            if keys[at] < rising[0] and not self.linear
        ]


def _step(keys: Array, x: Value) -> list[tuple[Array, Value]]:
    """The last key that `x` has reached, allowing for rounding, with a weight; none before."""
    at = np.searchsorted(keys, x + _ROUNDING * np.abs(x), side="right") - 1
    return [(at, np.where((at < 0) | np.isnan(x), np.nan, 1.0))]


def _neighbours(keys: Array, x: Value) -> list[tuple[Array, Value]]:
    """The keys on either side of `x`, with their weights. Beyond the ends, the table is level."""
    below = np.maximum(np.searchsorted(keys, x, side="right") - 1, 0)
    above = np.minimum(below + 1, len(keys) - 1)
    gap = keys[above] - keys[below]
    share = (np.clip(x, keys[0], keys[-1]) - keys[below]) / np.where(gap > 0, gap, 1.0)
    return [(below, 1 - share), (above, share)]
