"""Attitudes to risk: how a total loss is scored, and how scores are averaged over chance.

Lower scores are better. Each attitude is a class, and backward induction asks only for its `mean`.

    risk neutral          E[loss]
    worst or best case    the greatest or the least loss that is possible
    exponential utility   R log E[exp(loss / R)], the certain equivalent at risk tolerance R
    any other utility     -E[u(total)], whose certain equivalent is found as a root

Linear and exponential utilities alone have the delta property: a sure amount added to every outcome
is added to the certain equivalent (Pratt, 1964). Those are `additive`, and need no total so far.
"""

from collections.abc import Callable
from copy import copy
from functools import partial

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, stack
from bayesdec_cli.core.errors import Place, ProblemError, note
from bayesdec_cli.core.expression import (
    Call,
    Expression,
    Term,
    degree,
    evaluate,
    failing_case,
    first_where,
    names_in,
    names_of,
)
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.numerics.roots import find_root

# A search for a root narrows its bracket to this share of its width. It is repeated until that is
# below the root's last digit, or below `_NEAR_ZERO`.
_NARROWED, _LAST_DIGIT, _NEAR_ZERO = 1e-28, 1e-15, 1e-20
# A certain equivalent is rounded to so many places if that moves only its utility's last digit.
_TIDY_PLACES = 9
# A utility is checked at so many totals, and may seem to rise by this share through rounding.
_CHECKED_TOTALS, _ROUNDING = 33, 1e-12
# A slope taken over so wide a step keeps its digits beside a large constant.
_WIDE_STEP = 2.0**60


class Attitude:
    """Risk neutral: the score is the expected loss.

    `additive`: a sure loss added to every outcome adds to the score, and the score is a certain
    equivalent. So amounts may be added on the way back, and a shared part solved once. Otherwise
    `score` needs the total of the whole path.
    `linear`: `mean` is the weighted sum, so unnormalised weights may be carried through it.
    """

    additive = True
    linear = True

    def score(self, loss: Array, possible: Array | bool = True) -> Array:
        """The score of a sure total. Where it is not `possible`, it may have no utility."""
        return loss

    def mean(self, p: Array, scores: Array) -> Array:
        """Average over the first axis, along which `p` adds up to one (or is all zero)."""
        return np.einsum("i...,i...->...", p, scores)

    def pool(self, weights: Array, scores: Array) -> Array:
        """Average over the batch axis, which is kept with length one."""
        pooled = np.einsum("...i,...i->...", weights, scores)[..., None]
        if np.isnan(pooled).any():
            # An infinite score counts for nothing in a case that has no weight.
            return (weights * np.where(weights > 0, scores, 0)).sum(axis=-1, keepdims=True)
        return pooled

    def certain(self, score: Array) -> Array:
        """The sure loss with this score."""
        return score

    def amounts(self, scores: Array, sign: int) -> list[float]:
        """Scores [item] of one case, as certain equivalents in the file's sign."""
        return (sign * self.certain(scores[:, None])[:, 0] + 0.0).tolist()

    def utility(self, loss: Value) -> Value | None:
        """The file's utility of a sure loss, if it has one."""
        return None


class Extreme(Attitude):
    """Judges a gamble by its worst (`side` 1) or its best (-1) possible outcome."""

    linear = False

    def __init__(self, side: int) -> None:
        self.side = side

    def mean(self, p: Array, scores: Array) -> Array:
        extreme = np.where(p > 0, self.side * scores, -np.inf).max(axis=0)
        return np.where(extreme > -np.inf, self.side * extreme, 0.0)


NEUTRAL = Attitude()
CRITERIA = {"mean": NEUTRAL, "worst-case": Extreme(1), "best-case": Extreme(-1)}


