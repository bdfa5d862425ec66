"""A discrete distribution as a row of a table's likelihood."""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import Limit, ProblemError
from bayesdec_cli.model.expression import failing_case

OUTCOMES = Limit("outcomes of a distribution in a table", 1_000_000)
# Counts without an end share one last outcome, which is this unlikely in every state.
NEGLECTED = 1e-12


class Outcomes(NamedTuple):
    """The whole numbers from `low` to `high`; if `endless`, the last stands for all beyond."""

    formula: Formula
    low: int
    high: int
    endless: bool

    def bind(self, values: Values) -> Array:
        distribution = self.formula.bind(values)
        p = distribution.pdf(np.arange(self.low, self.high + 1.0)[:, None])
        missed = np.abs(1 - p.sum(axis=0)) > 1e-6
        if missed.any():
            case = failing_case(missed, self.formula.names, values)
            message = f"'{self.formula.text}' has outcomes beyond those of the base case{case}"
            hint = "use --set, or make the base case the one with the most outcomes"
            raise ProblemError(message, self.formula.place, hint)
        if self.endless:
            p[-1] = distribution.sf(self.high - 1)
        return np.asarray(p / p.sum(axis=0))
