"""`example`: the sample problems that come with the program."""

from pathlib import Path

import click

from bayesdec_cli.model.names import Names


def _samples() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # A wheel holds the samples inside the package; a checkout, beside it.
    folder = (
        package / "problems" if (package / "problems").is_dir() else package.parent / "problems"
    )
    paths = sorted(folder.iterdir(), key=lambda path: (path.stem, path.suffix != ".yaml"))
    return {path.name.removesuffix(".yaml"): path for path in paths}


def _complete(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    return [name for name in _samples() if name.startswith(start)]


@click.command()
@click.argument("name", required=False, shell_complete=_complete)
def example(name: str | None) -> None:
    """List the sample problems, or print one.

    \b
    Example:
      bayesdec example oil | bayesdec solve -
    """
    samples = _samples()
    if name is None:
        width = max(map(len, samples))
        for key, path in samples.items():
            first = path.read_text(encoding="utf-8").partition("title: ")[2].partition("\n")[0]
            title = first.strip('"') or "(data for a sample)"
            click.echo(
                f"{key:{width}}  {click.wrap_text(title, 78 - width)}".replace(
                    "\n", "\n" + " " * (width + 2)
                )
            )
        return
    content = samples[Names("sample", samples).spelling(name.removesuffix(".yaml"))].read_bytes()
    click.echo(content, nl=False)
    for data in samples:
        if (
            data.endswith(".csv")
            and f"file: {data}".encode() in content
            and not Path(data).exists()
        ):
            click.echo(f"It needs its data: bayesdec example {data} > {data}", err=True)
