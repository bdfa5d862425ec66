"""The construction of the sequence form (von Stengel, 1996) by forward enumeration of histories.

A forward pass (a `Walk` of `policy.paths`) takes every option at every decision. It records the
points, which are the information sets, and the sequences, which are points with an option each.
It also records what each sequence adds to each expectation, so that all are linear in the policy.

The weighted rows of one history are its belief state: the distribution of all that is hidden. That
is a sufficient statistic (Åström, 1965), so histories with equal beliefs may share a point. This
loses no randomised policy, and no pure policy as long as nothing has been observed, since a policy
then has only one history. After that, a pure policy could use the difference between two histories
to randomise, so they are kept apart unless the walk `merges`.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.model.measures import TOTAL, Statistic, Variables
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.attitude import NEUTRAL, attitude_of
from bayesdec_cli.policy.choice import TIE
from bayesdec_cli.policy.constrained.beam import Beam
from bayesdec_cli.policy.constrained.plans import MEMORY, HistoryPlan, PlanWalk, WalkSetting
from bayesdec_cli.policy.constrained.sequence_form import SequenceForm
from bayesdec_cli.policy.measures import masses
from bayesdec_cli.policy.model import cases as some_cases
from bayesdec_cli.policy.paths import (
    CASE,
    NATURE,
    STATES,
    Labels,
    Question,
    Rows,
    grouped,
    hashed,
    rehashed,
)
from bayesdec_cli.policy.utility_scale import UtilityScale

SEQUENCES = Limit("options at the decisions of all histories, under 'subject_to'", 2_000_000)
# Beyond so many sequences, histories with equal belief states are merged where they can be.
MOST_APART = 50_000
# Totals further apart than so many risk tolerances have utilities that overflow.
_WIDEST = 600

# Columns of the state: the last sequence and the first option. A note: what has been seen since.
_SEQUENCE, _FIRST, _TRAIL = "sequence", "first", "trail"
# The key of the scores, beside those of the statistics.
SCORE = "score"

Seen = tuple[str, str | list[float | None]]


class UnfoldedProblem(NamedTuple):
    """A form, with what each sequence adds [sequence, case] to each statistic, sum and score.

    `barred` marks the sequences that are not open, or that break a constraint on paths. `live`
    marks the points that a case can reach. `peak` is the most rows that were held, and `ranged`
    tells whether a decision sees points that stand for a distribution. No policy that a `Beam` has
    left out costs less than `least_dropped`.
    """

    form: SequenceForm
    gains: Mapping[str, Array]
    barred: Array
    live: Array
    options: tuple[str, ...]
    scoring: UtilityScale
    setting: WalkSetting
    exact: bool
    ranged: bool
    peak: int
    log_evidence: Array | None
    least_dropped: float


class ForwardPass(PlanWalk):
    """The forward pass that builds the form. With a `plan`, it takes only that plan's options.

    If `reporting`, it also keeps the observations, from which `RuleTable` reports the policy.

    Attributes
    ----------
    names : [point]
        If `reporting`: each decision's name, and those of its options.
    decided : [point]
        If `reporting`: the plan's option there, and its memory after it.
    paid, trails : by level, [edge]
        If `reporting`: the mean total along each edge, and the last thing that is seen on it.
    """

    def __init__(
        self,
        problem: Problem,
        values: Values,
        statistics: Mapping[str, Statistic],
        summed: frozenset[str],
        setting: WalkSetting,
        plan: HistoryPlan | None = None,
        reporting: bool = False,
    ) -> None:
        super().__init__(problem, setting.variables, summed | {TOTAL}, setting, plan)
        self._values, self._statistics, self._setting = values, statistics, setting
        self._reporting, self._cases = reporting, 1
        if plan is None and problem.constraints:
            self.conditions = problem.constraints.on_paths
        self.limit, self.room = SEQUENCES, STATES.most // (1 if setting.mesh is None else 4)
        self.beam: Beam | None = None
        self.log_evidence: Array | None = None
        self.decided: list[tuple[int, int]] = [(0, 0)]
        self.names: list[tuple[str | None, Sequence[str]]] = [(None, ())]
        self.paid: list[Array] = []
        self.trails: list[Array] = []
        self._gains: dict[str, Array] = {}
        self._barred: list[Array] = []
        self._ends: list[tuple[Array, Array, Array]] = []
        start = np.zeros(1, dtype=np.intp)
        self._sequences, self._same = [(start, start)], [start.astype(np.uint64)]
        self._live: list[Array] = []
        self._edges = [(start[:0], start[:0], np.zeros(0), self._same[0][:0])]
        self._levels, self._count = [(1, 0)], 1
        self._options: tuple[str, ...] = ("",)
        self._opening = self._forgets = self._observed = self._ranged = self._joined = False
        self._marks: list[tuple[int, Labels, Array, Array]] = []

    def start(self, cases: int) -> Rows:
        rows, self._cases = super().start(cases), cases
        rows.state[_SEQUENCE] = rows.state[_FIRST] = np.zeros(cases, dtype=np.intp)
        self._live = [np.ones((1, cases), dtype=bool)]
        if self._reporting:
            rows.notes[_TRAIL] = np.full(cases, -1)
        return rows

    def observe(self, rows: Rows, labels: Labels, index: Array, apart: bool = True) -> None:
        super().observe(rows, labels, index, apart)
        self._observed = True
        self._ranged |= not isinstance(labels(int(index[0]))[1], str)
        if self._reporting:
            first = self._marks[-1][0] + len(self._marks[-1][2]) if self._marks else 0
            self._marks.append((first, labels, index, rows.notes[_TRAIL]))
            rows.notes[_TRAIL] = first + np.arange(rows.size)

    def seen(self, trail: int) -> list[Seen]:
        """What was seen along an edge, in order."""
        found = []
        while trail >= 0:
            at = bisect_right(self._marks, trail, key=lambda mark: mark[0]) - 1
            first, labels, index, earlier = self._marks[at]
            found.append(labels(int(index[trail - first])))
            trail = int(earlier[trail - first])
        return found[::-1]

    def binned(self, rows: Rows, name: str, most: int) -> Rows:
        if self._reporting:
            return rows
        self._credit_sums(rows)
        rows = super().binned(rows._replace(sums={}), name, most)
        return rows._replace(sums=dict.fromkeys(self.summed, np.zeros(rows.size)))

    def _cells(self, rows: Rows) -> Array:
        """Each row's place in a flat array [sequence, case]."""
        return np.asarray(rows.state[_SEQUENCE] * self._cases + rows.state[CASE])

    def _add(self, name: str, cells: Array, amounts: Array) -> None:
        held = self._gains.get(name, np.zeros(0))
        if len(held) < self._count * self._cases:
            held = self._gains[name] = np.pad(held, (0, 2 * self._count * self._cases - len(held)))
        if len(cells):
            sums = np.bincount(cells - (low := cells.min()), amounts)
            held[low : low + len(sums)] += sums

    def _credit_sums(self, rows: Rows) -> None:
        cells, mass = self._cells(rows), self.mass(rows)
        for name, x in rows.sums.items():
            self._add(name, cells, mass * x)
        for key, statistic in self._statistics.items():
            if statistic.state is not None:
                own = np.flatnonzero(rows.state[NATURE] == statistic.state)
                self._add(key, cells[own], rows.p[own] * rows.sums[TOTAL][own])

    def forbid(self, rows: Rows, broken: Array, condition: int) -> Rows:
        if not broken.any():
            return rows
        cells = self._cells(rows)
        self._barred.append(cells[broken])
        return rows.take(~np.isin(cells, self._barred[-1], kind="table"))

    def end(self, rows: Rows) -> None:
        self._credit_sums(rows)
        cells = self._cells(rows)
        for key, statistic in self._statistics.items():
            if not statistic.additive:
                x = rows.values(statistic.argument, self._values)
                self._add(key, cells, masses(statistic, self, rows) * x)
        if self.problem.utility is not None:
            self._ends.append((cells, self.problem.sign * rows.state[TOTAL], self.mass(rows)))

    def decide(self, rows: Rows, question: Question) -> tuple[Rows, Array]:
        label, (points, edges) = self.label(rows, question), self._levels[-1]
        heads, edge = grouped(rehashed(label, rows.state[_SEQUENCE]))
        scale = np.bincount(edge, rows.p) / self._cases
        source, rest = rows.state[_SEQUENCE][heads], self._settle(rows, edge, heads)
        offered = np.broadcast_to(question.offered, (len(question.offered), rows.size))
        if self.plan is not None:
            taken, rows.state[MEMORY] = self.plan.step(rows, label, question)
            offered = np.arange(len(offered))[:, None] == taken
        rows = rows._replace(p=rows.p / scale[edge], sums=rest)
        leads, point = grouped(self._identities(rows, question, edge, heads))
        self._joined |= len(leads) < len(heads) and self.merges and self._observed
        self._edges.append((source, points + point, scale, label[heads]))
        self._levels.append((points + len(leads), edges + len(heads)))
        same = label if question.same is None else question.same
        self._same.append(same[heads[leads]].astype(np.uint64))
        self._forgets |= not question.sufficient
        if question.opening:
            self._opening, self._options = True, tuple(question.names(0)[1])
        if self._reporting:
            self.names += map(question.names, (own := heads[leads]).tolist())
            self.decided += zip(taken[own].tolist(), rows.state[MEMORY][own].tolist(), strict=True)
        kept = np.flatnonzero(leads[point[edge]] == edge)
        rows, point, offered = rows.take(kept), point[edge[kept]], offered[:, kept]
        if self.beam:
            offered = offered & self.beam.kept(rows, point, len(offered))
        rows, option = self._branch(rows, point, offered, question.opening)
        if self.beam:
            self.beam.advance(rows, option)
        return rows, option

    def _settle(self, rows: Rows, edge: Array, heads: Array) -> dict[str, Array]:
        """Add the running sums to their sequences, and return what each row still carries.

        Later observations may be informative about amounts paid before. So where the value
        of a history is to be reported, each row keeps the deviation of its total from the mean.
        """
        rest = dict.fromkeys(rows.sums, np.zeros(rows.size))
        if self._reporting:
            total = rows.sums[TOTAL]
            self.paid.append(np.bincount(edge, rows.p * total) / np.bincount(edge, rows.p))
            self.trails.append(rows.notes[_TRAIL][heads])
            rows.notes[_TRAIL] = np.full(rows.size, -1)
            rows.sums[TOTAL] = self.paid[-1][edge]
            gap = total - rows.sums[TOTAL]
            rest[TOTAL] = np.where(np.abs(gap) > TIE * np.abs(total), gap, 0.0)
        self._credit_sums(rows)
        return rest

    def _identities(self, rows: Rows, question: Question, edge: Array, heads: Array) -> Array:
        """For each edge, a number that is equal where edges may lead to one point."""
        if question.same is not None and question.sufficient:
            known = (question.same, rows.state[_FIRST], rows.state[MEMORY])
            return hashed((column[heads] for column in known), len(heads))
        if question.same is not None or (self._observed and not self.merges):
            return np.arange(len(heads))
        state = [column for key, column in rows.state.items() if key != _SEQUENCE]
        beliefs = np.zeros(len(heads), dtype=np.uint64)
        np.add.at(beliefs, edge, hashed([*state, rows.p, rows.sums[TOTAL]], rows.size))
        return beliefs

    def _branch(
        self, rows: Rows, point: Array, offered: Array, opening: bool
    ) -> tuple[Rows, Array]:
        """`rows` at their new points, after each option that is offered to them."""
        first, count = self._levels[-2][0], int(point.max()) + 1
        self.hold(int(offered.sum()))
        which, option = np.nonzero(offered.T)
        exists = np.zeros((count, len(offered)), dtype=bool)
        exists[point[which], option] = True
        # A point without any option gets one, which is barred below since no row is offered it.
        exists[:, 0] |= ~exists.any(axis=1)
        owner, options = np.nonzero(exists)
        numbers = self._count - 1 + exists.cumsum().reshape(exists.shape)
        self._sequences.append((first + owner, options))
        self._count += len(owner)
        self.limit.check(
            self._count, self.problem.place, "use fewer decisions, or let them see less"
        )
        self._live.append(np.zeros((count, self._cases), dtype=bool))
        self._live[-1][point, rows.state[CASE]] = True
        if not offered.all():
            closed, other = np.nonzero(exists[point] & ~offered.T)
            cells = numbers[point[closed], other] * self._cases + rows.state[CASE][closed]
            self._barred.append(cells)
        rows = rows.take(which)
        rows.state[_SEQUENCE] = numbers[point[which], option]
        # Bounds are met by a search for each first option, so those then keep their points apart.
        if opening and self._statistics:
            rows.state[_FIRST] = option
        return rows, option

    def finish(self) -> UnfoldedProblem:
        owner, option = map(np.concatenate, zip(*self._sequences, strict=True))
        source, target, scale, label = map(np.concatenate, zip(*self._edges, strict=True))
        form = SequenceForm(
            owner,
            option,
            source,
            target,
            scale,
            label,
            same=np.concatenate(self._same),
            levels=np.array(self._levels),
            opening=self._opening,
            forgets=self._forgets,
            complete=not self._joined,
            most_flow=1.0 if self.priors is None else len(self.priors),
        )
        scoring, size = self._scored(), self._count * self._cases
        gains = {}
        for name in (*self._statistics, *self.summed, *[SCORE] * bool(self.problem.utility)):
            self._add(name, owner[:0], scale[:0])
            gains[name] = self._gains[name][:size].reshape(-1, self._cases)
        if self.problem.utility is None:
            gains[SCORE] = self.problem.sign * gains[TOTAL]
        barred = np.zeros((self._count, self._cases), dtype=bool)
        for cells in self._barred:
            barred.flat[cells] = True
        return UnfoldedProblem(
            form,
            gains,
            barred,
            live=np.concatenate(self._live),
            options=self._options,
            scoring=scoring,
            setting=self._setting,
            exact=self.exact,
            ranged=self._ranged,
            peak=self.peak,
            log_evidence=self.log_evidence,
            least_dropped=self.beam.least_dropped if self.beam else np.inf,
        )

    def _scored(self) -> UtilityScale:
        """Under a utility, add the scores of the paths' totals, once their range is known."""
        problem, values, count = self.problem, self._values, self._cases
        if not self._ends:
            return UtilityScale(NEUTRAL, np.zeros((1, count)))
        cells, losses, mass = map(np.concatenate, zip(*self._ends, strict=True))
        cells, losses, mass = (column[mass > 0] for column in (cells, losses, mass))
        case, ends = cells % count, np.full((2, count), [[np.inf], [-np.inf]])
        np.minimum.at(ends[0], case, losses)
        np.maximum.at(ends[1], case, losses)
        totals = np.where(np.isfinite(ends), ends, losses[0])
        scoring = UtilityScale(attitude_of(problem, values), totals)
        if scoring.width > _WIDEST:
            message = f"the totals span over {_WIDEST} risk tolerances, too many for 'subject_to'"
            raise ProblemError(message, problem.place, "raise the risk tolerance")
        each = attitude_of(problem, some_cases(values, case) if count > 1 else values)
        self._add(SCORE, cells, mass * scoring.score(losses, each))
        return scoring


def variables_of(problem: Problem) -> Variables:
    """Those that rows must keep apart, for the bounds, the conditions and any utility."""
    assert problem.constraints is not None
    bounds, on_paths = problem.constraints[:2]
    found = Variables(frozenset([TOTAL] if problem.utility else []))
    for statistic in (one for bound in bounds for one in bound.statistics.values()):
        found = found if statistic.additive else found | statistic.variables
    for condition in on_paths:
        found = found | Variables(condition.variables.sums)
    return found
