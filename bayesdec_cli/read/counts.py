"""The data of a categorical or multinomial likelihood."""

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.data import Summary
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.model.expression import Number
from bayesdec_cli.model.names import Names
from bayesdec_cli.read.columns import Columns
from bayesdec_cli.read.data import read_data
from bayesdec_cli.read.header import Context
from bayesdec_cli.read.nodes import Indexed, Mapping, Node, Scalar, Sequence
from bayesdec_cli.read.scope import Scope
from bayesdec_cli.read.shapes import by_name, row


def read_counts(
    likelihood: Formula, node: Node | None, scope: Scope, context: Context
) -> Summary | None:
    """How often each part was seen: from counts by name or in order, or from the observations."""
    parts = Names("category", likelihood.parts)
    place = node or likelihood.place
    assert place is not None
    counts: list[Number]
    if isinstance(node, Indexed) and all(
        isinstance(one, str) and one in parts for one in node.index
    ):
        node = node.by_label()
    if isinstance(node, Mapping) and not (context.data or node.get("file") or _has_lists(node)):
        faults = Faults()
        cells = by_name(node, parts, faults)
        faults.check()
        counts = [scope.number(cells[at]) if at in cells else 0.0 for at in range(len(parts))]
    elif (
        isinstance(node, Sequence) and likelihood.family.name == "multinomial" and _all_counts(node)
    ):
        counts = scope.numbers(row(node, parts, "the data"))
    elif isinstance(table := read_data(node, scope, context), Columns):
        counts = _tally(table, parts).tolist()
    else:
        return None
    constants = [count for count in counts if isinstance(count, float)]
    if not all(count.is_integer() for count in constants):
        raise ProblemError("counts must be whole numbers", place)
    size = likelihood.arguments.get("n")
    if isinstance(size, float) and len(constants) == len(counts) and sum(constants) != size:
        raise ProblemError(f"the counts add up to {sum(constants):g}, not {size:g}", place)
    # Keys that no part can have keep a part called n or sd from being read as that figure.
    figures = {f" {part}": count for part, count in zip(parts, counts, strict=True)}
    return Summary(figures, dict.fromkeys(figures, place), place)


def _has_lists(node: Mapping) -> bool:
    return any(isinstance(value, Sequence) for value in node.values)


def _all_counts(node: Sequence) -> bool:
    return all(isinstance(item, Scalar) and item.text[:1].isdigit() for item in node.items)


def _tally(table: Columns, parts: Names) -> Array:
    able = table.variables() if table.column is None else [table.column]
    if len(able) != 1:
        raise ProblemError("which column holds the observations?", table.place, "give 'column'")
    [column] = table.complete([table.labels(table.names[able[0]], parts)])
    counts = np.zeros(len(parts))
    for code, level in enumerate(column.levels or ()):
        rows = column.codes == code
        numbered = level not in parts and level.isdigit() and 1 <= int(level) <= len(parts)
        at = int(level) - 1 if numbered else parts.index(level, column.place(int(rows.argmax())))
        counts[at] += rows.sum()
    return counts
