"""A policy for a hidden state, between two proven bounds on the least loss.

The lower bound keeps a set of beliefs, at first the corners. Any other belief is written as a
mixture of those, which is to be told which one of them holds; the least loss is concave, so that
can only help (Lovejoy, 1991; Hauskrecht, 2000). What results is an ordinary decision process on the
kept beliefs, and is solved exactly. The least helpful mixture is a linear program, and every step
of the simplex method towards it is a valid one.

The upper bound is the exact loss of a policy graph, made by backups at the beliefs that the
optimistic policy comes to most (Pineau, Gordon and Thrun, 2003). Beliefs are then kept where visits
times the error of the mixture is greatest, until the bounds meet or a fixed amount of work is done.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.core.progress import watcher
from bayesdec_cli.kinds.diagram.repeated.hidden.controller import (
    Controller,
    Plans,
    alpha_vectors,
    backup,
    first_beliefs,
    with_start,
    zero_plans,
)
from bayesdec_cli.kinds.diagram.repeated.hidden.exact import SAME
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Blocks, EpochMatrices, Pomdp
from bayesdec_cli.numerics.markov_chains import Chain, policy_iteration
from bayesdec_cli.numerics.packing import pack

# Work is counted in numbers that are handled. All of it takes about half a minute. Within the
# small amount, the bounds are narrowed even beyond the tolerance, since they may meet.
MOST_WORK, SMALL_WORK = 1e10, 1e7
# What a call of numpy costs, in numbers.
_CALL = 3_000
# The most numbers in the beliefs that are held, and in the bases that are inverted at once.
_MOST_HELD, _INVERTED = 30_000_000, 2**19
# Each round keeps this share more beliefs, and at least so many more.
_GROWTH, _FEWEST_NEW = 0.4, 8
# Beliefs that hold this share of the visits or errors are passed over.
_RARE = 2e-3
# Mixtures are renewed so often in a round, or until the others have this share of the visits.
_PASSES, _STALE = 6, 0.02
# A round has so many backups, and values its policy within this share of the tolerance.
_BACKUPS, _VALUED = 5, 0.05
# A value that is near zero is measured against this share of the values at the corners.
_LEAST_SCALE = 1e-3


class _BeliefGrid:
    """The beliefs that have been met at a decision, each a mixture of those that are `kept`.

    `parts` [belief, 2 * state] has positions in `kept`, and `weights` their shares. The first half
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
        self.kept = self.met(np.arange(count).repeat(self.size), corners)

    def met(self, block: Array, beliefs: Array) -> Array:
        """The number of each belief. A new one is a mixture of the corners."""
        rows = np.column_stack([block, beliefs.round(13)]) + 0.0
        keys, known = rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel().tolist(), self._known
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
    def loose(self) -> Array:
        found = np.ones(len(self.block), dtype=bool)
        found[self.kept] = False
        return found

    def keep(self, which: Array) -> None:
        which = distinct(which[self.loose[which]])
        self.parts[which] = len(self.kept) + np.arange(len(which))[:, None]
        self.weights[which] = np.eye(1, 2 * self.size)
        self.kept = np.append(self.kept, which)

    def mixed(self, known: Array, which: Array | slice = slice(None)) -> Array:
        """What the mixtures make of values that are `known` at the kept beliefs."""
        return np.asarray(np.einsum("ij,ij->i", self.weights[which], known[self.parts[which]]))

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
                better = value > self.mixed(known, part)
                self.parts[part[better], :size] = points[basis[better]]
                self.weights[part[better]] = weights[better]
                work += done
        return work


