"""The score of a total, on a scale where a mixture has the mean of its policies' scores."""

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.attitude import ExponentialUtility, attitude_of
from bayesdec_cli.policy.model import cases as some_cases

# Totals further apart than so many risk tolerances have utilities that overflow.
_WIDEST = 600


class Objective:
    """The loss itself, or minus the utility. An exponential one is measured from the best total."""

    def __init__(self, problem: Problem, values: Values, cases: int) -> None:
        self._problem, self._values, self._cases = problem, values, cases
        self.attitude = attitude_of(problem, values)
        self._origin, self._span = 0.0, np.zeros((2, cases))

    def scores(self, losses: Array, case: Array) -> Array:
        """Of all the totals that can happen, each in its `case`."""
        self._span = np.stack([np.full(self._cases, np.inf), np.full(self._cases, -np.inf)])
        np.minimum.at(self._span[0], case, losses)
        np.maximum.at(self._span[1], case, losses)
        self._span = np.where(np.isfinite(self._span), self._span, losses[0])
        if not isinstance(self.attitude, ExponentialUtility):
            # The attitude learns from these between which totals its certain equivalents lie.
            self.attitude.score(self._span)
            values = some_cases(self._values, case) if self._cases > 1 else self._values
            return attitude_of(self._problem, values).score(losses)
        tolerance = np.broadcast_to(self.attitude.tolerance, self._cases)[case]
        self._origin = float(losses.min() if tolerance[0] > 0 else losses.max())
        if np.abs(exponent := (losses - self._origin) / tolerance).max() > _WIDEST:
            message = f"the totals span over {_WIDEST} risk tolerances, too many for 'subject_to'"
            raise ProblemError(message, self._problem.place, "raise the risk tolerance")
        return np.asarray(tolerance * np.expm1(exponent))

    def certain(self, scores: Array) -> Array:
        """The sure losses with these `scores` [..., case]. An infinite one stays so."""
        if self._problem.utility is None or not np.isfinite(scores).any():
            return scores
        finite = np.isfinite(scores)
        if isinstance(self.attitude, ExponentialUtility):
            tolerance = self.attitude.tolerance
            found = self._origin + tolerance * np.log1p(np.where(finite, scores, 0) / tolerance)
        else:
            found = self.attitude.certain(
                np.where(finite, scores, self.attitude.score(self._span[0]))
            )
        return np.where(finite, found, np.inf)

    def pooled(self, score: float) -> float:
        """The sure loss with a `score` that is a mean over the cases."""
        if self._problem.utility is not None and not self.attitude.additive:
            self.attitude.score(np.array([[self._span.min()], [self._span.max()]]))
        return float(self.certain(np.full(self._cases, score)).mean())

    def slope(self, score: float) -> float:
        """Of the sure loss against the score."""
        if self._problem.utility is None:
            return 1.0
        loss, step = self.pooled(score), 1e-6 * float(np.ptp(self._span)) or 1.0
        if isinstance(self.attitude, ExponentialUtility):
            return float(np.exp((self._origin - loss) / np.mean(self.attitude.tolerance)))
        ends = np.clip([[loss - step], [loss + step]], self._span.min(), self._span.max())
        rise = float(np.diff(self.attitude.score(ends), axis=0).mean())
        return float(np.ptp(ends)) / rise if rise else 0.0
