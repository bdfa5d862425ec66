"""The decision at each willingness to pay: acceptability curves, their frontier, and the EVPI.

A cost-effectiveness acceptability curve is the share of draws in which a strategy has the highest
net benefit. The frontier is that share for the strategy that is best on average, which need not be
the one that is most often best (Fenwick, Claxton and Sculpher, 2001).

Where there is one choice and no utility, each draw's cost and effect settle everything. Otherwise
later choices turn on the willingness to pay, so the draws are solved anew at each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.averaged.policy import best_fixed
from bayesdec_cli.analyses.batches import CACHED, Evaluator
from bayesdec_cli.analyses.samples import Estimate, Samples
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.progress import track
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.choice import TIE, first_best
from bayesdec_cli.policy.model import Evaluation, even_parts

PRICES = Limit("values of --wtp", 1_000)
# The points of a curve by default: where they are cheap, and where each is solved anew, on few
# draws or on many. All hold the multiples of half the file's own willingness to pay.
_POINTS, _SOLVED_POINTS, _FEWEST_POINTS = 41, 21, 9


@dataclass(kw_only=True)
class Acceptability:
    """Each is a list by `willingness_to_pay`. `frontier` is the probability of the `decision`."""

    willingness_to_pay: Array
    probability: dict[str, Array]
    decision: list[str | None]
    frontier: Array
    evpi: Array
    evpi_error: Array
    population_evpi: Array


class _AtPrice(NamedTuple):
    """At one willingness to pay: how often each option is best, the best one, and the EVPI."""

    shares: Array
    best: int
    evpi: Estimate


def check_prices(problem: Problem, prices: Sequence[float]) -> None:
    if len(prices) and problem.willingness_to_pay is None:
        hint = "a tree or a diagram may have 'effect' amounts, and a 'willingness_to_pay'"
        raise ProblemError("--wtp does not apply: nothing has an effect", problem.place, hint)
    PRICES.check(len(prices), problem.place)
    if not all(0 <= price < np.inf for price in prices):
        raise ProblemError("each value of --wtp must be a number, 0 or more")


def acceptability(
    evaluator: Evaluator,
    samples: Samples,
    asked: Sequence[float],
    own: tuple[float, Estimate | None],
    population: float,
) -> Acceptability:
    """At the prices that are `asked` for, or else from 0 to twice the file's `own`.

    That comes with its EVPI unless it is uncertain. The choice there is that of `samples`.
    """
    fixed, problem, (own_price, own_evpi) = samples.outcomes, evaluator.problem, own
    neutral = problem.utility is None and problem.criterion == "mean"
    anew = evaluator.sequential or not neutral
    count = _POINTS
    if anew:
        few = len(samples) <= min(evaluator.capacity(samples.inputs), CACHED)
        count = _SOLVED_POINTS if few else _FEWEST_POINTS
    prices = np.array(asked, dtype=float) if len(asked) else _usual(fixed, own_price, count)
    if anew:
        found = [
            _solved(evaluator, samples, at) for at in track(prices.tolist(), "Pricing effects")
        ]
    else:
        found = _from_outcomes(fixed, prices)
    if own_evpi is not None:
        for at in np.flatnonzero(prices == own_price):
            found[at] = found[at]._replace(best=int(fixed.choice[0]), evpi=own_evpi)
    shares = np.array([one.shares for one in found]).T / len(samples)
    evpi, errors = np.array([one.evpi for one in found]).T.clip(0)
    return Acceptability(
        willingness_to_pay=prices,
        probability={name: row for name, row in zip(fixed.options, shares, strict=True) if name},
        decision=[fixed.options[one.best] or None for one in found],
        frontier=np.array([shares[one.best, at] for at, one in enumerate(found)]),
        evpi=evpi,
        evpi_error=errors,
        population_evpi=population * evpi,
    )


def _usual(fixed: Evaluation, price: float, count: int) -> Array:
    """From 0 to twice the `price`, or to twice a typical ratio where that is 0."""
    costs, effects = (fixed.outcomes[key].mean(axis=1) for key in ("cost", "effect"))
    middle = price or np.ptp(costs) / (np.ptp(effects) or 1) or 1
    return np.asarray(middle * (np.arange(count) / (count // 2)))


def _from_outcomes(fixed: Evaluation, prices: Array) -> list[_AtPrice]:
    cost, effect = fixed.outcomes["cost"], fixed.outcomes["effect"]
    count = cost.shape[1]
    best = first_best(cost.mean(axis=1)[:, None] - prices * effect.mean(axis=1)[:, None])
    wins, moments = np.zeros((len(prices), len(cost))), np.zeros((len(prices), 2))
    for part in even_parts(count, CACHED):
        for at, price in enumerate(prices):
            losses = cost[:, part] - price * effect[:, part]
            regret = losses[best[at]] - losses.min(axis=0)
            wins[at] += shares_best(losses)
            moments[at] += regret.sum(), regret @ regret
    means, squares = moments.T / count
    errors = np.sqrt((squares - means**2).clip(0) / (count - 1))
    return [*map(_AtPrice, wins, best.tolist(), map(Estimate, means, errors))]


def _solved(evaluator: Evaluator, samples: Samples, price: float) -> _AtPrice:
    priced = Evaluator(evaluator.model.of(replace(evaluator.problem, willingness_to_pay=price)))
    fixed = free = priced.fold(samples.inputs)
    if priced.sequential:
        fixed = best_fixed(priced, samples.inputs).folded
    best = int(first_best(samples.averager.mean(fixed.losses)[:, None])[0])
    evpi = samples.averager.estimate(fixed.losses[best], free.loss)
    return _AtPrice(shares_best(fixed.losses), best, evpi)


def shares_best(losses: Array) -> Array:
    """How often each of `losses` [option, draw] is least, in sum; a tie is shared equally."""
    least = losses.min(axis=0)
    tied = ~(losses > least + 2 * TIE * np.abs(least))
    if np.count_nonzero(tied) == len(least):
        return np.array([np.count_nonzero(row) for row in tied], dtype=float)
    return np.asarray(tied @ (1 / tied.sum(axis=0)))
