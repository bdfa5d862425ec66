"""The James-Stein estimate with its risk, and the joint mode, to set beside the posterior means.

With k groups and z_j = (y_j - target) / se_j, James and Stein (1961) move each y_j towards a known
target by the share (k - 2) / S, where S is the sum of z², and the positive part by at most 1. From
three groups on, both have less total risk than the y_j themselves, whatever the true values.

S is noncentral chi-square: chi-square on k + 2K degrees of freedom, where K is Poisson with half
the true values' squared distance as its mean. The exact risk is Stein's unbiased estimate of it,
averaged over K.

The joint mode of the groups and both variances, with mu integrated out (Lindley and Smith, 1972),
is found by maximising over each in turn, which reaches a local mode.
"""

from dataclasses import dataclass

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.distributions.continuous import Flat, Gamma, InverseGamma
from bayesdec_cli.distributions.discrete import Poisson
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.kinds.groups.conditionals import NormalNormal
from bayesdec_cli.kinds.groups.model import MU, SIGMA, TAU, Groups
from bayesdec_cli.kinds.groups.posterior import GroupsPosterior

# The search for the mode stops once no group moves by this share of the data, or gives up.
_SETTLED, _MOST_ROUNDS = 1e-12, 10_000
DISTANCE = "squared distance"
# The Poisson sum has at most about twice this many terms.
_TERMS = 400


@dataclass
class JointMode:
    groups: list[float]
    within_variance: float
    between_variance: float


def james_stein(posterior: GroupsPosterior) -> Array | None:
    """The positive-part estimate (James and Stein, 1961), on the scale of each standard error.

    It shrinks towards a known mu, or else towards the weighted mean, which costs one group.
    """
    conditional = posterior.conditional
    spare = len(conditional.observed) - (2 if MU in posterior.fixed else 3)
    if not isinstance(conditional, NormalNormal) or spare < 1 or posterior.problem.predictors:
        return None
    se = conditional.se
    if conditional.sizes is not None and SIGMA in posterior.fixed:
        se = posterior.fixed[SIGMA] / np.sqrt(conditional.sizes)
    if not (se > 0).all():
        return None
    target = posterior.fixed.get(MU, np.average(conditional.observed, weights=se**-2))
    squares = float(np.square((conditional.observed - target) / se).sum())
    return target + (1 - spare / max(squares, spare)) * (conditional.observed - target)


def joint_mode(posterior: GroupsPosterior) -> JointMode | None:
    """Of the groups and both variances, under inverse gamma priors (Lindley and Smith, 1972)."""
    conditional, between, within = (
        posterior.conditional,
        posterior.priors.get(TAU),
        posterior.priors.get(SIGMA),
    )
    if not (
        isinstance(conditional, NormalNormal)
        and conditional.sizes is not None
        and not posterior.problem.predictors
        and isinstance(posterior.priors.get(MU), Flat)
        and isinstance(between, InverseGamma)
        and isinstance(within, InverseGamma)
        and posterior.problem.priors[TAU].power == posterior.problem.priors[SIGMA].power == 2
    ):
        return None
    y, sizes = conditional.observed, conditional.sizes
    (a, b), (c, d) = between.arguments, within.arguments
    theta = y
    for _ in range(_MOST_ROUNDS):
        tau2 = (np.square(theta - theta.mean()).sum() + 2 * b) / (len(y) + 2 * a + 1)
        sigma2 = (conditional.within + sizes @ np.square(y - theta) + 2 * d) / (
            sizes.sum() + 2 * c + 2
        )
        kept = tau2 / (tau2 + sigma2 / sizes)
        before, theta = theta, kept * y + (1 - kept) * np.average(y, weights=kept)
        if np.abs(theta - before).max() <= _SETTLED * np.abs(y).max():
            return JointMode(theta.tolist(), float(sigma2), float(tau2))
    return None


def risk_functions(problem: Groups, at: Array) -> tuple[dict[str, Array], str]:
    """Each rule's risk `at` those squared distances, and a remark that says what both are."""
    known = {
        name for name, prior in problem.priors.items() if not isinstance(prior.belief, Formula)
    }
    if problem.counts or not ("se" in problem.columns or SIGMA in known):
        message = "the risk of shrinking groups needs normal estimates with known standard errors"
        raise ProblemError(message, problem.place, "'solve' gives each group's pooled estimate")
    if problem.predictors:
        message = "the risk of shrinking groups is shown only without predictors"
        raise ProblemError(message, problem.place, "'solve' gives each group's pooled estimate")
    count = len(problem.labels)
    # A centre that is estimated uses up one group.
    free = count - (MU not in known)
    if free < 3:
        message = f"shrinking gains nothing for certain with fewer than {count - free + 3} groups"
        raise ProblemError(message, problem.place, "'solve' gives each group's pooled estimate")
    plain, positive = np.array([_risk_reductions(free, distance) for distance in at]).T
    risks = {
        "observed": np.full(len(at), float(count)),
        "james_stein": count - plain,
        "positive_part": count - positive,
    }
    centre = MU if MU in known else "their weighted mean"
    remark = (
        "The risk is the sum of the groups' squared errors, and the distance is that of their true "
        f"values from {centre}, both in standard errors. 'solve' shows the positive part."
    )
    return risks, remark


def _risk_reductions(free: int, distance: float) -> tuple[float, float]:
    """What the plain rule and its positive part save."""
    mixing, cut = Poisson(distance / 2), free - 2.0
    reach = 10 * float(mixing.sd) + 20
    # A wide Poisson is smooth enough to be summed in strides.
    k = np.arange(max(int(distance / 2 - reach), 0), distance / 2 + reach, reach // _TERMS + 1)
    p, df = mixing.pdf(k), free + 2 * k

    def below(df: Array) -> Array:
        return Gamma(df / 2, 0.5).cdf(cut)

    plain = cut**2 / (df - 2)
    positive = plain * (1 - below(df - 2)) + 2 * free * below(df) - df * below(df + 2)
    return float(p @ plain / p.sum()), float(p @ positive / p.sum())
