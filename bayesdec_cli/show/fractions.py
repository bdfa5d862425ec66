"""`--fractions`: numbers as the ratios that they stand for, such as 15/7.

The arithmetic is in floating point, so a ratio is recovered from its value, as a convergent of the
continued fraction (Khinchin, 1964). One counts only if it is right to 12 digits, and far nearer
than a fraction with its denominator q would be by chance, which is about 1 / q^2. Any other number
stays a decimal.
"""

import math
from collections.abc import Iterator
from contextvars import ContextVar, copy_context

WANTED = ContextVar("fractions", default=False)

# A result may be off its ratio by the first share, and is taken to be off by at least the second.
_MOST_OFF, _LEAST_OFF = 1e-12, 2e-16
# About the chance that a number that is no such ratio passes for one.
_BY_CHANCE = 1e-4


class Approximate(float):
    """A number that was rounded to its error, and so is no ratio, however short it looks."""


def in_fractions(pieces: Iterator[str]) -> Iterator[str]:
    """Text that is made as it is read, with fractions for its numbers."""
    context = copy_context()
    context.run(WANTED.set, True)
    while (piece := context.run(next, pieces, None)) is not None:
        yield piece


def fraction(value: float) -> str | None:
    """The ratio, where fractions are wanted and the value is one."""
    if not WANTED.get() or isinstance(value, Approximate) or not math.isfinite(value):
        return None
    value = float(value)
    size = abs(value)
    top, bottom = size.as_integer_ratio()
    p, q, p_before, q_before = 1, 0, 0, 1
    while bottom:
        whole, (top, bottom) = top // bottom, (bottom, top % bottom)
        p, q, p_before, q_before = whole * p + p_before, whole * q + q_before, p, q
        if max(p, 1) * q > _BY_CHANCE / _LEAST_OFF:
            return None
        off = abs(size - p / q)
        if off <= _MOST_OFF * size and q * q * off <= _BY_CHANCE:
            return "-" * (value < 0) + (f"{p:,}" if q == 1 else f"{p}/{q}")
    return None
