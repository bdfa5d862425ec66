"""The operators and functions that an expression may use, all on whole arrays."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.model.arrays import Array, Value


class Function(NamedTuple):
    """It takes from `least` to `most` arguments. A lookup table can list its rising `keys`."""

    apply: Callable[..., Any]
    least: int = 1
    most: float = 1
    keys: Callable[[], Array] | None = None


def _truth(test: Callable[[Value, Value], Any]) -> Function:
    # An undefined operand must leave the answer undefined, not false.
    return Function(lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, test(a, b)), 2, 2)


def _if(condition: Value, then: Value, otherwise: Value) -> Value:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, then, otherwise))


def _npv(rate: Value, *amounts: Value) -> Value:
    """Net present value; the first amount falls now and is not discounted."""
    return reduce(lambda later, amount: amount + np.divide(later, 1 + rate), reversed(amounts))


def _round(value: Value) -> Value:
    # Halves go away from zero, as in a spreadsheet; numpy's go to the even neighbour.
    return np.copysign(np.floor(np.abs(value) + 0.5), value)


OPERATORS = {
    "+": Function(np.add, 2, 2),
    "-": Function(np.subtract, 2, 2),
    "*": Function(np.multiply, 2, 2),
    "/": Function(np.divide, 2, 2),
    "^": Function(np.float_power, 2, 2),
    "negate": Function(np.negative),
    "<": _truth(np.less),
    "<=": _truth(np.less_equal),
    ">": _truth(np.greater),
    ">=": _truth(np.greater_equal),
    "=": _truth(np.equal),
    "!=": _truth(np.not_equal),
    "and": _truth(np.logical_and),
    "or": _truth(np.logical_or),
    "not": Function(lambda a: _if(a, 0.0, 1.0)),
}

FUNCTIONS = {
    "exp": Function(np.exp),
    "log": Function(np.log),
    "ln": Function(np.log),
    "log10": Function(np.log10),
    "log2": Function(np.log2),
    "sqrt": Function(np.sqrt),
    "abs": Function(np.abs),
    "floor": Function(np.floor),
    "ceil": Function(np.ceil),
    "round": Function(_round),
    "sin": Function(np.sin),
    "cos": Function(np.cos),
    "tan": Function(np.tan),
    "logit": Function(lambda p: np.log(p) - np.log1p(-p)),
    "inv_logit": Function(lambda x: np.exp(-np.logaddexp(0, -x))),
    "min": Function(lambda *values: reduce(np.minimum, values), 2, math.inf),
    "max": Function(lambda *values: reduce(np.maximum, values), 2, math.inf),
    "if": Function(_if, 3, 3),
    "npv": Function(_npv, 2, math.inf),
    "rate_to_probability": Function(lambda rate, time=1.0: -np.expm1(-rate * time), 1, 2),
    "probability_to_rate": Function(lambda p, time=1.0: -np.log1p(-p) / time, 1, 2),
}

CONSTANTS = {"pi": math.pi}
