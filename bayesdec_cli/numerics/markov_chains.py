"""Markov chains with rewards: expected totals and visits as linear systems, and simulation.

A chain's `weights` W are its probabilities of moving, times any discount factors. The values solve
v = r + W v, and the mean visits n = start + W' n. Both have one solution if the chain is sure to
end, or is discounted on every cycle (Puterman, 1994, section 6.1). A small chain is solved as a
dense system, for all cases of a batch at once, and a large one by sparse LU. One of middle size is
solved by block Gaussian elimination if it can be, which is faster than importing scipy's solver.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, equal_rows
from bayesdec_cli.core.errors import CELLS, ConvergenceError
from bayesdec_cli.numerics.grouping import group_rows, summed_by

# Dense solves may take this many multiplications before importing sparse ones pays, and policy
# iteration makes about so many of them.
_DENSE_WORK, _SOLVES = 2e9, 10
# Up to so many states, a dense solve is the faster even then.
_ALWAYS_DENSE = 100
# It is also the faster where more than this share of the matrix is filled.
_FILLED = 0.1
# The most numbers in the dense matrices that are held at once.
_DENSE_CELLS = 2**22
# Block elimination has blocks of this size. It is used for more than so many of them, if it takes
# at most so many products of blocks.
_BLOCK, _FEWEST_BLOCKS, _MOST_PRODUCTS = 48, 12, 600
# Successive approximation fails after so many rounds.
_MOST_ROUNDS = 10_000
# So many steps of successive approximation are extrapolated together.
_EXTRAPOLATED = 12
# Extrapolation ignores singular values below this share of the greatest.
_RCOND = 1e-14
# A change of this share of the values is rounding.
_ROUNDING = 4e-15


class WeightedBranches(NamedTuple):
    """One step of a chain, as a table.

    The branches lead to `targets` [branch, state], among the `size` states that come next, with
    `weights` [branch, state or 1, case or 1].
    """

    targets: Array
    size: int
    weights: Array


class Transitions(NamedTuple):
    """A sparse matrix W: moves from `sources` to `targets`, with `weights` [move, case or 1]."""

    sources: Array
    targets: Array
    weights: Array

    @classmethod
    def through(cls, steps: Sequence[WeightedBranches], size: int) -> "Transitions":
        """The product of some successive steps from `size` states: its moves that can happen.

        They are sorted by source.
        """
        moves = cls(np.arange(size), np.arange(size), np.ones((size, 1)))
        for targets, _, weights in steps:
            if len(targets) > 1 and len(moves.sources) > size:
                moves = moves.merged()
            CELLS.check(len(moves.sources) * len(targets), hint="let states take fewer values")
            branch: Array | int = 0
            possible = np.any(weights, axis=-1)
            if len(targets) > 1 or not possible.all():
                by_state = np.broadcast_to(possible, targets.shape).T
                move, branch = np.nonzero(by_state.take(moves.targets, axis=0))
                moves = cls(*(x.take(move, axis=0) for x in moves))
            cells = branch * targets.shape[1] + moves.targets
            table = weights.reshape(-1, weights.shape[-1])
            own = table.take(cells if weights.shape[1] > 1 else branch, axis=0)
            room = moves.weights if moves.weights.shape[1] >= own.shape[-1] else None
            moves = cls(moves.sources, targets.take(cells), np.multiply(moves.weights, own, room))
        return moves

    def merged(self) -> "Transitions":
        """With one move for each pair of states."""
        pairs = self.sources * (int(self.targets.max(initial=0)) + 1) + self.targets
        firsts, groups = group_rows([pairs], len(pairs))
        weights = summed_by(groups, self.weights, len(firsts))
        return Transitions(self.sources[firsts], self.targets[firsts], weights)

    def values(self, rewards: Array) -> Array:
        """The mean total of `rewards` [state, ..., case] from each state on."""
        size, cases = len(rewards), max(self.weights.shape[-1], rewards.shape[-1])
        if not len(self.sources):
            return rewards
        if self.weights.shape[-1] == 1:
            return self._solved(self.weights, rewards.reshape(size, -1, 1)).reshape(rewards.shape)
        shape = (*rewards.shape[:-1], cases)
        rewards = np.broadcast_to(rewards, shape).reshape(size, -1, cases)
        if size > _ALWAYS_DENSE:
            # Cases that differ only in their amounts often share a policy, and so a matrix.
            firsts, groups = equal_rows(self.weights.T)
            if len(firsts) <= cases // 2:
                values = np.empty(rewards.shape)
                for group, first in enumerate(firsts):
                    shared = self._replace(weights=self.weights[:, [first]])
                    values[..., groups == group] = shared.values(rewards[..., groups == group])
                return values.reshape(shape)
        step = max(1, _DENSE_CELLS // size**2)
        parts = [slice(first, first + step) for first in range(0, cases, step)]
        found = [self._solved(self.weights[:, part], rewards[..., part]) for part in parts]
        return np.concatenate(found, axis=-1).reshape(shape)

    def visits(self, start: Array) -> Array:
        """The mean weight of the visits to each state, from `start` [state, case]."""
        return self._replace(sources=self.targets, targets=self.sources).values(start)

    def _solved(self, weights: Array, rewards: Array) -> Array:
        size, cases = len(rewards), weights.shape[-1]
        # Dense LU takes a third of the cube of the size in multiplications.
        work = _SOLVES * self.weights.shape[-1] * size**3 / 3
        dense = size <= _ALWAYS_DENSE or np.count_nonzero(weights) > _FILLED * cases * size**2
        blocked = not dense and cases == 1 and size > _FEWEST_BLOCKS * _BLOCK
        if blocked and (solved := self._by_blocks(weights[:, 0], rewards[..., 0])) is not None:
            return solved[..., None]
        if dense or work <= _DENSE_WORK:
            cells = (self.sources.astype(np.intp) * size + self.targets)[:, None]
            cells = cells + np.arange(cases) * size**2
            moves = np.bincount(cells.ravel(), weights.ravel(), cases * size**2)
            matrices = np.eye(size) - moves.reshape(cases, size, size)
            return np.linalg.solve(matrices, rewards.transpose(2, 0, 1)).transpose(1, 2, 0)
        from scipy.sparse import csc_array, identity
        from scipy.sparse.linalg import splu

        # The cases are the diagonal blocks of one system.
        move, case = np.nonzero(weights)
        places, total = (x[move] + case * size for x in (self.sources, self.targets)), cases * size
        sparse = csc_array((weights[move, case], tuple(places)), shape=(total, total))
        factors = splu(csc_array(identity(total, format="csc") - sparse))
        found = factors.solve(rewards.transpose(2, 0, 1).reshape(total, -1))
        return found.reshape(cases, size, -1).transpose(1, 2, 0)

    def _by_blocks(self, weights: Array, rewards: Array) -> Array | None:
        """Block Gaussian elimination from the last states, if it takes few steps.

        It does where states move to their neighbours or back to the first few, as they do under
        wear and renewal. I - W is an M-matrix, so it needs no pivoting between blocks.
        """
        count = -(-len(rewards) // _BLOCK)
        if count > _MOST_PRODUCTS // 4:
            return None
        (rows, down), (columns, across) = (divmod(x, _BLOCK) for x in (self.sources, self.targets))
        used, steps = np.eye(count, dtype=bool), []
        used[rows, columns] = True
        for k in reversed(range(count)):
            above, left = np.flatnonzero(used[:k, k]), np.flatnonzero(used[k, :k])
            steps.append((k, above, left))
            used[above[:, None], left] = True
        if sum((len(above) + 1) * (len(left) + 1) for _, above, left in steps) > _MOST_PRODUCTS:
            return None
        at = used.cumsum().reshape(count, count) - 1
        cells = (at[rows, columns] * _BLOCK + down) * _BLOCK + across
        blocks = -np.bincount(cells, weights, used.sum() * _BLOCK**2).reshape(-1, _BLOCK, _BLOCK)
        x = np.zeros((count, _BLOCK, rewards.shape[1]))
        x.reshape(-1, rewards.shape[1])[: len(rewards)] = rewards
        for k, above, left in steps:
            inverse = np.linalg.inv(np.eye(_BLOCK) + blocks[at[k, k]])
            blocks[at[k, left]], x[k] = inverse @ blocks[at[k, left]], inverse @ x[k]
            blocks[at[above[:, None], left]] -= blocks[at[above, k], None] @ blocks[at[k, left]]
            x[above] -= blocks[at[above, k]] @ x[k]
        for k, _, left in reversed(steps):
            x[k] -= (blocks[at[k, left]] @ x[left]).sum(axis=0)
        return x.reshape(-1, rewards.shape[1])[: len(rewards)]


def fixed_point(step: Callable[[Array], Array], x: Array, factor: float, tolerance: float) -> Array:
    """x = step(x), to a share `tolerance` of its size, for an affine map too large to write out.

    That bound holds if the map is a contraction by `factor`; otherwise only the last change is that
    small. Successive approximation is sped up by reduced rank extrapolation (Eddy, 1979), whose
    result is kept only if its residual is the smaller.
    """
    near, ahead = max(tolerance * (1 - factor), _ROUNDING), step(x)
    for _ in range(_MOST_ROUNDS):
        if np.abs(ahead - x).max() <= near * np.abs(ahead).max():
            return ahead
        path = [x, ahead]
        for _ in range(_EXTRAPOLATED):
            path.append(step(path[-1]))
        x, ahead = path[-2:]
        changes = np.diff(np.reshape(path, (len(path), -1)), axis=0)
        shares = np.linalg.lstsq(np.diff(changes, axis=0).T, -changes[0], rcond=_RCOND)[0]
        guess = path[1] + (shares @ changes[1:]).reshape(x.shape)
        after = step(guess)
        if np.abs(after - guess).max() < np.abs(ahead - x).max():
            x, ahead = guess, after
    raise ConvergenceError(f"the values have not settled in {_MOST_ROUNDS:,} rounds")


class OutcomeSampler:
    """Draws outcomes by inversion, with one search in the running sum of all the probabilities."""

    def __init__(self, p: Array) -> None:
        """`p` is [branch, state or 1, case or 1]."""
        p = p if p.strides[1] else p[:, :1]
        self._shape, self._running = p.shape, np.append(0.0, np.moveaxis(p, 0, -1).cumsum())

    def draw(self, state: Array, case: Array, random: "np.random.Generator") -> Array:
        count, states, cases = self._shape
        firsts = (state * (states > 1) * cases + case * (cases > 1)) * count
        low, high = self._running[firsts], self._running[firsts + count]
        levels = low + random.random(len(state)) * (high - low)
        return np.minimum(self._running.searchsorted(levels, "right") - 1 - firsts, count - 1)
