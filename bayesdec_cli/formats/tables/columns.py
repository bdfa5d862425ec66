"""Named columns of text, turned into numbers or names as a problem asks for them.

A `DataTable` holds what does not depend on where the cells are: which rows `where` keeps, which
column is meant, how names match, and which rows are left out. The cells of a `WrittenTable` are in
the problem file and may be expressions. Those of a `FileTable` are as a spreadsheet formats them.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Faults, Place, ProblemError, Upgrade, listing, note
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.core.numbers import PLAIN
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.schema import Fields
from bayesdec_cli.formats.tables.cells import (
    CELL_ERROR,
    MISSING,
    NO_NAME,
    TRUTH,
    Dialect,
    band_start,
    cell_error,
    cell_value,
    decimal_shown,
    is_dash,
    is_money,
    is_numeral,
    read_cell,
)
from bayesdec_cli.formats.tables.grid import RowBlock, read_grid
from bayesdec_cli.formats.tables.layout import TableLayout, find_layout, is_units
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    by_name,
    implied,
    listed,
)
from bayesdec_cli.model.data import DataColumn, DataUse

# Names checked for their quotes, to see whether a bare NA stands out among them.
_NAMES_EXAMINED = 50
_FAULTS_SHOWN = 5
# Cells searched for the decimal mark.
_EXAMINED = 5_000
# Leaving out more rows than both of these for their gaps must be asked for.
_LOST_SHARE, _LOST_ROWS = 1 / 5, 4
# The headings that R, readr and pandas give to row labels, and those that may head real data too.
_ROW_LABELS = r"(?i)(row[._ ]?names|unnamed: [\d.]+|\.\.\.\d+|level_0)?"
_COUNTERS = r"(?i)index|obs|id|case|#|n[or]\.?|row[._ ]?(id|no|num|number)?|(?-i:X(\.\d+)?)"


def read_table(
    path: Path,
    named_at: Place | None = None,
    wanted: Iterable[str] = (),
    dialect: Dialect | None = None,
    values: Iterable[str] = (),
    summaries: bool = True,
) -> "FileTable":
    """The problem asks for the columns in `wanted`, and for rows that have one of `values`."""
    dialect = dialect or Dialect({})
    # A small number asks for a column by its position, and says nothing of a header.
    names = {caseless(name) for name in wanted if not (name.isdigit() and len(name) < 4)}
    grid = read_grid(path, named_at, names, dialect)
    return FileTable(
        find_layout(grid, names, {*map(caseless, values)}, dialect, summaries), dialect
    )


def read_where(
    path: Path, named_at: Place | None, wanted: Iterable[str], dialect: Dialect, fields: Fields
) -> tuple["FileTable", list[int]]:
    """The rows that the `where` among `fields` keeps, and the columns that it fixes."""
    where = fields["where"].as_mapping("{column: value}") if "where" in fields else None
    keys = [key.text for key in where.keys] if where else []
    values = [value.text for cell in (where.values if where else []) for value in values_of(cell)]
    table = read_table(path, named_at, [*wanted, *keys], dialect, values)
    return table, table.keep_where(where)


def values_of(node: YamlNode) -> list[Scalar]:
    if isinstance(node, YamlMapping) or (isinstance(node, YamlList) and not node.items):
        raise node.expected("a value or a list of values")
    return [item.as_scalar() for item in listed(node)]


class DataTable(ABC):
    """Columns, each asked for by its name or by the node that names it.

    Attributes
    ----------
    rows : the source's rows that `where` keeps, counted from 0.
    column : the index of the observations, where the problem names them.
    success : the values of that column which count as 1.
    left_out : the rows, counted from 1, that `complete` dropped for a gap.
    hint : what to do about a cell that is not a number.
    """

    def __init__(self, names: Names | None, count: int, place: Place, dialect: Dialect) -> None:
        self.names = names or Names("column", ["data"])
        self._all = self.rows = np.arange(count)
        self.place = place
        self.column: int | None = None
        self.success: list[Scalar] = []
        self.dialect = dialect
        self.file: str | None = None
        self.left_out = np.zeros(0, int)
        self.hint: str | None = None

    @property
    def row_labels(self) -> list[int]:
        """The first columns, where they only number or name the rows, as R and pandas add."""
        return []

    @abstractmethod
    def is_quoted(self, at: int, row: int) -> bool: ...

    @abstractmethod
    def _texts(self, at: int, rows: Array) -> tuple[list[str], Array]:
        """A column's texts, in order, and which one each of `rows` has."""

    @abstractmethod
    def some_texts(self, at: int) -> list[str]:
        """A hundred or so of a column's cells, in order."""

    @abstractmethod
    def _numbers(self, columns: list[int]) -> list[DataColumn]: ...

    @abstractmethod
    def _is_number(self, text: str) -> bool: ...

    @abstractmethod
    def locate(self, at: int, row: int) -> Place: ...

    def index(self, name: YamlNode | str) -> int:
        if isinstance(name, str):
            return self.names.index(name, self.place)
        return self.names.index(name.as_scalar("the name of a column").text, name)

    def use(self) -> DataUse:
        """What became of the rows, for the result."""
        used, excluded = len(self.rows) - len(self.left_out), len(self._all) - len(self.rows)
        return DataUse(self.file, used, self.left_out, excluded, tuple(self.dialect.remarks))

    def complete(self, columns: Iterable[DataColumn]) -> list[DataColumn]:
        """The columns without the rows where any is empty, which `left_out` then numbers."""
        columns = list(columns)
        empty = np.logical_or.reduce([column.missing for column in columns])
        self.left_out = columns[0].rows[empty] + 1
        if not empty.any():
            return columns
        first = int(empty.argmax())
        place = next(column for column in columns if column.missing[first]).place(first)
        if empty.all():
            blank = [f"the column {each.name} is empty" for each in columns if each.missing.all()]
            raise ProblemError([*blank, "every row of the data has an empty cell"][0], place)
        rows = listing(map(str, self.left_out.tolist()))
        if (count := len(self.left_out)) == 1:
            note(f"left out row {rows} of the data, which has an empty cell", place)
        else:
            note(f"left out {count:,} rows of the data that have an empty cell: {rows}", place)
        return [column.take(~empty) for column in columns]

    def numbers(self, *names: YamlNode | str) -> list[DataColumn]:
        """Columns of numbers. Ask for all at once: a file is then parsed in one pass."""
        indices = [self.index(name) for name in names]
        counted = self._chosen() if self.success else None
        plain = [at for at in dict.fromkeys(indices) if at != counted]
        found = dict(zip(plain, self._numbers(plain) if plain else [], strict=True))
        return [found[at] if at in found else self._successes(at) for at in indices]

    def labels(self, name: YamlNode | str, known: Names | None = None) -> DataColumn:
        """A column of names, which match whatever their letter case.

        Where the names are `known` beforehand, they show whether NA is one.
        """
        at = self.index(name)
        return _told_apart(self._settled(at, self._labels(at, self.rows), known))

    def _settled(self, at: int, column: DataColumn, known: Names | None) -> DataColumn:
        """The column with gaps for those of its NA and Nan that are no names.

        R quotes every name and leaves a missing one bare. Elsewhere NA is North America.
        """
        levels, answer = column.levels or (), self.dialect.answers.get("na")
        doubtful = [code for code, level in enumerate(levels) if caseless(level) in NO_NAME]
        if not doubtful:
            return column
        codes, cells = column.codes, column.cells.copy()
        others = [code for code in range(len(levels)) if code not in doubtful][:_NAMES_EXAMINED]
        for code in doubtful:
            found = np.flatnonzero(codes == code)
            if answer == "missing" or (known is not None and levels[code] not in known):
                cells[found] = np.nan
            elif answer or known is not None or not others or levels[code] == "Nan":
                continue
            elif all(_is_value(levels[other]) for other in others):
                cells[found] = np.nan
            elif all(self.is_quoted(at, column.rows[codes == other][0]) for other in others):
                bare = [not self.is_quoted(at, row) for row in column.rows[found].tolist()]
                cells[found[bare]] = np.nan
        if not answer and len(named := np.flatnonzero(np.isin(cells, doubtful))):
            instead, upgrade = self._gaps_instead(at, column.rows[named])
            message = f"the {levels[codes[named[0]]]} in {column.name} is read as a name; {instead}"
            self.dialect.remark(message, column.place(int(named[0])), upgrade)
        return replace(column, cells=cells).take(slice(None))

    @abstractmethod
    def _gaps_instead(self, at: int, rows: Array) -> tuple[str, Upgrade | None]:
        """How to have these names read as missing: in words, and for `convert`."""

    def texts(self, name: YamlNode | str) -> Array:
        """A column's cells as they are, which is quicker where most of them differ."""
        texts, which = self._texts(self.index(name), self.rows)
        return np.array(list(map(str.strip, texts)), dtype=object)[which]

    def holds_names(self, name: YamlNode | str) -> bool:
        """Whether most of a column is words; a few among numbers are mistakes, not categories."""
        at = self.index(name)
        if self.success and at == self._chosen():
            return False
        cells = self._filled(at)
        return 2 * sum(map(self._is_number, cells)) < len(cells)

    def variables(self) -> list[int]:
        """The columns that may be taken unasked: not row labels, nor blank ones without a name."""
        return [
            at
            for at, name in enumerate(self.names)
            if at not in self.row_labels and (name != str(at + 1) or self._filled(at))
        ]

    def chosen(self) -> DataColumn:
        """The numbers of `column`, or of the only column that could be meant."""
        return self.numbers(self.names[self._chosen()])[0]

    def keep_where(self, where: YamlNode | None) -> list[int]:
        """Only the rows that meet each condition. It gives the columns that those fix."""
        conditions = by_name(where.as_mapping("{column: value}"), self.names) if where else {}
        for at, value in conditions.items():
            self.keep(at, values_of(value), value)
        return [at for at, value in conditions.items() if len(values_of(value)) == 1]

    def keep(self, at: int, values: list[Scalar], place: Place) -> None:
        """Only the rows that have one of `values` in that column."""
        column = self._asked_for(at, values)
        found = self._among(column, values)
        self.rows = self.rows[found[self.rows]]
        if not len(self.rows):
            hint = "each condition under 'where' must hold" if found.any() else None
            raise _lacking(column, values, place, hint)

    def _filled(self, at: int) -> list[str]:
        return [text for text in self.some_texts(at) if text.strip().lower() not in MISSING]

    def _key(self, text: str) -> object:
        """What two cells share when they are the same value."""
        return TRUTH.get(key := caseless(text.strip()), key)

    def _among(self, column: DataColumn, values: Iterable[Scalar]) -> Array:
        keys = {self._key(value.text) for value in values}
        found = np.array([*(self._key(level) in keys for level in column.levels or ()), False])
        return found[column.codes]

    def _column(self, at: int, cells: Array) -> DataColumn:
        return DataColumn(self.names[at], cells, self.rows, partial(self.locate, at))

    def _chosen(self) -> int:
        """`column`, or else the only one that has numbers, or that has a value of `success`."""
        if self.column is None and len(self.names) > 1:
            everything = self.variables()
            if self.success:
                columns = ((at, self._labels(at, self._all)) for at in everything)
                able = [at for at, column in columns if self._among(column, self.success).any()]
            else:
                filled = [at for at in everything if self._filled(at)]
                able = [
                    at for at in filled if len(filled) == 1 or not self.holds_names(self.names[at])
                ]
            if len(able) != 1:
                hint = f"give one list, or a file with 'column': {listing(self.names, 'or')}"
                # Version 0.1 took row numbers, where they were the only numbers.
                upgrade = (
                    None if able or not self.row_labels else self.dialect.upgrade("column", "1")
                )
                message = "which column holds the observations?"
                raise ProblemError(message, self.place, hint, upgrade)
            self.column = able[0]
        return self.column or 0

    def _asked_for(self, at: int, values: list[Scalar]) -> DataColumn:
        """All rows of a column in which the problem looks for `values`."""
        known = Names("value", [value.text for value in values])
        return self._settled(at, self._labels(at, self._all), known)

    def _labels(self, at: int, rows: Array) -> DataColumn:
        """So far, NA and Nan are names like any other."""
        texts, which = self._texts(at, rows)
        levels: dict[str, tuple[int, str]] = {}
        codes = np.full(len(texts), np.nan)
        for nth, text in enumerate(texts):
            name = " ".join(text.split())
            if (key := caseless(name)) not in NO_NAME or name == "Nan" or key == "na":
                codes[nth] = levels.setdefault(key, (len(levels), name))[0]
        names = tuple(name for _, name in levels.values())
        return replace(self._column(at, codes[which]), rows=rows, levels=names)

    def _successes(self, at: int) -> DataColumn:
        """1 where the column has a value of `success`, and 0 where it has another."""
        # What `where` leaves may lack the value, so the whole column shows whether it is misspelt.
        column = _told_apart(self._asked_for(at, self.success))
        levels, hit = column.levels or (), self._among(column, self.success)
        if not hit.any() and (len(levels) > 1 or _begin_alike(levels, self.success)):
            raise _lacking(column, self.success, self.success[0])
        blank = np.array([*(level.lower() in MISSING - {"none", "-"} for level in levels), True])
        hit, codes = hit[self.rows], column.codes[self.rows]
        missing = blank[codes] & ~hit
        others = [levels[code] for code in np.flatnonzero(np.bincount(codes[~hit & ~missing]))]
        if len(others) > 1 or (others and not hit.any()):
            message = f"{_shown(self.success)} counts as 1, and {listing(others)} as 0"
            self.dialect.remark(message, self.success[0])
        return self._column(at, np.where(missing, np.nan, hit))


