"""One sheet of an `.xlsx` or `.ods` workbook, as a line of text for each row.

calamine reads the cells. It would unpack an archive of any size, and it takes a formula that was
never calculated for an empty cell, or for a zero. So the archive is unpacked here, within the
limit, and calamine is given a copy in which such cells hold text that starts with `CELL_ERROR`.
They are refused only when a problem uses them.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from io import BytesIO
from itertools import islice
from math import prod
from pathlib import Path
from posixpath import join, normpath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import orjson
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from bayesdec_cli.core.errors import Limit, Place, ProblemError, Source, listing
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.numbers import PLAIN
from bayesdec_cli.formats.files import FILE_SIZE
from bayesdec_cli.formats.tables.cells import (
    CELL_ERROR,
    UNIT,
    UNSAVED,
    Dialect,
    decimal_shown,
    is_numeral,
    read_cell,
)

UNPACKED_SIZE = Limit("bytes in an unpacked workbook", FILE_SIZE.most)
SHEET_CELLS = Limit("cells from A1 to the last of a sheet", 20_000_000)

# Cells turned into text at once: few enough to stay in the processor's cache.
_BLOCK = 10_000
# Marks text such as 1,234 until the whole sheet has shown which decimal mark its text has.
_PENDING = "\4"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}\.\d{3}"
_ODS_PARTS = ("mimetype", "META-INF/manifest.xml", "content.xml")
_XLSX_PARTS = r"(?i)_rels/\.rels|xl/(workbook|styles|sharedStrings|_rels/workbook\.xml)\.\w+"
# What a damaged archive raises, in zipfile, zlib, ElementTree and calamine.
_DAMAGE = (BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, SyntaxError, CalamineError)

# A cell with a formula, in `.xlsx`: its attributes, and its saved value if it has one.
_FORMULA = (
    rb"<(?P<prefix>(?:\w+:)?)c\b(?P<attributes>[^<>]*)>\s*<(?P=prefix)f\b[^<>]*"
    rb"(?:/>|>[^<]*</(?P=prefix)f>)\s*"
    rb"(?:<(?P=prefix)v\s*/>|<(?P=prefix)v>(?P<saved>[^<]*)</(?P=prefix)v>)?\s*</(?P=prefix)c>"
)
_ODS_FORMULA = rb"<table:table-cell ([^<>]*\btable:formula=[^<>]*?)(/?>)(?:<text:p>([^<]*)<)?"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class MergedRange(NamedTuple):
    """The first column of merged cells, from row `top` down to `bottom`, counted from 0."""

    top: int
    bottom: int
    column: int


def read_sheet(
    content: bytes, file: str, name: str | None, named_at: Place | None, dialect: Dialect
) -> tuple[Source, str]:
    """The sheet of that name, or else the first, with its cells parted by `UNIT`."""
    place = named_at or Place(Source(file))
    try:
        with ZipFile(BytesIO(content)) as archive:
            read = _ods_sheet if "content.xml" in archive.namelist() else _xlsx_sheet
            sheet, merged = read(archive, name, place, dialect)
    except _DAMAGE:
        hint = "open it in a spreadsheet program, and save it as .xlsx, .ods or CSV"
        raise ProblemError(f"'{file}' is damaged, or is not a workbook", place, hint) from None
    source = Source(f"{file}#{sheet.name}", is_sheet=True)
    if sheet.end is None or sheet.start is None:
        raise ProblemError("the sheet is empty", Place(source))
    _check_extent(sheet.end[0] + 1, sheet.end[1] + 1, place)
    shown = set[str | None]()
    text = "\n".join(_blocks(sheet, shown))
    if _PENDING in text:
        marks = shown - {None}
        text = _settled(text, dialect.decimal or (marks.pop() if len(marks) == 1 else None))
    return source, _filled_down(text, merged) if merged else text


def _chosen(sheets: dict[str, bool], name: str | None, place: Place, dialect: Dialect) -> str:
    """`sheets` says of each whether it is visible."""
    if name is not None:
        return Names("sheet", sheets).spelling(name.strip(" '"), place)
    shown = [sheet for sheet, visible in sheets.items() if visible]
    if not shown:
        raise ProblemError("the workbook shows no sheet", place)
    if len(shown) > 1:
        others = listing((f"#{sheet}" for sheet in shown[1:]), "or", 4)
        message = f"the first sheet, {shown[0]}, is read; {others} after the file's name is another"
        dialect.remark(message, place)
    return shown[0]


def _unpacked(archive: ZipFile, names: list[str], place: Place) -> dict[str, bytes]:
    """zipfile yields no more of a part than the size that the archive states."""
    sizes = {name: archive.getinfo(name).file_size for name in names}
    UNPACKED_SIZE.check(sum(sizes.values()), place, "save the sheet that is needed as CSV")
    parts = {}
    for name, size in sizes.items():
        with archive.open(name) as part:
            parts[name] = part.read(size + 1)
    return parts


@contextmanager
def _opened(parts: dict[str, bytes], ending: str) -> Iterator[CalamineWorkbook]:
    """Through a private file, since calamine would copy an archive in memory several times over."""
    with TemporaryDirectory() as folder:
        with ZipFile(path := Path(folder, f"copy.{ending}"), "w") as archive:
            while parts:
                archive.writestr(*parts.popitem())
        with CalamineWorkbook.from_path(path) as book:
            yield book


def _check_extent(rows: int, columns: int, place: Place) -> None:
    SHEET_CELLS.check(rows * columns, place, "delete stray cells far from the table")


def _xlsx_sheet(
    archive: ZipFile, name: str | None, place: Place, dialect: Dialect
) -> tuple[CalamineSheet, list[MergedRange]]:
    index = _unpacked(archive, ["xl/workbook.xml", "xl/_rels/workbook.xml.rels"], place)
    book, links = map(ElementTree.fromstring, index.values())
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    paths, visible = {}, {}
    for entry in book.iterfind("{*}sheets/{*}sheet"):
        link = next((text for key, text in entry.items() if key.endswith("}id")), None)
        paths[entry.attrib["name"]] = normpath(join("/xl", targets[link])).lstrip("/")
        visible[entry.attrib["name"]] = entry.get("state", "visible") == "visible"
    name = _chosen(visible, name, place, dialect)
    shared = [part for part in archive.namelist() if re.fullmatch(_XLSX_PARTS, part)]
    parts = _unpacked(archive, [*shared, paths[name]], place)
    xml = parts[paths[name]]
    _check_extent(*_xlsx_extent(xml), place)
    # Programs that write formulas but cannot calculate them ask for this, and save zeros.
    pending = any(e.get("fullCalcOnLoad") in ("1", "true") for e in book.iterfind("{*}calcPr"))
    parts[paths[name]] = _xlsx_marked(xml, pending)
    has_merged = xml.rfind(b"mergeCell", xml.rfind(b"sheetData>")) >= 0
    del xml
    with _opened(parts, "xlsx") as copy:
        sheet = copy.get_sheet_by_name(name, load_merged_cells=has_merged)
    ranges = sheet.merged_cell_ranges if has_merged else []
    return sheet, [MergedRange(a[0], b[0], a[1]) for a, b in ranges if b[0] > a[0]]


def _xlsx_extent(xml: bytes) -> tuple[int, int]:
    """At least the rows and columns that calamine would set memory aside for, before it does.

    The rows and the columns beyond Z give a quick bound. It may count cells that are only
    formatted, so where it is too large, those that hold something are searched.
    """
    rows = re.findall(rb'row r="(\d+)"', xml) or re.findall(rb' r="[A-Z]+(\d+)"', xml)
    letters = {b"Z", *re.findall(rb' r="([A-Z][A-Z]+)\d+"[^<>/]*>', xml)}
    extent = max(map(int, rows), default=0), max(map(_column_number, letters))
    if prod(extent) <= SHEET_CELLS.most:
        return extent
    cells = re.findall(rb' r="([A-Z]+)(\d+)"[^<>/]*>', xml)
    columns = map(_column_number, {letters for letters, _ in cells})
    return max((int(row) for _, row in cells), default=0), max(columns, default=0)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**at for at, letter in enumerate(reversed(letters)))


def _xlsx_marked(xml: bytes, pending: bool) -> bytes:
    """With a mark for each formula that has no saved value, or only a `pending` zero."""
    # The start of the sheet shows whether its tags have a prefix.
    prefixed = re.search(rb"<(\w+:)worksheet\b", xml[:2000])
    if not re.search(b"<" + (prefixed[1] if prefixed else b"") + rb"f[ />]", xml):
        return xml
    cells = list(re.finditer(_FORMULA, xml))
    placeholders = pending and all(cell["saved"] in (None, b"", b"0") for cell in cells)

    def marked(cell: re.Match[bytes]) -> bytes:
        # A formula may give empty text, which is saved as such.
        is_text = b't="str"' in cell["attributes"]
        if is_text or (cell["saved"] and not placeholders):
            return cell[0]
        prefix, attributes = cell["prefix"], re.sub(rb'\st="\w*"', b"", cell["attributes"])
        value = b"<%bv>%b</%bv>" % (prefix, (CELL_ERROR + UNSAVED).encode(), prefix)
        return b'<%bc%b t="str">%b</%bc>' % (prefix, attributes, value, prefix)

    sound = not placeholders and all(cell["saved"] for cell in cells)
    return xml if sound else re.sub(_FORMULA, marked, xml)


def _ods_sheet(
    archive: ZipFile, name: str | None, place: Place, dialect: Dialect
) -> tuple[CalamineSheet, list[MergedRange]]:
    parts = _unpacked(archive, list(_ODS_PARTS), place)
    if b"encryption-data" in parts["META-INF/manifest.xml"]:
        raise ProblemError("the workbook has a password", place, "save a copy without one")
    xml = parts["content.xml"]
    # calamine reads every sheet of such a workbook.
    _check_extent(sum(map(_ods_extent, re.split(rb"<table:table\s", xml))), 1, place)
    if b"table:formula=" in xml:
        parts["content.xml"] = re.sub(_ODS_FORMULA, _ods_marked, xml)
    with _opened(parts, "ods") as book:
        shown = {one.name: one.visible == SheetVisibleEnum.Visible for one in book.sheets_metadata}
        name = _chosen(shown, name, place, dialect)
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    has_merged = re.search(rb'number-rows-spanned="(?!1")', xml)
    return sheet, list(_ods_merged(xml, name)) if has_merged else []


def _ods_extent(table: bytes) -> int:
    """The cells from A1 to the last with a value, once repeated rows and cells are written out."""

    def count(tags: bytes, repeats: bytes) -> int:
        return sum(int(n) - 1 for n in re.findall(rb'%b-repeated="(\d+)"' % repeats, tags))

    at = height = width = 0
    for row in table.split(b"<table:table-row")[1:]:
        at += 1 + count(row[: row.find(b">")], b"rows")
        if (last := row.rfind(b"office:value-type")) >= 0:
            filled = row[: row.find(b">", last)]
            cells = filled.count(b"<table:table-cell") + filled.count(b"<table:covered-")
            height, width = at, max(width, cells + count(filled, b"columns"))
    return height * width


def _ods_marked(cell: re.Match[bytes]) -> bytes:
    """A formula's cell, marked if it has no value or is an error, which is saved as 0 or as ''."""
    attributes, _, shown = cell.groups(b"")
    failed = b'value-type="error"' in attributes or re.fullmatch(rb"#[A-Z/0]+[!?]?|Err:\d+", shown)
    is_text = shown or b'value-type="string"' in attributes
    if not failed and (is_text or re.search(rb'office:(\w+-)?value="[^"]', attributes)):
        return cell[0]
    attributes = re.sub(rb'\b(office|calcext):[\w-]+="[^"]*"', b"", attributes)
    text = CELL_ERROR.encode() + (shown.replace(b'"', b"") if failed else UNSAVED.encode())
    start = b'<table:table-cell office:value-type="string" office:string-value="%b" ' % text
    return start + attributes + cell[0][cell.start(2) - cell.start() :]


