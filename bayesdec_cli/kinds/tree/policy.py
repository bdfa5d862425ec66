"""The rows of a tree's policy, found one at a time: shared subtrees may have countless paths.

Where a decision changes with the continuous nodes that it has seen.

The top of the folded-back tree, for display.

A tree's risk profile, by carrying the policy's totals from the root to the leaves.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Literal, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.tree.graph import Layer
from bayesdec_cli.kinds.tree.rollback import Solved
from bayesdec_cli.policy.continuous.discretise import crossing, spans
from bayesdec_cli.policy.profile import MOST_VALUES, Profile, Totals, compact, profile_of
from bayesdec_cli.policy.solution import OUTLINE_BRANCHES, Branch, Step, check_rows

Ranges = dict[str, list[float | None]]


class Past(NamedTuple):
    """A step of a path, and the one before it."""

    earlier: "Past | None"
    name: str
    label: str
    chosen: bool


class Path(NamedTuple):
    """`share` says how the path's `probability` is spread over the points of the `draws`.

    Those are the vertices of the continuous nodes that still matter, the latest first.
    """

    at: int
    probability: float
    share: Array
    before: Array
    past: Past | None = None
    ranges: Ranges | None = None
    draws: tuple[int, ...] = ()
    vague: bool = False


class Choice(NamedTuple):
    """`score` is of the whole path."""

    path: Path
    option: int
    score: float


def history(past: Past | None) -> list[Past]:
    found = []
    while past:
        found.append(past)
        past = past.earlier
    return found[::-1]


class Walk:
    def __init__(self, solved: Solved) -> None:
        self.solved = solved
        self._barren: set[int] = set()

    def steps(self, whole: bool) -> Iterator[Step]:
        if whole:
            check_rows(self.least_rows(), self.solved.tree)
        choices = self.choices()
        while some := list(islice(choices, 4096 if whole else 101)):
            values = self.solved.values([choice.score for choice in some])
            yield from map(self.step, some, values)

    def step(self, choice: Choice, value: float) -> Step:
        path = choice.path
        node = self.solved.vertices[path.at].node
        given: dict[str, str | dict[str, int]] = {}
        uses: Counter[str] = Counter()
        for _, name, label, _ in history(path.past):
            uses[name] += 1
            given[name if uses[name] == 1 else f"{name} ({uses[name]})"] = label
        return Step(
            node=node.name,
            given=given,
            ranges=path.ranges,
            choose=node.branches[choice.option].label,
            probability=path.probability,
            value=value,
            vague=path.vague,
        )

    def least_rows(self) -> int:
        """The paths to decisions, counted without walking them, as far as any continuous node."""
        solved = self.solved
        paths = {solved.folding.top: 1}
        rows = 0
        for at in range(solved.folding.top, -1, -1):
            node, context, _, children, decides = solved.vertices[at]
            if at in paths and decides and not context.depth and not node.distribution:
                if node.kind == "decision":
                    rows += paths[at]
                    taken = [solved.choice(at).item()]
                else:
                    taken = np.flatnonzero(solved.numbers(at)[0]).tolist()
                for branch in taken:
                    paths[children[branch]] = paths.get(children[branch], 0) + paths[at]
        return rows

    def choices(self) -> Iterator[Choice]:
        """First decisions first, then those after one other, and so on."""
        solved = self.solved
        path = Path(solved.graph.root, 1.0, np.ones(1), np.zeros(1))
        for at, branch in solved.folding.position.path:
            path = self.along(path, branch)
            if (node := solved.vertices[at].node).distribution:
                value = f"{solved.bound.pinned[node.name]:.15g}"
                path = path._replace(past=Past(path.past, node.name, value, False))
        queue = deque([path])
        while queue:
            for path in self.next_decisions(queue.popleft()):
                scores = solved.scores(path.at)
                for option, part in self.parts(path):
                    score = solved.whole(part.before, scores[option])
                    if part.draws:
                        score = solved.average(part.share, score, len(part.draws))
                    yield Choice(part, option, score.item())
                    if self.leads_on(part.at, option):
                        queue.append(self.along(part, option))

    def leads_on(self, at: int, branch: int) -> bool:
        child = self.solved.vertices[at].children[branch]
        return child >= 0 and self.solved.vertices[child].decides and child not in self._barren

    def next_decisions(self, start: Path) -> Iterator[Path]:
        """Depth first through chance, remembering where no decision can be reached."""
        found = 0
        stack = [(-1, 0, iter([start] if start.at >= 0 else []))]
        while stack:
            at, found_before, paths = stack[-1]
            path = next(paths, None)
            if path is None:
                stack.pop()
                if at >= 0 and found == found_before and not self.solved.vertices[at].context.depth:
                    self._barren.add(at)
            elif self.solved.vertices[path.at].node.kind == "decision":
                found += 1
                yield path
            else:
                stack.append((path.at, found, self.outcomes(path)))

    def outcomes(self, path: Path) -> Iterator[Path]:
        p = self.solved.numbers(path.at)[0]
        for branch in range(len(p)):
            if self.leads_on(path.at, branch) and (p[branch] * path.share).any():
                yield self.along(path, branch)

    def along(self, path: Path, branch: int) -> Path:
        solved = self.solved
        node, _, _, children, _ = solved.vertices[path.at]
        p, loss = solved.numbers(path.at)
        share, before = path.share * p[branch], path.before + loss[branch]
        chance = float(share.sum())
        past, draws = path.past, path.draws
        if node.kind in ("decision", "chance"):
            past = Past(past, node.name, node.branches[branch].label, node.kind == "decision")
        elif node.distribution:
            draws = (path.at, *draws)
        child = children[branch]
        if child >= 0 and (dropped := len(draws) - solved.vertices[child].context.depth):
            before = solved.average(share, before * solved.attitude.additive, dropped)
            share, draws = share.sum(tuple(range(dropped))), draws[dropped:]
        reach = path.probability * chance
        return Path(child, reach, share / chance, before, past, path.ranges, draws, path.vague)

    def parts(self, path: Path) -> Iterator[tuple[int, Path]]:
        """Each option that is taken at a decision, with the part of the path that takes it."""
        choice = self.solved.choice(path.at)
        if choice.size == 1:
            yield choice.item(), path
            return
        for option, inside, ranges, vague in regions(self.solved, path.at, path.share, path.draws):
            share = path.share * inside
            if (chance := float(share.sum())) > 0:
                yield (
                    option,
                    path._replace(
                        probability=path.probability * chance,
                        share=share / chance,
                        ranges=_narrowed(path.ranges or {}, ranges) or None,
                        vague=path.vague or vague,
                    ),
                )


def _narrowed(known: Ranges, more: Ranges) -> Ranges:
    found = dict(known)
    for name, ends in more.items():
        lows, highs = (
            [end for end in pair if end is not None]
            for pair in zip(ends, known.get(name, ends), strict=True)
        )
        found[name] = [max(lows, default=None), min(highs, default=None)]
    return found


class Region(NamedTuple):
    """`inside` is each point's share in it. When `vague`, its `ranges` only enclose it."""

    option: int
    inside: Array
    ranges: dict[str, list[float | None]]
    vague: bool = False


