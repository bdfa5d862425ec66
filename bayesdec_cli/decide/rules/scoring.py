"""The scale on which a mixture of rules has the mean of their risks.

That is the loss itself, or else minus the utility. Risks are reported as the sure losses that
have the same score.
"""

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.utility import Exponential
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import Place, ProblemError

# Exponential utilities further apart than this many tolerances differ by over eight digits.
_WIDEST = 20


class Scoring:
    """For the `totals` that rules can end in."""

    def __init__(self, attitude: Attitude, totals: Array, place: Place | None) -> None:
        self.attitude = attitude
        self.least, self.most = float(totals.min()), float(totals.max())
        self._tolerance = (
            np.asarray(attitude.tolerance).item() if isinstance(attitude, Exponential) else 0
        )
        if not self._tolerance:
            self.score(totals)
        elif (span := (self.most - self.least) / abs(self._tolerance)) > _WIDEST:
            raise ProblemError(
                f"the totals span {span:,.4g} risk tolerances; beyond {_WIDEST}, rounding would "
                "decide which mixtures of rules are best",
                place,
                "'solve' has no such limit; or leave out 'utility' to compare expected losses",
            )
        self._origin = self.least if self._tolerance > 0 else self.most

    def score(self, loss: Array) -> Array:
        if self._tolerance:
            return self._tolerance * np.expm1((loss - self._origin) / self._tolerance)
        return self.attitude.score(loss[..., None])[..., 0]

    def continued(self, loss: Array) -> Array:
        """The score, going on in a straight line where the utility may have no value."""
        within = np.clip(loss, self.least, self.most)
        low, high = self.score(np.array([self.least, self.most]))
        slope = (high - low) / (self.most - self.least) if high > low else 1.0
        return self.score(within) + slope * (loss - within)

    def certain(self, score: Array) -> Array:
        if self._tolerance:
            return self._origin + self._tolerance * np.log1p(score / self._tolerance)
        return self.attitude.certain(score[..., None])[..., 0]
