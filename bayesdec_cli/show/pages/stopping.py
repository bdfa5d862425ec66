"""The stopping boundary of one repeated test."""

from collections.abc import Iterator
from itertools import groupby

from bayesdec_cli.decide.solution import Solution
from bayesdec_cli.decide.table.boundary import Boundary, Stopping
from bayesdec_cli.show.document import Block, Heading, Paragraph, Sheet, Table, sheet_of


def tally_name(boundary: Boundary) -> str:
    first, second = boundary.outcomes
    if boundary.tally == "lead":
        return f"results of {first} minus results of {second}"
    return f"results of {first if boundary.tally == 'first' else second}"


def _span(ends: tuple[int, int]) -> str:
    return f"{ends[0]:,}" if ends[0] == ends[1] else f"{ends[0]:,} to {ends[1]:,}"


def blocks(stopping: Stopping, solution: Solution) -> Iterator[Block]:
    boundary = stopping.boundary
    choices = list(dict.fromkeys([boundary.experiment, *(band.choose for band in boundary.bands)]))
    rows = []
    for uses, group in groupby(boundary.bands, key=lambda band: band.uses):
        bands = list(group)
        spans = [", ".join(_span(b.tally) for b in bands if b.choose == c) for c in choices]
        rows.append([_span(uses), *spans])
    shown = rows[: solution.request.rows]
    yield Heading("Policy: when to stop")
    yield Paragraph(f"Count {tally_name(boundary)}, and find the count in its row.")
    yield Table(["runs so far", f"run {choices[0]}", *choices[1:]], shown)
    if len(shown) < len(rows):
        yield Paragraph(f"Cut at {len(shown):,} of {len(rows):,} rows; --table boundary gives all.")


def sheets(stopping: Stopping, solution: Solution) -> dict[str, Sheet]:
    first = stopping.boundary.outcomes[0]
    return {"boundary": sheet_of(["uses", first, "choose"], stopping.points)}
