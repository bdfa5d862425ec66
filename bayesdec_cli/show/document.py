"""What a result says, apart from how it looks.

Each section of a result has a `Page`, which gives blocks for people, sheets for CSV, and charts.
A `Document` puts the pages of one result in order, and each format's module lays
that out. All text here is plain: whoever lays it out escapes it.
"""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.names import Names
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Part, Result
from bayesdec_cli.show.chart import Chart
from bayesdec_cli.show.words import Cell, probability

if TYPE_CHECKING:
    from bayesdec_cli.policy.solution import Branch

CHUNK = 2**12  # rows of a long sheet that are made at once


class Labels(NamedTuple):
    """A column of text as indices into `names`, so that each name is quoted once."""

    codes: Array
    names: Sequence[str]


# An array [row, column] stands for several columns.
Column: TypeAlias = Array | Labels | Sequence[Cell]


class Sheet(NamedTuple):
    """A table for CSV, at full precision, streamed as chunks of equally long columns."""

    header: Sequence[str]
    chunks: Iterable[Sequence[Column]]

    def rows(self) -> Iterator[tuple[Cell, ...]]:
        """As plain Python values, with None for a number that does not exist."""
        for chunk in self.chunks:
            yield from zip(*(cells for column in chunk for cells in _plain(column)), strict=True)


def _plain(column: Column) -> list[list[Cell]]:
    if isinstance(column, Labels):
        names = list(map(_plain_cell, column.names))
        return [[names[code] for code in column.codes.tolist()]]
    found = np.atleast_2d(column.T).tolist() if isinstance(column, np.ndarray) else [column]
    return [list(map(_plain_cell, cells)) for cells in found]


def _plain_cell(cell: Cell) -> Cell:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, float):
        return None if math.isnan(cell) else float(cell)
    return str(cell) if isinstance(cell, str) else cell


def sheet_of(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Sheet:
    """A sheet from rows, which are not read until it is written."""

    def chunks() -> Iterator[Sequence[Column]]:
        yield list(zip(*rows, strict=True))

    return Sheet(header, chunks())


def sheet_of_fields(records: Iterable[object], *keys: str) -> Sheet:
    """A row for each record of a result, with these keys of its JSON as the columns."""
    return sheet_of(keys, map(attrgetter(*keys), records))


def row_chunks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK, count)) for start in range(0, count, CHUNK))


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

    def columns(self) -> list[tuple[Cell, ...]]:
        return list(zip(*self.rows, strict=True)) or [() for _ in self.header]

    def without(self, *names: str) -> "Table":
        return self._only([at for at, name in enumerate(self.header) if name not in names])

    def without_empty(self, always: str | None = None) -> "Table":
        """Without the columns that hold nothing, but for one that is `always` shown."""
        filled = [any(cell not in (None, "") for cell in column) for column in self.columns()]
        return self._only(
            [at for at, name in enumerate(self.header) if filled[at] or name == always]
        )

    def _only(self, kept: list[int]) -> "Table":
        header, *rows = ([row[at] for at in kept] for row in [self.header, *self.rows])
        return Table(list(map(str, header)), rows, self.marked)

    def as_sheet(self, *keys: str) -> Sheet:
        """The same rows for CSV, under `keys` where programs need another header."""
        return sheet_of(keys or self.header, self.rows)


class Outline(NamedTuple):
    """A folded-back tree, of which the terminal shows about `rows` branches."""

    root: "Branch"
    rows: int | None


class Lines(NamedTuple):
    """Text that is too long to hold at once, already laid out, in pieces of whole lines."""

    pieces: Iterable[str]


Block: TypeAlias = Verdict | Heading | Paragraph | Table | Outline | Lines


def paragraph(sentences: Iterable[str]) -> Iterator[Paragraph]:
    """The sentences that are not empty as one paragraph, if there are any."""
    if text := " ".join(filter(None, sentences)):
        yield Paragraph(text)


def table_notes(problem: Problem) -> list[Paragraph]:
    """How the problem's lookup tables were read, where that was in doubt."""
    return [Paragraph(f"Note: {remark}.") for remark in problem.remarks]


def positions(names: Iterable[object], chosen: object) -> list[int]:
    """The rows of a table to mark."""
    return [at for at, name in enumerate(names) if name == chosen]


