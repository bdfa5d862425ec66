"""A prior that is a formula in the states' values, rescaled to add up to one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, softmax, stack
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.core.expression import Number, evaluate, first_where, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.kinds.table.likelihoods import Members

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula


class Weights(NamedTuple):
    """A state's weight is the product of `factors`, and of `densities` at its named values.

    A `share` of the prior is replaced by the probabilities that the parameters `others` hold.
    """

    states: Names
    place: Place
    factors: Sequence[Number] = ()
    densities: Sequence[tuple[str, "Formula"]] = ()
    share: float = 0.0
    others: Sequence[str] = ()

    @property
    def names(self) -> frozenset[str]:
        of_densities = (formula.names | {name} for name, formula in self.densities)
        return names_of(*self.factors).union(*of_densities, self.others)

    def bind(self, values: Values) -> Array:
        """[state, batch], from the `values` of all the states."""
        logs = np.zeros((len(self.states), 1))
        for factor in self.factors:
            weights = evaluate(factor, values) + np.zeros((len(self.states), 1))
            self._refuse(weights < 0, "is negative", "a state's weight is 0 or more")
            with np.errstate(divide="ignore"):
                logs = logs + np.log(weights)
        for name, formula in self.densities:
            x = values[name] + np.zeros((len(self.states), 1))
            members = Members.of(formula, values, x.shape[1])
            own = members.distribution.logpdf(_beside(x, members))
            logs = logs + own.reshape(len(x), -1)
        hint = "keep the grid away from the ends of the distribution's range"
        self._refuse(np.isposinf(logs) | np.isnan(logs), "has an infinite density", hint)
        if (nowhere := np.isneginf(logs.max(axis=0))).any():
            raise ProblemError("the prior is 0 in every state", self.place, cases=nowhere)
        prior = softmax(logs)
        if not self.share:
            return prior
        return (1 - self.share) * prior + self.share * stack([values[n] for n in self.others])

    def _refuse(self, failed: Array, what: str, hint: str) -> None:
        if failed.any():
            state = self.states[int(first_where(failed, np.arange(len(failed))[:, None]))]
            raise ProblemError(f"the prior {what} at '{state}'", self.place, hint, cases=failed)


def _beside(x: Array, members: Members) -> Array:
    """`x` [state, case] in line with the members, whether or not those differ by state."""
    x = np.broadcast_to(x, (len(x), members.shape[1]))
    return x if members.shape[0] == 1 else x.ravel()
