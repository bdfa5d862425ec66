"""The risk profile of a policy on a graph of states: the distribution of the discounted total.

Paths that meet in a state may differ in their total so far and in their discount so far. Three
methods are tried in turn:

1. If they never do, as when an option pays only at its end, each leaf has one total, and its
   probability is the mean number of visits.
2. Paths are carried forward step by step, and merged where state, discount and total agree. This
   is exact, and is given up when the paths become too many.
3. Paths are simulated. Once a path's discount is small, it takes the value of the rest.
"""

import numpy as np

from bayesdec_cli.core.arrays import Array, to_digits
from bayesdec_cli.kinds.tree.recurring.binding import LOSS
from bayesdec_cli.kinds.tree.recurring.induction import Induction
from bayesdec_cli.policy.choice import TIE
from bayesdec_cli.policy.describe import Paths, merged
from bayesdec_cli.policy.profile import Profile, profile_of

# The most paths that are carried exactly, summed over the steps, and what a step counts for.
_CARRIED, _A_STEP = 1_000_000, 500
# Paths that are left with this share of the probability, times their discount, change no digit.
_NOTHING_LEFT = 1e-14
# A simulated path stops at this discount, which leaves out a millionth of the variance.
_SMALL_DISCOUNT = 1e-3
# Paths are simulated in a pilot, and then as many as so many steps in all allow.
_PILOT, _MOST_PATHS, _SIMULATED_STEPS = 200, 100_000, 3_000_000
_LONGEST_PATH = 30_000


def risk_profile(folded: Induction, visits: Array, seed: int) -> tuple[Profile, int]:
    """Of whole paths, and how many were simulated for it, if any. `visits` is [vertex]."""
    chain, count = _Chain(folded), 0
    found = chain.by_state(visits) or chain.carried()
    if found is None:
        found, count = chain.simulated(np.random.default_rng(seed))
    losses = folded.bound.from_root(LOSS, found.losses)
    if count:
        losses += folded.mean_loss() - losses.mean()
    return profile_of(losses, found.probabilities, found.exact), count


