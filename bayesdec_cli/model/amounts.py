"""What a branch, a state or a cell costs and gives."""

from collections.abc import Mapping
from typing import TypeAlias

from bayesdec_cli.model.arrays import Value, Values
from bayesdec_cli.model.expression import Number, evaluate

# As written, under the keys `payoff`, `loss`, `cost` and `effect`.
Amounts: TypeAlias = Mapping[str, Number]

# How each key but `effect` counts towards the outlay. A path's loss is its outlay, less its effect
# at the willingness to pay.
OUTLAY = {"loss": 1.0, "cost": 1.0, "payoff": -1.0}


def outlay_and_effect(amounts: Amounts, values: Values) -> tuple[Value, Value]:
    outlay: Value = 0.0
    for key, sign in OUTLAY.items():
        if key in amounts:
            outlay = outlay + sign * evaluate(amounts[key], values)
    return outlay, evaluate(amounts.get("effect", 0.0), values)
