"""A document as Markdown: CommonMark, with the tables that GitHub adds to it."""

import re
from collections.abc import Iterator
from textwrap import indent

from bayesdec_cli.policy.solution import Branch
from bayesdec_cli.show.document import (
    Block,
    Document,
    Heading,
    Lines,
    Outline,
    Table,
    Verdict,
    caption,
    follows,
    pruned,
)
from bayesdec_cli.show.words import cells, is_numeric, number, printable

# What would be read as markup: anywhere, as a bare link, at a word's edge, or at a line's start.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|~&#$@]|:(?=//)|(?<=\bwww)\.|(?<![^\W_])_|_(?![^\W_])|^[-+=](?![\d.])",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")
_DEEPEST = 12


def to_markdown(document: Document) -> Iterator[str]:
    if title := document.problem.title:
        yield f"# {_escaped(title)}\n\n"
    for at, block in enumerate(document.all_blocks()):
        yield "\n" * bool(at)
        yield from _block(block)


def _escaped(text: str) -> str:
    return _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(text).strip()))


def _strong(text: str, wanted: bool = True) -> str:
    return f"**{text}**" if wanted and text else text


def _block(block: Block) -> Iterator[str]:
    if isinstance(block, Table):
        yield from _table(block)
    elif isinstance(block, Outline):
        yield from _branch(pruned(block.root, block.rows, _DEEPEST), 0, True)
    elif isinstance(block, Lines):
        # No text can end an indented block, as it could a fence.
        yield from (indent(piece, "    ") for piece in block.pieces)
    elif isinstance(block, Heading):
        yield f"## {_escaped(block.text)}\n"
    else:
        yield _strong(_escaped(block.text), isinstance(block, Verdict)) + "\n"


def _table(table: Table) -> Iterator[str]:
    """The chosen rows are bold."""
    raw = table.columns()
    rules = ["--:" if is_numeric(column) else "---" for column in raw]
    yield f"| {' | '.join(map(_escaped, table.header))} |\n|{'|'.join(rules)}|\n"
    for at, row in enumerate(zip(*map(cells, raw), strict=True)):
        texts = (text if text == "-" else _escaped(text) for text in row)
        yield f"| {' | '.join(_strong(text, at in table.marked) for text in texts)} |\n"


def _branch(branch: Branch, depth: int, taken: bool) -> Iterator[str]:
    """An item of a nested list. The policy's own choices are bold."""
    label = _strong(_escaped(caption(branch._replace(chosen=False))), branch.chosen and taken)
    node = _escaped(branch.name or ("" if depth else branch.kind))
    yield f"{'  ' * depth}- {', '.join(filter(None, [label, node]))}: {number(branch.value)}\n"
    for child in branch.children:
        yield from _branch(child, depth + 1, taken and follows(branch, child))
    if branch.more and branch.children:
        yield f"{'  ' * (depth + 1)}- and {branch.more:,} more\n"
