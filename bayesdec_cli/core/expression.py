"""Expressions, and the operators and functions that they may use.

A `Term` is a syntax tree: a float, a name, or a `Call` with terms as its arguments. An `Expression`
is a term with its text and place, for messages. It is parsed once (`formats/grammar.py`), and
then evaluated with numpy on single numbers or on whole batches of cases.
"""

import math
from collections.abc import Callable, Collection
from contextvars import ContextVar
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Place, ProblemError

# While an undefined expression is evaluated again, functions that know why add their reasons here.
undefined_causes: ContextVar[list[str] | None] = ContextVar("undefined_causes", default=None)


class Function(NamedTuple):
    """It takes from `least` to `most` arguments. A lookup table can list its rising `keys`."""

    apply: Callable[..., Any]
    least: int = 1
    most: float = 1
    keys: Callable[[], Array] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A built-in function is pickled by its name, so that terms stay equal across processes.
        names = [name for name, known in (OPERATORS | FUNCTIONS).items() if known is self]
        return (built_in, (names[0],)) if names else (Function, tuple(self))


def _truth(test: Callable[[Value, Value], Any]) -> Function:
    # An undefined operand must leave the answer undefined, not false.
    return Function(lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, test(a, b)), 2, 2)


def _if(condition: Value, then: Value, otherwise: Value) -> Value:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, then, otherwise))


def _npv(rate: Value, *amounts: Value) -> Value:
    """Net present value; the first amount falls now and is not discounted."""
    return reduce(lambda later, amount: amount + np.divide(later, 1 + rate), reversed(amounts))


def _round(value: Value) -> Value:
    # Halves go away from zero, as in a spreadsheet; numpy's go to the even neighbour.
    return np.copysign(np.floor(np.abs(value) + 0.5), value)


OPERATORS = {
    "+": Function(np.add, 2, 2),
    "-": Function(np.subtract, 2, 2),
    "*": Function(np.multiply, 2, 2),
    "/": Function(np.divide, 2, 2),
    "^": Function(np.float_power, 2, 2),
    "negate": Function(np.negative),
    "<": _truth(np.less),
    "<=": _truth(np.less_equal),
    ">": _truth(np.greater),
    ">=": _truth(np.greater_equal),
    "=": _truth(np.equal),
    "!=": _truth(np.not_equal),
    "and": _truth(np.logical_and),
    "or": _truth(np.logical_or),
    "not": Function(lambda a: _if(a, 0.0, 1.0)),
}

FUNCTIONS = {
    "exp": Function(np.exp),
    "log": Function(np.log),
    "ln": Function(np.log),
    "log10": Function(np.log10),
    "log2": Function(np.log2),
    "sqrt": Function(np.sqrt),
    "abs": Function(np.abs),
    "floor": Function(np.floor),
    "ceil": Function(np.ceil),
    "round": Function(_round),
    "sin": Function(np.sin),
    "cos": Function(np.cos),
    "tan": Function(np.tan),
    "logit": Function(lambda p: np.log(p) - np.log1p(-p)),
    "inv_logit": Function(lambda x: np.exp(-np.logaddexp(0, -x))),
    "min": Function(lambda *values: reduce(np.minimum, values), 2, math.inf),
    "max": Function(lambda *values: reduce(np.maximum, values), 2, math.inf),
    "if": Function(_if, 3, 3),
    "npv": Function(_npv, 2, math.inf),
    "rate_to_probability": Function(lambda rate, time=1.0: -np.expm1(-rate * time), 1, 2),
    "probability_to_rate": Function(lambda p, time=1.0: -np.log1p(-p) / time, 1, 2),
}

CONSTANTS = {"pi": math.pi}


def built_in(name: str) -> Function:
    """The operator or function of that name."""
    return OPERATORS.get(name) or FUNCTIONS[name]


class Call(NamedTuple):
    """An operator or a function with its arguments; `function` is set once names are resolved."""

    name: str
    arguments: tuple["Term", ...]
    keywords: tuple[tuple[str, "Term"], ...] = ()
    function: Function | None = None