class WrittenTable(DataTable):
    """Columns written in the problem file, whose cells may be expressions."""

    def __init__(
        self,
        names: Names | None,
        columns: list[list[YamlNode]],
        place: Place,
        scope: Scope,
        dialect: Dialect,
    ) -> None:
        super().__init__(names, len(columns[0]), place, dialect)
        self._scope = scope
        self._cells = [[_cell(node) for node in column] for column in columns]

    def locate(self, at: int, row: int) -> Place:
        return self._cells[at][row]

    @cached_property
    def _lines(self) -> list[str]:
        return self.place.source.text.splitlines()

    def is_quoted(self, at: int, row: int) -> bool:
        cell = self._cells[at][row]
        line = "".join(self._lines[cell.line - 1 : cell.line])
        return line.startswith(('"', "'"), cell.column - 1)

    def _gaps_instead(self, at: int, rows: Array) -> tuple[str, Upgrade | None]:
        cells = tuple(self._cells[at][row] for row in rows.tolist())
        return "a missing one is ~", Upgrade(cells[0], "", "~", cells) if cells[0].line else None

    def _texts(self, at: int, rows: Array) -> tuple[list[str], Array]:
        return [cell.text for cell in self._cells[at]], rows

    def some_texts(self, at: int) -> list[str]:
        return [cell.text for cell in self._cells[at][:200]]

    def _is_number(self, text: str) -> bool:
        with suppress(ProblemError):
            self._scope.number(implied(text, self.place))
            return True
        return False

    def _numbers(self, columns: list[int]) -> list[DataColumn]:
        faults = Faults()
        found = []
        for at in columns:
            cells = np.zeros(len(self.rows))
            expressions = {}
            for row, cell in enumerate(self._cells[at]):
                text = cell.text.lower()
                if (text in MISSING or text in TRUTH) and text not in self._scope.names:
                    cells[row] = TRUTH.get(text, np.nan)
                    continue
                with faults:
                    if isinstance(number := self._scope.number(cell), Expression):
                        expressions[row] = number
                    else:
                        cells[row] = number
            found.append(replace(self._column(at, cells), expressions=expressions))
        faults.check()
        return found


