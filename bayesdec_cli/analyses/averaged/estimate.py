"""The Bayes estimate when parameters are uncertain: the a that minimises E L(a, theta).

The mean is over the mixture of the cases' posteriors. Under squared loss, a is the mean of the
posterior means. Otherwise it is found by a grid search between the cases' own estimates, refined by
parabolic interpolation. Its standard error is by batch means and the delta method.
"""

from dataclasses import replace

import numpy as np

from bayesdec_cli.analyses.averaged.policy import systematic_resample
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.samples import Averager, Estimate, Samples
from bayesdec_cli.core.algebra import substitute
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.inference.problem import ESTIMATE, Statistical
from bayesdec_cli.policy.model import Model, cases

# Each round narrows the bracket threefold.
_CANDIDATES, _ROUNDS = 7, 2
# Each candidate costs an integral in each case, so they are scored on so many batches of cases.
_BATCHES, _BATCH = 4, 32


def pooled_estimate(model: Model[Statistical], samples: Samples) -> tuple[Estimate, Estimate]:
    """The estimate, and its expected loss."""
    problem = model.problem
    assert problem.estimate is not None
    assert samples.weights is not None
    loss, own = problem.estimate.loss, (samples.outcomes.quantities or {})[ESTIMATE]
    if loss is None or not np.isfinite(samples.outcomes.loss).all():
        hint = "make the parameter an unknown, under 'prior'"
        raise ProblemError("an estimate with no finite expected loss has no average", hint=hint)
    mean = samples.mean_of(own)
    if problem.estimate.form == "squared" or not np.ptp(own):
        return mean, samples.mean_of(samples.outcomes.loss + (own - mean.value) ** 2)
    some = _stratified(own, samples.weights)
    values, averager = cases(samples.inputs, some), Averager(batches=_BATCHES)
    low, high = own[some].min(), own[some].max()
    for _ in range(_ROUNDS):
        tried, step = np.linspace(low, high, _CANDIDATES, retstep=True)
        regrets = _losses(model, loss, tried, values) - samples.outcomes.loss[some]
        at = int(regrets.mean(axis=1).argmin().clip(1, _CANDIDATES - 2))
        low, high = tried[at - 1], tried[at + 1]
    below, middle, above = regrets[at - 1 : at + 2]
    slope, curvature = (above - below) / 2, above - 2 * middle + below
    shift, error = 0.0, 1.0
    if curvature.mean() > 0:
        shift = float(np.clip(-slope.mean() / curvature.mean(), -1, 1))
        # A parabola misses by about the step squared, over the width of the first bracket.
        misfit = step / np.ptp(own[some])
        error = np.hypot(
            averager.estimate(slope + shift * curvature).error / curvature.mean(), misfit
        )
    regret = averager.estimate(middle + shift * slope + shift**2 * curvature / 2)
    least = samples.mean_of(samples.outcomes.loss)
    return (
        Estimate(float(tried[at] + shift * step), float(step * error)),
        Estimate(least.value + regret.value, float(np.hypot(least.error, regret.error))),
    )


def _stratified(own: Array, weights: Array) -> Array:
    """Equally likely cases, batch after batch; each batch spans the range of `own` evenly."""
    order = np.argsort(own)
    ranks = systematic_resample(weights[order], _BATCHES * _BATCH)
    return order[ranks.reshape(_BATCH, _BATCHES).T.ravel()]


def _losses(model: Model[Statistical], loss: Expression, tried: Array, values: Values) -> Array:
    """[candidate, case]."""
    actions = {
        str(at): Expression(substitute(loss.term, {ESTIMATE: x}), loss.text, loss.place)
        for at, x in enumerate(tried.tolist())
    }
    choosing = replace(model.problem, estimate=None, actions=actions, sign=1)
    return Evaluator(model.of(choosing)).fold(values).losses
