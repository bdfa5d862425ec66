"""The admissible rules, grown outcome by outcome as a pruned Minkowski sum.

A rule is admissible just when it is Bayes for a prior that is positive in every state (Arrow,
Barankin and Blackwell, 1953), and then so is each of its parts. Each part carries the region of
priors for which it is Bayes; when that is empty, it goes, with all the rules that would hold it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from bayesdec_cli.decide.rules.corners import Corners, Overflow
from bayesdec_cli.decide.rules.counting import most_tied
from bayesdec_cli.decide.rules.sets import DEPTH, Rules, Run
from bayesdec_cli.decide.rules.space import Fork, Space
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Limit, ProblemError, count_text
from bayesdec_cli.model.progress import track

ADMISSIBLE = Limit("admissible rules, or parts of them", 500_000)
COMPARED = Limit("candidates for admissible rules, among many states", 30_000)
STAGES = Limit("sets of results with a choice of experiment, for admissible rules", 20_000)
_HINT = "'admissible --limit N' lists some of them; 'solve' and 'minimax' list none"
_MOST_STATES = 30


class Frontier(NamedTuple):
    """`risks` and witness `priors` are [rule, state].

    With two states, `ranges` [rule, 2] bound the first one's probability where a rule is Bayes.
    """

    rules: Rules
    risks: Array
    priors: Array
    ranges: Array | None = None


class Regions(Protocol):
    """Convex sets of priors. Risks are [rule, state], and `weight` is the likelihood so far."""

    def joined(self, others: Sequence[Self]) -> Self: ...

    def take(self, which: Array) -> Self: ...

    def centres(self) -> Array:
        """A positive prior in each."""

    def split(self, risks: Array, weight: Array) -> tuple[Self, Array, Array]:
        """The pieces in which each of `risks` is Bayes, with the region and the risk of each."""

    def narrow(self, own: Array, rivals: Array, weight: Array) -> tuple[Self, Array]:
        """What is left where no rival beats a region's `own` risk, and those regions' indices."""


class _Kept(NamedTuple):
    risks: Array
    regions: Regions

    def take(self, which: Array) -> "_Kept":
        return _Kept(self.risks[which], self.regions.take(which))


def frontier(space: Space, effort: float = 1.0) -> Frontier:
    """`effort` is the share of each limit after which to give up."""
    place = space.table.place
    rules, compared, stages = (
        limit._replace(most=int(effort * limit.most)) for limit in (ADMISSIBLE, COMPARED, STAGES)
    )
    DEPTH.check(len(space.levels) - 1, place, _HINT)
    stages.check(sum(level.size for level in space.levels[:-1]), place, _HINT)
    if space.count is None or space.count > rules.most:
        rules.check(most_tied(space), place, _HINT)
    if space.states <= _MOST_STATES:
        try:
            return _Growth(space, Corners.whole(space.states), rules).frontier()
        except Overflow as error:
            if error.candidates > compared.most:
                size = count_text(error.candidates)
                message = f"too many candidates for admissible rules to compare at once: {size}"
                raise ProblemError(message, place, _HINT) from None
    from bayesdec_cli.decide.rules.witnesses import Witnesses

    try:
        return _Growth(space, Witnesses.whole(space.states, compared.most), compared).frontier()
    except Overflow as error:
        compared.check(error.candidates, place, _HINT)
        raise


class _Growth:
    def __init__(self, space: Space, whole: Regions, limit: Limit) -> None:
        self._space, self._whole, self._limit = space, whole, limit
        self._found: dict[tuple[int, int], tuple[Rules, _Kept]] = {}

    def frontier(self) -> Frontier:
        rules, (risks, regions) = self._at(0, 0)
        two = self._space.states == 2
        ranges = regions.extents()[:, 0] if two and isinstance(regions, Corners) else None
        return Frontier(rules, risks, regions.centres(), ranges)

    def _foresee(self, counts: Sequence[int], outcomes: int) -> None:
        """Parts grow as a power of the outcomes so far, so hopeless work is seen early."""
        what, most = self._limit
        count, done = counts[-1], len(counts) / outcomes
        power = min(np.log2(count / counts[len(counts) // 2]), 3)
        if count > most / 50 and count > 2 * most * done**power:
            size = f"{count:,} after {len(counts):,} of {outcomes:,} outcomes"
            message = f"too many {what}: {size}, where the limit is {most:,}"
            raise ProblemError(message, self._space.table.place, _HINT)

    def _at(self, depth: int, node: int) -> tuple[Rules, _Kept]:
        if (depth, node) not in self._found:
            self._found[depth, node] = self._grow(depth, node)
        return self._found[depth, node]

    def _grow(self, depth: int, node: int) -> tuple[Rules, _Kept]:
        space = self._space
        acting, weight = space.acting(depth, node), space.weights[depth][node]
        sums = [self._sum(depth, fork) for fork in space.forks(depth, node)]
        runs, parts = [run for run, _ in sums], [kept for _, kept in sums]
        actions = np.arange(0)
        if len(acting):
            regions, _, actions = self._whole.split(acting, weight)
            parts.insert(0, _Kept(acting[actions], regions).take(actions.argsort()))
            actions = np.sort(actions)
        if len(parts) == 1:
            return Rules(actions, runs), parts[0]
        kept, survivors = _united(parts, weight)
        self._limit.check(len(kept.risks), space.table.place, _HINT)
        actions = actions[survivors.pop(0)] if len(acting) else actions
        runs = [run._replace(picks=run.picks[at]) for run, at in zip(runs, survivors, strict=True)]
        return Rules(actions, [run for run in runs if len(run.picks)]), kept

    def _sum(self, depth: int, fork: Fork) -> tuple[Run, _Kept]:
        """The rules that are admissible among those that start with the fork's experiment."""
        space = self._space
        # After the last experiment, the sum itself prunes the actions.
        last = not space.levels[depth + 1].moves
        grown = [] if last else [self._at(depth + 1, node) for node in fork.nodes]
        children = [rules for rules, _ in grown] or [space.acts] * len(fork.nodes)
        order = sorted(range(len(children)), key=lambda at: -len(children[at]))
        risks, regions = np.full((1, space.states), space.charges[fork.experiment]), self._whole
        steps: list[tuple[Array, Array]] = []
        counts = []
        for at in track(order, "finding admissible rules") if depth == 0 else order:
            node = fork.nodes[at]
            options = space.acting(depth + 1, node) if last else grown[at][1].risks
            if grown and at == order[0]:
                regions, option = grown[at][1].regions, np.arange(len(options))
                earlier = np.zeros_like(option)
            else:
                regions, earlier, option = regions.split(options, space.weights[depth + 1][node])
            chance = space.likelihoods[fork.experiment][fork.outcomes[at]]
            risks = risks.take(earlier, 0) + (chance * options).take(option, 0)
            steps.append((earlier.astype(np.int32), option.astype(np.int32)))
            counts.append(len(risks))
            self._limit.check(len(risks), space.table.place, _HINT)
            if last:
                self._foresee(counts, len(order))
        kind = np.min_scalar_type(max(map(len, children)))
        picks, rule = np.empty((len(children), len(risks)), dtype=kind), np.arange(len(risks))
        for at, (earlier, option) in zip(order[::-1], steps[::-1], strict=True):
            picks[at], rule = option[rule], earlier[rule]
        rule = np.lexsort(picks[::-1])
        run = Run(fork.experiment, fork.outcomes, children, picks.T[rule])
        return run, _Kept(risks, regions).take(rule)


def _united(parts: Sequence[_Kept], weight: Array) -> tuple[_Kept, list[Array]]:
    """What is admissible among all the parts together, and each part's survivors."""
    pieces, survivors = [], []
    for part in parts:
        rivals = np.concatenate([other.risks for other in parts if other is not part])
        regions, left = part.regions.narrow(part.risks, rivals, weight)
        pieces.append(_Kept(part.risks[left], regions).take(left.argsort()))
        survivors.append(np.sort(left))
    regions = pieces[0].regions.joined([piece.regions for piece in pieces[1:]])
    return _Kept(np.concatenate([piece.risks for piece in pieces]), regions), survivors
