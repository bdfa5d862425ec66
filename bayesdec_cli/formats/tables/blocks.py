"""Files that stand for blocks of a problem: matrices, `states` and `parameters`.

`with_files_read` puts in place of each such file the mapping that could have been typed there, so
that no kind's reader knows of files. Each of its scalars has the place of its cell.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import partial

from bayesdec_cli.core.errors import Faults, Place, ProblemError, listing
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.formats.expressions import NAME
from bayesdec_cli.formats.files import Folder, names_table
from bayesdec_cli.formats.schema import TEXT, Key, KeySet
from bayesdec_cli.formats.tables.cells import TABLE_KEYS, Dialect, is_numeral, read_cell
from bayesdec_cli.formats.tables.columns import FileTable, read_table
from bayesdec_cli.formats.tables.grid import read_grid
from bayesdec_cli.formats.tables.layout import REMARKS, TOTAL_WORD
from bayesdec_cli.formats.tables.matrix import find_matrix
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlList, YamlMapping, YamlNode, implied

TABLE_FILE = KeySet(
    "table file",
    {
        "file": Key(TEXT, "a CSV file or a workbook, relative to the problem file", True),
        **TABLE_KEYS,
    },
    short="file",
)

_PARAMETER_COLUMNS = ("name", "value", "low", "high", "distribution", "description")
# Headings that would be meant as one of those.
_MEANT = dict.fromkeys(["min", "minimum", "lower"], "low")
_MEANT |= dict.fromkeys(["max", "maximum", "upper"], "high")
# How like a known heading another must be, to be taken for a misspelling.
_ALIKE = 0.75


class TableFiles:
    """Reads the files of one problem. `dialects` gains one for each."""

    def __init__(self, folder: Folder, dialects: list[Dialect]) -> None:
        self.folder, self.dialects = folder, dialects

    def _opened(self, node: YamlNode) -> tuple[Scalar, Dialect]:
        fields = TABLE_FILE.read(node)
        self.dialects.append(dialect := Dialect(fields, node))
        return fields["file"].as_scalar("the name of a file"), dialect

    def table(self, node: YamlNode, wanted: list[str]) -> FileTable:
        """Its rows are names, among which `mean` or `total` is no summary."""
        named, dialect = self._opened(node)
        path = self.folder.file(named.text, named)
        table = read_table(path, named, wanted, dialect, summaries=False)
        table.skip_units()
        return table

    def matrix(self, node: YamlNode, known: Names, rows: Names, triangle: bool) -> YamlMapping:
        """{row: {column: cell}}, turned round if only its columns are among `rows`.

        Only a `triangle` may have empty cells, which are left out.
        """
        named, dialect = self._opened(node)
        grid = read_grid(
            self.folder.file(named.text, named), named, {*map(caseless, known)}, dialect
        )
        layout, columns = find_matrix(grid, known, dialect)
        table = FileTable(layout, dialect)
        (_, *across), *lines = table.scalars(columns)
        down = [_label(line[0], known, table) for line in lines]
        across = [_label(label, known, table) for label in across]
        cells = table.as_written([line[1:] for line in lines], columns[1:], gaps=triangle)
        if all(one.text in rows for one in across) and not all(one.text in rows for one in down):
            down, across, cells = across, down, [*map(list, zip(*cells, strict=True))]
        _require_distinct(across)
        _require_distinct(down)
        found = [_mapping(label, across, line) for label, line in zip(down, cells, strict=True)]
        return _mapping(node, down, found)

    def states(self, node: YamlNode) -> YamlMapping:
        """{name: {column: value}}. Without names, states are named by their values."""
        table = self.table(node, ["name"])
        table.require_header("the names of the states' values")
        columns = [at for at in table.variables() if not re.fullmatch(REMARKS, table.names[at])]
        first = (table.row_labels or columns)[0]
        named = table.names.find("name")
        if named is None and _is_worded(table, first):
            named = first
        columns = [at for at in columns if at != named]
        keys = [table.heading(at) for at in columns]
        rows = table.scalars([*columns, *([] if named is None else [named])])
        if named is not None:
            # Totals, and footnotes, which have no values.
            rows = [row for row in rows if not columns or any(cell.text for cell in row[:-1])]
            if len(rows) > 1 and re.fullmatch(TOTAL_WORD, rows[-1][-1].text):
                table.dialect.remark(
                    f"left out as a summary: '{rows[-1][-1].text}'", rows.pop()[-1]
                )
        values = table.as_written([row[: len(columns)] for row in rows], columns)
        names = [
            _name_by_values(keys, cells) if named is None else _filled(row[-1], "state")
            for row, cells in zip(rows, values, strict=True)
        ]
        _require_distinct(names)
        found = [_mapping(name, keys, cells) for name, cells in zip(names, values, strict=True)]
        return _mapping(node, names, found)

    def parameters(self, node: YamlNode) -> YamlMapping:
        """From a file, or from a list of files and mappings."""
        blocks = [
            self._parameter_rows(item) if names_table(item) else item.as_mapping(_PARAMETERS_DUE)
            for item in (node.items if isinstance(node, YamlList) else [node])
        ]
        keys = [key for block in blocks for key in block.keys]
        _require_distinct(keys)
        return _mapping(node, keys, [value for block in blocks for value in block.values])

    def _parameter_rows(self, node: YamlNode) -> YamlMapping:
        table = self.table(node, ["name", "value"])
        columns = _parameter_columns(table)
        names, blocks, faults = list[Scalar](), list[YamlNode](), Faults()
        for row in table.scalars(list(columns.values())):
            cells = {key: cell for key, cell in zip(columns, row, strict=True) if cell.text}
            if cells.keys() <= {"name", "description"} and _is_heading(row[0].text):
                continue
            with faults:
                blocks.append(_parameter(table, columns, cells, _filled(row[0], "parameter")))
                names.append(row[0])
        faults.check()
        return _mapping(node, names, blocks)


_PARAMETERS_DUE = "a file of parameters, or parameters by name"


def with_files_read(root: YamlMapping, files: TableFiles) -> YamlMapping:
    """The problem, with the content of each file that it names in place of a block."""
    faults = Faults()

    def replaced(
        node: YamlNode, path: list[str], read: Callable[[YamlNode], YamlNode], lists: bool = False
    ) -> YamlNode:
        if not path:
            with faults:
                if names_table(node) or (lists and isinstance(node, YamlList)):
                    return read(node)
        elif isinstance(node, YamlMapping):
            values = [
                replaced(value, path[1:], read, lists)
                if path[0] in ("*", key.text.lower())
                else value
                for key, value in node.pairs()
            ]
            if any(new is not old for new, old in zip(values, node.values, strict=True)):
                return _mapping(node, node.keys, values, keep_empty=True)
        return node

    root = replaced(root, ["parameters"], files.parameters, lists=True).as_mapping()
    root = replaced(root, ["states"], files.states).as_mapping()
    states = Names("state", _labels(root.get("states")))
    known = Names("label", [*states, *_labels(root.get("actions"))])
    none = Names("label", [])
    amounts = partial(files.matrix, known=known, rows=none, triangle=False)
    by_state = partial(files.matrix, known=states, rows=states, triangle=False)
    covariance = partial(files.matrix, known=none, rows=none, triangle=True)
    for where, read in {
        "loss": amounts,
        "payoff": amounts,
        "experiments.*.likelihood": by_state,
        "parameters.*.covariance": covariance,
        "prior.*.covariance": covariance,
        "prior.covariance": covariance,
        "regression.covariance": covariance,
    }.items():
        root = replaced(root, where.split("."), read).as_mapping()
    if isinstance(diagram := root.get("diagram"), YamlMapping):
        for name, block in diagram.pairs():
            if isinstance(block, YamlMapping) and any(map(names_table, block.values)):
                read = partial(_node_table, files, diagram, block)
                for key in ("p", "payoff", "loss", "cost", "effect"):
                    root = replaced(root, ["diagram", name.text.lower(), key], read).as_mapping()
    faults.check()
    return root


def _node_table(
    files: TableFiles, diagram: YamlMapping, block: YamlMapping, node: YamlNode
) -> YamlMapping:
    """The table of a diagram's node, whose rows are the outcomes of the first that it is given."""

    def outcomes(one: YamlNode | None) -> list[str]:
        kinds = map(one.get, ("chance", "decision")) if isinstance(one, YamlMapping) else ()
        return [label for listed in kinds for label in _labels(listed)]

    given = block.get("given")
    parents = [given.text] if isinstance(given, Scalar) else _labels(given)
    axes = [outcomes(diagram.get(name.lower().removeprefix("previous."))) for name in parents]
    axes += [own] if (own := outcomes(block)) else []
    if len(axes) != 2:
        hint = "a file serves a chance node with one parent, or an amount with two"
        raise ProblemError(
            f"a matrix has two dimensions, and this table has {len(axes)}", node, hint
        )
    return files.matrix(node, Names("label", axes[0] + axes[1]), Names("label", axes[0]), False)


