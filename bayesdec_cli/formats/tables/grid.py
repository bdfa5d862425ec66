"""The cells of a sheet, as text, whatever kind of file they came from.

A source of cells (`csv.py` is one) makes a `Grid`; everything that decides what the cells mean
works on that. A string for each cell of a million rows would cost too much, so a grid keeps one
text, with a line for each row, and hands blocks of it to numpy's `loadtxt`.

Numbers as spreadsheets format them. One file has one decimal mark, which settles `1,234`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, ProblemError, Source
from bayesdec_cli.core.numbers import MINUS_SIGNS

# Parts cells that may themselves hold the file's delimiter.
UNIT = "\x1f"
# Characters in a block of rows: few enough to stay in the processor's cache.
_BLOCK = 1 << 17
# Comparing bytes beats making strings for a text this short, in this share of the rows.
_SHORT, _COMMON = 16, 1 / 20
# Makes a decimal comma a point, and spoils a point, which would then be a thousands mark.
_TO_POINT = {",": str.maketrans(",.", ".!"), None: str.maketrans(",.", "!!")}


class Grid:
    """Rows of cells, counted from 0. Rows may differ in length, and may be empty.

    `text` has a line for each row, whose cells are parted by `separator`. `lines` are the lines of
    `source` on which the rows start, by default those of `text`. There, `delimiter` parts them.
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
        # The number of cells in each row, and 0 where all are empty.
        self.widths: Array = np.concatenate(widths)
        self.lines: Array = np.arange(len(self.widths)) + 1 if lines is None else lines

    @classmethod
    def of_cells(
        cls, source: Source, rows: Iterable[tuple[int, Sequence[str]]], delimiter: str
    ) -> "Grid":
        """From the cells of each row, with the line of `source` on which it starts."""
        lines, texts = [], []
        for line, cells in rows:
            lines.append(line)
            texts.append(UNIT.join(cells).replace("\n", " "))
        return cls(source, "\n".join(texts), UNIT, delimiter, np.array(lines))

    def __len__(self) -> int:
        return len(self.widths)

    def _measured(self, block: str) -> Array:
        codes = np.frombuffer(f"\n{block}\n".encode(errors="replace"), np.uint8)
        starts = np.flatnonzero(codes == ord("\n"))[:-1] + 1
        widths = np.ones(len(starts), np.int32)
        if self.separator in block:
            widths += np.add.reduceat(codes == ord(self.separator), starts, dtype=np.int32)
        filler = f"{self.separator} \t\n"
        if len(
            doubtful := np.flatnonzero(np.isin(np.arange(256), [*filler.encode()])[codes[starts]])
        ):
            rows = block.split("\n")
            widths[[at for at in doubtful.tolist() if not rows[at].strip(filler)]] = 0
        return widths

    def _blocks(self, rows: Array) -> Iterator[tuple[Array, str]]:
        """`rows`, which ascend, a block at a time with their text."""
        pieces = np.split(rows, np.searchsorted(rows, self._edges[1:-1]))
        for at, piece in enumerate(pieces):
            if len(piece):
                text = self._text[slice(*self._spans[at])]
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

    def holds(self, text: str) -> bool:
        """Whether it occurs in any cell."""
        return text != self.separator and text in self._text

    def blocks(self, rows: Array, least: int) -> Iterator["Block"]:
        """`rows`, a block at a time, filled out to one width of `least` cells or more."""
        for piece, text in self._blocks(rows):
            widths = self.widths[piece]
            width = max(least, int(widths.max()))
            if len(short := np.flatnonzero(widths < width)):
                lines = text.split("\n")
                for at, filled in zip(short.tolist(), widths[short].tolist(), strict=True):
                    lines[at] = (lines[at] if filled else "") + self.separator * (
                        width - max(filled, 1)
                    )
                text = "\n".join(lines)
            yield Block(piece, text.replace("\n", self.separator), self.separator, width)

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
        if not column:
            return Place(self.source, line)
        text = self._source_lines[line - 1]
        quoted, starts = False, [0]
        for at, character in enumerate(text, 1):
            quoted ^= character == '"'
            if character == self.delimiter and not quoted:
                starts.append(at)
        return Place(self.source, line, (starts[column] if column < len(starts) else len(text)) + 1)

    def is_quoted(self, row: int, column: int) -> bool:
        place = self.place(row, column)
        return self._source_lines[place.line - 1][place.column - 1 :].lstrip().startswith('"')


