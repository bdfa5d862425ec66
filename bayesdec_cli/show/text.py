"""A document laid out for a terminal.

rich styles and measures the text. The layout is ours, because rich's tables cut numbers that do
not fit, cost a millisecond a row, and take longer to import than a small problem takes to solve.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.show.document import (
    Document,
    Heading,
    Labels,
    Lines,
    Outline,
    Paragraph,
    Table,
    Verdict,
    caption,
    follows,
    pruned,
)
from bayesdec_cli.show.words import (
    DIGITS,
    LARGEST_PLAIN,
    SMALLEST_PLAIN,
    cells,
    decimals,
    is_numeric,
    printable,
)

if TYPE_CHECKING:
    from bayesdec_cli.policy.solution import Branch

# A line of text and its rich style.
Line: TypeAlias = tuple[str, str]

_CHOSEN = "bold green"
_GAP = "  "
_NARROWEST = 14  # no column of text is wrapped to less
_WIDEST_NAME = 30  # in a long table, a longer name pushes its row out of line
_SHAPES = {"decision": "□", "chance": "○", "end": "→"}


def to_text(document: Document, width: int = 80, colour: bool = False) -> Iterator[str]:
    blocks = document.all_blocks()
    if title := document.problem.title:
        yield _styled([(line, "dim") for line in _wrapped(title, width)], colour) + "\n"
    previous = None
    for block in blocks:
        gap = "" if previous is None or isinstance(previous, Heading) else "\n"
        if isinstance(block, Lines):
            yield gap
            yield from block.pieces
        else:
            yield gap + _styled(list(_lines(block, width)), colour)
        previous = block


def _styled(lines: list[Line], colour: bool) -> str:
    if not colour:
        return "".join([f"{text.rstrip()}\n" for text, _ in lines])
    from rich.style import Style

    return "".join([Style.parse(style).render(text.rstrip()) + "\n" for text, style in lines])


def _lines(block: Verdict | Heading | Paragraph | Table | Outline, width: int) -> Iterator[Line]:
    if isinstance(block, Table):
        yield from _table(block, width)
    elif isinstance(block, Outline):
        yield from _outline(block, width)
    else:
        style = {Verdict: "bold", Heading: "bold cyan"}.get(type(block), "none")
        yield from ((line, style) for line in _wrapped(block.text, width))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    # Latin letters and the strokes of our own trees each take one cell.
    if all(c < "\u0300" or "\u2500" <= c <= "\u25cf" for c in text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _wrapped(text: str, width: int) -> list[str]:
    text = printable(text)
    taken = _width(text)
    if taken <= width:
        return [text]
    return wrap(text, max(1, width * len(text) // taken), break_on_hyphens=False) or [""]


def _padded(text: str, width: int, right: bool = False) -> str:
    padding = " " * (width - _width(text))
    return padding + text if right else text + padding


def _table(table: Table, width: int) -> Iterator[Line]:
    """Wraps long text to fit; columns that still do not fit follow below, beside the first."""
    raw = table.columns()
    right = [is_numeric(column) for column in raw]
    columns = [[*map(printable, cells(column))] for column in raw]
    header = [printable(name) for name in table.header]
    body = [max(map(_width, column), default=1) for column in columns]
    widths = [max(cell, _width(name)) for cell, name in zip(body, header, strict=True)]
    least = [
        max(cell if numeric else min(cell, _NARROWEST), min(_NARROWEST, _longest_word(name)))
        for cell, numeric, name in zip(body, right, header, strict=True)
    ]
    groups = [[0]]
    for at in range(1, len(columns)):
        if len(groups[-1]) > 1 and sum(least[i] + len(_GAP) for i in [*groups[-1], at]) > width:
            groups.append([0])
        groups[-1].append(at)
    for group in groups:
        fitted = {at: widths[at] for at in group}
        for _ in range(sum(fitted.values()) + len(_GAP) * len(group) - width):
            # Headers give way before the text under them does.
            loose = max(group, key=lambda at: (fitted[at] > body[at] and fitted[at] > least[at],
                                               fitted[at] - least[at]))  # fmt: skip
            fitted[loose] = max(fitted[loose] - 1, least[loose])
        layout = [(fitted[at], right[at]) for at in group]
        if group is not groups[0]:
            yield "", "none"
        for line in _row([header[at] for at in group], layout, sunk=True):
            yield _GAP + line, "dim"
        for index, row in enumerate(zip(*[columns[at] for at in group], strict=True)):
            mark, style = ("* ", _CHOSEN) if index in table.marked else (_GAP, "none")
            for line in _row(row, layout):
                yield mark + line, style
                mark = _GAP


def _longest_word(text: str) -> int:
    return max(map(_width, text.split()), default=1)


def _row(texts: Sequence[str], layout: list[tuple[int, bool]], sunk: bool = False) -> list[str]:
    """One line, or several where a cell wraps; `sunk` cells end on the last line."""
    padded = [_padded(text, *shape) for text, shape in zip(texts, layout, strict=True)]
    if all(_width(text) == shape[0] for text, shape in zip(padded, layout, strict=True)):
        return [_GAP.join(padded)]
    pieces = [_wrapped(text, shape[0]) for text, shape in zip(texts, layout, strict=True)]
    if sunk:
        pieces = [[""] * (max(map(len, pieces)) - len(lines)) + lines for lines in pieces]
    return [
        _GAP.join([_padded(text, *shape) for text, shape in zip(line, layout, strict=True)])
        for line in zip_longest(*pieces, fillvalue="")
    ]


class _BranchRow(NamedTuple):
    """`lead` goes before the text, and `continuation` before any more lines of it."""

    lead: str
    continuation: str
    text: str
    value: float | str
    chosen: bool


def _branch_rows(branch: "Branch", lead: str, below: str, followed: bool) -> Iterator[_BranchRow]:
    name = branch.name or ("" if lead else "decision" if branch.kind == "decision" else "chance")
    node = f"{_SHAPES[branch.kind]} {name}".strip() if name or branch.kind != "end" else ""
    closed = " ..." if branch.kind != "end" and not branch.children else ""
    text = f"{caption(branch)} {node}".strip() + closed
    stem = "│ " if branch.children else "  "
    yield _BranchRow(lead, below + stem, text, branch.value, branch.chosen and followed)
    for at, child in enumerate(branch.children, 1):
        last = at == len(branch.children) and not branch.more
        fork, trunk = ("└─ ", "   ") if last else ("├─ ", "│  ")
        taken = followed and follows(branch, child)
        yield from _branch_rows(child, below + fork, below + trunk, taken)
    if branch.more and branch.children:
        yield _BranchRow(below + "└─ ", below, f"and {branch.more:,} more", "", False)


def _outline(outline: Outline, width: int) -> Iterator[Line]:
    # Each level is indented by three, and the deepest must leave 40 columns for its text.
    root = pruned(outline.root, outline.rows, deepest=(width - 40) // 3)
    rows = list(_branch_rows(root, "", "", True))
    values = cells([row.value for row in rows])
    room = width - max(map(len, values)) - len(_GAP)
    room = min(room, max(len(row.lead) + _width(printable(row.text)) for row in rows))
    for row, value in zip(rows, values, strict=True):
        lead = row.lead
        for text in _wrapped(row.text, max(room - len(lead), 8)):
            line = _padded(lead + text, room) + _GAP + value.rjust(max(map(len, values)))
            yield line, _CHOSEN if row.chosen else "none"
            lead, value = row.continuation, ""


def long_table(
    header: Sequence[str], chunks: Iterable[Sequence[Array | Labels]], largest: Sequence[float]
) -> Iterator[str]:
    """Each chunk's lines, as long as they need to be. No number exceeds its column's `largest`.

    A risk set may have millions of rows, for which a `Table`, laid out a cell at a time, is many
    times too slow. This builds the bytes of a whole column at once.
    """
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
    plain = SMALLEST_PLAIN <= (largest or 1) < LARGEST_PLAIN
    power = 0 if plain else int(np.floor(np.log10(largest)))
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
