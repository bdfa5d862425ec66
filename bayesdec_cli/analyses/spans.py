"""Preparing a model for the ranges that a sweep or a robust analysis will vary.

The model gains a parameter for each input that is varied, and every outcome that an experiment can
give within the ranges. A range at whose ends the model is not defined is narrowed, by bisection, to
where it is.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from bayesdec_cli.core.algebra import call
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, Number, Term
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.ranges import Span
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import Model

T = TypeVar("T")

# An end that is only a limit is approached to within this share of its range,
_NEARLY = 1e-9
# provided that the answers there are within this share of those a hundred times further in.
_SETTLED = 1e-3
# Where a distribution reaches impossible values, their edge is found by so many halvings.
_HALVINGS = 30


def with_inputs(model: Model[Problem], names: Iterable[str]) -> Model[Problem]:
    """The model, with those of `names` that only its `states` have made parameters.

    As parts of a Dirichlet move, its other parts keep their proportions.
    """
    names = list(names)
    new = [name for name in names if name not in model.problem.parameters.declared]
    model = model.of(model.states.with_inputs(new)) if new and model.states else model
    problem = model.problem
    if shares := _shares_of_the_rest(problem.parameters, names):
        return model.of(replace(problem, parameters=problem.parameters.set(shares)))
    return model


def _shares_of_the_rest(parameters: Parameters, names: Sequence[str]) -> dict[str, Number]:
    parts_by_name: dict[str, list[str]] = {}
    for name, parameter in parameters.declared.items():
        if parameter.part is not None:
            parts_by_name.setdefault(name.partition(".")[0], []).append(name)
    found: dict[str, Number] = {}
    for parts in (parts for parts in parts_by_name.values() if not {*names}.isdisjoint(parts)):
        base, rest = parameters.resolve(), [part for part in parts if part not in names]
        left: Term = float(sum(base[part] for part in parts))
        for part in (part for part in parts if part in names):
            left = call("-", left, part)
        total = float(sum(base[part] for part in rest))
        for part in rest:
            share = float(base[part]) / total if total else 1 / len(rest)
            found[part] = Expression(call("*", share, left), part, parameters.declared[part].place)
    return found


def covering_ranges(model: Model[Problem], spans: Iterable[Span]) -> Model[Problem]:
    """The model, with the outcomes of the lowest and highest corners, and of those beside them."""
    if not model.outcome_inputs:
        return model
    spans = [span for span in spans if span.name in model.problem.parameters.declared]
    raised = np.eye(len(spans), len(spans) + 1, dtype=bool)
    corners = zip(spans, np.hstack([raised, ~raised]), strict=True)
    return model.covering({s.name: np.where(high, s.high, s.low) for s, high in corners})


def within_domain(
    model: Model[Problem],
    spans: Sequence[Span],
    remarks: list[str],
    analysis: Callable[[Sequence[Span]], T],
) -> T:
    """The analysis of `spans`; or, if that is refused, of the nearest that make sense.

    A count moves in whole steps, and an end that is only a limit, such as beta(0, 2), is
    approached. The central part of a distribution stops where its values become impossible.
    """
    try:
        return analysis(spans)
    except ProblemError:
        fitted = [_in_domain(with_inputs(model, [span.name]), span) for span in spans]
        if fitted == list(spans):
            raise
    for old, new in zip(spans, fitted, strict=True):
        if model.problem.constraints and (old.low, old.high) != (new.low, new.high):
            kept = f"from {new.low:.7g} to {new.high:.7g}"
            remarks.append(f"{old.name} is swept only {kept}, where the constraints can be met.")
        elif old.central and old != new:
            remarks.append(f"The central 95% of {old.name} is cut to the values that are possible.")
        elif ends := [f"{a:g}" for a, b in [(old.low, new.low), (old.high, new.high)] if a != b]:
            remarks.append(f"{old.name} can only approach {' and '.join(ends)}.")
    return analysis(fitted)


def _in_domain(model: Model[Problem], span: Span) -> Span:
    """The span as whole numbers, or with its ends moved in, if the model needs that."""
    name, low, high, *_ = span

    def answers(*x: float) -> Array | None:
        try:
            folded = model.evaluate({name: np.array(x)}, Chooser())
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

    def last_possible(end: float) -> float:
        inner = float(model.problem.parameters.resolve()[name])
        if answers(end) is not None:
            return end
        for _ in range(_HALVINGS):
            middle = (inner + end) / 2
            inner, end = (inner, middle) if answers(middle) is None else (middle, end)
        return inner

    if span.whole and answers(low, high) is not None:
        return span
    if span.central and not span.whole:
        return span._replace(low=last_possible(low), high=last_possible(high))
    counted = low.is_integer() and high.is_integer() and high > low
    if counted and answers(low + 0.5) is None and answers(low, high) is not None:
        return span._replace(whole=True)
    if model.problem.constraints and answers(low, high) is None:
        # Where the base case lies outside the span, all of that may be infeasible.
        feasible = span._replace(low=last_possible(low), high=last_possible(high))
        return feasible if low <= feasible.low < feasible.high <= high else span
    return Span(name, approached(low, high - low), approached(high, low - high))
