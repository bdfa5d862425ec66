"""A policy as rows: one for each state of what a decision depends on, that it can reach."""

from collections.abc import Iterator, Mapping

import numpy as np

from bayesdec_cli.decide.diagram.factors import Factor
from bayesdec_cli.decide.diagram.reached import Reached
from bayesdec_cli.decide.diagram.situation import Situation
from bayesdec_cli.decide.solution import Step
from bayesdec_cli.model.arrays import Array

# A choice that turns on two continuous values has a threshold for each point of the first.
_BANDS = 10


def steps_of(
    situation: Situation, reached: Reached, policy: Mapping[int, Factor]
) -> Iterator[Step]:
    network = situation.network
    problem, opening = network.problem, network.opening
    so_far = dict(situation.said)
    for decision in network.decisions:
        node = problem.nodes[decision]
        assert node.states is not None
        for step in _rows(situation, reached, decision, policy[decision]):
            step.given = {**so_far, **step.given}
            yield step
        if decision == opening and not problem.limited:
            so_far[node.name] = node.states[policy[decision].array.item()]


def least_rows(reached: Reached, policy: Mapping[int, Factor]) -> int:
    """Counted without making them, for the decisions that see no points."""
    network = reached.network
    binned = network.totals.keys() if network.binning else set()
    listed = [
        ({*c.scope, d} - binned) for d, c in policy.items() if not network.has_points(c.scope)
    ]
    return sum(len(reached.marginal([*variables]).score) for variables in listed)


def _rows(situation: Situation, reached: Reached, decision: int, choice: Factor) -> Iterator[Step]:
    network, nodes = reached.network, reached.network.problem.nodes
    seen = sorted(choice.scope, key=lambda v: (network.stages[v], nodes[v].kind != "decision", v))
    binned = [v for v in seen if v in network.totals and network.binning]
    listed = [v for v in seen if not nodes[v].distributed and v not in binned]
    numeric = [v for v in seen if nodes[v].distributed]
    if binned and not numeric:
        yield from _rows_by_total(situation, reached, decision, listed, *binned)
        return
    columns, probability, score = reached.marginal([*listed, *numeric, decision])
    firsts = lasts = columns
    cuts: dict[int, float] = {}
    vague = False
    if numeric:
        grids = situation.bound.grids
        # The points of a lattice are in no order, so they make no ranges.
        lumped = [v for v in numeric if grids[v].grain] or numeric[-1:]
        banded = [v for v in numeric if v not in lumped and not grids[v].discrete]
        if vague := bool(banded or grids[lumped[0]].grain):
            # Bands of two values or more would make hundreds of rows.
            lumped += banded if len(banded) > 1 else []
            numeric = [v for v in numeric if not grids[v].grain]
            keys = [
                _bands(c, probability) if v in banded else c
                for v, c in columns.items()
                if v not in lumped
            ]
            codes = np.ravel_multi_index(keys, [int(key.max()) + 1 for key in keys])
            groups = np.unique(codes, return_inverse=True)[1]
        else:
            groups = _runs(columns, numeric[-1])
            if len(numeric) == 1 and not grids[numeric[0]].discrete:
                cuts, probability = _thresholds(situation, decision, choice, columns, probability)
        probability, score = reached.within(groups, probability, score)
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(len(score)))
        edges = [*starts.tolist(), len(groups)]
        firsts = {v: np.minimum.reduceat(column[order], starts) for v, column in columns.items()}
        lasts = {v: np.maximum.reduceat(column[order], starts) for v, column in columns.items()}
    values = network.problem.sign * situation.attitude.certain(score[:, None])[:, 0] + 0.0
    states = {v: names for v in (*listed, decision) if (names := nodes[v].states)}
    for row, value in enumerate(values.tolist()):
        first = {v: int(column[row]) for v, column in firsts.items()}
        ranges = {nodes[v].name: _range(situation, v, first[v], lasts[v][row]) for v in numeric}
        if cuts:
            (ends,) = ranges.values()
            ends[:] = cuts.get(edges[row], ends[0]), cuts.get(edges[row + 1], ends[1])
        yield Step(
            node=nodes[decision].name,
            given={nodes[v].name: states[v][first[v]] for v in listed},
            ranges=ranges or None,
            choose=states[decision][first[decision]],
            probability=min(float(probability[row]), 1.0),
            value=value,
            vague=vague or bool(binned),
        )


