"""A plain diagram that is too large for variable elimination, solved as a POMDP instead.

Variable elimination keeps a cell for each history that bears on a hidden state. Where that passes a
limit, the diagram is taken as a repeating one whose nodes all come before period 1. The states that
it carries from one decision to the next may then be few, as they are in a hidden Markov chain.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from math import prod
from typing import Any, Self, TypeVar

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import LimitError
from bayesdec_cli.kinds.diagram.plain import DiagramModel
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import Evaluation, Model, Request
from bayesdec_cli.policy.solution import Solution

T = TypeVar("T")

# With fewer decisions, it is not their histories that make a diagram too large.
_FEWEST_DECISIONS = 4


class ChainModel(DiagramModel):
    """Once elimination has been refused for the base case, `_beliefs` does all the work."""

    _beliefs: Model[Any] | None = None

    def at(self, values: Mapping[str, float]) -> Self:
        moved = super().at(values)
        moved._beliefs = self._beliefs and self._beliefs.at(values)
        return moved

    def itemised(self) -> Self:
        model = super().itemised()
        model._beliefs = self._beliefs and self._beliefs.itemised()
        return model

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        if fixed and not self._beliefs:
            return super().evaluate(fixed, chooser)
        return self._either(
            lambda: DiagramModel.evaluate(self, fixed, chooser),
            lambda model: model.evaluate(fixed, chooser),
        )

    def solve(self, request: Request) -> Solution:
        return self._either(
            lambda: DiagramModel.solve(self, request),
            lambda model: replace(model.solve(request), problem=self.problem),  # type: ignore[return-value]
        )

    def _either(self, plainly: Callable[[], T], otherwise: Callable[[Model[Any]], T]) -> T:
        if self._beliefs:
            return otherwise(self._beliefs)
        try:
            return plainly()
        except LimitError as refusal:
            if (model := self._on_beliefs()) is None:
                raise
            try:
                found = otherwise(model)
            except LimitError:
                raise refusal from None
        self._beliefs = model
        return found

    def _on_beliefs(self) -> Model[Any] | None:
        problem = self.problem
        if problem.limited or problem.continuous or problem.utility or problem.constraints:
            return None
        if len(problem.decisions) < _FEWEST_DECISIONS:
            return None
        from bayesdec_cli.kinds.diagram.repeated.kind import RepeatedModel
        from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
        from bayesdec_cli.kinds.diagram.repeated.process import HELD

        # What a decision is given is carried in its state, so beliefs save nothing on that.
        givens = [node.parents for node in problem.nodes if node.kind == "decision"]
        sizes = [len(node.states or ()) for node in problem.nodes]
        if sum(len(given) * prod(sizes[at] for at in given) for given in givens) > HELD.most:
            return None
        once = RepeatedDiagram(
            **{
                one.name: getattr(problem, one.name)
                for one in fields(Problem)
                if one.name != "measures"
            },
            nodes=problem.nodes,
            order=problem.order,
            spell=repr,
            once=dict.fromkeys(problem.order, "start"),
            open_order=problem.open_order,
            itemised=problem.itemised,
        )
        return RepeatedModel(once, self.given)

    @property
    def limited_recall(self) -> bool:
        return self._beliefs.limited_recall if self._beliefs else super().limited_recall

    def one_by_one(self, values: Values) -> bool:
        return bool(self._beliefs and self._beliefs.one_by_one(values))
