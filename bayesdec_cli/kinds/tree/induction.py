"""A decision tree laid out for backward induction (`rollback`), with a stage for each layer.

The answer is the value at the vertex that `--given` leads to, which is by default the root.

Under an additive attitude a vertex's score leaves out the path that led to it, so a shared subtree
is solved once. Under any other utility the leaves are scored with the totals of whole paths, which
a forward pass (`arrivals`) brings to them. The same pass weighs the cases of a batch by their
chance of reaching each decision, when one policy must serve them all.

Continuous nodes are replaced by the points of a mesh, which `integrand` chooses.
"""

from collections import defaultdict
from copy import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.kinds.tree.binding import KnownGrids, TreeArrays
from bayesdec_cli.kinds.tree.given import condition, locate
from bayesdec_cli.kinds.tree.graph import Layer, Sharing, graph_of
from bayesdec_cli.kinds.tree.model import Tree, no_option_error
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude, attitude_of
from bayesdec_cli.policy.choice import TIE, Chooser, Decision, first_best
from bayesdec_cli.policy.model import Evaluation, Given, as_followed
from bayesdec_cli.policy.staged import (
    SCORE,
    SIZE,
    BranchSet,
    Channels,
    Rollback,
    Stage,
    StartNode,
    common_shape,
    rollback,
)

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh


class Arrival(NamedTuple):
    """At a layer's vertices: the chance of getting there if one tries, and the loss so far.

    The loss is that of any one path, so it means something only where paths agree on it. A layer is
    `blurred` once paths that tell different things about the cases have been taken together.
    """

    reach: Array
    before: Array
    blurred: bool = False


