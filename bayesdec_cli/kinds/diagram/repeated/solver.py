"""Solving a diagram that repeats for a batch of parameter values, by the method that suits it.

Cases that agree on all that shapes the states share one process. If its state is seen, a policy
is an option for each of the base case's states and periods. If it is hidden, a policy is held as
the parameter values for which it is the best, since its graph differs from case to case.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size, equal_rows
from bayesdec_cli.core.errors import LimitError, ProblemError, listing, note
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.repeated import induction
from bayesdec_cli.kinds.diagram.repeated.induction import Folded
from bayesdec_cli.kinds.diagram.repeated.model import NeedsHistoriesError, RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess, Epoch, process_of
from bayesdec_cli.kinds.diagram.repeated.schedule import WAIT
from bayesdec_cli.model.parts import UNDISCOUNTED
from bayesdec_cli.policy.attitude import attitude_of
from bayesdec_cli.policy.choice import MADE_FOR, Chooser, Policy, first_best, pick
from bayesdec_cli.policy.model import Evaluation, Given, cases, joined, taken

if TYPE_CHECKING:
    from bayesdec_cli.kinds.diagram.repeated.hidden.solver import Planner

# Beside `MADE_FOR`, a policy for a hidden state holds only its first choice.
FIRST = "first"
# Points for continuous nodes double from the first count, to the second at most.
_POINTS_SEEN, _POINTS_HIDDEN = (32, 2048), (8, 32)
# They stop where the value has settled to this share, or where a case takes so many numbers.
_SETTLED, _MOST_CELLS = 1e-4, 3_000_000


class Points(NamedTuple):
    """How many values stand for a continuous node, and the `error` that leaves, if any."""

    size: int
    error: float | None = None


class Solver:
    def __init__(
        self, problem: RepeatedDiagram, given: Given, origin: "Solver | None" = None
    ) -> None:
        """The policies that it follows are laid out as those of `origin`."""
        self.problem, self.given, self.origin = problem, given, origin or self

    def process(self, values: Values, points: int | None = None) -> DiagramProcess:
        problem = self.problem
        process = process_of(problem, values, self.given, points or self.origin.points.size)
        attitude = attitude_of(problem, values)
        if not attitude.additive:
            raise NeedsHistoriesError("a utility that is not exponential needs the total so far")
        if problem.limited and not all(set(e.relevant) <= set(e.sees) for e in process.epochs):
            raise NeedsHistoriesError("with limited recall, a decision does not see all its state")
        if not (attitude.linear or process.seen):
            raise NeedsHistoriesError(
                "under a utility, beliefs about a hidden state are not enough"
            )
        return induction.with_neutral_tail(process, attitude)

    @cached_property
    def base(self) -> DiagramProcess:
        return self.process(self.problem.parameters.resolve())

    @cached_property
    def planner(self) -> "Planner":
        from bayesdec_cli.kinds.diagram.repeated.hidden.solver import Planner

        return Planner(self.problem.tolerance)

    @cached_property
    def points(self) -> Points:
        """Doubled until the value settles. A jump converges unevenly, so two changes count."""
        if all(node.points for node in self.problem.approximated):
            return Points(1)
        values, losses = self.problem.parameters.resolve(), list[float]()
        count, most = _POINTS_HIDDEN
        while True:
            try:
                process = self.process(values, count)
                losses.append(self._free(process, values).loss.item())
            except LimitError:
                if len(losses) < 2:
                    raise
                return Points(count // 2, _error(losses))
            least, most = _POINTS_SEEN if process.seen else _POINTS_HIDDEN
            settled = count > least and _error(losses) <= _SETTLED * abs(losses[-1])
            if settled or count >= most or (process.cells > _MOST_CELLS and len(losses) > 1):
                return Points(count, _error(losses))
            count *= 2

    def _free(self, process: DiagramProcess, values: Values) -> Evaluation:
        if process.seen:
            return self.evaluation(induction.fold(process, attitude_of(self.problem, values)), 1)
        return self._hidden(process, values, 1, None, None)

    def options(self, process: DiagramProcess) -> tuple[str, ...]:
        """The first choices."""
        if not process.decides:
            return ("",)
        return tuple(self.problem.by_name[process.epochs[0].name].states or ())

    def channels(self) -> tuple[list[str], Array]:
        """The names of the outcomes, and which of them are discounted."""
        names = self.problem.channels
        return names, np.array([not name.startswith(UNDISCOUNTED) for name in names], dtype=bool)

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        count = batch_size(fixed)
        values = self.problem.parameters.resolve(fixed)
        hidden = not self.origin.base.seen
        made_for = chooser.follows.get(MADE_FOR) if hidden else None
        shaping = sorted(
            name for name in self.problem.shaped_by if np.size(values.get(name, 0)) > 1
        )
        rows = [values[name] for name in shaping]
        if chooser.pooled and (varied := [n for n in shaping if np.ptp(values[n])]):
            message = f"the states depend on {listing(varied)}, so no one policy serves all values"
            raise ProblemError(message, self.problem.place, "sweep it with 'sensitivity --vary'")
        rows += [] if made_for is None or made_for.shape[1] == 1 else list(made_for)
        kinds = equal_rows(np.column_stack(rows))[1] if rows else np.zeros(count, dtype=np.intp)
        groups = [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]
        found, policies = [], []
        for group in track(groups, "Solving") if len(groups) > 1 else groups:
            own = {**cases(values, group)}
            own |= {name: float(np.ravel(own[name])[0]) for name in shaping}
            deciding = chooser if len(groups) == 1 else Chooser(_of_cases(chooser.follows, group))
            shared = self.base if not fixed else None
            solve = self._hidden_group if hidden else self._seen_group
            found.append(solve(shared, own, len(group), deciding))
            policies.append((deciding.made, len(group)))
        if len(groups) == 1:
            return found[0]
        order = np.argsort(np.concatenate(groups))
        for key, first in policies[0][0].items():
            each = [np.broadcast_to(one[key], (*first.shape[:-1], n)) for one, n in policies]
            chooser.made[key] = np.concatenate(each, axis=-1)[..., order]
        return taken(joined(found), order)

    # The state is seen.

    def _seen_group(
        self, process: DiagramProcess | None, values: Values, count: int, chooser: Chooser
    ) -> Evaluation:
        process = process or self.process(values)
        if not process.seen:
            hint = "give it a base value at which the state is hidden too"
            raise ProblemError("the state is seen in the base case, but not here", None, hint)
        folded = self.folded(process, values, chooser)
        places = dict(zip(_keys(process), range(len(process.epochs)), strict=True))
        reach = induction.visits(folded, discounted=True) if chooser.pooled else None
        chooser.forgot |= chooser.pooled and any(
            e.chance.moves.p.shape[1] > 1 for e in process.epochs
        )
        base, matches = self.origin.base, _Matches()
        for key, epoch, choice in zip(
            _keys(base), base.epochs, self._defaults(process), strict=True
        ):
            if epoch.name == WAIT:
                continue
            chooser.made[key] = chooser.follows.get(key, choice)
            if (at := places.get(key)) is not None:
                rows = matches.of(process.epochs[at], epoch)
                absent = (rows < 0)[:, None]
                made = np.where(absent, chooser.made[key], folded.choices[at][rows])
                chooser.made[key] = made[:, :1] if chooser.pooled else made
                if type(chooser) is not Chooser:
                    weights = None if reach is None else np.where(absent, 0.0, reach[at][rows])
                    chooser.choose(key, folded.scores(at)[:, rows], None, weights)
        return self.evaluation(folded, count)

    def _defaults(self, process: DiagramProcess) -> Sequence[Array]:
        """What a policy holds for the states of the base case that a process does not have."""
        base = self.origin.base
        if process is base:
            return [np.zeros((1, 1), dtype=np.intp)] * len(base.epochs)
        return self.origin._base_choices

    @cached_property
    def _base_choices(self) -> Sequence[Array]:
        values = self.problem.parameters.resolve()
        return induction.fold(self.base, attitude_of(self.problem, values)).choices

    def folded(self, process: DiagramProcess, values: Values, chooser: Chooser) -> Folded:
        held: list[Array | None] = [None] * len(process.epochs)
        if chooser.follows:
            base, matches = self.origin.base, _Matches()
            epochs = dict(zip(_keys(base), base.epochs, strict=True))
            for at, key in enumerate(_keys(process)):
                if key in chooser.follows:
                    rows = matches.of(epochs[key], process.epochs[at])
                    held[at] = np.where((rows < 0)[:, None], -1, chooser.follows[key][rows])
        attitude = attitude_of(self.problem, values)
        if chooser.pooled and not chooser.follows:
            return induction.pooled(process, attitude, held)
        return induction.fold(process, attitude, held)

    def evaluation(self, folded: Folded, count: int) -> Evaluation:
        process, (names, discounted) = folded.process, self.channels()
        nothing = np.zeros((1, len(names), 1))
        means = (
            induction.outcomes(folded, discounted) if names and process.epochs else nothing[None]
        )
        if process.decides:
            losses = np.stack([*map(folded.total, folded.scores(0))])
            state = process.opening.pushed(np.ones((1, 1))).max(axis=1).argmax()
            choice = folded.choices[0][state]
        else:
            losses = folded.total(folded.values[0] if process.epochs else np.zeros((1, 1)))[None]
            choice = np.zeros(1, dtype=np.intp)
            means = (
                pick(folded.choices[0][:, None], means)[None] if names and process.epochs else means
            )
        if names:
            means = np.stack([process.opening.means(one, discounted)[0] for one in means])
        return self._evaluation(process, losses, choice, means, count)

    def _evaluation(
        self,
        process: DiagramProcess,
        losses: Array,
        choice: Array,
        means: Array,
        count: int,
        gaps: Array | None = None,
    ) -> Evaluation:
        shape = len(losses), count
        losses, choice = np.broadcast_to(losses, shape), np.broadcast_to(choice, count)
        loss = pick(choice, losses)
        if np.isinf(loss).any():
            texts = listing(f"'{one.text}'" for one in self.problem.conditions)
            after = " after what is given" if self.given else ""
            message = f"no policy can be sure to keep to {texts}{after}"
            raise ProblemError(message, self.problem.conditions[0].place, cases=np.isinf(loss))
        error = vars(self.origin).get("points", Points(1)).error
        return Evaluation(
            self.options(process),
            losses,
            choice,
            loss,
            {n: np.broadcast_to(means[:, at], shape) for at, n in enumerate(self.problem.channels)},
            log_evidence=np.broadcast_to(process.log_evidence, count) if self.given else None,
            error=None if error is None else np.full(count, error),
            cells=process.cells * (1 + len(self.problem.channels)),
        )

    # The state is hidden.

    def made_for(self, values: Values, count: int) -> Array:
        """[parameter, case]."""
        rows = [np.broadcast_to(values[name], count) for name in self._parameters]
        return np.array(rows).reshape(-1, count)

    @cached_property
    def _parameters(self) -> list[str]:
        known = self.origin.problem.parameters.resolve()
        return [name for name in self.origin.problem.parameters.declared if name in known]

    def beside(self, values: Values, count: int, made_for: Array) -> Values | None:
        """The cases with one more, which a policy was made for; None if its states are others."""
        found = dict(values)
        for name, other in zip(self._parameters, made_for.tolist(), strict=True):
            if name in self.problem.shaped_by:
                if not np.isclose(values[name], other, rtol=1e-12, atol=0):
                    return None
            elif np.any(values[name] != other):
                found[name] = np.append(np.broadcast_to(values[name], count), other)
            else:
                found[name] = other
        return found

    def _hidden_group(
        self, process: DiagramProcess | None, values: Values, count: int, chooser: Chooser
    ) -> Evaluation:
        made_for, own = chooser.follows.get(MADE_FOR), self.made_for(values, count)
        if made_for is None and chooser.pooled:
            made_for = own.mean(axis=1, keepdims=True)
        chooser.forgot |= chooser.pooled and bool(np.ptp(own, axis=1).any())
        wider = None if made_for is None else self.beside(values, count, made_for[:, 0])
        process = self.process(wider) if wider else process or self.process(values)
        key = made_for[:, 0].tobytes() if wider and made_for is not None else None
        found = self._hidden(process, values, count, key, chooser)
        chooser.made[MADE_FOR] = own if made_for is None else made_for
        return found

    def _hidden(
        self,
        process: DiagramProcess,
        values: Values,
        count: int,
        made_for: bytes | None,
        chooser: Chooser | None,
    ) -> Evaluation:
        """With `made_for`, every case follows the policy of one more, which is the last."""
        own = [row.tobytes() for row in self.made_for(values, count).T]
        options, discounted = len(self.options(process)), self.channels()[1]
        losses, means, gap = self.origin.planner.evaluate(
            process, own, made_for, options, discounted
        )
        if gap > self.problem.tolerance and count > 1:
            note("some cases were not solved to the tolerance; 'solve --set' gives one's gap")
        choice = first_best(losses) if chooser is None else chooser.choose(FIRST, losses)
        # Of the one case that was added, only the policy was wanted.
        process = process if len(process.log_evidence) <= count else _without_last(process)
        return self._evaluation(process, losses, choice, means, count)


def _without_last(process: DiagramProcess) -> DiagramProcess:
    from dataclasses import replace

    return replace(process, log_evidence=process.log_evidence[:-1])


def _error(losses: Sequence[float]) -> float:
    changes = np.abs(np.diff(losses[-3:]))
    return float(max(changes[-1], changes[0] / 4)) if len(changes) else np.inf


def _keys(process: DiagramProcess) -> Iterator[Hashable]:
    """Of each epoch in a policy."""
    for at, (epoch, period) in enumerate(zip(process.epochs, process.periods, strict=True)):
        yield epoch.name, period if process.loop is None or at < process.loop else "later"


def _of_cases(policy: Policy, which: Array) -> Policy:
    return Policy({key: x if x.shape[-1] == 1 else x[..., which] for key, x in policy.items()})


class _Matches(dict[Hashable, Array]):
    def of(self, among: Epoch, wanted: Epoch) -> Array:
        """Where each state of the `wanted` epoch is `among` those of another, or -1."""
        if (key := (among.decision, wanted.decision)) not in self:
            same = among.decision is wanted.decision
            self[key] = np.arange(among.states.size) if same else among.states.find(wanted.states)
        return self[key]
