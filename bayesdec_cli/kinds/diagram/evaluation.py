"""The fold-back of a diagram, for a whole batch of parameter values.

A diagram at some parameter values, with what has been seen and done so far.

A lower bound on the rows of a policy, so that one too long to list is refused unsolved.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import Faults, ProblemError, listing, note
from bayesdec_cli.core.expression import failing_case
from bayesdec_cli.kinds.diagram.elimination import Elimination, Removal, check_blank_rows
from bayesdec_cli.kinds.diagram.factors import Factor, Network, Scope, network_of
from bayesdec_cli.kinds.diagram.model import BoundDiagram, Diagram, DiagramNode
from bayesdec_cli.kinds.diagram.totals import scored
from bayesdec_cli.policy.attitude import Attitude, attitude_of
from bayesdec_cli.policy.choice import Chooser, Numbers, pick
from bayesdec_cli.policy.model import CannotHappen, Evaluation, Given, reading
from bayesdec_cli.policy.solution import POLICY_ROWS, check_rows

if TYPE_CHECKING:
    from bayesdec_cli.distributions.base import Distribution
    from bayesdec_cli.policy.continuous.breakpoints import Use
    from bayesdec_cli.policy.continuous.discretise import Grid, Mesh
    from bayesdec_cli.policy.continuous.integration import Accuracy, AdaptiveFold, Integrand, Trial


class Situation(NamedTuple):
    """`said` is what `network` knows, in the file's words; `log_evidence` is its log likelihood."""

    network: Network
    bound: BoundDiagram
    attitude: Attitude
    said: dict[str, str]
    log_evidence: Array
    remeshed: "Callable[[Mesh], Situation]"
    mesh: "Mesh | None"


def situation_of(
    problem: Diagram,
    fixed: Values,
    given: Given,
    chooser: Chooser,
    mesh: "Mesh | None" = None,
) -> Situation:
    """`mesh` stands for the distributions."""
    remeshed = partial(situation_of, problem, fixed, given, Chooser())
    states, readings = _parse(problem, given)
    written = problem
    if mesh and mesh.joint:
        from bayesdec_cli.kinds.diagram.model import joined

        problem = joined(problem, mesh)

    def discretiser(node: DiagramNode, distributions: Sequence["Distribution"]) -> Sequence["Grid"]:
        from bayesdec_cli.policy.continuous.discretise import (
            around_evidence,
            common_grids,
            kept_grids,
            observed,
            trimmed,
        )

        assert mesh is not None
        at = problem.names.index(node.name)
        if at in readings:
            return [observed(distribution, readings[at]) for distribution in distributions]
        seen, values = at in problem.stages, problem.parameters.resolve(fixed)
        grids: Sequence[Grid] = common_grids(distributions, mesh.of(node.name, node.points, seen))
        if not node.points:
            told = [(cell, x) for v, x in readings.items() for cell in problem.nodes[v].cells]
            grids = around_evidence(
                node.name, grids, distributions, told, problem.parameters, values
            )
        if seen:
            grids = kept_grids(Numbers(node.name), distributions, grids, chooser)
        if node.points:
            return grids
        grids = written.breakpoints.cut(node.name, grids, distributions, values)
        return [trimmed(grid, mesh) for grid in grids]

    bound = problem.bind(fixed, discretiser)
    network = network_of(bound)
    if not readings:
        check_blank_rows(network)
    log_evidence = np.zeros(1)
    if states:
        network, log_evidence = _settled(network.given(states), given, fixed)
    said = {}
    for at in sorted(network.known, key=network.ranks.__getitem__):
        node = problem.nodes[at]
        said[node.name] = node.states[network.known[at]] if node.states else f"{readings[at]:.15g}"
    attitude = attitude_of(problem, bound.values)
    return Situation(network, bound, attitude, said, log_evidence, remeshed, mesh)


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


def _settled(network: Network, given: Given, fixed: Values) -> tuple[Network, Array]:
    """With the decisions that the evidence gives away, such as a test whose result is seen."""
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


# Each try passes over every table.
_CAUSES_TRIED, _STATES_TRIED = 5, 10


