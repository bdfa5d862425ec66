"""What the data say without the prior."""

from collections.abc import Iterator

from bayesdec_cli.inference.result import Inference
from bayesdec_cli.kinds.parametric.classical import DataAlone
from bayesdec_cli.show.document import Block, Cell, Heading, Page, Sheet, Table, sheet_of
from bayesdec_cli.show.pages.inference import credible_set, digits_of
from bayesdec_cli.show.words import number, percent


def blocks(part: DataAlone, result: Inference) -> Iterator[Block]:
    rows: list[list[Cell]] = []
    for name, mle in part.mle.items():
        summary = result.posterior[name]
        interval = credible_set(summary, [part.confidence_interval[name]])
        pull = part.prior_pull[name]
        pull = 0 if abs(pull) < 1e-9 * (summary.sd or 0) else pull
        rows.append([name, number(mle, digits_of(summary)), interval, number(pull, 3)])
    yield Heading("The data alone")
    level = percent(result.level)
    yield Table(
        ["", "most likely value", f"{level} confidence interval", "pull of the prior"], rows
    )


def sheets(part: DataAlone, result: Inference) -> dict[str, Sheet]:
    rows: list[list[Cell]] = [
        [name, mle, *part.confidence_interval[name], part.prior_pull[name]]
        for name, mle in part.mle.items()
    ]
    return {"confidence": sheet_of(["name", "mle", "lower", "upper", "prior_pull"], rows)}


PARAMETRIC_PAGE = Page(DataAlone, blocks=blocks, sheets=sheets)
