"""Numbers and recurring phrases, as people read them."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from bayesdec_cli.core.errors import listing
from bayesdec_cli.show.fractions import WANTED, Approximate, fraction

if TYPE_CHECKING:
    from bayesdec_cli.model.problem import Problem

Cell: TypeAlias = str | float | bool | None

DIGITS = 6
# The standard error of an end of a normal sample's 95% interval, in those of its mean.
END_ERROR = 3.0
# Outside this range, a number is written with an exponent.
SMALLEST_PLAIN, LARGEST_PLAIN = 1e-5, 1e15
# What is left when amounts cancel, as a share of the largest in a column, is not worth showing.
_CANCELLED = 1e-13
# A small figure keeps its column's decimals if those change it by less than this share.
_ROUNDED_OFF = 1e-3
# A factor beyond 10 to this power is near the end of floating point.
_LARGEST_EXPONENT = 300
_QUANTITIES = {"test.p_h0": "probability of h0", "test.bayes_factor": "Bayes factor"}
# Control codes, lone surrogates, and the two characters that Unicode says are none.
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"


class Digits(str):
    """A number that is already written, for a column whose figures differ in their precision."""


def number(value: float | None, digits: int = DIGITS) -> str:
    """Rounded to `digits` significant digits, but never before the point: -2,210 or 45.8322."""
    if value is None or math.isnan(value):
        return "-"
    if math.isinf(value):
        return "infinity" if value > 0 else "-infinity"
    if value == 0:
        return "0"
    if ratio := fraction(value):
        return ratio
    if not SMALLEST_PLAIN <= abs(value) < LARGEST_PLAIN:
        mantissa, exponent = f"{value:.{min(digits, 5) - 1}e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    text = f"{value:,.{decimals(value, digits)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def rounded(value: float, error: float | None) -> float:
    """The value without the digits that lie beyond the first digit of its error."""
    if not error or not math.isfinite(error) or not math.isfinite(value):
        return value
    return Approximate(round(value, -math.floor(math.log10(error))))


def rounded_share(share: float, draws: int) -> float:
    """A share of so many independent draws, to the digits that they support."""
    return rounded(share, math.sqrt(max(share * (1 - share), 0) / draws))


def with_error(value: float, error: float | None) -> str:
    """`814.9 ± 0.4`; the number alone where the error is too small to show in it."""
    if not error or number(value + error) == number(value - error):
        return number(value)
    return f"{number(rounded(value, error))} ± {number(error_size(error))}"


def error_size(error: float | None) -> float | None:
    """An error as it is shown: to its first digit, where the figure beside it ends."""
    return error and rounded(error, error)


def decimals(value: float, digits: int = DIGITS) -> int:
    return max(0, digits - 1 - math.floor(math.log10(abs(value))))


def probability(value: float, error: float | None = None) -> str:
    """Four digits, or those that its error supports, but never rounded to 0 or 1."""
    supported = rounded(value, error) or float(f"{value:.1g}")
    text = number(supported, 4)
    return number(supported, 12) if text == "1" else text


def bayes_factor(log: float, error: float | None = None) -> str:
    """From its natural log, to the digits that the `error` of that supports, and at most four."""
    if _LARGEST_EXPONENT < abs(log10 := log / math.log(10)) < math.inf:
        return f"10^{number(rounded(log10, error), 5)}"
    factor = math.exp(log)
    return number(rounded(factor, factor * (error or 0)) or float(f"{factor:.1g}"), 4)


def percent(share: float) -> str:
    if (ratio := fraction(share)) and "/" in ratio:
        return ratio
    return f"{number(100 * share, 4)}%"


def interval(low: float | None, high: float | None, digits: int = DIGITS) -> str:
    return f"{number(low, digits)} to {number(high, digits)}"


def span(low: float | None, high: float | None, digits: int = DIGITS) -> str:
    """An interval that may be one value, or have no end (None) on either side."""
    if low is None:
        return "any" if high is None else f"up to {number(high, digits)}"
    if high is None:
        return f"{number(low, digits)} or more"
    return " to ".join(dict.fromkeys([number(low, digits), number(high, digits)]))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def are(names: Sequence[str]) -> str:
    """`a is`, or `a and b are`."""
    return f"{listing(names)} {'is' if len(names) == 1 else 'are'}"


def cut_short(which: str, shown: int, count: int, noun: str, table: str, rows: bool = True) -> str:
    """A sentence on a list that is cut, by --rows if `rows`; empty if the list is whole."""
    if shown >= count:
        return ""
    more = "--rows shows more, and " * rows
    return f"The {which} {shown:,} of {count:,} {noun} are shown; {more}--table {table} gives all."


def amount(value: float, problem: "Problem", error: float | None = None) -> str:
    """A loss or a payoff with the problem's unit, to the digits that its error supports."""
    text = number(rounded(value, error))
    return f"{text} {problem.unit}" if problem.unit else text


