"""Fingerprints of formulas, to tell when two paths reach a subtree in the same state.

This is polynomial identity testing (Schwartz, 1980). A number that no parameter moves is its own
fingerprint, or mark. Any other is marked by its value in a prime field, with each parameter at a
pseudo-random point and each function but + - * / a hash. Equal formulas then have equal marks,
whatever the order of their terms; two different ones of degree d agree with a chance of d / 2^127.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeAlias

from bayesdec_cli.core.expression import Call, Expression, Number, Term

Mark: TypeAlias = float | int

_PRIME = 2**127 - 1


def unknown(*identity: object) -> int:
    """The mark of a quantity about which only `identity` is known."""
    from hashlib import blake2b

    return int.from_bytes(blake2b(repr(identity).encode(), digest_size=16).digest()) % _PRIME


def settled(mark: Mark) -> str | int:
    """Without the last digits, in which sums taken in different orders differ."""
    return f"{mark + 0.0:.13e}" if isinstance(mark, float) else mark


def _residue(mark: Mark) -> int:
    return mark if isinstance(mark, int) else _decimal_residue(mark)


@lru_cache
def _decimal_residue(number: float) -> int:
    if not math.isfinite(number):
        return unknown(number)
    digits, exponent = f"{number:.14e}".split("e")
    return int(digits.replace(".", "")) * pow(10, int(exponent) - 14, _PRIME) % _PRIME


@lru_cache
def _inverse(residue: int) -> int:
    return pow(residue, -1, _PRIME)


def plus(a: Mark, b: Mark) -> Mark:
    if isinstance(a, float) and isinstance(b, float):
        return a + b
    return (_residue(a) + _residue(b)) % _PRIME


def times(a: Mark, b: Mark) -> Mark:
    if isinstance(a, float) and isinstance(b, float):
        return a * b
    return _residue(a) * _residue(b) % _PRIME


def mark_of(number: Number, marks: Mapping[str, Mark]) -> Mark:
    return _mark(number.term, marks) if isinstance(number, Expression) else number


def _mark(term: Term, marks: Mapping[str, Mark]) -> Mark:
    if isinstance(term, str):
        return marks[term] if term in marks else unknown(term)
    if not isinstance(term, Call):
        return float(term)
    parts = [_mark(argument, marks) for argument in term.arguments]
    if int not in map(type, parts):
        assert term.function is not None
        return float(term.function.apply(*parts))
    match term.name, parts:
        case "+", [a, b]:
            return plus(a, b)
        case "-", [a, b]:
            return plus(a, times(-1.0, b))
        case "negate", [a]:
            return times(-1.0, a)
        case "*", [a, b]:
            return times(a, b)
        case "/", [a, b] if _residue(b):
            return times(a, _inverse(_residue(b)))
    return unknown(term.name, *map(settled, parts))
