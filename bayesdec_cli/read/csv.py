"""The rows of a CSV file as spreadsheets save it, without its titles, fillers and totals."""

import csv
import re
from collections.abc import Iterator
from io import StringIO
from itertools import compress, pairwise, repeat
from typing import NamedTuple

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Place, ProblemError, Source, note
from bayesdec_cli.model.names import folded
from bayesdec_cli.read.cells import cell_value
from bayesdec_cli.read.sniff import (
    LINES_EXAMINED,
    UNIT,
    find_delimiter,
    find_start,
    first_lines,
    is_header,
)

# Characters in a block of rows: few enough to stay in the processor's cache.
_BLOCK = 1 << 17
_FOOTER_ROWS = 5
_TOTAL = r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\s*:?"


class Rows:
    """The rows of `text` from `start`, read a block at a time: a string for each costs too much.

    `lines` are the file's lines on which the rows start, where those are not the text's own.
    """

    def __init__(self, text: str, lines: Array | None, start: int = 0) -> None:
        self._text, self._spans, skipped = text, [], text.count("\n", 0, start)
        tail = text[-_BLOCK:]
        end = len(text) - len(tail) + len(tail.rstrip("\n\x1a"))
        while start < end:
            stop = text.find("\n", start + _BLOCK, end)
            self._spans.append((start, end if stop < 0 else stop))
            start = self._spans[-1][1] + 1
        self._edges = np.cumsum([0, *(text.count("\n", *span) + 1 for span in self._spans)])
        own = np.arange(self._edges[-1]) + skipped
        self.lines: Array = own + 1 if lines is None else lines[own]

    def __len__(self) -> int:
        return len(self.lines)

    def blocks(self) -> Iterator[str]:
        return (self._text[start:stop] for start, stop in self._spans)

    def holding(self, wanted: Array) -> Iterator[tuple[str, Array]]:
        """Each block that has `wanted` rows, with their places in it."""
        pieces = np.split(wanted, np.searchsorted(wanted, self._edges[1:-1]))
        for (start, stop), first, places in zip(self._spans, self._edges, pieces, strict=False):
            if len(places):
                yield self._text[start:stop], places - first

    def take(self, wanted: Array) -> list[str]:
        parts = ((block.split("\n"), places) for block, places in self.holding(wanted))
        return [rows[at] for rows, places in parts for at in places.tolist()]


class Layout(NamedTuple):
    """Each of `rows` has `width` cells, parted by `separator`; the file itself has `delimiter`."""

    source: Source
    header: list[str] | None
    rows: Rows
    width: int
    separator: str
    delimiter: str


def read_layout(source: Source, wanted: list[str], delimiter: str | None) -> Layout:
    text = source.text
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        source = Source(source.name, text)
    if declared := re.match(r'"?sep=([\t -~])"?[,;\t]*$', text, re.IGNORECASE | re.MULTILINE):
        delimiter, text = delimiter or declared[1], text[declared.end() :]
    if "#" in text or "`" in text:
        text = re.sub(r"(?m)^(# [^,;\t\n]*|##.*|```\w*)$", "", text)
    # A small number asks for a column by its position, and says nothing of a header.
    names = {folded(name) for name in wanted if not (name.isdigit() and len(name) < 4)}
    delimiter = delimiter or find_delimiter(text, names)
    text, lines, separator = _records(source, text, delimiter)
    first = first_lines(text)
    top = [[cell.strip() for cell in row.split(separator)] for row in first]
    if not any(map(any, top)):
        raise ProblemError("the file has no data", Place(source, 1))
    start = find_start(top, names)
    header = top[start] if is_header(top[start], top[start + 1 :], names) else None
    heading, width = first[start] if header else None, len(top[start])
    start += header is not None
    rows = Rows(text, lines, sum(map(len, first[:start])) + start)
    layout = Layout(source, header, rows, width, separator, delimiter)
    if not rows or not all(_is_tidy(block, layout, heading) for block in rows.blocks()):
        layout = layout._replace(rows=_tidied(layout, heading))
    _drop_footer(layout)
    return layout._replace(rows=_without_subtotals(layout))


def _records(source: Source, text: str, delimiter: str) -> tuple[str, Array | None, str]:
    """The text without its quotes, the line where each row starts, and what parts the cells."""
    if '"' in text:
        if delimiter == UNIT:
            # Unlike an empty line, this is surely a cell, even as the first or the last.
            text = re.sub(r'(?m)^""$', "NA", text)
        pieces = text.split('"')
        inside = "".join(pieces[1::2])
        if delimiter in inside or "\n" in inside or not all(pieces[2:-1:2]) or len(pieces) % 2 == 0:
            return _quoted_records(source, text, delimiter)
        text = "".join(pieces)
    return text, None, delimiter


