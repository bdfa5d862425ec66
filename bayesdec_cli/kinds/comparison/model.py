"""Several models of the same data, one of which is taken to be true."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Faults, Limit
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.inference.parametric.model import ProbabilityModel
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.model.data import DataColumn, DataRows, SampleSummary

MODELS = Limit("models to compare", 200)


def indicator(model: str) -> str:
    """The unknown that is 1 if that model is true, and else 0."""
    return f"model.{model}"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Statistical):
    """Each model has one sample. `chances` are their prior probabilities, or None if all equal.

    `left_out` numbers the rows of the data that are empty.
    """

    kind = "comparison"

    models: Mapping[str, ProbabilityModel]
    chances: ProbabilityRow | None
    left_out: Array

    @property
    def data(self) -> DataColumn | DataRows | SampleSummary | None:
        return next(iter(self.models.values())).samples[0].data

    @cached_property
    def inputs(self) -> frozenset[str]:
        names = names_of(*(self.chances.cells if self.chances else ()))
        names = names.union(*(model.names for model in self.models.values()))
        return frozenset(names & self.parameters.declared.keys())

    def prior_probabilities(self, values: Values) -> Array:
        count = len(self.models)
        return self.chances.bind(values)[:, 0] if self.chances else np.full(count, 1 / count)

    def bind(self, fixed: Values) -> dict[str, Value]:
        values = super().bind(fixed)
        faults = Faults()
        with faults:
            self.prior_probabilities(values)
        for model in self.models.values():
            with faults:
                # An observation that one model cannot produce is evidence, not a fault.
                listed = isinstance(self.data, DataColumn) and not model.samples[0].aggregate
                samples = (model.samples[0]._replace(data=None),) if listed else model.samples
                model._replace(samples=samples).check(values)
        faults.check()
        return values
