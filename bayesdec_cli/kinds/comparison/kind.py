"""A comparison of models as a kind of problem: its reader, its posterior and its pages."""

from collections.abc import Iterable

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.inference.solve import StatisticalModel
from bayesdec_cli.kinds.comparison.model import Comparison
from bayesdec_cli.kinds.comparison.posterior import ComparisonPosterior, infer
from bayesdec_cli.kinds.comparison.reader import PROBLEM, read
from bayesdec_cli.kinds.comparison.result import parts
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.model import Request


class ComparisonModel(StatisticalModel[Comparison, ComparisonPosterior]):
    def infer(self, values: Values, method: str | None, seed: int) -> ComparisonPosterior:
        return infer(self.problem, values, method, seed)

    def parts(self, posterior: ComparisonPosterior, request: Request) -> Iterable[Part]:
        return parts(self.problem, posterior, request)


def _pages() -> PageList:
    from bayesdec_cli.kinds.comparison.page import PAGES

    return PAGES


COMPARISON = Kind(PROBLEM, read, ComparisonModel, _pages)
