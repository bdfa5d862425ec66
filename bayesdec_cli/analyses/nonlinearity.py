"""Breakpoints and nonlinearity: where a problem's formulas jump, kink or curve in its parameters.

A grid or a search can miss a jump between its points, so the formulas are analysed symbolically.
A *switch* of a formula is a term that changes sign where it jumps or kinks, as x - 3 does for
max(x, 3). Its roots are the breakpoints, which sweeps and searches add to the values that they try.
"""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial

import numpy as np

from bayesdec_cli.core.algebra import switches, value_of
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Call, Term, degree, names_in
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.numerics.roots import crossings

# Roots are bracketed among so many even values.
_BRACKETS = 65
# So much of a range lies between a jump and the points that are tried on either side of it.
BESIDE = 1e-9


class NonlinearFormulas:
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

    def curved(self, name: str) -> bool:
        """Whether such a formula may depend on `name`; one with a local name may on any."""
        declared = self._parameters.declared.keys()
        return any(name in names or not names <= declared for names in self._curved.values())

    def joint_breakpoints(
        self, names: Collection[str]
    ) -> list[tuple[str, Callable[[Values], Array]]]:
        """The jumps and kinks whose place depends on several of `names`, once for each of those.

        Each comes as a function of the parameters that changes sign there.
        """
        found = list[tuple[str, Callable[[Values], Array]]]()
        for switch in dict.fromkeys(h for t in self._curved for h in switches(t, names_in(t))):
            needs = self._parameters.closure(names_in(switch))
            moving = [name for name in names if name in needs]
            if len(moving) > 1 and needs <= self._parameters.declared.keys():
                found += [(name, partial(self._height, switch)) for name in moving]
        return found

    def nonlinear_parts(self, names: Collection[str]) -> dict[Term, str]:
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

    def breakpoints(self, name: str, low: float, high: float, most: int) -> Array:
        """Values at, beside and between those where a formula jumps, kinks or has a zero factor.

        The other parameters are at their base values.
        """
        terms = [term for term, names in self._curved.items() if name in names]
        found = dict.fromkeys(h for t in terms for h in (*switches(t, names_in(t)), *_factors(t)))
        grid = np.linspace(low, high, _BRACKETS)
        try:
            roots = np.unique([x for switch in found for x in self._roots(switch, name, grid)])
        except ProblemError:
            return grid[:0]
        beside = BESIDE * (high - low)
        marks = np.concatenate(
            [roots, (roots[1:] + roots[:-1]) / 2, roots - beside, roots + beside]
        )
        return marks[(low < marks) & (marks < high)][:most]

    def _roots(self, switch: Term, name: str, grid: Array) -> Array:
        needs = self._parameters.closure(names_in(switch))
        if name not in needs or not needs <= self._parameters.declared.keys():
            return grid[:0]

        def height(x: Array) -> Array:
            return self._height(switch, {name: x}) + 0 * x

        return crossings(height, grid)

    def _height(self, switch: Term, values: Values) -> Array:
        return np.asarray(value_of(switch, self._parameters.resolve({**self._free, **values})))

    @cached_property
    def _free(self) -> Values:
        """The base values that follow from no other parameter."""
        declared = self._parameters.declared
        return {n: x for n, x in self._parameters.resolve().items() if not declared[n].needs}


def _factors(term: Term) -> Iterator[Term]:
    """The bases of powers, and the sums in products."""
    if isinstance(term, Call):
        if term.name == "^":
            yield term.arguments[0]
        for argument in term.arguments:
            if term.name == "*" and isinstance(argument, Call) and argument.name in ("+", "-"):
                yield argument
            yield from _factors(argument)
