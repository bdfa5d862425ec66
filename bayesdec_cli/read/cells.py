"""Numbers as spreadsheets format them. One file has one decimal mark, which settles `1,234`."""

import re

from bayesdec_cli.model.numbers import MINUS_SIGNS

_CURRENCY = r"[$€£¥₹]|\b(?:USD|EUR|GBP|CHF)\b"
_ASCII = MINUS_SIGNS | {code + 0xFEE0: code for code in range(33, 127)}
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{group}\s'’_]\d{{3}})+|(?:,\d\d)+,\d{{3}}))"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+|\s*%)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def cell_value(text: str, decimal: str) -> float | None:
    """The number in a cell, given the decimal mark; None if there is none."""
    text = " ".join(re.sub(_CURRENCY, "", text).translate(_ASCII).split()).lstrip("'")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1].strip()
    elif text.endswith("-"):
        text = "-" + text[:-1].strip()
    text = text.replace("- ", "-")
    if not _FORMS[decimal].fullmatch(text) or text.count(decimal) > 1:
        return None
    digits = re.sub(rf"[^-+\deE%{decimal}]", "", text)
    return float(digits.replace(decimal, ".").replace("%", "e-2"))


def is_numeral(text: str) -> bool:
    return any(cell_value(text, mark) is not None for mark in ".,")


def decimal_shown(text: str) -> str | None:
    """The decimal mark that a cell proves its file to have, if it reads with only one."""
    marks = [mark for mark in ".," if cell_value(text, mark) is not None]
    return marks[0] if len(marks) == 1 else None
