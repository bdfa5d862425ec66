"""Conjugate pairs, whose posterior mean is a line in the outcome (Diaconis and Ylvisaker, 1979)."""

from abc import ABC, abstractmethod

import numpy as np

from bayesdec_cli.model.algebra import power_of
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.bounded import Beta
from bayesdec_cli.model.distributions.counts import BetaBinomial, NegativeBinomial
from bayesdec_cli.model.distributions.derived import BetaPrime
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.distributions.positive import Gamma, InverseGamma
from bayesdec_cli.model.distributions.real import Normal
from bayesdec_cli.model.expression import Expression, degree, names_of
from bayesdec_cli.model.sampling import SIZE


class Conjugate(ABC):
    """Beliefs about the unknown `name`, and the `statistic` of a sample of any sizes `n`."""

    def __init__(
        self, name: str, prior: Distribution, statistic: Formula, values: Values, shift: float = 0.0
    ) -> None:
        self.name = name
        self.prior = prior
        self.mean, self.sd = float(prior.mean) + shift, float(prior.sd)
        self._statistic = statistic
        self._values = values
        self._shift = shift

    def _arguments(self, n: Value, at: float) -> tuple[Array, ...]:
        return self._statistic.unchecked({**self._values, self.name: at, SIZE: n}).arguments

    def check(self, n: Array) -> None:
        """Refuse sizes at which the likelihood makes no sense."""
        typical = round(self.mean) if self.prior.discrete else self.mean
        self._statistic.bind({**self._values, self.name: float(typical), SIZE: n})

    def points(self, mean: Value, sd: Value) -> tuple[Array, Array]:
        """Two values with this mean and sd, and their weights, each as [..., 2]."""
        down = self._reach(mean, sd)
        up = sd**2 / np.maximum(down, 1e-300)
        share = np.where(down < up, up / np.maximum(up + down, 1e-300), 0.5) + 0 * mean
        return np.stack([mean - down, mean + up], -1), np.stack([share, 1 - share], -1)

    def _reach(self, mean: Value, sd: Value) -> Value:
        """How far below the mean the lower point lies."""
        return sd

    @abstractmethod
    def predictive(self, n: Value) -> Distribution: ...

    @abstractmethod
    def posterior(self, n: Value, x: Value) -> tuple[Value, Value]:
        """The unknown's mean and standard deviation."""

    @abstractmethod
    def below(self, n: Array, cut: Array) -> tuple[Array, Array]:
        """P(x <= cut), and the mean of (E[x] - x) times that event, for rising sizes."""


class _Proportion(Conjugate):
    @property
    def _counts(self) -> tuple[Array, ...]:
        return self.prior.arguments[-2:]

    def _trials(self, n: Value) -> Array:
        return self._arguments(n, 0.0)[0]

    def predictive(self, n: Value) -> Distribution:
        return BetaBinomial(self._trials(n), *self._counts)

    def posterior(self, n: Value, x: Value) -> tuple[Value, Value]:
        a, b = self._counts
        after = Beta(a + x, b + self._trials(n) - x)
        return after.mean, after.sd

    def below(self, n: Array, cut: Array) -> tuple[Array, Array]:
        """The cdf is summed along a path through Pólya's urn, from each size to the next."""
        a, b = self._counts
        trials = self._trials(n) + np.zeros(len(n))
        cut = np.clip(np.floor(cut), -1, trials)
        before = np.append(-1, cut[:-1])

        def mass(size: Value, x: Value) -> Array:
            return BetaBinomial(size, a, b).pdf(x)

        # One more trial carries some probability over the cut.
        passed = np.arange(trials[-1])
        at = np.repeat(np.arange(len(n)), np.diff(trials, prepend=0).astype(int))
        carried = mass(passed, before[at]) * (a + before[at]) / (a + b + passed)
        change = -np.bincount(at, carried, len(n)).astype(float)
        # Then the cut moves.
        steps = np.abs(cut - before).astype(int)
        at = np.repeat(np.arange(len(n)), steps)
        x = np.minimum(cut, before)[at] + 1 + np.arange(len(at)) - (np.cumsum(steps) - steps)[at]
        change += np.sign(cut - before) * np.bincount(at, mass(trials[at], x), len(n))
        cdf = np.where(cut < 0, 0.0, np.where(cut < trials, np.cumsum(change), 1.0))
        return cdf, mass(trials, cut) * (trials - cut) * (a + cut) / (a + b)


