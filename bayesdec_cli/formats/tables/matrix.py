"""A matrix that is labelled by its first row and column, found among titles and remarks.

Its labels may be numbers, such as demands and order sizes, so its heading is told by its shape: it
is the first row that is as full as the rows of cells, apart from the corner.
"""

import re
from collections import Counter

import numpy as np

from bayesdec_cli.core.errors import Place, ProblemError, listing
from bayesdec_cli.core.names import Names
from bayesdec_cli.formats.tables.cells import Dialect
from bayesdec_cli.formats.tables.grid import CellGrid
from bayesdec_cli.formats.tables.layout import REMARKS, TOTAL_WORD, TableLayout, is_units


def find_matrix(grid: CellGrid, known: Names, dialect: Dialect) -> tuple[TableLayout, list[int]]:
    """The rows of the matrix, and its columns, of which the first holds the rows' labels.

    Totals and columns of notes are left out, unless the problem has a `known` name like theirs.
    """
    filled = np.flatnonzero(grid.widths)
    width = int(grid.widths.max())
    if len(filled) > 1 and grid.widths[filled].tolist() == [
        width - 1,
        *[width] * (len(filled) - 1),
    ]:
        # R leaves out the corner.
        grid = grid.indented(int(filled[0])) if grid.cells(filled[-1:])[0][-1].strip() else grid
    rows = [[cell.strip() for cell in row] for row in grid.cells(filled, width)]
    if not (wide := [row for row in rows if sum(map(bool, row)) > 1]):
        message = "a matrix needs labels in its first row and its first column"
        raise ProblemError(message, Place(grid.source, 1))
    first = _label_column(wide)
    top = _heading_row([row[first:] for row in rows], known)
    heading, aside = rows[top], list[str]()

    def is_aside(label: str) -> bool:
        found = label not in known and _is_aside(label)
        aside.extend([f"'{label}'"] if found else [])
        return found

    # A row with nothing but a label is a subheading or a footnote.
    body = [
        at
        for at, row in enumerate(rows)
        if at > top and (any(row[first + 1 :]) or row[first] in known) and not is_aside(row[first])
    ]
    body = body[bool(body) and is_units(rows[body[0]][first:]) :]
    if not body:
        raise ProblemError("the matrix has a heading and no rows", grid.place(int(filled[top])))
    columns = [first]
    for column in range(first + 1, width):
        if heading[column]:
            columns += [] if is_aside(heading[column]) else [column]
        elif any(rows[at][column] for at in body):
            raise ProblemError("this column has no label", grid.place(int(filled[top]), column))
    if aside:
        dialect.remark(f"left out of the matrix: {listing(aside)}", Place(grid.source))
    return TableLayout(grid, heading, filled[[top, *body]], width, int(filled[top])), columns


def _is_aside(label: str) -> bool:
    return bool(label and (re.fullmatch(TOTAL_WORD, label) or re.fullmatch(REMARKS, label)))


def _label_column(wide: list[list[str]]) -> int:
    """The first column, apart from a margin and from a caption that is merged down the side."""
    for column in range(len(wide[0])):
        texts = {row[column] for row in wide} - {""}
        if len(texts) > 1 or (texts and len(wide) < 3):
            return column
    return next(column for column, text in enumerate(wide[-1]) if text)


def _heading_row(rows: list[list[str]], known: Names) -> int:
    """The first that has `known` names for its labels; else the first that is full enough."""
    labels = [[text for text in row[1:] if text] for row in rows]
    counts = Counter(
        len(texts) for row, texts in zip(rows, labels, strict=True) if texts and row[0]
    )
    usual = max(counts, key=lambda count: (counts[count], count), default=1)
    full = next(at for at, texts in enumerate(labels) if len(texts) >= usual)
    for at, row in enumerate(rows):
        if row[0] in known and labels[at] and at:
            # Straight above the first row of cells, even if a title is as full.
            above = [before for before in range(at) if labels[before]]
            if above and not any(text[-1].isdigit() for text in labels[above[-1]]):
                return above[-1]
            break
        if labels[at] and all(text in known for text in labels[at]):
            return at
    return full
