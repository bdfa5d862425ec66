"""A problem's text with the files that stand for its blocks written into it."""

import json
import re
from collections.abc import Iterator

from bayesdec_cli.core.errors import Faults, Source
from bayesdec_cli.formats.files import Folder, names_tables
from bayesdec_cli.formats.tables.blocks import TableFiles, with_files_read
from bayesdec_cli.formats.yaml_nodes import Scalar, YamlList, YamlMapping, YamlNode, parse_yaml


def written_out(source: Source, folder: Folder) -> str:
    """Each file must be named at the end of its line, after its key. All else stays as it is."""
    root = parse_yaml(source, Faults()).as_mapping()
    if not names_tables(root):
        return source.text
    lines = source.text.split("\n")
    for block in _replaced(root, with_files_read(root, TableFiles(folder, []))):
        key = lines[block.line - 1][: block.column - 1].rstrip()
        indent = " " * (len(key) - len(key.lstrip()) + 2)
        rows = (f"{indent}{_flow(name)}: {_flow(row)}" for name, row in block.pairs())
        lines[block.line - 1] = "\n".join([key, *rows])
    return "\n".join(lines)


def _replaced(before: YamlNode, after: YamlNode) -> Iterator[YamlMapping]:
    if isinstance(before, Scalar) and isinstance(after, YamlMapping):
        yield after
    elif before is not after:
        for pair in zip(before.children(), after.children(), strict=True):
            yield from _replaced(*pair)


def _flow(node: YamlNode) -> str:
    if isinstance(node, Scalar):
        return node.text if re.fullmatch(r"[-\w][-\w. ]*", node.text) else json.dumps(node.text)
    if isinstance(node, YamlList):
        return f"[{', '.join(map(_flow, node.items))}]"
    return f"{{{', '.join(f'{_flow(key)}: {_flow(value)}' for key, value in node.pairs())}}}"
