"""A distribution on a few listed values, which need not be whole numbers."""

from typing import Any

import numpy as np

from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.parts import Parted


class Finite(Parted):
    """The arguments are the probabilities of `values`, which rise; `finite_on` makes the family."""

    name = "finite"
    discrete = True
    values: Array

    @property
    def support(self) -> tuple[Value, Value]:
        return self.values[0], self.values[-1]

    def _sum(self, terms: Any) -> Any:
        return sum(p * terms(value) for p, value in zip(self.shares, self.values, strict=True))

    def logpdf(self, x: Value) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self._sum(lambda value: x == value))

    def tail(self, x: Value, upper: bool) -> Array:
        return np.asarray(self._sum(lambda value: (value > x) == upper))

    def _quantile(self, p: Array, upper: bool) -> Any:
        due = (1 - p if upper else p) * (1 - 1e-13)
        return self.values[sum(below < due for below in np.cumsum(self.shares, axis=0)[:-1])]

    def _moments(self) -> tuple[Any, Any]:
        mean = self._sum(lambda value: value)
        return mean, np.sqrt(self._sum(lambda value: (value - mean) ** 2))


def finite_on(values: Array) -> type[Distribution]:
    return type("Finite", (Finite,), {"values": values})
