"""The base class of the solvers for a state that is seen (an MDP) or hidden (a POMDP).

The cases of a batch that agree on all that shapes the states share one process, and are solved
together.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, Self

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size, equal_rows
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.repeated.model import NeedsHistoriesError, RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.paths import FollowedPolicy
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess, decision_process
from bayesdec_cli.kinds.diagram.repeated.sections import Horizon
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.attitude import attitude_of
from bayesdec_cli.policy.choice import MADE_FOR, Chooser, Policy, pick
from bayesdec_cli.policy.model import Evaluation, Given, cases, joined, taken
from bayesdec_cli.policy.solution import Step


class Description(NamedTuple):
    """A policy in the base case: its `rows`, further sections, and its `mean` loss."""

    evaluation: Evaluation
    rows: Iterable[Step]
    parts: list[Part]
    follower: FollowedPolicy
    mean: float


def markov_process(
    problem: RepeatedDiagram, values: Values, given: Given, points: int
) -> DiagramProcess:
    """The process, if its states or beliefs about them are all that a policy need know."""
    process, attitude = (
        decision_process(problem, values, given, points),
        attitude_of(problem, values),
    )
    if not attitude.additive:
        raise NeedsHistoriesError("a utility that is not exponential needs the total so far")
    if problem.limited and not all(set(e.relevant) <= set(e.sees) for e in process.epochs):
        raise NeedsHistoriesError("with limited recall, a decision does not see all its state")
    if not (attitude.linear or process.seen):
        raise NeedsHistoriesError("under a utility, beliefs about a hidden state are not enough")
    return process.with_neutral_tail(attitude)


class RepeatedSolver(ABC):
    """Continuous nodes are discretised to so many `points`, with an estimated `error`, if any.

    A policy that it is to follow is indexed by the states of its `origin`.
    """

    def __init__(
        self, problem: RepeatedDiagram, given: Given, points: int, base: DiagramProcess | None
    ) -> None:
        self.problem, self.given, self.points, self._base = problem, given, points, base
        self._origin: Self | None = None
        self.error: float | None = None

    def of(self, problem: RepeatedDiagram, base: DiagramProcess | None = None) -> Self:
        """A solver of a changed copy of the problem, in which the same policies can be followed."""
        other = type(self)(problem, self.given, self.points, base)
        other._origin, other.error = self.origin, self.error
        return other

    @property
    def origin(self) -> Self:
        return self._origin or self

    def process(self, values: Values) -> DiagramProcess:
        return markov_process(self.problem, values, self.given, self.points)

    @property
    def base(self) -> DiagramProcess:
        """The process of the base case. It has every channel, so that `solve` needs no other."""
        if self._base is None:
            values = self.problem.parameters.resolve()
            self._base = markov_process(self.problem.in_full, values, self.given, self.points)
        return self._base

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        count, values = batch_size(fixed), self.problem.parameters.resolve(fixed)
        shaping = sorted(n for n in self.problem.shaped_by if np.size(values.get(n, 0)) > 1)
        if chooser.pooled and (varied := [n for n in shaping if np.ptp(values[n])]):
            message = f"the states depend on {listing(varied)}, so no one policy serves all values"
            raise ProblemError(message, self.problem.place, "sweep it with 'sensitivity --vary'")
        rows, made_for = [values[name] for name in shaping], chooser.follows.get(MADE_FOR)
        rows += [] if made_for is None or made_for.shape[1] == 1 else list(made_for)
        labels = equal_rows(np.column_stack(rows))[1] if rows else np.zeros(count, dtype=np.intp)
        groups = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
        found, policies = [], []
        for group in track(groups, "Solving") if len(groups) > 1 else groups:
            own = {**cases(values, group)}
            own |= {name: float(np.ravel(own[name])[0]) for name in shaping}
            deciding = chooser if len(groups) == 1 else Chooser(_of_cases(chooser.follows, group))
            found.append(self.evaluate_alike(own, len(group), deciding, is_base=not fixed))
            policies.append((deciding.made, len(group)))
        if len(groups) == 1:
            return found[0]
        order = np.argsort(np.concatenate(groups))
        for key, first in policies[0][0].items():
            each = [np.broadcast_to(one[key], (*first.shape[:-1], n)) for one, n in policies]
            chooser.made[key] = np.concatenate(each, axis=-1)[..., order]
        return taken(joined(found), order)

    @abstractmethod
    def evaluate_alike(
        self, values: Values, count: int, chooser: Chooser, is_base: bool
    ) -> Evaluation:
        """As `evaluate`, for so many cases whose resolved `values` give the same states."""

    @abstractmethod
    def describe(self, chooser: Chooser, brief: bool) -> Description:
        """If `brief`, only the rows are wanted."""

    @abstractmethod
    def follower(self, values: Values, count: int, policy: Policy) -> FollowedPolicy:
        """A `policy` in so many cases whose resolved `values` give the same states."""

    def options(self, process: DiagramProcess) -> tuple[str, ...]:
        """The first choices."""
        return self.problem.options(process.epochs[1].name) if process.decides else ("",)

    def horizon(self, state: Literal["seen", "hidden"]) -> Horizon:
        problem = self.problem
        count = problem.horizon(problem.parameters.resolve())
        if "periods" not in problem.places:
            return Horizon(periods=None, state=state, tolerance=problem.tolerance)
        return Horizon(periods=count or "endless", state=state, tolerance=problem.tolerance)

    def evaluation(
        self,
        process: DiagramProcess,
        count: int,
        losses: Array,
        choice: Array,
        outcomes: Mapping[str, Array],
    ) -> Evaluation:
        """Of the first `count` cases of a process. Totals without end are missing in `outcomes`."""
        shape, channels = (len(losses), count), self.problem.channels
        losses, choice = np.broadcast_to(losses, shape), np.broadcast_to(choice, count)
        loss = pick(choice, losses)
        if np.isinf(loss).any():
            texts = listing(f"'{one.text}'" for one in self.problem.conditions)
            after = " after what is given" if self.given else ""
            message = f"no policy can be sure to keep to {texts}{after}"
            raise ProblemError(message, self.problem.conditions[0].place, cases=np.isinf(loss))
        log_evidence = np.broadcast_to(process.log_evidence[:count], count)
        return Evaluation(
            self.options(process),
            losses,
            choice,
            loss,
            {name: np.broadcast_to(outcomes.get(name, np.nan), shape) for name in channels},
            log_evidence=log_evidence if self.given else None,
            error=None if self.error is None else np.full(count, self.error),
            cells=process.cells * (1 + len(channels)),
        )


def _of_cases(policy: Policy, which: Array) -> Policy:
    return Policy({key: x if x.shape[-1] == 1 else x[..., which] for key, x in policy.items()})
