"""The tree as a kind of problem: its reader, its solver and its pages."""

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.kinds.tree.export import drawing
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.kinds.tree.reader import PROBLEM, read
from bayesdec_cli.kinds.tree.rollback import fold
from bayesdec_cli.kinds.tree.solve import solve
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import Evaluation, Model, Request
from bayesdec_cli.policy.multilinear import (
    CONSTANT,
    CURVED,
    Degree,
    Degrees,
    LossForm,
    product_of,
    sum_of,
)
from bayesdec_cli.policy.solution import Solution


class TreeModel(Model[Tree]):
    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        return fold(self.problem, fixed, self.given, chooser)

    def solve(self, request: Request) -> Solution:
        return solve(self.problem, request)

    def loss_form(self, degrees: Degrees) -> LossForm:
        tree = self.problem
        degrees.allow_for([b.settings for node in tree.nodes for b in node.branches if b.settings])
        below: dict[int | None, Degree] = {None: CONSTANT}
        chances, amounts = set[Degree](), set[Degree]()
        for at in tree.order:
            node = tree.nodes[at]
            own = sum_of(degrees.amounts(branch.amounts) for branch in node.branches)
            if node.cohort:
                worth = degrees.of([tree.willingness_to_pay])
                own = sum_of([own, worth, degrees.function_of(node.cohort.names)])
            row = degrees.chances([node.p]) if isinstance(node.p, ProbabilityRow) else CONSTANT
            if node.distribution:
                row = degrees.function_of(node.distribution.names)
            below[at] = product_of(row, sum_of([own, *(below[b.to] for b in node.branches)]))
            if below[at] == CURVED:
                return LossForm()
            chances.add(row)
            amounts.add(own)
        ratio = bool(self.given) and sum_of(chances) != CONSTANT
        return LossForm(below[0], sum_of(amounts), ratio, at_corners=not (tree.draws or ratio))


def _pages() -> PageList:
    from bayesdec_cli.kinds.tree.page import COHORTS_PAGE
    from bayesdec_cli.show.pages.solution import PAGES

    return [*PAGES, COHORTS_PAGE]


TREE = Kind(PROBLEM, read, TreeModel, _pages, drawing=drawing)
