"""Named numbers that a problem's expressions share, and that sweeps vary."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from bayesdec_cli.core.arrays import Value, Values
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.core.expression import Number, evaluate, names_of
from bayesdec_cli.core.names import Names

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula
    from bayesdec_cli.model.correlation import Copula, Pair


@dataclass(frozen=True)
class Parameter:
    """Without a `value`, it is the mean of `distribution`.

    Each part of a Dirichlet is a parameter of its own (`stage.early`), at index `part` of the
    `distribution` that they share. Each part of a `multi_normal` has a distribution of its own, and
    the name of its `vector`. A pair of `correlations` is kept by its first parameter.
    """

    value: Number | None
    place: Place | None = None
    range: tuple[Number, Number] | None = None
    distribution: "Formula | None" = None
    part: int | None = None
    description: str | None = None
    vector: str | None = None
    correlations: "tuple[Pair, ...]" = ()

    @cached_property
    def needs(self) -> frozenset[str]:
        if self.value is None and self.distribution is not None:
            return self.distribution.names
        return names_of(self.value)

    def base(self, values: Values, checked: bool = True) -> Value:
        if self.value is not None:
            return evaluate(self.value, values, checked)
        assert self.distribution is not None
        return self.distribution.base_case(values, self.part)


@dataclass(frozen=True)
class Parameters:
    """Parameters by name. They may be defined by each other, though not in a circle."""

    declared: Mapping[str, Parameter] = field(default_factory=dict)

    @cached_property
    def names(self) -> Names:
        return Names("parameter", self.declared)

    @cached_property
    def order(self) -> tuple[str, ...]:
        """Every parameter, after those that it names."""
        return self.ordered({name: p.needs for name, p in self.declared.items()}, "defined by")

    def ordered(self, needs: Mapping[str, frozenset[str]], relation: str) -> tuple[str, ...]:
        """Every parameter, after those among its `needs`; `relation` words a cycle."""
        graph = {name: names & self.declared.keys() for name, names in needs.items()}
        try:
            return tuple(TopologicalSorter(graph).static_order())
        except CycleError as cycle:
            loop = cycle.args[1]
            message = f"parameters are {relation} each other: {' -> '.join(loop)}"
            raise ProblemError(message, self.declared[loop[0]].place) from None

    @property
    def uncertain(self) -> bool:
        """Whether any has a distribution."""
        return any(parameter.distribution for parameter in self.declared.values())

    @cached_property
    def copulas(self) -> "list[Copula]":
        """The groups that are correlated. One that has been `set` is in none."""
        uncertain = {name: one for name, one in self.declared.items() if one.distribution}
        pairs = [p for one in uncertain.values() for p in one.correlations if p.second in uncertain]
        if not pairs:
            return []
        from bayesdec_cli.model.correlation import copulas

        return copulas(pairs, uncertain)

    def resolve(self, fixed: Values | None = None, checked: bool = True) -> dict[str, Value]:
        """`fixed`, and every parameter that follows from it.

        One that needs a name with no value yet (`cycle`, a continuous chance node) is left out:
        resolve again with that name in `fixed`. Unless `checked`, values need not be finite.
        """
        values = dict(fixed or {})
        for name in self.order:
            parameter = self.declared[name]
            if name not in values and parameter.needs <= values.keys():
                values[name] = parameter.base(values, checked)
        return values

    def closure(self, names: frozenset[str]) -> frozenset[str]:
        """`names`, and all that they depend on through parameters."""
        found = set(names)
        for name in reversed(self.order):
            if name in found:
                found |= self.declared[name].needs
        return frozenset(found)

    def set(self, numbers: Mapping[str, Number]) -> "Parameters":
        """With new base values. They are then certain; their ranges stay."""
        changed = {
            name: replace(self.declared[name], value=number, distribution=None, part=None)
            for name, number in numbers.items()
        }
        return Parameters({**self.declared, **changed})
