"""The one class of distribution, for what files state and for what inference arrives at.

Its members are of four sorts, which answer the same questions in the same words:

    families with a formula     `continuous`, `discrete` and `parts`
    lists of values and draws   `empirical`
    weighted averages           `mixture`
    densities found numerically `tabulated`

A family's arguments are arrays that broadcast against each other and against the point asked
about, so one object serves a whole sweep. scipy.stats would do the families' work, but it takes
0.6 s to import; means and draws here import no part of scipy.
"""

import inspect
import math
import sys
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property, partial, reduce
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, get_args

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, between
from bayesdec_cli.core.errors import Limit
from bayesdec_cli.distributions.tails import Tails
from bayesdec_cli.numerics.nested_quadrature import Axis, Joint, finite_joint

Size: TypeAlias = int | tuple[int, ...] | None
# In quotes, since numpy.random takes 25 ms to import.
Generator: TypeAlias = "np.random.Generator"

VALUES = Limit("likely values of a discrete quantity", 5_000_000)
NARROWER = "give it a narrower distribution, or a continuous one"

QUARTILES = np.array([0.25, 0.5, 0.75])
# Probabilities whose quantiles mark out a density, from its far tails to its middle.
_TAIL = np.array([1e-9, 1e-6, 1e-4, 0.003, 0.03, 0.15])
LANDMARKS = np.concatenate([_TAIL, [0.35, 0.5, 0.65], 1 - _TAIL[::-1]])
# Integrals run over the normal score of a value, in which no density has a pole or a long tail.
SCORES = Axis(np.array([-12, -7.5, -4.5, -2.2, 0, 2.2, 4.5, 7.5, 12]))
# Rounding in a sum of probabilities must not skip the value at which it reaches p exactly.
SUM_ROUNDING = 1e-13
# A list of the likely counts leaves out this much on each side.
_UNLIKELY = 1e-14
# A list shorter than the first goes on to the second, for a loss that grows exponentially.
_FEW_COUNTS, _REMOTE = 1_000, 1e-100
# Among more scores than this, finding the repeats costs less than their quantiles.
_MANY_SCORES = 500

# The floats next to 0 and 1, with which an open interval is a closed one.
ABOVE_ZERO, BELOW_ONE = math.ulp(0.0), math.nextafter(1.0, 0.0)


class Domain(NamedTuple):
    """The values that an argument may take, ends included; `words` complete "must be ..."."""

    words: str
    low: float = -sys.float_info.max
    high: float = sys.float_info.max
    whole: bool = False

    def holds(self, value: Value) -> Any:
        within = (value >= self.low) & (value <= self.high)
        return within & (np.floor(value) == value) if self.whole else within


REAL = Domain("a number")
POSITIVE = Domain("above 0", ABOVE_ZERO)
NOT_NEGATIVE = Domain("0 or more", 0)
PROBABILITY = Domain("from 0 to 1", 0, 1)
POSITIVE_PROBABILITY = Domain("above 0 and at most 1", ABOVE_ZERO, 1)
WHOLE = Domain("a whole number", whole=True)
COUNT = Domain("a whole number, 0 or more", 0, whole=True)


