"""Blocks and charts as HTML that needs no network and runs no script."""

import html
import re
from pathlib import Path

from bayesdec_cli.policy.solution import Branch
from bayesdec_cli.show.chart import Chart, to_picture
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

_DEEPEST, _OPEN_DEPTH = 24, 4  # levels of a tree that are there, and that start unfolded
# The characters of a long listing that a notebook is given.
_MOST_LISTED = 20_000


def style(name: str) -> str:
    return Path(__file__).with_name(f"{name}.css").read_text(encoding="utf-8")


def to_fragment(document: Document) -> str:
    """For a notebook, whose own elements the style leaves alone."""
    title = f"<h3>{escape(document.problem.title)}</h3>" if document.problem.title else ""
    blocks = (
        _shortened(block) if isinstance(block, Lines) else block for block in document.all_blocks()
    )
    body = "\n".join(map(block_html, blocks))
    # These classes keep Jupyter from reading the text between two dollar signs as a formula.
    kind = "bayesdec tex2jax_ignore mathjax_ignore"
    return f'<div class="{kind}"><style>{style("blocks")}</style>{title}\n{body}</div>'


def _shortened(lines: Lines) -> Lines:
    text = ""
    for piece in lines.pieces:
        if len(text := text + piece) > _MOST_LISTED:
            return Lines([text[:_MOST_LISTED].rpartition("\n")[0], "\n... and more: see table()"])
    return Lines([text])


def escape(text: str) -> str:
    return html.escape(printable(text))


def block_html(block: Block) -> str:
    if isinstance(block, Table):
        return _table(block)
    if isinstance(block, Outline):
        root = _branch(pruned(block.root, None, _DEEPEST), 0, True)
        return f'<div class="scroll"><ul class="tree">{root}</ul></div>'
    if isinstance(block, Lines):
        return f'<pre class="scroll">{html.escape("".join(block.pieces))}</pre>'
    if isinstance(block, Heading):
        return f"<h3>{escape(block.text)}</h3>"
    kind = ' class="verdict"' if isinstance(block, Verdict) else ""
    return f"<p{kind}>{escape(block.text)}</p>"


def _table(table: Table) -> str:
    raw = table.columns()
    texts = [cells(column) for column in raw]
    kinds = [
        "number" if is_numeric(column) else "short" if all(len(t) < 20 for t in text) else "text"
        for column, text in zip(raw, texts, strict=True)
    ]

    def row(tag: str, line: tuple[str, ...]) -> str:
        pairs = zip(kinds, line, strict=True)
        return "".join(f'<{tag} class="{kind}">{escape(text)}</{tag}>' for kind, text in pairs)

    body = "\n".join(
        ('<tr class="chosen">' if at in table.marked else "<tr>") + row("td", line) + "</tr>"
        for at, line in enumerate(zip(*texts, strict=True))
    )
    head = row("th", tuple(table.header))
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead>\n{body}</table></div>'


def _branch(branch: Branch, depth: int, taken: bool) -> str:
    """A list item that folds. The policy's own first levels start open."""
    name = branch.name or ("" if depth else branch.kind)
    line = (
        f'<span class="label">{escape(caption(branch))}</span> '
        f'<span class="{branch.kind}">{escape(name)}</span>'
        f'<span class="value">{number(branch.value)}</span>'
    )
    kind = "line chosen" if branch.chosen and taken else "line"
    if not branch.children:
        return f'<li><div class="{kind}">{line}</div></li>'
    inner = "\n".join(
        _branch(child, depth + 1, taken and follows(branch, child)) for child in branch.children
    )
    if branch.more:
        inner += f'<li><div class="line">and {branch.more:,} more</div></li>'
    state = " open" if taken and depth < _OPEN_DEPTH else ""
    summary = f'<summary class="{kind}">{line}</summary>'
    return f"<li><details{state}>{summary}<ul>{inner}</ul></details></li>"


def chart_html(chart: Chart) -> str:
    svg = to_picture([chart], "svg").decode()
    # Every chart numbers its groups alike, and a page's ids must differ.
    body = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    body = re.sub(r' xmlns(:xlink)?="[^"]*"', "", body, count=2)
    return f'<figure role="img" aria-label="{escape(chart.title)}">{body}</figure>'
