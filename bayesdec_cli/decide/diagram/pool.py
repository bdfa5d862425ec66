"""The factors that an elimination has in hand, and which variable should go next."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from bayesdec_cli.decide.diagram.factors import Factor, Rounding, union
from bayesdec_cli.decide.diagram.network import Network


class Pool:
    """Dictionaries stand in for sets, so that sums are always taken in the same order."""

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
        """The variables that the decision cannot see, and that bear on it through their like."""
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
        factors = self.having[variable]
        if len(factors) == 1 and next(iter(factors)).heads == {variable}:
            return 0, 0
        # A running total goes before its parents, and then needs no axis of its own.
        rounded = [f for f in factors if isinstance(f, Rounding)] if self._network.totals else []
        if any(variable not in factor.heads for factor in rounded):
            return 4, len(rounded)
        # A hub waits for its many neighbours, without being measured anew after each of them.
        if len(factors) > 64:
            return 3, len(factors)
        cells = self._network.cells(union(factors) - {variable} if rounded else union(factors))
        largest = max(
            (self._network.cells(f.scope) for f in factors if f not in rounded), default=1
        )
        return 1 if cells <= 4 * largest else 2, cells
