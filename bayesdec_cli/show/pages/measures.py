"""The page of a file's `measures`."""

from collections.abc import Iterator

from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.sections import Measures
from bayesdec_cli.show.document import Block, Heading, Page, Sheet, Table, sheet_of
from bayesdec_cli.show.words import with_error


class MeasuresPage(Page[Measures, Result]):
    shows = Measures

    def blocks(self) -> Iterator[Block]:
        errors, written = self.part.measures_error or {}, self.problem.measures
        rows = [
            [
                name,
                "none" if value is None else with_error(value, errors.get(name)),
                " ".join(written[name].formula.text.split()),
            ]
            for name, value in self.part.measures.items()
        ]
        yield Heading("Measures of this policy")
        yield Table(["measure", "value", "definition"], rows)

    def sheets(self) -> dict[str, Sheet]:
        errors = self.part.measures_error or {}
        rows = [(name, x, errors.get(name, 0.0)) for name, x in self.part.measures.items()]
        return {"measures": sheet_of(["measure", "value", "error"], rows)}


PAGES = (MeasuresPage,)
