"""Text whose columns are lined up with spaces, as life tables are published."""

import re
from collections import Counter

from bayesdec_cli.core.errors import Place, ProblemError, Source
from bayesdec_cli.core.names import caseless
from bayesdec_cli.formats.tables.cells import UNIT, is_numeral

# A line drawn under a heading.
_RULE = r"[-=_+ ]*[-=_]{3}[-=_+ ]*"


def is_aligned(lines: list[str], names: set[str]) -> bool:
    """Whether most of these lines are rows of numbers with spaces between them.

    A lone column may have spaces too, as in `1 234`, `12 USD` or `lot 7`. So there must also be
    two spaces in a row, two numbers that make no single one, or a heading among `names`.
    """
    if any(caseless(line.strip()) in names for line in lines):
        return False
    rows = [line.split() for line in lines]
    numeric = [
        (line.strip(), row)
        for line, row in zip(lines, rows, strict=True)
        if len(row) > 1 and any(map(is_numeral, row)) and not _is_delimited(line, row)
    ]
    width, count = (Counter(len(row) for _, row in numeric).most_common(1) or [(0, 0)])[0]
    if not count or 2 * count < len(rows) - 2:
        return False
    first = [line.strip() for line in lines].index(numeric[0][0])
    if first and 0 < lines[first].count(",") == lines[first - 1].count(","):
        return False
    if any(len(row) == width and names & set(map(caseless, row)) for row in rows):
        return True
    return any(
        (sum(map(is_numeral, row)) > 1 and not is_numeral(line))
        or (re.search(r"\w  +[-+.]?\w", line) is not None and not _is_price(line, row))
        for line, row in numeric
        if len(row) == width
    )


def _is_price(line: str, row: list[str]) -> bool:
    """Whether the line is one number with a unit, as in `12 USD`."""
    return is_numeral(line) and not all(map(is_numeral, row))


def _is_delimited(line: str, row: list[str]) -> bool:
    """Whether it has a delimiter, other than a comma within a number."""
    return bool(re.search(r"[\t;|]", line)) or any(
        "," in word and not (word == word.strip(",") and is_numeral(word)) for word in row
    )


def parted(source: Source, text: str) -> str:
    """The text with `UNIT` between its cells. A title or a footnote stays one cell."""
    lines = ["" if re.fullmatch(_RULE, line) else line for line in text.split("\n")]
    rows = [line.split() for line in lines]
    counts = Counter(len(row) for row in rows if row)
    width = max(counts, key=lambda count: (counts[count], count))
    # Where a cell has a space, as in `85 and over`, it takes two to part the cells.
    for at, row in enumerate(rows):
        if len(row) > width and len(cells := re.split(r"\s{2,}", lines[at].strip())) == width:
            rows[at] = cells
    inside = False
    for at, row in enumerate(rows):
        if len(row) == width and not (inside and _is_footnote(lines, at)):
            inside = inside or _mostly_numbers(row)
        elif len(row) == width - 1 and not inside and lines[at][:1].isspace():
            # R and pandas print no heading above the rows' labels.
            rows[at] = ["", *row]
        elif inside and _mostly_numbers(row):
            message = f"this row has {len(row)} cells, where most have {width}"
            hint = "between spaces, an empty cell cannot be seen: write NA for it"
            raise ProblemError(message, Place(source, at + 1), hint)
        else:
            rows[at] = [lines[at].strip()]
    return "\n".join(map(UNIT.join, rows))


def _is_footnote(lines: list[str], at: int) -> bool:
    """Whether the line is prose below an empty one, whatever its count of words."""
    prose = "  " not in lines[at].strip() and not _mostly_numbers(lines[at].split())
    return prose and not lines[at - 1].strip() and not lines[at].rstrip()[-1].isdigit()


def _mostly_numbers(row: list[str]) -> bool:
    return bool(row) and 2 * sum(word.lstrip("-+.")[:1].isdigit() for word in row) >= len(row)