class _GridEpoch:
    """An epoch at the kept beliefs: `loss` [belief, option], each observation's `mass`, `next`."""

    def __init__(self, epoch: EpochMatrices, before: _BeliefGrid, after: _BeliefGrid) -> None:
        self._link, self.before, self.after = epoch, before, after
        self.loss = np.zeros((0, epoch.p.shape[1]))
        self.mass = np.zeros((0, *epoch.p.shape[1:3]))
        self.next = np.zeros(self.mass.shape, dtype=np.intp)

    def extend(self) -> None:
        epoch, new = self._link, self.before.kept[len(self.loss) :]
        if not len(new):
            return
        block, beliefs = self.before.block[new], self.before.beliefs[new]
        mass, into, ahead = epoch.updated(block, beliefs)
        found = np.zeros(mass.shape, dtype=np.intp)
        found[mass > 0] = self.after.met(into, ahead)
        loss = np.where(
            epoch.barred[block], np.inf, (epoch.loss[block] @ beliefs[..., None])[..., 0]
        )
        self.loss, self.next = np.vstack([self.loss, loss]), np.vstack([self.next, found])
        self.mass = np.vstack([self.mass, epoch.factor * mass])

    def scores(self, later: Array) -> Array:
        """[kept belief, option], from the values at the beliefs that are kept after it."""
        ahead = self.after.mixed(later)[self.next]
        return np.asarray(self.loss + np.einsum("ijk,ijk->ij", self.mass, ahead))

    def arrivals(self, visits: Array) -> Array:
        """At each next belief, from the `visits` [kept belief, option]."""
        flow = (visits[..., None] * self.mass).ravel()
        return np.bincount(self.next.ravel(), flow, len(self.after.block))


class _Relaxed(NamedTuple):
    """The optimistic process solved: each epoch's `scores` [kept belief, option]."""

    scores: list[Array]

    def value(self, at: int | None) -> Array:
        return np.zeros(1) if at is None else np.asarray(self.scores[at].min(axis=1))


def point_based(pomdp: Pomdp, tolerance: float, spare: float = SMALL_WORK) -> Controller:
    """A policy whose loss, after each first option, is within the `tolerance` if work allows."""
    return _PointBased(pomdp, tolerance, spare).run()


