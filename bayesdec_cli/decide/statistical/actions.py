"""Choosing among actions whose losses depend on the unknowns."""

import math

import numpy as np

from bayesdec_cli.decide.statistical.arms import separate_arms
from bayesdec_cli.decide.statistical.beliefs import Beliefs
from bayesdec_cli.infer.joint import expectation
from bayesdec_cli.model.algebra import call, switches
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import Expression, failing_case
from bayesdec_cli.model.statistical import Statistical

_MOST_SEARCHED = 12


def undefined_mean(amount: Expression, failed: Array, values: Values) -> ProblemError:
    case = failing_case(failed, [n for n in values if n[0] != " " and np.ndim(values[n])], values)
    return ProblemError(
        f"'{amount.text}' has no finite expected value{case}",
        amount.place,
        "it is not defined for some possible values, or grows too fast for the posterior's tails",
    )


def expected_losses(problem: Statistical, beliefs: Beliefs) -> Array:
    """[action, case]."""
    assert problem.actions is not None
    found = []
    for name, amount in problem.actions.items():
        found.append(problem.sign * beliefs.mean(amount.term, f"options.{name}"))
        if not np.isfinite(found[-1]).all():
            raise undefined_mean(amount, ~np.isfinite(found[-1]), beliefs.values)
    return np.array(found)


def hindsight(problem: Statistical, beliefs: Beliefs, chosen: int) -> tuple[Array, float]:
    """The probability that each action proves best, and the expected regret of the `chosen`.

    Where several are equally good, they share the probability.
    """
    assert problem.actions is not None
    losses = [call("*", float(problem.sign), a.term) for a in problem.actions.values()]
    if len(losses) == 1:
        return np.ones(1), 0.0
    if apart := separate_arms(beliefs, losses, chosen):
        return apart
    gains = [
        call("-", losses[chosen], loss) if loss is not losses[chosen] else 0.0 for loss in losses
    ]
    # Among many actions, the quadrature finds the crossings that matter without a search for each.
    few = len(gains) <= _MOST_SEARCHED
    route = beliefs.route(gains, math.comb(len(gains), 2) if few else len(gains))
    kinks = switches(call("max", *route.terms), route.names) if few else ()
    functions = [beliefs.function(gain) for gain in route.terms]

    def f(unknowns: Values, case: Array) -> list[Value]:
        each = np.array(np.broadcast_arrays(*(gain(unknowns, case) for gain in functions)))
        best = each == (regret := each.max(axis=0))
        return [regret**2 if route.effective else 0, regret, *(best / best.sum(axis=0).clip(1))]

    crossings = [*map(beliefs.function, dict.fromkeys(kinks))]
    square, regret, *wins = expectation(route.pieces, f, crossings)[:, 0]
    labels = ["evpi", *(f"probability_best.{name}" for name in problem.actions)]
    for label, mean, second in zip(labels, [regret, *wins], [square, *wins], strict=True):
        beliefs.note_error(label, second - mean**2, route)
    return np.array(wins) / sum(wins), float(regret)
