"""Limited memory influence diagrams, or LIMIDs (Lauritzen and Nilsson, 2001).

Each decision sees only its own parents, so decisions cannot be taken one by one from the last.
Whole policies are candidates instead. They lie along one more variable of the network, so one
elimination values them all; one decision is left out of them, and takes its best response to each.
The candidates come from the first of these that is affordable:

1. Every policy, if they are at most 2^8.
2. Pruning from the last node backwards. What remains to be lost is a table over the nodes that it
   still depends on, one for each way of taking the later decisions. A way that is no better than
   another in any cell is dropped, since nothing earlier can favour it (compare Mauá, de Campos and
   Zaffalon, 2012).
3. Every policy, if they are at most 2^16, or fewer for a large batch.
4. Single policy updating from several starts: each decision in turn responds to the others.

The first three give a global optimum. The last gives a local one if it settles within 50 sweeps.
`recall_of` bounds the global optimum by solving with perfect recall.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, product
from math import log2, prod
from typing import Literal, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError, LimitError
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.elimination import (
    Elimination,
    OptimalPolicy,
    as_options,
    eliminate,
    query,
)
from bayesdec_cli.kinds.diagram.factors import (
    OPTIONS,
    SIZE,
    Factor,
    Network,
    Scope,
    normalised,
    union,
)
from bayesdec_cli.kinds.diagram.model import check_node_cells
from bayesdec_cli.kinds.diagram.running_total import scored
from bayesdec_cli.model.result import OPTIONAL, Part
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import TIE, Chooser, first_best, pick, tied_best
from bayesdec_cli.policy.model import SEED

# For each decision, the option that each candidate takes: [*what it sees, candidate, batch].
Candidates: TypeAlias = dict[int, Array]

# Policies are all tried up to the first count, and up to the second where pruning fails.
_FEW_POLICIES = 2**8
_MANY_POLICIES = 2**16
# The second falls in proportion beyond so many cases of a batch, but no further than this.
_SMALL_BATCH, _BATCH_POLICIES = 2**8, 2**12
# Candidates are valued together while their tables have about this many cells.
_CHUNK_CELLS = 2**18
# Single policy updating has so many random starts, and at most so many sweeps of the decisions.
_STARTS, _MOST_SWEEPS = 16, 50
# Putting a found decision to the chooser only settles its ties, and costs a whole elimination.
_MOST_REVISITED = 50
# Pruning gives up beyond so many cells at once for each of up to 8 cases, or so many comparisons.
_MOST_CELLS = 2**21
_MOST_COMPARISONS = 10**9
# A round of pruning costs as much as this many comparisons, however small its tables.
_ROUND = 10_000


@dataclass
class Recall(Part):
    """A local optimum comes with a `bound` on the best: the value with more information."""

    optimum: Literal["global", "local"]
    bound: float | None = field(default=None, metadata=OPTIONAL)


def optimise_limited(
    network: Network, attitude: Attitude, chooser: Chooser, record: bool
) -> OptimalPolicy:
    """`network` is scored. Each opening option has its best later policy, unless one is imposed."""
    names = {d: network.problem.nodes[d].name for d in network.decisions}
    for decision in names:
        cells = network.cells([decision, *network.sees(decision)])
        check_node_cells(cells, network.problem.nodes[decision])
    policy = {
        d: Factor(_scope(network, d), chooser.follows[name])
        for d, name in names.items()
        if name in chooser.follows
    }
    opening = network.opening_scope
    found, exact = _search(network.following(policy), attitude, chooser.pooled)
    policy |= found
    free = chooser.free
    for decision in reversed(network.decisions):
        if free and len(names) > _MOST_REVISITED and not network.has_points(network.sees(decision)):
            chooser.made[names[decision]] = policy[decision].array
            continue
        reach, scores = _responses(network, attitude, policy, decision)
        sizes = scores.channels[SIZE]
        choice = chooser.choose(names[decision], scores.array, sizes, reach, attitude)
        policy[decision] = Factor(_scope(network, decision), choice, {OPTIONS: scores.array})
    choice = policy[opening[0]].array if opening else np.zeros(1, dtype=int)
    later = {d: factor for d, factor in policy.items() if d not in opening}
    options = as_options(query(network.following(later), opening, attitude)[1])
    if opening and later and free:
        options = _with_best_later_policies(network, attitude, options, choice)
    elimination = Elimination(network.following(policy), attitude, record)
    elimination.table(())
    if record:
        elimination.run()
    removals, work = elimination.removals, elimination.work
    return OptimalPolicy(network, options, choice, policy, removals, work, exact=exact)


def recall_of(network: Network, attitude: Attitude, optimum: OptimalPolicy) -> Recall:
    """What is known of the `optimum` of one case. The losses of `network` are not yet scores."""
    if optimum.exact:
        return Recall("global")
    problem = replace(network.problem, limited=False)
    decided = accumulate(problem.nodes[at].kind == "decision" for at in problem.order)
    watching = dict(zip(problem.order, decided, strict=True))
    # To remember, and failing that to see all that has happened, can only help.
    for stages in (network.stages, {v: watching[v] for v in watching if v in network.sizes}):
        with suppress(LimitError):
            knowing = scored(replace(network, problem=problem, stages=stages), attitude)
            bound = eliminate(knowing, attitude, Chooser()).score
            break
    else:
        return Recall("local")
    size = optimum.options.channels[SIZE].max(axis=0)
    reaches = tied_best(np.stack([optimum.score, bound]), size)[0]
    value = problem.sign * attitude.certain(bound).item() + 0.0
    return Recall("global" if reaches.all() else "local", value)


def least_score(network: Network, attitude: Attitude) -> Array:
    """The best policy's score alone, which needs no ties settled. `network` is scored."""
    policy, exact = _search(network, attitude, False)
    if not exact:
        raise ConvergenceError("the best policy is not known")
    return query(network.following(policy), (), attitude)[1].array