class ExponentialUtility(Attitude):
    """Constant risk aversion, folded as certain equivalents R log E exp(loss / R).

    Utilities themselves would overflow, or all round to one, far from the tolerance R.
    """

    linear = False

    def __init__(self, tolerance: Value, curve: Callable[[Value], Value] | None = None) -> None:
        self.tolerance = tolerance
        self._curve = curve

    def mean(self, p: Array, scores: Array) -> Array:
        possible = p > 0
        scaled = np.where(possible, scores / self.tolerance, -np.inf)
        top = scaled.max(axis=0)
        top = np.where(np.isfinite(top), top, 0)
        gaps = scaled - top
        # expm1 keeps the digits of a huge tolerance; exp, those of a rare worst outcome.
        near = (p * np.expm1(gaps)).sum(axis=0)
        with np.errstate(all="ignore"):
            log_mean = np.where(near > -0.5, np.log1p(near), np.log((p * np.exp(gaps)).sum(axis=0)))
        return self.tolerance * (top + log_mean)

    def pool(self, weights: Array, scores: Array) -> Array:
        if np.size(self.tolerance) > 1:
            # Utilities under different tolerances share no scale; certain equivalents do.
            return super().pool(weights, scores)
        weights, scores = np.broadcast_arrays(weights, scores)
        return self.mean(np.moveaxis(weights, -1, 0), np.moveaxis(scores, -1, 0))[..., None]

    def utility(self, loss: Value) -> Value:
        if self._curve:
            return self._curve(loss)
        with np.errstate(over="ignore"):
            return -np.sign(self.tolerance) * np.expm1(loss / self.tolerance)


class GeneralUtility(Attitude):
    """Any other utility of the total: the score is minus the expected utility."""

    additive = False

    def __init__(self, curve: Callable[[Value], Value], sign: int, place: Place) -> None:
        self._curve = curve
        self._sign = sign
        self._place = place
        self._price: float | None = None
        # The losses scored so far bracket every certain equivalent.
        self._least: Value = np.inf
        self._most: Value = -np.inf

    def charged(self, price: float) -> "GeneralUtility":
        """The same, after paying `price`. A total that then has no utility is worst of all."""
        charged = copy(self)
        charged._price = price
        return charged

    def score(self, loss: Array, possible: Array | bool = True) -> Array:
        loss = np.atleast_1d(loss)
        loss, possible, scores = np.broadcast_arrays(
            loss, possible, -self._curve(loss + (self._price or 0.0))
        )
        undefined = ~np.isfinite(scores)
        if self._price is not None:
            return np.where(possible, np.where(undefined, np.inf, scores), 0.0)
        if (failed := undefined & possible).any():
            total = self._sign * first_where(failed, loss) + 0.0
            hint = "x is the total of a whole path; add your wealth to it, as in log(5000 + x)"
            message = f"the utility has no value at x = {total:.7g}"
            raise ProblemError(message, self._place, hint, cases=failed)
        others = tuple(range(loss.ndim - 1))
        self._least = np.minimum(self._least, loss.min(others, where=possible, initial=np.inf))
        self._most = np.maximum(self._most, loss.max(others, where=possible, initial=-np.inf))
        return np.where(possible, scores, 0.0)

    def mean(self, p: Array, scores: Array) -> Array:
        return super().mean(p, scores if self._price is None else np.where(p > 0, scores, 0.0))

    def certain(self, score: Array) -> Array:
        self._check_direction()
        low, high = self._least, self._most
        while True:
            root = find_root(lambda loss: self._curve(loss) + score, low, high)
            # A heavy tail's totals span more digits than one search narrows down.
            doubt = _NARROWED * (high - low)
            if not np.any(np.isfinite(doubt) & (doubt > _LAST_DIGIT * np.abs(root) + _NEAR_ZERO)):
                break
            low, high = np.maximum(low, root - doubt), np.minimum(high, root + doubt)
        # Many neighbouring floats share one utility; a sure 0 should come back as 0.
        tidy = np.round(root, _TIDY_PLACES)
        same = np.abs(self._curve(tidy) + score) <= _LAST_DIGIT * np.abs(score)
        return np.where(same, tidy, root)

    def utility(self, loss: Value) -> Value:
        return self._curve(loss)

    def _check_direction(self) -> None:
        losses = np.linspace(np.atleast_1d(self._least), self._most, _CHECKED_TOTALS)
        utilities = np.asarray(self._curve(losses))
        wrong = np.diff(utilities, axis=0) > _ROUNDING * np.abs(utilities[1:])
        if wrong.any():
            trend = "rises with the loss" if self._sign > 0 else "falls as the payoff rises"
            at = self._sign * first_where(wrong, losses[1:]) + 0.0
            hint = "x is the total loss here, as in log(5000 - x)" if self._sign > 0 else None
            raise ProblemError(f"the utility {trend}, near x = {at:.7g}", self._place, hint)


