"""The `data` of a statistical problem: a list, columns, a summary, or a file.

`read_data` tells these forms apart. A likelihood then takes its `observations`; a kind that needs
whole rows asks `read_columns`, and one with categories asks `read_counts`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Faults, ProblemError, listing
from bayesdec_cli.core.expression import Expression, Number
from bayesdec_cli.core.names import Names
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.formats.expressions import Scope, whole_number
from bayesdec_cli.formats.files import names_table
from bayesdec_cli.formats.header import ReadContext
from bayesdec_cli.formats.schema import NUMBER, TEXT, Fields, Key, KeySet, either, list_of, map_of
from bayesdec_cli.formats.tables.cells import DATA_KEYS, WHERE, Dialect
from bayesdec_cli.formats.tables.columns import DataTable, WrittenTable, read_where, values_of
from bayesdec_cli.formats.yaml_nodes import (
    PandasSeries,
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    by_name,
    declare,
)
from bayesdec_cli.model.data import DataColumn, DataRows, SampleSummary

_VALUES = either(TEXT, list_of(TEXT))

SUMMARY = KeySet(
    "summary",
    {
        "n": Key(NUMBER, "the number of observations"),
        "sum": Key(NUMBER, "their total"),
        "mean": Key(NUMBER, "their mean"),
        "sd": Key(NUMBER, "their standard deviation, with n - 1 as its divisor"),
        "x": Key(NUMBER, "the outcome of the whole sample"),
    },
)
FILE = KeySet(
    "data file",
    {
        "file": Key(TEXT, "a CSV file or a workbook, relative to the problem file"),
        "column": Key(TEXT, "the column of observations, where there are several"),
        "censored": Key(TEXT, "the column that marks, with 1, values that are only lower bounds"),
        "success": Key(_VALUES, "the value that counts as 1; any other counts as 0"),
        "where": WHERE,
        **DATA_KEYS,
    },
)
DATA = Key(
    either(
        TEXT,
        list_of(either(TEXT, map_of(TEXT))),
        map_of(_VALUES),
        SUMMARY.schema,
        FILE.schema,
    ),
    "a list, columns, a summary, or {file: NAME.csv}",
)


def observations(
    table: DataTable,
    node: YamlNode | None,
    named: Sequence[str],
    indicators: Mapping[str, tuple[DataColumn, int]] = {},
) -> DataColumn | DataRows:
    """The observed column, with any `named` columns and marks of censoring; without empty rows.

    Each of the `indicators` is 1 where a column of names has the level with that code.
    """
    marks = censoring(node)
    if marks is None and not named and not indicators:
        return table.complete([table.chosen()])[0]
    others: list[YamlNode | str] = [*named, *([marks] if marks else [])]
    taken = [*map(table.index, [*others, *(column.name for column, _ in indicators.values())])]
    if table.column is None and not table.success:
        left = [at for at in table.variables() if at not in taken]
        left = [at for at in left if len(left) == 1 or not table.holds_names(table.names[at])]
        if len(left) != 1:
            hint = f"add 'column' to the data: {listing((table.names[at] for at in left), 'or')}"
            message = "which column holds the observations?"
            raise ProblemError(message, table.place, hint if left else "every column is in use")
        table.column = left[0]
    if table.column in taken:
        message = f"'{table.names[table.column or 0]}' holds the observations, and cannot also"
        raise ProblemError(f"{message} describe them", table.place)
    if table.column is None:
        table.chosen()
    observed, *columns = table.numbers(table.names[table.column or 0], *others)
    ones = [
        replace(own, name=name, cells=np.where(own.missing, np.nan, own.cells == code), levels=None)
        for name, (own, code) in indicators.items()
    ]
    observed, *columns = table.complete([observed, *ones, *columns])
    by_name = dict(zip([*indicators, *named], columns, strict=False))
    levels = {
        own.name: Names(f"level of {own.name}", own.levels or ()) for own, _ in indicators.values()
    }
    return DataRows(observed, by_name, columns[-1] if marks else None, levels=levels)


def censoring(node: YamlNode | None) -> YamlNode | str | None:
    """The name of the column that marks censored values, which may be written under that key."""
    marks = node.get("censored") if isinstance(node, YamlMapping) else None
    return "censored" if isinstance(marks, YamlList) else marks


def read_columns(
    node: YamlNode | None,
    scope: Scope,
    context: ReadContext,
    owner: YamlNode,
    wanted: Iterable[str] = (),
) -> DataTable:
    """Rows, for the block `owner` that needs them. Names in `wanted` help to find a header."""
    data = read_data(node, scope, context, wanted)
    if isinstance(marks := censoring(node), YamlNode):
        hint = "write a 'prior' and a 'likelihood', which may name columns"
        raise ProblemError("'censored' does not apply to this kind of problem", marks, hint)
    hint = "give 'data' as columns, {x: [1, 2], y: [3, 4]}, or as {file: NAME.csv}, or use --data"
    if data is None:
        raise ProblemError("there are no data", owner, hint)
    if isinstance(data, SampleSummary):
        raise ProblemError("a summary is not enough here: each row is needed", data.place, hint)
    return data


def read_data(
    node: YamlNode | None, scope: Scope, context: ReadContext, wanted: Iterable[str] = ()
) -> DataTable | SampleSummary | None:
    data = _read_data(node, scope, context, wanted)
    if isinstance(data, DataTable):
        context.tables[node] = data
    return data


def _read_data(
    node: YamlNode | None, scope: Scope, context: ReadContext, wanted: Iterable[str]
) -> DataTable | SampleSummary | None:
    choices: Fields = {}
    if isinstance(node, YamlMapping) and not (context.data or node.get("file")):
        node, choices = _without_choices(node)
    if isinstance(node, YamlMapping) and _names_file(node):
        return _read_file(FILE.read(node), node, context, wanted)
    if context.data:
        return _read_file({}, node, context, wanted)
    if node is None:
        return None
    if isinstance(node, Scalar):
        if names_table(node.as_scalar("data")):
            return _read_file({"file": node}, node, context, wanted)
        node = YamlList(node.source, node.line, node.column, [node])
    if isinstance(node, YamlMapping) and not _has_lists(node):
        return _read_summary(node, scope)
    names, columns = _by_row(node) if isinstance(node, YamlList) else _by_column(node)
    context.dialects.append(dialect := Dialect({}))
    table = WrittenTable(names, columns, node, scope, dialect)
    table.keep_where(choices.get("where"))
    return _chosen(table, choices)


def _without_choices(node: YamlMapping) -> tuple[YamlMapping, Fields]:
    """Columns that are written out, apart from the keys among them that choose from them."""
    keys = ("column", "censored", "success", "where")
    choices: Fields = {
        key.text.lower(): value
        for key, value in node.pairs()
        if key.text.lower() in keys and not isinstance(value, YamlList)
    }
    kept = [pair for pair in node.pairs() if pair[0].text.lower() not in choices]
    if not choices or not any(isinstance(value, YamlList) for _, value in kept):
        return node, {}
    return YamlMapping(node.source, node.line, node.column, [*chain(*kept)]), choices


def _names_file(node: YamlMapping) -> bool:
    return any(
        key.text.lower() in FILE.keys and not isinstance(value, YamlList)
        for key, value in node.pairs()
    )


def _by_row(node: YamlList) -> tuple[Names | None, list[list[YamlNode]]]:
    """Plain values, or a mapping for each row."""
    if not node.items or not isinstance(first := node.items[0], YamlMapping):
        return None, [node.items]
    names = declare("column", first.keys, first)
    rows = [item.as_row(names, "the row") for item in node.items]
    return names, [list(cells) for cells in zip(*rows, strict=True)]


def _by_column(node: YamlMapping) -> tuple[Names, list[list[YamlNode]]]:
    names = declare("column", node.keys, node)
    columns = [value.as_list("a list of the column's values") for value in node.values]
    faults = Faults()
    for name, cells, value in zip(names, columns, node.values, strict=True):
        if len(cells) != len(columns[0]):
            message = f"'{name}' has {len(cells)} values, and '{names[0]}' has {len(columns[0])}"
            faults.add(message, value, "write ~ for a value that is missing")
    faults.check()
    return names, columns


def _read_summary(node: YamlMapping, scope: Scope) -> SampleSummary:
    fields = SUMMARY.read(node)
    forms = ({"sum"}, {"mean"}, {"mean", "sd"}, {"sum", "sd"}, {"x"})
    if fields.keys() - {"n"} not in forms or ("n" not in fields and "x" not in fields):
        message = "a summary is {n, sum}, {n, mean}, {n, mean, sd} or {n, x}"
        raise ProblemError(message, node)
    figures = scope.numbers_by_key(fields)
    # Beside an outcome, n may be an exposure, as in poisson(rate * n).
    if "x" not in fields and not isinstance(figures["n"], Expression):
        whole_number(fields["n"], "n")
    return SampleSummary(figures, fields, node)


def _read_file(
    fields: Fields, node: YamlNode | None, context: ReadContext, wanted: Iterable[str]
) -> DataTable:
    if context.data:
        path, named_at = context.data, None
    elif "file" in fields:
        named_at = fields["file"].as_scalar("the name of a file")
        path = context.folder.file(named_at.text, named_at)
    else:
        raise ProblemError(
            "the data lack 'file'", node, "name a CSV file or a workbook here, or use --data"
        )
    column = [fields["column"].as_scalar().text] if "column" in fields else []
    # `convert` reads the problem's own file, so it can add no key for another.
    context.dialects.append(dialect := Dialect(fields, None if context.data else node))
    table, _ = read_where(path, named_at, [*wanted, *column], dialect, fields)
    return _chosen(table, fields)


def _chosen(table: DataTable, fields: Fields) -> DataTable:
    """With its `column` and `success` noted."""
    table.column = table.index(fields["column"]) if "column" in fields else None
    table.hint = "leave a missing value empty; to count one word as 1, give 'success' under 'data'"
    if "success" in fields:
        table.success = values_of(fields["success"])
    return table


def read_counts(
    likelihood: Formula, node: YamlNode | None, scope: Scope, context: ReadContext
) -> SampleSummary | None:
    """How often each part was seen: from counts by name or in order, or from the observations."""
    parts = Names("category", likelihood.parts)
    place = node or likelihood.place
    assert place is not None
    counts: list[Number]
    if isinstance(node, PandasSeries) and all(
        isinstance(one, str) and one in parts for one in node.index
    ):
        node = node.as_mapping()
    if isinstance(node, YamlMapping) and not (context.data or node.get("file") or _has_lists(node)):
        cells = by_name(node, parts)
        counts = [scope.number(cells[at]) if at in cells else 0.0 for at in range(len(parts))]
    elif (
        isinstance(node, YamlList) and likelihood.family.name == "multinomial" and _all_counts(node)
    ):
        counts = scope.numbers(node.as_row(parts, "the data"))
    elif isinstance(table := read_data(node, scope, context), DataTable):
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
    return SampleSummary(figures, dict.fromkeys(figures, place), place)


def _has_lists(node: YamlMapping) -> bool:
    return any(isinstance(value, YamlList) for value in node.values)


def _all_counts(node: YamlList) -> bool:
    return all(isinstance(item, Scalar) and item.text[:1].isdigit() for item in node.items)


def _tally(table: DataTable, parts: Names) -> Array:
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
