"""The `draws` block: a sample of the parameters from another program, with a column for each."""

from collections.abc import Iterator

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, ProblemError, each, listing
from bayesdec_cli.core.names import Names
from bayesdec_cli.distributions.formula import SampleColumn
from bayesdec_cli.formats.expressions import constant
from bayesdec_cli.formats.files import Folder, names_table
from bayesdec_cli.formats.schema import TEXT, Key, KeySet
from bayesdec_cli.formats.tables.cells import TABLE_KEYS, WHERE, Dialect
from bayesdec_cli.formats.tables.columns import read_where
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlMapping, YamlNode, declare
from bayesdec_cli.model.parameters import Parameter

SAMPLE_FILE = KeySet(
    "sample file",
    {
        "file": Key(TEXT, "a CSV file or a workbook, with a row for each draw", required=True),
        "where": WHERE,
        **TABLE_KEYS,
    },
    short="file",
)


def read_ready_sample(
    node: YamlNode, declared: Names, folder: Folder, dialects: list[Dialect]
) -> dict[str, Parameter]:
    """A parameter for each column, whose base value is its mean. None may be `declared` already."""
    written = isinstance(node, YamlMapping) and not names_table(node)
    columns = list(_written(node.as_mapping()) if written else _in_file(node, folder, dialects))
    if not columns or len(columns[0][1]) < 2:
        raise ProblemError("'draws' needs a column of numbers, with two rows or more", node)
    for name, _ in columns:
        if name.text in declared:
            hint = "its column is all that it needs, so take it out of 'parameters'"
            raise ProblemError(f"'{name.text}' is both a parameter and in 'draws'", name, hint)
    return {name.text: _parameter(rows, name) for name, rows in columns}


def _parameter(rows: Array, place: Place) -> Parameter:
    if not np.ptp(rows):
        return Parameter(float(rows[0]), place)
    return Parameter(float(rows.mean()), place, distribution=SampleColumn(rows, place))


def _written(block: YamlMapping) -> Iterator[tuple[Scalar, Array]]:
    """Columns in the problem itself, as a DataFrame gives them."""
    declare("parameter", block.keys, block)
    columns = [one.as_list("a list of draws, or 'file'") for one in block.values]
    for (name, node), cells in zip(block.pairs(), columns, strict=True):
        if len(cells) != len(columns[0]):
            first = f"'{block.keys[0].text}' has {len(columns[0])}"
            raise ProblemError(f"'{name.text}' has {len(cells)} draws, and {first}", node)
        yield name, np.array(each(constant, cells))


def _in_file(
    node: YamlNode, folder: Folder, dialects: list[Dialect]
) -> Iterator[tuple[Scalar, Array]]:
    fields = SAMPLE_FILE.read(node)
    named = fields["file"].as_scalar("the name of a file")
    dialects.append(dialect := Dialect(fields, node))
    table, _ = read_where(folder.file(named.text, named), named, [], dialect, fields)
    table.require_header("the parameters' names")
    table.skip_units()
    names = [table.names[at] for at in table.variables()]
    if worded := [name for name in names if table.holds_names(name)]:
        dialect.remark(f"not read as parameters, since they hold text: {listing(worded)}", named)
    for column in table.numbers(*(name for name in names if name not in worded)):
        if column.missing.any():
            place, hint = column.place(int(column.missing.argmax())), "fill it, or delete its row"
            raise ProblemError(f"this draw has no value of {column.name}", place, hint)
        yield table.heading(table.index(column.name)), column.cells
