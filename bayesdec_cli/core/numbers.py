"""One number as people write it: 1e3, 60%, 1_000, 1,000,000, 0,6, −5."""

import math
import re

from bayesdec_cli.core.errors import Place, ProblemError

PLAIN = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NOT_PLAIN = re.compile(r"[^-+.0-9eE]")
# What the rarer forms have in common, and most expressions lack.
_SPELT = re.compile(r"[-+]?\d[\d\s,.'’]*([eE][-+]?\d+)?")
# Those forms are compiled on first use, by re's own cache.
_AMBIGUOUS = r"[-+]?[1-9]\d{0,2},\d{3}"
_COMMA_GROUPS = r"[-+]?[1-9](\d{0,2}(,\d{3})+|\d?(,\d\d)+,\d{3})(\.\d*)?"
_POINT_GROUPS = r"[-+]?[1-9]\d{0,2}((\.\d{3})+,\d+|(\.\d{3}){2,})"
_SPACE_GROUPS = r"[-+]?[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d+)?"
_DECIMAL_COMMA = r"[-+]?\d+,\d+([eE][-+]?\d+)?"

MINUS_SIGNS = str.maketrans("−–", "--")


def parse_number(text: str, place: Place | None = None) -> float | None:
    """The number that the whole of `text` spells, or None if it spells none."""
    if not PLAIN.fullmatch(text):
        plain = _plain_form(text.strip().translate(MINUS_SIGNS), place)
        if plain is None:
            return None
    else:
        plain = text
    value = float(plain)
    if math.isinf(value):
        raise ProblemError(f"'{text[:60]}' is too large a number", place)
    return value


def plain_numbers(texts: list[str]) -> list[float] | None:
    """A whole row at once, if each of its cells has only digits, a point, signs and exponents."""
    if _NOT_PLAIN.search("".join(texts)):
        return None
    try:
        values = list(map(float, texts))
    except ValueError:
        return None
    return values if math.isfinite(sum(values)) else None


def _plain_form(text: str, place: Place | None) -> str | None:
    if text.endswith("%"):
        plain = None if text.count("%") > 1 else _plain_form(text[:-1].rstrip(), place)
        # Shifting the exponent gives the very float that 0.07 does; 7 / 100 need not.
        return None if plain is None or "e" in plain.lower() else plain + "e-2"
    if PLAIN.fullmatch(text):
        return text
    if not _SPELT.fullmatch(text):
        return None
    if re.fullmatch(_AMBIGUOUS, text):
        whole, decimal = text.replace(",", ""), text.replace(",", ".")
        message = f"'{text}' could be {whole} or {decimal}"
        raise ProblemError(message, place, f"write {whole} or {decimal}")
    if re.fullmatch(_COMMA_GROUPS, text):
        return text.replace(",", "")
    if re.fullmatch(_POINT_GROUPS, text):
        return text.replace(".", "").replace(",", ".")
    if re.fullmatch(_SPACE_GROUPS, text) or re.fullmatch(_DECIMAL_COMMA, text):
        return re.sub(r"[\s'’]", "", text).replace(",", ".")
    return None
