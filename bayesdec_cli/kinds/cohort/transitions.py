"""Moving a cohort through one cycle, by probabilities or by rates.

With Q the matrix of rates, shares m become m exp(Q), having spent the time m ∫ exp(Qs) ds in each
state. Both come from uniformisation (Jensen, 1953): for any λ at least the fastest rate of leaving,
A = I + Q / λ is a matrix of probabilities, and with N ~ Poisson(λ),

    exp(Q) = Σ P(N = k) A^k,    ∫ exp(Qs) ds = Σ P(N > k) A^k / λ.

No term is negative, and the sums stop where P(N > k) is below rounding. Where λ is large, a short
step is taken instead and squared.
"""

from collections.abc import Sequence
from functools import cached_property
from math import ceil, exp, log2
from typing import Any

import numpy as np

from bayesdec_cli.core.arrays import Array

# Stands for an infinite rate: a rate of 1 beside it takes about 1e-14 of the state.
INSTANT = 2.0**46
# With more cases than this, a loop over the moves costs less than copies of the shares for them.
_WIDE = 1_000
# With more states than this, a sparse matrix is worth its import.
_SPARSE = 100
# Squaring whole matrices is the cheaper way beyond this rate, or where up to so many states have
# the same rates in every cycle.
_STIFF, _FEW_STATES = 50.0, 30
# A Poisson probability below this is lost in rounding.
_NEGLIGIBLE = 1e-17


class Moves:
    """The transitions that are written: each is from one of `sources` to one of `targets`."""

    def __init__(self, states: int, sources: Sequence[int], targets: Sequence[int]) -> None:
        self.states = states
        self.sources, self.targets = np.array(sources, dtype=int), np.array(targets, dtype=int)

    def carry(self, shares: Array, weights: Array) -> Array:
        """`shares` [state, ...] times the matrix whose entries are `weights` [move, ...]."""
        if shares[0].size > _WIDE or not len(weights):
            after = np.zeros(shares.shape)
            for source, target, weight in zip(self.sources, self.targets, weights, strict=True):
                after[target] += shares[source] * weight
            return after
        flows = shares.take(self.sources, 0) * weights
        return (self._arrivals @ flows.reshape(-1, shares[0].size)).reshape(shares.shape)

    @cached_property
    def _arrivals(self) -> Any:
        """The matrix [state, move] that adds up the moves into each state."""
        if self.states <= _SPARSE:
            return np.equal.outer(range(self.states), self.targets).astype(float)
        from scipy.sparse import csr_array

        moves = np.arange(len(self.targets))
        return csr_array((np.ones(len(moves)), (self.targets, moves)), (self.states, len(moves)))


class RateMoves:
    """Moves in continuous time. Their rates are `constant` if every cycle has the same."""

    def __init__(self, moves: Moves, constant: bool) -> None:
        self._constant = constant
        self._exits = Moves(moves.states, moves.sources.tolist(), moves.sources.tolist())
        every = range(moves.states)
        self._jumps = Moves(moves.states, [*moves.sources, *every], [*moves.targets, *every])
        self._matrices: Array | None = None

    def advance(self, shares: Array, rates: Array) -> tuple[Array, Array]:
        """The shares [state, case] after a cycle at `rates` [move, case], and the time in each."""
        known = self._matrices is not None and self._matrices.shape[-1] == shares.shape[-1]
        if not (known and self._constant):
            exits = self._exits.carry(np.ones(shares.shape), rates)
            if exits.max() <= _STIFF and not (self._constant and len(shares) <= _FEW_STATES):
                return self._uniformised(shares, rates, exits)
            self._matrices = self._squared(rates, exits)
        assert self._matrices is not None
        after, time = np.einsum("kijc,jc->kic", self._matrices, shares)
        return after, time

    def _uniformised(self, shares: Array, rates: Array, exits: Array) -> tuple[Array, Array]:
        fastest = float(exits.max())
        if not fastest:
            return shares, shares
        jump = np.concatenate([rates, fastest - exits]) / fastest
        chances = [exp(-fastest)]
        while len(chances) <= fastest + 1 or chances[-1] > _NEGLIGIBLE:
            chances.append(chances[-1] * fastest / len(chances))
        beyond = np.cumsum(chances[:0:-1])[::-1] / fastest
        after, time = chances[0] * shares, np.zeros(shares.shape)
        for chance, wait in zip(chances[1:], beyond.tolist(), strict=True):
            time += wait * shares
            shares = self._jumps.carry(shares, jump)
            after += chance * shares
        return after, time

    def _squared(self, rates: Array, exits: Array) -> Array:
        """exp(Q) and its integral, as [2, to, from, case]."""
        states, cases = exits.shape
        halvings = ceil(log2(max(exits.max(), 1.0)))
        step, own = 2.0**-halvings, np.arange(states)
        identity = np.eye(states)[..., None].repeat(cases, axis=-1)
        pair = self._uniformised(identity, step * rates[:, None], step * exits[:, None])
        after, time = (np.moveaxis(matrix, -1, 0).copy() for matrix in pair)
        for _ in range(halvings):
            time = (time + after @ time) / 2
            after = after @ after
            # Squaring doubles the rounding in a chance of staying near 1; the moves out have none.
            stays = after[:, own, own]
            after[:, own, own] = 0.0
            after[:, own, own] = np.where(stays < 0.5, stays, 1 - after.sum(axis=1))
        return np.moveaxis(np.stack([after, time]), 1, -1).copy()
