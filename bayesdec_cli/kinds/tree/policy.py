"""A folded-back tree read forwards, for `describe`: its rows, its outline and its paths' ends.

A row is a path to a decision. Shared subtrees may have countless paths, so rows are found one at
a time, first decisions first. Where a decision has seen continuous nodes, its row is split into
the ranges of their values in which each option is best.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import compress, islice, pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.tree.graph import BranchNumbers, Layer
from bayesdec_cli.kinds.tree.induction import TreeGraph
from bayesdec_cli.model.ranges import Ranges, narrowed
from bayesdec_cli.policy.describe import END, PATHS_AT_ONCE, OutlineNode, Paths, merged, walk
from bayesdec_cli.policy.profile import Budget
from bayesdec_cli.policy.solution import Branch, NodeChances, Step, check_rows, numbered
from bayesdec_cli.policy.staged import SCORE, Rollback, rollback

# A continuous node is drawn without its points, and a cohort as the end of its path.
DRAWN_AS: dict[str, Literal["decision", "chance", "end"]] = {
    "decision": "decision",
    "chance": "chance",
    "continuous": "chance",
}
# A node with more branches than the first shows only the second: the best or the likeliest.
_WIDEST, _FEW = 25, 10
# Rows' certain equivalents are found so many at a time: in a list that is cut, and in a whole one.
_SOME_ROWS, _MANY_ROWS = 101, 4096
# This stands in for a probability of 0 as a divisor.
_TINY = 1e-300

# A vertex of the outline, and the loss on the way to it.
_Drawn: TypeAlias = tuple[int, Array]


class PastStep(NamedTuple):
    """A step of a path, and the one before it."""

    earlier: "PastStep | None"
    name: str
    label: str
    chosen: bool


class TreePath(NamedTuple):
    """A path to the vertex `at`. `share` spreads its `probability` over the points of its `draws`.

    Those are the vertices of the continuous nodes that still matter, the latest first. `drawn` has
    those of all the continuous nodes that it has passed, in order.
    """

    at: int
    probability: float
    share: Array
    before: Array
    past: PastStep | None = None
    ranges: Ranges | None = None
    draws: tuple[int, ...] = ()
    vague: bool = False
    drawn: tuple[int, ...] = ()

    @property
    def history(self) -> list[PastStep]:
        found, past = [], self.past
        while past:
            found.append(past)
            past = past.earlier
        return found[::-1]


class ChoiceRegion(NamedTuple):
    """`inside` is each point's share in it. When `vague`, its `ranges` only enclose it."""

    option: int
    inside: Array
    ranges: Ranges
    vague: bool = False


def given_along(path: Iterable[tuple[str, str]]) -> dict[str, str | dict[str, int]]:
    """A row's `given`, from each name on a path with its branch. A name that recurs is numbered."""
    pairs = list(path)
    names = numbered(name for name, _ in pairs)
    return {name: label for name, (_, label) in zip(names, pairs, strict=True)}


def drawn_ways(ways: list[int], p: Array, scores: Array, best: int | None) -> list[int]:
    """Those of a node's branches that an outline has room for; `best` is None at a chance node."""
    if len(ways) <= _WIDEST:
        return ways
    rank = -p if best is None else scores
    return sorted(sorted(ways, key=lambda way: (way != best, rank[way]))[:_FEW])


