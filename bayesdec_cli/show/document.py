"""What a page says, apart from how it looks: the terminal and the report both lay these out.

All text here is plain. Whoever lays it out escapes it.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from bayesdec_cli.decide.result import Part, Result
from bayesdec_cli.model.arrays import Array

if TYPE_CHECKING:
    from bayesdec_cli.decide.solution import Branch

Cell: TypeAlias = str | float | bool | None


class Verdict(NamedTuple):
    """The answer, in a sentence or two. It comes first."""

    text: str


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str


class Table(NamedTuple):
    """Numbers are rounded and aligned by column. `marked` rows are the chosen ones."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    marked: Collection[int] = ()


class Outline(NamedTuple):
    """A folded-back tree, of which the terminal shows about `rows` branches."""

    root: "Branch"
    rows: int | None


class Lines(NamedTuple):
    """Text that is too long to hold at once, already laid out, in pieces of whole lines."""

    pieces: Iterable[str]


Block: TypeAlias = Verdict | Heading | Paragraph | Table | Outline | Lines


class Labels(NamedTuple):
    """A column of text as indices into `names`, so that each name is quoted once."""

    codes: Array
    names: Sequence[str]


Column: TypeAlias = Array | Labels | Sequence[Cell]


class Sheet(NamedTuple):
    """A table for CSV, at full precision, streamed as chunks of equally long columns."""

    header: Sequence[str]
    chunks: Iterable[Sequence[Column]]


def sheet_of(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Sheet:
    """A sheet from rows, which are not read until it is written."""

    def chunks() -> Iterator[Sequence[Column]]:
        yield list(zip(*rows, strict=True))

    return Sheet(header, chunks())


def page_of(part: Part) -> ModuleType:
    return import_module(f"bayesdec_cli.show.pages.{part.view}")


def _leads(part: Part) -> bool:
    return getattr(page_of(part), "LEADS", False)


def leading_first(result: Result) -> list[Part]:
    """The sections, with those first whose page `LEADS`: they hold what its kind is about."""
    return sorted(result.sections(), key=lambda part: not _leads(part))


def blocks_of(result: Result) -> Iterator[Block]:
    """Each section's `blocks(section, result)`.

    The main page may hold back its `details(result)` until the parts that lead have been shown.
    """
    for section in (result, *filter(_leads, result.parts)):
        yield from page_of(section).blocks(section, result)
    if details := getattr(page_of(result), "details", None):
        yield from details(result)
    for part in result.parts:
        if not _leads(part):
            yield from page_of(part).blocks(part, result)


def sheets_of(result: Result) -> dict[str, Sheet]:
    """Each section's `sheets(section, result)`, by name; the first is the default."""
    found: dict[str, Sheet] = {}
    for section in leading_first(result):
        if sheets := getattr(page_of(section), "sheets", None):
            found |= sheets(section, result)
    return found
