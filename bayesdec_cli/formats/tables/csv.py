"""A CSV file as a grid of cells: its encoding, its comments, its delimiter and its quotes."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from io import StringIO
from itertools import islice

from charset_normalizer import from_bytes

from bayesdec_cli.core.errors import Place, ProblemError, Source
from bayesdec_cli.core.names import folded
from bayesdec_cli.formats.tables.grid import MISSING, UNIT, Grid, is_numeral
from bayesdec_cli.formats.yaml_nodes import Scalar

_LINES_EXAMINED = 200
_DELIMITERS = "\t;|,"
_COMMENT = r"(?m)^(# [^,;\t\n]*|##.*|```\w*)$"
_EXCEL = "cp1252"


def decoded(content: bytes, name: str, encoding: Scalar | None) -> Source:
    """In the `encoding` that is named; else Unicode or, failing that, Excel's plain CSV."""
    hint = "save it as CSV UTF-8, or say what it is beside 'file', as in encoding: cp1250"
    if encoding:
        try:
            return Source(name, content.decode(encoding.text))
        except (LookupError, ValueError):
            raise ProblemError(f"'{name}' is not in that encoding", encoding, hint) from None
    # Judged as prose, a short table in the right encoding is often rejected. So no limit is set on
    # how odd the text may look, and bytes that are valid Unicode are taken as that.
    unicode = json.detect_encoding(content).removesuffix("-sig")
    found = from_bytes(content, cp_isolation=[unicode, _EXCEL], threshold=float("inf"))
    if not found:
        raise ProblemError("the file is neither Unicode nor cp1252 text", Place(Source(name)), hint)
    return Source(name, str(min(found, key=lambda match: match.encoding == _EXCEL)))


def read_csv(source: Source, names: set[str], delimiter: str | None) -> Grid:
    """`names` are columns that the problem asks for, which help to find the delimiter."""
    text = source.text
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        source = Source(source.name, text)
    # Fixed-width exports pad with NUL, and DOS ends a file with Ctrl-Z.
    text = text.replace("\0", "")
    if text.endswith(("\x1a", "\x1a\n")):
        text = text.rstrip("\n\x1a")
    if declared := re.match(r'"?sep=([\t -~])"?[,;\t]*$', text, re.IGNORECASE | re.MULTILINE):
        delimiter, text = delimiter or declared[1], text[declared.end() :]
    commented = "#" in text or "`" in text
    bare = re.sub(_COMMENT, "", text) if commented else text
    delimiter = delimiter or _find_delimiter(bare, names)
    if commented and "##" in text:
        bare = _without_comments(text, delimiter)
    return _unquoted(source, bare, delimiter)


def _without_comments(text: str, delimiter: str) -> str:
    """A row may start with ## too, as where Excel's column was too narrow for a date."""
    first = re.search(r"(?m)^[^#`\n]", text)

    def kept(line: re.Match[str]) -> str:
        start, *others = line[0].split(delimiter)
        inside = first is not None and line.start() > first.start()
        if not start.strip("#"):
            is_row = any(others) or (inside and delimiter == UNIT and len(start) > len("##"))
        else:
            is_row = inside and bool(others) and (" " not in start or any(map(is_numeral, others)))
        return line[0] if is_row else ""

    return re.sub(_COMMENT, kept, text)


def _find_delimiter(text: str, names: set[str]) -> str:
    """The one that parts the most lines alike; UNIT where there is a single column."""
    lines = [line[0] for line in islice(re.finditer(r"(?m)^.*", text), _LINES_EXAMINED)]
    lines = [
        re.sub(r'"([^"]*)"', lambda quoted: re.sub(f"[{_DELIMITERS}]", " ", quoted[1]), line)
        for line in lines
        if line.strip()
    ]
    best, most = UNIT, (False, 0)
    for delimiter in _DELIMITERS:
        rows = [line.split(delimiter) for line in lines]
        parted = [row for row in rows if len(row) > 1]
        if not parted:
            continue
        width, count = Counter(map(len, parted)).most_common(1)[0]
        named = any(folded(cell.strip()) in names for row in parted for cell in row)
        if delimiter == "," and not named and _is_one_column(lines):
            continue
        usual = named or 2 * len(parted) > len(rows) or len(rows[-1]) == width
        if usual and (named, count) > most:
            best, most = delimiter, (named, count)
    return best


def _is_one_column(lines: list[str]) -> bool:
    """Whether the commas belong to numbers, as under a heading that has none."""
    numeric = [is_numeral(line) or line.strip().lower() in MISSING for line in lines]
    first = numeric.index(True) if any(numeric) else len(lines)
    if first == len(lines) or not all(numeric[first:-1]):
        return False
    if first:
        return not re.search(r",(?! )", lines[first - 1]) and (
            "," not in lines[first - 1] or not all("," in line for line in lines[first:])
        )
    return not all("," in line for line in lines)


def _unquoted(source: Source, text: str, delimiter: str) -> Grid:
    """Quotes that protect no delimiter, line break or quote are simply taken off."""
    if '"' in text:
        if delimiter == UNIT:
            # Unlike an empty line, this is surely a cell, even as the first or the last.
            text = re.sub(r'(?m)^""$', "N/A", text)
        pieces = text.split('"')
        inside = "".join(pieces[1::2])
        if delimiter in inside or "\n" in inside or not all(pieces[2:-1:2]) or len(pieces) % 2 == 0:
            return Grid.of_cells(source, _records(source, text, delimiter), delimiter)
        text = "".join(pieces)
    return Grid(source, text, delimiter, delimiter)


def _records(source: Source, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts."""
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    done = 0
    try:
        for cells in reader:
            yield done + 1, cells
            done = reader.line_num
    except csv.Error:
        hint = 'a quote inside a quoted cell is written twice, as in "5"" pipe"'
        place = Place(source, done + 1)
        raise ProblemError("a quoted cell does not end at its quote", place, hint) from None
