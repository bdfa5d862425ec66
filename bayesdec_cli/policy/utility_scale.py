"""Von Neumann-Morgenstern utility as a score that is linear in the probabilities.

The score is the loss itself, or minus its utility. So a mixture of policies has the mean of their
scores, as a linear program over policies needs. Backward induction carries an exponential utility
with risk tolerance R as certain equivalents, which are not linear. Here that utility is

    score(loss) = R (exp((loss - origin) / R) - 1),

where the origin is the total that makes the exponent least.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.policy.attitude import Attitude, ExponentialUtility

# A utility's slope is taken over this share of the range of the totals.
_STEP = 1e-6


class UtilityScale:
    """For losses within the range of `totals` [total, case].

    Arrays have a last axis for the cases, unless there is only one. `width` is that range in risk
    tolerances, or 0 where the utility is not exponential.
    """

    def __init__(self, attitude: Attitude, totals: Array) -> None:
        self.attitude, self._neutral = attitude, attitude.additive and attitude.linear
        self.least, self.most = float(totals.min()), float(totals.max())
        self._cases, self._origin, self.width = totals.shape[1], 0.0, 0.0
        # From these the attitude also learns between which totals its certain equivalents lie.
        self._possible = attitude.score(totals)[0]
        if isinstance(attitude, ExponentialUtility):
            self._origin = self.least if np.ravel(attitude.tolerance)[0] > 0 else self.most
            self.width = float(np.abs((totals - self._origin) / attitude.tolerance).max())

    def score(self, loss: Array, attitude: Attitude | None = None) -> Array:
        """`loss` [total] may mix the cases, if it comes with an `attitude` for each total."""
        own = attitude or self.attitude
        if isinstance(own, ExponentialUtility):
            return np.asarray(own.tolerance * np.expm1((loss - self._origin) / own.tolerance))
        return own.score(loss if attitude else loss.reshape(-1, self._cases)).reshape(loss.shape)

    def continued(self, loss: Array) -> Array:
        """The score in one case, going on in a straight line where it may have no value."""
        within = np.clip(loss, self.least, self.most)
        low, high = self.score(np.array([self.least, self.most]))
        slope = (high - low) / (self.most - self.least) if high > low else 1.0
        return np.asarray(self.score(within) + slope * (loss - within))

    def certain(self, scores: Array) -> Array:
        """The sure losses with these `scores`. An infinite one stays so."""
        if self._neutral or not np.isfinite(scores).any():
            return scores
        finite = np.isfinite(by_case := scores.reshape(-1, self._cases))
        if isinstance(self.attitude, ExponentialUtility):
            tolerance = self.attitude.tolerance
            found = self._origin + tolerance * np.log1p(np.where(finite, by_case, 0) / tolerance)
        else:
            found = self.attitude.certain(np.where(finite, by_case, self._possible))
        return np.where(finite, found, np.inf).reshape(scores.shape)

    def pooled(self, score: float) -> float:
        """The sure loss with a `score` that is a mean over the cases."""
        self.attitude.score(np.array([[self.least], [self.most]]))
        return float(self.certain(np.full(self._cases, score)).mean())

    def slope(self, score: float) -> float:
        """Of that sure loss against the score."""
        if self._neutral:
            return 1.0
        loss, step = self.pooled(score), _STEP * (self.most - self.least) or 1.0
        if isinstance(self.attitude, ExponentialUtility):
            return float(np.exp((self._origin - loss) / np.mean(self.attitude.tolerance)))
        ends = np.clip([[loss - step], [loss + step]], self.least, self.most)
        rise = float(np.diff(self.attitude.score(ends), axis=0).mean())
        return float(np.ptp(ends)) / rise if rise else 0.0
