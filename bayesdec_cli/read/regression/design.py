"""A regression's response, predictors and points of prediction, read against its data."""

import json
import re
from typing import NamedTuple

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.data import Column
from bayesdec_cli.model.errors import Faults, ProblemError, Upgrade, listing
from bayesdec_cli.model.expression import Expression, Number, names_in
from bayesdec_cli.model.names import Names, folded
from bayesdec_cli.model.regression import CELLS, COEFFICIENTS, Predictor, columns_behind, terms_of
from bayesdec_cli.read.columns import Columns
from bayesdec_cli.read.data import read_columns
from bayesdec_cli.read.header import Context
from bayesdec_cli.read.nodes import Mapping, Node, Scalar, Sequence
from bayesdec_cli.read.scope import Scope
from bayesdec_cli.read.shapes import declare, reference, row, scalar
from bayesdec_cli.read.terms import parse_term


class Design(NamedTuple):
    """`columns` are those in use, without their incomplete rows; `header` names them all."""

    response: Expression
    predictors: list[Predictor]
    columns: dict[str, Column]
    left_out: Array
    header: Names


def listed(node: Node | None) -> list[Node]:
    """A list's items, a mapping's keys, or the one value."""
    if isinstance(node, Mapping):
        return list(node.keys)
    return node.items if isinstance(node, Sequence) else [node] if node else []


def read_design(
    fields: dict[str, Node],
    data: Node | None,
    intercept: bool,
    scope: Scope,
    context: Context,
    block: Node,
) -> Design:
    response = scalar(fields["response"], "a column")
    given = fields.get("predictors")
    keys = [scalar(node, "a column or an expression") for node in listed(given)]
    terms = [scalar(node) for node in given.values] if isinstance(given, Mapping) else keys
    table = read_columns(data, scope, context, block, [t.text for t in (response, *terms)])
    explained = _sources(response, table, scope)
    if given is None:
        others = _all_others(table, explained, block)
        keys = terms = [Scalar(block.source, block.line, block.column, name) for name in others]
    elif keys:
        declare("predictor", keys, given)
    elif not intercept:
        raise ProblemError("the model has neither an intercept nor a predictor", given)

    used = dict.fromkeys(explained)
    faults = Faults()
    for term in terms:
        with faults:
            used |= dict.fromkeys(_sources(term, table, scope))
    faults.check()
    bases = _bases(fields.get("categories"), table)
    named = [name for name in used if name in bases or table.holds_names(name)]
    read = [*table.numbers(*(n for n in used if n not in named)), *map(table.labels, named)]
    read = table.complete(read)
    columns = {column.name: column for column in read}
    levels = [f"{name}.{level}" for name in named for level in columns[name].levels or ()]
    inner = scope.including(*columns, *levels)

    predictors = []
    # Without an intercept, the first category takes its place and keeps every level.
    whole = not intercept
    for key, term in zip(keys, terms, strict=True):
        with faults:
            if term.text in table.names and (name := table.names.spelling(term.text)) in named:
                label = key.text if key is not term else name
                predictors.append(_category(label, columns[name], bases.get(name), whole, term))
                whole = False
            else:
                expression = _expression(term, inner, columns)
                label = key.text if key is not term else expression.text
                predictors.append(Predictor(label, {label: expression}, key))
    with faults:
        explained_by = _expression(response, inner, columns)
    faults.check()
    count = intercept + sum(len(predictor.columns) for predictor in predictors)
    hint = "a column of names has a coefficient for each name; list the predictors that matter"
    COEFFICIENTS.check(count, given or block, hint)
    CELLS.check(count * len(read[0]), given or block, hint)
    return Design(explained_by, predictors, columns, table.left_out, table.names)


def _all_others(table: Columns, explained: list[str], block: Node) -> list[str]:
    """The default predictors: every other column but those that only label the rows."""
    if labels := [table.names[at] for at in table.row_labels if table.names[at] not in explained]:
        table.remark(
            f"column {listing(labels)} only labels the rows, and is no predictor", table.place
        )
        everything = [name for name in table.names if name not in explained]
        table.upgrades.append(Upgrade(block, "predictors", json.dumps(everything)))
    return [table.names[at] for at in table.variables() if table.names[at] not in explained]


