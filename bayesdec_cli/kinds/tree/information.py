"""What it is worth to know an event before any decision of a tree is made."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, Source, listing
from bayesdec_cli.core.names import Names, folded
from bayesdec_cli.kinds.tree.rollback import Folding, Rollback, Solved, mean
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import MOST_UNASKED, Chooser, buying_price, unasked

# Foreseeing one continuous node among others takes coarser points, to stay within these cells.
_CELLS = 2_000_000


def evpi_of(solved: Solved, asked: Sequence[str]) -> tuple[dict[str, float | None], list[str]]:
    """The value of each event that is `asked` for, by default of all, and remarks on them."""
    position = solved.folding.position
    ahead = solved.graph.below(position.start)
    known = {*position.known, *map(folded, position.pinned)}
    events: dict[str, list[int]] = defaultdict(list)
    spelt: dict[str, str] = {}
    for at in ahead:
        node = solved.vertices[at].node
        if node.kind in ("chance", "continuous") and (name := folded(node.name)) not in known:
            events[spelt.setdefault(name, node.name)].append(at)
    names = Names("chance node", sorted(events, key=lambda name: _line(solved, events[name])))
    wanted = [names.spelling(name, Place(Source("--evpi"))) for name in asked] or names.all
    if not asked and len(wanted) > MOST_UNASKED:
        return {}, [unasked(len(wanted))]
    if not solved.vertices[solved.folding.top].decides:
        return dict.fromkeys(wanted, 0.0), []
    repeated = _repeated(solved, ahead, {name: events[name] for name in wanted})
    found = {name: None if name in repeated else _price(solved, events[name]) for name in wanted}
    remarks = []
    for name in [name for name in wanted if found[name] is not None and len(events) > 1]:
        if informed := _informed_elsewhere(solved, ahead, events, name):
            found[name] = None
            remarks.append(
                f"Knowing {name} is not priced: it may tell about {listing(informed)} on paths "
                "that do not pass through it, and a tree does not say how. A diagram can."
            )
    return found, remarks


def _informed_elsewhere(
    solved: Solved, ahead: list[int], events: dict[str, list[int]], name: str
) -> list[str]:
    """The events on paths without `name` that it may bear on. They have the name or the outcomes of
    an event on its own paths whose probabilities are not the same everywhere.
    """
    own, vertices = set(events[name]), solved.vertices
    # `ahead` has each vertex after its children.
    above, below, beside = set(), set(), {ahead[-1]}
    for at in ahead:
        if any(child in own or child in above for child in vertices[at].children):
            above.add(at)
    for at in reversed(ahead):
        if at in own or at in below:
            below.update(vertices[at].children)
        if at in beside and at not in own:
            beside.update(vertices[at].children)
    beside -= above | own

    def outcomes(at: int) -> frozenset[str]:
        node = vertices[at].node
        return frozenset([node.name] if node.distribution else [b.label for b in node.branches])

    def varies(event: list[int]) -> bool:
        if any(vertices[at].node.distribution for at in event):
            return len({d.text for at in event if (d := vertices[at].node.distribution)}) > 1
        rows = [
            {b.label: p.mean().round(9) for b, p in zip(node.branches, chances, strict=False)}
            for node, chances in ((vertices[at].node, solved.numbers(at)[0]) for at in event)
        ]
        return any(row != rows[0] for row in rows)

    others = {other: event for other, event in events.items() if other != name}
    apart = {other: found for other, event in others.items() if (found := beside & {*event})}
    near = above | below
    linked = {
        other for other, event in others.items() if apart and near & {*event} and varies(event)
    }
    kinds = {outcomes(at) for other in linked for at in others[other]}
    return [other for other, at in apart.items() if other in linked or kinds & {*map(outcomes, at)}]


def _line(solved: Solved, event: list[int]) -> tuple[int, int]:
    place = solved.vertices[event[0]].node.place
    return place.line, place.column


def _repeated(solved: Solved, ahead: list[int], events: dict[str, list[int]]) -> set[str]:
    """The names that come up twice on some path, and so are not one event."""
    bits = {at: 1 << bit for bit, event in enumerate(events.values()) for at in event}
    below, twice = {-1: 0}, 0
    for at in ahead:
        found = 0
        for child in solved.vertices[at].children:
            found |= below[child]
        own = bits.get(at, 0)
        twice |= found & own
        below[at] = found | own
    return {name for bit, name in enumerate(events) if twice >> bit & 1}


def _price(solved: Solved, event: list[int]) -> float | None:
    kinds = {solved.vertices[at].node.kind for at in event}
    if len(kinds) > 1:
        return None
    return _continuous(solved, event) if "continuous" in kinds else _listed(solved, event)


def _listed(solved: Solved, event: list[int]) -> float | None:
    """Each outcome is one case of a batch, in which the event's nodes take that branch."""
    graph, bound = solved.graph, solved.bound
    groups: dict[tuple[int, tuple[str, ...]], list[int]] = defaultdict(list)
    for at in event:
        index, row = graph.positions[at]
        groups[index, tuple([one.label for one in solved.vertices[at].node.branches])].append(row)
    p, outcomes = None, None
    foreseen: dict[int, list[tuple[Array, Array]]] = defaultdict(list)
    for (index, labels), members in groups.items():
        rows = np.array(members)
        rows = rows[solved.arrivals[index].reach[rows].reshape(len(rows), -1).any(axis=1)]
        if not len(rows):
            continue
        branches = np.array(sorted(range(len(labels)), key=lambda at: folded(labels[at])))
        here = bound.numbers(graph.layers[index]).p[branches][:, rows].reshape(len(labels), -1)
        if p is None:
            p, outcomes = here[:, :1], sorted(map(folded, labels))
        if outcomes != sorted(map(folded, labels)) or (np.abs(here - p) > 1e-9 * p).any():
            return None
        foreseen[index].append((rows, branches))
    if p is None:
        return 0.0
    rollback = Rollback(bound, solved.attitude, Chooser())
    chances = p

    def informed(attitude: Attitude) -> Array:
        below = {index: valued.score for index, valued in solved.layers.items()}
        changed = set(foreseen if attitude.additive else below)
        for layer in graph.layers[: solved.folding.index + 1]:
            if layer.index not in changed and all(k.layer not in changed for k in layer.links):
                continue
            changed.add(layer.index)
            numbers = bound.numbers(layer)
            own = rollback.own(layer, bound.loss(numbers), numbers.p, attitude)
            scores = layer.gather(own, below)
            if layer.kind == "decision":
                score = rollback.open_scores(layer, scores).min(axis=0)
            else:
                score = mean(layer, numbers.p, scores, attitude)
            for rows, branches in foreseen.get(layer.index, ()):
                shape = np.broadcast_shapes(score.shape, branches.shape)
                score = np.broadcast_to(score, shape).copy()
                cases = np.broadcast_to(scores, (len(scores), *shape))
                taken = cases[branches, rows[:, None], ..., np.arange(len(branches))]
                score[rows] = np.moveaxis(taken, 1, -1)
            below[layer.index] = score
        score = below[solved.folding.index][solved.folding.row]
        return attitude.mean(chances, np.broadcast_to(score.reshape(-1, 1), chances.shape))

    return buying_price(solved.attitude, solved.score, informed, solved.size)


