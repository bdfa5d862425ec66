"""The two passes over a tree's layers: forward for what a path brings, back for its value.

A tree folded back from where `--given` puts one.

Folding a tree back for a batch of parameter values.

The base case folded back with every layer kept, to be read vertex by vertex.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.kinds.tree.binding import Bound, BranchNumbers
from bayesdec_cli.kinds.tree.given import condition, locate
from bayesdec_cli.kinds.tree.graph import Layer, Link, Sharing, common_shape
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude, attitude_of
from bayesdec_cli.policy.choice import Chooser, Numbers, first_best, pick
from bayesdec_cli.policy.model import Evaluation, Given

if TYPE_CHECKING:
    from bayesdec_cli.distributions.base import Distribution
    from bayesdec_cli.policy.continuous.breakpoints import Use
    from bayesdec_cli.policy.continuous.discretise import Grid, Mesh
    from bayesdec_cli.policy.continuous.integration import Accuracy, AdaptiveFold, Integrand, Trial


class Arrival(NamedTuple):
    """At a layer's vertices: the chance of getting there if one tries, and the loss so far.

    The loss is that of any one path, so it means something only where paths agree on it. A layer is
    `blurred` once paths that tell different things about the cases have been taken together.
    """

    reach: Array
    before: Array
    blurred: bool = False


class Valued(NamedTuple):
    """A layer folded back: `scores` of its branches, and the `score` and `choice` of its rows.

    `size` and `sizes` are the mean absolute amounts behind them. Scores leave out the path so far
    under an additive attitude, and include it otherwise. With a willingness to pay, the outlay and
    the effect are kept too: `amounts` on the branches, and `means` at the rows.
    """

    scores: Array
    score: Array
    choice: Array | None
    size: Array
    sizes: Array
    amounts: list[Array]
    means: list[Array]


def arrivals(
    bound: Bound, *, weighed: bool, totals: bool, to_decisions: bool = False
) -> dict[int, Arrival]:
    """Unless `weighed`, `reach` only tells what is possible, and so cannot underflow."""
    layers = bound.graph.layers
    found = {}
    blurred = set()
    inbox: dict[int, list[tuple[Link, Array, Array]]] = defaultdict(list)
    for layer in reversed(layers):
        if to_decisions and not layer.decides:
            continue
        shape = (layer.shape[1], *[1] * (layer.depth + 1))
        if parts := inbox.pop(layer.index, None):
            reach = np.zeros((shape[0], *common_shape(part[1].shape[1:] for part in parts)))
            before = np.zeros((shape[0], *common_shape(part[2].shape[1:] for part in parts)))
            for link, chance, loss in parts:
                _add_rows(reach, link.targets, chance)
                before[link.targets] = loss
        else:
            reach, before = np.ones(shape), np.zeros(shape)
        found[layer.index] = Arrival(
            reach if weighed else np.sign(reach), before, layer.index in blurred
        )
        links = [link for link in layer.links if layers[link.layer].decides or not to_decisions]
        if not links:
            continue
        numbers = bound.numbers(layer)
        chances = numbers.p * layer.spread(found[layer.index].reach)
        losses = layer.spread(before) + (bound.loss(numbers) if totals else layer.outlay)
        for link in links:
            dropped = tuple(range(1, 1 + layer.inner - layers[link.layer].depth))
            chance, loss = chances[link.branches, link.rows], losses[link.branches, link.rows]
            if layer.index in blurred or (weighed and _tells(chance, dropped)):
                blurred.add(link.layer)
            if dropped:
                chance, loss = chance.sum(dropped), loss.mean(dropped)
            inbox[link.layer].append((link, chance, loss))
    return found


def _tells(values: Array, axes: tuple[int, ...]) -> bool:
    """Whether the cases of the batch are weighed differently at different points along `axes`."""
    if not axes or values.shape[-1] == 1:
        return False
    total = values.sum(axes, keepdims=True)
    shares = values / np.where(total > 0, total, 1.0)
    return bool(((shares.max(axis=-1, keepdims=True) - shares) * total > 1e-12).any())


def _add_rows(total: Array, rows: Array, addends: Array) -> None:
    if len(set(rows.tolist())) == len(rows):
        total[rows] += addends
    else:
        np.add.at(total, rows, addends)


class Rollback:
    """Folds back, letting go of each layer once those above it are done, unless it is `kept`."""

    def __init__(self, bound: Bound, attitude: Attitude, chooser: Chooser) -> None:
        self.bound = bound
        self.attitude = attitude
        self.chooser = chooser
        self.effects = bound.tree.willingness_to_pay is not None
        self.arrivals: dict[int, Arrival] = {}
        self.curved = bound.tree.utility is not None
        if not attitude.additive:
            self.arrivals = arrivals(bound, weighed=False, totals=True)
        self.weights: dict[int, Arrival] = {}
        if chooser.pooled:
            self.weights = arrivals(bound, weighed=True, totals=self.curved, to_decisions=True)

    def run(self, kept: int | None = None) -> dict[int, Valued]:
        """Every layer, or only the one `kept` and none above it."""
        layers = self.bound.graph.layers[: None if kept is None else kept + 1]
        last_use = {link.layer: layer.index for layer in layers for link in layer.links}
        found = {}
        # Score, size and, if wanted, outlay and effect, at the vertices of each layer.
        below: list[dict[int, Array]] = [{} for _ in range(4 if self.effects else 2)]
        for layer in layers:
            valued = self.settle(layer, below)
            if kept is None or layer.index == kept:
                found[layer.index] = valued
            for channel, result in zip(
                below, (valued.score, valued.size, *valued.means), strict=True
            ):
                channel[layer.index] = result
                for link in layer.links:
                    if last_use[link.layer] == layer.index:
                        del channel[link.layer]
        return found

    def own(self, layer: Layer, loss: Array, p: Array, attitude: Attitude) -> Array:
        """What each branch adds to its child's score: its loss, or at a leaf its path's score."""
        if attitude.additive:
            return loss
        ends = (layer.children < 0).reshape(layer.outlay.shape)
        if not ends.any():
            return np.zeros(ends.shape)
        reach, before = map(layer.spread, self.arrivals[layer.index][:2])
        return attitude.score(before + loss, ends & (reach > 0) & (p > 0))

    def settle(self, layer: Layer, below: list[dict[int, Array]]) -> Valued:
        numbers = self.bound.numbers(layer)
        own = self.own(layer, self.bound.loss(numbers), numbers.p, self.attitude)
        size = np.abs(own)
        if self.effects and self.attitude.additive:
            size = size + np.abs(numbers.outlay)
        owns = (own, size, numbers.outlay, numbers.effect)
        channels = [layer.gather(*pair) for pair in zip(owns, below, strict=False)]
        choice = None
        if layer.kind == "decision":
            choice = self.choose(layer, channels[0], channels[1])
            results = [pick(choice, channel) for channel in channels]
        else:
            attitudes = (self.attitude, NEUTRAL, NEUTRAL, NEUTRAL)
            pairs = zip(attitudes, channels, strict=False)
            results = [mean(layer, numbers.p, channel, attitude) for attitude, channel in pairs]
        (scores, sizes, *amounts), (score, size, *means) = channels, results
        return Valued(scores, score, choice, size, sizes, amounts, means)

    def open_scores(self, layer: Layer, scores: Array) -> Array:
        """An option that the evidence rules out is the worst of all."""
        p = self.bound.weights.get(layer.index)
        return scores if p is None else np.where((p > 0) | ~p.any(axis=0), scores, np.inf)

    def choose(self, layer: Layer, scores: Array, sizes: Array) -> Array:
        scores, reach = self.open_scores(layer, scores), None
        if self.bound.varied and layer.depth == 1:
            # A value that no amount names may still tell about the parameters.
            points = self.bound.points_above(layer)
            scores = np.broadcast_to(scores, (*layer.shape, points, scores.shape[-1]))
        if self.chooser.pooled:
            scores, reach = self.pooled(layer, scores)
        choice = self.chooser.choose(layer.index, scores, sizes, reach, self.attitude)
        return choice.astype(np.intp, copy=False)

    def pooled(self, layer: Layer, scores: Array) -> tuple[Array, Array]:
        """The scores and each case's weight, for one choice that serves all cases."""
        reach, before, blurred = self.weights.pop(layer.index)
        unseen = tuple(at for at in range(1, layer.depth + 1) if scores.shape[at + 1] == 1)
        varies = reach.shape[-1] > 1 or (self.curved and before.shape[-1] > 1)
        blurred = blurred or _tells(reach, unseen) or (self.bound.graph.blurred and varies)
        if blurred and np.ptp(first_best(scores), axis=-1).any():
            self.chooser.forgot = True
        if self.attitude.additive and self.curved:
            scores = scores + before
        return scores, reach.sum(unseen, keepdims=True)


