"""Random draws of the parameters, given the evidence, each solved by one who knows it.

Data and `--given` act by rejection sampling: a draw is kept with a probability in proportion to
its likelihood, so those that are kept are independent and equally likely.
"""

from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.averaged.sampler import JointSampler
from bayesdec_cli.decide.averaged.screening import Screen
from bayesdec_cli.decide.batches import ONE_BY_ONE, Evaluator
from bayesdec_cli.decide.cases import joined, taken
from bayesdec_cli.decide.choice import TIE
from bayesdec_cli.decide.engine import Folded
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError

_MOST_ROUNDS = 100


class Draws(NamedTuple):
    """`free` has each draw's own best policy. `left_out` of those `tried` were impossible."""

    values: dict[str, Array]
    free: Folded
    tried: int
    left_out: int


def draw(evaluator: Evaluator, sampler: JointSampler, count: int, seed: int) -> Draws:
    """There are fewer than `count` where some are impossible, or the evidence is very telling."""
    updated = evaluator.base.log_evidence is not None
    values = sampler.draw(count, [seed, 0] if updated else [seed])
    rounds = _MOST_ROUNDS if updated else 1
    if updated and evaluator.one_by_one({n: evaluator.base_values[n] for n in values}):
        rounds = min(rounds, max(ONE_BY_ONE.most // count, 1))
    kept: Draws | None = None
    # A draw is kept while its key exceeds the greatest likelihood seen, which can only rise.
    keys, top = np.zeros(0), -np.inf
    for round_ in range(rounds):
        values = sampler.draw(count, [seed, round_]) if round_ else values
        screen = Screen(evaluator, values)
        free = screen.fold()
        found = Draws(values, free, count, int(screen.impossible.sum()))
        if not (updated or found.left_out):
            return found
        logs = screen.log_likelihood(free)
        top = max(top, logs.max())
        rng = np.random.default_rng([seed, round_, len(sampler.parameters.declared)])
        keys = np.concatenate([keys, logs + rng.exponential(1, count)])
        kept = _some(_both(kept, found) if kept else found, keep := keys > top)
        if len(keys := keys[keep]) >= count:
            break
    if kept is None or len(keys) < 2:
        raise ProblemError("the evidence rules out nearly every draw", hint="raise --draws")
    return _some(kept, slice(count))


def _both(one: Draws, other: Draws) -> Draws:
    values = {name: np.concatenate([x, other.values[name]]) for name, x in one.values.items()}
    free = joined([one.free, other.free]) if len(one.free.loss) else other.free
    return Draws(values, free, one.tried + other.tried, one.left_out + other.left_out)


def _some(draws: Draws, which: Array | slice) -> Draws:
    values = {name: x[which] for name, x in draws.values.items()}
    return draws._replace(values=values, free=taken(draws.free, which))


def shares_best(losses: Array) -> Array:
    """How often each of `losses` [option, draw] is least, in sum; a tie is shared equally."""
    least = losses.min(axis=0)
    tied = ~(losses > least + 2 * TIE * np.abs(least))
    if np.count_nonzero(tied) == len(least):
        return np.array([np.count_nonzero(row) for row in tied], dtype=float)
    return np.asarray(tied @ (1 / tied.sum(axis=0)))
