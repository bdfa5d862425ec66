"""Workbooks for tests, with the XML that spreadsheet programs save."""

from html import escape
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

OFFICE = "http://schemas.openxmlformats.org"
MAIN = f'xmlns="{OFFICE}/spreadsheetml/2006/main"'
LINKS = f"{OFFICE}/officeDocument/2006/relationships"
ODF = "urn:oasis:names:tc:opendocument:xmlns"


class Formula(NamedTuple):
    """A formula's `saved` value is a number, text, an error such as #DIV/0!, or None."""

    saved: object = None


class Merged(NamedTuple):
    """A cell that covers so many `rows`."""

    value: object
    rows: int


def save(path, sheets, pending=False):
    """`sheets` are rows by name. A `pending` workbook asks to be calculated when it is opened."""
    parts = _ods(sheets) if path.suffix == ".ods" else _xlsx(sheets, pending)
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


def _links(kind, targets):
    links = (
        f'<Relationship Id="r{at}" Type="{LINKS}/{kind}" Target="{target}"/>'
        for at, target in enumerate(targets)
    )
    return f'<Relationships xmlns="{OFFICE}/package/2006/relationships">{"".join(links)}</Relationships>'  # noqa: E501


def _xlsx(sheets, pending):
    paths = [f"worksheets/sheet{at}.xml" for at in range(len(sheets))]
    listed = "".join(
        f'<sheet name="{escape(name)}" sheetId="{at + 1}" r:id="r{at}"/>'
        for at, name in enumerate(sheets)
    )
    calculation = '<calcPr fullCalcOnLoad="1"/>' * pending
    return {
        "_rels/.rels": _links("officeDocument", ["xl/workbook.xml"]),
        "xl/_rels/workbook.xml.rels": _links("worksheet", paths),
        "xl/workbook.xml": f'<workbook {MAIN} xmlns:r="{LINKS}"><sheets>{listed}</sheets>'
        f"{calculation}</workbook>",
    } | {f"xl/{path}": _xlsx_sheet(rows) for path, rows in zip(paths, sheets.values(), strict=True)}


def _xlsx_sheet(rows):
    lines, merged = [], []
    for row, values in enumerate(rows, 1):
        cells = []
        for letter, value in zip("ABCDEFGHIJKLMNOPQRSTUVWXYZ", values, strict=False):
            if isinstance(value, Merged):
                merged.append(f'<mergeCell ref="{letter}{row}:{letter}{row + value.rows - 1}"/>')
                value = value.value
            if value is not None:
                cells.append(f'<c r="{letter}{row}"{_xlsx_cell(value)}</c>')
        lines.append(f'<row r="{row}">{"".join(cells)}</row>')
    merges = f"<mergeCells>{''.join(merged)}</mergeCells>" * bool(merged)
    return f"<worksheet {MAIN}><sheetData>{''.join(lines)}</sheetData>{merges}</worksheet>"


def _xlsx_cell(value):
    match value:
        case Formula(None):
            return "><f>1+1</f><v/>"
        case Formula(str(text)):
            return f' t="{"e" if text.startswith("#") else "str"}"><f>1+1</f><v>{text}</v>'
        case Formula(number):
            return f"><f>1+1</f><v>{number}</v>"
        case bool():
            return f' t="b"><v>{int(value)}</v>'
        case str():
            return f' t="inlineStr"><is><t xml:space="preserve">{escape(value)}</t></is>'
    return f"><v>{value!r}</v>"


def _ods(sheets):
    tables = "".join(
        f'<table:table table:name="{escape(name)}">'
        + "".join(
            f"<table:table-row>{''.join(map(_ods_cell, row or [None]))}</table:table-row>"
            for row in rows
        )
        + "</table:table>"
        for name, rows in sheets.items()
    )
    spaces = " ".join(f'xmlns:{name}="{ODF}:{name}:1.0"' for name in ("office", "table", "text"))
    return {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": f'<manifest:manifest xmlns:manifest="{ODF}:manifest:1.0"/>',
        "content.xml": f'<office:document-content {spaces} xmlns:calcext="calcext"><office:body>'
        f"<office:spreadsheet>{tables}</office:spreadsheet></office:body></office:document-content>",
    }


def _ods_cell(value, extra=""):
    match value:
        case None:
            return f"<table:table-cell{extra}/>"
        case Merged(inner, rows):
            return _ods_cell(inner, f' table:number-rows-spanned="{rows}"')
        case Formula(str(text)) if text.startswith("#"):
            kind = 'office:value-type="float" office:value="0" calcext:value-type="error"'
            kind, value = f'table:formula="of:=1/0" {kind}', text
        case Formula(saved):
            return _ods_cell(saved, ' table:formula="of:=1+1"')
        case bool():
            kind = f'office:value-type="boolean" office:boolean-value="{str(value).lower()}"'
        case str():
            kind = 'office:value-type="string"'
        case _:
            kind = f'office:value-type="float" office:value="{value!r}"'
    shown = f"<text:p>{escape(str(value))}</text:p>"
    return f"<table:table-cell{extra} {kind}>{shown}</table:table-cell>"
