"""A lower bound on a POMDP's least loss, by interpolation on a growing grid of beliefs.

The grid is at first the corners of the simplex. Any other belief is written as a convex mixture of
grid points, and valued as the same mixture of their values. The least loss is concave, so this
gives a lower bound (Lovejoy, 1991; Hauskrecht, 2000). What results is a Markov decision process on
the grid, which is solved exactly. The mixture with the tightest bound solves a linear program, and
every step of the simplex method towards it gives a valid bound. The sawtooth bound is the first.

An endless loop is solved by `policy.mdp`. Other epochs have a backup and a forward step of their
own, which are about twice as fast, since they mix only the beliefs that are visited.

Work is counted in the numbers that are handled, so that every machine stops at the same point. The
coefficients of those counts decide only when the search stops.
"""

from collections.abc import Sequence

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.core.progress import watcher
from bayesdec_cli.kinds.diagram.repeated.hidden.controller import Plans, first_beliefs, zero_plans
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Blocks, EpochMatrices, Pomdp
from bayesdec_cli.numerics.grouping import row_keys
from bayesdec_cli.numerics.markov_chains import Transitions
from bayesdec_cli.numerics.packing import pack
from bayesdec_cli.policy.mdp import NO_LOSS, Branches, Mdp, MdpSolver

# What a call of numpy costs, in numbers.
CALL_WORK = 3_000
# The most numbers in the bases that are inverted at once.
_INVERTED = 2**19
# Beliefs are one if they agree to so many decimal places.
_BELIEF_PLACES = 13
# Each round puts this share more beliefs on the grid, and at least so many more.
_GROWTH, _FEWEST_NEW = 0.4, 8
# Beliefs that hold this share of the visits or errors are passed over.
_RARE = 2e-3
# Mixtures are renewed so often in a round, or until the others have this share of the visits.
_PASSES, _STALE = 6, 0.02
# So many sweeps of value iteration from the best bounds so far leave policy iteration little to do.
_SWEEPS = 4


