"""A discrete distribution as a row of a table's likelihood."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.expression import failing_case
from bayesdec_cli.core.names import Names
from bayesdec_cli.distributions.formula import Formula

OUTCOMES = Limit("outcomes of a distribution in a table", 1_000_000)
# Counts without an end share one last outcome, which is this unlikely in every state.
NEGLECTED = 1e-12


class Outcomes(NamedTuple):
    """The whole numbers from `low` to `high`; if `endless`, the last stands for all beyond."""

    formula: Formula
    low: int
    high: int
    endless: bool

    @property
    def names(self) -> Names:
        names = list(self.formula.parts) or [str(x) for x in range(self.low, self.high + 1)]
        if self.endless:
            names[-1] += " or more"
        return Names("outcome", names)

    def joined(self, other: "Outcomes") -> "Outcomes":
        low, high = min(self.low, other.low), max(self.high, other.high)
        OUTCOMES.check(high - low + 1, self.formula.place)
        return Outcomes(self.formula, low, high, self.endless or other.endless)

    def bind(self, values: Values) -> Array:
        distribution = self.formula.bind(values)
        p = distribution.pdf(np.arange(self.low, self.high + 1.0)[:, None])
        missed = np.abs(1 - p.sum(axis=0)) > 1e-6
        if missed.any():
            case = failing_case(missed, self.formula.names, values)
            message = f"'{self.formula.text}' has outcomes beyond those of the base case{case}"
            hint = "make the base case the one with the most outcomes"
            raise ProblemError(message, self.formula.place, hint)
        if self.endless:
            p[-1] = distribution.sf(self.high - 1)
        return np.asarray(p / p.sum(axis=0))


def outcomes_of(formula: Formula, cases: Iterable[Values]) -> Outcomes:
    """Those that the distribution can give in some case."""
    distributions = [formula.bind(values) for values in cases]
    low = min(np.min(d.support[0]) for d in distributions)
    high = max(np.max(d.support[1]) for d in distributions)
    endless = bool(np.isinf(high))
    if endless:
        high = max(np.max(d.quantile(NEGLECTED, upper=True)) for d in distributions) + 1
    OUTCOMES.check(high - low + 1, formula.place)
    return Outcomes(formula, int(low), int(high), endless)
