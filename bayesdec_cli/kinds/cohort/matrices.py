"""Moving a cohort through one cycle, by probabilities or by rates.

With Q the matrix of rates, shares m become m exp(Q), having spent the time m ∫ exp(Qs) ds in each
state. Both come from uniformisation (Jensen, 1953): for any λ at least the fastest rate of leaving,
A = I + Q / λ is a matrix of probabilities, and with N ~ Poisson(λ),

    exp(Q) = Σ P(N = k) A^k,    ∫ exp(Qs) ds = Σ P(N > k) A^k / λ.

No term is negative, and the sums stop where P(N > k) is below rounding. Where λ is large, a short
step is taken instead and squared.
"""

from collections.abc import Callable, Sequence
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


class TransitionMatrix:
    """The transitions that are written: each is from one of `sources` to one of `targets`."""

    def __init__(self, states: int, sources: Sequence[int], targets: Sequence[int]) -> None:
        self.states = states
        self.sources, self.targets = np.array(sources, dtype=int), np.array(targets, dtype=int)

    def carry(self, shares: Array, weights: Array) -> Array:
        """`shares` [state, ...] times the matrix whose entries are `weights` [move, ...]."""
        if shares[0].size > _WIDE or not len(weights):
            return self._move_by_move(shares, weights, np.empty(shares.shape))
        flows = shares.take(self.sources, 0) * weights
        return (self._arrivals @ flows.reshape(-1, shares[0].size)).reshape(shares.shape)

    def propagate(self, shares: Array, weights: Array) -> None:
        """Fill in `shares` [cycle + 1, state, case] by `weights` [cycle, move, case]."""
        wide = shares.shape[-1] > _WIDE
        for now, after, own in zip(shares, shares[1:], weights, strict=False):
            if wide:
                self._move_by_move(now, own, after)
            else:
                after[...] = self._arrivals.dot(now.take(self.sources, 0) * own)

    def _move_by_move(self, shares: Array, weights: Array, after: Array) -> Array:
        for total, arriving in zip(after, self._into, strict=True):
            if not arriving:
                total[...] = 0.0
            for move, source in arriving[:1]:
                np.multiply(shares[source], weights[move], out=total)
            for move, source in arriving[1:]:
                total += shares[source] * weights[move]
        return after

    def exits(self, weights: Array) -> Array:
        """The sum of `weights` [move, ...] out of each state."""
        return self._loops.carry(np.ones((self.states, *weights.shape[1:])), weights)

    @cached_property
    def _into(self) -> list[list[tuple[int, int]]]:
        """For each state, the moves into it, with their sources."""
        found: list[list[tuple[int, int]]] = [[] for _ in range(self.states)]
        for move, source in enumerate(self.sources.tolist()):
            found[self.targets[move]].append((move, source))
        return found

    @cached_property
    def _loops(self) -> "TransitionMatrix":
        return TransitionMatrix(self.states, self.sources.tolist(), self.sources.tolist())

    @cached_property
    def _arrivals(self) -> Any:
        """The matrix [state, move] that adds up the moves into each state."""
        if self.states <= _SPARSE:
            return np.equal.outer(range(self.states), self.targets).astype(float)
        from scipy.sparse import csr_array

        moves = np.arange(len(self.targets))
        return csr_array((np.ones(len(moves)), (self.targets, moves)), (self.states, len(moves)))


class RateMatrix:
    """Moves in continuous time. Their rates are `constant` if every cycle has the same."""

    def __init__(self, moves: TransitionMatrix, constant: bool) -> None:
        self._constant = constant
        self._moves = moves
        every = range(moves.states)
        self._jumps = TransitionMatrix(
            moves.states, [*moves.sources, *every], [*moves.targets, *every]
        )
        self._matrices: Array | None = None

    def advance(self, shares: Array, rates: Array) -> tuple[Array, Array]:
        """The shares [state, case] after a cycle at `rates` [move, case], and the time in each."""
        if self._matrices is None or not self._constant:
            exits = self._moves.exits(rates)
            if exits.max() <= _STIFF and not (self._constant and len(shares) <= _FEW_STATES):
                return self._uniformised(shares, rates, exits)
            self._matrices = self._squared(rates, exits)
        after, time = np.einsum("kijc,jc->kic", self._matrices, shares)
        return after, time

    def _uniformised(self, shares: Array, rates: Array, exits: Array) -> tuple[Array, Array]:
        fastest = float(exits.max())
        jump = np.concatenate([rates, fastest - exits]) / (fastest or 1.0)
        return _poisson_sums(shares, fastest, lambda x: self._jumps.carry(x, jump))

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


