"""The statistical game against nature, on finitely many states and outcomes (Wald, 1950).

    min over rules d of  max over states theta of  R(theta, d)

equals the greatest Bayes risk of any prior, which is then least favourable (Berger, 1985, section
5.2). Under a quadratic loss an interior point method finds that prior. Under any other, the rule is
a linear program with column generation, whose duals are the prior. Both stop when the worst risk
meets the Bayes risk. Risks are scaled to about one.

Each outcome's choice is a variable of its own. `rules.game` mixes whole rules instead, which suits
experiments in sequence, but would take thousands of them to build an estimator.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.progress import track

# The gap between worst risk and Bayes risk at which to stop, as a share of the risk. Columns only
# approach a continuum of estimates, so the linear program's is wider.
_GAP, _COLUMN_GAP = 1e-10, 1e-5
_MOST_STEPS = 200
# With this few choices, the linear program has every column from the start.
_FEW_CHOICES = 20
# Outcomes in each block of the interior point method's banded products.
_STRETCH = 250
# The linear program's tolerance: a probability below it is 0.
_ZERO = 1e-9
# It cannot see an outcome that is less likely than this in every state.
_UNSEEN = 1e-7


class SaddlePoint(NamedTuple):
    """`rule` is by outcome; `floor` is the Bayes risk of the least favourable `prior`."""

    rule: Array
    prior: Array
    floor: float


def quadratic_game(square: Array, linear: Array, risks_of: Callable[[Array], Array]) -> SaddlePoint:
    """The estimates u for which the largest of square @ u^2 + linear @ u + constant is least.

    `risks_of(u)` gives those without the sum, whose terms cancel beside a pole of the loss.
    The Bayes risk is concave in the prior, with the Bayes rule's risks as its gradient. It is
    maximised by a primal-dual interior point method.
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
        bend = np.maximum(2 * prior @ square, 1e-300)
        rule = -(prior @ linear) / bend
        risks = risks_of(rule)
        if (gap := risks.max() - prior @ risks) < least:
            best, least = SaddlePoint(rule, prior, float(prior @ risks)), gap
        if gap < _GAP * max(abs(risks.max()), 1e-3) or prior @ slack < 1e-15:
            break
        target = max(0.15 * prior @ slack, 0.02 * gap) / count
        system = np.diag(slack / prior + 1e-13)
        for rows, x in blocks:
            slopes = (2 * square[rows, x] * rule[x] + linear[rows, x]) / np.sqrt(bend[x])
            system[rows, rows] += slopes @ slopes.T
        wanted, level = np.linalg.solve(
            system, np.column_stack([risks - risks.max() + target / prior, np.ones(count)])
        ).T
        step = wanted - level * wanted.sum() / level.sum()
        slack_step = target / prior - slack - slack / prior * step
        prior = prior + step * min(1, 0.9 / max((-step / prior).max(), 1e-9))
        slack = slack + slack_step * min(1, 0.9 / max((-slack_step / slack).max(), 1e-9))
        prior = prior / prior.sum()
    return best


def linear_game(
    p: Array, losses: Callable[[Array, Array], Array], weigh: Callable[[Array], Array], pure: bool
) -> SaddlePoint:
    """P(choice | outcome) as [choice, outcome], for which the largest risk is least.

    `p` is [state, outcome], `losses(choices, outcomes)` [state, pair], and `weigh(prior)` every
    choice's part of the Bayes risk, [choice, outcome]. Only Bayes choices become columns.
    """
    from bayesdec_cli.decide.linear import Program

    states, outcomes = p.shape
    prior = np.full(states, 1 / states)
    used = np.zeros(weigh(prior).shape, dtype=bool)
    program = Program(
        np.ones(1),
        lower=-np.inf,
        simplex_strategy=4,  # Primal, as new columns leave the last basis feasible.
        primal_feasibility_tolerance=_ZERO,
        dual_feasibility_tolerance=_ZERO,
    )
    program.add_rows(-np.ones((states, 1)), high=0.0)
    program.add_rows(np.zeros((outcomes, 1)), 1.0, 1.0)

    def columns(choices: Array, at: Array) -> Array:
        risks = p[:, at] * losses(choices, at)
        return np.vstack([risks * (np.abs(risks) > 1e-11), np.arange(outcomes)[:, None] == at])

    few = len(used) <= _FEW_CHOICES
    pairs = np.zeros((2, 0), dtype=int)
    centre, floor, value = prior, -np.inf, np.inf
    x: Array = np.zeros(0)
    for _ in track(range(_MOST_STEPS), "Playing against nature"):
        fresh = np.zeros_like(used)
        # The programs' priors jump about; pricing near the best one so far saves most rounds.
        for trial in (prior, 0.7 * centre + 0.3 * prior):
            parts = weigh(trial)
            if (bayes := float(parts.min(axis=0).sum())) > floor:
                centre, floor = trial, bayes
            fresh[parts.argmin(axis=0), np.arange(outcomes)] = True
        fresh = (fresh | few) & ~used
        if not fresh.any() or value - floor < _COLUMN_GAP * abs(floor):
            break
        used |= fresh
        pairs = np.append(pairs, added := np.array(np.nonzero(fresh)), axis=1)
        program.add_columns(np.zeros(fresh.sum()), columns(*added))
        found = program.optimum()
        x, value, prior = found.x[1:], found.value, np.maximum(-found.duals[:states], 0)
        prior /= prior.sum()
    if few:
        # Of the minimax rules, one with the least total risk is admissible.
        program.set_cost(np.append(1e7, columns(*pairs)[:states].sum(axis=0)))
        x = program.optimum().x[1:]
    if pure and ((x > _ZERO) & (x < 1 - _ZERO)).any():
        pairs = np.array(np.nonzero(np.ones_like(used)))
        first = np.arange(used.size + 1) == 0
        risks = columns(*pairs)
        whole = Program(
            np.append(1, 1e-6 * risks[:states].mean(axis=0)),
            np.where(first, -np.inf, 0),
            np.where(first, np.inf, 1),
            ~first,
            mip_max_nodes=2_000,
        )
        is_state = np.arange(states + outcomes) < states
        matrix = np.column_stack([-1.0 * is_state, risks])
        whole.add_rows(matrix, np.where(is_state, -np.inf, 1), 1.0 * ~is_state)
        x = np.round(whole.optimum().x[1:])
    rule = np.zeros(used.shape)
    rule[tuple(pairs)] = np.where(x > _ZERO, x, 0)
    # Where the program is blind, the rule follows the prior.
    unseen = p.max(axis=0) < _UNSEEN
    bayes = weigh(centre + 1e-6 / states).argmin(axis=0)
    rule[:, unseen] = (np.arange(len(rule))[:, None] == bayes)[:, unseen]
    return SaddlePoint(rule / rule.sum(axis=0), centre, floor)
