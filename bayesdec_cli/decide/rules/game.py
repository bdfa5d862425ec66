"""The game against nature, solved without listing the rules.

Minimax is a linear program with a column for each rule (Wald, 1950). Its dual is a prior, and the
column that helps most is the Bayes rule for that prior, so only those are ever generated.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bayesdec_cli.model.arrays import Array

R = TypeVar("R")

# Shares of the game's scale: what the simplex method resolves, and what counts as a difference.
_RESOLVED = 1e-11
SLIGHT = 1e-8
# The programs' priors jump about; pricing near the best one so far saves most rounds (Wentges).
# With few states they jump less, and need less of it.
_SMOOTHING = 0.93


class Play(NamedTuple, Generic[R]):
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

    def minimax(self, target: Array) -> Play[Array]:
        """A mixture whose largest excess of risk over `target` is least, and nature's prior."""
        self._program.bound_rows(np.arange(self._states), -np.inf, target / self.scale)
        return self._generate(target / self.scale, summed=False)

    def improve(self, bound: Array) -> Play[Array]:
        """An admissible mixture within `bound`, which the last `minimax` must have met.

        Its prior is positive in every state. The game cannot be played again.
        """
        program, excess = self._program, np.arange(1)
        program.bound_rows(np.arange(self._states), -np.inf, bound / self.scale)
        program.bound_columns(excess, 0.0, 0.0)
        program.set_cost(np.append(0.0, np.sum(self._risks, axis=1) / self._sizes))
        return self._generate(bound / self.scale, summed=True)

    def _generate(self, target: Array, summed: bool) -> Play[Array]:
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
                return Play(weights, rules, risk * self.scale, prior)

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


class Rivals(NamedTuple):
    """Rules by number: the `best` for each of some priors [prior, state], and their `risks`."""

    best: Callable[[Array], Array]
    risks: Callable[[Array], Array]


def listed_game(risks: Array) -> Rivals:
    """The rows of `risks` [rule, state]."""
    return Rivals(lambda priors: (priors @ risks.T).argmin(axis=1), risks.__getitem__)
