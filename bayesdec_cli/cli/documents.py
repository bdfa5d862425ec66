"""The commands that write a document: a report, a converted file, the schema or a sample."""

import csv
import re
from functools import partial
from pathlib import Path
from textwrap import fill
from typing import Any

import click

import bayesdec_cli as api
from bayesdec_cli.cli import options
from bayesdec_cli.cli.console import deliver, progress_bar
from bayesdec_cli.core.names import Names
from bayesdec_cli.show.files import HTML, WORKBOOK, check_output, write_atomically

_PACKAGE = Path(__file__).parent.parent
_BY_ENDING = {
    **dict.fromkeys([".xml", ".bifxml", ".xmlbif", ".xbif"], "bifxml"),
    **dict.fromkeys([".dot", ".gv"], "dot"),
    **dict.fromkeys([".mmd", ".mermaid"], "mermaid"),
}
# Names that promise a format which `convert` does not write.
_NOT_WRITTEN = ".bif .csv .dne .html .json .net .pdf .png .svg .trex .xdsl .xlsx"


@click.command()
@options.file
@options.output
@options.given
@options.settings
@options.scenario
@options.data
@click.option(
    "--draws",
    type=options.DrawCount(2),
    metavar="N",
    help="Draws of the parameters' distributions (10,000; fewer where each is slow).",
)
@options.groups
@options.wtp
@options.seed
@click.option("--watch", is_flag=True, help="Write the page again whenever the problem changes.")
@options.allow
@options.force
def report(
    file: Path,
    output: Path | None,
    settings: list[tuple[str, str]],
    scenario: str | None,
    data: Path | None,
    allow: tuple[Path, ...],
    force: bool,
    watch: bool,
    **chosen: Any,
) -> None:
    """Write one page, or workbook, with every analysis that applies.

    The HTML page works offline, and prints. A name that ends in .xlsx gets a workbook, with a sheet
    for each table.

    \b
    Example:
      bayesdec report oil.yaml -o oil.html
    """
    load = partial(api.load, file, dict(settings), data, allow=allow, scenario=scenario)
    book = output if output and output.suffix.lower() == ".xlsx" else None
    if watch:
        if book or output is None or "-" in (str(file), str(output)):
            raise click.UsageError("--watch needs a problem file, and -o with the name of a page")
        from bayesdec_cli.cli.watch import watch_report

        return watch_report(file, load, partial(api.report, **chosen), output, force)
    problem = load()
    if output and not force:
        check_output(output, problem.files, WORKBOOK if book else HTML)
    with progress_bar():
        if book:
            return write_atomically(book, api.workbook(problem, **chosen))
        page = api.report(problem, **chosen)
    return deliver(page, output)


@click.command()
@options.file
@click.option(
    "--to",
    type=click.Choice(["yaml", "bifxml", "dot", "mermaid"], case_sensitive=False),
    help="The format to write (by the name of --output, else yaml).",
)
@click.option(
    "--tree", type=click.IntRange(1), metavar="N", help="Which tree of a SilverDecisions file."
)
@options.scenario
@options.output
@options.allow
@options.force
def convert(
    file: Path,
    to: str | None,
    tree: int | None,
    scenario: str | None,
    output: Path | None,
    allow: tuple[Path, ...],
    force: bool,
) -> None:
    """Translate from and to other programs' formats.

    Reads BIFXML, GeNIe XDSL, SilverDecisions and our own files.

    \b
    Example:
      bayesdec convert wildcatter-diagram.yaml --to mermaid
    """
    # Converted YAML is meant to be edited, and a second run must not undo that work.
    if output and not force:
        check_output(output, [file], replaceable=None)
    ending = output.suffix.lower() if output else ""
    if not to and ending in _NOT_WRITTEN.split():
        hint = "end the name in .yaml, .bifxml, .dot or .mmd, or choose with --to"
        raise api.ProblemError(f"convert does not write {ending} files", hint=hint)
    form = to or _BY_ENDING.get(ending, "yaml")
    deliver(api.convert(file, form, tree=tree, allow=allow, scenario=scenario), output)


@click.command()
def schema() -> None:
    """Print the JSON Schema of problem files, for editors.

    \b
    Example:
      bayesdec schema > bayesdec.schema.json
    """
    import json

    click.echo(json.dumps(api.schema(), indent=2))


def _samples() -> dict[str, Path]:
    # A wheel holds the samples inside the package; a checkout, beside it.
    folder = _PACKAGE if (_PACKAGE / "problems").is_dir() else _PACKAGE.parent
    return dict(sorted((path.stem, path) for path in folder.glob("problems/*.yaml")))


def _complete(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    return [name for name in _samples() if name.startswith(start)]


def _self_contained(path: Path) -> str:
    """The sample with its files written out, so that it works from a pipe."""
    from bayesdec_cli.core.errors import Source
    from bayesdec_cli.formats.files import Folder
    from bayesdec_cli.formats.tables.written_out import written_out

    def columns(match: re.Match[str]) -> str:
        rows = csv.reader(
            path.with_name(match[2] or match[3]).read_text(encoding="utf-8").splitlines()
        )
        lines = (
            f"  {name}: [{', '.join(cell or 'NA' for cell in cells)}]"
            for name, *cells in zip(*rows, strict=True)
        )
        wrapped = (
            fill(line, 100, subsequent_indent="    ", break_on_hyphens=False) for line in lines
        )
        return "\n".join([f"{match[1]}:", *wrapped])

    named = r"(?m)^(data|draws): (?:\{file: (\S+)\}|(\S+\.csv)$)"
    text = re.sub(named, columns, path.read_text(encoding="utf-8"))
    return written_out(Source(path.name, text), Folder(path.parent))


@click.command()
@click.argument("name", required=False, shell_complete=_complete)
def example(name: str | None) -> None:
    """List the sample problems, or print one.

    \b
    Example:
      bayesdec example oil | bayesdec solve -
    """
    samples = _samples()
    if name is not None:
        path = samples[Names("sample", samples).spelling(name.removesuffix(".yaml"))]
        click.echo(_self_contained(path), nl=False)
        return
    width = max(map(len, samples))
    for key, path in samples.items():
        title = path.read_text(encoding="utf-8").partition("title: ")[2].partition("\n")[0]
        click.echo(f"{key:{width}}  {title}")
