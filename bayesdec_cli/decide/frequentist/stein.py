"""The risk of shrinking normal estimates towards a centre (James and Stein, 1961).

In standard errors, the squared distance S of the estimates from the centre is chi-square with
p + 2K degrees of freedom, where K is Poisson with half the true values' squared distance as mean.
Stein's unbiased estimate of the risk is then averaged over S.
"""

import numpy as np

from bayesdec_cli.decide.sampling.operating_characteristic import round_steps
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.distributions.counts import Poisson
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.distributions.positive import Gamma
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.groups import MU, SIGMA, Groups

DISTANCE = "squared distance"
_TERMS = 400


def risk_functions(problem: Groups) -> tuple[Array, dict[str, Array], str]:
    """Squared distances, each rule's risk at them, and a remark that says what both are."""
    known = {
        name for name, prior in problem.priors.items() if not isinstance(prior.belief, Formula)
    }
    if problem.counts or not ("se" in problem.columns or SIGMA in known):
        message = "the risk of shrinking groups needs normal estimates with known standard errors"
        raise ProblemError(message, problem.place, "'solve' gives each group's pooled estimate")
    count = len(problem.labels)
    # A centre that is estimated uses up one group.
    free = count - (MU not in known)
    if free < 3:
        message = f"shrinking gains nothing for certain with fewer than {count - free + 3} groups"
        raise ProblemError(message, problem.place, "'solve' gives each group's pooled estimate")
    at = round_steps(0, 10 * count, 100, False)
    plain, positive = np.array([_gains(free, distance) for distance in at]).T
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
    return at, risks, remark


def _gains(free: int, distance: float) -> tuple[float, float]:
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
