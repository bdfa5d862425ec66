"""The value of perfect information on each chance node that no decision affects."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.choice import Chooser
from bayesdec_cli.decide.diagram.fold import Solved, optimise
from bayesdec_cli.decide.diagram.network import Network
from bayesdec_cli.decide.diagram.queries import query
from bayesdec_cli.decide.diagram.scores import scored
from bayesdec_cli.decide.diagram.situation import Situation
from bayesdec_cli.decide.information import MOST_UNASKED, buying_price, unasked
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError, listing
from bayesdec_cli.model.progress import track

# Under limited recall each outcome costs a solution of its own.
_MOST_OUTCOMES = 64


def evpi_of(
    situation: Situation, solved: Solved, asked: Sequence[str], say: Callable[[str], None]
) -> dict[str, float | None]:
    """By name; `say` is told why any is missing."""
    network, problem = situation.network, situation.network.problem
    chosen = [problem.names.index(name) for name in asked]
    for node in map(problem.nodes.__getitem__, chosen):
        if node.kind != "chance":
            raise ProblemError(f"--evpi needs a chance node, which '{node.name}' is not")
    affected = set(network.decisions)
    for at in problem.order:
        if at not in network.known and not affected.isdisjoint(problem.nodes[at].parents):
            affected.add(at)
    chances = {at for at, n in enumerate(problem.nodes) if n.kind == "chance" and n.entries}
    free = sorted(chances - affected - network.known.keys())
    if not chosen and len(free) > MOST_UNASKED:
        say(unasked(len(free)))
        return {}
    prices: dict[str, float | None] = {}
    too_hard = []
    for variable in track(chosen or free, "Pricing information"):
        name = problem.nodes[variable].name
        prices[name] = 0.0 if variable in network.known else None
        if variable in free:
            try:
                prices[name] = _price(situation, solved, variable)
            except ProblemError:
                too_hard.append(name)
                del prices[name]
        elif variable not in network.known:
            say(f"A decision affects {name}, so it cannot be known beforehand.")
    if too_hard:
        say(
            f"Information on {listing(too_hard)} is not priced: that is too large to solve exactly."
        )
    return prices


def _price(situation: Situation, solved: Solved, variable: int) -> float:
    network = situation.network
    deciding = network.decisions if network.problem.limited else network.decisions[:1]
    if all(variable in network.sees(decision) for decision in deciding):
        return 0.0
    if not solved.exact:
        raise ProblemError("the best policy is not known")
    node = network.problem.nodes[variable]
    if situation.mesh and node.on_lattice:
        situation = situation.remeshed(situation.mesh.focused(node.name))
        network = situation.network
        solved = optimise(network, situation.attitude, Chooser())

    def informed(attitude: Attitude) -> Array:
        if network.problem.limited:
            return _told_to_all(network, attitude, variable)
        knowing = replace(network, stages={**network.stages, variable: 0})
        return optimise(knowing, attitude, Chooser()).score

    size = solved.options.extras[0].max()
    return buying_price(situation.attitude, solved.score, informed, size)


def _told_to_all(network: Network, attitude: Attitude, variable: int) -> Array:
    from bayesdec_cli.decide.diagram.limited import least_score

    p = query(replace(network, losses=()).at_random(), [variable])[0]
    outcomes = np.flatnonzero(p).tolist()
    if len(outcomes) > _MOST_OUTCOMES:
        raise ProblemError("too many outcomes to solve for each")
    each = (scored(network.given({variable: at}), attitude, False) for at in outcomes)
    return attitude.mean(p[outcomes], np.stack([least_score(told, attitude) for told in each]))