class RateMatrixByStay:
    """Moves in continuous time, where the members of some states are kept apart by their stay.

    Those who were in such a state before the cycle are `old` [clocked state, stay, case]. Everyone
    else is in `shares` [state, case], arrivals included, whose rates are those of the first stay.

    Parameters
    ----------
    moves
        Among the states. The last of them are those out of `clocked` states.
    runs_on
        For each of those last, whether the stay runs on through it.
    """

    def __init__(
        self, moves: TransitionMatrix, clocked: Sequence[int], runs_on: Sequence[bool]
    ) -> None:
        self._moves, states, first = moves, moves.states, len(moves.sources) - len(runs_on)
        # The old are in further rows, below the states.
        rows = {state: row for row, state in enumerate(clocked, states)}
        ends = zip(
            moves.sources[first:].tolist(), moves.targets[first:].tolist(), runs_on, strict=True
        )
        self._old = [(rows[source], rows[target] if on else target) for source, target, on in ends]
        sources, targets = zip(*self._old, strict=True) if self._old else ((), ())
        whole = TransitionMatrix(
            states + len(rows), [*moves.sources, *sources], [*moves.targets, *targets]
        )
        self._stiff = RateMatrix(whole, constant=False)

    def advance(
        self, shares: Array, old: Array, rates: Array, old_rates: Sequence[Array]
    ) -> list[tuple[Array, Array]]:
        """`shares` and `old` after a cycle, and then the time in each.

        `rates` are [move, case], and each of `old_rates` is [stay or 1, case].
        """
        states = len(shares)
        exits, old_exits = self._moves.exits(rates), np.zeros(old.shape)
        for (row, _), rate in zip(self._old, old_rates, strict=True):
            old_exits[row - states] += rate
        fastest = float(max(exits.max(), old_exits.max()))
        if fastest > _STIFF:
            return self._stay_by_stay(shares, old, rates, old_rates)
        step = 1 / (fastest or 1.0)
        staying, moving = 1 - step * np.vstack([exits, *old_exits]), step * rates
        old_moving = [step * rate for rate in old_rates]

        def split(flat: Array) -> tuple[Array, Array]:
            return flat[:states], flat[states:].reshape(old.shape)

        def jump(flat: Array) -> Array:
            (before, old_before), (after, old_after) = split(flat), split(flat := flat * staying)
            after += self._moves.carry(before, moving)
            for (source, target), p in zip(self._old, old_moving, strict=True):
                if target < states:
                    after[target] += np.einsum("sc,sc->c", old_before[source - states], p)
                else:
                    old_after[target - states] += old_before[source - states] * p
            return flat

        return [*map(split, _poisson_sums(np.vstack([shares, *old]), fastest, jump))]

    def _stay_by_stay(
        self, shares: Array, old: Array, rates: Array, old_rates: Sequence[Array]
    ) -> list[tuple[Array, Array]]:
        """Squaring needs small matrices. No one changes stay within a cycle, so each is a case."""
        states, shape = len(shares), old.shape[1:]
        whole = np.concatenate([np.zeros((states, *shape)), old])
        whole[:states, 0] = shares
        each = np.stack([np.broadcast_to(rate, shape) for rate in (*rates, *old_rates)])
        found = self._stiff.advance(whole.reshape(len(whole), -1), each.reshape(len(each), -1))
        by_stay = (x.reshape(whole.shape) for x in found)
        return [(x[:states].sum(axis=1), x[states:]) for x in by_stay]


def _poisson_sums(
    shares: Array, fastest: float, jump: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The two sums of uniformisation, where `jump` multiplies by A."""
    if not fastest:
        return shares.copy(), shares.copy()
    chances = [exp(-fastest)]
    while len(chances) <= fastest + 1 or chances[-1] > _NEGLIGIBLE:
        chances.append(chances[-1] * fastest / len(chances))
    beyond = np.cumsum(chances[:0:-1])[::-1] / fastest
    after, time = chances[0] * shares, np.zeros(shares.shape)
    for chance, wait in zip(chances[1:], beyond.tolist(), strict=True):
        time += wait * shares
        shares = jump(shares)
        after += chance * shares
    return after, time
