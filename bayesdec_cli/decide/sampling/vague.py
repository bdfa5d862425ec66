"""Planning under an improper prior, which gives the outcome of a sample no distribution.

None is needed where the expected loss after the sample is the same whatever it shows, as when a
location is estimated under a flat prior, or a scale under a reciprocal one.
"""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from bayesdec_cli.decide.sampling.search import Risks
from bayesdec_cli.decide.sampling.setting import Setting
from bayesdec_cli.decide.statistical.estimates import best_estimate
from bayesdec_cli.decide.statistical.kinds import acting_now
from bayesdec_cli.infer.parametric import infer, posterior_of
from bayesdec_cli.infer.posterior import Posterior
from bayesdec_cli.model.arrays import Values
from bayesdec_cli.model.data import Summary
from bayesdec_cli.model.distributions.bounded import Uniform
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.parametric import Parametric, Sample
from bayesdec_cli.model.sampling import OUTCOME, SIZE
from bayesdec_cli.model.statistical import NEXT

OUTCOMES = (1.0, 2.0, 10.0)


def is_improper(problem: Parametric, values: Values) -> bool:
    """Whether beliefs are still improper after the data in hand."""
    if all(prior.proper for prior in problem.model.prior.values()):
        return False
    try:
        infer(problem, values, None, 0)
    except ProblemError:
        return True
    return False


def is_vague(problem: Parametric, values: Values) -> bool:
    """Whether `Vague` may apply."""
    samples = problem.model.samples
    alone = len(problem.model.prior) == len(samples) == 1 and samples[0].data is None
    loss = problem.estimate and problem.estimate.loss
    estimating = loss is not None and NEXT not in loss.names
    stated = all(prior.family.name != "unstated" for prior in problem.model.prior.values())
    return alone and stated and estimating and is_improper(problem, values)


def stand_in(problem: Parametric, values: Values) -> tuple[Parametric, tuple[float, float]]:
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


def posterior_after(problem: Parametric, setting: Setting, n: int, x: float) -> Posterior:
    """With the new sample among the data."""
    formula, figures = setting.statistics[0].formula, {SIZE: float(n), OUTCOME: x}
    data = Summary(figures, dict.fromkeys(figures, problem.place), problem.place)
    samples = (*problem.model.samples, Sample("new", formula, data, SIZE in formula.names))
    return posterior_of(problem.model._replace(samples=samples), setting.values, None, setting.seed)


class Vague(Risks):
    """`setting` is that of the problem's stand-in."""

    def __init__(self, problem: Parametric, values: Values, seed: int) -> None:
        super().__init__()
        other, _ = stand_in(problem, values)
        self.problem = problem
        self.setting = Setting(other, values, infer(other, values, None, seed), None, seed)
        self.decide = cache(self._decide)
        if self.setting.statistics[0].formula.discrete:
            raise self._unplanned()

    def _unplanned(self) -> ProblemError:
        [(name, prior)] = self.problem.model.prior.items()
        message = f"the prior of {name} is improper, so what a sample will show has no distribution"
        hint = "use a proper prior, or give data"
        return ProblemError(f"{message}, and the loss depends on it", prior.place, hint)

    def _decide(self, n: int, x: float) -> tuple[float, float]:
        """The estimate and its expected loss, which too small a sample leaves infinite."""
        assert self.problem.estimate is not None
        setting = self.setting
        self.work += 300_000
        try:
            posterior = posterior_after(self.problem, setting, n, x)
            known = {**setting.values, SIZE: float(n), OUTCOME: x}
            beliefs = acting_now(self.problem, posterior, known, setting.seed)
            estimate, loss = best_estimate(self.problem.estimate, beliefs)
        except ProblemError:
            return math.nan, math.inf
        return estimate.item(), loss.item()

    def _risk(self, n: int, fine: bool) -> float:
        if not n:
            return math.inf
        loss, *others = (self.decide(n, x)[1] for x in OUTCOMES[: len(OUTCOMES) if fine else 1])
        if not np.allclose(others, loss, rtol=1e-5, atol=0):
            raise self._unplanned()
        return loss