class Distribution:
    """The distribution of one number, from `low` to `high`; or a batch of them.

    A new member gives `_logpdf`, `_tail`, `_quantile` and `_moments`, which need to be right only
    on the support. Making one checks nothing: see `valid`.

    Attributes
    ----------
    name, domains, arguments
        A family's name in files, and its arguments in their order, each also an attribute. They
        are declared as `rate: Annotated[Array, POSITIVE]`, or listed where a name is a property.
    each
        The domain of any further arguments, of which some families take one for each part.
    closed_form
        Whether it belongs to a parametric family, so that `type(self)(*arguments)` copies it.
    discrete
        Whether `pdf` is a probability.
    symmetric
        Whether it is symmetric and unimodal, so that its equal-tailed interval is its HPD set.
    cut
        Whether it is a list of values that leaves off a tail; see `known`.
    """

    name: ClassVar[str] = ""
    domains: ClassVar[dict[str, Domain]] = {}
    each: ClassVar[Domain] = REAL
    proper: ClassVar[bool] = True
    closed_form: ClassVar[bool] = True
    symmetric: ClassVar[bool] = False
    arguments: tuple[Array, ...] = ()
    discrete = False
    cut = False
    low: Value = -np.inf
    high: Value = np.inf
    # Each is found when it is first asked for, unless it is `known`.
    _mean_and_sd: tuple[Any, Any] | None = None
    _tails: Tails | None = None

    def __init_subclass__(cls) -> None:
        hints = inspect.get_annotations(cls).items()
        if own := {key: d for key, hint in hints for d in get_args(hint) if isinstance(d, Domain)}:
            cls.domains = own

    def __init__(self, *arguments: Value) -> None:
        self.arguments = tuple(np.asarray(value, dtype=float) for value in arguments)
        # A property of the same name, such as a normal's `mean`, takes precedence.
        vars(self).update(zip(self.domains, self.arguments, strict=False))

    def __repr__(self) -> str:
        shown = (f"{a.item():.7g}" if a.size == 1 else "..." for a in self.arguments)
        return f"{self.name or type(self).__name__}({', '.join(shown)})"

    # Arguments

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(argument.shape for argument in self.arguments))

    def member(self, at: Array | int) -> "Distribution":
        """The distributions at these flat indices of a family's batch."""
        return type(self)(*(a.ravel()[at % a.size] for a in self.arguments))

    def relations(self) -> Iterator[tuple[Array, str]]:
        """Where the arguments fit each other, and the words that complete "needs ..."."""
        return iter(())

    @property
    def valid(self) -> Array:
        """Where the arguments are allowed."""
        tests = [d.holds(a) for d, a in zip(self.domains.values(), self.arguments, strict=False)]
        tests += [holds for holds, _ in self.relations()]
        return np.asarray(reduce(np.logical_and, tests, np.True_))

    # Probabilities

    @property
    def support(self) -> tuple[Value, Value]:
        return self.low, self.high

    def logpdf(self, x: Value) -> Array:
        """The log of the density, or of the probability if discrete; -inf off the support."""
        x = np.asarray(x, dtype=float)
        inside = (x >= self.low) & (x <= self.high) & np.isfinite(x)
        if self.discrete:
            inside = inside & (np.floor(x) == x)
        with np.errstate(all="ignore"):
            return np.where(inside, self._logpdf(x), -np.inf)

    def pdf(self, x: Value) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(self.logpdf(x)))

    def cdf(self, x: Value) -> Array:
        """P(X <= x)."""
        return self.tail(x, upper=False)

    def sf(self, x: Value) -> Array:
        """P(X > x). A family's is accurate where it is tiny."""
        return self.tail(x, upper=True)

    def tail(self, x: Value, upper: bool) -> Array:
        x = np.floor(x) if self.discrete else np.asarray(x, dtype=float)
        below = (x < self.low) | (x == -np.inf)
        with np.errstate(all="ignore"):
            p = np.clip(self._tail(np.clip(x, self.low, self.high), upper), 0, 1)
        return np.where(below, float(upper), np.where(x >= self.high, float(not upper), p))

    def quantile(self, p: Value, upper: bool = False) -> Array:
        """The least x with cdf(x) >= p, or with sf(x) <= p if `upper`."""
        with np.errstate(all="ignore"):
            found = self._quantile(np.asarray(p, dtype=float), upper)
        return np.asarray(np.clip(found, self.low, self.high))

    def hazard(self, x: Value) -> Array:
        """pdf(x) / P(X >= x)."""
        x = np.asarray(x, dtype=float)
        with np.errstate(all="ignore"):
            return np.asarray(np.exp(self.logpdf(x) - self._log_sf(x - self.discrete)))

    def spikes(self) -> dict[float, float]:
        """The point masses, by their values; a parametric family lists none."""
        return {}

    def draw(self, rng: Generator, size: Size = None) -> Array:
        """Random values; the arguments must broadcast to `size`, by default their own shape."""
        with np.errstate(all="ignore"):
            found = self._draw(rng, self.batch_shape if size is None else size)
        return np.asarray(found, dtype=float)

    # Moments and tails

    @property
    def mean(self) -> Array:
        """Infinite or NaN where it does not exist, as is `sd`."""
        return self._both_moments()[0]

    @property
    def sd(self) -> Array:
        return self._both_moments()[1]

    def _both_moments(self) -> tuple[Array, Array]:
        if self._mean_and_sd is None:
            with np.errstate(all="ignore"):
                mean, sd = np.broadcast_arrays(*self._moments())
            self._mean_and_sd = mean[()], sd[()]
        return self._mean_and_sd

    @property
    def mode(self) -> Array:
        """The one peak of a density; NaN where only a search could tell. See `summary.mode_of`."""
        with np.errstate(all="ignore"):
            return np.asarray(self._mode() + np.zeros(self.batch_shape))

    @property
    def tails(self) -> Tails:
        if self._tails is None:
            quartiles = self.quantile(QUARTILES)
            self._tails = Tails(float(self.low), float(self.high), quartiles, self.logpdf)
        return self._tails

    def known(self, moments: tuple[Value, Value] | None = None, tails: Tails | None = None) -> Self:
        """A copy with the mean and sd, or the tails, of the distribution that this approximates.

        Draws and nodes have every moment, though what they stand for may not. A moment that the
        `tails` rule out is NaN.
        """
        found = copy(self)
        if moments is not None:
            found._mean_and_sd = np.float64(moments[0]), np.float64(moments[1])
        if tails is not None:
            found._tails, found.cut = tails, self.discrete
            if not tails.has_moment(2):
                found._mean_and_sd = found.mean if tails.has_moment(1) else np.nan, np.nan
        return found

    def with_moments(self, count: int) -> Self:
        """A copy that has only its first `count` moments, as what it approximates has."""
        return self.known((self.mean if count else np.nan, self.sd if count > 1 else np.nan))

    # Points for pictures, searches and integrals

    def grid(self) -> Array:
        """Rising points that show every turn of the density; if discrete, every likely value."""
        if self.discrete:
            first, last = self.quantile(np.array([_UNLIKELY, 1 - _UNLIKELY]))
            VALUES.check(last - first, hint=NARROWER)
            return np.arange(first, last + 1)
        return between(self.quantile(LANDMARKS), 12)

    def counts_between(self, first: Value, last: Value) -> Array:
        """[count, batch]: the whole numbers from `first` on, as many as any member needs."""
        count = int(np.max(last - first)) + 1
        VALUES.check(count * np.prod(self.batch_shape, dtype=float), hint=NARROWER)
        return first + np.arange(count).reshape(-1, *[1] * len(self.batch_shape))

    def entries(self, table: Array, at: Array) -> Array:
        """From a `table` [row, batch], each member's own entry in the rows `at`."""
        return table[(at, *np.indices(self.batch_shape, sparse=True))]

    def at_score(self, z: Array) -> tuple[Array, Array]:
        """The quantile at Phi(`z`), and the standard normal log density of `z`."""
        if z.size > _MANY_SCORES and not self.batch_shape:
            scores, at = np.unique(z, return_inverse=True)
            x = self._from_scores(scores)[at].reshape(z.shape)
        else:
            x = self._from_scores(z)
        return x, np.where(np.isfinite(x), -0.5 * (z * z + math.log(2 * math.pi)), -np.inf)

    def _from_scores(self, z: Array) -> Array:
        # Each tail is inverted from its own side, so that it keeps its digits.
        p = special().ndtr(-np.abs(z))
        return np.where(
            z < 0,
            self.quantile(np.where(z < 0, p, 0.0)),
            self.quantile(np.where(z < 0, 0.0, p), upper=True),
        )

    def pieces(self, name: str) -> Sequence[Joint]:
        """The distribution for `nested_quadrature.expectation`, with its value called `name`."""
        if not self.discrete:
            return [Joint([SCORES], partial(self._at_coordinates, name))]
        values = self.grid()
        if endless := bool(self.high == np.inf and len(values) < _FEW_COUNTS):
            values = np.arange(values[0], float(self.quantile(_REMOTE, upper=True)) + 1)
        p = self.pdf(values)
        return [finite_joint({name: values}, p / p.sum(), endless)]

    def _at_coordinates(
        self, name: str, coordinates: Sequence[Array], case: Array
    ) -> tuple[Values, Value]:
        x, logs = (self.member(case) if self.batch_shape else self).at_score(coordinates[0])
        return {name: x}, logs

    # What a member gives

    def _logpdf(self, x: Array) -> Any:
        raise NotImplementedError

    def _tail(self, x: Array, upper: bool) -> Any:
        raise NotImplementedError

    def _quantile(self, p: Array, upper: bool) -> Any:
        raise NotImplementedError

    def _log_sf(self, x: Array) -> Any:
        return np.log(self.sf(x))

    def _moments(self) -> tuple[Any, Any]:
        """The mean and the sd."""
        return np.nan, np.nan

    def _mode(self) -> Any:
        return np.nan

    def _draw(self, rng: Generator, size: Size) -> Any:
        return self.quantile(rng.random(size))


def special() -> Any:
    """scipy.special, which is slow to import, and which means and draws do without."""
    import scipy.special

    return scipy.special


def xlogy(x: Value, y: Value) -> Array:
    """x log y, which is 0 where x is."""
    return np.where(x == 0, 0.0, x * np.log(y))


def xlog1m(x: Value, y: Value) -> Array:
    """x log(1 - y), which is 0 where x is."""
    return np.where(x == 0, 0.0, x * np.log1p(-y))
