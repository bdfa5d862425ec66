"""The admissible rules, grown outcome by outcome as a pruned Minkowski sum.

A rule is Bayes for a positive prior only if each of its parts is, so a part that is Bayes for no
such prior is dropped at once, with all the rules that would contain it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.rules.regions import Regions, TooManyCorners
from bayesdec_cli.decide.rules.sets import DEPTH, Rules, Run
from bayesdec_cli.decide.rules.space import Fork, Space
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Limit, ProblemError
from bayesdec_cli.model.progress import track

ADMISSIBLE = Limit("admissible rules, or parts of them", 500_000)
COMPARED = Limit("rules compared by linear programs at once", 30_000)
STAGES = Limit("sets of results with a choice of experiment, for admissible rules", 20_000)
_HINT = "'admissible --limit N' lists some of them; 'solve' and 'minimax' list none"
# Regions of priors have too many corners beyond this.
_MOST_STATES = 30


class Frontier(NamedTuple):
    """`risks` and witness `priors` are [rule, state].

    With two states, `ranges` [rule, 2] bound the first one's probability where a rule is Bayes.
    """

    rules: Rules
    risks: Array
    priors: Array
    ranges: Array | None = None


class _Kept(NamedTuple):
    """Candidates that survive, with their `regions`, or else with a witness prior each."""

    risks: Array
    regions: Regions | None = None
    priors: Array | None = None

    def take(self, which: Array) -> "_Kept":
        regions = None if self.regions is None else self.regions.take(which)
        return _Kept(
            self.risks[which], regions, None if self.priors is None else self.priors[which]
        )


def frontier(space: Space) -> Frontier:
    place = space.table.place
    DEPTH.check(len(space.levels) - 1, place, _HINT)
    STAGES.check(sum(level.size for level in space.levels[:-1]), place, _HINT)
    if space.states <= _MOST_STATES:
        try:
            return _Growth(space, Regions.whole(space.states)).frontier()
        except TooManyCorners as error:
            if error.regions > COMPARED.most:
                message = f"too many admissible rules: {error.regions:,} candidates, and growing"
                raise ProblemError(message, place, _HINT) from None
    return _Growth(space, None).frontier()


class _Growth:
    """Prunes by cutting up `whole`, the region of all priors, or else by linear programs."""

    def __init__(self, space: Space, whole: Regions | None) -> None:
        self._space = space
        self._whole = whole
        self._found: dict[tuple[int, int], tuple[Rules, _Kept]] = {}

    def frontier(self) -> Frontier:
        rules, kept = self._at(0, 0)
        if kept.regions is None:
            assert kept.priors is not None
            return Frontier(rules, kept.risks, kept.priors)
        ranges = kept.regions.extents()[:, 0] if self._space.states == 2 else None
        return Frontier(rules, kept.risks, kept.regions.centres(), ranges)

    def _at(self, depth: int, node: int) -> tuple[Rules, _Kept]:
        if (depth, node) not in self._found:
            self._found[depth, node] = self._grow(depth, node)
        return self._found[depth, node]

    def _grow(self, depth: int, node: int) -> tuple[Rules, _Kept]:
        space = self._space
        acting, weight = space.acting(depth, node), space.weights[depth][node]
        forks = list(space.forks(depth, node))
        if depth and not forks:
            # The sum that these join will prune them.
            return space.acts, _Kept(acting)
        runs, parts = [], []
        for fork in forks:
            run, kept = self._sum(depth, fork, weight)
            runs.append(run)
            parts.append(kept)
        actions = np.arange(0)
        if len(acting):
            start = _Kept(np.zeros((1, space.states)), self._whole)
            kept, _, actions = self._add(start, acting, np.ones(space.states), weight, weight)
            parts.insert(0, kept.take(actions.argsort()))
            actions = np.sort(actions)
        if len(parts) == 1:
            return Rules(actions, runs), parts[0]
        kept, survivors = self._unite(parts, weight)
        ADMISSIBLE.check(len(kept.risks), space.table.place, _HINT)
        actions = actions[survivors.pop(0)] if len(acting) else actions
        runs = [run._replace(picks=run.picks[at]) for run, at in zip(runs, survivors, strict=True)]
        return Rules(actions, [run for run in runs if len(run.picks)]), kept

    def _sum(self, depth: int, fork: Fork, weight: Array) -> tuple[Run, _Kept]:
        """The rules that are admissible among those that start with the fork's experiment."""
        space = self._space
        children = [self._at(depth + 1, node) for node in fork.nodes]
        order = sorted(range(len(children)), key=lambda at: -len(children[at][0]))
        kept = _Kept(np.full((1, space.states), space.charges[fork.experiment]), self._whole)
        steps = []
        for at in track(order, "finding admissible rules") if depth == 0 else order:
            chance = space.likelihoods[fork.experiment][fork.outcomes[at]]
            child = children[at][1]
            if at == order[0] and child.regions is not None:
                kept = _Kept(kept.risks + chance * child.risks, child.regions)
                steps.append((np.zeros(len(kept.risks), dtype=int), np.arange(len(kept.risks))))
                continue
            there = space.weights[depth + 1][fork.nodes[at]]
            kept, *step = self._add(kept, child.risks, chance, there, weight)
            ADMISSIBLE.check(len(kept.risks), space.table.place, _HINT)
            steps.append((step[0].astype(np.int32), step[1].astype(np.int32)))
        kind = np.min_scalar_type(max(len(rules) for rules, _ in children))
        picks = np.empty((len(children), len(kept.risks)), dtype=kind)
        rule = np.arange(len(kept.risks))
        for at, (earlier, option) in zip(order[::-1], steps[::-1], strict=True):
            picks[at], rule = option[rule], earlier[rule]
        rule = np.lexsort(picks[::-1])
        run = Run(fork.experiment, fork.outcomes, [rules for rules, _ in children], picks.T[rule])
        return run, kept.take(rule)

    def _add(
        self, kept: _Kept, options: Array, chance: Array, there: Array, here: Array
    ) -> tuple[_Kept, Array, Array]:
        """Sums of a kept risk and one of an outcome's `options`, and the indices of the two.

        `there` and `here` are the likelihoods after and before the outcome, which has `chance`.
        """
        if kept.regions is not None:
            regions, earlier, option = kept.regions.split(options, there)
            risks = kept.risks.take(earlier, 0) + (chance * options).take(option, 0)
            return _Kept(risks, regions), earlier, option
        COMPARED.check(len(kept.risks) * len(options), self._space.table.place, _HINT)
        sums = (kept.risks[:, None] + chance * options).reshape(-1, len(here))
        kept, survivors = _compared(sums, here)
        return kept, *np.divmod(survivors, len(options))

    def _unite(self, parts: Sequence[_Kept], weight: Array) -> tuple[_Kept, list[Array]]:
        """What is admissible among all the parts together, and each part's survivors."""
        risks = np.concatenate([part.risks for part in parts])
        owner = np.repeat(np.arange(len(parts)), [len(part.risks) for part in parts])
        if self._whole is None:
            COMPARED.check(len(risks), self._space.table.place, _HINT)
            kept, left = _compared(risks, weight)
            within = left - owner.searchsorted(owner[left])
            return kept, [within[owner[left] == at] for at in range(len(parts))]
        pieces, survivors = [], []
        for at, part in enumerate(parts):
            assert part.regions is not None
            regions, left = part.regions.narrow(part.risks, risks[owner != at], weight)
            pieces.append(regions.take(left.argsort()))
            survivors.append(np.sort(left))
        kept_risks = [part.risks[left] for part, left in zip(parts, survivors, strict=True)]
        return _Kept(np.concatenate(kept_risks), Regions.joined(pieces)), survivors


def _compared(risks: Array, weight: Array) -> tuple[_Kept, Array]:
    from bayesdec_cli.decide.rules.dominance import undominated

    left, priors = undominated(risks * (weight > 0))
    return _Kept(risks[left], None, priors), left