class _PointBased:
    def __init__(self, pomdp: Pomdp, tolerance: float, spare: float) -> None:
        self._process, self._tolerance, self._spare = pomdp, tolerance, spare
        epochs = pomdp.epochs
        blocks = {id(one): one for epoch in epochs for one in (epoch.before, epoch.after)}
        spaces = {key: _BeliefGrid(one) for key, one in blocks.items()}
        moves = {
            one: _GridEpoch(one, spaces[id(one.before)], spaces[id(one.after)])
            for one in set(epochs)
        }
        self._spaces, self._moves = list(spaces.values()), [moves[epoch] for epoch in epochs]
        _, block, beliefs = first_beliefs(pomdp)
        first = self._moves[1].before
        met = first.met(block, beliefs)
        first.keep(met)
        self._first = int(np.flatnonzero(first.kept == met[0])[0])
        self._plans = [zero_plans(epoch.before) for epoch in epochs]
        # The best lower bounds so far at each epoch's kept beliefs.
        self._floors = [np.full(len(moves.before.kept), -np.inf) for moves in self._moves]
        self._work, self._begun = 0.0, False

    def run(self) -> Controller:
        pomdp, best, lower = self._process, None, np.array([-np.inf])
        wanted, first_gap, watch = np.ones(1, dtype=bool), 0.0, watcher.get()
        while True:
            self._extend(mixed=best is not None)
            relaxed, arrivals = self._settled(wanted)
            graph = self._policy(arrivals)
            lower = np.maximum(lower, self._lower(relaxed))
            scale = self._scale(lower, relaxed)
            if best is None or ((graph.losses - best.losses) / scale).sum() < 0:
                best = graph
            gaps = (best.losses - lower) / scale
            target = self._tolerance if self._work > self._spare else SAME
            wanted = gaps > target
            if watch and gaps.max() > self._tolerance:
                first_gap = max(first_gap, distance := np.log(gaps.max() / self._tolerance))
                done = max(1 - distance / first_gap, min(self._work / MOST_WORK, 1))
                watch(f"Narrowing the gap, now {gaps.max():.2%}", done)
            held = sum(3 * space.beliefs.size for space in self._spaces)
            if not wanted.any() or self._work > MOST_WORK or held > _MOST_HELD:
                break
            if not self._keep_more(relaxed, arrivals) and gaps.max() <= self._tolerance:
                break
        plans = best.plans
        if pomdp.loop is not None:
            alphas = alpha_vectors(pomdp, plans)
            plans = [one._replace(alpha=x[:, 0]) for one, x in zip(plans, alphas, strict=True)]
        lower = np.minimum(lower, losses := plans[0].alpha[:, 0])
        return Controller(plans, lower, float(((losses - lower) / scale).max()))

    def _extend(self, mixed: bool) -> None:
        """Meet what follows the beliefs that were kept last, and find its mixtures if `mixed`."""
        sizes = {space: len(space.block) for space in self._spaces}
        for moves in dict.fromkeys(self._moves):
            moves.extend()
        for space, epochs in self._by_space().items():
            if mixed and space.size > 1:
                mean = np.mean([self._floors[at] for at in epochs], axis=0)
                self._work += space.improve(np.arange(sizes[space], len(space.block)), mean)

    def _settled(self, wanted: Array) -> tuple[_Relaxed, list[Array]]:
        """The optimist makes for beliefs whose mixtures are poor, until it has met most of them."""
        fresh = {space: ~space.loose for space in self._spaces}
        for _ in range(_PASSES):
            relaxed = self._relaxed()
            arrivals, stale, total = self._arrivals(relaxed, wanted), {}, 0.0
            for space, epochs in self._by_space().items():
                visits = sum(arrivals[at] for at in epochs)
                stale[space], total = visits * ~fresh[space], total + np.sum(visits)
            if sum(map(np.sum, stale.values())) <= _STALE * total:
                break
            for space, epochs in self._by_space().items():
                which, shares = _greatest(stale[space]), [arrivals[at].sum() for at in epochs]
                fresh[space][which] = True
                if space.size > 1 and len(which):
                    # Periods that share their beliefs share mixtures, made for their mean values.
                    mean = np.average([self._floors[at] for at in epochs], axis=0, weights=shares)
                    self._work += space.improve(which, mean)
        return relaxed, arrivals

    def _lower(self, relaxed: _Relaxed) -> Array:
        if not self._process.decides:
            return relaxed.value(0)
        start, scores = self._process.epochs[0], relaxed.scores[1][self._first]
        return np.asarray(start.loss[0, 0] + start.factor * scores[np.isfinite(scores)])

    def _scale(self, lower: Array, relaxed: _Relaxed) -> Array:
        """What a gap is a share of: the whole loss or the part that is to come, if that is less."""
        start = self._process.epochs[0]
        least = _LEAST_SCALE * start.factor * np.abs(relaxed.value(1)).max()
        own = np.minimum(np.abs(lower), np.abs(lower - start.loss[0, 0]))
        # The share must hold of the policy's loss too, which may be the nearer to zero.
        return np.asarray(np.maximum(own / (1 + self._tolerance), least or 1.0))

    def _relaxed(self) -> _Relaxed:
        pomdp, count = self._process, len(self._moves)
        relaxed, loop = _Relaxed([np.empty(0)] * count), pomdp.loop
        if loop is not None:
            relaxed.scores[loop:] = self._loop_scores(self._moves[loop:], self._floors[loop:])
        for at in reversed(range(count if loop is None else loop)):
            moves = self._moves[at]
            relaxed.scores[at] = moves.scores(relaxed.value(pomdp.following(at)))
            self._work += 2 * (moves.after.parts.size + moves.mass.size) + 10 * _CALL
        for at, floor in enumerate(self._floors):
            self._floors[at] = np.maximum(floor, relaxed.value(at))
        return relaxed

    def _loop_scores(self, loop: Sequence[_GridEpoch], floors: Sequence[Array]) -> list[Array]:
        starts = np.cumsum([0, *(len(moves.loss) for moves in loop)])
        losses = np.full((max(moves.loss.shape[1] for moves in loop), starts[-1], 1), np.inf)
        for moves, start in zip(loop, starts, strict=False):
            losses[: moves.loss.shape[1], start : start + len(moves.loss), 0] = moves.loss.T
        found: list[Array] = []

        def scores_under(choice: Array) -> Array:
            rewards = np.take_along_axis(losses, choice[None], axis=0)[0]
            parts = np.split(self._chain(loop, choice[:, 0]).values(rewards)[:, 0], starts[1:-1])
            found[:] = map(_GridEpoch.scores, loop, [*parts[1:], parts[0]])
            scores = losses.copy()
            for own, start in zip(found, starts, strict=False):
                scores[: own.shape[1], start : start + len(own), 0] = own.T
            return scores

        # A few steps from the best bounds so far leave policy iteration little to do.
        choice = losses.argmin(axis=0)
        if np.isfinite((known := floors)[0]).all():
            for _ in range(_BACKUPS):
                found[:] = map(_GridEpoch.scores, loop, [*known[1:], known[0]])
                known = [own.min(axis=1) for own in found]
            choice = np.concatenate([own.argmin(axis=1) for own in found])[:, None]
        token = watcher.set(None)
        try:
            policy_iteration(choice, scores_under)
        finally:
            watcher.reset(token)
        return found

    def _chain(self, loop: Sequence[_GridEpoch], choice: Array) -> Chain:
        starts, edges = np.cumsum([0, *(len(moves.loss) for moves in loop)]), []
        for moves, start, end in zip(loop, starts, [*starts[1:-1], 0], strict=False):
            each = np.arange(len(moves.loss))
            mass, ahead = (x[each, choice[start + each]] for x in (moves.mass, moves.next))
            source, observation = np.nonzero(mass)
            weights = (
                mass[source, observation][:, None] * moves.after.weights[ahead[source, observation]]
            )
            row, state = np.nonzero(weights)
            targets = moves.after.parts[ahead[source, observation][row], state]
            edges.append((start + source[row], end + targets, weights[row, state][:, None]))
        chain = Chain(starts[-1], *map(np.concatenate, zip(*edges, strict=True)))
        self._work += (
            30 * len(chain.sources) + min(chain.size, 600) * chain.size**2 / 30 + 30 * _CALL
        )
        return chain

    def _arrivals(self, relaxed: _Relaxed, wanted: Array) -> list[Array]:
        """How often the optimistic policy meets each belief of each epoch, discounted.

        It begins with each first option that is `wanted`.
        """
        pomdp, loop = self._process, self._process.loop

        def taken(at: int, visits: Array) -> Array:
            scores = relaxed.scores[at]
            return np.asarray(
                visits[:, None] * (scores.argmin(axis=1)[:, None] == range(scores.shape[1]))
            )

        def at_kept(at: int, arrivals: Array) -> Array:
            space = self._moves[at].before
            rows = np.flatnonzero(arrivals)
            flow = arrivals[rows, None] * space.weights[rows]
            return np.bincount(space.parts[rows].ravel(), flow.ravel(), len(space.kept))

        found = [np.ones(1)]
        for at in range(len(self._moves) - 1 if loop is None else loop):
            flow = taken(at, at_kept(at, found[at]))
            if at == 1 and pomdp.decides:
                options = np.isfinite(relaxed.scores[1][self._first])
                flow[self._first, options] = flow[self._first].sum() * wanted
            found.append(self._moves[at].arrivals(flow))
        if loop is not None:
            own = self._moves[loop:]
            start = np.zeros((sum(len(moves.loss) for moves in own), 1))
            start[: len(own[0].loss), 0] = at_kept(loop, found[loop])
            choice = np.concatenate([scores.argmin(axis=1) for scores in relaxed.scores[loop:]])
            visits = self._chain(own, choice).visits(start)[:, 0].clip(min=0)
            parts = np.split(visits, np.cumsum([len(moves.loss) for moves in own])[:-1])
            ahead = [
                one.arrivals(taken(at, x))
                for at, (one, x) in enumerate(zip(own, parts, strict=True), loop)
            ]
            found[loop] = found[loop] + ahead[-1]
            found += ahead[:-1]
        return found

    def _by_space(self) -> dict[_BeliefGrid, list[int]]:
        found: dict[_BeliefGrid, list[int]] = {}
        for at, moves in enumerate(self._moves[2:], 2):
            found.setdefault(moves.before, []).append(at)
        return found

    def _policy(self, arrivals: Sequence[Array]) -> Controller:
        pomdp, loop, count = self._process, self._process.loop, len(self._plans)
        points = {}
        for at in range(2, count):
            space, spare = self._moves[at].before, zero_plans(pomdp.epochs[at].before)
            which = np.append(_greatest(arrivals[at]), space.kept[: spare.belief.size])
            block = np.append(space.block[which], spare.block)
            points[at] = block, np.vstack([space.beliefs[which], spare.belief])
        plans = [*self._plans]
        if loop is not None:
            plans[loop:] = self._looped(points, loop)
        for at in reversed(range(2, count if loop is None else loop)):
            later = plans[at + 1] if at + 1 < count else zero_plans(pomdp.epochs[at].after)
            self._plans[at] = plans[at] = self._backup(at, points[at], later)
        return Controller(with_start(pomdp, plans[2:]))

    def _backup(self, at: int, points: tuple[Array, Array], later: Plans) -> Plans:
        epoch = self._process.epochs[at]
        observations = np.count_nonzero(epoch.observations >= 0) / len(epoch.observations)
        cells = len(points[0]) * observations * len(later.block) / len(epoch.after.members)
        self._work += cells * (1 + epoch.p.shape[3] / 10) + 40 * _CALL * len(epoch.observations)
        return backup(epoch, *points, later).distinct()

    def _looped(self, points: dict[int, tuple[Array, Array]], loop: int) -> list[Plans]:
        """Plans for the loop that lead only to each other, with their true alpha vectors.

        To close a graph may lose what the backups had gained. So they go on from the best of both,
        and the values at the `points` never get worse.
        """
        pomdp, pool, plans = self._process, self._plans, [*self._plans]
        for _ in range(_BACKUPS if self._begun else 1):
            later = pool[loop]
            for at in reversed(range(loop, len(plans))):
                later = plans[at] = self._backup(at, points[at], later)
            if self._begun:
                pool[loop] = plans[loop].plus(pool[loop]).best_at(*points[loop])
        pool[loop + 1 :], last = plans[loop + 1 :], plans[-1]
        plans[-1] = backup(pomdp.epochs[-1], last.block, last.belief, plans[loop], last.option)
        alphas = alpha_vectors(pomdp, plans, first=loop, tolerance=_VALUED * self._tolerance)
        self._work += 100 * sum(x.size * pomdp.epochs[-1].p.shape[2] + 5 * _CALL for x in alphas)
        closed = [one._replace(alpha=x[:, 0]) for one, x in zip(plans[loop:], alphas, strict=True)]
        pool[loop] = closed[0].plus(pool[loop]).best_at(*points[loop]) if self._begun else closed[0]
        self._begun = True
        return closed

    def _keep_more(self, relaxed: _Relaxed, arrivals: Sequence[Array]) -> bool:
        """The error of a mixture is how far the policy's own loss lies above it at the belief."""
        errors = {}
        for space, epochs in self._by_space().items():
            total = np.zeros(len(space.block))
            for at in epochs:
                rows, plans = np.flatnonzero(arrivals[at] * space.loose), self._plans[at]
                upper = plans.least(space.block[space.kept], space.beliefs[space.kept])
                own = plans.least(space.block[rows], space.beliefs[rows])
                local = own - space.mixed(upper, rows)
                whole = own - space.mixed(relaxed.value(at), rows)
                total[rows] += arrivals[at][rows] * np.maximum(local + _RARE * whole, 0)
                self._work += (len(rows) + len(upper)) * len(plans.block) + 20 * _CALL
            errors[space] = total
        if not errors:
            return False
        every = np.concatenate([*errors.values()])
        kept = sum(len(space.kept) - len(set(space.block)) * space.size for space in errors)
        which = _greatest(every)[: int(_GROWTH * kept) + _FEWEST_NEW * len(errors)]
        for space, own in errors.items():
            new = np.sort(which[(which >= 0) & (which < len(own))])
            for at in self._by_space()[space]:
                self._floors[at] = np.append(self._floors[at], space.mixed(self._floors[at], new))
            space.keep(new)
            which = which - len(own)
        return bool(len(which))


def _greatest(weights: Array) -> Array:
    """The places of the weights, from the greatest, that leave out only a small share of them."""
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights > 0)]
    running = weights[order].cumsum()
    return order[: running.searchsorted((1 - _RARE) * running[-1]) + 1] if len(order) else order
