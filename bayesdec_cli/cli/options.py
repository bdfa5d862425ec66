"""Arguments and options that several commands share."""

from pathlib import Path

import click

from bayesdec_cli.model.errors import ProblemError

PATH = click.Path(allow_dash=True, readable=False, path_type=Path)


def _pairs(
    ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> list[tuple[str, str]]:
    pairs = [text.partition("=") for text in texts]
    for name, sign, value in pairs:
        if not (name.strip() and value.strip()):
            raise click.BadParameter(f"expected {option.metavar}, found '{name}{sign}{value}'")
    return [(name.strip(), value.strip()) for name, _, value in pairs]


file = click.argument("file", type=PATH)
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_pairs,
    help="Give a parameter another value (repeatable).",
)
data = click.option("--data", type=PATH, help="A CSV file to use as the problem's data.")
given = click.option(
    "--given",
    multiple=True,
    metavar="NAME=OUTCOME",
    callback=_pairs,
    help="An outcome seen or a decision taken (repeatable).",
)
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", default=0, help="Seed of random methods (0)."
)
rows = click.option(
    "--rows",
    type=click.IntRange(1),
    metavar="N",
    help="Cut long lists at N rows (100; CSV is whole).",
)
limit = click.option("--limit", type=click.IntRange(0), metavar="N", help="List the first N rules.")
output = click.option("-o", "--output", type=PATH, help="Write to this file.")


def protect_inputs(output: Path | None, *inputs: Path | None) -> None:
    for path in inputs:
        if output and path and output.exists() and path.exists() and output.samefile(path):
            raise ProblemError(f"'{output}' is the input, and would be overwritten")
