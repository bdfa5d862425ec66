"""The risk profile of a policy on a graph of states: the distribution of the discounted total.

Paths that meet in a state may differ in their total so far and in their discount so far. If they
never do, as when an option pays only at its end, each leaf has one total, whose probability is the
mean number of visits. Otherwise the paths are carried `forward`.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.tree.recurring.binding import LOSS
from bayesdec_cli.kinds.tree.recurring.induction import Induction
from bayesdec_cli.policy.profile import Profile, profile_of

# Two paths have one discount if they agree to this share. States rarer than that are not compared.
_SAME_DISCOUNT = 1e-9
_TOO_RARE = 1e-14


def risk_profile(folded: Induction, visits: Array, seed: int) -> tuple[Profile, int]:
    """Of whole paths, and how many were sampled for it, if any. `visits` is [vertex]."""
    if found := _by_state(folded, visits):
        return profile_of(folded.bound.from_root(LOSS, found.losses), found.probabilities), 0
    from bayesdec_cli.kinds.tree.recurring.forward import Forward
    from bayesdec_cli.model.measures import TOTAL, Variables
    from bayesdec_cli.policy.paths import Walk, together

    tree = folded.bound.dynamics.tree
    forward = Forward(folded, walk := Walk(tree, Variables(frozenset([TOTAL])), ()), seed)
    forward.run()
    ends = together(walk.ends)
    losses = tree.sign * ends.state[TOTAL]
    if forward.sampled:
        losses += folded.mean_loss() - losses @ ends.p
    return profile_of(losses, ends.p, walk.exact), forward.sampled


def _by_state(folded: Induction, visits: Array) -> Profile | None:
    """If the amounts all lie at the ends, and each state has one discount so far."""
    if folded.flows.layers.core:
        return None
    vertices, chances = folded.graph.vertices, folded.chances
    amounts = {at: own.score for at, own in folded.branches.items()}
    amounts = amounts if folded.attitude.additive else folded.bound.amounts(LOSS)
    taken = {at: (p[..., 0] > 0) & (visits[vertices[at].span] > 0) for at, p in chances.items()}
    inner = {at: taken[at] & (own.children >= 0) for at, own in vertices.items()}
    if any(np.any(amounts[at][..., 0], where=inner[at]) for at in inner):
        return None
    scale = np.ones(len(visits))
    if any(own.factor is not None for own in folded.branches.values()):
        scale = folded.flows.visits(folded.discounted, np.ones(1))[:, 0]
        np.divide(scale, visits, out=scale, where=visits > 0)
    losses, p = [], []
    for at, own in vertices.items():
        here, factor = scale[own.span], folded.branches[at].factor
        sizeable = visits[own.span] > _TOO_RARE
        for branch, children in enumerate(own.children):
            rows = np.flatnonzero(inner[at][branch] & sizeable)
            onward = here[rows] * (1.0 if factor is None else factor[branch, rows, 0])
            if not np.allclose(onward, scale[children[rows]], _SAME_DISCOUNT, 0):
                return None
        branches, rows = np.nonzero(taken[at] > inner[at])
        losses.append(here[rows] * amounts[at][branches, rows, 0])
        p.append(visits[own.first + rows] * chances[at][branches, rows, 0])
    return Profile(np.concatenate(losses), np.concatenate(p))
