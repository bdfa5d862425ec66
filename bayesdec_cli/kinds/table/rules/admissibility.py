"""The admissible rules of a table, by incremental pruning (Cassandra, Littman and Zhang, 1997).

A rule is admissible just when it is Bayes for a prior that is positive in every state (Arrow,
Barankin and Blackwell, 1953), and then so is each of its parts. The risks of the rules that start
with an experiment are a Minkowski sum over its outcomes x,

    V = c + P(x1 | .) V(x1) + P(x2 | .) V(x2) + ...,

and prune(A + B + C) = prune(prune(A + B) + C), so the sum is pruned after each outcome. Each
partial sum carries the polyhedron of priors for which it is Bayes. When that holds no positive
prior, the sum goes, with all the rules that would contain it. What is left is every admissible
rule, ties included. Their risks are the alpha vectors of a POMDP.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.admissibility.dominance import Judgement, Rivals, judge
from bayesdec_cli.analyses.admissibility.polyhedra import (
    EQUAL_RISKS,
    HalfspaceRegions,
    Regions,
    VertexRegions,
)
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.table.evidence_lattice import limit_for_width
from bayesdec_cli.kinds.table.model import RULE_DEPTH
from bayesdec_cli.kinds.table.rules.space import ExperimentRules, Fork, Rules, RuleSpace

ADMISSIBLE = Limit("admissible rules", 500_000)
SEARCH = Limit("comparisons to find which rules are admissible", 5_000_000_000)
_HINT = "'admissible --limit N' lists some of them; 'solve' and 'minimax' list none"
# A smaller likelihood ratio is too near the least float for a prior to make up for it.
_RAREST = 1e-305
# The limit on rules supposes so many states and outcomes to each.
_USUAL_WIDTH = 200
# With more states, a region has too many vertices.
_MOST_STATES = 4
# For each outcome an estimate tries so many candidates, or fewer where they take more than so many
# comparisons. It may be too high by this factor.
_SAMPLE = 1_000
_SAMPLE_EFFORT = 10_000_000
_LEAST_SAMPLE = 20
_DOUBT = 1.25
# The size is estimated again when the candidates have grown by this factor.
_REGROWTH = 4
# Fewer rules than this say little about how their number will grow.
_TELLING = 100
# The least search for one experiment at one node takes as long as so many comparisons.
_OVERHEAD = 500_000


class AdmissibleRules(NamedTuple):
    """`risks`, and the `priors` that make each rule Bayes, are [rule, state].

    With two states, `ranges` [rule, 2] bound the first one's probability where a rule is Bayes.
    """

    rules: Rules
    risks: Array
    priors: Array
    ranges: Array | None = None


class _Outcome(NamedTuple):
    """An outcome: the risks of its `options`, the likelihood up to it, and its own."""

    options: Array
    weight: Array
    chance: Array


class _Kept(NamedTuple):
    """The `risks` [rule, state] that survive pruning, and the region where each is Bayes."""

    risks: Array
    regions: Regions

    def take(self, which: Array) -> "_Kept":
        return _Kept(self.risks[which], self.regions.take(which))


def admissible_rules(space: RuleSpace, effort: float = 1.0) -> AdmissibleRules:
    """Every admissible rule, in the order of `first_rules`.

    Parameters
    ----------
    effort
        The share of each limit after which to give up.

    Raises
    ------
    LimitError
        With the size that the search had reached or estimated. The whole may be larger.
    """
    RULE_DEPTH.check(len(space.levels) - 1, space.table.place, _HINT)
    _check_tails(space)
    return _IncrementalPruning(space, effort).search()


def _check_tails(space: RuleSpace) -> None:
    """Rules that differ only after the rarest results count too, so those must not be lost."""
    place = space.table.place
    levels = zip(space.weights, space.logs, strict=True)
    if any((weights[logs > -np.inf] < _RAREST).any() for weights, logs in levels):
        message = (
            f"some results are under {_RAREST:g} times as likely in one state as in another, "
            "so no prior can be written for some admissible rules"
        )
        raise ProblemError(message, place, _HINT)
    names = [experiment.name for experiment in space.table.experiments]
    free = [*map(space.is_free, range(len(names)))]
    # Another experiment, then acting regardless, matches a free one in all but its tails.
    if sum(free) > 1 or (len(free) > 1 and len(space.levels) > 2):
        for name, is_free, chances in zip(names, free, space.likelihoods, strict=True):
            if is_free and (chances[chances > 0] < EQUAL_RISKS).any():
                raise ProblemError(
                    f"'{name}' is free and has outcomes rarer than {EQUAL_RISKS:g}, so rounding "
                    "would decide whether another experiment dominates some of its rules",
                    place,
                    f"give '{name}' a cost, however small",
                )


class _IncrementalPruning:
    """Works back through the lattice of evidence, once for each set of nodes that are alike."""

    def __init__(self, space: RuleSpace, effort: float) -> None:
        self._space, self._effort = space, effort
        kind = VertexRegions if space.states <= _MOST_STATES else HalfspaceRegions
        self._simplex: Regions = kind.simplex(space.states)
        self._found: dict[tuple[int, int], tuple[Rules, _Kept]] = {}
        self._afford(sum(level.size for level in space.levels[:-1]) * _OVERHEAD / 10)
        self._alike = space.alike()
        self._forks = [
            sum(int((alike[nodes] == nodes).sum()) for _, nodes, _ in level.moves)
            for level, alike in zip(space.levels, self._alike, strict=True)
        ]
        self._afford(sum(self._forks) * _OVERHEAD)
        self._most = [0] * len(space.levels)

    def search(self) -> AdmissibleRules:
        rules, (risks, regions) = self._at(0, 0)
        two = self._space.states == 2
        ranges = regions.extents()[:, 0] if two and isinstance(regions, VertexRegions) else None
        return AdmissibleRules(rules, risks, regions.centres(), ranges)

    def _afford(self, comparisons: float) -> None:
        """Refuse a step that would take too many."""
        SEARCH.check(_rounded(comparisons / self._effort), self._space.table.place, _HINT)

    def _check(self, count: float, outcomes: int = 0) -> None:
        """Refuse too many rules."""
        limit = limit_for_width(ADMISSIBLE, _USUAL_WIDTH, outcomes + self._space.states)
        limit.check(count / self._effort, self._space.table.place, _HINT)

    def _estimate_size(
        self, regions: Regions, count: int, rest: Sequence[_Outcome], outcomes: int
    ) -> None:
        """Refuse too many rules early, by following a sample of the partial sums to the end.

        This is Knuth's (1975) estimate of the size of a search tree. Counting alone would take
        as long to refuse as the largest list takes to find.
        """
        rng, estimate = np.random.default_rng(0), count / _DOUBT
        for options, weight, _ in rest:
            self._afford(estimate * regions.effort(len(options)))
            size = min(count, _sample_size(regions, len(options)))
            sample = regions.take(rng.permutation(count)[:size])
            regions, _, option = sample.split(options, weight)
            estimate *= (count := len(option)) / size
            self._check(_rounded(estimate), outcomes)

    def _at(self, depth: int, node: int) -> tuple[Rules, _Kept]:
        """Nodes that are alike have the same admissible rules, though for other priors."""
        model = int(self._alike[depth][node])
        if (depth, model) not in self._found:
            self._found[depth, model] = self._grow(depth, model)
            self._estimate_growth(depth, len(self._found[depth, model][0]))
        return self._found[depth, model]

    def _estimate_growth(self, depth: int, count: int) -> None:
        """Refuse early if the earlier stages are too much, should rules multiply once more.

        Without this, nine tests in any order take over ten times as long to refuse.
        """
        self._most[depth] = max(self._most[depth], count)
        if count >= _TELLING and self._most[depth + 1]:
            ahead = count * min(count / self._most[depth + 1], _TELLING)
            self._afford(sum(self._forks[:depth]) * ahead * self._simplex.effort(ahead) / 4)

    def _regions(self, depth: int, node: int) -> Regions:
        """Those of its admissible rules, rescaled from the likelihood of the node alike to it."""
        theirs, own = self._space.weights[depth][[self._alike[depth][node], node]]
        factors = np.divide(theirs, own, out=np.ones(len(own)), where=own > 0)
        return self._at(depth, node)[1].regions.scaled(factors)

    def _grow(self, depth: int, node: int) -> tuple[Rules, _Kept]:
        """What is admissible among the actions and the rules of each experiment, together."""
        space = self._space
        acting, weight = space.acting(depth, node), space.weights[depth][node]
        sums = [self._sum(depth, fork) for fork in space.forks(depth, node)]
        runs, parts = [run for run, _ in sums], [kept for _, kept in sums]
        actions = np.arange(0)
        if len(acting):
            regions, _, actions = self._simplex.split(acting, weight)
            parts.insert(0, _Kept(acting[actions], regions).take(actions.argsort()))
            actions = np.sort(actions)
        if len(parts) == 1:
            return Rules(actions, runs), parts[0]
        sizes = [len(part.risks) for part in parts]
        self._afford(sum(size * (sum(sizes) - size) for size in sizes) * space.states)
        # Acting now is no rival of a free experiment, whose own rules include acting regardless.
        # Its rarest outcomes would be lost in the rounding of that comparison.
        free = [space.is_free(run.experiment) for run in runs]
        spared = [False, *free] if len(acting) else [False] * len(parts)
        kept, survivors = _united(parts, spared, weight)
        self._check(len(kept.risks))
        actions = actions[survivors.pop(0)] if len(acting) else actions
        runs = [run._replace(picks=run.picks[at]) for run, at in zip(runs, survivors, strict=True)]
        return Rules(actions, [run for run in runs if len(run.picks)]), kept

    def _sum(self, depth: int, fork: Fork) -> tuple[ExperimentRules, _Kept]:
        """The rules that are admissible among those that start with the fork's experiment."""
        space = self._space
        # After the last experiment, the sum itself prunes the actions.
        last = not space.levels[depth + 1].moves
        grown = [] if last else [self._at(depth + 1, node) for node in fork.nodes]
        children = [rules for rules, _ in grown] or [space.acts] * len(fork.nodes)
        order = sorted(range(len(children)), key=lambda at: -len(children[at]))
        steps = [
            _Outcome(
                space.acting(depth + 1, fork.nodes[at]) if last else grown[at][1].risks,
                space.weights[depth + 1][fork.nodes[at]],
                space.likelihoods[fork.experiment][fork.outcomes[at]],
            )
            for at in order
        ]
        risks, regions = space.charges[depth, fork.experiment][None], self._simplex
        kind = np.min_scalar_type(max(map(len, children)))
        trail: list[tuple[Array, Array]] = []
        estimated = 0
        for options, weight, chance in (
            track(steps, "finding admissible rules") if depth == 0 else steps
        ):
            pairs = len(risks) * len(options)
            if grown and not trail:
                regions = self._regions(depth + 1, fork.nodes[order[0]])
                option = np.arange(len(options))
                earlier = np.zeros_like(option)
            else:
                self._afford(len(risks) * regions.effort(len(options)))
                if pairs > _REGROWTH * max(
                    estimated, len(options) * _sample_size(regions, len(options))
                ):
                    self._estimate_size(regions, len(risks), steps[len(trail) :], len(steps))
                    estimated = pairs
                regions, earlier, option = regions.split(options, weight)
            risks = risks.take(earlier, 0) + (chance * options).take(option, 0)
            trail.append((earlier.astype(np.min_scalar_type(pairs)), option.astype(kind)))
            self._check(len(risks), len(steps))
        picks, rule = np.empty((len(children), len(risks)), dtype=kind), np.arange(len(risks))
        for at, (earlier, option) in zip(order[::-1], trail[::-1], strict=True):
            picks[at], rule = option[rule], earlier[rule]
        rule = np.lexsort(picks[::-1])
        run = ExperimentRules(fork.experiment, fork.outcomes, children, picks.T[rule])
        return run, _Kept(risks, regions).take(rule)


