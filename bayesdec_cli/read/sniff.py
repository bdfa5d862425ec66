"""What the first lines of a CSV file show: its delimiter, where its table starts, its header."""

import re
from collections import Counter
from itertools import islice

from bayesdec_cli.model.names import folded
from bayesdec_cli.read.cells import MISSING, is_numeral

# Parts cells that may themselves hold the file's delimiter.
UNIT = "\x1f"
LINES_EXAMINED = 200
_TITLE_ROWS = 8
_FAULTY = r"^(#\S+|[-+]?inf(inity)?|[^a-z]*\d.*|.*\d\W*[.,]\d+|\S+ \d{1,3})$"


def first_lines(text: str) -> list[str]:
    found = islice(re.finditer(r"(?m)^.*", text), LINES_EXAMINED)
    return "\n".join(line[0] for line in found).rstrip("\n\x1a").split("\n")


def find_delimiter(text: str, names: set[str]) -> str:
    """The one that parts the most lines alike; UNIT where there is a single column."""
    lines = [line for line in first_lines(text) if line.strip()]
    lines = [re.sub(r'"([^"]*)"', lambda m: re.sub("[\t;|,]", " ", m[1]), line) for line in lines]
    best, most = UNIT, (False, 0)
    for delimiter in "\t;|,":
        rows = [line.split(delimiter) for line in lines]
        parted = [row for row in rows if len(row) > 1]
        if not parted:
            continue
        width, count = Counter(map(len, parted)).most_common(1)[0]
        named = any(folded(cell.strip()) in names for row in parted for cell in row)
        if delimiter == "," and not named and _is_one_column(lines):
            continue
        if (named or 2 * len(parted) > len(rows) or len(rows[-1]) == width) and (
            (named, count) > most
        ):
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


def find_start(top: list[list[str]], names: set[str]) -> int:
    """The first row of the table, below any title."""
    filled = [sum(map(bool, row)) for row in top]
    counts = Counter(count for count in filled if count)
    usual = max(counts, key=lambda count: (counts[count], count))
    for at, row in enumerate(top):
        if names & set(map(folded, row)) and filled[at] >= min(usual, 2):
            return at
    full = [at for at, row in enumerate(top) if filled[at] and filled[at] + (not row[0]) >= usual]
    for at in full[1:_TITLE_ROWS]:
        # A title may hold numbers too: words below an empty line then start the table.
        words = not any(is_numeral(cell) or cell.lower() in MISSING for cell in top[at])
        titled = not is_numeral(top[full[0]][0]) and any(map(is_numeral, top[full[0]]))
        if usual > 1 and titled and words and not filled[at - 1]:
            return at
    numeric = next((at for at in full if any(map(is_numeral, top[at][usual > 1 :]))), None)
    if numeric is not None:
        worded = [at for at in full if at < numeric and not MISSING & set(map(str.lower, top[at]))]
        # A faulty first value must not pass for the header, below a title.
        while len(worded) > 1 and worded[-2] == worded[-1] - 1 and _is_faulty(top[worded[-1]]):
            worded.pop()
        return worded[-1] if worded else full[0]
    if usual == 1:
        # Among words alone, a title is told from a heading by the empty line below it.
        repeats = Counter(top[at][0].lower() for at in full)
        for at in full[:5]:
            if repeats[top[at][0].lower()] > 1:
                break
            if at + 2 in full and at + 1 not in full and repeats[top[at + 2][0].lower()] == 1:
                return at + 2
    return full[0]


def _is_faulty(row: list[str]) -> bool:
    return any(re.search(_FAULTY, cell, re.IGNORECASE) for cell in row)


def is_header(row: list[str], below: list[list[str]], names: set[str]) -> bool:
    if names & set(map(folded, row)):
        return True
    if len(row) == 1 and any(folded(row[0]) == folded(other[0]) for other in below):
        return any(is_numeral(other[0]) for other in below) and not is_numeral(row[0])
    numerals = [cell for cell in row if is_numeral(cell)]
    years = len(numerals) > 1 and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numerals)
    worded = not all(cell in numerals or cell.lower() in MISSING for cell in row)
    return worded and (years or not numerals)