def check_length(network: Network, seen: Sequence[Scope]) -> None:
    plain = [scope for scope in seen if not network.has_points(scope)]
    if sum(map(network.cells, plain)) <= POLICY_ROWS.most:
        return
    # The rows that follow one state of a hidden cause are among all the rows.
    hidden = sorted(network.chances.keys() - set().union(*plain), key=network.ranks.__getitem__)
    for head in hidden[:_CAUSES_TRIED]:
        if (own := network.chances[head]).scope == (head,):
            states = np.flatnonzero(own.array[:, 0])[:_STATES_TRIED].tolist()
            cases = [network, *(network.given({head: state}) for state in states)]
            network = max(cases[::-1], key=lambda case: _least_rows(case, plain))
    check_rows(_least_rows(network, plain), network.problem)


def _least_rows(network: Network, seen: Collection[Scope]) -> int:
    """Each node that a decision turns on multiplies its rows by the fewest outcomes it may have."""
    fewest = {
        head: int(np.count_nonzero(f.array, f.scope.index(head) if head in f.scope else ()).min())
        for head, f in network.chances.items()
    }
    # Evidence that rules some states out leaves the count to those that are reached.
    if not all(fewest.values()):
        return 0
    return sum(prod(fewest.get(v, 1) for v in scope) for scope in seen)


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
        from bayesdec_cli.kinds.diagram.limited_memory import optimise_limited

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
    from bayesdec_cli.policy.continuous.integration import measured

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
    from bayesdec_cli.policy.continuous.integration import ONE_CASE, refine

    plain = _integrand(problem, given, batches=False)

    def kept(values: Values, mesh: "Mesh") -> "Trial":
        candidate = mesh.weighted and not (mesh.probes or mesh.trim)
        return trial(mesh) if candidate else plain.trial(values, mesh)

    return refine(plain._replace(trial=kept), ONE_CASE, {})


def _integrand(problem: Diagram, given: Given, *, batches: bool) -> "Integrand":
    from bayesdec_cli.kinds.diagram.model import lattice_groups
    from bayesdec_cli.policy.continuous.discretise import Mesh
    from bayesdec_cli.policy.continuous.integration import Integrand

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


def fold(problem: Diagram, fixed: Values, given: Given, chooser: Chooser) -> Evaluation:
    if any(node.distributed for node in problem.nodes):
        return _adaptive(problem, given).fold(fixed, chooser)
    return _fold_on(problem, fixed, given, chooser, None)[0]


def _fold_on(
    problem: Diagram, fixed: Values, given: Given, chooser: Chooser, mesh: "Mesh | None"
) -> tuple[Evaluation, Situation, Solved]:
    batch = batch_size(fixed)
    situation = situation_of(problem, fixed, given, chooser, mesh)
    network, attitude = situation.network, situation.attitude
    solved = optimise(network, attitude, chooser, learning=True)
    if not solved.exact and batch > 1:
        from bayesdec_cli.kinds.diagram.limited_memory import shortfall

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
    outcomes = {} if cost is None or effect is None else {"cost": cost, "effect": effect}
    folded = Evaluation(options, losses, choice, loss, outcomes, None, logs, cells=cells)
    return folded, situation, solved


def batch_situation(problem: Diagram, fixed: Values, given: Given, chooser: Chooser) -> Situation:
    """On the points that a policy from `fold` speaks of."""
    continuous = any(node.distributed for node in problem.nodes)
    mesh = _adaptive(problem.original or problem, given).mesh if continuous else None
    return situation_of(problem, fixed, given, chooser, mesh)


@lru_cache(maxsize=8)
def _adaptive(problem: Diagram, given: Given) -> "AdaptiveFold":
    from bayesdec_cli.policy.continuous.integration import AdaptiveFold, SeenNodes

    def fold_on(fixed: Values, chooser: Chooser, mesh: "Mesh") -> tuple[Evaluation, "Trial"]:
        folded, situation, solved = _fold_on(problem, fixed, given, chooser, mesh)
        return folded, trial_of(problem, situation, solved)

    def seen_on(mesh: "Mesh") -> SeenNodes:
        bound = situation_of(problem, {}, given, Chooser(), mesh).bound
        seen = [(at, grid) for at, grid in bound.grids.items() if at in problem.stages]
        grids = [(problem.nodes[at].name, grid) for at, grid in seen if not grid.grain]
        return SeenNodes(grids, len(grids) < len(seen))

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
