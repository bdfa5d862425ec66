"""Symbolic work on terms: building, substituting, and finding kinks, powers and affine forms.

These are syntactic tests. What they find is true of the function, but they may miss what only
simplification would show, such as that x * x / x is affine.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.expression import Call, Expression, Number, Term, built_in, degree, names_in

_SWITCHING = ("<", "<=", ">", ">=", "=", "!=", "min", "max")
_MONOTONE = ("+", "-", "*", "/", "negate", "exp", "log", "ln", "sqrt", "logit", "inv_logit")
# A slope is measured over a step this wide, which keeps its digits beside a large constant.
_WIDE_STEP = 2.0**200


def call(name: str, *arguments: Term) -> Call:
    """A built-in operator or function, applied to terms."""
    return Call(name, arguments, (), built_in(name))


def substitute(term: Term, terms: Mapping[str, Term] | Mapping[Term, Term]) -> Term:
    """With `terms` in place of some names, or of larger parts."""
    if term in terms or not isinstance(term, Call):
        return terms.get(term, term)  # type: ignore[arg-type]
    return term._replace(arguments=tuple(substitute(a, terms) for a in term.arguments))


def simplified(term: Call) -> Term:
    """The call's value, if all its arguments are constants. An undefined one is kept."""
    if not all(isinstance(argument, float) for argument in term.arguments):
        return term
    value = float(value_of(term, {}))
    return term if math.isnan(value) else value


def join_pairwise(operator: str, terms: Sequence[Term]) -> Term:
    """The terms joined by `+` or `*`, with a height that grows as the log of their number."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    left, right = join_pairwise(operator, terms[:half]), join_pairwise(operator, terms[half:])
    return simplified(call(operator, left, right))


def size_and_height(term: Term) -> tuple[int, int]:
    """The number of operations in `term`, and its height. A shared part is visited once."""
    seen: dict[int, tuple[int, int]] = {}

    def of(part: Term) -> tuple[int, int]:
        if not isinstance(part, Call):
            return 0, 0
        if id(part) not in seen:
            sizes, heights = zip((0, 0), *map(of, part.arguments), strict=True)
            seen[id(part)] = 1 + sum(sizes), 1 + max(heights)
        return seen[id(part)]

    return of(term)


def switches(term: Term, names: Collection[str], poles: bool = True) -> Iterator[Term]:
    """Terms in `names` that change sign where `term` has a kink, jump or pole, inner ones first."""
    if not isinstance(term, Call) or names_in(term).isdisjoint(names):
        return
    for argument in term.arguments:
        yield from switches(argument, names, poles)
    if term.name == "abs":
        yield term.arguments[0]
    elif poles and term.name == "/" and not names_in(term.arguments[1]).isdisjoint(names):
        yield term.arguments[1]
    elif term.name in _SWITCHING:
        yield from (call("-", a, b) for a, b in combinations(term.arguments, 2))


def unkinked(term: Term) -> Term:
    """With a sum for each max, min and abs: its degree is the greatest of any piece of `term`."""
    if not isinstance(term, Call):
        return term
    name = "+" if term.name in ("max", "min", "abs") else term.name
    return Call(name, tuple(map(unkinked, term.arguments)))


def power_of(term: Term, name: str) -> float | None:
    """k, where `term` is c name^k for a positive name, by products, quotients and powers."""
    if name not in names_in(term):
        return 0.0
    if not isinstance(term, Call):
        return 1.0
    powers = [power_of(argument, name) for argument in term.arguments]
    match term.name, powers, term.arguments:
        case "*", [float(left), float(right)], _:
            return left + right
        case "/", [float(left), float(right)], _:
            return left - right
        case "sqrt", [float(base)], _:
            return base / 2
        case "^", [float(base), _], (_, exponent) if not names_in(exponent):
            return base * float(value_of(exponent, {}))
    return None


def value_of(term: Term, values: Values) -> Value:
    """The value, which may be infinite or NaN."""
    return Expression(term, "").unchecked(values)


def along(term: Term, name: str, values: Values) -> Callable[[Value], Array]:
    """`term` as a function of `name` alone."""
    return lambda x: np.asarray(value_of(term, {**values, name: x}))


def term_of(number: Number) -> Term:
    return number.term if isinstance(number, Expression) else number


class Affine(NamedTuple):
    constant: Value
    slopes: dict[str, Value]


def affine(term: Term, unknowns: Iterable[str], values: Values) -> Affine | None:
    """`term` as a constant and the slopes that are not 0, if it is affine in the `unknowns`."""
    used = names_in(term)
    names = [name for name in unknowns if name in used]
    if degree(term, names) > 1:
        return None
    zero = {**values, **dict.fromkeys(names, 0.0)}
    constant = value_of(term, zero)
    slopes = {
        name: (value_of(term, zero | {name: _WIDE_STEP}) - constant) / _WIDE_STEP for name in names
    }
    return Affine(constant, {name: slope for name, slope in slopes.items() if np.any(slope)})


def is_monotone(term: Term, name: str) -> bool:
    """Whether `name` stands once, inside only functions that are monotone between their poles."""
    while isinstance(term, Call):
        inner = [argument for argument in term.arguments if name in names_in(argument)]
        if len(inner) != 1 or term.name not in _MONOTONE:
            return False
        term = inner[0]
    return term == name
