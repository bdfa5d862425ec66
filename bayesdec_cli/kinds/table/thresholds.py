"""The thresholds of a Bayes rule on a continuous observation, found by repeated subdivision.

After a reading x, the posterior is in proportion to prior(s) f(x | s), and backward induction gives
the best choice at every decision that knows x. These choices are constant between thresholds
(Ferguson, 1967, chapters 5 and 6). Cut there, the observation is a finite one that loses nothing,
and whose chances are differences of distribution functions; so no integral is approximated.

The thresholds are bracketed by readings spread over every state's quantiles, and each bracket whose
ends have different choices is then split again and again. That needs no smoothness, and finds
several thresholds in one bracket. It can miss only a range that lies wholly between two of the
first readings, with the same choices on both sides; the value is still that of the policy given.

A path may hold one continuous reading that is not given. With two, the second's thresholds would
move with the first, and `quantised` approximates.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import ceil, log2
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size, distinct
from bayesdec_cli.core.errors import LARGEST, Limit, ProblemError, listing
from bayesdec_cli.kinds.table.evidence_lattice import (
    Allowance,
    Histories,
    Lattice,
    position,
)
from bayesdec_cli.kinds.table.induction import TableGraph
from bayesdec_cli.kinds.table.model import DecisionTable, renumbered
from bayesdec_cli.kinds.table.probabilities import Ranges, Readings, StateDistributions
from bayesdec_cli.policy.choice import Chooser, Decision, Numbers
from bayesdec_cli.policy.model import Given
from bayesdec_cli.policy.staged import rollback

THRESHOLDS = Limit("thresholds of an observation in a sweep, for each state or action", 3)
# The chances in each tail at which a state's readings are first tried.
_TAILS = np.array([1e-15, 1e-12, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4])
# However few readings are asked for, each state has so many.
_READINGS_A_STATE = 4
# The grid of an analysis has so many cuts, from quantiles that lie closer in the tails.
_GRID, _GRID_TAILS = 48, 0.5 * (np.arange(1, 25) / 24.5) ** 2
# A range counts as at least this wide, so that its number of digits is finite.
LEAST_WIDTH = 1e-290


class _Precision(NamedTuple):
    """So many first `readings`; each bracket is split into `parts`, until it has gained `bits`.

    The error of a value is about the square of a bracket's width.
    """

    readings: int
    bits: int
    parts: int


# One case is split into more parts a round, since there it is the rounds that cost.
_IN_ONE_CASE, _IN_A_BATCH = _Precision(1_000, 32, 16), _Precision(50, 24, 4)

# For a table whose continuous observations are `Readings`: its lattice, and the choices at each
# level, as [node, policy, case].
Choose: TypeAlias = Callable[[DecisionTable], tuple[Lattice | Histories, Sequence[Array]]]


def cut_for_policy(
    table: DecisionTable, fixed: Values, given: Given, chooser: Chooser, padded: bool
) -> DecisionTable:
    """The finite table for the chooser's policy, which keeps the cuts.

    If `padded`, they suit an analysis: their number depends only on the problem, and they also
    make a fine grid, on which a policy can move its thresholds when it learns of a parameter.
    """
    table = replace(table, rules={})
    allowed = position(table, table.bind(fixed), given).allowed

    def choose(readings: DecisionTable) -> tuple[Lattice | Histories, list[Array]]:
        graph = TableGraph(readings, fixed, given)
        return graph.levels, _choices(graph, Chooser(pooled=chooser.pooled))

    cuts = {}
    for at in table.observations:
        key = Numbers(table.experiments[at].name)
        if (found := chooser.follows.get(key)) is None:
            search = ThresholdSearch(table, at, fixed, allowed, chooser.pooled)
            found = search.padded(choose) if padded else search.cuts(choose)
        cuts[at] = chooser.made[key] = found
    return cut_at(table, cuts)


def cut_at(table: DecisionTable, cuts: Mapping[int, Array]) -> DecisionTable:
    """The finite table, with these cuts [cut, case] by experiment, and those of its own rules."""
    experiments, rules = list(table.experiments), table.rules
    for at, old in table.observations.items():
        new = cuts.get(at, np.zeros((0, 1)))
        if rules:
            new = distinct(np.append(new, old.cuts))[:, None]
            were = old.cuts[:, 0].searchsorted(np.append(new, np.inf)).tolist()
            rules = {name: renumbered(rule, at, were) for name, rule in rules.items()}
        experiments[at] = experiments[at].seeing(Ranges(old.formula, new, settled=True))
    return replace(table, experiments=experiments, rules=rules)


def readings_ahead(table: DecisionTable, allowed: Allowance) -> int:
    """The most continuous readings that a path may yet hold."""
    ahead = set(table.observations)
    owed = len(ahead.intersection(allowed.required))
    optional = sum(allowed.repeats[at] for at in ahead) - owed
    return owed + min(optional, allowed.total - len(allowed.required))


def several_readings(table: DecisionTable, allowed: Allowance, trouble: str) -> ProblemError:
    ahead = [table.experiments[at] for at in table.observations if allowed.repeats[at]]
    names, count = listing(f"'{one.name}'" for one in ahead), readings_ahead(table, allowed)
    return ProblemError(
        f"a path could hold {count:,} continuous readings, of {names}, {trouble}",
        ahead[0].place,
        "observe a summary, such as normal(mu, sd / sqrt(n)), or list ranges as outcomes; "
        "'sampling' plans readings one at a time",
    )


class ThresholdSearch:
    """For the thresholds of one experiment. If `pooled`, they are the same for all the cases."""

    def __init__(
        self,
        table: DecisionTable,
        experiment: int,
        fixed: Values,
        allowed: Allowance,
        pooled: bool = False,
    ) -> None:
        if readings_ahead(table, allowed) > 1:
            raise several_readings(table, allowed, "which only 'solve' takes, at the base case")
        self._table, self._at = cut_at(replace(table, rules={}), {}), experiment
        self._formula = table.observations[experiment].formula
        self._allowed, self._pooled = allowed, pooled
        self._members = StateDistributions.of(self._formula, table.in_states(fixed))
        self._precision = _IN_A_BATCH if batch_size(fixed) > 1 else _IN_ONE_CASE
        # How many decisions know one reading.
        self._decisions = 0

    def _quantiles(self, tails: Array) -> Array:
        """Those of all the states that leave such `tails` on either side, rising."""
        members = self._members
        sides = [members.distribution.quantile(tails[:, None], upper) for upper in (False, True)]
        marks = members.by_state(np.vstack(sides) + np.zeros(np.prod(members.shape)))
        marks = np.sort(marks.reshape(-1, 1 if self._pooled else members.shape[1]), axis=0)
        return np.nan_to_num(marks, posinf=LARGEST, neginf=-LARGEST)

    def first_readings(self, count: int) -> Array:
        """So many or a few more, rising, as [reading, case or 1]."""
        marks = self._quantiles(_TAILS)
        count = max(count, _READINGS_A_STATE * self._members.shape[0])
        if len(marks) > count:
            return _thinned(marks, count)
        steps = _divided(marks[:-1], marks[1:], ceil(count / len(marks)))[:, :-1]
        return np.vstack([steps.reshape(-1, marks.shape[1]), marks[-1:]])

    def cuts(self, choose: Choose) -> Array:
        """Rising, as [cut, case or 1]. A case with fewer than another ends in infinite ones."""
        repeats, total, required = self._allowed
        if not repeats[self._at] or (total == len(required) and self._at not in required):
            return np.zeros((0, 1))
        readings, bits, parts = self._precision
        low, high, real = self._changes(self.first_readings(readings)[None], choose)
        for _ in range(ceil(bits / log2(parts))):
            if len(low):
                low, high, real = self._changes(_divided(low, high, parts), choose)
        return np.sort(np.where(real, _roundest(low, high), np.inf), axis=0)

    def padded(self, choose: Choose) -> Array:
        """The cuts, with a grid and infinite ones, to a number that no case changes."""
        cuts, table = self.cuts(choose), self._table
        share = self._decisions * (1 + max(len(table.states), len(table.actions)))
        THRESHOLDS.check(len(cuts) / (share or 1), self._formula.place, "'solve' has no such limit")
        spare = THRESHOLDS.most * share - len(cuts)
        grid = _thinned(self._quantiles(_GRID_TAILS), _GRID if share else 0)
        parts = [cuts, grid, np.full((spare, 1), np.inf)]
        cases = max(part.shape[1] for part in parts)
        return np.sort(np.vstack([np.broadcast_to(x, (len(x), cases)) for x in parts]), axis=0)

    def _changes(self, x: Array, choose: Choose) -> tuple[Array, Array, Array]:
        """The neighbours in `x` [bracket, reading, case] whose choices differ.

        Their ends are [pair, case]. Where a case has fewer, the rest are not real, and are empty.
        """
        experiments, flat = list(self._table.experiments), x.reshape(-1, x.shape[-1])
        experiments[self._at] = experiments[self._at].seeing(Readings(self._formula, flat))
        table = replace(self._table, experiments=experiments)
        levels, by_level = choose(table)
        choices = _by_outcome(_outcome_at(table, levels, self._at), by_level, len(flat))
        self._decisions = choices.shape[1]
        choices = choices.reshape(*x.shape[:2], *choices.shape[1:])
        differ = (choices[:, 1:] != choices[:, :-1]).any(axis=2)
        low, high, differ = (
            one.reshape(-1, one.shape[-1])
            for one in np.broadcast_arrays(x[:, :-1], x[:, 1:], differ)
        )
        first = np.argsort(~differ, axis=0, kind="stable")[: differ.sum(axis=0).max()]
        low, high, real = (np.take_along_axis(one, first, axis=0) for one in (low, high, differ))
        return low, np.where(real, high, low), real


def _outcome_at(table: DecisionTable, levels: Lattice | Histories, experiment: int) -> list[Array]:
    """By level, each node's outcome of an experiment that runs once, from 1; or else 0."""
    sizes = [len(one.outcomes) for one in table.experiments]
    numbers = [np.arange(1, size + 1) * (at == experiment) for at, size in enumerate(sizes)]
    sums = levels.sums(np.concatenate(numbers)[:, None], np.zeros(1))
    return [sums(depth)[:, 0].astype(int) for depth in range(len(levels.sizes))]


