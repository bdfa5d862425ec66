"""What classical statistics says of a parametric problem, to stand beside the Bayesian answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.engine import Request
from bayesdec_cli.decide.result import Part
from bayesdec_cli.decide.statistical import classical
from bayesdec_cli.decide.statistical.assumptions import of_parametric
from bayesdec_cli.decide.statistical.classical import Region, Statistic
from bayesdec_cli.decide.statistical.hypotheses import chance
from bayesdec_cli.decide.statistical.result import Classical, Evidence, Power
from bayesdec_cli.infer.line import Line
from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.infer.marginals.density import Density
from bayesdec_cli.infer.parametric import Fitted
from bayesdec_cli.infer.parametric.priors import allowed, uses_of
from bayesdec_cli.infer.summary import mode_of
from bayesdec_cli.model.algebra import affine, along, switches
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.distributions.real import StudentT
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import Expression, evaluate
from bayesdec_cli.model.numerics import find_peak, find_root
from bayesdec_cli.model.parametric import Parametric
from bayesdec_cli.model.statistical import Test


@dataclass(kw_only=True)
class DataAlone(Part):
    """By unknown. `prior_pull` is the posterior mean less the maximum likelihood estimate."""

    view = "parametric"

    mle: dict[str, float]
    confidence_interval: dict[str, list[float]]
    prior_pull: dict[str, float]


def parts(problem: Parametric, posterior: Fitted, request: Request) -> list[Part]:
    found = DataAlone(mle={}, confidence_interval={}, prior_pull={})
    for name, prior in posterior.setup.priors.items():
        if not prior.discrete and (figures := _interval(name, posterior, problem.level)):
            found.mle[name], *found.confidence_interval[name] = figures
            found.prior_pull[name] = float(posterior.mean(name)) - figures[0]
    return [*([found] if found.mle else []), of_parametric(problem, problem.bind({}))]


def _interval(name: str, posterior: Fitted, level: float) -> Sequence[float] | None:
    setup = posterior.setup
    if statistic := classical.statistic_of(name, setup):
        return classical.invert(statistic, level)
    for term, observed, error, df in classical.contrasts(name, setup):
        if term == name:
            shares = np.array([1, 1 - level, 1 + level]) / 2
            return StudentT(df, observed, error).quantile(shares).tolist()
    return None


class Shape(NamedTuple):
    """The ends of h0, and where its alternative lies: `below`, `above`, `outside` or `inside`."""

    ends: Sequence[float]
    alternative: str


def beside_test(
    problem: Parametric, posterior: Fitted, values: Values, evidence: Evidence
) -> Evidence:
    test, setup = problem.test, posterior.setup
    assert test is not None
    name, *others = sorted(
        test.h0.names.intersection(problem.unknowns), key=lambda n: (n not in test.point, n)
    )
    if not {name, *others} <= setup.priors.keys():
        return evidence
    with np.errstate(all="ignore"):
        statistic = None if others else classical.statistic_of(name, setup)
        if statistic is None:
            evidence = _by_t(evidence, test, name, posterior, values)
        elif (shape := _shape(test, name, posterior, values, statistic.line)) and all(
            statistic.line.low < end < statistic.line.high for end in shape.ends
        ):
            evidence = _by_statistic(evidence, test, statistic, shape, values)
            if not setup.priors[name].discrete:
                ratio = _likelihood_ratio(statistic, test, shape, values)
                evidence = replace(evidence, likelihood_ratio=ratio)
        if evidence.point and setup.samples and list(setup.priors) == [name]:
            evidence = replace(evidence, lower_bound=_lower_bounds(evidence, name, posterior, test))
    return evidence


def _region(claim: Expression, name: str, values: Values, line: Line) -> Shape | None:
    """Read off the claim's truth between the places where it could change."""
    x = line.value(np.clip(np.linspace(-60, 60, 241), *line.limits()))
    cuts: Array = np.zeros(0)
    for switch in switches(claim.term, [name]):
        gap = along(switch, name, values)
        at = np.flatnonzero(np.abs(np.diff(np.sign(gap(x)))) > 0)
        cuts = np.append(cuts, find_root(gap, x[at], x[at + 1]))
        x = distinct(np.append(x, cuts))
    marks = distinct(np.append(cuts, x[[0, -1]]))
    truth = np.asarray(claim.unchecked({**values, name: (marks[1:] + marks[:-1]) / 2})) == 1
    ends = marks[1:-1][truth[1:] != truth[:-1]].tolist()
    if len(ends) not in (1, 2):
        return None
    return Shape(ends, [["below", "above"], ["outside", "inside"]][len(ends) - 1][int(truth[0])])


def _shape(test: Test, name: str, posterior: Fitted, values: Values, line: Line) -> Shape | None:
    if not test.point:
        return None if test.h1 else _region(test.h0, name, values, line)
    null, prior = float(test.point[name](values)), posterior.setup.priors[name]
    if name in test.other_point and test.other_point[name].names <= values.keys():
        return Shape([null], "above" if test.other_point[name](values) > null else "below")
    if test.h1:
        other = _region(test.h1, name, values, line) if test.h1.names <= {name, *values} else None
        side = other and {"below": "above", "above": "below"}.get(other.alternative)
        return Shape([null], side) if side else None
    return Shape(
        [null], "above" if prior.low >= null else "below" if prior.high <= null else "outside"
    )


