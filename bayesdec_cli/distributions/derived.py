"""Families that are made from another: by truncation, and by conditioning in a Gaussian copula.

Truncation divides the inner density by the probability between two ends. Given the numbers with
which it is correlated, X = Q(Phi(Z)), where Q is the inner quantile function and Z is normal with
a mean and an sd that follow from those numbers (see `model.correlation`).

`Derived.formula` makes a class of its own for each inner family. Its arguments are its own and
then the inner one's, so a formula, a batch or a likelihood treats it as any other family.
"""

import copyreg
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.expression import Number
from bayesdec_cli.distributions.base import (
    NOT_NEGATIVE,
    REAL,
    Distribution,
    Domain,
)
from bayesdec_cli.distributions.continuous import Lognormal, Normal, moments_by_quantiles
from bayesdec_cli.distributions.formula import Formula, Recipe

EXTENDED_REAL = Domain("a number, inf or -inf", -np.inf, np.inf)
# The moments of counts leave out this much of each tail.
_REMOTE = 1e-16
# Beyond this score, a tail is too small for a float.
_FARTHEST_SCORE = 38.0
# A correlation of 1 leaves a score no spread; this stands in for none.
_LEAST_SPREAD = 1e-12
# Many quantiles are interpolated between these scores: four times quicker, to about 7 digits.
_TABLED = np.linspace(-5, 5, 2**13)


class _DerivedClass(type):
    """Its classes have no name in a module, so each is pickled as the call that makes it."""


class Derived(Distribution):
    """`inner` is made from the arguments after those of `own`."""

    own: ClassVar[dict[str, Domain]]
    recipe: ClassVar[Recipe]

    def __init__(self, *arguments: Value) -> None:
        super().__init__(*arguments)
        self.inner = self.recipe(*arguments[len(self.own) :])

    @classmethod
    def formula(cls, inner: Formula, *own: Number, text: str) -> Formula:
        recipe, numbers, stated = inner.flattened()
        arguments = dict(zip(cls.own, own, strict=True)) | {
            f"of {k}": x for k, x in numbers.items()
        }
        family = _derived_class(cls, recipe)  # type: ignore[arg-type]
        return Formula(family, arguments, text, inner.place, stated=stated)

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield from self.inner.relations()
        yield self.inner.valid, f"a valid {self.inner.name}"


@cache
def _derived_class(base: type[Derived], recipe: Recipe) -> Any:
    (first, _), *others = recipe.families
    inner = {} if others else {f"of {key}": domain for key, domain in first.domains.items()}
    fields = {"recipe": recipe, "domains": base.own | inner, "discrete": first.discrete}
    return _DerivedClass(f"{base.__name__}({recipe.label})", (base,), fields)


def _reduced(made: Any) -> tuple[Any, ...]:
    return _derived_class, (made.__base__, made.recipe)


copyreg.pickle(_DerivedClass, _reduced)


class Truncated(Derived):
    """The inner distribution, given that its value lies between two ends, which are included."""

    name = "truncate"
    own: ClassVar = {"from": EXTENDED_REAL, "to": EXTENDED_REAL}

    def __init__(self, *arguments: Value) -> None:
        super().__init__(*arguments)
        first, last = self.arguments[:2]
        if self.discrete:
            first, last = np.ceil(first), np.floor(last)
        self.low, self.high = np.maximum(first, self.inner.low), np.minimum(last, self.inner.high)

    def __repr__(self) -> str:
        ends = (f"{a.item():.7g}" if a.size == 1 else "..." for a in self.arguments[:2])
        return f"truncate({self.inner!r}, {', '.join(ends)})"

    def relations(self) -> Iterator[tuple[Array, str]]:
        yield from super().relations()
        first, last = self.arguments[:2]
        yield first <= last if self.discrete else first < last, "its low end below its high end"
        yield self._mass > 0, "some probability between its ends"

    @cached_property
    def _ends(self) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        return self._both_tails(self.low - self.discrete), self._both_tails(self.high)

    def _both_tails(self, x: Value) -> tuple[Array, Array]:
        return self.inner.cdf(x), self.inner.sf(x)

    @cached_property
    def _mass(self) -> Array:
        return _between(*self._ends)

    def _logpdf(self, x: Array) -> Any:
        return self.inner.logpdf(x) - np.log(self._mass)

    def _tail(self, x: Array, upper: bool) -> Any:
        (first, last), here = self._ends, self._both_tails(x)
        return (_between(here, last) if upper else _between(first, here)) / self._mass

    def _quantile(self, p: Array, upper: bool) -> Any:
        (cut_below, _), (_, cut_above) = self._ends
        below = cut_below + (1 - p if upper else p) * self._mass
        above = cut_above + (p if upper else 1 - p) * self._mass
        # The smaller tail keeps its digits.
        lower = below < above
        return np.where(
            lower,
            self.inner.quantile(np.where(lower, below, 0.5)),
            self.inner.quantile(np.where(lower, 0.5, above), upper=True),
        )

    def _moments(self) -> tuple[Any, Any]:
        if self.discrete:
            x = self.counts_between(self.quantile(_REMOTE), self.quantile(_REMOTE, upper=True))
            mean = ((p := self.pdf(x)) * x).sum(axis=0)
            return mean, np.sqrt((p * (x - mean) ** 2).sum(axis=0))
        # A triangular or a Laplace density has a corner at its mode.
        corner = np.nan_to_num(self.cdf(self._mode()), nan=0.5)
        mean, sd = moments_by_quantiles(self, corner)
        rises, falls = np.isinf(self.high), np.isinf(self.low)
        lacking = np.where(rises & falls, np.nan, np.where(rises, np.inf, -np.inf))
        bounded = ~(rises | falls)
        return (
            np.where(bounded | np.isfinite(self.inner.mean), mean, lacking),
            np.where(bounded | np.isfinite(self.inner.sd), sd, np.inf),
        )

    def _mode(self) -> Any:
        return np.clip(self.inner.mode, self.low, self.high)


