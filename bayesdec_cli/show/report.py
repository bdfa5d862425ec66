"""The report: documents laid out as one HTML file that needs no network and runs no script."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from textwrap import shorten

from bayesdec_cli.analyses.survey import Finding
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.frontier import Frontier
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.show.document import (
    Document,
    Heading,
    Paragraph,
    Table,
    Verdict,
    table_notes,
)
from bayesdec_cli.show.html import block_html, chart_html, escape, style
from bayesdec_cli.show.pages.increments import headline
from bayesdec_cli.show.pages.inputs import input_tables
from bayesdec_cli.show.pages.risks import with_risks
from bayesdec_cli.show.words import Digits, number
from bayesdec_cli.version import __version__

_SOURCE_LINES, _SOURCE_COLUMNS = 500, 500  # how much of the problem file is quoted
# The most rows of a table, and characters of a finding, with which the summary fits one screen.
_SUMMARY_ROWS, _SUMMARY_TEXT = 6, 220


def to_report(
    problem: Problem, findings: Sequence[Finding], document_of: Callable[[Result], Document]
) -> str:
    """A summary, a section for each finding, and then the inputs."""
    drawn: set[str] = set()
    sections = {
        finding.heading: list(_section(finding, drawn, document_of)) for finding in findings
    }
    sections["The inputs"] = list(_inputs(problem))
    del sections[findings[0].heading][0]
    parts = [
        f'<section id="part{at}"><h2>{escape(name)}</h2>\n' + "\n".join(content) + "</section>"
        for at, (name, content) in enumerate(sections.items())
    ]
    if problem.description:
        parts.insert(0, f'<p class="about">{escape(problem.description)}</p>')
    title = problem.title or Path(problem.place.source.name).name
    return _page(title, _summary(problem, findings, document_of), parts)


def notice(title: str, text: str, lines: Sequence[str] = ()) -> str:
    """A page that stands in for a report, with the `lines` of any error."""
    quoted = '<pre class="scroll">' + "\n".join(map(escape, lines)) + "</pre>" if lines else ""
    return _page(title, [f'<p class="notice">{escape(text)}</p>'], [quoted])


def refreshing(page: str) -> str:
    """The page, which a browser will load again every few seconds."""
    return page.replace("<head>", '<head><meta http-equiv="refresh" content="2">', 1)


def _page(title: str, header: Iterable[str], main: Iterable[str]) -> str:
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<title>{escape(title)}</title><link rel="icon" href="data:,">',
            f'<style>\n{style("blocks")}{style("report")}</style></head><body class="bayesdec">',
            f"<header><h1>{escape(title)}</h1>",
            *header,
            "</header><main>",
            *main,
            f"</main><footer>Made by bayesdec {__version__}.</footer></body></html>\n",
        ]
    )


def _summary(
    problem: Problem, findings: Sequence[Finding], document_of: Callable[[Result], Document]
) -> Iterator[str]:
    """What to do, the options beside it, and the verdict of each further finding."""
    answer = findings[0].result
    assert isinstance(answer, Result)
    if problem.scenario:
        yield f'<p class="about">In the scenario: {escape(problem.scenario)}.</p>'
    document = document_of(answer)
    yield block_html(Verdict(document.verdict()))
    for part in answer.sections():
        yield from map(block_html, headline(part, problem) if isinstance(part, Frontier) else ())
    tables = (block for block in document.blocks() if isinstance(block, Table))
    if (table := next(tables, None)) and table.marked and len(table.rows) <= _SUMMARY_ROWS:
        yield block_html(with_risks(table, answer) if isinstance(answer, Solution) else table)
    yield "<nav><ul>"
    for at, (heading, result) in enumerate(findings):
        text = "Not worked out." if isinstance(result, str) else document_of(result).verdict()
        first = shorten(text, _SUMMARY_TEXT, placeholder=" ...")
        if first.endswith(" ...") and ". " in first:
            first = first[: first.rindex(". ") + 1]
        link = f'<a href="#part{at}">{escape(heading)}</a>'
        yield f"<li>{link} {escape(first)}</li>" if at else f'<li class="bare">{link}</li>'
    yield f'<li class="bare"><a href="#part{len(findings)}">The inputs</a></li></ul></nav>'


def _section(
    finding: Finding, drawn: set[str], document_of: Callable[[Result], Document]
) -> Iterator[str]:
    """The verdict, then the tables with the pictures whose titles are not yet `drawn`."""
    if isinstance(finding.result, str):
        yield block_html(Paragraph(f"Not worked out: {finding.result}."))
        return
    document = document_of(finding.result)
    charts = [chart for chart in document.charts() if chart.in_report]

    def pictures(heading: str | None) -> Iterator[str]:
        """Those that belong under a heading; without one, all that are left."""
        for chart in charts:
            due = heading is None or (chart.under and chart.under in heading)
            if due and chart.title not in drawn:
                drawn.add(chart.title)
                yield chart_html(chart)

    heading = ""
    for block in [Verdict(document.verdict()), *document.blocks()]:
        if isinstance(block, Heading):
            yield from pictures(heading)
            heading = block.text
        yield block_html(block)
    yield from pictures(None)


def _inputs(problem: Problem) -> Iterator[str]:
    for header, rows, _ in input_tables(problem).values():
        # Inputs differ in size too much to share their decimals.
        texts = [[Digits(number(x)) if isinstance(x, float) else x for x in row] for row in rows]
        yield block_html(Table(header, texts))
    yield from map(block_html, table_notes(problem))
    lines = problem.place.source.text.splitlines()
    if lines:
        shown = [
            escape(line if len(line) <= _SOURCE_COLUMNS else line[:_SOURCE_COLUMNS] + " ...")
            for line in lines[:_SOURCE_LINES]
        ]
        if len(lines) > len(shown):
            shown.append(f"... and {len(lines) - len(shown):,} more lines")
        yield '<pre class="scroll">' + "\n".join(shown) + "</pre>"
