"""The statistical game against nature, on finitely many states and outcomes (Wald, 1950).

    min over rules d of  max over states theta of  R(theta, d)

equals the greatest Bayes risk of any prior, which is then least favourable (Berger, 1985, section
5.2). Under a quadratic loss an interior point method finds that prior. Under any other, the rule is
a linear program with column generation, whose duals are the prior. Both stop when the worst risk
meets the Bayes risk. Risks are scaled to about one.

Each outcome is a block of `games.Game`, since mixing whole rules would take thousands of them to
build an estimator. The quadratic game has its own solver because column generation only approaches
a continuum of estimates: it stops at five digits, where the interior point method reaches ten.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.progress import track
from bayesdec_cli.numerics.games import Game, PureGame, solve_game

# The gap between worst risk and Bayes risk at which to stop, as a share of the risk. Columns only
# approach a continuum of estimates, so the linear program's is wider.
_GAP, COLUMN_GAP = 1e-10, 1e-5
_MOST_STEPS = 200
# A risk below this counts as this in that share; and complementarity below this is rounding.
_LEAST_RISK, _COMPLEMENTARY = 1e-3, 1e-15
# Each step aims at this share of the complementarity, but no lower than this share of the gap.
_CENTRING, _GAP_CENTRING = 0.15, 0.02
# A step goes at most this fraction of the way to the boundary.
_TO_BOUNDARY = 0.9
# Added to the diagonal, since states that lie close together make Newton's system singular.
_RIDGE = 1e-13
# An outcome that is impossible in every state must not give 0 / 0.
_LEAST_CURVATURE = 1e-300
# The weight of the mean risk over the states, which only breaks ties.
_TIE_BREAK = 1e-6
# With this few choices, the linear program has every column from the start.
_FEW_CHOICES = 20
# Outcomes in each block of the interior point method's banded products.
_STRETCH = 250
# The linear program's tolerance: a probability below it is 0.
_ZERO = 1e-9
# It cannot see an outcome that is less likely than this in every state.
_UNSEEN = 1e-7
# Smaller parts of a risk are left out, which keeps the program sparse.
_NEGLIGIBLE = 1e-11
# The worst risk counts this many times the total risk, which so only breaks ties.
_WORST_FIRST = 1e7
# Each round adds a column for every outcome, so the priors settle with less than the usual.
_SMOOTHING = 0.7
# The search for a pure rule stops after so many nodes of branch and bound.
_MOST_NODES = 2_000


class SaddlePoint(NamedTuple):
    """`rule` is by outcome; `value` is the Bayes risk of the least favourable `prior`."""

    rule: Array
    prior: Array
    value: float


def quadratic_game(square: Array, linear: Array, risks_of: Callable[[Array], Array]) -> SaddlePoint:
    """The estimates u for which the largest of square @ u^2 + linear @ u + constant is least.

    `risks_of(u)` gives those risks without that sum, whose terms cancel beside a pole of the loss.
    The Bayes risk is concave in the prior, with the Bayes rule's risks as its gradient. It is
    maximised by a primal-dual interior point method (Nocedal and Wright, 2006, chapter 19).

    Parameters
    ----------
    square, linear : [state, outcome]
        The loss's coefficients, times the outcome's probability in the state.
    risks_of
        From estimates [outcome] to risks [state].
    """
    count = len(square)
    prior, slack = np.full(count, 1 / count), np.ones(count)
    best, least = SaddlePoint(np.zeros(square.shape[1]), prior, -np.inf), np.inf
    # Each stretch of outcomes is likely in only a stretch of the states.
    blocks = []
    for first in range(0, square.shape[1], _STRETCH):
        if len(used := np.flatnonzero(square[:, first : first + _STRETCH].any(axis=1))):
            blocks.append((slice(used[0], used[-1] + 1), slice(first, first + _STRETCH)))
    for _ in range(_MOST_STEPS):
        curvature = np.maximum(2 * prior @ square, _LEAST_CURVATURE)
        rule = -(prior @ linear) / curvature
        risks = risks_of(rule)
        if (gap := risks.max() - prior @ risks) < least:
            best, least = SaddlePoint(rule, prior, float(prior @ risks)), gap
        if gap < _GAP * max(abs(risks.max()), _LEAST_RISK) or prior @ slack < _COMPLEMENTARY:
            break
        target = max(_CENTRING * prior @ slack, _GAP_CENTRING * gap) / count
        system = np.diag(slack / prior + _RIDGE)
        for rows, x in blocks:
            slopes = (2 * square[rows, x] * rule[x] + linear[rows, x]) / np.sqrt(curvature[x])
            system[rows, rows] += slopes @ slopes.T
        wanted, level = np.linalg.solve(
            system, np.column_stack([risks - risks.max() + target / prior, np.ones(count)])
        ).T
        step = wanted - level * wanted.sum() / level.sum()
        slack_step = target / prior - slack - slack / prior * step
        prior = prior + step * _step_length(prior, step)
        slack = slack + slack_step * _step_length(slack, slack_step)
        prior = prior / prior.sum()
    return best


def _step_length(x: Array, step: Array) -> float:
    """The share of `step` that keeps `x` positive, by the fraction-to-the-boundary rule."""
    return _TO_BOUNDARY / max(float((-step / x).max()), _TO_BOUNDARY)


def linear_game(
    p: Array,
    losses: Callable[[Array, Array], Array],
    weigh: Callable[[Array], Array],
    pure: bool,
    gap: float,
) -> SaddlePoint:
    """P(choice | outcome) as [choice, outcome], for which the largest risk is least.

    `p` is [state, outcome], `losses(choices, outcomes)` [state, pair], and `weigh(prior)` every
    choice's part of the Bayes risk, [choice, outcome]. Only Bayes choices become columns, until
    the worst risk is within the share `gap` of the Bayes risk.
    """
    states, outcomes = p.shape
    uniform, every_outcome = np.full(states, 1 / states), np.arange(outcomes)
    rule = np.zeros(weigh(uniform).shape)
    every_pair = np.divmod(np.arange(rule.size), outcomes)

    def risks_of(choices: Array, at: Array) -> Array:
        """[pair, state]: what each choice, made at its outcome, adds to the risks."""
        risks = (p[:, at] * losses(choices, at)).T
        return np.asarray(risks * (np.abs(risks) > _NEGLIGIBLE))

    def best_response(prior: Array) -> tuple[Array, list[int]]:
        choices = weigh(prior).argmin(axis=0)
        return risks_of(choices, every_outcome), (choices * outcomes + every_outcome).tolist()

    # A column is known by its place in the flattened rule.
    game = Game[int](
        np.ones(states),
        blocks=outcomes,
        simplex_strategy=4,  # Primal, as new columns leave the last basis feasible.
        primal_feasibility_tolerance=_ZERO,
        dual_feasibility_tolerance=_ZERO,
    )

    def bayes_risk(prior: Array) -> float:
        return float(weigh(prior).min(axis=0).sum())

    if len(rule) <= _FEW_CHOICES:
        game.add(risks_of(*every_pair), range(rule.size), every_pair[1])
        prior = game.solve().prior
        # Of the minimax rules, one with the least total risk is admissible.
        game.count_total_risk(_WORST_FIRST)
        found = game.solve()
    else:
        rounds = track(range(_MOST_STEPS), "Playing against nature")
        found = solve_game(best_response, game, gap, _SMOOTHING, rounds)
        prior = found.prior
    if bayes_risk(uniform) >= bayes_risk(prior) - _NEGLIGIBLE:
        prior = uniform  # Where it is least favourable too, no one state is singled out.
    rule.flat[found.rules] = np.where(found.weights > _ZERO, found.weights, 0)
    if pure and ((rule > 0) & (rule < 1 - _ZERO)).any():
        risks, starts = risks_of(*every_pair), np.ones(outcomes)
        search = PureGame(risks, every_pair[1], starts, _MOST_NODES, tie_break=_TIE_BREAK)
        rule = search.solve(np.zeros(states)).reshape(rule.shape)
    # At outcomes too rare for the program to resolve, the rule is the Bayes rule of the prior.
    unseen = p.max(axis=0) < _UNSEEN
    bayes = weigh(prior + _TIE_BREAK / states).argmin(axis=0)
    rule[:, unseen] = (np.arange(len(rule))[:, None] == bayes)[:, unseen]
    return SaddlePoint(rule / rule.sum(axis=0), prior, bayes_risk(prior))
