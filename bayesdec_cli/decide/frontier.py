"""Cost-effectiveness: dominance among whole policies, and the price of each step up in effect."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.result import Part

# With more policies than this, only those on the frontier are sought, and at most MOST_TRACED.
MOST_LISTED = 2_000
MOST_TRACED = 100


class Plan(NamedTuple):
    """A whole policy with its expected cost (less any payoffs) and effect."""

    name: str
    cost: float
    effect: float


@dataclass
class Strategy:
    """`icer` and the increments are against the next cheaper strategy on the frontier."""

    strategy: str
    cost: float
    effect: float
    net_benefit: float
    status: Literal["frontier", "dominated", "extended"] = "frontier"
    icer: float | None = None
    incremental_cost: float | None = None
    incremental_effect: float | None = None
    dominated_by: list[str] = field(default_factory=list)


@dataclass
class Frontier(Part):
    """Strategies by rising cost; `frontier_complete` is false where some are left out."""

    view = "frontier"

    willingness_to_pay: float
    frontier: list[Strategy]
    frontier_complete: bool


def plan_name(choices: Iterable[tuple[Sequence[str], str]]) -> str:
    """`test; treat if positive; wait if negative`, from (outcomes seen, option taken) pairs."""
    parts = [f"{option} if {', '.join(seen)}" if seen else option for seen, option in choices]
    return "; ".join(parts) or "no decision"


def frontier_of(
    plans: Iterable[Plan], worth: float, rows: int | None = None, complete: bool = True
) -> Frontier:
    """Classify `plans` at a willingness to pay of `worth`. Cutting to `rows` spares the best."""
    found = [
        Strategy(n, cost + 0.0, effect + 0.0, worth * effect - cost) for n, cost, effect in plans
    ]
    found.sort(key=lambda one: (one.cost, -one.effect))
    _classify(found)
    if rows is not None and len(found) > rows:
        ranked = sorted(found, key=lambda one: (one.status != "frontier", -one.net_benefit))
        kept = set(map(id, ranked[:rows]))
        found, complete = [one for one in found if id(one) in kept], False
    return Frontier(worth, found, complete)


def _same(a: float, b: float) -> bool:
    return abs(a - b) <= TIE * (abs(a) + abs(b))


def _icer(low: Strategy | Plan, high: Strategy | Plan) -> float:
    return (high.cost - low.cost) / (high.effect - low.effect)


def _classify(strategies: list[Strategy]) -> None:
    """The lower convex hull in one sweep by cost. Equal strategies share their verdict."""
    twins: list[tuple[Strategy, Strategy]] = []
    efficient: list[Strategy] = []
    for one in strategies:
        last = efficient[-1] if efficient else None
        if last and _same(one.cost, last.cost) and _same(one.effect, last.effect):
            twins.append((one, last))
        elif last and (one.effect < last.effect or _same(one.effect, last.effect)):
            one.status, one.dominated_by = "dominated", [last.strategy]
        else:
            if last and _same(one.cost, last.cost):
                efficient.pop()
                last.status, last.dominated_by = "dominated", [one.strategy]
            efficient.append(one)
    hull: list[int] = []
    for at, one in enumerate(efficient):
        while len(hull) > 1 and _above(efficient[hull[-1]], efficient[hull[-2]], one):
            hull.pop()
        hull.append(at)
    for start, end in pairwise(hull):
        low, high = efficient[start], efficient[end]
        high.icer = _icer(low, high)
        high.incremental_cost = high.cost - low.cost
        high.incremental_effect = high.effect - low.effect
        for one in efficient[start + 1 : end]:
            one.status, one.dominated_by = "extended", [low.strategy, high.strategy]
    for one, twin in twins:
        vars(one).update(vars(twin) | {"strategy": one.strategy})


def _above(middle: Strategy, low: Strategy, high: Strategy) -> bool:
    """Whether a mixture of `low` and `high` gives the effect of `middle` for less."""
    slope = _icer(low, high)
    excess = middle.cost - low.cost - slope * (middle.effect - low.effect)
    return excess > TIE * (abs(low.cost) + abs(high.cost) + slope * abs(middle.effect))


def trace_frontier(
    best: Callable[[float], Plan], worth: float, most: int = MOST_TRACED
) -> list[Plan]:
    """The corners of the frontier, where policies are too many to list.

    `best(w)` gives the policy with the highest net benefit at a willingness to pay of w. Between
    two corners, any other is best at their ICER (Eisner and Severance, 1976). Corners nearest to
    `worth` are found first, as the search stops at `most`.
    """
    chosen = best(worth)
    scale = worth or abs(chosen.cost / (chosen.effect or 1.0)) or 1.0
    corners = [best(1e-8 * scale), chosen, best(1e8 * scale)]
    gaps = [(a, b) for a, b in pairwise(corners) if b.effect > a.effect]
    while gaps and len(corners) < min(most, MOST_TRACED):
        gaps.sort(key=lambda gap: -abs(_icer(*gap) - worth))
        low, high = gaps.pop()
        middle = best(_icer(low, high))
        saving = low.cost + _icer(low, high) * (middle.effect - low.effect) - middle.cost
        if low.effect < middle.effect < high.effect and saving > 1e-9 * (high.cost - low.cost):
            corners.append(middle)
            gaps += [(low, middle), (middle, high)]
    return list(dict.fromkeys(corners))
