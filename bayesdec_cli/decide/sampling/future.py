"""Amounts that name `next`, averaged over it in each state."""

from collections.abc import Callable, Sequence

import numpy as np

from bayesdec_cli.infer.joint import Joint, expectation
from bayesdec_cli.infer.marginals.exact import SCORES, at_score
from bayesdec_cli.model.algebra import switches
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.expression import Expression, degree
from bayesdec_cli.model.statistical import NEXT

_COUNTS = 200


def over_next(
    amount: Expression,
    value: Callable[[Values], Value],
    law: Formula,
    known: Values,
    check: bool,
) -> Value:
    """`value` evaluates the `amount`, and `law` is the distribution of `next`."""
    one = law.bind(known)
    if degree(amount.term, [NEXT]) <= 2:
        low, high = (value({**known, NEXT: one.mean + side * one.sd}) for side in (-1, 1))
        return (low + high) / 2
    if one.discrete:
        from bayesdec_cli.model.discretise import Mesh, discretise

        grid = discretise(one, Mesh(_COUNTS + 31 * check))
        return sum(p * value({**known, NEXT: x}) for x, p in zip(grid.points, grid.p, strict=True))
    names = (amount.names | law.names) - {NEXT}
    shape = np.broadcast_shapes(*(np.shape(known[name]) for name in names))
    columns = {name: np.broadcast_to(known[name], shape).ravel() for name in names}

    def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        own = {name: column[case] for name, column in columns.items()}
        x, logs = at_score(law.unchecked(own), coordinates[0])
        return own | {NEXT: x}, logs

    turns = (Expression(term, "") for term in switches(amount.term, [NEXT]))
    kinks = [lambda values, _, turn=turn: turn.unchecked(values) for turn in turns]
    cases = int(np.prod(shape))
    return expectation([Joint([SCORES], at)], lambda v, _: [value(v)], kinks, cases).reshape(shape)
