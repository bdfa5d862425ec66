"""The Markov nodes that a solved tree can reach, each followed once more for its trace."""

import numpy as np

from bayesdec_cli.kinds.cohort.result import Cohorts, trace_of
from bayesdec_cli.kinds.tree.induction import arrivals
from bayesdec_cli.kinds.tree.policy import TreePolicy


def cohorts_of(policy: TreePolicy, rows: int | None) -> Cohorts | None:
    vertices = policy.vertices
    ahead = policy.graph.unfolded.below(policy.graph.top)
    found = [at for at in ahead if vertices[at].node.cohort and policy.possible(at)]
    if not found:
        return None
    ways: dict[int, tuple[int, int]] = {}
    for at in ahead:
        for branch, child in enumerate(vertices[at].children):
            ways.setdefault(child, (at, branch))
    weighed = arrivals(policy.bound, weighed=True, totals=False)
    traces = []
    for at in found[:rows]:
        node, (index, row) = vertices[at].node, policy.positions[at]
        assert node.cohort is not None
        reach = weighed[index].reach[row]
        weights = reach / reach.sum() if reach.size > 1 else np.ones(reach.shape)
        followed = policy.bound.followed(vertices[at], itemised=False, weights=weights)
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
