"""Numbers as spreadsheets format them. One file has one decimal mark, which settles `1,234`."""

import re

import numpy as np

from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.numbers import MINUS_SIGNS

# What stands for a missing value. Among names, only the first set does: `none` may be a dose.
NO_NAME = frozenset(["", "na", "n/a", "#n/a", "nan", "<na>", "~"])
_DASHES = frozenset("-–—")
MISSING = NO_NAME | _DASHES | {"null", "none", "n.a.", ".nan", "\\n", "missing", "--", ".", "?"}
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_CURRENCY = r"[$€£¥₹]|\b(?:USD|EUR|GBP|CHF)\b"
_ASCII = MINUS_SIGNS | {code + 0xFEE0: code for code in range(33, 127)}
# Compiled on first use, by re's own cache.
_FORMS = {
    mark: rf"(?a)[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{group}\s'’_]\d{{3}})+|(?:,\d\d)+,\d{{3}}))"
    rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+|\s*%)?"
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
    if not re.fullmatch(_FORMS[decimal], text) or text.count(decimal) > 1:
        return None
    digits = re.sub(rf"[^-+\deE%{decimal}]", "", text)
    return float(digits.replace(decimal, ".").replace("%", "e-2"))


def is_numeral(text: str) -> bool:
    plain = text.removeprefix("-").replace(".", "", 1).isdecimal()
    return plain or any(cell_value(text, mark) is not None for mark in ".,")


def decimal_shown(text: str) -> str | None:
    """The decimal mark that a cell proves its file to have, if it reads with only one."""
    marks = [mark for mark in ".," if cell_value(text, mark) is not None]
    return marks[0] if len(marks) == 1 else None


def read_cell(text: str, mark: str | None) -> float:
    """NaN for a gap. Without a decimal `mark`, the cell must read in only one way."""
    if mark == "." or "." not in text:
        try:
            if abs(plain := float(text.replace(",", ".") if mark == "," else text)) < np.inf:
                return plain
        except ValueError:
            pass
    text = text.strip()
    if text.lower() in MISSING or text.lower() in TRUTH:
        return TRUTH.get(text.lower(), np.nan)
    if is_dash(text):
        return np.nan
    readings = {cell_value(text, one) for one in mark or ".,"}
    values = sorted(value for value in readings if value is not None and abs(value) < np.inf)
    if len(values) == 1:
        return values[0]
    hint = "say which beside 'file', with 'decimal: comma' or 'decimal: point'"
    if values:
        raise ProblemError(f"'{text}' could be {values[0]:.15g} or {values[1]:.15g}", None, hint)
    if mark and decimal_shown(text):
        name = "comma" if mark == "," else "point"
        raise ProblemError(f"'{text}' does not fit this file's decimal {name}", None, hint)
    hint = "leave a missing value empty; to count one word as 1, give 'success' under 'data'"
    if not text.strip("#"):
        hint = "a spreadsheet shows this where a column is too narrow: widen it, and save again"
    raise ProblemError(f"'{text[:60]}' is not a number", None, hint)


def is_dash(text: str) -> bool:
    """A dash alone, perhaps with a currency sign: an accountant's zero, or anyone else's gap."""
    return re.sub(_CURRENCY, "", text).strip() in _DASHES


def is_money(text: str) -> bool:
    return bool(re.search(rf"{_CURRENCY}|^\s*\(.*\)\s*$", text))
