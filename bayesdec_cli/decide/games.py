"""The game against nature, solved without listing the rules.

Minimax is a linear program with a column for each rule (Wald, 1950). Its dual is a prior, and the
column that helps most is the Bayes rule for that prior, so only those are ever generated.

The game against nature in 60 digits, for amounts that differ too widely for HiGHS.

This is the revised simplex method, on the rules that `respond` finds for its own dual priors.
"""

from collections.abc import Callable
from decimal import Decimal, localcontext
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError

R = TypeVar("R")

# Shares of the game's scale: what the simplex method resolves, and what counts as a difference.
_RESOLVED = 1e-11
SLIGHT = 1e-8
# The programs' priors jump about; pricing near the best one so far saves most rounds (Wentges).
# With few states they jump less, and need less of it.
_SMOOTHING = 0.93


class Mixture(NamedTuple, Generic[R]):
    """A mixture with its `risk` by state, and a `prior` for which it is Bayes."""

    weights: Array
    rules: list[R]
    risk: Array
    prior: Array


class Game:
    """`respond(prior)` gives the risk by state of a Bayes rule, which is known by that prior.

    Risks are measured from about the least that each state allows, and differences that matter
    are not far below that state's `scale`. An excess of risk is counted in one `unit` for all.
    """

    def __init__(self, respond: Callable[[Array], Array], scale: Array, unit: float) -> None:
        from bayesdec_cli.decide.linear import Program

        self._respond = respond
        self.scale = scale
        self._states = len(scale)
        # HiGHS would drop a smaller coefficient, and the excess could not make up for that state.
        self._units = np.maximum(unit / scale, 1e-9)
        self._risks: list[Array] = []
        self._rules: list[Array] = []
        self._sizes: list[float] = []
        self._known: set[bytes] = set()
        # The first column is the worst excess over the target; the last row sums the weights.
        self._program = Program(np.ones(1), lower=-np.inf, simplex_strategy=0)
        self._program.add_rows(-self._units[:, None], high=0.0)
        self._program.add_rows(np.zeros((1, 1)), 1.0, 1.0)
        self._add(*self._response(np.ones(self._states)), summed=False)

    def minimax(self, target: Array) -> Mixture[Array]:
        """A mixture whose largest excess of risk over `target` is least, and nature's prior."""
        self._program.bound_rows(np.arange(self._states), -np.inf, target / self.scale)
        return self._generate(target / self.scale, summed=False)

    def improve(self, bound: Array) -> Mixture[Array]:
        """An admissible mixture within `bound`, which the last `minimax` must have met.

        Its prior is positive in every state. The game cannot be played again.
        """
        program, excess = self._program, np.arange(1)
        program.bound_rows(np.arange(self._states), -np.inf, bound / self.scale)
        program.bound_columns(excess, 0.0, 0.0)
        program.set_cost(np.append(0.0, np.sum(self._risks, axis=1) / self._sizes))
        return self._generate(bound / self.scale, summed=True)

    def _generate(self, target: Array, summed: bool) -> Mixture[Array]:
        """Add rules until none helps. With `summed`, the cost is the total risk."""
        centre, proved = None, -np.inf
        smoothing = min(_SMOOTHING, 1 - 2 / self._states)
        while True:
            found = self._program.optimum()
            prices = np.maximum(-found.duals[:-1], 0) + summed
            trials = [prices]
            if centre is not None and smoothing > 0:
                trials.insert(0, smoothing * centre + (1 - smoothing) * prices)
            for trial in trials:
                risk, rule = self._response(trial)
                bound = trial @ risk - (trial - summed) @ target
                if bound > proved - _RESOLVED * (trial is prices):
                    centre, proved = trial, bound
                helps = prices @ risk < found.duals[-1] - _RESOLVED * prices.sum()
                if helps and risk.tobytes() not in self._known:
                    self._add(risk, rule, summed)
                    break
            else:
                weights, rules, risk = self._mixture(found.x[1:])
                prior = self._prior(prices if summed or centre is None else centre)
                return Mixture(weights, rules, risk * self.scale, prior)

    def _response(self, prices: Array) -> tuple[Array, Array]:
        prior = self._prior(prices)
        return self._respond(prior) / self.scale, prior

    def _prior(self, prices: Array) -> Array:
        return prices / self.scale / (prices / self.scale).sum()

    def _add(self, risk: Array, rule: Array, summed: bool) -> None:
        # A ruinous rule's column is shrunk, or rounding in its weight would swamp the others.
        size = max(1.0, np.abs(risk).max())
        column = np.append(risk, 1.0)[:, None] / size
        self._program.add_columns(np.array([summed * risk.sum() / size]), column)
        self._risks.append(risk)
        self._rules.append(rule)
        self._sizes.append(size)
        self._known.add(risk.tobytes())

    def _mixture(self, shares: Array) -> tuple[Array, list[Array], Array]:
        used = np.argsort(-shares, kind="stable")[: self._states]
        used = np.sort(used[shares[used] > _RESOLVED])
        weights = shares[used] / np.array([self._sizes[at] for at in used])
        weights /= weights.sum()
        risk = weights @ np.array([self._risks[at] for at in used])
        return weights, [self._rules[at] for at in used], risk


Respond = Callable[[Array], Array]

_DIGITS = 60
_ZERO = Decimal("1e-40")
# The share of a risk that is the rounding of the floats it came from.
_NOISE = 1e-15
# Pivots, times the square of the states.
_MOST_WORK = 2_000_000


def solve_game_precisely(respond: Respond, target: Array, priors: list[Array]) -> Mixture[Array]:
    """An admissible minimax mixture of Bayes rules, starting from those of `priors`."""
    with localcontext(prec=_DIGITS):
        rules = [(respond(prior), prior) for prior in priors]
        weights, prior = _revised_simplex(rules, target, respond)
        mixed = [rules[at] for at in np.flatnonzero(weights)]
        risk = weights @ np.array([risk for risk, _ in rules])
        # Lower the risks that have room to fall. What is then used is Bayes for one positive
        # prior, so every mixture of it is admissible.
        rules.insert(0, (risk, prior))
        prices = 1 / np.maximum(risk / (risk.max() or 1.0), 1e-12)
        weights, _ = _revised_simplex(rules, risk * (1 + 4 * _NOISE), respond, prices)
        used = [rules[at] for at in np.flatnonzero(weights) if at] + mixed * bool(weights[0])
        weights, _ = _revised_simplex(used, target, None)
    risks = np.array([risk for risk, _ in used])
    needed = (weights > 4 * _NOISE) | (weights[:, None] * risks > 4 * _NOISE * risk).any(axis=1)
    weights = weights[needed] / weights[needed].sum()
    return Mixture(
        weights, [used[at][1] for at in np.flatnonzero(needed)], weights @ risks[needed], prior
    )


def _revised_simplex(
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