class PiecewiseUtility(GeneralUtility):
    """Straight lines through elicited points, the outer ones continued."""

    def __init__(self, amounts: Array, utilities: Array, sign: int, place: Place) -> None:
        amounts, utilities = np.broadcast_arrays(sign * amounts, utilities)
        order = amounts.argsort(axis=0)
        self._losses = np.take_along_axis(amounts, order, axis=0)
        self._utilities = np.take_along_axis(utilities, order, axis=0)
        widths, rises = np.diff(self._losses, axis=0), np.diff(self._utilities, axis=0)
        if (widths == 0).any():
            raise ProblemError("two points of the utility have the same amount", place)
        if (rises >= 0).any():
            trend = "fall as the loss rises" if sign > 0 else "rise with the payoff"
            raise ProblemError(f"the utility must {trend}, from each point to the next", place)
        self._slopes = rises / widths
        super().__init__(self._line, sign, place)

    def _line(self, loss: Value) -> Value:
        found = self._utilities[0] + self._slopes[0] * (loss - self._losses[0])
        for knot, bend in zip(self._losses[1:-1], np.diff(self._slopes, axis=0), strict=True):
            found = found + bend * np.maximum(loss - knot, 0)
        return found

    def certain(self, score: Array) -> Array:
        if np.any(self._least < self._losses[0]) or np.any(self._most > self._losses[-1]):
            note("beyond its outer points, the utility goes on in a straight line", self._place)
        return super().certain(score)


def linear_scores(attitude: Attitude, scores: Array) -> Array:
    """`scores` [option, ..., case] on a scale where they average, as most are already."""
    if not isinstance(attitude, ExponentialUtility) or np.size(tolerance := attitude.tolerance) > 1:
        return scores
    scaled = scores / tolerance
    return tolerance * np.expm1(scaled - scaled.max(axis=(0, -1), keepdims=True))


def attitude_of(problem: Problem, values: Values, criterion: str = "mean") -> Attitude:
    """The problem's attitude at resolved parameter `values`. Make a new one for each fold."""
    utility, sign = problem.utility, problem.sign
    if utility is None:
        return CRITERIA[criterion]
    if utility.risk_tolerance is not None:
        tolerance = evaluate(utility.risk_tolerance, values)
        if (zero := np.equal(tolerance, 0)).any():
            case = failing_case(zero, names_of(utility.risk_tolerance), values)
            raise ProblemError(f"the risk tolerance is 0{case}", utility.place)
        return ExponentialUtility(tolerance)
    formula = utility.formula
    if formula is None:
        amounts, utilities = (
            stack([evaluate(number, values) for number in column])
            for column in zip(*utility.points, strict=True)
        )
        return PiecewiseUtility(amounts, utilities, sign, utility.place)
    curve = partial(_utility, formula, values, sign)
    # An exponential written as a formula is recognised, since it needs no totals so far.
    rate = sign * _exponential_rate(formula.term, values)
    if np.all(np.isfinite(rate) & (rate != 0)) and np.all(curve(np.abs(1 / rate)) < curve(0.0)):
        return ExponentialUtility(1 / rate, curve)
    return GeneralUtility(curve, sign, utility.place)


def _utility(formula: Expression, values: Values, sign: int, loss: Value) -> Value:
    return formula.unchecked({**values, "x": sign * loss})


def _exponential_rate(term: Term, values: Values) -> Value:
    """c, where `term` is a + b exp(c x) however it is written; else 0."""

    def at(part: Term, x: float) -> Value:
        return Expression(part, "").unchecked({**values, "x": x})

    while isinstance(term, Call):
        inner = [argument for argument in term.arguments if "x" in names_in(argument)]
        if len(inner) != 1:
            break
        if term.name in ("exp", "^") and inner[0] is term.arguments[-1]:
            if degree(inner[0], {"x"}) != 1:
                break
            with np.errstate(all="ignore"):
                log_base = np.log(at(term.arguments[0], 0.0)) if term.name == "^" else 1.0
            return log_base * (at(inner[0], _WIDE_STEP) - at(inner[0], 0.0)) / _WIDE_STEP
        shell = term._replace(
            arguments=tuple("x" if a is inner[0] else 1.0 for a in term.arguments)
        )
        if degree(shell, {"x"}) != 1:
            break
        term = inner[0]
    return 0.0