def _labels(node: YamlNode | None) -> list[str]:
    """The names that a list or a mapping declares, or the values of a grid."""
    if isinstance(node, YamlMapping):
        grids = [
            label for one in node.values if isinstance(one, YamlList) for label in _labels(one)
        ]
        return grids or [key.text for key in node.keys]
    return [item.text for item in node.children() if isinstance(item, Scalar)] if node else []


def _label(cell: Scalar, known: Names, table: FileTable) -> Scalar:
    """A label that is a number is the known name of the same value, however it is formatted."""
    cell = _filled(cell, "row")
    if cell.text not in known and is_numeral(cell.text):
        with suppress(ProblemError):
            value = read_cell(cell.text, table.mark)
            for name in filter(is_numeral, known):
                if read_cell(name, ".") == value:
                    return implied(name, cell)
    return cell


def _filled(cell: Scalar, what: str) -> Scalar:
    if not cell.text:
        raise ProblemError(f"this {what} has no name", cell)
    return cell


def _require_distinct(names: list[Scalar]) -> None:
    first: dict[str, Scalar] = {}
    for name in names:
        if (earlier := first.setdefault(caseless(name.text), name)) is not name:
            raise ProblemError(f"'{name.text}' is given twice", name, f"the first is at {earlier}")


def _mapping(
    place: Place, keys: list[Scalar], values: Sequence[YamlNode], keep_empty: bool = False
) -> YamlMapping:
    """Unless it is to `keep_empty`, an empty cell leaves its key out."""
    flat = [
        part
        for key, value in zip(keys, values, strict=True)
        if keep_empty or type(value) is not Scalar or value.text
        for part in (key, value)
    ]
    return YamlMapping(place.source, place.line, place.column, flat)


