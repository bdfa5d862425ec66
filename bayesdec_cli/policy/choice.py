"""The choice at a decision node, with its ties; and the buying price of information.

`tied_best` is the one place where ties are judged, and the first of the tied options is taken. A
`Chooser` makes every decision of a fold-back. So the same code finds the best policy for each case
(set of parameter values) of a batch, follows a given policy, or chooses one for all the cases.

`buying_price` is the value of information under any utility: the price b at which
E[u(informed total - b)] = E[u(uninformed total)] (Howard, 1966).
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import listing
from bayesdec_cli.numerics.roots import find_root
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude, GeneralUtility

# Scores tie when they differ by less than this share of the amounts that were summed into them.
TIE = 1e-12
_LARGEST = np.finfo(float).max
# The EVPI of a chance node takes another solution, so with more nodes it is found only on request.
MOST_UNASKED = 20
# Up to so many options, loops over them beat numpy's general routines: for choosing, where there
# are at least `_MANY_SCORES`, and for picking.
_FEW_TO_CHOOSE, _MANY_SCORES, _FEW_TO_PICK = 100, 1000, 8
# A price is sought up to this many times the gain in the certain equivalent.
_MOST_PRICE_RATIO = 2**60


class Numbers(NamedTuple):
    """The key of a policy's entry that holds numbers, not choices: a node's points, or a plan."""

    name: Hashable


# A policy on beliefs is held as the parameters' values for which it was made.
MADE_FOR = Numbers("made for")


class Policy(dict[Hashable, Array]):
    """The option taken at each decision, [..., batch or 1], under a key of the kind's choosing."""

    @property
    def numbers(self) -> "Policy":
        """The entries that are no choices, but what the choices were made for."""
        return Policy({key: x for key, x in self.items() if isinstance(key, Numbers)})


def tied_best(scores: Array, sizes: Array | None = None) -> Array:
    """Which of `scores` [option, ...] are least, up to rounding. An infinite one is barred.

    `sizes` are the mean absolute amounts behind the scores. They tell a true difference from
    what is left when gains and losses cancel, whatever the unit; by default, the scores' own.
    Without the option axis, they hold for every option that is near the best.
    """
    if sizes is None or sizes.ndim < scores.ndim:
        least = scores.min(axis=0)
        size = np.abs(least) if sizes is None else np.abs(least) + sizes
        return scores <= least + 2 * TIE * np.minimum(size, _LARGEST)
    slack = TIE * np.abs(sizes)
    slack = np.where(np.isfinite(slack), slack, 0)
    return scores - slack <= (scores + slack).min(axis=0)


def first_best(scores: Array, sizes: Array | None = None) -> Array:
    """The first option that is as good as any."""
    tied = tied_best(scores, sizes)
    if len(tied) > _FEW_TO_CHOOSE or tied.size < _MANY_SCORES:
        return tied.argmax(axis=0)
    # argmax along a short first axis is several times slower than this count of leading losers.
    first = np.zeros(tied.shape[1:], dtype=np.int8)
    passed = np.ones(tied.shape[1:], dtype=bool)
    for row in tied[:-1]:
        passed &= ~row
        first += passed
    return first.astype(np.intp)


def pick(choice: Array, values: Array) -> Array:
    """`values` [option, ...] at `choice` [...], broadcast together."""
    if len(values) > _FEW_TO_PICK:
        shape = np.broadcast_shapes(choice.shape, values.shape[1:])
        values = values.reshape(
            len(values), *[1] * (len(shape) + 1 - values.ndim), *values.shape[1:]
        )
        spread = np.broadcast_to(values, (len(values), *shape))
        return np.take_along_axis(spread, np.broadcast_to(choice, shape)[None], axis=0)[0]
    picked = values[0]
    for option in range(len(values) > 1, len(values)):
        picked = np.where(choice == option, values[option], picked)
    return picked


def if_open(choice: Array, scores: Array) -> Array:
    """`choice`, or the best option where its score is infinite."""
    closed = np.isinf(pick(choice, scores))
    return np.where(closed, scores.argmin(axis=0), choice) if closed.any() else choice


