"""The cells of a file as text, before anything is decided about what they mean.

`read_grid` is the one source of cells, and gives a `CellGrid`. For a CSV file it finds the
encoding, the comments, the delimiter and the quotes; `aligned` and `workbook` part the cells of
other files. A string for each cell of a million rows would cost too much, so a grid keeps
one text, with a line for each row, and hands blocks of it to orjson or numpy's `loadtxt`.
"""

import csv
import json
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from io import StringIO
from itertools import count, islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, ProblemError, Source
from bayesdec_cli.core.names import caseless
from bayesdec_cli.formats.files import read_bytes, source_name, split_sheet
from bayesdec_cli.formats.tables import aligned
from bayesdec_cli.formats.tables.cells import MISSING, UNIT, Dialect, is_numeral
from bayesdec_cli.formats.yaml_nodes import Scalar

# Characters in a block of rows: few enough to stay in the processor's cache.
_BLOCK = 1 << 17
# Comparing bytes beats making strings for texts this short.
_SHORT = 16
# Each keeps so many of a word's first bytes.
_MASKS = np.array([256**count - 1 for count in range(9)], np.uint64)
# Makes a decimal comma a point, and spoils a point, which would then be a thousands mark.
_TO_POINT = {",": str.maketrans(",.", ".!"), None: str.maketrans(",.", "!!")}

_LINES_EXAMINED = 200
_DELIMITERS = "\t;|,"
_COMMENT = r"(?m)^(# [^,;\t\n]*|##.*|```\w*)$"
_EXCEL = "cp1252"


