"""The cells of a sheet, as text, whatever kind of file they came from.

A source of cells (`csv.py` is one) makes a `Grid`; everything that decides what the cells mean
works on that. A string for each cell of a million rows would cost too much, so a grid keeps one
text, with a line for each row, and hands blocks of it to numpy's `loadtxt`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Place, Source

# Parts cells that may themselves hold the file's delimiter.
UNIT = "\x1f"
# Characters in a block of rows: few enough to stay in the processor's cache.
_BLOCK = 1 << 17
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
        widths = np.add.reduceat(codes == ord(self.separator), starts, dtype=np.int32) + 1
        filler = f"{self.separator} \t\n"
        if len(doubtful := np.flatnonzero(np.isin(codes[starts], list(filler.encode())))):
            rows = block.split("\n")
            widths[[at for at in doubtful.tolist() if not rows[at].strip(filler)]] = 0
        return np.asarray(widths)

    def _blocks(self, rows: Array) -> Iterator[tuple[Array, list[str]]]:
        """`rows`, which ascend, a block at a time with their texts."""
        pieces = np.split(rows, np.searchsorted(rows, self._edges[1:-1]))
        for (start, stop), first, piece in zip(self._spans, self._edges, pieces, strict=False):
            if len(piece):
                texts = self._text[start:stop].split("\n")
                whole = len(piece) == len(texts)
                yield piece, texts if whole else [texts[at] for at in (piece - first).tolist()]

    def cells(self, rows: Array, width: int = 0) -> list[list[str]]:
        """The cells of a few rows; with `width`, exactly that many of each."""
        found = [text.split(self.separator) for _, texts in self._blocks(rows) for text in texts]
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

    def tables(self, rows: Array, columns: list[int]) -> Iterator["Table"]:
        """Those columns of `rows`, a block at a time."""
        for piece, texts in self._blocks(rows):
            for at in np.flatnonzero(self.widths[piece] <= max(columns)).tolist():
                texts[at] += self.separator * (max(columns) + 1)
            yield Table(piece, texts, self.separator, columns)

    def distinct(self, rows: Array, column: int) -> tuple[list[str], Array]:
        """A column's texts in order of appearance, and which one each row has."""
        seen: dict[str, int] = defaultdict(count().__next__)
        tables = self.tables(rows, [column])
        codes = [table.load(np.intp, converters=seen.__getitem__)[:, 0] for table in tables]
        return list(seen), np.concatenate([np.zeros(0, np.intp), *codes])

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


class Table:
    """Some columns of a block of a grid's `rows`. Arrays are [row, column]."""

    def __init__(self, rows: Array, texts: list[str], separator: str, columns: list[int]) -> None:
        self.rows, self._texts, self._separator, self.columns = rows, texts, separator, columns

    def load(self, kind: type, texts: list[str] | None = None, **options: Any) -> Array:
        options |= {"delimiter": self._separator, "usecols": self.columns, "comments": None}
        return np.loadtxt(texts or self._texts, kind, ndmin=2, encoding=None, **options)

    def plain_numbers(self, mark: str | None) -> Array | None:
        """If every cell is a bare number with that decimal mark, or with none; else None."""
        texts = self._texts
        if mark != ".":
            changes = _TO_POINT[mark] | {ord(self._separator): ord(self._separator)}
            texts = "\n".join(texts).translate(changes).split("\n")
        try:
            numbers = self.load(float, texts)
        except ValueError:
            return None
        return None if np.isinf(numbers).any() else numbers
