"""Classical tests and intervals, to stand beside the Bayesian answer to a parametric problem.

They are given for a sample whose total is sufficient for one unknown. The likelihood ratio is then
monotone in the total, so a test with one cut is uniformly most powerful, and one with two cuts is
so among unbiased tests (Lehmann and Romano, 2005, chapters 3 and 4). Counts are randomised at a
cut, which makes the size exact. The confidence interval inverts the two one-sided tests.

Normal means with an unknown sd get Student's t. A point null also gets the lower bounds of Berger
and Sellke (1987) on its probability.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import affine, along, call, is_monotone, switches, term_of
from bayesdec_cli.core.arrays import Array, Value, Values, distinct
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, Term, evaluate, names_in, names_of
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import StudentT
from bayesdec_cli.distributions.summary import mode_of
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.assumptions import of_parametric
from bayesdec_cli.inference.hypotheses import from_log_odds
from bayesdec_cli.inference.parametric.density import JointDensity
from bayesdec_cli.inference.parametric.model import Parametric
from bayesdec_cli.inference.parametric.observations import SUFFICIENT_FOR
from bayesdec_cli.inference.parametric.posterior import ParametricPosterior
from bayesdec_cli.inference.parametric.predictive import aggregate_likelihood
from bayesdec_cli.inference.parametric.priors import allowed_range, uses_of
from bayesdec_cli.inference.problem import Test
from bayesdec_cli.inference.result import BayesTest, Classical, Power
from bayesdec_cli.model.result import Part
from bayesdec_cli.numerics.roots import crossings, find_peak, find_root
from bayesdec_cli.numerics.transforms import Unconstrain
from bayesdec_cli.policy.model import Request

# The positions on an unknown's line that bracket a confidence limit, and those at which a
# hypothesis is tried for where it changes.
_BRACKET, _TRIED = (-200, 200), np.linspace(-60, 60, 241)
# The step, in standard deviations of the statistic, over which a test's power must be level.
_STEP = 1e-4
# The step in the unknown's position that measures how fast the statistic's mean moves.
_SLOPE_STEP = 1e-6
# The relative tolerances of a confidence limit, and of the second cut behind a p-value.
_LIMIT_TOLERANCE, _CUT_TOLERANCE = 1e-14, 1e-13
# Those of the division of alpha between two tails: for a point null, and for an interval.
_SPLIT_TOLERANCE, _SIZE_TOLERANCE = 1e-10, 1e-12
# These keep a probability inside (0, 1), and a search inside its range, so that cuts are finite.
_TINY, _NEARLY_ONE, _INSET = 1e-300, 1 - 1e-16, 1e-9
# Values of t that are this close do not depend on the other unknowns.
_SAME_T = 1e-9
# The widest uniform prior that is tried leaves this share of the likelihood in each tail.
_OUTER = 1e-6
_OPPOSITE = {"below": "above", "above": "below"}


class TestStatistic(NamedTuple):
    """`law` is its distribution at a value of the unknown, with which it rises or else falls."""

    name: str
    observed: float
    law: Callable[[Value], Distribution]
    rising: bool
    line: Unconstrain

    def tails(self, at: Value) -> tuple[Array, Array]:
        """The probabilities of no more, and of no less, than was observed."""
        law = self.law(at)
        return law.cdf(self.observed), law.sf(self.observed - law.discrete)


def _test_statistic(name: str, density: JointDensity) -> TestStatistic | None:
    """The total or the mean of the one sample that speaks of an unknown, if that is sufficient."""
    samples = [sample for sample in density.samples if name in sample.likelihood.names]
    if len(samples) != 1 or not samples[0].data.identical:
        return None
    [(likelihood, data)] = samples
    argument = SUFFICIENT_FOR.get(likelihood.family.name)
    others = [number for key, number in likelihood.arguments.items() if key != argument]
    if argument is None or likelihood.names - {name, *density.values} or name in names_of(*others):
        return None
    formula = aggregate_likelihood(likelihood, float(data.n))
    if formula is None or not is_monotone(term_of(likelihood.arguments[argument]), name):
        return None
    line = Unconstrain(*allowed_range(name, list(uses_of(name, [likelihood])))[:2])

    def law(at: Value) -> Distribution:
        return formula.unchecked({**density.values, name: at})

    probes = law(line.value(np.linspace(-3, 3, 7)))
    if not probes.valid.all():
        return None
    label = "the total" if likelihood.discrete else "the mean"
    observed = float(data.total if likelihood.discrete else data.mean)
    if likelihood.discrete and not observed.is_integer():
        return None
    label = "x" if data.n == 1 else label
    return TestStatistic(label, observed, law, bool(probes.mean[-1] > probes.mean[0]), line)


class Contrast(NamedTuple):
    """A normal mean, or a difference of two, whose `error` comes from the data, on `df` degrees."""

    term: Term
    observed: float
    error: float
    df: float


def contrasts(name: str, density: JointDensity) -> Iterator[Contrast]:
    """What a t-test could say of an unknown: from its one sample, or from two that share an sd."""
    own = [sample for sample in density.samples if name in sample.likelihood.names]
    for samples in (own, density.samples):
        normal = all(s.likelihood.family.name == "normal" and s.data.identical for s in samples)
        if not (normal and 0 < len(samples) <= 2):
            continue
        sd, *others = {term_of(s.likelihood.arguments["sd"]) for s in samples}
        spread = names_in(sd) - density.values.keys()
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


def confidence_limits(statistic: TestStatistic, level: float) -> tuple[float, float, float]:
    """The maximum likelihood estimate, and the values that neither one-sided test rejects."""
    line, tail = statistic.line, (1 - level) / 2
    ends = np.clip(_BRACKET, *line.limits())

    def gaps(t: Array) -> Array:
        x = line.value(t * np.ones(3))
        below, above = statistic.tails(x)
        mean = statistic.law(x).mean
        return np.array(
            [np.arcsinh(mean[0] - statistic.observed), above[1] - tail, tail - below[2]]
        )

    with np.errstate(all="ignore"):
        found = line.value(find_root(gaps, np.full(3, ends[0]), ends[1], _LIMIT_TOLERANCE))
        # Data at the edge of what is possible leave a bound of the unknown unrejected.
        first, last = gaps(ends[0]), gaps(ends[1])
    bound = np.where((first > 0) == statistic.rising, line.low, line.high)
    estimate, *interval = np.where(first * last < 0, found, bound).tolist()
    return estimate, min(interval), max(interval)


class CriticalValue(NamedTuple):
    """A value of the statistic, of whose own probability the `share` counts as below it."""

    at: float
    share: float

    def below(self, law: Distribution) -> float:
        if not law.discrete:
            return float(law.cdf(self.at))
        return float(law.cdf(self.at - 1) + self.share * law.pdf(self.at))


def critical_value(law: Distribution, p: float) -> CriticalValue:
    """The cut with exactly the probability `p` below it."""
    p = min(max(p, _TINY), _NEARLY_ONE)
    at = float(law.quantile(p))
    share = (p - law.cdf(at - 1)) / (law.pdf(at) + _TINY) if law.discrete else 0.0
    return CriticalValue(at, float(np.clip(share, 0, 1)))


class CriticalRegion(NamedTuple):
    """A test that `rejects` when the statistic is `below`, `above`, `outside` or `inside`."""

    rejects: str
    cuts: Sequence[CriticalValue]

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


def one_sided(law: Distribution, rejects: str, alpha: float) -> CriticalRegion:
    return CriticalRegion(
        rejects, [critical_value(law, alpha if rejects == "below" else 1 - alpha)]
    )


def either_side(statistic: TestStatistic, null: float) -> list[Distribution]:
    """The laws just below and just above that at the `null`: an unbiased test's power is level."""
    line = statistic.line
    t = float(line.position(null))
    around = line.value(t + np.array([-_SLOPE_STEP, _SLOPE_STEP]))
    slope = np.ptp(statistic.law(around).mean) / (2 * _SLOPE_STEP)
    step = _STEP * min(float(statistic.law(null).sd) / slope, 1) * (1 if statistic.rising else -1)
    return [statistic.law(line.value(t + move)) for move in (-step, step)]


