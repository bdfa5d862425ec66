"""Classical tests and intervals, for a sample whose total says all about one unknown.

In these families the likelihood ratio is monotone in the total, so the tests of Lehmann and
Romano (2005, chapters 3 and 4) are the most powerful, or the most powerful unbiased ones.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.infer.line import Line
from bayesdec_cli.infer.parametric.predictive import pooled
from bayesdec_cli.infer.parametric.priors import allowed, uses_of
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.model.algebra import call, is_monotone, term_of
from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.expression import Term, names_in, names_of
from bayesdec_cli.model.numerics import find_root
from bayesdec_cli.model.observations import SUFFICIENT_FOR


class Statistic(NamedTuple):
    """`law` is its distribution at a value of the unknown, with which it rises or else falls."""

    name: str
    observed: float
    law: Callable[[Value], Distribution]
    rising: bool
    line: Line

    def tails(self, at: Value) -> tuple[Array, Array]:
        """The probabilities of no more, and of no less, than was observed."""
        law = self.law(at)
        return law.cdf(self.observed), law.sf(self.observed - law.discrete)


def statistic_of(name: str, setup: Setup) -> Statistic | None:
    samples = [sample for sample in setup.samples if name in sample.likelihood.names]
    if len(samples) != 1:
        return None
    [(likelihood, data)] = samples
    argument = SUFFICIENT_FOR.get(likelihood.family.name)
    others = [number for key, number in likelihood.arguments.items() if key != argument]
    if argument is None or likelihood.names - {name, *setup.values} or name in names_of(*others):
        return None
    formula = pooled(likelihood, float(data.n))
    if formula is None or not is_monotone(term_of(likelihood.arguments[argument]), name):
        return None
    line = Line(*allowed(name, list(uses_of(name, [likelihood])))[:2])

    def law(at: Value) -> Distribution:
        return formula.unchecked({**setup.values, name: at})

    probes = law(line.value(np.linspace(-3, 3, 7)))
    if not probes.valid.all():
        return None
    label = "the total" if likelihood.discrete else "the mean"
    observed = float(data.total if likelihood.discrete else data.mean)
    if likelihood.discrete and not observed.is_integer():
        return None
    label = "x" if data.n == 1 else label
    return Statistic(label, observed, law, bool(probes.mean[-1] > probes.mean[0]), line)


class Contrast(NamedTuple):
    """A normal mean, or a difference of two, whose `error` comes from the data, on `df` degrees."""

    term: Term
    observed: float
    error: float
    df: float


def contrasts(name: str, setup: Setup) -> Iterator[Contrast]:
    """What a t-test could say of an unknown: from its one sample, or from two that share an sd."""
    own = [sample for sample in setup.samples if name in sample.likelihood.names]
    for samples in (own, setup.samples):
        if not 0 < len(samples) <= 2 or any(s.likelihood.family.name != "normal" for s in samples):
            continue
        sd, *others = {term_of(s.likelihood.arguments["sd"]) for s in samples}
        spread = names_in(sd) - setup.values.keys()
        squares = [s.data.squares for s in samples if s.data.squares is not None]
        df = float(sum(s.data.n - 1 for s in samples))
        if others or not spread or name in spread or len(squares) < len(samples):
            continue
        first, *second = (term_of(s.likelihood.arguments["mean"]) for s in samples)
        if df > 0 and sum(squares) > 0:
            yield Contrast(
                call("-", first, *second) if second else first,
                float(samples[0].data.mean - sum(s.data.mean for s in samples[1:])),
                float(np.sqrt(sum(squares) / df * sum(1 / s.data.n for s in samples))),
                df,
            )


def invert(statistic: Statistic, level: float) -> tuple[float, float, float]:
    """The maximum likelihood estimate, and the values that neither one-sided test rejects."""
    line, tail = statistic.line, (1 - level) / 2
    ends = np.clip([-200, 200], *line.limits())

    def gaps(t: Array) -> Array:
        x = line.value(t * np.ones(3))
        below, above = statistic.tails(x)
        mean = statistic.law(x).mean
        return np.array(
            [np.arcsinh(mean[0] - statistic.observed), above[1] - tail, tail - below[2]]
        )

    with np.errstate(all="ignore"):
        found = line.value(find_root(gaps, np.full(3, ends[0]), ends[1], 1e-14))
        # Data at the edge of what is possible leave a bound of the unknown unrejected.
        first, last = gaps(ends[0]), gaps(ends[1])
    bound = np.where((first > 0) == statistic.rising, line.low, line.high)
    estimate, *interval = np.where(first * last < 0, found, bound).tolist()
    return estimate, min(interval), max(interval)


class Cut(NamedTuple):
    """A value of the statistic, of whose own probability the `share` counts as below it."""

    at: float
    share: float

    def below(self, law: Distribution) -> float:
        if not law.discrete:
            return float(law.cdf(self.at))
        return float(law.cdf(self.at - 1) + self.share * law.pdf(self.at))


def cut_at(law: Distribution, p: float) -> Cut:
    """The cut with exactly the probability `p` below it."""
    p = min(max(p, 1e-300), 1 - 1e-16)
    at = float(law.quantile(p))
    share = (p - law.cdf(at - 1)) / (law.pdf(at) + 1e-300) if law.discrete else 0.0
    return Cut(at, float(np.clip(share, 0, 1)))


class Region(NamedTuple):
    """A test that `rejects` when the statistic is `below`, `above`, `outside` or `inside`."""

    rejects: str
    cuts: Sequence[Cut]

    def _rejected(self, below: list[float]) -> float:
        inner = below[0] if len(below) == 1 else below[1] - below[0]
        return inner if self.rejects in ("below", "inside") else 1 - inner

    def power(self, law: Distribution) -> float:
        return self._rejected([cut.below(law) for cut in self.cuts])

    def chance(self, x: float, discrete: bool) -> float:
        """The probability of rejecting, once `x` is seen."""
        return self._rejected(
            [c.share if x == c.at and discrete else float(x < c.at) for c in self.cuts]
        )


def one_sided(law: Distribution, rejects: str, alpha: float) -> Region:
    return Region(rejects, [cut_at(law, alpha if rejects == "below" else 1 - alpha)])


def either_side(statistic: Statistic, null: float) -> list[Distribution]:
    """The laws just below and just above that at the `null`: an unbiased test's power is level."""
    line = statistic.line
    t = float(line.position(null))
    slope = np.ptp(statistic.law(line.value(t + np.array([-1e-6, 1e-6]))).mean) / 2e-6
    step = min(1e-4 * float(statistic.law(null).sd) / slope, 1e-4) * (1 if statistic.rising else -1)
    return [statistic.law(line.value(t + move)) for move in (-step, step)]


