"""Certain equivalents of losses that depend on the unknowns, under a problem's utility u.

    u(certain equivalent) = E[u(amount) | data]                  (Pratt, 1964)

The utility is written around the amount as one expression, whose posterior mean is found as any
other is. Information is priced by what would just be paid for it: the c at which
E[u(the best action's amount - c)] equals the expected utility without it (LaValle, 1968).
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from bayesdec_cli.core.algebra import call, substitute
from bayesdec_cli.core.arrays import Array, Value, stack
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Term, evaluate
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Normal
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.expectation import Beliefs, ScaledMarginal
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.numerics.roots import ROUNDING, rising_root
from bayesdec_cli.policy.attitude import ExponentialUtility, attitude_of

# A certain equivalent is first sought within this share of the mean.
_FIRST_STEP = 1e-6
# A price is found to this share of itself, which is near the error of each integral.
_PRICE_TOLERANCE = 1e-9


class PosteriorUtility:
    """Losses are terms in the unknowns. The problem must have a utility."""

    def __init__(self, problem: Statistical, beliefs: Beliefs) -> None:
        self._problem, self._beliefs = problem, beliefs
        self._attitude = attitude_of(problem, beliefs.values)

    def scored(self, loss: Term, centre: Value = 0.0) -> tuple[Term, Beliefs]:
        """A term that is minus the utility of `loss`, with the values that it needs.

        An exponential utility is measured from a `centre`, so that it does not overflow.
        """
        utility, sign = self._problem.utility, float(self._problem.sign)
        assert utility is not None
        if isinstance(self._attitude, ExponentialUtility):
            scaled = call("/", call("-", loss, " centre"), " tolerance")
            values = {" centre": centre, " tolerance": self._attitude.tolerance}
            return call("*", " tolerance", call("exp", scaled)), self._beliefs.given(values)
        if utility.formula is not None:
            term = substitute(utility.formula.term, {"x": call("*", sign, loss)})
            return call("negate", term), self._beliefs
        knots = np.sort(
            sign * stack([evaluate(x, self._beliefs.values) for x, _ in utility.points]), 0
        )
        scores = -np.asarray(self._attitude.utility(knots))
        bends = np.diff(np.diff(scores, axis=0) / np.diff(knots, axis=0), axis=0, prepend=0)
        line: Term = " score"
        values = {" score": scores[0].squeeze()}
        for at, (knot, bend) in enumerate(zip(knots, bends, strict=False)):
            values |= {f" knot {at}": knot.squeeze(), f" bend {at}": bend.squeeze()}
            beyond = call("-", loss, f" knot {at}")
            line = call(
                "+", line, call("*", f" bend {at}", call("max", beyond, 0.0) if at else beyond)
            )
        return line, self._beliefs.given(values)

    def certain_loss(self, loss: Term, label: str | None = None) -> Array:
        """[case]; NaN where the expected utility does not exist."""
        beliefs, attitude = self._beliefs, self._attitude
        centre = np.nan_to_num(beliefs.mean(loss), posinf=0.0, neginf=0.0)
        affine = beliefs.scaled_marginal(loss)
        if isinstance(attitude, ExponentialUtility) and affine and isinstance(affine.x, Normal):
            return np.asarray(
                centre + (affine.slope * affine.x.scale) ** 2 / (2 * attitude.tolerance)
            )
        term, extended = self.scored(loss, centre.squeeze())
        score = extended.mean(term, label)
        found = self._inverse(score, centre)
        if isinstance(attitude, ExponentialUtility) and affine and not np.isfinite(found).all():
            return _with_remote(found, affine, attitude.tolerance)
        if label in beliefs.errors:
            moved = self._inverse(score + beliefs.errors[label], centre)
            beliefs.errors[label] = np.abs(moved - found).item()
        return found

    def _inverse(self, score: Array, centre: Array) -> Array:
        attitude = self._attitude
        with np.errstate(all="ignore"):
            if isinstance(attitude, ExponentialUtility):
                return np.asarray(centre + attitude.tolerance * np.log(score / attitude.tolerance))

            def excess(loss: Array) -> Array:
                return _or_worst(-np.asarray(attitude.utility(loss))) - score

            return np.where(np.isfinite(score), _root_near(excess, centre), np.nan)

    def buying_price(self, informed: Term, now: Array) -> float:
        """Of information that leaves the loss `informed`, against the certain loss `now`."""
        if self._attitude.additive:
            return float((now - self.certain_loss(informed, "evpi")).item())
        term, beliefs = self.scored(call("+", informed, " price"))
        score = -np.asarray(self._attitude.utility(now))

        def excess(price: Array) -> Array:
            return _or_worst(beliefs.given({" price": price.item()}).mean(term)) - score

        # The gain in the certain equivalent is the price under constant risk aversion.
        near = now - self.certain_loss(informed, "evpi")
        return _root_near(excess, near, 0.1, _PRICE_TOLERANCE).item() if near > 0 else 0.0


def _with_remote(found: Array, affine: ScaledMarginal, tolerance: Value) -> Array:
    """Fills in the cases of a + b x whose expected utility rests on a far tail of x.

    The density times the utility is integrated in logs, about its own peak.
    """
    *numbers, marginal = affine
    constant, slope, tolerance = np.broadcast_arrays(*numbers, tolerance, found)[:3]
    found = found.copy()
    for case in np.flatnonzero(~np.isfinite(found)).tolist():
        x = marginal.member(case) if marginal.batch_shape else marginal
        if x.discrete or not x.closed_form:
            break
        tilted = partial(_log_tilted, x, slope[case] / tolerance[case])
        with suppress(ProblemError):
            total = Tabulated(tilted, float(x.low), float(x.high)).log_total
            found[case] = constant[case] + tolerance[case] * total
    return found


def _log_tilted(x: Distribution, rate: float, at: Array) -> Array:
    return x.logpdf(at) + rate * at


def _or_worst(score: Array) -> Array:
    """A total that has no utility is worst of all."""
    return np.where(np.isnan(score), np.inf, score)


def _root_near(
    f: Callable[[Array], Array], near: Array, share: float = _FIRST_STEP, rtol: float = ROUNDING
) -> Array:
    """That of a rising function, which is first sought within a `share` of `near`."""
    step = share * np.where(near != 0, np.abs(near), 1.0)
    return np.where(f(near) == 0, near, rising_root(f, near - step, near + step, rtol))
