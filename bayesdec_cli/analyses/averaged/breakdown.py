"""The breakdown of each option, averaged over the points and under the policy that `solve` found.

The parts are many, so unless the points are few, they are not kept for each: one more fold-back
adds them up as it goes. Standard errors are by batch means, as in `analyses/samples.py`.
"""

import numpy as np

from bayesdec_cli.analyses.averaged.integration import Integral
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.policy.breakdown import Breakdown, breakdown_of
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.model import cases, taken


def averaged_breakdown(evaluator: Evaluator, found: Integral) -> Breakdown:
    """`evaluator` is that of the itemised model."""
    samples = found.samples
    at_hand = samples.outcomes.outcomes.keys() >= evaluator.base.outcomes.keys()
    assert samples.weights is not None
    batch_of = np.arange(len(samples)) * samples.batches // len(samples)
    shares = np.bincount(batch_of, samples.weights)
    sums: dict[str, Array] = {}
    for part in evaluator.chunks(samples.inputs):
        if at_hand:
            folded = taken(samples.outcomes, part)
        else:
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
