"""Another program's variables as the nodes of a diagram."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.model.network import Variable
from bayesdec_cli.model.probabilities import ROUNDED
from bayesdec_cli.read.foreign.draft import Draft, Namer, one_line


def by_name(variables: Sequence[Variable]) -> dict[str, Variable]:
    faults = Faults()
    found: dict[str, Variable] = {}
    for variable in variables:
        if not variable.name:
            faults.add("a node has no name", variable.place)
        elif found.setdefault(variable.name, variable) is not variable:
            faults.add(f"duplicate node '{variable.name}'", variable.place)
    for variable in variables:
        for parent in variable.parents:
            if parent not in found:
                faults.add(f"unknown parent '{parent}' of '{variable.name}'", variable.place)
    faults.check()
    return found


def add_diagram(
    variables: Mapping[str, Variable], weights: Mapping[str, str], draft: Draft
) -> None:
    """`weights` are the factors, as parameters, of those utilities that have one."""
    if not any(variable.kind == "utility" for variable in variables.values()):
        hint = "a Bayesian network without one has nothing to decide"
        raise ProblemError("the network has no utility node", draft.place, hint)
    names = dict(zip(variables, _distinct(list(variables), draft), strict=True))
    states = {name: _distinct(variable.states, draft) for name, variable in variables.items()}
    faults = Faults()
    nodes = {}
    for name, variable in variables.items():
        node: dict[str, Any] = {}
        if one_line(variable.description) not in ("", names[name]):
            node["description"] = one_line(variable.description)
        if variable.kind != "utility":
            node["chance" if variable.kind == "nature" else "decision"] = states[name]
        if variable.parents:
            node["given"] = [names[parent] for parent in variable.parents]
        with faults:
            axes = [states[parent] for parent in variable.parents]
            if any(variables[parent].kind == "utility" for parent in variable.parents):
                raise ProblemError(f"'{name}' has a utility node as a parent", variable.place)
            if variable.kind == "nature":
                node["p"] = _nested(axes, _rows(variable, axes, draft))
            elif variable.kind == "utility":
                factor = f"{weights[name]} * " if name in weights else ""
                checked_table(variable, axes, 1)
                node["payoff"] = _nested(axes, [factor + cell for cell in variable.table])
        nodes[names[name]] = node
    faults.check()
    if sum(v.kind == "decision" for v in variables.values()) > 1 and "recall" not in draft.keys:
        draft.remark("read with full recall: a decision knows all that earlier ones knew and did")
    draft.keys["diagram"] = nodes


def _distinct(names: Sequence[str], draft: Draft) -> list[str]:
    namer = Namer()
    found = [namer(one_line(name) or "unnamed") for name in names]
    for old, new in zip(names, found, strict=True):
        if one_line(old) != new:
            draft.remark(f"'{old}' is now '{new}', as names must differ by more than letter case")
    return found


def numbers_in(cells: Sequence[str], variable: Variable) -> list[float]:
    numbers = []
    for cell in cells:
        try:
            numbers.append(float(cell))
        except ValueError:
            numbers.append(math.nan)
        if not math.isfinite(numbers[-1]):
            raise ProblemError(f"'{cell}' in '{variable.name}' is not a number", variable.place)
    return numbers


def checked_table(variable: Variable, axes: Sequence[Sequence[str]], width: int) -> list[float]:
    due = width * math.prod(map(len, axes))
    if not due or len(variable.table) != due:
        message = f"the table of '{variable.name}' needs {due:,} numbers"
        raise ProblemError(f"{message}, and has {len(variable.table):,}", variable.place)
    return numbers_in(variable.table, variable)


def _rows(variable: Variable, axes: list[list[str]], draft: Draft) -> list[list[str]]:
    width = len(variable.states)
    numbers = checked_table(variable, axes, width)
    rows = []
    for start in range(0, len(numbers), width):
        row = list(variable.table[start : start + width])
        if abs(sum(numbers[start : start + width]) / 100 - 1) <= ROUNDED:
            draft.remark("rows that add up to 100 are read as per cent")
            row = [f"{cell}%" for cell in row]
        rows.append(row)
    return rows


def _nested(axes: list[list[str]], level: list[Any]) -> Any:
    for states in reversed(axes):
        starts = range(0, len(level), len(states))
        level = [dict(zip(states, level[at : at + len(states)], strict=True)) for at in starts]
    return level[0]
