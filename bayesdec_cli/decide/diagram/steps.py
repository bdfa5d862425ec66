"""A policy as rows: one for each state of what a decision depends on, that it can reach."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from bayesdec_cli.decide.diagram.factors import Factor
from bayesdec_cli.decide.diagram.reached import Reached
from bayesdec_cli.decide.diagram.situation import Situation
from bayesdec_cli.decide.solution import Step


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
    starts = ends = np.arange(len(score))
    if numeric:
        # Neighbouring points with the same choice are one row, bounded by thresholds.
        rank = np.unique(columns[numeric[-1]], return_inverse=True)[1]
        breaks = np.diff(rank) != 1
        for other in [*listed, *numeric[:-1], decision]:
            breaks |= columns[other][1:] != columns[other][:-1]
        starts = np.flatnonzero(np.concatenate([[True], breaks]))
        ends = np.append(starts[1:], len(score)) - 1
        runs = np.concatenate([[0], np.cumsum(breaks)])
        probability, score = reached.within(runs, probability, score)
    values = network.problem.sign * situation.attitude.certain(score[:, None])[:, 0] + 0.0

    def state(variable: int, row: int) -> str:
        states = nodes[variable].states
        assert states is not None
        return states[columns[variable][row]]

    for at, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        first, last = (
            {v: int(column[row]) for v, column in columns.items()} for row in (start, end)
        )
        ranges = {nodes[v].name: _range(situation, choice, v, first, last) for v in numeric}
        yield Step(
            node=nodes[decision].name,
            given={nodes[v].name: state(v, start) for v in listed},
            ranges=ranges or None,
            choose=state(decision, start),
            probability=min(float(probability[at]), 1.0),
            value=float(values[at]),
        )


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
