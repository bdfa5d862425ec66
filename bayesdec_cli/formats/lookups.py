"""The `tables` block: numbers that an expression looks up, as in `mortality(age + cycle)`."""

import json
import re
from contextlib import suppress
from functools import partial

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.core.expression import FUNCTIONS, Function
from bayesdec_cli.formats.expressions import NAME, constant
from bayesdec_cli.formats.files import Folder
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
from bayesdec_cli.formats.tables.cells import TABLE_KEYS, Dialect
from bayesdec_cli.formats.tables.columns import FileTable, read_table
from bayesdec_cli.formats.yaml_nodes import (
    PandasSeries,
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    read_named,
)

_MANNERS = ("step", "linear")
# A key counts as reached by a sum, such as 0.1 + 0.7, that falls this share short of it.
_ROUNDING = 1e-12


class _Lookup(KeySet):
    """A table's keys may be left out, leaving only its values or the name of its file."""

    def definition(self) -> dict[str, object]:
        return either(super().definition(), map_of(NUMBER), list_of(NUMBER), TEXT)


LOOKUP = _Lookup(
    "lookup table",
    {
        "values": Key(either(map_of(NUMBER), list_of(NUMBER)), "{key: value}, or a list from 1"),
        "file": Key(TEXT, "a CSV file, relative to the problem file"),
        "key": Key(TEXT, "the file's column of keys; by default the first"),
        "column": Key(TEXT, "the file's column of values, where there are several"),
        "interpolate": Key(either(FLAG, words(*_MANNERS)), "join the values by straight lines"),
        **TABLE_KEYS,
    },
)


def read_lookups(node: YamlNode, folder: Folder, dialects: list[Dialect]) -> dict[str, Function]:
    """Each table as a function of its key, by steps or by straight lines.

    `dialects` gains one for each file.
    """

    def read(key: Scalar, table: YamlNode) -> Function:
        if not re.fullmatch(NAME, key.text) or key.text.lower() in FUNCTIONS:
            hint = "use letters, digits and _, and not the name of a built-in function"
            raise ProblemError(f"'{key.text}' cannot name a table", key, hint)
        return _read_lookup(table, folder, dialects)

    return read_named("table", node.as_mapping("tables by name"), read, optional=True)


def _read_lookup(node: YamlNode, folder: Folder, dialects: list[Dialect]) -> Function:
    fields: Fields = {"file" if isinstance(node, Scalar) else "values": node}
    if isinstance(node, YamlMapping) and any(key.text[:1].isalpha() for key in node.keys):
        fields = LOOKUP.read(node)
    if ("values" in fields) == ("file" in fields):
        raise ProblemError("a table has either 'values' or 'file'", node)
    keys, values = (
        _from_file(fields, node, folder, dialects)
        if "file" in fields
        else _written(fields["values"])
    )
    if not len(keys):
        raise ProblemError("the table is empty", node)
    order = np.argsort(keys)
    keys, values = keys[order], values[order]
    if (repeated := np.diff(keys) == 0).any():
        raise ProblemError(f"the table has the key {keys[repeated.argmax()]:g} twice", node)
    joined = "interpolate" in fields and _interpolates(fields["interpolate"])
    return Function(partial(_linear if joined else _step, keys, values), keys=keys.view)


def _interpolates(node: YamlNode) -> bool:
    with suppress(ProblemError):
        return node.as_flag()
    return node.as_word("kind of interpolation", _MANNERS) == "linear"


def _written(node: YamlNode) -> tuple[Array, Array]:
    indexed = isinstance(node, PandasSeries) and list(node.index) != list(range(len(node.items)))
    if isinstance(node, YamlList) and not indexed:
        return np.arange(len(node.items)) + 1.0, np.array([*map(constant, node.items)])
    pairs = node.as_mapping("{key: value}")
    return np.array([*map(constant, pairs.keys)]), np.array([*map(constant, pairs.values)])


def _from_file(
    fields: Fields, node: YamlNode, folder: Folder, dialects: list[Dialect]
) -> tuple[Array, Array]:
    named = fields["file"].as_scalar("the name of a file")
    wanted = [fields[key].as_scalar().text for key in ("key", "column") if key in fields]
    dialects.append(dialect := Dialect(fields, node))
    table = read_table(folder.file(named.text, named), named, wanted, dialect)
    column = table.index(fields["column"]) if "column" in fields else None
    key = table.index(fields["key"]) if "key" in fields else _key_column(table, column)
    others = [table.names[at] for at in table.variables() if at != key]
    if "column" not in fields and len(others) != 1:
        hint = f"pick one with 'column': {listing(others, 'or')}" if others else None
        raise ProblemError("a table needs a column of keys and one of values", named, hint)
    keys, values = table.numbers(table.names[key], fields.get("column") or others[0])
    for one in (keys, values):
        if one.missing.any():
            place = one.place(int(one.missing.argmax()))
            raise ProblemError(f"the table's '{one.name}' is empty here", place)
    return keys.cells, values.cells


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


def _step(keys: Array, values: Array, x: Value) -> Value:
    """The value at the last key that `x` has reached, even by a hair's rounding; none before."""
    at = np.searchsorted(keys, x + _ROUNDING * np.abs(x), side="right") - 1
    return np.where((at < 0) | np.isnan(x), np.nan, values[at])


def _linear(keys: Array, values: Array, x: Value) -> Value:
    return np.interp(x, keys, values)
