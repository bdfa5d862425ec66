"""The table as a kind of problem: its reader, its solvers and its pages."""

from functools import cached_property
from typing import Self

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.kinds.table.export import drawing, network
from bayesdec_cli.kinds.table.induction import TableGraph
from bayesdec_cli.kinds.table.model import DecisionTable, covering
from bayesdec_cli.kinds.table.reader import PROBLEM, read
from bayesdec_cli.kinds.table.solve import solve
from bayesdec_cli.kinds.table.states import TableStates
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import Evaluation, Model, Request
from bayesdec_cli.policy.multilinear import CONSTANT, Degrees, LossForm, product_of, sum_of
from bayesdec_cli.policy.solution import Solution


class TableModel(Model[DecisionTable]):
    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        return TableGraph(self.problem, fixed, self.given).evaluate(chooser)

    def solve(self, request: Request) -> Solution:
        return solve(self.problem, request)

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
        degrees.allow_for(table.state_values)
        repeats = [min(e.max_repeats, table.max_experiments) for e in table.experiments]
        chances = degrees.chances([table.prior])
        for experiment, most in zip(table.experiments, repeats, strict=True):
            if experiment.counts is not None:
                once = degrees.function_of(experiment.counts.formula.names)
            else:
                once = degrees.chances(experiment.likelihood)
            chances = product_of(chances, *[once] * min(most, 2))
        fees = degrees.of(experiment.cost for experiment in table.experiments)
        losses = degrees.of(amount for row in table.amounts for amount in row)
        amounts = sum_of([losses, fees])
        if self.given or min(sum(repeats), table.max_experiments) > 1:
            loss = product_of(chances, amounts)
        else:
            # A first fee is paid for certain, whatever the probabilities.
            loss = sum_of([product_of(chances, losses), fees])
        return LossForm(loss, amounts, bool(self.given) and chances != CONSTANT, at_corners=True)

    def risk_set(self, limit: int | None) -> Result:
        from bayesdec_cli.kinds.table.risk_set import risk_set

        return risk_set(self.problem, limit)

    def admissible(self, limit: int | None) -> Result:
        from bayesdec_cli.kinds.table.admissibility import admissible

        return admissible(self.problem, limit)

    def minimax(self, regret: bool, pure: bool) -> Result:
        from bayesdec_cli.kinds.table.minimax import minimax

        return minimax(self.problem, regret, pure)


def _pages() -> PageList:
    from bayesdec_cli.kinds.table.page import PAGES

    return PAGES


def _rule_pages() -> PageList:
    from bayesdec_cli.kinds.table.rules_page import PAGES

    return PAGES


TABLE = Kind(PROBLEM, read, TableModel, _pages, _rule_pages, drawing=drawing, network=network)
