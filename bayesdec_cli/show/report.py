"""The report: documents laid out as one HTML file that needs no network and runs no script."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bayesdec_cli.analyses.survey import Finding
from bayesdec_cli.core.expression import Expression, evaluate
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.frontier import Frontier
from bayesdec_cli.policy.solution import Branch
from bayesdec_cli.show.chart import Chart, to_picture
from bayesdec_cli.show.document import (
    Block,
    Document,
    Heading,
    Lines,
    Outline,
    Paragraph,
    Table,
    Verdict,
    caption,
    follows,
    pruned,
    table_notes,
)
from bayesdec_cli.show.pages.increments import headline
from bayesdec_cli.show.words import Cell, Digits, cells, interval, is_numeric, number, printable
from bayesdec_cli.version import __version__

_DEEPEST, _OPEN_DEPTH = 24, 4  # levels of a tree that are there, and that start unfolded
_SOURCE_LINES, _SOURCE_COLUMNS = 500, 500  # how much of the problem file is quoted


def to_report(
    problem: Problem, findings: Sequence[Finding], document_of: Callable[[Result], Document]
) -> str:
    """A section for each finding, under the verdict of the first, and then the inputs."""
    title = _escape(problem.title or Path(problem.place.source.name).name)
    drawn: set[str] = set()
    sections = {
        finding.heading: list(_section(finding, drawn, document_of)) for finding in findings
    }
    verdict = next(iter(sections.values())).pop(0)
    if isinstance(answer := findings[0].result, Result):
        frontiers = (part for part in answer.sections() if isinstance(part, Frontier))
        verdict += "".join(_block(block) for one in frontiers for block in headline(one, problem))
    sections["The inputs"] = list(_inputs(problem))
    links = " ".join(f'<a href="#part{at}">{_escape(name)}</a>' for at, name in enumerate(sections))
    parts = [
        f'<section id="part{at}"><h2>{_escape(name)}</h2>\n' + "\n".join(content) + "</section>"
        for at, (name, content) in enumerate(sections.items())
    ]
    about = f'<p class="about">{_escape(problem.description)}</p>' if problem.description else ""
    if problem.scenario:
        about = f'<p class="about">In the scenario: {_escape(problem.scenario)}.</p>\n{about}'
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<title>{title}</title><link rel="icon" href="data:,">',
            f"<style>\n{style}</style></head><body>",
            f"<header><h1>{title}</h1>\n{verdict}\n{about}\n<nav>{links}</nav></header><main>",
            *parts,
            f"</main><footer>Made by bayesdec {__version__}.</footer></body></html>\n",
        ]
    )


def _section(
    finding: Finding, drawn: set[str], document_of: Callable[[Result], Document]
) -> Iterator[str]:
    """The verdict, then the tables with the pictures whose titles are not yet `drawn`."""
    if isinstance(finding.result, str):
        yield _block(Paragraph(f"Not worked out: {finding.result}."))
        return
    document = document_of(finding.result)
    charts = [chart for chart in document.charts() if chart.in_report]

    def pictures(heading: str | None) -> Iterator[str]:
        """Those that belong under a heading; without one, all that are left."""
        for chart in charts:
            due = heading is None or (chart.under and heading.startswith(chart.under))
            if due and chart.title not in drawn:
                drawn.add(chart.title)
                yield _chart(chart)

    heading = ""
    for block in [Verdict(document.verdict()), *document.blocks()]:
        if isinstance(block, Heading):
            yield from pictures(heading)
            heading = block.text
        yield _block(block)
    yield from pictures(None)


def _inputs(problem: Problem) -> Iterator[str]:
    values = problem.parameters.resolve()
    rows: list[list[Cell]] = []
    for name, parameter in problem.parameters.declared.items():
        ends = [float(evaluate(end, values)) for end in parameter.range or ()]
        base = Digits(number(float(values[name]))) if name in values else "varies"
        doubt = parameter.distribution.text if parameter.distribution else ""
        rows.append(
            [
                name,
                base,
                interval(ends[0], ends[1]) if ends else "",
                doubt,
                parameter.value.text if isinstance(parameter.value, Expression) else "",
                parameter.description or "",
            ]
        )
    if rows:
        header = ["parameter", "base value", "range", "distribution", "formula", "description"]
        yield _block(Table(header, rows).without_empty())
    if pairs := [pair for one in problem.parameters.declared.values() for pair in one.correlations]:
        rows = [[pair.first, pair.second, float(evaluate(pair.rho, values))] for pair in pairs]
        yield _block(Table(["parameter", "and", "correlation"], rows))
    yield from map(_block, table_notes(problem))
    lines = problem.place.source.text.splitlines()
    if lines:
        shown = [
            _escape(line if len(line) <= _SOURCE_COLUMNS else line[:_SOURCE_COLUMNS] + " ...")
            for line in lines[:_SOURCE_LINES]
        ]
        if len(lines) > len(shown):
            shown.append(f"... and {len(lines) - len(shown):,} more lines")
        yield '<pre class="scroll">' + "\n".join(shown) + "</pre>"


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _block(block: Block) -> str:
    if isinstance(block, Table):
        return _table(block)
    if isinstance(block, Outline):
        root = _branch(pruned(block.root, None, _DEEPEST), 0, True)
        return f'<div class="scroll"><ul class="tree">{root}</ul></div>'
    if isinstance(block, Lines):
        return f'<pre class="scroll">{html.escape("".join(block.pieces))}</pre>'
    if isinstance(block, Heading):
        return f"<h3>{_escape(block.text)}</h3>"
    kind = ' class="verdict"' if isinstance(block, Verdict) else ""
    return f"<p{kind}>{_escape(block.text)}</p>"


def _table(table: Table) -> str:
    raw = table.columns()
    texts = [cells(column) for column in raw]
    kinds = [
        "number" if is_numeric(column) else "short" if all(len(t) < 20 for t in text) else "text"
        for column, text in zip(raw, texts, strict=True)
    ]

    def row(tag: str, line: tuple[str, ...]) -> str:
        pairs = zip(kinds, line, strict=True)
        return "".join(f'<{tag} class="{kind}">{_escape(text)}</{tag}>' for kind, text in pairs)

    body = "\n".join(
        ('<tr class="chosen">' if at in table.marked else "<tr>") + row("td", line) + "</tr>"
        for at, line in enumerate(zip(*texts, strict=True))
    )
    head = row("th", tuple(table.header))
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead>\n{body}</table></div>'


def _branch(branch: Branch, depth: int, taken: bool) -> str:
    """A list item that folds. The policy's own branches start open."""
    name = branch.name or ("" if depth else branch.kind)
    line = (
        f'<span class="label">{_escape(caption(branch))}</span> '
        f'<span class="{branch.kind}">{_escape(name)}</span>'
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


def _chart(chart: Chart) -> str:
    svg = to_picture([chart], "svg").decode()
    # Every chart numbers its groups alike, and a page's ids must differ.
    body = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    body = re.sub(r' xmlns(:xlink)?="[^"]*"', "", body, count=2)
    return f'<figure role="img" aria-label="{_escape(chart.title)}">{body}</figure>'
