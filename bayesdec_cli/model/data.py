"""Observations, each traceable to where it was written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, stack
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.core.expression import Expression, Number, evaluate, first_where, names_of
from bayesdec_cli.core.names import Names


@dataclass(frozen=True, eq=False)
class DataColumn:
    """Cells by row. `rows` numbers them from 0 as the source has them, and `locate` places one.

    `cells` is NaN where a cell is empty. A column of names has `levels`, in order of first
    appearance, which its cells index. `expressions` holds, by source row, the cells that name
    parameters; only `bind` gives their values.
    """

    name: str
    cells: Array
    rows: Array
    locate: Callable[[int], Place]
    levels: tuple[str, ...] | None = None
    expressions: Mapping[int, Expression] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def names(self) -> frozenset[str]:
        return names_of(*self.expressions.values())

    @property
    def missing(self) -> Array:
        return np.isnan(self.cells)

    @property
    def codes(self) -> Array:
        """Indices into `levels`, and -1 for an empty cell."""
        return np.nan_to_num(self.cells, nan=-1).astype(np.intp)

    def place(self, at: int) -> Place:
        return self.locate(int(self.rows[at]))

    def take(self, keep: Array | slice) -> "DataColumn":
        rows = self.rows[keep]
        kept = set(rows.tolist()) if self.expressions else ()
        expressions = {row: cell for row, cell in self.expressions.items() if row in kept}
        column = replace(self, cells=self.cells[keep], rows=rows, expressions=expressions)
        if self.levels is None:
            return column
        codes = column.codes
        used = np.flatnonzero(np.bincount(codes + 1, minlength=1)[1:])
        cells = np.where(codes < 0, np.nan, np.searchsorted(used, codes))
        return replace(column, cells=cells, levels=tuple(self.levels[at] for at in used))

    def arranged(self, order: Array) -> "DataColumn":
        """With its cells in that order, where -1 adds an empty one."""
        cells, rows = np.append(self.cells, np.nan), np.append(self.rows, -1)
        return replace(self, cells=cells[order], rows=rows[order])

    def bind(self, values: Values) -> Array:
        """The numbers, as [row, batch]; the batch is 1 long unless a cell varies."""
        if not self.expressions:
            return self.cells[:, None]
        found = stack([cell(values) for cell in self.expressions.values()])
        cells = np.repeat(self.cells[:, None], found.shape[1], axis=1)
        order = np.argsort(self.rows)
        cells[order[np.searchsorted(self.rows, list(self.expressions), sorter=order)]] = found
        return cells

    def require(self, valid: Array, cells: Array, what: str, hint: str | None = None) -> None:
        """Refuse the first of `cells` ([row] or [row, batch]) that is not `valid`, at its place."""
        if not valid.all():
            failed = ~valid.reshape(len(self), -1).all(axis=1)
            others = int(failed.sum()) - 1
            more = f" (and {others:,} more)" if others else ""
            message = f"{self.name} must be {what}, not {first_where(~valid, cells):.10g}{more}"
            raise ProblemError(message, self.place(int(failed.argmax())), hint)


@dataclass(frozen=True, eq=False)
class DataRows:
    """Observations with the other `columns` that their likelihood names, by those names.

    `censored` is 1 where an observation is only a lower bound. `new` holds the columns of one
    observation that is to be predicted, if there is one. `levels` are those of each column of
    names that has indicators, such as `arm.drug`, among the `columns`.
    """

    observed: DataColumn
    columns: Mapping[str, DataColumn]
    censored: DataColumn | None = None
    new: Mapping[str, Number] = field(default_factory=dict)
    levels: Mapping[str, Names] = field(default_factory=dict)

    @property
    def names(self) -> frozenset[str]:
        columns = (column.names for column in self.columns.values())
        return self.observed.names.union(*columns, names_of(*self.new.values()))


def repeated(name: str, number: Number, rows: Array, place: Place) -> DataColumn:
    """A column with the same number in each of `rows`."""
    locate = partial(_same_place, place)
    if isinstance(number, Expression):
        cells = dict.fromkeys(rows.tolist(), number)
        return DataColumn(name, np.zeros(len(rows)), rows, locate, expressions=cells)
    return DataColumn(name, np.full(len(rows), number), rows, locate)


def _same_place(place: Place, row: int) -> Place:
    return place


class DataUse(NamedTuple):
    """What became of the rows of some data; `file` is None where the problem itself holds them.

    `left_out` numbers, from 1, those with a missing value, and `excluded` counts those that `where`
    does not keep. `remarks` say how rows and cells were read that could be read otherwise.
    """

    file: str | None
    used: int
    left_out: Array
    excluded: int
    remarks: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class SampleSummary:
    """A sample known only by `n` with `sum`, `mean`, `mean` and `sd`, or the outcome `x`."""

    figures: Mapping[str, Number]
    places: Mapping[str, Place]
    place: Place

    @property
    def names(self) -> frozenset[str]:
        return names_of(*self.figures.values())

    def bind(self, values: Values) -> dict[str, Value]:
        """The figures given. `n` is not held to whole numbers where a parameter sweeps it."""
        found = {key: evaluate(number, values) for key, number in self.figures.items()}
        for key in ("n", "sd"):
            if key in found and (negative := np.less(found[key], 0)).any():
                message = f"{key} must be 0 or more, not {first_where(negative, found[key]):.7g}"
                raise ProblemError(message, self.places[key])
        return found
