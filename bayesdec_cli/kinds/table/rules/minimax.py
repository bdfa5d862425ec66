"""Minimax and minimax-regret rules of a table.

Both make the greatest excess of risk over a target least,

    min over rules d of  max over states s of  R(s, d) - target(s),

where the target is a constant for minimax (Wald, 1950), and each state's least loss for regret
(Savage, 1951). For mixtures this is a zero-sum game (`numerics.games`), with backward induction as
the best response. An answer stands only if it is admissible, and its worst case meets the Bayes
risk of nature's prior, which no rule can beat. One that fails either test is found again in
60-digit arithmetic.

With a continuous observation, column generation ends on a mixture of rules whose thresholds nearly
agree. Risks are smooth in the prior there, so the Bayes rule for the mean of their priors has the
mixture's risks, to the square of their spread. Such rules are merged, so the answer is randomised
only where the risk set has a flat side.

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
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.table.rules.admissibility import judge_against_all
from bayesdec_cli.kinds.table.rules.continuous import LEAST_PRIOR, ContinuousRules, made_positive
from bayesdec_cli.kinds.table.rules.space import (
    Rules,
    RuleSpace,
    WeightedRule,
    first_rules,
)
from bayesdec_cli.numerics.games import (
    Game,
    MixedStrategy,
    PureGame,
    solve_game,
    solve_game_precisely,
)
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
# With a continuous observation: the duality gap allowed, as a share of the game's unit, and the
# most rounds in which to close it.
_GAP_OF_CURVE, _MOST_ROUNDS = 1e-8, 2_000


def worst_case(space: RuleSpace, risk: Array, regret: bool) -> Array:
    """The greatest loss, or regret, of `risk` [state]; among ties, the one known most exactly."""
    losses = space.table.sign * space.amounts(risk) - regret * space.least_loss
    return np.asarray(losses[(losses - _ROUNDING * np.abs(space.least_loss)).argmax()])


def _target(space: RuleSpace, regret: bool, least_excess: Callable[[Array], Array]) -> Array:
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

    def solve(target: Array) -> MixedStrategy[Array]:
        if isinstance(space, ContinuousRules):
            return _continuous_minimax(space, target)
        return _certified_minimax(space, target, 0.0 if regret else space.floor.max())

    return solve(_target(space, regret, lambda target: solve(target).risk))


def _game(space: RuleSpace, target: Array) -> tuple[Game[Array], float]:
    """With its unit, which is the worst risk or regret of the Bayes rule for an even prior."""
    unit = abs((space.least_risk(np.ones(space.states)) - target).max() + target.min()) or 1.0
    game = Game[Array](np.maximum(unit, np.abs(target)), unit)
    game.set_target(target)
    return game, unit


def _certified_minimax(space: RuleSpace, target: Array, origin: float) -> MixedStrategy[Array]:
    """By HiGHS where its answer can be proved. The value is the worst excess plus `origin`."""
    (game, unit), priors = _game(space, target), [np.ones(space.states)]
    finest = min(ends.min(where=ends > 0, initial=unit) for ends in space.terminal_risks)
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
    gaps = space.least_risks(found.rules) - space.least_risk(found.prior)
    doubt = _TIED_FOR_PRIOR * np.abs(gaps) + _GAP_OF_TERMS * found.risk
    return bool(((gaps - doubt) @ found.prior <= 0).all())


def _continuous_minimax(space: ContinuousRules, target: Array) -> MixedStrategy[Array]:
    """Every prior is made positive before its Bayes rule is sought, so the answer is admissible."""
    game, unit = _game(space, target)
    rounds = track(range(_MOST_ROUNDS), "finding the least favourable prior")
    found = solve_game(lambda prior: space.best_response(made_positive(prior)), game, rounds=rounds)
    found = _merged(space, found, target, _GAP_OF_CURVE * unit)

    def lower_bound(prior: Array) -> float:
        return float(prior @ (space.least_risk(made_positive(prior)) - target))

    lower = lower_bound(found.prior)
    if (found.risk - target).max() - lower > 2 * _GAP_OF_CURVE * unit:
        hint = "use fewer states, or list ranges of the observation as outcomes"
        raise ConvergenceError("the minimax rule did not settle", space.table.place, hint)
    # A merged rule's own prior is nearer to the least favourable one than the program's.
    own = [np.where(rule > 10 * LEAST_PRIOR, rule, 0) for rule in found.rules]
    prior = max((prior / prior.sum() for prior in own), key=lower_bound)
    return (
        found._replace(prior=prior)
        if lower_bound(prior) >= lower - 10 * LEAST_PRIOR * unit
        else found
    )


def _merged(
    space: RuleSpace, found: MixedStrategy[Array], target: Array, slack: float
) -> MixedStrategy[Array]:
    """The nearest two rules become one, for as long as the worst risk stays within `slack`."""
    bound = (found.risk - target).max() + slack
    while len(found.rules) > 1:
        risks, pairs = space.least_risks(found.rules), np.triu_indices(len(found.rules), 1)
        nearest = np.abs(risks[pairs[0]] - risks[pairs[1]]).max(axis=1).argmin()
        pair = [side[nearest] for side in pairs]
        total = found.weights[pair].sum()
        mean = (found.weights[pair, None] / total * np.array(found.rules)[pair]).sum(axis=0)
        weights = np.append(np.delete(found.weights, pair), total)
        priors = [*np.delete(found.rules, pair, axis=0), mean]
        risk = weights @ space.least_risks(priors)
        if (risk - target).max() > bound:
            break
        found = MixedStrategy(weights, priors, risk, found.prior)
    return found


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


def pure_minimax(space: RuleSpace, regret: bool) -> PureMinimax:
    """The pure rule whose worst risk, or regret, is least. No other pure rule dominates it."""
    if space.count is not None and space.count * space.states <= _MOST_LISTED:
        return _by_listing(space, space.count, regret)
    return _by_integer_program(space, regret)


def _by_listing(space: RuleSpace, count: int, regret: bool) -> PureMinimax:
    rules, risks = first_rules(space, count)
    target = _target(space, regret, lambda target: risks[(risks - target).max(axis=1).argmin()])
    excess = (risks - target).max(axis=1)
    best = excess.argmin()
    state = (risks[best] - target).argmax()
    slack = TIE * (abs(risks[best, state]) + abs(target[state]))
    slack += _ROUNDING * abs(space.floor[state])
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


def _by_integer_program(space: RuleSpace, regret: bool) -> PureMinimax:
    """Each variable counts the orders of results that reach one node and take one option there."""
    levels, actions = space.levels, len(space.acts)
    firsts = np.cumsum([0, *[level.size for level in levels]])
    CHOICES.check(
        firsts[-1] * (actions + len(space.likelihoods)) * space.states, space.table.place, _HINT
    )
    CHOICES.check(space.histories, space.table.place, _HINT)
    points, options, risks, links = _choices(space, firsts)
    # The minimax mixture shows how large the risks that matter are.
    scale = np.abs(minimax_mixture(space, regret).risk).max() or 1.0
    scale = max(scale, _LEAST_SCALE * np.abs(risks).max())
    game = PureGame(risks / scale, points, np.eye(1, firsts[-1])[0], _MOST_NODES, links)

    def least_excess(target: Array) -> Array:
        return game.solve(target / scale) @ risks

    target = _target(space, regret, least_excess)
    counts = game.least_within((target + (least_excess(target) - target).max()) / scale)
    risk = counts @ risks

    def rule(depth: int, node: int) -> tuple[Rules, int]:
        """Uses up the counts, one order of results at a time."""
        choice = ((points == firsts[depth] + node) & (counts > 0)).argmax()
        counts[choice] -= 1
        if (option := int(options[choice])) < actions:
            return space.acts, option
        fork = space.fork(depth, node, option - actions)
        after = [rule(depth + 1, child) for child in fork.nodes]
        return Rules.single(fork.experiment, dict(zip(fork.outcomes, after, strict=True))), 0

    admissible = bool(judge_against_all(space, risk[None])[0].admissible[0])
    return PureMinimax(WeightedRule(1.0, *rule(0, 0)), risk, admissible, proven=game.proven)


def _choices(space: RuleSpace, firsts: Array) -> tuple[Array, Array, Array, Array]:
    """Every option at every node, as `PureGame` takes them: points, options, risks and links.

    The nodes of each level are numbered from its entry in `firsts`.
    """
    points, options, risks, links = [], [], [], [np.zeros((2, 0), dtype=int)]
    for depth, level in enumerate(space.levels):
        chance = np.exp(space.logs[depth])
        for action in range(len(space.acts) * level.may_act):
            points.append(firsts[depth] + np.arange(level.size))
            options.append(np.full(level.size, action))
            risks.append(chance * space.terminal_risks[depth][:, action])
        for experiment, nodes, children in level.moves:
            outcome, at = space.possible[depth + 1][children].nonzero()
            earlier = sum(map(len, points))
            links.append(np.array([firsts[depth + 1] + children[outcome, at], earlier + at]))
            points.append(firsts[depth] + nodes)
            options.append(np.full(len(nodes), len(space.acts) + experiment))
            risks.append(chance[nodes] * space.charges[depth, experiment])
    return np.concatenate(points), np.concatenate(options), np.vstack(risks), np.hstack(links)
