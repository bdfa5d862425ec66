"""The keys that every kind of problem shares."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bayesdec_cli.model.errors import Faults, ProblemError
from bayesdec_cli.read.blocks import ANY, NUMBER, TEXT, Key, either, map_of, ref
from bayesdec_cli.read.files import Folder
from bayesdec_cli.read.nodes import Mapping, Node, Scalar
from bayesdec_cli.read.parameters import PARAMETER, parameter_names, read_parameters
from bayesdec_cli.read.scope import Scope, whole
from bayesdec_cli.read.shapes import expected

if TYPE_CHECKING:
    from bayesdec_cli.read.columns import Columns

FORMAT_VERSION = 1

HEADER_KEYS = {
    "format": Key(NUMBER, "the version of the file format; 1 when absent"),
    "title": Key(TEXT, "text for people"),
    "description": Key(TEXT, "text for people"),
    "unit": Key(TEXT, "the unit of losses and payoffs"),
    "parameters": Key(map_of(either(NUMBER, PARAMETER.schema)), "named numbers"),
    "tables": Key(map_of(ref("lookup table")), "numbers looked up by age or cycle"),
    "expect": Key(map_of(ANY), "commands, each with a part of the JSON that it must give"),
}


class Context(NamedTuple):
    """What a kind's reader needs beside its nodes.

    `folder` finds the files that it names, and `data` replaces the file's own data file.
    Faults that do not stop the reading go to `faults`, which the caller raises. `tables`
    collects the data that were read, by the node that holds them.
    """

    folder: Folder
    data: Path | None
    faults: Faults
    tables: "dict[Node | None, Columns]"


def read_header(
    root: Mapping, fields: dict[str, Node], context: Context, later: Iterable[str] = ()
) -> tuple[dict[str, Any], Scope]:
    """The arguments that every Problem takes, and the scope of its expressions.

    `later` are names that get their values only while solving, such as `cycle`.
    """
    if "format" in fields and whole(fields["format"], "format", 1) > FORMAT_VERSION:
        message = f"this version of bayesdec reads format {FORMAT_VERSION}"
        raise ProblemError(message, fields["format"], "upgrade bayesdec")
    common: dict[str, Any] = {"place": root, "expect": fields.get("expect")}
    for key in ("title", "description", "unit"):
        if isinstance(node := fields.get(key), Scalar):
            common[key] = node.text.strip() or None
        elif node is not None:
            context.faults.found += expected("text", node, "put it in quotes").faults
    if "tables" in fields:
        from bayesdec_cli.read.lookups import read_lookups

        common["lookups"] = read_lookups(fields["tables"], context.folder)
    scope = Scope([*parameter_names(fields.get("parameters")), *later], common.get("lookups"))
    common["parameters"] = read_parameters(fields.get("parameters"), scope)
    return common, scope