class TreeGraph:
    """Stage t is layer t. `top` is the vertex whose value is the answer.

    With `fixed`, even an empty one, decisions have the same keys at any values of the parameters,
    and the `chooser` keeps the points of the continuous nodes that they see. `pinned` holds
    continuous nodes at values that are foreseen.
    """

    def __init__(
        self,
        tree: Tree,
        given: Given,
        chooser: Chooser,
        fixed: Values | None = None,
        mesh: "Mesh | None" = None,
        pinned: Values | None = None,
        known_grids: KnownGrids | None = None,
    ) -> None:
        self.tree, self.given, self.chooser = tree, given, chooser
        self._itemised = tree.itemised
        varied = fixed is not None
        self.attitude = attitude_of(tree, tree.parameters.resolve(fixed), tree.criterion)
        self.unfolded = graph = graph_of(tree, Sharing(varied, not self.attitude.additive, varied))
        self.layers, self.order = graph.layers, range(len(graph.layers))
        self.position = here = locate(tree, graph, given)
        pinned = {**here.pinned, **(pinned or {})}
        keeper = chooser if varied else None
        self.arrays = TreeArrays(tree, graph, fixed or {}, mesh, pinned, keeper, known_grids)
        self.log_evidence = condition(self.arrays, here)
        # Where a leaf has been reached, the last vertex before it stands for it.
        self.top = here.start if here.start >= 0 else here.path[-1][0]
        self.start = self._start()
        # Sizes serve to judge ties case by case, and the error of continuous nodes' points.
        free = (one.kind == "decision" and one.index not in chooser.follows for one in self.layers)
        self._sized = bool(tree.draws) or not fixed or (not chooser.pooled and any(free))

    def _start(self) -> StartNode:
        graph, arrays, here = self.unfolded, self.arrays, self.position
        cost = effect = np.zeros(1)
        parts: dict[str, Array] = {}
        for at, branch in here.path if here.start >= 0 else here.path[:-1]:
            t, row = graph.positions[at]
            numbers = arrays.numbers(self.layers[t])
            cost = cost + numbers.outlay[branch, row].ravel()
            effect = effect + numbers.effect[branch, row].ravel()
            for name, x in arrays.parts(self.layers[t]).items() if self._itemised else ():
                parts[name] = parts.get(name, 0.0) + x[branch, row].ravel()
        t, row = graph.positions[self.top]
        node, options = graph.vertices[self.top].node, {}
        if here.start >= 0 and node.kind == "decision":
            p = arrays.conditioned.get(t)
            is_open = arrays.offered(self.layers[t])[:, row] if node.conditions else None
            options = {
                edge.label: at
                for at, edge in enumerate(node.branches)
                if p is None or p[at, row].any()
                if is_open is None or is_open[at].any() or self.tree.may_open(edge, arrays.fixed)
            }
        paid = {SCORE: cost - arrays.worth * effect, "cost": cost, "effect": effect, **parts}
        return StartNode(t, row, options, paid)

    def priced(self, worth: float) -> "TreeGraph":
        """The same, judged by expected net benefit at another willingness to pay."""
        other = copy(self)
        other.attitude, other.chooser, other.arrays = NEUTRAL, Chooser(), copy(self.arrays)
        other.arrays.worth = worth
        other.start = other._start()
        return other

    def itemised(self) -> "TreeGraph":
        """The same, with the parts of its amounts beside the score."""
        other = copy(self)
        other._itemised = True
        other.start = other._start()
        return other

    def successors(self, t: int) -> list[int]:
        return [link.stage for link in self.layers[t].links]

    def stage(self, t: int, attitude: Attitude, chooser: Chooser) -> list[Stage]:
        layer = self.layers[t]
        numbers = self.arrays.numbers(layer)
        score = self._own_score(layer, self.arrays.loss(numbers), numbers.p, attitude)
        if conditional := layer.kind == "decision" and bool(layer.chances):
            score = np.where(self._open(layer), score, np.inf)
        own, priced = {SCORE: score}, self.tree.willingness_to_pay is not None
        if self._sized:
            own[SIZE] = np.abs(score)
            if priced and attitude.additive:
                own[SIZE] = own[SIZE] + np.abs(numbers.outlay)
        if priced:
            own |= {"cost": numbers.outlay, "effect": numbers.effect}
        if self._itemised:
            own |= self.arrays.parts(layer)
        branches = BranchSet(own, layer.links, place=layer.place)
        if layer.kind == "decision":
            pose = partial(self._pose, layer, attitude, chooser)
            return [Stage(layer.size, [branches], pose, conditional=conditional)]
        gamble = branches._replace(p=numbers.p, continuous=layer.kind == "continuous")
        return [Stage(layer.size, [gamble])]

    def _open(self, layer: Layer) -> Array:
        """Which options are open. Where a decision cannot be reached, any will do."""
        is_open = self.arrays.offered(layer) > 0
        none = ~is_open.any(axis=0)
        if none.any() and (stuck := none & (self.possible[layer.index].reach > 0)).any():
            node, context, *_ = layer.vertices[row := np.argwhere(stuck)[0, 0]]
            rank = slice(context.rank, context.rank + 1)
            values = self.arrays.values_among(context, rank, names_of(*node.conditions))
            raise no_option_error(node, stuck[row], values)
        return is_open | none

    def _own_score(self, layer: Layer, loss: Array, p: Array, attitude: Attitude) -> Array:
        """What each branch adds to its child's score: its loss, or at a leaf its path's score."""
        if attitude.additive:
            return loss
        ends = (layer.children < 0).reshape(layer.p.shape)
        if not ends.any():
            return np.zeros(ends.shape)
        reach, before = map(layer.spread, self.possible[layer.index][:2])
        return attitude.score(before + loss, ends & (reach > 0) & (p > 0))

    @cached_property
    def possible(self) -> dict[int, Arrival]:
        """Which vertices can be reached and, if the attitude needs them, with what totals."""
        return arrivals(self.arrays, weighed=False, totals=not self.attitude.additive)

    @cached_property
    def reachable(self) -> list[bool]:
        """For each vertex, whether some choices can lead to it."""
        found = np.zeros(len(self.unfolded.vertices), dtype=bool)
        for layer in self.layers:
            found[layer.members] = self.possible[layer.index].reach.reshape(layer.size, -1).any(1)
        return [*found.tolist()]

    @cached_property
    def _chances(self) -> dict[int, Arrival]:
        """Each case's chance of each decision; a pooled fold uses these up as it goes."""
        totals = self.tree.utility is not None
        return arrivals(self.arrays, weighed=True, totals=totals, to_decisions=True)

    def _pose(
        self, layer: Layer, attitude: Attitude, chooser: Chooser, options: Channels
    ) -> Decision:
        scores, reach = options[SCORE], None
        if (p := self.arrays.conditioned.get(layer.index)) is not None:
            # An option that the evidence rules out is the worst of all.
            scores = np.where((p > 0) | ~p.any(axis=0), scores, np.inf)
        if self.arrays.chooser and layer.depth == 1:
            # A value that no amount names may still tell about the parameters.
            points = self.arrays.points_above(layer)
            scores = np.broadcast_to(scores, (*layer.shape, points, scores.shape[-1]))
        if chooser.pooled:
            reach, before, blurred = self._chances.pop(layer.index)
            curved = self.tree.utility is not None
            unseen = tuple(at for at in range(1, layer.depth + 1) if scores.shape[at + 1] == 1)
            varies = reach.shape[-1] > 1 or (curved and before.shape[-1] > 1)
            blurred = blurred or _tells(reach, unseen) or (self.unfolded.blurred and varies)
            if blurred and np.ptp(first_best(scores), axis=-1).any():
                chooser.forgot = True
            if attitude.additive and curved:
                scores = scores + before
            reach = reach.sum(unseen, keepdims=True)
        return Decision(layer.index, scores, options.get(SIZE), reach, attitude)

    def fold(self) -> Rollback:
        return rollback(self, self.attitude, self.chooser)

    def evaluation(self, solved: Rollback) -> Evaluation:
        # The most numbers at once for one case: a layer's, what is kept of others, and a cohort's.
        cells = [self.cells(layer) for layer in self.layers]
        kept = sum(
            count // layer.shape[0]
            for count, layer in zip(cells, self.layers, strict=True)
            if layer.decides or not self.attitude.additive
        )
        evidence = self.log_evidence if self.given else None
        channels = 1 + self._itemised * len(self.tree.channels)
        cohorts = self.arrays.cohorts(self.layers).values()
        held = max(cells) * channels + kept // 2 + max((one.cells for one in cohorts), default=0)
        found = solved.evaluation(batch_size(self.arrays.fixed), evidence, held)
        return as_followed(found, self.chooser) if self.tree.moving else found

    def cells(self, layer: Layer) -> int:
        """The numbers on a layer's branches, for one case."""
        return layer.shape[0] * layer.size * self.arrays.points_above(layer)


