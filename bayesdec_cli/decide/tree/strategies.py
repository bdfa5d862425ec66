"""A tree's whole policies, each with its expected cost and effect."""

from collections.abc import Iterator, Sequence
from copy import copy
from math import prod

from bayesdec_cli.decide.attitude import NEUTRAL
from bayesdec_cli.decide.choice import Chooser
from bayesdec_cli.decide.frontier import (
    MOST_LISTED,
    Choice,
    Frontier,
    Plan,
    frontier_of,
    plans_at_chance,
    plans_at_decision,
    range_names,
    trace_frontier,
)
from bayesdec_cli.decide.tree.folded import Folding
from bayesdec_cli.decide.tree.policy import Walk, history
from bayesdec_cli.decide.tree.solved import Solved

# A layer takes as long as this many cells, however small it is.
_LAYER_CELLS = 1_000


def frontier(solved: Solved, rows: int | None) -> Frontier:
    worth = float(solved.bound.worth)
    if solved.attitude is not NEUTRAL:
        solved = _neutral(solved.folding, worth)
    ahead = solved.graph.below(solved.folding.top)
    if _count(solved, ahead) > MOST_LISTED:
        cells = sum(_LAYER_CELLS + layer.scores.size for layer in solved.layers.values())
        plans = trace_frontier(lambda at: _best(_neutral(solved.folding, at)), worth, cells)
        return frontier_of(plans, worth, rows, complete=False)
    below = {-1: [Plan()]}
    for at in ahead:
        if solved.vertices[at].decides:
            below[at] = _plans(solved, at, below)
    top = solved.folding.top
    found = below.get(top) or [_expected(solved, top)]
    return frontier_of([_whole(solved, plan) for plan in found], worth, rows)


def _neutral(folding: Folding, worth: float) -> Solved:
    """Folded back by expected net benefit, at another willingness to pay."""
    folding = copy(folding)
    folding.bound = copy(folding.bound)
    folding.attitude, folding.chooser, folding.bound.worth = NEUTRAL, Chooser(), worth
    return Solved(folding)


def _taken(solved: Solved, at: int) -> list[int]:
    return [way for way, p in enumerate(solved.numbers(at)[0]) if p.any()]


def _count(solved: Solved, ahead: Sequence[int]) -> int:
    """The number of policies, up to one too many. Thresholds make countless ones."""
    counts: dict[int, int] = {}
    for at in ahead:
        node, _, _, children, decides = solved.vertices[at]
        if decides:
            below = [counts.get(children[way], 1) for way in _taken(solved, at)]
            counts[at] = min(
                sum(below) if node.kind == "decision" else prod(below), MOST_LISTED + 1
            )
            if counts[at] > MOST_LISTED or (
                node.distribution and node.name not in solved.bound.pinned
            ):
                return MOST_LISTED + 1
    return counts.get(solved.folding.top, 1)


def _expected(solved: Solved, at: int) -> Plan:
    index, row = solved.graph.positions[at]
    cost, effect = (means[row].item() for means in solved.layers[index].means)
    return Plan(cost, effect)


def _plans(solved: Solved, at: int, below: dict[int, list[Plan]]) -> list[Plan]:
    node, _, _, children, _ = solved.vertices[at]
    index, row = solved.graph.positions[at]
    p, costs, effects = solved.bound.numbers(solved.graph.layers[index])
    taken = _taken(solved, at)
    ways = {
        node.branches[way].label: [
            plan.paying(costs[way, row].item(), effects[way, row].item())
            for plan in below.get(children[way]) or [_expected(solved, children[way])]
        ]
        for way in taken
    }
    if node.kind == "decision":
        return plans_at_decision(ways)
    return plans_at_chance(ways, p[taken, row].ravel().tolist())


def _best(solved: Solved) -> Plan:
    return _whole(solved, _expected(solved, solved.folding.top).making(_choices(solved)))


def _choices(solved: Solved) -> Iterator[Choice]:
    skipped = len(solved.folding.position.path)
    for path, option, _ in Walk(solved).choices():
        seen = [past.label for past in history(path.past)[skipped:] if not past.chosen]
        label = solved.vertices[path.at].node.branches[option].label
        yield (*seen, *range_names(path.ranges)), label


def _whole(solved: Solved, plan: Plan) -> Plan:
    return plan.paying(*[paid.item() for paid in solved.folding.paid])
