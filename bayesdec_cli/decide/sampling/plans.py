"""Plans of a fixed size: what to do for each outcome."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import first_where
from bayesdec_cli.model.sampling import OUTCOME, SIZE, Rule

_SECTIONS = 12
_SCANNED = 100_000


@dataclass(frozen=True, eq=False)
class Runs:
    """Run `k` takes `actions[k]` for outcomes above `cuts[k - 1]`, up to `cuts[k]`."""

    cuts: Array
    actions: Array

    @classmethod
    def of(cls, cuts: Array, actions: Array) -> "Runs":
        """From an action for each outcome, and the `cuts` between neighbours."""
        at = np.flatnonzero(actions[1:] != actions[:-1])
        return cls(cuts[at], actions[np.append(at, -1)])

    def spans(self, support: tuple[Value, Value], discrete: bool) -> list[list[float | None]]:
        """Each run's ends, where `support` holds the least and the greatest outcomes by state."""
        lows = [np.min(support[0]), *(self.cuts + discrete)]
        highs = [*self.cuts, np.max(support[1])]
        kind = int if discrete else float
        return [
            [kind(end) if np.isfinite(end) else None for end in pair]
            for pair in zip(lows, highs, strict=True)
        ]

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.actions[np.searchsorted(self.cuts, x)])

    def chances(self, outcome: Distribution, states: int) -> Array:
        """The probability of each run, as [run, state]."""
        below = outcome.cdf(self.cuts[:, None]) + np.zeros(states)
        # The last run is taken from its own tail, which keeps the digits of a small chance.
        last = outcome.sf(np.append(-np.inf, self.cuts)[-1]) + np.zeros(states)
        return np.maximum(np.vstack([np.diff(below, axis=0, prepend=0), last]), 0)


class Plan(NamedTuple):
    """`choose` gives an estimate for each outcome, or is the runs of a choice among actions."""

    n: int
    choose: Callable[[Array], Array]
    costly: bool = False


def runs_of(choose: Callable[[Array], Array], x: Array, discrete: bool, rounds: int) -> Runs:
    """Scan the rising `x`, then narrow down each change of action."""
    chosen = choose(x)
    shares = np.arange(1, _SECTIONS) / _SECTIONS
    for _ in range(40 if discrete else rounds):
        at = np.flatnonzero((chosen[1:] != chosen[:-1]) & (np.diff(x) > discrete))
        if not len(at):
            break
        inner = (x[at, None] + np.diff(x)[at, None] * shares).ravel()
        inner = distinct(np.floor(inner)) if discrete else inner
        x, chosen = np.append(x, inner), np.append(chosen, choose(inner))
        order = np.argsort(x, kind="stable")
        x, chosen = x[order], chosen[order]
    return Runs.of(x if discrete else (x[:-1] + x[1:]) / 2, chosen)


def plan_of(
    rule: Rule, n: int, actions: Sequence[str], values: Values, marks: Array, discrete: bool
) -> Plan:
    """A rule of the user's own, whose outcomes lie about `marks`."""

    def known(x: Array) -> Values:
        return {**values, SIZE: float(n), OUTCOME: x}

    if (estimate := rule.estimate) is not None:
        return Plan(n, lambda x: estimate(known(x)) + np.zeros(np.shape(x)))

    def choose(x: Array) -> Array:
        chosen = np.full(len(x), -1)
        for action, condition in reversed(list(rule.choose.items())):
            holds = True if condition is None else condition(known(x)) != 0
            chosen = np.where(holds, actions.index(action), chosen)
        if (chosen < 0).any():
            message = f"rule '{rule.name}' has no action when x = {first_where(chosen < 0, x):.7g}"
            raise ProblemError(message, rule.place, "write 'rest' for one of its actions")
        return chosen

    count = int(min(_SCANNED, np.ptp(marks) + 1)) if discrete else 2_000
    x = np.append(np.linspace(marks[0], marks[-1], count), marks)
    return Plan(n, runs_of(choose, distinct(np.round(x) if discrete else x), discrete, 14))
