"""Transition matrices and rate matrices, which move a cohort through one cycle.

With Q the matrix of rates, shares m become m exp(Q), having spent the time m ∫ exp(Qs) ds in each
state. Both come from uniformisation (Jensen, 1953): for any λ at least the fastest rate of leaving,
A = I + Q / λ is a matrix of probabilities, and with N ~ Poisson(λ),

    exp(Q) = Σ P(N = k) A^k,    ∫ exp(Qs) ds = Σ P(N > k) A^k / λ.

No term is negative, and the sums stop where P(N > k) is below rounding. Where λ is large, a short
step is taken instead and squared.

Shares are [row, ...]. Each state has a row, and the K states that are *clocked* come last. Below
them are K more rows for each length of stay, which are tunnel states. So the rows of a clocked
state are every Kth from its own, and its own holds those who have arrived within the cycle.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import ceil, exp, log2
from typing import Any, NamedTuple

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


class Arc(NamedTuple):
    """A move between two states' rows. Unless the stay `runs_on`, all arrive in the first."""

    source: int
    target: int
    runs_on: bool = False


class Entries(NamedTuple):
    """The probabilities or rates of a matrix's arcs.

    Those out of states without a clock are `plain` [arc, ...]. Each of the others is one of
    `by_stay`, as [stay or 1, ...].
    """

    plain: Array
    by_stay: Sequence[Array] = ()


class TransitionMatrix:
    """Where the entries of a sparse matrix lie, among `states` of which the last are `clocked`."""

    def __init__(self, states: int, clocked: int, arcs: Sequence[Arc]) -> None:
        self.states, self.clocked, self.unclocked = states, clocked, states - clocked
        self.plain = [arc for arc in arcs if arc.source < self.unclocked]
        self.by_stay = [arc for arc in arcs if arc.source >= self.unclocked]
        self._sources = np.array([arc.source for arc in self.plain], dtype=int)
        # For each state: the plain arcs into it, and those through which its stays run on.
        self._into: list[list[tuple[int, int]]] = [[] for _ in range(states)]
        self._runs_into: list[list[tuple[int, int]]] = [[] for _ in range(states)]
        for at, (source, target, _) in enumerate(self.plain):
            self._into[target].append((at, source))
        for at, (source, target, runs_on) in enumerate(self.by_stay):
            self._runs_into[target] += [(at, source)] * runs_on

    def carry(self, shares: Array, entries: Entries) -> Array:
        """`shares` times the matrix."""
        if not self.plain:
            first = np.zeros(shares[: self.states].shape)
        elif shares[0].size > _WIDE:
            first = self._arc_by_arc(shares, entries.plain, np.empty(shares[: self.states].shape))
        else:
            flows = (shares.take(self._sources, 0) * entries.plain).reshape(len(self.plain), -1)
            first = self._arrivals.dot(flows).reshape(-1, *shares.shape[1:])
        if not (step := self.clocked):
            return first
        after = np.empty(shares.shape)
        after[: self.unclocked] = 0.0
        for target in range(self.unclocked, self.states):
            pairs = [(shares[s::step], entries.by_stay[at]) for at, s in self._runs_into[target]]
            _sum_of_products(pairs, after[target::step])
        totals: dict[int, Array] = {}
        for (source, target, runs_on), p in zip(self.by_stay, entries.by_stay, strict=True):
            if not runs_on and len(p) > 1:
                first[target] += np.einsum("s...,s...->...", shares[source::step], p)
            elif not runs_on:
                if source not in totals:
                    totals[source] = shares[source::step].sum(axis=0)
                first[target] += totals[source] * p[0]
        after[: self.states] += first
        return after

    def propagate(self, shares: Array, entries: Array) -> None:
        """Fill in `shares` [cycle + 1, state, case] by plain `entries` [cycle, arc, case]."""
        wide = shares.shape[-1] > _WIDE
        for now, after, own in zip(shares, shares[1:], entries, strict=False):
            if wide:
                self._arc_by_arc(now, own, after)
            else:
                after[...] = self._arrivals.dot(now.take(self._sources, 0) * own)

    def _arc_by_arc(self, shares: Array, entries: Array, after: Array) -> Array:
        for total, arriving in zip(after, self._into, strict=True):
            _sum_of_products([(shares[source], entries[at]) for at, source in arriving], total)
        return after

    @cached_property
    def _arrivals(self) -> Any:
        """The matrix [state, plain arc] that adds up the arcs into each state."""
        targets = [arc.target for arc in self.plain]
        if self.states <= _SPARSE:
            return np.equal.outer(range(self.states), targets).astype(float)
        from scipy.sparse import csr_array

        arcs = np.arange(len(targets))
        return csr_array((np.ones(len(arcs)), (targets, arcs)), (self.states, len(arcs)))


def _sum_of_products(pairs: Sequence[tuple[Array, Array]], total: Array) -> None:
    if pairs:
        np.multiply(*pairs[0], out=total)
    else:
        total[...] = 0.0
    for shares, p in pairs[1:]:
        total += shares * p


