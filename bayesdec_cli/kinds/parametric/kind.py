"""A parametric model as a kind of problem: its reader, its posterior and its pages."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.inference.parametric.model import Parametric
from bayesdec_cli.inference.parametric.posterior import ParametricPosterior, infer, infer_batch
from bayesdec_cli.inference.result import BayesTest, Inference
from bayesdec_cli.inference.solve import StatisticalModel
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.kinds.parametric.classical import beside_test, parts
from bayesdec_cli.kinds.parametric.reader import PROBLEM, read
from bayesdec_cli.model.result import Part, Result
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import Evaluation, Request

if TYPE_CHECKING:
    from bayesdec_cli.analyses.sample_size.cases import PlanEvaluator


class ParametricModel(StatisticalModel[Parametric, ParametricPosterior]):
    def infer(self, values: Values, method: str | None, seed: int) -> ParametricPosterior:
        # Averaging takes the base case by the default method too, whichever was asked for.
        if (last := self._inferred.get(seed)) and last.is_at(values):
            return last.by(method)
        self._inferred[seed] = infer(self.problem, values, method, seed)
        return self._inferred[seed]

    @cached_property
    def _inferred(self) -> dict[int, ParametricPosterior]:
        """The last that was found with each seed."""
        return {}

    def parts(self, posterior: ParametricPosterior, request: Request) -> Iterable[Part]:
        return parts(self.problem, posterior, request)

    def beside_test(
        self, posterior: ParametricPosterior, values: Values, evidence: BayesTest
    ) -> BayesTest:
        return beside_test(self.problem, posterior, values, evidence)

    def infer_batch(self, values: Values) -> ParametricPosterior | None:
        return infer_batch(self.problem, values)

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        if not self.problem.sampling:
            return super().evaluate(fixed, chooser)
        return self._plans.evaluate(fixed, chooser)

    @cached_property
    def _plans(self) -> "PlanEvaluator":
        from bayesdec_cli.analyses.sample_size.cases import PlanEvaluator

        return PlanEvaluator(self)

    def solve(self, request: Request) -> Inference:
        if not (self.problem.sampling or self.problem.rules):
            return super().solve(request)
        from bayesdec_cli.analyses.sample_size.solve import solve

        return solve(self, request)

    @property
    def compares_rules(self) -> bool:
        return bool(self.problem.rules)

    def risk_set(self, limit: int | None) -> Result:
        from bayesdec_cli.analyses.frequentist.risk_functions import risk_set

        return risk_set(self, limit)

    def admissible(self, limit: int | None) -> Result:
        from bayesdec_cli.analyses.frequentist.risk_functions import risk_set

        return risk_set(self, limit, undominated=True)

    def minimax(self, regret: bool, pure: bool) -> Result:
        from bayesdec_cli.analyses.frequentist.minimax import minimax

        return minimax(self, regret, pure)


def _pages() -> PageList:
    from bayesdec_cli.kinds.parametric.page import PAGES

    return PAGES


def _rule_pages() -> PageList:
    from bayesdec_cli.show.pages.frequentist import PAGES

    return PAGES


PARAMETRIC = Kind(PROBLEM, read, ParametricModel, _pages, _rule_pages)
