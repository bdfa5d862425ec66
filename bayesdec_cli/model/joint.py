"""A diagram in which continuous nodes share the points of a lattice.

One new chance node, their index node, picks the point. Each of them is then no variable, but a
number that follows from the index and its own parents, and those take its place among any parents.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import count

from bayesdec_cli.model.diagram import Diagram, Entry, Node
from bayesdec_cli.model.discretise import Mesh
from bayesdec_cli.model.errors import listing


def lattice_groups(problem: Diagram) -> list[list[int]]:
    """Nodes that may share a lattice: those never seen, or those all seen at one time."""
    stages = problem.stages
    found: dict[int | None, list[int]] = defaultdict(list)
    for at in problem.order:
        node, stage = problem.nodes[at], stages.get(at)
        # To see the index node must tell no more than to see its nodes.
        plain = stage is None or (
            not problem.limited and all(stages.get(p, stage + 1) <= stage for p in node.parents)
        )
        if node.distributed and not node.points and plain:
            found[stage].append(at)
    return [members for members in found.values() if len(members) > 2]


def joined(problem: Diagram, mesh: Mesh) -> Diagram:
    """The nodes keep their indices, and the index nodes come after them."""
    nodes = list(problem.nodes)
    placed: dict[int, tuple[int, int]] = {}
    dimensions = count()
    for members in lattice_groups(problem):
        own = {at: (len(nodes), next(dimensions)) for at in members}
        own = {at: place for at, place in own.items() if nodes[at].name not in mesh.apart}
        if own:
            name = f"the values of {listing(nodes[at].name for at in own)}"
            nodes.append(Node(name, "chance", nodes[members[0]].place))
            placed |= own
    for at in problem.order:
        node = nodes[at]
        index_node = placed[at][:1] if at in placed else ()
        kept = [parent for parent in node.parents if parent not in placed]
        behind = [v for parent in node.parents if parent in placed for v in nodes[parent].parents]
        entries = {
            key: [
                Entry(
                    tuple(s for s, v in zip(index, node.parents, strict=False) if v not in placed),
                    cell,
                    (*needs, *index_node),
                )
                for index, cell, needs in table
            ]
            for key, table in node.entries.items()
        }
        parents = tuple(dict.fromkeys([*kept, *behind, *index_node]))
        nodes[at] = replace(node, parents=parents, entries=entries, on_lattice=placed.get(at))
    order = [*range(len(problem.nodes), len(nodes)), *problem.order]
    return replace(problem, nodes=nodes, order=order, lattice=mesh)