def arrivals(
    arrays: TreeArrays, *, weighed: bool, totals: bool, to_decisions: bool = False
) -> dict[int, Arrival]:
    """The forward pass, by layer, taking every option of each decision.

    Unless `weighed`, `reach` only tells what is possible, and so cannot underflow. Unless `totals`,
    the losses so far are not wanted. With `to_decisions`, it stops at the last decisions.
    """
    layers = arrays.graph.layers
    found = {}
    blurred = set()
    waiting: dict[int, list[tuple[Array, Array, Array]]] = defaultdict(list)
    for layer in reversed(layers):
        if to_decisions and not layer.decides:
            continue
        if parts := waiting.pop(layer.index, None):
            reach = np.zeros((layer.size, *common_shape(part[1].shape[1:] for part in parts)))
            before = np.zeros((layer.size, *common_shape(part[2].shape[1:] for part in parts)))
            for rows, chance, loss in parts:
                _add_rows(reach, rows, chance)
                before[rows] = loss
        else:
            reach = np.ones((layer.size, *[1] * (layer.depth + 1)))
            before = np.zeros(reach.shape)
        reach = reach if weighed else np.sign(reach)
        found[layer.index] = Arrival(reach, before, layer.index in blurred)
        links = [link for link in layer.links if layers[link.stage].decides or not to_decisions]
        if not links:
            continue
        numbers = arrays.numbers(layer) if totals else None
        p = arrays.probabilities(layer) if numbers is None else numbers.p
        chances = p * layer.spread(reach)
        losses = layer.spread(before) + (layer.outlay if numbers is None else arrays.loss(numbers))
        for stage, targets, sources in links:
            dropped = tuple(range(1, 1 + layer.inner - layers[stage].depth))
            chance, loss = chances[sources], losses[sources]
            if layer.index in blurred or (weighed and _tells(chance, dropped)):
                blurred.add(stage)
            if dropped:
                chance, loss = chance.sum(dropped), loss.mean(dropped)
            waiting[stage].append((targets, chance, loss))
    return found


def _tells(values: Array, axes: tuple[int, ...]) -> bool:
    """Whether the cases of the batch are weighed differently at different points along `axes`."""
    if not axes or values.shape[-1] == 1:
        return False
    total = values.sum(axes, keepdims=True)
    shares = values / np.where(total > 0, total, 1.0)
    return bool(((shares.max(axis=-1, keepdims=True) - shares) * total > TIE).any())


def _add_rows(total: Array, rows: Array, addends: Array) -> None:
    """`total[rows] += addends`, where rows may repeat; `np.add.at` is slow on wide rows."""
    if len(set(rows.tolist())) == len(rows):
        total[rows] += addends
    else:
        for row, addend in zip(rows.tolist(), addends, strict=True):
            total[row] += addend