def regions(solved: Solved, at: int, share: Array, draws: Sequence[int]) -> Iterator[Region]:
    """The regions of the decision `at`, among the points with a `share`; `draws` name the axes."""
    choice, live = np.broadcast_arrays(solved.choice(at), share > 0)
    low, high = np.where(live, choice, choice.max() + 1), np.where(live, choice, -1)
    if low.min() == high.max():
        yield Region(int(high.max()), live, {})
        return
    # The points of a lattice are in no order, so they make no ranges.
    ordered = [draw for draw in draws if not solved.bound.grid(solved.vertices[draw]).grain]
    for draw in ordered:
        axis = draws.index(draw)
        others = tuple(other for other in range(choice.ndim) if other != axis)
        points = solved.bound.grid(solved.vertices[draw]).points
        if (low.min(others) >= high.max(others)).all() and points.size == len(points):
            scores = solved.scores(at)
            mass = share.sum(others) + 1e-300
            by_point = [(share * one).sum(others) / mass for one in scores]
            for region in _runs(solved, draw, high.max(others), by_point):
                yield region._replace(inside=np.expand_dims(region.inside, others))
            return
    for option in np.unique(choice[live]).tolist():
        inside = live & (choice == option)
        ranges: dict[str, list[float | None]] = {}
        for vertex in (solved.vertices[draw] for draw in reversed(ordered)):
            points = np.broadcast_to(solved.bound.grid(vertex).points, inside.shape)
            least, most = float(points[inside].min()), float(points[inside].max())
            ends = [least if least > points.min() else None, most if most < points.max() else None]
            if ends != [None, None]:
                ranges[vertex.node.name] = ends
        yield Region(option, inside, ranges, vague=True)


