"""Migration of a problem file from version 0.1, which read some things without asking.

A fault that an earlier reading would settle carries an `Upgrade`: a key to add, or cells to
rewrite. The edit is made in the text, at the place that YAML's scanner gives, so comments and
layout stay as they are. The file is then read again, until it opens.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import yaml

from bayesdec_cli.core.errors import Place, ProblemError, Source, Upgrade, note
from bayesdec_cli.formats.yaml_nodes import YamlMapping
from bayesdec_cli.model.problem import Problem

_LINE_BREAK = "\r\n|[\r\n\x85\u2028\u2029]"
_MAPPINGS = (yaml.BlockMappingStartToken, yaml.FlowMappingStartToken)
_OPENING = (*_MAPPINGS, yaml.BlockSequenceStartToken, yaml.FlowSequenceStartToken)
_CLOSING = (yaml.BlockEndToken, yaml.FlowMappingEndToken, yaml.FlowSequenceEndToken)


class Edit(NamedTuple):
    """`text` replaces the characters from `start` to `stop`."""

    start: int
    stop: int
    text: str


def upgraded(source: Source, read: Callable[[Source], Problem]) -> tuple[Source, Problem]:
    """The text with every key that `read` needs to open it, and the problem that it holds.

    A fault that no key settles is raised.
    """
    while True:
        try:
            return source, read(source)
        except ProblemError as error:
            # One key for each node in a round, so that no two edits overlap.
            due = {id(f.upgrade.node): f.upgrade for f in error.faults if f.upgrade}
            edits = _edits(source, [one for one in due.values() if not _has_key(one)])
            if not edits:
                raise
        text = source.text
        for start, stop, inserted in sorted(edits, reverse=True):
            text = text[:start] + inserted + text[stop:]
        source = Source(source.name, text)


def _has_key(upgrade: Upgrade) -> bool:
    return isinstance(upgrade.node, YamlMapping) and upgrade.node.get(upgrade.key) is not None


def _edits(source: Source, upgrades: list[Upgrade]) -> list[Edit]:
    if not upgrades and "!" not in source.text:
        return []
    try:
        document = _ScannedText(source)
    except yaml.YAMLError:
        return []
    return [*document.without_tags()] or [edit for one in upgrades for edit in document.edits(one)]


class _ScannedText:
    """A YAML text with its tokens."""

    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text
        self.tokens: list[Any] = list(yaml.scan(self.text.replace("\xa0", " "), yaml.CSafeLoader))
        self.lines = [0, *(end.end() for end in re.finditer(_LINE_BREAK, self.text))]

    def offset(self, mark: Any) -> int:
        return int(self.lines[mark.line] + mark.column)

    def without_tags(self) -> Iterator[Edit]:
        for token in self.tokens:
            if isinstance(token, yaml.TagToken):
                mark: Any = token.start_mark
                start, stop = self.offset(mark), self.offset(token.end_mark)
                place = Place(self.source, mark.line + 1, mark.column + 1)
                note(f"took out the YAML tag '{self.text[start:stop]}'", place)
                yield Edit(start, stop + self.text.startswith(" ", stop), "")

    def edits(self, upgrade: Upgrade) -> set[Edit]:
        node, key, value, cells = upgrade
        done = f"wrote {value} for a missing name" if cells else f"added '{key}: {value}'"
        note(f"{done}, as earlier versions read it; check that it is meant", node)
        if cells:
            return {self._replacing(self.tokens[self._token_of(cell)], value) for cell in cells}
        token = self.tokens[at := self._token_of(node)]
        if isinstance(token, yaml.ScalarToken):
            return {self._around_name(token, key, value)}
        if isinstance(token, yaml.FlowMappingStartToken):
            return {self._in_braces(at, key, value)}
        return {self._in_block(at, key, value)}

    def _token_of(self, node: Place) -> int:
        """A node's place may be that of its anchor, which is a token or two before it."""
        kinds = _MAPPINGS if isinstance(node, YamlMapping) else yaml.ScalarToken
        start = self.lines[node.line - 1] + node.column - 1
        first = bisect_left(self.tokens, start, key=lambda token: self.offset(token.start_mark))
        return next(at for at in count(first) if isinstance(self.tokens[at], kinds))

    def _replacing(self, token: Any, value: str) -> Edit:
        text = value if token.plain else json.dumps(value)
        return Edit(self.offset(token.start_mark), self.offset(token.end_mark), text)

    def _children(self, opening: int) -> list[int]:
        """The tokens straight inside a mapping, down to the one that closes it."""
        found, depth = [], 0
        for at in range(opening + 1, len(self.tokens)):
            if not depth:
                found.append(at)
            depth += isinstance(self.tokens[at], _OPENING) - isinstance(self.tokens[at], _CLOSING)
            if depth < 0:
                break
        return found

    def _entry(self, key: str, value: str) -> str:
        """Quoted where the file is JSON, so that it stays so."""
        if re.match(r'\s*\{\s*"', self.text):
            is_json = value.startswith(("[", '"'))
            return f'"{key}": {value if is_json else json.dumps(value)}'
        return f"{key}: {value}"

    def _around_name(self, token: Any, key: str, value: str) -> Edit:
        start, stop = self.offset(token.start_mark), self.offset(token.end_mark)
        plain = token.plain and re.fullmatch(r"[\w ./\\-]+", token.value)
        name = token.value if plain else json.dumps(token.value, ensure_ascii=False)
        file = self._entry("file", "").removesuffix('""') + name
        return Edit(start, stop, f"{{{file}, {self._entry(key, value)}}}")

    def _in_braces(self, opening: int, key: str, value: str) -> Edit:
        last = self.tokens[self._children(opening)[-1] - 1]
        comma = "" if isinstance(last, yaml.FlowEntryToken | yaml.FlowMappingStartToken) else ","
        end = self.offset(last.end_mark)
        return Edit(end, end, f"{comma} {self._entry(key, value)}")

    def _in_block(self, opening: int, key: str, value: str) -> Edit:
        """On a line of its own, before the last key and the comments that belong to that."""
        keys = [at for at in self._children(opening) if isinstance(self.tokens[at], yaml.KeyToken)]
        mark = self.tokens[keys[-1]].start_mark
        line, indent = mark.line, " " * mark.column
        while len(keys) > 1 and self.text.startswith(indent + "#", self.lines[line - 1]):
            line -= 1
        start = self.lines[line] + mark.column
        newline = "\r\n" if "\r\n" in self.text else "\n"
        return Edit(start, start, f"{key}: {value}{newline}{indent}")