def unbiased(statistic: TestStatistic, null: float, alpha: float) -> CriticalRegion:
    """The two-sided test whose power is least at the `null`."""
    law = statistic.law(null)
    before, after = either_side(statistic, null)

    def region(lower: Value) -> CriticalRegion:
        return CriticalRegion(
            "outside",
            [critical_value(law, float(lower)), critical_value(law, float(lower) + 1 - alpha)],
        )

    if law.name == "normal":
        return region(alpha / 2)
    return region(
        find_root(
            lambda p: region(p).power(after) - region(p).power(before), 0, alpha, _SPLIT_TOLERANCE
        )
    )


def between_ends(
    first: Distribution, last: Distribution, rejects: str, alpha: float
) -> CriticalRegion:
    """The test whose size is `alpha` under the laws at both ends of an interval."""
    inside = rejects == "inside"

    def region(beyond: Value) -> CriticalRegion:
        """`beyond` is the probability, under the first law, that lies above the upper cut."""
        lower = critical_value(
            first, 1 - alpha - float(beyond) if inside else alpha - float(beyond)
        )
        upper = critical_value(last, lower.below(last) + (alpha if inside else 1 - alpha))
        return CriticalRegion(rejects, [lower, upper])

    def excess(beyond: Value) -> float:
        return 1 - region(beyond).cuts[1].below(first) - float(beyond)

    most = (1 - alpha if inside else alpha) * (1 - _INSET)
    return region(find_root(excess, 0, most, _SIZE_TOLERANCE))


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
    distance = find_root(lambda d: power(first, d) - power(last, d), 0, 12, _CUT_TOLERANCE)
    return min(power(null, distance), 1.0)


