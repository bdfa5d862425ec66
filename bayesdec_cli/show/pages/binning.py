"""How closely a diagram's binned total stood for the true one."""

from collections.abc import Iterator

from bayesdec_cli.decide.diagram.solve import BinnedTotal
from bayesdec_cli.decide.result import Result
from bayesdec_cli.show.document import Block, Paragraph
from bayesdec_cli.show.words import number


def blocks(part: BinnedTotal, result: Result) -> Iterator[Block]:
    yield Paragraph(
        f"The total so far is rounded to {part.binning.points} values at each step, "
        f"which leaves an error of up to about {number(part.binning.error, 2)} in the value."
    )
