"""The game against nature in 60 digits, for amounts that differ too widely for HiGHS.

This is the revised simplex method, on the rules that `respond` finds for its own dual priors.
"""

from collections.abc import Callable
from decimal import Decimal, localcontext

import numpy as np

from bayesdec_cli.decide.rules.game import Play
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError

Respond = Callable[[Array], Array]

_DIGITS = 60
_ZERO = Decimal("1e-40")
# The share of a risk that is the rounding of the floats it came from.
_NOISE = 1e-15
# Pivots, times the square of the states.
_MOST_WORK = 2_000_000


def precise_minimax(respond: Respond, target: Array, priors: list[Array]) -> Play[Array]:
    """An admissible minimax mixture of Bayes rules, starting from those of `priors`."""
    with localcontext(prec=_DIGITS):
        rules = [(respond(prior), prior) for prior in priors]
        weights, prior = _optimum(rules, target, respond)
        mixed = [rules[at] for at in np.flatnonzero(weights)]
        risk = weights @ np.array([risk for risk, _ in rules])
        # Lower the risks that have room to fall. What is then used is Bayes for one positive
        # prior, so every mixture of it is admissible.
        rules.insert(0, (risk, prior))
        prices = 1 / np.maximum(risk / (risk.max() or 1.0), 1e-12)
        weights, _ = _optimum(rules, risk * (1 + 4 * _NOISE), respond, prices)
        used = [rules[at] for at in np.flatnonzero(weights) if at] + mixed * bool(weights[0])
        weights, _ = _optimum(used, target, None)
    risks = np.array([risk for risk, _ in used])
    needed = (weights > 4 * _NOISE) | (weights[:, None] * risks > 4 * _NOISE * risk).any(axis=1)
    weights = weights[needed] / weights[needed].sum()
    return Play(
        weights, [used[at][1] for at in np.flatnonzero(needed)], weights @ risks[needed], prior
    )


def _optimum(
    rules: list[tuple[Array, Array]],
    target: Array,
    respond: Respond | None,
    prices: Array | None = None,
) -> tuple[Array, Array]:
    """The weights of `rules` (a risk and its prior), to which more are added, and the dual prior.

    They make the worst excess over `target` least; or else, with `prices`, the total of the risks
    within it, as those of the first rule must be.
    """
    states = len(target)
    base = _decimals(np.zeros(states + 1) if prices is None else np.append(prices, 0))
    # The columns are each state's slack, the fall of the worst excess, and then the rules.
    slacks = _decimals(np.eye(states + 1))
    slacks[-1] = _decimals(np.append(np.ones(states), 0))
    columns = np.vstack([slacks, *[_decimals(np.append(risk, 1)) for risk, _ in rules]])
    costs = columns @ base
    costs[: states + 1] = Decimal(0)
    costs[states] -= prices is None
    basis, inverse = np.append(np.arange(states), states + 1), _decimals(np.eye(states + 1))
    inverse[:-1, -1] = -columns[states + 1, :-1]
    values = inverse @ _decimals(np.append(target, 1))
    values[:-1] -= min(*values[:-1], 0)
    # Unequal nudges leave no ties for the method to cycle among.
    values[:-1] += _ZERO * _decimals(np.sqrt(np.arange(2, states + 2)) * np.abs(target))
    known = {risk.tobytes() for risk, _ in rules}
    for _ in range(_MOST_WORK // max(states, 10) ** 2):
        duals = _less(base, costs[basis] @ inverse)
        terms = duals - base
        gains = -_less(costs, -(columns @ terms))
        gains[basis] = 0
        gains[gains <= _ZERO * (np.abs(costs) + abs(terms[-1]))] = 0
        if not gains.any():
            prior = np.maximum(duals[:-1], 0)
            prior = (prior / (prior.sum() or 1)).astype(float)
            if respond is None or (risk := respond(prior)).tobytes() in known:
                weights = np.zeros(len(columns))
                weights[basis] = np.where(values > 10**15 * _ZERO, values, 0)
                return weights[states + 1 :], prior
            known.add(risk.tobytes())
            rules.append((risk, prior))
            columns = np.vstack([columns, _decimals(np.append(risk, 1))])
            costs = np.append(costs, columns[-1] @ base)
            continue
        entering = gains.argmax()
        steps = inverse @ columns[entering]
        rows = np.flatnonzero(steps > _ZERO * (np.abs(inverse) @ np.abs(columns[entering])))
        row = rows[(values[rows] / steps[rows]).argmin()]
        pivot, rise = inverse[row] / steps[row], values[row] / steps[row]
        inverse, values = _less(inverse, np.outer(steps, pivot)), values - steps * rise
        inverse[row], values[row], basis[row] = pivot, rise, entering
    hint = "bring the largest losses within about 1e9 times the differences that matter"
    raise ProblemError("rounding hides the minimax mixture", hint=hint)


def _less(left: Array, right: Array) -> Array:
    """The difference, which is exactly zero where only rounding is left."""
    difference = left - right
    difference[np.abs(difference) <= _ZERO * np.abs(left)] = Decimal(0)
    return difference


def _decimals(values: Array) -> Array:
    return np.asarray(np.frompyfunc(Decimal, 1, 1)(values.astype(float)))
