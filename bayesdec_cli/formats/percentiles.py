"""Distributions as experts give them: `lognormal(p10=40, p90=250)` and `metalog(p10=45, ...)`.

The family's own arguments become calls on the stated values, so those may name parameters. A call
is undefined where no member of the family fits, and the error then says what is nearest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import term_of
from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Call, Expression, Function, Number
from bayesdec_cli.distributions import metalog
from bayesdec_cli.distributions.base import REAL, Distribution
from bayesdec_cli.distributions.formula import Formula, Stated
from bayesdec_cli.distributions.percentiles import has_percentiles, nearest_member
from bayesdec_cli.formats.grammar import level_of
from bayesdec_cli.formats.yaml_nodes import Scalar

# A nearest metalog lies on the edge of those that exist. It is moved inside by one of these shares.
_INSIDE = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


def _by_level(stated: Sequence[tuple[str, Number]], node: Scalar) -> dict[float, Number]:
    found: dict[float, Number] = {}
    for key, number in stated:
        level = level_of(key)
        assert level is not None
        if not 0 < level < 1:
            raise ProblemError(f"'{key}' is no percentile between p0 and p100", node)
        if level in found:
            raise ProblemError(f"{_key(level)} is given twice", node)
        found[level] = number
    return dict(sorted(found.items()))


def _key(level: float) -> str:
    return f"p{100 * level:.10g}"


def _shown(levels: Sequence[float], values: Sequence[float] | Array, digits: int = 7) -> str:
    return ", ".join(f"{_key(p)}={x:.{digits}g}" for p, x in zip(levels, values, strict=True))


def _disorder(levels: Sequence[float], values: Sequence[float]) -> tuple[str, str] | None:
    if all(a < b for a, b in pairwise(values)):
        return None
    hint = f"{_key(levels[0])} is the low one, so the nearest is {_shown(levels, sorted(values))}"
    if len(set(values)) < len(values):
        hint = "two that are equal leave no spread between them; move them a little apart"
    return f"percentiles must rise, and these are {_shown(levels, values)}", hint


class _TwoPercentileFit(NamedTuple):
    """Gives a family's arguments [argument, ...] from the values at its `levels`."""

    family: type[Distribution]
    levels: tuple[float, float]

    @property
    def _reach(self) -> tuple[float, float]:
        """Values lie strictly between these."""
        if self.family.name == "discrete_uniform":
            return -math.inf, math.inf
        return float(self.family.low) - self.family.discrete / 2, float(self.family.high)

    def __call__(self, low: Value, high: Value) -> Array:
        least, most = self._reach
        usable = (least < np.asarray(low)) & (low < high) & (high < most)
        low, high = np.where(usable, low, 0.25), np.where(usable, high, 0.5)
        member = nearest_member(self.family, self.levels, low, high)
        return np.where(
            usable & has_percentiles(member, self.levels, low, high), member.arguments, np.nan
        )

    def why_not(self, low: float, high: float) -> tuple[str, str]:
        if disorder := _disorder(self.levels, (low, high)):
            return disorder
        name, (least, most) = self.family.name, self._reach
        message = f"no {name} has {_shown(self.levels, (low, high))}"
        if not least < low < high < most:
            where = "0 or more" if self.family.discrete else "above 0"
            where += " and below 1" if most == 1 else ""
            at, end = (0, "above 0") if low <= least else (1, "below 1")
            hint = (
                f"the nearest has {_key(self.levels[at])} just {end}; or try a normal or a metalog"
            )
            return f"{message}: its values are {where}", hint
        member = nearest_member(self.family, self.levels, low, high)
        if not member.valid:
            return message, "they are too far apart, or too close; try a lognormal or a metalog"
        own = _shown(self.levels, member.quantile(np.array(self.levels)), 4)
        return message, f"the nearest is {member!r}, with {own}"


