"""The commands that write a document: report, convert and schema."""

from pathlib import Path
from typing import Any

import click

import bayesdec_cli as api
from bayesdec_cli.cli import options
from bayesdec_cli.cli.analysis import watched
from bayesdec_cli.show.files import HTML, check_output, write_whole

_BY_ENDING = {
    **dict.fromkeys([".xml", ".bifxml", ".xmlbif", ".xbif"], "bifxml"),
    **dict.fromkeys([".dot", ".gv"], "dot"),
    **dict.fromkeys([".mmd", ".mermaid"], "mermaid"),
}
# Names that promise a format which `convert` does not write.
_NOT_WRITTEN = ".bif .csv .dne .html .json .net .pdf .png .svg .trex .xdsl .xlsx"


def deliver(text: str, output: Path | None) -> None:
    if output is None or str(output) == "-":
        click.echo(text.encode(), nl=False)
    else:
        write_whole(output, text.encode())


@click.command()
@options.file
@options.output
@options.given
@options.settings
@options.data
@click.option(
    "--draws",
    type=click.IntRange(2),
    metavar="N",
    help="Draws of the parameters' distributions (10,000; fewer where each is slow).",
)
@options.seed
@options.allow
@options.force
def report(
    file: Path,
    output: Path | None,
    settings: list[tuple[str, str]],
    data: Path | None,
    allow: tuple[Path, ...],
    force: bool,
    **chosen: Any,
) -> None:
    """Write one HTML page with every analysis that applies.

    The page works offline, and prints.

    \b
    Example:
      bayesdec report oil.yaml -o oil.html
    """
    problem = api.load(file, dict(settings), data, allow=allow)
    if output and not force:
        check_output(output, problem.files, HTML)
    with watched():
        page = api.report(problem, **chosen)
    deliver(page, output)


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
@options.output
@options.allow
@options.force
def convert(
    file: Path,
    to: str | None,
    tree: int | None,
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
    deliver(api.convert(file, form, tree=tree, allow=allow), output)


@click.command()
def schema() -> None:
    """Print the JSON Schema of problem files, for editors.

    \b
    Example:
      bayesdec schema > bayesdec.schema.json
    """
    import json

    click.echo(json.dumps(api.schema(), indent=2))
