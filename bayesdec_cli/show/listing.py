"""Rows of a table that may number millions, laid out a whole column at a time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.show.document import Labels
from bayesdec_cli.show.words import DIGITS, decimals, printable

# A column of numbers, or of names.
Columns = Sequence[Array | Labels]

_GAP = "  "
_WIDEST_NAME = 30


def long_table(
    header: Sequence[str], chunks: Iterable[Columns], largest: Sequence[float]
) -> Iterator[str]:
    """Each chunk's lines, as long as they need to be. No number exceeds its column's `largest`."""
    titles = [printable(name) + _GAP for name in header]
    for at, columns in enumerate(chunks):
        blocks = [
            _names(column, title) if isinstance(column, Labels) else _numbers(column, most, title)
            for column, most, title in zip(columns, largest, titles, strict=True)
        ]
        if not at:
            yield _GAP + "".join(title for title, _ in blocks).rstrip() + "\n"
        count = len(blocks[0][1])
        margin, end = (np.tile(_bytes(text), (count, 1)) for text in (_GAP, "\n"))
        text = np.hstack([margin, *[block for _, block in blocks], end])
        blank = np.ones(count, dtype=bool)
        for letters in text.T[-2::-1]:
            blank &= (letters == ord(" ")) | (letters == 0)
            if not blank.any():
                break
            letters[blank] = 0
        yield text.tobytes().replace(b"\0", b"").decode()


def _bytes(text: str) -> Array:
    return np.frombuffer(text.encode(), dtype=np.uint8)


def _names(column: Labels, title: str) -> tuple[str, Array]:
    """The padded title, and the cells as [row, byte], in which a zero byte is nothing."""
    names = [printable(name) for name in column.names]
    width = max(len(title) - len(_GAP), min(max(map(len, names)), _WIDEST_NAME))
    padded = np.array([name.ljust(width).encode() for name in names])
    cells = padded.view(np.uint8).reshape(len(names), -1).take(column.codes, axis=0)
    return title.ljust(width + len(_GAP)), np.hstack(
        [cells, np.tile(_bytes(_GAP), (len(cells), 1))]
    )


def _numbers(column: Array, largest: float, title: str) -> tuple[str, Array]:
    """As `_names`, right-aligned, with the digits found by arithmetic."""
    power = 0 if 1e-5 <= (largest or 1) < 1e15 else int(np.floor(np.log10(largest)))
    largest, suffix = (largest or 1) / 10.0**power, _bytes(f"e{power}" if power else "")
    places = 0 if column.dtype.kind == "i" else decimals(largest, DIGITS if largest > 1 else 5)
    units = np.rint(np.abs(column) * 10.0 ** (places - power)).astype(np.int64)
    width = max(len(title), len(f"{-largest:,.{places}f}") + len(suffix) + len(_GAP))
    cells = np.full((width, len(column)), ord(" "), dtype=np.uint8)
    at = width - len(_GAP) - len(suffix)
    cells[at : at + len(suffix)] = suffix[:, None]
    unsigned = (column < 0) & (units > 0)
    for place in range(-places, at):
        if (place == 0 and places) or (place > 0 and place % 3 == 0 and at):
            at -= 1
            comma = np.where(units > 0, ord(","), ord(" ") + unsigned * (ord("-") - ord(" ")))
            cells[at] = ord(".") if place == 0 else comma
            unsigned &= (units > 0) | (place == 0)
        if not at or (place > 0 and not (units.any() or unsigned.any())):
            break
        at -= 1
        shown, rest = (units > 0) | (place <= 0), units // 10
        digit = ord("0") + units - 10 * rest
        cells[at] = np.where(shown, digit, ord(" ") + unsigned * (ord("-") - ord(" ")))
        units, unsigned = rest, unsigned & shown
    return title.rjust(width), cells.T
