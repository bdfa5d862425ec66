"""Regression as a kind of problem: its reader, its posterior and its pages."""

from collections.abc import Iterable
from dataclasses import replace

from bayesdec_cli.core.arrays import Value, Values
from bayesdec_cli.inference.posterior import check_method
from bayesdec_cli.inference.result import BayesTest, Inference
from bayesdec_cli.inference.solve import StatisticalModel
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.kinds.regression.boxcox import BoxCoxPosterior
from bayesdec_cli.kinds.regression.hierarchical import RidgePosterior, StatedPriorPosterior
from bayesdec_cli.kinds.regression.model import Regression
from bayesdec_cli.kinds.regression.posterior import RegressionPosterior
from bayesdec_cli.kinds.regression.reader import PROBLEM, read
from bayesdec_cli.kinds.regression.reference_prior import AveragedPosterior, FullModelPosterior
from bayesdec_cli.kinds.regression.result import parts, with_weighting_errors
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.model import Request


class RegressionModel(StatisticalModel[Regression, RegressionPosterior]):
    # A sweep of the point of prediction would otherwise fit the same data again for each case.
    _last: tuple[list[Value], RegressionPosterior] | None = None

    def infer(self, values: Values, method: str | None, seed: int) -> RegressionPosterior:
        problem = self.problem
        integrates = problem.finds_lambda or (problem.hierarchical and problem.known_sigma is None)
        offered = "quadrature" if integrates else "exact"
        check_method(method, [offered], "this regression", problem.block)
        key = [seed, *(values[name] for name in sorted(problem.fit_inputs))]
        if self._last is None or self._last[0] != key:
            self._last = key, _fit(problem, values, seed)
        return self._last[1].at(values)

    def conclude(self, request: Request) -> Inference:
        return with_weighting_errors(super().conclude(request))

    def parts(self, posterior: RegressionPosterior, request: Request) -> Iterable[Part]:
        return parts(self.problem, posterior, request)

    def beside_test(
        self, posterior: RegressionPosterior, values: Values, evidence: BayesTest
    ) -> BayesTest:
        if not (self.problem.test and isinstance(posterior, FullModelPosterior)):
            return evidence
        return replace(
            evidence, p_value=posterior.p_value(self.problem.test, values, evidence.p_h0)
        )


def _fit(problem: Regression, values: Values, seed: int) -> RegressionPosterior:
    if problem.ridge:
        return RidgePosterior(problem, problem.ridge, values)
    if problem.hierarchical:
        return StatedPriorPosterior(problem, values)
    if problem.box_cox:
        return BoxCoxPosterior(problem, problem.box_cox, values)
    if problem.optional is not None:
        return AveragedPosterior(problem, problem.optional, values, seed)
    return FullModelPosterior(problem, values, seed)


def _pages() -> PageList:
    from bayesdec_cli.kinds.regression.page import PAGES

    return PAGES


REGRESSION = Kind(PROBLEM, read, RegressionModel, _pages)
