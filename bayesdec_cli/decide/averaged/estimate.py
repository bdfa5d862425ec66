"""The Bayes estimate when parameters are uncertain: one number for the mixture of posteriors.

Under squared loss it is the mean of the posterior means. Otherwise candidates between the cases'
own estimates are scored as actions, and the bracket closes in on the least mean loss; a parabola
through the last three gives the estimate, and one for each batch of cases gives its error.
"""

from dataclasses import replace

import numpy as np

from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.samples import Estimate, Samples
from bayesdec_cli.model.algebra import substitute
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import Expression
from bayesdec_cli.model.statistical import ESTIMATE, Statistical

# Each round narrows the bracket threefold.
_CANDIDATES, _ROUNDS = 7, 3
# Cases that weigh less than this share of the heaviest do not widen the first bracket.
_NEGLIGIBLE = 1e-4


def pooled_estimate(problem: Statistical, samples: Samples) -> tuple[Estimate, Estimate]:
    """The estimate, and its expected loss."""
    assert problem.estimate is not None
    assert samples.weights is not None
    loss, own = problem.estimate.loss, (samples.outcomes.quantities or {})[ESTIMATE]
    if loss is None or not np.isfinite(samples.outcomes.loss).all():
        hint = "make the parameter an unknown, under 'prior'"
        raise ProblemError("an estimate with no finite expected loss has no average", hint=hint)
    mean = samples.mean_of(own)
    if problem.estimate.form == "squared" or not np.ptp(own):
        return mean, samples.mean_of(samples.outcomes.loss + (own - mean.value) ** 2)
    weighty = own[samples.weights > _NEGLIGIBLE * samples.weights.max()]
    low, high = weighty.min(), weighty.max()
    for _ in range(_ROUNDS):
        tried, step = np.linspace(low, high, _CANDIDATES, retstep=True)
        losses = _losses(problem, loss, tried, samples)
        at = int(samples.averager.mean(losses).argmin().clip(1, _CANDIDATES - 2))
        low, high = tried[at - 1], tried[at + 1]
    below, middle, above = losses[at - 1 : at + 2]
    slope, bend = (above - below) / 2, above - 2 * middle + below
    curvature = samples.mean_of(bend).value
    if curvature <= 0:
        return Estimate(float(tried[at]), float(step)), samples.mean_of(middle)
    shift = float(np.clip(-samples.mean_of(slope).value / curvature, -1, 1))
    error = step * samples.mean_of(slope + shift * bend).error / curvature
    # A parabola misses by about the step squared, over the width of the first bracket.
    misfit = step / (_CANDIDATES - 1) * 3.0 ** (1 - _ROUNDS)
    best = Estimate(float(tried[at] + shift * step), float(np.hypot(error, misfit)))
    return best, samples.mean_of(middle + shift * slope + shift**2 * bend / 2)


def _losses(problem: Statistical, loss: Expression, tried: Array, samples: Samples) -> Array:
    """[candidate, case]."""
    actions = {
        str(at): Expression(substitute(loss.term, {ESTIMATE: x}), loss.text, loss.place)
        for at, x in enumerate(tried.tolist())
    }
    choosing = replace(problem, estimate=None, actions=actions, sign=1)
    return Evaluator(choosing, ()).fold(samples.inputs).losses
