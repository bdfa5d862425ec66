"""The one reader of tables in files: from a source's grid of cells to named columns.

A source (`csv.py`) gives the cells, `layout.py` finds the table among them, and `summaries.py` the
rows that only sum it up. Here its columns become numbers or names.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Faults, Place, ProblemError, listing
from bayesdec_cli.core.names import Names, folded
from bayesdec_cli.formats.files import read_bytes, source_name
from bayesdec_cli.formats.tables.columns import Columns
from bayesdec_cli.formats.tables.csv import decoded, read_csv
from bayesdec_cli.formats.tables.dialect import Dialect
from bayesdec_cli.formats.tables.grid import (
    Block,
    Grid,
    cell_value,
    decimal_shown,
    is_dash,
    is_money,
    is_numeral,
    read_cell,
)
from bayesdec_cli.formats.tables.layout import Layout, find_layout, find_spilt
from bayesdec_cli.formats.tables.summaries import find_summaries
from bayesdec_cli.formats.yaml_nodes import YamlNode
from bayesdec_cli.model.data import DataColumn

_FAULTS_SHOWN = 5
# Cells searched for the decimal mark.
_EXAMINED = 5_000
# Leaving out more rows than both of these for their gaps must be asked for.
_LOST_SHARE, _LOST_ROWS = 1 / 5, 4
# The headings that R, readr and pandas give to row labels, and those that may head real data too.
_ROW_LABELS = r"(?i)(row[._ ]?names|unnamed: [\d.]+|\.\.\.\d+|level_0)?"
_COUNTERS = r"(?i)index|obs|id|case|#|n[or]\.?|row[._ ]?(id|no|num|number)?|(?-i:X(\.\d+)?)"


def read_spreadsheet(
    path: Path,
    named_at: Place | None = None,
    wanted: Iterable[str] = (),
    dialect: Dialect | None = None,
    values: Iterable[str] = (),
) -> "Spreadsheet":
    """The problem asks for the columns in `wanted`, and for rows that have one of `values`."""
    dialect = dialect or Dialect({})
    # A small number asks for a column by its position, and says nothing of a header.
    names = {folded(name) for name in wanted if not (name.isdigit() and len(name) < 4)}
    layout = find_layout(_read_grid(path, named_at, names, dialect), names)
    summaries = _summary_rows(layout, {*map(folded, values)}, dialect)
    if len(summaries):
        layout = layout._replace(rows=np.setdiff1d(layout.rows, summaries))
    if "short_rows" not in dialect.answers and (spilt := find_spilt(layout)):
        message = f"'{spilt[0]}' may be one number, which its comma has spilt into the next column"
        hint = "quote it, or say 'short_rows: pad' if other rows just leave off their last cells"
        raise dialect.question("short_rows", message, spilt[1], hint)
    table = Spreadsheet(layout, dialect)
    if len(summaries):
        table.remark(_describe(layout.grid, summaries), layout.grid.place(int(summaries[0])))
    return table


def _read_grid(path: Path, named_at: Place | None, names: set[str], dialect: Dialect) -> Grid:
    """From the source of cells that fits the file."""
    content = read_bytes(path, named_at)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ProblemError(f"'{path}' is a workbook", named_at, "save the sheet as CSV UTF-8")
    source = decoded(content, source_name(path), dialect.encoding)
    del content
    return read_csv(source, names, dialect.delimiter)


def _summary_rows(layout: Layout, values: set[str], dialect: Dialect) -> Array:
    last = dialect.answers.get("last_row")
    rows, doubtful = find_summaries(layout, values, at_end=last != "data")
    if last == "summary" and len(layout.rows) > len(rows) + 1:
        return np.union1d(rows, [layout.rows[-1] if doubtful is None else doubtful])
    if doubtful is not None:
        message = "the last row could be an observation, or a summary of the rows above it"
        hint = "say 'last_row: data' or 'last_row: summary'"
        raise dialect.question("last_row", message, layout.grid.place(doubtful), hint)
    return rows


def _describe(grid: Grid, summaries: Array) -> str:
    labels = (next(filter(None, map(str.strip, cells)), "") for cells in grid.cells(summaries))
    lines = grid.lines[summaries].tolist()
    named = (f"'{label[:40]}' on line {line}" for label, line in zip(labels, lines, strict=True))
    return f"left out as a summary or a remark: {listing(named, most=6)}"


class Spreadsheet(Columns):
    """Its rows are counted from 0 below the header, without fillers and summaries."""

    def __init__(self, layout: Layout, dialect: Dialect) -> None:
        self._grid, self._header, self._in_grid, self._width = layout
        header = layout.header or [""] * layout.width
        names = [" ".join(name.split()) or str(at) for at, name in enumerate(header, 1)]
        first = max(int(layout.grid.lines[layout.rows[0]]) - bool(layout.header), 1)
        place = Place(layout.grid.source, first)
        super().__init__(Names("column", names), len(layout.rows), place, dialect)
        self.file = layout.grid.source.name
        self._uses = Counter(map(folded, names))

    def index(self, name: YamlNode | str) -> int:
        at = super().index(name)
        if self._uses[folded(self.names[at])] > 1:
            raise ProblemError(f"two columns are named '{self.names[at]}'", self.place)
        return at

    def locate(self, at: int, row: int) -> Place:
        return self._grid.place(int(self._in_grid[row]), at)

    def complete(self, columns: Iterable[DataColumn]) -> list[DataColumn]:
        columns = list(columns)
        lost = np.logical_or.reduce([column.missing for column in columns])
        count = int(lost.sum())
        too_many = max(_LOST_ROWS, _LOST_SHARE * len(lost)) < count < len(lost)
        if too_many and "missing" not in self.dialect.answers:
            worst = max(columns, key=lambda column: column.missing.sum())
            first = int(worst.missing.argmax())
            cell = self._texts(self.index(worst.name), worst.rows[first : first + 1])[0][0].strip()
            shown = f"'{cell}'" if cell else "empty"
            message = f"{count:,} of {len(lost):,} rows would be left out for a missing value"
            message += f": {worst.name} is {shown} here"
            hint = "write a value where one is meant, such as 0 or no, or say 'missing: drop'"
            raise self.dialect.question("missing", message, worst.place(first), hint)
        return super().complete(columns)

    @cached_property
    def row_labels(self) -> list[int]:
        found: list[int] = []
        for at, heading in enumerate((self._header or [])[:-1]):
            cells = [text.strip() for text in self.some_texts(at)]
            if re.fullmatch(_ROW_LABELS, heading):
                distinct = len(set(cells)) == len(cells) and not any(map(is_numeral, cells))
                labels = distinct or all(map(str.isdecimal, cells))
            else:
                # Beside Z or X2, an X is a textbook's variable.
                letters = sum(bool(re.fullmatch(r"[A-Z]\d*", name)) for name in self.names)
                variable = heading == "X" and (letters > 1 or len(self.names) - at < 3)
                labels = bool(re.fullmatch(_COUNTERS, heading)) and not variable
                labels = labels and self.counts_rows(at)
            if not labels:
                break
            found.append(at)
        return found

    def counts_rows(self, at: int) -> bool:
        """Whether the column runs 0, 1, 2, ... or 1, 2, 3, ..."""
        rows = self._all[:: len(self._all) // 100 + 1]
        cells = [cells[at].strip() for cells in self._cells(rows)]
        return any(cells == [*map(str, (rows + first).tolist())] for first in (0, 1))

    def is_quoted(self, at: int, row: int) -> bool:
        return '"' in self.place.source.text and self._grid.is_quoted(int(self._in_grid[row]), at)

    def _cells(self, rows: Array) -> list[list[str]]:
        return self._grid.cells(self._in_grid[rows], self._width)

    def _texts(self, at: int, rows: Array) -> tuple[list[str], Array]:
        return self._grid.distinct(self._in_grid[rows], at)

    @cached_property
    def _examined(self) -> list[list[str]]:
        return self._cells(self.rows[:: len(self.rows) // 100 + 1])

    def some_texts(self, at: int) -> list[str]:
        return [row[at] for row in self._examined]

    def _is_number(self, text: str) -> bool:
        return is_numeral(text) or is_dash(text)

    def _key(self, text: str) -> object:
        value = cell_value(text, decimal_shown(text) or ".") if text[-1:].isdigit() else None
        return super()._key(text) if value is None else value

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark, where it is given or the first rows agree on it."""
        if self.dialect.decimal or not (self._grid.holds(",") or self._grid.delimiter == ";"):
            return self.dialect.decimal or "."
        rows = self._cells(self._all[: _EXAMINED // self._width + 1])
        cells = {cell for row in rows for cell in row}
        marks = [mark for mark in ".," if any(decimal_shown(c) == mark for c in cells if mark in c)]
        return marks[0] if len(marks) == 1 else None

    def _mark_of(self, at: int) -> str | None:
        """Failing the file's, the first that the column shows."""
        if self._mark:
            return self._mark
        marked = [text for text in self._texts(at, self._all)[0] if "," in text or "." in text]
        if self._grid.delimiter != ";" and not any("," in text for text in marked):
            return "."
        return next(filter(None, map(decimal_shown, marked)), None)

    def _numbers(self, columns: list[int]) -> list[DataColumn]:
        marks = [self._mark_of(at) for at in columns]
        numbers, done = np.empty((len(columns), len(self.rows))), 0
        for block in self._grid.blocks(self._in_grid[self.rows], max(columns) + 1):
            plain = block.plain_numbers(columns, marks[0]) if len(set(marks)) == 1 else None
            span = slice(done, done := done + len(block.rows))
            numbers[:, span] = self._spelt(block, columns, marks) if plain is None else plain
        for at, cells in zip(columns, numbers, strict=True):
            self._settle_dashes(at, cells)
        return [self._column(at, cells) for at, cells in zip(columns, numbers, strict=True)]

    def _spelt(self, block: Block, columns: list[int], marks: list[str | None]) -> list[Array]:
        """The columns of a block in which some cell is not a plain number."""
        faults, found = Faults(), []
        for at, mark, texts in zip(columns, marks, block.texts(columns), strict=True):
            values = dict.fromkeys(texts, np.nan)
            for text in values:
                try:
                    values[text] = read_cell(text, mark)
                except ProblemError as error:
                    fault = error.faults[0]
                    place = self._grid.place(int(block.rows[texts.index(text)]), at)
                    faults.add(f"{self.names[at]}: {fault.message}", place, fault.hint)
                    if len(faults.found) >= _FAULTS_SHOWN:
                        break
            found.append(np.fromiter(map(values.__getitem__, texts), float, len(texts)))
        faults.check()
        return found

    def _settle_dashes(self, at: int, numbers: Array) -> None:
        """Put 0 for the dash of the accounting format, which pads it or gives it a currency sign.

        A bare dash is a gap; among sums of money it could be either.
        """
        gaps = np.flatnonzero(np.isnan(numbers))
        texts, which = self._texts(at, self.rows[gaps])
        dashes = [text for text in texts if is_dash(text)]
        if not dashes or self.dialect.answers.get("dash") == "missing":
            return
        gaps = gaps[np.array([*map(is_dash, texts)])[which]]
        place = self.locate(at, int(self.rows[gaps[0]]))
        others = [text for text in self.some_texts(at) if is_numeral(text)]
        # The format leaves room for a bracket after every number, and for cents after a dash.
        spaced = all(re.search(r"(\S |\))$", text) for text in others)
        spaced = spaced and self._grid.delimiter != "|" and all(d.endswith(" ") for d in dashes)
        money = any(map(is_money, others))
        accounting = spaced and (money or all(dash.endswith("  ") for dash in dashes))
        if not (accounting or any(map(is_money, dashes)) or "dash" in self.dialect.answers):
            if spaced or money:
                message = f"{self.names[at]}: this dash could be a zero or a missing value"
                raise self.dialect.question(
                    "dash", message, place, "say 'dash: zero' or 'dash: missing'"
                )
            return
        numbers[gaps] = 0
        self.remark(
            f"a dash in {self.names[at]} is read as 0, as accountants write it", place, "dash"
        )
