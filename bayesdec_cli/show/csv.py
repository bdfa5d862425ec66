"""Results as CSV, a whole column at a time: the csv module is too slow for a million rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import orjson

from bayesdec_cli.show.document import Column, Document, Labels
from bayesdec_cli.show.words import without_controls

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def to_csv(document: Document, table: str | None = None) -> Iterator[bytes]:
    sheet = document.sheet(table)
    chunks = iter(sheet.chunks)
    # Nothing is written until the first chunk is made, as that may yet be refused.
    first = next(chunks, ())
    yield b",".join(map(_field, sheet.header)) + b"\n"
    for chunk in chain([first], chunks):
        if lines := b"\n".join(map(b",".join, zip(*_pieces(chunk), strict=True))):
            yield lines + b"\n"


def _pieces(chunk: Sequence[Column]) -> Iterator[list[bytes]]:
    """Each column's fields. An array [row, column] stands for several columns."""
    for column in chunk:
        if isinstance(column, Labels):
            yield np.array([*map(_field, column.names)], dtype=object)[column.codes].tolist()
        elif not len(column):
            yield []
        elif isinstance(column, np.ndarray):
            text = _numbers(np.ascontiguousarray(column))
            yield text.split(b",") if column.ndim == 1 else text[1:-1].split(b"],[")
        else:
            numbers = _numbers([None if isinstance(cell, str) else cell for cell in column])
            yield [
                _field(cell) if isinstance(cell, str) else number
                for cell, number in zip(column, numbers.split(b","), strict=True)
            ]


def _numbers(column: object) -> bytes:
    """JSON's digits are the shortest that read back exactly; its null is an empty field."""
    return orjson.dumps(column, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b"null", b"")


def _field(cell: str) -> bytes:
    if not cell.isprintable():
        cell = without_controls(cell)
    # A spreadsheet would run such text as a formula.
    if cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell):
        cell = "'" + cell
    if _NEEDS_QUOTES.search(cell):
        cell = '"' + cell.replace('"', '""') + '"'
    return cell.encode()