def _by_outcome(outcomes: Sequence[Array], choices: Sequence[Array], count: int) -> Array:
    """`choices` [node, policy, case] by level, as [outcome, decision that knows it, case]."""
    outcome, cases = np.concatenate(outcomes), max(choice.shape[-1] for choice in choices)
    made = np.concatenate([np.broadcast_to(c, (*c.shape[:2], cases)) for c in choices])
    # Each outcome's nodes come in the same order, since it has no other part in that.
    nodes = outcome.argsort(kind="stable")[np.count_nonzero(outcome == 0) :]
    return made[nodes].reshape(count, len(nodes) // count * made.shape[1], cases)


def coarsened(graph: TableGraph, chooser: Chooser) -> tuple[TableGraph, Chooser]:
    """The chooser's policy for one case, with only the cuts at which it changes."""
    table, choices = graph.table, _choices(graph, chooser)
    kept, cuts = [np.ones(size, dtype=bool) for size in graph.levels.sizes], {}
    for at, ranges in table.observations.items():
        outcomes = _outcome_at(table, graph.levels, at)
        real = np.flatnonzero(graph.arrays.likelihoods[at].any(axis=(1, 2)))
        made = _by_outcome(outcomes, choices, len(ranges.cuts) + 1)[real]
        firsts = real[np.append(True, (made[1:] != made[:-1]).any(axis=(1, 2)))]
        cuts[at] = ranges.cuts[firsts[1:] - 1]
        for nodes, outcome in zip(kept, outcomes, strict=True):
            nodes &= np.isin(outcome, [0, *firsts + 1])
    following = _Following([made[nodes, 0] for made, nodes in zip(choices, kept, strict=True)])
    return TableGraph(cut_at(table, cuts), {}, graph.given), following


class _Following(Chooser):
    """Takes `choices` [node, case] by level, in whatever slabs they are asked for."""

    def __init__(self, choices: Sequence[Array]) -> None:
        super().__init__()
        self._choices = choices

    def decide(self, decision: Decision) -> Array:
        depth, first = cast(tuple[int, int], decision.key)
        return self._choices[depth][first : first + decision.scores.shape[1]]


def _choices(graph: TableGraph, chooser: Chooser) -> list[Array]:
    stages = rollback(graph, graph.attitude, chooser, keep_all=True).stages
    made = (stages[depth].choice for depth in range(len(stages)))
    return [choice[:, None] for choice in made if choice is not None]


def _thinned(marks: Array, count: int) -> Array:
    return marks[np.linspace(0, len(marks) - 1, count).round().astype(int)]


def _divided(low: Array, high: Array, parts: int) -> Array:
    """Each bracket [bracket, case] in equal parts, as [bracket, reading, case] with both ends."""
    x = low[:, None] + (high - low)[:, None] * np.linspace(0, 1, parts + 1)[:, None]
    x[:, -1] = high
    return x


def _roundest(low: Array, high: Array) -> Array:
    """The middle of each bracket, without the digits that the bracket leaves open."""
    width = np.maximum(high - low, np.spacing(np.maximum(np.abs(low), np.abs(high))) + LEAST_WIDTH)
    scale = 10.0 ** -np.ceil(np.log10(100 * width))
    return np.round((low + high) / 2 * scale) / scale + 0.0
