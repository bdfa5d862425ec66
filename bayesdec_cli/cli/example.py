"""`example`: the sample problems that come with the program."""

import csv
import re
from pathlib import Path
from textwrap import fill

import click

from bayesdec_cli.model.names import Names

_PACKAGE = Path(__file__).parent.parent


def _samples() -> dict[str, Path]:
    # A wheel holds the samples inside the package; a checkout, beside it.
    folder = _PACKAGE if (_PACKAGE / "problems").is_dir() else _PACKAGE.parent
    return dict(sorted((path.stem, path) for path in folder.glob("problems/*.yaml")))


def _complete(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    return [name for name in _samples() if name.startswith(start)]


def _self_contained(path: Path) -> str:
    """The sample with its CSV file written out as columns, so that it works from a pipe."""

    def columns(match: re.Match[str]) -> str:
        rows = csv.reader(path.with_name(match[1]).read_text(encoding="utf-8").splitlines())
        lines = (
            f"  {name}: [{', '.join(cell or 'NA' for cell in cells)}]"
            for name, *cells in zip(*rows, strict=True)
        )
        wrapped = (
            fill(line, 100, subsequent_indent="    ", break_on_hyphens=False) for line in lines
        )
        return "\n".join(["data:", *wrapped])

    return re.sub(r"data: \{file: (\S+)\}", columns, path.read_text(encoding="utf-8"))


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
