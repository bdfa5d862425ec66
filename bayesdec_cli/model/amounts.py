"""What a branch, a state or a cell costs and gives."""

from collections.abc import Mapping
from typing import TypeAlias

from bayesdec_cli.model.expression import Number

# As written, under the keys `payoff`, `loss`, `cost` and `effect`.
Amounts: TypeAlias = Mapping[str, Number]

# How each key but `effect` counts towards the outlay. A path's loss is its outlay, less its effect
# at the willingness to pay.
OUTLAY = {"loss": 1.0, "cost": 1.0, "payoff": -1.0}
