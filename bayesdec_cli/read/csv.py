"""The layout of a CSV file as spreadsheets save it: its delimiter, header and rows."""

import csv
import re
from collections import Counter
from io import StringIO
from itertools import compress, islice, repeat
from typing import NamedTuple

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Place, ProblemError, Source, note
from bayesdec_cli.model.names import folded
from bayesdec_cli.read.cells import is_numeral
from bayesdec_cli.read.columns import MISSING

# Parts cells that may themselves hold the file's delimiter.
_UNIT = "\x1f"
_LINES_EXAMINED = 200
_TITLE_ROWS, _FOOTER_ROWS = 8, 5
_FAULTY = r"^(#\S+|[-+]?inf(inity)?|[^a-z]*\d.*|.*\d\W*[.,]\d+|\S+ \d{1,3})$"
_TOTAL = r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\s*:?"


class Layout(NamedTuple):
    """Each of `rows` has `width` cells, parted by `separator`, and starts on that of `lines`.

    `delimiter` is the one that the file itself uses.
    """

    source: Source
    header: list[str] | None
    rows: list[str]
    lines: Array
    width: int
    separator: str
    delimiter: str


def read_layout(source: Source, wanted: list[str], delimiter: str | None) -> Layout:
    text = source.text
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        source = Source(source.name, text)
    if declared := re.match(r'"?sep=(.)"?[,;\t]*$', text, re.IGNORECASE | re.MULTILINE):
        delimiter, text = delimiter or declared[1], text[declared.end() :]
    if "#" in text or "```" in text:
        text = re.sub(r"(?m)^(# [^,;\t\n]*|##.*|```\w*)$", "", text)
    # A small number asks for a column by its position, and says nothing of a header.
    names = {folded(name) for name in wanted if not (name.isdigit() and len(name) < 4)}
    delimiter = delimiter or _find_delimiter(text, names)
    rows, lines, separator = _records(source, text.rstrip("\n\x1a"), delimiter)
    top = [[cell.strip() for cell in row.split(separator)] for row in rows[:_LINES_EXAMINED]]
    if not any(map(any, top)):
        raise ProblemError("the file has no data", Place(source, 1))
    start = _find_start(top, names)
    header = top[start] if _is_header(top[start], top[start + 1 :], names) else None
    heading, width = rows[start] if header else None, len(top[start])
    start += header is not None
    layout = Layout(source, header, rows[start:], lines[start:], width, separator, delimiter)
    if not _is_tidy(layout, heading):
        layout = _squared(_without_fillers(layout, heading))
    return _without_footer(layout)


def _find_delimiter(text: str, names: set[str]) -> str:
    """The one that parts the most lines alike; _UNIT where there is a single column."""
    lines = [line for line in text[:1_000_000].split("\n")[:_LINES_EXAMINED] if line.strip()]
    lines = [re.sub(r'"([^"]*)"', lambda m: re.sub("[\t;|,]", " ", m[1]), line) for line in lines]
    best, most = _UNIT, (False, 0)
    for delimiter in "\t;|,":
        rows = [line.split(delimiter) for line in lines]
        parted = [row for row in rows if len(row) > 1]
        if not parted:
            continue
        width, count = Counter(map(len, parted)).most_common(1)[0]
        named = any(folded(cell.strip()) in names for row in parted for cell in row)
        if delimiter == "," and not named and _is_one_column(lines):
            continue
        if (named or 2 * len(parted) > len(rows) or len(rows[-1]) == width) and (
            (named, count) > most
        ):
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


def _records(source: Source, text: str, delimiter: str) -> tuple[list[str], Array, str]:
    """Rows without their quotes, the line where each starts, and what parts their cells."""
    if '"' in text:
        pieces = text.split('"')
        inside = "".join(pieces[1::2])
        if delimiter in inside or "\n" in inside or not all(pieces[2:-1:2]) or len(pieces) % 2 == 0:
            return _quoted_records(source, text, delimiter)
        text = "".join(pieces)
    rows = text.split("\n")
    return rows, np.arange(1, len(rows) + 1), delimiter


def _quoted_records(source: Source, text: str, delimiter: str) -> tuple[list[str], Array, str]:
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, ends = [], [0]
    try:
        for cells in reader:
            rows.append(_UNIT.join(cells).replace("\n", " "))
            ends.append(reader.line_num)
    except csv.Error:
        hint = 'a quote inside a quoted cell is written twice, as in "5"" pipe"'
        place = Place(source, ends[-1] + 1)
        raise ProblemError("a quoted cell does not end at its quote", place, hint) from None
    return rows, np.array(ends[:-1]) + 1, _UNIT