def _with_best_later_policies(
    network: Network, attitude: Attitude, options: Factor, choice: Array
) -> Factor:
    """The opening `options`, each followed by the policy that is best after it."""
    shape = np.broadcast_shapes(*(x.shape for x in (options.array, *options.channels.values())))
    found = Factor(options.scope).fill(options, lambda array: array + np.zeros(shape))
    for option in range(len(options.array)):
        if (choice != option).any():
            after = network.given({network.decisions[0]: option})
            own = query(after.following(_search(after, attitude, False)[0]), (), attitude)[1]
            # Only a search that is not exact could find better than the option that it chose.
            score = np.maximum(own.array, pick(choice, options.array))
            better = score < found.array[option]
            np.copyto(found.array[option], score, where=better)
            for name, channel in found.channels.items():
                np.copyto(channel[option], own.channels[name], where=better)
    return found


def _scope(network: Network, decision: int) -> tuple[int, ...]:
    return network.scope(network.sees(decision))


def _responses(
    network: Network, attitude: Attitude, policy: Mapping[int, Factor], decision: int, *more: int
) -> tuple[Array, Factor]:
    """The chance of what a decision sees, and its options' scores, while the others hold.

    A decision that `policy` lacks is taken at random.
    """
    others = network.following({d: factor for d, factor in policy.items() if d != decision})
    others = replace(others, decisions=[d for d in others.decisions if d != decision]).at_random()
    weights, scores = query(others, (decision, *_scope(network, decision), *more), attitude)
    return normalised(weights[0]), scores


def _search(network: Network, attitude: Attitude, pooled: bool) -> tuple[dict[int, Factor], bool]:
    """The best policy that is found, and whether none is better."""
    if not network.decisions:
        return {}, True
    bits = {d: network.cells(network.sees(d)) * log2(network.sizes[d]) for d in network.decisions}
    largest = max(bits, key=bits.__getitem__)
    others = sum(bits.values()) - bits[largest]
    if others > log2(_FEW_POLICIES) and (pruned := undominated_policies(network, attitude)):
        return _best(network, attitude, pooled, pruned), True
    if others <= log2(max(_BATCH_POLICIES, _MANY_POLICIES * min(1, _SMALL_BATCH / network.batch))):
        return _best(network, attitude, pooled, _all_policies(network, largest)), True
    optima = [
        _single_policy_updating(network, attitude, pooled, start) for start in _starts(network)
    ]
    del bits[largest]
    candidates = {d: np.concatenate([found[d] for found in optima], axis=-2) for d in bits}
    return _best(network, attitude, pooled, candidates), False


def _all_policies(network: Network, left_out: int) -> Candidates:
    shapes = {d: network.shape(_scope(network, d)) for d in network.decisions if d != left_out}
    radices = [network.sizes[d] for d in shapes for _ in np.ndindex(shapes[d])]
    codes, digits = np.arange(np.prod(radices, dtype=int)), []
    for radix in reversed(radices):
        codes, digit = np.divmod(codes, radix)
        digits.append(digit)
    return {
        d: np.reshape([digits.pop() for _ in np.ndindex(shape)], (*shape, -1, 1))
        for d, shape in shapes.items()
    }


