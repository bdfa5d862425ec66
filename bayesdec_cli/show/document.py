"""What a page says, apart from how it looks: the terminal and the report both lay these out.

All text here is plain. Whoever lays it out escapes it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.model.result import Part, Result
from bayesdec_cli.show.chart import Chart

if TYPE_CHECKING:
    from bayesdec_cli.policy.solution import Branch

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


PartT = TypeVar("PartT", bound=Part)
ResultT = TypeVar("ResultT", bound=Result)


@dataclass(frozen=True)
class Page(Generic[PartT, ResultT]):
    """How one type of section is shown. Each function takes the section and its whole result.

    `blocks` are for people, `sheets` for CSV, and `charts` for pictures. A `verdict` opens the
    whole document; that of a part replaces the result's own. A page that `leads` holds what its
    kind is about, and comes before the `details` of the result's own page.
    """

    shows: type[PartT]
    verdict: Callable[[PartT, ResultT], str | None] | None = None
    blocks: Callable[[PartT, ResultT], Iterable[Block]] | None = None
    details: Callable[[ResultT], Iterable[Block]] | None = None
    sheets: Callable[[PartT, ResultT], Mapping[str, Sheet]] | None = None
    charts: Callable[[PartT, ResultT], Iterable[Chart]] | None = None
    leads: bool = False


class Pages:
    """The pages for one analysis of one kind, which together show any of its results."""

    def __init__(self, *pages: Page[Any, Any]) -> None:
        self.all = pages

    def of(self, section: Part) -> Page[Any, Any]:
        return next(page for page in self.all if isinstance(section, page.shows))

    def section_blocks(self, section: Part, result: Result) -> Iterable[Block]:
        page = self.of(section)
        return page.blocks(section, result) if page.blocks else ()

    def blocks(self, result: Result) -> Iterator[Block]:
        for section in (*result.parts, result):
            if (verdict := self.of(section).verdict) and (text := verdict(section, result)):
                yield Verdict(text)
                break
        yield from self.section_blocks(result, result)
        for part in result.parts:
            if self.of(part).leads:
                yield from self.section_blocks(part, result)
        if details := self.of(result).details:
            yield from details(result)
        for part in result.parts:
            if not self.of(part).leads:
                yield from self.section_blocks(part, result)

    def sheets(self, result: Result) -> dict[str, Sheet]:
        """By name; the first is the default."""
        found: dict[str, Sheet] = {}
        for section in self._leading_first(result):
            if sheets := self.of(section).sheets:
                found |= sheets(section, result)
        return found

    def charts(self, result: Result) -> list[Chart]:
        found: list[Chart] = []
        for section in self._leading_first(result):
            if charts := self.of(section).charts:
                found += charts(section, result)
        return found

    def _leading_first(self, result: Result) -> list[Part]:
        return sorted(result.sections(), key=lambda section: not self.of(section).leads)