def pruned(root: "Branch", most: int | None, deepest: int) -> "Branch":
    """About `most` branches: the policy's own first, breadth first, then the options not taken."""
    opened: dict[int, int] = {}
    count = 0
    waiting = deque([(root, 0)]), deque[tuple["Branch", int]]()
    for off_policy, queue in enumerate(waiting):
        while queue:
            branch, depth = queue.popleft()
            children = branch.children[:most]
            if depth >= deepest or (depth and most and count + len(children) > most):
                continue
            opened[id(branch)] = len(children)
            count += len(children)
            for child in children:
                waiting[off_policy or not follows(branch, child)].append((child, depth + 1))

    def copy(branch: "Branch", depth: int) -> "Branch":
        kept = opened.get(id(branch), 0) if depth < deepest else 0
        return branch._replace(
            children=[copy(child, depth + 1) for child in branch.children[:kept]],
            more=branch.more + len(branch.children) - kept,
        )

    return copy(root, 0)


def follows(branch: "Branch", child: "Branch") -> bool:
    """Whether the policy, once at `branch`, may go on to `child`."""
    return child.chosen or branch.kind != "decision"


def caption(branch: "Branch") -> str:
    """The branch's option, with a star if it is chosen, or its outcome with the probability."""
    chance = "" if branch.probability is None else f" ({probability(branch.probability)})"
    return f"{'* ' * branch.chosen}{branch.label}{chance}"


PartT = TypeVar("PartT", bound=Part, covariant=True)
ResultT = TypeVar("ResultT", bound=Result, covariant=True)


class Page(Generic[PartT, ResultT]):
    """How one type of section, which the page `shows`, is displayed.

    `part` is that section of `result`; on a result's own page they are the same. A page that
    `leads` holds what its kind is about, and comes before the `details` of the result's own.
    """

    shows: ClassVar[type[Part]]
    leads: ClassVar[bool] = False

    def __init__(self, part: PartT, result: ResultT, pages: "PageTypes") -> None:
        self.part, self.result, self.problem = part, result, result.problem
        self.pages = pages

    def verdict(self) -> str | None:
        """What opens the whole document. That of a part replaces the result's own."""
        return None

    def error(self) -> float | None:
        """How far the approximation that this section describes may leave the amounts off."""
        return None

    def blocks(self) -> Iterable[Block]:
        return ()

    def details(self) -> Iterable[Block]:
        return ()

    def sheets(self) -> Mapping[str, Sheet]:
        """By the names that `--table` takes."""
        return {}

    def charts(self) -> Iterable[Chart]:
        return ()


PageTypes: TypeAlias = Sequence[type[Page[Any, Any]]]


def page_of(section: Part, result: Result, pages: PageTypes) -> Page[Any, Any]:
    return next(page for page in pages if isinstance(section, page.shows))(section, result, pages)


class Document:
    """The pages of one result. `pages` must hold a type of page for each of its sections."""

    def __init__(self, result: Result, pages: PageTypes) -> None:
        self.problem = result.problem
        self._own, *self._parts = (page_of(one, result, pages) for one in (result, *result.parts))
        self._leading = [page for page in self._parts if page.leads]
        self._following = [page for page in self._parts if not page.leads]
        self._in_order = [*self._leading, self._own, *self._following]

    def verdict(self) -> str:
        return next(filter(None, (page.verdict() for page in (*self._parts, self._own))))

    def blocks(self) -> Iterator[Block]:
        """All that follows the verdict."""
        for page in (self._own, *self._leading):
            yield from page.blocks()
        yield from self._own.details()
        for page in self._following:
            yield from page.blocks()

    def all_blocks(self) -> Iterator[Block]:
        """The verdict, all that follows it, and any notes on how the problem was read."""
        return chain([Verdict(self.verdict())], self.blocks(), table_notes(self.problem))

    def sheets(self) -> dict[str, Sheet]:
        """By name; the first is the default."""
        return {name: sheet for page in self._in_order for name, sheet in page.sheets().items()}

    def sheet(self, name: str | None) -> Sheet:
        sheets = self.sheets()
        return sheets[Names("table", sheets).spelling(name) if name else next(iter(sheets))]

    def charts(self) -> list[Chart]:
        return [chart for page in self._in_order for chart in page.charts()]