def _sources(node: Scalar, table: Columns, scope: Scope) -> list[str]:
    """The columns that a term is made from. One that is a column's whole name is not parsed."""
    try:
        whole = node.text in table.names
        names = [node.text] if whole else sorted(names_in(parse_term(node.text, node)))
    except ProblemError:
        if re.search(r"[-+*/^(<>=]", node.text):
            raise
        names = [node.text]
    found = []
    for name in names:
        if name in table.names and name in scope.names:
            raise ProblemError(f"'{name}' names both a parameter and a column", node, "rename one")
        if name not in scope.names and (name in table.names or name.lower() != "pi"):
            stem = name.partition(".")[0]
            column = stem if name not in table.names and stem in table.names else name
            found.append(table.names.spelling(column, node))
    if not found:
        raise ProblemError(f"'{node.text}' names no column", node, table.names.suggestion(""))
    return found


def _expression(node: Scalar, scope: Scope, columns: dict[str, Column]) -> Expression:
    if node.text in scope.names:
        name = scope.names.spelling(node.text)
        expression = Expression(name, name, node)
    else:
        expression = scope.expression(node)
    for name in sorted(expression.names & columns.keys()):
        if levels := columns[name].levels:
            hint = f"{name}.{levels[0]} is 1 in the rows where it is {levels[0]}, and else 0"
            raise ProblemError(f"'{name}' holds names, where numbers are due", node, hint)
    return expression


def _bases(node: Node | None, table: Columns) -> dict[str, Node | None]:
    """The columns declared as categories, each with its base level where that is given."""
    names = [table.names[table.index(key)] for key in listed(node)]
    if isinstance(node, Mapping):
        return dict(zip(names, node.values, strict=True))
    return dict.fromkeys(names)


def _category(name: str, column: Column, base: Node | None, whole: bool, at: Node) -> Predictor:
    # Sorted, so that the order of the rows does not choose the base.
    levels = Names(f"level of {column.name}", sorted(column.levels or (), key=_natural))
    if len(levels) == 1 and not whole:
        hint = "leave it out of the predictors"
        raise ProblemError(f"'{column.name}' is '{levels[0]}' in every row", at, hint)
    left = levels[reference(base, levels) if base else 0]
    columns = {
        f"{name}.{level}": Expression(f"{column.name}.{level}", f"{name}.{level}", at)
        for level in levels
        if whole or level != left
    }
    return Predictor(name, columns, at, None if whole else left)


def _natural(level: str) -> list[object]:
    """A key that puts L2 before L10."""
    parts = re.split(r"([0-9]{1,18})", folded(level))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def read_points(node: Node | None, design: Design, scope: Scope) -> list[dict[str, Number]]:
    """One case, a list of them, or a list for each column. Without predictors none is needed."""
    terms = terms_of(design.predictors).values()
    needed = Names("column", columns_behind(terms, design.columns))
    if node is None or not len(needed):
        return [] if len(needed) else [{}]
    faults = Faults()
    points = []
    for case in _cases(node, needed, design.header):
        with faults:
            point: dict[str, Number] = {}
            for name, cell in zip(needed, row(case, needed, "the prediction"), strict=True):
                with faults:
                    levels = design.columns[name].levels
                    known = Names(f"level of {name}", levels or ())
                    point[name] = float(reference(cell, known)) if levels else scope.number(cell)
            points.append(point)
    faults.check()
    return points


def _cases(node: Node, needed: Names, header: Names) -> list[Node]:
    if isinstance(node, Scalar):
        return [Sequence(node.source, node.line, node.column, [node])]
    if isinstance(node, Sequence):
        several = len(needed) == 1 or not any(isinstance(item, Scalar) for item in node.items)
        if several and node.items:
            return [case for item in node.items for case in _cases(item, needed, header)]
        return [node]
    # A whole row of the data may be given, though the model uses only some of its columns.
    pairs = [(k, listed(v)) for k, v in node.pairs() if k.text in needed or k.text not in header]
    lengths = {len(cells) for _, cells in pairs} - {1}
    if len(lengths) > 1 or 0 in lengths:
        counts = listing(f"{len(cells)} for {key.text}" for key, cells in pairs)
        raise ProblemError(f"the prediction's lists differ in length: {counts}", node)
    cases = (
        [part for key, cells in pairs for part in (key, cells[at % len(cells)])]
        for at in range(max(lengths, default=1))
    )
    return [Mapping(node.source, node.line, node.column, case) for case in cases]