def _runs(solved: Solved, draw: int, choice: Array, scores: Sequence[Array]) -> Iterator[Region]:
    """Along one node. Between two points, the choice changes where the options' lines cross."""
    vertex = solved.vertices[draw]
    grid = solved.bound.grid(vertex)
    points, name = grid.points.ravel(), vertex.node.name
    live = np.flatnonzero(choice >= 0)
    changes = np.flatnonzero(np.diff(choice[live])) + 1
    if grid.discrete:
        for run in np.split(live, changes):
            inside = np.isin(np.arange(len(points)), run)
            yield Region(int(choice[run[0]]), inside, {name: spans(grid, run[0], run[-1])})
        return
    cuts = [
        crossing(points[pair], (scores[choice[pair[0]]] - scores[choice[pair[1]]])[pair])
        for pair in np.stack([live[changes - 1], live[changes]], axis=1)
    ]
    assert vertex.node.distribution is not None
    distribution = vertex.node.distribution.bind(solved.bound.values_in(vertex.context))
    p = grid.p.reshape(len(points), -1)[:, 0]
    levels = [0.0, *[np.ravel(distribution.cdf(cut))[0] for cut in cuts], 2.0]
    below = [np.clip((level - np.cumsum(p) + p) / np.maximum(p, 1e-300), 0, 1) for level in levels]
    options = choice[live[[0, *changes]]].tolist()
    ends = pairwise([None, *cuts, None])
    for option, (start, end), span in zip(options, pairwise(below), ends, strict=True):
        yield Region(option, end - start, {name: list(span)})


# A continuous node is drawn without its points, and a cohort as the end of its path.
_KINDS: dict[str, Literal["decision", "chance", "end"]] = {
    "decision": "decision",
    "chance": "chance",
    "continuous": "chance",
}
# A node with more branches than the first shows only the second: the best or the likeliest.
_WIDEST, _FEW = 25, 10


def outline_of(solved: Solved) -> Branch:
    """Breadth first, so that a large tree loses its deepest branches."""
    folding = solved.folding
    (value,) = solved.values([solved.whole(folding.before, solved.score).item()])
    top = [Branch("", "end", None, value)]
    # Each branch waits in its place among its siblings, to be given the node at its end.
    queue = deque([(top, 0, folding.position.start, folding.before)])
    count = 1
    while queue:
        siblings, place, at, before = queue.popleft()
        while at >= 0 and solved.vertices[at].node.kind == "link":
            before, at = before + solved.numbers(at)[1].ravel(), solved.vertices[at].children[0]
        if at < 0:
            continue
        node, children, more = solved.vertices[at].node, list[Branch](), 0
        if node.kind in ("decision", "chance"):
            p, loss = (array.ravel() for array in solved.numbers(at))
            scores = solved.whole(before, solved.scores(at).ravel())
            best = solved.choice(at).item() if node.kind == "decision" else None
            # Under a utility or after evidence, an impossible branch has no value.
            exact = solved.attitude.additive and not folding.given
            ways = np.flatnonzero((p > 0) | exact).tolist()
            more = len(ways)
            if len(ways) > _WIDEST:
                rank = -p if best is None else scores
                ways = sorted(sorted(ways, key=lambda way: (way != best, rank[way]))[:_FEW])
            if count + len(ways) <= OUTLINE_BRANCHES:
                count, more = count + len(ways), more - len(ways)
                for way, value in zip(ways, solved.values(scores[ways].tolist()), strict=True):
                    child, label = solved.vertices[at].children[way], node.branches[way].label
                    queue.append((children, len(children), child, before + loss[way]))
                    chance = float(p[way]) if best is None else None
                    children.append(Branch(label, "end", None, value, chance, way == best))
        siblings[place] = siblings[place]._replace(
            kind=_KINDS.get(node.kind, "end"), name=node.name, children=children, more=more
        )
    return top[0]


# The paths held at one time, and those carried through all layers once totals are binned anyway.
_HELD = 1_000_000
_CARRIED = 5_000_000


class _Paths(NamedTuple):
    """`places` is [1 + axis, path]: each path's row in a layer, and its point on each axis."""

    places: Array
    totals: Array
    masses: Array

    def take(self, which: Array) -> "_Paths":
        return _Paths(self.places[:, which], self.totals[which], self.masses[which])

    def look_up(self, array: Array) -> Array:
        """[branch, path], from an array on a layer's branches."""
        at = [place * (size > 1) for place, size in zip(self.places, array.shape[1:], strict=False)]
        return array[..., 0][:, *at]


