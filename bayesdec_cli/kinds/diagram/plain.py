"""The model of a diagram whose nodes each occur once, which variable elimination solves."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.kinds.diagram.elimination import check_blank_rows
from bayesdec_cli.kinds.diagram.evaluation import BatchSolver
from bayesdec_cli.kinds.diagram.factors import network_of
from bayesdec_cli.kinds.diagram.model import Diagram, relisted
from bayesdec_cli.kinds.diagram.solve import Structure, solve
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import ChanceNode, Evaluation, Given, Model, Request
from bayesdec_cli.policy.multilinear import CONSTANT, Degrees, LossForm, product_of, sum_of
from bayesdec_cli.policy.solution import Solution


class DiagramModel(Model[Diagram]):
    def __init__(self, problem: Diagram, given: Given = ()) -> None:
        if problem.correlation and given:
            from bayesdec_cli.kinds.diagram.correlated import chained

            problem = chained(problem, [name for name, _ in given])
        super().__init__(problem, given)
        # `_origin` made the policies that `solve` may be asked to follow.
        self._batches = self._origin = BatchSolver(self._to_solve(), given)

    def _to_solve(self, *priced: str) -> Diagram:
        if not any(node.determined and node.distributed for node in self.problem.nodes):
            return self.problem
        from bayesdec_cli.kinds.diagram.substitution import substituted

        return substituted(self.problem, [name for name, _ in self.given], priced)

    def at(self, values: Mapping[str, float]) -> Self:
        moved = super().at(values)
        moved._origin = self._origin
        return moved

    def itemised(self) -> Self:
        return self.of(replace(self.problem, itemised=True))

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        return self._batches.evaluate(fixed, chooser)

    def solve(self, request: Request) -> Solution:
        priced = [name.strip() for text in request.evpi for name in (text, *text.split(","))]
        solved = self._to_solve(*priced if request.follow is None else ())
        found = solve(solved, request, self._origin)
        if solved is self.problem:
            return found
        parts = (Structure(self.problem) if type(one) is Structure else one for one in found.parts)
        return replace(found, problem=self.problem, parts=tuple(parts))

    @property
    def outcome_inputs(self) -> frozenset[str]:
        return self.problem.shaped_by

    def covering(self, values: Values) -> Self:
        return self.of(relisted(self.problem, values)) if self.problem.shaped_by else self

    def chance_nodes(self) -> Iterable[ChanceNode]:
        from bayesdec_cli.kinds.diagram.marginals import chance_nodes

        return chance_nodes(self.uncorrelated().problem)

    def uncorrelated(self) -> Self:
        from bayesdec_cli.kinds.diagram.correlated import uncorrelated

        return self.of(uncorrelated(self.problem)) if self.problem.correlation else self

    def check(self) -> None:
        if any(node.blank_rows for node in self.problem.nodes):
            check_blank_rows(network_of(self.problem.bind({})))

    @property
    def limited_recall(self) -> bool:
        return self.problem.limited

    def loss_form(self, degrees: Degrees) -> LossForm:
        factors, terms, nodes = [], [], self.problem.nodes
        for node in nodes:
            if node.distributed or node.determined or node.ends:
                factors.append(degrees.function_of(node.names))
            elif node.kind == "value":
                for key, entries in node.entries.items():
                    terms.append(degrees.amount(key, [entry.cell for entry in entries]))
            elif node.names:
                factors.append(degrees.chances(entry.cell for entry in node.entries["p"]))
        chances, amounts = product_of(*factors), sum_of(terms)
        ratio = bool(self.given) and chances != CONSTANT
        exact = not (self.limited_recall or self.problem.continuous)
        return LossForm(product_of(chances, amounts), amounts, ratio, exact and not ratio)
