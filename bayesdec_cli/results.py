"""The types of what the analyses return, for type checkers and editors.

A result has the attributes of all its sections, and which sections it has depends on the problem:
`experiments` on a table, `posterior` on a statistical one. So the type that `solve` declares
inherits from every section that it can give, and each attribute is declared once, in its
dataclass. At run time these types are `Result`, which every result is an instance of.
"""

from typing import TYPE_CHECKING, Any

from bayesdec_cli.model.result import Result

__all__ = [
    "DrawsResult",
    "MinimaxResult",
    "RobustResult",
    "RulesResult",
    "ScenariosResult",
    "SolveResult",
    "SweepResult",
]

if not TYPE_CHECKING:
    SolveResult = RulesResult = MinimaxResult = SweepResult = DrawsResult = RobustResult = Result
    ScenariosResult = Result
else:
    from bayesdec_cli.analyses.averaged.result import Averaged
    from bayesdec_cli.analyses.frequentist.minimax import MinimaxRule
    from bayesdec_cli.analyses.frequentist.risk_functions import RiskFunctions
    from bayesdec_cli.analyses.robust.result import Robust
    from bayesdec_cli.analyses.sample_size.result import SamplingPlan
    from bayesdec_cli.analyses.scenarios import Scenarios
    from bayesdec_cli.analyses.sensitivity.probabilistic import Probabilistic
    from bayesdec_cli.analyses.sensitivity.result import Sensitivity
    from bayesdec_cli.inference.assumptions import Assumptions
    from bayesdec_cli.inference.result import Inference, RowsUsed
    from bayesdec_cli.kinds.cohort.result import Cohorts
    from bayesdec_cli.kinds.comparison.result import ComparisonSummary
    from bayesdec_cli.kinds.diagram.limited_memory import Recall
    from bayesdec_cli.kinds.diagram.solve import BinnedTotal
    from bayesdec_cli.kinds.groups.result import GroupsSummary
    from bayesdec_cli.kinds.parametric.classical import DataAlone
    from bayesdec_cli.kinds.regression.result import RegressionSummary, Subsets
    from bayesdec_cli.kinds.series.result import SeriesSummary
    from bayesdec_cli.kinds.table.criteria import Criteria
    from bayesdec_cli.kinds.table.rules.minimax_result import Minimax, MinimaxWorking
    from bayesdec_cli.kinds.table.rules.risk_set import RiskSet
    from bayesdec_cli.kinds.table.solve import Information
    from bayesdec_cli.kinds.table.stopping import Stopping
    from bayesdec_cli.kinds.table.working import Working
    from bayesdec_cli.policy.breakdown import Breakdown
    from bayesdec_cli.policy.continuous.accuracy import Accuracy
    from bayesdec_cli.policy.frontier import Frontier
    from bayesdec_cli.policy.rules import Actions
    from bayesdec_cli.policy.sections import Feasibility, Measures
    from bayesdec_cli.policy.solution import Solution
    from bayesdec_cli.policy.working import Operations

    class _FiniteSections(
        Information,
        Stopping,
        Actions,
        Working,
        Operations,
        Criteria,
        Cohorts,
        Recall,
        BinnedTotal,
        Frontier,
        Accuracy,
        Breakdown,
    ):
        working: Any

    class _AskedSections(Measures, Feasibility):
        measures: Any
        error: Any

    class _StatisticalSections(
        SamplingPlan, DataAlone, ComparisonSummary, RegressionSummary, Subsets, GroupsSummary,
        SeriesSummary, Assumptions, RowsUsed,
    ):  # fmt: skip
        models: Any

    class SolveResult(
        Solution, Inference, Averaged, _FiniteSections, _AskedSections, _StatisticalSections
    ):
        """Of `solve`. An attribute is `Any` where its type depends on the kind of problem."""

        problem: Any
        error: Any
        value: float | Any
        evpi: float | Any
        policy: Any
        working: Any
        rules: Any
        boundary: Any

    class ScenariosResult(Scenarios):
        """Of `scenarios`."""

    class RulesResult(RiskSet, RiskFunctions):
        """Of `risk_set` and `admissible`."""

        count: int | Any
        rules: Any

    class MinimaxResult(Minimax, MinimaxRule, MinimaxWorking):
        """Of `minimax`."""

        mixture: Any
        regret: Any

    class _Quantities:
        """The figures of a statistical problem, nested as `solve` gives them."""

        estimate: Any
        sample_size: Any
        posterior: dict[str, Any]
        predictive: dict[str, Any]
        test: dict[str, Any]
        model_probability: dict[str, Any]

    class SweepResult(Sensitivity):
        """Of `sensitivity` without `draws`. Where chance nodes are swung, `at` may be a name."""

    class DrawsResult(Probabilistic, _Quantities):
        """Of `sensitivity` with `draws`."""

    class RobustResult(Robust, _Quantities):
        """Of `robust`."""
