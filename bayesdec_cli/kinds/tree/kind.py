"""The tree as a kind of problem: its reader, its solver and its pages."""

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.kinds.tree.reader import PROBLEM, read
from bayesdec_cli.kinds.tree.rollback import fold
from bayesdec_cli.kinds.tree.solve import solve
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import Evaluation, Model, Request
from bayesdec_cli.policy.solution import Solution


class TreeModel(Model[Tree]):
    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        return fold(self.problem, fixed, self.given, chooser)

    def solve(self, request: Request) -> Solution:
        return solve(self.problem, request)


def _pages() -> PageList:
    from bayesdec_cli.kinds.tree.page import COHORTS_PAGE
    from bayesdec_cli.show.pages.solution import PAGES

    return [*PAGES, COHORTS_PAGE]


TREE = Kind(PROBLEM, read, TreeModel, _pages)
