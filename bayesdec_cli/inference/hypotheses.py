"""Bayesian tests: the probability of a hypothesis, and its Bayes factor (Kass and Raftery, 1995).

For two regions, the factor is their posterior odds over their prior odds. For a point null it is
the ratio of marginal likelihoods, which each kind of model finds in its own way. An alternative h1
that is only part of the rest multiplies that by P(h1) / P(h1 | data).
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import affine, call, value_of
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Call, Expression, Term, evaluate
from bayesdec_cli.distributions.empirical import Atoms
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.expectation import Beliefs
from bayesdec_cli.inference.posterior import arbitrary_factor
from bayesdec_cli.inference.problem import Test
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude

OPTIONS = ("accept", "reject")
# Below this, a probability is integrated again in logs, over its own region.
_REMOTE = 1e-18
# Hypotheses overlap where the log probability of both is above this, the quadrature's error.
_OVERLAP = -20
# Log prior probabilities that differ by less than this do not depend on an improper scale.
_SAME = 1e-6
# A sum below this share of its terms is 0.
_ROUNDING = 1e-12


class Odds(NamedTuple):
    """The logs of the odds on h0 after and before the data, and of the Bayes factor, by case.

    The last two are NaN under an improper prior. `point` tells a null with a mass of its own.
    """

    posterior: Array
    prior: Array
    factor: Array
    point: bool


def from_log_odds(log_odds: Value) -> Array:
    """The probability."""
    with np.errstate(invalid="ignore"):
        return np.exp(-np.logaddexp(0, -log_odds))


def losses_of(test: Test, odds: Odds, beliefs: Beliefs, attitude: Attitude = NEUTRAL) -> Array:
    """The expected, or certain, losses of accepting and of rejecting, [option, case]."""
    null, other = from_log_odds(odds.posterior), from_log_odds(-odds.posterior)
    accept, reject = (evaluate(n, beliefs.values) for n in (test.wrong_accept, test.wrong_reject))
    # [the truth, option, case]
    losses = np.reshape(np.broadcast_arrays(0.0, reject, accept, 0.0, null)[:4], (2, 2, -1))
    p = np.array([null, other])[:, None]
    return attitude.certain(attitude.mean(p, attitude.score(losses)))


def odds_of(test: Test, beliefs: Beliefs) -> Odds:
    with np.errstate(all="ignore"):
        side = half_space(test, beliefs.unknowns, beliefs.values)
        one_sided = side and beliefs.posterior.log_one_sided_factor(test.point, *side)
        if one_sided is not None or _is_point(test, beliefs):
            factor = np.full(beliefs.cases, _point_factor(test, beliefs, one_sided))
            prior = _stated_odds(test, beliefs)
            return Odds(np.where(np.isinf(prior), prior, prior + factor), prior, factor, True)
        alternative = test.h1.term if test.h1 else call("not", test.h0.term)
        both = call("and", test.h0.term, alternative)
        if test.h1 and _log_probability(both, beliefs).max() > _OVERLAP:
            raise ProblemError("h0 and h1 overlap", test.h1.place, "no value may satisfy both")
        after = _log_probability(test.h0.term, beliefs, "test.p_h0")
        after = after - _log_probability(alternative, beliefs)
        if (earlier := _log_priors(beliefs, test.h0.term, alternative)) is None:
            if test.p is not None:
                raise arbitrary_factor(beliefs.named(test.h0.term, alternative), test.h0.place)
            before = np.full(beliefs.cases, np.nan)
        elif not np.isfinite(before := earlier[0] - earlier[1]).all():
            raise _impossible(test, null=not (before > 0).any())
        if np.isnan(after).any():
            raise ProblemError("the hypothesis is not defined for every possible value", test.place)
        if test.p is None:
            return Odds(after, before, after - before, False)
        prior = _stated_odds(test, beliefs)
        return Odds(prior + after - before, prior, after - before, False)


def _impossible(test: Test, null: bool) -> ProblemError:
    claim = test.h0 if null or test.h1 is None else test.h1
    verdict = "rules out" if null or test.h1 else "leaves no doubt that"
    hint = "no data can change that: widen the prior, or test another hypothesis"
    return ProblemError(f"the prior {verdict} '{claim.text}'", claim.place, hint)


def _stated_odds(test: Test, beliefs: Beliefs) -> Array:
    p = np.broadcast_to(0.5 if test.p is None else evaluate(test.p, beliefs.values), beliefs.cases)
    return np.log(p) - np.log1p(-p)


def _is_point(test: Test, beliefs: Beliefs) -> bool:
    """Whether h0 is an equation to which the prior itself gives no probability."""
    marginals = [beliefs.posterior.marginal(name) for name in test.point]
    return any(m.low == m.high or not (m.discrete or m.spikes()) for m in marginals)


def _log_priors(beliefs: Beliefs, *claims: Term) -> Array | None:
    """The log probabilities before the data, [claim, case], unless an improper prior sways them."""
    posterior, names = beliefs.posterior, beliefs.named(*claims)
    proper = posterior.prior(names)
    found = []
    for prior in [proper] if proper else posterior.priors_given_scale(names):
        earlier = Beliefs(prior, beliefs.unknowns, beliefs.values, beliefs.seed)
        found.append(np.array([_log_probability(claim, earlier) for claim in claims]))
    agreed = found and all(np.allclose(other, found[0], atol=_SAME) for other in found[1:])
    return found[0] if agreed else None


def half_space(
    test: Test, unknowns: Sequence[str], values: Values
) -> tuple[dict[str, float], float] | None:
    """Slopes and a constant, where the h1 of a point null is constant + slopes @ unknowns > 0."""
    claim = test.h1.term if test.h1 and test.point else None
    if not isinstance(claim, Call) or claim.name not in ("<", "<=", ">", ">="):
        return None
    if (form := affine(call("-", *claim.arguments), unknowns, values)) is None or not form.slopes:
        return None
    sign = 1.0 if claim.name[0] == ">" else -1.0
    return {n: sign * float(s) for n, s in form.slopes.items()}, sign * float(form.constant)


def on_boundary(
    point: Mapping[str, Expression], slopes: Mapping[str, float], constant: float, values: Values
) -> bool:
    """Whether constant + sum(slope * coefficient) is 0 wherever the null `point` holds."""
    free = sorted(set(slopes).union(*(x.names for x in point.values())) - {*point, *values})
    # It is affine in the coefficients that the null leaves free, so their unit vectors settle it.
    for numbers in np.eye(len(free) + 1, len(free)):
        at = {**values, **dict(zip(free, numbers, strict=True))}
        at |= {name: value(at) for name, value in point.items() if value.names <= at.keys()}
        terms = np.array([constant, *(s * at.get(name, np.nan) for name, s in slopes.items())])
        if not abs(terms.sum()) <= _ROUNDING * np.abs(terms).sum():
            return False
    return True


def _point_factor(test: Test, beliefs: Beliefs, one_sided: float | None) -> Value:
    """`one_sided` is the log factor of h1 over the full model, where the posterior knows it."""
    posterior, values = beliefs.posterior, beliefs.values
    if test.other_point:
        null, other = (posterior.log_evidence_at(p, values) for p in (test.point, test.other_point))
        if math.isnan(null - other):
            raise ProblemError("neither h0 nor h1 could have produced the data", test.place)
        return null - other
    factor = posterior.log_bayes_factor(test.point, values)
    if test.h1 is None:
        return factor
    if one_sided is not None:
        return factor - one_sided
    if (earlier := _log_priors(beliefs, test.h1.term)) is None:
        message = f"the prior is improper, so it gives '{test.h1.text}' no probability"
        hint = "make h1 one side of h0, as in {h0: x = 0, h1: x > 0}, or leave it out"
        raise ProblemError(message, test.h1.place, hint)
    if not np.isfinite(earlier).all():
        raise _impossible(test, null=False)
    return factor + earlier[0] - _log_probability(test.h1.term, beliefs)


def _log_probability(claim: Term, beliefs: Beliefs, label: str | None = None) -> Array:
    p = _tail(claim, beliefs)
    if p is None:
        p = beliefs.expect(claim, label)
    logs = np.log(np.clip(p, 0, 1) + np.zeros(beliefs.cases))
    if beliefs.cases == 1 and p < _REMOTE and len(names := beliefs.named(claim)) == 1:
        return np.full(1, _remote(claim, names[0], beliefs) or logs[0])
    return logs


def _tail(claim: Term, beliefs: Beliefs) -> Array | None:
    """The probability of a comparison that is affine in one continuous unknown."""
    assert isinstance(claim, Call)
    negated = claim.name == "not"
    inner = claim.arguments[0] if negated else claim
    if not isinstance(inner, Call) or inner.name not in ("<", "<=", ">", ">="):
        return None
    scaled = beliefs.scaled_marginal(call("-", *inner.arguments))
    if scaled is None or scaled.x.discrete or scaled.x.spikes():
        return None
    constant, slope, marginal = scaled
    below = (inner.name[0] == "<") != negated
    cut = -constant / slope
    return np.where(np.greater(slope, 0) == below, marginal.cdf(cut), marginal.sf(cut))


def _remote(claim: Term, name: str, beliefs: Beliefs) -> float | None:
    """The log probability of a region far out in a tail, where the density is known there."""
    marginal = beliefs.posterior.marginal(name)
    if marginal.discrete or isinstance(marginal, Atoms):
        return None

    def log_density(x: Array) -> Array:
        holds = value_of(claim, {**beliefs.values, name: x})
        return np.where(holds == 1, marginal.logpdf(x), -np.inf)

    try:
        return Tabulated(log_density, float(marginal.low), float(marginal.high)).log_total
    except ProblemError:
        return None


def jeffreys_words(log_factor: float) -> str | None:
    """Jeffreys' scale, by the factor's log to base ten."""
    if math.isnan(log_factor):
        return None
    size = abs(log_factor) / math.log(10)
    grade = ("poor", "substantial", "strong", "decisive")[sum(size > cut for cut in (0.5, 1, 2))]
    return f"{grade} {'against' if log_factor < 0 else 'for'} h0"
