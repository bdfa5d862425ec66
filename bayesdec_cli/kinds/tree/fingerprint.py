"""Fingerprints of formulas, to tell when two paths reach a subtree in the same state.

This is polynomial identity testing (Schwartz, 1980). A number that depends on no parameter is its
own fingerprint, a float. Any other has its value in a prime field, an int: each parameter is put at
a pseudo-random point, and each function but + - * / is replaced by a hash. So the order of a
formula's terms does not matter, and two different polynomials of degree d have the same fingerprint
with a chance of at most d / (2^127 - 1). Constants are compared to 14 or 15 significant digits.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeAlias

from bayesdec_cli.core.expression import Call, Expression, Number, Term

Fingerprint: TypeAlias = float | int

_PRIME = 2**127 - 1


def unknown(*identity: object) -> int:
    """The fingerprint of a quantity about which only `identity` is known."""
    from hashlib import blake2b

    return int.from_bytes(blake2b(repr(identity).encode(), digest_size=16).digest()) % _PRIME


def without_rounding_noise(fingerprint: Fingerprint) -> str | int:
    """Without the last digits, in which sums taken in different orders differ."""
    return f"{fingerprint + 0.0:.13e}" if isinstance(fingerprint, float) else fingerprint


def _residue(fingerprint: Fingerprint) -> int:
    return fingerprint if isinstance(fingerprint, int) else _decimal_residue(fingerprint)


@lru_cache
def _decimal_residue(number: float) -> int:
    if not math.isfinite(number):
        return unknown(number)
    digits, exponent = f"{number:.14e}".split("e")
    return int(digits.replace(".", "")) * pow(10, int(exponent) - 14, _PRIME) % _PRIME


@lru_cache
def _inverse(residue: int) -> int:
    return pow(residue, -1, _PRIME)


def plus(a: Fingerprint, b: Fingerprint) -> Fingerprint:
    if isinstance(a, float) and isinstance(b, float):
        return a + b
    return (_residue(a) + _residue(b)) % _PRIME


def times(a: Fingerprint, b: Fingerprint) -> Fingerprint:
    if isinstance(a, float) and isinstance(b, float):
        return a * b
    return _residue(a) * _residue(b) % _PRIME


def fingerprint_of(number: Number, fingerprints: Mapping[str, Fingerprint]) -> Fingerprint:
    return _of_term(number.term, fingerprints) if isinstance(number, Expression) else number


def _of_term(term: Term, fingerprints: Mapping[str, Fingerprint]) -> Fingerprint:
    if isinstance(term, str):
        return fingerprints[term] if term in fingerprints else unknown(term)
    if not isinstance(term, Call):
        return float(term)
    parts = [_of_term(argument, fingerprints) for argument in term.arguments]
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
    return unknown(term.name, *map(without_rounding_noise, parts))