class Decision(NamedTuple):
    """What a chooser is asked. The fields are the arguments of `Chooser.choose`."""

    key: Hashable
    scores: Array
    sizes: Array | None
    reach: Array | None
    attitude: Attitude

    def pooled(self) -> tuple[Array, Array]:
        """The reach of the whole batch, and each option's score over the cases that arrive."""
        weights = np.ones(1) if self.reach is None else self.reach
        shape = np.broadcast_shapes(weights.shape, self.scores.shape[1:])
        weights = np.broadcast_to(weights, shape)
        total = divisor = weights.sum(axis=-1, keepdims=True)
        if not total.all():
            # Where no case arrives, any weights will do.
            weights = np.where(total > 0, weights, 1.0)
            divisor = weights.sum(axis=-1, keepdims=True)
        return total, self.attitude.pool(weights / divisor, self.scores)


class Chooser:
    """Makes the decisions of one fold-back, and remembers them.

    By default each case of the batch gets its own best choice. With a `policy`, its choices are
    followed (decisions that it lacks are still optimised). When `pooled`, the cases are equally
    likely and unknown to the decider, so one choice serves all. That gives the best *fixed* policy,
    unless the engine sets `forgot`: it merged histories that tell different things about the cases.
    """

    def __init__(
        self, policy: Mapping[Hashable, Array] | None = None, pooled: bool = False
    ) -> None:
        self.follows = Policy(policy or {})
        self.pooled = pooled
        self.forgot = False
        self.made = Policy()

    @property
    def free(self) -> bool:
        """Whether each case simply takes its own best choices, which no subclass does."""
        return type(self) is Chooser and not (self.follows or self.pooled)

    def choose(
        self,
        key: Hashable,
        scores: Array,
        sizes: Array | None = None,
        reach: Array | None = None,
        attitude: Attitude = NEUTRAL,
    ) -> Array:
        """The option to take, [..., batch or 1], given `scores` [option, ..., batch].

        `key` names the decision, alike in every fold of the same problem and `given`. Only a
        pooled chooser needs `reach` [..., batch], each case's probability of getting here, and,
        under a utility, the `attitude` with scores that include the path so far.
        """
        return self.decide(Decision(key, scores, sizes, reach, attitude))

    def decide(self, decision: Decision) -> Array:
        """What a subclass changes to choose in another way."""
        if decision.key in self.follows:
            choice = self.follows[decision.key]
        elif self.pooled:
            choice = first_best(decision.pooled()[1])
        else:
            choice = first_best(decision.scores, decision.sizes)
        self.made[decision.key] = choice
        return choice

    def among_open(self, decision: Decision) -> Array:
        """As `decide`. A case whose option is not open, and so infinite, takes its own best."""
        if not (self.pooled or self.follows):
            return self.decide(decision)
        scores, closed = decision.scores, np.isinf(decision.scores)
        if self.pooled and (partly := closed & ~closed.all(axis=-1, keepdims=True)).any():
            decision = decision._replace(scores=np.where(partly, scores.min(axis=0), scores))
            self.forgot = True
        return if_open(self.decide(decision), scores)

    def policy(self, cases: int | Array = 0) -> Policy:
        """The choices made for some cases, to follow in another fold."""
        which = np.atleast_1d(cases)
        return Policy(
            {key: x[..., which] if x.shape[-1] > 1 else x for key, x in self.made.items()}
        )


def unasked(count: int) -> str:
    """The remark where there are more chance nodes than `MOST_UNASKED`."""
    return f"Of {count:,} chance nodes, --evpi NAME prices knowing any one."


def own_points_remark(names: Sequence[str], error: float) -> str:
    """The remark where information on several nodes is not priced on the value's own points."""
    return f"Knowing {listing(names)} is priced on points of its own, to about {error:.2g}."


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
    if not isinstance(attitude, GeneralUtility) or gain <= 0:
        return max(gain, 0.0)

    def regret(price: Array | float) -> float:
        return (informed(attitude.charged(float(price))) - score).item()

    high = gain
    while regret(high) < 0 and high < _MOST_PRICE_RATIO * gain:
        high *= 2
    return float(find_root(regret, 0.0, high, rtol=TIE))