class TreePolicy:
    """The base case folded back with every layer kept, to be read vertex by vertex.

    Its arrays are [*axes, 1] at a vertex, and [branch, *axes, 1] on its branches.
    """

    def __init__(self, graph: TreeGraph) -> None:
        self.graph, self.arrays, self.attitude = graph, graph.arrays, graph.attitude
        self.vertices, self.positions = graph.unfolded.vertices, graph.unfolded.positions
        self.rollback = rollback(graph, graph.attitude, graph.chooser, keep_all=True)
        start = graph.position.start
        self.root = (start, graph.start.paid[SCORE]) if start >= 0 else None
        self._budget = Budget(unlimited=True)
        # By layer, the probability that `ends` has carried along each [branch, row].
        self._flows: dict[int, Array] = {}

    def numbers(self, at: int) -> BranchNumbers:
        t, row = self.positions[at]
        p, outlay, effect, *_ = self.arrays.numbers(self.graph.layers[t])
        return BranchNumbers(p[:, row], outlay[:, row], effect[:, row])

    def scores(self, at: int) -> Array:
        t, row = self.positions[at]
        return self.rollback.stages[t].branches[SCORE][:, row]

    def choice(self, at: int) -> Array:
        t, row = self.positions[at]
        choice = self.rollback.stages[t].choice
        assert choice is not None
        return choice[row]

    def path_score(self, before: Array, score: Array) -> Array:
        """The score of the whole path, from the loss so far and a score further on."""
        return before + score if self.attitude.additive else score

    def rows(self, every: bool) -> Iterator[Step]:
        if every:
            check_rows(self._least_rows(), self.graph.tree)
        choices = RowSearch(self).choices()
        while some := list(islice(choices, _MANY_ROWS if every else _SOME_ROWS)):
            values = self.attitude.amounts(np.array([one[2] for one in some]), self.graph.tree.sign)
            for (path, option, _), value in zip(some, values, strict=True):
                yield self._row(path, option, value)

    def _row(self, path: TreePath, option: int, value: float) -> Step:
        node = self.vertices[path.at].node
        return Step(
            node=node.name,
            given=given_along((past.name, past.label) for past in path.history),
            ranges=path.ranges,
            choose=node.branches[option].label,
            probability=path.probability,
            value=value,
            vague=path.vague,
        )

    def _least_rows(self) -> int:
        """The paths to decisions, counted without walking them, as far as any continuous node."""
        paths, rows = Counter([self.graph.top]), 0
        for at in range(self.graph.top, -1, -1):
            node, context, _, children, decides = self.vertices[at]
            if at in paths and decides and not context.depth and not node.distribution:
                if node.kind == "decision":
                    rows += paths[at]
                    taken = [self.choice(at).item()]
                else:
                    taken = np.flatnonzero(self.numbers(at).p).tolist()
                for branch in taken:
                    paths[children[branch]] += paths[at]
        return rows

    def expand(self, node: _Drawn) -> OutlineNode[_Drawn]:
        at, before = node
        while at >= 0 and self.vertices[at].node.kind == "link":
            before = before + self.arrays.loss(self.numbers(at)).ravel()
            at = self.vertices[at].children[0]
        if at < 0:
            return OutlineNode("end", None)
        here, children = self.vertices[at].node, self.vertices[at].children
        kind = DRAWN_AS.get(here.kind, "end")
        if here.kind not in ("decision", "chance"):
            return OutlineNode(kind, here.name)
        numbers = self.numbers(at)
        p, loss = numbers.p.ravel(), self.arrays.loss(numbers).ravel()
        scores = self.path_score(before, self.scores(at).ravel())
        best = self.choice(at).item() if here.kind == "decision" else None
        # Under a utility or after evidence, an impossible branch has no value.
        valued = self.attitude.additive and not self.graph.given and not here.conditions
        shown = [way for way, chance in enumerate(p.tolist()) if chance > 0 or valued]
        ways, after = drawn_ways(shown, p, scores, best), before + loss[:, None]
        branches = []
        for way in ways:
            chance = p.item(way) if best is None else None
            branch = Branch(here.branches[way].label, "end", None, scores[way], chance, way == best)
            branches.append((branch, (children[way], after[way]) if children[way] >= 0 else None))
        return OutlineNode(kind, here.name, branches, len(shown) - len(ways))

    def ends(self) -> Iterator[Paths]:
        self._flows = {}
        return walk(self.graph.order[::-1], self._advance)

    def ends_under(self, other: Rollback, budget: Budget) -> Iterator[Paths]:
        rival = copy(self)
        rival.rollback, rival._budget = other, budget
        return rival.ends()

    def node_chances(self) -> dict[str, NodeChances]:
        """Once `ends` has been read. Nodes of one name are one, and the first reached is first."""
        layers = [self.graph.layers[t] for t in self._flows]
        spread = Counter(name for x in layers for name in {v.node.name for v in x.vertices})
        # A path meets a layer once, so only a name in several may repeat. Each gets a bit.
        bits = {name: 1 << at for at, name in enumerate(n for n in spread if spread[n] > 1)}
        passed: dict[int, int] = defaultdict(int)
        found: dict[str, NodeChances] = {}
        for layer in sorted(layers, key=lambda layer: -layer.index):
            flows = self._flows[layer.index].reshape(layer.shape).T
            (rows,) = flows.sum(axis=1).nonzero()
            for row, flow in zip(rows.tolist(), flows[rows].tolist(), strict=True):
                node, _, _, children, _ = layer.vertices[row]
                above, bit = passed.pop(layer.members[row], 0), 0
                if node.kind != "link":
                    bit = bits.get(node.name, 0)
                    own = found.setdefault(node.name, NodeChances(0.0, {}))
                    own.reached += sum(flow)
                    own.repeats |= bool(above & bit)
                    if node.kind in ("decision", "chance"):
                        for edge, p in zip(node.branches, flow, strict=True):
                            own.branches[edge.label] = own.branches.get(edge.label, 0.0) + p
                for child in compress(children, flow):
                    passed[child] |= above | bit
        return found

    def _advance(self, t: int, paths: Paths) -> Iterator[tuple[int, Paths]]:
        layer = self.graph.layers[t]
        if layer.kind != "continuous":
            self._budget.spend(len(paths.p) * (layer.shape[0] if layer.kind == "chance" else 1))
            yield from self._along(layer, paths)
            return
        vertex = layer.vertices[0]
        grid = self.arrays.grid(vertex)
        count, groups = len(grid.points), int(np.prod(paths.places.max(axis=1) + 1))
        paths = merged(paths, max(2, PATHS_AT_ONCE // (count * groups)))
        exact = paths.exact and (grid.discrete or vertex.node.name in self.arrays.pinned)
        known = len(paths.p)
        self._budget.spend(known * count)
        # Too many go on in parts. Parts never meet again, so they would multiply at a later draw.
        if known > 1 and known * count > 2 * PATHS_AT_ONCE and not vertex.inner[0].draws[-1].height:
            for part in np.array_split(
                np.arange(known), min(known, known * count // PATHS_AT_ONCE)
            ):
                for ended in walk(range(t, -1, -1), self._advance, paths.take(part)):
                    yield END, ended
            return
        paths = paths.take(np.repeat(np.arange(known), count))
        places = np.insert(paths.places, 1, np.tile(np.arange(count), known), axis=0)
        yield from self._along(layer, Paths(places, paths.totals, paths.p, exact))

    def _along(self, layer: Layer, paths: Paths) -> Iterator[tuple[int, Paths]]:
        """Each path goes down every branch that chance or the policy can take."""

        def on_paths(array: Array, branches: Array | slice) -> Array:
            """From an array on the layer's branches, at the place of each of `paths`."""
            rows, *points = paths.places
            axes = (x if size > 1 else 0 for x, size in zip(points, array.shape[2:], strict=False))
            return array[branches, rows, *axes, 0]

        numbers, choice = self.arrays.numbers(layer), self.rollback.stages[layer.index].choice
        if choice is None:
            p = on_paths(numbers.p, slice(None)) * paths.p
            branches, which = p.nonzero()
            paths = Paths(
                paths.places[:, which], paths.totals[which], p[branches, which], paths.exact
            )
        else:
            branches = on_paths(choice[None], slice(None))[0]
        places, totals, p, exact = paths
        totals = totals + on_paths(self.arrays.loss(numbers), branches)
        flow = np.bincount(branches * layer.size + places[0], p, layer.children.size)
        self._flows[layer.index] = (
            self._flows[layer.index] + flow if layer.index in self._flows else flow
        )
        if not layer.links:
            yield END, Paths(places[:0], totals, p, exact)
            return
        stages, rows = layer.targets[:, branches, places[0]]
        for stage in [*self.graph.successors(layer.index), END]:
            if len(there := (stages == stage).nonzero()[0]):
                kept = 0 if stage == END else self.graph.layers[stage].depth
                onward = places[layer.inner - kept :, there]
                onward[0] = rows[there]
                yield stage, Paths(onward, totals[there], p[there], exact)


class RowSearch:
    """The paths to decisions: breadth first over decisions, and depth first through chance."""

    def __init__(self, policy: TreePolicy) -> None:
        self.policy, self.vertices = policy, policy.vertices
        # Vertices from which no decision has turned out to be reachable.
        self._dead_ends: set[int] = set()
        # Many paths pass through each vertex of a shared subtree.
        self._known: dict[int, list[tuple[Array, Array]]] = {}

    def choices(self) -> Iterator[tuple[TreePath, int, float]]:
        """Each path, the option that it takes, and the score of the whole path."""
        policy = self.policy
        path = TreePath(len(self.vertices) - 1, 1.0, np.ones(1), np.zeros(1))
        for at, branch in policy.graph.position.path:
            path = self._along(path, branch)
            if (node := self.vertices[at].node).distribution:
                value = f"{policy.arrays.pinned[node.name]:.15g}"
                path = path._replace(past=PastStep(path.past, node.name, value, False))
        queue = deque([path])
        while queue:
            for path in self._next_decisions(queue.popleft()):
                scores = policy.scores(path.at)
                if self.vertices[path.at].node.conditions:
                    # A threshold shares out a point, at which one of its options may be closed.
                    scores = np.where(np.isinf(scores), scores.min(axis=0), scores)
                for option, part in self._parts(path):
                    score = policy.path_score(part.before, scores[option])
                    if part.draws:
                        score = self._average(part.share, score, len(part.draws))
                    yield part, option, score.item()
                    if self._leads_on(part.at, option):
                        queue.append(self._along(part, option))

    def _branches(self, at: int) -> list[tuple[Array, Array]]:
        """The probability and the loss on each."""
        if at not in self._known:
            numbers = self.policy.numbers(at)
            self._known[at] = list(zip(numbers.p, self.policy.arrays.loss(numbers), strict=True))
        return self._known[at]

    def _leads_on(self, at: int, branch: int) -> bool:
        child = self.vertices[at].children[branch]
        return child >= 0 and self.vertices[child].decides and child not in self._dead_ends

    def _next_decisions(self, start: TreePath) -> Iterator[TreePath]:
        found = 0
        stack = [(-1, 0, iter([start] if start.at >= 0 else []))]
        while stack:
            at, found_before, paths = stack[-1]
            path = next(paths, None)
            if path is None:
                stack.pop()
                if at >= 0 and found == found_before and not self.vertices[at].context.depth:
                    self._dead_ends.add(at)
            elif self.vertices[path.at].node.kind == "decision":
                found += 1
                yield path
            else:
                stack.append((path.at, found, self._outcomes(path)))

    def _outcomes(self, path: TreePath) -> Iterator[TreePath]:
        for branch, (p, _) in enumerate(self._branches(path.at)):
            if self._leads_on(path.at, branch) and np.count_nonzero(p * path.share):
                yield self._along(path, branch)

    def _along(self, path: TreePath, branch: int) -> TreePath:
        policy = self.policy
        node, _, _, children, _ = self.vertices[path.at]
        p, loss = self._branches(path.at)[branch]
        share, before = path.share * p, path.before + loss
        chance = share.item() if share.size == 1 else float(share.sum())
        past, draws, drawn = path.past, path.draws, path.drawn
        if node.kind in ("decision", "chance"):
            past = PastStep(past, node.name, node.branches[branch].label, node.kind == "decision")
        elif node.distribution:
            draws, drawn = (path.at, *draws), (*drawn, path.at)
        child = children[branch]
        if child >= 0 and (dropped := len(draws) - self.vertices[child].context.depth):
            before = self._average(share, before * policy.attitude.additive, dropped)
            share, draws = share.sum(tuple(range(dropped))), draws[dropped:]
        reach = path.probability * chance
        share = share / chance
        return TreePath(child, reach, share, before, past, path.ranges, draws, path.vague, drawn)

    def _average(self, weights: Array, scores: Array, axes: int) -> Array:
        """The mean score over the first `axes` of `weights`, which need not add up to one."""
        weights, scores = np.broadcast_arrays(weights, scores)
        shape = (-1, *weights.shape[axes:])
        weights, scores = weights.reshape(shape), scores.reshape(shape)
        total = weights.sum(axis=0)
        return self.policy.attitude.mean(weights / np.where(total > 0, total, 1.0), scores)

    def _parts(self, path: TreePath) -> Iterator[tuple[int, TreePath]]:
        """Each option that is taken at a decision, with the part of the path that takes it."""
        choice = self.policy.choice(path.at)
        if choice.size == 1:
            yield choice.item(), path
            return
        for option, inside, ranges, vague in self._regions(path):
            share = path.share * inside
            if (chance := float(share.sum())) > 0:
                part = path._replace(
                    probability=path.probability * chance,
                    share=share / chance,
                    ranges=narrowed(path.ranges or {}, ranges) or None,
                    vague=path.vague or vague,
                )
                yield option, part

    def _regions(self, path: TreePath) -> Iterator[ChoiceRegion]:
        """Intervals, where the choice turns on one continuous node; else a box for each option."""
        choice, live = np.broadcast_arrays(self.policy.choice(path.at), path.share > 0)
        low, high = np.where(live, choice, choice.max() + 1), np.where(live, choice, -1)
        if low.min() == high.max():
            yield ChoiceRegion(int(high.max()), live, {})
            return
        grids = {draw: self.policy.arrays.grid(self.vertices[draw]) for draw in path.draws}
        # Each draw of a name that recurs has a range of its own.
        labels = numbered(self.vertices[draw].node.name for draw in path.drawn)
        names = dict(zip(path.drawn, labels, strict=True))
        # The points of a lattice are in no order, so they make no ranges.
        ordered = {draw: grid.points for draw, grid in grids.items() if not grid.grain}
        for draw, points in ordered.items():
            others = tuple(axis for axis in range(choice.ndim) if axis != path.draws.index(draw))
            if (low.min(others) >= high.max(others)).all() and points.size == len(points):
                mass = path.share.sum(others) + _TINY
                scores = self.policy.scores(path.at)
                by_point = [(path.share * one).sum(others) / mass for one in scores]
                for region in self._intervals(draw, names[draw], high.max(others), by_point):
                    yield region._replace(inside=np.expand_dims(region.inside, others))
                return
        for option in np.unique(choice[live]).tolist():
            inside = live & (choice == option)
            ranges: Ranges = {}
            for draw, points in reversed(ordered.items()):
                taken = np.broadcast_to(points, inside.shape)[inside]
                least = float(taken.min()) if taken.min() > points.min() else None
                most = float(taken.max()) if taken.max() < points.max() else None
                if [least, most] != [None, None]:
                    ranges[names[draw]] = [least, most]
            yield ChoiceRegion(option, inside, ranges, vague=True)

    def _intervals(
        self, draw: int, name: str, choice: Array, scores: Sequence[Array]
    ) -> Iterator[ChoiceRegion]:
        """Along one node, from the `choice` (-1 if unreached) and options' `scores` at each point.

        Between two points, the choice changes where the options' scores cross.
        """
        from bayesdec_cli.policy.continuous.discretise import spans, threshold

        vertex, arrays = self.vertices[draw], self.policy.arrays
        grid = arrays.grid(vertex)
        points = grid.points.ravel()
        live = np.flatnonzero(choice >= 0)
        changes = np.flatnonzero(np.diff(choice[live])) + 1
        if grid.discrete:
            for run in np.split(live, changes):
                inside, span = np.isin(np.arange(len(points)), run), spans(grid, run[0], run[-1])
                yield ChoiceRegion(int(choice[run[0]]), inside, {name: span})
            return
        cuts = []
        for above in changes.tolist():
            near, (lower, upper) = (
                live[max(above - 2, 0) : above + 2],
                choice[live[[above - 1, above]]],
            )
            gaps = scores[lower][near] - scores[upper][near]
            cuts.append(threshold(points[near], gaps, min(above - 1, 1)))
        distribution = arrays.distribution(vertex)
        p = grid.p.reshape(len(points), -1)[:, 0]
        # A cut shares out the point whose slice of probability it falls in. The last is past all.
        levels = [0.0, *[np.ravel(distribution.cdf(cut.estimate))[0] for cut in cuts], 2.0]
        below = [np.clip((level - p.cumsum() + p) / np.maximum(p, _TINY), 0, 1) for level in levels]
        options = choice[live[[0, *changes]]].tolist()
        ends = pairwise([None, *[cut.stated for cut in cuts], None])
        for option, (start, end), pair in zip(options, pairwise(below), ends, strict=True):
            yield ChoiceRegion(option, end - start, {name: list(pair)})
