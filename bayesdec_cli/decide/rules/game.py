"""The game against nature, solved without listing the rules.

Minimax is a linear program with a column for each rule (Wald, 1950). Its dual is a prior, and the
column that helps most is the Bayes rule for that prior, so only those are ever generated.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bayesdec_cli.decide.linear import Program
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError

R = TypeVar("R")

# Shares of the game's scale: what the simplex method resolves, and what counts as a difference.
_RESOLVED = 1e-11
SLIGHT = 1e-8
# The programs' priors jump about; pricing near the best one so far saves most rounds (Wentges).
_SMOOTHING = 0.8
# A ruinous rule can be Bayes for a prior whose zero is really a tiny number, and hide the others.
_RUINOUS = 1e4
_LIFTS = (1e-13, 1e-11, 1e-9, 1e-7)


class Play(NamedTuple, Generic[R]):
    """A mixture with its `risk` by state, and a `prior` for which it is Bayes."""

    weights: Array
    rules: list[R]
    risk: Array
    prior: Array


class Game(Generic[R]):
    """`respond(prior)` gives the risk by state of a Bayes rule, and that rule.

    Risks are measured from about the least that each state allows, and differences that matter
    are not far below that state's `scale`. An excess of risk is counted in each state's scale,
    or else in one `unit` for all.
    """

    def __init__(
        self, respond: Callable[[Array], tuple[Array, R]], scale: Array, unit: float | None = None
    ) -> None:
        self._respond = respond
        self.scale = scale
        self._states = len(scale)
        # HiGHS would drop a smaller coefficient, and the excess could not make up for that state.
        self._units = np.maximum((scale if unit is None else unit) / scale, 1e-9)
        self._risks: list[Array] = []
        self._rules: list[R] = []
        self._sizes: list[float] = []
        self._known: set[bytes] = set()
        # The first column is the worst excess over the target; the last row sums the weights.
        self._program = Program(np.ones(1), lower=-np.inf, simplex_strategy=0)
        self._program.add_rows(-self._units[:, None], high=0.0)
        self._program.add_rows(np.zeros((1, 1)), 1.0, 1.0)
        self._add(*self._response(np.ones(self._states)), summed=False)

    def minimax(self, target: Array, roughly: bool = False) -> Play[R]:
        """A mixture whose largest excess of risk over `target` is least, and nature's prior.

        `roughly`, it is enough to beat the target in every state by half as much as can be.
        """
        self._program.bound_rows(np.arange(self._states), -np.inf, target / self.scale)
        self._last = self._generate(target / self.scale, summed=False, roughly=roughly)
        return self._last

    def improve(self, bound: Array) -> Play[R]:
        """An admissible mixture within `bound`, which the last `minimax` must have met.

        Its prior is positive in every state.
        """
        program, excess = self._program, np.arange(1)
        program.bound_rows(np.arange(self._states), -np.inf, bound / self.scale)
        program.bound_columns(excess, 0.0, 0.0)
        program.set_cost(np.append(0.0, np.sum(self._risks, axis=1) / self._sizes))
        try:
            play = self._generate(bound / self.scale, summed=True)
        except ProblemError:
            # The bound leaves less room than rounding does, so there is none to improve in.
            prices = self._last.prior * self.scale
            play = self._last._replace(prior=self._prior(prices + _RESOLVED * prices.sum()))
        program.bound_columns(excess, -np.inf, np.inf)
        program.set_cost(np.append(1.0, np.zeros(len(self._risks))))
        return play

    def _generate(self, target: Array, summed: bool, roughly: bool = False) -> Play[R]:
        """Add rules until none helps. With `summed`, the cost is the total risk."""
        centre, proved = None, -np.inf
        while True:
            found = self._program.optimum()
            prices = np.maximum(-found.duals[:-1], 0) + summed
            trials = [prices]
            if centre is not None:
                trials.insert(0, _SMOOTHING * centre + (1 - _SMOOTHING) * prices)
            enough = roughly and found.value < min(proved / 2, -100 * SLIGHT)
            for trial in [] if enough else trials:
                risk, rule = self._response(trial)
                bound = trial @ risk - (trial - summed) @ target
                if bound > proved - _RESOLVED * (trial is prices):
                    centre, proved = trial, bound
                helps = prices @ risk < found.duals[-1] - _RESOLVED * prices.sum()
                if helps and risk.tobytes() not in self._known:
                    self._add(risk, rule, summed)
                    break
                if trial is prices and helps and np.abs(risk).max() > _RUINOUS:
                    trials += [prices + lift * prices.sum() for lift in _LIFTS]
            else:
                weights, rules, risk = self._mixture(found.x[1:])
                prior = self._prior(prices if summed or centre is None else centre)
                return Play(weights, rules, risk * self.scale, prior)

    def _response(self, prices: Array) -> tuple[Array, R]:
        risk, rule = self._respond(self._prior(prices))
        return risk / self.scale, rule

    def _prior(self, prices: Array) -> Array:
        return prices / self.scale / (prices / self.scale).sum()

    def _add(self, risk: Array, rule: R, summed: bool) -> None:
        # A ruinous rule's column is shrunk, or rounding in its weight would swamp the others.
        size = max(1.0, np.abs(risk).max())
        column = np.append(risk, 1.0)[:, None] / size
        self._program.add_columns(np.array([summed * risk.sum() / size]), column)
        self._risks.append(risk)
        self._rules.append(rule)
        self._sizes.append(size)
        self._known.add(risk.tobytes())

    def _mixture(self, shares: Array) -> tuple[Array, list[R], Array]:
        used = np.argsort(-shares, kind="stable")[: self._states]
        used = np.sort(used[shares[used] > _RESOLVED])
        weights = shares[used] / np.array([self._sizes[at] for at in used])
        weights /= weights.sum()
        risk = weights @ np.array([self._risks[at] for at in used])
        return weights, [self._rules[at] for at in used], risk


def listed_game(risks: Array) -> Game[int]:
    """The game among the rows of `risks` [rule, state], each state on its own scale."""

    def respond(prior: Array) -> tuple[Array, int]:
        best = int((risks @ prior).argmin())
        return risks[best], best

    return Game(respond, spread(risks))


def spread(risks: Array) -> Array:
    """A typical size of each state's risks, which a few ruinous rules do not distort."""
    sizes = np.sort(np.abs(risks), axis=0)
    middle = len(sizes) - 1 - np.count_nonzero(sizes, axis=0) // 2
    typical = np.maximum(sizes[middle, np.arange(len(middle))], 1e-4 * sizes[-1])
    return np.where(typical > 0, typical, 1.0)
