"""The tornado of a problem without parameters: each chance node from its P10 to its P90.

The value at a point is the expected value given that outcome, as `solve --given` has it, with the
other nodes still uncertain. Outcomes that are not numbers are ranked by that value. Only a node
that no decision affects can be known beforehand, so the others are not swung.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

import numpy as np

from bayesdec_cli.analyses.batches import by_option
from bayesdec_cli.analyses.sensitivity.result import Switch
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import LimitError, ProblemError, listing
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.numbers import parse_number
from bayesdec_cli.core.probabilities import NOISE, ROUNDED
from bayesdec_cli.core.progress import track
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.ranges import nothing_to_vary
from bayesdec_cli.model.result import OPTIONAL, Result
from bayesdec_cli.numerics.roots import find_root
from bayesdec_cli.policy.model import AFFECTED, CannotHappen, ChanceNode, Evaluation, Given, Model

# The percentiles at which a node is fixed. Those between the ends show peaks and changes of choice.
PERCENTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
# A switch point is found to this share of its value.
_SWITCH_TOLERANCE = 1e-9


@dataclass(kw_only=True)
class SwingPoint:
    """The answer given that a node is `at` a number, or at an outcome with a name."""

    at: float | str
    value: float
    decision: str | None
    options: dict[str, float]
    error: float | None = field(default=None, metadata=OPTIONAL)


@dataclass(kw_only=True)
class Swing:
    """`base` is the node's P50. Only one with a continuous distribution has `switches`."""

    base: float | str
    low: SwingPoint
    high: SwingPoint
    extremes: list[float]
    swing: float
    switches: list[Switch]
    decisions: list[str]


@dataclass(kw_only=True, eq=False)
class Swings(Result):
    """`parameters` are the chance nodes, widest swing first, under the key that a sweep has."""

    analysis = "sensitivity"

    objective: str
    value: float
    error: float | None = field(default=None, metadata=OPTIONAL)
    decision: str | None
    watched: str = "value"
    parameters: dict[str, Swing]
    remarks: list[str]


class _NotSwung(Exception):
    """With the reason."""


def swings_nodes(model: Model[Problem]) -> bool:
    """Whether its tornado is one of chance nodes."""
    return not model.problem.parameters.declared and any(model.chance_nodes())


def swing_chance_nodes(model: Model[Problem]) -> Swings:
    problem, (base, _) = model.problem, model.at_base_case
    known = Names("node", [name for name, _ in model.given])
    nodes = [node for node in model.chance_nodes() if node.name not in known]
    apart = model.uncorrelated()
    swings, skipped = dict[str, Swing](), dict[str, list[str]]()
    for node in track(nodes, "Swinging"):
        try:
            swings[node.name] = _NodeSwinger(apart, node).swing()
        except _NotSwung as reason:
            skipped.setdefault(str(reason), []).append(node.name)
    remarks = [f"Not swung, since {why}: {listing(names)}." for why, names in skipped.items()]
    if not swings:
        error = nothing_to_vary(problem)
        if remarks:
            message = f"{error.faults[0].message}, and no chance node is free of the decisions"
            error.faults[0] = error.faults[0]._replace(message=message)
        raise error
    if model.given:
        remarks.append("Percentiles are those before anything is given.")
    if apart is not model:
        remarks.append("Correlation is ignored, so that each node moves alone.")
    errors = [point.error or 0.0 for one in swings.values() for point in (one.low, one.high)]
    return Swings(
        problem=problem,
        opening=model.opening,
        objective=problem.objective,
        value=problem.sign * base.loss.item() + 0.0,
        error=max(*errors, _error(base)) or None,
        decision=base.options[base.choice.item()] or None,
        parameters=dict(sorted(swings.items(), key=lambda item: -item[1].swing)),
        remarks=remarks,
    )


def _error(folded: Evaluation) -> float:
    return 0.0 if folded.error is None else float(folded.error.item())


