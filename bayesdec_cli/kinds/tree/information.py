"""The expected value of perfect information about each event of a tree (Howard, 1966).

    EVPI = min over policies of E[loss]  -  E over x of [ min over policies of E[loss | x] ]

Each outcome x is one case of a batch, so one more fold-back gives all the inner minima. Under a
utility the figure is the buying price. Nodes of one name are one event only if no path meets two of
them and all have the same outcomes and probabilities; otherwise the name has no price.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, Source, listing
from bayesdec_cli.core.names import Names, folded
from bayesdec_cli.kinds.tree.foresight import SAME, Foreseen, bought, price_together
from bayesdec_cli.kinds.tree.induction import TreeGraph
from bayesdec_cli.kinds.tree.policy import TreePolicy
from bayesdec_cli.policy.choice import (
    MOST_UNASKED,
    Chooser,
    own_points,
    unasked,
)
from bayesdec_cli.policy.staged import rollback

# Foreseeing one continuous node among others takes coarser points, to stay within these cells.
_CELLS = 2_000_000
# Probabilities that agree to this many digits are the same, but for rounding.
_DIGITS = 9


def evpi_of(policy: TreePolicy, asked: Sequence[str]) -> tuple[dict[str, float | None], list[str]]:
    """The value of each event that is `asked` for, by default of all, and remarks on them."""
    position = policy.graph.position
    ahead = policy.graph.unfolded.below(position.start)
    known = {*position.known, *map(folded, position.pinned)}
    events: dict[str, list[int]] = defaultdict(list)
    spelt: dict[str, str] = {}
    for at in ahead:
        node = policy.vertices[at].node
        if node.kind in ("chance", "continuous") and (name := folded(node.name)) not in known:
            events[spelt.setdefault(name, node.name)].append(at)
    names = Names("chance node", sorted(events, key=lambda name: _line(policy, events[name])))
    groups = [names.several(text, Place(Source("--evpi"))) for text in asked]
    if not asked and len(names) > MOST_UNASKED:
        return {}, [unasked(len(names))]
    wanted = {",".join(group): group for group in groups or [[name] for name in names]}
    if not policy.vertices[policy.graph.top].decides:
        return dict.fromkeys(wanted, 0.0), []
    repeated = _repeated(policy, ahead, {n: events[n] for group in wanted.values() for n in group})
    found: dict[str, float | None] = dict.fromkeys(wanted)
    remarks = []
    for label, group in wanted.items():
        if not repeated.isdisjoint(group):
            continue
        price, error = _price(policy, ahead, [events[name] for name in group])
        others = group if price is not None and len(events) > len(group) else ()
        told = (
            other for name in others for other in _informed_elsewhere(policy, ahead, events, name)
        )
        if informed := [other for other in dict.fromkeys(told) if other not in group]:
            remarks.append(
                f"Knowing {listing(group)} is not priced: it may tell about {listing(informed)} on "
                "paths that do not pass through it, and a tree does not say how. A diagram can."
            )
            continue
        found[label] = price
        if error and len(group) > 1:
            remarks.append(own_points(group, error))
    return found, remarks


def _informed_elsewhere(
    policy: TreePolicy, ahead: list[int], events: dict[str, list[int]], name: str
) -> list[str]:
    """The events on paths without `name` that it may bear on. They have the name or the outcomes of
    an event on its own paths whose probabilities are not the same everywhere.
    """
    own, vertices = set(events[name]), policy.vertices
    # `ahead` has each vertex after its children.
    above, below, beside = set[int](), set[int](), {ahead[-1]}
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
            {b.label: p.mean().round(_DIGITS) for b, p in zip(node.branches, chances, strict=False)}
            for node, chances in ((vertices[at].node, policy.numbers(at).p) for at in event)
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


def _line(policy: TreePolicy, event: list[int]) -> tuple[int, int]:
    place = policy.vertices[event[0]].node.place
    return place.line, place.column


def _repeated(policy: TreePolicy, ahead: list[int], events: dict[str, list[int]]) -> set[str]:
    """The names that come up twice on some path, and so are not one event."""
    bits = {at: 1 << bit for bit, event in enumerate(events.values()) for at in event}
    below, twice = {-1: 0}, 0
    for at in ahead:
        found = 0
        for child in policy.vertices[at].children:
            found |= below[child]
        own = bits.get(at, 0)
        twice |= found & own
        below[at] = found | own
    return {name for bit, name in enumerate(events) if twice >> bit & 1}


def _price(
    policy: TreePolicy, ahead: list[int], events: list[list[int]]
) -> tuple[float | None, float]:
    """With its error, where it has points of its own."""
    kinds = {policy.vertices[at].node.kind for event in events for at in event}
    if len(events) == 1 and kinds == {"chance"}:
        return _listed(policy, events[0]), 0.0
    mesh = policy.bound.mesh
    if len(events) == 1 and kinds == {"continuous"} and not (mesh and mesh.coarse):
        return _continuous(policy, events[0]), 0.0
    return price_together(policy, ahead, events) or (None, 0.0)


def _listed(policy: TreePolicy, event: list[int]) -> float | None:
    """Each outcome is one case of a batch, in which the event's nodes take that branch."""
    layers, bound = policy.graph.layers, policy.bound
    groups: dict[tuple[int, tuple[str, ...]], list[int]] = defaultdict(list)
    for at in event:
        index, row = policy.positions[at]
        groups[index, tuple([one.label for one in policy.vertices[at].node.branches])].append(row)
    p, outcomes = None, None
    foreseen: dict[Hashable, Array] = {}
    for (index, labels), members in groups.items():
        rows = np.array(members)
        reach = policy.graph.possible[index].reach[rows]
        rows = rows[reach.reshape(len(rows), -1).any(axis=1)]
        if not len(rows):
            continue
        branches = np.array(sorted(range(len(labels)), key=lambda at: folded(labels[at])))
        here = bound.numbers(layers[index]).p[branches][:, rows].reshape(len(labels), -1)
        if p is None:
            p, outcomes = here[:, :1], sorted(map(folded, labels))
        if outcomes != sorted(map(folded, labels)) or (np.abs(here - p) > SAME * p).any():
            return None
        if index not in foreseen:
            shape = (*layers[index].p.shape[1:-1], len(labels))
            foreseen[index] = np.full(shape, len(labels))
        foreseen[index][rows] = branches
    if p is None:
        return 0.0
    graph = Foreseen(policy.graph, foreseen)
    changed = set(foreseen)
    for t in graph.order:
        if not policy.attitude.additive or changed.intersection(graph.successors(t)):
            changed.add(t)
    known = {t: one.value for t, one in policy.rollback.stages.items() if t not in changed}
    return bought(policy, p, lambda attitude: rollback(graph, attitude, Chooser(foreseen), known))