def mean(layer: Layer, p: Array, scores: Array, attitude: Attitude) -> Array:
    """From the branches of any node but a decision, to its vertices."""
    if layer.kind in ("link", "markov"):
        return scores[0]
    p, scores = layer.outcomes(p), layer.outcomes(scores)
    return attitude.mean(p, scores) if len(scores) > 1 else scores[0]


class Folding:
    """`top` is the vertex whose value is the answer: the start, or the last before a leaf.

    When `varied`, decisions have the same keys at any values of the parameters. `pinned` holds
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
    ) -> None:
        self.tree = tree
        self.given = given
        self.chooser = chooser
        varied = fixed is not None
        self.attitude = attitude_of(tree, tree.parameters.resolve(fixed), tree.criterion)
        self.graph = graph = tree.graph(Sharing(varied, not self.attitude.additive, varied))
        self.position = position = locate(tree, graph, given)
        self.bound = Bound(
            tree,
            graph,
            fixed or {},
            mesh,
            {**position.pinned, **(pinned or {})},
            partial(_seen_grid, chooser) if varied else None,
        )
        self.log_evidence = condition(self.bound, position)
        self.path = position.path if position.start >= 0 else position.path[:-1]
        self.top = position.start if position.start >= 0 else position.path[-1][0]
        self.index, self.row = graph.positions[self.top]
        self.chooses = position.start >= 0 and graph.vertices[self.top].node.kind == "decision"

    def roll(self, attitude: Attitude, *, whole: bool = False) -> dict[int, Valued]:
        return Rollback(self.bound, attitude, self.chooser).run(None if whole else self.index)

    def cells_in(self, layer: Layer) -> int:
        """The numbers on a layer's branches, for one case."""
        return layer.shape[0] * layer.shape[1] * self.bound.points_above(layer)

    @property
    def cells_held(self) -> int:
        """The most numbers at once for one case: a layer's, and what is kept of the others."""
        layers = self.graph.layers
        cells = [self.cells_in(layer) for layer in layers]
        kept = sum(
            size // layer.shape[0]
            for size, layer in zip(cells, layers, strict=True)
            if layer.decides or not self.attitude.additive
        )
        states = [cohort.states for layer in layers if (cohort := layer.vertices[0].node.cohort)]
        return max(cells) + kept // 2 + max(map(len, states), default=0) ** 2

    @cached_property
    def paid(self) -> tuple[Array, Array]:
        """The outlay and the effect on the way to `top`, as [batch or 1]."""
        outlay = effect = np.zeros(1)
        for at, branch in self.path:
            index, row = self.graph.positions[at]
            numbers = self.bound.numbers(self.graph.layers[index])
            outlay = outlay + numbers.outlay[branch, row].ravel()
            effect = effect + numbers.effect[branch, row].ravel()
        return outlay, effect

    @cached_property
    def before(self) -> Array:
        return self.paid[0] - self.bound.worth * self.paid[1]

    def losses(self, scores: Array) -> Array:
        """Certain equivalents of whole paths, from scores at `top`."""
        return scores + self.before if self.attitude.additive else self.attitude.certain(scores)

    @cached_property
    def open(self) -> list[int]:
        """The options at `top` that the evidence leaves."""
        p = self.bound.weights.get(self.index)
        options = range(len(self.graph.vertices[self.top].children))
        return [at for at in options if p is None or p[at, self.row].any()]

    def on_options(self, on_branches: Array, at_rows: Array) -> Array:
        """[option, batch or 1], from `top`'s layer; where nothing is chosen there, one option."""
        found = on_branches[self.open, self.row] if self.chooses else at_rows[self.row][None]
        return found.reshape(len(found), -1)

    @property
    def options(self) -> tuple[str, ...]:
        branches = self.graph.vertices[self.top].node.branches
        return tuple([branches[at].label for at in self.open]) if self.chooses else ("",)


