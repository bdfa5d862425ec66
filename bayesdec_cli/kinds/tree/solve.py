"""`solve` for a tree: the best policy by backward induction (`induction`), and the other results.

Those are the value of perfect information about each event (`information`); with a willingness to
pay, the cost-effectiveness frontier of whole policies; the amounts by part; and each Markov
cohort's trace.
"""

from collections.abc import Iterator, Sequence
from math import inf, prod
from typing import TYPE_CHECKING

import numpy as np

from bayesdec_cli.kinds.cohort.result import Cohorts, trace_of
from bayesdec_cli.kinds.tree.induction import TreeGraph, arrivals
from bayesdec_cli.kinds.tree.information import evpi_of
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.kinds.tree.policy import RowSearch, TreePolicy
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.attitude import NEUTRAL
from bayesdec_cli.policy.breakdown import breakdown_of
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.describe import describe
from bayesdec_cli.policy.frontier import (
    MOST_LISTED,
    Choice,
    Frontier,
    Plan,
    frontier_of,
    plans_at_chance,
    plans_at_decision,
    range_conditions,
    trace_frontier,
)
from bayesdec_cli.policy.model import Request
from bayesdec_cli.policy.solution import Solution, assemble
from bayesdec_cli.policy.staged import SCORE

if TYPE_CHECKING:
    from bayesdec_cli.policy.continuous.discretise import Mesh

# A layer takes as long as this many cells, however small it is.
_LAYER_CELLS = 1_000


def solve(tree: Tree, request: Request, mesh: "Mesh | None" = None) -> Solution:
    """`mesh` has the points of the continuous nodes by which a policy to follow is indexed."""
    given, follow = request.given, request.follow
    accuracy = None
    if tree.draws and follow is None:
        from bayesdec_cli.kinds.tree.integrand import TreeIntegrand
        from bayesdec_cli.policy.continuous.integration import ONE_CASE, refine

        accuracy = refine(TreeIntegrand(tree, given, batches=False), ONE_CASE, {})
        mesh = accuracy.mesh
    graph = TreeGraph(tree, given, Chooser(follow), None if follow is None else {}, mesh)
    policy = TreePolicy(graph)
    # A cohort's total is only a mean, so it tells nothing of an option's risk.
    has_cohorts = any(layer.cohort for layer in graph.layers)
    report = describe(policy, tree, request, compares=not has_cohorts)
    report = report._replace(options={o: x for o, x in report.options.items() if x < inf})
    remarks = list(graph.position.remarks)
    if graph.position.known:
        remarks.append("What is given further on in the tree is taken as known from the start.")
    if any(step.vague for step in report.steps):
        remarks.append(
            "A choice turns on several continuous values together, which ranges can only enclose; "
            "--given answers for any values."
        )
    information, notes = evpi_of(policy, request.evpi) if follow is None else (None, [])
    parts: list[Part | None] = []
    if tree.willingness_to_pay is not None and follow is None:
        first, strategies = policy.rollback.evaluation(1, None, 0), frontier(policy, request.rows)
        parts.append(strategies.with_increments(tree, first.options, first.outcomes, bool(given)))
    if tree.channels and follow is None:
        itemised = graph.itemised().fold().evaluation(1, None, 0)
        parts.append(breakdown_of(itemised.options, itemised.outcomes))
    if request.describes and has_cohorts:
        parts.append(cohorts := cohorts_of(policy, request.rows))
        remarks += cohorts.horizon_remarks() if cohorts else []
    return assemble(
        tree,
        request,
        graph.attitude,
        **report._asdict(),
        nodes=policy.node_chances() if report.profile else None,
        evpi_of=information,
        criterion=tree.criterion,
        remarks=remarks + notes,
        parts=[part for part in [*parts, accuracy] if part],
        grids=graph.arrays.grids.values(),
    )


def frontier(policy: TreePolicy, rows: int | None) -> Frontier:
    """Of all the policies if they are few, and otherwise only the corners."""
    graph, worth = policy.graph, float(policy.arrays.worth)
    if policy.attitude is not NEUTRAL:
        policy = TreePolicy(graph.priced(worth))
    ahead = graph.unfolded.below(graph.top)
    if _count(policy, ahead) > MOST_LISTED:
        stages = policy.rollback.stages.values()
        cells = sum(_LAYER_CELLS + stage.branches[SCORE].size for stage in stages)
        plans = trace_frontier(lambda at: _best(TreePolicy(graph.priced(at))), worth, cells)
        return frontier_of(plans, worth, rows, complete=False)
    below = {-1: [Plan()]}
    for at in ahead:
        if policy.vertices[at].decides:
            below[at] = _plans(policy, at, below)
    plans = below.get(graph.top) or [_expected(policy, graph.top)]
    return frontier_of([_from_root(graph, plan) for plan in plans], worth, rows)