class _BeliefGrid:
    """The beliefs that have been met at a decision, each a mixture of the `kept` grid points.

    `parts` [belief, 2 * states] has positions in `kept`, and `weights` their shares. The first half
    is a basis of the belief's linear program, and the second the corners, which take what is left.
    """

    def __init__(self, blocks: Blocks) -> None:
        count, self.size = blocks.members.shape
        self.block = self.kept = np.zeros(0, dtype=np.intp)
        self.beliefs = np.zeros((0, self.size))
        self.weights = np.zeros((0, 2 * self.size))
        self.parts = np.zeros(self.weights.shape, dtype=np.intp)
        self._known: dict[bytes, int] = {}
        corners = np.tile(np.eye(self.size), (count, 1))
        self.kept = self.register(np.arange(count).repeat(self.size), corners)

    def register(self, block: Array, beliefs: Array) -> Array:
        """The number of each belief. A new one is a mixture of the corners."""
        rows = np.column_stack([block, beliefs.round(_BELIEF_PLACES)]) + 0.0
        keys, known = row_keys(rows), self._known
        found = np.array([known.setdefault(key, len(known)) for key in keys], dtype=np.intp)
        new = np.empty(len(known) - len(self.block), dtype=np.intp)
        fresh = np.flatnonzero(found >= len(self.block))
        new[found[fresh] - len(self.block)] = fresh
        corners = block[new, None] * self.size + np.arange(self.size)
        self.block = np.append(self.block, block[new])
        self.beliefs = np.vstack([self.beliefs, beliefs[new]])
        self.weights = np.vstack([self.weights, np.hstack([0 * corners, beliefs[new]])])
        self.parts = np.vstack([self.parts, np.hstack([corners, corners])])
        return found

    @property
    def off_grid(self) -> Array:
        """Which beliefs are not kept."""
        found = np.ones(len(self.block), dtype=bool)
        found[self.kept] = False
        return found

    def keep(self, which: Array) -> None:
        which = distinct(which[self.off_grid[which]])
        self.parts[which] = len(self.kept) + np.arange(len(which))[:, None]
        self.weights[which] = np.eye(1, 2 * self.size)
        self.kept = np.append(self.kept, which)

    def interpolated(self, known: Array, which: Array | slice = slice(None)) -> Array:
        """The values at some beliefs, from those that are `known` at the grid points."""
        return np.asarray(np.einsum("ij,ij->i", self.weights[which], known[self.parts[which]]))

    def spread(self, visits: Array) -> Array:
        """At the kept beliefs, from the `visits` to those that are mixtures of them."""
        rows = np.flatnonzero(visits)
        flow = visits[rows, None] * self.weights[rows]
        return np.bincount(self.parts[rows].ravel(), flow.ravel(), len(self.kept))

    def improve(self, which: Array, known: Array) -> float:
        """Move the mixtures of some beliefs towards the greatest value; gives the work."""
        work, owners, size = 0.0, self.block[self.kept], self.size
        for own in set(self.block[which].tolist()):
            points, rows = np.flatnonzero(owners == own), which[self.block[which] == own]
            kept, worths = self.beliefs[self.kept[points]], known[points]
            gains = worths - kept @ worths[:size]
            step = max(_INVERTED // (size * max(size, len(points) // 8)), 1)
            for part in (rows[at : at + step] for at in range(0, len(rows), step)):
                basis = points.searchsorted(self.parts[part, :size])
                basis, shares, done = pack(self.beliefs[part], kept, gains, basis)
                left = self.beliefs[part] - (shares[:, None] @ kept[basis])[:, 0]
                weights = np.hstack([shares, np.maximum(left, 0)])
                value = (shares * worths[basis]).sum(axis=1) + weights[:, size:] @ worths[:size]
                better = value > self.interpolated(known, part)
                self.parts[part[better], :size] = points[basis[better]]
                self.weights[part[better]] = weights[better]
                work += done
        return work


class _GridEpoch:
    """An epoch at the beliefs that are kept `before` it.

    It has their `loss` [belief, option], and for each observation its discounted probability
    `mass` and the `next` belief, as [belief, option, observation].
    """

    def __init__(self, matrices: EpochMatrices, before: _BeliefGrid, after: _BeliefGrid) -> None:
        self.matrices, self.before, self.after = matrices, before, after
        self.loss = np.zeros((0, matrices.p.shape[1]))
        self.mass = np.zeros((0, *matrices.p.shape[1:3]))
        self.next = np.zeros(self.mass.shape, dtype=np.intp)

    def extend(self) -> None:
        """To the beliefs that have been kept since the last time."""
        matrices, new = self.matrices, self.before.kept[len(self.loss) :]
        if not len(new):
            return
        block, beliefs = self.before.block[new], self.before.beliefs[new]
        mass, into, ahead = matrices.updated(block, beliefs)
        found = np.zeros(mass.shape, dtype=np.intp)
        found[mass > 0] = self.after.register(into, ahead)
        loss = (matrices.loss[block] @ beliefs[..., None])[..., 0]
        self.loss = np.vstack([self.loss, np.where(matrices.barred[block], np.inf, loss)])
        self.mass = np.vstack([self.mass, matrices.factor * mass])
        self.next = np.vstack([self.next, found])

    def scores(self, later: Array) -> Array:
        """[kept belief, option], from the values at the beliefs that are kept after it."""
        ahead = self.after.interpolated(later)[self.next]
        return np.asarray(self.loss + np.einsum("ijk,ijk->ij", self.mass, ahead))

    def steps(self) -> list[Branches]:
        """Choose, observe, and be told which kept belief of the mixture holds."""
        after, decided = self.after, np.arange(self.loss.size).reshape(self.loss.shape)
        met, mass = (x.reshape(decided.size, -1).T for x in (self.next, self.mass))
        parts, weights, factor = after.parts.T.copy(), after.weights.T.copy(), self.matrices.factor
        return [
            Branches(decided.T, decided.size, None, self.loss.T[..., None], None),
            Branches(met, len(after.block), mass[..., None] / factor, NO_LOSS, np.full(1, factor)),
            Branches(parts, len(after.kept), weights[..., None], NO_LOSS, None),
        ]

    def arrivals(self, taken: Array) -> Array:
        """The discounted visits to each next belief, from the times that each option is `taken`."""
        flow = (taken[..., None] * self.mass).ravel()
        return np.bincount(self.next.ravel(), flow, len(self.after.block))


class GridBound:
    """After `solve`, it has each epoch's `values` at the kept beliefs, and `arrivals` at all.

    Those are the discounted visits of the optimistic policy, which is the best on the grid.
    `lower` bounds the loss after each first option, or of any policy if none comes first.
    """

    def __init__(self, pomdp: Pomdp) -> None:
        self._pomdp, self.work = pomdp, 0.0
        blocks = {id(one): one for epoch in pomdp.epochs for one in (epoch.before, epoch.after)}
        grids = {key: _BeliefGrid(one) for key, one in blocks.items()}
        shared = {
            x: _GridEpoch(x, grids[id(x.before)], grids[id(x.after)]) for x in {*pomdp.epochs}
        }
        self._grids, self._epochs = list(grids.values()), [shared[x] for x in pomdp.epochs]
        # The grids that grow, each with the epochs that share it. The first beliefs are all kept.
        self._growing: dict[_BeliefGrid, list[int]] = {}
        for t, epoch in enumerate(self._epochs[2:], 2):
            self._growing.setdefault(epoch.before, []).append(t)
        first = self._epochs[1].before
        first.keep(met := first.register(*first_beliefs(pomdp)[1:]))
        self._first = int(np.flatnonzero(first.kept == met[0])[0])
        # The greatest values so far at each epoch's kept beliefs.
        self._floors = [np.full(len(epoch.before.kept), -np.inf) for epoch in self._epochs]
        self.values: list[Array] = []
        self.arrivals: list[Array] = []
        self.lower = np.array([-np.inf])

    @property
    def held(self) -> int:
        """About how many numbers its beliefs take."""
        return sum(3 * grid.beliefs.size for grid in self._grids)

    def solve(self, wanted: Array) -> None:
        """The visits are those after the first options that are `wanted`.

        The optimistic policy is drawn to beliefs whose mixtures are poor. So those are improved and
        the process is solved again, until most visits are to beliefs whose mixtures are fresh.
        """
        sizes = {grid: len(grid.block) for grid in self._growing}
        for epoch in dict.fromkeys(self._epochs):
            epoch.extend()
        for grid in self._growing if self.values else ():
            self._improve(grid, np.arange(sizes[grid], len(grid.block)), None)
        fresh = {grid: ~grid.off_grid for grid in self._growing}
        for _ in range(_PASSES):
            scores, chain = self._solved()
            self._count_arrivals(scores, chain, wanted)
            visits = {x: sum(self.arrivals[t] for t in own) for x, own in self._growing.items()}
            stale = {grid: x * ~fresh[grid] for grid, x in visits.items()}
            if sum(map(np.sum, stale.values())) <= _STALE * sum(map(np.sum, visits.values())):
                break
            for grid, epochs in self._growing.items():
                fresh[grid][which := _greatest(stale[grid])] = True
                self._improve(grid, which, [self.arrivals[t].sum() for t in epochs])
        lower, start = self.values[0], self._pomdp.epochs[0]
        if self._pomdp.decides:
            first = scores[1][self._first]
            lower = start.loss[0, 0] + start.factor * first[np.isfinite(first)]
        self.lower = np.maximum(self.lower, lower)

    def _improve(self, grid: _BeliefGrid, which: Array, shares: Sequence[float] | None) -> None:
        """Epochs that share a grid share its mixtures, which are made for their mean values."""
        if grid.size > 1 and len(which):
            floors = [self._floors[t] for t in self._growing[grid]]
            self.work += grid.improve(which, np.average(floors, axis=0, weights=shares))

    def _solved(self) -> tuple[list[Array], Transitions | None]:
        """Each epoch's scores [kept belief, option], and the best policy's moves in the loop."""
        loop = self._pomdp.loop
        scores, chain = ([], None) if loop is None else self._solved_loop(loop)
        for epoch in reversed(self._epochs[:loop]):
            scores.insert(0, epoch.scores(scores[0].min(axis=1) if scores else np.zeros(1)))
            self.work += 2 * (epoch.after.parts.size + epoch.mass.size) + 10 * CALL_WORK
        self.values = [own.min(axis=1) for own in scores]
        self._floors = [*map(np.maximum, self._floors, self.values)]
        return scores, chain

    def _solved_loop(self, loop: int) -> tuple[list[Array], Transitions]:
        process = Mdp.of_epochs([epoch.steps() for epoch in self._epochs[loop:]], 0)
        solved, token = MdpSolver(process), watcher.set(None)
        try:
            if self.values:
                solved.values[:-1, 0] = np.concatenate(self._floors[loop:])
                for _ in range(_SWEEPS):
                    solved.backward_induction(process.cycle)
            scores = solved.policy_iteration()
        finally:
            watcher.reset(token)
        chain = solved.chain
        assert chain is not None
        # A system is built and solved for each policy, and one more for the visits. A large one is
        # sparse, so its work grows more slowly than the cube of its size.
        system = (
            30 * len(chain.sources) + min(process.size, 600) * process.size**2 / 30 + 30 * CALL_WORK
        )
        self.work += (solved.evaluations + 1) * system
        return [own[..., 0].T for own in scores.values()], chain

    def _count_arrivals(
        self, scores: Sequence[Array], chain: Transitions | None, wanted: Array
    ) -> None:
        pomdp, self.arrivals = self._pomdp, [np.zeros(len(x.before.block)) for x in self._epochs]
        self.arrivals[0][0], looped = 1.0, list[Array]()
        for t, epoch in enumerate(self._epochs):
            if chain and t == pomdp.loop:
                ends = np.cumsum([len(own) for own in scores[t:]])
                start = np.zeros((ends[-1], 1))
                start[: ends[0], 0] = epoch.before.spread(self.arrivals[t])
                looped = np.split(chain.visits(start)[:, 0].clip(min=0), ends[:-1])
            visits = looped.pop(0) if looped else epoch.before.spread(self.arrivals[t])
            taken = visits[:, None] * (scores[t].argmin(axis=1)[:, None] == range(len(scores[t].T)))
            if t == 1 and pomdp.decides:
                taken[self._first, np.isfinite(scores[1][self._first])] = (
                    visits[self._first] * wanted
                )
            if following := pomdp.following(t):
                self.arrivals[following] += epoch.arrivals(taken)

    def visited(self, t: int) -> tuple[Array, Array]:
        """Blocks and beliefs of an epoch: the most visited, the corners and the uniform ones."""
        grid, uniform = self._epochs[t].before, zero_plans(self._pomdp.epochs[t].before)
        which = np.append(_greatest(self.arrivals[t]), grid.kept[: uniform.belief.size])
        block = np.append(grid.block[which], uniform.block)
        return block, np.vstack([grid.beliefs[which], uniform.belief])

    def grow(self, plans: Sequence[Plans]) -> bool:
        """Keep the beliefs at which visits times the mixture's error are greatest. True if any.

        That error is how far the loss of the best `plans` so far lies above its own mixture. A
        little of the whole gap is added, so that some belief is kept while any gap is left.
        """
        errors = []
        for grid, epochs in self._growing.items():
            errors.append(np.zeros(len(grid.block)))
            for t in epochs:
                rows = np.flatnonzero(self.arrivals[t] * grid.off_grid)
                upper = plans[t].least(grid.block[grid.kept], grid.beliefs[grid.kept])
                own = plans[t].least(grid.block[rows], grid.beliefs[rows])
                error, gap = (own - grid.interpolated(x, rows) for x in (upper, self.values[t]))
                errors[-1][rows] += self.arrivals[t][rows] * np.maximum(error + _RARE * gap, 0)
                self.work += (len(rows) + len(upper)) * len(plans[t].block) + 20 * CALL_WORK
        if not errors:
            return False
        kept = sum(len(grid.kept) - len(set(grid.block)) * grid.size for grid in self._growing)
        which = _greatest(np.concatenate(errors))[: int(_GROWTH * kept) + _FEWEST_NEW * len(errors)]
        for grid, epochs in self._growing.items():
            new = np.sort(which[(which >= 0) & (which < len(grid.block))])
            for t in epochs:
                self._floors[t] = np.append(
                    self._floors[t], grid.interpolated(self._floors[t], new)
                )
            grid.keep(new)
            which = which - len(grid.block)
        return bool(len(which))


def _greatest(weights: Array) -> Array:
    """The places of the weights, from the greatest, that leave out only a small share of them."""
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights > 0)]
    running = weights[order].cumsum()
    return order[: running.searchsorted((1 - _RARE) * running[-1]) + 1] if len(order) else order
