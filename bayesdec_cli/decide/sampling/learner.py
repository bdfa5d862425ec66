"""What one sample may turn out to be, and what is then believed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.sampling.closed import Pair
from bayesdec_cli.decide.sampling.states import (
    BLOCK,
    SCORES,
    States,
    count_rule,
    levels,
    ranked,
    signal_of,
)
from bayesdec_cli.decide.sampling.windows import Windows
from bayesdec_cli.infer.marginals.base import between, distinct
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.counts import DiscreteUniform
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.numerics import gauss
from bayesdec_cli.model.sampling import OUTCOME, SIZE

_ORDER = 5
_FEW_STATES = 24


class Outcomes(NamedTuple):
    """Rising `x`, and how much of the line or how many whole numbers each stands for."""

    x: Array
    widths: Array
    complete: bool


class Updated(NamedTuple):
    """For some outcomes: their log probability or density, and `weights` [outcome, state].

    `values` broadcast to that shape, and hold n and x beside the unknowns.
    """

    rows: slice
    logs: Array
    values: Values
    weights: Array


def outcome_of(statistic: Formula, values: Values, n: Value) -> Distribution:
    return statistic.bind({**values, SIZE: n + 0.0}) if np.any(n) else DiscreteUniform(0, 0)


@dataclass(eq=False)
class Learner:
    """`states(n)` are the beliefs now, as finely as a sample of `n` needs them.

    With a conjugate `pair`, a posterior is two points with its mean and variance, which serves
    any loss of degree two or less. `spend` is told how many cells are evaluated.
    """

    statistic: Formula
    values: Values
    states: Callable[[int], States]
    pair: Pair | None
    spend: Callable[[int], None]
    windows: Windows | None

    def __post_init__(self) -> None:
        self.sharp = cache(self._sharp)

    def _sharp(self, n: int) -> Windows | None:
        """The windows, if a sample of `n` needs them."""
        if not (n and self.windows):
            return None
        states = self.states(n)
        return self.windows if self.windows.needed(states, self.outcome(states.values, n)) else None

    def outcome(self, states: Values, n: Value) -> Distribution:
        return outcome_of(self.statistic, {**self.values, **states}, n)

    def breadth(self, n: int) -> int:
        """The number of states that an update weighs."""
        return 2 if self.pair else len(self.states(n).weights)

    def marks(self, n: int, states: States | None = None) -> Array:
        """Rising outcomes that span the likely ones, close together wherever `states` are."""
        states = states or self.states(n)
        count = len(states.weights)
        centre, spread = signal_of(self.outcome(states.values, n), count)
        if count <= _FEW_STATES:
            at, scores = np.repeat(np.arange(count), 9), np.tile(np.linspace(-1, 1, 9) * 7.5, count)
        else:
            # Outcomes are taken as far out as their states are, and so overshoot a little.
            order = np.argsort(centre + spread)
            at = np.append(ranked(centre + spread, states.weights, levels(SCORES)), order[[0, -1]])
            scores = np.append(SCORES, [-3.0, 3.0])
        outcome = self.outcome({name: column[at] for name, column in states.values.items()}, n)
        low, high = outcome.support
        if outcome.discrete:
            # A count is skewed by at most its variance over its mean.
            skew = np.maximum(spread**2 / np.maximum(centre, 1e-300), 1)[at]
            marks = np.round(centre[at] + scores * spread[at] + skew * scores * np.abs(scores) / 2)
        else:
            marks = outcome.quantile(levels(scores))
        middles = np.sort(centre)[:: max(count // 40, 1)]
        middles = np.round(middles) if outcome.discrete else middles
        marks = np.append(np.clip(marks, low, high), middles)
        return distinct(marks[np.isfinite(marks)])

    def outcomes(self, n: int, most: int, cuts: Array | None = None) -> Outcomes:
        """Every likely count if there are `most` at most; else about as many points for a sum.

        No panel of those straddles one of `cuts`, which end runs of outcomes.
        """
        if not n:
            return Outcomes(np.zeros(1), np.ones(1), True)
        marks, discrete = self.marks(n), self.statistic.discrete
        if discrete and marks[-1] - marks[0] < most:
            x = np.arange(marks[0], marks[-1] + 1)
            return Outcomes(x, np.ones(len(x)), True)
        if cuts is not None:
            marks = np.append(marks, cuts[(cuts > marks[0]) & (cuts < marks[-1])])
        edges = between(marks, int(np.clip(most // (_ORDER * len(marks)), 1, 16)))
        return Outcomes(*(count_rule if discrete else gauss)(edges, _ORDER), False)

    def logs(self, n: int, x: Array) -> Array:
        """Each outcome's log probability or density."""
        return np.concatenate([part.logs for part in self.update(n, x)])

    def ceiling(self, n: int, beyond: float) -> int:
        """A count that is exceeded with a probability of about `beyond` at most."""
        outcomes = self.outcomes(n, 2_000)
        above = np.cumsum(shares(self.logs(n, outcomes.x), outcomes)[::-1])[::-1]
        return int(outcomes.x[min(int((above > beyond).sum()), len(above) - 1)])

    def update(self, n: Value, x: Array) -> Iterator[Updated]:
        """`n` is one size, or a size above 0 for each outcome."""
        largest = int(np.max(n))
        self.spend(len(x) * (self.breadth(largest) + 20) + 20_000)

        def seen(rows: slice) -> Values:
            return {
                SIZE: np.asarray(n)[rows, None] if np.ndim(n) else float(n),
                OUTCOME: x[rows, None],
            }

        if (pair := self.pair) is not None:
            mean, sd = pair.posterior(n, x) if largest else (pair.mean + 0 * x, pair.sd)
            points, weights = pair.points(mean, sd)
            logs = pair.predictive(n).logpdf(x) if largest else 0 * x
            yield Updated(slice(None), logs, {pair.name: points, **seen(slice(None))}, weights)
            return
        for rows, values, prior in self._blocks(largest, x):
            known = seen(rows)
            logs = self.outcome(values, known[SIZE]).logpdf(known[OUTCOME]) + prior
            top = logs.max(axis=1, keepdims=True)
            # An outcome that no state allows teaches nothing.
            np.copyto(logs, prior, where=~np.isfinite(top))
            # Weights that underflow are slow to reach and to multiply.
            logs -= np.where(np.isfinite(top), top, 0)
            weights = np.exp(np.maximum(logs, -600)) * (logs > -600)
            total = weights.sum(axis=1, keepdims=True)
            top = np.where(top < np.inf, top, -np.inf)
            yield Updated(rows, (top + np.log(total))[:, 0], {**values, **known}, weights / total)

    def _blocks(self, n: int, x: Array) -> Iterator[tuple[slice, Values, Array]]:
        """Some of `x` at a time, with the states that serve them and their log weights."""
        states = self.states(n)
        if windows := self.sharp(n):
            [name] = states.values
            for rows, at, logs in windows.about(x, states, lambda at: self.outcome({name: at}, n)):
                yield rows, {name: at}, logs
            return
        step = max(BLOCK // len(states.weights), 1)
        for first in range(0, len(x), step):
            yield slice(first, first + step), states.values, np.log(states.weights)


def shares(logs: Array, outcomes: Outcomes) -> Array:
    p = np.exp(logs - logs.max()) * outcomes.widths
    return np.asarray(p / p.sum())
