"""Regression as a kind of problem: its reader, its posterior and its pages."""

from collections.abc import Iterable

from bayesdec_cli.core.arrays import Value, Values
from bayesdec_cli.inference.result import BayesTest, Inference
from bayesdec_cli.inference.solve import StatisticalModel
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.kinds.regression.model import Regression
from bayesdec_cli.kinds.regression.posterior import RegressionPosterior, infer
from bayesdec_cli.kinds.regression.reader import PROBLEM, read
from bayesdec_cli.kinds.regression.result import beside_test, parts, with_weighting_errors
from bayesdec_cli.kinds.regression.student_mixture import StudentMixture
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.model import Request


class RegressionModel(StatisticalModel[Regression, RegressionPosterior]):
    # A sweep of the point of prediction would otherwise fit the same data again for each case.
    _last_key: list[Value] | None = None
    _last_fits: StudentMixture | None = None

    def infer(self, values: Values, method: str | None, seed: int) -> RegressionPosterior:
        key = [seed, *(values[name] for name in sorted(self.problem.fit_inputs))]
        known = self._last_fits if key == self._last_key else None
        posterior = infer(self.problem, values, method, seed, known)
        self._last_key, self._last_fits = key, posterior.fits
        return posterior

    def conclude(self, request: Request) -> Inference:
        return with_weighting_errors(super().conclude(request))

    def parts(self, posterior: RegressionPosterior, request: Request) -> Iterable[Part]:
        return parts(self.problem, posterior, request)

    def beside_test(
        self, posterior: RegressionPosterior, values: Values, evidence: BayesTest
    ) -> BayesTest:
        return beside_test(self.problem, posterior, values, evidence)


def _pages() -> PageList:
    from bayesdec_cli.kinds.regression.page import PAGES

    return PAGES


REGRESSION = Kind(PROBLEM, read, RegressionModel, _pages)
