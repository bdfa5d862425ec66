"""A tree with continuous nodes, as a function of their points (see `policy.continuous`)."""

from collections.abc import Iterable, Iterator

import numpy as np

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.kinds.tree.binding import KnownGrids
from bayesdec_cli.kinds.tree.graph import Sharing, graph_of
from bayesdec_cli.kinds.tree.induction import TreeGraph
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.policy.attitude import attitude_of
from bayesdec_cli.policy.choice import Chooser, pick
from bayesdec_cli.policy.continuous.breakpoints import Use
from bayesdec_cli.policy.continuous.discretise import Grid, Mesh
from bayesdec_cli.policy.continuous.integration import Integrand, MeshResult, mean_size
from bayesdec_cli.policy.model import Evaluation, Given
from bayesdec_cli.policy.staged import SIZE, Rollback

# In estimates of work: the steps of a cohort that take as long as one cell of a layer.
_STEPS_A_CELL = 10


class TreeIntegrand(Integrand):
    """For the base case alone, or for `batches` of the parameters' values."""

    def __init__(self, tree: Tree, given: Given, batches: bool) -> None:
        self._tree, self._given, self._batches = tree, given, batches
        self._known_grids: KnownGrids = {}
        sharing = Sharing(totals=not attitude_of(tree, tree.parameters.resolve()).additive)
        draws = [vertex for vertex in graph_of(tree, sharing).vertices if vertex.node.distribution]
        self.breakpoints, self.place = tree.breakpoints, tree.nodes[tree.draws[0]].place
        self.most_together = 1 + max(vertex.context.depth for vertex in draws)
        # A policy that is followed must speak of the same values whatever the parameters are.
        seen = [vertex.node for vertex in draws if batches and vertex.decides]
        apart = frozenset(one.name for one in seen if one.distribution and one.distribution.names)
        on_a_path = 1 + max(vertex.inner[0].draws[-1].height for vertex in draws)
        dimensions = on_a_path if self.most_together > 2 else 0
        self.lattice = Mesh(joint=True, apart=apart, mean_shift=(0.0,) * dimensions)

    def solve(self, values: Values, mesh: Mesh) -> MeshResult:
        graph = self._graph(values, Chooser(), mesh)
        return self._result(graph, graph.fold(), mesh)

    def fold(self, values: Values, chooser: Chooser, mesh: Mesh) -> tuple[Evaluation, MeshResult]:
        graph = self._graph(values, chooser, mesh)
        solved = graph.fold()
        return graph.evaluation(solved), self._result(graph, solved, mesh)

    def uses(self, values: Values, mesh: Mesh) -> Iterable[Use]:
        return self._graph(values, Chooser(), mesh).arrays.uses()

    def seen(self, mesh: Mesh) -> Iterator[tuple[str, Grid]]:
        arrays = TreeGraph(
            self._tree, self._given, Chooser(), None, mesh, None, self._known_grids
        ).arrays
        for vertex in arrays.graph.vertices:
            if vertex.node.distribution and vertex.decides:
                yield vertex.node.name, arrays.grid(vertex)

    def _graph(self, values: Values, chooser: Chooser, mesh: Mesh) -> TreeGraph:
        fixed = values if self._batches else None
        return TreeGraph(self._tree, self._given, chooser, fixed, mesh, None, self._known_grids)

    def _result(self, graph: TreeGraph, solved: Rollback, mesh: Mesh) -> MeshResult:
        arrays, scores, sizes = graph.arrays, solved.by_option(), solved.by_option(SIZE)
        if graph.unfolded.vertices[graph.top].node.conditions:
            # A closed option has an infinite score and no error, so the best stands in for it.
            closed, best = np.isinf(scores), scores.argmin(axis=0)
            scores, sizes = (np.where(closed, pick(best, x), x) for x in (scores, sizes))
        cohorts = arrays.cohorts(graph.layers)
        efforts = {t: 1 + one.steps // _STEPS_A_CELL for t, one in cohorts.items()}
        work = sum(efforts.get(layer.index, 1) * graph.cells(layer) for layer in graph.layers)
        losses = solved.losses(scores)
        scale = mean_size(graph.attitude, losses, scores, sizes)
        unmet = self.breakpoints.unmet(arrays.uses(), mesh.joint)
        return MeshResult(losses, scale, work, graph.attitude, unmet)