def _joined(parts: Iterable[_Paths]) -> _Paths:
    return _Paths(*(np.concatenate(column, axis=-1) for column in zip(*parts, strict=True)))


def risk_profile(solved: Solved) -> Profile:
    carrier = _Carrier(solved)
    start = _Paths(np.zeros((1, 1), int), np.zeros(1), np.ones(1))
    carrier.carry(len(solved.graph.layers) - 1, start)
    return carrier.gathered()


class _Carrier:
    def __init__(self, solved: Solved) -> None:
        self.solved = solved
        self.positions = np.array([*solved.graph.positions, (-1, 0)])
        self.ended: list[tuple[Array, Array]] = []
        self.held = 0
        self.exact = True

    def carry(self, top: int, first: _Paths) -> None:
        """From the layer `top` to the leaves."""
        layers = self.solved.graph.layers
        inbox = defaultdict(list, {top: [first]})
        coarse = min(MOST_VALUES, max(500, _CARRIED // len(layers)))
        for layer in layers[top::-1]:
            if parts := inbox.pop(layer.index, None):
                paths = parts[0] if len(parts) == 1 else _joined(parts)
                paths = self.merged(paths, MOST_VALUES if self.exact else coarse)
                if drawn := self.drawn(layer, paths) if layer.inner > layer.depth else paths:
                    self.advance(layer, drawn, inbox)

    def gathered(self, most: int | None = None) -> Profile:
        totals, masses = map(np.concatenate, zip(*self.ended, strict=True))
        return profile_of(totals, masses, self.exact, most)

    def drawn(self, layer: Layer, paths: _Paths) -> _Paths | None:
        """Each path once for each point of a continuous node; None if they went on in parts."""
        vertex = layer.vertices[0]
        grid = self.solved.bound.grid(vertex)
        count = len(grid.points)
        self.exact &= grid.discrete or vertex.node.name in self.solved.bound.pinned
        groups = int(np.prod(paths.places.max(axis=1) + 1))
        paths = self.merged(paths, max(2, _HELD // (count * groups)))
        known = len(paths.totals)
        # Parts never meet again, so they would multiply at any later draw.
        if known > 1 and known * count > 2 * _HELD and not vertex.inner[0].draws[-1].height:
            for part in np.array_split(np.arange(known), min(known, known * count // _HELD)):
                self.carry(layer.index, paths.take(part))
            return None
        paths = paths.take(np.repeat(np.arange(known), count))
        places = np.insert(paths.places, 1, np.tile(np.arange(count), known), axis=0)
        return paths._replace(places=places)

    def advance(self, layer: Layer, paths: _Paths, inbox: dict[int, list[_Paths]]) -> None:
        bound, graph = self.solved.bound, self.solved.graph
        numbers = bound.numbers(layer)
        choice = self.solved.layers[layer.index].choice
        if choice is None:
            masses = paths.look_up(numbers.p) * paths.masses
            branches, which = np.nonzero(masses)
            masses = masses[branches, which]
        else:
            branches, masses = paths.look_up(choice[None])[0], paths.masses
            which = np.arange(len(masses))
        places = paths.places[:, which]
        totals = paths.totals[which] + paths.look_up(bound.loss(numbers))[branches, which]
        targets, places[0] = self.positions[layer.children[branches, places[0]]].T
        for link in layer.links:
            if (there := targets == link.layer).any():
                axes = [0, *range(1 + layer.inner - graph.layers[link.layer].depth, len(places))]
                inbox[link.layer].append(_Paths(places[axes], totals, masses).take(there))
        if (there := targets < 0).any():
            self.ended.append((totals[there], masses[there]))
            self.held += int(there.sum())
        if self.held > 2 * _HELD:
            losses, masses, self.exact = self.gathered(_HELD // 4)
            self.ended, self.held = [(losses, masses)], len(losses)

    def merged(self, paths: _Paths, most: int) -> _Paths:
        """Paths with the same place and total as one, and at most `most` totals at a place."""
        if len(paths.totals) <= min(most, 32):
            return paths
        sizes = paths.places.max(axis=1) + 1
        if len(paths.totals) <= np.prod(sizes):
            return paths
        groups = np.ravel_multi_index(tuple(paths.places), sizes)
        found = compact(Totals(groups, paths.totals, paths.masses, self.exact), most)
        self.exact = found.exact
        return _Paths(np.array(np.unravel_index(found.rows, sizes)), found.losses, found.p)
