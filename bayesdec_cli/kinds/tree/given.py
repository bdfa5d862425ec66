"""Evidence in a decision tree (`--given`): the node that is reached, and Bayes' rule for the rest.

`locate` follows what is given from the root. Whatever is left concerns nodes further on, and
`condition` takes it in by Bayes' rule: each branch's probability is multiplied by the likelihood of
the evidence below it, and its node's are scaled to add up to one. The likelihoods come from one
pass from the leaves to the root, so the result is exact but for the points of continuous nodes.
"""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, ProblemError, Source
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.kinds.tree.binding import TreeArrays
from bayesdec_cli.kinds.tree.graph import Graph, Layer, Vertex
from bayesdec_cli.kinds.tree.model import Node, Tree
from bayesdec_cli.policy.model import CannotHappen, Given, reading
from bayesdec_cli.policy.staged import by_outcome, gather

# Where an error in what is given is reported.
ASKED = Place(Source("--given"))
# Likelihoods that differ by less than this share are the same, but for rounding.
_SAME = 1e-9
# An infinite density is cut to this, so that cases can still be weighed against each other.
DENSEST = 1e100


class TreePosition(NamedTuple):
    """`path` holds the (vertex, branch) pairs that lead from the root to `start`.

    `start` is -1 once a leaf is reached. `known` are outcomes and choices further on, by caseless
    name, and `pinned` the values of continuous nodes.
    """

    path: list[tuple[int, int]]
    start: int
    known: dict[str, str]
    pinned: dict[str, float]
    remarks: list[str]


def locate(tree: Tree, graph: Graph, given: Given) -> TreePosition:
    """Walk from the root for as long as `given` tells the way."""
    pending, pinned = checked(tree, given)
    leads = cache(partial(_leads, graph))
    path, remarks = [], []
    at = graph.root
    while at >= 0:
        node, _, _, children, _ = graph.vertices[at]
        told = next((pair for pair in pending if caseless(pair[0]) == caseless(node.name)), None)
        if node.kind == "link" or (node.kind == "continuous" and node.name in pinned):
            branch = 0
        elif told and node.kind in ("decision", "chance"):
            pending.remove(told)
            branch = labels_of(node).index(told[1], ASKED)
        elif (
            implied := _implied(graph.vertices[at], map(leads, [*dict(pending), *pinned]))
        ) is not None:
            branch = implied
            remarks.append(implied_remark(node, branch))
        else:
            break
        path.append((at, branch))
        at = children[branch]
    known = {caseless(name): outcome for name, outcome in pending}
    if known:
        ahead = {caseless(graph.vertices[v].node.name) for v in graph.below(at)}
        for name, _ in pending:
            if caseless(name) not in ahead:
                raise ProblemError(f"'{name}' does not come up after the rest that is given", ASKED)
        if len(known) < len(pending):
            hint = "a name may repeat only along a path that is given from the root"
            raise ProblemError("a name is given twice", ASKED, hint)
    return TreePosition(path, at, known, pinned, remarks)


def implied_remark(node: Node, branch: int) -> str:
    label = node.branches[branch].label
    return f"What is given can only follow {node.name} = {label}, so that is taken."


def impossible(node: Node, branch: int, label: str) -> CannotHappen:
    why = "is impossible: its probability is 0"
    if node.conditions and isinstance(when := node.conditions[branch], Expression):
        why = f"is not open: '{when.text}' does not hold there"
    return CannotHappen(f"{node.name} = {label} {why}", ASKED)


def labels_of(node: Node) -> Names:
    what = "option" if node.kind == "decision" else "outcome"
    return Names(what, [branch.label for branch in node.branches])


def checked(tree: Tree, given: Given) -> tuple[list[tuple[str, str]], dict[str, float]]:
    if not given:
        return [], {}
    nodes = [node for node in tree.nodes if node.kind in ("decision", "chance", "continuous")]
    names = Names("decision or chance node", dict.fromkeys(node.name for node in nodes))
    pending, pinned = [], {}
    for typed, outcome in given:
        name = names.spelling(typed, ASKED)
        same = [node for node in nodes if caseless(node.name) == caseless(name)]
        if same[0].kind == "continuous":
            pinned[name] = reading(name, outcome)
        else:
            labels = dict.fromkeys(branch.label for node in same for branch in node.branches)
            pending.append((name, Names(labels_of(same[0]).what, labels).spelling(outcome, ASKED)))
    return pending, pinned


def _leads(graph: Graph, name: str) -> dict[int, int]:
    """For each vertex, 1 if `name` is at or below it, and 2 if a decision then follows."""
    leads = {-1: 0}
    for at, (node, _, _, children, decides) in enumerate(graph.vertices):
        here = 1 + decides if caseless(node.name) == caseless(name) else 0
        leads[at] = max(here, *[leads[child] for child in children])
    return leads


def _implied(vertex: Vertex, given: Iterable[Mapping[int, int]]) -> int | None:
    """The one option under which something given is seen, with a decision still to come."""
    for leads in given if vertex.node.kind == "decision" else ():
        ways = [way for way, child in enumerate(vertex.children) if leads[child]]
        if len(ways) == 1 and leads[vertex.children[ways[0]]] == 2:
            return ways[0]
    return None


