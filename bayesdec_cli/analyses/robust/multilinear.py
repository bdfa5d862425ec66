"""Whether the loss of every fixed policy is multilinear in the inputs, read from the formulas.

A policy's expected loss is a sum over paths of probabilities times amounts. Where no input meets
itself in such a product, the loss is affine in each input with the others held, so its extremes
over a box lie at corners. That also holds for a ratio of two such sums, which evidence makes, and
for an increasing function of one, which a certain equivalent is: each is monotone in each input.

Every step here may overstate a degree and none understates it, so what is found is proven.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from bayesdec_cli.core.algebra import term_of
from bayesdec_cli.core.expression import Call, Number, Term, names_of
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.kinds.diagram.model import Diagram
from bayesdec_cli.kinds.table.model import Table
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.model.problem import Amounts, Problem
from bayesdec_cli.model.ranges import PRIOR
from bayesdec_cli.policy.model import Given


class Degree(NamedTuple):
    """A polynomial of degree at most one in each of `inputs`, and `total` in all together."""

    inputs: frozenset[str] = frozenset()
    total: int = 0


class Shape(NamedTuple):
    """Each policy's loss is `monotone` in each input alone, or even `affine` in all at once."""

    monotone: bool = False
    affine: bool = False


CONSTANT = Degree()
# Anything else. Sums and products with it stay so.
CURVED = Degree(frozenset([""]), -1)


def shape_of(problem: Problem, given: Given, ranged: Sequence[str], prior: Sequence[str]) -> Shape:
    """The inputs are a share of each of the `ranged` parameters' ranges, and a whole `prior`."""
    formulas = _Formulas(problem, ranged, prior)
    if isinstance(problem, Table):
        return formulas.table(problem, given)
    if isinstance(problem, Tree):
        return formulas.tree(problem, given)
    if isinstance(problem, Diagram):
        return formulas.diagram(problem, given)
    return formulas.statistical(problem) if isinstance(problem, Statistical) else Shape()


def _sum(degrees: Iterable[Degree]) -> Degree:
    distinct = set(degrees)
    if CURVED in distinct:
        return CURVED
    inputs = frozenset[str]().union(*(one.inputs for one in distinct))
    return Degree(inputs, max((one.total for one in distinct), default=0))


def _times(left: Degree, right: Degree) -> Degree:
    if CURVED in (left, right) or left.inputs & right.inputs:
        return CURVED
    return Degree(left.inputs | right.inputs, left.total + right.total)