def _by_statistic(
    evidence: Evidence, test: Test, statistic: Statistic, shape: Shape, values: Values
) -> Evidence:
    ends = shape.ends if statistic.rising else shape.ends[::-1]
    side = shape.alternative
    if not statistic.rising:
        side = {"below": "above", "above": "below"}.get(side, side)
    below, above = statistic.tails(np.array(ends))
    if len(ends) == 2:
        first, last = map(statistic.law, ends)
        region = classical.between_ends(first, last, side, test.alpha)
        p_value = classical.two_sided_p_value(statistic.observed, first, last, first, side)
    elif side == "outside":
        region, null = classical.unbiased(statistic, ends[0], test.alpha), statistic.law(ends[0])
        first, last = classical.either_side(statistic, ends[0])
        p_value = classical.two_sided_p_value(statistic.observed, first, last, null, side)
    else:
        region = classical.one_sided(statistic.law(ends[0]), side, test.alpha)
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
    region: Region,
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
    statistic: Statistic, test: Test, shape: Shape, values: Values
) -> float | None:
    """The greatest likelihood under h0, over that under the alternative."""
    if test.h1 and not test.other_point:
        return None
    best = classical.invert(statistic, 0.5)[0]
    other = [float(value(values)) for value in test.other_point.values()] or [best]
    at_ends, top = (
        statistic.law(np.array(at)).logpdf(statistic.observed).max() for at in (shape.ends, other)
    )
    [name] = test.h0.names - values.keys()
    holds = not test.point and test.h0.unchecked({**values, name: best}) == 1
    return float(np.exp(top - at_ends if holds else at_ends - top))


def _t_statistic(
    test: Test, name: str, posterior: Fitted, values: Values
) -> tuple[float, float, str] | None:
    """t, its degrees and the alternative, where h0 fixes a contrast whatever the other unknowns."""
    setup = posterior.setup
    others = [other for other in setup.priors if other != name]
    probes = [{other: 1.0 + step * at for at, other in enumerate(others, 1)} for step in (0, 1)]
    for term, observed, error, df in classical.contrasts(name, setup):
        found = []
        for probe in probes:
            shape = _shape(test, name, posterior, {**values, **probe}, Line(-np.inf, np.inf))
            line = affine(term, [name], {**setup.values, **probe})
            if shape and len(shape.ends) == 1 and line and (slope := line.slopes.get(name)):
                null = line.constant + slope * shape.ends[0]
                found.append(
                    (float(np.sign(slope) * (observed - null) / error), df, shape.alternative)
                )
        if len(found) == 2 and math.isclose(found[0][0], found[1][0], abs_tol=1e-9):
            return found[0]
    return None


def _by_t(evidence: Evidence, test: Test, name: str, posterior: Fitted, values: Values) -> Evidence:
    if len(test.point) > 1 or (found := _t_statistic(test, name, posterior, values)) is None:
        return evidence
    t, df, side = found
    law = StudentT(df, 0, 1)
    if side == "outside":
        region = Region(
            side, [classical.cut_at(law, p) for p in (test.alpha / 2, 1 - test.alpha / 2)]
        )
        p_value = 2 * float(law.sf(abs(t)))
    else:
        region, p_value = (
            classical.one_sided(law, side, test.alpha),
            float(law.tail(t, side == "above")),
        )
    return replace(
        evidence, p_value=p_value, classical=_described("t", test, "t", t, region, False, [])
    )


def _lower_bounds(
    evidence: Evidence, name: str, posterior: Fitted, test: Test
) -> dict[str, float] | None:
    """Berger and Sellke (1987). A symmetric prior with one peak does best when it is uniform."""
    setup = posterior.setup
    if test.h1 or evidence.prior_p_h0 in (None, 0, 1):
        return None
    null = float(test.point[name](setup.values))
    low, high, _ = allowed(name, list(uses_of(name, [s.likelihood for s in setup.samples])))
    try:
        likelihood = Density(
            lambda x: np.asarray(setup.log_likelihood({name: x})), low, high, setup.hints(name)
        )
    except ProblemError:
        return None
    at_null, top = likelihood.log_density(np.array([null, mode_of(likelihood) or 0.0]))
    logs = {"any": min(at_null - top, 0)}

    def log_average(log_half: Array) -> Array:
        half = np.exp(log_half)
        return np.log((likelihood.cdf(null + half) - likelihood.cdf(null - half)) / (2 * half))

    if (room := min(null - low, high - null)) > 0:
        first, last = likelihood.quantile(np.array([1e-6, 1 - 1e-6]))
        widest = math.log(min(room, max(last - null, null - first)))
        best = log_average(find_peak(log_average, widest - 8, widest))
        logs["symmetric_unimodal"] = min(at_null - best, 0) if np.isfinite(best) else logs["any"]
    p = float(evidence.prior_p_h0 or 0)
    return {key: float(chance(math.log(p / (1 - p)) + value)) for key, value in logs.items()}
