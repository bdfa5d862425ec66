"""The expected value of perfect information on chance nodes of a diagram, alone or together.

It is found by solving again with those nodes seen before the first decision (Howard, 1966). Both
solutions use the same points where they can, so that most of their errors cancel.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError, LimitError, ProblemError, listing
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.elimination import OptimalPolicy, query
from bayesdec_cli.kinds.diagram.evaluation import (
    DiagramIntegrand,
    Situation,
    optimise,
    situation_of,
)
from bayesdec_cli.kinds.diagram.factors import SIZE, Network
from bayesdec_cli.kinds.diagram.limited_memory import least_score
from bayesdec_cli.kinds.diagram.model import Diagram, lattice_groups
from bayesdec_cli.kinds.diagram.running_total import scored
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import (
    MOST_UNASKED,
    Chooser,
    buying_price,
    own_points_remark,
    unasked,
)
from bayesdec_cli.policy.continuous import integration
from bayesdec_cli.policy.continuous.discretise import Mesh
from bayesdec_cli.policy.model import Given, Request

# Under limited recall each outcome costs a solution of its own.
_MOST_OUTCOMES = 64


def evpi_of(
    written: Diagram,
    situation: Situation,
    optimum: OptimalPolicy,
    request: Request,
    say: Callable[[str], None],
) -> dict[str, float | None]:
    """By name, or by names with commas between; `say` is told why any is missing."""
    network, problem = situation.network, situation.network.problem
    if network.binning and not request.evpi:
        say("--evpi NAME prices knowing a chance node.")
        return {}
    groups = [[*map(written.names.index, written.names.several(text))] for text in request.evpi]
    for node in (problem.nodes[at] for group in groups for at in group):
        if node.kind != "chance":
            raise ProblemError(f"--evpi needs a chance node, which '{node.name}' is not")
    affected = problem.affected(network.known)
    if not groups:
        chances = {at for at, n in enumerate(written.nodes) if n.kind == "chance"}
        free = sorted(chances - affected - network.known.keys())
        groups = [[at] for at in free if not problem.nodes[at].determined]
        if len(groups) > MOST_UNASKED:
            say(unasked(len(groups)))
            return {}
    prices: dict[str, float | None] = {}
    too_hard = []
    for group in track(groups, "Pricing information"):
        label = ",".join(problem.nodes[at].name for at in group)
        if late := [problem.nodes[at].name for at in group if at in affected]:
            say(f"A decision affects {listing(late)}, so it cannot be known beforehand.")
            prices[label] = None
            continue
        unknown = [at for at in group if at not in network.known]
        try:
            prices[label] = _price(written, request.given, situation, optimum, unknown, say)
        except (LimitError, ConvergenceError):
            too_hard.append(label)
    if too_hard:
        say(
            f"Information on {listing(too_hard)} is not priced: that is too large to solve exactly."
        )
    return prices


def _price(
    written: Diagram,
    given: Given,
    situation: Situation,
    optimum: OptimalPolicy,
    variables: Sequence[int],
    say: Callable[[str], None],
) -> float:
    network = situation.network
    deciding = network.decisions if network.problem.limited else network.decisions[:1]
    variables = [v for v in variables if not all(v in network.sees(d) for d in deciding)]
    if not variables:
        return 0.0
    if not optimum.exact:
        raise ConvergenceError("the best policy is not known")
    nodes = [network.problem.nodes[variable] for variable in variables]
    seeing = None
    lattice = _lattice_for(written, given, situation, variables)
    if lattice and len(nodes) == 1:
        situation = situation_of(written, {}, given, Chooser(), lattice.focused(nodes[0].name))
        network = situation.network
        optimum = optimise(network, situation.attitude, Chooser())
    elif lattice:
        seeing, error = _seeing(written, given, deciding, variables)
        if error:
            say(own_points_remark([node.name for node in nodes], error))

    def informed(attitude: Attitude) -> Array:
        if seeing:
            return optimise(seeing, attitude, Chooser()).score
        if network.problem.limited:
            return _told_to_all(network, attitude, variables)
        knowing = replace(network, stages={**network.stages, **dict.fromkeys(variables, 0)})
        return optimise(knowing, attitude, Chooser()).score

    size = optimum.options.channels[SIZE].max()
    return buying_price(situation.attitude, optimum.score, informed, size)


def _lattice_for(
    written: Diagram, given: Given, situation: Situation, variables: Sequence[int]
) -> Mesh | None:
    """The lattice that has some of `variables`, or one that could where their grid is coarse."""
    if not (mesh := situation.mesh) or set(variables).isdisjoint(chain(*lattice_groups(written))):
        return None
    if not mesh.coarse:
        return mesh if mesh.joint else None
    lattice = DiagramIntegrand(written, given).lattice
    return replace(lattice, count=integration.ONE_CASE.lattice.least_points)


def _seeing(
    written: Diagram, given: Given, decisions: Sequence[int], variables: Sequence[int]
) -> tuple[Network, float | None]:
    """The diagram in which `decisions` see `variables`, on points that suit it, and their error.

    A lattice's point would give away all its nodes, so these need a lattice or grids of their own.
    """
    nodes = list(written.nodes)
    for at in decisions:
        parents = tuple(dict.fromkeys([*nodes[at].parents, *variables]))
        nodes[at] = replace(nodes[at], parents=parents)
    seeing = replace(written, nodes=nodes)
    if seeing.correlation:
        from bayesdec_cli.kinds.diagram.correlated import chained

        seeing = chained(seeing, [name for name, _ in given])
    integrand = DiagramIntegrand(seeing, given)
    found = integration.refine(integrand, integration.ONE_CASE, {})
    network = integrand.situation({}, found.mesh).network
    return network, found.discretisation["error"]


def _told_to_all(network: Network, attitude: Attitude, variables: Sequence[int]) -> Array:
    """The mean of the best scores given each outcome, which every decision then knows."""
    p = query(replace(network, losses=()).at_random(), variables)[0]
    if np.count_nonzero(p) > _MOST_OUTCOMES:
        raise LimitError("too many outcomes to solve for each")
    told = (dict(zip(variables, at, strict=False)) for at in np.argwhere(p).tolist())
    each = (scored(network.given(states), attitude) for states in told)
    return attitude.mean(p[p > 0][:, None], np.stack([least_score(one, attitude) for one in each]))
