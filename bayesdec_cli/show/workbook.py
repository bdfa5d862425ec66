"""The report as a workbook: a summary, the inputs, and a sheet for each table of each analysis.

Numbers are written in full, with a format for their column. Text is always written as text, so no
name becomes a formula, a link or a number.
"""

import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import count, islice

import xlsxwriter

from bayesdec_cli.analyses.sensitivity.probabilistic import Probabilistic
from bayesdec_cli.analyses.survey import Finding
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.show.document import Document, table_notes
from bayesdec_cli.show.files import AUTHOR
from bayesdec_cli.show.pages.inputs import input_tables
from bayesdec_cli.show.words import (
    LARGEST_PLAIN,
    SMALLEST_PLAIN,
    Cell,
    common_decimals,
    number,
    without_controls,
)

# Excel's own limits on a sheet's name and on its columns.
_NAME_LENGTH, _MOST_COLUMNS = 31, 16_384
# A longer table is cut, and the summary says so; CSV has it whole.
_MOST_CELLS = 500_000
# Widths in characters, and the rows that are looked at to choose a column's width and format.
_NARROWEST, _WIDEST, _SUMMARY_WIDTHS, _LOOKED_AT = 10, 60, (34, 100), 1000
# A figure below this, which its column's decimals would hide, is written with an exponent.
_SMALL = 1e-3
# With a fixed date, the same problem gives the same bytes.
_CREATED = datetime(2000, 1, 1)


def to_workbook(
    problem: Problem, findings: Sequence[Finding], document_of: Callable[[Result], Document]
) -> bytes:
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        book.set_properties({"author": AUTHOR, "created": _CREATED})
        writer = _Writer(book)
        writer.note(problem.title or "", problem.description or "", strong=True)
        if problem.scenario:
            writer.note("scenario", problem.scenario)
        for finding in findings:
            writer.note()
            if isinstance(finding.result, str):
                writer.note(finding.heading, f"Not worked out: {finding.result}.", strong=True)
                continue
            document = document_of(finding.result)
            writer.note(finding.heading, document.verdict(), strong=True)
            keys = finding.result.json_items()
            analysis = "draws" if isinstance(finding.result, Probabilistic) else keys["analysis"]
            for name, sheet in document.sheets().items():
                whole = keys.get(f"{name}_complete") is not False
                writer.table(f"{analysis} {name}", sheet.header, sheet.rows(), whole)
        writer.note()
        for name, table in input_tables(problem).items():
            writer.table(name, table.header, table.rows)
        for remark in table_notes(problem):
            writer.note("", remark.text)
    return content.getvalue()


class _Writer:
    """Adds sheets to a workbook, and a line for each to the summary, which is the first."""

    def __init__(self, book: xlsxwriter.Workbook) -> None:
        self._book, self._summary, self._lines = book, book.add_worksheet("Summary"), count()
        self._format = cache(lambda **style: book.add_format(style))
        for at, width in enumerate(_SUMMARY_WIDTHS):
            self._summary.set_column(at, at, width)

    def note(self, label: str = "", text: str = "", strong: bool = False) -> None:
        row = next(self._lines)
        for column, (cell, bold) in enumerate([(label, strong), (text, False)]):
            style = self._format(bold=bold, text_wrap=True, valign="top")
            self._summary.write_string(row, column, without_controls(cell), style)

    def table(
        self, name: str, header: Sequence[str], rows: Iterable[Sequence[Cell]], whole: bool = True
    ) -> None:
        most = _MOST_CELLS // len(header)
        try:
            found = list(islice(rows, most + 1))
        except ProblemError as error:
            return self.note(name, f"Not listed: {error.faults[0].message}.")
        if not found:
            return None
        sheet = self._book.add_worksheet(name := self._free_name(name))
        sheet.freeze_panes(1, 0)
        columns = zip(header[:_MOST_COLUMNS], zip(*found[:most], strict=True), strict=False)
        for at, (title, cells) in enumerate(columns):
            self._column(sheet, at, title, cells)
        size = f"{min(len(found), most):,} row{'s' * (len(found) > 1)}"
        if not whole or len(found) > most or len(header) > _MOST_COLUMNS:
            size = f"Cut short at {size}; the command's CSV has the whole table."
        row = next(self._lines)
        self._summary.write_url(row, 0, f"internal:'{name}'!A1", string=name)
        self._summary.write_string(row, 1, size)
        return None

    def _free_name(self, name: str) -> str:
        name = re.sub(r"[^\w .-]", " ", name)[:_NAME_LENGTH].strip()
        taken = {sheet.name.lower() for sheet in self._book.worksheets()}
        tried = (f"{name[: _NAME_LENGTH - 4]} {nth}" if nth > 1 else name for nth in count(1))
        return next(one for one in tried if one.lower() not in taken)

    def _column(
        self, sheet: "xlsxwriter.worksheet.Worksheet", at: int, title: str, cells: Sequence[Cell]
    ) -> None:
        some = cells[:_LOOKED_AT]
        numbers = [x for x in some if type(x) in (int, float) and isinstance(x, int | float)]
        pattern, widest = _pattern(x for x in numbers if math.isfinite(x))
        texts = (len(cell) for cell in some if isinstance(cell, str))
        sheet.set_column(at, at, min(max(_NARROWEST, len(title), widest, *texts), _WIDEST) + 2)
        heading = self._format(bold=True, bottom=1, align="right" if numbers else "left")
        sheet.write_string(0, at, without_controls(title), heading)
        style, small = self._format(num_format=pattern), self._format(num_format="0.00E+00")
        least = min(10.0 ** (1 - len(pattern.partition(".")[2])), _SMALL) if "." in pattern else 0
        for row, cell in enumerate(cells, 1):
            if isinstance(cell, str):
                sheet.write_string(row, at, without_controls(cell))
            elif isinstance(cell, bool):
                sheet.write_boolean(row, at, cell)
            elif cell is not None and math.isfinite(cell):
                sheet.write_number(row, at, cell, small if 0 < abs(cell) < least else style)
            elif cell is not None and math.isinf(cell):
                sheet.write_string(row, at, number(cell))


def _pattern(numbers: Iterator[float]) -> tuple[str, int]:
    """A number format that shows a column as the text does, and the characters that it takes."""
    sizes = [abs(x) for x in numbers if x]
    largest = max(sizes, default=1)
    if not SMALLEST_PLAIN <= largest < LARGEST_PLAIN:
        return "0.0000E+00", 11
    places = common_decimals(sizes)
    return "#,##0" + ("." + "0" * places) * bool(places), len(f"{-largest:,.{places}f}")