class CellGrid:
    """Rows of cells, counted from 0. Rows may differ in length, and may be empty.

    `text` has a line for each row, whose cells are parted by `separator`. `lines` are the lines of
    `source` on which the rows start, by default those of `text`. There, `delimiter` parts them.
    `widths` counts the cells of each row, and is 0 where all are empty.
    """

    def __init__(
        self, source: Source, text: str, separator: str, delimiter: str, lines: Array | None = None
    ) -> None:
        self.source, self.separator, self.delimiter = source, separator, delimiter
        self._text, self._spans = text, []
        widths, start = [], 0
        while start <= len(text):
            stop = text.find("\n", start + _BLOCK)
            self._spans.append((start, len(text) if stop < 0 else stop))
            widths.append(self._measured(text[start : self._spans[-1][1]]))
            start = self._spans[-1][1] + 1
        self._edges = np.cumsum([0, *map(len, widths)])
        self.widths: Array = np.concatenate(widths)
        self.lines: Array = np.arange(len(self.widths)) + 1 if lines is None else lines

    @classmethod
    def of_cells(
        cls, source: Source, rows: Iterable[tuple[int, Sequence[str]]], delimiter: str
    ) -> "CellGrid":
        """From the cells of each row, with the line of `source` on which it starts."""
        lines, texts = [], []
        for line, cells in rows:
            lines.append(line)
            texts.append(UNIT.join(cells).replace("\n", " "))
        return cls(source, "\n".join(texts), UNIT, delimiter, np.array(lines))

    def __len__(self) -> int:
        return len(self.widths)

    def _measured(self, block: str) -> Array:
        """The number of cells in each row of a block, and 0 where all are empty."""
        codes = np.frombuffer(f"\n{block}\n".encode(errors="replace"), np.uint8)
        starts = np.flatnonzero(codes == ord("\n"))[:-1] + 1
        widths = np.ones(len(starts), np.int32)
        if self.separator in block:
            widths += np.add.reduceat(codes == ord(self.separator), starts, dtype=np.int32)
        # Only a row that starts with a separator or with white space can be empty.
        first = codes[starts]
        doubtful = np.flatnonzero((first <= ord(" ")) | (first == ord(self.separator))).tolist()
        if doubtful:
            rows, filler = block.split("\n"), f"{self.separator} \t"
            widths[[at for at in doubtful if not rows[at].strip(filler)]] = 0
        return widths

    def _blocks(self, rows: Array) -> Iterator[tuple[Array, str]]:
        """`rows`, which ascend, a block at a time with their text."""
        cuts = np.searchsorted(rows, self._edges)
        for at in np.flatnonzero(np.diff(cuts)).tolist():
            piece, text = rows[cuts[at] : cuts[at + 1]], self._text[slice(*self._spans[at])]
            if len(piece) < self._edges[at + 1] - self._edges[at]:
                lines = text.split("\n")
                text = "\n".join(map(lines.__getitem__, (piece - self._edges[at]).tolist()))
            yield piece, text

    def cells(self, rows: Array, width: int = 0) -> list[list[str]]:
        """The cells of a few rows; with `width`, exactly that many of each."""
        lines = (line for _, text in self._blocks(rows) for line in text.split("\n"))
        found = [line.split(self.separator) for line in lines]
        return [(cells + [""] * width)[:width] for cells in found] if width else found

    def copies(self, row: int) -> Array:
        """The rows that are the same as this one."""
        text = self.separator.join(self.cells(np.array([row]))[0])
        found = [np.zeros(0, int)]
        for (start, stop), first in zip(self._spans, self._edges, strict=False):
            if self._text.find(text, start, stop) >= 0:
                same = np.array(self._text[start:stop].split("\n"), object) == text
                found.append(first + np.flatnonzero(same))
        return np.concatenate(found)

    def indented(self, row: int) -> "CellGrid":
        """With an empty cell before the first of this row."""
        lines = self._text.split("\n")
        lines[row] = self.separator + lines[row]
        return CellGrid(self.source, "\n".join(lines), self.separator, self.delimiter, self.lines)

    def holds(self, text: str) -> bool:
        """Whether it occurs in any cell."""
        return text != self.separator and text in self._text

    def blocks(self, rows: Array, least: int) -> Iterator["RowBlock"]:
        """`rows`, a block at a time, filled out to one width of `least` cells or more."""
        for piece, text in self._blocks(rows):
            widths = self.widths[piece]
            width = max(least, int(widths.max()))
            if len(short := np.flatnonzero(widths < width)):
                lines = text.split("\n")
                for at, filled in zip(short.tolist(), widths[short].tolist(), strict=True):
                    padding = self.separator * (width - max(filled, 1))
                    lines[at] = lines[at] + padding if filled else padding
                text = "\n".join(lines)
            yield RowBlock(piece, text, self.separator, width)

    def distinct(self, rows: Array, column: int) -> tuple[list[str], Array]:
        """A column's texts in order of appearance, and which one each row has."""
        seen: dict[str, int] = defaultdict(count().__next__)
        codes = [block.codes(column, seen) for block in self.blocks(rows, column + 1)]
        return list(seen), np.concatenate([np.zeros(0, np.int32), *codes])

    @cached_property
    def _source_lines(self) -> list[str]:
        return self.source.text.split("\n")

    def place(self, row: int, column: int = 0) -> Place:
        """Where a cell starts in the source."""
        line = int(self.lines[row])
        return Place(self.source, line, self.starts(row, [column])[0] if column else 1)

    def starts(self, row: int, columns: list[int]) -> list[int]:
        """Where some cells start on the row's line, from 1. In a sheet, those are their columns."""
        if self.source.is_sheet:
            return [column + 1 for column in columns]
        text = self._source_lines[int(self.lines[row]) - 1]
        if self.delimiter == " ":
            starts = [word.start() for word in re.finditer(r"\S+", text)]
        else:
            marks = re.finditer(f'"[^"]*"?|({re.escape(self.delimiter)})', text)
            starts = [0, *(mark.end() for mark in marks if mark[1])]
        return [(starts[column] if column < len(starts) else len(text)) + 1 for column in columns]

    def is_quoted(self, row: int, column: int) -> bool:
        if self.source.is_sheet:
            return False
        place = self.place(row, column)
        return self._source_lines[place.line - 1][place.column - 1 :].lstrip().startswith('"')