# A constant, a name or a call.
Term: TypeAlias = float | str | Call


class Definition(NamedTuple):
    """A function that is stated by a term in its `arguments`, whose names are not yet resolved."""

    arguments: tuple[str, ...]
    body: Term
    place: Place | None = None


class Expression:
    """A term that depends on `names`, each spelt as it was declared."""

    __slots__ = ("names", "place", "term", "text")

    def __init__(self, term: Term, text: str, place: Place | None = None) -> None:
        self.term = term
        self.text = text
        self.place = place
        self.names = names_in(term)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def unchecked(self, values: Values) -> Value:
        """The value, which may be infinite or NaN."""
        try:
            with np.errstate(all="ignore"):
                result = _value(self.term, values)
        except KeyError as missing:
            raise ProblemError(f"{missing} has no value here", self.place) from None
        return float(result) if isinstance(result, float) or not np.ndim(result) else result

    def __call__(self, values: Values) -> Value:
        """The value; one that is not finite is an error that names the failing case."""
        result = self.unchecked(values)
        if isinstance(result, float) and math.isfinite(result):
            return result
        finite = np.isfinite(result)
        if not finite.all():
            state = "is not defined" if np.isnan(result).any() else "is infinite or too large"
            case = failing_case(~finite, self.names, values)
            message = f"'{self.text}' {state}{case}{self._cause(values)}"
            raise ProblemError(message, self.place, cases=~finite)
        return result

    def _cause(self, values: Values) -> str:
        """`: REASON`, where a function says why it has no value."""
        causes: list[str] = []
        token = undefined_causes.set(causes)
        try:
            self.unchecked(values)
        finally:
            undefined_causes.reset(token)
        return f": {causes[0]}" if causes else ""


# Constants stay plain floats: large files hold hundreds of thousands of them.
Number: TypeAlias = float | Expression


def evaluate(number: Number, values: Values, checked: bool = True) -> Value:
    if not isinstance(number, Expression):
        return number
    return number(values) if checked else number.unchecked(values)


def names_of(*numbers: object) -> frozenset[str]:
    """Every name on which the expressions among `numbers` depend."""
    return frozenset().union(*(n.names for n in numbers if isinstance(n, Expression)))


def names_in(term: Term) -> frozenset[str]:
    if isinstance(term, Call):
        return frozenset().union(*map(names_in, term.arguments))
    return frozenset([term] if isinstance(term, str) else [])


def _value(term: Term, values: Values) -> Value:
    if isinstance(term, str):
        return values[term]
    if isinstance(term, Call):
        assert term.function is not None
        return term.function.apply(*[_value(argument, values) for argument in term.arguments])
    return term


def degree(term: Term, names: Collection[str]) -> float:
    """The degree of `term` as a polynomial in `names` together: 1 if affine, inf if it is none."""
    if not isinstance(term, Call):
        return float(term in names)
    degrees = [degree(argument, names) for argument in term.arguments]
    match term.name, term.arguments:
        case "+" | "-" | "negate", _:
            return max(degrees)
        case "*", _:
            return sum(degrees)
        case "^", (_, float(power)) if power > 0 and power.is_integer():
            return degrees[0] * power
        case "/", _ if not degrees[1]:
            return degrees[0]
        case "if" | "npv", _ if not degrees[0]:
            return max(degrees)
    return math.inf if any(degrees) else 0.0


def first_where(failed: Array, value: Value) -> float:
    """`value` at the first case that `failed`."""
    failed, spread = np.broadcast_arrays(failed, value)
    return float(spread.flat[np.argmax(failed)])


def failing_case(failed: Array, names: Collection[str], values: Values) -> str:
    """` when a = 1.5, b = 2`, at the first case that `failed`; empty without names."""
    parts = [f"{n} = {first_where(failed, values[n]):.7g}" for n in sorted(names) if n in values]
    return f" when {', '.join(parts)}" if parts else ""
