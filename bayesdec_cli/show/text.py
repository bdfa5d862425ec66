"""Pages laid out for a terminal.

rich styles and measures the text. The layout is ours, because rich's tables cut numbers that do
not fit, cost a millisecond a row, and take longer to import than a small problem takes to solve.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap
from typing import TypeAlias

from bayesdec_cli.decide.result import Result
from bayesdec_cli.show.document import Heading, Lines, Outline, Paragraph, Table, Verdict, blocks_of
from bayesdec_cli.show.words import cells, is_numeric, printable

# A line of text and its rich style.
Line: TypeAlias = tuple[str, str]

_CHOSEN = "bold green"
_GAP = "  "
_NARROWEST = 14


def to_text(result: Result, width: int = 80, colour: bool = False) -> Iterator[str]:
    blocks = blocks_of(result)
    if title := result.problem.title:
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
    raw = list(zip(*table.rows, strict=True)) or [() for _ in table.header]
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


def _outline(outline: Outline, width: int) -> Iterator[Line]:
    from bayesdec_cli.show.outline import outline_rows

    rows = list(outline_rows(outline, deepest=(width - 40) // 3))
    values = cells([row.value for row in rows])
    room = width - max(map(len, values)) - len(_GAP)
    room = min(room, max(len(row.lead) + _width(printable(row.text)) for row in rows))
    for row, value in zip(rows, values, strict=True):
        lead = row.lead
        for text in _wrapped(row.text, max(room - len(lead), 8)):
            line = _padded(lead + text, room) + _GAP + value.rjust(max(map(len, values)))
            yield line, _CHOSEN if row.chosen else "none"
            lead, value = row.continuation, ""
