"""Choosing among actions whose losses depend on the unknowns."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from bayesdec_cli.decide.statistical.arms import separate_arms
from bayesdec_cli.decide.statistical.beliefs import Beliefs
from bayesdec_cli.infer.joint import expectation
from bayesdec_cli.model.algebra import call
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import Expression, Term, failing_case
from bayesdec_cli.model.statistical import Statistical


def undefined_mean(amount: Expression, failed: Array, values: Values) -> ProblemError:
    case = failing_case(failed, [n for n, v in values.items() if np.ndim(v)], values)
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

    Where several are equally good, the first counts.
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
    regret = call("max", *gains)
    if len(gains) > 12:
        return _many_actions(beliefs, gains)
    proves_best: list[Term] = [
        reduce(
            partial(call, "and"),
            [call(">" if j < i else ">=", gain, g) for j, g in enumerate(gains) if j != i],
        )
        for i, gain in enumerate(gains)
    ]
    labels = ["evpi", *(f"probability_best.{name}" for name in problem.actions)]
    found = beliefs.expect([regret, *proves_best], labels)[:, 0]
    return found[1:] / found[1:].sum(), float(found[0])


def _many_actions(beliefs: Beliefs, gains: Sequence[Term]) -> tuple[Array, float]:
    """Without a search for each pair's crossing: the quadrature finds those that matter."""
    route = beliefs.route(gains)
    expressions = [Expression(term, "") for term in route.terms]

    def f(unknowns: Values, case: Array) -> list[Value]:
        known = {**beliefs.values, **unknowns}
        each = np.array(np.broadcast_arrays(*(gain.unchecked(known) for gain in expressions)))
        best = each.argmax(axis=0)
        return [each.max(axis=0), *(best == at for at in range(len(each)))]

    found = expectation(route.pieces, f)[:, 0]
    return found[1:] / found[1:].sum(), float(found[0])
