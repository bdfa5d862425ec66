"""Choosing a method for a hidden state: exact while the problem is small, and else bounded."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.progress import track
from bayesdec_cli.kinds.diagram.repeated.hidden.controller import Controller, values
from bayesdec_cli.kinds.diagram.repeated.hidden.exact import (
    FEW_BELIEFS,
    MANY_BELIEFS,
    IntractableError,
    by_beliefs,
    by_vectors,
)
from bayesdec_cli.kinds.diagram.repeated.hidden.pomdp import Pomdp, PomdpBuilder
from bayesdec_cli.kinds.diagram.repeated.process import DiagramProcess

# Up to so many periods from the first open decision, every belief is listed if they fit at all.
_SHORT = 3
# So many policies are remembered, for the analyses that come back to them.
_REMEMBERED = 256


def best_graph(process: Pomdp, periods: int, tolerance: float, quick: bool) -> Controller:
    """If `quick`, bounds are not narrowed beyond the `tolerance`."""
    if process.loop is None:
        with suppress(IntractableError):
            return by_beliefs(process, FEW_BELIEFS)
        with suppress(IntractableError):
            return by_vectors(process)
        with suppress(IntractableError):
            return by_beliefs(process, MANY_BELIEFS * (periods <= _SHORT))
    from bayesdec_cli.kinds.diagram.repeated.hidden.point_based import SMALL_WORK, between_bounds

    return between_bounds(process, tolerance, 0 if quick else SMALL_WORK)


class Planner:
    """Finds the policy of each case, which it knows by the bytes of its parameters."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._graphs: dict[Hashable, Controller] = {}

    def graph(
        self, layout: PomdpBuilder, case: int, name: Hashable, quick: bool = False
    ) -> Controller:
        graphs, key = self._graphs, (name, layout.signature)
        if (graph := graphs.pop(key, None)) is None:
            periods = len({*layout.process.periods} - {0})
            graph = best_graph(layout.case(case), periods, self._tolerance, quick)
        graphs[key] = graph
        if len(graphs) > _REMEMBERED:
            del graphs[next(iter(graphs))]
        return graph

    def evaluate(
        self,
        process: DiagramProcess,
        names: Sequence[bytes],
        made_for: bytes | None,
        options: int,
        discounted: Array,
    ) -> tuple[Array, Array, float]:
        """Losses [option, case], outcomes [option, channel, case], and the widest relative gap.

        With `made_for`, all follow the policy of the last case of the process, which has that name.
        """
        layout, gap, count = PomdpBuilder(process), 0.0, len(names)
        losses = np.full((options, count), np.inf)
        means = np.zeros((options, len(discounted), count))
        followed = None if made_for is None else self.graph(layout, -1, made_for)
        for case in track(range(count), "Solving each case") if count > 1 else [0]:
            graph = followed or self.graph(layout, case, names[case], quick=count > 1)
            rows, own = graph.options if process.decides else [0], graph.losses
            if followed and names[case] != made_for:
                own = values(layout.case(case), graph.plans)[0][:, 0, 0]
            losses[rows, case], gap = own, max(gap, graph.gap)
            if len(discounted):
                amounts = layout.amounts(case, discounted)
                means[rows, :, case] = values(layout.case(case), graph.plans, amounts, discounted)[
                    0
                ][..., 0]
        if process.loop is not None:
            means[:, ~discounted] = np.nan
        return losses, means, gap
