"""Variable elimination for influence diagrams (Jensen, Jensen and Dittmer, 1994).

With decisions d_1 ... d_n, outcomes I_k seen after d_k, probabilities phi and losses psi, the least
expected loss is

    sum over I_0  min over d_1  sum over I_1  ...  min over d_n  sum over I_n  (prod phi)(sum psi).

Variables go from the inside out, and each step touches only the factors that have its variable:

    chance x:    phi' = sum_x phi,    psi' = the attitude's mean of psi under phi / phi'
    decision d:  psi' = min_d psi,    and the argmin is its policy.

Factors are kept apart until a shared variable goes (lazy evaluation: Madsen and Jensen, 1999), so a
policy depends only on the variables that share a factor with its decision. The result is exact. The
work is mostly that of the largest table, which a greedy order tries to keep small. Every step is
planned on scopes alone, and sized, before `run` does any arithmetic.

`eliminate` finds the best policy under perfect recall, and `query` gives probabilities and scores.
Running totals and the search for a policy under limited memory are built on those two.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from heapq import heapify, heappop, heappush
from math import inf, prod
from operator import or_
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import AXES, Faults, Limit
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.factors import (
    OPTIONS,
    SIZE,
    Factor,
    Network,
    Rounding,
    Scope,
    normalised,
    split,
    stretched,
    summed,
    union,
)
from bayesdec_cli.kinds.diagram.model import blank_row_error, check_node_cells
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude
from bayesdec_cli.policy.choice import Chooser, pick
from bayesdec_cli.policy.solution import POLICY_ROWS, check_rows

WORK = Limit("cells in all the tables that solve a diagram", 200_000_000)
# A decision learns about the parameters from all its histories, if they are no more than this.
HISTORIES = 2**12
# Tables up to this size are within every limit, and are not checked.
_SMALL_TABLE = 1_000
# A table is hardly larger than another if it has up to this many times the cells.
_HARDLY_LARGER = 4
# A variable in more factors than this is a hub.
_HUB = 64
# The bound on a policy's rows tries so many hidden causes, and so many states of each.
_CAUSES_TRIED, _STATES_TRIED = 5, 10


class Removal(NamedTuple):
    """An eliminated variable, with its probabilities or its choice, given those that were left."""

    variable: int
    factor: Factor
    chosen: bool


class OptimalPolicy(NamedTuple):
    """The best policy of a `network` whose losses are scores.

    Attributes
    ----------
    options
        The scores [option, batch] of the opening decision, or of one option if there is none.
    choice
        The opening decision's, [batch].
    policy
        Each decision's choice, [*what it depends on, batch].
    removals
        Every step of the elimination, if it was recorded.
    cells
        The work that it took, for each case.
    levels
        The weights and the scores of the first 0, 1, 2, ... of the variables that were asked for.
    exact
        False if the policy may be only a local optimum.
    """

    network: Network
    options: Factor
    choice: Array
    policy: dict[int, Factor]
    removals: list[Removal]
    cells: int
    levels: Sequence[tuple[Factor, Factor]] = ()
    exact: bool = True

    @property
    def score(self) -> Array:
        return pick(self.choice, self.options.array)


def eliminate(
    network: Network,
    attitude: Attitude,
    chooser: Chooser,
    *,
    record: bool = False,
    top: Sequence[int] = (),
    learning: bool = False,
    listed: bool = False,
) -> OptimalPolicy:
    """Take every decision through `chooser`, under perfect recall.

    Parameters
    ----------
    network
        With scores for losses (see `running_total.scored`).
    record
        Whether to keep what describing the policy needs.
    top
        The first variables in time, whose tables are wanted for an outline.
    learning
        Whether the policy must have the shape that serves every value of the parameters.
    listed
        Whether it is to be listed whole, and so refused as soon as it is sure to be too long.
    """
    elimination = Elimination(network, attitude, record)
    learners = _learners(network, attitude) if learning else ()

    def table(keep: Sequence[int]) -> tuple[Factor, Factor]:
        elimination.decide(chooser, keep, learners)
        return elimination.table(keep)

    opening, policy = network.opening_scope, elimination.policy
    levels = [table(top[:depth]) for depth in range(len(top), len(opening), -1)]
    levels.append(table(opening))
    _, options = levels[-1]
    if opening:
        levels.append(table(()))
    if listed:
        check_length(network, [choice.scope for choice in policy.values()])
    elimination.run()
    choice = policy[opening[0]].array.astype(int) if opening else np.zeros(1, dtype=int)
    removals, work = elimination.removals, elimination.work
    wanted = levels[::-1] if top else []
    return OptimalPolicy(network, as_options(options), choice, policy, removals, work, wanted)


def as_options(scores: Factor) -> Factor:
    """With an axis of options, also where no decision comes first."""
    return scores if scores.scope else Factor(()).fill(scores, lambda array: array[None])


def _learners(network: Network, attitude: Attitude) -> list[int]:
    """The decisions for which the past may tell about the parameters, requisite or not.

    Under a utility, so does what has been paid: it makes the poorer cases count for more.
    """
    problem = network.problem
    uncertain = {
        node.on_lattice[0] if node.on_lattice else at
        for at, node in enumerate(problem.nodes)
        if node.names & problem.parameters.declared.keys()
    }
    if uncertain - network.chances.keys() and not attitude.linear:
        return list(network.decisions)
    bits = sum(1 << at for at in uncertain)
    telling = [v for v, above in network.ancestry().items() if above & bits]
    first = min((network.stages[v] for v in telling if v in network.stages), default=inf)
    return [decision for decision in network.decisions if network.stages[decision] > first]


class _FactorPool:
    """The factors that are left, and the greedy order of elimination.

    Dictionaries stand in for sets, so that sums are always taken in the same order.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self.live: dict[Factor, None] = {}
        self.having: dict[int, dict[Factor, None]] = defaultdict(dict)
        self.add(*network.chances.values(), *network.losses)

    def add(self, *factors: Factor) -> None:
        for factor in factors:
            self.live[factor] = None
            for variable in factor.scope:
                self.having[variable][factor] = None

    def take(self, variable: int) -> list[Factor]:
        factors = list(self.having[variable])
        for factor in factors:
            del self.live[factor]
            for other in factor.scope:
                del self.having[other][factor]
        return factors

    def unseen(self, decision: int) -> set[int]:
        """The unseen variables that are linked to the decision, directly or by unseen ones."""
        stages, stage = self._network.stages, self._network.stages[decision]
        found, edge = {decision}, [decision]
        met: set[Factor] = set()
        while edge:
            for factor in self.having[edge.pop()].keys() - met:
                met.add(factor)
                new = {v for v in factor.scope if stages.get(v, stage) >= stage} - found
                found |= new
                edge += new
        return found - {decision}

    def cheapest_first(self, variables: set[int]) -> Iterator[int]:
        """Each is to be summed out before the next is asked for.

        First come those whose table is hardly larger than one in hand, the smallest first.
        """
        ranks = self._network.ranks
        costs = {variable: self._cost(variable) for variable in variables}
        queue = [(cost, -ranks[variable], variable) for variable, cost in costs.items()]
        heapify(queue)
        while queue:
            cost, _, variable = heappop(queue)
            if costs.get(variable) == cost:
                del costs[variable]
                neighbours = union(self.having[variable])
                yield variable
                for other in neighbours & costs.keys():
                    costs[other] = self._cost(other)
                    heappush(queue, (costs[other], -ranks[other], other))

    def _cost(self, variable: int) -> tuple[int, int]:
        """A rank, from 0 for a barren node, and then the size of the table that it would make."""
        factors = self.having[variable]
        if len(factors) == 1 and next(iter(factors)).heads == {variable}:
            return 0, 0
        # A running total goes before its parents, and then needs no axis of its own.
        rounded = [f for f in factors if isinstance(f, Rounding)] if self._network.totals else []
        if any(variable not in factor.heads for factor in rounded):
            return 4, len(rounded)
        # A hub waits for its many neighbours, without being measured anew after each of them.
        if len(factors) > _HUB:
            return 3, len(factors)
        cells = self._network.cells(union(factors) - {variable} if rounded else union(factors))
        largest = max(
            (self._network.cells(f.scope) for f in factors if f not in rounded), default=1
        )
        return 1 if cells <= _HARDLY_LARGER * largest else 2, cells


