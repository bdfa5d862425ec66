"""The stretches over which inputs are varied, and the inputs that every table has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import call
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import (
    Expression,
    Number,
    Term,
    evaluate,
    failing_case,
    first_where,
    names_of,
)
from bayesdec_cli.core.probabilities import NOISE, ProbabilityRow
from bayesdec_cli.kinds.table.model import Table
from bayesdec_cli.model.parameters import Parameter, Parameters
from bayesdec_cli.model.problem import Problem

PRIOR, COST = "prior.", "cost."


class Span(NamedTuple):
    """A count is `whole`."""

    name: str
    low: float
    high: float
    whole: bool = False

    def ladder(self, count: int) -> Array:
        """Values by orders of magnitude above `low`, where even steps would skip some of those."""
        width = self.high - self.low
        if not 0 <= 100 * self.low < width:
            return np.zeros(0)
        return self.low + np.geomspace(max(self.low / 10, 1e-7 * width), width / 100, count)


def declared_spans(problem: Problem) -> dict[str, Span]:
    """Each parameter's `range`, with its ends evaluated at the base case."""
    values = problem.parameters.resolve()
    spans = {}
    for name, parameter in problem.parameters.declared.items():
        if parameter.range is not None:
            low, high = _ends(problem.parameters, name, values)
            spans[name] = Span(name, float(low), float(high))
    return spans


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


def table_spans(problem: Problem) -> dict[str, Span]:
    """`prior.STATE` and `cost.EXPERIMENT`, which a table has without declaring them."""
    if not isinstance(problem, Table):
        return {}
    bound = problem.bind({})
    regret = (bound.loss - bound.loss.min(axis=0))[..., 0]
    spans = []
    if bound.prior is not None and len(problem.states) > 1:
        spans = [Span(PRIOR + state, 0.0, 1.0) for state in problem.states]
    # No experiment is worth more than the regret that it could spare, whatever is believed.
    worth = float(regret.max(axis=1).min())
    costs = bound.costs[:, 0].tolist() if problem.experiments else []
    for experiment, cost in zip(problem.experiments, costs, strict=True):
        spans.append(Span(COST + experiment.name, min(0.0, cost), max(worth, 2 * cost) or 1.0))
    return {span.name: span for span in spans}


def with_inputs(problem: Problem, names: Sequence[str]) -> Problem:
    """The problem, with those of `names` that come from `table_spans` made parameters.

    The states that are not named keep their proportions.
    """
    new = [name for name in names if name not in problem.parameters.declared]
    if not new or not isinstance(problem, Table):
        return problem
    bound = problem.bind({})
    added: dict[str, float] = {}
    experiments = list(problem.experiments)
    for at, experiment in enumerate(experiments):
        if (name := COST + experiment.name) in new:
            added[name] = bound.costs[at].item()
            experiments[at] = experiment._replace(cost=Expression(name, name))
    row = problem.prior
    moved = [PRIOR + state for state in problem.states if PRIOR + state in new]
    if moved and row is not None and bound.prior is not None:
        prior = dict(
            zip([PRIOR + s for s in row.outcomes], bound.prior[:, 0].tolist(), strict=True)
        )
        added |= {name: prior.pop(name) for name in moved}
        if not prior:
            raise ProblemError("the prior adds up to 1, so one state must be left to follow")
        left: Term = 1.0
        for name in moved:
            left = call("-", left, name)
        total = sum(prior.values())
        shares = {name: p / total if total else 1 / len(prior) for name, p in prior.items()}
        terms = [
            name if name in moved else call("*", shares[name], left)
            for name in (PRIOR + state for state in row.outcomes)
        ]
        row = row._replace(cells=[Expression(term, "prior") for term in terms])
    return replace(problem, prior=row, experiments=experiments, parameters=_plus(problem, added))


def contaminated(table: Table, share: float) -> tuple[Table, list[str]]:
    """The table with prior (1 - share) p + share q, and the names of q, one for each state.

    Without a prior of its own, p is even.
    """
    names = [PRIOR + state for state in table.states]
    even = 1 / len(names)
    row = table.prior or ProbabilityRow("prior", table.states.all, [even] * len(names), table.place)

    def mixed(cell: Number, name: str) -> Expression:
        own = cell.term if isinstance(cell, Expression) else cell
        return Expression(call("+", call("*", 1 - share, own), call("*", share, name)), "prior")

    cells = [None if c is None else mixed(c, n) for c, n in zip(row.cells, names, strict=True)]
    parameters = _plus(table, dict.fromkeys(names, even))
    return replace(table, prior=row._replace(cells=cells), parameters=parameters), names


def _plus(problem: Problem, values: Mapping[str, float]) -> Parameters:
    added = {name: Parameter(value) for name, value in values.items()}
    return Parameters({**problem.parameters.declared, **added})
