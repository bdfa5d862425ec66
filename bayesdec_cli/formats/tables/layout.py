"""Where the table lies in a grid of cells: below any title, with its header, without fillers."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.core.names import folded
from bayesdec_cli.formats.tables.grid import MISSING, Grid, is_numeral

_TOP_ROWS = 200
_TITLE_ROWS = 8
# Of the rows of each length, this many are searched for a number that is cut in two.
_SEARCHED = 5_000
_FAULTY = r"^(#\S+|[-+]?inf(inity)?|[^a-z]*\d.*|.*\d\W*[.,]\d+|\S+ \d{1,3})$"
_REMARKS = r"(?i)(notes?|comments?|remarks?|memo|description|details?)?"
# The halves of a number that a comma has cut: at a thousands mark, or at a decimal comma.
_THOUSANDS = r"\W?\W?\d{1,3},\d{3}(\.\d+)?\)?"
_DECIMAL = r"[-+]?[\d.]+,\d+"


class Layout(NamedTuple):
    """`rows` are those of `grid` that hold the table, which is `width` cells wide."""

    grid: Grid
    header: list[str] | None
    rows: Array
    width: int


def find_layout(grid: Grid, names: set[str]) -> Layout:
    """`names` are columns that the problem asks for, which help to find the header."""
    filled = np.flatnonzero(grid.widths)
    if not len(filled):
        raise ProblemError("the file has no data", Place(grid.source, 1))
    first = np.arange(filled[0], min(filled[0] + _TOP_ROWS, filled[-1] + 1))
    top = [[cell.strip() for cell in row] for row in grid.cells(first)]
    if not any(map(any, top)):
        raise ProblemError("the file has no data", Place(grid.source, 1))
    at = _find_start(top, names)
    header = top[at] if _is_header(top[at], top[at + 1 :], names) else None
    start, width = int(first[at]), len(top[at])
    kept = grid.widths > 0
    repeats = grid.copies(start) if header else np.zeros(0, int)
    kept[:start] = kept[repeats] = False
    if not kept.any():
        raise ProblemError("the file has a header and no data", Place(grid.source, 1))
    if width == 1:
        # In a lone column, an empty line among the rows is an empty cell.
        kept[kept.argmax() : len(kept) - kept[::-1].argmax()] = True
        kept[repeats] = False
    rows = np.flatnonzero(kept)
    if header and _lacks_corner(grid, start, rows):
        header, width = ["", *header], width + 1
    layout = Layout(grid, header, rows, width)
    _refuse_long_rows(layout)
    return layout


def _lacks_corner(grid: Grid, header: int, rows: Array) -> bool:
    """R's write.table puts a quoted name before each row, and nothing above those names."""
    longer = bool((grid.widths[rows] == grid.widths[header] + 1).all())
    if not (longer and grid.is_quoted(header, 0) and grid.is_quoted(int(rows[0]), 0)):
        return False
    return any(cells[-1].strip() for cells in grid.cells(rows[:_TOP_ROWS]))


def _refuse_long_rows(layout: Layout) -> None:
    """Only empty cells may run on beyond the table."""
    grid, _, rows, width = layout
    long = rows[grid.widths[rows] > width]
    for row, cells in zip(long.tolist(), grid.cells(long), strict=True):
        if any(map(str.strip, cells[width:])):
            message = f"this row has {len(cells)} cells, where the first has {width}"
            raise ProblemError(
                message, grid.place(row), f"quote a cell that holds '{grid.delimiter}'"
            )


def find_spilt(layout: Layout) -> tuple[str, Place] | None:
    """A number whose comma was not quoted, and that fits the table only because there was room.

    Its row is longer than others, and is like them once the halves are joined; and so is every row
    of the same kinds of cell, or they would be a column that some rows leave off. An empty cell
    counts towards a row's length, except in a last column that has no name or holds remarks.
    """
    grid, header, rows, width = layout
    if grid.delimiter != "," or width == 1:
        return None
    spare = bool(header and re.fullmatch(_REMARKS, header[-1]))
    lengths = grid.widths[rows]
    if spare:
        texts, which = grid.distinct(rows, width - 1)
        numeric = np.array([text.strip()[:1].isdigit() for text in texts])[which]
        lengths = np.maximum(lengths, width - 1) - ((lengths == width) & ~numeric)
    usual: set[str] = set()
    for length in np.flatnonzero(np.bincount(lengths)) if np.ptp(lengths) else ():
        alike = rows[lengths == length][:_SEARCHED]
        by_kinds: dict[str, list[tuple[int, list[str]]]] = {}
        for row, cells in zip(alike.tolist(), grid.cells(alike), strict=True):
            by_kinds.setdefault(_kinds(cells), []).append((row, cells))
        for kinds, group in by_kinds.items():
            # Any two whole numbers could be one with a decimal comma, so that needs to be rare.
            form = f"{_THOUSANDS}|{_DECIMAL}" if 2 * len(group) <= len(rows) else _THOUSANDS
            for at, pair in enumerate(pairwise(kinds)):
                fits = pair == ("0", "0") and kinds[:at] + kinds[at + 1 :] in usual
                joined = (",".join(cells[at : at + 2]).strip() for _, cells in group)
                if fits and all(re.fullmatch(form, text) for text in joined):
                    row, cells = group[0]
                    return ",".join(cells[at : at + 2]).strip(), grid.place(row, at)
        # Whether a row has a remark says nothing of its other cells.
        usual |= {kinds[: width - 1] if spare else kinds for kinds in by_kinds} | by_kinds.keys()
    return None


def _kinds(cells: list[str]) -> str:
    """A character for each cell, down to the last that is filled: 0 for a number, a for a word."""
    return "".join("0" if is_numeral(c) else "a" if c.strip() else " " for c in cells).rstrip()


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