def _tails(law: Distribution, cut: float) -> tuple[float, float]:
    """The probabilities below and above a cut, each to full precision."""
    if not law.discrete:
        return float(law.cdf(cut)), float(law.sf(cut))
    count = round(cut)
    share, own = cut - count + 0.5, law.pdf(count)
    return float(law.cdf(count - 1) + share * own), float(law.sf(count) + (1 - share) * own)


@dataclass(kw_only=True)
class DataAlone(Part):
    """By unknown. `prior_pull` is the posterior mean less the maximum likelihood estimate."""

    mle: dict[str, float]
    confidence_interval: dict[str, list[float]]
    prior_pull: dict[str, float]


def parts(problem: Parametric, posterior: ParametricPosterior, request: Request) -> list[Part]:
    """The estimate and confidence interval of each unknown that has them, and the model in
    words."""
    found = DataAlone(mle={}, confidence_interval={}, prior_pull={})
    for name, prior in posterior.density.priors.items():
        if not prior.discrete and (figures := _interval(name, posterior, problem.level)):
            found.mle[name], *found.confidence_interval[name] = figures
            found.prior_pull[name] = float(posterior.mean(name)) - figures[0]
    return [*([found] if found.mle else []), of_parametric(problem, problem.bind({}))]


def _interval(name: str, posterior: ParametricPosterior, level: float) -> Sequence[float] | None:
    density = posterior.density
    if statistic := _test_statistic(name, density):
        return confidence_limits(statistic, level)
    for term, observed, error, df in contrasts(name, density):
        if term == name:
            shares = np.array([1, 1 - level, 1 + level]) / 2
            return StudentT(df, observed, error).quantile(shares).tolist()
    return None


class _Null(NamedTuple):
    """The ends of h0, and where its alternative lies: `below`, `above`, `outside` or `inside`."""

    ends: Sequence[float]
    alternative: str


def beside_test(
    problem: Parametric, posterior: ParametricPosterior, values: Values, evidence: BayesTest
) -> BayesTest:
    """The Bayesian test, with the classical one and the bounds added wherever they exist."""
    test, density = problem.test, posterior.density
    assert test is not None
    name, *others = sorted(
        test.h0.names.intersection(problem.unknowns), key=lambda n: (n not in test.point, n)
    )
    if not {name, *others} <= density.priors.keys():
        return evidence
    with np.errstate(all="ignore"):
        statistic = None if others else _test_statistic(name, density)
        if statistic is None:
            evidence = _by_t(evidence, test, name, posterior, values)
        elif (shape := _shape(test, name, posterior, values, statistic.line)) and all(
            statistic.line.low < end < statistic.line.high for end in shape.ends
        ):
            evidence = _by_statistic(evidence, test, statistic, shape, values)
            if not density.priors[name].discrete:
                ratio = _likelihood_ratio(statistic, test, shape, values)
                evidence = replace(evidence, likelihood_ratio=ratio)
        if evidence.point and density.samples and list(density.priors) == [name]:
            evidence = replace(evidence, lower_bound=_lower_bounds(evidence, name, posterior, test))
    return evidence


