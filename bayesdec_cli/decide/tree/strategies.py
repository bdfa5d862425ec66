"""A tree's whole policies, each with its expected cost and effect."""

from collections.abc import Sequence
from copy import copy
from itertools import islice, product
from math import prod
from typing import NamedTuple, TypeAlias

from bayesdec_cli.decide.attitude import NEUTRAL
from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.frontier import (
    MOST_LISTED,
    Frontier,
    Plan,
    frontier_of,
    plan_name,
    trace_frontier,
)
from bayesdec_cli.decide.tree.folded import Folding
from bayesdec_cli.decide.tree.passes import mean
from bayesdec_cli.decide.tree.policy import Walk, history
from bayesdec_cli.decide.tree.solved import Solved

# A name holds this many choices, each after its last few outcomes.
_NAMED = 16
_SEEN = 6
# Each corner of a traced frontier costs a fold-back; together they take about this many layers.
_TRACED_LAYERS = 30_000

_Choices: TypeAlias = tuple[tuple[tuple[str, ...], str], ...]


class _Part(NamedTuple):
    """A policy from some vertex on."""

    cost: float
    effect: float
    choices: _Choices = ()


def frontier(solved: Solved, rows: int | None) -> Frontier:
    worth = float(solved.bound.worth)
    if solved.attitude is not NEUTRAL:
        solved = _neutral(solved.folding, worth)
    ahead = solved.graph.below(solved.folding.top)
    if _count(solved, ahead) > MOST_LISTED:
        most = max(6, _TRACED_LAYERS // len(solved.graph.layers))
        plans = trace_frontier(lambda at: _best(_neutral(solved.folding, at)), worth, most)
        return frontier_of(plans, worth, rows, complete=False)
    parts: dict[int, list[_Part]] = {-1: [_Part(0.0, 0.0)]}
    for at in ahead:
        if solved.vertices[at].decides:
            parts[at] = _policies(solved, at, parts)
    top = solved.folding.top
    found = parts.get(top) or [_expected(solved, top)]
    return frontier_of([_plan(solved, part) for part in found], worth, rows)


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


def _expected(solved: Solved, at: int) -> _Part:
    index, row = solved.graph.positions[at]
    layer, valued = solved.graph.layers[index], solved.layers[index]
    found = []
    for channel in (valued.outlays, valued.effects):
        assert channel is not None
        own = channel[:, row : row + 1]
        if valued.choice is None:
            p = solved.bound.numbers(layer).p[:, row : row + 1]
            found.append(mean(layer, p, own, NEUTRAL).item())
        else:
            found.append(pick(valued.choice[row : row + 1], own).item())
    return _Part(found[0], found[1])


def _policies(solved: Solved, at: int, parts: dict[int, list[_Part]]) -> list[_Part]:
    node, _, _, children, _ = solved.vertices[at]
    index, row = solved.graph.positions[at]
    p, costs, effects = solved.bound.numbers(solved.graph.layers[index])
    taken = _taken(solved, at)
    ways = []
    for way in taken:
        label, child = node.branches[way].label, children[way]
        weight, cost, effect = (array[way, row].item() for array in (p, costs, effects))
        found = []
        for part in parts.get(child) or [_expected(solved, child)]:
            choices = part.choices
            if node.kind == "decision":
                choices = (((), label), *choices[:_NAMED])
            elif len(taken) > 1:
                choices = tuple([((label, *seen)[-_SEEN:], option) for seen, option in choices])
            found.append(
                _Part(weight * (cost + part.cost), weight * (effect + part.effect), choices)
            )
        ways.append(found)
    if node.kind == "decision":
        return [part for found in ways for part in found]
    together = [_Part(0.0, 0.0)]
    for found in ways:
        together = [
            _Part(a.cost + b.cost, a.effect + b.effect, (a.choices + b.choices)[: _NAMED + 1])
            for a, b in product(together, found)
        ]
    return together


def _best(solved: Solved) -> Plan:
    skipped = len(solved.folding.position.path)
    choices = []
    for path, option, _ in islice(Walk(solved).choices(), _NAMED + 1):
        seen = [past.label for past in history(path.past)[skipped:] if not past.chosen]
        seen += [_range_name(name, *ends) for name, ends in (path.ranges or {}).items()]
        choices.append((tuple(seen[-_SEEN:]), solved.vertices[path.at].node.branches[option].label))
    return _plan(solved, _expected(solved, solved.folding.top)._replace(choices=tuple(choices)))


def _plan(solved: Solved, part: _Part) -> Plan:
    cost, effect = (paid.item() for paid in solved.folding.paid)
    name = plan_name(part.choices[:_NAMED]) + ("; ..." if part.choices[_NAMED:] else "")
    return Plan(name, cost + part.cost, effect + part.effect)


def _range_name(name: str, low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return f"{name} <= {high:.6g}" if low is None else f"{name} >= {low:.6g}"
    return f"{low:.6g} <= {name} <= {high:.6g}"