class _Lot(_Proportion):
    """The unknown counts successes in a lot, as a beta-binomial does."""

    def _trials(self, n: Value) -> Array:
        return self._arguments(n, 0.0)[2]

    def posterior(self, n: Value, x: Value) -> tuple[Value, Value]:
        lot, a, b = self.prior.arguments
        trials = self._trials(n)
        left = BetaBinomial(lot - trials, a + x, b + trials - x)
        return self._shift + x + left.mean, left.sd


class _Rate(Conjugate):
    def predictive(self, n: Value) -> NegativeBinomial:
        shape, rate = self.prior.arguments
        return NegativeBinomial(shape, rate / (rate + self._arguments(n, 1.0)[0]))

    def posterior(self, n: Value, x: Value) -> tuple[Value, Value]:
        shape, rate = self.prior.arguments
        after = Gamma(shape + x, rate + self._arguments(n, 1.0)[0])
        return after.mean, after.sd

    def below(self, n: Array, cut: Array) -> tuple[Array, Array]:
        x, cut = self.predictive(n), np.clip(np.floor(cut), -1, 1e100)
        return x.cdf(cut), x.pdf(cut) * (cut + x.r) * (1 - x.p) / x.p


class _Mean(Conjugate):
    def _line(self, n: Value) -> tuple[Array, Array, Array]:
        """The outcome's mean, its change for one sd of the unknown, and its noise."""
        centre, noise = self._arguments(n, self.mean)
        return centre, self._arguments(n, self.mean + self.sd)[0] - centre, noise

    def predictive(self, n: Value) -> Distribution:
        centre, signal, noise = self._line(n)
        return Normal(centre, np.hypot(signal, noise))

    def posterior(self, n: Value, x: Value) -> tuple[Value, Value]:
        centre, signal, noise = self._line(n)
        total = signal**2 + noise**2
        return self.mean + self.sd * signal * (x - centre) / total, self.sd * noise / np.sqrt(total)

    def below(self, n: Array, cut: Array) -> tuple[Array, Array]:
        x = self.predictive(n)
        return x.cdf(cut), x.sd**2 * x.pdf(cut)


class _Scale(Conjugate):
    """The unknown is inverse gamma, and the outcome is a gamma in proportion to it."""

    def _reach(self, mean: Value, sd: Value) -> Value:
        # `next` has a distribution only where the unknown is positive.
        return np.minimum(sd, mean / 2)

    def predictive(self, n: Value) -> BetaPrime:
        shape, scale = self.prior.arguments
        # No sample at all leaves the rate 0 and the outcome without a distribution.
        count, rate = self._arguments(np.maximum(n, 1), 1.0)
        return BetaPrime(count, shape, scale / rate)

    def posterior(self, n: Value, x: Value) -> tuple[Value, Value]:
        shape, scale = self.prior.arguments
        count, rate = self._arguments(n, 1.0)
        after = InverseGamma(shape + count, scale + rate * x)
        return after.mean, after.sd

    def below(self, n: Array, cut: Array) -> tuple[Array, Array]:
        x, cut = self.predictive(n), np.clip(cut, 1e-100, 1e100)
        return x.cdf(cut), x.pdf(cut) * cut * (cut + x.scale) / (x.b - 1)


def conjugate_of(
    name: str, prior: Distribution, shift: float, statistic: Formula, values: Values
) -> Conjugate | None:
    """The pair that `prior`, moved up by `shift`, makes with the statistic, if any."""
    linked = [key for key, number in statistic.arguments.items() if name in names_of(number)]
    link = statistic.arguments[linked[0]] if len(linked) == 1 else None
    if not isinstance(link, Expression):
        return None
    if (prior.name, statistic.family.name, linked[0]) == ("inv_gamma", "gamma", "rate"):
        fits = power_of(link.term, name) == -1 and np.isfinite(prior.sd)
        return _Scale(name, prior, statistic, values) if fits else None
    if degree(link.term, [name]) != 1:
        return None
    # Two sizes tell a link that is the same at every size.
    at = {**values, SIZE: np.array([[1.0], [7.0]]), name: shift + np.array([0.0, 1.0])}
    ends = link.unchecked(at)
    direct = bool(np.all(ends == [0, 1]))
    match prior.name, statistic.family.name, linked[0]:
        case "beta", "binomial", "p" if direct:
            return _Proportion(name, prior, statistic, values)
        case "beta_binomial", "hypergeometric", "successes" if direct:
            same = np.all(statistic.unchecked(at).arguments[0] == prior.arguments[0])
            return _Lot(name, prior, statistic, values, shift) if same else None
        case "gamma", "poisson", _ if np.all(np.asarray(ends)[..., 0] == 0):
            return _Rate(name, prior, statistic, values)
        case "normal", "normal", "mean":
            return _Mean(name, prior, statistic, values)
    return None