def _seen_grid(
    chooser: Chooser, key: Hashable, distribution: "Distribution", grid: "Grid"
) -> "Grid":
    from bayesdec_cli.policy.continuous.discretise import kept_grids

    return kept_grids(Numbers(key), [distribution], [grid], chooser)[0]


def _effort(layer: Layer) -> int:
    """The work that goes into one of its cells."""
    cohort = layer.vertices[0].node.cohort
    if cohort is None:
        return 1
    cycles = cohort.cycles if isinstance(cohort.cycles, float) else 100
    return 1 + int(cycles) * len(cohort.states) // 10


def trial_of(folding: Folding, top: Valued) -> "Trial":
    """From the layer of `folding.top`, folded back."""
    from bayesdec_cli.policy.continuous.integration import measured

    bound = folding.bound
    scores = folding.on_options(top.scores, top.score)
    sizes = folding.on_options(top.sizes, top.size)
    cells = sum(_effort(layer) * folding.cells_in(layer) for layer in folding.graph.layers)
    trial = measured(folding.attitude, folding.losses(scores), scores, sizes, cells)
    joint = bool(bound.mesh and bound.mesh.joint)
    return trial._replace(unmet=folding.tree.breakpoints.unmet(bound.uses(), joint))


def integrand_of(tree: Tree, given: Given, *, batches: bool = False) -> "Integrand":
    from bayesdec_cli.policy.continuous.discretise import Mesh
    from bayesdec_cli.policy.continuous.integration import Integrand

    def folding_on(values: Values, mesh: Mesh) -> Folding:
        return Folding(tree, given, Chooser(), values if batches else None, mesh)

    def trial(values: Values, mesh: Mesh) -> "Trial":
        folding = folding_on(values, mesh)
        return trial_of(folding, folding.roll(folding.attitude)[folding.index])

    def uses(values: Values, mesh: Mesh) -> "Iterable[Use]":
        return folding_on(values, mesh).bound.uses()

    graph = tree.graph(Sharing(totals=not attitude_of(tree, tree.parameters.resolve()).additive))
    draws = [vertex for vertex in graph.vertices if vertex.node.distribution]
    crowd = 1 + max(vertex.context.depth for vertex in draws)
    # A policy that is followed must speak of the same values whatever the parameters are.
    seen = [vertex.node for vertex in draws if batches and vertex.decides]
    apart = frozenset(node.name for node in seen if node.distribution and node.distribution.names)
    dimensions = 1 + max(vertex.inner[0].draws[-1].height for vertex in draws) if crowd > 2 else 0
    lattice = Mesh(joint=True, apart=apart, mean_shift=(0.0,) * dimensions)
    place = tree.nodes[tree.draws[0]].place
    return Integrand(trial, uses, tree.breakpoints, crowd, lattice, place)