class FileTable(DataTable):
    """A file's columns. Rows count from 0 below the header, without empty ones and summaries."""

    def __init__(self, layout: TableLayout, dialect: Dialect) -> None:
        self._grid, self._header, self._in_grid, self._width, self._header_row = layout
        header = layout.header or [""] * layout.width
        names = [" ".join(name.split()) or str(at) for at, name in enumerate(header, 1)]
        place = layout.grid.place(
            int(layout.rows[0]) if self._header_row is None else self._header_row
        )
        super().__init__(Names("column", names), len(layout.rows), place, dialect)
        self.file = layout.grid.source.name
        self._uses = Counter(map(caseless, names))
        for at, name in enumerate(names):
            if self._is_error(name):
                raise cell_error(name, self.heading(at))

    def heading(self, at: int) -> Scalar:
        """A column's name, at its cell."""
        row = self._header_row
        return implied(self.names[at], self.place if row is None else self._grid.place(row, at))

    def require_header(self, what: str) -> None:
        if not self._header:
            raise ProblemError(f"the table needs a first row with {what}", self.place)

    def skip_units(self) -> None:
        """Leave out a line of units below the header. In `data`, that could be a missing row."""
        if len(self.rows) > 1 and not self.rows[0] and is_units(self._cells(self.rows[:1])[0]):
            self.rows = self.rows[1:]

    def _is_error(self, text: str) -> bool:
        return self._grid.source.is_sheet and text.startswith(CELL_ERROR)

    def keep_levels(self, at: int, levels: list[Scalar]) -> None:
        """Only the rows of these levels, each of which must occur. A table may have `Total` too."""
        column = self._asked_for(at, levels)
        for level in levels:
            if not self._among(column, [level])[self.rows].any():
                raise _lacking(column.take(self.rows), [level], level)
        kept = self._among(column, levels)[self.rows] | column.missing[self.rows]
        if not kept.all():
            others = listing(column.take(self.rows[~kept]).levels or ())
            message = f"left out the rows whose {column.name} is {others}, which 'levels' lacks"
            self.dialect.remark(message, levels[0])
        self.rows = self.rows[kept]

    def level_numbers(self, at: int, levels: Names) -> DataColumn:
        texts, which = self._texts(at, self.rows)
        codes = {self._key(level): code for code, level in enumerate(levels)}
        numbers = [codes.get(self._key(" ".join(text.split())), np.nan) for text in texts]
        return self._column(at, np.array(numbers, float)[which])

    def band_starts(self, at: int) -> DataColumn:
        """A column of keys: numbers, or bands that count by their lower ends."""
        texts, which = self._texts(self.index(self.names[at]), self.rows)
        mark, starts = self._mark_of(at), []
        for code, text in enumerate(texts):
            try:
                start = None if PLAIN.fullmatch(text) else band_start(text, mark)
                starts.append(read_cell(text, mark) if start is None else start)
            except ProblemError as error:
                message, _, hint, _ = error.faults[0]
                if re.search(r"\d-\d\d-\d|\d-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d", text):
                    hint = "a spreadsheet turns a band such as 1-4 into a date: store it as text"
                elif not re.search(r"\d", text):
                    hint = f"number a key of text, as in 'levels: {{{self.names[at]}: [F, M]}}'"
                place = self.locate(at, int(self.rows[np.argmax(which == code)]))
                raise ProblemError(f"{self.names[at]}: {message}", place, hint) from None
        return self._column(at, np.array(starts)[which])

    def scalars(self, columns: list[int]) -> list[list[Scalar]]:
        """The text of those cells of each row, with their places."""
        grid, found = self._grid, []
        rows = self._in_grid[self.rows].tolist()
        for row, cells in zip(rows, self._cells(self.rows), strict=True):
            line, starts = int(grid.lines[row]), grid.starts(row, columns)
            texts = [cells[at].strip() for at in columns]
            found.append([*map(partial(Scalar, grid.source, line), starts, texts)])
        faults = Faults()
        for cell in (cell for cells in found for cell in cells if self._is_error(cell.text)):
            faults.found += cell_error(cell.text, cell).faults
        faults.check()
        return found

    def as_written(
        self, rows: list[list[Scalar]], columns: list[int], gaps: bool = False
    ) -> list[list[Scalar]]:
        """Cells of those columns as a problem file would have them: plain numbers, or expressions.

        Where there may be `gaps`, they are empty.
        """
        marks, faults = [self._mark_of(at) for at in columns], Faults()

        def written(cell: Scalar, mark: str | None) -> Scalar:
            with faults:
                text = self._written(cell, mark, gaps)
                return cell if text == cell.text else implied(text, cell)
            return cell

        found = [[*map(written, cells, marks)] for cells in rows]
        faults.check()
        return found

    def _written(self, cell: Scalar, mark: str | None, gaps: bool) -> str:
        text = cell.text
        if mark == "." and PLAIN.fullmatch(text):
            return text
        dash = is_dash(text)
        if dash and (is_money(text) or self.dialect.answers.get("dash") == "zero"):
            return "0"
        if dash or text.lower() in NO_NAME:
            if gaps:
                return ""
            hint = "write 0 where that is meant" + ", or {file: NAME, dash: zero}" * dash
            raise ProblemError("this cell has no value", cell, hint)
        if not (is_numeral(text) or text.lower() in TRUTH or text.startswith("#")):
            return text
        try:
            return repr(read_cell(text, mark)).removesuffix(".0")
        except ProblemError as error:
            raise ProblemError(error.faults[0].message, cell, error.faults[0].hint) from None

    def index(self, name: YamlNode | str) -> int:
        at = super().index(name)
        if self._uses[caseless(self.names[at])] > 1:
            raise ProblemError(f"two columns are named '{self.names[at]}'", self.place)
        return at

    def locate(self, at: int, row: int) -> Place:
        return self._grid.place(int(self._in_grid[row]), at)

    def complete(self, columns: Iterable[DataColumn]) -> list[DataColumn]:
        """Losing many rows suggests that the gaps mean something, so it must be asked for."""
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

    def _gaps_instead(self, at: int, rows: Array) -> tuple[str, Upgrade | None]:
        return "'na: missing' leaves its rows out", self.dialect.upgrade("na")

    def _cells(self, rows: Array) -> list[list[str]]:
        return self._grid.cells(self._in_grid[rows], self._width)

    def _texts(self, at: int, rows: Array) -> tuple[list[str], Array]:
        texts, which = self._grid.distinct(self._in_grid[rows], at)
        for code, text in enumerate(texts if self._grid.source.is_sheet else ()):
            if self._is_error(text):
                raise cell_error(text, self.locate(at, int(rows[np.argmax(which == code)])))
        return texts, which

    @cached_property
    def _examined(self) -> list[list[str]]:
        return self._cells(self.rows[:: len(self.rows) // 100 + 1])

    def some_texts(self, at: int) -> list[str]:
        return [row[at] for row in self._examined]

    def _is_number(self, text: str) -> bool:
        return is_numeral(text) or is_dash(text) or self._is_error(text)

    def _key(self, text: str) -> object:
        value = cell_value(text, decimal_shown(text) or ".") if text[-1:].isdigit() else None
        return super()._key(text) if value is None else value

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark, where it is given or the first rows agree on it."""
        if self._grid.source.is_sheet:
            return "."
        if self.dialect.decimal or not (self._grid.holds(",") or self._grid.delimiter == ";"):
            return self.dialect.decimal or "."
        rows = self._cells(self._all[: _EXAMINED // self._width + 1])
        cells = {cell for row in rows for cell in row}
        marks = [mark for mark in ".," if any(decimal_shown(c) == mark for c in cells if mark in c)]
        return marks[0] if len(marks) == 1 else None

    def _mark_of(self, at: int) -> str | None:
        """Failing the file's, the first that the column shows."""
        if self.mark:
            return self.mark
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

    def _spelt(self, block: RowBlock, columns: list[int], marks: list[str | None]) -> list[Array]:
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
                    faults.add(f"{self.names[at]}: {fault.message}", place, fault.hint or self.hint)
                    if len(faults.found) >= _FAULTS_SHOWN:
                        break
            found.append(np.fromiter(map(values.__getitem__, texts), float, len(texts)))
        faults.check()
        return found

    def _settle_dashes(self, at: int, numbers: Array) -> None:
        """Put 0 for the dash of the accounting format, which pads it or gives it a currency sign.

        A bare dash is a gap; among sums of money it could be either.
        """
        if not len(gaps := np.flatnonzero(np.isnan(numbers))):
            return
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
                hint = "say 'dash: zero' or 'dash: missing'"
                raise self.dialect.question("dash", message, place, hint)
            return
        numbers[gaps] = 0
        message = f"a dash in {self.names[at]} is read as 0, as accountants write it"
        self.dialect.remark(message, place, self.dialect.upgrade("dash"))


def _is_value(text: str) -> bool:
    """A number or a truth value, among which NA is no name."""
    return is_numeral(text) or text.lower() in TRUTH


def _told_apart(column: DataColumn) -> DataColumn:
    levels = Names("level", column.levels or ())
    for code, level in enumerate(levels):
        if level[-1] in ".,;" and level[:-1] in levels:
            message = f"{column.name} has both '{level}' and '{levels.spelling(level[:-1])}'"
            place = column.place(int(np.argmax(column.cells == code)))
            raise ProblemError(message, place, "write them alike, or tell them further apart")
    return column


def _shown(values: list[Scalar]) -> str:
    return listing((f"'{value.text}'" for value in values), "or")


def _lacking(
    column: DataColumn, values: list[Scalar], place: Place, hint: str | None = None
) -> ProblemError:
    hint = hint or f"its values are {listing(column.levels or ['all empty'])}"
    return ProblemError(f"no row has {_shown(values)} as its {column.name}", place, hint)


def _begin_alike(levels: Iterable[str], values: list[Scalar]) -> bool:
    """As `fail` and `failed` do."""
    starts = {caseless(value.text)[:3] for value in values}
    return any(level[:3].isalpha() and caseless(level)[:3] in starts for level in levels)


def _cell(node: YamlNode) -> Scalar:
    if type(node) is not Scalar:
        raise node.expected("one value", "write columns as {x: [1, 2], y: [3, 4]}")
    return node
