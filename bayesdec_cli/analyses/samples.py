"""A sample of the uncertain parameters with its outcomes, and means over it with their errors.

A mean is the self-normalised sum of w x over the sum of w. Its standard error is by batch means,
from batches of cases that are independent of each other (Owen, 2013, "Monte Carlo theory, methods
and examples", chapters 9 and 17). So one formula serves plain draws and quasi-random points.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude, attitude_of
from bayesdec_cli.policy.choice import TIE
from bayesdec_cli.policy.model import Evaluation

# Independent draws may be cut into any batches; this many make the error itself good to 2%.
_BATCHES = 1000


class Estimate(NamedTuple):
    """`error` is a standard error."""

    value: float
    error: float


class Averager(NamedTuple):
    """Averages losses over cases: under a utility, the certain equivalent of the mean utility.

    Without `weights` the cases are equally likely. They lie in `batches` equal, independent runs.
    """

    attitude: Attitude = NEUTRAL
    weights: Array | None = None
    batches: int = _BATCHES

    def scores(self, losses: Array) -> Array:
        return self.attitude.score(losses[..., None])[..., 0]

    def mean(self, losses: Array) -> Array:
        """Over the last axis."""
        return self._mean(losses, self.weights)

    def estimate(self, losses: Array, less: Array | None = None) -> Estimate:
        """The mean of `losses`, or how far it exceeds that of `less` on the same cases."""
        batches = min(self.batches, len(losses))
        used = len(losses) // batches * batches
        weights = None if self.weights is None else self.weights[:used].reshape(batches, -1)
        overall, parts = self.mean(losses), self._mean(losses[:used].reshape(batches, -1), weights)
        if less is not None:
            overall = overall - self.mean(less)
            parts = parts - self._mean(less[:used].reshape(batches, -1), weights)
        if weights is not None:
            totals = weights.sum(axis=1)
            parts = (parts - overall) * totals / totals.mean()
        return Estimate(float(overall), deviation(parts) * (used / len(losses) / batches) ** 0.5)

    def _mean(self, losses: Array, weights: Array | None) -> Array:
        if weights is None and self.attitude is NEUTRAL:
            return losses.mean(axis=-1)
        weights = np.ones(losses.shape[-1]) if weights is None else weights
        weights = np.where(weights.any(axis=-1, keepdims=True), weights, 1.0)
        weights /= weights.sum(axis=-1, keepdims=True)
        mean = self.attitude.certain(self.attitude.pool(weights, self.scores(losses)))[..., 0]
        # Rounding would otherwise move a sure amount.
        return np.where((losses == losses[..., :1]).all(axis=-1), losses[..., 0], mean)


@dataclass(frozen=True)
class Samples:
    """The parameters' values as `inputs`, and the `outcomes` of one policy for them all.

    Nothing here needs a model, so the cases may be draws, quasi-random points or rows of a file.

    Attributes
    ----------
    inputs : [case], by name
    outcomes
        Its `losses` [option, case], and as its `choice` the option that is best on average.
    weights : [case]
        They add up to one. Without them, the cases are equally likely.
    batches
        The cases lie in so many equal runs, which are independent of each other.
    """

    inputs: dict[str, Array]
    outcomes: Evaluation
    attitude: Attitude = NEUTRAL
    weights: Array | None = None
    batches: int = _BATCHES

    def __len__(self) -> int:
        return len(self.outcomes.loss)

    @property
    def averager(self) -> Averager:
        """For losses."""
        return Averager(self.attitude, self.weights, self.batches)

    def mean_of(self, x: Array) -> Estimate:
        """Of a figure to which no utility applies."""
        return Averager(NEUTRAL, self.weights, self.batches).estimate(x)

    def rivals(self, best: int, errors: float) -> list[int]:
        """The options that `best` leads by no more than so many `errors` of the difference.

        Those that equal it in every case are `ties`, and no rivals.
        """
        losses, tied = self.outcomes.losses, self.ties(best)
        others = (at for at in range(len(losses)) if at != best and at not in tied)
        leads = {at: self.averager.estimate(losses[at], losses[best]) for at in others}
        rounding = 2 * TIE * np.nan_to_num(self.mean_of(np.abs(losses[best])).value, posinf=0)
        return [at for at, lead in leads.items() if lead.value <= errors * lead.error + rounding]

    def ties(self, best: int) -> list[int]:
        own, slack = self.outcomes.losses[best], 2 * TIE
        # Where amounts cancel, rounding is a share of their usual size.
        floor = slack * np.nan_to_num(np.abs(own[:_BATCHES]).mean(), posinf=0)
        # Most options differ in the first case already.
        return [
            at
            for at, row in enumerate(self.outcomes.losses)
            if at != best and all(np.allclose(row[:n], own[:n], slack, floor) for n in (1, None))
        ]


def shared_attitude(problem: Problem, drawn: Values) -> Attitude:
    """The utility under which cases are averaged.

    Utilities that are themselves drawn share no scale, so their certain equivalents are averaged.
    """
    if problem.utility is None or utility_names(problem) & drawn.keys():
        return NEUTRAL
    return attitude_of(problem, problem.parameters.resolve())


def utility_names(problem: Problem) -> frozenset[str]:
    """The parameters on which the utility depends."""
    if (utility := problem.utility) is None:
        return frozenset()
    names = names_of(utility.risk_tolerance, *(n for pair in utility.points for n in pair))
    return problem.parameters.closure(names | (names_of(utility.formula) - {"x"}))


def deviation(x: Array) -> float:
    """The sample standard deviation: 0 of a constant, and without overflow."""
    x = x - x[0]
    widest = float(max(x.max(), -x.min()))
    if not widest:
        return 0.0
    x /= widest
    x -= x.mean()
    return widest * float(x @ x / (len(x) - 1)) ** 0.5
