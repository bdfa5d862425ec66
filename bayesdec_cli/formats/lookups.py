"""The `tables` block: numbers that an expression looks up, as in `mortality(age + cycle)`."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, ProblemError, each, listing
from bayesdec_cli.core.expression import FUNCTIONS, Call, Definition, Function, Term, names_in
from bayesdec_cli.core.lookup import LookupGrid, LookupTable
from bayesdec_cli.core.names import Names
from bayesdec_cli.formats.expressions import constant
from bayesdec_cli.formats.files import Folder
from bayesdec_cli.formats.grammar import NAME, parse_term
from bayesdec_cli.formats.schema import (
    FLAG,
    NUMBER,
    TEXT,
    Fields,
    Key,
    KeySet,
    either,
    list_of,
    map_of,
    words,
)
from bayesdec_cli.formats.tables.cells import TABLE_KEYS, WHERE, Dialect, band_start
from bayesdec_cli.formats.tables.columns import FileTable, read_where
from bayesdec_cli.formats.yaml_nodes import (
    PandasSeries,
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    by_name,
    declare,
    listed,
    read_named,
)

_MANNERS = ("step", "linear")
_LEVELS = "the levels of each key of text, as {sex: [F, M]}"


class _Lookup(KeySet):
    """A table's keys may be left out, leaving only its values or the name of its file."""

    def definition(self) -> dict[str, object]:
        return either(super().definition(), map_of(NUMBER), list_of(NUMBER), TEXT)


LOOKUP = _Lookup(
    "lookup table",
    {
        "values": Key(either(map_of(NUMBER), list_of(NUMBER)), "{key: value}, or a list from 1"),
        "file": Key(TEXT, "a CSV file or a workbook, relative to the problem file"),
        "key": Key(either(TEXT, list_of(TEXT)), "the columns of keys; by default the first"),
        "levels": Key(map_of(list_of(TEXT)), "the values of a key of text, numbered from 0"),
        "column": Key(TEXT, "the file's column of values, where there are several"),
        "where": WHERE,
        "interpolate": Key(either(FLAG, words(*_MANNERS)), "join the values by straight lines"),
        **TABLE_KEYS,
    },
)


class _LookupRows(NamedTuple):
    """`keys` are [key, row], by their `names`. `variable` has the cells that name parameters."""

    names: tuple[str, ...]
    keys: Array
    values: Array
    levels: Mapping[int, tuple[str, ...]] = {}
    variable: Mapping[int, Term] = {}


def read_lookups(
    node: YamlNode, folder: Folder, dialects: list[Dialect]
) -> dict[str, Function | Definition]:
    """Each table as a function of its keys, by steps or by straight lines.

    `dialects` gains one for each file.
    """

    def read(key: Scalar, table: YamlNode) -> Function | Definition:
        if not re.fullmatch(NAME, key.text) or key.text.lower() in FUNCTIONS:
            hint = "use letters, digits and _, and not the name of a built-in function"
            raise ProblemError(f"'{key.text}' cannot name a table", key, hint)
        return _read_lookup(key.text, table, folder, dialects)

    return read_named("table", node.as_mapping("tables by name"), read, optional=True)


def _read_lookup(
    name: str, node: YamlNode, folder: Folder, dialects: list[Dialect]
) -> Function | Definition:
    fields: Fields = {"file" if isinstance(node, Scalar) else "values": node}
    if isinstance(node, YamlMapping) and any(
        key.text[:1].isalpha() and band_start(key.text, ".") is None for key in node.keys
    ):
        fields = LOOKUP.read(node)
    if ("values" in fields) == ("file" in fields):
        raise ProblemError("a table has either 'values' or 'file'", node)
    if "file" in fields:
        rows = _from_file(fields, node, folder, dialects)
    elif misplaced := [key for key in ("levels", "where") if key in fields]:
        raise ProblemError(f"'{misplaced[0]}' applies only to a 'file'", fields[misplaced[0]])
    else:
        rows = _written(fields["values"])
    if not len(rows.values):
        raise ProblemError("the table is empty", node)
    linear = "interpolate" in fields and _interpolates(fields["interpolate"])
    grids, variable = _grids(rows, node, "file" in fields), tuple(rows.variable)
    table = LookupTable(name, rows.names, rows.levels, grids, rows.values, variable, linear)
    count = len(rows.names) + len(variable)
    function = Function(
        partial(LookupTable.look_up, table), count, count, partial(LookupTable.first_keys, table)
    )
    if not variable:
        return function
    # The cells become further arguments, so that an expression knows what it depends on.
    key = " key"
    return Definition((key,), Call(name, (key, *rows.variable.values()), (), function), node)


def _interpolates(node: YamlNode) -> bool:
    with suppress(ProblemError):
        return node.as_flag()
    return node.as_word("kind of interpolation", _MANNERS) == "linear"