def _region(claim: Expression, name: str, values: Values, line: Unconstrain) -> _Null | None:
    """Read off the claim's truth between the places where it could change."""
    x = line.value(np.clip(_TRIED, *line.limits()))
    cuts: Array = np.zeros(0)
    for switch in switches(claim.term, [name]):
        cuts = np.append(cuts, crossings(along(switch, name, values), x))
        x = distinct(np.append(x, cuts))
    marks = distinct(np.append(cuts, x[[0, -1]]))
    truth = np.asarray(claim.unchecked({**values, name: (marks[1:] + marks[:-1]) / 2})) == 1
    ends = marks[1:-1][truth[1:] != truth[:-1]].tolist()
    if len(ends) not in (1, 2):
        return None
    return _Null(ends, [["below", "above"], ["outside", "inside"]][len(ends) - 1][int(truth[0])])


def _shape(
    test: Test, name: str, posterior: ParametricPosterior, values: Values, line: Unconstrain
) -> _Null | None:
    if not test.point:
        return None if test.h1 else _region(test.h0, name, values, line)
    null, prior = float(test.point[name](values)), posterior.density.priors[name]
    if name in test.other_point and test.other_point[name].names <= values.keys():
        return _Null([null], "above" if test.other_point[name](values) > null else "below")
    if test.h1:
        other = _region(test.h1, name, values, line) if test.h1.names <= {name, *values} else None
        side = other and _OPPOSITE.get(other.alternative)
        return _Null([null], side) if side else None
    return _Null(
        [null], "above" if prior.low >= null else "below" if prior.high <= null else "outside"
    )


def _by_statistic(
    evidence: BayesTest, test: Test, statistic: TestStatistic, shape: _Null, values: Values
) -> BayesTest:
    """The most powerful test of this null, or the most powerful unbiased one."""
    ends = shape.ends if statistic.rising else shape.ends[::-1]
    side = shape.alternative
    if not statistic.rising:
        side = _OPPOSITE.get(side, side)
    below, above = statistic.tails(np.array(ends))
    if len(ends) == 2:
        first, last = map(statistic.law, ends)
        region = between_ends(first, last, side, test.alpha)
        p_value = two_sided_p_value(statistic.observed, first, last, first, side)
    elif side == "outside":
        region, null = unbiased(statistic, ends[0], test.alpha), statistic.law(ends[0])
        first, last = either_side(statistic, ends[0])
        p_value = two_sided_p_value(statistic.observed, first, last, null, side)
    else:
        region = one_sided(statistic.law(ends[0]), side, test.alpha)
        p_value = float((below if side == "below" else above)[0])
    at = [float(evaluate(number, values)) for number in test.power_at]
    at = at or [float(other(values)) for other in test.other_point.values()]
    for value in at:
        if not statistic.law(value).valid:
            raise ProblemError(f"there is no power at {value:g}, an impossible value", test.place)
    power = [Power(at=value, power=region.power(statistic.law(value))) for value in at]
    name = "umpu" if side == "outside" else "ump"
    discrete = statistic.law(ends[0]).discrete
    found = _described(name, test, statistic.name, statistic.observed, region, discrete, power)
    return replace(evidence, p_value=p_value, classical=found)


def _described(
    name: str,
    test: Test,
    statistic: str,
    seen: float,
    region: CriticalRegion,
    discrete: bool,
    power: list[Power],
) -> Classical:
    rejection = region.chance(seen, discrete)
    return Classical(
        name=name,
        alpha=test.alpha,
        statistic=statistic,
        observed=seen,
        rejects=region.rejects,
        cuts=[cut.at for cut in region.cuts],
        randomize=[region.chance(cut.at, True) if discrete else 0.0 for cut in region.cuts],
        decision="reject" if rejection >= 1 else "randomize" if rejection > 0 else "accept",
        power=power,
    )


