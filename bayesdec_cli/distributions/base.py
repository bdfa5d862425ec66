"""What every distribution offers, on arrays that broadcast against its arguments."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, between
from bayesdec_cli.core.errors import Limit
from bayesdec_cli.distributions.tails import Tails
from bayesdec_cli.numerics.nested_quadrature import Axis, Joint, listed

Size: TypeAlias = int | tuple[int, ...] | None

VALUES = Limit("likely values of a discrete quantity", 5_000_000)
NARROWER = "give it a narrower distribution, or a continuous one"
QUARTILES = np.array([0.25, 0.5, 0.75])
_TAIL = np.array([1e-9, 1e-6, 1e-4, 0.003, 0.03, 0.15])
LANDMARKS = np.concatenate([_TAIL, [0.35, 0.5, 0.65], 1 - _TAIL[::-1]])
# Integrals run over the normal score of a value, in which no density has a pole or a long tail.
SCORES = Axis(np.array([-12, -7.5, -4.5, -2.2, 0, 2.2, 4.5, 7.5, 12]))
_MANY = 500
_FEW_COUNTS = 1_000


def special() -> Any:
    """scipy.special, which is slow to import, and which means and draws do without."""
    import scipy.special

    return scipy.special


class Domain(NamedTuple):
    """The values that an argument may take; `words` complete "must be ..."."""

    words: str
    holds: Callable[[Value], Any]


REAL = Domain("a number", np.isfinite)
POSITIVE = Domain("above 0", lambda v: (v > 0) & (v < np.inf))
NOT_NEGATIVE = Domain("0 or more", lambda v: (v >= 0) & (v < np.inf))
PROBABILITY = Domain("from 0 to 1", lambda v: (v >= 0) & (v <= 1))
CHANCE = Domain("above 0 and at most 1", lambda v: (v > 0) & (v <= 1))
WHOLE = Domain("a whole number", lambda v: np.floor(v) == v)
COUNT = Domain("a whole number, 0 or more", lambda v: (v >= 0) & (np.floor(v) == v))


class Distribution:
    """A family with numbers for its arguments, which `domains` names in their order.

    A moment that does not exist is infinite or NaN. Making one checks nothing: see `valid`.
    """

    name: ClassVar[str]
    domains: ClassVar[dict[str, Domain]] = {}
    # That of any further arguments, of which some families take one for each part.
    each: ClassVar[Domain] = REAL
    proper: ClassVar[bool] = True
    discrete: bool = False
    closed_form = True
    symmetric = False
    cut = False
    arguments: tuple[Array, ...] = ()

    def __init__(self, *arguments: Value) -> None:
        self.arguments = tuple(np.asarray(value, dtype=float) for value in arguments)
        # A property of the same name, such as a normal's `mean`, takes precedence.
        vars(self).update(zip(self.domains, self.arguments, strict=False))

    def __repr__(self) -> str:
        shown = (f"{a.item():.7g}" if a.size == 1 else "..." for a in self.arguments)
        return f"{self.name}({', '.join(shown)})"

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(argument.shape for argument in self.arguments))

    def relations(self) -> Iterator[tuple[Array, str]]:
        """Where the arguments fit each other, and the words that complete "needs ..."."""
        return iter(())

    @property
    def valid(self) -> Array:
        """Where the arguments are allowed."""
        tests = [d.holds(a) for d, a in zip(self.domains.values(), self.arguments, strict=False)]
        tests += [holds for holds, _ in self.relations()]
        return np.asarray(reduce(np.logical_and, tests, np.True_))

    @property
    def support(self) -> tuple[Value, Value]:
        """The least and the greatest value, which may be infinite."""
        return -np.inf, np.inf

    def logpdf(self, x: Value) -> Array:
        """The log of the density, or of the probability if discrete; -inf off the support."""
        x = np.asarray(x, dtype=float)
        low, high = self.support
        inside = (x >= low) & (x <= high) & np.isfinite(x)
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
        """P(X > x), accurate where it is tiny."""
        return self.tail(x, upper=True)

    def tail(self, x: Value, upper: bool) -> Array:
        x = np.floor(x) if self.discrete else np.asarray(x, dtype=float)
        low, high = self.support
        below = (x < low) | (x == -np.inf)
        with np.errstate(all="ignore"):
            p = np.clip(self._tail(np.clip(x, low, high), upper), 0, 1)
        return np.where(below, float(upper), np.where(x >= high, float(not upper), p))

    def quantile(self, p: Value, upper: bool = False) -> Array:
        """The least x with cdf(x) >= p, or with sf(x) <= p if `upper`."""
        with np.errstate(all="ignore"):
            found = self._quantile(np.asarray(p, dtype=float), upper)
        return np.asarray(np.clip(found, *self.support))

    @cached_property
    def _mean_and_sd(self) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            mean, sd = np.broadcast_arrays(*self._moments())
        return mean[()], sd[()]

    @property
    def mean(self) -> Array:
        return self._mean_and_sd[0]

    @property
    def sd(self) -> Array:
        return self._mean_and_sd[1]

    @property
    def mode(self) -> Array:
        """The one peak of a density; NaN where it is level, may have several, or is discrete."""
        with np.errstate(all="ignore"):
            return np.asarray(self._mode() + np.zeros(self.batch_shape))

    def draw(self, rng: np.random.Generator, size: Size = None) -> Array:
        """Random values; the arguments must broadcast to `size`, by default their own shape."""
        with np.errstate(all="ignore"):
            found = self._draw(rng, self.batch_shape if size is None else size)
        return np.asarray(found, dtype=float)

    @cached_property
    def low(self) -> Value:
        return self.support[0]

    @cached_property
    def high(self) -> Value:
        return self.support[1]

    @cached_property
    def tails(self) -> Tails:
        return Tails(float(self.low), float(self.high), self.quantile(QUARTILES), self.logpdf)

    def grid(self) -> Array:
        """Rising points that show every turn of the density; if discrete, every likely value."""
        if self.discrete:
            first, last = self.quantile(np.array([1e-14, 1 - 1e-14]))
            VALUES.check(last - first, hint=NARROWER)
            return np.arange(first, last + 1)
        return between(self.quantile(LANDMARKS), 12)

    def closed_mode(self) -> float | None:
        return None if math.isnan(mode := float(self.mode)) else mode

    def spikes(self) -> dict[float, float]:
        """The values that have a probability of their own, where the rest is continuous."""
        return {}

    def at_score(self, z: Array) -> tuple[Array, Array]:
        """The value that is as far out as the normal score `z`, and that score's log density."""
        if z.size > _MANY and not self.batch_shape:
            # Nested integrals ask for the same scores again and again, and quantiles are slow.
            scores, at = np.unique(z, return_inverse=True)
            x = self._inverted(scores)[at].reshape(z.shape)
        else:
            x = self._inverted(z)
        return x, np.where(np.isfinite(x), -0.5 * (z * z + math.log(2 * math.pi)), -np.inf)

    def _inverted(self, z: Array) -> Array:
        # Each tail is inverted from its own side, so that it keeps its digits.
        p = special().ndtr(-np.abs(z))
        return np.where(
            z < 0,
            self.quantile(np.where(z < 0, p, 0.0)),
            self.quantile(np.where(z < 0, 0.0, p), upper=True),
        )

    def pieces(self, name: str) -> Sequence[Joint]:
        if self.discrete:
            values = self.grid()
            if endless := bool(self.high == np.inf and len(values) < _FEW_COUNTS):
                # A loss that grows exponentially has its weight far out in the tail.
                values = np.arange(values[0], float(self.quantile(1e-100, upper=True)) + 1)
            p = self.pdf(values)
            return [listed({name: values}, p / p.sum(), endless)]

        def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            own = self
            if self.batch_shape:
                own = type(self)(*(a.ravel()[case % a.size] for a in self.arguments))
            x, logs = own.at_score(coordinates[0])
            return {name: x}, logs

        return [Joint([SCORES], at)]

    def _logpdf(self, x: Array) -> Any:
        raise NotImplementedError

    def _tail(self, x: Array, upper: bool) -> Any:
        raise NotImplementedError

    def _quantile(self, p: Array, upper: bool) -> Any:
        raise NotImplementedError

    def _moments(self) -> tuple[Any, Any]:
        raise NotImplementedError

    def _mode(self) -> Any:
        return np.nan

    def _draw(self, rng: np.random.Generator, size: Size) -> Any:
        return self.quantile(rng.random(size))


class Numerical(Distribution):
    """A distribution without a formula."""

    closed_form = False

    @property
    def support(self) -> tuple[Value, Value]:
        return self.low, self.high

    def sf(self, x: Value) -> Array:
        return 1 - self.cdf(x)


def xlogy(x: Value, y: Value) -> Array:
    """x log y, which is 0 where x is."""
    return np.where(x == 0, 0.0, x * np.log(y))


def xlog1m(x: Value, y: Value) -> Array:
    """x log(1 - y), which is 0 where x is."""
    return np.where(x == 0, 0.0, x * np.log1p(-y))


# old names
Distribution.log_density = lambda self, x: self.logpdf(x)
Distribution.distribution = cached_property(lambda self: self)
Distribution.distribution.__set_name__(Distribution, "distribution")


def _either(draw):
    return lambda self, a, b=None: draw(self, b, a) if isinstance(a, int) else draw(self, a, b)


def _hook(cls):
    if "draw" in vars(cls):
        cls.draw = _either(cls.draw)


_hook(Distribution)
Distribution.__init_subclass__ = classmethod(_hook)
Distribution.exact = property(lambda self: self if self.closed_form else None)
