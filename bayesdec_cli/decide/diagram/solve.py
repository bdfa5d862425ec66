"""The best policy of an influence diagram, and all that is said about it."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.decide.choice import Chooser, tied_best
from bayesdec_cli.decide.diagram.clairvoyance import evpi_of
from bayesdec_cli.decide.diagram.fold import (
    Solved,
    accuracy_of,
    batch_situation,
    optimise,
    trial_of,
)
from bayesdec_cli.decide.diagram.network import Binning
from bayesdec_cli.decide.diagram.reached import Reached
from bayesdec_cli.decide.diagram.situation import Situation, situation_of
from bayesdec_cli.decide.diagram.steps import least_rows, steps_of
from bayesdec_cli.decide.diagram.unrolled import outline_of, outlined
from bayesdec_cli.decide.engine import Request
from bayesdec_cli.decide.result import HIDDEN, Part
from bayesdec_cli.decide.solution import Solution, assemble, check_rows
from bayesdec_cli.model.diagram import Diagram
from bayesdec_cli.model.errors import listing

if TYPE_CHECKING:
    from bayesdec_cli.model.discretise import Mesh


@dataclass
class Structure(Part):
    """The diagram itself, to be drawn."""

    view = "diagram"

    diagram: Diagram = field(metadata=HIDDEN)


@dataclass
class BinnedTotal(Part):
    view = "binning"

    binning: Binning


def solve(problem: Diagram, request: Request) -> Solution:
    following, chooser = request.follow is not None, Chooser(request.follow)

    def solved_in(situation: Situation) -> tuple[Situation, Solved]:
        network, attitude = situation.network, situation.attitude
        top = [] if following else outlined(network)
        solved = optimise(
            network,
            attitude,
            chooser,
            record=True,
            top=top,
            learning=following,
            listed=request.rows is None,
        )
        return situation, solved

    if following or not any(node.distributed for node in problem.nodes):
        found = solved_in(batch_situation(problem, {}, request.given, chooser))
        return _described(problem, *found, request, [Structure(problem)])

    # The trial that is kept is usually the last but for a test of the tails.
    @lru_cache(maxsize=3)
    def attempt(mesh: "Mesh") -> tuple[Situation, Solved]:
        return solved_in(situation_of(problem, {}, request.given, chooser, mesh))

    accuracy = accuracy_of(problem, request.given, lambda mesh: trial_of(problem, *attempt(mesh)))
    return _described(problem, *attempt(accuracy.mesh), request, [accuracy, Structure(problem)])


def _described(
    problem: Diagram, situation: Situation, solved: Solved, request: Request, parts: list[Part]
) -> Solution:
    network, attitude = situation.network, situation.attitude
    remarks = _remarks(situation, solved)
    reached = Reached(solved.network, network.losses, attitude, solved.removals, solved.policy)
    # These are the largest tables, and pricing information needs the room.
    solved.removals.clear()
    if request.rows is None:
        check_rows(least_rows(reached, solved.policy), problem)
    profile = reached.profile() if request.follow is None or not request.brief else None
    grids = situation.bound.grids.values()
    if profile and any(len(grid.p) > 1 and not grid.discrete for grid in grids):
        profile = profile._replace(exact=False)
    losses = attitude.certain(solved.options.array)[:, 0].tolist()
    choice = int(solved.choice.item())
    options = () if network.opening is None else problem.nodes[network.opening].states or ()
    tied = np.flatnonzero(tied_best(solved.options.array, solved.options.extras[0]))
    names = list(options)
    prices = None
    if binning := solved.network.binning:
        parts.insert(0, BinnedTotal(binning))
        # Information is priced on the same bins, so that their error cancels.
        situation = situation._replace(network=replace(network, binning=binning))
    if request.follow is None:
        if binning and not request.evpi:
            prices = {}
            remarks.append("--evpi NAME prices knowing a chance node.")
        else:
            prices = evpi_of(situation, solved, request.evpi, remarks.append)
        if problem.limited:
            from bayesdec_cli.decide.diagram.limited import recall_of

            parts.insert(0, recall_of(situation, solved))
        if problem.willingness_to_pay is not None:
            from bayesdec_cli.decide.diagram.strategies import frontier

            parts.insert(0, frontier(situation, solved.cells, request.rows))
    return assemble(
        problem,
        request,
        attitude,
        loss=losses[choice],
        options=dict(zip(names, losses, strict=False)),
        best=[names[at] for at in (choice, *tied[tied != choice])] if names else [],
        steps=steps_of(situation, reached, solved.policy),
        profile=profile,
        outline=outline_of(network, attitude, *solved.top) if solved.top else None,
        evpi_of=prices,
        remarks=remarks,
        parts=parts,
        grids=grids,
    )


def _remarks(situation: Situation, solved: Solved) -> list[str]:
    problem, remarks = situation.network.problem, []
    if problem.open_order and not problem.limited:
        order = listing((problem.nodes[at].name for at in problem.decisions), "then")
        remarks.append(
            f"The arrows leave the order of decisions open, so it is as declared: {order}."
        )
    grids = situation.bound.grids
    for decision, choice in solved.policy.items():
        seen = [at for at in choice.scope[::-1] if at in grids]
        names = listing(problem.nodes[at].name for at in seen)
        if any(grids[at].grain for at in seen):
            so = "it has no ranges; --given answers for any values"
        elif len(seen) > 1 and not all(grids[at].discrete for at in seen):
            so = "its ranges may overlap; --given all but one of them for a sharp threshold"
        else:
            continue
        remarks.append(f"{problem.nodes[decision].name} turns on {names} together, so {so}.")
    return remarks
