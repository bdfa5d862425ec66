"""The decision tree as a kind of problem, and the `Model` through which analyses solve one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.core.names import caseless
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.kinds.tree.binding import TreeArrays
from bayesdec_cli.kinds.tree.export import drawing
from bayesdec_cli.kinds.tree.graph import Sharing, graph_of, share_graphs
from bayesdec_cli.kinds.tree.induction import TreeGraph
from bayesdec_cli.kinds.tree.model import Node, Tree
from bayesdec_cli.kinds.tree.reader import PROBLEM, read
from bayesdec_cli.kinds.tree.solve import solve
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import ChanceNode, Evaluation, Given, Model, Request
from bayesdec_cli.policy.multilinear import (
    CONSTANT,
    NOT_MULTILINEAR,
    Degree,
    Degrees,
    LossForm,
    product_of,
    sum_of,
)
from bayesdec_cli.policy.solution import Solution
from bayesdec_cli.policy.working import with_fold_back

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.integration import AdaptiveFold
    from bayesdec_cli.policy.paths import Process


class TreeModel(Model[Tree]):
    """Of a tree that does not recur. Each evaluation folds it back, as `induction` lays it out."""

    # The model whose policies are to be followed in this one, and whose points it must use.
    _leader: "TreeModel | None" = None

    def at(self, values: Mapping[str, float]) -> Self:
        other = super().at(values)
        if other is not self:
            other._leader = self._leader or self
            share_graphs(self.problem, other.problem)
        return other

    def itemised(self) -> Self:
        other = self.of(replace(self.problem, itemised=True))
        share_graphs(self.problem, other.problem)
        return other

    @cached_property
    def outcome_inputs(self) -> frozenset[str]:
        tree = self.problem
        return tree.inputs_of(*[cell for node in tree.nodes for cell in node.conditions])

    @property
    def decides_again(self) -> bool:
        return bool(self.problem.moving)

    @property
    def endless(self) -> bool:
        return any(node.cohort and node.cohort.cycles is None for node in self.problem.nodes)

    def covering(self, values: Values) -> Self:
        """With those of `values` that open or close an option marked as varying."""
        moving = self.outcome_inputs.intersection(values)
        return self.of(replace(self.problem, moving=moving)) if moving else self

    @cached_property
    def _adaptive(self) -> "AdaptiveFold":
        from bayesdec_cli.kinds.tree.integrand import TreeIntegrand
        from bayesdec_cli.policy.continuous.integration import AdaptiveFold

        return AdaptiveFold(TreeIntegrand(self.problem, self.given, batches=True))

    def validate(self) -> None:
        TreeArrays(self.problem, graph_of(self.problem, Sharing()), {}).check()

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        if self.problem.draws:
            return self._adaptive.fold(fixed, chooser)
        graph = TreeGraph(self.problem, self.given, chooser, fixed)
        return graph.evaluation(graph.fold())

    def solve(self, request: Request) -> Solution:
        if self.problem.draws and request.follow is not None:
            return solve(self.problem, request, (self._leader or self)._adaptive.mesh)
        solution = solve(self.problem, request)
        return with_fold_back(solution) if request.explain and request.follow is None else solution

    def chance_nodes(self) -> Iterator[ChanceNode]:
        """Nodes of one name are one. Whether a decision affects it shows only once it is given."""
        events: dict[str, list[Node]] = {}
        for node in self.problem.nodes:
            if node.kind in ("chance", "continuous"):
                events.setdefault(caseless(node.name), []).append(node)
        for nodes in events.values():
            name, formulas = nodes[0].name, [node.distribution for node in nodes]
            if not any(formulas):
                labels = {caseless(one.label): one.label for node in nodes for one in node.branches}
                yield ChanceNode(name, list(labels.values()))
            elif (first := formulas[0]) and all(
                one and not one.names and one.text == first.text for one in formulas
            ):
                yield ChanceNode(name, quantile=first.bind({}).quantile, whole=first.discrete)
            else:
                yield ChanceNode(name, reason="its distribution depends on the path to it")

    def loss_form(self, degrees: Degrees) -> LossForm:
        """The degree of the expected loss in each input, found from the leaves upwards."""
        tree = self.problem
        degrees.allow_for([b.settings for node in tree.nodes for b in node.branches if b.settings])
        below: dict[int, Degree] = {}
        chances, amounts = set[Degree](), set[Degree]()
        for at in tree.order:
            node = tree.nodes[at]
            own = degrees.amounts([branch.amounts for branch in node.branches])
            if node.cohort:
                worth = degrees.of([tree.willingness_to_pay])
                own = sum_of([own, worth, degrees.function_of(node.cohort.names)])
            row = degrees.chances([node.p]) if type(node.p) is ProbabilityRow else CONSTANT
            if node.conditions:
                row = degrees.function_of(names_of(*node.conditions))
            elif node.distribution:
                row = degrees.function_of(node.distribution.names)
            below[at] = product_of(
                row, sum_of([own, *{below[b.to] for b in node.branches if b.to is not None}])
            )
            if below[at] == NOT_MULTILINEAR:
                return LossForm()
            chances.add(row)
            amounts.add(own)
        ratio = bool(self.given) and sum_of(chances) != CONSTANT
        return LossForm(below[0], sum_of(amounts), ratio, at_corners=not (tree.draws or ratio))


def _model(tree: Tree, given: Given) -> Model[Tree]:
    if not tree.recurs:
        return TreeModel(tree, given)
    from bayesdec_cli.kinds.tree.recurring.model import RecurringModel

    return RecurringModel(tree, given)


def _pages() -> PageList:
    from bayesdec_cli.kinds.tree.page import PAGES

    return PAGES


def _process(tree: Tree, given: Given) -> "Process[Tree]":
    from bayesdec_cli.kinds.tree.paths import TreePaths

    if not tree.recurs:
        return TreePaths(tree, given)
    from bayesdec_cli.kinds.tree.recurring.paths import RecurringPaths

    return RecurringPaths(tree, given)


TREE = Kind(PROBLEM, read, _model, _pages, drawing=drawing, process=_process)
