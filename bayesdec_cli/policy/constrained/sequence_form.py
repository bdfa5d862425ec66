"""All the policies of a problem, as flows through its decision points: the sequence form.

A *point* is an information set: a decision with all that is known there. A *sequence* is a point
with one of its options. A policy sends flow x (its realisation plan) through the sequences,

    sum of x over a point's sequences = sum over the edges into it of scale(edge) x(source(edge)),

and every mean under the policy is linear in x (von Stengel, 1996; for Markov decision processes,
the occupation measure of Altman, 1999). So the form grows with the histories, where the policies
grow exponentially faster. Point 0 is the start, and has the one sequence 0.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.policy.choice import TIE

# Policies are listed only if they are so few, and have so few points.
_MOST_LISTED, _MOST_POINTS = 4096, 256


@dataclass(frozen=True, eq=False)
class SequenceForm:
    """Arrays over sequences may have a last axis for the cases of a batch.

    Attributes
    ----------
    owner, option : [sequence]
        Its point, by which the sequences are sorted, and the index of its option.
    source, target, scale, label : [edge]
        Its sequence, its point, the chance of going along it, and a hash of what is seen there.
    same : [point]
        What the kind knows a point by. Where the decider `forgets`, equal ones must choose alike.
    levels : [level + 1, 2]
        The first point and the first edge of each level. Edges lead to their own level.
    opening
        Whether point 1 is a first choice, made before anything is seen.
    complete
        Whether it holds every pure policy. It does not once histories have been taken together.
    most_flow
        No sequence has more.
    """

    owner: Array
    option: Array
    source: Array
    target: Array
    scale: Array
    label: Array
    same: Array
    levels: Array
    opening: bool
    forgets: bool
    complete: bool
    most_flow: float

    @cached_property
    def first(self) -> Array:
        """Each point's first sequence, and then their number."""
        return np.searchsorted(self.owner, np.arange(len(self.same) + 1))

    @cached_property
    def steps(self) -> list[tuple[slice, slice, slice]]:
        """The points, the sequences and the edges of each level."""
        return [
            (slice(a, b), slice(*self.first[[a, b]].tolist()), slice(c, d))
            for (a, c), (b, d) in pairwise(self.levels.tolist())
        ]

    @property
    def openings(self) -> range:
        """The sequences of the first choice; where there is none, that of the start."""
        return range(*self.first[1:3]) if self.opening else range(1)

    def fold(self, costs: Array) -> tuple[Array, Array]:
        """Backward induction: each sequence's least cost to the end, and each point's best one.

        An infinite cost bars a sequence. Of those that tie, the first is taken.
        """
        ahead = costs.astype(float)
        choice = np.zeros((len(self.same), *costs.shape[1:]), dtype=np.intp)
        column = (slice(None), *[None] * (costs.ndim - 1))
        for points, own, edges in reversed(self.steps):
            starts, here = self.first[points] - own.start, ahead[own]
            least = np.minimum.reduceat(here, starts)
            good = here <= (least + TIE * np.abs(least))[self.owner[own] - points.start]
            places = np.where(good, np.arange(own.start, own.stop)[column], own.stop)
            choice[points] = np.minimum.reduceat(places, starts)
            later = self.scale[edges][column] * least[self.target[edges] - points.start]
            np.add.at(ahead, self.source[edges], later)
        return ahead, choice

    def flow(self, choice: Array) -> Array:
        """Through each sequence, under the `choice` [point] of a pure policy."""
        x = np.zeros(len(self.owner))
        x[0] = 1.0
        for points, _, edges in self.steps:
            arriving = self.scale[edges] * x[self.source[edges]]
            x[choice[points]] = np.bincount(self.target[edges] - points.start, arriving)
        return x

    def reach(self, gather: np.ufunc) -> Array:
        """Bounds on the flow at each point that is reached: least by `minimum`, most by `add`."""
        found = np.full(len(self.same), np.inf if gather is np.minimum else 0.0)
        found[0] = 1.0
        for points, _, edges in self.steps:
            arriving = self.scale[edges] * found[self.owner[self.source[edges]]]
            gather.at(found, self.target[edges], arriving)
            found[points] = np.minimum(found[points], self.most_flow)
        return found

    def regrets(self, costs: Array) -> Array:
        """For each sequence, a lower bound on what a policy that takes it costs above the best."""
        ahead, choice = self.fold(costs)
        with np.errstate(invalid="ignore"):
            own = np.nan_to_num(ahead - ahead[choice[self.owner]], nan=np.inf, posinf=np.inf)
            regrets = np.where(own < np.inf, self.reach(np.minimum)[self.owner] * own, np.inf)
        before = np.full(len(self.same), np.inf)
        for _, sequences, edges in self.steps:
            np.minimum.at(before, self.target[edges], regrets[self.source[edges]])
            regrets[sequences] += before[self.owner[sequences]]
        return regrets

    @cached_property
    def listed(self) -> tuple[Array, Array] | None:
        """Where policies are few: their choices [policy, point] and flows [policy, sequence]."""
        if len(self.same) > _MOST_POINTS or len(self.owner) > _MOST_LISTED:
            return None
        choices, flows = self.first[None, :-1].copy(), np.eye(1, len(self.owner))
        for point in range(1, len(self.same)):
            into = self.target == point
            arriving = flows[:, self.source[into]] @ self.scale[into]
            # The option, from 1, that an equal point has taken.
            settled = np.zeros(len(flows), dtype=int)
            for other in np.flatnonzero(self.forgets & (self.same[:point] == self.same[point])):
                taken = flows[np.arange(len(flows)), choices[:, other]] > 0
                settled[taken] = 1 + choices[taken, other] - self.first[other]
            free = (arriving > 0) & (settled == 0)
            counts = np.where(free, self.first[point + 1] - self.first[point], 1)
            if counts.sum() > _MOST_LISTED:
                return None
            which = np.arange(len(counts)).repeat(counts)
            choices, flows, rows = choices[which], flows[which], np.arange(len(which))
            choices[:, point] += rows - (counts.cumsum() - counts)[which]
            choices[:, point] += np.maximum(settled - 1, 0)[which]
            flows[rows, choices[:, point]] = arriving[which]
        return choices, flows

    @cached_property
    def unbranched(self) -> bool:
        """Whether each pure policy is one path, as where nothing is ever seen."""
        alone = len({*self.source.tolist()}) == len(self.source)
        return alone and not self.forgets and bool(np.allclose(self.scale, 1, rtol=TIE, atol=0))

    @cached_property
    def shared(self) -> Array:
        """The points at which, or after which, two histories of one policy may meet."""
        found = (np.bincount(self.target, minlength=len(self.same)) > 1) & (not self.unbranched)
        for _, _, edges in self.steps:
            np.logical_or.at(found, self.target[edges], found[self.owner[self.source[edges]]])
        return np.asarray(found)

    def switches(self, choice: Array, rows: Array) -> Array:
        """What `rows` [sequence, row] would gain if `choice` took only that sequence anew."""
        ahead = rows.copy()
        for _, _, edges in reversed(self.steps):
            later = self.scale[edges, None] * ahead[choice[self.target[edges]]]
            np.add.at(ahead, self.source[edges], later)
        taken = choice[self.owner]
        return np.asarray(self.flow(choice)[taken, None] * (ahead - ahead[taken]))