def _continuous(policy: TreePolicy, event: list[int]) -> float | None:
    """Each point is one case of a batch, in which the node is held at that point."""
    tree, given = policy.graph.tree, policy.graph.given
    name = policy.vertices[event[0]].node.name
    mesh = policy.bound.mesh
    if mesh and mesh.joint:
        mesh = mesh.focused(name)
    elif mesh and any(tree.nodes[at].name != name for at in tree.draws):
        drawn = (vertex.inner[0].draws for vertex in policy.vertices if vertex.node.distribution)
        axes = 1 + max(sum(d.drawn.name != name for d in draws if d.drawn) for draws in drawn)
        mesh = replace(mesh, count=min(mesh.count, int(_CELLS ** (1 / axes))))
    if mesh != policy.bound.mesh:
        policy = TreePolicy(TreeGraph(tree, given, Chooser(), mesh=mesh))
    grids = [policy.bound.grid(policy.vertices[at]) for at in event if policy.possible(at)]
    if not grids:
        return 0.0
    points, p = (array.reshape(len(array), -1)[:, :1] for array in grids[0][:2])
    for grid in grids:
        for own, first in ((grid.points, points), (grid.p, p)):
            if len(own) != len(first) or not np.allclose(own.reshape(len(own), -1), first, SAME, 0):
                return None
    if any(policy.positions[at][0] in policy.bound.conditioned for at in event):
        return None
    graph = TreeGraph(tree, given, Chooser(), None, mesh, {name: points.ravel()})
    return bought(policy, p, lambda attitude: rollback(graph, copy(attitude), Chooser()))
