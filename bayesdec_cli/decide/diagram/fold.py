"""The fold-back of a diagram, for a whole batch of parameter values."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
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
from bayesdec_cli.decide.given import CannotHappen
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.diagram import Diagram
from bayesdec_cli.model.errors import note

if TYPE_CHECKING:
    from bayesdec_cli.decide.continuous import Accuracy, Trial
    from bayesdec_cli.model.discretise import Mesh

# To keep within about this many cells, a large batch takes fewer points where none is seen.
_BATCH_CELLS = 2**21
# These many always do, and fewer if half as many give the base case to this share of its amounts.
_ENOUGH_POINTS = 256
_CLOSE = 5e-4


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


def trial_of(situation: Situation, solved: Solved) -> "Trial":
    from bayesdec_cli.decide.continuous import measured

    attitude, scores, sizes = situation.attitude, solved.options.array, solved.options.extras[0]
    on_lattice = sum(grid.points.size for grid in situation.bound.grids.values() if grid.grain)
    cells = solved.cells + on_lattice // 2
    return measured(attitude, attitude.certain(scores), scores, sizes, cells)


def accuracy_of(
    problem: Diagram, given: Given, trial: Callable[["Mesh"], "Trial"], rough: bool = False
) -> "Accuracy":
    from bayesdec_cli.decide.continuous import refine
    from bayesdec_cli.model.discretise import Mesh
    from bayesdec_cli.model.joint import companies

    nodes, dimensions = problem.nodes, sum(map(len, companies(problem)))
    apart = {nodes[problem.names.index(name)].name for name, _ in given}
    # A policy that is followed must speak of the same values whatever the parameters are.
    apart |= {nodes[at].name for at in problem.stages if rough and nodes[at].names}
    lattice = Mesh(joint=True, apart=frozenset(apart), leans=(0.0,) * dimensions)
    return refine(trial, problem.place, problem.crowd, lattice, rough)


def fold(problem: Diagram, fixed: Values, given: Given, chooser: Chooser) -> Folded:
    batch = batch_size(fixed)
    if any(node.distributed for node in problem.nodes):
        problem.meshes[given] = _rough_meshes(problem, given)
    situation = batch_situation(problem, fixed, given, chooser)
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
    return Folded(options, losses, choice, pick(choice, losses), cost, effect, log_evidence=logs)


def batch_situation(problem: Diagram, fixed: Values, given: Given, chooser: Chooser) -> Situation:
    """With the points of the latest fold, which are always the same where a decision sees them."""
    if given not in problem.meshes:
        return situation_of(problem, fixed, given, chooser)
    mesh, cells = problem.meshes[given]
    fitting = [count for count in cells if cells[count] * batch_size(fixed) <= _BATCH_CELLS]
    return situation_of(problem, fixed, given, chooser, mesh, max(fitting, default=min(cells)))


@lru_cache(maxsize=8)
def _rough_meshes(problem: Diagram, given: Given) -> tuple["Mesh", dict[int, int]]:
    """Where the base case has settled, and the cells at each count that unseen nodes may take."""

    def trial(mesh: "Mesh", unseen: int | None = None) -> "Trial":
        situation = situation_of(problem, {}, given, Chooser(), mesh, unseen)
        solved = optimise(situation.network, situation.attitude, Chooser())
        return trial_of(situation, solved)

    mesh = accuracy_of(problem, given, trial, rough=True).mesh
    full, count = trial(mesh), mesh.count // 2
    cells = {mesh.count: full.cells}
    with suppress(CannotHappen):
        while count >= 32 and not mesh.joint:
            if count < _ENOUGH_POINTS:
                gaps = np.abs(trial(mesh, count // 2).answers - full.answers)
                if gaps.max() > _CLOSE * full.scale:
                    break
            cells[count], count = trial(mesh, count).cells, count // 2
    grids = situation_of(problem, {}, given, Chooser(), mesh).bound.grids
    seen = [(problem.nodes[at], grid) for at, grid in grids.items() if at in problem.stages]
    return mesh.holding((node.name, grid) for node, grid in seen if node.names), cells


def _learners(network: Network, attitude: Attitude) -> list[int]:
    """The decisions for which the past may tell about the parameters, requisite or not.

    Under a utility, so does what has been paid: it makes the poorer cases count for more.
    """
    problem = network.problem
    uncertain = {
        node.seat[0] if node.seat else at
        for at, node in enumerate(problem.nodes)
        if node.names & problem.parameters.declared.keys()
    }
    if uncertain - network.chances.keys() and not attitude.linear:
        return list(network.decisions)
    bits = sum(1 << at for at in uncertain)
    telling = [v for v, above in network.ancestry().items() if above & bits]
    first = min((network.stages[v] for v in telling if v in network.stages), default=math.inf)
    return [decision for decision in network.decisions if network.stages[decision] > first]
