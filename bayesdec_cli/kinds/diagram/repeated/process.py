"""A diagram that repeats, as a decision process over the states that it can reach.

From the start, each phase is evaluated in all the states that lead to it. Where periods are alike,
a breadth-first search first finds every state that a period can begin in, and then one set of steps
serves them all. The steps from one decision to the next make an `Epoch` (Puterman, 1994, section
2.1). What is given is entered by Bayes' rule, backwards from the last of it, which leaves plain
probabilities on the steps before the first decision.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, count
from operator import mul
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import CELLS, Limit, LimitError, Place, ProblemError, listing
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.repeated.branching import Brancher, DeadEndError, PhaseBranches
from bayesdec_cli.kinds.diagram.repeated.given import history_of, is_opening
from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.schedule import (
    END,
    START,
    WAIT,
    Phase,
    phases_at,
    relevant,
    trimmed,
)
from bayesdec_cli.kinds.diagram.repeated.states import StateSet, joined, kinds_of, runs, summed_by
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude, ExponentialUtility
from bayesdec_cli.policy.model import CannotHappen, Given

STATES = Limit("states at the start of a period", 1_000_000)
SEARCHED = Limit("periods of an endless diagram that bring new states", 5_000)
HELD = Limit(
    "branches and values of states in the periods of a diagram that are not alike", 60_000_000
)
CHOICES = Limit("states of a diagram that repeats, over all its periods", 50_000_000)

# Points that move with the state come back to the same ones within so many periods, or never.
_MOST_REGRIDDED = 10


class Moves(NamedTuple):
    """Chance from one decision to the next, with its `p` [move, batch]; sorted by `sources`."""

    sources: Array
    targets: Array
    p: Array

    def starts(self, size: int) -> Array:
        return self.sources.searchsorted(np.arange(size + 1))


@dataclass(frozen=True, eq=False)
class Chance:
    """The `steps` from `size` states up to the next decision, or to the end.

    What comes `after` them may have one row, which then holds for every state.
    """

    size: int
    steps: Sequence[PhaseBranches]

    @cached_property
    def factor(self) -> Array:
        """The discount [batch] over all of them."""
        found = np.ones(1)
        for step in self.steps:
            found = found if step.factor is None else found * step.factor
        return found

    @cached_property
    def moves(self) -> Moves:
        """Without those that break a constraint."""
        sources = np.arange(self.size)
        targets, p = sources, np.ones((self.size, 1))
        for step in self.steps:
            assert step.p is not None
            CELLS.check(len(sources) * len(step.targets), hint="let states take fewer values")
            shape = step.targets.shape
            usable = np.broadcast_to(step.p.any(axis=-1) & np.isfinite(step.loss[..., 0]), shape)
            row, branch = np.nonzero(usable.T[targets])
            state = targets[row]
            own = np.broadcast_to(step.p, (*shape, step.p.shape[-1]))[branch, state]
            sources, targets, p = sources[row], step.targets[branch, state], p[row] * own
            if step.size < usable.size:
                firsts, kinds = kinds_of([sources * step.size + targets], len(sources))
                sources, targets = sources[firsts], targets[firsts]
                p = summed_by(kinds, p, len(firsts))
        return Moves(sources, targets, p)

    def scores(self, after: Array, attitude: Attitude = NEUTRAL, scale: Value = 1.0) -> Array:
        """The loss [state, batch] from here on, given that `after` the last step.

        Amounts here count `scale` times in the total, to which the `attitude` applies.
        """
        scales = accumulate((1.0 if s.factor is None else s.factor for s in self.steps), mul)
        for step, own in reversed(list(zip(self.steps, scales, strict=True))):
            assert step.p is not None
            scores = step.loss + after.take(step.targets, axis=0, mode="clip")
            broken = np.isinf(scores) if np.isinf(scores.max()) else None
            if broken is not None:
                scores = np.where(broken, 0.0, scores)
            mean = _later(attitude, scale * own).mean
            after = scores[0] if len(scores) == 1 else mean(step.p, scores)
            if broken is not None:
                after = np.where((broken & (step.p > 0)).any(axis=0), np.inf, after)
            after = after if step.factor is None else after * step.factor
        return after

    def means(self, after: Array, discounted: Array) -> Array:
        """The same for outcome channels [state, channel, batch], some of them `discounted`."""
        for step in reversed(self.steps):
            assert step.p is not None
            total = after.take(step.targets, axis=0, mode="clip")
            total = total if step.amounts is None else total + step.amounts
            after = NEUTRAL.mean(step.p[:, :, None], total)
            if step.factor is not None:
                after = after * np.where(discounted[:, None], step.factor, 1.0)
        return after

    def pushed(self, mass: Array) -> Array:
        """Where the probability [state, batch] goes."""
        sources, targets, p = self.moves
        return summed_by(targets, mass[sources] * p, self.ends)

    @property
    def ends(self) -> int:
        return self.steps[-1].size if self.steps else self.size


def _later(attitude: Attitude, scale: Value) -> Attitude:
    """The attitude to amounts that count `scale` times."""
    if not isinstance(attitude, ExponentialUtility):
        return attitude
    return ExponentialUtility(attitude.tolerance / np.maximum(scale, 1e-100))


@dataclass(frozen=True, eq=False)
class Epoch:
    """A `decision`, and the `chance` that follows it. Periods that are alike share one."""

    decision: PhaseBranches
    chance: Chance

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

    def scores(self, after: Array, attitude: Attitude = NEUTRAL, scale: Value = 1.0) -> Array:
        """The loss [option, state, batch] from here on, given that at the next epoch."""
        later = self.chance.scores(after, attitude, scale)
        return np.asarray(
            self.decision.loss + later.take(self.decision.targets, axis=0, mode="clip")
        )

    def means(self, after: Array, discounted: Array) -> Array:
        """The same for outcome channels, as [option, state, channel, batch]."""
        own = 0.0 if self.decision.amounts is None else self.decision.amounts
        later = self.chance.means(after, discounted)
        return np.asarray(own + later.take(self.decision.targets, axis=0, mode="clip"))

    def moves_under(self, choice: Array, states: Array) -> tuple[Array, Array]:
        """The rows of `chance.moves` that follow each `choice` in `states`, and whose they are."""
        starts = self.chance.moves.starts(self.chance.size)
        return runs(starts, self.decision.targets[choice, states])


@dataclass(frozen=True, eq=False)
class DiagramProcess:
    """From one state, `opening` leads to the first of `epochs`, which lie in `periods`.

    After the last comes the one at `loop`, or the end. `decides` says that all which the first one
    sees is given, and `log_evidence` [batch] is the log probability of what is.
    """

    opening: Chance
    epochs: Sequence[Epoch]
    periods: Sequence[int]
    loop: int | None
    decides: bool
    log_evidence: Array
    branches: int
    place: Place

    def following(self, at: int) -> int | None:
        return at + 1 if at + 1 < len(self.epochs) else self.loop

    def links(self) -> Iterator[tuple[Epoch | None, Chance, Epoch | None]]:
        """Each distinct stretch of chance, with the epochs before and after it."""
        after = [*self.epochs, None if self.loop is None else self.epochs[self.loop]]
        for before, later in dict.fromkeys(zip([None, *self.epochs], after, strict=True)):
            yield before, before.chance if before else self.opening, later

    @cached_property
    def seen(self) -> bool:
        """Whether each decision can tell its state from the one before and what it has seen."""
        for _, chance, epoch in self.links():
            if epoch and not set(epoch.relevant) <= set(epoch.sees):
                sources, targets, _ = chance.moves
                signs, states = (
                    epoch.states.only(names).kinds()[1][targets]
                    for names in (epoch.sees, epoch.relevant)
                )
                told = kinds_of([sources, signs], len(sources))[0]
                if len(kinds_of([sources, signs, states], len(sources))[0]) > len(told):
                    return False
        return True

    @cached_property
    def scales(self) -> list[Array]:
        """The discount [batch] from the start to each epoch."""
        found = [self.opening.factor]
        for epoch in self.epochs[:-1]:
            found.append(found[-1] * epoch.chance.factor)
        return found

    @property
    def cells(self) -> int:
        """About how many numbers a case takes."""
        return self.branches + sum(epoch.states.size for epoch in self.epochs)

    def unwound(self, rounds: int) -> "DiagramProcess":
        """The same, with its loop written out so many times more."""
        assert self.loop is not None
        own, period = self.epochs[self.loop :], self.periods[-1]
        CHOICES.check(rounds * sum(epoch.states.size for epoch in own), self.place)
        later = [period + 1 + at for at in range(rounds) for _ in own]
        return replace(
            self,
            epochs=[*self.epochs, *[*own] * rounds],
            periods=[*self.periods, *later],
            loop=self.loop + rounds * len(own),
        )


def process_of(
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
        self._brancher = Brancher(problem, values, points)
        self._horizon = problem.horizon(values)
        self._history = history_of(problem, given, self._horizon)
        last = max((time for time, _ in self._history.given), default=0)
        self._alike = last + 2
        self._timeline: list[tuple[PhaseBranches, int]] = []
        self._states = StateSet(1, {})
        self._branches = self._values = 0

    def process(self) -> DiagramProcess:
        problem, horizon, history = self._problem, self._horizon, self._history
        end, needed = trimmed(phases_at(problem, END, history) if horizon else [], frozenset())
        usual: list[Phase] = []
        if repeats := horizon is None or horizon >= self._alike:
            whole, after = phases_at(problem, self._alike, history), None
            while after is None or not needed <= after:
                after = needed | (after or needed)
                usual, needed = trimmed(whole, after)
        early = []
        for time in reversed(range(START, min(self._alike - 1, horizon or self._alike) + 1)):
            phases, needed = trimmed(phases_at(problem, time, history), needed)
            early.append((phases, time))
        for phases, time in reversed(early):
            self._lay(phases, time)
        loop = self._repeat(usual) if repeats else None
        if horizon:
            self._lay(end, horizon + 1)
        return self._assembled(loop)

    @property
    def _held(self) -> int:
        return self._branches + self._values

    def _lay(self, phases: Sequence[Phase], period: int) -> list[PhaseBranches]:
        steps = []
        for phase in phases:
            step, self._states = self._brancher.step(phase, self._states, period)
            self._branches += step.targets.size
            # Each step keeps its states, with a value for every variable that is carried.
            self._values += self._states.size * len(self._states.columns)
            HELD.check(self._held, self._problem.place, self._growth(self._states))
            steps.append(step)
        self._timeline += [(step, period) for step in steps]
        return steps

    def _repeat(self, phases: Sequence[Phase]) -> int | None:
        """Lay out the periods that are alike. If they are endless: where their loop begins."""
        problem, horizon = self._problem, self._horizon
        cut = next(at for at, phase in enumerate(phases) if phase.decides)
        head, body, period = phases[:cut], phases[cut:], self._alike
        self._lay(head, period)
        moving = any(node.parents for node in problem.approximated)
        closed = None if problem.names_period or moving else self._closed([*body, *head])
        if closed:
            self._retarget(closed)
        later = track(range(period, horizon), "Finding states") if horizon else count(period)
        for period in later:
            begun, loop = self._states, len(self._timeline)
            steps = self._lay(body, period), self._lay(head, period + 1)
            if closed or (not problem.names_period and (begun.find(self._states) >= 0).all()):
                self._retarget(begun)
                if horizon is None:
                    return loop
                self._reuse(
                    steps[0], [step for step, _ in self._timeline[-len(head) :]], period + 1
                )
                return None
            if horizon is None and period > self._alike + _MOST_REGRIDDED:
                hint = "round it to a few values in an 'is' node, or give a number of periods"
                message = "the state depends on a continuous node, and so never comes back"
                raise LimitError(message, problem.places.get("periods"), hint)
        assert horizon is not None
        self._lay(body, horizon)
        return None

    def _reuse(
        self, body: Sequence[PhaseBranches], head: Sequence[PhaseBranches], first: int
    ) -> None:
        """The same steps from period `first` to the last."""
        assert self._horizon is not None
        states = sum(step.states.size for step in body if step.p is None)
        CHOICES.check(states * self._horizon, self._problem.places.get("periods"))
        for period in range(first, self._horizon):
            self._timeline += [(step, period) for step in body]
            self._timeline += [(step, period + 1) for step in head]
        self._timeline += [(step, self._horizon) for step in body]
        self._states = head[0].states

    def _retarget(self, states: StateSet) -> None:
        """Let the last step lead into a larger set of `states`."""
        step, period = self._timeline.pop()
        targets = states.find(self._states)[step.targets]
        self._timeline.append((replace(step, targets=targets, size=states.size), period))
        self._states = states

    def _closed(self, phases: Sequence[Phase]) -> StateSet | None:
        """Every state that these phases can lead back to, if the horizon is enough to find them."""
        found, known = [self._states], set(self._states.keys())
        for done in range((self._horizon or SEARCHED.most + self._alike) - self._alike):
            states = found[-1]
            try:
                for phase in phases:
                    states = self._brancher.reached(phase, states, done)
            except DeadEndError:
                states = found[-1]
            if (size := max(len(known), states.size)) > STATES.most:
                if self._horizon:
                    return None
                STATES.check(size, self._problem.place, self._growth(joined(found)))
            keys = states.keys()
            fresh = np.array([key not in known for key in keys])
            if not fresh.any():
                states = joined(found)
                return states.take(states.kinds()[0])
            known.update(keys)
            found.append(states.take(fresh))
        if self._horizon is None:
            SEARCHED.check(SEARCHED.most + 1, self._problem.place, self._growth(joined(found)))
        return None

    def _growth(self, states: StateSet) -> str:
        """A hint that names the variable with the most values."""
        if not states.columns or (self._held <= HELD.most and states is self._states):
            return ""
        name = max(states.columns, key=lambda name: len(states.only([name]).kinds()[0]))
        column = states.columns[name]
        return (
            f"'{name}' takes ever more values, from {column.min():.7g} to {column.max():.7g}; "
            "bound it with min, max or 'subject_to', or round it"
        )

    def _assembled(self, loop: int | None) -> DiagramProcess:
        steps = [step for step, _ in self._timeline]
        cuts = [at for at, step in enumerate(steps) if step.p is None]
        shared: dict[tuple[PhaseBranches, ...], Epoch] = {}
        epochs = []
        for first, last in zip(cuts, [*cuts[1:], len(steps)], strict=False):
            if (own := tuple(steps[first:last])) not in shared:
                shared[own] = Epoch(own[0], Chance(own[0].size, own[1:]))
            epochs.append(shared[own])
        opening, log_evidence = self._conditioned(steps[: cuts[0] if cuts else None])
        return DiagramProcess(
            Chance(1, opening),
            epochs,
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