class Elimination:
    """`decide` and `table` plan the steps, and `run` fills in the factors that they returned.

    `policy` gathers each decision's choice. With `record`, `removals` gathers every step, and a
    choice along points keeps its options' scores, for finding thresholds. `work` counts cells.
    Weights are exp(`log_scale`) times too small.
    """

    def __init__(
        self, network: Network, attitude: Attitude = NEUTRAL, record: bool = False
    ) -> None:
        self.network = network
        self.attitude = attitude
        self.policy: dict[int, Factor] = {}
        self.removals: list[Removal] = []
        self.work = 0
        self.log_scale: Array = np.zeros(1)
        self._record = record
        self._forgets = False
        self._batch = network.batch
        self._above = network.ancestry()
        self._pending = list(network.decisions)
        self._steps: deque[Callable[[], None]] = deque()
        self._pool = _FactorPool(network)

    def run(self) -> None:
        for _ in track(range(len(self._steps)), "Eliminating variables"):
            self._steps.popleft()()

    def decide(
        self, chooser: Chooser, keep: Collection[int] = (), learners: Collection[int] = ()
    ) -> None:
        """Take the decisions that are not in `keep`, last first.

        `learners` tell all their histories apart where those are few enough, and otherwise the
        states of their own `given`.
        """
        while self._pending and self._pending[-1] not in keep:
            decision = self._pending.pop()
            for variable in self._pool.cheapest_first(self._pool.unseen(decision)):
                self._sum_out(variable)
            self._choose(decision, chooser, self._learns_from(decision, chooser, learners))

    def _learns_from(self, decision: int, chooser: Chooser, learners: Collection[int]) -> list[int]:
        """The variables that a decision uses only as evidence about the uncertain parameters.

        The last decision has the most histories. If they are too many, every decision keeps to
        its own `given`: the early ones have the least to learn from, and would cost the most.
        """
        network = self.network
        if decision not in learners:
            return []
        own = network.problem.nodes[decision].parents
        seen = (
            [v for v in own if v not in network.known] if self._forgets else network.sees(decision)
        )
        if not self._forgets and (network.totals or network.cells(seen) > HISTORIES):
            if {*seen} - union(self._pool.having[decision]) - {*own}:
                self._forgets = chooser.forgot = True
            seen = [variable for variable in seen if variable in own]
        if network.cells(seen) <= HISTORIES:
            return seen
        chooser.forgot |= bool({*seen} - union(self._pool.having[decision]))
        return []

    def table(self, keep: Iterable[int]) -> tuple[Factor, Factor]:
        """Sum out all else, for the weights and the scores of `keep`, in that order of axes.

        The weights are in proportion to probabilities, given the decisions among them.
        """
        scope = tuple(keep)
        for variable in self._pool.cheapest_first(union(self._pool.live) - {*scope}):
            self._sum_out(variable)
        if scope:
            self._size(scope, scope[0])
        chances, losses = split(self._pool.live)
        weights, scores = Factor(scope), Factor(scope)

        def combine() -> None:
            shape = self.network.shape(scope)
            weights.array = stretched(self._product(chances, scope), shape)
            scores.fill(summed(losses, scope), lambda array: stretched(array, shape))

        self._steps.append(combine)
        return weights, scores

    def _size(self, scope: Scope, variable: int) -> None:
        cells = self.network.cells(scope)
        self.work += cells
        problem = self.network.problem
        if (cells > _SMALL_TABLE or len(scope) > AXES.most) and variable < len(problem.nodes):
            hint = f"it ties {len(scope)} nodes together; use fewer stages or states"
            if not problem.limited and len(problem.decisions) > 1:
                hint += ", or 'recall: limited'"
            check_node_cells(cells * self._batch, problem.nodes[variable], hint)
            AXES.check(len(scope), problem.nodes[variable].place, hint)
            WORK.check(self.work if self._record else 0, problem.nodes[variable].place, hint)

    def _rescaled(self, weights: Array, heads: frozenset[int]) -> Array:
        """The likelihood of much evidence would otherwise underflow."""
        if self.network.known.keys().isdisjoint(heads):
            return weights
        top = weights.max(axis=tuple(range(weights.ndim - 1)))
        top = np.where(top > 0, top, 1)
        self.log_scale = self.log_scale + np.log(top)
        return weights / top

    def _product(self, factors: Sequence[Factor], scope: Scope) -> Array:
        if not factors:
            return np.ones((1,) * (len(scope) + 1))
        first, *others = sorted(factors, key=lambda factor: factor.array.size)
        product = first.over(scope)
        for factor in others:
            product = self._rescaled(product * factor.over(scope), factor.heads)
        return product

    def _sum_out(self, variable: int) -> None:
        network, attitude = self.network, self.attitude
        chances, losses = split(self._pool.take(variable))
        if len(chances) == 1 and isinstance(chances[0], Rounding) and variable in chances[0].heads:
            self._sum_out_total(chances[0], losses)
            return
        inside = union(chances)
        scope = network.scope(inside)
        self._size(scope, variable)
        conditional = Factor(scope)
        if self._record:
            self.removals.append(Removal(variable, conditional, False))
        heads = frozenset().union(*[factor.heads for factor in chances]) - {variable}
        # The marginal is constant along every variable that is no ancestor of its heads.
        above = reduce(or_, map(self._above.__getitem__, heads), 0)
        marginal = Factor(
            tuple([v for v in scope if v != variable and above >> v & 1]), heads=heads
        )
        if heads:
            self._pool.add(marginal)
        groups = self._groups(inside, losses, variable)
        self._pool.add(*[mean for mean, _ in groups])

        def average() -> None:
            conditional.array = joint = self._product(chances, scope)
            if heads:
                mass = joint.sum(axis=scope.index(variable), keepdims=True)
                spare = joint if len(chances) > 1 else None
                conditional.array = np.divide(joint, np.where(mass > 0, mass, 1), out=spare)
                rest = mass[tuple([slice(None) if v in marginal.scope else 0 for v in scope])]
                marginal.array = self._rescaled(rest, heads)
            for mean, members in groups:
                axes = (variable, *mean.scope)
                p = conditional.over(axes)
                total = summed(members, axes)
                mean.array = attitude.mean(p, total.array)
                mean.channels = {name: NEUTRAL.mean(p, x) for name, x in total.channels.items()}

        self._steps.append(average)

    def _sum_out_total(self, rounding: Rounding, losses: Sequence[Factor]) -> None:
        """Look the scores up at the two values that a running total can take."""
        variable, *parents = rounding.scope
        if self._record:
            self.removals.append(Removal(variable, rounding, False))
        if not losses:
            return
        mean = Factor(self.network.scope({*union(losses), *parents} - {variable}))
        self._size(mean.scope, mean.scope[-1] if mean.scope else variable)
        self._pool.add(mean)

        def average() -> None:
            total = summed(losses, (variable, *mean.scope))
            mean.fill(total, lambda array: rounding.mean(array, mean.scope))

        self._steps.append(average)

    def _groups(
        self, inside: set[int], losses: Sequence[Factor], variable: int
    ) -> list[tuple[Factor, Sequence[Factor]]]:
        """The mean of a sum is the sum of the means, so those need no table in common."""
        groups: list[tuple[set[int], list[Factor]]] = []
        for factor in sorted(losses, key=lambda factor: -len(factor.scope)):
            for variables, members in groups:
                if not self.attitude.linear or variables.issuperset(factor.scope):
                    variables.update(factor.scope)
                    members.append(factor)
                    break
            else:
                groups.append(({*inside, *factor.scope}, [factor]))
        for variables, _ in groups:
            self._size(tuple(variables), variable)
        return [(Factor(self.network.scope(v - {variable})), members) for v, members in groups]

    def _choose(self, decision: int, chooser: Chooser, seen: Sequence[int]) -> None:
        network = self.network
        losses = self._pool.take(decision)
        scope = network.scope({*union(losses), *seen} - {decision})
        axes = (decision, *scope)
        self._size(axes, decision)
        others = list(self._pool.live) if chooser.pooled else []
        earlier = list(self._pending) if chooser.pooled else []
        choice, best = Factor(scope), Factor(scope)
        self.policy[decision] = choice
        if self._record:
            self.removals.append(Removal(decision, choice, True))
        self._pool.add(best)

        def choose() -> None:
            shape = network.shape(axes)
            total = summed(losses, axes)
            scores = stretched(total.array, shape)
            reach, past = self._arrival(scope, others, earlier)
            key = network.problem.nodes[decision].name
            of_paths = scores if past is None else scores + past
            chosen = chooser.choose(key, of_paths, total.channels.get(SIZE), reach, self.attitude)
            if scope and scope[0] in network.totals and len(chosen) != shape[1]:
                # A policy that is followed on fewer bins, for its error, takes the nearest.
                chosen = chosen[np.linspace(0, len(chosen) - 1, shape[1]).round().astype(int)]
            choice.array = chosen.astype(np.min_scalar_type(shape[0]))
            if self._record and network.has_points(scope):
                choice.channels = {OPTIONS: scores}
            best.fill(total, lambda array: pick(choice.array, stretched(array, shape)))

        self._steps.append(choose)

    def _arrival(
        self, scope: Scope, others: Sequence[Factor], earlier: Sequence[int]
    ) -> tuple[Array | None, Array | None]:
        """For a pooled choice: each case's chance of each state of `scope`, and its other scores.

        Earlier decisions outside the scope are not made yet, and count as random. A running
        total is not taken as evidence: it may be made of amounts that the decision cannot see.
        """
        linear = self.attitude.linear
        others = [f for f in others if (f.heads or not linear) and not isinstance(f, Rounding)]
        if all(factor.array.shape[-1] == 1 for factor in others):
            return None, None
        rest = Elimination(
            replace(self.network, chances={}, losses=(), decisions=earlier).at_random(),
            self.attitude,
        )
        rest._above |= self._above
        rest._pool.add(*others)
        weights, scores = rest.table(scope)
        rest.run()
        return normalised(weights.array), None if linear else scores.array