def condition(arrays: TreeArrays, position: TreePosition) -> Array:
    """Set `arrays.conditioned`: the path is certain, and what is known further on is weighed in.

    Gives the log likelihood of it all, [batch or 1].
    """
    graph = arrays.graph
    factors = []
    ahead = position.pinned.keys() - {graph.vertices[at].node.name for at, _ in position.path}
    if position.known or ahead:
        factors.append(
            _Conditioning(arrays, position, [*position.known, *map(caseless, ahead)]).weigh()
        )
    for at, branch in position.path:
        index, row = graph.positions[at]
        layer, node = graph.layers[index], graph.vertices[at].node
        p = arrays.numbers(layer).p.copy()
        factors.append((_density(arrays, layer) if node.distribution else p[branch, row]).flatten())
        if not factors[-1].any():
            label = node.branches[branch].label or f"{position.pinned[node.name]:g}"
            raise impossible(node, branch, label)
        p[:, row], p[branch, row] = 0.0, 1.0
        arrays.conditioned[index] = p
    with np.errstate(divide="ignore"):
        return sum(map(np.log, factors), np.zeros(1))


def _density(arrays: TreeArrays, layer: Layer) -> Array:
    vertex = layer.vertices[0]
    density = arrays.distribution(vertex).pdf(arrays.pinned[vertex.node.name])
    return np.minimum(density, DENSEST) * layer.p[0, :, 0]


class _Conditioning:
    """Bayes' rule, by passing the likelihood of the evidence from the leaves towards the root.

    A path agrees with the evidence when it meets each event that any of its rivals meets, with
    the outcome given. An option that meets none of it stays open, and says nothing.
    """

    def __init__(self, arrays: TreeArrays, position: TreePosition, names: list[str]) -> None:
        self.arrays = arrays
        self.position = position
        self.bits = {name: 1 << at for at, name in enumerate(names)}
        self.meets = {-1: 0}
        self.agrees: dict[int, list[bool]] = {}
        for at in arrays.graph.below(position.start):
            self.inspect(at)

    def inspect(self, at: int) -> None:
        node, _, _, children, _ = self.arrays.graph.vertices[at]
        name = caseless(node.name)
        own = self.bits.get(name, 0) if node.kind != "markov" else 0
        told = self.position.known.get(name) if own else None
        fits = [told is None or caseless(one.label) == caseless(told) for one in node.branches]
        if node.kind == "decision":
            fits, own = fits if any(fits) else [True] * len(fits), 0
        below = 0
        for child, fit in zip(children, fits, strict=True):
            below |= self.meets[child] if fit else 0
        if own & below:
            hint = "give every outcome and choice on the way to the one that you mean"
            raise ProblemError(f"'{node.name}' comes up more than once on a path", ASKED, hint)
        self.meets[at] = own | below
        if node.kind != "decision":
            fits = [fit and self.meets[c] == below for c, fit in zip(children, fits, strict=True)]
        if own or below or not all(fits):
            self.agrees[at] = fits

    def weigh(self) -> Array:
        graph = self.arrays.graph
        likelihoods: dict[int, Array] = {}
        for layer in graph.layers:
            likelihoods[layer.index] = np.ones(layer.p.shape[1:2] + (1,) * (layer.depth + 1))
            if any(at in self.agrees for at in layer.members):
                likelihoods[layer.index] = self.weigh_layer(layer, likelihoods)
        index, row = graph.positions[self.position.start]
        if not likelihoods[index][row].any():
            raise CannotHappen("what is given is impossible: its probability is 0", ASKED)
        # Where it depends on a choice still to be made, it says nothing yet.
        return np.nan_to_num(likelihoods[index][row].ravel(), nan=1.0)

    def weigh_layer(self, layer: Layer, likelihoods: Mapping[int, Array]) -> Array:
        shape = layer.p.shape
        fits = np.array([self.agrees.get(at, [True] * shape[0]) for at in layer.members])
        later = [likelihoods[link.stage] for link in layer.links]
        after = gather((layer.children < 0).reshape(shape) * 1.0, layer.links, later, layer.place)
        after = np.where(fits.T.reshape(shape), after, 0.0)
        if layer.kind == "decision":
            after = np.where(self.arrays.offered(layer) > 0, after, 0.0)
            self.arrays.conditioned[layer.index] = (after != 0) * 1.0
            meets = np.vectorize(lambda child: self.meets.get(child, 0) > 0)(layer.children)
            tells = (meets | ~meets.any(axis=0)).reshape(shape)
            most = np.where(tells, after, 0.0).max(axis=0)
            differ = tells & (after > 0) & (after < most * (1 - _SAME))
            return np.where(differ.any(axis=0), np.nan, most)
        p = self.arrays.numbers(layer).p
        joint = np.where(p > 0, p * after, 0.0)
        outcomes = by_outcome(joint, layer.kind == "continuous")
        total = outcomes.sum(axis=0)
        if len(outcomes) > 1:
            if np.isnan(total).any():
                hint = "give the decisions that lead to it too"
                raise ProblemError("how likely the evidence is depends on a decision", ASKED, hint)
            divisor = layer.spread(np.where(total > 0, total, 1.0))
            self.arrays.conditioned[layer.index] = joint / divisor
        pinned = layer.kind == "continuous" and layer.vertices[0].node.name in self.position.pinned
        return total * _density(self.arrays, layer) if pinned else total
