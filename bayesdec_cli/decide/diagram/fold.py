"""The fold-back of a diagram, for a whole batch of parameter values."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.diagram.elimination import Elimination, Removal
from bayesdec_cli.decide.diagram.factors import Factor
from bayesdec_cli.decide.diagram.length import check_length
from bayesdec_cli.decide.diagram.network import Network
from bayesdec_cli.decide.diagram.scores import scored
from bayesdec_cli.decide.diagram.situation import Situation, situation_of
from bayesdec_cli.decide.engine import Folded, Given
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.diagram import Diagram
from bayesdec_cli.model.errors import note

if TYPE_CHECKING:
    from bayesdec_cli.decide.adaptive import AdaptiveFold
    from bayesdec_cli.decide.continuous import Accuracy
    from bayesdec_cli.decide.integrand import Integrand, Trial
    from bayesdec_cli.model.breakpoints import Use
    from bayesdec_cli.model.discretise import Mesh


class Solved(NamedTuple):
    """`options` are the scores [option, batch] of the opening decision, or of one option if none.

    `network` is the one with scores for losses. `top` has the weights and scores of the variables
    that were asked for, and `cells` measures the work. A policy that is not `exact` may be only a
    local optimum.
    """

    network: Network
    options: Factor
    choice: Array
    policy: dict[int, Factor]
    removals: list[Removal]
    cells: int
    top: tuple[Factor, Factor] | None = None
    exact: bool = True

    @property
    def score(self) -> Array:
        return pick(self.choice, self.options.array)


def optimise(
    network: Network,
    attitude: Attitude,
    chooser: Chooser,
    *,
    record: bool = False,
    top: Sequence[int] = (),
    learning: bool = False,
    listed: bool = False,
) -> Solved:
    """Take every decision through `chooser`; `top` must be the first variables in time.

    When `learning`, the policy has the shape that serves every value of the parameters.
    One that is to be `listed` whole is refused as soon as it is sure to be too long.
    """
    network = scored(network, attitude, learning)
    if network.problem.limited and network.decisions:
        from bayesdec_cli.decide.diagram.limited import optimise_limited

        if listed:
            check_length(network, [(*network.sees(d),) for d in network.decisions])
        return optimise_limited(network, attitude, chooser, record)
    elimination = Elimination(network, attitude, record)
    learners = _learners(network, attitude) if learning else ()
    tables = None
    if top:
        elimination.decide(chooser, top, learners)
        tables = elimination.table(top)
    opening = [] if network.opening is None else [network.opening]
    elimination.decide(chooser, opening, learners)
    _, options = elimination.table(opening)
    elimination.decide(chooser)
    policy = elimination.policy
    if listed:
        check_length(network, [choice.scope for choice in policy.values()])
    elimination.run()
    choice = policy[opening[0]].array.astype(int) if opening else np.zeros(1, dtype=int)
    return Solved(
        network, as_options(options), choice, policy, elimination.removals, elimination.work, tables
    )


def as_options(scores: Factor) -> Factor:
    """With an axis of options, also where no decision comes first."""
    return (
        scores if scores.scope else Factor((), scores.array[None], [e[None] for e in scores.extras])
    )


def trial_of(problem: Diagram, situation: Situation, solved: Solved) -> "Trial":
    from bayesdec_cli.decide.integrand import measured

    attitude, scores, sizes = situation.attitude, solved.options.array, solved.options.extras[0]
    trial = measured(attitude, attitude.certain(scores), scores, sizes, _cells(situation, solved))
    joint = bool(situation.mesh and situation.mesh.joint)
    return trial._replace(unmet=problem.breakpoints.unmet(situation.bound.uses(), joint))


def _cells(situation: Situation, solved: Solved) -> int:
    """For one case. Nodes on a lattice are in no table of the elimination."""
    grids = situation.bound.grids.values()
    return solved.cells + sum(grid.points[..., 0].size for grid in grids if grid.grain) // 2


def accuracy_of(problem: Diagram, given: Given, trial: Callable[["Mesh"], "Trial"]) -> "Accuracy":
    """How many points the base case needs; the caller's `trial` may keep what it solves."""
    from bayesdec_cli.decide.continuous import ONE_CASE, refine

    plain = _integrand(problem, given, batches=False)

    def kept(values: Values, mesh: "Mesh") -> "Trial":
        candidate = mesh.weighted and not (mesh.probes or mesh.trim)
        return trial(mesh) if candidate else plain.trial(values, mesh)

    return refine(plain._replace(trial=kept), ONE_CASE, {})


