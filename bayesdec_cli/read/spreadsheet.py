"""The columns of a CSV file."""

import re
from collections import defaultdict
from functools import cached_property
from itertools import count, islice
from pathlib import Path

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.data import Column
from bayesdec_cli.model.errors import Faults, Place, ProblemError, Source
from bayesdec_cli.model.names import Names, folded
from bayesdec_cli.read.cells import cell_value, decimal_shown, is_numeral
from bayesdec_cli.read.columns import MISSING, TRUTH, Columns
from bayesdec_cli.read.csv import Layout, read_layout
from bayesdec_cli.read.files import decode, read_bytes, source_name
from bayesdec_cli.read.nodes import Node, Scalar

_FAULTS_SHOWN = 5
_CELLS_EXAMINED = 5_000
_BYTE_MASKS = np.array([256**size - 1 for size in range(9)], "<u8")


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
        self._layout = layout
        self._decimal = decimal

    def index(self, name: Node | str) -> int:
        at = super().index(name)
        if [folded(other) for other in self.names].count(folded(self.names[at])) > 1:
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

    def _texts(self, at: int) -> tuple[list[str], Array]:
        layout, found = self._layout, [np.zeros(0, int)]
        seen: dict[str, int] = defaultdict(count().__next__)
        for block, places in layout.rows.holding(self.rows):
            texts, which = _cells(block, layout.separator, places * layout.width + at)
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
        """The decimal mark, where it is given or the first rows show it."""
        if self._decimal:
            return self._decimal
        layout = self._layout
        rows = layout.rows.take(np.arange(len(layout.rows))[: _CELLS_EXAMINED // layout.width + 1])
        cells = {cell for row in rows for cell in row.split(layout.separator)}
        if not any("," in cell for cell in cells) and layout.delimiter != ";":
            return None
        return _only_mark(cells)

    def _numbers(self, columns: list[int]) -> list[Column]:
        table = self._parse_plain(columns)
        faults = Faults()
        found = []
        for nth, at in enumerate(columns):
            with faults:
                found.append(self._column(at, self._parse(at) if table is None else table[nth]))
        faults.check()
        return found

    def _parse_plain(self, columns: list[int]) -> Array | None:
        """[column, row] by numpy's parser, where every cell is a plain number."""
        table, done = np.empty((len(columns), len(self.rows))), 0
        for rows in self._layout.rows.batches(self.rows):
            if (block := self._parse_block(rows, columns)) is None:
                return None
            table[:, done : done + len(rows)] = block.T
            done += len(rows)
        return table

    def _parse_block(self, rows: list[str], columns: list[int]) -> Array | None:
        layout = self._layout
        if self._mark == ",":
            text = "\n".join(rows)
            if layout.separator == "," or "." in text:
                return None
            rows = text.replace(",", ".").split("\n")
        elif self._mark is None and layout.delimiter == ";" and "." in "".join(rows):
            return None
        table = _load(rows, layout.separator, columns)
        if table is None:
            table = _load(_with_nan(rows, layout.separator), layout.separator, columns)
        return table

    def _parse(self, at: int) -> Array:
        texts, which = self._texts(at)
        values = np.empty(len(texts))
        mark = self._mark
        if mark is None and (self._layout.delimiter == ";" or "," in "".join(texts)):
            mark = _only_mark(set(texts))
        else:
            mark = mark or "."
        faults = Faults()
        for nth, text in enumerate(texts):
            try:
                values[nth] = _value(text, mark)
            except ProblemError as error:
                fault = error.faults[0]
                place = self.locate(at, int(self.rows[np.argmax(which == nth)]))
                faults.add(f"{self.names[at]}: {fault.message}", place, fault.hint)
                if len(faults.found) == _FAULTS_SHOWN:
                    break
        faults.check()
        return values[which]


def _cells(block: str, separator: str, wanted: Array) -> tuple[list[str], Array]:
    """Texts in order, and which one each `wanted` cell has, counting along the rows."""
    block = block.replace("\n", separator) + separator
    content = block.encode() + bytes(8)
    edges = np.append(-1, np.flatnonzero(np.frombuffer(content, np.uint8) == ord(separator)))
    starts = edges[wanted] + 1
    sizes = edges[wanted + 1] - starts
    if sizes.max() > 8:
        cells = block.split(separator)
        return [cells[at] for at in wanted.tolist()], np.arange(len(wanted))
    # A short text fits in one integer, so only the different ones need become strings.
    words = np.ndarray(len(content) - 7, "<u8", content, strides=1)[starts] & _BYTE_MASKS[sizes]
    distinct = np.unique(words)
    which = np.searchsorted(distinct, words)
    firsts = np.full(len(distinct), len(words))
    np.minimum.at(firsts, which, np.arange(len(words)))
    order = np.argsort(firsts)
    return [text.decode() for text in distinct[order].view("S8").tolist()], np.argsort(order)[which]


def _load(rows: list[str], separator: str, columns: list[int]) -> Array | None:
    if not any(rows):
        return None
    try:
        table = np.loadtxt(rows, delimiter=separator, usecols=columns, comments=None, ndmin=2)
    except ValueError:
        return None
    return table if len(table) == len(rows) and not np.isinf(table).any() else None


def _with_nan(rows: list[str], separator: str) -> list[str]:
    """The commonest gaps, spelt so that numpy reads them."""
    edge = f"{separator}\n{separator}"
    text = f"{separator}{edge.join(rows)}{separator}"
    # A replacement uses up the separator after it, so neighbouring gaps take two rounds.
    for gap in ("", "", "NA", "NA"):
        text = text.replace(f"{separator}{gap}{separator}", f"{separator}nan{separator}")
    return text[1:-1].split(edge)


def _only_mark(cells: set[str]) -> str | None:
    marks = {decimal_shown(cell) for cell in cells if "," in cell or "." in cell} - {None}
    return marks.pop() if len(marks) == 1 else None


def _value(text: str, mark: str | None) -> float:
    if mark == "." or "." not in text:
        try:
            if abs(plain := float(text.replace(",", ".") if mark == "," else text)) < np.inf:
                return plain
        except ValueError:
            pass
    text = text.strip()
    if text.lower() in MISSING or text.lower() in TRUTH:
        return TRUTH.get(text.lower(), np.nan)
    readings = {cell_value(text, one) for one in mark or ".,"}
    values = sorted(value for value in readings if value is not None and abs(value) < np.inf)
    if len(values) == 1:
        return values[0]
    hint = "say which under 'data': {file: ..., decimal: comma} or decimal: point"
    if values:
        raise ProblemError(f"'{text}' could be {values[0]:.15g} or {values[1]:.15g}", None, hint)
    if mark and decimal_shown(text):
        name = "comma" if mark == "," else "point"
        raise ProblemError(f"'{text}' does not fit this file's decimal {name}", None, hint)
    hint = "leave a missing value empty; to count one word as 1, give 'success' under 'data'"
    raise ProblemError(f"'{text[:60]}' is not a number", None, hint)