class RateMatrix:
    """Moves in continuous time, whose rates are `constant` if every cycle has the same."""

    def __init__(self, matrix: TransitionMatrix, constant: bool) -> None:
        self._matrix, self._constant = matrix, constant
        loops = [Arc(state, state, runs_on=True) for state in range(matrix.states)]
        arcs = [*matrix.plain, *matrix.by_stay, *loops]
        self._jumps = TransitionMatrix(matrix.states, matrix.clocked, arcs)
        returning = [Arc(arc.source, arc.source) for arc in matrix.plain]
        self._leaving = TransitionMatrix(matrix.unclocked, 0, returning)
        self._exponentials: Array | None = None

    def advance(self, shares: Array, rates: Entries) -> tuple[Array, Array]:
        """The `shares` after a cycle, and the time spent in each row."""
        if self._exponentials is None or not self._constant:
            exits = self._exits(rates)
            fastest = max(float(x.max(initial=0)) for x in (exits.plain, *exits.by_stay))
            if fastest <= _STIFF and not (self._constant and len(shares) <= _FEW_STATES):
                return self._uniformised(shares, rates, exits, fastest)
            if self._matrix.clocked:
                return self._stay_by_stay(shares, rates)
            self._exponentials = self._squared(rates.plain, exits.plain, fastest)
        after, time = np.einsum("kij...,j...->ki...", self._exponentials, shares)
        return after, time

    def _exits(self, rates: Entries) -> Entries:
        """The rate of leaving each state, as the entries of its loop."""
        matrix, cases = self._matrix, rates.plain.shape[1:]
        by_stay = [np.zeros((1, *cases))] * matrix.clocked
        for arc, rate in zip(matrix.by_stay, rates.by_stay, strict=True):
            by_stay[arc.source - matrix.states] = by_stay[arc.source - matrix.states] + rate
        everyone = np.ones((matrix.states, *cases))
        return Entries(self._leaving.carry(everyone, rates), by_stay)

    def _uniformised(
        self, shares: Array, rates: Entries, exits: Entries, fastest: float
    ) -> tuple[Array, Array]:
        scale = fastest or 1.0
        jump = Entries(
            np.concatenate([rates.plain, fastest - exits.plain]) / scale,
            [x / scale for x in (*rates.by_stay, *(fastest - x for x in exits.by_stay))],
        )
        return _poisson_sums(shares, fastest, lambda x: self._jumps.carry(x, jump))

    def _squared(self, rates: Array, exits: Array, fastest: float) -> Array:
        """exp(Q) and its integral, as [2, to, from, ...]."""
        halvings = ceil(log2(max(fastest, 1.0)))
        step, own = 2.0**-halvings, np.arange(len(exits))
        identity = np.multiply.outer(np.eye(len(exits)), np.ones(exits.shape[1:]))
        short = Entries(step * rates[:, None]), Entries(step * exits[:, None])
        pair = self._uniformised(identity, *short, step * fastest)
        after, time = (np.moveaxis(matrix, (0, 1), (-2, -1)).copy() for matrix in pair)
        for _ in range(halvings):
            time = (time + after @ time) / 2
            after = after @ after
            # Squaring doubles the rounding in a chance of staying near 1; the moves out have none.
            stays = after[..., own, own]
            after[..., own, own] = 0.0
            after[..., own, own] = np.where(stays < 0.5, stays, 1 - after.sum(axis=-2))
        return np.moveaxis(np.stack([after, time]), (-2, -1), (1, 2)).copy()

    def _stay_by_stay(self, shares: Array, rates: Entries) -> tuple[Array, Array]:
        """Squaring needs small matrices. No one changes stay within a cycle, so each is a case."""
        states, cases = self._matrix.states, shares.shape[1:]
        tunnels = shares[states:].reshape(-1, self._matrix.clocked, *cases).swapaxes(0, 1)
        shape = tunnels.shape[1:]
        each = np.concatenate([np.zeros((states, *shape)), tunnels])
        each[:states, 0] = shares[:states]
        arriving = [rate[0] for rate in rates.by_stay]
        staying = [rate[1:] if len(rate) > 1 else rate for rate in rates.by_stay]
        entries = np.stack([np.broadcast_to(x, shape) for x in (*rates.plain, *arriving, *staying)])
        after, time = (
            np.concatenate([x[:states].sum(axis=1), *x[states:].swapaxes(0, 1)])
            for x in self._one_stay.advance(each, Entries(entries))
        )
        return after, time

    @cached_property
    def _one_stay(self) -> "RateMatrix":
        """Among the states and the tunnel states of one stay, taken as states without clocks."""
        matrix, step = self._matrix, self._matrix.clocked
        tunnels = [Arc(source + step, to + step * on) for source, to, on in matrix.by_stay]
        arcs = [*matrix.plain, *matrix.by_stay, *tunnels]
        return RateMatrix(TransitionMatrix(matrix.states + step, 0, arcs), constant=False)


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
