"""A dynamic influence diagram as a Markov decision process over the states that it can reach.

From the start, each phase (see `schedule`) is evaluated in all the states that lead to it. Where
periods are alike, a breadth-first search first finds every state that a period can begin in, and
then one set of steps serves them all. The steps from one decision to the next make an `Epoch`
(Puterman, 1994, section 2.1). Evidence is entered by Bayes' rule in a backward pass, as in a hidden
Markov model, so that the steps before the first decision have conditional probabilities.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate, count, pairwise, starmap
from operator import mul

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import Limit, LimitError, Place, ProblemError, listing
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.repeated.branching import (
    DeadEndError,
    PhaseBranches,
    PhaseEvaluator,
    StateSet,
)
from bayesdec_cli.kinds.diagram.repeated.given import history_of, is_opening
from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.schedule import (
    END,
    START,
    WAIT,
    WAITING,
    Phase,
    phases_at,
    relevant,
    without_dead_code,
)
from bayesdec_cli.numerics.grouping import group_rows
from bayesdec_cli.numerics.markov_chains import Transitions, WeightedBranches
from bayesdec_cli.policy.attitude import Attitude, ExponentialUtility
from bayesdec_cli.policy.mdp import Mdp, branch_values, discounted_attitude
from bayesdec_cli.policy.model import CannotHappen, Given

STATES = Limit("states at the start of a period", 1_000_000)
SEARCHED = Limit("periods of an endless diagram that bring new states", 5_000)
HELD = Limit(
    "branches and values of states in the periods of a diagram that are not alike", 60_000_000
)
CHOICES = Limit("states of a diagram that repeats, over all its periods", 50_000_000)

# Where a continuous node's points depend on the state, they must recur within so many periods.
_MOST_REGRIDDED = 10
# The share of the amounts by which a risk-neutral tail may be off.
_TAIL_ERROR = 1e-11


@dataclass(frozen=True, eq=False)
class Epoch:
    """The `steps` from a decision up to the next. Periods that are alike share one epoch."""

    steps: Sequence[PhaseBranches]

    @property
    def decision(self) -> PhaseBranches:
        return self.steps[0]

    @property
    def states(self) -> StateSet:
        return self.decision.states

    @property
    def name(self) -> str:
        assert self.decision.phase.opens is not None
        return self.decision.phase.opens.name

    @cached_property
    def relevant(self) -> list[str]:
        """The variables of its states on which the future depends."""
        return sorted(relevant(self.decision.phase))

    @cached_property
    def sees(self) -> list[str]:
        assert self.decision.phase.opens is not None
        return self.relevant if self.name == WAIT else sorted(self.decision.phase.opens.inputs)

    @cached_property
    def factor(self) -> Array:
        """The discount [case] over all its steps."""
        return reduce(mul, (s.factor for s in self.steps if s.factor is not None), np.ones(1))

    @cached_property
    def cases(self) -> int:
        tables = (x for step in self.steps for x in (step.p, step.loss, *step.amounts.values()))
        return int(max(x.shape[-1] for x in tables if x is not None))

    @cached_property
    def moves(self) -> Transitions:
        """From each post-decision state, with its probability; none that breaks a constraint."""
        steps = [
            WeightedBranches(step.targets, step.size, step.p * np.isfinite(step.loss[..., :1]))
            for step in self.steps
            if step.p is not None
        ]
        return Transitions.through(steps, self.decision.size).merged()

    def expected(self, channel: str | None = None, later: Array | None = None) -> Array:
        """The mean loss or outcome `channel` [option, state, case], with any `later` totals."""
        steps = self.steps if channel is None else [step.counting(channel) for step in self.steps]
        nothing = np.zeros((self.steps[-1].size, self.cases))
        return branch_values(steps, nothing if later is None else later)


@dataclass(frozen=True, eq=False)
class DiagramProcess:
    """The `epochs` in order of time, which lie in `periods`.

    The first is the start, with one state and one option. After the last comes the one at `loop`,
    or the end. `decides` says that all which the second one sees is given, and `log_evidence`
    [case] is the log probability of what is.
    """

    epochs: Sequence[Epoch]
    periods: Sequence[int]
    loop: int | None
    decides: bool
    log_evidence: Array
    branches: int
    place: Place

    def following(self, t: int) -> int | None:
        return t + 1 if t + 1 < len(self.epochs) else self.loop

    def in_loop(self, t: int) -> bool:
        return self.loop is not None and t >= self.loop

    @cached_property
    def pairs(self) -> list[tuple[Epoch, Epoch | None]]:
        """Each distinct epoch with the one after it."""
        last = None if self.loop is None else self.epochs[self.loop]
        return [*dict.fromkeys(zip(self.epochs, [*self.epochs[1:], last], strict=True))]

    @cached_property
    def seen(self) -> bool:
        """Whether each decision can tell its state from the one before and what it has seen."""
        for before, epoch in self.pairs:
            if epoch and not set(epoch.relevant) <= set(epoch.sees):
                sources, targets, _ = before.moves
                observations, states = (
                    epoch.states.only(names).groups()[1][targets]
                    for names in (epoch.sees, epoch.relevant)
                )
                known = group_rows([sources, observations], len(sources))[0]
                if len(group_rows([sources, observations, states], len(sources))[0]) > len(known):
                    return False
        return True

    @cached_property
    def spans(self) -> list[slice]:
        """The states of each epoch among those of the `mdp`, and then the end."""
        sizes = [*(epoch.states.size for epoch in self.epochs), 1]
        return [*starmap(slice, pairwise(accumulate(sizes, initial=0)))]

    @property
    def cells(self) -> int:
        """About how many numbers a case takes."""
        return int(self.branches + self.spans[-1].start - 1)

    def mdp(self, attitude: Attitude, cases: int = 1) -> Mdp:
        """With a layer for each epoch, whose values are discounted to its own time."""
        process = Mdp.of_epochs([epoch.steps for epoch in self.epochs], self.loop)
        layers, scale = list(process.layers), np.ones(1)
        if isinstance(attitude, ExponentialUtility):
            cases = max(cases, np.size(attitude.tolerance))
            for t, epoch in enumerate(self.epochs[: self.loop]):
                layers[t] = layers[t]._replace(attitude=discounted_attitude(attitude, scale))
                scale = scale * epoch.factor
        cases = max(cases, *(epoch.cases for epoch, _ in self.pairs))
        return replace(process, cases=cases, layers=layers)

    def with_neutral_tail(self, attitude: Attitude) -> "DiagramProcess":
        """With so many periods before its loop that the loop can be solved as risk neutral.

        The risk tolerance R grows as amounts are discounted, so an endless policy tends to the
        risk-neutral one (Jaquette, 1976). A total that spans w has a certain equivalent within
        w^2 / 8R of its mean (Hoeffding's lemma).
        """
        if self.loop is None or not isinstance(attitude, ExponentialUtility):
            return self
        loop, factor = self.epochs[self.loop :], float(self.epochs[-1].factor.max())
        losses = (step.loss for epoch in loop for step in epoch.steps)
        width = sum(np.ptp(loss[np.isfinite(loss)]) for loss in losses) / (1 - factor)
        ratio = 8 * _TAIL_ERROR * np.abs(attitude.tolerance).min() / (width or 1.0)
        rounds = max(int(np.ceil(np.log(ratio) / (2 * np.log(factor)))), 0)
        CHOICES.check(rounds * sum(epoch.states.size for epoch in loop), self.place)
        later = [self.periods[-1] + 1 + at for at in range(rounds) for _ in loop]
        return replace(
            self,
            epochs=[*self.epochs, *[*loop] * rounds],
            periods=[*self.periods, *later],
            loop=self.loop + rounds * len(loop),
        )


def decision_process(
    problem: RepeatedDiagram, values: Values, given: Given, points: int
) -> DiagramProcess:
    """`values` are resolved, and their cases agree on all that shapes the states."""
    try:
        return _Builder(problem, values, given, points).process()
    except DeadEndError as end:
        if end.instruction.value is not None:
            raise _impossible(given) from None
        condition = end.instruction.entries[0].cell
        what = "what is given breaks" if given else "no policy can keep to"
        raise ProblemError(f"{what} '{condition.text}'", condition.place) from None


def _impossible(given: Given, cases: Array | None = None) -> ProblemError:
    words = listing(f"{name}={outcome}" for name, outcome in given)
    return CannotHappen(f"--given {words} cannot happen: its probability is 0", cases=cases)


class _Builder:
    """Lays steps out in time. Period `alike` and those after it have the same phases."""

    def __init__(self, problem: RepeatedDiagram, values: Values, given: Given, points: int) -> None:
        self._problem, self._given = problem, given
        self._evaluator = PhaseEvaluator(problem, values, points)
        self._horizon = problem.horizon(values)
        self._history = history_of(problem, given, self._horizon)
        last = max((time for time, _ in self._history.given), default=0)
        self._alike = last + 2
        start, self._states = self._evaluator.step(WAITING, StateSet(1, {}), START)
        self._timeline = [(start, START)]
        self._branches = self._values = 0

    def process(self) -> DiagramProcess:
        problem, horizon, history = self._problem, self._horizon, self._history
        end, needed = without_dead_code(
            phases_at(problem, END, history) if horizon else [], frozenset()
        )
        usual: list[Phase] = []
        if repeats := horizon is None or horizon >= self._alike:
            every, after = phases_at(problem, self._alike, history), None
            while after is None or not needed <= after:
                after = needed | (after or needed)
                usual, needed = without_dead_code(every, after)
        early = []
        for time in reversed(range(START, min(self._alike - 1, horizon or self._alike) + 1)):
            phases, needed = without_dead_code(phases_at(problem, time, history), needed)
            early.append((phases, time))
        for phases, time in reversed(early):
            self._append(phases, time)
        loop = self._repeat(usual) if repeats else None
        if horizon:
            self._append(end, horizon + 1)
        return self._assembled(loop)

    def _append(self, phases: Sequence[Phase], period: int) -> None:
        for phase in phases:
            step, states = self._evaluator.step(phase, self._states, period)
            self._timeline.append((step, period))
            self._states, self._branches = states, self._branches + step.targets.size
            self._values += states.size * len(states.columns)
            if (held := self._branches + self._values) > HELD.most:
                HELD.check(held, self._problem.place, _growth(states))

    def _repeat(self, phases: Sequence[Phase]) -> int | None:
        """Lay out the periods that are alike. If they are endless: where their loop begins.

        A period's `head` is its phases before the first decision, and its `body` the rest.
        """
        problem, horizon = self._problem, self._horizon
        cut = next(at for at, phase in enumerate(phases) if phase.decides)
        head, body, period = phases[:cut], phases[cut:], self._alike
        self._append(head, period)
        moving = any(node.parents for node in problem.approximated)
        closed = None if problem.names_period or moving else self._recurring_states([*body, *head])
        if closed:
            self._retarget(closed)
        later = track(range(period, horizon), "Finding states") if horizon else count(period)
        for period in later:
            begun, loop = self._states, len(self._timeline)
            self._append(body, period)
            ended = self._states
            self._append(head, period + 1)
            if closed or (not problem.names_period and (begun.find(self._states) >= 0).all()):
                self._retarget(begun)
                if horizon is None:
                    return loop
                steps = [step for step, _ in self._timeline[loop:]]
                self._reuse(steps[: len(body)], steps[len(body) :], range(period + 1, horizon))
                self._states = ended
                return None
            if horizon is None and period > self._alike + _MOST_REGRIDDED:
                hint = "round it to a few values in an 'is' node, or give a number of periods"
                message = "the state depends on a continuous node, and so never comes back"
                raise LimitError(message, problem.places.get("periods"), hint)
        assert horizon is not None
        self._append(body, horizon)
        return None

    def _reuse(
        self, body: Sequence[PhaseBranches], head: Sequence[PhaseBranches], periods: range
    ) -> None:
        """The same steps in some `periods`, and the `body` once more in the last."""
        states = sum(step.states.size for step in body if step.p is None)
        CHOICES.check(states * periods.stop, self._problem.places.get("periods"))
        for period in periods:
            self._timeline += [(step, period) for step in body]
            self._timeline += [(step, period + 1) for step in head]
        self._timeline += [(step, periods.stop) for step in body]

    def _retarget(self, states: StateSet) -> None:
        """Let the last step lead into a larger set of `states`."""
        step, period = self._timeline.pop()
        targets = states.find(self._states).astype(np.int32)[step.targets]
        self._timeline.append((replace(step, targets=targets, size=states.size), period))
        self._states = states

    def _recurring_states(self, phases: Sequence[Phase]) -> StateSet | None:
        """Every state that these phases can lead back to, if the horizon is enough to find them."""
        found, known = [self._states], set(self._states.keys())
        for done in range((self._horizon or SEARCHED.most + self._alike) - self._alike):
            states = found[-1]
            try:
                for phase in phases:
                    states = self._evaluator.reached(phase, states, done)
            except DeadEndError:
                states = found[-1]
            if (size := max(len(known), states.size)) > STATES.most:
                if self._horizon:
                    return None
                STATES.check(size, self._problem.place, _growth(StateSet.joined(found)))
            keys = states.keys()
            fresh = np.array([key not in known for key in keys])
            if not fresh.any():
                return StateSet.joined(found).distinct()
            known.update(keys)
            found.append(states.take(fresh))
        if self._horizon is None:
            SEARCHED.check(SEARCHED.most + 1, self._problem.place, _growth(StateSet.joined(found)))
        return None

    def _assembled(self, loop: int | None) -> DiagramProcess:
        steps = [step for step, _ in self._timeline]
        cuts = [at for at, step in enumerate(steps) if step.p is None]
        runs = [tuple(steps[first:last]) for first, last in pairwise([*cuts, len(steps)])]
        opening, log_evidence = self._conditioned([*runs[0][1:]])
        shared = {own: Epoch(own) for own in set(runs[1:])}
        return DiagramProcess(
            [Epoch([steps[0], *opening]), *(shared[own] for own in runs[1:])],
            [self._timeline[at][1] for at in cuts],
            None if loop is None else cuts.index(loop),
            is_opening(self._problem, self._history),
            log_evidence,
            self._branches,
            self._problem.place,
        )

    def _conditioned(self, steps: list[PhaseBranches]) -> tuple[list[PhaseBranches], Array]:
        """With the probabilities of the branches given all the evidence, and its logarithm."""
        logs = np.zeros(1)
        likelihood = np.ones((steps[-1].size, 1))
        for at in reversed(range(len(steps) if self._given else 0)):
            step = steps[at]
            assert step.p is not None
            joint = step.p * likelihood[step.targets]
            total = joint.sum(axis=0)
            if (never := ~total.any(axis=0)).any():
                raise _impossible(self._given, never)
            steps[at] = replace(step, p=joint / np.where(total > 0, total, 1))
            likelihood, logs = total / total.max(axis=0), logs + np.log(total.max(axis=0))
        return steps, logs


def _growth(states: StateSet) -> str:
    """A hint that names the variable with the most values."""
    if not states.columns:
        return ""
    name = max(states.columns, key=lambda name: states.only([name]).distinct().size)
    column = states.columns[name]
    return (
        f"'{name}' takes ever more values, from {column.min():.7g} to {column.max():.7g}; "
        "bound it with min, max or 'subject_to', or round it"
    )