def _likelihood_ratio(
    statistic: TestStatistic, test: Test, shape: _Null, values: Values
) -> float | None:
    """The greatest likelihood under h0, over that under the alternative."""
    if test.h1 and not test.other_point:
        return None
    best = confidence_limits(statistic, 0.5)[0]
    other = [float(value(values)) for value in test.other_point.values()] or [best]
    at_ends, top = (
        statistic.law(np.array(at)).logpdf(statistic.observed).max() for at in (shape.ends, other)
    )
    [name] = test.h0.names - values.keys()
    holds = not test.point and test.h0.unchecked({**values, name: best}) == 1
    return float(np.exp(top - at_ends if holds else at_ends - top))


def _t_statistic(
    test: Test, name: str, posterior: ParametricPosterior, values: Values
) -> tuple[float, float, str] | None:
    """t, its degrees and the alternative, where h0 fixes a contrast whatever the other unknowns."""
    density = posterior.density
    others = [other for other in density.priors if other != name]
    probes = [{other: 1.0 + step * at for at, other in enumerate(others, 1)} for step in (0, 1)]
    for term, observed, error, df in contrasts(name, density):
        found = []
        for probe in probes:
            shape = _shape(test, name, posterior, {**values, **probe}, Unconstrain(-np.inf, np.inf))
            line = affine(term, [name], {**density.values, **probe})
            if shape and len(shape.ends) == 1 and line and (slope := line.slopes.get(name)):
                null = line.constant + slope * shape.ends[0]
                found.append(
                    (float(np.sign(slope) * (observed - null) / error), df, shape.alternative)
                )
        if len(found) == 2 and math.isclose(found[0][0], found[1][0], abs_tol=_SAME_T):
            return found[0]
    return None


def _by_t(
    evidence: BayesTest, test: Test, name: str, posterior: ParametricPosterior, values: Values
) -> BayesTest:
    if len(test.point) > 1 or (found := _t_statistic(test, name, posterior, values)) is None:
        return evidence
    t, df, side = found
    law = StudentT(df, 0, 1)
    if side == "outside":
        region = CriticalRegion(
            side, [critical_value(law, p) for p in (test.alpha / 2, 1 - test.alpha / 2)]
        )
        p_value = 2 * float(law.sf(abs(t)))
    else:
        region, p_value = (
            one_sided(law, side, test.alpha),
            float(law.tail(t, side == "above")),
        )
    return replace(
        evidence, p_value=p_value, classical=_described("t", test, "t", t, region, False, [])
    )


def _lower_bounds(
    evidence: BayesTest, name: str, posterior: ParametricPosterior, test: Test
) -> dict[str, float] | None:
    """Berger and Sellke (1987). A symmetric prior with one peak does best when it is uniform."""
    density = posterior.density
    if test.h1 or evidence.prior_p_h0 in (None, 0, 1):
        return None
    null = float(test.point[name](density.values))
    low, high, _ = allowed_range(name, list(uses_of(name, [s.likelihood for s in density.samples])))
    try:
        likelihood = Tabulated(
            lambda x: np.asarray(density.log_likelihood({name: x})), low, high, density.hints(name)
        )
    except ProblemError:
        return None
    at_null, top = likelihood.logpdf(np.array([null, mode_of(likelihood) or 0.0]))
    logs = {"any": min(at_null - top, 0)}

    def log_average(log_half: Array) -> Array:
        half = np.exp(log_half)
        return np.log((likelihood.cdf(null + half) - likelihood.cdf(null - half)) / (2 * half))

    if (room := min(null - low, high - null)) > 0:
        first, last = likelihood.quantile(np.array([_OUTER, 1 - _OUTER]))
        widest = math.log(min(room, max(last - null, null - first)))
        best = log_average(find_peak(log_average, widest - 8, widest))
        logs["symmetric_unimodal"] = min(at_null - best, 0) if np.isfinite(best) else logs["any"]
    p = float(evidence.prior_p_h0 or 0)
    return {key: float(from_log_odds(math.log(p / (1 - p)) + value)) for key, value in logs.items()}
