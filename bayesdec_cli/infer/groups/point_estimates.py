"""The James-Stein estimate and the joint posterior mode, to set beside the posterior means.

With k groups and z_j = (y_j - target) / se_j, James and Stein (1961) move each y_j towards a known
target by the share (k - 2) / sum of z², at most 1. From three groups that has less total risk than
the y_j themselves, in standard errors, whatever the true values. The joint mode (Lindley and Smith,
1972) is found by maximising over each unknown in turn, which reaches a local mode.
"""

from dataclasses import dataclass

import numpy as np

from bayesdec_cli.infer.groups.normal import NormalNormal
from bayesdec_cli.infer.groups.posterior import GroupsPosterior
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.distributions.improper import Flat
from bayesdec_cli.model.distributions.positive import InverseGamma
from bayesdec_cli.model.groups import MU, SIGMA, TAU

# The search for the mode stops once no group moves by this share of the data, or gives up.
_SETTLED, _MOST_ROUNDS = 1e-12, 10_000


@dataclass
class JointMode:
    groups: list[float]
    within_variance: float
    between_variance: float


def james_stein(pooled: GroupsPosterior) -> Array | None:
    """The positive-part estimate (James and Stein, 1961), on the scale of each standard error.

    It shrinks towards a known mu, or else towards the weighted mean, which costs one group.
    """
    conditional = pooled.conditional
    spare = len(conditional.observed) - (2 if MU in pooled.fixed else 3)
    if not isinstance(conditional, NormalNormal) or spare < 1:
        return None
    se = conditional.se
    if conditional.sizes is not None and SIGMA in pooled.fixed:
        se = pooled.fixed[SIGMA] / np.sqrt(conditional.sizes)
    if not (se > 0).all():
        return None
    target = pooled.fixed.get(MU, np.average(conditional.observed, weights=se**-2))
    squares = float(np.square((conditional.observed - target) / se).sum())
    return target + (1 - spare / max(squares, spare)) * (conditional.observed - target)


def joint_mode(pooled: GroupsPosterior) -> JointMode | None:
    """Of the groups and both variances, under inverse gamma priors (Lindley and Smith, 1972)."""
    conditional, between, within = (
        pooled.conditional,
        pooled.priors.get(TAU),
        pooled.priors.get(SIGMA),
    )
    if not (
        isinstance(conditional, NormalNormal)
        and conditional.sizes is not None
        and isinstance(pooled.priors.get(MU), Flat)
        and isinstance(between, InverseGamma)
        and isinstance(within, InverseGamma)
        and pooled.problem.priors[TAU].power == pooled.problem.priors[SIGMA].power == 2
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
