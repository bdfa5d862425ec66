"""Priors whose density has no finite total. They have neither moments nor draws."""

from typing import Any, ClassVar

import numpy as np

from bayesdec_cli.model.arrays import Array, Value
from bayesdec_cli.model.distributions.base import NOT_NEGATIVE, POSITIVE, Distribution


class Improper(Distribution):
    proper = False

    def _moments(self) -> tuple[Any, Any]:
        return np.nan, np.nan


class Flat(Improper):
    """Without an argument, its height is arbitrary."""

    name = "flat"
    domains: ClassVar = {"height": POSITIVE}
    height = np.ones(())

    def _logpdf(self, x: Array) -> Any:
        return np.log(self.height)


class Reciprocal(Improper):
    name = "reciprocal"

    @property
    def support(self) -> tuple[Value, Value]:
        return 0.0, np.inf

    def _logpdf(self, x: Array) -> Any:
        return -np.log(x)


class Jeffreys(Improper):
    """A mark: the density follows from the likelihood, and inference puts it in."""

    name = "jeffreys"


class Haldane(Improper):
    """A beta with a count of 0, whose density inference puts in."""

    name = "haldane"
    domains: ClassVar = {"a": NOT_NEGATIVE, "b": NOT_NEGATIVE}


class Unstated(Improper):
    """A mark for an unknown without a prior, in a file that only compares rules."""

    name = "unstated"