class _Formulas:
    def __init__(self, problem: Problem, ranged: Sequence[str], prior: Sequence[str]) -> None:
        self._problem, self._ranged = problem, frozenset(ranged)
        self._known = dict.fromkeys(prior, Degree(frozenset([PRIOR]), 1))
        self._settle([])

    def _settle(self, settings: Sequence[Mapping[str, Number]]) -> None:
        """Give each name a degree that covers its own value and all its local `settings`."""
        parameters, known, before = self._problem.parameters, self._known, None
        while known != before:
            before = dict(known)
            for name in parameters.order:
                known[name] = _sum([known.get(name, CONSTANT), self._parameter(name)])
            for name, number in (pair for local in settings for pair in local.items()):
                known[name] = _sum([known.get(name, CONSTANT), self.of([number])])

    def _parameter(self, name: str) -> Degree:
        parameters = self._problem.parameters
        parameter = parameters.declared[name]
        if name not in self._ranged:
            if parameter.value is None:
                return self._fixed(parameter.needs)
            return self.of([parameter.value])
        assert parameter.range is not None
        # In its own range, a name stands for its base value.
        own = self._known.get(name, CONSTANT)
        self._known[name] = self._fixed(parameter.needs)
        ends = self.of(parameter.range)
        self._known[name] = own
        return _times(ends, Degree(frozenset([name]), 1))

    def _fixed(self, names: Iterable[str]) -> Degree:
        """The degree of an unknown function of `names`."""
        return CURVED if any(self._known.get(n, CONSTANT).inputs for n in names) else CONSTANT

    def of(self, numbers: Iterable[Number | None]) -> Degree:
        """The degree of their sum. None is `rest`, which adds nothing to its row's."""
        return _sum(self._term(term_of(number)) for number in numbers if number)

    def _term(self, term: Term) -> Degree:
        if not isinstance(term, Call):
            return self._known.get(term, CONSTANT) if isinstance(term, str) else CONSTANT
        parts = [self._term(argument) for argument in term.arguments]
        match term.name:
            case "+" | "-" | "negate":
                return _sum(parts)
            case "*":
                return reduce(_times, parts)
            case "/" if parts[1] == CONSTANT:
                return parts[0]
            case "if" | "npv" if parts[0] == CONSTANT:
                return _sum(parts)
        return CONSTANT if _sum(parts) == CONSTANT else CURVED

    def _amount(self, key: str, numbers: Iterable[Number]) -> Degree:
        worth = self.of([self._problem.willingness_to_pay]) if key == "effect" else CONSTANT
        return _times(worth, self.of(numbers))

    def _amounts(self, amounts: Amounts) -> Degree:
        return _sum(self._amount(key, [number]) for key, number in amounts.items())

    def _shape(self, loss: Degree, amounts: Degree, ratio: bool = False) -> Shape:
        """`loss` is the degree of the expected loss, and `amounts` that of the amounts alone."""
        if utility := self._problem.utility:
            numbers = [utility.risk_tolerance, utility.formula, *sum(utility.points, ())]
            if amounts != CONSTANT or self._fixed(names_of(*numbers)) != CONSTANT:
                return Shape()
        return Shape(loss != CURVED, 0 <= loss.total <= 1 and not ratio and not utility)

    def table(self, table: Table, given: Given) -> Shape:
        self._settle(table.state_values)
        prior = self.of(table.prior.cells if table.prior else ())
        fees = self.of(experiment.cost for experiment in table.experiments)
        repeats = [min(e.max_repeats, table.max_experiments) for e in table.experiments]
        chances = prior
        for experiment, most in zip(table.experiments, repeats, strict=True):
            if experiment.counts is not None:
                once = self._fixed(experiment.counts.formula.names)
            else:
                rows = experiment.likelihood
                once = _sum(
                    self.of(r.cells) if isinstance(r, ProbabilityRow) else CURVED for r in rows
                )
            chances = _times(chances, _times(once, once) if most > 1 else once)
        losses = self.of(amount for row in table.amounts for amount in row)
        amounts = _sum([losses, fees])
        # A first fee is paid for certain, whatever the probabilities.
        if given or min(sum(repeats), table.max_experiments) > 1:
            loss = _times(chances, amounts)
        else:
            loss = _sum([_times(chances, losses), fees])
        return self._shape(loss, amounts, ratio=bool(given) and chances != CONSTANT)

    def tree(self, tree: Tree, given: Given) -> Shape:
        if tree.draws:
            return Shape()
        self._settle([b.settings for node in tree.nodes for b in node.branches if b.settings])
        below: dict[int | None, Degree] = {None: CONSTANT}
        chances, amounts = set[Degree](), set[Degree]()
        for at in tree.order:
            node = tree.nodes[at]
            own = _sum(self._amounts(branch.amounts) for branch in node.branches)
            if node.cohort:
                worth = names_of(tree.willingness_to_pay)
                own = _sum([own, self._fixed(node.cohort.names | worth)])
            row = self.of(node.p.cells) if isinstance(node.p, ProbabilityRow) else CONSTANT
            below[at] = _times(row, _sum([own, *(below[b.to] for b in node.branches)]))
            chances.add(row)
            amounts.add(own)
        if tree.criterion != "mean" or (given and _sum(chances) != CONSTANT):
            return Shape()
        return self._shape(below[0], _sum(amounts))

    def diagram(self, diagram: Diagram, given: Given) -> Shape:
        if diagram.limited or any(node.distributed for node in diagram.nodes):
            return Shape()
        rows = [self.of(node.cells) for node in diagram.nodes if node.kind == "chance"]
        chances = reduce(_times, rows, CONSTANT)
        amounts = _sum(
            self._amount(key, [entry.cell for entry in entries])
            for node in diagram.nodes
            if node.kind == "value"
            for key, entries in node.entries.items()
        )
        if given and chances != CONSTANT:
            return Shape()
        return self._shape(_times(chances, amounts), amounts)

    def statistical(self, problem: Statistical) -> Shape:
        """Only where the inputs move the amounts and leave the posterior as it is."""
        if not problem.actions or problem.sampling or problem.estimate or problem.test:
            return Shape()
        amounts = self.of(problem.actions.values())
        return self._shape(_sum([amounts, self._fixed(problem.inputs)]), amounts)
