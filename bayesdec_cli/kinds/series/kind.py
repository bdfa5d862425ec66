"""A series as a kind of problem: its reader, its posterior and its pages."""

from collections.abc import Iterable

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.inference.posterior import check_method
from bayesdec_cli.inference.solve import StatisticalModel
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.kinds.series.model import Series, StateSpace
from bayesdec_cli.kinds.series.posterior import DLMPosterior, filtered
from bayesdec_cli.kinds.series.reader import PROBLEM, read
from bayesdec_cli.kinds.series.result import parts
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.model import Request


class SeriesModel(StatisticalModel[Series, DLMPosterior]):
    def infer(self, values: Values, method: str | None, seed: int) -> DLMPosterior:
        posterior = DLMPosterior(filtered(StateSpace(self.problem, values)))
        offered = "exact" if len(posterior.series.weights) == 1 else "quadrature"
        check_method(method, [offered], "this series", self.problem.place)
        return posterior

    def parts(self, posterior: DLMPosterior, request: Request) -> Iterable[Part]:
        return parts(self.problem, posterior, request)


def _pages() -> PageList:
    from bayesdec_cli.kinds.series.page import PAGES

    return PAGES


SERIES = Kind(PROBLEM, read, SeriesModel, _pages)