def _continuous(solved: Solved, event: list[int]) -> float | None:
    """Each point is one case of a batch, in which the node is held at that point."""
    tree, given = solved.tree, solved.folding.given
    name = solved.vertices[event[0]].node.name
    mesh = solved.bound.mesh
    if mesh and mesh.joint:
        mesh = mesh.focused(name)
    elif mesh and any(tree.nodes[at].name != name for at in tree.draws):
        drawn = (vertex.inner[0].draws for vertex in solved.vertices if vertex.node.distribution)
        axes = 1 + max(sum(d.drawn.name != name for d in draws if d.drawn) for draws in drawn)
        mesh = replace(mesh, count=min(mesh.count, int(_CELLS ** (1 / axes))))
    if mesh != solved.bound.mesh:
        solved = Solved(Folding(tree, given, Chooser(), mesh=mesh))
    grids = [solved.bound.grid(solved.vertices[at]) for at in event if solved.possible(at)]
    if not grids:
        return 0.0
    points, p = (array.reshape(len(array), -1)[:, :1] for array in grids[0][:2])
    for grid in grids:
        for own, first in ((grid.points, points), (grid.p, p)):
            if len(own) != len(first) or not np.allclose(own.reshape(len(own), -1), first, 1e-9, 0):
                return None
    if any(solved.graph.positions[at][0] in solved.bound.weights for at in event):
        return None
    folding = Folding(tree, given, Chooser(), None, mesh, {name: points.ravel()})

    def informed(attitude: Attitude) -> Array:
        score = folding.roll(copy(attitude))[folding.index].score[folding.row]
        return attitude.mean(p, np.broadcast_to(score.reshape(-1, 1), p.shape))

    return buying_price(solved.attitude, solved.score, informed, solved.size)
