"""What every statistical problem has: named unknowns, and actions, an estimate or a test."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Value, Values
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.core.expression import (
    Expression,
    Number,
    evaluate,
    failing_case,
    first_where,
    names_of,
)
from bayesdec_cli.model.data import DataUse
from bayesdec_cli.model.problem import Problem

NEXT = "next"
ESTIMATE = "estimate"
METHODS = ("exact", "quadrature", "laplace", "importance", "mcmc", "normal")


class Estimation(NamedTuple):
    """A point estimate `of` a quantity.

    `loss` names `estimate`, the unknowns and parameters; it is None for zero-one loss.
    `form` is `squared`, `absolute`, `zero-one`, or None for a loss of the user's own.
    """

    of: Expression
    form: str | None
    loss: Expression | None
    place: Place


class Test(NamedTuple):
    """A test of the hypothesis `h0`, with a loss for each wrong decision.

    `point` maps the unknowns that a point null fixes to their values; else it is empty.
    `other_point` is the same for `h1`, without which the alternative is all the rest. `p` is the
    prior probability of `h0`; where a region has none, the prior gives it. `alpha` is the size of
    the classical test.
    """

    h0: Expression
    h1: Expression | None
    point: Mapping[str, Expression]
    other_point: Mapping[str, Expression]
    p: Number | None
    wrong_reject: Number
    wrong_accept: Number
    alpha: float
    power_at: tuple[Number, ...]
    place: Place


class Sampling(NamedTuple):
    """A further sample that may be taken, at a `cost` for the whole of it.

    Its size is `size` if that is given, and otherwise is chosen up to `most`. `at` are the values
    of the unknown at which the operating characteristic is shown.
    """

    cost: Number
    most: Number | None
    size: Number | None
    sequential: bool
    at: tuple[Number, ...]
    place: Place


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Statistical(Problem):
    """A problem that is decided from a posterior.

    `unknowns` are the names that a loss or a hypothesis may use, `next` among them if it exists.
    `actions` holds each action's amount in the file's sign. Intervals hold `level`.
    """

    unknowns: tuple[str, ...]
    actions: Mapping[str, Expression] | None = None
    estimate: Estimation | None = None
    test: Test | None = None
    level: float = 0.95
    sampling: Sampling | None = None
    data_use: tuple[DataUse, ...] = ()

    @property
    def decides(self) -> bool:
        return bool(self.actions or self.estimate or self.test)

    @property
    def inputs(self) -> frozenset[str]:
        """The parameters that the posterior may depend on. A sweep of others infers only once."""
        return frozenset(self.parameters.declared)

    def bind(self, fixed: Values) -> dict[str, Value]:
        """The parameters' values. Each kind extends this to check its own numbers."""
        values = self.parameters.resolve(fixed)
        if (test := self.test) is not None:
            for key, number in (
                ("wrong_reject", test.wrong_reject),
                ("wrong_accept", test.wrong_accept),
            ):
                _check(key, number, values, np.inf, "must not be negative", test.place)
            if test.p is not None:
                _check("p", test.p, values, 1, "must lie between 0 and 1", test.place)
        return values


def _check(key: str, number: Number, values: Values, most: float, rule: str, at: Place) -> None:
    value = evaluate(number, values)
    if (failed := np.less(value, 0) | np.greater(value, most)).any():
        case = failing_case(failed, names_of(number), values)
        raise ProblemError(f"'{key}' {rule}, and is {first_where(failed, value):.7g}{case}", at)