def accuracy_of(tree: Tree, given: Given) -> "Accuracy":
    """How many points the continuous nodes need for the options' values to settle."""
    from bayesdec_cli.policy.continuous.integration import ONE_CASE, refine

    return refine(integrand_of(tree, given), ONE_CASE, {})


def fold(problem: Tree, fixed: Values, given: Given, chooser: Chooser) -> Evaluation:
    if problem.draws:
        return _adaptive(problem, given).fold(fixed, chooser)
    folding = Folding(problem, given, chooser, fixed)
    return _folded(folding, folding.roll(folding.attitude)[folding.index])


def policy_mesh(tree: Tree, given: Given) -> "Mesh | None":
    """The points that a policy from `fold` speaks of."""
    return _adaptive(tree.original or tree, given).mesh if tree.draws else None


def _folded(folding: Folding, valued: Valued) -> Evaluation:
    def full(array: Array) -> Array:
        return np.broadcast_to(array, (*array.shape[:-1], batch_size(folding.bound.fixed)))

    choice = np.zeros(1, dtype=int)
    if folding.chooses and valued.choice is not None:
        choice = np.searchsorted(folding.open[:-1], valued.choice[folding.row].ravel())
    losses = full(folding.losses(folding.on_options(valued.scores, valued.score)))
    amounts = map(folding.on_options, valued.amounts, valued.means)
    cost, effect = [*map(full, map(np.add, amounts, folding.paid))] or (None, None)
    logs, choice = full(folding.log_evidence) if folding.given else None, full(choice)
    loss, cells = pick(choice, losses), folding.cells_held
    outcomes = {} if cost is None or effect is None else {"cost": cost, "effect": effect}
    return Evaluation(folding.options, losses, choice, loss, outcomes, None, logs, cells=cells)


