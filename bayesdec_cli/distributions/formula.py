"""A distribution as a file states it: a family, whose arguments may name parameters."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.core.expression import (
    Expression,
    Number,
    evaluate,
    failing_case,
    first_where,
    names_of,
)
from bayesdec_cli.distributions.base import Distribution, Domain
from bayesdec_cli.distributions.empirical import Atoms, Finite
from bayesdec_cli.distributions.mixture import Mixture


class Stated(NamedTuple):
    """A number that the file gave, or that follows from it, and what it must be.

    One that is fitted to some `inputs` has `why_not`, which words the fault and a hint from those.
    """

    what: str
    number: Number
    domain: Domain
    why_not: Callable[..., tuple[str, str]] | None = None
    inputs: tuple[Number, ...] = ()

    def check(self, values: Values, place: Place | None, hint: str | None = None) -> None:
        value = evaluate(self.number, values, checked=self.why_not is None)
        failed: Array = np.logical_not(self.domain.holds(value))
        if failed.any():
            case = failing_case(failed, names_of(*(self.inputs or [self.number])), values)
            message = (
                f"{self.what} must be {self.domain.words}, not {first_where(failed, value):.7g}"
            )
            if self.why_not:
                inputs = [first_where(failed, evaluate(one, values)) for one in self.inputs]
                with np.errstate(all="ignore"):
                    message, hint = self.why_not(*inputs)
            raise ProblemError(message + case, place, hint, cases=failed)


class Recipe(NamedTuple):
    """Makes a distribution from a flat list of numbers: each family's, then a mixture's weights."""

    families: tuple[tuple[type[Distribution], int], ...]

    @property
    def label(self) -> str:
        """Different for different recipes."""
        return " + ".join(f"{family.__qualname__}/{count}" for family, count in self.families)

    def __call__(self, *numbers: Value) -> Distribution:
        rest = iter(numbers)
        parts = [family(*islice(rest, count)) for family, count in self.families]
        return Mixture([*rest], parts, stated=True) if len(parts) > 1 else parts[0]


class Formula:
    """`arguments` are the family's own, in its order, in whatever form they were written.

    So `normal(0, variance=v)` has the `sd` `sqrt(v)`; what was written is checked through
    `stated`. The last arguments of a family with parts are named by `parts`. Those of a mixture
    are the weights of its `components`, and those of a `Finite` the probabilities of its `atoms`.
    """

    def __init__(
        self,
        family: type[Distribution],
        arguments: Mapping[str, Number],
        text: str,
        place: Place | None = None,
        *,
        stated: Iterable[Stated] = (),
        parts: Iterable[str] = (),
        components: Iterable["Formula"] = (),
        atoms: Array | None = None,
    ) -> None:
        self.family = family
        self.arguments = arguments
        self.text = text
        self.place = place
        self.stated = tuple(stated)
        self.parts = tuple(parts)
        self.components = tuple(components)
        self.atoms = atoms

    @cached_property
    def names(self) -> frozenset[str]:
        return names_of(*self.arguments.values()).union(*(c.names for c in self.components))

    @property
    def discrete(self) -> bool:
        return self.components[0].discrete if self.components else self.family.discrete

    @property
    def proper(self) -> bool:
        return self.family.proper

    def flattened(self) -> tuple[Recipe, dict[str, Number], list[Stated]]:
        """Its recipe, the numbers that this takes, and what all its components have stated."""
        if len(self.components) < 2:
            (only,) = self.components or (self,)
            recipe = Recipe(((only.family, len(only.arguments)),))
            return recipe, dict(only.arguments), [*only.stated]
        parts = list(enumerate(self.components, 1))
        numbers = {f"{key} {at}": x for at, part in parts for key, x in part.arguments.items()}
        stated = [one for formula in (self, *self.components) for one in formula.stated]
        recipe = Recipe(tuple((part.family, len(part.arguments)) for _, part in parts))
        return recipe, numbers | dict(self.arguments), stated

    def unchecked(self, values: Values) -> Distribution:
        """The distribution, whose arguments may be out of bounds where it is not `valid`."""
        numbers = [
            number.unchecked(values) if isinstance(number, Expression) else number
            for number in self.arguments.values()
        ]
        if self.components:
            return Mixture(numbers, [c.unchecked(values) for c in self.components], stated=True)
        return self.family(*numbers) if self.atoms is None else Finite(self.atoms, numbers)

    def bind(self, values: Values) -> Distribution:
        """The distribution, with every argument checked."""
        for stated in self.stated:
            stated.check(values, self.place)
        for component in self.components:
            component.bind(values)
        found = self.unchecked(values)
        for holds, words in found.relations():
            if not holds.all():
                has = ", ".join(f"{first_where(~holds, a):.7g}" for a in found.arguments)
                case = failing_case(~holds, self.names, values)
                message = f"{found.name} needs {words}, and has {has}{case}"
                raise ProblemError(message, self.place, cases=~holds)
        return found

    def base_case(self, values: Values, part: int | None = None) -> Value:
        """The mean, or that of one part."""
        mean = self.bind(values).mean
        mean = mean if part is None else mean[part]
        if not np.isfinite(mean).all():
            message = f"'{self.text}' has no mean to serve as the base case"
            raise ProblemError(message, self.place, "give the parameter a 'value'")
        return mean if mean.ndim else float(mean)


class SampleColumn(Formula):
    """One parameter's value in each of the `rows` of a sample that another program drew.

    Its distribution is that of those values. All columns are drawn together, by row.
    """

    def __init__(self, rows: Array, place: Place) -> None:
        super().__init__(Atoms, {}, f"a ready sample of {len(rows):,}", place)
        self.rows = rows

    @cached_property
    def _marginal(self) -> Atoms:
        return Atoms(self.rows)

    def unchecked(self, values: Values) -> Distribution:
        return self._marginal

    def bind(self, values: Values) -> Distribution:
        return self._marginal