class RowBlock(NamedTuple):
    """Some of a grid's `rows`, as a line of `text` for each, with exactly `width` cells."""

    rows: Array
    text: str
    separator: str
    width: int

    def texts(self, columns: list[int]) -> list[list[str]]:
        cells = self.text.replace("\n", self.separator).split(self.separator)
        return [cells[column :: self.width] for column in columns]

    def codes(self, column: int, code_of: dict[str, int]) -> Array:
        """The code of each row's text, looked up in order of appearance.

        Short texts are told apart as integers, eight bytes at a time, so that only the first of
        each becomes a string. That is three times as fast as a string for each row.
        """
        content = f"{self.text}\n".encode() + bytes(_SHORT + 8)
        octets = np.frombuffer(content, np.uint8)
        ends = np.flatnonzero((octets == ord(self.separator)) | (octets == ord("\n")))
        edges = np.append(-1, ends)
        starts = edges[column : -1 : self.width] + 1
        sizes = edges[column + 1 :: self.width] - starts
        if sizes.max() > _SHORT:
            return np.fromiter(map(code_of.__getitem__, self.texts([column])[0]), np.int32)
        words: Array = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))
        which = _ranks(words[starts] & _MASKS[sizes.clip(0, 8)])
        for at in range(8, sizes.max(), 8):
            further = _ranks(words[starts + at] & _MASKS[(sizes - at).clip(0, 8)])
            which = _ranks(which * len(which) + further)
        first = np.full(which.max() + 1, len(which))
        np.minimum.at(first, which, np.arange(len(which)))
        first.sort()
        spans = zip(starts[first].tolist(), sizes[first].tolist(), strict=True)
        codes = np.empty(len(first), np.int32)
        codes[which[first]] = [code_of[content[at : at + size].decode()] for at, size in spans]
        return codes[which]

    def plain_numbers(self, columns: list[int], mark: str | None) -> Array | None:
        """[column, row], if each cell is empty, R's NA, or a bare number with that decimal mark."""
        text, separator = self.text, self.separator
        if mark != ".":
            text = text.translate(_TO_POINT[mark] | {ord(separator): ord(separator)})
        numbers = self._loaded(text, columns)
        if numbers is None:
            text = f"\n{text}\n".replace("NA", "nan")
            # A mark is used up, so neighbouring empty cells take two rounds.
            for before, after in [*product(separator + "\n", repeat=2)] * 2:
                text = text.replace(before + after, f"{before}nan{after}")
            numbers = self._loaded(text[1:-1], columns)
        return None if numbers is None or np.isinf(numbers).any() else numbers

    def _as_json(self, text: str) -> Array | None:
        """[column, row], if all cells are numbers as JSON has them, which read thrice as fast."""
        import orjson

        listed = text.replace("\n", ",").replace(self.separator, ",")
        try:
            packed = struct.pack(f"{len(self.rows) * self.width}d", *orjson.loads(f"[{listed}]"))
        except (orjson.JSONDecodeError, struct.error):
            return None
        return np.frombuffer(packed).reshape(-1, self.width).T

    def _loaded(self, text: str, columns: list[int]) -> Array | None:
        if 2 * len(columns) >= self.width and (every := self._as_json(text)) is not None:
            return every[columns]
        # A lone column is quicker as one line, where an empty cell is not skipped either.
        if self.width == 1:
            lines, wanted = [text.replace("\n", self.separator)], None
        else:
            lines, wanted = text.split("\n"), columns
        if not text:
            return None
        try:
            numbers = np.loadtxt(lines, delimiter=self.separator, usecols=wanted, comments=None)
        except ValueError:
            return None
        return numbers.reshape(len(self.rows), -1).T


def _ranks(keys: Array) -> Array:
    """Each key's place among the distinct ones."""
    rising = np.sort(keys)
    return np.searchsorted(rising[np.append(True, rising[1:] != rising[:-1])], keys)


def read_grid(path: Path, named_at: Place | None, names: set[str], dialect: Dialect) -> CellGrid:
    """The cells of a file. `names` are columns that the problem asks for."""
    path, sheet = split_sheet(path)
    content = read_bytes(path, named_at)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        message = f"'{path}' is a workbook with a password, or in the old .xls format"
        raise ProblemError(message, named_at, "save it as .xlsx, without a password")
    if content.startswith(b"PK\x03\x04") or path.suffix.lower() in (".xlsx", ".ods"):
        from bayesdec_cli.formats.tables.workbook import read_sheet

        source, text = read_sheet(content, source_name(path), sheet, named_at, dialect)
        return CellGrid(source, text, UNIT, UNIT)
    source = _decoded(content, source_name(path), dialect.encoding)
    del content
    return _read_csv(source, names, dialect)


def _decoded(content: bytes, name: str, encoding: Scalar | None) -> Source:
    """In the `encoding` that is named; else Unicode or, failing that, Excel's plain CSV."""
    from charset_normalizer import from_bytes

    hint = "save it as CSV UTF-8, or say what it is beside 'file', as in encoding: cp1250"
    if encoding:
        try:
            return Source(name, content.decode(encoding.text))
        except (LookupError, ValueError):
            raise ProblemError(f"'{name}' is not in that encoding", encoding, hint) from None
    # Judged as prose, a short table in the right encoding is often rejected. So no limit is set on
    # how odd the text may look, and bytes that are valid Unicode are taken as that.
    unicode = json.detect_encoding(content).removesuffix("-sig")
    found = from_bytes(content, cp_isolation=[unicode, _EXCEL], threshold=float("inf"))
    if not found:
        raise ProblemError("the file is neither Unicode nor cp1252 text", Place(Source(name)), hint)
    return Source(name, str(min(found, key=lambda match: match.encoding == _EXCEL)))