def _rows_by_total(
    situation: Situation, reached: Reached, decision: int, listed: list[int], total: int
) -> Iterator[Step]:
    """A row for each range of a binned total with one choice; none is named if it is the only."""
    network, problem = reached.network, reached.network.problem
    columns, probability, score = reached.marginal([*listed, total, decision])
    moved = np.zeros(len(score) - 1, dtype=bool)
    for variable in listed:
        moved |= columns[variable][1:] != columns[variable][:-1]
    breaks = moved | (columns[decision][1:] != columns[decision][:-1])
    probability, score = reached.within(np.cumsum([0, *breaks]), probability, score)
    values = problem.sign * situation.attitude.certain(score[:, None])[:, 0] + 0.0
    totals = problem.sign * network.totals[total][columns[total], 0] + 0.0
    between = ((totals[1:] + totals[:-1]) / 2).tolist()
    cuts = [None, *[None if moved[at] else between[at] for at in np.flatnonzero(breaks)], None]
    states = {v: names for v in (*listed, decision) if (names := problem.nodes[v].states)}
    for row, first in enumerate(np.flatnonzero([True, *breaks]).tolist()):
        ends = cuts[row : row + 2][:: problem.sign]
        yield Step(
            node=problem.nodes[decision].name,
            given={problem.nodes[v].name: states[v][columns[v][first]] for v in listed},
            ranges=None if ends == [None, None] else {problem.nodes[total].name: ends},
            choose=states[decision][columns[decision][first]],
            probability=min(float(probability[row]), 1.0),
            value=float(values[row]),
        )


def _runs(columns: Mapping[int, Array], along: int) -> Array:
    """A number for each run of neighbouring points in which nothing else changes."""
    breaks = np.diff(np.unique(columns[along], return_inverse=True)[1]) != 1
    for other in columns.keys() - {along}:
        breaks |= columns[other][1:] != columns[other][:-1]
    return np.concatenate([[0], np.cumsum(breaks)])


def _bands(column: Array, probability: Array) -> Array:
    """Which of a few equally likely bands each point lies in."""
    mass = np.bincount(column, probability)
    return np.minimum((np.cumsum(mass) - mass / 2) * _BANDS, _BANDS - 1).astype(int)[column]


def _range(situation: Situation, variable: int, first: int, last: int) -> list[float | None]:
    from bayesdec_cli.model.discretise import spans

    return spans(situation.bound.grids[variable], first, last)


def _thresholds(
    situation: Situation, decision: int, choice: Factor, columns: Mapping[int, Array], p: Array
) -> tuple[dict[int, float], Array]:
    """The threshold below each row at which the choice changes, and `p` split at those."""
    from bayesdec_cli.decide.thresholds import crossing

    (along,) = columns.keys() & situation.bound.grids.keys()
    points, chosen = situation.bound.grids[along].points[:, 0], columns[decision]
    changes = (chosen[1:] != chosen[:-1]) & (np.diff(columns[along].astype(int)) == 1)
    for other in columns.keys() - {along, decision}:
        changes &= columns[other][1:] == columns[other][:-1]
    cuts, p = {}, p.copy()
    for row in np.flatnonzero(changes).tolist():
        pair = [row, row + 1]
        scores = np.moveaxis(choice.extras[0], 0, -1)[
            (*[columns[v][pair] for v in choice.scope], 0)
        ].T
        ends = points[columns[along][pair]]
        cuts[row + 1] = crossing(ends, scores[chosen[row]] - scores[chosen[row + 1]])
        # The point whose cell holds the threshold gives up the part beyond it.
        shift = (cuts[row + 1] - ends.mean()) / (np.ptp(ends) or 1.0)
        p[pair] += shift * p[row + (shift > 0)] * np.array([1, -1])
    return cuts, p
