"""The report: one HTML file that needs no network and runs no script."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import PurePath

from bayesdec_cli.decide.survey import Finding
from bayesdec_cli.model.expression import evaluate
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.document import Cell, Paragraph, Table, Verdict, blocks_of
from bayesdec_cli.show.figure import charts_of
from bayesdec_cli.show.html import block_html, chart_html, escape
from bayesdec_cli.show.words import interval
from bayesdec_cli.version import __version__

_SOURCE_LINES = 500
_SOURCE_COLUMNS = 500


def to_report(problem: Problem, findings: Sequence[Finding]) -> str:
    title = escape(problem.title or PurePath(problem.place.source.name).name)
    drawn: set[str] = set()
    sections = {finding.heading: list(_section(finding, drawn)) for finding in findings}
    verdict = next(iter(sections.values())).pop(0)
    sections["The inputs"] = list(_inputs(problem))
    links = " ".join(f'<a href="#part{at}">{escape(name)}</a>' for at, name in enumerate(sections))
    parts = [
        f'<section id="part{at}"><h2>{escape(name)}</h2>\n' + "\n".join(content) + "</section>"
        for at, (name, content) in enumerate(sections.items())
    ]
    about = f'<p class="about">{escape(problem.description)}</p>' if problem.description else ""
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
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


def _section(finding: Finding, drawn: set[str]) -> Iterator[str]:
    """The verdict, then the tables, then the pictures whose titles are not yet `drawn`."""
    if isinstance(finding.result, str):
        yield block_html(Paragraph(f"Not worked out: {finding.result}."))
        return
    blocks = sorted(blocks_of(finding.result), key=lambda block: not isinstance(block, Verdict))
    yield from map(block_html, blocks)
    for chart in charts_of(finding.result):
        if chart.in_report and chart.title not in drawn:
            drawn.add(chart.title)
            yield chart_html(chart)


def _inputs(problem: Problem) -> Iterator[str]:
    values = problem.parameters.resolve()
    rows: list[list[Cell]] = []
    for name, parameter in problem.parameters.declared.items():
        ends = [float(evaluate(end, values)) for end in parameter.range or ()]
        base = float(values[name]) if name in values else "varies"
        doubt = parameter.distribution.text if parameter.distribution else ""
        rows.append(
            [name, base, interval(*ends) if ends else "", doubt, parameter.description or ""]
        )
    if rows:
        columns = [at for at in range(5) if any(row[at] != "" for row in rows)]
        header = ["parameter", "base value", "range", "distribution", "description"]
        yield block_html(
            Table([header[at] for at in columns], [[row[at] for at in columns] for row in rows])
        )
    lines = problem.place.source.text.splitlines()
    if lines:
        shown = [
            escape(line if len(line) <= _SOURCE_COLUMNS else line[:_SOURCE_COLUMNS] + " ...")
            for line in lines[:_SOURCE_LINES]
        ]
        if len(lines) > len(shown):
            shown.append(f"... and {len(lines) - len(shown):,} more lines")
        yield '<pre class="scroll">' + "\n".join(shown) + "</pre>"
