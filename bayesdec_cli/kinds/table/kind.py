"""The table as a kind of problem: its reader, its solvers and its pages."""

from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.expression import Expression, names_of
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.kinds.table.export import drawing, network
from bayesdec_cli.kinds.table.model import DecisionTable, covering
from bayesdec_cli.kinds.table.probabilities import ListedLikelihood, PriorFormula
from bayesdec_cli.kinds.table.reader import PROBLEM, read
from bayesdec_cli.kinds.table.solve import solve, table_graph
from bayesdec_cli.kinds.table.states import TableStates
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import Evaluation, Given, Model, Request
from bayesdec_cli.policy.multilinear import CONSTANT, Degrees, LossForm, product_of, sum_of

if TYPE_CHECKING:
    from bayesdec_cli.policy.paths import Process


class TableModel(Model[DecisionTable]):
    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        return table_graph(self.problem, fixed, self.given, chooser, padded=True).evaluate(chooser)

    def solve(self, request: Request) -> Result:
        if self.problem.prior is None and not self.given:
            from bayesdec_cli.kinds.table.criteria import without_prior

            return without_prior(self.problem, request)
        return solve(self.problem, request)

    @property
    def order_matters(self) -> bool:
        return self.problem.discount is not None

    @property
    def finds_thresholds(self) -> bool:
        return self.problem.continuous

    @cached_property
    def states(self) -> TableStates:
        return TableStates(self.problem, self.given)

    @property
    def outcome_inputs(self) -> frozenset[str]:
        table = self.problem
        names = frozenset[str]().union(
            *(e.counts.formula.names for e in table.experiments if e.counts)
        )
        carried = [value for state in table.state_values for value in state.values()]
        return table.parameters.closure(names | names_of(*carried)) if names else names

    def covering(self, values: Values) -> Self:
        return self.of(covering(self.problem, values))

    def loss_form(self, degrees: Degrees) -> LossForm:
        table = self.problem
        degrees.allow_for([*table.state_values, *table.action_values])
        repeats = [min(e.max_repeats, table.max_experiments) for e in table.experiments]
        if isinstance(table.prior, PriorFormula):
            chances = degrees.function_of(table.prior.names)
        else:
            chances = degrees.chances([table.prior])
        for experiment, most in zip(table.experiments, repeats, strict=True):
            if isinstance(experiment.likelihood, ListedLikelihood):
                once = degrees.chances(experiment.likelihood.rows)
            else:
                once = degrees.function_of(experiment.likelihood.formula.names)
            chances = product_of(chances, *[once] * min(most, 2))
        fees = degrees.of(experiment.cost for experiment in table.experiments)
        rows = [[table.amounts]] if isinstance(table.amounts, float | Expression) else table.amounts
        payments = [e.payment.amounts for e in table.experiments if e.payment]
        losses = degrees.of(amount for row in [*rows, *payments] for amount in row)
        losses = product_of(losses, degrees.function_of(names_of(table.discount)))
        amounts = sum_of([losses, fees])
        if self.given or min(sum(repeats), table.max_experiments) > 1:
            loss = product_of(chances, amounts)
        else:
            # A first fee is paid for certain, whatever the probabilities.
            loss = sum_of([product_of(chances, losses), fees])
        return LossForm(loss, amounts, bool(self.given) and chances != CONSTANT, at_corners=True)

    def risk_set(self, limit: int | None) -> Result:
        from bayesdec_cli.kinds.table.rules.risk_set import risk_set

        return risk_set(self.problem, limit)

    def admissible(self, limit: int | None) -> Result:
        from bayesdec_cli.kinds.table.rules.risk_set import admissible

        return admissible(self.problem, limit)

    def minimax(self, regret: bool, pure: bool) -> Result:
        from bayesdec_cli.kinds.table.rules.minimax_result import minimax

        return minimax(self.problem, regret, pure)

    def minimax_explained(self, result: Result) -> Result:
        from bayesdec_cli.kinds.table.rules.minimax_result import Minimax, explained

        return explained(self.problem, cast(Minimax, result))


def _pages() -> PageList:
    from bayesdec_cli.kinds.table.page import PAGES

    return PAGES


def _rule_pages() -> PageList:
    from bayesdec_cli.kinds.table.rules.page import PAGES

    return PAGES


def _process(table: DecisionTable, given: Given) -> "Process[DecisionTable]":
    from bayesdec_cli.kinds.table.paths import TablePaths

    return TablePaths(table, given)


TABLE = Kind(PROBLEM, read, TableModel, _pages, _rule_pages, drawing, network, _process)
