"""Where a problem's own formulas bend, so that a search need not step over a narrow feature."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np

from bayesdec_cli.core.algebra import switches, value_of
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Call, Term, degree, names_in
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.numerics.roots import crossings

_BRACKETS = 65
_BESIDE = 1e-9


class Bends:
    """The formulas of a problem that are not affine; `_curved` are not so in some one name."""

    def __init__(self, problem: Problem) -> None:
        self._parameters = parameters = problem.parameters
        formulas = problem.expressions() if parameters.declared else ()
        texts = {formula.term: formula.text for formula in formulas}
        self._terms = {term: texts[term] for term in texts if degree(term, names_in(term)) > 1}
        self._curved = {
            term: parameters.closure(names_in(term))
            for term in self._terms
            if any(degree(term, {name}) > 1 for name in names_in(term))
        }

    def bent(self, name: str) -> bool:
        """Whether such a formula may depend on `name`; one with a local name may on any."""
        declared = self._parameters.declared.keys()
        return any(name in names or not names <= declared for names in self._curved.values())

    def creases(self, names: Collection[str]) -> list[tuple[str, Callable[[Values], Array]]]:
        """The jumps and kinks whose place depends on several of `names`, once for each of those.

        Each comes as a function of the parameters that changes sign there.
        """
        found = list[tuple[str, Callable[[Values], Array]]]()
        for hinge in dict.fromkeys(h for t in self._curved for h in switches(t, names_in(t))):
            needs = self._parameters.closure(names_in(hinge))
            moving = [name for name in names if name in needs]
            if len(moving) > 1 and needs <= self._parameters.declared.keys():
                found += [(name, partial(self._height, hinge)) for name in moving]
        return found

    def shapes(self, names: Collection[str]) -> dict[Term, str]:
        """The formulas, or their largest parts that name only parameters, that bend in `names`.

        Each comes with the text of its whole formula.
        """
        parameters = self._parameters

        def parts(term: Term) -> Iterator[Term]:
            if parameters.closure(named := names_in(term)) <= parameters.declared.keys():
                moving = [n for n in named if parameters.closure(frozenset([n])) & {*names}]
                if degree(term, moving) > 1:
                    yield term
            elif isinstance(term, Call):
                for argument in term.arguments:
                    yield from parts(argument)

        return {part: text for term, text in self._terms.items() for part in parts(term)}

    def landmarks(self, name: str, low: float, high: float, most: int) -> Array:
        """Values at, beside and between those where a formula jumps, kinks or has a zero factor.

        The other parameters are at their base values.
        """
        terms = [term for term, names in self._curved.items() if name in names]
        hinges = dict.fromkeys(hinge for term in terms for hinge in _hinges(term))
        grid = np.linspace(low, high, _BRACKETS)
        try:
            roots = np.unique([x for hinge in hinges for x in self._roots(hinge, name, grid)])
        except ProblemError:
            return grid[:0]
        beside = _BESIDE * (high - low)
        marks = np.concatenate(
            [roots, (roots[1:] + roots[:-1]) / 2, roots - beside, roots + beside]
        )
        return marks[(low < marks) & (marks < high)][:most]

    def _roots(self, hinge: Term, name: str, grid: Array) -> Array:
        needs = self._parameters.closure(names_in(hinge))
        if name not in needs or not needs <= self._parameters.declared.keys():
            return grid[:0]

        def height(x: Array) -> Array:
            return self._height(hinge, {name: x}) + 0 * x

        return crossings(height, grid)

    def _height(self, hinge: Term, values: Values) -> Array:
        return np.asarray(value_of(hinge, self._parameters.resolve(values)))


def _hinges(term: Term) -> Iterator[Term]:
    yield from switches(term, names_in(term))
    yield from _factors(term)


def _factors(term: Term) -> Iterator[Term]:
    """The bases of powers, and the sums in products."""
    if isinstance(term, Call):
        if term.name == "^":
            yield term.arguments[0]
        for argument in term.arguments:
            if term.name == "*" and isinstance(argument, Call) and argument.name in ("+", "-"):
                yield argument
            yield from _factors(argument)
