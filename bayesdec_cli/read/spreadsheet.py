"""The columns of a CSV file."""

import re
from collections import Counter, defaultdict
from functools import cached_property
from itertools import count, islice
from pathlib import Path

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.data import Column
from bayesdec_cli.model.errors import Faults, Place, ProblemError, Source
from bayesdec_cli.model.names import Names, folded
from bayesdec_cli.read.cells import cell_value, decimal_shown, is_numeral, plain_values, read_cell
from bayesdec_cli.read.columns import Columns
from bayesdec_cli.read.csv import Layout, read_layout
from bayesdec_cli.read.files import decode, read_bytes, source_name
from bayesdec_cli.read.nodes import Node, Scalar

_FAULTS_SHOWN = 5
_EXAMINED = 5_000
_MASKS = np.array([256**size - 1 for size in range(9)], "<u8")


def read_spreadsheet(
    path: Path,
    named_at: Place | None = None,
    wanted: list[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: Scalar | None = None,
) -> "Spreadsheet":
    source = _read_text(path, named_at, encoding)
    return Spreadsheet(read_layout(source, wanted or [], delimiter), decimal)


def _read_text(path: Path, named_at: Place | None, encoding: Scalar | None) -> Source:
    content, name = read_bytes(path, named_at), source_name(path)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ProblemError(f"'{path}' is a workbook", named_at, "save the sheet as CSV UTF-8")
    hint = "save it as CSV UTF-8, or say what it is under 'data': {file: ..., encoding: cp1252}"
    try:
        return Source(name, content.decode(encoding.text)) if encoding else decode(content, name)
    except ProblemError as error:
        raise ProblemError(error.faults[0].message, error.faults[0].place, hint) from None
    except (LookupError, ValueError):
        raise ProblemError(f"'{path}' is not in that encoding", encoding, hint) from None


class Spreadsheet(Columns):
    def __init__(self, layout: Layout, decimal: str | None) -> None:
        header = layout.header or [""] * layout.width
        names = [" ".join(name.split()) or str(at) for at, name in enumerate(header, 1)]
        first = Place(layout.source, max(int(layout.rows.lines[0]) - bool(layout.header), 1))
        super().__init__(Names("column", names), len(layout.rows), first)
        self._layout, self._decimal = layout, decimal
        self._uses = Counter(map(folded, names))

    def index(self, name: Node | str) -> int:
        at = super().index(name)
        if self._uses[folded(self.names[at])] > 1:
            raise ProblemError(f"two columns are named '{self.names[at]}'", self.place)
        return at

    def locate(self, at: int, row: int) -> Place:
        layout = self._layout
        line = int(layout.rows.lines[row])
        text = next(islice(re.finditer(r"(?m)^.*", layout.source.text), line - 1, None))[0]
        quoted, starts = False, [0]
        for column, character in enumerate(text, 1):
            quoted ^= character == '"'
            if character == layout.delimiter and not quoted:
                starts.append(column)
        return Place(layout.source, line, (starts[at] if at < len(starts) else len(text)) + 1)

    def _texts(self, at: int, rows: Array) -> tuple[list[str], Array]:
        layout, found = self._layout, [np.zeros(0, int)]
        seen: dict[str, int] = defaultdict(count().__next__)
        for block, places in layout.rows.holding(rows):
            content = _picked(block, layout.separator, places * layout.width + at)
            texts, which = _distinct(content, layout.separator)
            found.append(np.fromiter(map(seen.__getitem__, texts), int)[which])
        return list(seen), np.concatenate(found)

    @cached_property
    def _examined(self) -> list[list[str]]:
        rows = self._layout.rows.take(self.rows[:: len(self.rows) // 100 + 1])
        return [row.split(self._layout.separator) for row in rows]

    def some_texts(self, at: int) -> list[str]:
        return [row[at] for row in self._examined]

    def _is_number(self, text: str) -> bool:
        return is_numeral(text)

    def _key(self, text: str) -> object:
        value = cell_value(text, decimal_shown(text) or ".") if text[-1:].isdigit() else None
        return super()._key(text) if value is None else value

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark, where it is given or the first rows agree on it."""
        layout = self._layout
        commas = layout.separator != "," and "," in layout.source.text
        if self._decimal or not (commas or layout.delimiter == ";"):
            return self._decimal or "."
        rows = layout.rows.take(np.arange(min(len(layout.rows), _EXAMINED // layout.width + 1)))
        cells = {cell for row in rows for cell in row.split(layout.separator)}
        marks = [mark for mark in ".," if any(decimal_shown(c) == mark for c in cells if mark in c)]
        return marks[0] if len(marks) == 1 else None

    def _mark_of(self, at: int) -> str | None:
        """Failing the file's, the first that the column shows."""
        if self._mark:
            return self._mark
        marked = [text for text in self._texts(at, self._all)[0] if "," in text or "." in text]
        if self._layout.delimiter != ";" and not any("," in text for text in marked):
            return "."
        return next(filter(None, map(decimal_shown, marked)), None)

    def _numbers(self, columns: list[int]) -> list[Column]:
        layout, marks = self._layout, {at: self._mark_of(at) for at in sorted(columns)}
        table, done = np.empty((len(marks), len(self.rows))), 0
        for block, places in layout.rows.holding(self.rows):
            cells = (places[:, None] * layout.width + list(marks)).ravel()
            content = _picked(block, layout.separator, cells)
            span = slice(done, done := done + len(places))
            plain = plain_values(content, layout.separator, set(marks.values()))
            if plain is None or len(plain) != len(cells):
                table[:, span] = self._spelt(content.decode(), marks, self.rows[span])
            else:
                table[:, span] = plain.reshape(len(places), -1).T
        found = dict(zip(marks, table, strict=True))
        return [self._column(at, found[at]) for at in columns]

    def _spelt(self, text: str, marks: dict[int, str | None], rows: Array) -> list[Array]:
        """The columns of a block in which some cell is not a plain number."""
        cells, faults, found = text.split(self._layout.separator)[:-1], Faults(), []
        for nth, (at, mark) in enumerate(marks.items()):
            texts = cells[nth :: len(marks)]
            values = dict.fromkeys(texts, np.nan)
            for text in values:
                try:
                    values[text] = read_cell(text, mark)
                except ProblemError as error:
                    message, _, hint, _ = error.faults[0]
                    place = self.locate(at, int(rows[texts.index(text)]))
                    faults.add(f"{self.names[at]}: {message}", place, hint)
                    if len(faults.found) >= _FAULTS_SHOWN:
                        break
            found.append(np.fromiter(map(values.__getitem__, texts), float, len(texts)))
        faults.check()
        return found


def _picked(block: str, separator: str, wanted: Array) -> bytes:
    """The `wanted` cells, counting along the rows, each followed by the separator."""
    content = (block.replace("\n", separator) + separator).encode()
    codes = np.frombuffer(content, np.uint8)
    ends = codes == ord(separator)
    if np.count_nonzero(ends) == len(wanted):
        return content
    sizes = np.diff(np.flatnonzero(ends), prepend=-1)
    return codes[np.repeat(np.bincount(wanted, minlength=len(sizes)) > 0, sizes)].tobytes()


def _distinct(cells: bytes, separator: str) -> tuple[list[str], Array]:
    """Texts in order of appearance, and which one each cell has."""
    ends = np.flatnonzero(np.frombuffer(cells, np.uint8) == ord(separator))
    sizes = np.diff(ends, prepend=-1) - 1
    if sizes.max() > 8:
        return cells.decode().split(separator)[:-1], np.arange(len(ends))
    # A short text fits in one integer, so only the different ones need become strings.
    words = np.ndarray(len(cells), "<u8", cells + bytes(8), strides=1)[ends - sizes] & _MASKS[sizes]
    distinct = np.unique(words)
    which = np.searchsorted(distinct, words)
    firsts = np.full(len(distinct), len(words))
    np.minimum.at(firsts, which, np.arange(len(words)))
    order = np.argsort(firsts)
    return [text.decode() for text in distinct[order].view("S8").tolist()], np.argsort(order)[which]
