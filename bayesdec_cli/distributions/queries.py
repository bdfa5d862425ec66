"""`cdf`, `survival`, `density`, `hazard` and `quantile` of a distribution, within an expression.

Each is a call whose arguments are the point and all the distribution's numbers, so it works on
batches as any function does. Where those numbers make no distribution, its value is undefined.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import term_of
from bayesdec_cli.core.arrays import Value
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Call, Expression, Function, Term
from bayesdec_cli.distributions.base import Distribution, Domain
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.mixture import Mixture
from bayesdec_cli.distributions.parts import Vector

_METHODS = {
    "cdf": "cdf",
    "survival": "sf",
    "density": "pdf",
    "hazard": "hazard",
    "quantile": "quantile",
}


class _Query(NamedTuple):
    """`families` has each component, with its number of arguments.

    The numbers are those arguments, then a mixture's weights, and then one for each of `domains`.
    """

    kind: str
    families: tuple[tuple[type[Distribution], int], ...]
    domains: tuple[Domain, ...]

    def __call__(self, x: Value, *numbers: Value) -> Value:
        rest = iter(numbers)
        found, *others = [family(*islice(rest, count)) for family, count in self.families]
        if others:
            found = Mixture([*islice(rest, len(self.families))], [found, *others], stated=True)
        defined = found.valid & ~np.isnan(x)
        for domain, number in zip(self.domains, rest, strict=True):
            defined = defined & domain.holds(number)
        if self.kind == "quantile":
            defined = defined & (x >= 0) & (x <= 1)
        if not defined.any():
            return np.full(defined.shape, np.nan)
        return np.where(defined, getattr(found, _METHODS[self.kind])(x), np.nan)


def query(kind: str, formula: Formula, at: Term) -> Call:
    """The term for `kind(formula, at)`."""
    if issubclass(formula.family, Vector):
        message = f"{kind} needs the distribution of one number, and a {formula.family.name} is not"
        raise ProblemError(message, formula.place)
    parts = formula.components or (formula,)
    numbers = [number for part in parts for number in part.arguments.values()]
    if len(parts) > 1:
        numbers += formula.arguments.values()
    own = {*map(term_of, numbers)}
    stated = [
        one
        for part in parts
        for one in part.stated
        if isinstance(one.number, Expression) and one.number.term not in own
    ]
    numbers += [one.number for one in stated]
    families = tuple((part.family, len(part.arguments)) for part in parts)
    apply = _Query(kind, families, tuple(one.domain for one in stated))
    # Fingerprints know a function by its name, so that must tell the families apart.
    name = f"{kind} of {' + '.join(f'{family.name}/{count}' for family, count in families)}"
    function = Function(apply, len(numbers) + 1, len(numbers) + 1)
    return Call(name, (at, *map(term_of, numbers)), (), function)
