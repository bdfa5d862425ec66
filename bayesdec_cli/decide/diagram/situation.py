"""A diagram at some parameter values, with what has been seen and done so far."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdec_cli.decide.attitude import Attitude, attitude_of
from bayesdec_cli.decide.choice import Chooser, Numbers
from bayesdec_cli.decide.diagram.check import check_blank_rows
from bayesdec_cli.decide.diagram.elimination import Elimination
from bayesdec_cli.decide.diagram.network import Network, network_of
from bayesdec_cli.decide.engine import Given
from bayesdec_cli.decide.given import CannotHappen, reading
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.binding import BoundDiagram
from bayesdec_cli.model.diagram import Diagram, Node
from bayesdec_cli.model.errors import Faults, ProblemError, listing
from bayesdec_cli.model.expression import failing_case

if TYPE_CHECKING:
    from bayesdec_cli.model.discretise import Grid, Mesh
    from bayesdec_cli.model.distributions.base import Distribution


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
        from bayesdec_cli.model.joint import joined

        problem = joined(problem, mesh)

    def discretiser(node: Node, distributions: Sequence["Distribution"]) -> Sequence["Grid"]:
        from bayesdec_cli.decide.thresholds import kept_grids
        from bayesdec_cli.model.discretise import common_grids, observed, trimmed
        from bayesdec_cli.model.evidence import around_evidence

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
