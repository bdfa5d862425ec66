"""The page of what the data of a parametric problem say without its prior."""

from collections.abc import Iterator

from bayesdec_cli.inference.result import Inference
from bayesdec_cli.kinds.parametric.classical import DataAlone
from bayesdec_cli.show.document import Block, Heading, Page, Sheet, Table, sheet_of
from bayesdec_cli.show.pages import inference
from bayesdec_cli.show.pages.inference import credible_set, digits_of
from bayesdec_cli.show.pages.sample_size import SamplingPage
from bayesdec_cli.show.words import Cell, number, percent

# A pull below this share of the posterior sd is rounding.
_ROUNDING = 1e-9


class DataAlonePage(Page[DataAlone, Inference]):
    shows = DataAlone

    def blocks(self) -> Iterator[Block]:
        part, rows = self.part, []
        for name, mle in part.mle.items():
            summary, pull = self.result.posterior[name], part.prior_pull[name]
            interval = credible_set(summary, [part.confidence_interval[name]])
            pull = 0 if abs(pull) < _ROUNDING * (summary.sd or 0) else pull
            rows.append([name, number(mle, digits_of(summary)), interval, number(pull, 3)])
        interval = f"{percent(self.result.level)} confidence interval"
        yield Heading("The data alone")
        yield Table(["", "most likely value", interval, "pull of the prior"], rows)

    def sheets(self) -> dict[str, Sheet]:
        part = self.part
        rows: list[list[Cell]] = [
            [name, mle, *part.confidence_interval[name], part.prior_pull[name]]
            for name, mle in part.mle.items()
        ]
        return {"confidence": sheet_of(["name", "mle", "lower", "upper", "prior_pull"], rows)}


PAGES = (*inference.PAGES, SamplingPage, DataAlonePage)
