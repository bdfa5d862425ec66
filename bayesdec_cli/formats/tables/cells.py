"""What the text of a cell means, and the keys that settle what a file leaves open.

Numbers are read as spreadsheets format them, with currency signs, thousands marks, per cent, and
brackets for a minus. One file has one decimal mark, which settles `1,234`. A `Dialect` holds the
answers that the problem gives beside `file`.
"""

import re

import numpy as np

from bayesdec_cli.core.errors import Place, ProblemError, Upgrade, note
from bayesdec_cli.core.numbers import MINUS_SIGNS
from bayesdec_cli.formats.schema import TEXT, Fields, Key, either, list_of, map_of, words
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlNode

# Parts cells that may themselves hold the file's delimiter.
UNIT = "\x1f"
# Starts the text of a workbook's cell that has no value: its error follows, or `UNSAVED`, or
# a number that could be read in two ways.
CELL_ERROR, UNSAVED = "#!", "formula"

_SAY_MARK = "say which beside 'file', with 'decimal: comma' or 'decimal: point'"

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

# Bands as life tables write them: 50-59, 1 to 4 years, [50, 60), 110+, 85 and over, and under 1.
_END = r"\d+(?:[.,]\d+)?"
_OPEN = r"\+|plus|(?:and|or|&) (?:over|older|above|more|up)"
_BANDS = (
    rf"(?P<low>{_END}) ?(?:[-–—]|to|\.\.) ?<? ?(?P<high>{_END})",
    rf"[\[(](?P<low>{_END})[,;] ?(?:(?P<high>{_END})|inf)[\])]",
    rf"(?P<low>{_END}) ?(?:{_OPEN})",
    rf"(?:>=|≥) ?(?P<low>{_END})",
    rf"(?:<|under|less than) ?(?P<high>{_END})",
    rf"(?P<low>{_END}) (?:years?|yrs?)",
)