def _find_start(top: list[list[str]], names: set[str]) -> int:
    """The first row of the table, below any title."""
    filled = [sum(map(bool, row)) for row in top]
    counts = Counter(count for count in filled if count)
    usual = max(counts, key=lambda count: (counts[count], count))
    for at, row in enumerate(top):
        if names & set(map(folded, row)) and filled[at] >= min(usual, 2):
            return at
    full = [at for at, row in enumerate(top) if filled[at] and filled[at] + (not row[0]) >= usual]
    for at in full[1:_TITLE_ROWS]:
        # A title may hold numbers too: words below an empty line then start the table.
        words = not any(is_numeral(cell) or cell.lower() in MISSING for cell in top[at])
        titled = not is_numeral(top[full[0]][0]) and any(map(is_numeral, top[full[0]]))
        if usual > 1 and titled and words and not filled[at - 1]:
            return at
    numeric = next((at for at in full if any(map(is_numeral, top[at][usual > 1 :]))), None)
    if numeric is not None:
        worded = [at for at in full if at < numeric and not MISSING & set(map(str.lower, top[at]))]
        # A faulty first value must not pass for the header, below a title.
        while len(worded) > 1 and worded[-2] == worded[-1] - 1 and _is_faulty(top[worded[-1]]):
            worded.pop()
        return worded[-1] if worded else full[0]
    if usual == 1:
        # Among words alone, a title is told from a heading by the empty line below it.
        repeats = Counter(top[at][0].lower() for at in full)
        for at in full[:5]:
            if repeats[top[at][0].lower()] > 1:
                break
            if at + 2 in full and at + 1 not in full and repeats[top[at + 2][0].lower()] == 1:
                return at + 2
    return full[0]


def _is_faulty(row: list[str]) -> bool:
    return any(re.search(_FAULTY, cell, re.IGNORECASE) for cell in row)


def _is_header(row: list[str], below: list[list[str]], names: set[str]) -> bool:
    if names & set(map(folded, row)):
        return True
    if len(row) == 1 and any(folded(row[0]) == folded(other[0]) for other in below):
        return any(is_numeral(other[0]) for other in below) and not is_numeral(row[0])
    numerals = [cell for cell in row if is_numeral(cell)]
    years = len(numerals) > 1 and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numerals)
    worded = not all(cell in numerals or cell.lower() in MISSING for cell in row)
    return worded and (years or not numerals)


def _is_tidy(layout: Layout, heading: str | None) -> bool:
    """Whether every row is full and is data, found without a step in Python for each."""
    text, separator = "\n".join(["", *layout.rows, ""]), layout.separator
    starts = ["\n", " ", "\t", separator, f"{heading}\n"]
    if not layout.rows or any(f"\n{start}" in text for start in starts):
        return False
    others = bytes(set(range(256)) - set(f"\n{separator}".encode()))
    row = f"{separator * (layout.width - 1)}\n".encode()
    return text.encode().translate(None, others) == b"\n" + row * len(layout.rows)


def _select(layout: Layout, kept: Array) -> Layout:
    if kept.all():
        return layout
    return layout._replace(rows=list(compress(layout.rows, kept)), lines=layout.lines[kept])


def _without_fillers(layout: Layout, heading: str | None) -> Layout:
    """Without empty rows and repeats of the header. In a lone column, an empty row is a cell."""
    rows = layout.rows
    if heading is not None and heading in rows:
        layout = _select(layout, np.array([row != heading for row in rows]))
        rows = layout.rows
    kept = np.fromiter(map(str.strip, rows, repeat(layout.separator + " \t")), bool, len(rows))
    if layout.width == 1 and kept.any():
        kept[kept.argmax() : len(kept) - kept[::-1].argmax()] = True
    if not kept.any():
        raise ProblemError("the file has a header and no data", Place(layout.source, 1))
    return _select(layout, kept)


def _squared(layout: Layout) -> Layout:
    """Empty cells at the end of a row may be left off, or run on."""
    rows, separator, width = layout.rows, layout.separator, layout.width
    counts = np.fromiter(map(str.count, rows, repeat(separator)), int, len(rows))
    for at in np.flatnonzero(counts != width - 1).tolist():
        cells = rows[at].split(separator)
        if any(map(str.strip, islice(cells, width, None))):
            message = f"this row has {len(cells)} cells, where the first has {width}"
            hint = f"quote a cell that holds '{layout.delimiter}'"
            raise ProblemError(message, Place(layout.source, int(layout.lines[at])), hint)
        rows[at] = separator.join((cells + [""] * width)[:width])
    return layout


def _without_footer(layout: Layout) -> Layout:
    """Without the totals and remarks below a table, which would pass for observations."""
    rows = layout.rows
    count = len(rows)
    while layout.width > 1 and count > max(1, len(rows) - _FOOTER_ROWS):
        cells = [cell.strip() for cell in rows[count - 1].split(layout.separator)]
        label = next(filter(None, cells))
        above = rows[max(count - 1 - _LINES_EXAMINED, 0) : count - 1]
        total = re.fullmatch(_TOTAL, label, re.IGNORECASE) and not any(label in r for r in above)
        apart = layout.lines[count - 1] > layout.lines[count - 2] + 1
        remark = not any(cells[1:]) and label[0].isalpha() and (apart or ": " in label)
        if not total and not remark:
            break
        count -= 1
        note(f"left out the row '{label[:60]}'", Place(layout.source, int(layout.lines[count])))
    return layout._replace(rows=rows[:count], lines=layout.lines[:count])