def query(
    network: Network, keep: Iterable[int], attitude: Attitude = NEUTRAL
) -> tuple[Array, Factor]:
    """The probabilities and scores of `keep`, which has every decision that is left."""
    elimination = Elimination(network, attitude)
    weights, scores = elimination.table(keep)
    elimination.run()
    return normalised(weights.array), scores


def possible(network: Network, variables: Iterable[int]) -> Array:
    """Which states of `variables` can occur under some decisions, as [*variables, batch]."""
    return query(replace(network, losses=()).at_random(), variables)[0] > 0


def check_blank_rows(network: Network) -> None:
    """Refuse a row of zeros whose parents' states can occur."""
    faults = Faults()
    for node in network.problem.nodes:
        if node.blank_rows:
            occurs = possible(network, node.parents)
            for entry in node.blank_rows:
                if occurs[entry.at].any():
                    faults.found += blank_row_error(entry.cell).faults
    faults.check()


def check_length(network: Network, seen: Sequence[Scope]) -> None:
    """Refuse, unsolved, a policy whose decisions depend on `seen` if a lower bound is too long."""
    plain = [scope for scope in seen if not network.has_points(scope)]
    if sum(map(network.cells, plain)) <= POLICY_ROWS.most:
        return
    # The rows that follow one state of a hidden cause are among all the rows.
    hidden = sorted(network.chances.keys() - set().union(*plain), key=network.ranks.__getitem__)
    for head in hidden[:_CAUSES_TRIED]:
        if (own := network.chances[head]).scope == (head,):
            states = np.flatnonzero(own.array[:, 0])[:_STATES_TRIED].tolist()
            cases = [network, *(network.given({head: state}) for state in states)]
            network = max(cases[::-1], key=lambda case: _least_rows(case, plain))
    check_rows(_least_rows(network, plain), network.problem)


def _least_rows(network: Network, seen: Collection[Scope]) -> int:
    """Each node that a decision turns on multiplies its rows by the fewest outcomes it may have."""
    fewest = {
        head: int(np.count_nonzero(f.array, f.scope.index(head) if head in f.scope else ()).min())
        for head, f in network.chances.items()
    }
    # Evidence that rules some states out leaves the count to those that are reached.
    if not all(fewest.values()):
        return 0
    return sum(prod(fewest.get(v, 1) for v in scope) for scope in seen)