def unbiased(statistic: Statistic, null: float, alpha: float) -> Region:
    """The two-sided test whose power is least at the `null`."""
    law = statistic.law(null)
    before, after = either_side(statistic, null)

    def region(lower: Value) -> Region:
        return Region("outside", [cut_at(law, float(lower)), cut_at(law, float(lower) + 1 - alpha)])

    if law.name == "normal":
        return region(alpha / 2)
    return region(
        find_root(lambda p: region(p).power(after) - region(p).power(before), 0, alpha, 1e-10)
    )


def between_ends(first: Distribution, last: Distribution, rejects: str, alpha: float) -> Region:
    """The test whose size is `alpha` under the laws at both ends of an interval."""
    inside = rejects == "inside"

    def region(beyond: Value) -> Region:
        """`beyond` is the probability, under the first law, that lies above the upper cut."""
        lower = cut_at(first, 1 - alpha - float(beyond) if inside else alpha - float(beyond))
        upper = cut_at(last, lower.below(last) + (alpha if inside else 1 - alpha))
        return Region(rejects, [lower, upper])

    def excess(beyond: Value) -> float:
        return 1 - region(beyond).cuts[1].below(first) - float(beyond)

    return region(find_root(excess, 0, (1 - alpha if inside else alpha) * (1 - 1e-9), 1e-12))


def two_sided_p_value(
    x: float, first: Distribution, last: Distribution, null: Distribution, rejects: str
) -> float:
    """The least size, under `null`, at which a test with two cuts is sure to reject `x`.

    Such tests have the same power under `first` and `last`, and are nested as their size grows.
    So the least has one cut at `x`, and the other wherever makes those powers equal. Each count
    is spread evenly over its unit, which is what randomising at a cut does.
    """
    half = 0.5 if null.discrete else 0.0

    def log_ratio(y: Value) -> Array:
        y = np.round(y) if null.discrete else y
        return first.logpdf(y) - last.logpdf(y)

    # The cuts lie on either side of the place where the two laws are equally dense.
    middle = float(find_root(log_ratio, first.mean - 2 * half, last.mean + 2 * half))
    side = 1 if x < middle else -1
    own = x + side * (half if rejects == "outside" else -half)

    def power(law: Distribution, distance: Value) -> float:
        other = middle + side * float(null.sd * np.sinh(distance))
        (below, above), (under, over) = (_tails(law, cut) for cut in sorted([own, other]))
        if rejects == "outside":
            return below + over
        return under - below if under < above else above - over

    # At this distance, in the asinh of standard deviations, no law has any probability left.
    distance = find_root(lambda d: power(first, d) - power(last, d), 0, 12, 1e-13)
    return min(power(null, distance), 1.0)


def _tails(law: Distribution, cut: float) -> tuple[float, float]:
    """The probabilities below and above a cut, each to full precision."""
    if not law.discrete:
        return float(law.cdf(cut)), float(law.sf(cut))
    count = round(cut)
    share, own = cut - count + 0.5, law.pdf(count)
    return float(law.cdf(count - 1) + share * own), float(law.sf(count) + (1 - share) * own)
