"""The trace of each Markov node: where its cohort is, cycle by cycle."""

from dataclasses import dataclass, field

import numpy as np

from bayesdec_cli.decide.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.decide.tree.passes import arrivals
from bayesdec_cli.decide.tree.solved import Solved
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.markov import COUNTS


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
    view = "cohorts"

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