class Block(NamedTuple):
    """The cells of some of a grid's `rows`, `width` of each, in one run parted by `separator`."""

    rows: Array
    text: str
    separator: str
    width: int

    def texts(self, columns: list[int]) -> list[list[str]]:
        cells = self.text.split(self.separator)
        return [cells[column :: self.width] for column in columns]

    def codes(self, column: int, code_of: dict[str, int]) -> Array:
        """The code of each row's text, looked up in order of appearance.

        While the next text is a common one, all its rows are found at once by comparing bytes.
        Only the rows that are left become strings.
        """
        content = np.frombuffer((self.text + self.separator).encode(), np.uint8)
        edges = np.append(-1, np.flatnonzero(content == ord(self.separator)))
        starts = edges[column : -1 : self.width] + 1
        sizes = edges[column + 1 :: self.width] - starts
        codes, left = np.full(len(starts), -1, np.int32), np.arange(len(starts))
        while len(left):
            text = content[starts[left[0]] :][: sizes[left[0]]]
            if len(text) > _SHORT:
                break
            same, first = sizes[left] == len(text), starts[left]
            for at, byte in enumerate(text):
                same &= content.take(first + at, mode="clip") == byte
            codes[left[same]], left = code_of[text.tobytes().decode()], left[~same]
            if same.mean() < _COMMON:
                break
        if len(left):
            texts = np.array(self.texts([column])[0], object)[left]
            codes[left] = np.fromiter(map(code_of.__getitem__, texts), np.int32, len(left))
        return codes

    def plain_numbers(self, columns: list[int], mark: str | None) -> Array | None:
        """[column, row], if each cell is empty, R's NA, or a bare number with that decimal mark."""
        text, separator = self.text, self.separator
        if mark != ".":
            text = text.translate(_TO_POINT[mark] | {ord(separator): ord(separator)})
        numbers = self._loaded(text, columns)
        if numbers is None:
            text = separator + text.replace("NA", "nan") + separator
            # A separator is used up, so neighbouring empty cells take two rounds.
            for _ in range(2):
                text = text.replace(separator * 2, f"{separator}nan{separator}")
            numbers = self._loaded(text[1:-1], columns)
        return None if numbers is None or np.isinf(numbers).any() else numbers

    def _loaded(self, text: str, columns: list[int]) -> Array | None:
        if not text:
            return None
        every = len(columns) == self.width
        starts = np.arange(len(self.rows))[:, None] * self.width
        cells = None if every else (starts + columns).ravel().tolist()
        try:
            numbers = np.loadtxt([text], delimiter=self.separator, usecols=cells, comments=None)
        except ValueError:
            return None
        table = numbers.reshape(len(self.rows), -1).T
        return table[columns] if every else table


# What stands for a missing value. Among names, only the first set does: `none` may be a dose.
NO_NAME = frozenset(["", "na", "n/a", "#n/a", "nan", "<na>", "~"])
_DASHES = frozenset("-–—")
MISSING = NO_NAME | _DASHES | {"null", "none", "n.a.", ".nan", "\\n", "missing", "--", ".", "?"}
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_CURRENCY = r"[$€£¥₹]|\b(?:USD|EUR|GBP|CHF)\b"
_ASCII = MINUS_SIGNS | {code + 0xFEE0: code for code in range(33, 127)}
# Compiled on first use, by re's own cache.
_FORMS = {
    mark: rf"(?a)[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{group}\s'’_]\d{{3}})+|(?:,\d\d)+,\d{{3}}))"
    rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+|\s*%)?"
    for mark, group in (".,", ",.")
}


def cell_value(text: str, decimal: str) -> float | None:
    """The number in a cell, given the decimal mark; None if there is none."""
    text = " ".join(re.sub(_CURRENCY, "", text).translate(_ASCII).split()).lstrip("'")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1].strip()
    elif text.endswith("-"):
        text = "-" + text[:-1].strip()
    text = text.replace("- ", "-")
    if not re.fullmatch(_FORMS[decimal], text) or text.count(decimal) > 1:
        return None
    digits = re.sub(rf"[^-+\deE%{decimal}]", "", text)
    return float(digits.replace(decimal, ".").replace("%", "e-2"))


def is_numeral(text: str) -> bool:
    plain = text.removeprefix("-").replace(".", "", 1).isdecimal()
    return plain or any(cell_value(text, mark) is not None for mark in ".,")


def decimal_shown(text: str) -> str | None:
    """The decimal mark that a cell proves its file to have, if it reads with only one."""
    marks = [mark for mark in ".," if cell_value(text, mark) is not None]
    return marks[0] if len(marks) == 1 else None


def read_cell(text: str, mark: str | None) -> float:
    """NaN for a gap. Without a decimal `mark`, the cell must read in only one way."""
    if mark == "." or "." not in text:
        try:
            if abs(plain := float(text.replace(",", ".") if mark == "," else text)) < np.inf:
                return plain
        except ValueError:
            pass
    text = text.strip()
    if text.lower() in MISSING or text.lower() in TRUTH:
        return TRUTH.get(text.lower(), np.nan)
    if is_dash(text):
        return np.nan
    readings = {cell_value(text, one) for one in mark or ".,"}
    values = sorted(value for value in readings if value is not None and abs(value) < np.inf)
    if len(values) == 1:
        return values[0]
    hint = "say which beside 'file', with 'decimal: comma' or 'decimal: point'"
    if values:
        raise ProblemError(f"'{text}' could be {values[0]:.15g} or {values[1]:.15g}", None, hint)
    if mark and decimal_shown(text):
        name = "comma" if mark == "," else "point"
        raise ProblemError(f"'{text}' does not fit this file's decimal {name}", None, hint)
    hint = "leave a missing value empty; to count one word as 1, give 'success' under 'data'"
    if not text.strip("#"):
        hint = "a spreadsheet shows this where a column is too narrow: widen it, and save again"
    raise ProblemError(f"'{text[:60]}' is not a number", None, hint)


def is_dash(text: str) -> bool:
    """A dash alone, perhaps with a currency sign: an accountant's zero, or anyone else's gap."""
    return re.sub(_CURRENCY, "", text).strip() in _DASHES


def is_money(text: str) -> bool:
    return bool(re.search(rf"{_CURRENCY}|^\s*\(.*\)\s*$", text))
