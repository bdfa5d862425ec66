"""How closely points stood for the distributions."""

from collections.abc import Iterator

from bayesdec_cli.decide.continuous import Accuracy
from bayesdec_cli.decide.result import Result
from bayesdec_cli.model.errors import listing
from bayesdec_cli.show.document import Block, Paragraph
from bayesdec_cli.show.words import number


def blocks(part: Accuracy, result: Result) -> Iterator[Block]:
    points, error = part.discretisation["points"], part.discretisation["error"]
    if error is None:
        return
    joint = "joint " if part.mesh.joint else ""
    text = (
        f"Distributions are taken at {points:,} {joint}points, "
        f"which leaves an error of up to about {number(error, 2)} in the value."
    )
    if part.unmet:
        text += (
            " It has not settled, and the error may be larger: a condition in "
            f"{listing(map(repr, part.unmet), most=3)} "
            "was the same at every point. That is harmless only if it cannot be otherwise."
        )
    elif not part.discretisation["settled"]:
        text += " That is over 0.2% of the amounts, so it has not settled."
    yield Paragraph(text)
