"""Planning a sample under an improper prior, which gives its outcome no distribution.

None is needed where the posterior expected loss is the same after every outcome. That is so in an
invariant problem under the right Haar prior: a location under a flat prior, or a scale under a
reciprocal one (Berger, 1985, section 6.6). The Bayes risk of a size is then the posterior loss
after any one outcome. A few outcomes are tried, and the plan is refused if their losses differ.
"""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from bayesdec_cli.analyses.sample_size.experiment import SamplingProblem, posterior_after
from bayesdec_cli.analyses.sample_size.preposterior import BayesRisk
from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.distributions.continuous import Uniform
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.inference.estimates import best_estimate
from bayesdec_cli.inference.parametric.model import OUTCOME, SIZE, Parametric
from bayesdec_cli.inference.parametric.posterior import infer
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.inference.solve import acting_now

# Without a prior, the losses after these outcomes must agree to the quadrature's error.
_SAME_LOSS = 1e-5
EXAMPLE_OUTCOMES = (1.0, 2.0, 10.0)
# One posterior counts as this many cells of a grid, in the work that the search for a size may do.
_POSTERIOR_WORK = 300_000


class InvariantRisk(BayesRisk):
    """The Bayes risk of each size, where the posterior loss does not depend on the outcome.

    `experiment` has a uniform prior, which serves only to state the sample and the loss.
    """

    estimating = True

    def __init__(self, problem: Parametric, values: Values, seed: int) -> None:
        super().__init__()
        other, _ = with_uniform_prior(problem, values)
        self.problem = problem
        self.experiment = SamplingProblem(
            other, values, infer(other, values, None, seed), None, seed
        )
        self.decide = cache(self._decide)
        if self.experiment.statistics[0].formula.discrete:
            raise self._unplanned()

    def _unplanned(self) -> ProblemError:
        [(name, prior)] = self.problem.model.prior.items()
        message = f"the prior of {name} is improper, so what a sample will show has no distribution"
        hint = "use a proper prior, or give data"
        return ProblemError(f"{message}, and the loss depends on it", prior.place, hint)

    def _decide(self, n: int, x: float) -> tuple[float, float]:
        """The estimate and its expected loss, which too small a sample leaves infinite."""
        assert self.problem.estimate is not None
        experiment = self.experiment
        self.work += _POSTERIOR_WORK
        try:
            posterior = posterior_after(self.problem, experiment, n, x)
            known = {**experiment.values, SIZE: float(n), OUTCOME: x}
            beliefs = acting_now(self.problem, posterior, known, experiment.seed)
            estimate, loss = best_estimate(self.problem.estimate, beliefs)
        except ProblemError:
            return math.nan, math.inf
        return estimate.item(), loss.item()

    def _risk(self, n: int, fine: bool) -> float:
        if not n:
            return math.inf
        loss, *others = (
            self.decide(n, x)[1] for x in EXAMPLE_OUTCOMES[: len(EXAMPLE_OUTCOMES) if fine else 1]
        )
        if not np.allclose(others, loss, rtol=_SAME_LOSS, atol=0):
            raise self._unplanned()
        return loss


def is_improper(problem: Parametric, values: Values) -> bool:
    """Whether beliefs are still improper after the data in hand."""
    if all(prior.proper for prior in problem.model.prior.values()):
        return False
    try:
        infer(problem, values, None, 0)
    except ProblemError:
        return True
    return False


def estimates_without_prior(problem: Parametric, values: Values) -> bool:
    """Whether `InvariantRisk` may apply."""
    samples = problem.model.samples
    alone = len(problem.model.prior) == len(samples) == 1 and samples[0].data is None
    loss = problem.estimate and problem.estimate.loss
    estimating = loss is not None and NEXT not in loss.names
    stated = all(prior.family.name != "unstated" for prior in problem.model.prior.values())
    return alone and stated and estimating and is_improper(problem, values)


def with_uniform_prior(
    problem: Parametric, values: Values
) -> tuple[Parametric, tuple[float, float]]:
    """The problem with a uniform prior that only says which states to show, and the true range."""
    likelihood = problem.model.samples[0].likelihood
    priors = dict(problem.model.prior)
    support = -np.inf, np.inf
    for name, prior in priors.items():
        known = {**values, **dict.fromkeys(priors, 0.5), SIZE: 1.0, name: np.array([-1.0, 2.0])}
        negative, large = np.broadcast_to(likelihood.unchecked(known).valid, 2)
        negative &= prior.family.name != "reciprocal"
        support = -np.inf if negative else 0.0, np.inf if large else 1.0
        low, high = (-5.0, 5.0) if negative else (0.0, 10.0 if large else 1.0)
        priors[name] = Formula(Uniform, {"low": low, "high": high}, prior.text, prior.place)
    return replace(problem, model=problem.model._replace(prior=priors)), support
