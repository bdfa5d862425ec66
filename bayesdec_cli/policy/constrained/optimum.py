"""The best mixed and pure policies under linear constraints, on the sequence form.

    minimise  cost . x   over the flows x of policies,   subject to  excess_k . x <= 0  for each k.

**Mixtures** come by column generation (`numerics.games`): backward induction on the Lagrangian
cost + sum_k m_k excess_k gives the policy that helps most. A first phase finds a mixture that meets
the constraints, or shows that none does. The answer is exact, and mixes at most one policy more
than there are constraints (Altman, 1999, chapter 3).

**The best pure policy** is NP-hard to find, as the knapsack problem is a special case. The first of
these methods that applies is used. Where it stops short of a proof, the gap that is left is stated.

1. Where policies are few, or each is one path of a tree, all are compared.
2. Where decisions see a continuous node, the multipliers are bisected until the Lagrangian's own
   policy meets the bounds, so that it keeps its thresholds.
3. Where many histories meet, an integer program's relaxation is weak. So branch and bound splits
   on the decision that the mixture randomises most, with local search from each policy met.
4. Otherwise it is an integer program. A sequence whose reduced cost exceeds the gap to the mixture
   is in no better policy, so the program is solved on those with the least: the core problem of
   Balas and Zemel (1980). That grows until its best is proven, or the nodes run out.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.numerics.games import Game, MixedStrategy, solve_game
from bayesdec_cli.policy.choice import first_best
from bayesdec_cli.policy.constrained.sequence_form import SequenceForm

# A constraint is met within this share of the terms that are summed in it.
SLACK = 1e-11
# The shares of a row that the simplex method, and branch and bound, resolve.
_RESOLVED, _RESOLVED_IN_INTEGERS = 1e-9, 2e-9
# A row's scale is at least this share of its largest terms.
_LEAST_SCALE = 1e-6
# At a corner, a bound is loosened by this share to see what that gains.
_NUDGE = 1e-7
# The shares by which bounds are tightened in turn, and the steps back from there, if `ranged`.
_TIGHTER, _BISECTIONS = (1e-4, 1e-3, 1e-2, 0.1), 30
# The alternatives in the first core, how it grows, and the most that it may have.
_FIRST_CORE, _GROWTH, _MOST_CORE = 48, 4, 20_000
# The nodes of branch and bound: for a form of up to so many sequences, and for a larger one.
_SMALL_FORM, _MANY_NODES, _FEW_NODES = 2_000, 5_000, 100
# Beyond so many sequences at which histories meet, the mixture itself is branched on: so often,
# within so many sequences in all, and with so many steps of local search from each policy.
_MOST_SHARED, _MOST_BRANCHINGS, _BRANCHING_CELLS, _MOST_SWITCHES = 250, 12, 40_000, 30


class MixedPolicy(NamedTuple):
    """`weights` of `choices`, with the `totals` of its rows, and each constraint's multiplier.

    It is best in the Lagrangian with these `prices` [row]. `tried` are all the policies met.
    """

    weights: Array
    choices: Sequence[Array]
    totals: Array
    multipliers: Array
    prices: Array
    tried: Sequence[Array]


class PurePolicy(NamedTuple):
    """A `choice` [point] and its `cost`; no pure policy that meets all costs under `least`."""

    choice: Array
    cost: float
    least: float


def meets(excess: Array, sizes: Array, strict: Array) -> Array:
    """Whether each constraint holds; all are [..., constraint]."""
    return np.where(strict, excess < -SLACK * sizes, excess <= SLACK * sizes)


def _cheapest(totals: Array, sizes: Array, strict: Array, open_: Array | bool = True) -> Array:
    """Which open policy costs least and meets all, or -1. `totals` are [policy, ..., row]."""
    allowed = meets(totals[..., 1:], sizes[..., 1:], strict).all(axis=-1) & open_
    best = first_best(np.where(allowed, totals[..., 0], np.inf), sizes[..., 0])
    return np.where(allowed.any(axis=0), best, -1)


@dataclass(frozen=True, eq=False)
class ConstrainedProgram:
    """`rows` [sequence, 1 + constraint] has the cost and then each excess.

    If `ranged`, decisions see the points of a continuous node. A search would then scatter its
    choices among them to use up the bounds, so the Lagrangian's own thresholds are moved instead.
    """

    form: SequenceForm
    rows: Array
    barred: Array
    strict: Array
    ranged: bool = False

    def starting(self, sequence: int) -> "ConstrainedProgram":
        """With only one of the first options."""
        barred, openings = self.barred.copy(), self.form.openings
        barred[[other for other in openings if other != sequence]] = True
        return replace(self, barred=barred) if len(openings) > 1 else self

    def totals(self, choice: Array) -> Array:
        return np.asarray(self.form.flow(choice) @ self.rows)

    def allows(self, choice: Array) -> bool:
        x = self.form.flow(choice)
        return bool(meets(x @ self.rows[:, 1:], x @ np.abs(self.rows[:, 1:]), self.strict).all())

    def _costs(self, weights: Array) -> Array:
        return np.where(self.barred, np.inf, self.rows @ weights)

    def best(self, weights: Array) -> Array | None:
        """The pure policy with the least weighted sum of the rows, if any is open."""
        ahead, choice = self.form.fold(self._costs(weights))
        if ahead[0] == np.inf or not self.form.forgets:
            return choice if ahead[0] < np.inf else None
        if self._listed is None:
            alone = replace(self, rows=(self.rows @ weights)[:, None], strict=self.strict[:0])
            return alone._integer(ahead < np.inf, None)[0]
        choices, totals, _ = self._listed
        return choices[first_best(totals @ weights[:, None])[0]] if len(choices) else None

    @cached_property
    def _listed(self) -> tuple[Array, Array, Array] | None:
        """The open policies' choices, the totals of their rows, and those of their sizes."""
        if self.form.listed is None:
            return None
        choices, flows = self.form.listed
        open_ = flows @ self.barred == 0
        return choices[open_], flows[open_] @ self.rows, flows[open_] @ np.abs(self.rows)

    @cached_property
    def unconstrained(self) -> Array | None:
        return self.best(np.eye(1, self.rows.shape[1])[0])

    @cached_property
    def _scale(self) -> Array:
        """The size of each row's terms, under the policies that are best for any one row."""
        ends = [self.best(weights) for weights in np.eye(self.rows.shape[1])]
        sizes = np.array([self.form.flow(x) @ np.abs(self.rows) for x in ends if x is not None])
        # A constraint is measured near where it is met, since its limit may be tiny.
        own = np.append(
            sizes[:, 0].max(), np.maximum(sizes.diagonal(), _LEAST_SCALE * sizes.max(0))[1:]
        )
        return np.where(own > 0, own, 1.0)

    def _respond(self, weights: Array) -> tuple[Array, list[Array]]:
        skipped = self.rows.shape[1] - len(weights)
        choice = self.best(np.pad(weights, (skipped, 0)))
        assert choice is not None
        return self.totals(choice)[None, skipped:], [choice]

    def nearest(self, exactly: bool = False) -> MixedStrategy[Array]:
        """The mixture whose greatest excess, as a share of its row, is least; or one with none."""
        scale = self._scale[1:]

        def respond(weights: Array) -> tuple[Array, list[Array]]:
            excess, choices = self._respond(weights / scale)
            return excess / scale, choices

        return solve_game(respond, Game[Array](np.ones(len(scale))), gap=0.0 if exactly else 1.0)

    @cached_property
    def mixture(self) -> MixedPolicy | None:
        """None where no mixture meets the constraints."""
        if (free := self.unconstrained) is None:
            return None
        if self.allows(free):
            prices = np.eye(1, self.rows.shape[1])[0]
            return MixedPolicy(np.ones(1), [free], self.totals(free), prices[1:], prices, [free])
        start, scale = self.nearest(), self._scale
        if start.risk.max() > _RESOLVED:
            return None
        game = Game[Array](scale, scale[0], constraints=len(scale) - 1)
        game.set_target(target := scale * np.append(0, np.maximum(start.risk, 0)))
        game.add(np.array([*map(self.totals, [*start.rules, free])]), [*start.rules, free])
        solve_game(self._respond, game)
        found = game.solve()
        multipliers = found.prior[1:].copy()
        tight = np.flatnonzero(found.risk[1:] > target[1:] - _RESOLVED * scale[1:])
        # At a corner many multipliers fit, and only the least is the gain from loosening.
        for at in tight if len(tight) >= len(found.rules) else ():
            game.set_target(target + _NUDGE * scale * (np.arange(len(scale)) == at + 1))
            solve_game(self._respond, game)
            multipliers[at] = game.solve().prior[at + 1]
        return MixedPolicy(
            found.weights, found.rules, found.risk, multipliers, found.prior, game.rules
        )

    @cached_property
    def pure(self) -> PurePolicy | None:
        """None where no pure policy meets the constraints."""
        if (free := self.unconstrained) is None:
            return None
        if self.allows(free):
            return self._costed(free)
        if self._listed is not None:
            choices, totals, sizes = self._listed
            best = _cheapest(totals, sizes, self.strict)
            return None if best < 0 else self._costed(choices[best])
        if self.form.unbranched and len(self.form.source) < len(self.form.same):
            return self._best_path()
        return None if self.mixture is None else self._searched(self.mixture)

    def _costed(self, choice: Array) -> PurePolicy:
        """With its own cost as the lower bound, which a search that stops short must replace."""
        cost = float(self.totals(choice)[0])
        return PurePolicy(choice, cost, cost)

    def _best_path(self) -> PurePolicy | None:
        """Where each policy is a path, one pass sums along them all, which proves the best."""
        form = self.form
        before = np.zeros(len(form.same), dtype=np.intp)
        before[form.target] = form.source
        own = np.column_stack([self.rows, np.abs(self.rows), self.barred])
        sums = form.reach(np.minimum)[form.owner, None] * own
        for _, sequences, _ in form.steps:
            sums[sequences] += sums[before[form.owner[sequences]]]
        totals, sizes = np.split(sums[:, :-1], 2, axis=1)
        ends = sums[:, -1] == 0
        ends[form.source] = False
        if (last := _cheapest(totals, sizes, self.strict, ends)) < 0:
            return None
        choice = form.first[:-1].copy()
        while last:
            choice[form.owner[last]] = last
            last = before[form.owner[last]]
        return self._costed(choice)

    def _searched(self, mixture: MixedPolicy) -> PurePolicy | None:
        """By the last three methods of the module's list, from the best mixture."""
        costs = self._costs(mixture.prices)
        regrets, floor = self.form.regrets(costs), float(self.form.fold(costs)[0][0])
        close = _RESOLVED * self._scale[0]
        form = self.form
        # Where many histories meet, the program's relaxation is too weak for branch and bound.
        weak = not form.forgets and np.count_nonzero(form.shared[form.owner]) > _MOST_SHARED
        choices = (
            [*self._shifted(mixture), *mixture.tried] if self.ranged or weak else mixture.tried
        )
        tried = [self._costed(choice) for choice in choices if self.allows(choice)]
        best = min(tried, key=lambda one: one.cost, default=None)
        if weak and best and not self.ranged:
            return self._by_branching(best)
        ranked = np.sort(regrets[(regrets > close) & (regrets < np.inf)])
        size, least = _FIRST_CORE, float(mixture.totals[0])
        while best is None or (not self.ranged and best.cost > least + close):
            gap = np.inf if best is None else best.cost - floor + close
            every = size >= len(ranked) or len(regrets) <= 4 * _FIRST_CORE
            edge = min(np.inf if every else ranked[size], gap)
            choice, proven = self._integer(regrets < edge, best and best.choice)
            if choice is not None and (best is None or self.totals(choice)[0] < best.cost):
                best = self._costed(choice)
            if proven:
                least = max(least, min(floor + edge, np.inf if best is None else best.cost))
            if best is None and edge == np.inf and proven:
                return None
            if (best and not proven) or edge == np.inf or (size := size * _GROWTH) > _MOST_CORE:
                break
        if best is None:
            message = "no pure policy that meets the constraints was found, though a mixture does"
            raise ConvergenceError(message, hint="loosen a bound a little")
        return best._replace(least=best.cost if best.cost <= least + close else least)

    def _shifted(self, mixture: MixedPolicy) -> list[Array]:
        """The Lagrangian's policy at the nearest prices, towards tighter bounds, that meets all."""
        for share in _TIGHTER:
            rows = self.rows.copy()
            rows[0, 1:] += share * self._scale[1:]
            if (tighter := replace(self, rows=rows).mixture) is None:
                break
            far = np.append(1.0, tighter.prices[1:] * (1 + share))
            if (found := self.best(far)) is not None and self.allows(found):
                near = mixture.prices * np.append(1.0, np.full(len(far) - 1, 1 - share))
                for _ in range(_BISECTIONS):
                    choice = self.best(middle := (near + far) / 2)
                    if choice is not None and self.allows(choice):
                        far, found = middle, choice
                    else:
                        near = middle
                return [found]
        return []

    def _by_branching(self, best: PurePolicy) -> PurePolicy:
        """Best-first branch and bound: the most randomised sequence is either barred or forced."""
        form, close, count = self.form, _RESOLVED * self._scale[0], itertools.count()
        best, waiting = self._costed(self._improved(best.choice)), [(-np.inf, 0, self)]
        for _ in range(min(_MOST_BRANCHINGS, 1 + _BRANCHING_CELLS // len(self.rows))):
            if not waiting or waiting[0][0] > best.cost - close:
                break
            program = heappop(waiting)[2]
            assert program.mixture is not None
            x = program.mixture.weights @ [*map(form.flow, program.mixture.choices)]
            drawn = np.minimum(x, np.bincount(form.owner, x)[form.owner] - x)
            taken = np.arange(len(x)) == (sequence := drawn.argmax())
            for barred in (taken, (form.owner == form.owner[sequence]) & ~taken):
                child = replace(program, barred=program.barred | barred)
                if (mixture := child.mixture) is None:
                    continue
                heappush(waiting, (float(mixture.totals[0]), next(count), child))
                for choice in filter(self.allows, mixture.choices):
                    best = min(best, self._costed(self._improved(choice)), key=lambda one: one.cost)
        assert self.mixture is not None
        least = max(waiting[0][0] if waiting else np.inf, self.mixture.totals[0])
        return best._replace(least=best.cost if best.cost <= least + close else least)

    def _improved(self, choice: Array) -> Array:
        """By local search: point after point takes the option that gains most within bounds."""
        rows, choice = np.column_stack([self.rows, self.barred]), choice.copy()
        margins = 2 * SLACK * self._scale * np.append(1, self.strict)
        for _ in range(_MOST_SWITCHES):
            changes = self.form.switches(choice, rows)
            after = self.totals(choice) + changes[:, :-1] + margins
            gains = changes[:, 0] * ((after[:, 1:] <= 0).all(axis=1) & (changes[:, -1] <= 0))
            if gains.min() > -_RESOLVED * self._scale[0]:
                break
            choice[self.form.owner[gains.argmin()]] = gains.argmin()
        return choice

    def nearest_pure(self) -> Array:
        """A pure policy whose greatest excess, as a share of its row, is least of those at hand."""
        choices = self.nearest(exactly=True).rules if self._listed is None else [*self._listed[0]]
        return min(choices, key=lambda choice: (self.totals(choice) / self._scale)[1:].max())

    def _integer(self, candidates: Array, start: Array | None) -> tuple[Array | None, bool]:
        """The best pure policy of the sequences in `candidates`, and whether that is proven."""
        nodes = _MANY_NODES if len(candidates) <= _SMALL_FORM else _FEW_NODES
        scale = self._scale if len(self.strict) else np.abs(self.rows).max(keepdims=True)[0] or 1.0
        rows, margins = self.rows / scale, _RESOLVED_IN_INTEGERS * self.strict
        for extra in (0.0, _RESOLVED_IN_INTEGERS, 100 * _RESOLVED_IN_INTEGERS):
            choice, proven = _best_among(self.form, rows, margins + extra, candidates, start, nodes)
            if choice is None or self.allows(choice):
                # A proof under tighter bounds says nothing of a policy that lies on the true ones.
                return choice, proven and not extra
        return None, False


def best_listed(form: SequenceForm, rows: Array, barred: Array, strict: Array) -> Array:
    """For a batch with few policies: the best that meets all, as [first option, case]; or -1.

    `rows` is [sequence, 1 + constraint, case], and `barred` [sequence, case].
    """
    assert form.listed is not None
    flows = form.listed[1]
    totals, sizes = (np.tensordot(flows, x, 1).swapaxes(1, 2) for x in (rows, np.abs(rows)))
    open_ = flows @ barred == 0
    found = []
    for sequence in form.openings:
        own = np.flatnonzero(flows[:, sequence])
        best = _cheapest(totals[own], sizes[own], strict, open_[own])
        found.append(np.where(best < 0, -1, own[best]))
    return np.array(found)


def _best_among(
    form: SequenceForm,
    rows: Array,
    margins: Array,
    candidates: Array,
    start: Array | None,
    nodes: int,
) -> tuple[Array | None, bool]:
    """The best choice [point] that takes only `candidates` [sequence], and whether that is proven.

    Each sequence has a variable for its flow, as a share of the most that its point can have. Where
    a point has one history, that share is 0 or 1. Where histories meet, or points must choose
    alike, the share is continuous, and a binary variable for each option says which may have any.

    `rows` [sequence, 1 + constraint] has the cost and each constraint's excess over its limit,
    scaled to about one. Each excess must stay its margin below 0. Branch and bound begins from the
    policy `start`, if that takes only candidates, and stops after so many `nodes`. The choice is
    None if no feasible policy was found.
    """
    from bayesdec_cli.numerics.linear_programs import Program, Sparse  # HiGHS is slow to import.

    kept, most = np.flatnonzero(candidates), form.reach(np.add)
    column, owner, count = np.cumsum(candidates) - 1, form.owner[kept], len(kept)
    shared = form.shared
    # The sequences that need a binary variable, and the set of points that each belongs to.
    switched = np.flatnonzero((shared | form.forgets)[owner] & (owner > 0))
    group = form.same[owner] if form.forgets else owner
    _, sets = np.unique(group[switched], return_inverse=True)
    width = int(form.option.max()) + 1
    pairs, switch = np.unique(sets * width + form.option[kept[switched]], return_inverse=True)
    size = count + len(pairs)
    scaled = rows[kept] * most[owner, None]
    integer = np.append(~shared[owner], np.ones(len(pairs), dtype=bool))
    program = Program(np.pad(scaled[:, 0], (0, len(pairs))), 0.0, 1.0, integer, mip_max_nodes=nodes)
    if len(margins):
        program.add_rows(np.pad(scaled[:, 1:].T, [(0, 0), (0, len(pairs))]), high=-margins)

    # The flow out of each point equals the flow into it, and is 1 at the start.
    used = candidates[form.source]
    source, target = form.source[used], form.target[used]
    shares = form.scale[used] * most[form.owner[source]] / most[target]
    cells, at = np.unique(target * size + column[source], return_inverse=True)
    balance = Sparse(
        np.append(owner, cells // size),
        np.append(np.arange(count), cells % size),
        np.append(np.ones(count), -np.bincount(at, shares)),
        (len(form.same), size),
    )
    program.add_rows(balance, *[np.eye(1, len(form.same))[0]] * 2)
    if len(pairs):
        each, ones = np.arange(len(switched)), np.ones(len(switched))
        entries = np.tile(each, 2), np.append(switched, count + switch), np.append(ones, -ones)
        program.add_rows(Sparse(*entries, (len(each), size)), high=0.0)
        one_option = pairs // width, count + np.arange(len(pairs)), np.ones(len(pairs))
        program.add_rows(Sparse(*one_option, (int(sets.max()) + 1, size)), high=1.0)
    if start is not None and candidates[(flow := form.flow(start)) > 0].all():
        x = np.append(flow[kept] / most[owner], np.zeros(len(pairs)))
        x[count + switch[x[switched] > 0]] = 1.0
        program.start_from(np.where(integer, x.round(), x))
    try:
        found = program.solve()
    except ConvergenceError:
        return None, False
    if found is None:
        return None, True
    weights = np.zeros(len(candidates))
    weights[kept] = found.x[:count] + 1
    weights[kept[switched]] += found.x[count + switch]
    return np.lexsort((-weights, form.owner))[form.first[:-1]], found.proven