def _is_worded(table: FileTable, at: int) -> bool:
    """Whether no cell of the column is a number, so that it can only hold names."""
    return not any(map(is_numeral, table.some_texts(at)))


def _name_by_values(keys: list[Scalar], cells: list[Scalar]) -> Scalar:
    pairs = (f"{key.text}={cell.text}" for key, cell in zip(keys, cells, strict=True))
    return implied(cells[0].text if len(cells) == 1 else ", ".join(pairs), cells[0])


def _parameter_columns(table: FileTable) -> dict[str, int]:
    """Those that the table has, with `name` first. Others, such as units, are not read."""
    columns = {key: table.index(key) for key in _PARAMETER_COLUMNS if key in table.names}
    if "name" not in columns or not columns.keys() & {"value", "distribution"}:
        message = "a table of parameters needs the columns 'name' and 'value'"
        raise ProblemError(message, table.place, f"it has {listing(table.names)}")
    others = [at for at in table.variables() if at not in columns.values()]
    lacking = [key for key in _PARAMETER_COLUMNS if key not in columns]
    for at in others:
        heading = caseless(table.names[at])
        for meant in get_close_matches(_MEANT.get(heading, heading), lacking, 1, _ALIKE):
            message = f"unknown column '{table.names[at]}'"
            raise ProblemError(message, table.heading(at), f"did you mean '{meant}'?")
    if unread := [table.names[at] for at in others if not re.fullmatch(REMARKS, table.names[at])]:
        table.dialect.remark(f"columns that are not read: {listing(unread)}", table.place)
    return columns


def _is_heading(name: str) -> bool:
    """Whether a lone cell heads a section, as `Costs` does, and is no parameter without a value."""
    return not re.fullmatch(NAME, name) or (name.isalpha() and name[0].isupper() and len(name) > 3)


def _parameter(
    table: FileTable, columns: dict[str, int], cells: dict[str, Scalar], name: Scalar
) -> YamlMapping:
    for key in cells.keys() & {"value", "low", "high"}:
        [[cells[key]]] = table.as_written([[cells[key]]], [columns[key]], gaps=True)
    block: dict[str, YamlNode] = {
        key: cell for key, cell in cells.items() if cell.text and key != "name"
    }
    ends = [block.pop(key) for key in ("low", "high") if key in block]
    if len(ends) == 1:
        raise ProblemError(f"the range of '{name.text}' needs both 'low' and 'high'", ends[0])
    if ends:
        block["range"] = YamlList(name.source, name.line, ends[0].column, ends)
    return _mapping(name, [implied(key, name) for key in block], list(block.values()))