def _ods_merged(xml: bytes, name: str) -> Iterator[MergedRange]:
    """calamine lists merged cells only for `.xlsx`."""
    tables = ElementTree.fromstring(xml).iter(f"{_TABLE}table")
    top = 0
    for row in next(t for t in tables if t.get(f"{_TABLE}name") == name).iter(f"{_TABLE}table-row"):
        column = 0
        for cell in row:
            if (span := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                yield MergedRange(top, top + span - 1, column)
            column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        top += int(row.get(f"{_TABLE}number-rows-repeated", 1))


def _blocks(sheet: CalamineSheet, marks: set[str | None]) -> Iterator[str]:
    """Every row from the first, each with every column from A."""
    assert sheet.start is not None
    margin = UNIT * sheet.start[1]
    # The iterator starts at the first row, but at the first column that is in use.
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    while block := list(islice(rows, _BLOCK // sheet.width + 1)):
        text = _text(block, marks)
        yield margin + text.replace("\n", "\n" + margin) if margin else text


def _text(rows: list[list[Any]], marks: set[str | None]) -> str:
    """Through JSON, since orjson writes numbers several times as fast as Python does."""
    text = orjson.dumps(rows, default=_other).decode()[2:-2]
    if '"' not in text:
        return _parted(text)
    # JSON holds no bare control character, so some can stand in for what must not be touched.
    if escaped := "\\" in text:
        text = text.replace("\\\\", "\1").replace('\\"', "\2")
        text = re.sub(r"\\(u....|.)", " ", text)
    pieces = text.split('"')
    pieces[::2] = _parted("\3".join(pieces[::2])).split("\3")
    if pending := _numbers_as_text(set(texts := pieces[1::2]), marks):
        pieces[1::2] = map(pending.get, texts, texts)
    text = "".join(pieces)
    return text.replace("\1", "\\").replace("\2", '"') if escaped else text


def _parted(json: str) -> str:
    """Rows of numbers, with the whole ones as a spreadsheet shows them."""
    text = f"{json}]".replace(".0,", ",").replace(".0]", "]")[:-1]
    return text.replace("],[", "\n").replace(",", UNIT)


def _other(cell: Any) -> object:
    """What JSON has no form for: an error, or a duration."""
    return str(cell) if isinstance(cell, timedelta) else CELL_ERROR + cell.value


def _numbers_as_text(texts: set[str], marks: set[str | None]) -> dict[str, str]:
    """Those that need the decimal mark settled, each with `_PENDING` before it.

    `marks` gains the mark of any that can be read in only one way.
    """
    found = {}
    for text in filter(re.compile(r"\d[.,]\d").search, texts):
        if PLAIN.fullmatch(text) and not re.fullmatch(_THOUSANDS, text):
            marks.add(".")
        elif is_numeral(text):
            marks.add(decimal_shown(text))
            found[text] = _PENDING + text
    return found


def _settled(text: str, mark: str | None) -> str:
    """The sheet with each number that is stored as text written as the true numbers are."""

    @cache
    def plain(cell: str) -> str:
        try:
            return repr(read_cell(cell, decimal_shown(cell) or mark)).removesuffix(".0")
        except ProblemError:
            return CELL_ERROR + cell

    return re.sub(f"{_PENDING}([^{UNIT}\\n]*)", lambda cell: plain(cell[1]), text)


def _filled_down(text: str, merged: list[MergedRange]) -> str:
    """A cell that is merged over several rows belongs to each of them."""
    rows = [line.split(UNIT) for line in text.split("\n")]
    for top, bottom, column in merged:
        if top < len(rows) and column < len(rows[top]):
            for cells in rows[top + 1 : bottom + 1]:
                # A tall row is still one row.
                if any(cells):
                    cells[column] = rows[top][column]
    return "\n".join(map(UNIT.join, rows))