def _read_csv(source: Source, names: set[str], dialect: Dialect) -> CellGrid:
    """`names` are columns that the problem asks for, which help to find the delimiter."""
    text, delimiter = source.text, dialect.delimiter
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        source = Source(source.name, text)
    # Fixed-width exports pad with NUL, and DOS ends a file with Ctrl-Z.
    text = text.replace("\0", "")
    if text.endswith(("\x1a", "\x1a\n")):
        text = text.rstrip("\n\x1a")
    if declared := re.match(r'"?sep=([\t -~])"?[,;\t]*$', text, re.IGNORECASE | re.MULTILINE):
        delimiter, text = delimiter or declared[1], text[declared.end() :]
    commented = "#" in text or "`" in text
    bare = re.sub(_COMMENT, "", text) if commented else text
    delimiter = delimiter or _find_delimiter(bare, names)
    if delimiter == " ":
        return CellGrid(source, aligned.parted(source, bare), UNIT, delimiter)
    if commented and "##" in text and dialect.answers.get("hashes") != "comment":
        bare = _without_comments(text, delimiter)
        if "hashes" not in dialect.answers and (row := re.search(r"(?m)^##", bare)):
            place = Place(source, bare.count("\n", 0, row.start()) + 1)
            message = f"rows that start with ##, as on line {place.line}, are read as data"
            message += "; 'hashes: comment' leaves them out"
            dialect.remark(message, place, dialect.upgrade("hashes"))
    return _unquoted(source, bare, delimiter)


def _without_comments(text: str, delimiter: str) -> str:
    """A row may start with ## too, as where Excel's column was too narrow for a date."""
    first = re.search(r"(?m)^[^#`\n]", text)

    def kept(line: re.Match[str]) -> str:
        start, *others = line[0].split(delimiter)
        inside = first is not None and line.start() > first.start()
        if not start.strip("#"):
            is_row = any(others) or (inside and delimiter == UNIT and len(start) > len("##"))
        else:
            is_row = inside and bool(others) and (" " not in start or any(map(is_numeral, others)))
        return line[0] if is_row else ""

    return re.sub(_COMMENT, kept, text)


def _find_delimiter(text: str, names: set[str]) -> str:
    """The one that parts the most lines alike; UNIT where there is a single column."""
    lines = [line[0] for line in islice(re.finditer(r"(?m)^.*", text), _LINES_EXAMINED)]
    lines = [
        re.sub(r'"([^"]*)"', lambda quoted: re.sub(f"[{_DELIMITERS}]", " ", quoted[1]), line)
        for line in lines
        if line.strip()
    ]
    if " " in text and '"' not in text and aligned.is_aligned(lines, names):
        return " "
    best, most = UNIT, (False, 0)
    for delimiter in _DELIMITERS:
        rows = [line.split(delimiter) for line in lines]
        parted = [row for row in rows if len(row) > 1]
        if not parted:
            continue
        width, count = Counter(map(len, parted)).most_common(1)[0]
        named = any(caseless(cell.strip()) in names for row in parted for cell in row)
        if delimiter == "," and not named and _is_one_column(lines):
            continue
        usual = named or 2 * len(parted) > len(rows) or len(rows[-1]) == width
        if usual and (named, count) > most:
            best, most = delimiter, (named, count)
    return best


def _is_one_column(lines: list[str]) -> bool:
    """Whether the commas belong to numbers, as under a heading that has none."""
    numeric = [is_numeral(line) or line.strip().lower() in MISSING for line in lines]
    first = numeric.index(True) if any(numeric) else len(lines)
    if first == len(lines) or not all(numeric[first:-1]):
        return False
    if first:
        return not re.search(r",(?! )", lines[first - 1]) and (
            "," not in lines[first - 1] or not all("," in line for line in lines[first:])
        )
    return not all("," in line for line in lines)


def _unquoted(source: Source, text: str, delimiter: str) -> CellGrid:
    """Quotes that protect no delimiter, line break or quote are simply taken off."""
    if '"' in text:
        if delimiter == UNIT:
            # Unlike an empty line, this is surely a cell, even as the first or the last.
            text = re.sub(r'(?m)^""$', "N/A", text)
        pieces = text.split('"')
        inside = "".join(pieces[1::2])
        if delimiter in inside or "\n" in inside or not all(pieces[2:-1:2]) or len(pieces) % 2 == 0:
            return CellGrid.of_cells(source, _records(source, text, delimiter), delimiter)
        text = "".join(pieces)
    return CellGrid(source, text, delimiter, delimiter)


def _records(source: Source, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts."""
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    done = 0
    try:
        for cells in reader:
            yield done + 1, cells
            done = reader.line_num
    except csv.Error:
        hint = 'a quote inside a quoted cell is written twice, as in "5"" pipe"'
        place = Place(source, done + 1)
        raise ProblemError("a quoted cell does not end at its quote", place, hint) from None
