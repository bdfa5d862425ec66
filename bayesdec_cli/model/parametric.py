"""A parametric problem: priors for named unknowns, and samples with their likelihoods."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from bayesdec_cli.model.arrays import Value, Values
from bayesdec_cli.model.data import Column, Summary
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.errors import Faults, Place
from bayesdec_cli.model.expression import names_of
from bayesdec_cli.model.observe import observe
from bayesdec_cli.model.statistical import Statistical

if TYPE_CHECKING:
    from bayesdec_cli.model.sampling import Rule


class Sample(NamedTuple):
    """A likelihood that is `whole` names n, and has the outcome x of all the sample.

    The data of a categorical or multinomial likelihood are a summary with a count for each part.
    """

    name: str
    likelihood: Formula
    data: Column | Summary | None
    whole: bool = False


class Model(NamedTuple):
    """Each prior may name the unknowns before it. A Dirichlet stands for its parts."""

    prior: Mapping[str, Formula]
    samples: tuple[Sample, ...]
    place: Place

    @property
    def unknowns(self) -> tuple[str, ...]:
        return tuple(part for name, prior in self.prior.items() for part in parts_of(name, prior))

    @property
    def seen(self) -> frozenset[str]:
        """All that its samples depend on."""
        used = (part for s in self.samples for part in (s.likelihood, s.data) if part is not None)
        return frozenset().union(*(part.names for part in used))

    @property
    def names(self) -> frozenset[str]:
        """All that its numbers depend on."""
        return self.seen.union(*(prior.names for prior in self.prior.values()))

    def check(self, values: Values) -> None:
        """Refuse numbers that are wrong whatever the unknowns are."""
        faults = Faults()
        for formula in [*self.prior.values(), *(sample.likelihood for sample in self.samples)]:
            with faults:
                _check_known(formula, values)
        faults.check()
        for sample in self.samples:
            with faults:
                observe(sample.likelihood, sample.data, sample.whole, values)
        faults.check()


def parts_of(name: str, prior: Formula) -> list[str]:
    return (
        [f"{name}.{part}" for part in prior.parts] if prior.family.name == "dirichlet" else [name]
    )


def _check_known(formula: Formula, values: Values) -> None:
    if formula.names <= values.keys():
        formula.bind(values)
        return
    for stated in formula.stated:
        if names_of(stated.number) <= values.keys():
            stated.check(values, formula.place)
    for component in formula.components:
        _check_known(component, values)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Parametric(Statistical):
    """`next` is the total count, or the mean measurement, of `predict` new observations."""

    kind = "parametric"
    rule_analyses = ("risk_set", "admissible", "minimax")

    model: Model
    predict: float = 1.0
    rules: Mapping[str, "Rule"] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> frozenset[str]:
        return self.model.names & self.parameters.declared.keys()

    def package(self, analysis: str) -> str:
        planned = {"solve": self.sampling or self.rules, "fold": self.sampling}
        return "sampling" if planned.get(analysis) else super().package(analysis)

    def bind(self, fixed: Values) -> dict[str, Value]:
        values = super().bind(fixed)
        self.model.check(values)
        return values
