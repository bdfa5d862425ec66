"""The ranges over which parameters are varied, whose ends may name other parameters."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import evaluate, failing_case, first_where, names_of
from bayesdec_cli.core.probabilities import NOISE
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.problem import Problem

if TYPE_CHECKING:
    from bayesdec_cli.distributions.parts import Dirichlet

# The share of its distribution over which a parameter without a range is swept.
LEVEL = 0.95
# Geometric values start no nearer to a span's low end than this share of its width.
_NEAREST = 1e-7
# The inputs that a problem with finite states has without declaring them begin so.
PRIOR, COST = "prior.", "cost."


# In a row of a policy: the lowest and the highest value of each name, with None for an open end.
Ranges: TypeAlias = dict[str, list[float | None]]


class Span(NamedTuple):
    """A count is `whole`. A `central` span comes from a distribution, and not from the user."""

    name: str
    low: float
    high: float
    whole: bool = False
    central: bool = False

    def geometric_values(self, count: int) -> Array:
        """Values by orders of magnitude above `low`, where even steps would skip some of those."""
        width = self.high - self.low
        if not 0 <= 100 * self.low < width:
            return np.zeros(0)
        return self.low + np.geomspace(max(self.low / 10, _NEAREST * width), width / 100, count)


def declared_spans(problem: Problem) -> dict[str, Span]:
    """Each parameter's `range`, with its ends evaluated at the base case."""
    values = problem.parameters.resolve()
    spans = {}
    for name, parameter in problem.parameters.declared.items():
        if parameter.range is not None:
            low, high = _ends(problem.parameters, name, values)
            spans[name] = Span(name, float(low), float(high))
    return spans


def central_spans(problem: Problem) -> dict[str, Span]:
    """The central `LEVEL` of each distribution without a `range`, in the base case."""
    values, spans = problem.parameters.resolve(), {}
    for name, parameter in problem.parameters.declared.items():
        formula = parameter.distribution
        if parameter.range is None and formula is not None and formula.proper:
            marginal = formula.bind(values)
            if parameter.part is not None:
                marginal = cast("Dirichlet", marginal).marginal(parameter.part)
            low, high = (float(marginal.quantile((1 + side * LEVEL) / 2)) for side in (-1, 1))
            whole = formula.discrete and low.is_integer() and high.is_integer()
            spans[name] = Span(name, low, high, whole and low < high, central=True)
    return spans


def sweep_spans(problem: Problem) -> dict[str, Span]:
    """What a sweep moves unasked, in declared order."""
    spans = declared_spans(problem) | central_spans(problem)
    return {name: spans[name] for name in problem.parameters.declared if name in spans}


def range_at(parameters: Parameters, name: str, others: Values) -> tuple[Value, Value]:
    """The ends of a parameter's range, where the `others` have moved."""
    return _ends(parameters, name, parameters.resolve(others))


def _ends(parameters: Parameters, name: str, values: Values) -> tuple[Value, Value]:
    parameter = parameters.declared[name]
    assert parameter.range is not None
    low, high = (evaluate(end, values) for end in parameter.range)
    if (failed := np.asarray(low - high > NOISE * np.abs(high))).any():
        ends = f"{first_where(failed, low):.7g} down to {first_where(failed, high):.7g}"
        case = failing_case(failed, names_of(*parameter.range), values)
        message = f"the range of '{name}' goes from {ends}{case}"
        raise ProblemError(message, parameter.place, "a range goes from low to high")
    return np.minimum(low, high), high


def dependent_ranges(parameters: Parameters) -> list[str]:
    """The parameters whose ranges name other ranged ones, each after those that it names.

    In its own range, a parameter's name stands for its base value.
    """
    declared = parameters.declared
    ranged = {name: one.range for name, one in declared.items() if one.range is not None}
    needs = {}
    for name, ends in ranged.items():
        found = set(names_of(*ends))
        for other in reversed(parameters.order) if found else ():
            if other in found and (other == name or other not in ranged):
                found |= declared[other].needs
        needs[name] = frozenset(found & ranged.keys() - {name})
    return [name for name in parameters.ordered(needs, "bounded by") if needs.get(name)]


def nothing_to_vary(problem: Problem) -> ProblemError:
    hint = "under 'parameters', write 'price: {value: 90, range: [50, 150]}' and use the name"
    return ProblemError("nothing to vary: no parameter has a range", problem.place, hint)


def narrowed(known: Ranges, more: Ranges) -> Ranges:
    """The intersection of two sets of ranges."""
    found = dict(known)
    for name, ends in more.items():
        lows, highs = (
            [end for end in pair if end is not None]
            for pair in zip(ends, known.get(name, ends), strict=True)
        )
        found[name] = [max(lows, default=None), min(highs, default=None)]
    return found
