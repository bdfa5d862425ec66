"""Evaluating a diagram: from parameter values and evidence to its best policy and its value.

`situation_of` evaluates the tables and enters the evidence. `optimise` solves the network that
results, by variable elimination (`elimination`) or as a limited memory diagram (`limited_memory`).
`BatchSolver` does both for sweeps and draws, on grids that all their cases share.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import Faults, ProblemError, listing, note
from bayesdec_cli.core.expression import failing_case
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.kinds.diagram.elimination import (
    Elimination,
    OptimalPolicy,
    check_blank_rows,
    check_length,
    eliminate,
)
from bayesdec_cli.kinds.diagram.factors import SIZE, Binning, Network, network_of
from bayesdec_cli.kinds.diagram.limited_memory import optimise_limited, recall_of
from bayesdec_cli.kinds.diagram.model import (
    Diagram,
    DiagramArrays,
    DiagramNode,
    lattice_groups,
    on_mesh,
)
from bayesdec_cli.kinds.diagram.running_total import batch_binning, scored
from bayesdec_cli.policy.attitude import Attitude, attitude_of
from bayesdec_cli.policy.choice import Chooser, Numbers, pick
from bayesdec_cli.policy.continuous.breakpoints import Use
from bayesdec_cli.policy.continuous.discretise import (
    REACHES,
    Grid,
    Mesh,
    adapted,
    common_grids,
    observed,
)
from bayesdec_cli.policy.continuous.integration import (
    AdaptiveFold,
    Integrand,
    MeshResult,
    mean_size,
)
from bayesdec_cli.policy.model import CannotHappen, Evaluation, Given, reading

# A batch's binned totals are checked on a grid with this many times the step. The error goes as
# the square of the step, so to divide the change by only the ratio leaves a margin for luck.
_COARSER = 4


class Situation(NamedTuple):
    """A diagram at some parameter values, with what has been seen and done so far.

    `said` is what `network` knows, in the file's words, and `log_evidence` [batch] its log
    likelihood. `mesh` stands for the continuous nodes.
    """

    network: Network
    arrays: DiagramArrays
    attitude: Attitude
    said: dict[str, str]
    log_evidence: Array
    mesh: Mesh | None


def situation_of(
    problem: Diagram, fixed: Values, given: Given, chooser: Chooser, mesh: Mesh | None = None
) -> Situation:
    """`chooser` keeps, or imposes, the points of the continuous nodes that decisions see."""
    states, readings = _parse(problem, given)
    told = [(cell, x) for at, x in readings.items() for cell in problem.nodes[at].cells]

    def discretiser(
        node: DiagramNode, distributions: Sequence[Distribution], values: Values
    ) -> Sequence[Grid]:
        assert mesh is not None
        at, name = problem.names.index(node.name), node.name
        if at in readings:
            return [observed(distribution, readings[at]) for distribution in distributions]
        seen = (chooser, Numbers(name)) if at in problem.stages else None
        own = mesh.of(name, node.points, seen is not None)
        # The probabilities of cells are dear, and of no use where a policy brings its own points.
        imposed = Numbers(name) in chooser.follows and not told and own.reach == REACHES[0]
        grids = common_grids(distributions, own, weighed=not imposed)
        breakpoints = None if node.points else problem.breakpoints
        return adapted(name, grids, distributions, own, values, breakpoints, told, seen)

    arrays = on_mesh(problem, mesh).bind(fixed, discretiser)
    network, log_evidence = network_of(arrays), np.zeros(1)
    if not readings:
        check_blank_rows(network)
    if states:
        network, log_evidence = _with_implied_decisions(network.given(states), given, fixed)
    said = {}
    for at in sorted(network.known, key=network.ranks.__getitem__):
        node = problem.nodes[at]
        said[node.name] = node.states[network.known[at]] if node.states else f"{readings[at]:.15g}"
    return Situation(network, arrays, attitude_of(problem, arrays.values), said, log_evidence, mesh)


def _parse(problem: Diagram, given: Given) -> tuple[dict[int, int], dict[int, float]]:
    """The state of each node that is given, and the value of those with a distribution."""
    states: dict[int, int] = {}
    readings: dict[int, float] = {}
    faults = Faults()
    for name, outcome in given:
        with faults:
            at = problem.names.index(name)
            node = problem.nodes[at]
            if at in states:
                raise ProblemError(f"--given names '{node.name}' twice")
            if node.kind == "value":
                hint = "give the outcome of a chance node, or the option taken at a decision"
                raise ProblemError(f"--given cannot name '{node.name}', an amount", None, hint)
            if node.states is None:
                readings[at] = reading(node.name, outcome)
            states[at] = node.states.index(outcome) if node.states else 0
    faults.check()
    return states, readings


def _with_implied_decisions(network: Network, given: Given, fixed: Values) -> tuple[Network, Array]:
    """With the decisions that the evidence gives away, such as a test whose result is seen.

    The log likelihood of the evidence comes with it.
    """
    problem = network.problem
    above = network.ancestry()
    evidence = [at for at in network.known if at in above]
    causes = [d for d in network.decisions if any(above[at] >> d & 1 for at in evidence)]
    others = [d for d in network.decisions if d not in causes]
    elimination = Elimination(replace(network, losses=(), decisions=others).at_random())
    weights, _ = elimination.table(causes)
    elimination.run()
    occurs = weights.array > 0
    options = np.argwhere(occurs.any(axis=-1))
    words = listing(f"{name}={outcome}" for name, outcome in given)
    if len(options) > 1:
        missing = next(d for d, column in zip(causes, options.T, strict=True) if np.ptp(column))
        name = problem.nodes[missing].name
        hint = f"say what was chosen, with --given {name}=OPTION"
        raise ProblemError(f"--given {words} comes after the decision '{name}'", None, hint)
    never: Array = np.asarray(~occurs.reshape(-1, occurs.shape[-1]).any(axis=0))
    if never.any():
        case = failing_case(never, fixed.keys(), fixed)
        raise CannotHappen(
            f"--given {words} cannot happen{case}: its probability is 0", cases=never
        )
    taken = dict(zip(causes, options[0].tolist(), strict=True))
    return network.given(taken), np.log(weights.at(taken).array) + elimination.log_scale


def optimise(
    network: Network,
    attitude: Attitude,
    chooser: Chooser,
    *,
    batch_bins: Callable[[], Binning] | None = None,
    record: bool = False,
    top: Sequence[int] = (),
    listed: bool = False,
) -> OptimalPolicy:
    """The best policy under either kind of recall; the options are those of `eliminate`.

    With `batch_bins`, the policy has the shape that serves every value of the parameters.
    """
    network = scored(network, attitude, batch_bins)
    if network.problem.limited and network.decisions:
        if listed:
            check_length(network, [(*network.sees(d),) for d in network.decisions])
        return optimise_limited(network, attitude, chooser, record)
    learning = batch_bins is not None
    return eliminate(
        network, attitude, chooser, record=record, top=top, learning=learning, listed=listed
    )


class DiagramIntegrand(Integrand):
    """For the base case alone, or for `batches` of the parameters' values."""

    def __init__(
        self, problem: Diagram, given: Given, batches: "BatchSolver | None" = None
    ) -> None:
        self._problem, self._given, self._batches = problem, given, batches
        nodes, dimensions = problem.nodes, sum(map(len, lattice_groups(problem)))
        apart = {nodes[problem.names.index(name)].name for name, _ in given}
        # A policy that is followed must speak of the same values whatever the parameters are.
        apart |= {nodes[at].name for at in problem.stages if batches and nodes[at].names}
        self.lattice = Mesh(joint=True, apart=frozenset(apart), mean_shift=(0.0,) * dimensions)
        self.breakpoints, self.place = problem.breakpoints, problem.place
        self.most_together, self.correlated = problem.most_together, bool(problem.correlation)

    def situation(self, values: Values, mesh: Mesh) -> Situation:
        return situation_of(self._problem, values, self._given, Chooser(), mesh)

    def solve(self, values: Values, mesh: Mesh) -> MeshResult:
        situation = self.situation(values, mesh)
        return self.result_of(situation, optimise(situation.network, situation.attitude, Chooser()))

    def fold(self, values: Values, chooser: Chooser, mesh: Mesh) -> tuple[Evaluation, MeshResult]:
        assert self._batches is not None
        evaluation, situation, optimum = self._batches.on_mesh(values, chooser, mesh)
        return evaluation, self.result_of(situation, optimum)

    def uses(self, values: Values, mesh: Mesh) -> Iterable[Use]:
        return self.situation(values, mesh).arrays.uses()

    def seen(self, mesh: Mesh) -> list[tuple[str, Grid]]:
        arrays = self.situation({}, mesh).arrays
        nodes, stages = arrays.problem.nodes, self._problem.stages
        return [(nodes[at].name, grid) for at, grid in arrays.grids.items() if at in stages]

    def result_of(self, situation: Situation, optimum: OptimalPolicy) -> MeshResult:
        attitude, scores = situation.attitude, optimum.options.array
        losses, joint = attitude.certain(scores), bool(situation.mesh and situation.mesh.joint)
        scale = mean_size(attitude, losses, scores, optimum.options.channels[SIZE])
        unmet = self.breakpoints.unmet(situation.arrays.uses(), joint)
        return MeshResult(losses, scale, _cells(situation, optimum), attitude, unmet)


