"""Whether the loss of every fixed policy is multilinear in some inputs, read from the formulas.

A policy's expected loss is a sum over paths of probabilities times amounts. Where no input is
multiplied by itself there, the sum is affine in each input with the others held. Two things follow.
If the inputs are independent, E f(X) = f(E X), so their means stand for their distributions. And
over a box, the extremes of f lie at corners; so do those of an increasing function of f, which a
certain equivalent is, and of a ratio of two such sums, which evidence makes.

`Degrees` gives the degree of a formula, and each kind adds and multiplies those as its paths do
(`Model.loss_form`). Every step may overstate a degree and none understates it, so what is found is
proven; no value is ever sampled.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from bayesdec_cli.core.algebra import term_of
from bayesdec_cli.core.expression import Call, Expression, Number, Term, names_of
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.model.problem import Amounts, Problem


class Degree(NamedTuple):
    """A polynomial of degree at most one in each of `inputs`, and `total` in all together."""

    inputs: frozenset[str] = frozenset()
    total: int = 0


CONSTANT = Degree()
# Sums and products with this stay so.
NOT_MULTILINEAR = Degree(frozenset([""]), -1)


class LossForm(NamedTuple):
    """The degrees of any fixed policy's expected `loss`, and of the `amounts` alone.

    The loss is a `ratio` of two sums of that degree where the probability of what is given moves.
    `at_corners` says that the kind's solver is exact and tries every policy, so that a multilinear
    loss lets the corners of a box prove bounds.
    """

    loss: Degree = NOT_MULTILINEAR
    amounts: Degree = NOT_MULTILINEAR
    ratio: bool = False
    at_corners: bool = False


def sum_of(degrees: Iterable[Degree]) -> Degree:
    return _sum(frozenset(degrees))


# A large tree asks for the same few sums and products at every node.
@lru_cache
def _sum(distinct: frozenset[Degree]) -> Degree:
    if NOT_MULTILINEAR in distinct:
        return NOT_MULTILINEAR
    inputs = frozenset[str]().union(*(one.inputs for one in distinct))
    return Degree(inputs, max((one.total for one in distinct), default=0))


@lru_cache
def product_of(*degrees: Degree) -> Degree:
    return reduce(_times, degrees, CONSTANT)


def _times(left: Degree, right: Degree) -> Degree:
    if NOT_MULTILINEAR in (left, right) or left.inputs & right.inputs:
        return NOT_MULTILINEAR
    return Degree(left.inputs | right.inputs, left.total + right.total)


class Degrees:
    """The degrees of a problem's formulas.

    Parameters
    ----------
    inputs
        For each parameter that varies freely, the input that it belongs to. The parts of a
        Dirichlet, or of a prior, are one input.
    ranged
        The parameters whose input is a share of their range, the ends of which may move too.

    Attributes
    ----------
    rows
        The rows of probabilities met so far that depend on an input.
    local
        Whether an input enters, or is hidden by, a name that holds on some paths only.
    """

    def __init__(
        self, problem: Problem, inputs: Mapping[str, str], ranged: Collection[str] = ()
    ) -> None:
        self._problem, self._inputs, self._ranged = problem, inputs, ranged
        self._known = {name: Degree(frozenset([source]), 1) for name, source in inputs.items()}
        self.rows: dict[tuple[Term | None, ...], ProbabilityRow] = {}
        self.local = False
        self.allow_for([])

    def allow_for(self, settings: Sequence[Mapping[str, Number]]) -> None:
        """Give each name a degree that covers its own value and all its local `settings`."""
        known, before = self._known, None
        while known != before:
            before = dict(known)
            for name in self._problem.parameters.order:
                known[name] = sum_of([known.get(name, CONSTANT), self._parameter(name)])
            for name, number in (pair for local in settings for pair in local.items()):
                known[name] = sum_of([known.get(name, CONSTANT), self.of([number])])
                self.local |= known[name] != CONSTANT

    def of(self, numbers: Iterable[Number | None]) -> Degree:
        """The degree of their sum. None is `rest`, which adds nothing to its row's."""
        return sum_of(self._term(term_of(number)) for number in numbers if number)

    def function_of(self, names: Iterable[str]) -> Degree:
        """The degree of an unknown function of `names`."""
        return (
            NOT_MULTILINEAR if any(self._known.get(n, CONSTANT).inputs for n in names) else CONSTANT
        )

    def chances(self, rows: Iterable[object]) -> Degree:
        """The degree of one chance node, only one of whose `rows` is on any path."""
        found = set[Degree]()
        for row in rows:
            if not isinstance(row, ProbabilityRow):
                return NOT_MULTILINEAR
            if (own := self.of(row.cells)) != CONSTANT:
                self.rows[tuple(None if c is None else term_of(c) for c in row.cells)] = row
                found.add(own)
        return sum_of(found)

    def amount(self, key: str, numbers: Iterable[Number]) -> Degree:
        """The degree of amounts under one key; an effect counts at the willingness to pay."""
        worth = self.of([self._problem.willingness_to_pay]) if key == "effect" else CONSTANT
        return _times(worth, self.of(numbers))

    def amounts(self, several: Iterable[Amounts]) -> Degree:
        """The degree of their sum. A large tree has few distinct formulas, and many numbers."""
        distinct = {
            (key, number if isinstance(number, Expression) else 1.0)
            for amounts in several
            for key, number in amounts.items()
            if type(number) is not float or key == "effect"
        }
        return sum_of(self.amount(key, [number]) for key, number in distinct)

    def multilinear(self, form: LossForm) -> bool:
        """Whether the expected loss is, or under a utility the expected utility.

        A utility bends every amount, though not the probabilities.
        """
        if utility := self._problem.utility:
            numbers = [utility.risk_tolerance, *sum(utility.points, ())]
            names = names_of(*numbers) | (names_of(utility.formula) - {"x"})
            if form.amounts != CONSTANT or self.function_of(names) != CONSTANT:
                return False
        return form.loss != NOT_MULTILINEAR and (
            self._problem.criterion == "mean" or form.loss == CONSTANT
        )

    def _parameter(self, name: str) -> Degree:
        parameter = self._problem.parameters.declared[name]
        if name in self._inputs:
            return CONSTANT
        if name not in self._ranged:
            if parameter.value is None:
                return self.function_of(parameter.needs)
            return self.of([parameter.value])
        assert parameter.range is not None
        # In its own range, a name stands for its base value.
        own = self._known.get(name, CONSTANT)
        self._known[name] = self.function_of(parameter.needs)
        ends = self.of(parameter.range)
        self._known[name] = own
        return _times(ends, Degree(frozenset([name]), 1))

    def _term(self, term: Term) -> Degree:
        if not isinstance(term, Call):
            return self._known.get(term, CONSTANT) if isinstance(term, str) else CONSTANT
        parts = [self._term(argument) for argument in term.arguments]
        match term.name:
            case "+" | "-" | "negate":
                return sum_of(parts)
            case "*":
                return product_of(*parts)
            case "/" if parts[1] == CONSTANT:
                return parts[0]
            case "if" | "npv" if parts[0] == CONSTANT:
                return sum_of(parts)
        return CONSTANT if sum_of(parts) == CONSTANT else NOT_MULTILINEAR
