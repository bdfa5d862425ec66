"""The table of inputs: each parameter as the file states it, and as the draws have it."""

from dataclasses import dataclass, field

import numpy as np

from bayesdec_cli.analyses.samples import deviation
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.result import OPTIONAL

LEVEL = 0.95


@dataclass(kw_only=True)
class Input:
    """`base` is None where it changes within the model. One that is drawn has the last three."""

    base: float | None
    distribution: str | None
    formula: str | None
    description: str | None
    mean: float | None = field(default=None, metadata=OPTIONAL)
    sd: float | None = field(default=None, metadata=OPTIONAL)
    interval: list[float] | None = field(default=None, metadata=OPTIONAL)


def inputs_of(parameters: Parameters, base: Values, drawn: dict[str, Array]) -> dict[str, Input]:
    found = {}
    for name, parameter in parameters.declared.items():
        found[name] = one = Input(
            base=float(base[name]) if name in base else None,
            distribution=parameter.distribution.text if parameter.distribution else None,
            formula=parameter.value.text if isinstance(parameter.value, Expression) else None,
            description=parameter.description,
        )
        if (x := drawn.get(name)) is not None:
            one.mean, one.sd, one.interval = float(x.mean()), deviation(x), central_interval(x)
    return found


def central_interval(x: Array) -> list[float]:
    """Of the share `LEVEL` of the draws."""
    tail = round((1 - LEVEL) / 2 * (len(x) - 1))
    return list((np.sort(x)[[tail, -1 - tail]] + 0.0).tolist())