class _MetalogFit(NamedTuple):
    """Gives the coefficients [term, ...] from the two bounds and the values at its `levels`."""

    levels: tuple[float, ...]

    def __call__(self, low: Value, high: Value, *values: Value) -> Array:
        m = np.array(np.broadcast_arrays(*(metalog.to_unbounded(x, low, high) for x in values)))
        coefficients = np.tensordot(metalog.interpolation_matrix(self.levels), m, 1)
        return np.where(metalog.is_feasible(coefficients) & (m[0] < m[-1]), coefficients, np.nan)

    def why_not(self, low: float, high: float, *values: float) -> tuple[str, str]:
        if disorder := _disorder(self.levels, values):
            return disorder
        message = f"no metalog has {_shown(self.levels, values)}"
        if not low < values[0] < values[-1] < high:
            at, side, bound = (0, "above", low) if values[0] <= low else (-1, "below", high)
            hint = f"the nearest has {_key(self.levels[at])} just {side} {bound:.7g}"
            return f"{message} between the bounds {low:.7g} and {high:.7g}", hint
        m, p = metalog.to_unbounded(np.array(values), low, high), np.array(self.levels)
        edge, logits = metalog.nearest_feasible(self.levels, m), np.log(p / (1 - p))
        logistic = np.polyval(np.polyfit(logits, m, 1), logits)
        digits = 4 + int(np.log10(1 + np.abs(values).max() / np.ptp(values)))
        for share in _INSIDE:
            inside = metalog.to_bounded(edge + share * (logistic - edge), low, high)
            near = [float(f"{x:.{digits}g}") for x in inside]
            if np.isfinite(self(low, high, *near)).all():
                break
        hint = f"the nearest possible are {_shown(self.levels, near, digits)}"
        if math.isinf(low) and math.isinf(high):
            hint += "; a bound, such as low=0, allows more skew"
        return f"{message}: its density would be negative somewhere", hint


@dataclass(frozen=True)
class _Argument:
    fit: _TwoPercentileFit | _MetalogFit
    at: int

    def __call__(self, *values: Value) -> Array:
        arrays = (np.asarray(value, dtype=float) for value in values)
        held = tuple((x.shape, x.tobytes()) for x in arrays)
        return np.array(_solved(self.fit, held)[self.at])  # type: ignore[arg-type]


@lru_cache(maxsize=4)
def _solved(fit: Any, values: tuple[tuple[tuple[int, ...], bytes], ...]) -> Any:
    """One solution serves all the arguments of a batch, and their check."""
    return fit(*(np.frombuffer(held).reshape(shape) for shape, held in values))


def _fitted(
    fit: _TwoPercentileFit | _MetalogFit, count: int, numbers: Sequence[Number], node: Scalar
) -> tuple[list[Number], list[Stated]]:
    """The `count` arguments that `fit` makes of `numbers`, and the check that it could."""
    terms = tuple(map(term_of, numbers))
    found: list[Number]
    if all(isinstance(term, float) for term in terms):
        with np.errstate(all="ignore"):
            found = fit(*terms).tolist()  # type: ignore[arg-type]
    else:
        # Fingerprints know a function by its name, so that must tell one fit from another.
        parts = (_Argument(fit, at) for at in range(count))
        calls = (Call(repr(part), terms, (), Function(part)) for part in parts)
        found = [Expression(call, node.text, node) for call in calls]
    check = Stated("a fit", found[0], REAL, fit.why_not, tuple(numbers))
    if isinstance(found[0], float):
        check.check({}, node)
    return found, [check]


def by_two_percentiles(
    family: type[Distribution], stated: Sequence[tuple[str, Number]], node: Scalar
) -> Formula:
    values = _by_level(stated, node)
    first, last = values
    found, checks = _fitted(_TwoPercentileFit(family, (first, last)), 2, [*values.values()], node)
    arguments = dict(zip(family.domains, found, strict=True))
    return Formula(family, arguments, node.text, node, stated=checks)


def metalog_through(
    stated: Sequence[tuple[str, Number]], low: Number, high: Number, node: Scalar
) -> Formula:
    values = _by_level(stated, node)
    if len(values) < 3:
        hint = "write metalog(p10=45, p50=70, p90=110); with two, try a normal or a lognormal"
        raise ProblemError("a metalog needs three or more percentiles", node, hint)
    metalog.PERCENTILES.check(len(values), node)
    count = len(metalog.interpolation_matrix(levels := tuple(values)))
    found, checks = _fitted(_MetalogFit(levels), count, [low, high, *values.values()], node)
    arguments = {"low": low, "high": high} | {f"a{at}": a for at, a in enumerate(found, 1)}
    return Formula(metalog.Metalog, arguments, node.text, node, stated=checks)
