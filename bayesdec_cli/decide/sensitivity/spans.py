"""Ranges that a problem cannot take just as they are written."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from bayesdec_cli.decide.engine import Given, fold
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.ranges import Span, with_inputs

T = TypeVar("T")

_NEARLY = 1e-9
_SETTLED = 1e-3


def over(
    problem: Problem,
    given: Given,
    spans: Sequence[Span],
    remarks: list[str],
    analysis: Callable[[Sequence[Span]], T],
) -> T:
    """The analysis of `spans`; or, if that is refused, of the nearest that make sense.

    A count moves in whole steps, and an end that is only a limit, such as beta(0, 2), is
    approached.
    """
    try:
        return analysis(spans)
    except ProblemError:
        eased = [_eased(with_inputs(problem, [span.name]), given, span) for span in spans]
        if eased == list(spans):
            raise
    for old, new in zip(spans, eased, strict=True):
        if ends := [f"{a:g}" for a, b in [(old.low, new.low), (old.high, new.high)] if a != b]:
            remarks.append(f"{old.name} can only approach {' and '.join(ends)}.")
    return analysis(eased)


def _eased(problem: Problem, given: Given, span: Span) -> Span:
    name, low, high, _ = span

    def answers(*x: float) -> Array | None:
        try:
            folded = fold(problem, {name: np.array(x)}, given)
        except ProblemError:
            return None
        return np.nan_to_num(np.vstack([folded.losses, *(folded.quantities or {}).values()]))

    def approached(end: float, inwards: float) -> float:
        if answers(end) is not None:
            return end
        found = answers(end + _NEARLY * inwards, end + 100 * _NEARLY * inwards, end + inwards / 2)
        if found is None:
            return end
        nearest, near, far = found.T
        settled = np.abs(nearest - near) <= _SETTLED * (np.abs(near) + np.abs(far))
        return end + _NEARLY * inwards if settled.all() else end

    counted = low.is_integer() and high.is_integer() and high > low
    if counted and answers(low + 0.5) is None and answers(low, high) is not None:
        return span._replace(whole=True)
    return Span(name, approached(low, high - low), approached(high, low - high))
