"""A diagram's optimal policy as a table of rows, and its first steps as a decision tree.

There is a row for each state of what a decision depends on that the policy can reach. Along a
continuous node, or a binned total, neighbouring points with one choice make one row, with a range.
A "point" is one of the values that stand for a continuous node (`policy.continuous.discretise`).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import floor, isclose, log10
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.kinds.diagram.evaluation import Situation
from bayesdec_cli.kinds.diagram.factors import OPTIONS, SIZE, Factor, Network
from bayesdec_cli.kinds.diagram.junction_tree import JunctionTree
from bayesdec_cli.model.ranges import Ranges
from bayesdec_cli.numerics.grouping import group_rows
from bayesdec_cli.policy.attitude import Attitude
from bayesdec_cli.policy.choice import TIE, first_best
from bayesdec_cli.policy.continuous.discretise import spans, threshold
from bayesdec_cli.policy.solution import OUTLINE_BRANCHES, Branch, Step

# A choice that turns on two continuous values is listed for this many bands of the first.
_BANDS = 10
# An outline is never deeper than this, even where nodes have one state each.
_DEEPEST = 17

# The state of each variable, in each of the joint states that are reached.
Columns: TypeAlias = Mapping[int, Array]


class _Grouping(NamedTuple):
    """The `row` that each reached state belongs to, with its `probability`, and each row's ranges.

    `ranges` takes the numbers of a row's states. They only enclose a `vague` choice.
    """

    row: Array
    probability: Array
    ranges: Callable[[Array], Ranges]
    vague: bool = False


def steps_of(
    situation: Situation, tree: JunctionTree, policy: Mapping[int, Factor], error: float = 0.0
) -> Iterator[Step]:
    """The rows of each decision in turn. `error` is that of the values, which blurs thresholds."""
    network = situation.network
    problem, opening = network.problem, network.opening
    so_far = dict(situation.said)
    for decision in network.decisions:
        node = problem.nodes[decision]
        assert node.states is not None
        for step in _rows(situation, tree, decision, policy[decision], error):
            step.given = {**so_far, **step.given}
            yield step
        if decision == opening and not problem.limited:
            so_far[node.name] = node.states[policy[decision].array.item()]


def least_rows(tree: JunctionTree, policy: Mapping[int, Factor]) -> int:
    """A lower bound on the number of rows: those of decisions that see no continuous node."""
    network = tree.network
    binned = network.totals.keys() if network.binning else set()
    listed = [
        ({*c.scope, d} - binned) for d, c in policy.items() if not network.has_points(c.scope)
    ]
    return sum(len(tree.marginal([*variables]).score) for variables in listed)


def _rows(
    situation: Situation, tree: JunctionTree, decision: int, choice: Factor, error: float
) -> Iterator[Step]:
    network, nodes = tree.network, tree.network.problem.nodes
    seen = sorted(choice.scope, key=lambda v: (network.stages[v], nodes[v].kind != "decision", v))
    binned = [v for v in seen if v in network.totals and network.binning]
    numeric = [v for v in seen if nodes[v].distributed]
    listed = [v for v in seen if v not in (*numeric, *binned)]
    columns, probability, score = tree.marginal([*listed, *(numeric or binned), decision])
    grouping, members = None, []
    if numeric:
        grouping = _along_points(situation, choice, columns, probability, numeric, error)
    elif binned:
        grouping = _along_total(network, columns, probability, *binned)
    if grouping:
        probability, score = tree.within(grouping.row, grouping.probability, score)
        order = np.argsort(grouping.row, kind="stable")
        starts = np.searchsorted(grouping.row[order], np.arange(len(score)))
        members = np.split(order, starts[1:])
        columns = {v: column[order[starts]] for v, column in columns.items()}
    values = network.problem.sign * situation.attitude.certain(score[:, None])[:, 0] + 0.0
    states = {v: names for v in (*listed, decision) if (names := nodes[v].states)}
    for row, value in enumerate(values.tolist()):
        yield Step(
            node=nodes[decision].name,
            given={nodes[v].name: states[v][int(columns[v][row])] for v in listed},
            ranges=grouping.ranges(members[row]) or None if grouping else None,
            choose=states[decision][int(columns[decision][row])],
            probability=min(float(probability[row]), 1.0),
            value=value,
            vague=bool(grouping and (grouping.vague or (numeric and binned))),
        )


def _along_points(
    situation: Situation,
    choice: Factor,
    columns: Columns,
    probability: Array,
    numeric: list[int],
    error: float,
) -> _Grouping:
    """Runs of the last of the `numeric` nodes, within bands of any that comes before it."""
    grids, nodes = situation.arrays.grids, situation.network.problem.nodes
    cuts: dict[int, float] = {}

    def ranges(members: Array) -> Ranges:
        found = {
            nodes[v].name: spans(grids[v], int(own.min()), int(own.max()))
            for v in numeric
            if not grids[v].grain
            for own in [columns[v][members]]
        }
        if cuts:
            (ends,) = found.values()
            ends[:] = cuts.get(members[0], ends[0]), cuts.get(members[-1] + 1, ends[1])
        return found

    # The points of a lattice are in no order, so they make no ranges.
    lumped = [v for v in numeric if grids[v].grain] or numeric[-1:]
    banded = [v for v in numeric if v not in lumped and not grids[v].discrete]
    if banded or grids[lumped[0]].grain:
        # Bands of two values or more would make hundreds of rows.
        lumped += banded if len(banded) > 1 else []
        kept = {v: column for v, column in columns.items() if v not in lumped}
        keys = [
            _bands(column, probability) if v in banded else column for v, column in kept.items()
        ]
        return _Grouping(group_rows(keys, len(probability))[1], probability, ranges, vague=True)
    along = numeric[-1]
    if len(numeric) == 1 and not grids[along].discrete:
        cuts, probability = _thresholds(situation, choice, columns, probability, along, error)
    apart = np.diff(np.unique(columns[along], return_inverse=True)[1]) != 1
    return _Grouping(np.cumsum([0, *apart | _changes(columns, along)]), probability, ranges)


def _along_total(network: Network, columns: Columns, probability: Array, total: int) -> _Grouping:
    """Runs of a binned total. It is not named where one run covers it."""
    problem, decision = network.problem, [*columns][-1]
    moves = _changes(columns, total, decision)
    amounts = (problem.sign * network.totals[total][columns[total], 0]).tolist()

    def cut_below(state: int) -> float | None:
        """Halfway between two bins, to the digits that their distance supports."""
        if state in (0, len(amounts)) or moves[state - 1]:
            return None
        low, high = amounts[state - 1 : state + 1]
        return round((low + high) / 2, -floor(log10(abs(high - low) / 2 or 1.0))) + 0.0

    def ranges(members: Array) -> Ranges:
        ends = [cut_below(members[0]), cut_below(members[-1] + 1)][:: problem.sign]
        return {} if ends == [None, None] else {problem.nodes[total].name: ends}

    return _Grouping(np.cumsum([0, *_changes(columns, total)]), probability, ranges)


def _changes(columns: Columns, *ignored: int) -> Array:
    """Whether any other variable changes from each state to the next."""
    changes = np.zeros(len(columns[ignored[0]]) - 1, dtype=bool)
    for variable in columns.keys() - ignored:
        changes |= columns[variable][1:] != columns[variable][:-1]
    return changes


def _bands(column: Array, probability: Array) -> Array:
    """Which of a few equally likely bands each point lies in."""
    mass = np.bincount(column, probability)
    return np.minimum((np.cumsum(mass) - mass / 2) * _BANDS, _BANDS - 1).astype(int)[column]


def _thresholds(
    situation: Situation, choice: Factor, columns: Columns, p: Array, along: int, error: float
) -> tuple[dict[int, float], Array]:
    """The threshold below each state at which the choice changes, and `p` split at those."""
    decision = [*columns][-1]
    points, chosen = situation.arrays.grids[along].points[:, 0], columns[decision]
    adjacent = (np.diff(columns[along].astype(int)) == 1) & ~_changes(columns, along, decision)
    runs = np.cumsum([0, *~adjacent])
    cuts, split = {}, p.copy()
    for state in np.flatnonzero(adjacent & (chosen[1:] != chosen[:-1])).tolist():
        near = np.arange(max(state - 1, 0), min(state + 3, len(p)))
        near, pair = near[runs[near] == runs[state]], [state, state + 1]
        scores = choice.channels[OPTIONS][
            (slice(None), *[columns[v][near] for v in choice.scope], 0)
        ]
        gaps, below = scores[chosen[state]] - scores[chosen[state + 1]], state - near[0]
        ends = points[columns[along][pair]]
        width, rise = float(np.ptp(ends)), float(gaps[below + 1] - gaps[below])
        places, doubt = _places(situation, along, columns[along][near].astype(int), p[near])
        if situation.attitude.additive and rise > 0:
            doubt += width * min(error / rise, 1.0)
        cut, cuts[state + 1] = threshold(places, gaps, below, doubt)
        # The point whose cell holds the threshold gives up the part beyond it.
        shift = np.clip((cut - ends.mean()) / (width or 1.0), -0.5, 0.5)
        split[pair] += shift * p[state + int(shift > 0)] * np.array([1, -1])
    return cuts, split


def _places(situation: Situation, at: int, near: Array, p: Array) -> tuple[Array, float]:
    """The values of a node at which the scores of some `near` points hold, and the doubt in them.

    A node tells about its parents through the cell of its point, so in effect it is at that cell's
    mean: off its centre by width^2 / 12 times the slope of the log density, which `p` gives. But
    a formula that names the node takes the point itself.
    """
    nodes, points = situation.network.problem.nodes, situation.arrays.grids[at].points[:, 0]
    if not nodes[at].parents:
        return points[near], 0.0
    low, high = ((points[near] + points.take(near + side, mode="clip")) / 2 for side in (-1, 1))
    centres, widths = (low + high) / 2, high - low
    with np.errstate(all="ignore"):
        offsets = widths**2 / 12 * np.gradient(np.log(p / widths), centres)
    offsets = np.nan_to_num(offsets).clip(-widths / 2, widths / 2)
    entries = (entry for node in nodes for table in node.entries.values() for entry in table)
    if any(at in entry.needs for entry in entries):
        return points[near], float(np.abs(centres + offsets - points[near]).max())
    return centres + offsets, float(np.abs(offsets).max())


def timeline(network: Network) -> list[int]:
    """The variables in the order in which they become known, up to the last decision."""
    nodes, stages = network.problem.nodes, network.stages
    return sorted(
        (v for v in stages if v not in network.known),
        key=lambda v: (stages[v], nodes[v].kind != "decision", network.ranks[v]),
    )


def _drawn_timeline(network: Network) -> list[int]:
    """The `timeline`, then the unseen chance nodes that amounts depend on, if all of them fit."""
    unseen = {v for factor in network.losses for v in factor.scope} - network.stages.keys()
    listed = [v for v in unseen if not network.problem.nodes[v].distributed]
    longer = [*timeline(network), *sorted(listed, key=network.ranks.__getitem__)]
    return longer if network.cells(longer) <= OUTLINE_BRANCHES else timeline(network)


def outlined(network: Network) -> list[int]:
    """As many of the first variables as an outline has room for."""
    found: list[int] = []
    for variable in () if network.problem.limited else _drawn_timeline(network):
        crowded = network.cells([*found, variable]) > OUTLINE_BRANCHES or len(found) >= _DEEPEST
        if crowded or network.problem.nodes[variable].distributed:
            break
        found.append(variable)
    return found


def outline_of(
    network: Network, attitude: Attitude, levels: Sequence[tuple[Factor, Factor]]
) -> Branch:
    """The tree whose nodes at each depth have the weights and scores of one of `levels`."""
    nodes, order = network.problem.nodes, _drawn_timeline(network)
    values = [network.problem.sign * attitude.certain(s.array)[..., 0] + 0.0 for _, s in levels]

    def branch(path: tuple[int, ...], label: str, p: float | None, chosen: bool) -> Branch:
        depth, value = len(path), float(values[len(path)][path])
        if depth == len(order):
            return Branch(label, "end", None, value, p, chosen)
        node = nodes[order[depth]]
        decides = node.kind == "decision"
        here = Branch(label, "decision" if decides else "chance", node.name, value, p, chosen)
        if depth + 1 == len(levels):
            return here._replace(more=network.sizes[order[depth]])
        (weights, scores), states = levels[depth + 1], enumerate(node.states or ())
        if decides:
            best = first_best(scores.array[path], scores.channels[SIZE][path]).item()
            children = [branch((*path, at), state, None, at == best) for at, state in states]
            return here._replace(children=children)
        chances = (weights.array[path][:, 0] / weights.array[path].sum()).tolist()
        children = [branch((*path, at), s, chances[at], False) for at, s in states if chances[at]]
        # A chance node that is sure, or that changes nothing at the end, is no fork.
        idle = all(one.kind == "end" and isclose(one.value, value, rel_tol=TIE) for one in children)
        if len(children) == 1 or idle:
            return children[0]._replace(label=label, probability=p, chosen=chosen)
        return here._replace(children=children)

    return branch((), "", None, False)
