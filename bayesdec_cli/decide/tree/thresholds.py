"""Where a decision changes with the continuous nodes that it has seen."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.thresholds import crossing
from bayesdec_cli.decide.tree.solved import Solved
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.discretise import spans


class Region(NamedTuple):
    """`inside` is each point's share in it. When `vague`, its `ranges` only enclose it."""

    option: int
    inside: Array
    ranges: dict[str, list[float | None]]
    vague: bool = False


def regions(solved: Solved, at: int, share: Array, draws: Sequence[int]) -> Iterator[Region]:
    """The regions of the decision `at`, among the points with a `share`; `draws` name the axes."""
    choice, live = np.broadcast_arrays(solved.choice(at), share > 0)
    low, high = np.where(live, choice, choice.max() + 1), np.where(live, choice, -1)
    if low.min() == high.max():
        yield Region(int(high.max()), live, {})
        return
    # The points of a lattice are in no order, so they make no ranges.
    ordered = [draw for draw in draws if not solved.bound.grid(solved.vertices[draw]).grain]
    for draw in ordered:
        axis = draws.index(draw)
        others = tuple(other for other in range(choice.ndim) if other != axis)
        points = solved.bound.grid(solved.vertices[draw]).points
        if (low.min(others) >= high.max(others)).all() and points.size == len(points):
            scores = solved.scores(at)
            mass = share.sum(others) + 1e-300
            by_point = [(share * one).sum(others) / mass for one in scores]
            for region in _runs(solved, draw, high.max(others), by_point):
                yield region._replace(inside=np.expand_dims(region.inside, others))
            return
    for option in np.unique(choice[live]).tolist():
        inside = live & (choice == option)
        ranges: dict[str, list[float | None]] = {}
        for vertex in (solved.vertices[draw] for draw in reversed(ordered)):
            points = np.broadcast_to(solved.bound.grid(vertex).points, inside.shape)
            least, most = float(points[inside].min()), float(points[inside].max())
            ends = [least if least > points.min() else None, most if most < points.max() else None]
            if ends != [None, None]:
                ranges[vertex.node.name] = ends
        yield Region(option, inside, ranges, vague=True)


def _runs(solved: Solved, draw: int, choice: Array, scores: Sequence[Array]) -> Iterator[Region]:
    """Along one node. Between two points, the choice changes where the options' lines cross."""
    vertex = solved.vertices[draw]
    grid = solved.bound.grid(vertex)
    points, name = grid.points.ravel(), vertex.node.name
    live = np.flatnonzero(choice >= 0)
    changes = np.flatnonzero(np.diff(choice[live])) + 1
    if grid.discrete:
        for run in np.split(live, changes):
            inside = np.isin(np.arange(len(points)), run)
            yield Region(int(choice[run[0]]), inside, {name: spans(grid, run[0], run[-1])})
        return
    cuts = [
        crossing(points[pair], (scores[choice[pair[0]]] - scores[choice[pair[1]]])[pair])
        for pair in np.stack([live[changes - 1], live[changes]], axis=1)
    ]
    assert vertex.node.distribution is not None
    distribution = vertex.node.distribution.bind(solved.bound.values_in(vertex.context))
    p = grid.p.reshape(len(points), -1)[:, 0]
    levels = [0.0, *[np.ravel(distribution.cdf(cut))[0] for cut in cuts], 2.0]
    below = [np.clip((level - np.cumsum(p) + p) / np.maximum(p, 1e-300), 0, 1) for level in levels]
    options = choice[live[[0, *changes]]].tolist()
    ends = pairwise([None, *cuts, None])
    for option, (start, end), span in zip(options, pairwise(below), ends, strict=True):
        yield Region(option, end - start, {name: list(span)})
