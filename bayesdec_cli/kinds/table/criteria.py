"""The classical criteria for choosing an action without a prior (Milnor, 1954).

With losses L(a, s), each criterion takes the action a whose score is least:

    minimax (Wald)      max over s of L(a, s)
    minimin             min over s of L(a, s)
    Laplace             the mean over s of L(a, s)
    Hurwicz             optimism * minimin + (1 - optimism) * minimax
    regret (Savage)     max over s of L(a, s) - min over b of L(b, s)

Under a utility, the means of Laplace and Hurwicz are certain equivalents.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.model.result import HIDDEN, Part, Result
from bayesdec_cli.policy.attitude import attitude_of, linear_scores
from bayesdec_cli.policy.choice import TIE, tied_best
from bayesdec_cli.policy.model import Request


@dataclass
class Criterion:
    """`options` has each action's score, in the file's sign; regret is always a loss."""

    decision: str
    ties: list[str]
    value: float
    options: dict[str, float]


@dataclass
class OptimismRange:
    """The optimism over which an action is Hurwicz's choice."""

    from_: float
    to: float
    decision: str


@dataclass
class Criteria(Part):
    """`amounts` and `regrets` are [action, state]."""

    criteria: dict[str, Criterion]
    optimism: float
    by_optimism: list[OptimismRange]
    amounts: Array = field(metadata=HIDDEN, repr=False)
    regrets: Array = field(metadata=HIDDEN, repr=False)
    request: Request = field(metadata=HIDDEN, repr=False)


@dataclass(kw_only=True, eq=False)
class Undecided(Result):
    """What `solve` gives without a prior: no one answer, and `Criteria` as its part."""

    analysis = "solve"

    objective: str
    value: None = None
    decision: None = None
    ties: list[str] = field(default_factory=list)
    options: dict[str, float] = field(default_factory=dict)


def without_prior(table: DecisionTable, request: Request) -> Undecided:
    return Undecided(problem=table, objective=table.objective, parts=(criteria(table, request),))


def optimism_of(table: DecisionTable, values: Values) -> float:
    if table.optimism is None:
        return 0.5
    optimism = float(table.optimism(values))
    if not 0 <= optimism <= 1:
        message = f"'optimism' must be from 0 to 1, not {optimism:.7g}"
        raise ProblemError(message, table.optimism.place)
    return optimism


def criteria(table: DecisionTable, request: Request) -> Criteria:
    arrays = table.bind({})
    attitude, optimism = attitude_of(table, arrays.values), optimism_of(table, arrays.values)
    loss, scores = arrays.loss[..., 0], attitude.score(arrays.loss.swapaxes(0, 1))
    regrets, size = loss - loss.min(axis=0), np.abs(loss).max(axis=1)
    extremes = np.array([scores.min(axis=0), scores.max(axis=0)])

    def mean(weights: Array, scores: Array) -> Array:
        return attitude.certain(attitude.mean(weights[:, None, None], scores))[:, 0]

    def judged(losses: Array, sizes: Array, sign: int = table.sign) -> Criterion:
        best, *ties = np.flatnonzero(tied_best(losses, sizes)).tolist()
        options = dict(zip(table.actions, (sign * losses + 0.0).tolist(), strict=True))
        name = table.actions[best]
        return Criterion(name, [table.actions[at] for at in ties], options[name], options)

    worst, best = loss.max(axis=1), loss.min(axis=1)
    rounded = np.abs(loss[np.arange(len(loss)), regrets.argmax(axis=1)]) + regrets.max(axis=1)
    found = {
        "minimax": judged(worst, worst),
        "minimin": judged(best, best),
        "laplace": judged(mean(np.full(len(scores), 1 / len(scores)), scores), size),
        "hurwicz": judged(
            mean(np.array([optimism, 1 - optimism]), extremes),
            optimism * np.abs(best) + (1 - optimism) * np.abs(worst),
        ),
        "regret": judged(regrets.max(axis=1), rounded, 1),
    }
    lines = linear_scores(attitude, extremes.reshape(1, -1))[0].reshape(2, -1)
    stretches = [OptimismRange(low, high, table.actions[at]) for low, high, at in _envelope(*lines)]
    return Criteria(found, optimism, stretches, table.sign * loss + 0.0, regrets, request)


def _envelope(best: Array, worst: Array) -> list[tuple[float, float, int]]:
    """Which of the lines from `worst`, at 0, to `best`, at 1, is lowest where."""
    slopes, edges, lowest = best - worst, [0.0], [int(np.lexsort((best, worst))[0])]
    while len(steeper := np.flatnonzero(slopes < slopes[at := lowest[-1]])):
        meetings = (worst[steeper] - worst[at]) / (slopes[at] - slopes[steeper])
        if meetings.min() >= 1 - TIE:
            break
        first = steeper[meetings <= meetings.min() + TIE]
        edges.append(float(meetings.min()))
        lowest.append(int(first[slopes[first].argmin()]))
    spans = zip(pairwise([*edges, 1.0]), lowest, strict=True)
    return [(low, high, at) for (low, high), at in spans if high - low > TIE]
