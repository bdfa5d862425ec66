"""Attitudes to risk: how a fold-back scores a total loss, and averages scores at a chance node.

Lower scores are better. This module has the attitudes that need no utility function.
"""

import numpy as np

from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.problem import Problem


class Attitude:
    """Risk neutral: the score is the expected loss.

    `additive`: a sure loss added to every outcome adds to the score, and the score is a certain
    equivalent. So amounts may be added on the way back, and a shared part solved once. Otherwise
    `score` needs the total of the whole path.
    `linear`: `mean` is the weighted sum, so unnormalised weights may be carried through it.
    """

    additive = True
    linear = True

    def score(self, loss: Array, possible: Array | bool = True) -> Array:
        """The score of a sure total. Where it is not `possible`, it may have no utility."""
        return loss

    def mean(self, p: Array, scores: Array) -> Array:
        """Average over the first axis, along which `p` adds up to one (or is all zero)."""
        return np.einsum("i...,i...->...", p, scores)

    def pool(self, weights: Array, scores: Array) -> Array:
        """Average over the batch axis, which is kept with length one."""
        return (weights * np.where(weights > 0, scores, 0)).sum(axis=-1, keepdims=True)

    def certain(self, score: Array) -> Array:
        """The sure loss with this score."""
        return score

    def utility(self, loss: Value) -> Value | None:
        """The file's utility of a sure loss, if it has one."""
        return None


class Extreme(Attitude):
    """Judges a gamble by its worst (`side` 1) or its best (-1) possible outcome."""

    linear = False

    def __init__(self, side: int) -> None:
        self.side = side

    def mean(self, p: Array, scores: Array) -> Array:
        extreme = np.where(p > 0, self.side * scores, -np.inf).max(axis=0)
        return np.where(extreme > -np.inf, self.side * extreme, 0.0)


NEUTRAL = Attitude()
CRITERIA = {"mean": NEUTRAL, "worst-case": Extreme(1), "best-case": Extreme(-1)}


def attitude_of(problem: Problem, values: Values, criterion: str = "mean") -> Attitude:
    """The problem's attitude at resolved parameter `values`. Make a new one for each fold."""
    if problem.utility is None:
        return CRITERIA[criterion]
    from bayesdec_cli.decide.utility import utility_attitude

    return utility_attitude(problem.utility, problem.sign, values)