def _integrand(problem: Diagram, given: Given, *, batches: bool) -> "Integrand":
    from bayesdec_cli.decide.integrand import Integrand
    from bayesdec_cli.model.discretise import Mesh
    from bayesdec_cli.model.joint import lattice_groups

    def trial(values: Values, mesh: Mesh) -> "Trial":
        situation = situation_of(problem, values, given, Chooser(), mesh)
        return trial_of(
            problem, situation, optimise(situation.network, situation.attitude, Chooser())
        )

    def uses(values: Values, mesh: Mesh) -> "Iterable[Use]":
        return situation_of(problem, values, given, Chooser(), mesh).bound.uses()

    nodes, dimensions = problem.nodes, sum(map(len, lattice_groups(problem)))
    apart = {nodes[problem.names.index(name)].name for name, _ in given}
    # A policy that is followed must speak of the same values whatever the parameters are.
    apart |= {nodes[at].name for at in problem.stages if batches and nodes[at].names}
    lattice = Mesh(joint=True, apart=frozenset(apart), mean_shift=(0.0,) * dimensions)
    return Integrand(trial, uses, problem.breakpoints, problem.crowd, lattice, problem.place)


def fold(problem: Diagram, fixed: Values, given: Given, chooser: Chooser) -> Folded:
    if any(node.distributed for node in problem.nodes):
        return _adaptive(problem, given).fold(fixed, chooser)
    return _fold_on(problem, fixed, given, chooser, None)[0]


def _fold_on(
    problem: Diagram, fixed: Values, given: Given, chooser: Chooser, mesh: "Mesh | None"
) -> tuple[Folded, Situation, Solved]:
    batch = batch_size(fixed)
    situation = situation_of(problem, fixed, given, chooser, mesh)
    network, attitude = situation.network, situation.attitude
    solved = optimise(network, attitude, chooser, learning=True)
    if not solved.exact and batch > 1:
        from bayesdec_cli.decide.diagram.limited import shortfall

        note(shortfall(problem, given))
    states = None if network.opening is None else problem.nodes[network.opening].states
    options = states.all if states else ("",)
    losses, *amounts = [
        np.broadcast_to(array, (len(options), batch))
        for array in (attitude.certain(solved.options.array), *solved.options.extras[1:])
    ]
    choice = np.broadcast_to(solved.choice, batch)
    cost, effect = amounts or (None, None)
    logs = np.broadcast_to(situation.log_evidence, batch) if given else None
    loss, cells = pick(choice, losses), _cells(situation, solved)
    folded = Folded(options, losses, choice, loss, cost, effect, None, logs, cells=cells)
    return folded, situation, solved


def batch_situation(problem: Diagram, fixed: Values, given: Given, chooser: Chooser) -> Situation:
    """On the points that a policy from `fold` speaks of."""
    continuous = any(node.distributed for node in problem.nodes)
    mesh = _adaptive(problem.original or problem, given).mesh if continuous else None
    return situation_of(problem, fixed, given, chooser, mesh)


@lru_cache(maxsize=8)
def _adaptive(problem: Diagram, given: Given) -> "AdaptiveFold":
    from bayesdec_cli.decide.adaptive import AdaptiveFold, Seen

    def fold_on(fixed: Values, chooser: Chooser, mesh: "Mesh") -> tuple[Folded, "Trial"]:
        folded, situation, solved = _fold_on(problem, fixed, given, chooser, mesh)
        return folded, trial_of(problem, situation, solved)

    def seen_on(mesh: "Mesh") -> Seen:
        bound = situation_of(problem, {}, given, Chooser(), mesh).bound
        seen = [(at, grid) for at, grid in bound.grids.items() if at in problem.stages]
        grids = [(problem.nodes[at].name, grid) for at, grid in seen if not grid.grain]
        return Seen(grids, len(grids) < len(seen))

    return AdaptiveFold(_integrand(problem, given, batches=True), fold_on, seen_on)


def _learners(network: Network, attitude: Attitude) -> list[int]:
    """The decisions for which the past may tell about the parameters, requisite or not.

    Under a utility, so does what has been paid: it makes the poorer cases count for more.
    """
    problem = network.problem
    uncertain = {
        node.on_lattice[0] if node.on_lattice else at
        for at, node in enumerate(problem.nodes)
        if node.names & problem.parameters.declared.keys()
    }
    if uncertain - network.chances.keys() and not attitude.linear:
        return list(network.decisions)
    bits = sum(1 << at for at in uncertain)
    telling = [v for v, above in network.ancestry().items() if above & bits]
    first = min((network.stages[v] for v in telling if v in network.stages), default=math.inf)
    return [decision for decision in network.decisions if network.stages[decision] > first]