def _cells(situation: Situation, optimum: OptimalPolicy) -> int:
    """The work of one case: the elimination's cells, and those of any nodes on a lattice."""
    grids = situation.arrays.grids.values()
    return optimum.cells + sum(grid.points[..., 0].size for grid in grids if grid.grain) // 2


class BatchSolver:
    """Evaluates batches of parameter values. The base case fixes the shape of their policies."""

    def __init__(self, problem: Diagram, given: Given) -> None:
        self._problem, self._given = problem, given
        self._binning: Binning | None = None

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        if self._problem.continuous:
            return self._adaptive.fold(fixed, chooser)
        return self.on_mesh(fixed, chooser, None)[0]

    @property
    def mesh(self) -> Mesh | None:
        """The points of the continuous nodes, by which a policy from `evaluate` is indexed."""
        return self._adaptive.mesh if self._problem.continuous else None

    def bins(self) -> Binning:
        """The grid of the running totals, by which a policy from `evaluate` is indexed."""
        self._binning = self._binning or batch_binning(self._problem)
        return self._binning

    def on_mesh(
        self, fixed: Values, chooser: Chooser, mesh: Mesh | None
    ) -> tuple[Evaluation, Situation, OptimalPolicy]:
        problem, batch = self._problem, batch_size(fixed)
        situation = situation_of(problem, fixed, self._given, chooser, mesh)
        network, attitude = situation.network, situation.attitude
        optimum = optimise(network, attitude, chooser, batch_bins=self.bins)
        if not optimum.exact and batch > 1:
            note(self._shortfall)
        options = tuple(network.first_options) or ("",)
        shape = (len(options), batch)
        losses = np.broadcast_to(attitude.certain(optimum.options.array), shape)
        choice = np.broadcast_to(optimum.choice, batch)
        evaluation = Evaluation(
            options,
            losses,
            choice,
            pick(choice, losses),
            outcomes={k: np.broadcast_to(x, shape) for k, x in optimum.options.outcomes.items()},
            log_evidence=np.broadcast_to(situation.log_evidence, batch) if self._given else None,
            error=self._binning_error(situation, optimum, chooser, losses),
            cells=_cells(situation, optimum) * (1 + problem.itemised * len(problem.channels)),
        )
        return evaluation, situation, optimum

    def _binning_error(
        self, situation: Situation, optimum: OptimalPolicy, chooser: Chooser, losses: Array
    ) -> Array | None:
        """For each case, from the same choices on fewer bins; at least that of the base case."""
        if not (binning := optimum.network.binning):
            return None
        fewer = replace(binning, points=(binning.points - 1) // _COARSER + 1)
        network, attitude = replace(situation.network, binning=fewer), situation.attitude
        coarse = optimise(network, attitude, Chooser(chooser.made), batch_bins=self.bins)
        change = np.abs(attitude.certain(coarse.options.array) - losses).max(axis=0)
        return np.asarray(np.maximum(change / _COARSER, binning.error))

    @cached_property
    def _adaptive(self) -> AdaptiveFold:
        return AdaptiveFold(DiagramIntegrand(self._problem, self._given, self))

    @cached_property
    def _shortfall(self) -> str:
        """The note on a batch's local optima; a bound for every case would cost a second sweep."""
        situation = situation_of(self._problem, {}, self._given, Chooser(), self.mesh)
        network, attitude = situation.network, situation.attitude
        optimum = optimise(network, attitude, Chooser())
        recall = recall_of(network, attitude, optimum)
        text = "with limited recall, policies are too many to search: each case has a local optimum"
        if recall.optimum == "global":
            return f"{text}, though the base case has the best"
        if recall.bound is None:
            return text
        gap = attitude.certain(optimum.score).item() - self._problem.sign * recall.bound
        return f"{text}, in the base case within {gap:.3g} of the best"