def measured(value: float, problem: "Problem", error: float | None = None) -> str:
    """`expected loss -2,210 USD`."""
    return f"{measure(problem)} {amount(value, problem, error)}"


def loss_or_payoff(problem: "Problem") -> str:
    return "loss" if problem.sign > 0 else "payoff"


def measure(problem: "Problem") -> str:
    """What the problem's values are: `expected loss`, `certain equivalent` and so on."""
    noun = loss_or_payoff(problem) if problem.willingness_to_pay is None else "net benefit"
    if problem.utility is not None:
        return "certain equivalent" + (" loss" if problem.sign > 0 else "")
    return f"{'expected' if problem.criterion == 'mean' else problem.criterion} {noun}"


def quantity(path: str, problem: "Problem") -> str:
    """A JSON path of `solve`, in words."""
    head, _, rest = path.partition(".")
    if head == "posterior" and "." in rest:
        name, _, figure = rest.rpartition(".")
        return f"posterior {figure} of {name}"
    if head == "model_probability":
        return f"probability of {rest}"
    if path == "value":
        return measure(problem)
    return _QUANTITIES.get(path) or path.replace(".", " ").replace("_", " ")


def with_unit(text: str, problem: "Problem") -> str:
    """The name of an axis of amounts."""
    return f"{text} ({problem.unit})" if problem.unit else text


def quantity_axis(path: str, problem: "Problem") -> str:
    return with_unit(measure(problem), problem) if path == "value" else quantity(path, problem)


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
            parts.append(f"{name} = {span(low, high)}")
        elif low is not None or high is not None:
            parts.append(f"{name} <= {number(high)}" if low is None else f"{name} >= {number(low)}")
    return separator.join(parts)


def outcome(seen: str | Mapping[str, int]) -> str:
    if isinstance(seen, str):
        return seen
    # Outcomes that are numbers would otherwise read as a sum to work out.
    counts = {f"'{name}'" if name[:1].isdigit() else name: n for name, n in seen.items() if n}
    return " + ".join(name if n == 1 else f"{n} × {name}" for name, n in counts.items())


def common_decimals(sizes: Sequence[float]) -> int:
    """The fewest that show a column's positive `sizes` as fully as the largest one needs."""
    largest = max(sizes, default=1.0)
    most = decimals(largest, DIGITS if largest > 1 else 4)
    return next(n for n in range(most + 1) if all(round(x, n) == round(x, most) for x in sizes))


def cells(column: Sequence[Cell]) -> list[str]:
    """A table's column as text, its numbers with the same decimals where that hides nothing."""
    sizes = (abs(cell) for cell in column if isinstance(cell, float))
    floats = [size for size in sizes if SMALLEST_PLAIN <= size < LARGEST_PLAIN]
    largest, places = max(floats, default=1.0), common_decimals(floats)

    def text(cell: Cell) -> str:
        if isinstance(cell, str):
            return cell
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        if isinstance(cell, int):
            return f"{cell:,}"
        if cell is None:
            return "-"
        if largest > 1 and abs(cell) < _CANCELLED * largest:
            cell = 0.0
        if WANTED.get():
            return number(cell)
        kept = abs(round(cell, places) - cell) <= _ROUNDED_OFF * abs(cell)
        if abs(cell) < LARGEST_PLAIN and (kept or abs(cell) >= 10.0 ** (1 - places)):
            return f"{cell + 0.0:,.{places}f}"
        return number(cell, 3)

    return [text(cell) for cell in column]


def is_numeric(column: Sequence[object]) -> bool:
    return any(
        isinstance(cell, int | float | Digits) and not isinstance(cell, bool) for cell in column
    )


def printable(text: str) -> str:
    """A user's text on one line, safe for a terminal and for XML."""
    if text.isprintable():
        return text
    return without_controls(re.sub(r"\s", " ", text))


def without_controls(text: str) -> str:
    """Spells out what would act on a terminal or make XML ill-formed; keeps lines and tabs."""
    return re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text)
