"""The model that the answer rests on."""

from collections.abc import Iterator

from bayesdec_cli.decide.statistical.assumptions import Assumptions
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.show.document import Block, Heading, Paragraph

# A comparison of many models, or a series with many interventions, is cut no shorter than this.
_FEWEST = 20


def blocks(part: Assumptions, result: Inference) -> Iterator[Block]:
    rows = result.request.rows
    shown = part.model if rows is None else part.model[: max(rows, _FEWEST)]
    text = [
        f"By default, {one.statement[0].lower()}{one.statement[1:]}"
        if one.default
        else one.statement
        for one in shown
    ]
    if more := len(part.model) - len(shown):
        text.append(f"--rows shows the other {more:,} statements.")
    yield Heading("Model")
    yield Paragraph(" ".join(text))
