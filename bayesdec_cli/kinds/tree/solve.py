"""Solving a tree.

A tree's whole policies, each with its expected cost and effect.

The trace of each Markov node: where its cohort is, cycle by cycle.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import islice
from math import prod

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.cohort.markov import COUNTS
from bayesdec_cli.kinds.tree.information import evpi_of
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.kinds.tree.policy import Walk, history, outline_of, risk_profile
from bayesdec_cli.kinds.tree.rollback import Folding, Solved, accuracy_of, arrivals, policy_mesh
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.policy.attitude import NEUTRAL
from bayesdec_cli.policy.choice import Chooser, tied_best
from bayesdec_cli.policy.frontier import (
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
from bayesdec_cli.policy.model import Request
from bayesdec_cli.policy.solution import Solution, assemble


def solve(problem: Tree, request: Request) -> Solution:
    given, follow = request.given, request.follow
    parts: list[Part] = []
    mesh = None if follow is None else policy_mesh(problem, given)
    if problem.draws and follow is None:
        parts.append(accuracy := accuracy_of(problem, given))
        mesh = accuracy.mesh
    solved = Solved(Folding(problem, given, Chooser(follow), None if follow is None else {}, mesh))
    folding = solved.folding
    remarks = list(folding.position.remarks)
    if folding.position.known:
        remarks.append("What is given further on in the tree is taken as known from the start.")
    steps = Walk(solved).steps(whole=request.rows is None)
    listed = list(islice(steps, None if request.rows is None else request.rows + 1))
    if any(step.vague for step in listed):
        remarks.append(
            "A choice turns on several continuous values together, which ranges can only enclose; "
            "--given answers for any values."
        )
    information = None
    if follow is None:
        information, notes = evpi_of(solved, request.evpi)
        remarks += notes
    full = follow is None or not request.brief
    if full:
        parts[:0] = _parts(solved, request)
    options, best = _options(solved)
    return assemble(
        problem,
        request,
        solved.attitude,
        loss=folding.losses(solved.score).item(),
        options=options,
        best=best,
        steps=listed,
        profile=risk_profile(solved) if full else None,
        outline=outline_of(solved) if full else None,
        evpi_of=information,
        criterion=problem.criterion,
        remarks=remarks,
        parts=parts,
        grids=solved.bound.grids.values(),
    )


def _options(solved: Solved) -> tuple[dict[str, float], list[str]]:
    """The loss of each first choice, and the best of them."""
    folding = solved.folding
    if not folding.chooses:
        return {}, []
    labels, valued = folding.options, solved.layers[folding.index]
    scores = folding.on_options(valued.scores, valued.score)
    tied = tied_best(scores, folding.on_options(valued.sizes, valued.size)).ravel()
    chosen = labels[folding.open.index(solved.choice(folding.top).item())]
    ties = [label for label, tie in zip(labels, tied, strict=True) if tie and label != chosen]
    return dict(zip(labels, folding.losses(scores).ravel().tolist(), strict=True)), [chosen, *ties]


def _parts(solved: Solved, request: Request) -> list[Part]:
    parts: list[Part | None] = []
    if solved.tree.willingness_to_pay is not None and request.follow is None:
        parts.append(frontier(solved, request.rows))
    if any(layer.kind == "markov" for layer in solved.graph.layers):
        parts.append(cohorts_of(solved, request.rows))
    return [part for part in parts if part]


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


@dataclass(eq=False, kw_only=True)
class Trace:
    """`given` is the first path that leads to the node. A `discount` is None if it varies.

    `shares` is [cycle, state], and `earned` has each kind of amount, discounted, by cycle; both
    start at cycle 0. `time_in` counts cycles as `count` says, without discounting.
    """

    node: str
    given: dict[str, str]
    cycles: int
    count: str
    discount: dict[str, float | None]
    cost: float = 0.0
    effect: float = 0.0
    payoff: float | None = field(default=None, metadata=OPTIONAL)
    loss: float | None = field(default=None, metadata=OPTIONAL)
    time_in: dict[str, float]
    shares: Array = field(metadata=HIDDEN, repr=False)
    earned: dict[str, Array] = field(metadata=HIDDEN, repr=False)

    @property
    def name(self) -> str:
        return ", ".join(self.given.values()) or self.node


@dataclass
class Cohorts(Part):
    cohorts: list[Trace]
    cohorts_complete: bool


def cohorts_of(solved: Solved, rows: int | None) -> Cohorts | None:
    ahead = solved.graph.below(solved.folding.top)
    found = [at for at in ahead if solved.vertices[at].node.cohort and solved.possible(at)]
    if not found:
        return None
    ways: dict[int, tuple[int, int]] = {}
    for at in ahead:
        for branch, child in enumerate(solved.vertices[at].children):
            ways.setdefault(child, (at, branch))
    weighed = arrivals(solved.bound, weighed=True, totals=False)
    traces = []
    for at in found[:rows]:
        index, row = solved.graph.positions[at]
        traces.append(_trace(solved, at, _path(solved, at, ways), weighed[index].reach[row]))
    return Cohorts(traces, len(traces) == len(found))


def _path(solved: Solved, at: int, ways: dict[int, tuple[int, int]]) -> dict[str, str]:
    steps = []
    while at in ways:
        at, branch = ways[at]
        if (node := solved.vertices[at].node).kind in ("decision", "chance"):
            steps.append((node.name, node.branches[branch].label))
    return dict(reversed(steps))


def _trace(solved: Solved, at: int, given: dict[str, str], reach: Array) -> Trace:
    vertex = solved.vertices[at]
    cohort = vertex.node.cohort
    assert cohort is not None
    weights = reach / reach.sum() if reach.size > 1 else np.ones(reach.shape)

    def averaged(values: Array) -> Array:
        """Over the continuous nodes above."""
        return (weights * values).sum(tuple(range(-weights.ndim, 0)))

    early, time = COUNTS[cohort.count], np.zeros(len(cohort.states))
    trace: list[Array] = []
    amounts: dict[str, list[Array]] = {}
    rates: dict[str, set[float]] = {}
    for block in solved.bound.cycle_blocks(vertex):
        shares, part = averaged(block.shares), averaged(block.part)
        time += part @ (early * shares[:-1] + (1 - early) * shares[1:])
        trace.append(shares[bool(trace) :])
        for key, amount in block.earned.items():
            amounts.setdefault(key, [np.zeros(1)]).append(averaged(amount))
            rate = block.discount[key]
            rates.setdefault(key, set()).update([float(rate.min()), float(rate.max())])
    shares = np.concatenate(trace)
    earned = {key: np.concatenate(parts) for key, parts in amounts.items()}
    return Trace(
        node=vertex.node.name,
        given=given,
        cycles=len(shares) - 1,
        count=cohort.count,
        discount={key: min(found) if len(found) == 1 else None for key, found in rates.items()},
        **{key: float(amount.sum()) for key, amount in earned.items()},
        time_in=dict(zip(cohort.state_names, time.tolist(), strict=True)),
        shares=shares,
        earned=earned,
    )