def _among(network: Network, candidates: Candidates) -> tuple[Network, dict[int, Factor], int]:
    """The network with a variable that picks one of `candidates`, their policies, and it."""
    which = len(network.problem.nodes)
    count = max((choices.shape[-2] for choices in candidates.values()), default=1)
    policies = {d: Factor((*_scope(network, d), which), c) for d, c in candidates.items()}
    return network.with_variable(count), policies, which


def _best(
    network: Network, attitude: Attitude, pooled: bool, candidates: Candidates
) -> dict[int, Factor]:
    """The best candidate in each case, with the response of the one decision that they lack."""
    (last,) = set(network.decisions) - candidates.keys()
    seen = network.cells(network.sees(last))
    count = max((choices.shape[-2] for choices in candidates.values()), default=1)
    step = max(_CHUNK_CELLS // (seen * network.batch), 1)
    winners, scores = [], []
    for start in track(range(0, count, step), "Searching policies"):
        chunk = {d: choices[..., start : start + step, :] for d, choices in candidates.items()}
        wider, policy, which = _among(network, chunk)
        reach, options = _responses(wider, attitude, policy, last, which)
        chunk[last] = _respond(options, reach, attitude, pooled)
        best = pick(chunk[last], options.array)
        p = reach.reshape(seen, *reach.shape[-2:]) * wider.sizes[which]
        score = attitude.mean(p, best.reshape(seen, *best.shape[-2:]))
        winner = Chooser(pooled=pooled).choose(None, score, attitude=attitude)
        winners.append({d: pick(winner, np.moveaxis(c, -2, 0)) for d, c in chunk.items()})
        scores.append(pick(winner, score))
    winner = Chooser(pooled=pooled).choose(None, np.stack(scores), attitude=attitude)
    return {
        d: Factor(_scope(network, d), pick(winner, np.stack([found[d] for found in winners])))
        for d in network.decisions
    }


def _respond(options: Factor, reach: Array, attitude: Attitude, pooled: bool) -> Array:
    if pooled:
        return Chooser(pooled=True).choose(None, options.array, None, reach, attitude)
    return first_best(options.array, options.channels[SIZE])


def _starts(network: Network) -> list[Candidates]:
    """The uniform policy, which is enough for a soluble diagram; then pure policies at random."""
    rng = np.random.default_rng(SEED)
    widest = max(network.cells(network.sees(d)) for d in network.decisions)
    count = max(min(_STARTS, _CHUNK_CELLS // (widest * network.batch)), 1)
    drawn = {
        d: rng.integers(network.sizes[d], size=(*network.shape(_scope(network, d)), count, 1))
        for d in network.decisions
    }
    return [{}, drawn]


def _single_policy_updating(
    network: Network, attitude: Attitude, pooled: bool, start: Candidates
) -> Candidates:
    """Each decision in turn responds to the others, until none would change."""
    wider, policy, which = _among(network, start)
    for _ in range(_MOST_SWEEPS):
        changed = False
        for decision in track(network.decisions[::-1], "Updating policies"):
            reach, options = _responses(wider, attitude, policy, decision, which)
            choice = _respond(options, reach, attitude, pooled)
            changed |= decision not in policy or bool((policy[decision].array != choice).any())
            policy[decision] = Factor((*_scope(network, decision), which), choice)
        if not changed:
            break
    batch = 1 if pooled else network.batch
    return {d: np.broadcast_to(f.array, (*f.array.shape[:-1], batch)) for d, f in policy.items()}


class _TooManyCandidates(Exception):
    pass


def undominated_policies(network: Network, attitude: Attitude) -> Candidates | None:
    """Candidates for all decisions but one, which comes first; None if they are too many."""
    try:
        return _Pruning(network, attitude).run()
    except _TooManyCandidates:
        return None


class _Pruning:
    """Elimination of sets of tables, which `Elimination` cannot do with its one table of scores.

    A decision here keeps every undominated rule, and chance goes strictly from the last node back,
    since a rule may be dropped only once nothing later can favour it. `_future` has the candidates
    where other factors have the batch.

    The batch becomes one more variable, the earliest, so a policy is kept if any case needs it.
    """

    def __init__(self, network: Network, attitude: Attitude) -> None:
        case = len(network.problem.nodes)
        self._network, self._attitude = network.with_variable(network.batch), attitude
        self._chances, self._losses = (
            [Factor((*f.scope, case), f.array[..., None]) for f in factors]
            for factors in (network.chances.values(), network.losses)
        )
        self._future = Factor((case,), np.zeros((1, 1)))
        self._choices: dict[int, Array] = {}
        self._comparisons = 0
        self._room = _MOST_CELLS * min(network.batch, 8)

    def run(self) -> Candidates:
        network = self._network
        parents = {
            v: {*f.scope} - {v} for v, f in network.chances.items() if v not in network.known
        }
        parents |= {d: set(network.sees(d)) for d in network.decisions}
        children = Counter(parent for above in parents.values() for parent in above)
        ready = [v for v in parents if not children[v]]
        while len(self._choices) < len(network.decisions) - 1:
            variable = min(ready, key=lambda v: network.cells(self._after(v, parents[v])))
            scope = network.scope(self._after(variable, parents[variable]))
            self._afford(network.cells((variable, *scope)) * self._future.array.shape[-1])
            if variable in network.chances:
                self._average(variable, scope)
            else:
                self._decide(variable, scope)
            ready.remove(variable)
            children.subtract(parents[variable])
            ready += [parent for parent in parents[variable] if not children[parent]]
        return {d: choices[..., None] for d, choices in self._choices.items()}

    def _after(self, variable: int, parents: set[int]) -> set[int]:
        factors = [f for f in (*self._chances, *self._losses) if variable in f.scope]
        return parents.union(self._future.scope, *[f.scope for f in factors]) - {variable}

    def _afford(self, cells: int) -> None:
        if cells > self._room:
            raise _TooManyCandidates

    def _scores(self, axes: Scope) -> Array:
        """The future over `axes`, with the amounts that depend on the first of them."""
        total = self._future.over(axes) + sum(
            f.over(axes) for f in self._losses if axes[0] in f.scope
        )
        self._losses = [factor for factor in self._losses if axes[0] not in factor.scope]
        return np.broadcast_to(total, (*self._network.shape(axes), total.shape[-1]))

    def _average(self, variable: int, scope: Scope) -> None:
        axes = (variable, *scope)
        own = [factor for factor in self._chances if variable in factor.scope]
        self._chances = [factor for factor in self._chances if variable not in factor.scope]
        p = prod((factor.over(axes) for factor in own), start=np.ones((1, 1)))
        if len(own) > 1:
            # The likelihood of what was seen, which no decision affects, passes up to the parents.
            total = p.sum(axis=0)
            p = p / np.where(total > 0, total, 1)
            inside = union(own)
            rest = Factor(tuple(v for v in scope if v in inside))
            rest.array = total[tuple(slice(None) if v in inside else 0 for v in scope)]
            self._chances.append(rest)
        # An attitude that varies has its cases last.
        pair = (array.swapaxes(-1, -2) for array in (p, self._scores(axes)))
        means = self._attitude.mean(*pair).swapaxes(-1, -2)
        kept = self._undominated(means.reshape(-1, means.shape[-1]))
        self._future = Factor(scope, means[..., kept])
        self._choices = {d: choices[..., kept] for d, choices in self._choices.items()}

    def _decide(self, decision: int, scope: Scope) -> None:
        network = self._network
        seen = network.scope(network.sees(decision))
        unseen = tuple(v for v in scope if v not in seen)
        scores = self._scores((decision, *seen, *unseen))
        scores = scores.reshape(len(scores), network.cells(seen), -1, scores.shape[-1])
        origins: list[int] = []
        rules: list[tuple[int, ...]] = []
        for origin, tables in enumerate(scores.transpose(3, 1, 2, 0)):
            options = [sorted(self._undominated(table).tolist()) for table in tables]
            count = prod(map(len, options))
            self._afford((len(rules) + count) * max(network.cells(scope), 64))
            origins += [origin] * count
            rules += product(*options)
        taken = np.array(rules).T
        future = scores[taken, np.arange(len(taken))[:, None], :, origins].transpose(0, 2, 1)
        self._future = Factor(
            (*seen, *unseen), future.reshape(*network.shape((*seen, *unseen)), -1)
        )
        self._choices = {d: choices[..., origins] for d, choices in self._choices.items()}
        self._choices[decision] = taken.reshape(*network.shape(seen), -1)

    def _undominated(self, tables: Array) -> Array:
        """The columns of `tables` [cell, candidate] that no other matches or beats throughout."""
        # The least sum is never dominated; each round keeps it, and drops all that it dominates.
        left, kept = np.argsort(tables.sum(axis=0), kind="stable"), []
        while len(left):
            kept.append(left[0])
            self._comparisons += len(left) * len(tables) + _ROUND
            if self._comparisons > _MOST_COMPARISONS:
                raise _TooManyCandidates
            best = tables[:, left[:1]]
            slack = TIE * np.where(np.isfinite(best), np.abs(best), 0)
            left = left[(tables[:, left] < best - slack).any(axis=0)]
        return np.array(kept)