def _grids(rows: _LookupRows, place: Place, in_file: bool) -> dict[tuple[int, ...], LookupGrid]:
    """For each combination of levels, the other keys must have each of their combinations once."""
    worded = list(rows.levels)
    numeric = [at for at in range(len(rows.names)) if at not in rows.levels]

    def shown(keys: Array) -> str:
        texts = [
            rows.levels[at][int(key)] if at in rows.levels else f"{key:g}"
            for at, key in enumerate(keys)
        ]
        return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"

    order = np.lexsort(rows.keys[[*worded, *numeric][::-1]])
    changes = np.diff(rows.keys[:, order]) != 0
    if len(twice := np.flatnonzero(~changes.any(axis=0))):
        hint = "pick rows with 'where', or name more columns in 'key'" if in_file else None
        message = f"the table has the key {shown(rows.keys[:, order[twice[0]]])} twice"
        raise ProblemError(message, place, hint)
    grids = {}
    for group in np.split(order, np.flatnonzero(changes[worded].any(axis=0)) + 1):
        keys = rows.keys[numeric][:, group]
        axes = tuple(map(np.unique, keys))
        shape = tuple(map(len, axes))
        if prod(shape) > len(group):
            # The rows are in the grid's order, so the first that is out of step shows the gap.
            present = map(tuple, keys.T.tolist())
            lacking = rows.keys[:, group[0]].copy()
            lacking[numeric] = next(due for due in product(*axes) if due != next(present, None))
            hint = "it needs one for each combination of its numeric keys"
            raise ProblemError(f"the table has no row for {shown(lacking)}", place, hint)
        codes = tuple(rows.keys[worded, group[0]].astype(int).tolist())
        grids[codes] = LookupGrid(axes, group.reshape(shape))
    return grids


def _written(node: YamlNode) -> _LookupRows:
    indexed = isinstance(node, PandasSeries) and list(node.index) != list(range(len(node.items)))
    if isinstance(node, YamlList) and not indexed:
        keys, cells = np.arange(len(node.items)) + 1.0, node.items
    else:
        pairs = node.as_mapping("{key: value}")
        keys, cells = np.array(each(_written_key, pairs.keys)), pairs.values
    terms = each(_written_cell, cells)
    variable = {row: term for row, term in enumerate(terms) if not isinstance(term, float)}
    values = np.array([0.0 if row in variable else term for row, term in enumerate(terms)])
    return _LookupRows(("",), keys[None], values, variable=variable)


def _written_key(key: Scalar) -> float:
    start = band_start(key.text, ".")
    return constant(key) if start is None else start


def _written_cell(cell: YamlNode) -> Term:
    try:
        return constant(cell)
    except ProblemError:
        if isinstance(cell, Scalar) and names_in(term := parse_term(cell.text, cell)):
            return term
        raise


def _from_file(
    fields: Fields, node: YamlNode, folder: Folder, dialects: list[Dialect]
) -> _LookupRows:
    named = fields["file"].as_scalar("the name of a file")
    given = [*listed(fields.get("key")), *listed(fields.get("column"))]
    wanted = [one.as_scalar("the name of a column").text for one in given]
    dialects.append(dialect := Dialect(fields, node))
    table, filters = read_where(folder.file(named.text, named), named, wanted, dialect, fields)
    table.skip_units()
    column = table.index(fields["column"].as_scalar()) if "column" in fields else None
    keys = [table.index(one) for one in listed(fields.get("key"))]
    if not keys:
        # A column that `where` holds at one value is no key.
        first = _key_column(table, column)
        keys = [next((at for at in range(first, len(table.names)) if at not in filters), first)]
    if len(set(keys)) < len(keys):
        raise ProblemError("'key' names a column twice", fields["key"])
    if column is None:
        others = [at for at in table.variables() if at not in keys and at not in filters]
        if len(others) != 1:
            choices = listing((table.names[at] for at in others), "or")
            hint = f"pick one with 'column': {choices}" if others else None
            raise ProblemError("a table needs a column of keys and one of values", named, hint)
        column = others[0]
    names = Names("key", [table.names[at] for at in keys])
    written = by_name(fields["levels"].as_mapping(_LEVELS), names) if "levels" in fields else {}
    levels = {at: declare("level", one.as_list(), one) for at, one in sorted(written.items())}
    for at, block in written.items():
        table.keep_levels(keys[at], [level.as_scalar() for level in block.as_list()])
    columns = [
        table.level_numbers(key, levels[at]) if at in levels else table.band_starts(key)
        for at, key in enumerate(keys)
    ]
    [values] = table.numbers(table.names[column])
    for one in (*columns, values):
        if one.missing.any():
            place = one.place(int(one.missing.argmax()))
            raise ProblemError(f"the table's '{one.name}' is empty here", place)
    cells = np.array([one.cells for one in columns])
    return _LookupRows(names.all, cells, values.cells, {at: one.all for at, one in levels.items()})


def _key_column(table: FileTable, column: int | None) -> int:
    """The first, unless it holds the row numbers that R and pandas put before the keys.

    pandas puts a real index, such as ages, in the same place, and no more gives it a name.
    """
    if not table.row_labels:
        return 0
    numbered = table.counts_rows(0) or table.is_quoted(0, 0)
    first, *others = table.variables()
    rising = False
    if others and first != column:
        with suppress(ProblemError):
            [keys] = table.numbers(table.names[first])
            rising = bool((np.diff(keys.cells) > 0).all() and (keys.cells % 1 == 0).all())
    name = table.names[0]
    as_before = table.dialect.upgrade("key", json.dumps(name))
    if numbered and rising:
        message = f"the key is {table.names[first]}, not the row numbers; 'key' names another"
        table.dialect.remark(message, table.place, as_before)
        return first
    if not (numbered or rising):
        return 0
    hint = f"name the column of keys, as in 'key: {table.names[first]}', or keep the first with"
    hint += f" 'key: {name}', which 'bayesdec convert' adds"
    message = "the first column could be the table's keys, or only row numbers"
    raise ProblemError(message, table.place, hint, as_before)