def _sample_size(regions: Regions, options: int) -> int:
    return max(_LEAST_SAMPLE, int(min(_SAMPLE / options, _SAMPLE_EFFORT / regions.effort(options))))


def _rounded(estimate: float) -> float:
    return float(f"{estimate:.1e}")


def _united(
    parts: Sequence[_Kept], spared: Sequence[bool], weight: Array
) -> tuple[_Kept, list[Array]]:
    """What is admissible among all the parts together, and each part's survivors.

    The first part is no rival of those that are `spared`.
    """
    pieces, survivors = [], []
    for part, skip in zip(parts, spared, strict=True):
        regions, left = part.regions, np.arange(len(part.risks))
        if rivals := [other.risks for other in parts[skip:] if other is not part]:
            regions, left = regions.narrow(part.risks, np.concatenate(rivals), weight)
        pieces.append(_Kept(part.risks[left], regions).take(left.argsort()))
        survivors.append(np.sort(left))
    regions = pieces[0].regions.joined([piece.regions for piece in pieces[1:]])
    return _Kept(np.concatenate([piece.risks for piece in pieces]), regions), survivors


def judge_against_all(space: RuleSpace, risks: Array) -> tuple[Judgement, list[Array]]:
    """`risks` [rule, state] against all the rules, and the prior that makes each rival Bayes."""
    priors: list[Array] = []
    found: list[Array] = []

    def best(at: Array) -> Array:
        priors.extend(at)
        found.extend(map(space.least_risk, at))
        return np.arange(len(found) - len(at), len(found))

    rivals = Rivals(best, lambda numbers: np.array([found[number] for number in numbers]))
    return judge(risks, rivals), priors
