"""A forward pass over the paths of a recurring tree's policy, exact or sampled (`policy.paths`).

Paths are merged where they agree in their vertex, their discount so far and all that is asked
about them, which is exact. When too many are left, a sample of them is drawn by systematic
resampling, and from then on each takes one outcome at random. A sampled path stops once its
discount is small, and takes the mean of the rest.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.numbers import plain_numbers
from bayesdec_cli.kinds.tree.recurring.graph_numbers import COSTS, LOSS
from bayesdec_cli.kinds.tree.recurring.induction import RecurringSolver
from bayesdec_cli.model.measures import COST, EFFECT, MARK, TOTAL, event_name
from bayesdec_cli.model.parts import TALLY
from bayesdec_cli.numerics.markov_chains import OutcomeSampler
from bayesdec_cli.policy.paths import CASE, ROOM, Rows, Walk, at_rows, together

VERTEX, SCALE = "vertex", "discount"
# Paths that are left with this share of the probability, times their discount, change no digit.
_NEGLIGIBLE_MASS = 1e-14
# If their undiscounted probability is within so many times that share, they are dropped.
_ROUNDING = 100
# A sampled path stops at this discount, which leaves out a millionth of the variance.
_SMALL_DISCOUNT = 1e-3
# With a walk's full room: the steps of all its paths together, the paths, and the steps of one.
_ALL_STEPS, _MOST_PATHS, _LONGEST = 3_000_000, 100_000, 20_000
_FEWEST_PATHS = 400
# Paths may branch into so many times the number that a sample would have, before they are merged.
_BRANCHING = 16


class ForwardWalk:
    """Takes a `walk` from the start to every end. `sampled` counts the paths, if they were."""

    def __init__(self, solved: RecurringSolver, walk: Walk, seed: int) -> None:
        self.solved, self.numbers, self.walk = solved, solved.numbers, walk
        self.vertices, self.random = solved.graph.vertices, np.random.default_rng([seed, walk.room])
        self.sums = sorted(walk.summed | walk.variables.sums)
        self.sampled = 0
        self._chances = {at: solved.chances(at) for at in self.vertices}
        self._samplers: dict[int, OutcomeSampler] = {}

    def run(self) -> None:
        walk, rows = self.walk, self._first_rows()
        watched = bool(walk.variables.events or walk.variables.nodes)
        if not (watched or walk.variables.sums):
            self._stop(rows)
            return
        share, endless = walk.room / ROOM, bool(self.solved.graph.cycle)
        paths = min(max(_ALL_STEPS / self._steps, _FEWEST_PATHS), _MOST_PATHS)
        most = max(int(share * paths), self.numbers.cases)
        widest = max(map(len, self._chances.values()))
        for _ in range(int(share * _LONGEST) if endless else self.solved.graph.size):
            if not self.sampled and rows.size * max(widest / _BRANCHING, 1) > most:
                rows = self._sample(rows, most)
            rows = together([self._onward(at, own) for at, own in self._at_nodes(rows)])
            done = rows.state[VERTEX] < 0
            if self.sampled and endless and not watched:
                done |= rows.state[SCALE] < _SMALL_DISCOUNT
            elif not (walk.variables.sums or walk.variables.nodes or walk.summed):
                done |= np.all([rows.state[name] for name in walk.variables.names], axis=0)
            if done.any():
                self._stop(rows.take(done))
                rows = rows.take(~done)
            left = rows.p if watched else rows.p * rows.state[SCALE]
            if left.sum() <= _NEGLIGIBLE_MASS * endless:
                break
            rows = rows if self.sampled else rows.merged()
            walk.peak = max(walk.peak, rows.size)
        else:
            walk.exact = False
        if rows.p.sum() > _NEGLIGIBLE_MASS * _ROUNDING or not walk.ends:
            self._stop(rows)

    @cached_property
    def _steps(self) -> float:
        """About how many a sampled path takes."""
        solved, variables = self.solved, self.walk.variables
        steps = float(solved.visits[0][:-1].sum(axis=0).max())
        if not solved.graph.cycle:
            return steps
        if not (variables.events or variables.nodes):
            discounted = solved.under_policy().visits()[:-1].sum(axis=0).max()
            steps = min(steps, -np.log(_SMALL_DISCOUNT) * discounted)
        return min(steps, _LONGEST)

    def _channel(self, name: str) -> tuple[str, int]:
        """The channel that a path variable adds up, and its sign."""
        known = {
            TOTAL: (LOSS, self.numbers.dynamics.tree.sign),
            COST: (COSTS, 1),
            EFFECT: ("effect", 1),
        }
        return known.get(name, (name.replace(MARK, f"{TALLY}.", 1), 1))

    @cached_property
    def _amounts(self) -> dict[str, dict[int, Array]]:
        return {name: self.numbers.amounts(self._channel(name)[0]) for name in self.sums}

    @cached_property
    def _rest(self) -> dict[str, Array]:
        """The mean of each sum from each vertex on."""
        solved, chain = self.solved, self.solved.under_policy()
        return {name: solved.totals(amounts, chain) for name, amounts in self._amounts.items()}

    def _first_rows(self) -> Rows:
        numbers, rows = self.numbers, self.walk.start(self.numbers.cases)
        rows.state[VERTEX] = np.zeros(rows.size, dtype=int)
        rows.state[SCALE] = numbers.scale + np.zeros(rows.size)
        for name in self.sums:
            channel, sign = self._channel(name)
            rows.add(name, sign * numbers.from_root(channel, np.zeros(rows.size)))
        for name, label in numbers.start.said:
            self._note(rows, name, [label], np.zeros(rows.size, dtype=int))
        return rows

    def _stop(self, rows: Rows) -> None:
        vertices = rows.state[VERTEX]
        for name in self.sums if (vertices >= 0).any() else ():
            rest = self._rest[name][vertices, rows.state[CASE]]
            rows.add(name, self._channel(name)[1] * rows.state[SCALE] * rest)
        self.walk.end(rows)

    def _sample(self, rows: Rows, count: int) -> Rows:
        self.sampled, self.walk.exact, self.walk.peak = count, False, count
        running = rows.p.cumsum()
        levels = (np.arange(count) + self.random.random()) * (running[-1] / count)
        chosen = running.searchsorted(levels).clip(max=rows.size - 1)
        return rows.take(chosen, np.full(count, running[-1] / count))

    def _at_nodes(self, rows: Rows) -> Iterator[tuple[int, Rows]]:
        vertices = rows.state[VERTEX]
        for at, own in self.vertices.items():
            here = (own.first <= vertices) & (vertices < own.span.stop)
            if count := np.count_nonzero(here):
                yield at, rows if count == rows.size else rows.take(np.flatnonzero(here))

    def _places(self, at: int, rows: Rows) -> tuple[Array, Array]:
        return rows.state[VERTEX] - self.vertices[at].first, rows.state[CASE]

    def _branches(self, at: int, rows: Rows) -> tuple[Rows, Array]:
        """The rows that leave a node, and the branch of each."""
        solved, places = self.solved, self._places(at, rows)
        if at in solved.decisions:
            return rows, solved.decisions[at][places]
        if self.sampled:
            self._samplers[at] = self._samplers.get(at) or OutcomeSampler(self._chances[at])
            return rows, self._samplers[at].draw(*places, self.random)
        return rows.branch(at_rows(self._chances[at], *places))

    def _onward(self, at: int, rows: Rows) -> Rows:
        """The rows at one node, at the ends of the branches that they take."""
        solved, own, node = self.solved, self.vertices[at], self.solved.nodes[at]
        rows, branch = self._branches(at, rows)
        rows = rows._replace(state=dict(rows.state), sums=dict(rows.sums))
        row, case, scale = rows.state[VERTEX] - own.first, rows.state[CASE], rows.state[SCALE]
        for name, amounts in self._amounts.items():
            rows.add(name, self._channel(name)[1] * scale * at_rows(amounts[at], branch, row, case))
        if self.sums and (factor := solved.branches[at].factor) is not None:
            rows.state[SCALE] = scale * at_rows(factor, branch, row, case)
        if not node.distribution:
            self._note(rows, node.name, [edge.label for edge in node.branches], branch)
        elif MARK + node.name in self.walk.variables.nodes:
            rows.state[MARK + node.name] = at_rows(self.numbers.drawn(at), branch, row, case)
        rows.state[VERTEX] = own.children[branch, row]
        return rows

    def _note(self, rows: Rows, name: str, labels: list[str], branch: Array) -> None:
        """An event counts if it ever happens, and a node that recurs has its latest value."""
        for event in self.walk.variables.events:
            if event[0] == name and event[1] in labels:
                key = event_name(*event)
                rows.state[key] = np.maximum(rows.state[key], branch == labels.index(event[1]))
        if MARK + name in self.walk.variables.nodes and (numbers := plain_numbers(labels)):
            rows.state[MARK + name] = np.array(numbers)[branch]
