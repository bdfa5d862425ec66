"""The tables of a problem's inputs, with which a report ends."""

from bayesdec_cli.core.expression import Expression, evaluate
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.document import Table
from bayesdec_cli.show.words import Cell


def input_tables(problem: Problem) -> dict[str, Table]:
    """The parameters, and any correlations among them."""
    values, declared = problem.parameters.resolve(), problem.parameters.declared
    rows: list[list[Cell]] = []
    for name, parameter in declared.items():
        ends: list[Cell] = [float(evaluate(end, values)) for end in parameter.range or ()]
        rows.append(
            [
                name,
                float(values[name]) if name in values else "varies",
                *(ends or [None, None]),
                parameter.distribution.text if parameter.distribution else "",
                parameter.value.text if isinstance(parameter.value, Expression) else "",
                parameter.description or "",
            ]
        )
    header = ["parameter", "base value", "low", "high", "distribution", "formula", "description"]
    found = {"inputs": Table(header, rows).without_empty()} if rows else {}
    if pairs := [pair for one in declared.values() for pair in one.correlations]:
        rows = [[pair.first, pair.second, float(evaluate(pair.rho, values))] for pair in pairs]
        found["correlations"] = Table(["parameter", "and", "correlation"], rows)
    return found
