"""The reader of a table's states, actions and prior, which may be grids and formulas.

States and actions are a list of names, a mapping from each name to the values that it carries, or
a grid: `{theta: [0.25, 0.5]}`. Several lists make every combination, the last varying fastest.
"""

import re
from itertools import product
from math import floor, prod
from typing import TYPE_CHECKING, NamedTuple

from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.expression import Expression, Number, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.formats.expressions import Scope, constant, require_name
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    declare,
    implied,
    is_word,
)
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.priors import Weights

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula

GRID = Limit("states or actions in a grid", 100_000)
_STEPS = r"(.+?)\s*\.\.\s*(.+?)(?:\s+by\s+(.+))?"
# Digits beyond these are the rounding of whatever computed a grid, as in 0.30000000000000004.
_DIGITS = 12


class Axis(NamedTuple):
    """The states or the actions, with the `values` that each carries, if any."""

    names: Names
    values: list[dict[str, Number]]


def carried_names(node: YamlNode) -> Names:
    """The names of the values that the states, or the actions, carry."""
    keys: list[Scalar] = []
    if isinstance(node, YamlMapping) and node.values:
        form = "its values, such as {theta: 0.2}"
        rows = [node] if _is_grid(node) else [row.as_mapping(form) for row in node.values]
        keys = max((row.keys for row in rows), key=len)
    return declare("value", keys, node) if keys else Names("value", [])


def read_axis(what: str, node: YamlNode, scope: Scope) -> Axis:
    if not isinstance(node, YamlMapping):
        return Axis(declare(what, node.as_list(f"a list of {what}s"), node), [])
    carried = carried_names(node)
    if not _is_grid(node):
        names = declare(what, node.keys, node)
        rows = (row.as_row(carried, f"{what} '{key.text}'") for key, row in node.pairs() if carried)
        return Axis(names, [dict(zip(carried, scope.numbers(row), strict=True)) for row in rows])
    for key in node.keys:
        require_name(key, f"the values of a grid of {what}s", ("rest", "and", "or", "not"))
    lists = [_grid_values(values) for values in node.values]
    GRID.check(prod(map(len, lists)), node)
    labels = [declare("value", *pair).all for pair in zip(lists, node.values, strict=True)]
    if len(labels) > 1:
        labels = [
            tuple(f"{n}={text}" for text in texts) for n, texts in zip(carried, labels, strict=True)
        ]
    points = product(*map(scope.numbers, lists))
    return Axis(
        Names(what, map(", ".join, product(*labels))),
        [dict(zip(carried, point, strict=True)) for point in points],
    )


def _is_grid(node: YamlMapping) -> bool:
    """A pandas Series has labels, and so holds the values of one state."""
    return bool(node.values) and all(
        type(values) is YamlList or (isinstance(values, Scalar) and ".." in values.text)
        for values in node.values
    )


def _grid_values(node: YamlNode) -> list[YamlNode]:
    """A list, `0..10`, or `0..1 by 0.05`."""
    if not isinstance(node, Scalar):
        return [_tidied(item) for item in node.as_list()]
    if not (found := re.fullmatch(_STEPS, node.text)):
        raise node.expected("a list of values, or steps such as 0..1 by 0.1")
    low, high, step = (constant(implied(text or "1", node)) for text in found.groups())
    if step <= 0 or high < low:
        raise ProblemError("a grid goes from low to high, by a step above 0", node)
    GRID.check(steps := round((high - low) / step, _DIGITS - 3), node)
    if steps != floor(steps):
        hint = "state a step that divides the range, as in 0..1 by 0.1"
        raise ProblemError(f"steps of {step:g} from {low:g} miss {high:g}", node, hint)
    # Rounded against the step too, so that what cancels to zero is zero.
    values = (round(low / step + at, _DIGITS) * step + 0.0 for at in range(int(steps) + 1))
    return [implied(f"{value:.{_DIGITS}g}", node) for value in values]


def _tidied(node: YamlNode) -> YamlNode:
    if isinstance(node, Scalar) and re.fullmatch(r"-?\d+\.\d*(0{8}|9{8})\d+", node.text):
        return implied(f"{float(node.text):.{_DIGITS + 3}g}", node)
    return node


def read_prior(
    node: YamlNode, table: DecisionTable, scope: Scope, by_state: Scope
) -> ProbabilityRow | Weights:
    """A row of probabilities, one formula, or a formula for each of the states' values."""
    states = table.states
    carried = Names("value", table.state_values[0] if table.state_values else ())
    keys = [key.text for key in node.keys] if isinstance(node, YamlMapping) else []
    parts: list[tuple[str | None, YamlNode]]
    if isinstance(node, Scalar):
        parts = [(carried[0] if len(carried) == 1 else None, node)]
    elif keys and all(key in carried and key not in states for key in keys):
        parts = [*zip(map(carried.spelling, keys), node.children(), strict=True)]
    else:
        return scope.probabilities("prior", states.all, node.as_row(states, "prior"), node)
    factors, densities = [], []
    for name, written in parts:
        if is_word(written, "uniform") and "uniform" not in by_state.names:
            continue
        if isinstance(written, Scalar) and written.text in by_state.names:
            belief: Number | Formula = by_state.number(written)
        else:
            # Most tables have no distribution, and start sooner without them.
            from bayesdec_cli.formats.distributions import read_belief

            belief = read_belief(written, by_state, improper=True)
        if not isinstance(belief, float | Expression):
            densities.append((_subject(name, belief, carried), belief))
        elif table.parameters.closure(names_of(belief)).isdisjoint(carried):
            hint = "give a probability for each state, 'uniform', or a formula in their values"
            raise ProblemError("the prior is one number for all the states", written, hint)
        else:
            factors.append(belief)
    return Weights(states, node, factors, densities)


def _subject(name: str | None, formula: "Formula", carried: Names) -> str:
    """The value of the states that a distribution is for."""
    if name is not None:
        return name
    if not carried:
        hint = "write the states as a grid, such as {theta: [0.25, 0.5, 0.75]}"
        raise ProblemError(
            "the states have no values to take a distribution at", formula.place, hint
        )
    hint = f'say which it is for, as in {{{carried[0]}: "{formula.text}"}}'
    raise ProblemError("the states have several values", formula.place, hint)
