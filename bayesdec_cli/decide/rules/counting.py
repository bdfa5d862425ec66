"""A quick lower bound on the number of admissible rules.

Where many orders of results meet at one node, a tie there is as many choices. Each rule that this
gives lies on a face of the frontier and counts, so they can be too many to find one by one.
"""

import numpy as np

from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.rules.space import Space
from bayesdec_cli.model.arrays import Array

_SEARCHES = 8
_STEPS = 20


def most_tied(space: Space) -> float:
    """The most rules that are Bayes together, at some positive priors where the best changes."""
    rng, most = np.random.default_rng(0), 1.0
    # Ties multiply where few experiments are repeated often.
    searches = _SEARCHES * (max(1, 8 // len(space.likelihoods)) if len(space.levels) > 5 else 1)
    for ends in rng.dirichlet(np.ones(space.states), (searches, 2)):
        risks, prior = [space.least_risk(end) for end in ends], ends[0]
        for step in range(_STEPS):
            low, high = ends @ (risks[0] - risks[1])
            if not low < 0 < high:
                break
            prior = (high * ends[0] - low * ends[1]) / (high - low)
            ends[step % 2], risks[step % 2] = prior, space.least_risk(prior)
        most = max(most, _tied(space, prior))
    return most


def _tied(space: Space, prior: Array) -> float:
    """The number of Bayes rules, or 1e300 if there are more."""
    counts = later = np.zeros(0)
    for depth, level in reversed(list(enumerate(space.levels))):
        belief, rows = space.weights[depth] * prior, np.arange(level.size)
        shape = (level.size, len(space.acts) + len(level.moves))
        risks, ways = np.zeros((*shape, space.states)), np.zeros(shape)
        risks[:, : len(space.acts)], ways[:, : len(space.acts)] = space.ends[depth], level.may_act
        for option, (experiment, nodes, children) in enumerate(level.moves, len(space.acts)):
            risks[nodes, option] = space.going(experiment, later[children])
            ways[nodes, option] = np.exp(np.log(counts[children]).sum(axis=0).clip(max=690))
        means = np.where(ways > 0, np.einsum("ns,nos->no", belief, risks), np.inf)
        later = risks[rows, means.argmin(axis=1)]
        gaps = risks - later[:, None]
        # Judged against the differences, so that only true ties count.
        terms = gaps * belief[:, None]
        tied = np.abs(terms.sum(axis=-1)) <= TIE * np.abs(terms).sum(axis=-1)
        counts = np.where(space.possible[depth], (ways * tied).sum(axis=1), 1.0)
    return float(np.rint(counts[0]))
