"""The cost-effectiveness frontier: dominance among whole policies, and their ICERs.

A policy is dominated if another gives as much effect for no more cost, and extendedly dominated if
a mixture of two others does. The rest make the lower convex hull of the points (effect, cost). The
slope of each edge is an incremental cost-effectiveness ratio (ICER), the willingness to pay at
which the best policy changes (Drummond and others, 2015, chapter 4).

Where policies are few, `plans_at_decision` and `plans_at_chance` list them all. Otherwise
`trace_frontier` finds up to 100 corners of the hull, by solving at several willingnesses to pay.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise, product
from typing import Literal, NamedTuple, TypeAlias

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.policy.choice import TIE
from bayesdec_cli.policy.increments import Increment, comparator_of, differences

# With more policies than this, only those on the frontier are sought.
MOST_LISTED = 2_000
# Each corner costs a fold-back. Together they take about this many cells, within these counts.
_TRACED_CELLS = 2**25
_FEWEST_TRACED, _MOST_TRACED = 6, 100
# The ends of the frontier are best at this many times the willingness to pay, more or less.
_EXTREME = 1e8
# A new corner must lie below an edge by this share of the edge's cost, or it is only rounding.
_SAVING = 1e-9
# A name holds this many choices, each after its last few outcomes.
_CHOICES_NAMED = 16
_OUTCOMES_NAMED = 6

# The outcomes seen, and the option then taken.
Choice: TypeAlias = tuple[tuple[str, ...], str]


class Plan(NamedTuple):
    """A policy from some node on, with its expected cost (less any payoffs) and effect."""

    cost: float = 0.0
    effect: float = 0.0
    choices: tuple[Choice, ...] = ()

    @property
    def name(self) -> str:
        """Such as `test; treat if positive; wait if negative`."""
        parts = [
            f"{option} if {', '.join(seen[-_OUTCOMES_NAMED:])}" if seen else option
            for seen, option in self.choices[:_CHOICES_NAMED]
        ]
        return "; ".join(parts + ["..."] * (len(self.choices) > _CHOICES_NAMED)) or "no decision"

    def paying(self, cost: float, effect: float) -> "Plan":
        return self._replace(cost=self.cost + cost, effect=self.effect + effect)

    def making(self, choices: Iterable[Choice]) -> "Plan":
        """With as many of `choices` as its name needs."""
        return self._replace(choices=tuple(islice(choices, _CHOICES_NAMED + 1)))


def plans_at_decision(options: Mapping[str, Sequence[Plan]]) -> list[Plan]:
    return [
        plan.making([((), option), *plan.choices]) for option in options for plan in options[option]
    ]


def plans_at_chance(outcomes: Mapping[str, Sequence[Plan]], p: Iterable[float]) -> list[Plan]:
    """A plan for each way to go on after every outcome, up to one too many to list."""
    together = [Plan()]
    for (outcome, plans), weight in zip(outcomes.items(), p, strict=True):
        told = (outcome,) if len(outcomes) > 1 else ()
        together = [
            so_far.paying(weight * plan.cost, weight * plan.effect).making(
                [
                    *so_far.choices,
                    *[(told + seen[-_OUTCOMES_NAMED:], option) for seen, option in plan.choices],
                ]
            )
            for so_far, plan in islice(product(together, plans), MOST_LISTED + 1)
        ]
    return together


def range_conditions(ranges: Mapping[str, Sequence[float | None]] | None) -> list[str]:
    names = []
    for name, (low, high) in (ranges or {}).items():
        if low is not None and low == high:
            names.append(f"{name} = {low:.6g}")
        elif low is not None and high is not None:
            names.append(f"{low:.6g} <= {name} <= {high:.6g}")
        elif low is not None or high is not None:
            names.append(f"{name} <= {high:.6g}" if low is None else f"{name} >= {low:.6g}")
    return names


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
    """Strategies by rising cost; `frontier_complete` is false where some are left out.

    `first_options` has the cost and effect of each first option, with the best later choices.
    In an average, `frontier_error` has the largest standard errors of those, and of net benefit.
    """

    willingness_to_pay: float
    frontier: list[Strategy]
    frontier_complete: bool
    comparator: str | None = field(default=None, metadata=OPTIONAL)
    increments: dict[str, Increment] | None = field(default=None, metadata=OPTIONAL)
    frontier_error: dict[str, float] | None = field(default=None, metadata=OPTIONAL)
    first_options: dict[str, tuple[float, float]] = field(
        default_factory=dict, metadata=HIDDEN, compare=False, repr=False
    )

    def with_increments(
        self, problem: Problem, options: Sequence[str], outcomes: Mapping[str, Array], given: bool
    ) -> "Frontier":
        """From the `cost` and `effect` [option, 1] of the first options, among `outcomes`."""
        pairs = zip(*(outcomes[key].ravel().tolist() for key in ("cost", "effect")), strict=True)
        known = replace(self, first_options=dict(zip(options or [""], pairs, strict=True)))
        if (at := comparator_of(problem, options, outcomes, given)) is None:
            return known
        [found] = differences(outcomes, at, self.willingness_to_pay).increments(options, at)
        return replace(known, comparator=options[at], increments=found)


def frontier_of(
    plans: Iterable[Plan], worth: float, rows: int | None = None, complete: bool = True
) -> Frontier:
    """Classify `plans` at a willingness to pay of `worth`. Cutting to `rows` spares the best."""
    found = [
        Strategy(plan.name, plan.cost + 0.0, plan.effect + 0.0, worth * plan.effect - plan.cost)
        for plan in plans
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


def trace_frontier(best: Callable[[float], Plan], worth: float, cells: int) -> list[Plan]:
    """The corners of the frontier, where policies are too many to list.

    `best(w)` gives the policy with the highest net benefit at a willingness to pay of w. Between
    two corners, any other is best at their ICER (Eisner and Severance, 1976). Corners nearest to
    `worth` are found first, as the search stops sooner the more `cells` each takes.
    """
    most = min(max(_TRACED_CELLS // max(cells, 1), _FEWEST_TRACED), _MOST_TRACED)
    chosen = best(worth)
    scale = worth or abs(chosen.cost / (chosen.effect or 1.0)) or 1.0
    corners = [best(scale / _EXTREME), chosen, best(scale * _EXTREME)]
    gaps = [(a, b) for a, b in pairwise(corners) if b.effect > a.effect]
    while gaps and len(corners) < most:
        gaps.sort(key=lambda gap: -abs(_icer(*gap) - worth))
        low, high = gaps.pop()
        middle = best(_icer(low, high))
        saving = low.cost + _icer(low, high) * (middle.effect - low.effect) - middle.cost
        if low.effect < middle.effect < high.effect and saving > _SAVING * (high.cost - low.cost):
            corners.append(middle)
            gaps += [(low, middle), (middle, high)]
    return list(dict.fromkeys(corners))
