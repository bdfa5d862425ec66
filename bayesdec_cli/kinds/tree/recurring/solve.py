"""`solve` for a recurring tree: the best policy by state, and all that is said about it."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Place, ProblemError, Source
from bayesdec_cli.core.names import Names, caseless
from bayesdec_cli.kinds.tree.recurring.dynamics import NEGLIGIBLE
from bayesdec_cli.kinds.tree.recurring.induction import RecurringSolver
from bayesdec_cli.kinds.tree.recurring.policy import RecurringPolicy, risk_profile
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.breakdown import breakdown_of
from bayesdec_cli.policy.choice import MOST_UNASKED, Chooser, buying_price, tied_best
from bayesdec_cli.policy.frontier import (
    Choice,
    Frontier,
    Plan,
    frontier_of,
    range_conditions,
    trace_frontier,
)
from bayesdec_cli.policy.model import Request
from bayesdec_cli.policy.profile import Profile
from bayesdec_cli.policy.solution import Solution, assemble, first_choice

# The error of a simulated 5% quantile, or of the mean beyond it, in standard errors of the mean.
_TAIL_ERROR = 2.5
# A layer takes as long as this many cells, however small it is.
_LAYER_CELLS = 1_000


def solve(
    best: RecurringSolver,
    request: Request,
    priced: Callable[[float], RecurringSolver],
    parts: Sequence[Part],
) -> Solution:
    """`priced` folds back at another willingness to pay, and `parts` are further sections."""
    numbers, policy = best.numbers, RecurringPolicy(best)
    tree, first = numbers.dynamics.tree, best.evaluation([], False)
    shown = np.flatnonzero(first.losses[:, 0] < np.inf)
    names, ties = first.options if best.options else (), tied_best(first.losses)[:, 0]
    loss, options, choices = first_choice(
        names, first.losses[:, 0].tolist(), first.choice.item(), ties & (request.follow is None)
    )
    remarks, parts = list(numbers.start.remarks), list(parts)
    profile = drawn = None
    if request.describes:
        profile, simulated = risk_profile(best, policy.visits, request.seed)
        profile = profile._replace(exact=profile.exact and not tree.continuous)
        remarks += _remarks(best, profile, simulated)
        drawn = policy.outline(loss)
        parts.insert(0, policy.actions())
    if request.follow is None and tree.willingness_to_pay is not None:
        parts.append(_frontier(best, priced, request))
    if request.follow is None and tree.channels:
        itemised = best.evaluation(list(tree.channels), False)
        outcomes = {channel: x[shown] for channel, x in itemised.outcomes.items()}
        parts.append(breakdown_of([first.options[at] for at in shown], outcomes))
    return assemble(
        tree,
        request,
        best.attitude,
        loss=loss,
        options={name: x for name, x in options.items() if x < np.inf},
        best=choices,
        steps=policy.steps(),
        profile=profile,
        outline=drawn,
        evpi_of=_evpi_by_event(best, request.evpi) if request.follow is None else None,
        criterion=tree.criterion,
        remarks=remarks,
        parts=parts,
    )


def _remarks(best: RecurringSolver, profile: Profile, simulated: int) -> Iterator[str]:
    if best.graph.cycle:
        yield "States recur, so the horizon is endless."
    if best.graph.cut_short:
        yield (
            "Under a utility the best choice turns on the discount so far, so that is a part of "
            f"the state. Paths are followed until it is below {NEGLIGIBLE:g}."
        )
    if simulated:
        losses, p, _ = profile
        error = _TAIL_ERROR * np.sqrt((losses - losses @ p) ** 2 @ p / simulated)
        yield (
            f"The risk profile is from {simulated:,} simulated paths, so its spread, quantiles and "
            f"tail may be off by about {float(f'{error:.1g}'):,g}. Its mean and all values are not "
            "simulated."
        )


def _evpi_by_event(best: RecurringSolver, asked: Sequence[str]) -> dict[str, float | None] | None:
    """The value of perfect information, which only an event before all subtrees can have."""
    nodes = [best.nodes[at] for at in best.graph.vertices]
    chances = (node.name for node in nodes if node.kind in ("chance", "continuous"))
    names, event = Names("chance node", dict.fromkeys(chances)), _single_event(best)
    known = [
        name for name in names if event and caseless(name) == caseless(best.nodes[event[0]].name)
    ]
    place = Place(Source("--evpi"))
    for name in [",".join(names.several(text, place)) for text in asked]:
        if name not in known:
            hint = "to price knowing its probabilities, give them a distribution and use --draws"
            why = "it is not one event with listed outcomes that comes before the recursion"
            raise ProblemError(f"knowing '{name}' cannot be priced: {why}", place, hint)
    return {name: _evpi_of(best, event) for name in known}


def _single_event(best: RecurringSolver) -> list[int]:
    """The nodes of the event, if any, that lies outside all subtrees and comes once on a path.

    They must have the same outcomes and probabilities, and no other event may lie beside them,
    since a tree does not say what one would tell about the other.
    """
    nodes, tops = best.nodes, set(best.numbers.dynamics.tree.subtrees.values())
    start, firsts = best.numbers.start.node, []
    waiting = [] if start in tops else [start]
    while waiting:
        if nodes[at := waiting.pop()].kind in ("chance", "continuous"):
            firsts.append(at)
        else:
            onward = (edge.to for edge in nodes[at].branches)
            waiting += [to for to in onward if to in best.branches and to not in tops]

    def event(at: int) -> Hashable:
        labels = [edge.label for edge in nodes[at].branches]
        return caseless(nodes[at].name), *zip(labels, best.branches[at].p.flat, strict=False)

    if len({*map(event, firsts)}) != 1:
        return []
    node, vertices = nodes[firsts[0]], [best.graph.vertices[at] for at in firsts]
    uses = sum(caseless(nodes[at].name) == caseless(node.name) for at in best.branches)
    once = all(own.size == 1 and own.first not in best.process.cyclic for own in vertices)
    listed = not node.distribution and len(node.branches) <= MOST_UNASKED
    return firsts if listed and once and uses == len(firsts) else []


def _evpi_of(best: RecurringSolver, event: list[int]) -> float | None:
    """Each outcome is foreseen in turn (Howard, 1966). None if a utility is not exponential."""
    if not best.attitude.additive:
        return None
    p = best.branches[event[0]].p[:, 0]

    def foreseen(outcome: int) -> Array:
        sure = np.eye(len(p))[outcome][:, None, None]
        replaced = {at: best.branches[at]._replace(p=sure) for at in event}
        return RecurringSolver(best.numbers, Chooser(), replaced).values[0]

    def informed(attitude: Attitude) -> Array:
        possible = np.flatnonzero(p)
        return attitude.mean(
            p[possible], np.array([foreseen(outcome) for outcome in possible.tolist()])
        )

    return buying_price(best.attitude, best.values[0], informed) * best.numbers.scale.item()


def _frontier(
    best: RecurringSolver, priced: Callable[[float], RecurringSolver], request: Request
) -> Frontier:
    """Its corners, since the policies are far too many to list."""

    def plan(worth: float) -> Plan:
        found = priced(worth)
        means = found.evaluation(["cost", "effect"], False)
        cost, effect = (x[means.choice.item()].item() for x in means.outcomes.values())
        return Plan(cost, effect).making(_choices(found))

    tree, worth = best.numbers.dynamics.tree, float(best.numbers.dynamics.worth)
    first = best.evaluation(["cost", "effect"], False)
    cells = first.cells + _LAYER_CELLS * len(best.graph.layers)
    frontier = frontier_of(trace_frontier(plan, worth, cells), worth, request.rows, complete=False)
    shown = np.flatnonzero(first.losses[:, 0] < np.inf)
    outcomes = {channel: x[shown] for channel, x in first.outcomes.items()}
    options = [first.options[at] for at in shown]
    return frontier.with_increments(tree, options, outcomes, bool(request.given))


def _choices(found: RecurringSolver) -> Iterator[Choice]:
    """A first choice that recurs is told by its rules."""
    policy = RecurringPolicy(found)
    repeated = bool(found.options) and found.numbers.start.node in policy.rule_sets
    for at, step in enumerate(policy.steps()):
        seen = [str(outcome) for outcome in step.given.values()] if at or not found.options else []
        if step.probability and (at or not repeated):
            yield (*seen, *range_conditions(step.ranges)), step.choose
