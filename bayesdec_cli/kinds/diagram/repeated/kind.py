"""The model of a diagram that repeats, which sends each problem to the solver that suits it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from bayesdec_cli.core.arrays import Values, batch_size
from bayesdec_cli.core.errors import LimitError, ProblemError
from bayesdec_cli.core.expression import evaluate, names_of
from bayesdec_cli.kinds.diagram.model import Diagram
from bayesdec_cli.kinds.diagram.repeated.model import NeedsHistoriesError, RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.solve import solve, solver_for
from bayesdec_cli.kinds.diagram.repeated.solver import RepeatedSolver
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.choice import Chooser, Policy
from bayesdec_cli.policy.model import Evaluation, Model, Request, cases, joined, taken
from bayesdec_cli.policy.multilinear import CONSTANT, Degrees, LossForm, sum_of
from bayesdec_cli.policy.solution import Solution

# Simulated paths share so many values of the parameters, or as many as fit in so many numbers.
_PATH_CASES, _PATH_CELLS = (40, 1000), 10_000_000


class RepeatedModel(Model[RepeatedDiagram]):
    # The model whose policies can be followed in this one, and the base values that have moved.
    _origin: "RepeatedModel | None" = None
    _moved: Mapping[str, float] | None = None

    def at(self, values: Mapping[str, float]) -> Self:
        if (model := super().at(values)) is not self:
            model._origin, model._moved = self, values
        return model

    def itemised(self) -> Self:
        model = self.of(replace(self.problem, itemised=True))
        model._origin = self
        return model

    @cached_property
    def _solver(self) -> RepeatedSolver:
        if self._origin:
            return self._origin._solver.of(self.problem)
        return solver_for(self.problem, self.given)

    @cached_property
    def _why_written_out(self) -> str | None:
        """What states and beliefs cannot do for this problem, if anything."""
        try:
            if not self._solver.origin.base.seen and self.problem.conditions:
                from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import PomdpBuilder

                PomdpBuilder(self._solver.origin.base).case(0)
        except NeedsHistoriesError as error:
            return error.faults[0].message
        return None

    def _written_out(self, fixed: Values) -> Model[Diagram]:
        from bayesdec_cli.kinds.diagram.repeated.unrolled import given_by_period, unrolled

        assert self._why_written_out is not None
        values = self.problem.parameters.resolve(fixed)
        problem = self.problem.at({name: float(x) for name, x in fixed.items()})
        plain = unrolled(problem, values, self._why_written_out)
        from bayesdec_cli.kinds.diagram.plain import DiagramModel

        return DiagramModel(plain, given_by_period(problem, self.given, values))

    @cached_property
    def _plain(self) -> Model[Diagram] | None:
        if self._why_written_out is None:
            return None
        origin, moved = self._origin, self._moved
        if origin and moved is not None and names_of(self.problem.periods).isdisjoint(moved):
            return origin._plain and origin._plain.at(moved)
        return self._written_out({})

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except LimitError as error:
            hint = f"its periods are written out, since {self._why_written_out}; take fewer"
            raise LimitError(
                error.faults[0].message, self.problem.places["periods"], hint
            ) from None

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        if self._plain is None:
            return self._solver.evaluate(fixed, chooser)
        with self._explained():
            parameters = self.problem.parameters
            counts = np.broadcast_to(
                evaluate(self.problem.periods or 0.0, parameters.resolve(fixed)), batch_size(fixed)
            )
            if (counts == self.problem.horizon(parameters.resolve())).all():
                return self._plain.evaluate(fixed, chooser)
            if chooser.pooled:
                raise ProblemError(
                    "no one policy serves several numbers of periods",
                    self.problem.places["periods"],
                )
            # Policies for different numbers of periods cannot be compared, so each is the best.
            chooser.made.update(chooser.follows or {})
            if not chooser.follows:
                self._plain.evaluate({}, chooser)
            groups = [np.flatnonzero(counts == count) for count in set(counts.tolist())]
            found = []
            for group in groups:
                first = {name: np.ravel(x)[0] for name, x in cases(fixed, group).items()}
                found.append(self._written_out(first).evaluate(cases(fixed, group), Chooser()))
            return taken(joined(found), np.argsort(np.concatenate(groups)))

    def solve(self, request: Request) -> Result:
        if self._plain is None:
            return solve(self._solver, request)
        with self._explained():
            result = self._plain.solve(request._replace(given=self._plain.given))
        return replace(cast(Solution, result), problem=self.problem, request=request)

    def measured(self, result: Result) -> Result:
        if not self.problem.measures:
            return result
        if self._plain:
            from bayesdec_cli.analyses.measures import with_measures_found
            from bayesdec_cli.kinds.diagram.paths import DiagramPaths

            plain = self._plain
            return with_measures_found(plain, DiagramPaths(plain.problem, plain.given), result)
        return result if isinstance(result, Solution) else self._averaged_measures(result)

    def _averaged_measures(self, result: Result) -> Result:
        """Over uncertain parameters, where each simulated path has its own values of them."""
        from bayesdec_cli.analyses.averaged.policy import typical
        from bayesdec_cli.analyses.averaged.result import Averaged
        from bayesdec_cli.analyses.batches import Evaluator
        from bayesdec_cli.analyses.measures import with_averaged_measures
        from bayesdec_cli.analyses.samples import Samples
        from bayesdec_cli.kinds.diagram.repeated.measures import measures_of
        from bayesdec_cli.policy.sections import Measures

        averaged = cast(Averaged, result)
        request = cast(Solution, averaged.described).request

        def simulated(evaluator: Evaluator, samples: Samples, policy: Policy) -> Measures:
            assert samples.weights is not None
            count = int(np.clip(_PATH_CELLS // evaluator.base.cells, *_PATH_CASES))
            # In random order, the cases of each batch of paths are a sample of their own.
            order = np.random.default_rng(request.seed).permutation(count)
            drawn = cases(typical(samples.inputs, samples.weights, count), order)
            problem = replace(cast(RepeatedDiagram, evaluator.problem), itemised=True)
            values = problem.parameters.resolve(drawn)
            values |= {n: float(np.ravel(values[n])[0]) for n in problem.shaped_by & values.keys()}
            follower = solver_for(problem, self.given).follower(values, count, policy)
            return measures_of(problem, follower, None, None, request.seed, count)

        base = next(part for part in self.solve(request).parts if isinstance(part, Measures))
        return with_averaged_measures(self, averaged, base, simulated)

    def admissible(self, limit: int | None) -> Result:
        from bayesdec_cli.kinds.diagram.repeated.first_state import admissible

        return admissible(self.problem, limit)

    def minimax(self, regret: bool, pure: bool) -> Result:
        from bayesdec_cli.kinds.diagram.repeated.first_state import minimax

        return minimax(self.problem, regret, pure)

    def risk_set(self, limit: int | None) -> Result:
        message = "risk-set does not apply: a diagram that repeats has too many policies to list"
        raise ProblemError(message, self.problem.place, "'admissible' lists those that matter")

    @property
    def outcome_inputs(self) -> frozenset[str]:
        return self.problem.shaped_by

    def covering(self, values: Values) -> Self:
        return self.of(self.problem.relisted(values))

    def check(self) -> None:
        if self._plain:
            self._plain.validate()
            self._plain.check()

    @property
    def limited_recall(self) -> bool:
        """As under limited recall, one policy for many cases cannot be found a choice at a time."""
        return self._plain.limited_recall if self._plain else True

    def one_by_one(self, values: Values) -> bool:
        if self._plain:
            return False
        varied = not self.problem.shaped_by.isdisjoint(values)
        return varied or not self._solver.origin.base.seen

    def loss_form(self, degrees: Degrees) -> LossForm:
        problem = self.problem
        if self._plain:
            shaping = names_of(problem.periods)
            return (
                self._plain.loss_form(degrees)
                if degrees.function_of(shaping) == CONSTANT
                else LossForm()
            )
        # A probability or a discount is met once in every period, and so is never linear.
        others = [node.names for node in problem.tabled if node.kind != "value"]
        if (
            degrees.function_of(problem.shaped_by.union(names_of(problem.discount), *others))
            != CONSTANT
        ):
            return LossForm()
        tables = [
            (key, table)
            for node in problem.tabled
            if node.kind == "value"
            for key, table in node.entries.items()
        ]
        amounts = sum_of(degrees.amount(key, [one.cell for one in table]) for key, table in tables)
        exact = self._solver.origin.base.seen and not problem.approximated
        return LossForm(amounts, amounts, at_corners=exact)
