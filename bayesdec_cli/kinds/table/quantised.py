"""Several continuous readings on one path, approximated by quantising each into k ranges.

The thresholds of a later reading move with the earlier ones, so no cuts are exact. With k ranges
the table is finite, and its best policy can really be followed, at a loss of order 1 / k^2 against
the best. For such an error, the density of cuts should be the cube root of the reading's density
(Panter and Dite, 1951). Each state's cuts are so where it is normal; other families get the same
quantiles. Solving again with every second cut, and every fourth, estimates the error.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesdec_cli.core.arrays import Array, distinct, equal_rows
from bayesdec_cli.distributions.base import special
from bayesdec_cli.kinds.table.evidence_lattice import Allowance, node_count
from bayesdec_cli.kinds.table.induction import Evidence, OutlinePlace, TableGraph, TablePolicy
from bayesdec_cli.kinds.table.model import DecisionTable
from bayesdec_cli.kinds.table.probabilities import Ranges, StateDistributions
from bayesdec_cli.kinds.table.thresholds import LEAST_WIDTH, cut_at, several_readings
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.continuous.accuracy import Quantised
from bayesdec_cli.policy.describe import OutlineNode
from bayesdec_cli.policy.model import Given
from bayesdec_cli.policy.solution import Step

# The ranges are a multiple of four, and as many as leave so many numbers in the lattice.
_FEWEST, _MOST, _NUMBERS = 8, 400, 1_500_000
# An error above this share of the value is remarked on, as for a tree's continuous nodes.
_SETTLED = 0.002


def approximated(
    table: DecisionTable, given: Given, allowed: Allowance
) -> tuple[TablePolicy, Quantised]:
    """The best policy on as many ranges as fit, and its error."""

    def fits(count: int) -> bool:
        outcomes = [count if e.ranges else len(e.outcomes) for e in table.experiments]
        width = max(len(table.states), len(table.actions))
        return node_count(outcomes, allowed.within_reach()) * width <= _NUMBERS

    count = next(filter(fits, range(_MOST, _FEWEST - 1, -4)), None)
    if count is None:
        raise several_readings(table, allowed, "and they are too many to cut into ranges")
    cuts = {at: _cuts(table, ranges, count) for at, ranges in table.observations.items()}

    def graph(step: int) -> TableGraph:
        kept = {at: distinct(x[step - 1 :: step])[:, None] for at, x in cuts.items()}
        return TableGraph(cut_at(table, kept), {}, given)

    policy = _QuantisedPolicy(graph(1), Chooser())
    fine = policy.rollback.losses(policy.rollback.by_option())
    half, quarter = (graph(step).evaluate(Chooser()).losses for step in (2, 4))
    error = float(max(np.abs(half - fine).max(), np.abs(quarter - half).max() / 4))
    settled = bool(error <= _SETTLED * np.abs(fine.min()))
    return policy, Quantised({"points": count, "error": error, "settled": settled})


def _cuts(table: DecisionTable, ranges: Ranges, count: int) -> Array:
    """Rising, for so many ranges. A normal density's cube root is one that is sqrt(3) as wide."""
    members = StateDistributions.of(ranges.formula, table.in_states({}))
    scores = np.sqrt(3) * special().ndtri((np.arange(count) + 0.5) / count)
    marks = np.sort(members.distribution.quantile(special().ndtr(scores)[:, None]), axis=None)
    cuts = np.quantile(marks, np.arange(1, count) / count)
    # A threshold is known only to the width of a range, and is shown with no more digits.
    scale = 10.0 ** -np.floor(np.log10(np.maximum(np.gradient(cuts), LEAST_WIDTH) / 3))
    cuts = np.round(cuts * scale) / scale + 0.0
    # Where a state's density ends, the evidence jumps; the nearest cut moves there.
    ends = distinct(np.concatenate([np.ravel(end) for end in members.distribution.support]))
    for end in ends[(ends > marks[0]) & (ends < marks[-1])][: count // 4]:
        cuts[np.abs(cuts - end).argmin()] = end
    return np.sort(cuts)


class _QuantisedPolicy(TablePolicy):
    """After a second reading, a row is for all the results that lead to one choice."""

    def rows(self, every: bool) -> Iterator[Step]:
        yield from super().rows(every)
        table, graph = self.table, self.graph
        sizes = [len(experiment.outcomes) for experiment in table.experiments]
        counts = np.eye(len(sizes)).repeat(sizes, axis=0)
        uses = graph.levels.sums(counts, np.zeros(len(sizes)))
        continuous = list(table.observations)
        for t, visit in enumerate(self.visits):
            used = uses(t)[visit.nodes].astype(int)
            if not len(late := np.flatnonzero(used[:, continuous].sum(axis=1) > 1)):
                continue
            firsts, kinds = equal_rows(np.column_stack([used[late], visit.choice[late]]))
            scores, noun = self.scores(t), "more result" if graph.given else "result"
            for kind, first in enumerate(late[firsts].tolist()):
                runs = zip(table.experiments, used[first].tolist(), strict=True)
                more = {e.name: f"{n} {noun}{'s' * (n > 1)}" for e, n in runs if n}
                known = Evidence(self.seen.given | more)
                yield replace(
                    self.shared_row(known, visit, scores, late[kinds == kind]), vague=True
                )

    def listed_after(self, known: Evidence, experiment: int) -> bool:
        return not (known.ranges and self.table.experiments[experiment].ranges)

    def expand(self, node: OutlinePlace) -> OutlineNode[OutlinePlace]:
        """A reading has too many ranges to draw."""
        closed = node.move and self.table.experiments[node.move.experiment].ranges
        return super().expand(node._replace(opened=False) if closed else node)
