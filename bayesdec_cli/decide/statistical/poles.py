"""Divisors, and the arguments of logs and roots, that the posterior allows to pass through 0.

Strictly there is then no mean, even of 1 / mu where mu is 30 sd from 0. Where 0 is that remote,
the argument is held away from it, which changes no digit that is shown.
"""

from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.model.algebra import call, value_of
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.expression import Call, Term, names_in

if TYPE_CHECKING:
    from bayesdec_cli.decide.statistical.beliefs import Beliefs

# An argument is held at this share of its mean, if it falls short with less than this probability.
_SHARE, _REMOTE = 0.1, 1e-5
_GAPS = np.array([[[1e-9], [-1e-9]], [[1e-11], [-1e-11]]])


class Held:
    """A `term` with each affine argument held whose 0 is remote; its bounds join the values."""

    def __init__(self, beliefs: "Beliefs", term: Term) -> None:
        self._beliefs = beliefs
        self._crossing: dict[Term, Array] = {}
        self.term = self._rewritten(term)

    def _rewritten(self, term: Term, risky: bool = False) -> Term:
        """Where it is `risky`, a 0 would undo the whole."""
        if risky and self._crosses(term):
            return self._bounded(term)
        match term:
            case Call("/"):
                risks = [risky, True]
            case Call("^", (_, power)):
                risks = [risky or not isinstance(power, float) or power < 0 or power % 1 > 0, False]
            case Call(name, arguments) if name not in ("<", "<=", ">", ">=", "=", "!="):
                own = name in ("log", "ln", "log10", "log2", "sqrt") or (risky and name == "*")
                risks = [own] * len(arguments)
            case _:
                return term
        return term._replace(arguments=tuple(map(self._rewritten, term.arguments, risks)))

    def _crosses(self, part: Term) -> bool:
        beliefs = self._beliefs
        known = names_in(part) <= {*beliefs.values, *beliefs.unknowns}
        if known and (form := beliefs.affine(part)):
            own = [(s, beliefs.posterior.marginal(name)) for name, s in form.slopes.items()]
            ends = [(slope * x.low, slope * x.high) for slope, x in own]
            low, high = (sum((f(*e) for e in ends), form.constant) for f in (np.fmin, np.fmax))
            if (inside := np.less(low, 0) & (high > 0)).any() and not any(
                x.discrete for _, x in own
            ):
                self._crossing[part] = inside
        return part in self._crossing

    def _bounded(self, part: Term) -> Term:
        beliefs, low, high = self._beliefs, f" {part} low", f" {part} high"
        if low not in beliefs.values:
            edge = _SHARE * beliefs.mean(part)
            near = call("<=", call("*", call("-", part, " edge"), " edge"), 0.0)
            remote = self._crossing[part] & (beliefs.given({" edge": edge}).expect(near) < _REMOTE)
            above, below = remote & (edge > 0), remote & (edge < 0)
            bounds = {low: np.where(above, edge, -np.inf), high: np.where(below, edge, np.inf)}
            beliefs.values = {**beliefs.values, **{n: x.squeeze() for n, x in bounds.items()}}
        free = np.all(np.isinf(beliefs.values[low]) & np.isinf(beliefs.values[high]))
        return part if free else call("min", call("max", part, low), high)

    def has_pole(self) -> Array:
        """For each case, whether the term still rises as one over some argument.

        The two sides of such a pole may cancel in a quadrature, though there is no mean.
        """
        beliefs, found = self._beliefs, np.zeros(1, dtype=bool)
        for part, inside in self._crossing.items():
            at = {n: beliefs.posterior.marginal(n).quantile(0.6) for n in beliefs.named(self.term)}
            form = beliefs.affine(part)
            assert form is not None
            name, slope = next(iter(form.slopes.items()))
            pole = at[name] - value_of(part, {**beliefs.values, **at}) / slope
            near = pole + (np.abs(pole) + np.abs(at[name])) * _GAPS
            far, close = np.abs(value_of(self.term, {**beliefs.values, **at, name: near}))
            found = found | (inside & (close > 90 * far).any(axis=0))
        return found
