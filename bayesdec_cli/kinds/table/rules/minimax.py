"""Minimax and minimax-regret rules of a table.

Both make the greatest excess of risk over a target least,

    min over rules d of  max over states s of  R(s, d) - target(s),

where the target is a constant for minimax (Wald, 1950), and each state's least loss for regret
(Savage, 1951). For mixtures this is a zero-sum game (`numerics.games`), with backward induction as
the best response. An answer stands only if it is admissible, and its worst case meets the Bayes
risk of nature's prior, which no rule can beat. One that fails either test is found again in
60-digit arithmetic.

One pure rule is found by listing all where they are few, and otherwise by an integer program on
the flow of histories through the lattice of evidence, in which histories that differ only in the
order of their results share a node.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError, Limit
from bayesdec_cli.kinds.table.rules.admissibility import judge_against_all
from bayesdec_cli.kinds.table.rules.space import (
    Rules,
    RuleSpace,
    WeightedRule,
    first_rules,
)
from bayesdec_cli.numerics.games import Game, MixedStrategy, solve_game, solve_game_precisely
from bayesdec_cli.numerics.roots import find_root
from bayesdec_cli.policy.choice import TIE

# The duality gap allowed: a share of the value, which is 100 times HiGHS's tolerance, plus a share
# of the terms that it comes from, which is their rounding.
_GAP_OF_VALUE = 1e-8
_GAP_OF_TERMS = 1e-13
# A state with a smaller share of the dual prices may owe it to the simplex method's tolerance.
_POSITIVE = 1e-8
# Two rules tie for nature's prior within this share of the terms in which they differ.
_TIED_FOR_PRIOR = 1e-5
# The rounding of one subtraction, as a share of what is subtracted.
_ROUNDING = 1e-15
# The integer program scales its risks by at least this share of the largest, to keep its digits.
_LEAST_SCALE = 1e-9
# Slack on a scaled bound, so that the rule which set the bound still meets it.
_SLACK = 1e-12


def worst_case(space: RuleSpace, risk: Array, regret: bool) -> Array:
    """The greatest loss, or regret, of `risk` [state]; among ties, the one known most exactly."""
    losses = space.table.sign * space.amounts(risk) - regret * space.least_loss
    return np.asarray(losses[(losses - _ROUNDING * np.abs(space.least_loss)).argmax()])


def target_of(space: RuleSpace, regret: bool, least_excess: Callable[[Array], Array]) -> Array:
    """The target [state]. For any other, `least_excess` gives the risks that exceed it least."""
    if not regret:
        return space.floor.max() - space.floor
    if space.table.utility is None:
        return space.least_loss - space.floor

    # Regret is a difference of certain equivalents, which is not linear in a mixture. But a
    # bound on it is, so search for the least bound that can be met.
    def target(bound: Array | float) -> Array:
        return space.scoring.continued(space.least_loss + bound) - space.floor

    def excess(bound: Array) -> float:
        return (least_excess(target(bound)) - target(bound)).max()

    low = worst_case(space, np.zeros(space.states), True)
    high = worst_case(space, least_excess(target(low)), True)
    return target(find_root(excess, low, high, rtol=_GAP_OF_TERMS))


def minimax_mixture(space: RuleSpace, regret: bool = False) -> MixedStrategy[Array]:
    """An admissible minimax mixture, with the least favourable prior.

    Returns
    -------
    weights : [rule]
        At most as many as there are states.
    rules
        Each is known by a prior [state] for which `space.respond` finds it.
    risk, prior : [state]
    """
    origin = 0.0 if regret else space.floor.max()
    target = target_of(space, regret, lambda target: _certified_minimax(space, target, origin).risk)
    return _certified_minimax(space, target, origin)


def _certified_minimax(space: RuleSpace, target: Array, origin: float) -> MixedStrategy[Array]:
    """By HiGHS where its answer can be proved. The value is the worst excess plus `origin`."""
    priors = [np.ones(space.states)]
    unit = abs((space.least_risk(priors[0]) - target).max() + target.min()) or 1.0
    game = Game[Array](np.maximum(unit, np.abs(target)), unit)
    game.set_target(target)
    finest = min(ends.min(where=ends > 0, initial=unit) for ends in space.ends)
    with suppress(ConvergenceError):
        found = solve_game(space.best_response, game)
        priors, least = found.rules, found.prior @ (space.least_risk(found.prior) - target)
        for best in _admissible(space, game, found, target):
            excess = (best.risk - target).max()
            value = max(min(abs(excess + origin), abs(excess + target.min())), finest)
            if excess - least <= _GAP_OF_VALUE * value + _GAP_OF_TERMS * (found.prior @ best.risk):
                return best._replace(prior=found.prior)
    return solve_game_precisely(space.least_risk, target, priors)


def _admissible(
    space: RuleSpace, game: Game[Array], found: MixedStrategy[Array], target: Array
) -> Iterator[MixedStrategy[Array]]:
    """Admissible mixtures that are about as good as `found`, the cheapest to find first."""
    prices, single = found.prior * game.scale, len(found.rules) == 1
    if prices.min() > _POSITIVE * prices.sum() and _is_bayes(space, found):
        yield found
    if single and judge_against_all(space, found.risk[None])[0].admissible[0]:
        yield found
    # A state that nature never plays may be left with more risk than it need have.
    with suppress(ConvergenceError):
        game.stay_within(target + (found.risk - target).max())
        if _is_bayes(space, better := solve_game(space.best_response, game)):
            yield better
    if not single and judge_against_all(space, found.risk[None])[0].admissible[0]:
        yield found


def _is_bayes(space: RuleSpace, found: MixedStrategy[Array]) -> bool:
    """Whether each rule of the mixture is so for its prior, judged by where they differ."""
    gaps = np.array([space.least_risk(rule) for rule in found.rules]) - space.least_risk(
        found.prior
    )
    doubt = _TIED_FOR_PRIOR * np.abs(gaps) + _GAP_OF_TERMS * found.risk
    return bool(((gaps - doubt) @ found.prior <= 0).all())


CHOICES = Limit("choices in the search for one minimax rule", 100_000)
_HINT = "without --pure, the minimax mixture is found quickly"
# So many risks, of all rules in all states, are listed in under a second.
_MOST_LISTED = 10_000_000
# Branch and bound stops here, and its best rule is then not `proven`.
_MOST_NODES = 10_000
# The most tied rules to report.
_MOST_TIES = 100


class PureMinimax(NamedTuple):
    """`ties` have the same worst risk, and are None where the rules were not listed."""

    rule: WeightedRule
    risk: Array
    admissible: bool
    ties: list[WeightedRule] | None = None
    proven: bool = True


def minimax_rule(space: RuleSpace, regret: bool) -> PureMinimax:
    """The pure rule whose worst risk, or regret, is least. No other pure rule dominates it."""
    if space.count is not None and space.count * space.states <= _MOST_LISTED:
        return _by_listing(space, space.count, regret)
    search = _IntegerProgram(space, regret)
    target = target_of(space, regret, search.minimax)
    risk = search.improve(target + (search.minimax(target) - target).max())
    admissible = bool(judge_against_all(space, risk[None])[0].admissible[0])
    return PureMinimax(
        WeightedRule(1.0, *search.rule(0, 0)), risk, admissible, proven=search.proven
    )


def _by_listing(space: RuleSpace, count: int, regret: bool) -> PureMinimax:
    rules, risks = first_rules(space, count)
    target = target_of(space, regret, lambda target: risks[(risks - target).max(axis=1).argmin()])
    excess = (risks - target).max(axis=1)
    best = excess.argmin()
    state = (risks[best] - target).argmax()
    slack = TIE * (abs(risks[best, state]) + abs(target[state])) + _ROUNDING * abs(
        space.floor[state]
    )
    tied = np.flatnonzero(excess <= excess[best] + slack)
    # No pure rule dominates the tie with the least total risk, though a mixture may.
    totals = risks[tied].sum(axis=1)
    least = tied[totals <= totals.min() + TIE * abs(totals.min())][0]
    tied = np.sort(tied[np.argsort(totals, kind="stable")[: 10 * _MOST_TIES]])
    admissible = judge_against_all(space, risks[tied])[0].admissible
    chosen = int(tied[admissible.argmax()] if admissible.any() else least)
    ties = [WeightedRule(1.0, rules, at) for at in tied[tied != chosen][:_MOST_TIES].tolist()]
    return PureMinimax(
        WeightedRule(1.0, rules, chosen), risks[chosen], bool(admissible.any()), ties
    )


class _IntegerProgram:
    """The pure minimax rule as an integer program: minimise t with R(s, d) - target(s) <= t.

    Each integer variable counts the sequences of results that reach one node and take one option
    there. The counts are conserved from node to node, and the risks are linear in them.
    """

    def __init__(self, space: RuleSpace, regret: bool) -> None:
        from bayesdec_cli.numerics.linear_programs import Program, Sparse

        self._space = space
        self.proven = True
        levels, place = space.levels, space.table.place
        options = len(space.acts) + len(space.likelihoods)
        CHOICES.check(sum(level.size for level in levels) * options * space.states, place, _HINT)
        CHOICES.check(space.histories, place, _HINT)
        self._firsts = firsts = np.cumsum([0, *[level.size for level in levels]])
        owners, taken, risks, arrivals = [], [], [], []
        for depth, level in enumerate(levels):
            chance = np.exp(space.logs[depth])
            for action in range(len(space.acts) * level.may_act):
                owners.append(firsts[depth] + np.arange(level.size))
                taken.append(np.full(level.size, action))
                risks.append(chance * space.ends[depth][:, action])
            for experiment, nodes, children in level.moves:
                columns = np.broadcast_to(
                    sum(map(len, owners)) + np.arange(len(nodes)), children.shape
                )
                possible = space.possible[depth + 1][children]
                arrivals.append((firsts[depth + 1] + children[possible], columns[possible]))
                owners.append(firsts[depth] + nodes)
                taken.append(np.full(len(nodes), len(space.acts) + experiment))
                risks.append(chance[nodes] * space.charges[depth, experiment])
        self._owners, self._taken, self._risks = map(np.concatenate, (owners, taken, risks))
        # The minimax mixture shows how large the risks that matter are.
        scale = np.abs(minimax_mixture(space, regret).risk).max() or 1.0
        self._scale = max(scale, _LEAST_SCALE * np.abs(self._risks).max())
        size = len(self._owners)
        # The last column is the worst excess over the target.
        self._program = program = Program(
            np.append(np.zeros(size), 1.0),
            np.append(np.zeros(size), -np.inf),
            np.inf,
            np.arange(size + 1) < size,
            mip_max_nodes=_MOST_NODES,
        )
        program.add_rows(np.vstack([self._risks / self._scale, -np.ones(space.states)]).T)
        rows, columns = map(
            np.concatenate, zip((self._owners, np.arange(size)), *arrivals, strict=True)
        )
        signs = np.where(np.arange(len(rows)) < size, 1.0, -1.0)
        starting = (np.arange(firsts[-1]) == 0).astype(float)
        program.add_rows(Sparse(rows, columns, signs, (firsts[-1], size + 1)), starting, starting)

    def minimax(self, target: Array) -> Array:
        self._program.bound_rows(np.arange(len(target)), -np.inf, target / self._scale)
        found = self._program.optimum()
        self.proven &= found.proven
        self._counts = np.rint(found.x[:-1])
        return self._counts @ self._risks

    def improve(self, bound: Array) -> Array:
        """Among the rules within `bound`, which the last one is, that with the least total."""
        if self.proven:
            self._program.bound_columns(np.array([len(self._counts)]), 0.0, 0.0)
            self._program.set_cost(np.append((self._risks / self._scale).sum(axis=1), 0.0))
            self._program.bound_rows(np.arange(len(bound)), -np.inf, bound / self._scale + _SLACK)
            self._program.start_from(np.append(self._counts, 0.0))
            if found := self._program.solve():
                self._counts = np.rint(found.x[:-1])
        return self._counts @ self._risks

    def rule(self, depth: int, node: int) -> tuple[Rules, int]:
        """Uses up the counts, one order of results at a time."""
        space = self._space
        column = ((self._owners == self._firsts[depth] + node) & (self._counts > 0)).argmax()
        self._counts[column] -= 1
        option = int(self._taken[column])
        if option < len(space.acts):
            return space.acts, option
        fork = space.fork(depth, node, option - len(space.acts))
        after = [self.rule(depth + 1, child) for child in fork.nodes]
        return Rules.single(fork.experiment, dict(zip(fork.outcomes, after, strict=True))), 0
