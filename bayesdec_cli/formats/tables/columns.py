"""Named columns of text, turned into numbers or names as a problem asks for them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Faults, Place, ProblemError, Upgrade, listing, note
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.core.names import Names, folded
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.tables.dialect import Dialect
from bayesdec_cli.formats.tables.grid import MISSING, NO_NAME, TRUTH, is_numeral
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlNode, expected, scalar
from bayesdec_cli.model.data import DataColumn, DataUse

# Names checked for their quotes, to see whether a bare NA stands out among them.
_NAMES_EXAMINED = 50


class Columns(ABC):
    """`rows` are the source's rows that `where` keeps; `column` and `success` are the file's.

    A column is asked for by its name, or by the node that names it. `upgrades` would restore an
    earlier version's reading, should the problem not open under this one.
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
        self.upgrades: list[Upgrade] = []
        self._remarks: list[str] = []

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
        return self.names.index(scalar(name, "the name of a column").text, name)

    def remark(self, message: str, place: Place, key: str = "", value: str | None = None) -> None:
        """Say how something was read, at once and in the result; `key` would read it otherwise."""
        if message not in self._remarks:
            self._remarks.append(message)
            note(message, place)
            if key and (upgrade := self.dialect.upgrade(key, value)):
                self.upgrades.append(upgrade)

    def use(self) -> DataUse:
        used, excluded = len(self.rows) - len(self.left_out), len(self._all) - len(self.rows)
        return DataUse(self.file, used, self.left_out, excluded, tuple(self._remarks))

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
        if known is not None:
            return _told_apart(self._labels(at, self.rows, "NA" in known))
        column = self._labels(at, self.rows, na=True)
        if (na := Names("level", column.levels or ()).find("NA")) is not None:
            column = self._settle_na(at, column, na)
        return _told_apart(column)

    def _settle_na(self, at: int, column: DataColumn, na: int) -> DataColumn:
        """R quotes every name and leaves a missing one bare. Elsewhere NA is North America."""
        levels, codes = column.levels or (), column.codes
        found = np.flatnonzero(codes == na)
        others = [code for code in range(len(levels)) if code != na][:_NAMES_EXAMINED]
        answer = self.dialect.answers.get("na")
        if answer:
            missing = found if answer == "missing" else found[:0]
        elif others and all(_is_value(levels[code]) for code in others):
            missing = found
        elif others and all(self.is_quoted(at, column.rows[codes == code][0]) for code in others):
            bare = [not self.is_quoted(at, row) for row in column.rows[found].tolist()]
            missing = found[bare]
        else:
            missing = found[:0]
            instead = "'na: missing' leaves its rows out" if self.file else "a missing one is ~"
            message = f"the {levels[na]} in {column.name} is read as a name; {instead}"
            self.remark(message, column.place(int(found[0])), "na")
        cells = column.cells.copy()
        cells[missing] = np.nan
        return replace(column, cells=cells).take(slice(None))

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

    def keep(self, at: int, values: list[Scalar], place: Place) -> None:
        """Only the rows that have one of `values` in that column."""
        column = self._labels(at, self._all, na=True)
        found = self._among(column, values)
        self.rows = self.rows[found[self.rows]]
        if not len(self.rows):
            hint = "each condition under 'where' must hold" if found.any() else None
            raise _lacking(column, values, place, hint)

    def _filled(self, at: int) -> list[str]:
        return [text for text in self.some_texts(at) if text.strip().lower() not in MISSING]

    def _key(self, text: str) -> object:
        """What two cells share when they are the same value."""
        return TRUTH.get(key := folded(text.strip()), key)

    def _among(self, column: DataColumn, values: Iterable[Scalar]) -> Array:
        keys = {self._key(value.text) for value in values}
        found = np.array([*(self._key(level) in keys for level in column.levels or ()), False])
        return found[column.codes]

    def _column(self, at: int, cells: Array) -> DataColumn:
        return DataColumn(self.names[at], cells, self.rows, partial(self.locate, at))

    def _chosen(self) -> int:
        if self.column is None and len(self.names) > 1:
            everything = self.variables()
            if self.success:
                columns = ((at, self._labels(at, self._all, na=True)) for at in everything)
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
                    self.dialect.upgrade("column", "1") if self.row_labels and not able else None
                )
                raise ProblemError(
                    "which column holds the observations?", self.place, hint, upgrade
                )
            self.column = able[0]
        return self.column or 0

    def _labels(self, at: int, rows: Array, na: bool) -> DataColumn:
        """With `na`, NA is a name like any other."""
        texts, which = self._texts(at, rows)
        levels: dict[str, tuple[int, str]] = {}
        codes = np.full(len(texts), np.nan)
        for nth, text in enumerate(texts):
            name = " ".join(text.split())
            if (key := folded(name)) not in NO_NAME or name == "Nan" or (na and key == "na"):
                codes[nth] = levels.setdefault(key, (len(levels), name))[0]
        names = tuple(name for _, name in levels.values())
        return replace(self._column(at, codes[which]), rows=rows, levels=names)

    def _successes(self, at: int) -> DataColumn:
        wanted = [value.text for value in self.success]
        # What `where` leaves may lack the value, so the whole column shows whether it is misspelt.
        column = _told_apart(self._labels(at, self._all, "na" in map(self._key, wanted)))
        levels, hit = column.levels or (), self._among(column, self.success)
        if not hit.any() and (len(levels) > 1 or _begin_alike(levels, self.success)):
            raise _lacking(column, self.success, self.success[0])
        blank = np.array([*(level.lower() in MISSING - {"none", "-"} for level in levels), True])
        hit, codes = hit[self.rows], column.codes[self.rows]
        missing = blank[codes] & ~hit
        others = [levels[code] for code in np.flatnonzero(np.bincount(codes[~hit & ~missing]))]
        if len(others) > 1 or (others and not hit.any()):
            message = f"{_shown(self.success)} counts as 1, and {listing(others)} as 0"
            self.remark(message, self.success[0])
        return self._column(at, np.where(missing, np.nan, hit))


class Written(Columns):
    """Columns written in the problem file, whose cells may be expressions."""

    def __init__(
        self, names: Names | None, columns: list[list[YamlNode]], place: Place, scope: Scope
    ) -> None:
        super().__init__(names, len(columns[0]), place, Dialect({}))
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

    def _texts(self, at: int, rows: Array) -> tuple[list[str], Array]:
        return [cell.text for cell in self._cells[at]], rows

    def some_texts(self, at: int) -> list[str]:
        return [cell.text for cell in self._cells[at][:200]]

    def _is_number(self, text: str) -> bool:
        with Faults():
            self._scope.number(Scalar(self.place.source, 0, 1, text))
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
    starts = {folded(value.text)[:3] for value in values}
    return any(level[:3].isalpha() and folded(level)[:3] in starts for level in levels)


def _cell(node: YamlNode) -> Scalar:
    if type(node) is not Scalar:
        raise expected("one value", node, "write columns as {x: [1, 2], y: [3, 4]}")
    return node
