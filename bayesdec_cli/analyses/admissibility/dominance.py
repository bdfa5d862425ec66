"""Whether a mixture of rules dominates a rule, by Farkas's lemma.

For a rule with risks r, among finitely many rivals with risks q_j, just one of these holds (Arrow,
Barankin and Blackwell, 1953; Ferguson, 1967, chapter 2):

    some prior p > 0 has p . r <= p . q_j for every j: the rule is Bayes, and so admissible;
    some mixture w has sum_j w_j q_j <= r in every state, and < in one: it is dominated.

One linear program gives either the prior or the mixture, so each verdict comes with its proof.
Rivals enter only as the Bayes rules of the priors tried, so they need not be listed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.admissibility.polyhedra import (
    ON_PLANE,
    Normals,
    indifference_plane,
    positive_priors,
)
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.progress import track
from bayesdec_cli.numerics.games import MixedStrategy
from bayesdec_cli.policy.choice import TIE


class Rivals(NamedTuple):
    """Rules by number: the `best` for each of some priors [prior, state], and their `risks`."""

    best: Callable[[Array], Array]
    risks: Callable[[Array], Array]


def listed_rivals(risks: Array) -> Rivals:
    """The rows of `risks` [rule, state]."""
    return Rivals(lambda priors: (priors @ risks.T).argmin(axis=1), risks.__getitem__)


# The most numbers in one step's arrays.
_BLOCK = 2**22
# Rules judged together. What dominates them then settles many others without a program.
_BATCH = 512
# A state's risks count as at least this share of the largest, so that its price stays finite.
_LEAST_SHARE = 1e-12
# A mixture that is better by such a share in every state is more convincing, so it is sought first.
_MARGINS = (1e-2, 1e-6, 0.0)


class Judgement(NamedTuple):
    """Each rule's verdict is `proofs[by[rule]]`: a prior for it, or what dominates it."""

    admissible: Array
    by: Array
    proofs: list[MixedStrategy[int]]


def judge(risks: Array, rivals: Rivals) -> Judgement:
    """Judge `risks` [rule, state], which are not negative, against all the `rivals`.

    Returns
    -------
    admissible : [rule]
    by : [rule]
        Each rule's index in `proofs`, since one mixture may dominate many.
    proofs
        Mixtures of the rivals, by number.
    """
    admissible, by = np.zeros(len(risks), dtype=bool), np.full(len(risks), -1)
    proofs: list[MixedStrategy[int]] = []
    prices = start = _prices(risks)
    # What dominates a good rule dominates many worse ones.
    order = np.argsort(risks @ prices, kind="stable")
    step = int(np.clip(_BLOCK // len(prices) ** 2, 1, _BATCH))
    # The very best goes alone, as its verdict may serve all the others.
    for batch in track(np.split(order, range(1, len(order), step)), "comparing rules"):
        if not len(batch := batch[by[batch] < 0]):
            continue
        by[batch] = len(proofs) + np.arange(len(batch))
        admissible[batch], verdicts = _verdicts(risks[batch], start, rivals)
        if not proofs and admissible[batch[0]]:
            start = verdicts[0].prior
        proofs += verdicts
        if len(beaten := by[batch[~admissible[batch]]]):
            mixed, waiting = np.array([proofs[at].risk for at in beaten]), np.flatnonzero(by < 0)
            cover = no_worse_rival(risks[waiting], mixed)
            covered = (cover >= 0) & (risks[waiting] > (1 + ON_PLANE) * mixed[cover]).any(axis=1)
            by[waiting[covered]] = beaten[cover[covered]]
    return Judgement(admissible, by, proofs)


def _verdicts(
    risks: Array, prices: Array, rivals: Rivals
) -> tuple[Array, list[MixedStrategy[int]]]:
    """Which rules are admissible; for those, a Bayes rule for their prior, and else a mixture."""
    priors, left = np.tile(prices, (len(risks), 1)), np.arange(len(risks))
    proofs: dict[int, MixedStrategy[int]] = {}
    for margin in _MARGINS:

        def highest(cones: Array, at: Array, own: Array = (1 - margin) * risks[left]) -> Normals:
            best = rivals.best(at)
            return indifference_plane(own[cones], rivals.risks(best), np.ones(1))[0], best

        found = positive_priors(priors[left], highest)
        for rule, prior, planes, weights in zip(left.tolist(), *found, strict=True):
            if not prior.any():
                used = np.flatnonzero(weights)[planes[weights > 0].argsort()]
                shares, rules = weights[used] / weights.sum(), planes[used]
                proofs[rule] = MixedStrategy(
                    shares, rules.tolist(), shares @ rivals.risks(rules), prior
                )
        priors[left] = found.priors
        if not len(left := left[found.priors.any(axis=1)]):
            break
    else:
        for rule, best in zip(left.tolist(), rivals.best(priors[left]).tolist(), strict=True):
            proofs[rule] = MixedStrategy(np.ones(1), [best], risks[rule], priors[rule])
    return np.asarray(priors.any(axis=1)), [proofs[rule] for rule in range(len(risks))]


def _prices(risks: Array) -> Array:
    """A prior under which each state's risks weigh about the same."""
    sizes = risks.max(axis=0, initial=0)
    prices = 1 / np.maximum(sizes / (sizes.max() or 1.0), _LEAST_SHARE)
    return prices / prices.sum()


def no_worse_rival(risks: Array, rivals: Array) -> Array:
    """For each of `risks`, one of `rivals` that is nowhere worse, or -1."""
    found = np.full(len(risks), -1)
    order = np.argsort(rivals @ _prices(rivals), kind="stable")
    lowered = (rivals - TIE * np.abs(rivals))[order]
    waiting, rest, done = np.arange(len(risks)), np.ascontiguousarray(risks.T), 0
    while len(waiting) and done < len(rivals):
        block = lowered[done : done + max(1, _BLOCK // len(waiting))]
        covers = block[:, :1] <= rest[0]
        for state in range(1, len(rest)):
            covers &= block[:, state, None] <= rest[state]
        if (hit := covers.any(axis=0)).any():
            found[waiting[hit]] = order[done + covers[:, hit].argmax(axis=0)]
            waiting, rest = waiting[~hit], rest.compress(~hit, axis=1)
        done += len(block)
    return found
