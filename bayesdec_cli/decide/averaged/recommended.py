"""The choice that `solve` recommends, for the analyses that must agree with it."""

from typing import NamedTuple

from bayesdec_cli.decide.averaged.integration import integrate
from bayesdec_cli.decide.averaged.multilinear import exact_means
from bayesdec_cli.decide.averaged.sampler import JointSampler
from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.choice import Policy
from bayesdec_cli.model.errors import ProblemError


class Recommended(NamedTuple):
    best: int
    too_close: list[int]
    policy: Policy


def recommended(evaluator: Evaluator, sampler: JointSampler, seed: int) -> Recommended | None:
    """None where the distributions cannot be averaged over."""
    try:
        if (means := exact_means(evaluator.problem, sampler)) is not None:
            folded, policy = evaluator.optimise(means)
            return Recommended(folded.choice.item(), [], evaluator.policy(policy))
        found = integrate(evaluator, sampler, seed)
    except ProblemError:
        return None
    return Recommended(found.best, found.too_close, found.whole_policy(evaluator))
