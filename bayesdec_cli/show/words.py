"""Numbers and recurring phrases, as people read them."""

import math
import re
from collections.abc import Mapping, Sequence

from bayesdec_cli.model.problem import Problem

DIGITS = 6
# Control codes, lone surrogates, and the two characters that Unicode says are none.
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"


def number(value: float | None, digits: int = DIGITS) -> str:
    """Rounded to `digits` significant digits, but never before the point: -2,210 or 45.8322."""
    if value is None or math.isnan(value):
        return "-"
    if math.isinf(value):
        return "infinity" if value > 0 else "-infinity"
    if value == 0:
        return "0"
    if not 1e-5 <= abs(value) < 1e15:
        mantissa, exponent = f"{value:.{min(digits, 5) - 1}e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    text = f"{value:,.{decimals(value, digits)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def rounded(value: float, error: float | None) -> float:
    """The value without the digits that lie beyond the first digit of its error."""
    if not error or not math.isfinite(error) or not math.isfinite(value):
        return value
    return round(value, -math.floor(math.log10(error)))


def with_error(value: float, error: float | None) -> str:
    """`814.9 ± 0.4`; the number alone where the error is too small to show in it."""
    if not error or number(value + error) == number(value - error):
        return number(value)
    return f"{number(rounded(value, error))} ± {number(rounded(error, error))}"


def decimals(value: float, digits: int = DIGITS) -> int:
    return max(0, digits - 1 - math.floor(math.log10(abs(value))))


def probability(value: float) -> str:
    """Four digits, and more where that would round a doubt away."""
    text = number(value, 4)
    return number(value, 12) if text == "1" else text


def percent(share: float) -> str:
    return f"{number(100 * share, 4)}%"


def interval(low: float | None, high: float | None) -> str:
    return f"{number(low)} to {number(high)}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def amount(value: float, problem: Problem) -> str:
    """A loss or a payoff with the problem's unit."""
    return f"{number(value)} {problem.unit}" if problem.unit else number(value)


def measure(problem: Problem) -> str:
    """What the problem's values are: `expected loss`, `certain equivalent` and so on."""
    if problem.willingness_to_pay is not None:
        noun = "net benefit"
    else:
        noun = "loss" if problem.sign > 0 else "payoff"
    if problem.utility is not None:
        return "certain equivalent" + (" loss" if problem.sign > 0 else "")
    return f"{'expected' if problem.criterion == 'mean' else problem.criterion} {noun}"


def capital(text: str) -> str:
    """For our own words only: a user's name keeps its case."""
    return text[:1].upper() + text[1:]


def evidence(
    given: Mapping[str, str | Mapping[str, int]],
    ranges: Mapping[str, Sequence[float | None]] | None = None,
    separator: str = ", ",
) -> str:
    """What is known at a decision: `survey = present, blood = 2 positive + 1 negative`."""
    parts = [f"{name} = {outcome(seen)}" for name, seen in given.items()]
    for name, (low, high) in (ranges or {}).items():
        if low is not None and high is not None:
            parts.append(f"{name} = {number(low) if low == high else interval(low, high)}")
        elif low is not None or high is not None:
            parts.append(f"{name} <= {number(high)}" if low is None else f"{name} >= {number(low)}")
    return separator.join(parts)


def outcome(seen: str | Mapping[str, int]) -> str:
    if isinstance(seen, str):
        return seen
    return " + ".join(
        name if count == 1 else f"{count} × {name}" for name, count in seen.items() if count
    )


def cells(column: Sequence[str | float | bool | None]) -> list[str]:
    """A table's column as text, its numbers with the same decimals where that hides nothing."""
    floats = [abs(c) for c in column if isinstance(c, float) and 1e-5 <= abs(c) < 1e15]
    largest = max(floats, default=1.0)
    most = decimals(largest, DIGITS if largest > 1 else 4)
    places = next(n for n in range(most + 1) if all(round(c, n) == round(c, most) for c in floats))

    def text(cell: str | float | bool | None) -> str:
        if isinstance(cell, str):
            return cell
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        if isinstance(cell, int):
            return f"{cell:,}"
        if cell is None:
            return "-"
        # What is left when amounts cancel is not a number worth showing.
        if largest > 1 and abs(cell) < 1e-13 * largest:
            cell = 0.0
        exact = abs(round(cell, places) - cell) <= 1e-3 * abs(cell)
        if abs(cell) < 1e15 and (exact or abs(cell) >= 10.0 ** (1 - places)):
            return f"{cell + 0.0:,.{places}f}"
        return number(cell, 3)

    return [text(cell) for cell in column]


def is_numeric(column: Sequence[object]) -> bool:
    return any(isinstance(cell, int | float) and not isinstance(cell, bool) for cell in column)


def printable(text: str) -> str:
    """A user's text on one line, safe for a terminal and for XML."""
    if text.isprintable():
        return text
    return without_controls(re.sub(r"\s", " ", text))


def without_controls(text: str) -> str:
    """Spells out what would act on a terminal or make XML ill-formed; keeps lines and tabs."""
    return re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text)
