"""A hierarchical model of exchangeable groups, as its file states it.

The hyperparameters are the groups' common mean `mu`, the sd `tau` between groups, the sd `sigma`
within one and, for counts, the overdispersion `w`. `new` is the true value of a further group.
With `predictors`, `mu` is an intercept, and each has a slope (a meta-regression).
`conditionals` has the formulas, and `posterior` the inference.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Place
from bayesdec_cli.core.expression import Number, names_of
from bayesdec_cli.distributions.base import (
    ABOVE_ZERO,
    BELOW_ONE,
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    REAL,
    Domain,
)
from bayesdec_cli.distributions.formula import Formula, Stated
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.model.data import DataColumn

MU, TAU, SIGMA, W, NEW = "mu", "tau", "sigma", "w", "new"

_SIZE = Domain("a whole number, 1 or more", 1, whole=True)
_RATE = Domain("between 0 and 1", ABOVE_ZERO, BELOW_ONE)
_DOMAINS = {"se": POSITIVE, "sd": NOT_NEGATIVE, "n": _SIZE, "successes": COUNT, "trials": COUNT}


class Hyperprior(NamedTuple):
    """A distribution, or the known value, of an unknown to the `power`: 2 for a variance."""

    belief: Formula | Number
    power: float
    place: Place


class Prediction(NamedTuple):
    """`next` is seen in that `group`, or else in a new one; `size` holds `n`, `se` or `trials`.

    `predictors` are the new group's, where they are given.
    """

    group: int | None
    size: Mapping[str, Number]
    place: Place
    predictors: Mapping[str, Number]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Groups(Statistical):
    """`columns` are by the keys that named them, and `members` gives each row's group.

    `aliases` maps each name that an expression may use for a group to its index. `predictors` are
    columns that are the same throughout a group, each by the name of its slope.
    """

    kind = "groups"

    labels: tuple[str, ...]
    members: Array
    columns: Mapping[str, DataColumn]
    aliases: Mapping[str, int]
    priors: Mapping[str, Hyperprior]
    prediction: Prediction
    lowest_is_best: bool
    predictors: Mapping[str, DataColumn]

    def design(self, values: Values) -> Array:
        """[group, coefficient]: ones for mu, and then each predictor."""
        first = np.unique(self.members, return_index=True)[1]
        columns = (column.bind(values)[first, 0] for column in self.predictors.values())
        return np.column_stack([np.ones(len(first)), *columns])

    @property
    def counts(self) -> bool:
        return "successes" in self.columns

    def _numbers(self) -> Iterator[tuple[Stated, Place]]:
        domains = {MU: _RATE if self.counts else REAL, TAU: NOT_NEGATIVE}
        for name, (belief, _, place) in self.priors.items():
            if not isinstance(belief, Formula):
                yield Stated(name, belief, domains.get(name, POSITIVE)), place
        for key, number in self.prediction.size.items():
            yield Stated(key, number, POSITIVE if key == "se" else _SIZE), self.prediction.place

    def _formulas(self) -> list[Formula]:
        return [prior.belief for prior in self.priors.values() if isinstance(prior.belief, Formula)]

    @property
    def inputs(self) -> frozenset[str]:
        names = names_of(*(stated.number for stated, _ in self._numbers()))
        names = names.union(*(formula.names for formula in self._formulas()))
        columns = (*self.columns.values(), *self.predictors.values())
        names = names.union(*(column.names for column in columns))
        return self.parameters.closure(names | names_of(*self.prediction.predictors.values()))

    def bind(self, fixed: Values) -> dict[str, Value]:
        values = super().bind(fixed)
        for stated, place in self._numbers():
            stated.check(values, place)
        for formula in self._formulas():
            formula.bind(values)
        cells = {key: column.bind(values) for key, column in self.columns.items()}
        for key, column in self.columns.items():
            if domain := _DOMAINS.get(key):
                column.require(domain.holds(cells[key]), cells[key], domain.words)
        for column in self.predictors.values():
            own = column.bind(values)
            first = np.unique(self.members, return_index=True)[1][self.members]
            column.require(own == own[first], own, "the same throughout a group")
        if self.counts:
            most = self.columns["trials"].name if "trials" in cells else "1, without 'trials'"
            valid = cells["successes"] <= cells.get("trials", 1)
            self.columns["successes"].require(valid, cells["successes"], f"at most {most}")
        return values