def _between(first: tuple[Array, Array], last: tuple[Array, Array]) -> Array:
    """The probability between two points, from the two tails of each; the smaller keep digits."""
    return np.where(first[0] < last[1], last[0] - first[0], first[1] - last[1])


@lru_cache(maxsize=64)
def _quantiles(family: type[Distribution], arguments: tuple[float, ...]) -> Array:
    return family(*arguments).at_score(_TABLED)[0]


def _table(distribution: Distribution, points: int) -> Array | None:
    """Its quantiles at the scores `_TABLED`, where so many `points` make that the quicker way."""
    if points < 4 * len(_TABLED) or not distribution.closed_form:
        return None
    if any(argument.size > 1 for argument in distribution.arguments):
        return None
    arguments = tuple(argument.item() for argument in distribution.arguments)
    return _quantiles(type(distribution), arguments)  # type: ignore[arg-type]


def _at_score(distribution: Distribution, z: Array) -> Array:
    if isinstance(distribution, Lognormal):
        return np.asarray(np.exp(distribution.mu + distribution.sigma * z))
    if isinstance(distribution, Normal) or (table := _table(distribution, z.size)) is None:
        return distribution.at_score(z)[0]
    x, beyond = np.interp(z, _TABLED, table), np.abs(z) > _TABLED[-1]
    x[beyond] = distribution.at_score(z[beyond])[0].ravel()
    return np.asarray(x)


def score_of(distribution: Distribution, x: Value) -> Array:
    """The normal score of `x`."""
    if isinstance(distribution, Normal | Lognormal):
        centre, spread = distribution.arguments
        own = x if isinstance(distribution, Normal) else np.log(np.maximum(x, 0))
        return np.asarray(((own - centre) / spread).clip(-_FARTHEST_SCORE, _FARTHEST_SCORE))
    if (table := _table(distribution, np.size(x))) is None:
        return _score_by_tails(distribution, x)
    z, beyond = np.asarray(np.interp(x, table, _TABLED)), (x <= table[0]) | (x >= table[-1])
    z[beyond] = _score_by_tails(distribution, np.asarray(x)[beyond]).ravel()
    return z


def _score_by_tails(distribution: Distribution, x: Value) -> Array:
    below, above = distribution.cdf(x), distribution.sf(x)
    z = Normal(0, 1).quantile(np.minimum(below, above)).clip(min=-_FARTHEST_SCORE)
    return np.where(below < above, z, -z)


class CopulaConditional(Derived):
    """The inner distribution's quantile at a normal score with this `centre` and `spread`.

    That is a number's distribution given others with which it is correlated.
    """

    name = "correlated"
    own: ClassVar = {"centre": REAL, "spread": NOT_NEGATIVE}
    centre: Array
    spread: Array

    def __init__(self, *arguments: Value) -> None:
        super().__init__(*arguments)
        self.low, self.high = self.inner.support

    @property
    def _score(self) -> Normal:
        return Normal(self.centre, np.maximum(self.spread, _LEAST_SPREAD))

    def _logpdf(self, x: Array) -> Any:
        z = score_of(self.inner, x)
        return self.inner.logpdf(x) + self._score.logpdf(z) - Normal(0, 1).logpdf(z)

    def _tail(self, x: Array, upper: bool) -> Any:
        return self._score.tail(score_of(self.inner, x), upper)

    def _quantile(self, p: Array, upper: bool) -> Any:
        z = self._score.quantile(p, upper)
        return _at_score(self.inner, z.clip(-_FARTHEST_SCORE, _FARTHEST_SCORE))

    def _moments(self) -> tuple[Any, Any]:
        """The inner one's, which say whether the tails are heavy; nothing needs more."""
        return self.inner.mean, self.inner.sd
