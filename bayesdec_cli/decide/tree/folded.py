"""A tree folded back from where `--given` puts one."""

from collections.abc import Hashable, Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.attitude import Attitude, attitude_of
from bayesdec_cli.decide.choice import Chooser, Numbers
from bayesdec_cli.decide.engine import Given
from bayesdec_cli.decide.tree.given import condition, locate
from bayesdec_cli.decide.tree.passes import Rollback, Valued
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.tree import Tree
from bayesdec_cli.model.tree.bound import Bound
from bayesdec_cli.model.tree.layers import Layer
from bayesdec_cli.model.tree.marks import Sharing

if TYPE_CHECKING:
    from bayesdec_cli.decide.continuous import Accuracy
    from bayesdec_cli.decide.integrand import Integrand, Trial
    from bayesdec_cli.model.breakpoints import Use
    from bayesdec_cli.model.discretise import Grid, Mesh
    from bayesdec_cli.model.distributions.base import Distribution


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
    from bayesdec_cli.decide.thresholds import kept_grids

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
    from bayesdec_cli.decide.integrand import measured

    bound = folding.bound
    scores = folding.on_options(top.scores, top.score)
    sizes = folding.on_options(top.sizes, top.size)
    cells = sum(_effort(layer) * folding.cells_in(layer) for layer in folding.graph.layers)
    trial = measured(folding.attitude, folding.losses(scores), scores, sizes, cells)
    joint = bool(bound.mesh and bound.mesh.joint)
    return trial._replace(unmet=folding.tree.breakpoints.unmet(bound.uses(), joint))


def integrand_of(tree: Tree, given: Given, *, batches: bool = False) -> "Integrand":
    from bayesdec_cli.decide.integrand import Integrand
    from bayesdec_cli.model.discretise import Mesh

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
    from bayesdec_cli.decide.continuous import ONE_CASE, refine

    return refine(integrand_of(tree, given), ONE_CASE, {})
