"""A policy as rows: one for each state of what a decision depends on, that it can reach."""

import math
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


def _rows(situation: Situation, reached: Reached, decision: int, choice: Factor) -> Iterator[Step]:
    network, nodes = reached.network, reached.network.problem.nodes
    seen = sorted(choice.scope, key=lambda v: (network.stages[v], nodes[v].kind != "decision", v))
    listed = [v for v in seen if not nodes[v].distributed]
    numeric = [v for v in seen if nodes[v].distributed]
    columns, probability, score = reached.marginal([*listed, *numeric, decision])
    firsts = lasts = columns
    if numeric:
        if banded := [v for v in numeric[:-1] if not situation.bound.grids[v].discrete]:
            keys = [
                _bands(c, probability) if v in banded else c
                for v, c in columns.items()
                if v != numeric[-1]
            ]
            codes = np.ravel_multi_index(keys, [int(key.max()) + 1 for key in keys])
            groups = np.unique(codes, return_inverse=True)[1]
        else:
            groups = _runs(columns, numeric[-1])
        probability, score = reached.within(groups, probability, score)
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(len(score)))
        firsts = {v: np.minimum.reduceat(column[order], starts) for v, column in columns.items()}
        lasts = {v: np.maximum.reduceat(column[order], starts) for v, column in columns.items()}
    values = network.problem.sign * situation.attitude.certain(score[:, None])[:, 0] + 0.0
    states = {v: names for v in (*listed, decision) if (names := nodes[v].states)}
    for row, value in enumerate(values.tolist()):
        first, last = ({v: int(c[row]) for v, c in ends.items()} for ends in (firsts, lasts))
        ranges = {nodes[v].name: _range(situation, choice, v, first, last) for v in numeric}
        yield Step(
            node=nodes[decision].name,
            given={nodes[v].name: states[v][first[v]] for v in listed},
            ranges=ranges or None,
            choose=states[decision][first[decision]],
            probability=min(float(probability[row]), 1.0),
            value=value,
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


def _range(
    situation: Situation, choice: Factor, variable: int, first: dict[int, int], last: dict[int, int]
) -> list[float | None]:
    """From the row with states `first` to that with `last`."""
    from bayesdec_cli.model.discretise import spans

    grid = situation.bound.grids[variable]
    points = grid.points[:, 0]
    ends = spans(points, grid.discrete, first[variable], last[variable], grid.endless)
    if grid.discrete or sum(v in situation.bound.grids for v in choice.scope) > 1:
        return ends
    line = (*[slice(None) if v == variable else first[v] for v in choice.scope], 0)
    chosen, scores = choice.array[line], choice.extras[0][(slice(None), *line)]
    for side, below in enumerate((first[variable] - 1, last[variable])):
        if ends[side] is not None:
            # The threshold is where the lines through the two options' scores cross.
            pair = slice(below, below + 2)
            before, after = (scores[chosen[below + 1], pair] - scores[chosen[below], pair]).tolist()
            if before >= 0 >= after and before > after:
                low, high = points[pair].tolist()
                crossing = low + (high - low) * before / (before - after)
                ends[side] = round(crossing, 6 - math.floor(math.log10(high - low or 1.0)))
    return ends
