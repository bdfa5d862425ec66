"""The rows of the data that were used and left out, and how doubtful cells were read."""

from collections.abc import Iterator
from pathlib import PurePath

from bayesdec_cli.decide.data_use import RowsUsed
from bayesdec_cli.decide.result import Result
from bayesdec_cli.model.data import DataUse
from bayesdec_cli.model.errors import listing
from bayesdec_cli.show.document import Block, Paragraph
from bayesdec_cli.show.words import counted


def blocks(part: RowsUsed, result: Result) -> Iterator[Block]:
    # Data that are written in the problem, and used whole, need no account.
    for use in part.uses:
        if use.file or len(use.left_out) or use.remarks:
            yield Paragraph(" ".join(_sentences(use)))


def _sentences(use: DataUse) -> Iterator[str]:
    source = PurePath(use.file).name if use.file else "the data"
    rows = counted(use.used + len(use.left_out) + use.excluded, "row")
    whole = not use.excluded and not len(use.left_out)
    yield f"Used the {rows} of {source}." if whole else f"Used {use.used:,} of {rows} of {source}."
    if use.excluded:
        yield f"'where' excludes {use.excluded:,}."
    if count := len(use.left_out):
        rows = f"row{'s' * (count > 1)} {listing(map(str, use.left_out.tolist()))}"
        yield f"Left out for an empty cell: {rows}."
    for remark in use.remarks:
        yield f"Note: {remark}."