def _quoted_records(source: Source, text: str, delimiter: str) -> tuple[str, Array, str]:
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, ends = [], [0]
    try:
        for cells in reader:
            rows.append(UNIT.join(cells).replace("\n", " "))
            ends.append(reader.line_num)
    except csv.Error:
        hint = 'a quote inside a quoted cell is written twice, as in "5"" pipe"'
        place = Place(source, ends[-1] + 1)
        raise ProblemError("a quoted cell does not end at its quote", place, hint) from None
    return "\n".join(rows), np.array(ends[:-1]) + 1, UNIT


def _is_tidy(block: str, layout: Layout, heading: str | None) -> bool:
    """Whether every row is full and is data, found without a step in Python for each."""
    text, marks = f"\n{block}\n".encode(), f"\n{layout.separator}".encode()
    codes = np.frombuffer(text, np.uint8)
    initials = codes[1:][codes[:-1] == marks[0]].tobytes()
    if any(blank in initials for blank in b" \t" + marks):
        return False
    if heading and (again := f"\n{heading}\n".encode())[1] in initials and again in text:
        return False
    row = marks[1:] * (layout.width - 1) + b"\n"
    return text.translate(None, bytes(range(256)).translate(None, marks))[1:] == row * len(initials)


def _tidied(layout: Layout, heading: str | None) -> Rows:
    """Without empty rows and repeats of the header. In a lone column, an empty row is a cell."""
    rows = "\n".join(layout.rows.blocks()).split("\n")
    data = np.fromiter(map(str.__ne__, rows, repeat(heading or "\n")), bool, len(rows))
    kept = data & np.fromiter(map(str.strip, rows, repeat(layout.separator + " \t")), bool)
    if not kept.any():
        raise ProblemError("the file has a header and no data", Place(layout.source, 1))
    if layout.width == 1:
        kept[kept.argmax() : len(kept) - kept[::-1].argmax()] = True
    kept &= data
    rows, lines = list(compress(rows, kept.tolist())), layout.rows.lines[kept]
    counts = np.fromiter(map(str.count, rows, repeat(layout.separator)), int, len(rows))
    for at in np.flatnonzero(counts != layout.width - 1).tolist():
        rows[at] = _squared(rows[at], layout, int(lines[at]))
    return Rows("\n".join(rows), lines)


def _squared(row: str, layout: Layout, line: int) -> str:
    """Empty cells at the end of a row may be left off, or run on."""
    cells, width = row.split(layout.separator), layout.width
    if any(map(str.strip, cells[width:])):
        message = f"this row has {len(cells)} cells, where the first has {width}"
        hint = f"quote a cell that holds '{layout.delimiter}'"
        raise ProblemError(message, Place(layout.source, line), hint)
    return layout.separator.join((cells + [""] * width)[:width])


def _drop_footer(layout: Layout) -> None:
    """Leave out the totals and remarks below a table, which would pass for observations."""
    rows = layout.rows
    *above, last = rows.take(np.arange(max(len(rows) - LINES_EXAMINED, 0), len(rows)))
    for _ in range(min(_FOOTER_ROWS, len(above)) if layout.width > 1 else 0):
        cells = [cell.strip() for cell in last.split(layout.separator)]
        label, apart = next(filter(None, cells)), rows.lines[-1] > rows.lines[-2] + 1
        remark = not any(cells[1:]) and label[0].isalpha() and (apart or ": " in label)
        # A label that the table itself uses is one of its values.
        used = any(label in map(str.strip, row.split(layout.separator)) for row in above)
        if used or not (remark or re.fullmatch(_TOTAL, label, re.IGNORECASE)):
            return
        note(f"left out the row '{label[:60]}'", Place(layout.source, int(rows.lines[-1])))
        rows.lines, last = rows.lines[:-1], above.pop()


def _without_subtotals(layout: Layout) -> Rows:
    """The word may be a value too, so each row that has it must add up the rows before it."""
    rows, word = layout.rows, re.compile(r"(?i)\b(sub)?totals?\b")
    if "total" not in next(rows.blocks()).lower():
        return rows
    texts = rows.take(np.arange(len(rows)))
    totals = [at for at, row in enumerate(texts) if word.search(row)]
    parts = (texts[after + 1 : at + 1] for after, at in pairwise([-1, *totals]))
    # A grand total comes straight after the last of the others.
    sums = (_adds_up(part, layout.separator) for part in parts if len(part) > 1)
    if not totals or not totals[0] or not all(sums):
        return rows
    place = Place(layout.source, int(rows.lines[totals[0]]))
    note(f"left out each row that totals those above it ({len(totals):,} in all)", place)
    kept = np.delete(np.arange(len(rows)), totals)
    return Rows("\n".join(rows.take(kept)), rows.lines[kept])


def _adds_up(rows: list[str], separator: str) -> bool:
    """Whether, in some column, the last row has the sum of the others."""
    columns = zip(*(row.split(separator) for row in rows), strict=True)
    readings = ([cell_value(c, mark) or 0 for c in cells] for cells in columns for mark in ".,")
    return any(abs(sum(above) - last) < 1e-3 * abs(last) for *above, last in readings)
