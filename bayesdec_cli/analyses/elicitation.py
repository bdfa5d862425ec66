"""Eliciting a utility curve, by certain equivalents or by probability equivalents.

The worst amount has utility 0 and the best 1. Indifference between a sure amount s and a lottery
that gives w with probability p, and otherwise b, means u(s) = p u(w) + (1 - p) u(b). The person
names either s, at even odds, or p. Each answer but the last adds a point to the curve, and the last
checks the others (Pericchi, chapter 2; Keeney and Raiffa, 1976, chapter 4).

Amounts may be payoffs or losses: only `worst` and `best` order them.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from bayesdec_cli.core.errors import ProblemError

# People cannot judge utilities more finely than this.
TOLERANCE = 0.01
# A difference of utilities or of log slopes that is smaller than this is rounding.
_ROUNDING = 1e-9


class Lottery(NamedTuple):
    """A lottery between two amounts.

    With a `sure` amount, the answer is the probability of `worse` that makes the two as good.
    Without, the odds are even, and the answer is the sure amount that is as good.
    """

    worse: float
    better: float
    sure: float | None = None

    def check(self, answer: float) -> None:
        """Any other answer would make more no better than less."""
        low, high = sorted((self.worse, self.better)) if self.sure is None else (0, 1)
        if not low < answer < high:
            hint = None if self.sure is None else "write 0.4, 40% or 2/5"
            raise ProblemError(
                f"the answer must be above {low:.12g} and below {high:.12g}", hint=hint
            )


class Elicited(NamedTuple):
    """`points` map amounts to utilities, from worst to best.

    The other answers imply that the last question's is `expected`; `gap` is by how much utility
    the one given misses that.
    """

    points: dict[float, float]
    expected: float
    gap: float

    @property
    def consistent(self) -> bool:
        return abs(self.gap) <= TOLERANCE + _ROUNDING

    @property
    def attitude(self) -> str:
        """`averse`, `seeking`, `neutral` or `mixed`, by how the curve bends."""
        slopes = [(v - u) / abs(b - a) for (a, u), (b, v) in pairwise(self.points.items())]
        bends = [math.log(after / before) for before, after in pairwise(slopes)]
        concave, convex = min(bends) < -_ROUNDING, max(bends) > _ROUNDING
        return ("neutral", "averse", "seeking", "mixed")[concave + 2 * convex]


Ask = Callable[[Lottery], float]


def by_certain_equivalents(worst: float, best: float, rounds: int, ask: Ask) -> Elicited:
    """Each round halves every step of utility: 1/2, then 1/4 and 3/4, and so on."""
    amounts = [worst, best]
    for _ in range(rounds):
        middles = [ask(Lottery(*ends)) for ends in pairwise(amounts)]
        amounts = [*[a for pair in zip(amounts, middles, strict=False) for a in pair], best]
    steps = len(amounts) - 1
    points = {amount: at / steps for at, amount in enumerate(amounts)}
    answer = ask(Lottery(amounts[steps // 4], amounts[3 * steps // 4]))
    low, high = next(ends for ends in pairwise(sorted(points)) if answer <= ends[1])
    utility = points[low] + (points[high] - points[low]) * (answer - low) / (high - low)
    return Elicited(points, amounts[steps // 2], utility - 0.5)


def by_probabilities(worst: float, best: float, amounts: Sequence[float], ask: Ask) -> Elicited:
    """Each of `amounts` is set against a lottery between the one before it and the best."""
    ordered = sorted(set(amounts), reverse=worst > best)
    if len(ordered) < 2 or not all(min(worst, best) < a < max(worst, best) for a in ordered):
        raise ProblemError(
            "--at needs two or more different amounts between the worst and the best"
        )
    points = {worst: 0.0}
    for worse, sure in pairwise([worst, *ordered]):
        chance = ask(Lottery(worse, best, sure))
        points[sure] = chance * points[worse] + (1 - chance)
    if not all(low < high < 1 for low, high in pairwise(points.values())):
        raise ProblemError("these probabilities are too near 0 or 1 to tell the amounts apart")
    first, last = points[ordered[0]], points[ordered[-1]]
    chance = ask(Lottery(worst, ordered[-1], ordered[0]))
    return Elicited(points | {best: 1.0}, 1 - first / last, (1 - chance) * last - first)
