"""The table as a kind of problem: its reader, its solvers and its pages."""

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.kinds.table.induction import fold
from bayesdec_cli.kinds.table.model import Table
from bayesdec_cli.kinds.table.reader import PROBLEM, read
from bayesdec_cli.kinds.table.solve import solve
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import Evaluation, Model, Request
from bayesdec_cli.policy.solution import Solution


class TableModel(Model[Table]):
    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        return fold(self.problem, fixed, self.given, chooser)

    def solve(self, request: Request) -> Solution:
        return solve(self.problem, request)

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
    from bayesdec_cli.kinds.table.page import INFORMATION_PAGE, STOPPING_PAGE, WORKING_PAGE
    from bayesdec_cli.show.pages.solution import PAGES

    return [*PAGES, STOPPING_PAGE, INFORMATION_PAGE, WORKING_PAGE]


def _rule_pages() -> PageList:
    from bayesdec_cli.kinds.table.rules_page import MINIMAX_PAGE, RULE_LIST_PAGE

    return [RULE_LIST_PAGE, MINIMAX_PAGE]


TABLE = Kind(PROBLEM, read, TableModel, _pages, _rule_pages)
