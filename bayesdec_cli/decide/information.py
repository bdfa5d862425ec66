"""What information is worth: the most that one would pay for it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.choice import tied_best
from bayesdec_cli.model.arrays import Array

if TYPE_CHECKING:
    from bayesdec_cli.decide.utility import Curve

# Each costs another solution, so beyond these only the chance nodes asked for are priced.
MOST_UNASKED = 20


def unasked(count: int) -> str:
    return f"Of {count:,} chance nodes, --evpi NAME prices knowing any one."


def buying_price(
    attitude: Attitude,
    score: Array,
    informed: Callable[[Attitude], Array],
    size: Array | None = None,
) -> float:
    """The price at which the information leaves one as well off as `score`, without it.

    `informed(attitude)` folds back with the information free, and gives the score; both are of a
    batch of one. Only under an additive attitude is the price a difference of certain equivalents.
    `size` is that of the amounts behind the scores, as in `tied_best`.
    """
    free = informed(attitude)
    if tied_best(np.array([[score.item()], [free.item()]]), size)[0, 0]:
        return 0.0
    gain = (attitude.certain(score) - attitude.certain(free)).item()
    if attitude.additive or gain <= 0:
        return max(gain, 0.0)
    from bayesdec_cli.model.numerics import find_root

    def regret(price: Array | float) -> float:
        return (informed(cast("Curve", attitude).charged(float(price))) - score).item()

    high = gain
    while regret(high) < 0 and high < 2**60 * gain:
        high *= 2
    return float(find_root(regret, 0.0, high, rtol=1e-12))
