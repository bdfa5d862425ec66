"""How far a policy under limited memory is known to be the best."""

from collections.abc import Iterator

from bayesdec_cli.decide.diagram.limited import Recall
from bayesdec_cli.decide.result import Result
from bayesdec_cli.show.document import Block, Paragraph
from bayesdec_cli.show.words import amount


def blocks(part: Recall, result: Result) -> Iterator[Block]:
    text = "Recall is limited: each decision sees only its own 'given'. "
    if part.optimum == "global":
        yield Paragraph(text + "No other such policy is better.")
        return
    text += (
        "Policies are too many to search, so this one is a local optimum: "
        "no change to a single decision improves it. "
    )
    if part.bound is None:
        yield Paragraph(text + "A bound on the best is too large to solve.")
    else:
        bound = amount(part.bound, result.problem)
        yield Paragraph(f"{text}None can do better than {bound}, the value with more known.")
