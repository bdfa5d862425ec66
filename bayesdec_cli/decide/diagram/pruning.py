"""The policies that could be best under limited memory, found from the last node backwards.

What remains to be lost is a table over the nodes that it still depends on, one table for each way
of taking the later decisions. A way that is no better than another in any cell is dropped, since
nothing earlier can favour it (compare Mauá, de Campos and Zaffalon, 2012).
"""

from collections import Counter
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.diagram.factors import Factor, Scope, union
from bayesdec_cli.decide.diagram.network import Network
from bayesdec_cli.model.arrays import Array

# For each decision, the option that each candidate takes: [*what it sees, candidate, batch].
Candidates: TypeAlias = dict[int, Array]

# The search gives up beyond so many cells at once, or so many comparisons of cells in all.
_MOST_CELLS = 2**21
_MOST_COMPARISONS = 10**9


class _TooManyError(Exception):
    pass


def undominated_policies(network: Network, attitude: Attitude) -> Candidates | None:
    """For all decisions but one, which comes first; None if they are too many."""
    try:
        return _Search(network, attitude).run()
    except _TooManyError:
        return None


class _Search:
    """`_future` has the candidates where other factors have the batch.

    The batch becomes one more variable, the earliest, so a policy is kept if any case needs it.
    """

    def __init__(self, network: Network, attitude: Attitude) -> None:
        case = len(network.problem.nodes)
        self._network, self._attitude = network.widened(network.batch), attitude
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
            raise _TooManyError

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
            self._comparisons += len(left) * len(tables) + 10_000
            if self._comparisons > _MOST_COMPARISONS:
                raise _TooManyError
            best = tables[:, left[:1]]
            slack = TIE * np.where(np.isfinite(best), np.abs(best), 0)
            left = left[(tables[:, left] < best - slack).any(axis=0)]
        return np.array(kept)
