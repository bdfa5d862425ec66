"""The breakdown of each option, averaged over the points and under the policy that `solve` found.

The parts are many, so they are not kept for each point: one more fold-back adds them up as it goes.
Standard errors are by batch means, as in `analyses/samples.py`.
"""

import numpy as np

from bayesdec_cli.analyses.averaged.integration import Integral
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.breakdown import Breakdown, breakdown_of
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import Model, cases


def averaged_breakdown(model: Model[Problem], found: Integral) -> Breakdown:
    samples, evaluator = found.samples, Evaluator(model.itemised())
    assert samples.weights is not None
    batch_of = np.arange(len(samples)) * samples.batches // len(samples)
    shares = np.bincount(batch_of, samples.weights)
    sums: dict[str, Array] = {}
    for part in evaluator.chunks(samples.inputs):
        folded = evaluator.fold_at_once(cases(samples.inputs, part), Chooser(found.policy))
        weights = np.equal.outer(batch_of[part], range(len(shares))) * samples.weights[part, None]
        for channel, x in folded.outcomes.items():
            # Measured from the base case, a sure amount stays exact.
            change = x - np.nan_to_num(evaluator.base.outcomes[channel])
            sums[channel] = sums.get(channel, 0.0) + change @ weights
    means, errors = {}, {}
    for channel, by_batch in sums.items():
        change = by_batch.sum(axis=1, keepdims=True)
        means[channel] = np.nan_to_num(evaluator.base.outcomes[channel]) + change
        # A ready sample is one batch, and its mean is exact.
        if len(shares) > 1:
            spread = (by_batch - change * shares).std(axis=1, ddof=1)
            errors[channel] = spread * len(shares) ** 0.5
    return breakdown_of(samples.outcomes.options, means, errors)