def _open(policy: TreePolicy, at: int) -> list[int]:
    return [way for way, p in enumerate(policy.numbers(at).p) if p.any()]


def _count(policy: TreePolicy, ahead: Sequence[int]) -> int:
    """The number of policies; `MOST_LISTED` + 1 for any more, as with a continuous threshold."""
    counts: dict[int, int] = {}
    for at in ahead:
        node, _, _, children, decides = policy.vertices[at]
        if decides:
            below = [counts.get(children[way], 1) for way in _open(policy, at)]
            counts[at] = sum(below) if node.kind == "decision" else prod(below)
            sees = node.distribution and node.name not in policy.arrays.pinned
            if sees or counts[at] > MOST_LISTED:
                return MOST_LISTED + 1
    return counts.get(policy.graph.top, 1)


def _expected(policy: TreePolicy, at: int) -> Plan:
    t, row = policy.positions[at]
    value = policy.rollback.stages[t].value
    return Plan(value["cost"][row].item(), value["effect"][row].item())


def _plans(policy: TreePolicy, at: int, below: dict[int, list[Plan]]) -> list[Plan]:
    """Every way to go on from a vertex, given those from its children."""
    node, _, _, children, _ = policy.vertices[at]
    p, costs, effects, *_ = policy.numbers(at)
    taken = _open(policy, at)
    ways = {
        node.branches[way].label: [
            plan.paying(costs[way].item(), effects[way].item())
            for plan in below.get(children[way]) or [_expected(policy, children[way])]
        ]
        for way in taken
    }
    if node.kind == "decision":
        return plans_at_decision(ways)
    return plans_at_chance(ways, p[taken].ravel().tolist())


def _best(policy: TreePolicy) -> Plan:
    return _from_root(policy.graph, _expected(policy, policy.graph.top).making(_choices(policy)))


def _choices(policy: TreePolicy) -> Iterator[Choice]:
    skipped = len(policy.graph.position.path)
    for path, option, _ in RowSearch(policy).choices():
        seen = [past.label for past in path.history[skipped:] if not past.chosen]
        label = policy.vertices[path.at].node.branches[option].label
        yield (*seen, *range_conditions(path.ranges)), label


def _from_root(graph: TreeGraph, plan: Plan) -> Plan:
    return plan.paying(graph.start.paid["cost"].item(), graph.start.paid["effect"].item())


def cohorts_of(policy: TreePolicy, rows: int | None) -> Cohorts | None:
    """The Markov nodes that can be reached, each followed once more for its trace."""
    vertices = policy.vertices
    ahead = policy.graph.unfolded.below(policy.graph.top)
    found = [at for at in ahead if vertices[at].node.cohort and policy.graph.reachable[at]]
    if not found:
        return None
    ways: dict[int, tuple[int, int]] = {}
    for at in ahead:
        for branch, child in enumerate(vertices[at].children):
            ways.setdefault(child, (at, branch))
    weighed = arrivals(policy.arrays, weighed=True, totals=False)
    traces = []
    for at in found[:rows]:
        node, (index, row) = vertices[at].node, policy.positions[at]
        assert node.cohort is not None
        reach = weighed[index].reach[row]
        weights = reach / reach.sum() if reach.size > 1 else np.ones(reach.shape)
        followed = policy.arrays.followed(vertices[at], itemised=False, weights=weights)
        traces.append(trace_of(node.name, _path(policy, at, ways), node.cohort, followed))
    return Cohorts(traces, len(traces) == len(found), not _taken(policy).isdisjoint(found))


def _path(policy: TreePolicy, at: int, ways: dict[int, tuple[int, int]]) -> dict[str, str]:
    """The choices and outcomes of one way to a vertex."""
    steps, passed = [], set()
    while at in ways and at not in passed and at != policy.graph.top:
        passed.add(at)
        at, branch = ways[at]
        if (node := policy.vertices[at].node).kind in ("decision", "chance"):
            steps.append((node.name, node.branches[branch].label))
    return dict(reversed(steps))


def _taken(policy: TreePolicy) -> set[int]:
    """The vertices to which the policy's own choices can lead."""
    found, due = {-1}, [policy.graph.top]
    while due:
        if (at := due.pop()) not in found:
            found.add(at)
            node, children = policy.vertices[at].node, policy.vertices[at].children
            chosen = node.kind == "decision"
            ways = set(policy.choice(at).ravel().tolist()) if chosen else range(len(children))
            due += [children[way] for way in ways]
    return found