class _NodeSwinger:
    def __init__(self, model: Model[Problem], node: ChanceNode) -> None:
        self.model, self.node, self.sign = model, node, model.problem.sign
        self.folded = cache(self._folded)

    def _folded(self, outcome: float | str, given: Given) -> Evaluation:
        """The fold-back given that outcome too, which must leave the first choice open."""
        said = (*given, (self.node.name, outcome if isinstance(outcome, str) else repr(outcome)))
        try:
            folded = self.model.of(self.model.problem, said).at_base_case[0]
        except (CannotHappen, LimitError):
            raise
        except ProblemError as error:
            again = "more than once" in error.faults[0].message
            raise _NotSwung("it comes up again on a path" if again else AFFECTED) from None
        options = self.model.at_base_case[0].options
        if given == self.model.given and options != ("",) and folded.options != options:
            raise _NotSwung("it is seen only after one of the options")
        return folded

    def point(self, at: float | str, outcome: float | str) -> SwingPoint:
        folded = self.folded(outcome, self.model.given)
        return SwingPoint(
            at=at,
            value=self.sign * folded.loss.item() + 0.0,
            decision=folded.options[folded.choice.item()] or None,
            options=by_option(folded, (self.sign * folded.losses[:, 0] + 0.0).tolist()),
            error=_error(folded) or None,
        )

    def swing(self) -> Swing:
        node = self.node
        if node.reason:
            raise _NotSwung(node.reason)
        try:
            if node.quantile is None:
                points = self._at_outcomes()
            else:
                x = node.quantile(PERCENTILES)
                points = [self.point(at, at) for at in (x.round() if node.whole else x).tolist()]
        except CannotHappen:
            raise _NotSwung("what is given rules out its P10 or its P90") from None
        values = [point.value for point in points]
        switches = self._switches(points) if node.quantile and not node.whole else []
        values += [switch.value for switch in switches]
        return Swing(
            base=points[len(points) // 2].at,
            low=points[0],
            high=points[-1],
            extremes=[min(values), max(values)],
            swing=max(values) - min(values),
            switches=switches,
            decisions=list(dict.fromkeys(filter(None, (point.decision for point in points)))),
        )

    def _at_outcomes(self) -> list[SwingPoint]:
        outcomes = self.node.outcomes
        p = self._probabilities() if self.node.p is None else self.node.p
        possible = np.flatnonzero(p > 0).tolist()
        numbers = [parse_number(outcomes[at]) for at in possible]
        if None in numbers:
            ranks = [self.point(outcomes[at], outcomes[at]).value for at in possible]
            shown: list[float | str] = [outcomes[at] for at in possible]
        else:
            shown = [*(ranks := [number or 0.0 for number in numbers])]
        order = np.argsort(ranks, kind="stable")
        reached = order[np.searchsorted(p[possible][order].cumsum(), PERCENTILES - NOISE)]
        return [self.point(shown[at], outcomes[possible[at]]) for at in reached.tolist()]

    def _probabilities(self) -> Array:
        """From the likelihood of each outcome. They add up to one unless a decision moves them."""
        p = np.zeros(len(self.node.outcomes))
        for at, outcome in enumerate(self.node.outcomes):
            with suppress(CannotHappen):
                evidence = self.folded(outcome, ()).log_evidence
                p[at] = 1.0 if evidence is None else np.exp(evidence.item())
        if p.sum() > 1 + ROUNDED:
            raise _NotSwung(AFFECTED)
        if p.sum() < 1 - ROUNDED:
            raise _NotSwung("it comes up only after some outcomes of another")
        return p

    def _switches(self, points: list[SwingPoint]) -> list[Switch]:
        """Where the first choice changes between two points. A third may lie between theirs."""
        found, waiting = list[Switch](), list(pairwise(points))[::-1]
        while waiting:
            left, right = waiting.pop()
            if left.decision == right.decision or not (left.decision and right.decision):
                continue

            def lead(x: Array, one: str = left.decision, other: str = right.decision) -> float:
                options = self.point(float(x), float(x)).options
                return options[one] - options[other]

            at = float(find_root(lead, float(left.at), float(right.at), _SWITCH_TOLERANCE))
            middle = self.point(at, at)
            inside = float(left.at) < at < float(right.at)
            if inside and middle.decision not in (left.decision, right.decision):
                waiting += [(middle, right), (left, middle)]
                continue
            found.append(
                Switch(
                    at=at,
                    value=middle.value,
                    from_=left.decision,
                    to=right.decision,
                    later=False,
                    changes=[],
                )
            )
        return found
