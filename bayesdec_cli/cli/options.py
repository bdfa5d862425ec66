"""Arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Any

import click

PATH = click.Path(allow_dash=True, readable=False, path_type=Path)


def _pairs(
    ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> list[tuple[str, str]]:
    # The states of a grid have = in their names, as in prior.p=0.1, q=0.45.
    pairs = [t.rpartition("=") if t.startswith("prior.") else t.partition("=") for t in texts]
    for name, sign, value in pairs:
        if not (name.strip() and value.strip()):
            raise click.BadParameter(f"expected {option.metavar}, found '{name}{sign}{value}'")
    return [(name.strip(), value.strip()) for name, _, value in pairs]


def _groups(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[list[str]]:
    return [[name.strip() for name in text.split(",")] for text in texts]


def _amounts(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[float]:
    items = [item.strip() for text in texts for item in text.split(",")]
    if any(re.fullmatch(r"0\d\d", item) for item in items):
        raise click.BadParameter("commas part the values, so write 20000 and not 20,000")
    try:
        return [*map(float, items)]
    except ValueError:
        raise click.BadParameter(f"expected numbers, found '{','.join(texts)}'") from None


class DrawCount(click.IntRange):
    """A number of draws, or `all` for each row of a ready sample."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return "all" if str(value).lower() == "all" else super().convert(value, param, ctx)


file = click.argument("file", type=PATH)
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_pairs,
    help="Give a parameter another value (repeatable).",
)
scenario = click.option("--scenario", metavar="NAME", help="Apply this scenario's settings.")
base_case = click.option(
    "--base-case", is_flag=True, help="Hold each parameter at its value, and do not average."
)
data = click.option(
    "--data", type=PATH, help="A CSV file or a workbook to use as the problem's data."
)
given = click.option(
    "--given",
    multiple=True,
    metavar="NAME=OUTCOME",
    callback=_pairs,
    help="An outcome seen or a decision taken (repeatable).",
)
groups = click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="A,B",
    callback=_groups,
    help="In draws, price learning these parameters together (repeatable).",
)
wtp = click.option(
    "--wtp",
    multiple=True,
    metavar="A,B,C",
    callback=_amounts,
    help="In draws, the values of the willingness to pay for the acceptability curves.",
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
force = click.option(
    "--force", is_flag=True, help="Let the output replace any file, even one that was read."
)
allow = click.option(
    "--allow",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="FOLDER",
    help="Let the problem read any file in this folder (repeatable).",
)