@lru_cache(maxsize=8)
def _adaptive(tree: Tree, given: Given) -> "AdaptiveFold":
    from bayesdec_cli.policy.continuous.integration import AdaptiveFold, SeenNodes

    def fold_on(fixed: Values, chooser: Chooser, mesh: "Mesh") -> tuple[Evaluation, "Trial"]:
        folding = Folding(tree, given, chooser, fixed, mesh)
        valued = folding.roll(folding.attitude)[folding.index]
        return _folded(folding, valued), trial_of(folding, valued)

    def seen_on(mesh: "Mesh") -> SeenNodes:
        folding = Folding(tree, given, Chooser(), mesh=mesh)
        folding.roll(folding.attitude, whole=True)
        seen = [(draw.drawn, grid) for draw, grid in folding.bound.grids.items() if draw.seen]
        grids = [(node.name, grid) for node, grid in seen if node and not grid.grain]
        return SeenNodes(grids, len(grids) < len(seen))

    return AdaptiveFold(integrand_of(tree, given, batches=True), fold_on, seen_on)


class Solved:
    """Its arrays are [*axes, 1] at a vertex, and [branch, *axes, 1] on its branches.

    `score` and `size` are those of the answer.
    """

    def __init__(self, folding: Folding) -> None:
        self.folding = folding
        self.tree = folding.tree
        self.bound = folding.bound
        self.graph = folding.graph
        self.vertices = folding.graph.vertices
        self.attitude = folding.attitude
        self.layers = folding.roll(self.attitude, whole=True)
        top = self.layers[folding.index]
        self.score, self.size = top.score[folding.row].ravel(), top.size[folding.row].ravel()

    @cached_property
    def arrivals(self) -> dict[int, Arrival]:
        return arrivals(self.bound, weighed=False, totals=not self.attitude.additive)

    def possible(self, at: int) -> bool:
        index, row = self.graph.positions[at]
        return bool(self.arrivals[index].reach[row].any())

    def numbers(self, at: int) -> tuple[Array, Array]:
        """The probability and the loss on each branch."""
        index, row = self.graph.positions[at]
        numbers = self.bound.numbers(self.graph.layers[index])
        numbers = BranchNumbers._make(array[:, row] for array in numbers)
        return numbers.p, self.bound.loss(numbers)

    def scores(self, at: int) -> Array:
        index, row = self.graph.positions[at]
        return self.layers[index].scores[:, row]

    def choice(self, at: int) -> Array:
        index, row = self.graph.positions[at]
        choice = self.layers[index].choice
        assert choice is not None
        return choice[row]

    def whole(self, before: Array, score: Array) -> Array:
        """The score of the whole path, from the loss so far and a score further on."""
        return before + score if self.attitude.additive else score

    def values(self, scores: Sequence[float]) -> list[float]:
        """Scores of whole paths as certain equivalents, in the file's sign."""
        losses = self.attitude.certain(np.array(scores, dtype=float)[:, None])
        return (self.tree.sign * losses + 0.0).ravel().tolist()

    def average(self, weights: Array, scores: Array, axes: int) -> Array:
        """The mean score over the first `axes` of `weights`, which need not add up to one."""
        weights, scores = np.broadcast_arrays(weights, scores)
        shape = (-1, *weights.shape[axes:])
        weights, scores = weights.reshape(shape), scores.reshape(shape)
        total = weights.sum(axis=0)
        return self.attitude.mean(weights / np.where(total > 0, total, 1.0), scores)