_MARKS = {
    "decimal": {"point": ".", "comma": ","},
    "delimiter": {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "},
}
# The first answer to each question is how version 0.1 read every file.
_ANSWERS = {
    "dash": ("missing", "zero"),
    "last_row": ("data", "summary"),
    "short_rows": ("pad",),
    "hashes": ("comment", "data"),
    "missing": ("drop",),
    "na": ("missing", "name"),
}


def _mark(key: str, help: str) -> Key:
    return Key(words(*_MARKS[key], *_MARKS[key].values()), help)


TABLE_KEYS = {
    "decimal": _mark("decimal", "where the file leaves it open"),
    "encoding": Key(TEXT, "where it is neither Unicode nor cp1252"),
    "delimiter": _mark("delimiter", "between the cells of a row"),
    "dash": Key(words(*_ANSWERS["dash"]), "what a dash among numbers is"),
    "last_row": Key(words(*_ANSWERS["last_row"]), "whether it sums up those above"),
    "short_rows": Key(words(*_ANSWERS["short_rows"]), "rows may leave off their last cells"),
    "hashes": Key(words(*_ANSWERS["hashes"]), "what a row that starts with ## is"),
}
WHERE = Key(map_of(either(TEXT, list_of(TEXT))), "keep only the rows that have these values")
DATA_KEYS = TABLE_KEYS | {
    "missing": Key(words(*_ANSWERS["missing"]), "leave out rows with a gap, however many"),
    "na": Key(words(*_ANSWERS["na"]), "what NA among names is"),
}


class Dialect:
    """How one table is to be read, and what its reading has to tell.

    Attributes
    ----------
    answers : what the problem says under each key of `_ANSWERS`.
    remarks : how rows and cells were read that could be read otherwise, for the result.
    upgrades : what would restore an earlier version's reading, should the problem not open.
    """

    def __init__(self, fields: Fields, node: YamlNode | None = None) -> None:
        """`node` is the mapping, or the bare name of a file, that a further key would go into."""
        self._node = node
        self.remarks: list[str] = []
        self.upgrades: list[Upgrade] = []
        self.encoding = fields["encoding"].as_scalar() if "encoding" in fields else None
        self.decimal = _read_mark(fields, "decimal")
        self.delimiter = _read_mark(fields, "delimiter")
        self.answers = {
            key: fields[key].as_word(f"value of '{key}'", answers)
            for key, answers in _ANSWERS.items()
            if key in fields
        }

    def remark(self, message: str, place: Place, upgrade: Upgrade | None = None) -> None:
        """Say how something was read, at once and in the result."""
        if message not in self.remarks:
            self.remarks.append(message)
            note(message, place)
            self.upgrades += [upgrade] if upgrade else []

    def upgrade(self, key: str, value: str | None = None) -> Upgrade | None:
        return Upgrade(self._node, key, value or _ANSWERS[key][0]) if self._node else None

    def question(self, key: str, message: str, place: Place, hint: str) -> ProblemError:
        """The error for what only `key` can settle. `hint` offers its answers."""
        if self._node is None:
            hint += f"; with --data, write data: {{{key}: {_ANSWERS[key][0]}}}"
        elif self._node.line:
            hint += f"; 'bayesdec convert' adds '{key}: {_ANSWERS[key][0]}' beside 'file'"
        return ProblemError(message, place, hint, self.upgrade(key))


def _read_mark(fields: Fields, key: str) -> str | None:
    node, marks = fields.get(key), _MARKS[key]
    if isinstance(node, Scalar) and node.text in marks.values():
        return node.text
    return None if node is None else marks[node.as_word(key, list(marks))]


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


def band_start(text: str, mark: str | None) -> float | None:
    """The lower end of a band such as `50-59`, `110+` or `<1`; None if it is no band."""
    text = " ".join(text.lower().split())
    bare = re.sub(r"^age[ds]? | ?\b(years?|yrs?)( old)?\b", "", text)
    for form in _BANDS:
        if band := re.fullmatch(form, bare) or re.fullmatch(form, text):
            low, high = (band.groupdict().get(end) for end in ("low", "high"))
            start = read_cell(low, mark) if low else 0.0
            # 90-25 is a difference, and 2020-21 a season.
            season = low and high and (len(low), len(high)) == (4, 2)
            return start if not high or season or read_cell(high, mark) >= start else None
    return None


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
    if text.startswith(CELL_ERROR):
        raise cell_error(text, None)
    if text.lower() in MISSING or text.lower() in TRUTH:
        return TRUTH.get(text.lower(), np.nan)
    if is_dash(text):
        return np.nan
    readings = {cell_value(text, one) for one in mark or ".,"}
    values = sorted(value for value in readings if value is not None and abs(value) < np.inf)
    if len(values) == 1:
        return values[0]
    hint: str | None = _SAY_MARK
    if values:
        raise ProblemError(f"'{text}' could be {values[0]:.15g} or {values[1]:.15g}", None, hint)
    if mark and decimal_shown(text):
        name = "comma" if mark == "," else "point"
        raise ProblemError(f"'{text}' does not fit this file's decimal {name}", None, hint)
    hint = None
    if not text.strip("#"):
        hint = "a spreadsheet shows this where a column is too narrow: widen it, and save again"
    raise ProblemError(f"'{text[:60]}' is not a number", None, hint)


def cell_error(text: str, place: Place | None) -> ProblemError:
    """The refusal of a cell for which the spreadsheet has no value."""
    if (error := text.removeprefix(CELL_ERROR)) == UNSAVED:
        hint = "open the workbook in a spreadsheet program, recalculate it and save it"
        return ProblemError("the cell's formula has no saved value", place, hint)
    if is_numeral(error):
        low, high = sorted(cell_value(error, mark) or 0.0 for mark in ".,")
        message = f"'{error}' could be {low:.15g} or {high:.15g}"
        return ProblemError(
            message, place, f"it is stored as text: make it a number, or {_SAY_MARK}"
        )
    hint = "mend its formula; a value that is missing is an empty cell"
    return ProblemError(f"the cell holds the error {error}", place, hint)


def is_dash(text: str) -> bool:
    """A dash alone, perhaps with a currency sign: an accountant's zero, or anyone else's gap."""
    return re.sub(_CURRENCY, "", text).strip() in _DASHES


def is_money(text: str) -> bool:
    return bool(re.search(rf"{_CURRENCY}|^\s*\(.*\)\s*$", text))