class _Chain:
    """The policy's Markov chain. Arrays on the branches are [branch, row], by node."""

    def __init__(self, folded: Induction) -> None:
        self.folded, self.flows, self.vertices = folded, folded.flows, folded.graph.vertices
        self.p = {at: p[..., 0] for at, p in folded.chances.items()}
        if folded.attitude.additive:
            self.amounts = {at: own.score for at, own in folded.branches.items()}
        else:
            self.amounts = folded.bound.amounts(LOSS)
        self.factors = {at: own.factor for at, own in folded.branches.items()}
        self._running: dict[int, Array] = {}

    def by_state(self, visits: Array) -> Profile | None:
        """If the amounts all lie at the ends, and each state has one discount so far."""
        taken = {at: (p > 0) & (visits[self.vertices[at].span] > 0) for at, p in self.p.items()}
        inner = {at: taken[at] & (own.children >= 0) for at, own in self.vertices.items()}
        if self.flows.layers.core or any(
            np.any(self.amounts[at][..., 0], where=inner[at]) for at in inner
        ):
            return None
        scale = np.ones(len(visits))
        if any(factor is not None for factor in self.factors.values()):
            scale = self.flows.visits(self.folded.discounted, np.ones(1))[:, 0]
            np.divide(scale, visits, out=scale, where=visits > 0)
        losses, chances = [], []
        for at, own in self.vertices.items():
            here, factor = scale[own.span], self.factors[at]
            sizeable = visits[own.span] > _NOTHING_LEFT
            for branch, children in enumerate(own.children):
                rows = np.flatnonzero(inner[at][branch] & sizeable)
                onward = here[rows] * (1.0 if factor is None else factor[branch, rows, 0])
                if not np.allclose(onward, scale[children[rows]], 1e3 * TIE, 0):
                    return None
            branches, rows = np.nonzero(taken[at] > inner[at])
            losses.append(here[rows] * self.amounts[at][branches, rows, 0])
            chances.append(visits[own.first + rows] * self.p[at][branches, rows])
        return Profile(np.concatenate(losses), np.concatenate(chances))

    def _at_nodes(self, vertices: Array) -> list[tuple[int, Array, Array]]:
        """Each node at which there are paths, with those paths and their rows."""
        found = []
        for at, own in self.vertices.items():
            rows = vertices - own.first
            if len(paths := np.flatnonzero((rows >= 0) & (rows < own.size))):
                found.append((at, paths, rows[paths]))
        return found

    def _down(self, at: int, branches: Array, rows: Array, scale: Array) -> tuple[Array, ...]:
        """Where some branches lead, what they add to the total, and the discount after them."""
        factor = self.factors[at]
        return (
            self.vertices[at].children[branches, rows],
            scale * self.amounts[at][branches, rows, 0],
            scale if factor is None else scale * factor[branches, rows, 0],
        )

    def carried(self) -> Profile | None:
        vertices, scale, totals, p = np.zeros(1, dtype=int), np.ones(1), np.zeros(1), np.ones(1)
        ended, work = [], 0
        while p @ scale > _NOTHING_LEFT:
            parts = []
            for at, paths, rows in self._at_nodes(vertices):
                if (work := work + _A_STEP + len(self.p[at]) * len(rows)) > _CARRIED:
                    return None
                chances = self.p[at][:, rows]
                branches, which = np.nonzero(chances)
                own = paths[which]
                there, paid, later = self._down(at, branches, rows[which], scale[own])
                parts.append((there, later, totals[own] + paid, p[own] * chances[branches, which]))
            vertices, scale, totals, p = map(np.concatenate, zip(*parts, strict=True))
            ended.append((totals[vertices < 0], p[vertices < 0]))
            if not (on := (vertices >= 0) & (p > 0)).any():
                break
            _, firsts, kinds = np.unique(to_digits(scale[on]), True, True)
            places, totals, p, _ = merged(
                Paths(np.array([vertices[on], kinds]), totals[on], p[on]), 0
            )
            vertices, scale = places[0], scale[on][firsts][places[1]]
        else:
            ended.append((totals, p))
        losses, chances = map(np.concatenate, zip(*ended, strict=True))
        return Profile(losses, chances)

    def simulated(self, random: np.random.Generator) -> tuple[Profile, int]:
        folded = self.folded
        rest = folded.values[:, 0]
        if not (folded.attitude.additive and folded.attitude.linear):
            amounts = folded.bound.amounts(LOSS)
            rest = self.flows.totals(folded.chances, folded.discounted, amounts, 1)[:, 0]
        totals, steps = self._paths(_PILOT, rest, random)
        if (more := min(_SIMULATED_STEPS * _PILOT // steps, _MOST_PATHS) - _PILOT) > _PILOT:
            totals = np.append(totals, self._paths(more, rest, random)[0])
        return Profile(totals, np.full(len(totals), 1 / len(totals)), exact=False), len(totals)

    def _paths(self, count: int, rest: Array, random: np.random.Generator) -> tuple[Array, int]:
        """The totals of so many paths, and the steps that they took."""
        found, left, steps = np.zeros(count), np.arange(count), 0
        vertices, scale, totals = np.zeros(count, dtype=int), np.ones(count), np.zeros(count)
        for _ in range(_LONGEST_PATH):
            steps += len(left)
            for at, paths, rows in self._at_nodes(vertices):
                if at in self.folded.choices:
                    branches = self.folded.choices[at][rows, 0]
                else:
                    branches = self._drawn(at, rows, random)
                vertices[paths], paid, scale[paths] = self._down(at, branches, rows, scale[paths])
                totals[paths] += paid
            if (done := (vertices < 0) | (scale < _SMALL_DISCOUNT)).any():
                found[left[done]] = (totals + scale * rest[vertices])[done]
                left, vertices, scale, totals = (x[~done] for x in (left, vertices, scale, totals))
                if not len(left):
                    break
        found[left] = totals + scale * rest[vertices]
        return found, steps

    def _drawn(self, at: int, rows: Array, random: np.random.Generator) -> Array:
        """A branch for each row, by one search in the running sum of all rows' probabilities."""
        p = self.p[at]
        if at not in self._running:
            shared = not p.strides[1]
            self._running[at] = p[:, : 1 if shared else None].T.cumsum()
        running = self._running[at]
        firsts = rows * len(p) if len(running) > len(p) else 0
        low = np.where(firsts, running[firsts - 1], 0.0)
        levels = low + random.random(len(rows)) * (running[firsts + len(p) - 1] - low)
        return np.minimum(running.searchsorted(levels, "right") - firsts, len(p) - 1)
