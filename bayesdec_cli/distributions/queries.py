"""`cdf`, `survival`, `density`, `hazard` and `quantile` of a distribution, within an expression.

Each is a call whose arguments are the point and all the distribution's numbers, so it works on
batches as any function does. Where those numbers make no distribution, its value is undefined.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesdec_cli.core.algebra import call, simplified, term_of
from bayesdec_cli.core.arrays import Array, Value
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Call, Expression, Function, Term
from bayesdec_cli.distributions.base import Distribution, Domain
from bayesdec_cli.distributions.derived import score_of
from bayesdec_cli.distributions.formula import Formula, Recipe
from bayesdec_cli.distributions.parts import Vector

_ANSWERS: dict[str, Callable[[Distribution, Value], Array]] = {
    "cdf": lambda found, x: found.cdf(x),
    "survival": lambda found, x: found.sf(x),
    "density": lambda found, x: found.pdf(x),
    "hazard": lambda found, x: found.hazard(x),
    "quantile": lambda found, p: found.quantile(p),
    # No file names this one, which correlated nodes need.
    "score": score_of,
}


@dataclass(frozen=True)
class _Query:
    """Its numbers are those of the `recipe`, and then one that must lie in each of `domains`."""

    kind: str
    recipe: Recipe
    domains: tuple[Domain, ...]

    def __call__(self, x: Value, *numbers: Value) -> Value:
        own = len(numbers) - len(self.domains)
        found = self.recipe(*numbers[:own])
        defined = found.valid & ~np.isnan(x)
        for domain, number in zip(self.domains, numbers[own:], strict=True):
            defined = defined & domain.holds(number)
        if self.kind == "quantile":
            defined = defined & (x >= 0) & (x <= 1)
        if not defined.any():
            return np.full(defined.shape, np.nan)
        return np.where(defined, _ANSWERS[self.kind](found, x), np.nan)


def distribution_call(kind: str, formula: Formula, at: Term) -> Call:
    """The term for `kind(formula, at)`."""
    if issubclass(formula.family, Vector):
        message = f"{kind} needs the distribution of one number, and a {formula.family.name} is not"
        raise ProblemError(message, formula.place)
    if formula.discrete and kind in ("cdf", "survival"):
        # It changes nothing, but shows where the function jumps.
        at = simplified(call("floor", at))
    recipe, arguments, stated = formula.flattened()
    terms = [*map(term_of, arguments.values())]
    stated = [s for s in stated if isinstance(s.number, Expression) and s.number.term not in terms]
    apply = _Query(kind, recipe, tuple(one.domain for one in stated))
    terms += [term_of(one.number) for one in stated]
    # Fingerprints know a function by its name, so that must tell the families apart.
    return Call(f"{kind} of {recipe.label}", (at, *terms), (), Function(apply))
