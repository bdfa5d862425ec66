"""The commands that write a document: report, convert and schema."""

from pathlib import Path
from typing import Any

import click

import bayesdec_cli as api
from bayesdec_cli.cli import options
from bayesdec_cli.cli.analysis import watched

_BY_SUFFIX = {".xml": "bifxml", ".bifxml": "bifxml", ".dot": "dot", ".gv": "dot", ".mmd": "mermaid"}


def deliver(text: str, output: Path | None) -> None:
    if output is None or str(output) == "-":
        click.echo(text.encode(), nl=False)
    else:
        from bayesdec_cli.show.files import write_whole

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
def report(
    file: Path,
    output: Path | None,
    settings: list[tuple[str, str]],
    data: Path | None,
    **chosen: Any,
) -> None:
    """Write one HTML page with every analysis that applies.

    The page works offline, and prints.

    \b
    Example:
      bayesdec report oil.yaml -o oil.html
    """
    options.protect_inputs(output, file, data)
    with watched():
        page = api.report(api.load(file, dict(settings), data), **chosen)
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
@click.option("--force", is_flag=True, help="Replace --output if it exists.")
def convert(file: Path, to: str | None, tree: int | None, output: Path | None, force: bool) -> None:
    """Translate from and to other programs' formats.

    Reads BIFXML, GeNIe XDSL, SilverDecisions and our own files.

    \b
    Example:
      bayesdec convert wildcatter-diagram.yaml --to mermaid
    """
    options.protect_inputs(output, file)
    # Converted YAML is meant to be edited, and a second run must not undo that work.
    if output and output.is_file() and not force:
        raise api.ProblemError(f"'{output}' exists", hint="--force replaces it")
    form = to or _BY_SUFFIX.get(output.suffix.lower() if output else "", "yaml")
    deliver(api.convert(file, form, tree=tree), output)


@click.command()
def schema() -> None:
    """Print the JSON Schema of problem files, for editors.

    \b
    Example:
      bayesdec schema > bayesdec.schema.json
    """
    import json

    click.echo(json.dumps(api.schema(), indent=2))
